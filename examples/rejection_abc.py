"""Which birth and death rates give a clade of about 40 species in 5 units of time?"""

import numpy as np

from zombi_jax import species

rng = np.random.default_rng(1)
birth = rng.uniform(0, 1.5, 200_000)
death = birth * rng.uniform(0, 1, len(birth))

trees = species.simulate_species_tree(birth, death, total_time=5.0, seed=1)
close = abs(trees.n_extant - 40) <= 2

print(f"{close.sum():,} of {len(trees):,} replicates are close")
for name, values in {"birth": birth, "death": death, "birth - death": birth - death}.items():
    low, median, high = np.quantile(values[close], [0.05, 0.5, 0.95])
    print(f"{name:>14}: {median:.2f}, 90% in {low:.2f} to {high:.2f}")
