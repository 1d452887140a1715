"""The statistics that one pass from the tips to the root gives."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from zombi_jax.stats.forest import Forest
from zombi_jax.stats.joins import Clade, Joins, fold, root_times

_ROUNDING = 1e-5  # of the height: tips that are no further apart are of one time, as when a tree is read
_COUNTS = "inner", "cherries", "pitchforks"
_SUMS = "colless", "sackin", "b1", "distances", "internal", "internal2", "external", "external2"


def _branch_terms(tips: Array, clade: Clade) -> dict[str, Array]:
    """What the branch above a clade adds to the sums."""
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


def _merge(tips: Array, _: Array, left: Clade, right: Clade, totals: Any) -> tuple[dict[str, Array], Any]:
    a, b = _branch_terms(tips, left), _branch_terms(tips, right)
    new = {name: totals[name] + (a[name] + b[name]) for name in a}
    new["colless"] = totals["colless"] + abs(left.state["tips"] - right.state["tips"])
    new["latest"] = jnp.maximum(totals["latest"], jnp.maximum(left.end, right.end))
    earliest = jnp.minimum(*(jnp.where(x.is_tip, x.end, jnp.inf) for x in (left, right)))
    new["earliest"] = jnp.minimum(totals["earliest"], earliest)
    levels = jnp.maximum(left.state["levels"] + 1, right.state["levels"] + right.is_whole)
    return {"tips": left.state["tips"] + right.state["tips"], "levels": levels}, new


def mean_and_variance(total: Array, squares: Array, count: Array) -> tuple[Array, Array]:
    """From the sum of some numbers, and that of their squares."""
    mean = total / count
    return mean, jnp.maximum(squares / count - mean**2, 0)


def shape_statistics(forest: Forest, joins: Joins, resolved: bool = False) -> dict[str, Array]:
    """By name and row. "stem_age" is when the tips end, or NaN if they differ in that."""
    start = dict.fromkeys(_COUNTS, jnp.int32(0)) | dict.fromkeys(_SUMS, jnp.float64(0))
    start |= {"earliest": jnp.float64(jnp.inf), "latest": jnp.float64(0)}
    tip = {"tips": jnp.int32(1), "levels": jnp.int32(0)}
    sums = fold(forest, joins, lambda _: tip, _merge, start, joins.tips, resolved)[0]
    tips, root = joins.tips.astype(jnp.float64), root_times(forest, joins)
    latest, length = jnp.maximum(sums["latest"], root), sums["internal"] + sums["external"]
    present = jnp.where(latest - sums["earliest"] <= _ROUNDING * (latest - root), latest, jnp.nan)
    of_crown = {
        "crown_age": present - root,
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
        "n_extant": jnp.where(forest.size > 0, tips, jnp.nan),
        "stem_age": jnp.where(tips > 0, present, jnp.nan),
        "total_length": jnp.where(tips > 0, root + length, jnp.nan),
    }
