"""Reads the tables of a model file that describe levels, and turns their entries into a model's keywords."""

import ast
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NoReturn

from zombi_jax.genomes.chromosomes import TOPOLOGIES
from zombi_jax.gillespie import Reactions
from zombi_jax.inputs.checks import whole_count
from zombi_jax.io.named_files import file_or_text
from zombi_jax.lineages import named_models as of_lineages
from zombi_jax.models import MODELS, DependentTraits, GeneDependent, GeneFamilies, Model
from zombi_jax.models.fields import (
    GENE_TREE_LEVELS,
    REQUIRED,
    TREE_LEVELS,
    VARIANT_KEYS,
    ParameterSpec,
    model_for,
)
from zombi_jax.models.genomes import Distance
from zombi_jax.models.kinds import Kind, Limit, Spelling
from zombi_jax.models.named_families import family
from zombi_jax.rates import modifiers
from zombi_jax.rates.extents import LAWS, refuse_braces
from zombi_jax.sequences.calls import MODEL_CALLS
from zombi_jax.sequences.model_strings import standing_for
from zombi_jax.sequences.named_models import NAMED
from zombi_jax.study import sequence_entries
from zombi_jax.study.expressions import ExpressionReader, Value, names_in, parsed, stacked, with_one_reading
from zombi_jax.study.model_file import ModelFile, Place, TomlValue
from zombi_jax.study.outputs import KeptOutputs, read_keep
from zombi_jax.study.parameters import Values, check_name
from zombi_jax.study.priors import DISTRIBUTIONS
from zombi_jax.study.process_entries import ProcessEntries

LEVELS = *TREE_LEVELS, "traits", "genomes", "coalescent", "sequences", "gillespie"
_GENE_TREES_FOR = {"coalescent": ("genomes",), "sequences": GENE_TREE_LEVELS}  # what else they can run on
# Entries with these spellings are taken as they stand, and are not read as expressions.
_LITERAL = {Spelling.WORD, Spelling.NAMES, Spelling.NAME_OR_NAMES, Spelling.STATES, Spelling.SWITCH}


def _no_draws(*_: object, **__: object) -> NoReturn:
    raise ValueError("a distribution within an expression needs a name; put it into [parameters]")


def _quoted_point(point: TomlValue) -> TomlValue:
    """A label, or a list that starts with a clade, with those labels in quotes."""
    return [repr(point[0]), *point[1:]] if isinstance(point, list) and point else repr(point)


def _quoted_family(entry: TomlValue) -> TomlValue:
    """A name, a call of `family` or a table of its arguments, with its names and words in quotes."""
    if isinstance(entry, dict):
        words = ["name", "origin", "module", *["transfer_to"] * str(entry.get("transfer_to")).isalpha()]
        return entry | {key: _quoted_point(entry[key]) for key in words if key in entry}
    return entry if str(entry).startswith("family(") else repr(entry)


@dataclass(frozen=True)
class LevelSpec:
    """One level of a study, as its table in the model file specifies it.

    Attributes:
        name: The name of the level or, for a table such as `[traits.size]`, of the trait.
        level: Which level it is, such as "traits".
        place: Where its table stands in the file.
        model: The class of its model, or None if it reads trees from a file and simulates nothing.
        entries: The keys that its table has, with their values as the file has them.
        on: The name of the level that it runs on, or None if it runs on none.
        keep: What the study keeps of it.
        on_genes: Whether it runs on the gene trees of that level, and not on its species trees.
    """

    name: str
    level: str
    place: Place
    model: type[Model] | None
    entries: dict[str, TomlValue]
    on: str | None
    keep: KeptOutputs
    on_genes: bool

    @property
    def keys(self) -> dict[str, ParameterSpec]:
        """The declaration of every key that its table may have. A field could not be pickled."""
        return _keys_of(self.model, self.entries)

    @property
    def has_trait(self) -> bool:
        """Whether it simulates a trait, alone or together with its trees or its genes."""
        has_genes = self.model is not None and issubclass(self.model, GeneFamilies | GeneDependent)
        return "states" in self.entries if has_genes else self.level in ("traits", "joint")

    @property
    def folder(self) -> str:
        """The name of the folder for its history, which is the one that its command would use."""
        return self.level if self.name == self.level else f"{self.level}_{self.name}"

    @cached_property
    def priors(self) -> dict[str, tuple[Place, TomlValue]]:
        """The place and the text of each entry that is a distribution, such as `switch = "uniform(0, 1)"`.

        Each becomes a parameter of the study, and is listed under that parameter's name, such as
        "size.switch".
        """
        return {
            f"{self.name}.{key}": ((*self.place, key), value)
            for key, value in self.entries.items()
            if isinstance(call := parsed(value), ast.Call) and ast.unparse(call.func) in DISTRIBUTIONS
        }

    @property
    def limits(self) -> dict[str, object]:
        """Its limits on one replicate, such as `max_events`, by name."""
        return {
            key: self.entries.get(key, x.default) for key, x in self.keys.items() if isinstance(x.kind, Limit)
        }

    def _entry(self, key: str) -> TomlValue:
        """An entry, with the names of families and clades in quotes, so that they are no expressions."""
        value, spelling = self.entries[key], self.keys[key].kind.spelling
        if spelling is Spelling.WGDS and isinstance(value, list):
            return list(map(_quoted_point, value))
        if spelling is Spelling.CHROMOSOMES and isinstance(value, list):
            return [[*x[:1], *map(repr, x[1:])] if isinstance(x, list) else x for x in value]
        return (
            list(map(_quoted_family, value))
            if spelling is Spelling.FAMILIES and isinstance(value, list)
            else value
        )

    def names(self, keys: Collection[str] | None = None) -> set[str]:
        """The names of the parameters and traits that its entries use, or only those with these `keys`."""
        chosen = (key for key in self.entries if keys is None or key in keys)
        own = [key for key in chosen if self.keys[key].kind.spelling not in (*_LITERAL, Spelling.PATH)]
        in_models = sequence_entries.names_in_models(
            {self.keys[x].kind.spelling: self.entries[x] for x in own}
        )
        used = names_in([self._entry(key) for key in own]) | {f"{self.name}.{key}" for key in own}
        return used | in_models | (self.keep.parameters if keys is None else set())

    def keywords(self, file: ModelFile, names: Values, driver: Callable[..., Value]) -> dict[str, Value]:
        """Evaluate its entries for one chunk, and give them as the keywords of its model.

        Args:
            names: What each name in an expression stands for in that chunk.
            driver: Gives the simulated trait that has some name, for `DrivenBy` and `regimes`. A second
                argument tells whether a `Curve` reads it.
        """

        if self.level == "gillespie":
            return self._process_keywords(file, names)

        def driven_by(source: Value, mapping: Value, default: Value = 1.0) -> Value:
            model = self.model or Model
            if isinstance(source, str) and not model.is_own_driver(source, self.entries):
                source = driver(source, isinstance(mapping, modifiers.Curve))
            return modifiers.DrivenBy(source, mapping, default)

        # In a partition, a substitution model may be written without brackets, as in (jc69, 300).
        bare = self.names(["partitions"]) & NAMED.keys() - names.keys()
        names = names | {name: NAMED[name]() for name in bare}
        calls = of_lineages.MODEL_CALLS if self.level == "lineages" else MODEL_CALLS
        calls = calls | {each.__name__: each for each in (Distance, family, *LAWS)}
        calls |= dict.fromkeys(DISTRIBUTIONS, _no_draws)
        reader = ExpressionReader(names, calls | {"DrivenBy": driven_by, "mod.DrivenBy": driven_by})
        keywords = {"name": self.name} if self.name != self.level else {}
        for key in self.entries:
            value, spelling = self._entry(key), self.keys[key].kind.spelling
            with file.at(*self.place, key), file.named_files.in_use(), standing_for(names):
                found = with_one_reading(
                    key, self._value(key, value, names, reader), spelling is Spelling.STATE
                )
                keywords[key] = (
                    driver(found) if spelling is Spelling.DRIVER and isinstance(found, str) else found
                )
        return keywords

    @cached_property
    def _earlier(self) -> list[Reactions]:
        """As in `ProcessEntries`."""
        return []

    def _process_keywords(self, file: ModelFile, names: Values) -> dict[str, Value]:
        """The keywords of a network or a chain, several of whose entries make one keyword."""

        def at(*keys: str) -> AbstractContextManager[None]:
            return file.at(*self.place, *keys, keys=() if keys else self.entries)

        entries = self.entries | {place[-1]: name for name, (place, _) in self.priors.items()}
        calls = dict.fromkeys(DISTRIBUTIONS, _no_draws)
        with file.named_files.in_use():
            keywords = ProcessEntries(entries, names, calls, at, earlier=self._earlier).keywords()
        # Only the history has occupation times, and they make a chain several times slower.
        return keywords if self.keep.history else keywords | {"occupation": False}

    def _value(self, key: str, value: TomlValue, names: Values, reader: ExpressionReader) -> Value:
        """Evaluate one entry, according to the spelling of its key."""
        spelling = self.keys[key].kind.spelling
        if f"{self.name}.{key}" in self.priors:
            return names[f"{self.name}.{key}"]
        if spelling in _LITERAL:
            return value
        if spelling in (Spelling.STATE, Spelling.WORD_OR_CALL) and isinstance(value, str):
            states = self.entries.get("states", self.entries.get("types"))
            if isinstance(states, list) and value in map(str, states):
                if value in names:
                    raise ValueError(f"{value!r} is both a state and a parameter; rename one")
                return value
            if value.isidentifier() and value not in names:
                return value
        if spelling in sequence_entries.READERS:
            return sequence_entries.READERS[spelling](value, reader)
        if spelling is Spelling.EXTENT:
            refuse_braces(value)
        if spelling is Spelling.PATH:
            return file_or_text(value)
        if spelling is Spelling.PULSES and isinstance(value, list):  # a reaction is no expression
            value = [
                [repr(x) if "->" in str(x) else x for x in y] if isinstance(y, list) else y for y in value
            ]
        is_list = spelling in (Spelling.PAIRS, Spelling.PULSES, Spelling.WGDS)
        is_list |= spelling is Spelling.CHROMOSOMES and any(word in str(value) for word in TOPOLOGIES)
        return reader.entry(value) if is_list else stacked(reader.entry(value))


_WORD = Kind(spelling=Spelling.WORD)
# The keys of [species] when it names a file of trees.
_OF_TREE_FILE = {
    "tree": ParameterSpec(REQUIRED, _WORD, "A Newick or NEXUS file."),
    "ragged": ParameterSpec(None, _WORD, "As for `read_trees`."),
    "negative": ParameterSpec(None, _WORD, "As for `read_trees`."),
}


def _keys_of(model: type[Model] | None, table: dict[str, object]) -> dict[str, ParameterSpec]:
    """The keys that a model's table may have. `name` is none, since a trait is named by its table."""
    if model is None:
        return _OF_TREE_FILE
    return {key: about for key, about in model.entries(table).items() if key != "name"}


def _model(file: ModelFile, place: Place) -> type[Model] | None:
    """The class of the model that a table describes, or None if the table names a file of trees."""
    level, table = place[0], file.table(*place)
    if level == "species" and "tree" in table:
        return None
    naming = VARIANT_KEYS.get(level, "")
    with file.at(*place, naming):
        model = model_for(level, table.get(naming), table)
    if model is DependentTraits:
        raise ValueError(
            f"{file.where(place)}: give each trait a table of its own, such as [traits.diet]; those that "
            "drive each other are then simulated together"
        )
    for key in table.keys() - model.entries().keys():
        if others := [variant for variant, other in MODELS[level].items() if key in other.entries()]:
            raise ValueError(f'{file.where((*place, key))}: it needs {naming} = "{others[0]}"')
    return model


def source_of_genes(file: ModelFile) -> str | None:
    """The level that simulates gene families, if there is one."""
    if "genomes" in file.content:
        return "genomes"
    return "joint" if "joint" in file.content and _model(file, ("joint",)) is GeneDependent else None


def _level_spec(file: ModelFile, place: Place, levels: list[str]) -> LevelSpec:
    """Read and check the table at a place. `levels` are the levels that the file has."""
    level, table, model = place[0], file.table(*place), _model(file, place)
    keys = _keys_of(model, table)
    own = {"species": "tree"} | dict.fromkeys(_GENE_TREES_FOR, "on") | VARIANT_KEYS
    file.table(*place, keys=dict.fromkeys([*keys, own.get(level, "keep"), "keep"]))
    if missing := [key for key, about in keys.items() if about.default is REQUIRED and key not in table]:
        raise ValueError(f"{file.where(place)}: it needs {missing[0]}")
    genes = source_of_genes(file)
    levels = [*levels, "genomes"] if genes == "joint" else levels
    sources = [each for each in (*_GENE_TREES_FOR.get(level, ()), *TREE_LEVELS) if each in levels]
    if (on := table.get("on", next(iter(sources), None))) is not None and on not in sources:
        choices = " or ".join(f'"{each}"' for each in levels if each in sources)
        reason = f", since the file has no [{on}]" * (on not in levels)
        raise ValueError(f"{file.where((*place, 'on'))}: it must be {choices}{reason}")
    entries = {key: value for key, value in table.items() if key in keys}
    for key in entries:
        if isinstance(keys[key].kind, Limit):
            with file.at(*place, key):
                entries[key] = whole_count(key, entries[key], 2**62)
    with file.at(*place, "keep"):
        keep = read_keep(level, table.get("keep", ["history"]), file, model is GeneDependent)
        if keep.needs_times and not table.keys() & {"times", "every"}:
            raise ValueError("that needs times, or every, at which the state is recorded")
        if not keep.history and (unkept := [key for key in ("history", "occupation") if table.get(key)]):
            raise ValueError(f'it needs "history", since only that has what {unkept[0]} = true records')
    source = None if level in TREE_LEVELS else genes if on == "genomes" else on
    return LevelSpec(place[-1], level, place, model, entries, source, keep, on in GENE_TREE_LEVELS)


def read_levels(file: ModelFile) -> dict[str, LevelSpec]:
    """Read all levels of a model file, by name. The first is the one that runs on no other."""
    levels = [level for level in LEVELS if level in file.content]
    if "gillespie" in levels and len(levels) > 1:
        raise ValueError(
            f"{file.where((levels[0],))}: [gillespie] has no trees, so it goes with no other level; "
            "for a network that grows trees, use [lineages]"
        )
    if sum(level in (*TREE_LEVELS, "gillespie") for level in levels) != 1:
        raise ValueError(
            f"{file.path} needs one of [species], [joint] and [lineages], or else [gillespie]. "
            'A tree file goes under [species] as tree = "FILE"'
        )
    places: list[Place] = []
    for level in levels:
        table = file.table(level)
        keys = {key for model in MODELS[level].values() for key in _keys_of(model, {})}
        is_named = level == "traits" and table and all(isinstance(x, dict) for x in table.values())
        names = list(table) if is_named and not table.keys() & keys else []
        for name in names:
            with file.at(level, name):
                check_name(name, (*LEVELS[:-1], "trait"))
        places += [(level, name) for name in names] or [(level,)]
    specs = map(partial(_level_spec, file, levels=levels), places)
    return {spec.name: spec for spec in specs}
