"""`inference.simulate`, which turns a prior and a user's simulator into a training set.

An *attempt* is one run of the simulator for a replicate. With a condition, a replicate takes attempts until
one is accepted, and each attempt has a seed of its own. When few rows are left, one call of the simulator
makes several attempts of each, as `inputs/attempts.py` describes, and those after the first accepted are
discarded.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.engine.host import host_memory
from zombi_jax.engine.job import id_array
from zombi_jax.errors import ConditionError, LimitError, Status
from zombi_jax.execution import MEMORY_SHARE, check_on_limit
from zombi_jax.inference.compiled import PureSimulator
from zombi_jax.inference.labels import AxisLabels
from zombi_jax.inference.outcomes import (
    AttemptOutcome,
    blank_like,
    checked_outcome,
    fill_rows,
    first_difference,
    rows_taken,
)
from zombi_jax.inference.prior import Arrays, Prior, PriorLike
from zombi_jax.inference.seeds import attempt_seed
from zombi_jax.inference.training import CONDITIONS, Rejected, TrainingSet
from zombi_jax.inputs.attempts import ID_BITS, SLOT_BITS, AttemptIds, AttemptSeeds, stand_ins, watching_seeds
from zombi_jax.inputs.checks import Ids, replicate_ids, resolve_seed, whole_count
from zombi_jax.inputs.starts import in_batch
from zombi_jax.results.progress import Progress

# From a batch of parameters, a seed and the ids of the replicates, to arrays with a row for each replicate.
UserSimulator = Callable[[Arrays, int, np.ndarray], Mapping[str, ArrayLike]]
_PILOT = 32  # rows of a large set that are finished first, so that a hopeless condition fails soon
_BATCH_SIZE, _LARGEST_BATCH = 16_384, 2**17
_QUICK_CALL = 0.1  # seconds; after a full batch that took less, the batch size doubles
_WASTE = 0.015  # the share of all the attempts that one call may make in vain
_TYPICAL = 64  # rows from all over the set, by which a `PureSimulator` chooses its device
_ROW_BYTES = 32  # what a row takes beside its parameters and data: its id, attempts and status


class _SetBuilder:
    """Fills the rows of a training set, one batch and one attempt at a time."""

    def __init__(
        self, prior: Prior, simulator: UserSimulator, ids: Ids, seed: int, condition: str | None
    ) -> None:
        self._prior, self._simulator, self._ids = prior, simulator, ids
        self._seed, self._condition = seed, condition
        self._check_memory(_ROW_BYTES)
        self._result: TrainingSet | None = None
        self._rejected: list[tuple[np.ndarray, Arrays]] = []
        self._labels: dict[str, AxisLabels] = {}
        self.ids = id_array(ids)
        self.batch_size, self._device = _BATCH_SIZE, None
        self._merges: bool | None = False if self.ids.max() >> ID_BITS else None  # None until it is tried
        if isinstance(simulator, PureSimulator):
            rows = np.linspace(0, len(ids) - 1, min(len(ids), _TYPICAL)).astype(int)
            self._simulator = planned = simulator.planned(
                self._parameters(rows, 1), seed, self.ids[rows], len(ids)
            )
            self.batch_size, self._device = planned.batch_size, planned.reduction.devices.name

    def _check_memory(self, row_bytes: float) -> None:
        if (size := row_bytes * len(self._ids)) > MEMORY_SHARE * host_memory():
            raise LimitError(
                f"{len(self._ids):,} replicates would take at least {size / 1e9:,.1f} GB, which is too much "
                "for the memory that is left; make and write them a range of ids at a time"
            )

    def _allocate(self, parameters: Arrays, data: Arrays) -> TrainingSet:
        self._check_memory(_ROW_BYTES + sum(x[0].nbytes for x in (*parameters.values(), *data.values())))
        count = len(self.ids)
        return TrainingSet(
            parameters=blank_like(parameters, count),
            data=blank_like(data, count),
            replicate_ids=self.ids,
            attempts=np.zeros(count, np.int64),
            status=np.zeros(count, np.int8),
            accepted=np.zeros(count, bool),
            rejected=Rejected(self.ids[:0], blank_like(parameters, 0)),
            seed=self._seed,
            condition=self._condition,
            labels=self._labels,
            device=self._device,
        )

    def _addresses(self, rows: np.ndarray, attempt: int, count: int) -> tuple[Any, np.ndarray]:
        """The seed and the ids for `count` attempts of some rows, from this attempt on."""
        seeds = [attempt_seed(self._seed, attempt + slot) for slot in range(count)]
        ids = self.ids[rows]
        return (seeds[0], ids) if count == 1 else (AttemptSeeds(seeds), stand_ins(ids, count))

    def _parameters(self, rows: np.ndarray, attempt: int, count: int = 1) -> Arrays:
        if self._result is not None and attempt > 1 and self._condition == "retry":
            return rows_taken(self._result.parameters, np.tile(rows, count))
        return self._prior.draw(*self._addresses(rows, attempt, count), np.tile(rows, count))

    def _run(self, parameters: Arrays, rows: np.ndarray, attempt: int, count: int = 1) -> AttemptOutcome:
        # The simulator gets copies, so that nothing it does to them changes the record.
        given = {name: values.copy() for name, values in parameters.items()}
        seed, ids = self._addresses(rows, attempt, count)
        passed: Any = ids if count == 1 else AttemptIds(ids)
        with in_batch(), watching_seeds() as use:
            returned = self._simulator(given, seed, passed)
        if count == 1 and not use.was_passed_on:  # a simulator that calls none of ours needs a plain seed
            self._merges = False
        return checked_outcome(returned, len(ids), self._condition is not None, self._labels)

    def _try_merging(self, rows: np.ndarray, number: int, merged: AttemptOutcome) -> None:
        """Repeat some attempts of a merged call by themselves, and stop merging unless they are the same.

        Only accepted rows settle it, since a simulator may do more for those than for the others.
        """
        accepted = merged.accept.reshape(-1, len(rows))
        slot = len(accepted) - 1 - int(accepted.sum(axis=1)[::-1].argmax())
        some = np.sort(np.argsort(~accepted[slot], kind="stable")[:_PILOT])
        alone = self._run(self._parameters(rows[some], number + slot), rows[some], number + slot)
        both = (x.data | {"accept": x.accept} for x in (alone, merged.take(slot * len(rows) + some)))
        if first_difference(*both) is not None:
            self._merges = False
        elif alone.accept.any() and self._merges is None:
            self._merges = True

    def _attempts(self, rows: np.ndarray, number: int, count: int) -> tuple[Arrays, AttemptOutcome]:
        """The parameters and the outcome of `count` attempts of each row, or else of one."""
        if count > 1 and self._merges is not False:
            # The simulator may read its seed or its ids, or fail in an attempt that no row needs. If an error
            # is a real one, the single attempts will meet it again.
            with suppress(Exception):
                parameters = self._parameters(rows, number, count)
                outcome = self._run(parameters, rows, number, count)
                if self._merges is None:
                    self._try_merging(rows, number, outcome)
                if self._merges is not False:
                    return parameters, outcome
            self._merges = False
        parameters = self._parameters(rows, number)
        return parameters, self._run(parameters, rows, number)

    def check_simulator(self) -> None:
        """Refuse a simulator whose draws follow the position in the batch and not the id.

        Every batch of such a simulator would repeat the same random numbers.
        """
        rows = np.arange(min(_PILOT, len(self.ids)))
        forward, backward = (self._run(self._parameters(x, 1), x, 1).data for x in (rows, rows[::-1]))
        if (name := first_difference(forward, rows_taken(backward, rows[::-1]))) is not None:
            raise ValueError(
                f"the simulator's {name!r} changed when the same replicates ran in another order; "
                "pass its seed and its ids to every call, as in seed=seed, replicates=ids"
            )
        if self._condition == "redraw":
            self._check_seed(rows, forward)

    def _check_seed(self, rows: np.ndarray, first: Arrays) -> None:
        """Refuse a simulator that ignores the seed that it is given.

        Every attempt of a row would have the same random numbers, so "redraw" would try new parameters until
        they happened to suit those numbers.
        """

        def changed(ids_of: np.ndarray, attempt: int) -> int:
            data = self._run(self._parameters(rows, 1), ids_of, attempt).data
            same = [np.isclose(x, data[name], equal_nan=True) for name, x in first.items()]
            return len(rows) - np.all([x.reshape(len(rows), -1).all(1) for x in same], axis=0).sum()

        # Data that seldom vary may stay the same by chance, so other ids must change many rows.
        if not changed(rows, 2) and changed(rows[::-1], 1) >= _PILOT * 5 // 8:
            raise ValueError(
                "the simulator gave the same data with another seed; pass it on, as in seed=seed"
            )

    def attempt(self, rows: np.ndarray, number: int, count: int) -> tuple[AttemptOutcome, np.ndarray]:
        """Run up to `count` attempts of some rows from this number on, and write them into the training set.

        Returns:
            For each row, the outcome and the number of its first attempt that was not rejected, or else of
                its last.
        """
        parameters, outcome = self._attempts(rows, number, count)
        count = len(outcome.accept) // len(rows)
        is_lost = np.logical_and.accumulate(outcome.rejected.reshape(count, -1))
        if self._condition == "redraw":
            self._rejected.append(
                (np.tile(rows, count)[is_lost.ravel()], rows_taken(parameters, is_lost.ravel()))
            )
        slots = is_lost[:-1].sum(axis=0)
        if count > 1:
            cells = slots * len(rows) + np.arange(len(rows))
            parameters, outcome = rows_taken(parameters, cells), outcome.take(cells)
        self._write(rows, parameters, outcome, number + slots)
        return outcome, number + slots

    def _write(
        self, rows: np.ndarray, parameters: Arrays, outcome: AttemptOutcome, numbers: np.ndarray
    ) -> None:
        conditioned = self._condition is not None
        if self._result is None:
            self._result = self._allocate(parameters, outcome.data)
        result = self._result
        fill_rows(result.parameters, rows, parameters, slice(None))
        fill_rows(result.data, rows, outcome.data, outcome.accept if conditioned else outcome.status == 0)
        result.attempts[rows], result.accepted[rows] = numbers, outcome.accept
        # A rejected row is marked as out of attempts. If another attempt follows, it overwrites the mark.
        result.status[rows] = np.where(outcome.rejected & conditioned, Status.ATTEMPT_LIMIT, outcome.status)

    def batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """Cut some rows into batches, each by the size that holds when it is asked for."""
        while rows.size:
            batch, rows = np.split(rows, [self.batch_size])
            yield batch

    def finish(self) -> TrainingSet:
        """The result, with the rejected draws in order of row and then of attempt."""
        assert self._result is not None
        if self._rejected:
            places, draws = zip(*self._rejected, strict=True)
            order = np.argsort(rows := np.concatenate(places), kind="stable")
            joined = {name: np.concatenate([each[name] for each in draws])[order] for name in draws[0]}
            self._result.rejected = Rejected(self.ids[rows[order]], joined)
        return self._result


def _attempts_at_once(rows: int, chance: float, total: float, batch_size: int) -> int:
    """The attempts that each of so many rows takes in one call, if an attempt is accepted with this chance.

    Those that follow a row's first accepted one are wasted. With `k` at once they number about
    `rows * k * k * chance / 2`, and less than `rows * k`. A call may waste a small share of the `total` that
    the whole set needs, which leaves about twenty calls however rare the condition is.
    """
    allowed = _WASTE * total / rows
    attempts = int(max(math.sqrt(2 * allowed / chance), allowed))
    return max(1, min(attempts, batch_size // rows, 1 << SLOT_BITS))


def _refuse_flags(status: np.ndarray, ids: np.ndarray, attempts: np.ndarray) -> None:
    if (flagged := np.flatnonzero(status)).size:
        row = flagged[attempts[flagged].argmin()]
        attempt = attempts[row]
        name = {each.value: each.name for each in Status}.get(status[row], status[row])
        raise LimitError(
            f"the simulator flagged replicate {ids[row]} with the status {name} in attempt {attempt:,}. To "
            'reject it would bias the rest, so give it more room, or keep it as a row with on_limit="flag"'
        )


def simulate(
    prior: "PriorLike | None",
    simulator: UserSimulator,
    replicates: int | Ids | None = None,
    *,
    seed: int | None = None,
    condition: str | None = None,
    max_attempts: int = 1000,
    on_limit: str = "raise",
    batch_size: int | None = None,
    check: bool = True,
    progress: bool | None = None,
) -> TrainingSet:
    """Draw parameters from a prior and simulate data with them, as a training set with a row per replicate.

    Args:
        prior: For each parameter by name, a frozen SciPy distribution, a number, an array with a row for each
            replicate, or a function from the dict of the earlier parameters to one of those. With None the
            model is a fixed one, and the simulator gets an empty dict.
        simulator: A function `(parameters, seed, ids)` that returns a dict of arrays with a row for each id.
            Two of its keys are special: "accept" marks the rows that meet the condition, and "status" is not
            0 in the rows that a limit stopped, which are called flagged. A `PureSimulator` is one that stays
            on the device.
        replicates: A count, or a range or array of ids. By default the length of the prior's arrays.
        seed: The seed of the prior and of the simulator. With None, one is chosen and kept in the result.
        condition: What follows a row that is not accepted: nothing (None), another attempt with the same
            parameters ("retry"), or one with new parameters ("redraw").
        max_attempts: The most attempts that one row may take.
        on_limit: "raise" an error for a row that is flagged or out of attempts, or "flag" to keep it, without
            data.
        batch_size: The most rows in one call of the simulator. It does not change the result. The default is
            16,384, which doubles up to 131,072 for as long as a call takes under 0.1 s. For a `PureSimulator`
            it is what fills its device.
        check: Whether to first run a few rows in two orders, to see that their draws follow the seed and ids.
        progress: Whether to show a progress bar, as in `Execution`.
    """
    drawn, seed = Prior(prior), resolve_seed(seed)
    max_attempts = whole_count("max_attempts", max_attempts, 10**9)
    batch_size = None if batch_size is None else whole_count("batch_size", batch_size, 2**62)
    check_on_limit(on_limit)
    if condition not in tuple(CONDITIONS):
        raise ValueError(f"condition must be None, 'retry' or 'redraw', not {condition!r:.80}")
    if condition == "redraw" and drawn.table:
        raise ValueError(
            f"{next(iter(drawn.table))} is given as an array, which cannot be drawn again; "
            "give its distribution, or use condition='retry'"
        )
    builder = _SetBuilder(drawn, simulator, replicate_ids(replicates, drawn.table), seed, condition)
    builder.batch_size = batch_size or builder.batch_size
    may_grow = batch_size is None and not isinstance(simulator, PureSimulator)
    if check:
        builder.check_simulator()

    def unfinished(rows: np.ndarray, attempt: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows that need further attempts, and the number of the last attempt of all the rows."""
        began = perf_counter()
        outcome, numbers = builder.attempt(rows, attempt, count)
        is_quick = 2 * len(rows) * count > builder.batch_size and perf_counter() - began < _QUICK_CALL
        if may_grow and is_quick:
            builder.batch_size = min(2 * builder.batch_size, _LARGEST_BATCH)
        if on_limit == "raise":
            _refuse_flags(outcome.status, builder.ids[rows], numbers)
        again = rows[outcome.rejected & (condition is not None)]
        bar.advance(len(rows) - len(again))
        return again, numbers

    def left_over(rows: np.ndarray) -> np.ndarray:
        """Run the attempts of some rows, and give those that are still rejected after the last."""
        # All rows take an attempt before any takes the next, so that rows that need many share calls.
        attempt, at_once, made, share = 1, 1, 0, len(rows) / count
        while rows.size and attempt <= max_attempts:
            left, numbers = map(
                np.concatenate,
                zip(*(unfinished(x, attempt, at_once) for x in builder.batches(rows)), strict=True),
            )
            tried = int((numbers - attempt + 1).sum())
            chance = (len(rows) - len(left) + 1) / (tried + 1)
            rows, attempt, made = left, int(numbers.max()) + 1, made + tried
            total = (made + len(rows) / chance) / share
            at_once = _attempts_at_once(max(len(rows), 1), chance, total, builder.batch_size)
            at_once = min(at_once, max_attempts + 1 - attempt)
        return rows

    count = len(builder.ids)
    pilot = condition is not None and on_limit == "raise" and count > _PILOT**2
    with closing(Progress(count, progress)) as bar:
        for rows in map(left_over, np.split(np.arange(count), [_PILOT] * pilot)):
            if rows.size and on_limit == "raise":
                raise ConditionError(
                    f"replicate {builder.ids[rows[0]]} did not meet the condition in max_attempts="
                    f'{max_attempts:,}; raise that limit, or keep such rows with on_limit="flag"'
                )
    return builder.finish()
