"""A level of a model file, and how its entries become the keywords of a call."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from zombi_jax.models import Model
from zombi_jax.models.fields import Parameter
from zombi_jax.models.genomes import Distance
from zombi_jax.models.kinds import Limit, Spelling
from zombi_jax.rates import modifiers
from zombi_jax.sequences.text import MODEL_CALLS, NAMED, named_model
from zombi_jax.study.expressions import Expressions, names_in, stacked, tree_of, with_one_reading
from zombi_jax.study.keeping import Keep
from zombi_jax.study.parameters import Values
from zombi_jax.study.priors import DISTRIBUTIONS
from zombi_jax.study.source import Place, Source

_LITERAL = {Spelling.WORD, Spelling.NAMES, Spelling.NAME_OR_NAMES, Spelling.STATES, Spelling.SWITCH}


def _no_draws(*_: Any, **__: Any) -> None:
    raise ValueError("a distribution within an expression needs a name; put it into [parameters]")


@dataclass(frozen=True)
class Stage:
    """One level.

    Attributes:
        name: That of the level, or of a named trait.
        model: Its class, or None if it has the trees of a file.
        keys: All that a file may give it.
        entries: Those that this one gives, as it has them.
        on: The level that it runs on, or None if it grows trees or has those of a file.
    """

    name: str
    level: str
    place: Place
    model: type[Model] | None
    keys: dict[str, Parameter]
    entries: dict[str, Any]
    on: str | None
    keep: Keep

    @property
    def folder(self) -> str:
        """Where its command would store it."""
        return self.level if self.name == self.level else f"{self.level}_{self.name}"

    @cached_property
    def priors(self) -> dict[str, tuple[Place, Any]]:
        """Its entries that are distributions, by the names that they get as parameters."""
        return {
            f"{self.name}.{key}": ((*self.place, key), value)
            for key, value in self.entries.items()
            if isinstance(call := tree_of(value), ast.Call) and ast.unparse(call.func) in DISTRIBUTIONS
        }

    @property
    def limits(self) -> dict[str, Any]:
        """Its limits on one replicate, by name."""
        return {
            key: self.entries.get(key, x.default) for key, x in self.keys.items() if isinstance(x.kind, Limit)
        }

    def names(self, keys: Any = None) -> set[str]:
        """The parameters and traits that all or some of its entries use."""
        chosen = (key for key in self.entries if keys is None or key in keys)
        own = [key for key in chosen if self.keys[key].kind.spelling not in _LITERAL]
        return names_in([self.entries[key] for key in own]) | {f"{self.name}.{key}" for key in own}

    def keywords(self, source: Source, names: Values, driver: Callable[[str], Any]) -> dict[str, Any]:
        """Those of its call, for replicates with these parameters. `driver` gives a trait by its name."""

        def driven_by(source: Any, mapping: Any, default: Any = 1.0) -> Any:
            is_named = isinstance(source, str) and self.level != "joint"
            return modifiers.DrivenBy(driver(source) if is_named else source, mapping, default)

        # In a partition, a model may go by its bare name.
        bare = self.names(["partitions"]) & NAMED.keys() - names.keys()
        names = names | {name: NAMED[name]() for name in bare}
        calls = MODEL_CALLS | {"Distance": Distance} | dict.fromkeys(DISTRIBUTIONS, _no_draws)
        reader = Expressions(names, calls | {"DrivenBy": driven_by, "mod.DrivenBy": driven_by})
        keywords = {"name": self.name} if self.name != self.level else {}
        for key, value in self.entries.items():
            spelling = self.keys[key].kind.spelling
            with source.at(*self.place, key):
                found = with_one_reading(
                    key, self._value(key, value, names, reader), spelling is Spelling.STATE
                )
                keywords[key] = (
                    driver(found) if spelling is Spelling.DRIVER and isinstance(found, str) else found
                )
        return keywords

    def _value(self, key: str, value: Any, names: Values, reader: Expressions) -> Any:
        spelling = self.keys[key].kind.spelling
        if f"{self.name}.{key}" in self.priors:
            return names[f"{self.name}.{key}"]
        if spelling in _LITERAL:
            return value
        if spelling in (Spelling.STATE, Spelling.WORD_OR_CALL) and isinstance(value, str):
            states = self.entries.get("states")
            if isinstance(states, list) and value in map(str, states):
                if value in names:
                    raise ValueError(f"{value!r} is both a state and a parameter; rename one")
                return value
            if value.isidentifier() and value not in names:
                return value
        if spelling is Spelling.SUBSTITUTION_MODEL and isinstance(value, str) and "(" not in value:
            return named_model(value.strip())()
        is_list = spelling in (Spelling.PAIRS, Spelling.PARTITIONS)
        return reader.entry(value) if is_list else stacked(reader.entry(value))
