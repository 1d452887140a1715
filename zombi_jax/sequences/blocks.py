"""Cuts the alignments of a chunk into blocks of sites, and gathers the tables from which those are drawn.

A *block* is up to `draws.BLOCK` neighbouring sites of one partition of one family. Blocks are independent of
each other, so they are the unit of work of both loops in `process`.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, PyTree, Shaped

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.job import id_array
from zombi_jax.engine.random import Stream, open_streams
from zombi_jax.sequences.buffer import AlignmentBuffer, BufferPlaces
from zombi_jax.sequences.draws import BLOCK, FIRST_LEAP, AlphabetConfig, DrawTables
from zombi_jax.sequences.partitions import PartitionArrays, joined
from zombi_jax.sequences.phylograms import Phylograms
from zombi_jax.sequences.traversal import traversals_of
from zombi_jax.trees.branch_process import Address

_OPENED = 2**10  # streams are opened so many at a time, so that one compiled program serves all chunks
# Limits on the partitions that are drawn together: the cells of their matrices, and their blocks.
_JOINED_CELLS = 2**19
_JOINED_BLOCKS = 2**16  # a block takes some 500 bytes of tables, however few its sites


class Blocks(NamedTuple):
    """A table with a row for each block, or one row of it.

    Attributes:
        replicate: The random stream of the block's replicate.
        family, partition, number: With that, they select its own stream. `number` counts within a partition.
        model, mixture, sites: As in `draws.Block`.
        first, stop: The first step of its tree's traversal, and one past the last.
        root: Where the branch lengths of its tree begin.
        places: Where its sequences go in the `AlignmentBuffer`.
    """

    replicate: Stream
    family: Int[AnyArray, "*block"]
    partition: Int[AnyArray, "*block"]
    number: Int[AnyArray, "*block"]
    model: Int[AnyArray, "*block"]
    mixture: Int[AnyArray, "*block"]
    sites: Int[AnyArray, "*block"]
    first: Int[AnyArray, "*block"]
    stop: Int[AnyArray, "*block"]
    root: Int[AnyArray, "*block"]
    places: BufferPlaces


class BlockTables(NamedTuple):
    """All that a loop needs to draw some blocks.

    Attributes:
        blocks: The `Blocks`. `process.padded` packs them into one flat array for compiled code.
        traversal: The columns of `traversals_of`, for all the trees.
        lengths: The length of each branch of each family, in expected substitutions per site.
        draw_tables: The transition probabilities and the rate classes.
        ancestral: Whether the sequences of all nodes are kept.
    """

    blocks: PyTree
    traversal: dict[str, Shaped[AnyArray, " step"]]
    lengths: Float[AnyArray, " branch"]
    draw_tables: DrawTables
    ancestral: Bool[AnyArray, ""]


def _streams(address: Address) -> np.ndarray:
    """The random stream of each replicate, as a column of its words."""
    ids = id_array(address.ids).astype(np.uint64)
    keys = np.uint64(address.seed), np.uint64(address.level)
    with on_host():
        pieces = np.append(ids, np.zeros(-len(ids) % _OPENED, np.uint64)).reshape(-1, _OPENED)
        return np.concatenate([open_streams(*keys, piece) for piece in pieces], axis=1)


def _groups(partitions: Sequence[PartitionArrays], depth: int, families: int) -> Iterator[list[int]]:
    """The indices of partitions that can be drawn together, which have equally many rate classes."""
    classes = [each.weights.shape[1] for each in partitions]
    cells = (FIRST_LEAP + depth) * max(each.steps.size for each in partitions)
    most = max(1, min(_JOINED_CELLS // cells, _JOINED_BLOCKS // families))
    for _, alike in groupby(np.argsort(classes, kind="stable").tolist(), classes.__getitem__):
        members = list(alike)
        yield from (members[start : start + most] for start in range(0, len(members), most))


def _cuts(
    sites: Int[np.ndarray, "replicate partition"], rows: Int[np.ndarray, " family"]
) -> tuple[np.ndarray, ...]:
    """Cut families into blocks, the narrow ones first. `rows` has the row of each family's replicate.

    Gives, for each block, the index of its family, its partition, its number in that, and its number of
    sites.
    """
    cuts = Table.of(-(-sites[rows].ravel() // BLOCK), {})
    (family, partition), number = np.divmod(cuts.rows, sites.shape[1]), cuts.places
    widths = np.minimum(sites[rows[family], partition] - number * BLOCK, BLOCK)
    order = np.argsort(widths.astype(np.int16), kind="stable")
    return family[order], partition[order], number[order], widths[order]


def block_tables_of(
    trees: Phylograms,
    partitions: Sequence[PartitionArrays],
    wanted: Bool[np.ndarray, " replicate"],
    depth: int,
    address: Address,
    buffer: AlignmentBuffer,
) -> Iterator[tuple[AlphabetConfig, BlockTables]]:
    """The tables that fill `buffer`, one for each group of partitions, with the structure to compile for it.

    Only the replicates in the mask `wanted` get blocks. `depth` is the number of leaps that the branches
    need.
    """
    traversals, streams, families = (
        traversals_of(trees.nodes, buffer.ancestral),
        _streams(address),
        trees.families,
    )
    sites = np.stack([np.int32(each.sites) * wanted for each in partitions], axis=1)
    starts = sites.cumsum(axis=1, dtype=np.int32) - sites
    roots = offsets_of(np.diff(trees.nodes.offsets)[families["tree"]])
    drawn = np.flatnonzero(traversals.counts[families["tree"]])
    for group in _groups(partitions, depth, max(len(drawn), len(wanted))):
        index, member, number, widths = _cuts(sites[:, group], families.rows[drawn])
        if not len(index):
            continue
        whole, models, mixtures = joined([partitions[x] for x in group], len(wanted))
        family, partition = drawn[index], np.array(group)[member]
        row, tree = families.rows[family], families["tree"][family]
        blocks = Blocks(
            Stream(*streams[:, row]),
            family - families.offsets[row],
            partition,
            number,
            models[row, member],
            mixtures[row, member],
            widths,
            traversals.offsets[tree],
            traversals.offsets[tree + 1],
            roots[family],
            buffer.places(family, starts[row, partition] + number * BLOCK),
        )
        draw_tables, ancestral = whole.draw_tables(depth), np.bool_(buffer.ancestral)
        yield (
            whole.config,
            BlockTables(blocks, traversals.columns, trees.lengths["length"], draw_tables, ancestral),
        )
