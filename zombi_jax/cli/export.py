"""`zombi-jax export`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import zombi_jax
from zombi_jax.cli.options import RunFolder, ids_flag


def export(
    directory: RunFolder,
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write to FOLDER/species.  [default: DIR/export]")
    ] = None,
    replicates: Annotated[
        Any, ids_flag("Only the ids below N, or from START up to but without STOP.")
    ] = None,
    folders: Annotated[
        bool, typer.Option("--folders", help="Give each replicate a folder of its own.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier export.")] = False,
) -> None:
    """Write the run in DIR as Newick and TSV files."""
    result = zombi_jax.load(directory)
    if not hasattr(result, "export"):
        raise ValueError(
            f"{directory} holds a {result.level} run, which has no text form; read its Parquet files"
        )
    target = (out or directory / "export") / result.level
    count = result.export(target, replicates=replicates, folders=folders, overwrite=force)
    print(f"Wrote {count:,} of {len(result):,} replicates to {target}")
