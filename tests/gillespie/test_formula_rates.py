"""Networks with formulas, named parameters, derived values and events, against exact laws."""

import pickle

import jax
import numpy as np
import pytest
from checks import NEAR, assert_continuous, assert_counts
from scipy import linalg, stats

import zombi_jax
from zombi_jax import Execution, ModelError, Status, inference, lineages, pure, validate
from zombi_jax.gillespie import Event, Reactions, simulate
from zombi_jax.inputs.formulas import Formula
from zombi_jax.rates.modifiers import OnTime

COUNTS = np.arange(200)
IDLE = {f"idle{i}: 2 Z -> 0": 1.0 for i in range(40)}  # they make a network large, and never fire


def repressed(**values):
    reactions = {"0 -> P": "v * K^2 / (K^2 + P^2)", "decay: P -> 0": "d"}
    return Reactions(reactions, {}, {"v": 20, "K": 4, "d": 1} | values)


def repressed_law(v=20, K=4, d=1):
    counts = np.arange(60)
    jumps = np.diag(v * K**2 / (K**2 + counts[:-1] ** 2), 1) + np.diag(d * counts[1:], -1)
    return linalg.expm(jumps - np.diag(jumps.sum(axis=1)))[0]


def test_hill_kinetics_follow_the_master_equation():
    runs = simulate(repressed(), 1.0, replicates=30_000, seed=1)
    assert_counts(runs.final_state["P"], repressed_law(), repressed_law(K=4 * NEAR))
    assert list(runs.event_counts) == ["0 -> P", "decay"]


def test_formulas_of_mass_action_are_mass_action():
    plain = Reactions({"2 A -> B": 0.25, "B -> 0": 3.0, "E -> E + A": 0.5}, {"A": 9}).kinetics()
    laws = {"2 A -> B": "k * A * (A - 1) / 2", "B -> 0": "6 * k", "E -> E + A": "E * k"}
    network = Reactions(laws, {"A": 9}, {"k": 0.5})
    assert network.kinetics() == plain and [x.base for x in network.rates.values()] == [0.25, 3, 0.5]
    for law in "k * A * A", "k * A", "k * A * (A - 2)", "k / A", "k * A * (A - 1) + 1":
        assert not Reactions({"2 A -> B": law}, {}, {"k": 1}).kinetics().trusted


def test_other_values_keep_the_program_and_reach_the_formulas_that_read_them():
    network = Reactions({"A -> 0": "g * A^2"}, {"A": "100 * size"}, {"k": 1, "g": "k / size", "size": 0.07})
    other = pickle.loads(pickle.dumps(network)).with_values({"size": [1, 2]})
    assert other.kinetics() == network.kinetics() and network.start["A"] == 7
    assert other.start["A"].tolist() == [100, 200] and other.parameters["g"].base.tolist() == [1, 0.5]
    with pytest.raises(ValueError, match="did you mean 'size'"):
        network.with_values({"sise": 1})


def test_only_plain_factors_have_scores():
    laws = {
        "0 -> A": "a * b / (K + A) if A < 9 else 0",
        "A -> B": "A / V^2 * a",
        "B -> 0": "c + d",
        "2 B -> 0": "e",
    }
    values = dict.fromkeys(["a", "b", "c", "d", "e", "K", "V"], 1)
    scored = Reactions(laws, {"A": "3 * b"}, values, derived={"y": "e * A"}).scored_rates()
    assert set(scored) == {*laws, "a", "V"}
    assert scored["a"].cells == (((0, 1), None, 1),) and scored["V"].cells == (((1,), None, -2),)


def test_a_division_by_a_number_is_exact_in_compiled_code():
    with jax.enable_x64(True):
        assert jax.jit(lambda x: Formula("floor(x / 49)")({"x": x}))(49.0) == 1


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        (
            dict(reactions={"A -> 0": "kk * A"}),
            "in the rate of A -> 0, there is no name 'kk' .did you mean 'k'",
        ),
        (dict(reactions={"A -> 0": "A.__class__()"}), "the rate of A -> 0: cannot read"),
        (dict(reactions={"A -> 0": "A * exp(-time)"}), "changes smoothly with time"),
        (dict(reactions={"A -> 0": "-k * A"}), "the rate of A -> 0 must be finite and at least 0"),
        (dict(parameters={"k": np.nan}), "the parameter k must be finite"),
        (dict(parameters={"k": 1, "A": 2}), "the name 'A' is taken"),
        (dict(parameters={"k": "j", "j": "k"}), "in a circle"),
        (dict(parameters={"k": "j", "j": OnTime({0: 1, 1: 2})}), "cannot read what has a schedule"),
        (dict(start={"A": "k / 2"}), "the start of A must be a whole number"),
        (dict(events={"e": ("A > 1", {"B": 1})}), "in the event 'e', there is no species or parameter 'B'"),
    ],
)
def test_a_bad_network_is_refused_by_its_cause(keywords, message):
    with pytest.raises(ValueError, match=message):
        Reactions(**dict(reactions={"A -> 0": "k"}, start={}, parameters={"k": 1}) | keywords)


def test_sampled_trees_refuse_formulas():
    with pytest.raises(ValueError, match="without formulas"):
        lineages.simulate(Reactions({"I -> sample": "I^2"}, {"I": 1}), types=["I"], total_time=1)


@pytest.mark.slow
def test_parameters_by_replicate_in_the_ordinary_call_in_pure_and_in_a_stored_run(tmp_path):
    values = np.repeat([4.0, 8.0], 20_000)
    runs = simulate(repressed(K=values), 1.0, seed=1)
    assert_counts(runs.final_state["P"][values == 8], repressed_law(K=8), repressed_law(K=8 * NEAR))
    np.testing.assert_array_equal(runs.parameters["K"], values)
    with jax.enable_x64(True):
        one = jax.jit(jax.vmap(lambda key, x: pure.process(key, repressed(K=x), 1.0)))
        found = one(pure.key(1, np.arange(50)), np.append(values[:49], np.nan))
    assert found.final_state["P"].tolist() == [*runs.final_state["P"][:49], -1]
    assert found.status[-1] == Status.BAD_MODEL
    for count in 20, 50:
        simulate(repressed(K=values[:count], d=np.ones(count)), 1.0, seed=1, out=tmp_path)
    np.testing.assert_array_equal(zombi_jax.load(tmp_path).final_state["P"], runs.final_state["P"][:50])
    with pytest.raises(FileExistsError):
        simulate(repressed(K=values[:50], d=np.ones(50), v=21), 1.0, seed=1, out=tmp_path)


@pytest.mark.slow
def test_gradients_in_named_parameters():
    runs = simulate(repressed(), 1.0, scores=True, replicates=400_000, seed=1)
    slopes = inference.gradient(runs, runs.final_state["P"])
    assert set(slopes) == {"0 -> P", "decay", "v", "d"}
    for name, value in ("v", 20), ("d", 1):
        up, down = (repressed_law(**{name: value * np.exp(x)}) @ np.arange(60) for x in (1e-4, -1e-4))
        exact, slope = (up - down) / 2e-4, slopes[name]
        assert abs(slope.value - exact) < 4.9 * slope.standard_error < abs(slope.value - 1.1 * exact)
    with pytest.raises(ValueError, match="'K'"):
        inference.reweight(runs, K=4.1)


@pytest.mark.slow
def test_a_formula_follows_its_generator_and_not_a_near_one():
    network = Reactions({"S -> P": "3 * S / (K + S)", "P -> S": 0.3}, {"S": 12}, {"K": 5})
    runs = simulate(network, 3.0, history=True, replicates=40_000, seed=1)
    assert validate.check_ensemble(runs, network.generator()).passed
    assert not validate.check_ensemble(runs, network.with_values({"K": 5.5}).generator()).passed


@pytest.mark.slow
@pytest.mark.parametrize("idle", [{}, IDLE], ids=["small", "large"])
def test_schedules_comparisons_of_time_and_events_on_time(idle):
    network = Reactions(
        {"0 -> A": "a * (time - 0.5 > 0.5)", "B -> 0": 1.0} | idle,
        {},
        {"a": 4 * OnTime({0: 1, 1.5: 2}), "due": 0},
        derived={"half": "(A + B) / 2"},
        events={"dose": ("time >= due", {"B": "B + 10", "due": "due + 1"})},
    )
    runs = simulate(network, 2.0, times=[0, 0.999, 1], replicates=30_000, seed=1)
    states, final = runs.states, runs.final_state
    assert not runs.start["B"].any() and (states["B"][:, 0] == 10).all() and not states["A"].any()
    assert_counts(final["A"], *(stats.poisson.pmf(COUNTS, 6 * f) for f in (1, NEAR)))
    assert_counts(states["B"][:, 2] - 10, *(stats.binom.pmf(COUNTS, 10, np.exp(-f)) for f in (1, NEAR)))
    laws = (np.convolve(*(stats.binom.pmf(range(11), 10, np.exp(-f * t)) for t in (1, 2))) for f in (1, NEAR))
    assert_counts(final["B"] - 10, *laws)
    np.testing.assert_array_equal(final["half"], (final["A"] + final["B"]) / 2)


@pytest.mark.slow
def test_an_event_on_a_count_happens_at_once():
    events = {"full": ("A >= 3", {"A": 0, "first": "min(first, time)"})}
    # Its propensity would be negative at A = 3, where no time passes.
    network = Reactions(
        {"0 -> A": "2 if A < 3 else -1"}, {}, {"first": 99}, derived={"when": "first"}, events=events
    )
    final = simulate(network, 20.0, replicates=20_000, seed=1).final_state
    assert final["A"].max() == 2
    assert_continuous(final["when"], *(stats.gamma(3, scale=0.5 / f).cdf for f in (1, NEAR)))


@pytest.mark.slow
def test_events_of_one_moment():
    events = {
        "swap": Event("time == 1", {"A": "B", "B": "A"}),
        "early": Event("time >= 1", {"C": "A"}),
        "late": Event("time >= 1", {"D": "A"}, values_at_trigger=False),
        "dropped": Event("time >= 1 and A == 1", {"E": 1}, persistent=False),
        "set off": Event("D == 2", {"F": 7}),
        "held from the start": Event("time < 5", {"G": 1}, at_start=False),
        "after the end": Event("time > 1", {"G": 2}),
    }
    network = Reactions({"A + B + C + D + E + F + G -> 0": 0}, {"A": 1, "B": 2}, events=events)
    assert simulate(network, 1.0)[0].final_state == dict(A=2, B=1, C=1, D=2, E=0, F=7, G=0)


@pytest.mark.slow
@pytest.mark.parametrize("idle", [{}, IDLE], ids=["small", "large"])
def test_what_no_network_can_do_stops_the_run(idle):
    network = Reactions(
        {"out: A -> 0": "sqrt(a) + b * A"} | idle,
        {"A": 3},
        {"a": 0, "b": 0, "c": 1},
        events={"e": ("time > 9", {"A": "c"})},
    )
    for values, message in [
        ({"a": 100}, "the reaction 'out' made the count of A negative"),
        ({"a": -1}, "'out' is nan in replicate 0 at time 0"),
        ({"b": -1}, r"'out' is -3\.0 in replicate 0 at time 0"),
        ({"c": 0.5}, r"at time 9, the event 'e' set the count of A to 0\.5"),
    ]:
        with pytest.raises(ModelError, match=message):
            simulate(network.with_values(values), 10.0, on_limit="flag", seed=1)


@pytest.mark.slow
def test_a_large_network_of_formulas_has_the_events_of_computing_them_all(monkeypatch):
    rng, laws = np.random.default_rng(1), {}
    forms = [
        "k * {0} / ({2} + {0})",
        "{0} * {2} / (1 + {1}^2)",
        "k * {0} * {1} / {2}",
        "{0} * {2} / (1 + both)",
    ]
    for index in range(60):
        one, other = (f"X{i}" for i in rng.choice(20, 2, replace=False))
        laws[f"r{index}: {one} -> {other}"] = forms[index % 4].format(one, other, 1 + rng.random())

    def run(**keywords):
        rules = dict(
            derived={"both": "X0 + X1"}, events={"refill": ("X2 == 0", {"X2": 3, "k": "1 / (1 + k)"})}
        )
        network = Reactions(laws, {f"X{i}": 3 for i in range(20)}, {"k": speeds}, **rules)
        return simulate(network, 2.0, history=True, seed=1, **keywords).history

    speeds = rng.exponential(1, 20)
    some, in_lockstep = run(), run(execution=Execution("lockstep"))
    monkeypatch.setattr("zombi_jax.gillespie.reactions._MOST_UNROLLED", len(laws))
    every = run()
    assert len(np.unique(every.channel)) > 50 and -1 in every.channel
    for found in some, in_lockstep:
        np.testing.assert_array_equal(found.channel, every.channel)
        np.testing.assert_allclose(found.time, every.time, rtol=1e-11)
        np.testing.assert_equal(found.state, every.state)
