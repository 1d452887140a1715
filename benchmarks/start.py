"""The time to the first result."""

import sys
from statistics import median

from benchmarks.measure import Row, command, on_cores, seconds, within
from zombi_jax.rates import modifiers as mod
from zombi_jax.species import simulate_species_tree


def _calls() -> list[Row]:
    birth, death = mod.OnTime({0: 1, 1: 2}) * mod.FromParent(0.1), 0.3 * mod.ByLineage(0.2, "gamma")
    first = seconds(lambda: simulate_species_tree(1.0, 0.3, until_extant=20))
    rich = seconds(lambda: simulate_species_tree(birth, death, until_extant=20, sampling=0.5, fossils=0.1))
    warm = median(seconds(lambda: simulate_species_tree(1.1, 0.2, until_extant=20)) for _ in range(200))
    return [
        within("First call, with compilation", first, 5, "s"),
        within("First call, three modifiers, sampling and fossils", rich, 5, "s"),
        within("Warm call, one 20-tip tree", warm * 1e3, 3, "ms"),
    ]


def start() -> list[Row]:
    helps = [command(sys.executable, "-m", "zombi_jax", "species", "--help")[0] for _ in range(5)]
    return [within("Command: --help", median(helps), 0.3, "s"), *on_cores(1, _calls)]
