"""How much a state that doubles speciation is over-represented at the tips, for a range of switch rates."""

import numpy as np

from zombi_jax import joint, traits
from zombi_jax.rates import modifiers as mod

RATES, EACH = np.array([0.03, 0.1, 0.3, 1.0, 3.0]), 2000

runs = joint.simulate_joint(
    birth=1.0 * mod.DrivenBy("trait", {"fast": 2}),
    death=0.3,
    trait=traits.discrete(states=["slow", "fast"], switch=RATES.repeat(EACH)),
    until_extant=100,
    seed=1,
)
shares = runs.trait.tip_values.reshape(len(RATES), -1).mean(axis=1)
for rate, share in zip(RATES, shares, strict=True):
    print(f"switch {rate:4}: {share:.0%} of the tips are fast")
