"""The command `zombi-jax run`, which runs a model file."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

import zombi_jax
from zombi_jax.cli import options as flags


def run(
    context: typer.Context,
    model: Annotated[Path, typer.Argument(metavar="MODEL.toml", help="The model file.", show_default=False)],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder of the study.", show_default=False)],
    replicates: Annotated[
        Any,
        flags.ids_flag("A number, or the ids from START up to but without STOP.  [default: as in the file]"),
    ] = None,
    seed: Annotated[
        int | None, flags.whole_flag("The random seed.  [default: as in the file, or drawn and printed]")
    ] = None,
    on_limit: Annotated[
        str | None,
        typer.Option(
            metavar="raise|flag", help="What to do at a limit.  [default: as in the file, or raise]"
        ),
    ] = None,
    mode: flags.LoopMode = "auto",
    workers: flags.Workers = None,
    chunk_size: flags.ChunkSize = None,
    shard: flags.Shard = None,
    scheduler: flags.Scheduler = None,
    force: Annotated[bool, typer.Option("--force", help="Replace another study in DIR.")] = False,
    quiet: flags.Quiet = False,
) -> None:
    """Run the levels of a model file, and store its parameters, statistics and histories in DIR.

    The same command goes on with a run that was stopped, and more --replicates extend it.
    """
    began = time.perf_counter()
    summary = zombi_jax.study.run(
        model,
        out,
        replicates=replicates,
        seed=seed,
        on_limit=on_limit,
        overwrite=force,
        execution=flags.execution_of(context),
        announce=lambda estimate: quiet or print(estimate, flush=True),
    )
    flags.report(context, summary, out, "", began)
