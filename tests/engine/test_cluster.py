"""A Dask cluster that has no workers, or that cancels a chunk."""

import logging
import threading
import time
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

import pytest
from checks import assert_same_trees
from distributed import Client, LocalCluster

from zombi_jax import Execution, load, map_replicates
from zombi_jax.engine import cluster as engine_cluster
from zombi_jax.species import simulate_species_tree

MODEL = dict(birth=1.0, death=0.3, until_extant=8, seed=5, replicates=40)
BEGAN, RELEASED = threading.Event(), threading.Event()


@pytest.fixture
def client(monkeypatch):
    """A cluster in this process that has no workers yet. Logging is off, as it is under the commands."""
    monkeypatch.setattr(engine_cluster, "_SILENCE", 0.0)
    monkeypatch.setattr(engine_cluster, "_RECOUNT", 0.05)
    BEGAN.clear()
    RELEASED.clear()
    logging.disable(logging.CRITICAL)
    settings = dict(n_workers=0, threads_per_worker=1, processes=False, dashboard_address=None)
    with LocalCluster(**settings, host="127.0.0.1", protocol="tcp") as cluster, Client(cluster) as client:
        yield client
        RELEASED.set()
    logging.disable(logging.NOTSET)


def in_background(function, *arguments, **keywords):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, *arguments, **keywords)
    pool.shutdown(wait=False)
    return future


def said_until(words, capsys):
    said, deadline = "", time.monotonic() + 120
    while words not in said and time.monotonic() < deadline:
        time.sleep(0.02)
        said += capsys.readouterr().err
    return said


def held_up(ids):
    if 20 in ids:
        BEGAN.set()
        RELEASED.wait(120)
    return {"twice": [2 * each for each in ids]}


def test_a_run_says_that_it_awaits_its_first_worker(client, capsys):
    run = in_background(simulate_species_tree, **MODEL, execution=Execution(executor=client))
    assert f"scheduler at {client.scheduler.address} has none" in said_until("has none", capsys)
    client.cluster.scale(1)
    assert_same_trees(run.result(120), simulate_species_tree(**MODEL))
    assert "Waiting" not in capsys.readouterr().err


@pytest.mark.slow
def test_a_run_that_loses_all_its_workers_says_so_and_goes_on_with_new_ones(client, capsys):
    client.cluster.scale(1)
    client.wait_for_workers(1)
    run = in_background(map_replicates, held_up, 40, execution=Execution(executor=client, chunk_size=4))
    assert BEGAN.wait(120)
    client.cluster.scale(0)
    RELEASED.set()
    assert "Waiting for a Dask worker" in said_until("has none", capsys)
    client.cluster.scale(1)
    assert "A Dask worker has joined" in said_until("joined", capsys)
    assert run.result(120)["twice"].tolist() == list(range(0, 80, 2))


def test_a_chunk_that_the_cluster_cancels_gets_a_message(client):
    client.cluster.scale(1)
    run = in_background(map_replicates, held_up, 40, execution=Execution(executor=client, chunk_size=4))
    assert BEGAN.wait(120)
    client.restart(wait_for_workers=False)
    assert "a chunk was cancelled before it was done" in str(run.exception(120))


def test_the_chunks_before_a_cancelled_one_are_stored(tmp_path):
    class Cancelling:
        submitted = 0

        def submit(self, task, *arguments):
            future, self.submitted = Future(), self.submitted + 1
            if self.submitted == 3:
                future.cancel()
            else:
                future.set_result(task(*arguments))
            return future

    with pytest.raises(CancelledError, match="a chunk was cancelled"):
        simulate_species_tree(**MODEL, out=tmp_path, execution=Execution(executor=Cancelling(), chunk_size=5))
    assert len(load(tmp_path, partial=True)) == 10
