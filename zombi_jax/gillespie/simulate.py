"""`gillespie.simulate`, and the simulator that turns its model into jobs for the engine."""

from functools import cached_property, partial
from typing import Any, ClassVar, cast

import jax
import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.columns.scores import ScoredRates
from zombi_jax.engine import fused
from zombi_jax.engine.aliases import Shapes
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.job import Job, shapes_of
from zombi_jax.engine.lane import row_bytes
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Level, Stream
from zombi_jax.engine.xla import compile_once
from zombi_jax.errors import ParameterError
from zombi_jax.gillespie.chain import MarkovChain
from zombi_jax.gillespie.chunk import Chunk, counted_fields
from zombi_jax.gillespie.dynamics import Dynamics, EpochEnds
from zombi_jax.gillespie.process import JumpParams, Jumps, Kinetics, Log, Numbers, State, any_stream
from zombi_jax.gillespie.result import Runs
from zombi_jax.inputs import checks
from zombi_jax.models import JumpProcess, Options, public_call
from zombi_jax.run import simulate as run
from zombi_jax.run.simulator import Prepared, Simulator, simulator_for
from zombi_jax.run.sizes import Work

_CHUNK_BYTES = 2**25  # the most that a chunk's parameters and results may take, logs aside


@compile_once
def _one_state(kinetics: Kinetics, shapes: Shapes) -> State:
    """Zeros in the shape of one replicate's state, for numbers of these shapes."""

    def first(numbers: Numbers, stream: Stream) -> State:
        return kinetics.observe(kinetics.start(numbers, stream)[0])

    with on_host():
        shape = jax.eval_shape(first, jax.tree.unflatten(*shapes), any_stream())
    return jax.tree.map(lambda leaf: np.zeros((1, *leaf.shape), leaf.dtype), shape)


class ProcessSimulator(Simulator):
    """Simulates a chain, a reaction network or a process from JAX functions.

    Attributes:
        dynamics: That chain, network or process.
        grid: The times at which the state is recorded, or None.
    """

    model: JumpProcess
    result: ClassVar[Any] = Runs

    def __init__(self, model: JumpProcess, options: Options, source: object = None) -> None:
        super().__init__(model, options)
        self.dynamics = cast(Dynamics, model.model)
        self.ids = checks.replicate_ids(options.replicates, self.numbers())
        self.dynamics.check(self.ids)
        self.kinetics, self.grid = (
            self.dynamics.kinetics(),
            None if model.times is None else np.array(model.times),
        )

    @cached_property
    def _first_params(self) -> tuple[Numbers, EpochEnds]:
        return self.dynamics.params(slice(0, 1))

    @cached_property
    def _is_shared(self) -> bool:
        """Whether all replicates have the same numbers, which may be thousands and are gathered once."""
        return not any(values.ndim for values in self.dynamics.numbers().values())

    @cached_property
    def _one_row(self) -> Numbers:
        return jax.tree.map(lambda leaf: leaf[0], self._first_params[0])

    @cached_property
    def blank_state(self) -> State:
        """Zeros in the shape of one replicate's state, with a replicate axis of length 1."""
        return _one_state(self.kinetics, shapes_of(self._one_row))

    @property
    def trace_bytes(self) -> int:
        """The bytes that one row of the trace takes."""
        return 32 + 8 * self.kinetics.channels + row_bytes(self.blank_state)

    @property
    def most_rows(self) -> int:
        """The most replicates that one chunk may have."""
        size = row_bytes(self.blank_state) * (2 if self.grid is None else 2 + 2 * len(self.grid))
        size += 8 * self.kinetics.channels + (row_bytes(self._one_row) if self.varying() else 0)
        size += 16 * max(self.kinetics.channels, 2**10) * self.model.scores
        return max(1, _CHUNK_BYTES // size)

    def job(self, seed: int, rows: slice, log: Log = "none", **settings: Any) -> Job:
        """The engine's job for the replicates in `rows`. `settings` are further fields of `Job`."""
        numbers, ends = self._first_params if self._is_shared else self.dynamics.params(rows)
        grid = None
        if self.grid is not None and log == "grid":
            # Padded to a power of two, so that few grids need a compilation of their own.
            grid = np.full((1, max(256, 1 << len(self.grid).bit_length())), np.inf)
            grid[0, : len(self.grid)] = self.grid
        total_time = checks.rows_of(self.model.total_time, rows)
        params = JumpParams(numbers, total_time, ends, grid, self.dynamics.smooth(rows))
        process, settings = Jumps(self.kinetics, log), settings | {"keeps_scores": self.model.scores}
        return Job(process, params, seed, Level.GILLESPIE, self.ids[rows], self.model.max_events, **settings)

    def scored_rates(self) -> ScoredRates:
        return self.dynamics.scored_rates()

    def _occupied_fields(self) -> list[str] | None:
        """The parts of the state whose occupation times are to be recorded, if any are."""
        if not (
            isinstance(self.dynamics, MarkovChain) if self.model.occupation is None else self.model.occupation
        ):
            return None
        if not (fields := list(counted_fields(self.blank_state, list(self.dynamics.species)))):
            raise ParameterError(
                "occupation needs a state that is a whole number, or a dict with one", "occupation"
            )
        return fields

    def prepared(self) -> Prepared:
        model, fields, varying = self.model, self._occupied_fields(), self.varying()
        times = None if model.times is None else list(model.times)
        recorded = {"times": times, "occupation": fields, "history": model.history, "trace": model.trace}
        layout = self.dynamics.layout() | recorded
        log: Log = "all" if model.history or fields else "none" if times is None else "grid"

        def chunk_for(plan: Plan, seed: int, rows: slice) -> Chunk:
            job = self.job(seed, rows, log, stop_at_failure=self.options.on_limit == "raise")
            return Chunk(job, plan, layout, {name: x[rows] for name, x in varying.items() if x.ndim == 1})

        size = self.trace_bytes if model.trace else (12 + row_bytes(self.blank_state)) * (log != "none")
        plan = self.plan(len(self.ids), chunk_for, self.most_rows, size, self.kinetics.fits_one_kernel)
        if log == "grid" and not (model.trace or plan.is_lockstep):
            # A replicate logs at most a record for each time, and `most_rows` allows for those.
            plan = plan._replace(budget=fused.BUDGET)
        return Prepared(self.ids, layout, Work(plan, self.most_rows, not varying), partial(chunk_for, plan))


@public_call(JumpProcess)
def simulate(model: Dynamics, total_time: ArrayLike, **keywords: Any) -> Runs:
    """Simulate a finite chain, a reaction network or a process of your own, exactly, from time 0.

    The first and last states and the counts of events are always recorded. The keywords `times`,
    `occupation`, `history` and `trace` record more, and never change the replicates.

    Example:
        >>> from zombi_jax.gillespie import Reactions
        >>> simulate(Reactions({"A -> B": 1.0}, start={"A": 5}), total_time=99, replicates=2).final_state
        {'A': array([0, 0]), 'B': array([5, 5])}
    """
    return run.simulate(JumpProcess, keywords | {"model": model, "total_time": total_time})


simulator_for.register(JumpProcess, ProcessSimulator)
