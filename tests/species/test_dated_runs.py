"""Trees of a given size and age are the same trees through every interface, and serve the later levels."""

from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from checks import assert_same_trees
from skyline import PULSED

import zombi_jax
from zombi_jax import Execution, LimitError, Status, genomes, joint, pure, sequences, study, traits
from zombi_jax.rates.modifiers import ByLineage, OnTime
from zombi_jax.species import parse_trees, simulate_species_tree
from zombi_jax.trees.nodes import EXTANT, SPECIATION

COUNT = 60
RUN = dict(seed=5, replicates=COUNT)
X = np.random.default_rng(1).uniform(0.5, 1.5, COUNT)
DATED = dict(birth=1.0, death=0.5, n_extant=7, total_time=3.0)
MODELS = {
    "extant": lambda x: DATED | dict(birth=x, total_time=3 * x, start="crown", record="extant"),
    "complete": lambda x: PULSED.keywords | dict(death=x / 2, n_extant=7, total_time=2 + x),
    "drawn age": lambda x: dict(
        birth=OnTime([(0, 1), (x, 2 * x)]),
        death=0.4,
        n_extant=5,
        max_age=4 * x,
        start="crown",
        record="extant",
    ),
    "pruned": lambda x: dict(birth=x, death=0.6, total_time=2, sampling=0.7, record="extant"),
}


def test_random_models_give_extant_trees_of_their_size_and_age():
    rng = np.random.default_rng(2)
    birth, death, age = 10 ** rng.uniform(-4, 3, (3, 500))
    tips, sampling = rng.integers(1, 40, 500), 10 ** rng.uniform(-6, 0, 500)
    death[::3], death[1::3] = birth[::3], 0
    trees = simulate_species_tree(
        birth, death, n_extant=tips, total_time=age, sampling=sampling, record="extant", seed=2
    )
    nodes = trees.nodes
    assert np.array_equal(trees.n_extant, tips) and np.array_equal(np.diff(nodes.offsets), 2 * tips - 1)
    assert np.array_equal(nodes.end[nodes.fate == EXTANT], age.repeat(tips)) and (nodes.length > 0).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        DATED,
        PULSED.keywords | dict(n_extant=6, total_time=2.5, start="crown"),
        PULSED.keywords | dict(n_extant=6),
        dict(birth=ByLineage(0.3), death=0.8, total_time=3, sampling=0.6),
        dict(birth=1, death=0.8, until_extant=6, start="crown"),
    ],
)
def test_record_extant_gives_the_extant_tree_of_the_complete_one(model):
    complete, extant = (simulate_species_tree(**model, **RUN, record=x) for x in ("complete", "extant"))
    has_tips = complete.n_extant > 0
    assert np.array_equal(complete.n_extant, extant.n_extant) and complete.event_counts["extinction"].any()
    assert np.array_equal(np.diff(extant.nodes.offsets), np.maximum(2 * extant.n_extant - 1, 1))
    pruned = parse_trees("".join(complete[has_tips].newicks(extant=True))).nodes
    ours = extant[has_tips].nodes
    for name in "end", "length":
        np.testing.assert_allclose(*(np.sort(getattr(x, name)) for x in (ours, pruned)), atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_pure_and_lockstep_give_the_trees_of_the_fused_call(name):
    model = MODELS[name]
    fused = simulate_species_tree(**model(X), **RUN)
    assert_same_trees(simulate_species_tree(**model(X), **RUN, execution=Execution("lockstep")), fused, 1e-9)
    some = simulate_species_tree(
        **model(X[20:]), seed=5, replicates=range(20, COUNT), execution=Execution(chunk_size=7)
    )
    assert_same_trees(some, fused[20:], 1e-12)
    with jax.enable_x64(True):
        function = jax.jit(jax.vmap(lambda key, x: pure.species_tree(key, **model(x), capacity=301)))
        ours = function(pure.key(5, np.arange(COUNT)), X)
        jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-9), ours, pure.tree_arrays(fused, 301))


@pytest.mark.slow
def test_pure_flags_what_cannot_be_met_and_what_does_not_fit():
    def status(birth, lost, tips):
        model = dict(n_extant=tips, total_time=2, mass_extinctions=[(1, lost)], record="extant")
        return pure.species_tree(pure.key(1, 0), birth, **model, capacity=9).status

    with jax.enable_x64(True):
        found = jax.vmap(status)(*map(np.array, ([1.0, 1, 0, 1, -1], [0.5, 0.5, 0.5, 1, 0], [5, 6, 5, 5, 5])))
    assert found.tolist() == [0, Status.SIZE_LIMIT, *[Status.BAD_MODEL] * 3]


@pytest.mark.slow
def test_small_buffers_change_nothing_and_a_limit_names_the_way_out():
    model = DATED | dict(sampling=0.1, **RUN)
    free = simulate_species_tree(**model)
    assert_same_trees(simulate_species_tree(**model, execution=Execution(capacity=4)), free)
    held = simulate_species_tree(**model, max_lineages=30, on_limit="flag")
    assert 0 < np.count_nonzero(held.status) < COUNT
    assert_same_trees(held[held.status == 0], free[held.status == 0])
    with pytest.raises(LimitError, match=r"max_lineages=30 .* record='extant'"):
        simulate_species_tree(**model, max_lineages=30)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "newick"),
    [
        (dict(birth=1, n_extant=1), "n0:2;"),
        (dict(birth=0, death=3, n_extant=1), "n0:2;"),
        (dict(birth=0, death=3, n_extant=2, start="crown", record="extant"), "(n1:2,n2:2)n0:0;"),
    ],
)
def test_trees_without_a_free_split(model, newick):
    assert simulate_species_tree(**model, total_time=2)[0].newick() == newick


@pytest.mark.slow
def test_no_split_falls_where_birth_is_0_and_no_age_passes_a_pulse_that_kills_all():
    birth = OnTime({0: 1, 1: 0, 2: 1})
    trees = simulate_species_tree(birth, 0.3, n_extant=20, mass_extinctions=[(3, 1)], **RUN)
    times = trees.nodes.end[trees.nodes.fate == SPECIATION]
    assert trees.age.max() < 3 and ((times < 1) | (times > 2)).all() and (trees.n_extant == 20).all()


@pytest.mark.slow
def test_fossils_leave_the_tree_as_it_is_and_become_samples():
    plain, trees = (simulate_species_tree(**DATED, **RUN, fossils=rate) for rate in (0, 0.4))
    assert trees.newicks() == plain.newicks()
    assert trees.sampled().n_samples.tolist() == [7 + len(tree.fossils) for tree in trees]


@pytest.mark.parametrize(
    "model",
    [
        dict(birth=1e-120, total_time=3e120),
        dict(birth=1e-120, record="extant"),
        dict(birth=1e-120, max_age=1e130),
        dict(birth=OnTime({0: 1, 1: 1e-120})),
        dict(birth=1, death=1, total_time=1e101, record="extant"),
    ],
)
def test_times_that_the_closed_forms_cannot_hold_are_refused(model):
    with pytest.raises(ValueError, match=r"n_extant=10 cannot be met: .* use a larger unit of time"):
        simulate_species_tree(**model, n_extant=10)


@pytest.mark.slow
@pytest.mark.parametrize("age", [3, None])
def test_the_unit_of_time_changes_no_tree(age):
    def times(unit):
        model = dict(n_extant=10, total_time=age and age / unit, record="extant", seed=1)
        return simulate_species_tree(unit, unit / 2, **model).nodes.end * unit

    np.testing.assert_allclose([times(1e-49), times(1e100)], [times(1.0)] * 2, rtol=1e-9)


def test_a_joint_run_refuses_a_given_size():
    with pytest.raises(ValueError, match=r"a joint run cannot use it; .* total_time alone"):
        joint.simulate_joint(**DATED, trait=traits.discrete(states=2, switch=1.0))


@pytest.mark.slow
def test_the_command_and_a_stored_run_that_is_extended(run):
    words = "species out --death 0.5 --n-extant 5 --max-age 4 --sampling 0.6 --times-from present --seed 5"
    more = "--record", "extant", "--birth", "OnTime({0: 1, 1: 2})", "--mass-extinctions", "[(1.5, 0.7)]"
    assert run(words, *more, "--replicates", "20")[0] and run(words, *more, "--replicates", str(COUNT))[0]
    wanted = simulate_species_tree(**PULSED.keywords, n_extant=5, max_age=4, record="extant", **RUN)
    assert_same_trees(zombi_jax.load("out/species"), wanted)
    done, said = run("species bad --n-extant 5 --total-time 2 --birth FromParent(0.1)")
    assert not done and "keep the trees of that size" in said and "Traceback" not in said


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["total_time = 3", "max_age = 3"])
def test_a_model_file_also_when_it_is_reduced_on_the_device(stop, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.toml").write_text(
        f'replicates = {COUNT}\nseed = 5\n[parameters]\nb = "uniform(0.5, 1.5)"\n[species]\nbirth = "b"\n'
        f'death = 0.5\nn_extant = 7\n{stop}\nrecord = "extant"\nkeep = ["crown_age"]\n'
    )
    lines = []
    for mode in "fused", "lockstep":
        summary = study.run("m.toml", mode, execution=Execution(mode), announce=lines.append)
        trees = simulate_species_tree(
            summary["parameter:b"], 0.5, n_extant=7, **{stop[:-4]: 3}, record="extant", seed=5
        )
        crowns = trees.age - trees.nodes.end[trees.nodes.offsets[:-1]]
        np.testing.assert_allclose(summary["species.crown_age"], crowns, rtol=1e-9)
    assert lines[-1].endswith("and reduced there")


@pytest.mark.slow
@pytest.mark.parametrize("record", ["complete", "extant"])
def test_later_levels_run_on_them(record):
    trees = simulate_species_tree(**DATED, sampling=0.7, record=record, replicates=4000, seed=6)
    # Every tip is as far from the origin, whatever its tree.
    values = traits.simulate_continuous(trees, rate=1.0, seed=6).tip_values
    genes = genomes.simulate_genomes_family(trees, initial_families=5, duplication=0.2, loss=0.3, seed=6)
    assert values.shape == (4000, 7) and abs(np.mean(values**2) / 3 - 1) < 0.08
    assert abs(genes.profiles.sum(axis=1).mean() / (5 * np.exp(-0.3)) - 1) < 0.04
    sites = sequences.simulate_sequences(trees[:3], model=sequences.jc69(), length=10, seed=6)
    assert list(sites[0].alignment()) == trees[0].tip_names
