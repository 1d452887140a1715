"""The engine's process for a user's model: it adds the clock, the epochs, the counts and the log."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jax import Array

from zombi_jax.engine.process import RUNNING, Change, Process
from zombi_jax.engine.random import Stream
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.sumtree import RADIX
from zombi_jax.engine.tally import counted
from zombi_jax.engine.xla import get
from zombi_jax.errors import Status


class Kinetics:
    """The hashable structure of a model. `numbers` are its parameters, and `epoch` is None or an index."""

    trusted = True  # whether its propensities are never negative, and it has no horizons of its own
    counts_channels = True  # whether to count the events of each channel, or only all of them
    fits_one_kernel = True

    @property
    def channels(self) -> int:
        raise NotImplementedError

    def start(self, numbers: Any, stream: Stream) -> tuple[Any, Stream]:
        raise NotImplementedError

    def propensities(self, numbers: Any, state: Any, epoch: Any) -> Sequence[Array] | Array:
        raise NotImplementedError

    def horizon(self, numbers: Any, state: Any, epoch: Any, time: Array) -> Array:
        return jnp.float64(jnp.inf)

    def fire(self, numbers: Any, state: Any, epoch: Any, event: Event, stream: Stream) -> tuple[Any, Stream]:
        """The state after an event, or after a horizon."""
        raise NotImplementedError

    def observe(self, state: Any) -> Any:
        """The state as users see it."""
        return state


def in_epoch(table: Array, epoch: Any) -> Array:
    """The entry of a table whose first axis is that of the epochs."""
    return table[0] if epoch is None else get(table, epoch)


class JumpParams(NamedTuple):
    """`epoch_ends` and `grid` end with infinity, or are None."""

    numbers: Any
    total_time: Any
    epoch_ends: Any
    grid: Any


class JumpState(NamedTuple):
    """`due` is the index of a point of the grid, which may lag behind the next one."""

    now: Any
    first: Any
    epoch: Any
    counts: Any
    due: Any
    last: Any


class Stay(NamedTuple):
    """A row of the log: `state` held until `time`, when `channel` ended it."""

    time: Any
    channel: Any
    state: Any


@dataclass(frozen=True)
class Jumps(Process):
    """The process.

    Attributes:
        log: What to keep: every interval, at least those that hold a point of the grid, or none.
        keeps_last: Whether to keep the propensities, start and horizon of the last step, for an error.
    """

    kinetics: Kinetics
    log: Literal["all", "grid", "none"]
    keeps_last: bool = False

    @property
    def fits_one_kernel(self) -> bool:
        return self.kinetics.fits_one_kernel

    @property
    def has_fixed_steps(self) -> bool:
        return self.kinetics.trusted

    def start(self, params: JumpParams, stream: Stream) -> tuple[JumpState, Stream]:
        now, stream = self.kinetics.start(params.numbers, stream)
        zero, width = jnp.int32(0), self.kinetics.channels if self.kinetics.counts_channels else 1
        counts = (zero,) * width if width <= RADIX else jnp.zeros(width, jnp.int32)
        epoch, due = None if params.epoch_ends is None else zero, zero if self.log == "grid" else None
        last = (
            (jnp.zeros(self.kinetics.channels), jnp.float64(0), jnp.float64(0)) if self.keeps_last else None
        )
        return JumpState(now, now, epoch, counts, due, last), stream

    def propensities(self, params: JumpParams, state: JumpState, buffers: None) -> Sequence[Array] | Array:
        return self.kinetics.propensities(params.numbers, state.now, state.epoch)

    def horizon(self, params: JumpParams, state: JumpState, time: Array) -> Array:
        horizon = params.total_time
        if state.epoch is not None:
            horizon = jnp.minimum(horizon, get(params.epoch_ends, state.epoch))
        if self.kinetics.trusted:
            return horizon
        return jnp.minimum(horizon, self.kinetics.horizon(params.numbers, state.now, state.epoch, time))

    def _counted(self, counts: Any, channel: Array) -> Any:
        if not self.kinetics.counts_channels:
            return (counts[0] + (channel != HORIZON),)
        if isinstance(counts, tuple):
            return counted(counts, channel)
        return counts + (channel == jnp.arange(len(counts), dtype=jnp.int32))

    def apply(
        self, params: JumpParams, state: JumpState, buffers: None, event: Event, stream: Stream
    ) -> Change:
        now, stream = self.kinetics.fire(params.numbers, state.now, state.epoch, event, stream)
        epoch, due, logged = state.epoch, state.due, jnp.bool_(self.log == "all")
        if epoch is not None:
            epoch = epoch + (event.time >= get(params.epoch_ends, epoch))
        if due is not None:
            logged = event.time > get(params.grid, due)
            due = due + logged
        status = jnp.where(event.time < params.total_time, RUNNING, int(Status.COMPLETE))
        if not self.kinetics.trusted:
            bad = (jnp.asarray(event.propensities) < 0).any() | ~(event.horizon >= event.start)
            status = jnp.where(bad, int(Status.BAD_MODEL), status)
        record = None if self.log == "none" else Stay(event.time, event.channel, self.observe(state))
        last = (jnp.asarray(event.propensities), event.start, event.horizon) if self.keeps_last else None
        after = JumpState(now, state.first, epoch, self._counted(state.counts, event.channel), due, last)
        return Change(after, stream, record, logged, status)

    def summary(self, params: JumpParams, state: JumpState) -> tuple[Any, Any, Any, Any]:
        return self.kinetics.observe(state.first), self.observe(state), state.counts, state.last

    def observe(self, state: JumpState) -> Any:
        return self.kinetics.observe(state.now)
