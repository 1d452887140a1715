"""The order in which a block of sites crosses the branches of its tree.

The sequences of ancestors that are still needed wait in the slots of a stack. If a daughter has at least half
of her parent's clade, she comes last and reuses the parent's slot; any other daughter takes the next slot. So
the stack holds at most log2(nodes) + 1 sequences, whatever the shape of the tree.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Int, PyTree

from zombi_jax.columns.ragged import Table
from zombi_jax.engine.devices import on_host
from zombi_jax.engine.job import padded_table
from zombi_jax.engine.kernel import as_one_kernel
from zombi_jax.engine.xla import get, put
from zombi_jax.trees.nodes import Nodes, is_sample

_SMALL = 2**19  # up to so many nodes share one compiled program; beyond, each doubling has its own
_COLUMNS = {"node": np.int32, "rank": np.int32, "source": np.int8, "target": np.int8, "is_tip": np.bool_}
_Tables = dict[str, Array]
_Writes = dict[str, tuple[Array, Array]]  # by table, an index and a value


def _fill_tables(
    count: Array, tables: _Tables, step: Callable[..., tuple[_Writes, PyTree]], memo: PyTree = None
) -> _Tables:
    """Fill tables in a loop of `count` turns.

    `step(turn, tables, memo)` gives one write for each table, and the next memo: any value that it carries
    along.
    """

    # XLA copies a table that is read and then written, so the writes wait for the next turn.
    def turn(number: Array, carry: tuple[_Tables, _Writes, PyTree]) -> tuple[_Tables, _Writes, PyTree]:
        tables = {name: put(x, *carry[1][name]) for name, x in carry[0].items()}
        return tables, *step(number, tables, carry[2])

    return lax.fori_loop(jnp.int32(1), count + 1, turn, (tables, *step(jnp.int32(0), tables, memo)))[0]


def _sizes(
    parents: Int[Array, " node"], wanted: Bool[Array, " node"], count: Int[Array, ""]
) -> Int[Array, " node"]:
    """The number of branches to cross in each clade: those that are `wanted`, and their ancestors."""

    def step(turn: Array, tables: _Tables, _: None) -> tuple[_Writes, None]:
        node = count - 1 - turn
        parent = get(parents, node)
        own, above = get(tables["size"], node), get(tables["size"], parent)
        return {"size": (parent, jnp.maximum(above, own > 0) + own)}, None

    return _fill_tables(count, {"size": jnp.int32(wanted)}, step)["size"]


def _traversals(
    parents: Int[Array, " node"],
    are_tips: Bool[Array, " node"],
    count: Int[Array, ""],
) -> tuple[Array, _Tables]:
    """The `_sizes` of the clades, and the columns of the traversals of `count` nodes.

    Roots have the parent `count`. The step of a node that is left out is written to that spare place too.
    """
    sizes = _sizes(parents, are_tips, count)

    def step(node: Array, tables: _Tables, counted: tuple[Array, Array]) -> tuple[_Writes, PyTree]:
        parent, is_tip, size = get(parents, node), get(are_tips, node), get(sizes, node)
        above, used, slot = (get(tables[name], parent) for name in ("place", "used", "slot"))
        is_root, whole = parent == count, get(sizes, parent)
        reuses_slot = ~is_root & (2 * size >= whole)
        place = above + jnp.where(reuses_slot, whole - size, used + ~is_root)
        target, (tips, others) = slot + ~(reuses_slot | is_root), (x * ~is_root for x in counted)
        values = tips + others, tips, slot, target, is_tip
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
def _kernel(*given: ArrayLike) -> PyTree:
    return as_one_kernel(lambda own, _: _traversals(*own), given, None)


def traversals_of(nodes: Nodes) -> Table:
    """A table with a row for each tree, and in it a step for each branch, in the order of crossing.

    A step takes the sequence in the slot `source` along the branch to `node`, and puts the result in the slot
    `target`. `rank` is the node's place among the extant tips of its tree if it `is_tip`. Lineages that lead
    to no extant tip are left out.
    """
    count = np.int32(len(nodes.parent))
    columns = np.where(nodes.parent < 0, count, nodes.parent.astype(np.int32)), is_sample(nodes.fate)
    capacity = max(_SMALL, 2 ** len(nodes.parent).bit_length())  # the kernel writes all of its tables
    with on_host():
        (sizes, tables), _ = _kernel(*(padded_table(x)[0, :capacity] for x in columns), count)
    counts = np.asarray(sizes)[nodes.offsets[:-1]] * (np.diff(nodes.offsets) > 0)
    return Table.of(counts, {name: np.asarray(tables[name])[: counts.sum()] for name in _COLUMNS})
