"""The two compiled loops that take blocks of sites down their trees.

`run_fused` draws one block after another in a native CPU kernel, and `run_lockstep` draws many at once under
`vmap`. Both follow the traversals of `traversal`, make the draws of `draws`, and yield `SequenceRows`.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, PyTree

from zombi_jax.engine.devices import Devices, on_host
from zombi_jax.engine.job import padded_table, shapes_of
from zombi_jax.engine.kernel import as_one_kernel, compile_checked
from zombi_jax.engine.random import Stream
from zombi_jax.engine.xla import compile_once, get, put, when
from zombi_jax.sequences.blocks import Blocks, BlockTables
from zombi_jax.sequences.buffer import BufferPlaces, SequenceRows
from zombi_jax.sequences.draws import (
    BLOCK,
    AlphabetConfig,
    Block,
    Classes,
    block_stream,
    draw_classes,
    draw_end,
    draw_founder,
)
from zombi_jax.sequences.traversal import SLOTS

# The type of each column of `Blocks`.
_KINDS = Blocks._make([Stream._make([np.uint64] * 4), *[np.int32] * 9, BufferPlaces._make([np.int64] * 5)])


class BlockState(NamedTuple):
    """What a block carries from branch to branch: its stack of ancestral sequences, and its classes."""

    stack: Int[Array, " cell"]
    classes: Classes


def block_at(tables: BlockTables, index: Array) -> tuple[Blocks, Block]:
    """Unpack one row of the table of blocks that `padded` made, and open its random stream."""
    kinds, columns = jax.tree.flatten(_KINDS)
    cells = [get(tables.blocks, index * len(kinds) + at).astype(kind) for at, kind in enumerate(kinds)]
    row = jax.tree.unflatten(columns, cells)
    stream = block_stream(row.replicate, row.family, row.partition, row.number)
    return row, Block(stream, row.model, row.mixture, row.sites)


def blank(config: AlphabetConfig) -> BlockState:
    """An empty state for a block."""
    members = jnp.zeros(BLOCK << config.class_bits if config.class_bits else 1, np.int16)
    return BlockState(
        jnp.zeros(SLOTS * BLOCK, config.dtype), Classes(members, jnp.zeros(2**config.class_bits, np.int32))
    )


def start_block(
    config: AlphabetConfig, tables: BlockTables, row: Blocks, block: Block, stack: Array
) -> tuple[BlockState, list[SequenceRows]]:
    """Draw a block's classes and founding sequence. Gives its first state, and those two as rows."""
    (drawn, classes), founder = (
        draw_classes(config, tables.draw_tables, block),
        draw_founder(config, tables.draw_tables, block),
    )
    rows = [
        SequenceRows(row.places.classes, row.sites, drawn),
        SequenceRows(row.places.founder, row.sites, founder),
    ]
    return BlockState(write(stack, 0, founder), classes), rows


def read(buffer: Int[Array, " cell"], start: ArrayLike, size: int) -> Int[Array, " size"]:
    """`size` cells of a flat buffer, from `start`."""
    return lax.dynamic_slice(buffer, [jnp.uint32(start)], [size])


def write(buffer: Int[Array, " cell"], start: ArrayLike, cells: Int[Array, " size"]) -> Int[Array, " cell"]:
    """A flat buffer with some cells replaced, from `start`."""
    return lax.dynamic_update_slice(buffer, cells, [jnp.uint32(start)])


class TraversalStep(NamedTuple):
    """One branch that a block crosses.

    Attributes:
        node, length: The node at its end, and its length in expected substitutions per site.
        source, target: Where in the stack the sequence at its start is, and where that at its end goes.
        place: Where the latter goes in the `AlignmentBuffer`.
        kept: Whether it goes there at all.
    """

    node: Int[Array, ""]
    length: Float[Array, ""]
    source: Int[Array, ""]
    target: Int[Array, ""]
    place: Int[Array, ""]
    kept: Bool[Array, ""]


def step_at(tables: BlockTables, row: Blocks, at: Array) -> TraversalStep:
    """Step number `at` of the traversals, for the block `row`. Past its tree's last, it changes nothing."""
    own = {name: get(column, at) for name, column in tables.traversal.items()}
    return TraversalStep(
        own["node"],
        jnp.where(at < row.stop, get(tables.lengths, row.root + own["node"]), 0),
        jnp.int32(own["source"]) * BLOCK,
        jnp.int32(own["target"]) * BLOCK,
        jnp.where(own["is_tip"], row.places.tips, row.places.ancestors) + own["rank"] * row.places.step,
        (own["is_tip"] | tables.ancestral) & (at < row.stop),
    )


def padded(tables: BlockTables) -> BlockTables:
    """Pack the blocks row by row into one array, and pad all tables, since each length is compiled anew."""
    rows = np.stack(jax.tree.leaves(tables.blocks), axis=1, dtype=np.int64, casting="unsafe")
    tables = tables._replace(blocks=rows.ravel())
    longest = max(np.size(leaf) for leaf in jax.tree.leaves(tables))
    return jax.tree.map(lambda x: padded_table(x, longest)[0] if np.ndim(x) else x, tables)


# A *page* is the rows that the fused kernel draws in one call, before it returns to Python.
_PAGE_CELLS, _PAGE_ROWS = 2**22, 2**15
_PIECE = 128  # sites that the kernel copies at a time, so that a short block copies little


class _Carry(NamedTuple):
    """The state of the fused kernel, which has crossed `done` branches of `block` and `filled` some rows."""

    block: Array
    done: Array
    state: BlockState
    sequence: Array
    page: SequenceRows
    filled: Array


def _by_piece(sites: Array, copy: Callable[[Array, PyTree], PyTree], buffers: PyTree) -> PyTree:
    """Call `copy(site, buffers)` at every `_PIECE` sites of a block."""

    def turn(carry: tuple[Array, PyTree]) -> tuple[Array, PyTree]:
        return carry[0] + _PIECE, copy(*carry)

    return lax.while_loop(lambda carry: carry[0] < sites, turn, (jnp.int32(0), buffers))[1]


def _fill(config: AlphabetConfig, constants: tuple[BlockTables, Array, Array], carry: _Carry) -> _Carry:
    """Draw until the page is full or all blocks are done. `constants` end with their count and width."""
    tables, count, width = constants
    capacity = jnp.minimum(_PAGE_CELLS // width, _PAGE_ROWS) - 3

    def noted(carry: _Carry, row: SequenceRows, kept: Array) -> _Carry:
        (places, sites, _), filled = carry.page, carry.filled
        page = SequenceRows(put(places, filled, row.places), put(sites, filled, row.sites), row.cells)
        return carry._replace(page=page, filled=filled + kept)

    def one_block(carry: _Carry) -> _Carry:
        row, block = block_at(tables, carry.block)

        def found(carry: _Carry) -> _Carry:
            state, rows = start_block(config, tables, row, block, carry.state.stack)
            for each in rows:
                cells = write(carry.page.cells, carry.filled * width, each.cells)
                carry = noted(carry, each._replace(cells=cells), tables.ancestral)
            return carry._replace(state=state)

        def cross_branch(carry: _Carry) -> _Carry:
            own, (stack, classes) = step_at(tables, row, row.first + carry.done), carry.state

            def load(site: Array, sequence: Array) -> Array:
                return write(sequence, site, read(stack, own.source + site, _PIECE))

            def store(site: Array, buffers: tuple[Array, Array]) -> tuple[Array, Array]:
                piece = read(end, site, _PIECE)
                return (
                    write(buffers[0], own.target + site, piece),
                    write(buffers[1], carry.filled * width + site, piece),
                )

            start = _by_piece(row.sites, load, carry.sequence)
            end = draw_end(config, tables.draw_tables, block, classes, own.node, own.length, start)
            stack, cells = _by_piece(row.sites, store, (stack, carry.page.cells))
            carry = carry._replace(done=carry.done + 1, state=BlockState(stack, classes), sequence=end)
            return noted(carry, SequenceRows(own.place, row.sites, cells), own.kept)

        def goes_on(carry: _Carry) -> Array:
            return (row.first + carry.done < row.stop) & (carry.filled < capacity + 2)

        carry = lax.while_loop(goes_on, cross_branch, when(carry.done == 0, found, carry))
        is_over = row.first + carry.done == row.stop
        return carry._replace(block=carry.block + is_over, done=jnp.where(is_over, 0, carry.done))

    return lax.while_loop(lambda carry: (carry.block < count) & (carry.filled < capacity), one_block, carry)


@compile_once
def _kernel(config: AlphabetConfig, shapes: PyTree) -> tuple[jax.stages.Compiled, jax.stages.Compiled]:
    """Compile the fused kernel for tables of these shapes, and the function that gives its first state."""

    def start() -> _Carry:
        places, sites = (jnp.zeros(_PAGE_ROWS, kind) for kind in (np.int64, np.int16))
        page = SequenceRows(places, sites, jnp.zeros(_PAGE_CELLS + BLOCK, config.dtype))
        return _Carry(
            jnp.int32(0), jnp.int32(0), blank(config), jnp.zeros(BLOCK, config.dtype), page, jnp.int32(0)
        )

    def kernel(constants: tuple[BlockTables, Array, Array], carry: _Carry) -> PyTree:
        return as_one_kernel(partial(_fill, config), constants, carry._replace(filled=jnp.int32(0)))

    first = jax.jit(start).lower()
    lowered = jax.jit(kernel, donate_argnums=1).lower(jax.tree.unflatten(*shapes), first.out_info)
    return compile_checked(lowered), first.compile()


def run_fused(config: AlphabetConfig, tables: BlockTables) -> Iterator[SequenceRows]:
    """Draw blocks one after another on the CPU. What it yields is valid until the next is asked for."""
    count, width = np.int32(len(tables.blocks.sites)), tables.blocks.sites.max()
    with on_host():
        constants = padded(tables), count, width
        kernel, start = _kernel(config, shapes_of(constants))
        carry = start()
        while int(carry.block) < count:
            carry, _ = kernel(constants, carry)
            (places, sites, cells), filled = map(np.asarray, carry.page), int(carry.filled)
            page = SequenceRows(
                places[:filled], sites[:filled], cells[: filled * width].reshape(filled, width)
            )
            del places, sites, cells  # the kernel cannot reuse its buffer while a view of it is alive
            yield page
            del page


_BRANCHES_PER_CALL = 32  # of each block, in lockstep
_CPU_LANES, _GPU_LANES = (2**7,), (2**7, 2**11, 2**14)  # blocks at a time; each number is compiled anew
_FETCHED = 2**7, 2**13  # rows in one transfer to the host


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, None, 0))
def _start_blocks(
    config: AlphabetConfig, tables: BlockTables, index: Array
) -> tuple[BlockState, list[SequenceRows]]:
    """`start_block` for the blocks at these indices."""
    return start_block(config, tables, *block_at(tables, index), blank(config).stack)


@partial(jax.jit, static_argnums=0, donate_argnums=3)
@partial(jax.vmap, in_axes=(None, None, 0, 0, None))
def _advance_blocks(
    config: AlphabetConfig, tables: BlockTables, index: Array, state: BlockState, done: Array
) -> tuple[BlockState, tuple[Array, SequenceRows]]:
    """Take blocks across their next branches, after `done`. Gives the rows, and which are kept."""
    row, block = block_at(tables, index)

    def cross_branch(stack: Array, step: Array) -> tuple[Array, tuple[Array, SequenceRows]]:
        own = step_at(tables, row, row.first + done + step)
        start = read(stack, own.source, BLOCK)
        end = draw_end(config, tables.draw_tables, block, state.classes, own.node, own.length, start)
        return write(stack, own.target, end), (own.kept, SequenceRows(own.place, row.sites, end))

    stack, noted = lax.scan(cross_branch, state.stack, jnp.arange(_BRANCHES_PER_CALL, dtype=np.int32))
    return state._replace(stack=stack), noted


@partial(jax.jit, static_argnums=2)
def _rows_at(page: SequenceRows, index: tuple[Array, ...], width: int) -> SequenceRows:
    return SequenceRows(page.places[index], page.sites[index], page.cells[..., :width][index])


def _fetched(page: SequenceRows, kept: np.ndarray, width: int) -> Iterator[SequenceRows]:
    """Bring to the host only the rows that are `kept`, and only their first `width` sites."""
    index, count = np.nonzero(kept), np.count_nonzero(kept)
    size = _FETCHED[-1] if count >= _FETCHED[-1] else _FETCHED[0]
    for start in range(0, count, size):
        rows = _rows_at(page, tuple(np.resize(axis[start : start + size], size) for axis in index), width)
        yield SequenceRows(*(np.asarray(column)[: count - start] for column in rows))


def run_lockstep(devices: Devices, config: AlphabetConfig, tables: BlockTables) -> Iterator[SequenceRows]:
    """Draw many blocks at once on the least busy device. Those with similar tree sizes go together."""
    branches, sizes = tables.blocks.stop - tables.blocks.first, _GPU_LANES if devices.is_gpu else _CPU_LANES
    order, width = np.argsort(branches).astype(np.int32), 1 << int(tables.blocks.sites.max() - 1).bit_length()
    with devices.leased():
        on_device = jax.device_put(padded(tables))
        for start in range(0, len(order), sizes[-1]):
            own = order[start : start + sizes[-1]]
            indices = np.resize(own, next(lanes for lanes in sizes if lanes >= len(own)))
            state, rows = _start_blocks(config, on_device, indices)
            for each in rows if tables.ancestral else ():
                yield from _fetched(each, np.ones(len(own), bool), width)
            for done in range(0, branches[own[-1]], _BRANCHES_PER_CALL):
                state, (kept, page) = _advance_blocks(config, on_device, indices, state, np.int32(done))
                yield from _fetched(page, np.asarray(kept)[: len(own)], width)
