"""The text files of species trees, in the layout of ZOMBI2, and those of sampled trees."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from zombi_jax.columns.part import Part
from zombi_jax.io import text
from zombi_jax.results.contents import Contents
from zombi_jax.results.export import Text, summary_text, table_text
from zombi_jax.results.frames import flattened
from zombi_jax.species.sampling import sampled_trees
from zombi_jax.species.text import NEXUS_FOOTER, NEXUS_HEADER, Annotations, as_nodes, tree_commands, written
from zombi_jax.trees.newick import exported_labels, newicks_of, quoted
from zombi_jax.trees.nodes import (
    ANCESTOR,
    EVENTS,
    FATES,
    GIVEN,
    SPECIATION,
    Nodes,
    daughters_of,
    event_entries,
    is_sample,
    is_sampled_tree,
    nodes_of,
)
from zombi_jax.trees.traversal import complete_traversal, extant_traversal

FILES = COMPLETE, EXTANT, EVENT_LOG, LEAF_FATES, FOSSILS, SAMPLED, NEXUS, SAMPLES, SUMMARY = (
    "species_complete.nwk",
    "species_extant.nwk",
    "species_events.tsv",
    "species_fates.tsv",
    "species_fossils.tsv",
    "species_sampled.nwk",
    "species_sampled.nex",
    "species_samples.tsv",
    "species_summary.tsv",
)
# Gives the columns of text that a part's nodes have beside their times, with names spelled by a function.
TypesOf = Callable[[Part, Callable[[str], str]], Annotations]


def _daughter_lists(nodes: Nodes, labels: pa.Array, entries: np.ndarray) -> pa.Array:
    """The labels of the daughters of each entry, joined by semicolons."""
    offsets, daughters = daughters_of(nodes, entries)
    return text.lists(labels.take(daughters), offsets)


def _of_sampled(part: Part, numbered: bool, types_of: TypesOf, ancestors: str) -> dict[str, Text]:
    nodes = nodes_of(part)
    labels, tips = exported_labels(part, nodes), np.flatnonzero(is_sample(nodes.fate))
    columns = {
        "tip": text.cells(labels.take(tips)),
        "time": text.digits(nodes.end[tips]),
        "age": text.digits(part.columns["age"][nodes.tree[tips]] - nodes.end[tips]),
        "ancestor": text.choose(["false", "true"], nodes.fate[tips] == ANCESTOR),
    }
    columns |= {name: text.cells(x.take(tips)) for name, x in types_of(part, text.inert_word).items()}
    commands = tree_commands(part, nodes, labels, types_of(part, text.in_comment), True, ancestors)
    return {
        SAMPLED: Text("", text.glue(written(part, nodes, quoted(labels), True, ancestors), "\n")),
        NEXUS: Text(NEXUS_HEADER, commands, NEXUS_FOOTER),
        SAMPLES: table_text(part, numbered, nodes.tree[tips], columns),
    }


def _with_counts(part: Part, contents: Contents) -> Part:
    """The columns of a part, and one for each entry of those whose axes `contents` names."""
    blocks = flattened({name: part.columns[name] for name in contents.axes}, contents)
    counts = {title: x for titles, block in blocks for title, x in zip(titles, block.T, strict=True)}
    return Part(part.columns | counts, {})


def texts_of(
    part: Part,
    numbered: bool,
    types_of: TypesOf = lambda *_: {},
    ancestors: str = "tips",
    contents: Contents | None = None,
) -> dict[str, Text]:
    """The text that the trees of a part add to each file.

    `numbered` gives tables a column of ids. `contents` names the counts of a network, for the summary.
    """
    as_nodes(ancestors)
    if is_sampled_tree(part):
        summary = summary_text(_with_counts(part, contents or Contents()))
        return _of_sampled(part, numbered, types_of, ancestors) | {SUMMARY: summary}
    nodes = nodes_of(part)
    labels, traversal = exported_labels(part, nodes), complete_traversal(nodes)

    def table(entries: np.ndarray, **columns: pa.Array) -> Text:
        """A table with a line for each of these nodes."""
        return table_text(part, numbered, nodes.tree[entries], columns)

    events, leaves = event_entries(part, nodes), np.flatnonzero(nodes.fate != SPECIATION)
    names, cells, daughters = labels, labels, _daughter_lists(nodes, labels, events)
    if GIVEN in part.tables:
        names, cells, daughters = quoted(labels), text.cells(labels), text.cells(daughters)
    texts = {
        COMPLETE: Text("", text.glue(newicks_of(nodes, names, traversal), "\n")),
        EXTANT: Text("", text.glue(newicks_of(nodes, names, extant_traversal(nodes, traversal)), "\n")),
        EVENT_LOG: table(
            events,
            time=text.digits(nodes.end[events]),
            kind=text.choose(EVENTS, nodes.fate[events]),
            parents=cells.take(events),
            children=daughters,
        ),
        LEAF_FATES: table(leaves, lineage=cells.take(leaves), fate=text.choose(FATES, nodes.fate[leaves])),
        SUMMARY: summary_text(part),
    }
    if finds := part.tables.get("fossils"):
        found = finds.spread(nodes.offsets[:-1]) + finds["lineage"]
        texts[FOSSILS] = table(found, lineage=cells.take(found), time=text.digits(finds["time"]))
        texts |= _of_sampled(sampled_trees(part), numbered, types_of, ancestors)
    return texts
