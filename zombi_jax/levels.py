"""Opens the stored results of any level."""

from os import PathLike
from pathlib import Path
from typing import Any

from zombi_jax.errors import StoreError
from zombi_jax.genomes.genomes import Genomes
from zombi_jax.gillespie.runs import Runs
from zombi_jax.io.manifest import NAME
from zombi_jax.io.store import open_run
from zombi_jax.joint.runs import JointRuns
from zombi_jax.sequences.sequences import Sequences
from zombi_jax.species.trees import SpeciesTrees
from zombi_jax.traits.traits import Traits

LEVELS = {kind.level: kind for kind in (SpeciesTrees, JointRuns, Traits, Genomes, Sequences, Runs)}


def holds_run(folder: Path) -> bool:
    """Whether a finished run is stored in this very folder."""
    return (folder / NAME).exists()


def runs_in(directory: Path) -> list[Path]:
    """The folder itself if it holds a run, or else those that the commands have written in it."""
    if holds_run(directory):
        return [directory]
    folders = [*(directory / level for level in LEVELS), *sorted(directory.glob(f"{Traits.level}_*"))]
    if found := list(filter(holds_run, folders)):
        return found
    reason = f"it has no {NAME}" if directory.is_dir() else "there is no such folder"
    if directory.is_file():
        reason = "it is a file; give the folder of the run"
    raise FileNotFoundError(f"{directory} holds no finished run: {reason}")


def load(directory: str | PathLike[str]) -> Any:
    """Open a stored result. Its data stay on disk until they are asked for, so it may exceed memory.

    `directory` is a folder that `result.write` or `out=` filled, or the `DIR/<level>` of a command.
    `DIR` itself opens its first level.
    """
    folder = runs_in(Path(directory).expanduser())[0].absolute()
    origin, parts, inputs = open_run(folder)
    if origin.level not in LEVELS:
        raise StoreError(f"{folder} holds the level {origin.level!r}, which this zombi_jax lacks")
    return LEVELS[origin.level](parts, origin, **{name: load(path) for name, path in inputs.items()})
