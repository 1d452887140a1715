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
from zombi_jax.engine.xla import get
from zombi_jax.errors import Status
from zombi_jax.rates.factors import Spreads
from zombi_jax.species.fates import EXTINCT, SPECIATION, UNSAMPLED
from zombi_jax.species.pool import Lineage, Living, Pool, PoolProcess, Record

BIRTH, DEATH = 0, 1


class RateParams(NamedTuple):
    """The numbers of one rate. `by_epoch` is its `OnTime` factor in each epoch, or None."""

    base: Any
    caps: tuple[Any, ...]
    by_epoch: Any
    spreads: Spreads


class ForwardParams(NamedTuple):
    """The numbers of a run. A hazard is `-log` of the chance to be spared by a sweep.

    Attributes:
        total_time: Infinite if only `until_extant` ends the run.
        until_extant: Out of reach if only `total_time` ends it.
        epoch_ends: The times at which a schedule steps or a pulse falls, then infinity. None if none do.
        pulse_hazards: The hazard at the end of each epoch, or None.
        sampling_hazard: None if every survivor is sampled.
    """

    rates: tuple[RateParams, RateParams]
    total_time: Any
    until_extant: Any
    min_extant: Any
    max_lineages: Any
    epoch_ends: Any
    pulse_hazards: Any
    sampling_hazard: Any

    @property
    def sweeps(self) -> bool:
        return self.pulse_hazards is not None or self.sampling_hazard is not None


class _Sweep(NamedTuple):
    """`unvisited` slots are yet to face the `hazard`. `final` marks the sweep at the present."""

    unvisited: Array
    hazard: Array
    final: Array
    unsampled: Array


class _State(NamedTuple):
    living: Living
    epoch: Any
    sweep: Any

    @property
    def unsampled(self) -> Any:
        return 0 if self.sweep is None else self.sweep.unsampled


@dataclass(frozen=True)
class BirthDeath(PoolProcess):
    """The process. `is_global` tells, for birth and for death, whether the scope is `Global`."""

    pool: Pool
    is_global: tuple[bool, bool]

    def start(self, params: ForwardParams, stream: Stream) -> tuple[_State, Stream]:
        living, stream = self.pool.start([rate.spreads for rate in params.rates], stream)
        zero = jnp.int32(0)
        sweep = _Sweep(zero, jnp.float64(1), jnp.bool_(False), zero) if params.sweeps else None
        return _State(living, None if params.epoch_ends is None else zero, sweep), stream

    def propensities(self, params: ForwardParams, state: _State, buffers: Lineage) -> list[Array]:
        count = state.living.size
        totals = []
        for index, rate in enumerate(params.rates):
            scale = rate.base
            if rate.by_epoch is not None:
                scale = scale * get(rate.by_epoch, state.epoch)
            for cap in rate.caps:
                # Not 1 - count / cap: XLA may multiply by a rounded 1 / cap, and miss zero at the cap.
                scale = scale * (jnp.maximum(cap - count, 0) / cap)
            weight = self.pool.total_weight(state.living, buffers, index)
            totals.append(scale * (weight / jnp.maximum(count, 1) if self.is_global[index] else weight))
        return totals

    def _epoch_end(self, params: ForwardParams, state: _State) -> Array:
        if params.epoch_ends is None:
            return jnp.float64(jnp.inf)
        return jnp.where(state.living.size > 0, get(params.epoch_ends, state.epoch), jnp.inf)

    def _paused(self, state: _State) -> Array:
        """Whether the next step takes no time."""
        paused = self.pool.awaits_crown(state.living)
        return paused if state.sweep is None else paused | (state.sweep.unvisited > 0)

    def horizon(self, params: ForwardParams, state: _State, time: Array) -> Array:
        return jnp.where(
            self._paused(state), time, jnp.minimum(self._epoch_end(params, state), params.total_time)
        )

    def apply(
        self, params: ForwardParams, state: _State, buffers: Lineage, event: Event, stream: Stream
    ) -> Change:
        living, epoch, sweep = state
        share, stream = uniform(stream)
        slot = self.pool.pick(living, buffers, event.channel, share)
        split = (event.channel == BIRTH) | self.pool.awaits_crown(living)
        remove = event.channel == DEATH
        sampling = jnp.bool_(False)
        if sweep is not None:
            victim = sweep.unvisited - 1 - jnp.floor(event.exponential / sweep.hazard)
            swept, victim = victim >= 0, jnp.maximum(victim, 0).astype(jnp.int32)
            slot, remove, sampling = jnp.where(swept, victim, slot), remove | swept, sweep.final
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

        spreads = [rate.spreads for rate in params.rates]
        living, lineage, stream = self.pool.change(living, buffers, slot, split, remove, spreads, stream)
        if sweep is not None:
            sweep = _next_sweep(params, sweep, epoch, living.size, at_horizon, over)
            over = sweep.final & (sweep.unvisited == 0)
        if epoch is not None:
            epoch = epoch + (at_horizon & ~runs_out)

        failed = stuck | self.pool.lost_a_side(living) | (over & (living.size < params.min_extant))
        status = jnp.where(failed, RETRY, jnp.where(over, int(Status.COMPLETE), RUNNING))
        status = jnp.where(living.size > params.max_lineages, int(Status.SIZE_LIMIT), status)
        fate = jnp.where(split, SPECIATION, jnp.where(sampling, UNSAMPLED, EXTINCT)).astype(jnp.int8)
        return Change(
            _State(living, epoch, sweep), stream, Record(event.time, lineage, fate), split | remove, status
        )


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
