"""The models of joint runs, in which a tree grows together with what drives its birth and death."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

from zombi_jax.errors import ParameterError
from zombi_jax.models.fields import MODELS, REQUIRED, Model, ParameterSpec, parameter
from zombi_jax.models.kinds import Checked, EventRate, Kind
from zombi_jax.models.species import TIPS, TREE_RATE, BirthDeath
from zombi_jax.models.traits import UNNAMED, ContinuousTrait, DiscreteTrait

if TYPE_CHECKING:
    import numpy as np

    from zombi_jax.rates.live import Links, LiveDriver
    from zombi_jax.rates.rate import Rate
    from zombi_jax.rates.switching import Switching

MAX_JOINT_STATES = 256
_DRIVEN_RATE = EventRate(TREE_RATE.scopes, (*TREE_RATE.modifiers, "DrivenBy", "DrivenByCurve"))

# In Python the trait of a joint run is one object. A command or a model file gives it as these entries, each
# of which stands for a keyword of `traits.discrete` or of `traits.continuous`.
_OF_EITHER = {"trait_start": "start", "at_speciation": "at_speciation"}
DISCRETE_ENTRIES = {"states": "states", "switch": "switch"} | _OF_EITHER
_CONTINUOUS_ENTRIES = {name: name for name in ("rate", "trend", "reverts_to", "pull")} | _OF_EITHER


class _JointTrait(Kind):
    """The trait of a joint run, as `traits.discrete` or `traits.continuous` makes it."""

    accepts = "Switching | ContinuousTrait"

    def checked(self, name: str, value: object) -> Switching | ContinuousTrait:
        from zombi_jax.rates.curves import DrivenByCurve
        from zombi_jax.rates.drivers import DrivenBy
        from zombi_jax.rates.switching import Switching

        if isinstance(value, ContinuousTrait):
            return value
        if not isinstance(value, Switching):
            raise TypeError(
                "trait must come from traits.discrete(states=..., switch=...) or traits.continuous(...), "
                f"not {value!r:.80}"
            )
        if len(value.states) > MAX_JOINT_STATES:
            raise ValueError(
                f"a joint run takes at most {MAX_JOINT_STATES} states, not {len(value.states):,}"
            )
        if value.table.modified or any(value.table.common.of_kind(x) for x in (DrivenBy, DrivenByCurve)):
            raise ValueError(
                "in a joint run, switch cannot use DrivenBy, and other modifiers must multiply all of it, "
                "as in {'a->b': 0.1, 'b->a': 0.2} * OnTime(...)"
            )
        return value

    def text(self, value: Checked) -> str:
        if not isinstance(value, ContinuousTrait):
            return repr(value)
        return f"continuous({', '.join(f'{name}={text}' for name, text in value.text().items())})"

    def numbers(self, name: str, value: Checked) -> dict[str, np.ndarray]:
        return value.numbers()


_TRAIT_HELP = "The trait that drives the rates, made by `traits.discrete` or `traits.continuous`."


def trait_entries(model: type[Model], names: Mapping[str, str]) -> dict[str, ParameterSpec]:
    """The declarations of the entries that stand for the trait of a joint run, which has such a model."""
    found = {entry: model.parameters()[name] for entry, name in names.items()}
    if "switch" in found:
        found["switch"] = ParameterSpec(REQUIRED, found["switch"].kind, found["switch"].help)
    return found


def with_trait(
    entries: Mapping[str, object], names: Mapping[str, str], make: Callable[..., object]
) -> dict[str, object]:
    """Some entries, with those that stand for a trait replaced by the `trait` that `make` builds of them."""
    keywords: dict[str, Any] = {name: entries.get(entry) for entry, name in names.items()}
    try:
        trait = make(**keywords)
    except (ValueError, TypeError) as error:
        # If the trait is sound without its first value, the fault is not that of the tree's `start`.
        make(**keywords | {"start": None})
        raise ParameterError(getattr(error, "reason", str(error)), "trait_start") from None
    return {"trait": trait} | {name: x for name, x in entries.items() if name not in names}


@dataclass(frozen=True, kw_only=True, eq=False)
class JointModel(BirthDeath):
    """The base class of joint runs. A subclass adds the parts that grow with the tree, and their `drivers`.

    Attributes:
        parts: The fields that are objects in Python, and several entries in a command or a model file.
    """

    level = "joint"
    parts: ClassVar[tuple[str, ...]] = ("trait",)

    birth: Rate = parameter(
        REQUIRED,
        _DRIVEN_RATE,
        "The speciation rate per lineage, such as 1.0 * DrivenBy('trait', {'small': 2}), or for a number "
        "DrivenBy('trait', Curve('0.5 + sigmoid(x)', 1.5)).",
    )
    death: Rate = parameter(0.0, _DRIVEN_RATE, "The extinction rate per lineage.", always_shown=True)
    n_extant: np.ndarray | None = parameter(
        None, TIPS, "Not available, since it needs rates that depend on time alone. Use until_extant."
    )
    # These are no parameters of a joint run.
    max_age: None = field(default=None)
    record: str = field(default="complete")

    @property
    def drivers(self) -> list[LiveDriver]:
        """The live drivers that its rates may read."""
        raise NotImplementedError

    def links(self, rows: slice) -> tuple[Links, ...]:
        """The links of birth and of death, for some rows."""
        from zombi_jax.rates.live import links_of

        return tuple(links_of(name, self.rates[name], self.drivers, rows) for name in ("birth", "death"))

    def completed(self) -> Self:
        from zombi_jax.rates.live import links_of

        if self.n_extant is not None:
            raise ParameterError(
                "n_extant is exact only for rates that depend on time alone, so a joint run cannot use it; "
                + self._way_that_works(),
                "n_extant",
            )
        for name, rate in self.rates.items():
            if not all(isinstance(getattr(each, "source", ""), str) for each in rate.modifiers):
                reason = f"in a joint run, {name} is driven by a part of the run itself: write "
                reason += f"DrivenBy({self.drivers[0].name!r}, ...)"
                raise ParameterError(reason, name.partition(".")[0])
            links_of(name, rate, self.drivers)
        return super().completed()

    @classmethod
    def part_entries(cls) -> dict[str, ParameterSpec]:
        """The entries that stand for its `parts`."""
        raise NotImplementedError

    @classmethod
    def keywords_of(cls, entries: Mapping[str, object]) -> dict[str, object]:
        """The keywords of its call, from the values of its flags or of its keys in a model file."""
        raise NotImplementedError

    @classmethod
    def entries(cls, given: Collection[str] = ()) -> dict[str, ParameterSpec]:
        return cls.part_entries() | {
            name: x for name, x in super().entries().items() if name not in cls.parts
        }

    @classmethod
    def is_own_driver(cls, name: str, given: Collection[str]) -> bool:
        return True

    @classmethod
    def of_entries(cls, entries: Mapping[str, object]) -> Self:
        return cls.of(**cls.keywords_of(entries))


@dataclass(frozen=True, kw_only=True, eq=False)
class StateDependent(JointModel):
    """Species trees that grow together with a discrete trait which drives their rates (BiSSE, MuSSE)."""

    variant = "discrete"

    trait: Switching = parameter(REQUIRED, _JointTrait(), _TRAIT_HELP)

    @property
    def rates(self) -> dict[str, Rate]:
        return super().rates | {"switch": self.trait.table.common}

    @property
    def drivers(self) -> list[LiveDriver]:
        from zombi_jax.rates.live import LiveDriver

        return [LiveDriver(UNNAMED, tuple(self.trait.states))]

    @property
    def step_cost(self) -> float:
        from zombi_jax.rates.modifiers import ByLineage, FromParent

        # With random factors, each step reads the sum tree of every state.
        is_random = any(rate.of_kind(ByLineage) or rate.of_kind(FromParent) for rate in self.rates.values())
        return len(self.trait.states) / 20 if is_random else 1

    @classmethod
    def part_entries(cls) -> dict[str, ParameterSpec]:
        return trait_entries(DiscreteTrait, DISCRETE_ENTRIES)

    @classmethod
    def keywords_of(cls, entries: Mapping[str, object]) -> dict[str, object]:
        from zombi_jax.rates.switching import discrete

        return with_trait(entries, DISCRETE_ENTRIES, discrete)


@dataclass(frozen=True, kw_only=True, eq=False)
class ValueDependent(JointModel):
    """Species trees that grow together with a continuous trait which drives their rates (QuaSSE)."""

    variant, chosen_by = "continuous", ("rate", "trend", "reverts_to", "pull")

    trait: ContinuousTrait = parameter(REQUIRED, _JointTrait(), _TRAIT_HELP)

    @property
    def rates(self) -> dict[str, Rate]:
        """Birth, death, and the trait's variance without its `Exponential`, which needs no thinning."""
        from zombi_jax.rates.curves import Exponential
        from zombi_jax.rates.rate import Rate

        variance = self.trait.rate.common
        steady = tuple(each for each in variance.modifiers if not isinstance(each, Exponential))
        return super().rates | {"rate": Rate(variance.base, None, steady)}

    @property
    def drivers(self) -> list[LiveDriver]:
        from zombi_jax.rates.live import LiveDriver

        return [LiveDriver(UNNAMED, is_number=True, diffuses=True)]

    def completed(self) -> Self:
        from zombi_jax.rates.curves import TimeCurve

        trait = self.trait
        several = [name for name, value in trait.given.items() if isinstance(value, Mapping)]
        for name in [*several, *["rate"] * (bool(trait.rate.entries) or trait.rate.matrix is not None)]:
            reason = f"a joint run has one continuous trait, so its {name} must be a number, not a dict"
            raise ParameterError(reason, "trait_start" if name == "start" else name)
        for modifier in trait.rate.common.modifiers:
            if hasattr(modifier, "source"):
                reason = "in a joint run, nothing can drive the trait's rate: there is no exact draw for that"
                raise ParameterError(reason, "rate")
            if isinstance(modifier, TimeCurve):
                reason = (
                    "in a joint run, the trait's rate needs an integral in closed form, which a Curve of "
                )
                raise ParameterError(reason + "time lacks; use Exponential or a schedule", "rate")
        return super().completed()

    @classmethod
    def part_entries(cls) -> dict[str, ParameterSpec]:
        return trait_entries(ContinuousTrait, _CONTINUOUS_ENTRIES)

    @classmethod
    def keywords_of(cls, entries: Mapping[str, object]) -> dict[str, object]:
        return with_trait(entries, _CONTINUOUS_ENTRIES, ContinuousTrait.of)


def joint_model(keywords: Mapping[str, object]) -> type[JointModel]:
    """The model that the keywords of `simulate_joint` ask for."""
    if keywords.get("genome") is not None:
        return cast("type[JointModel]", MODELS["joint"]["genome"])
    if keywords.get("trait") is None:
        raise ParameterError("trait must be given, or genome, or both", "trait")
    return ValueDependent if isinstance(keywords.get("trait"), ContinuousTrait) else StateDependent
