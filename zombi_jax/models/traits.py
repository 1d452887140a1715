"""The models of traits on given trees."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import TYPE_CHECKING, Any, Self

from zombi_jax.errors import MAX_EVENTS, ParameterError
from zombi_jax.inputs import bounds
from zombi_jax.models.fields import REQUIRED, Model, Parameter, parameter, trace_parameter
from zombi_jax.models.kinds import (
    BRANCH_MODIFIERS,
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

    from zombi_jax.rates.table import RateTable

    ByName = np.ndarray | dict[Any, Any]

UNNAMED = "trait"  # what flags and model files call a trait that has no name
_RATES = RateByName(("PerLineage",), BRANCH_MODIFIERS)


class _Name(Kind):
    spelling = Spelling.WORD
    placeholder = "NAME"
    accepts = "str | None"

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
    """A correlation for each of some pairs of traits."""

    accepts = "Mapping | None"

    def checked(self, name: str, value: object) -> Any:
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


@dataclass(frozen=True, kw_only=True, eq=False)
class TraitModel(Model):
    """What the models of traits share: a name, which gives each trait random numbers of its own."""

    level = "traits"

    name: str | None = parameter(
        None,
        _Name(),
        "Traits with different names are independent under one seed. Without a name, the states or the "
        "keys of the dict stand for it.",
    )

    def stream_label(self, parts: Collection[object] = ()) -> int:
        """64 bits that select its random stream. They follow from its name, or else from these `parts`."""
        words = [self.name] if self.name else list(map(str, parts))
        return int.from_bytes(blake2b(repr(words).encode(), digest_size=8).digest(), "little") if words else 0


@dataclass(frozen=True, kw_only=True, eq=False)
class ContinuousTrait(TraitModel):
    """Brownian motion or an Ornstein-Uhlenbeck process, of one trait or of several that are correlated."""

    variant = "continuous"

    rate: RateTable = parameter(
        1.0, _RATES, "The variance per unit of time. A dict has one for each trait.", always_shown=True
    )
    start: ByName = parameter(
        0.0,
        NumberByName(bounds.FINITE),
        "The value at time 0. A dict names several traits.",
        always_shown=True,
    )
    reverts_to: ByName | None = parameter(
        None, NumberByName(bounds.FINITE), "The optimum. With regimes, a dict with each state's optimum."
    )
    pull: ByName | None = parameter(None, NumberByName(bounds.POSITIVE), "The rate of return to the optimum.")
    correlation: dict[tuple[str, str], np.ndarray] | None = parameter(
        None, _CORRELATIONS, "Between the changes of two traits, as in {('size', 'speed'): 0.6}."
    )
    at_speciation: ByName | None = parameter(
        None, NumberByName(bounds.NON_NEGATIVE), "The variance of a jump that each daughter makes."
    )
    regimes: Any = parameter(
        None,
        Kind(spelling=Spelling.DRIVER, placeholder="TRAIT", accepts="Traits | Clade | None"),
        "A discrete trait or a Clade({...}), whose state selects the optimum.",
    )

    @classmethod
    def of(cls, **keywords: object) -> Self:
        from zombi_jax.inputs.labels import as_dict

        # With regimes, the labels of the optima can only be states.
        by_state = (
            {} if keywords.get("regimes") is None else {"reverts_to": as_dict(keywords.get("reverts_to"))}
        )
        return super().of(**keywords | by_state)

    def completed(self) -> Self:
        if (self.pull is None) != (self.reverts_to is None) or (
            self.regimes is not None and self.pull is None
        ):
            raise ValueError("the Ornstein-Uhlenbeck process needs both reverts_to and pull")
        if isinstance(self.pull, Mapping):
            raise ParameterError(
                "pull is the same for all traits and regimes, so it cannot be a dict", "pull"
            )
        return self

    def text(self) -> dict[str, str]:
        if self.regimes is None:
            return super().text()
        return replace(self, regimes=None).text() | {"regimes": repr(self.regimes.states)}


@dataclass(frozen=True, kw_only=True, eq=False)
class DiscreteTrait(TraitModel):
    """An Mk trait, given `switch`, or a threshold trait, given `liability` and `threshold`.

    The level checks `switch`, `start` and `threshold` against the states.
    """

    variant, chosen_by = "discrete", ("states", "switch", "liability", "threshold")

    states: Any = parameter(
        REQUIRED,
        Kind(spelling=Spelling.STATES, placeholder="A,B", accepts="Sequence[str] | int"),
        "The names of the states, or their number.",
    )
    switch: Any = parameter(
        None,
        Kind(placeholder="RATE", accepts="RateLike | Mapping | Matrix"),
        "The rate from each state to each other one; a dict such as {'land->water': 0.1}; or a matrix. Any "
        "of them may be multiplied by modifiers.",
    )
    start: Any = parameter(
        None,
        Kind(spelling=Spelling.STATE, placeholder="STATE", accepts="StartLike"),
        "A state, or one for each replicate; uniform, which is the default; stationary; or a dict of "
        "probabilities. For a threshold trait, the first liability.",
    )
    at_speciation: np.ndarray | None = parameter(
        None, Number(bounds.FRACTION, placeholder="P"), "The chance that a daughter moves to another state."
    )
    record: str = parameter(
        "history", Choice("history", "nodes"), "Keep every switch, or only the states at the nodes."
    )
    liability: RateTable | None = parameter(
        None, _RATES, "The rate of a hidden Brownian motion. A dict, with correlation, gives several traits."
    )
    threshold: Any = parameter(
        None,
        Kind(placeholder="CUTS", accepts="ArrayLike"),
        "The increasing cuts between the states: [0, 1.5].",
    )
    correlation: dict[tuple[str, str], np.ndarray] | None = parameter(
        None, _CORRELATIONS, "Between the changes of two liabilities, as in {('size', 'speed'): 0.6}."
    )
    trace: bool = trace_parameter()
    max_events: int = parameter(MAX_EVENTS, Limit(), "The most switches and branch segments of a history.")

    def completed(self) -> Self:
        if self.liability is None and self.threshold is None:
            if self.switch is None or self.correlation is not None:
                raise ValueError(
                    "a discrete trait needs switch, or liability and threshold; correlation goes with those"
                )
            if self.trace and self.record == "nodes":
                raise ParameterError("trace=True needs record='history'", "trace")
            return self
        if clashes := [name for name in ("switch", "at_speciation", "trace") if name in self.given]:
            reason = f"{clashes[0]} is for an Mk trait, and does not go with liability and threshold"
            raise ParameterError(reason, clashes[0])
        if self.liability is None or self.threshold is None:
            raise ValueError("the threshold model needs both liability and threshold")
        return self

    def liabilities(self) -> ContinuousTrait:
        """The hidden Brownian motion of a threshold trait."""
        assert self.liability is not None
        return replace(
            ContinuousTrait.of(start=self.start), rate=self.liability, correlation=self.correlation
        )

    @classmethod
    def entries(cls, given: Collection[str] = ()) -> dict[str, Parameter]:
        first = {"start": ContinuousTrait.parameters()["start"]} if "liability" in given else {}
        return super().entries() | first
