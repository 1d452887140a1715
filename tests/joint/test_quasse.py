"""Trees that a continuous trait drives, against the equation of their mean density and plain diffusions."""

from pathlib import Path

import jax
import numpy as np
import pytest
from along import assert_same_traits
from checks import LEVEL, NEAR, assert_continuous, assert_same_trees
from scipy import linalg, special, stats

import zombi_jax
from zombi_jax import Execution, ModelError, pure
from zombi_jax.joint import simulate_joint
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates import scope
from zombi_jax.traits import continuous, discrete, simulate_continuous

COUNT = 100_000


def driven(formula, bound, **parameters):
    return mod.DrivenBy("trait", mod.Curve(formula, bound, **parameters))


def sums_of(tips):
    """For each replicate, the number of its tips, the sum of their values and that of their squares."""
    return np.column_stack([np.nansum(np.isfinite(tips) * tips**power, axis=1) for power in range(3)])


def p_of(sums, means):
    return stats.ttest_1samp(sums, means).pvalue.min()


def sliced(birth, death, time, drops, step=0.1):
    """`sums_of` for a simulator that holds a Brownian trait for a `step`.

    If it `drops`, a lineage that is born within a step diffuses only for the rest of that.
    """
    rng, done = np.random.default_rng(1), [(np.arange(COUNT), np.zeros(COUNT))]
    for _ in range(round(time / step)):
        (row, value), done = map(np.concatenate, zip(*done, strict=True)), []
        left = np.full(len(row), step)
        while len(row):
            wait = rng.exponential(size=len(row)) / (birth + death(value))
            ends, splits = wait > left, rng.random(len(row)) * (birth + death(value)) < birth
            done.append((row[ends], rng.normal(value[ends], np.sqrt(left[ends] if drops else step))))
            row, value, left = (x[splits & ~ends].repeat(2) for x in (row, value, left - wait))
    row, value = map(np.concatenate, zip(*done, strict=True))
    return np.column_stack([np.bincount(row, value**power, COUNT) for power in range(3)])


def quadratic(c, time, **more):
    death = driven("min(c * x^2, 40)", 40, c=c)
    return simulate_joint(birth=1.0, death=death, trait=continuous(), total_time=time, seed=1, **more)


@pytest.mark.slow
def test_no_variance_is_lost_at_splits_as_it_is_with_a_step():
    runs = simulate_joint(birth=driven("1", 2), trait=continuous(), total_time=2, replicates=COUNT, seed=2)
    exact = np.exp(2) * np.array([1, 0, 2])
    assert p_of(sums_of(runs.trait.tip_values), exact) > LEVEL
    assert p_of(sums_of(runs.trait.tip_values), exact * [1, 1, NEAR]) < LEVEL
    assert p_of(sliced(1.0, np.zeros_like, 2, drops=False), exact) > LEVEL
    assert p_of(sliced(1.0, np.zeros_like, 2, drops=True), exact) < LEVEL


def test_death_follows_the_trait_at_every_moment_and_not_in_steps():
    def mean(c):  # Cameron and Martin (1944)
        return np.exp(1) / np.cosh(np.sqrt(2 * c)) ** 0.5

    tips = quadratic(2, 1, replicates=3 * COUNT).trees.n_extant
    assert p_of(tips, mean(2)) > LEVEL > p_of(tips, mean(2 * NEAR))
    assert p_of(sliced(1.0, lambda x: 1e-9 + 2 * x**2, 1, drops=False)[:, 0], mean(2)) < LEVEL


@pytest.mark.slow
def test_the_mean_density_of_tips_solves_its_equation():
    runs = simulate_joint(
        birth=driven("0.2 + 2 * sigmoid(2 * x)", 2.2) * mod.OnTime({0: 1, 1: 0.5}),
        death=0.8 * driven("exp(-x^2)", 1) * driven("sigmoid(-x)", 1.3),
        trait=continuous(
            rate=mod.OnTime({0: 1.5, 1: 0.5}),
            start=-0.5,
            trend=0.4,
            reverts_to=1,
            pull=0.7,
            at_speciation=0.2,
        ),
        total_time=2,
        mass_extinctions=[(1.5, 0.3)],
        sampling=0.8,
        replicates=COUNT,
        seed=3,
    )
    x, h = np.linspace(-6, 7, 521, retstep=True)
    daughters = 2 * h * stats.norm.pdf(x, x[:, None], 0.2**0.5) - np.eye(len(x))

    def means(scale):
        density, drift = np.isclose(x, -0.5), (0.4 + 0.7 * (1 - x)) / (2 * h)
        for factor, variance in (scale, 1.5), (0.5 * scale, 0.5):
            moves = np.diag((variance / 2 / h**2 + drift)[:-1], 1) + np.diag(
                (variance / 2 / h**2 - drift)[1:], -1
            )
            leaving = moves.sum(axis=1) + 0.8 * np.exp(-(x**2)) * special.expit(-x)
            births = factor * (0.2 + 2 * special.expit(2 * x))[:, None] * daughters
            density = density @ linalg.expm(moves + births - np.diag(leaving))
        return 0.7 * 0.8 * density @ x[:, None] ** np.arange(3)

    sums = sums_of(runs.trait.tip_values)
    assert p_of(sums, means(1)) > LEVEL > p_of(sums, means(NEAR))


def changes(runs):
    """For each branch, the values at its start and at its end."""
    nodes, values = runs.trees.nodes, runs.trait.node_values
    values = values[np.isfinite(values)]
    return np.where(nodes.parent < 0, runs.trait.start[nodes.tree], values[nodes.parent]), values


@pytest.mark.slow
def test_a_trait_that_drives_nothing_has_its_plain_law_on_every_branch():
    rate = 2 * mod.Exponential(-0.6) * mod.OnTotalDiversity(14)
    runs = simulate_joint(
        birth=driven("1", 3) * mod.ByLineage(0.3),
        death=scope.Global(1.0) * mod.Exponential(0.1),
        trait=continuous(rate=rate, start=2, trend=1, reverts_to=-1, pull=0.5, at_speciation=0.1),
        until_extant=10,
        start="crown",
        mass_extinctions=[(1, 0.3)],
        sampling=0.7,
        replicates=5000,
        seed=4,
    )
    nodes, (before, after) = runs.trees.nodes, changes(runs)
    variance = 0.1 * np.exp(-nodes.length)
    for first, stop in zip(nodes.offsets, nodes.offsets[1:], strict=False):
        start, end = nodes.start[first:stop, None], nodes.end[first:stop, None]
        times = np.unique(end)
        low, high = times[:-1], times[1:]
        is_on = (start <= low) & (high <= end)
        gained = 2 * (np.exp(0.4 * high) - np.exp(0.4 * low)) / 0.4 * (1 - is_on.sum(axis=0) / 14)
        variance[first:stop] += (is_on * gained * np.exp(-end)).sum(axis=1)
    scores = ((after - 1 - (before - 1) * np.exp(-0.5 * nodes.length)) / variance**0.5)[nodes.parent >= 0]
    assert_continuous(scores, stats.norm.cdf, stats.norm(0, NEAR).cdf)
    assert (after[nodes.parent < 0] == 2).all()


@pytest.mark.slow
def test_a_random_factor_on_the_variance_lasts_for_its_branch():
    trait = continuous(rate=mod.ByLineage(1.0, "gamma"))
    runs = simulate_joint(birth=driven("1", 5), trait=trait, until_extant=10, replicates=10_000, seed=5)
    before, after = changes(runs)
    laplace, near = (stats.laplace(0, x * 0.5**0.5).cdf for x in (1, NEAR))
    assert_continuous((after - before) / runs.trees.nodes.length**0.5, laplace, near)


@pytest.mark.slow
def test_the_event_that_marks_the_present_follows_the_trait_too():
    birth = driven("min(2 * x^2, 40)", 40)
    runs = simulate_joint(birth=birth, trait=continuous(), until_extant=1, replicates=COUNT, seed=7)
    assert_continuous(runs.trees.age, *(lambda t, x=x: 1 - np.cosh(2 * x * t) ** -0.5 for x in (1, NEAR)))
    # The changes along the branches, and their squares less the lengths, add up to martingales.
    runs = simulate_joint(birth=birth, trait=continuous(), until_extant=6, replicates=COUNT, seed=8)
    nodes, (before, after) = runs.trees.nodes, changes(runs)
    moved, squared, lengths = (
        np.bincount(nodes.tree, x) for x in (after - before, (after - before) ** 2, nodes.length)
    )
    assert min(p_of(moved, 0), p_of(squared - lengths, 0)) > LEVEL > p_of(squared - NEAR * lengths, 0)


def model(slope):
    birth = driven("0.5 + sigmoid(a * x)", 1.5, a=slope)
    trait = continuous(rate=0.5, trend=slope / 4, at_speciation=0.1)
    return dict(birth=birth, death=0.3, trait=trait, until_extant=12, sampling=0.9)


@pytest.mark.slow
def test_every_mode_gives_the_same_replicates_and_a_stored_run_goes_on(tmp_path):
    slopes = np.linspace(-2, 2, 40)
    runs = simulate_joint(**model(slopes), seed=6)
    lockstep = simulate_joint(**model(slopes), seed=6, execution=Execution("lockstep"))
    simulate_joint(**model(slopes[:25]), seed=6, out=tmp_path)
    simulate_joint(**model(slopes), seed=6, out=tmp_path)
    for other in lockstep, zombi_jax.load(tmp_path):
        assert_same_trees(runs.trees, other.trees, 1e-9)
        assert_same_traits(runs.trait, other.trait, 1e-9)
    with jax.enable_x64(True):
        traced = jax.jit(jax.vmap(lambda key, x: pure.joint(key, **model(x), capacity=99)))
        arrays = traced(pure.key(6, np.arange(40)), slopes)
        with pytest.raises(ValueError, match="drove its tree"):
            pure.path(jax.tree.map(lambda x: x[0], arrays), 0, 0.0)
    values = arrays.values
    np.testing.assert_allclose(
        values[:, : runs.trait.node_values.shape[1]], runs.trait.node_values, atol=1e-9
    )


@pytest.mark.slow
def test_the_command_and_a_model_file_give_the_same_runs_as_python(run):
    birth, runs = (
        "DrivenBy('trait', Curve('0.5 + sigmoid(a * x)', 1.5, a=2))",
        simulate_joint(**model(2), replicates=5, seed=6),
    )
    flags = "--rate 0.5 --trend 0.5 --at-speciation 0.1 --death 0.3 --until-extant 12 --sampling 0.9"
    worked, said = run(f"joint d {flags} --replicates 5 --seed 6 --birth", birth)
    assert worked and "continuous(rate=0.5, start=0, trend=0.5, at_speciation=0.1)" in " ".join(said.split())
    keys = "\n".join(f"{key.strip().replace('-', '_')}" for key in flags.split("--")).replace(" ", " = ")
    Path("m.toml").write_text(f'[joint]\nbirth = "{birth}"\nkeep = ["history", "contrast_variance"]{keys}')
    worked, said = run("run m.toml --out study --replicates 5 --seed 6")
    assert worked, said
    for folder in "d/joint", "study/joint":
        assert_same_traits(zombi_jax.load(folder).trait, runs.trait, 1e-12)
    assert runs.export("text") == 5 and Path("text/trait_values.tsv").exists()
    assert np.isfinite(zombi_jax.stats.summarize(runs, ["contrast_variance"])["contrast_variance"]).all()
    assert runs[0].trait.plot().collections
    with pytest.raises(ValueError, match="drove its tree"):
        simulate_continuous(runs.trees, rate=mod.DrivenBy(runs.trait, mod.Curve("1", 1)))


def test_a_curve_that_leaves_its_range_stops_the_run():
    with pytest.raises(ModelError, match="at least 0"):
        quadratic(-1, 1, replicates=3 * COUNT)


@pytest.mark.slow
def test_a_trait_that_overflows_stops_the_run():
    with pytest.raises(zombi_jax.LimitError, match="the trait of replicate 1 overflowed"):
        simulate_joint(birth=0.1, trait=continuous(trend=[1, 1e308]), total_time=9, seed=1)
    with jax.enable_x64(True):
        run = jax.vmap(
            lambda x: pure.joint(pure.key(1), birth=0.1, trait=continuous(trend=x), total_time=9, capacity=63)
        )
        arrays = run(np.array([1, 1e308]))
    assert arrays.status.tolist() == [0, zombi_jax.Status.RATE_OVERFLOW]
    assert arrays.tree.n_nodes[1] == 0 and np.isnan(arrays.values[1]).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (dict(birth=driven("x^2", None)), "needs a bound"),
        (dict(birth=mod.DrivenBy("trait", {0: 2})), "needs a Curve"),
        (dict(death=driven("1", 1), trait=discrete(states=2, switch=1)), "need a dict"),
        (dict(birth=mod.DrivenBy("mass", mod.Curve("1", 1))), "drivers of this joint run are 'trait'"),
        (dict(trait=continuous(start={"a": 0, "b": 0})), "one continuous trait"),
        (dict(trait=continuous(rate=mod.DrivenBy("trait", {0: 2}))), "nothing can drive"),
    ],
)
def test_bad_models_are_refused(change, cause):
    with pytest.raises(ValueError, match=cause):
        simulate_joint(**dict(birth=1.0, trait=continuous(), total_time=1) | change)
