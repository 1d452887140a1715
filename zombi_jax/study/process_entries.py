"""Turns the keys of `[gillespie]`, or the flags of that command, into the keywords of `gillespie.simulate`.

The Python call takes a network or a chain as one object. Here it is given by several entries: `reactions`,
`sbml` or `generator`, and those that go with it.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import numpy as np

from zombi_jax import gillespie
from zombi_jax.errors import nearest
from zombi_jax.gillespie.dynamics import Dynamics
from zombi_jax.gillespie.laws import TIME
from zombi_jax.gillespie.reactions import parse_reaction
from zombi_jax.inputs import bounds
from zombi_jax.inputs.checks import checked
from zombi_jax.inputs.formulas import Formula
from zombi_jax.io.matrices import read_matrix
from zombi_jax.io.named_files import read_named
from zombi_jax.models.processes import DEFINITIONS
from zombi_jax.study.expressions import ExpressionReader, Value, names_in, stacked, with_one_reading
from zombi_jax.study.model_file import TomlValue
from zombi_jax.study.parameters import Values

_MOST_TIMES = 10**6  # that `every` may give
_OF_ALL = "start", "every"
_GOES_WITH = {"reactions": ("parameters", "derived", "events"), "sbml": ("parameters",), "generator": ()}


@dataclass(frozen=True)
class ProcessEntries:
    """The entries that describe the run of a network or a chain.

    Attributes:
        entries: By key, each as the file or the flag has it.
        names: The value of each parameter of the study.
        calls: The functions that an expression may call, beside those of rates.
        at: Given a key, and perhaps one within its table, makes errors from a block point there.
        spelled: Gives a key as the user writes it, for messages.
        earlier: A list that is kept from one chunk to the next. It holds the network of an earlier chunk if
            that serves again with other values, since parsing thousands of reactions is slow.
    """

    entries: Mapping[str, TomlValue]
    names: Values
    calls: Mapping[str, Callable[..., Value]]
    at: Callable[..., AbstractContextManager[None]]
    spelled: Callable[[str], str] = str
    earlier: list[gillespie.Reactions] = field(default_factory=list)

    def keywords(self) -> dict[str, Value]:
        """The keywords of `gillespie.simulate`, without the options of the run."""
        given, spelled = [key for key in _GOES_WITH if key in self.entries], self.spelled
        with self.at(*given[1:2]):
            if len(given) != 1:
                first, second, third = map(spelled, _GOES_WITH)
                raise ValueError(f"give exactly one of {first} or {second}, for a network, or {third}")
        for key in self.entries.keys() & DEFINITIONS.keys() - {*given, *_OF_ALL, *_GOES_WITH[given[0]]}:
            with self.at(key):
                raise ValueError(f"{spelled(key)} does not go with {spelled(given[0])}")
        keywords = {key: self._value(key) for key in self.entries if key not in DEFINITIONS}
        if "every" in self.entries:
            keywords["times"] = self._even_times(keywords)
        build = {"reactions": self._network, "sbml": self._from_sbml, "generator": self._chain}[given[0]]
        return keywords | {"model": build()}

    def _value(self, key: str) -> Value:
        with self.at(key):
            value = self._evaluated(self.entries[key], self.names)
            if key == "times" and isinstance(value, np.ndarray):
                raise ValueError("all replicates share the times, so they must not depend on a parameter")
            return value

    def _evaluated(self, entry: TomlValue, names: Values) -> Value:
        if isinstance(entry, str) and not isinstance(names.get(entry, Exception()), Exception):
            return names[entry]  # without parsing, and also a name such as that of a prior
        return stacked(ExpressionReader(names, self.calls).entry(entry))

    def _table(self, key: str, example: str) -> Mapping[str, TomlValue]:
        """An entry that must be a table, or an empty one if it is not given."""
        with self.at(key):
            if not isinstance(table := self.entries.get(key, {}), Mapping):
                raise TypeError(f"it must be a table with entries such as {example}, not {table!r:.80}")
        return table

    def _values(self, key: str, table: Mapping[str, TomlValue], names: Values) -> dict[str, Value]:
        """Evaluate the entries of a table, which is all or part of the one under this key."""
        values = dict(table)
        for name, entry in table.items():
            if isinstance(entry, str | list | dict):
                with self.at(key, name):
                    values[name] = self._evaluated(entry, names)
        return values

    def _even_times(self, keywords: dict[str, Value]) -> np.ndarray:
        """The multiples of `every` from 0 up to `total_time`."""
        with self.at("total_time"):
            end = checked("total_time", keywords["total_time"], bounds.POSITIVE)
        with self.at("every"):
            step = checked("every", self._value("every"), bounds.POSITIVE)
            if "times" in keywords:
                raise ValueError(f"give either {self.spelled('times')} or {self.spelled('every')}")
            if step.ndim or end.ndim:
                raise ValueError("all replicates share the times, so it and total_time must not vary")
            if not 1 <= (steps := end / step * (1 + 1e-12)) < _MOST_TIMES:
                raise ValueError(f"it must go into total_time={end:g} from 1 to {_MOST_TIMES:,} times")
        # Through text, so that three steps of 0.1 end at 0.3.
        return np.minimum([float(f"{x:.14g}") for x in np.arange(int(steps) + 1) * step], end)

    def _given_values(self) -> tuple[dict[str, Value], dict[str, Value]]:
        """The values of a network's own `parameters`, and its counts at the `start`."""
        table = self._table("parameters", "k: 0.1")
        for name in table.keys() & self.names.keys():
            with self.at("parameters", name):
                if name not in names_in(table[name]):
                    raise ValueError(f"it would hide the study's parameter {name!r}; remove or rename one")
        own = self._values("parameters", table, self.names)
        return own, self._values("start", self._table("start", "S: 999"), self.names | own)

    def _network(self) -> Dynamics:
        """The network of `reactions`. It gets its formulas as they are, and the names that they read."""
        own, start = self._given_values()
        names = self.names | own
        if self.earlier:
            (network,) = self.earlier
            with self.at():
                return network.with_values(self._named(network.parameters, names) | start)
        rates = self._table("reactions", "'I -> R': 0.1")
        derived, events = self._table("derived", "total: 'A + B'"), self._table("events", "dose: [TEST, SET]")
        in_formulas, others = self._sorted(rates, {*start, *derived}, names)
        in_formulas |= names_in([dict(derived), dict(events)])
        in_others = names_in(others)
        for name in own.keys() - in_formulas - in_others - names_in(self.entries.get("start")):
            with self.at("parameters", name):
                raise ValueError(f"nothing in the network uses the parameter {name!r}")
        rates = {**rates, **self._values("reactions", others, names)}
        parameters = self._named([name for name in names if name in in_formulas], names)
        with self.at():
            network = gillespie.Reactions(rates, start, parameters, derived=derived, events=events)
        self.earlier[:] = [] if in_others else [network]
        return network

    def _named(self, chosen: Iterable[str], names: Values) -> dict[str, Value]:
        return {name: self._evaluated(name, names) for name in chosen}

    def _sorted(
        self, rates: Mapping[str, TomlValue], species: set[str], names: Values
    ) -> tuple[set[str], dict[str, TomlValue]]:
        """Check the reactions. Gives the names in those rates that are formulas, and all other rates.

        Args:
            species: The names of species and derived values that are known without the equations.
        """
        for equation in rates:
            with self.at("reactions", equation):
                species.update(*parse_reaction(equation))
        with self.at("reactions"):
            if both := sorted(species & names.keys()):
                raise ValueError(f"{both[0]!r} is both a species and a parameter; rename one")
        known, in_formulas, others = {*species, *names, TIME}, set[str](), {}
        for equation, rate in rates.items():
            with self.at("reactions", equation):
                formula = _formula(rate, species)
                if formula is None:
                    others[equation] = rate
                elif odd := [name for name in formula.names if name not in known]:
                    raise ValueError(nearest(odd[0], [*names, *sorted(species)], "parameter or species"))
                else:
                    in_formulas.update(formula.names)
        return in_formulas, others

    def _from_sbml(self) -> Dynamics:
        with self.at("sbml"):
            network = read_named(gillespie.read_sbml, _file_name(self.entries["sbml"]))
        own, start = self._given_values()
        for key, values, known in ("parameters", own, network.parameters), ("start", start, network.species):
            for name in values.keys() - known:
                with self.at(key, name):
                    raise ValueError(nearest(name, known, "species" if key == "start" else "parameter"))
        with self.at():
            return network.with_values(own | start) if own or start else network

    def _chain(self) -> Dynamics:
        generator, start = self.entries["generator"], self.entries.get("start", 0)
        if isinstance(generator, Mapping):
            generator = self._values("generator", generator, self.names)
        elif isinstance(generator, str) and "[" not in generator and "{" not in generator:
            with self.at("generator"):
                generator = read_named(read_matrix, generator)
        else:
            generator = self._value("generator")
        with self.at("generator"):
            chain = gillespie.MarkovChain(generator)
        if "start" not in self.entries:
            return chain
        with self.at("start"):
            labels = chain.generator.names
            if isinstance(start, str) and start in self.names and start in labels:
                raise ValueError(f"{start!r} is both a state and a parameter; rename one")
            if not (labels and isinstance(start, str) and start not in self.names and "(" not in start):
                start = with_one_reading("start", self._evaluated(start, self.names), is_state=True)
            return gillespie.MarkovChain(chain.generator, start)


def _formula(rate: TomlValue, species: set[str]) -> Formula | None:
    """A rate as a formula, or None if it is a number or an expression with modifiers such as `OnTime`."""
    try:
        return Formula(rate) if isinstance(rate, str) else None
    except ValueError as error:
        if names_in(rate) & species:
            advice = "; a schedule goes on one of the network's parameters" * ("OnTime" in rate)
            raise ValueError(f"{error}{advice}") from None
        return None


def _file_name(value: TomlValue) -> str:
    if not isinstance(value, str):
        raise TypeError(f"it must be the name of a file, not {value!r:.80}")
    return value
