"""Statistics of the values at the extant tips."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from zombi_jax.columns.fixed import TraitArrays
from zombi_jax.engine.xla import get
from zombi_jax.rates.switching import checked_states
from zombi_jax.stats.apply import apply, ensemble_of, has_several
from zombi_jax.stats.forest import Clade, Forest, Joins, fold, joins_of, tip_sums
from zombi_jax.trees.nodes import EXTANT

DISCRETE = "state_frequencies", "parsimony"
CONTINUOUS = "tip_mean", "tip_variance", "tip_skewness", "tip_kurtosis", "contrast_variance"
NAMES = DISCRETE + CONTINUOUS


class Kind(NamedTuple):
    """What the values are. `states` is 0 for continuous ones; `several` tells of an axis for the traits."""

    states: int
    several: bool


def kind_of(data: Any, states: Any) -> Kind:
    """The kind of some traits. Only results in fixed shapes must be told their states."""
    given = None if states is None else len(checked_states(states))
    if isinstance(data, TraitArrays):
        is_discrete = not jnp.issubdtype(jnp.result_type(data.values), jnp.floating)
        if is_discrete and given is None:
            raise ValueError("a discrete trait in fixed shapes needs states=, the number of its states")
        kind = Kind((given or 0) * is_discrete, has_several(data))
    else:
        layout = ensemble_of(data).layout
        kind = Kind(len(layout["states"] or ()), bool(layout["names"]))
    if given not in (None, kind.states):
        raise ValueError(f"states tells of {given} states, but the trait has {kind.states or 'none'}")
    return kind


def state_counts(forest: Forest, kept: Array, values: Array, states: int) -> Array:
    """Rows x states: how many of the kept tips are in each."""
    return tip_sums(forest, kept, lambda _, node: (get(values, node) == jnp.arange(states)).astype(jnp.int32))


def _parsimony(forest: Forest, joins: Joins, values: Array, states: int) -> Array:
    """Hartigan (1973): a node's best states are those that are best for the most daughters."""

    def merge(_: None, __: Array, left: Clade, right: Clade, score: Array) -> tuple[dict[str, Array], Array]:
        ours, theirs = left.state, right.state
        before = jnp.where(right.is_whole, theirs["votes"] == theirs["most"], theirs["votes"])
        votes = before + (ours["votes"] == ours["most"])
        gained = votes.max() - jnp.where(right.is_whole, 1, theirs["most"])
        return {"votes": votes, "most": votes.max()}, score + 1 - gained

    def of_tip(node: Array) -> dict[str, Array]:
        return {"votes": (get(values, node) == jnp.arange(states)).astype(jnp.int32), "most": jnp.int32(1)}

    return fold(forest, joins, of_tip, merge, jnp.int32(0))[0]


def _squared_contrasts(forest: Forest, joins: Joins, values: Array) -> Array:
    """The sum of the squares of Felsenstein's (1985) standardised contrasts."""

    def merge(_: None, __: Array, left: Clade, right: Clade, total: Array) -> tuple[dict[str, Array], Array]:
        ours, theirs = (side.length + side.state["variance"] for side in (left, right))
        gap, share = right.state["mean"] - left.state["mean"], ours / (ours + theirs)
        state = {"mean": left.state["mean"] + share * gap, "variance": share * theirs}
        return state, total + gap**2 / (ours + theirs)

    def of_tip(node: Array) -> dict[str, Array]:
        return {"mean": get(values, node), "variance": jnp.float64(0)}

    return fold(forest, joins, of_tip, merge, jnp.float64(0))[0]


def _continuous(forest: Forest, joins: Joins, values: Array) -> dict[str, Array]:
    def means(term: Callable[[Array], Any], centre: Array) -> Any:
        sums = tip_sums(forest, forest.fate == EXTANT, lambda own, x: term(get(values, x) - own), centre)
        return jax.tree.map(lambda total: total / joins.tips, sums)

    # Counted from one of them, equal values have a variance of exactly 0. A first join is one of two tips.
    values = values.astype(jnp.float64)
    sample = values[~jnp.where(joins.root < 0, joins.root, joins.left[forest.first])]
    mean = sample + means(lambda x: x, sample)
    variance, third, fourth = means(lambda x: (x**2, x**3, x**4), mean)
    contrasts = _squared_contrasts(forest, joins, values) / (joins.tips - 1)
    spread = {
        "tip_variance": variance,
        "tip_skewness": third / variance**1.5,
        "tip_kurtosis": fourth / variance**2 - 3,
        "contrast_variance": jnp.where(jnp.isfinite(contrasts), contrasts, jnp.nan),
    }
    return {"tip_mean": mean} | {name: jnp.where(joins.tips > 1, x, jnp.nan) for name, x in spread.items()}


def _discrete(forest: Forest, joins: Joins, values: Array, states: int) -> dict[str, Array]:
    counts = state_counts(forest, forest.fate == EXTANT, values, states).astype(jnp.float64)
    # Values in fixed shapes may lie outside the states that the caller stated.
    fits = (counts.sum(axis=1) == joins.tips) & (joins.tips > 0)
    score = _parsimony(forest, joins, values, states).astype(jnp.float64)
    return {
        "state_frequencies": jnp.where(fits[:, None], counts / joins.tips[:, None], jnp.nan),
        "parsimony": jnp.where(fits, score, jnp.nan),
    }


@dataclass(frozen=True)
class _Statistics:
    kind: Kind

    def __call__(self, forest: Forest, _: None) -> dict[str, Array]:
        joins, states = joins_of(forest, forest.fate == EXTANT), self.kind.states

        def of_one(values: Array) -> dict[str, Array]:
            return _discrete(forest, joins, values, states) if states else _continuous(forest, joins, values)

        if not self.kind.several:
            return of_one(forest.values[:, 0])
        return {name: x.swapaxes(0, 1) for name, x in lax.map(of_one, forest.values.T).items()}


def summarize(data: Any, names: Sequence[str], *, states: Any = None) -> dict[str, Any]:
    """The statistics with these names. `states` are those of a discrete `TraitArrays`, or their number."""
    kind = kind_of(data, states)
    word, own = ("discrete", DISCRETE) if kind.states else ("continuous", CONTINUOUS)
    if others := [name for name in names if name not in own]:
        raise ValueError(f"a {word} trait has no statistic {others[0]!r}; it has {', '.join(own)}")
    return apply(_Statistics(kind), data, names, with_values=True)
