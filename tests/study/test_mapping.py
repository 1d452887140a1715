"""`map_replicates`, on threads and on a Dask cluster of processes."""

import json
import os
import signal
import threading
from pathlib import Path

import numpy as np
import pytest
from checks import assert_same_trees

import zombi_jax
from zombi_jax import Execution, map_replicates
from zombi_jax.species import simulate_species_tree

MODEL = dict(birth=1.0, death=0.3, until_extant=8, seed=5)


def of_every_kind(ids):
    trees, count = simulate_species_tree(**MODEL, replicates=ids), np.array(ids)
    return {
        "age": trees.age,
        "replicate": -count,
        "replicate_": count % 2 == 0,
        "a:b": (count[:, None, None] * np.ones((2, 3))).astype(np.float32),
        "bytes": np.stack([count, -count], axis=1).astype(np.int8),
        "newick": trees.newicks(),
    }


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values)
        assert found[name].dtype == np.asarray(values, object if name == "newick" else None).dtype


@pytest.mark.parametrize("ids", [range(1), range(300), range(90, 20, -7)], ids=str)
def test_the_chunks_join_to_one_call(tmp_path, ids):
    expected = of_every_kind(ids)
    joined = map_replicates(of_every_kind, ids)
    assert type(joined) is dict
    stored = map_replicates(of_every_kind, ids, tmp_path, Execution(chunk_size=64))
    for found in joined, stored, zombi_jax.load(tmp_path):
        assert_same(found, expected)
    assert stored.replicate_ids.tolist() == list(ids)
    assert np.concatenate([x["age"] for x in stored.chunks(["age"])]).tolist() == expected["age"].tolist()
    assert stored.to_pandas().shape == (len(ids), 13)


def test_calls_within_a_chunk_start_no_threads_of_their_own():
    def threads(ids):
        simulate_species_tree(**MODEL, replicates=50)
        return {"threads": np.full(len(ids), len(started))}

    started, start = [], threading.Thread.start
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading.Thread, "start", lambda self: started.append(self) or start(self))
        assert (
            map_replicates(threads, 200, execution=Execution(workers=2, progress=False))["threads"].max() <= 2
        )


def test_only_missing_replicates_run_again_and_another_simulator_is_refused(tmp_path):
    # What a function reads from a file whose name it works out is not in its fingerprint.
    def noise(ids, scale=1.0):
        log, settings = folder / "LOG".lower(), json.loads((folder / "SETTINGS".lower()).read_text())
        if settings["fails_at"] in ids:
            raise RuntimeError("stop")
        with log.open("a") as file:
            print(*ids, file=file)
        return {"x": scale * settings["scale"] * np.sin(ids)}

    def call(simulator, count, fails_at=-1, scale=1, **keywords):
        (folder / "settings").write_text(json.dumps({"fails_at": fails_at, "scale": scale}))
        (folder / "log").write_text("")
        return map_replicates(
            simulator, count, folder / "run", Execution(chunk_size=20, workers=1), **keywords
        )

    folder = tmp_path
    with pytest.raises(RuntimeError):
        call(noise, 100, fails_at=70)
    with pytest.raises(FileExistsError, match="come out otherwise"):
        call(noise, 100, scale=1.001)
    with pytest.raises(FileExistsError, match="its code"):
        call(lambda ids: noise(ids, 1.001), 100)
    assert_same(call(noise, 150), {"x": np.sin(range(150))})
    assert list(map(int, (folder / "log").read_text().split())) == [*range(20), *range(60, 150)]
    assert_same(call(lambda ids: noise(ids, 2), 150, overwrite=True), {"x": 2 * np.sin(range(150))})


@pytest.mark.parametrize(
    ("simulator", "cause"),
    [
        (lambda ids: np.array(ids), "must return a dict"),
        (lambda ids: {"x": 1.0}, "a row for each of 4"),
        (lambda ids: {"x": [None] * len(ids)}, "numbers or text"),
        (lambda ids: {"x": [[0] * i for i in ids]}, "differ in length"),
        (lambda ids: {"x": np.zeros((len(ids), 1 + ids[0]))}, r"shape \(1,\) in one chunk and .* \(5,\)"),
        (lambda ids: {str(ids[0]): np.array(ids)}, "absent"),
    ],
)
@pytest.mark.parametrize("is_stored", [False, True])
def test_a_bad_simulator_is_refused(tmp_path, simulator, cause, is_stored):
    with pytest.raises((TypeError, ValueError), match=cause):
        map_replicates(simulator, 8, tmp_path if is_stored else None, Execution(chunk_size=4, workers=1))


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_gives_the_replicates_of_a_local_run(run, tmp_path):
    from distributed import Client, LocalCluster

    def dies_once(ids, mark=tmp_path / "died", model=MODEL):
        if 100 in ids and not mark.exists():
            mark.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return {"age": simulate_species_tree(**model, replicates=ids).age, "pid": [os.getpid()] * len(ids)}

    settings = dict(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        found = map_replicates(dies_once, 400, execution=Execution(executor=client, chunk_size=16))
        Path("m.toml").write_text(
            "replicates = 400\nseed = 5\n[species]\nbirth = 1\ndeath = 0.3\nuntil_extant = 8"
        )
        remotely = f"--chunk-size 50 --scheduler {cluster.scheduler_address}"
        assert run(f"run m.toml --out study {remotely}")[0]
        assert run(f"species level --death 0.3 --until-extant 8 --seed 5 --replicates 400 {remotely}")[0]
    local = simulate_species_tree(**MODEL, replicates=400)
    assert np.array_equal(found["age"], local.age)
    assert found["pid"][100] != int((tmp_path / "died").read_text()) and os.getpid() not in found["pid"]
    for folder in "study", "level":
        assert_same_trees(zombi_jax.load(f"{folder}/species"), local)
