"""Statistics of alignments: checking their options, padding alignments into batches, and running them.

The statistics themselves are in `alignment` and `gaps`.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from zombi_jax.columns.fixed import AlignmentArrays, GeneAlignmentArrays
from zombi_jax.columns.ragged import Table
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.xla import numerics, require_x64
from zombi_jax.errors import LimitError, Status
from zombi_jax.execution import MAX_CAPACITY, whole_number
from zombi_jax.inputs.labels import match_names
from zombi_jax.sequences.named_models import MAX_STATES
from zombi_jax.sequences.read import ObservedAlignment
from zombi_jax.sequences.result import Alignments, Sequences
from zombi_jax.stats import alignment, gaps
from zombi_jax.stats.alignment import OF_PAIRS, OF_SITES, pair_statistics
from zombi_jax.stats.batches import collect_statistics, padded_size
from zombi_jax.stats.gaps import LENGTH_CLASSES, OF_DISTINCT_RUNS, OF_GAPS, OF_RUNS

_PIECE_ENTRIES = 2**21
_BATCH_CELLS = 2**21
_MOST_ROWS = 1024
NAMES = (*OF_SITES, "distinct_patterns", "pattern_counts", *OF_PAIRS, *OF_GAPS, *OF_RUNS, *OF_DISTINCT_RUNS)
MAX_PATTERNS = 2**18
_MOST = 2**31 - 1
TipsLike = Sequence[str | int] | np.ndarray  # tips by name, or by their places in the alignment


class AlignmentBatch(NamedTuple):
    """Some alignments of about the same size, which are computed together.

    Attributes:
        table: Sequences by replicate, in the column `states`.
        own: The rows of that table that are in this batch.
        rows: Their places in the result.
        shape: The replicates, sequences and sites that they are padded to.
    """

    table: Table
    own: np.ndarray
    rows: np.ndarray
    shape: tuple[int, ...]

    def arrays(self) -> AlignmentArrays:
        """The padded alignments."""
        is_consecutive = self.own[-1] - self.own[0] < len(self.own)
        table = self.table.take(slice(self.own[0], self.own[-1] + 1) if is_consecutive else self.own)
        cells, counts = table["states"][:, : self.shape[2]], np.zeros(self.shape[0], np.int32)
        states, counts[: len(self.own)] = np.full(self.shape, -1, cells.dtype), table.counts
        states[table.rows, np.arange(len(cells)) - table.offsets[table.rows], : cells.shape[1]] = cells
        fields: PyTree = states, counts, np.zeros(self.shape[0], np.int8)
        return AlignmentArrays(*fields)


def batches_of(
    table: Table, sites: np.ndarray, start: int, tips: int, extra: int
) -> Iterator[AlignmentBatch]:
    """Batches of the rows of a table that have any sequences, grouped by size.

    Args:
        sites: The length of each row's alignment.
        start: The place of the table's first row in the result.
        tips: The most sequences in any row.
        extra: How many pattern counts each row gives, which need memory too.
    """
    counts, longest = table.counts, padded_size(table["states"].shape[1], 4)
    sizes = padded_size(sites).clip(max=longest) << 32 | padded_size(counts).clip(max=padded_size(tips, 8))
    for size in np.unique(sizes[counts > 0]).tolist():
        (length, height), group = divmod(size, 2**32), np.flatnonzero((counts > 0) & (sizes == size))
        shape = min(max(_BATCH_CELLS // ((length + height) * height + extra), 1), _MOST_ROWS), height, length
        for own in np.split(group, range(shape[0], len(group), shape[0])):
            yield AlignmentBatch(table, own, start + own, shape)


def most_sequences(sequences: Sequences, family: int) -> int:
    """The largest number of sequences that the family has in any replicate."""
    if not sequences.on_gene_trees:
        return int(sequences.n_sequences.max(initial=0))
    tables = (sequences.tips_of(part, family) for part in sequences.pieces(_PIECE_ENTRIES))
    return max((int(table.counts.max(initial=0)) for table in tables), default=0)


def simulated_batches(sequences: Sequences, family: int, tips: int, extra: int) -> Iterator[AlignmentBatch]:
    """Batches of the alignments of one family. A stored ensemble is read a part at a time."""
    start = 0
    for part in sequences.pieces(_PIECE_ENTRIES):
        yield from batches_of(sequences.tips_of(part, family), part.columns["sites"], start, tips, extra)
        start += len(part)


class _Wanted(NamedTuple):
    """All that decides which program is compiled. `size` is the number of letters in the alphabet."""

    names: tuple[str, ...]
    size: int
    has_gaps: bool = True


def _of_one(wanted: _Wanted, chosen: Array, arrays: AlignmentArrays) -> dict[str, Array]:
    """The statistics of one alignment. `chosen` has the places of the `pattern_tips`."""
    (names, size, has_gaps), (states, count, status, _) = wanted, arrays
    values = alignment.site_statistics(states, count, size)
    if "distinct_patterns" in names:
        values["distinct_patterns"] = alignment.distinct_patterns(states, size)
    if "pattern_counts" in names:
        values["pattern_counts"] = alignment.pattern_counts(states, count, size, chosen)
    if any(name in OF_PAIRS for name in names):
        values |= pair_statistics(states, size, has_gaps)
    if any(name in OF_GAPS for name in names):
        values |= gaps.gap_statistics(states, count)
    if (distinct := any(name in OF_DISTINCT_RUNS for name in names)) or any(
        name in OF_RUNS for name in names
    ):
        values |= gaps.run_statistics(states, count, distinct)
    # A result of `pure` may have a larger alphabet than the caller said.
    is_defined = (status == 0) & (count > 0) & (jnp.int64(states.max()) < size)
    return {name: jnp.where(is_defined, jnp.float64(values[name]), jnp.nan) for name in names}


@partial(jax.jit, static_argnums=0)
def _of_many(wanted: _Wanted, chosen: Array, arrays: AlignmentArrays) -> dict[str, Array]:
    """`_of_one` over all the leading axes of the arrays."""
    function = partial(_of_one, wanted, chosen)
    for _ in arrays.states.shape[:-2]:
        function = jax.vmap(function)
    return function(arrays)


def _collected(
    batches: Iterable[AlignmentBatch], rows: int, tips: int, wanted: _Wanted, chosen: np.ndarray
) -> dict[str, np.ndarray]:
    axes: dict[str, tuple[int, ...]] = dict.fromkeys(OF_PAIRS, (tips, tips))
    axes |= dict.fromkeys(("gap_spectrum", "sequence_lengths"), (tips,))
    axes |= {"folded_spectrum": (tips // 2,), "gap_length_counts": (LENGTH_CLASSES,)}
    axes |= {"composition": (wanted.size,), "pattern_counts": (wanted.size ** len(chosen),)}
    shapes = {name: (rows, *axes.get(name, ())) for name in wanted.names}

    def work(batch: AlignmentBatch) -> dict[str, Array]:
        with on_host():
            return _of_many(wanted, chosen, batch.arrays())

    return collect_statistics(work, batches, shapes, tips * any(name in OF_PAIRS for name in shapes))


def _place(tip: object, known: list[str]) -> int:
    if not isinstance(tip, str):
        return whole_number("a place in pattern_tips", tip, 0, _MOST)
    (place,) = match_names([tip], known)
    if place < 0:
        advice = f"they are {str(known)[1:-1]:.200}" if known else "these rows share no names, so give places"
        raise ValueError(f"pattern_tips has {tip!r:.80}, which is none of the tips; {advice}")
    return place


def _chosen(
    data: Sequences | ObservedAlignment | AlignmentArrays, wanted: _Wanted, tips: TipsLike | None
) -> np.ndarray:
    """Check `pattern_tips`, and return their places in the alignment."""
    if "pattern_counts" not in wanted.names:
        return np.zeros(0, np.int32)
    if (
        tips is None
        or isinstance(tips, str)
        or not (isinstance(tips, Sequence) or np.ndim(tips) == 1)
        or not len(tips)
    ):
        raise TypeError(f"pattern_counts needs pattern_tips=, a list of names or places, not {tips!r:.80}")
    if wanted.size ** len(tips) > MAX_PATTERNS:
        raise LimitError(
            f"{len(tips):,} pattern_tips with {wanted.size} states have more than {MAX_PATTERNS:,} patterns"
        )
    names = getattr(data, "tip_names", [])
    if any(isinstance(tip, str) for tip in tips) and isinstance(data, Sequences) and not data.on_gene_trees:
        names = data._tip_names()
    return np.array([_place(tip, list(names) if np.ndim(names) == 1 else []) for tip in tips], np.int32)


def _family(sequences: Sequences, family: int | str | None) -> int:
    """Check `family`, and return its id.

    On gene trees an id that no replicate has is allowed, so that a row's statistics do not depend on the
    other rows.
    """
    if isinstance(family, str):
        return sequences.family_id(family)
    if family is None and sequences.on_gene_trees:
        raise ValueError("on gene trees, give family=, the id or the name of the family to summarize")
    return 0 if family is None else whole_number("family", family, 0, _MOST * sequences.on_gene_trees)


@partial(jax.jit, static_argnums=2)
def _of_family(data: GeneAlignmentArrays, family: int, tips: int) -> AlignmentArrays:
    """The alignment of one family, in `tips` rows. It is flagged if it has more sequences."""
    first, count = (x.sum(-1) for x in ((data.family >= 0) & (data.family < family), data.family == family))
    places = jnp.arange(tips)
    states = jnp.take_along_axis(data.states, (first[..., None] + places)[..., None], -2, mode="clip")
    states = jnp.where((places < count[..., None])[..., None], states, -1)
    return AlignmentArrays(states, count, jnp.where(count > tips, int(Status.SIZE_LIMIT), data.status))


def _family_arrays(data: GeneAlignmentArrays, family: int | str | None, tips: int | None) -> AlignmentArrays:
    """Check the options that pick one family's alignment from a result of `pure`, and pick it."""
    require_x64()
    if family is None:
        raise ValueError("on gene trees, give family=, the id of the family to summarize")
    rows = data.family.shape[-1] if tips is None else whole_number("tips", tips, 1, MAX_CAPACITY)
    with numerics():
        return _of_family(data, whole_number("family", family, 0, _MOST), rows)


def _on_arrays(
    data: AlignmentArrays, names: Sequence[str], states: int | None, pattern_tips: TipsLike | None
) -> dict[str, Array]:
    require_x64()
    if states is None:
        raise ValueError("AlignmentArrays need states=, the size of the alphabet")
    wanted, cells = _Wanted(tuple(names), whole_number("states", states, 2, MAX_STATES)), jnp.asarray(data[0])
    if cells.ndim < 2 or 0 in cells.shape[-2:] or not jnp.issubdtype(cells.dtype, jnp.signedinteger):
        raise ValueError(f"an alignment is signed integers by tip and site, not {cells.dtype}{cells.shape}")
    with numerics():
        count, status = (jnp.broadcast_to(x, cells.shape[:-2]) for x in data[1:3])
        arrays = AlignmentArrays(cells, count, status)
        return _of_many(wanted, _chosen(data, wanted, pattern_tips), arrays)


def summarize(
    data: Sequences | Alignments | ObservedAlignment | AlignmentArrays | GeneAlignmentArrays,
    names: Sequence[str],
    *,
    family: int | str | None = None,
    pattern_tips: TipsLike | None = None,
    states: int | None = None,
    tips: int | None = None,
) -> dict[str, PyTree]:
    """Compute the statistics of alignments that have these names.

    Args:
        family: On gene trees, the id or the name of the family whose alignment is meant.
        pattern_tips: The sequences whose patterns are counted, by name or by place in the alignment.
        states: The size of the alphabet of a result of `pure`. Other data know theirs.
        tips: For `GeneAlignmentArrays`, the most sequences that the family may have, by default those of all
            families. Fewer take less time and memory, and a replicate with more gets NaN.
    """
    if isinstance(data, GeneAlignmentArrays):
        return _on_arrays(_family_arrays(data, family, tips), names, states, pattern_tips)
    if tips is not None:
        raise ValueError("tips= is for GeneAlignmentArrays; other data know how many sequences they have")
    if family is not None and isinstance(data, AlignmentArrays | ObservedAlignment):
        raise ValueError("family= is for simulations on gene trees; these data are of one family")
    if isinstance(data, AlignmentArrays):
        return _on_arrays(data, names, states, pattern_tips)
    if not isinstance(data, ObservedAlignment):
        data = data.as_ensemble()
        data.require_sites()
    wanted = _Wanted(tuple(names), len(data.alphabet), isinstance(data, ObservedAlignment) or data.has_gaps)
    if states not in (None, wanted.size):
        raise ValueError(f"states is {states!r:.80}, but the alphabet has {wanted.size} letters")
    chosen = _chosen(data, wanted, pattern_tips)
    extra = wanted.size ** len(chosen)
    if isinstance(data, ObservedAlignment):
        rows, sites = np.array([data.states.shape]).T
        batches = batches_of(Table.of(rows, {"states": data.states}), sites, 0, rows[0], extra)
        return _collected(batches, 1, int(rows[0]), wanted, chosen)
    number = _family(data, family)
    most = most_sequences(data, number)
    return _collected(simulated_batches(data, number, most, extra), len(data), most, wanted, chosen)
