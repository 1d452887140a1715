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
from compiled import LEVELS, TREE, programs_of
from jax import lax

from zombi_jax import Execution, gillespie, pure, sequences, stats
from zombi_jax.engine import kernel
from zombi_jax.engine.xla import put


@pytest.mark.parametrize("name", LEVELS)
def test_a_level_is_one_kernel(name):
    programs = programs_of(LEVELS[name], seed=1, execution=Execution("fused"))
    assert not any(map(kernel.interpreted_loops, programs))


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [sequences.m8(2, 0.9, 0.4, 1.3, 3).across_sites(0.5, 0.1), sequences.gy94(2, 0.4)],
    ids=["M8", "GY94"],
)
def test_a_model_with_large_tables_is_one_kernel(model):
    programs = programs_of(
        sequences.simulate_sequences, TREE, model=model, length=1000, substitution=1000, seed=1
    )
    assert not any(map(kernel.interpreted_loops, programs))


@pytest.mark.slow
def test_a_large_network_is_one_kernel():
    reactions = {f"r{i}: E + X{i % 999} -> X{i % 998}": "E / (1 + E)" if i % 2 else 1.0 for i in range(5000)}
    (program,) = programs_of(gillespie.simulate, gillespie.Reactions(reactions, {}), 1.0, seed=1)
    assert not kernel.interpreted_loops(program)


def test_the_statistics_of_trees_are_in_kernels():
    programs = programs_of(stats.summarize, TREE, ["colless", "gamma", "sackin"])
    assert not any(map(kernel.interpreted_loops, programs))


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
