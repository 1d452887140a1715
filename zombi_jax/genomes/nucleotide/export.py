"""The text files of nucleotide genomes: GFF3 and BED for each genome, and the blocks with their ancestry.

They can be far larger than the result, so they are made and written a genome or a few trees at a time.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from zombi_jax.columns.part import Part
from zombi_jax.genomes import log
from zombi_jax.genomes.forest import SpeciesIndex, forest_of, numbered, species_index_of
from zombi_jax.genomes.formats import gene_newicks
from zombi_jax.genomes.nucleotide.maps import INITIAL, GenomeMap, GenomeMaps
from zombi_jax.genomes.nucleotide.tables import EVENTS
from zombi_jax.io import text
from zombi_jax.results.export import NODE_INDEX, Streamed, Text, Texts, table_text
from zombi_jax.trees.nodes import FATES, nodes_of
from zombi_jax.trees.traversal import complete_traversal

BLOCKS, ROOT_BLOCKS, BLOCK_TREES, GENES, BLOCK_EVENTS, NOTES = _TABLES = (
    "blocks.tsv",
    "root_blocks.tsv",
    "block_trees.nwk",
    "genes.tsv",
    "block_events.tsv",
    "annotation_notes.txt",
)
_NODES_AT_A_TIME = 2**17
# The titles of the columns that describe an arc or a gene segment, and their names in `log.MOVES`.
SEGMENT = {
    "chromosome": "chromosome",
    "start": "start",
    "length": "length",
    "dest_chromosome": "destination",
    "dest_position": "position",
}

# The name of a file, and some text to add to it. The text is a string, or an Arrow array of them.
Addition: TypeAlias = tuple[str, str | pa.Array]


def genome_file(folder: str, suffix: str, word: str | None) -> str:
    """The name of a file of the genome with this `GenomeMap.word`, or with None of the initial one."""
    return f"initial_genome.{suffix}" if word is None else f"{folder}/genome_{word}.{suffix}"


ANNOTATIONS = NODE_INDEX, *(genome_file(x, x, word) for x in ("gff", "bed") for word in (None, "*"))
FILES = (*_TABLES, *ANNOTATIONS)


def joined(lines: pa.Array) -> str:
    """Some strings as one."""
    return str(text.as_bytes(lines), "utf-8")


def _header(columns: dict[str, pa.Array]) -> str:
    return "\t".join(columns) + "\n"


def signs(strands: np.ndarray) -> pa.Array:
    """Each strand as + or -."""
    return text.choose("+-", strands < 0)


class GenomeText:
    """The text of the genomes of one replicate."""

    def __init__(self, maps: GenomeMaps) -> None:
        self.maps = maps

    @cached_property
    def _gene_names(self) -> pa.Array:
        return text.portable(text.strings(self.maps.gene_names))

    def gff(self, genome: GenomeMap) -> str:
        """The chromosomes and the genes as GFF3. The ID of a gene is its label in the gene tree."""
        genes, names, lengths = self.maps.genes_of(genome), genome.names, text.digits(genome.lengths)
        rows = text.glue(
            names.take(genes.rows),
            "\tzombi_jax\tgene\t",
            text.digits(genes["start"] + 1),
            "\t",
            text.digits(genes["end"]),
            "\t.\t",
            signs(genes["strand"]),
            f"\t.\tID={genome.word}_g",
            text.digits(genes["copy"]),
            ";Name=",
            self._gene_names.take(genes["family"]),
            ";family=",
            text.digits(genes["family"]),
            "\n",
        )
        rings = text.choose(["", ";Is_circular=true"], genome.circular)
        regions = names, "\tzombi_jax\tregion\t1\t", lengths, "\t.\t+\t.\tID=", names, rings, "\n"
        heads = joined(text.glue("##sequence-region ", names, " 1 ", lengths, "\n"))
        return f"##gff-version 3\n{heads}{joined(text.glue(*regions, text.runs(rows, genes.offsets)))}"

    def _origins(self, genome: GenomeMap) -> dict[str, pa.Array]:
        """The interval of a source that each piece is."""
        roots, pieces = self.maps.roots, genome.pieces
        source, start = (roots[name][pieces["block"]] for name in ("source", "start"))
        columns = {"source": source, "start": start + pieces["lo"], "end": start + pieces["hi"]}
        return {name: text.digits(x) for name, x in columns.items()}

    def bed(self, genome: GenomeMap) -> str:
        """The pieces as BED, each named by its origin, as `source:start-end`."""
        pieces, (source, start, end) = genome.pieces, self._origins(genome).values()
        ends = map(text.digits, (pieces["position"], pieces["position"] + pieces["hi"] - pieces["lo"]))
        rest = text.glue(source, ":", start, "-", end, "\t0\t", signs(pieces["strand"]))
        return joined(text.tsv_lines(genome.names.take(pieces.rows), *ends, rest))

    def _blocks(self, genome: GenomeMap) -> dict[str, pa.Array]:
        pieces, block = genome.pieces, genome.pieces["block"]
        label = text.cells(text.inert(text.strings([genome.label])))
        return {
            "lineage": label.take(np.zeros(pieces.size, np.int8)),
            "chromosome": text.digits(pieces.spread(genome.ids)),
            "position": text.digits(pieces["position"]),
            **self._origins(genome),
            "strand": text.digits(pieces["strand"]),
            "block": text.digits(block),
            "copy": text.glue("g", text.digits(self.maps.first_copies[block] + pieces["node"])),
            "family": text.digits(self.maps.roots["family"][block]),
        }

    def annotations(self) -> Iterator[tuple[GenomeMap, str | None, list[Addition]]]:
        """Each genome, the initial one first, with its word for `genome_file`, and its `ANNOTATIONS`."""
        for node, fate in enumerate([None, *self.maps.species_index.nodes.fate.tolist()], INITIAL):
            genome = self.maps.of(node)
            if fate is None:
                word, line = None, "node\tfate\tchromosomes\tbases\n"
            else:
                word = genome.word
                line = f"{word}\t{FATES[fate]}\t{len(genome.ids)}\t{genome.lengths.sum()}\n"
            texts = ("gff", self.gff(genome)), ("bed", self.bed(genome))
            yield genome, word, [(NODE_INDEX, line), *((genome_file(x, x, word), own) for x, own in texts)]

    def _block_trees(self) -> Iterator[Addition]:
        maps, labels = self.maps, text.inert(text.strings(self.maps.labels))
        genes, firsts = numbered(maps.ancestry.as_families.tables[log.GENES]), maps.first_copies
        starts = np.flatnonzero(np.diff(firsts // _NODES_AT_A_TIME, prepend=-1)).tolist()
        for first, stop in pairwise([*starts, len(firsts)]):
            own = genes.only((first <= genes["family"]) & (genes["family"] < stop))
            forest = forest_of(own, maps.species_index, own["family"] - first, stop - first, firsts[first])
            yield BLOCK_TREES, text.glue(gene_newicks(forest, labels, complete_traversal(forest)), "\n")

    def files(self) -> Iterator[Addition]:
        """All the files of the replicate that its genes alone would not give."""
        maps, roots = self.maps, self.maps.roots
        places = {name: text.digits(roots[name]) for name in ("source", "start", "end")}
        blocks = {"block": text.digits(roots.places), **places, "family": text.digits(roots["family"])}
        genes = {
            "family": text.digits(np.arange(len(maps.gene_blocks))),
            "name": text.word_cells(maps.gene_names),
            **{name: x.take(maps.gene_blocks) for name, x in places.items()},
            "strand": text.digits(maps.coding_strands),
        }
        for name, columns in (ROOT_BLOCKS, blocks), (GENES, genes):
            yield from ((name, _header(columns)), (name, text.tsv_lines(*columns.values())))
        for genome, word, texts in self.annotations():
            columns = self._blocks(genome)
            yield from texts
            yield BLOCKS, _header(columns) if word is None else text.tsv_lines(*columns.values())
        yield from self._block_trees()


def notes_file(part: Part, layout: Mapping[str, Any]) -> dict[str, Text]:
    """The file that says what was done with the user's GFF3 and FASTA, if the run began from those."""
    if layout.get("annotation") is None:
        return {}
    return {NOTES: Text("\n".join([*layout["annotation"]["notes"], ""]), text.strings([""] * len(part)))}


def streamed(part: Part, files_of: Callable[[slice], Iterator[Addition]]) -> Streamed:
    """The files of each complete replicate of a part, given the function that makes those of one row."""
    rows = np.flatnonzero(part.columns["status"] == 0).tolist()
    return Streamed((row, *each) for row in rows for each in files_of(slice(row, row + 1)))


def unless_negative(numbers: np.ndarray) -> pa.Array:
    """Numbers as text, with empty cells for those below 0."""
    return text.where(numbers >= 0, text.digits(numbers), "")


def block_texts(
    part: Part,
    numbered: bool,
    species_index: SpeciesIndex,
    labels: pa.Array,
    trees: Part,
    layout: Mapping[str, Any],
) -> Texts:
    """The files that need the blocks of every node. Each replicate has its own row in `trees`."""

    def files_of(row: slice) -> Iterator[Addition]:
        index = species_index_of(nodes_of(trees.take(row)), np.zeros(1, int))
        own = text.restored(labels.slice(species_index.roots[row.start], len(index.ranks))).to_pylist()
        return GenomeText(GenomeMaps(part.take(row), index, own, layout)).files()

    events = part.tables[EVENTS]
    columns = {
        "time": text.digits(events["time"]),
        "kind": text.choose([log.NAMES.get(kind, "") for kind in range(log.DELETION + 1)], events["kind"]),
        **{x: text.cells(labels).take(species_index.entries(events, x)) for x in ("lineage", "target")},
        **{
            title: unless_negative(events[x])
            for title, x in (SEGMENT | {"flipped": "flipped", "new": "new"}).items()
        },
    }
    return {BLOCK_EVENTS: table_text(part, numbered, events.rows, columns), "": streamed(part, files_of)}
