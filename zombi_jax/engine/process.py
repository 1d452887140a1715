"""What a model gives the engine."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from zombi_jax.engine.random import Stream
from zombi_jax.engine.step import Event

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
    """

    state: Any
    stream: Stream
    record: Any
    logged: Array
    status: Array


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
        """Whether the log has every attempt, limit or not. Records are then dicts, and gain `attempt`."""
        return False

    @property
    def fits_one_kernel(self) -> bool:
        """Whether every supported XLA can compile its operations into one CPU kernel."""
        return True

    @property
    def has_fixed_steps(self) -> bool:
        """Whether lockstep may compile its steps `without_open_loops`, and several of them as one.

        A step must then end whatever its stream gives, and pass only small values to `when`.
        """
        return False

    def allocate(self, capacity: int) -> Any:
        """Empty buffers. They are not cleared between replicates."""

    def start(self, params: Any, stream: Stream) -> tuple[Any, Stream]:
        """The state at time 0. It must fit a capacity of 1."""
        raise NotImplementedError

    def size(self, state: Any) -> Array:
        """The capacity that `store` needs for this state."""
        return jnp.int32(0)

    def store(self, state: Any, buffers: Any) -> Any:
        """Bring the buffers up to date with the state. Once the replicate is over, it may be called again."""

    def propensities(self, params: Any, state: Any, buffers: Any) -> Sequence[Array] | Array:
        """The rate of each channel."""
        raise NotImplementedError

    def horizon(self, params: Any, state: Any, time: Array) -> Array:
        """When the rates next change by themselves, or the run ends. It may be `time`, or infinite."""
        raise NotImplementedError

    def apply(self, params: Any, state: Any, buffers: Any, event: Event, stream: Stream) -> Change:
        """Carry out an event, or the arrival at the horizon."""
        raise NotImplementedError

    def summary(self, params: Any, state: Any) -> Any:
        """A pytree of the values that a finished replicate reports."""

    def observe(self, state: Any) -> Any:
        """What a trace records of the state: an array, or a dict of arrays."""
        raise NotImplementedError
