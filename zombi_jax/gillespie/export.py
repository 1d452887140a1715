"""The text files of the runs of a chain, a reaction network or a user's process."""

from typing import Any

import numpy as np

from zombi_jax.columns.part import Part
from zombi_jax.columns.scores import SCORES
from zombi_jax.gillespie import course
from zombi_jax.io import text
from zombi_jax.results.contents import Contents
from zombi_jax.results.export import Text, table_text
from zombi_jax.results.frames import arrow_table

SUMMARY = "gillespie_summary.tsv"
_TABLES = "states", "history", "occupation", "transitions"
FILES = SUMMARY, *(f"gillespie_{name}.tsv" for name in _TABLES), *course.FILES


def _cells(columns: dict[str, Any], contents: Contents) -> dict[str, Any]:
    """Some columns as text. One with further axes becomes several."""
    return text.table_cells(arrow_table(columns, contents))


def _in_words(name: str, values: np.ndarray, layout: dict[str, Any]) -> Any:
    """A column with the names of its channels, or with the labels of a chain's states, in place of numbers.

    The number -1, of a horizon or of a flagged replicate, becomes an empty cell.
    """
    names = layout["channels"] if name == "channel" and "states" not in layout else None
    names = layout.get("state_labels") if name in ("start", "final", "state") else names
    return course.categories([*names, ""], values % (len(names) + 1)) if names else values


def texts_of(
    layout: dict[str, Any], contents: Contents, whole: dict[str, str], part: Part, numbered: bool
) -> dict[str, Text]:
    """The text that a part adds to each file. `numbered` gives the long tables a column of ids.

    Args:
        whole: By name, the files that are about all replicates together, and so have only a header.
    """
    own = {
        k: _in_words(k, x, layout)
        for k, x in part.columns.items()
        if k.partition(":")[0] not in ("grid", SCORES)
    }
    texts = {SUMMARY: table_text(part, False, np.arange(len(part)), _cells(own, contents))}
    rows = np.flatnonzero(part.columns["status"] == 0)
    for name, make in contents.tables.items():
        if layout["times" if name == "states" else "occupation" if name == "transitions" else name]:
            table = make(part.take(rows))
            columns = {
                k: _in_words(k, x, layout) if name == "history" else x for k, x in table.columns.items()
            }
            columns = {k: x for k, x in columns.items() if k != "channel" or "states" not in layout}
            texts[f"gillespie_{name}.tsv"] = table_text(
                part, numbered, table.spread(rows), _cells(columns, contents)
            )
    return texts | {name: Text(header, text.strings([""] * len(part))) for name, header in whole.items()}
