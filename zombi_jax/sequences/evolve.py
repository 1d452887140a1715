"""A chunk of sequences: cuts it into blocks, and puts what the driver draws in its place."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import jax
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from zombi_jax.along.model import Evolved
from zombi_jax.along.ratemap import Ground
from zombi_jax.along.walk import Address
from zombi_jax.engine.job import Cancelled, check_cancelled, id_array
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Stream, open_streams
from zombi_jax.engine.xla import numerics
from zombi_jax.errors import LimitError, Status
from zombi_jax.ragged import Table, gather_index, offsets_of
from zombi_jax.sequences.clock import Clock, Phylograms
from zombi_jax.sequences.draws import BLOCK, MAX_DEPTH
from zombi_jax.sequences.drivers import FOUNDER, Blocks, Page, Work, run_fused, run_lockstep
from zombi_jax.sequences.partitions import Stretch
from zombi_jax.sequences.route import route_of
from zombi_jax.sequences.tables import ANCESTORS, FOUNDERS, TIPS
from zombi_jax.species.fates import EXTANT

_OPENED = 2**10  # streams at a time


def _streams(address: Address) -> np.ndarray:
    ids = id_array(address.ids).astype(np.uint64)
    keys = np.uint64(address.seed), np.uint64(address.level)
    with numerics(jax.local_devices(backend="cpu")[0]):
        pieces = np.append(ids, np.zeros(-len(ids) % _OPENED, np.uint64)).reshape(-1, _OPENED)
        return np.concatenate([open_streams(*keys, piece) for piece in pieces], axis=1)


class _Sheet:
    """All the sequences of a chunk in one array: tips, then ancestors, founders and their classes."""

    def __init__(
        self,
        trees: Phylograms,
        is_tip: np.ndarray,
        tips: np.ndarray,
        ancestral: bool,
        width: int,
        dtype: type,
    ) -> None:
        self._families, self._nodes = len(trees.families["tree"]), len(is_tip)
        self._counts, self._places, height = {TIPS: tips}, np.cumsum(is_tip) - 1, int(tips.sum())
        if ancestral:
            self._counts |= {ANCESTORS: trees.lengths.counts - tips, FOUNDERS: trees.families.counts}
            self._places[~is_tip] = np.arange(height, self._nodes)
            height = self._nodes + 2 * self._families
        self.cells: np.ndarray = np.empty((height, width), dtype)
        self.cells[self._nodes :] = -1  # a family may have no founder

    def paste(self, page: Page, blocks: Blocks, families: np.ndarray, starts: np.ndarray) -> None:
        """Copy a page to its place. Each block has the index of its family, and its first site."""
        own, nodes, sites = page.blocks, page.nodes, blocks.sites[page.blocks]
        others = self._nodes + families[own] + self._families * (nodes != FOUNDER)
        rows = np.where(nodes < 0, others, self._places[(blocks.root[own] + nodes).clip(0)])
        places = rows * self.cells.shape[1] + starts[own]
        for first, stop in pairwise(np.flatnonzero(np.diff(sites, prepend=0, append=0)).tolist()):
            windows = sliding_window_view(self.cells.ravel(), int(sites[first]), writeable=True)
            windows[places[first:stop]] = page.cells[first:stop, : sites[first]]

    def tables(self) -> dict[str, Table]:
        *states, classes = np.split(self.cells, np.cumsum([counts.sum() for counts in self._counts.values()]))
        tables = {
            x: Table.of(self._counts[x], {"states": own}) for x, own in zip(self._counts, states, strict=True)
        }
        if FOUNDERS in tables:
            tables[FOUNDERS].columns["classes"] = classes
        return tables


def _blocks(
    trees: Phylograms, routes: Table, streams: np.ndarray, sites: np.ndarray, is_shared: bool
) -> tuple[Blocks, np.ndarray]:
    """The blocks of replicates with so many sites, narrow ones first, and the index of each one's family."""
    families, tree = trees.families, trees.families["tree"]
    cuts = Table.of(families.spread(-(-sites // BLOCK)) * (routes.counts[tree] > 0), {})
    number = cuts.places
    widths = np.minimum(sites[families.rows[cuts.rows]] - number * BLOCK, BLOCK)
    order = np.argsort(widths, kind="stable")
    family = cuts.rows[order]
    row = families.rows[family]
    columns = {
        "family": family - families.offsets[row],
        "number": number[order],
        "model": row * (not is_shared),
        "sites": widths[order],
        "first": routes.offsets[tree[family]],
        "stop": routes.offsets[tree[family] + 1],
        "root": offsets_of(np.diff(trees.nodes.offsets)[tree])[family],
    }
    return Blocks(
        Stream(*streams[:, row]), **{name: x.astype(np.int32) for name, x in columns.items()}
    ), family


@dataclass(frozen=True)
class Evolve:
    """The work on a chunk. `width` is the length of the longest alignment of the whole run."""

    clock: Clock
    stretches: Sequence[Stretch]
    width: int
    ancestral: bool
    flags: bool

    @np.errstate(over="ignore", invalid="ignore")
    def _limits(self, trees: Phylograms, ground: Ground) -> tuple[np.ndarray, int]:
        """The status of each replicate, and how many leaps the longest branch needs."""
        lengths, rows = trees.lengths, np.flatnonzero(trees.lengths.counts)
        longest = np.zeros(len(lengths.counts))
        longest[rows] = np.maximum.reduceat(lengths["length"], lengths.offsets[rows])
        longest *= reduce(np.maximum, [each.speeds.max(axis=1) for each in self.stretches] or [1])
        status = np.maximum(trees.status, ground.trees.columns["status"][ground.tree_rows])
        overflows = ~(longest < 2.0**MAX_DEPTH) & (status == 0)
        if overflows.any() and not self.flags:
            raise LimitError(
                f"in replicate {ground.address.ids[int(overflows.argmax())]}, substitution is so high that a "
                f"site would have over {2.0**MAX_DEPTH:.0e} substitutions on one branch"
            )
        status[overflows] = Status.RATE_OVERFLOW
        return status, int(longest[status == 0].max(initial=0)).bit_length()

    def __call__(self, ground: Ground, plan: Plan, cancelled: Cancelled) -> Evolved:
        trees = self.clock.phylograms(ground, plan, cancelled)
        status, depth = self._limits(trees, ground)
        is_tip = (trees.nodes.fate == EXTANT)[gather_index(trees.nodes.offsets, trees.families["tree"])]
        tips, tables = np.diff(offsets_of(is_tip)[trees.lengths.offsets]), trees.tables
        sites = sum((each.sites for each in self.stretches), np.zeros(len(status), np.int64))
        if self.width:
            sheet = _Sheet(trees, is_tip, tips, self.ancestral, self.width, self.stretches[0].form.dtype)
            if (sites < self.width).any():
                sheet.cells[:] = -1
            for page, blocks, families, starts in self._pages(
                trees, status == 0, depth, ground.address, plan
            ):
                check_cancelled(cancelled)
                sheet.paste(page, blocks, families, starts)
                del page
            tables = tables | sheet.tables()
        if status.any():
            tables = {name: table.emptied(status != 0) for name, table in tables.items()}
        counts = {"families": trees.families.counts, "sequences": tips, "sites": sites}
        return Evolved(
            {name: np.where(status, -1, x) for name, x in counts.items()} | {"status": status}, tables
        )

    def _pages(
        self, trees: Phylograms, wanted: np.ndarray, depth: int, address: Address, plan: Plan
    ) -> Iterator[tuple[Page, Blocks, np.ndarray, np.ndarray]]:
        """The arguments of `_Sheet.paste`, for one partition after another."""
        routes, streams = route_of(trees.nodes, self.ancestral), _streams(address)
        drive, offsets = run_lockstep if plan.on_device else run_fused, np.zeros(len(wanted), np.int64)
        for partition, stretch in enumerate(self.stretches):
            laws = stretch.laws(stretch.leaps(depth))
            is_shared = len(laws.speeds) == 2**stretch.form.class_bits
            blocks, families = _blocks(trees, routes, streams, stretch.sites * wanted, is_shared)
            settings = np.int32(partition), np.bool_(self.ancestral)
            work = Work(blocks, routes.columns, trees.lengths["length"], laws, *settings)
            starts = offsets[trees.families.rows[families]] + blocks.number * BLOCK
            for page in drive(stretch.form, work) if len(families) else ():
                yield page, blocks, families, starts
                del page
            offsets = offsets + stretch.sites
