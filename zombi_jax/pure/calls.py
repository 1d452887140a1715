"""What every pure function does with its arguments: the key, the need for float64, and the checks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from zombi_jax.engine.random import Stream, open_streams
from zombi_jax.engine.xla import promotion, require_x64
from zombi_jax.errors import Status
from zombi_jax.inputs import MAX_REPLICATE_ID
from zombi_jax.models import Options
from zombi_jax.traced import deferred_checks, is_traced, namespace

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
