"""Node tables: the nodes of many trees as flat arrays, from their event logs or from trees that were read."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, gather_index, offsets_of
from zombi_jax.errors import Status

FATES = ("speciation", "extinct", "unsampled", "extant")
# These numbers are stored in files, so they never change.
SPECIATION, EXTINCT, UNSAMPLED, EXTANT = range(4)
EVENTS = ("speciation", "extinction")  # the events behind the first two fates


GIVEN = "nodes"  # the table that trees which were read have in place of a log


@dataclass(frozen=True)
class Nodes:
    """One entry for each lineage of the complete trees, by tree and then by id.

    A tree's root comes first, and a parent before its daughters, of which it may have any number.

    Attributes:
        offsets: Tree `i` has the entries from `offsets[i]` to `offsets[i + 1]`; a flagged one has none.
        parent: The entry of the lineage's parent, or -1 for a root.
        end: When it splits, dies or reaches the present, as time since the origin.
        fate: An index into `FATES`.
        given_sibling: The `sibling` of trees that were read.
        given_length: The `length` of phylograms, whose short branches a difference of ends would round.
    """

    offsets: np.ndarray
    parent: np.ndarray
    end: np.ndarray
    fate: np.ndarray
    given_sibling: np.ndarray | None = None
    given_length: np.ndarray | None = None

    @property
    def paired(self) -> bool:
        """Whether daughters are sure to come in twos, as consecutive entries. That allows faster walks."""
        return self.given_sibling is None

    @cached_property
    def child(self) -> np.ndarray:
        """The entry of its first daughter, or -1 for a leaf."""
        if self.given_sibling is None:
            is_first = self.id & 1 == 1
        else:
            is_first = self.parent >= 0
            is_first[self.given_sibling[self.given_sibling >= 0]] = False
        child, first = np.full(len(self.parent), -1), np.flatnonzero(is_first)
        child[self.parent.take(first)] = first
        return child

    @cached_property
    def sibling(self) -> np.ndarray:
        """The entry of its parent's next daughter, or -1 for a last daughter or a root."""
        if self.given_sibling is not None:
            return self.given_sibling
        sibling, first = np.full(len(self.end), -1), np.flatnonzero(self.id & 1 == 1)
        sibling[first] = first + 1
        return sibling

    @cached_property
    def tree(self) -> np.ndarray:
        """The row of its tree."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    @cached_property
    def id(self) -> np.ndarray:
        """Its id within its tree, which in a simulated tree is its place in birth order."""
        roots = self.offsets[:-1].astype(np.int32).repeat(np.diff(self.offsets))
        return np.subtract(np.arange(len(roots), dtype=np.int32), roots, out=roots)

    @cached_property
    def start(self) -> np.ndarray:
        """When it is born."""
        start = self.end.take(self.parent)
        start[self.parent < 0] = 0
        return start

    @cached_property
    def length(self) -> np.ndarray:
        """How long it lasts."""
        return self.end - self.start if self.given_length is None else self.given_length


def _logged_entries(part: Part, offsets: np.ndarray) -> np.ndarray:
    """For each record of the log, the entry of its lineage."""
    log = part.tables["log"]
    return log.spread(offsets[:-1]) + log["lineage"]


def event_entries(part: Part, nodes: Nodes) -> np.ndarray:
    """The entries that end in a speciation or an extinction, by tree and then in the order of the events."""
    entries = (
        np.lexsort((nodes.end, nodes.tree)) if GIVEN in part.tables else _logged_entries(part, nodes.offsets)
    )
    return entries[nodes.fate[entries] <= EXTINCT]


def daughters_of(nodes: Nodes, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of a row for each of these entries, and the entries of their daughters, ascending."""
    if nodes.paired:
        first = nodes.child[entries]
        daughters = np.repeat(first[first >= 0], 2)
        daughters[1::2] += 1
        return offsets_of(2 * (first >= 0)), daughters
    # Row 0 holds the roots, whose parent is -1.
    counts = np.bincount(nodes.parent + 1, minlength=len(nodes.end) + 1)
    by_parent = np.argsort(nodes.parent, kind="stable")
    return offsets_of(counts[entries + 1]), by_parent[gather_index(offsets_of(counts), entries + 1)]


def siblings_of(parent: np.ndarray) -> np.ndarray:
    """The next sister of each entry, if sisters go in the order of their entries."""
    order = np.argsort(parent, kind="stable")[np.count_nonzero(parent < 0) :]
    sibling = np.full(len(parent), -1)
    sibling[order[:-1]] = np.where(np.diff(parent[order]) > 0, -1, order[1:])
    return sibling


def _given_nodes(table: Table) -> Nodes:
    root = table.spread(table.offsets[:-1])
    parent, sibling = (np.where(table[name] < 0, -1, root + table[name]) for name in ("parent", "sibling"))
    end, fate, length = (table[x].copy() if x in table.columns else None for x in ("end", "fate", "length"))
    return Nodes(table.offsets.copy(), parent, end, fate, sibling, length)  # type: ignore[arg-type]


def are_phylograms(part: Part) -> bool:
    """Whether the trees were read with their tips at any depth, so that they are not dated."""
    return GIVEN in part.tables and "length" in part.tables[GIVEN].columns


def _logged_ends(part: Part) -> tuple[Table, np.ndarray]:
    """When each lineage of simulated trees has its `end`, and the entry of each record of the log."""
    counts = np.where(part.columns["status"] == Status.COMPLETE, 2 * part.columns["speciation"] + 1, 0)
    ends = Table.of(counts, {"end": np.repeat(part.columns["age"], counts)})
    entries = _logged_entries(part, ends.offsets)
    ends["end"][entries] = part.tables["log"]["time"]
    return ends, entries


def lifetimes_of(part: Part) -> Table:
    """The `start` and `end` of `nodes_of` for simulated trees, without the cost of the rest."""
    ends, log = _logged_ends(part)[0], part.tables["log"]
    grown = np.flatnonzero(ends.counts)
    # A root starts at 0, and each speciation starts two lineages.
    firsts = (ends.offsets[grown] - np.arange(len(grown))) // 2
    times = np.insert(log["time"].compress(log["fate"] == SPECIATION), firsts, 0)
    lineages = np.full(len(times), 2)
    lineages[firsts + np.arange(len(grown))] = 1
    return Table(ends.offsets, ends.columns | {"start": times.repeat(lineages)})


def nodes_of(part: Part) -> Nodes:
    """The nodes of the trees in a part. A tree's k-th speciation opens its lineages 2k + 1 and 2k + 2."""
    if GIVEN in part.tables:
        return _given_nodes(part.tables[GIVEN])
    (ends, entries), log = _logged_ends(part), part.tables["log"]
    offsets, counts = ends.offsets, ends.counts
    fate = np.full(offsets[-1], EXTANT, np.int8)
    fate[entries] = log["fate"]

    splits, is_daughter = entries.compress(log["fate"] == SPECIATION), np.ones(offsets[-1], bool)
    is_daughter[offsets[:-1][counts > 0]] = False
    parent = np.full(offsets[-1], -1)
    parent[is_daughter] = np.column_stack([splits, splits]).ravel()
    return Nodes(offsets, parent, ends["end"], fate)
