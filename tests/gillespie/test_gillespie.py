"""Chains, reaction networks and users' own processes, against exact laws."""

from collections import Counter
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import NEAR, assert_continuous, assert_counts
from scipy import linalg, sparse, stats

import zombi_jax
from zombi_jax import Execution, LimitError, ModelError, validate
from zombi_jax.columns.ragged import offsets_of
from zombi_jax.engine.job import padded_table
from zombi_jax.gillespie import MarkovChain, Process, Reactions, simulate
from zombi_jax.gillespie.outputs import moves_of, tally
from zombi_jax.rates import modifiers as mod

Q = np.array([[-3, 2, 1], [1, -1.5, 0.5], [0, 0, 0]])
COUNTS = np.arange(200)


def sir(infection=0.05):
    return Reactions({"S + I -> 2 I": infection, "I -> R": 1.0}, start={"S": 37, "I": 3})


def test_a_chain_on_a_grid_under_a_schedule():
    chain = MarkovChain(Q * mod.OnTime({0: 1, 0.5: 2}), start=[0.7, 0.3, 0.0])
    run = simulate(chain, 1.0, times=[0, 0.25, 0.26, 1], occupation=False, replicates=200_000, seed=1)
    for column, scaled_time in enumerate([0.25, 0.26, 1.5], 1):
        laws = ([0.7, 0.3, 0] @ linalg.expm(Q * scaled_time * factor) for factor in (1, NEAR))
        assert_counts(run.states[:, column], *laws)
    assert (run.states[:, 0] == run.start).all() and (run.states[:, -1] == run.final_state).all()


@pytest.mark.parametrize("size", [3, 20, 90])
def test_a_chain_follows_its_generator_and_not_a_near_one(size):
    rng = np.random.default_rng(size)
    jumps = rng.exponential(3 / size, (size, size)) * (rng.random((size, size)) < 0.8)
    generator = sparse.csr_array(jumps - np.diag(jumps.sum(axis=1)))
    run = simulate(MarkovChain(generator, start=1), 1.0, replicates=100_000, seed=1)
    assert validate.check_ensemble(run, generator).passed
    near = validate.check_ensemble(run, NEAR * generator)
    assert {near.checks[name].verdict for name in ("occupation", "transitions", "jump_rates")} == {"FAILED"}
    assert near.faults[0].area == "rates"


def test_each_replicate_has_its_own_generator_and_start():
    rates = np.repeat([1.0, 3.0], 50_000)
    chain = MarkovChain(rates[:, None, None] * np.array([[-1, 1], [0, 0]]), start=np.arange(100_000) % 2)
    run = simulate(chain, 99.0, seed=1)
    assert_continuous((run.occupation[:, 0] * rates)[::2], stats.expon.cdf, stats.expon(scale=1 / NEAR).cdf)
    assert not run.event_counts["jump"][1::2].any()


@pytest.mark.slow
@pytest.mark.parametrize("idle", [0, 1700])
def test_a_large_network_has_independent_poisson_counts(idle):
    reactions = {f"-> X{i}": (1 + i) * mod.OnTime({0: 1, 1: 0}) for i in range(40)}
    reactions |= {f"2 X{i % 40} + Y{i} -> 0": 1.0 for i in range(idle)}
    run = simulate(
        Reactions(reactions | {f"X{i} -> 0": 1.0 for i in range(40)}, {}), 1.5, replicates=6000, seed=1
    )
    for i in 19, 39:
        mean = (1 + i) * (1 - np.exp(-1)) * np.exp(-0.5)
        assert_counts(run.final_state[f"X{i}"], *(stats.poisson.pmf(COUNTS, mean * f) for f in (1, NEAR)))


@pytest.mark.slow
def test_updating_only_the_affected_reactions_gives_the_events_of_computing_them_all(monkeypatch):
    rng, rates = np.random.default_rng(1), {}
    while len(rates) < 203:
        left, right = (" + ".join(f"X{i}" for i in rng.integers(30, size=rng.integers(n))) for n in (4, 3))
        rates[f"{left} -> {right}"] = rng.exponential(0.3, 20) * mod.OnTime({0: 1, 0.3: rng.choice([0, 2])})

    def run(**keywords):
        network = Reactions(rates, {f"X{i}": 3 for i in range(30)})
        return simulate(network, 0.6, history=True, seed=1, **keywords)

    some, in_lockstep = run(trace=True), run(execution=Execution("lockstep"))
    monkeypatch.setattr("zombi_jax.gillespie.reactions._MOST_UNROLLED", len(rates))
    every = run(trace=True)
    np.testing.assert_array_equal(in_lockstep.history.channel, every.history.channel)
    assert len(np.unique(some.history.channel)) > 100
    np.testing.assert_array_equal(some.history.channel, every.history.channel)
    np.testing.assert_allclose(some.history.time, every.history.time, rtol=1e-12)
    np.testing.assert_allclose(some.trace.propensities, every.trace.propensities, rtol=1e-12)
    np.testing.assert_equal(some.final_state, every.final_state)
    counts = [x.sum() for x in some.event_counts.values()]
    np.testing.assert_array_equal(counts, np.bincount(some.history.channel, minlength=len(rates)))


@pytest.mark.slow
def test_a_large_network_on_a_grid_has_the_states_of_its_history():
    ring = Reactions({f"X{i} -> X{(i + 1) % 777}": 1.0 for i in range(777)}, {"X0": 30, "X400": 9})
    # Together the replicates fill several pages.
    times, common = np.linspace(0, 2, 30), dict(replicates=100, seed=1, execution=Execution(chunk_size=100))
    states = simulate(ring, 2.0, times=times, **common).states
    np.testing.assert_equal(states, simulate(ring, 2.0, times=times, history=True, **common).states)


def test_a_generator_adds_up_channels_with_one_source_and_target():
    space = Reactions({"2 A -> B": 0.5, "A + A + B -> 2B": 2.0, "B -> B": 9.0}, {"A": 5}).generator()
    assert space.states["A"].tolist() == [5, 3, 1]
    np.testing.assert_allclose(space.matrix.toarray(), [[-10, 10, 0], [0, -15, 15], [0, 0, 0]])
    with pytest.raises(LimitError, match="max_states"):
        Reactions({"-> A": 1.0}, {}).generator(max_states=99)


def test_an_epidemic_follows_its_generator_and_not_a_near_one():
    run = simulate(sir(), 3.0, history=True, replicates=30_000, seed=1)
    assert validate.check_ensemble(run, sir().generator()).passed
    assert (
        validate.check_ensemble(run, sir(0.05 * NEAR).generator()).checks["state_probabilities"].verdict
        == "FAILED"
    )


def test_a_process_with_doses_bursts_and_a_scatter():
    process = Process(
        lambda state, params: [params["decay"] * state["x"][0], 2.0],
        lambda state, channel, params, key: (
            state | {"x": state["x"].at[channel].add(jnp.where(channel, jax.random.bernoulli(key, 0.5), -1))}
        ),
        start=lambda params: {"x": [0, 0], "next": params["first"]},
        params={"decay": 1.0, "first": 0.5},
        horizon=lambda state, params: state["next"],
        at_horizon=lambda state, params, time: {"x": state["x"] + jnp.array([20, 0]), "next": time + 9},
    )
    final = simulate(process, 1.5, replicates=40_000, seed=1).final_state["x"]
    assert_counts(final[:, 0], *(stats.binom.pmf(COUNTS, 20, np.exp(-f)) for f in (1, NEAR)))
    assert_counts(final[:, 1], *(stats.poisson.pmf(COUNTS, 1.5 * f) for f in (1, NEAR)))


def test_a_value_from_outside_the_functions_is_never_stale():
    rate = [0.0]
    process = Process(lambda state, params: rate[0], lambda state, channel, params: state + 1, 0)
    assert simulate(process, 1.0).final_state[0] == 0
    rate[0] = 1000.0
    assert simulate(process, 1.0).final_state[0] > 500


def test_a_large_table_from_outside_the_functions_is_never_stale():
    def process(table):
        rate = jax.jit(lambda state: jnp.asarray(table)[2500 + state % 2])
        return Process(lambda state, params: rate(state), lambda state, channel, params: state + 1, 0)

    # JAX reads an aligned array in place, so the first program sees what is written to it later.
    table = padded_table(np.zeros(5000))[0, :5000]
    assert simulate(process(table), 1.0).final_state[0] == 0
    table[2500:2502] = 1000
    assert simulate(process(table), 1.0).final_state[0] > 500
    assert simulate(process(np.zeros(5000)), 1.0).final_state[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["fused", "lockstep"])
@pytest.mark.parametrize("bad", [-1.0, np.nan, np.inf])
def test_a_propensity_that_turns_bad_names_replicate_time_and_channel(bad, mode):
    process = Process(
        lambda state, params: [3.0, jnp.where(params["late"] > 1, bad, 1.0)],
        lambda state, channel, params: state + 1,
        start=0,
        params={"late": np.array([0, 1, 0]) * mod.OnTime({0: 1, 2.5: 2})},
        channels=["up", "down"],
    )
    with pytest.raises(ModelError, match=r"'down' is .* in replicate 11 at time 2\.5;"):
        simulate(process, 4.0, replicates=range(10, 13), on_limit="flag", execution=Execution(mode))


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [sir(), MarkovChain(Q * mod.OnTime({0: 1, 1: 2}))], ids=["reactions", "chain"]
)
def test_records_and_settings_change_no_replicate_and_survive_storage(model, tmp_path):
    outputs = dict(times=np.linspace(0, 3, 40), occupation=True, history=True, trace=True)
    plain = simulate(model, 3.0, times=outputs["times"], occupation=False, replicates=600, seed=1)
    full = simulate(model, 3.0, **outputs, replicates=600, seed=1)
    settings = Execution("lockstep", chunk_size=170)
    simulate(model, 3.0, **outputs, replicates=600, seed=1, execution=settings, out=tmp_path)
    stored = zombi_jax.load(tmp_path)
    for name in "final_state", "states", "event_counts":
        for other in full, stored:
            jax.tree.map(np.testing.assert_array_equal, getattr(plain, name), getattr(other, name))
    np.testing.assert_allclose(stored.trace.propensities, full.trace.propensities)
    np.testing.assert_allclose(stored.history.time, full.trace.time[~full.trace.censored])
    np.testing.assert_allclose(np.bincount(full.trace.replicate, full.trace.holding_time), 3.0)
    for table in jax.tree.leaves(stored.occupation):
        np.testing.assert_allclose(table.sum(axis=1), 3.0)
    alone = simulate(model, 3.0, history=True, replicates=range(512, 513), seed=1)
    np.testing.assert_array_equal(alone[0].history.time, full[512].history.time)
    assert repr(stored) == repr(full)


def test_a_history_adds_up_to_the_other_outputs():
    for run in simulate(MarkovChain(Q), 2.0, history=True, replicates=30, seed=2):
        states, times = np.pad(run.history.state, (1, 0)), np.concatenate([[0], run.history.time, [2]])
        np.testing.assert_allclose(run.occupation, np.bincount(states, np.diff(times), 3))
        np.testing.assert_array_equal(
            run.transitions.ravel(), np.bincount(3 * states[:-1] + states[1:], minlength=9)
        )


@pytest.mark.parametrize("size", [1, 2, 50])
def test_chains_with_one_exit_or_none(size):
    generator = np.eye(size, k=1) - np.diag(np.arange(size) < size - 1)
    assert (simulate(MarkovChain(generator), 999.0, replicates=3, seed=1).final_state == size - 1).all()


def test_an_explosion_meets_the_limit():
    network = Reactions({"A -> 2 A": [0.0, 50.0]}, {"A": 1})
    with pytest.raises(LimitError, match="replicate 1 passed max_events"):
        simulate(network, 9.0, max_events=1000)
    run = simulate(network, 9.0, times=[1], occupation=True, max_events=1000, on_limit="flag")
    assert run.status.tolist() == [0, 2] and run.states["A"].tolist() == [[1], [-1]]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Reactions({"A <-> B": 1}, {}), "two reactions"),
        (lambda: Reactions({"A + -> B": 1}, {}), "a term is a name"),
        (lambda: Reactions({"A -> B": 1}, {"a": 1}), "in no reaction"),
        (lambda: Reactions({"A -> B": 1}, {"A": 1.5}), "whole number"),
        (lambda: Reactions({"A -> B": mod.ByLineage(1)}, {}), "accepts OnTime"),
        (lambda: simulate(sir([1, -1]), 1, replicates=range(5, 7)), "replicate 6"),
        (lambda: simulate(sir(), 1, times=[2]), "ends at"),
        (lambda: simulate(sir(), 1).trace, "trace=True"),
        (lambda: MarkovChain(Q, start=3), "from 0 to 2"),
        (lambda: Process(lambda s, p: 1.0, lambda s, c, p: s + 0.5, 0), "starts as int64"),
        (lambda: Process(lambda s, p: 1.0 if s else 0.0, lambda s, c, p: s, 0), "jnp.where"),
        (lambda: Process(lambda s, p, time: time, lambda s, c, p: s, 0), "cannot read the time"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call()


def test_no_bit_of_an_occupation_time_depends_on_the_chunk():
    network = Reactions({"A -> B": 1.0, "B -> A": 1.0}, {"A": [3, 10**6]})
    alone, together = (
        simulate(
            network, [200, 1e-5], occupation=True, seed=1, execution=Execution(chunk_size=size, workers=1)
        )
        for size in (1, 2)
    )
    np.testing.assert_array_equal(alone.occupation["A"], together.occupation["A"])


@pytest.mark.parametrize("size", [3, 600, 10**6])
def test_tallies_are_those_of_a_plain_loop(size):
    rng = np.random.default_rng(size)
    offsets = offsets_of(rng.integers(0, 4, 40) ** 4)
    states, final = (rng.choice(rng.integers(size, size=9), count) for count in (offsets[-1], 40))
    weights = rng.random(len(states)) * (rng.random(len(states)) < 0.7)
    tables = tally(offsets, states - 1, weights), moves_of(offsets, states, final, size)
    for row, (start, stop) in enumerate(pairwise(offsets)):
        times, path = Counter(), [*states[start:stop], final[row]]
        for state, weight in zip(path, weights[start:stop], strict=False):
            times[state - 1] += weight
        moves = Counter(source * size + target for source, target in pairwise(path) if source != target)
        for table, exact in zip(tables, (+times, moves), strict=True):
            own = table.take(slice(row, row + 1))
            assert sorted(zip(own["key"], own["sum"], strict=True)) == sorted(exact.items())


@pytest.mark.parametrize("keys", [[2**31 - 1, 2**31 + 1], [3 * 10**9], np.int8([-100, 100])])
def test_a_tally_keeps_keys_that_a_narrow_type_would_wrap(keys):
    table = tally(np.array([0, 20 * len(keys)]), np.tile(keys, 20), np.ones(20 * len(keys)))
    assert dict(zip(table["key"], table["sum"], strict=True)) == dict.fromkeys(keys, 20)
