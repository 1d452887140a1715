"""The work on a chunk of coalescents: the stages of its locus trees, the engine's job, and the part."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.coalescent.bounded import with_bounds_met
from zombi_jax.coalescent.forest import MERGES
from zombi_jax.coalescent.locus_trees import ChunkTrees, of_genomes, of_species
from zombi_jax.coalescent.process import CoalescentProcess, LocusParams
from zombi_jax.coalescent.smooth_size import SmoothStages
from zombi_jax.coalescent.stages import OPEN, SMALLEST, stages_of
from zombi_jax.coalescent.transitions import MAX_LINEAGES
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.columns.scores import score_columns, summed_scores
from zombi_jax.engine.job import Cancelled, Job, id_array, padded_table
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Level, host_keys, word_at
from zombi_jax.errors import OR_FLAG, LimitError, Status
from zombi_jax.fixed_tree.simulator import ChunkOutput
from zombi_jax.results.trace import TRACE
from zombi_jax.run.tracing import trace_table
from zombi_jax.trees.branch_process import NO_LIMIT, Address
from zombi_jax.trees.rate_map import MapInputs, RateMap, rate_map

_LARGEST = 1e300  # size; above it, the age of a gene tree may overflow
_REASONS = {
    Status.RATE_OVERFLOW: f"size times its factors is not finite, or above {_LARGEST:g}; lower it",
    Status.SIZE_LIMIT: f"over {MAX_LINEAGES} gene lineages may be in one population below a new gene copy, "
    "which is the limit of the bounded coalescent; lower individuals or size",
}


def _one_merge(job: Job) -> Job:
    """A job like another, with one gene tree of two tips. It gives a chunk without merges its columns."""
    codes, numbers = np.array([[OPEN, 1, 2, 0]], np.int32), np.array([[np.inf, 0, 1]])
    zero, one = np.zeros(1, np.int32), np.ones(1)
    params = LocusParams(padded_table(codes), padded_table(numbers), zero, zero + 1, zero, one, one)
    return replace(job, params=params, ids=range(1))


class GeneTreeJob(NamedTuple):
    """The engine's job for a chunk, with a row for each gene tree that has a merge.

    Attributes:
        rows: Divides the job's rows among the replicates. It has the `tree` of each among the locus trees.
        status: The status of each replicate. A flagged one has no rows.
        smooth: What puts the job's merges into the time of the trees, if the size has smooth time.
    """

    job: Job
    rows: Table
    trees: ChunkTrees
    status: Int[np.ndarray, " replicate"]
    smooth: SmoothStages | None


@dataclass(frozen=True)
class CoalescentChunkFunction:
    """Simulates the gene trees of one chunk when it is called, perhaps in another process.

    Attributes:
        size, individuals, loci: The numbers of the model, each for every replicate of the chunk.
        flags: Whether a replicate that passes a limit is flagged. Otherwise it raises an error.
        trace: Whether the part also gets a trace.
    """

    size: Float[np.ndarray, " replicate"]
    individuals: Int[np.ndarray, " replicate"]
    loci: Int[np.ndarray, " replicate"]
    flags: bool = False
    trace: bool = False
    scores: bool = False

    def _flagged(self, status: np.ndarray, fails: np.ndarray, reason: Status, address: Address) -> np.ndarray:
        """The status of the replicates, after those in a mask have failed."""
        if (fails := fails & (status == 0)).any() and not self.flags:
            raise LimitError(
                f"in replicate {address.ids[int(fails.argmax())]}, {_REASONS[reason]}, {OR_FLAG}"
            )
        return np.where(fails, np.int8(reason), status)

    @np.errstate(over="ignore", invalid="ignore")
    def _overflows(self, rates: RateMap) -> np.ndarray:
        largest, rows = np.zeros(len(rates.trees)), np.flatnonzero(rates.segments.counts)
        largest[rows] = np.maximum.reduceat(rates.factors[:, 0], rates.segments.offsets[rows])
        return ~(largest[rates.rows] * self.size <= _LARGEST)

    def job(self, map_inputs: MapInputs, plan: Plan, cancelled: Cancelled) -> GeneTreeJob:
        """The job that draws the gene trees. Any bounded merges are drawn here already."""
        rates, address = rate_map(map_inputs, plan, cancelled), map_inputs.address
        if map_inputs.parent_run is None:
            of_trees = map_inputs.trees.columns["status"][map_inputs.tree_rows]
            own = of_species(rates, self.individuals, of_trees)
        else:
            own = of_genomes(*map_inputs.parent_run, rates, self.individuals)
        status = self._flagged(own.status, self._overflows(rates), Status.RATE_OVERFLOW, address)
        every = Table.of(own.families * self.loci * (status == 0), {})
        tips, ids = own.trees.tips, id_array(address.ids)
        trees = every.spread(own.first) + every.places % every.spread(own.families)
        rows = Table(every.offsets, {"tree": trees, "locus": every.places}).only(tips[trees] > 1)
        stages, size = stages_of(own.trees, rates), np.maximum(self.size, SMALLEST)
        first, smooth = stages.offsets[rows["tree"]], None
        if rates.smooth is not None:
            smooth = SmoothStages(stages, own.trees.rows, rates.smooth)
            stages = smooth.stages
        if rows.size and own.trees.is_new is not None:
            keys = word_at(rows.spread(host_keys(address.seed, Level.BOUNDED_COALESCENT, ids)), rows["locus"])
            by_row = Table(rows.offsets, {"size": rows.spread(size), "key": keys})
            stages, failed = with_bounds_met(stages.take(rows["tree"]), by_row, cancelled)
            status = self._flagged(status, failed, Status.SIZE_LIMIT, address)
            first, rows = stages.offsets[:-1][~rows.spread(failed)], rows.emptied(failed)
        params = LocusParams(
            codes=padded_table(np.column_stack([stages[name] for name in ("move", "tips", "branch")])),
            numbers=padded_table(np.column_stack([stages[name] for name in ("span", "bottom", "factor")])),
            first=first.astype(np.int32),
            merges=(tips[rows["tree"]] - 1).astype(np.int32),
            locus=rows["locus"].astype(np.int32),
            size=rows.spread(self.size),
            speed=rows.spread(1 / size),
        )
        job = Job(
            CoalescentProcess(), params, *address[:2], rows.spread(ids), NO_LIMIT, capacity=address.capacity
        )
        return GeneTreeJob(job, rows, own, status, smooth)

    def __call__(self, map_inputs: MapInputs, plan: Plan, cancelled: Cancelled) -> ChunkOutput:
        job, rows, own, status, smooth = self.job(map_inputs, plan, cancelled)
        tables, counts, job = own.tables, job.params.merges, job if len(job) else _one_merge(job)
        outcomes, log = plan.run_whole(replace(job, keeps_scores=self.scores), cancelled)
        records = {name: column[: counts.sum()] for name, column in log._asdict().items()}
        records = records if smooth is None else smooth.in_time(records)
        merges = {name: records[name] for name in ("time", "first", "second")}
        merges["lineage"] = records["branch"]
        if own.transfer is not None:
            copies = np.repeat(own.trees.nodes.offsets[rows["tree"]], counts) + records["branch"]
            merges |= {"lineage": own.trees.lineage[copies], "transfer": own.transfer[copies]}
            tables = {name: table.emptied(status != 0) for name, table in tables.items()}
        tables = tables | {MERGES: Table(offsets_of(counts)[rows.offsets], merges)}
        if self.trace:
            trace = trace_table(job, outcomes.steps, plan, cancelled).take(slice(0, rows.size))
            tables[TRACE] = Table(trace.offsets[rows.offsets], trace.columns)
        tips = offsets_of(own.trees.tips)
        columns = {
            "gene_trees": own.families * self.loci,
            "genes": (tips[own.first + own.families] - tips[own.first]) * self.loci,
            "coalescence": tables[MERGES].counts,
            "loci": self.loci,
            "individuals": self.individuals,
        }
        columns = {k: np.where(status, -1, x) for k, x in columns.items()} | {"status": status}
        if self.scores:
            columns |= score_columns(summed_scores(rows, outcomes.scores), status)
        return ChunkOutput(columns, tables)
