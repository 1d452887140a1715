"""Compiled statistics of the gene copy numbers of one replicate, and their averages by divergence time."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from zombi_jax.columns.fixed import CountArrays
from zombi_jax.columns.operations import assigned_where, maxima_by
from zombi_jax.columns.ragged import offsets_of
from zombi_jax.genomes.forest import SpeciesIndex
from zombi_jax.trees.nodes import is_sample, latest_samples

NAMES = (
    "genome_sizes",
    "genome_size_mean",
    "genome_size_variance",
    "core_genome",
    "pan_genome",
    "frequency_spectrum",
    "family_sizes",
    "shared_families",
)


class Filters(NamedTuple):
    """The options of `summarize` that pick the families which a study of real genomes would have seen."""

    min_tips: int | Array
    max_copies: int | Array
    founders: bool | Array


def seen_counts(
    arrays: CountArrays, filters: Filters, clades: Int[Array, " tip"] | None
) -> Int[Array, "family tip"]:
    """The copy numbers, with 0 for each family that the filters leave out.

    If `clades` gives the clade of each tip, a family must also be in two different clades.
    """
    counts, present = arrays.counts, arrays.counts > 0
    kept = (present.sum(1, jnp.int32) >= filters.min_tips) & (counts.max(1, initial=0) <= filters.max_copies)
    kept &= ~filters.founders | (jnp.arange(len(counts)) < arrays.n_founders)
    if clades is not None:
        lowest = jnp.where(present, clades, len(clades)).min(1, initial=len(clades))
        kept &= lowest < jnp.where(present, clades, 0).max(1, initial=0)
    return jnp.where(kept[:, None], counts, 0)


def in_both(present: Bool[Array, "family tip"]) -> Float[Array, "tip tip"]:
    """For each pair of tips, the number of families that are `present` in both."""
    ones = present.astype(jnp.float32 if len(present) <= 2**24 else jnp.float64)
    return jnp.matmul(ones.T, ones, precision="highest").astype(jnp.float64)


def count_statistics(counts: Int[Array, "family tip"], n_extant: Array, last_size: int) -> dict[str, Array]:
    """Compute all of `NAMES`. The compiler drops the work for those that the caller does not use."""
    width, tips = counts.shape[1], n_extant.astype(jnp.float64)
    is_tip, sizes = jnp.arange(width) < n_extant, counts.sum(0, jnp.int64)
    spread = jnp.where(is_tip, sizes - sizes.sum() // jnp.maximum(n_extant, 1), 0)
    n_tips = (counts > 0).sum(1, jnp.int32)
    cells = jnp.zeros(last_size + 1, jnp.int32).at[counts.ravel()].add(1, mode="clip")
    return {
        "genome_sizes": jnp.where(is_tip, sizes, jnp.nan),
        "genome_size_mean": sizes.sum() / tips,
        "genome_size_variance": ((spread**2).sum() - spread.sum() ** 2 / tips) / (tips - 1),
        "core_genome": jnp.where(n_extant > 0, (n_tips == n_extant).sum(), jnp.nan),
        "pan_genome": (n_tips > 0).sum(),
        "frequency_spectrum": jnp.where(is_tip, jnp.bincount(n_tips, length=width + 1)[1:], jnp.nan),
        "family_sizes": cells[1:] / tips,
        "shared_families": in_both(counts > 0),
    }


class Kinship(NamedTuple):
    """How the extant tips of a tree are related, in a form that gives the divergence time of any two.

    That time is the largest `gap` after the place of the one, up to and including the place of the other.

    Attributes:
        place: For each tip, its place among the tips in preorder.
        gap: For each place, the time since its tip split from the tip before it. It is -1 for the first place
            and for padding.
    """

    place: Int[np.ndarray | Array, "... tip"]
    gap: Float[np.ndarray | Array, "... tip"]


def kinship_of(species_index: SpeciesIndex, width: int) -> Kinship:
    """The kinship of the tree of each replicate, as rows that are padded to `width` tips.

    The tree may be padded and in JAX.
    """
    nodes, ranks, before = species_index.nodes, species_index.ranks, species_index.tips_before
    xp, is_tip, size = nodes.table.xp, is_sample(nodes.fate), (len(nodes.offsets) - 1) * width
    places = before[ranks] - nodes.table.spread(before[nodes.offsets[:-1]])
    cells = nodes.tree * width
    # Of the lineages after one tip and up to the next, the oldest begins where the two split.
    splits = -maxima_by(before[ranks], len(ranks) + 1, -nodes.start, -np.inf)[before[ranks]]
    ages = nodes.table.spread(latest_samples(nodes)) - splits
    gap = assigned_where(xp.full(size, -1.0), cells + places, ages, is_tip & (places > 0))
    by_id = offsets_of(is_tip)
    by_id = by_id[:-1] - nodes.table.spread(by_id[nodes.offsets[:-1]])
    place = assigned_where(xp.zeros(size, np.int32), cells + by_id, places, is_tip)
    return Kinship(*(each.reshape(-1, width)[species_index.trees] for each in (place, gap)))


def root_clades(kin: Kinship) -> Array:
    """For each tip, the number of its clade among those that begin at the oldest split."""
    return jnp.cumsum(kin.gap == kin.gap.max(initial=0), dtype=jnp.int32)[kin.place]


def by_time(values: Float[Array, "tip tip"], kin: Kinship, edges: Array) -> Float[Array, " bin"]:
    """Average a statistic of pairs in each bin of divergence time, leaving out NaN.

    A bin includes its lower edge, and the last bin its upper edge too.
    """
    places = jnp.arange(len(kin.gap))
    times = lax.cummax(jnp.where(places > places[:, None], kin.gap, -1), axis=1)[kin.place][:, kin.place]
    counted = (times >= jnp.maximum(edges[0], 0)) & (times <= edges[-1]) & ~jnp.isnan(values)
    bins = jnp.where(counted, (times[..., None] >= edges[1:-1]).sum(-1), len(edges) - 1).ravel()
    means = jnp.bincount(bins, values.ravel(), length=len(edges)) / jnp.bincount(bins, length=len(edges))
    return means[:-1]
