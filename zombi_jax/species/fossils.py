"""Fossils: a Poisson process along each branch. Each has a stream of its own, so the tree is unchanged."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from zombi_jax.engine.job import Cancelled, Job
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.process import RUNNING, Change
from zombi_jax.engine.random import Level, Stream
from zombi_jax.engine.step import HORIZON, Event
from zombi_jax.errors import Status
from zombi_jax.ragged import Table, offsets_of
from zombi_jax.species.nodes import Nodes


class _Branch(NamedTuple):
    rate: Any
    length: Any


@dataclass(frozen=True)
class _Finds:
    """The process on one branch. It has no state."""

    def allocate(self, capacity: int) -> None:
        return None

    def start(self, params: _Branch, stream: Stream) -> tuple[None, Stream]:
        return None, stream

    def size(self, state: None) -> Array:
        return jnp.int32(0)

    def store(self, state: None, buffers: None) -> None:
        return None

    def propensities(self, params: _Branch, state: None, buffers: None) -> list[Array]:
        return [params.rate]

    def horizon(self, params: _Branch, state: None, time: Array) -> Array:
        return params.length

    def apply(self, params: _Branch, state: None, buffers: None, event: Event, stream: Stream) -> Change:
        found = event.channel != HORIZON
        return Change(None, stream, event.time, found, jnp.where(found, RUNNING, int(Status.COMPLETE)))

    def summary(self, params: _Branch, state: None) -> None:
        return None


def expected_fossils(nodes: Nodes, rates: np.ndarray) -> np.ndarray:
    """The mean number of fossils of each tree."""
    with np.errstate(over="ignore"):
        return rates * np.bincount(nodes.tree, nodes.end - nodes.start, len(nodes.offsets) - 1)


def draw_fossils(
    nodes: Nodes, rates: np.ndarray, seed: int, ids: np.ndarray, plan: Plan, cancelled: Cancelled
) -> Table:
    """The fossils of each tree in order of time, as columns `lineage` and `time`."""
    lengths = nodes.end - nodes.start
    job = Job(
        _Finds(),
        _Branch(rates[nodes.tree], lengths),
        seed,
        Level.FOSSILS,
        ids[nodes.tree],
        2**62,
        1,
        nodes.id,
    )
    counts, waits, done = [np.zeros(0, np.int32)], [np.zeros(0)], 0
    while done < len(job):
        batch = plan.driver(job[done:], plan.budget, cancelled)
        counts.append(batch.outcomes.records)
        waits.append(batch.records)
        done += len(counts[-1])
    branch = np.repeat(np.arange(done), np.concatenate(counts))
    times = np.minimum(nodes.start[branch] + np.concatenate(waits), nodes.end[branch])
    # Complex numbers sort by their real part and then their imaginary part, and faster than `lexsort`.
    order = np.argsort(nodes.tree[branch] + 1j * times, kind="stable")
    offsets = offsets_of(np.bincount(nodes.tree[branch], minlength=len(ids)))
    return Table(offsets, {"lineage": nodes.id[branch[order]], "time": times[order]})
