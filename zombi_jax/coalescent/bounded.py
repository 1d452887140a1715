"""The bounded coalescent (Rasmussen and Kellis 2012), drawn exactly in three passes over the `stages`.

A new copy of a gene begins as one molecule, so all lineages below it are conditioned to have merged by then.
The branches below such a *bound*, down to the next ones, are a *part*, and parts are independent.

1. Going back in time, the first pass finds the law of the number of lineages at the end of each stage,
   without the condition. For each number that a stage may end with, it draws the one that it began with.
2. The second pass goes forwards from the one lineage at each bound, and picks the draws that apply.
3. The third draws the times of the merges, given those numbers. Each merge becomes a stage of its own.

Chances are kept as logarithms, since that of the condition may be far below the range of floats. The passes
run on the host, on all stages at once whose daughters are done.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from zombi_jax.coalescent.stages import JOIN, MERGE, OPEN
from zombi_jax.coalescent.transitions import MAX_LINEAGES, log_transitions, merge_exposures
from zombi_jax.columns.ragged import Table
from zombi_jax.engine.job import Cancelled, check_cancelled
from zombi_jax.engine.random import as_uniform, word_at

# A number of lineages is left out if it and all higher ones have a log chance below this, which no uniform
# draw could resolve. The condition can only make high numbers less likely.
_NEGLIGIBLE = -45.0
_WIDTHS = np.unique(np.ceil(2 ** np.arange(1, np.log2(MAX_LINEAGES) + 0.5, 0.5)).astype(int))
_BATCH_CELLS = 2**17
_LEAST_EXPOSURE = 1e-280  # in a stage that takes time, so that none rounds to 0
_OF_JOIN, _OF_STAY, _OF_TIMES = range(3)  # the draws of a stage

_Stages = Int[np.ndarray, " stage"]


class _Laws:
    """For each stage, the log chances of the numbers of lineages from `low` to `high`, as far as it has come.

    The last entry stands for no stage, and has no lineage for sure.
    """

    def __init__(self, count: int) -> None:
        self.first, self.low, self.high = np.zeros((3, count + 1), np.int64)
        self._logs, self._used = np.zeros(2 * count + 1), 1

    def at(self, stages: _Stages, counts: Int[np.ndarray, "... 1"]) -> Float[np.ndarray, "... stage"]:
        """The log chance of some numbers in each of some stages."""
        low, high = self.low[stages], self.high[stages]
        logs = self._logs.take(self.first[stages] - low + counts, mode="clip")
        return np.where((low <= counts) & (counts <= high), logs, -np.inf)

    def follow(self, stages: _Stages, earlier: _Stages) -> None:
        """Give some stages the laws of others."""
        for column in self.first, self.low, self.high:
            column[stages] = column[earlier]

    def replace(self, stages: _Stages, logs: Float[np.ndarray, "count stage"]) -> None:
        """Give some stages new laws, of the numbers from 1 up."""
        if len(self._logs) < (used := self._used + logs.size):
            self._logs = np.pad(self._logs, (0, used))
        self._logs[self._used : used] = logs.T.ravel()
        self.first[stages], self._used = np.arange(self._used, used, len(logs)), used
        self.low[stages], self.high[stages] = 1, len(logs) - (logs > _NEGLIGIBLE)[::-1].argmax(axis=0)


class _Draws(NamedTuple):
    """What the first pass drew for some stages, for each number of lineages that they may come to, less 1.

    For joins, it is the number that came from the earlier of the two populations. Otherwise it is the number
    with which the stage began.
    """

    stages: _Stages
    counts: Int[np.ndarray, "count stage"]

    def given(self, reached: _Stages) -> _Stages:
        """The draws that apply, given the numbers that all stages have reached."""
        return self.counts[reached[self.stages].clip(1) - 1, np.arange(len(self.stages))]


def _batches(stages: _Stages, most: _Stages) -> Iterator[tuple[_Stages, Int[np.ndarray, "count 1"]]]:
    """Stages that may have about as many lineages at `most`, with the numbers from 1 up to that."""
    kinds = np.searchsorted(_WIDTHS, most)
    for kind in np.unique(kinds):
        own, size = stages[kinds == kind], max(1, _BATCH_CELLS // _WIDTHS[kind] ** 2)
        for first in range(0, len(own), size):
            yield own[first : first + size], np.arange(1, _WIDTHS[kind] + 1)[:, None]


@np.errstate(divide="ignore")
def _summed_and_drawn(
    logs: Float[np.ndarray, "given count stage"], words: UInt64[np.ndarray, " stage"]
) -> tuple[Float[np.ndarray, "count stage"], Int[np.ndarray, "count stage"]]:
    """Sum joint log chances over their first axis, and draw a place on it, from 1, for each of the second.

    Only one of a stage's draws will apply, so they can share a random word.
    """
    largest = logs.max(axis=0).clip(-1e300)
    sums = np.exp(logs - largest)
    for place in range(1, len(sums)):
        sums[place] += sums[place - 1]
    return largest + np.log(sums[-1]), 1 + (sums < as_uniform(words) * sums[-1]).sum(axis=0, dtype=np.int16)


class _Parts:
    """The first two passes, over the bounded stages of some trees.

    Attributes:
        latest, earlier: The stages whose lineages each stage begins with, or -1. Only a join has both.
        added: The other lineages that enter it: its tips, and one from each part that ends there.
    """

    def __init__(self, stages: Table) -> None:
        move, is_bound = stages["move"], np.append(stages["is_bound"], False)
        # Stages with the same number of populations on the stack follow each other in one of them.
        order, before = np.argsort(move.cumsum(), kind="stable"), np.empty(len(move), np.int64)
        before[order] = np.roll(order, 1)
        inputs = np.where([move != OPEN, move == JOIN], [np.arange(len(move)) - 1, before], -1)
        self.added = (stages["tips"] > 0).sum(axis=1) + is_bound[inputs].sum(axis=0)
        inputs[is_bound[inputs]] = -1
        self.latest, self.earlier = inputs.max(axis=0), inputs.min(axis=0)
        self._stages, self._levels = stages, list[tuple[_Stages, list[_Draws], list[_Draws]]]()
        self._laws = _Laws(len(move))

    def _join(self, stages: _Stages, keys: np.ndarray) -> Iterator[_Draws]:
        laws = self._laws
        for own, counts in _batches(stages, laws.high[self.latest[stages]] + laws.high[self.earlier[stages]]):
            logs = laws.at(self.earlier[own], counts)[:, None] + laws.at(
                self.latest[own], counts - counts[:, None]
            )
            law, drawn = _summed_and_drawn(logs, word_at(keys[own], _OF_JOIN))
            laws.replace(own, law)
            yield _Draws(own, drawn)

    def _stay(self, stages: _Stages, exposure: np.ndarray, keys: np.ndarray) -> Iterator[_Draws]:
        for own, counts in _batches(stages, self._laws.high[stages]):
            logs = self._laws.at(own, counts)[:, None] + log_transitions(exposure[own], len(counts))
            law, drawn = _summed_and_drawn(logs, word_at(keys[own], _OF_STAY))
            self._laws.replace(own, law)
            yield _Draws(own, drawn)

    def back(
        self,
        exposure: np.ndarray,
        keys: np.ndarray,
        owners: _Stages,
        failed: np.ndarray,
        cancelled: Cancelled,
    ) -> None:
        """Make the first pass. An owner that has too many lineages is marked as `failed`, and left out."""
        laws, (latest, earlier), count = self._laws, (self.latest, self.earlier), len(self.added)
        following, waiting = np.full(count + 1, -1), (latest >= 0).astype(np.int8) + (earlier >= 0)
        following[latest] = following[earlier] = np.arange(count)
        ready = np.flatnonzero(self._stages["is_bounded"] & (waiting == 0))
        while ready.size:
            check_cancelled(cancelled)
            most = laws.high[latest[ready]] + laws.high[earlier[ready]] + self.added[ready]
            failed[owners[ready[most > MAX_LINEAGES]]] = True
            ready = ready[~failed[owners[ready]]]
            laws.follow(ready, latest[ready])
            joins = list(self._join(ready[earlier[ready] >= 0], keys))
            laws.low[ready] += self.added[ready]
            laws.high[ready] += self.added[ready]
            stays = list(self._stay(ready[(exposure[ready] > 0) & (laws.high[ready] > 1)], exposure, keys))
            self._levels.append((ready, joins, stays))
            ready, inputs = np.unique(following[ready[following[ready] >= 0]], return_counts=True)
            waiting[ready] -= inputs
            ready = ready[waiting[ready] == 0]

    def forwards(self, is_wanted: Bool[np.ndarray, " stage"]) -> tuple[_Stages, _Stages]:
        """Make the second pass. It gives the number of lineages with which each stage begins and ends."""
        after = np.append(self._stages["is_bound"] & is_wanted, False).astype(np.int64)
        before, inherited = np.zeros((2, len(after)), np.int64)
        for ready, joins, stays in reversed(self._levels):
            before[ready] = after[ready]
            for draws in stays:
                before[draws.stages] = draws.given(after)
            inherited[ready] = (before[ready] - self.added[ready]) * is_wanted[ready]
            after[self.latest[ready]] = inherited[ready]
            for draws in joins:
                after[self.earlier[draws.stages]] = drawn = draws.given(inherited) * is_wanted[draws.stages]
                after[self.latest[draws.stages]] -= drawn
        return before[:-1] * is_wanted, after[:-1]


@np.errstate(over="ignore")
def with_bounds_met(
    stages: Table, trees: Table, cancelled: Cancelled
) -> tuple[Table, Bool[np.ndarray, " replicate"]]:
    """Draw the merges of all bounded stages, and put a stage for each in place of their time.

    Args:
        stages: A row for each gene tree.
        trees: A row for each replicate. For each of its gene trees, it has the `key` of the random draws, and
            the base of the `size`, which is above 0.

    Returns:
        The stages, and whether each replicate has failed for too many lineages.
    """
    size, keys = stages.spread(trees["size"]), word_at(stages.spread(trees["key"]), stages.places)
    exposure = np.maximum(stages["span"] / size, _LEAST_EXPOSURE * (stages["span"] > 0))
    parts, owners, failed = _Parts(stages), stages.spread(trees.rows), np.zeros(len(trees.counts), bool)
    parts.back(exposure, keys, owners, failed, cancelled)
    before, after = parts.forwards(~failed[owners])

    own = np.flatnonzero(before > after)
    elapsed = merge_exposures(before[own], after[own], exposure[own], word_at(keys[own], _OF_TIMES))
    by_stage = Table.of(1 + before - after, {})
    columns = {name: stages[name][by_stage.rows] for name in ("move", "tips", "branch", "bottom", "factor")}
    columns["span"] = by_stage.spread(np.where(stages["is_bounded"], 0, stages["span"]))
    merges = np.flatnonzero(by_stage.places)
    columns["move"][merges], columns["tips"][merges] = MERGE, 0
    owner = by_stage.rows[merges]
    times = stages["bottom"][owner] - elapsed * stages["factor"][owner] * size[owner]
    columns["bottom"][merges] = np.maximum(times, stages["top"][owner])
    return Table(by_stage.offsets[stages.offsets], columns), failed
