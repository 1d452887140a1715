"""A generator in a file."""

from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import scipy.io
from scipy import sparse

from zombi_jax.io.delimited import as_floats, text_rows


def _from_text(path: Path) -> np.ndarray:
    """A square of numbers. The names of the states may stand above it, or above and beside it."""
    table = pa.concat_tables(text_rows(path, row_names=True))
    table = table.select([index for index, column in enumerate(table.columns) if any(column.to_pylist())])
    first, rows, columns = [column[0].as_py() for column in table.columns], len(table), table.num_columns
    beside = rows == columns and not any(map(str.isdigit, first[0][:3]))
    if (
        beside
        and table.column(0).to_pylist()[1:] != first[1:]
        and sorted(table.column(0).to_pylist()[1:]) == sorted(first[1:])
    ):
        raise ValueError("its rows and its columns name the states in different orders")
    if rows - columns not in (0, 1):
        raise ValueError(f"it has {rows:,} rows and {columns:,} columns, but must be square")
    body = table[int(beside or rows > columns) :]
    return np.stack(
        [as_floats(body, index, f"column {index + 1}") for index in range(beside, columns)], axis=1
    )


def read_matrix(path: str | PathLike[str]) -> Any:
    """From text, NumPy's .npy, SciPy's sparse .npz, or Matrix Market's .mtx."""
    source = Path(path).expanduser()
    readers = {".npy": np.load, ".npz": sparse.load_npz, ".mtx": scipy.io.mmread}
    try:
        return readers.get(source.suffix.lower(), _from_text)(source)
    except (ValueError, EOFError, BadZipFile, pa.ArrowException) as error:
        raise ValueError(f"cannot read the generator {source}: {error}") from None
