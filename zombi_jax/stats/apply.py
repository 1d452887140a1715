"""Applies a function of a `SpeciesForest` to any data on species trees, for statistics and for encodings.

An ensemble is cut into chunks that are padded to a few sizes, so that the function is compiled once and runs
on all cores. A result of `pure`, whose arrays have fixed shapes, stays in JAX, and the function becomes part
of the caller's program.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree
from numpy.typing import DTypeLike

from zombi_jax.columns.fixed import TraitArrays, TreeArrays
from zombi_jax.columns.operations import row_sort_keys
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, gather_index, offsets_of
from zombi_jax.engine.batches import batched, by_platform
from zombi_jax.engine.chunks import in_order
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.job import shapes_of
from zombi_jax.engine.random import Level, streams_for
from zombi_jax.engine.xla import compile_once, numerics, require_x64
from zombi_jax.errors import Status
from zombi_jax.execution import whole_number
from zombi_jax.fixed_tree.result import OnTrees
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.species.result import SpeciesTree, SpeciesTrees
from zombi_jax.stats.forest import SpeciesForest
from zombi_jax.trees.drivers import VALUES
from zombi_jax.trees.nodes import GIVEN, is_sample, nodes_of
from zombi_jax.trees.traversal import complete_traversal

if TYPE_CHECKING:  # the statistics of plain trees need not load these
    from zombi_jax.joint.result import JointRun, JointRuns
    from zombi_jax.lineages.result import SampledTree, SampledTrees
    from zombi_jax.traits.result import Trait, Traits

# The nodes and trees in a chunk. A larger tree gets a chunk to itself, larger by a power of `_GROWTH`.
NODES, ROWS = 2**17, 2**12
_GROWTH = 8
_PIECE_ENTRIES = 2**24

# Takes a forest and arrays that all rows share, and returns arrays. It is the key of its compiled program, so
# it must be hashable, and two that are equal must compute the same.
ForestFunction = Callable[[SpeciesForest, PyTree], PyTree]
# Species trees with or without traits: from an ordinary call, from `pure`, and from either.
TreeResults: TypeAlias = "SpeciesTrees | SpeciesTree | Traits | Trait | JointRuns | JointRun"
FixedShapes = TreeArrays | TraitArrays
TreeData: TypeAlias = "TreeResults | FixedShapes"
# Only those with traits.
TraitData: TypeAlias = "Traits | Trait | JointRuns | JointRun | SampledTrees | SampledTree | TraitArrays"


def ensemble_of(data: TreeResults) -> Ensemble[Any]:
    """The data as an ensemble. A single replicate becomes an ensemble of one."""
    return data if isinstance(data, Ensemble) else data.as_ensemble()


def _by_birth(trees: Part) -> tuple[Table, np.ndarray | None]:
    """The nodes of some trees in order of birth, with sisters in the order in which Newick writes them.

    The second result has the entry that each of them has in the order of ids. It is None if the two orders
    are the same, as they are in simulated trees.
    """
    nodes = nodes_of(trees)
    columns = {"parent": nodes.parent, "end": nodes.end, "fate": nodes.fate}
    if nodes.paired:
        return Table(nodes.offsets, columns), None
    traversal = complete_traversal(nodes)
    preorder = traversal[traversal & 1 == 0] >> 1
    order = preorder[np.argsort(row_sort_keys(nodes.tree, nodes.start)[preorder], kind="stable")]
    columns["parent"] = np.argsort(order)[nodes.parent]
    return Table(nodes.offsets, {name: column[order] for name, column in columns.items()}), order


def _padded(column: np.ndarray, length: int, dtype: DTypeLike) -> np.ndarray:
    padded = np.empty((length, *column.shape[1:]), dtype)
    padded[: len(column)], padded[len(column) :] = column, 0
    return padded


@compile_once
def _compiled(function: ForestFunction, shapes: PyTree) -> jax.stages.Compiled:
    return jax.jit(function).lower(*jax.tree.unflatten(*shapes)).compile()


@dataclass(frozen=True)
class TreeChunk:
    """Consecutive replicates of an ensemble that fit in one `SpeciesForest`.

    Attributes:
        rows: Their positions in the ensemble.
        part: Their columns.
    """

    ensemble: Ensemble[Any]
    rows: slice
    part: Part

    def _nodes(self) -> tuple[Table, np.ndarray | None]:
        """The tree of each row, in the form that `_by_birth` gives. A tree that rows share is repeated."""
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

    def _forest(self, with_values: bool, seed: int | None) -> SpeciesForest:
        (nodes, order), capacity, values, streams = self._nodes(), NODES, None, None
        while capacity < nodes.offsets[-1]:
            capacity *= _GROWTH
        if with_values:
            values = self.part.tables[VALUES]["value"][slice(None) if order is None else order]
            values = _padded(values if values.ndim == 2 else values[:, None], capacity, values.dtype)
        if seed is not None:
            ids = _padded(self.part.columns["replicate"], ROWS, np.uint64)
            streams = np.asarray(streams_for(seed, Level.ENCODING, ids)).T
        arrays: PyTree = {
            "parent": _padded(nodes["parent"], capacity, np.int32),
            "end": _padded(nodes["end"], capacity, np.float64),
            "fate": _padded(nodes["fate"], capacity, np.int8),
            "values": values,
            "first": _padded(nodes.offsets[:-1], ROWS, np.int32),
            "size": _padded(nodes.counts, ROWS, np.int32),
            "streams": streams,
            "count": np.int32(len(self.part)),
        }
        return SpeciesForest(**arrays)

    def run(
        self, function: ForestFunction, shared: PyTree, with_values: bool, seed: int | None = None
    ) -> PyTree:
        """Apply the function on the CPU, and return its results as NumPy arrays that still have padding.

        `with_values` puts the traits' values into the forest, and `seed` a random stream for each row.
        """
        with on_host():
            arguments = self._forest(with_values, seed), shared
            return jax.tree.map(np.asarray, _compiled(function, shapes_of(arguments))(*arguments))


def chunks_of(ensemble: Ensemble[Any], most_rows: int = ROWS) -> Iterator[TreeChunk]:
    """Cut an ensemble into chunks. An empty one gives one empty chunk.

    A stored ensemble is read a part at a time.
    """
    done = 0
    for part in ensemble.pieces(_PIECE_ENTRIES):
        table = part.tables.get(VALUES) or part.tables.get(GIVEN)
        offsets = table.offsets if table else offsets_of((2 * part.columns["speciation"] + 1).clip(0))
        start = 0
        while start < len(part):
            fitting = int(np.searchsorted(offsets, offsets[start] + NODES, side="right")) - 1
            stop = max(start + 1, min(fitting, start + ROWS, start + most_rows))
            yield TreeChunk(ensemble, slice(done + start, done + stop), part.take(slice(start, stop)))
            start = stop
        done += len(part)
    if not done:
        yield TreeChunk(ensemble, slice(0, 0), ensemble.take(np.arange(0)))


def on_ensemble(
    function: ForestFunction, data: TreeResults, names: Sequence[str], shared: PyTree, with_values: bool
) -> dict[str, np.ndarray]:
    """Apply a function to each chunk of an ensemble, and join its arrays by row that have these names."""
    ensemble, joined = ensemble_of(data), {}

    def work(chunk: TreeChunk) -> tuple[slice, dict[str, np.ndarray]]:
        return chunk.rows, chunk.run(function, shared, with_values)

    for rows, results in in_order(work, chunks_of(ensemble)):
        for name in names:
            x = results[name]
            if name not in joined:
                joined[name] = np.empty((len(ensemble), *x.shape[1:]), x.dtype)
            joined[name][rows] = x[: rows.stop - rows.start]
    return joined


def tree_and_status(data: FixedShapes) -> tuple[TreeArrays, Array]:
    """The trees, and the status of each replicate: that of its tree, or if that is 0, that of its trait."""
    require_x64()
    if isinstance(data, TreeArrays):
        return data, data.status
    return data.tree, jnp.where(data.tree.status != 0, data.tree.status, data.status)


def _on_rows(function: ForestFunction, rows: dict[str, PyTree], shared: PyTree, **form: Any) -> PyTree:
    """Apply the function to trees that are given as arrays of rows x capacity. `form` is of the forest."""
    count, capacity = rows["end"].shape
    with numerics():
        first = capacity * jnp.arange(count, dtype=jnp.int32)
        forest = SpeciesForest(
            parent=(rows["parent"] + first[:, None]).ravel(),
            end=rows["end"].ravel(),
            fate=rows["fate"].ravel(),
            values=jax.tree.map(lambda x: x.reshape(count * capacity, x.shape[-1]), rows["values"]),
            first=first,
            size=rows["size"],
            streams=rows["streams"],
            count=jnp.int32(count),
            capacity=capacity,
            **form,
        )
        return function(forest, shared)


class _Tree(NamedTuple):
    """One tree as a task of `batched`, which needs a `status`."""

    status: Array
    row: dict[str, PyTree]
    shared: PyTree


def _one_after_another(function: ForestFunction, axes: _Tree, trees: _Tree) -> PyTree:
    """Apply the function to all the trees of the caller's `vmap` as one forest.

    On a CPU, one scalar loop over all trees is far faster than a vectorised one.
    """

    def by_row(leaf: Array, axis: int | None) -> Array:
        return jnp.broadcast_to(leaf, (len(trees.status), *leaf.shape)) if axis is None else leaf

    return _on_rows(function, jax.tree.map(by_row, trees.row, axes.row), trees.shared)


def _in_lockstep(function: ForestFunction, max_tips: int | None, axes: _Tree, trees: _Tree) -> PyTree:
    """Apply the function to each tree of the caller's `vmap` in a lane of its own, without any open loop."""

    def alone(tree: _Tree) -> PyTree:
        row = jax.tree.map(lambda leaf: leaf[None], tree.row)
        results = _on_rows(function, row, tree.shared, lockstep=True, max_tips=max_tips)
        return jax.tree.map(lambda leaf: leaf[0], results)

    return jax.vmap(alone, (axes,))(trees)


@partial(jax.jit, static_argnums=(0, 1, 2))
def _run(
    choose: Callable[..., PyTree],
    function: ForestFunction,
    max_tips: int | None,
    rows: dict[str, PyTree],
    shared: PyTree,
) -> PyTree:
    def of_batch(axes: _Tree, trees: _Tree) -> PyTree:
        scalar, lockstep = (
            partial(_one_after_another, function, axes),
            partial(_in_lockstep, function, max_tips, axes),
        )
        return choose(scalar, lockstep, trees)

    def alone(row: dict[str, PyTree]) -> PyTree:
        return batched(of_batch, _Tree(row["size"], row, shared))

    return reduce(lambda inner, _: jax.vmap(inner), rows["size"].shape, alone)(rows)


def trait_values(data: TraitArrays) -> Array:
    """The values with an axis for the traits, also if there is only one."""
    values = jnp.asarray(data.values)
    return values if has_several(data) else values[..., None]


def has_several(data: TraitArrays) -> bool:
    """Whether the values have a last axis for the traits."""
    return jnp.ndim(data.values) > jnp.ndim(data.status) + 1


def on_arrays(
    function: ForestFunction,
    data: FixedShapes,
    shared: PyTree,
    with_values: bool,
    streams: Array | None = None,
    max_tips: int | None = None,
) -> PyTree:
    """Apply a function that returns arrays by row to a result of `pure`, and keep its leading axes.

    `streams` and `max_tips` are as in `SpeciesForest`.
    """
    tree, status = tree_and_status(data)
    batch = jnp.shape(status)
    shape = *batch, jnp.shape(tree.end)[-1]
    if 0 in shape:
        raise ValueError(f"there are no trees in arrays of shape {shape}")
    size = jnp.where(status == 0, jnp.asarray(tree.n_nodes, jnp.int32), 0)
    is_node = jnp.arange(shape[-1]) < size[..., None]
    rows = {
        "parent": jnp.broadcast_to(jnp.asarray(tree.parent, jnp.int32), shape),
        "end": jnp.broadcast_to(jnp.asarray(tree.end, jnp.float64), shape),
        "fate": jnp.where(is_node, jnp.asarray(tree.fate, jnp.int8), -1),
        "size": size,
        "values": trait_values(data) if with_values and isinstance(data, TraitArrays) else None,
        "streams": streams,
    }
    return _run(by_platform, function, max_tips, rows, shared)


def within_tips(data: TreeData, max_tips: int | None) -> TreeData:
    """Check the option `max_tips`, and flag the trees of a result of `pure` that have more."""
    if max_tips is None:
        return data
    whole_number("max_tips", max_tips, 1)
    if not isinstance(data, FixedShapes):
        raise ValueError("max_tips is for results of `pure`; other data need no bound")
    tree, status = tree_and_status(data)
    is_wide = is_sample(tree.fate).sum(axis=-1) > max_tips
    return data._replace(status=jnp.where(is_wide, int(Status.SIZE_LIMIT), status))


def apply(
    function: ForestFunction,
    data: TreeData,
    names: Sequence[str],
    shared: PyTree = None,
    with_values: bool = False,
    max_tips: int | None = None,
) -> dict[str, PyTree]:
    """Apply a function that returns a dict of arrays by row to any data on trees.

    Args:
        names: The arrays to return.
        shared: The function's second argument: arrays that all rows read.
        with_values: Whether the forest needs the values of the traits.
        max_tips: For a result of `pure`, the most observed tips. A tree with more is treated as flagged.
    """
    data = within_tips(data, max_tips)
    if not isinstance(data, FixedShapes):
        return on_ensemble(function, data, names, shared, with_values)
    results = on_arrays(function, data, shared, with_values, max_tips=max_tips)
    return {name: results[name] for name in names}
