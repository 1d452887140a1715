"""Trees that a pure function is to run on."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.arrays import TreeArrays
from zombi_jax.errors import Status
from zombi_jax.execution import MAX_CAPACITY, whole_number
from zombi_jax.species.tree import SpeciesTree
from zombi_jax.species.trees import SpeciesTrees


def tree_arrays(trees: SpeciesTrees | SpeciesTree, capacity: int | None = None) -> TreeArrays:
    """One tree, or an ensemble with a row for each, as NumPy arrays of fixed shape.

    `capacity` is the room for nodes, by default that of the largest. A tree with more gets `SIZE_LIMIT`.
    """
    if isinstance(trees, SpeciesTree):
        return jax.tree.map(lambda leaf: leaf[0], tree_arrays(SpeciesTrees.of_one(trees), capacity))
    if not isinstance(trees, SpeciesTrees):
        raise TypeError(f"tree_arrays takes species trees, not {trees!r:.60}")
    nodes = trees.nodes
    counts = np.diff(nodes.offsets)
    room = counts.max(initial=1) if capacity is None else whole_number("capacity", capacity, 1, MAX_CAPACITY)
    fits = counts <= room
    is_node, kept = np.arange(room) < (counts * fits)[:, None], fits[nodes.tree]

    def padded(values: np.ndarray, padding: int) -> np.ndarray:
        table = np.full(is_node.shape, padding, values.dtype)
        table[is_node] = values[kept]
        return table

    return TreeArrays(
        parent=padded(np.where(nodes.parent < 0, -1, nodes.id[nodes.parent]), -1),
        end=padded(nodes.end, 0),
        fate=padded(nodes.fate, -1),
        n_nodes=(counts * fits).astype(np.int32),
        age=np.where(fits, trees.age, np.nan),
        attempts=trees.attempts.astype(np.int32),
        status=np.where(fits, trees.status, int(Status.SIZE_LIMIT)).astype(np.int8),
    )


def checked_tree(tree: Any) -> TreeArrays:
    """The argument `tree` of a pure function, which may also be a `SpeciesTree` or an ensemble of one."""
    if isinstance(tree, SpeciesTrees) and len(tree) == 1:
        tree = tree[0]
    if isinstance(tree, SpeciesTree | SpeciesTrees):
        tree = tree_arrays(tree)
    if not isinstance(tree, TreeArrays):
        raise TypeError(f"tree must come from pure.species_tree or pure.tree_arrays, not be {tree!r:.60}")
    if np.ndim(tree.parent) != 1:
        raise ValueError(
            "a pure function runs on one tree; for many, use jax.vmap over pure.tree_arrays(trees)"
        )
    if tree.end.dtype != np.float64:
        raise TypeError(f"the times of the tree are {tree.end.dtype}; turn on JAX's x64 before it is made")
    return tree


def status_on(tree: TreeArrays, status: Array) -> Array:
    """The status that a run starts with. A flagged tree flags it for the same reason."""
    return jnp.where(tree.status == 0, status, tree.status).astype(jnp.int8)


def starts_of(tree: TreeArrays) -> Array:
    """When each node is born."""
    return jnp.where(tree.parent < 0, 0.0, tree.end[tree.parent])


def clade_sums(tree: TreeArrays, values: Array) -> Array:
    """For each node, the sum of its own value and those of its descendants."""
    size = len(values)

    # Each turn doubles the generations that are covered, so a ladder takes no longer than a bush.
    def gather_up(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        sums, above = carry
        return sums.at[above].add(sums, mode="drop"), above.at[above].get(mode="fill", fill_value=size)

    first = values, jnp.where(tree.parent < 0, size, tree.parent)
    return lax.fori_loop(0, size.bit_length(), gather_up, first)[0]


def child_counts(tree: TreeArrays) -> Array:
    """The daughters of each node."""
    size = len(tree.parent)
    return jnp.zeros(size, jnp.int32).at[jnp.where(tree.parent < 0, size, tree.parent)].add(1, mode="drop")


def follows_split(tree: TreeArrays) -> Array:
    """Whether each branch starts at a speciation."""
    return (tree.parent >= 0) & (child_counts(tree)[tree.parent] > 1)


def spread(counts: Array, room: int) -> tuple[Array, Array]:
    """For rows of these lengths laid end to end, the row of each of `room` entries, and its place in it."""
    firsts = jnp.cumsum(counts) - counts
    rows = jnp.cumsum(jnp.zeros(room, jnp.int32).at[firsts].add(1, mode="drop")) - 1
    return rows, jnp.arange(room, dtype=jnp.int32) - firsts[rows]
