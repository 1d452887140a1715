"""The tables of probabilities from which sequences are drawn, and the draws from them.

The end of a branch is drawn from exp(Qt) by uniformization, without a matrix for each branch. Time is
measured in units in which the fastest state has the rate 1, so that `R = I + Q` is a matrix of probabilities
(see `rates.exponential`). A *leap* is the transition matrix for 1/2, 1, 2, 4, ... such units. For each binary
digit of a branch's length from 1/2 up, every site draws from that leap. In the remainder `x`, a site takes a
Poisson number of steps of `R`, with mean `x`.

A model may have a matrix for each *component*, of which a site keeps one, and for each *regime*, of which a
branch has one. Components that are about equally fast share a unit of time, and so their sites share classes.

A *share* is a uniform whole number of `SHARE_BITS` bits that picks an outcome.
"""

from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int, UInt

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.xla import get
from zombi_jax.inputs.traced import assigned, namespace

SITE_BITS = 10
BLOCK = 2**SITE_BITS  # a block has fewer sites. Random streams belong to blocks, so this never changes.
SHARE_BITS = 64 - SITE_BITS
# The matrices of a model are `R`, `R**2`, `R**4` and `R**8`, and then the leaps. The chance that a site takes
# more than 15 steps in a remainder is below 1e-18.
POWERS = 4
MAX_DEPTH = 62  # a branch must be shorter than 2 to this power, in units


class AlphabetConfig(NamedTuple):
    """The structure of a model. Each different value is compiled separately.

    Attributes:
        state_bits, class_bits, component_bits: The bits that a state, a rate class and a component need.
        by_site: Whether each site of a block has the component of its own number, and draws none.
        has_regimes: Whether branches differ in their matrices.
    """

    state_bits: int
    class_bits: int
    component_bits: int = 0
    by_site: bool = False
    has_regimes: bool = False

    @property
    def dtype(self) -> type:
        """The type of a state in a sequence."""
        return np.int8 if self.state_bits < 7 else np.int16


class ComponentTables(NamedTuple):
    """What `DrawTables` needs beside for models with several components or regimes.

    Attributes:
        edges: By mixture, the `edges_of` the chances of its components.
        first_classes: By mixture and component, the first of the classes that its sites are in.
        rate_classes: The number of classes that the sites of one component can be in.
        regimes: The number of regimes in a model.
        regime_rows, component_rows: The rows of `DrawTables.edges` in a regime, and in one component.
    """

    edges: UInt[AnyArray, " component"]
    first_classes: Int[AnyArray, " component"]
    rate_classes: Int[AnyArray, ""]
    regimes: Int[AnyArray, ""]
    regime_rows: Int[AnyArray, ""]
    component_rows: Int[AnyArray, ""]


class DrawTables(NamedTuple):
    """The probabilities of some substitution models, as flat tables to draw from.

    A *mixture* is one set of classes. Rows are padded to the powers of two that `AlphabetConfig` gives.

    Attributes:
        edges: By model, regime and component, the `edges_of` the frequencies, and then those of each row of
            each of the matrices.
        class_edges: By mixture, the `edges_of` the chances of its rate classes.
        speeds: By mixture, regime and class, the units of time in one expected substitution.
        rows, states: The number of rows in a model, and of states in a row.
    """

    edges: UInt[AnyArray, " edge"]
    class_edges: UInt[AnyArray, " rate_class"]
    speeds: Float[AnyArray, " rate_class"]
    rows: Int[AnyArray, ""]
    states: Int[AnyArray, ""]
    components: ComponentTables | None = None


def edges_of(chances: Float[np.ndarray, "*row outcome"], bits: int) -> UInt[np.ndarray, "*row padded"]:
    """Cumulative probabilities, padded to `2**bits` outcomes and scaled to the range of a share."""
    sums, shape = chances.cumsum(axis=-1), (*chances.shape[:-1], 2**bits)
    sums /= sums[..., -1:] * 2.0**-SHARE_BITS
    return assigned(
        namespace(chances).full(shape, 2**SHARE_BITS, np.uint64), np.s_[..., : sums.shape[-1]], sums
    )


def outcome(edges: UInt[AnyArray, " edge"], bits: int, row: ArrayLike, share: Array) -> Array:
    """The outcome that a share picks in a row of edges. Both may be arrays."""
    # With the row known to be in range, XLA need not clamp each index. A `where` would become a branch, which
    # no processor could predict.
    first = jnp.minimum(jnp.uint32(row), len(edges) // 2**bits - 1) << bits
    if bits <= 2:
        return sum((entries(edges, first + edge) <= share for edge in range(2**bits - 1)), jnp.uint32(0))
    index = jnp.broadcast_to(first, share.shape)
    for bit in reversed(range(bits)):
        index |= jnp.uint32(entries(edges, index | (2**bit - 1)) <= share) << bit
    return index % 2**bits


def entries(table: Array | np.ndarray, index: Array) -> Array:
    """`get` for an index or an array of them."""
    table = jnp.asarray(table)
    return table.at[jnp.uint32(index)].get(mode="clip") if index.ndim else get(table, index)


# Poisson numbers are drawn for the means from 1/256 to `BLOCK / 2` that have four significant bits.
_DROPPED_BITS, LEAST_MEAN = 49, np.float64(1 / 256)
_FIRST_ROW = LEAST_MEAN.view(np.int64) >> _DROPPED_BITS


_COLUMN_BITS = 52  # a column of an alias table stands for so many bits of probability


def _alias_table(chances: Float[np.ndarray, " outcome"]) -> UInt[np.ndarray, " outcome"]:
    """The columns of Walker's alias method. Each has its own outcome's part, and in its low bits the other.

    The outcomes with more than a column's worth fill up the others in turn. One that has given too much is
    filled up by the next.
    """
    whole = 2**_COLUMN_BITS
    own = (chances / chances.sum() * (len(chances) * whole)).astype(np.int64)
    own[own.argmax()] += len(own) * whole - own.sum()
    short, ample, other = np.flatnonzero(own < whole), np.flatnonzero(own >= whole), np.arange(len(own))
    lacking, spare = np.append(0, (whole - own[short]).cumsum()), (own[ample] - whole).cumsum()
    other[short], other[ample[:-1]] = ample[np.searchsorted(spare, lacking[:-1], "right")], ample[1:]
    own[ample] = whole - (lacking[np.searchsorted(lacking, spare)] - spare)
    return (own << SITE_BITS | other).astype(np.uint64)


def _column_bits(row: np.ndarray) -> np.ndarray:
    """The bits of the largest number that a row of the table of Poisson numbers can give.

    Larger ones have a chance below 1e-18. Short rows for small means stay in the processor's cache.
    """
    return ((row + 7 >> 3) - 1021).clip(6, SITE_BITS)  # the exponent of the mean, rounded up, plus 2


@cache
def _poisson_table() -> UInt[np.ndarray, " column"]:
    """An `_alias_table` for the Poisson distribution with each of those means, padded to `BLOCK` columns."""
    rows = np.arange(_FIRST_ROW, (np.float64(BLOCK / 2).view(np.int64) >> _DROPPED_BITS) + 1)
    table = np.zeros((len(rows), BLOCK), np.uint64)
    for own, mean, bits in zip(
        table, (rows << _DROPPED_BITS).view(np.float64), _column_bits(rows), strict=True
    ):
        own[: 2**bits] = _alias_table(np.append(1, mean / np.arange(1, 2**bits)).cumprod())
    return table.ravel()


def poisson_above(mean: Array, word: Array) -> tuple[Array, Array]:
    """A Poisson number whose mean is a little above `mean`, which is at most `BLOCK / 2`, and that mean.

    Rounding the mean up to one that has a table makes the draw take the same few operations for any mean.
    """
    bits = lax.bitcast_convert_type(jnp.maximum(mean, LEAST_MEAN), jnp.int64)
    row = (bits + (2**_DROPPED_BITS - 1)) >> _DROPPED_BITS
    own = word >> jnp.uint64(64 - _column_bits(row))
    column = entries(_poisson_table(), jnp.uint64(row - _FIRST_ROW) << SITE_BITS | own)
    count = jnp.where(word % 2**_COLUMN_BITS < column >> SITE_BITS, own, column % BLOCK)
    return jnp.int32(count), lax.bitcast_convert_type(row << _DROPPED_BITS, jnp.float64)
