"""Ages, branching times, random factors and fossils against exact laws."""

import numpy as np
import pytest
from checks import LEVEL, NEAR, assert_continuous, assert_counts
from exact import SIZES as N
from exact import age_cdf, generator, geometric_part, no_event
from scipy import linalg, stats

from zombi_jax import species
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates import scope
from zombi_jax.trees.nodes import lifetimes_of
from zombi_jax.trees.traversal import complete_traversal, extant_traversal, postorder_branches

REPLICATES = 100_000


def test_the_numerical_age_law_is_the_closed_form():
    ages = np.linspace(0.5, 20, 50)
    closed = ((1 - np.exp(-0.6 * ages)) / (1 - 0.4 * np.exp(-0.6 * ages))) ** 10
    np.testing.assert_allclose(age_cdf(10, 1.0, 0.4)(ages), closed, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "death", "sampling", "start"),
    [
        (1, 0.5, 1.0, "stem"),
        (10, 0.0, 1.0, "stem"),
        (10, 0.8, 1.0, "stem"),
        (100, 0.3, 1.0, "stem"),
        (6, 1.5, 1.0, "stem"),
        (8, 0.5, 0.3, "stem"),
        (4, 1.6, 0.5, "stem"),
        (2, 0.5, 1.0, "crown"),
        (10, 0.6, 1.0, "crown"),
        (5, 1.0, 1.0, "crown"),
        (6, 0.5, 0.4, "crown"),
    ],
)
def test_the_age_of_a_tree_with_exactly_n_tips(n, death, sampling, start):
    trees = species.simulate_species_tree(
        1.0, death, n_extant=n, sampling=sampling, start=start, replicates=REPLICATES, seed=21
    )
    assert (trees.n_extant == n).all()
    laws = (age_cdf(n, b, b * death, sampling, start == "crown") for b in (1, NEAR))
    assert_continuous(trees.age, *laws)


@pytest.mark.slow
@pytest.mark.parametrize(("death", "sampling"), [(0.6, 1.0), (0.6, 0.4), (1.5, 1.0)])
def test_given_its_age_the_splits_of_an_extant_tree_are_independent_draws(death, sampling):
    """The coalescent point process (Gernhard 2008)."""
    trees = species.simulate_species_tree(
        1.0, death, n_extant=6, sampling=sampling, replicates=40_000, seed=22
    )
    nodes = trees.nodes
    branches = postorder_branches(nodes, extant_traversal(nodes, complete_traversal(nodes)))
    splits = branches.node[branches.opens < 0]
    ages = trees.age[nodes.tree[splits]]
    assert len(splits) == 5 * len(trees)

    def p_value(b):
        depth, age = (geometric_part(t, b, b * death, sampling) for t in (ages - nodes.end[splits], ages))
        return stats.kstest(depth / age, "uniform").pvalue

    assert p_value(1) > LEVEL > p_value(NEAR)


def test_the_extinctions_of_a_tree_with_exactly_n_tips():
    """Each history is weighted by the time that it spends at n lineages."""

    def law(death, n=4):
        births = np.diag(np.diag(generator(1.0 * N, death * N), 1), 1)
        deaths = np.diag(np.diag(generator(1.0 * N, death * N), -1), -1)
        stay = linalg.inv((np.diag((1 + death) * N) - births)[1:-1, 1:-1])
        time, weights = stay[0], []
        for _ in range(400):
            weights.append(time[n - 1])
            time = time @ deaths[1:-1, 1:-1] @ stay
        return np.array(weights) / sum(weights)

    trees = species.simulate_species_tree(1.0, 0.5, n_extant=4, replicates=REPLICATES, seed=23)
    assert_counts(trees.event_counts["extinction"], law(0.5), law(0.5 * NEAR))


def test_until_extant_ends_at_the_first_event_after_its_size_is_reached():
    trees = species.simulate_species_tree(2.0, until_extant=7, replicates=REPLICATES, seed=24)
    assert_continuous(trees.age, *(lambda t, b=b: (1 - np.exp(-2 * b * t)) ** 7 for b in (1, NEAR)))


def test_the_last_stretch_of_until_extant_honours_a_schedule():
    trees = species.simulate_species_tree(
        mod.OnTime({0: 1, 0.5: 0, 2: 3}), until_extant=1, replicates=REPLICATES, seed=25
    )
    exposure = np.minimum(trees.age, 0.5) + 3 * np.maximum(trees.age - 2, 0)
    assert_continuous(exposure, stats.expon.cdf, stats.expon(scale=NEAR).cdf)


@pytest.mark.slow
@pytest.mark.parametrize(("spread", "dist"), [(0.8, "lognormal"), (0.5, "gamma"), (1.3, "gamma")])
def test_by_lineage_factors_have_mean_one(spread, dist):
    trees = species.simulate_species_tree(
        2 * mod.ByLineage(spread, dist), until_extant=1, replicates=3 * REPLICATES, seed=26
    )
    laws = (lambda t, b=b: 1 - no_event(2 * b * t, spread, dist) for b in (1, NEAR))
    assert_continuous(trees.age, *laws)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("factor", "spread"),
    [(mod.FromParent(0.8), 0.8), (mod.ByLineage(0.8), 0.8), (mod.FromParent(0.6) * mod.ByLineage(0.8), 1.0)],
    ids=repr,
)
def test_daughters_draw_independent_factors_of_mean_one(factor, spread):
    trees = species.simulate_species_tree(
        factor, until_extant=2, start="crown", replicates=REPLICATES, seed=27
    )
    assert_continuous(trees.age, *(lambda t, b=b: 1 - no_event(b * t, spread) ** 2 for b in (1, NEAR)))
    uncorrected = stats.kstest(trees.age, lambda t: 1 - no_event(t, spread, shift=spread**2 / 2) ** 2)
    assert uncorrected.pvalue < LEVEL


def test_a_global_rate_is_scaled_by_the_mean_of_its_factors():
    birth = scope.Global(1.0) * mod.ByLineage(0.8)
    trees = species.simulate_species_tree(
        birth, until_extant=2, start="crown", replicates=REPLICATES, seed=28
    )
    assert_continuous(trees.age, *(lambda t, b=b: 1 - no_event(b * t / 2, 0.8) ** 2 for b in (1, NEAR)))


def test_lifetimes_are_those_of_the_nodes():
    """Some trees are flagged, and some have no speciation."""
    trees = species.simulate_species_tree(
        1, 0.8, total_time=3, replicates=200, seed=1, max_events=12, on_limit="flag"
    )
    lifetimes = lifetimes_of(trees.joined())
    assert {0, 1, 3} < set(lifetimes.counts)
    np.testing.assert_array_equal(lifetimes.offsets, trees.nodes.offsets)
    np.testing.assert_array_equal(lifetimes["start"], trees.nodes.start)
    np.testing.assert_array_equal(lifetimes["end"], trees.nodes.end)


def test_fossils_are_a_poisson_process_on_the_complete_tree():
    model = dict(birth=1.0, death=0.5, total_time=2.0, replicates=10_000, seed=29)
    trees = species.simulate_species_tree(**model, fossils=1.5)
    assert trees.newicks() == species.simulate_species_tree(**model).newicks()
    rng, counts, lengths, places = np.random.default_rng(1), [], [], []
    for tree in trees:
        nodes, finds = tree.nodes, tree.fossils
        assert [find.time for find in finds] == sorted(find.time for find in finds)
        on, length = np.array([int(find.lineage[1:]) for find in finds], int), nodes.end - nodes.start
        places.append((np.array([find.time for find in finds]) - nodes.start[on]) / length[on])
        counts.append(np.bincount(on, minlength=len(length)))
        lengths.append(length)
    assert_continuous(np.concatenate(places), "uniform", lambda x: x**NEAR)
    counts, lengths = np.concatenate(counts), np.concatenate(lengths)

    def p_value(rate):
        law = stats.poisson(rate * lengths)
        return stats.kstest(law.cdf(counts) - rng.random(len(counts)) * law.pmf(counts), "uniform").pvalue

    assert p_value(1.5) > LEVEL > p_value(1.5 * NEAR)
