"""Takes many blocks of sites along their routes abreast."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.engine.devices import Devices
from zombi_jax.sequences.blocks import Work
from zombi_jax.sequences.draws import BLOCK, Form, draw_end
from zombi_jax.sequences.sheet import Page
from zombi_jax.sequences.visits import Held, blank, block_at, founded, padded, read, visit_at, write

_VISITS = 32  # in one call of lockstep
_CPU_LANES, _GPU_LANES = (2**7,), (2**7, 2**11, 2**14)  # each is compiled separately
_FETCHED = 2**7, 2**13  # rows in one transfer to the host


@partial(jax.jit, static_argnums=0)
@partial(jax.vmap, in_axes=(None, None, 0))
def _found_abreast(form: Form, work: Work, index: Array) -> tuple[Held, list[Page]]:
    return founded(form, work, *block_at(work, index), blank(form).stack)


@partial(jax.jit, static_argnums=0, donate_argnums=3)
@partial(jax.vmap, in_axes=(None, None, 0, 0, None))
def _visit_abreast(form: Form, work: Work, index: Array, held: Held, done: Array) -> tuple[Held, Any]:
    row, block = block_at(work, index)

    def visit(stack: Array, step: Array) -> tuple[Array, Any]:
        own = visit_at(work, row, row.first + done + step)
        start = read(stack, own.source, BLOCK)
        end = draw_end(form, work.laws, block, held.classes, own.node, own.length, start)
        return write(stack, own.target, end), (own.kept, Page(own.place, row.sites, end))

    stack, noted = lax.scan(visit, held.stack, jnp.arange(_VISITS, dtype=np.int32))
    return held._replace(stack=stack), noted


@partial(jax.jit, static_argnums=2)
def _rows_at(page: Page, index: tuple[Array, ...], width: int) -> Page:
    return Page(page.places[index], page.sites[index], page.cells[..., :width][index])


def _fetched(page: Page, kept: np.ndarray, width: int) -> Iterator[Page]:
    """Bring to the host only the rows that are `kept`, and only their first `width` sites."""
    index, count = np.nonzero(kept), np.count_nonzero(kept)
    size = _FETCHED[-1] if count >= _FETCHED[-1] else _FETCHED[0]
    for start in range(0, count, size):
        rows = _rows_at(page, tuple(np.resize(axis[start : start + size], size) for axis in index), width)
        yield Page(*(np.asarray(column)[: count - start] for column in rows))


def run_lockstep(devices: Devices, form: Form, work: Work) -> Iterator[Page]:
    """Pages from the least busy device. Blocks with about as many visits go together."""
    visits, sizes = work.blocks.stop - work.blocks.first, _GPU_LANES if devices.is_gpu else _CPU_LANES
    order, width = np.argsort(visits).astype(np.int32), 1 << int(work.blocks.sites.max() - 1).bit_length()
    with devices.leased():
        tables = jax.device_put(padded(work))
        for start in range(0, len(order), sizes[-1]):
            own = order[start : start + sizes[-1]]
            indices = np.resize(own, next(lanes for lanes in sizes if lanes >= len(own)))
            held, rows = _found_abreast(form, tables, indices)
            for each in rows if work.ancestral else ():
                yield from _fetched(each, np.ones(len(own), bool), width)
            for done in range(0, visits[own[-1]], _VISITS):
                held, (kept, page) = _visit_abreast(form, tables, indices, held, np.int32(done))
                yield from _fetched(page, np.asarray(kept)[: len(own)], width)
