"""The text files that sequences are exported as, in the layout of ZOMBI2."""

from collections.abc import Sequence
from functools import partial
from os import PathLike

import numpy as np
import pyarrow as pa
from jaxtyping import Int

from zombi_jax.columns.part import Part
from zombi_jax.fixed_tree.result import OnTrees
from zombi_jax.genomes.programs import OF_ALIGNMENTS, ProgramFiles
from zombi_jax.io import text
from zombi_jax.results.ensemble import One
from zombi_jax.results.export import Files, Text, export_text, summary_text
from zombi_jax.sequences.dna.export import FILES as OF_DNA
from zombi_jax.sequences.phylograms import ANCESTORS, FOUNDERS, PARTITIONS, TIPS
from zombi_jax.sequences.text import SequenceText, newicks
from zombi_jax.trees.nodes import Nodes

_SUFFIXES = {"fasta": "fasta", "phylip": "phy"}
_FOLDERS = {TIPS: "alignments", ANCESTORS: "ancestral"}
_KINDS = {False: "complete", True: "extant"}
SUMMARY, FOUNDING, CLASSES = "sequence_summary.tsv", "sequences_founding.fasta", "site_classes.tsv"
UNALIGNED, PARTITION_SITES = "unaligned/fam{}.fasta", "partition_sites.tsv"
_OF_FAMILY, _OF_CLOCK, _OF_SPECIES = _TREES = (
    "phylograms/phylogram_fam{}_KIND.nwk",
    "clock_species_tree_KIND.nwk",
    "phylogram_KIND.nwk",
)
_ALIGNMENTS = [f"{folder}/fam{{}}.{suffix}" for folder in _FOLDERS.values() for suffix in _SUFFIXES.values()]
FILES = (
    SUMMARY,
    FOUNDING,
    CLASSES,
    UNALIGNED,
    PARTITION_SITES,
    *OF_ALIGNMENTS,
    *OF_DNA,
    *_ALIGNMENTS,
    *(x.replace("KIND", y) for x in _TREES for y in _KINDS.values()),
)


def _generax_model(alphabet: Sequence[str]) -> str | None:
    """The substitution model that GeneRax is to fit to sequences of an alphabet, if it has one."""
    letters = "".join(sorted(set("".join(alphabet))))
    return {"ACGT": "GTR+G", "ACDEFGHIKLMNPQRSTVWY": "LG+G"}.get(letters)


def clock_texts(nodes: Nodes, labels: pa.Array, name: str = _OF_CLOCK) -> dict[str, Text]:
    """The files of the species trees in substitutions per site, complete and extant."""
    return {
        name.replace("KIND", kind): Text("", text.glue(newicks(nodes, labels, extant), "\n"))
        for extant, kind in _KINDS.items()
    }


def _files_of(sequences: OnTrees[One], format: str, part: Part, numbered: bool) -> dict[str, Text | Files]:
    """The text that the replicates of a part add to each file, by the name of the file."""
    texts = SequenceText(sequences, part, portable=True)
    families, complete = texts.families, np.flatnonzero(part.columns["status"] == 0)
    ids = families.places
    sizes = {name: np.diff(texts.offsets(name)) for name in _FOLDERS}
    nodes = sizes[TIPS] + sizes[ANCESTORS]

    def by_family(bodies: pa.Array, counts: np.ndarray) -> Files:
        trees = np.flatnonzero(counts)
        return Files(
            families.rows[trees], bodies if len(trees) == len(counts) else bodies.take(trees), ids[trees]
        )

    files: dict[str, Text | Files] = {SUMMARY: summary_text(part)}
    name = _OF_CLOCK if texts.on_gene_trees else _OF_SPECIES
    files |= clock_texts(texts.trees.species, texts.species_labels, name)
    for extant, kind in _KINDS.items() if texts.on_gene_trees else ():
        trees = text.glue(texts.newicks(extant), "\n")
        files[_OF_FAMILY.replace("KIND", kind)] = by_family(trees, sizes[TIPS] if extant else nodes)
    for name in _FOLDERS.keys() & part.tables.keys():
        path = f"{_FOLDERS[name]}/fam{{}}.{_SUFFIXES[format]}"
        files[path] = by_family(texts.alignments(name, format), sizes[name])
        if name == TIPS and texts.on_gene_trees and (model := _generax_model(texts.alphabet)):
            genes, species = (texts.trees.families, texts.labels), (texts.trees.species, texts.species_labels)
            inputs = ProgramFiles(*genes, *species, texts.trees.species_nodes, families.counts)
            files |= inputs.of_alignments(path, model)
    if sequences.layout.get("gaps"):
        files[UNALIGNED] = by_family(texts.alignments(TIPS, "fasta", aligned=False), sizes[TIPS])
    if PARTITIONS in part.tables:
        sites = part.tables[PARTITIONS]["sites"]
        starts = np.arange(len(ids) + 1) * (len(sites) // max(1, len(ids)))
        lines = text.glue(
            "fam", text.digits(ids), text.runs(text.glue("\t", text.digits(sites)), starts), "\n"
        )
        files[PARTITION_SITES] = Files(complete, text.runs(lines, families.offsets).take(complete))
    if FOUNDERS in part.tables:
        founders = part.tables[FOUNDERS]
        own = text.digits(founders.places)
        trees = founders.spread(families.offsets[:-1]) + founders.places
        records = text.glue(">fam", own, "\n", texts.letters(founders["states"], trees), "\n")
        drawn = founders["classes"] >= 0
        cells = text.runs(
            text.glue("\t", text.digits(founders["classes"][drawn])), np.append(0, drawn.sum(axis=1).cumsum())
        )
        for name, lines in (FOUNDING, records), (CLASSES, text.glue("fam", own, cells, "\n")):
            lines = text.where(drawn[:, 0], lines, "")
            files[name] = Files(complete, text.runs(lines, founders.offsets).take(complete))
    return files


def export_sequences(
    sequences: OnTrees[One],
    n_families: Int[np.ndarray, " replicate"],
    directory: str | PathLike[str],
    replicates: int | range | None,
    folders: bool,
    overwrite: bool,
    format: str,
) -> int:
    """Write the files of `Sequences.export`, and return the number of replicates in them."""
    if format not in _SUFFIXES:
        raise ValueError(f"format must be 'fasta' or 'phylip', not {format!r}")
    on_gene_trees, ancestral = sequences.layout["families"] is not None, sequences.layout["ancestral"]
    by_family = len(_KINDS) * on_gene_trees + bool(sequences.layout["sites"]) * (1 + ancestral)
    by_family += bool(sequences.layout.get("gaps"))
    by_family += on_gene_trees and bool(sequences.layout["sites"])
    files = by_family * n_families.clip(0) + 2 * ancestral
    make = partial(_files_of, sequences, format)
    return export_text(sequences, FILES, make, directory, replicates, folders, overwrite, files)
