"""Kendall's (1948) law of a birth-death process whose rates are functions of time."""

import numpy as np
from checks import NEAR, assert_counts
from exact import SIZES
from scipy import integrate, stats


def kendall(birth, death, age):
    """The law of the number of tips, for rates that are functions of time."""

    def slopes(time, sums):
        return death(time) - birth(time), birth(time) * np.exp(sums[0])

    decay, births = integrate.solve_ivp(slopes, (0, age), [0, 0], rtol=1e-10, atol=1e-12).y[:, -1]
    total = np.exp(decay) + births
    return np.append(1 - 1 / total, stats.geom.pmf(SIZES[1:], np.exp(decay) / total) / total)


def assert_kendall(tips, birth, death, age):
    assert_counts(tips, kendall(birth, death, age), kendall(lambda t: NEAR * birth(t), death, age))
