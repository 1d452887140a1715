"""The lineages that are alive at a given time, and the draw of one of them as the recipient of a transfer.

Time is cut into intervals called *slabs*, each with a list of the branch segments that overlap it. A slab is
short enough that most of those are alive all through it, so a recipient is drawn from the list by rejection.
After as many rejections as the list is long, the whole list is weighed instead. The draw is therefore exact,
and ends whatever the weights.

An *epoch* is the time between two consecutive ends of branch segments, in which the same lineages are alive.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, UInt64

from zombi_jax.columns.operations import doublings, maxima_by, order_of, sums_by
from zombi_jax.columns.ragged import Table
from zombi_jax.engine.aliases import AnyArray, BoolScalar
from zombi_jax.engine.elementary import minus_log
from zombi_jax.engine.job import padded_table
from zombi_jax.engine.random import as_uniform, word_at
from zombi_jax.engine.xla import at_most, get
from zombi_jax.genomes.parameters import below
from zombi_jax.genomes.search import SearchIndex, find, index_of
from zombi_jax.trees.diversity import lineages_through_time
from zombi_jax.trees.segments import Timeline

UNITS = 2**30  # the length of a slab, as a whole number that is shared out among its epochs
SLABS = 6  # so many slabs pass while as many branch segments end as there are lineages
_LISTED = SLABS + 3  # in JAX, the lists have room for each branch segment so many times


class PairScores(NamedTuple):
    """The logarithms of the weights of a `Between`, which are at most 0.

    Attributes:
        rule: The number of the rule for recipients that has it.
        scores: By the state of the donor and that of the recipient.
        states: The state of the driver on each branch segment, or None if the driver is part of the run.
    """

    rule: Int[AnyArray, ""]
    scores: Float[AnyArray, "state state"]
    states: Int[AnyArray, " segment"] | None = None

    def score(self, rule: Int[Array, ""] | int, donor: Array, recipient: Array) -> Float[Array, ""]:
        """The score of two states in a transfer that follows this `rule`."""
        width = self.scores.shape[1]
        return jnp.where(rule == self.rule, get(self.scores.ravel(), jnp.int32(donor) * width + recipient), 0)


class Contemporaries(NamedTuple):
    """The tables that tell which lineages are alive when. One that the model does not need is None.

    Attributes:
        epochs, slabs: The time at which each epoch and each slab ends.
        alive: The number of lineages in each epoch.
        first, count: Where each slab's list begins in `listed`, and its length.
        listed: The branch segments of all slabs, end to end.
        start, end: The times of each branch segment.
        score: The logarithm of each branch segment's weight as a recipient. It is at most 0.
        earliest: By branch segment and `k`, the earliest start among the `2**k` that follow in preorder,
            itself included. It gives the time of the common ancestor of two lineages in two look-ups.
        decay: How much the score falls for each unit of time since the common ancestor with the donor.
        pairs: Further scores, which depend on the states of both lineages.
    """

    epochs: SearchIndex | None
    slabs: SearchIndex
    alive: Int[AnyArray, " epoch"] | None
    first: Int[AnyArray, " slab"]
    count: Int[AnyArray, " slab"]
    listed: Int[AnyArray, " entry"]
    start: Float[AnyArray, " segment"]
    end: Float[AnyArray, " segment"]
    score: Float[AnyArray, "segment ..."] | None
    earliest: Float[AnyArray, "segment power"] | None
    decay: Float[AnyArray, "*rule"] | None
    pairs: tuple[PairScores, ...] = ()

    @property
    def is_weighted(self) -> bool:
        """Whether some lineages are likelier recipients than others."""
        return self.score is not None or self.decay is not None or bool(self.pairs)


def _slabs(segments: Table, epochs: Table) -> tuple[Table, Table]:
    """Cut time into slabs. Gives the last epoch of each slab, and the branch segments that overlap each."""
    xp, size = segments.xp, segments.size
    # Whole numbers add up exactly, so a tree's slabs do not depend on the trees before it in the chunk.
    turnover = UNITS * SLABS // epochs["alive"].astype(np.int64).clip(1)
    before = xp.cumsum(turnover) - turnover
    ranks = (before - epochs.spread(xp.append(before, 0)[epochs.offsets[:-1]])) // UNITS
    ends = epochs.only((xp.diff(ranks, append=-1) != 0) | (xp.diff(epochs.rows, append=-1) != 0))
    first, last = Timeline(ends).epochs(segments.rows, segments["start"], segments["end"])
    overlaps = Table.of(segments.masked(last - first + 1, 0), {}, _LISTED * size)
    slabs = overlaps.masked(overlaps.places + overlaps.spread(first))
    entering, leaving = (sums_by(segments.masked(each), ends.size + 1) for each in (first, last + 1))
    listed = overlaps.rows[order_of(slabs)].astype(np.int32)
    return ends, Table.of(xp.cumsum(entering - leaving)[:-1], {"segment": listed})


def _earliest(segments: Table) -> Float[np.ndarray, "segment power"]:
    """The table `Contemporaries.earliest`, which is a sparse table for the minimum of a range."""
    xp, columns = segments.xp, [segments["start"]]
    for half in doublings(segments.counts, segments.size)[:-1]:
        columns.append(xp.minimum(columns[-1], xp.roll(columns[-1], -half)))
    # Each width is compiled separately, so there are only two.
    return xp.pad(xp.stack(columns, axis=1), ((0, 0), (0, -len(columns) % 16)))


def contemporaries_of(
    segments: Table,
    rows: Int[np.ndarray, " replicate"],
    weights: Float[np.ndarray, "segment ..."] | None,
    decay: Float[AnyArray, "replicate ..."] | None,
    with_epochs: bool,
) -> Contemporaries:
    """The tables for replicates that run on these `rows` of some branch segments in preorder.

    Only a process that looks up the number of lineages at a time needs them `with_epochs`.
    """
    epochs = lineages_through_time(segments, segments["children"]).ends
    slabs, lists = _slabs(segments, epochs)
    first, count = (column.astype(np.int32) for column in (lists.offsets, lists.counts))
    tables = map(padded_table, (first, count, lists["segment"], segments["start"], segments["end"]))
    index = index_of(slabs, slabs["time"], rows)
    contemporaries = Contemporaries._make([None, index, None, *tables, None, None, None, ()])
    if with_epochs:
        alive = padded_table(epochs["alive"].astype(np.int32))
        contemporaries = contemporaries._replace(epochs=index_of(epochs, epochs["time"], rows), alive=alive)
    if weights is not None:
        largest = maxima_by(segments.rows, len(segments.counts), weights, 1e-300)
        with np.errstate(divide="ignore"):
            score = segments.xp.log(weights / largest[segments.rows])
        contemporaries = contemporaries._replace(score=padded_table(score))
    if decay is not None:
        heights = segments.xp.append(epochs["time"], 1)[segments.offsets[1:] - 1][rows]
        decay = (2 * decay.T / segments.xp.where(heights > 0, heights, 1)).T
        contemporaries = contemporaries._replace(earliest=padded_table(_earliest(segments)), decay=decay)
    return contemporaries


def _score(
    contemporaries: Contemporaries,
    rule: Int[Array, ""] | int,
    donor: Int[Array, ""],
    time: Float[Array, ""],
    segment: Int[Array, ""],
) -> Float[Array, ""]:
    """The logarithm of a branch segment's weight as the recipient of a transfer from `donor`."""

    def of_rule(values: AnyArray) -> Array:
        return get(values, rule) if values.ndim else jnp.asarray(values)

    score = jnp.float64(0) if contemporaries.score is None else of_rule(get(contemporaries.score, segment))
    for pairs in contemporaries.pairs:
        assert pairs.states is not None
        score += pairs.score(rule, get(pairs.states, donor), get(pairs.states, segment))
    if contemporaries.decay is None or contemporaries.earliest is None:
        return score
    # Between two segments in preorder, none starts earlier than the daughters of their last common ancestor.
    low, high = jnp.minimum(donor, segment) + 1, jnp.maximum(donor, segment) + 1
    power = 31 - lax.clz(jnp.maximum(high - low, 1))
    earliest = contemporaries.earliest
    split = jnp.minimum(*(get(get(earliest, at), power) for at in (low, high - (1 << power))))
    return score - jnp.where(donor == segment, 0, of_rule(contemporaries.decay) * (time - split))


class RecipientDraw(NamedTuple):
    """A draw of a recipient, which may be interrupted between two tries. The defaults are its beginning.

    Attributes:
        tries: The number of candidates that it has tried. Once it is over, this is 0 again.
        best: The branch segment that receives the transfer, or -1 if none has been found.
        key: The key of that candidate, which a later one must beat.
    """

    tries: Int[AnyArray, ""] = np.int32(0)
    best: Int[AnyArray, ""] = np.int32(-1)
    key: Float[AnyArray, ""] = np.float64(-np.inf)


def draw_among(
    count: Int[Array, ""],
    listed: Callable[[Array], tuple[Array, Array]],
    scores: list[Callable[[Array], Array]],
    seed: UInt64[Array, ""],
    draw: RecipientDraw,
    most_tries: int | None = None,
) -> RecipientDraw:
    """Go on with the draw of one of `count` candidates, for `most_tries` or to its end.

    Args:
        listed: From its place in the list, gives a candidate and whether it can receive the transfer.
        scores: Each gives the logarithm of a candidate's weight, which is at most 0. They add up.
        seed: 64 random bits, from which all tries draw.
    """

    def try_one(draw: RecipientDraw) -> RecipientDraw:
        # The first `count` tries are rejection sampling. The next `count` go through the list, and keep the
        # candidate with the largest key, which is a weighted draw (the Gumbel-max trick).
        tries, best, best_key = draw
        share = as_uniform(word_at(seed, 2 * tries))
        at_random, key = tries < count, share
        candidate, takes = listed(jnp.where(at_random, below(share, count), tries - count))
        if scores:
            noise = minus_log(as_uniform(word_at(seed, 2 * tries + 1)))
            score = reduce(add, (each(candidate) for each in scores))
            takes, key = takes & (~at_random | (score > -noise)), score - jnp.log(noise)
        takes &= key > best_key
        tries = jnp.where(takes & at_random, 2 * count, tries + 1)
        return RecipientDraw(tries, jnp.where(takes, candidate, best), jnp.where(takes, key, best_key))

    loop = lax.while_loop if most_tries is None else partial(at_most, most_tries)
    draw = loop(lambda draw: draw.tries < 2 * count, try_one, draw)
    return draw._replace(tries=jnp.where(draw.tries < 2 * count, draw.tries, 0))


def draw_recipient(
    contemporaries: Contemporaries,
    donor: Int[Array, ""],
    time: Float[Array, ""],
    to_self: bool,
    seed: UInt64[Array, ""],
    draw: RecipientDraw,
    most_tries: int | None = None,
    rule: Int[Array, ""] | int = 0,
    further: Callable[[Array], Array] | None = None,
) -> tuple[RecipientDraw, BoolScalar | bool]:
    """Go on with the draw of the recipient of a transfer from `donor`, for `most_tries` or to its end.

    The transfer follows the rule with this number, and `further` gives a branch segment a score beyond those
    of the tables. The second result is that of the search for the slab.
    """
    slab, is_found = find(contemporaries.slabs, time)
    first, count = get(contemporaries.first, slab), get(contemporaries.count, slab)

    def listed(place: Array) -> tuple[Array, Array]:
        segment = get(contemporaries.listed, first + place)
        is_alive = (get(contemporaries.start, segment) < time) & (time <= get(contemporaries.end, segment))
        return segment, is_alive & (to_self | (segment != donor))

    scores: list[Callable[[Array], Array]] = [] if further is None else [further]
    scores += [partial(_score, contemporaries, rule, donor, time)] * contemporaries.is_weighted
    return draw_among(count, listed, scores, seed, draw, most_tries), is_found
