"""Curves and `Exponential` in flags and model files."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_same_trees

import zombi_jax
from zombi_jax import Execution, species, study, traits
from zombi_jax.rates import parse
from zombi_jax.rates.modifiers import Curve, Exponential, OnTime
from zombi_jax.study.expressions import ExpressionReader, names_in

MODEL = """
replicates = 40
seed = 3

[parameters]
swing = "uniform(0, 1)"
decline = "-swing^2 if swing > 0.5 else 0"

[species]
birth = "Exponential(decline / 9) * OnTime(Curve('1 + swing * sin(k * t)', bound=1 + swing, k=2))"
until_extant = 6
keep = KEEP

[traits]
rate = "OnTime(Curve('sigmoid(swing * t)', 1))"
keep = KEEP
"""


def test_an_expression_has_the_operators_and_functions_of_formulas():
    a = np.array([0.5, 2.0])
    reader = ExpressionReader({"a": a, "or": 3.0}, {})
    assert reader.read("2 * a^2 + max(a, 1, 0) * (0 < a < 1) - +cos(a)") == pytest.approx(
        2 * a**2 + [1, 0] - np.cos(a)
    )
    assert reader.read("or - 1") == 2 and reader.read("'a^2'") == "a^2"


def test_a_formula_uses_every_name_but_its_argument_and_its_keywords():
    assert names_in("DrivenBy(mass, Curve('a * x + t + k', top, k=b))") == {"mass", "a", "t", "top", "b"}
    assert names_in("OnTime(mod.Curve('a * t', 2))") == {"a", "mod"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("OnTime(Curve('b * t', 2))", "no parameter 'b'"),
        ("OnTime(Curve('a * t +', 2))", "cannot read the formula"),
        ("OnTime(Curve(a * t, 2))", "in quotes"),
        ("OnTime(Curve('a * t'))", "needs a bound"),
        ("Exponential(1) + a", "a number is needed"),
    ],
)
def test_a_mistake_in_a_curve_is_named(text, words):
    with pytest.raises(ValueError, match=words):
        ExpressionReader({"a": np.ones(2)}, {}).read(text)


@pytest.mark.slow
def test_a_model_file_gives_the_replicates_of_the_python_calls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.toml").write_text(MODEL.replace("KEEP", '["history"]'))
    study.run("m.toml", "out", replicates=25)
    swing = study.run("m.toml", "out")["parameter:swing"]
    wave = OnTime(Curve(lambda t, a: 1 + a * jnp.sin(2 * t), 1 + swing, a=swing))
    trees = species.simulate_species_tree(
        Exponential(-(swing**2) * (swing > 0.5) / 9) * wave, until_extant=6, seed=3
    )
    assert_same_trees(zombi_jax.load("out/species"), trees, 1e-12)
    trait = traits.simulate_continuous(trees, rate=OnTime(Curve("sigmoid(a * t)", 1, a=swing)), seed=3)
    np.testing.assert_allclose(zombi_jax.load("out/traits").tip_values, trait.tip_values, atol=1e-11)

    Path("m.toml").write_text(MODEL.replace("KEEP", '["gamma"]', 1).replace("KEEP", '["tip_mean"]'))
    said = []
    fused, reduced = (
        study.run("m.toml", x, execution=Execution(x), announce=said.append) for x in ("fused", "lockstep")
    )
    assert said[-1].endswith("and reduced there")
    for name in fused:
        np.testing.assert_allclose(reduced[name], fused[name], atol=1e-9)


@pytest.mark.slow
def test_flags_take_curves_and_a_bad_one_is_one_message(run):
    birth = "Exponential(-0.1) * OnTime(Curve('a + sin(t)', bound=2, a=1))"
    assert run("species a --total-time 3 --replicates 9 --seed 1 --birth", birth)[0]
    trees = species.simulate_species_tree(parse(birth), total_time=3, replicates=9, seed=1)
    assert_same_trees(zombi_jax.load("a/species"), trees)
    assert run("traits a --rate", birth)[0]
    succeeded, said = run(
        "species b --total-time 3 --replicates 9 --seed 1 --birth", birth.replace("=2", "=1")
    )
    assert not succeeded and "above its bound of 1" in said and "Traceback" not in said
