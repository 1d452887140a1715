"""The substitutions of a block of sites while a continuous trait drives their rate (see `course`).

By uniformization, a block needs only the number of steps that fall on its sites, each at the speed of the
fastest. Those steps are a Poisson process, which is thinned and counted for every branch. Each of them then
falls on a uniform site. It is void unless that site is as fast as a uniform share of the highest speed, and
otherwise it is one step of the matrix `R` (see `draws`).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, UInt64

from zombi_jax.columns.operations import sums_by
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.aliases import AnyArray, BoolScalar, FloatScalar, IntScalar
from zombi_jax.engine.job import Job, id_array, padded_table
from zombi_jax.engine.process import Change
from zombi_jax.engine.random import Stream, as_uniform, word_at
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.xla import get, put, without_open_loops
from zombi_jax.errors import OR_FLAG, LimitError, Status
from zombi_jax.inputs.checks import Ids
from zombi_jax.inputs.traced import in_jax
from zombi_jax.sequences.course import Along, Course, OnCourse, Progress
from zombi_jax.sequences.draws import SITE_BITS
from zombi_jax.trees.branch_process import NO_LIMIT, Address

MAX_PROPOSALS = 10**9  # that one replicate may expect
_STAGE = 16  # the steps that a block makes at a time without open loops


class Proposals(NamedTuple):
    """What bounds the work on some replicates.

    Attributes:
        pace: For each or for all, the most steps in an alignment in one substitution per site.
        flags: Whether a replicate with too many is flagged. Otherwise it raises an error.
    """

    pace: Float[np.ndarray, " #replicate"]
    flags: bool

    def status(self, branches: Table, ids: Ids) -> Int[np.ndarray, " replicate"]:
        """The status of each replicate, given the `length` of its branches at the ceilings."""
        expected = self.pace * sums_by(branches.masked(branches.rows), len(ids), branches["length"])
        fits = expected <= MAX_PROPOSALS
        if not in_jax(fits) and not self.flags and not fits.all():
            raise LimitError(
                f"replicate {ids[int(fits.argmin())]} would propose {expected[fits.argmin()]:.2g} "
                f"substitutions under its continuous driver, and the limit is {MAX_PROPOSALS:.0e}; lower "
                f"substitution, the length or the curve's bound, {OR_FLAG}"
            )
        return branches.xp.where(fits, 0, int(Status.EVENT_LIMIT)).astype(np.int8)


@dataclass(frozen=True)
class _Counts(OnCourse):
    """The thinned Poisson process of one block. Its clock is in substitutions per site, at the ceilings."""

    def propensities(self, params: Along, state: Progress, buffers: None) -> list[Array]:
        return [jnp.where(state.branch < params.stop, params.pace, 0)]

    def horizon(self, params: Along, state: Progress, time: FloatScalar) -> FloatScalar:
        length = params.course.stretch(state.branch, state.segment).length
        return state.began + jnp.where(state.branch < params.stop, length, 0)

    def apply(self, params: Along, state: Progress, buffers: None, event: Event, stream: Stream) -> Change:
        stretch, fired = params.course.stretch(state.branch, state.segment), event.channel != HORIZON
        happens, reading, stream = params.course.is_kept(stretch, fired, stream)
        change = self.added(params, state, jnp.float64(fired & happens), ~fired, event, stream)
        return change._replace(record=jnp.int32(change.record), reading=reading)


class CountedBlocks(NamedTuple):
    """Some blocks whose steps are to be counted.

    Attributes:
        replicate: The row of each in its chunk.
        family, partition, number, sites: As in `process.Block`.
        first, stop: The range of its branches.
        speed: The steps that the fastest site of its partition takes in one substitution per site.
    """

    replicate: Int[np.ndarray, " block"]
    family: Int[np.ndarray, " block"]
    partition: Int[np.ndarray, " block"]
    number: Int[np.ndarray, " block"]
    sites: Int[np.ndarray, " block"]
    first: Int[np.ndarray, " block"]
    stop: Int[np.ndarray, " block"]
    speed: Float[np.ndarray, " block"]

    def job(self, course: Course, address: Address) -> Job:
        """The job that logs the count on each branch of each block."""
        first, stop, *streams = (x.astype(np.int32) for x in (self.first, self.stop, *self[1:4]))
        params = Along(first, stop, tuple(streams), self.sites * self.speed, course.at(self.replicate))
        return Job(_Counts(), params, *address[:2], id_array(address.ids)[self.replicate], NO_LIMIT)

    def counted(self, log: Int[np.ndarray, " count"]) -> "Counted":
        """What each block needs of the log of that job."""
        shift = offsets_of(self.stop - self.first)[:-1] - self.first
        return Counted(padded_table(log), shift.astype(np.int32), self.speed)


class Counted(NamedTuple):
    """The steps of a block on each branch.

    Attributes:
        shift: The index in `counts` of a branch, less its entry in the lengths.
        speed: As in `CountedBlocks`.
    """

    counts: Int[AnyArray, " count"]
    shift: Int[AnyArray, "..."]
    speed: Float[AnyArray, "..."]

    def stepped(
        self,
        step: Callable[[IntScalar, FloatScalar, Array, Array], Array],
        key: UInt64[Array, ""],
        entry: IntScalar,
        sites: IntScalar,
        made: IntScalar,
        sequence: Int[Array, " site"],
    ) -> tuple[Int[Array, " site"], IntScalar, BoolScalar]:
        """Make the next steps of a branch. Gives the sequence, the steps now made, and whether those are all.

        Args:
            step: Gives a site's new state from the site, the speed that it needs, a share, and its state.
            key: That of the block's random words on the branch.
            sites: The number of sites in the block. The last place of `sequence` is no site.
            made: The steps that earlier calls have made.
        """
        count = get(self.counts, self.shift + entry)

        def turn(number: IntScalar, sequence: Array) -> Array:
            place, level, share = (word_at(key, 3 * jnp.uint64(number) + index) for index in range(3))
            site = jnp.where(number < count, jnp.int32(as_uniform(place) * sites), len(sequence) - 1)
            state = get(sequence, site)
            moved = step(site, as_uniform(level) * self.speed, share >> SITE_BITS, state.clip(0))
            return put(sequence, site, jnp.where(state < 0, state, moved))

        if not without_open_loops.value:
            return lax.fori_loop(made, count, turn, sequence), count, jnp.bool_(True)
        sequence = lax.fori_loop(0, _STAGE, lambda index, x: turn(made + index, x), sequence)
        return sequence, made + _STAGE, made + _STAGE >= count
