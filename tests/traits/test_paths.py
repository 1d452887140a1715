"""The path of a finished continuous trait between its nodes."""

import jax
import numpy as np
import pytest
from along import linear_law
from checks import LEVEL, NEAR, assert_continuous
from scipy import linalg, special, stats

from zombi_jax import pure, species, traits
from zombi_jax.engine import bridges
from zombi_jax.engine.random import word_at
from zombi_jax.engine.xla import for_gpu
from zombi_jax.rates.modifiers import ByLineage, Clade, Curve, DrivenBy, Exponential, OnTime, OnTotalDiversity

slow = pytest.mark.slow
TREE = species.parse_trees("(a:1,b:1)ab:1;")
# The same tree, with a node at each time that is read. Two of those are close, and one is next to a split.
READ = species.parse_trees("((((((a:0.1):0.6):0.29):0.01,(b:0.7):0.3):0.55):0.002):0.448;")
CASES = {
    "Brownian": ({"rate": 2, "start": 1}, {"noise": lambda node, t: 2}),
    "trend": ({"trend": 3}, {"drift": lambda node, t: 3}),
    "pull": ({"pull": 1.5, "reverts_to": 2, "start": 1}, {"drift": lambda node, t: 3}),
    "strong pull": ({"pull": 25, "reverts_to": 2, "start": 1}, {"drift": lambda node, t: 50}),
    "early burst": ({"rate": Exponential(-1.5)}, {"noise": lambda node, t: np.exp(-1.5 * t)}),
    "diversity": ({"rate": OnTotalDiversity(2.5)}, {"noise": lambda node, t: 0.6 if t < 1 else 0.2}),
    "schedule and jumps": (
        {"rate": OnTime({0: 1, 0.5: 4, 1.5: 0.3}), "at_speciation": 0.5},
        {"noise": lambda node, t: 1 if t < 0.5 else 4 if t < 1.5 else 0.3},
    ),
    "all at once": (
        {"rate": Exponential(0.8) * OnTime({0: 1, 1.5: 3}), "pull": 2, "reverts_to": 1, "at_speciation": 0.5},
        {"noise": lambda node, t: np.exp(0.8 * t) * (1 if t < 1.5 else 3), "drift": lambda node, t: 2},
    ),
    "regimes": (
        {"pull": 2, "regimes": Clade({"a": "a"}), "reverts_to": {"a": 3, "rest": 0}, "record": "path"},
        {"drift": lambda node, t: 6 * (branch_of(node) == "a")},
    ),
}


def branch_of(node):
    """The label of the branch of `TREE` that a node of `READ` lies on."""
    nodes = READ[0].nodes
    if nodes.end[node] <= 1 + 1e-9:
        return "ab"
    while (nodes.parent == node).any():
        node = np.flatnonzero(nodes.parent == node)[0]
    return READ[0].labels[node]


def normal_p(sample, mean, covariance):
    """The least p-value, of the length of the whitened values, and of each of them."""
    white = linalg.solve_triangular(np.linalg.cholesky(covariance), (sample - mean).T, lower=True)
    lengths = stats.kstest((white**2).sum(axis=0), stats.chi2(len(mean)).cdf).pvalue
    return min(lengths, *(stats.kstest(each, stats.norm.cdf).pvalue for each in white))


@pytest.mark.parametrize("name", [x if x == "Brownian" else pytest.param(x, marks=slow) for x in CASES])
def test_nodes_and_the_points_between_them_have_the_law_of_the_diffusion(name):
    (model, law), times = CASES[name], READ[0].nodes.end.round(9)
    trait = traits.simulate_continuous(TREE, **model, replicates=12_000, seed=1)
    branches = [TREE[0].labels.index(branch_of(node)) for node in range(len(times))]
    sample = trait.values_at(times)[:, branches, np.arange(len(times))]
    noise, drift = law.get("noise", lambda node, t: 1), law.get("drift", lambda node, t: 0)
    mean, covariance = linear_law(
        READ[0],
        np.full((1, 1), model.get("pull", 0.0)),
        lambda *place: [drift(*place)],
        lambda *place: np.full((1, 1), noise(*place)),
        [model.get("start", 0)],
        np.linspace(0, 2, 101),
        model.get("at_speciation", 0),
    )
    assert normal_p(sample, mean, covariance) > LEVEL > normal_p(sample, mean, NEAR * covariance)


@slow
def test_a_recorded_path_follows_the_switches_of_its_own_driver():
    habitat = traits.simulate_discrete(TREE, states=2, switch=2, replicates=300, seed=2)
    rate = DrivenBy(habitat, {0: 0}) * ByLineage(0.5)
    trait, times = traits.simulate_continuous(TREE, rate=rate, record="path", seed=2), np.linspace(0, 1, 41)
    moves = np.abs(np.diff(trait.values_at(times)[:, 0])) > 1e-9
    for row, own in enumerate(habitat):
        changes = [x for x in own.events if x.lineage == "ab"]
        state = np.array([x.after for x in changes])[
            np.searchsorted([x.time for x in changes], times, "right") - 1
        ]
        switches = np.histogram([x.time for x in changes[1:]], times)[0]
        np.testing.assert_array_equal(moves[row], (state[:-1] == 1) | (switches > 0))


@slow
def test_a_recorded_path_has_the_random_factors_of_its_nodes():
    """A branch's rise, over the spread of the 20 small steps about it, has Student's law."""
    trait = traits.simulate_continuous(TREE, rate=ByLineage(1), record="path", replicates=40_000, seed=4)
    steps = np.diff(trait.values_at(np.linspace(0, 1, 21))[:, 0])
    scores = stats.ttest_1samp(steps, 0, axis=1).statistic
    assert_continuous(scores, stats.t(19).cdf, stats.t(19, scale=1.1).cdf)


@slow
@pytest.mark.parametrize("pull", [None, 3.0, 1e6])
def test_a_path_meets_its_nodes_and_is_the_same_however_it_is_read(pull):
    trees = species.simulate_species_tree(1.0, 0.5, until_extant=5, replicates=30, seed=3)
    model = {"rate": np.linspace(0.5, 2, 30), "seed": 3} | ({"pull": pull, "reverts_to": 1} if pull else {})
    trait = traits.simulate_continuous(trees, **model)
    everywhere = trait.values_at([0.1, 0.4])
    np.testing.assert_array_equal(
        trait[20:].values_at(0.4), everywhere[20:, : trait[20:].node_values.shape[1], 1]
    )
    for row in range(0, 30, 5):
        own, nodes = trait[row], trait[row].tree.nodes
        for node, label in enumerate(own.tree.labels):
            ends = [own.node_values[nodes.parent[node]] if node else 0, own.node_values[node], np.nan]
            times = [nodes.start[node], nodes.end[node], nodes.end[node] + 1]
            np.testing.assert_allclose(own.path(label, times), ends, atol=1e-7)
    with jax.enable_x64(True):
        del model["seed"]
        traced = pure.continuous(pure.key(3, 29), trees[29], **model | {"rate": 2.0})
        nodes = np.arange(len(trees[29].labels))
        np.testing.assert_allclose(pure.path(traced, nodes, 0.4), everywhere[29, nodes, 1], atol=1e-9)


@slow
def test_the_normal_draws_are_the_quantiles_of_their_words_on_any_device():
    key, index = np.uint64(7), np.arange(200_000)
    words = (word_at(np.full(len(index), key), index) | np.uint64(1)).view(np.int64)
    expected = -np.sign(words) * special.ndtri(abs(words / 2.0**64))
    for is_gpu in False, True:
        with jax.enable_x64(True), for_gpu(is_gpu):
            drawn = jax.jit(jax.vmap(lambda x: bridges.normal_at(key, x)))(index)
        np.testing.assert_allclose(drawn, expected, atol=1e-10)


@slow
@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({"rate": ByLineage(0.3)}, "record='path'"),
        ({"rate": {"x": 1, "y": 1}}, "a call of its own"),
        ({"rate": OnTime(Curve("1 + sin(t)", 2))}, "Curve of time"),
    ],
)
def test_a_trait_without_a_path_says_why(model, words):
    trait = traits.simulate_continuous(TREE, **model, seed=1)
    for use in lambda: trait.values_at(0.5), lambda: DrivenBy(trait, Curve("sigmoid(x)", 1)):
        with pytest.raises(ValueError, match=words):
            use()
