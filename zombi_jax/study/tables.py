"""A table of parameters, from a CSV, TSV or Parquet file."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from zombi_jax.io.delimited import as_floats, text_rows

_ROW_NAMES = "", "__index_level_0__"  # as R and pandas write them
_NUMBER = r"^[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?$"


def _read(path: Path) -> tuple[list[str], pa.Table]:
    if path.suffix.lower() in (".parquet", ".pq"):
        table = pq.read_table(path, use_threads=False)
        return table.column_names, table
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".rds", ".rdata"):
        raise ValueError("it is not a text table; save it as CSV UTF-8")
    table = pa.concat_tables(text_rows(path, row_names=True))
    return [cells[0].as_py() for cells in table.columns], table[1:]


def _column(table: pa.Table, index: int, name: str) -> tuple[np.ndarray, str | None]:
    """Its values, and why they cannot be used if it is partly numbers."""
    cells = table.column(index)
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type):
        values = as_floats(table, index, name)
        fits = np.isfinite(values)
    else:
        cells = pc.fill_null(cells.cast(pa.string()), "")
        fits = pc.match_substring_regex(cells, _NUMBER).to_numpy()
        if not fits.all():
            values = cells.to_numpy()
            if not fits.any() and all(values):
                return values, None
        else:
            values = as_floats(table.set_column(index, name, cells), index, name)
    if not fits.all():
        row = int(np.argmin(fits))
        return (
            values,
            f"{name} has {cells[row].as_py()!r:.40} in place of a number in row {row + 1:,} of the table",
        )
    return values, None


def read_table(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The columns by name, and the faults of those that are neither all numbers nor all words."""
    try:
        names, table = _read(path)
        kept = [(index, name) for index, name in enumerate(names) if name not in _ROW_NAMES]
        if twice := [name for index, name in kept if names.index(name) != index]:
            raise ValueError(f"it has two columns called {twice[0]!r}")
        if not (len(table) and any(name.isidentifier() for _, name in kept)):
            raise ValueError("it needs a first row of names such as birth, and then rows of values")
        columns = {name: _column(table, index, name) for index, name in kept}
    except (ValueError, pa.ArrowNotImplementedError) as error:
        raise ValueError(f"cannot read {path}: {error}") from None
    return {name: x[0] for name, x in columns.items()}, {name: x[1] for name, x in columns.items() if x[1]}
