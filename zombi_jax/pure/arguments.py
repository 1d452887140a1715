"""The arguments that the pure functions share: keys, checks of traced numbers, and trees as arrays."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import PyTree, UInt64

from zombi_jax.columns.fixed import TreeArrays
from zombi_jax.columns.ragged import Table
from zombi_jax.columns.scores import SCORES
from zombi_jax.engine.job import Job
from zombi_jax.engine.random import Stream, open_streams
from zombi_jax.engine.staging import leaves_of
from zombi_jax.engine.xla import promotion, require_x64
from zombi_jax.errors import Status, described
from zombi_jax.execution import MAX_CAPACITY, whole_number
from zombi_jax.inputs.attempts import AttemptIds, note_seed, real_ids, seeds_for
from zombi_jax.inputs.checks import MAX_REPLICATE_ID
from zombi_jax.inputs.traced import deferred_checks, is_traced, namespace
from zombi_jax.models import Model, Options
from zombi_jax.models.fields import ORDINARY_ONLY
from zombi_jax.run.simulator import Simulator
from zombi_jax.species.result import SpeciesTree, SpeciesTrees

Checked = TypeVar("Checked", bound=Model)
ROW = slice(0, 1)  # the rows of a model that has one replicate
OPTIONS = Options.of(on_limit="flag")  # a pure function cannot raise at a limit
KeyLike = Array | np.ndarray  # a JAX key, typed or raw, or the result of `key`
TreeLike = TreeArrays | SpeciesTree | SpeciesTrees  # an ensemble must have just one tree
ModelStatus = Callable[..., Array]  # what `checking` yields


def _words(name: str, value: PyTree, highest: int) -> list[KeyLike]:
    """Check some whole numbers, and split them into their high and their low 32 bits."""
    if is_traced(value):
        require_x64()
    else:
        value = np.asarray(value)
    if value.dtype.kind not in "iu" or not (is_traced(value) or ((value >= 0) & (value <= highest)).all()):
        raise ValueError(f"{name} must be whole numbers from 0 to {highest:,}, not {value!r:.80}")
    value = value.astype(np.uint64)
    return [(value >> 32).astype(np.uint32), value.astype(np.uint32)]


def key(seed: ArrayLike, replicate: ArrayLike = 0) -> KeyLike:
    """Make the key with which a pure function gives the very same replicate as the ordinary call.

    It is not a key for `jax.random`.

    Args:
        seed: The seed of the ordinary call.
        replicate: The id of the replicate. Arrays of seeds and of ids broadcast against each other.

    Returns:
        An array whose last axis has the four 32-bit words of each key.
    """
    if isinstance(replicate, AttemptIds):
        seed, replicate = seeds_for(seed, replicate.stand_ins), real_ids(replicate.stand_ins)
    note_seed()
    words = _words("seed", seed, 2**64 - 1) + _words("replicate", replicate, MAX_REPLICATE_ID)
    xp = namespace(*words)
    return xp.stack(xp.broadcast_arrays(*words), axis=-1)


def address_of(key: KeyLike, label: int = 0) -> UInt64[Array, " 2"]:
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


def addressed(job: Job, key: KeyLike) -> Job:
    """The job of one replicate at the address of a key, with its limits as arrays, so that `staged` traces
    them.
    """
    address = address_of(key)
    limits = {"max_events": np.int64(job.max_events), "max_attempts": np.int32(job.max_attempts)}
    fields: dict[str, Any] = {"seed": address[0], "ids": address[1:], **limits}
    return replace(job, **fields, least_size=0)


def stream_at(address: Array, level: int) -> Stream:
    """The random stream that the replicate with this address has at one level."""
    return Stream(*open_streams(address[0], jnp.uint64(level), address[1:])[:, 0])


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _held_fixed(name: str, values: Array) -> Array:
    """The values of a number that has no score. Differentiating them gives a warning."""
    return values


@_held_fixed.defjvp
def _warn_of_gradient(name: str, values: tuple[Array], changes: tuple[Array]) -> tuple[Array, Array]:
    warnings.warn(
        f"no gradient in {name} passes through this simulation, whose results count as constants. For the "
        "gradient in a rate, simulate with scores=True and use pure.expectation. If constants are what you "
        f"want, give jax.lax.stop_gradient({name})",
        stacklevel=2,
    )
    return values[0], changes[0]


def _model_status(outcomes: list[PyTree], simulator: Simulator, *tables: PyTree) -> Array:
    numbers = simulator.numbers()
    for name, values in numbers.items():
        if values.ndim:
            raise ValueError(
                f"a pure function makes one replicate, but {name} has {len(values):,} values; use jax.vmap"
            )
    scored = simulator.scored_rates() if simulator.model.given.get(SCORES) else {}
    own = [x if name in scored else _held_fixed(name, x) for name, x in numbers.items() if is_traced(x)]
    held = [~jnp.isnan(x).any() for x in leaves_of((own, tables)) if is_traced(x)]
    return jnp.where(jnp.all(jnp.array([True, *outcomes, *held])), 0, int(Status.BAD_MODEL)).astype(jnp.int8)


@contextmanager
def checking() -> Iterator[ModelStatus]:
    """The context in which a pure function checks its model.

    A traced number that fails a check cannot raise an error, so the failure is noted instead. The context
    yields a function that takes the model's simulator, and any further pytrees of tables made from its
    numbers. It returns `BAD_MODEL` if a traced number has failed a check, here or when a modifier was made of
    it, and otherwise 0.
    """
    require_x64()
    with promotion(), deferred_checks() as outcomes:
        yield partial(_model_status, outcomes)


def checked_model(model: type[Checked], keywords: Mapping[str, object]) -> Checked:
    """Check the keywords of a pure function against its model."""
    if others := [name for name in keywords if name in ORDINARY_ONLY or name in Options.parameters()]:
        raise TypeError(f"{others[0]} is for the ordinary call, and not for a pure function")
    return model.of(**keywords)


def one_row(params: PyTree) -> PyTree:
    """The parameters of a model with one replicate, without their first axis."""
    return jax.tree.map(lambda leaf: leaf[0], params)


def padded_values(table: Table, name: str, size: int, status: Array) -> Array:
    """The first `size` entries of a column, with NaN or -1 in the padding, and throughout if flagged."""
    padding = jnp.nan if table[name].dtype.kind == "f" else -1
    return jnp.where(status == 0, table.masked(table[name][:size], padding), padding)


def history_arrays(start: Array, switches: Table, size: int, status: Array) -> dict[str, Array]:
    """The arrays of a `HistoryArrays` with room for `size` switches."""
    columns = {name: padded_values(switches, name, size, status) for name in ("lineage", "time", "state")}
    columns["at_speciation"] = padded_values(switches, "at_split", size, status) > 0
    return columns | {
        "start": jnp.where(status == 0, start, -1),
        "n_switches": jnp.where(status == 0, switches.counts[0], 0).astype(jnp.int32),
    }


def tree_arrays(trees: SpeciesTrees | SpeciesTree, capacity: int | None = None) -> TreeArrays:
    """Convert species trees to padded NumPy arrays, on which the pure functions can run.

    Args:
        trees: One tree, or an ensemble. An ensemble gives a leading axis to `vmap` over.
        capacity: The number of nodes to pad to, by default that of the largest tree. A tree with more gets
            the status `SIZE_LIMIT`.
    """
    if isinstance(trees, SpeciesTree):
        return jax.tree.map(lambda leaf: leaf[0], tree_arrays(SpeciesTrees.of_one(trees), capacity))
    if not isinstance(trees, SpeciesTrees):
        raise TypeError(f"tree_arrays takes species trees, not {trees!r:.60}")
    nodes = trees.nodes
    counts = np.diff(nodes.offsets)
    width = counts.max(initial=1) if capacity is None else whole_number("capacity", capacity, 1, MAX_CAPACITY)
    fits = counts <= width
    is_node, kept = np.arange(width) < (counts * fits)[:, None], fits[nodes.tree]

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


def checked_tree(tree: TreeLike) -> TreeArrays:
    """Check the argument `tree` of a pure function, and return it as the arrays of one tree."""
    if isinstance(tree, SpeciesTrees) and len(tree) == 1:
        tree = tree[0]
    if isinstance(tree, SpeciesTree | SpeciesTrees):
        tree = tree_arrays(tree)
    if not isinstance(tree, TreeArrays):
        raise TypeError(
            f"tree must come from pure.species_tree or pure.tree_arrays, not be {described(tree)}"
        )
    if np.ndim(tree.parent) != 1:
        raise ValueError(
            "a pure function runs on one tree; for many, use jax.vmap over pure.tree_arrays(trees)"
        )
    if tree.end.dtype != np.float64:
        raise TypeError(f"the times of the tree are {tree.end.dtype}; turn on JAX's x64 before it is made")
    return tree
