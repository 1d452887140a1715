"""The state of a driver along the branches: a trait's history, or the clade that a branch is in."""

from dataclasses import dataclass

import numpy as np

from zombi_jax.along.branches import Steps, parents_of
from zombi_jax.ragged import Table
from zombi_jax.rates.drivers import Clade
from zombi_jax.results.part import Part
from zombi_jax.species.nodes import Nodes, nodes_of

# The tables of a trait's part: the `value` at each node, and each switch's `lineage`, `time` and `state`.
VALUES, SWITCHES = "values", "switches"


def history_steps(history: Part, branches: Table) -> Steps:
    """The states of the replicates in a part, whose trees are the rows of `branches`."""
    first = history.tables[VALUES]["value"][parents_of(branches)]
    grown = branches.counts > 0
    first[branches.offsets[:-1][grown]] = history.columns["start"][grown]
    switches = history.tables[SWITCHES]
    branch = switches.spread(branches.offsets[:-1]) + switches["lineage"]
    return Steps(first, branch, switches["time"], switches["state"])


@dataclass(frozen=True)
class History:
    """A driving trait in a chunk: `part` has one row for each replicate, or one for all.

    `trees` are its own trees, row by row, if they are yet to be compared with those of the run.
    """

    part: Part
    trees: Part | None

    def steps(self, branches: Table) -> Steps:
        """Its states, once it is sure that it lies on these branches."""
        if len(self.part) < len(branches.counts):
            copies = np.zeros(len(branches.counts), np.int64)
            return History(self.part.take(copies), self.trees and self.trees.take(copies)).steps(branches)
        if self.trees is not None:
            own = nodes_of(self.trees)
            parents = np.where(branches["node"] > 0, parents_of(branches), -1)
            pairs = (own.offsets, branches.offsets), (own.end, branches["end"]), (own.parent, parents)
            if not all(np.array_equal(*pair) for pair in pairs):
                raise ValueError(
                    "the driving trait was simulated on another tree; give both calls the same trees, "
                    "and select the same replicates of the trees and of the trait"
                )
        if ((self.part.tables[VALUES].counts == 0) & (branches.counts > 0)).any():
            raise ValueError(
                "the driving trait has flagged replicates; leave them out, or raise its max_events"
            )
        return history_steps(self.part, branches)


def clade_states(clade: Clade, trees: Part, nodes: Nodes) -> np.ndarray:
    """The index of the clade that each node's branch is in."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from zombi_jax.species.newick import labels_of
    from zombi_jax.species.tour import complete_tour

    labels, tour, count = labels_of(trees, nodes), complete_tour(nodes), len(trees)
    moments = np.empty(len(tour), np.int64)
    moments[tour] = np.arange(len(tour))
    enter, leave, grown = moments[::2], moments[1::2], np.diff(nodes.offsets) > 0
    states, tops = np.full(len(enter), len(clade.labels), np.int16), np.full(len(enter), -1)
    for state, wanted in enumerate(clade.labels):
        wanted = list(dict.fromkeys(wanted))
        place = pc.index_in(labels, pa.array(wanted, labels.type)).fill_null(-1).to_numpy()
        named = np.flatnonzero(place >= 0)
        if (
            short := np.flatnonzero(grown & (np.bincount(nodes.tree[named], minlength=count) < len(wanted)))
        ).size:
            missing = np.setdiff1d(np.arange(len(wanted)), place[named][nodes.tree[named] == short[0]])[0]
            raise ValueError(
                f"the clade {clade.states[state]!r} names {wanted[missing]!r}, "
                f"which tree {trees.columns['replicate'][short[0]]} does not have"
            )
        low, high, top = np.full(count, len(tour)), np.full(count, -1), np.zeros(count, np.int64)
        np.minimum.at(low, nodes.tree[named], enter[named])
        np.maximum.at(high, nodes.tree[named], enter[named])
        # Parents come first, so the last of the common ancestors is the youngest.
        common = np.flatnonzero((enter <= low[nodes.tree]) & (leave >= high[nodes.tree]))
        np.maximum.at(top, nodes.tree[common], common)
        top = top[nodes.tree]
        inside = (enter >= enter[top]) & (enter <= leave[top])
        if (same := inside & (top == tops)).any():
            other = clade.states[states[same.argmax()]]
            raise ValueError(f"{other!r} and {clade.states[state]!r} are the same clade of the tree")
        inner = inside & (top > tops)
        states[inner], tops[inner] = state, top[inner]
    return states
