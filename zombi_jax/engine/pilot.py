"""Runs a few replicates of a job on the CPU, to learn how to lay all of them out in lockstep.

What it finds decides only sizes. A replicate that outgrows them runs again, so no result depends on it.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from zombi_jax.engine.fused import run_fused
from zombi_jax.engine.job import Batch, Cancelled, Job

# Each is compiled separately. With powers of two, the lanes would fight over the same lines of the cache.
_CAPACITIES = tuple(4**power + 16 for power in range(3, 8))
CAPACITY = _CAPACITIES[-1]  # a larger replicate would hold up all lanes, and goes to the CPU
MOST_ROWS_PER_LANE = 16
_ROWS, _BUDGET = 256, 2**18  # replicates and steps of a pilot
_HEADROOM = 1.25  # over the largest of them
_GOLDEN = (math.sqrt(5) - 1) / 2


class Pilot(NamedTuple):
    """What a job needs of lockstep.

    Attributes:
        capacity: A size of the buffers that nearly all replicates fit.
        steps: The mean number of steps that a replicate takes.
        rows_per_lane: How many replicates a lane must take in turn for most of its steps to be useful.
            Lanes idle while the last replicates finish, and the longer so the more replicates differ.
    """

    capacity: int
    steps: float
    rows_per_lane: int


def findings_of(job: Job, batch: Batch) -> Pilot:
    """What a job needs, to judge by a batch that the fused loop made of it."""
    needed, steps = max(job.least_size, _HEADROOM * batch.largest), np.maximum(batch.outcomes.steps, 1)
    capacity = job.capacity or next((each for each in _CAPACITIES if each >= needed), CAPACITY)
    rows_per_lane = min(max(1, round(6 * steps.std() / steps.mean())), MOST_ROWS_PER_LANE)
    return Pilot(capacity, float(steps.mean()), rows_per_lane)


def pilot_for(job: Job, cancelled: Cancelled = None) -> Pilot:
    """Run the pilot of a job. If its process is slow on the CPU, give a cautious guess instead."""
    if not job.process.fits_one_kernel:
        return Pilot(job.first_capacity(CAPACITY), 1, MOST_ROWS_PER_LANE)
    # Parameters may be sorted, and the budget may end the pilot. So its first rows already span the job.
    rows = (np.arange(_ROWS) * _GOLDEN % 1 * len(job)).astype(int) if len(job) > _ROWS else slice(None)
    few = replace(job[rows], max_events=min(job.max_events, _BUDGET), capacity=None, stop_at_failure=False)
    return findings_of(job, run_fused(few, _BUDGET, cancelled))
