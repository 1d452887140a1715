"""The evolution of a block of sites whose first letters are given, or whose columns come and go.

A sequence has -1 in a column that it lacks. An insertion and a deletion are both a *flip* of the column, at
the end of their branch.

An inserted column takes the state that it has at the end of that branch. Like its first state, that is a draw
from the stationary frequencies of its own class on the branch. It is drawn with the founding sequence, which
holds it as the negative number `~state`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, UInt8

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.random import Stream
from zombi_jax.engine.xla import get, without_open_loops
from zombi_jax.sequences.process import Block, Branch, Evolving, Family

# Flips are bits, in groups of sites. Site `i` of a group has bit `i // 16` of byte `i % 16`, which a
# processor unpacks 16 at a time.
GROUP, GROUP_BYTES = 128, 16
_BITS = np.uint8(1) << np.arange(8, dtype=np.uint8)


class Edits(NamedTuple):
    """What is done to a block besides substitutions. A walk of several families has numbers for each.

    Attributes:
        origins: For each site, 0 if it is drawn at the origin, `~state` if it is given there, or else 1 plus
            the node on whose branch it is inserted.
        flips: The sites that flip on each branch. Without indels it is None, as are all after `start`.
        start, used: Where the block begins in `origins`, and how many of its sites are columns.
        first, groups: Where its flips begin, and how many groups each node has there.
        stride: The groups of all its nodes.
    """

    origins: Int[AnyArray, " site"]
    flips: UInt8[AnyArray, "group byte"] | None
    start: Int[AnyArray, "..."]
    used: Int[AnyArray, "..."] | None = None
    first: Int[AnyArray, "..."] | None = None
    groups: Int[AnyArray, "..."] | None = None
    stride: Int[AnyArray, "..."] | None = None

    def of_blocks(self, rows: tuple[Any, ...], number: AnyArray, size: AnyArray | int) -> "Edits":
        """From the edits of the first block of some partitions, those of the blocks with these numbers."""
        start, used, first, groups, stride = (cast(np.ndarray, x)[rows] for x in self[2:])
        return self._replace(
            start=start + number * size,
            used=used - number * size,
            first=first + number * stride,
            groups=groups,
            stride=None,
        )


def letter_origins(root: Int[np.ndarray, " site"]) -> Int[np.ndarray, " site"]:
    """The `origins` of a founding sequence that is given."""
    return ~root.astype(np.int32)


def _own(values: AnyArray | None, family: Array | None) -> Array:
    """A number of the edits, for one of the families of a walk."""
    values = jnp.asarray(values)
    return get(values, family) if values.ndim and family is not None else values


@dataclass(frozen=True)
class Edited(Evolving):
    """`Evolving` for a block that has `edits`."""

    def _founder(self, block: Block, family: Array, found: Family, shares: Array) -> Array:
        edits, tables, root = block.edits, block.tables, _own(block.root, family)
        origins = lax.dynamic_slice_in_dim(edits.origins, jnp.uint32(_own(edits.start, family)), self.width)
        if edits.flips is None:
            return (~origins).astype(self.config.dtype)
        # The last row of a component has its stationary frequencies, and the first those of a founder.
        last = (tables.rows if tables.components is None else tables.components.component_rows) - 1
        rows = block.regime_at(root + (origins - 1).clip(0))[0] + (origins > 0) * last
        drawn = self._from_rows(block, found, rows, shares)
        states = jnp.where(origins == 0, drawn, ~jnp.where(origins < 0, origins.astype(drawn.dtype), drawn))
        return jnp.where(np.arange(self.width) < _own(edits.used, family), states, -1)

    def begin(self, numbers: Block, stream: Stream) -> tuple[Array, tuple[Family, Array], Stream]:
        value, (family, left), stream = super().begin(numbers, stream)
        is_needed = family.founder is None and numbers.edits.flips is not None
        return value, (family._replace(founder=value) if is_needed else family, left), stream

    def _edited(
        self, block: Block, branch: Branch, family: Family, before: Array, after: Array, is_over: Array
    ) -> Array:
        if (edits := block.edits).flips is None or family.founder is None:
            return after
        first = _own(edits.first, branch.family) + branch.node * _own(edits.groups, branch.family)
        groups = lax.dynamic_slice_in_dim(edits.flips, jnp.uint32(first), -(-self.width // GROUP))
        # A CPU unpacks the bits in vector code only if it has first written out a copy of each byte for each.
        written = (lambda x: x) if without_open_loops.value else lax.optimization_barrier
        copies = written(written(jnp.concatenate([written(groups)] * len(_BITS), axis=1)).ravel())
        flips = (copies & np.tile(_BITS.repeat(GROUP_BYTES), len(groups)) != 0)[: self.width] & is_over
        return jnp.where((before < 0) == flips, jnp.where(flips, ~family.founder, after), -1)
