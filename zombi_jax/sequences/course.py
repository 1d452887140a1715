"""The course of the branches of phylograms over the rate map, while a continuous trait drives substitution.

The length of such a branch is the integral of a curve along a diffusion's path, which has no exact draw. But
its events have one. They are proposed over its length at the ceilings, and thinned on the trait's one path.

A branch is followed back from its end, in a *stretch* for each segment of the map, so it may pass several
species. All its events have the same factor, so neither the order of the stretches nor that of the times
within one changes what becomes of a sequence.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from zombi_jax.columns.ragged import Table
from zombi_jax.engine.aliases import AnyArray, BoolScalar, FloatScalar, IntScalar
from zombi_jax.engine.job import Cancelled, Job, padded_table
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.process import RUNNING, Change, Process
from zombi_jax.engine.random import Stream, substream, uniform
from zombi_jax.engine.step import Event
from zombi_jax.engine.thinning import Reading
from zombi_jax.engine.xla import get, select
from zombi_jax.errors import Status
from zombi_jax.trees.branch_process import NO_LIMIT, Address
from zombi_jax.trees.map_curves import MapThinning
from zombi_jax.trees.rate_map import RateMap

_POINTS = 16  # at which a stretch is read, to estimate its length
_OWN_STREAMS = np.uint64(3 << 62)  # sets these streams apart from those of indels and of blocks of sites

# For each of some branches: the branch of the species tree that it ends on, and when it starts and ends.
Places: TypeAlias = tuple[
    Int[np.ndarray, " branch"], Float[np.ndarray, " branch"], Float[np.ndarray, " branch"]
]


class _Spans(NamedTuple):
    """Spans of time on the species tree: the branches of phylograms, or the segments of a rate map.

    Attributes:
        start, end: Their limits. The first segment of a root starts at minus infinity.
        factor: Their factor on the rate.
        segment: The segment to go back to: for a branch that at its end, and for a segment the one before.
    """

    start: Float[AnyArray, " span"]
    end: Float[AnyArray, " span"]
    factor: Float[AnyArray, " span"]
    segment: Int[AnyArray, " span"]

    def padded(self) -> "_Spans":
        return _Spans(*map(padded_table, (*self[:3], self.segment.astype(np.int32))))


class Stretch(NamedTuple):
    """The part of a branch that lies in one segment.

    Attributes:
        length: In substitutions per site, at the ceilings.
        is_last: Whether the branch starts in it.
        before: The segment of the next stretch, unless this is the last.
    """

    segment: IntScalar
    start: FloatScalar
    duration: FloatScalar
    length: FloatScalar
    is_last: BoolScalar
    before: IntScalar


class Course(NamedTuple):
    """Where the branches of a chunk lie on its rate map, among the `params` of a process."""

    branches: _Spans
    segments: _Spans
    thinning: MapThinning

    @staticmethod
    def of(
        rates: RateMap, branches: Table, places: Places, factors: Float[np.ndarray, " branch"]
    ) -> "Course":
        """That of some branches, which have a row for each replicate.

        Args:
            rates: The rate map, with ceilings.
            factors: The part of each branch's rate that the map lacks.
        """
        (lineage, *limits), segments, xp = places, rates.segments, rates.segments.xp
        last = rates.segment_at(branches.spread(rates.rows), lineage, limits[1])
        above = rates.segment_at(segments.rows, segments["source"], segments["start"])
        before = xp.where(segments["source"] == segments["node"], xp.arange(segments.size) - 1, above)
        start, thinning = xp.where(segments.places == 0, -np.inf, segments["start"]), rates.thinning([0])
        assert thinning is not None
        of_segments = _Spans(start, segments["end"], rates.factors[:, 0], before)
        return Course(_Spans(limits[0], limits[1], factors, last).padded(), of_segments.padded(), thinning)

    def at(self, replicates: Int[np.ndarray, " row"]) -> "Course":
        """The same for a job whose rows are of these replicates."""
        return jax.tree.map(lambda leaf: leaf if len(leaf) == 1 else leaf[replicates], self)

    def scaled(self, factors: Float[np.ndarray, " branch"]) -> "Course":
        """The same, with a further factor on the rate of each branch."""
        factors = padded_table(self.branches.factor[0, : len(factors)] * factors)
        return self._replace(branches=self.branches._replace(factor=factors))

    def first_segment(self, branch: IntScalar) -> IntScalar:
        """The segment of a branch's first stretch."""
        return get(self.branches.segment, branch)

    def stretch(self, branch: IntScalar, segment: IntScalar) -> Stretch:
        """The stretch of a branch in a segment."""
        own, other = (
            _Spans(*(get(column, index) for column in spans))
            for spans, index in ((self.branches, branch), (self.segments, segment))
        )
        start = jnp.maximum(own.start, other.start)
        duration = jnp.maximum(jnp.minimum(own.end, other.end) - start, 0)
        length = duration * own.factor * other.factor
        return Stretch(segment, start, duration, length, ~(own.start < start), other.segment)

    def is_kept(
        self, stretch: Stretch, counts: BoolScalar, stream: Stream
    ) -> tuple[BoolScalar, Reading | None, Stream]:
        """`MapThinning.is_kept`, for an event at a uniform time of a stretch."""
        share, stream = uniform(stream)
        time = stretch.start + share * stretch.duration
        return self.thinning.is_kept(0, stretch.segment, time, counts, stream)

    def estimated(
        self, branches: Table, stream: int, address: Address, plan: Plan, cancelled: Cancelled
    ) -> Table:
        """Its branches, with an unbiased estimate as each `length`.

        `stream` selects the random numbers. It is negative, since the others are those of families.
        """
        offsets = branches.offsets.astype(np.int32)
        params = Along(offsets[:-1], offsets[1:], (np.array([stream], np.int32),), np.zeros(1), self)
        lengths = plan.run_whole(Job(_Estimates(), params, *address[:3], NO_LIMIT), cancelled)[1]
        return replace(branches, columns=branches.columns | {"length": lengths})


class Along(NamedTuple):
    """The parameters of a process `OnCourse`.

    Attributes:
        first, stop: The range of its branches.
        streams: They select its random numbers.
        pace: Its events in one substitution per site.
    """

    first: Int[AnyArray, ""]
    stop: Int[AnyArray, ""]
    streams: tuple[Int[AnyArray, ""], ...]
    pace: Float[AnyArray, ""]
    course: Course


class Progress(NamedTuple):
    """The current stretch, the clock on entering it, the steps in it, and the sum for its branch so far."""

    branch: IntScalar
    segment: IntScalar
    began: FloatScalar
    steps: IntScalar
    total: FloatScalar


@dataclass(frozen=True)
class OnCourse(Process):
    """A process that adds up a number over the stretches of each branch in turn, and logs the sums."""

    @property
    def has_fixed_steps(self) -> bool:
        return True

    def start(self, params: Along, stream: Stream) -> tuple[Progress, Stream]:
        zero, segment = jnp.float64(0), params.course.first_segment(params.first)
        stream = reduce(substream, map(jnp.uint64, params.streams), substream(stream, _OWN_STREAMS))
        return Progress(params.first, segment, zero, jnp.int32(0), zero), stream

    def observe(self, state: Progress) -> Array:
        return state.total

    def added(
        self,
        params: Along,
        state: Progress,
        amount: FloatScalar,
        leaves: BoolScalar,
        event: Event,
        stream: Stream,
    ) -> Change:
        """The change in a step that adds an amount, and that perhaps `leaves` its stretch."""
        stretch, total = params.course.stretch(state.branch, state.segment), state.total + amount
        is_over = leaves & stretch.is_last
        segment = jnp.where(is_over, params.course.first_segment(state.branch + 1), stretch.before)
        moved = Progress(
            state.branch + is_over, segment, event.time, jnp.int32(0), jnp.where(is_over, 0, total)
        )
        after = select(leaves, moved, state._replace(steps=state.steps + 1, total=total))
        status = jnp.where(after.branch < params.stop, RUNNING, int(Status.COMPLETE))
        return Change(after, stream, total, is_over & (state.branch < params.stop), status)


@dataclass(frozen=True)
class _Estimates(OnCourse):
    """Estimates each length from the factor at a uniform time in some equal parts of its stretches."""

    def propensities(self, params: Along, state: Progress, buffers: None) -> list[Array]:
        return []

    def horizon(self, params: Along, state: Progress, time: FloatScalar) -> FloatScalar:
        return time

    def apply(self, params: Along, state: Progress, buffers: None, event: Event, stream: Stream) -> Change:
        stretch, (share, stream) = params.course.stretch(state.branch, state.segment), uniform(stream)
        time = stretch.start + (state.steps + share) / _POINTS * stretch.duration
        counts = (stretch.length > 0) & (state.branch < params.stop)
        rate, bound, reading = params.course.thinning.factor_at(0, state.segment, time, counts)
        amount = jnp.where(counts, stretch.length / _POINTS * (rate / bound), 0)
        leaves = ~counts | (state.steps == _POINTS - 1)
        return self.added(params, state, amount, leaves, event, stream)._replace(reading=reading)
