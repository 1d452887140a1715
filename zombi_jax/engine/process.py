"""The interface between a model and the engine: a jump process, and the statuses of its replicates."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import PyTree

from zombi_jax.engine.aliases import BoolScalar, Buffers, FloatScalar, IntScalar, Params, Record, State
from zombi_jax.engine.random import Stream
from zombi_jax.engine.scores import ScoreTerms
from zombi_jax.engine.step import Event, Propensities
from zombi_jax.engine.thinning import Reading

# Statuses of a replicate that is not over. The final ones are in `zombi_jax.Status`.
RUNNING = -1
RETRY = -2  # the attempt missed its condition: start again, further along the same stream
FULL = -3  # the buffers are too small: run the replicate again in larger ones
IDLE = -4  # the lane holds no replicate
GAVE_UP = -5  # a draw needed more tries than a step of lockstep has: run the replicate again on the CPU


class Change(NamedTuple):
    """What an event did.

    Attributes:
        state: The state after it.
        stream: The stream after any draws that the event needed.
        record: A pytree of scalars or small arrays for the replicate's log.
        logged: Whether `record` is to be kept.
        status: `RUNNING`, `RETRY` or a final `Status`.
        reading: What `thinning` read from the model's curves in this step, or None if it has none. A reading
            that is not valid ends the replicate with the status `BAD_CURVE`.
    """

    state: State
    stream: Stream
    record: Record
    logged: BoolScalar
    status: IntScalar
    reading: Reading | None = None


class Process:
    """A jump process, written for one replicate as pure JAX functions.

    The object holds only the structure of the model and must be hashable, since it selects the
    compiled program. Numbers arrive as `params`, so new values compile nothing.

    `state` is a pytree of scalars or small arrays, and anything large goes in `buffers`. XLA copies a
    buffer that is read and then written in one turn of a loop. So `apply` only reads the buffers and
    notes in the state what is to be written, and `store` writes it at the start of the next turn.
    A process without buffers needs neither `allocate`, `size` nor `store`.
    """

    @property
    def keeps_attempts(self) -> bool:
        """Whether the log keeps the records of failed attempts and of replicates that met a limit.

        Records must then be dicts, to which the engine adds the key `attempt`.
        """
        return False

    @property
    def fits_one_kernel(self) -> bool:
        """Whether every supported XLA can compile its operations into one CPU kernel."""
        return True

    @property
    def has_fixed_steps(self) -> bool:
        """Whether lockstep may trace a step `without_open_loops`, and compile several steps as one.

        A step must then end whatever numbers its stream gives, and pass only small values to `when`.
        """
        return False

    def continues(self, params: Params) -> BoolScalar | None:
        """Whether a row is a later part of a replicate, or None if each row is a whole replicate.

        The parts of a replicate are consecutive rows with one id, and the level must hold the sum of their
        steps to `max_events`. The scalar loop then saves the steps that are sure to be past that limit.
        """
        return None

    def allocate(self, capacity: int) -> Buffers:
        """Empty buffers. They are not cleared between replicates."""

    def start(self, params: Params, stream: Stream) -> tuple[State, Stream]:
        """The state at time 0. It must fit a capacity of 1."""
        raise NotImplementedError

    def size(self, state: State) -> IntScalar:
        """The capacity that `store` needs for this state."""
        return jnp.int32(0)

    def store(self, state: State, buffers: Buffers) -> Buffers:
        """Bring the buffers up to date with the state. Once the replicate is over, it may be called again."""

    def propensities(self, params: Params, state: State, buffers: Buffers) -> Propensities:
        """The propensity of each channel, which is the total rate of that kind of event in this state."""
        raise NotImplementedError

    def horizon(self, params: Params, state: State, time: FloatScalar) -> FloatScalar:
        """When the rates next change by themselves, or the run ends. It may be `time`, or infinite."""
        raise NotImplementedError

    def apply(self, params: Params, state: State, buffers: Buffers, event: Event, stream: Stream) -> Change:
        """Carry out an event, or the arrival at the horizon."""
        raise NotImplementedError

    def score_terms(self, params: Params, state: State, event: Event, change: Change) -> ScoreTerms:
        """What a step from this state adds to the scores, if a job keeps them."""
        return ScoreTerms(event.channel, event.propensities)

    def summary(self, params: Params, state: State) -> PyTree:
        """A pytree of the values that a finished replicate reports."""

    def observe(self, state: State) -> PyTree:
        """What a trace records of the state: an array, or a dict of arrays."""
        raise NotImplementedError


@dataclass(frozen=True)
class Wrapper(Process):
    """A process that takes the steps of `inner`. A subclass changes what is kept of them."""

    inner: Process

    @property
    def fits_one_kernel(self) -> bool:
        return self.inner.fits_one_kernel

    @property
    def has_fixed_steps(self) -> bool:
        return self.inner.has_fixed_steps

    def allocate(self, capacity: int) -> Buffers:
        return self.inner.allocate(capacity)

    def start(self, params: Params, stream: Stream) -> tuple[State, Stream]:
        return self.inner.start(params, stream)

    def size(self, state: State) -> IntScalar:
        return self.inner.size(state)

    def store(self, state: State, buffers: Buffers) -> Buffers:
        return self.inner.store(state, buffers)

    def propensities(self, params: Params, state: State, buffers: Buffers) -> Propensities:
        return self.inner.propensities(params, state, buffers)

    def horizon(self, params: Params, state: State, time: FloatScalar) -> FloatScalar:
        return self.inner.horizon(params, state, time)
