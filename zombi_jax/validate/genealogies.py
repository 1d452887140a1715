"""Checks the sampled trees of a network, whose genealogy is drawn backwards and so has no trace.

Without pools, a lineage of type `i` and of age `a` leaves no sample with a chance `E[i](a)` that solves an
ordinary differential equation (Maddison, Midford and Otto 2007). With the mean count of each type, that gives
the mean number of the sampled tree's lineages, splits and sampled ancestors.
"""

import numpy as np
from jaxtyping import Float
from scipy import integrate, linalg

from zombi_jax import lineages
from zombi_jax.execution import Execution
from zombi_jax.trees.nodes import ANCESTOR, SPECIATION, UNSAMPLED
from zombi_jax.validate.findings import SELECTION, Fault, Findings
from zombi_jax.validate.means import check_means

_TYPES, _AGE, _SAMPLING = "AB", 3.0, (0.2, 0.6)
# Each reaction: its parent, its lineage products, whether it samples, and its rate.
_REACTIONS = [
    (0, [0, 0], False, 0.8),
    (0, [0, 1], False, 0.4),
    (1, [0, 0], False, 0.5),
    (0, [1], False, 0.3),
    (0, [], False, 0.4),
    (1, [], False, 0.3),
    (0, [0], True, 0.3),
    (1, [0], True, 0.2),
    (1, [], True, 0.2),
]
_TIMES = np.array([0.75, 1.5, 2.25])
_LABELS = [
    *(f"lineages at time {time}" for time in _TIMES),
    *(f"{kind} of type {name}" for kind in ("splits", "sampled ancestors") for name in _TYPES),
]
_FEWEST, _STEPS = 2**12, 20  # replicates, and about the steps of each


def _expected() -> Float[np.ndarray, " label"]:
    """The exact mean of each of `_LABELS`."""

    def change(_: float, unseen: np.ndarray) -> np.ndarray:
        slopes = np.zeros(len(_TYPES))
        for parent, products, samples, rate in _REACTIONS:
            slopes[parent] += rate * ((not samples) * unseen[products].prod() - unseen[parent])
        return slopes

    unseen = integrate.solve_ivp(
        change, (0, _AGE), 1 - np.array(_SAMPLING), dense_output=True, rtol=1e-10
    ).sol
    growth = np.zeros((len(_TYPES),) * 2)
    for parent, products, _, rate in _REACTIONS:
        growth[parent] += rate * np.bincount([*products, parent], [1] * len(products) + [-1], len(_TYPES))

    def nodes(time: float) -> np.ndarray:
        counts, seen, made = (
            linalg.expm(growth * time)[0],
            1 - unseen(_AGE - time),
            np.zeros((2, len(_TYPES))),
        )
        for parent, products, samples, rate in _REACTIONS:
            if len(products) + samples == 2:
                made[int(samples), parent] += counts[parent] * rate * seen[products].prod()
        return made.ravel()

    living = [linalg.expm(growth * time)[0] @ (1 - unseen(_AGE - time)) for time in _TIMES]
    return np.concatenate([living, integrate.quad_vec(nodes, 0, _AGE)[0]])


def _observed(trees: lineages.SampledTrees) -> Float[np.ndarray, "label replicate"]:
    """Each of `_LABELS` in each tree."""
    nodes, types = trees.nodes, trees.trait.node_values
    types = types[types >= 0]
    is_ancestor = nodes.fate == ANCESTOR
    is_split = nodes.fate == SPECIATION
    is_split[nodes.parent[is_ancestor]] = False
    marks = [(nodes.start <= time) & (time < nodes.end) & (nodes.fate != UNSAMPLED) for time in _TIMES]
    marks += [kind & (types == index) for kind in (is_split, is_ancestor) for index in range(len(_TYPES))]
    return np.array([np.bincount(nodes.tree[each], minlength=len(trees)) for each in marks], float)


def genealogies(seed: int, steps: int, execution: Execution) -> Findings:
    """Check the sampled trees of a network with two types, in runs of about so many steps in all."""
    rates = {
        f"{_TYPES[parent]} -> {' + '.join([*(_TYPES[x] for x in products), *['sample'] * samples])}": rate
        for parent, products, samples, rate in _REACTIONS
    }
    model = lineages.LineageModel(
        rates, {"A": 1}, list(_TYPES), sampling=dict(zip(_TYPES, _SAMPLING, strict=True))
    )

    def observe(ids: range) -> np.ndarray:
        return _observed(
            lineages.simulate(model, total_time=_AGE, seed=seed, replicates=ids, execution=execution)
        )

    check = check_means(_LABELS, _expected(), observe, max(_FEWEST, steps // _STEPS), main=2)
    return Findings(
        {"nodes": check}, [Fault("nodes", SELECTION, "the genealogy of the samples has another law")], 0
    )
