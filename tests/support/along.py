"""Exact laws of traits on a tree, worked out branch by branch. They share no code with the library."""

from itertools import pairwise, product

import numpy as np
from scipy import linalg

from zombi_jax.species import parse_trees

# A stem, a polytomy, a node with one child, a branch of no length and an extinct tip.
ODD = parse_trees(
    "(((a:1,b:1,c:1)abc:0.6,(d:0.9)up:0.7)left:0.8,(x:1.1,e:2.4)right:0)root:0.5;", ragged="extinct"
)
SMALL = parse_trees("((a:0.7,b:0.7)ab:0.9,(c:1.6,x:0.6)cx:0):0.4;", ragged="extinct")


def alive(tree, time):
    return int(((tree.nodes.start <= time) & (time < tree.nodes.end)).sum())


def crowding(tree, cap):
    return lambda node, time: max(0, 1 - alive(tree, time) / cap)


def stretches(tree, node, cuts=()):
    """The middle and the length of each stretch of a branch, cut at all nodes of the tree and at `cuts`."""
    start, end = tree.nodes.start[node], tree.nodes.end[node]
    times = sorted({start, end, *(time for time in (*tree.nodes.end, *cuts) if start < time < end)})
    return [((low + high) / 2, high - low) for low, high in pairwise(times)]


def after_split(tree, node):
    return node > 0 and (tree.nodes.parent == tree.nodes.parent[node]).sum() > 1


def gaussian_law(tree, rate, cuts=(), start=0.0, pull=0.0, optimum=lambda node, time: 0.0, jump=0.0):
    """The mean and covariance of all nodes. `rate(node, time)` is a variance or a covariance matrix."""
    size, count = len(np.atleast_1d(start)), len(tree.labels)
    mean, cov = np.zeros((count, size)), np.zeros((count, count, size, size))
    for node, parent in enumerate(tree.nodes.parent):
        level, kept = (mean[parent] if node else np.atleast_1d(start)), 1.0
        own = (cov[parent, parent] if node else 0) + jump * after_split(tree, node)
        for time, length in stretches(tree, node, cuts):
            decay = np.exp(-pull * length)
            own = own * decay**2 + rate(node, time) * ((1 - decay**2) / (2 * pull) if pull else length)
            level, kept = optimum(node, time) + decay * (level - optimum(node, time)), kept * decay
        mean[node], cov[node, node] = level, own
        if node:
            cov[node, :node] = cov[:node, node] = kept * cov[parent, :node]
    return mean.ravel(), cov.transpose(0, 2, 1, 3).reshape(count * size, -1)


def linear_law(tree, pull, drift, noise, start, cuts=(), jump=0.0):
    """As `gaussian_law` for `dx = (drift - pull x) dt + noise`, by the block matrices of Van Loan (1978)."""
    size, count = len(start), len(tree.labels)
    mean, cov = np.zeros((count, size)), np.zeros((count, count, size, size))
    for node, parent in enumerate(tree.nodes.parent):
        level, kept = (mean[parent] if node else np.array(start)), np.eye(size)
        own = (cov[parent, parent] if node else 0 * kept) + jump * after_split(tree, node)
        for time, length in stretches(tree, node, cuts):
            blocks = linalg.expm(np.block([[pull, noise(node, time)], [0 * pull, -pull.T]]) * length)
            decay = blocks[size:, size:].T
            own, kept = decay @ own @ decay.T + decay @ blocks[:size, size:], decay @ kept
            affine = np.vstack([np.column_stack([-pull, drift(node, time)]), np.zeros(size + 1)])
            level = (linalg.expm(affine * length) @ np.append(level, 1))[:-1]
        mean[node], cov[node, node] = level, own
        if node:
            cov[node, :node] = kept @ cov[parent, :node]
            cov[:node, node] = cov[node, :node].swapaxes(1, 2)
    return mean.ravel(), cov.transpose(0, 2, 1, 3).reshape(count * size, -1)


def generator_of(rates):
    rates = np.array(rates, float) * (1 - np.eye(len(rates)))
    return rates - np.diag(rates.sum(axis=1))


def pattern_law(tree, rates, start, cuts=(), hop=0.0):
    """The chance of each pattern of extant tips, by pruning. `rates(node, time)` is a matrix."""
    size, nodes = len(start), tree.nodes
    hops = np.where(np.eye(size), 1 - hop, hop / (size - 1))
    moves = []
    for node in range(len(nodes.end)):
        moves.append(hops if after_split(tree, node) else np.eye(size))
        for time, length in stretches(tree, node, cuts):
            moves[-1] = moves[-1] @ linalg.expm(generator_of(rates(node, time)) * length)
    tips, law = [tree.labels.index(name) for name in tree.tip_names], []
    for pattern in product(range(size), repeat=len(tips)):
        below = np.ones((len(moves), size))
        below[tips] = np.eye(size)[list(pattern)]
        for node in range(len(moves) - 1, 0, -1):
            below[nodes.parent[node]] *= moves[node] @ below[node]
        law.append(start @ moves[0] @ below[0])
    return np.array(law).clip(0)


def patterns(values, size):
    return values @ size ** np.arange(values.shape[1])[::-1]


def state_at(trait):
    """A function from a node and a time to the state there, replayed from the events."""
    tree, events = trait.tree, trait.events

    def state(node, time):
        while not (own := [x for x in events if x.lineage == tree.labels[node] and x.time <= time]):
            node = tree.nodes.parent[node]
        return own[-1].after

    return state


def assert_same_traits(first, second, rtol=0.0):
    for name in ("replicate_ids", "tree_ids", "status", "n_extant"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))
    np.testing.assert_allclose(first.node_values, second.node_values, rtol=rtol, atol=rtol)
    np.testing.assert_equal(first.event_counts, second.event_counts)
    for row in np.flatnonzero(first.status == 0)[:: max(1, len(first) // 10)] if first.has_history else ():
        ours, theirs = first[int(row)].events, second[int(row)].events
        assert [event[1:] for event in ours] == [event[1:] for event in theirs]
        np.testing.assert_allclose([x.time for x in ours], [x.time for x in theirs], rtol=rtol)
