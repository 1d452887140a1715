"""The long tables "nodes" and "tips" of `to_arrow` and `to_pandas`. Later levels add their values."""

import numpy as np
import pyarrow as pa

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.io import text
from zombi_jax.trees.newick import labels_of
from zombi_jax.trees.nodes import ANCESTOR, FATES, is_sample, is_sampled_tree, nodes_of


def node_table(trees: Part, **values: np.ndarray) -> Table:
    """A row for each node of the complete trees. Each of `values` is a further column, by node."""
    nodes = nodes_of(trees)
    columns: dict[str, np.ndarray | pa.Array] = {
        "node": nodes.id,
        "label": labels_of(trees, nodes),
        "parent": np.where(nodes.parent < 0, -1, nodes.id[nodes.parent]),
        "start": nodes.start,
        "end": nodes.end,
        "fate": text.choose(FATES, nodes.fate),
    }
    return Table(nodes.offsets, columns | values)


def tip_table(trees: Part, **values: np.ndarray) -> Table:
    """A row for each observed tip, with its name. Each of `values` is given by node, and kept at the tips.

    A sample of a sampled tree also has its `time` since the origin, its `age` before the present, and whether
    it is a sampled `ancestor`.
    """
    nodes = nodes_of(trees)
    is_tip, columns = is_sample(nodes.fate), {"tip": labels_of(trees, nodes)}
    if is_sampled_tree(trees):
        ages = nodes.table.spread(trees.columns["age"]) - nodes.end
        columns |= {"time": nodes.end, "age": ages, "ancestor": nodes.fate == ANCESTOR}
    columns |= values
    tips = np.flatnonzero(is_tip)
    kept = {name: x[tips] if isinstance(x, np.ndarray) else x.take(tips) for name, x in columns.items()}
    return Table(offsets_of(is_tip)[nodes.offsets], kept)
