"""Indels against their closed forms (Fletcher and Yang 2009; Thorne, Kishino and Felsenstein 1991)."""

import numpy as np
import pytest
from scipy import linalg, stats

from tests.support.checks import LEVEL, NEAR, assert_counts
from zombi_jax import sequences, species
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates.extents import checked_extent
from zombi_jax.sequences import Geometric, Lavalette, NegativeBinomial, Zipf, jc69, simulate_sequences

U = np.arange(1, 400)
# Each law, and the weights of the extents `U`.
LAWS = {
    "geometric": (3, stats.geom(1 / 3).pmf(U)),
    "single sites": (Geometric(1), U == 1),
    "negative binomial": (NegativeBinomial(2.5, 0.6), stats.nbinom(2.5, 0.4).pmf(U - 1)),
    "Zipf": (Zipf(1.7, 30), U**-1.7 * (U <= 30)),
    "Lavalette": (Lavalette(1.2, 12), (U * 12 / (13 - U).clip(1)) ** -1.2 * (U <= 12)),
    "table": ({6: 0.25, 1: 0.5, 2: 0.25}, (U == 1) * 2 + (U == 2) + (U == 6)),
}
# A tip at each of the depths 1, 1 and 1.5, of which the later ones are reached after undoing other branches.
TREE, DEPTHS = species.parse_trees("((a:0.6,b:0.6):0.2,c:1.3):0.2;", ragged="keep"), (1, 1, 1.5)
BRANCH = species.simulate_species_tree(0.0, total_time=1.0)


def chances_of(name):
    return LAWS[name][1] / LAWS[name][1].sum()


def assert_shares(hits, chances, near_miss):
    """Each column of `hits` is true with its chance."""

    def p_value(own):
        scores = (hits.mean(axis=0) - own) / np.sqrt(own * (1 - own) / len(hits))
        return 2 * stats.norm.sf(abs(scores).max()) * scores.size

    assert p_value(chances) > LEVEL > p_value(near_miss)


def length_law(n, insertion, deletion, inserted, deleted, time, most=150):
    """The law of the length from the master equation, with every window that overlaps the sequence."""
    jumps = np.zeros((most, most))
    for now in range(most):
        np.add.at(jumps[now], (now + U).clip(max=most - 1), insertion * (now + 1) * inserted)
        for u in U[:80] if now else ():
            starts = np.arange(1 - u, now)
            np.add.at(
                jumps[now], now - (np.minimum(starts + u, now) - starts.clip(0)), deletion * deleted[u - 1]
            )
    return linalg.expm((jumps - np.diag(jumps.sum(axis=1))) * time)[n, :-1].clip(1e-300)


def founder_states(result):
    return result.joined().tables["founders"]["states"]


@pytest.mark.parametrize("name", LAWS)
def test_the_tails_of_a_law(name):
    tails, mean = checked_extent("extent", LAWS[name][0]).at(slice(0, 1)).tails(10**6)
    exact = 1 - chances_of(name).cumsum()
    np.testing.assert_allclose(tails[0, : len(U)], exact[: tails.shape[1]], atol=1e-14)
    assert tails[0, -1] == 0 and chances_of(name)[tails.shape[1] :].sum() < 1e-18
    assert mean.item() == pytest.approx(U @ chances_of(name))


def test_laws_by_replicate_are_those_of_each_value():
    r, q = np.random.default_rng(1).uniform([0.1, 0], [900, 0.9], (20, 2)).T
    tails, means = NegativeBinomial(r, q).at(slice(0, 20)).tails(0)
    exact = stats.nbinom(r[:, None], 1 - q[:, None])
    np.testing.assert_allclose(tails, exact.sf(np.arange(tails.shape[1])), atol=1e-9)
    np.testing.assert_allclose(means, 1 + exact.mean())


@pytest.mark.slow
@pytest.mark.parametrize("name", LAWS)
def test_lengths_follow_the_master_equation(name):
    other = [*LAWS][[*LAWS].index(name) - 1]
    inserted, deleted = chances_of(name), chances_of(other)
    insertion, deletion = 0.4 / (U @ inserted), 0.6 / (U @ deleted)
    laws = dict(insertion_extent=LAWS[name][0], deletion_extent=LAWS[other][0])
    result = simulate_sequences(
        TREE,
        model=jc69(),
        length=12,
        insertion=insertion,
        deletion=deletion,
        **laws,
        replicates=40_000,
        seed=1,
    )
    lengths = (result.tip_states[:, result[0].tree.tip_names.index("c")] >= 0).sum(axis=1)
    assert_counts(
        lengths, *(length_law(12, insertion, deletion * x, inserted, deleted, 1.5) for x in (1, NEAR))
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["geometric", "table"])
def test_every_founding_site_dies_at_one_rate_also_at_the_ends(name):
    mean, sites = U @ chances_of(name), 8
    keywords = dict(insertion=0.2, deletion=0.5 / mean, deletion_extent=LAWS[name][0], ancestral=True)
    result = simulate_sequences(TREE, model=jc69(), length=sites, **keywords, replicates=60_000, seed=2)
    is_founding, order = founder_states(result) >= 0, np.argsort(result[0].tree.tip_names)
    alive = result.tip_states[:, order].swapaxes(1, 2)[is_founding].reshape(len(result), sites, 3) >= 0
    for marks, time in [*zip(np.moveaxis(alive, 2, 0), DEPTHS, strict=True), (alive.all(axis=2), 2.9)]:
        assert_shares(marks, np.exp(-0.5 * time), np.exp(-0.5 * NEAR * time))


@pytest.mark.slow
def test_neighbours_die_together_as_often_as_a_window_covers_both():
    # Of the windows of `u` sites, `u + 1` cover either of two neighbours.
    result = simulate_sequences(
        BRANCH, model=jc69(), length=9, deletion=0.2, ancestral=True, replicates=60_000, seed=3
    )
    alive = result.tip_states[:, 0] >= 0
    assert_shares(alive[:, 1:] & alive[:, :-1], np.exp(-0.2 * 4), np.exp(-0.2 * 4 * NEAR))


@pytest.mark.slow
def test_every_gap_takes_insertions_also_at_the_ends():
    keywords = dict(length=4, insertion=0.5, insertion_extent=1, ancestral=True)
    result = simulate_sequences(TREE, model=jc69(), **keywords, replicates=60_000, seed=4)
    is_founding, tips = founder_states(result) >= 0, result[0].tree.tip_names
    gap = is_founding.cumsum(axis=1)
    for place in range(5):
        inserted = (result.tip_states[:, tips.index("c")] >= 0) & ~is_founding & (gap == place)
        # Each new site adds a gap, so their number is that of a Yule process, less one.
        assert_counts(inserted.sum(axis=1), *(stats.geom(np.exp(-0.75 * x)).pmf(U[:60]) for x in (1, NEAR)))


@pytest.mark.slow
def test_single_sites_settle_at_the_length_of_tkf91():
    keywords = dict(insertion=0.6, deletion=1, insertion_extent=1, deletion_extent=1, substitution=50)
    result = simulate_sequences(BRANCH, model=jc69(), length=5, **keywords, replicates=40_000, seed=5)
    assert_counts(result.n_sites, *(stats.geom(1 - 0.6 * x).pmf(U) for x in (1, NEAR)))
    assert result[int(result.n_sites.argmin())].alignment() == {"n0": ""}


@pytest.mark.slow
def test_the_mean_length_follows_the_clock_and_the_rate_of_each_partition():
    count, rate = 60_000, mod.OnTime({0: 0.5, 0.5: 2}) * mod.ByFamily(0.4)
    insertion, mean = np.resize([0.1, 0.3], count), np.resize([1, 2, 1.5], count)
    only = [sequences.from_generator(np.zeros((4, 4)), frequencies=x, normalise=False) for x in np.eye(4)[:2]]
    partitions = [(only[0], 20), (only[1], 10, 0.5)]
    keywords = dict(insertion=insertion, insertion_extent=mean, deletion=0.2, deletion_extent=2)
    result = simulate_sequences(BRANCH, partitions=partitions, substitution=rate, **keywords, seed=6)
    lengths, states = result.joined().tables["clock"]["length"], result.tip_states[:, 0]
    assert (np.diff(np.where(states < 0, 2, states)) >= 0).all()
    for letter, (_, n, *factor) in enumerate(partitions):
        p_values = []
        for gain in insertion * mean, insertion * mean * NEAR:
            g = gain / (gain - 0.4)
            expected = (n + g) * np.exp((gain - 0.4) * lengths * np.prod(factor)) - g
            p_values.append(stats.ttest_1samp((states == letter).sum(axis=1) - expected, 0).pvalue)
        assert p_values[0] > LEVEL > p_values[1]


def pairs_of(result, first, second, columns):
    """For each of the marked columns that two tips share, a code of their two states."""
    one, other = (result.tip_states[:, result[0].tree.tip_names.index(x)] for x in (first, second))
    return (4 * one + other)[columns & (one >= 0) & (other >= 0)]


@pytest.mark.slow
def test_only_founding_columns_take_the_letters_of_the_root():
    model = sequences.hky85(3, [0.1, 0.2, 0.3, 0.4]).across_sites(rates=[0.2, 1.8])
    keywords = dict(root="A" * 30, insertion=0.1, deletion=0.1, ancestral=True)
    result = simulate_sequences(TREE, model=model, **keywords, replicates=30_000, seed=7)
    founders = founder_states(result)
    assert set(np.unique(founders)) == {-1, 0}

    def law(start, factor):
        steps = [
            [linalg.expm(model.generator * rate * factor * t) for t in (0.4, 0.6)] for rate in (0.2, 1.8)
        ]
        return sum(np.einsum("i,ij,ik->jk", start @ x, y, y).ravel() for x, y in steps) / 2

    for start, columns in (np.eye(4)[0], founders == 0), (model.frequencies, founders < 0):
        assert_counts(pairs_of(result, "a", "b", columns), law(start, 1), law(start, 1.1))


@pytest.mark.slow
def test_new_sites_are_stationary_even_if_the_founding_ones_are_not():
    generator = [[-0.3, 0.3], [0.1, -0.1]]
    model = sequences.from_generator(generator, "xy", [1, 0], normalise=False)
    result = simulate_sequences(
        BRANCH, model=model, length=30, insertion=0.2, ancestral=True, replicates=9000, seed=8
    )
    founders, states = founder_states(result), result.tip_states[:, 0]
    assert set(np.unique(founders)) == {-1, 0}
    assert_counts(states[(founders < 0) & (states >= 0)], [0.25, 0.75], [0.26, 0.74])
    assert_counts(states[founders == 0], *(linalg.expm(np.multiply(generator, x))[0] for x in (1, NEAR)))


@pytest.mark.slow
def test_a_new_site_starts_from_its_own_component_in_the_clade_of_its_insertion():
    chances = np.array(
        [[0.7, 0.1, 0.1, 0.1], [0.1, 0.7, 0.1, 0.1], [0.1, 0.1, 0.7, 0.1], [0.1, 0.1, 0.1, 0.7]]
    )
    rest, inner = (
        sequences.mixture([sequences.hky85(1, x) for x in own]) for own in (chances[:2], chances[2:])
    )
    model = sequences.by_clade({"ab": ["a", "b"]}, {"rest": rest, "ab": inner})
    result = simulate_sequences(
        TREE, model=model, length=30, insertion=0.1, ancestral=True, replicates=20_000, seed=9
    )
    tips = dict(zip(result[0].tree.tip_names, result.tip_states.swapaxes(0, 1), strict=True))
    founders, classes = (result.joined().tables["founders"][x] for x in ("states", "classes"))
    for component in range(2):
        is_new = (founders < 0) & (classes == component)
        outer, own = chances[component], chances[2 + component]
        # Without deletions, a column that c lacks was inserted within the clade, and one that it has before.
        after = outer @ linalg.expm(inner.generator[component] * 0.8)
        for tip, has_c, law in ("a", False, own), ("a", True, after), ("c", True, outer):
            states = tips[tip][is_new & (tips[tip] >= 0) & ((tips["c"] >= 0) == has_c)]
            assert_counts(states, law, 0.85 * law + 0.15 * (outer if law is own else own))
