"""A model with the keywords of one run, checked."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import jax
import numpy as np

from zombi_jax import inputs
from zombi_jax.engine.job import Job
from zombi_jax.engine.lane import row_bytes
from zombi_jax.engine.random import Level, Stream
from zombi_jax.engine.xla import compile_once, numerics
from zombi_jax.execution import whole_number
from zombi_jax.gillespie.jumps import JumpParams, Jumps, Kinetics
from zombi_jax.gillespie.model import Model
from zombi_jax.inputs import Ids

_CHUNK_BYTES = 2**25  # of parameters and fixed-size results


@compile_once
def _one_state(kinetics: Kinetics, structure: Any, shapes: tuple[Any, ...]) -> Any:
    def first(numbers: Any, stream: Stream) -> Any:
        return kinetics.observe(kinetics.start(numbers, stream)[0])

    with numerics(jax.local_devices()[0]):
        shape = jax.eval_shape(first, jax.tree.unflatten(structure, shapes), Stream(*[np.uint64(1)] * 4))  # type: ignore[arg-type]
    return jax.tree.map(lambda leaf: np.zeros((1, *leaf.shape), leaf.dtype), shape)


@dataclass(frozen=True)
class Setup:
    """What a run's jobs are made from. `grid` is None, or the times in order."""

    model: Model
    kinetics: Kinetics
    total_time: np.ndarray
    grid: np.ndarray | None
    ids: Ids
    seed: int
    max_events: int

    @cached_property
    def varying(self) -> dict[str, np.ndarray]:
        """The numbers that differ between replicates."""
        numbers = self.model.numbers() | {"total_time": self.total_time}
        return {name: values for name, values in numbers.items() if values.ndim}

    @cached_property
    def _one_row(self) -> Any:
        return jax.tree.map(lambda leaf: leaf[0], self.model.params(slice(0, 1))[0])

    @cached_property
    def blank_state(self) -> Any:
        """Zeros in the shape of the states of one replicate."""
        leaves, structure = jax.tree.flatten(self._one_row)
        return _one_state(
            self.kinetics, structure, tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in leaves)
        )

    @property
    def trace_bytes(self) -> int:
        """The size of a row of the trace."""
        return 32 + 8 * self.kinetics.channels + row_bytes(self.blank_state)

    @property
    def most_rows(self) -> int:
        """The most replicates in a chunk."""
        size = row_bytes(self.blank_state) * (2 if self.grid is None else 2 + 2 * len(self.grid))
        size += 8 * self.kinetics.channels + (row_bytes(self._one_row) if self.varying else 0)
        return max(1, _CHUNK_BYTES // size)

    def job(self, rows: slice, log: Literal["all", "grid", "none"] = "none", **settings: Any) -> Job:
        numbers, ends = self.model.params(rows)
        grid = None
        if self.grid is not None and log == "grid":
            # Padded to a power of two, so that few grids need a compilation of their own.
            grid = np.full((1, max(256, 1 << len(self.grid).bit_length())), np.inf)
            grid[0, : len(self.grid)] = self.grid
        params = JumpParams(numbers, inputs.rows_of(self.total_time, rows), ends, grid)
        process = Jumps(self.kinetics, log)
        return Job(process, params, self.seed, Level.GILLESPIE, self.ids[rows], self.max_events, **settings)


def _checked_grid(times: Any, total_time: np.ndarray) -> np.ndarray:
    grid = np.atleast_1d(inputs.as_numbers("times", times))
    if not (grid[0] >= 0 and (np.diff(grid) >= 0).all()):
        raise ValueError("times must be in order, and at least 0")
    if grid[-1] > total_time.min():
        raise ValueError(f"times goes on to {grid[-1]}, but the run ends at total_time={total_time.min()}")
    return grid


def set_up(
    model: Model, total_time: Any, times: Any, replicates: Any, seed: int | None, max_events: int
) -> Setup:
    """Check the keywords of a run."""
    if not isinstance(model, Model):
        raise TypeError(f"the model must be a MarkovChain, Reactions or Process, not {model!r:.80}")
    end = inputs.as_numbers("total_time", total_time)
    ids = inputs.replicate_ids(replicates, model.numbers() | {"total_time": end})
    inputs.check("total_time", end, inputs.POSITIVE, ids)
    model.check(ids)
    grid = None if times is None else _checked_grid(times, end)
    limit = whole_number("max_events", max_events, 1, 10**9)
    return Setup(model, model.kinetics(), end, grid, ids, inputs.resolve_seed(seed), limit)
