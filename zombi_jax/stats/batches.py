"""Padded batches of genomes, and the collection of any batches' statistics into whole arrays.

A compiled function needs arrays of fixed shape. So replicates of about the same size are padded to one shape
and computed together, and sizes are rounded up, so that few shapes are ever compiled.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import PyTree

from zombi_jax.columns.fixed import CountArrays
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.chunks import in_order
from zombi_jax.engine.host import host_memory
from zombi_jax.errors import LimitError
from zombi_jax.genomes.forest import SpeciesIndex
from zombi_jax.genomes.profiles import blank_profiles, fill_profiles
from zombi_jax.genomes.read import ObservedGenomes
from zombi_jax.genomes.result import Genomes
from zombi_jax.stats.gene_content import Kinship, kinship_of
from zombi_jax.stats.gene_order import Orders
from zombi_jax.trees.nodes import is_sample, sample_counts

_PAIR_BYTES = 40  # the memory for each pair of tips while one replicate is worked on
_PIECE_ENTRIES = 2**23
_BATCH_CELLS = 2**19
_MOST_ROWS = 1024


def collect_statistics(
    function: Callable[[PyTree], Mapping[str, Array]],
    batches: Iterable[PyTree],
    shapes: Mapping[str, tuple[int, ...]],
    paired: int,
) -> dict[str, np.ndarray]:
    """Compute the statistics of each batch on all cores, and gather them into arrays that are otherwise NaN.

    Args:
        function: Gives the padded statistics of a batch, by name.
        batches: Each has `rows`, the places of its replicates in the result.
        shapes: The shape of each statistic in the result.
        paired: The number of tips if all their pairs are compared, and otherwise 0. It counts towards the
            memory that is needed.
    """
    size = 8 * sum(np.prod(shape, dtype=float) for shape in shapes.values()) + _PAIR_BYTES * paired**2
    if size > host_memory() / 2:
        largest = max(shapes, key=lambda name: np.prod(shapes[name], dtype=float))
        raise LimitError(
            f"these statistics would take {size / 1e9:,.1f} GB, and {largest} has the shape "
            f"{shapes[largest]}; leave out those of pairs and patterns, or take some rows at a time, "
            "as in result[:1000]"
        )
    results = {name: np.full(shape, np.nan) for name, shape in shapes.items()}

    def work(batch: PyTree) -> None:
        for name, values in function(batch).items():
            within: PyTree = [slice(min(x)) for x in zip(values.shape[1:], shapes[name][1:], strict=True)]
            results[name][batch.rows, *within] = np.asarray(values)[: len(batch.rows), *within]

    list(in_order(work, batches))
    return results


class GenomeBatch(NamedTuple):
    """The genomes of some replicates, padded to one shape.

    Attributes:
        rows: The places of the replicates in the result. Any further rows of the arrays are padding.
        arrays: Their copy numbers.
        kin: How their tips are related, if a statistic needs that.
        orders: Their gene orders, if a statistic needs those.
    """

    rows: np.ndarray
    arrays: CountArrays
    kin: Kinship | None
    orders: Orders | None


def padded_size(sizes: np.ndarray | int, steps: int = 1) -> np.ndarray:
    """Round sizes up to at least 8, and to one of `steps` evenly spaced values in each doubling."""
    sizes = np.maximum(sizes, 8)
    unit = 2 ** np.log2(sizes).astype(np.int64) // steps
    return -(-sizes // unit) * unit


def _padded(values: np.ndarray, *shape: int) -> np.ndarray:
    padded = np.zeros(shape + values.shape[len(shape) :], values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def _count_arrays(counts: np.ndarray, *numbers: np.ndarray) -> CountArrays:
    """Padded counts, with each row's `numbers` of families, founders and tips, and a status of 0."""
    columns = (_padded(x.astype(np.int32), len(counts)) for x in numbers)
    fields: PyTree = counts, *columns, np.zeros(len(counts), np.int8)
    return CountArrays(*fields)


def _orders(chromosomes: Table, genome: np.ndarray, circular: np.ndarray, rows: int, width: int) -> Orders:
    """Lay chromosomes out as the padded `Orders` of `rows` replicates with `width` tips.

    Args:
        chromosomes: For each chromosome, a row with the column `gene`.
        genome: The genome that each belongs to, as `row * width + tip`. These must be sorted.
        circular: Whether each is circular.
    """
    firsts = np.searchsorted(genome, np.arange(rows * width + 1))
    starts, number = chromosomes.offsets[firsts], np.arange(len(genome)) - firsts[genome]
    sizes = np.diff(starts)
    has_gene = np.arange(int(padded_size(sizes.max()))) < sizes[:, None]
    gene, chromosome = np.full(has_gene.shape, -1, np.int32), np.zeros(has_gene.shape, np.int32)
    gene[has_gene], chromosome[has_gene] = chromosomes["gene"], chromosomes.spread(number.astype(np.int32))
    ring_end = np.full((rows * width, int(padded_size(np.diff(firsts).max()))), -1, np.int32)
    ring_end[genome, number] = np.where(circular, chromosomes.offsets[1:] - starts[genome] - 1, -1)
    fields: PyTree = [x.reshape(rows, width, -1).swapaxes(1, 2) for x in (gene, chromosome, ring_end)]
    return Orders(*fields)


def _simulated_orders(
    genomes: Genomes, part: Part, species_index: SpeciesIndex, rows: int, width: int
) -> Orders:
    """The gene orders at the extant tips of some replicates, with each gene replaced by its family."""
    karyotypes = genomes.chromosomes_of(part)
    is_tip, entries = is_sample(species_index.nodes.fate), species_index.entries(karyotypes, "lineage")
    tips_before = offsets_of(is_tip)
    genome = (
        karyotypes.rows * width + tips_before[entries] - karyotypes.spread(tips_before[species_index.roots])
    )
    chosen = np.flatnonzero(is_tip[entries])
    chosen = chosen[np.argsort(genome[chosen], kind="stable")]
    by_family = genomes.gene_orders_of(part, chosen)
    return _orders(by_family, genome[chosen], karyotypes["circular"][chosen], rows, width)


def _longest_genomes(karyotypes: Table) -> np.ndarray:
    """For each row, the size of its largest genome. The table lists the chromosomes of a node together."""
    longest = np.zeros(len(karyotypes.counts), np.int64)
    firsts = np.flatnonzero(np.diff(karyotypes.rows << 32 | karyotypes["lineage"], prepend=-1))
    np.maximum.at(longest, karyotypes.rows[firsts], np.add.reduceat(karyotypes["length"], firsts))
    return longest


def _batch(genomes: Genomes, part: Part, shape: tuple[int, ...], kin: bool, orders: bool) -> GenomeBatch:
    families, tips = part.columns["families"], sample_counts(part)
    species_index, (rows, _, width) = genomes.species_index_of(part) if kin or orders else None, shape
    fill_profiles(counts := blank_profiles(shape), part, genomes.counts_of(part, species_index))
    return GenomeBatch(
        np.arange(len(part)),
        _count_arrays(counts, families, families - part.columns["origination"], tips),
        Kinship(*(_padded(np.asarray(x), rows) for x in kinship_of(species_index, width)))
        if species_index and kin
        else None,
        _simulated_orders(genomes, part, species_index, rows, width) if species_index and orders else None,
    )


def simulated_batches(genomes: Genomes, kin: bool, orders: bool, pairs: bool) -> Iterator[GenomeBatch]:
    """Batches of the replicates that are not flagged, grouped by size.

    `kin` and `orders` ask for those fields of a batch. `pairs` makes batches smaller, to leave memory for
    matrices of tips.
    """
    widest, start = padded_size(genomes.n_samples.max(initial=0), 4), 0
    for part in genomes.pieces(_PIECE_ENTRIES):
        complete, lengths = part.columns["status"] == 0, part.columns["families"]
        if orders:
            # A few families may have very many copies, and the other rows must not be padded to those.
            lengths = np.maximum(lengths, _longest_genomes(genomes.chromosomes_of(part)))
        sizes = padded_size(lengths) << 32 | padded_size(sample_counts(part)).clip(max=widest)
        for size in np.unique(sizes[complete]).tolist():
            (families, width), group = divmod(size, 2**32), np.flatnonzero(complete & (sizes == size))
            cells = (families + pairs * width) * width * (width if orders else 1)
            shape = min(max(_BATCH_CELLS // cells, 1), _MOST_ROWS), families, width
            for rows in np.split(group, range(shape[0], len(group), shape[0])):
                is_consecutive = rows[-1] - rows[0] < len(
                    rows
                )  # consecutive rows can be taken without a copy
                own = part.take(slice(rows[0], rows[-1] + 1) if is_consecutive else rows)
                yield _batch(genomes, own, shape, kin, orders)._replace(rows=start + rows)
        start += len(part)


def observed_batch(data: ObservedGenomes, species_index: SpeciesIndex | None, orders: bool) -> GenomeBatch:
    """Real data as a batch of one replicate. Every family counts as having been there at time 0."""
    families, tips = np.array([data.profiles.shape]).T
    width = int(padded_size(tips[0], 4))
    counts = _padded(data.profiles[None], 1, int(padded_size(families[0])), width)
    arrays = _count_arrays(counts, families, families, tips)
    if orders and data.orders is None:
        raise ValueError("a count table has no gene orders; give them to genomes.from_orders")
    padded = _orders(*data.orders, 1, width) if orders and data.orders else None
    return GenomeBatch(np.arange(1), arrays, species_index and kinship_of(species_index, width), padded)
