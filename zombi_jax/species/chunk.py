"""The work on a chunk of species trees: running the engine's job, checking limits, and making a part."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import PyTree

from zombi_jax.columns.part import PARAMETER, Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.columns.scores import SCORES, score_columns, with_last_channel
from zombi_jax.engine.chunks import Done
from zombi_jax.engine.job import Batch, Cancelled, Job, id_array
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.process import Change
from zombi_jax.engine.random import Stream
from zombi_jax.engine.step import Event
from zombi_jax.engine.tally import blame, commonest
from zombi_jax.errors import OR_FLAG, ConditionError, LimitError, Status
from zombi_jax.inputs.checks import Ids, first_failure, value_at
from zombi_jax.inputs.traced import in_jax, namespace
from zombi_jax.models import BirthDeath
from zombi_jax.rates.modifiers import OnTotalDiversity
from zombi_jax.rates.smooth import mostly_rejected
from zombi_jax.run.tracing import Traced, with_trace
from zombi_jax.species.conditioned import ConditionedProcess
from zombi_jax.species.dated import CompleteDatedProcess
from zombi_jax.species.fossils import MOST_TREES, branches_for_fossils, draw_fossils

_PRUNING_COPIES = 12  # the memory that pruning takes, in multiples of the log
_PRUNED_AT_ONCE = 2**16  # records, so that they stay in the cache


@dataclass(frozen=True)
class Limits:
    """The limits on one tree, and what to do when it passes one, as the keywords of these names gave them."""

    max_lineages: int
    max_events: int
    max_attempts: int
    on_limit: str

    def refuse_hopeless(self, model: BirthDeath, ids: Ids) -> None:
        """Raise at once, before any work, for a replicate that can never reach its number of tips."""
        ends_by_time = "total_time" in model.values and "n_extant" not in model.values
        birth, founders = model.rates["birth"], 1 + model.crown
        for name in ["min_extant"] if ends_by_time else ["n_extant", "until_extant"]:
            if name not in model.values:
                continue
            tips = model.values[name]
            if failure := first_failure(tips <= self.max_lineages, ids):
                raise LimitError(
                    f"{name}={value_at(tips, failure[0])}{failure[1]} is above the limit of "
                    f"max_lineages={self.max_lineages:,}; raise that limit if memory allows"
                )
            ceilings = [(np.where(birth.base > 0, np.inf, founders), "birth is 0")] + [
                (np.maximum(np.ceil(each.cap), founders), "OnTotalDiversity stops births at a lower cap")
                for each in birth.of_kind(OnTotalDiversity)
            ]
            for ceiling, cause in ceilings:
                if failure := first_failure(tips <= ceiling, ids):
                    raise ConditionError(
                        f"{name}={value_at(tips, failure[0])} cannot be met{failure[1]}: {cause}"
                    )

    def error(
        self,
        replicate: int,
        status: int,
        attempts: int,
        condition: str,
        events: Mapping[str, int],
        remedy: str,
    ) -> LimitError:
        """The error for a replicate that ended with this status.

        `events` are those of its last attempt, by the keyword of their rate. The `remedy` is one more way
        to stay within the limits, or is empty.
        """
        is_long = 2 * sum(events.values()) > self.max_events
        if status == Status.ATTEMPT_LIMIT or (status == Status.EVENT_LIMIT and attempts > 1 and not is_long):
            limit, cause = "max_attempts", ""
            if status == Status.EVENT_LIMIT:
                limit, cause = "max_events", f"{blame(events, 'events in the last attempt')} "
            return ConditionError(
                f"replicate {replicate} did not meet {condition} in {attempts:,} attempts, and stopped at "
                f"the limit of {limit}={getattr(self, limit):,}. {cause * any(events.values())}The model may "
                f"make that impossible or very rare; change it, raise the limit, {OR_FLAG}"
            )
        passed = f"max_events={self.max_events:,}"
        if status == Status.SIZE_LIMIT:
            passed, cause = f"max_lineages={self.max_lineages:,} living lineages", "Lower birth"
        elif status == Status.FOSSIL_LIMIT:
            passed, cause = f"{passed} in its expected number of fossils", "Lower fossils"
        else:
            passed, cause = f"{passed} events", f"{blame(events)} Lower {' and '.join(commonest(events))}"
        return LimitError(
            f"replicate {replicate} passed the limit of {passed}. {cause}, make the trees smaller, {remedy}"
            f"raise the limit, {OR_FLAG}"
        )


def condition_of(text: dict[str, str]) -> str:
    """The condition that an attempt must meet, in words. `text` is the model's keywords as text."""
    names = ["n_extant", "min_extant"] if "total_time" in text else ["until_extant", "min_extant"]
    conditions = [f"{name}={text[name]}" for name in names if name in text]
    return " and ".join(
        conditions + ["a sampled tip on both sides of the crown"] * (text["start"] == "crown")
    )


# The columns that hold results, and their values in a flagged row. Only a joint run has those from "start".
_RESULTS = {"age": np.nan} | dict.fromkeys(
    ["n_extant", "speciation", "extinction", "start", "switch", "at_speciation"], -1
)
_RESULTS |= dict.fromkeys(["families", "duplication", "transfer", "loss", "origination"], -1)


@dataclass(frozen=True)
class Chunk:
    """The task that grows one chunk of trees. Its worker may be in another process.

    Attributes:
        parameters: The numbers that differ between replicates, to be kept with the result.
        fossils: The rate of fossils, or None.
        condition: What an attempt must meet, in words.
        trace: Whether the part also gets a trace.
        prune: Cuts the complete trees down to what is kept of them, or is None.
    """

    job: Job
    plan: Plan
    limits: Limits
    parameters: dict[str, np.ndarray]
    fossils: np.ndarray | None
    condition: str
    trace: bool
    prune: Callable[[Part], Part] | None = None
    log_copies = 0  # the copies of the log that making a part takes; plain trees keep the log as it is
    thins = False  # whether its process rejects proposals even without smooth time

    def __call__(self, cancelled: Cancelled) -> Done:
        job = replace(self.job, log_copies=_PRUNING_COPIES if self.prune else self.log_copies)
        batch = self.plan.loop(job, self.plan.budget, cancelled)
        part, cost = self.part_of(batch, self.job.ids, self.parameters), batch.cost
        if self.fossils is not None:
            part, cost = self._with_fossils(part, cost, self.fossils, cancelled)
        if self.limits.on_limit == "raise" and part.columns["status"].any():
            raise self._error(part, batch, int(np.flatnonzero(part.columns["status"])[0]), cancelled)
        if self.trace:
            part = with_trace(part, self.job, batch, self.plan, cancelled)
        if self.prune:
            part = Part.join([self.prune(piece) for piece in part.pieces(_PRUNED_AT_ONCE)])
        return Done(len(part), cost, part)

    @classmethod
    def part_of(cls, batch: Batch, ids: Ids, parameters: Mapping[str, np.ndarray] | None = None) -> Part:
        """The columns and the log of the replicates that a batch has finished. JAX may trace it."""
        outcomes, counts = batch.outcomes, batch.outcomes.summary
        rows = len(outcomes.status)
        columns = {
            "replicate": id_array(ids[:rows]),
            "status": outcomes.status.astype(np.int8),
            "attempts": outcomes.attempts.astype(np.int64),
            "n_extant": counts.n_extant.astype(np.int64),
            "age": outcomes.time,
            "speciation": counts.speciations.astype(np.int64),
            "extinction": (1 + counts.speciations - counts.survivors).astype(np.int64),
        }
        columns |= score_columns(outcomes.scores, outcomes.status)
        columns |= {PARAMETER + name: values[:rows] for name, values in (parameters or {}).items()}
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
        columns = part.columns
        if SCORES in columns:
            table = with_last_channel(columns[SCORES], np.c_[fossils.counts, rates[:rows] * totals])
            columns = columns | score_columns(table, columns["status"])
        return Part(columns, part.tables | {"fossils": fossils}), cost

    def _events_by_rate(self, batch: Batch, row: int) -> dict[str, int]:
        """The events in the last attempt of a replicate, by the keyword of their rate."""
        counts = batch.outcomes.summary
        births = int(counts.speciations[row])
        return {"birth": births, "death": 1 + births - int(counts.survivors[row])}

    def _overflowing(self, rates: list[str], row: int, cancelled: Cancelled) -> list[str]:
        """Which of the `rates` made a replicate's total rate overflow. It runs again to show them."""
        job = replace(self.job[row : row + 1], process=_LogsOverflow(self.job.process), keeps_scores=False)
        propensities = np.nan_to_num(self.plan.run_whole(job, cancelled)[1]["propensities"][0], nan=np.inf)
        # The channels come in the order of the rates. Each rate has one, or one for each state of a trait.
        width = len(propensities) // len(rates)
        largest = propensities[: width * len(rates)].reshape(-1, width).max(axis=1)
        return [name for name, value in zip(rates, largest, strict=True) if value >= largest.max() / 10]

    def _error(self, part: Part, batch: Batch, row: int, cancelled: Cancelled) -> LimitError:
        replicate, status, attempts = (int(part.columns[x][row]) for x in ("replicate", "status", "attempts"))
        events = self._events_by_rate(batch, row)
        if status == Status.RATE_OVERFLOW:
            names = " and ".join(self._overflowing(list(events), row, cancelled))
            return LimitError(f"the total rate of replicate {replicate} overflowed; lower {names}, {OR_FLAG}")
        has_unobserved = isinstance(self.job.process, CompleteDatedProcess | ConditionedProcess)
        remedy = "skip the extinct and unsampled lineages with record='extant', " * has_unobserved
        is_thinned = self.thins or getattr(self.job.params, "smooth", None) is not None
        if is_thinned and (error := mostly_rejected(self.job, batch.outcomes, row, sum(events.values()))):
            return error
        return self.limits.error(replicate, status, attempts, self.condition, events, remedy)


class _LogsOverflow(Traced):
    """Another process, whose log has only the step at which the total rate overflowed."""

    def apply(self, params: PyTree, state: PyTree, buffers: PyTree, event: Event, stream: Stream) -> Change:
        return super().apply(params, state, buffers, event, stream)._replace(logged=~(event.total < np.inf))


def _blanked(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The columns with NaN or -1 in flagged rows, so that nobody takes those numbers for results."""
    stopped = columns["status"] != Status.COMPLETE
    if not in_jax(stopped) and not stopped.any():
        return columns
    return {
        name: namespace(stopped).where(stopped, _RESULTS[name], x) if name in _RESULTS else x
        for name, x in columns.items()
    }
