"""Damage to a stored run is an error that names the file, and never a wrong value."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import zombi_jax
from zombi_jax import Execution, StoreError
from zombi_jax.io import checksums
from zombi_jax.species import simulate_species_tree

STORED = Path(__file__).parent.parent / "stored"


def grow(folder, seed=1):
    execution = Execution(chunk_size=2, workers=1)
    return simulate_species_tree(1, n_extant=3, replicates=4, seed=seed, out=folder, execution=execution)


def contents(folder):
    run = zombi_jax.load(folder)
    part = run.joined()
    tables = {name: {"offsets": x.offsets} | x.columns for name, x in part.tables.items()}
    return part.columns, tables, run.seed, run.model


def with_flips(path, share=1.0):
    """Flips one bit in each byte of a file in turn, or in a share of them."""
    whole, rng = path.read_bytes(), random.Random(1)
    for place in rng.sample(range(len(whole)), int(share * len(whole))):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1 << rng.randrange(8)]) + whole[place + 1 :])
        yield place
    path.write_bytes(whole)


def test_a_flipped_bit_in_any_byte_of_a_part_is_an_error_that_names_it(tmp_path):
    grow(tmp_path)
    path = min(tmp_path.rglob("*.parquet"))
    for _ in with_flips(path):
        with pytest.raises(StoreError, match=f"{path.name}, with replicates 0 to 1, is damaged"):
            contents(tmp_path)


def assert_refused_or_unchanged(folder, path, share):
    expected, refused = contents(folder), 0
    for _ in with_flips(path, share):
        try:
            found = contents(folder)
        except StoreError as error:
            assert path.name in str(error)
            refused += 1
        else:
            np.testing.assert_equal(found, expected)
    assert refused > share * path.stat().st_size / 2


def test_a_flipped_bit_in_a_manifest_is_an_error_that_names_it(tmp_path):
    grow(tmp_path)
    assert_refused_or_unchanged(tmp_path, tmp_path / "manifest.json", 1.0)


@pytest.mark.slow
@pytest.mark.parametrize(("run", "share"), [("version_1", 1.0), ("version_1_study/sequences", 0.3)])
def test_a_flipped_bit_in_a_part_of_format_version_1_gives_no_wrong_value(tmp_path, run, share):
    folder = shutil.copytree(STORED / run, tmp_path / "run")
    assert_refused_or_unchanged(folder, min(folder.glob("parts-*/*.parquet")), share)


def test_counts_of_format_version_1_do_not_turn_into_durations(tmp_path):
    folder = shutil.copytree(STORED / "version_1_study/species", tmp_path / "run")
    data = bytearray((path := min(folder.rglob("*.parquet"))).read_bytes())
    data[2002] ^= 4
    path.write_bytes(data)
    with pytest.raises(StoreError, match="gives extinction a wrong type"):
        contents(folder)


def test_parts_that_change_places_are_refused(tmp_path):
    grow(tmp_path / "run")
    shutil.copytree(STORED / "version_1_study/summary", tmp_path / "version_1")
    for folder in tmp_path / "run", tmp_path / "version_1":
        first, second = sorted(folder.rglob("*.parquet"))
        data = first.read_bytes(), second.read_bytes()
        first.write_bytes(data[1]), second.write_bytes(data[0])
        with pytest.raises(StoreError, match=first.name):
            zombi_jax.load(folder).replicate_ids.tolist()


def test_a_part_of_another_run_does_not_fill_a_gap(tmp_path):
    simulate_species_tree(
        1, n_extant=3, replicates=4, seed=1, out=tmp_path / "half", execution=Execution(shard=(0, 2))
    )
    grow(tmp_path / "other", seed=2)
    stranger = max((tmp_path / "other").rglob("*.parquet"))
    shutil.copy(stranger, next((tmp_path / "half").glob("parts-*")))
    with pytest.raises(StoreError, match=stranger.name):
        contents(tmp_path / "half")


def test_a_part_that_is_cut_short_after_the_run_was_opened_is_refused(tmp_path):
    trees, path = grow(tmp_path), max(tmp_path.rglob("*.parquet"))
    for size in 500, 3, 0:
        path.write_bytes(path.read_bytes()[:size])
        with pytest.raises(StoreError, match=f"{path.name}.*has {size} bytes"):
            trees.newicks()


def test_only_what_is_read_is_checked(tmp_path, monkeypatch):
    simulate_species_tree(1, n_extant=200, replicates=4000, seed=1, out=tmp_path)
    trees, sizes, read = zombi_jax.load(tmp_path), [], checksums._bytes_of
    monkeypatch.setattr(checksums, "_bytes_of", lambda *x: sizes.append(len(data := read(*x))) or data)
    assert len(trees.age) == 4000 and 0 < sum(sizes) < trees.nbytes / 100
    assert len(trees[3000].tip_names) == 200 and sum(sizes) < trees.nbytes / 4
