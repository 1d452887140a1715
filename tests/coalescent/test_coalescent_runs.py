"""The coalescent as a level: its results, limits, modes, files, commands, and sequences on it."""

import pickle
from pathlib import Path

import dendropy
import matplotlib
import numpy as np
import pytest

import zombi_jax
from tests.support.checks import NEAR, assert_counts
from tests.support.coalescent import forest_of
from zombi_jax import (
    Execution,
    LimitError,
    ParameterError,
    Status,
    coalescent,
    genomes,
    sequences,
    species,
    stats,
)
from zombi_jax.rates.modifiers import ByLineage, Clade, DrivenBy, OnTime, OnTotalDiversity
from zombi_jax.trees.nodes import EXTANT

slow = pytest.mark.slow
TREE = "((A:1,'B b':1):1,(C:1.5,D:1.5):0.5):1;"
DTL = {"duplication": 0.3, "transfer": 0.3, "loss": 0.3, "origination": 0.5, "initial_families": 3}


def some_trees(count=12):
    return species.simulate_species_tree(1.0, 0.6, total_time=2.5, sampling=0.8, replicates=count, seed=1)


def some_genomes(count=12):
    return genomes.simulate_genomes_family(some_trees(count), **DTL, seed=2)


def assert_same(first, second):
    ours, theirs = forest_of(first), forest_of(second)
    for name in "offsets", "parent", "lineage", "copy", "individual":
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
    np.testing.assert_allclose(ours.end, theirs.end, rtol=1e-11, atol=1e-11)


def assert_within_species(result):
    """Each node is older than its daughters, and lies within its species branch."""
    for loci in result:
        forest, tree = forest_of(loci.as_ensemble()), loci.tree.nodes
        assert (forest.length >= 0).all() and (forest.parent < forest.entries).all()
        assert (
            np.bincount(forest.parent + 1, minlength=len(forest.end) + 1)[1:] == 2 * (forest.fate == 0)
        ).all()
        assert (forest.end <= tree.end[forest.lineage]).all()
        assert ((forest.end >= tree.start[forest.lineage]) | (forest.lineage == 0)).all()


def genes_below(nodes, is_tip):
    """For each node, the sorted ids of the copies at its tips."""
    below = [[copy] if tip else [] for copy, tip in zip(nodes.copy.tolist(), is_tip, strict=True)]
    for node in range(len(below) - 1, 0, -1):
        below[nodes.parent[node]] += below[node]
    return list(map(sorted, below))


def test_gene_trees_lie_within_any_species_trees():
    trees, counts = some_trees(), np.arange(12) % 3 + 1
    result = coalescent.simulate(
        trees, size=np.linspace(0, 2, 12), individuals=counts, loci=counts[::-1], seed=3
    )
    assert {0, 1} < set(trees.n_extant.tolist())
    assert_within_species(result)
    np.testing.assert_array_equal(result.copy_counts[1], trees.n_extant * counts * counts[::-1])
    np.testing.assert_array_equal(np.isnan(result.root_ages[:, 0]), trees.n_extant * counts < 2)
    alone = coalescent.simulate(
        trees[7], size=2 * 7 / 11, individuals=2, loci=5, replicates=range(7, 8), seed=3
    )
    assert_same(
        coalescent.simulate(trees[7], size=2 * 7 / 11, individuals=2, loci=2, replicates=[7], seed=3),
        result[7:8],
    )
    assert alone[0].newicks()[:2] == result[7].newicks()


def test_the_size_0_gives_the_species_tree_even_on_branches_of_length_0():
    result = coalescent.simulate(species.parse_trees("(((A:1,'B b':1):0,C:1):1,D:2):1;"), size=0, loci=9)
    assert set(result[0].newicks()) == {"(((A:1,'B b':1):0,C:1):1,D:2):0;"}
    gene = result[0].gene_tree(8)
    assert (
        gene.tip_names == ["A", "B b", "C", "D"] and gene.species["C"] == "C" and result.root_ages[0, 0] == 2
    )
    with pytest.raises(ValueError, match="there is no gene tree 9; there are 9"):
        result[0].gene_tree(9)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({}, "size must be given"),
        ({"size": np.inf}, "size must be finite"),
        ({"size": [1, np.nan]}, "size must be finite.* in replicate 1"),
        ({"size": -1}, "size must be finite and at least 0"),
        ({"size": OnTotalDiversity(9)}, "size cannot use the modifier OnTotalDiversity"),
        ({"size": 1, "individuals": 0}, "individuals must be a whole number from 1"),
        ({"size": 1, "loci": 2.5}, "loci must be a whole number"),
    ],
)
def test_bad_values_are_refused_by_name(keywords, message):
    with pytest.raises(ParameterError, match=message):
        coalescent.simulate(species.parse_trees(TREE), **keywords)


def test_what_would_pass_a_limit_is_refused_or_flagged():
    tree, size = species.parse_trees(TREE), np.array([1, 1e200]) * OnTime({0: 1e200, 1: 1})
    with pytest.raises(LimitError, match="gene trees of replicate 0 would take"):
        coalescent.simulate(tree, size=1, loci=10**8, individuals=1000)
    with pytest.raises(LimitError, match="in replicate 1, size times its factors is not finite"):
        coalescent.simulate(tree, size=size)
    flagged = coalescent.simulate(tree, size=size, on_limit="flag")
    assert flagged.status.tolist() == [0, Status.RATE_OVERFLOW] and flagged.n_gene_trees.tolist() == [1, -1]
    with pytest.raises(LimitError, match="has no gene trees"):
        flagged[1].gene_tree()


@slow
def test_too_many_lineages_below_a_bound_are_refused_or_flagged():
    runs = genomes.simulate_genomes_family(species.parse_trees(TREE), **DTL, seed=1)
    with pytest.raises(LimitError, match="in replicate 1, over 512 gene lineages"):
        coalescent.simulate(runs, size=1, individuals=[2, 600, 3])
    flagged = coalescent.simulate(runs, size=1, individuals=[2, 600, 3], on_limit="flag", seed=1)
    assert flagged.status.tolist() == [0, Status.SIZE_LIMIT, 0]
    assert_same(flagged[[0, 2]], coalescent.simulate(runs, size=1, individuals=[2, 1, 3], seed=1)[[0, 2]])
    assert sequences.simulate_sequences(flagged, length=0).status.tolist() == [0, Status.SIZE_LIMIT, 0]
    with pytest.raises(ValueError, match="for the coalescent, run the same seed"):
        coalescent.simulate(genomes.simulate_genomes_family(runs.trees, **DTL, record="counts"), size=1)


@slow
def test_within_genomes_the_size_0_gives_their_extant_trees():
    runs = some_genomes()
    result = coalescent.simulate(runs, size=0, seed=1)
    found = stats.tree_distances(result, runs, rooted=True)
    assert np.nanmax(found.rf) == 0 and np.nanmax(found.branch_score) < 1e-12 and np.nanmax(found.n_tips) > 10
    assert_within_species(coalescent.simulate(runs, size=3 * ByLineage(1), individuals=3, loci=2, seed=1))


@slow
@pytest.mark.parametrize(
    "keywords",
    [
        {"wgd": 0.3, "retention": 0.5},
        {"burn_in": 2.0, "loss": 0.5},
        {"replacement": 0.7},
        {"root_copies": [3, 1, 2]},
    ],
    ids=lambda keywords: next(iter(keywords)),
)
def test_the_genes_of_every_new_copy_and_family_have_merged_when_it_arises(keywords):
    trees = species.simulate_species_tree(1.0, 0.4, total_time=1.5, start="crown", replicates=6, seed=3)
    runs = genomes.simulate_genomes_family(trees, **DTL | keywords, seed=3)
    result, bounds = coalescent.simulate(runs, size=5 * OnTime({0: 1, 1: 0.2}), individuals=2, seed=3), 0
    assert_within_species(result)
    for run, loci in zip(runs, result, strict=True):
        for family in range(run.n_families):
            locus, genes = run.gene_tree(family).nodes, loci.gene_tree(family).nodes
            copies, below = genes_below(locus, locus.fate == EXTANT), genes_below(genes, genes.copy >= 0)
            for node in np.flatnonzero(locus.is_new | ((locus.parent < 0) & (locus.start != 0))):
                if own := sorted(2 * copies[node]):
                    assert genes.end[below.index(own)] >= locus.start[node]
                    bounds += 1
    assert bounds > 20


@slow
@pytest.mark.parametrize("source", [some_trees, some_genomes])
def test_modes_chunks_and_capacities_change_nothing(source):
    def run(**keywords):
        size = np.linspace(0.1, 2, 40) * OnTime({0: 1, 1: 0.5}) * ByLineage(0.4)
        return coalescent.simulate(
            source(40), size=size, individuals=np.arange(40) % 3 + 1, loci=3, seed=4, **keywords
        )

    fused = run()
    for execution in Execution("lockstep"), Execution(chunk_size=7), Execution(capacity=2):
        assert_same(fused, run(execution=execution))


@slow
@pytest.mark.parametrize("source", [some_trees, some_genomes])
def test_a_stored_run_is_extended_and_opens_whole(source, tmp_path):
    given, keywords = source(), {"size": 0.5, "loci": 2, "seed": 5}
    coalescent.simulate(given, **keywords, replicates=5, out=tmp_path)
    coalescent.simulate(given, **keywords, replicates=20, out=tmp_path)
    stored, whole = zombi_jax.load(tmp_path), coalescent.simulate(given, **keywords, replicates=20)
    assert_same(stored, whole)
    assert pickle.loads(pickle.dumps(stored[15])).newicks() == whole[15].newicks()
    assert len(stored.to_arrow("nodes")) == whole.copy_counts[0].sum()
    assert len(stored.to_arrow("gene_trees")) == whole.n_gene_trees.sum()
    with pytest.raises(FileExistsError, match="size"):
        coalescent.simulate(given, **keywords | {"size": 0.6}, replicates=20, out=tmp_path)


@slow
def test_a_trace_has_every_merge_and_passes_the_checks():
    result = coalescent.simulate(
        some_trees(), size=0.5, individuals=2, loci=300, seed=6, trace=True, execution=Execution(chunk_size=1)
    )
    assert (result.trace.channel == 0).sum() == result.event_counts["coalescence"].sum()
    assert zombi_jax.validate.check_trace(result.trace).passed


def distances(newick):
    tree = dendropy.Tree.get(data=newick, schema="newick", preserve_underscores=True)
    matrix = tree.phylogenetic_distance_matrix()
    return {
        (a.label, b.label): matrix.distance(a, b) for a in matrix.taxon_iter() for b in matrix.taxon_iter()
    }


@slow
def test_sequences_differ_as_their_genes_ages_say_also_above_the_origin():
    loci = coalescent.simulate(species.parse_trees("(a:1,b:1);"), size=2, loci=4, replicates=200_000, seed=7)
    dna = sequences.simulate_sequences(loci, model=sequences.jc69(), length=1, substitution=0.1, seed=7)
    differ = np.not_equal(*dna.tip_states.reshape(-1, 2).T).astype(int)
    laws = ([0.25 + 0.75 * np.exp(-0.8 / 3) / (1 + 0.8 / 3 * size)] for size in (2, 2 * NEAR))
    assert_counts(differ, *laws)
    assert list(dna[0].alignment(3)) == ["a", "b"] and dna.n_families[0] == 4


def test_models_by_clade_are_refused_on_it():
    loci = coalescent.simulate(species.parse_trees(TREE), size=1)
    model = sequences.by_clade(
        Clade({"hot": ["C", "D"]}), {"hot": sequences.k80(4), "rest": sequences.jc69()}
    )
    with pytest.raises(ValueError, match="models by clade cannot run on a coalescent"):
        sequences.simulate_sequences(loci, model=model, length=5)


@slow
def test_a_clock_is_integrated_along_the_species_branches_that_a_gene_passes():
    tree = species.parse_trees(TREE)
    rate = 0.3 * OnTime({0: 2, 1.2: 1}) * DrivenBy(Clade({"fast": ["C", "D"]}), {"fast": 5})
    runs = genomes.simulate_genomes_family(tree, **DTL | {"transfer": 0.6}, replicates=4, seed=8)
    # At the size 0 the gene trees are those of the genomes, whose own branches never leave a species branch.
    theirs, ours = (
        sequences.simulate_sequences(x, length=0, substitution=rate)
        for x in (runs, coalescent.simulate(runs, size=0))
    )
    assert np.nanmax(stats.tree_distances(ours, theirs, rooted=True).branch_score) < 1e-12
    loci = coalescent.simulate(tree, size=3, loci=30, seed=8)
    lengths = sequences.simulate_sequences(loci, length=0, substitution=rate)[0]
    for number, newick in enumerate(loci[0].newicks()):
        met = 3 - distances(newick)["A", "C"] / 2
        expected = 0.3 * (2 * 2 * (1 - met) + (1 + 5) * (2 * 0.2 + 1.8))
        assert distances(lengths.phylogram(number))["A", "C"] == pytest.approx(expected)


def test_the_export_has_what_astral_reads(tmp_path):
    result = coalescent.simulate(species.parse_trees(TREE), size=1, individuals=2, loci=3, seed=9)
    assert result.export(tmp_path) == 1
    files = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert files["gene_trees.nwk"].split() == [
        x.replace("'", "").replace(" ", "_20") for x in result[0].newicks()
    ]
    assert files["species_to_genes.txt"] == "A:A_1,A_2\nB_20b:B_20b_1,B_20b_2\nC:C_1,C_2\nD:D_1,D_2\n"
    assert files["gene_to_species.txt"].startswith("A_1\tA\nA_2\tA\nB_20b_1\tB_20b\nB%20b_1\tB_20b\n")
    assert stats.tree_distances(result.trees, tmp_path / "species_tree.nwk").rf == 0
    read = stats.read_gene_trees(tmp_path / "gene_trees.nwk", result.trees, tmp_path / "gene_to_species.txt")
    np.testing.assert_array_equal(
        *(stats.summarize(x, "quartet_frequencies")["quartet_frequencies"] for x in (read, result))
    )


@slow
def test_the_export_of_genomes_maps_just_the_genes_of_trees_that_astral_takes(tmp_path):
    result = coalescent.simulate(some_genomes(), size=1, loci=2, seed=9)
    result.export(tmp_path)
    assert {1, 2, 3} <= set(result.to_pandas("gene_trees").tips)
    for loci in result:
        folder, genes = (
            tmp_path / f"replicate_{loci.replicate_id}",
            map(loci.gene_tree, range(loci.n_gene_trees // 2)),
        )
        pairs = sorted(
            [name, gene.species[name]] for gene in genes if gene.n_tips > 2 for name in gene.tip_names
        )
        assert sorted(map(str.split, (folder / "gene_to_species.txt").read_text().splitlines())) == pairs
        lists = [line.split(":") for line in (folder / "species_to_genes.txt").read_text().split()]
        assert sorted([x, name] for name, own in lists for x in own.split(",")) == pairs
        assert len(lists) == len(dict(lists))
        assert (folder / "gene_trees.nwk").read_text().split() == [
            x for x in loci.newicks() if x.count(",") > 1
        ]


@slow
def test_the_plot_draws_the_lineages_within_the_species_branches():
    matplotlib.use("agg")
    runs = genomes.simulate_genomes_family(
        species.parse_trees(TREE), transfer=0.7, initial_families=1, seed=3
    )
    gene = coalescent.simulate(runs, size=1, individuals=2, seed=1)[0].gene_tree()
    ax = gene.plot()
    points = np.concatenate(ax.collections[-1].get_segments())
    bands = [band.get_paths()[0] for band in ax.collections[:-1]]
    inside = [band.contains_points(points, radius=x) for band in bands for x in (-1e-6, 1e-6)]
    assert runs.event_counts["transfer"][0] > 1 and np.any(inside, axis=0).all()
    assert set(gene.nodes.end) <= set(points[:, 0]) and len(gene.to_dendropy().leaf_nodes()) == gene.n_tips
    matplotlib.pyplot.close("all")


@slow
def test_commands_and_model_files_give_the_python_result(run):
    Path("model.toml").write_text(
        """
        replicates = 6
        seed = 1
        species = { birth = 1, n_extant = 5 }
        genomes = { duplication = 0.3, loss = 0.2, initial_families = 2 }
        coalescent = { size = "0.5 * ByLineage(0.3)", loci = 2, keep = ["history", "concordance"] }
        sequences = { model = "jc69", length = 9 }
        """
    )
    trees = species.simulate_species_tree(1, n_extant=5, replicates=6, seed=1)
    runs = genomes.simulate_genomes_family(trees, duplication=0.3, loss=0.2, initial_families=2, seed=1)
    loci = coalescent.simulate(runs, size=0.5 * ByLineage(0.3), loci=2, seed=1)
    dna = sequences.simulate_sequences(loci, model=sequences.jc69(), length=9, seed=1)
    for words in [
        "run model.toml --out study",
        "species steps --n-extant 5 --replicates 6 --seed 1",
        "genomes steps --duplication 0.3 --loss 0.2 --initial-families 2 --seed 1",
        "coalescent steps --size 0.5*ByLineage(0.3) --loci 2 --seed 1",
        "sequences steps --length 9 --seed 1",
        "export steps",
    ]:
        done, said = run(words)
        assert done, said
    for folder in "study", "steps":
        assert_same(zombi_jax.load(f"{folder}/coalescent"), loci)
        assert zombi_jax.load(f"{folder}/sequences")[5].alignment(3) == dna[5].alignment(3)
    kept = zombi_jax.load("study").to_xarray()["coalescent.concordance"]
    np.testing.assert_array_equal(kept, stats.summarize(loci, "concordance")["concordance"])
    assert Path("steps/export/coalescent/replicate_5/gene_trees.nwk").read_text()
    assert (
        "needs --size" in run("coalescent steps")[1]
        and "--size: size must be" in run("coalescent steps --size=-1")[1]
    )
    done, said = run("coalescent steps --on species --size 1 --force")
    assert done and "sequences is stale" in said and zombi_jax.load("steps/coalescent").n_gene_trees[0] == 1


@slow
@pytest.mark.parametrize("ancestral", [False, True])
def test_indels_pass_over_families_that_have_died_out(ancestral, tmp_path):
    runs = genomes.simulate_genomes_family(
        species.parse_trees(TREE), loss=[500, 0.5], initial_families=8, seed=1
    )
    loci = coalescent.simulate(runs, size=1, seed=1)
    options = {"length": 20, "insertion": 0.1, "deletion": 0.1, "ancestral": ancestral, "seed": 1}
    both, dead = (sequences.simulate_sequences(x, model=sequences.jc69(), **options) for x in (loci, loci[0]))
    assert dead.export(tmp_path) == 1 and dead[0].alignment(0) == {}
    assert dead[0].n_sites == both[0].n_sites
    sizes = [len(both[1].alignment(family)) for family in range(8)]
    assert sizes == runs.profiles[1].sum(axis=1).tolist() and min(sizes) == 0 < max(sizes)
