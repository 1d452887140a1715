"""Does a mass extinction show in the trees of living species? Draws `mass_extinction.png`."""

from matplotlib import pyplot as plt

from zombi_jax import species

MODEL = {"birth": 1.0, "death": 0.3, "total_time": 7.0, "min_extant": 10, "replicates": 1000, "seed": 1}

trees = species.simulate_species_tree(**MODEL, mass_extinctions=[(4.5, 0.85)], fossils=0.05)
print(trees)

figure, axes = plt.subplots(1, 3, figsize=(13, 4.5), layout="constrained")
trees[int(trees.n_extant.argmin())].plot(ax=axes[0])
trees.plot_ltt(ax=axes[1])
trees.plot_ltt(extant=True, ax=axes[2])
figure.savefig("mass_extinction.png")
