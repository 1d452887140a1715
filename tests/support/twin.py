"""The Gillespie loop in plain Python: slow, obvious, and independent of the library."""

import math
import random
from collections import namedtuple

Lineage = namedtuple("Lineage", "birth death inherited depth")
Tree = namedtuple("Tree", "tips extinctions age depths")


def grow(rng, birth, death, *, total_time=math.inf, until_extant=math.inf, drift=0.0, scatter=0.0):
    """One attempt. Birth has `FromParent(drift)`, and death has `ByLineage(scatter)`."""

    def factor(spread):
        return rng.lognormvariate(-(spread**2) / 2, spread) if spread else 1.0

    def lineage(inherited, depth):
        return Lineage(birth * inherited, death * factor(scatter), inherited, depth)

    time, living, extinctions = 0.0, [lineage(1.0, 0)], 0
    while living:
        rates = [each.birth for each in living] + [each.death for each in living]
        time += rng.expovariate(sum(rates))
        if time >= total_time or len(living) >= until_extant:
            break
        dies, index = divmod(rng.choices(range(len(rates)), rates)[0], len(living))
        parent = living.pop(index)
        extinctions += dies
        if not dies:
            living += [lineage(parent.inherited * factor(drift), parent.depth + 1) for _ in range(2)]
    age = min(time, total_time) if living else total_time
    return Tree(len(living), extinctions, age, sum(each.depth for each in living))


def ensemble(count, seed, birth, death, *, least=0, **model):
    """`count` trees with at least `least` tips, as a `Tree` of tuples."""
    rng, trees = random.Random(seed), []
    while len(trees) < count:
        if (tree := grow(rng, birth, death, **model)).tips >= least:
            trees.append(tree)
    return Tree(*zip(*trees, strict=True))
