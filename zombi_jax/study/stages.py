"""The levels of a model file, each of which stands for one call."""

import ast
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from zombi_jax import genomes, joint, sequences, species, traits
from zombi_jax.inputs import COUNT, check, whole_count
from zombi_jax.rates import modifiers
from zombi_jax.results.recipe import LIMITS
from zombi_jax.sequences.text import MODEL_CALLS, NAMED, named_model
from zombi_jax.study.expressions import Expressions, names_in, stacked, tree_of
from zombi_jax.study.keeping import Keep, read_keep
from zombi_jax.study.parameters import Values, check_name
from zombi_jax.study.priors import DISTRIBUTIONS
from zombi_jax.study.source import Place, Source, nearest

LEVELS = "species", "joint", "traits", "genomes", "sequences"
ROOTS = LEVELS[:2]
_OF_STUDY = {
    "trees",
    "genomes_or_trees",
    "seed",
    "replicates",
    "trace",
    "on_limit",
    "out",
    "overwrite",
    "execution",
}
_LITERAL = {"states", "families", "record", "topology", "ancestral", "self_transfer"}
_WORDS_OR_EXPRESSIONS = {"start", "trait_start", "transfer_to"}
_NOT_ARRAYS = {"mass_extinctions", "partitions"}
_CHOICES: dict[str, dict[str, tuple[str, ...]]] = {
    "record": {"traits": ("history", "nodes"), "genomes": ("history", "counts")},
    "resolution": {"genomes": ("family", "ordered")},
    "start": dict.fromkeys(ROOTS, ("stem", "crown")),
    "on": {"sequences": ("genomes", "species", "joint")},
}


def _simulate_joint(
    *, states: Any, switch: Any, trait_start: Any = None, at_speciation: Any = None, **others: Any
) -> Any:
    trait = traits.discrete(states=states, switch=switch, start=trait_start, at_speciation=at_speciation)
    return joint.simulate_joint(trait=trait, **others)


def _keywords(*functions: Callable[..., Any]) -> dict[str, bool]:
    """Those that a file may give, and whether it must."""
    every = (each for function in functions for each in inspect.signature(function).parameters.values())
    return {x.name: x.default is x.empty for x in every if x.name not in {*_OF_STUDY, "trait", "others"}}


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


def _function(level: str, table: dict[str, Any]) -> tuple[Callable[..., Any] | None, dict[str, bool]]:
    """The call that a table stands for, and its keys."""
    if level == "species" and "tree" in table:
        return None, {"tree": True, "ragged": False}
    if level == "joint":
        return _simulate_joint, _keywords(joint.simulate_joint, _simulate_joint)
    functions: dict[str, Callable[..., Any]] = {
        "species": species.simulate_species_tree,
        "traits": traits.simulate_continuous,
        "genomes": genomes.simulate_genomes_family,
        "sequences": sequences.simulate_sequences,
    }
    function = functions[level]
    if level == "traits" and table.keys() & {"states", "switch", "liability", "threshold"}:
        function = traits.simulate_discrete
    if level == "genomes" and table.get("resolution") == "ordered":
        function = genomes.simulate_genomes_ordered
    return function, _keywords(function)


def _stage(source: Source, place: Place, levels: list[str]) -> Stage:
    level, table = place[0], source.table(*place)
    for key, choices in _CHOICES.items():
        if level in choices and table.get(key, choices[level][0]) not in choices[level]:
            with source.at(*place, key):
                raise ValueError(nearest(str(table[key]), choices[level], "value"))
    function, keys = _function(level, table)
    if level == "genomes" and (
        odd := [x for x in table if x in _keywords(genomes.simulate_genomes_ordered).keys() - keys]
    ):
        raise ValueError(f'{source.where((*place, odd[0]))}: it needs resolution = "ordered"')
    own = {"species": ["tree"], "genomes": ["resolution"], "sequences": ["on"]}.get(level, [])
    source.table(*place, keys=dict.fromkeys([*keys, *own, "keep"]))
    if missing := [key for key, is_needed in keys.items() if is_needed and key not in table]:
        raise ValueError(f"{source.where(place)}: it needs {missing[0]}")
    on = table.get("on", "genomes" if level == "sequences" and "genomes" in levels else levels[0])
    if on not in levels:
        raise ValueError(f"{source.where((*place, 'on'))}: the file has no [{on}]")
    with source.at(*place, keys=LIMITS):
        limits = {key: whole_count(key, table[key], 2**62) for key in LIMITS if key in table}
    with source.at(*place, "keep"):
        keep = read_keep(level, table.get("keep", ["history"]), source)
    entries = {key: value for key, value in table.items() if key in keys} | limits
    return Stage(place[-1], level, place, function, list(keys), entries, None if level in ROOTS else on, keep)


def read_stages(source: Source) -> dict[str, Stage]:
    """All levels by name. The first gives the trees."""
    levels = [level for level in LEVELS if level in source.content]
    if sum(level in ROOTS for level in levels) != 1:
        raise ValueError(
            f'{source.path} needs [species] or [joint]. A tree file goes under [species] as tree = "FILE"'
        )
    places: list[Place] = []
    for level in levels:
        table, keys = source.table(level), _keywords(traits.simulate_continuous, traits.simulate_discrete)
        is_named = level == "traits" and table and all(isinstance(x, dict) for x in table.values())
        names = list(table) if is_named and not table.keys() & keys else []
        for name in names:
            with source.at(level, name):
                check_name(name, (*LEVELS, "trait"))
        places += [(level, name) for name in names] or [(level,)]
    stages = map(partial(_stage, source, levels=levels), places)
    return {stage.name: stage for stage in stages}
