"""Gene families whose copies are independent, one line at a time.

All that inherits a line is one interval of the preorder. A line crosses it by Gillespie steps, and
passes speciations without a step. A loss skips what descends from its place. A duplication or a transfer puts
the new line's stretch on a stack, to be walked first. Between families, a walk over the whole tree goes on
that only originates them.

The engine's clock measures the length walked. All the stretches of a family have the same rates, so one wait
runs on from each into the next, and the only horizon is the end of the stack. With factors, the ends of
stretches and the places where a factor changes are horizons too. A transfer with no recipient does nothing,
and so does an event that is thinned out.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zombi_jax.engine.process import RUNNING, Change, Process
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.tally import counted
from zombi_jax.engine.xla import get, put, select, when
from zombi_jax.errors import Status
from zombi_jax.genomes.log import FOUNDER, LOSS, ORIGINATION, ROOT_COPY, TRANSFER
from zombi_jax.genomes.parameters import Numbers, family_factors
from zombi_jax.genomes.preorder import PreorderIntervals
from zombi_jax.genomes.recipients import Contemporaries, alive_at, pick_recipient
from zombi_jax.genomes.search import find
from zombi_jax.rates.factors import with_diversity_factors

_NOTHING = FOUNDER - 1  # stands for the kind of an event that does nothing
_PARTS = 64
# Lines that are nested so deep belong to a family that grows exponentially, far past any `max_events`.
# A family that does not grow would take about the square of this many events to get there.
_DEEPEST = 2**22
_ORIGINATING = -1  # stands for the line in the walk that originates families


class Params(NamedTuple):
    intervals: PreorderIntervals
    contemporaries: Contemporaries
    numbers: Numbers


class _Interval(NamedTuple):
    """That of a line, up to the end of the segment `last`. The stack beneath it has the length `under`.

    The walk has passed all before `segment`, and no factor has changed since. The line begins where `full` is
    left, and what the stack has above that is padding.
    """

    under: Array
    full: Array
    segment: Array
    last: Array
    line: Array


class _Family(NamedTuple):
    """The family being followed. `copies` more founding copies are to come, after the line `founder`.

    `left` and `segment` are those of the walk that originates families, which waits meanwhile.
    """

    id: Array
    factors: dict[int, Array]
    copies: Array
    founder: Array
    left: Array
    segment: Array


class _State(NamedTuple):
    """`top` is the stack's entry at `depth`. `left` is the length still to walk in the whole stack.

    `fired` counts the events of each channel, also those that did nothing.
    """

    left: Array
    top: _Interval
    depth: Array
    lines: Array
    family: _Family
    fired: tuple[Array, ...]


def _length(intervals: PreorderIntervals) -> Array:
    # The mark of the segment -1 is padding, and so 0.
    return get(intervals.marks.keys, intervals.marks.last)


def _limit(intervals: PreorderIntervals, stretch: _Interval) -> Array:
    """The last segment of a stretch before a factor changes."""
    return (
        stretch.last
        if intervals.steady is None
        else jnp.minimum(get(intervals.steady, stretch.segment), stretch.last)
    )


def _left_after(intervals: PreorderIntervals, stretch: _Interval, segment: Array) -> Array:
    return stretch.under + (get(intervals.marks.keys, stretch.last) - get(intervals.marks.keys, segment))


def _left_at_horizon(intervals: PreorderIntervals, top: _Interval) -> Array:
    return jnp.float64(0) if intervals.steady is None else _left_after(intervals, top, _limit(intervals, top))


def _uppermost(stack: _Interval, depth: Array, left: Array) -> tuple[_Interval, Array]:
    """The uppermost stretch that has not been walked to its end, or else the lowest, and its depth."""
    depth = lax.while_loop(lambda at: (at > 0) & (left <= get(stack.under, at)), lambda at: at - 1, depth)
    return jax.tree.map(lambda column: get(column, depth), stack), depth


def _padded(length: Array, rate: Array, kind: Array) -> Array:
    """The length of a new stretch, rounded up to a whole number of parts of the mean wait.

    A wait that runs through a stretch takes on the rounding error of its length. That would double at each
    new line, until devices disagreed on events. What falls on the padding does nothing, so the law holds.
    """
    parts = _PARTS * rate
    return jnp.where(kind == ORIGINATION, length, jnp.ceil(length * parts) * (1 / parts))


def _thinned(
    params: Params, kind: Array, segment: Array, time: Array, stream: Stream
) -> tuple[Array, Stream]:
    """The kind of event, or `_NOTHING` if `OnTotalDiversity` or the road's shares thin it out."""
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
    """Start a new stack after a step that originated a family, or that came to the end of the stack."""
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
    """The process. Without `history`, a record has only what profiles need."""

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

    def size(self, state: _State) -> Array:
        return state.depth + 1

    def store(self, state: _State, buffers: _Interval) -> _Interval:
        return jax.tree.map(lambda buffer, value: put(buffer, state.depth, value), buffers, state.top)

    def propensities(self, params: Params, state: _State, buffers: _Interval) -> list[Array]:
        is_originating, rates = state.top.line == _ORIGINATING, []
        for kind, channel in params.numbers.channels.items():
            rate = channel.base * state.family.factors.get(kind, 1)
            if params.intervals.factors is not None:
                rate *= get(params.intervals.factors, state.top.segment)[kind]
            rates.append(jnp.where(is_originating == (kind == ORIGINATION), rate, 0))
        return rates

    def horizon(self, params: Params, state: _State, time: Array) -> Array:
        return time + jnp.maximum(state.left - _left_at_horizon(params.intervals, state.top), 0)

    def apply(
        self, params: Params, state: _State, buffers: _Interval, event: Event, stream: Stream
    ) -> Change:
        (intervals, contemporaries, _), top, depth, marks = (
            params,
            state.top,
            state.depth,
            params.intervals.marks.keys,
        )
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
        """The number of families, the one that the last step was about, and the events of each channel."""
        return state.family.id + 1, state.family.id, state.fired

    def observe(self, state: _State) -> Array:
        return (state.top.line != _ORIGINATING).astype(jnp.int32)
