"""Distances between trees, against DendroPy's."""

import random
import re

import dendropy
import numpy as np
import pytest
from dendropy.calculate import treecompare
from typer.testing import CliRunner

from zombi_jax import coalescent, genomes, sequences, species
from zombi_jax.cli.app import program
from zombi_jax.stats import distances, tree_distances

RATES = {"duplication": 0.2, "transfer": 0.1, "loss": 0.25, "origination": 0.5}


def random_newick(rng, names):
    """A tree with polytomies, nodes of one daughter, and support values."""
    clades = [f"{name}:{rng.random()}" for name in names]
    while len(clades) > 1:
        rng.shuffle(clades)
        size = rng.choice([1, 2, 2, 2, 2, 3, 4])
        clades[:size] = [f"({','.join(clades[:size])})95/0.8:{rng.random()}"]
    return clades[0] + ";"


def expected(first, second, rooted, rename=False):
    """The missing and extra branches and the branch score of two Newick texts, on their shared tips."""
    texts = [re.sub(r"_g[0-9]+", "", x) if rename else x for x in (first, second)]
    options = {"taxon_namespace": dendropy.TaxonNamespace(), "preserve_underscores": True}
    trees = [dendropy.Tree.get(data=x, schema="newick", rooting="force-rooted", **options) for x in texts]
    shared = set.intersection(*({leaf.taxon for leaf in tree.leaf_nodes()} for tree in trees))
    for tree in trees:
        tree.retain_taxa(shared)
        tree.suppress_unifurcations()
        tree.seed_node.edge.length, tree.is_rooted = 0, rooted
    extra, missing = treecompare.false_positives_and_negatives(*trees)
    return missing, extra, treecompare.euclidean_distance(*trees)


def fields(result):
    return np.stack([result.missing, result.extra, result.branch_score], axis=-1)


@pytest.mark.parametrize("rooted", [False, True])
def test_random_trees_agree_with_dendropy(rooted, monkeypatch):
    monkeypatch.setattr(distances, "_NODES_AT_A_TIME", 200)
    rng, first, second = random.Random(1), [], []
    for _ in range(150):
        names = [f"t{index}" for index in range(rng.choice([3, 4, 5, 6, 7, 20]))]
        first.append(random_newick(rng, names + ["a", "b"][: rng.randrange(3)]))
        second.append(random_newick(rng, names + ["c"] * rng.randrange(2)))
    result = tree_distances(first, second, rooted=rooted, prune=True)
    np.testing.assert_allclose(
        fields(result), [expected(*x, rooted) for x in zip(first, second, strict=True)]
    )
    assert (result.rf == result.missing + result.extra).all() and 0 < (result.rf == 0).sum() < 100


def test_the_root_counts_only_if_asked_for():
    first, second = "(((A:1,B:1):1,C:2):1,D:3):9;", "(A:1,B:1,(C:2,D:4)100:1);"
    assert tuple(tree_distances(first, second)) == (0, 0, 0, 0, 0, 4)
    rooted = tree_distances(first, second, rooted=True)
    assert (rooted.missing, rooted.extra, rooted.rf_normalized, rooted.branch_score) == (2, 1, 1, 2)
    assert np.isnan(tree_distances(first, "(A,B,(C,D));").branch_score)


def test_a_long_ladder_takes_linear_time():
    def ladder(names):
        return "(" * (len(names) - 1) + names[0] + "".join(f",{name})" for name in names[1:]) + ";"

    names = [f"t{index}" for index in range(20_000)]
    assert tree_distances(ladder(names), ladder(names[::-1])).rf == 0


def test_names_match_as_other_programs_write_them(tmp_path):
    tree = species.parse_trees("(('Mus musculus':1,B:1):1,(C:1,D:1):1);")
    for name in "'Mus musculus'", "Mus_musculus", "Mus%20musculus", "Mus_20musculus":
        path = tmp_path / "inferred.nwk"
        path.write_bytes(f"\ufeff[&U] (C,{name},(B,D)[&p=1]0.9);\r\n".encode())
        assert tree_distances(tree, path).rf == tree_distances(path, tree[0]).rf == 2


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("((A,B),(C,X));", "tip 'D' and only the other has 'X'"),
        ("((A,B),(C,C));", "duplicate tip name"),
        ("((A,B),(C,));", "without a name"),
        ("((A:1,B:x),(C,D));", "not a finite number"),
        ("(A,B,C,D); (A,B,C,D); (A,B,C,D);", "2 replicates or trees on one side and 3"),
        ("((A,B),(C,D))", "cut off"),
        ([], "empty"),
        (3, "must be a result"),
        (None, "give two sets"),
    ],
)
def test_trees_that_do_not_belong_together_are_refused(second, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tree_distances("((A,B),(C,D)); ((A,C),(B,D));", second)


@pytest.fixture(scope="module")
def genes():
    trees = species.simulate_species_tree(1.0, 0.3, until_extant=7, replicates=4, seed=1)
    return genomes.simulate_genomes_family(trees, **RATES, initial_families=12, replicates=6, seed=1)


def extant_trees(genome):
    return [genome.gene_tree(family) for family in range(genome.n_families)]


@pytest.mark.slow
@pytest.mark.parametrize("rooted", [False, True])
def test_gene_trees_against_their_species_trees(genes, rooted):
    result = fields(tree_distances(genes, rooted=rooted))
    assert result.shape == (6, genes.n_families.max(), 3) and np.nansum(result[..., 0]) > 0
    for row, genome in enumerate(genes):
        for family, tree in enumerate(extant_trees(genome)):
            if genome.profiles[family].max() != 1:
                assert np.isnan(result[row, family]).all()
            elif tree.n_extant > 2:
                pair = tree.newick(extant=True), genome.tree.newick(extant=True)
                np.testing.assert_allclose(result[row, family], expected(*pair, rooted, True), atol=1e-9)


@pytest.mark.slow
def test_inferred_gene_trees_find_their_families_in_any_order(genes):
    rng, inferred, wanted = random.Random(2), [], np.full((6, genes.n_families.max(), 3), np.nan)
    for row, genome in enumerate(genes):
        inferred.append([])
        for tree in (each for each in extant_trees(genome)[::-1] if each.n_extant > 3):
            inferred[-1].append(
                random_newick(rng, re.findall(r"n\d+_g\d+", true := tree.newick(extant=True)))
            )
            wanted[row, tree.family] = expected(true, inferred[-1][-1], False)
    np.testing.assert_allclose(fields(tree_distances(genes, inferred)), wanted)
    np.testing.assert_allclose(fields(tree_distances(inferred, genes))[..., [1, 0, 2]], wanted)
    np.testing.assert_allclose(
        fields(tree_distances(genes[0], inferred[0])), wanted[0, : genes.n_families[0]]
    )
    tree = [each for each in extant_trees(genes[0]) if each.n_extant > 3][-1]
    np.testing.assert_allclose(
        fields(tree_distances(tree, inferred[0][:1] * 2)), wanted[0, [tree.family] * 2]
    )
    assert tree_distances(genes[:0]).rf.shape == (0, 0)
    with pytest.raises(ValueError, match="several trees are of family"):
        tree_distances(genes[0], inferred[0] * 2)


@pytest.mark.slow
def test_phylograms_differ_from_gene_trees_only_in_length(genes):
    for rate in 1.0, 0.5:
        result = tree_distances(
            sequences.simulate_sequences(genes, model=sequences.jc69(), length=0, substitution=rate), genes
        )
        assert np.nanmax(result.rf) == 0 and (np.nanmax(result.branch_score) < 1e-12) == (rate == 1)


@pytest.mark.slow
def test_the_command_prints_a_line_for_each_pair(genes, tmp_path):
    genes.write(tmp_path / "genomes")
    tree = max(extant_trees(genes[2]), key=lambda each: each.n_extant)
    (tmp_path / "a.nwk").write_text(tree.newick(extant=True))
    words = ["compare", str(tmp_path / "genomes")]
    lines = (
        CliRunner()
        .invoke(program(), [*words, str(tmp_path / "a.nwk"), "--replicates", "2:3"])
        .output.splitlines()
    )
    row = dict(zip(*(line.split("\t") for line in lines), strict=True))
    assert [row[x] for x in ("replicate", "tree", "rf", "n_tips")] == [
        "2",
        str(tree.family),
        "0",
        str(tree.n_extant),
    ]
    lines = CliRunner().invoke(program(), words).output.splitlines()
    assert len(lines) - 1 == np.isfinite(tree_distances(genes).rf).sum()


@pytest.mark.slow
def test_files_in_the_order_of_a_shell_find_their_replicates_and_loci(tmp_path):
    tree = species.parse_trees("(((A:1,B:1):1,C:2):1,(D:1,E:1):2);")
    loci = coalescent.simulate(tree, size=3, loci=12, replicates=11, seed=1)
    for each in loci:
        (folder := tmp_path / f"replicate_{each.replicate_id}").mkdir()
        (folder / "all.nwk").write_text("".join(each.newicks()))
        for number, newick in enumerate(each.newicks()):
            (folder / f"fam{number}.fasta.treefile").write_text(newick)
    by_folder = [sorted(tmp_path.glob(f"replicate_{id}/fam*")) for id in range(11)]
    for true, files in [
        (loci, sorted(tmp_path.glob("*/fam*"))),
        (loci[::-1], sorted(tmp_path.glob("*/all.nwk"))),
        (loci, by_folder),
        (loci[3], by_folder[3]),
    ]:
        assert tree_distances(true, files).branch_score.max() < 1e-12
    # Other numbers say nothing of the order.
    files = [(tmp_path / f"replicate_{id}/all.nwk").rename(tmp_path / f"size{9 - id}.nwk") for id in range(3)]
    assert tree_distances(loci[:3], files).branch_score.max() < 1e-12


@pytest.mark.slow
def test_one_gene_tree_has_the_distance_from_its_species_tree_that_its_replicate_gives(genes):
    for replicate in genes[0], coalescent.simulate(genes, size=1, seed=1)[0]:
        tips = genes[0].profiles.sum(axis=1)
        wanted = fields(tree_distances(replicate))
        assert np.isfinite(wanted[tips > 1]).any()
        for family in np.flatnonzero(tips > 1):
            gene = replicate.gene_tree(family)
            np.testing.assert_allclose(fields(tree_distances(gene, replicate.tree))[0], wanted[family])
            assert tree_distances(gene, gene).rf == 0
        with pytest.raises(ValueError, match="fewer than two extant genes"):
            tree_distances(replicate.gene_tree(tips.argmin()), replicate.tree)
