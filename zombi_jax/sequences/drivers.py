"""Takes blocks of sites along their routes: one after another in a native kernel, or many in lockstep.

Both give pages of sequences, and tell the block and the node of each.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.engine.devices import leased, on_cpu
from zombi_jax.engine.job import padded_table, shapes_of
from zombi_jax.engine.random import Stream
from zombi_jax.engine.xla import as_one_kernel, compile_once, get, numerics, put, when
from zombi_jax.sequences.draws import (
    BLOCK,
    Block,
    Classes,
    Form,
    Laws,
    block_stream,
    draw_classes,
    draw_end,
    draw_founder,
)
from zombi_jax.sequences.route import SLOTS

FOUNDER, SITE_CLASSES = -1, -2  # in place of a node
_PAGE_CELLS, _PAGE_ROWS = 2**22, 2**14
_VISITS = 32  # in one call of lockstep
_CPU_LANES, _DEVICE_LANES = 2**7, 2**14


class Blocks(NamedTuple):
    """A table with a row for each block.

    Attributes:
        replicate, family, number: What its stream comes from. `number` counts the blocks of its partition.
        first, stop: Its visits.
        root: Where the lengths of its tree begin.
    """

    replicate: Stream
    family: Any
    number: Any
    model: Any
    sites: Any
    first: Any
    stop: Any
    root: Any


class Work(NamedTuple):
    """The blocks of one partition. `visits` has the columns of routes, and `lengths` are in substitutions."""

    blocks: Blocks
    visits: dict[str, Any]
    lengths: Any
    laws: Laws
    partition: Any
    ancestral: Any


class Page(NamedTuple):
    """Sequences, which may go on past the sites of their block."""

    blocks: Any
    nodes: Any
    cells: Any


class _Held(NamedTuple):
    """What a block keeps between visits."""

    stack: Array
    classes: Classes


def _block(work: Work, index: Array) -> tuple[Blocks, Block]:
    row = jax.tree.map(lambda column: get(column, index), work.blocks)
    return row, Block(
        block_stream(row.replicate, row.family, work.partition, row.number), row.model, row.sites
    )


def _blank(form: Form) -> _Held:
    members = jnp.zeros(BLOCK << form.class_bits if form.class_bits else 1, np.int16)
    return _Held(
        jnp.zeros((SLOTS, BLOCK), form.dtype), Classes(members, jnp.zeros(2**form.class_bits, np.int32))
    )


def _found(form: Form, work: Work, block: Block, stack: Array) -> tuple[_Held, dict[int, Array]]:
    (drawn, classes), founder = draw_classes(form, work.laws, block), draw_founder(form, work.laws, block)
    return _Held(put(stack, 0, founder), classes), {SITE_CLASSES: drawn, FOUNDER: founder}


def _visit(form: Form, work: Work, row: Blocks, block: Block, held: _Held, at: Array) -> tuple[Any, ...]:
    """The stack after a visit, the sequence, its node and whether it is kept."""
    node, source, target, kept = (get(work.visits[x], at) for x in ("node", "source", "target", "kept"))
    length = jnp.where(at < row.stop, get(work.lengths, row.root + node), 0)
    sequence = draw_end(form, work.laws, block, held.classes, node, length, get(held.stack, source))
    return put(held.stack, target, sequence), sequence, node, kept & (at < row.stop)


class _Place(NamedTuple):
    """The kernel's carry: it has made `done` visits of `block`, and `filled` rows of the page."""

    block: Array
    done: Array
    held: _Held
    page: Page
    filled: Array


def _fill(form: Form, constants: tuple[Work, Array, Array], place: _Place) -> _Place:
    work, count, width = constants
    room = jnp.minimum(_PAGE_CELLS // width, _PAGE_ROWS) - 3

    def noted(place: _Place, node: Any, sequence: Array, kept: Array) -> _Place:
        (blocks, nodes, cells), filled = place.page, place.filled
        cells = lax.dynamic_update_slice(cells, sequence, [jnp.uint32(filled * width)])
        page = Page(put(blocks, filled, place.block), put(nodes, filled, node), cells)
        return place._replace(page=page, filled=filled + kept)

    def one_block(place: _Place) -> _Place:
        row, block = _block(work, place.block)

        def found(place: _Place) -> _Place:
            held, sequences = _found(form, work, block, place.held.stack)
            for node, sequence in sequences.items():
                place = noted(place, node, sequence, work.ancestral)
            return place._replace(held=held)

        def visit(place: _Place) -> _Place:
            stack, sequence, node, kept = _visit(form, work, row, block, place.held, row.first + place.done)
            place = place._replace(done=place.done + 1, held=place.held._replace(stack=stack))
            return noted(place, node, sequence, kept)

        def goes_on(place: _Place) -> Array:
            return (row.first + place.done < row.stop) & (place.filled < room + 2)

        place = lax.while_loop(goes_on, visit, when(place.done == 0, found, place))
        is_over = row.first + place.done == row.stop
        return place._replace(block=place.block + is_over, done=jnp.where(is_over, 0, place.done))

    return lax.while_loop(lambda place: (place.block < count) & (place.filled < room), one_block, place)


@compile_once
def _kernel(form: Form, shapes: Any) -> tuple[Any, Any]:
    def start() -> _Place:
        blocks, nodes = jnp.zeros((2, _PAGE_ROWS), np.int32)
        page = Page(blocks, nodes, jnp.zeros(_PAGE_CELLS + BLOCK, form.dtype))
        return _Place(jnp.int32(0), jnp.int32(0), _blank(form), page, jnp.int32(0))

    def kernel(constants: Any, place: _Place) -> Any:
        return as_one_kernel(partial(_fill, form), constants, place._replace(filled=jnp.int32(0)))

    first = jax.jit(start).lower()
    lowered = jax.jit(kernel, donate_argnums=1).lower(jax.tree.unflatten(*shapes), first.out_info)
    return lowered.compile(), first.compile()


def _padded(work: Work) -> Work:
    """With all tables padded to one length, of which there are few."""
    longest = max(np.size(leaf) for leaf in jax.tree.leaves(work))
    return jax.tree.map(lambda x: padded_table(x, longest)[0] if np.ndim(x) else x, work)


def run_fused(form: Form, work: Work) -> Iterator[Page]:
    """Pages, each of which is valid until the next is asked for."""
    count, width = np.int32(len(work.blocks.sites)), work.blocks.sites.max()
    with numerics(jax.local_devices(backend="cpu")[0]):
        constants = _padded(work), count, width
        kernel, start = _kernel(form, shapes_of(constants))
        place = start()
        while int(place.block) < count:
            place, _ = kernel(constants, place)
            (blocks, nodes, cells), filled = map(np.asarray, place.page), int(place.filled)
            page = Page(blocks[:filled], nodes[:filled], cells[: filled * width].reshape(filled, width))
            del blocks, nodes, cells  # a page that is still viewed cannot be used again
            yield page
            del page


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, None, 0))
def _found_abreast(form: Form, work: Work, index: Array) -> tuple[_Held, dict[int, Array]]:
    return _found(form, work, _block(work, index)[1], _blank(form).stack)


@partial(jax.jit, static_argnums=0, donate_argnums=3)
@partial(jax.vmap, in_axes=(None, None, 0, 0, None))
def _visit_abreast(form: Form, work: Work, index: Array, held: _Held, done: Array) -> tuple[_Held, Any]:
    row, block = _block(work, index)

    def visit(stack: Array, step: Array) -> tuple[Array, Any]:
        stack, *noted = _visit(form, work, row, block, held._replace(stack=stack), row.first + done + step)
        return stack, noted

    stack, noted = lax.scan(visit, held.stack, jnp.arange(_VISITS, dtype=np.int32))
    return held._replace(stack=stack), noted


def run_lockstep(form: Form, work: Work) -> Iterator[Page]:
    """Pages from the least busy device. Blocks with about as many visits go together."""
    visits = work.blocks.stop - work.blocks.first
    lanes, order = _CPU_LANES if on_cpu() else _DEVICE_LANES, np.argsort(visits).astype(np.int32)
    with leased():
        tables = jax.device_put(_padded(work))
        for start in range(0, len(order), lanes):
            own = order[start : start + lanes]
            indices = np.resize(own, lanes)
            held, sequences = _found_abreast(form, tables, indices)
            for node, cells in sequences.items() if work.ancestral else ():
                yield Page(own, np.full(len(own), node), np.asarray(cells)[: len(own)])
            for done in range(0, visits[own[-1]], _VISITS):
                held, noted = _visit_abreast(form, tables, indices, held, np.int32(done))
                cells, nodes, kept = (np.asarray(column)[: len(own)] for column in noted)
                yield Page(own[np.nonzero(kept)[0]], nodes[kept], cells[kept])
