"""Continuous traits and gene content as drivers, in commands and model files."""

from pathlib import Path

import numpy as np
import pytest

import zombi_jax
from zombi_jax import Execution, genomes, species, study, traits
from zombi_jax.rates.modifiers import ByLineage, Curve, DrivenBy

pytestmark = pytest.mark.slow
MODEL = """
replicates = 30
seed = 3
parameters.speed = "uniform(0.5, 2)"

[species]
birth = 1
until_extant = 5
keep = ["history"]

[traits.mass]
rate = "speed * ByLineage(0.3)"
record = "path"
keep = ["history"]

[genomes]
initial_families = 2
families = ["family('a', module='m')", "family('b', module='m')"]
loss = "DrivenBy(mass, Curve('sigmoid(speed * x)', 1))"
keep = ["history"]

[traits.pace]
rate = "DrivenBy('genomes:module:m', Curve('1 + x')) * DrivenBy('genomes:count', Curve('1 + x'))"
keep = ["history"]
"""


def by_python(speed):
    trees = species.simulate_species_tree(1, until_extant=5, replicates=30, seed=3)
    mass = traits.simulate_continuous(trees, rate=speed * ByLineage(0.3), record="path", name="mass", seed=3)
    loss = DrivenBy(mass, Curve("sigmoid(a * x)", 1, a=speed))
    named = [genomes.family(name, module="m") for name in "ab"]
    genes = genomes.simulate_genomes_family(trees, initial_families=2, families=named, loss=loss, seed=3)
    share, count = (DrivenBy(x, Curve("1 + x")) for x in (genes.completeness("m"), genes.copy_number()))
    return mass, genes, traits.simulate_continuous(trees, rate=share * count, name="pace", seed=3)


def assert_stored(folder, mass, genes, pace):
    stored = {name: zombi_jax.load(Path(folder, name)) for name in ("traits_mass", "genomes", "traits_pace")}
    np.testing.assert_allclose(stored["traits_mass"].values_at(0.3), mass.values_at(0.3), atol=1e-12)
    np.testing.assert_array_equal(stored["genomes"].profiles, genes.profiles)
    np.testing.assert_allclose(stored["traits_pace"].tip_values, pace.tip_values, atol=1e-12)


def test_a_model_file_that_is_continued_or_reduced_gives_the_python_calls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.toml").write_text(MODEL)
    study.run("m.toml", "out", replicates=12)
    assert_stored("out", *by_python(study.run("m.toml", "out")["parameter:speed"]))

    text, said = MODEL, []
    for kept in "gamma", "tip_mean", "event_counts", "tip_mean":
        text = text.replace("history", kept, 1)
    Path("m.toml").write_text(text)
    fused, reduced = (
        study.run("m.toml", x, execution=Execution(x), announce=said.append) for x in ("fused", "lockstep")
    )
    assert said[-1].endswith("and reduced there")
    for name in fused:
        np.testing.assert_allclose(reduced[name], fused[name], atol=1e-8)


def test_commands_read_the_path_and_the_genes_of_stored_levels(run):
    assert run("species d --birth 1 --death 0 --until-extant 5 --replicates 30 --seed 3")[0]
    assert run("traits d --name mass --record path --seed 3 --rate", "2 * ByLineage(0.3)")[0]
    named, loss = "[family('a', module='m'), family('b', module='m')]", "Curve('sigmoid(a * x)', 1, a=2)"
    done, said = run(
        "genomes d --initial-families 2 --seed 3 --families", named, "--loss", f"DrivenBy('mass', {loss})"
    )
    assert done, said
    rate = "DrivenBy('genomes:module:m', Curve('1 + x')) * DrivenBy('genomes:count', Curve('1 + x'))"
    assert run("traits d --name pace --seed 3 --rate", rate)[0]
    assert_stored("d", *by_python(2))
    for rate, words in (
        ("DrivenBy('mass', Curve('sigmoid(x)', 1))", "no exact draw"),
        ("DrivenBy('mass', {1: 2})", "a Curve in place of the dict"),
        ("DrivenBy('genomes:count', {1: 2})", "needs a Curve"),
        ("DrivenBy('genomes:module:n', Curve('x'))", "module"),
        ("DrivenBy('genomes:a', Curve('x - 1'))", "a curve is -1 at 0"),
    ):
        done, said = run("traits d --name other --force --rate", rate)
        assert not done and words in said and "Traceback" not in said, said
