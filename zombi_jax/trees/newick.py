"""Labels and Newick text for many trees at once."""

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import offsets_of
from zombi_jax.io import text
from zombi_jax.trees.nodes import EXTINCT, GIVEN, NAME, NAME_LETTERS, Nodes, logged_entries
from zombi_jax.trees.traversal import Traversal, joined_lengths, postorder_branches

# Underscores stay bare, as users write them, although some readers show them as blanks.
_NEEDS_QUOTES = r"""[\pZ\pC()\[\]{}'",:;=\\]"""


def labels_of(part: Part, nodes: Nodes) -> pa.Array:
    """The unquoted label of each node.

    A tree that was read keeps its labels. A simulated tree has `e<id>` for an extinct leaf, and `n<id>` for
    any other node, unless its log has names.
    """
    if GIVEN in part.tables:
        return text.strings(part.tables[GIVEN]["label"])
    if NAME in (log := part.tables["log"]).columns:
        names = np.empty_like(log[NAME])
        names[logged_entries(part, nodes.offsets)] = log[NAME]
        numbers, letters = np.divmod(names, len(NAME_LETTERS))
        return text.glue(text.choose(NAME_LETTERS, letters), text.digits(numbers))
    return text.glue(text.choose("ne", nodes.fate == EXTINCT), text.digits(nodes.id))


def quoted(labels: pa.Array) -> pa.Array:
    """The labels, in quotes where Newick and NEXUS need them."""
    return text.quoted_where(_NEEDS_QUOTES, "'", labels)


def exported_labels(part: Part, nodes: Nodes) -> pa.Array:
    """The labels for the files of an export, changed where a spreadsheet would take one for a formula."""
    labels = labels_of(part, nodes)
    return text.inert(labels) if GIVEN in part.tables else labels


def newicks_of(
    nodes: Nodes, texts: pa.Array, traversal: Traversal, origins: Float[np.ndarray, " tree"] | None = None
) -> pa.Array:
    """The Newick text of each tree, which is empty if the traversal does not visit the tree.

    Args:
        texts: What to write for each node, quoted already.
        origins: When the stem of each tree starts, if not at time 0.
    """
    branches = postorder_branches(nodes, traversal)
    if origins is not None:
        branches.start[branches.is_root] = origins[nodes.tree[branches.node[branches.is_root]]]
    lengths = nodes.end[branches.node] - branches.start
    if nodes.given_length is not None:
        lengths = joined_lengths(nodes, traversal)[branches.node]
    tokens = text.glue(
        text.repeated("(", np.maximum(branches.opens, 0)),
        text.choose(["", ")"], branches.opens < 0),
        texts.take(branches.node),
        ":",
        text.digits(lengths),
        text.choose(["", ",", ";"], branches.has_next + 2 * branches.is_root),
    )
    return text.runs(
        tokens, offsets_of(np.bincount(nodes.tree[branches.node], minlength=len(nodes.offsets) - 1))
    )
