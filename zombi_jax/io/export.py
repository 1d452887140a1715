"""Writes the text files of an ensemble: all of them, or none."""

import tempfile
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from zombi_jax.engine.plan import core_count
from zombi_jax.inputs import replicate_ids
from zombi_jax.io import text
from zombi_jax.io.folders import make_folders, remove_if_empty
from zombi_jax.progress import Progress
from zombi_jax.ragged import offsets_of
from zombi_jax.results.ensemble import TEXT_ENTRIES, Ensemble, is_among
from zombi_jax.results.part import Part

_FOLDER = "replicate_"


class Text(NamedTuple):
    """What a part adds to one file: a string for each replicate, under the file's header."""

    header: str
    bodies: pa.Array


# Gives the text of a part by file name. The flag asks for a `replicate` column in every table.
TextMaker = Callable[[Part, bool], dict[str, Text]]


def table_text(part: Part, numbered: bool, rows: np.ndarray, columns: dict[str, pa.Array]) -> Text:
    """A table whose lines belong to these rows of a part, in order."""
    if numbered:
        columns = {"replicate": text.digits(part.columns["replicate"]).take(rows)} | columns
    header = "\t".join(text.cells(text.strings(list(columns))).to_pylist()) + "\n"
    offsets = offsets_of(np.bincount(rows, minlength=len(part)))
    return Text(header, text.runs(text.tsv_lines(*columns.values()), offsets))


def summary_text(part: Part) -> Text:
    """A table of the columns that have one number for each replicate."""
    columns = {name: text.digits(column) for name, column in part.columns.items() if column.ndim == 1}
    return table_text(part, False, np.arange(len(part)), columns)


def _made_in_parallel(
    make: TextMaker, pieces: Iterator[Part], numbered: bool
) -> Iterator[tuple[Part, dict[str, Text]]]:
    workers = min(core_count(), 8)
    # `Executor.map` would take in every piece at once.
    ahead: deque[tuple[Part, Future[dict[str, Text]]]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for piece in pieces:
            ahead.append((piece, pool.submit(make, piece, numbered)))
            if len(ahead) > 2 * workers:
                oldest, future = ahead.popleft()
                yield oldest, future.result()
        yield from ((piece, future.result()) for piece, future in ahead)


def _append(path: Path, header: str, bodies: pa.Array) -> None:
    with path.open("ab") as file:
        if not file.tell():
            file.write(header.encode())
        file.write(text.as_bytes(bodies))


def _write(stage: Path, piece: Part, texts: dict[str, Text], folders: bool) -> None:
    if not folders:
        for name, each in texts.items():
            _append(stage / name, *each)
        return
    for row, replicate in enumerate(piece.columns["replicate"].tolist()):
        folder = stage / f"{_FOLDER}{replicate}"
        if folder.exists():
            raise ValueError(f"replicate {replicate} is there twice, so it cannot have a folder of its own")
        folder.mkdir()
        for name, each in texts.items():
            _append(folder / name, each.header, each.bodies[row : row + 1])


def _exported(directory: Path, names: Collection[str]) -> list[Path]:
    """The files of an export in this folder. Nothing else in it is ever touched."""
    numbered = (path for path in directory.glob(f"{_FOLDER}*") if path.name.removeprefix(_FOLDER).isdigit())
    return [folder / name for folder in (directory, *numbered) for name in names if (folder / name).exists()]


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
) -> int:
    """Export some or all replicates, and count them. `names` are all the files that `make` can give."""
    target = Path(directory).expanduser()
    ids = None if replicates is None else replicate_ids(replicates, {})
    count = _count(ensemble, ids)

    def earlier_files() -> list[Path]:
        if (files := _exported(target, names)) and not overwrite:
            raise FileExistsError(
                f"{files[0]} exists; choose another folder, or replace that export "
                "with overwrite=True (--force on the command line)"
            )
        return files

    earlier_files()
    made = make_folders(target)
    try:
        with (
            tempfile.TemporaryDirectory(prefix=".unfinished-", dir=target) as name,
            closing(Progress(count, None)) as progress,
        ):
            stage, numbered = Path(name), len(ensemble) > 1 and not folders
            for piece, texts in _made_in_parallel(make, ensemble.pieces(TEXT_ENTRIES, ids), numbered):
                _write(stage, piece, texts, folders)
                progress.advance(len(piece))
            earlier = earlier_files()
            for path in earlier:
                path.unlink()
            remove_if_empty({path.parent for path in earlier} - {target})
            for path in _exported(stage, names):
                final = target / path.relative_to(stage)
                final.parent.mkdir(exist_ok=True)
                path.replace(final)
    finally:
        remove_if_empty(made)
    return count
