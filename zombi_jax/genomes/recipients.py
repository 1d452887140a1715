"""Who is alive at a moment, and which of them receives a transfer.

Time is cut into slabs, short enough that most of the segments listed for a slab are alive all through it. A
recipient is drawn from the list by rejection. After as many failures as the list is long, all of it is
weighed instead, so that a draw is exact and ends whatever the weights.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.columns.ragged import Table, gather_index, offsets_of
from zombi_jax.engine.job import padded_table
from zombi_jax.engine.random import Stream, exponential, uniform
from zombi_jax.engine.xla import get
from zombi_jax.genomes.parameters import below
from zombi_jax.genomes.search import SearchIndex, find, index_of
from zombi_jax.trees.diversity import lineages_through_time
from zombi_jax.trees.segments import Timeline

UNITS = 2**30
SLABS = 6  # in the time in which there are as many nodes and cuts as lineages


class Contemporaries(NamedTuple):
    """Shared tables of epochs, of slabs, of the lists and of segments. What the weights do not need is None.

    Attributes:
        alive: The lineages in each epoch.
        first, count: The place and the length of each slab's list.
        score: The logarithm of each segment's weight, at most 0.
        earliest: By segment and `k`: the earliest start of the `2**k` segments from there.
        decay: What the score falls by, for each unit of time since the common ancestor.
    """

    epochs: SearchIndex
    slabs: SearchIndex
    alive: Any
    first: Any
    count: Any
    listed: Any
    start: Any
    end: Any
    score: Any
    earliest: Any
    decay: Any


def _slabs(segments: Table, epochs: Table) -> tuple[Table, Table]:
    """The last epoch of each slab, and the segments of each slab."""
    # Whole numbers add up exactly, so a tree's slabs owe nothing to the trees before it.
    turnover = offsets_of(UNITS * SLABS // epochs["alive"].clip(1))
    ranks = (turnover[:-1] - epochs.spread(turnover[epochs.offsets[:-1]])) // UNITS
    closes = (np.diff(ranks, append=-1) != 0) | (np.diff(epochs.rows, append=-1) != 0)
    ends = epochs.only(closes)
    first, last = Timeline(ends).epochs(segments.rows, segments["start"], segments["end"])
    counts = last - first + 1
    slabs = gather_index(np.column_stack([first, last + 1]).ravel(), 2 * np.arange(len(first)))
    listed = np.repeat(np.arange(len(first), dtype=np.int32), counts)[np.argsort(slabs, kind="stable")]
    return ends, Table.of(np.bincount(slabs, minlength=closes.sum()), {"segment": listed})


def _earliest(segments: Table) -> np.ndarray:
    depth = int(segments.counts.max()).bit_length()
    table = np.zeros((len(segments["start"]), 16 if depth <= 16 else 32))
    table[:, 0] = segments["start"]
    for power in range(1, depth):
        half = 1 << (power - 1)
        table[:-half, power] = np.minimum(table[:-half, power - 1], table[half:, power - 1])
    return table


def contemporaries_of(
    segments: Table, rows: np.ndarray, weights: np.ndarray | None, decay: np.ndarray | None
) -> Contemporaries:
    """The tables for replicates on these rows of some segments in preorder."""
    epochs = lineages_through_time(segments, segments["children"]).ends
    slabs, lists = _slabs(segments, epochs)
    indices = (index_of(each, each["time"], rows) for each in (epochs, slabs))
    numbers = (column.astype(np.int32) for column in (epochs["alive"], lists.offsets, lists.counts))
    tables = *numbers, lists["segment"], segments["start"], segments["end"]
    contemporaries = Contemporaries(*indices, *map(padded_table, tables), None, None, None)  # type: ignore[call-arg]
    if weights is not None:
        largest = np.full(len(segments.counts), 1e-300)
        np.maximum.at(largest, segments.rows, weights)
        with np.errstate(divide="ignore"):
            contemporaries = contemporaries._replace(
                score=padded_table(np.log(weights / segments.spread(largest)))
            )
    if decay is not None:
        heights = np.append(epochs["time"], 1)[segments.offsets[1:] - 1][rows]
        contemporaries = contemporaries._replace(
            earliest=padded_table(_earliest(segments)), decay=2 * decay / np.where(heights > 0, heights, 1)
        )
    return contemporaries


def alive_at(contemporaries: Contemporaries, time: Array) -> Array:
    """The number of lineages."""
    return get(contemporaries.alive, find(contemporaries.epochs, time))


def _score(contemporaries: Contemporaries, donor: Array, segment: Array, time: Array) -> Array:
    score = jnp.float64(0) if contemporaries.score is None else get(contemporaries.score, segment)
    if contemporaries.decay is None:
        return score
    # Between two segments in preorder, none starts earlier than the daughters of their last common ancestor.
    low, high = jnp.minimum(donor, segment) + 1, jnp.maximum(donor, segment) + 1
    power = 31 - lax.clz(jnp.maximum(high - low, 1))
    split = jnp.minimum(*(get(get(contemporaries.earliest, at), power) for at in (low, high - (1 << power))))
    return score - jnp.where(donor == segment, 0, contemporaries.decay * (time - split))


def pick_recipient(
    contemporaries: Contemporaries, donor: Array, time: Array, to_self: bool, stream: Stream
) -> tuple[Array, Stream]:
    """The segment that receives a transfer from the segment `donor`, or -1 if there is none."""
    slab = find(contemporaries.slabs, time)
    first, count = get(contemporaries.first, slab), get(contemporaries.count, slab)

    def try_one(carry: tuple[Array, Array, Array, Stream]) -> tuple[Array, Array, Array, Stream]:
        tries, best, best_key, stream = carry
        share, stream = uniform(stream)
        at_random, key = tries < count, share
        segment = get(contemporaries.listed, first + jnp.where(at_random, below(share, count), tries - count))
        takes = (
            (get(contemporaries.start, segment) < time)
            & (time <= get(contemporaries.end, segment))
            & (to_self | (segment != donor))
        )
        if contemporaries.score is not None or contemporaries.decay is not None:
            noise, stream = exponential(stream)
            score = _score(contemporaries, donor, segment, time)
            takes, key = takes & (~at_random | (score > -noise)), score - jnp.log(noise)
        takes &= key > best_key
        tries = jnp.where(takes & at_random, 2 * count, tries + 1)
        return tries, jnp.where(takes, segment, best), jnp.where(takes, key, best_key), stream

    start = jnp.int32(0), jnp.int32(-1), jnp.float64(-jnp.inf), stream
    _, best, _, stream = lax.while_loop(lambda carry: carry[0] < 2 * count, try_one, start)
    return best, stream
