"""Recorders, which tell a loop what to keep of the steps that it takes.

A recorder has *tables* of a fixed size, and says which of their entries a step writes. The loop does the
writing, so the same recorder serves the scalar loop and the batched one. The rows of a job share one set of
tables. When a caller's `vmap` joins many jobs into one queue, each job keeps its own set.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Int, PyTree

from zombi_jax.engine.aliases import BoolScalar, IntScalar, Params, Record, Records, State
from zombi_jax.engine.lane import stacked
from zombi_jax.engine.process import Change


class Write(NamedTuple):
    """What a step writes into one table: a value at an index, or a few values at as many indices.

    An index that is negative or past the end of the table writes nothing.
    """

    at: Int[Array, "*few"]
    value: Array


def map_writes(function: Callable[[Write], PyTree], writes: PyTree) -> PyTree:
    """Apply a function to each `Write` of a pytree."""
    return jax.tree.map(function, writes, is_leaf=lambda node: isinstance(node, Write))


@dataclass(frozen=True)
class Recorder:
    """What a loop keeps besides the outcomes. This class keeps nothing, and its subclasses keep tables.

    A recorder must be hashable, since it selects the compiled program. Its tables are not cleared when an
    attempt fails.

    Attributes:
        adds: Whether a value is added to its entry. If not, it replaces it.
        is_log: Whether the recorder needs the true `place` of a record, also in a job of several rows.
    """

    adds: ClassVar[bool] = False
    is_log: ClassVar[bool] = False

    def tables(self, record: Record) -> PyTree:
        """The tables of one job, before its first step. `record` has the shapes of the process's records."""

    def wants(self, record: Record) -> BoolScalar | bool:
        """Whether a record that the process has logged is to count as logged."""
        return True

    def writes(self, params: Params, place: IntScalar, change: Change) -> PyTree:
        """A `Write` for each table, which the loop carries out if the step is logged.

        `place` is the number of records before this one: those of this attempt, and of earlier rows.
        """

    def overflows(self, state: State, records: IntScalar) -> BoolScalar | bool:
        """Whether a replicate has outgrown the tables, in this state and with so many records in its job."""
        return False


@dataclass(frozen=True)
class Page(Recorder):
    """Keeps the next records of a log that grows on the host. The loop returns before they can overflow."""

    def writes(self, params: Params, place: IntScalar, change: Change) -> PyTree:
        return jax.tree.map(lambda value: Write(place, value), change.record)


@dataclass(frozen=True)
class Log(Recorder):
    """Keeps the records of a job end to end, in the order of its rows. There is room for `size` of them."""

    size: int
    is_log = True

    def tables(self, record: Record) -> Records:
        return stacked(record, self.size, jnp.zeros)

    def writes(self, params: Params, place: IntScalar, change: Change) -> PyTree:
        return jax.tree.map(lambda value: Write(place, value), change.record)

    def overflows(self, state: State, records: IntScalar) -> BoolScalar | bool:
        return records > self.size
