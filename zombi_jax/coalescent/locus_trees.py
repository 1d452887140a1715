"""The locus trees of a chunk, which are its species trees or the gene trees of its genomes."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from zombi_jax.coalescent.forest import COPIES, TRANSFERS
from zombi_jax.coalescent.stages import LocusTrees
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, gather_index, offsets_of
from zombi_jax.genomes import log
from zombi_jax.genomes.forest import GeneForest, species_index_of, whole_forest
from zombi_jax.trees.nodes import Nodes, is_sample
from zombi_jax.trees.rate_map import RateMap
from zombi_jax.trees.traversal import nearest_marked


class ChunkTrees(NamedTuple):
    """The locus trees of a chunk, and which of them each replicate runs in.

    Attributes:
        trees: Replicates share one if they have the same sizes, up to the base, and as many individuals.
        first, families: The first tree of each replicate, and how many it has.
        status: The status of each replicate's genomes or species tree.
        tables: On genomes, the tables `COPIES` and `TRANSFERS` of the result.
        transfer: On genomes, the `transfer` of each node, as those tables have it.
    """

    trees: LocusTrees
    first: Int[np.ndarray, " replicate"]
    families: Int[np.ndarray, " replicate"]
    status: Int[np.ndarray, " replicate"]
    tables: dict[str, Table]
    transfer: Int[np.ndarray, " node"] | None = None


def _distinct(*columns: np.ndarray) -> tuple[Int[np.ndarray, " distinct"], Int[np.ndarray, " row"]]:
    """One row for each combination of values in some columns, and the place of each row's among them."""
    keys = np.ravel_multi_index(columns, [each.max() + 1 for each in columns])
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def _repeated(nodes: Nodes, trees: Int[np.ndarray, " tree"]) -> Nodes:
    """A node table of some of the trees, which may repeat."""
    if np.array_equal(trees, np.arange(len(nodes.offsets) - 1)):
        return nodes
    entries = gather_index(nodes.offsets, trees)

    def moved(links: np.ndarray) -> np.ndarray:
        return np.where(links[entries] < 0, -1, links[entries] + np.arange(len(entries)) - entries)

    offsets, sibling = offsets_of(nodes.table.counts[trees]), None if nodes.paired else moved(nodes.sibling)
    return Nodes(offsets, moved(nodes.parent), nodes.end[entries], nodes.fate[entries], sibling)


def of_species(rates: RateMap, individuals: Int[np.ndarray, " replicate"], status: np.ndarray) -> ChunkTrees:
    """The species trees of a rate map as locus trees."""
    chosen, first = _distinct(rates.rows, individuals)
    nodes = _repeated(rates.nodes, rates.trees[rates.rows[chosen]])
    trees = LocusTrees(nodes, rates.rows[chosen], individuals[chosen], nodes.id)
    return ChunkTrees(trees, first, np.ones(len(first), np.int64), status, {})


def _latest_transfers(forest: GeneForest, arrivals: Table) -> Int[np.ndarray, " copy"]:
    """For each copy, the place among its replicate's `arrivals` of the latest in its ancestry, or -1."""
    places = np.full(len(forest.parent), -1, np.int32)
    places[arrivals["copy"]] = arrivals.places
    return places[nearest_marked(forest, forest.has_arrived)]


def of_genomes(
    genomes: Part, rows: Int[np.ndarray, " replicate"], rates: RateMap, individuals: np.ndarray
) -> ChunkTrees:
    """The gene trees of genomes as locus trees. `rows` tells which of them each replicate runs on."""
    chosen, own = _distinct(rows, rates.rows, individuals)
    genomes, maps = genomes.take(rows[chosen]), rates.rows[chosen]
    forest = whole_forest(genomes, species_index_of(rates.nodes, rates.trees[maps]))
    families = Table.of(genomes.columns["families"].clip(0), {})
    # A founder has a past, and any other family begins as one molecule.
    genes, originated = genomes.tables[log.GENES], forest.origin > 0
    originated[(genes.spread(families.offsets[:-1]) + genes["family"])[genes["kind"] == log.ORIGINATION]] = (
        True
    )
    is_new = np.where(forest.parent < 0, forest.table.spread(originated), forest.is_new)
    trees = LocusTrees(
        forest, families.spread(maps), families.spread(individuals[chosen]), forest.lineage, is_new
    )

    copies = Table(forest.offsets[families.offsets], {"copy": forest.entries})
    arrivals, samples = copies.only(forest.has_arrived), copies.only(is_sample(forest.fate))
    transfer, donors = _latest_transfers(forest, arrivals), forest.parent[arrivals["copy"]]
    of_samples = {
        "family": forest.family,
        "lineage": forest.lineage,
        "copy": forest.copy,
        "transfer": transfer,
    }
    of_arrivals = {
        "time": forest.end[donors],
        "donor": forest.lineage[donors],
        "recipient": forest.lineage[arrivals["copy"]],
        "transfer": transfer[donors],
    }
    tables = {
        COPIES: Table(
            samples.offsets, {k: x[samples["copy"]].astype(np.int32) for k, x in of_samples.items()}
        ),
        TRANSFERS: Table(arrivals.offsets, of_arrivals),
    }
    tables = {name: table.take(own) for name, table in tables.items()}
    return ChunkTrees(
        trees, families.offsets[own], families.counts[own], genomes.columns["status"][own], tables, transfer
    )
