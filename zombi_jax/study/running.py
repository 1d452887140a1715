"""Runs a model file into a folder."""

import shutil
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path

from zombi_jax.engine.chunks import Task
from zombi_jax.engine.cluster import Cluster, is_cluster
from zombi_jax.engine.plan import core_count
from zombi_jax.errors import LimitError
from zombi_jax.execution import Execution, checked_execution
from zombi_jax.io.store import within
from zombi_jax.io.streaming import Outlet, stream
from zombi_jax.results.arrays import Arrays
from zombi_jax.results.room import Work
from zombi_jax.study import pilot
from zombi_jax.study.chain import parts_of
from zombi_jax.study.model import Study, read_study
from zombi_jax.study.outlets import outlets_of, summary_writer, with_seed
from zombi_jax.study.pacing import Pace

_SURELY_TOO_LARGE = 3  # times the free space. Below that, a pilot may be wrong.


def _rounded(value: float, units: dict[str, float]) -> str:
    name, size = next(
        (each for each in reversed(units.items()) if value >= 2 * each[1]), next(iter(units.items()))
    )
    return f"{max(1.0, float(f'{value / size:.2g}')):,g} {name}"


def _estimate(study: Study, cost: pilot.Cost, outlets: list[Outlet], execution: Execution, pace: Pace) -> str:
    """In words, what is left to do. A run that is sure to fill the disk is refused."""
    summary = outlets[-1].writer
    left, count = max(sum(map(len, each.writer.gaps)) for each in outlets), len(summary.rows)
    disk, free = (
        left * sum(cost.disk[each.key] for each in outlets),
        shutil.disk_usage(summary.directory).free,
    )
    bytes_in = partial(_rounded, units={"kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12})
    if disk > _SURELY_TOO_LARGE * free:
        raise LimitError(
            f"{left:,} replicates would take about {bytes_in(disk)}, but the disk of "
            f"{summary.directory.parent} has room for {bytes_in(free)}; ask for fewer, or keep no histories"
        )
    cores = min(pace.plan.workers, core_count())
    cores = min(
        Cluster(execution.executor).threads() if is_cluster(execution.executor) else cores, max(1, left)
    )
    seconds = _rounded(left * cost.seconds / cores, {"s": 1, "min": 60, "h": 3600, "days": 86400})
    words = f"{count:,} replicate{'s' * (count > 1)}" + f" over {len(study.cells):,} cells" * (
        len(study.cells) > 1
    )
    words += f", seed {study.design.seed}" + f", {count - left:,} of them stored already" * (left < count)
    tight = f", where only {bytes_in(free)} are free" * (disk > free)
    return (
        words
        + f": about {seconds} on {cores} core{'s' * (cores > 1)}, and {bytes_in(disk)} on disk{tight}"
        * bool(left)
    )


def run(
    model: str | PathLike[str],
    out: str | PathLike[str],
    *,
    replicates: int | range | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    execution: Execution | None = None,
    announce: Callable[[str], object] = lambda estimate: None,
) -> Arrays:
    """Run a model file, or go on with its run in `out`. Gives the summary of the study.

    Args:
        out: It gets a folder `summary`, and one for each level whose history is kept.
        replicates, seed: They take the place of those in the file.
        overwrite: Whether to replace another run in `out`.
        announce: Is told the time and the disk space that a pilot expects, before the work begins.
    """
    settings, study = checked_execution(execution), read_study(model, replicates, seed)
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
        announce(_estimate(study, cost, outlets, settings, pace))
        parts = stream(task_for, outlets, Work(pace.plan, len(rows), alike=False), settings)
    return Arrays(within(parts, rows), summary.manifest.origin)
