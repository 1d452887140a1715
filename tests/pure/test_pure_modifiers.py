"""Traits in `pure` take every modifier and every driver, and equal those of the ordinary call."""

from functools import partial

import jax
import numpy as np
import pytest

from zombi_jax import Status, pure, species, traits
from zombi_jax.rates import modifiers as mod

SEED, COUNT = 77, 24
KEYS, RUN = pure.key(SEED, np.arange(COUNT)), dict(seed=SEED, replicates=COUNT)
X = np.random.default_rng(3).uniform(0.5, 1.5, COUNT)
HABITAT = dict(states=["land", "water"], switch=0.8, at_speciation=0.1)
assert_close = partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-12)


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="module")
def trees():
    """Simulated trees, some of one branch, and two with polytomies, single daughters and lengths of 0."""
    grown = species.simulate_species_tree(1.0, 0.5, total_time=3, seed=4, replicates=COUNT - 2)
    odd = ["((a:1,b:1,c:1):1,((d:0.5):0.5,e:1):1,f:2):0.3;", "(((a:1,b:1):0,c:1):1,d:0);"]
    return species.parse_trees("".join(grown.newicks() + odd), ragged="extinct")


def assert_nodes(ours, theirs):
    values = theirs.node_values
    assert not ours.status.any()
    assert_close(ours.values[:, : values.shape[1]], values)
    assert_close(ours.values[:, values.shape[1] :], np.nan if values.dtype.kind == "f" else -1)


def every_modifier(x, driver):
    fixed = mod.OnTime([(0, x), (x, 0.2), (2.5, 2)]) * mod.OnTotalDiversity(9 * x)
    return (
        x
        * fixed
        * mod.DrivenBy(driver, {"water": 3 * x})
        * mod.FromParent(x / 3)
        * mod.ByLineage(x / 2, "gamma")
    )


def by_entry(x, driver):
    return x * mod.OnTotalDiversity(5 * x), mod.DrivenBy(driver, {"land": x}) * mod.ByLineage(0.3)


CONTINUOUS = {
    "driven": lambda x, driver: dict(rate=mod.DrivenBy(driver, {"water": x})),
    "every": lambda x, driver: dict(rate=every_modifier(x, driver), at_speciation=x),
    "regimes": lambda x, driver: dict(
        rate=mod.OnTotalDiversity(9 * x), regimes=driver, pull=x, reverts_to={"land": x, "water": -1}
    ),
    "by entry": lambda x, driver: dict(
        rate=dict(zip("uv", by_entry(x, driver), strict=True)), correlation={("u", "v"): x / 2}
    ),
}
DISCRETE = {
    "nodes": lambda x, driver: dict(states=2, switch=mod.DrivenBy(driver, {"water": x}), record="nodes"),
    "nodes of three": lambda x, driver: dict(states=3, switch=every_modifier(x, driver), record="nodes"),
    "threshold": lambda x, driver: dict(states=3, liability=every_modifier(x, driver), threshold=[-0.5, 0.2]),
    "unkept history": lambda x, driver: dict(states=3, switch=every_modifier(x, driver), at_speciation=0.2),
}
HISTORIES = {
    # With the driver's states, it would have the driver's random numbers but for the rule on streams.
    "like its driver": lambda x, driver: dict(HABITAT, switch=mod.DrivenBy(driver, {"water": x})),
    "every": lambda x, driver: dict(states=3, switch=every_modifier(x, driver), at_speciation=0.2),
    "by entry": lambda x, driver: dict(
        states=["a", "b"], switch=dict(zip(["a->b", "b->a"], by_entry(x, driver), strict=True))
    ),
}


def both(trees, function, ordinary, model, **capacities):
    def simulate(key, tree, x):
        return function(key, tree, **model(x, pure.discrete(key, tree, **HABITAT, switches=90)), **capacities)

    ours = jax.jit(jax.vmap(simulate))(KEYS, pure.tree_arrays(trees, 70), X)
    return ours, ordinary(trees, **model(X, traits.simulate_discrete(trees, **HABITAT, **RUN)), **RUN)


def some_slow(names):
    return [pytest.param(name, marks=[pytest.mark.slow] * (place > 0)) for place, name in enumerate(names)]


@pytest.mark.parametrize("name", some_slow(CONTINUOUS))
def test_continuous_traits(trees, name):
    assert_nodes(*both(trees, pure.continuous, traits.simulate_continuous, CONTINUOUS[name]))


@pytest.mark.slow
@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_traits(trees, name):
    assert_nodes(*both(trees, pure.discrete, traits.simulate_discrete, DISCRETE[name]))


@pytest.mark.slow
@pytest.mark.parametrize("name", HISTORIES)
def test_histories(trees, name):
    ours, theirs = both(trees, pure.discrete, traits.simulate_discrete, HISTORIES[name], switches=400)
    assert_nodes(ours, theirs)
    part, history = theirs.joined(), ours.history
    switches, kept = part.tables["switches"], np.arange(400) < history.n_switches[:, None]
    assert history.n_switches.tolist() == switches.counts.tolist() and switches.size > COUNT
    assert history.start.tolist() == part.columns["start"].tolist()
    for own, column in zip(
        (history.lineage, history.time, history.state, history.at_speciation),
        switches.columns.values(),
        strict=True,
    ):
        assert_close(own[kept], column)
    assert (history.lineage[~kept] == -1).all() and not history.at_speciation[~kept].any()


@pytest.mark.slow
def test_too_many_switches_flag_the_trait_and_what_it_drives(trees):
    def simulate(key, tree):
        habitat = pure.discrete(key, tree, **HABITAT, switches=5)
        return habitat, pure.continuous(key, tree, rate=mod.DrivenBy(habitat, {"water": 2}))

    habitat, driven = jax.jit(jax.vmap(simulate))(KEYS, pure.tree_arrays(trees, 70))
    is_over = sum(traits.simulate_discrete(trees, **HABITAT, **RUN).event_counts.values()) > 5
    assert 0 < is_over.sum() < COUNT
    assert habitat.status.tolist() == driven.status.tolist() == (is_over * Status.SIZE_LIMIT).tolist()
    assert np.isnan(driven.values[is_over]).all() and not habitat.history.n_switches[is_over].any()


TREE = species.parse_trees("((a:1,b:1):1,(c:0.5,d:0.5):1.5):0.5;")


@pytest.mark.slow
def test_clades_and_an_ordinary_trait_drive_a_pure_function():
    habitat = traits.simulate_discrete(TREE, **HABITAT, seed=1)[0]

    def rate(x):
        return mod.DrivenBy(mod.Clade({"left": ["a", "b"]}), {"left": x}) * mod.DrivenBy(
            habitat, {"water": 4}
        )

    ours = jax.jit(jax.vmap(lambda key, x: pure.continuous(key, TREE, rate=rate(x))))(KEYS, X)
    assert_nodes(ours, traits.simulate_continuous(TREE, rate=rate(X), **RUN))


@pytest.mark.slow
def test_a_driver_on_another_tree_is_a_bad_model():
    def simulate(stretch):
        tree = pure.tree_arrays(TREE[0])
        habitat = pure.discrete(KEYS[0], tree._replace(end=tree.end * stretch), **HABITAT, switches=50)
        return pure.continuous(KEYS[0], tree, rate=mod.DrivenBy(habitat, {"water": 2})).status

    assert jax.jit(jax.vmap(simulate))(np.array([1.0, 2.0])).tolist() == [0, Status.BAD_MODEL]


def driven_by(source, tree=TREE):
    return pure.continuous(KEYS[0], tree, rate=mod.DrivenBy(source, {}.fromkeys(["0"], 2)))


def on(tree, **keywords):
    return traits.simulate_discrete(tree, states=2, switch=1, **keywords)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: driven_by(pure.TraitArrays(None, KEYS, None)), "give its pure function `switches`"),
        (lambda: driven_by(mod.Clade({"0": "a"}), pure.tree_arrays(TREE[0])), "needs the labels"),
        (lambda: driven_by(on(TREE, replicates=2)), "one replicate of a driver"),
        (lambda: driven_by(on(species.parse_trees("(a:1,b:1);"))), "another tree"),
        (lambda: pure.discrete(KEYS[0], TREE, **HABITAT, record="nodes", switches=9), "record='history'"),
        (lambda: pure.discrete(KEYS[0], TREE, **HABITAT, seed=9), "seed is for the ordinary call"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()
