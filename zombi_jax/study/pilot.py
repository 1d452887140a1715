"""Tries a study on a few replicates first, to find mistakes and to estimate its time and disk space."""

import shutil
import time
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from zombi_jax.columns.part import Part
from zombi_jax.columns.pooled import comparable
from zombi_jax.engine.cluster import Cluster, is_cluster
from zombi_jax.engine.host import core_count
from zombi_jax.errors import LimitError
from zombi_jax.execution import Execution
from zombi_jax.io.parquet import encoded
from zombi_jax.results.digests import agree
from zombi_jax.run.streaming import KeyedWriter
from zombi_jax.sequences.partitions import checked_partitions
from zombi_jax.study.chunk import Parts, StudyChunk
from zombi_jax.study.chunk_sizes import CHUNK_BYTES
from zombi_jax.study.study import Study

_BLOCK = 4096  # rows that are checked at a time
# A trial grows until it takes the least seconds, but stops growing at the most seconds or bytes.
_LEAST_SECONDS, _MOST_SECONDS, _MOST_BYTES = 0.1, 2.0, 2**24
_WINDOWS = 3  # the places in the run at which a trial is made
_TYPICAL_ROWS = 256  # in each of those, to find capacities
# Each chunk works out the rate of every reaction, whatever its size. If that alone took as long as a chunk
# should, chunks would shrink to one replicate.
_CHANNELS_PER_ROW = 50
_SURELY_TOO_LARGE = 3  # times the free space on the disk. Below that, the estimate may be at fault.


def _check(study: Study, rows: slice, first: StudyChunk | None = None) -> None:
    """Check the parameter values of some rows, without simulating them.

    Later levels can be checked only against their inputs. So they are checked only if `first` is given, a
    chunk of one simulated replicate whose results stand in for those inputs.
    """
    chunk = study.chunk(rows)
    chunk.results |= first.results if first else {}
    for spec in study.design.levels.values() if first else [study.design.tree_level]:
        # A limit on size may be passed only because so many rows are checked at once.
        with suppress(LimitError):
            if spec.model:
                chunk.check(spec)


def first_replicate(study: Study, rows: range) -> StudyChunk:
    """Check the values of every cell and of a few thousand draws, and give the first replicate, simulated."""
    _check(study, slice(rows.start, rows.start + min(len(rows), _BLOCK)))
    first = study.chunk(slice(rows.start, rows.start + 1))
    first.parts()
    checked = rows[: max(len(study.grid), _BLOCK)]
    for start in checked[::_BLOCK]:
        _check(study, slice(start, min(start + _BLOCK, checked.stop)), first)
    return first


def most_sites(study: Study) -> int | None:
    """The length of the longest alignment, if alignments are kept and may differ in length. Else None."""
    spec, design = study.design.levels.get("sequences"), study.design
    varying = {name for name, x in study.chunk(slice(0, 1)).parameters.items() if np.ndim(x)}
    if not (spec and spec.keep.history and spec.names(["length", "partitions"]) & varying):
        return None
    most = 0
    for start in range(0, len(study.ids), 16 * _BLOCK):
        keywords = study.chunk(slice(start, start + 16 * _BLOCK)).keywords(spec, with_drivers=False)
        with design.file.at(*spec.place, keys=spec.entries):
            partitions = checked_partitions(*map(keywords.get, ("model", "length", "partitions", "profiles")))
        most = max(most, int(np.max(sum(each.sites for each in partitions))))
    return most


class Cost(NamedTuple):
    """What some replicates took.

    Attributes:
        rows: Their number.
        seconds: Their time on one core.
        memory: The bytes that their results took in memory.
        disk: The bytes that they take on disk, by the key of each stored part.
        fewest_rows: Slowness alone should not make a chunk smaller than this.
    """

    rows: int
    seconds: float
    memory: float
    disk: dict[str, float]
    fewest_rows: int = 1


def _trial(study: Study, start: int, count: int) -> tuple[Cost, Parts]:
    """Simulate `count` rows from `start` on, and give their cost and their parts."""
    began = time.perf_counter()
    parts, memory = study.chunk(slice(start, start + count)).parts()
    rows = {key: part for key, part in parts.items() if isinstance(part, Part)}  # pooled ones do not grow
    sizes = {key: float(len(encoded(part).data)) for key, part in rows.items()}
    seconds = time.perf_counter() - began
    # A file without any rows has a size too. A real chunk pays that only once, so it is left out.
    disk = {key: size - len(encoded(rows[key].take(slice(0, 0))).data) for key, size in sizes.items()}
    return Cost(count, seconds, memory, disk), parts


def cost_of(study: Study, rows: range, first: StudyChunk) -> Cost:
    """Estimate the cost of one replicate, from trials at a few places in case the rows are sorted by size.

    The first trial must also repeat the replicate `first`. If it does not, some keyword has taken the values
    of a parameter for a list that all replicates share, and the study is refused.
    """
    expected, memory = first.parts()
    if memory > CHUNK_BYTES:  # it never shares a chunk, so it has no such lists
        return _trial(study, rows.start, 1)[0]
    cost, parts = _trial(study, rows.start, min(3, len(rows)))
    for key, part in expected.items():
        if not agree(comparable(part), comparable(parts[key])):
            raise ValueError(
                f"{study.design.file.path}: a parameter of {key} stands where a list for all is needed"
            )
    while 4 * cost.rows <= len(rows) and cost.memory < _MOST_BYTES and cost.seconds < _MOST_SECONDS:
        # A trial that seems long enough is repeated, since it may have compiled something.
        if (
            cost.seconds > _LEAST_SECONDS
            and (cost := _trial(study, rows.start, cost.rows)[0]).seconds > _LEAST_SECONDS
        ):
            break
        cost = _trial(study, rows.start, 4 * cost.rows)[0]
    if cost.seconds >= _MOST_SECONDS and len(rows) >= 4 * _WINDOWS * cost.rows:
        cost = _trial(study, rows.start, cost.rows)[0]  # it too may have been slow only because it compiled
    costs = [cost]
    if cost.seconds < _MOST_SECONDS and len(rows) >= 4 * _WINDOWS * cost.rows:
        starts = np.linspace(rows.start, rows.stop - cost.rows, _WINDOWS)[1:]
        costs += [_trial(study, min(int(start), rows.stop - cost.rows), cost.rows)[0] for start in starts]
    count = cost.rows * len(costs)
    disk = {key: sum(each.disk[key] for each in costs) / count for key in cost.disk}
    one = Cost(1, sum(x.seconds for x in costs) / count, sum(x.memory for x in costs) / count, disk)
    channels = first.result("gillespie").layout["channels"] if "gillespie" in study.design.levels else ()
    return one._replace(fewest_rows=max(1, len(channels) // _CHANNELS_PER_ROW))


def typical_chunks(study: Study, rows: range, cost: Cost) -> list[StudyChunk]:
    """Some hundred replicates from a few places in the run, which tell how large replicates get.

    Those that meet a limit are flagged, since it is for the run itself to tell which is the first.
    """
    study = replace(study, design=replace(study.design, on_limit="flag"))
    count = max(1, int(min(_TYPICAL_ROWS, _MOST_SECONDS / cost.seconds, _MOST_BYTES / cost.memory)))
    starts = np.linspace(rows.start, rows.stop - count, _WINDOWS).astype(int).tolist()
    if len(rows) <= _WINDOWS * count:
        starts, count = [rows.start], len(rows)
    return [study.chunk(slice(start, start + count)) for start in starts]


_TIMES = {"s": 1.0, "min": 60, "h": 3600, "days": 86400}
_SIZES = {"kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}


def _rounded(value: float, units: dict[str, float]) -> str:
    """A quantity with two significant digits, in the largest of the `units` that suits it."""
    name = [name for index, name in enumerate(units) if not index or value >= 2 * units[name]][-1]
    return f"{max(1.0, float(f'{value / units[name]:.2g}')):,g} {name}"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def cores_of(execution: Execution) -> int:
    """The number of cores that will work on the study."""
    if is_cluster(execution.executor):
        return Cluster(execution.executor).threads()
    return min(core_count(), execution.workers or core_count())


def estimate(study: Study, cost: Cost, writers: list[KeyedWriter], execution: Execution, where: str) -> str:
    """The line that announces a run: how many replicates are left, and their time and size on disk.

    `where` ends the line. It tells of a run that does not take the cores, whose time is given.

    Raises:
        LimitError: If the run is sure to fill the disk.
    """
    summary, left = writers[-1].writer, max(sum(map(len, each.writer.gaps)) for each in writers)
    words = _counted(len(summary.rows), "replicate")
    words += f" over {len(study.grid):,} cells" * (len(study.grid) > 1) + f", seed {study.design.seed}"
    words += f", {len(summary.rows) - left:,} of them stored already" * (left < len(summary.rows))
    if not left:
        return words
    needed, free = (
        left * sum(cost.disk.get(x.key, 0) for x in writers),
        shutil.disk_usage(summary.directory).free,
    )
    size, room, cores = _rounded(needed, _SIZES), _rounded(free, _SIZES), min(left, cores_of(execution))
    if needed > _SURELY_TOO_LARGE * free:
        raise LimitError(
            f"{left:,} replicates would take about {size}, but the disk of {summary.directory.parent} "
            f"has room for {room}; ask for fewer, or keep no histories"
        )
    words += f": about {_rounded(left * cost.seconds / cores, _TIMES)} on {_counted(cores, 'core')}"
    return f"{words}, and {size} on disk" + f", where only {room} are free" * (needed > free) + where
