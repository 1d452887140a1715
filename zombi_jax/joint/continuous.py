"""The forward birth-death process with a continuous trait (QuaSSE), which has no time step.

Births and deaths are proposed at the bounds of their curves. Each lineage carries its trait's value at the
last time that it was looked at. A step takes the lineage that it hits to the present by the trait's exact
law, and thins the proposal by the curves there. When the run is over, steps that take no time do the same for
each extant lineage. So the log has one record for each node, with the trait's value there.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int, PyTree

from zombi_jax.engine.aliases import AnyArray, FloatScalar
from zombi_jax.engine.elementary import exp, expm1
from zombi_jax.engine.process import RUNNING, Change
from zombi_jax.engine.random import Stream, normal_pair, uniform
from zombi_jax.engine.step import Event
from zombi_jax.engine.thinning import Reading, first_bad, is_kept
from zombi_jax.engine.xla import get, select
from zombi_jax.errors import Status
from zombi_jax.models.traits import UNNAMED
from zombi_jax.rates.live import Links
from zombi_jax.species.pool import Lineage, PoolState
from zombi_jax.species.process import ForwardParams, ForwardProcess, LineageEvent, State
from zombi_jax.traits.diffusion import DiffusionParams, transition
from zombi_jax.trees.nodes import EXTANT

VARIANCE = 2  # the index of the trait's variance among the rates, after birth and death
NO_PATH = "that of a trait that drove its tree depends on the tree, and has no exact draw"


class ValueParams(NamedTuple):
    """The parameters of the trait for one replicate. Its variance is among the `RateParams`.

    Attributes:
        diffusion: Its numbers, without an axis for traits.
        links: Those of birth and of death.
        exponential: The `r` and the `s` of a factor `exp(r * (t - s))` on its variance, or None.
    """

    diffusion: DiffusionParams
    links: tuple[Links, ...]
    exponential: tuple[Float[AnyArray, ""], Float[AnyArray, ""]] | None


class Record(NamedTuple):
    """A row of the log: the fate of a lineage, which may be extant, and its trait's value then."""

    time: Float[AnyArray, ""]
    lineage: Int[AnyArray, ""]
    fate: Int[AnyArray, ""]
    value: Float[AnyArray, ""]


class Counts(NamedTuple):
    """What a finished run reports: its tree's counts, and the value at time 0."""

    n_extant: Int[AnyArray, ""]
    survivors: Int[AnyArray, ""]
    speciations: Int[AnyArray, ""]
    start: Float[AnyArray, ""]


def _carried(value: Array, time: Array, variance: Array | None) -> Float[Array, " number"]:
    """What a lineage carries: its trait's value at some time, and any `_Progress.variance` at that time.

    They are one array, which takes one read and one write.
    """
    return jnp.stack([value, time] if variance is None else [value, time, variance])


class _Progress(NamedTuple):
    """What the process keeps beside its pool.

    Attributes:
        unlogged: Once the run is over, how many extant lineages have no record yet. Until then it is 0.
        variance: That of a trait that has been followed since time 0, apart from random factors. A lineage's
            variance since its last step follows from it. None if the trait's rate does not change in time.
        shock: Within a step only: its normal draw.
    """

    unlogged: Int[Array, ""]
    variance: FloatScalar | None
    shock: FloatScalar | None = None


@dataclass(frozen=True)
class ContinuousProcess(ForwardProcess):
    """The birth-death process of a joint run with a continuous trait.

    Attributes:
        has_steady_variance: Whether the trait's rate has no modifiers but random factors.
    """

    has_steady_variance: bool

    def allocate(self, capacity: int) -> Lineage:
        return (
            super().allocate(capacity)._replace(carried=jnp.zeros((capacity, 3 - self.has_steady_variance)))
        )

    def start(self, params: ForwardParams, stream: Stream) -> tuple[State, Stream]:
        state, stream = super().start(params, stream)
        variance = None if self.has_steady_variance else jnp.float64(0)
        root = state.living.in_slot._replace(
            carried=_carried(params.trait.diffusion.start, jnp.float64(0), variance)
        )
        living = state.living._replace(in_slot=root, on_top=root, own=_Progress(jnp.int32(0), variance))
        return state._replace(living=living), stream

    def _steady_rates(self, params: ForwardParams, state: State) -> list[Array]:
        # The variance brings no event, so it must not keep a run going whose rates have faded.
        return [*super()._steady_rates(params, state)[:VARIANCE], jnp.float64(0)]

    def _paused(self, state: State) -> Array:
        return super()._paused(state) | (state.living.own.unlogged > 0)

    def _target(self, living: PyTree, buffers: Lineage, channel: Array, share: Array) -> tuple[Array, PyTree]:
        rate, slot = super()._target(living, buffers, channel, share)
        return rate, jnp.where(living.own.unlogged > 0, living.own.unlogged - 1, slot)

    def _value(
        self, params: ForwardParams, progress: _Progress, buffers: Lineage, slot: Array, time: Array
    ) -> Array:
        """The trait's value at this time, in the lineage in a slot."""
        numbers, (value, last_time, *last_variance) = params.trait.diffusion, get(buffers.carried, slot)
        length = time - last_time
        mean, share = transition(numbers, value, length)
        if progress.variance is None:
            variance = params.rates[VARIANCE].base * length * share**2
        else:
            # Only rounding can take it below 0.
            variance = jnp.maximum(progress.variance - last_variance[0] * _remembered(numbers, length), 0)
        if (factors := buffers.weight[VARIANCE]) is not None:
            variance = variance * get(factors, slot)
        assert progress.shock is not None
        return mean + jnp.sqrt(variance) * progress.shock

    def _kept(
        self,
        params: ForwardParams,
        living: PoolState,
        buffers: Lineage,
        rate: Array,
        slot: Array,
        time: Array,
        stream: Stream,
    ) -> tuple[Array, PoolState, Reading | None, Stream]:
        values = {UNNAMED: self._value(params, living.own, buffers, slot, time)}
        kept, readings, (share, stream) = jnp.bool_(True), [], uniform(stream)
        for index, links in enumerate(params.trait.links):
            factor, reading = links.thinned_factor(values)
            if reading is not None:
                kept &= (rate != index) | is_kept(share, factor, links.bound)
                readings.append(reading.only_if(rate == index))
        return kept, living, first_bad(readings), stream

    def _change(
        self, params: ForwardParams, living: PoolState, buffers: Lineage, event: LineageEvent, stream: Stream
    ) -> tuple[PoolState, Record, Array, Stream]:
        progress, jump = living.own, params.trait.diffusion.jump
        value = self._value(params, progress, buffers, event.slot, event.time)
        changed, record, logged, stream = super()._change(params, living, buffers, event, stream)
        values = [value, value]
        if jump is not None:
            jumps, stream = normal_pair(stream)
            values = [value + jnp.where(event.split, jump * x, 0) for x in jumps]
        first, second = (_carried(x, event.time, progress.variance) for x in values)
        in_slot, on_top = changed.in_slot, changed.on_top
        changed = changed._replace(
            in_slot=in_slot._replace(carried=select(event.remove, in_slot.carried, first)),
            on_top=on_top._replace(carried=select(event.split, second, on_top.carried)),
            own=progress,
        )
        is_extant = progress.unlogged > 0
        fate = jnp.where(is_extant, jnp.int8(EXTANT), record.fate)
        return changed, Record(record.time, record.lineage, fate, value), logged | is_extant, stream

    def apply(
        self, params: ForwardParams, state: State, buffers: Lineage, event: Event, stream: Stream
    ) -> Change:
        (shock, _), stream = normal_pair(stream)
        unlogged, variance = state.living.own[:2]
        if variance is not None:
            rate = self._steady_rate(params.rates[VARIANCE], state)
            variance = _variance_after(params.trait, variance, rate, event.start, event.time)
        state = state._replace(living=state.living._replace(own=_Progress(unlogged, variance, shock)))
        change = super().apply(params, state, buffers, event, stream)

        living, is_logging = change.state.living, unlogged > 0
        is_over = is_logging | (change.status == int(Status.COMPLETE))
        unlogged = jnp.where(is_logging, unlogged - 1, jnp.where(is_over, living.size, 0))
        status = jnp.where(unlogged > 0, RUNNING, jnp.where(is_over, int(Status.COMPLETE), change.status))
        living = living._replace(own=_Progress(unlogged, variance))
        return change._replace(state=change.state._replace(living=living), status=status)

    def summary(self, params: ForwardParams, state: State) -> PyTree:
        return Counts(*super().summary(params, state), params.trait.diffusion.start)


def _remembered(numbers: DiffusionParams, length: Array) -> Array | float:
    """The share of a trait's variance that the pull leaves after some time."""
    return 1.0 if numbers.pull is None else exp(-2 * numbers.pull * length)


def _variance_after(trait: ValueParams, variance: Array, rate: Array, start: Array, end: Array) -> Array:
    """The variance at the `end` of a step, in which the trait has had a `rate` times its `Exponential`."""
    numbers, (growth, origin), length = trait.diffusion, trait.exponential or (0.0, 0.0), end - start
    # What was gained a time `u` before the end has the weight `exp(-fading * u / length)`.
    fading = (growth + (0 if numbers.pull is None else 2 * numbers.pull)) * length
    highest, size = jnp.exp(growth * (end - origin) - jnp.minimum(fading, 0)), abs(fading)
    mean = highest * jnp.where(size < 1e-100, 1, -expm1(-size) / size)
    return variance * _remembered(numbers, length) + rate * length * mean
