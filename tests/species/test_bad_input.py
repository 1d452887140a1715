"""Each kind of bad input gets an error that names its cause."""

import numpy as np
import pytest

from zombi_jax import ConditionError, Execution, LimitError, Status
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates import scope
from zombi_jax.species import simulate_species_tree

TIMED = dict(birth=1.0, total_time=2.0)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        (TIMED | dict(birth=-1), "birth must be finite and at least 0, but is -1"),
        (TIMED | dict(death=[0.1, np.nan]), "death .* nan in replicate 1"),
        (TIMED | dict(birth=[1, 1, np.inf], replicates=range(10, 13)), "inf in replicate 12"),
        (TIMED | dict(death=np.ma.array([1.0, 2.0], mask=[False, True])), "nan in replicate 1"),
        (TIMED | dict(birth=[1, 2], death=[1, 2, 3]), "birth has 2 and death has 3"),
        (TIMED | dict(birth=[1, 2], death=mod.FromParent([1, 2, 3])), "death.FromParent.spread has 3"),
        (TIMED | dict(birth=[1.0], replicates=5), "asks for 5, but birth has length 1"),
        (TIMED | dict(birth=[[1, 2]]), r"shape \(1, 2\)"),
        (TIMED | dict(birth="1.0"), "birth must be a number"),
        (TIMED | dict(birth=True), "birth must be a number"),
        (TIMED | dict(total_time=np.inf), "total_time must be finite and above 0"),
        (TIMED | dict(sampling=0), "sampling must be above 0"),
        (TIMED | dict(fossils=-1), "fossils must be"),
        (TIMED | dict(start="root"), "'stem' or 'crown'"),
        (TIMED | dict(seed=-1), "seed must be from 0"),
        (TIMED | dict(seed=1.5), "seed must be an integer"),
        (TIMED | dict(replicates=0), "replicates must be from 1"),
        (TIMED | dict(replicates=range(-1, 3)), "replicate id must be from 0"),
        (TIMED | dict(on_limit="ignore"), "'raise' or 'flag'"),
        (TIMED | dict(execution="fused"), "zombi_jax.Execution"),
        (TIMED | dict(mass_extinctions=(1.0, 0.5)), r"\(time, fraction lost\) pairs"),
        (TIMED | dict(mass_extinctions=[(2.0, 0.5)]), "not before total_time=2"),
        (TIMED | dict(mass_extinctions=[(1.0, 75)]), "from 0 to 1, but is 75"),
        (dict(birth=1), "a stop rule is needed"),
        (
            TIMED | dict(n_extant=5, death=mod.ByLineage(0.1)),
            "total_time alone and keep the trees of that size",
        ),
        (TIMED | dict(n_extant=5, birth=mod.OnTotalDiversity(9)), "depend on time alone, but birth is"),
        (TIMED | dict(n_extant=5, mass_extinctions=[(1, 1)]), "cannot be met: a mass extinction kills every"),
        (TIMED | dict(n_extant=5, birth=mod.OnTime({0: 0, 2: 1})), "cannot be met: birth is 0"),
        (TIMED | dict(n_extant=[1, 2], birth=0), "n_extant=2 cannot be met in replicate 1 .*: birth is 0"),
        (TIMED | dict(n_extant=5, birth=1e308), "the rates overflow"),
        (TIMED | dict(n_extant=5, max_age=3), "max_age .* cannot go with total_time"),
        (TIMED | dict(record="extant", fossils=0.1), "need record='complete'"),
        (TIMED | dict(record="extant", n_extant=5, trace=True), "a trace needs record='complete'"),
        (dict(birth=mod.OnTime({0: 1, 2: 0}), n_extant=5), "no age is too great; give max_age"),
        (dict(birth=1, until_extant=5, times_from="present"), "needs total_time or n_extant"),
        (dict(birth=1, n_extant=5, until_extant=5), "n_extant and until_extant contradict"),
        (dict(birth=1, until_extant=5, min_extant=6), "min_extant=6 contradicts until_extant=5"),
        (dict(birth=1, until_extant=2.5), "whole number"),
        (dict(birth=1, n_extant=1, start="crown"), "at least 2 with start='crown'"),
        (dict(birth=0, n_extant=3), "above 0 with n_extant"),
        (dict(birth=mod.FromParent(0.1), n_extant=5), "until_extant stops any model"),
        (dict(birth=1, death=scope.Global(0.1), n_extant=5), r"death is Global\(0.1\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_keywords(keywords, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        simulate_species_tree(**keywords)


@pytest.mark.parametrize(
    "settings", [dict(mode="gpu"), dict(workers=0), dict(capacity=1.5), dict(executor=4)], ids=str
)
def test_bad_settings(settings):
    with pytest.raises((ValueError, TypeError), match=next(iter(settings))):
        Execution(**settings)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["fused", "lockstep"])
@pytest.mark.parametrize(
    ("keywords", "error", "cause"),
    [
        (dict(birth=5, total_time=20, replicates=1000), LimitError, "replicate 0 .* max_lineages=4,000,000"),
        (dict(birth=[1, 1e12], total_time=1), LimitError, "replicate 1 .* max_lineages"),
        (
            dict(birth=scope.Global(1e12), death=1e9, total_time=1, min_extant=1),
            LimitError,
            "max_events=30,000,000",
        ),
        (dict(birth=1e308, total_time=1), LimitError, "overflowed"),
        (dict(birth=1, total_time=1, fossils=1e12), LimitError, "fossils"),
        (dict(birth=1, n_extant=10**9), LimitError, "above the limit of max_lineages"),
        (dict(birth=1, n_extant=10, sampling=1e-12), LimitError, "max_lineages.* record='extant'"),
        (dict(birth=1, total_time=1, replicates=10**15), LimitError, "stream them to disk"),
        (dict(birth=0, until_extant=2), ConditionError, "cannot be met: birth is 0"),
        (
            dict(birth=mod.OnTotalDiversity([20, 9]), until_extant=10),
            ConditionError,
            "in replicate 1: OnTotal",
        ),
        (
            dict(birth=0.1, death=5, until_extant=100, replicates=1000),
            ConditionError,
            "until_extant=100 in 1,000,000",
        ),
        (
            dict(birth=mod.OnTime({0: 1, 0.01: 0}), until_extant=50),
            ConditionError,
            "did not meet until_extant=50",
        ),
        (
            dict(birth=1, total_time=2, min_extant=1, mass_extinctions=[(1, 1)]),
            ConditionError,
            "min_extant=1",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_explosive_and_hopeless_models(keywords, error, cause, mode):
    with pytest.raises(error, match=cause):
        simulate_species_tree(**keywords, seed=1, execution=Execution(mode))


def test_a_flagged_row_stays_in_place_and_holds_no_result():
    model = dict(total_time=3, seed=3, fossils=0.2)
    trees = simulate_species_tree([1, 20, 1], **model, max_lineages=1000, on_limit="flag")
    assert trees.status.tolist() == [0, Status.SIZE_LIMIT, 0]
    assert trees.n_extant[1] == trees.event_counts["speciation"][1] == -1 and np.isnan(trees.age[1])
    first, _, last = simulate_species_tree(1, **model, replicates=3).newicks()
    assert trees.newicks() == [first, "", last]
    assert "1 (33.33%) stopped by SIZE_LIMIT" in repr(trees)
    with pytest.raises(LimitError, match="replicate 1 has no tree"):
        trees[1].newick()


def test_a_limit_flags_exactly_the_replicates_that_pass_it():
    free = simulate_species_tree(1, total_time=3, replicates=2000, seed=4)
    held = simulate_species_tree(1, total_time=3, replicates=2000, seed=4, max_lineages=30, on_limit="flag")
    assert (free.n_extant == 30).any()
    np.testing.assert_array_equal(held.n_extant, np.where(free.n_extant > 30, -1, free.n_extant))


@pytest.mark.slow
def test_a_million_tips_are_within_the_limits():
    trees = simulate_species_tree(1, 0.5, n_extant=1_000_000, seed=5)
    assert trees[0].newick(extant=True).count(",") == 999_999


@pytest.mark.parametrize(
    ("keywords", "newick"),
    [
        (dict(birth=0, total_time=2), "n0:2;"),
        (dict(birth=0, total_time=2, start="crown"), "(n1:2,n2:2)n0:0;"),
        (dict(birth=0, total_time=2, mass_extinctions=[(0.5, 1)]), "e0:0.5;"),
        (dict(birth=mod.OnTotalDiversity(2), until_extant=2, start="crown"), "(n1:0,n2:0)n0:0;"),
    ],
)
def test_rates_of_zero_are_ordinary(keywords, newick):
    assert simulate_species_tree(**keywords)[0].newick() == newick
