"""Statistics of the copy numbers of one replicate. Sums are of integers, so padding changes no result."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from zombi_jax.arrays import CountArrays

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
