"""The closed forms of birth-death rates that depend on time alone, in NumPy or JAX.

A lineage that lives at the *age* `a` before the present leaves `w(a)` sampled tips on average. With

    F(a) = 1 + the integral of birth * w from 0 to a        H(a) = 1 - 1 / F(a)

it leaves any with the chance `w / F`, and exactly `n` with the chance `w * H**(n - 1) / F**2`. The node ages
of its extant tree are independent, and `H` is their distribution function (Lambert and Stadler 2013). `F`
and `w` overflow for old trees, so they are kept as logarithms.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from zombi_jax.inputs.checks import side_by_side
from zombi_jax.inputs.traced import namespace
from zombi_jax.rates.epochs import Skyline

_TINY_RATE = 1e-100
LOG_RANGE = 300  # numbers from exp(-LOG_RANGE) to exp(LOG_RANGE) may be multiplied without overflow


def net_rate(birth: np.ndarray, death: np.ndarray) -> np.ndarray:
    """Birth less death, as a divisor. In place of 0 it has a number that is too small to change a result."""
    return namespace(birth, death).where(abs(birth - death) < _TINY_RATE, _TINY_RATE, birth - death)


def log_mean_growth(exponent: np.ndarray) -> np.ndarray:
    """The logarithm of `expm1(exponent) / exponent`. Its derivatives are right at 0 too."""
    xp = namespace(exponent)
    is_small = abs(exponent) < 1e-3
    small, large = xp.where(is_small, exponent, 0), xp.where(is_small, 1, abs(exponent))
    series = small * (1 / 2 + small * (1 / 24 - small * small / 2880))
    return xp.where(is_small, series, xp.maximum(exponent, 0) + xp.log(-xp.expm1(-large) / large))


class Descent(NamedTuple):
    """What becomes of a lineage of some age.

    Attributes:
        log_f: The logarithm of `F`.
        log_survival: That of the chance that it leaves a sampled tip, `w / F`.
        p0: The chance that it leaves none, which is kept apart so that it is precise when small.
    """

    log_f: np.ndarray
    log_survival: np.ndarray
    p0: np.ndarray

    @property
    def log_one_tip(self) -> np.ndarray:
        """The logarithm of the chance that it leaves exactly one sampled tip."""
        return self.log_survival - self.log_f

    @property
    def log_h(self) -> np.ndarray:
        """The logarithm of `H`."""
        xp = namespace(self.log_f)
        is_near_one = self.log_f > 1
        near_one = xp.log1p(-xp.exp(-xp.where(is_near_one, self.log_f, 1)))
        return xp.where(is_near_one, near_one, xp.log(-xp.expm1(-self.log_f)))

    def earlier(self, birth: np.ndarray, death: np.ndarray, span: np.ndarray) -> "Descent":
        """The same for a lineage that is older by `span`, during which these rates hold."""
        xp, exponent = namespace(birth, death, span, *self), (birth - death) * span
        weight = self.log_survival + log_mean_growth(exponent)
        # F grows by the factor 1 + birth * span * exp(weight). A positive weight is taken out of that sum.
        shift = xp.where(weight > 1, weight, 0)
        gain = shift + xp.log1p(birth * span * xp.exp(weight - shift) + xp.expm1(-shift))
        p0 = self.p0 * xp.exp(-gain) + death * span * xp.exp(weight - gain)
        return Descent(self.log_f + gain, self.log_survival + exponent - gain, p0)

    def before(self, pulse: np.ndarray) -> "Descent":
        """The same just before a mass extinction that kills this fraction."""
        log_survival = self.log_survival + namespace(pulse).log1p(-pulse)
        return Descent(self.log_f, log_survival, pulse + (1 - pulse) * self.p0)


def descents(skyline: Skyline, sampling: Float[np.ndarray, " #replicate"]) -> tuple[Descent, Descent]:
    """The descent at the end of each epoch, before its pulse, and the descent at the origin.

    The last epoch of the `skyline` must end at the present. The first result has a column for each epoch.
    """
    xp, spans = namespace(sampling, *skyline), skyline.spans
    descent, at_ends = Descent(xp.zeros(1), xp.log(sampling), 1 - sampling), []
    for epoch in reversed(range(spans.shape[1])):
        at_ends.append(descent.before(skyline.pulses[:, epoch]))
        descent = at_ends[-1].earlier(skyline.birth[:, epoch], skyline.death[:, epoch], spans[:, epoch])
    return Descent(*(side_by_side(each[::-1], axis=1) for each in zip(*at_ends, strict=True))), descent
