"""The text files of species trees, in the layout of ZOMBI2."""

import numpy as np
import pyarrow as pa

from zombi_jax.io import text
from zombi_jax.io.export import Text
from zombi_jax.ragged import offsets_of
from zombi_jax.results.part import Part
from zombi_jax.species.fates import EVENTS, FATES, SPECIATION, UNSAMPLED
from zombi_jax.species.newick import labels_of, newicks_of
from zombi_jax.species.nodes import logged_entries, nodes_of
from zombi_jax.species.tour import complete_tour, extant_tour

FILES = COMPLETE, EXTANT, EVENT_LOG, LEAF_FATES, FOSSILS, SUMMARY = (
    "species_complete.nwk",
    "species_extant.nwk",
    "species_events.tsv",
    "species_fates.tsv",
    "species_fossils.tsv",
    "species_summary.tsv",
)


def texts_of(part: Part, numbered: bool) -> dict[str, Text]:
    """What the trees of a part add to each file."""
    nodes = nodes_of(part)
    labels, tour, ids = labels_of(nodes), complete_tour(nodes), text.digits(part.columns["replicate"])

    def table(entries: np.ndarray, **columns: pa.Array) -> Text:
        """A table with a line about each of these nodes."""
        tree = nodes.tree[entries]
        if numbered:
            columns = {"replicate": ids.take(tree)} | columns
        offsets = offsets_of(np.bincount(tree, minlength=len(part)))
        return Text("\t".join(columns) + "\n", text.runs(text.tsv_lines(*columns.values()), offsets))

    entries = logged_entries(part, nodes.offsets)
    events, leaves = entries[nodes.fate[entries] != UNSAMPLED], np.flatnonzero(nodes.fate != SPECIATION)
    first = np.maximum(nodes.child[events], 0)
    daughters = text.glue(labels.take(first), ";", labels.take(first + (first > 0)))
    summary = {name: text.digits(column) for name, column in part.columns.items()}
    texts = {
        COMPLETE: Text("", text.glue(newicks_of(nodes, labels, tour), "\n")),
        EXTANT: Text("", text.glue(newicks_of(nodes, labels, extant_tour(nodes, tour)), "\n")),
        EVENT_LOG: table(
            events,
            time=text.digits(nodes.end[events]),
            kind=text.choose(EVENTS, nodes.fate[events]),
            parents=labels.take(events),
            children=text.only_where(first > 0, daughters),
        ),
        LEAF_FATES: table(leaves, lineage=labels.take(leaves), fate=text.choose(FATES, nodes.fate[leaves])),
        SUMMARY: Text("\t".join(summary) + "\n", text.tsv_lines(*summary.values())),
    }
    if finds := part.tables.get("fossils"):
        found = finds.spread(nodes.offsets[:-1]) + finds["lineage"]
        texts[FOSSILS] = table(found, lineage=labels.take(found), time=text.digits(finds["time"]))
    return texts
