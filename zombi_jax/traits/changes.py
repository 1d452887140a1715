"""The history of a discrete trait as a list of changes, each with the state before it."""

import numpy as np

from zombi_jax.columns.operations import row_sort_keys
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.trees.drivers import SWITCHES, history_steps
from zombi_jax.trees.nodes import Nodes
from zombi_jax.trees.segments import branch_table

KINDS = ("initial", "on_branch", "on_speciation")


def changes_of(part: Part, nodes: Nodes) -> Table:
    """The first state and every switch of each replicate, in order of time.

    `nodes` has the tree of each row of the part. The columns are `time`, `kind` (an index into `KINDS`),
    `entry` (that of the branch in `nodes`), and the states `before` and `after`. The first state has -1
    before it.
    """
    steps, roots = history_steps(part, branch_table(nodes)), np.flatnonzero(nodes.parent < 0)
    follows = np.diff(steps.branch, prepend=-1) == 0
    pairs = {
        "time": (np.zeros(len(roots)), steps.time),
        "kind": (np.zeros(len(roots), int), 1 + part.tables[SWITCHES]["at_split"]),
        "entry": (roots, steps.branch),
        "before": (
            np.full(len(roots), -1),
            np.where(follows, np.roll(steps.value, 1), steps.first[steps.branch]),
        ),
        "after": (steps.first[roots], steps.value),
    }
    columns = {name: np.concatenate(pair) for name, pair in pairs.items()}
    trees = nodes.tree[columns["entry"]]
    order = np.argsort(row_sort_keys(trees, columns["time"]), kind="stable")
    return Table.of(np.bincount(trees, minlength=len(part)), {name: x[order] for name, x in columns.items()})
