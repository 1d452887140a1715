"""The statistics of branching times. A polytomy counts as several splits at one time."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from zombi_jax.engine.xla import get
from zombi_jax.stats.forest import Buffers, Forest, Writes, sweep
from zombi_jax.stats.joins import Joins


class Span(NamedTuple):
    """By row: the entry of its first join, its tips, and the times of its root and of its tips."""

    first: Array
    tips: Array
    root: Array
    present: Array


def split_times(forest: Forest, joins: Joins) -> Array:
    """The times of each row's joins, in their entries but from the last to the root's."""
    times = forest.end[joins.node[:-1].clip(0)]
    if forest.capacity is None:
        return times
    is_join = jnp.arange(forest.capacity) < joins.tips[:, None] - 1
    keys = jnp.where(is_join, -times.reshape(is_join.shape), jnp.inf)
    # Simulated trees have them in order already, and XLA's sort is slow.
    return -lax.cond((keys[:, 1:] < keys[:, :-1]).any(), jnp.sort, lambda x: x, keys).ravel()


def gamma(forest: Forest, times: Array, spans: Span) -> Array:
    """The statistic of Pybus and Harvey (2000)."""

    def step(span: Span, turn: Array, carry: tuple[Array, Array], _: Buffers) -> tuple[Any, Writes]:
        join, lineages = span.first + span.tips - 2 - turn, turn + 2
        stop = jnp.where(lineages == span.tips, span.present, get(times, join - 1))
        length, lengths = carry
        return (length + lineages * (stop - get(times, join)), lengths + length), {}

    length, lengths = sweep(forest, spans.tips - 1, spans, lambda _: (jnp.float64(0),) * 2, step)[0]
    inner = spans.tips - 2.0 * jnp.ones_like(length)
    return jnp.where(inner > 0, (lengths / inner / length - 0.5) * jnp.sqrt(12 * inner), jnp.nan)


def lineages(forest: Forest, times: Array, spans: Span, grid: Array, relative: bool) -> Array:
    """Rows x grid: the lineages just after ages before the present, or after shares of the crown's age."""

    def step(row: tuple[Array, Span], turn: Array, _: None, __: Buffers) -> tuple[None, Writes]:
        span, point = row[1], get(grid, turn)
        # Ages are rounded differences. The slack keeps a split that is on the grid from depending on that.
        time = span.root + point * (span.present - span.root) if relative else span.present - point
        time += 1e-12 * span.present

        def halve(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bounds[0] + bounds[1]) >> 1
            later = get(times, span.first + middle) > time
            return jnp.where(later, middle + 1, bounds[0]), jnp.where(later, bounds[1], middle)

        later = lax.while_loop(lambda x: x[0] < x[1], halve, (jnp.int32(0), span.tips - 1))[0]
        return None, {"counts": [(row[0] + turn, span.tips - later)]}

    rows, points = len(spans.tips), len(grid)
    own = points * jnp.arange(rows, dtype=jnp.int32), spans
    counts = {"counts": jnp.zeros(rows * points + 1)}
    counts = sweep(forest, jnp.full(rows, points), own, lambda _: None, step, counts, points)[1]
    return counts["counts"][:-1].reshape(rows, points)


def nltt_distance(forest: Forest, times: Array, spans: Span, shares: Array, count: Array) -> Array:
    """The area between two nLTT curves (Janzen et al. 2015), summed in horizontal strips.

    The reference has `count` tips, and `shares` tell when each of its lineages starts, from 0 to 1.
    """

    def step(span: Span, _: Array, carry: tuple[Array, ...], __: Buffers) -> tuple[Any, Writes]:
        ours, theirs, area = carry
        tips = span.tips.astype(jnp.int64)
        # Heights are in units of 1 / (tips * count), so that they compare exactly.
        tops = (ours + 1) * count, (theirs + 1) * tips
        height = jnp.minimum(*tops) - jnp.maximum(ours * count, theirs * tips)
        time = get(times, span.first + tips - 1 - jnp.clip(ours, 1, tips - 1))
        gap = (time - span.root) / (span.present - span.root) - get(shares, theirs)
        moves = tops[0] <= tops[1]
        return (ours + moves, theirs + ~moves, area + height * abs(gap)), {}

    start = jnp.int64(0), jnp.int64(0), jnp.float64(0)
    turns = jnp.where(spans.tips > 1, spans.tips + count - 1, 0)
    area = sweep(forest, turns, spans, lambda _: start, step, most=len(times) + len(shares))[0][2]
    return jnp.where(spans.tips > 1, area / spans.tips / count, jnp.nan)
