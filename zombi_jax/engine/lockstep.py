"""The lockstep loop, which takes many replicates through each step together. It is the loop for GPUs.

This is the host's half, and `block` has the compiled one. A job goes through the lanes in *rounds*. A round
has one queue: the replicates that the last round left in the lanes, and then new ones. Once there are no new
ones, the stragglers move with their state and their buffers to fewer and fewer lanes, so that few lanes idle.
"""

from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Int, PyTree, Shaped

from zombi_jax.columns.ragged import gather_index, offsets_of
from zombi_jax.engine.aliases import (
    Device,
    Records,
)
from zombi_jax.engine.block import (
    STEPS_PER_REFILL,
    BlockRecords,
    LaneLayout,
    LaneSet,
    LogPlaces,
    compile_block,
    copy_to_log,
    idle_lanes,
    is_busy,
    layout_of,
    narrowed,
    refills_of,
)
from zombi_jax.engine.devices import Devices, on_host
from zombi_jax.engine.fused import refuse_bad_curves, run_fused
from zombi_jax.engine.job import GROWTH, Batch, Cancelled, Job, check_cancelled, id_array, shapes_of
from zombi_jax.engine.lane import row_bytes, stacked
from zombi_jax.engine.pilot import CAPACITY, Pilot, pilot_for
from zombi_jax.engine.process import FULL

# Steps at the smallest width in which no replicate ends. One CPU core finishes such stragglers faster.
LONGEST_WAIT = 2**15
_LONG_LOG = 2**24  # records
_PARTS = 16  # a log on the device is fetched in so many parts, and only those in use go to the host

_Rows: TypeAlias = Int[np.ndarray, " row"]


class _Rounds:
    """Takes the first rows of a job through the lanes, on the device that this thread has leased.

    Attributes:
        stop: How many rows of the job it does. The budget may make that fewer than all.
        outcomes: The outcomes of the rows before `stop`. A row that has to run again has a negative status.
        lane_steps: The steps that all lanes have taken, idle ones included.
    """

    def __init__(
        self, job: Job, layout: LaneLayout, device: Device, budget: float, cancelled: Cancelled
    ) -> None:
        shared = jax.tree.map(lambda x: jax.device_put(x) if len(x) == 1 and x.ndim > 1 else x, job.params)
        self._job, self._layout = replace(job, params=shared, ids=id_array(job.ids)), layout
        self._device, self._cancelled = device, cancelled
        self._budget, self._limit, self._started, self._waited = budget, 1.5 * budget, 0, 0
        self.outcomes, self.stop, self.lane_steps = stacked(layout.blank.outcome, len(job)), len(job), 0
        # For each round: the rows that it took, its width, and the records of its blocks.
        self._done: list[tuple[_Rows, int, list[BlockRecords]]] = []

    def _is_spent(self, steps: float) -> bool:
        return self.lane_steps >= steps or self._waited >= LONGEST_WAIT

    def run(self, widths: list[int]) -> None:
        """Begin at the last of these widths, and narrow. No replicate starts once the budget is spent."""
        # The smaller widths share half a budget, so that at most about two budgets of records pile up.
        width, extra = widths.pop(), self._budget / (2 * max(1, len(widths)))
        lane_set, held = idle_lanes(self._layout, width), np.empty(0, np.int64)
        while True:
            lane_set, held, order = self._round(lane_set, held, widths[-1] if widths else 0)
            if self._started == self.stop or self._is_spent(self._budget):
                self.stop = min(self.stop, self._started)
                if not (widths and held.size):
                    return
                width, self._limit = widths.pop(), max(self._limit, self.lane_steps + extra)
                # If the budget ended the round, more may be busy than the next width holds.
                self.stop, held = int(held[width:].min(initial=self.stop)), held[:width]
                outcomes = stacked(self._layout.blank.outcome, width * refills_of(width))
                lane_set = narrowed(lane_set._replace(outcomes=outcomes), order[:width])
                order, self._started = np.arange(width), self.stop
            lane_set = lane_set._replace(
                rows=np.argsort(order).astype(np.int32), next_row=np.int32(len(held))
            )

    def _round(
        self, lane_set: LaneSet, held: _Rows, fewest: int
    ) -> tuple[LaneSet, _Rows, Int[np.ndarray, " lane"]]:
        """Run one round, whose queue begins with the rows that are `held` in lanes.

        Returns:
            The lanes, the rows that they still hold in ascending order, and an order of the lanes that begins
                with the holders of those rows.
        """
        width, depth = len(lane_set.rows), len(lane_set.rows) * refills_of(len(lane_set.rows))
        rows = np.append(held, np.arange(self._started, min(self.stop, self._started + depth - len(held))))
        lane_set, blocks = self._blocks(lane_set, rows, len(held), fewest)
        status, in_lanes, taken, outcomes = jax.device_get((lane_set.lanes.status, *lane_set[2:5]))
        _assign(self.outcomes, rows[:taken], outcomes)
        self._started += int(taken) - len(held)
        self._done.append((rows[:taken], width, blocks))
        order = np.argsort(np.where(is_busy(status), in_lanes, depth))
        return lane_set, rows[in_lanes[order[: is_busy(status).sum()]]], order

    def _blocks(
        self, lane_set: LaneSet, rows: _Rows, taken: int, fewest: int
    ) -> tuple[LaneSet, list[BlockRecords]]:
        """Run blocks until the queue is about to run dry or, if it is the last, `fewest` lanes are busy."""
        width, busy, blocks = len(lane_set.rows), taken, []
        steps = STEPS_PER_REFILL * refills_of(width)
        queue = jax.device_put(self._job[rows].queue(width * refills_of(width)))
        block = compile_block(self._layout, width, self._device, shapes_of(queue))
        filled, is_last = len(rows), rows[-1] + 1 == self.stop or taken == len(rows)
        while True:
            check_cancelled(self._cancelled)
            lane_set, records, counts = block(queue, lane_set)
            before, ended, (busy, taken) = taken, taken - busy, np.asarray(counts).tolist()
            blocks += [records] * (records is not None)
            self.lane_steps += width * steps
            self._waited = 0 if fewest or taken - busy > ended else self._waited + steps
            if self._is_spent(self._budget):
                queue, filled, is_last = queue._replace(filled=np.int32(taken)), taken, True
            is_over = busy <= fewest and taken == filled if is_last else filled - taken <= taken - before
            if is_over or self._is_spent(self._limit):
                return lane_set, blocks

    def log(self, offsets: _Rows, counts: _Rows) -> Records:
        """The log on the host. Each row has the first `counts` of its records, from its offset on."""
        length = int(offsets[-1])
        if not counts.any():
            return stacked(self._layout.blank.record, length)
        return jax.tree.map(lambda column: _fetched(column, length), self.padded_log(offsets, counts))

    def padded_log(self, offsets: _Rows, counts: _Rows) -> Records:
        """The same log on the device, where zeros follow it."""
        length, record = int(offsets[-1]), self._layout.blank.record
        # Each length is compiled, so they go up in powers of four until that would waste too much memory.
        size = min(4 ** max(8, (length.bit_length() + 1) // 2), -(-length // _LONG_LOG) * _LONG_LOG)
        log = stacked(record, size, jnp.zeros)
        while self._done:
            rows, width, blocks = self._done.pop()
            rows, depth = rows[rows < self.stop], width * refills_of(width)
            columns = offsets[rows], counts[rows], self.outcomes.attempts[rows]
            places = jax.device_put(LogPlaces(*(np.pad(x, (0, depth - len(x))) for x in columns)))
            while blocks:
                log = copy_to_log(log, blocks.pop(), places)
        return log


def _fetched(column: Shaped[jax.Array, "row ..."], length: int) -> Shaped[np.ndarray, "length ..."]:
    """The first `length` rows of a column, brought to the host."""
    size, head = len(column) // _PARTS, np.empty((length, *column.shape[1:]), column.dtype)
    for start in range(0, length, size):
        part = lax.dynamic_slice_in_dim(column, start, size)
        head[start : start + size] = np.asarray(part)[: length - start]
    return head


class LogShare(NamedTuple):
    """The records of some rows of a job, which were left on the device that made them.

    Attributes:
        rows: Those rows, ascending.
        offsets: Where the records of each begin, and last their number.
        records: NumPy arrays from the fused loop, and otherwise arrays of JAX, which end in padding.
    """

    rows: _Rows
    offsets: _Rows
    records: Records


def shares_of(batch: Batch) -> list[LogShare]:
    """The log of any batch as shares. There are several if some replicates had to run again."""
    if isinstance(batch.records, list):
        return batch.records
    return [
        LogShare(np.arange(len(batch.outcomes.records)), offsets_of(batch.outcomes.records), batch.records)
    ]


def _completed(rounds: _Rounds, unfinished: _Rows, rest: Batch | None, fetches: bool) -> Batch:
    """The batch, with the unfinished rows filled in from `rest`. It ends before any that `rest` lacks."""
    filled = len(rest.outcomes.status) if rest else 0
    rounds.stop, unfinished = int(unfinished[filled:].min(initial=rounds.stop)), unfinished[:filled]
    outcomes = jax.tree.map(lambda column: column[: rounds.stop], rounds.outcomes)
    own = np.where(outcomes.status < 0, 0, outcomes.records)
    if rest:
        _assign(outcomes, unfinished, rest.outcomes)
    if fetches:
        records = rounds.log(offsets := offsets_of(outcomes.records), own)
        if rest:
            _assign(records, gather_index(offsets, unfinished), rest.records)
    else:
        records = [each._replace(rows=unfinished[each.rows]) for each in shares_of(rest)] if rest else []
        if own.any():
            log = rounds.padded_log(offsets_of(own), own)
            records.insert(0, LogShare(np.flatnonzero(own), offsets_of(own[own > 0]), log))
    return Batch(outcomes, records, rounds.lane_steps + (rest.lane_steps if rest else 0))


def _assign(table: PyTree, rows: _Rows, values: PyTree) -> None:
    """Set some rows of each column of a table, from the first rows of the same column of `values`."""
    for column, source in zip(jax.tree.leaves(table), jax.tree.leaves(values), strict=True):
        column[rows] = source[: len(rows)]


@dataclass(frozen=True)
class Lockstep:
    """The lockstep loop on some devices. It is called like `run_fused`.

    Attributes:
        widths: The numbers of lanes that it may use, ascending. Each is compiled separately.
        memory: The bytes that the lanes may take, with their queue.
        fetches: Whether the log goes to the host. If not, `shares_of` gives it from the batch.
    """

    widths: tuple[int, ...]
    memory: int
    devices: Devices
    fetches: bool = True

    def layout_and_widths(
        self, job: Job, pilot: Pilot, rows: int, budget: float
    ) -> tuple[LaneLayout, list[int]]:
        """The layout for `rows` replicates like the job's, and the widths that they fill and memory holds."""
        with on_host():
            layout = layout_of(job.process, pilot.capacity, self.devices.is_gpu, shapes_of(job.queue(2)))
        lane, buffers, _, outcome = layout.blank
        own, queued = row_bytes((lane, buffers)), job.queue_row_bytes + row_bytes(outcome)
        most = min(rows, budget / pilot.steps) / pilot.rows_per_lane

        def suits(width: int) -> bool:
            is_filled = width <= most and width * refills_of(width) * STEPS_PER_REFILL <= budget
            fits = width * (own + refills_of(width) * queued) <= self.memory
            return fits and (is_filled or width == self.widths[0])

        return layout, list(takewhile(suits, self.widths))

    def __call__(self, job: Job, budget: float, cancelled: Cancelled = None) -> Batch:
        """Run the first replicates of a job on the least busy device, for about `budget` steps."""
        if job.first_capacity(CAPACITY) > CAPACITY:
            return run_fused(job, budget, cancelled)
        pilot = pilot_for(job, cancelled)
        layout, widths = self.layout_and_widths(job, pilot, len(job), budget)
        if not widths:
            return run_fused(job, budget, cancelled)
        with self.devices.leased() as device:
            rounds = _Rounds(job, layout, device, budget, cancelled)
            rounds.run(widths)
            status = rounds.outcomes.status[: rounds.stop]
            unfinished, rest = np.flatnonzero(status < 0), None
            # A few replicates are not worth compiling blocks of another capacity for.
            if pilot.capacity < CAPACITY and np.count_nonzero(status == FULL) >= self.widths[0]:
                capacity = min(pilot.capacity * GROWTH, CAPACITY)
                rest = self(replace(job[unfinished], capacity=capacity), budget, cancelled)
            elif unfinished.size:
                rest = run_fused(job[unfinished], budget, cancelled)
            return refuse_bad_curves(job, _completed(rounds, unfinished, rest, self.fetches))
