"""Formulas are parsed and never run."""

import math
import pickle

import jax
import numpy as np
import pytest

from zombi_jax.inputs.formulas import Formula
from zombi_jax.rates import parse
from zombi_jax.rates.modifiers import Curve, DrivenBy, OnTime


@pytest.mark.parametrize(
    ("text", "twin"),
    [
        ("2 * x^2 / (lambda^x + 1) - -x", lambda x, k: 2 * x**2 / (k**x + 1) + x),
        (
            "min(x, 1, lambda) + max(x, 1) * sigmoid(-x)",
            lambda x, k: min(x, 1, k) + max(x, 1) / (1 + math.exp(x)),
        ),
        ("(x > 1) + (x > 0.5) - (0.2 < x <= lambda)", lambda x, k: (x > 1) + (x > 0.5) - (0.2 < x <= k)),
        ("log(x) if x > 1 and not `lambda` < 1 else 2^-1", lambda x, k: math.log(x) if x > 1 <= k else 0.5),
    ],
)
def test_a_formula_agrees_with_python(text, twin):
    x, k = np.random.default_rng(1).uniform(0, 2, (2, 50))
    expected, values = list(map(twin, x.tolist(), k.tolist())), {"x": x, "lambda": k}
    assert Formula(text)(values) == pytest.approx(expected)
    with jax.enable_x64(True):
        assert np.asarray(jax.jit(Formula(text))(values)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("__import__('os').getcwd()", "not allowed"),
        ("open(x)", "no function 'open'"),
        ("'a' * 3", "not allowed"),
        ("1,5 * x", "not allowed"),
        ("exp(1, 2)", "one argument"),
        ("2 x", "cannot read"),
        ("-" * 5000 + "x", "nested too deeply"),
        ("1" * 200_000, "longer than"),
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_is_refused(text, words):
    with pytest.raises(ValueError, match=words):
        Formula(text)


def test_a_huge_power_takes_no_time():
    assert Formula("9^9^9^9")({}) == np.inf


def test_the_text_of_a_rate_with_curves_reads_back():
    text = "2 * DrivenBy('trait', Curve('sigmoid(a * x)', a=2, bound=1)) * OnTime(Curve('t', bound=3))"
    text += " * Exponential(-0.3) * OnTime({0: 1}) * DrivenBy('trait', {'a': 2})"
    assert repr(pickle.loads(pickle.dumps(parse(text)))) == text


@pytest.mark.parametrize(("keywords", "words"), [({}, "no value for a"), ({"a": 1, "b": 2}, "keyword b")])
def test_the_names_of_a_curve_must_match_its_keywords(keywords, words):
    with pytest.raises(ValueError, match=words):
        Curve("a * x", 1, **keywords)


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda: 2 * Curve("x", 1), "no factor by itself"),
        (lambda: OnTime(math.cos), "in a Curve"),
        (lambda: DrivenBy("trait", "1 + x"), "in a Curve"),
        (lambda: Curve("sin(pi * t)", 1), "such as pi=3.14159"),
        (lambda: Curve(lambda x: 1j * x, 1).params(slice(0, 1)), "real"),
        (lambda: Curve(lambda x: (x,), 1).params(slice(0, 1)), "real"),
    ],
)
def test_a_curve_that_is_written_wrongly_gets_advice(write, words):
    with pytest.raises((TypeError, ValueError), match=words):
        write()
