"""The state of a driving trait along the branches."""

from dataclasses import dataclass

import numpy as np

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.trees.nodes import nodes_of
from zombi_jax.trees.segments import StepFunction, parents_of

# The tables of a trait's part: the `value` at each node, and each switch's `lineage`, `time` and `state`.
VALUES, SWITCHES = "values", "switches"


def history_steps(history: Part, branches: Table) -> StepFunction:
    """The states of the replicates in a part, whose trees are the rows of `branches`."""
    first = history.tables[VALUES]["value"].take(parents_of(branches))
    grown = branches.counts > 0
    first[branches.offsets[:-1][grown]] = history.columns["start"][grown]
    switches = history.tables[SWITCHES]
    branch = switches.spread(branches.offsets[:-1]) + switches["lineage"]
    return StepFunction(first, branch, switches["time"], switches["state"])


@dataclass(frozen=True)
class DriverHistory:
    """A driving trait in a chunk: `part` has one row for each replicate, or one for all.

    `trees` are its own trees, row by row, if they are yet to be compared with those of the run.
    """

    part: Part
    trees: Part | None

    def steps(self, branches: Table) -> StepFunction:
        """Its states, once it is sure that it lies on these branches."""
        if len(self.part) < len(branches.counts):
            copies = np.zeros(len(branches.counts), np.int64)
            return DriverHistory(self.part.take(copies), self.trees and self.trees.take(copies)).steps(
                branches
            )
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
