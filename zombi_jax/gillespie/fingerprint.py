"""Tells whether users' functions compute the same, whichever objects they are."""

import hashlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np


def _constants(program: Any) -> Iterator[Any]:
    """The arrays that a jaxpr holds, also within its calls and loops."""
    yield from getattr(program, "consts", ())
    for equation in getattr(program, "eqns", ()):
        yield from (operand.val for operand in equation.invars if hasattr(operand, "val"))
        for inner in jax.tree.leaves(equation.params):
            yield from _constants(inner)


def fingerprint(text: str, jaxpr: Any) -> str:
    """A digest of a program. Its text is not enough, since JAX 0.12 leaves large arrays out of that."""
    digest = hashlib.sha256(text.encode())
    for array in _constants(jaxpr):
        is_key = isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(array) if is_key else array).tobytes())
    return digest.hexdigest()
