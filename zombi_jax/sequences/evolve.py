"""A chunk of sequences: cuts it into blocks, and puts what the driver draws in its place."""

from collections.abc import Sequence
from dataclasses import dataclass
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
from zombi_jax.errors import LimitError
from zombi_jax.ragged import Table, gather_index, offsets_of
from zombi_jax.sequences.clock import Clock, Phylograms
from zombi_jax.sequences.draws import BLOCK, MAX_DEPTH
from zombi_jax.sequences.drivers import FOUNDER, Blocks, Page, Work, run_fused, run_lockstep
from zombi_jax.sequences.partitions import Stretch
from zombi_jax.sequences.route import route_of
from zombi_jax.sequences.tables import ANCESTORS, CLOCK, FOUNDERS, TIPS
from zombi_jax.species.fates import EXTANT

_OPENED = 2**10  # streams at a time


def _streams(address: Address) -> np.ndarray:
    ids = id_array(address.ids).astype(np.uint64)
    keys = np.uint64(address.seed), np.uint64(address.level)
    with numerics(jax.local_devices(backend="cpu")[0]):
        pieces = np.resize(ids, (-(-len(ids) // _OPENED), _OPENED))
        return np.concatenate([open_streams(*keys, piece) for piece in pieces], axis=1)


class _Sheet:
    """All the sequences of a chunk in one array: tips, then ancestors, founders and their classes."""

    def __init__(self, trees: Phylograms, is_tip: np.ndarray, tips: np.ndarray, ancestral: bool) -> None:
        self._families, self._nodes = len(trees.families["tree"]), len(is_tip)
        self._counts = {TIPS: tips}
        self._places = np.cumsum(is_tip) - 1
        self.height = int(tips.sum())
        if ancestral:
            self._counts |= {ANCESTORS: trees.lengths.counts - tips, FOUNDERS: trees.families.counts}
            self._places[~is_tip] = np.arange(self.height, self._nodes)
            self.height = self._nodes + 2 * self._families

    def rows(self, nodes: np.ndarray, roots: np.ndarray, families: np.ndarray) -> np.ndarray:
        """The rows of nodes, or of what stands in their place, given their roots and their families."""
        others = self._nodes + families + self._families * (nodes != FOUNDER)
        return np.where(nodes < 0, others, self._places[roots + nodes])

    def tables(self, cells: np.ndarray) -> dict[str, Table]:
        *states, classes = np.split(cells, np.cumsum([counts.sum() for counts in self._counts.values()]))
        tables = {
            x: Table.of(self._counts[x], {"states": own}) for x, own in zip(self._counts, states, strict=True)
        }
        if FOUNDERS in tables:
            tables[FOUNDERS].columns["classes"] = classes
        return tables


def _paste(cells: np.ndarray, starts: np.ndarray, sites: np.ndarray, page: Page) -> None:
    """Copy each row of a page to its start among the flat cells. Rows of one width go together."""
    for first, stop in pairwise(np.flatnonzero(np.diff(sites, prepend=0, append=0)).tolist()):
        windows = sliding_window_view(cells, sites[first], writeable=True)
        windows[starts[first:stop]] = page.cells[first:stop, : sites[first]]


@np.errstate(over="ignore", invalid="ignore")
def _depth(trees: Phylograms, speeds: np.ndarray, address: Address) -> int:
    """How many leaps the longest branch needs."""
    lengths, rows = trees.lengths, np.flatnonzero(trees.lengths.counts)
    longest = np.zeros(len(lengths.counts))
    longest[rows] = np.maximum.reduceat(lengths["length"], lengths.offsets[rows])
    longest *= speeds.max(axis=1)
    if not longest.max() < 2.0**MAX_DEPTH:
        raise LimitError(
            f"substitution is so high that a site of replicate {address.ids[int(longest.argmax())]} would "
            f"have over {2.0**MAX_DEPTH:.0e} substitutions on one branch"
        )
    return int(longest.max()).bit_length()


@dataclass(frozen=True)
class Evolve:
    """The work on a chunk. `width` is the length of the longest alignment of the whole run."""

    clock: Clock
    stretches: Sequence[Stretch]
    width: int
    ancestral: bool

    def __call__(self, ground: Ground, plan: Plan, cancelled: Cancelled) -> Evolved:
        trees = self.clock.phylograms(ground, plan, cancelled)
        is_tip = (trees.nodes.fate == EXTANT)[gather_index(trees.nodes.offsets, trees.families["tree"])]
        tips, count = np.diff(offsets_of(is_tip)[trees.lengths.offsets]), len(ground.tree_rows)
        status = np.maximum(trees.status, ground.trees.columns["status"][ground.tree_rows])
        sites = sum((each.sites for each in self.stretches), np.zeros(count, np.int64))
        columns = {"families": trees.families.counts, "sequences": tips, "sites": sites}
        columns = {name: np.where(status, -1, x) for name, x in columns.items()} | {"status": status}
        tables = (
            trees.tables | {CLOCK: trees.tables[CLOCK].emptied(status != 0)} if status.any() else trees.tables
        )
        if not self.width:
            _depth(trees, np.ones((1, 1)), ground.address)
            return Evolved(columns, tables)
        sheet = _Sheet(trees, is_tip, tips, self.ancestral)
        cells: np.ndarray = np.empty((sheet.height, self.width), self.stretches[0].form.dtype)
        cells[0 if (sites < self.width).any() else len(is_tip) :] = -1
        self._draw(trees, sheet, cells.ravel(), ground.address, plan, cancelled)
        return Evolved(columns, tables | sheet.tables(cells))

    def _draw(
        self,
        trees: Phylograms,
        sheet: _Sheet,
        cells: np.ndarray,
        address: Address,
        plan: Plan,
        cancelled: Cancelled,
    ) -> None:
        routes, streams, families = route_of(trees.nodes, self.ancestral), _streams(address), trees.families
        tree, count = families["tree"], len(families.counts)
        roots, offsets = offsets_of(np.diff(trees.nodes.offsets)[tree]), np.zeros(count, np.int64)
        for partition, stretch in enumerate(self.stretches):
            sites = np.broadcast_to(stretch.sites, count)
            cuts = Table.of(families.spread(-(-sites // BLOCK)) * (routes.counts[tree] > 0), {})
            number = np.arange(cuts.offsets[-1]) - cuts.spread(cuts.offsets[:-1])
            widths = np.minimum(sites[families.rows[cuts.rows]] - number * BLOCK, BLOCK)
            order = np.argsort(widths, kind="stable")
            family, number, widths = cuts.rows[order], number[order], widths[order]
            row, laws = (
                families.rows[family],
                stretch.laws(stretch.leaps(_depth(trees, stretch.speeds, address))),
            )
            columns = (
                family - families.offsets[row],
                number,
                row * (len(laws.speeds) > 1 << stretch.form.class_bits),
                widths,
                routes.offsets[tree[family]],
                routes.offsets[tree[family] + 1],
                roots[family],
            )
            blocks = Blocks(Stream(*streams[:, row]), *(column.astype(np.int32) for column in columns))
            work = Work(
                blocks,
                routes.columns,
                trees.lengths["length"],
                laws,
                np.int32(partition),
                np.bool_(self.ancestral),
            )
            starts = offsets[row] + number * BLOCK
            for page in (
                (run_lockstep if plan.on_device else run_fused)(stretch.form, work) if len(row) else ()
            ):
                check_cancelled(cancelled)
                rows = sheet.rows(page.nodes, blocks.root[page.blocks], family[page.blocks])
                _paste(cells, rows * self.width + starts[page.blocks], widths[page.blocks], page)
                del page
            offsets = offsets + sites
