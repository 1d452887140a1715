"""Statistics of trees and traits against DendroPy and direct definitions, on every path."""

from itertools import product

import jax
import numpy as np
import pytest
from dendropy.calculate import treemeasure
from forests import ODD, as_arrays, ladder, mixed_trees, parsed
from scipy import stats as scipy_stats

import zombi_jax
from zombi_jax import species, stats, traits
from zombi_jax.columns.fixed import TraitArrays
from zombi_jax.stats import apply
from zombi_jax.stats.traits import CONTINUOUS, DISCRETE
from zombi_jax.stats.trees import NAMES, SCALARS

AGES, SHARES = [0, 0.5, 1, 2.5, 99], np.linspace(0, 1, 21)
OPTIONS = dict(ltt_ages=AGES, reference=species.parse_trees("((a:1,b:1):3,(c:2,(d:1,e:1):1):2);"))
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def split_ages(tree):
    tree.calc_node_ages()
    return np.array([node.age for node in tree.internal_nodes() for _ in node.child_nodes()[1:]])


def nltt(ages, shares):
    return (1 + (1 - ages / ages.max() <= shares[:, None] + 1e-12).sum(axis=1)) / (len(ages) + 1)


def expected(text):
    values = dict.fromkeys(NAMES, np.nan) | dict.fromkeys(
        ["n_extant", "n_samples", "n_sampled_ancestors", "ltt"], 0
    )
    if not text:
        return values
    tree = parsed(text)
    ages, tips, stem = split_ages(tree), tree.leaf_nodes(), tree.seed_node.edge.length or 0
    values |= {"n_extant": len(tips), "total_length": tree.length(), "stem_age": tree.seed_node.age + stem}
    values["n_samples"] = len(tips)
    values["ltt"] = [1 + (ages >= age - 1e-12).sum() for age in AGES]
    if len(tips) == 1:
        return values
    inner, other = tree.internal_nodes(exclude_seed_node=True), np.array([4.0, 2, 1, 1])
    for kind, nodes in (("internal", inner), ("external", tips)):
        lengths = [node.edge.length for node in nodes]
        values |= {f"{kind}_branch_mean": np.mean(lengths), f"{kind}_branch_variance": np.var(lengths)}
    sizes = [len(node.leaf_nodes()) for node in tree.internal_nodes()]
    cuts = np.unique([*(1 - ages / ages.max()), *(1 - other / 4), 1])
    values |= {
        "crown_age": ages.max(),
        "crown_length": tree.length() - stem,
        "sackin": treemeasure.sackin_index(tree, None),
        "cherries": sizes.count(2),
        "pitchforks": sizes.count(3),
        "b1": treemeasure.B1(tree),
        "treeness": treemeasure.treeness(tree),
        "mean_pairwise_distance": tree.phylogenetic_distance_matrix().mean_pairwise_distance(),
        "nltt": nltt(ages, SHARES),
        "nltt_distance": abs(nltt(ages, cuts[:-1]) - nltt(other, cuts[:-1])) @ np.diff(cuts),
    }
    if len(sizes) == len(ages):
        values["colless"] = treemeasure.colless_tree_imbalance(tree, None)
    if len(tips) > 2:
        tree.resolve_polytomies()
        for edge in tree.edges():
            edge.length = edge.length or 0
        tree.calc_node_ages()
        values["gamma"] = treemeasure.pybus_harvey_gamma(tree)
    return values


def assert_same(first, second):
    assert list(first) == list(second)
    for name, values in first.items():
        assert values.dtype == np.float64
        np.testing.assert_allclose(values, second[name], rtol=1e-9, atol=1e-11, err_msg=name)


@pytest.mark.parametrize("make", [mixed_trees, lambda: ODD], ids=["simulated", "read"])
def test_trees_agree_with_dendropy(make):
    trees = make()
    ours = stats.summarize(trees, NAMES, **OPTIONS)
    for row, text in enumerate(trees.newicks(extant=True)):
        assert_same({name: x[row] for name, x in ours.items()}, expected(text))


@pytest.mark.slow
@pytest.mark.parametrize("lockstep", [False, True])
def test_fixed_shapes_give_the_same(lockstep, monkeypatch):
    monkeypatch.setattr(apply, "by_platform", lambda *loops: loops[lockstep](loops[-1]))
    groups = mixed_trees()[:30], ODD
    wanted = [stats.summarize(trees, NAMES, **OPTIONS) for trees in groups]
    arrays = jax.tree.map(lambda *x: np.concatenate(x), *map(as_arrays, groups))
    arrays.status[1] = 1
    with jax.enable_x64(True):
        ours = jax.jit(jax.vmap(lambda tree: stats.summarize(tree, NAMES, **OPTIONS)))(arrays)
    wanted = {name: np.concatenate([each[name] for each in wanted]) for name in sorted(NAMES)}
    for values in wanted.values():
        values[1] = np.nan
    assert_same(ours, wanted)


def test_leading_axes_inside_a_scan():
    trees = mixed_trees()[:24]
    arrays = jax.tree.map(lambda x: x.reshape(2, 3, 4, *x.shape[1:]), as_arrays(trees))
    with jax.enable_x64(True):
        ours = jax.lax.map(lambda batch: stats.summarize(batch, "sackin"), arrays)["sackin"]
    np.testing.assert_array_equal(np.asarray(ours).ravel(), stats.summarize(trees, "sackin")["sackin"])
    with pytest.raises(ValueError, match="jax_enable_x64"):
        stats.summarize(arrays, "sackin")


def test_tips_of_unequal_depth_have_no_times():
    arrays = as_arrays(species.parse_trees("((a:1,b:2):1,c:2);", ragged="extinct"))
    arrays.fate[arrays.fate > 0] = species.FATES.index("extant")
    with jax.enable_x64(True):
        ours = stats.summarize(jax.tree.map(lambda x: x[0], arrays), SCALARS)
    assert {name for name, x in ours.items() if np.isnan(x)} == {"crown_age", "stem_age", "gamma"}
    assert float(ours["mean_pairwise_distance"]) == pytest.approx(4)


def test_rows_keep_their_place_across_chunks_and_on_disk(tmp_path):
    model = dict(total_time=4, replicates=5000, seed=2, max_lineages=80, on_limit="flag")
    trees = species.simulate_species_tree(1, 0.3, **model, out=tmp_path / "run")
    ours = stats.summarize(zombi_jax.load(tmp_path / "run"), SCALARS)
    assert trees.status.any()
    np.testing.assert_array_equal(ours["n_extant"], np.where(trees.status, np.nan, trees.n_extant))
    for name, values in stats.summarize(trees[::-7], SCALARS).items():
        np.testing.assert_array_equal(values, ours[name][::-7])
        assert np.isnan(ours[name][trees.status != 0]).all()
    assert stats.summarize(trees[:0], "gamma")["gamma"].shape == (0,)


def test_a_deep_ladder_and_a_huge_tree():
    ours = stats.summarize(species.parse_trees(ladder(5000))[0], ["colless", "cherries"])
    assert (ours["colless"][0], ours["cherries"][0]) == (4999 * 4998 / 2, 1)
    tree = species.simulate_species_tree(1, until_extant=100_000, seed=1)
    ours = stats.summarize(tree, ["n_extant", "total_length"])
    assert (ours["n_extant"][0], ours["total_length"][0]) == (
        100_000,
        pytest.approx(tree.nodes.length.sum()),
    )


def fewest_changes(tree, states):
    cost = {}
    for node in tree.postorder_node_iter():
        own = np.where(np.arange(3) == states[node.taxon.label], 0, np.inf) if node.is_leaf() else 0
        cost[node] = own + sum(np.minimum(cost[x], cost[x].min() + 1) for x in node.child_nodes())
    return cost[tree.seed_node].min()


def brownian_rate(tree, values):
    """The restricted maximum likelihood estimate, from the covariance of differences to one tip."""
    taxa, matrix = [tip.taxon for tip in tree.leaf_nodes()], tree.phylogenetic_distance_matrix()
    d = np.reshape([matrix.distance(a, b) for a, b in product(taxa, taxa)], (len(taxa), -1))
    gaps = np.array([values[taxon.label] - values[taxa[0].label] for taxon in taxa[1:]])
    return gaps @ np.linalg.solve((d[:1, 1:] + d[1:, :1] - d[1:, 1:]) / 2, gaps) / len(gaps)


@pytest.mark.parametrize("make", [mixed_trees, lambda: ODD], ids=["simulated", "read"])
def test_discrete_traits(make):
    trait = traits.simulate_discrete(make(), states=3, switch=1.0, replicates=120, seed=1)
    ours = stats.summarize(trait, [*DISCRETE, "n_extant"])
    np.testing.assert_array_equal(ours["n_extant"], trait.n_extant)
    for one, shares, score in zip(trait, ours["state_frequencies"], ours["parsimony"], strict=True):
        np.testing.assert_allclose(shares, np.bincount(one.tip_values, minlength=3) / one.tree.n_extant)
        text = one.tree.newick(extant=True)
        np.testing.assert_equal(score, fewest_changes(parsed(text), one.tips) if text else np.nan)


def test_several_continuous_traits():
    trees = species.parse_trees("\n".join([*mixed_trees()[:20].newicks(), "((a:1,b:1,c:1):1,d:2,e:2);"]))
    trait = traits.simulate_continuous(trees, start={"near": 0, "far": 1e6}, seed=1)
    ours = stats.summarize(trait, CONTINUOUS)
    for (row, one), (column, name) in product(enumerate(trait), enumerate(trait.names)):
        x, wanted = one.tip_values[:, column], [np.mean(one.tip_values[:, column]), *[np.nan] * 4]
        if len(x) > 1:
            rate = brownian_rate(parsed(one.tree.newick(True)), {k: v[name] for k, v in one.tips.items()})
            wanted[1:] = np.var(x), scipy_stats.skew(x), scipy_stats.kurtosis(x), rate
        np.testing.assert_allclose([ours[x][row, column] for x in CONTINUOUS], wanted, rtol=1e-6, atol=1e-6)


def test_traits_in_fixed_shapes():
    trees = mixed_trees()[:30]
    trait, tree = traits.simulate_discrete(trees, states=3, switch=1.0, seed=1), as_arrays(trees)
    values = np.full(tree.end.shape, -1)
    values[:, : trait.node_values.shape[1]] = trait.node_values
    arrays = TraitArrays(tree, values, tree.status)
    with jax.enable_x64(True):
        assert_same(stats.summarize(arrays, DISCRETE, states=3), stats.summarize(trait, DISCRETE))
        with pytest.raises(ValueError, match="needs states="):
            stats.summarize(arrays, "parsimony")
    with pytest.raises(ValueError, match="a discrete trait has no statistic 'tip_mean'"):
        stats.summarize(trait, "tip_mean")


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("ltt", {}, "needs ltt_ages"),
        ("ltt", dict(ltt_ages=[1, -1]), "not negative"),
        ("nltt", dict(nltt_grid=[2]), "from 0 to 1"),
        ("nltt_distance", {}, "needs reference"),
        ("nltt_distance", dict(reference=ODD), "one tree"),
    ],
)
def test_bad_options(name, options, words):
    with pytest.raises((ValueError, TypeError), match=words):
        stats.summarize(ODD, name, **options)
