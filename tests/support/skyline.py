"""Exact answers for birth-death rates that change with time. They share no code with the library.

The generating function of a lineage's sampled tips is `(a * s + b) / (c * s + d)`. So each epoch and each
mass extinction is a 2 x 2 matrix, and a history is their product.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import integrate

from zombi_jax.rates.modifiers import OnTime


@dataclass(frozen=True)
class Skyline:
    """Each epoch has its start, its birth, its death, and the fraction that a pulse kills at its start."""

    epochs: tuple[tuple[float, float, float, float], ...]
    sampling: float = 1.0
    times_from: str = "origin"

    @property
    def keywords(self):
        """The same model for the library."""
        birth, death = ({each[0]: each[place] for each in self.epochs} for place in (1, 2))
        birth, death = (OnTime(x) if len(set(x.values())) > 1 else x[0] for x in (birth, death))
        pulses = [(start, lost) for start, _, _, lost in self.epochs if lost]
        others = dict(sampling=self.sampling, times_from=self.times_from)
        return dict(birth=birth, death=death, mass_extinctions=pulses, **others)

    def faster(self, factor):
        """The model with all rates so many times as high."""
        return replace(self, epochs=tuple((t, factor * b, factor * d, p) for t, b, d, p in self.epochs))

    def chances(self, age, stem_age=None):
        """For a lineage of this age: no tip, one tip, and the ratio of the chances of n + 1 and of n tips."""
        age, stem_age = np.asarray(age, float), age if stem_age is None else stem_age
        is_age = self.times_from == "present"
        low, high = (0 * age, age) if is_age else (stem_age - age, stem_age + 0 * age)
        factors, ends = [], [each[0] for each in self.epochs[1:]] + [np.inf]
        for (start, birth, death, lost), end in zip(self.epochs, ends, strict=True):
            span = (np.minimum(end, high) - np.maximum(start, low)).clip(0)[..., None, None]
            growth = np.expm1((birth - death) * span) / (birth - death) if birth != death else span
            lost = lost * ((low < start) & (start < high))[..., None, None]
            factors.append((np.eye(2) + lost * np.array([[-1, 1], [0, 0]]), 1 - lost))
            generator = np.array([[-death, death], [-birth, birth]])
            factors.append((np.eye(2) + growth * generator, np.exp((birth - death) * span)))
        matrix, determinant = np.array([[self.sampling, 1 - self.sampling], [0, 1]]), self.sampling
        for factor, its_determinant in factors if is_age else factors[::-1]:
            matrix, determinant = factor @ matrix, determinant * its_determinant[..., 0, 0]
        b, c, d = matrix[..., 0, 1], matrix[..., 1, 0], matrix[..., 1, 1]
        return b / d, determinant / d**2, -c / d

    def chance_of_tips(self, n, age, crown=False):
        """From a crown, both sides must have a tip."""
        _, one, ratio = self.chances(age)
        return (n - 1) * one**2 * ratio ** (n - 2) if crown else one * ratio ** (n - 1)

    def node_cdf(self, stem_age):
        """The distribution of the age of a node, in a tree of this age."""
        return lambda ages: self.chances(ages, stem_age)[2] / self.chances(stem_age)[2]

    def age_cdf(self, n, greatest, crown=False):
        """The distribution of a tree's age under a flat prior, by quadrature."""
        ages = np.concatenate([[0], np.geomspace(1e-4, greatest, 20_000)])
        area = integrate.cumulative_trapezoid(self.chance_of_tips(n, ages, crown), ages, initial=0)
        return lambda x: np.interp(x, ages, area / area[-1])


# A schedule, a mass extinction and incomplete sampling, with answers that were worked out beforehand.
PULSED = Skyline(((0, 1, 0.5, 0), (1, 2, 0.5, 0), (1.5, 2, 0.5, 0.7)), 0.6, "present")
