"""Statistics of the tree of the extant tips."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from zombi_jax.inputs import real_array
from zombi_jax.species.fates import EXTANT
from zombi_jax.species.tree import SpeciesTree
from zombi_jax.species.trees import SpeciesTrees
from zombi_jax.stats import ltt
from zombi_jax.stats.chunks import chunks_of, ensemble_of
from zombi_jax.stats.fixed import apply
from zombi_jax.stats.forest import Forest
from zombi_jax.stats.joins import joins_of, root_times
from zombi_jax.stats.shape import shape_statistics

SCALARS = (
    "n_extant",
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


def _statistics(forest: Forest, wanted: dict[str, Any]) -> dict[str, Array]:
    """All the scalars, so that one program serves any choice of them, and the others that are wanted."""
    joins = joins_of(forest, forest.fate == EXTANT)
    values, times = shape_statistics(forest, joins), ltt.split_times(forest, joins)
    spans = ltt.Span(forest.first, joins.tips, root_times(forest, joins), values["stem_age"])
    values["gamma"] = ltt.gamma(forest, times, spans)
    if "ltt" in wanted:
        counts = ltt.lineages(forest, times, spans, wanted["ltt"], relative=False)
        is_dated = ~jnp.isnan(spans.present) | (values["n_extant"] == 0)
        values["ltt"] = jnp.where(is_dated[:, None], counts, jnp.nan)
    if "nltt" in wanted:
        counts = ltt.lineages(forest, times, spans, wanted["nltt"], relative=True)
        values["nltt"] = jnp.where(values["crown_age"][:, None] > 0, counts / joins.tips[:, None], jnp.nan)
    if "nltt_distance" in wanted:
        values["nltt_distance"] = ltt.nltt_distance(forest, times, spans, *wanted["nltt_distance"])
    return values


def _grid(name: str, points: Any, highest: float) -> np.ndarray:
    grid = real_array(name, points).astype(np.float64)
    if grid.ndim != 1 or not 1 <= len(grid) <= _MOST_POINTS:
        raise ValueError(f"{name} must be a list of 1 to {_MOST_POINTS:,} numbers, not of shape {grid.shape}")
    if not (fits := np.isfinite(grid) & (grid >= 0) & (grid <= highest)).all():
        bounds = "from 0 to 1" if highest == 1 else "finite and not negative"
        raise ValueError(f"{name} must be {bounds}, but has {grid[~fits][0]}")
    return grid


def _times(forest: Forest, _: None) -> Array:
    return ltt.split_times(forest, joins_of(forest, forest.fate == EXTANT))


def _reference(tree: Any) -> tuple[np.ndarray, np.int64]:
    """When each lineage starts, as a share of the crown's age and padded to few lengths; and their number."""
    if not isinstance(tree, SpeciesTree | SpeciesTrees):
        raise TypeError(
            f"nltt_distance needs reference=TREE, from read_trees or a simulation, not {tree!r:.80}"
        )
    if len(trees := ensemble_of(tree)) != 1:
        raise ValueError(f"reference must be one tree, not {len(trees):,}; pick one, as in trees[0]")
    known = apply(_statistics, trees, ["n_extant", "crown_age"], {})
    if not known["crown_age"][0] > 0:
        raise ValueError(
            "reference must be a dated tree with two or more extant tips, and a crown older than 0"
        )
    tips = int(known["n_extant"][0])
    times = next(chunks_of(trees)).run(_times, None, False)[: tips - 1][::-1]
    shares = np.zeros(max(2**10, 1 << tips.bit_length()))
    shares[1:tips] = (times - times[0]) / known["crown_age"][0]
    return shares, np.int64(tips)


def summarize(
    data: Any,
    names: Sequence[str],
    *,
    ltt_ages: Any = None,
    nltt_grid: Any = _NLTT_GRID,
    reference: Any = None,
) -> dict[str, Any]:
    """The statistics with these names.

    Args:
        ltt_ages: For "ltt", times before the present.
        nltt_grid: For "nltt", shares of the way from the crown to the present.
        reference: For "nltt_distance", the tree to compare with.
    """
    wanted: dict[str, Any] = {}
    if "ltt" in names:
        if ltt_ages is None:
            raise ValueError("ltt needs ltt_ages, a list of times before the present")
        wanted["ltt"] = _grid("ltt_ages", ltt_ages, np.inf)
    if "nltt" in names:
        wanted["nltt"] = _grid("nltt_grid", nltt_grid, 1)
    if "nltt_distance" in names:
        wanted["nltt_distance"] = _reference(reference)
    return apply(_statistics, data, names, wanted)
