"""Reduces a trace to the sums that the checks of single steps need. They add up over the trace's pieces.

An interval's exposure is its total rate times its length. A correct simulator ends intervals with events at a
hazard of 1 per unit of exposure, and that stays true however horizons cut them short. The sums are kept by
cell, and a cell is one stratum (see `strata.py`) and one bin of exposure.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntFlag
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, Shaped, UInt8

from zombi_jax.columns.ragged import Table
from zombi_jax.engine.aliases import AnyArray, FloatScalar, IntScalar
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.kernel import embedded_kernel
from zombi_jax.engine.sumtree import RADIX
from zombi_jax.engine.xla import get, put
from zombi_jax.results.trace import CENSORED, States, Trace, flat_state
from zombi_jax.validate.scores import Cells
from zombi_jax.validate.strata import Strata, StratumLookup, features, most_strata, strata_of

# Where each bin of exposure begins. There are two for each power of two, so a float's bits give its bin.
EDGES = np.array([0, *(2.0**power * step for power in range(-8, 3) for step in (1, 1.5)), 8])
_BATCH_CELLS, _DEVICE_CELLS = 2**17, 2**23  # propensities in one compiled call, on the host and on a GPU


class Breach(IntFlag):
    """The rules of bookkeeping that a row can break."""

    PROPENSITY = 1
    TOTAL = 2
    ZERO_RATE = 4
    HOLDING_TIME = 8
    CLOCK = 16


class _Rows(NamedTuple):
    """The columns of some rows of a trace. In a batch, the first is there only to precede the second.

    Attributes:
        opens: Whether the row is the first of its replicate.
        features: The columns that identify its state.
    """

    propensities: Float[AnyArray, "row channel"]
    holding_time: Float[AnyArray, " row"]
    channel: Int[AnyArray, " row"]
    opens: Bool[AnyArray, " row"]
    total: Float[AnyArray, " row"] | None
    time: Float[AnyArray, " row"] | None
    features: tuple[Shaped[AnyArray, " row"], ...]


def _row_sums(table: Shaped[Array, "row channel"]) -> Shaped[Array, " row"]:
    """The sum of each row. A few columns are added one by one, as XLA is slow to reduce a short last axis."""
    return jnp.asarray(sum(table.T)) if table.shape[1] <= RADIX else table.sum(axis=1)


def _breaches(
    rows: _Rows, before: _Rows, total: Float[Array, " row"], tolerance: FloatScalar
) -> UInt8[Array, " row"]:
    """The rules that each row breaks, as the bits of `Breach`. `before` has the row before each."""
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
    return jnp.asarray(sum(jnp.where(mask, jnp.uint8(bit), jnp.uint8(0)) for bit, mask in broken.items()))


def _bins(exposure: Float[Array, " row"]) -> Int[Array, " row"]:
    """The bin of each exposure, from the float's exponent and the first bit of its fraction."""
    halves = (lax.bitcast_convert_type(exposure, jnp.int64) >> 51) - (EDGES[1].view(np.int64) >> 51)
    return jnp.clip(halves + 1, 0, len(EDGES) - 1).astype(jnp.int32)


def _terms(
    rates: Float[Array, " channel"], channel: IntScalar, exposure: FloatScalar
) -> Float[Array, " quantity"]:
    """What one row adds to the sums of its cell, in the order that `quantities` describes."""
    total = rates.sum()

    def of_channel(number: int | Array, rate: Array, tail: Array) -> tuple[Array, ...]:
        share = rate / total * (channel != CENSORED)
        # Each channel against all later ones, among the events that took no earlier one. Unlike the plain
        # shares, these choices are uncorrelated.
        odds = jnp.where(channel >= number, rate / tail, 0)
        of_odds = odds, odds * (1 - odds), odds * (1 - odds) * (1 - 2 * odds)
        return jnp.float64(channel == number), share, share * (1 - share), *of_odds

    kinds: Sequence[AnyArray]
    if len(rates) > RADIX:
        kinds = of_channel(jnp.arange(len(rates)), rates, lax.cumsum(rates, reverse=True))
    else:  # XLA is slow on short vectors
        tails = list(accumulate(list(rates)[::-1]))[::-1]
        kinds = list(zip(*map(of_channel, range(len(rates)), rates, tails), strict=True))
    return jnp.hstack([1, exposure, *map(jnp.asarray, [*kinds[:3], *(x[:-1] for x in kinds[3:])])])


def quantities(table: np.ndarray) -> list[np.ndarray]:
    """Split the last axis of a table of sums into its eight parts.

    The first two are the number of rows and their exposure. The next three have an entry for each channel:
    its events, and the mean and variance of that count. The last three are the cumulants of each channel's
    choice against all later channels, which the last channel does not have.
    """
    count = (table.shape[-1] + 1) // 6
    return np.split(table, np.cumsum([1, 1, count, count, count, count - 1, count - 1]), axis=-1)


@partial(jax.jit, donate_argnums=0)
def _add(
    table: Float[Array, "cell quantity"],
    batch: _Rows,
    count: IntScalar,
    lookup: StratumLookup,
    tolerance: FloatScalar,
) -> tuple[Float[Array, "cell quantity"], UInt8[Array, " row"]]:
    """Add the first `count` rows of a batch to the table, and give the rules that each row breaks.

    Rows that cannot be used, such as those with a negative rate, go to the table's last cell, which is
    dropped.
    """
    rows, before = (jax.tree.map(lambda x, part=part: x[part], batch) for part in (np.s_[1:], np.s_[:-1]))
    rates, total = rows.propensities, _row_sums(rows.propensities)
    breaches = _breaches(rows, before, total, tolerance)
    follows = (before.channel == CENSORED) & ~rows.opens
    stratum = strata_of(lookup, rows.features, rates, total, follows, total > _row_sums(before.propensities))
    exposure = jnp.abs(total * rows.holding_time)
    usable = (breaches & (Breach.PROPENSITY | Breach.ZERO_RATE | Breach.HOLDING_TIME) == 0) & (total > 0)
    cells = jnp.where(usable, stratum * len(EDGES) + _bins(exposure), len(table) - 1)

    def add_row(row: Array, table: Array) -> Array:
        cell, terms = get(cells, row), _terms(*(get(x, row) for x in (rates, rows.channel, exposure)))
        return put(table, cell, get(table, cell) + terms)

    def in_turn(table: Array) -> Array:
        return embedded_kernel(partial(lax.fori_loop, jnp.int32(0), count, add_row), table)

    def at_once(table: Array) -> Array:
        terms = jax.vmap(_terms)(rates, rows.channel, exposure)
        return table.at[jnp.where(usable & is_row, cells, len(table))].add(terms, mode="drop")

    is_row = jnp.arange(len(cells)) < count
    return lax.platform_dependent(table, cpu=in_turn, default=at_once), jnp.where(is_row, breaches, 0)


def _rows_of(trace: Trace) -> _Rows:
    opens = np.zeros(len(trace), bool)
    opens[:1] = True
    if trace.replicate is not None:
        opens[1:] = trace.replicate[1:] != trace.replicate[:-1]
    return _Rows(
        trace.propensities, trace.holding_time, trace.channel, opens, trace.total, trace.time, features(trace)
    )


def _window(column: np.ndarray, start: int, size: int) -> np.ndarray:
    """A batch of a column: the row before `start`, then `size` rows. Beyond either end are zeros."""
    rows = column[max(start - 1, 0) : start + size]
    if len(rows) > size:
        return np.ascontiguousarray(rows)
    window = np.zeros((size + 1, *column.shape[1:]), column.dtype)
    window[start == 0 :][: len(rows)] = rows
    return window


def _blank_table(channels: int) -> Float[np.ndarray, "cell quantity"]:
    return np.zeros((most_strata(channels) * len(EDGES) + 1, 6 * channels - 1))


def _by_stratum(table: AnyArray, strata: Strata) -> Float[np.ndarray, "stratum bin quantity"]:
    """A table of sums on the host, without the cells that no stratum has."""
    return jax.device_get(table)[:-1].reshape(-1, len(EDGES), table.shape[1])[: len(strata.labels)]


def sum_rows(
    trace: Trace, strata: Strata, tolerance: float, skip: int
) -> tuple[Float[np.ndarray, "stratum bin quantity"], UInt8[np.ndarray, " row"]]:
    """The sums of a trace's rows from number `skip` on, and the rules that each of those rows breaks."""
    count, rows = len(trace.channels), _rows_of(trace)
    size, breaches = max(256, _BATCH_CELLS // max(count, 2)), [np.empty(0, np.uint8)]
    with on_host():
        table = _blank_table(count)
        for start in range(skip, len(trace), size):
            batch = jax.tree.map(partial(_window, start=start, size=size), rows)
            filled = np.int32(min(size, len(trace) - start))
            table, broken = _add(table, batch, filled, strata.lookup, np.float64(tolerance))
            breaches.append(broken)
    return _by_stratum(table, strata), np.concatenate(breaches)[: len(trace) - skip]


class Violation(NamedTuple):
    """The rows that break one rule: how many there are, and the number and the replicate of the first."""

    rows: int
    number: int
    replicate: object


@dataclass(frozen=True)
class StepSums:
    """All that the checks need of some consecutive rows of a trace. Adding two joins their rows.

    Attributes:
        channels: The names of the channels.
        strata: The strata, which must be the same in sums that are added.
        table: The sums of each cell, which `quantities` takes apart.
        rows: The number of rows.
        events: The number of those that end in an event.
        violations: For each rule of bookkeeping that is broken, the rows that break it.
    """

    channels: tuple[str, ...]
    strata: Strata
    table: Float[np.ndarray, "stratum bin quantity"]
    rows: int
    events: int
    violations: dict[Breach, Violation]

    def __add__(self, later: "StepSums") -> "StepSums":
        violations = {
            rule: each._replace(number=self.rows + each.number) for rule, each in later.violations.items()
        }
        for rule, each in self.violations.items():
            violations[rule] = each._replace(
                rows=each.rows + (violations[rule].rows if rule in violations else 0)
            )
        rows, events = self.rows + later.rows, self.events + later.events
        return StepSums(self.channels, self.strata, self.table + later.table, rows, events, violations)

    @property
    def hazards(self) -> Cells:
        """By stratum and bin: the events in the bin, against the exposure that intervals spent within it.

        An interval that ends in a later bin has passed through the whole of this one.
        """
        rows, exposure, events = (x.sum(axis=2) for x in quantities(self.table)[:3])
        passed_through = rows[:, ::-1].cumsum(axis=1)[:, ::-1] - rows
        inside = np.maximum(exposure - rows * EDGES, 0)
        return Cells.poisson(events, inside + passed_through * np.append(np.diff(EDGES), 0))

    @property
    def shares(self) -> Cells:
        """By stratum, bin and channel: the channel's events, against the sum of its probabilities."""
        events, expected, variance = quantities(self.table)[2:5]
        # For the report only, so the skewness of a binomial count is close enough.
        third = variance * (1 - 2 * expected / np.maximum(events.sum(axis=2, keepdims=True), 1))
        return Cells(events, expected, variance, third)

    @property
    def choices(self) -> Cells:
        """Like `shares`, but each channel is tested only among the events that took no earlier channel.

        That makes the cells uncorrelated. The last channel is left out, since nothing is left to choose.
        """
        sums = quantities(self.table)
        return Cells(sums[2][..., :-1], *sums[5:])


def _violations(
    breaches: UInt8[np.ndarray, " row"], replicate_of: Callable[[int], object]
) -> dict[Breach, Violation]:
    violations = {}
    for rule in Breach(int(np.bitwise_or.reduce(breaches))):
        found = np.flatnonzero(breaches & rule.value)
        violations[rule] = Violation(len(found), int(found[0]), replicate_of(int(found[0])))
    return violations


def sum_steps(trace: Trace, strata: Strata, tolerance: float, skip: int = 0) -> StepSums:
    """The sums of a piece of a trace. Its first `skip` rows only tell what came before the rest."""
    cells, breaches = sum_rows(trace, strata, tolerance, skip)
    violations = _violations(
        breaches, lambda row: None if trace.replicate is None else trace.replicate[row + skip]
    )
    events = int(np.count_nonzero(trace.channel[skip:] != CENSORED))
    return StepSums(tuple(trace.channels), strata, cells, len(trace) - skip, events, violations)


@partial(jax.jit, static_argnums=2)
def _window_on_device(rows: _Rows, start: IntScalar, size: int) -> _Rows:
    """As `_window`, for all columns. What lies beyond either end is never used."""
    return jax.tree.map(lambda column: column.at[start - 1 + jnp.arange(size + 1)].get(mode="clip"), rows)


def sum_steps_on_device(
    log: Table,
    state: States | None,
    ids: np.ndarray,
    channels: Sequence[str],
    strata: Strata,
    tolerance: float,
) -> StepSums:
    """As `sum_steps`, for a trace that is on the device in use. Only the sums go to the host.

    Args:
        log: The trace as the engine logs it, with a row for each replicate. It ends in padding.
        state: Its states, as a `Trace` has them.
        ids: The ids of those replicates.
    """
    length, opens = int(log.offsets[-1]), jnp.zeros(log.size, bool).at[log.offsets].set(True, mode="drop")
    rates, wait, channel = (log[name] for name in ("propensities", "holding_time", "channel"))
    rows = _Rows(rates, wait, channel, opens, log["total"], log["time"], tuple(flat_state(state).values()))
    size = min(log.size, max(256, _DEVICE_CELLS // len(channels)))
    table, lookup, breaches = _blank_table(len(channels)), jax.device_put(strata.lookup), []
    for start in range(0, length, size):
        batch, filled = _window_on_device(rows, np.int32(start), size), np.int32(min(size, length - start))
        table, broken = _add(table, batch, filled, lookup, np.float64(tolerance))
        breaches.append(broken)
    # The rules that each row breaks are fetched only if there are any.
    broken = np.concatenate(breaches) if any(each.any() for each in breaches) else np.zeros(0, np.uint8)
    violations = _violations(broken, lambda row: ids[int(log.rows[row])])
    events = int(log.masked(log["channel"] != CENSORED, False).sum())
    return StepSums(tuple(channels), strata, _by_stratum(table, strata), length, events, violations)
