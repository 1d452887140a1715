"""`PureSimulator`, which makes a simulator for training sets from a function written with `pure`."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from zombi_jax import pure
from zombi_jax.engine.chunks import in_order
from zombi_jax.engine.host import core_count
from zombi_jax.engine.job import shapes_of
from zombi_jax.engine.plan import gpu_plan_to_consider, plan_for
from zombi_jax.engine.reduction import Reduction, TracedReduction
from zombi_jax.execution import Execution, checked_execution
from zombi_jax.inference.prior import Arrays

# From the parameters of one replicate and its key, to its arrays by name.
PureFunction = Callable[[dict[str, Array], Array], Mapping[str, Array]]
_NARROWING = 64  # the few rows that are left for later attempts go through a program so many times narrower


@dataclass(frozen=True)
class _Replicate:
    """The user's function, as a `RowFunction`. Its arrays are numbered, since JAX sorts keys."""

    function: PureFunction

    def __call__(self, inputs: dict[str, PyTree]) -> dict[tuple[int, str], Array]:
        returned = self.function(inputs["parameters"], inputs["key"])
        if not isinstance(returned, Mapping):
            raise TypeError(f"the simulator must return a dict of arrays, not {returned!r:.80}")
        if "status" not in returned:
            raise ValueError(
                'a pure simulator must return "status", that of its last level, since compiled code cannot '
                "raise an error for a replicate that outgrew a capacity"
            )
        return {(place, name): jnp.asarray(x) for place, (name, x) in enumerate(returned.items())}


def _inputs(parameters: Arrays, seed: int, ids: np.ndarray) -> dict[str, PyTree]:
    return {
        "parameters": {name: np.asarray(x) for name, x in parameters.items()},
        "key": pure.key(seed, ids),
    }


@dataclass(frozen=True)
class PlannedSimulator:
    """A `PureSimulator` whose device has been chosen. It is called like any other simulator."""

    reduction: Reduction

    def __call__(self, parameters: Arrays, seed: int, ids: np.ndarray) -> Arrays:
        rows, width = _inputs(parameters, seed, ids), self.reduction.widths[-1]
        calls = [jax.tree.map(lambda x, at=at: x[at : at + width], rows) for at in range(0, len(ids), width)]
        results = list(in_order(self.reduction, calls))
        return {key[1]: np.concatenate([each[key] for each in results]) for key in results[0]}

    @property
    def batch_size(self) -> int:
        """The rows of a batch that keeps all the GPUs or the cores busy."""
        return self.reduction.widths[-1] * (len(self.reduction.devices.memory) or 8 * core_count())


class PureSimulator:
    """A simulator that keeps its simulations and their statistics on the device, and sends only its arrays.

    Give it to `inference.simulate` in place of an ordinary simulator. The function is compiled with `jit` and
    `vmap` for many replicates at a time, and with x64 on.

    Args:
        function: Takes the parameters of one replicate as a dict, and its key for the functions of `pure`. It
            returns a dict of that replicate's arrays, among them the "status" of its last level. The key is
            `pure.key(seed, id)`, so the replicates are those of the ordinary calls.
        execution: Its `mode` chooses the device: "fused" the cores, "lockstep" JAX's default devices, and
            "auto" the GPUs if they are expected to be faster for the whole training set.
    """

    def __init__(self, function: PureFunction, execution: Execution | None = None) -> None:
        if not callable(function):
            raise TypeError(f"function must take the parameters and a key, and cannot be {function!r:.80}")
        self._replicate, self._execution = _Replicate(function), checked_execution(execution)
        self._planned: dict[Hashable, PlannedSimulator] = {}
        if self._execution.executor is not None or self._execution.shard is not None:
            raise ValueError("a training set takes no executor or shard; give each machine a range of ids")

    def planned(self, parameters: Arrays, seed: int, ids: np.ndarray, count: int) -> PlannedSimulator:
        """Choose the device and the size of the program for `count` replicates.

        Args:
            parameters, seed, ids: Those of a few typical replicates.
            count: The number of replicates in the whole training set.
        """
        rows = _inputs(parameters, seed, ids)
        # An adapter asks again for each of its batches.
        if (key := (shapes_of(rows), count, jax.default_device.value)) not in self._planned:
            self._planned[key] = PlannedSimulator(self._reduction(rows, count))
        return self._planned[key]

    def _reduction(self, rows: PyTree, count: int) -> Reduction:
        trace, plan = TracedReduction(self._replicate, rows), plan_for(self._execution, count)
        plan = plan._replace(workers=len(plan.devices.memory)) if plan.devices.is_gpu else plan
        if on_gpus := gpu_plan_to_consider(self._execution, count):
            on_gpus = on_gpus._replace(workers=len(on_gpus.devices.memory))
            each = _seconds_of_row(trace.under(plan, count), rows)
            plan = on_gpus if trace.is_faster(on_gpus, count, each, count * each / core_count()) else plan
        reduction = trace.under(plan, count)
        if plan.devices.is_gpu and (narrow := reduction.widths[-1] // _NARROWING) >= 2**10:
            reduction = replace(reduction, widths=(narrow, *reduction.widths))
        return reduction

    def __call__(self, parameters: Arrays, seed: int, ids: np.ndarray) -> Arrays:
        """Simulate one batch, as the adapters for other libraries ask."""
        return self.planned(parameters, seed, ids, len(ids))(parameters, seed, ids)


def _seconds_of_row(on_cpu: Reduction, rows: PyTree) -> float:
    """The time that one core takes for a replicate."""
    call = partial(on_cpu, jax.tree.map(lambda x: x[: on_cpu.widths[-1]], rows))
    call()  # which compiles
    began = perf_counter()
    call()
    return (perf_counter() - began) / on_cpu.widths[-1]
