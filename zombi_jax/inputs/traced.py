"""Helpers that let the same code check and arrange both NumPy arrays and values that JAX is tracing.

Inside `jit` or `vmap`, a value is *traced*: it is not known until the program runs, so a check cannot raise.
Instead it puts NaN in place of a bad value. Within `deferred_checks` it also records whether it passed, and
`pure` turns that into the replicate's status.

Code that uses these helpers is annotated with `np.ndarray`, for which a traced array may stand.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import numpy as np

_OUTCOMES: ContextVar[list[np.bool_] | None] = ContextVar("outcomes", default=None)


def is_traced(*values: object) -> bool:
    """Whether any of these values is traced. This never imports JAX: without it, nothing can be traced."""
    core = sys.modules.get("jax.core")
    return core is not None and any(isinstance(value, core.Tracer) for value in values)


def holds_traced(value: object) -> bool:
    """Whether the value is traced, or is a list or a dict with something traced in it."""
    return "jax.core" in sys.modules and is_traced(*sys.modules["jax"].tree.leaves(value))


def in_jax(*values: object) -> bool:
    """Whether any of these values is an array of JAX, traced or not. This never imports JAX either."""
    # Code on small tables asks this very often, and a plain loop takes a third of the time of `any`.
    for value in values:
        if type(value) is not np.ndarray and isinstance(value, getattr(sys.modules.get("jax"), "Array", ())):
            return True
    return False


def namespace(*values: object) -> ModuleType:
    """The module to compute on these values with: `jax.numpy` if any is JAX's, and otherwise `numpy`."""
    return sys.modules["jax.numpy"] if in_jax(*values) else np


def assigned(table: np.ndarray, index: Any, values: np.ndarray | float) -> np.ndarray:
    """Do `table[index] = values`, and return the table. A NumPy table may be changed in place.

    In JAX, an index past the end writes nothing.
    """
    if in_jax(table, index, values):
        xp = namespace(table, index, values)
        return xp.asarray(table).at[index].set(xp.asarray(values, table.dtype))
    table[index] = values
    return table


def nan_unless(values: np.ndarray, holds: np.ndarray | np.bool_) -> np.ndarray:
    """The values, with NaN wherever a traced test fails. An untraced test has already raised if it failed."""
    return namespace(holds).where(holds, values, np.nan) if is_traced(holds) else values


@contextmanager
def deferred_checks() -> Iterator[list[np.bool_]]:
    """Collect the outcomes of the traced checks in this block, as a list of traced booleans."""
    outcomes: list[np.bool_] = []
    token = _OUTCOMES.set(outcomes)
    try:
        yield outcomes
    finally:
        _OUTCOMES.reset(token)


def defer(holds: np.ndarray | np.bool_) -> None:
    """Record the outcome of a traced test, if `deferred_checks` is collecting them."""
    if (outcomes := _OUTCOMES.get()) is not None:
        outcomes.append(holds.all())


def refuse_traced(name: str, value: object, remedy: str = "give a fixed value") -> None:
    """Raise if a keyword that must be known before compiling is traced. `remedy` ends the message."""
    if holds_traced(value):
        raise TypeError(f"{name} cannot be traced by JAX; {remedy}")


def require_concrete(numbers: Mapping[str, object]) -> None:
    """Raise if any of these parameters is traced, unless the call comes from `pure`."""
    if _OUTCOMES.get() is None:
        for name, values in numbers.items():
            refuse_traced(name, values, "inside jit, vmap or scan use the functions of zombi_jax.pure")
