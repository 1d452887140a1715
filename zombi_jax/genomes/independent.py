"""Gene families whose copies are independent, one line at a time.

With the branches laid end to end in preorder, all that inherits a line is one stretch of that road. A line
walks its stretch with the Gillespie step, and passes speciations without a step. A loss skips what descends
from its place. A duplication or a transfer puts the rest of the walk on a stack, and follows the new line.
At the bottom of the stack is a walk over the whole tree that only originates families.

The engine's clock measures the length walked. Its horizons are the ends of stretches and the places where a
factor changes. A transfer with no recipient does nothing, and so does what `OnTotalDiversity` thins out.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from zombi_jax.engine.job import padded_table
from zombi_jax.engine.process import RUNNING, Change, Process
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.xla import get, put, select, when
from zombi_jax.errors import Status
from zombi_jax.genomes.log import FOUNDER, LOSS, ORIGINATION, ROOT_COPY, TRANSFER
from zombi_jax.genomes.numbers import Numbers, family_factors
from zombi_jax.genomes.recipients import Census, alive_at, pick_recipient
from zombi_jax.genomes.search import Index, find, index_of
from zombi_jax.ragged import Table
from zombi_jax.rates.factors import crowded

_NOTHING = FOUNDER - 1  # stands for the kind of an event that does nothing
_SOURCE = -1  # stands for the line in the walk that originates families


class Road(NamedTuple):
    """The pieces in preorder. The keys of `marks` are how far along the road each one ends.

    Attributes:
        steady: The last piece that the factors are the same up to. It and `factors` are None if all are 1.
    """

    marks: Index
    first: Any
    node: Any
    below: Any
    steady: Any
    factors: Any


class Params(NamedTuple):
    road: Road
    census: Census
    numbers: Numbers


def road_of(pieces: Table, rows: np.ndarray, factors: np.ndarray | None) -> Road:
    """The road of replicates on these rows of some pieces in preorder."""
    marks = index_of(pieces, pieces.running_sums(pieces["end"] - pieces["start"]), rows)
    tables = padded_table(pieces["node"]), padded_table(pieces["below"])
    road = Road(marks, pieces.offsets.astype(np.int32)[rows], *tables, None, None)
    if factors is None:
        return road
    ends = np.flatnonzero(np.diff(factors, axis=0, append=np.nan).any(axis=1)).astype(np.int32)
    return road._replace(
        steady=padded_table(ends.repeat(np.diff(ends, prepend=-1))), factors=padded_table(factors)
    )


class _Walker(NamedTuple):
    """A line at `position`, which is on `piece`. It goes on to the end of the piece `last`."""

    position: Array
    piece: Array
    last: Array
    line: Array


class _Family(NamedTuple):
    """The family being followed. `copies` more founding copies are to come, after the line `founder`."""

    id: Array
    factors: dict[int, Array]
    copies: Array
    founder: Array


class _State(NamedTuple):
    """`paused` is to be stored in `slot` of the stack."""

    walker: _Walker
    depth: Array
    paused: _Walker
    slot: Array
    lines: Array
    family: _Family


@dataclass(frozen=True)
class Independent(Process):
    """The process. Without `history`, a record has only what profiles need."""

    history: bool
    self_transfer: bool

    def allocate(self, capacity: int) -> _Walker:
        return _Walker(jnp.zeros(capacity), *(jnp.zeros(capacity, jnp.int32) for _ in range(3)))

    def start(self, params: Params, stream: Stream) -> tuple[_State, Stream]:
        zero, road = jnp.int32(0), params.road
        source = _Walker(jnp.float64(0), road.first, road.marks.last, zero + _SOURCE)
        factors = dict.fromkeys(params.numbers.by_family, jnp.float64(0))
        idle = source._replace(last=zero - 1)
        return _State(idle, zero + 1, source, zero, zero, _Family(zero - 1, factors, zero, zero)), stream

    def size(self, state: _State) -> Array:
        return state.slot + 1

    def store(self, state: _State, buffers: _Walker) -> _Walker:
        return jax.tree.map(lambda buffer, value: put(buffer, state.slot, value), buffers, state.paused)

    def propensities(self, params: Params, state: _State, buffers: _Walker) -> list[Array]:
        is_source, rates = state.walker.line == _SOURCE, []
        for kind, channel in params.numbers.channels.items():
            rate = channel.base * state.family.factors.get(kind, 1)
            if params.road.factors is not None:
                rate *= get(params.road.factors, state.walker.piece)[kind]
            rates.append(jnp.where(is_source == (kind == ORIGINATION), rate, 0))
        return rates

    def _limit(self, road: Road, walker: _Walker) -> Array:
        """The last piece before the horizon."""
        return (
            walker.last if road.steady is None else jnp.minimum(get(road.steady, walker.piece), walker.last)
        )

    def horizon(self, params: Params, state: _State, time: Array) -> Array:
        # The mark of the piece -1 is padding, and so 0.
        ahead = get(params.road.marks.keys, self._limit(params.road, state.walker)) - state.walker.position
        return time + jnp.maximum(ahead, 0)

    def _kind(self, params: Params, channel: Array, time: Array, stream: Stream) -> tuple[Array, Stream]:
        """The kind of event, or `_NOTHING` if `OnTotalDiversity` thins it out."""
        channels = params.numbers.channels
        if not any(each.caps for each in channels.values()):
            return channel, stream
        alive, chance = alive_at(params.census, time), jnp.float64(1)
        for kind, each in channels.items():
            chance = jnp.where(channel == kind, crowded(1.0, each.caps, alive), chance)
        share, stream = uniform(stream)
        return jnp.where(share < chance, channel, _NOTHING), stream

    def _at_the_bottom(
        self, params: Params, state: _State, step: tuple[_State, Array, Stream]
    ) -> tuple[_State, Array, Stream]:
        """Amend a step that originates a family, or that would return to the bottom of the stack."""
        (after, kind, stream), (road, _, numbers), family = step, params, state.family
        founds = (
            (kind == HORIZON)
            & (state.depth == 1)
            & ((family.copies > 0) | (family.id + 1 < numbers.founders))
        )
        opens = (kind == ORIGINATION) | (founds & (family.copies == 0))
        copies = jnp.where(founds & opens, numbers.copies_of(family.id + 1), family.copies)
        plants = founds & (copies > 0)
        factors, stream = family_factors(numbers, stream)
        factors, founder = select(opens, (factors, state.lines), (family.factors, family.founder))
        # The step of a loss has its own record, so the next founder waits for an empty step after it.
        stays = founds | (kind == LOSS)
        root = _Walker(jnp.float64(0), road.first, jnp.where(plants, road.marks.last, -1), state.lines)
        after = after._replace(
            walker=select(stays, root, after.walker),
            depth=after.depth + stays,
            lines=after.lines + plants,
            family=_Family(family.id + opens, factors, copies - plants, founder),
        )
        return after, jnp.where(plants, jnp.where(opens, FOUNDER, ROOT_COPY), kind), stream

    def apply(self, params: Params, state: _State, buffers: _Walker, event: Event, stream: Stream) -> Change:
        (road, census, _), walker, marks = params, state.walker, params.road.marks.keys
        limit, position = self._limit(road, walker), walker.position + (event.time - event.start)
        piece = jnp.clip(find(road.marks, position), walker.piece, limit)
        end = get(census.end, piece)
        time = jnp.clip(end - (get(marks, piece) - position), get(census.start, piece), end)
        kind, stream = self._kind(params, event.channel, time, stream)

        def transfer(step: tuple[Array, Array, Array, Stream]) -> tuple[Array, Array, Array, Stream]:
            target, stream = pick_recipient(census, piece, time, self.self_transfer, step[3])
            arrival = get(marks, target) - (get(census.end, target) - time)
            return jnp.where(target < 0, _NOTHING, step[0]), target, arrival, stream

        kind, target, arrival, stream = when(kind == TRANSFER, transfer, (kind, piece, position, stream))
        skips = (kind == LOSS) | (kind == HORIZON)
        begins, below = ~skips & (kind != _NOTHING), get(road.below, target)
        passed = jnp.where(kind == LOSS, below, limit)
        onward = walker._replace(
            position=jnp.where(skips, get(marks, passed), position), piece=jnp.where(skips, passed + 1, piece)
        )
        ends, resumed = (
            skips & (passed >= walker.last),
            jax.tree.map(lambda x: get(x, state.depth - 1), buffers),
        )
        walker = select(begins, _Walker(arrival, target, below, state.lines), select(ends, resumed, onward))
        after = _State(
            walker, state.depth + begins - ends, onward, state.depth, state.lines + begins, state.family
        )
        is_rare = (kind == ORIGINATION) | (after.depth <= 0)
        after, kind, stream = when(
            is_rare, partial(self._at_the_bottom, params, state), (after, kind, stream)
        )

        plants = kind >= FOUNDER
        record = {
            "kind": kind.astype(jnp.int8),
            "family": after.family.id,
            "target": jnp.where(plants, 0, get(road.node, target)),
        }
        if self.history:
            record |= {
                "time": jnp.where(plants, 0, time),
                "lineage": jnp.where(plants, 0, get(road.node, piece)),
                "line": jnp.where(plants | (kind == ORIGINATION), after.family.founder, state.walker.line),
            }
        status = jnp.where(after.depth < 0, int(Status.COMPLETE), RUNNING)
        return Change(after, stream, record, (kind != HORIZON) & (kind != _NOTHING), status)

    def summary(self, params: Params, state: _State) -> tuple[Array, Array]:
        """The number of families, and the one that the last step was about."""
        return state.family.id + 1, state.family.id

    def observe(self, state: _State) -> Array:
        return (state.walker.line != _SOURCE).astype(jnp.int32)
