"""Gene content that drives itself, a trait or its tree, against master equations and a replay of the log."""

from itertools import pairwise, product
from pathlib import Path

import jax
import numpy as np
import pytest
from along import SMALL, assert_same_traits, generator_of
from checks import LEVEL, NEAR, assert_counts, assert_same_trees
from exact import no_event
from replay import assert_profiles, replay_contents
from scipy import linalg, stats

import zombi_jax
from zombi_jax import Execution, LimitError, ModelError, encode, pure, validate
from zombi_jax.genomes import (
    family,
    genome,
    log,
    simulate_genomes_family,
    simulate_genomes_nucleotide,
    simulate_genomes_ordered,
)
from zombi_jax.inference import gradient
from zombi_jax.joint import simulate_joint
from zombi_jax.rates.modifiers import Between, ByLineage, Clade, Curve, DrivenBy, Exponential, OnTime
from zombi_jax.sequences import jc69, simulate_sequences
from zombi_jax.species import simulate_species_tree
from zombi_jax.traits import continuous, discrete, simulate_continuous

COUNT = 100_000
ONE_GENE = dict(initial_families=0, families=["a"])


def with_gene(factor, name="a"):
    return DrivenBy(f"genomes:{name}", {"present": factor})


def chain(states, moves):
    """The generator on some states. `moves` gives the rate and the target of each jump from one."""
    index, rates = {state: i for i, state in enumerate(states)}, np.zeros((len(states), len(states)))
    for state in states:
        for rate, target in moves(*state):
            if target in index:
                rates[index[state], index[target]] += rate
    return generator_of(rates)


def bisse(loss=0.7, **more):
    genes = genome(loss=loss, **ONE_GENE)
    return dict(birth=0.5 * with_gene(2), death=0.8 * with_gene(0.25), genome=genes, total_time=1) | more


@pytest.mark.slow
def test_one_family_with_only_loss_is_bisse():
    states = list(product(range(25), repeat=2))

    def law(loss):
        def moves(p, a):
            yield from [(p, (p + 1, a)), (0.2 * p, (p - 1, a)), (loss * p, (p - 1, a + 1))]
            yield from [(0.5 * a, (p, a + 1)), (0.8 * a, (p, a - 1))]

        return linalg.expm(chain(states, moves))[states.index((1, 0))].clip(0)

    runs = simulate_joint(**bisse(), replicates=2 * COUNT, seed=1)
    present = runs.genomes.profiles.sum(axis=(1, 2))
    assert_counts(25 * present + runs.trees.n_extant - present, law(0.7), law(0.7 * NEAR))


@pytest.mark.slow
def test_scores_give_the_slopes_of_the_mean_number_of_tips():
    def mean(birth=0.0, death=0.0, loss=0.0):
        net = np.exp(birth) * np.array([1, 0.5]) - np.exp(death) * np.array([0.2, 0.8])
        return linalg.expm(generator_of([[0, 0.7 * np.exp(loss)], [0, 0]]) + np.diag(net))[0].sum()

    runs = simulate_joint(**bisse(), scores=True, replicates=4 * COUNT, seed=2)
    found = gradient(runs, runs.trees.n_extant)
    for name in "birth", "death", "loss":
        exact = (mean(**{name: 1e-5}) - mean(**{name: -1e-5})) / 2e-5
        assert (
            abs(found[name].value - exact)
            < 5 * found[name].standard_error
            < abs(found[name].value - 1.1 * exact)
        )


# A lineage's trait, and its copies of two families.
STATES = list(product(range(2), range(3), range(3)))
HOPS = np.kron([[0.8, 0.2], [0.2, 0.8]], np.eye(9))


def coupled(loss):
    """A trait and two families, with each kind of live driver, and with switches that depend on time."""
    switch = {"0->1": 0.8 * with_gene(0.2) * OnTime({0: 1, 0.6: 3}), "1->0": 0.6}
    switch *= DrivenBy("genomes:b", Curve("1 + x")) * Exponential(-0.4)
    trait = discrete(states=2, switch=switch, start=0, at_speciation=0.2)
    own = 0.9 * DrivenBy("genomes:b", {"absent": 2})
    genes = dict(
        duplication=0.6 * DrivenBy("genomes:count", Curve("3 / (1 + x)")),
        loss=loss * DrivenBy("trait", {1: 2.5}) * OnTime({0: 1, 0.9: 0.5}),
        families=[family("a", duplication=own, module="m"), family("b", module="m")],
    )
    return trait, genes | dict(initial_families=0, max_family_size=2)


def coupled_generator(time, loss=0.5, switch=1.0):
    def moves(s, a, b):
        lost = loss * (2.5 if s else 1) * (0.5 if time > 0.9 else 1)
        up = 0.8 * (0.2 if a else 1) * (3 if time > 0.6 else 1)
        yield switch * np.exp(-0.4 * time) * (1 + b) * (0.6 if s else up), (1 - s, a, b)
        yield from [(a * 0.9 * (1 if b else 2), (s, a + 1, b)), (b * 1.8 / (1 + a + b), (s, a, b + 1))]
        yield from [(a * lost, (s, a - 1, b)), (b * lost, (s, a, b - 1))]

    return chain(STATES, moves)


def tip_states(genomes, trait):
    """The index in `STATES` of each tip, or a negative number in the padding."""
    return 9 * trait.tip_values + 3 * genomes.profiles[:, 0] + genomes.profiles[:, 1]


def on_tree(loss=0.5):
    trait, genes = coupled(loss)
    return genes | {"trait": trait}


def growing(loss=0.5):
    trait, genes = coupled(loss)
    return dict(
        birth=DrivenBy("genomes:module:m", Curve("0.3 + x^2")) * DrivenBy("trait", {1: 1.5}),
        death=0.1 * DrivenBy("genomes:count", Curve("x")) * OnTime({0: 2, 0.6: 1}),
        trait=trait,
        genome=genome(**genes),
        total_time=1.2,
        mass_extinctions=[(0.9, 0.2)],
        sampling=0.9,
    )


@pytest.mark.slow
def test_a_lineage_of_a_given_tree_is_one_chain_on_its_state_and_its_copies():
    def law(**rates):
        found = np.eye(18)[STATES.index((0, 1, 1))]
        for start, end in pairwise(np.linspace(0, 2, 201)):
            found = found @ linalg.expm(coupled_generator((start + end) / 2, **rates) * 0.01)
            found = found @ HOPS if round(end, 2) in (0.4, 1.3) else found  # the splits above the tip a
        return found

    genomes = simulate_genomes_family(SMALL, **on_tree(), replicates=3 * COUNT, seed=3)
    sample = tip_states(genomes, genomes.trait)[:, 0]
    assert_counts(sample, law(), law(loss=0.5 * NEAR))
    assert_counts(sample, law(), law(switch=1.25))


@pytest.mark.slow
def test_the_mean_number_of_tips_in_each_state_follows_a_matrix_exponential():
    s, a, b = np.transpose(STATES)
    births = (0.3 + ((np.sign(a) + np.sign(b)) / 2) ** 2) * (1 + s / 2)

    def means(birth=1.0, **rates):
        found = np.eye(18)[STATES.index((0, 1, 1))]
        for start, end in pairwise(np.linspace(0, 1.2, 121)):
            middle, growth = (start + end) / 2, birth * births[:, None] * (2 * HOPS - np.eye(18))
            growth -= np.diag(0.1 * (a + b) * (2 if middle < 0.6 else 1))
            found = found @ linalg.expm((coupled_generator(middle, **rates) + growth) * (end - start))
        return 0.8 * 0.9 * found

    runs = simulate_joint(**growing(), replicates=2 * COUNT, seed=4)
    tips = tip_states(runs.genomes, runs.trait)
    counts = np.column_stack([(tips == index).sum(axis=1) for index in range(18)])
    exact, *near = (
        stats.ttest_1samp(counts, x).pvalue.min() for x in (means(), means(NEAR), means(loss=0.5 * NEAR))
    )
    assert exact > LEVEL > max(near)


@pytest.mark.slow
def test_a_random_factor_stays_with_its_lineage_while_others_split_and_die():
    genes = genome(loss=ByLineage(1.0), **ONE_GENE)
    runs = simulate_joint(birth=1.5, death=1.0, genome=genes, total_time=2, replicates=COUNT, seed=10)
    nodes, has = runs.trees.nodes, runs.genomes.presence("a").node_values
    has = has[has >= 0]
    had = (nodes.parent < 0) | (has[nodes.parent] == 1)
    exact, near = (no_event(rate * nodes.length[had], 1.0) for rate in (1, NEAR))
    p = [2 * stats.norm.sf(abs((has[had] - x).sum()) / (x @ (1 - x)) ** 0.5) for x in (exact, near)]
    assert p[0] > LEVEL > p[1]


@pytest.mark.slow
def test_an_ordered_genome_reads_itself_between_events_of_several_genes():
    states = list(product(range(5), range(2)))

    def law(loss):
        def moves(genes, has):
            for length in range(1, genes + 1):
                chance = 0.5 ** (length - (length == genes))
                rate, hit = loss * genes * (6 - genes) * (0.4 if has else 1) * chance, has * length / genes
                yield from [(rate * hit, (genes - length, 0)), (rate * (1 - hit), (genes - length, has))]

        return linalg.expm(2 * chain(states, moves))[-1].clip(0)

    loss = 0.15 * with_gene(0.4, 1) * DrivenBy("genomes:count", Curve("6 - x"))
    model = dict(loss=loss, loss_extent=2, inversion=with_gene(2, 0), initial_families=4)
    copies = simulate_genomes_ordered(SMALL, **model, joint=True, replicates=COUNT, seed=5).profiles[:, :, 0]
    assert_counts(2 * copies.sum(axis=1) + copies[:, 1], law(0.15), law(0.15 * NEAR))


def before_transfers(one):
    """For each transfer: its two branches, and for every branch whether it lives, has "a", and its state."""
    nodes, tables = one.tree.nodes, one.as_ensemble().joined().tables
    genes, switches = tables[log.GENES], tables["switches"]
    above, moved = np.eye(len(nodes.end), dtype=bool), genes.only(genes["kind"] == log.TRANSFER)
    for node in range(1, len(above)):
        above[:, node] |= above[:, nodes.parent[node]]
    times = moved["time"][:, None]
    gains = np.where(log.is_loss(genes["kind"]), -1.0, 1) * (genes["family"] == 20)
    copies = ((genes["time"] < times) * gains) @ above[genes["target"]]
    states = (1.0 * (switches["time"] < times)) @ above[switches["lineage"]] % 2
    return moved["lineage"], moved["target"], (nodes.start < times) & (times < nodes.end), copies > 0, states


@pytest.mark.slow
@pytest.mark.parametrize("grows", [False, True])
def test_recipients_are_weighed_by_what_they_are_at_that_moment(grows):
    weights = DrivenBy("genomes:a", Curve("1 + 2 * min(x, 1)")) * DrivenBy("trait", Between({(0, 1): 0.4}))
    genes = dict(transfer=1.0, loss=1.0, transfer_to=weights, initial_families=20, families=["a"])
    run = dict(trait=discrete(states=2, switch=1.0, start=0), replicates=1000, seed=6)
    if grows:
        model = dict(birth=1.5, death=0.5, until_extant=10, start="crown", genome=genome(**genes))
        genomes = (runs := simulate_joint(**model, **run)).genomes
        small = simulate_joint(**model, **run | dict(replicates=20, execution=Execution(capacity=16)))
        assert_same_trees(small.trees, runs.trees[:20])
    else:
        genomes = simulate_genomes_family(
            simulate_species_tree(1.5, 0.5, n_extant=15, seed=1), **genes, **run
        )
    sums = np.zeros((3, 2, 2))
    for one in genomes:
        donor, recipient, lives, has, states = before_transfers(one)
        rows = np.arange(len(donor))
        assert lives[rows, donor].all() and lives[rows, recipient].all() and (donor != recipient).all()
        lives[rows, donor] = False
        marks = has, (states[rows, donor, None] == 0) & (states == 1)
        for index, (first, second) in enumerate([(3, 0.4), (3.3, 0.4), (3, 0.44)]):
            chances = lives * first ** marks[0] * second ** marks[1]
            for own, mark in zip(sums[index], marks, strict=True):
                p = (chances * mark).sum(axis=1) / chances.sum(axis=1)
                own += (mark[rows, recipient] - p).sum(), (p * (1 - p)).sum()
    exact, *near = (2 * stats.norm.sf(abs(sums[..., 0]) / sums[..., 1] ** 0.5)).min(axis=1)
    assert exact > LEVEL > max(near)
    for one in genomes[:20]:
        assert_profiles(one, replay_contents(one.as_ensemble().joined(), one.tree.nodes))


def assert_same_genomes(first, second):
    ours, theirs = (each.joined().tables[log.GENES] for each in (first, second))
    np.testing.assert_array_equal(ours.offsets, theirs.offsets)
    for name, column in ours.columns.items():
        np.testing.assert_allclose(column, theirs[name], rtol=1e-9)
    np.testing.assert_array_equal(first.profiles, second.profiles)


ROOM = dict(families=2, events=200, switches=100)


@pytest.mark.slow
@pytest.mark.parametrize("grows", [False, True])
def test_every_mode_gives_the_same_replicates_and_a_stored_run_goes_on(tmp_path, grows):
    def call(loss, **more):
        if grows:
            return simulate_joint(**growing(loss), seed=7, **more)
        return simulate_genomes_family(SMALL, **on_tree(loss), seed=7, **more)

    def traced(key, loss):
        if grows:
            return pure.joint_genomes(key, **growing(loss), capacity=63, **ROOM)
        model = on_tree(loss)
        return pure.genomes(key, SMALL, named=model.pop("families"), **model, **ROOM)

    losses = np.linspace(0.1, 1, 40)
    runs, lockstep = call(losses), call(losses, execution=Execution("lockstep"))
    call(losses[:25], out=tmp_path)
    call(losses, out=tmp_path)
    genomes = getattr(runs, "genomes", runs)
    for other in lockstep, zombi_jax.load(tmp_path):
        assert_same_genomes(genomes, getattr(other, "genomes", other))
        assert_same_traits(runs.trait, other.trait, 1e-9)
    with jax.enable_x64(True):
        arrays = jax.tree.map(np.asarray, jax.jit(jax.vmap(traced))(pure.key(7, np.arange(40)), losses))
    profiles, values = genomes.profiles, runs.trait.node_values
    np.testing.assert_array_equal(arrays.counts[:, :, : profiles.shape[2]], profiles)
    np.testing.assert_array_equal(arrays.trait.values[:, : values.shape[1]], values)


@pytest.mark.slow
def test_the_parts_of_a_run_are_ordinary_results(tmp_path):
    runs = simulate_joint(**bisse(min_extant=3), replicates=6, seed=8)
    names = ["gamma", "genome_size_mean"]
    together, alone = (zombi_jax.stats.summarize(x, names) for x in (runs, runs[2]))
    for name, part in zip(names, (runs.trees, runs.genomes), strict=True):
        np.testing.assert_array_equal(together[name], zombi_jax.stats.summarize(part, name)[name])
    assert alone["gamma"] == together["gamma"][2]
    np.testing.assert_array_equal(encode.cblv(runs, 40).values, encode.cblv(runs.trees, 40).values)
    with pytest.raises(ValueError, match="has no trait"):
        zombi_jax.stats.summarize(runs, "parsimony")
    assert runs[0].trait is None and runs[0].genome.profiles.shape == (1, runs[0].tree.n_extant)
    assert runs.export(tmp_path) == 6 and len(runs.genomes.to_pandas("profiles")) >= 6
    assert {"species_summary.tsv", "genome_summary.tsv"} <= {path.name for path in tmp_path.iterdir()}
    simulate_continuous(runs.trees, rate=DrivenBy(runs.genomes.presence("a"), {"absent": 2}), seed=1)
    alignments = simulate_sequences(runs.genomes, model=jc69(), length=5, seed=1)
    np.testing.assert_array_equal(alignments.n_sequences, runs.genomes.profiles.sum(axis=(1, 2)))


LOSS, SWITCH = "0.5 * DrivenBy('trait', {1: 2})", "DrivenBy('genomes:a', {'present': 2})"


@pytest.mark.slow
@pytest.mark.parametrize("level", ["genomes", "joint"])
def test_commands_and_model_files_give_the_same_runs_as_python(run, level):
    genes = dict(loss=0.5 * DrivenBy("trait", {1: 2}), initial_families=2, families=["a"])
    rest = dict(trait=discrete(states=2, switch=with_gene(2)), replicates=5, seed=9)
    keys = dict(loss=LOSS, switch=SWITCH, states=2, initial_families=2)
    if level == "joint":
        runs, first = simulate_joint(birth=with_gene(2), until_extant=6, genome=genome(**genes), **rest), ""
        keys |= dict(birth=SWITCH, until_extant=6)
    else:
        trees = simulate_species_tree(1.0, until_extant=6, replicates=5, seed=9, out="d/species")
        runs, first = (
            simulate_genomes_family(trees, **genes, **rest),
            "species = {birth = 1, until_extant = 6}",
        )
    flags = [word for key, x in keys.items() for word in (f"--{key.replace('_', '-')}", str(x))]
    later = "DrivenBy('trait', {1: 3}) * DrivenBy('genomes:a', {'absent': 2})"
    table = "\n".join(f"{key} = {x!r}" for key, x in keys.items())
    Path("m.toml").write_text(
        f"{first}\n[{level}]\nfamilies = ['a']\nkeep = ['history', 'genome_size_mean']\n{table}\n"
        f"[traits.mass]\nrate = {later!r}\n[sequences]\nmodel = 'jc69'\nlength = 4"
    )
    for words, *more in [
        [f"{level} d --families a --replicates 5 --seed 9", *flags],
        ["traits d --name mass --seed 9 --rate", later],
        ["sequences d --length 4 --seed 9"],
        ["export d"],
        ["run m.toml --out study --replicates 5 --seed 9"],
    ]:
        worked, said = run(words, *more)
        assert worked, said
    genomes = getattr(runs, "genomes", runs)
    rate = DrivenBy(runs.trait, {1: 3}) * DrivenBy(genomes.presence("a"), {"absent": 2})
    mass = simulate_continuous(genomes.given_trees, rate=rate, name="mass", seed=9)
    for folder in "d", "study":
        stored = zombi_jax.load(f"{folder}/{level}")
        assert_same_genomes(getattr(stored, "genomes", stored), genomes)
        assert_same_traits(stored.trait, runs.trait, 1e-12)
        assert_same_traits(zombi_jax.load(f"{folder}/traits_mass"), mass, 1e-12)
        found = zombi_jax.load(f"{folder}/sequences").n_sequences
        np.testing.assert_array_equal(found, genomes.profiles.sum(axis=(1, 2)))
    assert run(f"{level} d --families a --replicates 5 --seed 10 --force", *flags)[0]
    with pytest.raises(zombi_jax.StaleError):
        zombi_jax.load("d/sequences")


@pytest.mark.slow
def test_traces_pass_the_validation():
    assert validate.check_installation(400_000, cases=["genomes-trait", "joint-genes"], seed=1).passed
    runs = simulate_joint(**bisse(), trace=True, replicates=20_000, seed=1)
    assert validate.check_trace(runs).passed


@pytest.mark.slow
def test_limits_and_bad_curves_stop_a_run():
    with pytest.raises(LimitError, match="max_lineages=20"):
        simulate_joint(**bisse(0.01, total_time=30, max_lineages=20), replicates=5, seed=1)
    flagged = simulate_joint(
        **bisse(0.01, total_time=3, max_lineages=9), on_limit="flag", replicates=50, seed=1
    )
    assert 0 < np.count_nonzero(flagged.status) < 50
    np.testing.assert_array_equal(flagged.genomes.n_families < 0, flagged.status != 0)
    with pytest.raises(ModelError, match="at least 0"):
        simulate_joint(**bisse(death=DrivenBy("genomes:a", Curve("x - 0.5"))), replicates=50, seed=1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (dict(birth=with_gene(2, "b")), "'genomes:count', 'genomes:a'"),
        (dict(birth=DrivenBy("trait", {0: 2})), "drivers of this joint run"),
        (dict(death=DrivenBy("genomes:count", {3: 2})), "needs a Curve"),
        (dict(death=DrivenBy("genomes:a", {"gone": 2})), "gone"),
        (dict(trait=continuous()), "must come from traits.discrete"),
        (dict(n_extant=5), "until_extant"),
        (
            dict(genome=genome(loss=DrivenBy(Clade({"x": "a"}), {"x": 2}), **ONE_GENE)),
            "a part of the run itself",
        ),
    ],
)
def test_bad_models_of_a_growing_tree_are_refused(change, cause):
    with pytest.raises(ValueError, match=cause):
        simulate_joint(**bisse(**change))


def test_what_has_no_exact_draw_or_needs_a_finished_tree_is_refused():
    count = DrivenBy("genomes:count", Curve("x"))
    for call, cause in [
        (lambda: genome(transfer_to="distance"), "not known while it grows"),
        (lambda: genome(families=[family("a", origin="b")]), "has none beforehand"),
        (lambda: simulate_genomes_family(SMALL, wgd=count, retention=0.5), "cannot drive wgd"),
        (lambda: simulate_genomes_family(SMALL, loss=with_gene(2, 100)), "drivers of this joint run"),
        (lambda: simulate_genomes_family(SMALL, loss=count, families=["count"]), "rename 'count'"),
        (lambda: simulate_joint(birth=count, total_time=1), "or genome"),
        (lambda: simulate_genomes_nucleotide(SMALL, loss=count), "nucleotide genomes"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
