"""Records which stored levels a run is made from. `directory.staleness` later checks that record."""

from collections.abc import Iterable
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zombi_jax.errors import StoreError
from zombi_jax.models.fields import is_level_folder
from zombi_jax.results.digests import content_digest
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.store.manifest import Manifest
from zombi_jax.store.reader import open_run


class LevelSource(NamedTuple):
    """The record of one level in the same directory that a run was made from.

    Attributes:
        folder: The name of the level's folder, such as `traits_habitat`.
        parts: The name that its folder of parts had at the time. That name follows from the run's recipe, so
            while it is unchanged the replicates are too, and need not be read.
        rows: How many of its first replicates the digest covers. They include all that were used.
        digest: The content digest of those replicates.
        study: If both are levels of one study, the name of that study, in place of the last three. It is
            filled in when the record is read, and is not stored.
    """

    folder: str
    parts: str | None = None
    rows: int = 0
    digest: str | None = None
    study: str | None = None


def digest_of_first(manifest: Manifest, rows: int) -> str:
    """The content digest of the first `rows` replicates of a stored run."""
    return content_digest(Ensemble(manifest.parts, manifest.origin), np.arange(rows))


def stored_sources(
    inputs: Iterable[tuple[Ensemble[Any], int]], out: str | PathLike[str]
) -> list[dict[str, str | int]]:
    """The records, in JSON form, of those inputs of a run that are stored levels beside its folder `out`.

    Args:
        inputs: Each input with its number of rows in use, as from `Inputs.rows_in_use`.
    """
    own, found = Path(out).expanduser().resolve(), dict[str, LevelSource]()
    for ensemble, rows in inputs if is_level_folder(own.name) else ():
        parts = ensemble.origin.folder
        if parts is None or (home := parts.parent).parent.resolve() != own.parent:
            continue
        with suppress(StoreError):
            manifest = open_run(home)
            if home.name == own.name or not is_level_folder(home.name) or manifest.folder.name != parts.name:
                continue
            if manifest.origin.level == ensemble.level and ensemble.is_stored_whole(manifest.count):
                digest = content_digest(ensemble, np.arange(rows))
            else:
                # A selection of rows, or the trees or the trait of a joint run, stands for the whole level.
                digest = digest_of_first(manifest, rows := manifest.count)
            found[home.name] = LevelSource(home.name, parts.name, rows, digest)
    return [{k: x for k, x in each._asdict().items() if x is not None} for each in found.values()]
