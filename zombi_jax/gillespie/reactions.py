"""`Reactions`: networks that are written as equations such as `S + I -> 2 I`, with constants or formulas.

It reads and checks what users give, and holds the numbers. `network` has the kinetics that are compiled.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from numbers import Real
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.columns.scores import ScoredRate, ScoredRates
from zombi_jax.errors import nearest
from zombi_jax.gillespie.dynamics import (
    Dynamics,
    EpochEnds,
    by_epoch,
    require_steps,
    scheduled_rate,
    timed_rate,
)
from zombi_jax.gillespie.large_network import LargeNetwork
from zombi_jax.gillespie.laws import TIME, as_mass_action, degree, in_order, with_moments
from zombi_jax.gillespie.network import Network, Reaction
from zombi_jax.gillespie.process import Numbers
from zombi_jax.gillespie.rules import MOST_COUNT, Event, ParsedEvent, Rules, nearly_whole
from zombi_jax.gillespie.statespace import StateSpace, explore
from zombi_jax.inputs import bounds, checks
from zombi_jax.inputs.checks import Ids, as_numbers, check, common_length, rows_of, show
from zombi_jax.inputs.formulas import Formula
from zombi_jax.inputs.labels import as_dict
from zombi_jax.inputs.traced import is_traced
from zombi_jax.rates.rate import Rate, RateLike
from zombi_jax.rates.scored import rates_by_epoch
from zombi_jax.rates.smooth import SmoothRates

MOST_MOLECULES = 20  # of one species among the reactants of mass action
_TERM = re.compile(r"([0-9]*)\s*\*?\s*([^\W\d][\w.']*)")
_NOTHING = ("", "0", "∅", "ø")
_COUNT = bounds.Bounds("a whole number from 0 to 1e15", lambda x: bounds.COUNT.holds(x) & (x <= MOST_COUNT))
_MOST_UNROLLED = 32  # reactions, up to which every propensity is computed at each step, by code of its own
_KEPT_NAMES = TIME, "total_time"  # the clock, and a number that results keep beside the parameters
_ONE = Rate(np.ones(()))

_EventLike: TypeAlias = Event | tuple[str, Mapping[str, str | float]]


def _side(text: str, equation: str) -> Counter[str]:
    """The number of molecules of each species on one side of an equation."""
    counts = Counter[str]()
    for term in () if text.strip() in _NOTHING else text.split("+"):
        if not (match := _TERM.fullmatch(term.strip())):
            raise ValueError(
                f"cannot read {term.strip()!r} in the reaction {equation!r}: "
                "a term is a name, with or without a whole number before it"
            )
        counts[match[2]] += int(match[1] or 1)
    return counts


def _name_and_body(equation: str) -> tuple[str, str]:
    """The name of a reaction, which is its equation unless one comes before a colon, and the rest."""
    name, colon, body = equation.partition(":")
    return (name.strip(), body) if colon and _TERM.fullmatch(name.strip()) else (equation, equation)


def parse_reaction(equation: str) -> tuple[Counter[str], Counter[str]]:
    """The reactants and the products of an equation, as counts by species. An empty side, or 0, has none."""
    if not isinstance(equation, str):
        raise TypeError(f"a reaction is a text such as 'S + I -> 2 I', not {equation!r}")
    sides = re.split(r"--?>|→", _name_and_body(equation)[1])
    if len(sides) != 2 or "<" in equation:
        raise ValueError(f"the reaction {equation!r} needs one '->'; write a reversible one as two reactions")
    reactants, products = (_side(side, equation) for side in sides)
    if max([*reactants.values(), *products.values()], default=0) > 10**6:
        raise ValueError(f"the reaction {equation!r} may take or make 1,000,000 of a species at most")
    return reactants, products


def _pairs(keyword: str, given: object, words: str) -> list[tuple[Any, Any]]:
    return [] if given is None else checks.as_pairs(keyword, as_dict(given), words)


def _formula(slot: str, text: object) -> Formula:
    """Read a formula, for which a number may stand. `slot` is its name in messages."""
    if not isinstance(text, str | Real) or text != text:
        raise TypeError(f"{slot} must be a formula or one number, not {text!r:.80}")
    try:
        return Formula(text if isinstance(text, str) else repr(float(text)))
    except ValueError as error:
        raise ValueError(f"{slot}: {error}") from None


def _event(name: str, given: _EventLike) -> ParsedEvent:
    slot = f"the event {name!r}"
    if not isinstance(given, tuple | list) or not 2 <= len(given) <= len(Event._fields):
        raise TypeError(f"{slot} must be an Event, or a trigger and a dict of new values, not {given!r:.80}")
    trigger, assignments, *switches = Event(*given)
    pairs = _pairs(f"the assignments of {slot}", assignments, "name, value")
    parsed = tuple((target, _formula(slot, value)) for target, value in pairs)
    return ParsedEvent(name, _formula(slot, trigger), parsed, *map(bool, switches))


class Reactions(Dynamics):
    """A well-mixed network of reactions, with mass action or with formulas for their propensities.

    A rate constant `k` for `"2 A + B -> C"` gives that reaction the propensity `k * A * (A - 1) * B`.

    Args:
        reactions: A dict from the equation of each reaction to its rate. A name may come first, as in
            `"decay: A -> 0"`. A rate constant may be an array with a value for each replicate, and may be
            multiplied by `OnTime` and `Exponential`. A formula that reads a count, such as
            `"v * A / (K + A)"`, is the whole propensity. One that reads none is a rate constant.
        start: A dict from a species to its count at time 0: a number, an array with one for each replicate,
            or a formula. Species that it leaves out start at 0.
        parameters: A dict from each name that formulas read to a number, or an array with one for each
            replicate, which may be multiplied by `OnTime`. A formula here is worked out once, at time 0.
        derived: A dict from a name to a formula that holds at all times. Other formulas may read it, and
            results have it beside the species.
        events: A dict from a name to an `Event`. Those of one moment happen in this order.

    Attributes:
        species: The names of the counts, and after them those of the derived values.
        start: The count of each species at time 0.
        parameters: The value of each parameter, as a rate.
        rates: The rate constant of each equation, which is 1 if its propensity is not of mass action.
    """

    # Whether each formula is a whole propensity, and `start` may have species that nothing reads or changes.
    _is_literal = False

    def __init__(
        self,
        reactions: Mapping[str, RateLike | str],
        start: Mapping[str, ArrayLike | str],
        parameters: Mapping[str, RateLike | str] | None = None,
        *,
        derived: Mapping[str, str] | None = None,
        events: Mapping[str, _EventLike] | None = None,
    ) -> None:
        pairs = _pairs("reactions", reactions, "reaction, rate")
        self._sides = [parse_reaction(equation) for equation, _ in pairs]
        self.channels = tuple(_name_and_body(equation)[0] for equation, _ in pairs)
        if twice := [name for name, count in Counter(self.channels).items() if count > 1]:
            raise ValueError(
                f"the reaction {twice[0]!r} is there twice; give it once, with the sum of its rates, "
                "or put a name of its own before each, as in 'first: A -> B'"
            )
        self._laws: dict[str, Rate | Formula] = {
            equation: (_formula if isinstance(rate, str) else timed_rate)(f"the rate of {equation}", rate)
            for equation, rate in pairs
        }
        self._derived = {name: _formula(name, x) for name, x in _pairs("derived", derived, "name, formula")}
        self._events = tuple(_event(*pair) for pair in _pairs("events", events, "name, event"))

        named = dict.fromkeys((name for pair in self._sides for side in pair for name in side), 0)
        given = dict(_pairs("start", start, "species, count"))
        if not (pairs and (named or given)):
            raise ValueError("a network needs at least one reaction and one species")
        self._counts = tuple(given | named)
        self.species = (*self._counts, *self._derived)
        self._given: dict[str, Rate | Formula] = {}
        values = dict(_pairs("parameters", parameters, "name, value"))
        self._check_new_names(list(values))
        self._give(dict.fromkeys(self._counts, 0) | given | values)
        used = {*named, *self._assigned, *(name for _, each in self._formulas() for name in each.names)}
        if not self._is_literal and (idle := [name for name in given if name not in used]):
            raise ValueError(
                f"start has {idle[0]!r}, which is in no reaction; the species are {', '.join(named):.600}"
            )
        self._build()
        self._evaluate()

    def _check_new_names(self, parameters: Sequence[str]) -> None:
        """Refuse a name of a parameter or a derived value that means something else too."""
        taken = {*self._counts, *self.channels, *_KEPT_NAMES}
        for name in (*parameters, *self._derived):
            if not isinstance(name, str):
                raise TypeError(
                    f"the name of a parameter or a derived value must be a text, not {name!r:.80}"
                )
            if name in taken:
                raise ValueError(
                    f"the name {name!r} is taken: species, reactions, parameters and derived values each "
                    f"need their own, and {' and '.join(_KEPT_NAMES)} are reserved"
                )
            taken.add(name)

    def _give(self, values: Mapping[str, Any]) -> None:
        """Note the first counts and the parameters as they are given."""
        counts, self._given = set(self._counts), dict(self._given)
        for name, value in values.items():
            slot = f"the start of {name}" if name in counts else f"the parameter {name}"
            if isinstance(value, str):
                self._given[name] = _formula(slot, value)
            else:
                self._given[name] = (
                    Rate(as_numbers(slot, value)) if name in counts else scheduled_rate(slot, value)
                )
        known = {*self._given, *self._derived, TIME}
        for slot, formula in self._formulas():
            if odd := [name for name in formula.names if name not in known]:
                raise ValueError(f"in {slot}, {nearest(odd[0], [*self._given, *self._derived], 'name')}")
            if TIME in formula.names and TIME in counts:
                raise ValueError(f"{slot} reads {TIME}, which is the clock; give that species another name")

    def _other_formulas(self) -> list[tuple[str, Formula]]:
        """The formulas that are not rates, each with its name in messages."""
        found = [(f"the value of {name}", x) for name, x in (self._given | self._derived).items()]
        for event in self._events:
            found += [
                (f"the event {event.name!r}", x) for x in (event.trigger, *dict(event.assignments).values())
            ]
        return [(slot, x) for slot, x in found if isinstance(x, Formula)]

    def _formulas(self) -> list[tuple[str, Formula]]:
        laws = [
            (f"the rate of {equation}", x) for equation, x in self._laws.items() if isinstance(x, Formula)
        ]
        return laws + self._other_formulas()

    @property
    def _assigned(self) -> dict[str, str]:
        """The names that events assign to, each with such an event."""
        return {name: event.name for event in self._events for name, _ in event.assignments}

    @property
    def _scheduled(self) -> set[str]:
        return {name for name, x in self._given.items() if isinstance(x, Rate) and x.modifiers}

    def _build(self) -> None:
        """Make the kinetics, and find the formulas of the rate constants."""
        assigned, scheduled, moments = self._assigned, self._scheduled, list[Formula]()
        place = {name: index for index, name in enumerate(self._counts)}
        for name, event in assigned.items():
            if name not in self._given:
                raise ValueError(
                    f"in the event {event!r}, {nearest(name, self._given, 'species or parameter')}"
                )
            if name in scheduled:
                raise ValueError(f"the event {event!r} assigns to {name}, which has a schedule")

        def timed(slot: str, formula: Formula) -> Formula:
            try:
                formula, own = with_moments(formula)
            except ValueError as error:
                raise ValueError(f"in {slot}, {error}") from None
            moments.extend(own)
            return formula

        derived = {
            name: timed(f"the value of {name}", self._derived[name]) for name in in_order(self._derived)
        }
        events = tuple(x._replace(trigger=timed(f"the event {x.name!r}", x.trigger)) for x in self._events)
        fixed, counted = self._given.keys() - {*place, *assigned, *scheduled}, set(place)
        for name, formula in derived.items():
            counted |= {name} if counted.intersection(formula.names) else set()

        reactions, self._constants = [], dict[str, Formula]()
        for (equation, law), (left, right) in zip(self._laws.items(), self._sides, strict=True):
            changes = {name: right[name] - left[name] for name in (*left, *right)}
            orders, rest = left, None
            if isinstance(law, Formula):
                is_whole = self._is_literal or counted.intersection(law.names)
                split = as_mass_action(law, fixed)
                if split and split[1].keys() <= place.keys():
                    orders = split[1] if is_whole else left
                # Mass action in all that a reaction uses up cannot make a count negative, and needs no check.
                if split and split[1].keys() <= place.keys() and all(orders[x] >= -changes[x] for x in left):
                    self._constants[equation] = split[0]
                else:
                    orders, rest = Counter() if is_whole else left, timed(f"the rate of {equation}", law)
            if max(orders.values(), default=0) > MOST_MOLECULES:
                raise ValueError(f"the reaction {equation!r} may take {MOST_MOLECULES} of a species at most")
            factors = tuple((place[name], k) for name, count in orders.items() for k in range(count))
            reactions.append(
                Reaction(factors, tuple(sorted((place[k], x) for k, x in changes.items() if x)), rest)
            )

        compiled = [x.formula for x in reactions if x.formula] + [*derived.values()]
        compiled += [x for event in events for x in (event.trigger, *dict(event.assignments).values())]
        read = dict.fromkeys(name for formula in compiled for name in formula.names)
        names = dict.fromkeys([*self.species, *assigned, *[TIME] * (TIME in read)])
        counts = frozenset(assigned.keys() & place.keys())
        self._kinetics = (Network if len(reactions) <= _MOST_UNROLLED else LargeNetwork)(
            tuple(reactions),
            tuple(names),
            len(place),
            tuple(name for name in read if name not in names),
            Rules(tuple(derived.items()), events, tuple(dict.fromkeys(moments)), counts),
        )

    def _evaluate(self) -> None:
        """Work out the first counts, the parameters and the rate constants, and check any single model."""
        varies, counts, scheduled = common_length(self.numbers()), set(self._counts), self._scheduled
        values = {TIME: np.zeros(())} | {k: x.base for k, x in self._given.items() if isinstance(x, Rate)}
        first = {name: x for name, x in self._given.items() if isinstance(x, Formula)}
        formulas = first | self._derived
        for name in in_order(formulas) if first else ():
            if not scheduled.intersection(formulas[name].names):
                value = formulas[name](values)
                values[name] = nearly_whole(value) if name in counts else value
            elif name in first:
                raise ValueError(f"{name} is worked out at time 0, so it cannot read what has a schedule")
            else:
                scheduled.add(name)
        self.start = {name: values[name] for name in self._counts}
        self.parameters = {
            name: x if isinstance(x, Rate) else Rate(values[name])
            for name, x in self._given.items()
            if name not in counts
        }
        self.rates = {equation: x if isinstance(x, Rate) else _ONE for equation, x in self._laws.items()}
        self.rates |= {equation: Rate(x(values)) for equation, x in self._constants.items()}
        if not varies:
            self.check(range(1))

    def with_values(self, values: Mapping[str, RateLike | str]) -> Self:
        """The same network with other values for some parameters or first counts. No formula is read again.

        Args:
            values: A dict from a parameter or a species to what `parameters` or `start` would take.
        """
        given = dict(_pairs("values", values, "name, value"))
        if odd := [name for name in given if name not in self._given]:
            raise ValueError(nearest(str(odd[0]), self._given, "parameter or species"))
        other = copy(self)
        other._give(given)
        if other._scheduled != self._scheduled:
            other._build()
        other._evaluate()
        return other

    @property
    def equations(self) -> tuple[str, ...]:
        """The equation of each reaction, as it was given."""
        return tuple(self._laws)

    @property
    def is_plain(self) -> bool:
        """Whether it has only rate constants and counts: no formula, parameter or event."""
        return not (self._formulas() or self.parameters)

    @property
    def step_cost(self) -> float:
        return self._kinetics.most_terms / 250

    def numbers(self) -> dict[str, np.ndarray]:
        numbers, counts = dict[str, np.ndarray](), set(self._counts)
        for name, rate in (*self._given.items(), *zip(self.channels, self._laws.values(), strict=True)):
            if isinstance(rate, Rate):
                numbers |= rate.numbers(
                    f"start.{name}" if name in counts and rate is self._given[name] else name
                )
        return numbers

    def _powers(self) -> dict[str, dict[int, float]]:
        """The parameters that are only ever plain factors of propensities, with their power by channel."""
        powers: dict[str, dict[int, Any]] = {}
        for channel, law in enumerate(self._laws.values()):
            for name in law.names if isinstance(law, Formula) else ():
                powers.setdefault(name, {})[channel] = degree(law.term, name)  # type: ignore[union-attr]
        elsewhere = {*self._assigned, *(name for _, each in self._other_formulas() for name in each.names)}
        return {
            name: powers[name]
            for name, rate in self.parameters.items()
            if name in powers.keys() - elsewhere
            and rate is self._given[name]
            and None not in powers[name].values()
            and (is_traced(rate.base) or (rate.base >= 0).all())
        }

    def scored_rates(self) -> ScoredRates:
        laws = zip(self.channels, self._laws.values(), strict=True)
        rates = {name: law if isinstance(law, Rate) else _ONE for name, law in laws} | self.parameters
        # Each rate first gets its index as its channel, which then stands for the channels that it scales.
        powers = self._powers()
        scales = [{index: 1.0} for index in range(len(self.channels))]
        scales += [powers.get(name, {}) for name in self.parameters]
        scored = {}
        for name, (value, (cells,)) in rates_by_epoch(rates, [(x,) for x in range(len(rates))]).items():
            assert cells.channels is not None
            by_power: dict[float, list[int]] = {}
            for channel, power in scales[cells.channels[0]].items():
                by_power.setdefault(power, []).append(channel)
            if by_power:
                own = tuple(cells._replace(channels=tuple(x), power=power) for power, x in by_power.items())
                scored[name] = ScoredRate(value, own)
        return scored

    def check(self, ids: Ids) -> None:
        for name, rate in self.parameters.items():
            check(f"the parameter {name}", rate.base, bounds.FINITE, ids)
        for equation, rate in self.rates.items():
            check(f"the rate of {equation}", rate.base, bounds.NON_NEGATIVE, ids)
        for name, values in self.start.items():
            check(f"the start of {name}", values, _COUNT, ids)

    def text(self) -> dict[str, str]:
        given = {
            k: repr(x) if isinstance(x, Formula) or x.modifiers else show(x.base)
            for k, x in self._given.items()
        }
        arguments = {
            "reactions": {equation: repr(law) for equation, law in self._laws.items()},
            "start": {name: given[name] for name in self._counts},
            "parameters": {name: given[name] for name in self.parameters},
            "derived": {name: repr(formula) for name, formula in self._derived.items()},
            "events": {x.name: repr((x.trigger, dict(x.assignments), *x[3:])) for x in self._events},
        }
        return {
            keyword: "{" + ", ".join(f"{name!r}: {text}" for name, text in entries.items()) + "}"
            for keyword, entries in arguments.items()
            if entries
        }

    def identity(self) -> object:
        """The values that decide the replicates, from which a stored run's fingerprint is made."""
        return self._laws, self._given, self._derived, list(map(tuple, self._events)), self._is_literal

    def layout(self) -> dict[str, Any]:
        return super().layout() | ({"derived": list(self._derived)} if self._derived else {})

    def kinetics(self) -> Network:
        return self._kinetics

    def smooth(self, rows: slice) -> SmoothRates | None:
        return SmoothRates.of(list(self.rates.values()), rows)

    def params(self, rows: slice) -> tuple[Numbers, EpochEnds]:
        tables, ends = by_epoch([*self.rates.values(), *self.parameters.values()], rows)
        own = dict(zip(self.parameters, tables[len(self.rates) :], strict=True))
        first = self.start | {name: rate.base for name, rate in self.parameters.items()}
        numbers = (
            tables[: len(self.rates)],
            [rows_of(first.get(name, np.zeros(())), rows) for name in self._kinetics.names],
            [own[name] for name in self._kinetics.parameters],
        )
        return tuple(checks.side_by_side(columns, axis=-1) for columns in numbers if columns), ends

    def generator(self, max_states: int = 200_000) -> StateSpace:
        """The network as a finite chain: the states that it can reach, and its generator over them.

        All replicates must have the same rates and the same start, which becomes state 0.

        Args:
            max_states: Raise `LimitError` if the network can reach more states than this.
        """
        network = self._kinetics
        if arrays := common_length(self.numbers()):
            raise ValueError(f"a generator needs one network, but {arrays[0]} differs between replicates")
        if network.rules or self._scheduled:
            raise ValueError(
                "a generator needs a network without events or derived values, "
                "whose formulas read neither the time nor a schedule"
            )
        require_steps(self.rates.values())
        (rates, start, *_), ends = self.params(slice(None))
        times = [0.0] if ends is None else [0.0, *ends[0, :-1].tolist()]
        constants = {time: row for time, row in zip(times, rates[0], strict=True) if time < np.inf}
        fixed = {name: float(self.parameters[name].base) for name in network.parameters}

        def combinations(counts: Sequence[float]) -> list[float]:
            named = {} if network.trusted else fixed | dict(zip(self.species, counts, strict=True))
            return network.combinations(counts, named)

        changes = [reaction.changes for reaction in network.reactions]
        return explore(self.species, start[0], combinations, changes, constants, max_states)
