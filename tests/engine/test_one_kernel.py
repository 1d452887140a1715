"""Every loop that takes a turn for each event is inside one native kernel, whatever the version of JAX.

These tests read the compiled programs, and time nothing. JAX 0.12.2 declines kernels only on several cores.
"""

import threading
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from zombi_jax import Execution, genomes, gillespie, joint, pure, sequences, species, stats, traits
from zombi_jax.engine import fused, kernel
from zombi_jax.engine.xla import put
from zombi_jax.rates.modifiers import ByLineage, DrivenBy
from zombi_jax.sequences import process as sites
from zombi_jax.stats import apply
from zombi_jax.trees import closed_forms

TREE = species.simulate_species_tree(1.0, 0.3, total_time=1, seed=1)
GENES = dict(duplication=0.2, transfer=0.1, loss=0.2)
TRAIT = traits.discrete(states=2, switch=0.3)
CALLS = {
    "trees": partial(species.simulate_species_tree, 1.0, 0.3, total_time=1),
    "exact tips": partial(species.simulate_species_tree, 1.0, 0.3, n_extant=5),
    "gamma factors": partial(species.simulate_species_tree, ByLineage(0.3, dist="gamma"), total_time=1),
    "joint": partial(joint.simulate_joint, birth=DrivenBy("trait", {1: 2}), trait=TRAIT, total_time=1),
    "Brownian motion": partial(traits.simulate_continuous, TREE),
    "Mk histories": partial(traits.simulate_discrete, TREE, states=2, switch=0.5),
    "gene families": partial(genomes.simulate_genomes_family, TREE, **GENES),
    "gene orders": partial(genomes.simulate_genomes_ordered, TREE, **GENES, inversion=0.1),
    "sequences": partial(sequences.simulate_sequences, TREE, model=sequences.hky85(2.0), length=9),
    "reactions": partial(gillespie.simulate, gillespie.Reactions({"A -> B": 1.0}, {"A": 5}), 1.0),
}
COMPILERS = (fused, "compile_kernel"), (closed_forms, "_compile"), (sites, "_kernel"), (apply, "_compiled")


@pytest.fixture
def programs(monkeypatch):
    """The programs that the scalar loops have asked for."""
    seen = []

    def spy(original, *arguments):
        built = original(*arguments)
        seen.append(built[0] if isinstance(built, tuple) else built)
        return built

    for module, name in COMPILERS:
        monkeypatch.setattr(module, name, partial(spy, getattr(module, name)))
    return seen


@pytest.mark.parametrize("name", CALLS)
def test_a_level_is_one_kernel(name, programs):
    CALLS[name](seed=1, execution=Execution("fused"))
    assert programs and not any(map(kernel.interpreted_loops, programs))


def test_the_statistics_of_trees_are_in_kernels(programs):
    stats.summarize(TREE, ["colless", "gamma", "sackin"])
    assert programs and not any(map(kernel.interpreted_loops, programs))


def test_a_large_batch_of_a_pure_function_is_in_a_kernel():
    with jax.enable_x64(True):
        trees = jax.vmap(lambda key: pure.species_tree(key, 1.0, 0.3, until_extant=100, capacity=1024))
        assert not kernel.interpreted_loops(jax.jit(trees).lower(pure.key(1, np.arange(5000))).compile())


def two_large_writes(turns, tables):
    return lax.fori_loop(0, turns, lambda i, x: (put(x[0], i, i), put(x[1], i, -i)), tables)


def lowered(function):
    return jax.jit(function, donate_argnums=1).lower(jnp.int32(9), (jnp.zeros(2**18), jnp.zeros(2**18)))


def test_two_large_writes_are_one_kernel_that_gives_the_right_values():
    with jax.enable_x64(True):
        program = lowered(partial(kernel.as_one_kernel, two_large_writes)).compile()
        assert not kernel.interpreted_loops(program)
        (first, second), _ = program(jnp.int32(4), (jnp.zeros(2**18), jnp.zeros(2**18)))
        assert first[:5].tolist() == [0, 1, 2, 3, 0] and second[:5].tolist() == [0, -1, -2, -3, 0]


def test_a_loop_outside_a_kernel_is_found_and_told_of_once(monkeypatch):
    def sorting(turns, tables):
        return lax.fori_loop(0, turns, lambda _, x: (jnp.sort(x[1] + 1), x[0]), tables)

    monkeypatch.setattr(kernel, "_first_warning", threading.Lock())
    with jax.enable_x64(True), warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        kernel.compile_checked(lowered(partial(kernel.as_one_kernel, two_large_writes)))
        assert not told
        for _ in range(2):
            assert kernel.interpreted_loops(kernel.compile_checked(lowered(sorting))) == 1
    assert len(told) == 1 and f"JAX {jax.__version__} did not compile" in str(told[0].message)
