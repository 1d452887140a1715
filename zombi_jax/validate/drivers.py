"""Checks the events that a diffusion drives. A trace has their proposals, but not which of those are kept.

At the rate `c * x^2`, with `x` a standard Brownian motion, no event happens by the time `t` with the chance
`cosh(t * sqrt(2 c)) ^ -1/2` (Cameron and Martin 1944). The rates of two traits on one path add up.
"""

import numpy as np

from zombi_jax.execution import Execution
from zombi_jax.rates.modifiers import Curve, DrivenBy
from zombi_jax.species import parse_trees
from zombi_jax.traits import simulate_continuous, simulate_discrete
from zombi_jax.trees.drivers import SWITCHES
from zombi_jax.validate.findings import SELECTION, Fault, Findings
from zombi_jax.validate.means import check_means

_RATE, _TIMES = 2.0, np.array([0.25, 0.5, 1.0])
_CAP = 25  # on the square. It changes each chance by less than 1e-8.
_LABELS = [
    f"share without a switch {of} by time {time:g}" for of in ("of one trait", "of two") for time in _TIMES
]
_FEWEST, _STEPS = 2**13, 100  # replicates, and the steps that each counts for


def driven_switches(seed: int, steps: int, execution: Execution) -> Findings:
    """Check the first switches of two traits that one Brownian motion drives."""
    tree, square = parse_trees(f"a:{_TIMES[-1]};"), Curve(f"min(x^2, {_CAP})", _CAP)

    def observe(ids: range) -> np.ndarray:
        driver = simulate_continuous(tree, seed=seed, replicates=ids, execution=execution)
        switch, firsts = {"0->1": _RATE * DrivenBy(driver, square), "1->0": 0}, np.full((2, len(ids)), np.inf)
        for name, times in zip("ab", firsts, strict=True):
            trait = simulate_discrete(
                tree, name=name, states=2, start=0, switch=switch, seed=seed, execution=execution
            )
            switches = trait.joined().tables[SWITCHES]
            times[switches.rows] = switches["time"]
        return np.concatenate([times > _TIMES[:, None] for times in (firsts[0], firsts.min(axis=0))])

    expected = np.cosh(np.outer(np.sqrt([2 * _RATE, 4 * _RATE]), _TIMES).ravel()) ** -0.5
    check = check_means(_LABELS, expected, observe, max(_FEWEST, steps // _STEPS), main=2)
    return Findings({"switches": check}, [Fault("switches", SELECTION, "driven events have another law")], 0)
