"""Joins neighbouring root blocks that have the same history, so that their tree is built once.

Such a run of root blocks is a *stretch*. Only duplications, transfers and losses set stretches apart, so
their number does not grow with that of the genes.
"""

import numpy as np
from jaxtyping import Bool, Int

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.genomes import log
from zombi_jax.genomes.forest import GeneForest
from zombi_jax.genomes.nucleotide.ancestry import Ancestry


def _repeats(records: Table) -> Bool[np.ndarray, " row"]:
    """Which rows of a table have the same entries as the row before them."""
    before = np.arange(records.size) - records.spread(records.counts)
    differs = np.logical_or.reduce([x != x[before] for x in records.columns.values()])
    is_as_long = np.diff(records.counts, prepend=-1) == 0
    return is_as_long & (np.diff(offsets_of(differs)[records.offsets]) == 0)


class Stretches:
    """The stretches of some replicates. Indices run on from one replicate to the next.

    Args:
        ancestry: The root blocks of those replicates.
        genes_apart: Whether each gene is a stretch of its own.

    Attributes:
        of_block: The stretch of each root block.
        firsts: The first root block of each stretch.
        as_families: The replicates as a part of gene families, in which family `i` is stretch `i`.
        lines: For each gene lineage of `Ancestry.as_families`, the id that it has in `as_families`.
    """

    def __init__(self, ancestry: Ancestry, genes_apart: bool = False) -> None:
        roots, part = ancestry.root_blocks, ancestry.as_families
        genes = part.tables[log.GENES]
        block, begins = genes.spread(roots.offsets[:-1]) + genes["family"], ~log.is_loss(genes["kind"])
        line = genes.spread(offsets_of(begins)[genes.offsets[:-1]]) + genes["line"]

        # A gene lineage is told from the others of its root block by its rank among them.
        owners = block[begins]
        by_block = Table.of(
            np.bincount(owners, minlength=roots.size), {"line": np.argsort(owners, kind="stable")}
        )
        ranks = np.empty(len(owners), np.int64)
        ranks[by_block["line"]] = by_block.places
        order = np.argsort(block, kind="stable")
        history = {name: genes[name] for name in ("time", "kind", "lineage", "target")} | {
            "rank": ranks[line]
        }
        records = Table.of(
            np.bincount(block, minlength=roots.size), {k: x[order] for k, x in history.items()}
        )

        is_first = ~_repeats(records) | (roots["start"] == 0)
        if genes_apart:
            is_first |= (roots["family"] >= 0) | np.roll(roots["family"] >= 0, 1)
        before = offsets_of(is_first)
        self.of_block: Int[np.ndarray, " block"] = before[1:] - 1
        self.firsts: Int[np.ndarray, " stretch"] = np.flatnonzero(is_first)

        kept, offsets = is_first[block], before[roots.offsets]
        begun = offsets_of(kept & begins)
        ids = (begun[:-1] - genes.spread(begun[genes.offsets[:-1]]))[begins]
        self.lines = ids[by_block["line"][by_block.offsets[self.firsts[self.of_block[owners]]] + ranks]]
        own = {"line": self.lines[line], "family": self.of_block[block] - genes.spread(offsets[:-1])}
        shared = Table(genes.offsets, genes.columns | {k: x.astype(np.int32) for k, x in own.items()})
        families = np.where(part.columns["status"] == 0, np.diff(offsets), -1)
        self.as_families = Part(part.columns | {"families": families}, {log.GENES: shared.only(kept)})


def copies_of(forest: GeneForest) -> Table:
    """What is needed of the trees of stretches to find a genome in them, with a row for each tree.

    The columns are the `line` of each copy, and the `lineage` at whose end it is, which is -1 if none.
    """
    lineage = np.where(forest.is_final, forest.lineage, -1)
    return Table(forest.offsets, {"line": forest.line.astype(np.int32), "lineage": lineage.astype(np.int32)})
