"""Stored runs that are stopped, continued, extended, shared out and damaged."""

import errno
import json
import os
import random
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from checks import assert_same_trees

import zombi_jax
from zombi_jax import Execution, LimitError, StoreError, map_replicates, sequences, study
from zombi_jax.rates.modifiers import DrivenBy, OnTime
from zombi_jax.species import parse_trees, simulate_species_tree
from zombi_jax.store import locks, reader, recipe, writer
from zombi_jax.traits import simulate_discrete

MODEL = dict(birth=1.0, death=0.3, until_extant=8, seed=5)
BIRTHS = np.linspace(0.5, 1.5, 100)


def grow(out=None, replicates=60, shard=None, chunk_size=10, **changes):
    execution = Execution(chunk_size=chunk_size, workers=1, shard=shard)
    return simulate_species_tree(**MODEL | changes, replicates=replicates, out=out, execution=execution)


def parts(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*.parquet")}


def fail_at(monkeypatch, number, error):
    """Makes a write fail, after half of its bytes."""
    calls, sync = iter(range(10**6)), os.fsync

    def fsync(file):
        if next(calls) == number:
            os.ftruncate(file, 100)
            raise error
        sync(file)

    monkeypatch.setattr(os, "fsync", fsync)


def states_during(work, folder, monkeypatch):
    """Copies of a folder as `kill -9` would leave it before each change."""
    states, turn = [], threading.Lock()

    def after_a_copy(change):
        def changed(*arguments, **keywords):
            with turn:
                states.append(shutil.copytree(folder, folder.with_name(str(len(states)))))
                return change(*arguments, **keywords)

        return changed

    with monkeypatch.context() as patch:
        for name in "replace", "unlink":
            patch.setattr(Path, name, after_a_copy(getattr(Path, name)))
        work()
    return states


def counting(folder):
    """The run in a folder, or a copy of the earlier one while a replacement is unfinished."""
    try:
        return zombi_jax.load(folder)
    except StoreError as error:
        if "is being replaced" not in str(error):
            raise
        marks = Path(str(error).rpartition("by deleting ")[2])
    top = marks.parent.parent if marks.parent.name == "*" else marks.parent
    copy = shutil.copytree(top, top.with_name(f"{top.name}-{folder.name}-undone"))
    for path in copy.glob(str(marks.relative_to(top))):
        path.unlink()
    earlier = zombi_jax.load(copy / folder.relative_to(top))
    assert reader.open_run(folder, previous=True).folder.name == earlier.origin.folder.name
    return earlier


def squares(ids):
    return {"square": np.array(ids) ** 2}


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_stopped_run_names_what_it_lacks_and_goes_on_with_its_own_seed(tmp_path, monkeypatch, error):
    fail_at(monkeypatch, 3, error)
    with pytest.raises(type(error)):
        grow(tmp_path, 600, seed=None)
    kept, some = parts(tmp_path), zombi_jax.load(tmp_path, partial=True)
    missing = min(set(range(600)) - set(some.replicate_ids.tolist()))
    with pytest.raises(StoreError, match=f"lacks {600 - len(some)} of 600, namely replicates {missing} to"):
        zombi_jax.load(tmp_path)
    assert_same_trees(grow(tmp_path, 600, seed=None, chunk_size=77), grow(None, 600, seed=some.seed))
    assert kept and kept.items() <= parts(tmp_path).items()
    with pytest.raises(FileExistsError):
        grow(tmp_path, 600, seed=None)


@pytest.mark.slow
@pytest.mark.parametrize("earlier", [None, "shorter", "other"])
def test_a_run_goes_on_from_the_state_before_any_change_to_its_folder(tmp_path, monkeypatch, earlier):
    trees, folder = grow(replicates=30), tmp_path / "run"

    def call(out, count=30, switch=0.5):
        settings = dict(out=out, overwrite=earlier == "other", execution=Execution(chunk_size=10, workers=1))
        return simulate_discrete(trees[:count], states=2, switch=switch, seed=1, **settings)

    old = earlier and call(folder, *{"shorter": (12,), "other": (30, 2.0)}[earlier]).tip_values
    folder.mkdir(exist_ok=True)
    states, expected = states_during(lambda: call(folder), folder, monkeypatch), call(None).tip_values
    assert len(states) > 12
    for state in states:
        try:
            found = counting(state).tip_values
        except (StoreError, FileNotFoundError):
            assert earlier != "other"
        else:
            assert np.array_equal(found, expected) or np.array_equal(found, old)
        call(state)
        stored = zombi_jax.load(state)
        assert np.array_equal(stored.tip_values, expected) and stored.trees.newicks() == trees.newicks()


@pytest.mark.slow
def test_a_study_that_is_killed_at_random_moments_equals_an_unbroken_one(tmp_path, run):
    Path("m.toml").write_text('replicates = 4000\n[species]\nbirth = "uniform(1, 2)"\nuntil_extant = 8')
    command, rng = "run m.toml --out killed --chunk-size 16", random.Random(1)
    for _ in range(2):
        before = len(parts("killed"))
        with subprocess.Popen([sys.executable, "-m", "zombi_jax", *command.split()]) as process:
            while len(parts("killed")) <= before and process.poll() is None:
                time.sleep(0.005)
            time.sleep(rng.random() / 20)
            process.kill()
        assert process.returncode == -9
    done, said = run(command.replace("16", "500"))
    assert done and "stored already" in said
    killed = zombi_jax.load("killed")
    assert run(f"run m.toml --out whole --seed {killed.seed}")[0]
    assert np.array_equal(
        killed.parameters["species.birth"], zombi_jax.load("whole")["parameter:species.birth"]
    )
    assert_same_trees(zombi_jax.load("killed/species"), zombi_jax.load("whole/species"))
    assert not list(Path("killed").rglob("*unfinished*"))


def test_more_replicates_extend_a_run_and_fewer_are_refused(tmp_path):
    grow(tmp_path, 25, birth=BIRTHS[:25] * OnTime({0: 1, 1: 2}))
    kept, longer = parts(tmp_path), dict(birth=BIRTHS * OnTime({0: 1, 1: 2}))
    with pytest.raises(FileExistsError, match="other parameters"):
        grow(tmp_path, 100, birth=np.where(np.arange(100) == 24, 1, BIRTHS) * OnTime({0: 1, 1: 2}))
    for _ in range(2):
        assert_same_trees(grow(tmp_path, 100, **longer), grow(None, 100, **longer))
        assert kept.items() < parts(tmp_path).items()
    with pytest.raises(FileExistsError, match="of 100 replicates, and 25 are asked for"):
        grow(tmp_path, 25, birth=BIRTHS[:25] * OnTime({0: 1, 1: 2}))


def test_an_extension_tells_arrays_by_replicate_from_lists_that_are_as_long_and_may_have_longer_sequences(
    tmp_path,
):
    def call(count, out=None):
        model, lengths = sequences.hky85(2, [0.1, 0.2, 0.3, 0.4]), [5, 3, 9, 4, 12][:count]
        return sequences.simulate_sequences(
            tree, model=model, length=lengths, ancestral=True, seed=1, out=out
        )

    tree = grow(replicates=1)
    for count in 2, 4, 5:
        call(count, tmp_path)
        found, expected = (each.joined().tables for each in (zombi_jax.load(tmp_path), call(count)))
        np.testing.assert_equal(
            *({name: x.columns for name, x in each.items()} for each in (found, expected))
        )


@pytest.mark.slow
def test_a_study_is_replaced_at_one_moment(tmp_path, monkeypatch):
    model, folder = tmp_path / "m.toml", tmp_path / "study"
    model.write_text(
        "replicates = 5\nspecies = {birth = 1, until_extant = 8}\ntraits = {states = 2, switch = 1}"
    )
    study.run(model, folder, seed=1)
    states = states_during(lambda: study.run(model, folder, seed=2, overwrite=True), folder, monkeypatch)
    seeds = [{counting(state / name).seed for name in ("summary", "species", "traits")} for state in states]
    assert seeds == sorted(seeds, key=min) and {*map(frozenset, seeds)} == {frozenset([1]), frozenset([2])}
    with pytest.raises(FileExistsError, match="beginning of its replacement"):
        study.run(model, states[seeds.index({2}) - 1], seed=1)
    # Without a seed it goes on too, and so it does after a loss.
    for state in states[seeds.index({2})], folder:
        next(iter(parts(folder / "species"))).unlink() if state == folder else None
        assert study.run(model, state).seed == 2 and not list(state.rglob("unfinished.json"))
        assert_same_trees(zombi_jax.load(state / "species"), grow(replicates=5, death=0, seed=2))
    grow(tmp_path / "other" / "genomes")
    with pytest.raises(FileExistsError, match="of no study"):
        study.run(model, tmp_path / "other")


def test_a_replacement_that_lacks_a_shard_is_refused_and_the_earlier_run_stays(tmp_path):
    grow(tmp_path / "run")
    with pytest.raises(StoreError, match=r"no run in .* is being replaced"):
        reader.open_run(tmp_path / "run", previous=True)
    for index in 0, 2:
        grow(tmp_path / "run", shard=(index, 3), death=0.1, overwrite=True)
    for partial in False, True:
        with pytest.raises(StoreError, match=r"is being replaced.*lacks replicates 20 to 39.*previous=True"):
            zombi_jax.load(tmp_path / "run", partial=partial)
    assert_same_trees(counting(tmp_path / "run"), grow())
    assert_same_trees(zombi_jax.load(tmp_path / "run", previous=True), grow())
    grow(tmp_path / "run", shard=(1, 3), death=0.1, overwrite=True)
    assert_same_trees(zombi_jax.load(tmp_path / "run"), grow(death=0.1))


def test_every_level_of_a_study_waits_for_the_last_shard_of_its_replacement(tmp_path):
    model, folder = tmp_path / "m.toml", tmp_path / "study"
    (tmp_path / "old.nwk").write_text("(a:1,b:1);")
    (tmp_path / "new.nwk").write_text("(c:1,d:1);")
    model.write_text('replicates = 4\nspecies = {tree = "old.nwk"}\ntraits = {states = 2, switch = 1}')
    study.run(model, folder, seed=1)
    model.write_text('replicates = 4\nspecies = {tree = "new.nwk"}')
    study.run(model, folder, seed=2, overwrite=True, execution=Execution(shard=(0, 2)))
    for name in "summary", "species", "traits":
        with pytest.raises(StoreError, match="is being replaced"):
            zombi_jax.load(folder / name)
    assert counting(folder / "species")[0].tip_names == ["a", "b"]
    assert zombi_jax.load(folder / "traits", previous=True)[0].tree.tip_names == ["a", "b"]
    study.run(model, folder, seed=2, overwrite=True, execution=Execution(shard=(1, 2)))
    assert zombi_jax.load(folder / "species")[0].tip_names == ["c", "d"]
    assert not list(folder.rglob("unfinished.json")) and not (folder / "traits").exists()


def test_shards_of_two_functions_do_not_join_and_a_wider_array_is_another_function(tmp_path):
    for index, simulator in enumerate([squares, lambda ids: {"square": -np.array(ids)}]):
        map_replicates(simulator, 10, tmp_path / str(index), Execution(shard=(index, 2)))
        shutil.copytree(tmp_path / str(index), tmp_path / "both", dirs_exist_ok=True)
    with pytest.raises(StoreError, match="lacks 5 of 10"):
        zombi_jax.load(tmp_path / "both")
    map_replicates(lambda ids: {"x": np.ones((len(ids), 2))}, 5, tmp_path / "wide")
    with pytest.raises(FileExistsError, match="its code"):
        map_replicates(lambda ids: {"x": np.ones((len(ids), 3))}, 5, tmp_path / "wide")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (dict(seed=6), "the seed 5, not 6"),
        (dict(death=0.30001), "death = 0.3, not 0.30001"),
        (dict(replicates=range(1, 99)), "replicate ids"),
        (dict(max_lineages=99), "max_lineages = 4000000, not 99"),
        (dict(trace=True), "other parameters"),
    ],
)
def test_another_run_is_refused_whether_the_first_is_finished_or_not(tmp_path, change, cause):
    for folder, shard in ("whole", None), ("half", (0, 2)):
        grow(tmp_path / folder, shard=shard)
        kept = parts(tmp_path)
        with pytest.raises(FileExistsError, match=cause):
            grow(tmp_path / folder, **change)
        assert parts(tmp_path) == kept
        assert_same_trees(grow(tmp_path / folder, overwrite=True, **change), grow(**change))
        assert len(list((tmp_path / folder).glob("parts-*"))) == 1


def test_other_trees_and_other_drivers_are_refused(tmp_path):
    def call(last_tree="(a:2,b:2);", driver_seed=1, replicates=6):
        trees = parse_trees("(a:1,b:1);" + last_tree)
        driver = simulate_discrete(trees, states=2, switch=1, seed=driver_seed)
        switch = DrivenBy(driver, {0: 2})
        return simulate_discrete(trees, states=2, switch=switch, replicates=replicates, seed=1, out=tmp_path)

    call(replicates=2)
    for change in dict(last_tree="(a:2,c:2);"), dict(driver_seed=2):
        with pytest.raises(FileExistsError, match="inputs"):
            call(**change)
    assert len(call()) == 6


def test_other_random_streams_are_refused(tmp_path, monkeypatch):
    grow(tmp_path, shard=(0, 2))
    monkeypatch.setattr(recipe, "STREAMS_VERSION", 0)
    with pytest.raises(FileExistsError, match="random streams differ"):
        grow(tmp_path)


def test_a_run_that_met_a_limit_goes_on_under_a_higher_one_or_with_flags(tmp_path):
    model = dict(until_extant=np.where(np.arange(60) < 50, 8, 20), total_time=99)
    for folder, change in ("higher", dict(max_lineages=20)), ("flag", dict(max_lineages=10, on_limit="flag")):
        with pytest.raises(LimitError):
            grow(tmp_path / folder, **model, max_lineages=10)
        kept = parts(tmp_path)
        assert_same_trees(grow(tmp_path / folder, **model, **change), grow(**model, **change))
        assert len(kept) >= 5 and kept.items() < parts(tmp_path).items()
    with pytest.raises(FileExistsError, match="max_lineages = 10, not 20"):
        grow(tmp_path / "flag", **model, max_lineages=20, on_limit="flag")


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:50])])
def test_the_same_call_mends_a_damaged_run(tmp_path, damage):
    grow(tmp_path, range(100, 160))
    damage(sorted(parts(tmp_path))[2])
    with pytest.raises(StoreError, match="lacks 10 of 60, namely replicates 120 to 129"):
        zombi_jax.load(tmp_path)
    assert_same_trees(grow(tmp_path, range(100, 160)), grow(None, range(100, 160)))


def test_four_shards_equal_one_run_in_one_folder_or_copied_together(tmp_path):
    whole = grow(None, 62)
    for index in 4, 1, 2:
        grow(tmp_path / "shared", 62, (index, 4))
        grow(tmp_path / str(index), 62, (index, 4), chunk_size=3 + index)
        shutil.copytree(tmp_path / str(index), tmp_path / "copied", dirs_exist_ok=True)
    with pytest.raises(StoreError, match="namely replicates 46 to 61"):
        zombi_jax.load(tmp_path / "shared")
    assert_same_trees(grow(tmp_path / "shared", 62, (3, 4)), whole[46:])
    grow(tmp_path / "half", 62, (1, 2))
    shutil.copytree(tmp_path / "half", tmp_path / "copied", dirs_exist_ok=True)
    grow(tmp_path / "copied", 62)
    for folder in "shared", "copied":
        assert_same_trees(zombi_jax.load(tmp_path / folder), whole)
    with pytest.raises(ValueError, match="shards need a seed"):
        grow(tmp_path / "new", shard=(0, 2), seed=None)


def test_a_second_writer_of_the_same_rows_is_turned_away_and_another_shard_is_not(tmp_path):
    claim = "from zombi_jax.store.locks import Claim; import pathlib, sys; "
    claim += "kept = Claim(pathlib.Path(sys.argv[1]), range(30)); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", claim, tmp_path], stdin=-1, stdout=-1) as other:
        other.stdout.readline()
        with pytest.raises(FileExistsError, match="another writer"):
            grow(tmp_path)
        grow(tmp_path, shard=(1, 2))
        other.kill()
    assert_same_trees(grow(tmp_path), grow())


@pytest.mark.parametrize("has_locks", [True, False])
def test_two_writers_at_once_leave_a_whole_run(tmp_path, monkeypatch, has_locks):
    if not has_locks:
        monkeypatch.setattr(locks, "_claims", type("Forgetful", (set,), {"add": lambda *_: None})())
    put, errors = writer.RunWriter.put, []

    def put_and_let_another_in(self, first, part):
        put(self, first, part)
        if first == 16 and part.rows == 16:
            try:
                map_replicates(squares, 100, tmp_path, Execution(chunk_size=7))
            except FileExistsError as error:
                errors.append(error)

    monkeypatch.setattr(writer.RunWriter, "put", put_and_let_another_in)
    try:
        map_replicates(squares, 100, tmp_path, Execution(chunk_size=16, workers=1))
    except (OSError, StoreError):
        assert not has_locks
        map_replicates(squares, 100, tmp_path)
    assert zombi_jax.load(tmp_path)["square"].tolist() == [i * i for i in range(100)]
    assert len(errors) == 1 or not has_locks


def test_a_manifest_cannot_lead_a_replacement_out_of_its_folder(tmp_path):
    grow(tmp_path / "other")
    grow(tmp_path / "run", shard=(0, 2))
    path, kept = tmp_path / "run" / "unfinished.json", parts(tmp_path / "other")
    folder = f"../other/{next(iter(kept)).parent.name}"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"folder": folder}))
    with pytest.raises(StoreError, match="first delete"):
        grow(tmp_path / "run", seed=9, overwrite=True)
    assert parts(tmp_path / "other") == kept
