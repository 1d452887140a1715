"""Checks trees that are conditioned on their number of tips, whose ages and splits have no trace.

The exact answers come from the master equation of the number of living lineages, and so owe nothing to the
closed forms that draw those trees.
"""

from functools import partial
from itertools import accumulate

import numpy as np
from jaxtyping import Float
from scipy import linalg, stats

from zombi_jax.execution import Execution
from zombi_jax.rates.modifiers import OnTime
from zombi_jax.species import SpeciesTrees, simulate_species_tree
from zombi_jax.validate.findings import TIME, Fault, Findings
from zombi_jax.validate.means import check_means

_TIPS, _DEATH, _SAMPLING = 6, 0.5, 0.6
# Ages are whole numbers of steps. The birth rate changes at the age of the mass extinction.
_STEP, _PULSE, _AGE, _PROBES = 0.005, 200, 600, (100, 300, 500)
_BIRTHS, _LOST = (0.8, 1.3), 0.5
_SIZES = np.arange(120)  # given `_TIPS`, a tree is larger with a chance below 1e-12
_FEWEST, _STEPS = 2**12, 40  # replicates, and about the steps of each


def _thinning(kept: float) -> Float[np.ndarray, "size size"]:
    return stats.binom.pmf(_SIZES, _SIZES[:, None], kept)


def _steps() -> list[Float[np.ndarray, "size size"]]:
    """The transition matrix of the number of lineages over each step, from the present back."""
    late, early = (
        linalg.expm(
            _STEP * _SIZES[:, None] * (birth * np.eye(len(_SIZES), k=1) + _DEATH * np.eye(len(_SIZES), k=-1))
            - _STEP * (birth + _DEATH) * np.diag(_SIZES)
        )
        for birth in _BIRTHS
    )
    return [late] * _PULSE + [early @ _thinning(1 - _LOST)] + [early] * (_AGE - _PULSE - 1)


def _expected() -> dict[str, Float[np.ndarray, " label"]]:
    """For each check, the exact means of what it observes."""
    steps, probes = _steps(), list(_PROBES)
    # By age and size: the chance of each number of tips, and the chance of that size.
    tips = np.array(
        [*accumulate(steps, lambda x, step: step @ x, initial=_thinning(_SAMPLING)[:, : _TIPS + 1])]
    )
    sizes = np.array([*accumulate(steps[::-1], np.matmul, initial=1.0 * (_SIZES == 1))])[::-1]
    chance, ratio = tips[:, 1, _TIPS], tips[:, 1, 2] / tips[:, 1, 1]
    # The density of the age jumps at the mass extinction, which a lineage that is just older must survive.
    starts = chance[:-1] * np.where(np.arange(_AGE) == _PULSE, 1 - _LOST, 1)
    younger = np.cumsum(np.append(0, starts + chance[1:]))
    return {
        "complete trees": (sizes * tips[..., _TIPS])[probes] @ _SIZES / chance[-1],
        "extant trees": 1 + (_TIPS - 1) * (1 - ratio[probes] / ratio[-1]),
        "ages": 1 - younger[probes] / younger[-1],
    }


def _lineages(trees: SpeciesTrees) -> Float[np.ndarray, "label replicate"]:
    """The number of lineages of each tree at each of the ages `_PROBES`."""
    nodes = trees.nodes
    times = (trees.age[nodes.tree] - _STEP * probe for probe in _PROBES)
    return np.array([np.bincount(nodes.tree, (nodes.start <= time) & (time < nodes.end)) for time in times])


def dated_trees(seed: int, steps: int, execution: Execution) -> Findings:
    """Check trees of a given size under a schedule and a mass extinction, in about so many steps."""
    simulate = partial(
        simulate_species_tree,
        OnTime({0: _BIRTHS[0], _STEP * _PULSE: _BIRTHS[1]}),
        _DEATH,
        mass_extinctions=[(_STEP * _PULSE, _LOST)],
        times_from="present",
        sampling=_SAMPLING,
        n_extant=_TIPS,
        seed=seed,
        execution=execution,
    )
    age, probes = _STEP * _AGE, _STEP * np.array(_PROBES)
    observers = {
        "complete trees": lambda ids: _lineages(simulate(total_time=age, replicates=ids)),
        "extant trees": lambda ids: _lineages(simulate(total_time=age, record="extant", replicates=ids)),
        "ages": lambda ids: probes[:, None] < simulate(max_age=age, record="extant", replicates=ids).age,
    }
    count, checks = max(_FEWEST, steps // _STEPS), {}
    for name, expected in _expected().items():
        words = "share of trees older than" if name == "ages" else "lineages at the age"
        checks[name] = check_means([f"{words} {x:g}" for x in probes], expected, observers[name], count, 1)
    return Findings(checks, [Fault(name, TIME, f"the {name} have another law") for name in checks], 0)
