"""Traces, their files, reports, and the `validate` command."""

import json
from dataclasses import replace

import faulty
import numpy as np
import pytest
from checks import NEAR, assert_same_trees

from zombi_jax import Execution, gillespie, validate
from zombi_jax.io.matrices import read_matrix
from zombi_jax.rates import modifiers as mod
from zombi_jax.species import simulate_species_tree


@pytest.fixture(scope="module")
def trace():
    return faulty.simulate(1, 1500)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [Execution(), Execution("lockstep"), Execution(capacity=2, chunk_size=999)]
)
def test_a_tree_trace_has_every_attempt_and_changes_nothing(settings):
    model = dict(
        birth=mod.OnTime({0: 1, 1: 2}), death=0.8, until_extant=12, sampling=0.7, replicates=4000, seed=1
    )
    trees = simulate_species_tree(**model, trace=True, execution=settings)
    assert_same_trees(trees, simulate_species_tree(**model, execution=settings))
    trace = trees.trace
    last = trace[trace.attempt == trees.attempts[trace.replicate]]
    np.testing.assert_allclose(np.bincount(last.replicate, last.holding_time), trees.age)
    np.testing.assert_allclose(trace.propensities[:, 1], 0.8 * trace.state)
    assert validate.check_trace(trees).passed and not validate.check_trace(last).passed


def test_expected_counts_use_each_states_own_proportions():
    trace = validate.Trace([[2, 1]] * 60 + [[1, 3]] * 61, [0.3] * 121, [0] * 120 + [-1])
    np.testing.assert_allclose(validate.expected_counts(trace), [55, 65])
    with pytest.raises(ValueError, match="same channels"):
        validate.expected_counts([trace, replace(trace, channels=["1", "0"])])
    check = validate.check_trace(trace).checks["event_type"]
    assert check.expected == pytest.approx(55)
    assert check.standard_error**2 == pytest.approx(60 * 2 / 9 + 60 * 3 / 16)


@pytest.mark.parametrize("rows", [0, 1, 40])
def test_too_little_data_is_not_a_pass(trace, rows, tmp_path):
    report = validate.check_trace(trace[:rows])
    assert report.verdict == "too little data" and not report.passed and not report.faults
    report.write_html(tmp_path / "page.html")


@pytest.mark.parametrize(
    ("column", "value", "words"),
    [
        ("propensities", -1.0, "negative or not finite"),
        ("propensities", np.nan, "negative or not finite"),
        ("propensities", 0.0, "rate zero"),
        ("total", 99.0, "not the sum"),
        ("holding_time", np.inf, "holding time is negative"),
        ("time", 99.0, "clock"),
    ],
)
def test_bookkeeping_names_the_first_bad_row(trace, column, value, words):
    trace = replace(trace, total=trace.propensities.sum(axis=1))
    row, values = 17_000 + int(np.argmax(trace.time[17_000:] == 2)) + 2, getattr(trace, column).copy()
    row += int(np.argmin(trace.censored[row:]))
    values[row] = value
    report = validate.check_trace(replace(trace, **{column: values}))
    assert not report.checks["bookkeeping"].passed
    assert any(words in fault.reason and f"row {row:,}," in fault.reason for fault in report.faults)


def test_pieces_add_up_to_the_whole(trace):
    whole = validate.check_trace(trace)
    pieces = validate.check_trace(trace[start : start + 7001] for start in range(0, len(trace), 7001))
    assert whole.passed and pieces.events == whole.events
    for name, check in whole.checks.items():
        assert (pieces.checks[name].observed, pieces.checks[name].expected) == pytest.approx(
            (check.observed, check.expected)
        )


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_a_file_gives_the_same_report_and_names_stay_text(trace, suffix, tmp_path):
    trace = replace(trace, channels=['<script>"a", b', "Zoë;\t=1"])
    trace.write(tmp_path / f"trace.{suffix}")
    report = validate.check_trace(tmp_path / f"trace.{suffix}")
    assert report.to_dict() == validate.check_trace(trace).to_dict()
    report.write_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "QQ plot" in page and "&lt;script" in page and "<script" not in page and "http" not in page
    with pytest.raises(FileExistsError):
        trace.write(tmp_path / f"trace.{suffix}")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffHolding Time;Channel;Propensity_up;Propensity_down\r\n0,5;down;1;2,5\r\n;;;\r\n1,5;NA;3;4\r\n",
        '# from R\n"","holding_time","channel","propensity.1","propensity.2"\n'
        '"1",0.5,2,1,2.5\n"2",1.5,-1,3,4\n',
        "holding_time\tchannel\tcensored\tpropensity_a\tpropensity_b\n"
        " 0.5\t1.00e+00\tFALSE\t1\t2.5\n1.5\t0\tTRUE\t3\t4",
    ],
)
def test_a_file_as_people_save_it(text, tmp_path):
    (tmp_path / "trace.csv").write_bytes(text.encode())
    trace = validate.read_trace(tmp_path / "trace.csv")
    assert trace.propensities.tolist() == [[1, 2.5], [3, 4]]
    assert (trace.holding_time.tolist(), trace.channel.tolist()) == ([0.5, 1.5], [1, -1])


@pytest.mark.parametrize("names", [["2", "1"], ["1", "other"]])
def test_channels_that_are_named_by_numbers_survive_a_file(names, tmp_path):
    validate.Trace([[1, 2]] * 3, [1, 2, 3], [0, 1, -1], channels=names).write(tmp_path / "trace.csv")
    assert validate.read_trace(tmp_path / "trace.csv").channel.tolist() == [0, 1, -1]


def test_a_chain_whose_replicates_all_make_the_same_jumps_can_pass():
    generator = [[-1, 1, 0], [0, -1, 1], [0, 0, 0]]
    run = gillespie.simulate(gillespie.MarkovChain(generator), 50.0, replicates=2000, seed=1)
    assert validate.check_ensemble(run, generator).passed
    assert validate.check_ensemble(run, [[-1, 0.9, 0.1], *generator[1:]]).verdict == "FAILED"


def test_a_streamed_check_rejects_a_near_generator():
    generator = faulty.generator()
    chain = gillespie.MarkovChain(generator)
    report = validate.check_process(chain, 2.0, events=300_000, generator=generator, seed=1)
    assert report.passed and 300_000 <= report.events < 330_000
    near = {time: NEAR * matrix for time, matrix in generator.items()}
    assert validate.check_process(chain, 2.0, events=300_000, generator=near, seed=1).verdict == "FAILED"
    settings = Execution(chunk_size=7000, workers=2)
    again = validate.check_process(
        chain, 2.0, events=300_000, generator=generator, seed=1, execution=settings
    )
    assert again.events == report.events
    for name, check in report.checks.items():
        assert again.checks[name].p_value == pytest.approx(check.p_value, rel=1e-6)


@pytest.mark.parametrize(
    "text", ['"a" "b"\n"a" -3 3\n"b" 0.5 -0.5\n', "a;b\n-3;3\n0,5;-0,5\n", "-3,3\n.5,-.5"]
)
def test_a_generator_as_people_save_it(text, tmp_path):
    (tmp_path / "q.csv").write_text(text)
    assert read_matrix(tmp_path / "q.csv").tolist() == [[-3, 3], [0.5, -0.5]]


def test_the_command_tells_its_verdict_by_its_exit_status(trace, tmp_path, ending):
    def run(flags):
        code = ending(f"validate {flags}")
        return 1 if isinstance(code, str) else code

    (tmp_path / "q.csv").write_text(",a,b,c\na,-3,2,1\nb,3,-4,1\nc,4,2,-6\n")
    trace.write(tmp_path / "good.csv")
    trace[:9].write(tmp_path / "short.csv")
    assert run("--generator q.csv --total-time 2 --events 2e5 --seed 1 --json report.json") == 0
    assert json.loads((tmp_path / "report.json").read_text())["checks"]["transitions"]["passed"] is True
    assert run("--trace good.csv --generator q.csv") == 3  # its rates step up, and these do not
    assert run("--trace short.csv") == 4
    assert run("--trace q.csv") == run("--trace good.csv --json good.csv --force") == 1
