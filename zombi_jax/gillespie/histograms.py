"""Histograms of many quantities over any number of replicates.

Adding histograms is exact. So the sum is the same however the replicates were divided, and in any order.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

import numpy as np
from jaxtyping import Float, Int, Shaped
from scipy import sparse

from zombi_jax.columns.ragged import Table, offsets_of

BITS = 14  # the significant bits of a value in a histogram, so whole numbers up to 16,384 stay as they are
MOST_BITS = 28
_DROPPED = 53 - MOST_BITS  # the bits of a float that no bin depends on
_ZERO = 1 << 63 - _DROPPED  # the bin of 0
_STRIP = 256  # replicates that are transposed at a time, so that they stay in the cache

_Blocks: TypeAlias = Sequence[Shaped[np.ndarray, "replicate quantity"]]  # the values of some replicates
_Exact: TypeAlias = Shaped[np.ndarray, " quantity"]  # of Python's integers and fractions, which never round


def _bins_of(values: Float[np.ndarray, " entry"], bits: int) -> Int[np.ndarray, " entry"]:
    """The bin of each value, once that is rounded to so many bits. Larger values have later bins."""
    # The bits of a positive float, read as an integer, grow with it.
    sizes = (np.abs(values).view(np.int64) + (1 << 52 - bits)) >> 53 - bits << MOST_BITS - bits
    return np.where(values < 0, _ZERO - sizes, _ZERO + sizes)


def _values_of(bins: Int[np.ndarray, " entry"]) -> Float[np.ndarray, " entry"]:
    signed = bins.astype(np.int64) - _ZERO
    return np.copysign((np.abs(signed) << _DROPPED).view(np.float64), signed)


def _distinct(blocks: _Blocks) -> Table:
    """For each quantity, its finite values in order as `value`, and how often each occurs as `runs`."""
    is_small = all(
        x.dtype.kind != "f" and max(-int(x.min(initial=0)), x.max(initial=0)) < 2**31 for x in blocks
    )
    # 32-bit integers sort fastest.
    ordered = np.empty((blocks[0].shape[1], sum(map(len, blocks))), np.int32 if is_small else np.float64)
    strips = [block[row : row + _STRIP].T for block in blocks for row in range(0, len(block) or 1, _STRIP)]
    np.concatenate(strips, axis=1, out=ordered, casting="unsafe")
    ordered.sort()
    is_new = np.ones(ordered.shape, bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=is_new[:, 1:])
    starts = np.flatnonzero(is_new)
    columns = {"value": ordered.ravel()[starts].astype(float), "runs": np.diff(starts, append=ordered.size)}
    table = Table(np.searchsorted(starts, np.arange(len(ordered) + 1) * ordered.shape[1]), columns)
    return table if is_small else table.only(np.isfinite(table["value"]))


def _sums(table: Table) -> tuple[_Exact, _Exact]:
    """The sums of the values and of their squares, for each quantity of a table from `_distinct`."""
    values, runs, shift = table["value"], table["runs"], 0
    if not (values == np.rint(values)).all() or np.abs(values).max(initial=0) >= 2**62:
        shares, powers = np.frexp(values)
        shift = 53 - min(int(powers.min()), 0)
        whole = np.ldexp(shares, 53).astype(np.int64).astype(object) << (powers - 53 + shift).astype(object)
    elif np.abs(values).max(initial=0) ** 2 * runs.sum(dtype=float) < 2**62:
        whole = values.astype(np.int64)
    else:
        whole = values.astype(np.int64).astype(object)
    sums, has_any = np.zeros((2, len(table.counts)), object), table.counts > 0
    terms = whole * runs
    sums[:, has_any] = [np.add.reduceat(x, table.offsets[:-1][has_any]) for x in (terms, terms * whole)]
    return (sums[0] * Fraction(1, 2**shift), sums[1] * Fraction(1, 4**shift)) if shift else (sums[0], sums[1])


@dataclass(frozen=True)
class Histograms:
    """How often each of some quantities had each value. Values that are not finite are left out.

    Attributes:
        runs: For each quantity, the number of replicates in each bin. A bin holds the values that agree once
            they are rounded to some significant bits, so there is a bound on the bins that can be in use.
        low, high: The least and the greatest value of each quantity, not rounded.
        total, squares: The exact sums of its values and of their squares.
    """

    runs: sparse.csr_array
    low: Float[np.ndarray, " quantity"]
    high: Float[np.ndarray, " quantity"]
    total: _Exact
    squares: _Exact

    @staticmethod
    def of(groups: Iterable[_Blocks], bits: int = BITS) -> "Histograms":
        """The histograms of the quantities in each of some groups of replicates, one group after another."""
        table = Table.join(list(map(_distinct, groups)))
        values, has_any = table["value"], table.counts > 0
        low, high = np.full(len(has_any), np.inf), np.full(len(has_any), -np.inf)
        low[has_any], high[has_any] = (
            values[table.offsets[:-1][has_any]],
            values[table.offsets[1:][has_any] - 1],
        )
        sums = _sums(table)
        runs = sparse.csr_array((table["runs"], _bins_of(values, bits), table.offsets), (len(low), 2 * _ZERO))
        runs.sum_duplicates()
        return Histograms(runs, low, high, *sums)

    def __add__(self, other: "Histograms") -> "Histograms":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        sums = self.total + other.total, self.squares + other.squares
        return Histograms(self.runs + other.runs, low, high, *sums)

    def last(self, count: int) -> "Histograms":
        """The histograms of the last so many quantities."""
        return Histograms(*(x[-count:] for x in (self.runs, self.low, self.high, self.total, self.squares)))

    @property
    def count(self) -> Int[np.ndarray, " quantity"]:
        """The number of values of each quantity."""
        return np.diff(offsets_of(self.runs.data)[self.runs.indptr])

    @property
    def bins(self) -> Table:
        """For each quantity, its rounded values in order as `value`, and their numbers as `runs`."""
        columns = {"value": _values_of(self.runs.indices), "runs": self.runs.data}
        return Table(self.runs.indptr.astype(np.int64), columns)

    def mean(self) -> Float[np.ndarray, " quantity"]:
        """The mean of each quantity, or NaN if it has no value."""
        return _ratios(self.total, self.count.astype(object))

    def deviation(self) -> Float[np.ndarray, " quantity"]:
        """The sample standard deviation of each quantity, or NaN if it has fewer than two values."""
        count = self.count.astype(object)
        return np.sqrt(_ratios(count * self.squares - self.total**2, count * (count - 1)))

    def quantiles(self, shares: Sequence[float]) -> Float[np.ndarray, "share quantity"]:
        """For each share, the least value that at least this share of the replicates do not exceed."""
        count, before = self.count, offsets_of(self.runs.data)
        values = np.append(_values_of(self.runs.indices), np.nan)
        found = np.empty((len(shares), len(count)))
        for row, share in zip(found, shares, strict=True):
            # As a decimal fraction, since 0.07 * 100 is more than 7 in floats.
            above, below = Fraction(str(float(share))).as_integer_ratio()
            ranks = np.maximum(-(-count.astype(object) * above // below), 1).astype(np.int64)
            places = np.searchsorted(before, before[self.runs.indptr[:-1]] + ranks) - 1
            inner = np.clip(values[places], self.low, self.high)
            row[:] = np.select([count == 0, ranks == 1, ranks == count], [np.nan, self.low, self.high], inner)
        return found

    def tables(self) -> dict[str, Table]:
        """The histograms as the tables of one row of a part. The exact sums are text."""
        bins = self.bins
        sums = {name: getattr(self, name).astype(str).astype(object) for name in ("total", "squares")}
        quantities = {"bins": bins.counts, "low": self.low, "high": self.high} | sums
        return {
            "quantities": Table.of(np.array([len(self.low)]), quantities),
            "bins": Table.of(bins.offsets[-1:], bins.columns),
        }

    @staticmethod
    def from_tables(tables: dict[str, Table]) -> "Histograms":
        """The inverse of `tables`."""
        own, bins = tables["quantities"], tables["bins"]
        entries = bins["runs"].copy(), _bins_of(bins["value"], MOST_BITS), offsets_of(own["bins"])
        sums = (
            np.array([Fraction(x) if "/" in x else int(x) for x in own[name]], object)
            for name in ("total", "squares")
        )
        runs = sparse.csr_array(entries, (len(own["low"]), 2 * _ZERO))
        return Histograms(runs, own["low"], own["high"], *sums)


def _ratios(above: _Exact, below: _Exact) -> Float[np.ndarray, " quantity"]:
    """Exact numbers divided and then rounded once, with NaN for a division by 0."""
    return np.where(below != 0, (above / np.where(below != 0, below, 1)).astype(float), np.nan)
