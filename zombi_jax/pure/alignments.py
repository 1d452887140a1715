"""`pure.sequences`: alignments on a species tree or on gene trees, which may be traced."""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from zombi_jax.columns.fixed import (
    AlignmentArrays,
    GeneAlignmentArrays,
    GenomeArrays,
    TreeArrays,
)
from zombi_jax.columns.operations import compressed, sums_by
from zombi_jax.columns.ragged import offsets_of
from zombi_jax.engine.plan import Plan
from zombi_jax.execution import MAX_CAPACITY, whole_number
from zombi_jax.genomes.forest import fates_of
from zombi_jax.models import Substitutions, public_call
from zombi_jax.pure.arguments import OPTIONS, ROW, KeyLike, TreeLike, checked_model, checked_tree, checking
from zombi_jax.pure.gene_trees import checked_genomes
from zombi_jax.pure.on_tree import on_tree, one_row_table, status_if_same
from zombi_jax.sequences.chunk import SequenceChunkFunction, draw_tips
from zombi_jax.sequences.draws import MAX_DEPTH
from zombi_jax.sequences.phylograms import GeneTrees
from zombi_jax.sequences.simulate import SequenceSimulator
from zombi_jax.trees.nodes import Nodes, is_sample, siblings_of
from zombi_jax.trees.rate_map import MapInputs


class _Sizes(NamedTuple):
    """The sites of each partition, and the capacities."""

    sites: tuple[int, ...]
    depth: int
    tips: int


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
    trees = function.regimes.marked(function.clock.phylograms(map_inputs, plan, None, genes), map_inputs)
    states, status = draw_tips(
        trees, function.partitions, sizes.sites, map_inputs.address, status, sizes.depth, sizes.tips
    )
    states = states if function.order is None else states[:, function.order]
    is_tip = (is_sample(trees.nodes.fate)) & (status == 0)
    if genes is None:
        return AlignmentArrays(states, is_tip.sum(dtype=jnp.int32), status)
    labels = genes.copies["family"], offsets_of(is_sample(tree.fate))[genes.copies["lineage"]]
    family, species = (
        jnp.pad(compressed(x, is_tip, -1), (0, sizes.tips), constant_values=-1)[: sizes.tips] for x in labels
    )
    return GeneAlignmentArrays(states, family, species, is_tip.sum(dtype=jnp.int32), status)


@public_call(Substitutions, pure=True)
def sequences(
    key: KeyLike,
    tree: TreeLike | GenomeArrays,
    *,
    tips: int | None = None,
    depth: int = 16,
    species_tree: TreeLike | None = None,
    **keywords: Any,
) -> AlignmentArrays | GeneAlignmentArrays:
    """Simulate alignments on a species tree or on gene trees, as `sequences.simulate_sequences` does.

    On gene trees the result is `GeneAlignmentArrays`. A replicate that needs more than the capacity `tips` or
    `depth` gets the status `SIZE_LIMIT`.

    Args:
        key: A JAX key, or one from `pure.key`.
        tree: One tree, as `TreeArrays` or a `SpeciesTree`, or one replicate from `pure.genomes` that has gene
            trees. Arrays may be traced.
        tips: The most sequences: extant tips, or extant gene copies in all families. By default a species
            tree's own number or, for gene trees and for arrays that are JAX's, the most that binary trees of
            their capacity can have.
        depth: The capacity for long branches: the fastest site may expect `2**depth` substitutions on one.
        species_tree: On genomes, the `SpeciesTree` that they ran on. Only a `Clade` needs it, for its labels.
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
        model_status(simulator.numbers())
        function = simulator.chunk_function(ROW)
        statuses.append(model_status(simulator.numbers(), function))
        tips = _most_tips(checked_tree(species), genomes) if tips is None else tips
        sites = tuple(int(each.sites) for each in simulator.partitions)
        sizes = _Sizes(sites, depth, whole_number("tips", tips, 1, MAX_CAPACITY))
        return on_tree(partial(_evolve, function, sizes, genomes), key, species, simulator, *statuses)
