"""Runs the chunks of a level, and gathers their parts in memory or on disk."""

import shutil
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import numpy as np

import zombi_jax
from zombi_jax.engine.chunks import Done, Task, run_chunks
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan, host_memory
from zombi_jax.errors import LimitError
from zombi_jax.execution import Execution
from zombi_jax.inputs import Ids
from zombi_jax.progress import Progress
from zombi_jax.results.ensemble import Ensemble, Origin
from zombi_jax.results.part import Source

MEMORY_SHARE = 0.6
_LEAST_ROW_BYTES = 8
_SAMPLE_BYTES = 2**28  # enough to tell the size of a whole run, even from heavy-tailed replicates


def origin_of(level: str, seed: int, model: dict[str, str], layout: dict[str, Any]) -> Origin:
    """The origin of a result that is made now."""
    versions = {"zombi_jax": zombi_jax.__version__, "jax": jax.__version__, "numpy": np.__version__}
    return Origin(level, seed, model, versions, layout)


class _Room:
    """Refuses a result that will not fit, as early as that can be told."""

    def __init__(self, limit: float, advice: str, count: int, alike: bool, least: float) -> None:
        self._limit, self._advice, self._count, self._alike = limit, advice, count, alike
        self._rows = self._held = 0
        self._check(max(least, count * _LEAST_ROW_BYTES), "at least")

    def add(self, rows: int, size: int) -> None:
        self._rows, self._held = self._rows + rows, self._held + size
        self._check(self._held, "at least")
        if self._alike and self._held > _SAMPLE_BYTES and self._rows >= 100:
            self._check(self._held * self._count / self._rows, "about")

    def _check(self, size: float, how_sure: str) -> None:
        if size > self._limit:
            raise LimitError(
                f"{self._count:,} replicate{'s' * (self._count > 1)} would take {how_sure} "
                f"{size / 1e9:,.1f} GB, but there is room for {self._limit / 1e9:,.1f} GB {self._advice}"
            )


def _to_disk(task: Task, folder: Path, first_row: int, cancelled: Cancelled) -> Done:
    from zombi_jax.io.parquet import write_part

    done = task(cancelled)
    return done._replace(value=write_part(folder, first_row, done.value))


def collect(
    task_for: Callable[[slice], Task],
    ids: Ids,
    origin: Origin,
    plan: Plan,
    execution: Execution,
    *,
    most_rows: int,
    alike: bool,
    out: str | PathLike[str] | None,
    overwrite: bool,
    inputs: dict[str, Ensemble[Any]] | None = None,
    least_bytes: float = 0,
) -> list[Source]:
    """Run tasks whose values are parts. `alike` tells that all replicates have the same parameters."""
    with ExitStack() as stack:
        if out is None:
            advice = "in memory; stream them to disk with out=DIRECTORY"
            room, tasks = _Room(MEMORY_SHARE * host_memory(), advice, len(ids), alike, least_bytes), task_for
        else:
            from zombi_jax.io.store import RunWriter

            writer = stack.enter_context(RunWriter(out, overwrite))
            room = _Room(
                shutil.disk_usage(writer.folder).free, f"on the disk of {out}", len(ids), alike, least_bytes
            )

            def tasks(rows: slice) -> Task:
                return partial(_to_disk, task_for(rows), writer.folder, rows.start)

        progress = stack.enter_context(closing(Progress(len(ids), execution.progress)))
        parts = []
        for done in stack.enter_context(closing(run_chunks(tasks, len(ids), plan, execution, most_rows))):
            parts.append(done.value)
            room.add(done.rows, done.value.nbytes)
            progress.advance(done.rows)
        if out is not None:
            writer.commit(parts, origin, ids, inputs or {})
    return parts
