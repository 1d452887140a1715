"""Prunes simulated trees to their extant trees, in NumPy or JAX. The result is again a log."""

from dataclasses import replace

import numpy as np

from zombi_jax.columns.operations import assigned_where, running_max
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.trees.nodes import EXTANT, EXTINCT, SPECIATION, nodes_of
from zombi_jax.trees.traversal import complete_traversal, leads_to, traversal_positions


def pruned(part: Part) -> Part:
    """The part with only its extant trees. One without tips keeps one lineage, which ends as its last."""
    nodes, log = nodes_of(part), part.tables["log"]
    if not log.size:
        return part
    nodes = replace(
        nodes, parent=nodes.table.masked(nodes.parent, -1), fate=nodes.table.masked(nodes.fate, -1)
    )
    xp, traversal = log.xp, complete_traversal(nodes)
    survives = leads_to(nodes.fate == EXTANT, traversal)
    is_fork = (nodes.child >= 0) & survives[nodes.child] & survives[nodes.child + 1]
    entries = log.masked(log.spread(nodes.offsets[:-1]) + log["lineage"])
    is_kept = log.masked(is_fork[entries], False)

    # A branch of the extant tree starts at a root or below a fork, and is the last that a traversal entered.
    starts = (nodes.parent < 0) | is_fork[nodes.parent]
    moves = xp.arange(len(traversal), dtype=np.int32)
    latest = running_max(xp.where(starts[traversal >> 1] & (traversal & 1 == 0), moves, 0))
    first = traversal[latest[traversal_positions(traversal)[0][entries]]] >> 1
    forks = offsets_of(is_kept)
    ranks = (forks[:-1] - log.spread(forks[log.offsets[:-1]])).astype(np.int32)
    rank_of = assigned_where(xp.zeros(len(nodes.end), np.int32), entries, ranks, is_kept)
    parent = nodes.parent[first]
    lineage = xp.where(parent < 0, 0, 2 * rank_of[parent] + 2 - (nodes.id[first] & 1))

    ends_all = log.spread(part.columns["n_extant"] == 0) & (log.places == log.spread(log.counts) - 1)
    columns = log.columns | {"lineage": xp.where(ends_all, 0, lineage).astype(np.int32)}
    log = Table(log.offsets, columns).only(is_kept | ends_all)
    counts = {
        name: xp.where(
            part.columns["status"] == 0, xp.diff(offsets_of(log["fate"] == fate)[log.offsets]), -1
        ).astype(np.int64)
        for name, fate in (("speciation", SPECIATION), ("extinction", EXTINCT))
    }
    return Part(part.columns | counts, part.tables | {"log": log})
