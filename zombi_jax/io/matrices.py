"""Reads the generator of a Markov chain, a square matrix of rates, from a file."""

from os import PathLike
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import scipy.io
from scipy import sparse

from zombi_jax.inputs.labels import Labelled, match_names, some_names
from zombi_jax.io.tables import is_number, read_table, reading


def _labels(names: list[str]) -> list[str] | None:
    """The names as labels, or None if they count up from 0 or 1, as R and pandas write for no labels."""
    counts = [list(map(str, range(first, first + len(names)))) for first in (0, 1)]
    return names if any(names) and names not in counts else None


def _from_table(path: Path) -> Labelled | np.ndarray:
    """Read a square table of numbers. The names of the states may stand above it, beside it, or both."""
    table = read_table(path)
    width = len(table.header)
    is_beside = not is_number(table.header[0]) and (
        len(table) < width or not any(map(is_number, table.words(0)))
    )
    if table.delimiter and len(table) == width - is_beside - 1:
        table = table.without_header()
    if len(table) != width - is_beside:
        rows = len(table) + all(map(is_number, table.header[is_beside:]))
        raise ValueError(
            f"it has {rows:,} rows and {width - is_beside:,} columns of numbers, but must be square"
        )
    values = np.stack([table.numbers(x, f"column {x + 1}") for x in range(is_beside, width)], axis=1)
    down, across = table.words(0) if is_beside else [], table.header[is_beside:]
    if down and any(across) and sorted(match_names(across, down)) == list(range(len(down))):
        return Labelled(values, (down, across)) if _labels(down) or _labels(across) else values
    if _labels(down) and _labels(across):
        raise ValueError(f"its rows are called {some_names(down)}, but its columns {some_names(across)}")
    return Labelled(values, (_labels(down), _labels(across))) if _labels(down) or _labels(across) else values


def read_matrix(path: str | PathLike[str]) -> Labelled | np.ndarray | sparse.sparray | sparse.spmatrix:
    """Read a matrix from a table, NumPy's .npy, SciPy's sparse .npz, or Matrix Market's .mtx."""
    source = Path(path).expanduser()
    readers = {".npy": np.load, ".npz": sparse.load_npz, ".mtx": scipy.io.mmread}
    with reading("the generator", source):
        try:
            return readers.get(source.suffix.lower(), _from_table)(source)
        except (EOFError, BadZipFile) as error:
            raise ValueError(error) from None
