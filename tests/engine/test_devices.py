"""Hosts with a GPU. A second CPU back end of JAX, by the name of "card", stands in for it."""

import os
import subprocess
import sys
from functools import partial
from importlib import import_module
from types import SimpleNamespace

import jax
import pytest

from zombi_jax import Execution, genomes, gillespie, load, sequences, species, traits
from zombi_jax.engine import closed_job, devices, plan
from zombi_jax.engine.plan import plan_for
from zombi_jax.species.chunk import Chunk

WITH_A_CARD = """
import jax, numpy as np
from jax.extend.backend import register_backend_factory
from jaxlib.xla_client import make_cpu_client

card = make_cpu_client()
register_backend_factory("card", lambda: card)
assert jax.local_devices()[0].client is card

from zombi_jax import Execution, encode, genomes, gillespie, sequences, species, stats, traits
from zombi_jax.engine import devices
from zombi_jax.inference.seeds import uniforms

devices._is_gpu = lambda device: device.client is card

def touched():
    return bool(card.live_executables() or card.live_arrays())

def trees(mode="auto"):
    settings = dict(replicates=9, seed=1, execution=Execution(mode))
    return species.simulate_species_tree(1.0, 0.3, until_extant=5, **settings)

def everything():
    tree = trees()[0]
    counts = genomes.simulate_genomes_family(tree, loss=0.1, seed=1)
    alignments = sequences.simulate_sequences(tree, model=sequences.jc69(), length=9, seed=1)
    runs = gillespie.simulate(gillespie.Reactions({"A -> B": 1.0}, {"A": 5}), 1.0, seed=1)
    results = [
        uniforms(1, "birth", np.arange(3)),
        stats.summarize(trees(), "colless")["colless"],
        stats.summarize(counts, "genome_sizes")["genome_sizes"],
        stats.summarize(alignments, "segregating_sites")["segregating_sites"],
        encode.cblv(trees(), width=8).values,
        traits.simulate_continuous(tree, replicates=300, seed=1).tip_values,
        runs.final_state["A"],
    ]
    print([np.nansum(each).item() for each in results])
"""
ON_THE_CPU = """
everything()
with jax.default_device(jax.local_devices(backend="cpu")[0]):
    ages = trees("lockstep").age
assert not touched()
np.testing.assert_allclose([ages, trees("lockstep").age], [trees().age] * 2, rtol=1e-12)
assert touched()
"""


def printed(program, platforms):
    variables = os.environ | {"JAX_PLATFORMS": platforms}
    done = subprocess.run([sys.executable, "-c", WITH_A_CARD + program], env=variables, capture_output=True)
    assert not done.returncode, done.stderr.decode()
    return done.stdout


@pytest.mark.slow
def test_a_run_on_the_cpu_never_touches_the_card_and_needs_no_cpu_back_end():
    assert printed(ON_THE_CPU, "card,cpu") == printed("everything(); assert not touched()", "card")


def stand_in(statistics):
    return SimpleNamespace(platform="gpu", device_kind="Stand-in", memory_stats=lambda: statistics)


@pytest.mark.parametrize("statistics", [None, {}, {"bytes_in_use": 0}, {"bytes_limit": 0}])
def test_a_card_that_tells_no_limit_is_taken_for_a_small_one(statistics, monkeypatch):
    monkeypatch.setattr(
        jax, "local_devices", lambda: [stand_in(statistics), stand_in({"bytes_limit": 2**36})]
    )
    assert devices.default_devices().memory == (3 * 2**30, 2**36)
    planned = plan_for(Execution("lockstep"), 10**6)
    assert planned.device == "Stand-in" and 0 < planned.loop.memory < 2**30


def test_the_default_device_narrows_the_choice(monkeypatch):
    cpu = devices.host_device()
    listed = [stand_in({"bytes_limit": 1}), cpu]
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: [cpu] if backend else listed)
    assert plan_for(Execution("fused"), 1).device == "cpu" and not devices.on_cpu()
    for chosen in cpu, "cpu":
        with jax.default_device(chosen):
            assert devices.on_cpu() and plan_for(Execution("lockstep"), 1).device == "cpu"
            with devices.default_devices().leased() as device:
                assert device is cpu


@pytest.fixture
def choice(monkeypatch):
    """The device that "auto" takes on a host with an H100, if a step takes 25 ns on one of its cores."""
    clock, fused = [0.0], plan.fused.run_fused

    def clocked(job, *others):
        batch = fused(job, *others)
        clock[0] += 25e-9 * batch.outcomes.steps.sum()
        return batch

    def chosen(prepared, *_):
        raise InterruptedError(prepared.work.plan.device)

    def choice(call, replicates, cores):
        monkeypatch.setattr(plan, "core_count", lambda: cores)
        monkeypatch.setattr(plan, "worker_count", lambda: cores)
        with pytest.MonkeyPatch.context() as patch, pytest.raises(InterruptedError) as raised:
            patch.setattr(import_module("zombi_jax.run.simulate"), "_in_memory", chosen)
            call(replicates=replicates)
        return raised.value.args[0]

    choice.clock = clock
    monkeypatch.setattr(plan, "default_devices", lambda: devices.Devices("H100", memory=(60 * 2**30,)))
    monkeypatch.setattr(plan, "host_memory", lambda: 2**40)
    monkeypatch.setattr(plan, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(plan.fused, "run_fused", clocked)
    return choice


TREES = partial(species.simulate_species_tree, 1.0, 0.3, until_extant=100)


def test_auto_takes_a_gpu_only_if_it_expects_it_to_beat_the_cores(choice):
    assert choice(TREES, 10**9, cores=4) == "H100"
    assert choice(TREES, 10**9, cores=64) == "cpu"
    assert choice(TREES, 10**6, cores=4) == "cpu", "compiling would take longer than the run"


def test_auto_counts_the_work_that_stays_on_the_host(choice, monkeypatch):
    def slowly(*arguments, original=Chunk.part_of):
        choice.clock[0] += 1
        return original(*arguments)

    monkeypatch.setattr(Chunk, "part_of", staticmethod(slowly))
    assert choice(TREES, 10**9, cores=4) == "cpu"


def test_auto_chooses_for_each_level(choice):
    tree, decay = TREES(seed=1), gillespie.Reactions({"A -> B": 1.0}, {"A": 500})
    assert choice(partial(gillespie.simulate, decay, 9.0), 10**9, cores=16) == "H100"
    families = partial(genomes.simulate_genomes_family, tree, loss=0.2, duplication=0.2)
    assert [choice(families, 10**7, cores) for cores in (4, 128)] == ["H100", "cpu"]
    assert choice(partial(traits.simulate_continuous, tree), 10**7, cores=1) == "cpu"


@pytest.mark.parametrize(
    ("call", "replicates", "step"),
    [
        (traits.simulate_continuous, 2 * 10**6, 2e-7),
        (partial(sequences.simulate_sequences, model=sequences.jc69(), length=20), 10**5, 5e-6),
    ],
    ids=["traits", "sequences"],
)
def test_auto_chooses_for_closed_forms_by_the_estimate(choice, monkeypatch, call, replicates, step):
    def clocked(job, *others, original=closed_job.run_scalar):
        original(job, *others)
        choice.clock[0] += step * (job.stop - job.first).sum()

    monkeypatch.setattr(closed_job, "run_scalar", clocked)
    call = partial(call, TREES(seed=1))
    assert choice(call, replicates, cores=1) == "H100"
    assert choice(call, replicates, cores=64) == "cpu"


def test_auto_stays_on_the_cpu_if_the_trial_meets_a_limit(choice):
    assert choice(partial(TREES, max_events=50), 10**9, cores=4) == "cpu"


def test_a_result_tells_its_device(monkeypatch, tmp_path):
    monkeypatch.setattr(plan, "default_devices", lambda: devices.Devices("H100"))
    made = [TREES(seed=1, replicates=2, execution=Execution(mode)) for mode in ("auto", "lockstep")]
    assert [each.origin.device for each in made] == ["cpu", "H100"]
    TREES(seed=1, replicates=2, out=tmp_path / "run")
    assert load(tmp_path / "run").origin.device == "cpu"
