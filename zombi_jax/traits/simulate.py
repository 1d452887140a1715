"""The public calls of the trait level, and the simulators of continuous, threshold and Mk traits."""

from collections.abc import Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from zombi_jax.columns.scores import Cells, ScoredRate, ScoredRates
from zombi_jax.engine.random import Level
from zombi_jax.errors import ParameterError
from zombi_jax.fixed_tree.pairing import Pairing, diffusions_in
from zombi_jax.fixed_tree.simulator import BranchSimulator, ChunkFunction
from zombi_jax.inputs import checks
from zombi_jax.inputs.checks import columns_of, first_failure, rows_of, show
from zombi_jax.inputs.traced import assigned, namespace
from zombi_jax.models import ContinuousTrait, DependentTraits, DiscreteTrait, Options, public_call
from zombi_jax.rates.curves import TimeCurve, smooth_modifiers
from zombi_jax.rates.drivers import state_index, states_of
from zombi_jax.rates.exponential import TERMS
from zombi_jax.rates.factors import spreads_of, without_spreads
from zombi_jax.rates.modifiers import OnTotalDiversity
from zombi_jax.rates.rate import Rate, RateLike
from zombi_jax.rates.switching import Switching, checked_states, checked_thresholds
from zombi_jax.run.simulate import simulate
from zombi_jax.run.simulator import simulator_for
from zombi_jax.species import SpeciesTree, SpeciesTrees
from zombi_jax.traits import pull_matrix
from zombi_jax.traits.chunk import MkHistory, diffuse, draw_endpoints, threshold_states
from zombi_jax.traits.diffusion import DiffusionParams
from zombi_jax.traits.paths import why_no_path, with_path
from zombi_jax.traits.result import Traits

MAX_TRAITS = 1000
_ROUNDING = 1e-12
_MATRIX_COST = 10  # the steps that a segment's law is worth in time and memory, for each entry of the pull


def _number(keyword: str, value: PyTree) -> np.ndarray:
    """The value that was given for `keyword`, or an error if it is a dict."""
    if isinstance(value, Mapping):
        raise ParameterError(f"{keyword} has a dict where a number is needed", keyword)
    return value


class ContinuousSimulator(BranchSimulator):
    """The simulator of one continuous trait, or of several if `start` or the rate is a dict.

    Attributes:
        table: The rate, with any entries by trait.
        names: The names of the traits, or an empty list if there is one unnamed trait.
        columns: For each trait, the column of the rate map that has its factors.
        refusal: Why its path between the nodes cannot be drawn, or None if it can.
    """

    model: ContinuousTrait
    result = Traits
    level = Level.CONTINUOUS

    def __init__(self, model: ContinuousTrait, options: Options, source: object = None) -> None:
        super().__init__(model, options, source)
        self.table, keyword = model.rate, model.rate.keyword
        # Random factors are drawn on the way, unless they are to be recorded from the rate map.
        self._draws_factors = model.record != "path"
        common = without_spreads(self.table.common) if self._draws_factors else self.table.common
        self.rates = [common, *self.table.rates[1:]]
        if self.table.matrix is not None:
            reason = f"{keyword} cannot be a matrix; for several traits give a dict, and `correlation`"
            raise ParameterError(reason, keyword)
        self.names = list(model.start if isinstance(model.start, Mapping) else self.table.entries)
        if not all(isinstance(name, str) and name for name in self.names):
            raise TypeError(f"the names of traits must be text, not {self.names!r:.80}")
        if len(self.names) > MAX_TRAITS:
            raise ValueError(f"{len(self.names):,} traits are more than the limit of {MAX_TRAITS:,}")
        self.label, self.refusal = model.stream_label(self.names), why_no_path(model, bool(self.names))
        if model.record == "path" and self.refusal:
            raise ParameterError(
                f"record='path' is for the path between the nodes, but {self.refusal}", "record"
            )
        self.columns = [self.table.column(name) for name in self.names] or [0]
        bases = {name: rate.base for name, rate in self.table.entries.items()}
        self._bases = self._numbers_by_trait(keyword, bases or np.ones(()))
        self._start = self._numbers_by_trait("start", model.start)
        self._jumps = self._numbers_by_trait("at_speciation", model.at_speciation)
        self._optima = self._optima_by_regime()
        self._trend = self._numbers_by_trait("trend", model.trend)
        self._mixing = self._correlation_root()
        self._pull, self._pull_shape = self._pulls()
        self.decay = self._pull[0] if self._pull and not self._pull_shape else None
        self.record_bytes = 8 * len(self._start)
        self.row_bytes = self.record_bytes * (3 + len(self._optima) + len(self._start)) + 8 * len(self._pull)

    def _by_trait(self, keyword: str, value: PyTree) -> list[PyTree]:
        """The value of each trait, from a dict by trait or from one value for all."""
        if not isinstance(value, Mapping):
            return [value] * max(1, len(self.names))
        if set(value) != set(self.names) or not value:
            wanted = f"a value for each of {self.names!r:.200}" if self.names else "one number"
            raise ParameterError(f"{keyword} needs {wanted}, but has {list(value)!r:.200}", keyword)
        return [value[name] for name in self.names]

    def _numbers_by_trait(self, keyword: str, value: PyTree) -> list[np.ndarray]:
        """As `_by_trait`, for a keyword that takes numbers. The list is empty if it was not given."""
        return [] if value is None else [_number(keyword, each) for each in self._by_trait(keyword, value)]

    def _pulls(self) -> tuple[list[np.ndarray], tuple[int, ...]]:
        """The entries of the pull, and their shape: one number, one for each trait, or a matrix.

        Correlated traits need a matrix if their pulls differ, since their covariance then fades at the sum
        of two pulls.
        """
        pull, size = self.model.pull, len(self.names)
        if not isinstance(pull, Mapping):
            return [] if pull is None else [pull], ()
        if not self.names:
            reason = (
                "pull is the same in all regimes; a dict is for several traits, which start or rate names"
            )
            raise ParameterError(reason, "pull")
        if not any(isinstance(key, tuple) for key in pull):
            by_trait = self._numbers_by_trait("pull", pull)
            if self._mixing is None:
                return by_trait, (size,)
        if size > pull_matrix.MAX_TRAITS:
            raise ParameterError(
                f"a matrix of pulls, or a pull for each of some correlated traits, takes at most "
                f"{pull_matrix.MAX_TRAITS} traits, not {size:,}",
                "pull",
            )
        if self.rates[0].of_kind(TimeCurve) or any(map(smooth_modifiers, self.rates[1:])):
            raise ParameterError(
                "under a matrix of pulls, or a pull for each of some correlated traits, the covariance has a "
                "closed form only for an Exponential that all traits share, and for no curve of time",
                "pull",
            )
        cells: dict[object, np.ndarray] = {}
        for key, value in pull.items():
            pair = key if isinstance(key, tuple) else (key, key)
            if len(pair) != 2 or not set(pair) <= set(self.names):
                reason = f"pull has {key!r:.80}, which is not one or two of the traits {self.names!r:.200}"
                raise ParameterError(reason, "pull")
            if pair in cells:
                raise ParameterError(f"pull has the entry {pair!r} twice", "pull")
            cells[pair] = _number("pull", value)
        return [cells.get(pair, np.zeros(())) for pair in product(self.names, repeat=2)], (size, size)

    def _optima_by_regime(self) -> list[list[np.ndarray]]:
        """For each regime, the optimum of each trait. Without regimes there is one."""
        optima, regimes = self.model.reverts_to, self.model.regimes
        if optima is None:
            return []
        if regimes is None:
            if isinstance(optima, Mapping) and not self.names:
                reason = "reverts_to has an optimum for each state, so it needs `regimes`"
                raise ParameterError(reason, "reverts_to")
            return [self._numbers_by_trait("reverts_to", optima)]
        states, self.regimes, by_trait = states_of(regimes, "regimes"), [regimes], []
        is_by_trait = self.names and isinstance(optima, Mapping) and set(optima) == set(self.names)
        for by_state in self._by_trait("reverts_to", optima) if is_by_trait else [optima] * len(self.columns):
            if not isinstance(by_state, Mapping):
                reason = "with regimes, reverts_to must be a dict with an optimum for each state"
                raise ParameterError(reason, "reverts_to")
            found = {state_index(states, state, "reverts_to"): value for state, value in by_state.items()}
            if missing := [state for index, state in enumerate(states) if index not in found]:
                raise ParameterError(f"reverts_to has no optimum for the state {missing[0]!r}", "reverts_to")
            by_trait.append([_number("reverts_to", found[index]) for index in range(len(states))])
        return [list(row) for row in zip(*by_trait, strict=True)]

    def _correlation_root(self) -> np.ndarray | None:
        """The square root of the correlation matrix, with a row for each replicate or one for all."""
        if (pairs := self.model.correlation) is None:
            return None
        if len(self.names) < 2:
            reason = f"correlation needs two or more traits: give start or {self.table.keyword} as a dict"
            raise ParameterError(reason, "correlation")
        arrays = checks.common_length(self.model.numbers())
        differ = arrays is not None and any(values.ndim for values in pairs.values())
        matrices = np.tile(np.eye(len(self.names)), (arrays[1] if arrays and differ else 1, 1, 1))
        for pair, values in pairs.items():
            if not set(pair) <= set(self.names):
                reason = f"correlation has {pair!r}, which is not two of the traits {self.names!r:.200}"
                raise ParameterError(reason, "correlation")
            first, second = map(self.names.index, pair)
            matrices = assigned(matrices, np.s_[:, [first, second], [second, first]], values[..., None])
        xp = namespace(matrices)
        scales, axes = xp.linalg.eigh(matrices)
        possible = scales[:, 0] > -_ROUNDING * len(self.names)
        if failure := first_failure(possible if differ else possible[0]):
            reason = f"the correlations contradict each other{failure[1]}: no traits can have them all"
            raise ParameterError(reason, "correlation", failure[0])
        return (axes * xp.sqrt(xp.where(scales > _ROUNDING, scales, 0))[:, None, :]) @ axes.swapaxes(1, 2)

    def layout(self) -> dict[str, Any]:
        numbers = {name: None if x.ndim else float(x) for name, x in self.numbers().items()}
        path = self.refusal or {"label": self.label, "numbers": numbers}
        return {"names": self.names or None, "states": None, "history": False, "path": path}

    def prepare(self, pairing: Pairing) -> float:
        if self._draws_factors and self.params(slice(0, 1)).reads_integrals(self.columns):
            pairing.expect_integrals()
        return 0

    def costs(self, pairing: Pairing, rows: slice) -> float | np.ndarray:
        if not self._pull_shape:
            return 0
        nodes = pairing.trees.node_estimates[pairing.tree_rows(rows)]
        is_cut = any(rate.of_kind(OnTotalDiversity) for rate in self.rates)
        segments = nodes * np.maximum(nodes / 4, 1) if is_cut else nodes
        has_one_map = len(pairing.trees) == 1 and not self.varying()
        has_one_map &= all(len(history) == 1 for history in pairing.histories)
        return segments * (1 if has_one_map else _MATRIX_COST * len(self._pull))

    def params(self, rows: slice) -> DiffusionParams:
        """The parameters of some rows. Each array has a row for every replicate, or one for all."""
        optima = [columns_of(by_trait, rows) for by_trait in self._optima]
        sqrt = namespace(*self.numbers().values()).sqrt
        return DiffusionParams(
            start=columns_of(self._start, rows),
            deviation=sqrt(columns_of(self._bases, rows))
            * sqrt(rows_of(self.table.common.base, rows))[:, None],
            jump=sqrt(columns_of(self._jumps, rows)) if self._jumps else None,
            mixing=self._mixing if self._mixing is None or len(self._mixing) == 1 else self._mixing[rows],
            pull=columns_of(self._pull, rows).reshape(-1, *self._pull_shape) if self._pull else None,
            optima=checks.side_by_side(optima, axis=1) if optima else None,
            trend=columns_of(self._trend, rows) if self._trend else None,
        )

    def chunk_function(self, rows: slice) -> ChunkFunction:
        numbers = self.params(rows)
        spreads = spreads_of(self.table.common if self._draws_factors else Rate(np.ones(())), rows)
        function = partial(diffuse, numbers, spreads, self.columns, bool(self.regimes), bool(self.names))
        if self.model.record == "nodes":
            return function
        return partial(with_path, numbers.optima if self.regimes else None, function)


class ThresholdSimulator(ContinuousSimulator):
    """The simulator of a threshold trait: a hidden Brownian motion, the liability, cut into states."""

    level = Level.THRESHOLD

    def __init__(self, model: DiscreteTrait, options: Options, source: object = None) -> None:
        super().__init__(model.liabilities(), options, source)
        self.states, self._discrete = checked_states(model.states), model
        self._cuts = checked_thresholds(self.states, model.threshold)
        self.label = model.stream_label([*self.states, *self.names])

    def numbers(self) -> dict[str, np.ndarray]:
        return super().numbers() | ({"threshold": self._cuts} if self._cuts.ndim == 2 else {})

    def text(self) -> dict[str, str]:
        cuts = str(self._cuts.tolist()) if self._cuts.ndim == 1 else show(self._cuts)
        checked = {"states": repr(self.states), "start": super().text()["start"], "threshold": cuts}
        return self._discrete.text() | checked

    def identity(self) -> Mapping[str, object]:
        checked = {"states": self.states, "start": self.model.start, "threshold": self._cuts}
        return self._discrete.given | checked

    def layout(self) -> dict[str, Any]:
        return {"names": self.names or None, "states": self.states, "history": False}

    def chunk_function(self, rows: slice) -> ChunkFunction:
        cuts = self._cuts[None] if self._cuts.ndim == 1 else self._cuts[rows]
        return partial(threshold_states, cuts, super().chunk_function(rows))


class MkSimulator(BranchSimulator):
    """The simulator of an Mk trait: a discrete trait that switches between its states at given rates.

    Without `keeps_switches`, a history is drawn with the same events, but only its states at the nodes are
    kept.
    """

    model: DiscreteTrait
    result = Traits
    level = Level.DISCRETE

    def __init__(
        self,
        model: DiscreteTrait | DependentTraits,
        options: Options,
        source: object = None,
        keeps_switches: bool = True,
    ) -> None:
        super().__init__(model, options, source)
        self.trait = trait = self._switching()
        self.table, self._keeps_switches = trait.table, keeps_switches and model.record == "history"
        self.label = self._label()
        # Where modifiers differ between the rates, no one matrix has the exponential of every segment.
        # Under a diffusion, the exposure of a segment has no exact draw.
        self._has_closed_form = not self.table.modified and not diffusions_in(self.table.rates)
        self._is_closed = model.record == "nodes" and self._has_closed_form
        # With more than two states, the size of the transition tables depends on the largest random factor,
        # so the factors must be in the rate map and cannot be drawn on the way.
        self._draws_factors = self._is_closed and len(trait.states) == 2
        self.rates = [without_spreads(self.table.common)] if self._draws_factors else self.table.rates
        self._settings = model.max_events, options.on_limit, model.trace, model.scores
        self.record_bytes = 48 + 8 * len(trait.states) if model.trace else 16 if self._is_closed else 11
        self.row_bytes = 8 * (trait.cells * (TERMS + 64) if trait.has_own_matrices else len(trait.states))

    def _switching(self) -> Switching:
        return Switching(self.model.states, self.model.switch, self.model.start, self.model.at_speciation)

    def _label(self) -> int:
        return self.model.stream_label(self.trait.states)

    def numbers(self) -> dict[str, np.ndarray]:
        return self.trait.numbers()

    def scored_rates(self) -> ScoredRates:
        pairs = self.trait.scored_pairs(lambda source, target: Cells((target,), (source,)))
        return {"switch": ScoredRate(self.table.common.base, (Cells(None),))} | pairs

    def text(self) -> dict[str, str]:
        return self.model.text() | self.trait.text()

    def identity(self) -> Mapping[str, object]:
        return self.model.given | self.trait.identity()

    def layout(self) -> dict[str, Any]:
        return self.trait.layout(self._keeps_switches) | {"channels": [f"to {x}" for x in self.trait.states]}

    def prepare(self, pairing: Pairing) -> float:
        if self._is_closed:
            pairing.expect_integrals()
        return 0

    def chunk_function(self, rows: slice) -> ChunkFunction:
        if self._is_closed:
            spreads = spreads_of(self.table.common, rows) if self._draws_factors else None
            return partial(draw_endpoints, self.trait.params(rows), spreads)
        return MkHistory(
            self.trait.params(rows), *self._settings, self._keeps_switches, self._has_closed_form
        )


@public_call(ContinuousTrait)
def simulate_continuous(trees: SpeciesTrees | SpeciesTree, **keywords: Any) -> Traits:
    """Simulate a continuous trait along trees: Brownian motion, or an Ornstein-Uhlenbeck process.

    Any number of the model may be an array with one value for each replicate. The result is an ensemble of
    `Traits`, by default with one replicate for each tree.

    Args:
        trees: One tree, or an ensemble. The trait runs on the complete trees, stems included.

    Example:
        >>> from zombi_jax.species import simulate_species_tree
        >>> simulate_continuous(simulate_species_tree(1.0, n_extant=5), replicates=3).tip_values.shape
        (3, 5)
    """
    return simulate(ContinuousTrait, keywords, trees)


def continuous(
    *,
    rate: RateLike = 1.0,
    start: ArrayLike = 0.0,
    trend: ArrayLike | None = None,
    reverts_to: ArrayLike | None = None,
    pull: ArrayLike | None = None,
    at_speciation: ArrayLike | None = None,
) -> ContinuousTrait:
    """Describe a continuous trait that evolves together with its tree, for `joint.simulate_joint`.

    Args:
        rate: The variance of the change per unit of time.
        start: The value at time 0.
        trend: The mean change per unit of time.
        reverts_to, pull: The optimum of an Ornstein-Uhlenbeck process, and the strength of the pull to it.
        at_speciation: The variance of a jump that each daughter lineage makes at speciation.
    """
    return ContinuousTrait.of(
        rate=rate, start=start, trend=trend, reverts_to=reverts_to, pull=pull, at_speciation=at_speciation
    )


@public_call(DiscreteTrait)
def simulate_discrete(trees: SpeciesTrees | SpeciesTree, **keywords: Any) -> Traits:
    """Simulate a discrete trait along trees.

    Give `switch` for an Mk model, in which the trait switches between its states at given rates. Give
    `liability` and `threshold` for a threshold model, in which a hidden Brownian motion decides the state.
    The result is an ensemble of `Traits`, by default with one replicate for each tree.

    Args:
        trees: One tree, or an ensemble. The trait runs on the complete trees, stems included.

    Example:
        >>> from zombi_jax.species import parse_trees
        >>> tree = parse_trees("((a:1,b:1):1,c:2);")
        >>> simulate_discrete(tree, states=["wet", "dry"], switch=0.5, replicates=4).tip_values.shape
        (4, 3)
    """
    return simulate(DiscreteTrait, keywords, trees)


simulator_for.register(ContinuousTrait, ContinuousSimulator)


@simulator_for.register(DiscreteTrait)
def _discrete(model: DiscreteTrait, options: Options, source: object = None) -> BranchSimulator:
    return (MkSimulator if model.liability is None else ThresholdSimulator)(model, options, source)
