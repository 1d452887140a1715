"""Chooses the driver, and sizes the work to the machine."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from zombi_jax.engine import fused
from zombi_jax.engine.cluster import Cluster, is_cluster
from zombi_jax.engine.devices import device_memory, on_cpu
from zombi_jax.engine.host import WORKER_BYTES, host_memory, worker_count
from zombi_jax.engine.job import Batch, Cancelled, Job
from zombi_jax.engine.lane import Outcome
from zombi_jax.engine.lockstep import ROWS_PER_LANE, Lockstep
from zombi_jax.execution import Execution

_LOCKSTEP_FROM = 2**15  # replicates; fewer would leave most of a GPU idle
_CPU_FLEETS, _GPU_FLEETS = (2**5, 2**8), (2**8, 2**11, 2**14, 2**17)
_RECORD_BYTES = 16
# At worst, trails hold three times a budget of records, the log twice that, and the fleet a quarter of all.
_BYTES_PER_STEP = 256
_UNLOGGED_GAIN = 16  # in the budget of a device, for steps that leave no record


class Plan(NamedTuple):
    """How to run chunks.

    Attributes:
        budget: The steps that a chunk may cost.
        first_rows: The size of the chunks that run before the cost of a replicate is known.
        on_device: Whether the work goes to JAX's default devices, and not to the CPU.
        record_bytes: The size of a record that the budget allows for.
        few_sizes: Whether chunks should be powers of two, for work that compiles each size.
    """

    driver: Callable[[Job, float, Cancelled], Batch]
    budget: int
    first_rows: int
    workers: int
    on_device: bool = False
    record_bytes: int = _RECORD_BYTES
    few_sizes: bool = False

    def for_records_of(self, size: int) -> "Plan":
        """The plan with a budget that keeps a chunk's log small, if each record takes `size` bytes."""
        if self.on_device and not size and not on_cpu():
            return self._replace(budget=self.budget * _UNLOGGED_GAIN)
        size = max(size, self.record_bytes)
        return self._replace(budget=self.budget * self.record_bytes // size, record_bytes=size)

    def run_whole(self, job: Job, cancelled: Cancelled) -> tuple[Outcome, Any]:
        """Run all of a job, whatever it costs. Gives the outcomes and the records."""
        batches, done = [], 0
        while done < len(job):
            batch = self.driver(job[done:], 2 * self.budget, cancelled)
            batches.append((batch.outcomes, batch.records))
            done += len(batch.outcomes.records)
        return batches[0] if len(batches) == 1 else jax.tree.map(lambda *x: np.concatenate(x), *batches)


def plan_for(
    execution: Execution, replicates: int, fits_one_kernel: bool = True, suits_gpu: bool = True
) -> Plan:
    """The plan for a run of this many replicates. Without one kernel, the fused driver is slow."""
    if is_cluster(execution.executor):
        # It is the workers' devices that count. This waits for the first of them.
        local = replace(execution, executor=None)
        return Cluster(execution.executor).call(plan_for, local, replicates, fits_one_kernel, suits_gpu)
    workers = execution.workers or worker_count()
    fused_wins = on_cpu() or replicates < _LOCKSTEP_FROM if fits_one_kernel else replicates < _CPU_FLEETS[-1]
    if execution.mode == "fused" or (execution.mode == "auto" and (fused_wins or not suits_gpu)):
        return Plan(fused.run_fused, fused.BUDGET, 256, workers)
    if on_cpu():
        driver, budget = Lockstep(_CPU_FLEETS, WORKER_BYTES // 2), 2 * fused.BUDGET
    else:
        devices = device_memory()
        # Two workers each, so that one keeps the device busy while the other's results go to the host.
        workers = execution.workers or 2 * len(devices)
        memory = min(devices) // -(-workers // len(devices))
        driver = Lockstep(_GPU_FLEETS, memory // 4)
        budget = min(memory, host_memory() // workers) // _BYTES_PER_STEP
    return Plan(driver, budget, driver.sizes[0] * ROWS_PER_LANE, workers, True)
