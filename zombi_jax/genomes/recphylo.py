"""Reconciled gene trees as recPhyloXML."""

import re

import numpy as np
import pyarrow as pa

from zombi_jax.genomes.forest import Forest
from zombi_jax.genomes.labels import copy_labels
from zombi_jax.io import text
from zombi_jax.species.nodes import Nodes
from zombi_jax.species.tour import complete_tour

# For each of `forest.KINDS`.
_TAGS = ("speciation", "leaf", "leaf", "leaf", "loss", "duplication", "branchingOut", "duplication")
_HEAD = '<?xml version="1.0" encoding="UTF-8"?>\n<recPhylo xmlns="http://www.recg.org">\n'


def _escaped(label: str) -> str:
    """XML has no way to write most control characters, so those are percent-encoded."""
    label = text.percent_encoded(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]", label)
    return re.sub(r"""[&<>"'\t\n\r]""", lambda sign: f"&#{ord(sign[0])};", label)


def _phylogenies(nodes: Nodes, contents: pa.Array, tour: np.ndarray) -> pa.Array:
    tokens = pa.concat_arrays([text.glue("<clade>", contents, "\n"), text.strings(["</clade>\n"])])
    clades = text.runs(tokens.take(np.where(tour & 1, len(contents), tour >> 1)), 2 * nodes.offsets)
    return text.glue('<phylogeny rooted="true">\n', clades, "</phylogeny>\n")


def recphylos(forest: Forest, tour: np.ndarray, species: Nodes, labels: pa.Array) -> pa.Array:
    """A document for each gene tree that is not empty. `tour` is the complete one."""
    names = text.strings([_escaped(label) for label in labels.to_pylist()])
    host, copies = names.take(forest.host), copy_labels(forest, names)
    events = text.glue(
        text.where(forest.has_arrived, text.glue('<transferBack destinationSpecies="', host, '"/>'), ""),
        text.glue("<", text.choose(_TAGS, forest.kind), ' speciesLocation="', host, '"/>'),
    )
    contents = text.glue("<name>", copies, "</name><eventsRec>", events, "</eventsRec>")
    grown = np.flatnonzero(np.diff(forest.offsets))
    hosts = _phylogenies(species, text.glue("<name>", names, "</name>"), complete_tour(species))
    return text.glue(
        f"{_HEAD}<spTree>\n",
        hosts.take(species.tree[forest.host[forest.offsets[grown]]]),
        "</spTree>\n<recGeneTree>\n",
        _phylogenies(forest, contents, tour).take(grown),
        "</recGeneTree>\n</recPhylo>\n",
    )
