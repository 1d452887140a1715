"""The distributions that a model file can draw its parameters from, such as "uniform(0, 1)".

Each applies its quantile function to a uniform draw that depends only on the seed, the replicate and the
parameter's name. So a replicate gets the same quantile in any chunk, and in any study with that seed.
"""

from collections.abc import Callable

import numpy as np

from zombi_jax.inputs.bounds import FINITE, NON_NEGATIVE, POSITIVE, Bounds
from zombi_jax.inputs.checks import Ids, check, first_failure
from zombi_jax.study.expressions import Value, number

_WHOLE = Bounds("a whole number", lambda x: (abs(x) < 2**52) & (x == x.round()))


class Distributions:
    """The distributions, as methods that give one draw for each of some replicates.

    Their arguments are values of expressions, so each may differ between replicates.

    Args:
        uniforms: Gives a uniform draw for each replicate, and new ones whenever it is called.
        ids: The ids of the replicates, for error messages.
    """

    def __init__(self, uniforms: Callable[[], np.ndarray], ids: Ids) -> None:
        self._uniforms, self._ids = uniforms, ids

    def _checked(self, name: str, value: Value, rule: Bounds) -> np.ndarray:
        return check(name, number(value), rule, self._ids)

    def _ends(self, low: Value, high: Value, rule: Bounds) -> tuple[np.ndarray, np.ndarray]:
        """The checked ends of an interval."""
        low, high = self._checked("low", low, rule), self._checked("high", high, rule)
        if failure := first_failure(low <= high, self._ids):
            raise ValueError(f"low is above high{failure[1]}")
        return low, high

    def uniform(self, low: Value, high: Value) -> np.ndarray:
        low, high = self._ends(low, high, FINITE)
        return self._uniforms() * (high - low) + low

    def loguniform(self, low: Value, high: Value) -> np.ndarray:
        return np.exp(self.uniform(*map(np.log, self._ends(low, high, POSITIVE))))

    def integers(self, low: Value, high: Value) -> np.ndarray:
        low, high = self._ends(low, high, _WHOLE)
        return np.minimum(low + np.floor(self._uniforms() * (high - low + 1)), high).astype(np.int64)

    def normal(self, mean: Value, sd: Value) -> np.ndarray:
        from scipy.special import ndtri

        return ndtri(self._uniforms()) * self._checked("sd", sd, NON_NEGATIVE) + self._checked(
            "mean", mean, FINITE
        )

    def lognormal(self, meanlog: Value, sdlog: Value) -> np.ndarray:
        return np.exp(self.normal(meanlog, sdlog))

    def exponential(self, *, mean: Value) -> np.ndarray:
        return -np.log1p(-self._uniforms()) * self._checked("mean", mean, POSITIVE)

    def gamma(self, shape: Value, *, scale: Value) -> np.ndarray:
        from scipy.special import gammaincinv

        shape, scale = self._checked("shape", shape, POSITIVE), self._checked("scale", scale, POSITIVE)
        return gammaincinv(shape, self._uniforms()) * scale

    def beta(self, a: Value, b: Value) -> np.ndarray:
        from scipy.special import betaincinv

        return betaincinv(self._checked("a", a, POSITIVE), self._checked("b", b, POSITIVE), self._uniforms())

    def choice(self, values: Value, weights: Value = None) -> np.ndarray:
        values = np.asarray(values)
        if values.ndim not in (1, 2) or not values.size or values.dtype.kind not in "iufU":
            raise ValueError("choice needs a list of numbers or of words")
        weights = np.ones(values.shape[-1]) if weights is None else np.asarray(weights, np.float64)
        edges = np.cumsum(weights, axis=-1)
        if weights.shape[-1:] != values.shape[-1:] or not (
            NON_NEGATIVE.holds(weights).all() and edges[..., -1].all()
        ):
            raise ValueError("choice needs a weight of at least 0 for each value, and not only zeros")
        uniforms = self._uniforms()
        picks = (uniforms[:, None] * edges[..., -1:] >= edges[..., :-1]).sum(axis=1)
        return np.broadcast_to(values, (len(uniforms), values.shape[-1]))[np.arange(len(uniforms)), picks]


DISTRIBUTIONS = tuple(name for name in vars(Distributions) if not name.startswith("_"))
