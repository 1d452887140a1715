"""The long tables of trees, on which those of the later levels build."""

from typing import Any

import numpy as np

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.io import text
from zombi_jax.trees.newick import labels_of
from zombi_jax.trees.nodes import EXTANT, FATES, nodes_of


def node_table(trees: Part, **values: np.ndarray) -> Table:
    """A line for each node of the complete trees, with further `values` by node."""
    nodes = nodes_of(trees)
    columns: dict[str, Any] = {
        "node": nodes.id,
        "label": labels_of(trees, nodes),
        "parent": np.where(nodes.parent < 0, -1, nodes.id[nodes.parent]),
        "start": nodes.start,
        "end": nodes.end,
        "fate": text.choose(FATES, nodes.fate),
    }
    return Table(nodes.offsets, columns | values)


def tip_table(trees: Part, **values: np.ndarray) -> Table:
    """A line for each extant tip, with its name and its share of some `values` by node."""
    nodes = nodes_of(trees)
    is_tip, columns = nodes.fate == EXTANT, {"tip": labels_of(trees, nodes)} | values
    tips = np.flatnonzero(is_tip)
    kept = {name: x[tips] if isinstance(x, np.ndarray) else x.take(tips) for name, x in columns.items()}
    return Table(offsets_of(is_tip)[nodes.offsets], kept)
