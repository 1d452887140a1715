"""Compiled statistics of one alignment: those of its sites, and the distances between its sequences.

An alignment is an array of states by sequence and site, in which a negative state is a gap or padding. `size`
is the number of letters in the alphabet. The states are packed into *bit planes*: a plane holds one bit of
the state of every cell, so that one operation on a byte or a word compares many cells.
"""

from collections.abc import Callable, Iterable
from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, PyTree, UInt8, UInt64

from zombi_jax.engine.xla import in_any_lane, when

OF_SITES = "composition", "segregating_sites", "informative_sites", "mean_p_distance", "folded_spectrum"
_BYTE = 8
Alignment = Int[Array, "sequence site"]


def _planes(states: Alignment, size: int) -> UInt8[Array, "plane group site"]:
    """Pack the states into a plane for each of their bits, and a last plane that is 1 where there is no gap.

    A gap is 0 in all planes. Each byte holds one site of a group of eight sequences, in no particular order.
    """
    layers = jnp.split(jnp.pad(states, [(0, -len(states) % _BYTE), (0, 0)], constant_values=-1), _BYTE)

    def packed(flags: Iterable[Array]) -> PyTree:
        return sum(flag.astype(np.uint8) << np.uint8(at) for at, flag in enumerate(flags))

    known = packed(x >= 0 for x in layers)
    bits = [packed(x >> bit & 1 for x in layers) for bit in range((size - 1).bit_length())]
    return lax.optimization_barrier(jnp.stack([*(plane & known for plane in bits), known]))


def summed(term: Callable[..., PyTree], *arrays: PyTree, unroll: int = 8) -> PyTree:
    """The sum of a function over the first axis of some arrays. On a CPU, XLA's own reduction is slower."""
    shapes = jax.eval_shape(term, *(jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in arrays))
    zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)

    def add(total: PyTree, own: PyTree) -> tuple[PyTree, None]:
        return jax.tree.map(jnp.add, total, term(*own)), None

    return lax.scan(add, zeros, arrays, unroll=unroll)[0]


def _sequences_with(planes: Array, state: Array) -> Array:
    """For each site, how many sequences have this state there."""
    unset = jnp.where(state >> jnp.arange(len(planes)) & 1, 0, 255).astype(np.uint8)

    def in_group(*group: Array) -> Array:
        flipped = (plane ^ unset[bit] for bit, plane in enumerate(group[:-1]))
        return jnp.int32(lax.population_count(reduce(jnp.bitwise_and, flipped, group[-1])))

    # With the planes of a group in one array, JAX 0.12 takes six times as long on proteins.
    return summed(in_group, *planes)


def site_statistics(states: Alignment, count: Array, size: int) -> dict[str, Array]:
    """The statistics `OF_SITES`, which need only how often each state is at each site.

    The first `count` sequences are real, and the rest are padding.
    """
    planes = _planes(states, size)

    def with_state(before: PyTree, state: Array) -> tuple[PyTree, PyTree]:
        (known, most, kinds, shared), own = before, _sequences_with(planes, state)
        after = known + own, jnp.maximum(most, own), kinds + (own > 0), shared + (own > 1)
        return after, (own.sum(dtype=float), (jnp.float64(own) * known).sum())

    zeros = jnp.zeros(states.shape[1], np.int32)
    (known, most, kinds, shared), (cells, unlike) = lax.scan(with_state, (zeros,) * 4, jnp.arange(size))
    rarer, bins = jnp.where((kinds == 2) & (known == count), count - most, 0), len(states) // 2
    spectrum = jnp.zeros(bins + 1, np.int32).at[rarer].add(1)[1:]
    return {
        "composition": cells / cells.sum(),
        "segregating_sites": (kinds > 1).sum(),
        "informative_sites": (shared > 1).sum(),
        "mean_p_distance": 2 * unlike.sum() / (jnp.float64(known) * (known - 1)).sum(),
        "folded_spectrum": jnp.where(jnp.arange(bins) < count // 2, jnp.float64(spectrum), jnp.nan),
    }


def distinct_patterns(states: Alignment, size: int) -> Array:
    """The number of different columns, not counting a column of gaps alone.

    Columns are compared by a 64-bit hash: the sum of their bytes with fixed random weights.
    """
    groups = _planes(states, size).swapaxes(0, 1)
    weights = np.random.PCG64(0).random_raw(groups.shape[:2])
    sums = summed(lambda group, own: sum(map(jnp.multiply, jnp.uint64(group), own)), groups, weights)
    return jnp.count_nonzero(jnp.diff(lax.sort(sums, is_stable=False), prepend=np.uint64(0)))


def pattern_counts(states: Alignment, count: Array, size: int, tips: Array) -> Array:
    """How many sites show each pattern of states in the sequences `tips`.

    The patterns are in the order AAA, AAC and so on: the first tip's state changes slowest.
    """
    chosen, patterns = [jnp.int32(states[tip]) for tip in tips], size ** len(tips)
    codes = reduce(lambda code, row: code * size + row, chosen)
    codes = jnp.where(reduce(jnp.minimum, chosen) < 0, patterns, codes)
    counts = jnp.zeros(patterns, np.int32).at[codes].add(1, mode="drop")
    return jnp.where(tips.max() < count, jnp.float64(counts), jnp.nan)


OF_PAIRS = "p_distances", "jc_distances"
_WORD, _MOST_WORDS = 64, 16  # the sites in a word, and the words in a block, which are compared at once


def _words(states: Alignment, size: int) -> UInt64[Array, "block word plane sequence"]:
    """Pack the states into words of 64 sites, with a plane for each bit and a last one that is 1 at gaps."""
    count, kind = -(-states.shape[1] // _WORD), np.min_scalar_type(-size)
    blocks, bits = -(-count // _MOST_WORDS), 8 * kind.itemsize
    cells = states if states.dtype == kind else states.clip(-1).astype(kind)
    cells = jnp.pad(cells, [(0, 0), (0, -cells.shape[1] % (_WORD * blocks))], constant_values=-1)
    raw = lax.bitcast_convert_type(cells.reshape(len(cells), -1, _WORD // bits), np.uint64)
    raw = lax.optimization_barrier(raw.T).reshape(blocks, -1, bits, 1, len(cells))
    planes = np.array([*range((size - 1).bit_length()), bits - 1], np.uint64)[:, None]
    lowest = np.uint64((2**_WORD - 1) // (2**bits - 1))  # the lowest bit of each cell
    return lax.optimization_barrier(sum((raw[:, :, x] >> planes & lowest) << x for x in range(bits)))


def _ones(words: Iterable[Array]) -> Array:
    return jnp.int32(sum(map(lax.population_count, words)))


def _unlike(planes: Array) -> Array:
    """For each pair of sequences, a word that is 1 at the sites where they differ."""
    return reduce(jnp.bitwise_or, (x[:, None] ^ x for x in planes[:-1]))


def _with_gaps(words: Array) -> tuple[Array, Array]:
    """For each pair of sequences, its differences and its compared sites in one block of words."""
    both = [~(word[-1][:, None] | word[-1]) for word in words]
    return _ones(map(jnp.bitwise_and, map(_unlike, words), both)), _ones(both)


def _jukes_cantor(differences: Array, sites: Array, size: int) -> Array:
    is_saturated, limit = jnp.int64(differences) * size >= jnp.int64(sites) * (size - 1), 1 - 1 / size
    return jnp.where(is_saturated, jnp.nan, -limit * jnp.log1p(-jnp.float64(differences) / sites / limit))


def pair_statistics(states: Alignment, size: int, has_gaps: bool) -> dict[str, Array]:
    """The distances `OF_PAIRS` between all sequences, on the sites at which neither of the two has a gap.

    `has_gaps` may be False if the only negative states are padding, which allows faster code.
    """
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
        # `when` hides the table from XLA, which would otherwise compute an entry anew for each pair.
        corrected = when(
            in_any_lane(sites > 0), lambda _: table[jnp.uint32(differences)], jnp.zeros(differences.shape)
        )
    distances = jnp.float64(differences) / sites, corrected
    return {name: jnp.where(is_pair, x, jnp.nan) for name, x in zip(OF_PAIRS, distances, strict=True)}
