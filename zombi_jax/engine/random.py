"""Random streams, one for each address (seed, level, replicate).

Threefry hashes an address into a 256-bit state, and xoshiro256++ (Blackman and Vigna 2021) runs from
there: a hash for every draw would cost more than the rest of an event. Both are integer arithmetic,
so the bits are the same on every device and JAX version.
"""

import math
from collections.abc import Callable
from enum import IntEnum
from operator import itemgetter
from typing import NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.typing import ArrayLike
from jaxtyping import Float, PyTree, UInt64

from zombi_jax.engine.aliases import AnyArray, BoolScalar, FloatScalar
from zombi_jax.engine.elementary import minus_log
from zombi_jax.engine.xla import select, when, without_open_loops
from zombi_jax.inputs.attempts import AttemptSeeds, real_ids, seeds_for
from zombi_jax.inputs.traced import namespace

# Raise it with any change that gives an address other replicates, so that no stored run mixes both kinds.
STREAMS_VERSION = 2
_PROPOSALS = 5  # of a gamma draw in a step of fixed length, which all fail less than once in a million steps

_Words: TypeAlias = UInt64[Array, "*shape"]
_Either = TypeVar("_Either", Array, np.ndarray)  # words, or draws from them, in JAX or on the host
_Pair: TypeAlias = Float[Array, "2"]


class Level(IntEnum):
    """What a stream is for. These numbers are part of every address, so they never change."""

    SPECIES = 1
    FOSSILS = 2
    GILLESPIE = 3
    CONTINUOUS = 4
    DISCRETE = 5
    THRESHOLD = 6
    JOINT = 7
    GENOMES = 8
    SEQUENCES = 9
    ENCODING = 10
    PRIOR = 11
    LINEAGES = 12
    GENEALOGY = 13
    AGES = 14
    COALESCENT = 20
    BOUNDED_COALESCENT = 21
    PATHS = 35


def driven_level(level: int, depth: int) -> int:
    """The level in the address of a run with a chain of `depth` drivers, with which it may share a seed."""
    return level + (depth << 16)


def factors_level(level: int) -> int:
    """The level in the address of the random factors of a run on fixed trees."""
    return level + (1 << 8)


class Stream(NamedTuple):
    """The four 64-bit words of a xoshiro256++ state."""

    a: _Words
    b: _Words
    c: _Words
    d: _Words


def _rotate(word: Array, bits: int) -> Array:
    return word << bits | word >> (8 * word.dtype.itemsize - bits)


def _hash(key: _Words, counter: _Words) -> _Words:
    """Threefry-2x32 with 20 rounds (Salmon et al. 2011). JAX's own takes four times as long to compile."""
    first, second, high, low = (word.astype(jnp.uint32) for word in (key >> 32, key, counter >> 32, counter))
    keys = first, second, first ^ second ^ 0x1BD11BDA
    high, low = high + first, low + second
    for group in range(1, 6):
        for bits in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            high = high + low
            low = _rotate(low, bits) ^ high
        high, low = high + keys[group % 3], low + keys[(group + 1) % 3] + group
    return high.astype(jnp.uint64) << 32 | low.astype(jnp.uint64)


@jax.jit
def open_streams(
    seed: UInt64[AnyArray, "*seeds"], level: UInt64[AnyArray, ""], ids: UInt64[AnyArray, " replicate"]
) -> UInt64[Array, "4 replicate"]:
    """The state that the stream of each replicate starts from, as four rows of words."""
    key = jnp.broadcast_to(_hash(seed, level << 32), (1, len(ids)))
    return _hash(key, real_ids(ids)[None] * 4 + jnp.arange(4, dtype=jnp.uint64)[:, None])


def streams_for(seed: int, level: int, ids: np.ndarray) -> UInt64[Array, "4 replicate"]:
    """`open_streams` for numbers on the host. The seed may be that of several attempts at once."""
    return open_streams(seeds_for(seed, ids), np.asarray(level, np.uint64), np.asarray(ids, np.uint64))


def host_keys(seed: int, level: int, ids: np.ndarray) -> UInt64[np.ndarray, " replicate"]:
    """A key for each replicate's address, for NumPy or JAX to draw from with `word_at` and `as_uniform`."""
    xp, seeds = namespace(seed, ids), seeds_for(seed, ids) if isinstance(seed, AttemptSeeds) else seed
    words: PyTree = [xp.array(x, np.uint64, ndmin=1) for x in (seeds, level << 32, real_ids(ids))]
    return xp.asarray(_hash(_hash(*words[:2]), words[2]))


def next_word(stream: Stream) -> tuple[_Words, Stream]:
    """The next 64 random bits of a stream, and the stream after them. All draws return it so."""
    a, b, c, d = stream
    word = _rotate(a + d, 23) + a
    c, d = c ^ a, d ^ b
    return word, Stream(a ^ d, b ^ c, c ^ (b << 17), _rotate(d, 45))


def as_uniform(word: _Either) -> _Either:
    """Random bits as a uniform draw strictly between 0 and 1, on a grid of 2**52 points."""
    one_to_two = (word >> 12 | np.uint64(0x3FF << 52)).view(np.float64)
    return one_to_two - (1 - 2.0**-53)


def uniform(stream: Stream) -> tuple[FloatScalar, Stream]:
    """A uniform draw strictly between 0 and 1."""
    word, stream = next_word(stream)
    return as_uniform(word), stream


def uniforms(stream: Stream, count: int) -> tuple[tuple[FloatScalar, ...], Stream]:
    """Several uniform draws."""
    draws = []
    for _ in range(count):
        draw, stream = uniform(stream)
        draws.append(draw)
    return tuple(draws), stream


def exponential(stream: Stream) -> tuple[FloatScalar, Stream]:
    """A positive, finite exponential draw of mean 1."""
    draw, stream = uniform(stream)
    return minus_log(draw), stream


def _direction(turn: FloatScalar) -> _Pair:
    """The cosine and sine of `2 * pi * (turn - 1 / 2)`, to 1e-15 and in a third of the library's time."""
    # With pi in the coefficients, XLA has no constants to regroup, which it does for scalars but not vectors.
    centred = turn - 0.5
    square, series = centred * centred, jnp.float64(0)
    for power in range(15, 0, -2):
        series = (math.pi / 2) ** power / math.factorial(power) - square * series
    sine = centred * series
    cosine = jnp.sqrt(1 - sine * sine)
    for _ in range(2):
        cosine, sine = (cosine - sine) * (cosine + sine), 2 * sine * cosine
    return jnp.stack([cosine, sine])


def normal_pair(stream: Stream) -> tuple[_Pair, Stream]:
    """Two independent standard normal draws (Box and Muller 1958)."""
    energy, stream = exponential(stream)
    turn, stream = uniform(stream)
    return jnp.sqrt(2 * energy) * _direction(turn), stream


def in_turn(
    draw_pair: Callable[[Stream], tuple[PyTree, Stream]], odd: bool, spare: PyTree, stream: Stream
) -> tuple[PyTree, PyTree, Stream]:
    """Use draws that come in pairs one at a time: draw a pair at an even turn, and use its `spare` next.

    Returns:
        This turn's draw, the spare for the next turn, and the stream.
    """
    if odd:
        return spare, spare, stream
    pairs, stream = draw_pair(stream)
    return jax.tree.map(itemgetter(0), pairs), jax.tree.map(itemgetter(1), pairs), stream


def _uniform_pair(stream: Stream) -> tuple[_Pair, Stream]:
    pair, stream = uniforms(stream, 2)
    return jnp.stack(pair), stream


def is_spoilt(stream: Stream) -> BoolScalar:
    """Whether a draw gave up. It then leaves a state of zeros, which no other stream enters or leaves."""
    return stream.a | stream.b | stream.c | stream.d == 0


@jax.jit
def spoilt_unless(is_done: BoolScalar, stream: Stream) -> Stream:
    """The stream after work that gets only a few tries `without_open_loops`. If they failed, it is spoilt."""
    if not without_open_loops.value:
        return stream
    return select(is_done, stream, jax.tree.map(jnp.zeros_like, stream))


def may_spoil(program: Jaxpr) -> bool:
    """Whether a program that was traced `without_open_loops` has a draw that may give up."""
    return any(
        each.params.get("name") == "spoilt_unless" or any(map(may_spoil, jaxprs_in_params(each.params)))
        for each in program.eqns
    )


def _until(
    is_done: Callable[[_Pair], BoolScalar],
    propose: Callable[[tuple[_Pair, Stream]], tuple[_Pair, Stream]],
    value: _Pair,
    stream: Stream,
) -> tuple[_Pair, Stream]:
    """Rejection sampling: `propose` until the value `is_done`.

    Traced `without_open_loops`, it makes the same proposals, but only so many. If they all fail it spoils the
    stream, and lockstep then hands the replicate to the fused loop.
    """
    carry = propose((value, stream))  # outside the loop, it overlaps with the caller's other work
    if not without_open_loops.value:
        return lax.while_loop(lambda carry: ~is_done(carry[0]), propose, carry)
    # Not unrolled: the CPU's compiler would repeat each proposal in all the later ones.
    value, stream = lax.fori_loop(1, _PROPOSALS, lambda _, x: select(is_done(x[0]), x, propose(x)), carry)
    return value, spoilt_unless(is_done(value), stream)


def gamma_pair(shape: FloatScalar, stream: Stream) -> tuple[_Pair, Stream]:
    """Two independent gamma draws of mean 1 (Marsaglia and Tsang 2000)."""
    # The method needs a shape of at least 1. A smaller one is drawn at shape + 1 and scaled down.
    small = shape < 1
    centre = shape + small - 1 / 3
    width = lax.rsqrt(9 * centre)

    def propose(carry: tuple[_Pair, Stream]) -> tuple[_Pair, Stream]:
        kept, stream = carry
        normal, stream = normal_pair(stream)
        level, stream = _uniform_pair(stream)
        cube = (1 + width * normal) ** 3

        def below_bound(_: Array) -> Array:
            return jnp.log(level) < normal**2 / 2 + centre * (1 - cube + jnp.log(jnp.abs(cube)))

        # Their squeeze spares most draws the logarithms.
        sure = level < 1 - 0.0331 * normal**4
        accepted = (kept == 0) & (cube > 0) & when(~sure.all(), below_bound, sure)
        return jnp.where(accepted, cube, kept), stream

    cubes, stream = _until(lambda kept: jnp.all(kept != 0), propose, jnp.zeros(2), stream)

    def shrink(carry: tuple[_Pair, Stream]) -> tuple[_Pair, Stream]:
        shares, stream = _uniform_pair(carry[1])
        return carry[0] * shares ** (1 / shape), stream

    return when(small, shrink, (cubes * (centre / shape), stream))


def word_at(key: _Either, index: ArrayLike) -> _Either:
    """The output at `index` of the SplitMix64 generator with this seed (Steele, Lea and Flood 2014)."""
    xp = namespace(key, index)
    word = key + xp.multiply(xp.asarray(index, np.uint64) + 1, np.uint64(0x9E3779B97F4A7C15))
    word = (word ^ word >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> 27) * np.uint64(0x94D049BB133111EB)
    return word ^ word >> 31


def substream(stream: Stream, index: ArrayLike) -> Stream:
    """One of many independent streams that a stream stands for, so that draws can be made in any order."""
    return Stream(*(word_at(word, index) for word in stream))
