"""The work on one chunk of a chain, network or user's process: from the engine's job to a result's part.

It also words the errors for replicates that pass the limit on events, or that meet an impossible value.
"""

from dataclasses import dataclass, replace
from typing import Any, cast

import jax
import numpy as np
from jaxtyping import Bool, Int, Shaped

from zombi_jax.columns.part import PARAMETER, Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.columns.scores import score_columns
from zombi_jax.engine.chunks import Done
from zombi_jax.engine.job import Batch, Cancelled, Job, id_array
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.step import HORIZON
from zombi_jax.engine.tally import blame
from zombi_jax.errors import LimitError, ModelError, Status
from zombi_jax.gillespie.chain import exit_rate
from zombi_jax.gillespie.outputs import moves_of, on_grid, starts_of, tally
from zombi_jax.gillespie.process import Jumps, State
from zombi_jax.results.trace import STATE, state_columns
from zombi_jax.run.tracing import with_trace


@dataclass(frozen=True)
class Chunk:
    """A worker's task: to simulate some consecutive replicates, and turn them into a part of the result.

    Attributes:
        job: Those replicates, as the engine takes them.
        plan: The loop that runs them, and its budget of steps.
        layout: The layout of the result, which also says what to record.
        parameters: The numbers that differ between replicates, to be kept with the result.
    """

    job: Job
    plan: Plan
    layout: dict[str, Any]
    parameters: dict[str, np.ndarray]

    def __call__(self, cancelled: Cancelled) -> Done:
        batch = self.plan.loop(self.job, self.plan.budget, cancelled)
        raise_for_bad_model(self.job, batch, self.plan, self.layout["channels"], cancelled)
        stopped = np.flatnonzero(batch.outcomes.status)
        if self.job.stop_at_failure and stopped.size:
            raise LimitError(
                f"replicate {self.job.ids[stopped[0]]} passed max_events={self.job.max_events:,} "
                f"events and horizons at time {batch.outcomes.time[stopped[0]]:.6g}. "
                f"{self._cause(batch, stopped[0])} Lower the rates or stop sooner, raise the limit, or keep "
                "such replicates as flagged rows with on_limit='flag'"
            )
        part = self._part(batch)
        if self.layout["trace"]:
            part = with_trace(part, self.job, batch, self.plan, cancelled)
        return Done(len(part), batch.cost, part)

    def _cause(self, batch: Batch, row: int) -> str:
        """A sentence that says which rate made the steps of a replicate that passed the limit."""
        _, final, counts, _ = jax.tree.map(lambda column: column[row], batch.outcomes.summary)
        if 2 * sum(map(int, counts)) < self.job.max_events:
            return f"Most of them were horizons{' or rejected proposals' * bool(self.job.params.smooth)}."
        if "states" in self.layout:  # a chain counts all its jumps together
            state = self.layout["state_labels"][final] if "state_labels" in self.layout else int(final)
            params = jax.tree.map(lambda column: column[0], self.job[row : row + 1].params)
            rate = exit_rate(params, self.layout["states"], final, batch.outcomes.time[row])
            return f"It was jumping to and from state {state!r}, whose exit rate is {rate:.3g}."
        if 10 * int(max(counts)) < (events := sum(map(int, counts))):
            return (
                f"Its {events:,} events were shared by {np.count_nonzero(counts):,} channels, of which "
                f"{self.layout['channels'][np.argmax(counts)]!r} made the most, {max(counts):,}."
            )
        return blame(
            {f"channel {name!r}": int(x) for name, x in zip(self.layout["channels"], counts, strict=True)}
        )

    def _part(self, batch: Batch) -> Part:
        outcomes, log, layout = batch.outcomes, batch.records, self.layout
        rows, offsets, complete = len(outcomes.status), offsets_of(outcomes.records), outcomes.status == 0
        first, final, counts, _ = outcomes.summary
        counts = np.stack(counts, axis=1) if isinstance(counts, tuple) else counts
        final, counts = jax.tree.map(lambda x: _blanked(x, complete), (final, counts))
        columns = {
            "replicate": id_array(self.job.ids[:rows]),
            "status": outcomes.status.astype(np.int8),
            "time": outcomes.time,
            "counts": counts.astype(np.int64),
        }
        columns |= state_columns("start", first) | state_columns("final", final)
        columns |= score_columns(outcomes.scores, outcomes.status)
        columns |= {PARAMETER + name: values[:rows] for name, values in self.parameters.items()}
        tables = {}
        if layout["times"] is not None:
            index = on_grid(offsets, log.time, np.array(layout["times"]))
            grid = jax.tree.map(lambda *pair: np.concatenate(pair)[index], log.state, final)
            columns |= state_columns("grid", grid)
        if layout["history"]:
            entries = {"time": log.time, "channel": log.channel} | state_columns(STATE, log.state)
            tables["history"] = Table(offsets, entries)
        if layout["occupation"] is not None:
            lengths = log.time - starts_of(offsets, log.time)
            for place, values in enumerate(counted_fields(log.state, layout["species"]).values()):
                tables[f"occupation{place}"] = tally(offsets, values, lengths)
            if "states" in layout:
                tables["transitions"] = moves_of(offsets, log.state, final, layout["states"])
        return Part(columns, tables)


def counted_fields(state: State, species: list[str]) -> dict[str, Int[np.ndarray, " row"]]:
    """The fields of an array of states that are single whole numbers, by name.

    Only those can have occupation times. In a reaction network they are the counts of the `species`,
    unless it has derived values, with which its state is of floats.
    """
    if species:
        return {} if state.dtype.kind == "f" else dict(zip(species, state.T, strict=True))
    named = state if isinstance(state, dict) else {STATE: state}
    return {
        name: x.astype(np.int64, copy=False)
        for name, x in named.items()
        if x.ndim == 1 and x.dtype.kind != "f"
    }


def _blanked(
    values: Shaped[np.ndarray, "replicate ..."], complete: Bool[np.ndarray, " replicate"]
) -> Shaped[np.ndarray, "replicate ..."]:
    """Put NaN, False or -1 in the rows of stopped replicates, so that nobody takes them for results."""
    if complete.all():
        return values
    values = values.copy()
    values[~complete] = {"f": np.nan, "b": False}.get(values.dtype.kind, -1)
    return values


def raise_for_bad_model(
    job: Job, batch: Batch, plan: Plan, channels: list[str], cancelled: Cancelled
) -> None:
    """Raise `ModelError` if a replicate met an impossible propensity, horizon or count.

    The first such replicate is run again, keeping its last step, so that the message can name the channel.
    """
    status = batch.outcomes.status
    if not (bad := np.flatnonzero((status == Status.BAD_MODEL) | (status == Status.RATE_OVERFLOW))).size:
        return
    row = int(bad[0])
    process = replace(cast(Jumps, job.process), log="none", keeps_last=True)
    outcomes = plan.loop(replace(job[row : row + 1], process=process), plan.budget, cancelled).outcomes
    rates, time, horizon, channel, state = jax.tree.map(lambda column: column[0], outcomes.summary.last)
    where = f"in replicate {job.ids[row]} at time {time:.9g}"
    for name, rate in zip(channels, rates, strict=True):
        if not 0 <= rate < np.inf:
            raise ModelError(
                f"the propensity of channel {name!r} is {rate} {where}; it must be finite and at least 0"
            )
    if complaint := process.kinetics.complaint(state, None if channel == HORIZON else channels[channel]):
        raise ModelError(f"in replicate {job.ids[row]} at time {outcomes.time[0]:.9g}, {complaint}")
    if not horizon >= time:
        raise ModelError(f"the horizon is {horizon} {where}; it cannot be before that time")
    raise ModelError(
        f"the propensities overflow their sum {where}; channel {channels[rates.argmax()]!r} is the largest"
    )
