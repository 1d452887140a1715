"""Draws the age of a tree with `n` sampled tips, under a flat prior and rates that depend on time alone.

The density of a stem age is the chance of `n` tips, `w * H**(n - 1) / F**2` in the terms of `reconstructed`.
Let the age run through an epoch. Whether times count from the origin or from the present, both `w` and the
slope of `F` then grow exponentially at the net rate. So `H**n` is uniform within the epoch, whose weight has
a closed form too.

A crown age has the density `w**2 * H**(n - 2) / F**4`. It is proposed like the stem age of `n / 2` tips, and
kept with a chance in proportion to `w * H**(n / 2 - 1) / F**2`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.process import RUNNING, Change, Process
from zombi_jax.engine.random import Stream, uniforms
from zombi_jax.engine.step import Event
from zombi_jax.engine.xla import get
from zombi_jax.errors import Status
from zombi_jax.inputs.checks import side_by_side
from zombi_jax.inputs.traced import namespace
from zombi_jax.rates.epochs import Skyline
from zombi_jax.species.reconstructed import LOG_RANGE, log_mean_growth, net_rate

_FLAT = 1e-8  # a relative change of `F - 1` that is too small to invert, and to change the density
_FAR = 1000  # an exponent of growth or decline past which no chance is left


class _Epoch(NamedTuple):
    """The ages that one epoch holds, or a table of all epochs. `odds` stands for `F - 1`.

    Attributes:
        start, span: The first of those ages, and their range.
        net: Birth less death.
        log_w, odds, slope: At the start: the logarithm of `w`, the odds, and their derivative.
        rest: `1 - net * odds / slope`, without cancellation.
        high, depth: The largest logarithm of `H**power` in the epoch, and how far below it the least is.
        is_flat: Whether `F` is constant, so that `w` alone gives the density.
        bound: The logarithm of the most that a crown's chance to be kept is in proportion to.
    """

    start: Float[AnyArray, "*epoch"]
    span: Float[AnyArray, "*epoch"]
    net: Float[AnyArray, "*epoch"]
    log_w: Float[AnyArray, "*epoch"]
    odds: Float[AnyArray, "*epoch"]
    slope: Float[AnyArray, "*epoch"]
    rest: Float[AnyArray, "*epoch"]
    high: Float[AnyArray, "*epoch"]
    depth: Float[AnyArray, "*epoch"]
    is_flat: Float[AnyArray, "*epoch"]
    bound: Float[AnyArray, "*epoch"]


class AgeParams(NamedTuple):
    """The parameters of one replicate: its epochs, the running sums of their weights, and `n` or `n / 2`."""

    epochs: _Epoch
    edges: Float[AnyArray, " epoch"]
    power: Float[AnyArray, ""]


def _log_shape(log_odds: Float[AnyArray, "..."], of_h: np.ndarray, of_f: int) -> np.ndarray:
    """The logarithm of `H**of_h / F**of_f`."""
    xp = namespace(log_odds, of_h)
    return -xp.where(of_h > 0, of_h * xp.logaddexp(0, -log_odds), 0) - of_f * xp.logaddexp(0, log_odds)


class _Growth(NamedTuple):
    """The logarithms of `F - 1` and of `w` for a tree of some age."""

    log_odds: np.ndarray
    log_w: np.ndarray

    def after(
        self, span: np.ndarray, birth: np.ndarray, net: np.ndarray, sampling: np.ndarray | None
    ) -> "_Growth":
        """The same for a tree that is older by `span`.

        That time is added at its present if the `sampling` there is given, and otherwise at its origin.
        """
        xp, exponent = namespace(span, birth, net, sampling, *self), net * span
        added = xp.log(birth * span) + log_mean_growth(exponent)
        if sampling is None:
            return _Growth(xp.logaddexp(self.log_odds, added + self.log_w), self.log_w + exponent)
        return _Growth(
            xp.logaddexp(self.log_odds + exponent, added + xp.log(sampling)), self.log_w + exponent
        )


def _at_starts(skyline: Skyline, sampling: np.ndarray, from_present: bool) -> _Growth:
    """The growth at the start of each epoch."""
    xp, net, spans = namespace(sampling, *skyline), net_rate(skyline.birth, skyline.death), skyline.spans
    growths = [_Growth(np.array([-np.inf]), xp.log(sampling))]
    for epoch in range(spans.shape[1] - 1):
        numbers = spans[:, epoch], skyline.birth[:, epoch], net[:, epoch]
        log_odds, log_w = growths[-1].after(*numbers, None if from_present else sampling)
        spared = xp.log1p(-skyline.pulses[:, epoch])
        growths.append(_Growth(log_odds if from_present else log_odds + spared, log_w + spared))
    return _Growth(*(side_by_side(each, axis=1) for each in zip(*growths, strict=True)))


def _log_bound(first: _Growth, last: _Growth, power: np.ndarray) -> np.ndarray:
    """A bound on the logarithm of `w * H**(power - 1) / F**2` in an epoch with these ends.

    It is the least of three. Both `w` and `w / F` are monotonic there, and what either leaves of the product
    has one peak. But in a long decline `w / F` vanishes just where `H` is greatest. It is linear in `H`,
    which bounds its product with half of the power of `H`.
    """
    xp = namespace(*first, *last, power)
    of_h, is_rising = xp.maximum(power - 1, 0), first.log_odds < last.log_odds
    low, high = (
        _Growth(*(xp.where(is_rising, *pair) for pair in zip(*ends, strict=True)))
        for ends in ((first, last), (last, first))
    )

    def peak(of_h: np.ndarray, of_f: int) -> np.ndarray:
        return _log_shape(xp.clip(xp.log(of_h / of_f), low.log_odds, high.log_odds), of_h, of_f)

    at_low, at_high = (each.log_w - xp.logaddexp(0, each.log_odds) for each in (low, high))
    gap = -xp.expm1(xp.logaddexp(0, -high.log_odds) - xp.logaddexp(0, -low.log_odds))
    # No `t * exp(-c * t)` is above `1 / (e * c)`.
    linear = xp.logaddexp(at_high, at_low - xp.fmax(1 + xp.log(gap * of_h / 2), 0))
    declining = linear + _log_shape(high.log_odds, of_h / 2, 0) + peak(of_h / 2, 1)
    monotonic = xp.maximum(at_low, at_high) + peak(of_h, 1), xp.maximum(low.log_w, high.log_w) + peak(of_h, 2)
    return xp.minimum(xp.minimum(*monotonic), declining)


@np.errstate(divide="ignore", over="ignore", invalid="ignore")
def age_params(
    skyline: Skyline, sampling: np.ndarray, n_extant: np.ndarray, crown: bool, from_present: bool
) -> AgeParams:
    """The parameters of the process, for a skyline that ends at the greatest age."""
    xp, birth, spans = namespace(sampling, n_extant, *skyline), skyline.birth, skyline.spans
    net, power = net_rate(birth, skyline.death), n_extant[:, None] / (1 + crown)
    first, at_present = (
        _at_starts(skyline, sampling, from_present),
        None if from_present else sampling[:, None],
    )
    # Ages at which `w` would underflow or `F` overflow have no chance, and are skipped.
    excess = xp.where(net > 0, -first.log_w, 0) if from_present else xp.where(net < 0, first.log_odds, 0)
    skipped = xp.clip((excess - LOG_RANGE) / abs(net), 0, spans)
    span = xp.minimum(spans - skipped, _FAR / abs(net))
    first = first.after(skipped, birth, net, at_present)
    last, odds = first.after(span, birth, net, at_present), xp.exp(first.log_odds)
    births = birth * (xp.exp(first.log_w) if at_present is None else at_present)
    slope = births if from_present else births + net * odds
    rest = (slope - net * odds if from_present else births) / slope

    log_range = xp.log(span) + log_mean_growth(net * span)
    is_flat = xp.log(abs(slope)) + log_range <= np.log(_FLAT) + first.log_odds
    ends = [_log_shape(each.log_odds, power, 0) for each in (first, last)]
    high, depth = xp.maximum(*ends), abs(ends[0] - ends[1])
    steep = high + xp.log(-xp.expm1(-depth)) - xp.log(power * abs(slope))
    flat = log_range + _log_shape(first.log_odds, power - 1, 2)
    bound = _log_bound(first, last, power) if crown else xp.zeros(1)
    weights = first.log_w + xp.where(is_flat, flat, steep) + bound
    weights = xp.where((span > 0) & (first.log_odds < 2 * LOG_RANGE) & (weights < np.inf), weights, -np.inf)
    edges = xp.exp(weights - weights.max(axis=1, keepdims=True)).cumsum(axis=1)
    start = skyline.starts + skipped
    columns = start, span, net, first.log_w, odds, slope, rest, high, depth, is_flat * 1.0, bound
    # An epoch without weight may have no numbers, but NaN would pass for a fault of the model.
    epochs = _Epoch(*(xp.where((weights > -np.inf) & ~xp.isnan(x), x, 0) for x in columns))
    return AgeParams(epochs, edges, power[:, 0])


@dataclass(frozen=True)
class AgeProcess(Process):
    """Proposes an age in each step, until it keeps one. That age is its state and its summary."""

    crown: bool

    @property
    def has_fixed_steps(self) -> bool:
        return True

    def start(self, params: AgeParams, stream: Stream) -> tuple[Array, Stream]:
        return jnp.float64(0), stream

    def propensities(self, params: AgeParams, state: Array, buffers: None) -> list[Array]:
        return []

    def horizon(self, params: AgeParams, state: Array, time: Array) -> Array:
        return time

    def apply(self, params: AgeParams, state: Array, buffers: None, event: Event, stream: Stream) -> Change:
        (pick, share, test), stream = uniforms(stream, 3)
        index = (params.edges[:-1] <= pick * params.edges[-1]).sum()
        epoch = jax.tree.map(lambda table: get(table, index), params.epochs)
        log_h = (epoch.high + jnp.log1p(share * jnp.expm1(-epoch.depth))) / params.power
        odds = jnp.where(epoch.is_flat, epoch.odds, 1 / jnp.expm1(-log_h))
        growth = epoch.net * (odds - epoch.odds) / epoch.slope
        declined = jnp.log(jnp.maximum(epoch.rest + epoch.net * odds / epoch.slope, 1e-300))
        exponent = jnp.where(growth > -0.5, jnp.log1p(growth), declined)
        whole = epoch.net * epoch.span
        flat = jnp.maximum(whole, 0) + jnp.log1p(share * jnp.expm1(-abs(whole)))
        exponent = jnp.where(epoch.is_flat, flat, exponent)
        age = epoch.start + jnp.clip(exponent / epoch.net, 0, epoch.span)
        status = jnp.int32(Status.COMPLETE)
        if self.crown:
            chance = epoch.log_w + exponent + _log_shape(jnp.log(odds), params.power - 1, 2) - epoch.bound
            status = jnp.where(jnp.log(test) > chance, RUNNING, status)
        return Change(age, stream, None, jnp.bool_(False), status)

    def summary(self, params: AgeParams, state: Array) -> Array:
        return state
