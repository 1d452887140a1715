"""The mean of a user's curve over intervals of time, to within rounding.

Each interval is crossed from left to right in *panels*, with the Clenshaw-Curtis rule of 17 points. The last
two Chebyshev coefficients of a panel bound its error. If that is too large the panel is tried again with less
width, and otherwise the next is wider. So a kink or a jump costs some dozens of panels, and no precision.
"""

from collections.abc import Callable
from functools import partial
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
from zombi_jax.inputs.traced import in_jax

MAX_PANELS = 2**18  # that are tried on one interval
_TOLERANCE = 1e-13  # the error of a panel, as a share of the interval's length times the highest value so far
_BLOCK, _TURNS = 512, 4  # the intervals that the host takes at a time, and the most panels of each
_EARLIEST = 1e-300  # stands for time 0, at which a curve such as sin(t) / t has no value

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
    def is_busy(self) -> Bool[AnyArray, "*interval"]:
        return (self.at < 1) & (self.panels < MAX_PANELS) & (self.time != self.time)


def _panel(function: Integrand, interval: _Interval, done: _Progress) -> _Progress:
    """Try one panel on each of some intervals."""
    width = jnp.minimum(done.width, 1 - done.at)
    times = interval.start + (done.at + width * (1 + _POINTS[:, None]) / 2) * (interval.end - interval.start)
    times = jnp.maximum(jnp.minimum(times, interval.end), _EARLIEST)
    values, readings = jax.vmap(jax.vmap(function), (None, 0))(interval.numbers, times)

    def weighted(weights: np.ndarray) -> Array:
        # A reduction would round differently for different numbers of intervals.
        return sum((weight * row for weight, row in zip(weights, values, strict=True)), jnp.float64(0))

    peak, error = (
        jnp.maximum(done.peak, values.max(axis=0)),
        sum(abs(weighted(x)) for x in _COEFFICIENTS[-2:]),
    )
    is_good = ~(error * width > _TOLERANCE * peak) | (error <= interval.noise)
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


def _on_host(
    function: Integrand, intervals: _Interval, done: _Progress, ids: np.ndarray | None
) -> np.ndarray:
    """The means, in rounds. Each takes only the intervals that are not over, in blocks of one size."""
    busy = np.argsort(done.width)  # a block takes as many turns as its longest interval
    while len(busy):
        for rows in np.resize(busy, (-(-len(busy) // _BLOCK), _BLOCK)):
            for column, new in zip(
                done, _crossed(function, _TURNS, *_taken((intervals, done), rows)), strict=True
            ):
                column[rows] = new
        for row in busy[~np.isnan(done.time[busy])][:1]:
            reading = function(_taken(intervals.numbers, row), jnp.float64(done.time[row]))[1]
            reading.require_valid(None if ids is None else ids[row : row + 1])
        busy = busy[_taken(done, busy).is_busy]
    for row in np.flatnonzero((done.at < 1) | ~np.isnan(done.time))[:1]:
        raise LimitError(
            f"a curve is too rough to integrate from time {intervals.start[row]:.6g} to "
            f"{intervals.end[row]:.6g} in {MAX_PANELS:,} pieces; smooth it, or give OnTime a schedule"
        )
    return done.total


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
    intervals = _Interval(numbers, start, end, widest, xp.asarray(noise))
    intervals = jax.tree.map(lambda column: xp.broadcast_to(column, widest.shape), intervals)
    at, total, peak, panels = (xp.zeros(widest.shape, kind) for kind in (float, float, float, np.int32))
    done = _Progress(at, widest.copy(), total, peak, panels, at + np.nan)
    if is_jax:
        done = _crossed(function, MAX_PANELS, intervals, done)
        return xp.where((done.at < 1) | ~xp.isnan(done.time), np.nan, done.total)
    with on_host():
        return _on_host(function, intervals, done, ids)
