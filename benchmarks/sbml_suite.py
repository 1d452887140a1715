"""Runs the Discrete Stochastic Model Test Suite (Evans, Gillespie and Wilkinson 2008) from a folder.

    python -m benchmarks.sbml_suite FOLDER [REPLICATES]

The folder, or those within it, must have each case as `N-sbml-l3v1.xml` beside its `N-results.csv`.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import stats

from zombi_jax import gillespie

LEVEL = 1e-6  # the chance that a correct simulator fails a case


def run_case(model: Path, replicates: int) -> bool:
    """Print how one case went, and tell whether it passed.

    The suite's own limits, 3 for the means and 5 for the variances, are passed by chance at a few points, and
    its test of variances holds only for normal counts. So those misses are shown, and the verdict comes from
    the same deviations over their true standard errors.
    """
    case = model.name.partition("-")[0]
    exact = np.genfromtxt(model.with_name(f"{case}-results.csv"), delimiter=",", names=True, deletechars="")
    network, times = gillespie.read_sbml(model), exact["time"]
    states = gillespie.simulate(network, times[-1], times=times, replicates=replicates, seed=int(case)).states
    means, variances, scaled, are_fixed_right = [], [], [], True
    for name in (x.removesuffix("-mean") for x in exact.dtype.names if x.endswith("-mean")):
        gaps, spread = states[name] - exact[f"{name}-mean"], exact[f"{name}-sd"]
        are_fixed_right &= np.allclose(gaps[:, spread == 0], 0)
        normal = gaps[:, spread > 0] / spread[spread > 0]
        excess = (normal**2).mean(axis=0) - 1
        means += list(abs(normal.mean(axis=0)) * replicates**0.5)
        variances += list(abs(excess) * (replicates / 2) ** 0.5)
        scaled += list(abs(excess) * replicates**0.5 / (normal**2).std(axis=0))
    worst = max(means + scaled)
    passed = are_fixed_right and worst < stats.norm.isf(LEVEL / (4 * len(means)))
    print(
        f"{case}  {'passed' if passed else 'FAILED'}  largest deviation {worst:.1f}; of {len(means)} points, "
        f"{sum(x > 3 for x in means)} means and {sum(x > 5 for x in variances)} variances miss its limits",
        flush=True,
    )
    return bool(passed)


def main(folder: str, replicates: str = "10000") -> None:
    if not (models := sorted(Path(folder).rglob("*-sbml-l3v1.xml"))):
        sys.exit(f"{folder} has no file *-sbml-l3v1.xml")
    failed = sum(not run_case(model, int(replicates)) for model in models)
    print(f"{len(models) - failed} of {len(models)} cases passed")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main(*sys.argv[1:])
