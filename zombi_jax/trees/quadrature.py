"""The mean of a user's curve over intervals of time, to within rounding.

Each interval is crossed from left to right in *panels*, with the Clenshaw-Curtis rule of 17 points. The last
two Chebyshev coefficients of a panel bound its error. If that is too large the panel is tried again with less
width, and otherwise the next is wider. So a kink or a jump costs some dozens of panels, and no precision.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, PyTree
from numpy.polynomial import chebyshev

from zombi_jax.engine.aliases import AnyArray, FloatScalar
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.thinning import Reading
from zombi_jax.engine.xla import select
from zombi_jax.errors import LimitError
from zombi_jax.inputs.traced import in_jax, namespace

MAX_PANELS = 2**18  # that are tried on one interval
TOLERANCE = 1e-13  # the error of a panel, as a share of the interval's length times the highest value so far
_PATIENCE, _EASY = 2**12, 2**8  # panels; a kink or a jump takes fewer than the second
_BLOCK, _TURNS = 512, 4  # the intervals that the host takes at a time, and the most panels of each
EARLIEST = 1e-300  # stands for time 0, at which a curve such as sin(t) / t has no value

_POINTS = chebyshev.chebpts2(17)
_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_POINTS, len(_POINTS) - 1))
_WEIGHTS = chebyshev.chebval(1, chebyshev.chebint(_COEFFICIENTS, lbnd=-1)) / 2

# From the numbers of one interval and a time: the value, and the reading of the curves that it is made of.
Integrand: TypeAlias = Callable[[PyTree, FloatScalar], tuple[FloatScalar, Reading]]


class _Interval(NamedTuple):
    """An interval. `widest` and `noise` are those of `mean_of`, but the first as a share of its length."""

    numbers: PyTree
    start: Float[AnyArray, "*interval"]
    end: Float[AnyArray, "*interval"]
    widest: Float[AnyArray, "*interval"]
    noise: Float[AnyArray, "*interval"]


class _Progress(NamedTuple):
    """How far an interval has been crossed. Places and widths are shares of its length.

    Attributes:
        at, width: Where the next panel starts, and how wide it is.
        total, peak: The integral and the highest value so far.
        panels: How many have been tried.
        time: A time at which a curve had a bad value, or NaN.
    """

    at: Float[AnyArray, "*interval"]
    width: Float[AnyArray, "*interval"]
    total: Float[AnyArray, "*interval"]
    peak: Float[AnyArray, "*interval"]
    panels: Int[AnyArray, "*interval"]
    time: Float[AnyArray, "*interval"]

    @property
    def mean(self) -> Float[AnyArray, "*interval"]:
        """That of the interval, or NaN if it has not been crossed."""
        return namespace(self.at).where((self.at < 1) | (self.time == self.time), np.nan, self.total)

    @property
    def is_busy(self) -> Bool[AnyArray, "*interval"]:
        # One that is behind the pace at which it could finish is given up early.
        has_hope = (self.panels < MAX_PANELS) & (self.panels < 2 * _PATIENCE + MAX_PANELS * self.at)
        return (self.at < 1) & has_hope & (self.time != self.time)


def _panel(function: Integrand, interval: _Interval, done: _Progress) -> _Progress:
    """Try one panel on each of some intervals."""
    width = jnp.minimum(done.width, 1 - done.at)
    times = interval.start + (done.at + width * (1 + _POINTS[:, None]) / 2) * (interval.end - interval.start)
    times = jnp.maximum(jnp.minimum(times, interval.end), EARLIEST)
    values, readings = jax.vmap(jax.vmap(function), (None, 0))(interval.numbers, times)

    def weighted(weights: np.ndarray) -> Array:
        # A reduction would round differently for different numbers of intervals.
        return sum((weight * row for weight, row in zip(weights, values, strict=True)), jnp.float64(0))

    peak, error = (
        jnp.maximum(done.peak, values.max(axis=0)),
        sum(abs(weighted(x)) for x in _COEFFICIENTS[-2:]),
    )
    # A loose bound overstates the noise, and would let a kink pass. So it counts in full as a last resort.
    noise = jnp.where(done.panels < _PATIENCE, jnp.minimum(interval.noise, TOLERANCE), interval.noise)
    is_good = ~(error * width > TOLERANCE * peak) | (error <= noise)
    after = _Progress(
        jnp.where(is_good, jnp.where(width < 1 - done.at, done.at + width, 1), done.at),
        jnp.where(is_good, jnp.minimum(2 * width, interval.widest), width / 4),
        jnp.where(is_good, done.total + width * weighted(_WEIGHTS), done.total),
        peak,
        done.panels + 1,
        jnp.nanmin(jnp.where(readings.is_valid, jnp.nan, times), axis=0),
    )
    return select(done.is_busy, after, done)


@partial(jax.jit, static_argnums=(0, 1))
def _crossed(function: Integrand, turns: int, interval: _Interval, done: _Progress) -> _Progress:
    """The progress after at most so many more panels."""
    return lax.while_loop(
        lambda carry: (carry[0] < turns) & carry[1].is_busy.any(),
        lambda carry: (carry[0] + 1, _panel(function, interval, carry[1])),
        (0, done),
    )[1]


def _taken(table: PyTree, rows: np.ndarray | int) -> PyTree:
    return jax.tree.map(lambda column: column[rows], table)


def _advance(function: Integrand, intervals: _Interval, done: _Progress, busy: np.ndarray) -> None:
    """Try some more panels on the intervals `busy`, in blocks of one size. It writes to `done`."""
    for rows in np.resize(busy, (-(-len(busy) // _BLOCK), _BLOCK)):
        after = _crossed(function, _TURNS, *_taken((intervals, done), rows))
        for column, new in zip(done, after, strict=True):
            column[rows] = new


def _on_host(
    function: Integrand, intervals: _Interval, done: _Progress, ids: np.ndarray | None
) -> np.ndarray:
    """The means, in rounds. Each takes only the intervals that are not over."""
    busy = np.argsort(done.width)  # a block takes as many turns as its longest interval
    while len(busy):
        # Hard intervals go block by block, so that a curve that is too rough is refused soon.
        some = busy[:_BLOCK] if done.panels[busy[0]] > _EASY else busy
        _advance(function, intervals, done, some)
        for row in some[~np.isnan(done.time[some])][:1]:
            reading = function(_taken(intervals.numbers, row), jnp.float64(done.time[row]))[1]
            reading.require_valid(None if ids is None else ids[row : row + 1])
        own = _taken(done, some)
        for row in some[~own.is_busy & np.isnan(own.mean)][:1]:
            raise LimitError(
                f"a curve is too rough to integrate from time {intervals.start[row]:.6g} to "
                f"{intervals.end[row]:.6g} in {MAX_PANELS:,} pieces; smooth it, compute it in float64, "
                "or give OnTime a schedule"
            )
        if not own.is_busy.all():
            busy = np.concatenate([some[own.is_busy], busy[len(some) :]])
    return done.total


def _begun(intervals: _Interval, xp: ModuleType) -> tuple[_Interval, _Progress]:
    """The intervals with an entry for each in all their numbers, and their progress before any panel."""
    widest = xp.asarray(intervals.widest)
    at, total, peak, panels = (xp.zeros(widest.shape, kind) for kind in (float, float, float, np.int32))
    done = _Progress(at, widest.copy(), total, peak, panels, at + np.nan)
    return jax.tree.map(lambda column: xp.broadcast_to(column, widest.shape), intervals), done


def easy_means(
    function: Integrand,
    numbers: PyTree,
    start: Float[np.ndarray, " interval"],
    end: Float[np.ndarray, " interval"],
    noise: float,
) -> Float[np.ndarray, " interval"]:
    """As `mean_of`, but NaN on an interval that has a bad value or needs many panels."""
    intervals, done = _begun(_Interval(numbers, start, end, np.ones(len(start)), np.asarray(noise)), np)
    with on_host():
        for _ in range(_EASY // _TURNS):
            _advance(function, intervals, done, np.flatnonzero(done.is_busy))
    return done.mean


def mean_of(
    function: Integrand,
    numbers: PyTree,
    start: Float[np.ndarray, " interval"],
    end: Float[np.ndarray, " interval"],
    widest: Float[np.ndarray, " #interval"],
    noise: Float[np.ndarray, " #interval"] | float = 0.0,
    ids: Int[np.ndarray, " interval"] | None = None,
) -> Float[np.ndarray, " interval"]:
    """The mean of a function that is not negative from each `start` to its `end`.

    A curve with a bad value raises an error. If JAX traces the arguments, its mean is NaN.

    Args:
        function: It must be hashable, since it selects a compiled program.
        numbers: A pytree of arrays with an entry for each interval, or one for all.
        widest: The longest time that one panel may cover. A spike under a tenth of that may go unseen.
        noise: The rounding error of the function's values, if it is not in proportion to them.
        ids: The replicate of each interval, for the error.
    """
    is_jax = in_jax(start, end, widest, *jax.tree.leaves(numbers))
    xp = jnp if is_jax else np
    widest = xp.where(widest < end - start, widest / xp.where(end > start, end - start, 1), 1)
    intervals, done = _begun(_Interval(numbers, start, end, widest, xp.asarray(noise)), xp)
    if is_jax:
        return _crossed(function, MAX_PANELS, intervals, done).mean
    with on_host():
        return _on_host(function, intervals, done, ids)
