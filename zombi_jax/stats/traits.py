"""Statistics of the values that discrete and continuous traits have at the extant tips."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int, PyTree

from zombi_jax.columns.fixed import TraitArrays
from zombi_jax.engine.xla import get
from zombi_jax.rates.switching import StatesLike, checked_states
from zombi_jax.stats.apply import TraitData, apply, ensemble_of, has_several
from zombi_jax.stats.forest import Joins, NodeMask, SpeciesForest, Subtree, fold, joins_of, tip_sums
from zombi_jax.trees.nodes import is_sample

DISCRETE = "state_frequencies", "parsimony"
CONTINUOUS = "tip_mean", "tip_variance", "tip_skewness", "tip_kurtosis", "contrast_variance"
NAMES = DISCRETE + CONTINUOUS


class TraitKind(NamedTuple):
    """What sort of values a trait has.

    Attributes:
        states: The number of its states, or 0 if it is continuous.
        several: Whether the values have an axis for several named traits.
    """

    states: int
    several: bool


def kind_of(data: TraitData, states: StatesLike | None) -> TraitKind:
    """Find what sort of values the data have. Only a discrete result of `pure` must be told its `states`."""
    given = None if states is None else len(checked_states(states))
    if isinstance(data, TraitArrays):
        is_discrete = not jnp.issubdtype(jnp.result_type(data.values), jnp.floating)
        if is_discrete and given is None:
            raise ValueError("a discrete trait in fixed shapes needs states=, the number of its states")
        kind = TraitKind((given or 0) * is_discrete, has_several(data))
    else:
        if "states" not in (layout := ensemble_of(data).layout):
            raise ValueError("this joint run has no trait")
        kind = TraitKind(len(layout["states"] or ()), bool(layout["names"]))
    if given not in (None, kind.states):
        raise ValueError(f"states tells of {given} states, but the trait has {kind.states or 'none'}")
    return kind


def state_counts(
    forest: SpeciesForest, kept: NodeMask, values: Array, states: int
) -> Int[Array, "row state"]:
    """How many of the `kept` tips are in each state."""
    return tip_sums(forest, kept, lambda _, node: (get(values, node) == jnp.arange(states)).astype(jnp.int32))


def _parsimony(forest: SpeciesForest, joins: Joins, values: Array, states: int) -> Array:
    """The fewest changes of state that explain the tips, by the algorithm of Hartigan (1973).

    A node's best states are those that are best for the most daughters. `votes` counts those daughters for
    each state, and `most` is the highest count.
    """

    def merge(
        _: None, __: Array, left: Subtree, right: Subtree, score: Array
    ) -> tuple[dict[str, Array], Array]:
        ours, theirs = left.state, right.state
        before = jnp.where(right.is_whole, theirs["votes"] == theirs["most"], theirs["votes"])
        votes = before + (ours["votes"] == ours["most"])
        gained = votes.max() - jnp.where(right.is_whole, 1, theirs["most"])
        return {"votes": votes, "most": votes.max()}, score + 1 - gained

    def of_tip(node: Array) -> dict[str, Array]:
        return {"votes": (get(values, node) == jnp.arange(states)).astype(jnp.int32), "most": jnp.int32(1)}

    return fold(forest, joins, of_tip, merge, jnp.int32(0))[0]


def _squared_contrasts(forest: SpeciesForest, joins: Joins, values: Array) -> Array:
    """The sum of the squares of Felsenstein's (1985) standardised contrasts."""

    def merge(
        _: None, __: Array, left: Subtree, right: Subtree, total: Array
    ) -> tuple[dict[str, Array], Array]:
        ours, theirs = (side.length + side.state["variance"] for side in (left, right))
        gap, share = right.state["mean"] - left.state["mean"], ours / (ours + theirs)
        state = {"mean": left.state["mean"] + share * gap, "variance": share * theirs}
        return state, total + gap**2 / (ours + theirs)

    def of_tip(node: Array) -> dict[str, Array]:
        return {"mean": get(values, node), "variance": jnp.float64(0)}

    return fold(forest, joins, of_tip, merge, jnp.float64(0))[0]


def _continuous(forest: SpeciesForest, joins: Joins, values: Array) -> dict[str, Array]:
    """The moments of one continuous trait at the tips, and the variance of its contrasts."""

    def means(term: Callable[[Array], PyTree], centre: Array) -> PyTree:
        sums = tip_sums(forest, is_sample(forest.fate), lambda own, x: term(get(values, x) - own), centre)
        return jax.tree.map(lambda total: total / joins.tips, sums)

    # The mean is summed as deviations from one tip's value, so that equal values give a variance of 0.
    # That tip is the left one of the first join, which always joins two tips.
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


def _discrete(forest: SpeciesForest, joins: Joins, values: Array, states: int) -> dict[str, Array]:
    counts = state_counts(forest, is_sample(forest.fate), values, states).astype(jnp.float64)
    # A result of `pure` may have more states than the caller said.
    fits = (counts.sum(axis=1) == joins.tips) & (joins.tips > 0)
    score = _parsimony(forest, joins, values, states).astype(jnp.float64)
    return {
        "state_frequencies": jnp.where(fits[:, None], counts / joins.tips[:, None], jnp.nan),
        "parsimony": jnp.where(fits, score, jnp.nan),
    }


@dataclass(frozen=True)
class _Statistics:
    """The `ForestFunction` that computes all the statistics of one sort of trait."""

    kind: TraitKind

    def __call__(self, forest: SpeciesForest, _: None) -> dict[str, Array]:
        joins, states = joins_of(forest, is_sample(forest.fate)), self.kind.states

        def of_one(values: Array) -> dict[str, Array]:
            return _discrete(forest, joins, values, states) if states else _continuous(forest, joins, values)

        if not self.kind.several:
            return of_one(forest.values[:, 0])
        return {name: x.swapaxes(0, 1) for name, x in lax.map(of_one, forest.values.T).items()}


def summarize(
    data: TraitData, names: Sequence[str], *, states: StatesLike | None = None, max_tips: int | None = None
) -> dict[str, PyTree]:
    """Compute the statistics of traits that have these names.

    Args:
        states: The states of a discrete `TraitArrays`, or their number. Other data know theirs.
        max_tips: As for the statistics of trees.
    """
    kind = kind_of(data, states)
    word, own = ("discrete", DISCRETE) if kind.states else ("continuous", CONTINUOUS)
    if others := [name for name in names if name not in own]:
        raise ValueError(f"a {word} trait has no statistic {others[0]!r}; it has {', '.join(own)}")
    return apply(_Statistics(kind), data, names, with_values=True, max_tips=max_tips)
