"""The two compiled processes for gene families whose copies evolve independently of each other.

Neither goes in order of time. Both move along the branches in preorder (see `preorder`), pass speciations
without a step, and have a clock that measures the branch length that they have covered.

`OriginationProcess` passes once over the whole tree, and finds the places at which families originate.

`FamilyProcess` simulates one family, one gene lineage at a time. The branches that inherit a gene lineage are
one interval of the preorder. A loss skips all that descends from its place. A duplication or a transfer
pushes the interval of the new gene lineage on a stack, and that is followed first. All gene lineages of a
family have the same rates, so one exponential wait runs on from each interval into the next, and the only
horizon is the end of the stack. If rates have factors, the ends of intervals and the places where a factor's
bound changes are horizons too. A transfer with no recipient does nothing, and neither does an event that is
thinned out.

A WGD is a horizon at which the gene lineage may push the interval of a new one.

A step does a bounded amount of work, as lockstep needs. What is left over is done by the next step, on every
device alike.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.process import RUNNING, Change, Process
from zombi_jax.engine.random import Stream, next_word, spoilt_unless, substream, uniform
from zombi_jax.engine.scores import ScoreTerms
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.tally import counted
from zombi_jax.engine.thinning import is_kept
from zombi_jax.engine.xla import get, put, select, when
from zombi_jax.errors import Status
from zombi_jax.genomes.log import FOUNDER, LOSS, ORIGINATION, ROOT_COPY, TRANSFER, WGD
from zombi_jax.genomes.parameters import NO_POINT, GenomeNumbers, OwnRates, family_factors
from zombi_jax.genomes.preorder import PreorderIntervals
from zombi_jax.genomes.recipients import Contemporaries, RecipientDraw, draw_recipient
from zombi_jax.genomes.search import find
from zombi_jax.rates.factors import with_diversity_factors
from zombi_jax.trees.map_curves import MapThinning

_NOTHING = FOUNDER - 1  # stands for the kind of an event that does nothing
_PARTS = 64  # see `_padded`
# A stack so deep belongs to a family that grows exponentially, far past any `max_events`.
# A family that does not grow would take about the square of this many events to get there.
_DEEPEST = 2**22
_POPS = 3  # the most intervals that the wait of one step may leave behind
_TRIES, _WEIGHTED_TRIES = 2, 4  # the most candidates for a recipient that one step tries


class Params(NamedTuple):
    """The tables of a replicate's tree, and the parameters of its model. `tips` is for a recorder to read."""

    intervals: PreorderIntervals
    contemporaries: Contemporaries
    numbers: GenomeNumbers
    tips: Int[AnyArray, "node 2"] | None = None
    thinning: MapThinning | None = None


class FamilyParams(NamedTuple):
    """All that the simulation of one family reads.

    Attributes:
        replicate: What it shares with the other families of its replicate.
        id: Its id, which selects its random stream among those that the replicate's stands for.
        copies: The number of its first copies.
        segment, position: Where those are. For a founder, that is the start of the root's branch.
        own: Its own rates, if any family of the model has some.
    """

    replicate: Params
    id: Int[AnyArray, ""]
    copies: Int[AnyArray, ""]
    segment: Int[AnyArray, ""]
    position: Float[AnyArray, ""]
    own: OwnRates | None = None


def _limit(intervals: PreorderIntervals, segment: Int[Array, ""], last: Int[AnyArray, ""]) -> Int[Array, ""]:
    """The last of the branch segments from `segment` to `last` before the bound on a factor changes."""
    return (
        jnp.asarray(last) if intervals.steady is None else jnp.minimum(get(intervals.steady, segment), last)
    )


def _bounded_rate(params: Params, kind: int, segment: Int[Array, ""]) -> Float[Array, ""]:
    """The rate at which events of a kind are proposed on a branch segment, but for `ByFamily`."""
    base, factors = params.numbers.channels[kind].base, params.intervals.factors
    return jnp.asarray(base) if factors is None else base * get(factors, segment)[kind]


def _family_rate(
    params: FamilyParams, kind: int, segment: Int[Array, ""], by_family: Float[Array, ""] | int
) -> Float[Array, ""]:
    """The rate at which one family's events of a kind are proposed on a branch segment."""
    usual, factors = (
        _bounded_rate(params.replicate, kind, segment) * by_family,
        params.replicate.intervals.factors,
    )
    if params.own is None:
        return usual
    own = params.own.base[kind] * (
        1 if factors is None else get(get(factors, segment), params.own.column[kind])
    )
    return jnp.where(params.own.base[kind] < 0, usual, own)


def _time_at(params: Params, segment: Int[Array, ""], position: Float[Array, ""]) -> Float[Array, ""]:
    """The time of a position on a branch segment."""
    start, end = get(params.contemporaries.start, segment), get(params.contemporaries.end, segment)
    return jnp.clip(end - (get(params.intervals.marks.keys, segment) - position), start, end)


def _is_kept(
    params: Params,
    kind: Int[Array, ""],
    segment: Int[Array, ""],
    time: Float[Array, ""],
    stream: Stream,
    own: OwnRates | None = None,
) -> tuple[Array, Stream]:
    """Thin a proposed event to its rate in the rate map, which for a curve is still a ceiling."""
    channels, shares, chance = params.numbers.channels, params.intervals.shares, jnp.float64(1)
    epochs, lineages = params.contemporaries.epochs, params.contemporaries.alive
    if epochs is not None and lineages is not None:
        epoch, is_found = find(epochs, time)
        alive, stream = get(lineages, epoch), spoilt_unless(is_found, stream)
        for channel, each in channels.items():
            chance = jnp.where(kind == channel, with_diversity_factors(1.0, each.caps, alive), chance)
    elif shares is None:
        return jnp.bool_(True), stream
    if own is not None:
        chance, kind = select(get(own.base, kind) < 0, (chance, kind), (1.0, get(own.column, kind)))
    if shares is not None:
        chance *= get(get(shares, segment), kind)
    share, stream = uniform(stream)
    return is_kept(share, chance), stream


class _Pass(NamedTuple):
    """The state of the pass that originates families: its branch segment, and the events that it proposed."""

    segment: Int[Array, ""]
    fired: Int[Array, ""]


@dataclass(frozen=True)
class OriginationProcess(Process):
    """The originations of one replicate. Its clock is the position, and so is its record of each."""

    @property
    def has_fixed_steps(self) -> bool:
        return True

    def start(self, params: Params, stream: Stream) -> tuple[_Pass, Stream]:
        return _Pass(jnp.asarray(params.intervals.first), jnp.int32(0)), stream

    def propensities(self, params: Params, state: _Pass, buffers: None) -> list[Float[Array, ""]]:
        return [*[jnp.float64(0)] * ORIGINATION, _bounded_rate(params, ORIGINATION, state.segment)]

    def horizon(self, params: Params, state: _Pass, time: Float[Array, ""]) -> Float[Array, ""]:
        # An empty tree has the last branch segment -1, whose mark is padding and so 0.
        marks = params.intervals.marks
        return jnp.maximum(get(marks.keys, _limit(params.intervals, state.segment, marks.last)), time)

    def apply(self, params: Params, state: _Pass, buffers: None, event: Event, stream: Stream) -> Change:
        marks, fires = params.intervals.marks, event.channel != HORIZON
        limit = _limit(params.intervals, state.segment, marks.last)
        segment, is_found = find(marks, event.time)
        segment, stream = jnp.clip(segment, state.segment, limit), spoilt_unless(is_found | ~fires, stream)
        time, reading = _time_at(params, segment, event.time), None
        happens, stream = _is_kept(params, event.channel, segment, time, stream)
        happens &= fires
        if params.thinning is not None:
            stays, reading, stream = params.thinning.is_kept(ORIGINATION, segment, time, happens, stream)
            happens &= stays
        after = _Pass(jnp.where(fires, segment, limit + 1), state.fired + fires)
        status = jnp.where(after.segment > marks.last, int(Status.COMPLETE), RUNNING)
        return Change(after, stream, {"segment": segment, "position": event.time}, happens, status, reading)

    def summary(self, params: Params, state: _Pass) -> Int[Array, ""]:
        """The number of originations, including those that were thinned out."""
        return state.fired

    def observe(self, state: _Pass) -> Int[Array, ""]:
        """The number of gene copies that the rate applies to, which is 0."""
        return jnp.int32(0)


class _Interval(NamedTuple):
    """An entry of the stack: the part of the preorder that one gene lineage has yet to cover.

    Attributes:
        under: The total length of the intervals beneath it in the stack.
        full: The length that is left in the whole stack where the gene lineage begins. Any more is padding.
        segment: All branch segments before this one have been passed, and no factor has changed since.
        last: The last branch segment of the interval.
        line: The id of the gene lineage within its family, if the history is kept.
    """

    under: Float[Array, ""]
    full: Float[Array, ""]
    segment: Int[Array, ""]
    last: Int[Array, ""]
    line: Int[Array, ""] | None = None

    def packed(self) -> Int[Array, " word"]:
        """The entry as a row of the stack, which a GPU writes in one access."""
        under, full = (lax.bitcast_convert_type(each, jnp.int64) for each in (self.under, self.full))
        line = [] if self.line is None else [jnp.int64(self.line)]
        return jnp.stack([under, full, jnp.int64(self.segment) << 32 | self.last, *line])


_Stack: TypeAlias = Int[Array, "depth word"]
# The kind of an event, its branch segment and position, the draw of a recipient, and whether all searches
# have ended.
_Transfer: TypeAlias = tuple[Array, Array, Array, RecipientDraw, Array]


def _entry(stack: _Stack, depth: Int[Array, ""]) -> _Interval:
    """The entry at a depth of the stack."""
    under, full, segments, *line = get(stack, depth)
    under, full = (lax.bitcast_convert_type(each, jnp.float64) for each in (under, full))
    return _Interval(under, full, *map(jnp.int32, (segments >> 32, segments, *line)))


class _State(NamedTuple):
    """The state of one family.

    Attributes:
        left: The length that is yet to be covered in the whole stack.
        top, depth: The uppermost entry of the stack, and its index.
        lines: The number of gene lineages so far, which is the id of the next, if the history is kept.
        copies: The number of its first copies that are yet to be followed.
        factors: Its `ByFamily` factors, by the kind of event.
        recipient: The draw of a recipient that the last step left unfinished, if its `tries` are not 0.
        fired: The number of duplications, transfers and losses, including those that did nothing.
    """

    left: Float[Array, ""]
    top: _Interval
    depth: Int[Array, ""]
    lines: Int[Array, ""] | None
    copies: Int[Array, ""]
    factors: dict[int, Float[Array, ""]]
    recipient: RecipientDraw
    fired: tuple[Int[Array, ""], ...]


def _left_after(
    intervals: PreorderIntervals, interval: _Interval, segment: Int[Array, ""]
) -> Float[Array, ""]:
    """The length that is left in the stack at the end of a branch segment of this interval."""
    return interval.under + (get(intervals.marks.keys, interval.last) - get(intervals.marks.keys, segment))


def _left_at_limit(intervals: PreorderIntervals, top: _Interval) -> Float[Array, ""]:
    """The length that is left in the stack where an interval ends, or else the bound on a factor changes."""
    if intervals.steady is None:
        return top.under
    return _left_after(intervals, top, _limit(intervals, top.segment, top.last))


def _popped(
    stack: _Stack, top: _Interval, depth: Int[Array, ""], left: Float[Array, ""], most: int
) -> tuple[_Interval, Int[Array, ""]]:
    """The uppermost interval and its depth, after at most `most` have gone that are covered to their ends."""
    unders = [top.under, *(_entry(stack, depth - pops).under for pops in range(1, most))]
    lower = depth - sum(jnp.int32((depth > pops) & (left <= each)) for pops, each in enumerate(unders))
    return select(lower < depth, _entry(stack, lower), top), lower


def _padded(length: Float[Array, ""], rate: Float[Array, ""]) -> Float[Array, ""]:
    """The length of a new interval, rounded up to a multiple of the mean wait divided by `_PARTS`.

    A wait that runs through an interval takes on the rounding error of its length. That error would double
    with each new gene lineage, until devices disagreed on events. An event that falls on the padding does
    nothing, so the distribution is unchanged.
    """
    parts = _PARTS * rate
    return jnp.ceil(length * parts) * (1 / parts)


@dataclass(frozen=True)
class FamilyProcess(Process):
    """One gene family whose copies are independent, as a process for the engine.

    Its records are those of `log.GENES` without the `family`, and with gene lineages numbered from 0.

    Attributes:
        history: Whether records are complete. If not, they have only what the profiles need.
        self_transfer: Whether the donor of a transfer may be its recipient.
    """

    history: bool
    self_transfer: bool

    @property
    def has_fixed_steps(self) -> bool:
        return True

    def continues(self, params: FamilyParams) -> Array:
        return jnp.asarray(params.id > 0)

    def allocate(self, capacity: int) -> _Stack:
        return jnp.zeros((capacity, 3 + self.history), jnp.int64)

    def start(self, params: FamilyParams, stream: Stream) -> tuple[_State, Stream]:
        factors, stream = family_factors(params.replicate.numbers, substream(stream, params.id))
        zero, none, segment = jnp.int32(0), jnp.float64(0), jnp.asarray(params.segment)
        lines, copies = zero if self.history else None, jnp.asarray(params.copies)
        empty, fired = _Interval(none, none, segment, segment, lines), (zero,) * ORIGINATION
        return _State(none, empty, zero, lines, copies, factors, RecipientDraw(), fired), stream

    def size(self, state: _State) -> Int[Array, ""]:
        return state.depth + 1

    def store(self, state: _State, buffers: _Stack) -> _Stack:
        return put(buffers, state.depth, state.top.packed())

    def propensities(self, params: FamilyParams, state: _State, buffers: _Stack) -> list[Float[Array, ""]]:
        rates = (
            _family_rate(params, x, state.top.segment, state.factors.get(x, 1)) for x in range(ORIGINATION)
        )
        return [*rates, jnp.float64(0)]

    def score_terms(self, params: FamilyParams, state: _State, event: Event, change: Change) -> ScoreTerms:
        """A rate of the family's own adds nothing, since it replaces the run's."""
        if params.own is None:
            return super().score_terms(params, state, event, change)
        is_usual = jnp.append(params.own.base < 0, True)
        channel = jnp.where(get(is_usual, event.channel), event.channel, HORIZON)
        return ScoreTerms(channel, jnp.asarray(event.propensities) * is_usual)

    def horizon(self, params: FamilyParams, state: _State, time: Float[Array, ""]) -> Float[Array, ""]:
        intervals = params.replicate.intervals
        ahead = state.left - (0 if intervals.steady is None else _left_at_limit(intervals, state.top))
        return time + jnp.where(state.recipient.tries > 0, 0, jnp.maximum(ahead, 0))

    def apply(
        self, params: FamilyParams, state: _State, buffers: _Stack, event: Event, stream: Stream
    ) -> Change:
        intervals, contemporaries, numbers, _, thinning = params.replicate
        top, depth, marks = state.top, state.depth, intervals.marks.keys
        # Find the interval and the branch segment in which the wait ended.
        resumes, left = state.recipient.tries > 0, state.left - event.exponential / event.total
        left = jnp.where(resumes, state.left, left)
        if intervals.steady is None:
            # A wait that would leave more intervals behind ends as at a horizon, since waits have no memory.
            top, depth = _popped(buffers, top, depth, left, _POPS)
        kind = jnp.where(left > _left_at_limit(intervals, top), event.channel, HORIZON)
        kind = jnp.where(resumes, TRANSFER, jnp.where((left > top.full) & (kind != HORIZON), _NOTHING, kind))
        limit, position = _limit(intervals, top.segment, top.last), get(marks, top.last) - (left - top.under)
        segment, is_found = find(intervals.marks, position)
        segment, is_found = jnp.clip(segment, top.segment, limit), is_found | (kind == HORIZON)

        # When the stack is empty, the next of the family's first copies begins.
        founds = (state.left <= 0) & (state.copies > 0)
        segment, position = select(founds, (params.segment, params.position), (segment, position))
        time = _time_at(params.replicate, segment, position)
        happens, stream = _is_kept(params.replicate, kind, segment, time, stream, params.own)
        kind, reading = jnp.where(happens | resumes | (kind == HORIZON), kind, _NOTHING), None
        if thinning is not None:
            column = kind if params.own is None else params.own.column_of(kind)
            is_proposed = ~resumes & ~founds & (kind != HORIZON) & (kind != _NOTHING)
            happens, reading, stream = thinning.is_kept(column, segment, time, is_proposed, stream)
            kind = jnp.where(happens, kind, _NOTHING)
        first = jnp.where(params.id < numbers.founders, FOUNDER, ORIGINATION)
        first = first if state.lines is None else jnp.where(state.lines > 0, ROOT_COPY, first)
        kind = jnp.where(founds, first, kind)

        seed, stream = next_word(stream)

        def transfer(step: _Transfer) -> _Transfer:
            kind, donor, position, draw, is_found = step
            time, draw = _time_at(params.replicate, donor, position), select(resumes, draw, RecipientDraw())
            tries = _WEIGHTED_TRIES if contemporaries.is_weighted else _TRIES
            draw, has_slab = draw_recipient(
                contemporaries, donor, time, self.self_transfer, seed, draw, tries, numbers.rule_of(params.id)
            )
            arrival = get(marks, draw.best) - (get(contemporaries.end, draw.best) - time)
            kind = jnp.where((draw.best < 0) | (draw.tries > 0), _NOTHING, kind)
            return kind, draw.best, arrival, draw, is_found & has_slab

        kind, target, arrival, recipient, is_found = when(
            kind == TRANSFER, transfer, (kind, segment, position, state.recipient, is_found)
        )
        stream = spoilt_unless(is_found, stream)

        # A loss or a horizon skips ahead. Any other event pushes the interval of a new gene lineage.
        skips = (kind == LOSS) | (kind == HORIZON)
        begins = ~skips & (kind != _NOTHING)
        if numbers.retention is not None and intervals.point is not None:
            # The stack still has a gene lineage at its WGD after the new copy is done, but at the very end.
            point, (share, stream) = get(intervals.point, top.segment), uniform(stream)
            doubles = (kind == HORIZON) & (point > NO_POINT) & (state.left > _left_at_limit(intervals, top))
            doubles &= share < get(numbers.retention, point)
            kind, target, arrival = select(
                doubles, (WGD, limit + 1, get(marks, limit)), (kind, target, arrival)
            )
            begins |= doubles
        below = get(intervals.below, target)
        passed = jnp.where(kind == LOSS, below, limit)
        onward = top._replace(segment=jnp.where(skips, jnp.minimum(passed + 1, top.last), segment))
        left = jnp.where(skips, _left_after(intervals, top, passed), left)
        if intervals.steady is not None:
            onward, depth = _popped(buffers, onward, depth, left, 1)
        left, depth = select(founds, (0.0, -1), (left, depth))
        length = jnp.maximum(get(marks, below) - arrival, 0)
        padded = (
            length
            if intervals.steady is not None
            else jnp.where(founds, length, _padded(length, event.total))
        )
        new = left + padded, _Interval(left, left + length, target, below, state.lines)
        left, onward = select(begins, new, (left, onward))
        copies, fired = state.copies - founds, counted(state.fired, event.channel)
        lines = None if state.lines is None else state.lines + begins
        after = _State(left, onward, depth + begins, lines, copies, state.factors, recipient, fired)

        record = {"kind": kind.astype(jnp.int8), "target": get(intervals.node, target)}
        if top.line is not None:
            line = jnp.where(founds, 0, top.line)
            record |= {"time": time, "lineage": get(intervals.node, segment), "line": line}
        status = jnp.where((left > 0) | (copies > 0), RUNNING, int(Status.COMPLETE))
        status = jnp.where(after.depth < _DEEPEST, status, int(Status.EVENT_LIMIT))
        return Change(after, stream, record, (kind != HORIZON) & (kind != _NOTHING), status, reading)

    def summary(self, params: FamilyParams, state: _State) -> tuple[Array | None, tuple[Array, ...]]:
        """The number of gene lineages, and of duplications, transfers and losses."""
        return state.lines, state.fired

    def observe(self, state: _State) -> Int[Array, ""]:
        """The number of gene copies that the rates apply to, which is 1."""
        return jnp.int32(1)
