"""The genome at time 0: its chromosomes, and the genes on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from zombi_jax.columns.ragged import Table

_ARRAYS = "lengths", "circular", "chromosome", "start", "end", "strand"


@dataclass(frozen=True, eq=False)
class FoundingGenome:
    """Chromosomes and their genes. All that is no gene is spacer.

    Genes are in order of chromosome and start, and that order gives their family ids. They do not overlap,
    and none runs across the origin of a ring.

    Attributes:
        lengths, circular: The number of bases of each chromosome, and whether it is a ring.
        chromosome: The index of each gene's chromosome.
        start, end: Its first base, counted from 0, and one past its last.
        strand: The strand that it is read from, 1 or -1.
        chromosome_names, gene_names: Their names, or None if they have only numbers.
        dna: The bases of each chromosome, or None if they are to be drawn.
    """

    lengths: Int[np.ndarray, " chromosome"]
    circular: Bool[np.ndarray, " chromosome"]
    chromosome: Int[np.ndarray, " gene"]
    start: Int[np.ndarray, " gene"]
    end: Int[np.ndarray, " gene"]
    strand: Int[np.ndarray, " gene"]
    chromosome_names: tuple[str, ...] | None = None
    gene_names: tuple[str, ...] | None = None
    dna: tuple[str, ...] | None = None

    def as_layout(self) -> dict[str, Any]:
        """Its fields as JSON, for the layout of a result."""
        return {
            name: x.tolist() if name in _ARRAYS else None if x is None else list(x)
            for name, x in vars(self).items()
        }

    @staticmethod
    def of_layout(fields: dict[str, Any]) -> "FoundingGenome":
        """The genome that `as_layout` has described."""
        arrays: dict[str, Any] = {x: np.array(fields[x], bool if x == "circular" else int) for x in _ARRAYS}
        return FoundingGenome(**{name: x and tuple(x) for name, x in fields.items()} | arrays)

    def blocks(self) -> Table:
        """Its `founding_blocks`."""
        counts = np.bincount(self.chromosome, minlength=len(self.lengths))
        return founding_blocks(self.lengths, Table.of(counts, {"start": self.start, "end": self.end}))


def even_genes(
    lengths: Int[np.ndarray, " chromosome"],
    genes: Int[np.ndarray, " chromosome"],
    gene_length: Int[np.ndarray, " chromosome"],
) -> Table:
    """The `start` and `end` of genes that each follow an equal spacer, with a row for each chromosome.

    If the bases do not divide evenly, the first spacers have one more.
    """
    table = Table.of(genes, {})
    period, extra = np.divmod(lengths, genes.clip(1))
    end = (table.places + 1) * table.spread(period) + np.minimum(table.places + 1, table.spread(extra))
    return Table(table.offsets, {"start": end - table.spread(gene_length), "end": end})


def founding_blocks(lengths: Int[np.ndarray, " chromosome"], genes: Table) -> Table:
    """The `length` of each gene and spacer in turn, and whether it `is_gene`, with a row for each chromosome.

    Args:
        lengths: The number of bases of each chromosome.
        genes: The `start` and `end` of the genes, with a row for each chromosome.
    """
    blocks = Table.of(2 * genes.counts + 1, {})
    ends, spacers = blocks.spread(lengths), 2 * np.arange(genes.size) + genes.rows
    ends[spacers], ends[spacers + 1] = genes["start"], genes["end"]
    sizes = ends - np.where(blocks.places > 0, np.roll(ends, 1), 0)
    return Table(blocks.offsets, {"length": sizes, "is_gene": blocks.places % 2 == 1}).only(sizes > 0)
