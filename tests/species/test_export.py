"""Newick and TSV files."""

import csv

import dendropy
import pytest

from zombi_jax import Execution
from zombi_jax.species import simulate_species_tree


@pytest.fixture(scope="module")
def trees():
    model = dict(birth=0.001, death=0.0005, total_time=4000.0, sampling=0.7, fossils=0.0005)
    return simulate_species_tree(
        **model, replicates=range(100, 160), seed=1, execution=Execution(chunk_size=25)
    )


def table(path):
    with path.open(newline="") as file:
        return list(csv.reader(file, delimiter="\t"))


def rows(tree):
    """What each table says of one tree, with times as numbers."""
    return {
        "events": [[e.time, e.kind, e.lineage, ";".join(e.children)] for e in tree.events],
        "fates": [list(pair) for pair in tree.fates.items()],
        "fossils": [list(find) for find in tree.fossils],
    }


HEADERS = {
    "events": ["time", "kind", "parents", "children"],
    "fates": ["lineage", "fate"],
    "fossils": ["lineage", "time"],
}


def read(folder, name):
    header, *body = table(folder / f"species_{name}.tsv")
    return header, [
        [float(x) if key == "time" else x for key, x in zip(header, row, strict=True)] for row in body
    ]


def test_an_ensemble_gives_a_line_per_tree_and_numbered_tables(trees, tmp_path):
    assert trees.export(tmp_path) == 60
    assert (trees.n_extant == 0).any()
    assert (tmp_path / "species_complete.nwk").read_text().splitlines() == trees.newicks()
    assert (tmp_path / "species_extant.nwk").read_text().splitlines() == trees.newicks(extant=True)
    for name, header in HEADERS.items():
        body = [[str(tree.replicate_id), *row] for tree in trees for row in rows(tree)[name]]
        assert read(tmp_path, name) == (["replicate", *header], body)
    header, *body = table(tmp_path / "species_summary.tsv")
    assert [int(row[header.index("n_extant")]) for row in body] == trees.n_extant.tolist()


def test_one_tree_or_a_folder_for_each_has_the_layout_of_zombi2(trees, tmp_path):
    assert trees.export(tmp_path / "each", replicates=range(120, 130), folders=True) == 10
    trees[23:24].export(tmp_path / "one")
    for folder in tmp_path / "one", tmp_path / "each" / "replicate_123":
        assert (folder / "species_complete.nwk").read_text() == trees[23].newick() + "\n"
        for name, header in HEADERS.items():
            assert read(folder, name) == (header, rows(trees[23])[name])


def test_extant_trees_are_ultrametric(trees, tmp_path):
    trees.export(tmp_path)
    read_back = dendropy.TreeList.get(path=tmp_path / "species_extant.nwk", schema="newick")
    assert len(read_back) == (trees.n_extant > 0).sum()
    for tree in read_back:
        for leaf in tree.leaf_nodes():
            assert abs(sum(node.edge.length for node in leaf.ancestor_iter(inclusive=True)) - 4000) < 1e-9


def test_an_export_is_replaced_only_when_asked_and_then_wholly(trees, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    trees.export(tmp_path, replicates=103, folders=True)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        trees.export(tmp_path)
    simulate_species_tree(1, until_extant=3).export(tmp_path, overwrite=True)
    names = {path.name.removeprefix("species_") for path in tmp_path.iterdir()}
    assert names == {"notes.txt", "complete.nwk", "extant.nwk", "events.tsv", "fates.tsv", "summary.tsv"}


def test_a_refused_export_leaves_nothing(trees, tmp_path):
    with pytest.raises(ValueError, match="none of the replicates 0 to 9"):
        trees.export(tmp_path / "out", replicates=10)
    with pytest.raises(ValueError, match="replicate 101 is there twice"):
        trees[[1, 1]].export(tmp_path / "out", folders=True)
    assert not list(tmp_path.iterdir())
