"""`pure.gene_counts`: the copy numbers of gene families on a tree that may be traced.

The process is that of the ordinary call. It reads two tables of the tree: its branches in preorder, and the
lineages that are alive at each time, which may receive a transfer. The package `genomes` makes them in NumPy,
for many trees of any sizes. Here they are made in JAX, with the same entries, so that the draws agree.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Int, PyTree

from zombi_jax.columns.fixed import CountArrays, TreeArrays
from zombi_jax.engine.process import Change
from zombi_jax.engine.random import Level
from zombi_jax.engine.xla import get, put
from zombi_jax.errors import MAX_EVENTS, Status
from zombi_jax.execution import MAX_CAPACITY, whole_number
from zombi_jax.genomes.log import LOSS
from zombi_jax.genomes.parameters import GenomeNumbers
from zombi_jax.genomes.preorder import PreorderIntervals
from zombi_jax.genomes.process import IndependentProcess, Params
from zombi_jax.genomes.profiles import MAX_CELLS
from zombi_jax.genomes.recipients import SLABS, UNITS, Contemporaries
from zombi_jax.genomes.search import CELLS, SearchIndex
from zombi_jax.genomes.simulate import GenomeSimulator, checked_root_copies
from zombi_jax.inputs.traced import is_traced
from zombi_jax.models import GeneFamilies
from zombi_jax.pure.arguments import (
    OPTIONS,
    ROW,
    KeyLike,
    TreeLike,
    address_of,
    checked_tree,
    checking,
    child_counts,
    clade_sums,
    one_row,
    ragged_index,
    refuse_modifiers,
    starts_of,
    status_on,
)
from zombi_jax.pure.loops import Program, run
from zombi_jax.rates.modifiers import ByFamily, OnTotalDiversity
from zombi_jax.rates.rate import Modifier, Rate, RateLike, checked_rate
from zombi_jax.trees.nodes import EXTANT


class Preorder(NamedTuple):
    """The preorder of a tree, in which each node is directly followed by all its descendants.

    Attributes:
        rank: For each node, its place in that order.
        last: For each node, the place of its last descendant.
    """

    rank: Int[Array, " node"]
    last: Int[Array, " node"]


def preorder(tree: TreeArrays) -> Preorder:
    """Find the preorder of a tree. Each entry of padding keeps its own index as its place."""
    size = len(tree.parent)
    ids, parent = jnp.arange(size, dtype=jnp.int32), jnp.where(tree.parent < 0, size, tree.parent)

    def hand_down(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        ranks, above = carry
        further = above.at[above].get(mode="fill", fill_value=size)
        return ranks + ranks.at[above].get(mode="fill", fill_value=0), further

    sizes, order = clade_sums(tree, jnp.ones_like(ids)), _argsort(parent)
    before = jnp.cumsum(sizes[order]) - sizes[order]
    before -= lax.cummax(jnp.where(jnp.diff(parent[order], prepend=-1) > 0, before, 0))
    offsets = jnp.where(parent < size, ids.at[order].set(before) + 1, ids)
    ranks = lax.fori_loop(0, size.bit_length(), hand_down, (offsets, parent))[0]
    return Preorder(ranks, ranks + sizes - 1)


def _argsort(keys: Array) -> Array:
    """A stable `argsort` of small whole numbers.

    Each key is packed with its index, because one array sorts several times faster than two.
    """
    return jnp.sort(jnp.int64(keys) << 32 | jnp.arange(len(keys)), stable=False).astype(jnp.int32)


def _index(keys: Array, count: Array) -> SearchIndex:
    """A search index over the first `count` of some rising keys, as `genomes/search.py` makes it."""
    top, cells = keys[count - 1], CELLS * len(keys) + 3
    scale, is_key = CELLS * count / jnp.where(top > 1e-290, top, jnp.inf), jnp.arange(len(keys)) < count
    places = jnp.where(is_key, (keys * scale).astype(jnp.int32) + 1, cells)
    guide = jnp.cumsum(jnp.zeros(cells, jnp.int32).at[places].add(1, mode="drop"))
    return SearchIndex(jnp.append(jnp.where(is_key, keys, 0), 0), guide, scale, jnp.int32(0), count - 1)


def _contemporaries(start: Array, end: Array, children: Array, count: Array) -> tuple[Contemporaries, Array]:
    """The table of the lineages that are alive at each time, and whether it fits its fixed size."""
    size = len(end)
    is_real, capacity = jnp.arange(size) < count, (SLABS + 2) * size
    times, gained = lax.sort((jnp.where(is_real, end, jnp.inf), children - 1), num_keys=1)
    alive = 1 + jnp.cumsum(gained) - gained
    turnover = UNITS * SLABS // jnp.int64(alive).clip(1)
    ranks = (jnp.cumsum(turnover) - turnover) // UNITS
    slab = jnp.cumsum(jnp.diff(ranks, prepend=0) != 0, dtype=jnp.int32)
    last = slab[jnp.searchsorted(times, end)]
    first = jnp.minimum(slab[jnp.minimum(jnp.searchsorted(times, start, "right"), count - 1)], last)
    lengths = jnp.where(is_real, last - first + 1, 0)
    segment, place = ragged_index(lengths, capacity)
    slabs = jnp.where(jnp.arange(capacity) < lengths.sum(), first[segment] + place, size)
    counts = jnp.zeros(size, jnp.int32).at[slabs].add(1, mode="drop")
    ends = jnp.zeros(size).at[slab].max(jnp.where(is_real, times, 0))
    indices = _index(times, count), _index(ends, slab[count - 1] + 1)
    lists = jnp.cumsum(counts) - counts, counts, segment[_argsort(slabs)]
    unweighted: PyTree = (None,) * 3
    contemporaries = Contemporaries(*indices, alive, *lists, start, end, *unweighted)
    return contemporaries, lengths.sum() <= capacity


def intervals_and_contemporaries(
    tree: TreeArrays, order: Preorder
) -> tuple[PreorderIntervals, Contemporaries, Array]:
    """The two tables of a tree that the process reads, and whether they fit their fixed sizes.

    Both refer to a node by its place in preorder.
    """
    count, places = jnp.maximum(jnp.int32(tree.n_nodes), 1), jnp.arange(len(tree.parent), dtype=jnp.int32)
    node = places.at[order.rank].set(places)
    start, end = starts_of(tree)[node], tree.end[node]
    intervals = PreorderIntervals(
        _index(jnp.cumsum(end - start), count), jnp.int32(0), places, order.last[node], None, None
    )
    return intervals, *_contemporaries(start, end, child_counts(tree)[node], count)


@dataclass(frozen=True)
class _Counting(Program):
    """Counts the copies of each family at the extant tips, without keeping the events.

    An event changes the count of all the tips below its branch, and those are consecutive in preorder. So, as
    in `genomes.profiles`, it is marked at the two ends of that range, and running sums of the marks give the
    counts. The extant tips have the last of the table's `tips` rows. The process is given each node as the
    numbers of rows before and after its own tips, so that 0 still stands for the root.
    """

    families: int
    tips: int

    def tables(self) -> Array:
        return jnp.zeros((self.tips + 1) * self.families, jnp.int32)

    def keep(self, params: Params, tables: Array, change: Change) -> Array:
        record = change.record
        gain = jnp.where(record["kind"] == LOSS, -1, 1) * change.logged
        for tip, sign in (record["target"][0], 1), (self.tips - record["target"][1], -1):
            cell = tip * self.families + record["family"]
            tables = put(tables, cell, get(tables, cell) + sign * gain)
        return tables

    def overflows(self, state: PyTree) -> Array:
        return state.family.id >= self.families


@partial(jax.jit, static_argnums=0)
def _count(
    program: _Counting,
    tree: TreeArrays,
    numbers: GenomeNumbers,
    address: Array,
    status: Array,
    max_events: int,
) -> CountArrays:
    order, is_tip = preorder(tree), tree.fate == EXTANT
    intervals, contemporaries, fits = intervals_and_contemporaries(tree, order)
    marked = jnp.zeros(len(is_tip) + 1, jnp.int32).at[order.rank + 1].set(jnp.int32(is_tip))
    n_extant = is_tip.sum(dtype=jnp.int32)
    before = program.tips - n_extant + jnp.cumsum(marked)
    intervals = intervals._replace(
        node=jnp.stack([before[:-1], program.tips - before[intervals.below + 1]], axis=1)
    )
    fits &= n_extant <= program.tips
    status = status_on(tree, jnp.where((status == 0) & ~fits, int(Status.SIZE_LIMIT), status))
    outcome, marks = run(program, Params(intervals, contemporaries, numbers), address, status, max_events)

    complete = outcome.status == 0
    places = before[order.rank[jnp.nonzero(is_tip, size=program.tips)[0]]]
    marks = marks.reshape(-1, program.families)
    counts = lax.scan(lambda total, row: (total + row,) * 2, jnp.zeros_like(marks[0]), marks)[1][places].T
    families, founders, tips = (
        jnp.where(complete, each, 0) for each in (outcome.summary[0], numbers.founders, n_extant)
    )
    counts = jnp.where(complete & (jnp.arange(program.tips) < n_extant), counts, 0)
    return CountArrays(counts, families, founders, tips, outcome.status)


def _most_tips(tree: TreeArrays) -> int:
    """The number of extant tips of a known tree, or the most that a traced binary tree can have."""
    if is_traced(tree.fate):
        return (len(tree.fate) + 1) // 2
    return max(1, int(np.sum(np.asarray(tree.fate) == EXTANT)))


def gene_counts(
    key: KeyLike,
    tree: TreeLike,
    *,
    families: int,
    tips: int | None = None,
    duplication: RateLike = 0.0,
    transfer: RateLike = 0.0,
    loss: RateLike = 0.0,
    origination: RateLike = 0.0,
    initial_families: ArrayLike | None = None,
    root_copies: ArrayLike | None = None,
    family_speed: RateLike | None = None,
    self_transfer: bool = False,
    depth: int = 1024,
    max_events: int = MAX_EVENTS,
) -> CountArrays:
    """Simulate gene families on one tree, and count their copies at the extant tips.

    The counts are the `profiles` of `genomes.simulate_genomes_family`. A replicate that needs more than one
    of the capacities `families`, `tips` and `depth` gets the status `SIZE_LIMIT`.

    Args:
        key: A JAX key, or one from `pure.key`.
        tree: One tree: `TreeArrays`, which may be traced, or a `SpeciesTree`.
        families: The most families, including those that die out.
        tips: The most extant tips. By default the tree's own number or, if it is traced, the most that a
            binary tree of its capacity can have.
        duplication, transfer, loss, origination: The rates, as in the ordinary call. They may be traced, and
            their modifiers may be `ByFamily` and `OnTotalDiversity`.
        initial_families, root_copies, family_speed, self_transfer, max_events: As in the ordinary call.
        depth: The most duplications and transfers in the ancestry of one gene.
    """
    rates = {"duplication": duplication, "transfer": transfer, "loss": loss, "origination": origination}
    root_copies = checked_root_copies(root_copies, None, initial_families, None)
    given = {"initial_families": initial_families, "root_copies": root_copies, "family_speed": family_speed}
    with checking() as model_status:
        tree = checked_tree(tree)
        own = GeneFamilies.of(
            **rates, **given, self_transfer=self_transfer, max_events=max_events, record="counts"
        )
        model = GenomeSimulator(own, OPTIONS)
        for name, rate in rates.items():
            if isinstance(rate, Rate | Modifier):
                refuse_modifiers(name, checked_rate(rate), [ByFamily, OnTotalDiversity])
        if model.is_coupled:
            raise ValueError("in a pure function, origination is PerLineage and the other rates are PerCopy")
        capacities = {
            "depth": depth,
            "families": families,
            "tips": _most_tips(tree) if tips is None else tips,
        }
        depth, families, tips = (whole_number(name, x, 1, MAX_CAPACITY) for name, x in capacities.items())
        if families * tips > MAX_CELLS:
            raise ValueError(f"families x tips may be at most {MAX_CELLS:,}, not {families * tips:,}")
        # One row of the stack is for the founder.
        program = _Counting(
            IndependentProcess(False, bool(self_transfer)), depth + 1, Level.GENOMES, families, tips
        )
        status = model_status(model.numbers())
        return _count(program, tree, one_row(model.params(ROW)), address_of(key), status, max_events)
