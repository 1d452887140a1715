"""Checks the gene trees of the coalescent, whose choice of pairs and whose bounded merges have no trace.

On `((A,B):x,C)`, with lengths in units of the size, three lineages are one by the time `t` above the root
with the chance `u + v`. Here `u = (1 - exp(-x)) (1 - exp(-t))` is for `A` and `B` merging below the root, and
`v = exp(-x) (1 - 1.5 exp(-t) + 0.5 exp(-3t))` for the rest, in which all three trees are equally likely. A
bound at `t` conditions on that event, and without one `t` is infinite (Pamilo and Nei 1988).
"""

import numpy as np
from jaxtyping import Float
from scipy import integrate

from zombi_jax import coalescent, genomes
from zombi_jax.coalescent.forest import GeneTreeIndex
from zombi_jax.execution import Execution
from zombi_jax.rates.modifiers import OnTime
from zombi_jax.species import parse_trees
from zombi_jax.validate.findings import SELECTION, Fault, Findings
from zombi_jax.validate.means import check_means

_SIZE, _INNER, _STEM = 0.5, 0.25, 0.5
_NEWICK = f"((A:1,B:1):{_INNER},C:{1 + _INNER}):{_STEM};"
_QUANTITIES = "share of trees (AB)C", "share of trees (AC)B", "time above the species' root"
_LABELS = [f"{each}, {kind}" for kind in ("without a bound", "with a bound") for each in _QUANTITIES]
_FEWEST, _STEPS = 2**13, 40  # replicates, and the steps that each counts for


def _merged(time: float) -> tuple[float, float]:
    """The chances `u` and `v`."""
    stays, waits = np.exp(-_INNER / _SIZE), np.exp(-time / _SIZE)
    return (1 - stays) * (1 - waits), stays * (1 - 1.5 * waits + 0.5 * waits**3)


def _expected(bound: float) -> list[float]:
    """The mean of each of `_QUANTITIES`, under a bound so far above the root."""
    u, v = _merged(bound)
    time = integrate.quad(lambda time: 1 - sum(_merged(time)) / (u + v), 0, bound)[0]
    return [(u + v / 3) / (u + v), v / 3 / (u + v), time]


def _observed(result: coalescent.Coalescents) -> Float[np.ndarray, "label replicate"]:
    """Each of `_LABELS` in each replicate, from the gene trees of its two families."""
    forest = GeneTreeIndex.of(result, result.joined()).forest()
    a, b, c = forest.parent.reshape(-1, 2, 5)[..., 2:].T
    found = np.stack([a == b, a == c, _STEM - forest.root_times.reshape(-1, 2).T], axis=1)
    return found.reshape(len(_LABELS), -1)


def gene_trees(seed: int, steps: int, execution: Execution) -> Findings:
    """Check the gene trees of a founding family, and of one that originates in the stem."""
    origination = OnTime({0: 4.0, _STEM / 2: 0})
    runs = genomes.simulate_genomes_family(
        parse_trees(_NEWICK), initial_families=1, origination=origination, replicates=128, seed=seed
    )
    run = runs[runs.n_families == 2][0]

    def observe(ids: range) -> np.ndarray:
        return _observed(coalescent.simulate(run, size=_SIZE, seed=seed, replicates=ids, execution=execution))

    expected = np.array([*_expected(np.inf), *_expected(_STEM - run.gene_tree(1).nodes.origin[0])])
    check = check_means(_LABELS, expected, observe, max(_FEWEST, steps // _STEPS), main=3)
    return Findings({"nodes": check}, [Fault("nodes", SELECTION, "the gene trees have another law")], 0)
