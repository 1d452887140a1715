"""Runs of sequences: addresses, results, files, bad input and the command."""

import tracemalloc
from functools import partial

import matplotlib
import numpy as np
import pytest

import zombi_jax
from zombi_jax import Execution, LimitError, genomes, sequences, species, traits, validate
from zombi_jax.io import parquet
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates import scope
from zombi_jax.sequences import blocks, draws, hky85, jc69, simulate_sequences
from zombi_jax.sequences.calls import parse_models
from zombi_jax.sequences.traversal import traversals_of
from zombi_jax.species import parse_trees, simulate_species_tree

GAMMA = hky85(3, [0.3, 0.2, 0.1, 0.4]).across_sites(0.5)
NAMED = parse_trees("(('Homo sapiens':1,'a;>b':1):1,c_1:2):0.5;")


@pytest.fixture(scope="module")
def trees():
    """Some have no tips, and some are flagged."""
    return simulate_species_tree(
        1.0, 0.6, total_time=3, replicates=24, seed=1, max_events=20, on_limit="flag"
    )


@pytest.fixture(scope="module")
def genes(trees):
    rates = dict(duplication=0.3, transfer=0.3, loss=0.5, origination=0.3, initial_families=2)
    return genomes.simulate_genomes_family(
        trees, **rates, families=["named"], seed=1, max_events=110, on_limit="flag"
    )


def content(run):
    return [
        one.status or [(one.alignment(family), one.phylogram(family)) for family in range(one.n_families)]
        for one in run
    ]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["trees", "genes"])
def test_a_replicate_depends_on_its_address_alone(source, request, tmp_path):
    source, kappas = request.getfixturevalue(source), np.linspace(1, 5, 24)
    lengths = np.arange(24) * 97 % 1300

    def run(rows=slice(None), **keywords):
        model = hky85(kappas[rows]).across_sites(kappas[rows] / 3)
        clock = 0.4 * mod.ByLineage(0.5) * mod.ByFamily(0.5)
        return simulate_sequences(
            source[rows], model=model, length=lengths[rows], substitution=clock, seed=2, **keywords
        )

    first = run()
    expected = content(first)
    assert {bool(x) for x in first.status} == {True, False} and (first.n_sequences == 0).any()
    np.testing.assert_array_equal(first.status, source.status)
    np.testing.assert_array_equal(first.parameters["kappa"], kappas)
    assert content(run(ancestral=True)) == expected
    assert content(run(execution=Execution(chunk_size=5, workers=2))) == expected
    assert content(run(slice(7, 12))) == expected[7:12]
    assert content(run(out=tmp_path)) == content(zombi_jax.load(tmp_path)) == expected
    fused, lockstep = (
        run(ancestral=True, execution=Execution(mode)).take(np.arange(24)) for mode in ("fused", "lockstep")
    )
    for name in "tips", "ancestors", "founders":
        for column, values in fused.tables[name].columns.items():
            np.testing.assert_array_equal(lockstep.tables[name][column], values)


def test_no_two_blocks_families_or_replicates_share_their_draws(genes):
    one = genes[int(np.argmax(genes.n_families))]
    run = simulate_sequences(
        one, partitions=[(jc69(), 2048), (jc69(), 1024)], ancestral=True, replicates=3, seed=1
    )
    starts = [x.founder(f)[i : i + 64] for x in run for f in range(x.n_families) for i in (0, 1024, 2048)]
    assert len(set(starts)) == len(starts) > 20


def test_arrays_agree_with_alignments(genes):
    run = simulate_sequences(genes, model=GAMMA, length=30, seed=3)
    named = run.family_states("named")
    for row in np.flatnonzero(run.status == 0):
        one, count = run[int(row)], run.n_sequences[row]
        found = [(f, *pair) for f in range(one.n_families) for pair in one.alignment(f).items()]
        assert count == len(found) == genes[int(row)].profiles.sum() == genes.copy_counts[1][row]
        assert ["".join("ACGT"[x] for x in line) for line in run.tip_states[row, :count]] == [
            x[2] for x in found
        ]
        assert run.tip_families[row, :count].tolist() == [x[0] for x in found]
        assert [one.tree.tip_names[x] for x in run.tip_species[row, :count]] == [
            x[1].split("_")[0] for x in found
        ]
        assert (run.tip_states[row, count:] == -1).all()
        np.testing.assert_array_equal(named[row, : len(one.states("named"))], one.states(2))
        assert run.phylograms("named", extant=True)[row] == one.phylogram(2, extant=True)


def test_an_extant_phylogram_is_the_dated_tree_scaled(trees):
    living = trees[trees.n_extant > 0]
    for one, tree in zip(simulate_sequences(living, length=0, divergence=0.6), living, strict=True):
        ours, dated = parse_trees(one.phylogram(extant=True))[0], parse_trees(tree.newick(extant=True))[0]
        assert ours.labels == dated.labels
        np.testing.assert_allclose(ours.nodes.end, dated.nodes.end * 0.2)


@pytest.mark.parametrize("seed", range(5))
def test_the_stack_stays_small_on_any_tree(seed):
    random, parts = np.random.default_rng(seed), [f"t{i}:1" for i in range(600)]
    while len(parts) > 1:
        count = min(len(parts), random.integers(1, 5))
        start = [0, len(parts) - count, random.integers(len(parts) - count + 1)][min(seed, 2)]
        parts[start : start + count] = [f"({','.join(parts[start : start + count])}):1"]
    nodes = parse_trees(parts[0] + ";", ragged="keep").nodes
    route, stack = traversals_of(nodes), {0: -1}
    for node, source, target in zip(route["node"], route["source"], route["target"], strict=True):
        assert stack[source] == nodes.parent[node]
        stack[target] = node
    assert sorted(route["node"]) == list(range(len(nodes.end)))
    assert len(stack) <= 1 + np.log2(len(nodes.end))


@pytest.mark.slow
def test_a_partition_owes_nothing_to_those_that_are_drawn_with_it(trees, monkeypatch):
    own, lengths = np.linspace(1, 5, 24), np.arange(24) * 61 % 1100
    models = jc69(), GAMMA, hky85(own), hky85().across_sites(own), jc69().across_sites(1, rate_categories=3)
    partitions = [(x, lengths if i % 3 else 129, own if i % 4 else 1) for i, x in enumerate(models * 2)]
    run = partial(simulate_sequences, trees, partitions=partitions, ancestral=True, seed=1)
    together = run().take(np.arange(24))
    monkeypatch.setattr(blocks, "_JOINED_CELLS", 0)
    for name, table in run().take(np.arange(24)).tables.items():
        np.testing.assert_equal(table.columns, together.tables[name].columns)


def test_many_short_partitions_take_little_memory(trees, monkeypatch):
    """The tracer also counts padding that is never touched, so all tables must keep their shortest length."""
    monkeypatch.setattr(blocks, "_JOINED_BLOCKS", 1000)
    alone = Execution(workers=1)
    run = partial(simulate_sequences, trees[:1], seed=1, replicates=1000, substitution=0.01, execution=alone)

    def peak(partitions):
        tracemalloc.start()
        try:
            run(partitions=partitions)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    run(model=jc69(), length=100)
    assert peak([(jc69(), 1)] * 100) < peak([(jc69(), 100)]) + 10**7


def test_a_tree_that_fills_many_pages():
    tree = simulate_species_tree(1.0, n_extant=9000, seed=1)
    run = simulate_sequences(
        tree, model=jc69(), length=1500, substitution=mod.OnTime({0: 0, 1e3: 1}), ancestral=True, seed=1
    )
    assert set(run[0].alignment().values()) == set(run[0].ancestral().values()) == {run[0].founder()}


def test_fasta_phylip_and_trees_have_the_same_safe_names(tmp_path):
    run = simulate_sequences(NAMED, model=sequences.gy94(), length=4, ancestral=True, seed=1)
    letters, names = list(run[0].alignment().values()), ["Homo%20sapiens", "a%3B%3Eb", "c_1"]
    assert list(run[0].alignment()) == NAMED[0].tip_names and len(letters[0]) == 12
    assert run[0].fasta().split() == [
        word for x, y in zip(names, letters, strict=True) for word in (f">{x}", y)
    ]
    assert run[0].phylip().split() == [
        "3",
        "12",
        *(word for pair in zip(names, letters, strict=True) for word in pair),
    ]
    run.export(tmp_path)
    assert (tmp_path / "alignments/fam0.fasta").read_text() == run[0].fasta()
    assert (tmp_path / "sequences_founding.fasta").read_text() == f">fam0\n{run[0].founder()}\n"
    assert species.read_trees(tmp_path / "phylogram_extant.nwk")[0].tip_names == names
    run.export(tmp_path, format="phylip", overwrite=True)
    assert [path.read_text() for path in (tmp_path / "alignments").iterdir()] == [run[0].phylip()]


def test_the_export_of_many_replicates(genes, tmp_path):
    run = simulate_sequences(genes, model=GAMMA, length=5 + np.arange(24), ancestral=True, seed=3)
    assert run.export(tmp_path, format="phylip") == 24
    for one in run[run.status == 0]:
        folder = tmp_path / f"replicate_{one.replicate_id}"
        found = {path.name: path.read_text() for path in folder.glob("alignments/*")}
        assert found == {f"fam{f}.phy": one.phylip(f) for f in range(one.n_families) if one.alignment(f)}
        assert (folder / "phylograms/phylogram_fam1_complete.nwk").read_text() == one.phylogram(1) + "\n"
        assert (folder / "site_classes.tsv").read_text().splitlines()[1].split()[1:] == list(
            map(str, one.site_classes(1))
        )


def test_a_large_replicate_is_stored_in_several_rows(genes, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_ROW_BYTES", 3000)
    monkeypatch.setattr(parquet, "_GROUP_ENTRIES", 50)
    run = simulate_sequences(genes, model=jc69(), length=100, ancestral=True, seed=1)
    run.write(tmp_path)
    stored, expected = zombi_jax.load(tmp_path), content(run)
    assert sum(parquet.pq.read_metadata(path).num_rows for path in tmp_path.glob("parts-*/*.parquet")) > 40
    np.testing.assert_array_equal(stored.n_sequences, run.n_sequences)
    assert content(stored) == content([stored[row] for row in range(24)]) == expected
    assert content(stored[3:20:2]) == expected[3:20:2]


def test_a_large_alphabet_is_stored_and_spelled(tmp_path):
    letters = [f"{x:02}" for x in range(100)]
    run = simulate_sequences(
        NAMED, model=sequences.reversible(np.ones((100, 100)), alphabet=letters), length=900, out=tmp_path
    )
    assert run[0].alignment()["c_1"] == "".join(letters[x] for x in run.tip_states[0, 2])
    assert len(np.unique(run.tip_states)) == 100


def test_the_plot_shows_the_states():
    matplotlib.use("agg")
    one = simulate_sequences(NAMED, model=GAMMA, length=300, seed=1)[0]
    ax = one.plot(sites=slice(200, 260))
    colours = ax.images[0].get_array()[..., :3].reshape(-1, 3)
    assert (
        len(
            {
                (*colour, state)
                for colour, state in zip(colours.tolist(), one.states()[:, 200:260].ravel(), strict=True)
            }
        )
        == 4
    )
    assert [label.get_text() for label in ax.get_yticklabels()] == NAMED[0].tip_names
    matplotlib.pyplot.close("all")


def call(source=NAMED, **keywords):
    return simulate_sequences(source, **{"model": jc69(), "length": 10} | keywords)


BAD = {
    "must sum to 1, but sum to 1.01": lambda: hky85(2, [0.3, 0.2, 0.2, 0.31]),
    "sum to 2 in replicate 1": lambda: hky85(2, [[0.25] * 4, [0.5] * 4]),
    r"4 values \(A C G T\).*not 3": lambda: hky85(2, [0.5, 0.25, 0.25]),
    "20 values": lambda: sequences.lg([0.25] * 4),
    "6 values": lambda: sequences.gtr([1] * 5),
    "lacks 'T'": lambda: hky85(2, dict(A=0.5, C=0.25, G=0.25)),
    "one is -0.1": lambda: hky85(2, [-0.1, 0.5, 0.3, 0.3]),
    "kappa must be finite": lambda: hky85(np.nan),
    "allows no substitution": lambda: hky85(2, [1, 0, 0, 0]),
    "lengths differ": lambda: hky85([1, 2]).across_sites([1, 2, 3]),
    "must sum to zero": lambda: sequences.from_generator(np.full((4, 4), 0.25)),
    "at least 0": lambda: sequences.from_generator([[1, -1], [1, -1]], "01"),
    "square matrix": lambda: sequences.from_generator(np.zeros((2, 3))),
    "2 states, but the alphabet has 4": lambda: sequences.from_generator([[-1, 1], [1, -1]]),
    "without blanks": lambda: sequences.from_generator([[-1, 1], [1, -1]], "a>"),
    "normalise=False": lambda: sequences.from_generator([[-1, 1], [0, 0]], "01"),
    "symmetric": lambda: sequences.reversible([[0, 1], [2, 0]], alphabet="01"),
    "below 1": lambda: jc69().across_sites(invariant=1),
    "2 rates, but 3 weights": lambda: jc69().across_sites(rates=[1, 2], weights=[0.2, 0.3, 0.5]),
    "classes already": lambda: GAMMA.across_sites(invariant=0.1),
    "whole number": lambda: call(length=2.5),
    "give length": lambda: call(length=None),
    "a substitution model": lambda: call(model=jc69),
    "one alphabet": lambda: simulate_sequences(NAMED, partitions=[(jc69(), 3), (sequences.lg(), 3)]),
    "accepts PerSite": lambda: call(substitution=scope.Global(1)),
    "no number": lambda: call(substitution=2, divergence=0.1),
    "mean 1": lambda: call(substitution=mod.OnTime({0: 2}), divergence=0.1),
    "with a height": lambda: call(parse_trees("(a:0,b:0);"), divergence=0.1),
    'ragged="keep" for sequences': lambda: parse_trees("(a:1,b:2);"),
    "need a dated tree": lambda: genomes.simulate_genomes_family(parse_trees("(a:1,b:2);", ragged="keep")),
    "record='history'": lambda: call(genomes.simulate_genomes_family(NAMED, record="counts")),
    "no family 1": lambda: call()[0].alignment(1),
    "ancestral=True": lambda: call()[0].ancestral(),
    "only phylograms": lambda: call(length=0).tip_states,
    "is not one of jc69": lambda: parse_models("jc69().mro()"),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input(message):
    with pytest.raises((ValueError, TypeError), match=message):
        BAD[message]()


def test_limits_are_met_before_any_work(tmp_path, monkeypatch):
    with pytest.raises(LimitError, match="so high"):
        call(substitution=1e300)
    monkeypatch.setattr(sequences.simulate.SequenceSimulator, "chunk_function", None)
    large = simulate_species_tree(1.0, n_extant=20_000, seed=1)
    for source, keywords, message in (
        (large, dict(length=10**8), "replicate 0 would take 2,000.0 GB"),
        (NAMED, dict(length=10**6, replicates=10**8), "300,004.0 GB.*in memory"),
        (NAMED, dict(length=10**6, replicates=10**10, out=tmp_path / "run"), "on the disk"),
    ):
        with pytest.raises(LimitError, match=message):
            call(source, **keywords)
    assert not list(tmp_path.iterdir())


def test_a_rate_that_overflows_is_flagged_alone():
    run = call(substitution=[1, 1e300, 2], ancestral=True, on_limit="flag", seed=1)
    assert run.status.tolist() == [0, zombi_jax.Status.RATE_OVERFLOW, 0] and run[1:2].phylograms() == [""]
    assert content(run[::2]) == content(call(substitution=[1, 2], replicates=range(0, 3, 2), seed=1))


def test_genomes_are_never_paired_with_another_replicate_of_their_driver():
    habitat = traits.simulate_discrete(NAMED, states=2, switch=1, replicates=6, seed=1)
    genes = genomes.simulate_genomes_family(NAMED, loss=mod.DrivenBy(habitat, {0: 0.1}), initial_families=2)
    for source, driver in (genes[3:5], habitat), (genes[3], habitat), (genes, habitat[:3]):
        with pytest.raises(ValueError, match="different replicates"):
            call(source, substitution=mod.DrivenBy(driver, {0: 2}))
    whole, some = (
        call(genes[x], substitution=mod.DrivenBy(habitat[x], {0: 2}), seed=1) for x in np.s_[:, 3:5]
    )
    assert content(some) == content(whole)[3:5]


@pytest.mark.slow
def test_validation_catches_a_clock_that_is_5_percent_fast(monkeypatch):
    def check():
        return validate.check_installation(4 * 10**6, cases="sequences", seed=1)

    assert check().passed
    honest = sequences.partitions.arrays_of
    monkeypatch.setattr(
        sequences.partitions, "arrays_of", lambda *given: honest(*given[:3], 1.05 * given[3], *given[4:])
    )
    assert not any(each.passed for each in check().checks.values())


def test_shares_keep_tiny_chances_and_never_pick_an_impossible_state():
    edges = draws.edges_of(np.array([0, 1 - 1e-8, 0, 1e-8, 0]), 3).astype(object)
    assert np.diff(edges, prepend=0) / 2**54 == pytest.approx(
        [0, 1 - 1e-8, 0, 1e-8, 0, 0, 0, 0], rel=1e-7, abs=0
    )


def test_the_command_gives_the_replicates_of_python(run, tmp_path):
    def command(*words):
        return run("sequences . --quiet", *map(str, words))[1]

    (tmp_path / "tree.nwk").write_text(text := "[&U] (a:0.1,b:0.25,(c:0.3,d:1e-9)95:0.2);")
    flags = [
        "--model",
        "HKY85",
        "--kappa",
        "3",
        "--frequencies",
        "0.3",
        "0.2",
        "0.1",
        "0.4",
        "--gamma-shape",
        "0.5",
        "--length",
        "50",
        "--seed",
        "4",
    ]
    assert not command("--tree", tmp_path / "tree.nwk", *flags)
    expected = call(parse_trees(text, ragged="keep"), model=GAMMA, length=50, seed=4)
    assert content(zombi_jax.load(tmp_path / "sequences")) == content(expected)
    assert command("--model", "lg", "--kappa", "2") == "Error: the model lg does not take --kappa"

    habitat = traits.simulate_discrete(
        NAMED, states=["dry", "wet"], switch=1, seed=1, out=tmp_path / "traits"
    )
    genes = genomes.simulate_genomes_family(NAMED, initial_families=3, seed=1, out=tmp_path / "genomes")
    partitions = f"[({GAMMA!r}, 20), (jc69(), 10, 2)]"
    flags = "--partitions", partitions, "--substitution", "0.1 * DrivenBy('trait', {'wet': 3})"
    assert not command(*flags, "--seed", "4", "--force")
    clock = 0.1 * mod.DrivenBy(habitat, {"wet": 3})
    expected = simulate_sequences(
        genes, partitions=[(GAMMA, 20), (jc69(), 10, 2)], substitution=clock, seed=4
    )
    assert content(zombi_jax.load(tmp_path / "sequences")) == content(expected)

    assert run("export . --out before")[0] and run("species . --n-extant 3")[0]
    assert "ran on other trees" in command("--force") and not command("--force", "--on", "genomes")
    assert run("species . --n-extant 4 --force --quiet")[0]
    assert "traits ran on other trees than species has" in run("export .")[1]
    assert run("export . --level species --level genomes")[0]
