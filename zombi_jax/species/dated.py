"""Trees with exactly `n_extant` sampled tips and a given age, under rates that depend on time alone.

The extant tree comes from the closed forms of `reconstructed`. Its node ages are independent, so on the clock
`-log(H)` each of the splits still to come happens at rate 1. It falls on a uniform lineage.

The complete tree also has *unobserved* lineages, which leave no sampled tip. Each lineage of the extant tree
starts them at the rate `2 * birth * p0`. They split at the rate `birth * p0`, and die at `death / p0`. As
`p0` changes with time, these events are thinned. The splits of the extant tree are horizons, and have random
numbers of their own, so it is the same tree with and without the others.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, UInt64

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.elementary import expm1, log1p, minus_log
from zombi_jax.engine.process import RUNNING, Change
from zombi_jax.engine.random import Stream, as_uniform, next_word, uniforms, word_at
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.xla import get, select, when
from zombi_jax.errors import Status
from zombi_jax.inputs.traced import namespace
from zombi_jax.rates.epochs import Skyline
from zombi_jax.species.pool import Counts, Lineage, Pool, PoolProcess, PoolState, Record
from zombi_jax.species.process import BIRTH, DEATH, Cull
from zombi_jax.species.reconstructed import LOG_RANGE, descents, net_rate
from zombi_jax.trees.nodes import EXTINCT, SPECIATION, UNSAMPLED

_STRIDE = 1 / 8  # the largest share by which `p0` falls before the bound on deaths is renewed


class _Epoch(NamedTuple):
    """The numbers of an epoch, or a table of all epochs. Only a complete tree has the last five.

    Attributes:
        end: When it ends.
        anchor: The time to which the closed forms refer. It is `end`, unless survival underflows there.
        odds: `F - 1` at that time.
        slope: By how much `exp(net * (anchor - time))` grows with `F`.
        per_net: The inverse of the net rate, which is birth less death.
        birth, death: The rates.
        p0: The chance to leave no sampled tip, at the anchor.
        reach: The chance to leave one, over the net rate.
        hazard: That of the cull of unobserved lineages at its end.
    """

    end: Float[AnyArray, "*epoch"]
    anchor: Float[AnyArray, "*epoch"]
    odds: Float[AnyArray, "*epoch"]
    slope: Float[AnyArray, "*epoch"]
    per_net: Float[AnyArray, "*epoch"]
    birth: Float[AnyArray, "*epoch"] = None
    death: Float[AnyArray, "*epoch"] = None
    p0: Float[AnyArray, "*epoch"] = None
    reach: Float[AnyArray, "*epoch"] = None
    hazard: Float[AnyArray, "*epoch"] = None


class DatedParams(NamedTuple):
    """The parameters of one replicate. `clock` is `-log(H)` at the origin."""

    epochs: _Epoch
    total_time: Float[AnyArray, ""]
    clock: Float[AnyArray, ""]
    n_extant: Int[AnyArray, ""]
    max_lineages: Int[AnyArray, ""]


@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def dated_params(
    skyline: Skyline, sampling: np.ndarray, n_extant: np.ndarray, max_lineages: np.ndarray, complete: bool
) -> DatedParams:
    """The parameters of the process, for a skyline that ends at the present."""
    at_ends, origin = descents(skyline, sampling)
    xp, (ends, birth, death, pulses) = namespace(*at_ends, *skyline), skyline
    net = net_rate(birth, death)
    skipped = xp.where(net > 0, xp.maximum(-LOG_RANGE - at_ends.log_survival, 0), 0)
    survival = xp.exp(at_ends.log_survival + skipped)
    slope = net / xp.maximum(birth * survival * xp.exp(at_ends.log_f), 1e-200)
    epochs = _Epoch(ends, ends - skipped / net, xp.expm1(at_ends.log_f), slope, 1 / net)
    if complete:
        hazard = xp.where(pulses > 0, -xp.log1p(-xp.minimum(pulses / at_ends.p0, 1)), 0)
        hazard = xp.where(ends < ends[:, -1:], hazard, np.inf)
        epochs = _Epoch(*epochs[:5], birth, death, at_ends.p0, survival / net, hazard)
    if ends.shape[1] == 1:
        epochs = jax.tree.map(lambda table: table[:, 0], epochs)
    return DatedParams(epochs, ends[:, -1], -origin.log_h, n_extant, max_lineages)


class _Split(NamedTuple):
    """The next split of the extant tree: its `clock`, and its `time`, which is infinite in a later epoch."""

    clock: Float[Array, ""]
    time: Float[Array, ""]


class _State(NamedTuple):
    """The state of a tree.

    Attributes:
        living: The pool. Its first `n_extant` slots are for the extant tree, and the unobserved lineages
            follow.
        pending: How many splits the extant tree has yet to make.
        key: The seed of its random numbers.
        epoch: The index of the current epoch, or None if there is only one.
        p0, cull: The current chance to leave no sampled tip, and the cull. None without unobserved lineages.
    """

    living: PoolState
    pending: Int[Array, ""]
    key: UInt64[Array, ""]
    split: _Split
    epoch: Int[AnyArray, ""]
    p0: Float[AnyArray, ""]
    cull: Cull | None

    def observed(self, params: DatedParams) -> Array:
        return params.n_extant - self.pending

    def unobserved(self, params: DatedParams) -> Array:
        return self.living.size - params.n_extant


def _epoch_of(params: DatedParams, index: Int[AnyArray, ""]) -> _Epoch:
    return params.epochs if index is None else jax.tree.map(lambda table: get(table, index), params.epochs)


def _next_split(params: DatedParams, state: _State, draws: Bool[AnyArray, ""], now: Array) -> _Split:
    """The split to come, as the current epoch places it. It is a new one if `draws`."""
    epoch, left = _epoch_of(params, state.epoch), state.pending
    wait = minus_log(as_uniform(word_at(state.key, 2 * left))) / jnp.maximum(left, 1)
    clock = state.split.clock + jnp.where(draws, wait, 0)
    excess = 1 / expm1(jnp.minimum(clock, 2 * LOG_RANGE)) - epoch.odds
    time = jnp.clip(epoch.anchor - log1p(excess * epoch.slope) * epoch.per_net, now, epoch.end)
    return _Split(clock, jnp.where((excess >= 0) & (left > 0), time, jnp.inf))


def _p0(epoch: _Epoch, time: Array) -> Array:
    """The chance that a lineage at this time leaves no sampled tip."""
    exponent = net_rate(epoch.birth, epoch.death) * jnp.maximum(epoch.anchor - time, 0)
    weight = epoch.reach * expm1(jnp.minimum(exponent, 2 * LOG_RANGE))
    return (epoch.p0 + epoch.death * weight) / (1 + epoch.birth * weight)


class _Bounds(NamedTuple):
    """The least and the most that `p0` can be until the next horizon, and whether it falls steeply.

    Within an epoch `p0` is monotonic, and concave if it falls. It may fall to 0, so a steep fall is followed
    in strides, during which it stays above its chord.
    """

    least: Float[Array, ""]
    most: Float[Array, ""]
    is_steep: Bool[Array, ""]

    @staticmethod
    def of(epoch: _Epoch, p0: Array) -> "_Bounds":
        is_steep = epoch.p0 < (1 - _STRIDE) * p0
        least = jnp.where(is_steep, p0 + _STRIDE * (epoch.p0 - p0), jnp.minimum(p0, epoch.p0))
        return _Bounds(jnp.maximum(least, 1e-200), jnp.maximum(p0, epoch.p0), is_steep)


@dataclass(frozen=True)
class DatedProcess(PoolProcess):
    """The process described above. If it is `complete`, its channels propose a birth and a death."""

    crown: bool
    complete: bool
    pool: Pool = Pool(crown=False)  # noqa: RUF009

    def start(self, params: DatedParams, stream: Stream) -> tuple[_State, Stream]:
        living, stream = self.pool.start((), stream)
        key, stream = next_word(stream)
        zero, origin = jnp.int32(0), jnp.float64(0)
        state = _State(
            living=living._replace(size=params.n_extant),
            pending=params.n_extant - 1,
            key=key,
            split=_Split(params.clock, origin),
            epoch=zero if params.epochs.end.ndim else None,
            p0=None,
            cull=None,
        )
        if self.complete:
            state = state._replace(p0=_p0(_epoch_of(params, state.epoch), origin), cull=Cull.idle())
        return state if self.crown else state._replace(split=_next_split(params, state, True, origin)), stream

    def propensities(self, params: DatedParams, state: _State, buffers: Lineage) -> list[Array]:
        if not self.complete:
            return []
        epoch, unobserved = _epoch_of(params, state.epoch), state.unobserved(params)
        bounds = _Bounds.of(epoch, state.p0)
        births = (2 * state.observed(params) + unobserved) * epoch.birth * bounds.most
        return [births, unobserved * epoch.death / bounds.least]

    def horizon(self, params: DatedParams, state: _State, time: Array) -> Array:
        epoch = _epoch_of(params, state.epoch)
        if state.cull is None:
            return jnp.minimum(state.split.time, epoch.end)
        strides = _Bounds.of(epoch, state.p0).is_steep & (state.unobserved(params) > 0)
        end = jnp.where(strides, time + _STRIDE * (epoch.end - time), epoch.end)
        return jnp.where(state.cull.unvisited > 0, time, jnp.minimum(state.split.time, end))

    def apply(
        self, params: DatedParams, state: _State, buffers: Lineage, event: Event, stream: Stream
    ) -> Change:
        cull, epoch = state.cull, _epoch_of(params, state.epoch)
        observed, unobserved = state.observed(params), state.unobserved(params)
        arrives = (event.channel == HORIZON) & (True if cull is None else cull.unvisited == 0)
        splits = arrives & (event.time >= state.split.time)
        ends = arrives & ~splits & (event.time >= epoch.end)
        over = ends & (epoch.end >= params.total_time)
        state = state._replace(pending=state.pending - splits)
        if state.epoch is not None:
            state = state._replace(epoch=state.epoch + (ends & ~over))
        share = as_uniform(word_at(state.key, 2 * state.pending + 1))
        slot = (share * observed).astype(jnp.int32)
        born = dies = swaps = jnp.bool_(False)
        fate = jnp.int8(SPECIATION)
        if cull is None:
            split = _next_split(params, state, splits, event.time)
        else:
            split = when(splits | ends, lambda _: _next_split(params, state, splits, event.time), state.split)
            (share, test), stream = uniforms(stream, 2)
            p0, bounds = _p0(_epoch_of(params, state.epoch), event.time), _Bounds.of(epoch, state.p0)
            born = (event.channel == BIRTH) & (test * bounds.most < p0)
            culled, victim = cull.victim(event.exponential)
            dies = culled | (event.channel == DEATH) & (test * p0 < bounds.least)
            # A lineage of the extant tree has two places in this pick, one for each side of its new sister.
            places = jnp.where(event.channel == BIRTH, 2 * observed, 0)
            place = (share * (places + unobserved)).astype(jnp.int32)
            other = jnp.where(
                place < places, place >> 1, params.n_extant + jnp.where(culled, victim, place - places)
            )
            slot = jnp.where(born | dies, other, slot)
            swaps = born & (place < places) & (place & 1 == 1)
            fate = jnp.where(dies, jnp.where(cull.final, UNSAMPLED, EXTINCT), fate).astype(jnp.int8)
            cull = cull.past(culled, victim).opened(ends, epoch.hazard, unobserved, over)
            state, over = state._replace(p0=p0, cull=cull), cull.final & (cull.unvisited == 0)

        living, lineage, stream = self.pool.change(
            state.living, buffers, slot, splits | born, dies, (), stream
        )
        in_slot, on_top = select(swaps, (living.on_top, living.in_slot), (living.in_slot, living.on_top))
        top = jnp.where(splits, observed, living.top)
        living = living._replace(size=living.size - splits, top=top, in_slot=in_slot, on_top=on_top)
        state = state._replace(living=living, split=split)
        status = jnp.where(over, int(Status.COMPLETE), RUNNING)
        is_large = jnp.maximum(self.observe(state), params.n_extant) > params.max_lineages
        status = jnp.where(is_large, int(Status.SIZE_LIMIT), status)
        return Change(state, stream, Record(event.time, lineage.id, fate), splits | born | dies, status)

    def observe(self, state: _State) -> Array:
        return state.living.size - state.pending

    def summary(self, params: DatedParams, state: _State) -> Counts:
        unsampled = 0 if state.cull is None else state.cull.unsampled
        return Counts(state.observed(params), self.observe(state) + unsampled, state.living.next_id >> 1)
