"""Checks that a reaction network makes a tree, and works out what each reaction does to the lineages."""

from collections import Counter
from collections.abc import Mapping
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from zombi_jax.errors import ParameterError, nearest
from zombi_jax.gillespie.reactions import Reactions, parse_reaction
from zombi_jax.inputs import bounds
from zombi_jax.inputs.checks import check, columns_of, first_failure, value_at
from zombi_jax.inputs.traced import is_traced
from zombi_jax.models.fields import errors_of_parameter
from zombi_jax.models.lineages import Lineages, Pulse
from zombi_jax.rates.modifiers import OnTime
from zombi_jax.rates.rate import Rate, RateLike

SAMPLE = "sample"  # the reserved product
NONE = -1  # in place of a type


class LineageModel(Reactions):
    """A reaction network that knows which species carry lineages, as `bdei` and the other ready models give.

    It is a `Reactions`, so `gillespie.simulate` runs it too. The arguments after the first two are the
    defaults of those keywords of `lineages.simulate`.

    Args:
        reactions, start: As for `Reactions`.
        types: The species that carry lineages, or a dict from each to the state that its samples show.
        first_type: The type of the first lineage, or the chance of each, if `start` does not have it.
        sampling: The chance that a lineage alive at the end is sampled then.
    """

    def __init__(
        self,
        reactions: Mapping[str, RateLike],
        start: Mapping[str, ArrayLike],
        types: list[str] | Mapping[str, str | int],
        first_type: str | Mapping[str, ArrayLike] | None = None,
        sampling: ArrayLike | Mapping[str, ArrayLike] | None = None,
    ) -> None:
        super().__init__(reactions, start)
        given = {"types": types, "first_type": first_type, "sampling": sampling}
        self.defaults = {
            name: Lineages.parameters()[name].kind.checked(name, x)
            for name, x in given.items()
            if x is not None
        }


class Rule(NamedTuple):
    """What a reaction does to the lineages. Types are indices, or `NONE`.

    Attributes:
        parent: The type of its lineage reactant.
        first, second: The types of its lineage products.
        samples: Whether it samples the parent.
    """

    parent: int
    first: int
    second: int
    samples: bool

    @property
    def gain(self) -> int:
        """What it adds to the number of lineages."""
        return (self.first != NONE) + (self.second != NONE) - (self.parent != NONE)


def _rule(equation: str, types: list[str]) -> Rule:
    """The rule of a reaction, or an error if it makes no tree."""
    reactants, products = parse_reaction(equation)
    parents, daughters = (
        [index for index, name in enumerate(types) for _ in range(min(side[name], 3))]
        for side in (reactants, products)
    )
    faults = {
        "takes sample as a reactant, but that can only be a product": reactants[SAMPLE],
        "has more than one reactant among the types, but a lineage has only one parent; leave species that "
        "carry no lineages, such as susceptibles, out of types": len(parents) > 1,
        "has more than two products among the types, but a lineage splits in two at most": len(daughters) > 2,
        "makes a lineage without a parent; one of its reactants must be among the types": daughters
        and not parents,
        "makes a sample of no lineage; one of its reactants must be among the types": products[SAMPLE]
        and not parents,
        "makes more than one sample": products[SAMPLE] > 1,
        "has a product that looks like sample, but only that very word takes one": any(
            name != SAMPLE and name.lower() in (SAMPLE, "samples") for name in products
        ),
    }
    if found := [fault for fault, holds in faults.items() if holds]:
        raise ValueError(f"the reaction {equation!r} {found[0]}")
    first, second = [*daughters, NONE, NONE][:2]
    return Rule(parents[0] if parents else NONE, first, second, bool(products[SAMPLE]))


def _key(equation: str) -> tuple[frozenset[tuple[str, int]], ...]:
    """What two spellings of one reaction have in common."""
    return tuple(frozenset((+side).items()) for side in parse_reaction(equation))


def _is_ever_positive(rate: Rate) -> Bool[np.ndarray, "*replicate"]:
    schedules = (reduce(or_, (x > 0 for x in each.factors)) for each in rate.of_kind(OnTime))
    return reduce(and_, schedules, rate.base > 0)


class TypedNetwork:
    """The network of a model, with its types, its first lineage and its pulses, all checked together.

    Attributes:
        given: The network as the user gave it.
        types: The species that carry lineages.
        states: The states that samples show.
        state_of: For each type, the index of its state.
        reactions: The network. It also has the reaction of each pulse, at the rate 0 if it had none. The
            first lineage is not in its start.
        rules: For each of its reactions, what that does to the lineages.
        first: For each type, the chance that the first lineage has it.
        pulses: Those of the model, and after them those that `sampling` stands for, whose time is infinite.
        pulse_channels: For each of them, the index of its reaction.
    """

    def __init__(self, model: Lineages) -> None:
        self.model = model
        self.given = given = model.model or self._built(model)
        if not given.is_plain:
            raise ParameterError(
                "a sampled tree needs a network of rate constants, without formulas, parameters or events",
                "model",
            )
        if model.types is None:
            raise ParameterError(
                f"types must say which species carry lineages; the network has "
                f"{', '.join(name for name in given.species if name != SAMPLE):.200}",
                "types",
            )
        self.types, shown = list(model.types), list(dict.fromkeys(model.types.values()))
        self.states = sorted(shown) if all(isinstance(each, int) for each in shown) else shown
        self.state_of = [self.states.index(each) for each in model.types.values()]
        with errors_of_parameter("types"):
            self._check_types(given)
        self.pulses = [*(model.pulses or ()), *self._last_pulses()]
        with errors_of_parameter("model" if model.model else "reactions"):
            self.rules = [_rule(equation, self.types) for equation in given.equations]
        with errors_of_parameter("pulses"):
            rates = self._with_pulses(given)
        if not any(rule.samples for rule in self.rules):
            raise ValueError(
                f"the network makes no tree, since nothing is sampled; add a reaction such as "
                f"'{self.types[-1]} -> {SAMPLE}', or give sampling or pulses"
            )
        self.first = self._first(given)
        self.reactions = Reactions(rates, {k: x for k, x in given.start.items() if k not in self.types})
        if not self.can_sample(whatever_the_rates=True).any():
            goals = " or ".join(repr(x) for x, rule in zip(rates, self.rules, strict=True) if rule.samples)
            raise ValueError(
                f"the network makes no tree, since no chain of reactions leads from its start to {goals:.400}"
            )

    @staticmethod
    def _built(model: Lineages) -> Reactions:
        with errors_of_parameter("reactions"):
            Reactions(model.reactions, {})
        with errors_of_parameter("start"):
            return Reactions(model.reactions, {} if model.start is None else model.start)

    def _check_types(self, given: Reactions) -> None:
        if SAMPLE in self.types:
            raise ValueError(f"{SAMPLE} is the product that takes a sample, and cannot be a type")
        known = {
            *given.species,
            *(x for each in self.model.pulses or () for x in parse_reaction(each.reaction)[1]),
        }
        if odd := [name for name in self.types if name not in known]:
            raise ValueError(nearest(odd[0], [name for name in given.species if name != SAMPLE], "species"))

    def _last_pulses(self) -> list[Pulse]:
        """The pulses that `sampling` stands for. In a dict, a type goes before its state."""
        sampling = self.model.sampling
        if not isinstance(sampling, Mapping):
            sampling = {} if sampling is None else dict.fromkeys(self.types, sampling)
        chances, states = {str(key): x for key, x in sampling.items()}, list(map(str, self.states))
        if odd := [key for key in chances if key not in (*self.types, *states)]:
            raise ParameterError(nearest(odd[0], dict.fromkeys([*self.types, *states]), "type"), "sampling")
        found = (
            chances.get(name, chances.get(states[x]))
            for name, x in zip(self.types, self.state_of, strict=True)
        )
        return [
            Pulse(np.array(np.inf), f"{name} -> {SAMPLE}", chance)
            for name, chance in zip(self.types, found, strict=True)
            if chance is not None
        ]

    def _with_pulses(self, given: Reactions) -> dict[str, RateLike]:
        """The rates of the network and of the pulses' reactions. It adds their rules and channels."""
        rates: dict[str, RateLike] = dict(given.rates)
        channels = {_key(equation): index for index, equation in enumerate(rates)} if self.pulses else {}
        known = {*given.species, *(x for each in self.pulses for x in parse_reaction(each.reaction)[1])}
        self.pulse_channels = []
        for equation in (pulse.reaction for pulse in self.pulses):
            if (key := _key(equation)) not in channels:
                channels[key], rates[equation] = len(rates), 0.0
                self.rules.append(_rule(equation, self.types))
            if (reactants := +parse_reaction(equation)[0]).total() != 1:
                raise ValueError(f"the pulse {equation!r} must have exactly one reactant")
            if odd := [name for name in reactants if name not in known]:
                raise ValueError(f"in the pulse {equation!r}, {nearest(odd[0], given.species, 'species')}")
            self.pulse_channels.append(channels[key])
        return rates

    def _first(self, given: Reactions) -> list[np.ndarray]:
        """The chance of each first type, from `first_type` or else from the start of the network."""
        zero, chances = np.zeros(()), self.model.first_type
        counts = [given.start.get(name, zero) for name in self.types]
        total = sum(counts, zero)
        if failure := first_failure(given.start.get(SAMPLE, zero) == 0):
            raise ParameterError(f"start has samples{failure[1]}, but only a reaction can take one", "start")
        if failure := first_failure((total == 1) | ((total == 0) & (chances is not None))):
            raise ParameterError(
                f"a tree starts from one lineage, but start has {value_at(total, failure[0])} individuals "
                f"of the types {', '.join(self.types):.200}{failure[1]}",
                "start",
            )
        if chances is None:
            return [
                check(f"the start of {k}", x, bounds.COUNT) for k, x in zip(self.types, counts, strict=True)
            ]
        if odd := [name for name in chances if name not in self.types]:
            raise ParameterError(nearest(str(odd[0]), self.types, "type"), "first_type")
        return [chances.get(name, zero) for name in self.types]

    def first_edges(self, rows: slice) -> Float[np.ndarray, "#replicate type"]:
        """The running sums of the chances of the first type."""
        return columns_of(self.first, rows).cumsum(axis=1)

    def can_sample(
        self, whatever_the_rates: bool = False, at_the_end: bool = True
    ) -> Bool[np.ndarray, "*replicate"]:
        """Whether some chain of reactions leads from the start to a sample.

        Args:
            whatever_the_rates: Whether to take all rates and chances to be positive.
            at_the_end: Whether the pulses of `sampling` count.
        """
        network, yes = self.reactions, np.ones((), bool)

        def is_positive(values: np.ndarray) -> np.ndarray:
            return yes if is_traced(values) else values > 0

        present = {
            name: is_positive(x)
            for name, x in (network.start | dict(zip(self.types, self.first, strict=True))).items()
        }
        happens = [yes if whatever_the_rates else _is_ever_positive(x) for x in network.rates.values()]
        for pulse, channel in zip(self.pulses, self.pulse_channels, strict=True):
            if not whatever_the_rates and (at_the_end or np.isfinite(pulse.time).all()):
                happens[channel] = happens[channel] | (pulse.chance > 0)
        sides: list[tuple[Counter[str], Counter[str]]] = list(map(parse_reaction, network.equations))
        while True:
            before = dict(present)
            for (reactants, products), is_possible in zip(sides, happens, strict=True):
                fires = reduce(and_, (present[name] for name in +reactants), is_possible)
                present |= {name: present[name] | fires for name in +products}
            if present[SAMPLE].all() or all((x == before[name]).all() for name, x in present.items()):
                return present[SAMPLE]
