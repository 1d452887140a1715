"""Exports as spreadsheets, CAFE, ZOMBI2 and our own readers see them."""

import csv
import re
from urllib.parse import unquote

import pytest

from zombi_jax import genomes, map_replicates, sequences, species, traits
from zombi_jax.directory.exports import remove_export

NAMES = ["=1+1", "-x", "@a b", "%3Dc", "Mus musculus"]
TREE = "((('=1+1':1,-x:1)+in:1,('@a b':1,%253Dc:1):1):1,'Mus musculus':3);"
STATES = ["=up", "+down", "-1"]


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file, delimiter="\t"))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder, tree = tmp_path_factory.mktemp("export"), species.parse_trees(TREE)
    genes = genomes.simulate_genomes_family(tree, duplication=0.2, families=["=f", "a b"], seed=1)
    results = {
        "species": tree,
        "traits": traits.simulate_discrete(tree, states=STATES, switch=1, seed=1),
        "genomes": genes,
        "sequences": sequences.simulate_sequences(genes, model=sequences.jc69(), length=3, seed=1),
        "arrays": map_replicates(lambda ids: {"=a": ["=b"] * len(ids)}, 2, folder / "run"),
    }
    for name, result in results.items():
        result.export(folder / name)
    return folder, results


def test_no_cell_is_a_formula(exported):
    cells = {cell for path in exported[0].rglob("*.tsv") for row in rows(path) for cell in row}
    assert {cell for cell in cells if cell.startswith(tuple("=+-@"))} <= {"-1"}
    assert {"%3D1%2B1", "%2Dx", "%2Bin", "%3Dup", "%3Df", "%3Da", "%3Db", "-1"} <= cells


def test_names_are_spelled_alike_in_the_files_of_an_export(exported):
    folder = exported[0]
    tips = [row[0] for row in rows(folder / "species/species_fates.tsv")[1:]]
    assert list(map(unquote, tips)) == NAMES == exported[1]["species"][0].tip_names
    assert rows(folder / "genomes/profiles.tsv")[0][1:] == tips
    for name in (
        "species/species_extant.nwk",
        "traits/trait_tree.nwk",
        "traits/trait_values.tsv",
        "genomes/gene_trees/gene_tree_fam0_extant.nwk",
        "genomes/generax/species_tree.nwk",
        "genomes/recphylo/fam0.xml",
        "sequences/alignments/fam0.fasta",
    ):
        assert all(tip in (folder / name).read_text() for tip in tips[:4]), name


def test_our_readers_give_the_names_back(exported, tmp_path):
    folder, results = exported
    tree = species.read_trees(folder / "species/species_complete.nwk")
    assert tree[0].labels == results["species"][0].labels
    for name in "profiles.tsv", "cafe_counts.tsv":
        counts = genomes.read_counts(folder / "genomes" / name, tree)
        assert counts.profiles.ravel().tolist() == results["genomes"][0].profiles.ravel().tolist()
    header, *nodes = (folder / "traits/trait_values.tsv").read_text().splitlines()
    (tmp_path / "tips.tsv").write_text("\n".join([header, *(x for x in nodes if "extant" in x)]))
    read = traits.read_tips(tree, tmp_path / "tips.tsv", columns="trait", states=STATES)
    assert read[0].tips == results["traits"][0].tips


def test_cafe_gets_the_same_names_without_quotes_or_blanks_in_its_tree_and_its_table(exported):
    tree, table = ((exported[0] / "genomes" / x).read_text() for x in ("cafe_tree.nwk", "cafe_counts.tsv"))
    assert not set(tree + table.replace("Family ID", "")) & set("'\" ")
    titles = table.partition("\n")[0].split("\t")[2:]
    assert re.findall(r"[(,]([^(),:]+):", tree) == titles and list(map(unquote, titles)) == NAMES


def sampled(count):
    return species.simulate_species_tree(1.0, 0.4, n_extant=6, sampling=0.4, replicates=count, seed=1)


def test_a_complete_tree_reads_back_with_its_fates(tmp_path):
    named = species.parse_trees("(('a b':1,c:2):1,(d:0.5,e:1):2);", ragged="extinct")
    for number, trees in enumerate([sampled(5), named]):
        trees.export(tmp_path / str(number))
        again = species.read_trees(tmp_path / str(number) / "species_complete.nwk")
        assert [tree.fates for tree in again] == [tree.fates for tree in trees]
        assert again.n_extant.tolist() == trees.n_extant.tolist()
        assert again.age == pytest.approx(trees.age)
    assert "unsampled" in sampled(5)[0].fates.values() and "extinct" in named[0].fates.values()
    (tmp_path / "1" / "species_complete.nwk").write_text("(x:1,c:1);")
    with pytest.raises(ValueError, match="beside it has no fate for the tip 'x'"):
        species.read_trees(tmp_path / "1" / "species_complete.nwk")


@pytest.mark.parametrize("simulate", [genomes.simulate_genomes_family, genomes.simulate_genomes_ordered])
def test_zombi2_opens_a_genome_export(tmp_path, simulate):
    read_run = pytest.importorskip("zombi2.genomes").read_run
    genes = simulate(sampled(1), duplication=0.3, transfer=0.3, loss=0.3, initial_families=4, seed=1)
    genes.export(tmp_path / "genomes")
    run, ours = read_run(tmp_path), genes[0]
    living = [tip for tip, fate in ours.tree.fates.items() if fate != "extinct"]
    assert sorted(f"n{tip}" for tip in run.complete_tree.extant_leaves()) == sorted(living)
    for family in range(4):
        newicks = run.gene_trees[family].to_newick("complete"), ours.gene_tree(family).newick()
        theirs, expected = (sorted(re.findall(r"\d+_g\d+", newick)) for newick in newicks)
        assert theirs == expected


def test_removing_an_export_leaves_the_users_files(exported, tmp_path):
    for name, result in exported[1].items():
        result.export(tmp_path / name, folders=name == "traits")
    own = [
        tmp_path / x for x in ("genomes/gene_trees/notes.txt", "mine/species_extant.nwk", "mine/summary.tsv")
    ]
    for path in own:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    for folder in list(tmp_path.iterdir()):
        remove_export(folder)
    assert set(tmp_path.rglob("*")) == {*own, *(path.parent for path in own), tmp_path / "genomes"}
