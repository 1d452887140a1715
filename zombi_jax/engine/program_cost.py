"""What a whole JAX program would cost on a GPU, judged from its trace, so that no card is touched.

A trace tells every operation and the length of most loops. The turns of an open loop depend on the random
numbers, so `measured_cost` counts them by running the GPU's version of the program on the CPU, with few
lanes.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var, jaxpr_as_fun
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Float

from zombi_jax.engine.estimate import StepCost

_SECTOR = 32  # bytes: the least that a GPU moves for an access to a place of its own
# XLA fuses elementwise operations. These are the shares of them that start a kernel, and of their results
# that reach the memory. They are fitted to XLA's counts, and a test keeps them from being too hopeful.
_UNFUSED_KERNELS, _UNFUSED_BYTES = 0.03, 0.35
_CALLS = "jit", "closed_call", "custom_vmap_call", "custom_jvp_call", "custom_vjp_call", "checkpoint"
_Cost = Float[Array | np.ndarray, "3"]  # the fields of a `StepCost`, as an array that JAX can add


def _bytes(variables: Sequence[Any]) -> int:
    return sum(x.aval.size * x.aval.dtype.itemsize for x in variables)


@lru_cache(maxsize=1024)
def pruned(program: Any) -> ClosedJaxpr:
    """A program without the operations whose results it does not use, which XLA would drop too."""
    jaxpr = getattr(program, "jaxpr", program)
    used: Any = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars), instantiate=True)[0]
    return used if hasattr(used, "consts") else ClosedJaxpr(used, getattr(program, "consts", ()))


def _inner(operation: JaxprEqn) -> ClosedJaxpr | None:
    """The program that an operation calls or repeats, if any. Of those for several platforms, the GPU's."""
    name, params = operation.primitive.name, operation.params
    if name == "cond":
        return pruned(params["branches"][-1])
    if name not in (*_CALLS, "scan", "while"):
        return None
    return pruned(next(params[key] for key in ("jaxpr", "call", "call_jaxpr", "body_jaxpr") if key in params))


def operation_count(program: Jaxpr) -> int:
    """The length of a program, on which the time to compile it depends."""
    return sum(operation_count(x.jaxpr) if (x := _inner(each)) else 1 for each in program.eqns)


def peak_bytes(program: Jaxpr) -> int:
    """The most memory that the arrays of a program would take at once if XLA fused nothing."""
    last_use = {x: turn for turn, each in enumerate(program.eqns) for x in each.invars if isinstance(x, Var)}
    last_use |= {x: len(program.eqns) for x in program.outvars if isinstance(x, Var)}
    alive, peak = {x for x in program.invars if x in last_use}, 0
    for turn, each in enumerate(program.eqns):
        # An operation may write its results over those inputs that nothing needs afterwards.
        own = peak_bytes(inner.jaxpr) if (inner := _inner(each)) else 0
        alive = {x for x in alive if last_use[x] > turn}
        peak = max(peak, _bytes(list(alive)) + max(own, _bytes(each.outvars)))
        alive |= {x for x in each.outvars if x in last_use}
    return peak


def _own_cost(operation: JaxprEqn) -> _Cost:
    """The cost of an operation that holds no program."""
    name, given, made = operation.primitive.name, operation.invars, operation.outvars
    if name == "gather" or name.startswith("scatter"):
        places: Any = given[1].aval
        moved = max(_bytes(made if name == "gather" else given[2:]), _SECTOR * math.prod(places.shape[:-1]))
        return np.array([name != "gather", 0, min(moved, _bytes(given[:1])) + _bytes(given[1:2])], float)
    if name == "dynamic_update_slice":
        return np.array([1.0, 0, 2 * _bytes(given[1:2])])
    if name.startswith(("reduce", "cum", "arg", "sort", "dot")):
        return np.array([1.0, 0, (_bytes(given) + _bytes(made)) * (4 if name == "sort" else 1)])
    is_free = name in ("optimization_barrier", "reshape", "squeeze", "broadcast_in_dim", "iota")
    return np.array([_UNFUSED_KERNELS, 0, _UNFUSED_BYTES * _bytes(made)]) * (not is_free)


def _counted_loop(loop: JaxprEqn, inputs: list[Array]) -> tuple[list[Array], _Cost]:
    """Run an open loop, and add up the cost of its turns."""
    first = loop.params["cond_nconsts"]
    second = first + loop.params["body_nconsts"]
    goes_on = partial(jaxpr_as_fun(loop.params["cond_jaxpr"]), *inputs[:first])

    def turn(carry: tuple[list[Array], Array]) -> tuple[list[Array], Array]:
        (after, cost), (runs,) = (
            _counted(pruned(loop.params["body_jaxpr"]), inputs[first:second] + carry[0]),
            goes_on(*carry[0]),
        )
        if runs.ndim:  # under `vmap`, each lane has a condition of its own
            cost += np.array([0, 0, 3 * _bytes(loop.outvars)])
            after = [jnp.where(runs.T, new.T, old.T).T for new, old in zip(after, carry[0], strict=True)]
        return after, carry[1] + cost + np.array([1, 1, 0])

    return lax.while_loop(lambda carry: goes_on(*carry[0])[0].any(), turn, (inputs[second:], jnp.zeros(3)))


def _counted(program: ClosedJaxpr, inputs: Sequence[Array]) -> tuple[list[Array], _Cost]:
    """Run the GPU's version of a program, and give its results and its cost."""
    jaxpr, total = program.jaxpr, np.zeros(3)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*program.consts, *inputs], strict=True))

    def read(variables: Sequence[Any]) -> list[Array]:
        return [x.val if isinstance(x, Literal) else values[x] for x in variables]

    for each in jaxpr.eqns:
        name, given, inner = each.primitive.name, read(each.invars), _inner(each)
        if name == "while":
            made, cost = _counted_loop(each, given)
        elif inner and (name in _CALLS or each.params.get("branches_platforms")):
            made, cost = _counted(inner, given[name == "cond" :])
        else:
            made, cost = each.primitive.bind(*given, **each.params), _own_cost(each)
            made = made if each.primitive.multiple_results else [made]
            if name == "cond":
                branches = [_counted(branch, given[1:])[1] for branch in each.params["branches"]]
                cost = jnp.stack(branches)[given[0]] + np.array([0, 1, 0])
            elif inner and each.params["length"]:  # the first turn of a scan stands for all
                pairs = zip(given, inner.jaxpr.invars, strict=True)
                first = [x if np.ndim(x) == wanted.aval.ndim else x[0] for x, wanted in pairs]
                cost = each.params["length"] * _counted(inner, first)[1]
        values |= zip(each.outvars, made, strict=True)
        total = total + cost
    return read(jaxpr.outvars), total


def measured_cost(program: ClosedJaxpr, inputs: Sequence[np.ndarray], lanes: int) -> StepCost:
    """The cost of one call of a program that was traced for so many lanes, on these inputs."""
    kernels, waits, traffic = np.asarray(jax.jit(lambda given: _counted(program, given)[1])(inputs)).tolist()
    return StepCost(kernels, waits, traffic / lanes)
