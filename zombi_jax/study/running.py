"""Runs a model file into a folder."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path

from zombi_jax.engine.chunks import Task
from zombi_jax.execution import Execution, checked_execution
from zombi_jax.io.store import within
from zombi_jax.io.streaming import stream
from zombi_jax.results.arrays import Arrays
from zombi_jax.results.room import Work
from zombi_jax.study import pilot
from zombi_jax.study.chain import parts_of
from zombi_jax.study.estimate import estimate
from zombi_jax.study.model import read_study
from zombi_jax.study.outlets import outlets_of, summary_writer, with_seed
from zombi_jax.study.pacing import Pace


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
    pace = Pace.of(settings, len(rows), fewest_rows=1)
    with pace.within_chunk():
        summary = summary_writer(study, Path(out), overwrite, rows)
        study = with_seed(study, summary.manifest.origin.seed)
        first = pilot.first_replicate(study, rows)
        cost = pilot.cost_of(study, rows, first)
    pace = pace.starting_with(cost.seconds, cost.memory)

    def task_for(own: slice) -> Task:
        return partial(pace.run, partial(parts_of, *study.inputs(own)), own.stop - own.start)

    with outlets_of(study, first, summary, overwrite) as outlets:
        announce(estimate(study, cost, outlets, settings))
        parts = stream(task_for, outlets, Work(pace.plan, len(rows), alike=False), settings)
    return Arrays(within(parts, rows), summary.manifest.origin)
