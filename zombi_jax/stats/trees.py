"""Statistics of the tree of the observed tips: its shape, its branch lengths and its branching times."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, PyTree
from numpy.typing import ArrayLike

from zombi_jax.engine.xla import get
from zombi_jax.inputs.checks import real_array
from zombi_jax.species.result import SpeciesTree, SpeciesTrees
from zombi_jax.stats.apply import FixedShapes, TreeData, apply, chunks_of, ensemble_of
from zombi_jax.stats.forest import (
    Buffers,
    Joins,
    SpeciesForest,
    Subtree,
    Writes,
    fold,
    joins_of,
    loop_by_row,
    root_times,
    tip_sums,
)
from zombi_jax.trees.nodes import ANCESTOR, EXTANT, is_sample

# Tips whose times differ by at most this share of the height count as contemporary, as in `read_trees`.
_ROUNDING = 1e-5
_SLACK = 1e-12
_COUNTS = "inner", "cherries", "pitchforks"
_SUMS = "colless", "sackin", "b1", "distances", "internal", "internal2", "external", "external2"


def _branch_terms(tips: Array, clade: Subtree) -> dict[str, Array]:
    """What a clade and the branch above it add to each sum, in a tree with this many tips."""
    below, length, inner = clade.state["tips"], clade.length, clade.is_whole & ~clade.is_tip
    internal, external = jnp.where(clade.is_tip, 0, length), jnp.where(clade.is_tip, length, 0)
    return {
        "inner": inner.astype(jnp.int32),
        "cherries": (inner & (below == 2)).astype(jnp.int32),
        "pitchforks": (inner & (below == 3)).astype(jnp.int32),
        "sackin": below * clade.is_whole,
        "b1": inner / jnp.maximum(clade.state["levels"], 1).astype(jnp.float64),
        "distances": length * below * (tips - below),
        "internal": internal,
        "internal2": internal**2,
        "external": external,
        "external2": external**2,
    }


def _merge(
    tips: Array, _: Array, left: Subtree, right: Subtree, totals: dict[str, Array]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Join two clades. The state of a clade is its tips, and its levels: the most branches down to a tip."""
    a, b = _branch_terms(tips, left), _branch_terms(tips, right)
    new = {name: totals[name] + (a[name] + b[name]) for name in a}
    new["colless"] = totals["colless"] + abs(left.state["tips"] - right.state["tips"])
    new["latest"] = jnp.maximum(totals["latest"], jnp.maximum(left.end, right.end))
    earliest = jnp.minimum(*(jnp.where(x.is_tip, x.end, jnp.inf) for x in (left, right)))
    new["earliest"] = jnp.minimum(totals["earliest"], earliest)
    levels = jnp.maximum(left.state["levels"] + 1, right.state["levels"] + right.is_whole)
    return {"tips": left.state["tips"] + right.state["tips"], "levels": levels}, new


def mean_and_variance(total: Array, squares: Array, count: Array) -> tuple[Array, Array]:
    """The mean and variance of `count` numbers, from their sum and the sum of their squares."""
    mean = total / count
    return mean, jnp.maximum(squares / count - mean**2, 0)


def shape_statistics(forest: SpeciesForest, joins: Joins, resolved: bool = False) -> dict[str, Array]:
    """The statistics that one pass from the tips to the root gives, by name and row.

    "latest" is the time of the latest tip. "level" is the same if all tips end together, and otherwise NaN.
    `resolved` is as in `fold`.
    """
    start = dict.fromkeys(_COUNTS, jnp.int32(0)) | dict.fromkeys(_SUMS, jnp.float64(0))
    start |= {"earliest": jnp.float64(jnp.inf), "latest": jnp.float64(0)}
    tip = {"tips": jnp.int32(1), "levels": jnp.int32(0)}
    sums = fold(forest, joins, lambda _: tip, _merge, start, joins.tips, resolved)[0]
    tips, root = joins.tips.astype(jnp.float64), root_times(forest, joins)
    latest, length = jnp.maximum(sums["latest"], root), sums["internal"] + sums["external"]
    level = jnp.where(latest - sums["earliest"] <= _ROUNDING * (latest - root), latest, jnp.nan)
    of_crown = {
        "crown_length": length,
        "colless": jnp.where(sums["inner"] == tips - 2, sums["colless"], jnp.nan),
        "sackin": sums["sackin"],
        "cherries": sums["cherries"] + (tips == 2),
        "pitchforks": sums["pitchforks"] + (tips == 3),
        "b1": sums["b1"],
        "treeness": sums["internal"] / length,
        "mean_pairwise_distance": 2 * sums["distances"] / (tips * (tips - 1)),
    }
    for kind, count in (("internal", sums["inner"]), ("external", tips)):
        moments = mean_and_variance(sums[kind], sums[f"{kind}2"], count)
        of_crown |= zip((f"{kind}_branch_mean", f"{kind}_branch_variance"), moments, strict=True)
    return {name: jnp.where(tips > 1, x.astype(jnp.float64), jnp.nan) for name, x in of_crown.items()} | {
        "n_samples": jnp.where(forest.size > 0, tips, jnp.nan),
        "latest": jnp.where(tips > 0, latest, jnp.nan),
        "level": jnp.where(tips > 0, level, jnp.nan),
        "total_length": jnp.where(tips > 0, root + length, jnp.nan),
    }


class CrownSpan(NamedTuple):
    """What the statistics of branching times need to know of each row.

    Attributes:
        first: The entry of its first join.
        tips: Its number of observed tips.
        root, present: The time of its first split, and that of its latest tip.
    """

    first: Array
    tips: Array
    root: Array
    present: Array


def _early_sums(
    forest: SpeciesForest, terms: Callable[[PyTree, Array], PyTree], own: PyTree = None
) -> PyTree:
    """`tip_sums` over the samples from before the present. On a CPU it costs nothing if no tree has any."""
    is_early = forest.fate > EXTANT
    return tip_sums(replace(forest, size=forest.size * is_early.any()), is_early, terms, own)


def split_times(forest: SpeciesForest, joins: Joins) -> Float[Array, " join"]:
    """The branching times of each row, in the entries of its joins, from the latest to the root's."""
    times = forest.end[joins.node[: forest.most_joins if forest.lockstep else -1].clip(0)]
    if forest.capacity is None:
        return times
    is_join = jnp.arange(len(times) // len(joins.tips)) < joins.tips[:, None] - 1
    keys = jnp.where(is_join, -times.reshape(is_join.shape), jnp.inf)
    if forest.lockstep:
        return -jnp.sort(keys, stable=False).ravel()
    # Simulated trees have them in order already, and XLA's sort is slow.
    return -lax.cond((keys[:, 1:] < keys[:, :-1]).any(), jnp.sort, lambda x: x, keys).ravel()


def gamma(forest: SpeciesForest, times: Array, spans: CrownSpan) -> Array:
    """The gamma statistic of Pybus and Harvey (2000), from the `split_times`."""

    def step(
        span: CrownSpan, iteration: Array, carry: tuple[Array, Array], _: Buffers
    ) -> tuple[PyTree, Writes]:
        join, lineages = span.first + span.tips - 2 - iteration, iteration + 2
        stop = jnp.where(lineages == span.tips, span.present, get(times, join - 1))
        length, lengths = carry
        return (length + lineages * (stop - get(times, join)), lengths + length), {}

    start = (jnp.float64(0),) * 2
    length, lengths = loop_by_row(forest, spans.tips - 1, spans, lambda _: start, step, most=len(times))[0]
    inner = spans.tips - 2.0 * jnp.ones_like(length)
    return jnp.where(inner > 0, (lengths / inner / length - 0.5) * jnp.sqrt(12 * inner), jnp.nan)


def lineages(
    forest: SpeciesForest, times: Array, spans: CrownSpan, grid: Array, relative: bool
) -> Float[Array, "row point"]:
    """Lineages through time: how many there are just after each point of a grid.

    The points are ages before the present or, if `relative`, shares of the way from the crown to the present.
    A lineage ends at a sample, unless that is among the latest.
    """

    def time_of(span: CrownSpan, point: Array) -> Array:
        time = span.root + point * (span.present - span.root) if relative else span.present - point
        # The slack makes a split that lies on the grid count, whichever way its age was rounded.
        return time + _SLACK * span.present

    def has_ended(span: CrownSpan, node: Array) -> Array:
        end = get(forest.end, node)
        return ((end <= time_of(span, grid)) & (end < (1 - _SLACK) * span.present)).astype(jnp.int32)

    def step(row: tuple[Array, CrownSpan], iteration: Array, _: None, __: Buffers) -> tuple[None, Writes]:
        span, time = row[1], time_of(row[1], get(grid, iteration))

        def halve(bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (bounds[0] + bounds[1]) >> 1
            later = get(times, span.first + middle) > time
            return jnp.where(later, middle + 1, bounds[0]), jnp.where(later, bounds[1], middle)

        if forest.lockstep:  # the search would be an open loop. Entries that are no join have -inf.
            later = (times > time).sum(dtype=jnp.int32)
        else:
            later = lax.while_loop(lambda x: x[0] < x[1], halve, (jnp.int32(0), span.tips - 1))[0]
        return None, {"counts": [(row[0] + iteration, span.tips - later)]}

    rows, points = len(spans.tips), len(grid)
    own = points * jnp.arange(rows, dtype=jnp.int32), spans
    counts = {"counts": jnp.zeros(rows * points + 1)}
    counts = loop_by_row(forest, jnp.full(rows, points), own, lambda _: None, step, counts, points)[1]
    return counts["counts"][:-1].reshape(rows, points) - _early_sums(forest, has_ended, spans)


def nltt_distance(
    forest: SpeciesForest, times: Array, spans: CrownSpan, shares: Array, count: Array
) -> Array:
    """The area between each row's normalised lineages-through-time curve and a reference (Janzen et al.
    2015).

    The reference has `count` tips, and `shares` tell when each of its lineages starts, from 0 at the crown to
    1 at the present. The area is summed in horizontal strips.
    """

    def step(span: CrownSpan, _: Array, carry: tuple[Array, ...], __: Buffers) -> tuple[PyTree, Writes]:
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
    iterations = jnp.where(spans.tips > 1, spans.tips + count - 1, 0)
    area = loop_by_row(forest, iterations, spans, lambda _: start, step, most=len(times) + len(shares))[0][2]
    return jnp.where(spans.tips > 1, area / spans.tips / count, jnp.nan)


SCALARS = (
    "n_extant",
    "n_samples",
    "n_sampled_ancestors",
    "crown_age",
    "stem_age",
    "total_length",
    "crown_length",
    "gamma",
    "colless",
    "sackin",
    "cherries",
    "pitchforks",
    "b1",
    "treeness",
    "mean_pairwise_distance",
    "internal_branch_mean",
    "internal_branch_variance",
    "external_branch_mean",
    "external_branch_variance",
)
NAMES = (*SCALARS, "ltt", "nltt", "nltt_distance")
_NLTT_GRID = tuple(np.linspace(0, 1, 21).tolist())
_MOST_POINTS = 10_000


def _statistics(forest: SpeciesForest, wanted: dict[str, PyTree]) -> dict[str, Array]:
    """Compute the curves that `wanted` has grids for, and all the scalar statistics.

    The scalars are always computed, so that one compiled program serves any choice of them.
    """
    joins = joins_of(forest, is_sample(forest.fate))
    values, times = shape_statistics(forest, joins), split_times(forest, joins)
    early, ancestors = _early_sums(
        forest, lambda _, node: (jnp.int32(1), (get(forest.fate, node) == ANCESTOR).astype(jnp.int32))
    )
    values["n_extant"] = values["n_samples"] - early
    values["n_sampled_ancestors"] = jnp.where(forest.size > 0, ancestors.astype(jnp.float64), jnp.nan)
    # Tips that end at different times are serial samples, or else those of a phylogram, which has no ages.
    level = CrownSpan(forest.first, joins.tips, root_times(forest, joins), values["level"])
    spans = level._replace(present=jnp.where(early > 0, values["latest"], level.present))
    values["stem_age"] = spans.present
    values["crown_age"] = jnp.where(joins.tips > 1, spans.present - spans.root, jnp.nan)
    values["gamma"] = gamma(forest, times, level)
    if "ltt" in wanted:
        counts = lineages(forest, times, spans, wanted["ltt"], relative=False)
        is_dated = ~jnp.isnan(spans.present) | (values["n_samples"] == 0)
        values["ltt"] = jnp.where(is_dated[:, None], counts, jnp.nan)
    if "nltt" in wanted:
        counts = lineages(forest, times, spans, wanted["nltt"], relative=True)
        values["nltt"] = jnp.where(values["crown_age"][:, None] > 0, counts / joins.tips[:, None], jnp.nan)
    if "nltt_distance" in wanted:
        values["nltt_distance"] = nltt_distance(forest, times, level, *wanted["nltt_distance"])
    return values


def _grid(name: str, points: ArrayLike, highest: float) -> np.ndarray:
    grid = real_array(name, points).astype(np.float64)
    if grid.ndim != 1 or not 1 <= len(grid) <= _MOST_POINTS:
        raise ValueError(f"{name} must be a list of 1 to {_MOST_POINTS:,} numbers, not of shape {grid.shape}")
    if not (fits := np.isfinite(grid) & (grid >= 0) & (grid <= highest)).all():
        bounds = "from 0 to 1" if highest == 1 else "finite and not negative"
        raise ValueError(f"{name} must be {bounds}, but has {grid[~fits][0]}")
    return grid


def _times(forest: SpeciesForest, _: None) -> Array:
    return split_times(forest, joins_of(forest, is_sample(forest.fate)))


def _reference(tree: object, least: int) -> tuple[np.ndarray, np.int64]:
    """Check a reference tree, and return the `shares` and the `count` that `nltt_distance` takes.

    The shares are padded to a power of two and to at least `least`, so that few shapes are compiled.
    """
    if not isinstance(tree, SpeciesTree | SpeciesTrees):
        raise TypeError(
            f"nltt_distance needs reference=TREE, from read_trees or a simulation, not {tree!r:.80}"
        )
    if len(trees := ensemble_of(tree)) != 1:
        raise ValueError(f"reference must be one tree, not {len(trees):,}; pick one, as in trees[0]")
    known = apply(_statistics, tree, ["n_samples", "crown_age", "level"], {})
    if not (known["crown_age"][0] > 0 and known["level"][0] > 0):
        raise ValueError(
            "reference must be a dated tree with two or more extant tips, no earlier samples, "
            "and a crown older than 0"
        )
    tips = int(known["n_samples"][0])
    times = next(chunks_of(trees)).run(_times, None, False)[: tips - 1][::-1]
    shares = np.zeros(max(least, 1 << tips.bit_length()))
    shares[1:tips] = (times - times[0]) / known["crown_age"][0]
    return shares, np.int64(tips)


def summarize(
    data: TreeData,
    names: Sequence[str],
    *,
    ltt_ages: ArrayLike | None = None,
    nltt_grid: ArrayLike = _NLTT_GRID,
    reference: SpeciesTree | SpeciesTrees | None = None,
    max_tips: int | None = None,
) -> dict[str, PyTree]:
    """Compute the statistics of trees that have these names.

    Args:
        ltt_ages: For "ltt", times before the present.
        nltt_grid: For "nltt", shares of the way from the crown to the present.
        reference: For "nltt_distance", the tree to compare with.
        max_tips: For a result of `pure`, the most observed tips. It spares a GPU the work on padding. A tree
            with more gives NaN.
    """
    wanted: dict[str, PyTree] = {}
    if "ltt" in names:
        if ltt_ages is None:
            raise ValueError("ltt needs ltt_ages, a list of times before the present")
        wanted["ltt"] = _grid("ltt_ages", ltt_ages, np.inf)
    if "nltt" in names:
        wanted["nltt"] = _grid("nltt_grid", nltt_grid, 1)
    if "nltt_distance" in names:
        wanted["nltt_distance"] = _reference(reference, 1 if isinstance(data, FixedShapes) else 2**10)
    return apply(_statistics, data, names, wanted, max_tips=max_tips)
