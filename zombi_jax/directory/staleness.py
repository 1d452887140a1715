"""Tells whether a stored level is stale. `load`, later commands, `export` and `status` all apply this rule.

A stored level is stale if something that it was made from now has other content: a level in the same
directory, or the tree file of its command. It is also stale if such a level is stale itself. A trait that
drove others and was driven by them is stale if one of those, its *partners*, is now from another run. What
has only been deleted or moved makes nothing stale, since nothing can be mixed up with it.
"""

import shlex
import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zombi_jax.errors import StaleError, StoreError
from zombi_jax.io.files import digest_of_file
from zombi_jax.io.named_files import with_paths_changed
from zombi_jax.models.fields import TREE_LEVELS, is_level_folder
from zombi_jax.results.digests import content_digest
from zombi_jax.run.sources import LevelSource, digest_of_first
from zombi_jax.species import SpeciesTrees, read_trees
from zombi_jax.store import reader
from zombi_jax.store.manifest import Manifest
from zombi_jax.store.origin import SUMMARY
from zombi_jax.store.recipe import MADE_FROM, Recipe
from zombi_jax.store.writer import RunWriter


class TreeSource(NamedTuple):
    """The record of a tree file that a command or a study read, by which a change in it is noticed.

    Attributes:
        path: The absolute path of the file.
        reading: The keywords of `read_trees` with which it was read.
        typed: Those of them that the user gave, as opposed to the command's defaults.
        text: The digest of its bytes.
        content: The digest of the trees in it, which stays the same if only their spelling changes.
    """

    path: str
    reading: dict[str, Any]
    typed: dict[str, Any]
    text: str
    content: str

    @staticmethod
    def of(path: Path, trees: SpeciesTrees, reading: dict[str, Any], typed: dict[str, Any]) -> "TreeSource":
        """The record of a file from which these trees have just been read."""
        return TreeSource(str(path.resolve()), reading, typed, digest_of_file(path), _trees_digest(trees))

    def has_changed(self) -> bool:
        """Whether the file is still there, and now holds other trees."""
        try:
            if not Path(self.path).is_file() or digest_of_file(Path(self.path)) == self.text:
                return False
            with warnings.catch_warnings(action="ignore"):
                return _trees_digest(read_trees(self.path, **self.reading)) != self.content
        except OSError:
            return False
        except ValueError:
            return True


def _trees_digest(trees: SpeciesTrees) -> str:
    return content_digest(trees, np.arange(len(trees)))


def trees_writer(
    trees: SpeciesTrees,
    folder: Path,
    overwrite: bool,
    made_from: Mapping[str, object],
    study: str | None = None,
) -> RunWriter:
    """A writer that stores trees from a file as a level. It accepts a folder that has the same trees already.

    Args:
        made_from: What to record of the command and the file.
        study: The name of the study that the level belongs to, if any.
    """
    recipe = Recipe(trees.seed, {}, lambda _: {"trees": _trees_digest(trees)}, study, made_from=made_from)
    return RunWriter(folder, overwrite, trees.origin, trees.replicate_ids, {}, recipe)


class Provenance(NamedTuple):
    """What a stored level was made from.

    Attributes:
        levels: The levels of its directory that it ran on or was driven by.
        tree_file: The file that its trees were read from, or None.
        command: The words of the command that made it, with None in the place of its directory. The list is
            empty if a Python call made it.
    """

    levels: list[LevelSource]
    tree_file: TreeSource | None
    command: list[str | None]


def _path_after_move(then: Path, now: Path, word: str) -> str:
    """The present path of a file that may have been moved or copied together with a level's directory.

    Args:
        then, now: Where the directory was when the level was made, and where it is.
        word: A word of the stored command. One that is not the path of such a file is returned as it is.
    """
    for old, new in (then, now.resolve()), (then.parent, now.resolve().parent):
        if word.startswith(f"{old}/") and (path := new / Path(word).relative_to(old)).is_file():
            return str(path)
    return word


def provenance_of(manifest: Manifest) -> Provenance:
    """What a stored level was made from, by its manifest. It is empty for a run that `write` stored."""
    record: Mapping[str, Any] | None = (manifest.recipe or {}).get(MADE_FROM)
    if record is None:
        # Runs of version 0.1.0 have no record. But a summary still tells whether the trees of its study were
        # kept beside it, and sequences tell whether they ran on genomes.
        text, names = manifest.origin.model, manifest.origin.layout.get("levels", ())
        kept = [x for x in names if x in TREE_LEVELS and "history" in text.get(f"{x}.keep", "history")]
        levels = [LevelSource(x, study=manifest.folder.name) for x in kept]
        is_on_genomes = (
            manifest.origin.level == "sequences" and manifest.origin.layout["families"] is not None
        )
        return Provenance(
            levels + [LevelSource("genomes")] * bool(is_on_genomes and manifest.recipe), None, []
        )
    try:
        own_study = reader.study_of(manifest) or manifest.folder.name
        levels = [LevelSource(**each) for each in record.get("levels", ())]
        levels = [x if x.parts else x._replace(study=own_study) for x in levels if is_level_folder(x.folder)]
        file = TreeSource(**record["tree_file"]) if "tree_file" in record else None
        moved = partial(_path_after_move, Path(record.get("directory", "/")), manifest.folder.parent.parent)
        words = [word and with_paths_changed(moved, word) for word in record.get("command", ())]
        return Provenance(levels, file and file._replace(path=moved(file.path)), words)
    except (TypeError, AttributeError) as error:
        raise StoreError(f"the manifest in {manifest.folder.parent} is damaged: {error}") from None


def latest_run(folder: Path) -> Manifest | None:
    """The manifest of the run that was last begun in a folder, finished or not, or None if there is none."""
    finished, begun = reader.manifests_in(folder)
    return begun or finished


def _is_replaced(source: LevelSource, now: Manifest) -> bool:
    """Whether a level that a run was made from, whose manifest is `now`, has other replicates than it had."""
    if source.study is not None:
        return reader.study_of(now) != source.study
    if source.parts is None:
        return MADE_FROM in (now.recipe or {})  # if it has a record, it is younger than a run that has none
    if now.folder.name == source.parts:
        return False
    with suppress(StoreError):
        whole = reader.open_run(now.folder.parent)
        return whole.count < source.rows or digest_of_first(whole, source.rows) != source.digest
    return True


def partners_of(manifest: Manifest) -> list[str]:
    """The folders of the other traits that a stored trait was simulated together with."""
    return list(filter(is_level_folder, manifest.origin.layout.get("partners", ())))


def _shared_by_partners(manifest: Manifest) -> object:
    """What is the same for stored traits that were simulated together."""
    ingredients = (manifest.recipe or {}).get("ingredients", {}) | {"name": None}
    return reader.study_of(manifest) or (
        manifest.origin.seed,
        manifest.origin.model.get("traits"),
        ingredients,
    )


def remake_command(manifest: Manifest) -> str:
    """The command line that makes a stored level again or, if no command made it, a hint in words."""
    folder, words = manifest.folder.parent, provenance_of(manifest).command
    if not words:
        return f"the call or the command that made {folder.name}, with overwrite=True or --force"
    # Trees that were read have no seed, but their study has.
    seeded = (reader.study_of(manifest) and latest_run(folder.parent / SUMMARY)) or manifest
    seed = ["--seed", str(seeded.origin.seed)] * ("tree" not in seeded.origin.model)
    return shlex.join(
        ["zombi-jax", *(str(folder.parent if x is None else x) for x in words), *seed, "--force"]
    )


class Staleness(NamedTuple):
    """Why a level is stale, and the commands that make it and its stale inputs again, in the order to run."""

    reason: str
    commands: list[str]


def staleness_of(manifest: Manifest, via: tuple[str, ...] = ()) -> Staleness | None:
    """Why a stored level is stale, or None if it is not.

    Args:
        via: The later levels whose check has led to this one. They are not visited again, so a circle of
            records cannot make the check endless.
    """
    folder, made = manifest.folder.parent, provenance_of(manifest)
    if not (is_level_folder(folder.name) or folder.name == SUMMARY):
        return None
    reasons, commands = [], []
    if made.tree_file and made.tree_file.has_changed():
        reasons.append(f"the trees in {made.tree_file.path} have changed")
    for source in made.levels:
        if source.folder in via or (now := latest_run(folder.parent / source.folder)) is None:
            continue
        inherited = staleness_of(now, (*via, folder.name))
        commands += inherited.commands if inherited and source.study is None else []
        if _is_replaced(source, now):
            reasons.append(f"{source.folder} has been replaced")
        elif inherited:
            reasons.append(f"{source.folder} is stale")
    for partner in partners_of(manifest):
        now = latest_run(folder.parent / partner)
        if now and _shared_by_partners(now) != _shared_by_partners(manifest):
            reasons.append(f"{partner}, which was simulated together with it, is now from another run")
    if not reasons:
        return None
    return Staleness(" and ".join(reasons), list(dict.fromkeys([*commands, remake_command(manifest)])))


def refuse_stale(manifest: Manifest) -> None:
    """Raise `StaleError` if a stored level is stale."""
    if stale := staleness_of(manifest):
        raise StaleError(
            f"{manifest.folder.parent} is stale: {stale.reason}. Remake it with\n  "
            + "\n  ".join(stale.commands)
            + "\nTo use it as it is, give allow_stale=True to load, or --allow-stale to export"
        )


def tree_origins(manifest: Manifest, via: tuple[str, ...] = ()) -> set[str]:
    """Strings that identify where a level's trees came from: a file, a study, or a stored run.

    Two levels that have one in common ran on the same trees, unless one of them is stale. `via` is as in
    `staleness_of`.
    """
    made, folder = provenance_of(manifest), manifest.folder.parent
    if made.tree_file:
        # Sequences read a dated tree as a phylogram, which is other content but the same tree.
        return {made.tree_file.content, f"{made.tree_file.text} {sorted(made.tree_file.typed.items())}"}
    if study := reader.study_of(manifest):
        return {study}
    for source in made.levels[:1]:
        if source.parts and source.folder not in via and (now := latest_run(folder.parent / source.folder)):
            return tree_origins(now, (*via, folder.name))
    return {str(manifest.folder)}
