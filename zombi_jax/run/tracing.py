"""Records a trace, by running a job again with a process that logs every step of the real one.

The result comes from the program that runs without a trace, so asking for one cannot change it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.engine.host import host_memory
from zombi_jax.engine.job import Batch, Cancelled, Job
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.process import Change, Process
from zombi_jax.engine.random import Stream
from zombi_jax.engine.step import Event
from zombi_jax.errors import LimitError
from zombi_jax.results.trace import STATE, TRACE, state_columns


@dataclass(frozen=True)
class Traced(Process):
    """Another process, with the trace as its log.

    Failed attempts are in it too: those that met a condition are not a fair sample of steps.
    """

    inner: Process

    @property
    def keeps_attempts(self) -> bool:
        return True

    @property
    def fits_one_kernel(self) -> bool:
        return self.inner.fits_one_kernel

    def allocate(self, capacity: int) -> Any:
        return self.inner.allocate(capacity)

    def start(self, params: Any, stream: Stream) -> tuple[Any, Stream]:
        return self.inner.start(params, stream)

    def size(self, state: Any) -> Array:
        return self.inner.size(state)

    def store(self, state: Any, buffers: Any) -> Any:
        return self.inner.store(state, buffers)

    def propensities(self, params: Any, state: Any, buffers: Any) -> Sequence[Array] | Array:
        return self.inner.propensities(params, state, buffers)

    def horizon(self, params: Any, state: Any, time: Array) -> Array:
        return self.inner.horizon(params, state, time)

    def apply(self, params: Any, state: Any, buffers: Any, event: Event, stream: Stream) -> Change:
        record = {
            "propensities": jnp.asarray(event.propensities),
            "total": event.total,
            "holding_time": event.holding_time,
            "time": event.time,
            "channel": event.channel,
        }
        change = self.inner.apply(params, state, buffers, event, stream)
        # A step whose horizon is the present does work that takes no time, and is no interval.
        return change._replace(
            record=record | state_columns(STATE, self.inner.observe(state)),
            logged=event.horizon > event.start,
        )


def traced(job: Job) -> Job:
    """The same replicates, with their trace as their log."""
    return replace(job, process=Traced(job.process), stop_at_failure=False)


def with_trace(part: Part, job: Job, batch: Batch, plan: Plan, cancelled: Cancelled) -> Part:
    """Add the trace to a part that holds the first rows of a batch."""
    table = trace_table(job, batch.outcomes.steps[: len(part)], plan, cancelled)
    return Part(part.columns, part.tables | {TRACE: table})


def trace_table(job: Job, steps: np.ndarray, plan: Plan, cancelled: Cancelled) -> Table:
    """The trace of the first rows of a job, which are known to take these numbers of steps."""
    if (size := int(steps.sum()) * plan.record_bytes) > host_memory() / (2 * plan.workers):
        raise LimitError(
            f"the trace of replicate {job.ids[steps.argmax()]} would take {size / 1e9:,.1f} GB of memory; "
            "shorten the run, or check it without a stored trace by validate.check_process"
        )
    outcomes, records = plan.run_whole(traced(job[: len(steps)]), cancelled)
    return Table.of(outcomes.records, records)
