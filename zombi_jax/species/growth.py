"""Runs a checked model of growing trees, a chunk at a time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from zombi_jax.engine.job import Job
from zombi_jax.engine.plan import plan_for
from zombi_jax.engine.random import Level
from zombi_jax.execution import checked_execution
from zombi_jax.inputs import Ids, rows_of
from zombi_jax.rates.epochs import epoch_count
from zombi_jax.results.collect import collect
from zombi_jax.results.ensemble import Origin
from zombi_jax.results.part import Source
from zombi_jax.results.room import Work
from zombi_jax.species.chunk import Chunk
from zombi_jax.species.limits import Limits, condition_of
from zombi_jax.species.model import Model
from zombi_jax.species.processes import Maker, job_for, process_for

_TABLE_CELLS = 2**21  # in a chunk's tables of parameters, where those have a row per replicate


def trace_bytes(channels: list[str]) -> int:
    """About the size of a row of the trace."""
    return 40 + 12 * len(channels)


@dataclass(frozen=True)
class Growth:
    """A run. The defaults are those of plain species trees.

    Attributes:
        numbers: Every number of the model, by name.
        cells: How many more numbers the parameters of a replicate hold.
    """

    model: Model
    ids: Ids
    limits: Limits
    origin: Origin
    numbers: dict[str, np.ndarray]
    maker: Maker = process_for
    level: int = Level.SPECIES
    chunk: type[Chunk] = Chunk
    cells: int = 0

    def job(self, rows: slice) -> Job:
        return job_for(self.model, self.limits, self.origin.seed, self.ids, rows, self.maker, self.level)

    def run(self, keywords: Mapping[str, Any]) -> tuple[list[Source], Origin]:
        """The parts and the origin of the result of a public call."""
        model, limits, trace = self.model, self.limits, keywords["trace"]
        settings = checked_execution(keywords["execution"])
        if limits.on_limit == "raise":
            limits.refuse_hopeless(model, self.ids)
        plan, condition = plan_for(settings, len(self.ids)), condition_of(model.text())
        if trace:
            plan = plan.for_records_of(trace_bytes(self.origin.layout["channels"]))
        varying = {name: values for name, values in self.numbers.items() if values.ndim}

        def chunk_for(seed: int, rows: slice) -> Chunk:
            job = replace(self.job(rows), seed=seed, capacity=settings.capacity)
            fossils = rows_of(model.values["fossils"], rows) if "fossils" in model.values else None
            parameters = {name: values[rows] for name, values in varying.items()}
            return self.chunk(job, plan, limits, parameters, fossils, condition, trace)

        cells = epoch_count(list(model.rates.values()), model.pulses) + self.cells
        work = Work(plan, max(1, _TABLE_CELLS // cells) if varying else len(self.ids), not varying)
        return collect(chunk_for, self.ids, self.origin, work, keywords, varies=bool(varying))
