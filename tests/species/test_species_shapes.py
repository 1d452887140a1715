"""Which lineage an event hits: the shapes of trees, against exact laws and a plain-Python twin."""

import numpy as np
import pytest
import twin
from checks import LEVEL, NEAR, assert_counts, two_sample_p

from zombi_jax import species
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates import scope
from zombi_jax.trees.nodes import EXTANT
from zombi_jax.trees.traversal import complete_traversal, extant_traversal, postorder_branches

TIPS = 8


def cherries_law(bias=1.0):
    """The cherries of a Yule tree, if a tip in a cherry is `bias` times as likely to split as another."""
    cherries = np.arange(TIPS)
    law = (cherries == 1).astype(float)
    for tips in range(2, TIPS):
        lone = np.maximum(tips - 2 * cherries, 0)
        gains = lone / (lone + 2 * bias * cherries)
        law = law * (1 - gains) + np.roll(law * gains, 1)
    return law


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        dict(birth=1.0, death=0.6, until_extant=TIPS),
        dict(birth=1.0, death=0.6, n_extant=TIPS, sampling=0.5),
        dict(birth=1.0, death=scope.Global(1.0), until_extant=TIPS, start="crown"),
        dict(birth=1.0, until_extant=12, sampling=0.65, mass_extinctions=[(1.0, 0.4), (2.0, 0.5)]),
        dict(birth=mod.ByLineage(0), death=0.5 * mod.FromParent(0), until_extant=TIPS),
    ],
    ids=["first visit", "exact tips", "crown", "pulses and sampling", "weighted pick"],
)
def test_exchangeable_lineages_give_the_yule_shape(model):
    trees = species.simulate_species_tree(
        **model, replicates=600_000 if "mass_extinctions" in model else 200_000, seed=31
    )
    nodes = trees[trees.n_extant == TIPS].nodes
    branches = postorder_branches(nodes, extant_traversal(nodes, complete_traversal(nodes)))
    is_leaf = (branches.opens >= 0).reshape(-1, 2 * TIPS - 1)
    cherries = (is_leaf[:, :-2] & is_leaf[:, 1:-1] & ~is_leaf[:, 2:]).sum(axis=1)
    assert_counts(cherries, cherries_law(), cherries_law(NEAR))
    # The first daughter of the crown ends at the last place where one clade is open. Its size is uniform.
    open_clades = np.where(is_leaf, 1, -1).cumsum(axis=1)[:, :-1]
    sizes = (2 * TIPS - 1 - (open_clades == 1)[:, ::-1].argmax(axis=1)) // 2
    tilt = np.linspace(1, NEAR**2, TIPS - 1)
    assert_counts(sizes - 1, np.full(TIPS - 1, 1 / (TIPS - 1)), tilt / tilt.sum())


def statistics(trees):
    nodes = trees.nodes
    depth, above = np.zeros(len(nodes.end), int), nodes.parent
    while (above >= 0).any():
        depth, above = depth + (above >= 0), np.where(above >= 0, nodes.parent[above], -1)
    depths = np.bincount(nodes.tree, depth * (nodes.fate == EXTANT))
    return twin.Tree(trees.n_extant, trees.event_counts["extinction"], trees.age, depths)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("drift", "scatter", "stop"),
    [(0, 0, {"total_time": 2.5}), (0, 0, {"until_extant": 12}), (0.6, 1.0, {"until_extant": 12})],
    ids=["to a time", "to a size", "random factors"],
)
def test_the_plain_python_twin_agrees(drift, scatter, stop):
    theirs = twin.ensemble(
        60_000, 32, 1.0, 0.4, drift=drift, scatter=scatter, least=stop.get("until_extant", 0), **stop
    )

    def p_values(birth, factor=None):
        rates = (
            (birth * (factor or mod.FromParent(drift)), 0.4 * mod.ByLineage(scatter))
            if drift
            else (birth, 0.4)
        )
        ours = statistics(species.simulate_species_tree(*rates, **stop, replicates=200_000, seed=33))
        return twin.Tree(*map(two_sample_p, ours, theirs))

    assert min(p_values(1.0)) > LEVEL > min(p_values(NEAR))
    if drift:
        assert p_values(1.0, mod.ByLineage(drift)).depths < LEVEL, "the shape must show inheritance"
