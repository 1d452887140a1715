"""Checks our own simulator while it runs, and has the public call for that, `check_process`.

Each worker reduces the trace of its chunk to sums and drops it, so memory does not grow with the run. In
lockstep that happens on the device, which sends only the sums.
"""

from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.engine.chunks import Done, run_chunks
from zombi_jax.engine.job import Batch, Cancelled, Job, id_array
from zombi_jax.engine.lockstep import Lockstep, LogShare, shares_of
from zombi_jax.engine.plan import Plan, plan_for
from zombi_jax.engine.xla import numerics
from zombi_jax.execution import Execution, checked_execution
from zombi_jax.gillespie.chain import MarkovChain
from zombi_jax.gillespie.chunk import raise_for_bad_model
from zombi_jax.gillespie.dynamics import Dynamics
from zombi_jax.gillespie.generator import GeneratorLike
from zombi_jax.gillespie.simulate import ProcessSimulator
from zombi_jax.inputs.checks import resolve_seed, whole_count
from zombi_jax.inputs.traced import in_jax
from zombi_jax.models import JumpProcess, Options
from zombi_jax.results.progress import Progress
from zombi_jax.results.trace import STATE, TRACE, Trace, named, state_from, trace_of
from zombi_jax.run.tracing import traced
from zombi_jax.validate.checking import reference_for, target_of, with_paths
from zombi_jax.validate.ensemble import PathSums, Reference
from zombi_jax.validate.findings import Findings
from zombi_jax.validate.paths import TargetChain, paths_of_log
from zombi_jax.validate.report import Report, checked_level, judge
from zombi_jax.validate.steps import step_findings
from zombi_jax.validate.strata import Strata, learn_strata
from zombi_jax.validate.sums import StepSums, sum_steps, sum_steps_on_device
from zombi_jax.verdicts import LEVEL

ENDLESS = 2**60  # the number of replicates of a case that runs until it has enough events
_TOLERANCE = 1e-9  # the relative rounding error that is allowed in our own total rates and clock
_LEAST_EVENTS = 0.01  # per replicate; with fewer, a run stops short of its events so as not to be endless
_PILOT_ROWS, _PILOT_STEPS = 2**14, 2**17  # the most replicates and steps of a pilot run
_FEWEST_ROWS = 2**12  # that the replicates of a log on a device are padded to
# What a GPU is taken to move for a row of a trace: so many times its size for the sums of steps, and so many
# bytes for those of paths, which sort twice.
_STEP_TRAFFIC, _PATH_TRAFFIC = 16, 4000
_TRACE_BYTES = 2**27  # the longest trace of one replicate; the rest of a longer one is not simulated


@dataclass(frozen=True)
class Case:
    """One simulation to check, of any level.

    Attributes:
        job_for: Gives the engine's job for a slice of the replicates.
        count: The number of replicates, or `ENDLESS`.
        most_rows: The most replicates in one chunk.
        trace_bytes: The bytes that one row of its trace takes.
        layout: The layout of the level's result, which names the channels.
        is_users: Whether it is a user's process, whose functions may return impossible values.
        cpu_only: Whether it must run in the fused loop, whichever mode was asked for.
        target: The chain that its states should follow, or None if only its steps are to be checked.
        total_time: For how long they should follow that chain.
        start: The probability of each first state. If None, all replicates start in the same state.
    """

    job_for: Callable[[slice], Job]
    count: int
    most_rows: int
    trace_bytes: int
    layout: dict[str, Any]
    is_users: bool = False
    cpu_only: bool = False
    target: TargetChain | None = None
    total_time: float = 0.0
    start: Float[np.ndarray, " state"] | None = None


def _batch(job: Job, plan: Plan, layout: dict[str, Any], is_users: bool, cancelled: Cancelled) -> Batch:
    """Run a job with its trace as its log."""
    # Stopping at a set number of events biases nothing, so what comes before the limit is a valid trace.
    job = replace(job, max_events=min(job.max_events, _TRACE_BYTES // plan.record_bytes))
    loop = replace(plan.loop, fetches=False) if isinstance(plan.loop, Lockstep) else plan.loop
    batch = loop(traced(job), plan.budget, cancelled)
    if is_users:
        raise_for_bad_model(job, batch, plan, layout["channels"], cancelled)
    return batch


def _trace(share: LogShare, ids: np.ndarray, layout: dict[str, Any]) -> Trace:
    """The trace in a share of a log that is on the host."""
    return trace_of(Part({"replicate": ids}, {TRACE: Table(share.offsets, share.records)}), layout)


def _sums(
    share: LogShare, ids: np.ndarray, layout: dict[str, Any], strata: Strata, reference: Reference | None
) -> tuple[StepSums, PathSums | None]:
    """Reduce a share of a log to the sums of its steps and of its paths, on the device that has it."""
    column, offsets = share.records["channel"], share.offsets
    with numerics(column.device) if in_jax(column) else nullcontext():
        if in_jax(column):  # empty rows are added, so that few shapes are compiled
            rows = max(_FEWEST_ROWS, 1 << (len(ids) - 1).bit_length())
            offsets = jax.device_put(np.pad(offsets, (0, rows - len(ids)), "edge").astype(np.int32))
        log, state = Table(offsets, share.records), named(state_from(STATE, share.records), layout)
        if in_jax(column):
            steps = sum_steps_on_device(log, state, ids, layout["channels"], strata, _TOLERANCE)
        else:
            steps = sum_steps(_trace(share, ids, layout), strata, _TOLERANCE)
        if reference is None:
            return steps, None
        return steps, reference.sums(
            paths_of_log(log, reference.target.number(state), steps.events, reference.target)
        )


def _summed(
    job: Job,
    plan: Plan,
    layout: dict[str, Any],
    is_users: bool,
    strata: Strata,
    reference: Reference | None,
    cancelled: Cancelled,
) -> Done:
    """A worker's task: run one chunk, and reduce each share of its log to sums."""
    batch, ids = _batch(job, plan, layout, is_users, cancelled), id_array(job.ids)
    if reference is not None and batch.outcomes.status.any():
        raise ValueError(
            f"a replicate has over {batch.outcomes.steps.max():,} events, which is too long for a check "
            "against a generator; shorten total_time"
        )
    sums = [_sums(share, ids[share.rows], layout, strata, reference) for share in shares_of(batch)]
    return Done(len(batch.outcomes.status), batch.cost, sums)


def _pilot(case: Case, job: Job) -> tuple[Trace, float]:
    """A short first run: its trace, from which the strata are chosen, and its events per replicate.

    It ignores the user's execution settings, so that those cannot change the strata.
    """
    plan = plan_for(Execution("fused"), 1).for_records_of(case.trace_bytes)
    plan = plan._replace(budget=min(plan.budget, _PILOT_STEPS))
    (share,) = shares_of(_batch(job, plan, case.layout, case.is_users, None))
    pilot = _trace(share, id_array(job.ids[: len(share.rows)]), case.layout)
    return pilot, np.count_nonzero(~pilot.censored) / len(share.rows)


def _reference(case: Case, pilot: Trace) -> Reference | None:
    """The exact answers for a case that has a target chain, and otherwise None."""
    if case.target is None:
        return None
    reference = reference_for(case.target, case.target.number(pilot[:1].state), case.total_time, 1e-6)
    return reference if case.start is None else replace(reference, start=case.start)


def check_case(
    case: Case, events: int | None, execution: Execution, progress: Progress
) -> tuple[Findings, str]:
    """Simulate a case and check it. Also tells the kind of device that did.

    With `events=None` all its replicates are run. Otherwise they are run until they have made that many
    events, unless they make hardly any.
    """
    execution = replace(execution, mode="fused") if case.cpu_only else execution
    pilot_job = case.job_for(slice(0, min(case.count, case.most_rows, _PILOT_ROWS)))
    pilot, each = _pilot(case, pilot_job)
    strata, reference = learn_strata(pilot), _reference(case, pilot)
    count = min(case.count, int(np.ceil(events / max(each, _LEAST_EVENTS)))) if events else case.count

    def trial(plan: Plan, rows: int) -> int:
        plan = plan.for_records_of(case.trace_bytes)
        return _summed(pilot_job[:rows], plan, case.layout, case.is_users, strata, reference, None).rows

    reducing = _STEP_TRAFFIC * case.trace_bytes + _PATH_TRAFFIC * (reference is not None)
    plan = plan_for(execution, count, pilot_job.process.fits_one_kernel, trial, reducing)
    plan = plan.for_records_of(case.trace_bytes)
    steps: StepSums | None = None
    paths: PathSums | None = None
    done_rows = 0
    while done_rows < count:

        def task_for(rows: slice, first: int = done_rows) -> Callable[[Cancelled], Done]:
            job = case.job_for(slice(first + rows.start, first + rows.stop))
            return partial(_summed, job, plan, case.layout, case.is_users, strata, reference)

        with closing(run_chunks(task_for, count - done_rows, plan, execution, case.most_rows)) as chunks:
            for done in chunks:
                for more_steps, more_paths in done.value:
                    steps = more_steps if steps is None else steps + more_steps
                    paths = more_paths if paths is None else paths + more_paths
                progress.advance(done.rows if events is None else sum(x.events for x, _ in done.value))
        assert steps is not None
        done_rows = count
        if events is not None and events > steps.events >= _LEAST_EVENTS * count:
            count = min(case.count, int(np.ceil(1.001 * count * events / steps.events)))
    assert steps is not None
    findings = step_findings(steps, pilot)
    return findings if reference is None or paths is None else with_paths(
        findings, reference, paths
    ), plan.device


def case_of(
    model: Dynamics,
    total_time: ArrayLike,
    generator: GeneratorLike | None,
    replicates: int | range | None,
    seed: int | None,
) -> tuple[Case, int]:
    """The case that checks a chain, a network or a user's process, and its seed.

    Its replicates are `ENDLESS` unless `replicates`, or an array in the model, says how many there are.
    """
    own = JumpProcess.of(model=model, total_time=total_time, max_events=10**9)
    setup, seed = ProcessSimulator(own, Options.of(replicates=replicates)), resolve_seed(seed)
    varying = setup.varying()
    if replicates is None and not varying:
        setup.ids = range(ENDLESS)
    case = Case(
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
        target = target_of(generator, case.layout)
        target.check_size(case.layout)
        start = model.start if isinstance(model, MarkovChain) and model.start.ndim else None
        case = replace(case, target=target, total_time=float(own.total_time), start=start)
    return case, seed


def check_process(
    model: Dynamics,
    total_time: ArrayLike,
    *,
    events: int | None = None,
    replicates: int | range | None = None,
    generator: GeneratorLike | None = None,
    seed: int | None = None,
    level: float = LEVEL,
    execution: Execution | None = None,
) -> Report:
    """Simulate a model and make the checks of `check_trace` on it, without storing the trace.

    Args:
        model: A `MarkovChain`, `Reactions` or `Process` of `zombi_jax.gillespie`.
        total_time: How long each replicate lasts.
        events: Run replicates until they have made at least this many events. The default is a million,
            unless `replicates` or an array in the model sets the number of replicates.
        replicates: The number of replicates, or a range of their ids.
        generator: A generator that the replicates should follow, for the checks of `check_ensemble` too.
        seed: The random seed. By default a new one is drawn, which the report has in `about`.
        level: The chance that a correct simulator fails any check.
        execution: How to run. The chunks and workers change no event, but may change how the sums round.
    """
    level, settings = checked_level(level), checked_execution(execution)
    case, seed = case_of(model, total_time, generator, replicates, seed)
    if events is not None or case.count == ENDLESS:
        events = whole_count("events", 10**6 if events is None else events, 10**15)
    with closing(
        Progress(events or case.count, settings.progress, "events" if events else "replicates")
    ) as progress:
        findings, device = check_case(case, events, settings, progress)
    return judge(findings, level, {"seed": str(seed), "model": repr(model), "device": device})
