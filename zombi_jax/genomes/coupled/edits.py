"""How genomes are stored in compiled code, and the one kind of edit that changes them.

All genomes of a replicate lie in one buffer of 64-bit *cells*, each in a range of its own, called a slot. A
slot has a header for each chromosome, and then the genes of all chromosomes in order. The bits of a cell are:

    header   length << 32 | id << 1 | circular
    gene     family << 32 | line << 1 | reversed

Every event is expressed as one or more `Edit`s, so that the code which writes the buffer is compiled once.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from zombi_jax.engine.xla import get, in_any_lane, put, when
from zombi_jax.genomes.parameters import GenomeConfig, below

Cells: TypeAlias = Int[Array, " cell"]
IntLike: TypeAlias = Array | int  # a traced scalar or a constant, either of which may be a boolean

_BLOCK, _LONG_BLOCK = 16, 128  # cells that are copied or searched at a time
# Spare cells after the last slot, which the reading or writing of a block may run into. JAX 0.10 is slow if
# they are only one block.
SPARE = 2 * _LONG_BLOCK


def cell(high: IntLike, middle: IntLike, flag: IntLike) -> Int[Array, "*cell"]:
    """Pack the three fields of a header or of a gene into a cell."""
    return jnp.int64(high) << 32 | jnp.int64(middle) << 1 | jnp.int64(flag)


def high(cells: Int[Array, "*cell"]) -> Int[Array, "*cell"]:
    """The length of a chromosome, or the family of a gene."""
    return (cells >> 32).astype(jnp.int32)


def middle(cells: Int[Array, "*cell"]) -> Int[Array, "*cell"]:
    """The id of a chromosome, or the gene lineage of a gene."""
    return cells.astype(jnp.int32) >> 1


def resized(header: Int[Array, ""], gain: IntLike) -> Int[Array, ""]:
    """The header of a chromosome after it has gained so many genes, or lost them if `gain` is negative."""
    return header + (jnp.int64(gain) << 32)


class Edit(NamedTuple):
    """A change to the buffer: take some cells, shift a range, put back those taken, and set a few cells.

    The defaults change nothing.

    Attributes:
        source, length: The first of the cells to take, and how many they are.
        to: Where to put them.
        flip: Whether they are inverted, in order and in strand.
        lines: The id of the new gene lineage of the first, with the others counting up; or -1 to keep theirs.
        shift_from, shift_count, shift_by: The first cell of the range to shift, its length, and the distance.
        place, value: A cell to set, or -1, and its new content.
        other_place, other_value: A second such cell.
        third: The place and the value of a third, in a process that needs one.
    """

    source: IntLike = 0
    length: IntLike = 0
    to: IntLike = 0
    flip: IntLike = 0
    lines: IntLike = -1
    shift_from: IntLike = 0
    shift_count: IntLike = 0
    shift_by: IntLike = 0
    place: IntLike = -1
    value: IntLike = 0
    other_place: IntLike = -1
    other_value: IntLike = 0
    third: tuple[Array, Array] | None = None

    def typed(self) -> "Edit":
        """The same edit with arrays of fixed types, as the branches of a `switch` must give."""
        numbers = (
            jnp.asarray(x).astype(jnp.int64 if "value" in name else jnp.int32)
            for name, x in zip(self._fields[:-1], self, strict=False)
        )
        return Edit._make([*numbers, self.third])

    def shifting(self, start: IntLike, stop: IntLike, by: IntLike) -> "Edit":
        """The same edit, which also shifts the cells from `start` up to `stop`."""
        return self._replace(shift_from=start, shift_count=stop - start, shift_by=by)


def moved(source: IntLike, count: IntLike, before: IntLike, flip: IntLike = 0) -> Edit:
    """The edit that moves `count` cells from `source` to just before the cell `before`, outside them."""
    is_back = before <= source
    edit = Edit(source, count, jnp.where(is_back, before, before - count), flip)
    start, stop = jnp.where(is_back, before, source + count), jnp.where(is_back, source, before)
    return edit.shifting(start, stop, jnp.where(is_back, count, -count))


def _copy(
    cells: Cells,
    source: IntLike,
    step: IntLike,
    to: IntLike,
    stride: IntLike,
    count: IntLike,
    change: Callable[[Array, Array], Array] | None = None,
    width: int = 1,
) -> Cells:
    """Copy `count` blocks of `width` cells, which lie `step` apart at `source` and `stride` apart at `to`.

    `change(block, index)` alters a block on the way. The `SPARE` cells take the writes that mean nothing.
    """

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


def _shift(edit: Edit, cells: Cells) -> Cells:
    """Shift the range of an edit: whole blocks and then single cells, starting at its leading end."""

    def blocks(width: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (cells, left), is_up = carry, edit.shift_by > 0
        first = edit.shift_from + jnp.where(is_up, left - width, edit.shift_count - left)
        step, count = jnp.where(is_up, -width, width).astype(jnp.int32), lax.div(left, jnp.int32(width))
        cells = _copy(cells, first, step, first + edit.shift_by, step, count, width=width)
        return cells, left - count * width

    is_long = in_any_lane(edit.shift_count >= 2 * _LONG_BLOCK)
    rest = when(is_long, partial(blocks, _LONG_BLOCK), (cells, edit.shift_count))
    return blocks(1, blocks(_BLOCK, rest))[0]


def carry_out(edit: Edit, cells: Cells, scratch: Int[Array, ""], ordered: bool) -> Cells:
    """The cells after an edit. Those that it takes wait in the free slot at `scratch`, if `ordered`."""

    def taken(gene: Array, index: Array) -> Array:
        return jnp.where(edit.lines < 0, gene, cell(high(gene), edit.lines + index, gene & 1)) ^ edit.flip

    if ordered:
        first = edit.source + edit.flip * (edit.length - 1)
        cells = _copy(cells, first, 1 - 2 * edit.flip, scratch, 1, edit.length, taken)
        cells = _copy(_shift(edit, cells), scratch, 1, edit.to, 1, edit.length)
    else:
        cells = _shift(edit, cells)
    for place, value in filter(
        None, [(edit.place, edit.value), (edit.other_place, edit.other_value), edit.third]
    ):
        cells = put(cells, jnp.where(place < 0, len(cells) - 1, place), value)
    return cells


class Slot(NamedTuple):
    """Where one genome lies in the buffer.

    Attributes:
        base: Its first cell.
        chromosomes, genes: How many it has of each.
        segment: The branch segment that its lineage is on.
        config: The structure of the model.
    """

    base: Int[Array, ""]
    chromosomes: Int[Array, ""]
    genes: Int[Array, ""]
    segment: Int[Array, ""]
    config: GenomeConfig

    @property
    def first_gene(self) -> Array:
        return self.base + self.chromosomes

    @property
    def end(self) -> Array:
        return self.first_gene + self.genes


class ChromosomeCells(NamedTuple):
    """One chromosome in the buffer: the `place` of its `header`, and the `start` of its genes."""

    place: Int[Array, ""]
    start: Int[Array, ""]
    header: Int[Array, ""]

    @property
    def length(self) -> Array:
        return high(self.header)

    @property
    def is_circular(self) -> Array:
        return self.header & 1 == 1

    def following(self, cells: Cells) -> "ChromosomeCells":
        """The next chromosome of its genome."""
        return ChromosomeCells(self.place + 1, self.start + self.length, get(cells, self.place + 1))

    def gap(self, share: Float[Array, ""], without: IntLike = 0) -> Int[Array, ""]:
        """A uniform gap to insert at, once `without` genes have left. A circle's ends are one gap."""
        return below(share, self.length - without + ~self.is_circular)


def find_chromosome(cells: Cells, slot: Slot, rank: IntLike, gene: IntLike) -> ChromosomeCells:
    """A genome's chromosome number `rank`, or the one with its gene number `gene` if that is earlier."""

    def goes_on(found: ChromosomeCells) -> Array:
        return (found.place < slot.base + jnp.minimum(rank, slot.chromosomes - 1)) & (
            found.start + found.length <= slot.first_gene + gene
        )

    first = ChromosomeCells(slot.base, slot.first_gene, get(cells, slot.base))
    return (
        first if slot.config.one_chromosome else lax.while_loop(goes_on, lambda x: x.following(cells), first)
    )


def nth_chromosome(cells: Cells, slot: Slot, rank: IntLike) -> ChromosomeCells:
    """A genome's chromosome number `rank`, counted from 0."""
    return find_chromosome(cells, slot, rank, slot.genes)


def count_family(cells: Cells, start: IntLike, count: IntLike, family: Int[Array, ""]) -> Int[Array, ""]:
    """The number of copies of a family among the `count` cells from `start`."""

    def look(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        done, found = carry
        block = lax.dynamic_slice_in_dim(cells, jnp.uint32(start + done), _BLOCK)
        hits = (high(block) == family) & (jnp.arange(_BLOCK, dtype=jnp.int32) < count - done)
        return done + _BLOCK, found + hits.sum(dtype=jnp.int32)

    return lax.while_loop(lambda carry: carry[0] < count, look, (jnp.int32(0), jnp.int32(0)))[1]


def nth_copy(
    cells: Cells, slot: Slot, family: Int[Array, ""], rank: Int[Array, ""], barred: tuple[Array, Array]
) -> Int[Array, ""]:
    """The cell of a genome's copy number `rank` of a family, not counting those in the range `barred`."""

    def look(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        at, left = carry[0] + 1, carry[1]
        return at, left - ((high(get(cells, at)) == family) & ((at < barred[0]) | (at >= barred[1])))

    return lax.while_loop(
        lambda carry: (carry[1] >= 0) & (carry[0] < slot.end), look, (slot.first_gene - 1, rank)
    )[0]
