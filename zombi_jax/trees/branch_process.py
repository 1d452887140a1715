"""A value that is passed down a tree, as a process for the engine.

The walk visits the segments of a tree's branches one after another, parents first, and keeps the value at the
end of each branch in a buffer. The trees of a chunk lie end to end in one table that all replicates share,
so a small tree never pays for a large one.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from zombi_jax.columns.ragged import Table
from zombi_jax.engine.job import Job, padded_table
from zombi_jax.engine.process import RUNNING, Change, Process
from zombi_jax.engine.random import Stream
from zombi_jax.engine.step import Event
from zombi_jax.engine.xla import get, put, select
from zombi_jax.errors import Status
from zombi_jax.inputs.checks import Ids

NO_LIMIT = 2**62


class Segment(NamedTuple):
    """A stretch of a branch, or a table of them.

    Attributes:
        node: The id of the node that the branch leads to.
        source: The id whose value it starts from: the parent's for the first segment, or else its own.
        closes: Whether it is the last of its branch.
        data: What else a kind of walk needs to know of it.
    """

    node: Any
    source: Any
    closes: Any
    data: Any


class BranchParams(NamedTuple):
    """A replicate has the segments from `first` up to `stop`."""

    segments: Segment
    first: Any
    stop: Any
    numbers: Any


class BranchState(NamedTuple):
    """The walk is on segment `at` with `value`. It is yet to store `left_behind` for the node `slot`."""

    at: Array
    value: Any
    memo: Any
    slot: Array
    left_behind: Any
    origin: Any


class Move(NamedTuple):
    """What a step did. `done` tells that it reached the end of its segment."""

    value: Any
    memo: Any
    stream: Stream
    done: Array
    record: Any
    logged: Array


class BranchProcess(Process):
    """The base class. Without `propensities` of its own, a walk crosses its segments in closed form."""

    @property
    def has_fixed_steps(self) -> bool:
        return True

    def blank(self) -> np.ndarray:
        """Zeros in the shape of the value."""
        raise NotImplementedError

    def root(self, numbers: Any, stream: Stream) -> tuple[Any, Any, Stream]:
        """The value at time 0, and a memo: whatever `move` wants to keep from one step to the next."""
        raise NotImplementedError

    def move(self, numbers: Any, segment: Segment, place: BranchState, event: Event, stream: Stream) -> Move:
        raise NotImplementedError

    def segment(self, params: BranchParams, place: BranchState) -> Segment:
        return jax.tree.map(lambda column: get(column, place.at), params.segments)

    def allocate(self, capacity: int) -> Array:
        return jnp.zeros((capacity, *self.blank().shape), self.blank().dtype)

    def start(self, params: BranchParams, stream: Stream) -> tuple[BranchState, Stream]:
        value, memo, stream = self.root(params.numbers, stream)
        return BranchState(params.first, value, memo, jnp.int32(0), value, value), stream

    def size(self, state: BranchState) -> Array:
        return state.slot + 1

    def store(self, state: BranchState, buffers: Array) -> Array:
        return put(buffers, state.slot, state.left_behind)

    def propensities(self, params: BranchParams, state: BranchState, buffers: Array) -> Any:
        return ()

    def horizon(self, params: BranchParams, state: BranchState, time: Array) -> Array:
        return time

    def apply(
        self, params: BranchParams, state: BranchState, buffers: Array, event: Event, stream: Stream
    ) -> Change:
        segment = self.segment(params, state)
        move = self.move(params.numbers, segment, state, event, stream)
        index = state.at + move.done
        source = get(params.segments.source, index)
        value = select(move.done & (source != segment.node), get(buffers, source), move.value)
        place = BranchState(index, value, move.memo, segment.node, move.value, state.origin)
        status = jnp.where(index < params.stop, RUNNING, int(Status.COMPLETE))
        return Change(place, move.stream, move.record, move.logged, status)

    def summary(self, params: BranchParams, state: BranchState) -> Any:
        return state.origin

    def observe(self, state: BranchState) -> Any:
        return state.value


class Crossing(NamedTuple):
    """The value at the end of a segment, what the next segment gets as `spare`, and what a node records."""

    value: Array
    spare: Any
    stream: Stream
    record: Array


@dataclass(frozen=True)
class ClosedForm(BranchProcess):
    """A walk of one step for each segment. The memo is whether it has taken an odd number, and a spare."""

    shares_work = True  # whether replicates abreast have enough work in common to gain from it on the CPU

    def begin(self, numbers: Any, stream: Stream) -> tuple[Array, Any, Stream]:
        """The value at time 0, and the first `spare`."""
        raise NotImplementedError

    def cross(self, numbers: Any, data: Any, value: Array, odd: Any, spare: Any, stream: Stream) -> Crossing:
        raise NotImplementedError

    def blank_record(self) -> np.ndarray:
        """Zeros in the shape of what a node records."""
        return self.blank()

    def scaled(self, data: Any, factor: Array) -> Any:
        """The data of a segment whose rate is multiplied by a factor."""
        raise NotImplementedError

    def abreast(self, numbers: Any) -> "ClosedForm":
        """The form that suits replicates abreast with these numbers."""
        return self

    def root(self, numbers: Any, stream: Stream) -> tuple[Array, Any, Stream]:
        value, spare, stream = self.begin(numbers, stream)
        return value, (jnp.bool_(False), spare), stream

    def move(self, numbers: Any, segment: Segment, place: BranchState, event: Event, stream: Stream) -> Move:
        odd, spare = place.memo
        value, spare, stream, record = self.cross(numbers, segment.data, place.value, odd, spare, stream)
        return Move(value, (~odd, spare), stream, jnp.bool_(True), record, segment.closes)


class Address(NamedTuple):
    """Where the random streams of some replicates are, and the first capacity to try for them."""

    seed: int
    level: int
    ids: Ids
    capacity: int | None


def walk_job(
    walk: BranchProcess, segments: Table, rows: np.ndarray, data: Any, numbers: Any, address: Address
) -> Job:
    """The job in which replicate `i` walks the row `rows[i]` of the segments."""
    table = jax.tree.map(
        padded_table, Segment(segments["node"], segments["source"], segments["closes"], data)
    )
    # A flagged tree has no segments. Its replicate takes one step on the padding, which logs nothing.
    empty, padding = segments.counts == 0, segments.offsets[-1]
    first, stop = (
        np.where(empty, padding, segments.offsets[:-1]),
        np.where(empty, padding + 1, segments.offsets[1:]),
    )
    params = BranchParams(table, first.astype(np.int32)[rows], stop.astype(np.int32)[rows], numbers)
    # Every tree of a job gets room at once, so that one large tree is not started again and again.
    largest = int(segments["node"].max(initial=0)) + 1
    return Job(walk, params, *address[:3], NO_LIMIT, capacity=address.capacity, least_size=largest)
