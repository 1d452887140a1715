"""Labels of pandas and xarray count, and a list with two readings is refused."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

from zombi_jax import genomes, gillespie, inference, sequences, species, traits, validate
from zombi_jax.execution import Enclosing, Execution, enclosing
from zombi_jax.genomes.simulate import checked_root_copies
from zombi_jax.inputs.labels import as_pair_dict, match_names
from zombi_jax.rates import modifiers as mod
from zombi_jax.rates.switching import checked_thresholds

STATES = ["reef", "open sea", "lake"]
Q = np.array([[-3.0, 1, 2], [4, -9, 5], [6, 7, -13]])
FRAME = pd.DataFrame(Q, STATES, STATES)
PAIR = species.parse_trees("(a:1,b:1);")
LAW = pd.Series([0.5, 0.3, 0.2], STATES)


def params(states=STATES, switch=1.0, start=None):
    return traits.discrete(states=states, switch=switch, start=start).params(slice(None))


def first_law(start, states=STATES):
    return np.diff(params(states, start=start).start_edges, prepend=0).round(12).tolist()


def matrix_forms(frame, seed):
    random = np.random.default_rng(seed)
    rows, columns = (random.permutation(len(frame)) for _ in "rc")
    mixed, same = frame.iloc[rows, columns], frame.iloc[rows, rows]
    return [
        mixed,
        mixed.astype("Float64"),
        mixed.rename(columns=lambda name: str(name).replace(" ", "_")),
        same.reset_index(drop=True),
        pa.table(same.reset_index(drop=True)),
        xr.DataArray(mixed),
        xr.DataArray(mixed.T, dims=("to", "from")),
    ]


def test_names_match_by_one_rule():
    assert match_names(["a b", "a_b"], ["a_b", "a b"]) == [1, 0]
    assert match_names(["a b", "a_b"], ["a_b"]) == [-1, 0]
    assert match_names(["a b c"], ["a_b c", "a b_c"]) == [-1]
    assert match_names(["Zoe\u0308", "A"], ["a", "Zoë"]) == [1, -1]


@pytest.mark.parametrize("seed", range(4))
def test_a_labelled_switch_is_that_of_its_states(seed):
    expected = params(switch=Q).jumps
    for form in matrix_forms(FRAME, seed):
        np.testing.assert_array_equal(params(switch=form).jumps, expected)
        np.testing.assert_array_equal(params(switch=mod.OnTime({0: 1}) * form).jumps, expected)
    for form in matrix_forms(pd.DataFrame(Q, [0, 1, 2], ["0", "1", "2"]), seed)[:2]:
        np.testing.assert_array_equal(params(3, form).jumps, expected)


def test_rates_labelled_by_pairs_or_by_replicate():
    expected = params(switch={"reef->lake": 2, "lake->reef": 6}).jumps
    arrows = pd.Series({"lake->reef": 6, "reef->lake": 2})
    for form in arrows, arrows * mod.OnTime({0: 1}), pd.Series({("lake", "reef"): 6, ("reef", "lake"): 2}):
        np.testing.assert_array_equal(params(switch=form).jumps, expected)
    assert params(switch=pd.Series({"slow": 1, "fast": 2})).scale.tolist() == [1, 2]
    stack = xr.concat([xr.DataArray(FRAME.iloc[::-1] * x) for x in (1, 2)], "replicate")
    np.testing.assert_array_equal(params(switch=stack).jumps, params(switch=[Q, 2 * Q]).jumps)
    np.testing.assert_array_equal(params(switch=pd.DataFrame(Q)).jumps, params(switch=Q).jumps)


def test_labelled_probabilities_of_the_first_state():
    backwards = LAW[::-1]
    for form in backwards, xr.DataArray(backwards), backwards.to_frame("chance"):
        assert first_law(form) == [[0.5, 0.3, 0.2]]
        assert gillespie.MarkovChain(FRAME, form).start.tolist() == [0.5, 0.3, 0.2]
    assert first_law(pd.DataFrame([backwards, backwards])) == [[0.5, 0.3, 0.2]] * 2
    assert first_law(pd.Series([1, 0, 0], STATES[::-1])) == [[0, 0, 1]]
    assert first_law(pd.Series([1, 1, 1, 0]).value_counts(normalize=True), 2) == [[0.25, 0.75]]
    assert first_law(pd.Series(["lake", "reef"], [7, 4])) == [[0, 0, 1], [1, 0, 0]]


def test_labelled_numbers_of_substitution_models():
    shares = pd.Series({"G": 0.15, "T": 0.45, "C": 0.35, "A": 0.05})
    for form in shares, xr.DataArray(shares), shares.to_frame():
        np.testing.assert_allclose(sequences.hky85(2, form).frequencies, [0.05, 0.35, 0.15, 0.45])
    for form in pd.DataFrame([shares, shares]), pd.DataFrame([shares, shares]).T:
        np.testing.assert_allclose(sequences.hky85(2, form).frequencies, [[0.05, 0.35, 0.15, 0.45]] * 2)
    np.testing.assert_allclose(
        sequences.gy94(frequencies=shares).frequencies, sequences.gy94(frequencies=dict(shares)).frequencies
    )
    pairs = pd.Series([6, 5, 4, 3, 2, 1], ["GT", "CT", "CG", "AT", "AG", "AC"])
    np.testing.assert_allclose(sequences.gtr(pairs).generator, sequences.gtr([1, 2, 3, 4, 5, 6]).generator)
    for make, matrix in (sequences.from_generator, Q), (sequences.reversible, abs(Q + Q.T)):
        for form in matrix_forms(pd.DataFrame(matrix, [*"xyz"], [*"xyz"]), 1):
            np.testing.assert_allclose(
                make(form, alphabet="xyz").generator, make(matrix, alphabet="xyz").generator
            )
    classes = dict(rates=pd.Series({"slow": 1, "fast": 3}), weights=pd.Series({"fast": 0.25, "slow": 0.75}))
    assert sequences.jc69().across_sites(**classes).site_weights.tolist() == [0.75, 0.25]


def test_a_labelled_chain_and_its_validation():
    chain = gillespie.MarkovChain({0: FRAME.iloc[:, ::-1], 1: 2 * FRAME.iloc[::-1]}, "lake")
    plain = gillespie.MarkovChain({0: Q, 1: 2 * Q}, 2)
    np.testing.assert_array_equal(chain.generator.rates, plain.generator.rates)
    assert chain.start == 2
    exact = validate.generator_benchmarks(FRAME.iloc[:, ::-1], LAW[::-1], total_time=0.1)
    expected = validate.generator_benchmarks(Q, LAW.to_numpy(), total_time=0.1)
    np.testing.assert_allclose(exact.probabilities, expected.probabilities)
    run = gillespie.simulate(gillespie.MarkovChain(FRAME), 2.0, replicates=2000, seed=1)
    backwards = FRAME.iloc[::-1, ::-1]
    assert validate.check_ensemble(run, backwards).passed
    assert validate.check_ensemble(run, backwards.to_numpy()).verdict == "FAILED"


def test_the_labelled_states_and_channels_of_a_trace():
    from zombi_jax.validate.checking import target_of

    assert target_of(FRAME).number_or_label(np.array(["lake", "open_sea", "pond"])).tolist() == [2, 1, 3]
    from_one = target_of(pd.DataFrame(Q, [1, 2, 3], [1, 2, 3]))
    assert [from_one.number_or_label(np.array(x)).tolist() for x in ([3, 1], [2, 0])] == [[2, 0], [2, 0]]
    rates = pd.DataFrame({"death": [1.0], "birth": [2.0]})
    trace = validate.Trace(rates, [0.5], [0], channels=["birth", "death"], state=pd.DataFrame({"n": [4]}))
    assert trace.propensities.tolist() == [[2, 1]] and list(trace.state) == ["n"]


def test_labels_reach_a_simulation():
    copies = pd.Series({"g": 3, "f": 1})
    run = genomes.simulate_genomes_family(PAIR, families=["f", "g"], root_copies=copies, seed=1)
    assert run.profiles.tolist() == [[[1, 1], [3, 3]]]
    home = traits.simulate_discrete(PAIR, states=STATES, switch=0 * FRAME, start="lake", seed=1)
    size = traits.simulate_continuous(PAIR, rate=0, pull=99, regimes=home, reverts_to=LAW[::-1], seed=1)
    np.testing.assert_allclose(size.tip_values, 0.2)


def test_a_series_serves_for_a_dict():
    assert repr(mod.DrivenBy("trait", LAW)) == repr(mod.DrivenBy("trait", dict(LAW)))
    assert repr(mod.OnTime(pd.Series({0: 1, 2.5: 3}))) == "OnTime({0: 1, 2.5: 3})"
    network = gillespie.Reactions(pd.Series({"AB -> CD": 2}), pd.Series({"CD": 1, "AB": 5}))
    assert {name: int(count) for name, count in network.start.items()} == {"AB": 5, "CD": 1}
    assert checked_root_copies(pd.Series({"b": 2, "a": 5}), ["a", "b"], None, 1).tolist() == [5, 2]
    correlation = pd.DataFrame([[0.5, 1], [1, 0.5]], ["x", "y"], ["y", "x"])
    assert as_pair_dict("correlation", correlation) == {("x", "y"): 0.5}
    draws = xr.DataArray([[[9, 0], [9, 0]]], {"name": ["b", "a"]}, ("row", "draw", "name"))
    assert inference.calibration_ranks(pd.DataFrame({"a": [1], "b": [1]}), draws).tolist() == [[2, 0]]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: params(switch=FRAME.rename(index={"lake": "pond"})), "has 'pond' and lacks 'lake'"),
        (lambda: params(switch=FRAME.set_axis(["reef", "reef", "lake"], axis=1)), "repeats 'reef'"),
        (lambda: params(switch=FRAME.reset_index()), "index_col=0"),
        (lambda: params(switch=LAW), "a pair of them"),
        (lambda: params(start=LAW.rename({"lake": "pond"})), "has 'pond'"),
        (lambda: params(start=pd.Series([5, 3, 2], STATES)), "sum to 1"),
        (lambda: params(switch=Q.T), "transpose it"),
        (lambda: params(switch=FRAME.T), "transpose it"),
        (lambda: params(switch=[Q, (Q.T / 7).round(3)]), "in replicate 1 .* transpose it"),
        (lambda: gillespie.MarkovChain(FRAME.T), "transpose it"),
        (lambda: gillespie.MarkovChain(FRAME.rename(columns={"lake": "pond"})), "has 'pond'"),
        (lambda: gillespie.MarkovChain(Q, LAW), "must be '0', '1', '2'"),
        (lambda: gillespie.MarkovChain(pd.DataFrame(Q, [1, 2, 3], [1, 2, 3]), 1), "start='1'.*start='2'"),
        (lambda: sequences.from_generator(Q.T, "xyz"), "transpose it"),
        (lambda: sequences.hky85(2, pd.Series(0.25, [*"ACGN"])), "has 'N' and lacks 'T'"),
        (lambda: traits.simulate_continuous(PAIR, rate=LAW * mod.OnTime({0: 1}) * 2), "to_dict.*to_numpy"),
        (lambda: traits.simulate_continuous(PAIR, start=LAW), "to_dict.*to_numpy"),
        (lambda: traits.simulate_discrete(PAIR, states=2, liability=1, threshold=[0, 1]), "two readings"),
        (lambda: genomes.simulate_genomes_family(PAIR, root_copies=np.ones(2), loss=[0, 1]), "two readings"),
        (lambda: checked_root_copies(pd.Series({"a": 1}), None, None, 1), "families="),
        (
            lambda: traits.simulate_continuous(PAIR, rate=LAW),
            "to_dict.*to_numpy",
        ),
    ],
)
def test_labels_and_matrices_that_do_not_fit_are_refused(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series])
def test_a_start_with_two_readings_is_refused_with_both_spellings(form):
    both = r"start=\[0.0, 1.0, 0.0\].*start=\[\[0\], \[1\], \[0\]\]"
    for call in lambda x: gillespie.MarkovChain(Q, x), lambda x: params(3, start=x):
        with pytest.raises(ValueError, match=both):
            call(form([0, 1, 0]))


def test_each_reading_of_a_start_has_its_spelling():
    assert first_law([0.0, 1.0, 0.0], 3) == first_law([0, 1, 0]) == [[0, 1, 0]]
    assert first_law([[0], [1], [0]], 3) == [[1, 0, 0], [0, 1, 0], [1, 0, 0]]
    assert first_law([0, 1, 1], 3) == [[1, 0, 0], [0, 1, 0], [0, 1, 0]]
    for start, states in ([0.0, 1.0, 0.0], [1]), ([[0], [1], [0]], [0, 1, 0]), ({2: 1}, [2]):
        assert gillespie.simulate(gillespie.MarkovChain(Q, start), 1.0, seed=1).start.tolist() == states


def test_other_lists_with_two_readings():
    with pytest.raises(ValueError, match=r"three states.*threshold=\[\[0.0\], \[1.0\]\]"):
        checked_thresholds(["a", "b"], [0, 1])
    assert checked_thresholds(["a", "b"], [[0], [1]]).tolist() == [[0], [1]]
    with pytest.raises(ValueError, match=r"initial_families=2.*root_copies=\[\[3\], \[1\]\]"):
        checked_root_copies(np.array([3, 1]), None, None, 2)
    assert checked_root_copies(np.array([3, 1]), None, 2, 2).tolist() == [3, 1]


def test_the_length_of_a_chunk_never_makes_an_array_ambiguous():
    token = enclosing.set(Enclosing(Execution(), None))
    try:
        assert gillespie.MarkovChain(Q, np.array([0, 1, 0])).start.tolist() == [0, 1, 0]
        assert checked_thresholds(["a", "b"], np.array([0, 1])).shape == (2, 1)
    finally:
        enclosing.reset(token)

    def simulator(parameters, seed, ids):
        return {"first": gillespie.MarkovChain(Q, parameters["state"]).start}

    assert inference.simulate({"state": np.array([0, 1, 0])}, simulator, seed=1).data["first"].tolist() == [
        0,
        1,
        0,
    ]
