"""The distributions of a model file. Each is the quantile function of a uniform draw with an address."""

from collections.abc import Callable
from typing import Any

import numpy as np

from zombi_jax.inputs.bounds import FINITE, NON_NEGATIVE, POSITIVE, Bounds
from zombi_jax.inputs.checks import check, first_breach
from zombi_jax.study.expressions import number

_WHOLE = Bounds("a whole number", lambda x: (abs(x) < 2**52) & (x == x.round()))


class Draws:
    """The distributions for some replicates. `shares` gives fresh uniform draws in each call."""

    def __init__(self, shares: Callable[[], np.ndarray], ids: range) -> None:
        self._shares, self._ids = shares, ids

    def _checked(self, name: str, value: Any, rule: Bounds) -> np.ndarray:
        return check(name, number(value), rule, self._ids)

    def _ends(self, low: Any, high: Any, rule: Bounds) -> tuple[np.ndarray, np.ndarray]:
        low, high = self._checked("low", low, rule), self._checked("high", high, rule)
        if breach := first_breach(low <= high, self._ids):
            raise ValueError(f"low is above high{breach[1]}")
        return low, high

    def uniform(self, low: Any, high: Any) -> np.ndarray:
        low, high = self._ends(low, high, FINITE)
        return self._shares() * (high - low) + low

    def loguniform(self, low: Any, high: Any) -> np.ndarray:
        return np.exp(self.uniform(*map(np.log, self._ends(low, high, POSITIVE))))

    def integers(self, low: Any, high: Any) -> np.ndarray:
        low, high = self._ends(low, high, _WHOLE)
        return np.minimum(low + np.floor(self._shares() * (high - low + 1)), high).astype(np.int64)

    def normal(self, mean: Any, sd: Any) -> np.ndarray:
        from scipy.special import ndtri

        return ndtri(self._shares()) * self._checked("sd", sd, NON_NEGATIVE) + self._checked(
            "mean", mean, FINITE
        )

    def lognormal(self, meanlog: Any, sdlog: Any) -> np.ndarray:
        return np.exp(self.normal(meanlog, sdlog))

    def exponential(self, *, mean: Any) -> np.ndarray:
        return -np.log1p(-self._shares()) * self._checked("mean", mean, POSITIVE)

    def gamma(self, shape: Any, *, scale: Any) -> np.ndarray:
        from scipy.special import gammaincinv

        shape, scale = self._checked("shape", shape, POSITIVE), self._checked("scale", scale, POSITIVE)
        return gammaincinv(shape, self._shares()) * scale

    def beta(self, a: Any, b: Any) -> np.ndarray:
        from scipy.special import betaincinv

        return betaincinv(self._checked("a", a, POSITIVE), self._checked("b", b, POSITIVE), self._shares())

    def choice(self, values: Any, weights: Any = None) -> np.ndarray:
        values = np.asarray(values)
        if values.ndim not in (1, 2) or not values.size or values.dtype.kind not in "iufU":
            raise ValueError("choice needs a list of numbers or of words")
        weights = np.ones(values.shape[-1]) if weights is None else np.asarray(weights, np.float64)
        edges = np.cumsum(weights, axis=-1)
        if weights.shape[-1:] != values.shape[-1:] or not (
            NON_NEGATIVE.holds(weights).all() and edges[..., -1].all()
        ):
            raise ValueError("choice needs a weight of at least 0 for each value, and not only zeros")
        shares = self._shares()
        picks = (shares[:, None] * edges[..., -1:] >= edges[..., :-1]).sum(axis=1)
        return np.broadcast_to(values, (len(shares), values.shape[-1]))[np.arange(len(shares)), picks]


DISTRIBUTIONS = tuple(name for name in vars(Draws) if not name.startswith("_"))
