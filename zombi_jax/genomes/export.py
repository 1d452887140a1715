"""The text files of genomes. The tables and the gene trees are in the layout of ZOMBI2."""

from functools import partial
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from zombi_jax.genomes import export_orders, generax
from zombi_jax.genomes.events import EVENT_KINDS, events_of
from zombi_jax.genomes.forest import Forest, Hosts, hosts_of
from zombi_jax.genomes.labels import copy_labels, gene_newicks, parents_and_children
from zombi_jax.genomes.recphylo import recphylos
from zombi_jax.io import text
from zombi_jax.io.export import Files, Text, Texts, export_text, summary_text, table_text
from zombi_jax.ragged import Table, offsets_of
from zombi_jax.results.ensemble import TEXT_ENTRIES
from zombi_jax.results.part import Part
from zombi_jax.species.fates import EXTANT, FATES, SPECIATION
from zombi_jax.species.newick import exported_labels, newicks_of, quoted
from zombi_jax.species.nodes import nodes_of
from zombi_jax.species.tour import complete_tour, extant_tour

if TYPE_CHECKING:
    from zombi_jax.genomes.genomes import Genomes

OF_COUNTS = SUMMARY, FAMILIES, PROFILES, CAFE, CAFE_TREE, COMPLETE_SPECIES, EXTANT_SPECIES, LEAF_FATES = (
    "genome_summary.tsv",
    "family_summary.tsv",
    "profiles.tsv",
    "cafe_counts.tsv",
    "cafe_tree.nwk",
    "species_complete.nwk",
    "species_extant.nwk",
    "species_fates.tsv",
)
# Version 0.1.0 wrote these. An export that replaces one of its exports must not leave their trees behind.
_RENAMED = "species_tree_complete.nwk", "species_tree_extant.nwk"
OF_HISTORY = EVENT_LOG, GENOMES, INITIAL, COMPLETE_GENES, EXTANT_GENES, RECPHYLO = (
    "genome_events.tsv",
    "genomes.tsv",
    "initial_genome.tsv",
    "gene_trees/gene_tree_fam{}_complete.nwk",
    "gene_trees/gene_tree_fam{}_extant.nwk",
    "recphylo/fam{}.xml",
)
FILES = (*OF_COUNTS, *OF_HISTORY, *export_orders.FILES, *generax.FILES, *_RENAMED)
_NODES_AT_A_TIME = 2**17  # of gene trees, of which one record may stand for a whole species tree


def _count_texts(genomes: "Genomes", part: Part, numbered: bool, hosts: Hosts, labels: pa.Array) -> Texts:
    """What needs only the profiles."""
    species, families = hosts.nodes, Table.of(part.columns["families"].clip(0), {})
    rows, ids = np.flatnonzero(part.columns["status"] == 0), families.places
    cells, counts = Table.of(families.spread(part.columns["n_extant"]), {}), genomes.counts_of(part, hosts)
    copies, holders = (np.diff(offsets_of(x)[cells.offsets]) for x in (counts, counts > 0))
    seen, known = np.flatnonzero(copies), genomes.layout["families"]
    places = np.full(max(len(ids), *known.values(), 0) + 1, len(known))
    places[list(known.values())] = np.arange(len(known))
    names = text.word_cells([*known, ""]).take(places[ids])

    tips = np.flatnonzero(species.fate == EXTANT)
    leaves = np.flatnonzero(species.fate != SPECIATION)
    fates = text.tsv_lines(text.cells(labels.take(leaves)), text.choose(FATES, species.fate[leaves]))
    fates = text.glue("lineage\tfate\n", text.runs(fates, np.searchsorted(leaves, species.offsets)))
    # CAFE knows no quotes, and ends a name at a blank.
    portable = text.portable(text.restored(labels))
    descriptions = text.portable(text.strings([*known, ""])).take(places[ids])
    lines = text.glue(text.digits(ids), text.runs(text.glue("\t", text.digits(counts)), cells.offsets), "\n")
    described = text.glue(text.where(places[ids] < len(known), descriptions, "(null)"), "\t", lines)

    def table(start: str, titles: pa.Array, lines: pa.Array) -> Files:
        header = text.runs(text.glue("\t", titles), np.searchsorted(tips, species.offsets))
        bodies = text.runs(lines.take(seen), np.searchsorted(seen, families.offsets))
        return Files(rows, text.glue(start, header, "\n", bodies).take(rows))

    def tree(texts: pa.Array, tour: np.ndarray) -> Files:
        return Files(rows, text.glue(newicks_of(species, texts, tour), "\n").take(rows))

    tour = complete_tour(species)
    extant = extant_tour(species, tour)
    account = {
        "family": text.digits(ids),
        "name": names,
        "extant_copies": text.digits(copies),
        "extant_species": text.digits(holders),
    }
    return {
        SUMMARY: summary_text(part),
        FAMILIES: table_text(part, numbered, families.rows, account),
        PROFILES: table("family", text.cells(labels.take(tips)), lines),
        CAFE: table("Desc\tFamily ID", portable.take(tips), described),
        CAFE_TREE: tree(text.where(species.fate == EXTANT, portable, ""), extant),
        COMPLETE_SPECIES: tree(quoted(labels), tour),
        EXTANT_SPECIES: tree(quoted(labels), extant),
        LEAF_FATES: Files(rows, fates.take(rows)),
    }


def _tree_files(forest: Forest, hosts: Hosts, labels: pa.Array) -> Texts:
    complete = complete_tour(forest)
    extant = extant_tour(forest, complete)
    grown, living = np.flatnonzero(np.diff(forest.offsets)), np.unique(forest.tree[extant >> 1])

    def files(trees: np.ndarray, bodies: pa.Array) -> Files:
        return Files(forest.row[forest.offsets[trees]], bodies, forest.family[forest.offsets[trees]])

    return {
        COMPLETE_GENES: files(grown, text.glue(gene_newicks(forest, labels, complete).take(grown), "\n")),
        EXTANT_GENES: files(living, text.glue(gene_newicks(forest, labels, extant).take(living), "\n")),
        RECPHYLO: files(grown, recphylos(forest, complete, hosts.nodes, labels)),
        **generax.files_of(forest, extant, hosts.nodes, labels),
    }


def _history_texts(genomes: "Genomes", part: Part, numbered: bool, hosts: Hosts, labels: pa.Array) -> Texts:
    forest = genomes.forest_of(part, hosts)
    events, copies = events_of(forest, len(part)), copy_labels(forest, labels)
    parents, children = (
        text.cells(text.lists(copies.take(x["entry"]), x.offsets))
        for x in parents_and_children(forest, events)
    )
    log = {
        "time": text.digits(events["time"]),
        "kind": text.choose(EVENT_KINDS, events["kind"]),
        "family": text.digits(forest.family[events["entry"]]),
        "parents": parents,
        "children": children,
    }

    def table(entries: np.ndarray, columns: dict[str, pa.Array]) -> Text:
        """A table with a line about each of these copies."""
        genes = {
            "family": text.digits(forest.family[entries]),
            "copy": text.glue("g", text.digits(forest.copy[entries])),
        }
        return table_text(part, numbered, forest.row[entries], columns | genes)

    if genomes.layout["ordered"]:
        log |= export_orders.segment_columns(part, forest, events)
        texts = {
            export_orders.ORDER: table(*export_orders.final_places(part, forest, hosts, labels)),
            INITIAL: table(*export_orders.initial_places(part, forest, genomes.model["topology"])),
            **export_orders.logs_of(part, numbered, hosts, labels),
        }
    else:
        final = np.flatnonzero(forest.is_final)
        final = final[np.argsort(forest.host[final], kind="stable")]
        texts = {
            GENOMES: table(final, {"lineage": text.cells(labels).take(forest.host[final])}),
            INITIAL: table(np.flatnonzero(forest.is_initial), {}),
        }
    return {
        **texts,
        EVENT_LOG: table_text(part, numbered, events.rows, log),
        **_tree_files(forest, hosts, labels),
    }


def texts_of(genomes: "Genomes", part: Part, numbered: bool) -> Texts:
    """What the replicates of a part add to each file."""
    trees = genomes.trees_of(part)
    hosts = hosts_of(nodes_of(trees), np.arange(len(part)))
    given = genomes, part, numbered, hosts, exported_labels(trees, hosts.nodes)
    history = _history_texts(*given) if genomes.layout["history"] else {}
    return {**_count_texts(*given), **history}


def export_genomes(
    genomes: "Genomes",
    directory: str | PathLike[str],
    replicates: int | range | None,
    folders: bool,
    overwrite: bool,
) -> int:
    """The work of `Genomes.export`."""
    names, entries = FILES if genomes.layout["history"] else OF_COUNTS, TEXT_ENTRIES
    by_family = sum("{}" in name for name in names)
    files = len(set(names) - set(_RENAMED)) - by_family + by_family * genomes.n_families.clip(0)
    if genomes.layout["history"]:
        splits = int(genomes.given_trees.event_counts["speciation"].max(initial=1))
        entries = max(1, _NODES_AT_A_TIME // (2 * splits + int(genomes.n_extant.max(initial=1))))
    make = partial(texts_of, genomes)
    return export_text(genomes, FILES, make, directory, replicates, folders, overwrite, files, entries)
