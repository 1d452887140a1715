"""The log-likelihood of dated trees, against exact answers and the trees that the library simulates."""

import jax
import numpy as np
import pytest
from checks import NEAR
from scipy import optimize, stats
from skyline import PULSED, Skyline

from zombi_jax.rates.modifiers import FromParent, OnTime
from zombi_jax.species import log_likelihood, parse_trees, simulate_species_tree

NEWICK = "(((a:0.4,b:0.4):0.8,c:1.2):0.8,(d:1.7,e:1.7):0.3):0.5;"
TREE, AGES = parse_trees(NEWICK), np.array([0.4, 1.2, 1.7, 2.0])


def exact(model, start, condition):
    """The density of a node's age is the derivative of its distribution function."""
    crown = start == "crown"
    age, nodes = (2.0, AGES[:-1]) if crown else (2.5, AGES)
    none, one, _ = model.chances(age)
    density = np.prod((model.chances(nodes + 1e-5, age)[2] - model.chances(nodes - 1e-5, age)[2]) / 2e-5)
    given = {
        "none": 1,
        "survival": (1 - none) ** (1 + crown),
        "n_extant": model.chance_of_tips(5, age, crown),
    }
    return np.log(density * one ** (1 + crown) / given[condition])


@pytest.mark.parametrize("condition", ["none", "survival", "n_extant"])
@pytest.mark.parametrize("start", ["stem", "crown"])
def test_random_skylines_have_the_exact_density(start, condition):
    rng = np.random.default_rng(1)
    for times_from in ["origin", "present"] * 5:
        times, (birth, death), lost = np.sort(rng.uniform(0, 3, 3)), rng.uniform(0.1, 2, (2, 3)), rng.random()
        times[0], death[1] = 0, birth[1]
        model = Skyline(tuple(zip(times, birth, death, [0, lost, 0], strict=True)), rng.random(), times_from)
        found = log_likelihood(TREE, **model.keywords, start=start, condition=condition)
        assert found == pytest.approx([exact(model, start, condition)], abs=1e-6)


def test_pure_birth_has_a_factor_for_each_split_and_for_the_total_length():
    births = np.array([1e-6, 0.5, 2, 1e4])
    np.testing.assert_allclose(log_likelihood(TREE, births), 4 * np.log(births) - 7.8 * births)
    polytomy = parse_trees("(a:1,b:1,c:1,d:1);")
    np.testing.assert_allclose(
        log_likelihood(polytomy, births, start="crown"), 2 * np.log(births) - 4 * births
    )


def test_a_tree_that_cannot_arise_and_one_without_tips():
    assert log_likelihood(TREE, [0, 1], mass_extinctions=[(1, [0, 1])]).tolist() == [-np.inf] * 2
    assert log_likelihood(TREE, OnTime({0: 1, 2: 0}), condition="n_extant") == -np.inf
    trees = simulate_species_tree([0, 20], 9, total_time=2.5, max_lineages=50, on_limit="flag", seed=3)
    assert trees.n_extant.tolist() == [0, -1]
    found = log_likelihood(trees, **PULSED.keywords, condition="none")
    np.testing.assert_allclose(found, [np.log(0.543526), np.nan], rtol=1e-5)


def test_rows_pair_with_trees_and_only_the_extant_tree_counts():
    trees = simulate_species_tree(1, 0.6, total_time=3, min_extant=2, sampling=0.7, replicates=30, seed=2)
    read, births = parse_trees("".join(trees.newicks(extant=True))), np.linspace(0.5, 2, 6000)
    for start in "stem", "crown":
        found = log_likelihood(trees, births, 0.6, start=start)
        alone = [log_likelihood(read[row % 30], births[row], 0.6, start=start)[0] for row in (0, 31, 5999)]
        np.testing.assert_allclose(found[[0, 31, 5999]], alone, rtol=1e-7)
        np.testing.assert_allclose(log_likelihood(trees.sampled(), births, 0.6, start=start), found)


@pytest.mark.parametrize(
    ("trees", "keywords", "cause"),
    [
        (TREE, dict(birth=FromParent(0.1)), "depend on time alone, but birth is .* inference"),
        (TREE, dict(birth=-1), "birth must be finite and at least 0"),
        (TREE, dict(birth=1, condition="crown"), "'survival'"),
        (parse_trees(NEWICK * 2), dict(birth=[1, 2, 3]), "no multiple of the 2 trees"),
        (parse_trees("(a:1,b:1);"), dict(birth=1), "has no stem, so it needs start='crown'"),
        (parse_trees("(a:1,b:2):1;", ragged="keep"), dict(birth=1), "needs dated trees"),
        (parse_trees("(a:1,b:2):1;", ragged="sampled"), dict(birth=1), "has earlier samples"),
        (NEWICK, dict(birth=1), "species.parse_trees"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(trees, keywords, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        log_likelihood(trees, **keywords)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("condition", "start", "stop"),
    [
        ("none", "stem", {}),
        ("survival", "stem", {"min_extant": 1}),
        ("survival", "crown", {}),
        ("n_extant", "crown", {"n_extant": 12}),
    ],
)
def test_the_fit_recovers_the_rates_of_simulated_trees(condition, start, stop):
    model = dict(sampling=0.7, mass_extinctions=[(1, 0.3)], start=start)
    run = dict(total_time=3, record="extant", replicates=20_000, seed=4)
    trees = simulate_species_tree(1.2, 0.4, **model, **stop, **run)

    def loss(rates):
        return -log_likelihood(trees, *rates, **model, condition=condition).mean()

    fit = optimize.minimize(loss, [1.0, 0.6], bounds=[(0.1, 3), (0, 1.1)], tol=1e-8)
    fitted, near_miss = (2 * len(trees) * (loss(x) - fit.fun) for x in ([1.2, 0.4], [1.2 * NEAR, 0.4]))
    assert fitted < stats.chi2(2).isf(1e-6) < near_miss


@pytest.mark.slow
@pytest.mark.parametrize("rates", [(1.0, 0.5), (1.0, 1.0), (300.0, 0.1)])
def test_jax_differentiates_it(rates):
    def total(rates):
        return log_likelihood(TREE, rates[0] * OnTime({0: 1, 1: 2}), rates[1], sampling=0.6)[0]

    with jax.enable_x64(True):
        gradient = jax.jit(jax.grad(total))(np.array(rates))
    steps = [(total(rates + step) - total(rates - step)) / 2e-5 for step in 1e-5 * np.eye(2)]
    np.testing.assert_allclose(gradient, steps, rtol=1e-5)
