"""`staged`, a `jit` for functions whose arguments mix arrays with other objects."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, fields, is_dataclass
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import PyTree

Result = TypeVar("Result")


@partial(jax.tree_util.register_dataclass, data_fields=["arguments", "keywords"], meta_fields=["call"])
@dataclass
class _Call:
    """A dataclass or a `partial` as a pytree: the call that makes it again."""

    call: Callable[..., object]
    arguments: tuple[PyTree, ...]
    keywords: dict[str, PyTree]


def _opened(leaf: object) -> object:
    if isinstance(leaf, partial):
        return _Call(partial, *jax.tree.map(_opened, ((leaf.func, *leaf.args), leaf.keywords)))
    if is_dataclass(leaf) and not isinstance(leaf, type):
        return _Call(
            type(leaf), (), jax.tree.map(_opened, {x.name: getattr(leaf, x.name) for x in fields(leaf)})
        )
    return leaf


def leaves_of(value: object) -> list[Any]:
    """The leaves of a pytree, with those inside its dataclasses and `partial`s."""
    return jax.tree.leaves(jax.tree.map(_opened, value))


def _closed(tree: PyTree) -> PyTree:
    def made(node: object) -> object:
        return (
            node.call(*_closed(node.arguments), **_closed(node.keywords)) if isinstance(node, _Call) else node
        )

    return jax.tree.map(made, tree, is_leaf=lambda node: isinstance(node, _Call))


@partial(jax.jit, static_argnums=(0, 1))
def _traced(structure: Any, fixed: tuple[Hashable, ...], arrays: list[PyTree]) -> PyTree:
    leaves = [array if leaf is None else leaf for leaf, array in zip(fixed, arrays, strict=True)]
    return _closed(jax.tree.unflatten(structure, leaves))()


def staged(function: Callable[..., Result], *arguments: object) -> Result:
    """Call a function under `jit`, with the arrays and the floats among its arguments traced.

    They may lie within pytrees, dataclasses and `partial`s, also in the function itself. All other values
    must be hashable, and select the compiled program. The result must be a pytree of arrays.
    """
    leaves, structure = jax.tree.flatten(_opened(partial(function, *arguments)))
    is_array = [isinstance(leaf, jax.Array | np.ndarray | np.generic | float) for leaf in leaves]
    fixed = tuple(None if traced else leaf for leaf, traced in zip(leaves, is_array, strict=True))
    return _traced(
        structure, fixed, [x if traced else None for x, traced in zip(leaves, is_array, strict=True)]
    )
