"""The birth-death process forward in time, which runs until `total_time` or `until_extant`.

A mass extinction is a *cull*, in which each living lineage is removed independently with the same chance. The
clock stands still while each step skips a geometric number of lineages, from the top slot down, and removes
the next one. Incomplete sampling is a last cull, at the present.

Under smooth time, events are proposed at a ceiling on their rate, and thinned.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int, PyTree

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.process import RETRY, RUNNING, Change
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.scores import ScoreTerms
from zombi_jax.engine.step import HORIZON, Event, Propensities
from zombi_jax.engine.thinning import Reading, first_bad
from zombi_jax.engine.xla import get, select
from zombi_jax.errors import Status
from zombi_jax.rates.factors import Spreads, with_diversity_factors
from zombi_jax.rates.smooth import Ceilings, SmoothRates
from zombi_jax.species.pool import Lineage, Pool, PoolProcess, Record
from zombi_jax.trees.nodes import EXTINCT, SPECIATION, UNSAMPLED

BIRTH, DEATH = 0, 1


class RateParams(NamedTuple):
    """The parameters of one rate, for one replicate.

    Attributes:
        base: The rate before its modifiers.
        caps: The cap of each `OnTotalDiversity`.
        by_epoch: The `OnTime` factor in each epoch, or None.
        spreads: The sizes of its random factors.
        by_state: The factor in each state of a joint run's trait, or None.
    """

    base: Float[AnyArray, ""]
    caps: tuple[Float[AnyArray, ""], ...]
    by_epoch: Float[AnyArray, " epoch"] | None
    spreads: Spreads
    by_state: Float[AnyArray, " state"] = None


class ForwardParams(NamedTuple):
    """The parameters of one replicate. A *hazard* is `-log` of the chance to survive a cull.

    Attributes:
        rates: Birth, death and, in a joint run, the switch.
        total_time: When the run ends. Infinite if only `until_extant` ends it.
        until_extant: The number of lineages that ends the run. Out of reach if only `total_time` ends it.
        min_extant: The fewest sampled tips that an attempt may end with.
        max_lineages: The limit on living lineages.
        epoch_ends: The times at which a schedule steps or a mass extinction falls, followed by infinity. None
            if there are none.
        pulse_hazards: The hazard of the mass extinction at the end of each epoch, or None.
        sampling_hazard: The hazard of going unsampled. None if every survivor is sampled.
        trait: The parameters of a joint run's trait, or None.
        smooth: The smooth time of the rates, or None.
        max_extant: The most sampled tips that an attempt may end with, or None.
    """

    rates: tuple[RateParams, ...]
    total_time: Float[AnyArray, ""]
    until_extant: Int[AnyArray, ""]
    min_extant: Int[AnyArray, ""]
    max_lineages: Int[AnyArray, ""]
    epoch_ends: Float[AnyArray, " epoch"] | None
    pulse_hazards: Float[AnyArray, " epoch"] | None
    sampling_hazard: Float[AnyArray, ""] | None
    trait: PyTree = None
    smooth: SmoothRates | None = None
    max_extant: Int[AnyArray, ""] | None = None

    @property
    def has_culls(self) -> bool:
        return self.pulse_hazards is not None or self.sampling_hazard is not None


class Cull(NamedTuple):
    """The progress of a cull.

    Attributes:
        unvisited: How many slots, from the bottom up, are yet to face it. 0 if no cull is going on.
        hazard: Its hazard.
        final: Whether it is the sampling at the present.
        unsampled: How many lineages that sampling has dropped.
    """

    unvisited: Int[Array, ""]
    hazard: Float[Array, ""]
    final: Bool[Array, ""]
    unsampled: Int[Array, ""]

    @staticmethod
    def idle() -> "Cull":
        return Cull(jnp.int32(0), jnp.float64(1), jnp.bool_(False), jnp.int32(0))

    def victim(self, exponential: Array) -> tuple[Array, Array]:
        """Whether a step with this fresh draw removes a lineage, and how many slots lie below that."""
        victim = self.unvisited - 1 - jnp.floor(exponential / self.hazard)
        return victim >= 0, jnp.maximum(victim, 0).astype(jnp.int32)

    def past(self, culled: Array, victim: Array) -> "Cull":
        """The cull after that step."""
        return self._replace(unvisited=victim, unsampled=self.unsampled + (culled & self.final))

    def opened(self, opens: Array, hazard: Array, count: Array, final: Array) -> "Cull":
        """A new cull of `count` lineages if one `opens`, and otherwise the same."""
        return self._replace(
            unvisited=jnp.where(opens, jnp.where(hazard > 0, count, 0), self.unvisited),
            hazard=jnp.where(opens & (hazard > 0), hazard, self.hazard),
            final=self.final | final,
        )


class State(NamedTuple):
    """The living lineages, the index of the current epoch, the cull, and the ceilings of smooth time.

    `living` is a `PoolState`, or in a joint run the state of several pools. The others may be None.
    """

    living: PyTree
    epoch: Int[AnyArray, ""]
    cull: Cull | None
    ceilings: Ceilings | None = None

    @property
    def unsampled(self) -> int | Int[Array, ""]:
        return 0 if self.cull is None else self.cull.unsampled


class LineageEvent(NamedTuple):
    """What a step does to one lineage.

    Attributes:
        time: The time of the step.
        rate: The index of the rate that fired, or -1 if none did or its proposal was rejected.
        slot: Where the lineage is. In a joint run, that is a pool and a slot in it.
        split, remove: Whether it splits, and whether it leaves the living.
        fate: What the log records for it.
    """

    time: Float[Array, ""]
    rate: Int[Array, ""]
    slot: PyTree
    split: Bool[Array, ""]
    remove: Bool[Array, ""]
    fate: Int[Array, ""]


@dataclass(frozen=True)
class ForwardProcess(PoolProcess):
    """The birth-death process, with a channel for each of its two rates.

    `is_global` tells, for each rate, whether its scope is `Global`. A joint run overrides `_target`, `_slot`
    and `_change`, to keep its lineages in several pools.
    """

    pool: Pool
    is_global: tuple[bool, ...]

    def start(self, params: ForwardParams, stream: Stream) -> tuple[State, Stream]:
        living, stream = self.pool.start([rate.spreads for rate in params.rates], stream)
        zero = jnp.int32(0)
        cull = Cull.idle() if params.has_culls else None
        ceilings = None if params.smooth is None else params.smooth.first_ceilings()
        return State(living, None if params.epoch_ends is None else zero, cull, ceilings), stream

    def _steady_rate(self, rate: RateParams, state: State) -> Array:
        """The product of a rate's base, its schedule and its caps."""
        scale = rate.base
        if rate.by_epoch is not None:
            scale = scale * get(rate.by_epoch, state.epoch)
        return with_diversity_factors(scale, rate.caps, state.living.size)

    def _steady_rates(self, params: ForwardParams, state: State) -> list[Array]:
        """That product for each rate, or 0 if no lineage is left."""
        return [jnp.where(state.living.size > 0, self._steady_rate(rate, state), 0) for rate in params.rates]

    def _common_rate(self, params: ForwardParams, state: State, index: int) -> Array:
        """The part of the rate with this index that is the same for all lineages, at its ceiling."""
        if params.smooth is None or state.ceilings is None:
            return self._steady_rate(params.rates[index], state)
        return params.smooth.raised(index, self._steady_rates(params, state)[index], state.ceilings)

    def _total(self, params: ForwardParams, state: State, index: int, weight: Array) -> Array:
        """The propensity of the rate with this index, over lineages whose random factors sum to `weight`."""
        weight = weight / jnp.maximum(state.living.size, 1) if self.is_global[index] else weight
        return self._common_rate(params, state, index) * weight

    def propensities(self, params: ForwardParams, state: State, buffers: Lineage) -> Propensities:
        return [
            self._total(params, state, index, self.pool.total_weight(state.living, buffers, index))
            for index in (BIRTH, DEATH)
        ]

    def _target(self, living: PyTree, buffers: Lineage, channel: Array, share: Array) -> tuple[Array, PyTree]:
        """The index of the rate behind a channel, and the slot of the lineage that it hits."""
        return channel, self.pool.pick(living, buffers, channel, share)

    def _slot(self, living: PyTree, rank: Array) -> PyTree:
        """The slot of the lineage that has `rank` others below it."""
        return rank

    def _kept(
        self,
        params: ForwardParams,
        living: PyTree,
        buffers: Lineage,
        rate: Array,
        slot: PyTree,
        time: Array,
        stream: Stream,
    ) -> tuple[Array | None, PyTree, Reading | None, Stream]:
        """Thin the proposal of a rate by what depends on its lineage. `rate` is -1 if there is no proposal.

        It returns whether the event happens, the living lineages, the reading of any curve, and the stream.
        The first is None in a process that has nothing of the kind.
        """
        return None, living, None, stream

    def _change(
        self,
        params: ForwardParams,
        living: PyTree,
        buffers: Lineage,
        event: LineageEvent,
        stream: Stream,
    ) -> tuple[PyTree, PyTree, Array, Stream]:
        """Carry out an event. It returns the living lineages, a record, whether to log it, and the stream."""
        spreads = [rate.spreads for rate in params.rates]
        living, lineage, stream = self.pool.change(
            living, buffers, event.slot, event.split, event.remove, spreads, stream
        )
        return (
            living,
            Record(event.time, lineage.id, event.fate),
            event.split | event.remove,
            stream,
        )

    def score_terms(self, params: ForwardParams, state: State, event: Event, change: Change) -> ScoreTerms:
        epochs = 1 if params.epoch_ends is None else len(params.epoch_ends)
        return ScoreTerms(event.channel, event.propensities, state.epoch, epochs)

    def _epoch_end(self, params: ForwardParams, state: State) -> Array:
        """When the current epoch ends. It never does once the tree has died out."""
        if params.epoch_ends is None:
            return jnp.float64(jnp.inf)
        return jnp.where(state.living.size > 0, get(params.epoch_ends, state.epoch), jnp.inf)

    def _paused(self, state: State) -> Array:
        """Whether the next step takes no time, as the crown's split and the steps of a cull do."""
        paused = self.pool.awaits_crown(state.living)
        return paused if state.cull is None else paused | (state.cull.unvisited > 0)

    def _planned(self, params: ForwardParams, state: State) -> Array:
        """When the current epoch or the run ends."""
        return jnp.minimum(self._epoch_end(params, state), params.total_time)

    def horizon(self, params: ForwardParams, state: State, time: Array) -> Array:
        horizon = self._planned(params, state)
        if params.smooth is not None:
            horizon = params.smooth.horizon(horizon, time, self._steady_rates(params, state))
        return jnp.where(self._paused(state), time, horizon)

    def apply(
        self, params: ForwardParams, state: State, buffers: Lineage, event: Event, stream: Stream
    ) -> Change:
        living, epoch, cull, ceilings = state
        share, stream = uniform(stream)
        rate, slot = self._target(living, buffers, event.channel, share)
        of_time = None
        if params.smooth is not None and ceilings is not None:
            is_rejected, ceilings, of_time, stream = params.smooth.thinned(ceilings, rate, event.time, stream)
            rate = jnp.where(is_rejected, HORIZON, rate)
        kept, living, of_lineage, stream = self._kept(params, living, buffers, rate, slot, event.time, stream)
        rate = rate if kept is None else jnp.where(kept, rate, HORIZON)
        split = (rate == BIRTH) | self.pool.awaits_crown(living)
        remove = rate == DEATH
        sampling = jnp.bool_(False)
        if cull is not None:
            culled, victim = cull.victim(event.exponential)
            slot = select(culled, self._slot(living, victim), slot)
            remove, sampling = remove | culled, cull.final
            cull = cull.past(culled, victim)

        # The first birth or death after `until_extant` is reached marks the present, and does not happen.
        reached = (living.size >= params.until_extant) & ~sampling
        stops = reached & (split | remove)
        split, remove = split & ~reached, remove & ~reached
        at_horizon = (event.channel == HORIZON) & ~self._paused(state)
        has_present = reached
        if params.smooth is not None:
            at_horizon &= event.horizon >= self._planned(params, state)
            # Under rates that fade for ever, the event that is to mark the present may never come.
            has_present &= ~params.smooth.matter(self._steady_rates(params, state))
        runs_out = at_horizon & (self._epoch_end(params, state) >= params.total_time)
        over = stops | runs_out
        # Without `total_time`, running out means that nothing can happen any more.
        stuck = runs_out & ~has_present & (params.total_time == jnp.inf)

        fate = jnp.where(split, SPECIATION, jnp.where(sampling, UNSAMPLED, EXTINCT)).astype(jnp.int8)
        lineage_event = LineageEvent(event.time, rate, slot, split, remove, fate)
        living, record, logged, stream = self._change(params, living, buffers, lineage_event, stream)
        if cull is not None:
            cull = _next_cull(params, cull, epoch, living.size, at_horizon, over)
            over = cull.final & (cull.unvisited == 0)
        if epoch is not None:
            epoch = epoch + (at_horizon & ~runs_out)

        failed = stuck | self.pool.lost_a_side(living) | (over & (living.size < params.min_extant))
        if params.max_extant is not None:
            failed |= over & (living.size > params.max_extant)
        status = jnp.where(failed, RETRY, jnp.where(over, int(Status.COMPLETE), RUNNING))
        status = jnp.where(living.size > params.max_lineages, int(Status.SIZE_LIMIT), status)
        reading = first_bad([of_time, of_lineage])
        return Change(State(living, epoch, cull, ceilings), stream, record, logged, status, reading)


def _next_cull(
    params: ForwardParams, cull: Cull, epoch: Int[Array, ""], count: Array, at_horizon: Array, over: Array
) -> Cull:
    """Start a cull of `count` lineages, if the run has just reached a mass extinction or the present."""
    pulse = 0.0 if params.pulse_hazards is None else get(params.pulse_hazards, epoch)
    sampling = 0.0 if params.sampling_hazard is None else params.sampling_hazard
    return cull.opened(at_horizon | over, jnp.where(over, sampling, pulse), count, over)
