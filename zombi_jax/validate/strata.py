"""Groups the intervals of a trace, so that errors that cancel overall can be seen.

Each frequent state is a stratum. Without states, each frequent row of propensities is. Other intervals
fall in a grid of total rate and the share of one channel. Those that follow a horizon are kept apart,
because that is where a wait that should have been dropped shows.
"""

import zlib
from itertools import pairwise, product
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from zombi_jax.results.trace import STATE, Trace

AFTER_HORIZON = ("after a horizon, total rate up", "after a horizon, total rate not up")
_SIDE = 4  # of the grid
_SAMPLE_ROWS = 2**17
_LEAST_ROWS = 200  # of a frequent state; among rarer ones, being revisited says too much about the outcome
_SLOT_BITS = 13
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Lookup(NamedTuple):
    """What compiled code needs to find a stratum. `keys` and `strata` are a hash table."""

    keys: Any
    strata: Any
    total_edges: Any
    share_edges: Any
    channel: Any


class Strata(NamedTuple):
    """`labels` has those after a horizon, then the grid, then the frequent states."""

    labels: list[str]
    lookup: Lookup


def most_strata(channels: int) -> int:
    """How many strata there can be. More channels leave room for fewer."""
    return len(AFTER_HORIZON) + _SIDE**2 + min(256, max(8, 2048 // channels))


def _identity(trace: Trace) -> dict[str, np.ndarray]:
    return {"stratum": trace.stratum} if trace.stratum is not None else trace.state_fields()


def _numeric(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind != "U":
        return column
    words, index = np.unique(column, return_inverse=True)
    return np.array([zlib.crc32(word.encode()) for word in words.tolist()], np.uint32)[index]


def features(trace: Trace) -> tuple[np.ndarray, ...]:
    """The columns that tell one stratum from another. With none, the propensities do."""
    return tuple(map(_numeric, _identity(trace).values()))


def _keys(columns: Any, propensities: Any) -> Any:
    """A 64-bit hash of each row, for NumPy and JAX arrays alike."""
    key = np.uint64(0)
    for column in columns or propensities.T:
        key = key ^ column.astype(np.float64).view(np.uint64)
        key = (key ^ (key >> np.uint64(32))) * _MIX
    return key


def _slots(keys: Any) -> Any:
    return keys >> np.uint64(64 - _SLOT_BITS)


def strata_of(lookup: Lookup, columns: Any, rates: Array, total: Array, follows: Array, rose: Array) -> Array:
    """The stratum of each row. `follows` marks those after a horizon, and `rose` a higher total rate."""
    keys, rate = _keys(columns, rates), rates[:, lookup.channel]
    place = sum(_SIDE * (total > edge).astype(jnp.int32) for edge in lookup.total_edges)
    place += sum((rate > edge * total).astype(jnp.int32) for edge in lookup.share_edges)
    own = lookup.strata[_slots(keys)]
    stratum = jnp.where((lookup.keys[_slots(keys)] == keys) & (own > 0), own, len(AFTER_HORIZON) + place)
    return jnp.where(follows, (~rose).astype(jnp.int32), stratum)


def _spans(name: str, edges: np.ndarray) -> list[str]:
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
    """Choose strata from a sample of a trace."""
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

    table = Lookup(
        np.zeros(2**_SLOT_BITS, np.uint64), np.zeros(2**_SLOT_BITS, np.int32), *edges, np.int32(channel)
    )
    keys, rows, counts = np.unique(_keys(features(sample), sample.propensities), True, return_counts=True)
    for each in np.argsort(-counts, kind="stable")[: most_strata(len(trace.channels)) - len(labels)]:
        # A state whose slot is taken by a more frequent one stays in the grid.
        if counts[each] >= _LEAST_ROWS and not table.strata[slot := _slots(keys[each])]:
            table.keys[slot], table.strata[slot] = keys[each], len(labels)
            labels.append(_label(sample, rows[each]))
    return Strata(labels, table)
