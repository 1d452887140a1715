"""Statistics of the copy numbers of one replicate, and how its extant tips are related."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.columns.fixed import CountArrays
from zombi_jax.columns.ragged import Table
from zombi_jax.genomes.forest import SpeciesIndex
from zombi_jax.trees.nodes import EXTANT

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
    """Which families a study would have seen."""

    min_tips: Any
    max_copies: Any
    founders: Any


def seen_counts(arrays: CountArrays, filters: Filters, clades: Array | None) -> Array:
    """The counts, with 0 for a family that is filtered out. It must be in two `clades`, if tips have them."""
    counts, present = arrays.counts, arrays.counts > 0
    kept = (present.sum(1, jnp.int32) >= filters.min_tips) & (counts.max(1, initial=0) <= filters.max_copies)
    kept &= ~filters.founders | (jnp.arange(len(counts)) < arrays.n_founders)
    if clades is not None:
        lowest = jnp.where(present, clades, len(clades)).min(1, initial=len(clades))
        kept &= lowest < jnp.where(present, clades, 0).max(1, initial=0)
    return jnp.where(kept[:, None], counts, 0)


def in_both(present: Array) -> Array:
    """For each two columns, the number of rows that are true in both."""
    ones = present.astype(jnp.float32 if len(present) <= 2**24 else jnp.float64)
    return jnp.matmul(ones.T, ones, precision="highest").astype(jnp.float64)


def count_statistics(counts: Array, n_extant: Array, last_size: int) -> dict[str, Array]:
    """All of `NAMES`. The compiler drops the work for those that the caller leaves aside."""
    width, tips = counts.shape[1], n_extant.astype(jnp.float64)
    is_tip, sizes = jnp.arange(width) < n_extant, counts.sum(0, jnp.int64)
    spread = jnp.where(is_tip, sizes - sizes.sum() // jnp.maximum(n_extant, 1), 0)
    holders = (counts > 0).sum(1, jnp.int32)
    cells = jnp.zeros(last_size + 1, jnp.int32).at[counts.ravel()].add(1, mode="clip")
    return {
        "genome_sizes": jnp.where(is_tip, sizes, jnp.nan),
        "genome_size_mean": sizes.sum() / tips,
        "genome_size_variance": ((spread**2).sum() - spread.sum() ** 2 / tips) / (tips - 1),
        "core_genome": jnp.where(n_extant > 0, (holders == n_extant).sum(), jnp.nan),
        "pan_genome": (holders > 0).sum(),
        "frequency_spectrum": jnp.where(is_tip, jnp.bincount(holders, length=width + 1)[1:], jnp.nan),
        "family_sizes": cells[1:] / tips,
        "shared_families": in_both(counts > 0),
    }


class Kinship(NamedTuple):
    """The extant tree in as many numbers as it has tips.

    Attributes:
        place: By tip, its place among the tips in preorder.
        gap: By place, the time since that tip split from the one before it; -1 for the first and for padding.
    """

    place: Any
    gap: Any


def kinship_of(species_index: SpeciesIndex, width: int) -> Kinship:
    """A row for each replicate, padded to `width` tips."""
    nodes, trees = species_index.nodes, len(species_index.nodes.offsets) - 1
    tips = Table(nodes.offsets, {"rank": species_index.ranks, "end": nodes.end}).only(nodes.fate == EXTANT)
    place, gap = np.zeros((trees, width), np.int32), np.full((trees, width), -1.0)
    if tips.offsets[-1]:
        order = np.argsort(tips["rank"])
        ranks, own = tips["rank"][order], tips.places
        # Of the lineages after one tip and up to the next, the oldest is a daughter of their ancestor.
        splits = np.minimum.reduceat(
            nodes.start[species_index.by_rank[: ranks[-1] + 1]], np.r_[0, ranks[:-1] + 1]
        )
        place[tips.rows, own[order]] = own
        gap[tips.rows, own] = np.where(own > 0, tips["end"][order] - splits, -1)
    return Kinship(place[species_index.trees], gap[species_index.trees])


def root_clades(kin: Kinship) -> Array:
    """For each tip, a number that it shares with the tips on its side of the oldest split."""
    return jnp.cumsum(kin.gap == kin.gap.max(initial=0), dtype=jnp.int32)[kin.place]


def by_time(values: Array, kin: Kinship, edges: Array) -> Array:
    """The mean of the pairs that are not NaN, in each bin of time since the split. The last bin is closed."""
    places = jnp.arange(len(kin.gap))
    times = lax.cummax(jnp.where(places > places[:, None], kin.gap, -1), axis=1)[kin.place][:, kin.place]
    counted = (times >= jnp.maximum(edges[0], 0)) & (times <= edges[-1]) & ~jnp.isnan(values)
    bins = jnp.where(counted, (times[..., None] >= edges[1:-1]).sum(-1), len(edges) - 1).ravel()
    means = jnp.bincount(bins, values.ravel(), length=len(edges)) / jnp.bincount(bins, length=len(edges))
    return means[:-1]
