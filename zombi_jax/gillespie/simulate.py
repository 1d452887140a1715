"""The public call for a user's process."""

from dataclasses import replace
from os import PathLike
from typing import Any, Literal

from zombi_jax.engine.lane import row_bytes
from zombi_jax.engine.plan import plan_for
from zombi_jax.errors import MAX_EVENTS
from zombi_jax.execution import Execution, check_on_limit, checked_execution
from zombi_jax.gillespie.chain import MarkovChain
from zombi_jax.gillespie.chunk import Chunk, counted_fields
from zombi_jax.gillespie.model import Model
from zombi_jax.gillespie.runs import Runs
from zombi_jax.gillespie.setup import set_up
from zombi_jax.inputs import Ids, show
from zombi_jax.results.collect import collect, origin_of
from zombi_jax.results.room import Work


def simulate(
    model: Model,
    total_time: Any,
    *,
    times: Any = None,
    occupation: bool | None = None,
    history: bool = False,
    trace: bool = False,
    seed: int | None = None,
    replicates: int | Ids | None = None,
    on_limit: str = "raise",
    max_events: int = MAX_EVENTS,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    execution: Execution | None = None,
) -> Runs:
    """Simulate a process exactly. What is recorded never changes the replicates.

    Args:
        model: A `MarkovChain`, `Reactions` or `Process`.
        total_time: When to stop: one time, or one for each replicate.
        times: Times at which to record the state, as `result.states`.
        occupation: Whether to record the time spent in each state. By default only a chain does, and then
            it also counts its transitions.
        history: Whether to record every event.
        trace: Whether to record every step with its propensities, as `result.trace`.
        seed: From 0 to 2**64 - 1. With None one is drawn, and the result's `seed` tells it.
        replicates: A count, or a range or array of ids. By default the length of the arrays, or else 1.
        on_limit: "raise", or "flag" to keep a replicate past the limit as a row with a non-zero status.
        max_events: The most events and horizons of a replicate.
        out: A folder to stream the result to, so that it need not fit in memory.
        overwrite: Whether to replace a run that is already in `out`.
        execution: How to run. Nothing in it changes the result.

    Example:
        >>> from zombi_jax.gillespie import Reactions
        >>> simulate(Reactions({"A -> B": 1.0}, start={"A": 5}), total_time=99, replicates=2).final_state
        {'A': array([0, 0]), 'B': array([5, 5])}
    """
    keywords = dict(locals())
    setup = set_up(model, total_time, times, replicates, seed, max_events)
    check_on_limit(on_limit)
    settings, fields = checked_execution(execution), None
    if isinstance(model, MarkovChain) if occupation is None else occupation:
        fields = list(counted_fields(setup.blank_state, list(model.species)))
        if not fields:
            raise ValueError("occupation needs a state that is a whole number, or a dict with one")
    layout = model.layout() | {
        "times": None if setup.grid is None else setup.grid.tolist(),
        "occupation": fields,
        "history": bool(history),
        "trace": bool(trace),
    }
    origin = origin_of(Runs.level, setup.seed, model.text() | {"total_time": show(setup.total_time)}, layout)
    log: Literal["all", "grid", "none"] = "all" if history or fields else "none" if times is None else "grid"
    plan = plan_for(settings, len(setup.ids), setup.kinetics.fits_one_kernel)
    plan = plan.for_records_of(
        setup.trace_bytes if trace else (12 + row_bytes(setup.blank_state)) * (log != "none")
    )

    def chunk_for(seed: int, rows: slice) -> Chunk:
        job = replace(setup.job(rows, log, stop_at_failure=on_limit == "raise"), seed=seed)
        return Chunk(job, plan, layout, {name: x[rows] for name, x in setup.varying.items() if x.ndim == 1})

    work = Work(plan, setup.most_rows, not setup.varying)
    return Runs(*collect(chunk_for, setup.ids, origin, work, keywords, varies=bool(setup.varying)))
