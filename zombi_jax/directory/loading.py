"""Opens the stored results of any level."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from zombi_jax.directory.staleness import TREE_LEVELS, latest_run, refuse_stale, tree_origins
from zombi_jax.errors import StoreError
from zombi_jax.fixed_tree.result import OnTrees
from zombi_jax.genomes.result import Genomes
from zombi_jax.gillespie.result import Runs
from zombi_jax.joint.result import JointRuns
from zombi_jax.results.arrays import Arrays
from zombi_jax.results.digests import agree
from zombi_jax.sequences.result import Sequences
from zombi_jax.species.result import SpeciesTrees
from zombi_jax.store.manifest import FINISHED
from zombi_jax.store.origin import SUMMARY
from zombi_jax.store.reader import holds_run, open_run
from zombi_jax.traits.result import Traits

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


def load(
    directory: str | PathLike[str],
    *,
    partial: bool = False,
    previous: bool = False,
    allow_stale: bool = False,
) -> Any:
    """Open a stored result. Its data stay on disk until they are asked for, so it may exceed memory.

    Args:
        directory: A folder that `result.write` or `out=` filled, or the `DIR/<level>` of a command. `DIR`
            itself opens the summary of its study, or else its first level.
        partial: Whether to open a run that lacks some replicates. By default the error names them.
        previous: Whether to open the run that is being replaced, while its replacement is unfinished.
        allow_stale: Whether to open a level although something that it was made from has been replaced.
    """
    folder = runs_in(Path(directory).expanduser())[0].absolute()
    manifest = open_run(folder, partial, previous)
    kind: Any = (LEVELS | {Arrays.level: Arrays}).get(manifest.origin.level)
    if kind is None:
        raise StoreError(f"{folder} holds the level {manifest.origin.level!r}, which this zombi_jax lacks")
    if not (allow_stale or previous):
        refuse_stale(manifest)
    inputs = {name: load(manifest.input_folder(name), partial=partial) for name in manifest.inputs}
    result = kind(manifest.parts, manifest.origin._replace(folder=manifest.folder), **inputs)
    if (
        partial
        and "trees" in inputs
        and not (has_tree := np.isin(result.tree_ids, inputs["trees"].replicate_ids)).all()
    ):
        return result[has_tree]
    return result


def _trees_of(result: Any) -> SpeciesTrees:
    return result.given_trees if isinstance(result, OnTrees) else getattr(result, "trees", result)


def _includes(trees: SpeciesTrees, some: SpeciesTrees) -> bool:
    """Whether some trees are among others, under the same ids."""
    return bool(np.isin(some.replicate_ids, trees.replicate_ids).all()) and all(
        agree(part, trees.take(trees.rows_with(part.columns["replicate"]))) for part in some.pieces(2**20)
    )


def share_trees(first: Any, second: Any) -> bool:
    """Whether the trees of the stored level `second` are among those of `first`."""
    runs = (latest_run(each.origin.folder.parent) for each in (first, second))
    ours, theirs = (tree_origins(run) if run else set() for run in runs)
    return bool(ours & theirs) or _includes(_trees_of(first), _trees_of(second))


def on_other_trees(results: Mapping[Path, Any]) -> dict[Path, Path]:
    """The levels of a directory that ran on other trees than the rest, each with one that it differs from.

    The trees of a directory are those of its species or joint run, or else of the level that has the most.
    """
    later = {folder: result for folder, result in results.items() if isinstance(result, OnTrees)}
    leading = [folder for folder, result in results.items() if result.level in TREE_LEVELS]
    leading = leading or sorted(later, key=lambda folder: -len(later[folder].given_trees))[:1]
    return {
        folder: leading[0]
        for folder, result in later.items()
        if not any(share_trees(results[each], result) for each in leading)
    }
