"""The text files of traits, in the layout of ZOMBI2."""

from typing import TYPE_CHECKING

import pyarrow as pa

from zombi_jax.columns.part import Part
from zombi_jax.io import text
from zombi_jax.results.export import Text, summary_text, table_text
from zombi_jax.traits.changes import KINDS, changes_of
from zombi_jax.trees.drivers import VALUES
from zombi_jax.trees.newick import exported_labels, labels_of, newicks_of, quoted
from zombi_jax.trees.nodes import FATES, Nodes, nodes_of
from zombi_jax.trees.traversal import complete_traversal, extant_traversal

if TYPE_CHECKING:
    from zombi_jax.traits.result import Traits

FILES = NODE_VALUES, EVENT_LOG, TREE, SUMMARY = (
    "trait_values.tsv",
    "trait_events.tsv",
    "trait_tree.nwk",
    "trait_summary.tsv",
)
_KINDS = ("ancestor", *FATES[1:])


def _in_comment(word: str) -> str:
    """Text that is safe inside `[&...]`. Few readers know quotes there, so signs are percent-encoded."""
    return text.percent_encoded(r"[^\w.+-]", word) if (inert := text.inert_word(word)) == word else inert


def _columns(traits: "Traits", part: Part, words: list[str] | None) -> dict[str, pa.Array]:
    """The text of each trait at every node. `words` stand for the states, and the last one for none."""
    values = part.tables[VALUES]["value"]
    columns = dict(zip(traits.names, values.T, strict=True)) if traits.names else {"trait": values}
    return {
        name: text.digits(x) if words is None else text.choose(words, x % len(words))
        for name, x in columns.items()
    }


def _nodes(traits: "Traits", part: Part, exported: bool = False) -> tuple[Nodes, pa.Array]:
    """The nodes and labels of the trees, without those of flagged replicates."""
    trees = traits.complete_trees_of(part)
    nodes = nodes_of(trees)
    return nodes, (exported_labels if exported else labels_of)(trees, nodes)


def _newicks(traits: "Traits", part: Part, nodes: Nodes, labels: pa.Array, extant: bool) -> pa.Array:
    columns = _columns(
        traits, part, traits.states and [_in_comment(str(state)) for state in [*traits.states, ""]]
    )
    fields = [piece for name, cells in columns.items() for piece in (",", f"{_in_comment(name)}=", cells)]
    traversal = complete_traversal(nodes)
    return newicks_of(
        nodes,
        text.glue(quoted(labels), "[&", *fields[1:], "]"),
        extant_traversal(nodes, traversal) if extant else traversal,
    )


def annotated_newicks(traits: "Traits", part: Part, extant: bool) -> list[str]:
    """The tree of each replicate in a part, with the values in comments."""
    return _newicks(traits, part, *_nodes(traits, part), extant).to_pylist()


def texts_of(traits: "Traits", part: Part, numbered: bool) -> dict[str, Text]:
    """What the replicates of a part add to each file."""
    nodes, labels = _nodes(traits, part, exported=True)
    names = text.cells(labels)
    words = traits.states and text.word_cells([*traits.states, ""]).to_pylist()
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
    if traits.has_history and words:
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
