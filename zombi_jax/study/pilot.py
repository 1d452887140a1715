"""Tries a study on a few replicates, to find its mistakes and to tell its time and its size."""

import time
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from zombi_jax.errors import LimitError
from zombi_jax.io.parquet import encoded
from zombi_jax.results.digests import agree
from zombi_jax.results.part import Part
from zombi_jax.sequences.partitions import checked_partitions
from zombi_jax.study.chain import Chain
from zombi_jax.study.model import Study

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
