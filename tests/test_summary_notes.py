"""A summary says when the rates do not suit the tree's unit of time."""

import pytest

import zombi_jax
from zombi_jax import genomes, sequences, species
from zombi_jax.execution import Execution

OLD = species.parse_trees("((pig:60,cow:60):20,horse:80):500;")
DNA = dict(model=sequences.jc69(), length=200, seed=1)


def test_saturated_sequences_name_the_keyword_and_the_flag(tmp_path):
    text = repr(sequences.simulate_sequences(OLD, **DNA))
    assert "saturated: a site has 80.0 substitutions" in text and "divergence=0.3 (--divergence 0.3)" in text
    rates = [1, 0.001] * 50
    sequences.simulate_sequences(
        OLD, **DNA, substitution=rates, out=tmp_path / "run", execution=Execution(chunk_size=40)
    )
    assert "saturated in 16 of the first 32 replicates" in repr(zombi_jax.load(tmp_path / "run"))
    families = genomes.simulate_genomes_family(OLD, initial_families=2, seed=1)
    assert "saturated" in repr(sequences.simulate_sequences(families, **DNA))


@pytest.mark.parametrize(
    "keywords",
    [
        DNA | dict(divergence=0.3),
        DNA | dict(substitution=0.01),
        dict(partitions=[(sequences.jc69(), 200, 1e-4)], seed=1),
        dict(length=0),
    ],
)
def test_other_sequences_get_no_note(keywords):
    assert "saturated" not in repr(sequences.simulate_sequences(OLD, **keywords))


def test_too_many_events_name_the_keywords_and_the_flags(tmp_path):
    rates = dict(duplication=[0.5, 0.001], loss=[0.2, 0.001], max_family_size=10)
    run = genomes.simulate_genomes_family(OLD, **rates, initial_families=10, seed=1, out=tmp_path / "run")
    events = sum(counts[0] for counts in run.event_counts.values())
    note = repr(zombi_jax.load(tmp_path / "run"))
    assert f"1 (50.00%) with implausibly many events: {events / 10 / 5:,.0f} for each family" in note
    assert "--duplication" in note and "implausibly" not in repr(run[1:])
