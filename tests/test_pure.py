"""A pure function gives the replicate of the ordinary call, whatever JAX does to it."""

from functools import partial

import jax
import numpy as np
import pytest

from zombi_jax import genomes, gillespie, joint, pure, species, traits
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates import scope

SEED, COUNT = 2**63 + 11, 40
KEYS = pure.key(SEED, np.arange(COUNT))
X = np.random.default_rng(1).uniform(0.5, 1.5, COUNT)
RUN = dict(seed=SEED, replicates=COUNT)


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="module")
def trees():
    return species.simulate_species_tree(1.0, 0.5, total_time=3, **RUN)


def assert_same(first, second):
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-12), first, second)


def batch(function, *arguments):
    return jax.jit(jax.vmap(function))(KEYS, *arguments)


TREES = {
    "plain": lambda x: dict(birth=x, death=0.6, total_time=2 * x, min_extant=1),
    "exact": lambda x: dict(birth=x, death=0.4, n_extant=6, sampling=x / 2, start="crown"),
    "modified": lambda x: dict(
        birth=x * mod.OnTime([(0, 1), (x, 2 * x)]) * mod.OnTotalDiversity(30 * x),
        death=scope.Global(x) * mod.ByLineage(x / 3, "gamma"),
        mass_extinctions=[(2 * x, x / 3)],
        until_extant=9,
    ),
}


@pytest.mark.parametrize("name", TREES)
def test_trees_are_those_of_the_ordinary_call(name):
    ours = batch(lambda key, x: pure.species_tree(key, **TREES[name](x), capacity=601), X)
    assert not ours.status.any() and ours.attempts.max() > 1
    assert_same(ours, pure.tree_arrays(species.simulate_species_tree(**TREES[name](X), **RUN), 601))


def musse(x):
    switch = {"a->b": x, "b->c": 0.3, "c->a": x / 2}
    trait = traits.discrete(states=["a", "b", "c"], switch=switch, start="stationary", at_speciation=x / 5)
    return dict(birth=mod.DrivenBy("trait", {"a": x}), death=x / 2, trait=trait, total_time=1.5, min_extant=1)


def test_joint_runs_are_those_of_the_ordinary_call():
    ours = batch(lambda key, x: pure.joint(key, **musse(x), capacity=99), X)
    theirs = joint.simulate_joint(**musse(X), **RUN)
    assert_same(ours.tree, pure.tree_arrays(theirs.trees, 99))
    assert_nodes(ours, theirs.trait, -1)


def assert_nodes(ours, theirs, padding):
    values = theirs.node_values
    assert not ours.status.any()
    assert_same(ours.values[:, : values.shape[1]], values)
    assert_same(ours.values[:, values.shape[1] :], padding)


def correlated(x):
    rates = {"u": x, "v": 2 * mod.OnTime([(0, x), (x, 3), (2.5, 0.1)])}
    return dict(rate=rates, correlation={("u", "v"): x / 2}, pull=x, reverts_to=-x, at_speciation=x)


@pytest.mark.parametrize("model", [lambda x: dict(rate=x, start=x), correlated], ids=["plain", "correlated"])
def test_continuous_traits_are_those_of_the_ordinary_call(trees, model):
    ours = batch(lambda key, tree, x: pure.continuous(key, tree, **model(x)), pure.tree_arrays(trees), X)
    assert_nodes(ours, traits.simulate_continuous(trees, **model(X), **RUN), np.nan)


def test_discrete_traits_are_those_of_the_ordinary_call():
    tree = species.parse_trees("((a:1,b:1,c:1):1,((d:0.5):0.5,e:1):1,f:2):0.3;")
    matrices = np.random.default_rng(2).uniform(size=(COUNT, 3, 3))

    def model(matrix):
        return dict(states=3, switch=matrix * mod.OnTime({0: 1, 1.3: 3}), at_speciation=0.2)

    ours = batch(lambda key, matrix: pure.discrete(key, tree, **model(matrix)), matrices)
    assert_nodes(ours, traits.simulate_discrete(tree, **model(matrices), **RUN), -1)


def dtl(x):
    loss = x / 2 * mod.ByFamily(x / 2) * mod.OnTotalDiversity(40)
    return dict(duplication=x / 4, transfer=x / 2, loss=loss, origination=x, root_copies=[1, 0, 3])


def test_gene_counts_are_those_of_the_ordinary_call():
    grown = species.simulate_species_tree(1.0, 0.5, total_time=4, seed=1, replicates=COUNT - 2)
    odd = ["((a:1,b:1,c:1):1,((d:0.5):0.5,e:1):1,f:2);", "(" * 30 + "a:1" + ",:0):1" * 30 + ";"]
    trees = species.parse_trees("".join(grown.newicks() + odd), ragged="extinct")
    arrays = pure.tree_arrays(trees)
    ours = batch(lambda key, tree, x: pure.gene_counts(key, tree, families=150, **dtl(x)), arrays, X)
    theirs = genomes.simulate_genomes_family(trees, **dtl(X), **RUN, record="counts")
    assert_same(ours[1:], (theirs.n_families, 3, trees.n_extant, 0))
    profiles = theirs.profiles.clip(0)
    assert_same(ours.counts[:, : profiles.shape[1], : profiles.shape[2]], profiles)
    assert ours.counts.sum() == profiles.sum() > 0


def reactions(x):
    return gillespie.Reactions(
        {"S + I -> 2 I": x / 20, "I -> R": x * mod.OnTime({0: 1, 1: 0.2})}, {"S": 40, "I": 2}
    )


def chain(x):
    return gillespie.MarkovChain(x[..., None, None] * np.array([[-3, 2, 1], [0, -3, 3], [2, 2, -4]]))


def own(x):
    return gillespie.Process(
        lambda state, params: [params["a"], state["n"]],
        lambda state, channel, params: {"n": state["n"] + 1 - 2 * channel},
        {"n": 0},
        {"a": 3 * x},
    )


@pytest.mark.parametrize("model", [reactions, chain, own])
def test_processes_are_those_of_the_ordinary_call(model):
    ours = batch(lambda key, x: pure.process(key, model(x), 2 * x), X)
    theirs = gillespie.simulate(model(X), 2 * X, **RUN)
    assert_same(tuple(ours), (theirs.final_state, theirs.event_counts, 0))
