"""The regression adjustment of approximate Bayesian computation.

The rows that rejection keeps are only near the observed statistics, so their parameters are spread too
widely. A linear regression on those rows tells how a parameter changes with the statistics, and each row's
residual is added to the fit at the observed ones (Beaumont, Zhang and Balding 2002). A second regression does
the same for the size of the residuals (Blum and François 2010).
"""

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.inference.prior import Arrays

FEWEST_ROWS = 20  # that a local regression takes
_ROWS_PER_STATISTIC = 10  # with fewer, the regression on the whole set would fit its noise
_KNOTS = 65  # of a normal scale
_LEAST_ERROR = 1e-3  # of a prediction, so that a perfect one leaves some weight to the others
_OWN_WEIGHT = 0.5  # of all the statistics together in a distance, where the error of a prediction has 1
_PENALTIES = np.geomspace(1e-6, 1e3, 19)  # for each row, on statistics of variance 1


def _fit(
    offsets: Float[np.ndarray, "row statistic"], targets: Float[np.ndarray, "row target"]
) -> tuple[Float[np.ndarray, " target"], Float[np.ndarray, "row target"]]:
    """Ridge regression: the fit where the offsets are 0, and the residual of each row in a fit without it.

    Statistics are often many and nearly collinear. Ordinary residuals would then be too small, and the
    posterior too narrow. Each target takes the penalty under which the rows that are left out fit best.
    """
    count, offsets = len(offsets), offsets[:, np.ptp(offsets, axis=0) > 0]
    centre, spread, mean = offsets.mean(axis=0), offsets.std(axis=0), targets.mean(axis=0)
    left, singular, right = np.linalg.svd((offsets - centre) / spread, full_matrices=False)
    gain = singular / (singular**2 + count * _PENALTIES[:, None])  # by penalty and direction
    projected = left.T @ (targets - mean)
    leverage = 1 / count + (gain * singular) @ (left**2).T
    residuals = (targets - mean - left @ ((gain * singular)[:, :, None] * projected)) / (
        1 - leverage[:, :, None]
    )
    best, each = (residuals**2).sum(axis=1).argmin(axis=0), np.arange(targets.shape[1])
    at_zero = mean - (gain * (right @ (centre / spread))) @ projected
    return at_zero[best, each], residuals[best, :, each].T


def _adjusted(
    offsets: Float[np.ndarray, "row statistic"], targets: Float[np.ndarray, "row target"]
) -> Float[np.ndarray, "row target"]:
    """What the targets of the rows would be if their offsets were 0."""
    centre, residuals = _fit(offsets, targets)
    # The floor keeps a residual that happens to be tiny from ruling the fit of the logarithms.
    logs = np.log(abs(residuals) + 0.1 * residuals.std(axis=0) + 1e-12)
    log_size, unexplained = _fit(targets - residuals - centre, logs)
    return centre + residuals * np.exp(log_size - (logs - unexplained))


class _NormalScale:
    """A rising map under which some values are about standard normal. It is flat beyond their range."""

    def __init__(self, values: Float[np.ndarray, " row"]) -> None:
        from scipy.special import ndtr, ndtri

        scores = np.linspace(1, -1, _KNOTS) * ndtri(0.5 / len(values))
        places = (ndtr(scores) * len(values)).astype(int)
        self._knots, which, ties = np.unique(np.sort(values)[places], return_inverse=True, return_counts=True)
        self._scores = np.bincount(which, scores) / ties

    def forward(self, values: np.ndarray) -> np.ndarray:
        return np.interp(values, self._knots, self._scores)

    def backward(self, scores: np.ndarray) -> np.ndarray:
        return np.interp(scores, self._scores, self._knots)


class Adjustment:
    """The regressions of the parameters of a training set on its statistics, with all on normal scales.

    On such a scale an adjusted value stays within the range of its prior, and heavy tails do no harm. A
    parameter that is discrete, such as a count or the number of a model, is left as it is.

    Args:
        parameters: Those of the rows that have all the statistics.
        statistics: Those of the same rows.
    """

    def __init__(self, parameters: Arrays, statistics: Float[np.ndarray, "row statistic"]) -> None:
        count, width = statistics.shape
        if count < (needed := max(FEWEST_ROWS, _ROWS_PER_STATISTIC * width)):
            raise ValueError(
                f"to adjust for {width:,} statistics there must be {needed:,} rows that have them all, "
                f"but the training set has {count:,}"
            )
        self._parameters, self._statistic_scales = parameters, list(map(_NormalScale, statistics.T))
        columns = {
            (name, at): x for name in parameters for at, x in enumerate(parameters[name].reshape(count, -1).T)
        }
        scales = {key: _NormalScale(x.astype(float)) for key, x in columns.items()}
        self._scales = {
            key: scales[key]
            for key, x in columns.items()
            if x.dtype.kind == "f" and len(np.unique(x)) > count / 2
        }
        self._statistics = self._scores(statistics)
        centred = self._statistics - self._statistics.mean(axis=0)
        targets = np.reshape(
            [scales[key].forward(x) for key, x in columns.items() if (x != x[0]).any()], (-1, count)
        ).T
        slopes = np.linalg.lstsq(centred.T @ centred, centred.T @ targets, rcond=1e-9)[0]
        self._slopes = slopes / (targets - centred @ slopes).std(axis=0).clip(_LEAST_ERROR)

    def _scores(self, statistics: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [scale.forward(x) for scale, x in zip(self._statistic_scales, statistics.T, strict=True)]
        )

    def coordinates(
        self, statistics: Float[np.ndarray, "row statistic"] | None = None
    ) -> Float[np.ndarray, "row axis"]:
        """Where some statistics, or else those of the training set, lie in the search for near rows.

        Among many statistics, most may follow one parameter, and the rows that are nearest in all of them are
        the least noisy ones. So what counts most is the prediction of each parameter by a regression on the
        whole set (Fearnhead and Prangle 2012), in units of its error. The statistics themselves count a
        little, for what a linear prediction misses.
        """
        scores = self._statistics if statistics is None else self._scores(statistics)
        # Unlike a product by BLAS, this gives equal rows equal results, so that ties stay ties.
        predicted = np.einsum("rs,sp->rp", scores, self._slopes)
        return np.hstack([predicted, scores * (_OWN_WEIGHT / scores.shape[1] ** 0.5)])

    def __call__(self, rows: Int[np.ndarray, " row"], observed: Float[np.ndarray, " statistic"]) -> Arrays:
        """The parameters of some rows, adjusted to the observed statistics."""
        flat = {name: values[rows].reshape(len(rows), -1) for name, values in self._parameters.items()}
        offsets = self._statistics[rows] - self._scores(observed[None])
        if self._scales and np.ptp(offsets, axis=0).any():
            scores = [scale.forward(flat[name][:, at]) for (name, at), scale in self._scales.items()]
            adjusted = _adjusted(offsets, np.column_stack(scores)).T
            for ((name, at), scale), column in zip(self._scales.items(), adjusted, strict=True):
                flat[name][:, at] = scale.backward(column)
        return {name: x.reshape(len(rows), *self._parameters[name].shape[1:]) for name, x in flat.items()}
