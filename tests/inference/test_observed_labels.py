"""Labelled statistics are matched to the simulated ones by their labels, or refused."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from zombi_jax import convert, genomes, inference, species, stats

TIPS = ["a", "b", "c"]
ORDERS = list(permutations(range(3)))
SHARES = np.array([[0.1, 0.3, 0.6][i] for order in ORDERS for i in order]).reshape(6, 3)
PAIRS = SHARES[:, :, None] + SHARES[:, None]
PRIOR = {"row": np.arange(6)}


def plain(drawn, seed, ids):
    return {"shares": SHARES[drawn["row"]], "pairs": PAIRS[drawn["row"]], "size": drawn["row"]}


def named(drawn, seed, ids):
    data = plain(drawn, seed, ids)
    return data | {
        "shares": pd.DataFrame(data["shares"], columns=TIPS),
        "pairs": xr.DataArray(data["pairs"], {"tip": TIPS, "other": TIPS}, ("replicate", "tip", "other")),
    }


def closest(training, **observed):
    return inference.rejection(training, observed, tolerance=0).rows.tolist()


@pytest.mark.parametrize("order", ORDERS)
def test_observed_labels_are_matched_to_those_of_the_simulator(order, tmp_path):
    tips = [TIPS[i] for i in order]
    inference.simulate(PRIOR, named, seed=1).write(tmp_path / "set.npz")
    training = inference.load(tmp_path / "set.npz")
    shares, pairs = pd.Series(SHARES[3], TIPS)[tips], pd.DataFrame(PAIRS[3], TIPS, TIPS).loc[tips, tips]
    column = xr.DataArray(shares.to_numpy()[:, None], {"tip": tips}, ("tip", "replicate"))
    for form in shares, shares.to_frame().T, shares.to_xarray(), column, SHARES[3]:
        assert closest(training, shares=form) == [3]
    for form in pairs, pairs[TIPS], pairs.reset_index(drop=True):
        assert closest(training, pairs=form) == [3]
    observed = named({"row": np.arange(6)}, 1, None)
    observed |= {"shares": observed["shares"][tips], "pairs": observed["pairs"].sel(tip=tips)}
    np.testing.assert_array_equal(training.features(observed), training.matrices()[1])


def test_labels_that_do_not_fit_are_refused():
    training = inference.simulate(PRIOR, named, seed=1)
    with pytest.raises(ValueError, match=r"observed shares must be 'a', 'b', 'c'.* has 'z' and lacks 'c'"):
        closest(training, shares=pd.Series(SHARES[3], ["a", "b", "z"]))


@pytest.mark.parametrize("labels", [TIPS, [2, 0, 1]])
def test_labels_are_refused_if_the_simulations_have_none(labels):
    training, row = inference.simulate(PRIOR, plain, seed=1), pd.DataFrame(SHARES[3:4], columns=labels)
    for call in (
        lambda: closest(training, shares=row),
        lambda: closest(training, shares=row.iloc[0]),
        lambda: training.features({"shares": row, "pairs": PAIRS[3:4], "size": [3]}),
        lambda: inference.features({"shares": row}),
    ):
        with pytest.raises(ValueError, match=r"shares has the labels .* no simulated labels .*to_numpy"):
            call()


def test_labels_that_cannot_mislead_are_allowed():
    training = inference.simulate(PRIOR, plain, seed=1)
    for labels in None, [0, 1, 2], [1, 2, 3]:
        assert closest(training, shares=pd.DataFrame(SHARES[3:4], ["real"], labels)) == [3]
    assert closest(training, size=pd.Series({"real": 3})) == [3]


def test_batches_whose_labels_differ_in_order_give_one_training_set():
    def shifting(drawn, seed, ids):
        return {"shares": named(drawn, seed, ids)["shares"][np.roll(TIPS, ids[0])]}

    training = inference.simulate(PRIOR, shifting, seed=1, batch_size=1)
    np.testing.assert_array_equal(training.data["shares"], SHARES)
    assert training.labels == {"shares": [TIPS]}


def test_labelled_rows_are_matched():
    first, second = pd.Series({"x": 1, "y": 2}), pd.Series({"y": 20, "x": 10})
    assert inference.features({"first": first, "second": second}).tolist() == [[1, 10], [2, 20]]
    draws = pd.DataFrame([[1.5, 1.6, 1.7], [0.5, 1.5, 1.6]], ["y", "x"])
    assert inference.calibration_ranks(first, draws, seed=1).tolist() == [1, 3]


def test_a_simulator_may_return_the_dataset_of_its_statistics():
    tree = species.parse_trees("((a:1,b:1):1,c:2);")

    def sizes(drawn, seed, ids):
        made = genomes.simulate_genomes_family(tree, **drawn, initial_families=40, seed=seed, replicates=ids)
        return convert.to_xarray(stats.summarize(made, "genome_sizes"), made)

    training = inference.simulate({"loss": np.linspace(0.1, 0.5, 8)}, sizes, seed=1)
    observed = pd.Series(training.data["genome_sizes"][5], TIPS)
    assert observed["a"] != observed["c"] and 5 in closest(training, genome_sizes=observed[::-1])
    assert 5 not in closest(training, genome_sizes=observed[::-1].to_numpy())
