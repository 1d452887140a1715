"""The example of four levels runs every level in lockstep, and equals the fused run."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import zombi_jax
from benchmarks import gpu_studies
from zombi_jax.engine import closed_job, lockstep
from zombi_jax.results.digests import agree
from zombi_jax.study.chunk import StudyChunk

pytestmark = pytest.mark.slow
TREE = "(((a:1,b:1):1.5,(c:2,d:2,e:2):0.5):1,((f:0.5,g:0.5):2,h:2.5):1):0.2;"
COUNT = 600


def run_both(run, tree, histories):
    """Run the example in both modes, into folders of those names, and give what lockstep printed."""
    Path("tree.nwk").write_text(TREE, encoding="utf-8")
    Path("m.toml").write_text(gpu_studies.four_levels(tree, histories), encoding="utf-8")
    for mode in "fused", "lockstep":
        succeeded, printed = run(f"run m.toml --out {mode} --mode {mode} --replicates {COUNT}")
        assert succeeded, printed
    ours, theirs = map(zombi_jax.load, ("lockstep", "fused"))
    assert list(ours) == list(theirs)
    for name, wanted in theirs.items():
        np.testing.assert_allclose(ours[name], wanted, 1e-9, 1e-12, err_msg=name, strict=True)
    return printed


@pytest.mark.parametrize("tree", [None, "tree.nwk"])
def test_every_level_runs_in_lockstep(tree, run, monkeypatch):
    replicates, rows, left = {}, Counter(), Counter()

    def count(owner, name, tally, place):
        original = getattr(owner, name)

        def spy(*arguments):
            job = arguments[place]
            kind = type(getattr(job, "process", None) or job.form).__name__
            tally[kind] += len(job)
            if tally is rows:
                replicates.setdefault(kind, set()).update(np.asarray(job.ids).tolist())
            return original(*arguments)

        monkeypatch.setattr(owner, name, spy)

    count(lockstep.Lockstep, "__call__", rows, 1)
    count(closed_job.Batched, "__call__", rows, 1)
    count(lockstep, "run_fused", left, 0)
    # The scalar loop of closed forms also serves the pilot, so here the batched loop tells what it leaves.
    batches = closed_job.Batched.batches

    def shaped(loop, job):
        for own, shape in batches(loop, job):
            left[type(job.form).__name__] += shape is None
            yield own, shape

    monkeypatch.setattr(closed_job.Batched, "batches", shaped)
    run_both(run, tree, histories=True)
    wanted = {
        "MkProcess",
        "OriginationProcess",
        "FamilyProcess",
        "Evolving",
        *["ForwardProcess"] * (not tree),
    }
    assert replicates.keys() == wanted
    # A replicate in which all families died out has no sequences.
    assert all(len(ids) >= COUNT * (0.98 if kind == "Evolving" else 1) for kind, ids in replicates.items())
    assert all(left[kind] <= rows[kind] / 100 for kind in wanted), "only rare rows may go to the CPU's loops"
    for folder in "species", "traits_habitat", "genomes", "sequences":
        ours, theirs = (zombi_jax.load(f"{mode}/{folder}").joined() for mode in ("lockstep", "fused"))
        assert len(ours) == len(theirs) and agree(ours, theirs)


@pytest.mark.parametrize("tree", [None, "tree.nwk"])
def test_without_histories_it_is_reduced_on_the_device(tree, run, monkeypatch):
    again, summary = [], StudyChunk.summary

    def spy(chunk, specs):
        again.extend(chunk.ids if isinstance(chunk.ids, np.ndarray) else ())
        return summary(chunk, specs)

    monkeypatch.setattr(StudyChunk, "summary", spy)
    assert "and reduced there" in run_both(run, tree, histories=False)
    assert len(again) <= COUNT / 100


@pytest.mark.parametrize("tree", [None, "small.nwk"])
def test_on_a_card_of_80_gb_a_chunk_has_a_replicate_for_each_lane(tree):
    assert gpu_studies.chunk_size(tree) >= 2**19
