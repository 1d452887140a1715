"""The laws of sampled trees, against exact answers and against a twin that follows every individual."""

import random

import numpy as np
import pytest
from checks import LEVEL, NEAR, assert_continuous, assert_counts, two_sample_p
from individuals import nodes_in, sampled_tree
from scipy import integrate, stats

from zombi_jax import lineages
from zombi_jax.gillespie import Reactions
from zombi_jax.rates.modifiers import OnTime
from zombi_jax.trees.nodes import ANCESTOR, UNSAMPLED, is_sample


def assert_mean(sample, exact, near_miss):
    assert stats.ttest_1samp(sample * 1.0, exact).pvalue > LEVEL
    assert stats.ttest_1samp(sample * 1.0, near_miss).pvalue < LEVEL


def lineages_at(trees, time):
    nodes = trees.nodes
    is_there = (nodes.start <= time) & (time < nodes.end) & (nodes.fate != UNSAMPLED)
    return np.bincount(nodes.tree[is_there], minlength=len(trees))


def stadler(birth, death, psi, removal, rho, age):
    """The chance of no sample, and the mean numbers of earlier samples and of ancestors (Stadler 2010)."""
    low, high = sorted(np.roots([birth, -(birth + death + psi), death]))

    def unseen(time):
        odds = np.exp(-birth * (high - low) * time) * (1 - rho - low) / (1 - rho - high)
        return (low - odds * high) / (1 - odds)

    growth = birth - death - removal * psi
    seen_later = integrate.quad(lambda time: np.exp(growth * time) * (1 - unseen(age - time)), 0, age)[0]
    return unseen(age), psi * np.expm1(growth * age) / growth, (1 - removal) * psi * seen_later


@pytest.mark.parametrize("removal", [0.0, 0.5])
def test_serial_samples_and_sampled_ancestors(removal):
    model = lineages.birth_death(1.0, 0.5, 0.3, np.array(removal))
    trees = lineages.simulate(model, total_time=3, sampling=0.4, replicates=200_000, seed=1)
    exact, miss = (stadler(birth, 0.5, 0.3, removal, 0.4, 3) for birth in (1.0, NEAR))
    seen = trees.n_samples == 0, trees.n_samples - trees.n_extant, trees.n_sampled_ancestors
    for sample, mean, near_miss in zip(seen, exact, miss, strict=True):
        assert_mean(sample, mean, near_miss)


@pytest.mark.parametrize(
    ("model", "faster", "age", "unseen", "halfway"),
    [
        (lineages.bdei(2, 1, 1, 0.5), lineages.bdei(2 * NEAR, 1, 1, 0.5), 4, 0.219145, 0.627015 + 0.712304),
        pytest.param(
            lineages.geosse(1, 0.5, 0.8, 0.3, 0.2, 0.6, 0.4, 0.5),
            lineages.geosse(NEAR, 0.5 * NEAR, 0.8 * NEAR, 0.3, 0.2, 0.6, 0.4, 0.5),
            2,
            0.118809,
            1.003528 + 0.651303 + 0.599219,
            marks=pytest.mark.slow,
        ),
    ],
    ids=["BDEI", "GeoSSE"],
)
def test_typed_trees_follow_the_equations_of_their_generating_function(model, faster, age, unseen, halfway):
    p_values = []
    for each in model, faster:
        trees = lineages.simulate(each, total_time=age, replicates=300_000, seed=2)
        pairs = (trees.n_samples == 0, unseen), (lineages_at(trees, age / 2), halfway)
        p_values.append(min(stats.ttest_1samp(1.0 * seen, exact).pvalue for seen, exact in pairs))
    assert p_values[0] > LEVEL > p_values[1]


def test_attempts_until_five_samples_are_geometric():
    def law(birth):
        # The coefficients of the generating function of all the samples that a run ever has.
        circle, total = 0.5 * np.exp(2j * np.pi * np.arange(256) / 256), birth + 1
        values = (total - np.sqrt(total**2 - 2 * birth * (1 + circle))) / (2 * birth)
        fewer = (np.fft.fft(values).real[:5] / 256 * 2.0 ** np.arange(5)).sum()
        return stats.geom(1 - fewer).pmf(np.arange(30))

    trees = lineages.simulate(lineages.bd(2, 1, 0.5), until_samples=5, replicates=100_000, seed=3)
    assert (trees.n_samples == 5).all() and law(2)[1] == pytest.approx(0.513856, abs=1e-6)
    assert_counts(trees.attempts, law(2), law(2 * NEAR))


def test_the_cases_of_a_small_epidemic():
    # Ball 1986, for three susceptibles.
    law = np.array([0, 2 / 5, 3 / 20, 7 / 45, 53 / 180])
    trees = lineages.simulate(lineages.sir(4, 2, 1, 1), total_time=200, replicates=100_000, seed=4)
    assert_counts(trees.n_samples, law, law + np.array([0, -0.012, 0, 0, 0.012]))
    assert (trees.final_state["R"] == trees.n_samples).all()


def test_a_skyline_shifts_the_time_of_a_sample():
    model = lineages.bdsky(0.0, OnTime({0: 1, 1: 2}), OnTime({0: 0.2, 0.5: 1}))
    times = lineages.simulate(model, until_samples=1, replicates=50_000, seed=5).age

    def cdf(late):
        def sampled(t):
            survival = np.exp(-np.minimum(t, 1) - late * np.maximum(t - 1, 0))
            return np.where(t < 0.5, 0.2 * (1 - survival), 0.2 * (1 - np.exp(-0.5)) + np.exp(-0.5) - survival)

        return lambda t: sampled(t) / sampled(np.inf)

    assert_continuous(times, cdf(2), cdf(2.2))


def test_a_pulse_takes_each_individual_once_and_ties_go_in_order():
    network = Reactions({"X -> 2 X": 1.0, "S -> 0": 0.0}, {"X": 1, "S": 40})
    pulses = [(2, "X -> X + sample", 1.0), (2, "X -> sample", 0.3), (2, "S -> V", 0.25), (2, "V -> 0", 0.5)]
    trees = lineages.simulate(network, types=["X"], total_time=2, pulses=pulses, replicates=40_000, seed=6)
    counts = trees.event_counts
    assert (counts["X -> X + sample"] == counts["X -> 2 X"] + 1).all()
    # Everyone is sampled once, and is an ancestor just if the second pulse takes it too.
    assert (trees.n_sampled_ancestors == counts["X -> sample"]).all()
    laws = (stats.binom(40, chance).pmf(np.arange(41)) for chance in (0.125, 0.125 * NEAR))
    assert_counts(trees.final_state["V"], *laws)


def test_until_extant_stops_just_before_the_next_birth():
    model = lineages.classe(["a", "b"], birth=1.0, switch=3.0)
    trees = lineages.simulate(model, until_extant=6, replicates=30_000, seed=7)
    assert (trees.n_extant == 6).all()
    # The sum of waits at the rates 1 to 6 is the largest of 6 waits at the rate 1.
    assert_continuous(trees.age, *(lambda t, rate=rate: (-np.expm1(-rate * t)) ** 6 for rate in (1, NEAR)))


def test_the_first_type_is_drawn_and_hidden_types_show_their_state():
    trees = lineages.simulate(lineages.bdss(0, 1, 5, 0.2, 1), total_time=50, replicates=40_000, seed=8)
    assert_counts(trees.event_counts["S -> sample"], [0.8, 0.2], [0.785, 0.215])
    assert trees.states == ["I"] and trees[0].tip_states == {"n0": "I"}
    spreader = trees[trees.event_counts["S -> sample"] == 1][0]
    assert spreader.tip_types == {"n0": "S"}


def test_daughters_come_in_random_order():
    network = Reactions({"P -> A + B": 1.0, "A -> sample": 1.0, "B -> sample": 1.0}, {"P": 1})
    trees = lineages.simulate(network, types=["A", "B", "P"], until_samples=2, replicates=40_000, seed=9)
    assert_counts(trees.trait.tip_values[:, 0], [0.5, 0.5], [0.48, 0.52])


def summary_of(branches):
    """Some numbers of a sampled tree that depend on who descends from whom."""
    tips = [(length, kind) for length, kind, below in branches if below == 1]
    return (
        len(tips),
        sum(length == 0 for length, _ in tips),
        sum(below for _, _, below in branches),
        sum(length for length, _, _ in branches),
        sum(length for length, kind in tips if kind == "A"),
        sum(kind == "A" for _, kind, below in branches if below > 1),
    )


def summaries_of(trees):
    nodes, types = trees.nodes, np.array(trees.types)[trees.joined().tables["values"]["type"]]
    below = is_sample(nodes.fate).astype(int).tolist()
    for node, parent in reversed(list(enumerate(nodes.parent.tolist()))):
        if parent >= 0:
            below[parent] += below[node]
    rows = list(zip(nodes.length.tolist(), types.tolist(), below, strict=True))
    assert (nodes.length[nodes.fate == ANCESTOR] == 0).all()
    return np.array(
        [
            summary_of([x for x in rows[a:b] if x[2]])
            for a, b in zip(nodes.offsets, nodes.offsets[1:], strict=False)
        ]
    )


TWINS = {
    "a pool": (
        {
            "S + A -> A + B": 0.25,
            "B -> A": 1.5,
            "A -> R": 0.4,
            "A -> A + sample": 0.5,
            "R -> S": 0.5,
            "S + B -> 2 B + sample": 0.03,
        },
        {"S": 11, "A": 1},
        [(2.5, "B -> sample", 0.5)],
    ),
    "pulses": (
        {"A -> 2 A": 0.9, "A -> B": 0.3, "B -> A + B": 0.3, "B -> 0": 0.4},
        {"A": 1},
        [
            (1, "A -> A + sample", 0.6),
            (1, "A -> 2 A + sample", 0.5),
            (2, "B -> A + B", 0.7),
            (2, "A -> 0", 0.5),
            (2.5, "A -> B + sample", 0.6),
            (2.5, "B -> sample", 0.3),
        ],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", TWINS)
def test_trees_have_the_law_of_the_twin(name):
    (rates, start, pulses), rng = TWINS[name], random.Random(10)
    twin = np.array(
        [summary_of(nodes_in(sampled_tree(rng, rates, start, "AB", 2.5, pulses))) for _ in range(30_000)]
    )
    p_values = []
    for factor in 1, 1.1:
        network = Reactions({equation: factor * rate for equation, rate in rates.items()}, start)
        trees = lineages.simulate(
            network, types=["A", "B"], total_time=2.5, pulses=pulses, replicates=30_000, seed=10
        )
        p_values.append(min(map(two_sample_p, summaries_of(trees).T.round(9), twin.T.round(9))))
    assert p_values[0] > LEVEL > p_values[1]


@pytest.mark.slow
def test_many_neutral_types_leave_the_law_of_one():
    names = [f"t{index}" for index in range(40)]
    model = lineages.bdmm(names, 1.0, 0.5, 0.3, migration=0.02, removal=0.5)
    trees = lineages.simulate(model, total_time=3, sampling=0.4, replicates=100_000, seed=11)
    exact, miss = (stadler(birth, 0.5, 0.3, 0.5, 0.4, 3) for birth in (1.0, NEAR))
    assert_mean(trees.n_sampled_ancestors, exact[2], miss[2])
    assert_mean(trees.n_samples == 0, exact[0], miss[0])
