"""Cuts a run into chunks, runs them on workers, and hands back their values in order.

What a replicate costs is not known in advance. So a task may do only the first rows that it is given,
and the rest are cut again, in the light of what replicates have cost so far.
"""

import heapq
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

from zombi_jax.engine.cluster import Client, Cluster, Value, is_cluster, outcome_of
from zombi_jax.engine.host import worker_count
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.execution import Execution, checked_execution, enclosing

_MOST_MAPPING = 24  # threads for `in_order`, each of which holds a few items
_PATIENCE = 1.0  # seconds, after which a cluster may have more workers
_HEAD_START = 0.005  # seconds for which the first chunk runs alone

Item = TypeVar("Item")


class Done(NamedTuple):
    """What a task returns: it did its first `rows` rows, at least one, for `cost` steps, and made `value`."""

    rows: int
    cost: int
    value: Any


Task = Callable[[Cancelled], Done]  # the work on one chunk, which may be sent to another process


class _Cutter:
    """Keeps the rows that no worker has yet, and cuts chunks from them that should fit the budget."""

    def __init__(self, count: int, plan: Plan, most_rows: int) -> None:
        self.open = [(0, count)]
        self._left, self._plan, self._most_rows = count, plan, most_rows
        self._rows, self._cost = 0.0, 0.0

    def cut(self, workers: int) -> slice:
        """The next chunk, which starts at the first open row."""
        plan, start, stop = self._plan, *heapq.heappop(self.open)
        share = self._left / workers
        if self._rows:
            fits = 0.8 * plan.budget * self._rows / self._cost
            # Chunks shrink towards the end of a run, so that the workers finish together.
            # Small ones would leave lanes idle, or pay the fixed cost of a call too often.
            size = min(fits, max(share, fits / (2 if plan.is_lockstep else 4)))
        else:
            size = min(plan.first_rows, share)
        size = max(1, min(round(size), self._most_rows))
        if plan.few_sizes and size < min(self._most_rows, stop - start):
            size = 1 << size.bit_length() - 1
        end = min(stop, start + size)
        if end < stop:
            heapq.heappush(self.open, (end, stop))
        self._left -= end - start
        return slice(start, end)

    def report(self, rows: slice, done: Done) -> None:
        """Learn from a finished chunk, and take back the rows that it left."""
        self._rows, self._cost = self._rows / 2 + done.rows, self._cost / 2 + done.cost
        start, stop = rows.start + done.rows, rows.stop
        if start < stop:
            self._left += stop - start
            if self.open and self.open[0][0] == stop:
                stop = heapq.heappop(self.open)[1]
            heapq.heappush(self.open, (start, stop))


def run_chunks(
    task_for: Callable[[slice], Task], count: int, plan: Plan, execution: Execution, most_rows: int
) -> Generator[Done, None, None]:
    """Run `count` rows in chunks of at most `most_rows`, and yield the chunks' results in order.

    Closing the generator stops the workers. If several chunks fail, the error is that of the earliest.
    """
    cutter = _Cutter(count, plan, min(most_rows, execution.chunk_size or most_rows))
    if execution.executor is not None or min(plan.workers, count) > 1:
        yield from _in_parallel(task_for, cutter, count, plan, execution.executor)
    chunk = enclosing.get()
    while cutter.open:
        rows = cutter.cut(1)
        done = task_for(rows)(chunk and chunk.cancelled)
        cutter.report(rows, done)
        yield done


def _in_parallel(
    task_for: Callable[[slice], Task],
    cutter: _Cutter,
    count: int,
    plan: Plan,
    executor: Executor | Client | None,
) -> Generator[Done, None, None]:
    finished: SimpleQueue[slice] = SimpleQueue()
    running: dict[int, Future[Done]] = {}
    waiting: dict[int, Future[Done]] = {}
    workers, has_head_start = plan.workers, executor is None and not plan.is_lockstep
    given_up, cancelled, head, end = threading.Event(), None, 0, count

    def note_finished(rows: slice, _: Future[Done]) -> None:
        finished.put(rows)

    with ExitStack() as stack:
        if executor is None:
            executor, cancelled = stack.enter_context(ThreadPoolExecutor(workers)), given_up.is_set
        elif is_cluster(executor):
            executor = Cluster(executor)
        stack.callback(given_up.set)
        stack.callback(lambda: [future.cancel() for future in running.values()])
        while head < count:
            # A cluster gets two tasks for each thread, so that none waits for the network.
            workers = 2 * executor.threads() if isinstance(executor, Cluster) else workers
            while cutter.open and len(running) < workers and cutter.open[0][0] < end:
                # Values that wait for their turn take memory, so only the chunk at the head may add to many.
                if len(waiting) >= 2 * workers and cutter.open[0][0] != head:
                    break
                rows = cutter.cut(workers)
                running[rows.start] = future = executor.submit(task_for(rows), cancelled)
                future.add_done_callback(partial(note_finished, rows))
                # Most of a quick chunk is Python, which threads cannot share, and its cost sizes the rest.
                if has_head_start and not rows.start and wait([future], _HEAD_START).done:
                    break
            if head in waiting:
                done = outcome_of(waiting.pop(head))
                head += done.rows
                yield done
                continue
            try:
                rows = finished.get(timeout=_PATIENCE)
            except Empty:
                continue
            waiting[rows.start] = future = running.pop(rows.start)
            if not future.cancelled() and future.exception() is None:
                cutter.report(rows, future.result())
            else:
                end = min(end, rows.start)


def in_order(function: Callable[[Item], Value], items: Iterable[Item]) -> Iterator[Value]:
    """Like `map`, but on all cores. It holds only a few items at a time, and keeps their order."""
    rest, workers = iter(items), min(worker_count(), _MOST_MAPPING)
    head = list(islice(rest, 2))
    if len(head) < 2 or workers == 1 or checked_execution(None).workers == 1:
        yield from map(function, chain(head, rest))
        return
    with ThreadPoolExecutor(workers) as pool:
        running: deque[Future[Value]] = deque()
        for item in chain(head, rest):
            running.append(pool.submit(function, item))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
