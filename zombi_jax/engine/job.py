"""What a loop is asked to do, which is a `Job`, and what it gives back, which is a `Batch`."""

import math
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int, PyTree, Shaped
from numpy.typing import DTypeLike

from zombi_jax.engine.aliases import Params, Records, Shapes
from zombi_jax.engine.lane import Outcome, Queue, row_bytes
from zombi_jax.engine.process import Process
from zombi_jax.engine.random import streams_for
from zombi_jax.inputs.checks import Ids

GROWTH = 16  # from one capacity to the next; each is compiled separately, so there should be few
REPLICATE_COST = 8  # what starting a replicate and storing its outcome cost, counted in steps
_SHORTEST_TABLE = 2**15
_ALIGNMENT = 64


@dataclass(frozen=True)
class Job:
    """Some replicates of one process, with all that a loop needs to run them.

    Attributes:
        params: A pytree of NumPy arrays, each with one row per replicate or one row for all.
        ids: The replicate ids, which with `seed` and `level` address the random streams.
        max_events, max_attempts: The limits on the steps and the attempts of a replicate.
        capacity: The first buffer size to try, or None for the loop's own choice.
        least_size: A size that replicates are known to reach.
        stop_at_failure: Whether to stop after the first replicate that passes a limit.
        log_copies: The memory that it takes to make a result of the log, in multiples of the log's size.
        keeps_scores: Whether the outcomes are to have `scores`.
    """

    process: Process
    params: Params
    seed: int
    level: int
    ids: Ids
    max_events: int
    max_attempts: int = 1
    capacity: int | None = None
    least_size: int = 0
    stop_at_failure: bool = False
    log_copies: int = 3
    keeps_scores: bool = False

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: slice | Int[np.ndarray, " row"]) -> "Job":
        ids = self.ids[rows] if isinstance(rows, slice) else id_array(self.ids)[rows]
        params = jax.tree.map(lambda leaf: leaf if len(leaf) == 1 else leaf[rows], self.params)
        return replace(self, params=params, ids=ids)

    def first_capacity(self, smallest: int) -> int:
        """The capacity asked for, or else the first of `smallest * GROWTH**k` that is not sure to fill."""
        while smallest < self.least_size:
            smallest *= GROWTH
        return self.capacity or smallest

    @property
    def queue_row_bytes(self) -> int:
        """The bytes that one row of a queue takes for those tables that differ between replicates."""
        return row_bytes(
            [leaf[0] for leaf in jax.tree.leaves(self.params) if len(leaf) > 1 and leaf.ndim > 1]
        )

    def queue(self, rows: int) -> Queue:
        """The first `rows` replicates, in arrays whose shapes do not depend on how many there are."""
        head = self[:rows]

        def padded(leaf: np.ndarray) -> np.ndarray:
            # Scalars always get a column, so that making one differ per replicate compiles nothing.
            if len(leaf) == 1 and leaf.ndim > 1:
                return leaf
            column = np.empty((rows, *leaf.shape[1:]), leaf.dtype)
            column[: len(head)], column[len(head) :] = leaf, leaf[0]
            return column

        ids = padded(id_array(head.ids))
        streams = streams_for(self.seed, self.level, ids)
        params = jax.tree.map(padded, head.params)
        limits = np.int32(len(head)), np.int64(self.max_events), np.int32(self.max_attempts)
        return Queue(params, streams, *limits, None, () if self.keeps_scores else None)


def padded_table(column: Shaped[np.ndarray, "row ..."], least: int = 0) -> Shaped[np.ndarray, "1 length ..."]:
    """A column as a parameter that all replicates share, which is a table with one row.

    Zeros pad it to one of a few lengths, and to at least `least`, because each length is compiled separately.
    A traced column has a fixed length already, and is not padded.
    """
    if isinstance(column, jax.Array):
        return column[None]
    table = zero_table(max(len(column), least), column.dtype, *column.shape[1:])
    table[0, : len(column)] = column
    return table


def zero_table(least: int, dtype: DTypeLike, *shape: int) -> Shaped[np.ndarray, "1 length ..."]:
    """A `padded_table` of at least so many zeros, to be filled in place."""
    length = _SHORTEST_TABLE
    while length < least + 2:
        length *= GROWTH
    # Untouched zeros take no memory, and XLA reads an array in place if it is aligned.
    size = length * np.dtype(dtype).itemsize * math.prod(shape)
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(1, length, *shape)


def id_array(ids: Ids) -> Int[np.ndarray, " replicate"]:
    """Replicate ids as an array, without a Python loop."""
    return ids.start + ids.step * np.arange(len(ids), dtype=np.int64) if isinstance(ids, range) else ids


def shapes_of(arrays: PyTree) -> Shapes:
    """The shapes of a pytree as a cache key, from which `jax.tree.unflatten` makes a stand-in."""
    leaves, structure = jax.tree.flatten(arrays)
    return structure, tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)


class Batch(NamedTuple):
    """The results of a job's first replicates: at least one, and all of them if the budget allowed.

    Attributes:
        outcomes: Arrays with one row per replicate.
        records: Their logs end to end, `outcomes.records` rows for each.
        lane_steps: Steps computed to get them, those of idle lanes and repeated work included.
        largest: The most capacity that any of them needed. Only the fused loop keeps track of it.
    """

    outcomes: Outcome
    records: Records
    lane_steps: int
    largest: int = 0

    @property
    def cost(self) -> int:
        """The work that the replicates needed, in the unit of a chunk's budget."""
        return int(self.outcomes.steps.sum()) + REPLICATE_COST * len(self.outcomes.steps)


Cancelled = Callable[[], bool] | None  # tells whether the run has been given up; None if it cannot be


def check_cancelled(cancelled: Cancelled) -> None:
    """Leave a worker thread if the run has been given up."""
    if cancelled is not None and cancelled():
        raise CancelledError
