"""Continuous traits against their multivariate normal laws."""

import jax
import numpy as np
import pytest
from along import ODD, SMALL, crowding, gaussian_law, linear_law, state_at
from checks import LEVEL, NEAR, assert_continuous, assert_counts
from scipy import stats

from zombi_jax import Execution, pure
from zombi_jax.rates import modifiers as mod
from zombi_jax.species import parse_trees, simulate_species_tree
from zombi_jax.traits import simulate_continuous, simulate_discrete

TREE, COUNT = ODD[0], 60_000
SCHEDULE = mod.OnTime({0: 2, 0.9: 0.25, 2.2: 1})
CUTS = 0.9, 2.2
LEFT = [TREE.labels.index(name) for name in ("left", "abc", "up", "a", "b", "c", "d")]
ABC = [TREE.labels.index(name) for name in ("abc", "a", "b", "c")]
CLADES = mod.Clade({"left": ["a", "d"], "inner": "abc"})


def scheduled(node, time):
    return 2 if time < 0.9 else 0.25 if time < 2.2 else 1


def whitened(values, mean, cov):
    """Independent standard normal scores, if the law is right. Where it has no variance, nor may they."""
    scales, axes = np.linalg.eigh(cov)
    along, free = (values.reshape(len(values), -1) - mean) @ axes, scales > 1e-10
    assert np.abs(along[:, ~free]).max(initial=0) < 1e-9
    return along[:, free] / scales[free] ** 0.5


def assert_standard(scores):
    size = scores.shape[1]
    assert_continuous((scores**2).sum(axis=1), stats.chi2(size).cdf, stats.chi2(size, scale=NEAR).cdf)
    assert stats.kstest(scores.ravel(), stats.norm.cdf).pvalue > LEVEL
    products = scores.T @ scores / len(scores) - np.eye(size)
    assert np.abs(products / (1 + np.eye(size)) ** 0.5).max() * len(scores) ** 0.5 < stats.norm.isf(
        LEVEL / size**2
    )


CASES = {
    "plain": (dict(rate=0.7, start=3), dict(rate=lambda *_: 0.7, start=3)),
    "schedule": (dict(rate=SCHEDULE), dict(rate=scheduled, cuts=CUTS)),
    "diversity": (dict(rate=mod.OnTotalDiversity(4.5)), dict(rate=crowding(TREE, 4.5))),
    "diversity past its cap": (dict(rate=mod.OnTotalDiversity(3)), dict(rate=crowding(TREE, 3))),
    "jumps": (dict(rate=0.2, at_speciation=0.5), dict(rate=lambda *_: 0.2, jump=0.5)),
    "clades": (
        dict(rate=mod.DrivenBy(CLADES, {"left": 3, "inner": 0.2}, default=0.7)),
        dict(rate=lambda node, _: 0.2 if node in ABC else 3 if node in LEFT else 0.7),
    ),
    "OU": (
        dict(start=-1, reverts_to=2, pull=0.8, rate=1.5),
        dict(rate=lambda *_: 1.5, start=-1, pull=0.8, optimum=lambda *_: 2),
    ),
    "OU with everything": (
        dict(reverts_to=2, pull=1.3, rate=SCHEDULE * mod.OnTotalDiversity(6), at_speciation=0.3),
        dict(
            rate=lambda *x: scheduled(*x) * crowding(TREE, 6)(*x),
            cuts=CUTS,
            pull=1.3,
            optimum=lambda *_: 2,
            jump=0.3,
        ),
    ),
    "OU on clades": (
        dict(regimes=CLADES, reverts_to={"left": 1, "inner": -2, "rest": 0}, pull=2),
        dict(rate=lambda *_: 1, pull=2, optimum=lambda node, _: -2 if node in ABC else node in LEFT),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_all_nodes_have_the_exact_law(name):
    model, law = CASES[name]
    result = simulate_continuous(ODD, **model, replicates=COUNT, seed=1)
    assert_standard(whitened(result.node_values, *gaussian_law(TREE, **law)))


def test_the_covariance_of_tips_is_their_shared_time():
    tips = simulate_continuous(SMALL, rate=2.0, replicates=COUNT, seed=2).tip_values
    assert_standard(whitened(tips, 0, 2.0 * np.array([[2, 1.3, 0.4], [1.3, 2, 0.4], [0.4, 0.4, 2]])))


CORRELATION = np.array([[1, 0.6, 0], [0.6, 1, -0.5], [0, -0.5, 1]])
SEVERAL = dict(start={"u": 0, "v": 1, "w": 2}, correlation={("u", "v"): 0.6, ("w", "v"): -0.5})


def covariance(*variances):
    return CORRELATION * np.sqrt(np.outer(variances, variances))


def test_correlated_traits_with_their_own_modifiers():
    rate = {"w": 0.5, "u": 2 * SCHEDULE, "v": mod.OnTotalDiversity(7)} * mod.OnTotalDiversity(9)
    result = simulate_continuous(ODD, **SEVERAL, rate=rate, replicates=COUNT, seed=3)
    assert result.names == ["u", "v", "w"] and result.tip_values.shape == (COUNT, 5, 3)

    def rates(*at):
        return crowding(TREE, 9)(*at) * covariance(2 * scheduled(*at), crowding(TREE, 7)(*at), 0.5)

    assert_standard(whitened(result.node_values, *gaussian_law(TREE, rates, CUTS, start=[0, 1, 2])))


def test_one_of_correlated_traits_follows_a_driver_within_branches():
    habitat = simulate_discrete(ODD, states=["dry", "wet"], switch=1.5, seed=5)
    rate = {"u": mod.DrivenBy(habitat, {"wet": 0}), "v": 1, "w": 0.5}
    values = simulate_continuous(ODD, **SEVERAL, rate=rate, replicates=COUNT, seed=3).node_values
    state, cuts = state_at(habitat[0]), [event.time for event in habitat[0].events]
    law = gaussian_law(TREE, lambda *at: covariance(state(*at) == "dry", 1, 0.5), cuts, [0, 1, 2])
    assert_standard(whitened(values, *law))


def test_correlated_traits_with_a_pull_and_jumps():
    model = dict(reverts_to={"u": 1, "v": 0, "w": -1}, pull=0.5, at_speciation={"u": 1, "v": 0.1, "w": 0.3})
    result = simulate_continuous(ODD, **SEVERAL, **model, replicates=COUNT, seed=4)
    law = dict(
        start=[0, 1, 2], pull=0.5, optimum=lambda *_: np.array([1, 0, -1]), jump=covariance(1, 0.1, 0.3)
    )
    assert_standard(whitened(result.node_values, *gaussian_law(TREE, lambda *_: CORRELATION, **law)))


@pytest.mark.parametrize("pull", [0, *(pytest.param(x, marks=pytest.mark.slow) for x in (1e-200, 0.8))])
def test_a_trend_counts_time_whatever_the_rate(pull):
    model = dict(pull=pull, reverts_to=1) if pull else {}
    values = simulate_continuous(
        ODD, rate=SCHEDULE, trend=-0.7, **model, replicates=COUNT, seed=4
    ).node_values

    def law(trend):
        terms = (lambda *_: [pull + trend]), (lambda *at: np.eye(1) * scheduled(*at))
        return linear_law(TREE, np.eye(1) * pull, *terms, [0], CUTS)

    assert_standard(whitened(values, *law(-0.7)))
    mean, cov = law(-0.7 * NEAR)
    assert (
        stats.kstest(values[:, ABC[1]], stats.norm(mean[ABC[1]], cov[ABC[1], ABC[1]] ** 0.5).cdf).pvalue
        < LEVEL
    )


def as_dict(pull):
    return {(row, column): pull[i][j] for i, row in enumerate("uvw") for j, column in enumerate("uvw")}


ROTATING = np.array([[0.5, -2, 0], [2, 0.5, 0.3], [0, 0, 0]])
DEFECTIVE = np.array([[1.0, 0, 0], [-1, 1, 0], [0, -1, 1]])
BY_TRAIT = {"u": 0.3, "w": 0, "v": 2}, np.diag([0.3, 2, 0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "pull", "correlated"),
    [(as_dict(ROTATING), ROTATING, 1), (as_dict(DEFECTIVE), DEFECTIVE, 0), (*BY_TRAIT, 1), (*BY_TRAIT, 0)],
)
def test_a_matrix_of_pulls_or_one_for_each_trait(given, pull, correlated):
    rate = {"u": 2 * SCHEDULE, "v": mod.OnTotalDiversity(7), "w": 0.5}
    optima = {"left": 1, "inner": -2, "rest": 0}
    model = dict(rate=rate, pull=given, regimes=CLADES, reverts_to=optima, trend={"u": 0, "v": 1, "w": -1})
    model |= SEVERAL if correlated else {"start": SEVERAL["start"]}
    values = simulate_continuous(ODD, **model, at_speciation=0.3, replicates=COUNT, seed=4).node_values
    mask = 1 if correlated else np.eye(3)

    def law(pull):
        return linear_law(
            TREE,
            pull,
            lambda node, _: pull.sum(axis=1) * (-2 if node in ABC else node in LEFT) + [0, 1, -1],
            lambda *at: mask * covariance(2 * scheduled(*at), crowding(TREE, 7)(*at), 0.5),
            [0, 1, 2],
            CUTS,
            0.3 * mask * CORRELATION,
        )

    assert_standard(whitened(values, *law(pull)))
    with pytest.raises(AssertionError):
        assert_standard(whitened(values, *law(pull * NEAR)))


@pytest.mark.slow
def test_a_matrix_by_replicate_is_the_same_in_every_mode_and_in_pure():
    def model(x):
        pull = {"u": 1, ("u", "v"): x, "v": 1e4, ("w", "u"): -1}
        return dict(SEVERAL, pull=pull, reverts_to=2, rate=mod.ByLineage(0.3), at_speciation=0.2)

    entries = np.linspace(-3, 3, 6)
    whole = simulate_continuous(ODD, **model(entries), seed=1).node_values
    lockstep = simulate_continuous(ODD, **model(entries), seed=1, execution=Execution("lockstep"))
    np.testing.assert_allclose(lockstep.node_values, whole, rtol=1e-9)
    alone = simulate_continuous(ODD, **model(entries[4]), seed=1, replicates=[4])
    np.testing.assert_array_equal(alone.node_values[0], whole[4])
    with jax.enable_x64(True):
        traced = jax.jit(jax.vmap(lambda key, x: pure.continuous(key, TREE, **model(x)).values))
        np.testing.assert_allclose(traced(pure.key(1, np.arange(6)), entries), whole, rtol=1e-9)


@pytest.mark.parametrize(
    ("pull", "cause"),
    [
        ({"u": 1}, "a value for each of"),
        ({"u": 1, "v": -1, "w": 1}, "pull.v must be"),
        ({("u", "x"): 1}, "not one or two of the traits"),
        ({("u", "u"): 1, "u": 2}, "twice"),
    ],
)
def test_bad_pulls_are_refused(pull, cause):
    with pytest.raises(ValueError, match=cause):
        simulate_continuous(ODD, **SEVERAL, reverts_to=0, pull=pull)


def test_a_history_drives_brownian_motion_by_its_integral():
    habitat = simulate_discrete(
        ODD, states=["dry", "wet"], switch=1.5, at_speciation=0.3, replicates=3, seed=5
    )
    wet = np.array([5, 0.1, 2])
    rate = mod.DrivenBy(habitat, {"wet": np.resize(wet, COUNT)})
    values = simulate_continuous(ODD, rate=rate, at_speciation=0.5, replicates=COUNT, seed=6).node_values
    for row, trait in enumerate(habitat):
        state, cuts = state_at(trait), [event.time for event in trait.events]
        law = gaussian_law(TREE, lambda *at, s=state, x=wet[row]: x if s(*at) == "wet" else 1, cuts, jump=0.5)
        assert_standard(whitened(values[row::3], *law))


def test_a_history_sets_regimes_and_drives_the_rate():
    habitat = simulate_discrete(
        ODD, states=["dry", "wet"], switch=1.5, at_speciation=0.3, replicates=3, seed=5
    )
    model = dict(
        rate=mod.DrivenBy(habitat, {"wet": 5}), regimes=habitat, reverts_to={"dry": -1, "wet": 4}, pull=0.7
    )
    values = simulate_continuous(ODD, **model, replicates=COUNT, seed=5).node_values
    for row, trait in enumerate(habitat):
        state = state_at(trait)
        law = gaussian_law(
            TREE,
            lambda *at, state=state: 5 if state(*at) == "wet" else 1,
            [event.time for event in trait.events],
            pull=0.7,
            optimum=lambda *at, state=state: 4 if state(*at) == "wet" else -1,
        )
        assert_standard(whitened(values[row::3], *law))


def test_random_factors_last_for_a_branch_however_it_is_cut_and_step_at_splits():
    tree = parse_trees("(((a:1,b:1):0):0,c:1):0;")
    rate = mod.FromParent(0.8) * mod.ByLineage(0.5) * mod.OnTime({0: 1.5, 0.5: 0.5})
    tips = simulate_continuous(tree, rate=rate, pull=1e-9, reverts_to=0, replicates=COUNT, seed=10).tip_values
    points, weights = np.polynomial.hermite_e.hermegauss(40)

    def law(splits):
        variance = 0.8**2 * splits + 0.5**2
        scales = np.exp(variance**0.5 * points - variance / 2) ** 0.5
        return lambda x: stats.halfnorm.cdf(x[:, None] / scales) @ weights / weights.sum()

    for tip, splits in (0, 2), (2, 1):
        assert_continuous(np.abs(tips[:, tip]), law(splits), law(splits + 0.5))


def test_unequal_trees_and_parameters_in_one_ensemble():
    trees = simulate_species_tree(1.0, 0.4, until_extant=np.array([2, 25, 6]), seed=6)
    caps, pulls = np.tile([3.0, 30, 5], COUNT // 3), np.tile([0.1, 1, 3], COUNT // 3)
    result = simulate_continuous(
        trees, rate=mod.OnTotalDiversity(caps), pull=pulls, reverts_to=0, replicates=COUNT, seed=6
    )
    assert (np.isfinite(result.tip_values).sum(axis=1) == np.tile([2, 25, 6], COUNT // 3)).all()
    for row, tree in enumerate(trees):
        law = gaussian_law(tree, crowding(tree, caps[row]), pull=pulls[row])
        assert_standard(whitened(result.node_values[row::3, : len(tree.labels)], *law))


def test_extreme_pulls_and_lengths_stay_exact():
    tree = parse_trees("(a:1e6,(b:1e-12,c:1e-12):1e6);")
    tips = simulate_continuous(tree, pull=1e3, reverts_to=5, rate=2e3, replicates=COUNT, seed=7).tip_values
    assert_standard(tips[:, :2] - 5)
    tips = simulate_continuous(SMALL, pull=1e-300, reverts_to=1, replicates=COUNT, seed=7).tip_values
    assert_standard(tips[:, :1] / 2**0.5)


def test_a_threshold_trait_is_a_cut_liability():
    result = simulate_discrete(
        SMALL, states=3, liability=0.5, threshold=[-0.2, 1], start=0.3, replicates=COUNT, seed=8
    )
    np.testing.assert_array_equal(result.tip_values, np.searchsorted([-0.2, 1], result.tip_liabilities))
    law, near = (np.diff(stats.norm(0.3, scale).cdf([-np.inf, -0.2, 1, np.inf])) for scale in (1, NEAR))
    assert_counts(result.tip_values[:, 0], law, near)


def test_correlated_threshold_traits():
    model = dict(states=2, liability={"u": 1, "v": 4}, threshold=0, correlation={("u", "v"): 0.7})
    tips = simulate_discrete(SMALL, **model, replicates=COUNT, seed=9).tip_values[:, 0]
    same = 0.5 + np.arcsin([0.7, 0.7 * NEAR]) / np.pi
    assert_counts((tips[:, 0] == tips[:, 1]).astype(int), *np.column_stack([1 - same, same]))


def test_random_factors_leave_the_other_draws_alone_so_that_arms_stay_matched():
    tree = parse_trees("((a:1,b:1):1,c:2);")
    plain, scaled = (
        simulate_continuous(tree, rate=rate, replicates=100, seed=1).tip_values
        for rate in (1.0, mod.ByLineage(1e-6))
    )
    np.testing.assert_allclose(scaled, plain, atol=1e-4)
