"""Which replicate runs on what, what cannot change it, how it is stored, and bad input."""

import csv
from functools import cache
from itertools import pairwise
from urllib.parse import unquote

import dendropy
import matplotlib
import numpy as np
import pytest
from along import ODD, SMALL, assert_same_traits

import zombi_jax
from zombi_jax import Execution, LimitError, Status
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates import parse, scope
from zombi_jax.species import parse_trees, simulate_species_tree
from zombi_jax.traits import simulate_continuous, simulate_discrete

COUNT = 600
RAMP = np.linspace(0.5, 1.5, COUNT)
ONE = simulate_species_tree(1.0, 0.3, n_extant=8, seed=1)
# Some die out, some are flagged, and their sizes are heavy-tailed.
MANY = simulate_species_tree(
    1.0, 0.5, total_time=6, max_lineages=150, on_limit="flag", replicates=COUNT, seed=1
)


def modified(trees):
    habitat = simulate_discrete(trees, states=2, switch=0.5, at_speciation=0.1, replicates=COUNT, seed=2)
    steps = mod.OnTime([(0, 1), (2 * RAMP, 0.5)]) * mod.OnTotalDiversity(40 * RAMP)
    return steps * mod.DrivenBy(habitat, {1: 2 * RAMP}) * mod.FromParent(0.2) * mod.ByLineage(0.3, "gamma")


MODELS = {
    "brownian": lambda trees, **run: simulate_continuous(trees, rate=RAMP, **run),
    "OU": lambda trees, **run: simulate_continuous(
        trees, rate=modified(trees), pull=RAMP, reverts_to=1, at_speciation=0.1, **run
    ),
    "history": lambda trees, **run: simulate_discrete(trees, states=3, switch=0.3 * modified(trees), **run),
    "nodes": lambda trees, **run: simulate_discrete(trees, states=3, switch=2.0, record="nodes", **run),
}


@cache
def run(name, shared, **settings):
    return MODELS[name](ONE if shared else MANY, replicates=COUNT, seed=3, execution=Execution(**settings))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("shared", [True, False], ids=["one tree", "many"])
@pytest.mark.parametrize(
    "settings", [dict(mode="fused", chunk_size=37, workers=3), dict(mode="lockstep", chunk_size=200)], ids=str
)
def test_no_setting_changes_a_result(name, shared, settings):
    assert_same_traits(
        run(name, shared, **settings), run(name, shared, workers=1), 1e-11 * (settings["mode"] != "fused")
    )


def test_a_replicate_alone_is_its_row_of_a_large_run():
    rates = np.linspace(1, 2, 5000)
    large = simulate_continuous(ONE, rate=rates, pull=0.3, reverts_to=1, seed=4)
    alone = simulate_continuous(
        ONE[0], rate=rates[4321], pull=0.3, reverts_to=1, seed=4, replicates=range(4321, 4322)
    )
    assert_same_traits(alone, large[4321:4322])
    rows = np.array([500, 3, 77])
    model = dict(states=2, switch=mod.OnTotalDiversity(30) * mod.ByLineage(0.5), seed=4)
    assert_same_traits(simulate_discrete(MANY[rows], **model), simulate_discrete(MANY, **model)[rows])


@pytest.mark.parametrize(("size", "most"), [(5, 2000), (70, 4)])
def test_correlated_traits_round_alike_in_a_chunk_of_any_size(size, most):
    names = [f"t{i}" for i in range(size)]
    model = dict(start=dict.fromkeys(names, 0), correlation=dict.fromkeys(pairwise(names), 0.3), seed=1)
    model |= dict(pull=0.3, reverts_to=1)
    few, many = (simulate_continuous(ONE, **model, replicates=count) for count in (3, most))
    assert_same_traits(few, many[:3])


def test_replicates_keep_their_values_across_pages_and_queues():
    large = simulate_continuous(MANY, replicates=9000, seed=4, execution=Execution(workers=1))
    for ids in range(4300, 4400), range(8900, 9000):
        assert_same_traits(simulate_continuous(MANY, replicates=ids, seed=4), large[ids.start : ids.stop])


def test_replicates_take_turns_on_the_trees():
    trees = simulate_species_tree(1.0, n_extant=[2, 3, 4], replicates=range(10, 13))
    assert simulate_continuous(trees).replicate_ids.tolist() == [10, 11, 12]
    result = simulate_continuous(trees, replicates=range(4, 9))
    assert result.tree_ids.tolist() == [11, 12, 10, 11, 12] and result.n_extant.tolist() == [3, 4, 2, 3, 4]
    assert list(result[1].tips) == trees[2].tip_names
    assert list(result[1].tips.values()) == result.tip_values[1].tolist()


@pytest.mark.parametrize("count", [1, 3])
def test_a_shard_of_a_driver_gives_those_rows_of_the_whole_run(count):
    trees = simulate_species_tree(1.0, n_extant=4, replicates=count, seed=1)
    driver, rows = habitat(trees, replicates=9), slice(4, 4 + count)
    whole, shard = (
        simulate_continuous(trees, rate=mod.DrivenBy(x, {"land": 2}), seed=2) for x in (driver, driver[rows])
    )
    assert_same_traits(shard, whole[rows])


def test_a_selection_of_rows_has_its_own_trees():
    chosen = habitat(MANY)[[7, 3, 5]]
    assert chosen.trees.replicate_ids.tolist() == [7, 3, 5]
    whole = simulate_continuous(MANY, rate=mod.DrivenBy(habitat(MANY), {"land": 3}), seed=1)
    some = simulate_continuous(chosen.trees, rate=mod.DrivenBy(chosen, {"land": 3}), seed=1)
    assert_same_traits(some, whole[[7, 3, 5]])


def test_dead_and_flagged_trees_keep_their_rows():
    for name, padding in ("brownian", np.isnan), ("history", lambda x: x == -1):
        result = run(name, False, workers=1)
        assert MANY.status.any() and (MANY.n_extant == 0).any()
        np.testing.assert_array_equal(result.status, MANY.status)
        np.testing.assert_array_equal((~padding(result.tip_values)).sum(axis=1), MANY.n_extant.clip(0))
        assert result[:0].tip_values.shape == (0, 0)


def test_a_history_past_its_limit_is_an_error_or_a_flagged_row(tmp_path):
    model = dict(states=2, switch=[0.1, 1e9, 0.1], max_events=1000, seed=5)
    with pytest.raises(LimitError, match="replicate 1 passed max_events=1,000"):
        simulate_discrete(ODD, **model)
    result = simulate_discrete(ODD, **model, on_limit="flag")
    assert result.status.tolist() == [0, Status.EVENT_LIMIT, 0] and (result.tip_values[1] == -1).all()
    assert [bool(text) for text in result.newicks()] == [True, False, True] and result.export(tmp_path) == 3
    with pytest.raises(ValueError, match="flagged"):
        simulate_continuous(ODD, rate=mod.DrivenBy(result, {0: 2}))


def test_a_large_tree_with_diversity_dependence_takes_no_square_of_memory():
    tree = simulate_species_tree(1.0, n_extant=100_000, seed=6)
    result = simulate_discrete(tree, states=2, switch=0.2 * mod.OnTotalDiversity(2e5), replicates=2, seed=6)
    assert result.tip_values.shape == (2, 100_000) and 0.1 < result.tip_values.mean() < 0.9


@pytest.mark.parametrize("name", ["OU", "history"])
def test_a_stored_run_has_its_trees_and_leaves_nothing_when_replaced(tmp_path, name):
    result = run(name, False, workers=1)
    MODELS[name](MANY, seed=3, out=tmp_path)
    stored = zombi_jax.load(tmp_path)
    assert_same_traits(stored, result)
    assert stored.newicks() == result.newicks() and stored.parameters.keys() == result.parameters.keys()
    stored[10:13].write(tmp_path, overwrite=True)
    assert len(list(tmp_path.rglob("*.parquet"))) == 2
    assert zombi_jax.load(tmp_path).trees.newicks() == MANY[10:13].newicks()


def test_users_names_reach_the_files(tmp_path):
    tree = parse_trees("(('it''s\t1':1,'Æ [x]':1)\"q,r\":1,c_d:2):1;")
    states = ["a b", 'c"],\td']
    result = simulate_discrete(tree, states=states, switch=2.0, at_speciation=0.5, replicates=2, seed=7)
    result.export(tmp_path)
    values, events = (
        list(
            csv.DictReader(
                (tmp_path / f"trait_{name}.tsv").open(encoding="utf-8", newline=""), delimiter="\t"
            )
        )
        for name in ("values", "events")
    )
    assert {
        row["node"]: row["trait"] for row in values if (row["replicate"], row["kind"]) == ("1", "extant")
    } == result[1].tips
    found = [(float(x["time"]), x["kind"], x["lineage"], x["from"] or None, x["to"]) for x in events]
    assert found == result[0].events + result[1].events
    read = dendropy.Tree.get(
        data=result[1].newick(), schema="newick", preserve_underscores=True, extract_comment_metadata=True
    )
    assert {x.taxon.label: unquote(x.annotations.get_value("trait")) for x in read.leaf_nodes()} == result[
        1
    ].tips
    assert parse_trees(result[1].newick()).newicks() == tree.newicks()


@pytest.mark.parametrize("extant", [False, True])
def test_a_plot_shows_the_time_spent_in_each_state(extant):
    matplotlib.use("agg")
    trait = simulate_discrete(ODD, states=["$a", "b$"], switch=1.0, seed=8)[0]
    ax = trait.plot(extant)
    ax.figure.canvas.draw()
    lines = np.array(ax.collections[0].get_segments())
    assert np.ptp(lines[:, :, 0], axis=1).sum() == pytest.approx(ODD.nodes.length.sum() - 1.1 * extant)
    assert len(np.unique(ax.collections[0].get_colors(), axis=0)) == 2
    several = simulate_continuous(ODD, start={"u": 0, "v": 100}, seed=8)[0]
    assert several.plot(extant, name="v").collections[0].get_array().min() > 80


def test_the_text_form_has_drivers_and_tables():
    clade = "DrivenBy(Clade({'ab': ['a', 'b']}), {'ab': 3}, default=0.5)"
    assert repr(parse(clade)) == clade
    text = parse(f"{{'0->1': 0.2, (1, 0): 2 * {clade}}} * OnTime({{0: 1, 1: 2}}) * 2")
    switch = {"0->1": 0.4, "1->0": 4 * parse(clade)} * mod.OnTime({0: 1, 1: 2})
    assert_same_traits(
        *(simulate_discrete(SMALL, states=2, switch=x, replicates=50, seed=9) for x in (text, switch)), 1e-12
    )


def test_a_clade_takes_its_tips_from_any_collection():
    clade = mod.Clade({"k": {"a": 1, "b": 2}.keys(), "l": frozenset("c"), "m": iter("de"), "n": "fg", "o": 7})
    assert clade.labels == [["a", "b"], ["c"], ["d", "e"], ["fg"], ["7"]]


def habitat(trees=SMALL, **more):
    return simulate_discrete(trees, states=["land", "water"], switch=0.4, seed=1, **more)


def mk(**keywords):
    return simulate_discrete(SMALL, **dict(states=["a", "b"], switch=1.0) | keywords)


def bm(**keywords):
    return simulate_continuous(SMALL, **keywords)


PAIR = {"u": 0, "v": 0}
BAD = {
    "names the state 'sea', but the states are 'land', 'water'": lambda: mod.DrivenBy(habitat(), {"sea": 2}),
    "another tree": lambda: bm(rate=mod.DrivenBy(habitat(ODD), {"land": 2})),
    "on another tree": lambda: simulate_continuous(
        MANY[:5], rate=mod.DrivenBy(habitat(MANY[5:10]), {"land": 2})
    ),
    "simulated on another": lambda: simulate_continuous(
        MANY, regimes=habitat(MANY)[0], pull=1, reverts_to={"land": 0, "water": 1}
    ),
    "record='history'": lambda: mod.DrivenBy(habitat(record="nodes"), {"land": 2}),
    "drivers have different replicates": lambda: bm(
        rate=mod.DrivenBy(habitat(replicates=4), {"land": 2})
        * mod.DrivenBy(habitat(replicates=3), {"land": 2})
    ),
    "must be discrete": lambda: mod.DrivenBy(bm(), {"land": 2}),
    "for joint runs": lambda: bm(rate=mod.DrivenBy("trait", {"land": 2})),
    "birth cannot use the modifier DrivenBy": lambda: simulate_species_tree(
        mod.DrivenBy("trait", {0: 1}), total_time=1
    ),
    "names 'z', which tree 0 does not have": lambda: bm(
        rate=mod.DrivenBy(mod.Clade({"k": ["a", "z"]}), {"k": 2})
    ),
    "the same clade": lambda: bm(rate=mod.DrivenBy(mod.Clade({"k": ["a", "b"], "l": "ab"}), {"k": 2})),
    "cannot use the scope Global": lambda: bm(rate=scope.Global(1)),
    "parse_trees": lambda: simulate_continuous("(a:1,b:1);"),
    "3 trees, but rate has length 2": lambda: simulate_continuous(MANY[:3], rate=[1, 2]),
    "rate must be finite and at least 0, but is -1 in replicate 1": lambda: bm(rate=[1, -1]),
    "both reverts_to and pull": lambda: bm(pull=1),
    "no optimum for the state 'water'": lambda: bm(regimes=habitat(), pull=1, reverts_to={"land": 1}),
    "rate needs a value for each": lambda: bm(start=PAIR, rate={"u": 1}),
    "not two of the traits": lambda: bm(start=PAIR, correlation={("u", "w"): 0.1}),
    "contradict each other": lambda: bm(
        start=PAIR | {"w": 0}, correlation={("u", "v"): 0.9, ("v", "w"): 0.9}
    ),
    "has 'a' twice": lambda: mk(states=["a", "a"]),
    "a list of names": lambda: mk(states="a,b"),
    "switch names the state 'c'": lambda: mk(switch={"a->c": 1}),
    "like 'a->b'": lambda: mk(switch={"a>b": 1}),
    "must be 2 x 2": lambda: mk(switch=np.ones((3, 3))),
    "off its diagonal": lambda: mk(switch=[[1, -1], [1, 1]]),
    "start names the state 'c'": lambda: mk(start="c"),
    "sum to 1": lambda: mk(start=[0.5, 0.6]),
    "never reach each other": lambda: mk(states=3, switch={"0->1": 1}, start="stationary"),
    "increasing": lambda: mk(states=3, switch=None, liability=1, threshold=[1, 0]),
    "does not go with liability": lambda: mk(liability=1, threshold=0),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input(message):
    with pytest.raises((ValueError, TypeError), match=message):
        BAD[message]()


def test_rates_that_overflow_are_errors():
    huge = 1e300 * mod.OnTime({0: 1e300})
    for call in (
        lambda: bm(rate=huge * mod.OnTime({0: 1e300})),
        lambda: mk(switch=huge),
        lambda: mk(switch=huge, record="nodes"),
    ):
        with pytest.raises(LimitError):
            call()
