"""A study that keeps no history is reduced on the device in lockstep, and equals the fused run."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import jax
import numpy as np
import pytest

from zombi_jax import Execution, LimitError, species, study
from zombi_jax.engine.lockstep import Lockstep
from zombi_jax.study import pilot, reduced
from zombi_jax.study.chunk import StudyChunk

TREES = """
replicates = 150
seed = 2
[parameters]
birth = "uniform(0.5, 1.5)"
half = 0.5
[species]
birth = "birth"
death = "birth * sqrt(half) / 2"
total_time = 2
keep = ["gamma", "colless", "event_counts"]
"""
ENCODED = """
replicates = 150
seed = 3
on_limit = "flag"
[parameters]
p = "uniform(0, 1)"
label = "choice(['this', 'that'], [p, 1])"
[joint]
states = ["slow", "fast"]
switch = [[0, "p"], [0.3, 0]]
trait_start = ["p", "1 - p"]
birth = "DrivenBy('trait', {'fast': 1 + p})"
at_speciation = 0.2
death = 0.3
sampling = 0.8
total_time = 2
max_lineages = 25
keep = ["parsimony", "event_counts", "ltt(ltt_ages=[0.5, 1])", "cdv(width=12, dtype='float32')",
        "cblv(width=4, thin=True, shuffle=True)"]
[traits.size]
rate = "exp(p)"
keep = ["tip_variance", "contrast_variance"]
"""
DRIVEN = """
replicates = 60
seed = 5
[species]
tree = "trees.nwk"
[genomes]
initial_families = 2
loss = 0.4
keep = ["event_counts", "pan_genome(at_root=True)"]
[traits.size]
rate = "DrivenBy('genomes:1', {'present': 3}) * DrivenBy(Clade({'ab': ['a', 'b']}), {'ab': 2})"
keep = ["tip_mean"]
[traits.colour]
states = 3
switch = 0.7
record = "nodes"
keep = ["state_frequencies"]
"""
ON_FILE = """
replicates = 90
seed = 4
[grid]
loss = [0.1, 0.2, 0.4]
[species]
tree = "trees.nwk"
keep = ["history", "colless"]
[genomes]
initial_families = 3
origination = 0.4
duplication = 0.2
loss = "loss"
keep = ["genome_sizes", "shared_families", "pan_genome"]
[sequences]
on = "species"
model = "hky85(kappa=1 / loss)"
length = 20
keep = ["p_distances", "composition", "folded_spectrum"]
"""


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def studied(text, mode, out=None, **keywords):
    """The summary, and the line that announced it."""
    Path("m.toml").write_text(text, encoding="utf-8")
    lines = []
    return study.run(
        "m.toml", out or mode, execution=Execution(mode), announce=lines.append, **keywords
    ), lines[0]


def assert_same_summary(ours, theirs):
    assert list(ours) == list(theirs) and np.array_equal(ours.replicate_ids, theirs.replicate_ids)
    for name, wanted in theirs.items():
        if wanted.dtype.kind == "f":
            rounding = 1e-9 if wanted.dtype == np.float64 else 1e-6
            np.testing.assert_allclose(ours[name], wanted, rounding, rounding, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(ours[name], wanted, name, strict=True)


@pytest.fixture
def again(monkeypatch):
    """The ids of the replicates that the device left to the ordinary calls."""
    ids, summary = [], StudyChunk.summary

    def spy(chunk, specs):
        if isinstance(chunk.ids, np.ndarray):
            ids.extend(chunk.ids.tolist())
        return summary(chunk, specs)

    monkeypatch.setattr(StudyChunk, "summary", spy)
    return ids


def assert_reduced_like_fused(text):
    ours, line = studied(text, "lockstep")
    assert line.endswith("in lockstep on cpu, and reduced there")
    assert_same_summary(ours, studied(text, "fused")[0])
    return ours


@pytest.mark.slow
def test_only_the_summary_crosses_to_the_host(again, monkeypatch):
    fetched, fetch = [], jax.device_get
    monkeypatch.setattr(jax, "device_get", lambda x: fetched.append(x) or fetch(x))
    monkeypatch.setattr(Lockstep, "__call__", lambda *_: pytest.fail("a log was made"))
    assert_reduced_like_fused(TREES)
    names = ["species.colless", "species.extinction", "species.gamma", "species.speciation"]
    assert fetched and all(sorted(columns) == names for columns, _ in fetched)
    assert all(leaf.ndim == 1 for leaf in jax.tree.leaves(fetched)) and not again


@pytest.mark.slow
def test_rows_that_outgrow_the_capacities_of_the_pilot_run_again(again, monkeypatch):
    monkeypatch.setattr(pilot, "_TYPICAL_ROWS", 1)
    assert_reduced_like_fused(TREES)
    assert 0 < len(again) < 100


@pytest.mark.slow
def test_joint_runs_traits_encodings_and_flagged_rows(again):
    summary = assert_reduced_like_fused(ENCODED)
    assert sorted(again) == np.flatnonzero(summary["status"]).tolist() and 0 < len(again) < 75


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 2])
def test_genomes_and_sequences_on_trees_from_a_file(count, again):
    Path("trees.nwk").write_text(
        "\n".join(["((a:1,b:1,c:1):1,d:2);", "((a:1,b:1):2,(c:2,(d:1,e:1):1):1);"][:count])
    )
    assert_reduced_like_fused(ON_FILE)
    assert not again and len(species.read_trees("trees.nwk")) == count


@pytest.mark.slow
def test_clades_and_gene_families_drive_traits(again):
    Path("trees.nwk").write_text("((a:1,b:1,c:1):1,d:2);")
    assert_reduced_like_fused(DRIVEN)
    assert not again


@pytest.mark.slow
@pytest.mark.parametrize("text", [TREES + "max_lineages = 20", TREES.replace('"colless"', '"cdv(width=20)"')])
def test_an_error_is_that_of_the_fused_run(text, monkeypatch):
    monkeypatch.setattr(pilot, "cost_of", lambda *_: pilot.Cost(1, 1e-6, 100, {"summary": 1}))
    messages = []
    for mode in "lockstep", "fused":
        with pytest.raises(LimitError, match="replicate") as raised:
            studied(text, mode)
        messages.append(str(raised.value))
    assert messages[0] == messages[1]


@pytest.mark.slow
def test_a_task_that_was_sent_to_another_process_compiles_nothing_anew():
    class Pickling(ThreadPoolExecutor):
        def submit(self, task, *arguments):
            return super().submit(pickle.loads(pickle.dumps(task)), *arguments)

    wanted, traced = studied(TREES, "fused")[0], []
    with (
        Pickling(1) as pool,
        patch.object(reduced, "_TracedReplicate", side_effect=reduced._TracedReplicate) as spy,
    ):
        for count in 100, 150:
            execution = Execution("lockstep", chunk_size=10, workers=8, executor=pool)
            summary = study.run("m.toml", "sent", replicates=count, execution=execution)
            traced.append(spy.call_count)
    assert_same_summary(summary, wanted)
    assert 0 < traced[0] <= 2, "once for its size and once to compile it, but not for each of ten chunks"


@pytest.mark.slow
def test_a_stored_study_goes_on_in_another_mode():
    for mode, count in ("lockstep", 40), ("fused", 70), ("lockstep", 150):
        summary, line = studied(TREES, mode, "out", replicates=count)
    assert "70 of them stored already" in line
    assert_same_summary(summary, studied(TREES, "fused")[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (TREES.replace('"gamma"', '"history"'), "it keeps the history of species"),
        (TREES + "fossils = 0.1", "fossils"),
    ],
)
def test_what_pure_cannot_do_takes_the_ordinary_lockstep_path(text, reason):
    ours, line = studied(text, "lockstep")
    assert "but not reduced there" in line and reason in line
    assert_same_summary(ours, studied(text, "fused")[0])
