"""One replicate pickles to about its own size."""

import pickle

import pytest

from zombi_jax import genomes, gillespie, joint, sequences, species, traits


def trees(count):
    return species.simulate_species_tree(1.0, n_extant=4, replicates=count, seed=1)


LEVELS = {
    "species": (trees, lambda one: one.newick()),
    "traits": (lambda n: traits.simulate_continuous(trees(n), seed=1), lambda one: one.newick()),
    "joint": (
        lambda n: joint.simulate_joint(
            birth=1.0, trait=traits.discrete(states=2, switch=0.5), until_extant=4, replicates=n, seed=1
        ),
        lambda one: (one.tree.newick(), one.trait.newick()),
    ),
    "genomes": (
        lambda n: genomes.simulate_genomes_family(trees(n), loss=0.2, initial_families=2, seed=1),
        lambda one: (one.tree.newick(), one.gene_tree(0).newick()),
    ),
    "sequences": (
        lambda n: sequences.simulate_sequences(trees(n), model=sequences.jc69(), length=5, seed=1),
        lambda one: (one.tree.newick(), one.alignment(0)),
    ),
    "process": (
        lambda n: gillespie.simulate(gillespie.Reactions({"A -> B": 1.0}, {"A": 9}), 1, replicates=n, seed=1),
        lambda one: one.final_state,
    ),
}


@pytest.mark.parametrize("level", LEVELS)
def test_a_replicate_pickles_without_its_ensemble(level):
    simulate, contents = LEVELS[level]
    one = simulate(2000)[1234]
    expected, data = contents(one), pickle.dumps(one)
    assert len(data) < 8000 and contents(pickle.loads(data)) == expected
