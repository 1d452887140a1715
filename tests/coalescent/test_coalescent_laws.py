"""The laws of the coalescent, against exact answers, a plain sampler and msprime."""

from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from scipy.linalg import expm

from tests.support.checks import LEVEL, NEAR, assert_continuous, assert_counts, two_sample_p
from tests.support.coalescent import by_rejection, forest_of, log_lineages, meeting_times
from zombi_jax import coalescent, genomes, lineages, species, traits, validate
from zombi_jax.coalescent.transitions import log_transitions, merge_exposures
from zombi_jax.engine.random import host_keys
from zombi_jax.rates.modifiers import ByLineage, Clade, DrivenBy, OnTime

slow = pytest.mark.slow


def topologies(times, a=0, b=1, c=2):
    """0, 1 or 2, as the latest of the pairs ab, ac and bc to meet."""
    return np.argmax([times[:, a, b], times[:, a, c], times[:, b, c]], axis=0)


def with_chance(matching):
    return [matching, (1 - matching) / 2, (1 - matching) / 2]


@pytest.mark.parametrize(("most", "exposure"), [(2, 1e-12), (6, 0.7), (12, 40), (40, 1e-9), (40, 0.05)])
def test_even_the_least_likely_counts_have_their_exact_chance(most, exposure):
    logs = log_transitions(np.array([3.0, exposure, 0.01, 3.0]), most)[..., 1]
    for before, after in (most, 1), (most, 2), (most // 2 + 1, 2), (1, 1):
        assert logs[before - 1, after - 1] == pytest.approx(log_lineages(before, after, exposure), abs=1e-10)
    assert np.isneginf(logs[np.triu_indices(most, 1)]).all()


@slow
@pytest.mark.parametrize("exposure", [0.002, 0.008, 0.1])
def test_the_chances_hold_at_the_limit_of_lineages(exposure):
    logs = log_transitions(np.array([exposure]), 512)[-1, :, 0]
    for after in 1, 30:
        assert logs[after - 1] == pytest.approx(log_lineages(512, after, exposure), abs=1e-8)


@slow
@pytest.mark.parametrize(("before", "after", "exposure"), [(7, 2, 0.2), (12, 1, 0.5), (5, 3, 4.0)])
def test_merges_between_two_counts_come_at_the_right_times(before, after, exposure):
    count, middle = 60_000, min(exposure / 3, 0.3)
    given = (np.full(count, each) for each in (before, after, exposure))
    times = merge_exposures(*given, host_keys(1, 0, np.arange(count))).reshape(count, -1)
    assert (np.diff(times) > 0).all() and times.min() > 0 and times.max() < exposure

    def law(time):
        left = range(before, after - 1, -1)
        chances = np.exp(
            [log_lineages(before, k, time) + log_lineages(k, after, exposure - time) for k in left]
        )
        return chances / chances.sum()

    assert_counts((times < middle).sum(axis=1), law(middle), law(middle * NEAR))


def test_three_species_have_the_chances_of_pamilo_and_nei():
    tree = species.parse_trees("((A:1,B:1):1.5,C:2.5);")
    times = meeting_times(coalescent.simulate(tree, size=2, loci=20, replicates=10_000, seed=1))
    assert_counts(topologies(times), *(with_chance(1 - 2 / 3 * np.exp(-x)) for x in (0.75, 0.75 * NEAR)))
    assert_continuous(1.5 - times[:, 0, 1], stats.expon(0, 2).cdf, stats.expon(0, 2 * NEAR).cdf)
    assert_continuous(-times[:, 0, 2], stats.expon(0, 2).cdf, stats.expon(0, 2 * NEAR).cdf)


@slow
def test_a_ladder_of_four_matches_with_its_exact_chance():
    tree = species.parse_trees("(((A:1,B:1):0.5,C:1.5):0.3,D:1.8);")
    times = meeting_times(coalescent.simulate(tree, size=1, loci=600_000, seed=2))
    matches = (times[:, 0, 1] > times[:, 0, 2]) & (times[:, 0, 2] > times[:, 0, 3])

    def law(x, y):
        return [1 - 2 / 3 * (np.exp(-x) + np.exp(-y)) + np.exp(-x - y) / 3 + np.exp(-3 * x - y) / 18]

    assert law(0.3, 0.5)[0] == pytest.approx(0.265244, abs=1e-6)
    assert_counts(1 - matches, law(0.3, 0.5), law(0.3 * NEAR, 0.5 * NEAR))


@slow
@pytest.mark.parametrize("newick", ["a:0.3;", "(a:0,b:0,c:0,(d:0,e:0,f:0):0,(g:0,h:0):0,i:0):0.3;"])
def test_individuals_and_polytomies_are_one_population(newick):
    tree = species.parse_trees(newick)
    result = coalescent.simulate(tree, size=1, individuals=9 // tree.n_extant[0], loci=50_000, seed=3)
    left = 9 - (forest_of(result).end.reshape(-1, 17)[:, :8] > 0).sum(axis=1)
    laws = ([np.exp(log_lineages(9, k, x)) for k in range(1, 10)] for x in (0.3, 0.3 * NEAR))
    assert_counts(left - 1, *laws)
    times = meeting_times(result)
    first = np.argmax([times[:, a, b] for a, b in combinations(range(9), 2)], axis=0)
    assert_counts(first, np.full(36, 1 / 36), (1 + 0.1 * (-1) ** np.arange(36)) / 36)


@slow
def test_sizes_follow_schedules_and_drivers_through_extinct_sisters_and_above_the_origin():
    tree = species.parse_trees("(((A:1,B:1):1,X:0.5):1,C:3):1;", ragged="extinct")
    size = OnTime({0: 3, 0.5: 1, 2.5: 2}) * DrivenBy(Clade({"inner": ["A", "B"]}), {"inner": 4})
    ages = 3 - meeting_times(coalescent.simulate(tree, size=size, loci=100_000, seed=4))[:, 0, 1]
    ends, sizes = np.array([0, 0.5, 1, 2.5, 1000]), np.array([8, 4, 1, 3])

    def cdf(scale):
        return lambda x: (
            -np.expm1(-np.interp(x, ends, np.append(0, np.cumsum(np.diff(ends) / sizes))) / scale)
        )

    assert_continuous(ages, cdf(1), cdf(NEAR))


@slow
def test_a_trait_changes_the_size_at_the_moment_of_its_switch():
    tree = species.parse_trees("a:6;")
    trait = traits.simulate_discrete(tree, states=2, switch=0.7, start=0, replicates=60_000, seed=5)
    result = coalescent.simulate(tree, size=DrivenBy(trait, {0: 8, 1: 2}), individuals=2, seed=5)
    merged = (result.root_ages[:, 0] < 6).astype(int)

    def law(scale):
        return [expm(6 * (0.7 * np.array([[-1, 1], [1, -1]]) - np.diag([1 / 8, 1 / 2]) / scale))[0].sum()]

    assert_counts(merged, law(1), law(NEAR))


@slow
def test_the_loci_of_a_replicate_share_its_random_sizes():
    tree = species.parse_trees("a:1;")
    result = coalescent.simulate(tree, size=ByLineage(0.5), individuals=2, loci=2, replicates=200_000, seed=6)
    logs = np.log(result.root_ages)
    error = np.prod(logs - logs.mean(axis=0), axis=1).std() / np.sqrt(len(logs))
    assert abs(np.cov(logs.T)[0, 1] - 0.25) < 5 * error < 0.25 - 0.22


@slow
def test_samples_start_at_their_own_times():
    tree = lineages.simulate(lineages.fbd(1.0, 0.5, 1.0, 0.5), total_time=2, replicates=200, seed=7)
    tree = tree[int(np.flatnonzero((tree.n_sampled_ancestors > 0) & (tree.n_samples == 6))[0])]
    times, splits = (meeting_times(coalescent.simulate(tree, size=x, loci=40_000, seed=7)) for x in (0.7, 0))
    np.testing.assert_array_equal(times[0].diagonal(), tree.sample_times)
    for a, b in combinations(range(6), 2):
        assert_continuous(
            splits[0, a, b] - times[:, a, b], stats.expon(0, 0.7).cdf, stats.expon(0, 0.7 * NEAR).cdf
        )


def one_event(tree, **rates):
    """A run of genomes with one founder and a single event, which is before time 1."""
    rates = {name: OnTime({0: rate, 1: 0}) for name, rate in rates.items()}
    runs = genomes.simulate_genomes_family(tree, initial_families=1, **rates, replicates=200, seed=8)
    for run in runs[sum(runs.event_counts.values()) == 1]:
        times = [x.time for x in run.events if x.kind != "speciation" and x.time > 0]
        if 0.4 < times[0] < 0.6:
            return run, times[0]


@slow
def test_a_new_copy_has_the_bounded_law_and_the_old_one_has_no_bound():
    tree = species.parse_trees("((A:1,B:1):0.5,C:1.5):1;")
    run, time = one_event(tree, duplication=1.0)
    times = meeting_times(coalescent.simulate(run, size=1, loci=100_000, seed=9))

    def matching(x, bound):
        u = (1 - np.exp(-x)) * (1 - np.exp(-bound))
        v = np.exp(-x) * (1 - 1.5 * np.exp(-bound) + 0.5 * np.exp(-3 * bound))
        return (u + v / 3) / (u + v)

    assert matching(0.5, 0.5) == pytest.approx(0.705675, abs=1e-6)
    assert_counts(
        topologies(times, 3, 4, 5), *(with_chance(matching(x, 1 - time)) for x in (0.5, 0.5 * NEAR))
    )
    assert_counts(topologies(times), *(with_chance(1 - 2 / 3 * np.exp(-x)) for x in (0.5, 0.5 * NEAR)))
    assert times[:, 3:, 3:].min() > time > times[:, :3, 3:].max()
    assert_continuous(time - times[:, 0, 3], stats.expon().cdf, stats.expon(0, NEAR).cdf)


@slow
def test_a_bound_whose_chance_is_below_the_range_of_floats_is_met():
    run, time = one_event(species.parse_trees("a:2;"), origination=1.0)
    result = coalescent.simulate(run, size=1e12, individuals=40, loci=1500, seed=10)
    assert log_lineages(40, 1, 2e-12) < -900
    # In so large a population, the merges that must happen fall uniformly.
    merges = forest_of(result).end.reshape(-1, 2, 79)[:, 1, :39].ravel()
    assert_continuous(merges, stats.uniform(time, 2 - time).cdf, stats.uniform(time, (2 - time) * NEAR).cdf)


@slow
def test_a_history_of_duplications_transfers_and_losses_agrees_with_plain_rejection():
    tree = species.parse_trees("(((A:1,B:1):0.4,X:0.7):0.6,(C:1.3,D:1.3):0.7):1;", ragged="extinct")
    rates = {"duplication": 0.25, "transfer": 0.3, "loss": 0.3}
    runs = genomes.simulate_genomes_family(tree, initial_families=1, **rates, replicates=20_000, seed=11)
    counts, tips = runs.event_counts, runs.copy_counts[1]
    run = runs[(counts["duplication"] == 2) & (counts["transfer"] == 2) & (counts["loss"] > 1) & (tips == 7)][
        0
    ]
    left, copies = {"A", "B", tree[0].labels[2]}, run.gene_tree(0).reconciliation
    size = 0.4 * DrivenBy(Clade({"left": ["A", "B"]}), {"left": 2})
    random = np.random.default_rng(11)
    plain = [by_rejection(copies, lambda name: 0.8 if name in left else 0.4, 2, random) for _ in range(6000)]
    results = [
        coalescent.simulate(run, size=x * size, individuals=2, loci=20_000, seed=11) for x in (1, 1.15)
    ]
    names = results[0][0].gene_tree().tip_names
    theirs = {
        (a, b): [x[frozenset((names[a], names[b]))] for x in plain] for a, b in combinations(range(14), 2)
    }
    right, wrong = (
        min(two_sample_p(times[:, a, b], x) for (a, b), x in theirs.items()) * len(theirs)
        for times in map(meeting_times, results)
    )
    assert right > LEVEL > wrong


@slow
def test_it_agrees_with_msprime():
    msprime = pytest.importorskip("msprime")
    newick = "(((A:0.4,B:0.4):0.3,C:0.7):0.5,(D:0.9,E:0.9):0.3);"
    demography = msprime.Demography.from_species_tree(newick, 0.5)
    for name in "D", "E", demography.events[2].ancestral:
        demography[name].initial_size = 1.5
    runs = msprime.sim_ancestry(
        dict.fromkeys("ABCDE", 2), demography=demography, ploidy=1, num_replicates=10_000, random_seed=1
    )
    pairs = list(combinations(range(10), 2))
    theirs = np.array(
        [[*(x.tmrca(*y) for y in pairs), x.total_branch_length] for x in (y.first() for y in runs)]
    )

    def p_value(scale):
        size = 0.5 * scale * DrivenBy(Clade({"large": ["D", "E"]}), {"large": 3})
        result = coalescent.simulate(
            species.parse_trees(newick), size=size, individuals=2, loci=40_000, seed=12
        )
        times, total = 1.2 - meeting_times(result), forest_of(result).length.reshape(-1, 19).sum(axis=1)
        return len(theirs.T) * min(map(two_sample_p, [*(times[:, a, b] for a, b in pairs), total], theirs.T))

    assert p_value(1) > LEVEL > p_value(NEAR)


@slow
def test_validation_passes_and_catches_a_bound_that_is_met_wrongly(monkeypatch):
    assert validate.check_installation(10**6, cases=["coalescent", "coalescent-trees"], seed=1).passed
    monkeypatch.setattr(
        "zombi_jax.coalescent.bounded.log_transitions", lambda time, most: log_transitions(1.5 * time, most)
    )
    assert not validate.check_installation(8 * 10**6, cases="coalescent-trees", seed=1).passed
