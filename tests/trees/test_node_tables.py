"""Tables and traversals give the same in JAX, with padding, as in NumPy."""

import jax
import numpy as np
import pytest

from zombi_jax.columns import operations as ops
from zombi_jax.columns.ragged import Table
from zombi_jax.trees.nodes import EXTANT, Nodes, siblings_of
from zombi_jax.trees.traversal import complete_traversal, leads_to, preorder_ranks

CAPACITY = 40


def forest(rng):
    """Some random trees with polytomies and single daughters, of which some may be empty."""
    sizes = rng.integers(0, 10, 4)
    sizes[0] += 1
    offsets = np.append(0, np.cumsum(sizes))
    parent = [
        rng.integers(a, i) if i > a else -1
        for a, n in zip(offsets, sizes, strict=False)
        for i in range(a, a + n)
    ]
    return offsets, np.array(parent), rng.random(len(parent)), rng.integers(0, 4, len(parent))


def facts(offsets, parent, end, fate):
    nodes = Nodes(offsets, parent, end, fate, siblings_of(parent))
    table = Table(offsets, {"end": end})
    kept = table.only(fate > 1)
    by_node = [nodes.child, nodes.sibling, nodes.tree, nodes.id, nodes.start, *preorder_ranks(nodes)]
    by_node += [leads_to(fate == EXTANT, complete_traversal(nodes)), table.running_sums(end), table.places]
    by_node += [ops.order_of(ops.row_sort_keys(table.rows, end)), ops.running_max(end)]
    by_row = [ops.sums_by(table.rows, 4, end), ops.maxima_by(table.rows, 4, end, 0)]
    return [*by_node, *by_row, kept.offsets, kept["end"], ops.range_sums(end, offsets[:-1], table.counts)]


@pytest.mark.parametrize("seed", range(3))
def test_jax_with_padding_agrees_with_numpy(seed):
    rng = np.random.default_rng(seed)
    for _ in range(20):
        offsets, parent, end, fate = forest(rng)
        padded = [
            np.pad(x, (0, CAPACITY - len(x)), constant_values=y)
            for x, y in [(parent, -1), (end, 0), (fate, -1)]
        ]
        with jax.enable_x64(True):
            found = jax.jit(facts)(np.int32(offsets), np.int32(padded[0]), *padded[1:])
        for wanted, own in zip(facts(offsets, parent, end, fate), found, strict=True):
            np.testing.assert_allclose(np.asarray(own)[: len(wanted)], wanted, rtol=1e-14)


def test_the_preorder_is_that_of_a_recursive_walk():
    rng = np.random.default_rng(5)
    for _ in range(50):
        offsets, parent, end, fate = forest(rng)

        def below(node, parent=parent):
            return [x for child in np.flatnonzero(parent == node) for x in [child, *below(child)]]

        ranks, lasts = preorder_ranks(Nodes(offsets, parent, end, fate, siblings_of(parent)))
        assert np.argsort(ranks).tolist() == below(-1)
        assert (lasts - ranks).tolist() == [len(below(node)) for node in range(len(parent))]


def test_a_range_of_small_values_is_not_lost_after_a_large_one():
    values = np.array([1e30, 1.0, 2.0, 3.0, 4.0, 5.0])
    assert ops.range_sums(values, np.array([1, 2, 6, 3]), np.array([5, 2, 0, 3])).tolist() == [15, 5, 0, 12]
