"""The DNA of one replicate as text: genomes as FASTA, alignments of genes, and the true alignment as MAF."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from graphlib import TopologicalSorter
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Int

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.genomes.nucleotide import export as of_genomes
from zombi_jax.genomes.nucleotide.ancestry import paired
from zombi_jax.genomes.nucleotide.export import Addition, GenomeText, genome_file, signs
from zombi_jax.genomes.nucleotide.maps import INITIAL, GenomeMap, GenomeMaps
from zombi_jax.io import text
from zombi_jax.sequences.dna.letters import LETTERS, Matrices, as_strings, spelled
from zombi_jax.trees.nodes import is_sample

MAF, ALIGNMENT = "alignment.maf", "alignments/fam{}.fasta"
FILES = (
    MAF,
    *(genome_file("genomes", "fasta", word) for word in (None, "*")),
    *of_genomes.ANNOTATIONS,
    of_genomes.NOTES,
)
_LINE = 80  # letters
_MOST_COLUMNS = 2**16  # of a block of MAF
_BYTES_AT_A_TIME, _ROW_BYTES = 2**23, 128  # of MAF, and what a row counts for besides its letters


def _true_columns(
    pieces: Table, rows: Int[np.ndarray, " piece"], gene: Int[np.ndarray, "2"], strand: int
) -> Bool[np.ndarray, "row column"]:
    """Which cells of the true alignment of a gene have a base. Every column has at least one.

    Args:
        pieces, rows: The `DnaText._gene_pieces` of its family, and the row of each.
        gene, strand: The range of the numbers of its founding bases, and its coding strand.
    """
    ends = pieces["first"], pieces["first"] + pieces["length"]
    cuts = np.unique(ends)
    lowest, stop = np.searchsorted(cuts, ends)
    # A row has all or none of the bases between two cuts, which are a run of columns.
    runs = Table.of(stop - lowest, {})
    row, run = runs.spread(rows), runs.spread(np.where(pieces["strand"] > 0, lowest, stop - 1))
    run += runs.spread(pieces["strand"]) * runs.places
    distinct, neighbours = np.unique(run), np.unique(paired(run[:-1], run[1:])[row[:-1] == row[1:]])
    founding = distinct[(gene[0] <= cuts[distinct]) & (cuts[distinct] < gene[1])][::strand]
    sorter = TopologicalSorter[int](dict.fromkeys(distinct.tolist(), ()))
    for before, after in *pairwise(founding.tolist()), *(divmod(x, 2**32) for x in neighbours.tolist()):
        sorter.add(after, before)
    order, has_run = list(sorter.static_order()), np.zeros((rows[-1] + 1, len(cuts)), bool)
    has_run[row, run] = True
    return has_run[:, order].repeat(np.diff(cuts)[order], axis=1)


class DnaText(GenomeText):
    """The text of the genomes of one replicate, with their DNA."""

    def __init__(self, maps: GenomeMaps, part: Part) -> None:
        super().__init__(maps)
        self._letters, self._matrices = (
            part.tables[LETTERS],
            Matrices(maps.roots, maps.stretches, maps.copies.counts),
        )
        self.tips = np.flatnonzero(is_sample(maps.species_index.nodes.fate)).tolist()

    def _first_sites(self, pieces: Table) -> np.ndarray:
        return self._matrices.first_sites(pieces["block"], pieces["node"]) + pieces["lo"]

    def chromosomes(self, pieces: Table) -> pa.Array:
        """The letters of each row of some `GenomeMap.pieces`."""
        own = spelled(self._letters, self._first_sites(pieces), pieces["hi"] - pieces["lo"], pieces["strand"])
        return text.runs(own, pieces.offsets)

    def genomes(self, nodes: Sequence[int]) -> Iterator[list[str]]:
        """The letters of each chromosome, for each of some nodes in turn."""
        for chromosomes, pieces in self.maps.in_groups(nodes):
            letters = self.chromosomes(pieces).to_pylist()
            yield from (letters[first:stop] for first, stop in pairwise(chromosomes.offsets.tolist()))

    def fasta(self, genome: GenomeMap) -> pa.Array:
        """The FASTA record of each chromosome."""
        lines, firsts = Table.of(-(-genome.lengths // _LINE), {}), offsets_of(genome.lengths)
        offsets = np.append(lines.spread(firsts[:-1]) + _LINE * lines.places, firsts[-1])
        letters = np.frombuffer(text.as_bytes(self.chromosomes(genome.pieces)), np.uint8)
        bodies = text.runs(text.glue(as_strings(letters, offsets), "\n"), lines.offsets)
        return text.glue(">", genome.names, "\n", bodies)

    @cached_property
    def _first_bases(self) -> Int[np.ndarray, " block+1"]:
        """The number of the first base of each root block, if the bases of all are numbered in turn."""
        return offsets_of(self.maps.roots["end"] - self.maps.roots["start"])

    def _pieces_of_genes(self, genome: GenomeMap) -> dict[str, np.ndarray]:
        """The pieces of the genes of a genome, insertions included, as each gene is read.

        Each has the `family` and the `copy` of its gene, and its `strand` relative to that. `first` is the
        number of its lowest base, and `site` is where its letters begin.
        """
        genes, pieces = self.maps.genes_of(genome), genome.pieces
        spans = Table.of(genes["last"] - genes["first"] + 1, {})
        strand = spans.spread(genes["strand"])
        own = (
            spans.spread(np.where(genes["strand"] > 0, genes["first"], genes["last"])) + strand * spans.places
        )
        return {
            **{name: spans.spread(genes[name]) for name in ("family", "copy")},
            "strand": strand * pieces["strand"][own],
            "first": (self._first_bases[pieces["block"]] + pieces["lo"])[own],
            "length": (pieces["hi"] - pieces["lo"])[own],
            "site": self._first_sites(pieces)[own],
        }

    @cached_property
    def _gene_pieces(self) -> Table:
        """The `_pieces_of_genes` of all extant tips, in order of copy, with a row for each family."""
        own = [self._pieces_of_genes(self.maps.of(node)) for node in (INITIAL, *self.tips)]
        # The initial genome only supplies the columns, in case there is no tip.
        whole = {name: np.concatenate([x[name] for x in own])[len(x) :] for name, x in own[0].items()}
        order = np.argsort(whole["copy"], kind="stable")
        counts = np.bincount(whole.pop("family"), minlength=len(self.maps.gene_blocks))
        return Table.of(counts, {name: x[order] for name, x in whole.items()})

    def alignment(self, family: int) -> tuple[list[str], pa.Array]:
        """The labels of the extant copies of a gene, and their letters on its coding strand, with gaps."""
        maps, pieces = self.maps, self._gene_pieces.take(slice(family, family + 1))
        if not pieces.size:
            return [], text.strings([])
        block, (copies, rows) = maps.gene_blocks[family], np.unique(pieces["copy"], return_inverse=True)
        has_base = _true_columns(
            pieces, rows, self._first_bases[block : block + 2], maps.coding_strands[family]
        )
        cells = np.full(has_base.shape, ord("-"), np.uint8)
        letters = spelled(self._letters, pieces["site"], pieces["length"], pieces["strand"])
        cells[has_base] = np.frombuffer(text.as_bytes(letters), np.uint8)
        root = maps.copies.offsets[maps.stretches.of_block[block]]
        species = maps.copies["lineage"][root + copies - maps.first_gene_copies[family]]
        labels = [
            f"{maps.labels[at]}_g{copy}" for at, copy in zip(species.tolist(), copies.tolist(), strict=True)
        ]
        return labels, as_strings(cells.ravel(), np.arange(0, cells.size + 1, len(cells[0])))

    def _aligned_pieces(self, nodes: Sequence[int]) -> tuple[dict[str, np.ndarray], pa.Array, pa.Array]:
        """The pieces of some genomes, and the name and the length that MAF gives each chromosome.

        A piece has the bases with the numbers from `first` up to `stop`. `site` is where their letters
        begin, and `start` is their position on the piece's own strand.
        """
        columns, names, lengths = list[tuple[np.ndarray, ...]](), list[str](), list[int]()
        for genome in map(self.maps.of, nodes):
            own, first = genome.pieces, self._first_bases[genome.pieces["block"]]
            back = own.spread(genome.lengths) - own["position"] - own["hi"] + own["lo"]
            start = np.where(own["strand"] > 0, own["position"], back)
            places = first + own["lo"], first + own["hi"], self._first_sites(own), start
            columns.append((*places, own["strand"], len(names) + own.rows))
            # Readers take all before the first point for the name of the genome.
            names += [f"{genome.word.replace('.', '%2E')}.{name}" for name in genome.names.to_pylist()]
            lengths += genome.lengths.tolist()
        titles = "first", "stop", "site", "start", "strand", "chromosome"
        pieces = dict(zip(titles, map(np.concatenate, zip(*columns, strict=True)), strict=True))
        return pieces, text.strings(names), text.digits(np.array(lengths))

    def maf(self, nodes: Sequence[int]) -> Iterator[pa.Array]:
        """The true alignment of some genomes, a part at a time. A block ends where any of its rows does."""
        yield text.strings(["##maf version=1 program=zombi_jax\n"])
        if not nodes:
            return
        pieces, names, sizes = self._aligned_pieces(nodes)
        regular = np.arange(0, pieces["stop"].max(), _MOST_COLUMNS)
        cuts = np.unique(np.concatenate([pieces["first"], pieces["stop"], regular]))
        firsts, stops = (np.searchsorted(cuts, pieces[name]) for name in ("first", "stop"))
        depths = (np.bincount(firsts, minlength=len(cuts)) - np.bincount(stops, minlength=len(cuts))).cumsum()
        batches = offsets_of(depths[:-1] * (np.diff(cuts) + _ROW_BYTES))[:-1] // _BYTES_AT_A_TIME
        for first, stop in pairwise([*np.flatnonzero(np.diff(batches, prepend=-1)).tolist(), len(batches)]):
            own = np.flatnonzero((firsts < stop) & (stops > first))
            rows = Table.of(stops[own].clip(max=stop) - firsts[own].clip(first), {})
            if not rows.size:
                continue
            block = rows.spread(firsts[own].clip(first)) + rows.places
            order = np.argsort(block, kind="stable")
            block, row = block[order], {name: x[rows.spread(own)[order]] for name, x in pieces.items()}
            skipped, lengths = cuts[block] - row["first"], cuts[block + 1] - cuts[block]
            letters = spelled(self._letters, row["site"] + skipped, lengths, np.ones(len(block), np.int8))
            cells = (
                text.choose(["s", "\na\ns"], np.diff(block, prepend=-1) != 0),
                names.take(row["chromosome"]),
                *map(text.digits, (row["start"] + skipped, lengths)),
                signs(row["strand"]),
                sizes.take(row["chromosome"]),
            )
            heads = pc.binary_join_element_wise(*cells, pa.scalar(" ", names.type))
            yield text.glue(heads, " ", letters, "\n")
        yield text.strings(["\n"])

    def dna_files(self, ancestral: bool) -> Iterator[Addition]:
        """All the files of the replicate. With `ancestral`, the alignment has every node."""
        for genome, word, texts in self.annotations():
            yield from (*texts, (genome_file("genomes", "fasta", word), self.fasta(genome)))
        for family in np.flatnonzero(self._gene_pieces.counts).tolist():
            labels, letters = self.alignment(family)
            yield (
                ALIGNMENT.format(family),
                text.glue(">", text.portable(text.strings(labels)), "\n", letters, "\n"),
            )
        yield from ((MAF, x) for x in self.maf(range(len(self.maps.labels)) if ancestral else self.tips))
