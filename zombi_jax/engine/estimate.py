"""How long lockstep would take on a GPU. The constants are rules of thumb for an H100, and not measured."""

import math
from functools import partial
from typing import NamedTuple, cast

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, jaxprs_in_params

from zombi_jax.engine.block import STEPS_PER_REFILL, LaneLayout, idle_lanes, refills_of, run_block
from zombi_jax.engine.closed_form import STEPS_PER_RUN, STEPS_SCOPE
from zombi_jax.engine.closed_job import Batched, BatchShape, ClosedJob, lane_program
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.job import Batch, Job
from zombi_jax.engine.lane import row_bytes
from zombi_jax.engine.lockstep import Lockstep
from zombi_jax.engine.pilot import findings_of

LAUNCH, WAIT = 2.5e-6, 15e-6  # seconds to start a kernel, and to wait for the host
BANDWIDTH, LINK = 2e12, 12e9  # bytes a second within the device, and from it to the host
USEFUL = 0.8  # the share of lane-steps that replicates need
_COMPILING = 5.0  # seconds for each width
_REPLICATE = 1e-7  # seconds that the host spends on queueing a replicate and fetching its outcome
_TURNS = 3  # of a loop within a step
_STAGES = 2  # steps for a segment of a closed form that has stages


class StepCost(NamedTuple):
    """What one step of all lanes costs: its kernels, its waits for the host, and the bytes of each lane."""

    kernels: float
    waits: float
    traffic: float

    def seconds(self, lanes: int) -> float:
        """The time of a step of so many lanes."""
        return self.kernels * LAUNCH + self.waits * WAIT + lanes * self.traffic / BANDWIDTH


def _operations(program: Jaxpr, names: tuple[str, ...], by_entry: bool = False) -> int:
    """How often a traced program carries out these operations, or how many entries their results have."""
    total = 0
    for each in program.eqns:
        turns = _TURNS if each.primitive.name == "while" else each.params.get("length", 1)
        inside = sum(_operations(inner, names, by_entry) for inner in jaxprs_in_params(each.params))
        if each.primitive.name in names:
            total += cast(ShapedArray, each.outvars[0].aval).size if by_entry else 1
        total += turns * inside
    return total


def guessed_cost(layout: LaneLayout, job: Job) -> StepCost:
    """The cost of a step, from its trace alone, since compiling it for a GPU would take that GPU's memory.

    The weights are fitted to the counts of XLA's compiler, and a test keeps them from being too hopeful.
    """
    lanes = 2
    with on_host():
        arguments = job.queue(lanes * refills_of(lanes)), idle_lanes.eval_shape(layout, lanes)
        program = jax.make_jaxpr(partial(run_block, layout))(*arguments).jaxpr
    kinds = ("gather",), ("scatter",), ("while",), ("log", "sqrt", "pow")  # XLA ends a kernel at the last
    reads, writes, loops, slow = (
        _operations(program, names) / (STEPS_PER_REFILL * refills_of(lanes)) for names in kinds
    )
    state = row_bytes((layout.blank.lane, layout.blank.record))
    waits = 0 if layout.program.process.has_fixed_steps else _TURNS * loops
    share = 1 / 4 if layout.steps > STEPS_PER_REFILL else 1  # all its steps are one kernel
    traffic = 3 * state + 40 * (reads + writes) + 80 * slow
    return StepCost(share * (6 + 3 * writes + 6 * loops), waits, share * traffic)


def run_seconds(loop: Lockstep, budget: float, job: Job, sample: Batch, replicates: float) -> float:
    """The time for so many replicates like those of a `sample`, which the fused loop made of the job."""
    pilot = findings_of(job, sample)
    layout, widths = loop.layout_and_widths(job, pilot, int(replicates), budget)
    if not widths or max(job.least_size, sample.largest) > pilot.capacity:
        return math.inf  # they would go to the CPU, with too few workers
    cost, steps, cards = guessed_cost(layout, job), replicates * pilot.steps, len(loop.devices.memory)
    # The longest replicate of each chunk ends at the smallest width.
    stragglers = math.ceil(steps / budget) * 2 * sample.outcomes.steps.max() * cost.seconds(widths[0])
    stepping = steps / (USEFUL * widths[-1]) * cost.seconds(widths[-1])
    fetching = replicates * (
        _REPLICATE + sample.outcomes.records.mean() * row_bytes(layout.blank.record) / LINK
    )
    return float(_COMPILING * len(widths) + (stepping + stragglers + fetching) / cards)


def guessed_closed_cost(job: ClosedJob) -> StepCost:
    """The cost of a step of a closed form, from its trace alone. It is fitted as `guessed_cost` is."""
    lanes, form = 2, job.batched_form
    with on_host():
        walks = job.walks(np.zeros(lanes, int), True)
        program = jax.make_jaxpr(partial(lane_program, form, BatchShape(lanes, 1, 1), True))(walks).jaxpr
    (loop,) = (
        x
        for x in program.eqns
        if x.primitive.name == "while" and STEPS_SCOPE in str(x.source_info.name_stack)
    )
    (body,) = (x for x in jaxprs_in_params({"body": loop.params["body_jaxpr"]}))
    reads, entries, slow = (
        _operations(body, *kind) / STEPS_PER_RUN
        for kind in ((("gather",),), (("gather",), True), (("log", "sqrt", "pow"),))
    )
    traffic = 100 + 200 * (not job.is_alike) + 10 * form.blank().nbytes + 6 * entries / lanes + 120 * slow
    return StepCost(6 + reads + 2 * slow, 1 / STEPS_PER_RUN, traffic + form.further_traffic)


def closed_seconds(loop: Batched, sample: ClosedJob, times: float, at_once: float) -> float:
    """The time for so many `times` the walks of a `sample`, if a chunk holds `at_once` such samples."""
    copies = math.ceil(min(times, at_once))
    job, cost = sample[np.tile(np.arange(len(sample)), copies)], guessed_closed_cost(sample)
    steps, shapes = (job.stop - job.first) * (_STAGES if job.form.has_stages else 1), set()
    # Each walk's numbers go to the device, and so do the segments. What is kept of each comes back.
    segment = row_bytes([column[0, 0] for column in jax.tree.leaves(job.segments)])
    seconds = len(job) * (_REPLICATE + job.own_bytes / LINK) + copies * job.stop.max() * segment / LINK
    for rows, shape in loop.batches(job):
        if shape is None:
            return math.inf  # they would go to the CPU, with too few workers
        shapes.add(shape)
        seconds += (steps[rows].max() + STEPS_PER_RUN) * cost.seconds(shape.lanes)
        seconds += shape.lanes * (shape.kept + 1) * job.form.kept.nbytes / LINK
    # The first and the last chunks are smaller, and compile programs of their own.
    return float(_COMPILING * (len(shapes) + 2) + seconds * times / copies / len(loop.devices.memory))
