"""Populations whose size changes smoothly with time."""

import numpy as np
import pytest
from scipy import integrate

from tests.support.checks import NEAR, assert_continuous
from tests.support.coalescent import meeting_times
from zombi_jax import Execution, coalescent, genomes, species, traits, validate
from zombi_jax.errors import ModelError
from zombi_jax.rates.modifiers import Curve, DrivenBy, Exponential, OnTime

slow = pytest.mark.slow
TREE = species.parse_trees("(((A:1,B:1):1,X:0.5):1,C:3):1;", ragged="extinct")
WAVE = OnTime(Curve("1.5 + sin(3 * t)", 2.5))


def wave(time):
    return 1.5 + np.sin(3 * time)


def waiting(size, bottom, scale, most=80):
    """The law of a pair's wait back from the time `bottom`. Before time 0, the size at 0 holds."""
    waits = np.linspace(0, most, 400_001)
    exposure = integrate.cumulative_trapezoid(1 / size(np.maximum(bottom - waits, 0)), waits, initial=0)
    return lambda wait: -np.expm1(-np.interp(wait, waits, exposure) / scale)


@pytest.mark.parametrize(
    ("size", "function"),
    [
        (Exponential(0.5), lambda t: np.exp(0.5 * t)),
        pytest.param(4 * Exponential(-0.7), lambda t: 4 * np.exp(-0.7 * t), marks=slow),
        pytest.param(
            WAVE * Exponential(0.2) * OnTime({0: 1, 1.5: 0.5}),
            lambda t: wave(t) * np.exp(0.2 * t) * np.where(t < 1.5, 1, 0.5),
            marks=slow,
        ),
    ],
)
def test_pairs_merge_at_the_rate_of_each_moment(size, function):
    times = meeting_times(coalescent.simulate(TREE, size=size, loci=60_000, seed=1))
    for other, split in (1, 3), (2, 1):
        assert_continuous(split - times[:, 0, other], *(waiting(function, split, x) for x in (1, NEAR)))


@slow
def test_each_replicate_has_its_own_numbers_on_any_device():
    growths, run = np.tile([0.5, 0, -0.3], 15_000), {"individuals": 2, "seed": 2}
    for extra, function in (1, np.ones_like), (WAVE, wave):
        result = coalescent.simulate(species.parse_trees("a:3;"), size=extra * Exponential(growths), **run)
        laws = [waiting(lambda t, g=x, f=function: f(t) * np.exp(g * t), 3, 1) for x in growths[:3]]
        shares = np.concatenate([law(result.root_ages[row::3, 0]) for row, law in enumerate(laws)])
        assert_continuous(shares, lambda x: x, lambda x: 1 - (1 - x) ** NEAR)
    size = WAVE * Exponential(growths[:300])
    fused = coalescent.simulate(TREE, size=size, **run, trace=True)
    assert validate.check_trace(fused).passed
    lockstep = coalescent.simulate(TREE, size=size, **run, execution=Execution("lockstep"))
    np.testing.assert_allclose(meeting_times(lockstep), meeting_times(fused), atol=1e-10)


@slow
def test_solved_times_are_those_of_the_formula_and_pass_a_jump():
    def times(size):
        return meeting_times(coalescent.simulate(TREE, size=size, individuals=2, loci=300, seed=4))

    curve = OnTime(Curve("exp(a * t) * (1 + b * (t > 2))", 1e35, a=20, b=0))
    np.testing.assert_allclose(times(1e-12 * curve), times(1e-12 * Exponential(20)), atol=1e-9)
    tree, jump = species.parse_trees("a:3;"), OnTime(Curve("exp(a * t) * (1 + b * (t > 2))", 100, a=0, b=99))
    ages, plain = (
        coalescent.simulate(tree, size=0.02 * x, individuals=2, loci=300, seed=4).root_ages for x in (jump, 1)
    )
    np.testing.assert_allclose(ages, np.where(plain < 0.01, 100 * plain, 0.99 + plain), atol=1e-9)


@slow
def test_lineages_below_a_new_gene_merge_by_its_origin():
    tree, born = species.parse_trees("a:3;"), genomes.family("born", origin=("a", 1))
    genes = genomes.simulate_genomes_family(tree, initial_families=0, families=[born], seed=3)
    ages = coalescent.simulate(genes, size=0.3 * WAVE, individuals=2, loci=70_000, seed=3).root_ages[0]

    def law(scale):
        free = waiting(wave, 3, 0.3 * scale)
        return lambda age: free(age) / free(2)

    assert ages.max() <= 2
    assert_continuous(ages, law(1), law(NEAR))


def test_a_size_that_has_no_exact_draw_or_that_vanishes_is_refused():
    with pytest.raises(ModelError, match="too far from 1 for a float"):
        coalescent.simulate(TREE, size=Exponential(-400))
    with pytest.raises(ValueError, match="no exact draw"):
        coalescent.simulate(TREE, size=DrivenBy(traits.simulate_continuous(TREE), Curve("sigmoid(x)", 1)))
