"""Trees that grow under `Exponential` and curves of time, against Kendall's (1948) law."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import NEAR, assert_continuous, assert_counts, assert_same_trees
from kendall import assert_kendall, kendall

from zombi_jax import Execution, Status, joint, pure, species, traits, validate
from zombi_jax.errors import ConditionError, LimitError, ModelError
from zombi_jax.rates.modifiers import Curve, DrivenBy, Exponential, OnTime

simulate = species.simulate_species_tree
WAVE = OnTime(Curve("1 + sin(3 * t)", 2))


def changing(birth, death, **keywords):
    return simulate(1.5 * Exponential(birth), 0.4 * Exponential(death), seed=1, **keywords)


def test_exponential_rates_of_either_sign_by_replicate():
    signs = np.tile([1, -1], 30_000)
    tips = changing(0.3 * signs, -0.9 * signs, total_time=1.5, replicates=len(signs)).n_extant
    for own, x in (tips[::2], 1), (tips[1::2], -1):
        assert_kendall(
            own, lambda t, x=x: 1.5 * np.exp(0.3 * x * t), lambda t, x=x: 0.4 / np.exp(0.9 * x * t), 1.5
        )


@pytest.mark.slow
@pytest.mark.parametrize("times_from", ["origin", "present"])
def test_a_curve_an_exponential_and_a_schedule_multiply(times_from):
    rate = WAVE * Exponential(-0.3) * OnTime({0: 1, 0.5: 1.5})
    trees = simulate(rate, 0.3 * WAVE, total_time=2, times_from=times_from, replicates=60_000, seed=1)

    def birth(t):
        t = t if times_from == "origin" else 2 - t
        return (1 + np.sin(3 * t)) * np.exp(-0.3 * t) * (1.5 if t > 0.5 else 1)

    def death(t):
        return 0.3 + 0.3 * np.sin(3 * (t if times_from == "origin" else 2 - t))

    assert_kendall(trees.n_extant, birth, death, 2)


@pytest.mark.parametrize("growth", [0.8, -0.8])
def test_until_extant_needs_no_end_in_time(growth):
    """On the clock of the rate's integral the tree is a Yule tree, whose present is its fifth split."""
    trees = simulate(1.5 * Exponential(growth), 0 * Exponential(0), until_extant=5, replicates=30_000, seed=1)

    def law(birth):
        def reached(age):
            return (-np.expm1(-birth * np.expm1(growth * age) / growth)) ** 5

        return lambda age: reached(age) / reached(100)

    assert_continuous(trees.age, law(1.5), law(1.5 * NEAR))
    assert (trees.n_extant == 5).all() and (trees.attempts.max() > 1) == (growth < 0)


def test_a_size_that_fading_births_never_reach_is_an_error():
    with pytest.raises(ConditionError, match="until_extant=1000"):
        changing(-5.0, 0.0, until_extant=1000, max_attempts=1000)


@pytest.mark.slow
def test_a_tree_of_a_given_size_and_age():
    """The split of a Yule tree with two tips has a density in proportion to `birth * exp(its integral)`."""
    trees = simulate(
        1.5 * Exponential(-0.8), n_extant=2, total_time=2, record="extant", replicates=100_000, seed=1
    )

    def law(birth):
        return lambda t: np.expm1(-birth * np.expm1(-0.8 * t) / 0.8) / np.expm1(-birth * np.expm1(-1.6) / 0.8)

    assert_continuous(trees.nodes.end[::3], law(1.5), law(1.5 * NEAR))
    sampled = changing(-0.5, 0.1, n_extant=6, total_time=3, sampling=0.7, fossils=1.0, replicates=50)
    assert (sampled.n_extant == 6).all() and (sampled.age == 3).all() and sampled[0].fossils


def test_what_has_no_closed_form_is_refused():
    with pytest.raises(ValueError, match="no exact draw; give total_time"):
        simulate(Exponential(-0.1), n_extant=5)
    with pytest.raises(ValueError, match="no closed form"):
        species.log_likelihood(species.parse_trees("(a:1,b:1):1;"), Exponential(-0.1))


@pytest.mark.slow
def test_a_bad_curve_is_named_and_a_faded_one_is_blamed():
    with pytest.raises(ModelError, match="above its bound of 2"):
        simulate(OnTime(Curve("a * t", 2, a=1)), total_time=4, on_limit="flag", replicates=20, seed=1)
    with pytest.raises(LimitError, match="mostly in proposed events"):
        simulate(OnTime(Curve("a * t", 2, a=0)), until_extant=4, max_events=10_000, seed=1)


@pytest.mark.slow
def test_lockstep_pure_and_the_trace_agree_with_the_fused_loop():
    def model(growth, top):
        curve = OnTime(Curve(lambda t, top: top / (1 + t), 1.5, top=top))
        return {"birth": 1.2 * Exponential(growth), "death": 0.3 * curve, "until_extant": 20}

    growths = np.linspace(-0.1, 0.5, 400)
    trees = simulate(**model(growths, 1.5), seed=3, trace=True)
    assert validate.check_trace(trees).passed
    assert_same_trees(trees, simulate(**model(growths, 1.5), seed=3, execution=Execution("lockstep")), 1e-12)
    with jax.enable_x64(True):
        grow = jax.jit(jax.vmap(lambda key, *x: pure.species_tree(key, **model(*x), capacity=255)))
        keys = jax.vmap(lambda row: pure.key(3, row))(jnp.arange(400))
        np.testing.assert_allclose(grow(keys, growths, np.full(400, 1.5)).age, trees.age, rtol=1e-12)
        assert Status.BAD_CURVE in np.asarray(grow(keys, growths, np.full(400, 3.0)).status)


@pytest.mark.slow
def test_a_joint_run_thins_the_rate_of_each_state():
    trait = traits.discrete(states=["a", "b"], switch=0.0, start=[0.5, 0.5])
    birth = Exponential(0.4) * DrivenBy("trait", {"b": 0.5})
    runs = joint.simulate_joint(
        birth=birth, death=0.3 * WAVE, trait=trait, total_time=2, replicates=60_000, seed=1
    )

    def law(scale):
        births = (lambda t, x=x: scale * x * np.exp(0.4 * t) for x in (1, 0.5))
        return sum(kendall(each, lambda t: 0.3 + 0.3 * np.sin(3 * t), 2) for each in births) / 2

    assert_counts(runs.trees.n_extant, law(1), law(NEAR))
