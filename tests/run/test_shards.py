"""Shards that all start at once, on a file system without locks."""

import errno
import fcntl
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest

import zombi_jax
from zombi_jax import Execution, genomes, gillespie, joint, sequences, species, study, traits
from zombi_jax.store import locks, writer

SHARDS, COUNT = 8, 24


@pytest.fixture
def at_once(monkeypatch):
    """Runs a call for each shard. They begin and finish together, and their steps on the disk interleave."""
    rng, gate = random.Random(1), threading.Barrier(SHARDS)

    def no_lock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    def delayed(step):
        return lambda *arguments, **keywords: (
            time.sleep(rng.random() ** 4 / 100) or step(*arguments, **keywords)
        )

    def together(step):
        def gated(self):
            if (
                threading.current_thread() is not threading.main_thread()
                and (step.__name__, threading.get_ident()) not in passed
            ):
                passed.add((step.__name__, threading.get_ident()))
                gate.wait(60)
            return step(self)

        return gated

    def run(call):
        def shard(index):
            try:
                # Each cuts its trees and its replicates in its own way.
                return call(
                    Execution(shard=(index, SHARDS), chunk_size=1 + index % 3, workers=1, progress=False)
                )
            except BaseException:
                gate.abort()
                raise

        passed.clear()
        with ThreadPoolExecutor(SHARDS) as pool:
            errors = [future.exception() for future in [pool.submit(shard, i) for i in range(SHARDS)]]
        assert errors == [None] * SHARDS

    passed = set()
    monkeypatch.setattr(fcntl, "lockf", no_lock)
    monkeypatch.setattr(locks, "_thread_lock", nullcontext())
    monkeypatch.setattr(locks.Claim, "_in_same_folder", lambda self: [])
    for name in "replace", "unlink", "listdir", "rmdir":
        monkeypatch.setattr(os, name, delayed(getattr(os, name)))
    for name in "__enter__", "finish":
        monkeypatch.setattr(writer.RunWriter, name, together(getattr(writer.RunWriter, name)))
    return run


def trees(execution, replicates):
    cut = Execution(chunk_size=5 * execution.chunk_size, workers=1, progress=False)
    return species.simulate_species_tree(1.0, n_extant=4, replicates=replicates, seed=9, execution=cut)


def on_trees(call, **model):
    return lambda **run: call(trees(run["execution"], run["replicates"]), **model, **run)


LEVELS = {
    "species": lambda **run: species.simulate_species_tree(1.0, n_extant=4, **run),
    "traits": on_trees(traits.simulate_continuous),
    "joint": lambda **run: joint.simulate_joint(
        birth=1.0, trait=traits.discrete(states=2, switch=0.5), until_extant=4, **run
    ),
    "genomes": on_trees(genomes.simulate_genomes_family, loss=0.2, initial_families=2),
    "sequences": on_trees(sequences.simulate_sequences, model=sequences.jc69(), length=5),
    "process": lambda **run: gillespie.simulate(gillespie.Reactions({"A -> B": 1.0}, {"A": 9}), 1, **run),
}


def raw(result):
    part = result.joined()
    return part.columns, {name: table.columns for name, table in part.tables.items()}


def assert_tidy(folder):
    """Each run in it has one folder of parts, and nothing is left of its writers."""
    runs = [path.parent for path in folder.rglob("manifest.json")]
    assert sorted(path.parent for path in folder.rglob("parts-*")) == sorted(runs)
    assert not list(folder.rglob("*unfinished*"))


@pytest.mark.parametrize(
    "level", [x if x in ("species", "traits") else pytest.param(x, marks=pytest.mark.slow) for x in LEVELS]
)
def test_shards_begin_extend_and_replace_a_run(tmp_path, at_once, level):
    call, one = LEVELS[level], Execution(chunk_size=COUNT)
    for run in dict(replicates=16, seed=1), dict(replicates=COUNT, seed=1), dict(replicates=COUNT, seed=2):
        expected = call(**run, execution=one)
        at_once(lambda x, run=run: call(**run, out=tmp_path, overwrite=run["seed"] == 2, execution=x))
        stored = zombi_jax.load(tmp_path)
        np.testing.assert_equal(raw(stored), raw(expected))
        if hasattr(stored, "trees"):
            assert stored.trees.newicks() == expected.trees.newicks()
        assert_tidy(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("root", ["birth = 1, n_extant = 4", 'tree = "trees.nwk"'])
def test_shards_begin_and_replace_a_study(tmp_path, at_once, root):
    model, folder = tmp_path / "m.toml", tmp_path / "study"
    (tmp_path / "trees.nwk").write_text("(a:1,b:1);(c:2,d:2);")
    model.write_text(f"replicates = {COUNT}\nspecies = {{{root}}}\ntraits = {{rate = 1}}")
    for seed in 1, 2:
        study.run(model, tmp_path / str(seed), seed=seed)
        at_once(lambda x, seed=seed: study.run(model, folder, seed=seed, overwrite=seed == 2, execution=x))
        for name in "species", "traits":
            np.testing.assert_equal(*(raw(zombi_jax.load(x / name)) for x in (folder, tmp_path / str(seed))))
        assert zombi_jax.load(folder).seed == seed
        assert_tidy(folder)
