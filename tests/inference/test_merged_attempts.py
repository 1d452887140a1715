"""Several attempts in one call of the simulator give what one attempt at a time gives, in far fewer calls."""

import numpy as np
import pytest
from scipy import stats as laws

from zombi_jax import (
    Status,
    coalescent,
    encode,
    genomes,
    gillespie,
    inference,
    lineages,
    pure,
    sequences,
    species,
    stats,
    traits,
)
from zombi_jax.rates.modifiers import ByLineage, Curve, DrivenBy

PRIOR = {"birth": laws.uniform(0.5, 1)}
GIVEN = "((a:1,b:1):1,c:2);((a:2,b:2):1,c:3);((a:0.5,c:0.5):1,b:1.5);"
slow = pytest.mark.slow


def tips(drawn, seed, ids, **limits):
    trees = species.simulate_species_tree(
        **drawn, death=0.5, total_time=2, seed=seed, replicates=ids, **limits
    )
    return {"splits": trees.event_counts["speciation"], "accept": trees.n_extant == 6, "status": trees.status}


def of_value(make):
    """A simulator that accepts about one row in sixteen, by the digits of a number that `make` gives."""

    def simulator(drawn, seed, ids):
        values = np.nan_to_num(np.asarray(make(drawn["birth"], seed, ids), float)).reshape(len(ids), -1)
        value = np.sin(1 + np.arange(values.shape[1])) @ values.T + drawn["birth"]
        return {"value": value, "accept": value * 100 % 1 < 1 / 16, "status": np.zeros(len(ids), int)}

    return simulator


def grown(birth, seed, ids):
    return species.simulate_species_tree(birth * ByLineage(0.2), until_extant=4, seed=seed, replicates=ids)


def driven_by_a_path(birth, seed, ids):
    trees = species.parse_trees(GIVEN)
    mass = traits.simulate_continuous(trees, rate=birth, seed=seed + 1, replicates=ids)
    switch = DrivenBy(mass, Curve("1 / (1 + x * x)", bound=1))
    state = traits.simulate_discrete(
        trees, states=5, switch=switch, seed=inference.seed_from(seed, "b"), replicates=ids
    )
    return np.hstack([state.tip_values, mass.tip_values])


def alignments(birth, seed, ids):
    trees = grown(birth, seed, ids)
    model = dict(model=sequences.jc69(), length=8, seed=seed, replicates=trees.replicate_ids)
    return sequences.simulate_sequences(trees, **model).tip_states


def genes(birth, seed, ids):
    trees = grown(birth, seed, ids)
    return genomes.simulate_genomes_family(
        trees, duplication=birth / 3, loss=0.3, initial_families=9, seed=seed
    ).profiles


def loci(birth, seed, ids):
    found = coalescent.simulate(species.parse_trees(GIVEN), size=birth, loci=1, seed=seed, replicates=ids)
    return [sum(map(ord, each.gene_tree(0).newick())) + each.replicate_id for each in found]


def epidemics(birth, seed, ids):
    model = gillespie.Reactions({"I -> I + I": birth, "I -> sample": 0.3}, start={"I": 1})
    trees = lineages.simulate(model, types=["I"], until_samples=5, seed=seed, replicates=ids)
    return encode.phylodeep_statistics(trees, 1.0).scale


def both_ways(prior, simulator, count, **options):
    """Check that merging changes nothing, and give the number of calls with it and without."""
    calls = {True: 0, False: 0}

    def run(merged):
        def counted(drawn, seed, ids):
            calls[merged] += 1
            return simulator(drawn, seed, ids if merged else np.asarray(ids))

        made = inference.simulate(prior, counted, count, seed=3, **options)
        return made.parameters, made.data, made.attempts, made.status, made.accepted, made.rejected

    merged = run(True)
    np.testing.assert_equal(merged, run(False))
    return calls[True], calls[False], merged


@pytest.mark.parametrize("condition", ["retry", pytest.param("redraw", marks=slow)])
def test_a_rare_condition_takes_few_calls(condition):
    merged, single, _ = both_ways(PRIOR, tips, 60, condition=condition)
    assert merged < 30 < single / 2


@slow
def test_limits_strike_in_the_same_attempt():
    def cramped(drawn, seed, ids):
        return tips(drawn, seed, ids, max_lineages=14, on_limit="flag")

    *_, (_, _, attempts, status, _, _) = both_ways(
        PRIOR, cramped, 200, condition="retry", max_attempts=23, on_limit="flag"
    )
    assert len(set(status)) == 3 and (attempts[status == Status.ATTEMPT_LIMIT] == 23).all()


def test_a_model_needs_no_prior():
    made = inference.simulate(
        None, lambda _, seed, ids: tips({"birth": 1.0}, seed, ids), 50, seed=1, condition="retry"
    )
    same = inference.simulate({"birth": 1.0}, tips, 50, seed=1, condition="retry")
    np.testing.assert_equal(made.data, same.data)
    assert made.accepted.all() and made.matrices()[0].shape == (50, 0) and "parameters: none" in repr(made)


@slow
def test_a_simulator_that_reads_the_ids_of_a_result_gets_the_real_ones():
    def reading(drawn, seed, ids):
        trees = species.simulate_species_tree(**drawn, total_time=1, seed=seed, replicates=ids)
        accept = trees.n_extant > 5
        return {"id": np.where(accept, trees.replicate_ids, 0), "accept": accept, "status": trees.status}

    made = inference.simulate({"birth": 0.8}, reading, 5, seed=1, condition="retry")
    np.testing.assert_equal(made.data["id"], np.arange(5))


@slow
def test_a_simulator_that_catches_every_error_gets_plain_seeds():
    def forgiving(drawn, seed, ids):
        found = tips(drawn, seed, ids) | {"noise": np.zeros(len(ids))}
        for row in np.flatnonzero(found["accept"] & (found["splits"] > 7)):
            try:
                found["noise"][row] = np.random.default_rng([seed, ids[row]]).random()
            except Exception:
                found["noise"][row] = np.nan
        return found

    noise = inference.simulate({"birth": 1.2}, forgiving, 40, seed=1, condition="retry").data["noise"]
    assert noise.any() and np.isfinite(noise).all()


@slow
@pytest.mark.parametrize("make", [driven_by_a_path, alignments, genes, loci, epidemics])
def test_every_level_merges(make):
    merged, single, _ = both_ways(PRIOR, of_value(make), 100, condition="redraw")
    assert merged < single * 0.6


@slow
def test_a_pure_simulator_merges_too():
    def one(drawn, key):
        tree = pure.species_tree(key, **drawn, death=0.5, total_time=2, capacity=511)
        return {"accept": stats.summarize(tree, "n_extant")["n_extant"] == 6, "status": tree.status}

    made, same = (
        inference.simulate(PRIOR, x, 200, seed=3, condition="retry")
        for x in (inference.PureSimulator(one), tips)
    )
    np.testing.assert_equal(made.attempts, same.attempts)
