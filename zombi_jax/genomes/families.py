"""Runs independent gene families as rows of their own, and puts them together again as replicates.

A first job has a row for each replicate, and draws its originations. A second has a row for each family, so
that a few thousand replicates fill the lanes of a GPU. The founders of a replicate come first, then the
families with an origin of their own, and then those that originate, in preorder. Each draws from a random
stream of its own, which its replicate's address and its id select.

`Families` is written for NumPy and for JAX alike, as `columns.operations` describes.
"""

from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxtyping import Int

from zombi_jax.columns.operations import maxima_by
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.columns.scores import summed_scores
from zombi_jax.engine.aliases import Records
from zombi_jax.engine.fused import require_memory
from zombi_jax.engine.job import REPLICATE_COST, Batch, Cancelled, Job
from zombi_jax.engine.lane import Outcome, row_bytes
from zombi_jax.engine.plan import Plan
from zombi_jax.errors import Status
from zombi_jax.genomes.parameters import OwnRates
from zombi_jax.genomes.process import FamilyParams, FamilyProcess
from zombi_jax.inputs.traced import namespace
from zombi_jax.run.tracing import trace_table


@dataclass(frozen=True)
class Families:
    """The families of the first replicates of a job.

    Attributes:
        job: The job of `OriginationProcess`, with a row for each replicate.
        originations: What a loop made of it.
        process: The process of one family.
        entries: If the trees have points, the result of `points.entry_segments` for each replicate or for
            all.
    """

    job: Job
    originations: Batch
    process: FamilyProcess
    entries: Int[np.ndarray, "#replicate 1+placed"] | None

    @property
    def counts(self) -> Int[np.ndarray, " replicate"]:
        """The number of families in each replicate. One whose originations met a limit has none."""
        outcomes = self.originations.outcomes
        known = self.job.params.numbers.known[: len(outcomes.status)]
        return (known + outcomes.records.astype(np.int64)) * (outcomes.status == 0)

    @property
    def rows(self) -> Int[np.ndarray, " replicate"]:
        """The number of rows that each replicate takes. Without a family it takes one that has no copies."""
        return self.counts.clip(1)

    def job_of(self, replicate: Int[np.ndarray, " family"], family: Int[np.ndarray, " family"]) -> Job:
        """The job with a row for each of some families, given the row of its replicate and its id there."""
        xp, numbers = namespace(self.originations.outcomes.status), self.job.params.numbers
        bare = self.job.params._replace(numbers=numbers._replace(root_copies=None, own_rates=None))
        job = replace(self.job, params=bare)[replicate]
        founders, root = job.params.numbers.founders, job.params.intervals.first
        is_founder, copies = family < founders, (family < self.counts[replicate]).astype(np.int32)
        if numbers.root_copies is not None:
            rows, width = numbers.root_copies.shape
            given = xp.asarray(numbers.root_copies)[replicate * (rows > 1), family.clip(max=width - 1)]
            copies *= xp.where(is_founder, given, 1)
        # A family that is known beforehand reads the zeros that are added after the last origination.
        known = job.params.numbers.known
        entry = xp.where(
            family < known, -1, offsets_of(self.originations.outcomes.records)[replicate] + family - known
        )
        segment, position = (
            xp.pad(self.originations.records[x], (0, 1))[entry] for x in ("segment", "position")
        )
        segment = xp.where(is_founder, root, segment)
        if self.entries is not None:
            place = (family - founders + 1).clip(0, self.entries.shape[1] - 1)
            point = self.entries[replicate * (len(self.entries) > 1), place]
            # Without a burn-in, founders have no point, and begin where the root's branch does.
            at_point = (family < known) & (point != root)
            segment = xp.where(at_point, point, segment)
            position = xp.where(at_point, job.params.intervals.marks.keys[0][point], position)
        own = None
        if numbers.own_rates is not None:
            row = job.params.numbers._replace(own_rates=numbers.own_rates).own_row(family)
            own = OwnRates(*(xp.asarray(x)[replicate * (len(x) > 1), row] for x in numbers.own_rates))
        params = FamilyParams(job.params, family.astype(np.int32), copies, segment, position, own)
        return replace(job, process=self.process, params=params)

    def first_failures(self, rows: Table, outcomes: Outcome) -> tuple[np.ndarray, np.ndarray]:
        """The status of each replicate, and how many of its families it took to decide that.

        `rows` divides the `outcomes` of some families among their replicates. The families of a replicate
        share its `max_events`. The first that fails decides, so it does not matter if later ones have run.
        """
        xp, first, count = rows.xp, self.originations.outcomes, len(rows.counts)
        steps = xp.cumsum(outcomes.steps)
        steps = steps + rows.spread(first.steps[:count] - xp.pad(steps, (1, 0))[rows.offsets[:-1]])
        status = xp.where(steps > self.job.max_events, int(Status.EVENT_LIMIT), outcomes.status)
        # Counted from the end, the first failure is the largest, and 0 stands for none.
        failure = maxima_by(rows.rows, count, (status != 0) * xp.arange(len(status), 0, -1), 0)
        status = xp.where(
            first.status[:count] == 0, xp.pad(status, (0, 1))[len(status) - failure], first.status[:count]
        )
        return status, xp.minimum(len(steps) - failure + 1, rows.offsets[1:]) - rows.offsets[:-1]


def numbered(records: Records, rows: Table, outcomes: Outcome) -> Records:
    """The records of some families as those of `log.GENES`. `rows` divides the families among replicates.

    They gain their `family`, and their gene lineages are numbered on from those of the family before. NumPy's
    column `line` is changed in place.
    """
    families = Table.of(outcomes.records, records)
    columns = records | {"family": families.spread(rows.places.astype(np.int32))}
    if "line" in records:
        lines = offsets_of(outcomes.summary[0])
        columns["line"] += families.spread(
            (lines[:-1] - rows.spread(lines[rows.offsets[:-1]])).astype(np.int32)
        )
    return dict(sorted(columns.items()))


def _sums(rows: Table, values: Int[np.ndarray, " family"]) -> Int[np.ndarray, " replicate"]:
    return np.diff(offsets_of(values)[rows.offsets])


@dataclass(frozen=True)
class FamilyRun:
    """The simulated families of the first replicates of a job.

    Attributes:
        rows: Divides the rows of `simulated` among the replicates. One that failed may lack its last
            families.
        simulated: What the loop made of the families.
    """

    families: Families
    rows: Table
    simulated: Batch

    def batch(self) -> Batch:
        """The run as a batch of replicates, with the records and the summaries of `log.GENES`.

        A summary has the number of families, the family with most steps, and the events of each channel.
        """
        rows, (outcomes, records, *_) = self.rows, self.simulated
        first = jax.tree.map(lambda x: x[: len(rows.counts)], self.families.originations.outcomes)
        status, deciding = self.families.first_failures(rows, outcomes)
        genes = Table(offsets_of(outcomes.records)[rows.offsets], numbered(records, rows, outcomes))
        genes = genes.emptied(status != 0) if status.any() else genes
        # An error tells only of the families up to the one that failed, which are the same in every mode.
        matters = rows.places < rows.spread(deciding)
        steps_and_ids = (outcomes.steps * matters) << 31 | rows.places
        longest = maxima_by(rows.rows, len(status), steps_and_ids, 0) & 2**31 - 1
        fired = *(_sums(rows, each * matters) for each in outcomes.summary[1]), first.summary
        originated = np.where(first.status == 0, first.records, first.summary)
        families = self.families.job.params.numbers.known[: len(status)] + originated
        steps = first.steps + _sums(rows, outcomes.steps)
        whole = first._replace(
            status=status, steps=steps, records=genes.counts, summary=(families, longest, fired)
        )
        if first.scores is not None:
            whole = whole._replace(scores=first.scores + summed_scores(rows, outcomes.scores))
        return Batch(whole, genes.columns, self.simulated.lane_steps)

    def trace(self, count: int, plan: Plan, cancelled: Cancelled) -> Table:
        """The trace of the first replicates: the originations of each, and then its families in turn."""
        families, outcomes = self.families, self.simulated.outcomes
        rows = Table.of(families.first_failures(self.rows, outcomes)[1][:count], {})
        own = trace_table(families.job, families.originations.outcomes.steps[:count], plan, cancelled)
        steps = outcomes.steps[self.rows.offsets[rows.rows] + rows.places]
        rest = trace_table(families.job_of(rows.rows, rows.places), steps, plan, cancelled)
        both = Table.join([own, Table(rest.offsets[rows.offsets], rest.columns)])
        in_turn = both.take(np.arange(2 * count).reshape(2, count).T.ravel())
        return Table(in_turn.offsets[::2], in_turn.columns)


def _joined(batches: list[Batch], rows: int) -> Batch:
    """The first `rows` rows of some batches, as one batch."""
    both = [(each.outcomes, each.records) for each in batches]
    outcomes, records = both[0] if len(both) == 1 else jax.tree.map(lambda *x: np.concatenate(x), *both)
    outcomes = jax.tree.map(lambda column: column[:rows], outcomes)
    records = {name: column[: outcomes.records.sum()] for name, column in records.items()}
    return Batch(outcomes, records, sum(each.lane_steps for each in batches))


def run_families(
    job: Job, process: FamilyProcess, entries: np.ndarray | None, plan: Plan, cancelled: Cancelled
) -> FamilyRun:
    """Simulate the first replicates of a job of originations, for about the plan's budget of steps."""
    families = Families(job, plan.loop(job, plan.budget, cancelled), process, entries)
    offsets, first = offsets_of(families.rows), families.originations.outcomes
    count, steps, failed = len(first.steps), first.steps.astype(float), first.status != 0
    ran, batches, done, spent, logged = np.zeros(count, np.int64), [], 0, 0, 0
    # A loop may stop at any family. The replicate that it is then in is finished, unless it has failed.
    while done < offsets[count]:
        replicate = Table(
            offsets[: count + 1].clip(done, done + plan.budget // REPLICATE_COST) - done, {}
        ).rows
        own = families.job_of(replicate, done + np.arange(len(replicate)) - offsets[replicate])
        batches.append(batch := plan.loop(own, plan.budget - spent * (spent < plan.budget), cancelled))
        replicate = replicate[: len(batch.outcomes.steps)]
        ran += np.bincount(replicate, minlength=len(ran))
        steps += np.bincount(replicate, batch.outcomes.steps, len(ran))
        failed[replicate[batch.outcomes.status != 0]] = True
        failed |= steps > job.max_events
        last, spent, logged = replicate[-1], spent + batch.cost, logged + row_bytes(batch.records)
        done = offsets[last + 1] if failed[last] else done + len(replicate)
        if job.stop_at_failure and failed[: last + 1].any():
            count = int(failed.argmax()) + 1
        elif spent >= plan.budget:
            count = last + 1
        if len(batches) > 1:
            require_memory(job.log_copies * logged, job.ids[last], "for its events")
    rows = Table.of(ran[:count], {})
    return FamilyRun(families, rows, _joined(batches, rows.size))
