"""Networks and chains in model files and in their command give the replicates of the Python call."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import zombi_jax
from zombi_jax import Execution, gillespie, study
from zombi_jax.rates.modifiers import OnTime

EPIDEMIC = """\
repeats = 40
seed = 5

[grid]
r0 = [1.5, 3]
drop = [1, 0.5]

[parameters]
gamma = "uniform(0.4, 0.6)"

[gillespie]
total_time = 1.2
every = 0.4
start = { S = 49, I = 1 }
keep = ["history", "time_course", "final_state", "states", "event_counts"]

[gillespie.reactions]
"S + I -> 2 I" = "r0 * gamma / 50 * OnTime({0: 1, 1: drop})"
"I -> R" = "gamma"
"""
CHANNEL = """\
replicates = 30
seed = 5

[parameters]
k = "loguniform(0.5, 2)"

[gillespie]
total_time = "uniform(1, 2)"
times = [0, 1]
start = "shut"
generator = { "open->shut" = 2, "shut->open" = "k" }
keep = ["history", "final_state", "time_course"]
"""
SIR = "--reactions", "{'S + I -> 2 I': 0.02, 'I -> R': 0.5}", "--start", "{'S': 49, 'I': 1}"


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Pickling(ThreadPoolExecutor):
    """Its tasks and their values go through pickle, as they would to another process and back."""

    def submit(self, task, *arguments):
        copy = pickle.loads(pickle.dumps(task))
        return super().submit(lambda: pickle.loads(pickle.dumps(copy(*arguments))))


def run_study(text, out="out", **options):
    Path("model.toml").write_text(text)
    return study.run("model.toml", out, **options)


@pytest.mark.slow
def test_a_network_with_a_grid_and_priors(run):
    summary = run_study(EPIDEMIC, execution=Execution(chunk_size=7))
    r0, drop, gamma = map(summary.parameters.get, ("r0", "drop", "gamma"))
    rates = {"S + I -> 2 I": r0 * gamma / 50 * OnTime({0: 1, 1: drop}), "I -> R": gamma}
    again = gillespie.simulate(
        gillespie.Reactions(rates, {"S": 49, "I": 1}), 1.2, times=[0, 0.4, 0.8, 1.2], seed=5
    )
    assert_array_equal(zombi_jax.load("out/gillespie").states["I"], again.states["I"])
    assert_array_equal(summary["gillespie.states.I"], again.states["I"])
    assert_array_equal(summary["gillespie.final_state.R"], summary["gillespie.I -> R"])
    course = zombi_jax.load("out/time_course")
    assert course.times.tolist() == [0, 0.4, 0.8, 1.2]
    for cell, (one, other) in enumerate(zip(*course.grid.values(), strict=True)):
        assert_allclose(course.mean["S"][cell], again.states["S"][(r0 == one) & (drop == other)].mean(axis=0))

    only = EPIDEMIC.replace('"history", ', "")
    for index in 2, 0, 1:
        run_study(only, "shards", replicates=100, execution=Execution(shard=(index, 3)))
    run_study(only, "shards")
    assert zombi_jax.load("shards/time_course").to_arrow().equals(course.to_arrow())
    assert (
        run("export out --quantiles 0.5")[0]
        and run("plot out")[0]
        and "time_course: ok" in run("status out")[1]
    )
    table = pd.read_csv("out/export/time_course/time_course.tsv", sep="\t").query("species == 'I'")
    assert list(table)[:2] == ["parameter:r0", "parameter:drop"]
    assert_array_equal(table["q50"], course.quantile(0.5)["I"].ravel())
    assert Path("out/time_course.png").stat().st_size > 5000
    run_study(EPIDEMIC.replace('"time_course", ', ""), overwrite=True)
    assert run("export out --force")[0] and not [*Path("out").glob("**/time_course")]


@pytest.mark.slow
def test_a_chain_in_each_of_its_forms():
    summary = run_study(CHANNEL)
    k, end = summary.parameters["k"], summary.parameters["gillespie.total_time"]
    chain = gillespie.MarkovChain([[[-2, 2], [x, -x]] for x in k], start=1)
    again = gillespie.simulate(chain, end, seed=5)
    assert_array_equal(zombi_jax.load("out/gillespie").occupation, again.occupation)
    assert zombi_jax.load("out/time_course").probabilities[0].tolist() == [0, 1]
    by_transition = '{ "open->shut" = 2, "shut->open" = "k" }'
    matrix = CHANNEL.replace(by_transition, '[[-2, 2], ["k", "-k"]]').replace('"shut"', "1")
    assert_array_equal(run_study(matrix, "matrix")["gillespie.final_state"], again.final_state)

    by_start = CHANNEL.replace('"shut"\n', '"first"\n') + '[grid]\nfirst = ["open", "shut"]\n'
    run_study(by_start, "grid", execution=Execution(executor=Pickling(1), chunk_size=4))
    table = zombi_jax.load("grid/time_course").to_pandas().query("time == 0")
    assert table["parameter:first"].tolist() == table["state"].tolist() == ["open", "shut"]

    Path("rates.csv").write_text(",open,shut\nopen,-2,2\nshut,1,-1\n")
    in_file = CHANNEL.replace(by_transition, '"rates.csv"').replace('k = "loguniform(0.5, 2)"', "")
    again = gillespie.simulate(gillespie.MarkovChain([[-2, 2], [1, -1]], start=1), end, seed=5)
    assert_array_equal(run_study(in_file, "file")["gillespie.final_state"], again.final_state)
    Path("rates.csv").write_text(",open,shut\nopen,-2,2\nshut,1.000001,-1.000001\n")
    with pytest.raises(FileExistsError, match=r"the file rates\.csv"):
        run_study(in_file, "file", replicates=40)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('= "gamma"\n', '= "gama"\n', r"line 19, gillespie.reactions.I -> R: .*did you mean 'gamma'"),
        ('"I -> R"', '"I > R"', "line 19, .* needs one '->'"),
        ("every", "evry", "line 13, .*did you mean 'every'"),
        ("every = 0.4", "", "line 15, gillespie.keep: that needs times"),
        ("every = 0.4", "every = 0.4\ntimes = [1]", "either times or every"),
        ("every = 0.4", "every = 2", "line 13, .*must go into total_time=1.2"),
        ("every = 0.4", 'every = "gamma"', "all replicates share the times"),
        ("every = 0.4", 'times = "gamma"', "all replicates share the times"),
        ("every = 0.4", "every = 1\nsbml = 'a.xml'", "line 14, gillespie.sbml: give exactly one of"),
        ("total_time = 1.2", "", "it needs total_time"),
        ("S = 49", "s = 49", "line 14, gillespie.start: .*'s'"),
        ("{ S = 49, I = 1 }", "50", "line 14, .*must be a table"),
        ('"time_course"', '"timecourse"', "did you mean 'time_course'"),
        ('keep = ["history", ', "history = true\nkeep = [", 'it needs "history"'),
        ("gamma = ", "R = 1\ngamma = ", "'R' is both a species and a parameter"),
        ("[grid]", "[species]\ntotal_time = 1\n[grid]", "goes with no other level"),
        (
            "[gillespie.reactions]",
            "parameters = { k = 1 }\n[gillespie.reactions]",
            "nothing .* uses the parameter 'k'",
        ),
        ("every = 0.4", "every = 0.4\nparameters = { gamma = 1 }", "would hide the study's parameter"),
        ("r0 * gamma", "2 * gamma", "grid.r0: no level uses it"),
    ],
)
def test_a_mistake_is_named_with_its_line(old, new, message):
    assert old in EPIDEMIC
    with pytest.raises(ValueError, match=message):
        run_study(EPIDEMIC.replace(old, new, 1))
    assert not Path("out").exists()


@pytest.mark.slow
def test_the_command_gives_the_runs_of_the_call_and_shares_its_folder(run):
    network = gillespie.Reactions({"S + I -> 2 I": 0.02, "I -> R": 0.5}, start={"S": 49, "I": 1})
    done, said = run("gillespie d --total-time 10 --every 5 --replicates 50 --seed 4", *SIR)
    assert done and "50 runs, seed 4" in said
    runs = gillespie.simulate(network, 10, times=[0, 5, 10], replicates=80, seed=4, out="d/gillespie")
    assert run("gillespie d --total-time 10 --times 0,5,10 --replicates 80 --seed 4 --time-course", *SIR)[0]
    assert zombi_jax.load("d/time_course").to_arrow().equals(runs.time_course().to_arrow())
    sent = gillespie.time_course(
        network, 10, [0, 5, 10], replicates=80, seed=4, execution=Execution(executor=Pickling(1))
    )
    assert sent.to_arrow().equals(runs.time_course().to_arrow())
    assert run("export d")[0] and run("plot d/gillespie --species I --bands 0.8 --out i.svg")[0]
    first, second = (Path("d/export", x, "time_course.tsv").read_text() for x in ("gillespie", "time_course"))
    assert first == second and "<svg" in Path("i.svg").read_text()
    for words, message in {
        "plot d --out i.svg": "exists",
        "plot d --bands 90": "from 0 to 1",
        "plot d --out i.doc": "must end in",
        "plot d --species X": "no species 'X'",
        "export d --replicates 5 --force": "holds no single replicates",
    }.items():
        done, said = run(words)
        assert not done and message in said
    np.save("q.npy", [[-1, 1], [2, -2]])
    assert run("gillespie c --generator q.npy --start 1 --total-time 1")[0]
    assert zombi_jax.load("c").start.tolist() == [1] and "no recorded times" in run("plot c")[1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--total-time 1", "exactly one of --reactions or --sbml"),
        ("--generator [[0]]", "needs --total-time"),
        ("--generator [[0]] --total-time 1 --time-course", "needs --times or --every"),
        ("--generator [[0]] --total-time 1 --time-course --history", "cannot go with --history"),
        ("--generator [[0]] --total-time 1 --parameters {}", "--parameters does not go with --generator"),
        ("--generator [[1]] --total-time 1", "must sum to zero"),
        ("--generator none.csv --total-time 1", "none.csv"),
        ("--generator [[0]] --total-time 1 --times 0,2", "--times: times goes on to 2"),
    ],
)
def test_a_bad_command_says_why(run, words, message):
    done, said = run(f"gillespie d {words}")
    assert not done and message in said and not Path("d").exists()


REPRESSOR = """\
repeats = 20
seed = 5

[grid]
n = [1, 4]

[parameters]
decay = "loguniform(0.5, 2)"

[gillespie]
total_time = 3
every = 1
start = { P = "n + 1" }
parameters = { v = "20 * OnTime({0: 1, 2: 0.2})", K = 4 }
derived = { share = "P / (P + K)" }
events = { dose = ["time >= 1.5", { P = "P + 5 * n" }] }
keep = ["history", "time_course"]

[gillespie.reactions]
"0 -> P" = "v / (1 + (P / K)^n)"
"loss: P -> 0" = "decay"
"""


@pytest.mark.slow
def test_formulas_read_the_parameters_of_the_study(run):
    drawn = run_study(REPRESSOR, execution=Execution(executor=Pickling(1), chunk_size=9)).parameters
    rates = {"0 -> P": "v / (1 + (P / K)^n)", "loss: P -> 0": "decay"}
    rules = {"derived": {"share": "P / (P + K)"}, "events": {"dose": ("time >= 1.5", {"P": "P + 5 * n"})}}
    values = drawn | {"v": 20 * OnTime({0: 1, 2: 0.2}), "K": 4}
    network = gillespie.Reactions(rates, {"P": drawn["n"] + 1}, values, **rules)
    again = gillespie.simulate(network, 3, times=range(4), seed=5).states
    assert_array_equal(zombi_jax.load("out/gillespie").states["P"], again["P"])
    assert_allclose(zombi_jax.load("out/time_course").mean["share"][1], again["share"][1::2].mean(axis=0))

    given = f"{{'n': 4, 'decay': {drawn['decay'][1]}, 'v': 20 * OnTime({{0: 1, 2: 0.2}}), 'K': 4}}"
    flags = {"reactions": rates, "start": {"P": 5}, "parameters": given} | rules
    words = (word for name, value in flags.items() for word in (f"--{name}", str(value)))
    assert run("gillespie d --total-time 3 --every 1 --replicates 1:2 --seed 5", *words)[0]
    assert_array_equal(zombi_jax.load("d").states["P"][0], again["P"][1])
    for old, new, message in (
        ("(P / K)^n", "(p / K)^n", "line 20, .*no parameter or species 'p'"),
        ("(P / K)^n)", "P) * OnTime({0: 1})", "line 20, .*a schedule goes on one of"),
        ("P + 5 * n", "P + 5 * m", "'m'"),
    ):
        with pytest.raises(ValueError, match=message):
            run_study(REPRESSOR.replace(old, new), "bad")


DECAY = """\
<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2"><model id="decay">
<listOfCompartments><compartment id="cell" size="1" constant="true"/></listOfCompartments>
<listOfSpecies><species id="A" compartment="cell" initialAmount="30" hasOnlySubstanceUnits="true"
  boundaryCondition="false" constant="false"/></listOfSpecies>
<listOfParameters><parameter id="mu" value="0.5" constant="true"/></listOfParameters>
<listOfReactions><reaction id="loss" reversible="false">
  <listOfReactants><speciesReference species="A" stoichiometry="1" constant="true"/></listOfReactants>
  <kineticLaw><math xmlns="http://www.w3.org/1998/Math/MathML"><apply><times/><ci>mu</ci><ci>A</ci></apply></math>
  </kineticLaw>
</reaction></listOfReactions></model></sbml>
"""
OF_SBML = """\
replicates = 20
seed = 5
[parameters]
n = "integers(5, 9)"
[gillespie]
sbml = "decay.xml"
total_time = 1
start = { A = "n" }
"""


@pytest.mark.slow
def test_an_sbml_file_takes_other_values_and_is_noticed_when_it_changes(run):
    Path("decay.xml").write_text(DECAY)
    n = run_study(OF_SBML).parameters["n"]
    network = gillespie.read_sbml("decay.xml")
    again = gillespie.simulate(network.with_values({"A": n}), 1, seed=5)
    assert_array_equal(zombi_jax.load("out/gillespie").final_state["A"], again.final_state["A"])
    command = "gillespie d --sbml decay.xml --total-time 1 --seed 5 --replicates"
    assert run(f"{command} 20")[0] and run(f"{command.replace(' d ', ' e ')} 20 --parameters {{'mu':2}}")[0]
    again = gillespie.simulate(network.with_values({"mu": 2}), 1, replicates=20, seed=5)
    assert_array_equal(zombi_jax.load("e").final_state["A"], again.final_state["A"])

    Path("decay.xml").write_text(DECAY.replace("<listOfSpecies>", "<!-- the same model --><listOfSpecies>"))
    assert len(run_study(OF_SBML, replicates=25).replicate_ids) == 25 and run(f"{command} 25")[0]
    Path("decay.xml").write_text(DECAY.replace('"0.5"', '"0.5000001"'))
    with pytest.raises(FileExistsError, match=r"the file decay\.xml"):
        run_study(OF_SBML, replicates=30)
    assert "already holds a run with parameters" in run(f"{command} 30")[1]
    with pytest.raises(ValueError, match=r"line 9, gillespie.parameters.nu: .*there are cell, mu"):
        run_study(OF_SBML + "parameters = { nu = 1 }", "bad")
    assert "none.xml" in run("gillespie f --sbml none.xml --total-time 1")[1]
