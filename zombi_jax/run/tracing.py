"""Records a trace: every step of a replicate with its propensities, which `validate` checks.

The trace comes from running the same replicates a second time, with their process wrapped in one that logs
each step. The result itself comes from the first run, so asking for a trace cannot change it.
"""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, PyTree

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.engine.host import host_memory
from zombi_jax.engine.job import Batch, Cancelled, Job
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.process import Change, Wrapper
from zombi_jax.engine.random import Stream
from zombi_jax.engine.step import Event
from zombi_jax.errors import LimitError
from zombi_jax.results.trace import STATE, TRACE, state_columns


@dataclass(frozen=True)
class Traced(Wrapper):
    """A process that behaves as `inner` does, but logs every step in place of the records of `inner`.

    The log includes attempts that failed a condition and were started again. The steps of the successful
    attempts alone would be a biased sample.
    """

    @property
    def keeps_attempts(self) -> bool:
        return True

    def apply(self, params: PyTree, state: PyTree, buffers: PyTree, event: Event, stream: Stream) -> Change:
        record = {
            "propensities": jnp.asarray(event.propensities),
            "total": event.total,
            "holding_time": event.holding_time,
            "time": event.time,
            "channel": event.channel,
        }
        change = self.inner.apply(params, state, buffers, event, stream)
        # A step whose horizon is the present moment only does work that takes no time, such as a mass
        # extinction. It has no waiting time to check, so it is left out.
        return change._replace(
            record=record | state_columns(STATE, self.inner.observe(state)),
            logged=event.horizon > event.start,
        )


def traced(job: Job) -> Job:
    """A job for the same replicates, whose log is their trace."""
    return replace(job, process=Traced(job.process), stop_at_failure=False, keeps_scores=False)


def with_trace(part: Part, job: Job, batch: Batch, plan: Plan, cancelled: Cancelled) -> Part:
    """A copy of a part with the trace added. The part holds the first rows of `batch`, which ran `job`."""
    table = trace_table(job, batch.outcomes.steps[: len(part)], plan, cancelled)
    return Part(part.columns, part.tables | {TRACE: table})


def trace_table(job: Job, steps: Int[np.ndarray, " replicate"], plan: Plan, cancelled: Cancelled) -> Table:
    """Run the first rows of a job again, and give their trace. `steps` has each one's number of steps."""
    if (size := int(steps.sum()) * plan.record_bytes) > host_memory() / (2 * plan.workers):
        raise LimitError(
            f"the trace of replicate {job.ids[steps.argmax()]} would take {size / 1e9:,.1f} GB of memory; "
            "shorten the run, or check it without a stored trace by validate.check_process"
        )
    outcomes, records = plan.run_whole(traced(job[: len(steps)]), cancelled)
    return Table.of(outcomes.records, records)
