"""Distances between the sequences of one alignment, in which a negative state is a gap or padding."""

from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.engine.xla import in_any_lane, when
from zombi_jax.stats.sequences_sites import summed

OF_PAIRS = "p_distances", "jc_distances"
_WORD, _MOST_WORDS = 64, 16  # sites in a word, and words that are compared in one turn


def _words(states: Array, size: int) -> Array:
    """By turn, word, plane and sequence. Each bit of a state has a plane, and the last one marks gaps."""
    count, kind = -(-states.shape[1] // _WORD), np.min_scalar_type(-size)
    turns, bits = -(-count // _MOST_WORDS), 8 * kind.itemsize
    cells = states if states.dtype == kind else states.clip(-1).astype(kind)
    cells = jnp.pad(cells, [(0, 0), (0, -cells.shape[1] % (_WORD * turns))], constant_values=-1)
    raw = lax.bitcast_convert_type(cells.reshape(len(cells), -1, _WORD // bits), np.uint64)
    raw = lax.optimization_barrier(raw.T).reshape(turns, -1, bits, 1, len(cells))
    planes = np.array([*range((size - 1).bit_length()), bits - 1], np.uint64)[:, None]
    lowest = np.uint64((2**_WORD - 1) // (2**bits - 1))  # the lowest bit of each cell
    return lax.optimization_barrier(sum((raw[:, :, x] >> planes & lowest) << x for x in range(bits)))


def _ones(words: Any) -> Array:
    return jnp.int32(sum(map(lax.population_count, words)))


def _unlike(planes: Array) -> Array:
    return reduce(jnp.bitwise_or, (x[:, None] ^ x for x in planes[:-1]))


def _with_gaps(words: Array) -> tuple[Array, Array]:
    both = [~(word[-1][:, None] | word[-1]) for word in words]
    return _ones(map(jnp.bitwise_and, map(_unlike, words), both)), _ones(both)


def _jukes_cantor(differences: Array, sites: Array, size: int) -> Array:
    is_saturated, limit = jnp.int64(differences) * size >= jnp.int64(sites) * (size - 1), 1 - 1 / size
    return jnp.where(is_saturated, jnp.nan, -limit * jnp.log1p(-jnp.float64(differences) / sites / limit))


def pair_statistics(states: Array, size: int, has_gaps: bool) -> dict[str, Array]:
    """Distances on the sites at which neither of the two has a gap. Padding does not count as `has_gaps`."""
    words = _words(states, size)
    if has_gaps:
        (differences, sites), is_pair = summed(_with_gaps, words, unroll=1), jnp.bool_(True)
    else:
        differences = summed(lambda own: _ones(map(_unlike, own)), words, unroll=1)
        sites, is_pair = (states[0] >= 0).sum(), (states[:, :1] >= 0) & (states[:, 0] >= 0)
    if has_gaps or states.shape[1] > differences.size // 2:
        corrected = _jukes_cantor(differences, sites, size)
    else:
        table = _jukes_cantor(jnp.arange(states.shape[1] + 1), sites, size)
        # Outside a loop, XLA would work out an entry of the table for each pair.
        corrected = when(
            in_any_lane(sites > 0), lambda _: table[jnp.uint32(differences)], jnp.zeros(differences.shape)
        )
    distances = jnp.float64(differences) / sites, corrected
    return {name: jnp.where(is_pair, x, jnp.nan) for name, x in zip(OF_PAIRS, distances, strict=True)}
