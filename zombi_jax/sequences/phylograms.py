"""Phylograms: the trees that sequences evolve on, with branch lengths in expected substitutions per site.

It also names the tables in which the result keeps those trees and their sequences. `Clock.phylograms` also
takes the padded JAX arrays of one replicate, as `columns.operations` describes.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.coalescent.clock import integrated_lengths
from zombi_jax.coalescent.forest import MERGES, GenealogyForest, GeneTreeIndex
from zombi_jax.columns.operations import compressed
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.genomes.forest import species_index_of, whole_forest
from zombi_jax.inputs.checks import Ids, first_failure
from zombi_jax.inputs.traced import in_jax
from zombi_jax.rates.factors import Spreads
from zombi_jax.sequences.counted import Proposals
from zombi_jax.sequences.course import Course, Places
from zombi_jax.trees.nodes import Nodes, is_sampled_tree, latest_samples, nodes_of, siblings_of
from zombi_jax.trees.random_factors import draw_family_factors
from zombi_jax.trees.rate_map import MapInputs, RateMap, rate_map

CLOCK = "clock"  # the `length` of each branch of the species tree
COPIES = "copies"  # on gene trees: the `family`, `parent`, `lineage`, `fate` and `length` of each branch
TIPS, ANCESTORS = "tips", "ancestors"  # the `states` of the extant nodes, and of all others, in order
FOUNDERS = "founders"  # for each family, its founding `states` and the rate `classes` of its sites
INDELS = "indels"  # with indels: each family's `sites` in its alignment, and those `inserted` and `deleted`
PARTITIONS = "partitions"  # with indels and several partitions: the `sites` of each, family by family


def require_sites(layout: Mapping[str, object]) -> None:
    """Raise a `ValueError` if the run with this layout has only phylograms, and no sequences."""
    if not layout["sites"]:
        raise ValueError("with length=0 there are no sequences, only phylograms")


def require_heights(ages: Float[np.ndarray, " replicate"], ids: Ids) -> None:
    """Raise a `ValueError` unless the tree of each replicate has a height to spread a divergence over."""
    if failure := first_failure(ages != 0, ids):
        raise ValueError(f"divergence needs a tree with a height, but it is 0{failure[1]}")


class StoredPhylograms(NamedTuple):
    """The phylograms of a part of a result, as node tables.

    Attributes:
        species: The species tree of each replicate, which is empty if the replicate is flagged.
        families: The tree of each family, by replicate and then by family.
        species_nodes: For each node of `families`, the index of its species branch in `species`.
    """

    species: Nodes
    families: Nodes
    species_nodes: Int[np.ndarray, " node"]


def _with_lengths(offsets: np.ndarray, parent: np.ndarray, fate: np.ndarray, length: np.ndarray) -> Nodes:
    """A node table that has branch lengths and no times."""
    return Nodes(offsets, parent, np.full(len(parent), np.nan), fate, siblings_of(parent), length)


def trees_of(part: Part, species: Part) -> StoredPhylograms:
    """The phylograms of a part. `species` has each replicate's dated tree, empty if it is flagged."""
    dated = nodes_of(species)
    clock = replace(dated, given_length=part.tables[CLOCK]["length"])
    if COPIES not in part.tables:
        return StoredPhylograms(clock, clock, np.arange(len(dated.end)))
    copies, firsts = part.tables[COPIES], offsets_of(part.columns["families"].clip(0))
    sizes = np.bincount(copies.spread(firsts[:-1]) + copies["family"], minlength=firsts[-1])
    parent = np.where(copies["parent"] < 0, -1, copies.spread(copies.offsets[:-1]) + copies["parent"])
    genes = _with_lengths(offsets_of(sizes), parent, copies["fate"], copies["length"])
    return StoredPhylograms(clock, genes, copies.spread(dated.offsets[:-1]) + copies["lineage"])


class Phylograms(NamedTuple):
    """The trees that the sequences of a chunk are about to run on.

    Attributes:
        nodes: The shapes of the trees. Replicates and families may share one.
        families: A row for each replicate, with the `tree` of each of its families in `nodes`.
        lengths: A row for each replicate, with the `length` of each branch of those trees in turn.
        status: The status of each replicate's genomes, or 0 on species trees, unless its rate has failed.
        tables: The tables `CLOCK` and `COPIES`, which the result keeps.
        course: Under a continuous trait, what thins the events. `lengths` are then those at the ceilings, and
            the `tables` have estimates.
    """

    nodes: Nodes
    families: Table
    lengths: Table
    status: Int[np.ndarray, " replicate"] | int
    tables: dict[str, Table]
    course: Course | None = None


class GeneTrees(NamedTuple):
    """The gene trees that the sequences of a chunk are about to run on, with their times.

    Attributes:
        nodes, families, status: As in `Phylograms`.
        copies: The table `COPIES`, with the `start` and the `end` of each branch in place of its `length`.
            The gene trees of a coalescent have the `length` at the base rate 1, and the `copy` and the
            `individual` that make up each node's label.
    """

    nodes: Nodes
    families: Table
    copies: Table
    status: Int[np.ndarray, " replicate"]


class Clock(NamedTuple):
    """The parts of the substitution rate that are not in the rate map.

    Attributes:
        scale: The base rate, or the divergence, for each replicate or for all.
        is_divergence: Whether `scale` is a divergence, which is yet to be divided by the height of the tree.
        by_family: The spreads of the `ByFamily` factors.
        proposals: Their limit if a continuous trait drives the rate, and otherwise None.
    """

    scale: Float[np.ndarray, " replicate"]
    is_divergence: bool
    by_family: Spreads
    proposals: Proposals | None = None

    @np.errstate(over="ignore", invalid="ignore")  # what is not finite is reported later
    def phylograms(
        self, map_inputs: MapInputs, plan: Plan, cancelled: Cancelled, genes: GeneTrees | None = None
    ) -> Phylograms:
        """The phylograms of a chunk: each branch's length is the integral of the rate along it.

        They are those of `genes` if that is given, or else of the parent run's gene trees if there is one, or
        else of the species trees.
        """
        rates = rate_map(map_inputs, plan, cancelled, ceilings=self.proposals is not None)
        tree_rows = map_inputs.tree_rows
        scale = self.scale / (_heights(map_inputs.trees, rates.nodes)[tree_rows] if self.is_divergence else 1)
        scale, means = rates.segments.xp.broadcast_to(scale, rates.rows.shape), rates.branch_means()
        times = Table(rates.nodes.offsets, {"length": rates.nodes.length}).take(rates.trees)["length"]
        clock = Table(means.offsets, {"length": means["mean"] * times}).take(rates.rows)
        clock = _scaled(clock, clock.spread(scale))
        if genes is None and map_inputs.parent_run is not None:
            run, rows = map_inputs.parent_run
            if MERGES in run.tables:
                genes = _genealogies(GeneTreeIndex(run.take(rows), map_inputs.trees, tree_rows), rates)
            else:
                genes = _gene_trees(run, rows, rates.nodes, tree_rows)
        if genes is None:
            families = Table.of(clock.counts > 0, {"tree": compressed(tree_rows, clock.counts > 0, 0)})
            trees = Phylograms(rates.nodes, families, clock, 0, {})
        else:
            trees = Phylograms(genes.nodes, genes.families, _copies(genes, rates, scale), genes.status, {})
        families, lengths, by_family = trees.families, trees.lengths, np.ones(1)
        if self.by_family.vary:
            factors = draw_family_factors(
                families.counts, self.by_family, map_inputs.address, plan, cancelled, families.size
            )
            branches = Table.of(trees.nodes.table.counts[families["tree"]], {}, lengths.size)
            lengths = _scaled(lengths, by_family := branches.spread(factors))
        kept, status, course = lengths, trees.status, None
        if self.proposals is not None:
            species, address = rates.branches.take(rates.rows), map_inputs.address
            on_species = species["node"], species["start"], species["end"]
            places = on_species if genes is None else _places(genes)
            course = Course.of(rates, lengths, places, lengths.spread(scale) * by_family)
            status = self.proposals.status(lengths, address.ids).clip(status)
            if not in_jax(status):  # a pure function gives no lengths
                kept = course.estimated(lengths, -1, address, plan, cancelled)
                if genes is not None:
                    of_species = Course.of(rates, clock, on_species, clock.spread(scale))
                    clock = of_species.estimated(clock, -2, address, plan, cancelled)
        elif in_jax(lengths["length"]) and not isinstance(rates.failure, int):
            # Only under a curve, since it takes memory on a GPU. The draws notice an overflow themselves.
            status = lengths.xp.where(lengths.xp.isfinite(lengths["length"]).all(), status, rates.failure)
        tables = {CLOCK: kept} if genes is None else {COPIES: kept, CLOCK: clock}
        return Phylograms(trees.nodes, families, lengths, status, tables, course)


def _heights(trees: Part, nodes: Nodes) -> Float[np.ndarray, " tree"]:
    """The time that a divergence is spread over: to the present, or a sampled tree's latest sample."""
    if not is_sampled_tree(trees):
        return trees.columns["age"]
    latest = latest_samples(nodes)
    return nodes.table.xp.where(latest > 0, latest, trees.columns["age"])


def _scaled(branches: Table, factors: Float[np.ndarray, " branch"]) -> Table:
    """The same table, with the `length` of each branch multiplied by its factor, and 0 in any padding."""
    return replace(
        branches, columns=branches.columns | {"length": branches.masked(branches["length"] * factors, 0)}
    )


def _places(genes: GeneTrees) -> Places:
    """Where the branches of some gene trees lie on the species tree."""
    if "start" in (copies := genes.copies).columns:
        return copies["lineage"], copies["start"], copies["end"]
    if (transfer := cast(GenealogyForest, genes.nodes).transfer) is not None and (transfer >= 0).any():
        raise ValueError(
            "a continuous trait cannot drive substitution on a coalescent within genomes that have "
            "transfers; run the sequences on the genomes themselves"
        )
    return copies["lineage"], genes.nodes.start, genes.nodes.end


def _copies(genes: GeneTrees, rates: RateMap, scale: Float[np.ndarray, " replicate"]) -> Table:
    """The table `COPIES` of some gene trees, before any factor of a family."""
    copies, columns = genes.copies, dict(genes.copies.columns)
    if "length" not in columns:
        start, end = columns.pop("start"), columns.pop("end")
        means = rates.means_between(copies.spread(rates.rows), copies["lineage"], start, end)
        columns["length"] = means * (end - start)
    return _scaled(Table(copies.offsets, columns), copies.spread(scale))


def _genealogies(index: GeneTreeIndex, rates: RateMap) -> GeneTrees:
    """The gene trees of coalescents, of which each replicate has its own row. Each counts as a family."""
    forest, trees = index.forest(), index.table
    offsets = forest.offsets[trees.offsets]
    columns = {
        "family": forest.table.spread(trees.places.astype(np.int32)),
        "parent": np.where(forest.parent < 0, -1, forest.parent - offsets[forest.row]).astype(np.int32),
        **{name: getattr(forest, name) for name in ("lineage", "fate", "copy", "individual")},
        "length": integrated_lengths(forest, index.part, rates),
    }
    families = Table(trees.offsets, {"tree": np.arange(trees.size)})
    return GeneTrees(forest, families, Table(offsets, columns), index.part.columns["status"])


def _gene_trees(genomes: Part, rows: np.ndarray, species: Nodes, tree_rows: np.ndarray) -> GeneTrees:
    """The gene trees of a parent run. `rows` tells which row of `genomes` each replicate runs on."""
    counts, trees = genomes.columns["families"].clip(0), np.empty(len(genomes), np.int64)
    trees[rows] = tree_rows
    forest = whole_forest(genomes, species_index_of(species, trees))
    offsets = offsets_of(counts)
    columns = {
        "family": forest.family.astype(np.int32),
        "parent": np.where(forest.parent < 0, -1, forest.copy[forest.parent]).astype(np.int32),
        "lineage": forest.lineage,
        "fate": forest.fate,
        "start": forest.start,
        "end": forest.end,
    }
    copies = Table(forest.offsets[offsets], columns)
    if not np.array_equal(rows, np.arange(len(counts))):
        copies = copies.take(rows)
    families = Table(offsets, {"tree": np.arange(offsets[-1])}).take(rows)
    return GeneTrees(forest, families, copies, genomes.columns["status"][rows])
