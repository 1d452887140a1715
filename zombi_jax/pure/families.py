"""Gene families on a tree that may be traced: their history, and `pure.gene_counts`.

The jobs are built by the code of the ordinary call. Only what is kept of their records differs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, PyTree

from zombi_jax.columns.fixed import CountArrays, TreeArrays
from zombi_jax.columns.operations import compressed
from zombi_jax.columns.ragged import Table
from zombi_jax.engine.aliases import IntScalar, Record
from zombi_jax.engine.embedded import run_embedded
from zombi_jax.engine.job import Batch
from zombi_jax.engine.lane import Outcome
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.process import Change
from zombi_jax.engine.recorders import Log, Recorder, Write
from zombi_jax.engine.xla import get
from zombi_jax.errors import Status
from zombi_jax.execution import MAX_CAPACITY, whole_number
from zombi_jax.genomes import log
from zombi_jax.genomes.chunk import GenomeChunkFunction, GenomeJob, event_counts
from zombi_jax.genomes.coupled.context import FAMILY, GENE, TARGET, tables_of
from zombi_jax.genomes.coupled.process import MAX_GENOME_CELLS, CoupledParams
from zombi_jax.genomes.families import Families, numbered
from zombi_jax.genomes.forest import SpeciesIndex, species_index_of
from zombi_jax.genomes.live import of_genomes, trait_history
from zombi_jax.genomes.process import FamilyParams
from zombi_jax.genomes.profiles import MAX_CELLS
from zombi_jax.genomes.simulate import GenomeSimulator, checked_root_copies
from zombi_jax.inputs.traced import is_traced
from zombi_jax.models import GeneFamilies, public_call
from zombi_jax.models.named_families import Family
from zombi_jax.pure.arguments import OPTIONS, ROW, KeyLike, TreeLike, checked_model, checked_tree, checking
from zombi_jax.pure.on_tree import on_tree, one_row_table, recording
from zombi_jax.pure.scores import with_scores
from zombi_jax.trees.nodes import is_sample, sample_counts
from zombi_jax.trees.rate_map import MapInputs

DEPTH = 500  # the default of the capacity `depth`, at which a GPU has memory for its greatest width
WGDS = 32  # the default of the capacity `wgds`


class Capacities(NamedTuple):
    """The fixed sizes of a simulation of gene families, as `gene_counts` describes them."""

    families: int
    tips: int
    depth: int
    genes: int
    wgds: int


def checked_capacities(
    tree: TreeArrays, families: int, tips: int | None, depth: int, genes: int | None, wgds: int
) -> Capacities:
    """Check the capacities of a call, and give those that it left out their defaults."""
    if tips is None:
        tips = (len(tree.fate) + 1) // 2 if is_traced(tree.fate) else np.sum(is_sample(np.asarray(tree.fate)))
        tips = max(1, int(tips))
    given = {
        "families": families,
        "tips": tips,
        "depth": depth,
        "genes": families if genes is None else genes,
        "wgds": wgds,
    }
    sizes = Capacities(*(whole_number(name, size, 1, MAX_CAPACITY) for name, size in given.items()))
    return checked_cells(sizes._replace(genes=4 * sizes.families) if genes is None else sizes)


def checked_cells(sizes: Capacities) -> Capacities:
    """Refuse capacities whose table of counts would be too large."""
    if (cells := sizes.families * sizes.tips) > MAX_CELLS:
        raise ValueError(f"families x tips may be at most {MAX_CELLS:,}, not {cells:,}")
    return sizes


def family_simulator(
    keywords: Mapping[str, Any], named: Sequence[str | Family] | None, record: str
) -> GenomeSimulator:
    """Check the keywords of a model of gene families. It must be called while `checking`."""
    if "record" in keywords:
        raise TypeError("record is for the ordinary call, and not for a pure function")
    copies = checked_root_copies(keywords.get("root_copies"), None, keywords.get("initial_families"), None)
    return GenomeSimulator(
        checked_model(GeneFamilies, {**keywords, "families": named, "root_copies": copies, "record": record}),
        OPTIONS,
    )


def _unless_flagged(status: Array, then: Array | int) -> Array:
    return jnp.where(status == 0, then, status).astype(jnp.int8)


def _job(function: GenomeChunkFunction, map_inputs: MapInputs, plan: Plan, sizes: Capacities) -> GenomeJob:
    return function.job(map_inputs, plan, None, recording(plan, Log(sizes.wgds)))


def _simulate(
    function: GenomeChunkFunction,
    made: GenomeJob,
    recorder: Recorder,
    sizes: Capacities,
    status: Array,
) -> tuple[Array, Array, Outcome, PyTree]:
    """Run the job of one replicate.

    Returns:
        Its status and its number of families, the outcomes of its rows, and the recorder's tables. The
        scores of the rows add up to the replicate's.
    """
    job, rates, status = made.job, made.rates, _unless_flagged(status, jnp.reshape(made.status, ()))
    if function.is_coupled:
        # Each leaf of a binary tree has a slot, and one more is scratch. A slot has two cells to spare.
        cells = min((rates.nodes.table.size + 3) // 2 * (sizes.genes + 2), MAX_GENOME_CELLS)
        outcomes, tables = run_embedded(replace(job, capacity=cells), recorder, status)
        count, status = outcomes.summary[0][0], outcomes.status[0]
        return (
            _unless_flagged(status, (count > sizes.families) * int(Status.SIZE_LIMIT)),
            count,
            outcomes,
            tables,
        )
    originations = Batch(*run_embedded(job, Log(sizes.families), status), lane_steps=0)
    families, ids = (
        Families(job, originations, function.family_process, made.entries),
        np.arange(sizes.families),
    )
    count = families.counts[0]
    status = _unless_flagged(
        originations.outcomes.status[0], (count > sizes.families) * int(Status.SIZE_LIMIT)
    )
    # One row of the stack is for the founder. A row without a family gets a status, and so takes no step.
    own = replace(families.job_of(0 * ids, ids), capacity=sizes.depth + 1)
    is_used = ids < families.rows[0]
    outcomes, tables = run_embedded(own, recorder, _unless_flagged(status, ~is_used * int(Status.SIZE_LIMIT)))
    used = outcomes._replace(status=outcomes.status * is_used)
    status = _unless_flagged(status, families.first_failures(_one_row(sizes.families), used)[0][0])
    if outcomes.scores is not None and (first := originations.outcomes.scores) is not None:
        outcomes = outcomes._replace(scores=outcomes.scores.at[:1].add(first))
    return status, count, outcomes, tables


def _scores(made: GenomeJob, outcomes: Outcome) -> PyTree:
    """The engine's table of scores for all the rows together, or None."""
    table = None if outcomes.scores is None else made.scores(outcomes.scores.sum(axis=0, keepdims=True))
    return None if table is None else table[0]


def _one_row(count: int) -> Table:
    """The table that gives so many families to one replicate."""
    return replace(one_row_table(jnp.int32(count), {}), capacity=count)


class GeneHistory(NamedTuple):
    """The history of the gene families of one replicate. If it is flagged, it has none.

    Attributes:
        genes: The table `log.GENES`, with padding.
        event_counts: The number of events of each kind, or -1.
        species_index: The tree that it ran on.
        scores: The engine's table of them, or None.
        trait: The columns and the tables of a trait that evolved with the genes, or None.
    """

    genes: Table
    n_families: Int[Array, ""]
    n_founders: Int[Array, ""]
    event_counts: dict[str, Int[Array, ""]]
    status: Int[Array, ""]
    species_index: SpeciesIndex
    scores: PyTree
    trait: tuple[dict[str, np.ndarray], dict[str, Table]] | None


def gene_history(
    function: GenomeChunkFunction,
    map_inputs: MapInputs,
    plan: Plan,
    status: Array,
    sizes: Capacities,
    records: int,
) -> GeneHistory:
    """Simulate the history of one replicate within `on_tree`, with room for so many `records`."""
    made = _job(function, map_inputs, plan, sizes)
    status, count, outcomes, columns = _simulate(function, made, Log(records), sizes, status)
    complete = status == 0
    genes = Table.of(outcomes.records.sum(keepdims=True) * complete, columns)
    index, trait = species_index_of(made.rates.nodes, made.rates.trees), None
    if function.live is not None and function.live.config.switches:
        trait = trait_history(genes, outcomes.summary[3], index, genes.xp.reshape(complete, 1))
        genes = of_genomes(genes)
    if function.is_coupled:
        genes = tables_of(genes, function.config)[log.GENES]
    else:
        genes = Table(genes.offsets, numbered(columns, _one_row(sizes.families), outcomes))
    tables = {log.GENES: genes} | ({} if made.wgds is None else {log.WGDS: made.wgds})
    events = {name: x[0] for name, x in event_counts(tables, False, genes.xp.reshape(complete, 1)).items()}
    families, founders = (jnp.int32(each * complete) for each in (count, made.job.params.numbers.founders[0]))
    return GeneHistory(genes, families, founders, events, status, index, _scores(made, outcomes), trait)


@dataclass(frozen=True)
class _Counting(Recorder):
    """Counts the copies of each family at the extant tips, without keeping the events.

    An event changes the count of all the tips below its branch, and those are consecutive in preorder. So, as
    in `genomes.profiles`, it is marked at the two ends of that range, and running sums of the marks give the
    counts. The table has a row for each tip, and the parameter `tips` has the range of each node.
    """

    families: int
    tips: int
    adds = True

    def tables(self, record: Record) -> Array:
        return jnp.zeros(self.tips * self.families, jnp.int32)

    def writes(self, params: FamilyParams | CoupledParams, place: IntScalar, change: Change) -> Write:
        record, gain = change.record, jnp.where(log.is_loss(change.record["kind"]), -1, 1)
        if isinstance(params, FamilyParams):
            ranges, family, target = params.replicate.tips, params.id, record["target"]
        else:
            ranges, family, target = params.tips, record["words"][FAMILY], record["words"][TARGET]
            gain *= record["tables"] == GENE
        assert ranges is not None
        return Write(get(ranges, target) * self.families + family, jnp.stack([gain, -gain], dtype=jnp.int32))


def _count(
    function: GenomeChunkFunction,
    sizes: Capacities,
    tree: TreeArrays,
    map_inputs: MapInputs,
    plan: Plan,
    status: Array,
) -> CountArrays:
    job, rates, *_ = made = _job(function, map_inputs, plan, sizes)
    index, n_extant = species_index_of(rates.nodes, rates.trees), sample_counts(map_inputs.trees)[0]
    ranges = index.tips_before[jnp.stack([index.ranks, index.lasts + 1], axis=1)]
    job = replace(job, params=job.params._replace(tips=ranges[None]))
    status = _unless_flagged(status, (n_extant > sizes.tips) * int(Status.SIZE_LIMIT))
    status, count, outcomes, marks = _simulate(
        function, made._replace(job=job), _Counting(*sizes[:2]), sizes, status
    )

    complete, marks = status == 0, marks.reshape(sizes.tips, sizes.families)
    places = jnp.pad(compressed(ranges[:, 0], is_sample(tree.fate)), (0, sizes.tips))[: sizes.tips]
    counts = lax.scan(lambda total, row: (total + row,) * 2, jnp.zeros_like(marks[0]), marks)[1][places].T
    counts = jnp.where(complete & (jnp.arange(sizes.tips) < n_extant), counts, 0)
    sizes_found = count, job.params.numbers.founders[0], n_extant
    families, founders, tips = (jnp.int32(each * complete) for each in sizes_found)
    return CountArrays(counts, families, founders, tips, status, _scores(made, outcomes))


@public_call(GeneFamilies, pure=True)
def gene_counts(
    key: KeyLike,
    tree: TreeLike,
    *,
    families: int,
    tips: int | None = None,
    depth: int = DEPTH,
    genes: int | None = None,
    wgds: int = WGDS,
    named: Sequence[str | Family] | None = None,
    **keywords: Any,
) -> CountArrays:
    """Simulate gene families on one tree, and count their copies at the extant tips.

    The counts are the `profiles` of `genomes.simulate_genomes_family`. A replicate that needs more than one
    of the capacities `families`, `tips`, `depth`, `genes` and `wgds` gets the status `SIZE_LIMIT`.

    Args:
        key: A JAX key, or one from `pure.key`.
        tree: One tree: `TreeArrays`, which may be traced, or a `SpeciesTree`.
        families: The most families, including those that die out.
        tips: The most extant tips. By default the tree's own number or, if it is traced, the most that a
            binary tree of its capacity can have.
        depth: If gene copies are independent, the most duplications and transfers in the ancestry of one.
        genes: If they are not, the most genes in one genome, on a binary tree. By default it is four times
            `families`.
        wgds: The most whole-genome duplications that a rate `wgd` may make.
        named: The list that the ordinary call takes as `families`. A point on a branch, there or in `wgd`,
            needs the labels of a `SpeciesTree`, and gives the status `BAD_MODEL` if it is outside its branch.
        keywords: Those of the model, as in the ordinary call. Their numbers may be traced.
    """
    with checking() as model_status:
        simulator = family_simulator(keywords, named, "counts")
        sizes = checked_capacities(checked_tree(tree), families, tips, depth, genes, wgds)
        model_status(simulator)
        function = simulator.chunk_function(ROW)
        status = model_status(simulator, function)
        return with_scores(on_tree(partial(_count, function, sizes), key, tree, simulator, status), simulator)
