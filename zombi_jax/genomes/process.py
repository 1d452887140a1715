"""The compiled process for gene families whose copies evolve independently of each other.

It follows one gene lineage at a time, and not in order of time. The branches that inherit a gene lineage are
one interval of the preorder (see `preorder`). The process moves along that interval by Gillespie steps, and
passes speciations without a step. A loss skips all that descends from its place. A duplication or a transfer
pushes the interval of the new gene lineage on a stack, and that is followed first. When a family is finished,
the process resumes a pass over the whole tree whose only event is origination.

The engine's clock therefore measures the branch length that has been covered. All gene lineages of a family
have the same rates, so one exponential wait runs on from each interval into the next, and the only horizon is
the end of the stack. If rates have factors, the ends of intervals and the places where a factor's bound
changes are horizons too. A transfer with no recipient does nothing, and neither does an event that is thinned
out.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from zombi_jax.engine.process import RUNNING, Change, Process
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.tally import counted
from zombi_jax.engine.xla import get, put, select, when
from zombi_jax.errors import Status
from zombi_jax.genomes.log import FOUNDER, LOSS, ORIGINATION, ROOT_COPY, TRANSFER
from zombi_jax.genomes.parameters import GenomeNumbers, family_factors
from zombi_jax.genomes.preorder import PreorderIntervals
from zombi_jax.genomes.recipients import Contemporaries, alive_at, pick_recipient
from zombi_jax.genomes.search import find
from zombi_jax.rates.factors import with_diversity_factors

_NOTHING = FOUNDER - 1  # stands for the kind of an event that does nothing
_PARTS = 64  # see `_padded`
# A stack so deep belongs to a family that grows exponentially, far past any `max_events`.
# A family that does not grow would take about the square of this many events to get there.
_DEEPEST = 2**22
_ORIGINATING = -1  # takes the place of a gene lineage's id in the pass that originates families


class Params(NamedTuple):
    """All that the process reads: the tables of the tree, and the parameters of the model."""

    intervals: PreorderIntervals
    contemporaries: Contemporaries
    numbers: GenomeNumbers


class _Interval(NamedTuple):
    """An entry of the stack: the part of the preorder that one gene lineage has yet to cover.

    As the process's buffer, each field is an array with an element for each depth of the stack.

    Attributes:
        under: The total length of the intervals beneath it in the stack.
        full: The length that is left in the whole stack where the gene lineage begins. Any more is padding.
        segment: All branch segments before this one have been passed, and no factor has changed since.
        last: The last branch segment of the interval.
        line: The id of the gene lineage.
    """

    under: Float[Array, "*depth"]
    full: Float[Array, "*depth"]
    segment: Int[Array, "*depth"]
    last: Int[Array, "*depth"]
    line: Int[Array, "*depth"]


class _Family(NamedTuple):
    """The family that is being followed.

    Attributes:
        id: Its id.
        factors: Its `ByFamily` factors, by the kind of event.
        copies: The number of its founding copies that are yet to be followed.
        founder: The id of its first gene lineage.
        left, segment: The length that is left of the pass that originates families, and the branch segment at
            which that pass waits meanwhile.
    """

    id: Int[Array, ""]
    factors: dict[int, Float[Array, ""]]
    copies: Int[Array, ""]
    founder: Int[Array, ""]
    left: Float[Array, ""]
    segment: Int[Array, ""]


class _State(NamedTuple):
    """The state of one replicate.

    Attributes:
        left: The length that is yet to be covered in the whole stack.
        top, depth: The uppermost entry of the stack, and its index.
        lines: The number of gene lineages so far, which is the id of the next.
        family: The family that is being followed.
        fired: The number of events of each channel, including those that did nothing.
    """

    left: Float[Array, ""]
    top: _Interval
    depth: Int[Array, ""]
    lines: Int[Array, ""]
    family: _Family
    fired: tuple[Int[Array, ""], ...]


def _length(intervals: PreorderIntervals) -> Float[Array, ""]:
    """The total branch length of the replicate's tree."""
    # An empty tree has the last branch segment -1, whose mark is padding and so 0.
    return get(intervals.marks.keys, intervals.marks.last)


def _limit(intervals: PreorderIntervals, interval: _Interval) -> Int[Array, ""]:
    """The last branch segment of an interval before the bound on a factor changes."""
    return (
        interval.last
        if intervals.steady is None
        else jnp.minimum(get(intervals.steady, interval.segment), interval.last)
    )


def _left_after(
    intervals: PreorderIntervals, interval: _Interval, segment: Int[Array, ""]
) -> Float[Array, ""]:
    """The length that is left in the stack at the end of a branch segment of this interval."""
    return interval.under + (get(intervals.marks.keys, interval.last) - get(intervals.marks.keys, segment))


def _left_at_horizon(intervals: PreorderIntervals, top: _Interval) -> Float[Array, ""]:
    """The length that will be left in the stack at the next horizon."""
    return jnp.float64(0) if intervals.steady is None else _left_after(intervals, top, _limit(intervals, top))


def _uppermost(
    stack: _Interval, depth: Int[Array, ""], left: Float[Array, ""]
) -> tuple[_Interval, Int[Array, ""]]:
    """The uppermost interval that has not been covered to its end, or else the lowest, and its depth."""
    depth = lax.while_loop(lambda at: (at > 0) & (left <= get(stack.under, at)), lambda at: at - 1, depth)
    return jax.tree.map(lambda column: get(column, depth), stack), depth


def _padded(length: Float[Array, ""], rate: Float[Array, ""], kind: Int[Array, ""]) -> Float[Array, ""]:
    """The length of a new interval, rounded up to a multiple of the mean wait divided by `_PARTS`.

    A wait that runs through an interval takes on the rounding error of its length. That error would double
    with each new gene lineage, until devices disagreed on events. An event that falls on the padding does
    nothing, so the distribution is unchanged.
    """
    parts = _PARTS * rate
    return jnp.where(kind == ORIGINATION, length, jnp.ceil(length * parts) * (1 / parts))


def _thinned(
    params: Params, kind: Int[Array, ""], segment: Int[Array, ""], time: Float[Array, ""], stream: Stream
) -> tuple[Int[Array, ""], Stream]:
    """Thin a proposed event to its true rate: gives its kind, or `_NOTHING` if it is rejected."""
    channels, shares, chance = params.numbers.channels, params.intervals.shares, jnp.float64(1)
    if any(each.caps for each in channels.values()):
        alive = alive_at(params.contemporaries, time)
        for channel, each in channels.items():
            chance = jnp.where(kind == channel, with_diversity_factors(1.0, each.caps, alive), chance)
    elif shares is None:
        return kind, stream
    if shares is not None:
        chance *= get(get(shares, segment), kind)
    share, stream = uniform(stream)
    return jnp.where((share < chance) | (kind == HORIZON), kind, _NOTHING), stream


def _restart_stack(params: Params, step: tuple[_State, Array, Stream]) -> tuple[_State, Array, Stream]:
    """Begin a new stack, after a step that originated a family or came to the end of the stack.

    What follows is the family that has just originated, or else the next founding copy, or else the rest of
    the pass that originates families. If that pass has ended, the depth becomes -1 and the replicate is over.
    `step` and the result hold the state, the kind of record and the stream.
    """
    ((left, top, _, lines, family, fired), kind, stream), (intervals, _, numbers) = step, params
    originates = kind == ORIGINATION
    founds = ~originates & ((family.copies > 0) | (family.id + 1 < numbers.founders))
    opens = originates | (founds & (family.copies == 0))
    copies = jnp.where(founds & opens, numbers.copies_of(family.id + 1), family.copies)
    adds_founder, is_over = founds & (copies > 0), ~originates & (top.line == _ORIGINATING)
    factors, stream = family_factors(numbers, stream)
    factors, founder = select(opens, (factors, lines - originates), (family.factors, family.founder))
    waiting = select(originates, (top.under, top.segment), (family.left, family.segment))

    root = _Interval(jnp.float64(0), jnp.float64(jnp.inf), intervals.first, intervals.marks.last, lines)
    originating = family.left, root._replace(segment=family.segment, line=jnp.int32(_ORIGINATING))
    first = select(adds_founder, (_length(intervals), root), (root.under, root._replace(last=jnp.int32(-1))))
    following = select(founds, first, originating)
    left, top = select(
        originates, (left - top.under, top._replace(under=root.under, full=root.full)), following
    )
    family = _Family(family.id + opens, factors, copies - adds_founder, founder, *waiting)
    state = _State(left, top, -jnp.int32(is_over), lines + adds_founder, family, fired)
    return state, jnp.where(adds_founder, jnp.where(opens, FOUNDER, ROOT_COPY), kind), stream


@dataclass(frozen=True)
class IndependentProcess(Process):
    """Gene families whose copies are independent, as a process for the engine.

    Attributes:
        history: Whether records are complete. If not, they have only what the profiles need.
        self_transfer: Whether the donor of a transfer may be its recipient.
    """

    history: bool
    self_transfer: bool

    def allocate(self, capacity: int) -> _Interval:
        return _Interval(*(jnp.zeros(capacity, dtype) for dtype in [jnp.float64] * 2 + [jnp.int32] * 3))

    def start(self, params: Params, stream: Stream) -> tuple[_State, Stream]:
        zero, none, intervals = jnp.int32(0), jnp.float64(0), params.intervals
        factors = dict.fromkeys(params.numbers.by_family, none)
        family = _Family(zero - 1, factors, zero, zero, _length(intervals), intervals.first)
        top, fired = (
            _Interval(none, none, intervals.first, zero - 1, zero),
            (zero,) * len(params.numbers.channels),
        )
        return _State(none, top, zero, zero, family, fired), stream

    def size(self, state: _State) -> Int[Array, ""]:
        return state.depth + 1

    def store(self, state: _State, buffers: _Interval) -> _Interval:
        return jax.tree.map(lambda buffer, value: put(buffer, state.depth, value), buffers, state.top)

    def propensities(self, params: Params, state: _State, buffers: _Interval) -> list[Float[Array, ""]]:
        is_originating, rates = state.top.line == _ORIGINATING, []
        for kind, channel in params.numbers.channels.items():
            rate = channel.base * state.family.factors.get(kind, 1)
            if params.intervals.factors is not None:
                rate *= get(params.intervals.factors, state.top.segment)[kind]
            rates.append(jnp.where(is_originating == (kind == ORIGINATION), rate, 0))
        return rates

    def horizon(self, params: Params, state: _State, time: Float[Array, ""]) -> Float[Array, ""]:
        return time + jnp.maximum(state.left - _left_at_horizon(params.intervals, state.top), 0)

    def apply(
        self, params: Params, state: _State, buffers: _Interval, event: Event, stream: Stream
    ) -> Change:
        intervals, contemporaries, _ = params
        top, depth, marks = state.top, state.depth, intervals.marks.keys
        # Find the interval, the branch segment and the time at which the wait ended.
        left = state.left - event.exponential / event.total
        kind = jnp.where(left > _left_at_horizon(intervals, top), event.channel, HORIZON)
        if intervals.steady is None:
            top, depth = _uppermost(buffers, depth, left)
            kind = jnp.where((left > top.full) & (kind != HORIZON), _NOTHING, kind)
        limit, position = _limit(intervals, top), get(marks, top.last) - (left - top.under)
        segment = jnp.clip(find(intervals.marks, position), top.segment, limit)

        def time_at(segment: Array, position: Array) -> Array:
            end = get(contemporaries.end, segment)
            return jnp.clip(end - (get(marks, segment) - position), get(contemporaries.start, segment), end)

        time = time_at(segment, position)
        kind, stream = _thinned(params, kind, segment, time, stream)

        def transfer(step: tuple[Array, Array, Array, Stream]) -> tuple[Array, Array, Array, Stream]:
            time = time_at(step[1], step[2])
            target, stream = pick_recipient(contemporaries, step[1], time, self.self_transfer, step[3])
            arrival = get(marks, target) - (get(contemporaries.end, target) - time)
            return jnp.where(target < 0, _NOTHING, step[0]), target, arrival, stream

        kind, target, arrival, stream = when(kind == TRANSFER, transfer, (kind, segment, position, stream))

        # A loss or a horizon skips ahead. Any other event pushes the interval of a new gene lineage.
        skips = (kind == LOSS) | (kind == HORIZON)
        begins, below = ~skips & (kind != _NOTHING), get(intervals.below, target)
        passed = jnp.where(kind == LOSS, below, limit)
        onward = top._replace(segment=jnp.where(skips, jnp.minimum(passed + 1, top.last), segment))
        left = jnp.where(skips, _left_after(intervals, top, passed), left)
        if intervals.steady is not None:
            resumed, lower = _uppermost(buffers, depth, left)
            onward, depth = select(lower < depth, resumed, onward), lower
        length = jnp.maximum(get(marks, below) - arrival, 0)
        padded = length if intervals.steady is not None else _padded(length, event.total, kind)
        new = left + padded, _Interval(left, left + length, target, below, state.lines)
        left, onward = select(begins, new, (left, onward))
        fired = counted(state.fired, event.channel)
        after = _State(left, onward, depth + begins, state.lines + begins, state.family, fired)
        is_rare = (kind == ORIGINATION) | ((kind == HORIZON) & (after.left <= 0))
        after, kind, stream = when(is_rare, partial(_restart_stack, params), (after, kind, stream))

        adds_founder = kind >= FOUNDER
        record = {
            "kind": kind.astype(jnp.int8),
            "family": after.family.id,
            "target": jnp.where(adds_founder, 0, get(intervals.node, target)),
        }
        if self.history:
            record |= {
                "time": jnp.where(adds_founder, 0, time),
                "lineage": jnp.where(adds_founder, 0, get(intervals.node, segment)),
                "line": jnp.where(adds_founder | (kind == ORIGINATION), after.family.founder, top.line),
            }
        status = jnp.where(after.depth < 0, int(Status.COMPLETE), RUNNING)
        status = jnp.where(after.depth < _DEEPEST, status, int(Status.EVENT_LIMIT))
        return Change(after, stream, record, (kind != HORIZON) & (kind != _NOTHING), status)

    def summary(self, params: Params, state: _State) -> tuple[Array, Array, tuple[Array, ...]]:
        """The number of families, the family of the last step, and the events of each channel."""
        return state.family.id + 1, state.family.id, state.fired

    def observe(self, state: _State) -> Int[Array, ""]:
        """The number of gene copies that the rates apply to: 1, or 0 while families originate."""
        return (state.top.line != _ORIGINATING).astype(jnp.int32)
