"""Runs a function of a `Forest` on an ensemble, or on results in fixed shapes inside the caller's `jit`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from zombi_jax.columns.fixed import TraitArrays, TreeArrays
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, gather_index, keyed, offsets_of
from zombi_jax.engine.batches import batched
from zombi_jax.engine.chunks import in_order
from zombi_jax.engine.devices import on_cpu, on_host
from zombi_jax.engine.job import shapes_of
from zombi_jax.engine.random import Level, open_streams
from zombi_jax.engine.xla import compile_once, numerics, require_x64
from zombi_jax.fixed_tree.result import OnTrees
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.species.result import SpeciesTree, SpeciesTrees
from zombi_jax.stats.forest import Forest
from zombi_jax.trees.drivers import VALUES
from zombi_jax.trees.nodes import GIVEN, nodes_of

NODES, ROWS = 2**17, 2**12  # in a chunk. A larger tree is alone in one that is a power of `_GROWTH` larger.
_GROWTH = 8
_PIECE_ENTRIES = 2**24

Kernel = Callable[[Forest, Any], Any]  # It must be hashable, and its equals must do the same.


def ensemble_of(data: Any) -> Ensemble[Any]:
    """An ensemble, also of a single tree or trait."""
    if isinstance(data, SpeciesTree):
        return SpeciesTrees.of_one(data)
    return data if isinstance(data, Ensemble) else data.as_ensemble()


def _by_birth(trees: Part) -> tuple[Table, np.ndarray | None]:
    """The nodes in order of birth, sisters as they are written; and their entries by id, if those differ."""
    nodes = nodes_of(trees)
    columns = {"parent": nodes.parent, "end": nodes.end, "fate": nodes.fate}
    if nodes.paired:
        return Table(nodes.offsets, columns), None
    from zombi_jax.trees.traversal import complete_traversal

    traversal = complete_traversal(nodes)
    preorder = traversal[traversal & 1 == 0] >> 1
    order = preorder[np.argsort(keyed(nodes.tree, nodes.start)[preorder], kind="stable")]
    columns["parent"] = np.argsort(order)[nodes.parent]
    return Table(nodes.offsets, {name: column[order] for name, column in columns.items()}), order


def _padded(column: np.ndarray, length: int, dtype: Any) -> np.ndarray:
    padded = np.empty((length, *column.shape[1:]), dtype)
    padded[: len(column)], padded[len(column) :] = column, 0
    return padded


@compile_once
def _compiled(kernel: Kernel, shapes: Any) -> Any:
    return jax.jit(kernel).lower(*jax.tree.unflatten(*shapes)).compile()


@dataclass(frozen=True)
class Chunk:
    """Some `rows` of an ensemble, and their raw columns."""

    ensemble: Ensemble[Any]
    rows: slice
    part: Part

    def _nodes(self) -> tuple[Table, np.ndarray | None]:
        """As `_by_birth`, for the tree of each row."""
        if not isinstance(self.ensemble, OnTrees):
            return _by_birth(self.part)
        counts = self.part.tables[VALUES].counts
        distinct, rows = np.unique(self.part.columns["tree"][counts > 0], return_inverse=True)
        trees, order = _by_birth(self.ensemble.trees_with(distinct))
        entries, offsets = gather_index(trees.offsets, rows), offsets_of(counts)
        shift = np.arange(len(entries)) - entries
        columns = {name: column[entries] for name, column in trees.columns.items()}
        columns["parent"] += shift
        return Table(offsets, columns), None if order is None else order[entries] + shift

    def _forest(self, with_values: bool, seed: int | None) -> Forest:
        (nodes, order), room, values, streams = self._nodes(), NODES, None, None
        while room < nodes.offsets[-1]:
            room *= _GROWTH
        if with_values:
            values = self.part.tables[VALUES]["value"][slice(None) if order is None else order]
            values = _padded(values if values.ndim == 2 else values[:, None], room, values.dtype)
        if seed is not None:
            ids = _padded(self.part.columns["replicate"], ROWS, np.uint64)
            streams = np.asarray(open_streams(np.uint64(seed), np.uint64(Level.ENCODING), ids)).T
        return Forest(
            parent=_padded(nodes["parent"], room, np.int32),
            end=_padded(nodes["end"], room, np.float64),
            fate=_padded(nodes["fate"], room, np.int8),
            values=values,
            first=_padded(nodes.offsets[:-1], ROWS, np.int32),
            size=_padded(nodes.counts, ROWS, np.int32),
            streams=streams,
            count=np.int32(len(self.part)),
        )

    def run(self, kernel: Kernel, shared: Any, with_values: bool, seed: int | None = None) -> Any:
        """The kernel's results as NumPy arrays, with their padding."""
        with on_host():
            arguments = self._forest(with_values, seed), shared
            return jax.tree.map(np.asarray, _compiled(kernel, shapes_of(arguments))(*arguments))


def chunks_of(ensemble: Ensemble[Any], most_rows: int = ROWS) -> Iterator[Chunk]:
    """At least one chunk. A stored ensemble is read a part at a time."""
    done = 0
    for part in ensemble.pieces(_PIECE_ENTRIES):
        table = part.tables.get(VALUES) or part.tables.get(GIVEN)
        offsets = table.offsets if table else offsets_of((2 * part.columns["speciation"] + 1).clip(0))
        start = 0
        while start < len(part):
            fitting = int(np.searchsorted(offsets, offsets[start] + NODES, side="right")) - 1
            stop = max(start + 1, min(fitting, start + ROWS, start + most_rows))
            yield Chunk(ensemble, slice(done + start, done + stop), part.take(slice(start, stop)))
            start = stop
        done += len(part)
    if not done:
        yield Chunk(ensemble, slice(0, 0), ensemble.take(np.arange(0)))


def on_ensemble(
    kernel: Kernel, data: Any, names: Sequence[str], shared: Any, with_values: bool
) -> dict[str, np.ndarray]:
    """The results of a kernel that gives arrays by row."""
    ensemble, joined = ensemble_of(data), {}

    def work(chunk: Chunk) -> tuple[slice, dict[str, np.ndarray]]:
        return chunk.rows, chunk.run(kernel, shared, with_values)

    for rows, results in in_order(work, chunks_of(ensemble)):
        for name in names:
            x = results[name]
            if name not in joined:
                joined[name] = np.empty((len(ensemble), *x.shape[1:]), x.dtype)
            joined[name][rows] = x[: rows.stop - rows.start]
    return joined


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
