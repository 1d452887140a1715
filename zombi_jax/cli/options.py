"""Flags that several commands share, and how their text is read."""

import logging
import re
import sys
import time
import warnings
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from zombi_jax.execution import Execution, Mode

if TYPE_CHECKING:
    from zombi_jax.species import SpeciesTrees

RunFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of the run.", show_default=False)]
TreeFile = Annotated[
    Path | None, typer.Option("--tree", metavar="FILE", help="Use the dated trees of a Newick or NEXUS file.")
]
Ragged = Annotated[
    str | None,
    typer.Option(
        "--ragged", metavar="extinct|extend|keep", help="With --tree: what to do with tips that stop short."
    ),
]


def trees_from_flags(tree: Path | None, ragged: str | None) -> "SpeciesTrees | None":
    """The trees that `--tree` and `--ragged` ask for, if any."""
    from zombi_jax.species import read_trees

    if tree is None:
        if ragged is not None:
            raise ValueError("--ragged applies only to trees that are read; give --tree FILE too")
        return None
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", UserWarning)
        trees = read_trees(tree, ragged=ragged)
    for note in notes:
        print(f"Note: {note.message}", file=sys.stderr)
    return trees


def reporting(read: Callable[[str], Any]) -> Callable[[Any], Any]:
    """Make a reader's `ValueError` an error of its flag. Defaults are passed in too, and are not text."""

    def parser(text: Any) -> Any:
        try:
            return read(text) if isinstance(text, str) else text
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return parser


def _text_form(text: str) -> Any:
    from zombi_jax.rates import parse

    return parse(text)


def _whole(text: str) -> int:
    try:
        number = Decimal(text)
        if number.adjusted() < 30 and number == number.to_integral_value() and number.is_finite():
            return int(number)
    except InvalidOperation:
        pass
    raise ValueError(f"{text!r} is not a whole number such as 1000000 or 1e6")


def _ids(text: str) -> int | range:
    start, colon, stop = text.partition(":")
    if colon and not stop:
        raise ValueError(f"{text!r} needs a STOP after the colon")
    return range(_whole(start or "0"), _whole(stop)) if colon else _whole(text)


def _shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*([0-9]+)\s*/\s*([0-9]+)\s*", text)):
        raise ValueError(f"{text!r} is not a share such as 3/10")
    return int(match[1]), int(match[2])


def value_flag(metavar: str, help: str) -> Any:
    """A flag in the text form: a rate, a number, or a list with one number per replicate."""
    return typer.Option(parser=reporting(_text_form), metavar=metavar, help=help)


def whole_flag(help: str) -> Any:
    """A flag that takes one whole number."""
    return typer.Option(parser=reporting(_whole), metavar="N", help=help)


def ids_flag(help: str) -> Any:
    """A flag that takes a count, or the ids from START up to but without STOP."""
    return typer.Option(parser=reporting(_ids), metavar="N|START:STOP", help=help)


def words(text: str) -> Any:
    """Words between commas, or a list in the text form."""
    return _text_form(text) if text.lstrip().startswith("[") else [name.strip() for name in text.split(",")]


def _states(text: str) -> Any:
    return int(text) if text.strip().isdecimal() else words(text)


def start_state(text: str) -> Any:
    """A discrete trait's start: a bare word, or a list or a dict in the text form."""
    return _text_form(text) if text.lstrip().startswith(("[", "{")) else text


States = Annotated[
    Any,
    typer.Option(
        parser=reporting(_states), metavar="A,B", help="The states of a discrete trait, or a count."
    ),
]
Switch = Annotated[Any, value_flag("RATE", "Rate to each other state: 0.4, \"{'a->b': 0.1}\", or a matrix.")]
Seed = Annotated[Any, whole_flag("From 0 to 2**64 - 1.  [default: drawn, and printed]")]
On = Annotated[Literal["species", "joint"] | None, typer.Option(help="Whose trees to use, if DIR has both.")]
ReplicatesOnTrees = Annotated[
    Any, ids_flag("A count, or ids up to but without STOP.  [default: one per tree]")
]
OnLimit = Annotated[str, typer.Option(metavar="raise|flag", help="Fail at a limit, or keep a flagged row.")]
Driver = Annotated[Mode, typer.Option(help="The driver.")]
Workers = Annotated[Any, whole_flag("Chunks run at a time.  [default: to fill the cores]")]
ChunkSize = Annotated[Any, whole_flag("The most replicates in a chunk.")]
Shard = Annotated[
    Any,
    typer.Option(
        parser=reporting(_shard),
        metavar="I/N",
        help="Only share I of N, for a job array. I counts from 0 or 1.",
    ),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster at tcp://HOST:PORT.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace another run of this level in DIR.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Print no progress and no summary.")]


def _client(context: typer.Context, address: str) -> Any:
    if not re.search(r":[0-9]+$", address):
        raise ValueError(f"--scheduler needs an address such as tcp://HOST:8786, not {address!r}")
    if find_spec("distributed") is None:
        raise ValueError("--scheduler needs Dask: pip install distributed")
    from distributed import Client

    # What it would log as a traceback also reaches us as an error.
    logging.disable(logging.CRITICAL)
    context.call_on_close(lambda: logging.disable(logging.NOTSET))
    return context.with_resource(Client(address))


def execution_of(context: typer.Context) -> Execution:
    """The settings that those flags ask for."""
    given = context.params
    return Execution(
        given["mode"],
        given["chunk_size"],
        workers=given["workers"],
        executor=None if given["scheduler"] is None else _client(context, given["scheduler"]),
        progress=False if given["quiet"] else None,
        shard=given["shard"],
    )


def given_among(context: typer.Context, names: set[str]) -> str:
    """Which of some flags the user typed, as text for a message."""
    sources = {name: context.get_parameter_source(name) for name in context.params if name in names}
    typed = [name for name, source in sources.items() if source and source.name == "COMMANDLINE"]
    return ", ".join(f"--{name.replace('_', '-')}" for name in typed)


def report(context: typer.Context, result: Any, directory: Path, folder: str, began: float) -> None:
    """Tell what a command has written."""
    from zombi_jax.levels import levels_in

    others = [str(x) for x in levels_in(directory) if x.name not in (folder, "summary", "species", "joint")]
    if context.params["force"] and others and folder not in ("", "sequences"):
        print(f"Note: if {', '.join(others)} used the earlier {folder}, run them again", file=sys.stderr)
    if (exported := directory / "export" / folder).exists():
        print(f"Note: {exported} may be of an earlier run; replace it with `export --force`", file=sys.stderr)
    if not context.params["quiet"]:
        share = "shard {}/{} of ".format(*context.params["shard"]) if context.params["shard"] else ""
        print(f"{result!r}\nWrote {share}{directory / folder} in {time.perf_counter() - began:.1f} s")
