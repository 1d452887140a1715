"""All that the checks of single steps need from a trace, as sums that add up over its chunks.

An interval's exposure is its total rate times its length. A correct simulator ends intervals at a hazard of
1 per unit of exposure, and that stays true however horizons cut them short. A cell is a stratum and a bin
of exposure.
"""

from dataclasses import dataclass
from enum import IntFlag
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.engine.devices import on_host
from zombi_jax.engine.kernel import embedded_kernel
from zombi_jax.engine.sumtree import RADIX
from zombi_jax.engine.xla import get, put
from zombi_jax.results.trace import CENSORED, Trace
from zombi_jax.validate.scores import Cells
from zombi_jax.validate.strata import Lookup, Strata, features, most_strata, strata_of

# Two bins for each power of two, so that a bin can be read from the bits of a float.
EDGES = np.array([0, *(2.0**power * step for power in range(-8, 3) for step in (1, 1.5)), 8])
_BATCH_CELLS = 2**17


class Breach(IntFlag):
    """The rules of bookkeeping that a row can break."""

    PROPENSITY = 1
    TOTAL = 2
    ZERO_RATE = 4
    HOLDING_TIME = 8
    CLOCK = 16


class _Rows(NamedTuple):
    """A batch of rows, after one that is there only as the row before the first."""

    propensities: Any
    holding_time: Any
    channel: Any
    opens: Any
    total: Any
    time: Any
    features: Any


def _row_sums(table: Array) -> Any:
    """XLA is slow to reduce a short last axis."""
    return sum(table.T) if table.shape[1] <= RADIX else table.sum(axis=1)


def _breaches(rows: _Rows, before: _Rows, total: Array, tolerance: Array) -> Array:
    rates, wait, fired = rows.propensities, rows.holding_time, rows.channel != CENSORED
    broken = {
        Breach.PROPENSITY: ~(total < jnp.inf) | (_row_sums(rates < 0) > 0),
        Breach.ZERO_RATE: fired & (jax.vmap(get)(rates, rows.channel) == 0),
        # Only a state that cannot be left may be held for ever.
        Breach.HOLDING_TIME: ~((wait >= 0) & ((wait < jnp.inf) | (total == 0))),
    }

    def close(first: Array, second: Array) -> Array:
        return (first == second) | (jnp.abs(first - second) < tolerance * jnp.abs(first))

    if rows.total is not None:
        broken[Breach.TOTAL] = ~close(total, rows.total)
    if rows.time is not None:
        restarts = rows.opens | close(rows.time, wait)
        broken[Breach.CLOCK] = ~(restarts | close(rows.time, before.time + wait))
    return sum(jnp.where(mask, jnp.uint8(breach), jnp.uint8(0)) for breach, mask in broken.items())  # type: ignore[return-value]


def _bins(exposure: Array) -> Array:
    halves = (lax.bitcast_convert_type(exposure, jnp.int64) >> 51) - (EDGES[1].view(np.int64) >> 51)
    return jnp.clip(halves + 1, 0, len(EDGES) - 1).astype(jnp.int32)


def _terms(rates: Array, channel: Array, exposure: Array) -> Array:
    """What one row adds. `quantities` tells them apart."""
    total = rates.sum()

    def of_channel(number: Any, rate: Array, tail: Array) -> tuple[Array, ...]:
        share = rate / total * (channel != CENSORED)
        # Each channel against all later ones, among the events that took no earlier one. Unlike the plain
        # shares, these choices are uncorrelated.
        odds = jnp.where(channel >= number, rate / tail, 0)
        of_odds = odds, odds * (1 - odds), odds * (1 - odds) * (1 - 2 * odds)
        return jnp.float64(channel == number), share, share * (1 - share), *of_odds

    kinds: Any
    if len(rates) > RADIX:
        kinds = of_channel(jnp.arange(len(rates)), rates, lax.cumsum(rates, reverse=True))
    else:  # XLA is slow on short vectors
        tails = list(accumulate(list(rates)[::-1]))[::-1]
        kinds = list(zip(*map(of_channel, range(len(rates)), rates, tails), strict=True))
    return jnp.hstack([1, exposure, *map(jnp.asarray, [*kinds[:3], *(x[:-1] for x in kinds[3:])])])


def quantities(table: np.ndarray) -> list[np.ndarray]:
    """The rows, the exposure and the events; then two cumulants of the shares, and three of the choices."""
    count = (table.shape[-1] + 1) // 6
    return np.split(table, np.cumsum([1, 1, count, count, count, count - 1, count - 1]), axis=-1)


@partial(jax.jit, donate_argnums=0)
def _add(table: Array, batch: _Rows, count: Array, lookup: Lookup, tolerance: Array) -> tuple[Array, Array]:
    """Add the first `count` rows of a batch to the table, whose last cell takes those that make no sense."""
    rows, before = (jax.tree.map(lambda x, part=part: x[part], batch) for part in (np.s_[1:], np.s_[:-1]))
    rates, total = rows.propensities, _row_sums(rows.propensities)
    breaches = _breaches(rows, before, total, tolerance)
    follows = (before.channel == CENSORED) & ~rows.opens
    stratum = strata_of(lookup, rows.features, rates, total, follows, total > _row_sums(before.propensities))
    exposure = jnp.abs(total * rows.holding_time)
    usable = (breaches & (Breach.PROPENSITY | Breach.ZERO_RATE | Breach.HOLDING_TIME) == 0) & (total > 0)
    cells = jnp.where(usable, stratum * len(EDGES) + _bins(exposure), len(table) - 1)

    def turn(row: Array, table: Array) -> Array:
        cell, terms = get(cells, row), _terms(*(get(x, row) for x in (rates, rows.channel, exposure)))
        return put(table, cell, get(table, cell) + terms)

    return embedded_kernel(partial(lax.fori_loop, jnp.int32(0), count, turn), table), breaches


def _rows_of(trace: Trace) -> _Rows:
    opens = np.zeros(len(trace), bool)
    opens[:1] = True
    if trace.replicate is not None:
        opens[1:] = trace.replicate[1:] != trace.replicate[:-1]
    return _Rows(
        trace.propensities, trace.holding_time, trace.channel, opens, trace.total, trace.time, features(trace)
    )


def _window(column: np.ndarray, start: int, size: int) -> np.ndarray:
    """`size` rows from `start`, after the row before. Beyond either end there are zeros."""
    rows = column[max(start - 1, 0) : start + size]
    if len(rows) > size:
        return np.ascontiguousarray(rows)
    window = np.zeros((size + 1, *column.shape[1:]), column.dtype)
    window[start == 0 :][: len(rows)] = rows
    return window


def sum_rows(trace: Trace, strata: Strata, tolerance: float, skip: int) -> tuple[np.ndarray, np.ndarray]:
    """From row `skip` on: the sums by stratum, bin and quantity, and the `Breach` of each row."""
    count, rows = len(trace.channels), _rows_of(trace)
    size, breaches = max(256, _BATCH_CELLS // max(count, 2)), [np.empty(0, np.uint8)]
    with on_host():
        table = np.zeros((most_strata(count) * len(EDGES) + 1, 6 * count - 1))
        for start in range(skip, len(trace), size):
            batch = jax.tree.map(partial(_window, start=start, size=size), rows)
            filled = np.int32(min(size, len(trace) - start))
            table, broken = _add(table, batch, filled, strata.lookup, np.float64(tolerance))
            breaches.append(broken)
    cells = np.asarray(table)[:-1].reshape(most_strata(count), len(EDGES), -1)
    return cells[: len(strata.labels)], np.concatenate(breaches)[: len(trace) - skip]


class Offence(NamedTuple):
    """How many rows break a rule, and the first: its number in the trace, and the row itself."""

    rows: int
    number: int
    first: Trace


@dataclass(frozen=True)
class StepSums:
    """The sums of some rows. `table` is by stratum, bin of exposure and quantity."""

    channels: tuple[str, ...]
    strata: Strata
    table: np.ndarray
    rows: int
    events: int
    offences: dict[Breach, Offence]

    def __add__(self, later: "StepSums") -> "StepSums":
        offences = {
            rule: each._replace(number=self.rows + each.number) for rule, each in later.offences.items()
        }
        for rule, each in self.offences.items():
            offences[rule] = each._replace(rows=each.rows + (offences[rule].rows if rule in offences else 0))
        rows, events = self.rows + later.rows, self.events + later.events
        return StepSums(self.channels, self.strata, self.table + later.table, rows, events, offences)

    @property
    def hazards(self) -> Cells:
        """By stratum and bin: the events, against the exposure that all intervals spent in the bin."""
        rows, exposure, events = (x.sum(axis=2) for x in quantities(self.table)[:3])
        passed_through = rows[:, ::-1].cumsum(axis=1)[:, ::-1] - rows
        inside = np.maximum(exposure - rows * EDGES, 0)
        return Cells.poisson(events, inside + passed_through * np.append(np.diff(EDGES), 0))

    @property
    def shares(self) -> Cells:
        """By stratum, bin and channel: the events, against the sum of their probabilities."""
        events, expected, variance = quantities(self.table)[2:5]
        # For the report only, so the skewness of a binomial count is close enough.
        third = variance * (1 - 2 * expected / np.maximum(events.sum(axis=2, keepdims=True), 1))
        return Cells(events, expected, variance, third)

    @property
    def choices(self) -> Cells:
        """By stratum, bin and channel but the last: its events, against those of all later channels."""
        sums = quantities(self.table)
        return Cells(sums[2][..., :-1], *sums[5:])


def sum_steps(trace: Trace, strata: Strata, tolerance: float, skip: int = 0) -> StepSums:
    """The sums of a trace. Its first `skip` rows have been counted, and only tell what came before."""
    (cells, breaches), offences = sum_rows(trace, strata, tolerance, skip), {}
    for rule in Breach(int(np.bitwise_or.reduce(breaches))):
        found = np.flatnonzero(breaches & rule.value)
        offences[rule] = Offence(len(found), int(found[0]), trace[found[:1] + skip])
    events = int(np.count_nonzero(trace.channel[skip:] != CENSORED))
    return StepSums(tuple(trace.channels), strata, cells, len(trace) - skip, events, offences)
