"""Takes blocks of sites along their routes: one after another in a native kernel, or many in lockstep.

Both give pages of sequences for the sheet.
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
from zombi_jax.sequences.blocks import Blocks, Work
from zombi_jax.sequences.draws import (
    BLOCK,
    Block,
    Classes,
    Form,
    block_stream,
    draw_classes,
    draw_end,
    draw_founder,
)
from zombi_jax.sequences.route import SLOTS
from zombi_jax.sequences.sheet import Page, Places

_PAGE_CELLS, _PAGE_ROWS = 2**22, 2**15
_PIECE = 128  # sites that the kernel copies at a time, so that a short block copies little
_VISITS = 32  # in one call of lockstep
_CPU_LANES, _DEVICE_LANES = 2**7, 2**14
_COLUMNS = Blocks(Stream(*[np.uint64] * 4), *[np.int32] * 9, Places(*[np.int64] * 5))


class _Held(NamedTuple):
    """What a block keeps between visits."""

    stack: Array
    classes: Classes


def _block(work: Work, index: Array) -> tuple[Blocks, Block]:
    size = len(jax.tree.leaves(_COLUMNS))
    row = jax.tree.structure(_COLUMNS).unflatten(get(work.blocks, index * size + x) for x in range(size))
    row = jax.tree.map(lambda x, kind: x.astype(kind), row, _COLUMNS)
    stream = block_stream(row.replicate, row.family, row.partition, row.number)
    return row, Block(stream, row.model, row.mixture, row.sites)


def _blank(form: Form) -> _Held:
    members = jnp.zeros(BLOCK << form.class_bits if form.class_bits else 1, np.int16)
    return _Held(
        jnp.zeros(SLOTS * BLOCK, form.dtype), Classes(members, jnp.zeros(2**form.class_bits, np.int32))
    )


def _found(form: Form, work: Work, row: Blocks, block: Block, stack: Array) -> tuple[_Held, list[Page]]:
    (drawn, classes), founder = draw_classes(form, work.laws, block), draw_founder(form, work.laws, block)
    rows = [Page(row.places.classes, row.sites, drawn), Page(row.places.founder, row.sites, founder)]
    return _Held(_write(stack, 0, founder), classes), rows


def _read(buffer: Array, start: Any, size: int) -> Array:
    return lax.dynamic_slice(buffer, [jnp.uint32(start)], [size])


def _write(buffer: Array, start: Any, cells: Array) -> Array:
    return lax.dynamic_update_slice(buffer, cells, [jnp.uint32(start)])


class _Visit(NamedTuple):
    """`source` and `target` are cells of the stack, and `place` is one of the sheet."""

    node: Array
    length: Array
    source: Array
    target: Array
    place: Array
    kept: Array


def _visit(work: Work, row: Blocks, at: Array) -> _Visit:
    own = {name: get(column, at) for name, column in work.visits.items()}
    return _Visit(
        own["node"],
        jnp.where(at < row.stop, get(work.lengths, row.root + own["node"]), 0),
        *(jnp.int32(own[name]) * BLOCK for name in ("source", "target")),
        jnp.where(own["is_tip"], row.places.tips, row.places.ancestors) + own["rank"] * row.places.step,
        (own["is_tip"] | work.ancestral) & (at < row.stop),
    )


class _Place(NamedTuple):
    """The kernel's carry: it has made `done` visits of `block`, and `filled` rows of the page."""

    block: Array
    done: Array
    held: _Held
    sequence: Array
    page: Page
    filled: Array


def _by_piece(sites: Array, copy: Any, buffers: Any) -> Any:
    def turn(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        return carry[0] + _PIECE, copy(*carry)

    return lax.while_loop(lambda carry: carry[0] < sites, turn, (jnp.int32(0), buffers))[1]


def _fill(form: Form, constants: tuple[Work, Array, Array], place: _Place) -> _Place:
    work, count, width = constants
    room = jnp.minimum(_PAGE_CELLS // width, _PAGE_ROWS) - 3

    def noted(place: _Place, row: Page, kept: Array) -> _Place:
        (places, sites, _), filled = place.page, place.filled
        page = Page(put(places, filled, row.places), put(sites, filled, row.sites), row.cells)
        return place._replace(page=page, filled=filled + kept)

    def one_block(place: _Place) -> _Place:
        row, block = _block(work, place.block)

        def found(place: _Place) -> _Place:
            held, rows = _found(form, work, row, block, place.held.stack)
            for each in rows:
                cells = _write(place.page.cells, place.filled * width, each.cells)
                place = noted(place, each._replace(cells=cells), work.ancestral)
            return place._replace(held=held)

        def visit(place: _Place) -> _Place:
            own, (stack, classes) = _visit(work, row, row.first + place.done), place.held

            def load(site: Array, sequence: Array) -> Array:
                return _write(sequence, site, _read(stack, own.source + site, _PIECE))

            def store(site: Array, buffers: tuple[Array, Array]) -> tuple[Array, Array]:
                piece = _read(end, site, _PIECE)
                return (
                    _write(buffers[0], own.target + site, piece),
                    _write(buffers[1], place.filled * width + site, piece),
                )

            start = _by_piece(row.sites, load, place.sequence)
            end = draw_end(form, work.laws, block, classes, own.node, own.length, start)
            stack, cells = _by_piece(row.sites, store, (stack, place.page.cells))
            place = place._replace(done=place.done + 1, held=_Held(stack, classes), sequence=end)
            return noted(place, Page(own.place, row.sites, cells), own.kept)

        def goes_on(place: _Place) -> Array:
            return (row.first + place.done < row.stop) & (place.filled < room + 2)

        place = lax.while_loop(goes_on, visit, when(place.done == 0, found, place))
        is_over = row.first + place.done == row.stop
        return place._replace(block=place.block + is_over, done=jnp.where(is_over, 0, place.done))

    return lax.while_loop(lambda place: (place.block < count) & (place.filled < room), one_block, place)


@compile_once
def _kernel(form: Form, shapes: Any) -> tuple[Any, Any]:
    def start() -> _Place:
        places, sites = (jnp.zeros(_PAGE_ROWS, kind) for kind in (np.int64, np.int16))
        page = Page(places, sites, jnp.zeros(_PAGE_CELLS + BLOCK, form.dtype))
        return _Place(
            jnp.int32(0), jnp.int32(0), _blank(form), jnp.zeros(BLOCK, form.dtype), page, jnp.int32(0)
        )

    def kernel(constants: Any, place: _Place) -> Any:
        return as_one_kernel(partial(_fill, form), constants, place._replace(filled=jnp.int32(0)))

    first = jax.jit(start).lower()
    lowered = jax.jit(kernel, donate_argnums=1).lower(jax.tree.unflatten(*shapes), first.out_info)
    return lowered.compile(), first.compile()


def _padded(work: Work) -> Work:
    """With the blocks row by row in one table, and all tables padded to one length, of which there are few."""
    rows = np.stack(jax.tree.leaves(work.blocks), axis=1, dtype=np.int64, casting="unsafe")
    work = work._replace(blocks=rows.ravel())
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
            (places, sites, cells), filled = map(np.asarray, place.page), int(place.filled)
            page = Page(places[:filled], sites[:filled], cells[: filled * width].reshape(filled, width))
            del places, sites, cells  # a page that is still viewed cannot be used again
            yield page
            del page


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, None, 0))
def _found_abreast(form: Form, work: Work, index: Array) -> tuple[_Held, list[Page]]:
    return _found(form, work, *_block(work, index), _blank(form).stack)


@partial(jax.jit, static_argnums=0, donate_argnums=3)
@partial(jax.vmap, in_axes=(None, None, 0, 0, None))
def _visit_abreast(form: Form, work: Work, index: Array, held: _Held, done: Array) -> tuple[_Held, Any]:
    row, block = _block(work, index)

    def visit(stack: Array, step: Array) -> tuple[Array, Any]:
        own = _visit(work, row, row.first + done + step)
        start = _read(stack, own.source, BLOCK)
        end = draw_end(form, work.laws, block, held.classes, own.node, own.length, start)
        return _write(stack, own.target, end), (own.kept, Page(own.place, row.sites, end))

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
            held, rows = _found_abreast(form, tables, indices)
            for each in rows if work.ancestral else ():
                yield Page(*(np.asarray(column)[: len(own)] for column in each))
            for done in range(0, visits[own[-1]], _VISITS):
                held, (kept, page) = _visit_abreast(form, tables, indices, held, np.int32(done))
                kept = np.nonzero(np.asarray(kept)[: len(own)])
                yield Page(*(np.asarray(column)[kept] for column in page))
