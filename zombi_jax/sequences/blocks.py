"""Cuts the alignments of a chunk into blocks of sites, and gathers the tables that a driver reads."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.job import id_array
from zombi_jax.engine.random import Stream, open_streams
from zombi_jax.sequences.buffer import AlignmentBuffer, BufferPlaces
from zombi_jax.sequences.draws import BLOCK, FIRST_LEAP, AlphabetConfig, DrawTables
from zombi_jax.sequences.partitions import PartitionArrays, joined
from zombi_jax.sequences.phylograms import Phylograms
from zombi_jax.sequences.traversal import route_of
from zombi_jax.trees.branch_process import Address

_OPENED = 2**10  # streams at a time
_JOINED_CELLS = 2**19  # of the matrices of partitions that are drawn together
_JOINED_BLOCKS = 2**16  # each takes some 500 bytes on its way, however few its sites


class Blocks(NamedTuple):
    """A table with a row for each block.

    Attributes:
        replicate, family, partition, number: What its stream comes from. `number` counts within a partition.
        model, mixture, sites: As in a `Block`.
        first, stop: Its visits.
        root: Where the lengths of its tree begin.
    """

    replicate: Stream
    family: Any
    partition: Any
    number: Any
    model: Any
    mixture: Any
    sites: Any
    first: Any
    stop: Any
    root: Any
    places: BufferPlaces


class BlockTables(NamedTuple):
    """What a driver draws. `traversal` has the columns of routes, and `lengths` are in substitutions."""

    blocks: Any
    traversal: dict[str, Any]
    lengths: Any
    draw_tables: DrawTables
    ancestral: Any


def _streams(address: Address) -> np.ndarray:
    ids = id_array(address.ids).astype(np.uint64)
    keys = np.uint64(address.seed), np.uint64(address.level)
    with on_host():
        pieces = np.append(ids, np.zeros(-len(ids) % _OPENED, np.uint64)).reshape(-1, _OPENED)
        return np.concatenate([open_streams(*keys, piece) for piece in pieces], axis=1)


def _groups(partitions: Sequence[PartitionArrays], depth: int, families: int) -> Iterator[list[int]]:
    """The partitions that share their tables: some that have equally many classes."""
    classes = [each.weights.shape[1] for each in partitions]
    cells = (FIRST_LEAP + depth) * max(each.steps.size for each in partitions)
    most = max(1, min(_JOINED_CELLS // cells, _JOINED_BLOCKS // families))
    for _, alike in groupby(np.argsort(classes, kind="stable").tolist(), classes.__getitem__):
        members = list(alike)
        yield from (members[start : start + most] for start in range(0, len(members), most))


def _cuts(sites: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """From sites by replicate and partition, the blocks of families in these rows, narrow ones first.

    Each has the index of its family, its partition, its number and its sites.
    """
    cuts = Table.of(-(-sites[rows].ravel() // BLOCK), {})
    (family, partition), number = np.divmod(cuts.rows, sites.shape[1]), cuts.places
    widths = np.minimum(sites[rows[family], partition] - number * BLOCK, BLOCK)
    order = np.argsort(widths.astype(np.int16), kind="stable")
    return family[order], partition[order], number[order], widths[order]


def block_tables_of(
    trees: Phylograms,
    partitions: Sequence[PartitionArrays],
    wanted: np.ndarray,
    depth: int,
    address: Address,
    buffer: AlignmentBuffer,
) -> Iterator[tuple[AlphabetConfig, BlockTables]]:
    """What fills the sheet for the `wanted` replicates, with `depth` leaps."""
    traversals, streams, families = route_of(trees.nodes, buffer.ancestral), _streams(address), trees.families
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
