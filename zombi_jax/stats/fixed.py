"""Runs a function of a `Forest` on results in fixed shapes, also inside the caller's `jit` and `vmap`."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zombi_jax.arrays import TraitArrays, TreeArrays
from zombi_jax.engine.batches import batched
from zombi_jax.engine.devices import on_cpu
from zombi_jax.engine.xla import numerics, require_x64
from zombi_jax.stats.chunks import Kernel, on_ensemble
from zombi_jax.stats.forest import Forest

FIXED = TreeArrays, TraitArrays


def tree_and_status(data: TreeArrays | TraitArrays) -> tuple[TreeArrays, Any]:
    """The trees, and the status that they have together with their trait."""
    require_x64()
    if isinstance(data, TreeArrays):
        return data, data.status
    return data.tree, jnp.where(data.tree.status != 0, data.tree.status, data.status)


def _on_rows(kernel: Kernel, lockstep: bool, rows: dict[str, Any], shared: Any) -> Any:
    count, capacity = rows["end"].shape
    with numerics():
        first = capacity * jnp.arange(count, dtype=jnp.int32)
        forest = Forest(
            parent=(rows["parent"] + first[:, None]).ravel(),
            end=rows["end"].ravel(),
            fate=rows["fate"].ravel(),
            values=jax.tree.map(lambda x: x.reshape(count * capacity, x.shape[-1]), rows["values"]),
            first=first,
            size=rows["size"],
            streams=rows["streams"],
            count=jnp.int32(count),
            capacity=capacity,
            lockstep=lockstep,
        )
        return kernel(forest, shared)


class _Tree(NamedTuple):
    """One tree as a task of `batched`, which needs a `status`."""

    status: Array
    row: dict[str, Any]
    shared: Any


def _one_after_another(kernel: Kernel, axes: _Tree, trees: _Tree) -> Any:
    """On a CPU, one scalar loop over all trees is far faster than `vmap`, whose axes thus become rows."""

    def by_row(leaf: Array, axis: int | None) -> Array:
        return jnp.broadcast_to(leaf, (len(trees.status), *leaf.shape)) if axis is None else leaf

    return _on_rows(kernel, False, jax.tree.map(by_row, trees.row, axes.row), trees.shared)


@partial(jax.jit, static_argnums=(0, 1))
def _run(kernel: Kernel, lockstep: bool, rows: dict[str, Any], shared: Any) -> Any:
    def alone(row: dict[str, Any]) -> Any:
        if not lockstep:
            return batched(partial(_one_after_another, kernel), _Tree(row["size"], row, shared))
        results = _on_rows(kernel, True, jax.tree.map(lambda leaf: leaf[None], row), shared)
        return jax.tree.map(lambda leaf: leaf[0], results)

    return reduce(lambda function, _: jax.vmap(function), rows["size"].shape, alone)(rows)


def _lockstep_wins() -> bool:
    return not on_cpu()


def trait_values(data: TraitArrays) -> Array:
    """The values with an axis for the traits, also if there is only one."""
    values = jnp.asarray(data.values)
    return values if has_several(data) else values[..., None]


def has_several(data: TraitArrays) -> bool:
    """Whether the values have a last axis for the traits."""
    return jnp.ndim(data.values) > jnp.ndim(data.status) + 1


def on_arrays(kernel: Kernel, data: Any, shared: Any, with_values: bool, key: Any = None) -> Any:
    """The results of a kernel that gives arrays by row, with the leading axes of the data."""
    tree, status = tree_and_status(data)
    batch = jnp.shape(status)
    shape = *batch, jnp.shape(tree.end)[-1]
    if 0 in shape:
        raise ValueError(f"there are no trees in arrays of shape {shape}")
    rows = {
        "parent": jnp.broadcast_to(jnp.asarray(tree.parent, jnp.int32), shape),
        "end": jnp.broadcast_to(jnp.asarray(tree.end, jnp.float64), shape),
        "fate": jnp.broadcast_to(jnp.asarray(tree.fate, jnp.int8), shape),
        "size": jnp.where(status == 0, jnp.asarray(tree.n_nodes, jnp.int32), 0),
        "values": trait_values(data) if with_values else None,
        "streams": None if key is None else jax.random.bits(key, (*batch, 4), jnp.uint64),
    }
    return _run(kernel, _lockstep_wins(), rows, shared)


def apply(
    kernel: Kernel, data: Any, names: Sequence[str], shared: Any = None, with_values: bool = False
) -> dict[str, Any]:
    """Some of those results by name, for any data on trees. `shared` are arrays that all rows read."""
    if not isinstance(data, FIXED):
        return on_ensemble(kernel, data, names, shared, with_values)
    results = on_arrays(kernel, data, shared, with_values)
    return {name: results[name] for name in names}
