"""Fossils: a Poisson process along a tree's branches laid end to end. It has a stream of its own."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, keyed, offsets_of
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
_PIECE = 2**20  # fossils placed between two looks at Ctrl-C


class _Tree(NamedTuple):
    rate: Any
    length: Any


class _Find(NamedTuple):
    """How far along all the branches a fossil lies, which picks one, and how far along that one."""

    along_tree: Any
    along_branch: Any


@dataclass(frozen=True)
class _Finds(Process):
    """The process on one tree. It has no state."""

    def start(self, params: _Tree, stream: Stream) -> tuple[None, Stream]:
        return None, stream

    def propensities(self, params: _Tree, state: None, buffers: None) -> list[Array]:
        return [params.rate]

    def horizon(self, params: _Tree, state: None, time: Array) -> Array:
        return params.length

    def apply(self, params: _Tree, state: None, buffers: None, event: Event, stream: Stream) -> Change:
        found = event.channel != HORIZON
        place, stream = uniform(stream)
        status = jnp.where(found, RUNNING, int(Status.COMPLETE))
        return Change(None, stream, _Find(event.time / params.length, place), found, status)


def branches_for_fossils(part: Part) -> tuple[Table, np.ndarray]:
    """The `start`, `end` and `length` of the branches, and each tree's length with its stem."""
    branches, totals = lifetimes_of(part), np.zeros(len(part))
    branches.columns["length"], grown = branches["end"] - branches["start"], np.flatnonzero(branches.counts)
    totals[grown] = np.add.reduceat(branches["length"], branches.offsets[grown])
    return branches, totals


def draw_fossils(
    branches: Table,
    totals: np.ndarray,
    rates: np.ndarray,
    seed: int,
    ids: np.ndarray,
    plan: Plan,
    cancelled: Cancelled,
) -> Table:
    """The fossils of each tree in order of time, as columns `lineage` and `time`."""
    job = Job(_Finds(), _Tree(rates, totals), seed, Level.FOSSILS, ids, max_events=2**62)
    outcomes, finds = plan.run_whole(job, cancelled)
    counts = outcomes.records

    shares = branches["length"] / branches.spread(np.where(totals > 0, totals, 1))
    edges = offsets_of(np.multiply(shares, _UNITS, out=shares).astype(np.int64))
    tree = np.repeat(np.arange(len(ids)), counts)
    pieces = []
    for start in range(0, len(tree) + 1, _PIECE):
        check_cancelled(cancelled)
        rows = slice(start, start + _PIECE)
        pieces.append(_placed(branches, edges, tree[rows], _Find(*(column[rows] for column in finds))))
    keys, lineages = map(np.concatenate, zip(*pieces, strict=True))
    order = np.argsort(keys, kind="stable") if len(pieces) > 1 else slice(None)
    return Table(offsets_of(counts), {"lineage": lineages[order], "time": keys.imag[order].copy()})


def _placed(
    branches: Table, edges: np.ndarray, tree: np.ndarray, finds: _Find
) -> tuple[np.ndarray, np.ndarray]:
    """The tree and time of some finds as one complex number, in order, and their lineages."""
    first, units = edges[branches.offsets[:-1]][tree], np.diff(edges[branches.offsets])[tree]
    unit = first + np.minimum((finds.along_tree * units).astype(np.int64), units - 1)
    branch = np.searchsorted(edges, unit, side="right") - 1
    start, end = branches["start"].take(branch), branches["end"].take(branch)
    times = np.minimum(start + finds.along_branch * (end - start), end)
    keys = keyed(tree, times)
    order = np.argsort(keys, kind="stable")
    return keys[order], (branch - branches.offsets[tree])[order].astype(np.int32)
