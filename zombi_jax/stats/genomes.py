"""Statistics of genomes: checking their options, and running one compiled function on any kind of data.

The statistics themselves are in `gene_content` and `gene_order`.
"""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from zombi_jax.columns.fixed import CountArrays, GenomeArrays, TreeArrays
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.xla import numerics, require_x64
from zombi_jax.execution import true_or_false, whole_number
from zombi_jax.genomes.forest import SpeciesIndex, species_index_of
from zombi_jax.genomes.read import ObservedGenomes, one_tree
from zombi_jax.genomes.result import Genome, Genomes
from zombi_jax.inputs.checks import real_array
from zombi_jax.species.result import SpeciesTree, SpeciesTrees
from zombi_jax.stats import gene_content, gene_order
from zombi_jax.stats.batches import GenomeBatch, collect_statistics, observed_batch, simulated_batches
from zombi_jax.stats.gene_content import (
    Filters,
    Kinship,
    by_time,
    count_statistics,
    kinship_of,
    root_clades,
    seen_counts,
)
from zombi_jax.stats.gene_order import Orders, order_statistics
from zombi_jax.trees.nodes import Nodes, siblings_of

NAMES = (*gene_content.NAMES, *gene_order.NAMES)
OF_PAIRS = ("shared_families", *gene_order.NAMES)
_OF_TIPS = ("genome_sizes", "frequency_spectrum")
_MOST = 2**31 - 1


class _Wanted(NamedTuple):
    """All that decides which program is compiled.

    These are options of `summarize`, and `alike` and `rings`, which tell `order_statistics` about the data.
    """

    names: tuple[str, ...]
    at_root: bool
    last_size: int
    core: bool
    signed: bool
    alike: bool = False
    rings: bool = False


def _kinship(tree: TreeArrays, width: int) -> Kinship:
    """The kinship of the tips of one tree, which is in JAX."""
    offsets: PyTree = jnp.stack([0, tree.n_nodes], dtype=jnp.int32)
    nodes = Nodes(offsets, tree.parent, tree.end, tree.fate, siblings_of(tree.parent))
    return Kinship(*(each[0] for each in kinship_of(species_index_of(nodes, np.zeros(1, int)), width)))


def _of_one(
    wanted: _Wanted, filters: Filters, edges: PyTree, arrays: CountArrays, kin: PyTree, orders: Orders | None
) -> dict[str, Array]:
    """The statistics of one replicate. `edges` and `kin` are None unless an option needs them.

    `kin` is a `Kinship`, or the `TreeArrays` to make it from.
    """
    if isinstance(kin, TreeArrays):
        kin = _kinship(kin, arrays.counts.shape[1])
    counts = seen_counts(arrays, filters, root_clades(kin) if wanted.at_root else None)
    values = count_statistics(counts, arrays.n_extant, wanted.last_size)
    if orders is not None:
        single = counts == 1
        if wanted.core:
            single &= single.sum(1, keepdims=True) == arrays.n_extant
        values |= order_statistics(orders, single, wanted.alike, wanted.signed, wanted.rings)
    is_tip = jnp.arange(counts.shape[1]) < arrays.n_extant
    for name in set(OF_PAIRS).intersection(wanted.names):
        pairs = jnp.where(is_tip & is_tip[:, None], values[name], jnp.nan)
        values[name] = pairs if edges is None else by_time(pairs, kin, edges)
    return {name: jnp.where(arrays.status == 0, jnp.float64(values[name]), jnp.nan) for name in wanted.names}


@partial(jax.jit, static_argnums=0)
def _of_many(
    wanted: _Wanted, filters: Filters, edges: PyTree, arrays: CountArrays, *others: PyTree
) -> dict[str, Array]:
    """`_of_one` over all the leading axes of the arrays."""
    function = partial(_of_one, wanted, filters, edges)
    for _ in arrays.counts.shape[:-2]:
        function = jax.vmap(function)
    return function(arrays, *others)


def _species_index(tree: SpeciesTree | SpeciesTrees | None) -> SpeciesIndex:
    if tree is None:
        raise ValueError("at_root and time_bins need the tree of these data; give it as tree=")
    return species_index_of(one_tree(tree).nodes, np.zeros(1, int))


def _on_tree(arrays: CountArrays, tree: SpeciesTree | SpeciesTrees | None) -> tuple[CountArrays, Kinship]:
    """Flag the rows of `CountArrays` that have another number of tips than the tree, and add its kinship."""
    species_index, tips, shape = _species_index(tree), one_tree(tree).n_samples, arrays.counts.shape
    if tips > shape[-1]:
        raise ValueError(f"the tree has {tips:,} extant tips, but the counts have {shape[-1]:,} columns")
    kin = Kinship(
        *(jnp.broadcast_to(x[0], (*shape[:-2], shape[-1])) for x in kinship_of(species_index, shape[-1]))
    )
    return arrays._replace(status=jnp.where(arrays.n_extant == tips, arrays.status, 1)), kin


def _have_same_markers(arrays: CountArrays) -> bool:
    n_tips = np.count_nonzero(arrays.counts == 1, axis=-1)
    return bool(((n_tips == 0) | (n_tips == arrays.n_extant[:, None])).all())


def _collected(
    batches: Iterable[GenomeBatch],
    rows: int,
    tips: int,
    wanted: _Wanted,
    filters: Filters,
    edges: np.ndarray | None,
) -> dict[str, np.ndarray]:
    axes = dict.fromkeys(OF_PAIRS, (tips, tips) if edges is None else (len(edges) - 1,))
    axes |= dict.fromkeys(_OF_TIPS, (tips,)) | {"family_sizes": (wanted.last_size,)}
    shapes = {name: (rows, *axes.get(name, ())) for name in wanted.names}

    def work(batch: GenomeBatch) -> dict[str, Array]:
        own = wanted
        if batch.orders is not None:
            alike = wanted.core or _have_same_markers(batch.arrays)
            own = wanted._replace(alike=alike, rings=bool((batch.orders.ring_end >= 0).any()))
        with on_host():
            return _of_many(own, filters, edges, *batch[1:])

    return collect_statistics(work, batches, shapes, tips * any(name in OF_PAIRS for name in shapes))


def _checked_edges(time_bins: ArrayLike) -> np.ndarray:
    edges = real_array("time_bins", time_bins, "the edges of the bins")
    if edges.ndim != 1 or len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
        raise ValueError(f"time_bins must be two or more rising edges, not {time_bins!r:.80}")
    return edges


def summarize(
    data: Genomes | Genome | ObservedGenomes | CountArrays | GenomeArrays,
    names: list[str],
    *,
    min_tips: int = 1,
    max_copies: int | None = None,
    founders: bool = False,
    at_root: bool = False,
    last_size: int = 10,
    markers: str = "pair",
    signed: bool = True,
    time_bins: ArrayLike | None = None,
    tree: SpeciesTree | SpeciesTrees | None = None,
) -> dict[str, PyTree]:
    """Compute the statistics of genomes that have these names.

    The first four options are filters, and only the families that pass them all are counted.

    Args:
        min_tips: The fewest extant tips that must have the family.
        max_copies: The most copies of it that any tip may have.
        founders: Whether it must have been there at time 0.
        at_root: Whether it must be present on two sides of the oldest split of the extant tree.
        last_size: The last bin of `family_sizes` is for this many copies or more.
        markers: Which families gene orders are compared on: those with one copy in both tips of the "pair",
            or those with one copy in every tip, the "core".
        signed: Whether a conserved adjacency must keep the strands of its genes, relative to each other.
        time_bins: The edges of bins of divergence time. A statistic of pairs of tips is then averaged in each
            bin.
        tree: The tree of `CountArrays`, for `at_root` and `time_bins`. Other data know their trees.
    """
    if markers not in ("pair", "core"):
        raise ValueError(f"markers must be 'pair' or 'core', not {markers!r:.80}")
    most = _MOST if max_copies is None else whole_number("max_copies", max_copies, 1, _MOST)
    filters = Filters(whole_number("min_tips", min_tips, 1, _MOST), most, true_or_false("founders", founders))
    last_size = whole_number("last_size", last_size, 1, 2**20)
    wanted = _Wanted(
        tuple(names),
        true_or_false("at_root", at_root),
        last_size,
        markers == "core",
        true_or_false("signed", signed),
    )
    edges = None if time_bins is None else _checked_edges(time_bins)
    kin, ordered = at_root or edges is not None, [name for name in names if name in gene_order.NAMES]
    if tree is not None and not isinstance(data, CountArrays):
        raise ValueError("tree= is for CountArrays; real data take their tree in read_counts or from_orders")
    if isinstance(data, CountArrays | GenomeArrays):
        if ordered:
            raise ValueError(f"{ordered[0]} needs gene orders, which {type(data).__name__} do not have")
        require_x64()
        arrays = CountArrays(*(getattr(data, name) for name in CountArrays._fields))
        with numerics():
            if isinstance(data, GenomeArrays):
                return _of_many(wanted, filters, edges, arrays, data.tree if kin else None, None)
            return _of_many(wanted, filters, edges, *(_on_tree(data, tree) if kin else (data, None)), None)
    with on_host():
        if isinstance(data, ObservedGenomes):
            batch = observed_batch(data, _species_index(data.tree) if kin else None, bool(ordered))
            return _collected([batch], 1, len(data.tip_names), wanted, filters, edges)
        genomes = data.as_ensemble() if isinstance(data, Genome) else data
        if ordered:
            genomes.require(ordered[0], ordered=True)
        batches = simulated_batches(genomes, kin, bool(ordered), any(name in OF_PAIRS for name in names))
        return _collected(
            batches, len(genomes), int(genomes.n_samples.max(initial=0)), wanted, filters, edges
        )
