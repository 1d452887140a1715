"""The 99 summary statistics of PhyloDeep (Voznica et al. 2022), as version 0.9 of its package computes them.

Two passes over each tree give its shape, and lists of its splits and of its tips. The rest takes sorting,
and is done on those lists as rows of a matrix, in NumPy or JAX. Rows, entries and joins are those of
`stats/forest.py`.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, PyTree

from zombi_jax.engine.xla import get, select
from zombi_jax.inputs.traced import namespace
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
)
from zombi_jax.trees.nodes import is_sample

_CHAIN = 4  # branches
_BINS = 20
_MOMENTS = "mean", "median", "variance"
NAMES = (
    "max_tip_depth",
    "min_tip_depth",
    *(f"{kind}_{x}" for kind in ("branch", "external") for x in _MOMENTS),
    *(f"internal_{third}_{x}{ratio}" for third in "123" for ratio in ("", "_ratio") for x in _MOMENTS),
    "colless",
    "sackin",
    "width_to_depth",
    "max_width_step",
    "max_ladder",
    "in_ladders",
    "staircaseness_1",
    "staircaseness_2",
    "max_lineages",
    "max_lineages_time",
    "slope_before",
    "slope_after",
    "slope_ratio",
    "sampling_interval",
    *(f"branching_interval_{third}" for third in "123"),
    *(f"ltt_{axis}_{place}" for axis in ("time", "lineages") for place in range(1, _BINS + 1)),
    "n_tips",
    "n_chains",
    "chain_mean",
    *(f"chain_percentile_{percent}" for percent in range(0, 101, 10)),
    "chain_variance",
    "sampling_probability",
)
Values = Float[np.ndarray, "... item"]
Mask = Bool[np.ndarray, "... item"]
Lists = dict[str, np.ndarray]


def _upwards(forest: SpeciesForest, joins: Joins) -> tuple[dict[str, Array], Array]:
    """The sums over each row's joins that measure balance, and the length of the chain from each join.

    A chain follows the shorter daughter branch. It is NaN if it meets a tip too soon.
    """

    def merge(_: None, __: Array, left: Subtree, right: Subtree, sums: PyTree) -> tuple[PyTree, PyTree]:
        tips, shorter = (
            (left.state["tips"], right.state["tips"]),
            select(left.length <= right.length, left, right),
        )
        few, many = jnp.minimum(*tips), jnp.maximum(*tips)
        terms = {"colless": many - few, "sackin": many + few, "uneven": few < many, "evenness": few / many}
        chains = {f"chain{k + 1}": shorter.length + shorter.state.get(f"chain{k}", 0) for k in range(_CHAIN)}
        return chains | {"tips": few + many}, {name: sums[name] + x for name, x in terms.items()}

    tip = {"tips": jnp.float64(1)} | {f"chain{k + 1}": jnp.float64(jnp.nan) for k in range(_CHAIN)}
    start = dict.fromkeys(("colless", "sackin", "uneven", "evenness"), jnp.float64(0))
    sums, states = fold(forest, joins, lambda _: tip, merge, start)
    return sums, states[f"chain{_CHAIN}"]


def _downwards(forest: SpeciesForest, joins: Joins) -> tuple[dict[str, Array], Buffers]:
    """The ladders of each row, and lists by join, by tip and by level.

    A join's level is its number of ancestors. Its place in a ladder is one more than its parent's if just one
    of its daughters is a tip. Otherwise it is 0, or -1 for the root and for a daughter of it without a tip.
    """
    spare, inherited = len(forest.buffer(bool)) - 1, ("above", "level", "ladder")

    def step(row: PyTree, iteration: Array, sums: PyTree, buffers: Buffers) -> tuple[PyTree, Writes]:
        first, last, root = row
        join = last - iteration
        time, clades = get(forest.end, get(joins.node, join)), (get(joins.left, join), get(joins.right, join))
        above, level, ladder = select(
            iteration == 0, (0.0, 0, -2), tuple(get(buffers[x], join) for x in inherited)
        )
        is_step = ((clades[0] < 0) != (clades[1] < 0)) | (level == 0)
        ladder = jnp.where(is_step, ladder + 1, -jnp.int32((level == 1) & (clades[0] >= 0)))
        writes: Writes = {name: [] for name in (*inherited, "tip_depth", "tip_branch")}
        tips = sums["listed"]
        for clade in clades:
            for name, value in zip(inherited, (time, level + 1, ladder), strict=True):
                writes[name].append((jnp.where(clade < 0, spare, clade), value))
            end, place = get(forest.end, ~clade), jnp.where(clade < 0, first + tips, spare)
            writes["tip_depth"].append((place, end - root))
            writes["tip_branch"].append((place, end - time))
            tips += clade < 0
        writes |= {"depth": [(join, time - root)], "branch": [(join, time - above)]}
        writes["width"] = [(first + level, get(buffers["width"], first + level) + 2)]
        ladders = {"ladder": jnp.maximum(sums["ladder"], ladder), "steps": sums["steps"] + (ladder > 0)}
        return ladders | {"listed": tips}, writes

    buffers = {name: forest.buffer(jnp.int32) for name in ("level", "ladder", "width")}
    buffers |= {
        x: forest.buffer(jnp.float64) for x in ("above", "depth", "branch", "tip_depth", "tip_branch")
    }
    own = forest.first, forest.first + joins.tips - 2, root_times(forest, joins)
    start, read = dict.fromkeys(("ladder", "steps", "listed"), jnp.int32(0)), [*inherited, "width"]
    sums, made = loop_by_row(
        forest, joins.tips - 1, own, lambda _: start, step, buffers, forest.most_joins, read
    )
    return sums, {name: x for name, x in made.items() if name not in inherited}


@dataclass(frozen=True)
class Listing:
    """The `ForestFunction` that gives what `statistics_of` takes: numbers by row, and lists.

    For a chunk of an ensemble, a row's lists start at its entry "first". In fixed shapes each list has a row
    for every tree, with room for `max_tips` or for all nodes.
    """

    max_tips: int | None = None

    def __call__(self, forest: SpeciesForest, _: None) -> tuple[dict[str, Array], dict[str, Array]]:
        joins = joins_of(forest, is_sample(forest.fate))
        (balance, chains), (ladders, lists) = _upwards(forest, joins), _downwards(forest, joins)
        numbers, lists = balance | ladders | {"tips": joins.tips}, lists | {"chain": chains}
        if forest.capacity is None:
            return numbers | {"first": forest.first}, lists
        room = min(self.max_tips or forest.capacity, forest.capacity)
        return numbers, {name: x[:-1].reshape(len(joins.tips), -1)[:, :room] for name, x in lists.items()}


def _at(values: Values, places: np.ndarray) -> Values:
    """Some items of each row. A place outside the row gives its first or last."""
    xp = namespace(values, places)
    return xp.take_along_axis(values, places.clip(0, values.shape[-1] - 1), axis=-1)


def _count(mask: Mask) -> np.ndarray:
    return mask.sum(axis=-1, keepdims=True, dtype=np.int32)


def _sum(values: Values, mask: Mask) -> Values:
    return namespace(mask).where(mask, values, 0).sum(axis=-1, keepdims=True)


def _described(values: Values, mask: Mask, percents: tuple[int, ...] = (50,)) -> list[Values]:
    """The mean, some percentiles and the variance of each row's chosen values, or 0 if there are none."""
    xp, count = namespace(mask), _count(mask)
    ordered, mean = xp.sort(xp.where(mask, values, np.inf), axis=-1), _sum(values, mask) / count
    place, share = xp.divmod((count - 1).astype(np.int64) * np.array(percents), 100)
    low, high = _at(ordered, place), _at(ordered, place + (share > 0))
    found = mean, low + (high - low) * share / 100, _sum((values - mean) ** 2, mask) / count
    return [xp.where(count > 0, x, 0) for x in found]


def _of_widths(width: np.ndarray, is_split: Mask) -> list[Values]:
    """The most nodes on one level over the number of levels, and the largest step from a level to the next.

    As in the package, the step to the last level does not count, but that from the last level to none does.
    """
    xp = namespace(width)
    width = xp.where(is_split, width, 0)
    levels, steps = _count(width > 0), abs(xp.diff(width, axis=-1, prepend=0))
    steps = xp.where(xp.arange(width.shape[-1]) == levels - 1, 0, steps)
    return [width.max(axis=-1, keepdims=True) / levels.astype(np.float64), steps.max(axis=-1, keepdims=True)]


def _of_curve(depths: Values, is_node: Mask, is_split: Mask) -> tuple[list[Values], list[Values]]:
    """The peak and the slopes of the lineages through time, and their mean times and numbers in 20 bins."""
    xp, count = namespace(depths), _count(is_node)
    # The bits of numbers from 0 up sort as those do. A last bit puts a tip before a split at the same time.
    keys = xp.sort(xp.where(is_node, depths, np.inf).view(np.uint64) << 1 | is_split, axis=-1)
    places = xp.arange(depths.shape[-1], dtype=np.int32)
    times = xp.where(places < count, (keys >> 1).view(np.float64), 0)
    lineages = 2 * (keys & 1).astype(np.int32).cumsum(axis=-1, dtype=np.int32) - places
    peak, lineages = lineages.argmax(axis=-1, keepdims=True), lineages.astype(np.float64)

    def slope(mask: Mask) -> Values:
        centred = xp.where(mask, lineages - _sum(lineages, mask) / _count(mask), 0)
        return (xp.vecdot(centred, times) / xp.vecdot(centred, centred))[..., None]

    slopes = slope(places < peak), slope((places >= peak) & (places < count))
    edges = np.arange(_BINS + 1) * count // _BINS
    sums = (xp.where(edges > 0, _at(x.cumsum(axis=-1), edges - 1), 0) for x in (times, lineages))
    bins = [xp.diff(x, axis=-1) / xp.diff(edges, axis=-1) for x in sums]
    return [_at(lineages, peak), _at(times, peak), *slopes, slopes[0] / slopes[1]], bins


def _extremes(values: Values, mask: Mask) -> tuple[Values, Values]:
    xp = namespace(mask)
    highest = xp.where(mask, values, -np.inf).max(axis=-1, keepdims=True)
    return highest, xp.where(mask, values, np.inf).min(axis=-1, keepdims=True)


def _interval(times: Values, mask: Mask) -> Values:
    """The mean time from one of the chosen events to the next, or 0 if there are not two."""
    (last, first), count = _extremes(times, mask), _count(mask)
    return namespace(mask).where(count > 1, (last - first) / (count - 1), 0)


@np.errstate(all="ignore")
def statistics_of(
    numbers: Lists, lists: Lists
) -> tuple[Float[np.ndarray, "... 98"], Float[np.ndarray, "..."]]:
    """The statistics but the last, and the mean branch length by which they are scaled.

    The arguments are the results of `Listing`, with a row of each list for every tree.
    """
    numbers = {name: x[..., None] for name, x in numbers.items()}
    xp, tips = namespace(lists["depth"]), numbers["tips"]
    is_tip, is_split = (xp.arange(lists["depth"].shape[-1]) < count for count in (tips, tips - 1))
    scale = (_sum(lists["tip_branch"], is_tip) + _sum(lists["branch"], is_split)) / (2 * tips - 1)
    tip_depth, tip_branch, depth, branch, chain = (
        lists[name] / scale for name in ("tip_depth", "tip_branch", "depth", "branch", "chain")
    )

    def both(of_tips: np.ndarray, of_splits: np.ndarray) -> np.ndarray:
        return xp.concatenate([of_tips, of_splits], axis=-1)

    height, lowest = _extremes(tip_depth, is_tip)
    is_node, external = both(is_tip, is_split), _described(tip_branch, is_tip)
    found = [height, lowest, *_described(both(tip_branch, branch), is_node), *external]
    early, late = depth < height / 3, depth >= 2 * height / 3
    thirds = [is_split & x for x in (early, ~early & ~late, late)]
    # The package has a split at exactly two thirds of the height among the times, but not among the branches.
    for third in (*thirds[:2], thirds[2] & (depth > 2 * height / 3)):
        internal, has_any = _described(branch, third), _count(third) > 0
        found += internal + [xp.where(has_any, x / y, 0) for x, y in zip(internal, external, strict=True)]
    found += [numbers["colless"], numbers["sackin"], *_of_widths(lists["width"], is_split)]
    found += [numbers["ladder"].astype(np.float64) / tips]
    found += [numbers[name].astype(np.float64) / (tips - 1) for name in ("steps", "uneven", "evenness")]
    peak, bins = _of_curve(both(tip_depth, depth), is_node, both(xp.zeros_like(is_tip), is_split))
    found += [*peak, (height - lowest) / (tips - 1), *(_interval(depth, x) for x in thirds), *bins, tips]
    is_chain = is_split & ~xp.isnan(chain)
    is_chain &= _count(is_chain) > 1
    found += [_count(is_chain), *_described(chain, is_chain, tuple(range(0, 101, 10)))]
    values = xp.concatenate(found, axis=-1, dtype=np.float64)
    return xp.where((tips > 2) & (scale > 0), values, np.nan), xp.where(tips > 2, scale, np.nan)[..., 0]
