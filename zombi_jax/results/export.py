"""Writes the text files of an ensemble: all of them, or none."""

import re
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import offsets_of
from zombi_jax.engine.chunks import in_order
from zombi_jax.errors import LimitError
from zombi_jax.inputs.checks import replicate_ids
from zombi_jax.io import text
from zombi_jax.io.files import make_folders, remove_if_empty
from zombi_jax.results.ensemble import TEXT_ENTRIES, Ensemble, is_among
from zombi_jax.results.progress import Progress

MAX_FILES = 10**6
_FOLDER = "replicate_"


class Text(NamedTuple):
    """What a part adds to one file: a string for each replicate, under the file's header."""

    header: str
    bodies: pa.Array


class Files(NamedTuple):
    """Whole files, each of one row of a part. `numbers` fill the `{}` in their name.

    They cannot be joined, so in a run of several replicates they go to the folder of their replicate.
    """

    rows: np.ndarray
    bodies: pa.Array
    numbers: np.ndarray | None = None


Texts = Mapping[str, Text | Files]
# Gives the text of a part by file name. The flag asks for a `replicate` column in every table.
TextMaker = Callable[[Part, bool], Texts]


def table_text(part: Part, numbered: bool, rows: np.ndarray, columns: dict[str, pa.Array]) -> Text:
    """A table whose lines belong to these rows of a part, in order."""
    if numbered:
        columns = {"replicate": text.digits(part.columns["replicate"]).take(rows)} | columns
    header = "\t".join(text.word_cells(columns).to_pylist()) + "\n"
    offsets = offsets_of(np.bincount(rows, minlength=len(part)))
    return Text(header, text.runs(text.tsv_lines(*columns.values()), offsets))


def summary_text(part: Part) -> Text:
    """A table of the columns that have one number for each replicate."""
    flat = {name: column for name, column in part.columns.items() if column.ndim == 1}
    columns = {k: text.word_cells(x) if x.dtype == object else text.digits(x) for k, x in flat.items()}
    return table_text(part, False, np.arange(len(part)), columns)


def _append(path: Path, header: str, bodies: pa.Array) -> None:
    with path.open("ab") as file:
        if not file.tell():
            file.write(header.encode())
        file.write(text.as_bytes(bodies))


def _write(stage: Path, piece: Part, texts: Texts, folders: bool, numbered: bool) -> None:
    homes = [stage] * len(piece)
    if folders or (numbered and any(isinstance(each, Files) for each in texts.values())):
        for row, replicate in enumerate(piece.columns["replicate"].tolist()):
            homes[row] = stage / f"{_FOLDER}{replicate}"
            if homes[row].exists():
                raise ValueError(
                    f"replicate {replicate} is there twice, so it cannot have a folder of its own"
                )
            homes[row].mkdir()
    for name, each in texts.items():
        if isinstance(each, Files):
            for row in set(each.rows.tolist()):
                (homes[row] / name).parent.mkdir(parents=True, exist_ok=True)
            for index, row in enumerate(each.rows.tolist()):
                own = name if each.numbers is None else name.format(each.numbers[index])
                _append(homes[row] / own, "", each.bodies[index : index + 1])
        elif folders:
            for row, home in enumerate(homes):
                _append(home / name, each.header, each.bodies[row : row + 1])
        else:
            _append(stage / name, *each)


def _named(path: Path) -> list[Path]:
    """The files that have this name, in which `{}` stands for any number."""
    if "{}" not in path.name:
        return [path] if path.exists() else []
    pattern = re.compile("[0-9]+".join(map(re.escape, path.name.split("{}"))))
    return [each for each in path.parent.glob(path.name.format("*")) if pattern.fullmatch(each.name)]


def exported(directory: Path, names: Collection[str]) -> list[Path]:
    """The files of an export in this folder. Nothing else in it is ever touched."""
    numbered = (path for path in directory.glob(f"{_FOLDER}*") if path.name.removeprefix(_FOLDER).isdigit())
    return [path for folder in (directory, *numbered) for name in names for path in _named(folder / name)]


def remove_files(directory: Path, files: Collection[Path]) -> None:
    """Delete some files below a folder, and the folders between that this leaves empty."""
    for path in files:
        path.unlink()
    emptied = {path.parent.relative_to(directory) for path in files}
    inner = {directory / folder for path in emptied for folder in (path, *path.parents)} - {directory}
    remove_if_empty(sorted(inner, reverse=True))


def _moves(stage: Path, target: Path) -> Iterator[tuple[Path, Path]]:
    """The renamings that bring what is staged to its place. A folder that is new there moves whole."""
    for path in stage.iterdir():
        final = target / path.name
        if not final.exists() or not (path.is_dir() or final.is_dir()):
            yield path, final
        elif path.is_dir() and final.is_dir():
            yield from _moves(path, final)
        else:
            raise FileExistsError(f"{final} is in the way of the export; move it, or choose another folder")


def _check_file_count(replicates: np.ndarray, files: np.ndarray, ids: range | None) -> None:
    rows = np.argsort(replicates)
    rows = rows if ids is None else rows[is_among(replicates[rows], ids)]
    totals = np.cumsum(files[rows])
    if totals.max(initial=0) > MAX_FILES:
        advice = "even its first replicate has too many, so read it from Python"
        if fit := int(np.searchsorted(totals, MAX_FILES, side="right")):
            # Other replicates may lie between those that were asked for.
            start, stop = replicates[rows[0]], replicates[rows[fit - 1]] + 1
            step = 1 if ids is None else abs(ids.step)
            offer = (
                f"{start}, {stop}) (--replicates {start}:{stop})"
                if step == 1
                else f"{start}, {stop}, {step})"
            )
            advice = f"export some replicates at a time, such as replicates=range({offer}"
        raise LimitError(
            f"this export would create up to {totals[-1]:,} files, and the limit is {MAX_FILES:,}; {advice}"
        )


def _count(ensemble: Ensemble[Any], ids: range | None) -> int:
    if ids is None:
        return len(ensemble)
    count = sum(
        int(is_among(chunk["replicate"], ids).sum()) for chunk in ensemble.column_chunks(["replicate"])
    )
    if not count:
        raise ValueError(f"the run has none of the replicates {ids[0]:,} to {ids[-1]:,}")
    return count


def export_text(
    ensemble: Ensemble[Any],
    names: Collection[str],
    make: TextMaker,
    directory: str | PathLike[str],
    replicates: int | range | None,
    folders: bool,
    overwrite: bool,
    files: np.ndarray | None = None,
    entries: int = TEXT_ENTRIES,
) -> int:
    """Export some or all replicates, and count them. `names` are all the files that `make` can give.

    Args:
        files: The most files that each replicate has to itself, if they can be many.
        entries: The table entries that `make` is given at a time.
    """
    target = Path(directory).expanduser()
    ids = None if replicates is None else replicate_ids(replicates, {})
    if isinstance(ids, np.ndarray):
        raise TypeError("export takes a count or a range of ids; for others, export result[rows]")
    count = _count(ensemble, ids)
    if files is not None:
        _check_file_count(ensemble.replicate_ids, files, ids)

    def earlier_files() -> list[Path]:
        if (found := exported(target, names)) and not overwrite:
            raise FileExistsError(
                f"{found[0]} exists; choose another folder, or replace that export "
                "with overwrite=True (--force on the command line)"
            )
        return found

    earlier_files()
    made = make_folders(target)
    try:
        with (
            tempfile.TemporaryDirectory(prefix=".unfinished-", dir=target) as name,
            closing(Progress(count, None)) as progress,
        ):
            stage, numbered = Path(name), len(ensemble) > 1 and not folders
            for piece, texts in in_order(lambda x: (x, make(x, numbered)), ensemble.pieces(entries, ids)):
                _write(stage, piece, texts, folders, numbered)
                progress.advance(len(piece))
            earlier = earlier_files()
            list(_moves(stage, target))  # refuses before anything is deleted
            remove_files(target, earlier)
            for path, final in list(_moves(stage, target)):
                path.replace(final)
    finally:
        remove_if_empty(sorted(made, reverse=True))
    return count
