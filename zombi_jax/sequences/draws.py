"""The random draws for one block of sites: its rate classes, its founding sequence, and the end of a branch.

The end of a branch is drawn from exp(Qt) by uniformization, without a matrix for each branch. Time is
measured in units in which the fastest state has the rate 1, so that `R = I + Q` is a matrix of probabilities
(see `rates.exponential`). A *leap* is the transition matrix for 1, 2, 4, ... such units. For each binary
digit of the whole units in a branch, every site draws from that leap. In the remaining fraction `x`, a site
takes a Poisson number of steps of `R`, with mean `x`. So on a short branch only the sites that may change
cost anything.

Each loop reads the random words of a key of its own by counting, and further turns after its end change
nothing. So neither the order of the branches nor `vmap` changes a sequence.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, PyTree, UInt

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.elementary import exp
from zombi_jax.engine.random import Stream, as_uniform, next_word, substream, word_at
from zombi_jax.engine.xla import get, in_any_lane, in_runs, put
from zombi_jax.inputs.traced import namespace

_SITE_BITS = 10
BLOCK = 2**_SITE_BITS  # sites in a block. Random streams belong to blocks, so this never changes.
_SHARE_BITS = 64 - _SITE_BITS  # of a *share*: a uniform whole number that picks an outcome
ROOT, STEP, FIRST_LEAP = range(3)  # the matrices of a model, in order: its frequencies, `R`, and the leaps
MAX_DEPTH = 63  # the most leaps

States: TypeAlias = Int[Array, " site"]  # the state of each site of a block
IndexLike: TypeAlias = Int[Array, ""] | int


class AlphabetConfig(NamedTuple):
    """The bits that a state and a rate class need. Each different value is compiled separately."""

    state_bits: int
    class_bits: int

    @property
    def dtype(self) -> type:
        """The type of a state in a sequence."""
        return np.int8 if self.state_bits < 7 else np.int16


class DrawTables(NamedTuple):
    """The probabilities of some substitution models, as flat tables to draw from.

    A *mixture* is one set of rate classes. Rows are padded to the powers of two that `AlphabetConfig` gives.

    Attributes:
        edges: By model, matrix and state, the `edges_of` that row. The matrix `ROOT` has only one row.
        class_edges: By mixture, the `edges_of` the chances of its rate classes.
        speeds: By mixture and class, the units of time in one expected substitution.
        rows, states, classes: The number of rows in a model, of states in a row, and of classes in a mixture.
    """

    edges: UInt[AnyArray, " edge"]
    class_edges: UInt[AnyArray, " rate_class"]
    speeds: Float[AnyArray, " rate_class"]
    rows: Int[AnyArray, ""]
    states: Int[AnyArray, ""]
    classes: Int[AnyArray, ""]


class Block(NamedTuple):
    """One block of a family's sites.

    Attributes:
        stream: Its own random stream.
        model, mixture: The index of its matrices and of its rate classes in the `DrawTables`.
        sites: Its number of sites, at most `BLOCK`.
    """

    stream: Stream
    model: Int[AnyArray, ""]
    mixture: Int[AnyArray, ""]
    sites: Int[AnyArray, ""]


class Classes(NamedTuple):
    """The sites of a block by rate class: `BLOCK` places in `members` for each class, and their `counts`."""

    members: Int[Array, " place"]
    counts: Int[Array, " rate_class"]


def edges_of(chances: Float[AnyArray, "*row outcome"], bits: int) -> UInt[AnyArray, "*row padded"]:
    """Cumulative probabilities, padded to `2**bits` outcomes and scaled to the range of a share."""
    widths = [(0, 0)] * (chances.ndim - 1) + [(0, 2**bits - chances.shape[-1])]
    sums = namespace(chances).pad(chances, widths).cumsum(axis=-1)
    sums /= sums[..., -1:] * 2.0**-_SHARE_BITS
    return sums.astype(np.uint64)


def block_stream(replicate: Stream, family: IndexLike, partition: IndexLike, block: IndexLike) -> Stream:
    """The random stream of a block, derived from that of its replicate."""
    return substream(substream(replicate, family), jnp.uint64(partition) << 32 | jnp.uint64(block))


def _key(block: Block, node: IndexLike, rate_class: IndexLike, matrix: IndexLike) -> UInt[Array, ""]:
    """The key of the one loop that applies a matrix to a rate class on the branch to a node."""
    loop = (jnp.uint64(node) << 8 | jnp.uint64(rate_class)) << 8 | jnp.uint64(matrix)
    return next_word(substream(block.stream, loop))[0]


def _outcome(
    edges: UInt[AnyArray, " edge"], bits: int, row: Int[Array, ""], share: UInt[Array, ""]
) -> UInt[Array, ""]:
    """The outcome that a share picks in a row of edges, by binary search."""
    first = index = jnp.uint32(row) << bits
    # A `where` would become a branch, which no processor could predict.
    for bit in reversed(range(bits)):
        index += jnp.uint32(get(edges, index + (2**bit - 1)) <= share) << bit
    return index - first


def _share(key: Array, turn: Array) -> Array:
    """Share number `turn` of a key."""
    return word_at(key, turn) >> _SITE_BITS


def _move(
    config: AlphabetConfig,
    tables: DrawTables,
    matrix: Array,
    sequence: States,
    pick: Callable[[Array, PyTree], tuple[Array, Array, PyTree]],
    goes_on: Callable[[Array, PyTree], Array],
    memo: PyTree = None,
) -> States:
    """Redraw the states of sites from a matrix, one site in each turn of a loop.

    `pick(turn, memo)` gives the site, the share for its draw, and the next memo, which is any value that it
    needs to carry along. The loop runs while `goes_on(turn, memo)`.
    """

    def turn(carry: tuple[PyTree, ...]) -> tuple[PyTree, ...]:
        sequence, site, state, turns, memo = carry
        sequence = put(sequence, site, state)
        site, share, next_memo = pick(turns, memo)
        site = jnp.uint32(site) % BLOCK
        before = jnp.uint32(get(sequence, site))
        after = _outcome(tables.edges, config.state_bits, matrix + before, share)
        return sequence, site, jnp.where(goes_on(turns, memo), after, before), turns + 1, next_memo

    first = sequence, jnp.uint32(0), jnp.uint32(sequence[0]), jnp.int32(0), memo
    return put(*in_runs(lambda carry: goes_on(*carry[3:]), turn, first)[:3])


def _matrix(tables: DrawTables, block: Block, index: IndexLike) -> UInt[Array, ""]:
    """The first row of one of the matrices of a block's model."""
    return jnp.uint32(block.model * tables.rows + jnp.maximum((index - STEP) * tables.states + 1, 0))


def _move_all(
    config: AlphabetConfig,
    tables: DrawTables,
    matrix: Array,
    sequence: States,
    key: Array,
    count: Array,
    site_at: Callable[[Array], Array],
) -> States:
    """Redraw each of `count` sites once. `site_at` gives the site with each number."""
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
    sequence: States,
    key: Array,
    count: Array,
    site_at: Callable[[Array], Array],
    mean: Array,
) -> States:
    """Redraw each of `count` sites a Poisson number of times, with this `mean`."""
    # A product of uniform draws counts the moves (Knuth 1969). It starts high, lest it underflow.
    floor = exp(-mean * count / 2)

    def pick(turn: Array, product: Array) -> tuple[Array, Array, Array]:
        place, share = jnp.divmod(_share(key, 2 * turn + 1) * jnp.uint64(count), np.uint64(2**_SHARE_BITS))
        return site_at(jnp.int32(place)), share, product * as_uniform(word_at(key, 2 * turn + 2))

    return _move(
        config, tables, matrix, sequence, pick, lambda _, x: x > floor, as_uniform(word_at(key, 0)) / floor
    )


def draw_classes(config: AlphabetConfig, tables: DrawTables, block: Block) -> tuple[Array, Classes]:
    """Draw the rate class of each site. Gives the class by site, and the sites by class."""
    blank, capacity, key = jnp.zeros(BLOCK, config.dtype), 2**config.class_bits, _key(block, 0, 1, ROOT)
    if not config.class_bits:
        return blank, Classes(jnp.zeros(1, np.int16), jnp.int32(block.sites)[None])

    def turn(carry: tuple[PyTree, ...]) -> tuple[PyTree, ...]:
        site, drawn, members, counts = carry
        own = _outcome(tables.class_edges, config.class_bits, block.mixture, _share(key, site))
        members = put(members, own * BLOCK + get(counts, own), site)
        counts = counts + ((jnp.arange(capacity) == own) & (site < block.sites))
        return site + 1, put(drawn, site, own), members, counts

    first = jnp.int32(0), blank, jnp.zeros(capacity * BLOCK, np.int16), jnp.zeros(capacity, np.int32)
    _, drawn, members, counts = in_runs(lambda carry: carry[0] < block.sites, turn, first)
    return drawn, Classes(members, counts)


def draw_founder(config: AlphabetConfig, tables: DrawTables, block: Block) -> States:
    """Draw the sequence at the origin of a family from the model's frequencies."""
    blank, key = jnp.zeros(BLOCK, config.dtype), _key(block, 0, 0, ROOT)
    return _move_all(config, tables, _matrix(tables, block, ROOT), blank, key, block.sites, lambda site: site)


def draw_end(
    config: AlphabetConfig,
    tables: DrawTables,
    block: Block,
    classes: Classes,
    node: Int[Array, ""],
    length: Float[Array, ""],
    sequence: States,
) -> States:
    """Draw the sequence at the end of the branch to `node`, which is `length` substitutions per site long."""

    def in_class(own: Int[Array, ""], sequence: States) -> States:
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
