"""Node tables: the nodes of many trees as flat arrays, from their event logs or from trees that were read.

A node stands for a lineage: a branch, and the event that ends it. Its *id* counts within its tree, and its
*entry* is its index in the arrays of all the trees.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from zombi_jax.columns.operations import assigned_where, compressed, maxima_by, order_of
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, gather_index, offsets_of
from zombi_jax.errors import Status
from zombi_jax.inputs.traced import assigned, in_jax, namespace

FATES = ("speciation", "extinct", "unsampled", "extant", "sampled", "sampled_ancestor")
# These numbers are stored in files, so they never change. The last three are samples: at the present, before
# it, and with a later sample among their descendants. A sampled ancestor is a tip whose branch has length 0.
SPECIATION, EXTINCT, UNSAMPLED, EXTANT, SAMPLED, ANCESTOR = range(6)
EVENTS = ("speciation", "extinction")  # the events behind the first two fates

GIVEN = "nodes"  # trees that were read have a table of this name in place of an event log
# The log of a sampled tree that was cut from a complete one has a column of this name, with each node's label
# as `number * len(NAME_LETTERS) + letter`: n for a node of the complete tree, f for a fossil, and a for the
# split at a fossil that is a sampled ancestor.
NAME, NAME_LETTERS = "name", "nfa"


@dataclass(frozen=True)
class Nodes:
    """A node table: flat arrays with an entry for each lineage of the complete trees, by tree and by id.

    A tree's root comes first, and a parent before its daughters, of which it may have any number. The arrays
    may be JAX's, with padding whose `parent` and `fate` are -1.

    Attributes:
        offsets: Tree `i` has the entries from `offsets[i]` up to `offsets[i + 1]`. A flagged tree has none.
        parent: The entry of the lineage's parent, or -1 for a root.
        end: When the lineage splits, dies or reaches the present, as time since the origin.
        fate: How the lineage ends, as an index into `FATES`.
        given_sibling: `sibling`, for trees that were read. None for simulated trees, where the ids imply it.
        given_length: `length`, for phylograms, whose short branches would be rounded by subtracting `start`
            from `end`. None for dated trees.
    """

    offsets: Int[np.ndarray, " tree+1"]
    parent: Int[np.ndarray, " node"]
    end: Float[np.ndarray, " node"]
    fate: Int[np.ndarray, " node"]
    given_sibling: Int[np.ndarray, " node"] | None = None
    given_length: Float[np.ndarray, " node"] | None = None

    @property
    def paired(self) -> bool:
        """Whether daughters always come in twos, as consecutive entries, which allows faster traversals."""
        return self.given_sibling is None

    @cached_property
    def child(self) -> Int[np.ndarray, " node"]:
        """The entry of each node's first daughter, or -1 for a leaf."""
        if self.given_sibling is None:
            is_first = (self.id & 1 == 1) & (self.parent >= 0)
        else:
            is_first = assigned_where(self.parent >= 0, self.given_sibling, False, self.given_sibling >= 0)
        return assigned_where(
            np.full(len(self.parent), -1, self.parent.dtype), self.parent, self.entries, is_first
        )

    @cached_property
    def sibling(self) -> Int[np.ndarray, " node"]:
        """The entry of each node's next sister, or -1 for a last daughter or a root."""
        if self.given_sibling is not None:
            return self.given_sibling
        return self.table.xp.where((self.id & 1 == 1) & (self.parent >= 0), self.entries + 1, -1)

    @cached_property
    def table(self) -> Table:
        """A ragged table without columns, which has a row for each tree and an entry for each node."""
        return Table(self.offsets, {}, len(self.parent))

    @property
    def entries(self) -> Int[np.ndarray, " node"]:
        """The entry of each node."""
        return self.table.xp.arange(len(self.parent), dtype=self.parent.dtype)

    @property
    def tree(self) -> Int[np.ndarray, " node"]:
        """The row of each node's tree."""
        return self.table.rows

    @cached_property
    def id(self) -> Int[np.ndarray, " node"]:
        """Each node's id within its tree. In a simulated tree, ids follow the order of birth."""
        roots = self.table.spread(self.offsets[:-1].astype(np.int32))
        return self.table.xp.arange(len(roots), dtype=np.int32) - roots

    @cached_property
    def start(self) -> Float[np.ndarray, " node"]:
        """When each lineage is born, as time since the origin."""
        return self.table.xp.where(self.parent < 0, 0, self.end.take(self.parent))

    @cached_property
    def length(self) -> Float[np.ndarray, " node"]:
        """The length of each lineage's branch."""
        return self.end - self.start if self.given_length is None else self.given_length


def is_sample(fate: Int[Any, "*node"]) -> Bool[Any, "*node"]:
    """Whether nodes with these fates are tips that can be observed. The array may be NumPy's or JAX's."""
    return fate >= EXTANT


def is_sampled_tree(part: Part) -> bool:
    """Whether a part holds sampled trees, or a later level that ran on such trees."""
    return "n_samples" in part.columns


def sample_counts(part: Part) -> Int[np.ndarray, " replicate"]:
    """The number of samples in each row of a part of trees or of a later level, or -1 if it is flagged."""
    return part.columns["n_samples" if is_sampled_tree(part) else "n_extant"]


def tip_counts(nodes: Table, is_sampled: bool) -> dict[str, Int[np.ndarray, " tree"]]:
    """The columns that count the tips of trees, from a table with the `fate` of their nodes."""
    fate = nodes["fate"]
    masks = {"n_extant": fate == EXTANT}
    if is_sampled:
        masks |= {"n_samples": is_sample(fate), "n_sampled_ancestors": fate == ANCESTOR}
    return {name: np.diff(offsets_of(mask)[nodes.offsets]) for name, mask in masks.items()}


def latest_samples(nodes: Nodes) -> Float[np.ndarray, " tree"]:
    """The time of each tree's latest sample, or 0 if it has none."""
    times = nodes.table.xp.where(is_sample(nodes.fate), nodes.end, 0)
    return maxima_by(nodes.tree, len(nodes.offsets) - 1, times, 0)


def logged_entries(part: Part, offsets: Int[np.ndarray, " tree+1"]) -> Int[np.ndarray, " record"]:
    """For each record of the log, the entry of its lineage."""
    log = part.tables["log"]
    return log.masked(log.spread(offsets[:-1]) + log["lineage"])


def event_entries(part: Part, nodes: Nodes) -> Int[np.ndarray, " event"]:
    """The entries that end in a speciation or an extinction, by tree and then in the order of the events."""
    entries = (
        np.lexsort((nodes.end, nodes.tree)) if GIVEN in part.tables else logged_entries(part, nodes.offsets)
    )
    return entries[nodes.fate[entries] <= EXTINCT]


def daughters_of(
    nodes: Nodes, entries: Int[np.ndarray, " chosen"]
) -> tuple[Int[np.ndarray, " chosen+1"], Int[np.ndarray, " daughter"]]:
    """The daughters of some nodes, as a ragged array: its offsets, and the daughters' entries, ascending."""
    if nodes.paired:
        first = nodes.child[entries]
        daughters = np.repeat(first[first >= 0], 2)
        daughters[1::2] += 1
        return offsets_of(2 * (first >= 0)), daughters
    # Row 0 holds the roots, whose parent is -1.
    counts = np.bincount(nodes.parent + 1, minlength=len(nodes.end) + 1)
    by_parent = np.argsort(nodes.parent, kind="stable")
    return offsets_of(counts[entries + 1]), by_parent[gather_index(offsets_of(counts), entries + 1)]


def siblings_of(parent: Int[np.ndarray, " node"]) -> Int[np.ndarray, " node"]:
    """The entry of each node's next sister, or -1. Sisters are taken in the order of their entries."""
    order, xp = order_of(parent), namespace(parent)
    parents = parent[order]
    following = xp.where((parents[1:] == parents[:-1]) & (parents[1:] >= 0), order[1:], -1)
    return assigned(np.full(len(parent), -1, order.dtype), order[:-1], following)


def _given_nodes(table: Table) -> Nodes:
    """The node table of trees that were read. Their stored links are ids, which become entries here."""
    root = table.spread(table.offsets[:-1])
    parent, sibling = (table.xp.where(table[x] < 0, -1, root + table[x]) for x in ("parent", "sibling"))
    length = table["length"].copy() if "length" in table.columns else None
    return Nodes(table.offsets.copy(), parent, table["end"].copy(), table["fate"].copy(), sibling, length)


def are_phylograms(part: Part) -> bool:
    """Whether the trees were read with `ragged="keep"`, so that their lengths are not times."""
    return GIVEN in part.tables and "length" in part.tables[GIVEN].columns


def lineages_of(part: Part) -> Table:
    """A table without columns that has an entry for each lineage of simulated trees.

    In JAX it has as much room as the log, in which no lineage ends twice.
    """
    status, speciations = part.columns["status"], part.columns["speciation"]
    counts = namespace(status).where(status == Status.COMPLETE, 2 * speciations + 1, 0)
    return Table.of(counts, {}, part.tables["log"].size)


def at_birth(lineages: Table, log: Table, values: np.ndarray, of_roots: np.ndarray | int) -> np.ndarray:
    """For each lineage of simulated trees, the value of the record that started it.

    The k-th speciation of a tree, counted from 0, starts its lineages 2k + 1 and 2k + 2.

    Args:
        values: One for each record of the log.
        of_roots: The value for a root, which no record starts: one for all trees, or one for each.
    """
    xp, splits = log.xp, compressed(values, log["fate"] == SPECIATION, 0)
    if in_jax(splits):  # there is one tree
        pairs = splits[: lineages.size // 2].repeat(2)
        return xp.concatenate([xp.full(1, of_roots, values.dtype), pairs])[: lineages.size]
    is_grown, is_daughter = lineages.counts > 0, np.ones(lineages.size, bool)
    roots, born = lineages.offsets[:-1][is_grown], np.empty(lineages.size, values.dtype)
    is_daughter[roots] = False
    born[is_daughter] = np.column_stack([splits, splits]).ravel()
    born[roots] = np.broadcast_to(of_roots, len(is_grown))[is_grown]
    return born


def _logged_ends(part: Part) -> tuple[Table, Int[np.ndarray, " record"]]:
    """The `end` of each lineage of simulated trees, and the entry of the lineage in each log record."""
    lineages = lineages_of(part)
    entries = logged_entries(part, lineages.offsets)
    ends = assigned(lineages.spread(part.columns["age"]), entries, part.tables["log"]["time"])
    return Table(lineages.offsets, {"end": ends}), entries


def lifetimes_of(part: Part) -> Table:
    """The `start` and `end` of each lineage of simulated trees, at less cost than a whole node table."""
    ends, log = _logged_ends(part)[0], part.tables["log"]
    return Table(ends.offsets, ends.columns | {"start": at_birth(ends, log, log["time"], 0)})


def nodes_of(part: Part) -> Nodes:
    """The node table of the trees in a part."""
    if GIVEN in part.tables:
        return _given_nodes(part.tables[GIVEN])
    (ends, entries), log = _logged_ends(part), part.tables["log"]
    fate = assigned(log.xp.full(ends.size, EXTANT, np.int8), entries, log["fate"])
    return Nodes(ends.offsets, at_birth(ends, log, entries, -1), ends["end"], fate)
