"""Tip counts against the master equation."""

import numpy as np
import pytest
from checks import NEAR, assert_counts
from exact import SIZES as N
from exact import given_at_least, grow, thin, tips
from scipy import stats

from zombi_jax import species
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates import scope

REPLICATES = 200_000
ROOM = np.maximum(0, 1 - N / 12)

# The keywords of a model, and its stages when birth is `b` times too high.
MODELS = {
    "constant": (dict(birth=1.0, death=0.3, total_time=2.5), lambda b: [grow(2.5, b * N, 0.3 * N)]),
    "dying out": (dict(birth=1.0, death=1.4, total_time=3), lambda b: [grow(3, b * N, 1.4 * N)]),
    "global death": (
        dict(birth=1.0, death=scope.Global(0.6), total_time=2),
        lambda b: [grow(2, b * N, 0.6)],
    ),
    "global birth": (
        dict(birth=scope.Global(3.0), death=scope.PerLineage(0.4), total_time=4),
        lambda b: [grow(4, 3 * b, 0.4 * N)],
    ),
    "diversity": (
        dict(birth=1.5 * mod.OnTotalDiversity(12), death=0.3, total_time=6),
        lambda b: [grow(6, 1.5 * b * N * ROOM, 0.3 * N)],
    ),
    "schedules": (
        dict(
            birth=mod.OnTime({2: 1.5, 0.5: 1, 1: 0}),
            death=0.4 * mod.OnTime({0: 0, 1.5: 1, 9: 5}),
            total_time=3,
        ),
        lambda b: [grow(1, b * N, 0 * N), grow(0.5, 0 * N, 0.4 * N), grow(1, 1.5 * b * N, 0.4 * N)],
    ),
    "stacked": (
        dict(
            birth=scope.Global(4.0)
            * mod.OnTime({0: 1, 1: 2})
            * mod.OnTotalDiversity(12)
            * mod.OnTime({0: 1, 2: 0.25}),
            death=0.3,
            total_time=3,
        ),
        lambda b: [grow(1, rate * b * ROOM, 0.3 * N) for rate in (4, 8, 2)],
    ),
    "pulses": (
        dict(birth=1.0, death=0.2, total_time=3, mass_extinctions=[(2.5, 0.3), (1.5, 0.6), (2, 0)]),
        lambda b: [
            grow(1.5, b * N, 0.2 * N),
            thin(0.4),
            grow(1, b * N, 0.2 * N),
            thin(0.7),
            grow(0.5, b * N, 0.2 * N),
        ],
    ),
    "two pulses at a step": (
        dict(
            birth=mod.OnTime({0: 1, 2: 0.5}),
            total_time=3,
            mass_extinctions=[(2, 0.5), (2, 0.2)],
            sampling=0.7,
        ),
        lambda b: [grow(2, b * N, 0 * N), thin(0.4), grow(1, 0.5 * b * N, 0 * N), thin(0.7)],
    ),
    "sampling": (
        dict(birth=1.0, death=0.3, total_time=2.5, sampling=0.4),
        lambda b: [grow(2.5, b * N, 0.3 * N), thin(0.4)],
    ),
    "factors without spread": (
        dict(
            birth=mod.FromParent(0) * mod.ByLineage(0, "gamma"),
            death=scope.Global(0.6) * mod.ByLineage(0),
            total_time=2,
        ),
        lambda b: [grow(2, b * N, 0.6)],
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_tip_counts(name):
    model, stages = MODELS[name]
    trees = species.simulate_species_tree(**model, replicates=REPLICATES, seed=11)
    assert_counts(trees.n_extant, tips(*stages(1)), tips(*stages(NEAR)))


def test_the_example_of_the_specification_dies_out_as_often_as_it_should():
    one = species.simulate_species_tree(birth=1.0, death=scope.Global(0.3), total_time=8.0, seed=2)
    assert len(one) == 1 and one.age.tolist() == [8.0] and one[0].newick().endswith(";")
    trees = species.simulate_species_tree(1.0, scope.Global(0.3), total_time=3.0, replicates=400_000, seed=2)
    assert_counts(trees.n_extant, *([grow(3, 1.0 * N, 0.3 * d)[1, 0]] for d in (1, NEAR)))


def test_each_replicate_follows_its_own_parameters():
    def pair(first, second):
        return np.tile([first, second], REPLICATES)

    trees = species.simulate_species_tree(
        pair(1.0, 2.0) * mod.OnTime([(0, 1), (pair(1.0, 0.5), pair(0.5, 0.25))]),
        pair(0.3, 0.0),
        total_time=pair(3.0, 2.0),
        mass_extinctions=[(pair(2.0, 0.25), pair(0.5, 0.1))],
        sampling=pair(1.0, 0.6),
        seed=5,
    )

    def first(b):
        return tips(grow(1, b * N, 0.3 * N), slow := grow(1, b * N / 2, 0.3 * N), thin(0.5), slow)

    def second(b):
        return tips(
            fast := grow(0.25, 2 * b * N, 0 * N), thin(0.9), fast, grow(1.5, b * N / 2, 0 * N), thin(0.6)
        )

    assert_counts(trees.n_extant[::2], first(1), first(NEAR))
    assert_counts(trees.n_extant[1::2], second(1), second(NEAR))


def test_min_extant_conditions_on_sampled_tips_and_counts_the_attempts():
    trees = species.simulate_species_tree(
        1, 0.5, total_time=2, sampling=0.6, min_extant=3, replicates=REPLICATES, seed=6
    )
    laws = [tips(grow(2, b * N, 0.5 * N), thin(0.6)) for b in (1, NEAR)]
    assert_counts(trees.n_extant, *(given_at_least(law, 3) for law in laws))
    assert_counts(trees.attempts, *(stats.geom.pmf(N, law[3:].sum()) for law in laws))


def test_a_crown_is_two_trees_that_both_leave_a_sampled_tip():
    trees = species.simulate_species_tree(
        1, 0.5, total_time=2, sampling=0.6, start="crown", replicates=REPLICATES, seed=7
    )
    sides = [given_at_least(tips(grow(2, b * N, 0.5 * N), thin(0.6)), 1) for b in (1, NEAR)]
    assert_counts(trees.n_extant, *(np.convolve(side, side) for side in sides))


def test_with_both_stop_rules_the_first_ends_the_run():
    trees = species.simulate_species_tree(1, 0.3, total_time=2, until_extant=6, replicates=REPLICATES, seed=8)
    below = N * (N < 6)
    # A run that has reached its size ends at the next event, so that size is absorbing.
    assert_counts(trees.n_extant, *(tips(grow(2, b * below, 0.3 * below)) for b in (1, NEAR)))
    assert (trees.age[trees.n_extant < 6] == 2).all() and (trees.age <= 2).all()


def test_until_extant_counts_lineages_before_sampling():
    trees = species.simulate_species_tree(
        1, 0.3, until_extant=10, sampling=0.5, replicates=REPLICATES, seed=9
    )
    assert_counts(trees.n_extant, thin(0.5)[10], thin(0.5 * NEAR)[10])
    reaches = [(1 - 0.3 / b) / (1 - (0.3 / b) ** 10) for b in (1, NEAR)]
    assert_counts(trees.attempts, *(stats.geom.pmf(N, chance) for chance in reaches))
