"""`study.run`, which runs a model file into a directory."""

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
from zombi_jax.study.study import read_study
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
    announce: Callable[[str], object] | None = None,
) -> Arrays:
    """Run the study that a model file describes, and store its results in a directory.

    If the directory holds an unfinished or shorter run of the same study, only the missing replicates are
    made. This is what the command `zombi-jax run` does.

    Args:
        model: The path of the model file.
        out: The directory. It gets a folder `summary`, and one for each level whose history is kept.
        replicates: The number of replicates, or a range of consecutive ids. By default the file says.
        seed: The random seed. By default it is that of the file, or else one is drawn.
        on_limit: Whether to "raise" an error when a replicate exceeds a limit, or to "flag" it in its
            `status`. By default the file says, or else it is "raise".
        overwrite: Whether to replace a different run that `out` already holds.
        execution: How to run: the device, the cores, the cluster or the shard. It does not change the result.
        announce: Is called before the work begins, with a line that estimates its time and its size on disk.
            Pass `print` to see it.

    Returns:
        The study's summary: a read-only dict of arrays with a row for each replicate, which holds the
            statuses, the parameters, the statistics and the encodings. `zombi_jax.load` opens the kept
            histories.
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
        estimate = pilot.estimate(study, cost, writers, settings)  # which refuses a run that fills the disk
        if announce:
            announce(estimate)
        parts = stream(task_for, writers, Work(sizer.plan, len(rows), alike=False), settings)
    return Arrays(within(parts, rows), summary.manifest.origin)
