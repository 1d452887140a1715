"""Genomes in compiled code, and the one kind of edit that changes them.

A slot is a run of 64-bit cells: a header for each chromosome, and then all the genes in order.

    header   length << 32 | id << 1 | circular
    gene     family << 32 | line << 1 | reversed
"""

from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from zombi_jax.engine.xla import get, in_any_lane, put, when
from zombi_jax.genomes.parameters import below

_BLOCK, _LONG_BLOCK = 16, 128
# Cells after the last slot, which a block or a record may run into. With only one block, JAX 0.10 is slow.
SPARE = 2 * _LONG_BLOCK


def cell(high: Any, middle: Any, flag: Any) -> Array:
    """A header or a gene."""
    return jnp.int64(high) << 32 | jnp.int64(middle) << 1 | jnp.int64(flag)


def high(cells: Array) -> Array:
    """The length of a chromosome, or the family of a gene."""
    return (cells >> 32).astype(jnp.int32)


def middle(cells: Array) -> Array:
    """The id of a chromosome, or the line of a gene."""
    return cells.astype(jnp.int32) >> 1


def resized(header: Array, gain: Any) -> Array:
    """The header of a chromosome that gains genes."""
    return header + (jnp.int64(gain) << 32)


class Edit(NamedTuple):
    """Take `count` cells from `source`, shift a range of cells, put those taken at `to`, and set two cells.

    Attributes:
        flip: Whether the cells taken are inverted.
        lines: The first of their new lines, or -1 if they keep theirs.
        place, other_place: The cells to set, or -1.
    """

    source: Any = 0
    count: Any = 0
    to: Any = 0
    flip: Any = 0
    lines: Any = -1
    shift_from: Any = 0
    shift_count: Any = 0
    shift_by: Any = 0
    place: Any = -1
    value: Any = 0
    other_place: Any = -1
    other_value: Any = 0

    def typed(self) -> "Edit":
        return Edit(
            *(
                jnp.asarray(x).astype(jnp.int64 if "value" in name else jnp.int32)
                for name, x in self._asdict().items()
            )
        )

    def shifting(self, start: Any, stop: Any, by: Any) -> "Edit":
        return self._replace(shift_from=start, shift_count=stop - start, shift_by=by)


def moved(source: Any, count: Any, before: Any, flip: Any = 0) -> Edit:
    """Move a range of cells to just before the cell `before`, which is not inside it."""
    is_back = before <= source
    edit = Edit(source, count, jnp.where(is_back, before, before - count), flip)
    start, stop = jnp.where(is_back, before, source + count), jnp.where(is_back, source, before)
    return edit.shifting(start, stop, jnp.where(is_back, count, -count))


def _copy(
    cells: Array, source: Any, step: Any, to: Any, stride: Any, count: Any, change: Any = None, width: int = 1
) -> Array:
    """Copy `count` blocks of cells. The last `SPARE` cells of the buffer take a write that means nothing."""

    # XLA would copy a buffer that a turn read before writing, so each turn writes what the last one read.
    def turn(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        index, cells, block = carry
        place = jnp.where(jnp.uint32(index) < jnp.uint32(count), to + index * stride, len(cells) - SPARE)
        cells = lax.dynamic_update_slice_in_dim(
            cells, change(block, index) if change else block, jnp.uint32(place), 0
        )
        index += 1
        return index, cells, lax.dynamic_slice_in_dim(cells, jnp.uint32(source + index * step), width)

    turns, first = jnp.where(count > 0, count, -1), (jnp.int32(-1), cells, jnp.zeros(width, jnp.int64))
    return lax.while_loop(lambda carry: in_any_lane(carry[0] < turns), turn, first)[1]


def _shift(edit: Edit, cells: Array) -> Array:
    """Whole blocks and then single cells, from the end that moves away from the rest."""

    def blocks(width: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (cells, left), is_up = carry, edit.shift_by > 0
        first = edit.shift_from + jnp.where(is_up, left - width, edit.shift_count - left)
        step, count = jnp.where(is_up, -width, width).astype(jnp.int32), lax.div(left, jnp.int32(width))
        cells = _copy(cells, first, step, first + edit.shift_by, step, count, width=width)
        return cells, left - count * width

    is_long = in_any_lane(edit.shift_count >= 2 * _LONG_BLOCK)
    rest = when(is_long, partial(blocks, _LONG_BLOCK), (cells, edit.shift_count))
    return blocks(1, blocks(_BLOCK, rest))[0]


def carry_out(edit: Edit, cells: Array, scratch: Array, ordered: bool) -> Array:
    """The cells after an edit. `scratch` is a free slot. Without an order, no cells are taken."""

    def taken(gene: Array, index: Array) -> Array:
        return jnp.where(edit.lines < 0, gene, cell(high(gene), edit.lines + index, gene & 1)) ^ edit.flip

    if ordered:
        first = edit.source + edit.flip * (edit.count - 1)
        cells = _copy(cells, first, 1 - 2 * edit.flip, scratch, 1, edit.count, taken)
        cells = _copy(_shift(edit, cells), scratch, 1, edit.to, 1, edit.count)
    else:
        cells = _shift(edit, cells)
    for place, value in (edit.place, edit.value), (edit.other_place, edit.other_value):
        cells = put(cells, jnp.where(place < 0, len(cells) - 1, place), value)
    return cells


class Slot(NamedTuple):
    """A genome: where its cells begin, how many it has of each kind, and the segment that it is on."""

    base: Array
    chromosomes: Array
    genes: Array
    segment: Array
    ordered: bool  # if not, it has only one chromosome

    @property
    def first_gene(self) -> Array:
        return self.base + self.chromosomes

    @property
    def end(self) -> Array:
        return self.first_gene + self.genes


class ChromosomeCells(NamedTuple):
    """`place` is that of its header, and `start` that of its first gene."""

    place: Array
    start: Array
    header: Array

    @property
    def length(self) -> Array:
        return high(self.header)

    @property
    def is_circular(self) -> Array:
        return self.header & 1 == 1

    def gap(self, share: Array, without: Any = 0) -> Array:
        """A uniform place to insert at. On a ring, the two ends are one."""
        return below(share, self.length - without + ~self.is_circular)


def find_chromosome(cells: Array, slot: Slot, rank: Array, gene: Array) -> ChromosomeCells:
    """The first chromosome that has this rank, or that holds the gene of this rank."""

    def goes_on(found: ChromosomeCells) -> Array:
        return (found.place < slot.base + jnp.minimum(rank, slot.chromosomes - 1)) & (
            found.start + found.length <= slot.first_gene + gene
        )

    def following(found: ChromosomeCells) -> ChromosomeCells:
        return ChromosomeCells(found.place + 1, found.start + found.length, get(cells, found.place + 1))

    first = ChromosomeCells(slot.base, slot.first_gene, get(cells, slot.base))
    return lax.while_loop(goes_on, following, first) if slot.ordered else first


def nth_chromosome(cells: Array, slot: Slot, rank: Array) -> ChromosomeCells:
    return find_chromosome(cells, slot, rank, slot.genes)


def count_family(cells: Array, start: Array, count: Array, family: Array) -> Array:
    """The copies of a family in a range of cells."""

    def look(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        done, found = carry
        block = lax.dynamic_slice_in_dim(cells, jnp.uint32(start + done), _BLOCK)
        hits = (high(block) == family) & (jnp.arange(_BLOCK, dtype=jnp.int32) < count - done)
        return done + _BLOCK, found + hits.sum(dtype=jnp.int32)

    return lax.while_loop(lambda carry: carry[0] < count, look, (jnp.int32(0), jnp.int32(0)))[1]


def nth_copy(cells: Array, slot: Slot, family: Array, rank: Array, barred: tuple[Array, Array]) -> Array:
    """The place of a copy of a family, counted without those in the range `barred`."""

    def look(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        at, left = carry[0] + 1, carry[1]
        return at, left - ((high(get(cells, at)) == family) & ((at < barred[0]) | (at >= barred[1])))

    return lax.while_loop(
        lambda carry: (carry[1] >= 0) & (carry[0] < slot.end), look, (slot.first_gene - 1, rank)
    )[0]
