"""Mk traits against pruning and the generator."""

import numpy as np
import pytest
from along import ODD, SMALL, crowding, generator_of, pattern_law, patterns, state_at
from checks import LEVEL, NEAR, assert_continuous, assert_counts
from exact import no_event
from scipy import linalg, stats

from zombi_jax import validate
from zombi_jax.rates import modifiers as mod
from zombi_jax.species import parse_trees, simulate_species_tree
from zombi_jax.traits import simulate_discrete

COUNT = 1_000_000
RATES = np.array([[0, 0.9, 0.1], [0.2, 0, 0.5], [1.4, 0, 0]])
UNIFORM, FIRST = np.ones(3) / 3, np.array([1.0, 0, 0])
LINE = parse_trees("a:2;")
RECORDS = pytest.mark.parametrize("record", ["history", "nodes"])

# The keywords, the rates on a branch at a time, and the rest of the exact law.
CASES = {
    "number": (dict(switch=0.3), lambda *_: np.full((3, 3), 0.3), dict(start=UNIFORM)),
    "matrix": (dict(switch=RATES + 7 * np.eye(3), start="p"), lambda *_: RATES, dict(start=FIRST)),
    "no eigenvectors": (
        dict(switch={"p->q": 0.8, ("q", "r"): 0.8}, start={"p": 0.9, "q": 0.1}),
        lambda *_: np.diag([0.8, 0.8], 1),
        dict(start=np.array([0.9, 0.1, 0])),
    ),
    "stationary": (
        dict(switch=RATES, start="stationary"),
        lambda *_: RATES,
        dict(start=linalg.expm(200 * generator_of(RATES))[0]),
    ),
    "hops": (dict(switch=RATES, at_speciation=0.2, start="p"), lambda *_: RATES, dict(start=FIRST, hop=0.2)),
    "schedule and diversity": (
        dict(switch=RATES * mod.OnTime({0: 3, 0.8: 0.5}) * mod.OnTotalDiversity(4), start="p"),
        lambda node, time: RATES * (3 if time < 0.8 else 0.5) * crowding(SMALL[0], 4)(node, time),
        dict(start=FIRST, cuts=[0.8]),
    ),
    "entries with their own modifiers": (
        dict(
            switch={"p->q": mod.OnTime({0: 0, 1: 2}), "q->p": 0.4, "p->r": mod.OnTotalDiversity(3.5)},
            start="p",
        ),
        lambda node, time: [[0, 2 * (time > 1), crowding(SMALL[0], 3.5)(node, time)], [0.4, 0, 0], [0, 0, 0]],
        dict(start=FIRST, cuts=[1]),
    ),
}


@pytest.mark.slow
@RECORDS
@pytest.mark.parametrize("name", CASES)
def test_tip_patterns_match_pruning(name, record):
    model, rates, law = CASES[name]
    result = simulate_discrete(
        SMALL, states=["p", "q", "r"], **model, record=record, replicates=COUNT, seed=11
    )
    near = pattern_law(SMALL[0], lambda *at: NEAR * np.array(rates(*at)), **law)
    assert_counts(patterns(result.tip_values, 3), pattern_law(SMALL[0], rates, **law), near)


@pytest.mark.slow
@RECORDS
@pytest.mark.parametrize("size", [2, 3])
def test_trees_and_matrices_that_differ_between_replicates(size, record):
    trees, rates = parse_trees(ODD.newicks()[0] + SMALL.newicks()[0], ragged="extinct"), RATES[:size, :size]
    switch = np.tile([0.5 * rates, rates.T], (COUNT // 2, 1, 1))
    result = simulate_discrete(
        trees,
        states=size,
        switch=switch,
        start=0,
        at_speciation=0.1,
        record=record,
        replicates=COUNT,
        seed=12,
    )
    assert (result.tip_values[1::2, 3:] == -1).all()
    for row, tree in enumerate(trees):
        laws = (
            pattern_law(tree, lambda *_, q=switch[row] * x: q, FIRST[:size], hop=0.1) for x in (1, NEAR**2)
        )
        assert_counts(patterns(result.tip_values[row::2, : tree.n_extant], size), *laws)


def test_many_states_match_the_exponential_in_a_chunk_of_any_size():
    rng = np.random.default_rng(1)
    rates = rng.exponential(0.01, (70, 70)) + np.diag(np.full(69, 3.0), 1)
    rates[:, [0, 40, 69]] = 0
    model = dict(states=70, switch=rates, start=1, record="nodes", seed=20)
    tips = simulate_discrete(LINE, **model, replicates=COUNT // 10).tip_values[:, 0]
    laws = [linalg.expm(2 * x * generator_of(rates))[1] * rates.any(axis=0) for x in (1, NEAR)]
    assert laws[0][tips].all()
    assert_counts(tips, *laws)
    np.testing.assert_array_equal(simulate_discrete(LINE, **model, replicates=99).tip_values[:, 0], tips[:99])


def test_occupation_times_and_switch_counts_match_the_generator():
    def expected(scale):
        """The time in each state over the whole tree, from the integral of the matrix exponential."""
        block = np.block([[scale * generator_of(RATES), np.eye(3)], [np.zeros((3, 6))]])
        nodes = ODD.nodes
        return sum(
            linalg.expm(block * b)[0, 3:] - linalg.expm(block * a)[0, 3:]
            for a, b in zip(nodes.start, nodes.end, strict=True)
        )

    result = simulate_discrete(ODD, states=3, switch=RATES, start=0, replicates=100_000, seed=13, trace=True)
    trace, fired = result.trace, result.trace.channel >= 0
    stays = np.bincount(trace.replicate * 3 + trace.state, trace.holding_time, 3 * len(result)).reshape(-1, 3)
    moves = np.bincount(
        (trace.replicate * 9 + trace.state * 3 + trace.channel)[fired], minlength=9 * len(result)
    ).reshape(-1, 9)
    np.testing.assert_allclose(stays.sum(axis=1), ODD.nodes.length.sum())
    np.testing.assert_array_equal(moves.sum(axis=1), result.event_counts["switch"])
    for sample, law in (
        (stays, expected),
        (moves[:, RATES.ravel() > 0], lambda x: (expected(x)[:, None] * x * RATES)[RATES > 0]),
    ):
        assert stats.ttest_1samp(sample, law(1)).pvalue.min() > LEVEL
        assert stats.ttest_1samp(sample, law(NEAR)).pvalue.min() < LEVEL
    assert validate.check_trace(trace).passed


def test_the_times_of_switches_follow_the_diversity_of_the_whole_tree():
    tree = parse_trees("(a:3,((b:1,c:1):1,x:0.5):1):0.5;", ragged="extinct")
    switch = {"0->1": 0.8} * mod.OnTotalDiversity(3) * mod.OnTime({0: 1, 1: 2})
    result = simulate_discrete(tree, states=2, switch=switch, start=0, replicates=COUNT, seed=14)
    times, history = [0, 0.5, 1, 1.5, 2, 2.5, 3.5], result.take(np.arange(COUNT)).tables["switches"]
    hazard = 0.8 * np.cumsum([0, 2 / 3, 1 / 3, 2 / 3, 0, 2 / 3, 0]) * 0.5
    laws = (
        lambda t, x=x: np.expm1(-x * np.interp(t, times, hazard)) / np.expm1(-x * hazard[-1])
        for x in (1, NEAR**2)
    )
    assert_continuous(history["time"][history["lineage"] <= 1], *laws)


@pytest.mark.slow
@RECORDS
def test_a_driven_trait_follows_the_product_chain_even_with_its_drivers_seed(record):
    run = dict(states=2, start=0, seed=15)
    habitat = simulate_discrete(SMALL, switch=[[0, 1.1], [0.6, 0]], replicates=COUNT, **run)
    diet = simulate_discrete(
        SMALL, switch=RATES[:2, :2] * mod.DrivenBy(habitat, {1: 4, 0: 0.3}), record=record, **run
    )

    def law(factor):
        both = np.kron([[0, 1.1], [0.6, 0]], np.eye(2)) + np.kron(np.diag([0.3, factor]), RATES[:2, :2])
        return pattern_law(SMALL[0], lambda *_: both, np.eye(4)[0])

    assert_counts(patterns(2 * habitat.tip_values + diet.tip_values, 4), law(4), law(4 * NEAR**2))


def test_mapping_values_may_differ_between_replicates():
    habitat = simulate_discrete(LINE, states=["dry", "wet"], switch=0, start="wet")
    switch = {"0->1": 0.5} * mod.DrivenBy(habitat, {"wet": np.tile([0.5, 2], COUNT // 2)})
    tips = simulate_discrete(LINE, states=2, switch=switch, start=0, seed=16).tip_values[:, 0]
    for row, exposure in enumerate([0.5, 2]):
        assert_counts(tips[row::2], *([np.exp(-x), -np.expm1(-x)] for x in (exposure, NEAR * exposure)))


@pytest.mark.slow
@RECORDS
@pytest.mark.parametrize("dist", ["lognormal", "gamma"])
def test_each_branch_has_its_own_factor_of_mean_one(dist, record):
    switch = {"0->1": 0.6} * mod.ByLineage(0.9, dist)
    tips = simulate_discrete(
        parse_trees("(a:1,b:1):0.5;"),
        states=2,
        switch=switch,
        start=0,
        record=record,
        replicates=COUNT,
        seed=17,
    ).tip_values

    def law(scale):
        stem, stays = no_event(0.3 * scale, 0.9, dist), no_event(0.6 * scale, 0.9, dist)
        return stem * np.outer([stays, 1 - stays], [stays, 1 - stays]).ravel() + [0, 0, 0, 1 - stem]

    assert_counts(patterns(tips, 2), law(1), law(NEAR))


@RECORDS
def test_an_inherited_factor_steps_at_splits_only(record):
    tree = parse_trees("(((a:1,b:1):0):0,c:1):0;")
    switch = {"0->1": mod.FromParent(0.8)} if record == "history" else {"0->1": 1} * mod.FromParent(0.8)
    model = dict(states=2, switch=switch, start=0, record=record)
    tips = simulate_discrete(tree, **model, replicates=COUNT, seed=18).tip_values
    for tip, splits in (0, 2), (2, 1):
        assert_counts(
            tips[:, tip], *([x, 1 - x] for x in (no_event(1.0, 0.8 * n**0.5) for n in (splits, splits + 1)))
        )
    points, weights = np.polynomial.hermite_e.hermegauss(60)
    both = no_event(np.exp(0.8 * points - 0.32), 0.8) ** 2 @ weights / weights.sum()
    assert_counts(tips[:, :2].max(axis=1), *([x, 1 - x] for x in (both, no_event(1.0, 0.8 * 2**0.5) ** 2)))


@pytest.mark.slow
@pytest.mark.parametrize("fast", [30.0, 1e6, 1e12])
def test_node_states_of_a_stiff_chain(fast):
    switch = {"0->1": fast, "1->0": fast, "1->2": 0.5}
    tips = simulate_discrete(
        LINE, states=3, switch=switch, start=0, record="nodes", replicates=COUNT, seed=19
    ).tip_values

    def law(time):
        left = np.exp(-0.25 * time)
        return (
            [left / 2, left / 2, 1 - left]
            if fast > 100
            else linalg.expm(time * generator_of([[0, fast, 0], [fast, 0, 0.5], [0, 0, 0]]))[0]
        )

    assert_counts(tips[:, 0], law(2), law(2 * NEAR))


def test_replaying_the_events_gives_the_states_at_the_nodes():
    trees = simulate_species_tree(1.0, 0.5, total_time=3, replicates=25, sampling=0.7, seed=20)
    switch = RATES * mod.OnTotalDiversity(6) * mod.FromParent(0.3)
    for trait in simulate_discrete(trees, states=3, switch=switch, at_speciation=0.3, seed=20):
        nodes, state, (first, *events) = trait.tree.nodes, state_at(trait), trait.events
        assert first[:4] == (0, "initial", trait.tree.labels[0], None) and len(events) == sum(
            trait.event_counts.values()
        )
        assert [state(node, end) for node, end in enumerate(nodes.end)] == trait.node_values.tolist()
        for event in events:
            node = trait.tree.labels.index(event.lineage)
            assert nodes.start[node] <= event.time <= nodes.end[node]
            assert (event.kind == "on_speciation") == (event.time == nodes.start[node])
            assert state(node, event.time - 1e-12) == event.before != event.after
