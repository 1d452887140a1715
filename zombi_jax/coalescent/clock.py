"""The lengths of gene trees' branches under a rate that differs along the species tree.

One branch of a gene tree may pass through many species branches, and through transfers. So each node gets its
*depth*, the integral of the rate along its ancestry since time 0, and a length is a difference of depths.
Before time 0 the rate is that at time 0.
"""

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.coalescent.forest import TRANSFERS, GenealogyForest
from zombi_jax.columns.part import Part
from zombi_jax.trees.rate_map import RateMap
from zombi_jax.trees.segments import parents_of


def _ancestry_sums(parent: Int[np.ndarray, " node"], values: Float[np.ndarray, " node"]) -> np.ndarray:
    """The sum of the values of each node and its ancestors, and last a 0 for the parent -1 of the roots."""
    parent, sums = np.append(parent, -1), np.append(values, 0)
    while (parent >= 0).any():
        parent, sums = parent[parent], sums + sums[parent]
    return sums


def integrated_lengths(forest: GenealogyForest, part: Part, rates: RateMap) -> Float[np.ndarray, " node"]:
    """The integral of a map's first rate along each branch. The part has the map's replicates."""
    branches = rates.branches
    parents = np.where(branches["node"] > 0, parents_of(branches), -1)
    above = _ancestry_sums(parents, rates.branch_means()["mean"] * (branches["end"] - branches["start"]))[
        parents
    ]

    def depth(replicates: np.ndarray, lineage: np.ndarray, time: np.ndarray) -> np.ndarray:
        rows = rates.rows[replicates]
        branch = branches.offsets[rows] + lineage
        start = branches["start"][branch]
        return above[branch] + rates.means_between(rows, lineage, start, np.maximum(time, start)) * (
            time - start
        )

    depths = depth(forest.row, forest.lineage, forest.end)
    if forest.transfer is not None:
        moves = part.tables[TRANSFERS]
        donor, recipient = (depth(moves.rows, moves[name], moves["time"]) for name in ("donor", "recipient"))
        earlier, latest = (
            np.where(places < 0, -1, moves.offsets[rows] + places)
            for rows, places in ((moves.rows, moves["transfer"]), (forest.row, forest.transfer))
        )
        depths += _ancestry_sums(earlier, donor - recipient)[latest]
    return np.where(forest.parent < 0, 0, np.maximum(depths - depths[forest.parent], 0))
