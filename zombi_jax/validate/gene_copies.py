"""Checks the copy numbers that WGDs and a family's own rates and origin give, which no single step shows.

A copy has Kendall's (1948) generating function along a branch, and `(1 - q) s + q s^2` at a WGD with the
retention `q`. Their composition, taken at the roots of unity, has the law of the copy number as its
transform.
"""

import numpy as np
from jaxtyping import Complex, Float

from zombi_jax.execution import Execution
from zombi_jax.genomes import family, simulate_genomes_family, simulate_genomes_ordered
from zombi_jax.species import parse_trees
from zombi_jax.validate.closed_forms import ends_of_branches, findings_of
from zombi_jax.validate.findings import Findings

_AGE, _ORIGIN, _WGDS = 2.0, 1.2, ((0.5, 0.4), (1.5, 0.7))  # the time and the retention of each WGD
_RATES, _OWN_RATES = (0.2, 0.3), (0.5, 0.8)  # of duplication and loss
_FOUNDERS, _SIZES = 8, 64
_BATCH, _FEWEST, _STEPS = 2**14, 2**12, 200  # replicates, and about the steps of each


def _along(points: Complex[np.ndarray, " size"], time: float, duplication: float, loss: float) -> np.ndarray:
    decayed = (loss - duplication * points) * np.exp((loss - duplication) * time)
    return (loss * (1 - points) - decayed) / (duplication * (1 - points) - decayed)


def _law(start: float, duplication: float, loss: float) -> Float[np.ndarray, " size"]:
    """The law of the copy number at the present, from one copy at the time `start`."""
    points, end = np.exp(2j * np.pi * np.arange(_SIZES) / _SIZES), _AGE
    for time, retention in (each for each in reversed(_WGDS) if each[0] > start):
        points, end = _along(points, end - time, duplication, loss), time
        points = (1 - retention) * points + retention * points**2
    return (np.fft.fft(_along(points, end - start, duplication, loss)).real / _SIZES).clip(0)


def gene_copies(seed: int, steps: int, execution: Execution) -> Findings:
    """Check gene families and ordered genomes on one branch, in runs of about so many steps in all."""
    own = family("own", duplication=_OWN_RATES[0], loss=_OWN_RATES[1], origin=("tip", _ORIGIN))
    model = {"duplication": _RATES[0], "loss": _RATES[1], "initial_families": _FOUNDERS, "families": [own]}
    model |= {
        "wgd": [("tip", *each) for each in _WGDS],
        "record": "counts",
        "seed": seed,
        "execution": execution,
    }
    tree, count, checks = parse_trees(f"tip:{_AGE};"), max(_FEWEST, steps // _STEPS), {}
    # The state of a family is its copy number, and each starts from 1.
    laws = np.zeros((2, _SIZES, _SIZES))
    laws[:, 1] = _law(0, *_RATES), _law(_ORIGIN, *_OWN_RATES)
    for name, simulate in {"families": simulate_genomes_family, "ordered": simulate_genomes_ordered}.items():
        seen = np.zeros(laws.shape, np.int64)
        for first in range(0, count, _BATCH):
            copies = simulate(tree, **model, replicates=range(first, min(first + _BATCH, count))).profiles
            for group, each in enumerate(np.split(copies.clip(max=_SIZES - 1), [_FOUNDERS], axis=1)):
                seen[group, 1] += np.bincount(each.ravel(), minlength=_SIZES)
        checks[name] = ends_of_branches(seen, laws)
    return findings_of(checks)
