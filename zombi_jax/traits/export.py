"""The text files of traits, in the layout of ZOMBI2, and Newick with the values in comments."""

from typing import Any

import pyarrow as pa

from zombi_jax.columns.part import Part
from zombi_jax.fixed_tree.result import OnTrees
from zombi_jax.io import text
from zombi_jax.results.export import Text, summary_text, table_text
from zombi_jax.traits.changes import KINDS, changes_of
from zombi_jax.trees.drivers import VALUES
from zombi_jax.trees.newick import exported_labels, labels_of, newicks_of, quoted
from zombi_jax.trees.nodes import FATES, Nodes, nodes_of
from zombi_jax.trees.traversal import complete_traversal, extant_traversal

FILES = NODE_VALUES, EVENT_LOG, TREE, SUMMARY = (
    "trait_values.tsv",
    "trait_events.tsv",
    "trait_tree.nwk",
    "trait_summary.tsv",
)
_KINDS = ("ancestor", *FATES[1:])


def _columns(traits: OnTrees[Any], part: Part, words: list[str] | None) -> dict[str, pa.Array]:
    """The value of each trait at every node, as text.

    For a discrete trait, `words` has the text of each state, followed by the text for a missing state.
    """
    values = part.tables[VALUES]["value"]
    names = traits.layout["names"]
    columns = dict(zip(names, values.T, strict=True)) if names else {"trait": values}
    return {
        name: text.digits(x) if words is None else text.choose(words, x % len(words))
        for name, x in columns.items()
    }


def _nodes(traits: OnTrees[Any], part: Part, exported: bool = False) -> tuple[Nodes, pa.Array]:
    """The node table and the labels of each row's tree. A flagged row has no nodes."""
    trees = traits.complete_trees_of(part)
    nodes = nodes_of(trees)
    return nodes, (exported_labels if exported else labels_of)(trees, nodes)


def _newicks(traits: OnTrees[Any], part: Part, nodes: Nodes, labels: pa.Array, extant: bool) -> pa.Array:
    states = traits.layout["states"]
    columns = _columns(traits, part, states and [text.in_comment(str(state)) for state in [*states, ""]])
    fields = [piece for name, cells in columns.items() for piece in (",", f"{text.in_comment(name)}=", cells)]
    traversal = complete_traversal(nodes)
    return newicks_of(
        nodes,
        text.glue(quoted(labels), "[&", *fields[1:], "]"),
        extant_traversal(nodes, traversal) if extant else traversal,
    )


def annotated_newicks(traits: OnTrees[Any], part: Part, extant: bool) -> list[str]:
    """The Newick text of each row of a part of `traits`, with each node's values in a comment."""
    return _newicks(traits, part, *_nodes(traits, part), extant).to_pylist()


def texts_of(traits: OnTrees[Any], part: Part, numbered: bool) -> dict[str, Text]:
    """The text that a part of `traits` adds to each file. `numbered` gives tables a column of ids."""
    nodes, labels = _nodes(traits, part, exported=True)
    names = text.cells(labels)
    states = traits.layout["states"]
    words = states and text.word_cells([*states, ""]).to_pylist()
    columns = {"node": names, "kind": text.choose(_KINDS, nodes.fate)}
    for name, cells in _columns(traits, part, words).items():
        columns[
            f"trait:{name}" if name in ("replicate", "node", "kind") or name.startswith("trait:") else name
        ] = cells
    texts = {
        NODE_VALUES: table_text(part, numbered, nodes.tree, columns),
        TREE: Text("", text.glue(_newicks(traits, part, nodes, labels, False), "\n")),
        SUMMARY: summary_text(part),
    }
    if traits.layout["history"] and words:
        changes = changes_of(part, nodes)
        columns = {
            "time": text.digits(changes["time"]),
            "kind": text.choose(KINDS, changes["kind"]),
            "lineage": names.take(changes["entry"]),
            "from": text.choose(words, changes["before"] % len(words)),
            "to": text.choose(words, changes["after"]),
        }
        texts[EVENT_LOG] = table_text(part, numbered, changes.rows, columns)
    return texts
