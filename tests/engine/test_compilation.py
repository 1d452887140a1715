"""What is compiled, how often, and what that leaves behind."""

import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from checks import assert_same_trees

from zombi_jax import Execution
from zombi_jax.engine import fused, lockstep
from zombi_jax.rates import modifiers as mod
from zombi_jax.species import simulate_species_tree


@pytest.fixture(scope="module")
def compilations():
    seen = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: seen.append(event) if event.endswith("backend_compile_duration") else None
    )
    return seen


def test_new_values_seeds_and_sizes_compile_nothing(compilations):
    simulate_species_tree(
        mod.OnTime({0: 1, 1: 2}), 0.3 * mod.OnTotalDiversity(9) * mod.OnTotalDiversity(8), total_time=2
    )
    assert compilations, "the listener must see the first compilation"
    compilations.clear()
    birth, death = mod.OnTime({0: 2, 0.5: 1, 0.7: 3}), mod.OnTotalDiversity(3) * mod.OnTotalDiversity(4)
    simulate_species_tree(birth, 0.1 * death, total_time=1, seed=7, replicates=20_000)
    simulate_species_tree(np.linspace(1, 2, 123) * birth, death, until_extant=np.arange(1, 124), min_extant=1)
    assert not compilations


@pytest.mark.parametrize(("driver", "compiler"), [(fused, "compile_kernel"), (lockstep, "compile_block")])
@pytest.mark.parametrize(
    "model",
    [dict(birth=1.0, n_extant=5), dict(birth=mod.FromParent(0.1), total_time=1, start="crown", sampling=0.5)],
    ids=["exact tips", "weighted"],
)
def test_no_step_copies_a_buffer(monkeypatch, driver, compiler, model):
    original, programs = getattr(driver, compiler), []

    def spy(*arguments):
        built = original(*arguments)
        programs.append((built[0] if driver is fused else built).as_text())
        return built

    monkeypatch.setattr(driver, compiler, spy)
    simulate_species_tree(**model, execution=Execution(driver.__name__.rpartition(".")[2], capacity=12_345))
    bodies = set(re.findall(r"body=(%[\w.-]+)", programs[0]))
    loops = [text for text in programs[0].split("\n\n") if text.split()[:1] and text.split()[0] in bodies]
    assert any("12345]" in text for text in loops)
    copied = re.findall(r"= \w+\[([\d,]+)\]\S* copy\(", "".join(loops))
    assert not [shape for shape in copied if np.prod([*map(int, shape.split(","))]) >= 12_345]


def test_the_callers_jax_settings_change_nothing():
    def run():
        return simulate_species_tree(
            mod.ByLineage(0.3) * mod.OnTotalDiversity(50), 0.2, total_time=3, replicates=50, seed=1
        )

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"), jax.enable_x64(False):
        strict = run()
    assert strict.age.dtype == np.float64
    assert_same_trees(strict, run())


GUEST = """
import os, jax
jax.numpy.zeros(1)
before = dict(jax.config.values), dict(os.environ)
import zombi_jax
for mode in "fused", "lockstep":
    settings = zombi_jax.Execution(mode)
    zombi_jax.species.simulate_species_tree(1, total_time=1, replicates=9, execution=settings)
assert (dict(jax.config.values), dict(os.environ)) == before
assert jax.numpy.zeros(1).dtype == "float32"
"""


def test_the_library_changes_no_global_setting():
    subprocess.run([sys.executable, "-c", GUEST], check=True)
