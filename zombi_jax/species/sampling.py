"""Turns complete trees and their fossils into sampled trees. The result is again a log.

A fossil with a later sample among its descendants becomes a split, one of whose daughters is a sampled
ancestor. Any other fossil becomes a tip.
"""

import numpy as np
from jaxtyping import Bool, Int

from zombi_jax.columns.operations import row_sort_keys
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.results.trace import TRACE
from zombi_jax.trees.nodes import (
    ANCESTOR,
    EXTANT,
    NAME,
    NAME_LETTERS,
    SAMPLED,
    SPECIATION,
    UNSAMPLED,
    nodes_of,
    tip_counts,
)
from zombi_jax.trees.traversal import complete_traversal, leads_to, traversal_positions

_NO_FOSSILS: dict[str, np.ndarray] = {"lineage": np.zeros(0, np.int32), "time": np.zeros(0)}


def _names(letter: str, numbers: Int[np.ndarray, " node"]) -> Int[np.ndarray, " node"]:
    return numbers.astype(np.int64) * len(NAME_LETTERS) + NAME_LETTERS.index(letter)


def _stable_order(keys: Int[np.ndarray, " node"]) -> Int[np.ndarray, " node"]:
    """A stable `argsort` of 32-bit keys. NumPy sorts plain numbers several times as fast."""
    return np.sort(keys.astype(np.int64) << 32 | np.arange(len(keys))) & (2**32 - 1)


def _in_preorder(part: Part) -> Table:
    """The `time`, `fate` and name of the sampled trees' nodes. A sampled ancestor precedes its sister."""
    nodes = nodes_of(part)
    fossils = part.tables.get("fossils") or Table(np.zeros(len(part) + 1, np.int64), _NO_FOSSILS)
    traversal, branch = complete_traversal(nodes), fossils.spread(nodes.offsets[:-1]) + fossils["lineage"]
    is_extant, latest = nodes.fate == EXTANT, np.full(len(nodes.end), -1)
    np.maximum.at(latest, branch, np.arange(fossils.size))
    survives, is_inner = leads_to(is_extant | (latest >= 0), traversal), nodes.child >= 0
    first, second = (is_inner & survives.take(nodes.child + side, mode="clip") for side in (0, 1))
    is_ancestor = (is_extant | first | second)[branch] | (latest[branch] != np.arange(fossils.size))
    # A tree without samples keeps one lineage, which is unsampled.
    is_alone = (nodes.parent < 0) & ~survives
    ends = np.flatnonzero(is_extant | (first & second) | is_alone)

    found = np.repeat(np.arange(fossils.size), 1 + is_ancestor)
    is_split = np.diff(found, append=-1) == 0
    of_fossils = {
        "time": fossils["time"][found],
        "fate": np.where(is_split, SPECIATION, np.where(is_ancestor[found], ANCESTOR, SAMPLED)),
        NAME: np.where(is_split, _names("a", fossils.places[found]), _names("f", fossils.places[found])),
    }
    of_ends = {
        "time": np.where(is_alone[ends], part.columns["age"][nodes.tree[ends]], nodes.end[ends]),
        "fate": np.where(is_alone[ends], UNSAMPLED, nodes.fate[ends]),
        NAME: _names("n", nodes.id[ends]),
    }
    entries = np.concatenate([branch[found], ends])
    order = _stable_order(traversal_positions(traversal)[0][entries])
    columns = {name: np.concatenate([of_fossils[name], of_ends[name]])[order] for name in of_ends}
    return Table.of(np.bincount(nodes.tree[entries], minlength=len(part)), columns)


def _second_daughters(is_split: Bool[np.ndarray, " node"]) -> Int[np.ndarray, " split"]:
    """For each split of binary trees in preorder, the entry of its second daughter.

    That is the next node at which as many daughters are still to come as at the split.
    """
    steps = np.where(is_split, np.int32(1), np.int32(-1))
    order = _stable_order(steps.cumsum(dtype=np.int32) - steps)
    following = np.zeros(len(order), np.int64)
    following[order[:-1]] = order[1:]
    return following[is_split]


def sampled_trees(part: Part) -> Part:
    """The part with the trees of its extant tips and its fossils, in place of its complete trees."""
    nodes = _in_preorder(part)
    order, is_split = (
        np.argsort(row_sort_keys(nodes.rows, nodes["time"]), kind="stable"),
        nodes["fate"] == SPECIATION,
    )
    before, rank = offsets_of(is_split[order]), np.empty(nodes.size, np.int32)
    rank[order] = before[:-1] - nodes.spread(before[nodes.offsets[:-1]])
    splits, lineage = np.flatnonzero(is_split), np.zeros(nodes.size, np.int32)
    has_ancestor = nodes["fate"][splits + 1] == ANCESTOR  # which is the second daughter in the log
    lineage[splits + 1] = 2 * rank[splits] + 1 + has_ancestor
    lineage[_second_daughters(is_split)] = 2 * rank[splits] + 2 - has_ancestor
    columns: dict[str, np.ndarray] = nodes.columns | {
        "lineage": lineage,
        "fate": nodes["fate"].astype(np.int8),
    }
    log = Table(nodes.offsets, {name: column[order] for name, column in columns.items()})
    counts = tip_counts(log, True) | {"speciation": log.counts // 2, "extinction": np.zeros(len(part), int)}
    counts = {name: np.where(part.columns["status"] == 0, x, -1) for name, x in counts.items()}
    return Part(part.columns | counts, {"log": log} | {k: x for k, x in part.tables.items() if k == TRACE})
