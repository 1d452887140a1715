"""`study.run`, which runs a model file into a directory."""

from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path

from zombi_jax.engine.devices import HOST
from zombi_jax.execution import Execution, checked_execution
from zombi_jax.genomes.annotation import notes_text
from zombi_jax.results.arrays import Arrays
from zombi_jax.run.streaming import stream
from zombi_jax.sequences.dna.result import GenomeSequences
from zombi_jax.sequences.dna.simulate import workers_within_memory
from zombi_jax.store.reader import whole_parts, within
from zombi_jax.study import pilot
from zombi_jax.study.chunk_sizes import ChunkSizer
from zombi_jax.study.schedule import schedule_for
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
    with ChunkSizer.of(Execution("fused"), 1, fewest_rows=1).within_chunk():
        summary = summary_writer(study, Path(out), overwrite, rows, HOST.name)
        study = with_seed(study, summary.manifest.origin.seed)
        first = pilot.first_replicate(study, rows)
        cost = pilot.cost_of(study, rows, first)
    has_dna = isinstance(first.results.get("sequences"), GenomeSequences)
    if has_dna and settings.workers is None and settings.executor is None:
        # A worker of a study holds a replicate's results and their stored form at the same time.
        most = workers_within_memory(2 * cost.memory / cost.rows)
        settings = replace(settings, workers=min(most, pilot.cores_of(settings)))
    left = len(rows) - sum(x.rows for x in whole_parts(summary.manifest) if x.first in rows)
    schedule = schedule_for(study, rows, max(left, 0), cost, settings)
    if schedule.work.plan.device != HOST.name:
        summary = summary_writer(study, Path(out), overwrite, rows, schedule.work.plan.device)
    with writers_of(study, first, summary, overwrite) as writers:
        # The estimate also refuses a run that would fill the disk.
        estimate = pilot.estimate(study, cost, writers, settings, schedule.note)
        if announce:
            genomes = first.results.get("genomes")
            announce(estimate + ("" if genomes is None else notes_text(genomes.layout)))
        first.results.clear()  # one replicate may take much of the memory
        parts = stream(schedule.task_for, writers, schedule.work, settings)
    return Arrays(within(parts, rows), summary.manifest.origin)
