"""Fossils, which are drawn once a tree is complete, from a random stream of their own.

They are a Poisson process along all the tree's branches, laid end to end.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from zombi_jax.columns.operations import row_sort_keys
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.job import Cancelled, Job, check_cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.process import RUNNING, Change, Process
from zombi_jax.engine.random import Level, Stream, uniform
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.errors import Status
from zombi_jax.trees.nodes import lifetimes_of

# A tree's length is shared out among its branches in this many whole units. Running sums of whole numbers
# are exact, so a tree's fossils do not depend on the trees before it.
_UNITS = 2**44
MOST_TREES = 2**18  # in one call, so that those sums fit 64 bits
_BLOCK = 2**20  # fossils that are placed between two checks for Ctrl-C


class _FossilParams(NamedTuple):
    """The rate of fossils, and the total length of one tree's branches."""

    rate: Float[AnyArray, ""]
    length: Float[AnyArray, ""]


class _Find(NamedTuple):
    """Where a fossil lies: its share of the way along all the branches, which picks one, and along that."""

    along_tree: Float[AnyArray, ""]
    along_branch: Float[AnyArray, ""]


@dataclass(frozen=True)
class _FossilProcess(Process):
    """The Poisson process on one tree. Its clock is the length of branch passed, and it has no state."""

    def start(self, params: _FossilParams, stream: Stream) -> tuple[None, Stream]:
        return None, stream

    def propensities(self, params: _FossilParams, state: None, buffers: None) -> list[Array]:
        return [params.rate]

    def horizon(self, params: _FossilParams, state: None, time: Array) -> Array:
        return params.length

    def apply(
        self, params: _FossilParams, state: None, buffers: None, event: Event, stream: Stream
    ) -> Change:
        found = event.channel != HORIZON
        place, stream = uniform(stream)
        status = jnp.where(found, RUNNING, int(Status.COMPLETE))
        return Change(None, stream, _Find(event.time / params.length, place), found, status)


def branches_for_fossils(part: Part) -> tuple[Table, Float[np.ndarray, " tree"]]:
    """A table with each branch's `start`, `end` and `length`, and each tree's total length."""
    branches, totals = lifetimes_of(part), np.zeros(len(part))
    branches.columns["length"], grown = branches["end"] - branches["start"], np.flatnonzero(branches.counts)
    totals[grown] = np.add.reduceat(branches["length"], branches.offsets[grown])
    return branches, totals


def draw_fossils(
    branches: Table,
    totals: Float[np.ndarray, " tree"],
    rates: Float[np.ndarray, " tree"],
    seed: int,
    ids: Int[np.ndarray, " tree"],
    plan: Plan,
    cancelled: Cancelled,
) -> Table:
    """The fossils of each tree in order of time, as the columns `lineage` and `time`.

    `branches` and `totals` come from `branches_for_fossils`, and `ids` are the trees' replicate ids.
    """
    job = Job(_FossilProcess(), _FossilParams(rates, totals), seed, Level.FOSSILS, ids, max_events=2**62)
    outcomes, finds = plan.run_whole(job, cancelled)
    counts = outcomes.records

    shares = branches["length"] / branches.spread(np.where(totals > 0, totals, 1))
    edges = offsets_of(np.multiply(shares, _UNITS, out=shares).astype(np.int64))
    tree = np.repeat(np.arange(len(ids)), counts)
    blocks = []
    for start in range(0, len(tree) + 1, _BLOCK):
        check_cancelled(cancelled)
        rows = slice(start, start + _BLOCK)
        blocks.append(_placed(branches, edges, tree[rows], _Find(*(column[rows] for column in finds))))
    keys, lineages = map(np.concatenate, zip(*blocks, strict=True))
    order = np.argsort(keys, kind="stable") if len(blocks) > 1 else slice(None)
    return Table(offsets_of(counts), {"lineage": lineages[order], "time": keys.imag[order].copy()})


def _placed(
    branches: Table, edges: np.ndarray, tree: np.ndarray, finds: _Find
) -> tuple[np.ndarray, np.ndarray]:
    """Put some finds on their branches, and sort them by tree and time.

    It returns their sort keys, which join the tree and the time, and their lineages.
    `edges` are the running sums of the branches' lengths, in whole units.
    """
    first, units = edges[branches.offsets[:-1]][tree], np.diff(edges[branches.offsets])[tree]
    unit = first + np.minimum((finds.along_tree * units).astype(np.int64), units - 1)
    branch = np.searchsorted(edges, unit, side="right") - 1
    start, end = branches["start"].take(branch), branches["end"].take(branch)
    times = np.minimum(start + finds.along_branch * (end - start), end)
    keys = row_sort_keys(tree, times)
    order = np.argsort(keys, kind="stable")
    return keys[order], (branch - branches.offsets[tree])[order].astype(np.int32)
