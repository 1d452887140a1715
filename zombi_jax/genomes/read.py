"""Reads a table of gene counts, with a row for each family and a column for each tip."""

import re
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from zombi_jax.genomes.observed import ObservedGenomes, one_tree, tip_order
from zombi_jax.inputs import COUNT

# The titles of columns that name or describe the families. R writes a blank as a point.
_ABOUT = re.compile(
    r"index|id|name|desc(ription)?|gene|(ortho)?group|h?og|(gene.?)?(fam(ily)?|cluster).?(id|name|desc)?",
    re.IGNORECASE,
)
_ROW_NAMES = "", "X", "Unnamed: 0"  # no title, and what R and pandas make of that
_TOTALS = "total", "sum"
_MISSING = {"", "NA", "NaN", "nan"}
_NUMBER = r"^[-+]?\d+([.,]\d*)?([eE][-+]?\d+)?$"
_GROUPED = r"^[1-9]\d{0,2}[.,]\d{3}$"


def _cells(path: Path) -> tuple[list[str], Any]:
    """The titles and the body of the columns that are not empty."""
    import pyarrow as pa

    from zombi_jax.io.delimited import text_rows

    table = pa.concat_tables(text_rows(path, row_names=True))
    table = table.select([index for index, column in enumerate(table.columns) if any(column.to_pylist())])
    return [column[0].as_py() for column in table.columns], table[1:]


def _counts(body: Any, index: int, title: str, families: list[str]) -> np.ndarray:
    import pyarrow.compute as pc

    from zombi_jax.io.delimited import as_floats

    def refuse(wrong: np.ndarray, reason: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            raise ValueError(
                f"{title!r} has {cells[row].as_py()!r:.40} for family {families[row]!r}; {reason}"
            )

    cells, wanted = body.column(index), "a count must be a whole number from 0 to 2**31 - 1"
    refuse(~pc.match_substring_regex(cells, _NUMBER).to_numpy(), wanted)
    refuse(pc.match_substring_regex(cells, _GROUPED).to_numpy(), "write counts without thousands or decimals")
    counts = as_floats(body, index, repr(title))
    refuse(~COUNT.holds(counts) | (counts >= 2**31), wanted)
    return counts.astype(np.int32)


def _holds_counts(index: int, title: str, cells: list[str]) -> bool:
    """Whether a column is meant for counts, and not to name or describe the families."""
    if _ABOUT.fullmatch(title) or (index == 0 and title in _ROW_NAMES):
        return False
    return set(cells) <= _MISSING or any(re.fullmatch(_NUMBER, cell) for cell in cells)


def _observed(path: Path, tree: Any) -> ObservedGenomes:
    (titles, body), tips = _cells(path), set(tree.tip_names if tree else ())
    places = range(len(titles))
    columns = [x for x in places if titles[x] in tips or _holds_counts(x, titles[x], body[x].to_pylist())]
    if columns and titles[columns[-1]].lower() in _TOTALS and titles[columns[-1]] not in tips:
        columns.pop()
    names = [titles[index] for index in columns]
    if not names or (not tips and all(map(str.isdigit, names)) and not _ABOUT.fullmatch(titles[0])):
        raise ValueError("its first row must be a header with the names of the tips, above their counts")
    if "" in names:
        raise ValueError(f"column {columns[names.index('')] + 1} has no title")
    families = body[columns[0] - 1].to_pylist() if columns[0] else [str(row) for row in range(len(body))]
    if families and any(body[index][-1].as_py().lower() in _TOTALS for index in range(columns[0])):
        families, body = families[:-1], body[:-1]
    order = tip_order(names, tree)
    profiles = np.zeros((len(families), len(order)), np.int32)
    for tip, place in enumerate(order):
        profiles[:, tip] = _counts(body, columns[place], names[place], families)
    return ObservedGenomes(profiles, families, tree.tip_names if tree else names, tree)


def read_counts(path: str | PathLike[str], tree: Any = None) -> ObservedGenomes:
    """Read gene counts as CAFE, OrthoFinder, R, a spreadsheet or `export` writes them, for `stats.summarize`.

    With a `tree`, the columns are matched to its extant tips by name, and put in the order of `tip_names`.
    """
    tree = None if tree is None else one_tree(tree)
    try:
        return _observed(Path(path).expanduser(), tree)
    except ValueError as error:
        raise ValueError(f"cannot read the counts in {path}: {error}") from None
