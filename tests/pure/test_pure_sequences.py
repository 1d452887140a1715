"""`pure.sequences` gives the alignment of the ordinary call."""

import jax
import numpy as np
import pytest

from zombi_jax import Status, genomes, pure, sequences, species, traits
from zombi_jax.engine import closed_form
from zombi_jax.rates import modifiers as mod

COUNT = 12
KEYS, X = pure.key(5, np.arange(COUNT)), np.linspace(0.2, 3, COUNT)
TREES = species.simulate_species_tree(1.0, 0.5, total_time=2, replicates=COUNT, seed=1)


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def keywords(x):
    frequencies = dict(A=x / 10, C=0.4 - x / 10, G=0.2, T=0.4)
    return dict(
        model=sequences.hky85(x, frequencies).across_sites(x, x / 10),
        length=1100,
        substitution=x * mod.OnTime({0: 1, 1: x}) * mod.FromParent(x / 5),
    )


@pytest.mark.slow
@pytest.mark.parametrize("lockstep", [False, True])
def test_alignments_are_those_of_the_ordinary_call(lockstep, monkeypatch):
    if lockstep:
        monkeypatch.setattr(closed_form, "by_platform", lambda _, in_lockstep, tasks: in_lockstep(tasks))
        jax.clear_caches()
    theirs, arrays = sequences.simulate_sequences(TREES, **keywords(X), seed=5), pure.tree_arrays(TREES)
    most = int(theirs.n_sequences.max())
    run = jax.jit(jax.vmap(lambda key, tree, x: pure.sequences(key, tree, **keywords(x), tips=most, depth=9)))
    ours = run(KEYS, arrays, X)
    assert not ours.status.any() and not theirs.n_sequences.all()
    np.testing.assert_array_equal(ours.n_sequences, theirs.n_sequences)
    np.testing.assert_array_equal(ours.states, theirs.tip_states)
    bad = run(KEYS, arrays, np.resize([-1, np.nan, np.inf, 5], COUNT))
    assert (bad.status == Status.BAD_MODEL).all() and (bad.states == -1).all()


@pytest.mark.slow
@pytest.mark.parametrize("on_genes", [False, True])
def test_every_modifier_gives_the_alignments_of_the_ordinary_call(on_genes):
    trait, rates = (
        dict(states=2, switch=1.0),
        dict(initial_families=3, duplication=0.3, loss=0.3, transfer=0.2),
    )

    def given(x, driver):
        rate = 0.3 * mod.OnTime({0: x, 1: 0.5}) * mod.OnTotalDiversity(10 * x) * mod.DrivenBy(driver, {1: x})
        rate *= mod.ByFamily(x / 3) * mod.ByLineage(0.4) * mod.FromParent(0.2)
        return dict(model=sequences.jc69(), length=60, substitution=rate)

    driver = traits.simulate_discrete(TREES, **trait, seed=5)
    source = genomes.simulate_genomes_family(TREES, **rates, seed=5) if on_genes else TREES
    theirs = sequences.simulate_sequences(source, **given(X, driver), seed=5)
    # The largest replicate has one sequence too many.
    most = int(theirs.n_sequences.max()) - 1

    def simulate(key, tree, x):
        source = pure.genomes(key, tree, **rates, families=3, events=99, copies=300) if on_genes else tree
        return pure.sequences(
            key, source, **given(x, pure.discrete(key, tree, **trait, switches=40)), tips=most
        )

    ours, fits = jax.jit(jax.vmap(simulate))(KEYS, pure.tree_arrays(TREES), X), theirs.n_sequences <= most
    np.testing.assert_array_equal(ours.status, ~fits * Status.SIZE_LIMIT)
    np.testing.assert_array_equal(ours.n_sequences, theirs.n_sequences * fits)
    np.testing.assert_array_equal(ours.states, np.where(fits[:, None, None], theirs.tip_states[:, :most], -1))
    if on_genes:
        np.testing.assert_array_equal(ours.family, np.where(fits[:, None], theirs.tip_families[:, :most], -1))


def test_what_only_the_ordinary_call_takes_is_refused_by_name():
    tree, model = TREES[0], sequences.jc69()
    with pytest.raises(TypeError, match="ancestral is for the ordinary call"):
        pure.sequences(KEYS[0], tree, model=model, length=3, ancestral=True)
    with pytest.raises(TypeError, match="needs a model"):
        pure.sequences(KEYS[0], tree, length=0)
    with pytest.raises(TypeError, match="length cannot be traced"):
        jax.jit(lambda length: pure.sequences(KEYS[0], tree, model=model, length=length))(3)


@pytest.mark.slow
def test_partitions_limits_and_lowering_for_cuda():
    tree = species.parse_trees("(a:0.1,b:0.5,c:1);", ragged="keep")

    def keywords(x):
        one_way = sequences.from_generator(
            x[..., None, None] * np.array([[-2, 2], [1, -1]]), "01", normalise=False
        )
        return dict(partitions=[(one_way, 30), (sequences.reversible(np.ones((2, 2)), alphabet="01"), 7, x)])

    run = jax.jit(jax.vmap(lambda key, x: pure.sequences(key, tree, **keywords(x), depth=2)))
    ours, theirs = run(KEYS, X), sequences.simulate_sequences(tree, **keywords(X), seed=5)
    np.testing.assert_array_equal(ours.status, (X >= 2) * Status.SIZE_LIMIT)
    np.testing.assert_array_equal(ours.states[X < 2], theirs.tip_states[X < 2])
    texts = {
        name: jax.export.export(run, platforms=[name])(KEYS, X).mlir_module() for name in ("cuda", "cpu")
    }
    # Only the CPU's program has the scalar kernel, and the card's calls nothing on the host.
    assert "xla_cpu_small_call" in texts["cpu"] and "xla_cpu_small_call" not in texts["cuda"]
    assert "stablehlo.while" in texts["cuda"] and "callback" not in texts["cuda"]


def test_traced_gamma_classes_are_those_of_scipy():
    def rates(shape):
        return sequences.jc69().across_sites(shape, rate_categories=100).classes(slice(None))[0]

    shapes = np.logspace(-4, 6, 21)
    np.testing.assert_allclose(jax.vmap(rates)(shapes)[:, 0], rates(shapes), rtol=1e-6, atol=1e-12)
