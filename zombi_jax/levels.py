"""Opens the stored results of any level."""

from os import PathLike
from pathlib import Path
from typing import Any

from zombi_jax.errors import StoreError
from zombi_jax.gillespie.runs import Runs
from zombi_jax.io.manifest import NAME
from zombi_jax.io.store import open_run
from zombi_jax.joint.runs import JointRuns
from zombi_jax.species.trees import SpeciesTrees
from zombi_jax.traits.traits import Traits

LEVELS = {kind.level: kind for kind in (SpeciesTrees, JointRuns, Traits, Runs)}


def load(directory: str | PathLike[str]) -> Any:
    """Open a stored result. Its data stay on disk until they are asked for, so it may exceed memory.

    `directory` is a folder that `result.write` or `out=` filled, or the `DIR` or `DIR/species` of a command.
    """
    path = Path(directory).expanduser().absolute()
    for folder in (path, *(path / level for level in LEVELS)):
        if (folder / NAME).exists():
            origin, parts, inputs = open_run(folder)
            if origin.level not in LEVELS:
                raise StoreError(f"{folder} holds the level {origin.level!r}, which this zombi_jax lacks")
            return LEVELS[origin.level](parts, origin, **{name: load(x) for name, x in inputs.items()})
    reason = f"it has no {NAME}" if path.is_dir() else "there is no such folder"
    if path.is_file():
        reason = "it is a file; give the folder of the run"
    raise FileNotFoundError(f"{directory} holds no finished run: {reason}")
