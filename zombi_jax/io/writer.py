"""Writes a run a part at a time, so that it can be stopped at any moment, continued, extended and shared.

`unfinished.json` says what the run is to be, each part appears whole under a name that tells its rows,
and `manifest.json` takes over when all are there. Each model has a folder of parts to itself.
"""

import json
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any, Self

from zombi_jax.errors import StoreError, TakenError
from zombi_jax.inputs import Ids, as_range
from zombi_jax.io import locks, store
from zombi_jax.io.files import DRAFT, write_safely
from zombi_jax.io.folders import make_folders, remove_if_empty
from zombi_jax.io.manifest import FINISHED, UNFINISHED, Manifest
from zombi_jax.io.parquet import Encoded, StoredPart, encoded
from zombi_jax.results.ensemble import Ensemble, Origin
from zombi_jax.results.part import Source, whole
from zombi_jax.results.recipe import MADE_FROM, Recipe

_REPLACE = "choose another folder, or replace the run with overwrite=True (--force on the command line)"
# Whether a seed gives the first replicates of a part again.
Probe = Callable[[int, StoredPart], bool]


class RunWriter:
    """Making one refuses a folder that it may not write to. Nothing is written until it is entered.

    Args:
        inputs: The runs that this one needs. One that is None has a writer of its own.
        recipe: How the run is made. Without one it cannot be continued, and appears whole or not at all.
        rows: Those to write, if other shards write the rest.
    """

    def __init__(
        self,
        directory: str | PathLike[str],
        overwrite: bool,
        origin: Origin,
        ids: Ids,
        inputs: Mapping[str, Ensemble[Any] | None],
        recipe: Recipe | None = None,
        probe: Probe = lambda seed, part: True,
        rows: range | None = None,
    ) -> None:
        self.directory, self._overwrite = Path(directory).expanduser().absolute(), overwrite
        self._inputs, self._recipe, self._probe = inputs, recipe, probe
        self._probed: dict[Path, bool] = {}
        self._wanted = Manifest(origin, Path(), len(ids), as_range(ids), list(inputs), None)
        self.rows = range(len(ids)) if rows is None else rows
        self._has_written = self.is_finished = False
        self.manifest = self._chosen(*self._found())

    def _found(self) -> tuple[Manifest | None, Manifest | None]:
        try:
            return store.manifests_in(self.directory)
        except StoreError as error:
            raise StoreError(f"{error}. To write a run here, first delete {self.directory}") from None

    def _objection(self, earlier: Manifest) -> str | None:
        """Why a run cannot be continued."""
        if self._recipe is None or earlier.recipe is None:
            return ""
        parts, count = store.whole_parts(earlier), self._wanted.count
        if (reached := max((part.first + part.rows for part in parts), default=0)) > count:
            return f" of {reached:,} replicates, and {count:,} are asked for"
        if reason := self._recipe.objection(
            self._wanted.origin, earlier.origin, earlier.recipe, earlier.count
        ):
            return reason
        if earlier.parts and sum(map(len, parts)) == count and self._recipe.seed is None:
            return f" of this model, with the seed {earlier.origin.seed}"
        if parts and earlier.folder not in self._probed:
            self._probed[earlier.folder] = self._probe(earlier.origin.seed, parts[0])
        if parts and not self._probed[earlier.folder]:
            return f" whose {parts[0].holds} come out otherwise now, so its model or its seed is another"
        return None

    def _chosen(self, finished: Manifest | None, begun: Manifest | None) -> Manifest:
        """The run to go on with, or a new one."""
        wanted, recipe = self._wanted, self._recipe
        usable = begun if begun and begun.recipe else None
        earlier = usable if self._overwrite else store.current(finished, usable)
        if usable and earlier is not usable:
            raise TakenError(
                f"{self.directory} holds a run, and the beginning of its replacement; {_REPLACE}"
            )
        objection = self._objection(earlier) if earlier else ""
        if earlier and objection is not None and not self._overwrite:
            kind = "a run" if earlier.parts else "an unfinished run"
            raise TakenError(f"{self.directory} already holds {kind}{objection}; {_REPLACE}")
        if recipe is None:
            return wanted._replace(folder=self.directory / f"parts-{secrets.token_hex(6)}")
        stored = recipe.stored(wanted.count)
        if earlier and objection is None:
            seed, folder = earlier.origin.seed, earlier.folder
        else:
            # Shards in separate folders get the same name, so that they can be copied together.
            seed, others = wanted.origin.seed, [each.folder.name for each in (finished, begun) if each]
            decisive = {key: value for key, value in stored.items() if key != MADE_FROM}
            name = sha256(json.dumps([decisive, seed, others, recipe.sample]).encode()).hexdigest()[:12]
            folder = self.directory / f"parts-{name}"
        return wanted._replace(origin=wanted.origin._replace(seed=seed), folder=folder, recipe=stored)

    def __enter__(self) -> Self:
        self._made, self._began = make_folders(self.directory), False
        self._claim = locks.Claim(self.directory, self.rows)
        try:
            with self._claim.alone():
                self._begin()
        except BaseException as error:
            self.__exit__(None, error)
            raise
        return self

    def _begin(self) -> None:
        finished, begun = self._found()
        seed, manifest = self.manifest.origin.seed, self._chosen(finished, begun)
        if manifest.origin.seed != seed:
            raise TakenError(f"another writer has just begun a run in {self.directory}")
        self.manifest = manifest
        if finished and begun and finished.folder != begun.folder and store.current(finished, begun) is begun:
            (self.directory / FINISHED).unlink()
            _remove_parts(finished)
        if manifest.folder not in [each.folder for each in (finished, begun) if each]:
            _remove_parts(manifest)
        if begun and begun.folder not in [each.folder for each in (finished, manifest) if each]:
            _remove_parts(begun)
        for part in store.listed_parts(manifest):
            if part.first in self.rows and store.fault_of(part):
                part.path.unlink(missing_ok=True)
        self._began = not (begun and begun.folder == manifest.folder)
        self.gaps = store.gaps_between(store.whole_parts(manifest), self.rows)
        if self.gaps or begun or not (finished and finished[1:3] == manifest[1:3]):
            write_safely(self.directory / UNFINISHED, manifest.text().encode())
        for name, ensemble in self._inputs.items():
            if ensemble is not None and _length_of(manifest.folder / name) != len(ensemble):
                ensemble.write(manifest.folder / name, overwrite=True)

    def put(self, first: int, part: Encoded) -> None:
        """Store the part that begins at a row. Several threads may call it."""
        write_safely(self.manifest.folder / store.part_name(first, part.rows, len(part.data)), part.data)
        self._has_written = True

    def finish(self) -> list[StoredPart]:
        """All the parts so far. If they are the whole run, it takes the place of any other."""
        with self._claim.alone():
            (finished, begun), parts = self._found(), store.whole_parts(self.manifest)
            latest = begun or finished
            if not latest or latest.folder != self.manifest.folder or store.gaps_between(parts, self.rows):
                raise TakenError(f"the run in {self.directory} was replaced or deleted while it was written")
            if latest.count == self.manifest.count == sum(map(len, parts)):
                write_safely(self.directory / FINISHED, self.manifest._replace(parts=parts).text().encode())
                if finished and finished.folder != self.manifest.folder:
                    _remove_parts(finished)
                (self.directory / UNFINISHED).unlink(missing_ok=True)
                _remove_drafts(self.directory, self.manifest.folder)
                self.is_finished = True
        return parts

    def __exit__(self, _: object, error: BaseException | None, *__: object) -> None:
        try:
            is_empty = self._began and not self._has_written and len(self.rows) == self.manifest.count
            if error is not None and (is_empty or (self._began and self._recipe is None)):
                with self._claim.alone(), suppress(OSError, StoreError):
                    self._undo()
        finally:
            self._claim.close()

    def _undo(self) -> None:
        # Asking the disk, and not a flag, is right even after an interrupt just behind the last rename.
        finished, begun = self._found()
        if not finished or finished.folder != self.manifest.folder:
            _remove_parts(self.manifest)
        if begun and begun.folder == self.manifest.folder:
            (self.directory / UNFINISHED).unlink()
        if not store.holds_run(self.directory):
            (self.directory / locks.NAME).unlink()
            remove_if_empty(self._made)


def _length_of(directory: Path) -> int | None:
    with suppress(StoreError):
        return store.open_run(directory).count
    return None


def _remove_drafts(*folders: Path) -> None:
    for folder in folders:
        for path in folder.glob(f"{DRAFT}*"):
            if path.is_file():
                path.unlink(missing_ok=True)


def _remove_parts(manifest: Manifest) -> None:
    """Delete the files of a run's folder of parts, but none that someone else put there."""
    for name in manifest.inputs:
        remove_run(manifest.folder / name)
    for part in (*manifest.parts, *store.listed_parts(manifest)):
        part.path.unlink(missing_ok=True)
    _remove_drafts(manifest.folder)
    remove_if_empty([manifest.folder])


def remove_run(directory: Path) -> None:
    """Delete the run in a folder, and nothing else."""
    with suppress(StoreError):
        for manifest in filter(None, store.manifests_in(directory)):
            _remove_parts(manifest)
        for name in (FINISHED, UNFINISHED, locks.NAME):
            (directory / name).unlink(missing_ok=True)
        remove_if_empty([directory])


def write_run(
    directory: str | PathLike[str],
    parts: Sequence[Source],
    origin: Origin,
    ids: Ids,
    overwrite: bool,
    inputs: Mapping[str, Ensemble[Any]],
) -> None:
    """Store parts that exist already."""
    with RunWriter(directory, overwrite, origin, ids, inputs) as writer:
        row = 0
        for part in parts:
            writer.put(row, encoded(whole(part)))
            row += len(part)
        writer.finish()
