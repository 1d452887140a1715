"""Pairs each replicate of a run with its tree and its drivers, and cuts the ground for a chunk."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from zombi_jax.columns.part import Part
from zombi_jax.engine.job import id_array
from zombi_jax.errors import LengthError
from zombi_jax.fixed_tree.result import OnTrees
from zombi_jax.inputs.checks import Ids, as_range, common_length, replicate_ids, rows_of
from zombi_jax.rates.drivers import Clade, DrivenBy
from zombi_jax.rates.epochs import epoch_count, merge_epochs
from zombi_jax.rates.factors import spreads_of
from zombi_jax.rates.modifiers import OnTime, OnTotalDiversity
from zombi_jax.rates.rate import Rate
from zombi_jax.results.digests import content_digest
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.run.simulator import Inputs
from zombi_jax.species.result import SpeciesTree, SpeciesTrees
from zombi_jax.trees.branch_process import Address
from zombi_jax.trees.drivers import DriverHistory
from zombi_jax.trees.rate_map import CladeStates, MapInputs, RateModifiers

_MAP_COST = 5  # of making one segment of the map, counted in steps


def _as_trees(trees: Any) -> SpeciesTrees:
    if isinstance(trees, SpeciesTree):
        return SpeciesTrees.of_one(trees)
    if not isinstance(trees, SpeciesTrees):
        hint = "; read it with species.read_trees or species.parse_trees" * isinstance(trees, str)
        hint += "; give its .trees" * hasattr(trees, "trees")
        raise TypeError(f"trees must be species trees, not {trees!r:.60}{hint}")
    if not len(trees):
        raise ValueError("there are no trees to run on")
    return trees


def _clade_states(clade: Clade) -> CladeStates:
    # Arrow is imported late, but not by a worker: it can crash once the thread that started it has ended.
    from zombi_jax.io.text import strings
    from zombi_jax.trees.clades import clade_states

    strings(clade.states)
    return partial(clade_states, clade)


def _distinct(ensemble: Ensemble[Any], rows: np.ndarray) -> tuple[Part, np.ndarray]:
    distinct, own = np.unique(rows, return_inverse=True)
    return ensemble.take(distinct), own


def _precedence(ensemble: Any) -> tuple[int, bool]:
    """Of inputs of one length, a driver with ids of its own leads, or its shards would share their draws."""
    ids = ensemble.replicate_ids
    return len(ids), not np.array_equal(ids, getattr(ensemble, "tree_ids", ids))


def _ids_of(inputs: Sequence[Ensemble[Any]], replicates: Any, numbers: Mapping[str, np.ndarray]) -> Ids:
    longest, arrays = max(inputs, key=_precedence), common_length(numbers)
    if replicates is not None or (len(longest) == 1 and arrays and arrays[1] > 1):
        return replicate_ids(replicates, numbers)
    if arrays and arrays[1] != len(longest):
        nouns = {"species": "trees", "genomes": "genome runs"}
        raise LengthError(
            f"there are {len(longest):,} {nouns.get(longest.level, 'replicates of the driver')}, "
            f"but {arrays[0]} has length {arrays[1]:,}; give one value for each, or ask for "
            f"replicates={arrays[1]}, which take turns on them"
        )
    return longest.replicate_ids


class Pairing(Inputs):
    """The trees, the drivers and the rates of a run.

    Args:
        rates: The first multiplies all the others.
        numbers: Every number of the model, by name.
        regimes: Drivers whose states are wanted for something other than a rate. They come first.
        decay: What the map will be asked to weight `OnTotalDiversity` by, or None.
        parent_run: A run on the trees whose replicates take their place, each with its own tree.
    """

    def __init__(
        self,
        trees: Any,
        rates: Sequence[Rate],
        numbers: Mapping[str, np.ndarray],
        replicates: Any,
        regimes: Sequence[Any] = (),
        decay: np.ndarray | None = None,
        parent_run: OnTrees[Any] | None = None,
    ) -> None:
        self.trees, self._rates, self._parent_run = _as_trees(trees), rates, parent_run
        sources = [*regimes, *(each.source for rate in rates for each in rate.of_kind(DrivenBy))]
        if named := [source for source in sources if isinstance(source, str)]:
            raise ValueError(
                f"DrivenBy({named[0]!r}, ...) is for joint runs; on given trees, pass the trait itself"
            )
        self._sources = list({id(source): source for source in sources}.values())
        self._drivers = [each if isinstance(each, Clade) else each.as_ensemble() for each in self._sources]
        self.histories = [driver for driver in self._drivers if not isinstance(driver, Clade)]
        if not all(map(len, self.histories)):
            raise ValueError("the driving trait has no replicates")
        inputs = [self.trees if parent_run is None else parent_run, *self.histories]
        self.ids = _ids_of(inputs, replicates, numbers)
        self._aligned = [
            each
            for each in inputs
            if len(each) == len(self.ids) and np.array_equal(each.replicate_ids, id_array(self.ids))
        ]
        lengths = [len(each) for each in self.histories if len(each) > 1]
        strays = [each for each in self.histories if len(each) > 1 and each not in self._aligned]
        if replicates is None and strays and len(lengths) > 1:
            raise ValueError(
                f"the drivers have different replicates ({' and '.join(f'{n:,}' for n in lengths)}); select "
                "the same ones of each, or give `replicates` to let them take turns"
            )
        if replicates is None and parent_run is not None:
            self._check_parent_run(parent_run)
        self.depth = max((1 + history.layout["depth"] for history in self.histories), default=0)

        every = [modifier for rate in rates for modifier in rate.modifiers]
        differ = [values.ndim for modifier in every for values in modifier.numbers().values()]
        differ += [decay.ndim for rate in rates for _ in rate.of_kind(OnTotalDiversity) if decay is not None]
        differ += [spreads_of(rate, slice(0, 1)).vary for rate in rates]
        differ += [len(history) > 1 or len(self.trees) > 1 for history in self.histories]
        self._is_shared = not any(differ)
        self._epochs = epoch_count(rates, ()) if any(rate.of_kind(OnTime) for rate in rates) else 0
        self._is_uncut = False
        self._same_caps = not any(rate.of_kind(OnTotalDiversity) for rate in rates[1:])

    def _check_parent_run(self, parent_run: OnTrees[Any]) -> None:
        """Genomes and a trait never take turns unasked, since the trait may have driven those genomes."""
        is_free = len(parent_run) == 1 and not parent_run.layout["depth"]
        for history in self.histories:
            is_by_tree = len(history) == len(self.trees) > 1 and parent_run in self._aligned
            if not (
                is_free
                or len(history) == 1
                or is_by_tree
                or all(x in self._aligned for x in (history, parent_run))
            ):
                raise ValueError(
                    f"the genomes and the driver have different replicates ({len(parent_run):,} and "
                    f"{len(history):,}); select the same ones of each, or give `replicates` to let them "
                    "take turns"
                )

    def rows_in(self, ensemble: Ensemble[Any], rows: slice) -> np.ndarray:
        """The row of an input that each of some replicates has."""
        if any(ensemble is each for each in self._aligned):
            return np.arange(rows.start, rows.stop)
        return id_array(self.ids[rows]) % len(ensemble)

    def tree_rows(self, rows: slice) -> np.ndarray:
        """The row of the tree of each of some replicates."""
        if self._parent_run is None:
            return self.rows_in(self.trees, rows)
        return self.trees.rows_with(self._parent_run.tree_ids[self.rows_in(self._parent_run, rows)])

    @property
    def _paired(self) -> list[Ensemble[Any]]:
        """The inputs of which each replicate gets one row."""
        return [self.trees if self._parent_run is None else self._parent_run, *self.histories]

    def of_result(self, stored: bool = False) -> dict[str, Ensemble[Any]]:
        if not stored or len(self.ids) >= len(self._paired[0]):
            return {"trees": self.trees}
        return {"trees": self.trees[np.unique(self.tree_rows(slice(0, len(self.ids))))]}

    def digests(self, count: int) -> dict[str, str]:
        # Evenly spaced ids take the same turns over and over, so one round tells all.
        is_even, found = as_range(self.ids[:count]) is not None, {}
        for index, each in enumerate(self._paired):
            rows = slice(0, min(count, len(each)) if is_even else count)
            name = f"driver {index}" if index else "trees" if self._parent_run is None else "genomes"
            found[name] = content_digest(each, self.rows_in(each, rows)) + f" of {len(each)}" * (
                count > len(each)
            )
            if each is self._parent_run:
                found["trees"] = content_digest(self.trees, self.tree_rows(rows))
        return found

    def rows_in_use(self) -> list[tuple[Ensemble[Any], int]]:
        every = slice(0, len(self.ids))
        return [
            (x, len(x) if len(self.ids) >= len(x) else int(self.rows_in(x, every).max()) + 1)
            for x in self._paired
        ]

    def expect_integrals(self) -> None:
        """Note that the map will be asked for `integrals`, which a lone schedule or driver does not cut."""
        kinds = OnTime, DrivenBy, OnTotalDiversity
        self._is_uncut = sum(len(rate.of_kind(kind)) for rate in self._rates for kind in kinds) == 1

    @cached_property
    def _nodes(self) -> np.ndarray:
        counts = self.trees.event_counts
        tips = np.maximum(counts["speciation"], self.trees.n_extant + counts["extinction"])
        return np.maximum(1.0 + counts["speciation"] + tips, 1)

    def trimmed(self, rows: slice, budget: float, own: Any = 0) -> tuple[slice, int]:
        """As many of the first rows as the budget allows, at least one, and about what they cost.

        `own` is what each costs besides its segments.
        """
        nodes, maps = self._nodes[self.tree_rows(rows)], len(self.trees) if self._is_shared else None
        segments = nodes * (1 + self._epochs // 8)
        for history in self.histories:
            for counts in history.event_counts.values():
                segments += counts[self.rows_in(history, rows)].clip(0)
        segments[1:maps] *= _MAP_COST
        if self._is_uncut and maps:
            segments[maps:] = nodes[maps:]
        costs = np.cumsum(segments + own)
        count = max(1, int(np.searchsorted(costs, budget)))
        return slice(rows.start, rows.start + count), int(costs[count - 1])

    def _history(self, driver: Any, rows: slice) -> DriverHistory:
        part = driver.take(self.rows_in(driver, rows)[: 1 if len(driver) == 1 else None])
        wanted = self.trees.replicate_ids[self.tree_rows(rows)]
        is_known = driver.given_trees is self.trees and (part.columns["tree"] == wanted).all()
        return DriverHistory(part, None if is_known else driver.trees_of(part))

    def _terms(self, rate: Rate, rows: slice) -> RateModifiers:
        driven = tuple(
            (self._sources.index(each.source), each.factors(each.source.states, rows))
            for each in rate.of_kind(DrivenBy)
        )
        caps = tuple(rows_of(each.cap, rows) for each in rate.of_kind(OnTotalDiversity))
        return RateModifiers(caps, spreads_of(rate, rows), driven)

    def map_inputs(self, rows: slice, seed: int, level: int, capacity: int | None) -> MapInputs:
        """What the rate map of some rows is made from."""
        return MapInputs(
            *_distinct(self.trees, self.tree_rows(rows)),
            Address(seed, level, self.ids[rows], capacity),
            tuple(self._terms(rate, rows) for rate in self._rates),
            merge_epochs(self._rates, (), rows) if self._epochs else None,
            tuple(
                _clade_states(each) if isinstance(each, Clade) else self._history(each, rows)
                for each in self._drivers
            ),
            self._is_shared,
            self._same_caps,
            None
            if self._parent_run is None
            else _distinct(self._parent_run, self.rows_in(self._parent_run, rows)),
        )
