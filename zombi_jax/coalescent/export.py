"""The text files that coalescents are exported as, which ASTRAL takes as they are."""

from functools import partial
from os import PathLike

import numpy as np
import pyarrow as pa

from zombi_jax.coalescent.forest import COPIES, GeneTreeIndex
from zombi_jax.coalescent.text import gene_labels, gene_newicks
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.fixed_tree.result import OnTrees
from zombi_jax.genomes.programs import aster_lines
from zombi_jax.io import text
from zombi_jax.results.ensemble import TEXT_ENTRIES, One
from zombi_jax.results.export import Files, Text, export_text, summary_text, table_text
from zombi_jax.trees.newick import labels_of, newicks_of
from zombi_jax.trees.traversal import complete_traversal, extant_traversal

_OWN = TREES, SPECIES_TREE, BY_GENE, BY_SPECIES = (
    "gene_trees.nwk",
    "species_tree.nwk",
    "gene_to_species.txt",
    "species_to_genes.txt",
)
SUMMARY, TREE_TABLE = "coalescent_summary.tsv", "gene_trees.tsv"
FILES = (SUMMARY, TREE_TABLE, *_OWN)


def _maps(names: pa.Array, tips: Table) -> dict[str, pa.Array]:
    """For each replicate, the text of the two maps between the genes at its `tips` and their species."""
    order = np.lexsort((tips["species_node"], tips.rows))
    species_node = tips["species_node"][order]
    species = names.take(species_node)
    genes = gene_labels(species, tips["copy"][order], tips["individual"][order])
    opens = (np.diff(species_node, prepend=-1) != 0) | (tips.places == 0)
    lists = text.glue(
        text.where(opens, text.glue(species, ":"), ""), genes, text.choose(",\n", np.roll(opens, -1))
    )
    lines = {BY_GENE: aster_lines(genes, species), BY_SPECIES: text.underscored(lists)}
    return {name: text.runs(each, tips.offsets) for name, each in lines.items()}


def _files_of(coalescents: OnTrees[One], part: Part, numbered: bool) -> dict[str, Text | Files]:
    """The text that the replicates of a part add to each file, by the name of the file."""
    index, complete = GeneTreeIndex.of(coalescents, part), np.flatnonzero(part.columns["status"] == 0)
    # ASTRAL-III stops at an incomplete tree of under three tips, and at a mapped gene that is in no tree.
    species, fewest = index.species, 3 if COPIES in part.tables else 2
    is_listed, portable = index.tips >= fewest, text.portable(labels_of(index.species_part, species))
    names = text.underscored(portable)
    newicks = pa.concat_arrays([gene_newicks(index.forest(x), names) for x in index.blocks(TEXT_ENTRIES)])
    species_trees = newicks_of(species, names, extant_traversal(species, complete_traversal(species)))
    bodies = _maps(portable, index.first_tips(fewest)) | {
        TREES: text.runs(text.where(is_listed, text.glue(newicks, "\n"), ""), index.table.offsets),
        SPECIES_TREE: text.glue(species_trees.take(index.trees), "\n"),
    }
    listed = index.described().only(is_listed)
    table = table_text(part, numbered, listed.rows, {k: text.digits(x) for k, x in listed.columns.items()})
    own = {name: Files(complete, each.take(complete)) for name, each in bodies.items()}
    return {SUMMARY: summary_text(part), TREE_TABLE: table, **own}


def export_coalescents(
    coalescents: OnTrees[One],
    directory: str | PathLike[str],
    replicates: int | range | None,
    folders: bool,
    overwrite: bool,
) -> int:
    """Write the files of `Coalescents.export`, and return the number of replicates in them."""
    make, files = partial(_files_of, coalescents), len(_OWN) * (coalescents.status == 0)
    return export_text(coalescents, FILES, make, directory, replicates, folders, overwrite, files)
