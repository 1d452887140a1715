"""Constant-rate trees with exactly `n_extant` sampled tips, under a flat prior on their age.

A flat prior weights each history by the time that it spends at N lineages. Doob's h-transform, with
h(k) the time still expected at N from k lineages, turns that weighting into a process that runs
forward and rejects nothing. With `high` and `low` the larger and smaller of birth and death, and
`push = high / (1 + ratio + ... + ratio**(k - 1))` where `ratio = low / high`, the rates per lineage are

    k       birth         death          the present
    < N     low + push    high - push    0
    = N     low           high - push    push
    > N     low           high           0

N counts the survivors before sampling: `n_extant` plus a negative binomial number of unsampled ones,
which the first steps add up from `n_extant` geometric draws. The last steps remove them at random.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.process import RETRY, RUNNING, Change
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.scores import ScoreTerms
from zombi_jax.engine.step import Event
from zombi_jax.errors import Status
from zombi_jax.inputs.traced import namespace
from zombi_jax.species.pool import Lineage, Pool, PoolProcess, PoolState, Record
from zombi_jax.trees.nodes import EXTINCT, SPECIATION, UNSAMPLED

BIRTH, DEATH, PRESENT = range(3)


class ConditionedParams(NamedTuple):
    """The parameters of one replicate, named as in the table above.

    `unsampled_hazard` is the rate of the exponential draws whose whole parts count the unsampled survivors.
    It is None if all survivors are sampled. `rates` are birth and death themselves, which only scores need.
    """

    high: Float[AnyArray, ""]
    low: Float[AnyArray, ""]
    ratio: Float[AnyArray, ""]
    n_extant: Int[AnyArray, ""]
    max_lineages: Int[AnyArray, ""]
    unsampled_hazard: Float[AnyArray, ""]
    rates: tuple[Float[AnyArray, ""], ...] = ()


def conditioned_params(
    birth: np.ndarray,
    death: np.ndarray,
    n_extant: np.ndarray,
    sampling: np.ndarray | None,
    max_lineages: np.ndarray,
) -> ConditionedParams:
    """The parameters of the process, from those of the model. `birth` must be positive."""
    xp = namespace(birth, death, sampling)
    high, low = xp.maximum(birth, death), xp.minimum(birth, death)
    with np.errstate(divide="ignore"):
        hazard = None if sampling is None else -xp.log1p(-sampling) - xp.log(birth / high)
    return ConditionedParams(high, low, low / high, n_extant, max_lineages, hazard)


class _Sampling(NamedTuple):
    """The state of incomplete sampling.

    Attributes:
        goal: N, as far as it has been drawn.
        draws: How many geometric draws are yet to be added to it.
        final: Whether the present is reached, so that the remaining steps only drop lineages.
        unsampled: How many lineages they have dropped.
    """

    goal: Float[Array, ""]
    draws: Int[Array, ""]
    final: Bool[Array, ""]
    unsampled: Int[Array, ""]


class _State(NamedTuple):
    """The state of a tree. `series` is the sum in the denominator of `push`, for at most N lineages."""

    living: PoolState
    series: Float[Array, ""]
    sampling: _Sampling | None

    @property
    def unsampled(self) -> int | Int[Array, ""]:
        return 0 if self.sampling is None else self.sampling.unsampled


def _goal(params: ConditionedParams, state: _State) -> Array:
    """N, the number of survivors before sampling."""
    return params.n_extant if state.sampling is None else state.sampling.goal


def _next_series(params: ConditionedParams, state: _State, split: Array, dies: Array) -> Array:
    """The sum after an event: one term longer after a birth, and one shorter after a death."""
    # Going down d terms magnifies rounding by 1 / ratio**d, but has a chance of only about ratio**d.
    count, goal, series = state.living.size, _goal(params, state), state.series
    shorter = jnp.maximum((series - 1) / params.ratio, 1)
    return jnp.where(
        split & (count < goal), 1 + params.ratio * series, jnp.where(dies & (count <= goal), shorter, series)
    )


@dataclass(frozen=True)
class ConditionedProcess(PoolProcess):
    """The process of the table above. Its channels are a birth, a death, and the arrival of the present."""

    pool: Pool

    def start(self, params: ConditionedParams, stream: Stream) -> tuple[_State, Stream]:
        living, stream = self.pool.start((), stream)
        if params.unsampled_hazard is None:
            return _State(living, jnp.float64(1), None), stream
        draws = jnp.where(params.unsampled_hazard < jnp.inf, params.n_extant, 0)
        sampling = _Sampling(jnp.float64(params.n_extant), draws, jnp.bool_(False), jnp.int32(0))
        return _State(living, jnp.float64(1), sampling), stream

    def propensities(self, params: ConditionedParams, state: _State, buffers: Lineage) -> list[Array]:
        count, goal = state.living.size, _goal(params, state)
        push = params.high / state.series
        birth = params.low + jnp.where(count < goal, push, 0)
        # Rounding must not let the last lineage die.
        death = jnp.where(
            count > goal, params.high, jnp.where(count > 1, jnp.maximum(params.high - push, 0), 0)
        )
        return [count * birth, count * death, count * jnp.where(count == goal, push, 0)]

    def score_terms(
        self, params: ConditionedParams, state: _State, event: Event, change: Change
    ) -> ScoreTerms:
        """Those of the model without its condition, whose likelihood differs only by a constant factor."""
        return ScoreTerms(event.channel, [state.living.size * rate for rate in params.rates])

    def horizon(self, params: ConditionedParams, state: _State, time: Array) -> Array:
        paused = self.pool.awaits_crown(state.living)
        if state.sampling is not None:
            paused = paused | (state.sampling.draws > 0) | state.sampling.final
        return jnp.where(paused, time, jnp.inf)

    def apply(
        self, params: ConditionedParams, state: _State, buffers: Lineage, event: Event, stream: Stream
    ) -> Change:
        living, _, sampling = state
        share, stream = uniform(stream)
        slot = self.pool.pick(living, buffers, event.channel, share)
        split = (event.channel == BIRTH) | self.pool.awaits_crown(living)
        over, dropped, largest = event.channel == PRESENT, jnp.bool_(False), living.size + split
        if sampling is not None:
            drawing, dropped = sampling.draws > 0, sampling.final
            goal = sampling.goal + jnp.where(
                drawing, jnp.floor(event.exponential / params.unsampled_hazard), 0
            )
            sampling = _Sampling(goal, sampling.draws - drawing, dropped | over, sampling.unsampled + dropped)
            over, largest = (
                sampling.final & (living.size - dropped == params.n_extant),
                jnp.maximum(largest, goal),
            )

        series = _next_series(params, state, split, event.channel == DEATH)
        remove = (event.channel == DEATH) | dropped
        living, lineage, stream = self.pool.change(living, buffers, slot, split, remove, (), stream)
        status = jnp.where(
            self.pool.lost_a_side(living), RETRY, jnp.where(over, int(Status.COMPLETE), RUNNING)
        )
        status = jnp.where(largest > params.max_lineages, int(Status.SIZE_LIMIT), status)
        fate = jnp.where(split, SPECIATION, jnp.where(dropped, UNSAMPLED, EXTINCT)).astype(jnp.int8)
        return Change(
            _State(living, series, sampling),
            stream,
            Record(event.time, lineage.id, fate),
            split | remove,
            status,
        )
