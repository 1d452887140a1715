"""Reads a model in SBML as a reaction network, and refuses whatever cannot be simulated exactly."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from zombi_jax.gillespie.laws import TIME, in_order, may_be_negative, with_moments
from zombi_jax.gillespie.mathml import formula_text, number_text
from zombi_jax.gillespie.reactions import Reactions
from zombi_jax.gillespie.rules import Event, nearly_whole
from zombi_jax.inputs.formulas import RESERVED, Formula

_MACROSCOPIC = "mole", "gram", "kilogram"


class SbmlReactions(Reactions):
    """A network from SBML, where every kinetic law is a whole propensity."""

    _is_literal = True


def _document(path: Path) -> Any:
    try:
        import libsbml
    except ImportError:
        raise ImportError("reading SBML needs libSBML: pip install python-libsbml") from None
    path.open("rb").close()  # for the usual errors of a file that cannot be read
    document = libsbml.readSBMLFromFile(str(path))
    harmless = libsbml.MissingXMLDecl, libsbml.BadXMLDecl, libsbml.MissingXMLEncoding, libsbml.NotUTF8
    for error in map(document.getError, range(document.getNumErrors())):
        if error.getErrorId() == libsbml.NotSchemaConformant and document.getModel() is None:
            raise ValueError("it is XML, but not SBML; export the model as SBML from the tool that wrote it")
        if error.getSeverity() >= libsbml.LIBSBML_SEV_ERROR and error.getErrorId() not in harmless:
            raise ValueError(
                f"line {error.getLine()} is not valid SBML: {' '.join(error.getMessage().split()):.500}"
            )
    if document.getModel() is None or document.getLevel() < 2:
        raise ValueError("it has no model of SBML Level 2 or 3")
    for package in (document.getPlugin(index).getPackageName() for index in range(document.getNumPlugins())):
        if document.getLevel() > 2 and package != "l3v2extendedmath" and document.getPackageRequired(package):
            raise ValueError(f"it needs the package {package!r}, and only the core of SBML is supported")
    return document


def _id(element: Any) -> str:
    """What names an element. That of a rule or an assignment is what it sets."""
    return element.getId() or element.getIdAttribute() or element.getMetaId() or f"line {element.getLine()}"


@contextmanager
def _reading(element: Any) -> Iterator[None]:
    """Begin the message of any error with the element that it is about."""
    try:
        yield
    except (ValueError, RecursionError) as error:
        reason = error if isinstance(error, ValueError) else "is nested too deeply"
        raise ValueError(f"the {element.getElementName()} {_id(element)!r} {reason}") from None


def _refuse(faults: Mapping[str, object]) -> None:
    for reason, holds in faults.items():
        if holds:
            raise ValueError(reason)


def _spelled(name: str) -> str:
    return f"`{name}`" if name in RESERVED else name


def _follows_the_clock(text: str) -> bool:
    """Whether a formula is the time, from another origin or in another unit."""
    with suppress(ValueError):
        with_moments(Formula(text))
        return False
    with suppress(ValueError):
        with_moments(Formula(f"{text} > 0"))
        return True
    return False


class _Reader:
    """Turns libSBML's model into the arguments of `Reactions`.

    A species is always its amount in the network. Where SBML means its concentration, a formula divides by
    the size of its compartment.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.functions = {each.getId(): each for each in model.getListOfFunctionDefinitions()}
        self.species = {each.getId(): each for each in model.getListOfSpecies()}
        self.compartments = {each.getId(): each for each in model.getListOfCompartments()}
        self.parameters = parameters = {each.getId(): each for each in model.getListOfParameters()}
        self.ids = {*self.species, *self.compartments, *parameters}
        self.numbers = {name: x.getSize() for name, x in self.compartments.items() if x.isSetSize()}
        self.numbers |= {name: x.getValue() for name, x in parameters.items() if x.isSetValue()}
        self.ruled = {each.getVariable() for each in model.getListOfRules()}
        first = (each.getSymbol() for each in model.getListOfInitialAssignments())
        self.known = {*self.species, *self.numbers, *self.ruled, *first} & self.ids
        self.changed: set[str] = set()  # the species that reactions change
        self._clocks: dict[str, str | None] = {}

    def _check(self) -> None:
        model = self.model
        lists = model.getListOfSpecies(), model.getListOfCompartments(), model.getListOfParameters()
        ids = Counter(each.getId() for own in (*lists, model.getListOfReactions()) for each in own)
        if twice := [name for name, count in ids.items() if count > 1]:
            raise ValueError(f"two elements have the id {twice[0]!r}")
        for element in (model, *self.species.values()):
            with _reading(element):
                _refuse({"has a conversionFactor, which is not supported": element.isSetConversionFactor()})
        for element in model.getListOfConstraints():
            with _reading(element):
                raise ValueError("would not be checked in a simulation; remove it")
        for element in model.getListOfRules():
            with _reading(element):
                reason = "changes a value continuously, which cannot be simulated exactly"
                _refuse({reason: not element.isAssignment()})

    def _known(self, name: str) -> str:
        _refuse(
            {
                f"uses {name!r}, which is no species, compartment or parameter": name not in self.ids,
                f"needs the value of {name!r}, which has none": name not in self.known,
                f"uses the id {TIME!r}, which is reserved for the clock; rename it": name == TIME,
            }
        )
        return _spelled(name)

    def _size(self, name: str) -> str | None:
        """The compartment that a species is a concentration in, or None for an amount or a number."""
        if name not in self.species or self.species[name].getHasOnlySubstanceUnits():
            return None
        home = self.species[name].getCompartment()
        is_point = home in self.compartments and self.compartments[home].getSpatialDimensionsAsDouble() == 0
        return None if is_point else self._known(home)

    def _clock(self, name: str) -> str | None:
        """The rule of a parameter that only measures the time, or None for any other id."""
        if name in self.ruled and name in self.parameters and name not in self._clocks:
            self._clocks[name] = None  # rules may read each other in a circle
            text = self._text(self.model.getRuleByVariable(name).getMath())
            self._clocks[name] = text if TIME in text and _follows_the_clock(text) else None
        return self._clocks.get(name)

    def _text(self, node: Any, local: Mapping[str, str] | None = None) -> str:
        def symbol(name: str) -> str:
            if local and name in local:
                return local[name]
            if clock := self._clock(name):
                return clock
            return f"({self._known(name)} / {size})" if (size := self._size(name)) else self._known(name)

        return formula_text(node, symbol, self.functions)

    def _assignments(self, elements: Any) -> dict[str, str]:
        """The formula of the amount or the number that each of some elements sets."""
        texts = {}
        for element in elements:
            with _reading(element):
                self._known(name := element.getId())
                _refuse({"is there twice": name in texts})
                text, size = self._text(element.getMath()), self._size(name)
                texts[name] = f"{text} * {size}" if size else text
        return texts

    def _side(self, references: Any) -> str:
        terms = []
        for reference in references:
            name, count = reference.getSpecies(), reference.getStoichiometry()
            _refuse({f"has the unknown species {name!r}": name not in self.species})
            if self.species[name].getBoundaryCondition():
                continue
            is_whole = count >= 0 and count.is_integer() and not reference.isSetStoichiometryMath()
            is_fixed = self.species[name].getConstant() or name in self.ruled
            _refuse(
                {
                    f"needs a fixed whole number as the stoichiometry of {name}": not is_whole,
                    f"changes {name}, which is constant or has a rule, but is no boundary species": is_fixed,
                }
            )
            self.changed.add(name)
            terms.append(name if count == 1 else f"{count:.0f} {name}")
        return " + ".join(terms) or "0"

    def _reaction(self, reaction: Any) -> tuple[str, str]:
        """The equation and the propensity of a reaction. Its local parameters join the numbers."""
        law, name = reaction.getKineticLaw(), reaction.getId()
        _refuse(
            {
                "has no kinetic law": law is None,
                "is fast, which has no stochastic meaning": reaction.getFast(),
            }
        )
        local = {}
        for each in law.getListOfLocalParameters() if law.getLevel() > 2 else law.getListOfParameters():
            _refuse({f"gives its parameter {each.getId()!r} no value": not each.isSetValue()})
            local[each.getId()] = f"{name}.{each.getId()}"
            self.numbers[local[each.getId()]] = each.getValue()
        text = self._text(law.getMath(), local)
        sides = map(self._side, (reaction.getListOfReactants(), reaction.getListOfProducts()))
        return f"{name}: {' -> '.join(sides)}", text

    def _check_directions(self, laws: list[str], formulas: Mapping[str, Formula]) -> None:
        """Refuse a reversible reaction whose law may be a net rate.

        The attribute alone does not tell: it is the default of Level 2, and Antimony's meaning of `->`.
        """
        signed = {name for name, value in self.numbers.items() if value < 0}
        for name in in_order(formulas):
            if name not in self.changed and may_be_negative(formulas[name].term, signed):
                signed.add(name)
        for reaction, law in zip(self.model.getListOfReactions(), laws, strict=True):
            with _reading(reaction):
                if reaction.getReversible() and may_be_negative(Formula(law).term, signed):
                    raise ValueError(
                        "is reversible, and a net rate does not tell how often each direction fires; "
                        'write it as two reactions, or if it never runs backwards set reversible="false"'
                    )

    def _event(self, event: Any) -> tuple[float, Event]:
        """An event with its priority."""
        trigger, priority = event.getTrigger(), -math.inf
        _refuse({"has no trigger": trigger is None})
        if event.isSetDelay() and self._text(event.getDelay().getMath()) != "0":
            raise ValueError("has a delay, which is not supported")
        if event.isSetPriority():
            formula = Formula(self._text(event.getPriority().getMath()))
            _refuse({"has a priority that is not a plain number": formula.names})
            priority = float(formula({}))
        switches = not trigger.getInitialValue(), trigger.getPersistent(), event.getUseValuesFromTriggerTime()
        try:
            assignments = self._assignments(event.getListOfEventAssignments())
        except ValueError as error:
            raise ValueError(f"cannot be read, since {error}") from None
        return priority, Event(self._text(trigger.getMath()), assignments, *switches)

    def _events(self) -> dict[str, Event]:
        """The events, from the highest priority down."""
        elements, found = list(self.model.getListOfEvents()), dict[str, tuple[float, Event]]()
        resized = self.ruled | {
            x.getVariable() for each in elements for x in each.getListOfEventAssignments()
        }
        for index, element in enumerate(elements):
            with _reading(element):
                priority, event = self._event(element)
                is_tied = priority > -math.inf and any(priority == other for other, _ in found.values())
                is_unsure = any(self._size(name) in resized for name in event.assignments)
                _refuse(
                    {
                        "has the priority of another event, and a random order is not supported": is_tied,
                        "sets a concentration in a compartment whose size changes": is_unsure,
                        "has the id of another event": element.getId() in found,
                    }
                )
            found[element.getId() or f"number {index + 1}"] = priority, event
        return {name: found[name][1] for name in sorted(found, key=lambda name: -found[name][0])}

    def _amount(self, species: Any) -> float | str:
        """The first amount that a species' own attributes give."""
        if species.isSetInitialAmount():
            return species.getInitialAmount()
        with _reading(species):
            _refuse({"has no initial amount or concentration": not species.isSetInitialConcentration()})
            level, home = species.getInitialConcentration(), species.getCompartment()
            return f"{number_text(level)} * {self._known(home)}"

    @np.errstate(invalid="ignore")
    def _counts(self, first: Mapping[str, Any], events: Mapping[str, Event]) -> list[str]:
        """The species that are counts, given all values at time 0.

        One that no reaction changes may hold any amount. If that is not whole, or an event makes it so, it is
        a parameter.
        """
        amounts = {name: [first[name]] for name in self.species if name not in self.ruled}
        for name, text in (pair for event in events.values() for pair in event.assignments.items()):
            if name in amounts and name not in self.changed:
                amounts[name].append(Formula(str(text))(first))
        is_whole = {name: np.all(nearly_whole(np.array(own)) % 1 == 0) for name, own in amounts.items()}
        if odd := [name for name in amounts if name in self.changed and not is_whole[name]]:
            raise ValueError(
                f"the species {odd[0]!r} starts with the amount {first[odd[0]]:.15g}, which is no whole "
                "number of molecules; units are not converted, so scale the model to molecules first"
            )
        return [name for name in amounts if is_whole[name]]

    def in_moles(self) -> list[str]:
        """The species that reactions change, and whose unit the file declares to be moles or grams."""
        import libsbml

        def is_macroscopic(species: Any) -> bool:
            unit = species.getSubstanceUnits() or self.model.getSubstanceUnits() or "substance"
            if (definition := self.model.getUnitDefinition(unit)) is None:
                return unit in _MACROSCOPIC
            kinds = (libsbml.UnitKind_toString(each.getKind()) for each in definition.getListOfUnits())
            return any(kind in _MACROSCOPIC for kind in kinds)

        return [name for name, each in self.species.items() if name in self.changed and is_macroscopic(each)]

    def network(self) -> Reactions:
        self._check()
        model, reactions = self.model, []
        derived = self._assignments(model.getListOfRules())
        for reaction in model.getListOfReactions():
            with _reading(reaction):
                reactions.append(self._reaction(reaction))
        events, assigned = self._events(), self._assignments(model.getListOfInitialAssignments())
        assigned |= derived
        own = {name: self._amount(x) for name, x in self.species.items() if name not in assigned}
        values: dict[str, Any] = self.numbers | own | assigned
        formulas = {name: Formula(x) for name, x in values.items() if isinstance(x, str)}
        self._check_directions([law for _, law in reactions], formulas)
        first = values | {TIME: 0.0}
        for name in in_order(formulas):
            first[name] = formulas[name](first)
        start = {name: values[name] for name in self._counts(first, events)}
        parameters = {name: x for name, x in values.items() if name not in start and name not in derived}
        derived = {name: text for name, text in derived.items() if not self._clock(name)}
        return SbmlReactions(dict(reactions), start, parameters, derived=derived, events=events)


def read_sbml(path: str | os.PathLike[str]) -> Reactions:
    """Read a model of SBML Level 2 or 3 as a reaction network. It needs the extra `sbml`.

    Amounts are taken as numbers of molecules, and kinetic laws as propensities, with a warning if the file
    declares moles. Channels, species and parameters are named by their ids, and a local parameter as
    `reaction.parameter`. `Reactions.with_values` changes them.

    Raises:
        ValueError: If the file is not valid SBML, or has an element that cannot be simulated exactly. The
            message has that element's id.
    """
    try:
        document = _document(Path(path).expanduser())  # it owns the memory of the model
        network = (reader := _Reader(document.getModel())).network()
    except ValueError as error:
        raise ValueError(f"cannot simulate {os.fspath(path)}: {error}") from None
    if names := reader.in_moles():
        warnings.warn(
            f"{os.fspath(path)} measures {names[0]} in moles or grams, but units are not converted: "
            'an amount of 1 is simulated as one molecule. If that is meant, declare the unit "item"',
            stacklevel=2,
        )
    return network
