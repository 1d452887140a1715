"""Tells whether users' functions compute the same, whichever objects they are."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from zombi_jax.errors import UnknowableError


def _constants(program: Any) -> Iterator[Any]:
    """The arrays that a jaxpr holds, also within its calls and loops."""
    yield from getattr(program, "consts", ())
    for equation in getattr(program, "eqns", ()):
        yield from (operand.val for operand in equation.invars if hasattr(operand, "val"))
        for inner in jax.tree.leaves(equation.params):
            yield from _constants(inner)


def _digest(arrays: Iterable[Any]) -> bytes:
    digest = hashlib.sha256()
    for array in arrays:
        is_key = isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(array) if is_key else array).tobytes())
    return digest.digest()


class Fingerprint:
    """Stands for a program among those that are compiled.

    Its text is not enough, since JAX 0.12 leaves large arrays out of that. A compiled program may also read
    them in place, so once the user has written to one, it no longer stands for any other program.
    """

    def __init__(self, text: str, jaxpr: Any) -> None:
        self._arrays = list(_constants(jaxpr))
        self._calls_back = re.search(r"custom_call @\w*callback", text) is not None
        self._digests = hashlib.sha256(text.encode()).digest(), _digest(self._arrays)

    def identity(self) -> tuple[bytes, bytes]:
        """Its digests, for the fingerprint of a stored run."""
        if self._calls_back:
            raise UnknowableError("a callback into Python")
        return self._digests

    def _is_intact(self) -> bool:
        return not self._arrays or _digest(self._arrays) == self._digests[1]

    def __eq__(self, other: object) -> bool:
        is_alike = isinstance(other, Fingerprint) and self._digests == other._digests
        return is_alike and self._is_intact() and other._is_intact()  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash(self._digests)

    def __getstate__(self) -> dict[str, Any]:
        """Another process gets copies of the arrays with the functions, and nobody writes to those."""
        return vars(self) | {"_arrays": []}
