"""Sorts the intervals of a trace into strata, so that errors which cancel overall can be seen.

A stratum is a group of similar intervals. Each frequent state is one, or, if the trace has no states, each
frequent row of propensities. The other intervals fall into a grid, by their total rate and by one channel's
share of it. Intervals that follow a horizon have two strata of their own, because that is where a simulator
shows it if it carries on a wait that it should have dropped.
"""

import zlib
from itertools import pairwise, product
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, UInt64

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.results.trace import STATE, Trace

AFTER_HORIZON = ("after a horizon, total rate up", "after a horizon, total rate not up")
_SIDE = 4  # strata along each side of the grid
_SAMPLE_ROWS = 2**17  # from which the strata are chosen
# The rows that make a state frequent. That a rarer one was visited again says too much about the outcome.
_LEAST_ROWS = 200
_SLOT_BITS = 13  # the hash table of frequent states has 2**13 slots
_MIX = np.uint64(0x9E3779B97F4A7C15)


class StratumLookup(NamedTuple):
    """The arrays with which compiled code finds the stratum of an interval.

    Attributes:
        keys: The hash of the frequent state in each slot of a hash table.
        strata: The stratum of the state in each slot, or 0 if the slot is empty.
        total_edges: The total rates at which the grid is cut.
        share_edges: The shares of the total rate at which it is cut along its other side.
        channel: The channel whose share that is.
    """

    keys: UInt64[np.ndarray, " slot"]
    strata: Int[np.ndarray, " slot"]
    total_edges: Float[np.ndarray, " edge"]
    share_edges: Float[np.ndarray, " edge"]
    channel: np.int32


class Strata(NamedTuple):
    """The strata of a trace, with a label for each: first those after a horizon, the grid, and the states."""

    labels: list[str]
    lookup: StratumLookup


def most_strata(channels: int) -> int:
    """The most strata that a trace may have. With many channels it has fewer, to keep its sums small."""
    return len(AFTER_HORIZON) + _SIDE**2 + min(256, max(8, 2048 // channels))


def _identity(trace: Trace) -> dict[str, np.ndarray]:
    """The columns that name a row's state: the user's `stratum` if there is one, and else the state's own."""
    return {"stratum": trace.stratum} if trace.stratum is not None else trace.state_fields()


def _numeric(column: np.ndarray) -> np.ndarray:
    """A column of text as a checksum of each entry. Any other column is returned as it is."""
    if column.dtype.kind != "U":
        return column
    words, index = np.unique(column, return_inverse=True)
    return np.array([zlib.crc32(word.encode()) for word in words.tolist()], np.uint32)[index]


def features(trace: Trace) -> tuple[np.ndarray, ...]:
    """The columns that identify a row's state, as numbers. If there are none, its propensities serve."""
    return tuple(map(_numeric, _identity(trace).values()))


def _keys(
    columns: tuple[AnyArray, ...], propensities: Float[AnyArray, "row channel"]
) -> UInt64[AnyArray, " row"]:
    """A 64-bit hash of each row, for NumPy and JAX arrays alike."""
    key = np.uint64(0)
    for column in columns or propensities.T:
        key = key ^ column.astype(np.float64).view(np.uint64)
        key = (key ^ (key >> np.uint64(32))) * _MIX
    return key


def _slots(keys: UInt64[AnyArray, "..."]) -> UInt64[AnyArray, "..."]:
    return keys >> np.uint64(64 - _SLOT_BITS)


def strata_of(
    lookup: StratumLookup,
    columns: tuple[Array, ...],
    rates: Float[Array, "row channel"],
    total: Float[Array, " row"],
    follows: Bool[Array, " row"],
    rose: Bool[Array, " row"],
) -> Int[Array, " row"]:
    """The stratum of each row, whose `features` are the `columns`.

    `follows` marks the rows after a horizon, and `rose` those whose total rate is above that of the row
    before.
    """
    keys, rate = _keys(columns, rates), rates[:, lookup.channel]
    place = sum(_SIDE * (total > edge).astype(jnp.int32) for edge in lookup.total_edges)
    place += sum((rate > edge * total).astype(jnp.int32) for edge in lookup.share_edges)
    own = lookup.strata[_slots(keys)]
    stratum = jnp.where((lookup.keys[_slots(keys)] == keys) & (own > 0), own, len(AFTER_HORIZON) + place)
    return jnp.where(follows, (~rose).astype(jnp.int32), stratum)


def _spans(name: str, edges: np.ndarray) -> list[str]:
    """The labels of the ranges into which some `edges` cut a quantity."""
    inner = [f"{name} {low:.3g} to {high:.3g}" for low, high in pairwise(edges)]
    return [f"{name} up to {edges[0]:.3g}", *inner, f"{name} over {edges[-1]:.3g}"]


def _label(sample: Trace, row: int) -> str:
    values = {name: column[row].item() for name, column in _identity(sample).items()}
    if len(values) == 1 and (name := next(iter(values))) in (STATE, "stratum"):
        return f"{name} {values[name]}"
    if values:
        return ", ".join(f"{name}={value}" for name, value in values.items())
    return "rates " + ", ".join(f"{rate:.4g}" for rate in sample.propensities[row])


def learn_strata(trace: Trace) -> Strata:
    """Choose the strata from a sample of a trace: its commonest states, and a grid cut at the quartiles."""
    sample = (
        trace[np.random.default_rng(0).choice(len(trace), _SAMPLE_ROWS)]
        if len(trace) > _SAMPLE_ROWS
        else trace
    )
    with np.errstate(all="ignore"):
        total = sample.propensities.sum(axis=1)
        sample = sample[(total > 0) & (total < np.inf) & (sample.propensities >= 0).all(axis=1)]
    rates = sample.propensities if len(sample) else np.ones((1, len(trace.channels)))
    total = rates.sum(axis=1)
    channel, cuts = int((rates / total[:, None]).var(axis=0).argmax()), np.arange(1, _SIDE) / _SIDE
    edges = np.quantile(total, cuts), np.quantile(rates[:, channel] / total, cuts)
    grid = product(_spans("total rate", edges[0]), _spans(f"share of {trace.channels[channel]}", edges[1]))
    labels = [*AFTER_HORIZON, *map(", ".join, grid)]

    table = StratumLookup(
        np.zeros(2**_SLOT_BITS, np.uint64), np.zeros(2**_SLOT_BITS, np.int32), *edges, np.int32(channel)
    )
    keys, rows, counts = np.unique(_keys(features(sample), sample.propensities), True, return_counts=True)
    for each in np.argsort(-counts, kind="stable")[: most_strata(len(trace.channels)) - len(labels)]:
        # A state whose slot is taken by a more frequent one stays in the grid.
        if counts[each] >= _LEAST_ROWS and not table.strata[slot := _slots(keys[each])]:
            table.keys[slot], table.strata[slot] = keys[each], len(labels)
            labels.append(_label(sample, rows[each]))
    return Strata(labels, table)
