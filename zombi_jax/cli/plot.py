"""The command `zombi-jax plot`, which draws the time course of a stored network or chain."""

from pathlib import Path
from typing import Annotated

import typer

import zombi_jax
from zombi_jax.cli.options import RunFolder, read_shares
from zombi_jax.io.files import free_path, written_whole
from zombi_jax.models.fields import TIME_COURSE

_FORMATS = "png", "pdf", "svg"


def plot(
    directory: RunFolder,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A .png, .pdf or .svg file.  [default: DIR/time_course.png]"),
    ] = None,
    species: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,...",
            help="The species, or a chain's states.  [default: the 8 with the highest peaks]",
        ),
    ] = None,
    bands: Annotated[
        str, typer.Option(metavar="P,...", help="The share of the runs that each band holds.")
    ] = "0.5,0.9",
    force: Annotated[bool, typer.Option("--force", help="Replace an earlier plot.")] = False,
) -> None:
    """Draw the time course of the network or the chain in DIR, with bands of quantiles."""
    from zombi_jax.directory.loading import runs_in

    shares, target = read_shares("--bands", bands), free_path(out or directory / "time_course.png", force)
    if (format := target.suffix.lower()[1:]) not in _FORMATS:
        raise ValueError(f"--out must end in .png, .pdf or .svg, unlike {target.name}")
    from zombi_jax.results.plots import plt

    plt.switch_backend("agg")
    # A study's time course keeps the cells of its grid apart, which its runs do not.
    folders = sorted(runs_in(directory), key=lambda folder: folder.name != TIME_COURSE)
    own = (zombi_jax.load(x) for x in folders if x == directory or x.name in (TIME_COURSE, "gillespie"))
    if (result := next((x for x in own if x.level in (TIME_COURSE, "gillespie")), None)) is None:
        raise ValueError(f"{directory} has neither the runs of a network or a chain, nor their time course")
    if not result.origin.layout["times"]:
        raise ValueError(f"the runs in {directory} have no recorded times; make them with --times or --every")
    axes = result.plot(species and [name.strip() for name in species.split(",")], shares)
    with written_whole(target, force) as draft:
        axes.figure.savefig(draft, format=format, dpi=150)
    print(f"Wrote {target}")
