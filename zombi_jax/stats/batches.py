"""Genomes as padded batches, and the statistics of batches gathered into arrays.

Sizes are rounded up, so that few shapes are ever compiled.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from zombi_jax.columns.fixed import CountArrays
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.chunks import in_order
from zombi_jax.engine.host import host_memory
from zombi_jax.errors import LimitError
from zombi_jax.genomes import log
from zombi_jax.genomes.forest import SpeciesIndex
from zombi_jax.genomes.profiles import blank_profiles, fill_profiles
from zombi_jax.genomes.read import ObservedGenomes
from zombi_jax.genomes.result import Genomes
from zombi_jax.stats.gene_content import Kinship, kinship_of
from zombi_jax.stats.gene_order import Orders
from zombi_jax.trees.nodes import EXTANT

_PAIR_BYTES = 40  # while one replicate is worked on


def collected(
    function: Callable[[Any], Mapping[str, Any]],
    batches: Iterable[Any],
    shapes: Mapping[str, tuple[int, ...]],
    paired: int,
) -> dict[str, np.ndarray]:
    """What `function` gives for each batch, at its `rows`. All pairs of `paired` tips are worked on."""
    size = 8 * sum(np.prod(shape, dtype=float) for shape in shapes.values()) + _PAIR_BYTES * paired**2
    if size > host_memory() / 2:
        largest = max(shapes, key=lambda name: np.prod(shapes[name], dtype=float))
        raise LimitError(
            f"these statistics would take {size / 1e9:,.1f} GB, and {largest} has the shape "
            f"{shapes[largest]}; leave out those of pairs and patterns, or take some rows at a time, "
            "as in result[:1000]"
        )
    results = {name: np.full(shape, np.nan) for name, shape in shapes.items()}

    def work(batch: Any) -> None:
        for name, values in function(batch).items():
            within: Any = [slice(min(x)) for x in zip(values.shape[1:], shapes[name][1:], strict=True)]
            results[name][batch.rows, *within] = np.asarray(values)[: len(batch.rows), *within]

    list(in_order(work, batches))
    return results


_PIECE_ENTRIES = 2**23
_BATCH_CELLS = 2**19
_MOST_ROWS = 1024


class Batch(NamedTuple):
    """The `rows` of the result that the first rows of some padded arrays stand for."""

    rows: np.ndarray
    arrays: CountArrays
    kin: Kinship | None
    orders: Orders | None


def room_for(sizes: np.ndarray | int, steps: int = 1) -> np.ndarray:
    """Sizes rounded up to one of `steps` values in each doubling, and to at least 8."""
    sizes = np.maximum(sizes, 8)
    unit = 2 ** np.log2(sizes).astype(np.int64) // steps
    return -(-sizes // unit) * unit


def _padded(values: np.ndarray, *shape: int) -> np.ndarray:
    padded = np.zeros(shape + values.shape[len(shape) :], values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def _count_arrays(counts: np.ndarray, *numbers: np.ndarray) -> CountArrays:
    columns = (_padded(x.astype(np.int32), len(counts)) for x in numbers)
    return CountArrays(counts, *columns, np.zeros(len(counts), np.int8))  # type: ignore[call-arg]


def _orders(chromosomes: Table, genome: np.ndarray, circular: np.ndarray, rows: int, width: int) -> Orders:
    """`chromosomes` has a row of `gene` for each. Their `genome`, `row * width + tip`, must not descend."""
    firsts = np.searchsorted(genome, np.arange(rows * width + 1))
    starts, number = chromosomes.offsets[firsts], np.arange(len(genome)) - firsts[genome]
    sizes = np.diff(starts)
    has_gene = np.arange(int(room_for(sizes.max()))) < sizes[:, None]
    gene, chromosome = np.full(has_gene.shape, -1, np.int32), np.zeros(has_gene.shape, np.int32)
    gene[has_gene], chromosome[has_gene] = chromosomes["gene"], chromosomes.spread(number.astype(np.int32))
    ring_end = np.full((rows * width, int(room_for(np.diff(firsts).max()))), -1, np.int32)
    ring_end[genome, number] = np.where(circular, chromosomes.offsets[1:] - starts[genome] - 1, -1)
    return Orders(*(x.reshape(rows, width, -1).swapaxes(1, 2) for x in (gene, chromosome, ring_end)))


def _simulated_orders(part: Part, species_index: SpeciesIndex, rows: int, width: int) -> Orders:
    karyotypes, genes = part.tables[log.KARYOTYPES], part.tables[log.GENES]
    is_tip, entries = species_index.nodes.fate == EXTANT, species_index.entries(karyotypes, "lineage")
    tips_before = offsets_of(is_tip)
    genome = (
        karyotypes.rows * width + tips_before[entries] - karyotypes.spread(tips_before[species_index.roots])
    )
    chosen = np.flatnonzero(is_tip[entries])
    chosen = chosen[np.argsort(genome[chosen], kind="stable")]
    chromosomes = Table.of(karyotypes["length"], part.tables[log.ORDERS].columns).take(chosen)
    lines = genes.only(~log.is_loss(genes["kind"]))
    code = chromosomes["gene"] + chromosomes.spread(2 * lines.offsets[karyotypes.rows[chosen]])
    by_code = (2 * lines["family"][:, None] + np.arange(2, dtype=np.int32)).ravel()
    by_family = Table(chromosomes.offsets, {"gene": by_code[code]})
    return _orders(by_family, genome[chosen], karyotypes["circular"][chosen], rows, width)


def _longest_genomes(part: Part) -> np.ndarray:
    """For each row, the most genes that a node has. The chromosomes of a node are together."""
    karyotypes, longest = part.tables[log.KARYOTYPES], np.zeros(len(part), np.int64)
    firsts = np.flatnonzero(np.diff(karyotypes.rows << 32 | karyotypes["lineage"], prepend=-1))
    np.maximum.at(longest, karyotypes.rows[firsts], np.add.reduceat(karyotypes["length"], firsts))
    return longest


def _batch(genomes: Genomes, part: Part, shape: tuple[int, ...], kin: bool, orders: bool) -> Batch:
    families, tips = part.columns["families"], part.columns["n_extant"]
    species_index, (rows, _, width) = genomes.species_index_of(part) if kin or orders else None, shape
    fill_profiles(counts := blank_profiles(shape), part, genomes.counts_of(part, species_index))
    return Batch(
        np.arange(len(part)),
        _count_arrays(counts, families, families - part.columns["origination"], tips),
        Kinship(*(_padded(x, rows) for x in kinship_of(species_index, width)))
        if species_index and kin
        else None,
        _simulated_orders(part, species_index, rows, width) if species_index and orders else None,
    )


def simulated_batches(genomes: Genomes, kin: bool, orders: bool, pairs: bool) -> Iterator[Batch]:
    """The complete rows, each among others of about its size. `pairs` allows for pairs of tips."""
    widest, start = room_for(genomes.n_extant.max(initial=0), 4), 0
    for part in genomes.pieces(_PIECE_ENTRIES):
        complete, lengths = part.columns["status"] == 0, part.columns["families"]
        if orders:
            # A few families may have very many copies, and the other rows must not be padded to those.
            lengths = np.maximum(lengths, _longest_genomes(part))
        sizes = room_for(lengths) << 32 | room_for(part.columns["n_extant"]).clip(max=widest)
        for size in np.unique(sizes[complete]).tolist():
            (families, width), group = divmod(size, 2**32), np.flatnonzero(complete & (sizes == size))
            cells = (families + pairs * width) * width * (width if orders else 1)
            shape = min(max(_BATCH_CELLS // cells, 1), _MOST_ROWS), families, width
            for rows in np.split(group, range(shape[0], len(group), shape[0])):
                is_run = rows[-1] - rows[0] < len(rows)  # which can be taken without a copy
                own = part.take(slice(rows[0], rows[-1] + 1) if is_run else rows)
                yield _batch(genomes, own, shape, kin, orders)._replace(rows=start + rows)
        start += len(part)


def observed_batch(data: ObservedGenomes, species_index: SpeciesIndex | None, orders: bool) -> Batch:
    """Real data as a batch of one. Every family counts as a founder."""
    families, tips = np.array([data.profiles.shape]).T
    width = int(room_for(tips[0], 4))
    counts = _padded(data.profiles[None], 1, int(room_for(families[0])), width)
    arrays = _count_arrays(counts, families, families, tips)
    if orders and data.orders is None:
        raise ValueError("a count table has no gene orders; give them to genomes.from_orders")
    padded = _orders(*data.orders, 1, width) if orders and data.orders else None
    return Batch(np.arange(1), arrays, species_index and kinship_of(species_index, width), padded)
