"""Labels and Newick text for many trees at once."""

import numpy as np
import pyarrow as pa

from zombi_jax.io import text
from zombi_jax.ragged import offsets_of
from zombi_jax.species.fates import EXTINCT
from zombi_jax.species.nodes import Nodes
from zombi_jax.species.tour import branches_of


def labels_of(nodes: Nodes) -> pa.Array:
    """`e<id>` for an extinct leaf, and `n<id>` for any other node."""
    return text.glue(text.choose("ne", nodes.fate == EXTINCT), text.digits(nodes.id))


def newicks_of(nodes: Nodes, labels: pa.Array, tour: np.ndarray) -> pa.Array:
    """One string for each tree, empty if the tour does not visit it."""
    branches = branches_of(nodes, tour)
    tokens = text.glue(
        text.repeated("(", np.maximum(branches.opens, 0)),
        text.choose(["", ")"], branches.opens < 0),
        labels.take(branches.node),
        ":",
        text.digits(nodes.end[branches.node] - branches.start),
        text.choose(["", ",", ";"], branches.is_first + 2 * branches.is_root),
    )
    return text.runs(
        tokens, offsets_of(np.bincount(nodes.tree[branches.node], minlength=len(nodes.offsets) - 1))
    )
