"""Gene families inside a caller's program are those of the ordinary call, for every kind of model."""

from functools import partial

import jax
import numpy as np
import pytest

from zombi_jax import Status, genomes, pure, species, traits
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates import scope

COUNT = 24
KEYS, RUN = pure.key(5, np.arange(COUNT)), dict(seed=5, replicates=COUNT)
X = np.linspace(0.5, 1.5, COUNT)
TREE = species.parse_trees("(((a:1,b:1):1,(c:0.5,x:0.2):1.5):0.5,(d:2,e:2,f:2):0.5):0.3;", ragged="extinct")


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def scheduled(x):
    return dict(
        duplication=0.3 * mod.OnTime([(0, 1), (x, 0.2)]) * mod.ByFamily(x / 2),
        transfer=0.6 * x,
        loss=0.5 * mod.OnTotalDiversity(20 * x),
        origination=mod.OnTime({0: 0, 1: 0.5}),
        transfer_to=genomes.Distance(2 * x),
        root_copies=[2, 0, 1],
    )


def random_factors(x):
    loss = 0.5 * mod.ByLineage(x / 2, dist="gamma")
    return dict(duplication=0.3 * mod.FromParent(x / 4), loss=loss, origination=x / 2, initial_families=4)


def coupled(x):
    rates = dict(duplication=scope.PerLineage(x), transfer=0.8 * mod.ByFamily(0.3), loss=scope.Global(x))
    return dict(
        rates,
        origination=0.4 * mod.OnTime({0: 1, 1: 2}),
        replacement=x / 2,
        max_family_size=3,
        initial_families=5,
    )


def assert_counts_of(ours, theirs):
    profiles = theirs.profiles.clip(0)
    np.testing.assert_array_equal(ours.status, theirs.status)
    np.testing.assert_array_equal(ours.n_families, theirs.n_families.clip(0))
    np.testing.assert_array_equal(ours.counts[:, : profiles.shape[1], : profiles.shape[2]], profiles)
    assert ours.counts.sum() == profiles.sum() > 0


@pytest.mark.slow
@pytest.mark.parametrize("model", [scheduled, random_factors, coupled])
def test_counts_on_traced_trees_are_those_of_the_ordinary_call(model):
    trees = species.simulate_species_tree(1.0, 0.5, until_extant=8, **RUN)
    run = jax.jit(jax.vmap(lambda key, tree, x: pure.gene_counts(key, tree, families=60, **model(x))))
    theirs = genomes.simulate_genomes_family(trees, **model(X), **RUN, record="counts")
    assert_counts_of(run(KEYS, pure.tree_arrays(trees), X), theirs)


@pytest.mark.slow
def test_a_trait_drives_losses_and_a_clade_weighs_recipients():
    habitat = traits.simulate_discrete(TREE, states=2, switch=1.0, seed=1)[0]
    weights = mod.DrivenBy(mod.Clade({"ab": ["a", "b"]}), {"ab": 1}, default=0.02)
    model = dict(
        transfer=1.0, loss=0.4 * mod.DrivenBy(habitat, {1: 4}), transfer_to=weights, initial_families=6
    )
    ours = jax.vmap(partial(pure.gene_counts, tree=TREE, families=6, **model))(KEYS)
    assert_counts_of(ours, genomes.simulate_genomes_family(TREE, **model, **RUN, record="counts"))


@pytest.mark.slow
def test_the_families_of_a_replicate_share_max_events_as_in_the_ordinary_call():
    model = dict(duplication=0.3, loss=0.3, origination=1.0, initial_families=10, max_events=150)
    ours = jax.vmap(partial(pure.gene_counts, tree=TREE, families=60, **model))(KEYS)
    assert set(ours.status.tolist()) == {0, Status.EVENT_LIMIT}
    assert_counts_of(ours, genomes.simulate_genomes_family(TREE, **model, **RUN, on_limit="flag"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "keywords",
    [dict(depth=2), dict(tips=5), dict(origination=9.0), dict(genes=3, replacement=True)],
    ids=str,
)
def test_a_capacity_that_is_too_small_flags_the_replicate(keywords):
    counts = pure.gene_counts(KEYS[0], TREE, families=9, duplication=1.0, initial_families=8, **keywords)
    assert counts.status == Status.SIZE_LIMIT and not counts.counts.any() and counts.n_families == 0


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (dict(record="history"), "record is for the ordinary call"),
        (dict(trace=True), "trace is for the ordinary call"),
        (dict(genes=0), "genes must be"),
        (dict(loss=[0.1, 0.2]), "use jax.vmap"),
    ],
)
def test_bad_keywords_of_gene_counts(keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pure.gene_counts(KEYS[0], TREE, families=9, **keywords)
