"""The draws for one block of sites: its founding sequence, and its end on a branch.

The ends come from exp(Qt), in the terms of `rates.exponential`, without a matrix for each branch. For each
whole power of two in the time, every site draws from that leap. The rest `x` is the series itself: a site
takes a Poisson number of steps of `R`, with mean `x`. So only the sites that may change cost anything.

Every loop counts through the words of a key of its own, and is harmless after its end. So neither the order
of the branches nor `vmap` changes a sequence.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.engine.elementary import exp
from zombi_jax.engine.random import Stream, as_uniform, next_word, substream, word_at
from zombi_jax.engine.xla import get, in_any_lane, in_runs, put
from zombi_jax.inputs.traced import namespace

_SITE_BITS = 10
BLOCK = 2**_SITE_BITS  # sites. The streams belong to blocks, so this never changes.
_SHARE_BITS = 64 - _SITE_BITS
ROOT, STEP, FIRST_LEAP = range(3)  # the matrices of a model, in order
MAX_DEPTH = 63  # leaps


class AlphabetConfig(NamedTuple):
    """What selects the compiled program: the bits of a state, and of a rate class."""

    state_bits: int
    class_bits: int

    @property
    def dtype(self) -> type:
        return np.int8 if self.state_bits < 7 else np.int16


class DrawTables(NamedTuple):
    """Flat tables of some models. Rows are padded to the power of two that the form gives.

    Attributes:
        edges: By model, matrix and state, the `edges_of` its row. The matrix `ROOT` has only that of state 0.
        class_edges: By mixture, the edges of the rate classes.
        speeds: By mixture and class, the units of time in one substitution.
        rows, states, classes: How many a model has, a matrix, and a mixture.
    """

    edges: Any
    class_edges: Any
    speeds: Any
    rows: Any
    states: Any
    classes: Any


class Block(NamedTuple):
    """Some sites of a family, which have the matrices of one `model` and the classes of one `mixture`."""

    stream: Stream
    model: Any
    mixture: Any
    sites: Any


class Classes(NamedTuple):
    """The sites of each rate class, in a row of `BLOCK` places each, and how many they are."""

    members: Array
    counts: Array


def edges_of(chances: Any, bits: int) -> Any:
    """Where the share of each outcome ends among the whole numbers that are drawn."""
    widths = [(0, 0)] * (chances.ndim - 1) + [(0, 2**bits - chances.shape[-1])]
    sums = namespace(chances).pad(chances, widths).cumsum(axis=-1)
    sums /= sums[..., -1:] * 2.0**-_SHARE_BITS
    return sums.astype(np.uint64)


def block_stream(replicate: Stream, family: Any, partition: Any, block: Any) -> Stream:
    """The stream of a block, from that of its replicate."""
    return substream(substream(replicate, family), jnp.uint64(partition) << 32 | jnp.uint64(block))


def _key(block: Block, node: Any, rate_class: Any, matrix: Any) -> Array:
    loop = (jnp.uint64(node) << 8 | jnp.uint64(rate_class)) << 8 | jnp.uint64(matrix)
    return next_word(substream(block.stream, loop))[0]


def _outcome(edges: Array, bits: int, row: Array, share: Array) -> Array:
    first = index = jnp.uint32(row) << bits
    # A `where` would become a branch, which no processor could predict.
    for bit in reversed(range(bits)):
        index += jnp.uint32(get(edges, index + (2**bit - 1)) <= share) << bit
    return index - first


def _share(key: Array, turn: Array) -> Array:
    return word_at(key, turn) >> _SITE_BITS


def _move(
    config: AlphabetConfig,
    tables: DrawTables,
    matrix: Array,
    sequence: Array,
    pick: Callable[[Array, Any], tuple[Array, Array, Any]],
    goes_on: Callable[[Array, Any], Array],
    memo: Any = None,
) -> Array:
    """Move sites by a matrix. From the turn and a memo, `pick` gives a site, its share and the next memo."""

    def turn(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        sequence, site, state, turns, memo = carry
        sequence = put(sequence, site, state)
        site, share, next_memo = pick(turns, memo)
        site = jnp.uint32(site) % BLOCK
        before = jnp.uint32(get(sequence, site))
        after = _outcome(tables.edges, config.state_bits, matrix + before, share)
        return sequence, site, jnp.where(goes_on(turns, memo), after, before), turns + 1, next_memo

    first = sequence, jnp.uint32(0), jnp.uint32(sequence[0]), jnp.int32(0), memo
    return put(*in_runs(lambda carry: goes_on(*carry[3:]), turn, first)[:3])


def _matrix(tables: DrawTables, block: Block, index: Any) -> Array:
    """Its first row."""
    return jnp.uint32(block.model * tables.rows + jnp.maximum((index - STEP) * tables.states + 1, 0))


def _move_all(
    config: AlphabetConfig,
    tables: DrawTables,
    matrix: Array,
    sequence: Array,
    key: Array,
    count: Array,
    site_at: Callable[[Array], Array],
) -> Array:
    """Move each of `count` sites once."""
    return _move(
        config,
        tables,
        matrix,
        sequence,
        lambda x, _: (site_at(x), _share(key, x), None),
        lambda x, _: x < count,
    )


def _move_some(
    config: AlphabetConfig,
    tables: DrawTables,
    matrix: Array,
    sequence: Array,
    key: Array,
    count: Array,
    site_at: Callable[[Array], Array],
    mean: Array,
) -> Array:
    """Move each of them a Poisson number of times."""
    # A product of uniform draws counts the moves (Knuth 1969). It starts high, lest it underflow.
    floor = exp(-mean * count / 2)

    def pick(turn: Array, product: Array) -> tuple[Array, Array, Array]:
        place, share = jnp.divmod(_share(key, 2 * turn + 1) * jnp.uint64(count), np.uint64(2**_SHARE_BITS))
        return site_at(jnp.int32(place)), share, product * as_uniform(word_at(key, 2 * turn + 2))

    return _move(
        config, tables, matrix, sequence, pick, lambda _, x: x > floor, as_uniform(word_at(key, 0)) / floor
    )


def draw_classes(config: AlphabetConfig, tables: DrawTables, block: Block) -> tuple[Array, Classes]:
    """The rate class of each site, as a sequence and as lists."""
    blank, capacity, key = jnp.zeros(BLOCK, config.dtype), 2**config.class_bits, _key(block, 0, 1, ROOT)
    if not config.class_bits:
        return blank, Classes(jnp.zeros(1, np.int16), jnp.int32(block.sites)[None])

    def turn(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        site, drawn, members, counts = carry
        own = _outcome(tables.class_edges, config.class_bits, block.mixture, _share(key, site))
        members = put(members, own * BLOCK + get(counts, own), site)
        counts = counts + ((jnp.arange(capacity) == own) & (site < block.sites))
        return site + 1, put(drawn, site, own), members, counts

    first = jnp.int32(0), blank, jnp.zeros(capacity * BLOCK, np.int16), jnp.zeros(capacity, np.int32)
    _, drawn, members, counts = in_runs(lambda carry: carry[0] < block.sites, turn, first)
    return drawn, Classes(members, counts)


def draw_founder(config: AlphabetConfig, tables: DrawTables, block: Block) -> Array:
    """The sequence at the origin of a family."""
    blank, key = jnp.zeros(BLOCK, config.dtype), _key(block, 0, 0, ROOT)
    return _move_all(config, tables, _matrix(tables, block, ROOT), blank, key, block.sites, lambda site: site)


def draw_end(
    config: AlphabetConfig,
    tables: DrawTables,
    block: Block,
    classes: Classes,
    node: Array,
    length: Array,
    sequence: Array,
) -> Array:
    """The sequence at the end of the branch to `node`, which is `length` substitutions long."""

    def in_class(own: Any, sequence: Array) -> Array:
        count = get(classes.counts, own)
        units = length * get(tables.speeds, (block.mixture << config.class_bits) + own)
        whole = units.astype(jnp.uint64)

        def site_at(place: Array) -> Array:
            return get(classes.members, own * BLOCK + place) if config.class_bits else place

        def leap(carry: tuple[Array, Array]) -> tuple[Array, Array]:
            sequence, left = carry
            power = 63 - lax.clz(left | 1)
            index = FIRST_LEAP + jnp.int32(power)
            matrix, key = _matrix(tables, block, index), _key(block, node, own, index)
            sequence = _move_all(config, tables, matrix, sequence, key, count * (left > 0), site_at)
            return sequence, left & ~(1 << power)

        sequence, _ = lax.while_loop(lambda carry: in_any_lane(carry[1] > 0), leap, (sequence, whole))
        matrix, key = _matrix(tables, block, STEP), _key(block, node, own, STEP)
        return _move_some(config, tables, matrix, sequence, key, count, site_at, units - whole)

    if not config.class_bits:
        return in_class(jnp.int32(0), sequence)
    return lax.fori_loop(jnp.int32(0), jnp.int32(tables.classes), in_class, sequence)
