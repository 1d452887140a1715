"""Counts the substitutions that are proposed on each branch while a continuous trait drives their rate.

The length of such a branch is the integral of a curve along a diffusion's path, which has no exact draw. But
by uniformization a sequence needs only the number of steps that fall on its sites, each at the speed of the
fastest. Those steps are a Poisson process, which is thinned on the trait's one path. `counted` then shares
them out among the sites. A branch's count over the rate of those steps is kept as its length, which it
estimates without bias.

A branch is followed back from its end over the segments of the rate map, so it may pass several species.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from zombi_jax.columns.operations import sums_by
from zombi_jax.columns.ragged import Table
from zombi_jax.engine.aliases import AnyArray, FloatScalar, IntScalar
from zombi_jax.engine.job import Cancelled, Job, id_array, padded_table
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.process import RUNNING, Change, Process
from zombi_jax.engine.random import Stream, host_keys, substream, word_at
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.xla import get, select
from zombi_jax.errors import OR_FLAG, LimitError, Status
from zombi_jax.inputs.traced import assigned, in_jax, namespace
from zombi_jax.sequences.counted import Counted
from zombi_jax.trees.branch_process import NO_LIMIT, Address
from zombi_jax.trees.map_curves import MapThinning
from zombi_jax.trees.rate_map import RateMap

MAX_PROPOSALS = 10**9  # that one replicate may expect
_OWN_STREAMS = np.uint64(3 << 62)  # sets these streams apart from those of indels and of blocks of sites

# For each of some branches: the branch of the species tree that it ends on, and when it starts and ends.
Places: TypeAlias = tuple[
    Int[np.ndarray, " branch"], Float[np.ndarray, " branch"], Float[np.ndarray, " branch"]
]


class _Stretches(NamedTuple):
    """Stretches of time on the species tree: the branches of phylograms, or the segments of a rate map.

    Attributes:
        start, end: Their limits. The first segment of a root starts at minus infinity.
        factor: Their factor on the rate.
        segment: The segment to go back to: for a branch that at its end, and for a segment the one before.
    """

    start: Float[AnyArray, " stretch"]
    end: Float[AnyArray, " stretch"]
    factor: Float[AnyArray, " stretch"]
    segment: Int[AnyArray, " stretch"]


class _Params(NamedTuple):
    """The parameters of one replicate, whose branches are those from `first` up to `stop`."""

    first: Int[AnyArray, ""]
    stop: Int[AnyArray, ""]
    stream: Int[AnyArray, ""]
    branches: _Stretches
    segments: _Stretches
    thinning: MapThinning


class _State(NamedTuple):
    """The current branch and segment, the clock on entering that, and the branch's count so far."""

    branch: IntScalar
    segment: IntScalar
    began: FloatScalar
    count: IntScalar


def _limits(params: _Params, state: _State) -> tuple[FloatScalar, FloatScalar]:
    """When the current branch enters and leaves the current segment."""
    start = jnp.maximum(get(params.branches.start, state.branch), get(params.segments.start, state.segment))
    end = jnp.minimum(get(params.branches.end, state.branch), get(params.segments.end, state.segment))
    return start, jnp.maximum(start, end)


@dataclass(frozen=True)
class _Proposals(Process):
    """The thinned Poisson process. It logs the count of each branch in turn."""

    @property
    def has_fixed_steps(self) -> bool:
        return True

    def start(self, params: _Params, stream: Stream) -> tuple[_State, Stream]:
        state = _State(params.first, get(params.branches.segment, params.first), jnp.float64(0), jnp.int32(0))
        return state, substream(stream, _OWN_STREAMS + jnp.uint64(params.stream))

    def propensities(self, params: _Params, state: _State, buffers: None) -> list[Array]:
        rate = get(params.branches.factor, state.branch) * get(params.segments.factor, state.segment)
        return [jnp.where(state.branch < params.stop, rate, 0)]

    def horizon(self, params: _Params, state: _State, time: FloatScalar) -> FloatScalar:
        start, end = _limits(params, state)
        return state.began + (end - start)

    def apply(self, params: _Params, state: _State, buffers: None, event: Event, stream: Stream) -> Change:
        (start, _), fired = _limits(params, state), event.channel != HORIZON
        proposal = state.segment, start + (event.time - state.began), fired
        happens, reading, stream = params.thinning.is_kept(0, *proposal, stream)
        is_over = ~fired & (start == get(params.branches.start, state.branch))
        segment = jnp.where(
            is_over,
            get(params.branches.segment, state.branch + 1),
            get(params.segments.segment, state.segment),
        )
        moved = _State(state.branch + is_over, segment, event.time, jnp.where(is_over, 0, state.count))
        after = select(fired, state._replace(count=state.count + happens), moved)
        status = jnp.where(after.branch < params.stop, RUNNING, int(Status.COMPLETE))
        return Change(after, stream, state.count, is_over & (state.branch < params.stop), status, reading)


def _segments_of(rates: RateMap) -> _Stretches:
    segments, xp = rates.segments, rates.segments.xp
    start, is_root = segments["start"], segments.places == 0
    above = rates.segment_at(segments.rows, segments["source"], start)
    before = xp.where(segments["source"] == segments["node"], xp.arange(segments.size) - 1, above)
    return _Stretches(xp.where(is_root, -np.inf, start), segments["end"], rates.factors[:, 0], before)


class Proposals(NamedTuple):
    """What is needed to count the proposals of some replicates. Numbers are by replicate, or one for all.

    Attributes:
        sites: The length of an alignment.
        speed: The steps that the fastest site takes in one expected substitution per site.
        flags: Whether a replicate with too many is flagged. Otherwise it raises an error.
    """

    sites: Int[np.ndarray, " #replicate"]
    speed: Float[np.ndarray, " #replicate"]
    flags: bool

    def counted(self, address: Address) -> Counted:
        """What the first block of each replicate needs to make the steps that were counted."""
        keys = word_at(host_keys(address.seed, address.level, id_array(address.ids)), [_OWN_STREAMS])
        numbers = np.zeros(1, np.int32), self.sites.astype(np.int32), self.speed
        return Counted(keys, *(namespace(keys, x).broadcast_to(x, keys.shape) for x in numbers))

    def lengths(
        self,
        rates: RateMap,
        address: Address,
        plan: Plan,
        cancelled: Cancelled,
        stream: int,
        branches: Table,
        places: Places,
        factors: Float[np.ndarray, " branch"],
    ) -> tuple[Table, Int[np.ndarray, " replicate"]]:
        """Some branches with their counts as lengths, and the status of each replicate.

        Args:
            rates: The rate map, with ceilings.
            stream: Selects the random numbers, among those of the address.
            branches: A row for each replicate, with the `length` of each branch at the ceilings.
            factors: The part of each branch's rate that the map lacks.
        """
        xp, pace = branches.xp, branches.xp.broadcast_to(self.sites * self.speed, rates.rows.shape)
        expected = pace * sums_by(branches.masked(branches.rows), len(pace), branches["length"])
        fits = expected <= MAX_PROPOSALS
        if not in_jax(fits) and not self.flags and not fits.all():
            raise LimitError(
                f"replicate {address.ids[int(fits.argmin())]} would propose {expected[fits.argmin()]:.2g} "
                f"substitutions under its continuous driver, and the limit is {MAX_PROPOSALS:.0e}; lower "
                f"substitution, the length or the curve's bound, {OR_FLAG}"
            )
        (lineage, start, end), pace = places, branches.spread(pace)
        last = rates.segment_at(branches.spread(rates.rows), lineage, end)
        tables = _Stretches(start, end, factors * pace, last), _segments_of(rates)
        first, thinning = branches.offsets[:-1], rates.thinning([0])
        assert thinning is not None
        params = _Params(
            *(x.astype(np.int32) for x in (first, first + branches.counts * fits, np.array([stream]))),
            *(_Stretches(*map(padded_table, (*x[:3], x.segment.astype(np.int32)))) for x in tables),
            thinning,
        )
        outcomes, counts = plan.run_whole(Job(_Proposals(), params, *address[:3], NO_LIMIT), cancelled)
        if in_jax(counts):
            counts = counts[: branches.size]
        else:
            counts = assigned(np.zeros(branches.size), branches.spread(fits), counts)
        status = xp.where(fits, outcomes.status, int(Status.EVENT_LIMIT)).astype(np.int8)
        lengths = branches.masked(counts / xp.where(pace > 0, pace, 1), 0)
        return replace(branches, columns=branches.columns | {"length": lengths}), status
