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
from zombi_jax.engine.scores import ScoreTerms
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.xla import get, select, when
from zombi_jax.errors import Status
from zombi_jax.inputs.traced import namespace
from zombi_jax.rates.epochs import Skyline
from zombi_jax.species.pool import Counts, Lineage, Pool, PoolProcess, PoolState, Record
from zombi_jax.species.process import BIRTH, DEATH, Cull, LineageEvent
from zombi_jax.species.reconstructed import LOG_RANGE, descents, net_rate
from zombi_jax.trees.nodes import EXTINCT, SPECIATION, UNSAMPLED

_TINY = 1e-200  # stands for 0 in a divisor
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
    slope = net / xp.maximum(birth * survival * xp.exp(at_ends.log_f), _TINY)
    epochs = _Epoch(ends, ends - skipped / net, xp.expm1(at_ends.log_f), slope, 1 / net)
    if complete:
        hazard = xp.where(pulses > 0, -xp.log1p(-xp.minimum(pulses / at_ends.p0, 1)), 0)
        hazard = xp.where(ends < ends[:, -1:], hazard, np.inf)
        epochs = _Epoch(*epochs[:5], birth, death, at_ends.p0, survival / net, hazard)
    if ends.shape[1] == 1:
        epochs = jax.tree.map(lambda table: table[:, 0], epochs)
    return DatedParams(epochs, ends[:, -1], -origin.log_h, n_extant, max_lineages)


class _Splits(NamedTuple):
    """The splits of the extant tree that are still to come.

    Each stage of a split is worked out a step before the next needs it, so that the processor need not wait.

    Attributes:
        pending: How many there are.
        clock, odds: `-log(H)` and `F - 1` at the next one.
        wait: How far the clock then runs to the one after it.
    """

    pending: Int[Array, ""]
    clock: Float[Array, ""]
    odds: Float[Array, ""]
    wait: Float[Array, ""]

    def following(self, key: UInt64[Array, ""]) -> "_Splits":
        """The same, once the next split is made."""
        pending, clock = self.pending - 1, self.clock + self.wait
        odds = 1 / expm1(jnp.minimum(clock, 2 * LOG_RANGE))
        return _Splits(pending, clock, odds, _wait(key, pending - 1))

    def is_due(self, epoch: _Epoch) -> Bool[Array, ""]:
        """Whether the next split falls in the current epoch."""
        return (self.odds >= epoch.odds) & (self.pending > 0)

    def horizon(self, epoch: _Epoch, now: Array) -> Float[Array, ""]:
        """The time of the next split, or the end of the current epoch if that comes first."""
        time = epoch.anchor - log1p((self.odds - epoch.odds) * epoch.slope) * epoch.per_net
        time = jnp.where(self.odds < jnp.inf, jnp.clip(time, now, epoch.end), now)
        return jnp.where(self.is_due(epoch), time, epoch.end)


def _wait(key: UInt64[Array, ""], pending: Array) -> Float[Array, ""]:
    """How far the clock runs to the first of so many splits."""
    return minus_log(as_uniform(word_at(key, 2 * pending))) / jnp.maximum(pending, 1)


def _p0(epoch: _Epoch, time: Array) -> Array:
    """The chance that a lineage at this time leaves no sampled tip."""
    exponent = net_rate(epoch.birth, epoch.death) * jnp.maximum(epoch.anchor - time, 0)
    weight = epoch.reach * expm1(jnp.minimum(exponent, 2 * LOG_RANGE))
    return (epoch.p0 + epoch.death * weight) / (1 + epoch.birth * weight)


class _Window(NamedTuple):
    """The time up to the next horizon, with the least and the most that `p0` can be in it.

    Within an epoch `p0` is monotonic. If it falls it is concave, and so stays above its chord. It may fall to
    0, so a window that has unobserved lineages covers only a stride of a steep fall.
    """

    end: Float[Array, ""]
    is_stride: Bool[Array, ""]
    least: Float[Array, ""]
    most: Float[Array, ""]

    @staticmethod
    def of(epoch: _Epoch, now: Array, planned: Array, p0: Array, unobserved: Array) -> "_Window":
        """The window from now, with this `p0`. It ends no later than the `planned` horizon."""
        left, is_steep = epoch.end - now, epoch.p0 < (1 - _STRIDE) * p0
        is_long = is_steep & (planned - now > _STRIDE * left)
        is_stride = is_long & (unobserved > 0)
        end = jnp.where(is_stride, now + _STRIDE * left, planned)
        least = p0 + jnp.minimum(epoch.p0 - p0, 0) * ((end - now) / jnp.maximum(left, _TINY))
        # With no bound from below, a birth is never sure, and so it opens a new window.
        least = jnp.maximum(jnp.where(is_long & ~is_stride, 0, least), _TINY)
        return _Window(end, is_stride, least, jnp.maximum(p0, epoch.p0))


class _State(NamedTuple):
    """The state of a tree. Only a complete tree has a window and a cull.

    Attributes:
        living: The pool. Its first `n_extant` slots are for the extant tree, and the unobserved lineages
            follow.
        key: The seed of the extant tree's random numbers.
        epoch: The index of the current epoch, or None if there is only one.
    """

    living: PoolState
    key: UInt64[Array, ""]
    splits: _Splits
    epoch: Int[AnyArray, ""]
    window: _Window | None
    cull: Cull | None

    def counts(self, params: DatedParams) -> tuple[Array, Array]:
        """The numbers of living lineages that are in the extant tree, and that are unobserved."""
        return params.n_extant - self.splits.pending, self.living.size - params.n_extant


def _epoch_of(params: DatedParams, index: Int[AnyArray, ""]) -> _Epoch:
    return params.epochs if index is None else jax.tree.map(lambda table: get(table, index), params.epochs)


@dataclass(frozen=True)
class DatedProcess(PoolProcess):
    """The extant tree alone. It has no channels, and each step makes a split or ends an epoch."""

    crown: bool
    pool: Pool = Pool(crown=False)  # noqa: RUF009

    def start(self, params: DatedParams, stream: Stream) -> tuple[_State, Stream]:
        living, stream = self.pool.start((), stream)
        key, stream = next_word(stream)
        # The origin counts as a split at infinite odds, which only a crown makes.
        pending = params.n_extant - self.crown
        splits = _Splits(pending, params.clock, jnp.float64(jnp.inf), _wait(key, pending - 1))
        splits = splits if self.crown else splits.following(key)
        epoch = jnp.int32(0) if params.epochs.end.ndim else None
        return _State(living._replace(size=params.n_extant), key, splits, epoch, None, None), stream

    def propensities(self, params: DatedParams, state: _State, buffers: Lineage) -> list[Array]:
        return []

    def horizon(self, params: DatedParams, state: _State, time: Array) -> Array:
        return state.splits.horizon(_epoch_of(params, state.epoch), time)

    def _arrive(
        self, params: DatedParams, state: _State, splits: Array, moves_on: Array
    ) -> tuple[_Splits, Int[AnyArray, ""], Array]:
        """The splits and the epoch after a horizon, and the slot that a split there falls on."""
        share = as_uniform(word_at(state.key, 2 * state.splits.pending + 1))
        return (
            select(splits, state.splits.following(state.key), state.splits),
            None if state.epoch is None else state.epoch + moves_on,
            (share * state.counts(params)[0]).astype(jnp.int32),
        )

    def _changed(
        self, params: DatedParams, state: _State, buffers: Lineage, event: LineageEvent, stream: Stream
    ) -> tuple[PoolState, Record]:
        """The pool after an event, and its record. An event without a rate is one of the extant tree."""
        living, lineage, _ = self.pool.change(
            state.living, buffers, event.slot, event.split, event.remove, (), stream
        )
        is_observed = event.split & (event.rate == HORIZON)
        top = jnp.where(is_observed, state.counts(params)[0], living.top)
        return living._replace(size=living.size - is_observed, top=top), Record(
            event.time, lineage.id, event.fate
        )

    def _status(self, params: DatedParams, state: _State, over: Array) -> Array:
        is_large = jnp.maximum(self.observe(state), params.n_extant) > params.max_lineages
        return jnp.where(is_large, int(Status.SIZE_LIMIT), jnp.where(over, int(Status.COMPLETE), RUNNING))

    def apply(
        self, params: DatedParams, state: _State, buffers: Lineage, event: Event, stream: Stream
    ) -> Change:
        epoch = _epoch_of(params, state.epoch)
        splits, is_last = state.splits.is_due(epoch), epoch.end >= params.total_time
        following, index, slot = self._arrive(params, state, splits, ~splits & ~is_last)
        change = LineageEvent(event.time, event.channel, slot, splits, jnp.bool_(False), jnp.int8(SPECIATION))
        living, record = self._changed(params, state, buffers, change, stream)
        state = state._replace(living=living, splits=following, epoch=index)
        return Change(state, stream, record, splits, self._status(params, state, ~splits & is_last))

    def observe(self, state: _State) -> Array:
        return state.living.size - state.splits.pending

    def summary(self, params: DatedParams, state: _State) -> Counts:
        unsampled = 0 if state.cull is None else state.cull.unsampled
        return Counts(state.counts(params)[0], self.observe(state) + unsampled, state.living.next_id >> 1)


@dataclass(frozen=True)
class CompleteDatedProcess(DatedProcess):
    """The complete tree. Its two channels propose a birth and a death of an unobserved lineage."""

    def start(self, params: DatedParams, stream: Stream) -> tuple[_State, Stream]:
        state, stream = super().start(params, stream)
        # The first step ends this empty window, and opens a true one.
        window = _Window(jnp.float64(0), jnp.bool_(True), jnp.float64(1), jnp.float64(0))
        return state._replace(window=window, cull=Cull.idle()), stream

    def propensities(self, params: DatedParams, state: _State, buffers: Lineage) -> list[Array]:
        assert state.window is not None
        epoch, (observed, unobserved) = _epoch_of(params, state.epoch), state.counts(params)
        births = (2 * observed + unobserved) * (epoch.birth * state.window.most)
        return [births, unobserved * (epoch.death / state.window.least)]

    def score_terms(self, params: DatedParams, state: _State, event: Event, change: Change) -> ScoreTerms:
        """Those of the model without its condition, whose likelihood differs only by a constant factor."""
        epoch, count = _epoch_of(params, state.epoch), self.observe(state)
        channel = jnp.where(change.record.fate == SPECIATION, BIRTH, event.channel)
        channel = jnp.where(change.logged & (event.time > 0), channel, HORIZON)  # the crown is no event
        return ScoreTerms(
            channel, [count * epoch.birth, count * epoch.death], state.epoch, jnp.size(params.epochs.end)
        )

    def horizon(self, params: DatedParams, state: _State, time: Array) -> Array:
        assert state.window is not None and state.cull is not None
        return jnp.where(state.cull.unvisited > 0, time, state.window.end)

    def apply(
        self, params: DatedParams, state: _State, buffers: Lineage, event: Event, stream: Stream
    ) -> Change:
        window, cull = state.window, state.cull
        assert window is not None and cull is not None
        epoch, (observed, unobserved) = _epoch_of(params, state.epoch), state.counts(params)
        is_birth, is_death = event.channel == BIRTH, event.channel == DEATH
        arrives = (event.channel == HORIZON) & (cull.unvisited == 0)
        splits = arrives & ~window.is_stride & state.splits.is_due(epoch)
        ends, is_last = arrives & ~window.is_stride & ~splits, epoch.end >= params.total_time
        (share, test), stream = uniforms(stream, 2)
        culled, victim = cull.victim(event.exponential)
        # A lineage of the extant tree has two places in this pick, one for each side of its new sister.
        places = jnp.where(is_birth, 2 * observed, 0)
        place = jnp.where(culled, victim, (share * (places + unobserved)).astype(jnp.int32))
        slot = jnp.where(place < places, place >> 1, params.n_extant + place - places)

        def looked_closer(_: object) -> tuple[Array, _Window, _Splits, Int[AnyArray, ""], Array]:
            following, index, split_slot = self._arrive(params, state, splits, ends & ~is_last)
            epoch = _epoch_of(params, index)
            p0, planned = _p0(epoch, event.time), following.horizon(epoch, event.time)
            is_kept = jnp.where(is_birth, test * window.most < p0, test * p0 < window.least)
            renewed = _Window.of(epoch, event.time, planned, p0, unobserved + (is_birth & is_kept))
            return is_kept, renewed, following, index, jnp.where(splits, split_slot, slot)

        # Most proposals are kept whatever `p0` is within its bounds, and leave the window as it is.
        is_kept = test * window.most < window.least
        is_kept, renewed, following, index, slot = when(
            arrives | (is_birth | is_death) & ~is_kept,
            looked_closer,
            (is_kept, window, state.splits, state.epoch, slot),
        )
        split, dies = splits | is_birth & is_kept, culled | is_death & is_kept
        fate = jnp.where(split, SPECIATION, jnp.where(cull.final, UNSAMPLED, EXTINCT)).astype(jnp.int8)
        slot = jnp.where(split | dies, slot, 0)
        change = LineageEvent(event.time, event.channel, slot, split, dies, fate)
        living, record = self._changed(params, state, buffers, change, stream)
        swaps = split & (place < places) & (place & 1 == 1)
        in_slot, on_top = select(swaps, (living.on_top, living.in_slot), (living.in_slot, living.on_top))
        cull = cull.past(culled, victim).opened(ends, epoch.hazard, unobserved, ends & is_last)
        living = living._replace(in_slot=in_slot, on_top=on_top)
        state = _State(living, state.key, following, index, renewed, cull)
        status = self._status(params, state, cull.final & (cull.unvisited == 0))
        return Change(state, stream, record, split | dies, status)
