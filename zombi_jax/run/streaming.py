"""Simulates the replicates that stored runs still lack, and writes each chunk to disk as it finishes.

A single level has one writer. A study has several, for its summary and its levels, and each of its tasks
gives a part for every one of them. Pooled parts are not written one by one, but are added up.
"""

import shutil
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from zombi_jax.columns.pooled import Pooled
from zombi_jax.engine.chunks import Done, Task, run_chunks
from zombi_jax.engine.job import Cancelled
from zombi_jax.execution import Execution
from zombi_jax.io.parquet import Encoded, StoredPart, encoded
from zombi_jax.results.progress import Progress
from zombi_jax.run.sizes import SizeGuard, Work
from zombi_jax.store.pooled import PooledWriter
from zombi_jax.store.writer import RunWriter

_WRITING = 8  # parts that are written at a time, since each write waits for the disk


class KeyedWriter(NamedTuple):
    """The writer of one stored run, with the key under which a task's value holds the part for it."""

    key: str
    writer: RunWriter
    is_pooled: bool = False


def _encode(task: Task, keys: set[str], cancelled: Cancelled) -> Done:
    """Run a task, and encode its parts as Parquet. So a worker needs no access to the run's folder."""
    done = task(cancelled)
    # One part may be stored twice, as trees are with the levels that run on them.
    distinct = {id(done.value[key]): done.value[key] for key in keys}
    files = {identity: x if isinstance(x, Pooled) else encoded(x) for identity, x in distinct.items()}
    return done._replace(value={key: files[id(done.value[key])] for key in keys})


def _put(writers: Sequence[KeyedWriter], first: int, parts: Mapping[str, Encoded]) -> None:
    for key, writer, _ in writers:
        writer.put(first, parts[key])


def _missing_ranges(writers: Sequence[KeyedWriter]) -> list[tuple[range, list[KeyedWriter]]]:
    """The ranges of rows that any writer lacks, each with the writers that lack it.

    The ranges are cut so that a writer lacks either all of a range or none of it.
    """
    edges = sorted({edge for each in writers for gap in each.writer.gaps for edge in (gap.start, gap.stop)})
    found = (
        (range(start, stop), [each for each in writers if any(start in gap for gap in each.writer.gaps)])
        for start, stop in pairwise(edges)
    )
    return [(rows, lacking) for rows, lacking in found if lacking]


def stream(
    task_for: Callable[[slice], Task], writers: Sequence[KeyedWriter], work: Work, execution: Execution
) -> list[StoredPart]:
    """Simulate and store all rows that the writers lack, and then mark their runs as finished.

    Args:
        task_for: Gives the task for a slice of rows. Its value is a dict with a part for each writer's key.
        writers: Their `with` blocks must have been entered. The last is the main one, such as a study's
            summary: progress is counted by its rows.

    Returns:
        The stored parts of the last writer.
    """
    last, missing = writers[-1].writer, _missing_ranges(writers)
    count, stored = sum(len(rows) for rows, _ in missing), 0
    free, least = shutil.disk_usage(last.directory).free, work.least_bytes * count / last.manifest.count
    guard = SizeGuard(
        free, f"on the disk of {last.directory}", count * (not work.is_pooled), work.alike, least
    )
    writing: deque[Future[None]] = deque()
    with ExitStack() as stack:
        progress = stack.enter_context(closing(Progress(len(last.rows), execution.progress)))
        progress.advance(len(last.rows) - count)
        pool = stack.enter_context(ThreadPoolExecutor(_WRITING))
        try:
            for rows, lacking in missing:

                def tasks(own: slice, rows: range = rows, lacking: list[KeyedWriter] = lacking) -> Task:
                    task = task_for(slice(rows.start + own.start, rows.start + own.stop))
                    return partial(_encode, task, {each.key for each in lacking})

                first = rows.start
                chunks = run_chunks(tasks, len(rows), work.plan, execution, work.most_rows)
                sums = {each.key: PooledWriter(each.writer, first) for each in lacking if each.is_pooled}
                plain = [each for each in lacking if not each.is_pooled]
                for pooled in sums.values():
                    stack.callback(pooled.save)
                for done in stack.enter_context(closing(chunks)):
                    work.watch(done.value[lacking[-1].key].column_types)
                    guard.add(done.rows, sum(len(done.value[each.key].data) for each in plain))
                    writing.append(pool.submit(_put, plain, first, done.value))
                    for key, pooled in sums.items():
                        pooled.add(done.value[key])
                    first += done.rows
                    progress.advance(done.rows)
                    while writing and (len(writing) > _WRITING or writing[0].done()):
                        writing.popleft().result()
                        stored += 1
            for future in writing:
                future.result()
        except BaseException as error:
            if stored or count < len(last.rows):
                error.add_note("The finished replicates are stored, and the same command goes on from them.")
            raise
    parts = last.finish()
    for each in writers[:-1]:
        each.writer.finish()
    return parts
