"""Discrete traits that drive each other, against the pruning of a chain that is written out by hand."""

import shlex
from itertools import permutations, product
from pathlib import Path

import jax
import numpy as np
import pytest
from along import ODD, SMALL, assert_same_traits, generator_of, pattern_law, patterns, state_at
from checks import NEAR, assert_counts
from scipy import integrate, linalg

import zombi_jax
from zombi_jax import Execution, pure, validate
from zombi_jax.joint import simulate_traits
from zombi_jax.rates.modifiers import ByLineage, DrivenBy, Exponential, OnTime
from zombi_jax.species import parse_trees, simulate_species_tree
from zombi_jax.traits import continuous, discrete, simulate_continuous

COUNT = 200_000


def pair(factor=4, schedule=1, **more):
    eyes = {"kept->lost": 0.5 * DrivenBy("traits:cave", {1: factor}), "lost->kept": 0.3 * schedule}
    return {
        "eyes": discrete(states=["kept", "lost"], switch=eyes, **more),
        "cave": discrete(states=2, switch=0.6 * DrivenBy("eyes", {"lost": 0.25}) * schedule, **more),
    }


def chain(scale, late=1):
    regain, move = 0.3 * late, 0.6 * late
    rows = [[0, move, 0.5, 0], [move, 0, 0, 2], [regain, 0, 0, move / 4], [0, regain, move / 4, 0]]
    return scale * np.array(rows)


def combined(traits):
    return 2 * traits["eyes"].tip_values + traits["cave"].tip_values


@pytest.mark.parametrize("record", ["history", pytest.param("nodes", marks=pytest.mark.slow)])
def test_the_tips_have_the_law_of_the_chain_of_pairs_under_a_schedule(record):
    model = pair(schedule=OnTime({0: 1, 0.9: 3}), start=[0.8, 0.2])
    tips = combined(simulate_traits(SMALL, model, record=record, replicates=COUNT, seed=1))

    def law(scale):
        start = np.kron([0.8, 0.2], [0.8, 0.2])
        return pattern_law(SMALL[0], lambda _, time: chain(scale, 1 if time < 0.9 else 3), start, [0.9])

    assert_counts(patterns(tips, 4), law(1), law(NEAR))


@pytest.mark.slow
@pytest.mark.parametrize("record", ["history", "nodes"])
def test_the_first_states_are_stationary_together_and_each_trait_hops_by_itself(record):
    model, tree = pair(start="stationary", at_speciation=0.2), parse_trees("(a:0.5,b:0.5):0.1;")
    traits = simulate_traits(tree, model, record=record, replicates=2 * COUNT, seed=2)
    start = linalg.null_space(generator_of(chain(1)).T)[:, 0]

    def law(hop):
        one = np.array([[1 - hop, hop], [hop, 1 - hop]])
        branch = np.kron(one, one) @ linalg.expm(0.5 * generator_of(chain(1)))
        return np.einsum("r,ra,rb->ab", start / start.sum(), branch, branch).ravel()

    assert_counts(patterns(combined(traits), 4), law(0.2), law(0.2 * NEAR))


@pytest.mark.slow
def test_each_history_is_an_ordinary_one_that_agrees_with_the_other():
    trees = simulate_species_tree(1.0, 0.5, until_extant=np.arange(2, 32), seed=3)
    traits = simulate_traits(trees, pair(factor=0, at_speciation=0.2), seed=3)
    for eyes, cave in zip(*traits.values(), strict=True):
        for trait in eyes, cave:
            state, events = state_at(trait), trait.events
            ends = [trait.states.index(state(node, end)) for node, end in enumerate(trait.tree.nodes.end)]
            assert ends == trait.node_values.tolist() and all(x.before != x.after for x in events)
            assert sum(trait.event_counts.values()) == len(events) - 1
        for event in eyes.events:
            if (event.kind, event.after) == ("on_branch", "lost"):
                assert state_at(cave)(eyes.tree.labels.index(event.lineage), event.time) == 0
    traced = simulate_traits(trees, pair(), seed=3, trace=True, replicates=3000)["eyes"]
    assert validate.check_trace(traced.trace).passed
    mass = simulate_continuous(trees, rate=DrivenBy(traits["cave"], {0: 0}), seed=3)
    assert np.isfinite(mass.tip_values[:, :2]).all()


@pytest.mark.slow
def test_every_mode_gives_the_same_replicates_and_a_stored_run_goes_on(tmp_path):
    def model(factor):
        return pair(factor, at_speciation=0.1)

    factors = np.linspace(0, 9, 30)
    traits = simulate_traits(ODD, model(factors), seed=4)
    simulate_traits(ODD, model(factors[:20]), seed=4, out=tmp_path)
    simulate_traits(ODD, model(factors), seed=4, out=tmp_path)
    lockstep = simulate_traits(ODD, model(factors), seed=4, execution=Execution("lockstep"))
    with jax.enable_x64(True):
        traced = jax.jit(jax.vmap(lambda key, x: pure.joint_traits(key, ODD, model(x), switches=40)))
        arrays = traced(pure.key(4, np.arange(30)), factors)
    for name, trait in traits.items():
        stored = zombi_jax.load(tmp_path / f"traits_{name}")
        assert_same_traits(trait, stored)
        assert_same_traits(trait, lockstep[name], 1e-12)
        assert (stored.model, stored.layout) == (trait.model, trait.layout)
        np.testing.assert_array_equal(arrays[name].values, trait.node_values)
        np.testing.assert_array_equal(arrays[name].history.n_switches, sum(trait.event_counts.values()))


@pytest.mark.slow
def test_the_command_and_a_model_file_give_the_same_traits_as_python(run):
    Path("t.nwk").write_text("((a:1,b:1):1,c:2);")
    Path("m.toml").write_text(
        """species.tree = "t.nwk"
        traits.wet = { states = 2, switch = 1 }
        traits.a.states = 2
        traits.a.switch = "DrivenBy(b, {1: 3}) * DrivenBy(wet, {0: 2})"
        traits.a.keep = ["history", "event_counts"]
        traits.b = { states = 3, switch = "DrivenBy('traits:a', {1: 0.5})" }
        traits.size = { rate = "DrivenBy(a, {0: 0})" }"""
    )
    assert run("run m.toml --out study --replicates 9 --seed 5")[0]
    assert run("traits d --tree t.nwk --name wet --states 2 --switch 1 --replicates 9 --seed 5")[0]
    flag = """{'a': discrete(states=2, switch=DrivenBy('b', {1: 3}) * DrivenBy('wet', {0: 2})),
        'b': discrete(states=3, switch=DrivenBy('traits:a', {1: 0.5}))}"""
    assert run("traits d --seed 5 --traits", flag)[0]
    wet = zombi_jax.load("d/traits_wet")
    model = {
        "a": discrete(states=2, switch=DrivenBy("b", {1: 3}) * DrivenBy(wet, {0: 2})),
        "b": discrete(states=3, switch=DrivenBy("a", {1: 0.5})),
    }
    for name, trait in simulate_traits(wet.trees, model, seed=5).items():
        for folder in "d", "study":
            assert_same_traits(trait, zombi_jax.load(f"{folder}/traits_{name}"))
    worked, said = run("traits d --force --traits", flag)
    assert worked, said
    assert zombi_jax.load("d/traits_a").seed == zombi_jax.load("d/traits_b").seed != 5


@pytest.mark.slow
def test_traits_from_different_runs_are_stale_until_they_are_remade_together(run):
    Path("t.nwk").write_text("((a:1,b:1):1,c:2);")
    flag = "{'a': discrete(states=2, switch=DrivenBy('b', {1: 3})), 'b': discrete(states=2, switch=1)}"
    for more in (
        "--tree t.nwk --seed 1",
        "--tree t.nwk --seed 1 --replicates 3",
        "--tree t.nwk --seed 2 --force",
    ):
        worked, said = run(f"traits d {more} --traits", flag)
        assert worked and "stale" not in said + run("status d")[1]
    for change in ["--seed", "3", "--traits", flag], ["--seed", "2", "--traits", flag.replace("3", "4")], []:
        assert "d/traits_b is stale now" in run("traits d --tree t.nwk --name a --force", *change)[1]
        with pytest.raises(zombi_jax.StaleError, match="traits_a, which") as caught:
            zombi_jax.load("d/traits_b")
        assert run("", *shlex.split(str(caught.value).splitlines()[1])[1:])[0]
        assert zombi_jax.load("d/traits_a").seed == zombi_jax.load("d/traits_b").seed == 2


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_three_random_traits_under_smooth_time_follow_their_master_equation(seed):
    rng, sizes = np.random.default_rng(seed), {"a": 2, "b": 3, "c": 2}
    rates = {name: rng.uniform(0.1, 1, (size, size)) for name, size in sizes.items()}
    common, own = ({name: rng.uniform(0, 3, size) for name, size in sizes.items()} for _ in range(2))
    readers, growth = dict(zip("abc", ["bc", "ca", "ab"], strict=True)), {"a": -0.8, "b": 0.5, "c": 0}
    model = {}
    for name, (first, second) in readers.items():
        switch = {f"{i}->{j}": rates[name][i, j] for i, j in permutations(range(sizes[name]), 2)}
        switch["0->1"] = switch["0->1"] * DrivenBy(second, dict(enumerate(own[second])))
        factor = DrivenBy(first, dict(enumerate(common[first])))
        factor = factor * Exponential(growth[name]) if growth[name] else factor
        model[name] = discrete(states=sizes[name], switch=switch * factor, start=0)
    traits = simulate_traits(parse_trees("(x:0.5,y:0.5):0.3;"), model, replicates=2 * COUNT, seed=seed)
    states = [dict(zip(sizes, each, strict=True)) for each in np.ndindex(*sizes.values())]

    def change(time, law, scale):
        moves = np.zeros((len(states), len(states)))
        for (i, old), (name, (first, second)) in product(enumerate(states), readers.items()):
            for new in set(range(sizes[name])) - {old[name]}:
                rate = rates[name][old[name], new] * common[first][old[first]] * np.exp(growth[name] * time)
                extra = own[second][old[second]] if (old[name], new) == (0, 1) else 1
                moves[i, states.index(old | {name: new})] = scale * rate * extra
        return law @ generator_of(moves)

    laws = (
        integrate.solve_ivp(change, (0, 0.8), np.eye(len(states))[0], args=[x], rtol=1e-9, atol=1e-12).y[
            :, -1
        ]
        for x in (1, NEAR)
    )
    assert_counts(np.ravel_multi_index([x.tip_values[:, 0] for x in traits.values()], (2, 3, 2)), *laws)


PLAIN = discrete(states=2, switch=1)


@pytest.mark.parametrize(
    ("traits", "cause"),
    [
        ({"a": PLAIN}, "two or more traits"),
        ({"a": PLAIN, "b": continuous()}, "only discrete traits"),
        (dict.fromkeys("abcdefghijk", PLAIN), "2,048 combinations"),
        ({"a": PLAIN, "b": discrete(states=2, switch=DrivenBy("c", {0: 1}))}, "'b' is driven by 'c', but"),
        ({"a": PLAIN, "b": discrete(states=2, switch=DrivenBy("a", {2: 1}))}, "names the state '2'"),
        ({"a": PLAIN, "b": discrete(states=2, switch=1, start="stationary")}, "all the traits or none"),
        ({"a": PLAIN, "b": discrete(states=2, switch={"0->1": OnTime({0: 1})} * ByLineage(1))}, "random"),
    ],
)
def test_bad_models_are_refused(traits, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        simulate_traits(SMALL, traits)
