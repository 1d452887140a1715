"""Cuts alignments into blocks of sites, and makes each block a walk of the closed form in `process`.

A *block* is fewer than `draws.BLOCK` neighbouring sites of one partition of one family. Blocks are
independent of each other. `block_jobs` serves the ordinary call, and `traced_tips` a caller's program.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int

from zombi_jax.columns.operations import indices_of
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.closed_form import Segments, Walk, run_embedded
from zombi_jax.engine.closed_job import ClosedJob
from zombi_jax.engine.job import Cancelled, id_array, padded_table
from zombi_jax.engine.plan import Plan
from zombi_jax.sequences.counted import Counted, CountedBlocks
from zombi_jax.sequences.draws import BLOCK, POWERS
from zombi_jax.sequences.edits import Edited, Edits
from zombi_jax.sequences.model_arrays import PartitionArrays, fastest_of, joined
from zombi_jax.sequences.phylograms import Phylograms
from zombi_jax.sequences.process import Block, Branch, Evolving
from zombi_jax.sequences.regimes import REGIME
from zombi_jax.sequences.traversal import traversals_of
from zombi_jax.trees.branch_process import Address
from zombi_jax.trees.closed_forms import stream_at
from zombi_jax.trees.nodes import Nodes, is_sample
from zombi_jax.trees.traversal import complete_traversal, leads_to

# Limits on the partitions that are drawn together on a CPU: the cells of their matrices, and their blocks.
_JOINED_CELLS = 2**19
_JOINED_BLOCKS = 2**16  # a block takes some 200 bytes of tables, however few its sites
_CPU_WIDTHS = np.array([128, 384, BLOCK])  # to which blocks are padded; each is compiled separately


class BlockJob(NamedTuple):
    """A job with a walk for each of some blocks. Its records are their tips, and then any ancestors.

    Attributes:
        families: The index of each block's family among those of the chunk.
        starts, sizes: The first site of each block in its alignment, and how many of its sites go there.
    """

    job: ClosedJob
    families: Int[np.ndarray, " block"]
    starts: Int[np.ndarray, " block"]
    sizes: Int[np.ndarray, " block"]

    def with_counts(
        self,
        trees: Phylograms,
        partitions: Sequence[PartitionArrays],
        address: Address,
        plan: Plan,
        cancelled: Cancelled,
    ) -> "BlockJob":
        """The same blocks. If the trees have a `course`, the steps on each branch are counted for them."""
        if trees.course is None:
            return self
        block, rows, speeds = self.job.numbers, trees.families.rows[self.families], fastest_of(partitions)
        stop = block.root + trees.nodes.table.counts[trees.families["tree"][self.families]]
        speed = speeds[rows % len(speeds), block.partition]
        own = CountedBlocks._make([rows, *block[:3], block.sites, block.root, stop, speed])
        counted = own.counted(plan.run_whole(own.job(trees.course, address), cancelled)[1])
        return self._replace(job=replace(self.job, numbers=block._replace(counted=counted)))


class Slots(NamedTuple):
    """What replaces the partitions' lengths under indels: so many `sites`, in blocks of a `size`."""

    sites: Int[np.ndarray, "family partition"]
    size: Int[np.ndarray, "family partition"]


EditsOf = Callable[[AnyArray, int], Edits]  # the edits of a block, from its number and the size of the blocks


def _block_sizes(
    sites: Int[np.ndarray, "..."], most: Int[np.ndarray, "..."] | int
) -> tuple[Int[np.ndarray, "..."], Int[np.ndarray, "..."]]:
    """The number of blocks in partitions of these lengths, and their size. The last may be smaller."""
    blocks = -(-sites // most)
    return blocks, -(-sites // np.maximum(blocks, 1))


def _widths(sizes: Int[np.ndarray, " block"], is_gpu: bool) -> Int[np.ndarray, " block"]:
    """The width to which each block is padded. A GPU works on the padding too, so there it fits closely."""
    if not is_gpu:
        return _CPU_WIDTHS[np.searchsorted(_CPU_WIDTHS, sizes)]
    significant = 4 if sizes.max() - sizes.min() < sizes.max() / 8 else 1
    unit = 1 << np.maximum(np.frexp(sizes - 1)[1] - significant, 0)
    return -(-sizes // unit) * unit


def _groups(partitions: Sequence[PartitionArrays], leaps: int, families: int) -> Iterator[list[int]]:
    """The indices of partitions that can be drawn together, which have arrays of the same shapes."""
    shapes = [(each.weights.shape[1], *each.steps.shape[1:3]) for each in partitions]
    cells = (POWERS + leaps) * max(each.steps.size for each in partitions)
    most = max(1, min(_JOINED_CELLS // cells, _JOINED_BLOCKS // families))
    for _, alike in groupby(sorted(range(len(shapes)), key=shapes.__getitem__), shapes.__getitem__):
        members = list(alike)
        yield from (members[start : start + most] for start in range(0, len(members), most))


def _cuts(
    sites: Int[np.ndarray, "family partition"], most: np.ndarray | int = BLOCK - 1
) -> tuple[np.ndarray, ...]:
    """For each block: its family's index, its partition, its number in that, its first site and its size."""
    blocks, sizes = (x.ravel() for x in _block_sizes(sites, most))
    cuts = Table.of(blocks, {})
    start, (family, partition) = cuts.places * cuts.spread(sizes), np.divmod(cuts.rows, sites.shape[1])
    return (
        family,
        partition,
        cuts.places,
        start,
        np.minimum(cuts.spread(sites.ravel()) - start, cuts.spread(sizes)),
    )


def record_slots(nodes: Nodes) -> Int[np.ndarray, " node"]:
    """The place of each node among the records of a walk that keeps all: first the tips, then the rest."""
    is_tip, table = is_sample(nodes.fate), nodes.table
    before = offsets_of(is_tip)
    firsts, stops = before[nodes.offsets[:-1]], before[nodes.offsets[1:]]
    return np.where(is_tip, before[:-1] - table.spread(firsts), nodes.id - before[:-1] + table.spread(stops))


def _segments(nodes: Nodes, ancestral: bool) -> tuple[Table, Segments]:
    """The branches that blocks cross, with a row for each tree, and the same as segments.

    What is not to be kept goes to the stack, which is scratch. If all is kept, the order of the nodes serves.
    """
    if ancestral:
        steps = Table(nodes.offsets, {"node": nodes.id.astype(np.int32)})
        target = record_slots(nodes).astype(np.int32)
        source = target[nodes.parent]
    else:
        steps = traversals_of(nodes)
        source, target = -1 - steps["source"], np.where(steps["is_tip"], steps["rank"], -1 - steps["target"])
    return steps, Segments(np.where(steps["node"] == 0, target, source), target, Branch(steps["node"]))


def _shared(least: int, values: np.ndarray) -> np.ndarray:
    """A table or a number in the form that all walks of a job share."""
    return padded_table(values, least) if values.ndim else values[None]


def block_jobs(
    trees: Phylograms,
    tips: Int[np.ndarray, " tree"],
    partitions: Sequence[PartitionArrays],
    wanted: Bool[np.ndarray, " replicate"],
    leaps: int,
    address: Address,
    ancestral: bool,
    is_gpu: bool,
    slots: Slots | None = None,
) -> Iterator[BlockJob]:
    """The jobs that draw the alignments of a chunk.

    Args:
        tips: The number of extant tips in each of the distinct trees.
        wanted: The replicates that get blocks.
        leaps: How many of them the longest branch needs.
        ancestral: Whether the sequences of all nodes are kept.
    """
    families, nodes = trees.families, np.diff(trees.nodes.offsets)
    steps, segments = _segments(trees.nodes, ancestral)
    sites = np.stack([np.int32(each.sites) * wanted for each in partitions], axis=1)
    starts, roots = sites.cumsum(axis=1, dtype=np.int32) - sites, offsets_of(nodes[families["tree"]])
    drawn, lengths = np.flatnonzero(steps.counts[families["tree"]]), trees.lengths["length"]
    # Tables are padded alike where that costs nothing, so that few combinations of lengths are compiled.
    least = 0 if is_gpu else len(lengths)
    tabled = segments, lengths, trees.lengths.columns.get(REGIME)
    segments, lengths, regimes = jax.tree.map(lambda column: padded_table(column, least), tabled)
    for group in _groups(partitions, leaps, max(len(drawn), len(wanted))):
        own = (
            [sites[:, group][families.rows[drawn]]] if slots is None else [x[drawn][:, group] for x in slots]
        )
        index, member, number, start, size = _cuts(*own)
        if not len(index):
            continue
        whole, models, mixtures = joined([partitions[x] for x in group], len(wanted))
        family, partition, tables = (
            drawn[index],
            np.array(group)[member],
            whole.draw_tables(leaps, slots is not None),
        )
        row, tree = families.rows[family], families["tree"][family]
        padded = jax.tree.map(partial(_shared, 0 if is_gpu else tables.edges.size), tables)
        address_in_replicate = family - families.offsets[row], partition, number
        columns = *address_in_replicate, models[row, member], mixtures[row, member], size, roots[family]
        of_branches = lengths, padded, regimes if whole.config.has_regimes else None
        block = Block._make([*(x.astype(np.int32) for x in columns), *of_branches, None, None])
        ranges, ids = (steps.offsets[tree], steps.offsets[tree + 1]), id_array(address.ids)[row]
        kept, scratch = (nodes if ancestral else tips)[tree], np.frexp(nodes[tree])[1]
        widths, start = _widths(size + 1, is_gpu), starts[row, partition] + start
        for width in np.flatnonzero(np.bincount(widths)).tolist():
            form, same = Evolving(whole.config, width), np.flatnonzero(widths == width)
            job = ClosedJob(form, segments, *ranges, block, *address[:2], ids, kept, scratch)
            yield BlockJob(job if len(same) == len(job) else job[same], family[same], start[same], size[same])


def _traced_cuts(sites: Sequence[int], slots: Slots | None) -> tuple[np.ndarray, ...]:
    """For each block of one family in JAX: its partition, its number in that, and its size."""
    lengths, most = (np.array([sites]), BLOCK - 1) if slots is None else (x[:1] for x in slots)
    _, partition, number, _, size = _cuts(np.asarray(lengths), most)
    return tuple(x.astype(np.int32) for x in (partition, number, size))


def traced_counted_blocks(
    trees: Phylograms,
    partitions: Sequence[PartitionArrays],
    sites: Sequence[int],
    slots: Slots | None,
    is_wanted: Bool[Array, ""],
) -> CountedBlocks:
    """The blocks that `traced_tips` draws, each for all the families in turn."""
    offsets, cuts = trees.nodes.offsets * is_wanted, _traced_cuts(sites, slots)
    block, family = np.divmod(np.arange(len(cuts[0]) * (len(offsets) - 1)), len(offsets) - 1)
    partition, number, size = (x[block] for x in cuts)
    branches, speed = (offsets[family], offsets[family + 1]), fastest_of(partitions)[0, partition]
    return CountedBlocks(0 * block, family, partition, number, size, *branches, speed)


def _traced_block(
    form: Evolving,
    tips: int,
    scratch: int,
    walk: Walk,
    edits_of: EditsOf | None,
    block: tuple[AnyArray, AnyArray, AnyArray | None],
) -> Int[Array, "tip site"]:
    """The sequences at the tips for the block with some number, so many sites, and a `Counted.shift`."""
    edits = edits_of and edits_of(block[0], form.width - 1)
    counted = walk.numbers.counted and walk.numbers.counted._replace(shift=block[2])
    numbers = walk.numbers._replace(number=block[0], sites=block[1], edits=edits, counted=counted)
    return run_embedded(form, tips, scratch, walk._replace(numbers=numbers))[0][:, :-1]


def traced_tips(
    trees: Phylograms,
    partitions: Sequence[PartitionArrays],
    sites: Sequence[int],
    leaps: int,
    address: Address,
    max_tips: int,
    is_wanted: Bool[Array, ""],
    edits: Sequence[EditsOf] = (),
    slots: Slots | None = None,
    counted: Counted | None = None,
) -> Int[Array, "tip site"]:
    """The sequences at the extant tips of one replicate's padded forest, with garbage in the further rows.

    Each block goes down all the trees in one walk, so walks are about equally long however the trees differ.
    Unless it `is_wanted`, the replicate takes no step. There are `edits` for each partition, or for none.
    `counted` is that of the `traced_counted_blocks`, if the trees have a `course`.
    """
    nodes, is_tip = trees.nodes, is_sample(trees.nodes.fate)
    is_crossed, count = leads_to(is_tip, complete_traversal(nodes)), len(nodes.offsets) - 1
    entry, tips = indices_of(is_crossed).clip(max=len(is_tip) - 1), jnp.cumsum(is_tip, dtype=jnp.int32)
    branch = Branch(nodes.id[entry], nodes.tree[entry], entry) if count > 1 else Branch(entry)
    rows = jnp.where(is_tip, tips - 1, -jnp.cumsum(is_crossed & ~is_tip, dtype=jnp.int32))
    segments = Segments(
        rows[jnp.where(nodes.parent < 0, nodes.entries, nodes.parent)[entry]], rows[entry], branch
    )
    stop, stream = is_crossed.sum(dtype=jnp.int32) * is_wanted, stream_at(address)
    scratch = max(0, len(is_tip) - max_tips)  # if there are fewer tips, the other nodes take their rows too
    roots = jnp.int32(nodes.offsets[:-1]) if count > 1 else np.int32(0)
    columns = [jnp.zeros((max_tips, 0), partitions[0].config.dtype)]
    cuts = _traced_cuts(sites, slots)
    for partition, arrays in enumerate(partitions):
        if not len(own := np.flatnonzero(cuts[0] == partition)):
            continue
        sizes = cuts[2][own]
        form = (Edited if edits else Evolving)(arrays.config, int(sizes[0]) + 1, count if count > 1 else None)
        regimes = trees.lengths[REGIME] if arrays.config.has_regimes else None
        of_branches = trees.lengths["length"], arrays.draw_tables(leaps, slots is not None), regimes
        first = Block._make([*np.zeros(6, np.int32), roots, *of_branches, None, None])
        each = cuts[1][own], sizes, counted and counted.shift[own * count]
        if counted is not None:
            first = first._replace(counted=Counted(counted.counts[0], np.int32(0), arrays.speeds.max()))
        walk = Walk(segments, np.int32(0), stop, first._replace(partition=np.int32(partition)), stream)
        one_block = partial(_traced_block, form, max_tips, scratch, walk, edits[partition] if edits else None)
        if len(sizes) == 1:
            columns.append(one_block(jax.tree.map(lambda x: x[0], each)))
        else:
            # Under a caller's `vmap`, a second one would copy the tables of edits for each block.
            blocks = (
                lax.map(one_block, each).swapaxes(0, 1) if edits else jax.vmap(one_block, out_axes=1)(each)
            )
            columns.append(blocks.reshape(max_tips, -1)[:, : sizes.sum()])
    return jnp.hstack(columns)
