"""Tries a study on a few replicates, to find its mistakes and to tell its time and its disk space."""

import shutil
import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from zombi_jax.columns.part import Part
from zombi_jax.engine.cluster import Cluster, is_cluster
from zombi_jax.engine.host import core_count
from zombi_jax.errors import LimitError
from zombi_jax.execution import Execution
from zombi_jax.io.parquet import encoded
from zombi_jax.results.digests import agree
from zombi_jax.run.streaming import KeyedWriter
from zombi_jax.sequences.partitions import checked_partitions
from zombi_jax.study.chunk import Chain
from zombi_jax.study.design import Study

_BLOCK = 4096  # rows that are checked at a time
_LEAST_SECONDS, _MOST_SECONDS, _MOST_BYTES = 0.1, 2.0, 2**24  # of one trial
_WINDOWS = 3


def _check(study: Study, rows: slice, first: Chain | None = None) -> None:
    """Put some rows through the checks of the first level; or of all, on the results of one replicate."""
    chain = study.chain(rows)
    chain.results |= first.results if first else {}
    for stage in study.design.stages.values() if first else [study.design.root]:
        # A limit on size may be passed only because so many rows are checked at once.
        with suppress(LimitError):
            if stage.model:
                chain.check(stage)


def first_replicate(study: Study, rows: range) -> Chain:
    """Run one replicate, and check the values of every cell and of a few thousand draws."""
    _check(study, slice(rows.start, rows.start + min(len(rows), _BLOCK)))
    first = study.chain(slice(rows.start, rows.start + 1))
    first.parts()
    checked = rows[: max(len(study.cells), _BLOCK)]
    for start in checked[::_BLOCK]:
        _check(study, slice(start, min(start + _BLOCK, checked.stop)), first)
    return first


def most_sites(study: Study) -> int | None:
    """The length of the longest alignment, if those that are kept may differ in it."""
    stage, design = study.design.stages.get("sequences"), study.design
    varying = {name for name, x in study.chain(slice(0, 1)).parameters.items() if np.ndim(x)}
    if not (stage and stage.keep.history and stage.names(["length", "partitions"]) & varying):
        return None
    most = 0
    for start in range(0, len(study.ids), 16 * _BLOCK):
        keywords = study.chain(slice(start, start + 16 * _BLOCK)).keywords(stage, with_drivers=False)
        with design.source.at(*stage.place, keys=stage.entries):
            partitions = checked_partitions(*map(keywords.get, ("model", "length", "partitions")))
        most = max(most, int(np.max(sum(each.sites for each in partitions))))
    return most


class Cost(NamedTuple):
    """What some `rows` took: the seconds of one core, bytes of memory, and bytes on disk by key."""

    rows: int
    seconds: float
    memory: float
    disk: dict[str, float]


def _trial(study: Study, start: int, count: int) -> tuple[Cost, dict[str, Part]]:
    began = time.perf_counter()
    parts, memory = study.chain(slice(start, start + count)).parts()
    sizes = {key: float(len(encoded(part).data)) for key, part in parts.items()}
    seconds = time.perf_counter() - began
    # What a file takes without any rows is paid only once in a whole chunk.
    disk = {key: size - len(encoded(parts[key].take(slice(0, 0))).data) for key, size in sizes.items()}
    return Cost(count, seconds, memory, disk), parts


def cost_of(study: Study, rows: range, first: Chain) -> Cost:
    """That of one replicate, from a few stretches of the rows, in case they are sorted by size."""
    cost, parts = _trial(study, rows.start, min(3, len(rows)))
    for key, part in first.parts()[0].items():
        if not agree(part, parts[key]):
            raise ValueError(
                f"{study.design.source.path}: a parameter of {key} stands where a list for all is needed"
            )
    while 4 * cost.rows <= len(rows) and cost.memory < _MOST_BYTES and cost.seconds < _MOST_SECONDS:
        # A trial that seems long enough is repeated, since it may have compiled something.
        if (
            cost.seconds > _LEAST_SECONDS
            and (cost := _trial(study, rows.start, cost.rows)[0]).seconds > _LEAST_SECONDS
        ):
            break
        cost = _trial(study, rows.start, 4 * cost.rows)[0]
    costs = [cost]
    if cost.seconds < _MOST_SECONDS and len(rows) >= 4 * _WINDOWS * cost.rows:
        starts = np.linspace(rows.start, rows.stop - cost.rows, _WINDOWS)[1:]
        costs += [_trial(study, min(int(start), rows.stop - cost.rows), cost.rows)[0] for start in starts]
    count = cost.rows * len(costs)
    disk = {key: sum(each.disk[key] for each in costs) / count for key in cost.disk}
    return Cost(1, sum(x.seconds for x in costs) / count, sum(x.memory for x in costs) / count, disk)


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


def estimate(study: Study, cost: Cost, writers: list[KeyedWriter], execution: Execution) -> str:
    """In words, what is left to do. A run that is sure to fill the disk is refused."""
    summary, left = writers[-1].writer, max(sum(map(len, each.writer.gaps)) for each in writers)
    words = _counted(len(summary.rows), "replicate")
    words += f" over {len(study.cells):,} cells" * (len(study.cells) > 1) + f", seed {study.design.seed}"
    words += f", {len(summary.rows) - left:,} of them stored already" * (left < len(summary.rows))
    if not left:
        return words
    needed, free = left * sum(cost.disk[x.key] for x in writers), shutil.disk_usage(summary.directory).free
    size, room, cores = _rounded(needed, _SIZES), _rounded(free, _SIZES), min(left, _cores(execution))
    if needed > _SURELY_TOO_LARGE * free:
        raise LimitError(
            f"{left:,} replicates would take about {size}, but the disk of {summary.directory.parent} "
            f"has room for {room}; ask for fewer, or keep no histories"
        )
    words += f": about {_rounded(left * cost.seconds / cores, _TIMES)} on {_counted(cores, 'core')}"
    return f"{words}, and {size} on disk" + f", where only {room} are free" * (needed > free)
