"""Joint runs against the matrix exponential, the master equation and plain birth-death trees."""

import numpy as np
import pytest
from along import assert_same_traits, generator_of, state_at
from checks import LEVEL, NEAR, assert_continuous, assert_counts, assert_same_trees, two_sample_p
from exact import SIZES, grow, thin, tips
from scipy import linalg, stats

import zombi_jax
from zombi_jax import ConditionError, Execution, validate
from zombi_jax.joint import simulate_joint
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates import scope
from zombi_jax.species import simulate_species_tree
from zombi_jax.traits import discrete, simulate_continuous

COUNT = 100_000
NEUTRAL = discrete(states=["a", "b"], switch=4.0, at_speciation=0.3)


def driven(factors):
    return mod.DrivenBy("trait", dict(enumerate(factors)))


def counts_of(runs, size):
    return (runs.trait.tip_values[:, :, None] == np.arange(size)).sum(axis=1)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "hop"), [(2, None), (3, 0.25), (10, 0.1)])
def test_mean_counts_per_state_match_the_matrix_exponential(size, hop):
    births, deaths = np.linspace(0.5, 1.5, size), np.linspace(0.5, 0.1, size)
    switch = np.random.default_rng(size).uniform(0, 1.2 / size, (size, size))
    runs = simulate_joint(
        birth=driven(births) * mod.OnTime({0: 1, 1: 1.5}),
        death=driven(deaths),
        trait=discrete(states=size, switch=switch * mod.OnTime({0: 2, 1: 1}), start=0, at_speciation=hop),
        total_time=2,
        mass_extinctions=[(1.5, 0.3)],
        sampling=0.8,
        replicates=COUNT,
        seed=21,
    )

    def mean(scale):
        daughters = 2 * np.where(np.eye(size), 1 - (hop or 0), (hop or 0) / (size - 1)) - np.eye(size)
        first, second = (
            linalg.expm(scale * b * births[:, None] * daughters - np.diag(deaths) + q * generator_of(switch))
            for b, q in ((1, 2), (1.5, 1))
        )
        return 0.7 * 0.8 * (first @ second)[0]

    assert stats.ttest_1samp(counts_of(runs, size), mean(1)).pvalue.min() > LEVEL
    assert stats.ttest_1samp(counts_of(runs, size), mean(NEAR)).pvalue.min() < LEVEL


def test_joint_counts_match_the_master_equation_with_a_global_scope_and_a_cap():
    birth, death = 2 * driven([1, 2]) * mod.OnTotalDiversity(6), scope.Global(0.8) * driven([2, 0.5])
    trait = discrete(states=2, switch={"0->1": 0.5, "1->0": 1}, start=0)
    counts = counts_of(
        simulate_joint(birth=birth, death=death, trait=trait, total_time=2, replicates=COUNT, seed=22), 2
    )

    def law(scale):
        rates = np.zeros((8, 8, 8, 8))
        for a, b in [(x, y) for x in range(7) for y in range(7 - x) if x + y]:
            room = 2 * scale * (1 - (a + b) / 6)
            rates[a, b, [a + 1, a, a - 1, a, a - 1, a + 1], [b, b + 1, b, b - 1, b + 1, b - 1]] = [
                *(room * a, 2 * room * b, 1.6 * a / (a + b), 0.4 * b / (a + b), 0.5 * a, b)
            ]
        return linalg.expm(2 * generator_of(rates.reshape(64, 64)))[8].clip(0)

    assert_counts(counts @ [8, 1], law(1), law(NEAR))


def test_a_neutral_trait_leaves_the_law_of_the_tip_count():
    runs = simulate_joint(
        birth=1.0, death=0.4, trait=NEUTRAL, total_time=2, sampling=0.7, replicates=COUNT, seed=23
    )
    assert_counts(runs.trees.n_extant, *(tips(grow(2, x * SIZES, 0.4 * SIZES), thin(0.7)) for x in (1, NEAR)))


def test_a_neutral_trait_leaves_the_last_branch_lengths():
    trees = simulate_joint(
        birth=1.0, death=0.3, trait=NEUTRAL, until_extant=10, replicates=COUNT, seed=24
    ).trees
    nodes = trees.nodes
    last = trees.age - np.maximum.reduceat(nodes.start, nodes.offsets[:-1])
    assert_continuous(last, stats.expon(scale=1 / 13).cdf, stats.expon(scale=1 / (13 * NEAR)).cdf)


@pytest.mark.slow
@pytest.mark.parametrize("start", ["stem", "crown"])
def test_a_neutral_trait_leaves_trees_with_random_factors(start):
    def model(scale=1.0):
        birth, death = scale * mod.FromParent(0.5), 0.4 * mod.ByLineage(0.8)
        return dict(birth=birth, death=death, until_extant=12, start=start, replicates=40_000, seed=25)

    trees = simulate_joint(**model(), trait=NEUTRAL).trees
    plain = simulate_species_tree(**model())
    assert (
        two_sample_p(trees.age, plain.age)
        > LEVEL
        > two_sample_p(trees.age, simulate_species_tree(**model(NEAR**2)).age)
    )
    assert two_sample_p(*(np.bincount(x.nodes.tree, x.nodes.length) for x in (trees, plain))) > LEVEL
    assert two_sample_p(trees.attempts, plain.attempts) > LEVEL


@pytest.mark.slow
def test_random_factors_count_with_many_states():
    def runs(factor, mode):
        trait = discrete(states=9, switch=0.1 * factor, at_speciation=0.1)
        model = dict(birth=1.5 * factor, death=0.3 * factor, trait=trait, total_time=2, seed=27)
        return simulate_joint(**model, replicates=4000, execution=Execution(mode=mode))

    fused = runs(mod.ByLineage(1e-9), "fused")
    assert stats.ttest_1samp(fused.trees.n_extant, np.exp(2.4)).pvalue > LEVEL
    assert stats.ttest_1samp(fused.event_counts["switch"], 0.8 * np.expm1(2.4) / 1.2).pvalue > LEVEL
    assert_same_traits(fused.trait, runs(mod.ByLineage(1e-9), "lockstep").trait, 1e-12)


RICH = dict(
    birth=driven([1, 2, 0]) * mod.ByLineage(0.3),
    death=np.linspace(0.1, 0.5, 300) * driven([1, 0, 2]),
    trait=discrete(states=3, switch=0.4 * mod.FromParent(0.2), at_speciation=0.2),
    total_time=3,
    start="crown",
    mass_extinctions=[(2, 0.3)],
    sampling=0.8,
    fossils=0.2,
    max_lineages=60,
    on_limit="flag",
    seed=26,
)


@pytest.mark.slow
def test_the_history_explains_the_tree():
    runs = simulate_joint(**RICH, trace=True)
    assert runs.status.any() and validate.check_trace(runs.trace).checks["bookkeeping"].passed
    assert (runs.trait.tip_values[runs.status > 0] == -1).all()
    for tree, trait in runs[runs.status == 0][:40]:
        state, values = state_at(trait), trait.node_values
        assert [state(node, end) for node, end in enumerate(tree.nodes.end)] == values.tolist()
        assert all(event.before != event.after for event in trait.events)
        for event in tree.events[1:]:
            barred = 2 if event.kind == "speciation" else 1 if event.time != 2 else None
            assert values[tree.labels.index(event.lineage)] != barred


@pytest.mark.slow
@pytest.mark.parametrize("settings", [dict(chunk_size=23, capacity=2), dict(mode="lockstep")], ids=str)
def test_no_setting_changes_a_run(settings):
    first, second = simulate_joint(**RICH), simulate_joint(**RICH, execution=Execution(**settings))
    assert_same_trees(first.trees, second.trees, 1e-12)
    assert_same_traits(first.trait, second.trait, 1e-12)


@pytest.mark.slow
def test_keeping_sums_over_groups_of_states_changes_no_event(monkeypatch):
    rng, size = np.random.default_rng(1), 67
    switch = rng.exponential(0.2, (size, size)) * (rng.random((size, size)) < 0.3) * (1 - np.eye(size))
    model = dict(
        birth=2 * driven(rng.integers(3, size=size)) * mod.OnTotalDiversity(40),
        death=scope.Global(2.0) * driven(rng.random(size)),
        trait=discrete(states=size, switch=switch * mod.OnTime({0: 1, 1: 2}), at_speciation=0.2),
        total_time=3,
        replicates=100,
        seed=1,
    )
    grouped = simulate_joint(**model, trace=True)
    in_lockstep = simulate_joint(**model, execution=Execution("lockstep"))
    monkeypatch.setattr("zombi_jax.joint.simulate.MANY_STATES", size)
    plain = simulate_joint(**model, trace=True)
    assert len(np.unique(plain.trace.channel)) > 150
    np.testing.assert_array_equal(grouped.trace.channel, plain.trace.channel)
    np.testing.assert_allclose(grouped.trace.time, plain.trace.time, rtol=1e-12)
    for run in grouped, in_lockstep:
        np.testing.assert_equal(run.trait.event_counts, plain.trait.event_counts)
        np.testing.assert_array_equal(run.trees.n_extant, plain.trees.n_extant)


@pytest.mark.slow
def test_switches_among_many_states_do_not_keep_a_barren_tree_running():
    switch = np.eye(40, k=1) + np.eye(40, k=-1)
    switch[19, 20] = 0  # so only the states from 20 on can get to the last, which alone has births
    model = dict(birth=driven([0] * 39 + [50]), until_extant=3, max_attempts=2, on_limit="flag", seed=1)
    run = simulate_joint(**model, trait=discrete(states=40, switch=switch, start=np.array([[3], [39]])))
    assert run.status.tolist() == [zombi_jax.Status.ATTEMPT_LIMIT, 0]


@pytest.mark.slow
def test_a_run_is_stored_exported_and_drives_later_traits(tmp_path):
    runs = simulate_joint(**RICH)
    simulate_joint(**RICH, out=tmp_path / "run")
    stored = zombi_jax.load(tmp_path / "run")
    assert_same_trees(stored.trees, runs.trees)
    stored.trait[5:50].write(tmp_path / "trait")
    assert_same_traits(zombi_jax.load(tmp_path / "trait"), runs.trait[5:50])
    stored.export(tmp_path / "text")
    assert (tmp_path / "text/species_complete.nwk").read_text().splitlines() == runs.trees.newicks()
    assert (tmp_path / "text/trait_tree.nwk").read_text().splitlines() == runs.trait.newicks()
    first, second = (
        simulate_continuous(x.trees, rate=mod.DrivenBy(stored.trait, {0: 3}), seed=1) for x in (runs, stored)
    )
    assert_same_traits(first, second)


def test_one_replicate_of_a_run_with_a_matrix_for_each():
    trait = discrete(states=2, switch=np.zeros((2, 2, 2)), start=np.eye(2))
    runs = simulate_joint(birth=1.0, trait=trait, until_extant=3, seed=28)
    assert [(tree.n_extant, trait.tip_values.tolist()) for tree, trait in runs] == [
        (3, [0] * 3),
        (3, [1] * 3),
    ]


def test_switches_do_not_keep_a_finished_tree_running():
    trees = simulate_joint(birth=mod.OnTotalDiversity(5), trait=NEUTRAL, until_extant=5, replicates=9).trees
    assert (trees.n_extant == 5).all()
    barren = discrete(states=3, switch={"0->1": 1, "1->0": 1, "2->0": 1}, start=0)
    with pytest.raises(ConditionError, match="until_extant=3 in 50 attempts"):
        simulate_joint(birth=driven([0, 0, 1]), trait=barren, until_extant=3, max_attempts=50)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(birth=mod.DrivenBy("trait", {"c": 2})), "names the state 'c', but the states are 'a', 'b'"),
        (dict(death=mod.DrivenBy("habitat", {"a": 2})), "drivers of this joint run are 'trait'"),
        (dict(death=mod.DrivenBy(mod.Clade({"x": "a"}), {"x": 2})), "write DrivenBy\\('trait'"),
        (dict(trait="a,b"), "traits.discrete"),
        (dict(trait=discrete(states=2, switch={"0->1": mod.OnTime({0: 1})})), "must multiply all of it"),
        (dict(n_extant=5, total_time=None), "until_extant"),
        (dict(birth=[1, 2], trait=discrete(states=2, switch=[1, 2, 3])), "lengths differ"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        simulate_joint(**dict(birth=1.0, trait=NEUTRAL, total_time=1) | change)
