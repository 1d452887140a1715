"""The flags that several commands share, how their text is read, and the report that ends a command."""

import logging
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.models import OptionInfo

from zombi_jax.errors import StoreError
from zombi_jax.execution import Execution, Mode

if TYPE_CHECKING:
    from distributed import Client

RunFolder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of the run.", show_default=False)]


def as_parser(read: Callable[[str], object]) -> Callable[[object], object]:
    """Wrap a function that reads text as the parser of a flag, so that its errors name the flag."""

    def parser(text: object) -> object:
        try:
            # Typer also passes the default through the parser, and that is not text.
            return read(text) if isinstance(text, str) else text
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None

    return parser


def read_whole(text: str) -> int:
    """Read a whole number, which may be written as 1000000 or as 1e6."""
    try:
        number = Decimal(text)
        if number.adjusted() < 30 and number == number.to_integral_value() and number.is_finite():
            return int(number)
    except InvalidOperation:
        pass
    raise ValueError(f"{text!r} is not a whole number such as 1000000 or 1e6")


def read_shares(flag: str, text: str) -> list[float]:
    """Read the shares that a flag was given, such as 0.5,0.9."""
    with suppress(ValueError):
        shares = [float(word) for word in text.strip("[] ").replace(",", " ").split()]
        if all(0 <= share <= 1 for share in shares):
            return shares
    raise ValueError(f"{flag} takes numbers from 0 to 1 between commas, as in 0.5,0.9, not {text!r:.80}")


def _ids(text: str) -> int | range:
    """Read a number of replicates, or a range of ids as START:STOP."""
    start, colon, stop = text.partition(":")
    if colon and not stop:
        raise ValueError(f"{text!r} needs a STOP after the colon")
    return range(read_whole(start or "0"), read_whole(stop)) if colon else read_whole(text)


def _shard(text: str) -> tuple[int, int]:
    """Read a shard, written as I/N."""
    if not (match := re.fullmatch(r"\s*([0-9]+)\s*/\s*([0-9]+)\s*", text)):
        raise ValueError(f"{text!r} is not a share such as 3/10")
    return int(match[1]), int(match[2])


def whole_flag(help: str) -> OptionInfo:
    """A flag that takes one whole number."""
    return typer.Option(parser=as_parser(read_whole), metavar="N", help=help)


def ids_flag(help: str) -> OptionInfo:
    """A flag that takes a number of replicates, or the ids from START up to but without STOP."""
    return typer.Option(parser=as_parser(_ids), metavar="N|START:STOP", help=help)


Seed = Annotated[
    int | None, whole_flag("The random seed, from 0 to 2**64 - 1.  [default: drawn, and printed]")
]
OnLimit = Annotated[
    str,
    typer.Option(
        metavar="raise|flag", help="When a replicate exceeds a limit, fail, or keep it as a flagged row."
    ),
]
LoopMode = Annotated[
    Mode, typer.Option(help="One scalar loop per CPU core (fused), or many replicates in lockstep on a GPU.")
]
Workers = Annotated[
    int | None, whole_flag("The number of chunks that run at a time.  [default: enough to fill the cores]")
]
ChunkSize = Annotated[int | None, whole_flag("The largest number of replicates in a chunk.")]
Shard = Annotated[
    Any,
    typer.Option(
        parser=as_parser(_shard),
        metavar="I/N",
        help="Make only share I of N, for a job array. I counts from 0 or 1.",
    ),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster at tcp://HOST:PORT.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace another run of this level in DIR.")]
Quiet = Annotated[bool, typer.Option("--quiet", help="Print no progress and no summary.")]


def _client(context: typer.Context, address: str) -> "Client":
    """Connect to the Dask scheduler at an address, until the command ends."""
    if not re.search(r":[0-9]+$", address):
        raise ValueError(f"--scheduler needs an address such as tcp://HOST:8786, not {address!r}")
    if find_spec("distributed") is None:
        raise ValueError("--scheduler needs Dask: pip install distributed")
    from distributed import Client

    # Dask logs its failures as tracebacks. They also reach us as errors, which `main` prints in one line.
    logging.disable(logging.CRITICAL)
    context.call_on_close(lambda: logging.disable(logging.NOTSET))
    return context.with_resource(Client(address))


def execution_of(context: typer.Context) -> Execution:
    """The execution settings that a command's flags ask for."""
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
    """End a command: print its result and where it is stored, and name the levels that are now stale.

    Args:
        folder: The level's folder within `directory`, or "" for a whole study.
        began: The `time.perf_counter()` at which the command began.
    """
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
    # A level needs more commands than any that it is made from, so this is the order to remake them in.
    for other, commands in sorted(stale.items(), key=lambda pair: len(pair[1])):
        print(f"Note: {other} is stale now. Remake it with: {commands[-1]}", file=sys.stderr)
    if unknown and folder not in ("", "sequences"):
        print(f"Note: if {', '.join(unknown)} used the earlier {folder}, run them again", file=sys.stderr)
    if (exported := directory / "export" / folder).exists():
        print(f"Note: {exported} may be of an earlier run; replace it with `export --force`", file=sys.stderr)
    if not context.params["quiet"]:
        share = "shard {}/{} of ".format(*context.params["shard"]) if context.params["shard"] else ""
        print(f"{result!r}\nWrote {share}{directory / folder} in {time.perf_counter() - began:.1f} s")
