"""Exports an ensemble as text files, such as tables, trees and alignments.

A level supplies a function that turns one part into text. `export_text` runs it on every part, and writes the
files to a temporary *staging* folder. They move to their place only when all are complete, so a failed export
leaves nothing behind.
"""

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
from zombi_jax.execution import true_or_false
from zombi_jax.inputs.checks import replicate_ids
from zombi_jax.io import text
from zombi_jax.io.files import make_folders, remove_if_empty
from zombi_jax.results.ensemble import TEXT_ENTRIES, Ensemble, is_among
from zombi_jax.results.progress import Progress

MAX_FILES = 10**6  # in one export
NODE_INDEX = "nodes.tsv"  # its first column has the labels that files of single nodes are named after
_FOLDER = "replicate_"


class Text(NamedTuple):
    """What one part adds to a file that all replicates share.

    Attributes:
        header: The text that opens the file, and is written once.
        bodies: A string for each replicate of the part.
        footer: The text that ends the file.
    """

    header: str
    bodies: pa.Array
    footer: str = ""


class Files(NamedTuple):
    """Files that each belong to a single replicate, such as its alignments.

    They cannot be concatenated, so in a run of several replicates they go to the folder of their replicate.

    Attributes:
        rows: For each file, the row of its replicate in the part.
        bodies: The text of each file.
        numbers: For each file, the number that replaces `{}` in its name, or None.
    """

    rows: np.ndarray
    bodies: pa.Array
    numbers: np.ndarray | None = None


class Streamed(NamedTuple):
    """Like `Files`, but made while they are written, since all their text may not fit in memory.

    Attributes:
        additions: In turn, the row of a replicate in the part, the name of a file, and text to add to it.
    """

    additions: Iterator[tuple[int, str, str | pa.Array]]


Texts = Mapping[str, Text | Files | Streamed]
# Gives the text of a part by file name. Its second argument asks for a `replicate` column in every table.
TextMaker = Callable[[Part, bool], Texts]


def table_text(part: Part, numbered: bool, rows: np.ndarray, columns: dict[str, pa.Array]) -> Text:
    """A TSV table of some columns of text. `rows` gives the part's row for each line, in ascending order.

    If `numbered`, a first column gives the id of each line's replicate.
    """
    if numbered:
        columns = {"replicate": text.digits(part.columns["replicate"]).take(rows)} | columns
    header = "\t".join(text.word_cells(columns).to_pylist()) + "\n"
    offsets = offsets_of(np.bincount(rows, minlength=len(part)))
    return Text(header, text.runs(text.tsv_lines(*columns.values()), offsets))


def summary_text(part: Part) -> Text:
    """A TSV table with a line for each replicate, from the columns that have one value for each."""
    flat = {name: column for name, column in part.columns.items() if column.ndim == 1}
    columns = {k: text.word_cells(x) if x.dtype == object else text.digits(x) for k, x in flat.items()}
    return table_text(part, False, np.arange(len(part)), columns)


def _append(path: Path, header: str, bodies: pa.Array, footer: str = "") -> None:
    with path.open("ab") as file:
        if not file.tell():
            file.write(header.encode())
        elif footer:
            file.truncate(file.tell() - len(footer.encode()))
        file.write(text.as_bytes(bodies))
        file.write(footer.encode())


def _write(staging: Path, piece: Part, texts: Texts, folders: bool, numbered: bool) -> None:
    """Add the texts of one part to the files in the staging folder."""
    row_folders = [staging] * len(piece)
    if folders or (numbered and any(not isinstance(each, Text) for each in texts.values())):
        for row, replicate in enumerate(piece.columns["replicate"].tolist()):
            row_folders[row] = staging / f"{_FOLDER}{replicate}"
            if row_folders[row].exists():
                raise ValueError(
                    f"replicate {replicate} is there twice, so it cannot have a folder of its own"
                )
            row_folders[row].mkdir()
    for name, each in texts.items():
        if isinstance(each, Files):
            for row in set(each.rows.tolist()):
                (row_folders[row] / name).parent.mkdir(parents=True, exist_ok=True)
            for index, row in enumerate(each.rows.tolist()):
                own = name if each.numbers is None else name.format(each.numbers[index])
                _append(row_folders[row] / own, "", each.bodies[index : index + 1])
        elif isinstance(each, Streamed):
            for row, own, more in each.additions:
                (row_folders[row] / own).parent.mkdir(exist_ok=True)
                _append(row_folders[row] / own, "", text.strings([more]) if isinstance(more, str) else more)
        elif folders:
            for row, folder in enumerate(row_folders):
                _append(folder / name, each.header, each.bodies[row : row + 1], each.footer)
        else:
            _append(staging / name, *each)


def _named(folder: Path, name: str) -> list[Path]:
    """The existing files that have this name. `{}` stands for any number, and `*` for any in `NODE_INDEX`."""
    path, index = folder / name, folder / NODE_INDEX
    if "*" in path.name:
        lines = index.read_text("utf-8", "replace").splitlines()[1:] if index.is_file() else []
        listed = {path.name.replace("*", line.partition("\t")[0]) for line in lines}
        return [each for each in path.parent.glob(path.name) if each.name in listed]
    if "{}" not in path.name:
        return [path] if path.exists() else []
    pattern = re.compile("[0-9]+".join(map(re.escape, path.name.split("{}"))))
    return [each for each in path.parent.glob(path.name.format("*")) if pattern.fullmatch(each.name)]


def exported(directory: Path, names: Collection[str]) -> list[Path]:
    """The files with these `names` that an export has left in a folder. No other file is ever touched."""
    numbered = (path for path in directory.glob(f"{_FOLDER}*") if path.name.removeprefix(_FOLDER).isdigit())
    return [path for folder in (directory, *numbered) for name in names for path in _named(folder, name)]


def remove_files(directory: Path, files: Collection[Path]) -> None:
    """Delete some files below `directory`, and those of its subfolders that this leaves empty."""
    for path in files:
        path.unlink()
    emptied = {path.parent.relative_to(directory) for path in files}
    inner = {directory / folder for path in emptied for folder in (path, *path.parents)} - {directory}
    remove_if_empty(sorted(inner, reverse=True))


def _moves(staging: Path, target: Path, earlier: Collection[Path] = ()) -> Iterator[tuple[Path, Path]]:
    """The renamings that move the staged files to the target, where they may replace `earlier` files.

    A folder that is new there moves whole.
    """
    for path in staging.iterdir():
        final = target / path.name
        if not final.exists() or (final in earlier and not (path.is_dir() or final.is_dir())):
            yield path, final
        elif path.is_dir() and final.is_dir():
            yield from _moves(path, final, earlier)
        else:
            raise FileExistsError(f"{final} is in the way of the export; move it, or choose another folder")


def _check_file_count(replicates: np.ndarray, files: np.ndarray, ids: range | None) -> None:
    """Refuse an export of more than `MAX_FILES` files, and suggest a range of replicates that would fit."""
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
    """How many of the ensemble's replicates have these ids. None of them is an error."""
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
    ahead: bool = True,
) -> int:
    """Write the text files of some or all replicates, and return how many replicates that was.

    Args:
        ensemble: The ensemble to export.
        names: The names of all the files that `make` can give.
        make: The level's function that turns a part into text.
        directory: The folder to write to.
        replicates: A range of ids to export, a count `n` for the ids below `n`, or None for all.
        folders: Whether each replicate gets a folder of its own.
        overwrite: Whether to replace an earlier export.
        files: For each replicate, the most files that it has to itself, if those can be many.
        entries: About how many table entries `make` is given at a time.
        ahead: Whether other threads work on the next few parts meanwhile, which takes their memory.
    """
    target = Path(directory).expanduser()
    ids = None if replicates is None else replicate_ids(replicates, {})
    if isinstance(ids, np.ndarray):
        raise TypeError("export takes a count or a range of ids; for others, export result[rows]")
    count = _count(ensemble, ids)
    if files is not None:
        _check_file_count(ensemble.replicate_ids, files, ids)

    def earlier_files() -> list[Path]:
        if (found := exported(target, names)) and not true_or_false("overwrite", overwrite):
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
            staging, numbered = Path(name), len(ensemble) > 1 and not folders
            mapped: Callable[..., Iterator[tuple[Part, Texts]]] = in_order if ahead else map
            for piece, texts in mapped(lambda x: (x, make(x, numbered)), ensemble.pieces(entries, ids)):
                _write(staging, piece, texts, folders, numbered)
                progress.advance(len(piece))
                del piece, texts  # or they would take their memory while the next are made
                if not ahead:
                    pa.default_memory_pool().release_unused()
            earlier = earlier_files()
            list(_moves(staging, target, set(earlier)))  # refuses before anything is deleted
            remove_files(target, earlier)
            for path, final in list(_moves(staging, target)):
                path.replace(final)
    finally:
        remove_if_empty(sorted(made, reverse=True))
    return count
