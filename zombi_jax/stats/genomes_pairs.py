"""How the extant tips are related: the clades at the root, and the time since each pair split."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.genomes.forest import Hosts
from zombi_jax.ragged import Table
from zombi_jax.species.fates import EXTANT


class Kinship(NamedTuple):
    """The extant tree in as many numbers as it has tips.

    Attributes:
        place: By tip, its place among the tips in preorder.
        gap: By place, the time since that tip split from the one before it; -1 for the first and for padding.
    """

    place: Any
    gap: Any


def kinship_of(hosts: Hosts, width: int) -> Kinship:
    """A row for each replicate, padded to `width` tips."""
    nodes, trees = hosts.nodes, len(hosts.nodes.offsets) - 1
    tips = Table(nodes.offsets, {"rank": hosts.ranks, "end": nodes.end}).only(nodes.fate == EXTANT)
    place, gap = np.zeros((trees, width), np.int32), np.full((trees, width), -1.0)
    if tips.offsets[-1]:
        order = np.argsort(tips["rank"])
        ranks, own = tips["rank"][order], tips.places
        # Of the lineages after one tip and up to the next, the oldest is a daughter of their ancestor.
        splits = np.minimum.reduceat(nodes.start[hosts.by_rank[: ranks[-1] + 1]], np.r_[0, ranks[:-1] + 1])
        place[tips.rows, own[order]] = own
        gap[tips.rows, own] = np.where(own > 0, tips["end"][order] - splits, -1)
    return Kinship(place[hosts.trees], gap[hosts.trees])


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
