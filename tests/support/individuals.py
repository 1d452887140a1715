"""A plain twin of `lineages.simulate`: it follows every individual forwards, and prunes the complete tree."""

import math

from zombi_jax.gillespie.reactions import parse_reaction


class Individual:
    def __init__(self, kind):
        self.kind, self.daughters, self.end, self.is_sample = kind, [], math.inf, False


def _pruned(node):
    """The sampled tree below an individual, as nested (time, type, daughters), or None."""
    below = [tree for tree in map(_pruned, node.daughters) if tree]
    if len(below) == 2:
        below = [(node.end, node.kind, below)]
    if node.is_sample:
        tip = node.end, node.kind, []
        return (node.end, node.kind, [*below, tip]) if below else tip
    return below[0] if below else None


def sampled_tree(rng, reactions, start, types, total_time, pulses=()):
    """The sampled tree of one run. `pulses` are in order of time."""
    living = {
        name: []
        for equation in [*reactions, *(x[1] for x in pulses)]
        for side in parse_reaction(equation)
        for name in side
    }
    living |= {name: [Individual(name) for _ in range(count)] for name, count in start.items()}
    root, time = next(each for name in types for each in living[name]), 0.0
    sides = {equation: parse_reaction(equation) for equation in [*reactions, *(x[1] for x in pulses)]}

    def react(equation, reactants):
        products = [Individual(name) for name in sides[equation][1].elements()]
        for each in reactants:
            living[each.kind].remove(each)
            if each.kind in types:
                each.end, each.is_sample = time, "sample" in sides[equation][1]
                each.daughters = [product for product in products if product.kind in types]
        for each in products:
            living[each.kind].append(each)

    for horizon, pulse, chance in [*pulses, (total_time, None, 0)]:
        while True:
            weights = [
                rate
                * math.prod(math.perm(len(living[name]), count) for name, count in sides[equation][0].items())
                for equation, rate in reactions.items()
            ]
            if not sum(weights) or (time := time + rng.expovariate(sum(weights))) > horizon:
                break
            (equation,) = rng.choices(list(reactions), weights)
            react(
                equation,
                [x for name, count in sides[equation][0].items() for x in rng.sample(living[name], count)],
            )
        time = horizon
        for each in [each for name in sides[pulse][0] for each in living[name]] if pulse else ():
            if rng.random() < chance:
                react(pulse, [each])
    return _pruned(root)


def nodes_in(tree, start=0.0):
    """The length, the type and the number of tips of each branch of such a tree."""
    if tree is None:
        return []
    below = [nodes_in(each, tree[0]) for each in tree[2]]
    return [
        (tree[0] - start, tree[1], sum(each[0][2] for each in below) or 1),
        *(x for each in below for x in each),
    ]
