"""The integral of a curve of time as a table, which makes its mean over an interval a few look-ups.

Time is cut into *cells* by the leading bits of the float `time + _SHIFT`. So the cells, and with them all
results, are the same for any trees. Each cell has the integral before it, and a polynomial for the curve
within it. Where these cannot give a mean to within rounding, it is NaN, and takes a quadrature of its own.
"""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, PyTree
from numpy.polynomial import chebyshev

from zombi_jax.engine.aliases import AnyArray, FloatScalar, IntScalar
from zombi_jax.engine.devices import in_blocks, on_host
from zombi_jax.engine.job import padded_table
from zombi_jax.engine.xla import get
from zombi_jax.trees.quadrature import EARLIEST, TOLERANCE, Integrand, easy_means

_SHIFT, _CELL_BITS = 2.0**-4, 10  # each doubling of `time + _SHIFT` has 2**10 cells
LEAST_HEIGHT = 2.0**-8  # of a tree, below which the cells are too wide to find its spikes
_LATEST, _DEGREE = 2.0**40, 6
_LOW_BITS = 52 - _CELL_BITS
_FIRST = int(np.float64(_SHIFT).view(np.int64)) >> _LOW_BITS
_MOST_KINKS = 128  # rough cells in one doubling; with more, few intervals would end in smooth ones
_SLIVER = 1e-3  # of a cell; an interval that is shorter and lies in two cells would lose digits

_POINTS = chebyshev.chebpts2(_DEGREE + 3)
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_POINTS, _DEGREE + 2))
# From the first Chebyshev coefficients to those of the powers 1 and up in their integral.
_TO_POWERS = (
    np.array(
        [np.pad(chebyshev.cheb2poly(row), (0, _DEGREE - n)) for n, row in enumerate(np.eye(_DEGREE + 1))]
    ).T
    / np.arange(1, _DEGREE + 2)[:, None]
)


class _Cell(NamedTuple):
    """A row of the table. Its polynomial follows, in a place from -1 to 1.

    Attributes:
        before, rest: The integral up to its middle, and the rounding error of that. With both, the difference
            between two cells has all its digits, also where the curve has fallen far.
        unknown: How many cells up to this one have no integral.
    """

    middle: Float[AnyArray, "*cell"]
    radius: Float[AnyArray, "*cell"]
    before: Float[AnyArray, "*cell"]
    rest: Float[AnyArray, "*cell"]
    unknown: Float[AnyArray, "*cell"]


@dataclass(frozen=True)
class _Key:
    """An integrand and its numbers, in a form that can be hashed."""

    function: Integrand
    structure: jax.tree_util.PyTreeDef
    leaves: tuple[float, ...]
    noise: float

    @property
    def numbers(self) -> PyTree:
        return jax.tree.unflatten(self.structure, map(np.float64, self.leaves))


@partial(jax.jit, static_argnums=0)
def _sampled(
    function: Integrand, numbers: PyTree, times: Float[AnyArray, " time"]
) -> Float[AnyArray, " time"]:
    values, readings = jax.vmap(function, (None, 0))(numbers, times)
    return jnp.where(readings.is_valid, values, jnp.nan)


def _combined(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A product of matrices whose rounding does not depend on their size."""
    return sum((column[:, None] * row for column, row in zip(weights.T, rows, strict=True)), np.zeros(1))


@lru_cache(maxsize=8)
@np.errstate(invalid="ignore", over="ignore")
def _table(key: _Key, doublings: int) -> Float[jax.Array, "cell column"]:
    """The table of an integrand. It reaches past the end of the trees, so a bad value is no error here."""
    edges = ((_FIRST + np.arange((doublings << _CELL_BITS) + 1)) << _LOW_BITS).view(np.float64) - _SHIFT
    middle, radius = (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2
    times = np.maximum(middle + radius * _POINTS[:, None], EARLIEST)
    values = in_blocks(partial(_sampled, key.function, key.numbers), times.ravel()).reshape(times.shape)
    series = _combined(_TO_CHEBYSHEV, values)
    is_rough = ~(abs(series[-2:]).sum(axis=0) <= TOLERANCE * values.max(axis=0))
    powers = np.where(is_rough, np.nan, _combined(_TO_POWERS, series[:-2]))
    odd, even = sum(powers[::2]), sum(powers[1::2])
    halves = np.stack([odd - even, odd + even], axis=1) * radius[:, None]
    has_kink = (is_rough & ~np.isnan(values).any(axis=0)).reshape(doublings, -1)
    if len(rough := np.flatnonzero(has_kink & (has_kink.sum(axis=1, keepdims=True) <= _MOST_KINKS))):
        means = easy_means(key.function, key.numbers, edges[rough], edges[rough + 1], key.noise)
        halves[rough] = (means * radius[rough])[:, None]
    is_unknown = ~np.isfinite(halves).all(axis=1)
    halves = np.where(is_unknown[:, None], 0, halves).ravel()
    before = halves.cumsum()
    rest = (halves - np.diff(before, prepend=0)).cumsum()
    cells = _Cell(middle, radius, before[::2], rest[::2], is_unknown.cumsum())
    with on_host():
        return jax.device_put(padded_table(np.column_stack([*cells, *powers]))[0])


def _index(time: FloatScalar) -> IntScalar:
    return (lax.bitcast_convert_type(time + _SHIFT, jnp.int64) >> _LOW_BITS) - _FIRST


def _mean(table: Float[jax.Array, "cell column"], start: FloatScalar, end: FloatScalar) -> FloatScalar:
    width = len(_Cell._fields)
    rows = [get(table, _index(time).clip(0, len(table) - 1)) for time in (start, end)]
    first, last = (_Cell(*row[:width]) for row in rows)
    low, high = (start - first.middle) / first.radius, (end - last.middle) / last.radius
    # Horner's rule for both ends, and for the divided difference, which is the mean within one cell.
    head = tail = within = jnp.float64(0)
    for one, other in zip(rows[0][width:][::-1], rows[1][width:][::-1], strict=True):
        head, tail = head * low + one, tail * high + other
        within = within * high + head
    integral = (last.before - first.before) + (last.rest - first.rest)
    integral += tail * high * last.radius - head * low * first.radius
    is_exact = (end - start > 2 * _SLIVER * last.radius) & (integral > 1e-15 * last.before)
    across = jnp.where(is_exact & (first.unknown == last.unknown), integral / (end - start), jnp.nan)
    return jnp.maximum(jnp.where(first.middle == last.middle, within, across), 0)


_means = jax.jit(jax.vmap(_mean, (None, 0, 0)))


def tabulated_means(
    function: Integrand,
    numbers: PyTree,
    start: Float[np.ndarray, " interval"],
    end: Float[np.ndarray, " interval"],
    noise: float = 0.0,
) -> Float[np.ndarray, " interval"]:
    """As `quadrature.mean_of`, for `numbers` that have one entry each. A mean that the table lacks is NaN."""
    leaves, structure = jax.tree.flatten(numbers)
    doublings = int(np.frexp(min(_LATEST, end.max(initial=0)) + _SHIFT)[1] - np.log2(_SHIFT))
    table = _table(_Key(function, structure, tuple(leaf.item() for leaf in leaves), noise), doublings)
    means = in_blocks(partial(_means, table), start, end)
    means[(start < 0) | (end > _LATEST)] = np.nan
    return means
