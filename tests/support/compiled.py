"""A small call of every level, and the compiled programs that such a call runs."""

from functools import partial
from unittest.mock import patch

from jax.stages import Compiled

from zombi_jax import coalescent, genomes, gillespie, joint, sequences, species, traits
from zombi_jax.rates.modifiers import ByLineage, DrivenBy, FromParent

TREE = species.simulate_species_tree(1.0, 0.3, total_time=1, seed=1)
GENES = dict(duplication=0.2, transfer=0.1, loss=0.2)
TRAIT = traits.discrete(states=2, switch=0.3)
_TREES = partial(species.simulate_species_tree, total_time=1)
LEVELS = {
    "trees": partial(_TREES, 1.0, 0.3),
    "exact tips": partial(species.simulate_species_tree, 1.0, 0.3, n_extant=5),
    "inherited factors": partial(_TREES, FromParent(0.1), start="crown", sampling=0.5),
    "gamma factors": partial(_TREES, ByLineage(0.3, dist="gamma")),
    "joint": partial(joint.simulate_joint, birth=DrivenBy("trait", {1: 2}), trait=TRAIT, total_time=1),
    "Brownian motion": partial(traits.simulate_continuous, TREE),
    "Mk histories": partial(traits.simulate_discrete, TREE, states=2, switch=0.5),
    "gene families": partial(genomes.simulate_genomes_family, TREE, **GENES),
    "gene orders": partial(genomes.simulate_genomes_ordered, TREE, **GENES, inversion=0.1),
    "sequences": partial(sequences.simulate_sequences, TREE, model=sequences.hky85(2.0), length=9),
    "coalescents": partial(coalescent.simulate, TREE, size=0.5, individuals=2),
    "reactions": partial(gillespie.simulate, gillespie.Reactions({"A -> B": 1.0}, {"A": 5}), 1.0),
}


def programs_of(call, *arguments, **keywords):
    """The programs that a call runs, of those that the library compiles ahead of time."""
    seen, original = {}, Compiled.__call__

    def spy(program, *given):
        seen[id(program)] = program
        return original(program, *given)

    with patch.object(Compiled, "__call__", spy):
        call(*arguments, **keywords)
    assert seen
    return list(seen.values())
