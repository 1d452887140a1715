"""The command `zombi-jax export`, which writes stored runs as text files."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import zombi_jax
from zombi_jax.cli.options import RunFolder, ids_flag, read_shares
from zombi_jax.models.fields import TIME_COURSE


def export(
    directory: RunFolder,
    out: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Write to FOLDER/<level>.  [default: DIR/export]")
    ] = None,
    replicates: Annotated[
        Any, ids_flag("Only the ids below N, or from START up to but without STOP.")
    ] = None,
    level: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only DIR/NAME, such as traits. Repeatable.")
    ] = None,
    folders: Annotated[
        bool, typer.Option("--folders", help="Give each replicate a folder of its own.")
    ] = False,
    format: Annotated[Literal["fasta", "phylip"], typer.Option(help="The format of alignments.")] = "fasta",
    ancestors: Annotated[
        Literal["tips", "nodes"],
        typer.Option(help="Write sampled ancestors as tips of length 0 (BEAST), or as nodes (RevBayes)."),
    ] = "tips",
    truth: Annotated[
        bool,
        typer.Option(
            "--truth", help="Add reconciliations on the extant trees, homologs and markers of genomes."
        ),
    ] = False,
    quantiles: Annotated[
        str | None,
        typer.Option(
            metavar="P,...",
            help="The quantiles of a time course.  [default: 0.025,0.05,0.25,0.5,0.75,0.95,0.975]",
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier export.")] = False,
    allow_stale: Annotated[
        bool,
        typer.Option("--allow-stale", help="Export levels although what they were made from has changed."),
    ] = False,
) -> None:
    """Write the runs in DIR as Newick, NEXUS, TSV, XML and FASTA or PHYLIP files."""
    from zombi_jax.directory.exports import exports_in, remove_export
    from zombi_jax.directory.loading import on_other_trees, runs_in

    shares = {} if quantiles is None else {"quantiles": read_shares("--quantiles", quantiles)}
    stored = [directory / name for name in level] if level else runs_in(directory)
    results = {folder: zombi_jax.load(folder, allow_stale=allow_stale) for folder in stored}
    for folder, other in ({} if level or allow_stale else on_other_trees(results)).items():
        raise ValueError(
            f"{folder} ran on other trees than {other} has now; "
            "simulate it again with --force, or choose what to export with --level"
        )
    names = {
        folder: result.level if folder == directory else folder.name for folder, result in results.items()
    }
    targets = {folder: (out or directory / "export") / name for folder, name in names.items()}
    for folder, result in results.items():
        if result.level == TIME_COURSE and (folders or replicates is not None):
            raise ValueError(
                f"{folder} holds no single replicates, so it does not go with --replicates or --folders; "
                "choose what to export with --level"
            )
    is_whole = not level and directory not in results
    gone = [x for x in exports_in(out or directory / "export") if is_whole and x not in targets.values()]
    if gone and not force:
        raise FileExistsError(
            f"{gone[0]} is the export of a level that {directory} no longer has; "
            "choose another folder with --out, or replace the whole export with --force"
        )
    for folder in gone:
        remove_export(folder)
    # Levels with families go first, since they may be refused for their number of files.
    for folder, result in sorted(results.items(), key=lambda pair: not hasattr(type(pair[1]), "n_families")):
        own: dict[str, object] = {"format": format} if result.level == "sequences" else {}
        own |= {"ancestors": ancestors} if result.level in ("species", "lineages") else {}
        own |= {"truth": truth} if result.level == "genomes" else {}
        own |= shares if result.level in ("gillespie", TIME_COURSE) else {}
        if result.level == TIME_COURSE:
            made = f"the time course of {result.export(targets[folder], overwrite=force, **own):,}"
        else:
            own |= {"replicates": replicates, "folders": folders}
            count = result.export(targets[folder], overwrite=force, **own)
            made = f"{count:,} of {len(result.replicate_ids):,}"
        print(f"Wrote {made} replicates to {targets[folder]}")
