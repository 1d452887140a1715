"""The public checks of what has already been simulated: `check_trace` and `check_ensemble`.

A long trace comes in pieces, which are runs of consecutive rows. Each piece is reduced to sums and dropped.
"""

from collections.abc import Iterable, Iterator
from functools import reduce
from operator import add
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.gillespie.generator import GeneratorLike, as_generator
from zombi_jax.gillespie.result import Runs
from zombi_jax.gillespie.statespace import StateSpace
from zombi_jax.inputs.bounds import NON_NEGATIVE, POSITIVE
from zombi_jax.inputs.checks import checked
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.results.trace import Trace
from zombi_jax.validate.ensemble import PathSums, Reference
from zombi_jax.validate.findings import Findings
from zombi_jax.validate.paths import TargetChain, paths_of_runs, paths_of_trace
from zombi_jax.validate.report import Report, checked_level, judge
from zombi_jax.validate.steps import step_findings
from zombi_jax.validate.strata import learn_strata
from zombi_jax.validate.sums import StepSums, sum_steps
from zombi_jax.verdicts import LEVEL, TOLERANCE

_SAMPLE_CELLS = 2**21  # propensities that are kept from the start of a trace, to help locate a fault

# A trace, its pieces in order, a result that was simulated with `trace=True`, or the path of a file.
Traces: TypeAlias = Trace | Iterable[Trace] | Ensemble[Any] | str | PathLike[str]


def read_trace(path: str | PathLike[str]) -> Trace:
    """Read a whole trace from a file into memory.

    To check a file that is larger than the memory, pass its path to `check_trace`, which reads it in pieces.

    Args:
        path: A .csv, .tsv or .parquet file, with the columns `propensity_NAME` for each channel,
            `holding_time` and `channel`. It may have others for the optional fields of `Trace`.
    """
    return Trace.join(list(_pieces(path)))


def _pieces(source: Traces) -> Iterator[Trace]:
    """The pieces of a trace in order, from any of the forms in which it may be given."""
    if isinstance(source, str | PathLike):
        from zombi_jax.results.trace_files import read_pieces

        source = read_pieces(source)
    elif isinstance(source, Ensemble):
        source = source.traces()
    channels = None
    for piece in source if isinstance(source, Iterable) and not isinstance(source, Trace) else [source]:
        if not isinstance(piece, Trace):
            raise TypeError(f"expected a validate.Trace, several, a run or a file, not {piece!r:.80}")
        if piece.channels != (channels := channels or piece.channels):
            raise ValueError("the pieces of a trace must have the same channels, in the same order")
        yield piece


def _sums(source: Traces, tolerance: float) -> tuple[StepSums, Trace]:
    """The sums over all the pieces of a trace, and a sample of its first rows."""
    sums: StepSums | None = None
    for piece in map(Trace.by_replicate, _pieces(source)):
        if sums is None or not sums.rows:
            sums = sum_steps(piece, learn_strata(piece), tolerance)
            sample = piece[np.arange(min(len(piece), _SAMPLE_CELLS // len(piece.channels)))]
            last = piece[np.arange(len(piece))[-1:]]
        elif len(piece):
            # A replicate may go on from the piece before.
            sums += sum_steps(Trace.join([last, piece[:1]]), sums.strata, tolerance, skip=1)
            sums += sum_steps(piece, sums.strata, tolerance, skip=1)
            last = piece[np.array([-1])]
    if sums is None:
        raise ValueError("there is no trace to check")
    return sums, sample


def expected_counts(trace: Traces) -> Float[np.ndarray, " channel"]:
    """The expected number of events of each channel: the sum, over the events, of its share of the rate.

    Args:
        trace: A trace, in any form that `check_trace` takes.

    Example:
        >>> rates = [[2, 1]] * 60 + [[1, 3]] * 60
        >>> expected_counts(Trace(rates, holding_time=[0.3] * 120, channel=[0] * 120)).round(9)
        array([55., 65.])
    """
    counts = np.zeros(1)
    for piece in _pieces(trace):
        rates = piece.propensities[~piece.censored]
        totals = rates.sum(axis=1, keepdims=True)
        if not ((rates >= 0) & (totals > 0) & (totals < np.inf)).all():
            raise ValueError(
                "an event has propensities that are negative, not finite or all 0; see check_trace"
            )
        counts = counts + (rates / totals).sum(axis=0)
    return counts


def _checked_tolerance(tolerance: float) -> float:
    return float(checked("tolerance", tolerance, NON_NEGATIVE))


def check_trace(trace: Traces, *, level: float = LEVEL, tolerance: float = TOLERANCE) -> Report:
    """Check that each step of a simulator obeys the propensities that it recorded for that step.

    There are four checks: that the rows are consistent, that the holding times are exponential at the total
    rate, that channels fire in proportion to their propensities, and that the choice of channel is
    independent of the holding time.

    Args:
        trace: A `Trace`, an iterable of its pieces in order, a result that was simulated with `trace=True`,
            or the path of a file. Only one piece is in memory at a time.
        level: The chance that a correct simulator fails any check.
        tolerance: The relative rounding error to allow in the total rate and in the clock.
    """
    level = checked_level(level)
    return judge(step_findings(*_sums(trace, _checked_tolerance(tolerance))), level)


def target_of(generator: GeneratorLike, layout: dict[str, Any] | None = None) -> TargetChain:
    """The chain that replicates should follow. Its labels are put into the order of a run's `layout`."""
    edges = as_generator(generator, (layout or {}).get("state_labels", ()))
    return TargetChain(edges, generator if isinstance(generator, StateSpace) else None)


def reference_for(
    target: TargetChain, starts: Int[np.ndarray, " replicate"], total_time: float, tolerance: float
) -> Reference:
    """The exact answers to compare with, for replicates that began in the states `starts`."""
    counts = np.bincount(starts, minlength=target.generator.size + 1)
    if counts[-1]:
        raise ValueError(
            "a replicate starts in a state that the generator lacks; "
            f"its {len(counts) - 1:,} states count from 0"
        )
    return Reference(target, counts[:-1] / len(starts), total_time, tolerance)


def with_paths(steps: Findings | None, reference: Reference, sums: PathSums) -> Findings:
    """The findings of the single `steps`, if there was a trace, followed by those of whole replicates."""
    findings = reference.findings(sums, steps is not None and steps.checks["event_type"].p_value > LEVEL)
    return findings if steps is None else steps | findings


def check_ensemble(
    run: Runs | Trace | str | PathLike[str],
    generator: GeneratorLike,
    *,
    total_time: float | None = None,
    level: float = LEVEL,
    tolerance: float = TOLERANCE,
) -> Report:
    """Check that whole replicates follow a generator, by comparing them with its matrix exponential.

    The final states are always checked. So are the time in each state and the jumps between states, if they
    were recorded. If there is a trace, the checks of `check_trace` are made too.

    Args:
        run: A result of `gillespie.simulate`; or a trace, or its file, that has `state` and `replicate`.
        generator: The generator, in any form that `gillespie.MarkovChain` takes, but the same for all
            replicates. For a reaction network, give `network.generator()`.
        total_time: How long each replicate should last. By default, the median of their lengths.
        level: The chance that a correct simulator fails any check.
        tolerance: The relative rounding error to allow in the total rate and in the clock.
    """
    level, tolerance = checked_level(level), _checked_tolerance(tolerance)
    target = target_of(generator, run.layout if isinstance(run, Runs) else None)
    run = read_trace(run) if isinstance(run, str | PathLike) else run
    if isinstance(run, Trace):
        run = run.by_replicate()
        whole = paths_of_trace(run, target)
        pieces, starts, lengths = iter([whole]), whole.start, whole.length
    elif isinstance(run, Runs) and len(run):
        pieces, starts, lengths = paths_of_runs(run, target), target.number(run.start), run.total_time
        if "total_time" in run.parameters and np.ptp(run.parameters["total_time"]):
            raise ValueError("a check against a generator needs one total_time for all replicates")
    else:
        raise TypeError(f"run must be a result of gillespie.simulate with rows, or a Trace, not {run!r:.80}")
    end = np.median(lengths) if total_time is None else total_time
    reference = reference_for(target, starts, float(checked("total_time", end, POSITIVE)), tolerance)
    sums = reduce(add, map(reference.sums, pieces))
    traced = isinstance(run, Trace) or run.layout["trace"]
    return judge(
        with_paths(step_findings(*_sums(run, tolerance)) if traced else None, reference, sums), level
    )
