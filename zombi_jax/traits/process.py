"""An Mk trait with every switch, as a jump process along the segments of a rate map.

The engine's clock measures the total length of the segments passed so far, and the end of each segment is a
horizon.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, PyTree

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.process import Change
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.scores import ScoreTerms
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.xla import get
from zombi_jax.rates.switching import MOST_SCORED_STATES, STATE, SwitchParams, daughter_state, first_state
from zombi_jax.trees.branch_process import BranchParams, BranchProcess, BranchState, Move, Segment
from zombi_jax.trees.map_curves import MapThinning

# The kinds of record: the state at a node, a switch along a branch, and a switch at a speciation.
NODE, ON_BRANCH, AT_SPLIT = range(3)


class MkSegment(NamedTuple):
    """What an Mk trait reads of a branch segment.

    Attributes:
        start, end: Its limits in time.
        factors: The factor in each column of the rate map.
        is_split: Whether it is the instant of a speciation. None if the trait never changes there.
    """

    start: Float[AnyArray, ""]
    end: Float[AnyArray, ""]
    factors: Float[AnyArray, " column"]
    is_split: Bool[AnyArray, ""] | None


class _Record(NamedTuple):
    time: Float[Array, ""]
    state: Int[Array, ""]
    kind: Int[Array, ""]


@dataclass(frozen=True)
class MkProcess(BranchProcess):
    """The jump process of an Mk trait.

    Channel `j` is a switch to state `j`. The memo is the engine's clock at the start of the segment.

    Attributes:
        logs_switches: Whether the log has the switches, besides the state at each node.
    """

    logs_switches: bool = True

    def blank(self) -> np.ndarray:
        return np.zeros((), STATE)

    def root(self, numbers: SwitchParams, stream: Stream) -> tuple[Array, Array, Stream]:
        state, stream = first_state(numbers.start_edges, stream)
        return state, jnp.float64(0), stream

    def propensities(self, params: BranchParams, state: BranchState, buffers: Array) -> Array:
        factors = params.numbers.scale * self.segment(params, state).data.factors
        first, *others = get(params.numbers.jumps, state.value) * factors[:, None]
        return sum(others, first)

    def score_terms(
        self, params: BranchParams, state: BranchState, event: Event, change: Change
    ) -> ScoreTerms:
        """With few states, the stratum is the state that a switch leaves."""
        if (count := len(event.propensities)) > MOST_SCORED_STATES:
            return ScoreTerms(jnp.minimum(event.channel, 0), [event.total])
        return ScoreTerms(event.channel, event.propensities, state.value, count)

    def horizon(self, params: BranchParams, state: BranchState, time: Array) -> Array:
        data = self.segment(params, state).data
        return state.memo + (data.end - data.start)

    def move(
        self, numbers: SwitchParams, segment: Segment, place: BranchState, event: Event, stream: Stream
    ) -> Move:
        data, done = segment.data, event.channel == HORIZON
        state = jnp.where(done, place.value, event.channel.astype(STATE))
        kind, logged = jnp.where(done, NODE, ON_BRANCH), segment.closes | ~done
        if numbers.change_at_split is not None:
            share, stream = uniform(stream)
            state = jnp.where(
                data.is_split,
                daughter_state(state, len(numbers.jumps), numbers.change_at_split, share),
                state,
            )
            kind, logged = jnp.where(data.is_split, AT_SPLIT, kind), logged | (state != place.value)
        logged = logged if self.logs_switches else segment.closes & done
        time = jnp.minimum(data.start + (event.time - place.memo), data.end)
        record = _Record(time, state, kind.astype(jnp.int8))
        return Move(state, jnp.where(done, event.time, place.memo), stream, done, record, logged)


class ThinnedParams(NamedTuple):
    """The parameters of one replicate under `ThinnedMkProcess`: the trait's own, and what thins switches."""

    switching: SwitchParams
    thinning: MapThinning


@dataclass(frozen=True)
class ThinnedMkProcess(MkProcess):
    """The jump process of an Mk trait whose rates change within a segment.

    A switch is proposed at the highest rate that it has on its segment. It is accepted with a chance of its
    rate at that time divided by the highest, and otherwise the step does nothing. This thinning is exact.
    """

    def root(self, numbers: PyTree, stream: Stream) -> tuple[Array, Array, Stream]:
        return super().root(numbers.switching, stream)

    def propensities(self, params: BranchParams, state: BranchState, buffers: Array) -> Array:
        return super().propensities(params._replace(numbers=params.numbers.switching), state, buffers)

    def move(
        self, numbers: PyTree, segment: Segment, place: BranchState, event: Event, stream: Stream
    ) -> Move:
        move = super().move(numbers.switching, segment, place, event, stream)
        # A switch has its rate in one column of the map, and 0 in the others.
        column = get(get(numbers.switching.jumps, place.value).T, event.channel).argmax()
        proposal = column, place.at, move.record.time, ~move.done
        happens, reading, stream = numbers.thinning.is_kept(*proposal, move.stream)
        value = jnp.where(happens, move.value, place.value)
        return move._replace(value=value, stream=stream, logged=move.logged & happens, reading=reading)
