"""The work on one chunk of species trees, from the engine's job to a part of the result."""

from dataclasses import dataclass, replace

import numpy as np

from zombi_jax.engine.chunks import Done
from zombi_jax.engine.job import Batch, Cancelled, Job, id_array
from zombi_jax.engine.plan import Plan
from zombi_jax.errors import LimitError, Status
from zombi_jax.ragged import Table, offsets_of
from zombi_jax.results.part import PARAMETER, Part
from zombi_jax.results.tracing import with_trace
from zombi_jax.species.fossils import MOST_TREES, branches_for_fossils, draw_fossils
from zombi_jax.species.limits import Limits

# The columns of results, and their values if flagged. The last three are those of a joint run.
_RESULTS = {"age": np.nan} | dict.fromkeys(
    ["n_extant", "speciation", "extinction", "start", "switch", "at_speciation"], -1
)


@dataclass(frozen=True)
class Chunk:
    """A task for a worker, which may be in another process.

    Attributes:
        parameters: The numbers that differ between replicates, to be kept with the result.
        fossils: The rate of fossils, or None.
        condition: What an attempt must meet, in words.
    """

    job: Job
    plan: Plan
    limits: Limits
    parameters: dict[str, np.ndarray]
    fossils: np.ndarray | None
    condition: str
    trace: bool
    log_copies = 0  # the log of plain trees is their result

    def __call__(self, cancelled: Cancelled) -> Done:
        batch = self.plan.driver(replace(self.job, log_copies=self.log_copies), self.plan.budget, cancelled)
        part, cost = self._part(batch), batch.cost
        if self.fossils is not None:
            part, cost = self._with_fossils(part, cost, self.fossils, cancelled)
        if self.limits.on_limit == "raise" and part.columns["status"].any():
            raise self._error(part, batch, int(np.flatnonzero(part.columns["status"])[0]))
        if self.trace:
            part = with_trace(part, self.job, batch, self.plan, cancelled)
        return Done(len(part), cost, part)

    def _part(self, batch: Batch) -> Part:
        outcomes, counts = batch.outcomes, batch.outcomes.summary
        rows = len(outcomes.status)
        columns = {
            "replicate": id_array(self.job.ids[:rows]),
            "status": outcomes.status.astype(np.int8),
            "attempts": outcomes.attempts.astype(np.int64),
            "n_extant": counts.n_extant.astype(np.int64),
            "age": outcomes.time,
            "speciation": counts.speciations.astype(np.int64),
            "extinction": (1 + counts.speciations - counts.survivors).astype(np.int64),
        }
        columns |= {PARAMETER + name: values[:rows] for name, values in self.parameters.items()}
        return Part(_blanked(columns), {"log": Table(offsets_of(outcomes.records), batch.records._asdict())})

    def _with_fossils(
        self, part: Part, cost: int, rates: np.ndarray, cancelled: Cancelled
    ) -> tuple[Part, int]:
        """Add the fossils, to as many of the first trees as the budget allows."""
        rates, (branches, totals) = np.broadcast_to(rates[: len(part)], len(part)), branches_for_fossils(part)
        with np.errstate(over="ignore"):
            expected = rates * totals
        too_many = expected > self.limits.max_events
        spent = np.cumsum(np.where(too_many, 0, expected))
        rows = min(len(part), MOST_TREES, 1 + int(np.searchsorted(spent, self.plan.budget)))
        cost = cost * rows // len(part) + int(spent[rows - 1]) + 1
        if rows < len(part) or too_many.any():
            status = np.where(too_many, np.int8(Status.FOSSIL_LIMIT), part.columns["status"])
            tables = {name: table.emptied(too_many) for name, table in part.tables.items()}
            part = Part(_blanked(part.columns | {"status": status}), tables).take(np.arange(rows))
            branches, totals = branches_for_fossils(part)
        fossils = draw_fossils(
            branches, totals, rates[:rows], self.job.seed, part.columns["replicate"], self.plan, cancelled
        )
        return Part(part.columns, part.tables | {"fossils": fossils}), cost

    def _events_by_rate(self, batch: Batch, row: int) -> dict[str, int]:
        """The events in the last attempt of a replicate, by the keyword of their rate."""
        counts = batch.outcomes.summary
        births = int(counts.speciations[row])
        return {"birth": births, "death": 1 + births - int(counts.survivors[row])}

    def _error(self, part: Part, batch: Batch, row: int) -> LimitError:
        replicate, status, attempts = (int(part.columns[x][row]) for x in ("replicate", "status", "attempts"))
        return self.limits.error(
            replicate, status, attempts, self.condition, self._events_by_rate(batch, row)
        )


def _blanked(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Make sure that nobody takes the numbers of a stopped replicate for results."""
    stopped = columns["status"] != Status.COMPLETE
    if not stopped.any():
        return columns
    return {
        name: np.where(stopped, _RESULTS[name], x) if name in _RESULTS else x for name, x in columns.items()
    }
