"""Text tables as people save them: with commas, or with tabs or semicolons and either decimal mark."""

import csv
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_BLOCK_BYTES = 2**23
_PATIENCE = 1.0  # seconds
_BLANK = " \t\u00a0"


def _first_row(path: Path) -> tuple[int, str, list[str], str]:
    """How many lines come before the table, its delimiter, the cells of its first row, and the next line."""
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file):
            if line.strip(_BLANK + ",;\n") and not line.startswith(("#", "sep=")):
                outside = "".join(line.split('"')[::2])
                delimiter = next((mark for mark in "\t;," if mark in outside), " ")
                return number, delimiter, next(csv.reader([line], delimiter=delimiter)), next(file, "")
    raise ValueError("it is empty")


def _batches(path: Path, skipped: int, delimiter: str, names: list[str]) -> Iterator[pa.RecordBatch]:
    def on_odd_row(row: pa.csv.InvalidRow) -> str:
        return "error" if row.text.strip(_BLANK + ",;") and not row.text.startswith("#") else "skip"

    handler = weakref.ref(on_odd_row)
    try:
        yield from pa.csv.open_csv(
            path,
            pa.csv.ReadOptions(
                skip_rows=skipped, column_names=names, block_size=_BLOCK_BYTES, use_threads=False
            ),
            pa.csv.ParseOptions(delimiter=delimiter, invalid_row_handler=on_odd_row),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    finally:
        # One of Arrow's threads may be the last to hold the handler. If Python is exiting when that thread
        # lets go, the process aborts.
        del on_odd_row
        deadline = time.monotonic() + _PATIENCE
        while handler() and time.monotonic() < deadline:
            time.sleep(1e-4)


def text_rows(path: Path, row_names: bool = False) -> Iterator[pa.Table]:
    """The rows of a file in pieces, the first row included, as trimmed text. Empty rows are left out.

    With `row_names`, the first row may lack its first cell, as in R's `write.table`.
    """
    try:
        skipped, delimiter, first, second = _first_row(path)
    except UnicodeError:
        raise ValueError("it is not UTF-8 text; save it as CSV UTF-8") from None
    is_short = row_names and len(next(csv.reader([second], delimiter=delimiter))) == len(first) + 1
    names, skipped = [str(index) for index in range(len(first) + is_short)], skipped + is_short
    if is_short:
        yield pa.table([[x.strip(_BLANK)] for x in ("", *first)], names, metadata={"delimiter": delimiter})
    for batch in _batches(path, skipped, delimiter, names):
        columns = [pc.utf8_trim(column, _BLANK) for column in batch.columns]
        filled = sum(pc.binary_length(column).to_numpy() for column in columns) > 0
        table = pa.table(columns, names, metadata={"delimiter": delimiter})
        yield table if np.all(filled) else table.filter(filled)


def as_floats(table: pa.Table, index: int, name: str) -> np.ndarray:
    """One column as numbers. In a Parquet table, a missing value is NaN."""
    column = table.column(index)
    if (table.schema.metadata or {}).get(b"delimiter") in (b";", b"\t"):
        if (
            pc.any(pc.match_substring(column, ".")).as_py()
            and pc.any(pc.match_substring(column, ",")).as_py()
        ):
            raise ValueError(f"{name} has both points and commas; write numbers with one decimal mark only")
        column = pc.replace_substring(column, ",", ".")
    try:
        return pc.cast(column, pa.float64(), safe=False).to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None
