"""Exact answers for birth-death processes, from SciPy and sharing no code with the library."""

import numpy as np
from scipy import integrate, linalg, stats

SIZES = np.arange(250)  # the last size stands for all larger ones


def generator(births, deaths):
    """From the total rates at each size. Sizes 0 and the last are absorbing."""
    inside = (SIZES > 0) & (SIZES[-1] > SIZES)
    rates = np.diag((births * inside)[:-1], 1) + np.diag((deaths * inside)[1:], -1)
    return rates - np.diag(rates.sum(axis=1))


def grow(duration, births, deaths):
    """The transition matrix of the master equation."""
    return linalg.expm(duration * generator(births, deaths)).clip(0)


def thin(kept):
    """The transition matrix of keeping each lineage with this chance."""
    return stats.binom.pmf(SIZES, SIZES[:, None], kept)


def tips(*stages):
    """The law of the size after these stages, from one lineage."""
    law = np.eye(len(SIZES))[1]
    for stage in stages:
        law = law @ stage
    assert law[-1] < 1e-7, "the sizes are cut off too low"
    return law


def given_at_least(law, least):
    law = law * (np.arange(len(law)) >= least)
    return law / law.sum()


def geometric_part(time, birth, death, sampling):
    """Given that any are sampled, the tips are geometric on 1, 2, ... with this ratio (Stadler 2009)."""
    net = birth - death
    grown = sampling * birth * (np.expm1(net * time) / net if net else time)
    return grown / (1 + grown)


def chance_of_one_tip(time, birth, death, sampling):
    return sampling * np.exp((birth - death) * time) * (1 - geometric_part(time, birth, death, sampling)) ** 2


def age_cdf(n, birth, death, sampling=1.0, crown=False):
    """The age of a tree with `n` sampled tips under a flat prior, by integrating the chance of `n` tips."""
    times = np.concatenate(
        [[0], np.geomspace(1e-4, 1e8 if birth == death else 60 / abs(birth - death), 20_000)]
    )
    one, ratio = (part(times, birth, death, sampling) for part in (chance_of_one_tip, geometric_part))
    density = one**2 * ratio ** (n - 2) if crown else one * ratio ** (n - 1)
    area = integrate.cumulative_trapezoid(density, times, initial=0)
    return lambda ages: np.interp(ages, times, area / area[-1])


def no_event(exposure, spread, dist="lognormal", shift=0.0):
    """The chance of no event at a rate with a random factor of mean `exp(shift)`."""
    exposure = np.asarray(exposure) * np.exp(shift)
    if dist == "gamma":
        return (1 + exposure * spread**2) ** (-1 / spread**2)
    points, weights = np.polynomial.hermite_e.hermegauss(80)
    return np.exp(-exposure[..., None] * np.exp(spread * points - spread**2 / 2)) @ weights / weights.sum()
