"""The public calls that give trees the two forms which PhyloDeep's networks take (Voznica et al. 2022)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from zombi_jax.encode.phylodeep_summary import NAMES, Listing, statistics_of
from zombi_jax.encode.tensor import Encoder, Slots
from zombi_jax.encode.vectors import MAX_WIDTH, WidthError, blank_tensor, check_trees, fill_slots
from zombi_jax.engine.chunks import in_order
from zombi_jax.engine.xla import numerics
from zombi_jax.errors import LengthError, Status
from zombi_jax.execution import check_on_limit, whole_number
from zombi_jax.inputs.bounds import FRACTION
from zombi_jax.inputs.checks import check, real_array
from zombi_jax.inputs.traced import namespace
from zombi_jax.stats.apply import (
    FixedShapes,
    TreeChunk,
    TreeData,
    chunks_of,
    ensemble_of,
    on_arrays,
    tree_and_status,
    within_tips,
)
from zombi_jax.stats.batches import padded_size
from zombi_jax.stats.forest import SpeciesForest, root_times

PHYLODEEP_STATISTICS = NAMES
_CHUNK_SLOTS = 2**18
_BLOCK_ITEMS = 2**14  # in the lists that NumPy works on at a time, so that they stay in the cache


class PhyloDeepInput(NamedTuple):
    """Trees as the input of one of PhyloDeep's networks. The arrays are JAX's if the trees came from `pure`.

    Attributes:
        values: A row of numbers for each replicate.
        scale: Each tree's mean branch length, with the stem as a branch. It is the unit of time in `values`,
            so divide a period by it for training, and multiply an estimate by it.
        status: The status of each replicate, or `SIZE_LIMIT` if it has too many tips. Unless it is 0, the
            row's values and scale are NaN.
    """

    values: np.ndarray | jax.Array
    scale: np.ndarray | jax.Array
    status: np.ndarray | jax.Array


def _probabilities(data: TreeData, given: ArrayLike) -> np.ndarray:
    """Check the data and their sampling probability, and give that for each replicate."""
    check_trees(data)
    name = "sampling_probability"
    shape = (
        jnp.shape(tree_and_status(data)[1]) if isinstance(data, FixedShapes) else (len(ensemble_of(data)),)
    )
    if (values := real_array(name, given)).shape not in ((), shape):
        raise LengthError(f"{name} must be one number or have the shape {shape}, not {values.shape}", name)
    if values.ndim > 1:
        return check(name, values.ravel(), FRACTION).reshape(shape)
    return namespace(values).broadcast_to(check(name, values, FRACTION), shape)


def _finished(values: np.ndarray, scale: np.ndarray, status: np.ndarray) -> PhyloDeepInput:
    xp = namespace(values, status)
    scale = xp.where((status == 0) & (scale > 0), scale, np.nan)
    return PhyloDeepInput(xp.where(scale[..., None] > 0, values, np.nan), scale, status)


@dataclass(frozen=True)
class _WithStems:
    """The `ForestFunction` that gives the slots of CBLV and the length of each stem."""

    encoder: Encoder

    def __call__(self, forest: SpeciesForest, _: None) -> tuple[Slots, jax.Array]:
        joins, n_tips = self.encoder.pruned(forest)[1:]
        # Of two daughters that tie, PhyloDeep takes the first, and our ladder the second.
        mirrored = joins._replace(left=joins.right, right=joins.left)
        return self.encoder.slots(forest, mirrored, n_tips), root_times(forest, joins)


@np.errstate(all="ignore")
def _vectors(
    table: np.ndarray, stems: np.ndarray, n_tips: np.ndarray, chances: np.ndarray, status: np.ndarray
) -> PhyloDeepInput:
    """PhyloDeep's vectors, from a `table` of CBLV's slots in which those without a tip are 0."""
    xp = namespace(table)
    scale = xp.where(n_tips > 0, stems + table[..., 2].sum(-1) + table[..., 3].sum(-1), 0) / (2 * n_tips - 1)
    halves = (table[..., column] / scale[..., None] for column in (1, 0))
    values = xp.concatenate([y for x in halves for y in (x[..., :-1], chances[..., None], x[..., -1:])], -1)
    return _finished(values, scale, xp.where(n_tips > table.shape[-2], np.int8(Status.SIZE_LIMIT), status))


def _joined(
    work: Callable[[TreeChunk], PhyloDeepInput], data: TreeData, columns: int, most_rows: int
) -> PhyloDeepInput:
    """Run `work` on each chunk of an ensemble, and join the results."""
    assert not isinstance(data, FixedShapes)
    rows = len(ensemble := ensemble_of(data))
    joined: list[np.ndarray] = [
        blank_tensor((rows, columns), np.dtype(float)),
        np.empty(rows),
        np.empty(rows, np.int8),
    ]

    def fill(chunk: TreeChunk) -> None:
        for whole, own in zip(joined, work(chunk), strict=True):
            whole[chunk.rows] = own

    list(in_order(fill, chunks_of(ensemble, most_rows)))
    return PhyloDeepInput(*joined)


def _cblv_of_chunk(encoder: Encoder, chances: np.ndarray, on_limit: str, chunk: TreeChunk) -> PhyloDeepInput:
    (slots, stems), columns = chunk.run(_WithStems(encoder), None, False), chunk.part.columns
    n_tips, table = slots.n_tips[: len(chunk.part)], np.zeros((len(chunk.part), encoder.width, 4))
    if on_limit == "raise" and (wide := np.flatnonzero(n_tips > encoder.width)).size:
        raise WidthError(
            f"replicate {columns['replicate'][wide[0]]} has {n_tips[wide[0]]:,} tips, but width is "
            f"{encoder.width:,}; raise width, or leave such rows empty with on_limit='flag'"
        )
    fill_slots(encoder, slots, table)
    return _vectors(table, stems[: len(table)], n_tips, chances[chunk.rows], columns["status"])


def phylodeep_cblv(
    data: TreeData, sampling_probability: ArrayLike, width: int = 500, *, on_limit: str = "raise"
) -> PhyloDeepInput:
    """Encode trees as PhyloDeep's CBLV, a vector of `2 * width + 2` numbers in units of the mean branch.

    Its first half has the depths of the ladderised tree's nodes, after a 0, and its second half the distance
    of each tip from the node to its left. The last but one of each half is the sampling probability.

    Args:
        data: Trees, or the traits or joint runs on them: an ensemble, one replicate, or a result of `pure`.
        sampling_probability: The chance that a host is sampled on removal, for all trees or for each.
        width: The most tips that fit. PhyloDeep's own networks take 200 for trees of under 200 tips, and
            otherwise 500.
        on_limit: "raise" an error for a tree that does not fit, or "flag" it in `status`. With a result of
            `pure` it is always flagged.

    Example:
        >>> from zombi_jax.species import parse_trees
        >>> tree = parse_trees("((A:1,B:3):1,(C:2,D:0.5):1):5.5;", ragged="sampled")
        >>> phylodeep_cblv(tree, 0.3, width=5).values.tolist()
        [[0.0, 0.5, 0.0, 0.5, 0.3, 0.0, 2.0, 0.5, 1.5, 0.25, 0.3, 0.0]]
    """
    check_on_limit(on_limit)
    chances, width = _probabilities(data, sampling_probability), whole_number("width", width, 1, MAX_WIDTH)
    encoder = Encoder("cblv", width, rescale=False, all_tips=False, thin=False, shuffle=False, kind=None)
    if not isinstance(data, FixedShapes):
        work = partial(_cblv_of_chunk, encoder, chances, on_limit)
        return _joined(work, data, 2 * width + 2, max(1, _CHUNK_SLOTS // width))
    with numerics():
        slots, stems = on_arrays(_WithStems(encoder), data, None, False, max_tips=width)
        table = jnp.where((jnp.arange(width) < slots.shown[..., None])[..., None], slots.table, 0)
        return _vectors(table, stems, slots.n_tips, chances, tree_and_status(data)[1])  # type: ignore[arg-type]


def _with_chances(
    values: np.ndarray, scale: np.ndarray, chances: np.ndarray, status: np.ndarray
) -> PhyloDeepInput:
    return _finished(namespace(values).concatenate([values, chances[..., None]], -1), scale, status)


def _statistics_of_chunk(chances: np.ndarray, chunk: TreeChunk) -> PhyloDeepInput:
    """Trees of about one size are taken together, so that their lists need little padding."""
    (numbers, lists), count = chunk.run(Listing(), None, False), len(chunk.part)
    first, sizes = numbers.pop("first"), padded_size(numbers["tips"][:count], 4)
    values, scale = np.empty((count, len(NAMES) - 1)), np.empty(count)
    lists = {name: np.append(x, np.zeros(sizes.max(initial=0), x.dtype)) for name, x in lists.items()}
    for size in np.unique(sizes).tolist():
        group, windows = (
            np.flatnonzero(sizes == size),
            {k: sliding_window_view(x, size) for k, x in lists.items()},
        )
        for rows in np.array_split(group, min(len(group), 1 + len(group) * size // _BLOCK_ITEMS)):
            own = {name: x[first[rows]] for name, x in windows.items()}
            values[rows], scale[rows] = statistics_of({name: x[rows] for name, x in numbers.items()}, own)
    return _with_chances(values, scale, chances[chunk.rows], chunk.part.columns["status"])


def phylodeep_statistics(
    data: TreeData, sampling_probability: ArrayLike, *, max_tips: int | None = None
) -> PhyloDeepInput:
    """Compute PhyloDeep's 99 summary statistics, in units of the mean branch.

    `encode.PHYLODEEP_STATISTICS` has their names. A tree of under three tips gives NaN.

    Args:
        data, sampling_probability: As for `phylodeep_cblv`.
        max_tips: For a result of `pure`, the most tips. It spares the work on padding. A tree with more gets
            the status `SIZE_LIMIT`.
    """
    chances, data = _probabilities(data, sampling_probability), within_tips(data, max_tips)
    if not isinstance(data, FixedShapes):
        return _joined(partial(_statistics_of_chunk, chances), data, len(NAMES), _CHUNK_SLOTS)
    with numerics():
        listed = on_arrays(Listing(max_tips), data, None, False, max_tips=max_tips)
        return _with_chances(*statistics_of(*listed), chances, tree_and_status(data)[1])  # type: ignore[arg-type]
