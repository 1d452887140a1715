"""A replicate depends on its seed, its id and its parameters, and on nothing else."""

from concurrent.futures import ProcessPoolExecutor
from functools import cache
from itertools import product
from multiprocessing import get_context

import numpy as np
import pytest
from checks import assert_same_trees

from zombi_jax import Execution
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates import scope
from zombi_jax.species import simulate_species_tree

ROUNDING = 1e-12
COUNT = 700
RAMP = np.linspace(0.5, 1, COUNT)
MODELS = {
    "heavy tail": dict(birth=1.0, death=0.3, total_time=6.0),
    "exact tips": dict(birth=1.0, death=RAMP, n_extant=12, sampling=0.6, start="crown"),
    "horizons": dict(
        birth=2 * RAMP * mod.OnTime([(0, 1), (RAMP, 0.7)]) * mod.OnTotalDiversity(60),
        death=scope.Global(1.0),
        total_time=4.0,
        mass_extinctions=[(2 * RAMP, 0.5)],
        sampling=0.8,
        min_extant=3,
        fossils=0.3,
    ),
    "random factors": dict(
        birth=mod.FromParent(0.4), death=0.4 * mod.ByLineage(RAMP, "gamma"), until_extant=80, start="crown"
    ),
    "flagged rows": dict(
        birth=1.0, death=0.5, total_time=7.0, max_lineages=60, max_events=150, on_limit="flag"
    ),
}


@cache
def run(name, **settings):
    return simulate_species_tree(**MODELS[name], replicates=COUNT, seed=41, execution=Execution(**settings))


SETTINGS = [
    dict(mode="fused", chunk_size=37, workers=3),
    dict(mode="fused", capacity=1, workers=1),
    dict(mode="lockstep"),
]
CRAMPED = dict(mode="lockstep", capacity=4, chunk_size=200)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [*product(MODELS, SETTINGS), ("heavy tail", CRAMPED), ("random factors", CRAMPED)],
    ids=str,
)
def test_no_setting_changes_a_result(name, settings):
    assert_same_trees(run(name, **settings), run(name, workers=1), ROUNDING)


@pytest.mark.parametrize(
    "settings",
    [{}, {"chunk_size": 1000, "workers": 1}, {"capacity": 1}, {"mode": "lockstep", "workers": 2}],
    ids=str,
)
def test_one_replicate_alone_is_its_row_of_a_large_run(settings):
    model = dict(birth=1.0, death=0.3, until_extant=15, seed=42)
    alone = simulate_species_tree(**model, replicates=range(73_512, 73_513))
    large = simulate_species_tree(**model, replicates=80_000, execution=Execution(**settings))
    assert_same_trees(large[73_512:73_513], alone, ROUNDING)
    assert settings.get("mode") or large[73_512].newick() == alone[0].newick()


def test_a_replicate_does_not_depend_on_the_parameters_of_others():
    births = np.random.default_rng(1).uniform(0.5, 2, 40)
    together = simulate_species_tree(births * mod.OnTime({0: 1, 1: 0.5}), 0.3, total_time=3, seed=43)
    for row, birth in enumerate(births):
        alone = simulate_species_tree(
            birth * mod.OnTime({0: 1, 1: 0.5}), 0.3, total_time=3, seed=43, replicates=range(row, row + 1)
        )
        assert alone[0].newick() == together[row].newick()


def test_ids_may_be_large_strided_or_descending():
    model = dict(birth=1.0, until_extant=5, seed=2**64 - 1)
    trees = simulate_species_tree(**model, replicates=range(2**61, 2**61 + 10))
    assert_same_trees(simulate_species_tree(**model, replicates=range(2**61 + 9, 2**61, -3)), trees[9:0:-3])
    assert not set(trees.newicks()) & set(simulate_species_tree(**model, replicates=10).newicks())


def test_a_drawn_seed_repeats_the_run():
    first, second = (simulate_species_tree(1.0, until_extant=5) for _ in range(2))
    assert first.seed != second.seed
    assert_same_trees(simulate_species_tree(1.0, until_extant=5, seed=first.seed), first)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        dict(birth=1.0, death=0.6, until_extant=70_000),
        dict(birth=mod.OnTotalDiversity(20) * 50, death=10, total_time=1000, min_extant=18),
    ],
    ids=["many lineages", "long attempts that fail"],
)
def test_replicates_that_outgrow_a_page_or_the_lanes(model):
    together = simulate_species_tree(**model, replicates=5, seed=44, execution=Execution(workers=1))
    assert together.attempts.max() > 1
    for settings in Execution(chunk_size=1), Execution("lockstep"):
        assert_same_trees(
            simulate_species_tree(**model, replicates=5, seed=44, execution=settings), together, ROUNDING
        )


def test_worker_processes_give_the_same_replicates():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        settings = Execution(executor=pool, chunk_size=300)
        trees = simulate_species_tree(**MODELS["horizons"], seed=41, execution=settings)
    assert_same_trees(trees, run("horizons", workers=1))
