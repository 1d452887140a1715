"""Finds the parts of a stored run, and tells which of its replicates are missing."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from zombi_jax.errors import StoreError
from zombi_jax.io.manifest import FINISHED, UNFINISHED, Manifest, read_manifest
from zombi_jax.io.parquet import StoredPart
from zombi_jax.results.arrays import SUMMARY
from zombi_jax.results.part import Source

_PART_NAME = re.compile(r"([0-9]+)-([0-9]+)-([0-9]+)\.parquet")


def part_name(first: int, rows: int, size: int) -> str:
    """A name that sorts in the order of the rows, and tells all that a manifest would."""
    return f"{first:015d}-{rows}-{size}.parquet"


def holds_run(directory: Path) -> bool:
    """Whether a run, finished or not, is stored in this very folder."""
    return any((directory / name).exists() for name in (FINISHED, UNFINISHED))


def manifests_in(directory: Path) -> tuple[Manifest | None, Manifest | None]:
    """The finished run and the unfinished one."""
    # In this order, a run that finishes meanwhile is not missed.
    begun = read_manifest(directory / UNFINISHED)
    return read_manifest(directory / FINISHED), begun


def current(finished: Manifest | None, begun: Manifest | None) -> Manifest | None:
    """The run that a folder stands for. An extension counts at once, but a replacement only when finished.

    All the levels of a study are replaced at one moment, which is when its summary is finished.
    """
    if finished and begun and finished.folder != begun.folder:
        study = study_of(begun)
        summary = study and read_manifest(begun.folder.parent.parent / SUMMARY / FINISHED)
        return begun if summary and summary.folder.name == study else finished
    return begun or finished


def study_of(manifest: Manifest) -> str | None:
    """The folder of parts of the summary that a level belongs to."""
    return (manifest.recipe or {}).get("study")


def listed_parts(manifest: Manifest) -> list[StoredPart]:
    """The files in a run's folder that are named as parts, in order of their rows."""
    matches = [_PART_NAME.fullmatch(path.name) for path in manifest.folder.glob("*.parquet")]
    parts = [manifest.part(match[0], *map(int, match.groups())) for match in matches if match]
    return sorted(parts, key=lambda part: (part.first, -part.rows))


def fault_of(part: StoredPart) -> str | None:
    """What is wrong with its file, as far as the size tells."""
    with suppress(FileNotFoundError):
        size = part.path.stat().st_size
        return None if size == part.nbytes else f"has {size:,} bytes and not {part.nbytes:,}"
    return "is missing"


def whole_parts(manifest: Manifest) -> list[StoredPart]:
    """The parts that can be used. Shards that were cut differently may overlap, and then the first counts."""
    parts, end = [], 0
    for part in manifest.parts or listed_parts(manifest):
        if end <= part.first <= manifest.count - part.rows and not fault_of(part):
            parts.append(part)
            end = part.first + part.rows
    return parts


def gaps_between(parts: Sequence[StoredPart], rows: range) -> list[range]:
    """The stretches of some rows that none of the parts holds."""
    starts = [0, *(part.first + part.rows for part in parts)]
    stops = [*(part.first for part in parts), rows.stop]
    gaps = (range(max(a, rows.start), min(b, rows.stop)) for a, b in zip(starts, stops, strict=True))
    return list(filter(None, gaps))


def open_run(directory: Path, partial: bool = False) -> Manifest:
    """The manifest with its parts. Unless `partial`, they hold every replicate."""
    manifest = current(*manifests_in(directory))
    if manifest is None:
        raise StoreError(f"{directory} holds no run: it has no {FINISHED}")
    parts = whole_parts(manifest)
    if parts and (partial or sum(map(len, parts)) == manifest.count):
        return manifest._replace(parts=parts)
    gaps = gaps_between(parts, range(manifest.count))
    faults = (f"damaged: {part.path} {fault}" for part in manifest.parts if (fault := fault_of(part)))
    advice = ["run its command again to add them"] * bool(manifest.recipe)
    advice += ["open the others with partial=True"] * bool(parts)
    raise StoreError(
        f"the run in {directory} is {next(faults, 'unfinished')}. It lacks {sum(map(len, gaps)):,} of "
        f"{manifest.count:,}, namely {manifest.named(gaps)}{'; ' * bool(advice)}{', or '.join(advice)}"
    )


def within(parts: Sequence[StoredPart], rows: range) -> list[Source]:
    """The parts that hold some rows. One that holds others too is read, and cut."""
    cuts = ((x, slice(max(0, rows.start - x.first), min(x.rows, rows.stop - x.first))) for x in parts)
    return [x if cut.stop - cut.start == x.rows else x.take(cut) for x, cut in cuts if cut.start < cut.stop]
