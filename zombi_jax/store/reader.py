"""Finds the parts of a stored run, and tells which of its replicates are missing."""

from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from zombi_jax.columns.part import PartSource
from zombi_jax.errors import StoreError
from zombi_jax.io.files import names_in
from zombi_jax.io.parquet import StoredPart
from zombi_jax.store.manifest import FINISHED, PART_NAME, UNFINISHED, Manifest, read_manifest
from zombi_jax.store.origin import SUMMARY


def part_name(first: int, rows: int, size: int, checksum: str) -> str:
    """The file name of a part. It sorts in the order of the rows, and says all that a manifest would."""
    return f"{first:015d}-{rows}-{size}-{checksum}.parquet"


def holds_run(directory: Path) -> bool:
    """Whether a run, finished or not, is stored in this very folder."""
    return any((directory / name).exists() for name in (FINISHED, UNFINISHED))


def manifests_in(directory: Path) -> tuple[Manifest | None, Manifest | None]:
    """The manifests of a folder's finished run and of its unfinished one. Either may be None."""
    # In this order, a run that finishes meanwhile is not missed.
    begun = read_manifest(directory / UNFINISHED)
    return read_manifest(directory / FINISHED), begun


def current(finished: Manifest | None, begun: Manifest | None) -> Manifest | None:
    """Which of a folder's two manifests counts as its run.

    An unfinished run that extends the finished one counts at once. One that replaces it counts only once it
    is finished. All the levels of a study are replaced at one moment, which is when its summary is finished.
    """
    if finished and begun and finished.folder != begun.folder:
        return begun if has_finished_study(begun) else finished
    return begun or finished


def has_finished_study(manifest: Manifest) -> bool:
    """Whether a run is a level of a study whose summary is finished."""
    study = study_of(manifest)
    summary = study and read_manifest(manifest.folder.parent.parent / SUMMARY / FINISHED)
    return bool(summary and summary.folder.name == study)


def study_of(manifest: Manifest) -> str | None:
    """If the run is a level of a study, the name of the folder of parts of that study's summary."""
    return (manifest.recipe or {}).get("study")


def listed_parts(manifest: Manifest) -> list[StoredPart]:
    """The files in a run's folder that are named as parts, in order of their rows."""
    matches = [match for match in map(PART_NAME.fullmatch, names_in(manifest.folder)) if match and match[2]]
    parts = [manifest.part(match[0], *map(int, match.groups()[:3])) for match in matches]
    return sorted(parts, key=lambda part: (part.first, -part.rows, part.path.name))


def fault_of(part: StoredPart) -> str | None:
    """Words that say what is wrong with a part's file, as far as its size tells, or None."""
    with suppress(FileNotFoundError):
        size = part.path.stat().st_size
        return None if size == part.nbytes else f"has {size:,} bytes and not {part.nbytes:,}"
    return "is missing"


def whole_parts(manifest: Manifest) -> list[StoredPart]:
    """The undamaged parts of a run that are to be used, in order of their rows.

    Writers that divide the rows differently leave parts that overlap. Of those we choose the set that holds
    the most rows and has no overlap, so a further file never makes a run less complete.
    """
    found = manifest.parts or listed_parts(manifest)
    parts = [part for part in found if part.first + part.rows <= manifest.count and not fault_of(part)]
    parts.sort(key=lambda part: part.first + part.rows)
    ends = [part.first + part.rows for part in parts]
    # Weighted interval scheduling: `most[i]` rows can be held with the first `i` parts.
    before, most = [bisect_right(ends, part.first, hi=at) for at, part in enumerate(parts)], [-1]
    for part, earlier in zip(parts, before, strict=True):
        most.append(max(most[-1], max(0, most[earlier]) + part.rows))
    chosen, at = [], len(parts)
    while at:
        if most[at] > most[at - 1]:
            chosen.append(parts[at - 1])
            at = before[at - 1]
        else:
            at -= 1
    return chosen[::-1]


def gaps_between(parts: Sequence[StoredPart], rows: range) -> list[range]:
    """The ranges within `rows` that none of the parts holds. The parts must be in order."""
    starts = [0, *(part.first + part.rows for part in parts)]
    stops = [*(part.first for part in parts), rows.stop]
    gaps = (range(max(a, rows.start), min(b, rows.stop)) for a, b in zip(starts, stops, strict=True))
    return list(filter(None, gaps))


def _replacement(manifest: Manifest, begun: Manifest | None) -> Manifest | None:
    """The unfinished run that is to take the place of a run, or of the study that it is a level of."""
    if begun and begun.folder != manifest.folder:
        return begun
    if study := study_of(manifest):
        summary, successor = manifests_in(manifest.folder.parent.parent / SUMMARY)
        if summary and successor and summary.folder.name == study != successor.folder.name:
            return successor
    return None


def _half_replaced(directory: Path, replacement: Manifest) -> StoreError:
    """The error for opening a run whose replacement was begun but not finished."""
    gaps = gaps_between(whole_parts(replacement), range(replacement.count))
    lacks = f", and lacks {replacement.named(gaps)}" if gaps else ""
    place = replacement.folder.parent
    is_study = study_of(replacement) or (place.name == SUMMARY and "levels" in replacement.origin.layout)
    return StoreError(
        f"the run in {directory} is being replaced, but its replacement is unfinished{lacks}. "
        f"{'Run that command again' if replacement.recipe else 'Write it again'} to finish it. The earlier "
        "run is untouched: open it with load(..., previous=True), or go back to it by deleting "
        f"{(place.parent / '*' if is_study else place) / UNFINISHED}"
    )


def open_run(directory: Path, partial: bool = False, previous: bool = False) -> Manifest:
    """The manifest of a folder's run, with its parts. Unless `partial`, they hold every replicate.

    While a replacement is unfinished, the folder is refused, since nobody can tell which of the two runs
    is meant. `previous` then asks for the one that is being replaced.
    """
    finished, begun = manifests_in(directory)
    manifest = current(finished, begun)
    if manifest is None:
        raise StoreError(f"{directory} holds no run: it has no {FINISHED}")
    replacement = _replacement(manifest, begun)
    if replacement and not previous:
        raise _half_replaced(directory, replacement)
    if previous and not replacement:
        raise StoreError(f"no run in {directory} is being replaced; open it without previous=True")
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


def within(parts: Sequence[StoredPart], rows: range) -> list[PartSource]:
    """The parts that hold `rows`. A part that also holds other rows is read into memory, and cut down."""
    cuts = ((x, slice(max(0, rows.start - x.first), min(x.rows, rows.stop - x.first))) for x in parts)
    return [x if cut.stop - cut.start == x.rows else x.take(cut) for x, cut in cuts if cut.start < cut.stop]
