"""Runs a function of one replicate on many at once, as one compiled program on one device.

The function simulates with `pure` and reduces what it has simulated to statistics or encodings. So only the
parameters go to the device, and only the function's results come back.
"""

import math
import threading
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TypeAlias

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr
from jaxtyping import PyTree

from zombi_jax.engine.aliases import Device, Shapes
from zombi_jax.engine.devices import Devices, on_host
from zombi_jax.engine.estimate import LINK, StepCost
from zombi_jax.engine.host import WORKER_BYTES, host_memory
from zombi_jax.engine.job import Cancelled, check_cancelled, shapes_of
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.program_cost import measured_cost, operation_count, peak_bytes, pruned
from zombi_jax.engine.xla import compile_once

# From the inputs of one replicate to its results, both pytrees of arrays. It is the key of its compiled
# program, so it must be hashable.
RowFunction: TypeAlias = Callable[[PyTree], PyTree]

_FEWEST_ROWS = 64  # of the first trace
# A CPU is very slow at the GPU's version of a program. So a trial has only so many replicates, or those that
# one core would do in so many seconds.
_TRIAL_ROWS, _TRIAL_SECONDS = 256, 0.25
_CARD_SHARE = 0.8  # of its memory that a call is meant to take, since XLA may need more than the trace
_MOST_SAVED = 32  # how many times less memory a row may take in a wide call than in a narrow one
_CPU_ROWS, _GPU_ROWS = 2**10, 2**21  # the most in a call
_RESULT_BYTES = 2**30  # the most that one call sends to the host
_REFILLED = 4  # the rows that each lane of a wide call takes in turn
LEAST_COMPILING, _COMPILING_EACH = 5.0, 1e-3  # seconds for a program, and for each of its operations


@compile_once
def _compiled(function: RowFunction, device: Device, shapes: Shapes) -> jax.stages.Compiled:
    return jax.jit(jax.vmap(function)).lower(jax.tree.unflatten(*shapes)).compile()


@compile_once
def _turn_on(device: Device) -> threading.Lock:
    """A call may take all the memory of a GPU, so its workers take turns, and overlap only on the host."""
    return threading.Lock()


def _filled(rows: PyTree, start: int, width: int) -> PyTree:
    """`width` rows from `start` on. If there are too few, they are repeated."""
    return jax.tree.map(lambda x: np.resize(x[start : start + width], (width, *x.shape[1:])), rows)


@dataclass(frozen=True)
class Reduction:
    """A function of one replicate, with the devices that run it for many. It can be sent to another process.

    Attributes:
        widths: The numbers of replicates that one call may take, ascending. Each is compiled separately.
    """

    function: RowFunction
    devices: Devices
    widths: tuple[int, ...]

    def __call__(self, rows: PyTree, cancelled: Cancelled = None) -> PyTree:
        """The results for inputs that have a row for each replicate, as NumPy arrays with the same rows."""
        count, results = len(jax.tree.leaves(rows)[0]), []
        width = next((each for each in self.widths if each >= count), self.widths[-1])
        with self.devices.leased() as device:
            for start in range(0, count, width):
                check_cancelled(cancelled)
                given = _filled(rows, start, width)
                program = _compiled(self.function, device, shapes_of(given))
                with _turn_on(device) if self.devices.is_gpu else nullcontext():
                    results.append(jax.device_get(program(given)))
        return jax.tree.map(lambda *x: (np.concatenate(x) if len(x) > 1 else x[0])[:count], *results)


class TracedReduction:
    """The trace of a function of one replicate, which tells how many fit on a device and what they cost.

    Making it runs the function's Python code, and so raises any error that tracing meets.

    Args:
        sample: The inputs of some typical replicates, with a row for each.
    """

    def __init__(self, function: RowFunction, sample: PyTree) -> None:
        self.function, self.sample, self._programs = function, sample, dict[int, ClosedJaxpr]()
        program = self._program(_FEWEST_ROWS)
        self._sent, self._fetched = (
            sum(x.size * x.dtype.itemsize for x in avals) / _FEWEST_ROWS
            for avals in (program.in_avals, program.out_avals)
        )

    def _program(self, rows: int) -> ClosedJaxpr:
        if rows not in self._programs:
            shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), self.sample)
            with on_host():
                self._programs[rows] = pruned(jax.make_jaxpr(jax.vmap(self.function))(shapes))
        return self._programs[rows]

    def row_bytes(self, rows: int) -> float:
        """The memory for each row of a call. It is less in a wide call, whose lanes take several in turn."""
        return peak_bytes(self._program(rows).jaxpr) / rows

    def _rows_within(self, most: float, memory: float) -> int:
        """The largest power of two of rows, up to `most`, whose call fits in so many bytes."""
        rows = _power_of_two(min(most, _MOST_SAVED * memory / self.row_bytes(_FEWEST_ROWS)))
        while rows > 1 and rows * self.row_bytes(rows) > memory:
            rows = _power_of_two(memory / self.row_bytes(rows))
        return rows

    def width_for(self, plan: Plan, count: int) -> int:
        """The rows of a call in a run of `count` replicates: a power of two that fits in memory."""
        filled = 2 * count / plan.workers - 1
        if not plan.devices.is_gpu:
            return _power_of_two(min(_CPU_ROWS, filled, WORKER_BYTES / self.row_bytes(_FEWEST_ROWS)))
        on_its_way = min(_RESULT_BYTES, host_memory() / (8 * plan.workers))
        most = min(_GPU_ROWS, filled, on_its_way / max(self._fetched, 1))
        return self._rows_within(most, _CARD_SHARE * min(plan.devices.memory))

    def under(self, plan: Plan, count: int) -> Reduction:
        """The reduction of a run of `count` replicates, on the devices of a plan."""
        return Reduction(self.function, plan.devices, (self.width_for(plan, count),))

    def cost(self, most_rows: float) -> StepCost:
        """What one call would cost on a GPU. Finding it compiles a trial, and runs it on the CPU.

        The lanes of a trial idle more than those of a wide call, so the answer is a cautious one.
        """
        rows = max(2, _power_of_two(min(most_rows, _TRIAL_ROWS, WORKER_BYTES / self.row_bytes(_FEWEST_ROWS))))
        with on_host():
            cost = measured_cost(self._program(rows), jax.tree.leaves(_filled(self.sample, 0, rows)), rows)
        return StepCost(_REFILLED * cost.kernels, _REFILLED * cost.waits, cost.traffic)

    def is_faster(self, on_gpus: Plan, count: int, row_seconds: float, seconds: float) -> bool:
        """Whether GPUs are expected to do `count` replicates in less than so many `seconds`.

        Args:
            row_seconds: The time that one core takes for a replicate.
        """
        compiling = LEAST_COMPILING + _COMPILING_EACH * operation_count(self._program(_FEWEST_ROWS).jaxpr)
        # The trial that counts the turns must be compiled too. A run that could not repay both is not tried.
        if seconds < 2 * compiling:
            return False
        width, cost = (
            self.width_for(on_gpus, count),
            self.cost(_TRIAL_SECONDS / row_seconds),
        )
        call = cost.seconds(width) + width * (self._sent + self._fetched) / LINK
        return compiling + math.ceil(count / width / len(on_gpus.devices.memory)) * call < seconds


def _power_of_two(most: float) -> int:
    return 1 << max(int(most), 1).bit_length() - 1
