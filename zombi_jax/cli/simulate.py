"""Builds the command of a level from the fields of the level's models, and runs it.

Every flag of a model reaches us as the text that was typed. It is read according to the `Spelling` of its
parameter, and then checked by the model just as a Python keyword is.
"""

import inspect
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import typer
from typer.core import TyperCommand

import zombi_jax
from zombi_jax.cli import options as flags
from zombi_jax.cli.earlier import EarlierLevels, Entries, TreeFlags, Typed, attach_drivers
from zombi_jax.errors import ParameterError
from zombi_jax.io.named_files import full_path, with_paths_changed
from zombi_jax.models import MODELS, Model, Options
from zombi_jax.models.fields import REQUIRED, TREE_LEVELS, VARIANT_KEYS, ParameterSpec, model_for
from zombi_jax.models.genomes import Distance
from zombi_jax.models.kinds import Spelling
from zombi_jax.models.named_families import family


def flag_of(name: str) -> str:
    """The flag of a keyword: "total_time" gives "--total-time"."""
    return f"--{name.replace('_', '-')}"


def flags_of(names: Iterable[str]) -> str:
    """The flags of some keywords, with commas between them, for a message."""
    return ", ".join(map(flag_of, names))


def expression(text: str) -> object:
    """Read a number, a rate, a list or a dict in the text form of rates."""
    return zombi_jax.rates.parse(text, Distance)


def _names(text: str) -> object:
    """Read names with commas between them, or a list or a dict of them in brackets."""
    is_bracketed = text.lstrip().startswith(("[", "{"))
    return expression(text) if is_bracketed else [name.strip() for name in text.split(",")]


def _families(text: str) -> object:
    """Read names as `_names` does, or a list that also has calls of `family`. It may lack its brackets."""
    if not text.lstrip().startswith(("[", "family(")):
        return _names(text)
    return zombi_jax.rates.parse(text if text.lstrip().startswith("[") else f"[{text}]", family, Distance)


def _pairs(texts: list[str]) -> Sequence[tuple[object, object]]:
    """Read the lists of pairs that a repeated flag was given, and join them."""
    from zombi_jax.inputs.checks import as_pairs

    return [pair for text in texts for pair in as_pairs("it", expression(text), "time, fraction lost")]


def _models(text: str) -> object:
    """Read partitions. Any text that is not written as in Python is the name of their file."""
    from zombi_jax.sequences.calls import is_call, parse_models

    return parse_models(text) if is_call(text) and not os.path.isfile(text) else text  # noqa: PTH113


def _extent(text: str) -> object:
    from zombi_jax.rates.extents import LAWS, refuse_braces

    refuse_braces(text)
    return zombi_jax.rates.parse(text, *LAWS)


def _traits(text: str) -> object:
    return zombi_jax.rates.parse(text, zombi_jax.traits.discrete)


def _lineage_model(text: str) -> object:
    from zombi_jax.lineages.named_models import MODEL_CALLS

    if "(" not in text:
        raise ValueError(f"it must be a call with its numbers, of {', '.join(MODEL_CALLS)}; not {text!r:.60}")
    return zombi_jax.rates.parse(text, *MODEL_CALLS.values())


# How the text of a flag is read. With any other spelling the text itself is the value.
_READERS: dict[Spelling, Callable[..., object]] = {
    Spelling.EXPRESSION: expression,
    Spelling.PAIRS: _pairs,
    Spelling.NAMES: _names,
    Spelling.NAME_OR_NAMES: lambda text: _names(text) if {",", "["} & set(text) else text,
    Spelling.STATES: lambda text: int(text) if text.strip().isdecimal() else _names(text),
    Spelling.STATE: lambda text: expression(text) if text.lstrip().startswith(("[", "{")) else text,
    Spelling.WORD_OR_CALL: lambda text: expression(text) if "(" in text else text,
    Spelling.DRIVER: lambda text: expression(text) if "(" in text else text,
    Spelling.LINEAGE_MODEL: _lineage_model,
    Spelling.PULSES: expression,
    Spelling.FAMILIES: _families,
    Spelling.TRAITS: _traits,
    Spelling.WGDS: expression,
    Spelling.CHROMOSOMES: expression,
    Spelling.PARTITIONS: _models,
    Spelling.PROFILES: lambda text: expression(text) if text.lstrip().startswith(("[", "{")) else text,
    Spelling.EXTENT: _extent,
    Spelling.NUMBERS: lambda text: expression(text if text.lstrip().startswith("[") else f"[{text}]"),
    Spelling.GENERATOR: lambda text: expression(text) if {"[", "{"} & set(text) else text,
    Spelling.COUNT: flags.read_whole,
    Spelling.SWITCH: lambda text: {"true": True, "false": False}.get(str(text).lower(), text),
}
_WITH_FILES = (
    Spelling.PATH,
    Spelling.GENERATOR,
    Spelling.PARTITIONS,
    Spelling.PROFILES,
    Spelling.SUBSTITUTION_MODEL,
)


@contextmanager
def errors_of_flag(name: str) -> Iterator[None]:
    """Turn an error from the block into a usage error that names the flag of this keyword."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise typer.BadParameter(str(error), param_hint=f"'{flag_of(name)}'") from None


class Flag(NamedTuple):
    """The annotation and the default of a function's argument, from which Typer makes a flag."""

    annotation: object
    default: object = None


def text_flag(name: str, placeholder: str, help: str) -> Flag:
    """A flag that Typer leaves as text, for the command to read itself."""
    return Flag(Annotated[str | None, typer.Option(flag_of(name), metavar=placeholder, help=help)])


_TREE_FLAGS = {
    "tree": text_flag("tree", "FILE", "Use the trees of a Newick or NEXUS file."),
    "ragged": text_flag(
        "ragged", "sampled|extinct|extend|keep", "With --tree: what to do with tips that stop short."
    ),
    "negative": text_flag(
        "negative", "collapse", "With --tree: make negative branches 0, and keep the tips' dates."
    ),
}
_REPLICATES = "A number, or the ids from START up to but without STOP.  [default: {}]"
_RUN_FLAGS = {
    "seed": Flag(flags.Seed),
    "on_limit": Flag(flags.OnLimit, "raise"),
    "mode": Flag(flags.LoopMode, "auto"),
    "workers": Flag(flags.Workers),
    "chunk_size": Flag(flags.ChunkSize),
    "shard": Flag(flags.Shard),
    "scheduler": Flag(flags.Scheduler),
    "force": Flag(flags.Force, False),
    "quiet": Flag(flags.Quiet, False),
}


class LevelCommand:
    """The command that simulates one level into a directory. The docstring of a subclass is its help.

    Attributes:
        level: The name of the level, and of the command.
        runs_on: The levels that it can run on. It is empty if the level grows its own trees.
        defaults: The flags whose default differs from that of the Python call, as text by keyword.
        nouns: What error messages call each variant of the level, such as "a discrete trait".
        parser: The class that parses its command line.
    """

    level: ClassVar[str]
    runs_on: ClassVar[tuple[str, ...]] = TREE_LEVELS
    defaults: ClassVar[Mapping[str, str]] = {}
    nouns: ClassVar[Mapping[str, str]] = {}
    parser: ClassVar[type[TyperCommand]] = TyperCommand

    def _model_flag(self, name: str, by_variant: dict[str, ParameterSpec]) -> Flag:
        """The flag of one parameter, from its declaration in each variant of the level that has it."""
        about, helps = next(iter(by_variant.values())), dict[str, list[str]]()
        for variant, each in by_variant.items():
            default = self.defaults.get(name, each.default)
            shown = "required" if default is REQUIRED else f"default: {default}"
            helps.setdefault(each.help + f"  [{shown}]" * bool(default), []).append(variant)
        if len(by_variant) == len(MODELS[self.level]) and len(helps) == 1:
            help = next(iter(helps))
        else:
            help = " ".join(f"({', '.join(variants)}) {text}" for text, variants in helps.items())
        if about.kind.spelling is Spelling.SWITCH and about.default is True:
            return text_flag(name, "true|false", help)
        if about.kind.spelling is Spelling.SWITCH:
            return Flag(Annotated[bool, typer.Option(flag_of(name), help=help)], False)
        if about.kind.spelling is Spelling.PAIRS:
            option = typer.Option(metavar=about.kind.placeholder, help=f"{help} Repeatable.")
            return Flag(Annotated[list[str] | None, option])
        return text_flag(name, about.kind.placeholder, help)

    def own_flags(self) -> dict[str, Flag]:
        """The flags that decide what is simulated and on what, by keyword. `--seed` and the like are not."""
        models, by_name = MODELS[self.level], dict[str, dict[str, ParameterSpec]]()
        for variant, model in models.items():
            for name, about in model.entries().items():
                by_name.setdefault(name, {})[variant] = about
        own = {name: self._model_flag(name, by_variant) for name, by_variant in by_name.items()}
        if naming := VARIANT_KEYS.get(self.level):
            help = f"[default: {next(iter(models))}, unless the other flags call for another]"
            own = {naming: text_flag(naming, "|".join(models), help)} | own
        if self.runs_on or self.level == "species":
            own |= _TREE_FLAGS
        if self.runs_on:
            own["on"] = text_flag("on", "|".join(self.runs_on), "What to run on, if DIR has several of them.")
        return own

    def add_to(self, app: typer.Typer) -> None:
        """Add it to the program. Typer reads flags from a function's signature, so one is built for it."""

        def command(context: typer.Context, directory: Path, **_: object) -> None:
            self(context, directory)

        count = flags.ids_flag(_REPLICATES.format("one per tree" if self.runs_on else 1))
        every = {
            "context": Flag(typer.Context, REQUIRED),
            "directory": Flag(flags.RunFolder, REQUIRED),
            **self.own_flags(),
            "replicates": Flag(Annotated[Any, count]),
            **_RUN_FLAGS,
        }
        command.__annotations__ = {name: flag.annotation for name, flag in every.items()}
        vars(command)["__signature__"] = inspect.Signature(
            [
                inspect.Parameter(
                    name, inspect.Parameter.KEYWORD_ONLY, default=x.default, annotation=x.annotation
                )
                for name, x in every.items()
            ]
        )
        app.command(self.level, cls=self.parser, help=inspect.getdoc(self))(command)

    def model_class(self, typed: Typed) -> type[Model]:
        """The model that the typed flags ask for. Flags of another variant, and missing ones, are refused."""
        naming, models = VARIANT_KEYS.get(self.level, ""), MODELS[self.level]
        model = model_for(self.level, typed.get(naming), typed)
        noun = self.nouns.get(model.variant, f"the model {model.variant}")
        for variant, other in models.items():
            if wrong := [name for name in typed if name in other.entries() and name not in model.entries()]:
                raise ValueError(
                    f"{noun} cannot use {flags_of(wrong)} (that is for {flag_of(naming)} {variant})"
                )
        for name, about in model.entries().items():
            if about.default is REQUIRED and name not in typed and name not in self.defaults:
                raise ValueError(f"{noun} needs {flag_of(name)}. {about.help}")
        return model

    def entries(self, model: type[Model], typed: Typed) -> Entries:
        """Read the typed flags, and give the values of the model's parameters by name."""
        texts, values = {**self.defaults, **typed}, {}
        for name, about in model.entries(typed).items():
            if name in texts:
                with errors_of_flag(name):
                    values[name] = _READERS.get(about.kind.spelling, lambda text: text)(texts[name])
        return values

    def entries_on(self, source: Any, entries: Entries, typed: Typed) -> Entries:
        """The entries without those of the command's defaults that do not suit what it runs on."""
        return entries

    def tree_defaults(self, entries: Entries) -> dict[str, str]:
        """The keywords of `read_trees` with which it reads a tree file, unless flags say otherwise."""
        return {}

    def __call__(self, context: typer.Context, directory: Path) -> None:
        own = self.own_flags()
        typed = {
            name: text
            for name, text in context.params.items()
            if name in own and text not in (None, False, (), [])
        }
        began = time.perf_counter()
        for folder, result in self.store(context, directory, typed).items():
            flags.report(context, result, directory, folder, began)
            context.params["force"] = False  # so that what it has made stale is named only once

    def folder(self, typed: Typed) -> str:
        """The name of the level's folder within a directory."""
        return self.level

    def store(self, context: typer.Context, directory: Path, typed: Typed) -> dict[str, Any]:
        """Simulate the level into a directory, and give its result by the name of its folder."""
        folder = self.folder(typed)
        try:
            return {folder: self.result(context, directory / folder, typed)}
        except ParameterError as error:
            where = f"{flag_of(error.parameter)}: " if error.parameter in typed else ""
            raise ValueError(where + error.reason) from None

    def notes(self, context: typer.Context, out: Path, typed: Typed) -> dict[str, object]:
        """What the stored run records of this command, so that the command can be offered again later.

        That is its directory and its words, with None in the directory's place. The seed is left out, since
        the run records it anyway, and so are the flags of execution, which do not change the result.
        """
        words, ids = [self.level, None], context.params["replicates"]
        for name, value in typed.items():
            for text in value if isinstance(value, list | tuple) else [value]:
                words += [flag_of(name)] if text is True else [flag_of(name), text]
        if ids is not None:
            words += ["--replicates", f"{ids.start}:{ids.stop}" if isinstance(ids, range) else str(ids)]
        words += ["--on-limit", "flag"] * (context.params["on_limit"] == "flag")
        return {"command": words, "directory": str(out.parent.resolve())}

    def result(self, context: typer.Context, out: Path, typed: Typed) -> object:
        """Simulate what the flags ask for, store it in the folder `out`, and give the result."""
        from zombi_jax.run.simulate import naming_replicates, run

        import_module(f"zombi_jax.{self.level}")  # which registers its simulators
        model_class, source, notes = self.model_class(typed), None, dict[str, object]()
        entries = self.entries(model_class, typed)
        typed = typed | {  # the stored command must work from any folder
            name: with_paths_changed(full_path, typed[name])
            for name, about in model_class.entries().items()
            if name in typed and about.kind.spelling in _WITH_FILES
        }
        if self.runs_on:
            if (on := typed.get("on")) not in (None, *self.runs_on):
                raise ValueError(f"--on must be {' or '.join(self.runs_on)}, not {on!r}")
            earlier = EarlierLevels(out, self.runs_on, on, TreeFlags.of(typed), self.tree_defaults(entries))
            is_live = partial(model_class.is_own_driver, given=entries)
            for name, value in entries.items():
                attach_drivers(value, earlier.driver, is_live)
                if model_class.entries()[name].kind.spelling is Spelling.DRIVER and isinstance(value, str):
                    entries[name] = earlier.driver(value)
            source = earlier.source
            entries = self.entries_on(source, entries, typed)
            if earlier.on:
                typed = typed | {"on": earlier.on}
            if earlier.tree_file:
                typed = typed | earlier.tree_file.typed | {"tree": earlier.tree_file.path}
                notes["tree_file"] = earlier.tree_file._asdict()
        given = {name: context.params[name] for name in ("seed", "replicates", "on_limit")}
        options = Options.of(
            **given, out=out, overwrite=context.params["force"], execution=flags.execution_of(context)
        )
        with naming_replicates(options):
            model = model_class.of_entries(entries)
        return run(model, replace(options, notes=notes | self.notes(context, out, typed)), source)
