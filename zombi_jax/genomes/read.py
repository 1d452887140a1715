"""Reads a table of gene counts, with a row for each family and a column for each tip."""

import re
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from zombi_jax.genomes.observed import ObservedGenomes, one_tree, tip_order
from zombi_jax.inputs import COUNT

# The titles of columns that name or describe the families. R writes a blank as a point, and no title as X.
_ABOUT = re.compile(
    r"|x|#|unnamed: 0|index|id|name|desc(ription)?|annotation|function"
    r"|(gene.?)?(fam(ily)?|cluster).?(id|name|desc)?|gene|(ortho)?group|h?og",
    re.IGNORECASE,
)
_NUMBER = r"^\+?\d+([.,]\d*)?([eE][-+]?\d+)?$"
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


def _columns_about(titles: list[str], body: Any, tips: set[str]) -> int:
    """How many columns come before the counts: those with a known title, and those without any number."""
    for index, title in enumerate(titles):
        cells = body.column(index).to_pylist()
        has_counts = not cells or any(re.fullmatch(_NUMBER, cell) for cell in cells)
        if title in tips or (has_counts and not _ABOUT.fullmatch(title)):
            return index
    raise ValueError("it has no counts; it needs a header, a row for each family and a column for each tip")


def _observed(path: Path, tree: Any) -> ObservedGenomes:
    (titles, body), tips = _cells(path), set(tree.tip_names if tree else ())
    first = _columns_about(titles, body, tips)
    families = body.column(first - 1).to_pylist() if first else [str(row) for row in range(len(body))]
    names = titles[first:]
    if not tips and all(map(str.isdigit, names)) and not (first and _ABOUT.fullmatch(titles[first - 1])):
        raise ValueError("its first row must be a header with the names of the tips")
    if "" in names:
        raise ValueError(f"column {titles.index('', first) + 1} has no title")
    if names and names[-1].lower() in ("total", "sum") and names[-1] not in tips:
        names.pop()
    if families and families[-1].lower() in ("total", "sum"):
        families, body = families[:-1], body[:-1]
    order = tip_order(names, tree)
    profiles = np.zeros((len(families), len(order)), np.int32)
    for tip, place in enumerate(order):
        profiles[:, tip] = _counts(body, first + place, names[place], families)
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
