"""The model of sampled trees: a reaction network, some of whose species carry lineages."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from zombi_jax.errors import MAX_ATTEMPTS, MAX_EVENTS, ParameterError
from zombi_jax.inputs import bounds
from zombi_jax.models.fields import Model, parameter, scores_parameter, trace_parameter
from zombi_jax.models.kinds import Checked, Kind, Limit, Number, NumberByName, Spelling

if TYPE_CHECKING:
    import numpy as np

MAX_TYPES = 256
MAX_PULSES = 10_000


class Pulse(NamedTuple):
    """At `time`, a `reaction` happens to each individual of its one reactant with the same `chance`."""

    time: np.ndarray
    reaction: str
    chance: np.ndarray


class _Network(Kind):
    """A `Reactions`, or a ready model such as `bdei` makes."""

    spelling = Spelling.LINEAGE_MODEL
    placeholder = "CALL"
    accepts = "Reactions | LineageModel"

    def checked(self, name: str, value: object) -> object:
        if isinstance(value, type) or not hasattr(value, "equations"):
            raise TypeError(
                "the model must be a gillespie.Reactions, or a ready one such as bdei(...), not "
                f"{value!r:.80}"
            )
        return value


class _Types(Kind):
    """The species that carry lineages, as a dict from each to the state that its samples show."""

    spelling = Spelling.NAMES
    placeholder = "A,B,..."
    accepts = "Sequence[str] | Mapping[str, str | int]"

    def checked(self, name: str, value: Any) -> dict[str, str | int]:
        from zombi_jax.inputs.labels import as_dict

        value = [value] if isinstance(value, str) else as_dict(value)
        try:
            pairs = list(value.items()) if isinstance(value, Mapping) else [(each, each) for each in value]
        except TypeError:
            raise TypeError(
                f"types must be a list of species such as ['E', 'I'], not {value!r:.80}"
            ) from None
        if not 1 <= len(pairs) <= MAX_TYPES:
            raise ValueError(f"there must be from 1 to {MAX_TYPES} types, not {len(pairs):,}")
        types: dict[str, str | int] = {}
        for species, state in pairs:
            state = state.item() if hasattr(state, "item") else state
            if not isinstance(species, str) or not isinstance(state, str | int) or state == "":
                raise TypeError(
                    "a type is the name of a species, and its state a name or a whole number; types has "
                    f"{species!r:.40}: {state!r:.40}"
                )
            if species in types:
                raise ValueError(f"types has {species!r} twice")
            types[str(species)] = state
        return types

    def text(self, value: dict[str, str | int]) -> str:
        return repr(list(value) if list(value) == list(value.values()) else value)


class _FirstType(NumberByName):
    """One type, or the chance of each."""

    spelling = Spelling.STATE
    accepts = "str | Mapping[str, ArrayLike]"

    def checked(self, name: str, value: object) -> Checked:
        import numpy as np

        from zombi_jax.inputs.checks import common_length, first_failure
        from zombi_jax.inputs.labels import as_dict

        value = {value.strip(): 1} if isinstance(value, str) else as_dict(value)
        if not isinstance(value, Mapping):
            raise TypeError(f"{name} must be a type, or a dict with the chance of each, not {value!r:.80}")
        chances = {key: Number(self.bounds).checked(f"{name}.{key}", each) for key, each in value.items()}
        common_length(self.numbers(name, chances))
        if failure := first_failure(abs(sum(chances.values(), np.zeros(())) - 1) < 2e-5):
            raise ValueError(f"the chances of {name} must sum to 1, but do not{failure[1]}")
        return chances


class _Pulses(Kind):
    """A list of pulses, each a time, a reaction and a chance."""

    spelling = Spelling.PULSES
    placeholder = "TRIPLES"
    accepts = "Sequence[tuple[ArrayLike, str, ArrayLike]]"

    def checked(self, name: str, value: Any) -> tuple[Pulse, ...] | None:
        from zombi_jax.inputs.checks import checked

        try:
            triples = [(time, reaction.strip(), chance) for time, reaction, chance in value]
        except (TypeError, ValueError, AttributeError):
            raise TypeError(
                f"pulses must be a list such as [(10, 'I -> sample', 0.3)], with a time, a reaction and a "
                f"chance in each item, not {value!r:.80}"
            ) from None
        if len(triples) > MAX_PULSES:
            raise ValueError(f"there may be {MAX_PULSES:,} pulses at most, not {len(triples):,}")
        pulses = tuple(
            Pulse(
                checked(f"the time of the pulse {reaction!r}", time, bounds.NON_NEGATIVE),
                reaction,
                checked(f"the chance of the pulse {reaction!r}", chance, bounds.FRACTION),
            )
            for time, reaction, chance in triples
        )
        return pulses or None

    def text(self, value: tuple[Pulse, ...]) -> str:
        from zombi_jax.inputs.checks import show

        return f"[{', '.join(f'({show(x.time)}, {x.reaction!r}, {show(x.chance)})' for x in value)}]"

    def numbers(self, name: str, value: tuple[Pulse, ...]) -> dict[str, np.ndarray]:
        return {
            f"{name}.{word}{index}": values
            for index, pulse in enumerate(value)
            for word, values in (("time", pulse.time), ("chance", pulse.chance))
        }


_COUNT = Number(bounds.POSITIVE_COUNT, placeholder="N")
_TABLE = Kind(placeholder="DICT", accepts="Mapping")


@dataclass(frozen=True, kw_only=True, eq=False)
class Lineages(Model):
    """A reaction network whose `types` carry lineages, its sampling, and when it stops.

    The level builds the network from `model`, or from `reactions` and `start`, and checks the rest with it.
    """

    level, variant = "lineages", "network"

    model: Any = parameter(
        None,
        _Network(),
        "A reaction network with the product `sample`, or a ready model such as bdei(2, 5, 3, 0.4).",
    )
    reactions: Any = parameter(
        None, _TABLE, "In place of a model, the rate of each reaction: {'I -> 2 I': 2, 'I -> sample': 0.5}."
    )
    start: Any = parameter(None, _TABLE, "With reactions, the counts at time 0: {'S': 999, 'I': 1}.")
    types: dict[str, str | int] | None = parameter(
        None,
        _Types(),
        "The species that carry lineages. A dict gives the state that the samples of each show, so that "
        "types may be hidden. A ready model has its own.",
    )
    first_type: dict[str, np.ndarray] | None = parameter(
        None,
        _FirstType(bounds.FRACTION, placeholder="TYPE"),
        "The type of the first lineage, or a dict with the chance of each. By default it is the one that the "
        "network starts with.",
    )
    total_time: np.ndarray | None = parameter(
        None,
        Number(bounds.POSITIVE, placeholder="TIME"),
        "Stop at this time after the origin. A run that dies out earlier is kept, even without samples.",
    )
    until_samples: np.ndarray | None = parameter(
        None,
        _COUNT,
        "Stop at this many samples, sampled ancestors included. Without total_time, a run that dies out "
        "earlier is started again.",
    )
    until_extant: np.ndarray | None = parameter(
        None,
        _COUNT,
        "Grow until this many lineages are alive, and stop just before a reaction changes their number.",
    )
    min_samples: np.ndarray | None = parameter(
        None,
        Number(bounds.COUNT, placeholder="N"),
        "Condition on at least this many samples: a run with fewer is started again.",
    )
    sampling: Checked = parameter(
        None,
        NumberByName(bounds.FRACTION, placeholder="P"),
        "The chance that a lineage alive at the end is sampled then, or a dict by type or by state. By "
        "default it is 0, or what a ready model has.",
    )
    pulses: tuple[Pulse, ...] | None = parameter(
        None,
        _Pulses(),
        "Triples of a time, a reaction with one reactant, and the chance that it happens to each individual "
        "then: [(10, 'I -> sample', 0.3)].",
    )
    trace: bool = trace_parameter()
    scores: bool = scores_parameter()
    max_events: int = parameter(
        MAX_EVENTS, Limit(), "The limit on the events of a run, over all its attempts."
    )
    max_attempts: int = parameter(
        MAX_ATTEMPTS, Limit(), "The limit on how often a run is started, to meet a condition."
    )

    @property
    def step_cost(self) -> float:
        return self.model.step_cost if self.model else len(self.reactions) / 250

    def completed(self) -> Self:
        from zombi_jax.inputs.checks import common_length, first_failure, value_at

        if (self.model is None) == (self.reactions is None):
            raise ParameterError("give either a model or reactions", "reactions" if self.model else "model")
        if self.model is None and not isinstance(self.reactions, Mapping):
            reason = f"reactions must be a dict from each reaction to its rate, not {self.reactions!r:.80}"
            raise ParameterError(reason, "reactions")
        if self.model is not None and self.start is not None:
            raise ParameterError(
                "start goes with reactions; a model has its own, or give first_type", "start"
            )
        defaults = getattr(self.model, "defaults", {})
        if lacking := {name: x for name, x in defaults.items() if getattr(self, name) is None}:
            return replace(self, **lacking).completed()
        if self.total_time is None and self.until_samples is None and self.until_extant is None:
            raise ValueError("a stop rule is needed: total_time, until_samples or until_extant")
        common_length(self.numbers())
        for pulse in self.pulses or ():
            if self.total_time is not None and (failure := first_failure(pulse.time <= self.total_time)):
                row, where = failure
                raise ParameterError(
                    f"the pulse {pulse.reaction!r} at time {value_at(pulse.time, row)} is after total_time="
                    f"{value_at(self.total_time, row)}{where}; times count forward from the origin",
                    "pulses",
                    row,
                )
        return self
