"""Reads whole replicates, from a result or from a trace, as paths through the states of a finite chain."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.columns.operations import OUTSIDE, sums_by
from zombi_jax.columns.ragged import Table
from zombi_jax.gillespie.generator import Generator
from zombi_jax.gillespie.outputs import moves_of, starts_of, tally
from zombi_jax.gillespie.result import Runs, States
from zombi_jax.gillespie.statespace import StateSpace
from zombi_jax.inputs.labels import match_names
from zombi_jax.inputs.traced import namespace
from zombi_jax.results.trace import STATE, TRACE, Trace, named, state_from

_PIECE_ENTRIES = 2**21  # about how many records of a result are read at a time


class Paths(NamedTuple):
    """What the checks against a generator need to know of some replicates.

    States are numbered as in the generator. Any state that it lacks gets the number after its last. If the
    arrays are JAX's, they end in padding, whose final state is `OUTSIDE` and whose length is NaN.

    Attributes:
        start: The first state of each replicate.
        final: Its last state.
        length: How long it lasted.
        events: The number of events of all the replicates.
        width: The number of states by which the keys of `transitions` are formed.
        occupation: The time that each replicate spent in each state, or None if that was not recorded.
        transitions: Each replicate's jumps, under the key `source * width + target`, or None.
        exposure: The time that all of them together spent in each state during each epoch, or None. An epoch
            is a span of time in which the generator is constant.
        spanning: The number of intervals that ran across the end of an epoch.
    """

    start: Int[np.ndarray, " replicate"]
    final: Int[np.ndarray, " replicate"]
    length: Float[np.ndarray, " replicate"]
    events: int
    width: int
    occupation: Table | None = None
    transitions: Table | None = None
    exposure: Float[np.ndarray, "epoch state"] | None = None
    spanning: int = 0

    @property
    def replicates(self) -> int:
        """The number of replicates."""
        return int((self.final != OUTSIDE).sum())


class TargetChain(NamedTuple):
    """The chain that replicates should follow: its generator and, for a network, the counts in each state."""

    generator: Generator
    space: StateSpace | None

    def check_size(self, layout: dict[str, Any]) -> None:
        """Raise if the run with this `layout` is of a chain with another number of states."""
        if (size := layout.get("states", self.generator.size)) != self.generator.size:
            raise ValueError(f"the chain has {size:,} states, but the generator has {self.generator.size:,}")

    def number(self, state: States | None) -> Int[np.ndarray, " row"]:
        """The generator's number for each of some states, or its size for a state that it lacks."""
        size = self.generator.size
        if isinstance(state, dict) and self.space is not None:
            state = self.space.index(state)
        elif isinstance(state, dict) or state is None or state.ndim != 1 or state.dtype.kind not in "iubf":
            raise ValueError(
                "a check against a generator needs states that are its row numbers, from 0, or its labels; "
                "for a reaction network, give network.generator()"
            )
        known = (state >= 0) & (state < size) & (state.dtype.kind != "f" or state == state // 1)
        return namespace(state).where(known, state, size).astype(np.int64, copy=False)

    def number_or_label(self, state: States) -> Int[np.ndarray, " row"]:
        """`number` for the states of a trace, which may be labels.

        They are read as labels if they are text, or if every one of them is a label of the generator.
        """
        if self.generator.names and isinstance(state, np.ndarray) and state.ndim == 1:
            distinct, inverse = np.unique(state, return_inverse=True)
            places = np.array(match_names(distinct, self.generator.names))
            if state.dtype.kind == "U" or places.min() >= 0:
                return np.where(places < 0, self.generator.size, places)[inverse]
        return self.number(state)

    def paths(
        self,
        offsets: Int[np.ndarray, " boundary"],
        states: Int[np.ndarray, " interval"],
        lengths: Float[np.ndarray, " interval"],
        ends: Float[np.ndarray, " interval"],
        events: int,
    ) -> Paths:
        """The paths of some replicates, from all their intervals. The last of each must end at a horizon."""
        xp, width, is_filled = namespace(offsets), self.generator.size + 1, offsets[1:] > offsets[:-1]
        final = xp.where(is_filled, states[offsets[1:] - 1], OUTSIDE)
        total = xp.where(is_filled, ends[offsets[1:] - 1], np.nan)
        exposure, before, spanning = [], 0.0, 0
        for cut in self.generator.until(float(xp.nanmax(total)))[0][:-1]:
            inside = xp.clip(cut - (ends - lengths), 0, lengths)
            spanning += int(xp.count_nonzero(xp.minimum(inside, lengths - inside) > 1e-4 * cut))
            exposure.append(sums_by(states, width, inside - before))
            before = inside
        exposure.append(sums_by(states, width, lengths - before))
        occupation, transitions = tally(offsets, states, lengths), moves_of(offsets, states, final, width)
        return Paths(
            states[offsets[:-1]],
            final,
            total,
            events,
            width,
            occupation,
            transitions,
            np.array(exposure),
            spanning,
        )


def paths_of_trace(trace: Trace, target: TargetChain) -> Paths:
    """The paths of the replicates in a trace, whose rows must be grouped by replicate."""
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
    events = int(np.count_nonzero(~trace.censored))
    return paths_of_log(
        Table(offsets, {"holding_time": trace.holding_time}),
        target.number_or_label(trace.state),
        events,
        target,
    )


def paths_of_log(log: Table, states: Int[np.ndarray, " interval"], events: int, target: TargetChain) -> Paths:
    """The paths of replicates from a table of their `holding_time`, and the number of each state."""
    clock = log.xp.append(0.0, log["holding_time"].cumsum())
    ends = clock[1:] - log.spread(clock[log.offsets[:-1]])
    return target.paths(log.offsets, states, log["holding_time"], ends, events)


def paths_of_runs(runs: Runs, target: TargetChain) -> Iterator[Paths]:
    """The paths of the replicates in a result, a piece at a time, in as much detail as it recorded."""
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
            occupation = part.tables["occupation0"]
            paths = paths._replace(occupation=occupation, transitions=part.tables["transitions"])
            if len(target.generator.until(float(paths.length.max()))[0]) == 1:
                paths = paths._replace(
                    exposure=np.bincount(occupation["key"], occupation["sum"], size + 1)[None]
                )
        yield paths
