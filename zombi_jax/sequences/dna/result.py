"""The DNA of nucleotide genomes: `GenomeDna` is one replicate, and `GenomeSequences` an ensemble of them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from os import PathLike
from typing import ClassVar

import numpy as np
from jaxtyping import Int

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.fixed_tree.result import OnTrees
from zombi_jax.genomes.annotation import notes_text
from zombi_jax.genomes.forest import species_index_of
from zombi_jax.genomes.nucleotide.export import joined, notes_file, streamed
from zombi_jax.genomes.nucleotide.mapped import MappedGenomes
from zombi_jax.genomes.nucleotide.maps import INITIAL, GenomeMaps
from zombi_jax.genomes.result import checked_family
from zombi_jax.io import text
from zombi_jax.results.export import Texts, export_text, summary_text
from zombi_jax.results.summary import ColumnReader, describe
from zombi_jax.sequences.dna.export import DnaText
from zombi_jax.sequences.dna.letters import NODES, STRETCHES
from zombi_jax.sequences.export import FILES, SUMMARY, clock_texts
from zombi_jax.sequences.phylograms import CLOCK
from zombi_jax.sequences.text import newicks
from zombi_jax.trees.newick import labels_of
from zombi_jax.trees.nodes import nodes_of


class GenomeDna(MappedGenomes["GenomeSequences"]):
    """One replicate of sequences on nucleotide genomes: the DNA of every node of the species tree.

    You get one by indexing a `GenomeSequences`. In files, a chromosome is named `<node>_chr<id>`.

    Attributes:
        replicate_id: Its id, which with the seed selects its random numbers.
        status: `Status.COMPLETE`, or the limit that stopped it.
        n_families: The number of gene families that ever existed, or -1 if it was stopped.
    """

    def __init__(self, part: Part, ensemble: "GenomeSequences") -> None:
        super().__init__(part, ensemble)
        self.n_families = int(part.columns["families"][0])

    def __repr__(self) -> str:
        about = f"{self._part.columns['bases'][0]:,} bases in {self.tree.tips_in_words}"
        about = f"stopped by {self.status.name}" if self.status else about
        return f"<GenomeDna: replicate {self.replicate_id}, {about}>"

    @cached_property
    def _texts(self) -> DnaText:
        self._require_complete("DNA")
        part, index = self._part, species_index_of(self.tree.nodes, np.zeros(1, int))
        copies = Table.of(part.tables[STRETCHES]["nodes"], part.tables[NODES].columns)
        return DnaText(GenomeMaps(part, index, self.tree.labels, self._ensemble.layout, copies), part)

    def genome(self, name: str) -> list[str]:
        """The DNA at the end of a branch: a string for each chromosome, in the order of `chromosomes`.

        Args:
            name: The label of a tip or of an inner node of the species tree.
        """
        return self.genomes([name])[name]

    def _nodes(self, names: Sequence[str] | None) -> list[int]:
        if isinstance(names, str):
            raise TypeError(f"names must be a list of labels, such as [{names!r:.60}]")
        return self._texts.tips if names is None else [self._node(x) for x in dict.fromkeys(names)]

    def genomes(self, names: Sequence[str] | None = None) -> dict[str, list[str]]:
        """The `genome` of each of several nodes, by label. For small genomes it is faster than a loop.

        Args:
            names: The labels of the nodes. By default the extant tips.
        """
        nodes, labels = self._nodes(names), self._texts.maps.labels
        return dict(zip((labels[x] for x in nodes), self._texts.genomes(nodes), strict=True))

    def founder(self) -> list[str]:
        """The DNA at time 0: a string for each chromosome."""

        return self._texts.chromosomes(self._texts.maps.of(INITIAL).pieces).to_pylist()

    def fasta(self, name: str) -> str:
        """The DNA at the end of a branch, as FASTA text.

        Args:
            name: The label of a tip or of an inner node of the species tree.
        """
        return "".join(self._texts.fasta(self._map(name)).to_pylist())

    def maf(self, names: Sequence[str] | None = None) -> str:
        """The true whole-genome alignment as MAF text. For large genomes, `export` needs less memory.

        Args:
            names: The labels of the nodes to align. By default the extant tips.
        """

        return "".join(map(joined, self._texts.maf(self._nodes(names))))

    def alignment(self, family: int | str = 0) -> dict[str, str]:
        """The true alignment of a gene, from the label of each extant copy to its coding strand.

        Bases that were inserted into the gene have columns of their own, and a gap is "-".

        Args:
            family: The id or the name of the family.
        """
        texts, number = (
            self._texts,
            checked_family(family, self._ensemble.layout["families"], self.n_families),
        )
        labels, letters = texts.alignment(number)
        return dict(zip(labels, letters.to_pylist(), strict=True))

    def clock_tree(self, extant: bool = False) -> str:
        """The species tree as Newick, in expected substitutions per site of a gene, without `ByFamily`.

        Args:
            extant: Whether to give the tree of the extant tips, and not the complete one.
        """

        maps = self._texts.maps
        nodes = replace(maps.species_index.nodes, given_length=self._part.tables[CLOCK]["length"])
        return newicks(nodes, text.strings(maps.labels), extant)[0].as_py()


class GenomeSequences(OnTrees[GenomeDna]):
    """An ensemble of whole genomes, as `simulate_sequences` returns it for nucleotide genomes.

    `result[i]` is one replicate, a `GenomeDna`, which gives the DNA of any node. A slice or a mask gives a
    smaller ensemble.
    """

    level = "sequences"
    _holders: ClassVar = {"[0]": GenomeDna}

    def _one(self, part: Part) -> GenomeDna:
        return GenomeDna(part, self)

    @property
    def n_families(self) -> Int[np.ndarray, " replicate"]:
        """The number of gene families that ever existed in each replicate, or -1 if it is flagged."""
        return self._column("families")

    def _files_of(self, part: Part, numbered: bool) -> Texts:
        trees = self.complete_trees_of(part)
        nodes = replace(nodes_of(trees), given_length=part.tables[CLOCK]["length"])
        return {
            SUMMARY: summary_text(part),
            **clock_texts(nodes, text.portable(labels_of(trees, nodes))),
            **notes_file(part, self.layout),
            "": streamed(
                part, lambda row: self._one(part.take(row))._texts.dna_files(self.layout["ancestral"])
            ),
        }

    def export(
        self,
        directory: str | PathLike[str],
        *,
        replicates: int | range | None = None,
        folders: bool = False,
        overwrite: bool = False,
        format: str = "fasta",
    ) -> int:
        """Write FASTA, GFF3 and BED files of every genome, and return how many replicates were written.

        The alignments of the genes and the whole-genome alignment are written too. That has the extant tips
        or, if the run had `ancestral=True`, all nodes.

        Args:
            directory: The folder to write in. It is made if need be.
            replicates: A count or a range of replicate ids. By default all.
            folders: Whether each replicate gets a folder of its own for all its files.
            overwrite: Whether to replace an earlier export in that folder.
            format: It must be "fasta".
        """
        if format != "fasta":
            raise ValueError(
                f"the DNA of nucleotide genomes is written as 'fasta', and not as {format!r:.40}"
            )
        trees = self.given_trees
        files = self.n_families.clip(0) + 3 * trees.node_estimates[trees.rows_with(self.tree_ids)] + 4
        return export_text(
            self, FILES, self._files_of, directory, replicates, folders, overwrite, files, ahead=False
        )

    def __repr__(self) -> str:
        rows: dict[str, ColumnReader] = {name: itemgetter(name) for name in ("families", "root_blocks")}
        names = [*rows, "bases", "n_extant"]
        rows["bases a tip"] = lambda columns: columns["bases"] / columns["n_extant"].clip(1)
        return describe(self, "sequence run", names, rows, {}) + notes_text(self.layout)
