"""Smooth time in closed forms. Runs with one seed share their draws, so variances can be read exactly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from along import ODD, crowding
from checks import LEVEL, NEAR
from scipy import integrate, linalg, stats

from zombi_jax import Execution, Status, coalescent, genomes, pure, sequences, species, traits
from zombi_jax.errors import LimitError, ModelError
from zombi_jax.rates.modifiers import Curve, Exponential, OnTime, OnTotalDiversity
from zombi_jax.trees import quadrature
from zombi_jax.trees.integral_table import tabulated_means
from zombi_jax.trees.smooth_means import _Product

NODES = ODD[0].nodes
KINKS = 0.3, 1.234, 2.2
ROUGH = OnTime(Curve("abs(sin(5 * t / a)) if t < 1.234 else 1 + sqrt(abs(t - 2.2))", 3, a=1))
BRANCH = species.simulate_species_tree(0.0, total_time=2.0)


def rough(t):
    return abs(np.sin(5 * t)) if t < 1.234 else 1 + abs(t - 2.2) ** 0.5


def integral(factor, start, end, decay=0.0):
    cuts = [x for x in (*KINKS, np.pi / 5, *NODES.end) if start < x < end]
    weighted = lambda t: factor(t) * np.exp(-decay * (end - t))  # noqa: E731
    return integrate.quad(weighted, start, end, points=cuts or None, epsabs=0, epsrel=1e-13, limit=200)[0]


def by_branch(factor, decay=0.0):
    return np.array([integral(factor, *each, decay) for each in zip(NODES.start, NODES.end, strict=True)])


def shocks(values, pull=0.0):
    """What each branch added to the mean that its start implies."""
    return values - np.append(values, 0)[NODES.parent] * np.exp(-pull * NODES.length)


def assert_variances(rate, factor, pull=0.0):
    model = {"pull": pull, "reverts_to": 0} if pull else {}
    own, plain = (
        traits.simulate_continuous(ODD, rate=x, seed=1, **model)[0].node_values for x in (rate, 1.0)
    )
    np.testing.assert_allclose(
        shocks(own, pull) ** 2 * by_branch(lambda t: 1, 2 * pull),
        shocks(plain, pull) ** 2 * by_branch(factor, 2 * pull),
        rtol=1e-10,
    )


@pytest.mark.parametrize("pull", [0.0, 0.75])
@pytest.mark.parametrize("growth", [-1.5, 0.0, 2.0])
def test_an_exponential_rate_has_its_exact_variance(growth, pull):
    assert_variances(Exponential(growth), lambda t: np.exp(growth * t), pull)


@pytest.mark.slow
@pytest.mark.parametrize("pull", [0.0, 40.0])
def test_a_curve_with_kinks_and_a_jump_is_integrated_to_rounding(pull):
    assert_variances(ROUGH * Exponential(-0.5), lambda t: rough(t) * np.exp(-0.5 * t), pull)


def lengths(source, rate, **keywords):
    return sequences.simulate_sequences(source, length=0, substitution=rate, seed=1, **keywords)


@pytest.mark.slow
def test_phylograms_multiply_it_by_all_other_modifiers():
    growths, crowded = np.array([-0.5, 0.4]), crowding(ODD[0], 6)
    run = lengths(ODD, ROUGH * Exponential(growths) * OnTime({0: 1, 0.3: 2}) * OnTotalDiversity(6))
    for row, growth in enumerate(growths):
        expected = by_branch(lambda t, r=growth: rough(t) * np.exp(r * t) * (1 + (t > 0.3)) * crowded(0, t))
        np.testing.assert_allclose(
            run.joined().tables["clock"].take(np.array([row]))["length"], expected, rtol=1e-11
        )


@pytest.mark.slow
def test_gene_trees_take_the_integral_between_their_own_nodes():
    rate = ROUGH * OnTime({0: 1, 0.3: 2})
    families = genomes.simulate_genomes_family(BRANCH, duplication=0.7, initial_families=5, seed=1)
    loci = coalescent.simulate(BRANCH, size=0.2, individuals=5, seed=1)
    whole = integral(lambda t: rough(t) * (1 + (t > 0.3)), 0, 2)

    def depths(source, rate):
        copies = lengths(source, rate).joined().tables["copies"]
        found = copies["length"].copy()
        for node in np.flatnonzero(copies["parent"] >= 0):
            found[node] += found[copies["parent"][node]]
        return found

    times = depths(families, 1.0)
    expected = [integral(lambda t: rough(t) * (1 + (t > 0.3)), 0, end) for end in times]
    np.testing.assert_allclose(depths(families, rate), expected, rtol=1e-11)
    root = 2 - depths(loci, 1.0).max()
    above = integral(lambda t: rough(t) * (1 + (t > 0.3)), 0, root)
    assert root > 0 and depths(loci, rate).max() == pytest.approx(whole - above, rel=1e-11)


def assert_covariance(values, covariance):
    """The squared Mahalanobis distances, and each pair's sum and difference, have their exact laws."""
    for weights in (1, 0), (0, 1), (1, 1), (1, -1):
        squares = ((values @ weights) ** 2).sum() / (weights @ covariance @ weights)
        law = stats.chi2(len(values))
        assert LEVEL < law.cdf(squares) < 1 - LEVEL and law.cdf(squares / NEAR) < LEVEL


@pytest.mark.slow
@pytest.mark.parametrize("pull", [None, 0.5, {"a": 0.2, "b": 1.0}])
def test_traits_with_their_own_smooth_time(pull):
    pulls = np.array(list(pull.values()) if isinstance(pull, dict) else [pull or 0.0] * 2)
    model = {} if pull is None else {"pull": pull, "reverts_to": 0}
    rho = 0 if isinstance(pull, dict) else 0.9
    rate = {"a": ROUGH, "b": Exponential(-2.0)} * Exponential(0.3)
    run = traits.simulate_continuous(
        BRANCH, rate=rate, correlation={("a", "b"): rho} if rho else None, replicates=10**5, seed=1, **model
    )
    roots = lambda t: np.sqrt([rough(t), np.exp(-2 * t)]) * np.exp(0.15 * t - pulls * (2 - t))  # noqa: E731
    shared = integrate.quad_vec(lambda t: np.outer(roots(t), roots(t)), 0, 2, epsrel=1e-6)[0]
    assert_covariance(run.tip_values[:, 0], shared * [[1, rho], [rho, 1]])


@pytest.mark.slow
def test_a_matrix_of_pulls_takes_one_exponential():
    model = {"start": {"a": 0, "b": 0}, "reverts_to": 0, "pull": {"a": 1, ("b", "a"): -2, "b": 0.3}}
    run = traits.simulate_continuous(BRANCH, rate=Exponential(-0.8), replicates=10**5, seed=1, **model)

    def part(t):
        kept = linalg.expm(np.array([[1, 0], [-2, 0.3]]) * (t - 2))
        return kept @ kept.T * np.exp(-0.8 * t)

    assert_covariance(run.tip_values[:, 0], integrate.quad_vec(part, 0, 2)[0])
    with pytest.raises(ValueError, match="no curve of time"):
        traits.simulate_continuous(BRANCH, rate=ROUGH, **model)


@pytest.mark.slow
def test_thresholds_and_indels_see_only_the_integral():
    mean = integral(rough, 0, 2) / 2
    for simulate in (
        lambda x: (
            traits.simulate_discrete(
                BRANCH, states=2, liability=x, threshold=1, replicates=99, seed=1
            ).tip_values
        ),
        lambda x: (
            sequences.simulate_sequences(
                BRANCH, model="JC", length=99, substitution=0.1 * x, deletion=0.2, seed=1
            ).tip_states
        ),
    ):
        np.testing.assert_array_equal(simulate(ROUGH), simulate(mean))


@pytest.mark.slow
def test_chunks_lockstep_and_pure_change_nothing():
    trees, tops = (
        species.simulate_species_tree(1.0, 0.3, n_extant=8, replicates=600, seed=1),
        np.linspace(1, 2, 600),
    )

    def model(top):
        return {
            "rate": OnTime(Curve(lambda t, top: top * jnp.cos(t) ** 2, 2, top=top)),
            "pull": top,
            "reverts_to": 0,
        }

    whole = traits.simulate_continuous(trees, **model(tops), seed=2).tip_values
    some = traits.simulate_continuous(trees[5:9], **model(tops[5:9]), seed=2).tip_values
    np.testing.assert_array_equal(some, whole[5:9])
    other = traits.simulate_continuous(trees, **model(tops), seed=2, execution=Execution("lockstep"))
    np.testing.assert_allclose(other.tip_values, whole, atol=1e-12)
    with jax.enable_x64(True):
        run = jax.jit(
            lambda top: pure.continuous(pure.key(2, 5), pure.tree_arrays(trees[5], 64), **model(top))
        )
        np.testing.assert_allclose(
            run(tops[5]).values[: len(other[5].node_values)], other[5].node_values, atol=1e-12
        )
        assert run(3.0).status == Status.BAD_CURVE


@pytest.mark.slow
@pytest.mark.parametrize(
    "formula", ["a * (1 + sin(t))", "a * exp(-9 * t)", "a + abs(t - 2.2) + (t > 3.3)", "a * t^0.5"]
)
@pytest.mark.parametrize("growth", [0, -40, 1])
def test_a_table_gives_what_quadrature_does_on_any_trees(formula, growth):
    trees = species.simulate_species_tree(1.0, 0.5, n_extant=30, replicates=200, seed=1)

    def clock(some, a):
        rate = OnTime(Curve(formula, 100, a=a)) * Exponential(growth)
        return lengths(some, rate).joined().tables["clock"]["length"]

    tabulated = clock(trees, 1.0)
    np.testing.assert_allclose(
        tabulated, clock(trees, np.ones(200)), rtol=1e-11, atol=1e-300 + 1e-15 * ("sin" in formula)
    )
    first = clock(trees[:1], 1.0)
    np.testing.assert_array_equal(first, tabulated[: len(first)])


@pytest.mark.slow
def test_a_table_serves_nearly_all_intervals_at_any_scale():
    rng, curve = np.random.default_rng(1), Curve("1 / (1 + t)", 1).params(slice(0, 1))
    start = 10 ** rng.uniform(-6, 9, 20_000)
    end = start + (1 + start) * 10 ** rng.uniform(-12, 1, len(start))
    means = tabulated_means(_Product((1,)), ([curve], None, None), start, end)
    is_known, exact = ~np.isnan(means), np.log1p((end - start) / (1 + start)) / (end - start)
    assert is_known.mean() > 0.99
    np.testing.assert_allclose(means[is_known], exact[is_known], rtol=1e-12)


@pytest.mark.slow
def test_neither_a_loose_bound_nor_what_comes_after_the_tree_matters():
    for bound in 3, 1e20, [1e20]:
        rate = OnTime(Curve("abs(sin(5 * t)) if t < 1.234 else sqrt(2.001 - t)", bound))
        exact = integral(rough, 0, 1.234) + (0.767**1.5 - 0.001**1.5) / 1.5
        assert lengths(BRANCH, rate).joined().tables["clock"]["length"] == pytest.approx([exact], rel=1e-11)


@pytest.mark.slow
def test_a_bad_or_rough_curve_is_an_error(monkeypatch):
    with pytest.raises(ModelError, match=r"in replicate 1, which is above its bound of 3"):
        lengths(ODD, OnTime(Curve("a * t", 3, a=[0.1, 2])))
    with pytest.raises(ModelError, match="at least 0"):
        lengths(BRANCH, OnTime(Curve("(t - 1)^2 - 1e-4", 3)))
    monkeypatch.setattr(quadrature, "MAX_PANELS", 1000)
    with pytest.raises(LimitError, match="too rough"):
        lengths(ODD, OnTime(Curve("sin(1e9 * t)^2", 1)))
