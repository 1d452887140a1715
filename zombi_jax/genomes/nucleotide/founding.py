"""The genomes at time 0, as tables of blocks and as the cells that the process starts from."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.genomes.nucleotide.cuts import FLAG_BITS, GENIC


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


class Founding(NamedTuple):
    """Some founding genomes, as tables with a row for each.

    Attributes:
        chromosomes: The `length` of each chromosome, and whether it is `circular`.
        blocks: The `source` and the `start` of each gene and spacer, in order.
        cells: The `cell` of each chromosome, and then of each block.
        genes: The number of genes of each genome.
    """

    chromosomes: Table
    blocks: Table
    cells: Table
    genes: Int[np.ndarray, " genome"]


def founding_of(chromosomes: Table, genes: Table) -> Founding:
    """The genomes with these `chromosomes`. `genes` has a row for each, with their `start` and `end`."""
    every = Table.of(2 * genes.counts + 1, {})
    ends, spacers = (
        every.spread(chromosomes["length"].astype(np.int64)),
        2 * np.arange(genes.size) + genes.rows,
    )
    ends[spacers], ends[spacers + 1] = genes["start"], genes["end"]
    starts = np.where(every.places > 0, np.roll(ends, 1), 0)
    columns = {
        "source": every.spread(chromosomes.places),
        "start": starts,
        "high": (ends - starts) << FLAG_BITS | every.places % 2 * GENIC,
    }
    own = Table(every.offsets, columns).only(ends > starts)
    blocks = Table(own.offsets[chromosomes.offsets], own.columns)

    cells = np.empty(chromosomes.size + blocks.size, np.int64)
    headers = own.counts << 32 | chromosomes.places << 1 | chromosomes["circular"]
    cells[np.arange(chromosomes.size) + chromosomes.spread(blocks.offsets[:-1])] = headers
    cells[np.arange(blocks.size) + blocks.spread(chromosomes.offsets[1:])] = (
        blocks["high"] << 32 | blocks.places << 1
    )
    table = Table(offsets_of(chromosomes.counts + blocks.counts), {"cell": cells})
    return Founding(chromosomes, blocks, table, np.diff(genes.offsets[chromosomes.offsets]))
