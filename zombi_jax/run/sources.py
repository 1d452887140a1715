"""Records which stored levels a run is made from, so that it is known to be stale once they are replaced."""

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
    """A level in the same directory that a run was made from.

    Attributes:
        folder: The name of its folder, such as `traits_habitat`.
        parts: The name of its folder of parts at the time. While that stays, so do its replicates.
        digest: The content digest of its first `rows` replicates, which hold all that were used.
        study: In place of those three, the study of which both are levels. It is not stored.
    """

    folder: str
    parts: str | None = None
    rows: int = 0
    digest: str | None = None
    study: str | None = None


def digest_of_first(manifest: Manifest, rows: int) -> str:
    """The content digest of the first replicates of a stored run."""
    return content_digest(Ensemble(manifest.parts, manifest.origin), np.arange(rows))


def stored_sources(
    inputs: Iterable[tuple[Ensemble[Any], int]], out: str | PathLike[str]
) -> list[dict[str, Any]]:
    """Those of some inputs that are levels in the same directory as `out`. Each has its rows in use."""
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
