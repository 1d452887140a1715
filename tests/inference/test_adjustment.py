"""The regression adjustment, many observations at once, and `calibrate`, on models with exact posteriors."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from checks import LEVEL
from scipy import stats

from zombi_jax import inference

NOISE, SIZE = 12, 20_000


@cache
def normal_model(seed=1, size=SIZE):
    """The mean has a standard normal prior, and the posterior Normal(sum(x) / 13, 1 / 13)."""
    noise = {f"noise{at}": stats.norm() for at in range(NOISE)}

    def simulator(drawn, seed, ids):
        return {"x": np.column_stack([drawn["mean"] + drawn[name] for name in noise])}

    made = inference.simulate({"mean": stats.norm(), **noise}, simulator, size, seed=seed)
    return replace(made, parameters={"mean": made.parameters["mean"]})


def test_adjusted_draws_follow_the_exact_posterior():
    observed = normal_model(2, 500).data["x"][0]
    exact = stats.norm(observed.sum() / (NOISE + 1), (NOISE + 1) ** -0.5)
    for adjust in True, False:
        found = inference.rejection(normal_model(), {"x": observed}, keep=3000, adjust=adjust)
        assert (stats.kstest(found.parameters["mean"], exact.cdf).pvalue > LEVEL) == adjust


@pytest.mark.parametrize("own_rows", [True, False])
def test_calibration_tells_the_adjusted_posterior_from_the_plain_one(own_rows):
    tests = 500 if own_rows else normal_model(2, 500)
    adjusted = inference.calibrate(normal_model(), tests, keep=200, adjust=True)
    plain = inference.calibrate(normal_model(), tests, keep=8000)
    assert adjusted.p_values["mean"] > LEVEL > plain.p_values["mean"]
    assert stats.binomtest(round(500 * adjusted.coverage(0.9)["mean"]), 500, 0.9).pvalue > LEVEL
    assert "500 tests" in repr(adjusted) and "in the 90% interval" in repr(adjusted)


def test_a_test_is_left_out_of_its_own_posterior():
    # With itself as its only neighbour, a row's rank would not depend on where it lies.
    made = inference.simulate({"a": np.arange(50.0) ** 2}, lambda drawn, *_: drawn)
    assert (inference.calibrate(made, keep=1).ranks["a"][1:] > 0.5).all()


def test_adjusted_values_stay_in_the_prior_and_discrete_ones_are_kept():
    prior = {"rate": stats.loguniform(0.1, 10), "model": stats.randint(0, 2), "same": 3.0, "e": stats.norm()}
    made = inference.simulate(
        prior, lambda x, *_: {"y": x["rate"] * (1 + x["e"] / 9) + x["model"]}, 2000, seed=1
    )
    for found in inference.rejection(made, {"y": [-5, 0.1, 10, 1e9]}, keep=100, adjust=True):
        assert 0.1 <= found.parameters["rate"].min() <= found.parameters["rate"].max() <= 10
        for name in "model", "same":
            np.testing.assert_equal(found.parameters[name], made.parameters[name][found.rows])
    with pytest.raises(ValueError, match="at least 20 rows, but 5"):
        inference.rejection(made, {"y": 1}, keep=5, adjust=True)


@pytest.mark.parametrize("seed", range(4))
def test_many_observations_get_the_nearest_rows_of_each(seed):
    random = np.random.default_rng(seed)
    counts = random.poisson(1.5, (600, 3)) + 10**9 * (seed % 2)
    counts[0] = 10**13
    made = inference.simulate({"x": counts, "a": random.random(600)}, lambda drawn, *_: {"x": drawn["x"]})
    scales = np.median(abs(counts - np.median(counts, axis=0)), axis=0)
    for keep in 1, 40:
        for row, found in enumerate(inference.rejection(made, {"x": counts[:30]}, keep=keep)):
            distances = np.sqrt((((counts - counts[row]) / scales) ** 2).sum(axis=1))
            np.testing.assert_equal(found.rows, np.flatnonzero(distances <= np.sort(distances)[keep - 1]))
    for row, found in enumerate(inference.rejection(made, {"x": counts[:30]}, tolerance=0, adjust=True)):
        np.testing.assert_equal(found.rows, np.flatnonzero((counts == counts[row]).all(axis=1)))
    many = inference.rejection(made, {"x": counts[:30]}, keep=40, adjust=True)
    np.testing.assert_equal(many[7], inference.rejection(made, {"x": counts[7]}, keep=40, adjust=True))


def test_labelled_test_sets_are_matched_to_the_training_set():
    def labelled(order):
        return lambda drawn, *_: {"x": pd.DataFrame({"a": drawn["a"], "b": -3 * drawn["a"]})[order]}

    prior = {"a": stats.uniform()}
    training = inference.simulate(prior, labelled(["a", "b"]), 300, seed=1)
    tests = [inference.simulate(prior, labelled(list(order)), 50, seed=2) for order in ("ab", "ba")]
    np.testing.assert_equal(*(inference.calibrate(training, each, keep=9).ranks for each in tests))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(statistics="y"), "has no 'y'"),
        (dict(tests=501), "only 500 rows"),
        (dict(keep=None, tolerance=0), "no row is within the tolerance"),
        (dict(adjust="linear"), "True or False"),
    ],
)
def test_bad_calibrations(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        inference.calibrate(normal_model(2, 500), **dict(keep=30) | options)
    with pytest.raises(ValueError, match="repeats rows"):
        inference.calibrate(normal_model(2, 500), normal_model(2, 500), keep=30)


@pytest.mark.slow
def test_one_call_plots_the_calibration(tmp_path):
    prior = {"rates": np.random.default_rng(1).random((300, 6))}
    made = inference.simulate(prior, lambda drawn, *_: {"x": drawn["rates"].sum(axis=1)})
    found = inference.calibrate(made, keep=30, adjust=True, plot=tmp_path / "ranks.png")
    assert (tmp_path / "ranks.png").read_bytes().startswith(b"\x89PNG")
    titles = [ax.get_title().split()[0] for ax in found.plot().axes if ax.get_title()]
    assert titles == [f"rates[{at}]" for at in range(6)]
