"""`zombi_jax.load`, which opens the stored result of any level, and checks that levels share their trees."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, cast

import numpy as np

from zombi_jax.coalescent.result import Coalescents
from zombi_jax.directory.staleness import latest_run, refuse_stale, tree_origins
from zombi_jax.errors import StoreError
from zombi_jax.fixed_tree.result import OnTrees
from zombi_jax.genomes.nucleotide.result import NucleotideGenomes
from zombi_jax.genomes.result import Genomes
from zombi_jax.gillespie.course import TimeCourse
from zombi_jax.gillespie.result import Runs
from zombi_jax.joint.result import JointRuns
from zombi_jax.lineages.result import SampledTrees
from zombi_jax.models.fields import TREE_LEVELS
from zombi_jax.results.arrays import Arrays
from zombi_jax.results.digests import agree
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.sequences.dna.result import GenomeSequences
from zombi_jax.sequences.result import Sequences
from zombi_jax.species.result import SpeciesTrees
from zombi_jax.store.manifest import FINISHED
from zombi_jax.store.origin import SUMMARY
from zombi_jax.store.reader import holds_run, open_run
from zombi_jax.traits.result import Traits

# The class of the result of each level.
LEVELS: dict[str, type[Ensemble[Any]]] = {
    kind.level: kind
    for kind in (SpeciesTrees, JointRuns, SampledTrees, Traits, Genomes, Coalescents, Sequences, Runs)
}


def levels_in(directory: Path) -> list[Path]:
    """The folders within a directory that hold a stored level or a study's summary, earlier levels first."""
    folders = [
        *(directory / name for name in (SUMMARY, *LEVELS, TimeCourse.level)),
        *sorted(directory.glob(f"{Traits.level}_*")),
    ]
    return list(filter(holds_run, folders))


def runs_in(directory: Path) -> list[Path]:
    """The folder itself if it holds a run, or else the levels within it. It is an error if there are none."""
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
    """Open a stored result. Its data stay on disk until they are asked for, so it may be larger than memory.

    Args:
        directory: A folder that `result.write` or `out=` filled, or the folder `DIR/<level>` of a command.
            Given `DIR` itself, the summary of its study is opened, or else its first level.
        partial: Whether to open a run that lacks some of its replicates, as an unfinished one does. By
            default that is an error, which names them.
        previous: Whether to open the old run in a folder whose replacement, begun with `overwrite=True` or
            `--force`, is not finished yet.
        allow_stale: Whether to open a level although something that it was made from, such as its species
            trees, has since been replaced.

    Returns:
        The result, of the class that its simulation gave, such as `SpeciesTrees` or `Genomes`. The summary of
            a study and the result of `map_replicates` are `Arrays`.

    Raises:
        FileNotFoundError: If the folder holds no run.
        StoreError: If the run is unfinished or damaged.
        StaleError: If the level is stale. The message has the commands that make it again.
    """
    folder = runs_in(Path(directory).expanduser())[0].absolute()
    manifest = open_run(folder, partial, previous)
    kind: Any = (LEVELS | {x.level: x for x in (Arrays, TimeCourse)}).get(manifest.origin.level)
    if kind is None:
        raise StoreError(f"{folder} holds the level {manifest.origin.level!r}, which this zombi_jax lacks")
    if manifest.origin.layout.get("nucleotide"):
        kind = {Genomes: NucleotideGenomes, Sequences: GenomeSequences}.get(kind, kind)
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


def _trees_of(result: Ensemble[Any]) -> SpeciesTrees:
    """The species trees that a stored level grew or ran on."""
    if isinstance(result, OnTrees):
        return result.given_trees
    return result.trees if isinstance(result, JointRuns) else cast(SpeciesTrees, result)


def _includes(trees: SpeciesTrees, some: SpeciesTrees) -> bool:
    """Whether each tree of `some` is also in `trees`, under the same id."""
    return bool(np.isin(some.replicate_ids, trees.replicate_ids).all()) and all(
        agree(part, trees.take(trees.rows_with(part.columns["replicate"]))) for part in some.pieces(2**20)
    )


def share_trees(first: Ensemble[Any], second: Ensemble[Any]) -> bool:
    """Whether the trees of the stored level `second` are among those of the stored level `first`.

    The records of where their trees came from usually settle it. Otherwise the trees themselves are compared.
    """
    runs = (x.origin.folder and latest_run(x.origin.folder.parent) for x in (first, second))
    ours, theirs = (tree_origins(run) if run else set() for run in runs)
    return bool(ours & theirs) or _includes(_trees_of(first), _trees_of(second))


def on_other_trees(results: Mapping[Path, Ensemble[Any]]) -> dict[Path, Path]:
    """Find the levels of a directory that ran on other trees than the rest.

    The trees that count are those of the directory's own run of trees or, if it has none, those of the
    level that has the most.

    Args:
        results: The opened levels, by their folders.

    Returns:
        For the folder of each such level, the folder of the level whose trees it should have had.
    """
    later = {folder: result for folder, result in results.items() if isinstance(result, OnTrees)}
    leading = [folder for folder, result in results.items() if result.level in TREE_LEVELS]
    leading = leading or sorted(later, key=lambda folder: -len(later[folder].given_trees))[:1]
    return {
        folder: leading[0]
        for folder, result in later.items()
        if not any(share_trees(results[each], result) for each in leading)
    }
