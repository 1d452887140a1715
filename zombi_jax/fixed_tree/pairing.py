"""Pairs each replicate of a run with its tree, its drivers and its parent run.

An input whose replicate ids are those of the run is *aligned*, and is read row by row. Any other input is
cycled through: the replicate with id `i` gets its row `i % len(input)`.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.columns.fixed import TraitArrays
from zombi_jax.columns.part import Part
from zombi_jax.engine.job import id_array
from zombi_jax.errors import LengthError
from zombi_jax.fixed_tree.result import OnTrees
from zombi_jax.inputs.attempts import real_ids
from zombi_jax.inputs.checks import Ids, as_range, common_length, replicate_ids, rows_of
from zombi_jax.rates.curves import DrivenByCurve, smooth_modifiers
from zombi_jax.rates.drivers import Clade, DrivenBy, is_diffusion, states_of
from zombi_jax.rates.epochs import epoch_count, merge_epochs
from zombi_jax.rates.factors import spreads_of
from zombi_jax.rates.modifiers import OnTime, OnTotalDiversity
from zombi_jax.rates.rate import Rate
from zombi_jax.rates.smooth import smooth_factor
from zombi_jax.results.digests import content_digest
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.run.simulator import Inputs
from zombi_jax.species.result import as_trees
from zombi_jax.trees.branch_process import Address
from zombi_jax.trees.drivers import DriverHistory
from zombi_jax.trees.paths import PathHistory
from zombi_jax.trees.rate_map import CladeStates, MapInputs, RateModifiers

_MAP_COST = 5  # making one segment of the rate map takes about as long as this many steps

Driver = Clade | OnTrees[Any]


def clade_driver(clade: Clade) -> CladeStates:
    """The function that gives each branch its state under a driver that is a set of clades."""
    # Arrow is started here, on the caller's thread. It can crash once the thread that started it has ended,
    # as a worker's does.
    from zombi_jax.io.text import strings
    from zombi_jax.trees.clades import clade_states

    strings(clade.states)
    return partial(clade_states, clade)


def driver_history(driver: OnTrees[Any], part: Part, trees: Part | None) -> DriverHistory:
    """A part of a driving trait, as the rate map reads it. `trees` is as for `DriverHistory`."""
    if not is_diffusion(driver):
        return DriverHistory(part, trees)
    path, streams = driver.layout["path"], len(driver.layout["streams"])
    return PathHistory.of(part, trees, path["numbers"], driver.origin.seed ^ path["label"], streams)


def diffusions_in(rates: Sequence[Rate]) -> bool:
    """Whether a continuous trait drives any of these rates."""
    return any(is_diffusion(each.source) for rate in rates for each in rate.of_kind(DrivenByCurve))


def _distinct(ensemble: Ensemble[Any], rows: np.ndarray) -> tuple[Part, np.ndarray]:
    """The distinct ones among some rows of an ensemble, and the index of each row among them."""
    distinct, own = np.unique(rows, return_inverse=True)
    return ensemble.take(distinct), own


def _path_pieces(path: Mapping[str, Any] | None, nodes: np.ndarray) -> np.ndarray | float:
    """About how many pieces a driver's path has on a branch, given any `path` in its layout."""
    if not isinstance(path, Mapping):
        return 0
    names = " ".join(path["numbers"])
    return 1 + names.count("OnTime") / 16 + ("OnTotalDiversity" in names) * nodes / 4


def _rank_as_lead(ensemble: Ensemble[Any]) -> tuple[int, bool]:
    """The key by which the longest input is chosen to give the run its replicate ids.

    Among inputs of one length, a driver whose ids are not those of its trees wins. Otherwise, runs on
    different shards of that driver would have the same ids, and so the same random numbers.
    """
    ids = ensemble._ids
    return len(ids), not np.array_equal(ids, getattr(ensemble, "tree_ids", ids))


def _ids_of(
    inputs: Sequence[Ensemble[Any]], replicates: int | Ids | None, numbers: Mapping[str, np.ndarray]
) -> Ids:
    """The ids of a run: those asked for, those that arrays of parameters imply, or its longest input's."""
    longest, arrays = max(inputs, key=_rank_as_lead), common_length(numbers)
    if replicates is not None or (len(longest) == 1 and arrays and arrays[1] > 1):
        return replicate_ids(replicates, numbers)
    if arrays and arrays[1] != len(longest):
        nouns = {"species": "trees", "lineages": "trees", "genomes": "genome runs"}
        nouns["coalescent"] = "coalescent runs"
        raise LengthError(
            f"there are {len(longest):,} {nouns.get(longest.level, 'replicates of the driver')}, "
            f"but {arrays[0]} has length {arrays[1]:,}; give one value for each, or ask for "
            f"replicates={arrays[1]}, which take turns on them"
        )
    return longest._ids


class Modifiers:
    """The modifiers of some rates, as the numbers that their rate map is made from.

    Args:
        rates, regimes: As for `Pairing`.

    Attributes:
        sources: The distinct drivers, as the user gave them.
        epochs: The number of epochs that the schedules make, with padding, or 0 if there are none.
    """

    def __init__(self, rates: Sequence[Rate], regimes: Sequence[Driver]) -> None:
        driven = [x for rate in rates for x in rate.modifiers if isinstance(x, DrivenBy | DrivenByCurve)]
        sources = [*regimes, *(each.source for each in driven)]
        if named := [source for source in sources if isinstance(source, str)]:
            raise ValueError(
                f"DrivenBy({named[0]!r}, ...) is for joint runs; on given trees, pass the trait itself"
            )
        self._rates, self.sources = rates, list({id(source): source for source in sources}.values())
        self.epochs = epoch_count(rates, ()) if any(rate.of_kind(OnTime) for rate in rates) else 0

    def _of_rate(self, rate: Rate, rows: slice) -> RateModifiers:
        places = {id(source): place for place, source in enumerate(self.sources)}
        driven = tuple(
            (places[id(each.source)], each.factors(states_of(each.source, "DrivenBy"), rows))
            for each in rate.of_kind(DrivenBy)
        )
        caps = tuple(rows_of(each.cap, rows) for each in rate.of_kind(OnTotalDiversity))
        curves = tuple((places[id(x.source)], x.curve.params(rows)) for x in rate.of_kind(DrivenByCurve))
        return RateModifiers(caps, spreads_of(rate, rows), driven, smooth_factor(rate, rows), curves)

    def map_inputs(self, rows: slice, **others: Any) -> MapInputs:
        """The inputs of the rate map of some rows, given the fields that do not follow from the rates."""
        return MapInputs(
            modifiers=tuple(self._of_rate(rate, rows) for rate in self._rates),
            epochs=merge_epochs(self._rates, (), rows) if self.epochs else None,
            same_caps=not any(rate.of_kind(OnTotalDiversity) for rate in self._rates[1:]),
            **others,
        )


class Pairing(Inputs):
    """The trees, the drivers and the rates of a run, and which of them each replicate gets.

    Args:
        trees: The trees as the user gave them, which are checked here.
        rates: The rates whose modifiers make the rate map. The first multiplies all the others.
        numbers: Every number of the model, by name.
        replicates: The keyword of the call.
        regimes: Drivers whose states the model reads for something other than a rate. They come first among
            the drivers of the rate map.
        decay: The `decay` that the model will pass to `rate_map`, or None.
        parent_run: Genomes that the replicates are paired with in place of trees. Each brings its own tree.

    Attributes:
        ids: The replicate ids of the run.
        histories: The drivers that are traits.
        depth: The length of the longest chain of drivers behind this run.
    """

    def __init__(
        self,
        trees: object,
        rates: Sequence[Rate],
        numbers: Mapping[str, np.ndarray],
        replicates: int | Ids | None,
        regimes: Sequence[Driver] = (),
        decay: np.ndarray | None = None,
        parent_run: OnTrees[Any] | None = None,
    ) -> None:
        self.trees, self._rates, self._parent_run = as_trees(trees), rates, parent_run
        self._modifiers = Modifiers(rates, regimes)
        if any(isinstance(each, TraitArrays) for each in self._modifiers.sources):
            raise TypeError("a trait from zombi_jax.pure can drive only the functions of zombi_jax.pure")
        self._drivers = [x if isinstance(x, Clade) else x.as_ensemble() for x in self._modifiers.sources]
        self.histories = [driver for driver in self._drivers if not isinstance(driver, Clade)]
        if not all(map(len, self.histories)):
            raise ValueError("the driving trait has no replicates")
        inputs = [self.trees if parent_run is None else parent_run, *self.histories]
        self.ids = _ids_of(inputs, replicates, numbers)
        self._aligned = [
            each
            for each in inputs
            if len(each) == len(self.ids) and np.array_equal(each._ids, id_array(self.ids))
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
        if decay is not None and any(x.of_kind(OnTotalDiversity) or smooth_modifiers(x) for x in rates):
            differ.append(decay.ndim)
        differ += [spreads_of(rate, slice(0, 1)).vary for rate in rates]
        differ += [len(history) > 1 or len(self.trees) > 1 for history in self.histories]
        self._is_shared = not any(differ)
        smooth = [values for rate in rates for x in smooth_modifiers(rate) for values in x.numbers().values()]
        self._same_smooth = not any(np.ndim(values) for values in (*smooth, decay) if values is not None)
        self._is_uncut = False

    def _check_parent_run(self, parent_run: OnTrees[Any]) -> None:
        """Refuse to cycle through genomes and a trait unasked, since the trait may have driven them."""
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

    def rows_in(self, ensemble: Ensemble[Any], rows: slice) -> Int[np.ndarray, " replicate"]:
        """The row of an input that goes with each of these rows of the run."""
        if any(ensemble is each for each in self._aligned):
            return np.arange(rows.start, rows.stop)
        return real_ids(id_array(self.ids[rows])) % len(ensemble)

    def tree_rows(self, rows: slice) -> Int[np.ndarray, " replicate"]:
        """The row in `trees` that goes with each of these rows of the run."""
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
        # Evenly spaced ids cycle through the same rows again and again, so one cycle is enough to digest.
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
        """Note that the map will be built with `integrals`, so that the cost of a chunk is judged rightly.

        A single schedule or driver then does not cut the branches.
        """
        kinds = OnTime, DrivenBy, OnTotalDiversity
        self._is_uncut = sum(len(rate.of_kind(kind)) for rate in self._rates for kind in kinds) == 1
        self._is_uncut &= not any(rate.of_kind(DrivenByCurve) for rate in self._rates)

    def rows_within_budget(
        self, rows: slice, budget: float, own: float | Float[np.ndarray, " replicate"] = 0
    ) -> tuple[slice, int]:
        """As many of the first rows as a budget of steps allows, but at least one, and about what they cost.

        `own` is the steps that each row takes besides those for its branch segments.
        """
        nodes, maps = (
            self.trees.node_estimates[self.tree_rows(rows)],
            len(self.trees) if self._is_shared else None,
        )
        segments = nodes * (1.0 + self._modifiers.epochs // 8)
        if any(map(smooth_modifiers, self._rates)) and any(x.of_kind(OnTotalDiversity) for x in self._rates):
            segments *= np.maximum(nodes / 4, 1)  # every node then cuts every branch
        for history in self.histories:
            for counts in history.event_counts.values():
                segments += counts[self.rows_in(history, rows)].clip(0)
            segments += nodes * _path_pieces(history.layout.get("path"), nodes)
        segments[1:maps] *= _MAP_COST
        if self._is_uncut and maps:
            segments[maps:] = nodes[maps:]
        costs = np.cumsum(segments + own)
        count = max(1, int(np.searchsorted(costs, budget)))
        return slice(rows.start, rows.start + count), int(costs[count - 1])

    def _history(self, driver: OnTrees[Any], rows: slice) -> DriverHistory:
        part = driver.take(self.rows_in(driver, rows)[: 1 if len(driver) == 1 else None])
        wanted = self.trees._ids[self.tree_rows(rows)]
        is_known = driver.given_trees is self.trees and (part.columns["tree"] == wanted).all()
        return driver_history(driver, part, None if is_known else driver.trees_of(part))

    def map_inputs(self, rows: slice, seed: int, level: int, capacity: int | None) -> MapInputs:
        """What the rate map of some rows is made from. The other arguments are those of `Address`."""
        parent_run, (trees, tree_rows) = self._parent_run, _distinct(self.trees, self.tree_rows(rows))
        return self._modifiers.map_inputs(
            rows,
            trees=trees,
            tree_rows=tree_rows,
            address=Address(seed, level, self.ids[rows], capacity),
            drivers=tuple(
                clade_driver(x) if isinstance(x, Clade) else self._history(x, rows) for x in self._drivers
            ),
            is_shared=self._is_shared,
            same_smooth=self._same_smooth,
            parent_run=None if parent_run is None else _distinct(parent_run, self.rows_in(parent_run, rows)),
        )
