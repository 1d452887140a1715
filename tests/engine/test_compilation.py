"""What is compiled, how often, and what that leaves behind."""

import math
import re
import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest
from checks import assert_same_trees
from compiled import LEVELS, programs_of

from benchmarks import h100
from zombi_jax import Execution, gillespie
from zombi_jax.engine.xla import put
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


CAPACITY = 12_345  # closed forms and sequences have buffers of their own, which are larger
# Reactions have no buffers, and the lockstep of sequences is in `test_gpu_counts.py`.
LOOPS = [
    pytest.param(name, mode, marks=[pytest.mark.slow] * name.startswith(("gene", "gamma")))
    for name in LEVELS
    for mode in ("fused", "lockstep")
    if name != "reactions" and (name, mode) != ("sequences", "lockstep")
]


@pytest.mark.parametrize(("name", "mode"), LOOPS)
def test_no_step_copies_a_buffer(name, mode):
    programs = programs_of(LEVELS[name], seed=1, execution=Execution(mode, capacity=CAPACITY))
    texts = [program.as_text() for program in programs]
    sizes = [math.prod(map(int, shape.split(","))) for shape in re.findall(r"\[([\d,]+)\]", "".join(texts))]
    assert any("while(" in text for text in texts) and max(sizes) >= CAPACITY
    assert not any(h100.count(text, CAPACITY).copies for text in texts)


@pytest.mark.slow
def test_no_step_copies_the_propensities_of_a_large_network():
    reactions = {f"r{i}: X{i % 99} -> X{i * 7 % 98}": 1.0 for i in range(500)}
    network = gillespie.Reactions(reactions, {"X0": 9})
    (program,) = programs_of(partial(gillespie.simulate, network, 1.0), times=[0.5], seed=1)
    loops = program.as_text().partition("\nENTRY")[0]
    assert "f64[504]" in loops and not re.search(r"f64\[(504|100)\]\S* copy\(", loops)


def test_that_search_finds_the_copies_of_two_buffers_that_swap_places():
    def loop(turns, buffers):
        return jax.lax.fori_loop(0, turns, lambda turn, x: (x[1], put(x[0], turn, turn)), buffers)

    program = jax.jit(loop).lower(9, (np.zeros(CAPACITY, np.float32),) * 2).compile()
    assert h100.count(program.as_text(), CAPACITY).copies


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
