"""Runs a model file into a folder."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path

from zombi_jax.engine.chunks import Task
from zombi_jax.execution import Execution, checked_execution
from zombi_jax.results.arrays import Arrays
from zombi_jax.run.sizes import Work
from zombi_jax.run.streaming import stream
from zombi_jax.store.reader import within
from zombi_jax.study import pilot
from zombi_jax.study.chunk import parts_of
from zombi_jax.study.chunk_sizes import ChunkSizer
from zombi_jax.study.design import read_study
from zombi_jax.study.pilot import estimate
from zombi_jax.study.writers import summary_writer, with_seed, writers_of


def run(
    model: str | PathLike[str],
    out: str | PathLike[str],
    *,
    replicates: int | range | None = None,
    seed: int | None = None,
    on_limit: str | None = None,
    overwrite: bool = False,
    execution: Execution | None = None,
    announce: Callable[[str], object] = lambda words: None,
) -> Arrays:
    """Run a model file, or go on with its run in `out`. Gives the summary of the study.

    Args:
        out: It gets a folder `summary`, and one for each level whose history is kept.
        replicates, seed, on_limit: They take the place of those in the file.
        overwrite: Whether to replace another run in `out`.
        announce: Is told the time and the disk space that a pilot expects, before the work begins.
    """
    settings, study = checked_execution(execution), read_study(model, replicates, seed, on_limit)
    rows = settings.share(len(study.ids), study.seed)
    sizer = ChunkSizer.of(settings, len(rows), fewest_rows=1)
    with sizer.within_chunk():
        summary = summary_writer(study, Path(out), overwrite, rows)
        study = with_seed(study, summary.manifest.origin.seed)
        first = pilot.first_replicate(study, rows)
        cost = pilot.cost_of(study, rows, first)
    sizer = sizer.starting_with(cost.seconds, cost.memory)

    def task_for(own: slice) -> Task:
        return partial(sizer.run, partial(parts_of, *study.inputs(own)), own.stop - own.start)

    with writers_of(study, first, summary, overwrite) as writers:
        announce(estimate(study, cost, writers, settings))
        parts = stream(task_for, writers, Work(sizer.plan, len(rows), alike=False), settings)
    return Arrays(within(parts, rows), summary.manifest.origin)
