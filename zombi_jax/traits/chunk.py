"""The work on a chunk of traits, on the host and around the compiled processes.

Each kind of trait has a chunk function here. It builds the rate map, runs its process along the segments, and
turns what that recorded into the columns and tables of a part.
"""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from jaxtyping import Bool, Float, PyTree

from zombi_jax.columns.operations import compressed, indices_of
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.columns.scores import score_columns
from zombi_jax.engine.job import Batch, Cancelled, Job
from zombi_jax.engine.plan import Plan
from zombi_jax.errors import OR_FLAG, LimitError, Status
from zombi_jax.fixed_tree.simulator import ChunkFunction, ChunkOutput
from zombi_jax.inputs.traced import in_jax, namespace
from zombi_jax.rates.factors import Spreads
from zombi_jax.rates.switching import STATE, SwitchParams
from zombi_jax.results.trace import TRACE
from zombi_jax.run.tracing import trace_table
from zombi_jax.traits.diffusion import DiffusionParams, DiffusionSegment, Gaussian
from zombi_jax.traits.endpoints import DEPTHS, EndpointParams, EndpointSegment, MkEndpoints, tables_of
from zombi_jax.traits.process import AT_SPLIT, NODE, MkProcess, MkSegment, ThinnedMkProcess, ThinnedParams
from zombi_jax.traits.pull_matrix import LinearGaussian, LinearSegment, linear_segments
from zombi_jax.trees.branch_process import branch_job
from zombi_jax.trees.drivers import SWITCHES, VALUES
from zombi_jax.trees.rate_map import MapInputs, RateMap, rate_map
from zombi_jax.trees.scaled_forms import run_on_rate_map

_TRACED_DEPTH = 16  # in `pure`, a branch may expect 2**16 switches among three or more states


def overflow_in(replicate: int) -> LimitError:
    """The error for a continuous trait whose value is no longer finite."""
    return LimitError(
        f"the trait of replicate {replicate} overflowed; lower its rate, or whatever else makes it grow"
    )


def _overflow_unless(holds: np.ndarray | np.bool_, rates: RateMap) -> np.ndarray:
    """The column `status` of the one replicate that JAX traces, where an overflow cannot raise an error."""
    return namespace(holds).where(holds, 0, rates.failure)[None]


def _segments_of(
    numbers: DiffusionParams,
    columns: list[int],
    has_regimes: bool,
    map_inputs: MapInputs,
    plan: Plan,
    cancelled: Cancelled,
) -> tuple[Gaussian, RateMap, DiffusionSegment | LinearSegment]:
    """The closed form of a diffusion, its rate map, and what it reads of each segment."""
    axes = 0 if numbers.pull is None else numbers.pull.ndim - 1  # of one replicate's pull
    is_own = axes == 2 or (axes == 1 and any(each.smooth for each in map_inputs.modifiers))
    if is_own and any(len(x) > 1 for x in numbers._replace(start=None) if x is not None):
        map_inputs = replace(map_inputs, is_shared=False)
    if axes:
        map_inputs = replace(map_inputs, same_smooth=False)
    decay = None if numbers.pull is None or axes else 2 * numbers.pull
    rates = rate_map(
        map_inputs,
        plan,
        cancelled,
        splits=numbers.jump is not None,
        decay=decay,
        integrals=numbers.reads_integrals(columns),
        at_nodes=axes > 0,
    )
    lengths, regime = rates.lengths, rates.states[0] if has_regimes else None
    factors = rates.factors[:, columns] if any(columns) else rates.factors
    if axes == 2:
        factors = factors if rates.smooth is None else rates.smooth.steady[:, columns]
        return LinearGaussian(len(columns)), rates, linear_segments(numbers, rates, factors, regime)
    if axes == 1 and rates.smooth is not None:
        pulls = zip(columns, numbers.pull.T, strict=True)
        factors = rates.segments.xp.hstack([rates.smooth.factors([x], 2 * pull) for x, pull in pulls])
    loadings = None
    if numbers.mixing is not None and rates.smooth is not None:
        loadings = rates.smooth.loadings(columns, decay)
    elif numbers.mixing is not None and rates.diversity_by_rate is not None:
        loadings = rates.diversity_by_rate.loadings(columns)
    segments = DiffusionSegment(
        rates.segments.xp.sqrt(factors * lengths[:, None]),
        None if numbers.pull is None and numbers.trend is None else lengths,
        regime,
        rates.is_split,
        loadings,
    )
    return Gaussian(len(columns), 1 if loadings is None else loadings.shape[1]), rates, segments


@np.errstate(over="ignore", invalid="ignore")
def diffuse(
    numbers: DiffusionParams,
    spreads: Spreads,
    columns: list[int],
    has_regimes: bool,
    is_named: bool,
    map_inputs: MapInputs,
    plan: Plan,
    cancelled: Cancelled,
) -> ChunkOutput:
    """Simulate a continuous trait on a chunk: its value at every node.

    Args:
        spreads: The sizes of the random factors that all the traits share.
        columns: The column of the rate map for each trait.
        has_regimes: Whether the first driver selects the optimum.
        is_named: Whether the result keeps an axis for the traits.
    """
    address = map_inputs.address
    form, rates, segments = _segments_of(numbers, columns, has_regimes, map_inputs, plan, cancelled)
    table, start = run_on_rate_map(form, rates, spreads, segments, numbers, address, plan, cancelled)
    values, xp = table["value"], table.xp
    is_finite = table.masked(xp.isfinite(values), True)
    own = {"status": _overflow_unless(is_finite.all(), rates)} if in_jax(values) else {}
    if not own and not is_finite.all():
        raise overflow_in(address.ids[table.rows[is_finite.all(axis=1).argmin()]])
    start = xp.where(table.counts[:, None] > 0, start, np.nan)
    if not is_named:
        table, start = Table(table.offsets, {"value": values[:, 0]}), start[:, 0]
    return ChunkOutput(own | {"start": start}, {VALUES: table})


def threshold_states(
    cuts: Float[np.ndarray, "#replicate cut"],
    diffuse: ChunkFunction,
    map_inputs: MapInputs,
    plan: Plan,
    cancelled: Cancelled,
) -> ChunkOutput:
    """Simulate a threshold trait on a chunk: its liability by `diffuse`, and the cuts below that."""
    columns, tables, _ = diffuse(map_inputs, plan, cancelled)
    table = tables[VALUES]
    liability = table["value"]
    states = table.xp.zeros(liability.shape, STATE)
    for cut in cuts.T:
        states += ((cut if len(cut) == 1 else table.spread(cut)) < liability.T).T
    return ChunkOutput(columns, {VALUES: Table(table.offsets, {"value": states, "liability": liability})})


@np.errstate(over="ignore", invalid="ignore")
def draw_endpoints(
    numbers: SwitchParams, spreads: Spreads | None, map_inputs: MapInputs, plan: Plan, cancelled: Cancelled
) -> ChunkOutput:
    """Simulate an Mk trait on a chunk, at the nodes only. All its rates must have the same modifiers.

    `spreads` are the sizes of any random factors that the rate map leaves out.
    """
    rates = rate_map(map_inputs, plan, cancelled, splits=numbers.change_at_split is not None, integrals=True)
    jumps = numbers.jumps[:, :, 0]
    exits, exposure, states = jumps.sum(axis=2), rates.factors[:, 0] * rates.lengths, len(jumps[0])
    unit = exits.sum(axis=1) if states == 2 else exits.max(axis=1)
    speed = unit * numbers.scale
    longest, xp = speed.max() * rates.segments.masked(exposure, 0).max(initial=0), rates.segments.xp
    if in_jax(longest):
        depth = DEPTHS[-1] if states == 2 else _TRACED_DEPTH
        columns = {"status": _overflow_unless(longest < 2.0**depth, rates)}
    elif longest < 2.0 ** DEPTHS[-1]:
        depth, columns = int(longest).bit_length(), {}
    else:
        raise LimitError(f"switch is so high that a branch would have over {2.0 ** DEPTHS[-1]:.0e} switches")
    jumps = jumps / xp.where(unit > 0, unit, 1)[:, None, None]
    tables = (jumps[:, 0, 1], jumps[:, 1, 0]) if states == 2 else tables_of(jumps, depth)
    own, data = (
        EndpointParams(tables, speed, numbers.start_edges, numbers.change_at_split),
        EndpointSegment(exposure, rates.is_split),
    )
    table, start = run_on_rate_map(
        MkEndpoints(states), rates, spreads, data, own, map_inputs.address, plan, cancelled
    )
    return ChunkOutput(columns | {"start": xp.where(table.counts > 0, start, STATE(-1))}, {VALUES: table})


def history_job(
    numbers: SwitchParams, map_inputs: MapInputs, plan: Plan, cancelled: Cancelled, logs_switches: bool = True
) -> tuple[Job, RateMap]:
    """The engine's job for the history of an Mk trait on a chunk, and the rate map that it runs on."""
    rates = rate_map(map_inputs, plan, cancelled, splits=numbers.change_at_split is not None, ceilings=True)
    data = MkSegment(rates.segments["start"], rates.segments["end"], rates.factors, rates.is_split)
    process, own = MkProcess(logs_switches), cast(PyTree, numbers)
    if (thinning := rates.thinning(range(len(map_inputs.modifiers)))) is not None:
        process, own = ThinnedMkProcess(logs_switches), ThinnedParams(numbers, thinning)
    return branch_job(process, rates.segments, rates.rows, data, own, map_inputs.address), rates


def switch_counts(switches: Table, complete: Bool[np.ndarray, " replicate"]) -> dict[str, np.ndarray]:
    """The columns that count each replicate's switches along branches and at speciations; -1 if flagged."""
    at_splits = switches.xp.diff(offsets_of(switches["at_split"])[switches.offsets])
    counts = {"switch": switches.counts - at_splits, "at_speciation": at_splits}
    return {name: switches.xp.where(complete, each, -1) for name, each in counts.items()}


def _history_tables(batch: Batch, rates: RateMap) -> dict[str, Table]:
    """Split the engine's log into the table of values at the nodes and the table of switches."""
    log = Table.of(batch.outcomes.records, batch.records._asdict())
    places, xp = indices_of(log.masked(log["kind"] != NODE, False)), log.xp
    switches = Table(xp.searchsorted(places, log.offsets), {}, len(places))
    values = Table(
        log.offsets - switches.offsets, {"value": compressed(log["state"], log["kind"] == NODE, -1)}
    )
    # A switch lies on the branch of the next node to be logged.
    lineage = (places - xp.arange(len(places)) - switches.spread(values.offsets[:-1])).astype(np.int32)
    time, at_split = log["time"][places], log["kind"][places] == AT_SPLIT
    time = xp.where(at_split, time, rates.real_times(switches.rows, lineage, time))
    columns = {"lineage": lineage, "time": time, "state": log["state"][places], "at_split": at_split}
    return {VALUES: values, SWITCHES: Table(switches.offsets, columns)}


@dataclass(frozen=True)
class MkHistory:
    """Simulates an Mk trait on a chunk, switch by switch.

    Attributes:
        max_events, on_limit, trace, scores: The keywords of the call.
        keeps_switches: Whether the result has the switches. Without them, this stands in for `draw_endpoints`
            where the rates have different modifiers, or a diffusion drives them.
        has_closed_form: Whether `draw_endpoints` could give its states at the nodes.
    """

    numbers: SwitchParams
    max_events: int
    on_limit: str
    trace: bool
    scores: bool
    keeps_switches: bool
    has_closed_form: bool

    def __call__(self, map_inputs: MapInputs, plan: Plan, cancelled: Cancelled) -> ChunkOutput:
        job, rates = history_job(self.numbers, map_inputs, plan, cancelled, self.keeps_switches)
        job = replace(
            job,
            max_events=self.max_events,
            stop_at_failure=self.on_limit == "raise",
            keeps_scores=self.scores,
        )
        batch = plan.loop(job, plan.budget, cancelled)
        status = batch.outcomes.status.astype(np.int8)
        if self.on_limit == "raise" and status.any():
            row = int(np.flatnonzero(status)[0])
            raise self._error(int(job.ids[row]), status[row], int(rates.segments.counts[rates.rows[row]]))
        complete, cost = (status == 0) & (batch.outcomes.records > 0), 0 if in_jax(status) else batch.cost
        columns = {
            "status": status,
            "start": rates.segments.xp.where(complete, batch.outcomes.summary, STATE(-1)),
        }
        columns |= score_columns(batch.outcomes.scores, status)
        if not self.keeps_switches:
            return ChunkOutput(
                columns, {VALUES: Table.of(batch.outcomes.records, {"value": batch.records.state})}, cost
            )
        tables = _history_tables(batch, rates)
        if self.trace:
            tables[TRACE] = trace_table(job, batch.outcomes.steps, plan, cancelled)
        return ChunkOutput(columns | switch_counts(tables[SWITCHES], complete), tables, cost)

    def _error(self, replicate: int, status: int, segments: int) -> LimitError:
        """The error for a replicate that ended with this status, on a tree with this many segments."""
        if status == Status.RATE_OVERFLOW:
            return LimitError(f"the switch rate of replicate {replicate} overflowed; lower it")
        cause = f"Its tree alone has {segments:,} segments of branch. Use a smaller tree"
        if 2 * segments < self.max_events:
            cause = "Most came from switch. Check that this rate is in the time unit of the tree"
        nodes_only = ", use record='nodes'" * self.has_closed_form
        return LimitError(
            f"replicate {replicate} passed max_events={self.max_events:,} switches and branches. {cause}"
            f"{nodes_only}, raise the limit, {OR_FLAG}"
        )
