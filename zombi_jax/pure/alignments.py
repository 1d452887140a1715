"""`pure.sequences`: alignments on a species tree or on gene trees, which may be traced."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from zombi_jax.columns.fixed import (
    AlignmentArrays,
    GeneAlignmentArrays,
    GenomeArrays,
    TreeArrays,
)
from zombi_jax.columns.operations import compressed, sums_by
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.recorders import Log
from zombi_jax.errors import Status
from zombi_jax.execution import MAX_CAPACITY, whole_number
from zombi_jax.genomes.forest import fates_of
from zombi_jax.models import Substitutions, public_call
from zombi_jax.models.sequences import MAX_COLUMNS
from zombi_jax.pure.arguments import (
    OPTIONS,
    ROW,
    KeyLike,
    TreeLike,
    checked_model,
    checked_tree,
    checking,
)
from zombi_jax.pure.gene_trees import checked_genomes
from zombi_jax.pure.on_tree import on_tree, one_row_table, recording, status_if_same
from zombi_jax.pure.scores import scores_from
from zombi_jax.sequences.blocks import traced_counted_blocks, traced_tips
from zombi_jax.sequences.chunk import SequenceChunkFunction
from zombi_jax.sequences.draws import MAX_DEPTH
from zombi_jax.sequences.edited_blocks import traced_columns, traced_indel_edits, traced_root_edits
from zombi_jax.sequences.given import Gaps
from zombi_jax.sequences.indel_history import Clades, History, Indels
from zombi_jax.sequences.phylograms import GeneTrees, Phylograms
from zombi_jax.sequences.simulate import SequenceSimulator
from zombi_jax.sequences.true_alignment import TrueAlignment
from zombi_jax.species.result import SpeciesTree, SpeciesTrees
from zombi_jax.trees.branch_process import Address
from zombi_jax.trees.nodes import Nodes, is_sample, siblings_of
from zombi_jax.trees.rate_map import MapInputs


class _Sizes(NamedTuple):
    """The sites of each partition, and the capacities."""

    sites: tuple[int, ...]
    depth: int
    tips: int
    columns: int | None
    changes: int | None


def _inputs(
    tree: TreeLike | GenomeArrays, species_tree: TreeLike | None
) -> tuple[TreeLike, GenomeArrays | None, list[Array]]:
    """Check what sequences are to run on, and give its species tree, any genomes, and their statuses."""
    if not isinstance(tree, GenomeArrays):
        if species_tree is not None:
            raise TypeError("species_tree is for sequences on genomes")
        return tree, None, []
    genomes = checked_genomes(tree)
    if genomes.gene_trees is None:
        raise ValueError("sequences need gene trees; give pure.genomes the capacity `copies`")
    if species_tree is None:
        return genomes.tree, genomes, [genomes.status]
    same = status_if_same(genomes.tree, checked_tree(species_tree), "the genomes did not run on species_tree")
    return species_tree, genomes, [genomes.status, same]


def _most_tips(tree: TreeArrays, genomes: GenomeArrays | None) -> int:
    """The number of extant tips of a known species tree, or else the most that binary trees can have."""
    if genomes is not None and genomes.gene_trees is not None:
        copies = len(genomes.gene_trees.parent)
        return min(copies, (copies + len(genomes.counts)) // 2)
    if isinstance(tree.fate, np.ndarray):
        return max(1, int(np.sum(is_sample(tree.fate))))
    return (len(tree.fate) + 1) // 2


def _gene_trees(genomes: GenomeArrays) -> GeneTrees:
    """The gene trees of one replicate, as the tables that phylograms are made from."""
    own, families = genomes.gene_trees, len(genomes.counts)
    assert own is not None
    columns = {name: getattr(own, name) for name in ("family", "lineage", "start", "end")}
    copies = one_row_table(own.n_copies, columns)
    offsets = offsets_of(sums_by(copies.masked(own.family), families))
    nodes = Nodes(offsets, own.parent, own.end, fates_of(own.kind), siblings_of(own.parent))
    trees = one_row_table(genomes.n_families, {"tree": jnp.arange(families)})
    return GeneTrees(nodes, trees, copies, genomes.status[None])


def _flagged(status: Array, fails: Array, reason: Status | Array) -> Array:
    """The status so far or, if that is 0 and a test fails, the reason."""
    return jnp.where((status == 0) & fails, jnp.asarray(reason), status).astype(jnp.int8)


def _true_alignment(
    indels: Indels, sizes: _Sizes, trees: Phylograms, address: Address, plan: Plan, status: Array
) -> tuple[TrueAlignment, Array, PyTree]:
    """The true alignments of one replicate, which are empty if it is flagged, its status, and any scores."""
    assert sizes.columns is not None
    clades, shape = Clades(trees.nodes, False), (trees.families.size, len(sizes.sites))
    job = indels.job(trees, clades, [np.array([x]) for x in sizes.sites], (status == 0)[None], address)
    outcomes, records, *_ = recording(plan, Log(sizes.changes or 2 * sizes.columns * shape[0])).loop(
        job, 0, None
    )
    columns = outcomes.summary.reshape(shape)
    status = _flagged(status, outcomes.status.any(), outcomes.status.max())
    status = _flagged(status, columns.sum(axis=1).max() > sizes.columns, Status.SIZE_LIMIT)
    founding, columns, counts = (x * (status == 0) for x in (job.params.founding, columns, outcomes.records))
    history = History(founding.reshape(shape), columns, Table.of(counts, records))
    lengths = np.broadcast_to(sizes.sites, shape)
    scores = None if outcomes.scores is None else outcomes.scores.sum(axis=0)
    return TrueAlignment(history, clades, trees.families["tree"], lengths, sizes.columns), status, scores


def _tip_states(
    function: SequenceChunkFunction,
    sizes: _Sizes,
    trees: Phylograms,
    address: Address,
    plan: Plan,
    status: Array,
) -> tuple[Array, Array, PyTree]:
    """The states at the extant tips by family and id, followed by garbage, the status, and any scores."""
    lengths, tips = trees.nodes.table.masked(trees.lengths["length"], 0), is_sample(trees.nodes.fate).sum()
    longest = lengths.max() * jnp.max(jnp.stack([each.speeds.max() for each in function.partitions]))
    status = _flagged(status, ~jnp.isfinite(longest), Status.RATE_OVERFLOW)
    is_deep = (longest >= 2.0**sizes.depth) & (trees.course is None)
    status = _flagged(status, is_deep | (tips > sizes.tips), Status.SIZE_LIMIT)
    alignment = slots = counted = None
    if function.indels is None:
        edits = [] if function.root is None else traced_root_edits(function.root, sizes.sites)
    else:
        alignment, status, scores = _true_alignment(function.indels, sizes, trees, address, plan, status)
        edits, slots = traced_indel_edits(alignment, function.root), alignment.block_slots
    given, leaps = (trees, function.partitions, sizes.sites), sizes.depth + 1
    if trees.course is not None:
        blocks = traced_counted_blocks(*given, slots, status == 0)
        log = Log(len(blocks.sites) // trees.families.size * trees.lengths.size)
        outcomes, counts, *_ = recording(plan, log).loop(blocks.job(trees.course, address), 0, None)
        counted, leaps = blocks.counted(counts), 0
        status = _flagged(status, outcomes.status.any(), outcomes.status.max())
    states = traced_tips(*given, leaps, address, sizes.tips, status == 0, edits, slots, counted)
    if alignment is not None:
        return traced_columns(alignment, states), status, scores
    return states if function.order is None else states[:, function.order], status, None


def _evolve(
    function: SequenceChunkFunction,
    sizes: _Sizes,
    genomes: GenomeArrays | None,
    tree: TreeArrays,
    map_inputs: MapInputs,
    plan: Plan,
    status: Array,
) -> AlignmentArrays | GeneAlignmentArrays:
    genes = None if genomes is None else _gene_trees(genomes)
    trees = function.clock.phylograms(map_inputs, plan, None, genes)
    trees, failure = function.regimes.marked(trees, map_inputs), jnp.max(trees.status)
    status = _flagged(status, failure != 0, failure)
    if function.gaps:
        species_tips = is_sample(tree.fate).sum()
        status = _flagged(
            status, (species_tips != len(function.gaps.missing)) & (species_tips > 0), Status.BAD_MODEL
        )
    states, status, scores = _tip_states(function, sizes, trees, map_inputs.address, plan, status)
    is_tip, rows = is_sample(trees.nodes.fate) & (status == 0), jnp.arange(sizes.tips)
    count, labels = is_tip.sum(dtype=jnp.int32), []
    if genes is not None:
        own = genes.copies["family"], offsets_of(is_sample(tree.fate))[genes.copies["lineage"]]
        labels = [
            jnp.pad(compressed(x, is_tip, -1), (0, sizes.tips), constant_values=-1)[: sizes.tips] for x in own
        ]
    if function.gaps:
        states = jnp.where(function.gaps.missing[labels[1] if labels else rows], -1, states)
    states = jnp.where((rows < count)[:, None], states, -1)
    return (GeneAlignmentArrays if labels else AlignmentArrays)._make(
        [states, *labels, count, status, scores]
    )


def _gaps_by_place(gaps: Gaps, tree: TreeLike) -> Gaps:
    """The same pattern, with a row for each extant tip of a tree in order of id."""
    if gaps.names is None:
        if isinstance(fate := checked_tree(tree).fate, np.ndarray):
            gaps.check_count(np.array([is_sample(fate).sum()]))
        return gaps
    if isinstance(tree, TreeArrays):
        raise TypeError(
            "an alignment of gaps needs the labels of the tree, which arrays lack; give the SpeciesTree "
            "itself, which sequences on genomes take as species_tree=, or give gaps as an array"
        )
    rows = gaps.rows_by_node((SpeciesTrees.of_one(tree) if isinstance(tree, SpeciesTree) else tree).joined())[
        "row"
    ]
    return Gaps(gaps.missing[rows[rows >= 0]], None)


def _indel_capacities(
    sites: int, columns: int | None, changes: int | None, has_indels: bool
) -> list[int | None]:
    """Check `columns` and `changes`, given the length of the founding sequence."""
    if not has_indels:
        if columns is not None or changes is not None:
            raise TypeError("columns and changes are capacities for indels; give insertion or deletion")
        return [None, None]
    if columns is None:
        raise TypeError(
            "with indels, give the capacity columns: the most founding and inserted sites of a family"
        )
    return [
        whole_number("columns", columns, sites, MAX_COLUMNS),
        None if changes is None else whole_number("changes", changes, 1, MAX_CAPACITY),
    ]


@public_call(Substitutions, pure=True)
def sequences(
    key: KeyLike,
    tree: TreeLike | GenomeArrays,
    *,
    tips: int | None = None,
    depth: int = 16,
    columns: int | None = None,
    changes: int | None = None,
    species_tree: TreeLike | None = None,
    **keywords: Any,
) -> AlignmentArrays | GeneAlignmentArrays:
    """Simulate alignments on a species tree or on gene trees, as `sequences.simulate_sequences` does.

    On gene trees the result is `GeneAlignmentArrays`. A replicate that needs more than one of its capacities
    gets the status `SIZE_LIMIT`.

    Args:
        key: A JAX key, or one from `pure.key`.
        tree: One tree, as `TreeArrays` or a `SpeciesTree`, or one replicate from `pure.genomes` that has gene
            trees. Arrays may be traced.
        tips: The most sequences: extant tips, or extant gene copies in all families. By default a species
            tree's own number or, for gene trees and for arrays that are JAX's, the most that binary trees of
            their capacity can have.
        depth: The capacity for long branches: the fastest site may expect `2**depth` substitutions on one.
        columns: With indels, the most sites of a family: those of its founding sequence, and all that are
            inserted. It is the width of the result.
        changes: With indels, the most sites that are inserted or deleted in all families. By default twice
            `columns` for each.
        species_tree: On genomes, the `SpeciesTree` that they ran on. A `Clade` and `gaps` need its labels.
        keywords: Those of the model, as in the ordinary call. Their numbers may be traced, but for lengths.
    """
    depth = whole_number("depth", depth, 0, MAX_DEPTH)
    with checking() as model_status:
        species, genomes, statuses = _inputs(tree, species_tree)
        model = checked_model(Substitutions, keywords)
        if model.ancestral:
            raise TypeError("ancestral is for the ordinary call, and not for a pure function")
        simulator = SequenceSimulator(model, OPTIONS)
        if not simulator.partitions:
            raise TypeError("a pure function makes no phylograms, so it needs a model")
        model_status(simulator)
        function, sites = (
            simulator.chunk_function(ROW),
            tuple(int(each.sites) for each in simulator.partitions),
        )
        columns, changes = _indel_capacities(sum(sites), columns, changes, function.indels is not None)
        if function.indels and columns:
            indels = replace(function.indels, max_columns=min(columns, model.max_columns))
            function = replace(function, indels=indels)
        function = replace(function, gaps=function.gaps and _gaps_by_place(function.gaps, species))
        statuses.append(model_status(simulator, function))
        tips = _most_tips(checked_tree(species), genomes) if tips is None else tips
        sizes = _Sizes(sites, depth, whole_number("tips", tips, 1, MAX_CAPACITY), columns, changes)
        evolved = on_tree(partial(_evolve, function, sizes, genomes), key, species, simulator, *statuses)
        return evolved._replace(scores=scores_from(evolved.scores, simulator, evolved.status))
