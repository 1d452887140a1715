"""The gene trees of many replicates and their events, worked out from the records of genes.

A line *stays* in the lineage where it begins and in all below, except below its losses. In preorder those
lineages are a few stretches. A stay has one copy, and one more for each duplication or transfer during it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from zombi_jax.columns.ragged import Table, keyed, offsets_of
from zombi_jax.engine.host import host_memory
from zombi_jax.errors import LimitError
from zombi_jax.genomes import log
from zombi_jax.trees.nodes import EXTANT, EXTINCT, FATES, SPECIATION, Nodes, siblings_of
from zombi_jax.trees.traversal import preorder_ranks

KINDS = (*FATES, "loss", "duplication", "transfer", "root_copy")  # what ends a copy
LOSS, DUPLICATION, TRANSFER, ROOT_COPY = range(EXTANT + 1, len(KINDS))
_KIND_OF = np.full(log.REPLACED + 1, LOSS, np.int8)
_KIND_OF[[log.DUPLICATION, log.TRANSFER, log.ROOT_COPY]] = DUPLICATION, TRANSFER, ROOT_COPY
_COPY_BYTES = 200  # at the peak of the work


class SpeciesIndex(NamedTuple):
    """The species trees of some replicates.

    Attributes:
        trees: The row of each replicate's tree.
        ranks, lasts: As `preorder_ranks` gives them.
        by_rank: The entry at each place in preorder.
    """

    nodes: Nodes
    trees: np.ndarray
    ranks: np.ndarray
    lasts: np.ndarray
    by_rank: np.ndarray

    @property
    def roots(self) -> np.ndarray:
        """The entry of the root of each replicate's tree."""
        return self.nodes.offsets[self.trees]

    @property
    def tips_before(self) -> np.ndarray:
        """The extant tips before each place in preorder."""
        return offsets_of(self.nodes.fate[self.by_rank] == EXTANT)

    def entries(self, table: Table, name: str) -> np.ndarray:
        """The entries of the lineages in a column."""
        return table.spread(self.roots) + table[name]


def species_index_of(nodes: Nodes, trees: np.ndarray) -> SpeciesIndex:
    """The hosts of replicates that ran on these rows of some trees."""
    ranks, lasts = preorder_ranks(nodes)
    return SpeciesIndex(nodes, trees, ranks, lasts, np.argsort(ranks))


@dataclass(frozen=True, kw_only=True)
class GeneForest(Nodes):
    """An entry for each gene copy, and a tree for each family, by replicate and then by family.

    A family without a founding copy has an empty tree. The `fate` of every inner node is `SPECIATION`, and
    that of a loss is `EXTINCT`. At a transfer, the first daughter stays and the second arrives.

    Attributes:
        origin: For each tree, when its root begins.
        row, family: The row of its replicate, and the id of its family.
        lineage, host: The id of its species lineage, and the entry of that among the hosts.
        kind: What ends it, as an index into `KINDS`.
        copy: Its id, which is unique in the replicate.
        line: The line of the log that it belongs to.
        victim: The entry of the copy that its transfer replaces, or -1.
    """

    origin: np.ndarray
    row: np.ndarray
    family: np.ndarray
    lineage: np.ndarray
    species_node: np.ndarray
    kind: np.ndarray
    copy: np.ndarray
    line: np.ndarray
    victim: np.ndarray

    @cached_property
    def start(self) -> np.ndarray:
        return np.where(self.parent < 0, self.origin[self.tree], self.end[self.parent])

    @cached_property
    def is_final(self) -> np.ndarray:
        """Whether it is in the genome at the end of its lineage."""
        return self.kind <= EXTANT

    @cached_property
    def is_initial(self) -> np.ndarray:
        """Whether it is in the genome at time 0."""
        founded = np.where(self.parent < 0, self.start == 0, self.kind[self.parent] == ROOT_COPY)
        return founded & (self.kind != ROOT_COPY)

    @cached_property
    def has_arrived(self) -> np.ndarray:
        """Whether it begins by entering the recipient of a transfer."""
        return (self.parent >= 0) & (self.kind[self.parent] == TRANSFER) & (self.sibling < 0)


def numbered(genes: Table) -> Table:
    """The records of genes, each with the line that it begins as `new`. That means nothing for a loss."""
    begun = offsets_of(~log.is_loss(genes["kind"]))
    return Table(genes.offsets, genes.columns | {"new": begun[:-1] - genes.spread(begun[genes.offsets[:-1]])})


def copies_added(genes: Table, species_index: SpeciesIndex) -> np.ndarray:
    """How many nodes each record adds to its gene tree. A loss takes some away."""
    target = species_index.entries(genes, "target")
    below = species_index.lasts[target] - species_index.ranks[target]
    return np.where(log.is_loss(genes["kind"]), -below, below + 1 + (_KIND_OF[genes["kind"]] != LOSS))


def copy_counts(genes: Table, species_index: SpeciesIndex) -> np.ndarray:
    """The nodes and the extant tips of each replicate's gene trees, as two rows."""
    target, before = species_index.entries(genes, "target"), species_index.tips_before
    tips = (before[species_index.lasts + 1] - before[species_index.ranks])[target]
    added = copies_added(genes, species_index), np.where(log.is_loss(genes["kind"]), -tips, tips)
    return np.array([np.diff(offsets_of(each)[genes.offsets]) for each in added])


def _residences(starts: list[np.ndarray], stops: list[np.ndarray]) -> np.ndarray:
    """Every number of some stretches that do not overlap, ascending."""
    low, high = np.sort(np.concatenate(starts)), np.sort(np.concatenate(stops))
    offsets = offsets_of(high - low)
    if offsets[-1] * _COPY_BYTES > host_memory():
        raise LimitError(
            f"these gene trees have over {offsets[-1]:,} nodes, too many for the memory; "
            "take one family at a time, with gene_tree(family)"
        )
    return np.repeat(low - offsets[:-1], high - low) + np.arange(offsets[-1])


def forest_of(
    genes: Table, species_index: SpeciesIndex, trees: np.ndarray, count: int, first_copy: int = 0
) -> GeneForest:
    """The trees of `numbered` records of whole families. `trees` tells to which of `count` each belongs."""
    species, ranks, lasts, width = (
        species_index.nodes,
        species_index.ranks,
        species_index.lasts,
        len(species_index.ranks) + 1,
    )
    source, target = species_index.entries(genes, "lineage"), species_index.entries(genes, "target")
    is_loss, kinds = log.is_loss(genes["kind"]), _KIND_OF[genes["kind"]]
    begins, losses, forks = np.flatnonzero(~is_loss), np.flatnonzero(is_loss), np.flatnonzero(kinds != LOSS)

    # Lines are put in order of their trees. A stay is `width * place of its line + rank of its lineage`.
    order = np.argsort(trees[begins], kind="stable")
    new = np.empty(len(begins), np.int64)
    new[order] = width * np.arange(len(begins))
    own = new[np.searchsorted((genes.rows << 32 | genes["new"])[begins], genes.rows << 32 | genes["line"])]
    opening, closing = new + ranks[target[begins]], own[losses] + ranks[target[losses]]
    residences = _residences(
        [opening, own[losses] + lasts[target[losses]] + 1], [new + lasts[target[begins]] + 1, closing + 1]
    )
    place, rank = np.divmod(residences, width)
    species_node = species_index.by_rank[rank]

    forked = np.searchsorted(residences, own[forks] + ranks[source[forks]])
    in_time = np.argsort(keyed(forked, genes["time"][forks]), kind="stable")
    sizes = 1 + np.bincount(forked, minlength=len(residences))
    firsts = offsets_of(sizes)
    ended = np.full(len(kinds), -1)  # the copy that each record ends
    ended[forks[in_time]] = forked[in_time] + np.arange(len(forks))
    ended[losses] = firsts[np.searchsorted(residences, closing) + 1] - 1

    parent = np.arange(firsts[-1]) - 1
    above = np.searchsorted(residences, residences - rank + ranks[species.parent[species_node]], side="right")
    parent[firsts[:-1]] = firsts[above] - 1
    parent[firsts[np.searchsorted(residences, opening)]] = ended[begins]
    sibling = siblings_of(parent)

    species_node, begun_by, ends = species_node.repeat(sizes), begins[order][place].repeat(sizes), ended >= 0
    end, kind, victim = species.end[species_node], species.fate[species_node], np.full(len(species_node), -1)
    end[ended[ends]], kind[ended[ends]] = genes["time"][ends], kinds[ends]
    replaced = np.flatnonzero(genes["kind"] == log.REPLACED)
    victim[ended[replaced + 1]] = ended[replaced]
    origin, row = np.zeros(count), genes.rows[begun_by]
    origin[trees[~ends]] = genes["time"][~ends]
    return GeneForest(
        offsets_of(np.bincount(trees[begun_by], minlength=count)),
        parent,
        end,
        np.where(kind == LOSS, EXTINCT, np.where(kind > LOSS, SPECIATION, kind)).astype(np.int8),
        sibling,
        origin=origin,
        row=row,
        family=genes["family"][begun_by],
        lineage=species.id[species_node],
        species_node=species_node,
        kind=kind,
        copy=first_copy + np.arange(len(row)) - offsets_of(np.bincount(row))[row],
        line=genes["new"][begun_by],
        victim=victim,
    )


def whole_forest(genes: Table, families: np.ndarray, species_index: SpeciesIndex) -> GeneForest:
    """Every gene tree of replicates with these numbers of families."""
    offsets = offsets_of(families)
    return forest_of(
        numbered(genes), species_index, genes.spread(offsets[:-1]) + genes["family"], int(offsets[-1])
    )


EVENT_KINDS = (
    *("transfer_additive" if kind == "transfer" else kind for kind in KINDS),
    *("transfer_replacing", "origination"),
)
REPLACING, ORIGINATION = len(KINDS), len(KINDS) + 1


def events_of(forest: GeneForest, rows: int) -> Table:
    """The `time` and `kind` of each event, and the `entry` of the copy that it ends or, if none, begins."""
    is_event = (forest.kind == SPECIATION) | (forest.kind >= LOSS)
    is_event[forest.victim[forest.victim >= 0]] = False
    roots, ended = np.flatnonzero(forest.parent < 0), np.flatnonzero(is_event)
    replaces = (forest.kind[ended] == TRANSFER) & (forest.victim[ended] >= 0)
    columns = {
        "time": np.concatenate([forest.start[roots], forest.end[ended]]),
        "kind": np.append(
            np.full(len(roots), ORIGINATION), np.where(replaces, REPLACING, forest.kind[ended])
        ),
        "entry": np.concatenate([roots, ended]),
    }
    row = forest.row[columns["entry"]]
    order = np.argsort(keyed(row, columns["time"]), kind="stable")
    return Table.of(np.bincount(row, minlength=rows), {name: x[order] for name, x in columns.items()})
