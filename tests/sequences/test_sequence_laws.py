"""Sequences against exact answers: pruning on SciPy's exponential, and explicit Gillespie substitution."""

import numpy as np
import pytest
from checks import LEVEL, NEAR, assert_continuous, counts_p
from scipy import linalg, stats
from substitutions import PI, assert_patterns, classes, codon, dna, patterns

from zombi_jax import genomes, gillespie, sequences, traits
from zombi_jax.rates import modifiers as mod
from zombi_jax.sequences import simulate_sequences
from zombi_jax.species import parse_trees

PAIRS = [1, 3, 0.5, 0.8, 4, 1.2]
ONE_WAY = np.array([[-1.5, 1.0, 0.5], [0.2, -0.2, 0.0], [2.0, 1.0, -3.0]])
# A stem, a polytomy, a node with one child, a branch of no length, and one that needs a leap.
FOUR = parse_trees("((a:0.05,b:0.3,(c:0.1):0.1):0,d:1.6):0.2;", ragged="keep")
TWO = parse_trees("(a:0.1,b:0.9):0.2;", ragged="keep")


def stationary(generator):
    law = linalg.null_space(generator.T)[:, 0]
    return generator / -(law @ np.diag(generator) / law.sum()), law / law.sum()


LG = sequences.lg().generator, sequences.lg().frequencies
F3X4 = [PI, PI[::-1], [0.25] * 4]
MODELS = {
    "jc69": (sequences.jc69(), FOUR, dna([1] * 6, np.full(4, 0.25))),
    "k80": (sequences.k80(5), FOUR, dna([1, 5, 1, 1, 5, 1], np.full(4, 0.25))),
    "hky85": (sequences.hky85(3, PI), FOUR, dna([1, 3, 1, 1, 3, 1])),
    "gtr": (sequences.gtr(PAIRS, PI), FOUR, dna(PAIRS)),
    "lg": (sequences.lg(), TWO, LG),
    "gy94": (sequences.gy94(2.5, 0.3, np.ravel(F3X4)), TWO, codon(2.5, 0.3, F3X4)),
    "one way": (sequences.from_generator(ONE_WAY, "xyz"), FOUR, stationary(ONE_WAY)),
    "one way, as given": (
        sequences.from_generator(ONE_WAY, "xyz", [0, 0.1, 0.9], normalise=False),
        FOUR,
        (ONE_WAY, np.array([0, 0.1, 0.9])),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_site_patterns(name):
    model, tree, exact = MODELS[name]
    np.testing.assert_allclose(model.generator, exact[0], atol=1e-12)
    run = simulate_sequences(tree, model=model, length=2500, replicates=400, seed=1)
    assert_patterns(run.tip_states, tree, *exact)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "shape", "invariant"),
    [("gtr", 0.5, None), ("gtr", 2.0, 0.3), ("hky85", None, 0.4), ("lg", 0.5, 0.2), ("gy94", 0.8, 0.2)],
)
def test_site_patterns_with_rate_classes(name, shape, invariant):
    (model, tree, exact), count = MODELS[name], 3 if shape and invariant else 4
    run = simulate_sequences(
        tree, model=model.across_sites(shape, invariant, count), length=2500, replicates=1200, seed=2
    )
    assert_patterns(run.tip_states, tree, *exact, classes(shape, invariant or 0, count))


def test_partitions_free_rates_and_parameters_of_each_replicate():
    kappas, sites = np.tile([1.0, 6.0], 300), np.tile([1500, 1100], 300)
    free = sequences.gtr(PAIRS, PI).across_sites(rates=[1, 4, 9], weights=[0.5, 0.3, 0.2])
    own = sequences.hky85(kappas, np.tile([PI, PI[::-1]], (300, 1)))
    states = simulate_sequences(FOUR, partitions=[(own, sites, 0.5), (free, 1500)], seed=3).tip_states
    assert_patterns(states[::2, :, :1500], FOUR, *dna([1] * 6), [(0.5, 1)])
    assert_patterns(states[1::2, :, :1100], FOUR, *dna([1, 6, 1, 1, 6, 1], PI[::-1]), [(0.5, 1)])
    later = np.concatenate([states[::2, :, 1500:], states[1::2, :, 1100:2600]])
    assert_patterns(later, FOUR, *dna(PAIRS), [(1 / 3.5, 0.5), (4 / 3.5, 0.3), (9 / 3.5, 0.2)])
    assert (states[1::2, :, 2600:] == -1).all()


def test_sites_change_independently():
    """In every place of a block alike, and with a binomial count in each replicate."""
    tree, chance = parse_trees("(a:0,b:0.1);", ragged="keep"), 0.75 * -np.expm1(-0.4 / 3)
    states = simulate_sequences(
        tree, model=sequences.jc69(), length=1100, replicates=20_000, seed=4
    ).tip_states
    changed = states[:, 0] != states[:, 1]
    for counts, trials in (changed.sum(axis=1), 1100), (changed.sum(axis=0), 20_000):
        assert counts_p(counts, stats.binom.pmf(np.arange(trials), trials, chance)) > LEVEL
        assert counts_p(counts, stats.binom.pmf(np.arange(trials), trials, chance * NEAR)) < LEVEL


def test_ends_match_explicit_substitution():
    generator, _ = dna(PAIRS)
    model = sequences.from_generator(generator, frequencies=[1, 0, 0, 0])
    tree, count = parse_trees("(a:1.3);", ragged="keep"), 10**6
    drawn = np.bincount(simulate_sequences(tree, model=model, length=count, seed=5).tip_states.ravel())
    for speed in 1, NEAR:
        chain = gillespie.MarkovChain(generator * speed, start=0)
        ends = gillespie.simulate(chain, total_time=1.3, replicates=count, seed=5).final_state
        assert (stats.chi2_contingency([drawn, np.bincount(ends)]).pvalue > LEVEL) == (speed == 1)


def test_changes_of_probability_1e_8_on_short_branches():
    """Each of 2,000 branches in a row has that chance at each site, in 8e9 trials."""
    tree = parse_trees("(a:0," + "(" * 1999 + "b:1e-8" + "):1e-8" * 1999 + ");", ragged="keep")
    states = simulate_sequences(tree, model=sequences.k80(), length=1024, replicates=4000, seed=6).tip_states
    changes, expected = (states[:, 0] != states[:, 1]).sum(), 2000 * 1024 * 4000 * 1e-8
    assert stats.poisson.ppf(LEVEL, expected) < changes < stats.poisson.isf(LEVEL, expected)
    assert stats.poisson.isf(LEVEL, expected / 3) < changes < stats.poisson.ppf(LEVEL, 2.5 * expected)


def test_changes_of_probability_1e_8_among_fast_ones():
    """The rare state is for good, so squaring must keep its rate to get the long branch right."""
    generator = np.array([[-1 - 1e-8, 1, 1e-8], [1, -1, 0], [0, 0, 0]])
    model = sequences.from_generator(generator, "abz", [1, 0, 0], normalise=False)
    tree = parse_trees("(a:1e8);", ragged="keep")
    states = simulate_sequences(tree, model=model, length=200_000, seed=7).tip_states
    for speed in 1, NEAR:
        stays = np.exp(-0.5 * speed)
        assert (counts_p(states.ravel(), np.array([stays / 2, stays / 2, 1 - stays])) > LEVEL) == (speed == 1)


@pytest.mark.parametrize("name", ["gtr", "lg", "one way"])
def test_branches_of_0_and_1e_minus_12_and_1e6(name):
    (model, _, (_, start)), tree = MODELS[name], parse_trees("(a:0,b:1e-12,c:1e6);", ragged="keep")
    run = simulate_sequences(tree, model=model, length=10**6, seed=8)
    states, near = run.tip_states[0], start * np.where(start == start.max(), NEAR, 1)
    assert (states[0] == states[1]).all()
    assert counts_p(patterns(states[1:], len(start)), np.outer(start, start).ravel()) > LEVEL
    assert counts_p(patterns(states[1:], len(start)), np.outer(start, near / near.sum()).ravel()) < LEVEL
    assert run[0].phylogram() == "(a:0,b:1e-12,c:1000000)n0:0;"


def lengths_in(newick):
    tree = parse_trees(newick, ragged="keep")[0]
    return dict(zip(tree.labels, tree.nodes.length, strict=True))


DATED = parse_trees("((a:1,b:1)ab:1.5,(c:2,x:0.7)cx:0.5)root:0.5;", ragged="extinct")


def test_the_relaxed_clock_has_mean_one_and_families_have_their_own_speeds():
    genes = genomes.simulate_genomes_family(DATED, initial_families=2, seed=1)
    for modifier in mod.ByLineage, mod.ByFamily:
        run = simulate_sequences(genes, length=0, substitution=2 * modifier(0.5), replicates=40_000, seed=9)
        lengths = run.take(np.arange(len(run))).tables["copies"]["length"].reshape(len(run), 2, -1)
        factors = lengths / (2 * genes[0].gene_tree(0).nodes.length)
        shared, own = (
            (factors, factors[:, 0])
            if modifier is mod.ByLineage
            else (factors.swapaxes(1, 2), factors[..., 0])
        )
        np.testing.assert_allclose(shared, np.broadcast_to(shared[:, :1], shared.shape))
        law, near = (stats.lognorm(0.5, scale=x * np.exp(-0.125)).cdf for x in (1, NEAR))
        assert_continuous(own.ravel(), law, near)
        assert abs(stats.pearsonr(own[:, 0], own[:, 1]).statistic) < 5 / len(run) ** 0.5


def test_every_copy_has_the_integral_of_its_lineage():
    habitat = traits.simulate_discrete(DATED, states=["dry", "wet"], switch=1.5, replicates=4, seed=2)
    rates = dict(duplication=0.5, transfer=0.5, loss=0.3, origination=1, initial_families=3)
    genes = genomes.simulate_genomes_family(DATED, **rates, replicates=4, seed=2)
    random = mod.FromParent(0.4) * mod.ByLineage(0.3)
    timed = mod.OnTime({0: 1, 1.7: 0.2}) * mod.OnTotalDiversity(5) * mod.DrivenBy(habitat, {"wet": 3})
    plain, run = (
        simulate_sequences(genes, length=0, substitution=0.3 * random * x, seed=3)
        for x in (mod.DrivenBy(habitat, {"wet": 1}), timed)
    )
    nodes, labels = DATED[0].nodes, DATED[0].labels
    for row in range(4):
        clock, changes = lengths_in(plain[row].clock_tree()), habitat[row].events

        def rate(time, lineage, changes=changes):
            path = [labels.index(lineage)]
            while path[-1] > 0:
                path.append(nodes.parent[path[-1]])
            state = [x.after for x in changes if x.time <= time and labels.index(x.lineage) in path][-1]
            alive = ((nodes.start <= time) & (time < nodes.end)).sum()
            return (1 if time < 1.7 else 0.2) * (1 - alive / 5) * (3 if state == "wet" else 1)

        for family in range(genes[row].n_families):
            found = lengths_in(run[row].phylogram(family))
            for copy in genes[row].gene_tree(family).reconciliation:
                cuts = np.unique(
                    np.clip([0, 1.7, *nodes.end, *(x.time for x in changes)], copy.start, copy.end)
                )
                integral = sum(
                    rate(mid, copy.lineage) * span
                    for mid, span in zip(cuts[:-1] + np.diff(cuts) / 2, np.diff(cuts), strict=True)
                )
                factor = clock[copy.lineage] / nodes.length[labels.index(copy.lineage)]
                assert found[copy.label] == pytest.approx(factor * integral, rel=1e-9, abs=1e-14)


def test_sequences_follow_the_phylogram_of_each_family():
    rates = dict(duplication=0.3, transfer=0.3, loss=0.4, origination=0.5, initial_families=3)
    genes = genomes.simulate_genomes_family(DATED, **rates, replicates=8, seed=4)
    clock = 0.2 * mod.ByLineage(0.6) * mod.ByFamily(0.6)
    run = simulate_sequences(
        genes, model=sequences.jc69(), length=3000, substitution=clock, ancestral=True, seed=4
    )
    changes, lengths = [], []
    for genome, one in zip(genes, run, strict=True):
        for family in range(one.n_families):
            known = one.alignment(family) | one.ancestral(family) | {None: one.founder(family)}
            found = lengths_in(one.phylogram(family))
            for copy in genome.gene_tree(family).reconciliation:
                ends = [np.frombuffer(known[x].encode(), np.uint8) for x in (copy.parent, copy.label)]
                changes.append((ends[0] != ends[1]).sum())
                lengths.append(found[copy.label])
    jitter = np.random.default_rng(0).random(len(changes))
    for speed in 1, NEAR:
        law = stats.binom(3000, 0.75 * -np.expm1(-4 / 3 * speed * np.array(lengths)))
        assert (stats.kstest(law.cdf(changes) - jitter * law.pmf(changes), "uniform").pvalue > LEVEL) == (
            speed == 1
        )


@pytest.mark.parametrize(
    ("make", "ratio", "alanine"),
    [
        (sequences.lg, 0.425093 / 0.276818, 0.079066),
        (sequences.wag, 0.551571 / 0.509848, 0.0866279),
        (sequences.jtt, 58 / 54, 0.076748),
        (sequences.dayhoff, 27 / 98, 0.087127),
        (sequences.poisson, 1, 0.05),
    ],
)
def test_protein_models_have_the_published_numbers_or_your_frequencies(make, ratio, alanine):
    own = np.arange(1, 21) / 210
    assert make().frequencies[0] == pytest.approx(alanine, rel=2e-6)
    np.testing.assert_allclose(make(own).frequencies, own)
    for model in make(), make(own):
        generator, frequencies = model.generator, model.frequencies
        assert generator[1, 0] / generator[2, 0] == pytest.approx(ratio)
        assert -frequencies @ np.diag(generator) == pytest.approx(1)
        np.testing.assert_allclose(frequencies[:, None] * generator, (frequencies[:, None] * generator).T)


def test_gamma_classes_at_extreme_shapes():
    rates = sequences.jc69().across_sites([1e-300, 1e-3, 1e9, 1e300]).site_rates
    np.testing.assert_allclose(rates, [[0, 0, 0, 4], [0, 0, 0, 4], [1] * 4, [1] * 4], atol=1e-4)
