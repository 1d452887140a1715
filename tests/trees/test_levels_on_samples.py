"""Later levels, statistics and encodings see every sample of a tree, and no speciation at an ancestor."""

from functools import cache

import jax
import numpy as np
import pytest
from scipy import stats as scipy_stats

from tests.support.checks import NEAR, assert_continuous
from zombi_jax import encode, genomes, lineages, pure, sequences, stats, traits
from zombi_jax.gillespie import Reactions
from zombi_jax.rates import modifiers as mod
from zombi_jax.trees.nodes import ANCESTOR, SAMPLED, is_sample

pytestmark = pytest.mark.slow
JC69 = sequences.jc69()


@cache
def fossil_trees():
    trees = lineages.simulate(lineages.fbd(1.0, 0.6, 0.7, 0.5), total_time=3, replicates=40, seed=1)
    assert (trees.n_samples == 0).any() and ((trees.n_extant == 0) & (trees.n_samples > 1)).any()
    return trees


def largest():
    tree = fossil_trees()[int(fossil_trees().n_samples.argmax())]
    assert tree.n_sampled_ancestors > 3 and tree.n_samples > tree.n_extant + tree.n_sampled_ancestors
    return tree


def test_traits_reach_every_sample():
    trees = fossil_trees()
    trait = traits.simulate_continuous(trees, rate=1.0, seed=1)
    np.testing.assert_array_equal(np.isfinite(trait.tip_values).sum(axis=1), trees.n_samples)
    np.testing.assert_array_equal(np.isfinite(trees.sample_times).sum(axis=1), trees.n_samples)
    np.testing.assert_array_equal(trait.n_extant, trees.n_extant)
    table = trait.to_pandas("tips")
    np.testing.assert_array_equal(table["time"], trees.sample_times[np.isfinite(trees.sample_times)])
    assert table["ancestor"].sum() == trees.n_sampled_ancestors.sum()
    found = stats.summarize(trait, ["tip_mean", "contrast_variance"])
    np.testing.assert_array_equal(np.isfinite(found["contrast_variance"]), trees.n_samples > 1)
    has = trees.n_samples > 0
    np.testing.assert_allclose(found["tip_mean"][has], np.nanmean(trait.tip_values[has], axis=1))


def test_contrasts_with_ancestors_estimate_the_rate():
    tree = largest()
    trait = traits.simulate_continuous(tree, rate=2.0, replicates=20_000, seed=2)
    sums = stats.summarize(trait, "contrast_variance")["contrast_variance"] * (tree.n_samples - 1)
    laws = (scipy_stats.chi2(tree.n_samples - 1, scale=2 * x).cdf for x in (1, NEAR))
    assert_continuous(sums, *laws)


def _passes_an_ancestor(nodes):
    return np.isin(nodes.parent, nodes.parent[nodes.fate == ANCESTOR])


@pytest.mark.parametrize("record", ["nodes", "history"])
def test_nothing_changes_at_a_sampled_ancestor(record):
    tree = largest()
    nodes = tree.nodes
    trait = traits.simulate_discrete(tree, states=2, switch=0.0, at_speciation=1.0, record=record, seed=1)
    values = trait[0].node_values
    np.testing.assert_array_equal((values == values[nodes.parent])[1:], _passes_an_ancestor(nodes)[1:])


def test_random_factors_pass_a_sampled_ancestor():
    tree, rate = largest(), 1.0 * mod.ByLineage(spread=0.5) * mod.FromParent(spread=0.5)
    nodes = tree.nodes
    lengths = sequences.simulate_sequences(tree, substitution=rate, length=0, seed=1).joined().tables["clock"]
    is_long = nodes.length > 0
    factors = lengths["length"] / np.where(is_long, nodes.length, np.nan)
    same = np.isclose(factors, factors[nodes.parent])
    np.testing.assert_array_equal(same[is_long][1:], _passes_an_ancestor(nodes)[is_long][1:])
    assert (lengths["length"][~is_long] == 0).all()


def test_closed_forms_keep_a_factor_past_a_sampled_ancestor():
    lone = Reactions({"X -> X + sample": 1.0}, start={"X": 1})
    tree = lineages.simulate(lone, types=["X"], until_samples=30, seed=1)[0]
    rate = 1.0 * mod.ByLineage(spread=1.0) * mod.OnTotalDiversity(cap=2)
    values = traits.simulate_continuous(tree, rate=rate, replicates=4000, seed=1).tip_values
    order = np.argsort(tree.sample_times)
    squares = np.diff(values[:, order]) ** 2 / np.diff(tree.sample_times[order])
    early, late = np.log(squares[:, :15].mean(axis=1)), np.log(squares[:, 15:].mean(axis=1))
    assert np.corrcoef(early, late)[0, 1] > 0.8  # it would be 0 with a factor for each branch
    assert squares.mean() == pytest.approx(0.5, rel=0.15)


def test_sequences_reach_every_sample():
    trees = fossil_trees()
    dna = sequences.simulate_sequences(trees, model=JC69, divergence=0.5, length=30, ancestral=True, seed=1)
    np.testing.assert_array_equal(dna.n_sequences, trees.n_samples)
    row = int(np.flatnonzero((trees.n_extant == 0) & (trees.n_sampled_ancestors > 0))[0])
    tree, part = trees[row], dna.take(np.array([row]))
    nodes, found = tree.nodes, np.empty((len(tree.labels), 30), int)
    found[is_sample(nodes.fate)] = part.tables["tips"]["states"]
    found[~is_sample(nodes.fate)] = part.tables["ancestors"]["states"]
    np.testing.assert_array_equal(found[nodes.fate == ANCESTOR], found[nodes.parent[nodes.fate == ANCESTOR]])
    np.testing.assert_allclose(part.tables["clock"]["length"], nodes.length * 0.5 / tree.sample_times.max())
    assert list(dna[row].alignment()) == tree.tip_names


@pytest.mark.parametrize(
    ("simulate", "own"),
    [
        (genomes.simulate_genomes_family, {}),
        (genomes.simulate_genomes_family, {"replacement": 0.5}),
        (genomes.simulate_genomes_ordered, {"inversion": 0.1}),
    ],
)
def test_genomes_reach_every_sample(simulate, own, tmp_path):
    trees = fossil_trees()
    runs = simulate(trees, initial_families=6, duplication=0.1, transfer=0.5, seed=1, **own)
    assert runs.profiles.shape[2] == trees.n_samples.max()
    for run, tree in zip(runs, trees, strict=True):
        assert run.profiles.shape == (6, tree.n_samples)
        assert own.get("replacement") or (run.profiles >= 1).all()
        nodes = tree.nodes
        genes = run.gene_tree(0)
        assert genes.n_extant == run.profiles[0].sum()
        copies = genes.nodes
        assert (copies.start >= nodes.start[copies.lineage]).all()
        assert (copies.end <= nodes.end[copies.lineage]).all()
        assert (nodes.fate[copies.lineage[copies.has_arrived]] != ANCESTOR).all()
        for ancestor in np.flatnonzero(nodes.fate == ANCESTOR):
            ends = copies.is_final & (copies.lineage == nodes.parent[ancestor])
            assert (copies.lineage == ancestor).sum() == ends.sum()
    dna = sequences.simulate_sequences(runs, model=JC69, length=5, seed=1)
    np.testing.assert_array_equal(dna.n_sequences, runs.profiles.clip(0).sum(axis=(1, 2)))
    found = stats.summarize(runs, "genome_size_mean")["genome_size_mean"]
    has = trees.n_samples > 0
    np.testing.assert_allclose(found[has], dna.n_sequences[has] / trees.n_samples[has])
    np.testing.assert_array_equal(runs.presence(0).tip_values.shape, (len(trees), trees.n_samples.max()))
    assert runs[:8].export(tmp_path / "genomes") == dna[:8].export(tmp_path / "sequences") == 8


NAMES = ["n_extant", "n_samples", "n_sampled_ancestors", "stem_age", "crown_age", "gamma", "ltt", "nltt"]
OPTIONS = {"ltt_ages": [1.7, 0.0, 0.4, 9.0], "nltt_grid": [0.0, 0.3, 1.0]}


def test_statistics_of_serial_trees():
    trees = fossil_trees()
    found = stats.summarize(trees, NAMES, **OPTIONS)
    for name in NAMES[:3]:
        np.testing.assert_array_equal(found[name], getattr(trees, name))
    for row in np.flatnonzero(trees.n_samples > 1):
        nodes, latest = trees[row].nodes, trees[row].sample_times.max()
        assert (found["stem_age"][row], found["crown_age"][row]) == (latest, latest - nodes.end[0])
        assert np.isnan(found["gamma"][row]) or (nodes.fate < SAMPLED).all()

        def alive(time, nodes=nodes, latest=latest):
            ends = np.where(nodes.end == latest, np.inf, nodes.end)
            return max(1, ((nodes.start <= time) & (time < ends)).sum())

        assert found["ltt"][row].tolist() == [alive(latest - age) for age in OPTIONS["ltt_ages"]]
        times = [nodes.end[0], nodes.end[0] + 0.3 * (latest - nodes.end[0]), latest]
        np.testing.assert_allclose(found["nltt"][row] * trees.n_samples[row], list(map(alive, times)))
    with pytest.raises(ValueError, match="no earlier samples"):
        stats.summarize(trees, "nltt_distance", reference=largest())


def test_pure_functions_see_every_sample():
    trees = fossil_trees()
    with jax.enable_x64():
        arrays, keys = pure.tree_arrays(trees), pure.key(1, np.arange(len(trees)))
        found = jax.jit(lambda x: stats.summarize(x, NAMES, **OPTIONS))(arrays)
        for name, values in stats.summarize(trees, NAMES, **OPTIONS).items():
            np.testing.assert_allclose(found[name], values)

        model = {"model": JC69, "divergence": 0.5, "length": 8}
        dna = jax.vmap(lambda *x: pure.sequences(*x, **model))(keys, arrays)
        expected = sequences.simulate_sequences(trees, seed=1, **model).joined().tables["tips"]["states"]
        np.testing.assert_array_equal(dna.states[dna.states[:, :, 0] >= 0], expected)
        model = {"initial_families": 3, "duplication": 0.3, "transfer": 0.3, "loss": 0.3}
        counts = jax.vmap(lambda *x: pure.gene_counts(*x, families=3, **model))(keys, arrays)
        expected = genomes.simulate_genomes_family(trees, seed=1, **model).profiles
        np.testing.assert_array_equal(counts.counts, expected.clip(0))
        model = {"rate": 1.0 * mod.ByLineage(spread=0.5), "at_speciation": 0.3}
        trait = jax.vmap(lambda *x: pure.continuous(*x, **model))(keys, arrays)
        np.testing.assert_allclose(
            trait.values, traits.simulate_continuous(trees, seed=1, **model).node_values
        )
        np.testing.assert_array_equal(encode.cdv(arrays, 50).status != 0, trees.n_samples > trees.n_extant)


def test_encodings_have_the_states_that_samples_can_differ_in():
    rates = {"A -> 2 A": 1.0, "A -> B": 0.5, "B -> A + B": 1.0, "B -> sample": 0.5}
    hidden, shown = (
        lineages.simulate(
            Reactions(x, start={"A": 1}), types=["A", "B"], until_samples=9, replicates=3, seed=1
        )
        for x in (rates, rates | {"A -> sample": 0.5})
    )
    plain, typed = encode.cblv(hidden, 12), encode.cblv(shown, 12)
    assert (plain.values.shape, typed.values.shape) == ((3, 12, 4), (3, 12, 6))
    assert plain.n_tips.tolist() == [9] * 3
    shares = [list(x.tip_states.values()).count("B") / 9 for x in shown]
    np.testing.assert_allclose(typed.values[:, :, 5].sum(axis=1) / 9, shares)
    np.testing.assert_allclose(stats.summarize(shown, "state_frequencies")["state_frequencies"][:, 1], shares)
    np.testing.assert_array_equal(encode.cblv(shown[1], 12).values[0], typed.values[1])
    tips = shown.to_pandas("tips")
    assert tips["type"].tolist() == [x for tree in shown for x in tree.tip_types.values()]
    with pytest.raises(ValueError, match="replicate 0 has 8 earlier samples; use cblv"):
        encode.cdv(hidden)
