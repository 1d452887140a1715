"""The curves of a rate map: factors that are functions of time, or of a driver's number.

A copy number changes in steps, so its curve is a constant factor on each branch segment. Time and a diffusion
change all the while. For those the map has a *ceiling* on each segment, at which a jump process proposes its
events, and `MapThinning` tells the process which of them to keep.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from zombi_jax.columns.ragged import Table
from zombi_jax.engine.aliases import AnyArray, BoolScalar, FloatScalar, IntScalar
from zombi_jax.engine.devices import in_blocks
from zombi_jax.engine.elementary import exp
from zombi_jax.engine.job import padded_table
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.thinning import BoundedCurve, Reading, first_bad, is_kept
from zombi_jax.engine.xla import at_most, get, when
from zombi_jax.inputs.checks import side_by_side
from zombi_jax.inputs.traced import in_jax
from zombi_jax.rates.smooth import SmoothFactor
from zombi_jax.trees.diversity import DiversityByRate
from zombi_jax.trees.paths import Paths, value_at


def _on_segments(values: Float[np.ndarray, "#row ..."], segments: Table) -> np.ndarray:
    """A number on each segment, given one for each row or one for all."""
    return values[0] if len(values) == 1 else segments.spread(values)


@jax.jit
def _values(curve: BoundedCurve, arguments: Float[AnyArray, " entry"]) -> Float[AnyArray, " entry"]:
    axes = jax.tree.map(lambda leaf: 0 if leaf.ndim else None, curve)
    return jax.vmap(BoundedCurve.read, (axes, 0))(curve, arguments).value


def readings_on(segments: Table, curve: BoundedCurve, arguments: Float[AnyArray, " segment"]) -> Reading:
    """A curve at one argument for each entry of a table. It has numbers for each row, or for all."""
    curve, arguments = jax.tree.map(lambda x: _on_segments(x, segments), curve), arguments.astype(np.float64)
    values = _values(curve, arguments) if in_jax(arguments) else in_blocks(_values, curve, arguments)
    return Reading(arguments, values, curve.bound)


@partial(jax.tree_util.register_dataclass, data_fields=["curve"], meta_fields=["path", "columns"])
@dataclass(frozen=True)
class _ThinnedCurve:
    """A curve of the path with the index `path`, or of time if that is None, on the rates of some columns."""

    curve: BoundedCurve
    path: int | None
    columns: tuple[int, ...]


class _Diversity(NamedTuple):
    """The factors of `OnTotalDiversity`. An *epoch* is the time between two successive nodes of a tree.

    Attributes:
        ends: When each epoch ends.
        factors, ceilings: The factor in each epoch, and the highest on each segment.
        first, last: The first and the last epoch that each segment overlaps.
    """

    ends: Float[AnyArray, " epoch"]
    factors: Float[AnyArray, "epoch column"]
    ceilings: Float[AnyArray, "segment column"]
    first: Int[AnyArray, " segment"]
    last: Int[AnyArray, " segment"]

    def epoch_at(self, segment: IntScalar, time: FloatScalar, counts: BoolScalar) -> IntScalar:
        def halve(span: tuple[IntScalar, IntScalar]) -> tuple[IntScalar, IntScalar]:
            middle = (span[0] + span[1]) >> 1
            is_over = get(self.ends, middle) < time
            return jnp.where(is_over, middle + 1, span[0]), jnp.where(is_over, span[1], middle)

        span = get(self.first, segment), get(self.last, segment)
        return at_most(len(self.ends).bit_length(), lambda x: counts & (x[0] < x[1]), halve, span)[0]


class MapThinning(NamedTuple):
    """What thins events from the ceilings of a rate map, among the `params` of a process.

    Attributes:
        limits: The start and the end of each segment. None if nothing but `diversity` is thinned.
        growths: The sum of the rates of each column's `Exponential`s, or None if no column has one.
        curves: The curves of time and of paths.
        paths: For each driver that is a diffusion, its paths and the piece on each segment.
        diversity: The factors of `OnTotalDiversity`, or None.
    """

    limits: Float[AnyArray, "segment 2"] | None
    growths: Float[AnyArray, " column"] | None
    curves: tuple[_ThinnedCurve, ...]
    paths: dict[int, tuple[Paths, Int[AnyArray, " segment"]]]
    diversity: _Diversity | None

    def no_reading(self) -> Reading | None:
        """What stands for the reading of `is_kept` in a step that does not call it."""
        return Reading(*(jnp.float64(1),) * 3) if self.curves else None

    def _readings(
        self, column: IntScalar | int, segment: IntScalar, time: FloatScalar, counts: BoolScalar
    ) -> list[Reading]:
        """The reading of each curve. One that is not on this column is at its bound."""
        curves = [x for x in self.curves if not isinstance(column, int) or column in x.columns]
        applies = [counts & reduce(or_, (column == each for each in x.columns)) for x in curves]
        arguments: dict[int | None, FloatScalar] = {None: time}
        for index, (paths, pieces) in self.paths.items():
            if needs := [own for x, own in zip(curves, applies, strict=True) if x.path == index]:
                read = partial(value_at, paths, get(pieces, segment))
                arguments[index] = when(reduce(or_, needs), read, time)
        return [x.curve.read(arguments[x.path]).only_if(own) for x, own in zip(curves, applies, strict=True)]

    def is_kept(
        self,
        column: IntScalar | int,
        segment: IntScalar,
        time: FloatScalar,
        counts: BoolScalar,
        stream: Stream,
    ) -> tuple[BoolScalar, Reading | None, Stream]:
        """Whether an event that was proposed at its column's ceiling happens, and the reading for the engine.

        Args:
            time: When it falls. Before its segment, as in a burn-in, the factors at the segment's start hold.
            counts: Whether the step has proposed an event. If not, nothing is read and the answer is True.
        """
        (rate, bound, reading), (share, stream) = (
            self.factor_at(column, segment, time, counts),
            uniform(stream),
        )
        return ~counts | is_kept(share, rate, bound), reading, stream

    def factor_at(
        self, column: IntScalar | int, segment: IntScalar, time: FloatScalar, counts: BoolScalar
    ) -> tuple[FloatScalar, FloatScalar, Reading | None]:
        """For the arguments of `is_kept`: two numbers in the ratio of factor to ceiling, and the reading."""
        rate, bound, readings = jnp.float64(1), jnp.float64(1), []
        if self.diversity is not None:
            rate = get(get(self.diversity.factors, self.diversity.epoch_at(segment, time, counts)), column)
            bound = get(get(self.diversity.ceilings, segment), column)
        if self.limits is not None:
            start, end = get(self.limits, segment)
            time = jnp.clip(time, start, end)
            if self.growths is not None:
                growth = get(self.growths, column)
                rate *= exp(growth * (time - jnp.where(growth > 0, end, start)))
            readings = self._readings(column, segment, time, counts)
        for reading in readings:
            rate, bound = rate * reading.value, bound * reading.bound
        return rate, bound, first_bad(readings)


class RateCurves(NamedTuple):
    """The factors of one rate that change within a branch segment.

    Attributes:
        smooth: Those of time, or None.
        driven: Those of diffusions, each with the index of its driver.
    """

    smooth: SmoothFactor | None
    driven: tuple[tuple[int, BoundedCurve], ...]

    @property
    def curves(self) -> list[tuple[int | None, BoundedCurve]]:
        """Its curves, each with the index of its driver, or with None if it is of time."""
        return [*((None, each) for each in (self.smooth.curves if self.smooth else ())), *self.driven]

    @property
    def growth(self) -> Float[np.ndarray, " #row"] | None:
        """The sum of the rates of its `Exponential`s, if it has any."""
        return self.smooth.growth if self.smooth else None


@dataclass(frozen=True)
class Ceilings:
    """The factors of a rate map that change within its segments.

    Attributes:
        segments: The segments of the map.
        rates: The factors of each rate. Those of the first multiply all the others.
        paths: By the index of each driver that is a diffusion, its paths and the piece on each segment.
        diversity: The factors of `OnTotalDiversity`, if they are thinned too.
    """

    segments: Table
    rates: Sequence[RateCurves]
    paths: dict[int, tuple[Paths, Int[np.ndarray, " segment"]]]
    diversity: DiversityByRate | None

    def _growth(self, rate: int) -> Float[np.ndarray, " #row"] | None:
        growths = [x for each in {0, rate} if (x := self.rates[each].growth) is not None]
        return sum(growths[1:], growths[0]) if growths else None

    def of_curves(self, rate: int) -> Float[np.ndarray, " #segment"] | float:
        """The ceiling of a rate's smooth time and curves on each segment."""
        segments, growth, xp = self.segments, self._growth(rate), self.segments.xp
        ceiling: np.ndarray | float = 1.0
        if growth is not None:
            growth = _on_segments(growth, segments)
            ceiling = xp.exp(xp.maximum(growth * segments["start"], growth * segments["end"]))
        for _, curve in (each for own in {0, rate} for each in self.rates[own].curves):
            ceiling = ceiling * _on_segments(curve.bound, segments)
        return ceiling

    def thinning(
        self, rates: Sequence[int], order: Int[np.ndarray, " segment"] | slice = slice(None)
    ) -> MapThinning | None:
        """What thins the events of a process, or None if all its factors are constant on its segments.

        Args:
            rates: For each column of the process, the index of its rate in the map.
            order: For each segment of the process, its index in the map.
        """
        curves = tuple(
            _ThinnedCurve(curve, path, columns)
            for index, each in enumerate(self.rates)
            if (columns := tuple(column for column, rate in enumerate(rates) if index in (0, rate)))
            for path, curve in each.curves
        )
        by_column, growths, limits, diversity = list(map(self._growth, rates)), None, None, None
        if any(each is not None for each in by_column):
            growths = side_by_side([np.zeros(1) if x is None else x for x in by_column], axis=1)
        if curves or growths is not None:
            limits = padded_table(side_by_side([self.segments[x][order] for x in ("start", "end")], axis=1))
        if (own := self.diversity) is not None:
            of_rates = np.array(rates)
            by_segment = (each[order] for each in (own.ceilings[:, of_rates], *own.epochs()))
            tables = own.timeline.ends["time"], own.factors[:, own.curves[of_rates]], *by_segment
            diversity = _Diversity(*map(padded_table, tables))
        paths = {
            index: jax.tree.map(padded_table, (paths, pieces[order]))
            for index, (paths, pieces) in self.paths.items()
            if any(each.path == index for each in curves)
        }
        return (
            None if limits is None and own is None else MapThinning(limits, growths, curves, paths, diversity)
        )
