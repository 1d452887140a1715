"""Takes many blocks of sites along their routes abreast."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.engine.devices import leased, on_cpu
from zombi_jax.sequences.blocks import Work
from zombi_jax.sequences.draws import BLOCK, Form, draw_end
from zombi_jax.sequences.sheet import Page
from zombi_jax.sequences.visits import Held, blank, block_at, founded, padded, read, visit_at, write

_VISITS = 32  # in one call of lockstep
_CPU_LANES, _DEVICE_LANES = 2**7, 2**14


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


def run_lockstep(form: Form, work: Work) -> Iterator[Page]:
    """Pages from the least busy device. Blocks with about as many visits go together."""
    visits = work.blocks.stop - work.blocks.first
    lanes, order = _CPU_LANES if on_cpu() else _DEVICE_LANES, np.argsort(visits).astype(np.int32)
    with leased():
        tables = jax.device_put(padded(work))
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
