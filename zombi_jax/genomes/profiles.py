"""Copy numbers at the extant tips (the *profiles*), from the table `log.GENES`.

A new gene lineage adds 1 to all the tips below its origin, and a loss takes 1 away from all below it. In
preorder those tips are neighbours. So each record marks where its range of tips begins and ends, and one
running sum gives all the counts.

`profiles_of` also takes the padded JAX arrays of one replicate, as `columns.operations` describes.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Int

from zombi_jax.columns.operations import added, compressed
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, gather_index, offsets_of
from zombi_jax.engine.host import host_memory
from zombi_jax.errors import LimitError
from zombi_jax.genomes import log
from zombi_jax.genomes.forest import SpeciesIndex
from zombi_jax.genomes.log import is_loss
from zombi_jax.trees.nodes import is_sample, sample_counts

MAX_CELLS = 2**29  # the most families times extant tips in the profiles of one replicate


def gains_of(genes: Table) -> Int[np.ndarray, " record"]:
    """The change that each record makes to the number of copies: 1, or -1 for a loss."""
    return genes.masked(1 - 2 * is_loss(genes["kind"]).view(np.int8), 0).astype(np.int32)


def profiles_of(
    genes: Table,
    families: Int[np.ndarray, " replicate"],
    species_index: SpeciesIndex,
    shape: tuple[int, int] | None = None,
    gains: Int[np.ndarray, " record"] | None = None,
) -> Table:
    """The table `log.PROFILES` of some replicates. `families` is the number of families in each.

    In JAX, the counts are those of a matrix that is padded with 0 to `shape` families and tips. `gains` is
    what each record adds to its count, if that is not one copy more or less.
    """
    xp, nodes, tips_before = genes.xp, species_index.nodes, species_index.tips_before
    tip_offsets = tips_before[nodes.offsets]
    low, high = (
        tips_before[each] - tip_offsets[nodes.tree] for each in (species_index.ranks, species_index.lasts + 1)
    )
    widths = xp.diff(tip_offsets)[species_index.trees]
    if shape is not None:
        families, widths = np.array(shape)[:, None]
    offsets = offsets_of(families * widths)

    is_shared = len(nodes.offsets) == 2  # all replicates have the same tree, which saves several look-ups
    entries = genes["target"].astype(np.intp) if is_shared else species_index.entries(genes, "target")
    cells, width = genes.spread(offsets[:-1]), np.int32(widths.max(initial=0))
    cells += genes["family"] * (width if is_shared else genes.spread(widths))
    gains = gains_of(genes) if gains is None else gains
    marks = xp.zeros(offsets[-1] + 1, gains.dtype)
    for step, changes in (low, gains), (high - low, -gains):
        cells += step.take(entries, mode="clip")
        marks = added(marks, cells, changes)
    counts, places = marks[:-1].cumsum(dtype=gains.dtype), compressed(low, is_sample(nodes.fate))
    if is_shared:
        # Padding takes the last column, which is then after all the tips.
        places = xp.append(places, xp.full(width, width))[:width]
        counts = counts.reshape(-1, max(width, 1)).take(places, axis=1, mode="clip")
        return Table(offsets, {"count": counts.ravel()})
    rows = Table.of(widths.repeat(families), {})
    index = places[gather_index(tip_offsets, species_index.trees.repeat(families))] + rows.spread(
        rows.offsets[:-1]
    )
    return Table(offsets, {"count": counts[index]})


def flat_profiles(part: Part, species_index: Callable[[], SpeciesIndex]) -> Int[np.ndarray, " cell"]:
    """The profiles of a part, end to end. `species_index` is called only if the part does not store them."""
    if log.PROFILES in part.tables:
        return part.tables[log.PROFILES]["count"]
    return profiles_of(part.tables[log.GENES], part.columns["families"].clip(0), species_index())["count"]


def blank_profiles(shape: tuple[int, ...]) -> Int[np.ndarray, "replicate family tip"]:
    """An array of zeros by replicate, family and tip, unless it would not fit in memory."""
    if (size := 4 * np.prod(shape, dtype=float)) > host_memory() / 2:
        raise LimitError(
            f"profiles of shape {shape} would take {size / 1e9:,.1f} GB; "
            "take some rows at a time, as in result[:1000]"
        )
    return np.zeros(shape, np.int32)


def fill_profiles(
    blank: Int[np.ndarray, "replicate family tip"], part: Part, counts: Int[np.ndarray, " cell"]
) -> None:
    """Write the flat counts of a part into the first rows of an array from `blank_profiles`."""
    block = blank[: len(part)]
    has_family = np.arange(block.shape[1]) < part.columns["families"][:, None]
    has_tip = np.arange(block.shape[2]) < sample_counts(part)[:, None]
    if (has_tip == has_tip[:1]).all():
        width = int(has_tip[:1].sum())
        block[has_family, :width] = counts.reshape(has_family.sum(), width)
    else:
        block[has_family[:, :, None] & has_tip[:, None, :]] = counts


def inherited_sums(
    records: Table,
    changes: Int[np.ndarray, " record"],
    species_index: SpeciesIndex,
    complete: Bool[np.ndarray, " replicate"],
) -> Table:
    """A table with the `sum`, at each node, of the changes that records make on the way from the root.

    A record changes the branch that is its `target`. A replicate that is not `complete` has no nodes.
    """
    xp, nodes, ranks = records.xp, species_index.nodes, species_index.ranks
    values = Table.of(nodes.table.counts[species_index.trees] * complete, {}, len(ranks))
    # A record changes a range of nodes in preorder, so one running sum serves them all.
    shifts, target = values.offsets[:-1] - species_index.roots, species_index.entries(records, "target")
    shift = records.spread(shifts)
    marks = added(xp.zeros(values.size + 1, np.int32), shift + ranks[target], changes)
    marks = added(marks, shift + species_index.lasts[target] + 1, -changes)
    by_node = values.spread(shifts)
    return Table(values.offsets, {"sum": marks.cumsum()[by_node + ranks[xp.arange(values.size) - by_node]]})
