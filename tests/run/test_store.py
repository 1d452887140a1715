"""Stored runs: whole or not at all, and never lost by accident."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from checks import assert_same_trees

import zombi_jax
from zombi_jax import Execution, LimitError, StoreError
from zombi_jax.io import parquet
from zombi_jax.species import simulate_species_tree

MODEL = dict(
    birth=np.linspace(0.5, 1.5, 300), death=0.3, total_time=3, fossils=0.2, sampling=0.9, seed=2**63 + 1
)
CHUNKED = Execution(chunk_size=70)


@pytest.fixture(scope="module")
def trees():
    return simulate_species_tree(**MODEL, execution=CHUNKED)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_comes_back_whole(trees, tmp_path):
    trees.write(tmp_path / "written")
    streamed = simulate_species_tree(**MODEL, out=tmp_path / "a" / "streamed é", execution=CHUNKED)
    for stored in (
        streamed,
        zombi_jax.load(tmp_path / "written"),
        zombi_jax.load(str(tmp_path / "a/streamed é")),
    ):
        assert_same_trees(stored, trees)
        assert (stored.seed, stored.model, repr(stored)) == (trees.seed, trees.model, repr(trees))
        np.testing.assert_array_equal(stored.parameters["birth"], MODEL["birth"])
        assert stored[[250, 3]].newicks() == trees[[250, 3]].newicks()


@pytest.mark.parametrize("rows", [[5, 2, 2], slice(0, 0)], ids=str)
def test_a_selection_comes_back(trees, tmp_path, rows):
    trees[rows].write(tmp_path)
    assert_same_trees(zombi_jax.load(tmp_path), trees[rows])


def test_the_manifest_tells_how_to_repeat_the_run_and_any_reader_opens_the_parts(tmp_path):
    trees = simulate_species_tree(1, 0.25, until_extant=4, replicates=range(10, 20), seed=3, out=tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["format_version"] == 2 and manifest["seed"] == 3
    assert manifest["model"] == {"birth": "1", "death": "0.25", "until_extant": "4", "start": "stem"}
    assert range(*manifest["replicate_ids"].values()) == range(10, 20)
    assert set(manifest["versions"]) == {"zombi_jax", "jax", "numpy", "pyarrow"}
    table = pq.read_table([tmp_path / part["file"] for part in manifest["parts"]])
    assert table["age"].to_pylist() == trees.age.tolist()


def test_one_replicate_is_read_without_the_rest(tmp_path, monkeypatch):
    expected = simulate_species_tree(1, until_extant=200, seed=1, replicates=range(4321, 4322))[0].newick()
    simulate_species_tree(1, until_extant=200, seed=1, replicates=5000, out=tmp_path)
    rows, original = [], parquet._from_arrow
    monkeypatch.setattr(parquet, "_from_arrow", lambda *x: rows.append(len(x[0])) or original(*x))
    assert zombi_jax.load(tmp_path)[4321].newick() == expected
    assert 0 < sum(rows) < 1000


def test_a_run_is_replaced_only_when_asked_and_other_files_stay(trees, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    trees.write(tmp_path)
    before = files(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        trees[:2].write(tmp_path)
    with pytest.raises(FileExistsError):
        simulate_species_tree(1, total_time=1, out=tmp_path)
    assert files(tmp_path) == before
    zombi_jax.load(tmp_path).write(tmp_path, overwrite=True)
    assert_same_trees(zombi_jax.load(tmp_path), trees)
    assert set(files(tmp_path)) & set(before) == {
        tmp_path / x for x in ("notes.txt", "manifest.json", ".lock")
    }


def test_a_run_that_fails_at_once_leaves_everything_as_it_was(trees, tmp_path):
    trees.write(tmp_path / "old")
    before = files(tmp_path)
    for folder in "old", "new/deeper":
        with pytest.raises(LimitError):
            simulate_species_tree(
                [30] + [1] * 200,
                total_time=1,
                max_lineages=999,
                out=tmp_path / folder,
                overwrite=True,
                execution=CHUNKED,
            )
    assert files(tmp_path) == before and not (tmp_path / "new").exists()


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def edit_manifest(old, new):
    def edit(part):
        path = part.parent.parent / "manifest.json"
        path.write_text(path.read_text().replace(old, new))

    return edit


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (Path.unlink, "is missing. It lacks 70 of 300, namely replicates 0 to 69"),
        (lambda part: part.write_bytes(part.read_bytes()[:-9]), "bytes and not"),
        (flip_a_byte, "with replicates 0 to 69, is damaged"),
        (edit_manifest('"format_version": 2', '"format_version": 3'), "format version 3.*upgrade"),
        (edit_manifest('"seed"', '"sees"'), "lacks 'seed'"),
        (edit_manifest('"parts-', '"../parts-'), "not the name of a part's folder"),
        (edit_manifest("]", ""), "manifest.json is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_reported(trees, tmp_path, damage, cause):
    trees.write(tmp_path)
    damage(min(tmp_path.rglob("*.parquet")))
    with pytest.raises(StoreError, match=cause):
        zombi_jax.load(tmp_path).newicks()


def test_a_run_can_be_moved(trees, tmp_path):
    trees.write(tmp_path / "here")
    shutil.move(tmp_path / "here", tmp_path / "there")
    assert_same_trees(zombi_jax.load(tmp_path / "there"), trees)
    with pytest.raises(FileNotFoundError, match="no such folder"):
        zombi_jax.load(tmp_path / "here")
