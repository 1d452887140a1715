"""Stored runs. Parts go into a folder with a fresh name, and the run exists once a manifest names them."""

import os
import secrets
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from zombi_jax.errors import StoreError
from zombi_jax.inputs import Ids
from zombi_jax.io.folders import make_folders, remove_if_empty
from zombi_jax.io.manifest import NAME, Manifest, manifest_text, read_manifest
from zombi_jax.io.parquet import StoredPart, write_part
from zombi_jax.results.ensemble import Ensemble, Origin
from zombi_jax.results.part import Source, whole


class RunWriter:
    """Writes a run whole or not at all. Put the parts in `folder`, then `commit`."""

    def __init__(self, directory: str | PathLike[str], overwrite: bool) -> None:
        self._directory, self._overwrite = Path(directory).expanduser().absolute(), overwrite
        self.folder = self._directory / f"parts-{secrets.token_hex(6)}"
        self._draft = self.folder / NAME
        self._drafted = False

    def _earlier(self) -> Manifest | None:
        if not (self._directory / NAME).exists():
            return None
        if not self._overwrite:
            raise self._taken()
        try:
            return read_manifest(self._directory)
        except StoreError as error:
            raise StoreError(f"{error}. To write a run here, first delete {self._directory}") from None

    def _taken(self) -> FileExistsError:
        return FileExistsError(
            f"{self._directory} already holds a run; choose another folder, or replace the run "
            "with overwrite=True (--force on the command line)"
        )

    def __enter__(self) -> Self:
        self._earlier()
        self._made = make_folders(self.folder)
        return self

    def commit(
        self, parts: Sequence[StoredPart], origin: Origin, ids: Ids, inputs: Mapping[str, Ensemble[Any]]
    ) -> None:
        for name, ensemble in inputs.items():
            ensemble.write(self.folder / name)
        with self._draft.open("w", encoding="utf-8") as file:
            file.write(manifest_text(origin, parts, _as_range(ids), list(inputs)))
            file.flush()
            os.fsync(file.fileno())
        self._drafted = True
        earlier = self._earlier()
        if not self._overwrite:
            # Of two writers that finish together, only one can create the name.
            try:
                (self._directory / NAME).touch(exist_ok=False)
            except FileExistsError:
                raise self._taken() from None
        self._draft.replace(self._directory / NAME)
        if earlier is not None:
            _remove_files(earlier)

    def __exit__(self, *_: object) -> None:
        # Asking the disk, and not a flag, is right even after an interrupt just behind the rename.
        if not self._drafted or self._draft.exists():
            shutil.rmtree(self.folder, ignore_errors=True)
            remove_if_empty(self._made)


def _remove_files(manifest: Manifest) -> None:
    """Delete what a manifest names, and nothing else."""
    for folder in manifest.inputs.values():
        with suppress(FileNotFoundError, StoreError):
            _remove_files(read_manifest(folder))
            (folder / NAME).unlink()
            remove_if_empty({folder})
    for part in manifest.parts:
        part.path.unlink(missing_ok=True)
    remove_if_empty({part.path.parent for part in manifest.parts})


def write_run(
    directory: str | PathLike[str],
    parts: Sequence[Source],
    origin: Origin,
    overwrite: bool,
    inputs: Mapping[str, Ensemble[Any]],
) -> None:
    """Store parts that exist already."""
    with RunWriter(directory, overwrite) as writer:
        stored, row = [], 0
        for part in parts:
            stored.append(write_part(writer.folder, row, whole(part)))
            row += len(part)
        ids = np.concatenate([part.read(["replicate"])["replicate"] for part in parts])
        writer.commit(stored, origin, ids, inputs)


def _as_range(ids: Ids) -> range | None:
    if isinstance(ids, range):
        return ids
    steps = np.diff(ids)
    step = int(steps[0]) if steps.size else 1
    even = ids.size and step and (steps == step).all()
    return range(int(ids[0]), int(ids[-1]) + step, step) if even else None


def open_run(directory: Path) -> Manifest:
    """Read a manifest, and make sure that all the files that it names are there."""
    manifest, row = read_manifest(directory), 0
    for part in manifest.parts:
        size = None
        with suppress(FileNotFoundError):
            size = part.path.stat().st_size
        if size != part.nbytes:
            fault = "is missing" if size is None else f"has {size:,} bytes and not {part.nbytes:,}"
            raise StoreError(f"{part.path}, with rows {row:,} to {row + part.rows - 1:,} of the run, {fault}")
        row += part.rows
    return manifest
