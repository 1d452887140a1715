"""Trees of a given size, with or without their age, against exact answers and forward simulation."""

from dataclasses import replace

import numpy as np
import pytest
from checks import LEVEL, NEAR, assert_continuous, assert_counts, two_sample_p
from scipy import stats
from skyline import PULSED, Skyline

from zombi_jax import validate
from zombi_jax.engine.fused import run_fused
from zombi_jax.models import BirthDeath
from zombi_jax.rates import epochs
from zombi_jax.rates.modifiers import OnTime
from zombi_jax.species import simulate_species_tree
from zombi_jax.species.simulate import age_job
from zombi_jax.trees.nodes import EXTANT, EXTINCT, SPECIATION, UNSAMPLED

pytestmark = pytest.mark.slow
# Growth, a still spell with a pulse, and decline; and decline, then a critical epoch, then pure birth.
WAVE = Skyline(((0, 1.5, 0.3, 0), (1, 0, 0, 0.4), (1.5, 0, 1.2, 0), (2, 0.6, 1.2, 0)), 0.8)
LATE = Skyline(((0, 0.5, 1, 0), (0.5, 1, 1, 0.5), (1.5, 1, 0, 0)))
SKYLINES = {"pulsed": PULSED, "wave": WAVE, "late": LATE}


def split_ages(trees):
    """The ages of the splits of extant trees of one size, oldest first."""
    nodes = trees.nodes
    return trees.age[:, None] - np.sort(nodes.end[nodes.fate == SPECIATION].reshape(len(trees), -1))


def assert_mean(sample, mean, its_error=0.0):
    error = np.hypot(stats.sem(sample), its_error)
    assert abs(sample.mean() - mean) < 5 * error < abs(sample.mean() - NEAR * mean)


def test_the_exact_answers_of_the_tests_are_those_worked_out_beforehand():
    assert PULSED.chances(2.5)[0] == pytest.approx(0.543526, abs=1e-6)
    assert PULSED.chance_of_tips(5, 2.5) == pytest.approx(0.036474, abs=1e-6)


@pytest.mark.parametrize(
    ("model", "node_age", "crown_age"),
    [
        (PULSED.keywords | dict(n_extant=5, total_time=2.5), 0.957508, 1.661058),
        (dict(birth=1, death=0.5, n_extant=100, total_time=10), 1.350306, 7.723079),
    ],
)
def test_the_mean_ages_of_nodes_and_crowns(model, node_age, crown_age):
    ages = split_ages(simulate_species_tree(**model, record="extant", replicates=30_000, seed=1))
    assert_mean(ages.mean(axis=1), node_age)
    assert_mean(ages[:, 0], crown_age)


def test_the_mean_births_and_the_mean_stem_age():
    model = PULSED.keywords | dict(n_extant=5, replicates=100_000, seed=2)
    assert_mean(simulate_species_tree(**model, total_time=2.5).event_counts["speciation"], 17.41, 0.06)
    assert_mean(simulate_species_tree(**model, record="extant").age, 2.740854)


@pytest.mark.parametrize("crown", [False, True])
@pytest.mark.parametrize("name", SKYLINES)
def test_node_ages_are_independent_draws(name, crown):
    model, run = SKYLINES[name], dict(record="extant", replicates=40_000, seed=3)
    start = "crown" if crown else "stem"
    ages = split_ages(simulate_species_tree(**model.keywords, n_extant=9, total_time=3, start=start, **run))
    assert ((ages[:, 0] == 3) == crown).all()
    law, near_miss, drawn = model.node_cdf(3), model.faster(1.1).node_cdf(3), ages[:, crown:]
    assert_continuous(drawn.ravel(), law, near_miss)
    assert stats.kstest(law(drawn[:, 0]) ** drawn.shape[1], "uniform").pvalue > LEVEL


def test_shapes_are_those_of_uniform_splits():
    trees = simulate_species_tree(
        1, 0.5, n_extant=8, total_time=3, record="extant", replicates=50_000, seed=4
    )
    parent = trees.nodes.id[trees.nodes.parent].reshape(len(trees), -1)
    is_left = np.tile(np.arange(15) == 1, (len(trees), 1))
    for node in range(3, 15):
        is_left[:, node] = is_left[np.arange(len(trees)), parent[:, node]]
    tilted = NEAR ** np.arange(7)
    assert_counts(is_left.sum(axis=1) // 2, np.full(7, 1 / 7), tilted / tilted.sum())


def features(trees):
    """Numbers of each complete tree, which see its times, its fates and the sides of its splits."""
    nodes = trees.nodes
    marks = [
        nodes.fate == EXTINCT,
        nodes.fate == UNSAMPLED,
        nodes.length,
        nodes.end * (nodes.fate == EXTINCT),
    ]
    marks += [nodes.length * (nodes.fate == EXTANT), (nodes.fate == EXTINCT) & (nodes.id & 1 == 1)]
    marks += [(nodes.fate == EXTINCT) & (nodes.fate[nodes.sibling] == EXTINCT) & (nodes.sibling > 0)]
    marks += [nodes.length * (nodes.id == 1), *((nodes.start < x) & (x <= nodes.end) for x in (0.5, 1, 2))]
    return [x for x in (np.bincount(nodes.tree, each) for each in marks) if np.ptp(x)]


@pytest.mark.parametrize(
    ("model", "start", "tips"),
    [(PULSED, "stem", 5), (PULSED, "crown", 6), (WAVE, "stem", 1), (LATE, "stem", 3), (LATE, "crown", 2)]
    + [(Skyline(((0, 1, death, 0),)), "stem", 3) for death in (0.7, 1, 1.3)],
)
def test_complete_trees_are_the_forward_trees_of_that_size(model, start, tips):
    run = dict(total_time=2.5, start=start)
    forward = simulate_species_tree(**model.keywords, **run, replicates=300_000, seed=5)
    forward = features(forward[forward.n_extant == tips])

    def least_p(model):
        trees = simulate_species_tree(**model.keywords, **run, n_extant=tips, replicates=40_000, seed=6)
        assert (np.bincount(trees.nodes.tree, trees.nodes.fate == EXTANT) == tips).all()
        return min(two_sample_p(*pair) for pair in zip(features(trees), forward, strict=True))

    assert least_p(model) > LEVEL > least_p(model.faster(1.15))


def test_times_from_the_present_reach_forward_trees_too():
    trees = simulate_species_tree(**PULSED.keywords, total_time=2.5, replicates=200_000, seed=7)

    def law(model):
        return [model.chances(2.5)[0], *(model.chance_of_tips(n, 2.5) for n in range(1, 40))]

    assert_counts(trees.n_extant, law(PULSED), law(PULSED.faster(NEAR)))


@pytest.mark.parametrize("max_age", [None, 2.5])
@pytest.mark.parametrize("start", ["stem", "crown"])
@pytest.mark.parametrize("times_from", ["origin", "present"])
@pytest.mark.parametrize("name", SKYLINES)
def test_drawn_ages_follow_the_chance_of_that_size(name, times_from, start, max_age):
    model, run = replace(SKYLINES[name], times_from=times_from), dict(replicates=40_000, seed=8)
    trees = simulate_species_tree(
        **model.keywords, n_extant=5, max_age=max_age, start=start, record="extant", **run
    )
    law = model.age_cdf(5, max_age or 60, start == "crown")
    assert_continuous(trees.age, law, lambda ages: law(NEAR * ages))


@pytest.mark.parametrize("death", [0.5, 1, 2])
def test_drawn_ages_under_constant_rates(death):
    model, run = (
        Skyline(((0, 1, death, 0),), 0.5),
        dict(n_extant=4, record="extant", replicates=40_000, seed=9),
    )
    greatest = 1e8 if death == 1 else 100
    laws = (each.age_cdf(4, greatest) for each in (model, model.faster(1.1)))
    assert_continuous(simulate_species_tree(**model.keywords, **run).age, *laws)


@pytest.mark.parametrize("times_from", ["origin", "present"])
def test_a_crown_age_is_bounded_in_any_epoch_and_takes_few_proposals(times_from):
    rng, count = np.random.default_rng(14), 3000
    birth, death, factor, sampling = 10 ** rng.uniform([-1, -1, -1, -3], [1, 1, 1, 0], (count, 4)).T
    death[::4], tips = birth[::4], (10 ** rng.uniform(0.31, 5, count)).astype(int)
    rates = dict(birth=birth * OnTime({0: 1, 1: factor}), death=death, mass_extinctions=[(3, 0.9)])
    model = BirthDeath.of(**rates, sampling=sampling, n_extant=tips, start="crown", times_from=times_from)
    job = age_job(model, 14, range(count), slice(0, count))
    table, power = job.params.epochs, job.params.power[:, None]
    for share in np.geomspace(1e-12, 1, 200):
        exponent = table.net * share * table.span
        with np.errstate(all="ignore"):
            odds = table.odds + table.slope * np.expm1(exponent) / table.net
            chance = table.log_w + exponent - (power - 1) * np.log1p(1 / odds) - 2 * np.log1p(odds)
        is_checked = (table.span > 0) & np.isfinite(chance)
        assert (chance <= table.bound + 1e-6)[is_checked].all()
    assert run_fused(job, np.inf).outcomes.steps.mean() < 10


def test_the_nodes_of_a_tree_follow_its_drawn_age():
    trees = simulate_species_tree(**WAVE.keywords, n_extant=3, record="extant", replicates=100_000, seed=10)
    ages, stems = split_ages(trees), trees.age[:, None]
    assert stats.kstest(WAVE.node_cdf(stems)(ages).ravel(), "uniform").pvalue > LEVEL
    assert stats.kstest(WAVE.faster(1.1).node_cdf(stems)(ages).ravel(), "uniform").pvalue < LEVEL


@pytest.mark.parametrize(("birth", "death"), [(1, 0.5), (0.5, 1)])
def test_a_tree_so_old_that_its_chances_underflow(birth, death):
    model = dict(birth=birth, death=death, n_extant=10, total_time=3000, seed=11)
    ages = split_ages(simulate_species_tree(**model, record="extant", replicates=10_000))
    laws = (Skyline(((0, birth, death, 0),)).faster(x).node_cdf(100) for x in (1, NEAR))
    assert_continuous(ages.ravel(), *laws)
    # Its stem has side branches at the rate 2 * 0.5, each with a mean of 0.5 / (1 - 0.5) further splits.
    assert_mean(simulate_species_tree(**model, replicates=100).event_counts["speciation"], 6000, 10)


def test_one_tip_without_births_has_an_exponential_age():
    trees = simulate_species_tree(0, 2, n_extant=1, max_age=50, record="extant", replicates=50_000, seed=12)
    assert_continuous(trees.age, stats.expon(scale=0.5).cdf, stats.expon(scale=0.5 * NEAR).cdf)


def test_each_replicate_has_its_own_model():
    rng = np.random.default_rng(13)
    birth, death, age, sampling = rng.uniform([0.1, 0, 1, 0.1], [2, 2, 4, 1], (100_000, 4)).T
    trees = simulate_species_tree(
        birth, death, total_time=age, sampling=sampling, n_extant=2, record="extant", seed=13
    )

    def shares(factor):
        grown = [
            sampling * birth * np.expm1(factor * (birth - death) * x) for x in (split_ages(trees)[:, 0], age)
        ]
        return np.divide(*(x / (birth - death + x) for x in grown))

    assert stats.kstest(shares(1), "uniform").pvalue > LEVEL > stats.kstest(shares(1.1), "uniform").pvalue


def test_validation_passes_and_catches_rates_that_are_5_percent_high(monkeypatch):
    def check():
        return validate.check_installation(4 * 10**6, cases="species-ages", seed=1)

    assert check().passed
    assert validate.check_installation(10**5, cases="species-dated", seed=1).passed
    honest = epochs.Skyline.of

    def fast(*model):
        return honest(*model)._replace(birth=NEAR * honest(*model).birth)

    monkeypatch.setattr(epochs.Skyline, "of", fast)
    assert not any(each.passed for each in check().checks.values())
