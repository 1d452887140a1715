"""The command of a level, which is built from the fields of the level's models."""

import inspect
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple

import typer
from typer.core import TyperCommand

import zombi_jax
from zombi_jax.cli import options as flags
from zombi_jax.cli.earlier import Earlier, TreeFlags, connect
from zombi_jax.errors import ParameterError
from zombi_jax.models import MODELS, Model, Options
from zombi_jax.models.fields import REQUIRED, VARIANT_KEYS, Parameter, model_for
from zombi_jax.models.genomes import Distance
from zombi_jax.models.kinds import Spelling
from zombi_jax.models.traits import trait_folder


def flag_of(name: str) -> str:
    """The flag of a keyword."""
    return f"--{name.replace('_', '-')}"


def listed(names: Iterable[str]) -> str:
    """The flags of some keywords, as text for a message."""
    return ", ".join(map(flag_of, names))


def expression(text: str) -> Any:
    """A number, a rate, a list or a dict in the text form."""
    return zombi_jax.rates.parse(text, Distance)


def _names(text: str) -> Any:
    return expression(text) if text.lstrip().startswith("[") else [name.strip() for name in text.split(",")]


def _pairs(texts: list[str]) -> list[tuple[Any, Any]]:
    from zombi_jax.inputs.checks import as_pairs

    return [pair for text in texts for pair in as_pairs("it", expression(text), "time, fraction lost")]


def _models(text: str) -> Any:
    from zombi_jax.sequences.named_models import parse_models

    return parse_models(text)


_READERS: dict[Spelling, Callable[[Any], Any]] = {
    Spelling.EXPRESSION: expression,
    Spelling.PAIRS: _pairs,
    Spelling.NAMES: _names,
    Spelling.NAME_OR_NAMES: lambda text: _names(text) if {",", "["} & set(text) else text,
    Spelling.STATES: lambda text: int(text) if text.strip().isdecimal() else _names(text),
    Spelling.STATE: lambda text: expression(text) if text.lstrip().startswith(("[", "{")) else text,
    Spelling.WORD_OR_CALL: lambda text: expression(text) if "(" in text else text,
    Spelling.DRIVER: lambda text: expression(text) if "(" in text else text,
    Spelling.PARTITIONS: _models,
    Spelling.COUNT: flags.read_whole,
}


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Within it, text that cannot be read is an error of the flag with this keyword."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise typer.BadParameter(str(error), param_hint=f"'{flag_of(name)}'") from None


class Flag(NamedTuple):
    """A flag, in the form that Typer takes from a signature."""

    annotation: object
    default: object = None


def text_flag(name: str, placeholder: str, help: str) -> Flag:
    """A flag whose text the command reads itself."""
    return Flag(Annotated[str | None, typer.Option(flag_of(name), metavar=placeholder, help=help)])


_TREE_FLAGS = {
    "tree": text_flag("tree", "FILE", "Use the trees of a Newick or NEXUS file."),
    "ragged": text_flag(
        "ragged", "extinct|extend|keep", "With --tree: what to do with tips that stop short."
    ),
    "negative": text_flag(
        "negative", "collapse", "With --tree: make negative branches 0, and keep the tips' dates."
    ),
}
_REPLICATES = "A count, or ids up to but without STOP.  [default: {}]"
_RUN_FLAGS = {
    "seed": Flag(flags.Seed),
    "on_limit": Flag(flags.OnLimit, "raise"),
    "mode": Flag(flags.Driver, "auto"),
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
        runs_on: The levels that it can run on. It is empty if the level grows its own trees.
        defaults: By keyword, the text of the flags whose default is not that of the Python call.
        nouns: What messages call each variant of the level.
    """

    level: ClassVar[str]
    runs_on: ClassVar[tuple[str, ...]] = ("species", "joint")
    defaults: ClassVar[Mapping[str, str]] = {}
    nouns: ClassVar[Mapping[str, str]] = {}
    parser: ClassVar[type[TyperCommand]] = TyperCommand

    def _model_flag(self, name: str, by_variant: dict[str, Parameter]) -> Flag:
        about, helps = next(iter(by_variant.values())), {}
        for variant, each in by_variant.items():
            default = self.defaults.get(name, each.default)
            shown = "required" if default is REQUIRED else f"default: {default}"
            helps[variant] = each.help + f"  [{shown}]" * bool(default)
        if len(by_variant) == len(MODELS[self.level]) and len(set(helps.values())) == 1:
            help = next(iter(helps.values()))
        else:
            help = " ".join(f"({variant}) {text}" for variant, text in helps.items())
        if about.kind.spelling is Spelling.SWITCH:
            return Flag(Annotated[bool, typer.Option(flag_of(name), help=help)], False)
        if about.kind.spelling is Spelling.PAIRS:
            option = typer.Option(metavar=about.kind.placeholder, help=f"{help} Repeatable.")
            return Flag(Annotated[list[str] | None, option])
        return text_flag(name, about.kind.placeholder, help)

    def own_flags(self) -> dict[str, Flag]:
        """The flags that decide what is simulated, and on what."""
        models, by_name = MODELS[self.level], dict[str, dict[str, Parameter]]()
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
        """Make it a command of the program."""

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
        command.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [
                inspect.Parameter(
                    name, inspect.Parameter.KEYWORD_ONLY, default=x.default, annotation=x.annotation
                )
                for name, x in every.items()
            ]
        )
        app.command(self.level, cls=self.parser, help=inspect.getdoc(self))(command)

    def _model_class(self, typed: Mapping[str, Any]) -> type[Model]:
        naming, models = VARIANT_KEYS.get(self.level, ""), MODELS[self.level]
        model = model_for(self.level, typed.get(naming), typed)
        noun = self.nouns.get(model.variant, f"the model {model.variant}")
        for variant, other in models.items():
            if wrong := [name for name in typed if name in other.entries() and name not in model.entries()]:
                raise ValueError(
                    f"{noun} cannot use {listed(wrong)} (that is for {flag_of(naming)} {variant})"
                )
        for name, about in model.entries().items():
            if about.default is REQUIRED and name not in typed and name not in self.defaults:
                raise ValueError(f"{noun} needs {flag_of(name)}. {about.help}")
        return model

    def entries(self, model: type[Model], typed: Mapping[str, Any]) -> dict[str, Any]:
        """The values of the model's parameters, from the text of the flags that were typed."""
        texts, values = {**self.defaults, **typed}, {}
        for name, about in model.entries(typed).items():
            if name in texts:
                with reading(name):
                    values[name] = _READERS.get(about.kind.spelling, lambda text: text)(texts[name])
        return values

    def tree_defaults(self, entries: Mapping[str, Any]) -> dict[str, str]:
        """The keywords with which it reads a tree file, unless flags say otherwise."""
        return {}

    def __call__(self, context: typer.Context, directory: Path) -> None:
        began, own = time.perf_counter(), self.own_flags()
        typed = {
            name: text
            for name, text in context.params.items()
            if name in own and text not in (None, False, (), [])
        }
        folder = trait_folder(typed.get("name")) if self.level == "traits" else self.level
        try:
            result = self.result(context, directory / folder, typed)
        except ParameterError as error:
            where = f"{flag_of(error.parameter)}: " if error.parameter in typed else ""
            raise ValueError(where + error.reason) from None
        flags.report(context, result, directory, folder, began)

    def notes(self, context: typer.Context, out: Path, typed: Mapping[str, Any]) -> dict[str, Any]:
        """What is stored of the command: its words but for the seed and the execution, and its directory."""
        words, ids = [self.level, None], context.params["replicates"]
        for name, value in typed.items():
            for text in value if isinstance(value, list | tuple) else [value]:
                words += [flag_of(name)] if text is True else [flag_of(name), text]
        if ids is not None:
            words += ["--replicates", f"{ids.start}:{ids.stop}" if isinstance(ids, range) else str(ids)]
        words += ["--on-limit", "flag"] * (context.params["on_limit"] == "flag")
        return {"command": words, "directory": str(out.parent.resolve())}

    def result(self, context: typer.Context, out: Path, typed: dict[str, Any]) -> object:
        """Simulate what the flags ask for."""
        from zombi_jax.run.simulate import naming_replicates, run

        import_module(f"zombi_jax.{self.level}")  # which registers its simulators
        model_class, source, notes = self._model_class(typed), None, dict[str, object]()
        entries = self.entries(model_class, typed)
        if self.runs_on:
            if (on := typed.get("on")) not in (None, *self.runs_on):
                raise ValueError(f"--on must be {' or '.join(self.runs_on)}, not {on!r}")
            earlier = Earlier(out, self.runs_on, on, TreeFlags.of(typed), self.tree_defaults(entries))
            for name, value in entries.items():
                connect(value, earlier.driver)
                if model_class.entries()[name].kind.spelling is Spelling.DRIVER and isinstance(value, str):
                    entries[name] = earlier.driver(value)
            source = earlier.source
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
