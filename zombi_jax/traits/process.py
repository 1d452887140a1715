"""An Mk trait with every switch: the Gillespie step along the segments of a rate map.

The engine's clock measures the length of branch walked so far, and the end of each segment is a horizon.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.job import Batch, Cancelled, Job, padded_table
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.engine.xla import get
from zombi_jax.errors import OR_FLAG, LimitError, Status
from zombi_jax.fixed_tree.simulator import Evolved
from zombi_jax.rates.switching import STATE, SwitchParams, first_state, hopped
from zombi_jax.results.trace import TRACE
from zombi_jax.run.tracing import trace_table
from zombi_jax.trees.branch_process import BranchParams, BranchProcess, BranchState, Move, Segment, branch_job
from zombi_jax.trees.drivers import SWITCHES, VALUES
from zombi_jax.trees.rate_map import MapInputs, RateMap, rate_map

_NODE, _ON_BRANCH, _AT_SPLIT = range(3)


class Stretch(NamedTuple):
    """What the walk reads of a segment. Only a `ThinnedWalk` has `epochs`: the segment's first and last."""

    start: Any
    end: Any
    factors: Any
    is_split: Any
    epochs: Any = None


class _Record(NamedTuple):
    time: Any
    state: Any
    kind: Any


@dataclass(frozen=True)
class SwitchWalk(BranchProcess):
    """Channel `j` is a switch to state `j`. The memo is the clock at the start of the segment."""

    def blank(self) -> np.ndarray:
        return np.zeros((), STATE)

    def root(self, numbers: SwitchParams, stream: Stream) -> tuple[Array, Array, Stream]:
        state, stream = first_state(numbers.start_edges, stream)
        return state, jnp.float64(0), stream

    def propensities(self, params: BranchParams, state: BranchState, buffers: Array) -> Array:
        factors = params.numbers.scale * self.segment(params, state).data.factors
        first, *others = get(params.numbers.jumps, state.value) * factors[:, None]
        return sum(others, first)

    def horizon(self, params: BranchParams, state: BranchState, time: Array) -> Array:
        stretch = self.segment(params, state).data
        return state.memo + (stretch.end - stretch.start)

    def move(
        self, numbers: SwitchParams, segment: Segment, place: BranchState, event: Event, stream: Stream
    ) -> Move:
        stretch, done = segment.data, event.channel == HORIZON
        state = jnp.where(done, place.value, event.channel.astype(STATE))
        kind, logged = jnp.where(done, _NODE, _ON_BRANCH), segment.closes | ~done
        if numbers.hop is not None:
            share, stream = uniform(stream)
            state = jnp.where(stretch.is_split, hopped(state, len(numbers.jumps), numbers.hop, share), state)
            kind, logged = jnp.where(stretch.is_split, _AT_SPLIT, kind), logged | (state != place.value)
        time = jnp.minimum(stretch.start + (event.time - place.memo), stretch.end)
        record = _Record(time, state, kind.astype(jnp.int8))
        return Move(state, jnp.where(done, event.time, place.memo), stream, done, record, logged)


class _ThinnedParams(NamedTuple):
    """The numbers of a replicate, and tables that all share.

    Attributes:
        ends: When each epoch ends. An epoch is the time between two successive nodes of a tree.
        crowding: The factor of `OnTotalDiversity`, by epoch and column of the rate map.
        ceilings: The highest such factor, by segment and column.
    """

    switching: SwitchParams
    ends: Any
    crowding: Any
    ceilings: Any


@dataclass(frozen=True)
class ThinnedWalk(SwitchWalk):
    """The walk of a trait whose rates differ in `OnTotalDiversity`.

    A switch is proposed at the highest rate that it has on its segment. It happens with the chance that its
    rate at that time is of the highest, and otherwise the step does nothing. That is exact.
    """

    def root(self, numbers: Any, stream: Stream) -> tuple[Array, Array, Stream]:
        return super().root(numbers.switching, stream)

    def propensities(self, params: BranchParams, state: BranchState, buffers: Array) -> Array:
        return super().propensities(params._replace(numbers=params.numbers.switching), state, buffers)

    def move(self, numbers: Any, segment: Segment, place: BranchState, event: Event, stream: Stream) -> Move:
        move = super().move(numbers.switching, segment, place, event, stream)

        def halve(span: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (span[0] + span[1]) >> 1
            is_over = get(numbers.ends, middle) < move.record.time
            return jnp.where(is_over, middle + 1, span[0]), jnp.where(is_over, span[1], middle)

        epoch, _ = lax.while_loop(lambda span: ~move.done & (span[0] < span[1]), halve, segment.data.epochs)
        # A switch has its rate in one column of the map, and 0 in the others.
        column = get(get(numbers.switching.jumps, place.value).T, event.channel).argmax()
        share, stream = uniform(move.stream)
        actual = get(get(numbers.crowding, epoch), column)
        happens = move.done | (share * get(get(numbers.ceilings, place.at), column) < actual)
        value = jnp.where(happens, move.value, place.value)
        return move._replace(value=value, stream=stream, logged=move.logged & happens)


def history_job(
    numbers: SwitchParams, map_inputs: MapInputs, plan: Plan, cancelled: Cancelled
) -> tuple[Job, RateMap]:
    """The engine's job for a chunk, and the map that it runs on."""
    rates = rate_map(map_inputs, plan, cancelled, splits=numbers.hop is not None, ceilings=True)
    stretches = Stretch(rates.segments["start"], rates.segments["end"], rates.factors, rates.is_split)
    if (crowding := rates.diversity_by_rate) is None:
        return branch_job(
            SwitchWalk(), rates.segments, rates.rows, stretches, numbers, map_inputs.address
        ), rates
    tables = crowding.timeline.ends["time"], crowding.factors[:, crowding.curves], crowding.ceilings
    thinned = _ThinnedParams(numbers, *map(padded_table, tables))
    stretches = stretches._replace(epochs=crowding.epochs())
    return branch_job(
        ThinnedWalk(), rates.segments, rates.rows, stretches, thinned, map_inputs.address
    ), rates


def switch_counts(switches: Table, complete: np.ndarray) -> dict[str, np.ndarray]:
    """The columns that count each replicate's switches along branches and at splits."""
    at_splits = np.diff(offsets_of(switches["at_split"])[switches.offsets])
    counts = {"switch": switches.counts - at_splits, "at_speciation": at_splits}
    return {name: np.where(complete, each, -1) for name, each in counts.items()}


def _tables(batch: Batch, rates: RateMap) -> dict[str, Table]:
    log, offsets = batch.records, offsets_of(batch.outcomes.records)
    is_node = log.kind == _NODE
    places = np.flatnonzero(~is_node)
    switches = Table(np.searchsorted(places, offsets), {})
    values = Table(offsets - switches.offsets, {"value": log.state.compress(is_node)})
    # A switch lies on the branch of the next node to be logged.
    lineage = (places - np.arange(len(places)) - values.offsets[switches.rows]).astype(np.int32)
    time, at_split = log.time[places], log.kind[places] == _AT_SPLIT
    time = np.where(at_split, time, rates.real_times(switches.rows, lineage, time))
    columns = {"lineage": lineage, "time": time, "state": log.state[places], "at_split": at_split}
    return {VALUES: values, SWITCHES: Table(switches.offsets, columns)}


@dataclass(frozen=True)
class WithHistory:
    """An evolver. `keeps_switches` is false if it only stands in for exp(Qt)."""

    numbers: SwitchParams
    max_events: int
    on_limit: str
    trace: bool
    keeps_switches: bool

    def __call__(self, map_inputs: MapInputs, plan: Plan, cancelled: Cancelled) -> Evolved:
        job, rates = history_job(self.numbers, map_inputs, plan, cancelled)
        job = replace(job, max_events=self.max_events, stop_at_failure=self.on_limit == "raise")
        batch = plan.loop(job, plan.budget, cancelled)
        status = batch.outcomes.status.astype(np.int8)
        if self.on_limit == "raise" and status.any():
            row = int(np.flatnonzero(status)[0])
            raise self._error(int(job.ids[row]), status[row], int(rates.segments.counts[rates.rows[row]]))
        tables, complete = _tables(batch, rates), (status == 0) & (batch.outcomes.records > 0)
        columns = {"status": status, "start": np.where(complete, batch.outcomes.summary, STATE(-1))}
        if not self.keeps_switches:
            return Evolved(columns, {VALUES: tables[VALUES]}, batch.cost)
        if self.trace:
            tables[TRACE] = trace_table(job, batch.outcomes.steps, plan, cancelled)
        return Evolved(columns | switch_counts(tables[SWITCHES], complete), tables, batch.cost)

    def _error(self, replicate: int, status: int, segments: int) -> LimitError:
        if status == Status.RATE_OVERFLOW:
            return LimitError(f"the switch rate of replicate {replicate} overflowed; lower it")
        cause = f"Its tree alone has {segments:,} segments of branch. Use a smaller tree"
        if 2 * segments < self.max_events:
            cause = "Most came from switch. Check that this rate is in the time unit of the tree"
        # Where entries have modifiers of their own, the states at the nodes take every switch too.
        nodes_only = ", use record='nodes'" * (self.numbers.jumps.shape[2] == 1)
        return LimitError(
            f"replicate {replicate} passed max_events={self.max_events:,} switches and branches. {cause}"
            f"{nodes_only}, raise the limit, {OR_FLAG}"
        )
