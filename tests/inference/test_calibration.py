"""Calibration ranks under a prior in which half the runs die out, for each kind of conditioning."""

from functools import cache

import numpy as np
import pytest
from checks import LEVEL, assert_continuous, counts_p
from exact import chance_of_one_tip, geometric_part
from scipy.stats import uniform

from zombi_jax import inference, species

TIME, HIGHEST, DRAWS, CAP = 3.0, 1.25, 4, 6
PRIOR = {"death": uniform(0, HIGHEST)}
EDGES = np.linspace(0, HIGHEST, 1001)
GRID = (EDGES[1:] + EDGES[:-1]) / 2
RATIO, ONE = (np.array([f(TIME, 1, x, 1) for x in GRID]) for f in (geometric_part, chance_of_one_tip))
SURVIVAL = ONE / (1 - RATIO)
CONDITIONS = [None, "retry", "redraw"]


def simulator(drawn, seed, ids):
    trees = species.simulate_species_tree(1, **drawn, total_time=TIME, seed=seed, replicates=ids)
    return {"tips": trees.n_extant.clip(max=CAP), "accept": trees.n_extant > 0, "status": trees.status}


@cache
def study(condition, count=20_000, seed=1):
    return inference.simulate(PRIOR, simulator, count, seed=seed, condition=condition)


def cdf_of(density):
    return np.append(0, density.cumsum()) / density.sum()


def exact_draws(condition):
    """Redrawing multiplies the prior by the chance of survival, which the likelihood is divided by."""

    def draws(tips, count):
        chance = (SURVIVAL if tips == CAP else ONE) * RATIO ** (tips - 1) if tips else 1 - SURVIVAL
        density = chance / SURVIVAL if condition == "retry" else chance
        return np.interp(np.random.default_rng(tips).random(count), cdf_of(density), EDGES)

    return draws


def abc_draws(condition):
    def draws(tips, count):
        table = study(condition, 130_000, 2)
        return inference.rejection(table, {"tips": tips}, tolerance=0).parameters["death"][:count]

    return draws


def uniform_p(made, posterior, rows=slice(None)):
    truth, tips = made.parameters["death"][rows], made.data["tips"][rows]
    draws = np.empty((len(truth), DRAWS))
    for value, count in zip(*np.unique(tips, return_counts=True), strict=True):
        draws[tips == value] = posterior(value, count * DRAWS).reshape(count, DRAWS)
    return counts_p(inference.calibration_ranks(truth, draws, seed=1), np.full(DRAWS + 1, 1 / (DRAWS + 1)))


def test_half_the_runs_die_out():
    assert 0.48 < SURVIVAL.mean() < 0.52
    assert abs(study(None).accepted.mean() - SURVIVAL.mean()) < 0.018


@pytest.mark.parametrize("posterior", [exact_draws, abc_draws])
@pytest.mark.parametrize("condition", CONDITIONS)
def test_ranks_are_uniform(condition, posterior):
    assert uniform_p(study(condition), posterior(condition)) > LEVEL


@pytest.mark.parametrize("posterior", [exact_draws, abc_draws])
def test_the_other_conditioning_is_rejected(posterior):
    assert uniform_p(study("retry"), posterior("redraw"), slice(10_000)) < LEVEL
    assert uniform_p(study("redraw"), posterior("retry"), slice(10_000)) < LEVEL


def test_dropping_the_dead_is_redrawing_and_not_retrying():
    alive = study(None).accepted
    assert uniform_p(study(None), exact_draws("redraw"), alive) > LEVEL
    assert uniform_p(study(None), exact_draws("retry"), alive) < LEVEL


def test_retrying_keeps_the_prior_and_redrawing_tilts_it():
    flat, alive, dead = (
        lambda x, density=density: np.interp(x, EDGES, cdf_of(density))
        for density in (np.ones(len(GRID)), SURVIVAL, 1 - SURVIVAL)
    )
    assert_continuous(study("retry").parameters["death"], flat, alive)
    assert_continuous(study("redraw").parameters["death"], alive, flat)
    assert_continuous(study("redraw").rejected.parameters["death"], dead, flat)


def test_attempts_are_independent():
    failures = np.arange(40)[:, None]
    laws = {
        "retry": (SURVIVAL * (1 - SURVIVAL) ** failures).mean(1),
        "redraw": SURVIVAL.mean() * (1 - SURVIVAL.mean()) ** failures[:, 0],
    }
    for made in laws:
        for law in laws:
            assert (counts_p(study(made).attempts - 1, laws[law]) > LEVEL) == (made == law)


def test_ties_are_broken_at_random():
    values = np.random.default_rng(1).integers(0, 3, (20_000, 1 + DRAWS))
    truth, draws, flat = values[:, 0], values[:, 1:], np.full(DRAWS + 1, 1 / (DRAWS + 1))
    assert counts_p(inference.calibration_ranks(truth, draws, seed=1), flat) > LEVEL
    assert counts_p((draws < truth[:, None]).sum(1), flat) < LEVEL
