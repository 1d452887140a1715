"""The work on one chunk of genomes: the job for either simulator, and the tables of its result."""

from dataclasses import dataclass

import numpy as np

from zombi_jax.along.model import Evolved
from zombi_jax.along.ratemap import Ground, RateMap, rate_map
from zombi_jax.engine.job import Batch, Cancelled, Job
from zombi_jax.engine.plan import Plan
from zombi_jax.errors import LimitError, Status
from zombi_jax.genomes import independent, log, sweep
from zombi_jax.genomes.agenda import agenda_of
from zombi_jax.genomes.forest import hosts_of
from zombi_jax.genomes.numbers import Form, Numbers
from zombi_jax.genomes.preorder import in_preorder
from zombi_jax.genomes.profiles import MAX_CELLS, profiles_of
from zombi_jax.genomes.recipients import census_of
from zombi_jax.genomes.records import tables_of
from zombi_jax.genomes.road import road_of
from zombi_jax.ragged import Table
from zombi_jax.results.trace import TRACE
from zombi_jax.results.tracing import trace_table

_CELLS_PER_STEP = 8  # of profiles, in the time and the memory that a step takes


def _event_counts(events: Table, names: tuple[str, ...], complete: np.ndarray) -> dict[str, np.ndarray]:
    width = log.REPLACED + 1
    cells = events.spread(np.arange(len(complete)) * width) + events["kind"]
    counts = np.bincount(cells, minlength=len(complete) * width).reshape(-1, width)
    return {name: np.where(complete, counts[:, kind], -1) for kind, name in enumerate(names)}


@dataclass(frozen=True)
class Evolve:
    """An evolver.

    Attributes:
        is_coupled: Whether copies depend on each other, so that all lineages must be followed together.
        has_factors, has_weights: Whether the rate map has anything to say of the rates, and of recipients.
    """

    form: Form
    numbers: Numbers
    is_coupled: bool
    has_factors: bool
    has_weights: bool
    max_events: int
    on_limit: str
    trace: bool

    def job(self, ground: Ground, plan: Plan, cancelled: Cancelled) -> tuple[Job, RateMap]:
        """The engine's job for a chunk, and the map that it runs on."""
        rates = rate_map(ground, plan, cancelled)
        pieces, rows = in_preorder(rates), rates.rows
        factors = pieces["factors"][:, 1:-1] if self.has_factors else None
        census = census_of(
            pieces, rows, pieces["factors"][:, -1] if self.has_weights else None, self.numbers.decay
        )
        # A flagged tree has no pieces, and gets no genes.
        numbers = self.numbers._replace(founders=self.numbers.founders * (pieces.counts[rows] > 0))
        seed, level, ids, capacity = ground.address
        settings = {
            "max_events": self.max_events,
            "capacity": capacity,
            "stop_at_failure": self.on_limit == "raise",
        }
        if not self.is_coupled:
            walk = independent.Independent(self.form.history, self.form.self_transfer)
            road = road_of(pieces, rows, factors)
            return Job(walk, independent.Params(road, census, numbers), seed, level, ids, **settings), rates  # type: ignore[arg-type]
        agenda = agenda_of(pieces, rows, factors, self.form.ordered)
        params = sweep.Params(agenda, census, numbers, np.array([self.max_events]))
        least = min(int(((agenda.slots + 1.0) * numbers.founders).max()) * 3 // 2, sweep.MAX_CELLS)
        slots = max(2**8, 16 ** -(-int(agenda.slots.max()).bit_length() // 4))
        process = sweep.Sweep(self.form, slots, self.has_factors, plan.on_device)
        return Job(process, params, seed, level, ids, least_size=least, **settings), rates  # type: ignore[arg-type]

    def __call__(self, ground: Ground, plan: Plan, cancelled: Cancelled) -> Evolved:
        job, rates = self.job(ground, plan, cancelled)
        batch = plan.driver(job, plan.budget, cancelled)
        status, trees = batch.outcomes.status.astype(np.int8), ground.tree_rows[: len(batch.outcomes.status)]
        if self.on_limit == "raise" and status.any():
            raise self._error(job, batch, int(np.flatnonzero(status)[0]))
        complete = (status == 0) & (ground.trees.columns["status"][trees] == 0)
        families = np.where(complete, batch.outcomes.summary[0], 0).astype(np.int64)
        records = Table.of(batch.outcomes.records, batch.records)
        tables = tables_of(records, self.form) if self.is_coupled else {log.GENES: records}
        names = log.EVENTS if self.form.ordered else log.FAMILY_EVENTS
        columns = {"status": status, "families": np.where(complete, families, -1)}
        columns |= _event_counts(tables[log.MOVES if self.form.ordered else log.GENES], names, complete)
        rows, cost = len(status), batch.cost
        if not self.form.history:
            cells = families * ground.trees.columns["n_extant"][trees]
            if cells.max() > MAX_CELLS:
                raise LimitError(
                    f"the profiles of replicate {job.ids[cells.argmax()]} would have {cells.max():,} cells, "
                    f"and the limit is {MAX_CELLS:,}; use record='history', which stores only the events"
                )
            rows = max(1, int(np.searchsorted(np.cumsum(cells), _CELLS_PER_STEP * plan.budget)))
            genes, hosts = tables[log.GENES].take(slice(0, rows)), hosts_of(rates.nodes, trees[:rows])
            tables = {log.PROFILES: profiles_of(genes, families[:rows], hosts)}
            cost = max(cost * rows // len(status), int(cells[:rows].sum()) // _CELLS_PER_STEP)
        if self.trace:
            tables[TRACE] = trace_table(job, batch.outcomes.steps[:rows], plan, cancelled)
        return Evolved({name: column[:rows] for name, column in columns.items()}, tables, cost)

    def _error(self, job: Job, batch: Batch, row: int) -> LimitError:
        status, family = batch.outcomes.status[row], batch.outcomes.summary[1][row]
        if status == Status.RATE_OVERFLOW:
            return LimitError(f"the total rate of replicate {job.ids[row]} overflowed; lower the rates")
        passed, remedy = f"max_events={self.max_events:,} steps", "raise max_events"
        if status == Status.SIZE_LIMIT:
            passed = f"{sweep.MAX_CELLS:,} for the genes of a genome times the leaves of the tree"
            remedy = "use fewer founders or a smaller tree"
        return LimitError(
            f"replicate {job.ids[row]} passed the limit of {passed}, at an event of family {family}. "
            "A family explodes if duplication and transfer outweigh loss for long. Lower those rates, give "
            f"max_family_size, {remedy}, or keep such replicates as flagged rows with on_limit='flag' "
            "(--on-limit flag)"
        )
