"""Reads a study's table of parameters, such as a design from a spreadsheet or a posterior sample."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zombi_jax.inputs.labels import plain_name
from zombi_jax.io import tables
from zombi_jax.io.tables import NUMBER, TOTAL, DataTable, is_number, reading

_MEANS = "mean", "average"


def _column(table: DataTable, index: int, name: str) -> tuple[np.ndarray, str | None]:
    """The values of a column, which are numbers or words, and the reason why it cannot be used, if any.

    A column that mixes numbers with words or gaps is not refused here, since no level may ever use it.
    """
    cells = table.columns[index]
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type):
        values = table.numbers(index, name)
        fits = np.isfinite(values)
    else:
        cells = table.text(index)
        fits = pc.match_substring_regex(pc.replace_substring(cells, "\u2212", "-"), NUMBER).to_numpy()
        values = table.numbers(index, name) if fits.all() else cells.to_numpy()
        if not fits.any() and all(values):
            return values, None
    if fits.all():
        return values, None
    row = int(np.argmin(fits))
    found = f"{cells[row].as_py()!r:.40}"
    return values, f"{name} has {found} in place of a number in row {row + 1:,} of the table"


def _refuse_summary_rows(table: DataTable, numbers: list[np.ndarray]) -> None:
    """Refuse a spreadsheet's last row of totals or means, which would be simulated like any other row."""
    for row in range(max(1, len(table) - 3), len(table)):
        is_mean = numbers and all(np.isclose(x[row], x[:row].mean(), rtol=0.01) for x in numbers)
        for index in range(len(table.header)):
            word = table.take([row]).words(index)[0]
            # A word that an earlier row has too is a value of its column.
            if (TOTAL.fullmatch(word) or (is_mean and word.lower() in _MEANS)) and (
                table.words(index).count(word) == 1
            ):
                raise ValueError(
                    f"row {row + 1:,}, {word!r}, seems to sum up the rows above it; delete it, "
                    "or give it another label if it is to be simulated"
                )


def read_table(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Read a table of parameters.

    Returns:
        Its columns by name, where a blank in a title becomes an underscore. And, for each column that is
            neither all numbers nor all words, the error to raise if an expression uses it.
    """
    with reading("the table", path):
        table = tables.read_table(path)
        names = list(map(plain_name, table.header))
        kept = [(index, name) for index, name in enumerate(names) if name]
        if twice := [name for index, name in kept if names.index(name) != index]:
            raise ValueError(f"it has two columns called {twice[0]!r}")
        if not len(table) or all(is_number(name) for _, name in kept):
            raise ValueError("it needs a first row of names such as birth, and then rows of values")
        columns = {name: _column(table, index, name) for index, name in kept}
        _refuse_summary_rows(table, [x for x, _ in columns.values() if x.dtype.kind == "f"])
    return {name: x[0] for name, x in columns.items()}, {name: x[1] for name, x in columns.items() if x[1]}
