"""Birth and death forward in time, until `total_time` or `until_extant`.

A mass extinction is a sweep: the clock stands still while each step skips a geometric number of
lineages, from the top slot down, and removes the next. Incomplete sampling is a last such sweep.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from zombi_jax.engine.process import RETRY, RUNNING, Change
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.xla import get, select
from zombi_jax.errors import Status
from zombi_jax.rates.factors import Spreads, crowded
from zombi_jax.species.lineages import Lineage, Pool, PoolProcess, Record
from zombi_jax.trees.nodes import EXTINCT, SPECIATION, UNSAMPLED

BIRTH, DEATH = 0, 1


class RateParams(NamedTuple):
    """The numbers of one rate. `by_epoch` is its `OnTime` factor in each epoch, or None.

    `by_state` is its factor in each state of a joint run's trait, or None.
    """

    base: Any
    caps: tuple[Any, ...]
    by_epoch: Any
    spreads: Spreads
    by_state: Any = None


class ForwardParams(NamedTuple):
    """The numbers of a run. A hazard is `-log` of the chance to be spared by a sweep.

    Attributes:
        total_time: Infinite if only `until_extant` ends the run.
        until_extant: Out of reach if only `total_time` ends it.
        epoch_ends: The times at which a schedule steps or a pulse falls, then infinity. None if none do.
        pulse_hazards: The hazard at the end of each epoch, or None.
        sampling_hazard: None if every survivor is sampled.
        trait: The numbers of a joint run's trait, or None.
    """

    rates: tuple[RateParams, ...]
    total_time: Any
    until_extant: Any
    min_extant: Any
    max_lineages: Any
    epoch_ends: Any
    pulse_hazards: Any
    sampling_hazard: Any
    trait: Any = None

    @property
    def sweeps(self) -> bool:
        return self.pulse_hazards is not None or self.sampling_hazard is not None


class _Sweep(NamedTuple):
    """`unvisited` slots are yet to face the `hazard`. `final` marks the sweep at the present."""

    unvisited: Array
    hazard: Array
    final: Array
    unsampled: Array


class State(NamedTuple):
    living: Any
    epoch: Any
    sweep: Any

    @property
    def unsampled(self) -> Any:
        return 0 if self.sweep is None else self.sweep.unsampled


class LineageEvent(NamedTuple):
    """What a step does to the lineage in `slot`. `rate` is the index of the one that fired, or -1."""

    time: Array
    rate: Array
    slot: Any
    split: Array
    remove: Array
    fate: Array


@dataclass(frozen=True)
class Forward(PoolProcess):
    """The process. `is_global` tells, for each rate, whether the scope is `Global`."""

    pool: Pool
    is_global: tuple[bool, ...]

    def start(self, params: ForwardParams, stream: Stream) -> tuple[State, Stream]:
        living, stream = self.pool.start([rate.spreads for rate in params.rates], stream)
        zero = jnp.int32(0)
        sweep = _Sweep(zero, jnp.float64(1), jnp.bool_(False), zero) if params.sweeps else None
        return State(living, None if params.epoch_ends is None else zero, sweep), stream

    def _scale(self, rate: RateParams, state: State) -> Array:
        """The part of a rate that is the same for all lineages."""
        scale = rate.base
        if rate.by_epoch is not None:
            scale = scale * get(rate.by_epoch, state.epoch)
        return crowded(scale, rate.caps, state.living.size)

    def _total(self, params: ForwardParams, state: State, index: int, weight: Array) -> Array:
        """The propensity of one rate, over lineages of this total weight."""
        weight = weight / jnp.maximum(state.living.size, 1) if self.is_global[index] else weight
        return self._scale(params.rates[index], state) * weight

    def propensities(self, params: ForwardParams, state: State, buffers: Lineage) -> Any:
        return [
            self._total(params, state, index, self.pool.total_weight(state.living, buffers, index))
            for index in (BIRTH, DEATH)
        ]

    def _target(self, living: Any, buffers: Lineage, channel: Array, share: Array) -> tuple[Array, Any]:
        """The rate behind a channel, and the slot that it hits."""
        return channel, self.pool.pick(living, buffers, channel, share)

    def _slot(self, living: Any, rank: Array) -> Any:
        """The slot of the lineage that has `rank` others below it."""
        return rank

    def _change(
        self, params: ForwardParams, living: Any, buffers: Lineage, blow: LineageEvent, stream: Stream
    ) -> tuple[Any, Any, Array, Stream]:
        """The lineages after a blow, its record, and whether to log that."""
        spreads = [rate.spreads for rate in params.rates]
        living, lineage, stream = self.pool.change(
            living, buffers, blow.slot, blow.split, blow.remove, spreads, stream
        )
        return living, Record(blow.time, lineage.id, blow.fate), blow.split | blow.remove, stream

    def _epoch_end(self, params: ForwardParams, state: State) -> Array:
        if params.epoch_ends is None:
            return jnp.float64(jnp.inf)
        return jnp.where(state.living.size > 0, get(params.epoch_ends, state.epoch), jnp.inf)

    def _paused(self, state: State) -> Array:
        """Whether the next step takes no time."""
        paused = self.pool.awaits_crown(state.living)
        return paused if state.sweep is None else paused | (state.sweep.unvisited > 0)

    def horizon(self, params: ForwardParams, state: State, time: Array) -> Array:
        return jnp.where(
            self._paused(state), time, jnp.minimum(self._epoch_end(params, state), params.total_time)
        )

    def apply(
        self, params: ForwardParams, state: State, buffers: Lineage, event: Event, stream: Stream
    ) -> Change:
        living, epoch, sweep = state
        share, stream = uniform(stream)
        rate, slot = self._target(living, buffers, event.channel, share)
        split = (rate == BIRTH) | self.pool.awaits_crown(living)
        remove = rate == DEATH
        sampling = jnp.bool_(False)
        if sweep is not None:
            victim = sweep.unvisited - 1 - jnp.floor(event.exponential / sweep.hazard)
            swept, victim = victim >= 0, jnp.maximum(victim, 0).astype(jnp.int32)
            slot = select(swept, self._slot(living, victim), slot)
            remove, sampling = remove | swept, sweep.final
            sweep = sweep._replace(unvisited=victim, unsampled=sweep.unsampled + (swept & sampling))

        # The first birth or death after `until_extant` is reached marks the present, and does not happen.
        reached = (living.size >= params.until_extant) & ~sampling
        stops = reached & (split | remove)
        split, remove = split & ~reached, remove & ~reached
        at_horizon = (event.channel == HORIZON) & ~self._paused(state)
        runs_out = at_horizon & (self._epoch_end(params, state) >= params.total_time)
        over = stops | runs_out
        # Without `total_time`, running out means that nothing can happen any more.
        stuck = runs_out & ~reached & (params.total_time == jnp.inf)

        fate = jnp.where(split, SPECIATION, jnp.where(sampling, UNSAMPLED, EXTINCT)).astype(jnp.int8)
        blow = LineageEvent(event.time, rate, slot, split, remove, fate)
        living, record, logged, stream = self._change(params, living, buffers, blow, stream)
        if sweep is not None:
            sweep = _next_sweep(params, sweep, epoch, living.size, at_horizon, over)
            over = sweep.final & (sweep.unvisited == 0)
        if epoch is not None:
            epoch = epoch + (at_horizon & ~runs_out)

        failed = stuck | self.pool.lost_a_side(living) | (over & (living.size < params.min_extant))
        status = jnp.where(failed, RETRY, jnp.where(over, int(Status.COMPLETE), RUNNING))
        status = jnp.where(living.size > params.max_lineages, int(Status.SIZE_LIMIT), status)
        return Change(State(living, epoch, sweep), stream, record, logged, status)


def _next_sweep(
    params: ForwardParams, sweep: _Sweep, epoch: Any, count: Array, at_horizon: Array, over: Array
) -> _Sweep:
    """Open a sweep if the run has just come to a pulse or to the present."""
    pulse = 0.0 if params.pulse_hazards is None else get(params.pulse_hazards, epoch)
    sampling = 0.0 if params.sampling_hazard is None else params.sampling_hazard
    opens, hazard = at_horizon | over, jnp.where(over, sampling, pulse)
    return sweep._replace(
        unvisited=jnp.where(opens, jnp.where(hazard > 0, count, 0), sweep.unvisited),
        hazard=jnp.where(opens & (hazard > 0), hazard, sweep.hazard),
        final=sweep.final | over,
    )
