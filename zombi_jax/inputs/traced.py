"""Lets the code that checks and arranges numbers take JAX's traced values as well as NumPy arrays.

A traced value is not known until the program runs, so a check cannot raise. It leaves NaN in place of a bad
value, and within `deferred_checks` it also notes its outcome, which `pure` turns into a status.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

_OUTCOMES: ContextVar[list[Any] | None] = ContextVar("outcomes", default=None)


def is_traced(*values: Any) -> bool:
    """Whether any of these is traced. Without JAX imported none can be."""
    core = sys.modules.get("jax.core")
    return core is not None and any(isinstance(value, core.Tracer) for value in values)


def holds_traced(value: Any) -> bool:
    """Whether it is traced, or is a list or a dict with something traced in it."""
    return "jax.core" in sys.modules and is_traced(*sys.modules["jax"].tree.leaves(value))


def namespace(*values: Any) -> Any:
    """The module of array functions for these values."""
    return sys.modules["jax.numpy"] if is_traced(*values) else np


def placed(table: Any, index: Any, values: Any) -> Any:
    """A table with some entries set. The one that was given may be changed."""
    if is_traced(table, values):
        return namespace(table, values).asarray(table).at[index].set(values)
    table[index] = values
    return table


def spoiled(values: Any, holds: Any) -> Any:
    """The values, with NaN where a traced test fails."""
    return namespace(holds).where(holds, values, np.nan) if is_traced(holds) else values


@contextmanager
def deferred_checks() -> Iterator[list[Any]]:
    """Gives a list that fills with whether each traced test holds."""
    outcomes: list[Any] = []
    token = _OUTCOMES.set(outcomes)
    try:
        yield outcomes
    finally:
        _OUTCOMES.reset(token)


def defer(holds: Any) -> None:
    """Note the outcome of a traced test, if anyone is listening."""
    if (outcomes := _OUTCOMES.get()) is not None:
        outcomes.append(holds.all())


def refuse_traced(name: str, value: Any, remedy: str = "give a fixed value") -> None:
    """Raise for a keyword whose value must be known beforehand."""
    if holds_traced(value):
        raise TypeError(f"{name} cannot be traced by JAX; {remedy}")


def require_concrete(numbers: Any) -> None:
    """Raise for a traced number, by name, in an ordinary call."""
    if _OUTCOMES.get() is None:
        for name, values in numbers.items():
            refuse_traced(name, values, "inside jit, vmap or scan use the functions of zombi_jax.pure")
