"""Processes that pass a value, such as a trait, down the branches of a fixed tree.

Such a process visits the branch segments of a tree one after another, parents first. It keeps the value at
the end of each branch in a buffer, from which the daughters start. The segments of all the trees of a chunk
lie end to end in one table that all replicates share, so a small tree never pays for a large one.

Throughout, `numbers` are the parameters of one replicate, and `data` is what the model knows of one segment.
Each is a pytree of the model's choice.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int, PyTree

from zombi_jax.columns.ragged import Table
from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.job import Job, padded_table
from zombi_jax.engine.process import RUNNING, Change, Process
from zombi_jax.engine.random import Stream
from zombi_jax.engine.step import Event
from zombi_jax.engine.thinning import Reading
from zombi_jax.engine.xla import get, put, select
from zombi_jax.errors import Status
from zombi_jax.inputs.checks import Ids
from zombi_jax.inputs.traced import in_jax

NO_LIMIT = 2**62  # a `max_events` that is never reached


class Segment(NamedTuple):
    """One branch segment, or a table of them with a first axis on every field.

    Attributes:
        node: The id of the node that the branch leads to.
        source: The id of the node whose value the segment starts from: the parent for the first segment of a
            branch, and else `node` itself.
        closes: Whether it is the last segment of its branch.
        data: What else the model needs to know of it, such as its length.
    """

    node: Int[AnyArray, "..."]
    source: Int[AnyArray, "..."]
    closes: Bool[AnyArray, "..."]
    data: PyTree


class BranchParams(NamedTuple):
    """The engine's parameters for one replicate, which runs on the segments from `first` up to `stop`."""

    segments: Segment
    first: Int[AnyArray, ""]
    stop: Int[AnyArray, ""]
    numbers: PyTree


class BranchState(NamedTuple):
    """The state of a process along branches.

    Attributes:
        at: The index of the current segment.
        value: The current value.
        memo: Whatever the model keeps from one step to the next.
        slot, left_behind: The node of the last step, and its value then, which `store` has yet to write.
        origin: The value at time 0.
    """

    at: Int[Array, ""]
    value: Array
    memo: PyTree
    slot: Int[Array, ""]
    left_behind: Array
    origin: Array


class Move(NamedTuple):
    """What one step of a model did.

    Attributes:
        value, memo, stream: Each as it is after the step.
        done: Whether the step reached the end of its segment.
        record, logged: A record for the log, and whether to keep it.
        reading: As in `Change`.
    """

    value: Array
    memo: PyTree
    stream: Stream
    done: Bool[Array, ""]
    record: PyTree
    logged: Bool[Array, ""]
    reading: Reading | None = None


class BranchProcess(Process):
    """The base class of processes along branches, which takes care of moving from segment to segment.

    A model supplies `blank`, `root`, `move`, `propensities` and `horizon`.
    """

    @property
    def has_fixed_steps(self) -> bool:
        return True

    def blank(self) -> np.ndarray:
        """Zeros with the shape and the type of the value."""
        raise NotImplementedError

    def root(self, numbers: PyTree, stream: Stream) -> tuple[Array, PyTree, Stream]:
        """The value at time 0, the first memo, and the stream after any draws."""
        raise NotImplementedError

    def move(
        self, numbers: PyTree, segment: Segment, state: BranchState, event: Event, stream: Stream
    ) -> Move:
        """Carry out an event on a segment, or the arrival at its end."""
        raise NotImplementedError

    def segment(self, params: BranchParams, state: BranchState) -> Segment:
        """The segment that the process is on."""
        return jax.tree.map(lambda column: get(column, state.at), params.segments)

    def allocate(self, capacity: int) -> Array:
        return jnp.zeros((capacity, *self.blank().shape), self.blank().dtype)

    def start(self, params: BranchParams, stream: Stream) -> tuple[BranchState, Stream]:
        value, memo, stream = self.root(params.numbers, stream)
        return BranchState(params.first, value, memo, jnp.int32(0), value, value), stream

    def size(self, state: BranchState) -> Array:
        return state.slot + 1

    def store(self, state: BranchState, buffers: Array) -> Array:
        return put(buffers, state.slot, state.left_behind)

    def apply(
        self, params: BranchParams, state: BranchState, buffers: Array, event: Event, stream: Stream
    ) -> Change:
        segment = self.segment(params, state)
        move = self.move(params.numbers, segment, state, event, stream)
        index = state.at + move.done
        source = get(params.segments.source, index)
        value = select(move.done & (source != segment.node), get(buffers, source), move.value)
        after = BranchState(index, value, move.memo, segment.node, move.value, state.origin)
        status = jnp.where(index < params.stop, RUNNING, int(Status.COMPLETE))
        return Change(after, move.stream, move.record, move.logged, status, move.reading)

    def summary(self, params: BranchParams, state: BranchState) -> Array:
        return state.origin

    def observe(self, state: BranchState) -> Array:
        return state.value


class Address(NamedTuple):
    """The seed, the level and the ids that select some replicates' streams, and the first capacity to try."""

    seed: int
    level: int
    ids: Ids
    capacity: int | None


def branch_job(
    process: BranchProcess,
    segments: Table,
    rows: Int[np.ndarray, " replicate"],
    data: PyTree,
    numbers: PyTree,
    address: Address,
) -> Job:
    """The engine's job in which replicate `i` runs along the segments in row `rows[i]` of the table."""
    table = jax.tree.map(
        padded_table, Segment(segments["node"], segments["source"], segments["closes"], data)
    )
    if in_jax(segments.offsets):  # one replicate, whose plan has its capacity and the status of its tree
        params = BranchParams(table, np.zeros(1, np.int32), segments.offsets[1:].astype(np.int32), numbers)
        return Job(process, params, *address[:3], NO_LIMIT)
    # A flagged tree has no segments. Its replicate takes one step on the padding, which logs nothing.
    empty, padding = segments.counts == 0, segments.offsets[-1]
    first, stop = (
        np.where(empty, padding, segments.offsets[:-1]),
        np.where(empty, padding + 1, segments.offsets[1:]),
    )
    params = BranchParams(table, first.astype(np.int32)[rows], stop.astype(np.int32)[rows], numbers)
    # The buffers fit the largest tree from the start, so that it is not run again in larger and larger ones.
    largest = int(segments["node"].max(initial=0)) + 1
    return Job(process, params, *address[:3], NO_LIMIT, capacity=address.capacity, least_size=largest)
