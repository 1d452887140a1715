"""The job of the process of `indels`, with a row for each partition of each family, and its history.

This is written for NumPy and for JAX alike, as `columns.operations` describes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from zombi_jax.columns.operations import compressed
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.job import Job, id_array, padded_table
from zombi_jax.inputs.checks import side_by_side
from zombi_jax.inputs.traced import in_jax, namespace
from zombi_jax.rates.extents import Extent
from zombi_jax.sequences.indels import IndelParams, IndelProcess, ThinnedIndels
from zombi_jax.sequences.phylograms import Phylograms
from zombi_jax.trees.branch_process import Address
from zombi_jax.trees.nodes import Nodes, is_sample
from zombi_jax.trees.traversal import Traversal, clade_counts, complete_traversal

MOST_STEPS = 2**29  # of one row; its columns nearly always reach their limit long before
_LEAST_ENTRIES = 2**18  # of a table; that is enough for a whole chunk of most runs


@dataclass(frozen=True)
class Clades:
    """The trees of a chunk, and what is known of the clade of each node.

    Attributes:
        ancestral: Whether all branches are crossed. Otherwise only those are that lead to an extant tip.
    """

    nodes: Nodes
    ancestral: bool

    @cached_property
    def _traversal(self) -> Traversal:
        return complete_traversal(self.nodes)

    @cached_property
    def tips(self) -> Int[np.ndarray, " node"]:
        """The number of extant tips in each clade."""
        return clade_counts(is_sample(self.nodes.fate), self._traversal)

    @cached_property
    def kept(self) -> Int[np.ndarray, " node"]:
        """The number of nodes in each clade whose sequences the result keeps."""
        return clade_counts(self.nodes.fate >= 0, self._traversal) if self.ancestral else self.tips

    @property
    def kept_by_tree(self) -> Int[np.ndarray, " tree"]:
        """The same for each whole tree."""
        return np.pad(self.kept, (0, 1))[self.nodes.offsets[:-1]] * (self.nodes.table.counts > 0)

    def branches(self) -> Table:
        """For each tree, the ids of the `node` and of the `parent` of the branches to cross, in preorder."""
        nodes, moves = self.nodes, self._traversal
        entries = compressed(moves >> 1, (moves & 1 == 0) & (self.kept[moves >> 1] > 0), 0)
        parents = nodes.table.xp.where(nodes.parent < 0, -1, nodes.id[nodes.parent])
        return Table(
            offsets_of(self.kept > 0)[nodes.offsets], {"node": nodes.id[entries], "parent": parents[entries]}
        )


class History(NamedTuple):
    """The indels of some families.

    Attributes:
        founding, columns: The length of each founding sequence, and the number of all columns.
        log: A row for each partition of each family in turn, with the records of `IndelProcess`.
    """

    founding: Int[np.ndarray, "family partition"]
    columns: Int[np.ndarray, "family partition"]
    log: Table


@dataclass(frozen=True)
class Indels:
    """The parameters of indels, each with a row for each replicate of a chunk or one row for all.

    Attributes:
        rates, extents: Those of insertions and of deletions.
        factors: The relative rate of each partition.
        max_columns: The limit on the columns of one partition of one family.
        keeps_scores: Whether those of the two rates are wanted.
    """

    rates: tuple[Float[np.ndarray, " replicate"], ...]
    extents: tuple[Extent, ...]
    factors: Sequence[Float[np.ndarray, " replicate"]]
    max_columns: int
    keeps_scores: bool

    def _channels(self) -> tuple[list[np.ndarray], list[np.ndarray], Float[np.ndarray, " extent"]]:
        """By channel, the `rates` and the `laws` of `IndelParams` in each replicate, and then its `tails`."""
        (inserted, _), (deleted, mean) = (each.tails(self.max_columns + 1) for each in self.extents)
        # The windows that overhang the start and cover `j` sites have the rate of those longer than `j`.
        overhang, is_inner = mean - 1, np.arange(1, deleted.shape[1] + 1) < deleted.shape[1] - 1
        covered = (1 - deleted.cumsum(axis=1) / (overhang + (overhang == 0))) * is_inner
        tables = inserted, deleted, covered
        starts = offsets_of(np.array([each.size for each in tables]))
        laws = [start + np.arange(len(x)) * x.shape[1] for start, x in zip(starts, tables, strict=False)]
        tails = namespace(*tables).concatenate([each.ravel() for each in tables])
        return [*self.rates, self.rates[1] * overhang[:, 0]], laws, tails

    def job(
        self,
        trees: Phylograms,
        clades: Clades,
        sites: Sequence[Int[np.ndarray, " replicate"]],
        wanted: Bool[AnyArray, " replicate"],
        address: Address,
    ) -> Job:
        """The job for the `wanted` replicates of a chunk, given the founding length of each partition."""
        families, branches, xp = trees.families, clades.branches(), trees.families.xp
        tree, shape = families["tree"], (families.size, len(sites))

        def of_families(values: np.ndarray) -> np.ndarray:
            return families.spread(xp.broadcast_to(values, wanted.shape))

        def rows(values: np.ndarray, dtype: type = np.int32) -> np.ndarray:
            """A column of the job, from values by family and perhaps by partition."""
            return (
                xp.broadcast_to(values if values.ndim > 1 else values[:, None], shape).astype(dtype).ravel()
            )

        counts = families.masked(branches.counts[tree] * of_families(wanted), 0)
        is_run, (rates, laws, tails) = counts[:, None] > 0, self._channels()
        founding, factors = (side_by_side(list(map(of_families, x)), 1) for x in (sites, self.factors))
        tables = branches["node"], branches["parent"], trees.lengths["length"], tails
        # The tables are padded alike, so that few combinations of lengths are compiled.
        nodes, parents, lengths, tails = (
            padded_table(x, max(_LEAST_ENTRIES, *map(len, tables))) for x in tables
        )
        params = IndelParams(
            rows(families.places),
            rows(np.arange(shape[1])[None]),
            rows(branches.offsets[tree]),
            rows(branches.offsets[tree] + counts),
            rows(offsets_of(trees.nodes.table.counts[tree])[:-1]),
            rows(founding * is_run),
            np.array([self.max_columns], np.int32),
            tuple(rows(xp.where(is_run, of_families(x)[:, None] * factors, 0), float) for x in rates),
            tuple(rows(of_families(x)) for x in laws),
            *(nodes, parents, lengths, tails),
            trees.course and trees.course.at(rows(families.rows)),
        )
        ids, process = id_array(address.ids), ThinnedIndels() if trees.course else IndelProcess()
        job = Job(process, params, *address[:2], rows(of_families(ids), ids.dtype.type), MOST_STEPS)
        job = replace(job, keeps_scores=self.keeps_scores)
        if in_jax(tree):
            return replace(job, capacity=self.max_columns + 1)
        return replace(job, capacity=address.capacity, least_size=int(params.founding.max(initial=0)) + 1)
