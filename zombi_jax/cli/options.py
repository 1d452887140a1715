"""Flags that several commands share, and how their text is read."""

import logging
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer

from zombi_jax.errors import StoreError
from zombi_jax.execution import Execution, Mode

RunFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of the run.", show_default=False)]


def reporting(read: Callable[[str], Any]) -> Callable[[Any], Any]:
    """Make a reader's `ValueError` an error of its flag. Defaults are passed in too, and are not text."""

    def parser(text: Any) -> Any:
        try:
            return read(text) if isinstance(text, str) else text
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return parser


def read_whole(text: str) -> int:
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
    return range(read_whole(start or "0"), read_whole(stop)) if colon else read_whole(text)


def _shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*([0-9]+)\s*/\s*([0-9]+)\s*", text)):
        raise ValueError(f"{text!r} is not a share such as 3/10")
    return int(match[1]), int(match[2])


def whole_flag(help: str) -> Any:
    """A flag that takes one whole number."""
    return typer.Option(parser=reporting(read_whole), metavar="N", help=help)


def ids_flag(help: str) -> Any:
    """A flag that takes a count, or the ids from START up to but without STOP."""
    return typer.Option(parser=reporting(_ids), metavar="N|START:STOP", help=help)


Seed = Annotated[Any, whole_flag("From 0 to 2**64 - 1.  [default: drawn, and printed]")]
OnLimit = Annotated[str, typer.Option(metavar="raise|flag", help="Fail at a limit, or keep a flagged row.")]
Driver = Annotated[
    Mode, typer.Option(help="One scalar loop per CPU core (fused), or many replicates in lockstep on a GPU.")
]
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


def report(context: typer.Context, result: object, directory: Path, folder: str, began: float) -> None:
    """Tell what a command has written, and which levels that has made stale."""
    from zombi_jax.directory.loading import levels_in
    from zombi_jax.directory.staleness import latest_run, staleness_of
    from zombi_jax.store.recipe import MADE_FROM

    stale, unknown = {}, []
    for other in levels_in(directory) if context.params["force"] else ():
        with suppress(StoreError):
            if (manifest := latest_run(other)) and (found := staleness_of(manifest)):
                stale[other] = found.commands
            elif manifest and manifest.inputs and MADE_FROM not in (manifest.recipe or {}):
                unknown.append(str(other))
    # A level needs more commands than any that it is made from.
    for other, commands in sorted(stale.items(), key=lambda pair: len(pair[1])):
        print(f"Note: {other} is stale now. Remake it with: {commands[-1]}", file=sys.stderr)
    if unknown and folder not in ("", "sequences"):
        print(f"Note: if {', '.join(unknown)} used the earlier {folder}, run them again", file=sys.stderr)
    if (exported := directory / "export" / folder).exists():
        print(f"Note: {exported} may be of an earlier run; replace it with `export --force`", file=sys.stderr)
    if not context.params["quiet"]:
        share = "shard {}/{} of ".format(*context.params["shard"]) if context.params["shard"] else ""
        print(f"{result!r}\nWrote {share}{directory / folder} in {time.perf_counter() - began:.1f} s")
