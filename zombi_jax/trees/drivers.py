"""Reads the state of a driving trait along the branches, from its values at the nodes and its switches."""

from dataclasses import dataclass

import numpy as np

from zombi_jax.columns.operations import assigned_where
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.inputs.traced import in_jax
from zombi_jax.trees.nodes import nodes_of
from zombi_jax.trees.segments import StepFunction, parents_of

# The names of the two tables in a trait's part. The first has the `value` at each node. The second has the
# `lineage`, the `time` and the new `state` of each switch.
VALUES, SWITCHES = "values", "switches"
ANOTHER_TREE = (
    "the driving trait was simulated on another tree; give both calls the same trees, "
    "and select the same replicates of the trees and of the trait"
)


def first_values(history: Part, branches: Table) -> np.ndarray:
    """The value that each branch inherits. Row `i` of `branches` is the tree of the trait's row `i`."""
    first = history.tables[VALUES]["value"][parents_of(branches)]
    return assigned_where(first, branches.offsets[:-1], history.columns["start"], branches.counts > 0)


def history_steps(history: Part, branches: Table) -> StepFunction:
    """The state of a discrete trait along the branches, or a number that changes in steps."""
    first, switches = first_values(history, branches), history.tables[SWITCHES]
    branch = switches.masked(switches.spread(branches.offsets[:-1]) + switches["lineage"])
    return StepFunction(first, branch, switches["time"], switches["state"])


@dataclass(frozen=True)
class DriverHistory:
    """The history of a driving trait, for the replicates of one chunk.

    Attributes:
        part: The trait's columns, with a row for each replicate or one row for all.
        trees: The trees that the trait ran on, row by row. None if they are known to be those of the run.
    """

    part: Part
    trees: Part | None

    def steps(self, branches: Table) -> StepFunction:
        """The trait's state along these branches."""
        return history_steps(self.on(branches), branches)

    def on(self, branches: Table) -> Part:
        """The trait with a row for each of these trees, after a check that it was simulated on them."""
        if in_jax(branches.offsets):  # `pure` has made the checks, and their outcome is in its status
            return self.part
        if len(self.part) < len(branches.counts):
            copies = np.zeros(len(branches.counts), np.int64)
            return DriverHistory(self.part.take(copies), self.trees and self.trees.take(copies)).on(branches)
        if self.trees is not None:
            own = nodes_of(self.trees)
            parents = np.where(branches["node"] > 0, parents_of(branches), -1)
            pairs = (own.offsets, branches.offsets), (own.end, branches["end"]), (own.parent, parents)
            if not all(np.array_equal(*pair) for pair in pairs):
                raise ValueError(ANOTHER_TREE)
        if ((self.part.tables[VALUES].counts == 0) & (branches.counts > 0)).any():
            raise ValueError(
                "the driving trait has flagged replicates; leave them out, or raise its max_events"
            )
        return self.part
