"""A pure function gives the replicate of the ordinary call, whatever JAX does to it."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from zombi_jax import Status, genomes, gillespie, joint, pure, species, traits
from zombi_jax.engine import embedded
from zombi_jax.pure.arguments import address_of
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
    "exact": lambda x: dict(birth=x, death=0.4, n_extant=6, sampling=x / 2, start="crown"),
    "modified": lambda x: dict(
        birth=x * mod.OnTime([(0, 1), (x, 2 * x)]) * mod.OnTotalDiversity(30 * x),
        death=scope.Global(x),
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


@pytest.mark.slow
def test_joint_runs_are_those_of_the_ordinary_call():
    ours = batch(lambda key, x: pure.joint(key, **musse(x), capacity=99), X)
    theirs = joint.simulate_joint(**musse(X), **RUN)
    assert_same(ours.tree, pure.tree_arrays(theirs.trees, 99))
    assert_nodes(ours, theirs.trait, -1)


@pytest.mark.slow
def test_a_joint_run_keeps_the_switches_that_fit():
    ours = batch(lambda key, x: pure.joint(key, **musse(x), capacity=99, switches=3), X)
    theirs = joint.simulate_joint(**musse(X), **RUN)
    table = theirs.trait.joined().tables["switches"]
    fits = np.asarray(ours.status == 0)
    assert_same(ours.status, (table.counts > 3) * Status.SIZE_LIMIT)
    assert 5 < fits.sum() < COUNT and ours.history.states == ("a", "b", "c")
    assert_same(ours.history.n_switches, table.counts * fits)
    assert_same(ours.tree.parent[fits], pure.tree_arrays(theirs.trees, 99).parent[fits])
    assert_same(ours.values[fits, : theirs.trait.node_values.shape[1]], theirs.trait.node_values[fits])
    for name in "lineage", "time", "state":
        own = getattr(ours.history, name)[ours.history.lineage >= 0]
        assert_same(own, table[name][table.spread(fits)])


def assert_nodes(ours, theirs, padding):
    values = theirs.node_values
    assert not ours.status.any()
    assert_same(ours.values[:, : values.shape[1]], values)
    assert_same(ours.values[:, values.shape[1] :], padding)


def correlated(x):
    rates = {"u": x, "v": 2 * mod.OnTime([(0, x), (x, 3), (2.5, 0.1)])}
    return dict(rate=rates, correlation={("u", "v"): x / 2}, pull=x, reverts_to=-x, at_speciation=x)


@pytest.mark.slow
def test_continuous_traits_are_those_of_the_ordinary_call_and_flags_pass_on(trees):
    run = jax.jit(jax.vmap(lambda key, tree, x: pure.continuous(key, tree, **correlated(x))))
    arrays = pure.tree_arrays(trees, 200)
    assert_nodes(run(KEYS, arrays, X), traits.simulate_continuous(trees, **correlated(X), **RUN), np.nan)
    flagged = run(KEYS, arrays._replace(status=arrays.status + (X > 1) * np.int8(2)), X)
    assert_same(flagged.status, (X > 1) * 2)
    assert np.isnan(flagged.values[X > 1]).all()
    assert_same(run(KEYS, arrays, X + 1).status, (X > 1) * Status.BAD_MODEL)  # a correlation above 1


@pytest.mark.slow
def test_brownian_motion_reads_the_integral_of_a_schedule_as_the_ordinary_call_does(trees):
    def model(x):
        return dict(rate={"u": x, "v": mod.OnTime([(0, x), (x, 0), (2.5, 3)])}, at_speciation=x)

    ours = batch(lambda key, x: pure.continuous(key, trees[1], **model(x)), X)
    assert_nodes(ours, traits.simulate_continuous(trees[1], **model(X), **RUN), np.nan)


@pytest.mark.slow
def test_discrete_traits_are_those_of_the_ordinary_call():
    tree = species.parse_trees("((a:1,b:1,c:1):1,((d:0.5):0.5,e:1):1,f:2):0.3;")
    matrices = np.random.default_rng(2).uniform(size=(COUNT, 3, 3))

    def model(matrix):
        return dict(states=3, switch=matrix * mod.OnTime({0: 1, 1.3: 3}), at_speciation=0.2)

    ours = batch(lambda key, matrix: pure.discrete(key, tree, **model(matrix)), matrices)
    assert_nodes(ours, traits.simulate_discrete(tree, **model(matrices), **RUN), -1)


def dtl(x):
    loss = x / 2 * mod.OnTotalDiversity(40)
    return dict(duplication=x / 4, transfer=x / 2, loss=loss, origination=x, root_copies=[1, 0, 3])


@pytest.mark.slow
def test_gene_counts_are_those_of_the_ordinary_call():
    grown = species.simulate_species_tree(1.0, 0.5, total_time=4, seed=1, replicates=COUNT - 2)
    odd = ["((a:1,b:1,c:1):1,((d:0.5):0.5,e:1):1,f:2);", "(" * 30 + "a:1" + ",:0):1" * 30 + ";"]
    trees = species.parse_trees("".join(grown.newicks() + odd), ragged="extinct")
    arrays = pure.tree_arrays(trees)
    run = jax.jit(jax.vmap(lambda key, tree, x: pure.gene_counts(key, tree, families=150, **dtl(x))))
    ours = run(KEYS, arrays, X)
    theirs = genomes.simulate_genomes_family(trees, **dtl(X), **RUN, record="counts")
    assert_same(ours[1:5], (theirs.n_families, 3, trees.n_extant, 0))
    profiles = theirs.profiles.clip(0)
    assert_same(ours.counts[:, : profiles.shape[1], : profiles.shape[2]], profiles)
    assert ours.counts.sum() == profiles.sum() > 0
    assert_same(run(KEYS, arrays, X * np.nan).status, Status.BAD_MODEL)
    crowded = run(KEYS, arrays, 2 * X)
    assert (
        set(crowded.status.tolist()) == {0, Status.SIZE_LIMIT}
        and not crowded.counts[crowded.status > 0].any()
    )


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


@pytest.mark.slow
@pytest.mark.parametrize("model", [reactions, chain, own])
def test_processes_are_those_of_the_ordinary_call(model):
    run = jax.jit(jax.vmap(lambda key, x, time: pure.process(key, model(x), time, max_events=999)))
    theirs = gillespie.simulate(model(X), 2 * X, **RUN)
    assert_same(tuple(run(KEYS, X, 2 * X))[:3], (theirs.final_state, theirs.event_counts, 0))
    for rates, times in (-X, X), (X * np.inf, X), (X, X * np.nan):
        assert_same(run(KEYS, rates, times).status, Status.BAD_MODEL)
    if model is not reactions:
        assert_same(run(KEYS, X, X * 1e9).status, Status.EVENT_LIMIT)


def small(key, birth, capacity=15):
    return pure.species_tree(key, birth, 0.5, total_time=3, capacity=capacity)


@pytest.mark.slow
def test_nested_vmap_with_a_full_buffer_and_bad_rates(trees):
    births = np.array([1, -1, np.nan, np.inf])
    ours = jax.jit(jax.vmap(jax.vmap(small, (0, None)), (None, 0)))(KEYS, births)
    assert set(ours.status[0].tolist()) == {0, Status.SIZE_LIMIT}
    assert_same(jax.tree.map(lambda leaf: leaf[0], ours), pure.tree_arrays(trees, 15))
    assert_same((ours.status[1:], ours.n_nodes[1:], ours.fate[1:]), (Status.BAD_MODEL, 0, -1))


@pytest.mark.slow
def test_a_loss_with_fresh_simulations_in_a_scan_has_a_gradient(trees):
    def loss(weight):
        def step(total, key):
            trait = pure.continuous(key, small(key, weight, 200), rate=weight)
            return total + weight * jnp.nansum(trait.values), None

        return jax.lax.scan(step, 0.0, KEYS)[0]

    expected = np.nansum(traits.simulate_continuous(trees, **RUN).node_values)
    with pytest.warns(UserWarning, match="no gradient in (birth|rate) passes"):
        assert_same(jax.jit(jax.grad(loss))(1.0), expected)


@pytest.mark.slow
def test_lockstep_gives_the_same_and_copies_no_buffer(monkeypatch):
    monkeypatch.setattr(embedded, "_run_queue", partial(embedded.in_lockstep, is_gpu=False))
    model = dict(death=0.5, total_time=3, min_extant=2)
    compiled = jax.jit(jax.vmap(partial(pure.species_tree, **model, capacity=4321))).lower(KEYS, X).compile()
    assert_same(compiled(KEYS, X), pure.tree_arrays(species.simulate_species_tree(X, **model, **RUN), 4321))
    text = compiled.as_text()
    bodies = set(re.findall(r"body=(%[\w.-]+)", text))
    inside = "".join(part for part in text.split("\n\n") if bodies.intersection(part.split()[:1]))
    assert "40,4329]" in inside and not re.search(r"\[40,\d{4}\]\S* (copy|select)\(", inside)


@pytest.mark.slow
def test_a_spread_that_is_no_number_does_not_hang():
    def grow(spread):
        return pure.species_tree(KEYS[0], mod.ByLineage(spread, "gamma"), total_time=1, capacity=9).status

    assert jax.jit(grow)(np.nan) == Status.BAD_MODEL


@pytest.mark.slow
def test_the_programs_lower_for_cuda():
    def chained(key, x):
        tree = pure.joint(key, **musse(x), capacity=99).tree
        return pure.discrete(key, tree, states=2, switch=x), pure.gene_counts(key, tree, families=9, **dtl(x))

    text = jax.export.export(jax.jit(jax.vmap(chained)), platforms=["cuda"])(KEYS, X).mlir_module()
    assert "stablehlo.while" in text and "xla_cpu_small_call" not in text


def test_a_key_of_jax_is_a_seed():
    for key in jax.random.key(2**40 + 5), jax.random.PRNGKey(2**40 + 5), jax.jit(pure.key)(2**40 + 5):
        assert address_of(key).tolist() == [2**40 + 5, 0]


TREE = species.parse_trees("(a:1,b:1);")


def reading(x):
    return gillespie.Process(lambda state, params: [x], lambda state, channel, params: state, 0)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: small(KEYS[0], -1.0), "birth must be finite"),
        (lambda: small(KEYS[0], X), "birth has 40 values; use jax.vmap"),
        (lambda: small(KEYS, 1.0), "takes one key"),
        (lambda: small(1, 1.0), "key must come from"),
        (lambda: small(KEYS[0], 1.0, 0), "capacity must be"),
        (lambda: pure.key(-1), "seed must be whole numbers"),
        (lambda: pure.continuous(KEYS[0], pure.tree_arrays(TREE)), "runs on one tree"),
        (
            lambda: pure.gene_counts(KEYS[0], TREE, families=9, loss=scope.PerChromosome(1)),
            "cannot use the scope",
        ),
        (lambda: pure.gene_counts(KEYS[0], TREE, families=9, origination=mod.ByFamily(1)), "cannot use"),
        (lambda: jax.jit(reading)(1.0), "pass it in params"),
        (lambda: jax.jit(partial(species.simulate_species_tree, total_time=1))(1.0), "zombi_jax.pure"),
    ],
)
def test_bad_input_is_named(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()


def test_without_x64_the_message_tells_how_to_turn_it_on():
    with jax.enable_x64(False), pytest.raises(ValueError, match="jax_enable_x64"):
        jax.jit(small)(KEYS[0], 1.0)
