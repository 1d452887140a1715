"""The levels of a model file: which keys each may have, and how its entries become a model."""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from zombi_jax.inputs.checks import whole_count
from zombi_jax.models import MODELS, Model
from zombi_jax.models.fields import REQUIRED, VARIANT_KEYS, Parameter, model_for
from zombi_jax.models.genomes import Distance
from zombi_jax.models.kinds import Kind, Limit, Spelling
from zombi_jax.rates import modifiers
from zombi_jax.sequences.named_models import MODEL_CALLS, NAMED, named_model
from zombi_jax.study.expressions import Expressions, names_in, stacked, tree_of, with_one_reading
from zombi_jax.study.model_file import Place, Source
from zombi_jax.study.outputs import Keep, read_keep
from zombi_jax.study.parameters import Values, check_name
from zombi_jax.study.priors import DISTRIBUTIONS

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


LEVELS = "species", "joint", "traits", "genomes", "sequences"
ROOTS = LEVELS[:2]
_WORD = Kind(spelling=Spelling.WORD)
# The keys of [species] when it names a file of trees.
_OF_TREE_FILE = {
    "tree": Parameter(REQUIRED, _WORD, "A Newick or NEXUS file."),
    "ragged": Parameter(None, _WORD, "As for `read_trees`."),
    "negative": Parameter(None, _WORD, "As for `read_trees`."),
}


def _keys_of(model: type[Model], table: dict[str, object]) -> dict[str, Parameter]:
    """The keys of a model in a file. A trait takes its name from its table."""
    return {key: about for key, about in model.entries(table).items() if key != "name"}


def _model(source: Source, place: Place) -> type[Model] | None:
    """The model that a table describes, or None if it names a file of trees."""
    level, table = place[0], source.table(*place)
    if level == "species" and "tree" in table:
        return None
    naming = VARIANT_KEYS.get(level, "")
    with source.at(*place, naming):
        model = model_for(level, table.get(naming), table)
    for key in table.keys() - model.entries().keys():
        if others := [variant for variant, other in MODELS[level].items() if key in other.entries()]:
            raise ValueError(f'{source.where((*place, key))}: it needs {naming} = "{others[0]}"')
    return model


def _stage(source: Source, place: Place, levels: list[str]) -> Stage:
    level, table, model = place[0], source.table(*place), _model(source, place)
    keys = _OF_TREE_FILE if model is None else _keys_of(model, table)
    own = {"species": "tree", "sequences": "on"} | VARIANT_KEYS
    source.table(*place, keys=dict.fromkeys([*keys, own.get(level, "keep"), "keep"]))
    if missing := [key for key, about in keys.items() if about.default is REQUIRED and key not in table]:
        raise ValueError(f"{source.where(place)}: it needs {missing[0]}")
    on = table.get("on", "genomes" if level == "sequences" and "genomes" in levels else levels[0])
    if on not in (*ROOTS, "genomes") or on not in levels:
        choices = " or ".join(f'"{each}"' for each in levels if each in (*ROOTS, "genomes"))
        raise ValueError(
            f"{source.where((*place, 'on'))}: it must be {choices}, since the file has no [{on}]"
        )
    entries = {key: value for key, value in table.items() if key in keys}
    for key in entries:
        if isinstance(keys[key].kind, Limit):
            with source.at(*place, key):
                entries[key] = whole_count(key, entries[key], 2**62)
    with source.at(*place, "keep"):
        keep = read_keep(level, table.get("keep", ["history"]), source)
    return Stage(place[-1], level, place, model, keys, entries, None if level in ROOTS else on, keep)


def read_stages(source: Source) -> dict[str, Stage]:
    """All levels by name. The first gives the trees."""
    levels = [level for level in LEVELS if level in source.content]
    if sum(level in ROOTS for level in levels) != 1:
        raise ValueError(
            f'{source.path} needs [species] or [joint]. A tree file goes under [species] as tree = "FILE"'
        )
    places: list[Place] = []
    for level in levels:
        table = source.table(level)
        keys = {key for model in MODELS[level].values() for key in _keys_of(model, {})}
        is_named = level == "traits" and table and all(isinstance(x, dict) for x in table.values())
        names = list(table) if is_named and not table.keys() & keys else []
        for name in names:
            with source.at(level, name):
                check_name(name, (*LEVELS, "trait"))
        places += [(level, name) for name in names] or [(level,)]
    stages = map(partial(_stage, source, levels=levels), places)
    return {stage.name: stage for stage in stages}
