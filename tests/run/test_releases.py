"""What must stay the same from one release to the next: stored runs, and the replicate of each address."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import zombi_jax
from zombi_jax import genomes, gillespie, joint, sequences, species, traits
from zombi_jax.engine.random import STREAMS_VERSION

STORED = Path(__file__).parent.parent / "stored"


def test_a_run_of_format_version_1_opens():
    trees = zombi_jax.load(STORED / "version_1")
    assert trees.newicks() == (STORED / "version_1" / "expected.nwk").read_text().splitlines()
    assert trees.status.tolist() == [0, 1, 0] and trees.parameters["birth"].tolist() == [1, 50, 1.5]
    assert trees[2].fossils and "unsampled" in trees[2].fates.values()


def contents(folder):
    summary = zombi_jax.load(folder)
    trees, habitat, genes, dna = (
        zombi_jax.load(folder / name)[1] for name in ("species", "traits_habitat", "genomes", "sequences")
    )
    found = {name: values.tolist() for name, values in summary.items()} | {
        "tree": trees.newick(),
        "habitat": habitat.newick(),
        "gene tree": genes.gene_tree(0).newick(),
        "order": genes.gene_order(trees.tip_names[0]),
        "alignment": dna.alignment(0),
    }
    return json.loads(json.dumps(found))


def test_a_run_of_format_version_2_opens():
    dna = zombi_jax.load(STORED / "version_2")
    found = [{"tree": each.tree.newick(), "alignment": each.alignment(0)} for each in dna]
    assert found == json.loads((STORED / "version_2" / "expected.json").read_text())


def test_a_study_of_format_version_1_opens():
    folder = STORED / "version_1_study"
    assert contents(folder) == json.loads((folder / "expected.json").read_text())


def test_that_study_is_left_whole_by_a_run_with_other_random_streams(tmp_path):
    folder = shutil.copytree(STORED / "version_1_study", tmp_path / "study")
    with pytest.raises(FileExistsError, match="random streams differ"):
        zombi_jax.study.run(folder / "model.toml", folder, replicates=3)
    assert contents(folder) == json.loads((folder / "expected.json").read_text())


def test_the_random_streams_change_only_with_their_version():
    """If it fails, raise `STREAMS_VERSION`, say so in the changelog, and put the new sums here."""
    common = dict(replicates=20, seed=1)
    trees = species.simulate_species_tree(1.0, 0.3, until_extant=8, **common)
    size = traits.discrete(states=2, switch=0.5)
    results = [
        trees.age,
        species.simulate_species_tree(1.0, 0.3, n_extant=8, **common).age,
        joint.simulate_joint(birth=1.0, trait=size, until_extant=8, **common).trees.age,
        traits.simulate_continuous(trees, **common).tip_values,
        traits.simulate_discrete(trees, states=2, switch=0.5, record="nodes", **common).tip_values,
        genomes.simulate_genomes_family(trees, duplication=0.2, transfer=0.1, loss=0.25, **common).profiles,
        sequences.simulate_sequences(trees, model=sequences.jc69(), length=50, **common).tip_states,
        gillespie.simulate(gillespie.Reactions({"A -> B": 1.0}, {"A": 99}), 1, **common).final_state["A"],
    ]
    assert STREAMS_VERSION == 2
    pinned = [56.995204, 62.947348, 53.668287, 5.7851179, 77.0, 17098.0, 12104.0, 717.0]
    np.testing.assert_allclose([each.sum() for each in results], pinned, rtol=1e-6)
