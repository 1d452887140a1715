"""Substitution models from their definitions, and the law of site patterns by pruning."""

from itertools import product

import numpy as np
from checks import LEVEL, NEAR, counts_p
from scipy import integrate, linalg, stats

PI = np.array([0.3, 0.2, 0.1, 0.4])
BASES = "TCAG"
CODE = "FFLLSSSSYY**CC*WLLLLPPPPHHQQRRRRIIIMTTTTNNKKSSRRVVVVAAAADDEEGGGG"
MITOCHONDRIAL = "FFLLSSSSYY**CCWWLLLLPPPPHHQQRRRRIIMMTTTTNNKKSS**VVVVAAAADDEEGGGG"  # of vertebrates


def acids_of(code):
    return {"".join(x): acid for x, acid in zip(product(BASES, repeat=3), code, strict=True) if acid != "*"}


ACID = acids_of(CODE)


def scaled(exchange, frequencies):
    rates = np.array(exchange) * frequencies * (1 - np.eye(len(frequencies)))
    return (rates - np.diag(rates.sum(axis=1))) / (frequencies @ rates.sum(axis=1)), frequencies


def dna(pairs, frequencies=PI):
    ac, ag, at, cg, ct, gt = pairs
    return scaled([[0, ac, ag, at], [ac, 0, cg, ct], [ag, cg, 0, gt], [at, ct, gt, 0]], frequencies)


def codon_exchange(kappa, omega, by_position, code=CODE):
    acids = acids_of(code)

    def exchange(first, second):
        changes = [{x, y} for x, y in zip(first, second, strict=True) if x != y]
        if len(changes) != 1:
            return 0
        return (kappa if changes[0] in ({"A", "G"}, {"C", "T"}) else 1) * (
            omega if acids[first] != acids[second] else 1
        )

    names = sorted(acids)
    weights = np.array(
        [np.prod([by_position[i]["ACGT".index(x)] for i, x in enumerate(name)]) for name in names]
    )
    return np.array([[exchange(x, y) for y in names] for x in names]), weights / weights.sum()


def codon(*arguments):
    return scaled(*codon_exchange(*arguments))


def classes(shape=None, invariant=0.0, count=4):
    rates = [1.0]
    if shape:
        law = stats.gamma(shape, scale=1 / shape)
        cuts = law.ppf(np.arange(count + 1) / count)
        rates = [count * integrate.quad(lambda x: x * law.pdf(x), *cuts[k : k + 2])[0] for k in range(count)]
    return [(0, invariant), *((rate / (1 - invariant), (1 - invariant) / len(rates)) for rate in rates)]


def pattern_law(tree, generator, start, mixture=((1, 1),)):
    """`generator` is one matrix, or one for the branch to each node."""
    nodes = tree[0].nodes
    generators = np.broadcast_to(generator, (len(nodes.parent), len(start), len(start)))

    def below(node, rate):
        """The chance of each pattern under a node, by the state at the top of its branch."""
        table = np.eye(len(start)) if nodes.child[node] < 0 else np.ones((len(start), 1))
        for child in np.flatnonzero(nodes.parent == node):
            table = (table[:, :, None] * below(child, rate)[:, None]).reshape(len(start), -1)
        return linalg.expm(generators[node] * rate * nodes.length[node]) @ table

    return sum(weight * start @ below(0, rate) for rate, weight in mixture)


def patterns(states, size):
    return np.ravel_multi_index(tuple(np.moveaxis(states, -2, 0)), (size,) * states.shape[-2]).ravel()


def assert_patterns(states, tree, generator, start, mixture=((1, 1),)):
    assert_law(states, len(start), *(pattern_law(tree, generator * x, start, mixture) for x in (1, NEAR)))


def assert_law(states, size, exact, near):
    """Site patterns have the `exact` law, and not the `near` one. Those that differ alike are pooled."""
    order = np.argsort(np.argsort(near / np.maximum(exact, 1e-300), kind="stable"))
    sample = order[patterns(states, size)]
    exact, near = (law[np.argsort(order)] for law in (exact, near))
    assert counts_p(sample, exact) > LEVEL
    assert counts_p(sample, near) < LEVEL
