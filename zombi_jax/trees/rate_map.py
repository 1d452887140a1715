"""The rate map: on fixed trees, all the modifiers of some rates as constant factors on segments of branches.

A jump process takes the end of each segment as a horizon. A closed form takes factor times length as the
integral. Replicates on one tree share a row of the map unless their modifiers differ.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, keyed
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.rates.epochs import Epochs
from zombi_jax.rates.factors import Spreads
from zombi_jax.trees.branch_process import Address
from zombi_jax.trees.diversity import Diversity, DiversityByRate, Spans, crowding, lineages_through_time
from zombi_jax.trees.drivers import DriverHistory
from zombi_jax.trees.nodes import Nodes, nodes_of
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

CladeStates = Callable[[Part, Nodes], np.ndarray]  # gives a state to each whole branch of some trees


class RateModifiers(NamedTuple):
    """The modifiers of one rate, but for its schedules. `driven` pairs a driver's index with factors."""

    caps: tuple[np.ndarray, ...]
    spreads: Spreads
    driven: tuple[tuple[int, np.ndarray], ...]


class _Stepping(NamedTuple):
    """The factors of one rate, by the epoch or the state that a source gives."""

    source: str
    rate: int
    factors: np.ndarray


@dataclass(frozen=True)
class MapInputs:
    """All that the map of a chunk is made from. Numbers have a row for each replicate, or one for all.

    Attributes:
        trees: The different trees.
        tree_rows: The row of each replicate's tree.
        is_shared: Whether replicates on the same tree have the same map.
        same_caps: Whether only the first rate, which multiplies the others, has `OnTotalDiversity`.
        parent_run: The different replicates of the carrier, if there is one, and the row of each replicate's.
    """

    trees: Part
    tree_rows: np.ndarray
    address: Address
    terms: tuple[RateModifiers, ...]
    epochs: Epochs | None
    drivers: tuple[DriverHistory | CladeStates, ...]
    is_shared: bool
    same_caps: bool
    parent_run: tuple[Part, np.ndarray] | None


@dataclass(frozen=True)
class RateMap:
    """The map of a chunk.

    Attributes:
        segments: The columns `node`, `source` and `closes` that a walk needs, with `start` and `end`.
        rows: The row of the segments for each replicate.
        nodes, trees: The different trees, and which of them each row of the segments is.
        factors: By segment and rate. That of the first rate is part of all the others.
        states: The state of each driver on each segment.
        is_split: Which segments stand for the instant of a speciation, or None if none was asked for.
        crowding: `OnTotalDiversity` by rate, if the rates do not all have the same; or else None.
    """

    segments: Table
    rows: np.ndarray
    nodes: Nodes
    trees: np.ndarray
    factors: np.ndarray
    states: list[np.ndarray]
    is_split: np.ndarray | None
    crowding: DiversityByRate | None
    _diversity: tuple[Diversity, Spans] | None

    @property
    def lengths(self) -> np.ndarray:
        return self.segments["end"] - self.segments["start"]

    def _segment_at(self, rows: np.ndarray, nodes: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The first segment of each branch that lasts until a time."""
        if self.segments["closes"].all():
            return self.segments.offsets[rows] + nodes
        keys = keyed(self.segments.rows << 32 | self.segments["node"], self.segments["end"])
        return np.searchsorted(keys, keyed(rows << 32 | nodes, times))

    def branch_means(self) -> Table:
        """For each row of the map, the mean of the first factor on each branch, as the column `mean`."""
        closes, factor = self.segments["closes"], self.factors[:, 0]
        return Table(
            np.searchsorted(np.flatnonzero(closes), self.segments.offsets),
            {"mean": factor if closes.all() else _means(np.cumsum(closes) - closes, self.lengths, factor)},
        )

    def means_between(
        self, rows: np.ndarray, nodes: np.ndarray, start: np.ndarray, end: np.ndarray
    ) -> np.ndarray:
        """The mean of the first factor on some stretches, each of one branch in a row of the map."""
        segments, factor = self.segments, self.factors[:, 0]
        if segments["closes"].all() and self._diversity is None:
            return factor[self._segment_at(rows, nodes, start)]
        first, last = self._segment_at(rows, nodes, start), self._segment_at(rows, nodes, end)
        parts = Table.of(last + 1 - first, {})
        owner, segment = parts.rows, np.arange(parts.offsets[-1]) + parts.spread(first - parts.offsets[:-1])
        start, end = (
            np.maximum(segments["start"][segment], start[owner]),
            np.minimum(segments["end"][segment], end[owner]),
        )
        factor = factor[segment]
        if self._diversity is not None:
            diversity, spans = self._diversity
            own, in_factor = diversity.spans(rows[owner], start, end).mean, spans.mean[segment]
            factor = factor * own / np.where(in_factor > 0, in_factor, 1)
        return _means(owner, end - start, factor)

    def real_times(self, replicates: np.ndarray, nodes: np.ndarray, times: np.ndarray) -> np.ndarray:
        """The times of events that were drawn at each segment's factor, which may be the mean of many."""
        if self._diversity is None:
            return times
        (diversity, spans), segment = self._diversity, self._segment_at(self.rows[replicates], nodes, times)
        return diversity.real_times(Spans(*(column[segment] for column in spans)), times)


def _means(groups: np.ndarray, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The weighted mean in each group. In a group without weight, all count alike."""
    weights = np.where(np.bincount(groups, weights)[groups] > 0, weights, 1)
    return np.bincount(groups, weights * values) / np.bincount(groups, weights)


def _driver_steps(
    driver: DriverHistory | CladeStates, map_inputs: MapInputs, nodes: Nodes, branches: Table
) -> StepFunction:
    if isinstance(driver, DriverHistory):
        return driver.steps(branches)
    states = Table(nodes.offsets, {"state": driver(map_inputs.trees, nodes)})
    return StepFunction((states if map_inputs.is_shared else states.take(map_inputs.tree_rows))["state"])


def _epoch_steps(ends: np.ndarray, branches: Table) -> StepFunction:
    width = ends.shape[1]  # a power of two
    steps = Timeline(Table(np.arange(len(ends) + 1) * width, {"time": ends.ravel()})).steps(branches)
    return steps._replace(first=steps.first & width - 1, value=steps.value & width - 1)


def _stepping(map_inputs: MapInputs) -> list[_Stepping]:
    by_epoch = map_inputs.epochs.factors if map_inputs.epochs else ()
    uses = [_Stepping("epoch", rate, table) for rate, table in enumerate(by_epoch) if table is not None]
    for rate, each in enumerate(map_inputs.terms):
        uses += [_Stepping(f"driver{driver}", rate, table) for driver, table in each.driven]
    return uses


def _mean_factors(states: StepFunction, by_state: np.ndarray, branches: Table) -> StepFunction:
    if len(by_state) == 1:
        first, value = by_state[0].take(states.first), by_state[0].take(states.value)
    else:
        rows = branches.rows
        first, value = by_state[rows, states.first], by_state[rows[states.branch], states.value]
    return averaged(branches, states._replace(first=first, value=value))


@np.errstate(over="ignore", invalid="ignore")  # the walks report what is not finite
def rate_map(
    map_inputs: MapInputs,
    plan: Plan,
    cancelled: Cancelled,
    *,
    splits: bool = False,
    decay: np.ndarray | None = None,
    integrals: bool = False,
    ceilings: bool = False,
) -> RateMap:
    """Build the map.

    Args:
        splits: Whether the instant of each speciation is a segment.
        decay: Weights the mean of `OnTotalDiversity` towards the end of each segment.
        integrals: Whether only the integral over each branch matters. A lone schedule or driver then
            does not cut it.
        ceilings: Whether rates that differ in `OnTotalDiversity` get its highest factor on each segment in
            place of its mean. The caller must then thin their events.
    """
    nodes, rows, terms = nodes_of(map_inputs.trees), map_inputs.tree_rows, map_inputs.terms
    decay = np.zeros(1) if decay is None else decay
    plain = branches = branch_table(nodes)
    if not map_inputs.is_shared and not np.array_equal(rows, np.arange(len(map_inputs.trees))):
        branches, rows = plain.take(rows), np.arange(len(rows))

    sources = {"split": split_steps(branches)} if splits else {}
    for index, source in enumerate(map_inputs.drivers):
        sources[f"driver{index}"] = _driver_steps(source, map_inputs, nodes, branches)
    if map_inputs.epochs is not None:
        sources["epoch"] = _epoch_steps(map_inputs.epochs.ends, branches)
    uses, has_caps = _stepping(map_inputs), any(each.caps for each in terms)
    if lone := integrals and len(uses) == 1 and not has_caps and uses.pop():
        sources["mean"] = _mean_factors(sources.pop(lone.source), lone.factors, branches)
    segments, owner, cut_values = cut(branches, list(sources.values()))
    values = dict(zip(sources, cut_values, strict=True))
    states = [value for name, value in values.items() if name.startswith("driver")]

    factors = np.ones((len(segments["node"]), len(terms)))
    if random := [index for index, each in enumerate(terms) if each.spreads.vary]:
        spreads = tuple(terms[index].spreads for index in random)
        drawn = draw_factors(plain, map_inputs.tree_rows, spreads, map_inputs.address, plan, cancelled)[owner]
        factors[:, random] = drawn
    if lone:
        factors[:, lone.rate] *= values["mean"]
    for name, rate, table in uses:
        factors[:, rate] *= table[0 if len(table) == 1 else segments.rows, values[name]]
    factors[:, 1:] *= factors[:, :1]
    diversity = by_rate = None
    if has_caps:
        lineages = lineages_through_time(branches, child_counts(branches))
        if map_inputs.same_caps:
            integral = Diversity(lineages, crowding(lineages, terms[0].caps), decay)
            diversity = integral, integral.spans(segments.rows, segments["start"], segments["end"])
            factors *= diversity[1].mean[:, None]
        else:
            by_rate = DiversityByRate(lineages, [each.caps for each in terms], segments, decay)
            factors *= by_rate.ceilings if ceilings else by_rate.means()
    trees = np.arange(len(map_inputs.trees)) if branches is plain else map_inputs.tree_rows
    return RateMap(segments, rows, nodes, trees, factors, states, values.get("split"), by_rate, diversity)
