"""The order in which a block of sites visits the nodes of its tree.

A daughter with most of her parent's descendants is the heir: she comes last, and takes over the parent's slot
in a stack. So the stack holds at most log2(nodes) + 1 sequences, whatever the shape of the tree.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.columns.ragged import Table
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.job import padded_table
from zombi_jax.engine.kernel import as_one_kernel
from zombi_jax.engine.xla import get, put
from zombi_jax.trees.nodes import EXTANT, Nodes

SLOTS = 32
_SMALL = 2**19  # nodes, beyond which each doubling is compiled
_COLUMNS = {"node": np.int32, "rank": np.int32, "source": np.int8, "target": np.int8, "is_tip": np.bool_}
_Tables = dict[str, Array]
_Writes = dict[str, tuple[Array, Array]]  # by table, an index and a value


def _fill_tables(
    count: Array, tables: _Tables, step: Callable[..., tuple[_Writes, Any]], memo: Any = None
) -> Any:
    """The tables after `step(turn, tables, memo)` has given its writes and the next memo in each turn."""

    # XLA copies a table that is read and then written, so the writes wait for the next turn.
    def turn(number: Array, carry: tuple[_Tables, _Writes, Any]) -> tuple[_Tables, _Writes, Any]:
        tables = {name: put(x, *carry[1][name]) for name, x in carry[0].items()}
        return tables, *step(number, tables, carry[2])

    return lax.fori_loop(jnp.int32(1), count + 1, turn, (tables, *step(jnp.int32(0), tables, memo)))[0]


def _sizes(parents: Array, wanted: Array, count: Array) -> Array:
    """The visits that each clade takes."""

    def step(turn: Array, tables: _Tables, _: None) -> tuple[_Writes, None]:
        node = count - 1 - turn
        parent = get(parents, node)
        own, above = get(tables["size"], node), get(tables["size"], parent)
        return {"size": (parent, jnp.maximum(above, own > 0) + own)}, None

    return _fill_tables(count, {"size": jnp.int32(wanted)}, step)["size"]


def _traversals(parents: Array, are_tips: Array, ancestral: Array, count: Array) -> tuple[Array, _Tables]:
    """The roots have the parent `count`. A node that is left out goes to that place too."""
    sizes = _sizes(parents, are_tips | ancestral, count)

    def step(node: Array, tables: _Tables, counted: tuple[Array, Array]) -> tuple[_Writes, Any]:
        parent, is_tip, size = get(parents, node), get(are_tips, node), get(sizes, node)
        above, used, slot = (get(tables[name], parent) for name in ("place", "used", "slot"))
        is_root, whole = parent == count, get(sizes, parent)
        reuses_slot = ~is_root & (2 * size >= whole)
        place = above + jnp.where(reuses_slot, whole - size, used + ~is_root)
        target, (tips, others) = slot + ~(reuses_slot | is_root), (x * ~is_root for x in counted)
        values = tips + others, jnp.where(is_tip, tips, others), slot, target, is_tip
        writes = {
            name: (jnp.where(size > 0, place, count), x) for name, x in zip(_COLUMNS, values, strict=True)
        }
        writes |= {
            "place": (node, place),
            "used": (parent, used + size * ~reuses_slot),
            "slot": (node, target),
        }
        return writes, (tips + is_tip, others + ~is_tip)

    kinds = _COLUMNS | {"place": np.int32, "used": np.int32, "slot": np.int8}
    tables = {name: jnp.zeros(len(parents), kind) for name, kind in kinds.items()}
    return sizes, _fill_tables(count, tables, step, (jnp.int32(0), jnp.int32(0)))


@jax.jit
def _kernel(*given: Any) -> Any:
    return as_one_kernel(lambda own, _: _traversals(*own), given, None)


def route_of(nodes: Nodes, ancestral: bool) -> Table:
    """A row for each tree. A visit takes the sequence at `source` along the branch to `node`, into `target`.

    `rank` is the node's place among the extant tips of its tree if it `is_tip`, and else among the others.
    Without `ancestral`, lineages with no extant tip are left out.
    """
    count = np.int32(len(nodes.parent))
    columns = np.where(nodes.parent < 0, count, nodes.parent.astype(np.int32)), nodes.fate == EXTANT
    capacity = max(_SMALL, 2 ** len(nodes.parent).bit_length())  # the kernel writes all of its tables
    with on_host():
        (sizes, tables), _ = _kernel(
            *(padded_table(x)[0, :capacity] for x in columns), np.bool_(ancestral), count
        )
    counts = np.asarray(sizes)[nodes.offsets[:-1]] * (np.diff(nodes.offsets) > 0)
    return Table.of(counts, {name: np.asarray(tables[name])[: counts.sum()] for name in _COLUMNS})
