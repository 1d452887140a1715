"""The compiled process that runs a chain, a reaction network or a user's functions.

Each of those supplies its `Kinetics`: the first state, the propensities, and what an event does. `Jumps`
makes an engine's process of that, by adding what they all need: the end of the run, the epochs (the spans of
time between the steps of `OnTime` schedules), the thinning of smooth time, the counts of events, and the log.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PyTree, Shaped

from zombi_jax.engine.aliases import AnyArray, BoolScalar, FloatScalar, IntScalar
from zombi_jax.engine.process import RUNNING, Change, Process
from zombi_jax.engine.random import Stream
from zombi_jax.engine.scalar import is_wide
from zombi_jax.engine.scores import ScoreTerms
from zombi_jax.engine.step import HORIZON, Event, Propensities, Summed
from zombi_jax.engine.sumtree import RADIX
from zombi_jax.engine.tally import counted
from zombi_jax.engine.thinning import Reading
from zombi_jax.engine.xla import get, put, when
from zombi_jax.errors import Status
from zombi_jax.rates.smooth import Ceilings, SmoothRates

Numbers: TypeAlias = PyTree  # a model's parameters for one replicate, in the form that its kinetics read
State: TypeAlias = PyTree  # a model's state: a number, a vector, or a tuple or dict of those
Epoch: TypeAlias = IntScalar | None  # the index of the current epoch, or None if there is no schedule
# The events so far. A few counts are separate scalars, which the compiled loop keeps in registers.
EventCounts: TypeAlias = tuple[IntScalar, ...] | Int[Array, " channel"]
Log: TypeAlias = Literal["all", "grid", "none"]

_MOST_COMPARED = 32  # channels, up to which a step adds 0 or 1 to every count, and does not index one


class Kinetics:
    """The rules of a model, without its numbers: how it starts, its propensities, and what its events do.

    It must be hashable, because it selects the compiled program. The numbers arrive as an argument of each
    method, so new values compile nothing.

    Attributes:
        trusted: Whether we wrote all of it. Steps then need no check, and it has no horizons of its own.
        has_fixed_steps: As in the engine's `Process`.
        counts_channels: Whether to count the events of each channel, and not only their sum.
        fits_one_kernel: Whether XLA can compile all its operations into one native CPU function.
    """

    trusted = True
    has_fixed_steps = True
    counts_channels = True
    fits_one_kernel = True

    @property
    def channels(self) -> int:
        """The number of channels."""
        raise NotImplementedError

    def start(self, numbers: Numbers, stream: Stream) -> tuple[State, Stream]:
        """The state at time 0, and the stream after any draws that it needed."""
        raise NotImplementedError

    def propensities(self, numbers: Numbers, state: State, epoch: Epoch) -> Propensities | Summed:
        """The rate of each channel in a state."""
        raise NotImplementedError

    def horizon(self, numbers: Numbers, state: State, epoch: Epoch, time: FloatScalar) -> FloatScalar:
        """The next time at which the model changes its state without an event, or infinity."""
        return jnp.float64(jnp.inf)

    def fire(
        self, numbers: Numbers, state: State, epoch: Epoch, event: Event, stream: Stream
    ) -> tuple[State, Stream]:
        """The state after an event, or after a horizon."""
        raise NotImplementedError

    def refresh(self, numbers: Numbers, state: State, epoch: Epoch, channel: IntScalar) -> State:
        """Update any rates that the state keeps, after `channel` has fired. `epoch` is the next step's."""
        return state

    def is_bad(self, before: State, event: Event, after: State) -> BoolScalar:
        """Whether a step met what no process can have. It is not asked of kinetics that are trusted."""
        return (jnp.asarray(event.propensities) < 0).any() | ~(event.horizon >= event.start)

    def complaint(self, state: State, channel: str | None) -> str | None:
        """On the host: what is wrong with the state that a channel or a horizon has led to, if anything."""
        return None

    def is_due(self, state: State) -> BoolScalar | bool:
        """Whether the state has changes to make at the present moment, before the run may end."""
        return False

    def score_terms(self, state: State, event: Event, by_epoch: ScoreTerms) -> ScoreTerms:
        """What a step from this state adds to the scores, given what it would with the epochs as strata."""
        return by_epoch

    def observe(self, state: State) -> State:
        """The state as users see it."""
        return state


def in_epoch(table: Shaped[Array, "epoch ..."], epoch: Epoch) -> Array:
    """The entry for the current epoch, of a table that has one for each."""
    return table[0] if epoch is None else get(table, epoch)


def any_stream() -> Stream:
    """A stream with which to trace kinetics, where only the shapes of the draws matter."""
    return Stream._make([np.uint64(1)] * len(Stream._fields))


class JumpParams(NamedTuple):
    """The parameters of `Jumps`. They have a replicate axis in a job, and none inside compiled code.

    Attributes:
        numbers: The model's own parameters.
        total_time: When the replicate ends.
        epoch_ends: When each epoch ends, the last at infinity. None if there is no schedule.
        grid: The times at which to record the state, padded with infinity. None if the log ignores them.
        smooth: The smooth time of the channels, or None.
    """

    numbers: Numbers
    total_time: Float[AnyArray, "*replicate"]
    epoch_ends: Float[AnyArray, "*replicate epoch"] | None
    grid: Float[AnyArray, "*replicate time"] | None
    smooth: SmoothRates | None = None


class LastStep(NamedTuple):
    """The latest step and the state after it, from which an error can tell what was wrong with a model."""

    propensities: Float[Array, " channel"]
    start: FloatScalar
    horizon: FloatScalar
    channel: IntScalar
    state: State


class JumpState(NamedTuple):
    """The state of one replicate of `Jumps`.

    Attributes:
        now: The model's state.
        first: The model's state at time 0.
        epoch: The current epoch.
        counts: The events so far.
        due: The index of the next time of the grid to be logged, or None. It moves on by one a step at most,
            so it may lag behind the clock, which only logs more intervals than are needed.
        last: The latest step, if the process keeps it.
        ceilings: Those of smooth time, or None.
        shown: If a grid is logged of a wide state, the last that was logged, as users see it. Otherwise None.
    """

    now: State
    first: State
    epoch: Epoch
    counts: EventCounts
    due: IntScalar | None
    last: LastStep | None
    ceilings: Ceilings | None = None
    shown: State = None


class Summary(NamedTuple):
    """What a finished replicate reports: its first and last states, its events, and any `LastStep`."""

    first: State
    final: State
    counts: EventCounts
    last: LastStep | None


class Interval(NamedTuple):
    """A record of the log: the process was in `state` until `time`, when `channel` or a horizon came."""

    time: FloatScalar
    channel: IntScalar
    state: State


@dataclass(frozen=True)
class Jumps(Process):
    """The engine's process for any `Kinetics`.

    Attributes:
        kinetics: The rules of the model.
        log: Which intervals to record: "all", "none", or with "grid" at least those that contain a time of
            the grid.
        keeps_last: Whether to keep the `LastStep`. Only the run that explains an error does.
    """

    kinetics: Kinetics
    log: Log
    keeps_last: bool = False

    @property
    def fits_one_kernel(self) -> bool:
        return self.kinetics.fits_one_kernel

    @property
    def has_fixed_steps(self) -> bool:
        return self.kinetics.has_fixed_steps

    def start(self, params: JumpParams, stream: Stream) -> tuple[JumpState, Stream]:
        now, stream = self.kinetics.start(params.numbers, stream)
        zero, width = jnp.int32(0), self.kinetics.channels if self.kinetics.counts_channels else 1
        counts = (zero,) * width if width <= RADIX else jnp.zeros(width, jnp.int32)
        epoch, due = None if params.epoch_ends is None else zero, zero if self.log == "grid" else None
        last = (
            LastStep(jnp.zeros(self.kinetics.channels), jnp.float64(0), jnp.float64(0), zero, now)
            if self.keeps_last
            else None
        )
        ceilings = None if params.smooth is None else params.smooth.first_ceilings()
        shown = self.kinetics.observe(now)
        shown = shown if self.log == "grid" and is_wide(shown) else None
        return JumpState(now, now, epoch, counts, due, last, ceilings, shown), stream

    def steady_rates(self, params: JumpParams, state: JumpState) -> Propensities:
        """The propensities without smooth time."""
        rates = self.kinetics.propensities(params.numbers, state.now, state.epoch)
        return rates.values if isinstance(rates, Summed) else rates

    def propensities(self, params: JumpParams, state: JumpState, buffers: None) -> Propensities:
        if params.smooth is not None and state.ceilings is not None:
            return params.smooth.all_raised(self.steady_rates(params, state), state.ceilings)
        # The step takes `Summed` wherever it takes propensities.
        return cast(Propensities, self.kinetics.propensities(params.numbers, state.now, state.epoch))

    def horizon(self, params: JumpParams, state: JumpState, time: FloatScalar) -> FloatScalar:
        planned = self._planned(params, state, time)
        if params.smooth is None:
            return planned
        return params.smooth.horizon(planned, time, self.steady_rates(params, state))

    def thinned(
        self, params: JumpParams, state: JumpState, event: Event, stream: Stream
    ) -> tuple[JumpState, Event, Reading | None, Stream]:
        """Thin smooth time: renew the ceilings, and turn a proposal that is rejected into a horizon."""
        if params.smooth is None or state.ceilings is None:
            return state, event, None, stream
        found = params.smooth.thinned(state.ceilings, event.channel, event.time, stream)
        event = event._replace(channel=jnp.where(found.is_rejected, HORIZON, event.channel))
        return state._replace(ceilings=found.ceilings), event, found.reading, found.stream

    def _planned(self, params: JumpParams, state: JumpState, time: FloatScalar) -> FloatScalar:
        """When the epoch or the run ends, or the model has a horizon of its own."""
        horizon = params.total_time
        if state.epoch is not None and params.epoch_ends is not None:
            horizon = jnp.minimum(horizon, get(params.epoch_ends, state.epoch))
        if self.kinetics.trusted:
            return horizon
        return jnp.minimum(horizon, self.kinetics.horizon(params.numbers, state.now, state.epoch, time))

    def _counted(self, counts: EventCounts, channel: IntScalar) -> EventCounts:
        if not self.kinetics.counts_channels:
            return (counts[0] + (channel != HORIZON),)
        if isinstance(counts, tuple):
            return counted(counts, channel)
        if len(counts) > _MOST_COMPARED:
            place = jnp.maximum(channel, 0)
            return put(counts, place, get(counts, place) + (channel != HORIZON))
        return counts + (channel == jnp.arange(len(counts), dtype=jnp.int32))

    def apply(
        self, params: JumpParams, state: JumpState, buffers: None, event: Event, stream: Stream
    ) -> Change:
        state, event, reading, stream = self.thinned(params, state, event, stream)
        epoch, due, logged = state.epoch, state.due, jnp.bool_(self.log == "all")
        if params.smooth is not None:
            logged &= (event.channel != HORIZON) | (event.time >= self._planned(params, state, event.start))
        if epoch is not None and params.epoch_ends is not None:
            epoch = epoch + (event.time >= get(params.epoch_ends, epoch))
        if due is not None and params.grid is not None:
            logged = event.time > get(params.grid, due)
            due = due + logged
        if (shown := state.shown) is not None:
            # The channel seems to change here, so XLA fires it only afterwards, and need not copy the state.
            shown, channel = when(
                logged, lambda x: (self.observe(state), jnp.maximum(x[1], HORIZON)), (shown, event.channel)
            )
            event = event._replace(channel=channel)
        now, stream = self.kinetics.fire(params.numbers, state.now, state.epoch, event, stream)
        now = self.kinetics.refresh(params.numbers, now, epoch, event.channel)
        status = jnp.where(event.time < params.total_time, RUNNING, int(Status.COMPLETE))
        if not self.kinetics.trusted:
            status = jnp.where(self.kinetics.is_due(now), RUNNING, status)
            status = jnp.where(self.kinetics.is_bad(state.now, event, now), int(Status.BAD_MODEL), status)
        seen = self.observe(state) if shown is None else shown
        record = None if self.log == "none" else Interval(event.time, event.channel, seen)
        last = None
        if self.keeps_last:
            last = LastStep(jnp.asarray(event.propensities), event.start, event.horizon, event.channel, now)
        counts = self._counted(state.counts, event.channel)
        after = state._replace(now=now, epoch=epoch, counts=counts, due=due, last=last, shown=shown)
        return Change(after, stream, record, logged, status, reading)

    def score_terms(self, params: JumpParams, state: JumpState, event: Event, change: Change) -> ScoreTerms:
        epochs = 1 if params.epoch_ends is None else len(params.epoch_ends)
        by_epoch = ScoreTerms(event.channel, event.propensities, state.epoch, epochs)
        return self.kinetics.score_terms(state.now, event, by_epoch)

    def summary(self, params: JumpParams, state: JumpState) -> Summary:
        return Summary(self.kinetics.observe(state.first), self.observe(state), state.counts, state.last)

    def observe(self, state: JumpState) -> State:
        return self.kinetics.observe(state.now)
