"""Chooses the device of a study, and whether its chunks are reduced there or take the ordinary calls."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from zombi_jax.engine.chunks import Done, Task
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan, gpu_plan_to_consider, imposing, plan_for
from zombi_jax.engine.reduction import LEAST_COMPILING
from zombi_jax.errors import LimitError
from zombi_jax.execution import Execution
from zombi_jax.run.sizes import Work
from zombi_jax.study import pilot
from zombi_jax.study.chunk import parts_of
from zombi_jax.study.chunk_sizes import ChunkSizer
from zombi_jax.study.reduced import TracedStudy
from zombi_jax.study.study import Study

_LARGER = 8  # how many times as large as a typical one a replicate may be that outgrew a capacity


class Schedule(NamedTuple):
    """How the chunks of a study run.

    Attributes:
        work: The plan, and the size of the chunks.
        task_for: Gives the task for a slice of the rows.
        note: The end of the line that announces the run, which is empty unless it is in lockstep.
    """

    work: Work
    task_for: Callable[[slice], Task]
    note: str


def _sizer(execution: Execution, count: int, cost: pilot.Cost) -> ChunkSizer:
    return ChunkSizer.of(execution, count, cost.fewest_rows).starting_with(cost.seconds, cost.memory)


def _ordinary(study: Study, count: int, sizer: ChunkSizer, note: str = "") -> Schedule:
    def task_for(rows: slice) -> Task:
        return partial(sizer.run, partial(parts_of, *study.inputs(rows)), rows.stop - rows.start)

    return Schedule(Work(sizer.plan, count, alike=False), task_for, note)


def _reduced_task(
    work: Callable[[Cancelled], object], rows: int, on_cpu: ChunkSizer, cancelled: Cancelled
) -> Done:
    with on_cpu.within_chunk(cancelled):
        return Done(rows, rows, work(cancelled))


def _reduced(study: Study, traced: TracedStudy, count: int, plan: Plan, on_cpu: ChunkSizer) -> Schedule:
    """Chunks that are as large as the compiled program is wide. A chunk's cost is its number of rows."""
    reduced = traced.under(plan, count, max(1, on_cpu.plan.first_rows // _LARGER))
    width = reduced.reduction.widths[-1]
    if plan.devices.is_gpu:  # the few workers would leave most cores idle for the rows that run again
        on_cpu = replace(on_cpu, inner=replace(on_cpu.inner, workers=None))

    def task_for(rows: slice) -> Task:
        return partial(
            _reduced_task, partial(reduced.parts, *study.inputs(rows)), rows.stop - rows.start, on_cpu
        )

    plan = plan._replace(budget=4 * width, first_rows=width, few_sizes=False)
    return Schedule(
        Work(plan, width, alike=False), task_for, f"; in lockstep on {plan.device}, and reduced there"
    )


def _traced(study: Study, rows: range, cost: pilot.Cost, on_cpu: ChunkSizer) -> TracedStudy | str:
    """The study as one program, or else the reason why it cannot be one."""
    try:
        with on_cpu.within_chunk():
            return TracedStudy(study, partial(pilot.typical_chunks, study, rows, cost))
    except (ValueError, TypeError, LimitError) as error:
        # If the study itself is at fault, the ordinary calls will say so, and name the first bad replicate.
        return str(error).partition("\n")[0]


def _trial(study: Study, rows: range, on_cpu: ChunkSizer, plan: Plan, most: int) -> int:
    """Run the first chunk of the ordinary calls under a plan, as `plan_for` asks."""
    count = min(most, on_cpu.plan.first_rows)
    with on_cpu.within_chunk(), imposing(plan):
        study.chunk(slice(rows.start, rows.start + count)).parts()
    return count


def schedule_for(study: Study, rows: range, left: int, cost: pilot.Cost, execution: Execution) -> Schedule:
    """The schedule for some rows of a study, of which `left` are not stored yet.

    Args:
        cost: What a replicate takes on one core.
    """
    count, on_cpu = len(rows), _sizer(replace(execution, mode="fused"), len(rows), cost)
    seconds = left * cost.seconds / pilot.cores_of(execution)
    on_gpus = gpu_plan_to_consider(execution, left) if seconds > LEAST_COMPILING else None
    if not (on_gpus or (execution.mode == "lockstep" and left)):
        return _ordinary(study, count, on_cpu)
    in_lockstep = _sizer(replace(execution, mode="lockstep"), count, cost)
    traced = _traced(study, rows, cost, on_cpu)
    if not isinstance(traced, str):
        # The parameters are drawn and the summary is stored by the GPUs' few workers.
        if on_gpus and not traced.trace.is_faster(
            on_gpus, left, cost.seconds, seconds - left * traced.host_seconds / on_gpus.workers
        ):
            return _ordinary(study, count, on_cpu)
        return _reduced(study, traced, left, in_lockstep.plan, on_cpu)
    if on_gpus and not plan_for(execution, left, trial=partial(_trial, study, rows, on_cpu)).devices.is_gpu:
        return _ordinary(study, count, on_cpu)
    note = f"; in lockstep on {in_lockstep.plan.device}, but not reduced there: {traced}"
    return _ordinary(study, count, in_lockstep, note)
