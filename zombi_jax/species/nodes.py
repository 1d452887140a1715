"""The nodes of many trees, worked out from their logs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from zombi_jax.errors import Status
from zombi_jax.ragged import offsets_of
from zombi_jax.results.part import Part
from zombi_jax.species.fates import EXTANT, SPECIATION


@dataclass(frozen=True)
class Nodes:
    """One entry for each lineage of the complete trees, by tree and then by id.

    Attributes:
        offsets: Tree `i` has the entries from `offsets[i]` to `offsets[i + 1]`; a flagged one has none.
        parent: The entry of the lineage's parent, or -1 for a root.
        child: The entry of its first daughter, or -1 for a leaf. The second daughter is the next entry.
        end: When it splits, dies or reaches the present, as time since the origin.
        fate: An index into `FATES`.
    """

    offsets: np.ndarray
    parent: np.ndarray
    child: np.ndarray
    end: np.ndarray
    fate: np.ndarray

    @cached_property
    def tree(self) -> np.ndarray:
        """The row of its tree."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    @cached_property
    def id(self) -> np.ndarray:
        """Its id within its tree, which is its place in birth order."""
        return (np.arange(len(self.end)) - self.offsets[self.tree]).astype(np.int32)

    @cached_property
    def start(self) -> np.ndarray:
        """When it is born."""
        return np.where(self.parent < 0, 0.0, self.end[self.parent])

    @cached_property
    def length(self) -> np.ndarray:
        """How long it lasts."""
        return self.end - self.start

    @cached_property
    def total_length(self) -> np.ndarray:
        """For each tree, the sum of its branches, the stem included."""
        return np.bincount(self.tree, self.length, len(self.offsets) - 1).astype(np.float64)


def logged_entries(part: Part, offsets: np.ndarray) -> np.ndarray:
    """For each record of the log, the entry of its lineage."""
    log = part.tables["log"]
    return log.spread(offsets[:-1]) + log["lineage"]


def nodes_of(part: Part) -> Nodes:
    """The nodes of the trees in a part. A tree's k-th speciation opens its lineages 2k + 1 and 2k + 2."""
    log = part.tables["log"]
    counts = np.where(part.columns["status"] == Status.COMPLETE, 2 * part.columns["speciation"] + 1, 0)
    offsets = offsets_of(counts)
    entries = logged_entries(part, offsets)
    end, fate = np.repeat(part.columns["age"], counts), np.full(offsets[-1], EXTANT, np.int8)
    end[entries], fate[entries] = log["time"], log["fate"]

    is_daughter = np.ones(offsets[-1], bool)
    is_daughter[offsets[:-1][counts > 0]] = False
    first_daughters, splits = np.flatnonzero(is_daughter)[::2], entries[log["fate"] == SPECIATION]
    parent, child = np.full(offsets[-1], -1), np.full(offsets[-1], -1)
    parent[first_daughters] = parent[first_daughters + 1] = splits
    child[splits] = first_daughters
    return Nodes(offsets, parent, child, end, fate)
