"""The models of continuous and discrete traits, which evolve along given trees."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sized
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from zombi_jax.errors import MAX_EVENTS, ParameterError, nearest
from zombi_jax.inputs import bounds
from zombi_jax.models.fields import (
    REQUIRED,
    Model,
    ParameterSpec,
    parameter,
    scores_parameter,
    trace_parameter,
)
from zombi_jax.models.kinds import (
    BRANCH_MODIFIERS,
    CURVES,
    Checked,
    Choice,
    Kind,
    Limit,
    Number,
    NumberByName,
    RateByName,
    Spelling,
)

if TYPE_CHECKING:
    import numpy as np

    from zombi_jax.rates.switching import Switching
    from zombi_jax.rates.table import RateTable

    # One number for all traits, or a dict by trait or by state. With both, the dict holds dicts.
    ByName: TypeAlias = "np.ndarray | dict[str | int, ByName]"

UNNAMED = "trait"  # what flags and model files call a trait that has no name
_RATES = RateByName(("PerLineage",), (*BRANCH_MODIFIERS, *CURVES))


class _Name(Kind):
    """The name of a trait. The word "trait" stands for no name."""

    spelling = Spelling.WORD
    placeholder = "NAME"
    accepts = "str"

    def checked(self, name: str, value: object) -> str | None:
        if not isinstance(value, str) or not value:
            raise TypeError(f"the name of a trait must be text, not {value!r:.80}")
        return None if value == UNNAMED else value


def trait_folder(name: str | None) -> str:
    """The folder in which a command or a study stores the trait with this name."""
    if name is not None and not re.fullmatch(r"\w[\w.-]*", name):
        raise ValueError(f"the name of a trait may have letters, digits, '_', '.' and '-', unlike {name!r}")
    return "traits" if name in (None, UNNAMED) else f"traits_{name}"


class _Correlations(NumberByName):
    """A dict with the correlation of each of some pairs of traits."""

    accepts = "Mapping[tuple[str, str], ArrayLike]"

    def checked(self, name: str, value: object) -> Checked:
        from zombi_jax.inputs.checks import as_pairs, checked
        from zombi_jax.inputs.labels import as_pair_dict

        found: dict[tuple[str, str], np.ndarray] = {}
        for pair, each in as_pairs(name, as_pair_dict(name, value), "two names, correlation"):
            if not isinstance(pair, tuple | list) or len(pair) != 2 or pair[0] == pair[1]:
                raise ValueError(f"correlation has {pair!r}, which is not two of the traits")
            first, second = pair
            if (first, second) in found or (second, first) in found:
                raise ValueError(f"correlation has the pair {pair!r} twice")
            found[first, second] = checked(f"{name}.{first}.{second}", each, self.bounds)
        return found


_CORRELATIONS = _Correlations(bounds.Bounds("from -1 to 1", lambda x: abs(x) <= 1), "PAIRS")


class _Pull(NumberByName):
    """One pull for all traits, a dict with one for each, or a dict with entries of a matrix."""

    accepts = "ArrayLike | Mapping[str | tuple[str, str], ArrayLike]"

    def checked(self, name: str, value: object) -> Checked:
        if not isinstance(value, Mapping):
            return super().checked(name, value)
        is_matrix = any(isinstance(key, tuple) for key in value)
        return NumberByName(bounds.FINITE if is_matrix else bounds.NON_NEGATIVE).checked(name, value)


@dataclass(frozen=True, kw_only=True, eq=False)
class TraitModel(Model):
    """The base class of trait models. It adds the name, which gives each trait random numbers of its own."""

    level = "traits"

    name: str | None = parameter(
        None,
        _Name(),
        "The name of the trait. Traits with different names are independent even under the same seed. "
        "Without a name, the names of its states or the keys of its dicts serve that purpose.",
    )

    def stream_label(self, parts: Collection[object] = ()) -> int:
        """A 64-bit number that selects the trait's random stream, together with the seed.

        It is a hash of the trait's name. For a trait without a name it is a hash of `parts`, which are its
        states or the keys of its dicts, and it is 0 if there are none.
        """
        words = [self.name] if self.name else list(map(str, parts))
        return int.from_bytes(blake2b(repr(words).encode(), digest_size=8).digest(), "little") if words else 0


@dataclass(frozen=True, kw_only=True, eq=False)
class ContinuousTrait(TraitModel):
    """Brownian motion or an Ornstein-Uhlenbeck process, of one trait or of several that are correlated."""

    variant = "continuous"

    rate: RateTable = parameter(
        1.0,
        _RATES,
        "The variance of the change per unit of time. For several traits, a dict with one for each.",
        always_shown=True,
    )
    start: ByName = parameter(
        0.0,
        NumberByName(bounds.FINITE),
        "The value at time 0. For several traits, a dict with one for each.",
        always_shown=True,
    )
    trend: ByName | None = parameter(
        None,
        NumberByName(bounds.FINITE),
        "The mean change per unit of time, which the modifiers of `rate` do not scale.",
    )
    reverts_to: ByName | None = parameter(
        None,
        NumberByName(bounds.FINITE),
        "The optimum of an Ornstein-Uhlenbeck process. With regimes, a dict with the optimum in each state.",
    )
    pull: ByName | None = parameter(
        None,
        _Pull(bounds.POSITIVE),
        "The strength of the pull towards the optimum, often called alpha. For several traits it may be a "
        "dict with one for each, or with the entries of a matrix, as in {('a', 'a'): 1, ('a', 'b'): -0.5}.",
    )
    correlation: dict[tuple[str, str], np.ndarray] | None = parameter(
        None,
        _CORRELATIONS,
        "The correlation between the changes of two traits, as in {('size', 'speed'): 0.6}.",
    )
    at_speciation: ByName | None = parameter(
        None,
        NumberByName(bounds.NON_NEGATIVE),
        "The variance of a jump that each daughter lineage makes at speciation.",
    )
    regimes: Checked = parameter(
        None,
        Kind(spelling=Spelling.DRIVER, placeholder="TRAIT", accepts="Traits | Trait | Clade"),
        "A discrete trait or a Clade({...}), whose state on a branch selects the optimum there.",
    )
    record: str = parameter(
        "nodes",
        Choice("nodes", "path"),
        "Keep the values at the nodes (nodes), or also the regimes, drivers and random factors along the "
        "branches (path). A trait that has any of those needs them to drive a rate.",
    )

    @classmethod
    def of(cls, **keywords: object) -> Self:
        from zombi_jax.inputs.labels import as_dict

        # The labels of a pandas Series may be traits or replicates. With regimes they can only be states.
        by_state = (
            {} if keywords.get("regimes") is None else {"reverts_to": as_dict(keywords.get("reverts_to"))}
        )
        return super().of(**keywords | by_state)

    def completed(self) -> Self:
        if (self.pull is None) != (self.reverts_to is None) or (
            self.regimes is not None and self.pull is None
        ):
            raise ValueError("the Ornstein-Uhlenbeck process needs both reverts_to and pull")
        return self

    def text(self) -> dict[str, str]:
        if self.regimes is None:
            return super().text()
        return replace(self, regimes=None).text() | {"regimes": repr(self.regimes.states)}


@dataclass(frozen=True, kw_only=True, eq=False)
class DiscreteTrait(TraitModel):
    """An Mk trait if `switch` is given, or a threshold trait if `liability` and `threshold` are.

    `switch`, `start` and `threshold` can be checked only against the states, which the simulator does.
    """

    variant, chosen_by = "discrete", ("states", "switch", "liability", "threshold")

    states: Checked = parameter(
        REQUIRED,
        Kind(spelling=Spelling.STATES, placeholder="A,B", accepts="StatesLike"),
        "The names of the states, or their number.",
    )
    switch: Checked = parameter(
        None,
        Kind(placeholder="RATE", accepts="RatesLike"),
        "The rates of an Mk trait: one rate for all changes of state, a dict such as {'land->water': 0.1}, "
        "or a matrix. Any of them may be multiplied by modifiers.",
    )
    start: Checked = parameter(
        None,
        Kind(spelling=Spelling.STATE, placeholder="STATE", accepts="StartLike"),
        "The state at time 0: a state, or one for each replicate; uniform, which is the default; stationary; "
        "or a dict of probabilities. For a threshold trait it is the liability at time 0.",
    )
    at_speciation: np.ndarray | None = parameter(
        None,
        Number(bounds.FRACTION, placeholder="P"),
        "The chance that a daughter lineage changes state at speciation.",
    )
    record: str = parameter(
        "history",
        Choice("history", "nodes"),
        "Keep every change of state (history), or only the states at the nodes (nodes).",
    )
    liability: RateTable | None = parameter(
        None,
        _RATES,
        "For a threshold trait, the rate of the hidden Brownian motion that decides its state. "
        "A dict, with correlation, gives several traits.",
    )
    threshold: Checked = parameter(
        None,
        Kind(placeholder="CUTS", accepts="ArrayLike"),
        "The liabilities at which one state gives way to the next, in increasing order: [0, 1.5].",
    )
    correlation: dict[tuple[str, str], np.ndarray] | None = parameter(
        None,
        _CORRELATIONS,
        "The correlation between the changes of two liabilities, as in {('size', 'speed'): 0.6}.",
    )
    trace: bool = trace_parameter()
    scores: bool = scores_parameter()
    max_events: int = parameter(
        MAX_EVENTS,
        Limit(),
        "The limit on the steps of a history: its changes of state and its branch segments.",
    )

    @property
    def step_cost(self) -> float:
        count = len(self.states) if isinstance(self.states, Sized) else self.states
        return int(count) / 500 if isinstance(count, Integral) else 1

    def completed(self) -> Self:
        if self.liability is None and self.threshold is None:
            if self.switch is None or self.correlation is not None:
                raise ValueError(
                    "a discrete trait needs switch, or liability and threshold; correlation goes with those"
                )
            _check_steps(self)
            return self
        if clashes := [name for name in ("switch", "at_speciation", "trace", "scores") if name in self.given]:
            reason = f"{clashes[0]} is for an Mk trait, and does not go with liability and threshold"
            raise ParameterError(reason, clashes[0])
        if self.liability is None or self.threshold is None:
            raise ValueError("the threshold model needs both liability and threshold")
        return self

    def liabilities(self) -> ContinuousTrait:
        """The hidden Brownian motion of a threshold trait, as a model of its own."""
        assert self.liability is not None
        return replace(
            ContinuousTrait.of(start=self.start), rate=self.liability, correlation=self.correlation
        )

    @classmethod
    def entries(cls, given: Collection[str] = ()) -> dict[str, ParameterSpec]:
        first = {"start": ContinuousTrait.parameters()["start"]} if "liability" in given else {}
        return super().entries() | first


def _check_steps(model: DiscreteTrait | DependentTraits) -> None:
    """Refuse what needs the steps of a history, if only the nodes are drawn."""
    for name in "trace", "scores":
        if name in model.given and model.record == "nodes":
            raise ParameterError(f"{name}=True needs record='history'", name)


class _Traits(Kind):
    """A dict with two or more discrete traits by name, as `traits.discrete` makes them."""

    spelling = Spelling.TRAITS
    placeholder = "TRAITS"
    accepts = "Mapping[str, Switching]"

    def checked(self, name: str, value: object) -> dict[str, Switching]:
        from zombi_jax.rates.switching import MAX_STATES, Switching

        if not isinstance(value, Mapping) or len(value) < 2:
            raise TypeError(f"{name} must be a dict with two or more traits by name, not {value!r:.80}")
        for key, trait in value.items():
            if _Name().checked(name, key) is None:
                raise ValueError(f"the word {UNNAMED!r} stands for no name, and these traits need names")
            trait_folder(key)
            if isinstance(trait, ContinuousTrait):
                raise TypeError(
                    f"{key!r} is continuous, but only discrete traits can drive each other; for continuous "
                    "traits that do, give simulate_continuous a matrix as its pull"
                )
            if not isinstance(trait, Switching):
                raise TypeError(f"{key!r} must come from traits.discrete(...), not {trait!r:.80}")
        if (count := math.prod(len(trait.states) for trait in value.values())) > MAX_STATES:
            raise ValueError(
                f"the traits' states have {count:,} combinations, and the limit is {MAX_STATES:,}"
            )
        return dict(value)


def _as_for_discrete(name: str) -> Any:
    """Declare a field as `DiscreteTrait` does."""
    return field(metadata={"parameter": DiscreteTrait.parameters()[name]})


@dataclass(frozen=True, kw_only=True, eq=False)
class DependentTraits(TraitModel):
    """Discrete traits whose switches depend on each other's states (Pagel's dependent model)."""

    variant, chosen_by = "dependent", ("traits",)

    traits: dict[str, Switching] = parameter(
        REQUIRED,
        _Traits(),
        "Discrete traits that drive each other, by name: {'a': discrete(states=2, "
        "switch=DrivenBy('traits:b', {1: 3})), 'b': discrete(...)}.",
    )
    name: str | None = parameter(
        None, _Name(), "Keep only the trait with this name. By default all are kept."
    )
    record: str = _as_for_discrete("record")
    trace: bool = trace_parameter()
    scores: bool = scores_parameter()
    max_events: int = _as_for_discrete("max_events")

    @property
    def step_cost(self) -> float:
        return math.prod(len(trait.states) for trait in self.traits.values()) / 500

    def completed(self) -> Self:
        if self.name not in (None, *self.traits):
            raise ParameterError(nearest(str(self.name), self.traits, "trait"), "name")
        _check_steps(self)
        return self
