"""Opens the stored results of any level."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from zombi_jax.errors import StoreError
from zombi_jax.genomes.genomes import Genomes
from zombi_jax.gillespie.runs import Runs
from zombi_jax.io.manifest import FINISHED
from zombi_jax.io.store import holds_run, open_run
from zombi_jax.joint.runs import JointRuns
from zombi_jax.results.arrays import SUMMARY, Arrays
from zombi_jax.sequences.sequences import Sequences
from zombi_jax.species.trees import SpeciesTrees
from zombi_jax.traits.traits import Traits

LEVELS: dict[str, Any] = {
    kind.level: kind for kind in (SpeciesTrees, JointRuns, Traits, Genomes, Sequences, Runs)
}


def levels_in(directory: Path) -> list[Path]:
    """The folders of the runs that commands have written in a folder."""
    folders = [
        *(directory / name for name in (SUMMARY, *LEVELS)),
        *sorted(directory.glob(f"{Traits.level}_*")),
    ]
    return list(filter(holds_run, folders))


def runs_in(directory: Path) -> list[Path]:
    """The folder itself if it holds a run, or else its levels."""
    if found := [directory] if holds_run(directory) else levels_in(directory):
        return found
    reason = f"it has no {FINISHED}" if directory.is_dir() else "there is no such folder"
    if directory.is_file():
        reason = "it is a file; give the folder of the run"
    raise FileNotFoundError(f"{directory} holds no finished run: {reason}")


def load(directory: str | PathLike[str], *, partial: bool = False) -> Any:
    """Open a stored result. Its data stay on disk until they are asked for, so it may exceed memory.

    `directory` is a folder that `result.write` or `out=` filled, or the `DIR/<level>` of a command.
    `DIR` itself opens the summary of its study, or else its first level. A run that lacks some replicates
    raises an error that names them, unless `partial` asks for the others.
    """
    folder = runs_in(Path(directory).expanduser())[0].absolute()
    manifest = open_run(folder, partial)
    kind: Any = (LEVELS | {Arrays.level: Arrays}).get(manifest.origin.level)
    if kind is None:
        raise StoreError(f"{folder} holds the level {manifest.origin.level!r}, which this zombi_jax lacks")
    inputs = {name: load(manifest.folder / name, partial=partial) for name in manifest.inputs}
    result = kind(manifest.parts, manifest.origin, **inputs)
    if (
        partial
        and "trees" in inputs
        and not (has_tree := np.isin(result.tree_ids, inputs["trees"].replicate_ids)).all()
    ):
        return result[has_tree]
    return result
