"""How a lockdown changes an epidemic, and a check of the simulation against its generator."""

import numpy as np

from zombi_jax import gillespie, validate
from zombi_jax.rates import modifiers as mod

for contacts in 1.0, 0.4:
    infection = 0.025 * mod.OnTime({0: 1, 2: contacts})
    sir = gillespie.Reactions({"S + I -> 2 I": infection, "I -> R": 1.0}, start={"S": 98, "I": 2})
    runs = gillespie.simulate(sir, total_time=8, history=True, replicates=20_000, seed=1)
    print(
        f"contacts x {contacts} from time 2: {np.mean(100 - runs.final_state['S']):.1f} infected on average"
    )

print(validate.check_ensemble(runs, sir.generator()))
