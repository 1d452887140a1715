"""Checks our own simulator as it runs. Workers turn each chunk's trace into sums, and drop it."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.chunks import Done, run_chunks
from zombi_jax.engine.job import Batch, Cancelled, Job, id_array
from zombi_jax.engine.plan import Plan, plan_for
from zombi_jax.execution import Execution, checked_execution
from zombi_jax.gillespie.chain import MarkovChain
from zombi_jax.gillespie.chunk import raise_for_bad_model
from zombi_jax.gillespie.dynamics import Dynamics
from zombi_jax.gillespie.simulate import ProcessSimulator
from zombi_jax.inputs.checks import resolve_seed, whole_count
from zombi_jax.models import JumpProcess, Options
from zombi_jax.results.progress import Progress
from zombi_jax.results.trace import TRACE, Trace, trace_of
from zombi_jax.run.tracing import traced
from zombi_jax.validate.checking import reference_for, target_of, with_paths
from zombi_jax.validate.ensemble import PathSums, Reference
from zombi_jax.validate.findings import Findings
from zombi_jax.validate.paths import Target, paths_of_trace
from zombi_jax.validate.report import Report, checked_level, judge
from zombi_jax.validate.steps import step_findings
from zombi_jax.validate.strata import Strata, learn_strata
from zombi_jax.validate.sums import StepSums, sum_steps
from zombi_jax.verdicts import LEVEL

ENDLESS = 2**60  # rows, for a subject that runs until it has enough events
_TOLERANCE = 1e-9
_LEAST_EVENTS = 0.01  # per replicate; fewer must not make a run endless
_PILOT_ROWS, _PILOT_STEPS = 2**14, 2**17
_TRACE_BYTES = 2**27  # of one replicate, which is checked up to there


@dataclass(frozen=True)
class Subject:
    """A simulation to check.

    Attributes:
        job_for: The job of some rows.
        trace_bytes: The size of a row of its trace.
        is_users: Whether it is a user's process, which may give impossible values.
        cpu_only: Whether it runs in the fused driver whatever the mode.
        target: The generator that its states should follow for `total_time`, from the distribution `start`
            or else from the state that the first replicates start in.
    """

    job_for: Callable[[slice], Job]
    count: int
    most_rows: int
    trace_bytes: int
    layout: dict[str, Any]
    is_users: bool = False
    cpu_only: bool = False
    target: Target | None = None
    total_time: float = 0.0
    start: np.ndarray | None = None


def _trace(
    job: Job, plan: Plan, layout: dict[str, Any], is_users: bool, cancelled: Cancelled
) -> tuple[Trace, Batch]:
    # A limit on events is a fair time to stop at, so what comes before it is a valid trace.
    job = replace(job, max_events=min(job.max_events, _TRACE_BYTES // plan.record_bytes))
    batch = plan.loop(traced(job), plan.budget, cancelled)
    if is_users:
        raise_for_bad_model(job, batch, plan, layout["channels"], cancelled)
    table = Table(offsets_of(batch.outcomes.records), batch.records)
    return trace_of(
        Part({"replicate": id_array(job.ids[: len(table.counts)])}, {TRACE: table}), layout
    ), batch


def _summed(
    job: Job,
    plan: Plan,
    layout: dict[str, Any],
    is_users: bool,
    strata: Strata,
    reference: Reference | None,
    cancelled: Cancelled,
) -> Done:
    trace, batch = _trace(job, plan, layout, is_users, cancelled)
    paths = None
    if reference is not None:
        if batch.outcomes.status.any():
            raise ValueError(
                f"a replicate has over {batch.outcomes.steps.max():,} events, which is too long for a check "
                "against a generator; shorten total_time"
            )
        paths = reference.sums(paths_of_trace(trace, reference.target))
    return Done(len(batch.outcomes.status), batch.cost, (sum_steps(trace, strata, _TOLERANCE), paths))


def _pilot(subject: Subject, job: Job) -> tuple[Trace, float]:
    """A short trace, and its events per replicate. It ignores the settings, so they change no stratum."""
    plan = plan_for(Execution("fused"), 1).for_records_of(subject.trace_bytes)
    plan = plan._replace(budget=min(plan.budget, _PILOT_STEPS))
    pilot, batch = _trace(job, plan, subject.layout, subject.is_users, None)
    return pilot, np.count_nonzero(~pilot.censored) / len(batch.outcomes.status)


def _reference(subject: Subject, pilot: Trace) -> Reference | None:
    if subject.target is None:
        return None
    reference = reference_for(
        subject.target, subject.target.number(pilot[:1].state), subject.total_time, 1e-6
    )
    return reference if subject.start is None else replace(reference, start=subject.start)


def stream(subject: Subject, events: int | None, execution: Execution, progress: Progress) -> Findings:
    """Check all the rows of a subject, or enough to make `events` unless replicates have hardly any."""
    execution = replace(execution, mode="fused") if subject.cpu_only else execution
    pilot_job = subject.job_for(slice(0, min(subject.count, subject.most_rows, _PILOT_ROWS)))
    plan = plan_for(execution, subject.count, pilot_job.process.fits_one_kernel).for_records_of(
        subject.trace_bytes
    )
    pilot, each = _pilot(subject, pilot_job)
    strata, reference = learn_strata(pilot), _reference(subject, pilot)
    count = min(subject.count, int(np.ceil(events / max(each, _LEAST_EVENTS)))) if events else subject.count

    steps: StepSums | None = None
    paths: PathSums | None = None
    done_rows = 0
    while done_rows < count:

        def task_for(rows: slice, first: int = done_rows) -> Any:
            job = subject.job_for(slice(first + rows.start, first + rows.stop))
            return partial(_summed, job, plan, subject.layout, subject.is_users, strata, reference)

        with closing(run_chunks(task_for, count - done_rows, plan, execution, subject.most_rows)) as chunks:
            for done in chunks:
                more_steps, more_paths = done.value
                steps = more_steps if steps is None else steps + more_steps
                paths = more_paths if paths is None else paths + more_paths
                progress.advance(done.rows if events is None else more_steps.events)
        assert steps is not None
        done_rows = count
        if events is not None and events > steps.events >= _LEAST_EVENTS * count:
            count = min(subject.count, int(np.ceil(1.001 * count * events / steps.events)))
    assert steps is not None
    findings = step_findings(steps, pilot)
    return findings if reference is None or paths is None else with_paths(findings, reference, paths)


def subject_of(
    model: Dynamics, total_time: Any, generator: Any, replicates: Any, seed: int | None
) -> tuple[Subject, int]:
    """A user's process as a subject, and its seed. Without `replicates` or arrays, its rows never run out."""
    own = JumpProcess.of(model=model, total_time=total_time, max_events=10**9)
    setup, seed = ProcessSimulator(own, Options.of(replicates=replicates)), resolve_seed(seed)
    varying = setup.varying()
    if replicates is None and not varying:
        setup.ids = range(ENDLESS)
    subject = Subject(
        partial(setup.job, seed),
        len(setup.ids),
        setup.most_rows,
        setup.trace_bytes,
        model.layout(),
        is_users=True,
    )
    if generator is not None:
        if varying:
            raise ValueError(
                f"a check against a generator needs one model, but {next(iter(varying))} is an array"
            )
        target = target_of(generator, subject.layout)
        target.check_size(subject.layout)
        start = model.start if isinstance(model, MarkovChain) and model.start.ndim else None
        subject = replace(subject, target=target, total_time=float(own.total_time), start=start)
    return subject, seed


def check_process(
    model: Dynamics,
    total_time: Any,
    *,
    events: int | None = None,
    replicates: int | range | None = None,
    generator: Any = None,
    seed: int | None = None,
    level: float = LEVEL,
    execution: Execution | None = None,
) -> Report:
    """Simulate a model and check every step, in memory that does not grow with the run.

    Args:
        model, total_time, replicates, seed: As for `gillespie.simulate`.
        events: Run replicates until there are at least this many events. With neither this nor a number
            of replicates, a million.
        generator: Also check the replicates against this generator.
        level: The chance that a correct simulator fails any check.
        execution: How to run. Chunks and workers change no event, but may change how the sums round.
    """
    level, settings = checked_level(level), checked_execution(execution)
    subject, seed = subject_of(model, total_time, generator, replicates, seed)
    if events is not None or subject.count == ENDLESS:
        events = whole_count("events", 10**6 if events is None else events, 10**15)
    with closing(
        Progress(events or subject.count, settings.progress, "events" if events else "replicates")
    ) as progress:
        return judge(
            stream(subject, events, settings, progress), level, {"seed": str(seed), "model": repr(model)}
        )
