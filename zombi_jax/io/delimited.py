"""Text tables as people save them: with commas, or with tabs or semicolons and either decimal mark."""

import csv
import re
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


def _short_header(first: list[str], line: str, delimiter: str) -> list[str] | None:
    """The first row made as long as the next line, if that has a row name or a delimiter too many."""
    cells = next(csv.reader([line], delimiter=delimiter))
    if len(cells) != len(first) + 1:
        return None
    is_quoted, name = line.startswith('"'), cells[0].strip(_BLANK)
    if not is_quoted and not cells[-1].strip(_BLANK):
        return [*first, ""]
    if is_quoted or not re.fullmatch(r"[-+.,0-9eE]*[0-9]", name) or (name == "1" and delimiter != ","):
        return ["", *first]
    hint = "; with commas between cells, numbers need a decimal point" * (delimiter == ",")
    raise ValueError(f"its first row has {len(first):,} cells, but the next has {len(cells):,}{hint}")


def text_rows(path: Path, row_names: bool = False) -> Iterator[pa.Table]:
    """The rows of a file in pieces, the first row included, as trimmed text. Empty rows are left out.

    With `row_names`, the first row may lack its first cell, as in R's `write.table`.
    """
    try:
        skipped, delimiter, first, second = _first_row(path)
    except UnicodeError:
        raise ValueError("it is not UTF-8 text; save it as CSV UTF-8") from None
    header = _short_header(first, second, delimiter) if row_names else None
    names = [str(index) for index in range(len(header or first))]
    if header:
        skipped += 1
        yield pa.table([[x.strip(_BLANK)] for x in header], names, metadata={"delimiter": delimiter})
    for batch in _batches(path, skipped, delimiter, names):
        columns = [pc.utf8_trim(column, _BLANK) for column in batch.columns]
        filled = sum(pc.binary_length(column).to_numpy() for column in columns) > 0
        table = pa.table(columns, names, metadata={"delimiter": delimiter})
        yield table if np.all(filled) else table.filter(filled)


def as_floats(table: pa.Table, index: int, name: str) -> np.ndarray:
    """One column as numbers. In a Parquet table, a missing value is NaN."""
    column = table.column(index)
    delimiter = (table.schema.metadata or {}).get(b"delimiter", b",")
    if delimiter != b",":
        marks = [mark for mark in ".," if pc.any(pc.match_substring(column, mark)).as_py()]
        if len(marks) > 1:
            raise ValueError(f"{name} has both points and commas; write numbers with one decimal mark only")
        # A semicolon goes with decimal commas, and other delimiters go with points.
        if marks == ["." if delimiter == b";" else ","]:
            marked = column.filter(pc.match_substring(column, marks[0]))
            if pc.all(pc.match_substring_regex(marked, r"^-?[1-9][0-9]{0,2}[.,][0-9]{3}$")).as_py():
                raise ValueError(
                    f"{name} has {marked[0]}, whose mark may set off thousands or decimals; "
                    "save it with commas between the cells, and with plain numbers"
                )
        column = pc.replace_substring(column, ",", ".") if marks == [","] else column
    try:
        return pc.cast(column, pa.float64(), safe=False).to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None
