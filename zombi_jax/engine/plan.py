"""Chooses the loop and the device for a run, and sizes its chunks to the machine."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple, cast

import jax
import numpy as np

from zombi_jax.engine import fused
from zombi_jax.engine.aliases import Records
from zombi_jax.engine.closed_job import Batched, ClosedJob, Keep, Rows, run_on_cores
from zombi_jax.engine.cluster import Cluster, is_cluster
from zombi_jax.engine.devices import HOST, Devices, default_devices
from zombi_jax.engine.estimate import BANDWIDTH, closed_seconds, run_seconds
from zombi_jax.engine.host import WORKER_BYTES, core_count, host_memory, require_unforked, worker_count
from zombi_jax.engine.job import Batch, Cancelled, Job
from zombi_jax.engine.lane import Outcome, row_bytes
from zombi_jax.engine.lockstep import Lockstep
from zombi_jax.engine.pilot import MOST_ROWS_PER_LANE
from zombi_jax.errors import LimitError
from zombi_jax.execution import Execution, enclosing

_TRIAL_FROM, _TRIAL_ROWS = 2**15, 2**13  # replicates; fewer than the first would leave most of a GPU idle
# The large widths are close together, so that the last replicates of a chunk leave few lanes idle.
_CPU_WIDTHS, _GPU_WIDTHS = (2**5, 2**8), (2**8, 2**11, 2**14, 2**16, 2**18, 2**19)
_RECORD_BYTES = 16
_COMPILING_SUMS = 10.0  # seconds, for the programs that reduce a log on a GPU
# Bytes for each step of a budget. At worst the blocks and the log each hold two budgets of records, and the
# lanes take a fifth of all. On the host, a level's own work on the records takes more.
_DEVICE_BYTES, _HOST_BYTES = 100, 256
_UNLOGGED_GAIN = 16  # a GPU's budget is so many times as large if steps leave no record


class Plan(NamedTuple):
    """How the chunks of a run are carried out.

    Attributes:
        loop: Runs the first replicates of a job, for about a budget of steps: `run_fused` or a `Lockstep`.
        budget: The steps that a chunk may cost.
        first_rows: The size of the chunks that run before the cost of a replicate is known.
        workers: How many chunks run at a time.
        is_lockstep: Whether the loop is lockstep, which may also run on the CPU.
        record_bytes: The size of a record that the budget allows for.
        few_sizes: Whether the sizes of chunks should be powers of two.
        devices: Where the loop runs.
        closed_loop: Runs all of a job of a closed form: `run_on_cores` or a `Batched`.
    """

    loop: Callable[[Job, float, Cancelled], Batch]
    budget: int
    first_rows: int
    workers: int
    is_lockstep: bool = False
    record_bytes: int = _RECORD_BYTES
    few_sizes: bool = False
    devices: Devices = HOST
    closed_loop: Callable[[ClosedJob, Keep, Cancelled], None] = run_on_cores

    @property
    def device(self) -> str:
        """The kind of device, such as "cpu" or "NVIDIA H100 80GB HBM3"."""
        return self.devices.name

    def for_records_of(self, size: int) -> "Plan":
        """The plan with a budget that keeps a chunk's log small, if each record takes `size` bytes."""
        if self.devices.is_gpu and size < _RECORD_BYTES:
            # A record is held twice, in its block and in the log, and its place takes 4 bytes.
            gain = (2 * _RECORD_BYTES + 4) / (2 * size + 4) if size else _UNLOGGED_GAIN
            return self._replace(budget=int(self.budget * gain))
        size = max(size, self.record_bytes)
        return self._replace(budget=self.budget * self.record_bytes // size, record_bytes=size)

    def run_whole(self, job: Job, cancelled: Cancelled) -> tuple[Outcome, Records]:
        """Run all of a job, whatever it costs. Gives the outcomes and the records."""
        batches, done = [], 0
        while done < len(job):
            batch = self.loop(job[done:], 2 * self.budget, cancelled)
            batches.append((batch.outcomes, batch.records))
            done += len(batch.outcomes.records)
        return batches[0] if len(batches) == 1 else jax.tree.map(lambda *x: np.concatenate(x), *batches)


# Runs up to so many of a run's first replicates under a plan, with any seed, and tells how many it ran.
Trial = Callable[[Plan, int], int]


_imposed: ContextVar[Plan | None] = ContextVar("imposed", default=None)


@contextmanager
def imposing(plan: Plan) -> Iterator[None]:
    """Make all simulations in the block follow a plan, in this thread. So a `Trial` may have several."""
    token = _imposed.set(plan._replace(workers=1))
    try:
        yield
    finally:
        _imposed.reset(token)


def lockstep_plan(devices: Devices, workers: int | None = None) -> Plan:
    """The plan for lockstep on these devices, with chunks as large as their memory and the host's allow."""
    if devices.is_gpu:
        # Two workers each, so that one keeps the device busy while the other's results go to the host.
        workers = workers or 2 * len(devices.memory)
        memory = min(devices.memory) // -(-workers // len(devices.memory))
        loop = Lockstep(_GPU_WIDTHS, memory // 5, devices)
        budget = max(fused.BUDGET, min(memory // _DEVICE_BYTES, host_memory() // workers // _HOST_BYTES))
    else:
        loop, budget = Lockstep(_CPU_WIDTHS, WORKER_BYTES // 2, devices), 2 * fused.BUDGET
    first_rows = loop.widths[0] * MOST_ROWS_PER_LANE
    # Chunks that are powers of two, as the widths are, leave no lanes empty.
    plan = Plan(loop, budget, first_rows, workers or worker_count(), True, few_sizes=devices.is_gpu)
    # A closed form keeps no log, so its lanes may have most of a card.
    closed_loop = Batched(loop.widths, loop.memory * (4 if devices.is_gpu else 1), devices)
    return plan._replace(devices=devices, closed_loop=closed_loop)


def _gpu_is_faster(
    on_cores: Plan, on_gpus: Plan, replicates: int, trial: Trial, reducing: float | None
) -> bool:
    """Time a chunk on the CPU, and compare the whole run with an estimate for the GPUs.

    Only the work of the loop would move there. The rest stays on the host, with fewer workers, unless it is
    the `reducing` of the records.
    """
    calls: list[tuple[Job, Batch, float]] = []
    closed_calls: list[tuple[ClosedJob, float]] = []

    def timed(job: Job, budget: float, cancelled: Cancelled) -> Batch:
        began, batch = perf_counter(), on_cores.loop(job, budget, cancelled)
        calls.append((job, batch, perf_counter() - began))
        return batch

    def timed_closed(job: ClosedJob, keep: Keep, cancelled: Cancelled) -> None:
        def keep_untimed(rows: Rows, *results: np.ndarray) -> None:
            paused = perf_counter()
            keep(rows, *results)
            pauses.append(perf_counter() - paused)

        began, pauses = perf_counter(), list[float]()
        on_cores.closed_loop(job, keep_untimed, cancelled)
        closed_calls.append((job, perf_counter() - began - sum(pauses)))

    asked = min(replicates, _TRIAL_ROWS)
    for _ in range(2):  # the first time compiles
        calls.clear()
        closed_calls.clear()
        began = perf_counter()
        try:
            rows = trial(on_cores._replace(loop=timed, closed_loop=timed_closed), asked)
        except LimitError:  # the run itself has another seed, and will tell if it meets a limit too
            return False
        seconds = perf_counter() - began
        # If the budget cuts a chunk short, its first jobs have worked for replicates that it left out.
        asked = asked if rows == asked else max(1, rows // 2)
    times, cores = replicates / rows, core_count()
    on_host = times * (seconds - sum(own for *_, own in calls) - sum(own for _, own in closed_calls))
    at_once = on_gpus.budget / on_cores.budget / 2  # the fewest such trials that a chunk on a GPU would hold
    batched = cast(Batched, on_gpus.closed_loop)
    estimate = sum((closed_seconds(batched, job, times, at_once) for job, _ in closed_calls), 0.0)
    for job, batch, _ in calls:
        ran = len(batch.outcomes.steps)
        plan = on_gpus.for_records_of(row_bytes(jax.tree.map(lambda column: column[:1], batch.records)))
        if reducing is not None:
            estimate += _COMPILING_SUMS + times * batch.outcomes.records.sum() * reducing / BANDWIDTH
            batch, on_host = batch._replace(outcomes=batch.outcomes._replace(records=np.zeros(ran))), 0
        estimate += run_seconds(cast(Lockstep, plan.loop), plan.budget, job[:ran], batch, times * ran)
    estimate += on_host / min(cores, on_gpus.workers)
    return bool(calls or closed_calls) and estimate < times * seconds / min(cores, on_cores.workers)


def gpu_plan_to_consider(execution: Execution, replicates: int) -> Plan | None:
    """The plan for this host's GPUs, if the mode is "auto" and the run is one that they might do faster."""
    # A call from within a chunk has about a second of work, in which a GPU would not even have compiled.
    if (
        execution.mode != "auto"
        or is_cluster(execution.executor)
        or replicates < _TRIAL_FROM
        or enclosing.get()
    ):
        return None
    return lockstep_plan(devices, execution.workers) if (devices := default_devices()).is_gpu else None


def plan_for(
    execution: Execution,
    replicates: int,
    fits_one_kernel: bool = True,
    trial: Trial | None = None,
    reducing: float | None = None,
) -> Plan:
    """The plan for a run of this many replicates.

    Args:
        fits_one_kernel: Whether XLA can make one CPU kernel of the process. If not, fused is slow.
        trial: Lets the mode "auto" find out whether a GPU would be faster. Without it, none is taken.
        reducing: If the records would be reduced on a GPU and not sent, the bytes that this moves for each.
    """
    require_unforked()
    if imposed := _imposed.get():
        return imposed
    if is_cluster(execution.executor):
        # It is the workers' devices that count. This waits for the first of them.
        local = replace(execution, executor=None)
        return Cluster(execution.executor).call(plan_for, local, replicates, fits_one_kernel)
    plan = Plan(fused.run_fused, fused.BUDGET, 256, execution.workers or worker_count())
    if execution.mode != "auto":
        return plan if execution.mode == "fused" else lockstep_plan(default_devices(), execution.workers)
    if not fits_one_kernel and replicates >= _CPU_WIDTHS[-1]:
        plan = lockstep_plan(HOST, execution.workers)
    if trial is None or not (on_gpus := gpu_plan_to_consider(execution, replicates)):
        return plan
    return on_gpus if _gpu_is_faster(plan, on_gpus, replicates, trial, reducing) else plan
