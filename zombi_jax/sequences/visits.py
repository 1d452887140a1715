"""What both drivers do with a block of sites: find it, give it a founder, and look up its visits."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.engine.job import padded_table
from zombi_jax.engine.random import Stream
from zombi_jax.engine.xla import get
from zombi_jax.sequences.blocks import Blocks, Work
from zombi_jax.sequences.draws import BLOCK, Block, Classes, Form, block_stream, draw_classes, draw_founder
from zombi_jax.sequences.route import SLOTS
from zombi_jax.sequences.sheet import Page, Places

_KINDS = Blocks._make([Stream._make([np.uint64] * 4), *[np.int32] * 9, Places._make([np.int64] * 5)])


class Held(NamedTuple):
    """What a block keeps between visits."""

    stack: Array
    classes: Classes


def block_at(work: Work, index: Array) -> tuple[Blocks, Block]:
    """A row of the `padded` table of blocks."""
    kinds, columns = jax.tree.flatten(_KINDS)
    cells = [get(work.blocks, index * len(kinds) + at).astype(kind) for at, kind in enumerate(kinds)]
    row = jax.tree.unflatten(columns, cells)
    stream = block_stream(row.replicate, row.family, row.partition, row.number)
    return row, Block(stream, row.model, row.mixture, row.sites)


def blank(form: Form) -> Held:
    members = jnp.zeros(BLOCK << form.class_bits if form.class_bits else 1, np.int16)
    return Held(
        jnp.zeros(SLOTS * BLOCK, form.dtype), Classes(members, jnp.zeros(2**form.class_bits, np.int32))
    )


def founded(form: Form, work: Work, row: Blocks, block: Block, stack: Array) -> tuple[Held, list[Page]]:
    """What a block starts from, and its two rows that belong to no node."""
    (drawn, classes), founder = draw_classes(form, work.laws, block), draw_founder(form, work.laws, block)
    rows = [Page(row.places.classes, row.sites, drawn), Page(row.places.founder, row.sites, founder)]
    return Held(write(stack, 0, founder), classes), rows


def read(buffer: Array, start: Any, size: int) -> Array:
    return lax.dynamic_slice(buffer, [jnp.uint32(start)], [size])


def write(buffer: Array, start: Any, cells: Array) -> Array:
    return lax.dynamic_update_slice(buffer, cells, [jnp.uint32(start)])


class Visit(NamedTuple):
    """`source` and `target` are cells of the stack, and `place` is one of the sheet."""

    node: Array
    length: Array
    source: Array
    target: Array
    place: Array
    kept: Array


def visit_at(work: Work, row: Blocks, at: Array) -> Visit:
    own = {name: get(column, at) for name, column in work.visits.items()}
    return Visit(
        own["node"],
        jnp.where(at < row.stop, get(work.lengths, row.root + own["node"]), 0),
        jnp.int32(own["source"]) * BLOCK,
        jnp.int32(own["target"]) * BLOCK,
        jnp.where(own["is_tip"], row.places.tips, row.places.ancestors) + own["rank"] * row.places.step,
        (own["is_tip"] | work.ancestral) & (at < row.stop),
    )


def padded(work: Work) -> Work:
    """With the blocks row by row in one table, and all tables at one of few lengths."""
    rows = np.stack(jax.tree.leaves(work.blocks), axis=1, dtype=np.int64, casting="unsafe")
    work = work._replace(blocks=rows.ravel())
    longest = max(np.size(leaf) for leaf in jax.tree.leaves(work))
    return jax.tree.map(lambda x: padded_table(x, longest)[0] if np.ndim(x) else x, work)
