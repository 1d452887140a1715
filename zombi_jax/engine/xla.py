"""Reads, writes and branches in the forms that XLA compiles well, and the JAX settings that they need."""

import re
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial, reduce, wraps
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import eval_jaxpr
from jax.custom_batching import custom_vmap
from jax.typing import ArrayLike
from jaxtyping import Bool, PyTree, Shaped

from zombi_jax.engine.aliases import BoolScalar, Device, IntScalar
from zombi_jax.engine.host import require_unforked

Built = TypeVar("Built")

# While this is True, what is traced has no loop of unknown length, for which a GPU would wait for the host.
without_open_loops = jax.make_user_context(False)
# While this is True, what is traced takes the forms that a GPU's compiler joins into the fewest kernels.
for_gpu = jax.make_user_context(False)
_rows_in_place: dict[
    int, tuple[Array, ArrayLike]
] = {}  # by the `id` of a traced row: its table and its index


def get(buffer: Shaped[Array, "capacity ..."], index: ArrayLike) -> Shaped[Array, "..."]:
    """Read one entry. An index out of range reads some other entry, so the caller must mask it."""
    table, row = _rows_in_place.get(id(buffer), (buffer, None))
    indices = [index] if row is None else [row, index]
    shape = table.shape[len(indices) :]
    # An unsigned index spares the test for a negative one.
    corner = [jnp.uint32(each) for each in (*indices, *(0 for _ in shape))]
    return lax.squeeze(lax.dynamic_slice(table, corner, (1,) * len(indices) + shape), range(len(indices)))


def row_in_place(table: Shaped[Array, "row ..."], index: ArrayLike) -> Shaped[Array, "..."]:
    """One row of a table, whose entries `get` reads straight from the table.

    So a long row is copied only if something else uses it. That matters when each replicate has large tables
    of its own, such as those of its tree, and takes only a few steps before its lane reads another row.
    """
    row = get(table, index)
    _rows_in_place[id(row)] = table, index
    weakref.finalize(row, _rows_in_place.pop, id(row))
    return row


def put(
    buffer: Shaped[Array, "capacity ..."], index: ArrayLike, value: ArrayLike
) -> Shaped[Array, "capacity ..."]:
    """Write one entry, which must be in range."""
    return lax.dynamic_update_index_in_dim(buffer, jnp.asarray(value, buffer.dtype), jnp.uint32(index), 0)


def put_each(
    buffer: Shaped[Array, "capacity ..."], indices: Sequence[ArrayLike], values: Sequence[ArrayLike]
) -> Shaped[Array, "capacity ..."]:
    """Write a few entries, in order. A GPU does it in one kernel."""
    if not for_gpu.value:
        for index, value in zip(indices, values, strict=True):
            buffer = put(buffer, index, value)
        return buffer
    # The order of a scatter is not defined, so a write that a later one replaces goes past the end.
    kept = [
        reduce(lambda own, later: jnp.where(index == later, len(buffer), own), indices[turn + 1 :], index)
        for turn, index in enumerate(indices)
    ]
    return buffer.at[jnp.array(kept, jnp.uint32)].set(jnp.array(values, buffer.dtype), mode="drop")


def once(scalar: Array) -> Array:
    """The same number, which XLA then works out once, and not again in each operation that uses it.

    Reads that it would so repeat after a write make it copy their buffer. It repeats no reduction.
    """
    return jnp.where(jnp.arange(2) == 0, scalar, 0).sum(dtype=scalar.dtype)


def select(condition: Bool[ArrayLike, "..."], if_true: PyTree, if_false: PyTree) -> PyTree:
    """`where` over two pytrees. Never pass a buffer: it would be copied whole."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def when(condition: BoolScalar, change: Callable[[PyTree], PyTree], value: PyTree) -> PyTree:
    """Give `change(value)` if the condition holds, and else the value as it is.

    It is a loop of at most one turn, because under `vmap`, `lax.cond` would copy the tables that it reads for
    each lane.
    """
    if without_open_loops.value:
        return select(condition, change(value), value)
    return lax.while_loop(
        lambda carry: carry[0], lambda carry: (jnp.bool_(False), change(carry[1])), (condition, value)
    )[1]


def at_most(
    turns: int, goes_on: Callable[[PyTree], BoolScalar], turn: Callable[[PyTree], PyTree], value: PyTree
) -> PyTree:
    """A `while_loop` of at most so many turns. Traced `without_open_loops`, it has all of them in a row."""
    if without_open_loops.value:
        for _ in range(turns):
            value = select(goes_on(value), turn(value), value)
        return value
    return lax.while_loop(
        lambda carry: (carry[0] < turns) & goes_on(carry[1]),
        lambda carry: (carry[0] + 1, turn(carry[1])),
        (jnp.int32(0), value),
    )[1]


def switch(index: IntScalar, branches: Sequence[Callable[[], PyTree]]) -> PyTree:
    """The result of the branch at `index`, which must be small. Under `vmap`, all branches run.

    So they do with `lax.switch`, but that would first copy the tables that they read for each lane.
    """
    programs, shapes = zip(*(jax.make_jaxpr(branch, return_shape=True)() for branch in branches), strict=True)

    def calls(inputs: list[list[Array]]) -> list[Callable[[], list[Array]]]:
        return [partial(eval_jaxpr, each.jaxpr, own) for each, own in zip(programs, inputs, strict=True)]

    def of_all(index: IntScalar, inputs: list[list[Array]]) -> list[Array]:
        return [lax.select_n(index, *each) for each in zip(*(call() for call in calls(inputs)), strict=True)]

    chosen = custom_vmap(lambda index, inputs: lax.switch(index, calls(inputs)))

    @chosen.def_vmap
    def mapped(_: int, is_mapped: list[PyTree], *arguments: PyTree) -> tuple[list[Array], list[bool]]:
        results = jax.vmap(of_all, jax.tree.map(lambda x: 0 if x else None, tuple(is_mapped)))(*arguments)
        return results, [True] * len(results)

    results = chosen(jnp.int32(index), [each.consts for each in programs])
    return jax.tree.unflatten(jax.tree.structure(shapes[0]), results)


def trip_count(needed: IntScalar, most: int) -> IntScalar:
    """Turns for a loop whose extra turns are harmless: `needed` alone, but `most` under `vmap`.

    A count that differed between lanes would make `vmap` select over the loop's buffers at each turn.
    """
    count = custom_vmap(lambda turns: turns)
    count.def_vmap(lambda *_: (jnp.asarray(most, needed.dtype), False))
    return count(needed)


def fits_one_kernel(program: str) -> bool:
    """Whether a lowered program is free of what XLA before JAX 0.12 cannot put in one kernel."""
    return not re.search(
        r"hlo\.(scatter|sort|top_k|custom_call|fft|convolution|cholesky|triangular_solve)", program
    )


def require_x64() -> None:
    """Raise unless JAX computes in 64 bits, and can compute in this process."""
    require_unforked()
    if not jax.enable_x64.value:
        raise ValueError(
            "results in fixed shapes need 64-bit numbers, and JAX has them off. Call "
            "jax.config.update('jax_enable_x64', True) at the start of the program, set JAX_ENABLE_X64=1, "
            "or put the outermost call of jit inside `with jax.enable_x64(True):`"
        )


@contextmanager
def promotion() -> Iterator[None]:
    """Use the rules for mixing types and ranks that the engine is written for, whatever the caller's are."""
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


@contextmanager
def numerics(device: Device = None) -> Iterator[None]:
    """The JAX settings that the engine is written for, in this thread only. None is the caller's device."""
    require_unforked()
    with jax.enable_x64(True), promotion(), jax.default_device(device or jax.default_device.value):
        yield


def compile_once(build: Callable[..., Built]) -> Callable[..., Built]:
    """Cache a function that compiles, so that workers that start together do not all compile."""
    cached, guard = lru_cache(maxsize=256)(build), threading.Lock()
    # Each program has a lock of its own, so that those of several devices compile side by side.
    lock_of = lru_cache(maxsize=256)(lambda *_: threading.Lock())

    @wraps(build)
    def shared(*args: Hashable) -> Built:
        with guard:
            lock = lock_of(*args)
        with lock:
            return cached(*args)

    return shared


@custom_vmap
def in_any_lane(condition: BoolScalar) -> BoolScalar:
    """The condition of a loop whose extra turns are harmless. Under `vmap`, one lane keeps all going."""
    return condition


in_any_lane.def_vmap(lambda _size, _batched, condition: (in_any_lane(condition.any()), False))
