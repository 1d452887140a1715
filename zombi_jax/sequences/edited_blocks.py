"""Gives the blocks of `blocks` their edits: a founding sequence that is given, or a true alignment."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int

from zombi_jax.columns.operations import compressed
from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.job import padded_table
from zombi_jax.inputs.traced import namespace
from zombi_jax.sequences.blocks import BlockJob, EditsOf
from zombi_jax.sequences.draws import BLOCK
from zombi_jax.sequences.edits import Edited, Edits, letter_origins
from zombi_jax.sequences.true_alignment import TrueAlignment
from zombi_jax.trees.nodes import is_sample

_LEAST_ENTRIES = (
    2**22
)  # of a table of edits on a CPU, where padding costs nothing and each length is compiled


def with_edits(blocks: BlockJob, edits: Edits) -> BlockJob:
    """The same blocks with edits, which have a number for each."""
    own = (x if x is None else x.astype(np.int32) for x in edits[2:])
    numbers = blocks.job.numbers._replace(edits=Edits._make([*edits[:2], *own]))
    return blocks._replace(job=replace(blocks.job, form=Edited(**vars(blocks.job.form)), numbers=numbers))


def _root_origins(root: Int[np.ndarray, " site"]) -> Int[np.ndarray, " padded"]:
    return namespace(root).pad(letter_origins(root), (0, BLOCK))


def with_root(root: Int[np.ndarray, " site"], blocks: BlockJob) -> BlockJob:
    """The same blocks, founded with some states, which are those of all partitions in turn."""
    return with_edits(blocks, Edits(padded_table(_root_origins(root)), None, blocks.starts))


class IndelBlocks(NamedTuple):
    """The edits of a true alignment, in tables that all its blocks share.

    Attributes:
        width: The number of slots that the buffer of its sequences must have for each.
    """

    alignment: TrueAlignment
    edits: Edits
    width: int

    @staticmethod
    def of(alignment: TrueAlignment, root: Int[np.ndarray, " site"] | None, is_gpu: bool) -> "IndelBlocks":
        """Make those of an alignment, whose founding sequence may be given."""
        edits = alignment.edits(root, 0 if is_gpu else _LEAST_ENTRIES)
        # If the slots have to be rearranged, a last one that stays empty gives the padding.
        widths = alignment.counts if alignment.is_in_order else alignment.slots.sum(axis=1) + 1
        return IndelBlocks(alignment, edits, int(widths.max(initial=1)))

    def __call__(self, blocks: BlockJob) -> BlockJob:
        """The same blocks with their edits, and with their places among the slots."""
        numbers = blocks.job.numbers
        rows = blocks.families, numbers.partition
        starts = self.alignment.starts[rows] + numbers.number * numbers.sites
        job = with_edits(blocks, self.edits.of_blocks(rows, numbers.number, numbers.sites)).job
        # Blocks of one size are copied to the buffer together.
        order = np.argsort(sizes := np.minimum(numbers.sites, self.width - starts), kind="stable")
        return BlockJob(job[order], blocks.families[order], starts[order], sizes[order])


def _of_root(origins: np.ndarray, start: int, number: AnyArray, size: int) -> Edits:
    return Edits(origins, None, start + number * size)


def traced_root_edits(root: Int[np.ndarray, " site"], sites: Sequence[int]) -> list[EditsOf]:
    """For each partition of a replicate in JAX, what gives its blocks the states of a root."""
    return [partial(_of_root, _root_origins(root), sum(sites[:index])) for index in range(len(sites))]


def traced_indel_edits(alignment: TrueAlignment, root: Int[np.ndarray, " site"] | None) -> list[EditsOf]:
    """For each partition of a replicate in JAX, what gives its blocks their edits."""
    edits, (families, partitions) = alignment.edits(root), alignment.sizes.shape
    assert edits.flips is not None
    edits = edits._replace(origins=edits.origins[0], flips=edits.flips[0])
    return [partial(edits.of_blocks, (slice(None) if families > 1 else 0, x)) for x in range(partitions)]


def traced_columns(alignment: TrueAlignment, slots: Int[Array, "tip slot"]) -> Int[Array, "tip column"]:
    """The alignments of a replicate in JAX, from the slots of its sequences."""
    if alignment.is_in_order:
        return slots[:, : alignment.capacity]
    nodes, sources, columns = alignment.clades.nodes, alignment.sources(), jnp.arange(alignment.capacity)
    family = jnp.resize(compressed(nodes.tree, is_sample(nodes.fate), 0), slots.shape[:1])
    own = sources["slot"][sources.offsets[:-1, None] + columns]
    states = jnp.take_along_axis(slots, own[family if len(own) > 1 else slice(None)], axis=1, mode="clip")
    return jnp.where(columns < sources.counts[family, None], states, -1)
