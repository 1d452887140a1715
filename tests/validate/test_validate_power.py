"""The checks raise no false alarms, and catch and locate planted faults."""

from dataclasses import replace

import faulty
import numpy as np
import pytest
from checks import LEVEL
from scipy import sparse, stats

from zombi_jax import gillespie, validate
from zombi_jax.rates.modifiers import OnTime
from zombi_jax.validate import closed_forms
from zombi_jax.validate.report import judge

MILLION = 58_000  # replicates that make about a million events


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        dict(replicates=1500),
        dict(replicates=15_000, total_time=0.08),
        dict(replicates=3000, rates=faulty.RATES * [1, 0.004]),
    ],
    ids=["plain", "heavy censoring", "rare channel"],
)
def test_p_values_are_uniform_for_a_correct_simulator(settings):
    generator = faulty.generator(settings.get("rates", faulty.RATES))
    reports = [validate.check_ensemble(faulty.simulate(seed, **settings), generator) for seed in range(300)]
    assert not [report for report in reports if report.verdict == "FAILED"]
    for name, check in reports[0].checks.items():
        if check.tests:
            p_values = np.array([report.checks[name].p_value for report in reports])
            assert stats.kstest(p_values, "uniform").pvalue > LEVEL, name
            assert stats.kstest(p_values**2, "uniform").pvalue < LEVEL, name


def test_the_simulator_without_a_fault_passes_at_a_million_events():
    report = validate.check_ensemble(faulty.simulate(1, MILLION), faulty.generator())
    assert report.passed and not report.faults and 0.9e6 < report.events < 1.1e6
    assert 0.005 < report.checks["holding_time"].detectable < 0.01


@pytest.mark.parametrize(
    ("fault", "check", "area", "spared"),
    [
        ("total", "holding_time", "rates", "event_type"),
        ("swap", "event_type", "event selection", "holding_time"),
        ("cancelling", "event_type", "event selection", "holding_time"),
        ("post", "holding_time", "state changes", "bookkeeping"),
        ("carry", "holding_time", "time accounting", "event_type"),
        ("span", "jump_rates", "time accounting", "holding_time"),
        ("update", "jump_rates", "state changes", "event_type"),
        ("gamma", "holding_time", "time accounting", "event_type"),
        ("reuse", "independence", "event selection", "bookkeeping"),
    ],
)
def test_a_planted_fault_is_caught_and_located(fault, check, area, spared):
    report = validate.check_ensemble(faulty.simulate(1, MILLION, fault=fault), faulty.generator())
    assert report.checks[check].verdict == "FAILED" and report.checks[spared].passed, report
    assert report.faults[0].area == area, report


def test_recording_the_post_event_state_is_located():
    trace = faulty.simulate(1, MILLION)
    after = np.where(trace.censored[:, None], trace.propensities, np.roll(trace.propensities, -1, axis=0))
    report = validate.check_trace(validate.Trace(after, trace.holding_time, trace.channel, trace.replicate))
    assert report.faults[0].area == "state changes", report


def test_dropping_censored_intervals_is_what_raises_a_false_alarm():
    trace = faulty.simulate(1, 100_000, total_time=0.2)
    assert validate.check_trace(trace).passed
    report = validate.check_trace(replace(trace[~trace.censored], time=None))
    assert not report.checks["holding_time"].passed and "No row is censored" in report.faults[0].reason


def test_an_error_of_the_detectable_size_is_mostly_caught_and_a_third_of_it_is_not():
    traces = [replace(faulty.simulate(seed, 1000), time=None) for seed in range(40)]
    size = validate.check_trace(traces[0]).checks["holding_time"].detectable

    def caught(error):
        reports = [
            validate.check_trace(replace(x, holding_time=x.holding_time / (1 + error))) for x in traces
        ]
        return sum(report.verdict == "FAILED" for report in reports)

    assert caught(size) >= 22 and caught(size / 3) <= 4


def test_a_rare_channel_that_fires_far_too_often_is_caught():
    rng = np.random.default_rng(1)
    channel = np.where(np.arange(100_000) < 12, 2, rng.integers(2, size=100_000))
    trace = validate.Trace(np.tile([1, 1, 2e-6], (100_000, 1)), rng.exponential(0.5, 100_000), channel)
    assert validate.check_trace(trace).checks["event_type"].verdict == "FAILED"
    assert validate.check_trace(trace[11:]).passed


def test_a_trait_that_is_nan_fails_and_its_page_is_written(tmp_path):
    sums = np.array([0.5, -2.0, np.nan])
    report = judge(
        closed_forms.findings_of({"trait": closed_forms._gaussian(1000, sums, 1000 + sums)}), LEVEL
    )
    assert report.verdict == "FAILED"
    report.write_html(tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text("utf-8").count("<circle") == 4


def test_replicates_that_all_take_one_path_pass_only_if_they_should():
    direct, forked = (
        np.array([first, [0, -300, 300], [0, 0, 0]]) * OnTime({0: 1, 1: 2})
        for first in ([-2, 0, 2], [-2, 0.2, 1.8])
    )
    run = gillespie.simulate(gillespie.MarkovChain(direct), 5.0, replicates=2000, seed=1)
    assert validate.check_ensemble(run, direct).checks["transitions"].verdict == "not applicable"
    assert not validate.check_ensemble(run, forked).checks["transitions"].passed


def walk(size):
    jumps = sparse.diags_array([np.ones(size - 1), np.full(size - 1, 2.0)], offsets=[-1, 1])
    return jumps - sparse.diags_array(jumps.sum(axis=1))


EPIDEMIC = gillespie.Reactions({"S + I -> 2 I": 0.03, "I -> R": 1.0}, start={"S": 95, "I": 5})
SMALL = [[-3, 2, 1], [1, -4, 3], [2, 2, -4]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "generator", "total_time", "replicates"),
    [
        (EPIDEMIC, EPIDEMIC.generator(), 2.0, 300),
        (gillespie.MarkovChain(walk(10_000), np.full(10_000, 1e-4)), walk(10_000), 5.0, 1000),
        (gillespie.MarkovChain(walk(900)), walk(900), 30.0, 20),
        (gillespie.MarkovChain(SMALL), SMALL, 0.01, 3000),
    ],
    ids=["epidemic", "scattered walks", "few long walks", "hardly any events"],
)
def test_rarely_visited_states_and_unseen_jumps_raise_no_false_alarm(
    model, generator, total_time, replicates
):
    for seed in range(25):
        run = gillespie.simulate(model, total_time, trace=True, replicates=replicates, seed=seed)
        report = validate.check_ensemble(run, generator)
        assert report.verdict != "FAILED", report
        assert min(check.worst(1)[0].p_value for check in report.checks.values()) > 1e-10
