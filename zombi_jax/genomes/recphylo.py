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


def _preorder(tour: np.ndarray) -> tuple[np.ndarray, pa.Array]:
    """The nodes in preorder, and after each the ends of the clades that close before the next."""
    enters = np.flatnonzero(tour & 1 == 0)
    return tour[enters] >> 1, text.repeated("</clade>\n", np.diff(enters, append=len(tour)) - 1)


def _phylogenies(nodes: Nodes, clades: pa.Array) -> pa.Array:
    return text.glue('<phylogeny rooted="true">\n', text.runs(clades, nodes.offsets), "</phylogeny>\n")


def _gene_clades(forest: Forest, tour: np.ndarray, names: pa.Array) -> pa.Array:
    """All that a species or a kind settles is put together first, since there are far fewer of those."""
    order, closing = _preorder(tour)
    host = forest.host[order]
    arrivals = text.glue('<transferBack destinationSpecies="', names, '"/>')
    return text.glue(
        "<clade><name>",
        copy_labels(forest, names).take(order),
        "</name><eventsRec>",
        pa.concat_arrays([text.strings([""]), arrivals]).take((host + 1) * forest.has_arrived[order]),
        text.choose([f'<{tag} speciesLocation="' for tag in _TAGS], forest.kind[order]),
        text.glue(names, '"/></eventsRec>\n').take(host),
        closing,
    )


def recphylos(forest: Forest, tour: np.ndarray, species: Nodes, labels: pa.Array) -> pa.Array:
    """A document for each gene tree that is not empty. `tour` is the complete one."""
    names, grown = text.escaped(_escaped, labels), np.flatnonzero(np.diff(forest.offsets))
    order, closing = _preorder(complete_tour(species))
    hosts = _phylogenies(species, text.glue("<clade><name>", names.take(order), "</name>\n", closing))
    return text.glue(
        f"{_HEAD}<spTree>\n",
        hosts.take(species.tree[forest.host[forest.offsets[grown]]]),
        "</spTree>\n<recGeneTree>\n",
        _phylogenies(forest, _gene_clades(forest, tour, names)).take(grown),
        "</recGeneTree>\n</recPhylo>\n",
    )
