"""`OnTotalDiversity` on single entries of a dict of rates: exact laws, in memory linear in the tips."""

import tracemalloc

import numpy as np
import pytest
from along import ODD, assert_same_traits, crowding, gaussian_law, pattern_law, patterns, stretches
from checks import LEVEL, NEAR, assert_continuous, assert_counts
from scipy import stats

from zombi_jax import Execution
from zombi_jax.rates.modifiers import OnTime, OnTotalDiversity
from zombi_jax.species import parse_trees, simulate_species_tree
from zombi_jax.traits import simulate_continuous, simulate_discrete
from zombi_jax.trees.diversity import DiversityByRate, lineages_through_time
from zombi_jax.trees.nodes import nodes_of
from zombi_jax.trees.segments import branch_table, child_counts

# Beside the long branch to `a`, the lineages rise from 2 to 5 and fall back to 2.
BUSY = parse_trees("(a:3,((x:1,(y:0.4,z:0.7):0.3):0.4,b:2.4):0.6):0.2;", ragged="extinct")
TREE = BUSY[0]
SWITCH = {
    "0->1": 3 * OnTotalDiversity(4.5),
    "1->0": 0.3,
    "0->2": OnTime({0: 0.1, 2: 1}),
    "1->2": OnTotalDiversity(6),
}
RATE = {"u": 2 * OnTotalDiversity(4), "v": 0.5, "w": OnTotalDiversity(5.5)}
CORRELATION = np.array([[1, 0.9, 0.3], [0.9, 1, 0], [0.3, 0, 1]])
PAIRS = {("u", "v"): 0.9, ("u", "w"): 0.3}


@pytest.mark.parametrize("record", ["history", "nodes"])
def test_competing_switches_match_pruning(record):
    def rates(node, time):
        first, second, common = (crowding(TREE, cap)(node, time) for cap in (4.5, 6, 9))
        return common * np.array([[0, 3 * first, 0.1 if time < 2 else 1], [0.3, 0, second], [0, 0, 0]])

    model = dict(states=3, switch=SWITCH * OnTotalDiversity(9), start=0, at_speciation=0.1, record=record)
    tips = simulate_discrete(BUSY, **model, replicates=400_000, seed=1).tip_values
    laws = (pattern_law(TREE, lambda *at, x=x: x * rates(*at), np.eye(3)[0], [2], 0.1) for x in (1, NEAR))
    assert_counts(patterns(tips, 3), *laws)


def test_the_times_of_switches_follow_the_lineages_under_caps_that_differ_between_replicates():
    caps, tip = np.tile([4.0, 7.0], 150_000), TREE.labels.index("a")
    switch = {"0->1": 1.5 * OnTotalDiversity(caps), "1->0": 0.0}
    result = simulate_discrete(BUSY, states=2, switch=switch, start=0, seed=2)
    for row in 0, 1:
        switches = result.take(np.arange(row, len(caps), 2)).tables["switches"]
        times = switches["time"][switches["lineage"] == tip]
        parts = stretches(TREE, tip)
        edges = 0.2 + np.cumsum([0, *(length for _, length in parts)])
        hazard = np.cumsum([0, *(1.5 * crowding(TREE, caps[row])(tip, at) * length for at, length in parts)])

        def cdf(time, hazard=hazard, edges=edges):
            return np.expm1(-np.interp(time, edges, hazard)) / np.expm1(-hazard[-1])

        assert_continuous(times, cdf, lambda time, cdf=cdf: cdf(0.2 + (time - 0.2) * NEAR))


def distances(values, mean, cov):
    """Squared Mahalanobis distances, which are chi-squared under that law, and their degrees of freedom."""
    centred = values.reshape(len(values), -1) - mean
    inverse = np.linalg.pinv(cov, 1e-10, hermitian=True)
    return ((centred @ inverse) * centred).sum(axis=1), np.linalg.matrix_rank(inverse)


@pytest.mark.slow
@pytest.mark.parametrize("correlated", [False, True])
@pytest.mark.parametrize("pulls", [None, (0.3, 2.0)])
def test_several_continuous_traits_have_the_exact_law(correlated, pulls):
    correlation, count = CORRELATION if correlated else np.eye(3), 60_000
    model = dict(rate=RATE, correlation=PAIRS if correlated else None, at_speciation=0.05)
    model |= dict(pull=np.tile(pulls, count // 2), reverts_to=0.0) if pulls else {}
    values = simulate_continuous(BUSY, **model, replicates=count, seed=3).node_values

    def covariance(*at):
        variances = [2 * crowding(TREE, 4)(*at), 0.5, crowding(TREE, 5.5)(*at)]
        return correlation * np.sqrt(np.outer(variances, variances))

    for row, pull in enumerate(pulls or (0, 0)):
        mean, cov = gaussian_law(TREE, covariance, start=[0, 0, 0], pull=pull, jump=0.05 * correlation)
        found, size = distances(values[row::2], mean, cov)
        assert_continuous(found, stats.chi2(size).cdf, stats.chi2(size, scale=NEAR).cdf)
        errors = np.sqrt((np.outer(np.diag(cov), np.diag(cov)) + cov**2) / len(found))
        sample = np.cov(values[row::2].reshape(len(found), -1).T)
        assert (np.abs(sample - cov) <= errors * stats.norm.isf(LEVEL / cov.size)).all()


@pytest.mark.parametrize("seed", range(5))
def test_means_and_ceilings_are_those_of_the_stretches_between_nodes(seed):
    trees = simulate_species_tree(1.0, 0.7, until_extant=8, replicates=3, seed=seed)
    branches, caps = branch_table(nodes_of(trees.take(np.arange(3)))), np.array([4.0, 6.5, 20.0])
    lineages = lineages_through_time(branches, child_counts(branches))
    by_rate = DiversityByRate(lineages, [(), (caps,), ()], branches, np.zeros(1))
    means = by_rate.means()
    assert (means[:, [0, 2]] == pytest.approx(1)) and (by_rate.ceilings[:, [0, 2]] == 1).all()
    for segment, (row, node) in enumerate(zip(branches.rows.tolist(), branches["node"], strict=True)):
        if parts := stretches(tree := trees[row], node):
            factors = [crowding(tree, caps[row])(node, time) for time, _ in parts]
            assert by_rate.ceilings[segment, 1] == max(factors)
            assert means[segment, 1] == pytest.approx(np.average(factors, weights=[x for _, x in parts]))


MODELS = {
    "history": lambda trees, **more: simulate_discrete(trees, states=3, switch=SWITCH, seed=4, **more),
    "nodes": lambda trees, **more: simulate_discrete(
        trees, states=3, switch=SWITCH, record="nodes", seed=4, **more
    ),
    "continuous": lambda trees, **more: simulate_continuous(
        trees, rate=RATE, correlation=PAIRS, seed=4, **more
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["history", "continuous"])
@pytest.mark.parametrize("settings", [dict(chunk_size=1), dict(mode="lockstep")], ids=str)
def test_a_replicate_does_not_depend_on_its_chunk_or_mode(name, settings):
    trees = parse_trees(ODD.newicks()[0] + BUSY.newicks()[0], ragged="extinct")
    first, second = (MODELS[name](trees, replicates=12, execution=Execution(**x)) for x in ({}, settings))
    assert_same_traits(first, second, rtol=1e-12 * ("mode" in settings))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_memory_is_linear_in_the_tips(name):
    tree = simulate_species_tree(1.0, n_extant=10_000, seed=5)
    MODELS[name](BUSY)
    tracemalloc.start()
    result = MODELS[name](tree)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # To cut the branches at every node would take 50 million segments, of 8 bytes in each of many columns.
    assert peak < 100e6 and result.tip_values.shape[:2] == (1, 10_000)
