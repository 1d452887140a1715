"""phyddle's auxiliary data: the summary statistics that it stores beside each tensor, under its names."""

from dataclasses import dataclass

import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from zombi_jax.encode.tensor import Encoder, Slots
from zombi_jax.stats.forest import Joins, SpeciesForest, Subtree, fold
from zombi_jax.stats.traits import state_counts
from zombi_jax.stats.trees import mean_and_variance, shape_statistics

_NEAR_ZERO = 1e-4  # what phyddle uses where a logarithm would be infinite
_OF_TREE = (
    "log10_tree_length",
    "log10_root_age",
    "log10_brlen_mean",
    "log10_age_mean",
    "log10_B1",
    "colless",
    "age_var",
    "brlen_var",
    "treeness",
    "N_bar",
)


def auxiliary_names(state_columns: int) -> list[str]:
    """The names of the auxiliary columns in order, for a tensor with this many columns of states."""
    of_states = [f"{kind}_dat_{column}" for column in range(state_columns) for kind in "fn"]
    return [*_OF_TREE, *of_states, "num_taxa", "prop_taxa"]


def _ages(forest: SpeciesForest, joins: Joins) -> tuple[Array, ...]:
    """For each row: the root's age, and the sums of node ages, squared ages and squared branch lengths."""

    def merge(
        _: None, __: Array, left: Subtree, right: Subtree, sums: PyTree
    ) -> tuple[dict[str, Array], PyTree]:
        age = jnp.maximum(left.state["age"] + left.length, right.state["age"] + right.length)
        return {"age": age}, (
            age,
            sums[1] + age,
            sums[2] + age**2,
            sums[3] + left.length**2 + right.length**2,
        )

    return fold(forest, joins, lambda _: {"age": jnp.float64(0)}, merge, (jnp.float64(0),) * 4)[0]


def _of_tree(forest: SpeciesForest, joins: Joins) -> list[Array]:
    """The columns `_OF_TREE`. They describe the encoded tree, which has no stem and no polytomies."""
    shape, tips = shape_statistics(forest, joins, resolved=True), joins.tips.astype(jnp.float64)
    root_age, ages, squared_ages, squared_branches = _ages(forest, joins)
    age_mean, age_variance = mean_and_variance(ages, squared_ages, tips - 1)
    branch_mean, branch_variance = mean_and_variance(shape["crown_length"], squared_branches, 2 * tips - 2)
    colless = 2 * shape["colless"] / ((tips - 1) * (tips - 2)) + _NEAR_ZERO
    columns = shape["crown_length"], root_age, branch_mean, age_mean, shape["b1"], colless, age_variance
    return [jnp.log10(x) for x in (*columns, branch_variance, shape["treeness"], shape["sackin"] / tips)]


@dataclass(frozen=True)
class WithAuxiliary:
    """The `ForestFunction` that gives the slots of an encoding, and the auxiliary data as rows x columns."""

    encoder: Encoder

    def __call__(self, forest: SpeciesForest, _: None) -> tuple[Slots, Array]:
        kept, joins, n_tips = self.encoder.pruned(forest)
        columns, tips = _of_tree(forest, joins), joins.tips.astype(jnp.float64)
        states = self.encoder.kind.states if self.encoder.kind else 0
        for values in forest.values.T if states else ():
            counts = state_counts(forest, kept, values, states).astype(jnp.float64)
            pairs = counts / tips[:, None], jnp.where(counts > 0, jnp.log(counts), _NEAR_ZERO)
            columns.append(jnp.stack(pairs, axis=-1).reshape(len(tips), -1))
        return self.encoder.slots(forest, joins, n_tips), jnp.column_stack([*columns, n_tips, tips / n_tips])
