"""Plain references for the coalescent, which share no code with the library."""

from decimal import Decimal, localcontext
from itertools import combinations
from math import factorial, prod

import numpy as np

from zombi_jax.coalescent.forest import GeneTreeIndex


def log_lineages(before, after, exposure):
    """The log chance that so many lineages become so many (Tavaré 1984), in decimals of 1,500 digits."""
    with localcontext(prec=1500):
        decay, total = (-Decimal(exposure)).exp(), Decimal(0)
        for k in range(after, before + 1):
            above = (2 * k - 1) * prod(range(after, after + k - 1)) * prod(range(before - k + 1, before + 1))
            below = factorial(after) * factorial(k - after) * prod(range(before, before + k))
            total += (-1) ** (k - after) * decay ** (k * (k - 1) // 2) * above / below
        with localcontext(prec=30):
            return float((+total).ln())


def forest_of(result):
    return GeneTreeIndex.of(result, result.joined()).forest()


def meeting_times(result):
    """For gene trees of one size, the time at which each pair of tips meets, by tree, tip and tip."""
    forest = forest_of(result)
    size = forest.table.counts[0]
    parent, end = forest.parent.reshape(-1, size) % size, forest.end.reshape(-1, size)
    tips, rows = (size + 1) // 2, np.arange(len(parent))
    below = np.zeros((len(parent), size, tips), bool)
    below[:, tips - 1 :] = np.eye(tips, dtype=bool)
    for node in range(size - 1, 0, -1):
        below[rows, parent[:, node]] |= below[:, node]
    times = np.full((len(parent), tips, tips), -np.inf)
    for node in range(size):
        times = np.where(below[:, node, :, None] & below[:, node, None, :], end[:, node, None, None], times)
    return times


def by_rejection(copies, size_of, individuals, random):
    """The time at which each pair of genes meets in one locus tree, given as a `reconciliation`.

    Each part is drawn without its bound, again and again until one lineage is left. `size_of` gives the size
    on a species branch.
    """
    daughters = {each.label: [x for x in copies if x.parent == each.label] for each in copies}

    def up(copy, is_open):
        lineages, met = [], {}
        if copy.kind == "extant":
            lineages = [[f"{copy.label}_{number + 1}"] for number in range(individuals)]
        for place, daughter in enumerate(daughters[copy.label]):
            is_new = place == 1 and copy.kind != "speciation"
            own, times = bounded(daughter) if is_new else up(daughter, False)
            lineages, met = lineages + own, met | times
        time = copy.end
        while len(lineages) > 1:
            time -= random.exponential(size_of(copy.lineage) / (len(lineages) * (len(lineages) - 1) / 2))
            if time < copy.start and not is_open:
                break
            first, second = (lineages.pop(random.integers(len(lineages))) for _ in range(2))
            met |= {frozenset((x, y)): time for x in first for y in second}
            lineages.append(first + second)
        return lineages, met

    def bounded(copy):
        while len((drawn := up(copy, False))[0]) > 1:
            pass
        return drawn

    return up(copies[0], True)[1]


def quartet_shares(clades, groups):
    """The shares of `ab|cd`, `ac|bd` and `ad|bc` by listing every quartet. A clade is a set of tips."""
    counts, total = np.zeros(3), 0
    for quartet in np.array(np.meshgrid(*map(sorted, groups))).reshape(4, -1).T.tolist():
        total, sides = total + 1, {frozenset(clade & set(quartet)) for clade in clades}
        for place, pair in enumerate(list(combinations(quartet, 2))[:3]):
            counts[place] += bool({frozenset(pair), frozenset(quartet) - set(pair)} & sides)
    return counts / total
