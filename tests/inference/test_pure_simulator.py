"""A simulator written with `pure` gives the training set of the same one written with the ordinary calls."""

import jax
import numpy as np
import pytest
from scipy.stats import uniform

from zombi_jax import Execution, LimitError, Status, inference, pure, species, stats

PRIOR = {"birth": uniform(0.5, 1), "death": lambda drawn: uniform(0, drawn["birth"])}
NAMES = "n_extant", "crown_age"


def ordinary(drawn, seed, ids):
    trees = species.simulate_species_tree(**drawn, total_time=1.5, seed=seed, replicates=ids)
    return stats.summarize(trees, NAMES) | {"accept": trees.n_extant > 1, "status": trees.status}


def one_tree(drawn, key, capacity=255):
    tree = pure.species_tree(key, **drawn, total_time=1.5, capacity=capacity)
    found = stats.summarize(tree, NAMES)
    return found | {"accept": found["n_extant"] > 1, "status": tree.status}


@pytest.mark.slow
@pytest.mark.parametrize("condition", [None, "retry", "redraw"])
def test_it_gives_the_rows_of_the_ordinary_simulator(condition, monkeypatch, tmp_path):
    fetched, fetch = [], jax.device_get
    wanted = inference.simulate(PRIOR, ordinary, 3000, seed=1, condition=condition)
    monkeypatch.setattr(jax, "device_get", lambda x: fetched.append(x) or fetch(x))
    ours = inference.simulate(PRIOR, inference.PureSimulator(one_tree), 3000, seed=1, condition=condition)
    assert {tuple(name for _, name in each) for each in fetched} == {(*NAMES, "accept", "status")}
    assert list(ours.data) == list(NAMES) and (ours.device, wanted.device) == ("cpu", None)
    np.testing.assert_allclose(list(ours.data.values()), list(wanted.data.values()), rtol=1e-12)
    for name in "parameters", "attempts", "accepted", "status", "rejected":
        np.testing.assert_equal(getattr(ours, name), getattr(wanted, name))
    ours.write(tmp_path / "set.npz")
    assert inference.load(tmp_path / "set.npz").device == "cpu"


@pytest.mark.slow
def test_a_row_that_outgrows_a_capacity_is_never_rejected():
    small = inference.PureSimulator(lambda drawn, key: one_tree(drawn, key, 15), Execution("lockstep"))
    with pytest.raises(LimitError, match="SIZE_LIMIT"):
        inference.simulate(PRIOR, small, 200, seed=1, condition="retry")
    flagged = inference.simulate(PRIOR, small, 200, seed=1, on_limit="flag", batch_size=70)
    trees = species.simulate_species_tree(**flagged.parameters, total_time=1.5, seed=1)
    outgrew = 2 * trees.event_counts["speciation"] + 1 > 15
    assert outgrew.any() and np.array_equal(flagged.status, Status.SIZE_LIMIT * outgrew)


def test_it_can_be_called_on_a_batch_like_any_simulator():
    simulator = inference.PureSimulator(
        lambda drawn, key: {"twice": 2 * drawn["x"], "id": key[-1], "status": 0}
    )
    found = simulator({"x": np.arange(5.0)}, 1, np.arange(10, 15))
    assert found["twice"].tolist() == [0, 2, 4, 6, 8] and found["id"].tolist() == [10, 11, 12, 13, 14]


@pytest.mark.parametrize(
    ("function", "words"),
    [(lambda drawn, key: drawn, 'must return "status"'), (lambda *_: 1, "a dict of arrays")],
)
def test_a_function_without_a_status_is_refused(function, words):
    with pytest.raises((TypeError, ValueError), match=words):
        inference.simulate(PRIOR, inference.PureSimulator(function), 10)
