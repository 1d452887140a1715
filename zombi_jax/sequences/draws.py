"""The draws for one block of sites: its founding sequence, and its end on a branch.

The ends come from exp(Qt), in the terms of `along.exponential`, without a matrix for each branch. For each
whole power of two in the time, every site draws from that leap. The rest `x` is the series itself: a site
takes a Poisson number of steps of `R`, with mean `x`. So only the sites that may change cost anything.

Every loop has a stream of its own and is harmless after its end, so `vmap` gives the same sequences.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.engine.random import Stream, next_word, substream, uniform
from zombi_jax.engine.xla import get, in_any_lane, put

_SITE_BITS = 10
BLOCK = 2**_SITE_BITS  # sites. The streams belong to blocks, so this never changes.
_SHARE_BITS = 64 - _SITE_BITS
ROOT, STEP, FIRST_LEAP = range(3)  # the matrices of a model, in order
MAX_DEPTH = 63  # leaps


class Form(NamedTuple):
    """What selects the compiled program: the bits of a state, and of a rate class."""

    state_bits: int
    class_bits: int

    @property
    def dtype(self) -> type:
        return np.int8 if self.state_bits < 7 else np.int16


class Laws(NamedTuple):
    """Flat tables of some models. Rows are padded to the power of two that the form gives.

    Attributes:
        edges: By model, matrix and state, the `edges_of` its row.
        class_edges: By model, the edges of the rate classes.
        speeds: By model and class, the units of time in one substitution.
        matrices, classes: How many each model has.
    """

    edges: Any
    class_edges: Any
    speeds: Any
    matrices: Any
    classes: Any


class Block(NamedTuple):
    """Some sites of a family, which follow the model at row `model` of the laws."""

    stream: Stream
    model: Any
    sites: Any


class Classes(NamedTuple):
    """The sites of each rate class, in a row of `BLOCK` places each, and how many they are."""

    members: Array
    counts: Array


def edges_of(chances: Any, bits: int) -> Any:
    """Where the share of each outcome ends among the whole numbers that are drawn."""
    sums = chances.cumsum(axis=-1)[..., np.minimum(np.arange(2**bits), chances.shape[-1] - 1)]
    return (sums / sums[..., -1:] * 2.0**_SHARE_BITS).astype(np.uint64)


def block_stream(replicate: Stream, family: Any, partition: Any, block: Any) -> Stream:
    """The stream of a block, from that of its replicate."""
    return substream(substream(replicate, family), jnp.uint64(partition) << 32 | jnp.uint64(block))


def _loop_stream(block: Block, node: Any, rate_class: Any, matrix: Any) -> Stream:
    return substream(block.stream, (jnp.uint64(node) << 8 | jnp.uint64(rate_class)) << 8 | jnp.uint64(matrix))


def _outcome(edges: Array, bits: int, row: Array, share: Array) -> Array:
    first = index = jnp.uint32(row) << bits
    for step in 2 ** np.arange(bits, dtype=np.uint32)[::-1]:
        index = jnp.where(get(edges, index + (step - 1)) <= share, index + step, index)
    return index - first


class _Pick(NamedTuple):
    """The place of a site in its class, its share, and what decides whether another site follows."""

    place: Array
    share: Array
    progress: Array
    stream: Stream


def _in_order(done: Array, stream: Stream) -> _Pick:
    word, stream = next_word(stream)
    return _Pick(done, word >> _SITE_BITS, done + 1, stream)


def _change(
    form: Form,
    laws: Laws,
    matrix: Array,
    site_at: Callable[[Array], Array],
    pick: Callable[[Array, Stream], _Pick],
    goes_on: Callable[[Array], Array],
    start: tuple[Array, Array, Stream],
) -> Array:
    """Move the sites that are picked by the rows of a matrix. `start` is a sequence, progress and stream."""

    def turn(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        sequence, site, state, progress, stream = carry
        sequence, picked = put(sequence, site, state), pick(progress, stream)
        site = jnp.uint32(site_at(picked.place)) % BLOCK
        before = jnp.uint32(get(sequence, site))
        after = _outcome(laws.edges, form.state_bits, matrix << form.state_bits | before, picked.share)
        return sequence, site, jnp.where(goes_on(progress), after, before), picked.progress, picked.stream

    sequence, progress, stream = start
    first = sequence, jnp.uint32(0), jnp.uint32(sequence[0]), progress, stream
    return put(*lax.while_loop(lambda carry: in_any_lane(goes_on(carry[3])), turn, first)[:3])


def _matrix(laws: Laws, block: Block, index: Any) -> Array:
    return jnp.uint32(block.model * laws.matrices + index)


def draw_classes(form: Form, laws: Laws, block: Block) -> tuple[Array, Classes]:
    """The rate class of each site, as a sequence and as lists."""
    blank, room = jnp.zeros(BLOCK, form.dtype), 2**form.class_bits
    if not form.class_bits:
        return blank, Classes(jnp.zeros(1, np.int16), jnp.int32(block.sites)[None])

    def turn(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        site, stream, drawn, members, counts = carry
        picked = _in_order(site, stream)
        own = _outcome(laws.class_edges, form.class_bits, block.model, picked.share)
        count = get(counts, own)
        members = put(members, own * BLOCK + count, site)
        counts = counts + ((jnp.arange(room) == own) & (site < block.sites))
        return picked.progress, picked.stream, put(drawn, site, own), members, counts

    lists = jnp.zeros(room * BLOCK, np.int16), jnp.zeros(room, np.int32)
    first = jnp.int32(0), _loop_stream(block, 0, 1, ROOT), blank, *lists
    _, _, drawn, members, counts = lax.while_loop(
        lambda carry: in_any_lane(carry[0] < block.sites), turn, first
    )
    return drawn, Classes(members, counts)


def draw_founder(form: Form, laws: Laws, block: Block) -> Array:
    """The sequence at the origin of a family."""
    start = jnp.zeros(BLOCK, form.dtype), jnp.int32(0), _loop_stream(block, 0, 0, ROOT)
    return _change(
        form, laws, _matrix(laws, block, ROOT), lambda x: x, _in_order, lambda x: x < block.sites, start
    )


def draw_end(
    form: Form, laws: Laws, block: Block, classes: Classes, node: Array, length: Array, sequence: Array
) -> Array:
    """The sequence at the end of the branch to `node`, which is `length` substitutions long."""

    def in_class(own: Any, sequence: Array) -> Array:
        count = get(classes.counts, own)
        units = length * get(laws.speeds, (block.model << form.class_bits) + own)
        whole = units.astype(jnp.uint64)

        def site_at(place: Array) -> Array:
            return get(classes.members, own * BLOCK + place) if form.class_bits else place

        def leap(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            sequence, left = carry
            index = FIRST_LEAP + 63 - jnp.int32(lax.clz(left | 1))
            sites, start = (
                jnp.where(left > 0, count, 0),
                (jnp.int32(0), _loop_stream(block, node, own, index)),
            )
            matrix = _matrix(laws, block, index)
            sequence = _change(
                form, laws, matrix, site_at, _in_order, lambda x: x < sites, (sequence, *start)
            )
            return sequence, left & ~(np.uint64(1) << jnp.uint64(index - FIRST_LEAP))

        def at_random(product: Array, stream: Stream) -> _Pick:
            word, stream = next_word(stream)
            draw, stream = uniform(stream)
            spread = (word >> _SITE_BITS) * jnp.uint64(count)
            return _Pick(jnp.int32(spread >> _SHARE_BITS), spread % 2**_SHARE_BITS, product * draw, stream)

        sequence, _ = lax.while_loop(lambda carry: in_any_lane(carry[1] > 0), leap, (sequence, whole))
        # A product of uniform draws counts the steps (Knuth 1969). It starts high, lest it underflow.
        floor = jnp.exp((whole - units) * count / 2)
        draw, stream = uniform(_loop_stream(block, node, own, STEP))
        start = sequence, draw / floor, stream
        return _change(form, laws, _matrix(laws, block, STEP), site_at, at_random, lambda x: x > floor, start)

    if not form.class_bits:
        return in_class(jnp.int32(0), sequence)
    return lax.fori_loop(jnp.int32(0), jnp.int32(laws.classes), in_class, sequence)
