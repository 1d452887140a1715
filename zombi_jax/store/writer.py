"""Writes a run a part at a time, so that it can be stopped at any moment, continued, extended and sharded.

`unfinished.json` says what the run is to be. Each part appears whole, under a name that gives its rows, and
`manifest.json` takes over when all are there. Each model has a folder of parts to itself.

A *shard* is a process that writes a share of the rows. The shards of a run must agree without file locks, in
whatever order their steps happen. Three rules see to that. Every name follows from the model, so shards that
do the same step write the same file. A manifest names a folder before any part is put there. And no shard
deletes a file that the run can still need.
"""

import json
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from itertools import accumulate
from os import PathLike
from pathlib import Path
from typing import Protocol, Self

import numpy as np
import pyarrow as pa

from zombi_jax.columns.part import PartSource, whole
from zombi_jax.errors import StoreError, TakenError
from zombi_jax.execution import true_or_false
from zombi_jax.inputs.checks import Ids, as_range
from zombi_jax.io import checksums
from zombi_jax.io.files import DRAFT, make_folders, names_in, remove_if_empty, write_safely
from zombi_jax.io.parquet import Encoded, StoredPart, encoded
from zombi_jax.store import locks, reader
from zombi_jax.store.manifest import FINISHED, FOLDER_NAME, UNFINISHED, Manifest, read_manifest
from zombi_jax.store.origin import SUMMARY, Origin
from zombi_jax.store.recipe import MADE_FROM, Recipe

_REPLACE = "choose another folder, or replace the run with overwrite=True (--force on the command line)"
_TRIES = 20  # at writing a file whose draft another shard may delete
_PARTS_PER_LOOK = 16  # how many parts of an input a shard writes before it looks for those of other shards
# Simulates the first replicates of a stored part again from a seed, and says whether they come out the same.
Probe = Callable[[int, StoredPart], bool]


class Storable(Protocol):
    """What the writer needs of an ensemble that it stores as the input of a run."""

    def __len__(self) -> int: ...

    @property
    def parts(self) -> Sequence[PartSource]: ...

    @property
    def origin(self) -> Origin: ...

    @property
    def replicate_ids(self) -> np.ndarray: ...


class RunWriter:
    """Writes one run to a folder. Enter it, `put` the parts that fill its `gaps`, and call `finish`.

    Creating it checks that the folder may be written to. Nothing is written until it is entered.

    Args:
        directory: The folder of the run.
        overwrite: Whether to replace a run there that cannot be continued.
        origin: How the run is made.
        ids: The ids of all its replicates.
        inputs: By name, the ensembles that the run needs. One that is None has a writer of its own.
        recipe: What decides the replicates. Without one the run cannot be continued, and appears whole or not
            at all.
        probe: A last test that an earlier run with the same recipe really is the same.
        rows: The rows to write, if other shards write the rest.

    Attributes:
        manifest: The run that is being written. If it continues an earlier one, it has that one's seed.
        gaps: Once entered, the ranges of its rows that no stored part holds yet.
        is_finished: Whether `finish` found the whole run stored.
    """

    def __init__(
        self,
        directory: str | PathLike[str],
        overwrite: bool,
        origin: Origin,
        ids: Ids,
        inputs: Mapping[str, Storable | None],
        recipe: Recipe | None = None,
        probe: Probe = lambda seed, part: True,
        rows: range | None = None,
    ) -> None:
        self.directory = Path(directory).expanduser().absolute()
        self._overwrite = true_or_false("overwrite", overwrite)
        self._inputs, self._recipe, self._probe = inputs, recipe, probe
        self._probed: dict[Path, bool] = {}
        self._wanted = Manifest(origin, Path(), len(ids), as_range(ids), list(inputs), None)
        self.rows = range(len(ids)) if rows is None else rows
        self._has_written = self.is_finished = False
        # In this order, a folder that another shard has just begun is known by its manifest.
        self.manifest = self._chosen(names_in(self.directory), *self._found())

    def _found(self) -> tuple[Manifest | None, Manifest | None]:
        """The folder's finished and unfinished manifests, as they are on disk now."""
        try:
            return reader.manifests_in(self.directory)
        except StoreError as error:
            raise StoreError(f"{error}. To write a run here, first delete {self.directory}") from None

    def _objection(self, earlier: Manifest) -> str | None:
        """Why an earlier run cannot be continued, or None if it can. It is "" if either has no recipe."""
        if self._recipe is None or earlier.recipe is None:
            return ""
        parts, count = reader.whole_parts(earlier), self._wanted.count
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

    def _chosen(self, names: list[str], finished: Manifest | None, begun: Manifest | None) -> Manifest:
        """The manifest of the run to continue, or else of a new run, whose folder has none of the `names`."""
        wanted, recipe = self._wanted, self._recipe
        usable = begun if begun and begun.recipe else None
        earlier = usable if self._overwrite else reader.current(finished, usable)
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
            seed, taken = wanted.origin.seed, {*names, *(x.folder.name for x in (finished, begun) if x)}
            decisive = {key: value for key, value in stored.items() if key != MADE_FROM}
            name = _folder_name([decisive, seed, recipe.sample])
            while name in taken:
                name = _folder_name(name)
            folder = self.directory / name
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
        """Announce the run in `unfinished.json`, find the rows that it lacks, and store its inputs."""
        names, (finished, begun) = names_in(self.directory), self._found()
        seed, manifest = self.manifest.origin.seed, self._chosen(names, finished, begun)
        if manifest.origin.seed != seed:
            raise TakenError(f"another writer has just begun a run in {self.directory}")
        self.manifest = manifest
        self._began = not (begun and begun.folder == manifest.folder)
        if self._began and begun and reader.has_finished_study(begun):
            # It counts as finished already, so it is the run that must stay until this one is complete.
            finished = _publish(begun, finished) or finished
        listed = reader.listed_parts(manifest)
        self._known = {part.path.name for part in listed}
        for part in listed:
            if part.first in self.rows and reader.fault_of(part):
                part.path.unlink(missing_ok=True)
        self.gaps = reader.gaps_between(reader.whole_parts(manifest), self.rows)
        if self.gaps or begun or not (finished and finished[1:3] == manifest[1:3]):
            _write(self.directory / UNFINISHED, manifest.text().encode())
        if begun and begun.folder not in [each.folder for each in (finished, manifest) if each]:
            _remove_parts(begun)
        for name, ensemble in self._inputs.items():
            if ensemble is not None:
                _store_input(ensemble, manifest.input_folder(name), self.rows.start / max(1, manifest.count))

    def put(self, first: int, part: Encoded) -> Path:
        """Store the part that begins at the row `first`, and give its file. Threads may call this at once."""
        path = _put(self.manifest, first, part).path
        self._known.add(path.name)
        self._has_written = True
        return path

    def finish(self) -> list[StoredPart]:
        """Return all the parts stored so far. If they are the whole run, it replaces any earlier one."""
        manifest = self.manifest
        with self._claim.alone():
            (finished, begun), parts = self._found(), reader.whole_parts(manifest)
            latest = begun or finished
            if not latest or latest.folder != manifest.folder or reader.gaps_between(parts, self.rows):
                raise TakenError(f"the run in {self.directory} was replaced or deleted while it was written")
            waits_for_summary = reader.study_of(manifest) and not reader.has_finished_study(manifest)
            if latest.count == manifest.count == sum(map(len, parts)) and not waits_for_summary:
                _finish(manifest._replace(parts=parts), finished)
                self._remove_spares(parts)
                self.is_finished = True
                if self.directory.name == SUMMARY:
                    _finish_levels(manifest)
        return parts

    def _remove_spares(self, parts: list[StoredPart]) -> None:
        """Delete the parts that others overlap, so that any reader finds each replicate once."""
        listed = {part.path for part in reader.listed_parts(self.manifest)}
        # Without locks, files that we do not know may be of a second writer, which may have chosen otherwise.
        if self._claim.is_enforced or {path.name for path in listed} <= self._known:
            for path in listed - {part.path for part in parts}:
                path.unlink(missing_ok=True)

    def __exit__(self, _: object, error: BaseException | None, *__: object) -> None:
        try:
            is_empty = self._began and not self._has_written and len(self.rows) == self.manifest.count
            if error is not None and (is_empty or (self._began and self._recipe is None)):
                with self._claim.alone(), suppress(OSError, StoreError):
                    self._undo()
        finally:
            self._claim.close()

    def _undo(self) -> None:
        """Remove what this writer began, after an error that leaves nothing worth continuing."""
        # Asking the disk, and not a flag, is right even after an interrupt just behind the last rename.
        finished, begun = self._found()
        if not finished or finished.folder != self.manifest.folder:
            _remove_parts(self.manifest)
        if begun and begun.folder == self.manifest.folder:
            (self.directory / UNFINISHED).unlink()
        if not reader.holds_run(self.directory):
            (self.directory / locks.NAME).unlink(missing_ok=True)
            remove_if_empty(self._made)


def _folder_name(identity: object) -> str:
    """The name of a folder of parts, which follows from any JSON value that identifies its run."""
    return f"parts-{sha256(json.dumps(identity).encode()).hexdigest()[:12]}"


def _write(path: Path, data: bytes | memoryview) -> None:
    """Write a file whole. It retries, since a shard that finishes the run deletes all drafts, ours too."""
    for _ in range(_TRIES - 1):
        with suppress(FileNotFoundError):
            return write_safely(path, data)
    return write_safely(path, data)


def _put(manifest: Manifest, first: int, part: Encoded) -> StoredPart:
    """Write a part of a run under its proper name."""
    checksum = checksums.of_footer(pa.BufferReader(part.data), manifest.folder, first)
    name = reader.part_name(first, part.rows, len(part.data), checksum)
    _write(manifest.folder / name, part.data)
    return manifest.part(name, first, part.rows, len(part.data))


def _publish(manifest: Manifest, earlier: Manifest | None) -> Manifest | None:
    """Make a run the finished one of its folder, in place of an earlier one, if it has all its parts."""
    parts = manifest.parts or reader.whole_parts(manifest)
    if sum(map(len, parts)) != manifest.count:
        return None
    manifest = manifest._replace(parts=parts)
    _write(manifest.folder.parent / FINISHED, manifest.text().encode())
    if earlier and earlier.folder != manifest.folder:
        _remove_parts(earlier)
    return manifest


def _finish(manifest: Manifest, earlier: Manifest | None) -> None:
    """Publish a run, and clear away what its writers no longer need."""
    if _publish(manifest, earlier):
        (manifest.folder.parent / UNFINISHED).unlink(missing_ok=True)
        _remove_drafts(manifest.folder.parent, manifest.folder)
        for name in manifest.inputs:
            _remove_copies(manifest.input_folder(name))


def _finish_levels(summary: Manifest) -> None:
    """Finish the levels that waited for a study's summary. The last shard may not write them all."""
    for folder in summary.folder.parent.parent.iterdir():
        with suppress(StoreError, PermissionError):
            finished, begun = reader.manifests_in(folder)
            if begun and reader.study_of(begun) == summary.folder.name:
                _finish(begun, finished)


def _store_input(ensemble: Storable, directory: Path, start: float) -> None:
    """Store a run that another one needs, unless it is there. Any number of shards may do so at once.

    Those that have it in the same parts share the work, each beginning at the fraction `start` of the parts.
    Others write a copy of their own. The copy that is published last counts, and `_remove_copies` deletes
    the rest.
    """
    if _length_of(directory) == len(ensemble):
        return
    sources = [part for part in ensemble.parts if len(part)] or ensemble.parts[:1]
    firsts = [0, *accumulate(map(len, sources))]
    ids = as_range(ensemble.replicate_ids)
    manifest = Manifest(ensemble.origin, directory / _folder_name(firsts), len(ensemble), ids, [], None)
    stored: dict[int, StoredPart] = {}
    for step in range(len(sources)):
        at = (int(start * len(sources)) + step) % len(sources)
        if firsts[at] not in stored:
            stored[firsts[at]] = _put(manifest, firsts[at], encoded(whole(sources[at])))
            if step % _PARTS_PER_LOOK == 0:
                stored |= {part.first: part for part in reader.whole_parts(manifest)}
    if _length_of(directory) != len(ensemble):
        _publish(manifest, None)


def _remove_copies(directory: Path) -> None:
    """Delete the folders of parts of an input that its manifest does not name."""
    if kept := read_manifest(directory / FINISHED):
        for name in set(filter(FOLDER_NAME.fullmatch, names_in(directory))) - {kept.folder.name}:
            _remove_parts(kept._replace(folder=directory / name, parts=()))
        _remove_drafts(directory, kept.folder)


def _length_of(directory: Path) -> int | None:
    """The number of replicates of the complete run in a folder, or None if there is none."""
    with suppress(StoreError):
        return reader.open_run(directory).count
    return None


def _remove_drafts(*folders: Path) -> None:
    for folder in folders:
        for name in names_in(folder):
            if name.startswith(DRAFT) and (folder / name).is_file():
                (folder / name).unlink(missing_ok=True)


def _remove_parts(manifest: Manifest) -> None:
    """Delete the files of a run's folder of parts, and its inputs, but none that someone else put there."""
    inputs = [manifest.input_folder(name) for name in manifest.inputs]
    for folder in inputs:
        for name in filter(FOLDER_NAME.fullmatch, names_in(folder)):
            _remove_parts(manifest._replace(folder=folder / name, inputs=[], parts=()))
        _remove_drafts(folder)
        remove_run(folder)
    for part in (*manifest.parts, *reader.listed_parts(manifest)):
        part.path.unlink(missing_ok=True)
    _remove_drafts(manifest.folder)
    remove_if_empty([*(folder.parent for folder in inputs), manifest.folder])


def remove_run(directory: Path) -> None:
    """Delete the run in a folder, and nothing else."""
    with suppress(StoreError):
        for manifest in filter(None, reader.manifests_in(directory)):
            _remove_parts(manifest)
        for name in (FINISHED, UNFINISHED, locks.NAME):
            (directory / name).unlink(missing_ok=True)
        remove_if_empty([directory])


def write_run(
    directory: str | PathLike[str],
    parts: Sequence[PartSource],
    origin: Origin,
    ids: Ids,
    overwrite: bool,
    inputs: Mapping[str, Storable],
) -> None:
    """Store a run whose parts have all been simulated already. The arguments are those of `RunWriter`."""
    with RunWriter(directory, overwrite, origin, ids, inputs) as writer:
        row = 0
        for part in parts:
            writer.put(row, encoded(whole(part)))
            row += len(part)
        writer.finish()
