"""An Mk trait with every switch, as a jump process along the segments of a rate map.

The engine's clock measures the total length of the segments passed so far, and the end of each segment is a
horizon.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, PyTree

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.aliases import AnyArray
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

# The kinds of record: the state at a node, a switch along a branch, and a switch at a speciation.
NODE, ON_BRANCH, AT_SPLIT = range(3)


class MkSegment(NamedTuple):
    """What an Mk trait reads of a branch segment.

    Attributes:
        start, end: Its limits in time.
        factors: The factor in each column of the rate map.
        is_split: Whether it is the instant of a speciation. None if the trait never changes there.
        epochs: The first and the last epoch that it overlaps. Only `ThinnedMkProcess` has them.
    """

    start: Float[AnyArray, ""]
    end: Float[AnyArray, ""]
    factors: Float[AnyArray, " column"]
    is_split: Bool[AnyArray, ""] | None
    epochs: tuple[Int[AnyArray, ""], Int[AnyArray, ""]] | None = None


class _Record(NamedTuple):
    time: Float[Array, ""]
    state: Int[Array, ""]
    kind: Int[Array, ""]


@dataclass(frozen=True)
class MkProcess(BranchProcess):
    """The jump process of an Mk trait.

    Channel `j` is a switch to state `j`. The memo is the engine's clock at the start of the segment.
    """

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
        data = self.segment(params, state).data
        return state.memo + (data.end - data.start)

    def move(
        self, numbers: SwitchParams, segment: Segment, place: BranchState, event: Event, stream: Stream
    ) -> Move:
        data, done = segment.data, event.channel == HORIZON
        state = jnp.where(done, place.value, event.channel.astype(STATE))
        kind, logged = jnp.where(done, NODE, ON_BRANCH), segment.closes | ~done
        if numbers.hop is not None:
            share, stream = uniform(stream)
            state = jnp.where(data.is_split, hopped(state, len(numbers.jumps), numbers.hop, share), state)
            kind, logged = jnp.where(data.is_split, AT_SPLIT, kind), logged | (state != place.value)
        time = jnp.minimum(data.start + (event.time - place.memo), data.end)
        record = _Record(time, state, kind.astype(jnp.int8))
        return Move(state, jnp.where(done, event.time, place.memo), stream, done, record, logged)


class ThinnedParams(NamedTuple):
    """The parameters of one replicate under `ThinnedMkProcess`, and tables that all replicates share.

    Attributes:
        switching: The trait's own parameters.
        ends: When each epoch ends. An epoch is the time between two successive nodes of a tree.
        diversity: The factor of `OnTotalDiversity`, by epoch and column of the rate map.
        ceilings: The highest such factor, by segment and column.
    """

    switching: SwitchParams
    ends: Float[AnyArray, " epoch"]
    diversity: Float[AnyArray, "epoch column"]
    ceilings: Float[AnyArray, "segment column"]


@dataclass(frozen=True)
class ThinnedMkProcess(MkProcess):
    """The jump process of an Mk trait whose rates differ in `OnTotalDiversity`.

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

        # Find the epoch of the proposed switch by bisection.
        def halve(span: tuple[Array, Array]) -> tuple[Array, Array]:
            middle = (span[0] + span[1]) >> 1
            is_over = get(numbers.ends, middle) < move.record.time
            return jnp.where(is_over, middle + 1, span[0]), jnp.where(is_over, span[1], middle)

        epoch, _ = lax.while_loop(lambda span: ~move.done & (span[0] < span[1]), halve, segment.data.epochs)
        # A switch has its rate in one column of the map, and 0 in the others.
        column = get(get(numbers.switching.jumps, place.value).T, event.channel).argmax()
        share, stream = uniform(move.stream)
        actual = get(get(numbers.diversity, epoch), column)
        happens = move.done | (share * get(get(numbers.ceilings, place.at), column) < actual)
        value = jnp.where(happens, move.value, place.value)
        return move._replace(value=value, stream=stream, logged=move.logged & happens)


def history_job(
    numbers: SwitchParams, map_inputs: MapInputs, plan: Plan, cancelled: Cancelled
) -> tuple[Job, RateMap]:
    """The engine's job for the history of an Mk trait on a chunk, and the rate map that it runs on."""
    rates = rate_map(map_inputs, plan, cancelled, splits=numbers.hop is not None, ceilings=True)
    data = MkSegment(rates.segments["start"], rates.segments["end"], rates.factors, rates.is_split)
    if (diversity := rates.diversity_by_rate) is None:
        return branch_job(MkProcess(), rates.segments, rates.rows, data, numbers, map_inputs.address), rates
    tables = diversity.timeline.ends["time"], diversity.factors[:, diversity.curves], diversity.ceilings
    thinned = ThinnedParams(numbers, *map(padded_table, tables))
    data = data._replace(epochs=diversity.epochs())
    return branch_job(
        ThinnedMkProcess(), rates.segments, rates.rows, data, thinned, map_inputs.address
    ), rates


def switch_counts(switches: Table, complete: Bool[np.ndarray, " replicate"]) -> dict[str, np.ndarray]:
    """The columns that count each replicate's switches along branches and at speciations; -1 if flagged."""
    at_splits = np.diff(offsets_of(switches["at_split"])[switches.offsets])
    counts = {"switch": switches.counts - at_splits, "at_speciation": at_splits}
    return {name: np.where(complete, each, -1) for name, each in counts.items()}


def _history_tables(batch: Batch, rates: RateMap) -> dict[str, Table]:
    """Split the engine's log into the table of values at the nodes and the table of switches."""
    log, offsets = batch.records, offsets_of(batch.outcomes.records)
    is_node = log.kind == NODE
    places = np.flatnonzero(~is_node)
    switches = Table(np.searchsorted(places, offsets), {})
    values = Table(offsets - switches.offsets, {"value": log.state.compress(is_node)})
    # A switch lies on the branch of the next node to be logged.
    lineage = (places - np.arange(len(places)) - values.offsets[switches.rows]).astype(np.int32)
    time, at_split = log.time[places], log.kind[places] == AT_SPLIT
    time = np.where(at_split, time, rates.real_times(switches.rows, lineage, time))
    columns = {"lineage": lineage, "time": time, "state": log.state[places], "at_split": at_split}
    return {VALUES: values, SWITCHES: Table(switches.offsets, columns)}


@dataclass(frozen=True)
class MkHistory:
    """Simulates an Mk trait on a chunk, switch by switch.

    Attributes:
        max_events, on_limit, trace: The keywords of the call.
        keeps_switches: Whether the result has the switches. Without them, this stands in for `draw_endpoints`
            where the rates have different modifiers.
    """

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
        tables, complete = _history_tables(batch, rates), (status == 0) & (batch.outcomes.records > 0)
        columns = {"status": status, "start": np.where(complete, batch.outcomes.summary, STATE(-1))}
        if not self.keeps_switches:
            return Evolved(columns, {VALUES: tables[VALUES]}, batch.cost)
        if self.trace:
            tables[TRACE] = trace_table(job, batch.outcomes.steps, plan, cancelled)
        return Evolved(columns | switch_counts(tables[SWITCHES], complete), tables, batch.cost)

    def _error(self, replicate: int, status: int, segments: int) -> LimitError:
        """The error for a replicate that ended with this status, on a tree with this many segments."""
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
