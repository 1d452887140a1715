"""Runs that stay inside a small limit on memory, or are refused."""

import subprocess
import sys

import pytest
from checks import assert_same_trees

from zombi_jax import Execution, LimitError, Status
from zombi_jax.engine import fused
from zombi_jax.species import simulate_species_tree
from zombi_jax.traits import simulate_discrete

# The second tree passes the limit, and the first is longer than the log that a run starts with.
MODEL = dict(birth=[3.0, 30.0, 1.0], total_time=4, max_lineages=10**6, on_limit="flag", seed=2)
ALONE = Execution(workers=1)


def test_a_log_that_outgrows_its_share_of_the_memory_gives_the_same_replicates(monkeypatch):
    expected, sizes, resize = simulate_species_tree(**MODEL, execution=ALONE), [], fused._Log.resize
    assert expected.status.tolist() == [0, Status.SIZE_LIMIT, 0] and expected.n_extant[0] > 3 * 2**14
    monkeypatch.setattr(fused, "worker_count", lambda: 10**9)
    monkeypatch.setattr(fused._Log, "resize", lambda log, rows: sizes.append(rows) or resize(log, rows))
    assert_same_trees(simulate_species_tree(**MODEL, execution=ALONE), expected)
    assert max(sizes) == expected.event_counts["speciation"][[0, 2]].sum()


@pytest.mark.parametrize(("capacity", "purpose"), [(None, "state"), (2**22, "events")])
def test_a_replicate_that_the_memory_cannot_hold_is_refused_and_not_flagged(monkeypatch, capacity, purpose):
    monkeypatch.setattr(fused, "host_memory", lambda: 10**5)
    with pytest.raises(LimitError, match=f"replicate 0 needs .* for its {purpose}, .* more memory"):
        simulate_species_tree(**MODEL | {"birth": 3.0}, execution=Execution(capacity=capacity))


def test_a_long_log_needs_room_for_the_result_that_is_made_of_it(monkeypatch):
    tree = simulate_species_tree(1.0, n_extant=5, seed=1)
    monkeypatch.setattr(fused, "_LONG_LOG", 1000)
    monkeypatch.setattr(fused, "host_memory", lambda: 1000)
    assert simulate_species_tree(1.0, n_extant=500, seed=1).status.tolist() == [0]
    with pytest.raises(LimitError, match="for its events"):
        simulate_discrete(tree, states=2, switch=100.0, seed=1)


PROGRAM = """
import resource, sys
resource.setrlimit(getattr(resource, sys.argv[1]), (2**31, 2**31))
from zombi_jax import LimitError, genomes, species

def attempt(call, *arguments, **keywords):
    try:
        print(len(call(*arguments, **keywords, seed=1)))
    except LimitError as error:
        print(error)

attempt(species.simulate_species_tree, 1.0, until_extant=1000, replicates=200_000)
attempt(genomes.simulate_genomes_family, species.simulate_species_tree(1.0, n_extant=20), origination=1e8)
attempt(species.simulate_species_tree, 1.0, until_extant=1000, replicates=20_000, out=sys.argv[2])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_under_a_real_limit_of_two_gigabytes(limit, tmp_path, monkeypatch):
    monkeypatch.setenv("MALLOC_ARENA_MAX", "2")  # or each of JAX's threads would reserve 64 MB
    done = subprocess.run([sys.executable, "-c", PROGRAM, limit, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    in_memory, explosive, streamed = done.stdout.splitlines()
    assert "stream them to disk" in in_memory and "max_events" in explosive and streamed == "20000"
