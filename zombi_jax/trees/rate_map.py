"""The rate map: all the modifiers of some rates on fixed trees, as constant factors on branch segments.

A jump process takes the end of each segment as a horizon. A closed form takes factor times length as the
integral of its rate. Replicates on one tree share a row of the map, unless their modifiers differ.

The ordinary call makes the map of a chunk in NumPy, and `pure` has JAX trace the same code for one replicate,
as `columns.operations` describes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from zombi_jax.columns.operations import range_sums, row_sort_keys, sums_by
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.engine.job import Cancelled, id_array
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.thinning import BoundedCurve
from zombi_jax.errors import Status
from zombi_jax.inputs.traced import assigned, in_jax
from zombi_jax.rates.epochs import Epochs
from zombi_jax.rates.factors import Spreads
from zombi_jax.rates.smooth import SmoothFactor
from zombi_jax.trees.branch_process import Address
from zombi_jax.trees.diversity import (
    DiversityByRate,
    DiversityIntegral,
    Intervals,
    diversity_factors,
    lineages_through_time,
)
from zombi_jax.trees.drivers import DriverHistory
from zombi_jax.trees.map_curves import Ceilings, MapThinning, RateCurves, readings_on
from zombi_jax.trees.nodes import Nodes, nodes_of
from zombi_jax.trees.paths import PathHistory
from zombi_jax.trees.random_factors import draw_factors
from zombi_jax.trees.segments import (
    StepFunction,
    Timeline,
    averaged,
    branch_table,
    child_counts,
    cut,
    split_steps,
)
from zombi_jax.trees.smooth_means import SmoothMeans

_ROW_KEY = np.int64(2**32)  # joins a row and the id of a node into one number

NO_INTEGRAL = (
    "a continuous trait can drive events, but not a variance or the size of a population: those need the "
    "integral of the curve along its path, which has no exact draw. Drive them by a discrete trait"
)

# A driver that is a set of clades: a function that gives a state to each whole branch of some trees.
CladeStates = Callable[[Part, Nodes], Int[np.ndarray, " node"]]


class RateModifiers(NamedTuple):
    """The numbers of one rate's modifiers, except for its schedules, which are in `MapInputs.epochs`.

    Attributes:
        caps: The cap of each `OnTotalDiversity`.
        spreads: The sizes of its random factors, `FromParent` and `ByLineage`.
        driven: For each `DrivenBy`, the index of its driver and the factor in each of the driver's states.
        smooth: Its `Exponential` and its curves of time, or None.
        curves: For each `DrivenBy` with a `Curve`, the index of its driver and the curve.
    """

    caps: tuple[Float[np.ndarray, "#replicate"], ...]
    spreads: Spreads
    driven: tuple[tuple[int, Float[np.ndarray, "#replicate state"]], ...]
    smooth: SmoothFactor | None = None
    curves: tuple[tuple[int, BoundedCurve], ...] = ()


class _StepFactors(NamedTuple):
    """The factors of one rate, for each value of the step function that is named `source`."""

    source: str
    rate: int
    factors: Float[np.ndarray, "#replicate value"]


@dataclass(frozen=True)
class MapInputs:
    """All that the rate map of a chunk is made from. Numbers have a row for each replicate, or one for all.

    Attributes:
        trees: The distinct trees of the chunk.
        tree_rows: The row in `trees` of each replicate's tree.
        address: The replicates' random streams.
        modifiers: Those of each rate. The first rate multiplies all the others.
        epochs: The schedules of all the rates, merged. None if there are none.
        drivers: The traits and the sets of clades whose states the model reads.
        is_shared: Whether replicates on the same tree have the same map.
        same_caps: Whether no rate but the first has `OnTotalDiversity`.
        parent_run: The distinct replicates of the parent run, and the row among them of each replicate's own.
            None without a parent run.
        same_smooth: Whether smooth time, and any `decay`, is the same in all replicates. That holds for a
            whole run or not at all, so that its rounding does not depend on the chunks.
    """

    trees: Part
    tree_rows: Int[np.ndarray, " replicate"]
    address: Address
    modifiers: tuple[RateModifiers, ...]
    epochs: Epochs | None
    drivers: tuple[DriverHistory | CladeStates, ...]
    is_shared: bool
    same_caps: bool
    parent_run: tuple[Part, Int[np.ndarray, " replicate"]] | None
    same_smooth: bool = False


@dataclass(frozen=True)
class RateMap:
    """The rate map of a chunk.

    Attributes:
        segments: The branch segments, as `trees.segments` describes them, in a row for each distinct map.
        branches: The same table before it was cut.
        rows: The row of `segments` for each replicate.
        nodes: The node table of the distinct trees.
        trees: Which of those trees each row of `segments` lies on.
        factors: The product of each rate's modifiers on each segment. It includes that of the first rate.
        states: The state of each driver on each segment.
        is_split: Which segments stand for the instant of a speciation. None unless `splits` was asked for.
        diversity_by_rate: The factors of `OnTotalDiversity` if they differ between the rates, or else None.
        smooth: The smooth time of the rates, whose means are part of `factors`, or None.
        ceilings: The factors that change within a segment, if `ceilings` was asked for.
    """

    segments: Table
    branches: Table
    rows: Int[np.ndarray, " replicate"]
    nodes: Nodes
    trees: Int[np.ndarray, " row"]
    factors: Float[np.ndarray, "segment rate"]
    states: list[Int[np.ndarray, " segment"]]
    is_split: Bool[np.ndarray, " segment"] | None
    diversity_by_rate: DiversityByRate | None
    _owners: Int[np.ndarray, " segment"] | slice
    _diversity: tuple[DiversityIntegral, Intervals] | None
    smooth: SmoothMeans | None = None
    ceilings: Ceilings | None = None

    @property
    def lengths(self) -> Float[np.ndarray, " segment"]:
        """The length of each segment."""
        return self.segments["end"] - self.segments["start"]

    @property
    def failure(self) -> Int[np.ndarray, ""] | int:
        """The status of a traced replicate whose result is not finite. A bad curve leaves NaN in the map."""
        if self.smooth is None or not any(each and each.curves for each in self.smooth.smooth):
            return int(Status.RATE_OVERFLOW)
        xp = self.segments.xp
        is_bad = self.segments.masked(xp.isnan(self.factors).any(axis=1), False).any()
        return xp.where(is_bad, int(Status.BAD_CURVE), int(Status.RATE_OVERFLOW))

    def segment_at(
        self,
        rows: Int[np.ndarray, " query"],
        nodes: Int[np.ndarray, " query"],
        times: Float[np.ndarray, " query"],
    ) -> Int[np.ndarray, " query"]:
        """The first segment that lasts until each time, on the branch to each node in each row of the map."""
        segments = self.segments
        if segments is self.branches:
            return segments.offsets[rows] + nodes
        keys = row_sort_keys(segments.rows * _ROW_KEY + segments["node"], segments["end"])
        return segments.xp.searchsorted(keys, row_sort_keys(rows * _ROW_KEY + nodes, times))

    def thinning(
        self, rates: Sequence[int], order: Int[np.ndarray, " segment"] | slice = slice(None)
    ) -> MapThinning | None:
        """`Ceilings.thinning`, for a map that was made with `ceilings`."""
        assert self.ceilings is not None
        return self.ceilings.thinning(rates, order)

    def branch_means(self) -> Table:
        """The mean of the first rate's factor on each branch, as the column `mean` of a table by map row."""
        means, owners, size, xp = self.factors[:, 0], self._owners, self.branches.size, self.branches.xp
        if not isinstance(owners, slice):
            # On a branch of length 0, all segments count alike.
            weights = xp.where((self.branches["end"] > self.branches["start"])[owners], self.lengths, 1)
            means = sums_by(owners, size, weights * means) / sums_by(owners, size, weights)
        return Table(self.branches.offsets, {"mean": means})

    def means_between(
        self,
        rows: Int[np.ndarray, " interval"],
        nodes: Int[np.ndarray, " interval"],
        start: Float[np.ndarray, " interval"],
        end: Float[np.ndarray, " interval"],
    ) -> Float[np.ndarray, " interval"]:
        """The mean of the first rate's factor from `start` to `end`, on the branch to each node."""
        segments, factor, xp = self.segments, self.factors[:, 0], self.segments.xp

        def within(segment: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
            """The mean over a part of one segment."""
            if self.smooth is not None:
                return self.smooth.steady[segment, 0] * self.smooth.between(rows, start, end, {0: 1})
            if self._diversity is None:
                return factor[segment]
            diversity, whole = self._diversity[0], self._diversity[1].mean[segment]
            return (
                factor[segment] * diversity.intervals(rows, start, end).mean / xp.where(whole > 0, whole, 1)
            )

        first = self.segment_at(rows, nodes, start)
        if segments is self.branches:
            return within(first, start, end)
        last = self.segment_at(rows, nodes, end)
        head_end, tail_start = (
            xp.minimum(segments["end"][first], end),
            xp.maximum(segments["start"][last], start),
        )
        head, tail = within(first, start, head_end), within(last, tail_start, end)
        middle = range_sums(factor * self.lengths, first + 1, xp.maximum(last - first - 1, 0))
        integral = head * (head_end - start) + middle + tail * (end - tail_start)
        return xp.where(first == last, head, integral / xp.where(first == last, 1, end - start))

    def real_times(
        self,
        replicates: Int[np.ndarray, " event"],
        nodes: Int[np.ndarray, " event"],
        times: Float[np.ndarray, " event"],
    ) -> Float[np.ndarray, " event"]:
        """The true times of events on the branches to these nodes.

        Under `OnTotalDiversity`, events are drawn at the mean factor of their segment, and so must be moved
        to where the true factor puts them. Otherwise the times are true already.
        """
        if self._diversity is None:
            return times
        (diversity, intervals), segment = (
            self._diversity,
            self.segment_at(self.segments.xp.asarray(self.rows)[replicates], nodes, times),
        )
        return diversity.real_times(Intervals(*(column[segment] for column in intervals)), times)


def _driver_steps(
    driver: DriverHistory | CladeStates, map_inputs: MapInputs, nodes: Nodes, branches: Table
) -> StepFunction:
    """The state of a driver along the branches."""
    if isinstance(driver, DriverHistory):
        return driver.steps(branches)
    states = Table(nodes.offsets, {"state": driver(map_inputs.trees, nodes)})
    return StepFunction((states if map_inputs.is_shared else states.take(map_inputs.tree_rows))["state"])


def _epoch_steps(ends: Float[np.ndarray, "#replicate epoch"], branches: Table) -> StepFunction:
    """The index of the schedules' epoch along the branches."""
    width = ends.shape[1]  # a power of two
    steps = Timeline(Table(branches.xp.arange(len(ends) + 1) * width, {"time": ends.ravel()})).steps(branches)
    return steps._replace(first=steps.first & width - 1, value=steps.value & width - 1)


def _step_factors(map_inputs: MapInputs) -> list[_StepFactors]:
    """Every factor that depends on an epoch or on a driver's state."""
    by_epoch = map_inputs.epochs.factors if map_inputs.epochs else ()
    uses = [_StepFactors("epoch", rate, table) for rate, table in enumerate(by_epoch) if table is not None]
    for rate, each in enumerate(map_inputs.modifiers):
        uses += [_StepFactors(f"driver{driver}", rate, table) for driver, table in each.driven]
    return uses


def _stepped_factors(
    curve: BoundedCurve, numbers: np.ndarray, segments: Table, rows: np.ndarray, address: Address
) -> Float[np.ndarray, " segment"]:
    """A curve of a number that changes in steps, on each segment. `pure` has checked its values already."""
    reading = readings_on(segments, curve, numbers)
    if not in_jax(numbers) and not reading.is_valid.all():
        reading.require_valid(segments.spread(id_array(address.ids)[np.unique(rows, return_index=True)[1]]))
    return reading.value


def _mean_factors(states: StepFunction, by_state: np.ndarray, branches: Table) -> StepFunction:
    """The mean over each branch of a factor that depends on a state."""
    if len(by_state) == 1:
        first, value = by_state[0][states.first], by_state[0][states.value]
    else:
        rows = branches.rows
        first, value = by_state[rows, states.first], by_state[rows[states.branch], states.value]
    return averaged(branches, states._replace(first=first, value=value))


@np.errstate(over="ignore", invalid="ignore")  # the processes report what is not finite
def rate_map(
    map_inputs: MapInputs,
    plan: Plan,
    cancelled: Cancelled,
    *,
    splits: bool = False,
    decay: Float[np.ndarray, "#replicate"] | None = None,
    integrals: bool = False,
    ceilings: bool = False,
    at_nodes: bool = False,
) -> RateMap:
    """Build the rate map of a chunk.

    Args:
        splits: Whether the instant of each speciation gets a segment of its own, for changes at speciation.
        decay: Weights the means of `OnTotalDiversity` and of smooth time towards the end of each segment, as
            `DiversityIntegral` describes.
        integrals: Whether the model needs only the integral of its rate over each branch, as Brownian motion
            does. With a single schedule or driver, each branch then gets the mean factor, and is not cut.
        ceilings: Whether smooth time and the curves of diffusions get their highest factor on each segment.
            So does `OnTotalDiversity`, unless it is the same for all rates and nothing else changes within a
            segment. The caller must then thin its events, with `RateMap.ceilings`.
        at_nodes: Whether `OnTotalDiversity` cuts the branches wherever it changes, for a model that no mean
            factor serves. The number of segments then grows with the square of the tree's size.
    """
    nodes, rows, modifiers = nodes_of(map_inputs.trees), map_inputs.tree_rows, map_inputs.modifiers
    plain = branches = branch_table(nodes)
    if not map_inputs.is_shared and not np.array_equal(rows, np.arange(len(map_inputs.trees))):
        branches, rows = plain.take(rows), np.arange(len(rows))

    sources = {"split": split_steps(branches)} if splits else {}
    paths = {}
    for index, source in enumerate(map_inputs.drivers):
        if isinstance(source, PathHistory):
            sources[f"driver{index}"], paths[index] = source.pieces(branches)
        else:
            sources[f"driver{index}"] = _driver_steps(source, map_inputs, nodes, branches)
    stepped = [(rate, *x) for rate, each in enumerate(modifiers) for x in each.curves if x[0] not in paths]
    changing = [RateCurves(each.smooth, tuple(x for x in each.curves if x[0] in paths)) for each in modifiers]
    is_thinned = ceilings and any(map(any, changing))
    if paths and not ceilings:
        raise ValueError(NO_INTEGRAL)
    if map_inputs.epochs is not None:
        sources["epoch"] = _epoch_steps(map_inputs.epochs.ends, branches)
    uses, has_caps = _step_factors(map_inputs), any(each.caps for each in modifiers)
    has_means = not ceilings and any(each.smooth for each in modifiers)
    if (at_nodes or has_means) and has_caps:
        sources["diversity"] = lineages_through_time(branches, child_counts(branches)).steps(branches)
    if lone := integrals and len(uses) == 1 and not (has_caps or has_means or stepped) and uses.pop():
        sources["mean"] = _mean_factors(sources.pop(lone.source), lone.factors, branches)
    segments, owner, cut_values = cut(branches, list(sources.values()))
    values = dict(zip(sources, cut_values, strict=True))
    states = [value for name, value in values.items() if name.startswith("driver")]

    factors = segments.xp.ones((segments.size, len(modifiers)))
    if random := [index for index, each in enumerate(modifiers) if each.spreads.vary]:
        spreads = tuple(modifiers[index].spreads for index in random)
        drawn = draw_factors(plain, map_inputs.tree_rows, spreads, map_inputs.address, plan, cancelled)[owner]
        factors = assigned(factors, np.s_[:, random], drawn)
    by_step = [(lone.rate, values["mean"])] if lone else []
    by_step += [(rate, table[0 if len(table) == 1 else segments.rows, values[x]]) for x, rate, table in uses]
    for rate, driver, curve in stepped:
        by_step.append((rate, _stepped_factors(curve, states[driver], segments, rows, map_inputs.address)))
    for rate, factor in by_step:
        factors = assigned(factors, np.s_[:, rate], factors[:, rate] * factor)
    factors = assigned(factors, np.s_[:, 1:], factors[:, 1:] * factors[:, :1])
    diversity = by_rate = None
    if has_caps:
        lineages = lineages_through_time(branches, child_counts(branches))
        if map_inputs.same_caps and not is_thinned:
            integral = DiversityIntegral(lineages, diversity_factors(lineages, modifiers[0].caps), decay)
            diversity = integral, integral.intervals(segments.rows, segments["start"], segments["end"])
            factors *= diversity[1].mean[:, None]
        else:
            by_rate = DiversityByRate(lineages, [each.caps for each in modifiers], segments, decay)
            factors *= by_rate.ceilings if ceilings else by_rate.means()
    thinned = Ceilings(segments, changing, {x: (paths[x], states[x]) for x in paths}, by_rate)
    for rate in range(len(modifiers)) if is_thinned else ():
        factors = assigned(factors, np.s_[:, rate], factors[:, rate] * thinned.of_curves(rate))
    trees = np.arange(len(map_inputs.trees)) if branches is plain else map_inputs.tree_rows
    smooth = None
    if has_means:
        ids = None if map_inputs.is_shared else id_array(map_inputs.address.ids)
        heights = map_inputs.trees.columns["age"][trees]
        own = tuple(each.smooth for each in modifiers)
        smooth = SmoothMeans(own, segments, factors, heights, ids, map_inputs.same_smooth)
        factors = smooth.factors(range(len(modifiers)), decay)
    return RateMap(
        segments,
        branches,
        rows,
        nodes,
        trees,
        factors,
        states,
        values.get("split"),
        by_rate,
        owner,
        diversity,
        smooth,
        thinned if ceilings else None,
    )
