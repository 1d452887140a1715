"""Copy numbers at the extant tips, from the records of genes.

A line that begins adds 1 to all the tips below it, and a loss takes 1 away. In preorder those tips are
neighbours, so each record marks two places, and one running sum gives all the counts.
"""

import numpy as np

from zombi_jax.engine.host import host_memory
from zombi_jax.errors import LimitError
from zombi_jax.genomes.forest import Hosts
from zombi_jax.genomes.log import is_loss
from zombi_jax.ragged import Table, gather_index, offsets_of
from zombi_jax.results.part import Part
from zombi_jax.species.fates import EXTANT

MAX_CELLS = 2**29  # in the profiles of one replicate


def profiles_of(genes: Table, families: np.ndarray, hosts: Hosts) -> Table:
    """The table of profiles, for replicates with these numbers of families."""
    nodes, tips_before = hosts.nodes, hosts.tips_before
    tip_offsets = tips_before[nodes.offsets]
    low, high = (tips_before[each] - tip_offsets[nodes.tree] for each in (hosts.ranks, hosts.lasts + 1))
    widths = np.diff(tip_offsets)[hosts.trees]
    offsets = offsets_of(families * widths)

    is_shared = len(nodes.offsets) == 2
    entries = genes["target"].astype(np.intp) if is_shared else hosts.entries(genes, "target")
    cells = genes.spread(offsets[:-1])
    cells += genes["family"] * (np.int32(widths.max(initial=0)) if is_shared else genes.spread(widths))
    gains, marks = np.int32(1 - 2 * is_loss(genes["kind"]).view(np.int8)), np.zeros(offsets[-1] + 1, np.int32)
    for mark, step in (np.add, low), (np.subtract, high - low):
        cells += step.take(entries, mode="clip")
        mark.at(marks, cells, gains)
    counts, places = np.cumsum(marks[:-1], out=marks[:-1]), low[nodes.fate == EXTANT]
    if is_shared:
        counts = counts.reshape(-1, max(len(places), 1)).take(places, axis=1, mode="clip")
        return Table(offsets, {"count": counts.ravel()})
    rows = Table.of(widths.repeat(families), {})
    index = places[gather_index(tip_offsets, hosts.trees.repeat(families))] + rows.spread(rows.offsets[:-1])
    return Table(offsets, {"count": counts[index]})


def blank_profiles(shape: tuple[int, ...]) -> np.ndarray:
    """Zeros by replicate, family and tip."""
    if (size := 4 * np.prod(shape, dtype=float)) > host_memory() / 2:
        raise LimitError(
            f"profiles of shape {shape} would take {size / 1e9:,.1f} GB; "
            "take some rows at a time, as in result[:1000]"
        )
    return np.zeros(shape, np.int32)


def fill_profiles(blank: np.ndarray, part: Part, counts: np.ndarray) -> None:
    """Put the flat counts of a part into the first rows of padded profiles."""
    block = blank[: len(part)]
    has_family = np.arange(block.shape[1]) < part.columns["families"][:, None]
    has_tip = np.arange(block.shape[2]) < part.columns["n_extant"][:, None]
    if (has_tip == has_tip[:1]).all():
        width = int(has_tip[:1].sum())
        block[has_family, :width] = counts.reshape(has_family.sum(), width)
    else:
        block[has_family[:, :, None] & has_tip[:, None, :]] = counts
