"""Insertions and deletions in one sequence down its tree, as a jump process (Fletcher and Yang 2009).

A sequence of `n` sites takes insertions in each of its `n + 1` gaps. Every window that overlaps it may be
deleted, so that all sites die at the same rate. Windows that start before the first site have a channel of
their own, the *overhang*.

Every site that the tree ever has is a *column*, numbered as it appears. The founding sequence has the first,
and column 0 stands before it. The sites of the present lineage are in a linked list, which gives a site's
neighbour, and in a *pool* without order, which gives a uniform site. So no step depends on the length.

An event takes a step for each of its sites. Branches are taken in preorder, and a stack of the changes on
the way from the root lets further steps undo those that the next branch does not inherit. Each branch has a
random stream of its own, so leaving out extinct lineages changes nothing on the others.
"""

from dataclasses import dataclass
from typing import NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.process import RUNNING, Change, Process
from zombi_jax.engine.random import Stream, substream, uniforms
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.xla import get, put, put_each, select
from zombi_jax.errors import Status
from zombi_jax.sequences.course import Course, Stretch

CHANNELS = ["insertion", "deletion", "overhang"]
_INSERTION, _DELETION = 0, 1
# The arrays that share one buffer: a column's neighbour in the lineage and in the alignment, its place in the
# pool, and the column at a place of the pool.
_NEXT, _AFTER, _PLACE, _POOL = range(_ARRAYS := 4)
_NOWHERE, _LAST_STAMP = 0, 1  # entries of that buffer which belong to no column
_WRITES = 7  # to that buffer, in one step
_OWN_STREAMS = np.uint64(2**63)  # sets the streams of indels apart from those of blocks of sites


class IndelParams(NamedTuple):
    """The parameters of one partition of one family, and the tables that all share.

    Attributes:
        family, partition: They select its random streams.
        first, stop: Its range in `nodes` and `parents`, which have the ids of the branches in preorder.
        root: Where the branches of its tree begin in `lengths`, which are in substitutions per site.
        founding: The length of its founding sequence.
        most: The limit on its columns.
        rates: By channel, the rate in each gap, at each site, and of all overhanging windows together.
        laws: By channel, where the chances that an event goes past its first, second, ... site begin in
            `tails`.
        course: That of the branches in `lengths`, for `ThinnedIndels`.
    """

    family: Int[AnyArray, ""]
    partition: Int[AnyArray, ""]
    first: Int[AnyArray, ""]
    stop: Int[AnyArray, ""]
    root: Int[AnyArray, ""]
    founding: Int[AnyArray, ""]
    most: Int[AnyArray, ""]
    rates: tuple[Float[AnyArray, ""], ...]
    laws: tuple[Int[AnyArray, ""], ...]
    nodes: Int[AnyArray, " branch"]
    parents: Int[AnyArray, " branch"]
    lengths: Float[AnyArray, " node"]
    tails: Float[AnyArray, " extent"]
    course: Course | None = None


class _Run(NamedTuple):
    """An event at one of its sites.

    Attributes:
        sign: 1 for an insertion and -1 for a deletion, or 0 if no event is under way.
        left: The column to the left of the site.
        tail, level: The event goes past this site if its `level` is below the entry `tail` of the `tails`.
    """

    sign: Int[Array, ""]
    left: Int[Array, ""]
    tail: Int[Array, ""]
    level: Float[Array, ""]


class _State(NamedTuple):
    """How far a sequence has come.

    Attributes:
        at, began: The index of its branch, and the engine's clock at the start of that.
        sites, columns: Its length, and the number of columns so far.
        height, last: The number of changes on the stack, and the node of the latest, or -1.
        stamp: Marks its entries in the buffer, which earlier sequences have used. It is 0 before any step.
        streams: What the stream of each branch is derived from.
        indices, values, pushed: What `store` has yet to write to the buffer, and on top of the stack.
        segment: That of its stretch, for `ThinnedIndels`. `began` is then the start of that.
    """

    at: Int[Array, ""]
    began: Float[Array, ""]
    sites: Int[Array, ""]
    columns: Int[Array, ""]
    run: _Run
    height: Int[Array, ""]
    last: Int[Array, ""]
    stamp: Int[Array, ""]
    streams: Stream
    indices: tuple[Int[Array, ""], ...]
    values: tuple[Int[Array, ""], ...]
    pushed: tuple[Int[Array, ""], ...]
    segment: Int[Array, ""] | None = None


class _Buffers(NamedTuple):
    """The lists and the pool, and the stack.

    Attributes:
        lists: Each entry has a stamp in its high half. One without the present stamp stands for its value in
            the founding sequence, which therefore need not be written.
        stack: For each change: the `last` before it, the column to its left, and its column times its sign.
    """

    lists: Int[Array, " entry"]
    stack: Int[Array, "change 3"]


def _index(array: int, column: Array) -> Array:
    return _ARRAYS * (column + 1) + array


def _is_undoing(params: IndelParams, state: _State) -> Array:
    """Whether the latest change is not on the way to this branch. On one path, ids grow from the root."""
    return (state.last > get(params.parents, state.at)) & (state.last != get(params.nodes, state.at))


def _waits(params: IndelParams, state: _State) -> Array:
    """Whether time passes in the next step."""
    return (state.run.sign == 0) & ~_is_undoing(params, state) & (state.at < params.stop)


def _entry(params: IndelParams, state: _State) -> Array:
    """The entry of the present branch in the `lengths`."""
    return params.root + get(params.nodes, state.at)


@dataclass(frozen=True)
class IndelProcess(Process):
    """The indels of one partition of one family. Its summary is its number of columns.

    It logs each site that is inserted or deleted: its branch's `node`, and its `column`, negated if it is
    deleted. An inserted one goes directly after the column `left` in the alignment, and so before `right`,
    which is 0 at the end.
    """

    @property
    def has_fixed_steps(self) -> bool:
        return True

    def allocate(self, capacity: int) -> _Buffers:
        # On one path, a column is inserted and deleted at most once.
        return _Buffers(
            jnp.zeros(_ARRAYS * (capacity + 1), jnp.int64), jnp.zeros((2 * capacity, 3), jnp.int32)
        )

    def start(self, params: IndelParams, stream: Stream) -> tuple[_State, Stream]:
        streams = substream(
            stream, _OWN_STREAMS | jnp.uint64(params.partition) << 32 | jnp.uint64(params.family)
        )
        zero, time, sites = jnp.int32(0), jnp.float64(0), params.founding
        run, writes = (
            _Run(zero, zero, zero, time),
            ((zero + _NOWHERE,) * _WRITES, (zero,) * _WRITES, (zero,) * 4),
        )
        state = _State(params.first, time, sites, sites, run, zero, zero - 1, zero, streams, *writes)
        return state, substream(streams, 0)

    def size(self, state: _State) -> Array:
        return state.columns + 1

    def store(self, state: _State, buffers: _Buffers) -> _Buffers:
        indices = *state.indices, jnp.where(state.stamp > 0, _LAST_STAMP, _NOWHERE).astype(jnp.int32)
        entries = [jnp.int64(state.stamp) << 32 | jnp.int64(x) for x in (*state.values, 0)]
        stack = put(buffers.stack, state.pushed[0], jnp.stack(state.pushed[1:]))
        return _Buffers(put_each(buffers.lists, indices, entries), stack)

    def propensities(self, params: IndelParams, state: _State, buffers: _Buffers) -> list[Array]:
        places = state.sites + 1, state.sites, state.sites > 0
        return [rate * count for rate, count in zip(params.rates, places, strict=True)]

    def horizon(self, params: IndelParams, state: _State, time: Array) -> Array:
        return jnp.where(
            _waits(params, state), state.began + get(params.lengths, _entry(params, state)), time
        )

    def apply(
        self, params: IndelParams, state: _State, buffers: _Buffers, event: Event, stream: Stream
    ) -> Change:
        stamp = jnp.where(state.stamp > 0, state.stamp, jnp.int32(buffers.lists[_LAST_STAMP] >> 32) + 1)

        def read(array: int, column: Array) -> Array:
            entry = get(buffers.lists, _index(array, column))
            at_first = column if array >= _PLACE else jnp.where(column == params.founding, 0, column + 1)
            return jnp.where(entry >> 32 == stamp, jnp.int32(entry), at_first)

        # A deletion starts after the site that it picks, or at the first site if it picks the last.
        ((share, level), stream), inserts = uniforms(stream, 2), event.channel == _INSERTION
        picked = read(_POOL, jnp.int32(share * (state.sites + inserts)) + ~inserts)
        left = jnp.where(inserts | (event.channel == _DELETION) & (read(_NEXT, picked) > 0), picked, 0)
        law = lax.select_n(event.channel.clip(0), *params.laws)
        begun = _Run(2 * jnp.int32(inserts) - 1, left, law, level)
        run, undoes = select(event.channel == HORIZON, state.run, begun), _is_undoing(params, state)

        # A step adds a column to the lineage or removes one, for the event or in undoing a change.
        below, undone_left, undone = get(buffers.stack, state.height - 1)
        is_new, is_logged = run.sign > 0, run.sign != 0
        adds, left = jnp.where(undoes, undone < 0, is_new), jnp.where(undoes, undone_left, run.left)
        right, after = read(_NEXT, left), read(_AFTER, left)
        column = jnp.where(undoes, abs(undone), jnp.where(is_new, state.columns + 1, right))
        beyond = jnp.where(adds, right, read(_NEXT, column))
        # The last column of the pool takes the place of one that is removed, until that one returns.
        place = jnp.where(is_new, state.sites + 1, read(_PLACE, column))
        other = jnp.where(place > state.sites, column, read(_POOL, jnp.where(adds, place, state.sites)))
        moved, changes = jnp.where(adds, state.sites + 1, place), undoes | is_logged
        writes = (
            (changes, _index(_NEXT, left), jnp.where(adds, column, beyond)),
            (changes, _index(_POOL, moved), other),
            (changes, _index(_PLACE, other), moved),
            (adds, _index(_POOL, place), column),
            (is_new, _index(_NEXT, column), right),
            (is_new, _index(_AFTER, left), column),
            (is_new, _index(_AFTER, column), after),
        )

        goes_on = (run.level < get(params.tails, run.tail)) & (is_new | (beyond > 0))
        node, at, columns = get(params.nodes, state.at), state.at + ~changes, state.columns + is_new
        following = _State(
            at=at,
            began=jnp.where(changes, state.began, event.time),
            sites=state.sites + changes * (2 * jnp.int32(adds) - 1),
            columns=columns,
            run=_Run(run.sign * goes_on, jnp.where(is_new, column, left), run.tail + 1, run.level),
            height=state.height + is_logged - undoes,
            last=jnp.where(undoes, below, jnp.where(is_logged, node, state.last)),
            stamp=stamp,
            streams=state.streams,
            indices=tuple(jnp.where(happens, index, _NOWHERE) for happens, index, _ in writes),
            values=tuple(value for *_, value in writes),
            pushed=(state.height, state.last, left, run.sign * column),
        )
        stream = select(is_logged, stream, substream(state.streams, get(params.nodes, at)))
        status = jnp.where(at < params.stop, RUNNING, int(Status.COMPLETE))
        status = jnp.where(columns > params.most, int(Status.SIZE_LIMIT), status)
        record = {"node": node, "column": run.sign * column, "left": left, "right": after}
        return Change(following, stream, record, is_logged, status)

    def summary(self, params: IndelParams, state: _State) -> Array:
        return state.columns

    def observe(self, state: _State) -> Array:
        return state.sites


@dataclass(frozen=True)
class ThinnedIndels(IndelProcess):
    """The same under a continuous trait: events are proposed on each stretch of a branch, and thinned."""

    def _entered(self, params: IndelParams, state: _State) -> _State:
        return state._replace(segment=cast(Course, params.course).first_segment(_entry(params, state)))

    def _stretch(self, params: IndelParams, state: _State) -> Stretch:
        return cast(Course, params.course).stretch(_entry(params, state), cast(Array, state.segment))

    def start(self, params: IndelParams, stream: Stream) -> tuple[_State, Stream]:
        state, stream = super().start(params, stream)
        return self._entered(params, state), stream

    def horizon(self, params: IndelParams, state: _State, time: Array) -> Array:
        return jnp.where(_waits(params, state), state.began + self._stretch(params, state).length, time)

    def apply(
        self, params: IndelParams, state: _State, buffers: _Buffers, event: Event, stream: Stream
    ) -> Change:
        stretch, fired = self._stretch(params, state), event.channel != HORIZON
        happens, reading, stream = cast(Course, params.course).is_kept(stretch, fired, stream)
        change = super().apply(params, state, buffers, event, stream)
        segment = select(
            change.state.at > state.at, self._entered(params, change.state).segment, state.segment
        )
        after = change.state._replace(segment=segment)
        moves = ~fired & _waits(params, state) & ~stretch.is_last
        same = select(moves, state._replace(began=event.time, segment=stretch.before), state)
        nothing = Change(
            same, stream, change.record, jnp.bool_(False), jnp.asarray(RUNNING, change.status.dtype)
        )
        return select(moves | ~happens, nothing, change._replace(state=after))._replace(reading=reading)
