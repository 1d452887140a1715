"""Names for the types that the engine passes around.

A process decides for itself what its parameters, state, buffers and records hold. So to the engine each of
them is just a pytree, and its name here tells which part it plays.
"""

from collections.abc import Hashable
from typing import Any, TypeAlias

import jax
from jax import Array
from jaxtyping import Bool, Float, Int, PyTree

FloatScalar: TypeAlias = Float[Array, ""]
IntScalar: TypeAlias = Int[Array, ""]
BoolScalar: TypeAlias = Bool[Array, ""]
# An array of JAX inside compiled code and of NumPy outside it, in a structure that serves on both sides.
AnyArray: TypeAlias = Any

Params: TypeAlias = PyTree  # the numbers of a model, such as its rates
State: TypeAlias = PyTree  # the scalars and small arrays that describe a replicate at one moment
Buffers: TypeAlias = PyTree  # the large arrays of a replicate, which have a fixed capacity
Record: TypeAlias = PyTree  # what one step writes down
Records: TypeAlias = PyTree  # many records, as a column for each of their fields

Shapes: TypeAlias = tuple[Hashable, tuple[jax.ShapeDtypeStruct, ...]]  # a pytree's structure and leaves
Device: TypeAlias = Any  # a `jax.Device`, which JAX does not declare as a type
