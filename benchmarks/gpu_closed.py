"""What the batched loop of closed forms costs on an H100, in the ordinary call and in `pure`.

The counts are of the whole program, shared out over its steps. For sequences a lane is one site.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import jax
import numpy as np

from benchmarks import h100
from zombi_jax import Execution
from zombi_jax.engine import closed_job
from zombi_jax.engine.closed_form import STEPS_PER_RUN, STEPS_SCOPE
from zombi_jax.engine.closed_job import Batched, BatchShape, ClosedJob
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.job import padded_table
from zombi_jax.fixed_tree.pairing import Pairing

_SAMPLE = 256  # replicates


class Chunk(NamedTuple):
    """A full chunk of a call: its loop, a job of `_SAMPLE` replicates, and that job repeated to its size."""

    loop: Batched
    sample: ClosedJob
    job: ClosedJob

    @property
    def widest(self) -> BatchShape:
        """The shape of the batches that take most of the chunk's steps."""
        steps, work = self.job.stop - self.job.first, dict[BatchShape, int]()
        for rows, shape in self.loop.batches(self.job):
            work[shape] = work.get(shape, 0) + steps[rows].sum()
        return max(work, key=work.__getitem__)


def chunk_of(call: Callable[..., Any], which: int = -1) -> Chunk:
    """The last job that a chunk of the call gives to the batched loop, or another. Plan it for a card."""
    asked, fitting = [], []

    def run(loop: Batched, job: ClosedJob, *arguments: Any) -> None:
        asked.append((loop, job))
        closed_job.run_scalar(job, *arguments)

    def cut(
        pairing: Pairing, rows: slice, budget: float, own: Any, original: Any = Pairing.rows_within_budget
    ) -> Any:
        rows, cost = original(pairing, rows, budget, own)
        fitting.append(0.8 * budget * (rows.stop - rows.start) / cost)
        return rows, cost

    with patch.object(Batched, "__call__", run), patch.object(Pairing, "rows_within_budget", cut):
        call(replicates=_SAMPLE, seed=1, execution=Execution("lockstep", workers=2, progress=False))
    (loop, job), replicates = asked[which], 2 ** int(math.log2(fitting[-1]))  # as chunks are cut
    copies = max(1, replicates // len(np.unique(job.ids)))
    return Chunk(loop, job, job[np.tile(np.arange(len(job)), copies)])


def counts_of(text: str, buffer_size: int, steps: int) -> h100.Counts:
    """The counts for one of the `steps` of a program, with its share of the work before and after them."""
    run, rest = h100.count_apart(text, STEPS_SCOPE, buffer_size)
    return run * (1 / STEPS_PER_RUN) + h100.Counts(kernels=rest.kernels, traffic=rest.traffic) * (1 / steps)


def counts_of_chunk(chunk: Chunk) -> h100.Counts:
    """The counts for a step of the widest batch."""
    job, shape = chunk.job, chunk.widest
    form = job.form.vectorised(job.numbers) if job.is_alike else job.form
    if not job.is_alike:  # each replicate has a tree of its own
        size = int(chunk.sample.stop.max()) * len(job) // len(chunk.sample)
        job = replace(job, segments=jax.tree.map(lambda x: padded_table(x[0, :1], size), job.segments))
    with on_host():
        walks = job.walks(np.resize(np.arange(len(job)), shape.lanes), True)
        text = h100.compiled_text(partial(closed_job.lane_program, form, shape, True), walks)
    size = shape.lanes * min(shape.slots, shape.records) * form.blank_record().size
    return counts_of(text, size, int((job.stop - job.first).mean()))
