"""Scopes, modifiers, their text form, and the epochs that schedules make."""

import numpy as np
import pytest

from zombi_jax.rates import modifiers as mod
from zombi_jax.rates import parse, scope
from zombi_jax.rates.epochs import merge_epochs
from zombi_jax.species import simulate_species_tree


def test_terms_multiply_in_any_order():
    rate = mod.FromParent(0.2) * 3 * scope.Global(0.5) * mod.OnTotalDiversity(cap=9)
    assert repr(rate) == "Global(1.5) * FromParent(spread=0.2) * OnTotalDiversity(cap=9)"


def test_an_array_times_a_modifier_is_one_rate_that_keeps_its_own_copy():
    values = np.array([1.0, 2.0])
    rate = values * mod.ByLineage(0.1)
    values[0] = 5
    assert rate.base.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("text", "rate"),
    [
        ("Global(2.0) * OnTime({0: 1, 4: 0.5})", scope.Global(2) * mod.OnTime({0: 1, 4: 0.5})),
        (" 1e-3*mod.FromParent(spread=.3)\n", 0.001 * mod.FromParent(0.3)),
        ("scope.PerCopy(+2) * ByLineage(0.1, 'gamma')", scope.PerCopy(2) * mod.ByLineage(0.1, dist="gamma")),
        ("OnTime([(0, 1), (2, 0.1)]) * 0.1", 0.1 * mod.OnTime({0: 1, 2: 0.1})),
        ("PerSite(0.1 * OnTotalDiversity(cap=1_000))", scope.PerSite(0.1) * mod.OnTotalDiversity(1000)),
    ],
)
def test_the_text_form_reads_python_and_its_own_repr(text, rate):
    assert repr(parse(text)) == repr(parse(repr(rate))) == repr(rate)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("print('run')", "print is not a scope or a modifier"),
        ("(1).real", "is not a number"),
        ("[x for x in (1, 2)]", "is not a number"),
        ("True", "is not a number"),
        ("1 + 2", "the only operator is"),
        ("0,3", "with a point"),
        ("", "cannot read"),
        ("OnTime({0: 1, 0.0: 2})", "same key twice"),
        ("OnTime({0: 1", "never closed"),
        ("Ontime({0: 1})", "those are Global, .*OnTime"),
        ("FromParent(sigma=1)", r"takes \(spread\)"),
        ("Global(1) * PerLineage(1)", "one scope"),
        ("'a' * 1000000000000", "must be a number"),
        ("(" * 5000 + "1" + ")" * 5000, "nested"),
    ],
    ids=lambda value: value[:30],
)
def test_other_text_is_refused_and_not_run(text, cause, capsys):
    with pytest.raises(ValueError, match=cause):
        parse(text)
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: mod.OnTime({}), "empty"),
        (lambda: mod.OnTime({0: -1}), "factor of OnTime must be finite and at least 0"),
        (lambda: mod.OnTime([(0, 1), ([1, 0], 2)]), "same time twice in replicate 1"),
        (lambda: mod.OnTotalDiversity(0), "above 0"),
        (lambda: mod.FromParent([0.1, np.nan]), "nan in replicate 1"),
        (lambda: mod.ByLineage(0.1, "normal"), "'lognormal' or 'gamma'"),
        (lambda: scope.Global(-1), "at least 0"),
        (lambda: [1, 2] * scope.Global([1, 2, 3]), "lengths differ"),
    ],
)
def test_bad_arguments_are_refused(build, cause):
    with pytest.raises(ValueError, match=cause):
        build()


@pytest.mark.parametrize("kind", [scope.PerCopy, scope.PerSite, scope.PerChromosome])
def test_a_level_names_the_scopes_that_it_accepts(kind):
    with pytest.raises(
        ValueError, match=f"death cannot use the scope {kind.__name__}; it accepts PerLineage, Global"
    ):
        simulate_species_tree(1, kind(0.1), total_time=1)


def test_a_level_names_the_modifiers_that_it_accepts():
    class ByMoon(mod.Modifier):
        pass

    with pytest.raises(
        ValueError, match="ByMoon; it accepts OnTime, OnTotalDiversity, FromParent, ByLineage"
    ):
        simulate_species_tree(ByMoon(), total_time=1)


@pytest.mark.parametrize("seed", range(40))
def test_epochs_give_each_moment_the_product_of_its_schedules(seed):
    rng, rows = np.random.default_rng(seed), 3

    def some(values):
        """One value for all replicates, or one for each."""
        return values[0] if rng.random() < 0.6 else values

    def schedule():
        times = rng.permutation(6)[: rng.integers(1, 5)]
        return mod.OnTime(
            [(some(time + rng.choice([0, 0.5], rows)), some(rng.random(rows))) for time in times]
        )

    def at(values, row):
        return values[row] if np.ndim(values) else values

    rates = [1 * schedule() * schedule(), 1 * schedule()]
    pulses = [
        (np.asarray(some(rng.integers(1, 6, rows) / 1)), np.asarray(some(rng.random(rows))))
        for _ in range(rng.integers(3))
    ]
    epochs = merge_epochs(rates, pulses, slice(0, rows))
    for row in range(rows):
        ends, sizes, *factors = (
            table[row % len(table)] for table in (epochs.ends, epochs.pulses, *epochs.factors)
        )
        assert sorted(zip(ends[sizes > 0], sizes[sizes > 0], strict=True)) == sorted(
            (at(t, row), at(size, row)) for t, size in pulses
        )
        for moment in np.arange(0.25, 7, 0.5):
            for rate, by_epoch in zip(rates, factors, strict=True):
                expected = 1.0
                for each in rate.modifiers:
                    steps = sorted(
                        (at(t, row), at(f, row)) for t, f in zip(each.times, each.factors, strict=True)
                    )
                    expected *= [steps[0][1], *(f for t, f in steps if t <= moment)][-1]
                assert by_epoch[np.searchsorted(ends, moment)] == pytest.approx(expected)
