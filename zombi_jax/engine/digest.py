"""Tells the functions of users apart by the programs that they trace to."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from zombi_jax.errors import UnknowableError


@contextmanager
def tracing_functions_of(owner: str) -> Iterator[None]:
    """Explain the error of a user's function that JAX cannot trace. `owner` is named in the message."""
    try:
        yield
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            f"the functions of {owner} are traced by JAX, so they need jnp.where and JAX arrays "
            f"in place of `if`, lists and NumPy: {str(error).splitlines()[0]}"
        ) from error


def _constants(program: object) -> Iterator[ArrayLike]:
    """The constant arrays in a jaxpr, those inside its calls and loops included."""
    yield from getattr(program, "consts", ())
    for equation in getattr(program, "eqns", ()):
        yield from (operand.val for operand in equation.invars if hasattr(operand, "val"))
        for inner in jax.tree.leaves(equation.params):
            yield from _constants(inner)


def _digest(arrays: Iterable[ArrayLike]) -> bytes:
    digest = hashlib.sha256()
    for array in arrays:
        is_key = isinstance(array, Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(array) if is_key else array).tobytes())
    return digest.digest()


class ProgramDigest:
    """Identifies a traced program, so that two functions that trace alike share one compilation.

    It covers the program's text and its constant arrays, since JAX 0.12 leaves large arrays out of the text.
    A compiled program may read those arrays in place. So once the user has written to one, this digest is no
    longer equal to any other.
    """

    def __init__(self, text: str, jaxpr: object) -> None:
        self._arrays = list(_constants(jaxpr))
        self._calls_back = re.search(r"custom_call @\w*callback", text) is not None
        self._digests = hashlib.sha256(text.encode()).digest(), _digest(self._arrays)

    def identity(self) -> tuple[bytes, bytes]:
        """The digests of the text and of the arrays, for the fingerprint of a stored run."""
        if self._calls_back:
            raise UnknowableError("a callback into Python")
        return self._digests

    def _is_intact(self) -> bool:
        return not self._arrays or _digest(self._arrays) == self._digests[1]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, ProgramDigest):
            return NotImplemented
        return self._digests == other._digests and self._is_intact() and other._is_intact()

    def __hash__(self) -> int:
        return hash(self._digests)

    def __getstate__(self) -> dict[str, object]:
        """Leave the arrays out. A remote worker gets copies with the functions, which nobody writes to."""
        return vars(self) | {"_arrays": []}
