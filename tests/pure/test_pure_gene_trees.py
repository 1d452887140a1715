"""`pure.genomes` gives the history of the ordinary call, and later levels run on it as they do there."""

from functools import partial

import jax
import numpy as np
import pytest

from zombi_jax import Status, genomes, pure, sequences, species, stats, traits
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates.drivers import Clade

COUNT = 16
RUN = dict(seed=5, replicates=COUNT)
KEYS, X = pure.key(5, np.arange(COUNT)), np.linspace(0.5, 2, COUNT)
TREES = species.simulate_species_tree(1.0, 0.5, total_time=2, replicates=COUNT, seed=1)
# It has polytomies, single daughters, a branch of length 0 and an extinct tip.
READ = species.parse_trees("(((a:1,b:1,c:0.5):1,((d:1):0.5):0.5,e:2):0,f:2):0.5;", ragged="extinct")
ROOM = dict(families=24, events=300, copies=900)
OF_COUNTS = ["genome_sizes", "core_genome", "frequency_spectrum", "family_sizes", "shared_families"]


@pytest.fixture(autouse=True)
def x64():
    with jax.enable_x64(True):
        yield


def rates(x):
    return dict(duplication=x / 5, transfer=0.3, loss=0.4 * x, origination=0.4, root_copies=[2, 0, 1])


def assert_padded(ours, theirs, fill):
    """The first entries along each axis are the ordinary call's, and the others are padding."""
    widths = [(0, a - b) for a, b in zip(np.shape(ours), np.shape(theirs), strict=True)]
    np.testing.assert_allclose(ours, np.pad(theirs, widths, constant_values=fill), rtol=1e-9, atol=1e-12)


def assert_same_history(ours, theirs):
    assert not ours.status.any()
    assert_padded(ours.counts, theirs.profiles, 0)
    np.testing.assert_array_equal(ours.n_families, theirs.n_families)
    np.testing.assert_array_equal(ours.n_extant, theirs.n_extant)
    np.testing.assert_array_equal(ours.gene_trees.n_copies, theirs.copy_counts[0])
    np.testing.assert_equal(jax.device_get(ours.event_counts), dict(theirs.event_counts))
    for row in range(len(theirs)):
        part = theirs.take(np.array([row]))
        forest = theirs.forest_of(part)
        for name in "parent", "start", "end", "kind", "family", "lineage":
            fill = 0 if name in ("start", "end") else -1
            assert_padded(getattr(ours.gene_trees, name)[row], getattr(forest, name), fill)
        for name, column in part.tables["genes"].columns.items():
            assert_padded(getattr(ours.log, name)[row], column, np.nan if name == "time" else -1)


def assert_blank(result, status):
    assert (result.status == status).all()
    assert not result.counts.any() and not result.n_families.any() and not result.gene_trees.n_copies.any()
    assert (result.gene_trees.kind == -1).all() and (result.log.kind == -1).all()
    assert all((count == -1).all() for count in result.event_counts.values())


@jax.jit
@jax.vmap
def on_each_tree(key, tree, x):
    return pure.genomes(key, tree, **rates(x), **ROOM)


@pytest.mark.slow
def test_histories_and_their_statistics_are_those_of_the_ordinary_call():
    ours = on_each_tree(KEYS, pure.tree_arrays(TREES), X)
    theirs = genomes.simulate_genomes_family(TREES, **rates(X), seed=5)
    assert not theirs.n_extant.all() and all(count.any() for count in theirs.event_counts.values())
    assert_same_history(ours, theirs)
    for options in {"founders": True}, {"at_root": True, "time_bins": [0, 0.5, 1, 2]}:
        found, wanted = (stats.summarize(each, OF_COUNTS, **options) for each in (ours, theirs))
        for name in OF_COUNTS:
            assert_padded(found[name], wanted[name], np.nan)


@pytest.mark.slow
def test_a_flagged_tree_or_a_bad_model_leaves_only_padding():
    trees = pure.tree_arrays(TREES)
    assert_blank(on_each_tree(KEYS, trees, np.resize([-1, np.nan, np.inf], COUNT)), Status.BAD_MODEL)
    most = trees.parent.shape[1]
    flagged = pure.species_tree(KEYS[0], 1.0, until_extant=most, capacity=most)
    result = on_each_tree(KEYS, jax.tree.map(lambda x: np.stack([x] * COUNT), flagged), X)
    assert_blank(result, Status.SIZE_LIMIT)
    assert np.isnan(stats.summarize(result, "pan_genome")["pan_genome"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("capacity", ["families", "events", "copies", "tips"])
def test_just_the_replicates_that_outgrow_a_capacity_are_flagged(capacity):
    theirs = genomes.simulate_genomes_family(TREES, **rates(X), seed=5)
    needed = {
        "families": theirs.n_families,
        "events": sum(theirs.event_counts.values()),
        "copies": theirs.copy_counts[0],
        "tips": theirs.n_extant,
    }[capacity]
    room = ROOM | {capacity: int(np.sort(needed)[COUNT // 2])}
    run = jax.jit(jax.vmap(lambda key, tree, x: pure.genomes(key, tree, **rates(x), **room)))
    ours, fits = jax.device_get(run(KEYS, pure.tree_arrays(TREES), X)), needed <= room[capacity]
    assert not fits.all()
    assert_blank(jax.tree.map(lambda x: x[~fits], ours), Status.SIZE_LIMIT)
    ours = jax.tree.map(lambda x: x[fits], ours)
    assert_same_history(ours, theirs[fits])


@pytest.mark.slow
@pytest.mark.parametrize("room, model", [({"depth": 3}, {}), ({"genes": 4}, {"replacement": 0.5})])
def test_a_full_buffer_of_the_simulation_flags_its_replicate_and_changes_no_other(room, model):
    run = jax.jit(jax.vmap(lambda key, x: pure.genomes(key, READ, **rates(x), **model, **ROOM, **room)))
    ours = jax.device_get(run(KEYS, X))
    fits, theirs = ours.status == 0, genomes.simulate_genomes_family(READ, **rates(X), **model, **RUN)
    assert 0 < fits.sum() < COUNT
    assert_blank(jax.tree.map(lambda x: x[~fits], ours), Status.SIZE_LIMIT)
    assert_same_history(jax.tree.map(lambda x: x[fits], ours), theirs[fits])


MODELS = {
    "modified": lambda x: (
        rates(x)
        | dict(
            duplication=0.2 * mod.OnTime({0: x, 1: 0.5}) * mod.ByFamily(0.5),
            loss=0.3 * mod.DrivenBy(Clade({"c": ["a", "b"]}), {"c": 2 * x}) * mod.ByLineage(0.4),
        )
    ),
    "coupled": lambda x: rates(x) | dict(replacement=0.7, max_family_size=3),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_a_read_tree_has_the_same_history_sequences_and_driven_trait(name):
    def later(x, family):
        rate = 0.2 * mod.DrivenBy(family, {"present": 3 * x}) * mod.ByFamily(0.5) * mod.FromParent(0.3)
        rate *= mod.DrivenBy(Clade({"c": ["d", "e"]}), {"c": 0.3})
        return dict(model=sequences.jc69(), length=20, substitution=rate)

    def simulate(key, x):
        history = pure.genomes(key, READ, **MODELS[name](x), **ROOM)
        family = pure.presence(history, 2)
        trait = pure.continuous(key, READ, rate=mod.DrivenBy(family, {"absent": 5.0}))
        return history, family, trait, pure.sequences(key, history, species_tree=READ, **later(x, family))

    history, family, trait, alignments = jax.jit(jax.vmap(simulate))(KEYS, X)
    theirs = genomes.simulate_genomes_family(READ, **MODELS[name](X), **RUN)
    assert_same_history(history, theirs)
    presence = theirs.presence(2)
    assert presence.event_counts["switch"].sum() > COUNT / 2
    np.testing.assert_array_equal(family.history.n_switches, presence.event_counts["switch"])
    np.testing.assert_array_equal(family.values, [each.node_values for each in presence])
    driven = traits.simulate_continuous(READ, rate=mod.DrivenBy(presence, {"absent": 5.0}), **RUN)
    assert_padded(trait.values, [each.node_values for each in driven], np.nan)
    wanted = sequences.simulate_sequences(theirs, **later(X, presence), seed=5)
    assert_padded(alignments.states, wanted.tip_states, -1)
    assert_padded(alignments.species, wanted.tip_species, -1)

    few = jax.vmap(partial(pure.presence, family=2, switches=1))(history)
    np.testing.assert_array_equal(few.status, (presence.event_counts["switch"] > 1) * Status.SIZE_LIMIT)


@pytest.mark.slow
def test_genomes_without_genes_have_no_gene_trees_and_no_sequences():
    history = pure.genomes(KEYS[0], READ, initial_families=0, families=1, events=0, copies=1)
    assert history.status == 0 and history.n_families == 0 and history.gene_trees.n_copies == 0
    assert history.n_extant == 5 and not history.counts.any()
    alignments = pure.sequences(KEYS[0], history, model=sequences.jc69(), length=3)
    assert alignments.status == 0 and alignments.n_sequences == 0 and (alignments.states == -1).all()
    assert not pure.presence(history, 0).values.any()
    sites = dict(model=sequences.jc69(), length=3, substitution=mod.DrivenBy(Clade({"c": "a"}), {"c": 2}))
    with pytest.raises(TypeError, match="species_tree="):
        pure.sequences(KEYS[0], history, **sites)
    with pytest.raises(ValueError, match="did not run on species_tree"):
        pure.sequences(KEYS[0], history, **sites, species_tree=species.parse_trees("(a:1,b:1);"))


@pytest.mark.slow
def test_no_gradient_passes_from_the_species_tree_to_the_gene_trees():
    def ends(end):
        tree = pure.tree_arrays(READ[0])._replace(end=end)
        return pure.genomes(KEYS[0], tree, initial_families=1, families=1, events=0, copies=20).gene_trees.end

    assert not jax.jit(jax.grad(lambda end: ends(end).sum()))(pure.tree_arrays(READ[0]).end).any()


def test_bad_arguments_are_refused_by_name():
    given, sites = dict(families=4, events=9, initial_families=2), dict(model=sequences.jc69(), length=3)
    for keywords, message in [({"events": -1}, "events"), ({"copies": 0}, "copies"), ({"loss": -1}, "loss")]:
        with pytest.raises(ValueError, match=message):
            pure.genomes(KEYS[0], READ, **given | keywords)
    shapes = jax.eval_shape(lambda key: pure.genomes(key, READ, **given), KEYS[0])
    history = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    assert history.gene_trees is None
    with pytest.raises(ValueError, match="`copies`"):
        pure.sequences(KEYS[0], history, **sites)
    with pytest.raises(ValueError, match="family"):
        pure.presence(history, 4)
    with pytest.raises(TypeError, match="family cannot be traced"):
        jax.jit(partial(pure.presence, history))(1)
    with pytest.raises(TypeError, match=r"pure\.genomes"):
        pure.presence(READ, 0)
    with pytest.raises(ValueError, match="vmap"):
        pure.sequences(KEYS[0], jax.tree.map(lambda x: x[None], history), **sites)


def four_levels(calls, birth, death, effect):
    """The model of examples/four_levels.toml, given the function that simulates each level."""
    tree = calls["species"](birth, death, until_extant=20)
    habitat = calls["trait"](tree, states=["land", "water"], switch=0.4, name="habitat")
    loss = 0.15 * mod.DrivenBy(habitat, {"water": effect})
    genes = calls["genomes"](tree, initial_families=10, duplication=0.1, transfer=0.05, loss=loss)
    model = sequences.hky85(kappa=2).across_sites(gamma_shape=0.5)
    return genes, calls["sequences"](genes, model=model, length=100, substitution=0.05)


@pytest.mark.slow
def test_four_levels_in_one_program_are_the_ordinary_calls():
    def simulate(key, *numbers):
        calls = {
            "species": partial(pure.species_tree, key, capacity=191),
            "trait": partial(pure.discrete, key, switches=128),
            "genomes": partial(pure.genomes, key, families=10, events=512, copies=2048),
            "sequences": partial(pure.sequences, key, tips=512),
        }
        return four_levels(calls, *numbers)

    numbers = X / 2 + 0.25, X / 5, X[::-1] ** 2
    history, ours = jax.jit(jax.vmap(simulate))(KEYS, *numbers)
    calls = {
        "species": species.simulate_species_tree,
        "trait": traits.simulate_discrete,
        "genomes": genomes.simulate_genomes_family,
        "sequences": sequences.simulate_sequences,
    }
    genes, theirs = four_levels({name: partial(call, seed=5) for name, call in calls.items()}, *numbers)
    assert_same_history(history, genes)
    assert not ours.status.any()
    np.testing.assert_array_equal(ours.n_sequences, theirs.n_sequences)
    assert_padded(ours.states, theirs.tip_states, -1)
    assert_padded(ours.family, theirs.tip_families, -1)
    assert_padded(ours.species, theirs.tip_species, -1)

    names = ["composition", "segregating_sites", "distinct_patterns", "folded_spectrum", "jc_distances"]
    wanted, sizes = stats.summarize(theirs, names, family=3), (theirs.tip_families == 3).sum(axis=1)
    found = stats.summarize(ours, names, family=3, states=4, tips=int(sizes.max()))
    for name in names:
        assert_padded(found[name], wanted[name], np.nan)
    found = stats.summarize(ours, "segregating_sites", family=3, states=4, tips=int(sizes.max()) - 1)
    np.testing.assert_array_equal(np.isnan(found["segregating_sites"]), (sizes == 0) | (sizes == sizes.max()))
    with pytest.raises(ValueError, match="give family="):
        stats.summarize(ours, names, states=4)
