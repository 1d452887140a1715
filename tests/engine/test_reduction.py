"""The cost of a whole program on a GPU, and the device that "auto" takes for what is reduced there."""

from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from zombi_jax import Execution, gillespie, inference, pure, study, validate
from zombi_jax.engine import devices, plan, reduction
from zombi_jax.engine.reduction import Reduction, TracedReduction
from zombi_jax.inference import compiled
from zombi_jax.study import pilot, running, schedule
from zombi_jax.validate import streaming

CARD = devices.Devices("H100", memory=(60 * 2**30,))


def counted_down(start):
    return lax.while_loop(lambda x: x > 0, lambda x: x - 1, start)


def only_on_a_gpu(start):
    return lax.platform_dependent(start, cpu=lambda x: x, default=counted_down)


def five_times(start):
    return lax.scan(lambda _, x: (None, only_on_a_gpu(x)), None, jnp.full(5, start))[1]


@pytest.mark.parametrize(
    ("function", "turns"), [(counted_down, 9), (jax.jit(only_on_a_gpu), 9), (five_times, 45)]
)
def test_the_turns_of_open_loops_are_those_of_the_longest_lane(function, turns):
    assert TracedReduction(function, np.arange(10)).cost(16).waits == reduction._REFILLED * turns


def test_work_that_no_result_needs_costs_nothing():
    assert TracedReduction(lambda x: (counted_down(x), x + 1)[1], np.arange(10)).cost(16).waits == 0


@pytest.mark.parametrize(
    ("entries", "kept", "count", "width"),
    [(10, 1, 10**9, 2**21), (10, 1, 70_000, 2**16), (10**5, 1, 10**9, 2**15), (10**4, 10**4, 10**9, 2**13)],
)
def test_a_call_is_as_wide_as_the_run_the_card_and_the_link_allow(entries, kept, count, width, monkeypatch):
    monkeypatch.setattr(reduction, "host_memory", lambda: 2**40)
    trace = TracedReduction(lambda x: jnp.sort(x * jnp.arange(entries))[:kept], np.arange(3.0))
    assert trace.width_for(plan.lockstep_plan(CARD), count) == width


@pytest.mark.parametrize("count", [1, 4, 5, 21])
def test_rows_keep_their_order_at_any_width(count):
    doubled = Reduction(partial(jax.tree.map, lambda x: 2 * x), devices.HOST, (4, 8))
    assert doubled({"x": np.arange(count)})["x"].tolist() == list(range(0, 2 * count, 2))


@pytest.fixture
def with_cores(monkeypatch):
    """Makes this a host with an H100, and with as many cores as it is given."""

    def with_cores(cores):
        for module in plan, pilot, compiled:
            monkeypatch.setattr(module, "core_count", lambda: cores)
        monkeypatch.setattr(plan, "worker_count", lambda: cores)

    monkeypatch.setattr(plan, "default_devices", lambda: CARD)
    for module in plan, reduction:
        monkeypatch.setattr(module, "host_memory", lambda: 2**40)
    return with_cores


TREES = 'seed = 1\n[species]\nbirth = 1\ndeath = 0.3\nuntil_extant = 100\nkeep = ["gamma"]\n'


@pytest.mark.slow
def test_auto_reduces_a_study_on_a_gpu_only_if_that_beats_the_cores(with_cores, monkeypatch, tmp_path):
    def chosen(*arguments):
        raise InterruptedError(schedule.schedule_for(*arguments).note)

    def note(replicates, cores):
        with_cores(cores)
        with pytest.raises(InterruptedError) as raised:
            study.run(tmp_path / "m.toml", tmp_path / "out", replicates=replicates)
        return raised.value.args[0]

    Path(tmp_path / "m.toml").write_text(TREES, encoding="utf-8")
    monkeypatch.setattr(pilot, "cost_of", lambda *_: pilot.Cost(1, 8e-6, 3000, {"summary": 10}))
    monkeypatch.setattr(running, "schedule_for", chosen)
    assert note(10**9, cores=4) == "; in lockstep on H100, and reduced there"
    assert note(10**9, cores=128) == ""
    assert note(4 * 10**6, cores=4) == "", "compiling would take longer than the run"

    # With a history, the trial is that of any other run, in which a step takes a core 25 ns.
    clock, fused = [0.0], plan.fused.run_fused

    def clocked(*arguments):
        batch = fused(*arguments)
        clock[0] += 25e-9 * batch.outcomes.steps.sum()
        return batch

    Path(tmp_path / "m.toml").write_text(TREES.replace("gamma", "history"), encoding="utf-8")
    monkeypatch.setattr(plan, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(plan.fused, "run_fused", clocked)
    assert "on H100, but not reduced there" in note(10**9, cores=4)
    assert note(10**9, cores=64) == ""


@pytest.mark.slow
def test_a_study_tells_its_device(with_cores, tmp_path):
    Path(tmp_path / "m.toml").write_text(TREES, encoding="utf-8")
    for mode, device in ("auto", "cpu"), ("lockstep", "H100"):
        summary = study.run(tmp_path / "m.toml", tmp_path / mode, replicates=9, execution=Execution(mode))
        assert summary.origin.device == device


@pytest.mark.slow
def test_auto_makes_a_training_set_on_a_gpu_only_if_that_beats_the_cores(with_cores, monkeypatch):
    def one(drawn, key):
        tree = pure.species_tree(key, drawn["birth"], 0.3, until_extant=100, capacity=511)
        return {"age": tree.age, "status": tree.status}

    def device(replicates, cores):
        with_cores(cores)
        planned = inference.PureSimulator(one).planned({"birth": np.ones(64)}, 1, np.arange(64), replicates)
        return planned.reduction.devices.name

    monkeypatch.setattr(compiled, "_seconds_of_row", lambda *_: 5e-6)
    assert [device(10**9, 4), device(10**9, 128), device(10**6, 4)] == ["H100", "cpu", "cpu"]


@pytest.mark.slow
def test_auto_validates_on_a_gpu_only_if_that_beats_the_cores(with_cores, monkeypatch):
    clock, fused, summed = [0.0], plan.fused.run_fused, streaming.sum_steps

    def timed(function, steps_of):
        def call(*arguments):
            result = function(*arguments)
            clock[0] += 30e-9 * steps_of(result)
            return result

        return call

    def chosen(_, __, plan, *___):
        raise InterruptedError(plan.device)

    def device(events, cores):
        with_cores(cores)
        with pytest.raises(InterruptedError) as raised:
            validate.check_process(gillespie.Reactions({"A -> B": 1.0}, {"A": 500}), 9.0, events=events)
        return raised.value.args[0]

    monkeypatch.setattr(plan, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(plan.fused, "run_fused", timed(fused, lambda batch: batch.outcomes.steps.sum()))
    monkeypatch.setattr(streaming, "sum_steps", timed(summed, lambda sums: sums.rows))
    monkeypatch.setattr(streaming, "run_chunks", chosen)
    assert [device(10**12, 16), device(10**12, 256), device(10**8, 16)] == ["H100", "cpu", "cpu"]
