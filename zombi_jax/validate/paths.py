"""Whole replicates as paths through the states of a generator, from a result or from a trace."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from zombi_jax.columns.ragged import Table
from zombi_jax.gillespie.generator import Generator
from zombi_jax.gillespie.outputs import moves_of, starts_of, tally
from zombi_jax.gillespie.result import Runs
from zombi_jax.gillespie.statespace import StateSpace
from zombi_jax.inputs.labels import match_names
from zombi_jax.results.trace import STATE, TRACE, Trace, named, state_from

_PIECE_ENTRIES = 2**21


class Paths(NamedTuple):
    """Some replicates. A state that the generator lacks has the number `size`, and is counted in `width`.

    Attributes:
        length: How long each lasted.
        visits: The time that each spent in each state, or None if that was not recorded.
        moves: Its jumps under the key `source * width + target`, or None.
        exposure: The time of them all by epoch and state, or None.
        spanning: How many intervals ran across the end of an epoch.
    """

    start: np.ndarray
    final: np.ndarray
    length: np.ndarray
    events: int
    width: int
    visits: Table | None = None
    moves: Table | None = None
    exposure: np.ndarray | None = None
    spanning: int = 0


class Target(NamedTuple):
    """The generator that paths are held against, and the counts behind its states if it has any."""

    generator: Generator
    space: StateSpace | None

    def check_size(self, layout: dict[str, Any]) -> None:
        """Refuse a chain with another number of states."""
        if (size := layout.get("states", self.generator.size)) != self.generator.size:
            raise ValueError(f"the chain has {size:,} states, but the generator has {self.generator.size:,}")

    def number(self, state: Any) -> np.ndarray:
        """The number of each state."""
        size = self.generator.size
        if isinstance(state, dict) and self.space is not None:
            state = self.space.index(state)
        elif isinstance(state, dict) or state is None or state.ndim != 1 or state.dtype.kind not in "iubf":
            raise ValueError(
                "a check against a generator needs states that are its row numbers, from 0, or its labels; "
                "for a reaction network, give network.generator()"
            )
        known = (state >= 0) & (state < size) & (state.dtype.kind != "f" or state == np.floor(state))
        return np.where(known, state, size).astype(np.int64, copy=False)

    def number_or_label(self, state: Any) -> np.ndarray:
        """The same for the states of a trace. They are labels if they are text, or if all are among them."""
        if self.generator.names and getattr(state, "ndim", 0) == 1:
            distinct, inverse = np.unique(state, return_inverse=True)
            places = np.array(match_names(distinct, self.generator.names))
            if state.dtype.kind == "U" or places.min() >= 0:
                return np.where(places < 0, self.generator.size, places)[inverse]
        return self.number(state)

    def paths(
        self, offsets: np.ndarray, states: np.ndarray, lengths: np.ndarray, ends: np.ndarray, events: int
    ) -> Paths:
        """From every interval of some replicates, each of which ends at a horizon."""
        width, final, total = self.generator.size + 1, states[offsets[1:] - 1], ends[offsets[1:] - 1]
        exposure, before, spanning = [], 0.0, 0
        for cut in self.generator.until(float(total.max()))[0][:-1]:
            inside = np.clip(cut - (ends - lengths), 0, lengths)
            spanning += int(np.count_nonzero(np.minimum(inside, lengths - inside) > 1e-4 * cut))
            exposure.append(np.bincount(states, inside - before, width))
            before = inside
        exposure.append(np.bincount(states, lengths - before, width))
        visits, moves = tally(offsets, states, lengths), moves_of(offsets, states, final, width)
        return Paths(
            states[offsets[:-1]], final, total, events, width, visits, moves, np.array(exposure), spanning
        )


def paths_of_trace(trace: Trace, target: Target) -> Paths:
    """The replicates of a trace, whose rows are grouped by replicate."""
    if trace.replicate is None or trace.state is None or not len(trace):
        raise ValueError("a check against a generator needs a trace with rows, a replicate and a state")
    offsets = np.flatnonzero(np.concatenate([[True], trace.replicate[1:] != trace.replicate[:-1], [True]]))
    if not (closed := trace.censored[offsets[1:] - 1]).all():
        raise ValueError(
            f"replicate {trace.replicate[offsets[closed.argmin()]]} ends in an event, so its last state is "
            "unknown; add the interval that lasts until the end of the run, with channel -1"
        )
    if not (np.isfinite(trace.holding_time) & (trace.holding_time >= 0)).all():
        raise ValueError("a check against a generator needs holding times that are finite and at least 0")
    clock = np.cumsum(trace.holding_time)
    ends = clock - np.repeat(np.append(0, clock[offsets[1:-1] - 1]), np.diff(offsets))
    events = int(np.count_nonzero(~trace.censored))
    return target.paths(offsets, target.number_or_label(trace.state), trace.holding_time, ends, events)


def paths_of_runs(runs: Runs, target: Target) -> Iterator[Paths]:
    """The replicates of a result, from the fullest record that it has."""
    target.check_size(runs.layout)
    size = target.generator.size
    for part in runs.pieces(_PIECE_ENTRIES):
        if part.columns["status"].any():
            raise ValueError("some replicates were stopped by a limit, and the rest are not a fair sample")
        events = int(part.columns["counts"].sum())
        if log := part.tables.get("history") or part.tables.get(TRACE):
            states = target.number(named(state_from(STATE, log.columns), runs.layout))
            lengths = log["time"] - starts_of(log.offsets, log["time"])
            yield target.paths(log.offsets, states, lengths, log["time"], events)
            continue
        start, final = (
            target.number(named(state_from(name, part.columns), runs.layout)) for name in ("start", "final")
        )
        paths = Paths(start, final, part.columns["time"], events, size)
        if "transitions" in part.tables:
            visits = part.tables["occupation0"]
            paths = paths._replace(visits=visits, moves=part.tables["transitions"])
            if len(target.generator.until(float(paths.length.max()))[0]) == 1:
                paths = paths._replace(exposure=np.bincount(visits["key"], visits["sum"], size + 1)[None])
        yield paths
