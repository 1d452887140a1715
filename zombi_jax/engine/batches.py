"""Turns the caller's `vmap` of a function into one call on a batch, however deeply it is nested.

`vmap` of a loop would select over all its buffers at each turn, so the pure functions bring loops of their
own for batches. A *task* is the input of one call: a named tuple of arrays with a `status`. `axes` has the
same structure, with 0 for a leaf that has a row for each task of a batch, and None for a leaf that all share.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jaxtyping import PyTree

from zombi_jax.engine.aliases import (
    IntScalar,
)
from zombi_jax.engine.kernel import embedded_kernel
from zombi_jax.engine.lane import stacked
from zombi_jax.engine.xla import get, promotion, put

BatchLoop = Callable[[PyTree, PyTree], PyTree]  # from the axes and the tasks of a batch to its results


def in_turn(alone: Callable[[PyTree], PyTree], axes: PyTree, tasks: PyTree) -> PyTree:
    """The results of a batch from a function that takes one task `alone`, called for one after another."""

    # If XLA knew that there is one turn, it would find no use for the blank results, and abort in the kernel.
    count = lax.optimization_barrier(jnp.int32(len(tasks.status)))

    @jax.jit
    def one(tasks: PyTree, row: IntScalar) -> PyTree:
        return alone(jax.tree.map(lambda x, axis: x if axis is None else get(x, row), tasks, axes))

    def all_rows(tasks: PyTree, results: PyTree) -> PyTree:
        def turn(row: IntScalar, results: PyTree) -> PyTree:
            return jax.tree.map(lambda column, value: put(column, row, value), results, one(tasks, row))

        return lax.fori_loop(jnp.int32(0), count, turn, results)

    blank = stacked(one.eval_shape(tasks, jnp.int32(0)), len(tasks.status), jnp.zeros)
    return lax.platform_dependent(
        tasks, blank, cpu=lambda x, results: embedded_kernel(partial(all_rows, x), results), default=all_rows
    )


def by_platform(
    scalar: Callable[[PyTree], PyTree], lockstep: Callable[[PyTree], PyTree], tasks: PyTree
) -> PyTree:
    """The results of a batch from the scalar loop on a CPU, and from the lockstep loop on other devices."""
    if len(tasks.status) == 1:
        return scalar(tasks)
    return lax.platform_dependent(tasks, cpu=scalar, default=lockstep)


def _batched(loop: BatchLoop, axes: PyTree) -> Callable[[PyTree], PyTree]:
    """The function that runs a batch. Under `vmap`, it runs a larger one."""
    run = custom_vmap(partial(loop, axes))

    @run.def_vmap
    def nested(outer: int, is_mapped: list[PyTree], tasks: PyTree) -> tuple[PyTree, PyTree]:
        inner = tasks.status.shape[-1]

        def flat(leaf: Array, mapped: bool, axis: int | None) -> Array:
            if not mapped and axis is None:
                return leaf
            leaf = leaf if mapped else leaf[None]
            leaf = leaf[:, None] if axis is None else leaf
            shape = leaf.shape[2:]
            return jnp.broadcast_to(leaf, (outer, inner, *shape)).reshape(outer * inner, *shape)

        joined = jax.tree.map(lambda mapped, axis: 0 if mapped else axis, is_mapped[0], axes)
        with promotion():
            results = _batched(loop, joined)(jax.tree.map(flat, tasks, is_mapped[0], axes))
        results = jax.tree.map(lambda leaf: leaf.reshape(outer, inner, *leaf.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    return run


def batched(loop: BatchLoop, task: PyTree) -> PyTree:
    """The result of one task, from a loop that gets the whole batch if the caller uses `vmap`."""
    axes = jax.tree.map(lambda _: None, task)._replace(status=0)
    return jax.tree.map(lambda leaf: leaf[0], _batched(loop, axes)(task._replace(status=task.status[None])))
