"""Takes one block of sites after another along its route, in a native kernel."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.engine.devices import on_host
from zombi_jax.engine.job import shapes_of
from zombi_jax.engine.kernel import as_one_kernel, compile_checked
from zombi_jax.engine.xla import compile_once, put, when
from zombi_jax.sequences.blocks import Work
from zombi_jax.sequences.draws import BLOCK, Form, draw_end
from zombi_jax.sequences.sheet import Page
from zombi_jax.sequences.visits import Held, blank, block_at, founded, padded, read, visit_at, write

_PAGE_CELLS, _PAGE_ROWS = 2**22, 2**15
_PIECE = 128  # sites that the kernel copies at a time, so that a short block copies little


class _Carry(NamedTuple):
    """The kernel has made `done` visits of `block`, and `filled` rows of the page."""

    block: Array
    done: Array
    held: Held
    sequence: Array
    page: Page
    filled: Array


def _by_piece(sites: Array, copy: Callable[[Array, Any], Any], buffers: Any) -> Any:
    def turn(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        return carry[0] + _PIECE, copy(*carry)

    return lax.while_loop(lambda carry: carry[0] < sites, turn, (jnp.int32(0), buffers))[1]


def _fill(form: Form, constants: tuple[Work, Array, Array], carry: _Carry) -> _Carry:
    work, count, width = constants
    room = jnp.minimum(_PAGE_CELLS // width, _PAGE_ROWS) - 3

    def noted(carry: _Carry, row: Page, kept: Array) -> _Carry:
        (places, sites, _), filled = carry.page, carry.filled
        page = Page(put(places, filled, row.places), put(sites, filled, row.sites), row.cells)
        return carry._replace(page=page, filled=filled + kept)

    def one_block(carry: _Carry) -> _Carry:
        row, block = block_at(work, carry.block)

        def found(carry: _Carry) -> _Carry:
            held, rows = founded(form, work, row, block, carry.held.stack)
            for each in rows:
                cells = write(carry.page.cells, carry.filled * width, each.cells)
                carry = noted(carry, each._replace(cells=cells), work.ancestral)
            return carry._replace(held=held)

        def visit(carry: _Carry) -> _Carry:
            own, (stack, classes) = visit_at(work, row, row.first + carry.done), carry.held

            def load(site: Array, sequence: Array) -> Array:
                return write(sequence, site, read(stack, own.source + site, _PIECE))

            def store(site: Array, buffers: tuple[Array, Array]) -> tuple[Array, Array]:
                piece = read(end, site, _PIECE)
                return (
                    write(buffers[0], own.target + site, piece),
                    write(buffers[1], carry.filled * width + site, piece),
                )

            start = _by_piece(row.sites, load, carry.sequence)
            end = draw_end(form, work.laws, block, classes, own.node, own.length, start)
            stack, cells = _by_piece(row.sites, store, (stack, carry.page.cells))
            carry = carry._replace(done=carry.done + 1, held=Held(stack, classes), sequence=end)
            return noted(carry, Page(own.place, row.sites, cells), own.kept)

        def goes_on(carry: _Carry) -> Array:
            return (row.first + carry.done < row.stop) & (carry.filled < room + 2)

        carry = lax.while_loop(goes_on, visit, when(carry.done == 0, found, carry))
        is_over = row.first + carry.done == row.stop
        return carry._replace(block=carry.block + is_over, done=jnp.where(is_over, 0, carry.done))

    return lax.while_loop(lambda carry: (carry.block < count) & (carry.filled < room), one_block, carry)


@compile_once
def _kernel(form: Form, shapes: Any) -> tuple[Any, Any]:
    def start() -> _Carry:
        places, sites = (jnp.zeros(_PAGE_ROWS, kind) for kind in (np.int64, np.int16))
        page = Page(places, sites, jnp.zeros(_PAGE_CELLS + BLOCK, form.dtype))
        return _Carry(
            jnp.int32(0), jnp.int32(0), blank(form), jnp.zeros(BLOCK, form.dtype), page, jnp.int32(0)
        )

    def kernel(constants: Any, carry: _Carry) -> Any:
        return as_one_kernel(partial(_fill, form), constants, carry._replace(filled=jnp.int32(0)))

    first = jax.jit(start).lower()
    lowered = jax.jit(kernel, donate_argnums=1).lower(jax.tree.unflatten(*shapes), first.out_info)
    return compile_checked(lowered), first.compile()


def run_fused(form: Form, work: Work) -> Iterator[Page]:
    """Pages, each of which is valid until the next is asked for."""
    count, width = np.int32(len(work.blocks.sites)), work.blocks.sites.max()
    with on_host():
        constants = padded(work), count, width
        kernel, start = _kernel(form, shapes_of(constants))
        carry = start()
        while int(carry.block) < count:
            carry, _ = kernel(constants, carry)
            (places, sites, cells), filled = map(np.asarray, carry.page), int(carry.filled)
            page = Page(places[:filled], sites[:filled], cells[: filled * width].reshape(filled, width))
            del places, sites, cells  # a page that is still viewed cannot be used again
            yield page
            del page
