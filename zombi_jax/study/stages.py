"""A level of a model file, and how its entries become the keywords of a call."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from zombi_jax import genomes, traits
from zombi_jax.inputs import COUNT, check
from zombi_jax.rates import modifiers
from zombi_jax.sequences.text import MODEL_CALLS, NAMED, named_model
from zombi_jax.study.expressions import Expressions, names_in, stacked, tree_of
from zombi_jax.study.keeping import Keep
from zombi_jax.study.parameters import Values
from zombi_jax.study.priors import DISTRIBUTIONS
from zombi_jax.study.source import Place, Source

_LITERAL = {"states", "families", "record", "topology", "ancestral", "self_transfer"}
_WORDS_OR_EXPRESSIONS = {"start", "trait_start", "transfer_to"}
_NOT_ARRAYS = {"mass_extinctions", "partitions"}


def _no_draws(*_: Any, **__: Any) -> None:
    raise ValueError("a distribution within an expression needs a name; put it into [parameters]")


def _as_states(start: Any) -> Any:
    """A parameter names a state for each replicate. As floats, its values would be read as probabilities."""
    if isinstance(start, np.ndarray) and start.ndim == 1 and start.dtype.kind == "f":
        return check("a first state", start, COUNT).astype(np.int64)
    return start


@dataclass(frozen=True)
class Stage:
    """One level.

    Attributes:
        name: That of the level, or of a named trait.
        keys: All the keywords of `function` that a file may give.
        entries: Those that this one gives, as it has them.
        on: The level that it runs on, or None if it grows trees or has those of a file.
    """

    name: str
    level: str
    place: Place
    function: Callable[..., Any] | None
    keys: list[str]
    entries: dict[str, Any]
    on: str | None
    keep: Keep

    @property
    def folder(self) -> str:
        """Where its command would store it."""
        return self.level if self.name == self.level else f"{self.level}_{self.name}"

    def priors(self) -> dict[str, tuple[Place, Any]]:
        """Its entries that are distributions, by the names that they get as parameters."""
        return {
            f"{self.name}.{key}": ((*self.place, key), value)
            for key, value in self.entries.items()
            if isinstance(call := tree_of(value), ast.Call) and ast.unparse(call.func) in DISTRIBUTIONS
        }

    def names(self, keys: Any = None) -> set[str]:
        """The parameters and traits that all or some of its entries use."""
        own = [key for key in self.entries if key not in _LITERAL and (keys is None or key in keys)]
        return names_in([self.entries[key] for key in own]) | {f"{self.name}.{key}" for key in own}

    def keywords(self, source: Source, names: Values, driver: Callable[[str], Any]) -> dict[str, Any]:
        """Those of its call, for replicates with these parameters. `driver` gives a trait by its name."""

        def driven_by(source: Any, mapping: Any, default: Any = 1.0) -> Any:
            is_named = isinstance(source, str) and self.level != "joint"
            return modifiers.DrivenBy(driver(source) if is_named else source, mapping, default)

        # In a partition, a model may go by its bare name.
        bare = self.names(["partitions"]) & NAMED.keys() - names.keys()
        names = names | {name: NAMED[name]() for name in bare}
        calls = MODEL_CALLS | {"Distance": genomes.Distance} | dict.fromkeys(DISTRIBUTIONS, _no_draws)
        reader = Expressions(names, calls | {"DrivenBy": driven_by, "mod.DrivenBy": driven_by})
        keywords = {}
        for key, value in self.entries.items():
            with source.at(*self.place, key):
                keywords[key] = self._value(key, value, names, reader)
                if key == "trait_start" or (
                    key == "start" and self.level == "traits" and "switch" in self.entries
                ):
                    keywords[key] = _as_states(keywords[key])
                if key == "regimes" and isinstance(keywords[key], str):
                    keywords[key] = driver(keywords[key])
        return keywords

    def _value(self, key: str, value: Any, names: Values, reader: Expressions) -> Any:
        if f"{self.name}.{key}" in names:
            return names[f"{self.name}.{key}"]
        if key in _LITERAL:
            return value
        if key in _WORDS_OR_EXPRESSIONS and isinstance(value, str):
            states = self.entries.get("states")
            if isinstance(states, list) and value in map(str, states):
                if value in names:
                    raise ValueError(f"{value!r} is both a state and a parameter; rename one")
                return value
            is_liability = self.function is traits.simulate_continuous or "liability" in self.entries
            if value.isidentifier() and value not in names and not is_liability:
                return value
        if key == "model" and isinstance(value, str) and "(" not in value:
            return named_model(value.strip())()
        return reader.entry(value) if key in _NOT_ARRAYS else stacked(reader.entry(value))
