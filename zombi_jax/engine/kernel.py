"""Makes XLA compile a whole loop into one native CPU function, a kernel, and checks that it did.

Left to itself, XLA calls a function for each operation of each turn, which makes a Gillespie loop 30 to 100
times slower. Results are the same either way.
"""

import threading
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import eval_jaxpr
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import ClosedJaxpr, JaxprEqn, jaxpr_as_fun
from jax.stages import Compiled, Lowered
from jaxtyping import PyTree

from zombi_jax.engine.aliases import FloatScalar

# From this version on, XLA declines a kernel in whose loops two operations on large arrays could run side by
# side. It does not look for those among the outermost operations of a kernel, and it inlines a kernel that
# is inside another. So we make a kernel of every loop and every body that has large arrays.
_NEEDS_NESTING = jax.__version_info__ >= (0, 12, 2)
_LARGE = 2**17  # bytes; XLA's limit is twice that, for what an operation reads and writes together
_BODIES = {"while": "body_jaxpr", "scan": "jaxpr", "cond": "branches"}  # the parameter of each primitive
# How a serialized program starts the entry of a loop that XLA's runtime has to step through.
_INTERPRETED_LOOP = b"\x0a\x05while\x12"
_first_warning = threading.Lock()


def _call_as_kernel(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    return set_xla_metadata(jax.jit(function)(*arguments), xla_cpu_small_call="true", inlineable="false")


def _is_large(variables: Sequence[Any]) -> bool:
    """Whether the variables of a traced program add up to so many bytes that XLA might object."""
    return sum(each.aval.size * each.aval.dtype.itemsize for each in variables) >= _LARGE


def _body_as_kernel(body: Callable[..., list[Array]], *arguments: Array) -> list[Array]:
    # The results leave the kernel in reverse. If they were the loop's state as they stand, XLA would take
    # the kernel's arguments for that state, conclude that it never changes, and compile an endless loop.
    return _call_as_kernel(lambda *given: body(*given)[::-1], *arguments)[::-1]


def _loop_as_kernel(loop: JaxprEqn) -> JaxprEqn:
    """An operation that calls a kernel with only this one in it."""
    call = partial(_call_as_kernel, partial(loop.primitive.bind, **loop.params))
    (wrapped,) = jax.make_jaxpr(jax.jit(call))(*(each.aval for each in loop.invars)).eqns
    return wrapped.replace(invars=loop.invars, outvars=loop.outvars)


def _nested(program: Any, is_body: bool = False) -> ClosedJaxpr:
    """The same program, in which each large loop, loop body and branch is a kernel of its own.

    `program` is a `ClosedJaxpr`, whose equations can be replaced in the versions of JAX that need this.
    """

    def rewritten(value: object, is_body: bool) -> object:
        if type(value) is tuple:
            return tuple(rewritten(each, is_body) for each in value)
        return _nested(value, is_body) if isinstance(value, ClosedJaxpr) else value

    equations = []
    for equation in program.eqns:
        body = _BODIES.get(equation.primitive.name)
        params = {name: rewritten(value, name == body) for name, value in equation.params.items()}
        equation = equation.replace(params=params)
        if body and _is_large(equation.invars):
            equation = _loop_as_kernel(equation)
        equations.append(equation)
    program = program.replace(eqns=equations)
    if is_body and _is_large(program.jaxpr.invars):
        return jax.make_jaxpr(partial(_body_as_kernel, jaxpr_as_fun(program)))(*program.in_avals)
    return program


def as_one_kernel(
    function: Callable[[PyTree, PyTree], PyTree], constants: PyTree, carry: PyTree
) -> tuple[PyTree, FloatScalar]:
    """Call `function(constants, carry)`, asking the CPU compiler to make one kernel of it.

    XLA aborts the process if it finds that such a kernel has no use for an argument. So the kernel also
    gives a number that depends on all the constants, which the caller must return.
    """

    def kernel(constants: PyTree, carry: PyTree) -> tuple[PyTree, FloatScalar]:
        corners = [leaf[(0,) * leaf.ndim] for leaf in jax.tree.leaves(constants) if leaf.size]
        return function(constants, carry), sum(map(jnp.float64, corners))

    if not _NEEDS_NESTING:
        return _call_as_kernel(kernel, constants, carry)
    traced, shapes = jax.make_jaxpr(kernel, return_shape=True)(constants, carry)
    results = _call_as_kernel(jaxpr_as_fun(_nested(traced)), *jax.tree.leaves((constants, carry)))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def embedded_kernel(function: Callable[[PyTree], PyTree], carry: PyTree = None) -> PyTree:
    """`as_one_kernel` within a larger program. The constants are the arrays that `function` closes over."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(carry)

    def call(constants: list[Array], leaves: list[Array]) -> list[Array]:
        return eval_jaxpr(traced.jaxpr, constants, *leaves)

    # The barriers keep every argument and result, also if the program has no use for some.
    results = as_one_kernel(call, lax.optimization_barrier(traced.consts), jax.tree.leaves(carry))
    return jax.tree.unflatten(jax.tree.structure(shapes), lax.optimization_barrier(results)[0])


def interpreted_loops(program: Compiled) -> int:
    """How many loops of a program for the CPU are outside any kernel."""
    executable: Any = program.runtime_executable()
    return int(executable.client.serialize_executable(executable).count(_INTERPRETED_LOOP))


def compile_checked(lowered: Lowered) -> Compiled:
    """Compile a program whose loops should all be in kernels. Warns, once in a process, if one is not."""
    program = lowered.compile()
    if interpreted_loops(program) and _first_warning.acquire(blocking=False):
        warnings.warn(
            f"JAX {jax.__version__} did not compile a simulation loop into one CPU kernel, so it may run "
            "up to 100 times slower. Results are not affected. JAX 0.10.2 and 0.12.2 are known to be fast",
            RuntimeWarning,
            stacklevel=1,
        )
    return program
