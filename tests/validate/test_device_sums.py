"""In lockstep a trace is reduced on the device, to the sums that the host makes of it."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from jax import lax

from zombi_jax import Execution, gillespie
from zombi_jax.columns.ragged import Table
from zombi_jax.engine import lockstep
from zombi_jax.results.progress import Progress
from zombi_jax.validate import Trace, check_process, streaming, suite, sums
from zombi_jax.validate.strata import learn_strata


def sums_of(case, execution, monkeypatch):
    """The sums of the steps and of the paths of a case."""
    found = {}
    monkeypatch.setattr(streaming, "step_findings", lambda steps, _: found.update(steps=steps))
    monkeypatch.setattr(streaming, "with_paths", lambda _, __, paths: found.update(paths=paths))
    streaming.check_case(replace(case, count=600), None, execution, Progress(1, False))
    return found["steps"], found.get("paths")


def assert_same_sums(ours, theirs):
    assert (ours[0].rows, ours[0].events, ours[0].violations) == (theirs[0].rows, theirs[0].events, {})
    np.testing.assert_allclose(ours[0].table, theirs[0].table, rtol=1e-9, atol=1e-9)
    for name, wanted in vars(theirs[1]).items() if theirs[1] else ():
        found = getattr(ours[1], name)
        if name in ("occupation", "transitions"):  # the sample has its replicates in another order
            for field in "count", "powers", "first", "second":
                np.testing.assert_allclose(getattr(found, field), getattr(wanted, field), 1e-8, 1e-8)
            np.testing.assert_allclose(np.sort(found.sample, 0), np.sort(wanted.sample, 0), 1e-8, 1e-8)
        else:
            assert found == (wanted if isinstance(wanted, str) else pytest.approx(wanted, rel=1e-9)), name


@pytest.mark.slow
@pytest.mark.parametrize(("name", "capacity"), [("chain", None), ("reactions", None), ("species-counts", 24)])
def test_the_device_sends_the_sums_of_the_host_and_no_record(name, capacity, monkeypatch):
    case, shares = suite.CASES[name](1), []
    wanted = sums_of(case, Execution("fused"), monkeypatch)
    monkeypatch.setattr(lockstep, "_fetched", lambda *_: pytest.fail("a log went to the host"))
    monkeypatch.setattr(
        streaming, "shares_of", lambda batch: shares.append(lockstep.shares_of(batch)) or shares[-1]
    )
    small = replace(case, job_for=lambda rows: replace(case.job_for(rows), capacity=capacity))
    assert_same_sums(sums_of(small, Execution("lockstep"), monkeypatch), wanted)
    assert max(map(len, shares)) > 1 or capacity is None, "some replicates should have run again"


@pytest.mark.slow
def test_the_sums_of_a_gpu_are_those_of_a_cpu(monkeypatch):
    case = suite.CASES["joint"](1)
    wanted = sums_of(case, Execution("fused"), monkeypatch)
    with monkeypatch.context() as patch:
        sums._add.clear_cache()
        patch.setattr(
            sums,
            "lax",
            type("Lax", (), vars(lax) | {"platform_dependent": lambda x, cpu, default: default(x)}),
        )
        found = sums_of(case, Execution("fused"), monkeypatch)
    sums._add.clear_cache()
    assert_same_sums(found, wanted)


@pytest.mark.slow
def test_the_device_finds_impossible_jumps():
    rates = np.array([[-1.0, 1, 0], [1, -2, 1], [1, 1, -2]])
    other = np.array([[-1.0, 1, 0], [1, -2, 1], [0, 2, -2]])
    reports = [
        check_process(
            gillespie.MarkovChain(rates),
            5.0,
            replicates=300,
            generator=other,
            seed=1,
            execution=Execution(mode, workers=1),
        )
        for mode in ("lockstep", "fused")
    ]
    assert str(reports[0]) == str(reports[1]) and reports[0].about["device"] == "cpu"
    assert not reports[0].checks["paths"].p_value and "no jump from state 2 to state 0" in str(reports[0])


def test_the_device_finds_the_rows_that_break_a_rule_and_ignores_its_padding():
    columns = {
        "propensities": np.ones((8, 2)),
        "holding_time": np.array([1, 1, 1, -1, 1, 0, -5, -5.0]),
        "channel": np.array([0, -1, 1, 0, 0, -1, 0, 0], np.int32),
        "total": np.array([2, 2, 2, 2, 3, 2, 9, 9.0]),
        "time": np.array([1, 2, 1, 0, 1, 1, 7, 7.0]),
    }
    trace = Trace(**{name: x[:6] for name, x in columns.items()}, replicate=[7, 7, 9, 9, 9, 9])
    strata = learn_strata(trace)
    with jax.enable_x64(True):
        log = Table(*jax.device_put((np.array([0, 2, 6, 6], np.int32), columns)))
        found = sums.sum_steps_on_device(log, None, np.array([7, 9]), trace.channels, strata, 1e-9)
    assert found.violations == {sums.Breach.HOLDING_TIME: (1, 3, 9), sums.Breach.TOTAL: (1, 4, 9)}
    assert (found.rows, found.events) == (6, 4)
    np.testing.assert_allclose(found.table, sums.sum_steps(trace, strata, 1e-9).table)
