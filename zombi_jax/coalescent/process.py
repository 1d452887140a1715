"""The compiled coalescent of one locus, which follows a table of `stages`.

The gene lineages that have not merged yet are on a stack. Those of one population are a *group* of
neighbouring entries, and the group on top is the one that is being followed back in time. The groups below it
wait for their sister populations. An entry has a lineage's node in its low 32 bits. The first entry of a
group has the start of the group below it in the high ones.

The clock counts in units of the population's size, so each pair merges at the rate 1.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from zombi_jax.coalescent.stages import JOIN, MERGE, OPEN
from zombi_jax.engine.aliases import AnyArray, FloatScalar, IntScalar
from zombi_jax.engine.process import RUNNING, Change, Process
from zombi_jax.engine.random import Stream, substream, uniforms
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.xla import get, put_each
from zombi_jax.errors import Status

_NODE = 2**32 - 1  # the bits of an entry that hold its node


class LocusParams(NamedTuple):
    """The parameters of one gene tree.

    Attributes:
        codes: For each stage of all trees, its `move`, its two `tips` and its `branch`.
        numbers: For each stage, its `span`, its `bottom` and its `factor`.
        first: The index of this tree's first stage.
        merges: One less than its number of tips, and at least 1.
        locus: Its number in its replicate, which selects its random stream.
        size, speed: The base of the size, and its reciprocal.
    """

    codes: Int[AnyArray, "stage 4"]
    numbers: Float[AnyArray, "stage 3"]
    first: Int[AnyArray, ""]
    merges: Int[AnyArray, ""]
    locus: Int[AnyArray, ""]
    size: Float[AnyArray, ""]
    speed: Float[AnyArray, ""]


class Merge(NamedTuple):
    """A record: when and in which branch of the locus tree two nodes merge."""

    time: Float[AnyArray, ""]
    branch: Int[AnyArray, ""]
    first: Int[AnyArray, ""]
    second: Int[AnyArray, ""]


class _State(NamedTuple):
    """The progress of a gene tree.

    Attributes:
        at: The index of the current stage.
        elapsed: How far back the stage has been followed, on the clock.
        base, top: The top group has the entries from `base` up to `top`.
        unmade: How many merges are yet to come. The next one makes the node `unmade - 1`.
        places, entries: What `store` is to write.
    """

    at: IntScalar
    elapsed: FloatScalar
    base: IntScalar
    top: IntScalar
    unmade: IntScalar
    places: tuple[IntScalar, IntScalar]
    entries: tuple[IntScalar, IntScalar]


@dataclass(frozen=True)
class CoalescentProcess(Process):
    """In each step, either a random pair of the top group merges, or the next stage begins."""

    @property
    def has_fixed_steps(self) -> bool:
        return True

    def allocate(self, capacity: int) -> Array:
        return jnp.zeros(capacity + 2, jnp.int64)

    def start(self, params: LocusParams, stream: Stream) -> tuple[_State, Stream]:
        zero, entry = jnp.int32(0), jnp.int64(0)
        state = _State(params.first - 1, jnp.float64(0), zero, zero, params.merges, (zero,) * 2, (entry,) * 2)
        return state, substream(stream, params.locus)

    def size(self, state: _State) -> IntScalar:
        return state.top

    def store(self, state: _State, buffers: Array) -> Array:
        return put_each(buffers, state.places, state.entries)

    def observe(self, state: _State) -> IntScalar:
        return state.top - state.base

    def propensities(self, params: LocusParams, state: _State, buffers: Array) -> list[Array]:
        count = jnp.float64(self.observe(state))
        return [count * (count - 1) / 2]

    def horizon(self, params: LocusParams, state: _State, time: FloatScalar) -> FloatScalar:
        left = get(params.numbers, state.at)[0] * params.speed - state.elapsed
        return time + jnp.where(self.observe(state) > 1, jnp.maximum(left, 0), 0)

    def apply(
        self, params: LocusParams, state: _State, buffers: Array, event: Event, stream: Stream
    ) -> Change:
        fired, base, top = event.channel != HORIZON, state.base, state.top
        at, elapsed = state.at + ~fired, jnp.where(fired, state.elapsed + event.holding_time, 0)
        (move, *tips, branch), (_, bottom, factor) = get(params.codes, at), get(params.numbers, at)
        merges, node = fired | (move == MERGE), state.unmade - 1

        shares, stream = uniforms(stream, 2)
        one, other = (jnp.int32(share * (top - base - taken)) for taken, share in enumerate(shares))
        one, other = base + jnp.where(merges, one, 0), base + other + (other >= one)
        first, second, last = (get(buffers, place) for place in (one, other, top - 1))
        # The new node takes the place of one daughter, and the last lineage that of the other.
        moved = jnp.where(one == top - 1, node, last & _NODE)
        merged = first & ~_NODE | node, second & ~_NODE | moved
        # A stage writes both of its tips, although it may add fewer.
        added = jnp.int64(base) << 32 | tips[0], jnp.int64(tips[1])
        begun = jnp.where(move == OPEN, top, jnp.where(move == JOIN, jnp.int32(first >> 32), base))
        after = _State(
            at=at,
            elapsed=elapsed,
            base=jnp.where(merges, base, begun),
            top=jnp.where(merges, top - 1, top + (tips[0] > 0) + (tips[1] > 0)),
            unmade=state.unmade - merges,
            places=(jnp.where(merges, one, top), jnp.where(merges, other, top + 1)),
            entries=(jnp.where(merges, merged[0], added[0]), jnp.where(merges, merged[1], added[1])),
        )
        record = Merge(bottom - elapsed * (factor * params.size), branch, jnp.int32(first), jnp.int32(second))
        return Change(
            after, stream, record, merges, jnp.where(after.unmade > 0, RUNNING, int(Status.COMPLETE))
        )
