"""The GPU driver, which takes a job through a fleet in rounds.

A round has one queue: the replicates that the last round left in its lanes, and then new ones. Once there
are no new ones, the stragglers move to smaller and smaller fleets, with their state and their buffers.
"""

from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from zombi_jax.columns.ragged import gather_index, offsets_of
from zombi_jax.engine.devices import Devices, on_host
from zombi_jax.engine.fleet import (
    LEG,
    Design,
    Fleet,
    Places,
    compile_block,
    design_of,
    idle_fleet,
    is_busy,
    legs_of,
    place,
    shrunk,
)
from zombi_jax.engine.fused import run_fused
from zombi_jax.engine.job import GROWTH, Batch, Cancelled, Job, check_cancelled, id_array, shapes_of
from zombi_jax.engine.lane import row_bytes, stacked
from zombi_jax.engine.pilot import CAPACITY, Pilot, pilot_for
from zombi_jax.engine.process import FULL

# Steps of the smallest fleet in which no replicate ends. One CPU core steps such stragglers faster.
LONGEST_WAIT = 2**15
_LONG_LOG = 2**24  # records
_PIECES = 16  # of a log on the device, of which only those in use go to the host


class _Passage:
    """Takes the first rows of a job through a fleet, on the device that is leased.

    Attributes:
        outcomes: Those of the rows before `stop`. A row that has to run again has a negative status.
        rounds: The rows that each round took, its number of lanes, and the trails of its blocks.
    """

    def __init__(self, job: Job, design: Design, device: Any, budget: float, cancelled: Cancelled) -> None:
        shared = jax.tree.map(lambda x: jax.device_put(x) if len(x) == 1 and x.ndim > 1 else x, job.params)
        self._job, self._design = replace(job, params=shared, ids=id_array(job.ids)), design
        self._device, self._cancelled = device, cancelled
        self._budget, self._limit, self._started, self._waited = budget, 1.5 * budget, 0, 0
        self.outcomes, self.stop, self.lane_steps = stacked(design.blank.outcome, len(job)), len(job), 0
        self.rounds: list[tuple[np.ndarray, int, list[Any]]] = []

    def _is_spent(self, steps: float) -> bool:
        return self.lane_steps >= steps or self._waited >= LONGEST_WAIT

    def run(self, sizes: list[int]) -> None:
        """Start with the last of these sizes, and start no replicate once the budget is spent."""
        # The smaller fleets share half a budget, so that the trails hold about two budgets at most.
        lanes, extra = sizes.pop(), self._budget / (2 * max(1, len(sizes)))
        fleet, held = idle_fleet(self._design, lanes), np.empty(0, np.int64)
        while True:
            fleet, held, order = self._round(fleet, held, sizes[-1] if sizes else 0)
            if self._started == self.stop or self._is_spent(self._budget):
                self.stop = min(self.stop, self._started)
                if not (sizes and held.size):
                    return
                lanes, self._limit = sizes.pop(), max(self._limit, self.lane_steps + extra)
                # If the budget ended the round, more may be busy than the next fleet holds.
                self.stop, held = int(held[lanes:].min(initial=self.stop)), held[:lanes]
                fleet, order, self._started = shrunk(fleet, order[:lanes]), np.arange(lanes), self.stop
            fleet = fleet._replace(rows=np.argsort(order).astype(np.int32), next_row=np.int32(len(held)))

    def _round(self, fleet: Fleet, held: np.ndarray, fewest: int) -> tuple[Fleet, np.ndarray, np.ndarray]:
        """Also gives the rows that are still in lanes, ascending, and the lanes with theirs first."""
        lanes, depth = len(fleet.rows), len(fleet.rows) * legs_of(len(fleet.rows))
        rows = np.append(held, np.arange(self._started, min(self.stop, self._started + depth - len(held))))
        fleet, trails = self._blocks(fleet, rows, len(held), fewest)
        status, seats, taken, outcomes = jax.device_get((fleet.lanes.status, *fleet[2:]))
        _assign(self.outcomes, rows[:taken], outcomes)
        self._started += int(taken) - len(held)
        self.rounds.append((rows[:taken], lanes, trails))
        order = np.argsort(np.where(is_busy(status), seats, depth))
        return fleet, rows[seats[order[: is_busy(status).sum()]]], order

    def _blocks(self, fleet: Fleet, rows: np.ndarray, taken: int, fewest: int) -> tuple[Fleet, list[Any]]:
        """Run until the queue is about to run dry or, if it is the last, until `fewest` lanes are busy."""
        lanes, steps, busy, trails = len(fleet.rows), LEG * legs_of(len(fleet.rows)), taken, []
        queue = jax.device_put(self._job[rows].queue(lanes * legs_of(lanes)))
        block = compile_block(self._design, lanes, self._device, shapes_of(queue))
        filled, is_last = len(rows), rows[-1] + 1 == self.stop or taken == len(rows)
        while True:
            check_cancelled(self._cancelled)
            fleet, trail, counts = block(queue, fleet)
            before, ended, (busy, taken) = taken, taken - busy, np.asarray(counts).tolist()
            trails += [trail] * (trail is not None)
            self.lane_steps += lanes * steps
            self._waited = 0 if fewest or taken - busy > ended else self._waited + steps
            if self._is_spent(self._budget):
                queue, filled, is_last = queue._replace(filled=np.int32(taken)), taken, True
            is_over = busy <= fewest and taken == filled if is_last else filled - taken <= taken - before
            if is_over or self._is_spent(self._limit):
                return fleet, trails

    def log(self, offsets: np.ndarray, counts: np.ndarray) -> Any:
        """A log with these offsets, in which each row has so many of the records that it made here."""
        length, record = int(offsets[-1]), self._design.blank.record
        if not counts.any():
            return stacked(record, length)
        # Each length is compiled, so they go up in powers of four until that would waste too much memory.
        room = min(4 ** max(8, (length.bit_length() + 1) // 2), -(-length // _LONG_LOG) * _LONG_LOG)
        log = stacked(record, room, jnp.zeros)
        while self.rounds:
            rows, lanes, trails = self.rounds.pop()
            rows, depth = rows[rows < self.stop], lanes * legs_of(lanes)
            columns = offsets[rows], counts[rows], self.outcomes.attempts[rows]
            places = jax.device_put(Places(*(np.pad(x, (0, depth - len(x))) for x in columns)))
            while trails:
                log = place(log, trails.pop(), places)
        return jax.tree.map(lambda column: _fetched(column, length), log)


def _fetched(column: jax.Array, length: int) -> np.ndarray:
    """The first rows of a column, on the host."""
    size, head = len(column) // _PIECES, np.empty((length, *column.shape[1:]), column.dtype)
    for start in range(0, length, size):
        piece = lax.dynamic_slice_in_dim(column, start, size)
        head[start : start + size] = np.asarray(piece)[: length - start]
    return head


def _completed(passage: _Passage, holes: np.ndarray, rest: Batch | None) -> Batch:
    """The batch of a passage, with its unfinished rows from `rest`. It ends at any that is still open."""
    filled = len(rest.outcomes.status) if rest else 0
    passage.stop, holes = int(holes[filled:].min(initial=passage.stop)), holes[:filled]
    outcomes = jax.tree.map(lambda column: column[: passage.stop], passage.outcomes)
    own = np.where(outcomes.status < 0, 0, outcomes.records)
    if rest is None:
        return Batch(outcomes, passage.log(offsets_of(own), own), passage.lane_steps)
    _assign(outcomes, holes, rest.outcomes)
    offsets = offsets_of(outcomes.records)
    records = passage.log(offsets, own)
    _assign(records, gather_index(offsets, holes), rest.records)
    return Batch(outcomes, records, passage.lane_steps + rest.lane_steps)


def _assign(table: Any, rows: np.ndarray, values: Any) -> None:
    """Set some rows of each column to the first of its values."""
    for column, source in zip(jax.tree.leaves(table), jax.tree.leaves(values), strict=True):
        column[rows] = source[: len(rows)]


@dataclass(frozen=True)
class Lockstep:
    """The driver.

    Attributes:
        sizes: The numbers of lanes that a fleet may have, ascending. Each is compiled separately.
        memory: The bytes that a fleet may take, with its queue.
    """

    sizes: tuple[int, ...]
    memory: int
    devices: Devices

    def fleets_for(self, job: Job, pilot: Pilot, rows: int, budget: float) -> tuple[Design, list[int]]:
        """The design for `rows` replicates like the job's, and the sizes that they fill and memory holds."""
        with on_host():
            design = design_of(job.process, pilot.capacity, self.devices.is_gpu, shapes_of(job.queue(2)))
        lane, buffers, _, outcome = design.blank
        own, queued = row_bytes((lane, buffers)), job.queue_row_bytes + row_bytes(outcome)
        most = min(rows, budget / pilot.steps) / pilot.rows_per_lane

        def suits(lanes: int) -> bool:
            is_filled = lanes <= most and lanes * legs_of(lanes) * LEG <= budget
            fits = lanes * (own + legs_of(lanes) * queued) <= self.memory
            return fits and (is_filled or lanes == self.sizes[0])

        return design, list(takewhile(suits, self.sizes))

    def __call__(self, job: Job, budget: float, cancelled: Cancelled = None) -> Batch:
        """Run the first replicates of a job on the least busy device, for about `budget` steps."""
        if job.first_capacity(CAPACITY) > CAPACITY:
            return run_fused(job, budget, cancelled)
        design, sizes = self.fleets_for(job, pilot_for(job, cancelled), len(job), budget)
        if not sizes:
            return run_fused(job, budget, cancelled)
        with self.devices.leased() as device:
            passage = _Passage(job, design, device, budget, cancelled)
            passage.run(sizes)
            status = passage.outcomes.status[: passage.stop]
            holes, rest = np.flatnonzero(status < 0), None
            # A few replicates are not worth compiling fleets of another capacity for.
            if design.capacity < CAPACITY and np.count_nonzero(status == FULL) >= self.sizes[0]:
                capacity = min(design.capacity * GROWTH, CAPACITY)
                rest = self(replace(job[holes], capacity=capacity), budget, cancelled)
            elif holes.size:
                rest = run_fused(job[holes], budget, cancelled)
            return _completed(passage, holes, rest)
