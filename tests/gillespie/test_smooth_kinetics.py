"""Chains, networks and sampled trees under `Exponential` and curves of time."""

import jax
import numpy as np
import pytest
from checks import NEAR, assert_continuous, assert_counts
from kendall import assert_kendall
from scipy import stats

from zombi_jax import Execution, gillespie, lineages, pure, validate
from zombi_jax.errors import LimitError, ModelError
from zombi_jax.rates.modifiers import Curve, Exponential, OnTime

WAVE = OnTime(Curve("1 + sin(3 * t)", 2))


def assert_poisson(sample, mean):
    assert_counts(sample, *(stats.poisson.pmf(range(99), x * mean) for x in (1, NEAR)))


@pytest.mark.slow
@pytest.mark.parametrize("others", [0, 20, 300])
def test_each_reaction_follows_its_own_factor(others):
    rates = {"0 -> A": Exponential(0.7), "0 -> B": 2 * Exponential(-1) * OnTime({0: 1, 1: 3}), "0 -> C": WAVE}
    rates |= {"0 -> D": 0.5 * WAVE, "0 -> E": 1.0} | {f"X{i} -> A": 1.0 for i in range(others)}
    runs = gillespie.simulate(gillespie.Reactions(rates, {}), 2, times=[1], replicates=20_000, seed=1)
    waves = 2 + (1 - np.cos(6)) / 3
    means = np.expm1(1.4) / 0.7, 2 + 4 / np.e - 6 / np.e**2, waves, waves / 2, 2
    for name, mean in zip("ABCDE", means, strict=True):
        assert_poisson(runs.final_state[name], mean)
    assert_poisson(runs.states["A"][:, 0], np.expm1(0.7) / 0.7)


@pytest.mark.slow
def test_a_history_has_no_rejected_proposals_and_a_trace_has_them_all():
    chain = gillespie.MarkovChain(np.array([[-1.0, 1], [1, -1]]) * (Exponential(0.5) * WAVE))
    runs = gillespie.simulate(chain, 2, history=True, trace=True, replicates=20_000, seed=1)
    times = np.linspace(0, 2, 2001)
    jumps = runs.joined().tables["history"].counts - 1
    assert_poisson(jumps, np.trapezoid(np.exp(times / 2) * (1 + np.sin(3 * times)), times))
    assert validate.check_trace(runs).passed
    other = gillespie.simulate(chain, 2, replicates=300, seed=1, execution=Execution("lockstep"))
    np.testing.assert_array_equal(other.final_state, jumps[:300] % 2)
    with pytest.raises(ValueError, match="only in steps"):
        validate.check_ensemble(runs, np.array([[-1.0, 1], [1, -1]]) * WAVE)


def test_what_cannot_be_thinned_is_refused():
    with pytest.raises(ValueError, match="only in steps"):
        gillespie.Reactions({"A -> 0": WAVE}, {"A": 1}).generator()
    with pytest.raises(ValueError, match="infectious_period cannot use the modifier Exponential"):
        lineages.bd(2.0, Exponential(0.1), 0.5)
    with pytest.raises(ValueError, match=r"modifier OnTime\(Curve\)"):
        gillespie.Process(start=0, propensities=lambda x: [1], update=lambda x, _: x, params={"k": WAVE})


@pytest.mark.slow
def test_a_finished_network_outlasts_a_growing_factor():
    network = gillespie.Reactions({"A -> B": Exponential(1.0) * OnTime({0: 1, 5000: 2})}, {"A": 9})
    assert gillespie.simulate(network, 1e4, seed=1, max_events=500).final_state["B"] == 9


@pytest.mark.slow
def test_sampled_trees_have_kendalls_law():
    def model(growth):
        return lineages.birth_death(1.5 * Exponential(growth), 0.3 * WAVE, 0.0)

    trees = lineages.simulate(model(-0.4), total_time=2, sampling=1.0, replicates=60_000, seed=1)
    assert_kendall(trees.n_samples, lambda t: 1.5 * np.exp(-0.4 * t), lambda t: 0.3 + 0.3 * np.sin(3 * t), 2)
    with jax.enable_x64(True):
        one = jax.jit(
            lambda row, x: pure.sampled_tree(
                pure.key(1, row), model(x), total_time=2, sampling=1.0, samples=99, events=999
            )
        )
        assert [
            max(0, one(row, -0.4).tree.n_nodes + 1) // 2 for row in np.flatnonzero(trees.n_samples)[:9]
        ] == list(trees.n_samples[trees.n_samples > 0][:9])


@pytest.mark.slow
@pytest.mark.parametrize("growth", [0.8, -0.8])
def test_sampled_trees_stop_at_a_size_without_an_end_in_time(growth):
    model = lineages.birth_death(1.5 * Exponential(growth), 0.0, 0.0)
    trees = lineages.simulate(model, until_extant=5, sampling=1.0, replicates=30_000, seed=1)

    def law(birth):
        return lambda age: (
            (
                np.expm1(-birth * np.expm1(growth * age) / growth)
                / np.expm1(-birth * np.expm1(growth * 99) / growth)
            )
            ** 5
        )

    assert_continuous(trees.age, law(1.5), law(1.5 * NEAR))


@pytest.mark.slow
def test_sampled_trees_name_a_bad_or_a_faded_curve():
    def simulate(top):
        model = lineages.bd(OnTime(Curve("top", 2, top=top)), 1e9, 0.5)
        lineages.simulate(model, until_samples=9, max_events=9999, seed=1)

    with pytest.raises(ModelError, match="a curve is 3 at"):
        simulate(3)
    with pytest.raises(LimitError, match="mostly in proposed events"):
        lineages.simulate(
            lineages.birth_death(OnTime(Curve("0", 2)), 0.0, 1e-9), until_samples=9, max_events=9999
        )
