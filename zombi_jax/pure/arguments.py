"""What every pure function does with its arguments: the key, the tree, float64, and the checks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.columns.fixed import TreeArrays
from zombi_jax.engine.random import Stream, open_streams
from zombi_jax.engine.xla import promotion, require_x64
from zombi_jax.errors import Status
from zombi_jax.execution import MAX_CAPACITY, whole_number
from zombi_jax.inputs.checks import MAX_REPLICATE_ID
from zombi_jax.inputs.traced import deferred_checks, is_traced, namespace
from zombi_jax.models import Options
from zombi_jax.species.result import SpeciesTree, SpeciesTrees

ROW = slice(0, 1)  # the rows of a model that has one replicate
OPTIONS = Options.of(on_limit="flag")  # a pure function cannot raise at a limit


def _words(name: str, value: Any, highest: int) -> list[Any]:
    """The high and the low half of some whole numbers."""
    if is_traced(value):
        require_x64()
    else:
        value = np.asarray(value)
    if value.dtype.kind not in "iu" or not (is_traced(value) or ((value >= 0) & (value <= highest)).all()):
        raise ValueError(f"{name} must be whole numbers from 0 to {highest:,}, not {value!r:.80}")
    value = value.astype(np.uint64)
    return [(value >> 32).astype(np.uint32), value.astype(np.uint32)]


def key(seed: Any, replicate: Any = 0) -> Any:
    """The key with which a pure function gives the same replicate as the ordinary call with this seed.

    Arrays broadcast, and the four words of a key are on the last axis. It is not a key for `jax.random`.
    """
    words = _words("seed", seed, 2**64 - 1) + _words("replicate", replicate, MAX_REPLICATE_ID)
    xp = namespace(*words)
    return xp.stack(xp.broadcast_arrays(*words), axis=-1)


def address_of(key: Any, label: int = 0) -> Array:
    """The seed and the replicate id that a key stands for. A key of two words is a seed, with the id 0.

    `label` selects the streams of a trait, as in the ordinary call.
    """
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jnp.issubdtype(dtype, jax.dtypes.prng_key):
        key = jax.random.key_data(key)
    elif dtype != np.uint32 or not key.ndim:
        raise TypeError(f"key must come from jax.random.key(seed) or pure.key(seed), not be {key!r:.80}")
    if key.ndim > 1 or len(key) > 4:
        raise ValueError("a pure function takes one key; for many, use jax.vmap")
    words = jnp.pad(jnp.asarray(key, jnp.uint64), (0, 4 - len(key)))
    return (words[::2] << 32 | words[1::2]) ^ np.array([label, 0], np.uint64)


def stream_at(address: Array, level: int) -> Stream:
    """The random stream of one level."""
    return Stream(*open_streams(address[0], jnp.uint64(level), address[1:])[:, 0])


def _verdict(outcomes: list[Any], numbers: Mapping[str, Any], *tables: Any) -> Array:
    for name, values in numbers.items():
        if values.ndim:
            raise ValueError(
                f"a pure function makes one replicate, but {name} has {len(values):,} values; use jax.vmap"
            )
    held = [~jnp.isnan(x).any() for x in jax.tree.leaves((list(numbers.values()), tables)) if is_traced(x)]
    return jnp.where(jnp.all(jnp.array([True, *outcomes, *held])), 0, int(Status.BAD_MODEL)).astype(jnp.int8)


@contextmanager
def checking() -> Iterator[Callable[..., Array]]:
    """The scope of a pure call. It gives a function from a model's numbers by name to a status.

    That is `BAD_MODEL` if a traced number has failed a check, here or when a modifier was made of it.
    Further arguments are pytrees of tables to look through for such numbers.
    """
    require_x64()
    with promotion(), deferred_checks() as outcomes:
        yield partial(_verdict, outcomes)


def one_row(params: Any) -> Any:
    """The parameters of a model with one replicate, without their first axis."""
    return jax.tree.map(lambda leaf: leaf[0], params)


def refuse_modifiers(name: str, rate: Any, accepted: Sequence[type]) -> None:
    """Raise for a modifier that only the ordinary call takes."""
    for modifier in rate.modifiers:
        if not isinstance(modifier, tuple(accepted)):
            names = ", ".join(kind.__name__ for kind in accepted) or "none"
            raise ValueError(
                f"in a pure function, {name} cannot use {type(modifier).__name__}; it accepts {names}"
            )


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
