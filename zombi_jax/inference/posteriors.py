"""Approximate Bayesian computation (ABC): posteriors from the simulations that are near the data."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from zombi_jax.convert.summaries import to_matrix
from zombi_jax.inference.adjustment import FEWEST_ROWS, Adjustment
from zombi_jax.inference.labels import comparable, comparable_rows
from zombi_jax.inference.prior import Arrays
from zombi_jax.inference.training import TrainingSet
from zombi_jax.inputs.bounds import NON_NEGATIVE
from zombi_jax.inputs.checks import checked, whole_count
from zombi_jax.inputs.labels import as_dict

_Rows = Float[np.ndarray, "row statistic"]
_BLOCK = 2**22  # the distances that are worked out at a time
_ROUNDING = 1e-10  # far more than the relative error of a sum of products


class Posterior(NamedTuple):
    """A sample from an approximate posterior: the rows of a training set that are closest to the data.

    Attributes:
        parameters: The values of each parameter in those rows, by name, adjusted if that was asked for.
        rows: Their positions in the training set, in rising order.
        distances: The distance of each from the observed statistics.
        condition: How the training set was conditioned, which decides what posterior this is.
    """

    parameters: Arrays
    rows: np.ndarray
    distances: np.ndarray
    condition: str | None


def _scale(values: np.ndarray) -> float:
    """The median absolute deviation, or where that is 0, as for a rare count, the standard deviation."""
    values = values[np.isfinite(values)]
    if not values.size:
        return 1.0
    return float(np.median(abs(values - np.median(values))) or values.std() or 1.0)


def require_statistics(training: TrainingSet, names: Sequence[str]) -> None:
    """Refuse the names of statistics that a training set lacks."""
    for name in names:
        if name not in training.data:
            raise ValueError(f"the training set has no {name!r}; it has {', '.join(training.data)}")


def observed_rows(training: TrainingSet, observed: Mapping[str, ArrayLike]) -> _Rows:
    """Observed statistics as a matrix with the columns of the simulated ones, and a row for each data set."""
    require_statistics(training, list(observed))
    with_rows = {name: x for name, x in observed.items() if np.ndim(x) == training.data[name].ndim}
    arrays = comparable_rows(with_rows, training.labels)
    for name, given in observed.items():
        shape = training.data[name].shape[1:]
        if name not in arrays:
            known = training.labels.get(name) or [None] * len(shape)
            arrays[name] = comparable(f"the observed {name}", given, known)[None]
        if arrays[name].shape[1:] != shape or not len(arrays[name]):
            raise ValueError(
                f"the observed {name} must be one or more rows of shape {shape}, not {np.shape(given)}"
            )
    if len({len(x) for x in arrays.values()}) > 1:
        lengths = ", ".join(f"{len(x):,} of {name}" for name, x in arrays.items())
        raise ValueError(f"every statistic needs one row for each observation, but there are {lengths}")
    return np.hstack([to_matrix({name: arrays[name].astype(float)}).values for name in observed])


class Neighbours:
    """Finds the rows of a training set that are near an observation, and makes a posterior of them.

    The arguments are those of `rejection`, and `names` are the statistics to compare.

    Attributes:
        rows: The positions of the rows that have all those statistics.
        statistics: Their values.
    """

    def __init__(
        self,
        training: TrainingSet,
        names: Sequence[str],
        keep: int | None,
        tolerance: float | None,
        adjust: bool,
    ) -> None:
        if (keep is None) == (tolerance is None):
            raise ValueError("give either keep or tolerance")
        if tolerance is not None and np.ndim(tolerance):
            raise ValueError("tolerance must be one number, since the statistics share one distance")
        if not isinstance(adjust, bool | np.bool_):
            raise TypeError(f"adjust must be True or False, not {adjust!r:.80}")
        self._keep = None if keep is None else whole_count("keep", keep, 2**62)
        self._tolerance = 0.0 if keep else checked("tolerance", tolerance, NON_NEGATIVE).item()
        values = np.hstack([to_matrix({name: training.with_gaps(name)}).values for name in names])
        self._training, self.rows = training, np.flatnonzero(np.isfinite(values).all(axis=1))
        self.statistics, self._adjustment = values[self.rows], None
        if adjust:
            parameters = {name: x[self.rows] for name, x in training.parameters.items()}
            self._adjustment = Adjustment(parameters, self.statistics)
            self._points, self._scales = self._adjustment.coordinates(), np.ones(1)
        else:
            self._points, self._scales = self.statistics, np.array([_scale(column) for column in values.T])

    def _least_squares(self, points: _Rows) -> Iterator[Float[np.ndarray, " row"]]:
        """For each point, its squared distance from every row, or a little less, by products of matrices."""
        own, points = ((x - self._points[:1].sum(axis=0)) / self._scales for x in (self._points, points))
        own_squares = (1 - _ROUNDING) * np.einsum("ij,ij->i", own, own)
        step = max(8, _BLOCK // max(len(own), 1))
        for block in np.split(points, range(step, len(points), step)):
            for point, squares in zip(block, -2 * block @ own.T, strict=True):
                squares += own_squares
                squares += (1 - _ROUNDING) * (point @ point)
                yield squares

    def _nearest(self, point: np.ndarray, least_squares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of `statistics` to keep, and their distances."""

        def distances_of(rows: np.ndarray) -> np.ndarray:
            return np.sqrt((((self._points[rows] - point) / self._scales) ** 2).sum(axis=1))

        limit, keep = self._tolerance, self._keep
        if keep:
            limit = distances_of(np.argpartition(least_squares, keep - 1)[:keep]).max()
        # Exact distances decide among the candidates, so that ties and exact matches are found.
        distances = distances_of(near := np.flatnonzero(least_squares <= limit**2 * (1 + _ROUNDING)))
        kept = distances <= (np.partition(distances, keep - 1)[keep - 1] if keep else limit)
        return near[kept], distances[kept]

    def posteriors(
        self, observed: _Rows, left_out: Int[np.ndarray, " row"] | None = None
    ) -> Iterator[Posterior]:
        """The posterior of each observation. `left_out` has for each the row of `statistics` not to use."""
        if self._keep and self._keep > (usable := len(self.rows) - (left_out is not None)):
            raise ValueError(
                f"keep is {self._keep:,}, but only {usable:,} rows have all the observed statistics"
            )
        points = observed if self._adjustment is None else self._adjustment.coordinates(observed)
        for place, squares in enumerate(self._least_squares(points)):
            if left_out is not None:
                squares[left_out[place]] = np.nan
            near, distances = self._nearest(points[place], squares)
            if self._adjustment is None or not distances.any():
                parameters = {name: x[self.rows[near]] for name, x in self._training.parameters.items()}
            elif len(near) < FEWEST_ROWS:
                raise ValueError(
                    f"the adjustment needs at least {FEWEST_ROWS} rows, but {len(near)} were kept; "
                    f"raise {'keep' if self._keep else 'tolerance'}"
                )
            else:
                parameters = self._adjustment(near, observed[place])
            yield Posterior(parameters, self.rows[near], distances, self._training.condition)


def rejection(
    training: TrainingSet,
    observed: Mapping[str, ArrayLike],
    *,
    keep: int | None = None,
    tolerance: float | None = None,
    adjust: bool = False,
) -> Any:
    """Approximate the posterior by the rows of a training set that are closest to the observed statistics.

    The distance is Euclidean, with each column divided by its median absolute deviation. A row that is
    flagged, or NaN in one of the statistics, is never close. Give either `keep` or `tolerance`.

    Args:
        training: The result of `inference.simulate`.
        observed: The statistics to compare, by name, with a row for each observation. The labels of a pandas
            or xarray object are matched to those that the simulator gave, and refused if it gave none.
        keep: How many rows to keep. Rows that tie with the last are kept too.
        tolerance: The greatest distance to keep. 0 asks for an exact match.
        adjust: Whether to correct the parameters of the kept rows for their distance from the observation, by
            local-linear regression. Without it, the posterior is too wide unless they match closely. The
            distance is then mostly that between the parameters that a regression predicts.

    Returns:
        A `Posterior`, or for several observations a list with one for each.
    """
    observed = as_dict(observed)
    if not isinstance(training, TrainingSet) or not isinstance(observed, Mapping) or not observed:
        raise TypeError("rejection takes a result of inference.simulate, and a dict of observed statistics")
    targets = observed_rows(training, observed)
    if (gaps := np.flatnonzero(~np.isfinite(targets).all(axis=1))).size:
        name = next(n for n in observed if not np.isfinite(observed_rows(training, {n: observed[n]})).all())
        where = f" in {len(gaps):,} of {len(targets):,} observations" if len(targets) > 1 else ""
        raise ValueError(f"the observed {name} is NaN or infinite{where}, so nothing is close; leave it out")
    found = list(Neighbours(training, list(observed), keep, tolerance, adjust).posteriors(targets))
    return found if len(found) > 1 else found[0]
