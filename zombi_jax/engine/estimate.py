"""How long lockstep would take on a GPU. The constants are rules of thumb for an H100, and not measured."""

import math
from functools import partial
from typing import NamedTuple

import jax
from jax.extend.core import Jaxpr, jaxprs_in_params

from zombi_jax.engine.block import STEPS_PER_REFILL, LaneLayout, idle_lanes, refills_of, run_block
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


class StepCost(NamedTuple):
    """What one step of all lanes costs: its kernels, its waits for the host, and the bytes of each lane."""

    kernels: float
    waits: float
    traffic: float

    def seconds(self, lanes: int) -> float:
        """The time of a step of so many lanes."""
        return self.kernels * LAUNCH + self.waits * WAIT + lanes * self.traffic / BANDWIDTH


def _operations(program: Jaxpr, names: tuple[str, ...]) -> int:
    """How often a traced program carries out these operations."""
    total = 0
    for each in program.eqns:
        turns = _TURNS if each.primitive.name == "while" else each.params.get("length", 1)
        inside = sum(_operations(inner, names) for inner in jaxprs_in_params(each.params))
        total += (each.primitive.name in names) + turns * inside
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
