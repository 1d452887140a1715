"""Tells the time and the disk space that the rest of a study will take."""

import shutil

from zombi_jax.engine.cluster import Cluster, is_cluster
from zombi_jax.engine.host import core_count
from zombi_jax.errors import LimitError
from zombi_jax.execution import Execution
from zombi_jax.io.streaming import Outlet
from zombi_jax.study.model import Study
from zombi_jax.study.pilot import Cost

_SURELY_TOO_LARGE = 3  # times the free space. Below that, a pilot may be wrong.
_TIMES = {"s": 1.0, "min": 60, "h": 3600, "days": 86400}
_SIZES = {"kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}


def _rounded(value: float, units: dict[str, float]) -> str:
    name = [name for index, name in enumerate(units) if not index or value >= 2 * units[name]][-1]
    return f"{max(1.0, float(f'{value / units[name]:.2g}')):,g} {name}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _cores(execution: Execution) -> int:
    if is_cluster(execution.executor):
        return Cluster(execution.executor).threads()
    return min(core_count(), execution.workers or core_count())


def estimate(study: Study, cost: Cost, outlets: list[Outlet], execution: Execution) -> str:
    """In words, what is left to do. A run that is sure to fill the disk is refused."""
    summary, left = outlets[-1].writer, max(sum(map(len, each.writer.gaps)) for each in outlets)
    words = _counted(len(summary.rows), "replicate")
    words += f" over {len(study.cells):,} cells" * (len(study.cells) > 1) + f", seed {study.design.seed}"
    words += f", {len(summary.rows) - left:,} of them stored already" * (left < len(summary.rows))
    if not left:
        return words
    needed, free = left * sum(cost.disk[x.key] for x in outlets), shutil.disk_usage(summary.directory).free
    size, room, cores = _rounded(needed, _SIZES), _rounded(free, _SIZES), min(left, _cores(execution))
    if needed > _SURELY_TOO_LARGE * free:
        raise LimitError(
            f"{left:,} replicates would take about {size}, but the disk of {summary.directory.parent} "
            f"has room for {room}; ask for fewer, or keep no histories"
        )
    words += f": about {_rounded(left * cost.seconds / cores, _TIMES)} on {_counted(cores, 'core')}"
    return f"{words}, and {size} on disk" + f", where only {room} are free" * (needed > free)
