"""The fields of a model give its keywords, its flags, its keys, its checks and its text."""

import builtins
import collections.abc
import dataclasses
import inspect
import os
import pickle
import re
from pathlib import Path

import numpy.typing
import pytest

import zombi_jax
from zombi_jax import ParameterError, genomes, gillespie, joint, models, sequences, species, traits
from zombi_jax.inputs import starts
from zombi_jax.rates import modifiers, rate, switching

CALLS = {
    species.simulate_species_tree: models.BirthDeath,
    joint.simulate_joint: models.GeneDependent,
    joint.simulate_traits: models.DependentTraits,
    traits.simulate_continuous: models.ContinuousTrait,
    traits.simulate_discrete: models.DiscreteTrait,
    genomes.simulate_genomes_family: models.GeneFamilies,
    genomes.simulate_genomes_ordered: models.OrderedGenomes,
    genomes.simulate_genomes_nucleotide: models.Nucleotides,
    sequences.simulate_sequences: models.Substitutions,
    gillespie.simulate: models.JumpProcess,
    gillespie.time_course: models.PooledProcess,
}


@pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__name__)
def test_each_field_is_a_documented_keyword_and_a_flag(call, run):
    model, keywords = CALLS[call], inspect.signature(call).parameters
    for name, about in (model.parameters() | models.Options.parameters()).items():
        assert keywords[name].default == about.default and f"\n    {name}: " in call.__doc__
    if model.level in models.MODELS:
        said = run(f"{model.level} --help")[1]
        assert all(f"--{name.replace('_', '-')} " in said for name in model.entries())


def test_the_signatures_name_only_types_that_users_can_import():
    ours = zombi_jax, models, starts, modifiers, rate, switching, genomes, gillespie, sequences, traits
    known = {name for x in (builtins, collections.abc, os, numpy.typing, *ours) for name in dir(x)}
    declared = [x for model in (*CALLS.values(), models.Options) for x in model.parameters().values()]
    named = {name for about in declared for name in re.findall(r"\w+", about.annotation)}
    assert {"RateLike", "Switching"} <= named and not named - known
    keywords = inspect.signature(species.simulate_species_tree).parameters
    assert (keywords["total_time"].annotation, keywords["sampling"].annotation) == (
        "ArrayLike | None",
        "ArrayLike",
    )


def test_a_model_is_frozen_and_its_text_has_what_was_given():
    model = models.GeneFamilies.of(loss=0.25, transfer=0, transfer_to="distance", max_events=99)
    assert model.text() == {"loss": "0.25", "transfer_to": "Distance(1)", "initial_families": "100"}
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.loss = 1.0
    with pytest.raises(TypeError, match=r"no keyword 'los' \(did you mean 'loss'"):
        models.GeneFamilies.of(los=0.25)


def test_the_first_state_of_a_joint_run_is_not_taken_for_the_start_of_its_tree(run):
    flags = "joint d --states a,b --total-time 1 --start crown --trait-start c --switch"
    assert "--trait-start: start names the state 'c'" in run(f"{flags} 1")[1]
    assert "--switch: switch must be" in run(f"{flags} -1")[1]
    keys = "start = 'crown'\ntrait_start = 'c'\nstates = ['a', 'b']\nswitch = 1\nbirth = 1\ntotal_time = 1"
    Path("m.toml").write_text(f"[joint]\n{keys}")
    assert "line 3, joint.trait_start: start names" in run("run m.toml --out d")[1]


@pytest.mark.parametrize("more", ["", "--gamma-shape 1"])
def test_partitions_in_place_of_a_model_are_refused(run, more):
    assert "goes into --partitions" in run(f"sequences d --model [(jc69(),5)] {more}")[1]


def test_an_error_is_a_value_that_each_front_end_words(run):
    tree = species.parse_trees("(a:1,b:1);")
    with pytest.raises(ParameterError) as raised:
        genomes.simulate_genomes_family(tree, replacement=[0.5, 7], replicates=range(40, 42))
    error, reason = pickle.loads(pickle.dumps(raised.value)), "replacement must be from 0 to 1, but is 7"
    assert (error.parameter, error.row, str(error)) == ("replacement", 1, f"{reason} in replicate 41")
    Path("t.nwk").write_text("(a:1,b:1);")
    assert f"--replacement: {reason}" in run("genomes d --tree t.nwk --replacement 7")[1]
    Path("m.toml").write_text("species.tree = 't.nwk'\ngrid.p = [0.5, 7]\n[genomes]\nreplacement = 'p'")
    said = run("run m.toml --out d --replicates 40:42")[1]
    assert f"m.toml, line 4, genomes.replacement: {reason} in replicate 41" in said


def test_the_word_no_does_not_count_as_true(tmp_path):
    trees = species.simulate_species_tree(1.0, until_extant=5, seed=1, out=tmp_path / "run")
    other = species.simulate_species_tree(1.0, until_extant=6, seed=2)
    trees.export(tmp_path / "text")
    (tmp_path / "file.csv").write_text("mine")
    traced = species.simulate_species_tree(1.0, until_extant=5, seed=1, trace=1)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for call in (
        lambda: species.simulate_species_tree(1.0, until_extant=6, out=tmp_path / "run", overwrite="no"),
        lambda: species.simulate_species_tree(1.0, until_extant=6, trace="no"),
        lambda: other.write(tmp_path / "run", overwrite="no"),
        lambda: other.export(tmp_path / "text", overwrite="no"),
        lambda: traced.trace.write(tmp_path / "file.csv", overwrite="no"),
    ):
        with pytest.raises(TypeError, match="must be True or False, not 'no'"):
            call()
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
