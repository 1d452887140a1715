"""What a GPU needs of lockstep, as far as a CPU can tell."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

from zombi_jax import Execution, genomes, gillespie, joint, sequences, species, traits
from zombi_jax.engine import block, closed_job, lockstep, pilot, plan, random
from zombi_jax.engine.devices import Devices, default_devices
from zombi_jax.engine.fused import run_fused
from zombi_jax.engine.job import shapes_of
from zombi_jax.engine.xla import numerics
from zombi_jax.genomes.process import OriginationProcess
from zombi_jax.rates.modifiers import ByLineage, DrivenBy
from zombi_jax.results.digests import agree

GB = 2**30
LOOP = lockstep.Lockstep((32, 256), GB, default_devices())
TREE = species.simulate_species_tree(1.0, 0.3, total_time=1, seed=1)
TRAIT = traits.discrete(states=2, switch=0.3)
REARRANGING = dict.fromkeys(
    ["duplication", "transfer", "loss", "inversion", "fission", "fusion"], 0.5
) | dict(initial_families=20, chromosomes=2, duplication_extent=3, replacement=0.5, max_family_size=3)
CALLS = {
    "trees": partial(species.simulate_species_tree, birth=1.0, death=0.3, total_time=7),
    "joint": partial(joint.simulate_joint, birth=DrivenBy("trait", {1: 2}), trait=TRAIT, total_time=1),
    "traits": partial(traits.simulate_discrete, TREE, states=2, switch=0.5),
    "genomes": partial(genomes.simulate_genomes_family, TREE, duplication=0.2, transfer=0.1, loss=0.2),
    "ordered": partial(genomes.simulate_genomes_ordered, TREE, **REARRANGING),
    "reactions": partial(gillespie.simulate, gillespie.Reactions({"A -> B": 1.0}, {"A": 5}), 1.0),
}
ALIGNMENTS = partial(sequences.simulate_sequences, TREE, model=sequences.jc69().across_sites(0.5), length=9)


def job_of(name, replicates, **changes):
    """What a call asks of its loop. For gene families, that is the job whose rows are the families."""

    def intercept(_, job, *__):
        if isinstance(job.process, OriginationProcess):
            return run_fused(job, np.inf)
        raise InterruptedError(job)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(InterruptedError) as raised:
        patch.setattr(lockstep.Lockstep, "__call__", intercept)
        CALLS[name](**changes, replicates=2, seed=1, execution=Execution("lockstep", workers=1))
    return replace(raised.value.args[0][:1], ids=range(replicates))


def assert_as_fused(batch, job):
    expected = run_fused(job[: len(batch.outcomes.status)], np.inf)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-12), batch[:2], expected[:2])


@pytest.mark.slow
@pytest.mark.parametrize("budget", [40_000, 300_000, 700_000])
def test_a_budget_ends_the_batch_and_changes_no_replicate(budget):
    job = job_of("trees", 5000)
    batch = LOOP(job, budget)
    assert budget <= batch.lane_steps < 4 * budget and 0 < len(batch.outcomes.status) < len(job)
    assert_as_fused(batch, job)


@pytest.mark.slow
def test_stragglers_that_wait_too_long_go_to_the_cpu(monkeypatch):
    monkeypatch.setattr(lockstep, "LONGEST_WAIT", block.STEPS_PER_REFILL * block.refills_of(32))
    handed, job = [], job_of("trees", 200)
    monkeypatch.setattr(lockstep, "run_fused", lambda *given: handed.append(given) or run_fused(*given))
    assert_as_fused(LOOP(job, 10**6), job)
    assert len(handed) == 1


@pytest.mark.slow
def test_most_lane_steps_are_useful_on_a_heavy_tail():
    job = job_of("trees", 5000)
    batch = LOOP(job, 10**7)
    steps = batch.outcomes.steps
    assert steps.max() > 8 * steps.mean() and steps.sum() > 0.85 * batch.lane_steps
    assert_as_fused(batch, job)


def test_the_capacity_follows_the_largest_size_on_the_way():
    def capacity(**model):
        return pilot.pilot_for(job_of("trees", 5000, **model)).capacity

    assert capacity(total_time=None, until_extant=30) == 80
    assert capacity(total_time=None, until_extant=100) == 272
    assert capacity(total_time=None, until_extant=500, sampling=0.02) == 1040


def test_a_lane_takes_more_replicates_if_they_differ_more():
    alike, unlike = (job_of("trees", 5000, **x) for x in (dict(total_time=None, until_extant=100), {}))
    assert pilot.pilot_for(alike).rows_per_lane == 1 and pilot.pilot_for(unlike).rows_per_lane > 4


def test_replicates_that_outgrow_the_pilot_run_again(monkeypatch):
    monkeypatch.setattr(pilot, "_HEADROOM", 0)
    capacities, job = [], job_of("trees", 300)
    monkeypatch.setattr(lockstep, "layout_of", lambda *x: capacities.append(x[1]) or block.layout_of(*x))
    batch = LOOP(job, 10**7)
    assert capacities == [80, 1280] and len(batch.outcomes.status) == len(job)
    assert_as_fused(batch, job)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["trees", "reactions"])
def test_the_wide_blocks_of_a_gpu_make_the_same_replicates(name, monkeypatch):
    monkeypatch.setattr(block, "WIDE", 64)
    monkeypatch.setattr(lockstep, "run_fused", None)
    job = job_of(name, 600, **dict(total_time=3) if name == "trees" else {})
    batch = lockstep.Lockstep((64,), GB, Devices(memory=(GB,)))(replace(job, capacity=272), 10**7)
    assert len(batch.outcomes.status) == len(job)
    assert_as_fused(batch, job)


@pytest.mark.slow
@pytest.mark.parametrize(("proposals", "fewest", "most"), [(5, 0, 0), (1, 20, 180)])
def test_a_gamma_draw_that_gives_up_sends_its_replicate_to_the_cpu(proposals, fewest, most, monkeypatch):
    monkeypatch.setattr(random, "_PROPOSALS", proposals)
    monkeypatch.setattr(lockstep, "compile_block", block.compile_block.__wrapped__)
    handed, job = [], job_of("trees", 200, birth=ByLineage(0.9, dist="gamma"), total_time=1)
    monkeypatch.setattr(
        lockstep, "run_fused", lambda *given: handed.extend(given[0].ids) or run_fused(*given)
    )
    batch = replace(LOOP, widths=(32,))(replace(job, capacity=1000), 10**6)
    assert len(batch.outcomes.status) == len(job) and fewest <= len(handed) <= most
    assert_as_fused(batch, job)


@pytest.mark.slow
def test_sequences_bring_to_the_host_little_more_than_the_rows_that_they_keep(monkeypatch):
    fetched, original = [], closed_job.compile_batch

    def compile_batch(*given):
        fetched.append(original(*given))
        return fetched[-1]

    monkeypatch.setattr(closed_job, "compile_batch", compile_batch)
    monkeypatch.setattr(plan, "default_devices", lambda: Devices(memory=(GB,)))
    ours, theirs = (
        ALIGNMENTS(replicates=256, seed=1, execution=Execution(x, workers=1)) for x in ("lockstep", "fused")
    )
    assert 0 < sum(program.out_info[0].size for program in fetched) < 1.5 * theirs.tip_states.size
    assert agree(ours.joined(), theirs.joined())


@pytest.mark.slow
def test_gene_orders_are_those_of_the_fused_loop(monkeypatch):
    monkeypatch.setattr(lockstep, "run_fused", None)
    ours, theirs = (
        CALLS["ordered"](replicates=40, seed=1, execution=Execution(x)) for x in ("lockstep", "fused")
    )
    assert all(ours.event_counts[kind].sum() > 5 for kind in ("transfer", "inversion", "fusion"))
    assert agree(ours.joined(), theirs.joined())


@pytest.mark.parametrize(
    "call",
    [partial(traits.simulate_continuous, TREE, replicates=1000), ALIGNMENTS],
    ids=["traits", "sequences"],
)
def test_closed_forms_lower_for_cuda(call, monkeypatch):
    def intercept(form, shape, fixed_steps, device, shapes):
        program = jax.jit(partial(closed_job.lane_program, form, shape, fixed_steps))
        traced = program.trace(jax.tree.unflatten(*shapes))
        assert str(traced.jaxpr).count("while[") == 1  # the loop around the steps
        raise InterruptedError(traced.lower(lowering_platforms=("cuda",)).as_text())

    monkeypatch.setattr(closed_job, "compile_batch", intercept)
    with pytest.raises(InterruptedError) as raised:
        call(seed=1, execution=Execution("lockstep", workers=1))
    assert not re.search("custom_call|callback", raised.value.args[0])


@pytest.mark.parametrize("name", CALLS)
def test_a_block_lowers_for_cuda_and_only_indexes_its_buffers(name):
    job = job_of(name, 2)
    with numerics(jax.local_devices()[0]):
        layout = block.layout_of(job.process, 12_345, False, shapes_of(job.queue(2)))
        arguments = job.queue(32 * block.refills_of(32)), block.idle_lanes.eval_shape(layout, 32)
        traced = jax.jit(partial(block.run_block, layout)).trace(*arguments)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert not re.search("custom_call|callback", text)
    on_buffers = set(re.findall(r"stablehlo\.(\w+).*<32x(?:12345|12601|24690)x", text))
    assert on_buffers == (set() if name == "reactions" else {"while", "gather", "return"})
    # A GPU waits for the host at each turn of a loop of unknown length.
    assert name == "ordered" or "while[" not in str(traced.jaxpr)


def test_chunks_and_widths_follow_the_memory_of_the_devices(monkeypatch):
    def planned(*memory):
        monkeypatch.setattr(plan, "default_devices", lambda: Devices("card", 0, None, memory))
        return plan.plan_for(Execution("lockstep"), 10**6)

    monkeypatch.setattr(plan, "host_memory", lambda: 1000 * GB)
    small, large, several = planned(10 * GB), planned(80 * GB), planned(80 * GB, 10 * GB, 80 * GB)
    assert (large.budget // 8, large.loop.memory) == (small.budget, 8 * small.loop.memory)
    assert small.is_lockstep and not plan.plan_for(Execution(), 10**6).is_lockstep
    assert (small.workers, several.workers, several.budget) == (2, 6, small.budget)
    widths, job = [], job_of("trees", 5000)
    monkeypatch.setattr(lockstep, "idle_lanes", lambda *x: widths.append(x[1]) or block.idle_lanes(*x))
    for memory in GB, GB // 256, 1000:
        replace(LOOP, memory=memory)(job, 700_000)
    assert widths == [256, 32]


SEVERAL_DEVICES = """
import jax
from zombi_jax import Execution, gillespie
from zombi_jax.engine import lockstep

DECAY = gillespie.Reactions({"A -> B": 1.0}, {"A": 50})
used, original = set(), lockstep.compile_block

def spy(*arguments):
    block = original(*arguments)
    used.update(*(each.device_set for each in jax.tree.leaves(block.output_shardings)))
    return block

def run(workers):
    settings = Execution("lockstep", chunk_size=50, workers=workers)
    runs = gillespie.simulate(DECAY, 1.0, replicates=600, seed=1, execution=settings)
    return runs.final_state["A"].tolist()

lockstep.compile_block = spy
alone = run(1)
assert used == {jax.local_devices()[0]}
assert run(3) == alone
assert used == set(jax.local_devices()) and len(used) == 3
"""


@pytest.mark.slow
def test_every_device_gets_work_and_gives_the_same_replicates():
    variables = os.environ | {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=3"}
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", SEVERAL_DEVICES], cwd=root, env=variables, check=True)
