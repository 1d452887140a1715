"""The text files that genomes are exported as. The tables and the gene trees are in the layout of ZOMBI2.

The functions here make the text of many replicates at once, as Arrow arrays of strings. In all of them,
`labels` are the names of the species nodes, and `numbered` asks for a `replicate` column in each table.
"""

import re
from os import PathLike

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from zombi_jax.columns.operations import row_sort_keys
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.fixed_tree.result import OnTrees
from zombi_jax.genomes import log, programs
from zombi_jax.genomes.chromosomes import (
    CHROMOSOME_KINDS,
    TOPOLOGIES,
    chromosome_history,
    initial_counts,
    rearrangements_of,
)
from zombi_jax.genomes.forest import (
    EVENT_KINDS,
    WGD,
    GeneForest,
    SpeciesIndex,
    events_of,
    species_index_of,
)
from zombi_jax.genomes.formats import copy_labels, gene_newicks, parents_and_children, recphylos
from zombi_jax.genomes.nucleotide.ancestry import as_ordered
from zombi_jax.genomes.nucleotide.export import FILES as OF_BLOCKS
from zombi_jax.genomes.nucleotide.export import SEGMENT, block_texts, notes_file, unless_negative
from zombi_jax.genomes.profiles import flat_profiles
from zombi_jax.genomes.truth import Truth
from zombi_jax.io import text
from zombi_jax.results.ensemble import TEXT_ENTRIES, One
from zombi_jax.results.export import Files, Text, Texts, export_text, summary_text, table_text
from zombi_jax.species import export as of_trees
from zombi_jax.traits import export as of_traits
from zombi_jax.trees.newick import exported_labels, newicks_of, quoted
from zombi_jax.trees.nodes import FATES, SPECIATION, Nodes, is_sample, nodes_of, sample_counts
from zombi_jax.trees.traversal import complete_traversal, extant_traversal

ORDER_FILES = ORDER, REARRANGEMENTS, CHROMOSOME_LOG = (
    "gene_order.tsv",
    "rearrangement_events.tsv",
    "chromosome_events.tsv",
)
# Some gene copies, as entries of the forest, and the columns that say where in the genome each one is.
Places = tuple[np.ndarray, dict[str, pa.Array]]


def _place_columns(
    chromosome: np.ndarray, circular: np.ndarray, position: np.ndarray, strand: np.ndarray
) -> dict[str, pa.Array]:
    return {
        "chromosome": text.digits(chromosome),
        "topology": text.choose(TOPOLOGIES, circular),
        "position": text.digits(position),
        "strand": text.digits(strand),
    }


def final_places(part: Part, forest: GeneForest, species_index: SpeciesIndex, labels: pa.Array) -> Places:
    """The position of each gene at the end of each branch. Each replicate must have its own tree."""
    karyotypes, genes = part.tables[log.KARYOTYPES], part.tables[log.ORDERS]["gene"]
    chromosomes = Table.of(karyotypes["length"], {})
    species_node, final = (
        chromosomes.spread(species_index.entries(karyotypes, "lineage")),
        np.flatnonzero(forest.is_final),
    )
    entries = np.empty(len(genes), np.int64)
    entries[np.lexsort((genes >> 1, species_node))] = final[
        np.lexsort((forest.line[final], forest.species_node[final]))
    ]
    order = np.argsort(species_node, kind="stable")
    columns = (
        chromosomes.spread(karyotypes["chromosome"]),
        chromosomes.spread(karyotypes["circular"]),
        chromosomes.places,
        1 - 2 * (genes & 1),
    )
    return entries[order], {"lineage": text.cells(labels).take(species_node[order])} | _place_columns(
        *(x[order] for x in columns)
    )


def initial_places(part: Part, forest: GeneForest, topology: str) -> Places:
    """The position of each gene at time 0. `topology` is that keyword as the model's text has it."""
    rings = np.array(re.findall("|".join(TOPOLOGIES), topology)) == "circular"
    entries = np.flatnonzero(forest.is_initial)
    chromosome = forest.family[entries] % initial_counts(part)[forest.row[entries]]
    keys = forest.row[entries] << 32 | chromosome
    order = np.lexsort((forest.line[entries], keys))
    chromosome, keys = chromosome[order], keys[order]
    position = np.arange(len(keys)) - np.searchsorted(keys, keys)
    return entries[order], _place_columns(
        chromosome, rings[chromosome % len(rings)], position, np.ones_like(position)
    )


def segment_columns(part: Part, forest: GeneForest, events: Table) -> dict[str, pa.Array]:
    """For each event of a gene, the gene segment that it was part of, which is found by its time."""
    moves = part.tables[log.MOVES]
    keys, wanted = row_sort_keys(moves.rows, moves["time"]), row_sort_keys(events.rows, events["time"])
    move = np.searchsorted(keys, wanted)
    is_split = (forest.kind[events["entry"]] == SPECIATION) & (forest.end[events["entry"]] == events["time"])
    is_wgd = events["kind"] == WGD
    move[is_split | is_wgd | (np.append(keys, -1)[move] != wanted)] = -1
    columns = {title: moves[name] for title, name in SEGMENT.items()}
    columns["event"] = moves.places
    return {
        title: unless_negative(np.pad(x, (0, 1), constant_values=-1)[move]) for title, x in columns.items()
    }


def logs_of(part: Part, numbered: bool, species_index: SpeciesIndex, labels: pa.Array) -> dict[str, Text]:
    """The tables of rearrangements and of the events of chromosomes."""
    moves, (events, *kin) = rearrangements_of(part), chromosome_history(part, species_index)
    moved = moves["kind"] != log.INVERSION
    rearrangements = {
        "time": text.digits(moves["time"]),
        "kind": text.choose(log.EVENTS, moves["kind"]),
        "lineage": text.cells(labels).take(species_index.entries(moves, "lineage")),
    }
    for title, name in (SEGMENT | {"flipped": "flipped"}).items():
        applies = moved | (title in ("chromosome", "start", "length"))
        rearrangements[title] = text.where(applies, text.digits(moves[name]), "")
    rearrangements["cuts"] = text.choose([""], 0 * moves["kind"])  # ZOMBI2's table has this column too
    history = {"time": text.digits(events["time"]), "kind": text.choose(CHROMOSOME_KINDS, events["kind"])}
    for title, each in zip(("parents", "children"), kin, strict=True):
        names = text.glue(labels.take(each["species_node"]), "_c", text.digits(each["id"]))
        history[title] = text.cells(text.lists(names, each.offsets))
    return {
        REARRANGEMENTS: table_text(part, numbered, moves.rows, rearrangements),
        CHROMOSOME_LOG: table_text(part, numbered, events.rows, history),
    }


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
OF_TRUTH = RECONCILIATIONS, HOMOLOGS, MARKERS, PROJECTED, RECOVERABLE = (
    "reconciliations.tsv",
    "homologs.tsv",
    "markers.tsv",
    "recphylo_extant/fam{}.xml",
    "recphylo_recoverable/fam{}.xml",
)
WGD_LOG = "wgd_events.tsv"
FILES = (*OF_COUNTS, WGD_LOG, *OF_HISTORY, *ORDER_FILES, *programs.OF_TREES, *OF_TRUTH, *OF_BLOCKS, *_RENAMED)
_NODES_AT_A_TIME = 2**17  # of gene trees; one record may give as many as a whole species tree has


def _count_texts(
    genomes: OnTrees[One], part: Part, numbered: bool, species_index: SpeciesIndex, labels: pa.Array
) -> Texts:
    """The files that need only the profiles and the species trees, as `record="counts"` keeps them."""
    species, families = species_index.nodes, Table.of(part.columns["families"].clip(0), {})
    rows, ids = np.flatnonzero(part.columns["status"] == 0), families.places
    cells, counts = (
        Table.of(families.spread(sample_counts(part)), {}),
        flat_profiles(part, lambda: species_index),
    )
    copies, holders = (np.diff(offsets_of(x)[cells.offsets]) for x in (counts, counts > 0))
    seen, known = np.flatnonzero(copies), genomes.layout["families"]
    places = np.full(max(len(ids), *known.values(), 0) + 1, len(known))
    places[list(known.values())] = np.arange(len(known))
    names = text.word_cells([*known, ""]).take(places[ids])

    tips = np.flatnonzero(is_sample(species.fate))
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

    def tree(texts: pa.Array, traversal: np.ndarray) -> Files:
        return Files(rows, text.glue(newicks_of(species, texts, traversal), "\n").take(rows))

    traversal = complete_traversal(species)
    extant = extant_traversal(species, traversal)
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
        CAFE_TREE: tree(text.where(is_sample(species.fate), portable, ""), extant),
        COMPLETE_SPECIES: tree(quoted(labels), traversal),
        EXTANT_SPECIES: tree(quoted(labels), extant),
        LEAF_FATES: Files(rows, fates.take(rows)),
    }


def _by_family(forest: GeneForest, traversal: np.ndarray, bodies: pa.Array) -> Files:
    """A file for each gene tree that a traversal visits, given their text."""
    firsts = traversal[np.diff(forest.tree[traversal >> 1], prepend=-1) != 0] >> 1
    return Files(forest.row[firsts], bodies, forest.family[firsts])


def _tree_files(part: Part, truth: Truth, species: Nodes, labels: pa.Array) -> Texts:
    """The files of the gene trees: Newick, recPhyloXML, and the input of other programs."""
    forest, complete = truth.forest, truth.traversal
    extant, names = extant_traversal(forest, complete), text.portable(text.restored(labels))

    def newicks(traversal: np.ndarray) -> Files:
        bodies = gene_newicks(forest, labels, traversal)
        return _by_family(forest, traversal, text.glue(bodies.filter(pc.not_equal(bodies, "")), "\n"))

    counts = part.columns["families"].clip(0)
    inputs = programs.ProgramFiles(
        forest, copy_labels(forest, names), species, names, forest.species_node, counts
    )
    return {
        COMPLETE_GENES: newicks(complete),
        EXTANT_GENES: newicks(extant),
        RECPHYLO: _by_family(forest, complete, recphylos(forest, complete, species, labels)),
        **inputs.of_trees(extant, forest.origin),
    }


def _cells(column: np.ndarray | pa.Array) -> pa.Array:
    """A column as the cells of a TSV file, which are empty where it has no value."""
    if isinstance(column, pa.DictionaryArray):
        return text.cells(column.dictionary).take(column.indices).fill_null("")
    return text.cells(pc.cast(pa.array(column, from_pandas=True), pa.large_string()).fill_null(""))


def _truth_texts(part: Part, numbered: bool, truth: Truth, species: Nodes, labels: pa.Array) -> Texts:
    """The files that methods are scored against."""
    tables = {RECONCILIATIONS: truth.reconciliations(), HOMOLOGS: truth.homologs(), MARKERS: truth.markers()}
    texts: dict[str, Text | Files] = {
        name: table_text(part, numbered, table.rows, {key: _cells(x) for key, x in table.columns.items()})
        for name, table in tables.items()
    }
    for name, nodes in (PROJECTED, truth.projection), (RECOVERABLE, truth.projection.recoverable()):
        bodies = recphylos(truth.forest, nodes.traversal, species, labels, nodes)
        texts[name] = _by_family(truth.forest, nodes.traversal, bodies)
    return texts


def _history_texts(
    genomes: OnTrees[One],
    part: Part,
    numbered: bool,
    species_index: SpeciesIndex,
    labels: pa.Array,
    with_truth: bool,
) -> Texts:
    """The files that need the history: events, the genome at each node, and gene trees."""
    truth = Truth(part, species_index, labels)
    forest = truth.forest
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
        """A table with a row for each of these copies."""
        genes = {
            "family": text.digits(forest.family[entries]),
            "copy": text.glue("g", text.digits(forest.copy[entries])),
        }
        return table_text(part, numbered, forest.row[entries], columns | genes)

    if genomes.layout["ordered"]:
        log |= segment_columns(part, forest, events)
        # After a burn-in, the order at time 0 is not on record.
        initial: Places = np.flatnonzero(forest.is_initial), {}
        if "burn_in" not in part.columns:
            initial = initial_places(part, forest, genomes.model["topology"])
        texts = {
            ORDER: table(*final_places(part, forest, species_index, labels)),
            INITIAL: table(*initial),
            **logs_of(part, numbered, species_index, labels),
        }
    else:
        final = np.flatnonzero(forest.is_final)
        final = final[np.argsort(forest.species_node[final], kind="stable")]
        texts = {
            GENOMES: table(final, {"lineage": text.cells(labels).take(forest.species_node[final])}),
            INITIAL: table(np.flatnonzero(forest.is_initial), {}),
        }
    return {
        **texts,
        EVENT_LOG: table_text(part, numbered, events.rows, log),
        **_tree_files(part, truth, species_index.nodes, labels),
        **(_truth_texts(part, numbered, truth, species_index.nodes, labels) if with_truth else {}),
    }


def texts_of(genomes: OnTrees[One], truth: bool, part: Part, numbered: bool) -> Texts:
    """The text that the replicates of a part add to each file, by the name of the file."""
    trees = genomes.trees_of(part)
    species_index = species_index_of(nodes_of(trees), np.arange(len(part)))
    given = genomes, part, numbered, species_index, exported_labels(trees, species_index.nodes)
    history = _history_texts(*given, truth) if genomes.layout["history"] else {}
    texts = {**_count_texts(*given), **history, **notes_file(part, genomes.layout)}
    if history and genomes.layout.get("nucleotide"):
        texts |= logs_of(as_ordered(part), *given[2:]) | {**block_texts(*given[1:], trees, genomes.layout)}
    if wgds := part.tables.get(log.WGDS):
        lineages = text.cells(given[-1]).take(species_index.entries(wgds, "lineage"))
        texts[WGD_LOG] = table_text(
            part, numbered, wgds.rows, {"time": text.digits(wgds["time"]), "lineage": lineages}
        )
    return texts


def export_genomes(
    genomes: OnTrees[One],
    n_families: Int[np.ndarray, " replicate"],
    directory: str | PathLike[str],
    replicates: int | range | None,
    folders: bool,
    overwrite: bool,
    truth: bool,
    with_trees: bool = False,
) -> int:
    """Write the files of `Genomes.export`, and return the number of replicates in them.

    They include those of a trait that evolved with the genomes, and `with_trees` those of the trees.
    """
    names, entries = FILES if genomes.layout["history"] else OF_COUNTS, TEXT_ENTRIES
    has_blocks = genomes.layout["history"] and genomes.layout.get("nucleotide", False)
    names = tuple(x for x in names if (truth or x not in OF_TRUTH) and (has_blocks or x not in OF_BLOCKS))
    by_family = sum("{}" in name for name in names)
    files = len(set(names) - set(_RENAMED)) - by_family + by_family * n_families.clip(0)
    if genomes.layout["history"]:
        nodes = int(genomes.given_trees.node_estimates.max(initial=1))
        entries = max(1, _NODES_AT_A_TIME // (nodes + int(genomes.n_samples.max(initial=1))))
        files += 2 * nodes * has_blocks

    def make(part: Part, numbered: bool) -> Texts:
        texts = texts_of(genomes, truth, part, numbered)
        if "trait" in genomes.layout:
            trait = genomes.as_ensemble(part).trait
            texts = {**texts, **of_traits.texts_of(trait, trait.joined(), numbered)}
        return {**texts, **of_trees.texts_of(genomes.trees_of(part), numbered)} if with_trees else texts

    every = *FILES, *of_traits.FILES * ("trait" in genomes.layout), *of_trees.FILES * with_trees
    return export_text(
        genomes, every, make, directory, replicates, folders, overwrite, files, entries, not has_blocks
    )
