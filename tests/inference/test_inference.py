"""Training sets, rejection ABC and the adapters."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from checks import assert_same_trees
from scipy import stats

import zombi_jax
from zombi_jax import (
    ConditionError,
    Execution,
    LimitError,
    Status,
    StoreError,
    gillespie,
    inference,
    species,
    traits,
)
from zombi_jax.inference import simulate
from zombi_jax.rates.modifiers import DrivenBy

PRIOR = {"birth": stats.uniform(0.5, 1), "death": lambda drawn: stats.uniform(0, drawn["birth"])}
IDS = np.array([17, 3, 29, 4, 11])


def grow(drawn, seed, ids, **limits):
    trees = species.simulate_species_tree(**drawn, total_time=2, seed=seed, replicates=ids, **limits)
    data = {"tips": trees.n_extant, "rates": np.column_stack([drawn["birth"], drawn["death"]])}
    return data | {"accept": trees.n_extant > 0, "status": trees.status}


def cramped(drawn, seed, ids):
    return grow(drawn, seed, ids, max_lineages=6, on_limit="flag")


def echo(drawn, seed, ids):
    return dict(drawn)


def contents(made, rows=slice(None)):
    arrays = made.parameters, made.data, made.replicate_ids, made.attempts, made.status, made.accepted
    return jax.tree.map(lambda x: x[rows], arrays)


@pytest.mark.parametrize("condition", [None, "retry", "redraw"])
def test_a_replicate_depends_only_on_the_seed_and_its_id(condition):
    options = dict(seed=2**63 + 5, condition=condition)
    large, small = simulate(PRIOR, grow, 1100, **options), simulate(PRIOR, grow, IDS, batch_size=2, **options)
    np.testing.assert_equal(contents(small), contents(large, IDS))
    batched = simulate(PRIOR, grow, 1100, batch_size=333, **options)
    np.testing.assert_equal((contents(batched), batched.rejected), (contents(large), large.rejected))
    row = large.attempts.argmax()
    again = grow({k: x[[row]] for k, x in large.parameters.items()}, large.seed_of(row), [row])
    assert again["tips"] == large.data["tips"][row]
    np.testing.assert_equal(large.data["rates"].T, list(large.parameters.values()))
    assert (large.parameters["death"] < large.parameters["birth"]).all()


def test_the_first_attempt_is_the_unconditioned_run():
    free, retried, redrawn = (
        simulate(PRIOR, grow, 300, seed=1, condition=c) for c in (None, "retry", "redraw")
    )
    assert 0 < free.accepted.sum() < 300 and (free.attempts == 1).all()
    for made in retried, redrawn:
        np.testing.assert_equal(made.attempts == 1, free.accepted)
        np.testing.assert_equal(contents(made, free.accepted), contents(free, free.accepted))
        assert made.accepted.all() and (made.data["tips"] > 0).all()
    np.testing.assert_equal(retried.parameters, free.parameters)
    assert not retried.rejected.replicate_ids.size
    lost, draws = redrawn.rejected
    np.testing.assert_equal(lost, np.arange(300).repeat(redrawn.attempts - 1))
    firsts = np.unique(lost, return_index=True)[1]
    np.testing.assert_equal(draws["birth"][firsts], free.parameters["birth"][~free.accepted])


def test_attempts_and_seeds_share_no_draws():
    seeds, births = [], []

    def never(drawn, seed, ids):
        seeds.append(seed)
        births.extend([*drawn["birth"], *drawn["other"]])
        return {"accept": ids < 0, "status": 0 * ids}

    prior = dict.fromkeys(["birth", "other"], stats.uniform())
    for seed in 0, 1, 2, 2**32:
        simulate(
            prior, never, 50, seed=seed, condition="redraw", max_attempts=5, on_limit="flag", check=False
        )
    assert (
        inference.seed_from(np.uint64(1), "a") == inference.seed_from(1, "a") != inference.seed_from(1, "b")
    )
    assert len(set(seeds)) == 20 and len(set(births)) == 2000


def test_arms_with_one_seed_are_matched():
    null = simulate({"death": 0.0, "birth": PRIOR["birth"]}, grow, 2000, seed=1)
    arm, other = (simulate({"birth": PRIOR["birth"], "death": 0.001}, grow, 2000, seed=s) for s in (1, 2))
    np.testing.assert_equal(arm.parameters["birth"], null.parameters["birth"])
    assert (
        (arm.data["tips"] == null.data["tips"]).mean()
        > 0.9
        > 0.2
        > (other.data["tips"] == null.data["tips"]).mean()
    )


@pytest.mark.parametrize("condition", [None, "retry", "redraw"])
def test_a_flagged_row_is_never_a_rejection(condition):
    with pytest.raises(LimitError, match=r"flagged replicate .* SIZE_LIMIT"):
        simulate(PRIOR, cramped, 200, seed=1, condition=condition)
    made = simulate(PRIOR, cramped, 200, seed=1, condition=condition, on_limit="flag")
    roomy, flagged = simulate(PRIOR, grow, 200, seed=1, condition=condition), made.status != 0
    assert (made.status[roomy.data["tips"] > 6] == Status.SIZE_LIMIT).all() and flagged.sum() > 20
    assert (made.attempts <= roomy.attempts).all() and not made.accepted[flagged].any()
    np.testing.assert_equal(contents(made, ~flagged), contents(roomy, ~flagged))
    assert np.isnan(made.matrices()[1][flagged]).all()
    assert (made.matrices(fill=-7)[1][flagged] == [-7, -7, -7, 1, 1]).all()
    assert not flagged[inference.rejection(made, {"tips": -1}, keep=5).rows].any()


def test_a_hopeless_condition_fails_soon_or_is_flagged():
    rows = []

    def never(drawn, seed, ids):
        rows.append(len(ids))
        return {"x": drawn["birth"], "accept": ids < 0, "status": 0 * ids}

    with pytest.raises(ConditionError, match=r"replicate 0 .* max_attempts=50"):
        simulate(PRIOR, never, 10**6, condition="retry", max_attempts=50)
    assert sum(rows) < 2000
    made = simulate(PRIOR, never, 4, condition="retry", max_attempts=3, on_limit="flag")
    assert (made.status == Status.ATTEMPT_LIMIT).all() and (made.attempts == 3).all()
    assert np.isnan(made.data["x"]).all()


def test_a_table_is_a_prior():
    table = pd.DataFrame({"birth": np.linspace(1, 2, 40), "death": 0.9}, index=np.arange(40)[::-1])
    made = simulate(table, grow, seed=1, condition="retry", batch_size=16)
    np.testing.assert_equal(made.data["rates"], table.to_numpy())
    assert made.attempts.max() > 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(prior=[1]), "prior must be a dict"),
        (dict(prior={"a": "uniform"}), "prior of a must be a distribution"),
        (dict(prior={"a": stats.uniform(0, -1)}), "prior of a is NaN in replicate 0"),
        (dict(prior={"a": [1, 2]}), "asks for 40, but a has length 2"),
        (dict(prior={"a": lambda _: [1, 2]}), "gave the shape"),
        (dict(prior={"a": np.ones(40)}, condition="redraw"), "cannot be drawn again"),
        (dict(condition="survival"), "condition must be"),
        (dict(replicates=[1, 2, 1]), "id 1 twice"),
        (dict(replicates=[-1, 2]), "replicate id must be from 0"),
        (dict(replicates=[True, False]), "integer ids"),
        (dict(replicates=10**15), "too much for the memory that is left"),
        (dict(simulator=lambda d, s, i: i), "must return a dict"),
        (dict(simulator=lambda d, s, i: {"x": i[1:]}), "a row for each"),
        (dict(simulator=lambda d, s, i: {"accept": i > 0}, condition="retry"), '"status"'),
        (dict(simulator=lambda d, s, i: {"accept": i}), "one boolean a row"),
        (dict(simulator=lambda d, s, i: {"x": np.ones((len(i), len(i)))}, batch_size=30), "fixed width"),
        (dict(simulator=lambda d, s, i: grow(d, s, None)), "replicates=ids"),
        (dict(simulator=lambda d, s, i: grow(d, None, i)), "seed=seed"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises((TypeError, ValueError, LimitError), match=message):
        simulate(**dict(prior=PRIOR, simulator=echo, replicates=40, seed=1) | changes)


def test_every_form_of_the_result_tells_its_conditioning(tmp_path):
    made, path = simulate(PRIOR, grow, 30, seed=2**64 - 1, condition="redraw"), tmp_path / "set.npz"
    made.write(path)
    back = inference.load(path)
    np.testing.assert_equal((contents(back), back.rejected), (contents(made), made.rejected))
    assert repr(back) == repr(made) and "condition='redraw'" in repr(made) and back.seed == made.seed
    assert set(made.to_pandas()["condition"]) == {"redraw"} == {made.to_xarray().attrs["condition"]}
    assert made.to_arrow()["rates[1]"].to_pylist() == made.to_arrow()["parameter:death"].to_pylist()
    assert inference.rejection(made, {"tips": 2}, keep=1).condition == "redraw"
    with pytest.raises(FileExistsError):
        made.write(path)
    for damaged in b"", path.read_bytes()[:900], b"a,b\n1,2\n":
        path.write_bytes(damaged)
        with pytest.raises(StoreError, match="not a training set"):
            inference.load(path)


def test_rejection_scales_columns_and_keeps_ties():
    table = {"a": np.arange(5.0), "b": 1000 * np.array([4, 0, 2, 1, 3.0]), "same": np.ones(5)}
    made = simulate(table, lambda drawn, *_: drawn | {"gaps": np.where(drawn["a"] == 2, np.nan, drawn["a"])})
    found = inference.rejection(made, {"a": 2, "b": [2000], "same": 1}, keep=2)
    assert found.rows.tolist() == [2, 3] and found.distances == pytest.approx([0, 2**0.5])
    assert inference.rejection(made, {"gaps": 2}, keep=1).parameters["a"].tolist() == [1, 3]
    for observed, options, message in [
        ({"gaps": 2}, dict(keep=5), "only 4 rows"),
        ({"a": np.nan}, dict(keep=1), "is NaN"),
        ({"a": [[1, 2]]}, dict(keep=1), "rows of shape"),
        ({"a": [1, 2], "b": 1}, dict(keep=1), "one row for each observation"),
        ({"a": [1, np.nan]}, dict(keep=1), "in 1 of 2 observations"),
        ({"a": 1}, dict(keep=1, adjust=True), "must be 20 rows"),
        ({"c": 1}, dict(keep=1), "has no 'c'"),
        ({"a": 1}, {}, "either keep or tolerance"),
    ]:
        with pytest.raises(ValueError, match=message):
            inference.rejection(made, observed, **options)


def test_ranks_go_by_parameter_and_refuse_gaps():
    draws = np.array([[[1, 10], [2, 20], [3, 30]]])
    assert inference.calibration_ranks([[2.5, 5]], draws).tolist() == [[2, 0]]
    for truth, message in ([[np.nan, 5]], "NaN has no rank"), ([2.5], "must have the axes"):
        with pytest.raises(ValueError, match=message):
            inference.calibration_ranks(truth, draws)


def test_the_sbi_adapter_follows_the_global_state_and_keeps_rows():
    run, theta = inference.for_sbi(grow, ["birth", "death"], condition="retry"), np.tile([1.0, 0.5], (50, 1))
    np.random.seed(1)  # noqa: NPY002
    first, second = run(theta), run(theta)
    np.random.seed(1)  # noqa: NPY002
    np.testing.assert_equal(run(theta), first)
    assert first.dtype == np.float32 and (first[:, 1:] == theta).all() and (first[:, 0] > 0).all()
    assert (first != second).any() and len(set(first[:, 0])) > 3
    with pytest.raises(ValueError, match="a column for each"):
        run(theta[:, :1])


def test_the_sbijax_adapter_follows_its_key():
    run, theta = inference.for_sbijax(grow, fill=0), {"birth": np.ones((50, 1)), "death": np.zeros((50, 1))}
    first = run(seed=jax.random.key(1), theta=theta)
    assert first.shape == (50, 5) and (first == run(jax.random.PRNGKey(1), theta)).all()
    assert (first != run(jax.random.key(2), theta)).any()
    with pytest.raises(TypeError, match=r"zombi_jax\.pure"):
        jax.jit(run)(jax.random.key(1), theta)


def test_the_bayesflow_adapter_goes_on_to_new_replicates():
    source = inference.ForBayesFlow(PRIOR, grow, seed=1, condition="redraw")
    first, second = source.sample(6), source.sample((4,))
    theta, x = simulate(PRIOR, grow, 10, seed=1, condition="redraw").matrices()
    np.testing.assert_equal(np.concatenate([first["x"], second["x"]]), x)
    np.testing.assert_equal(second["death"], theta[6:, 1:])
    pinned = source.sample((2, 3), birth=0.25)
    assert pinned["birth"].shape == (2, 3, 1) and (pinned["death"] < pinned["birth"]).all()
    assert (pinned["x"][..., 1] == 0.25).all()


@pytest.mark.parametrize("shape", [(1,), (6,), (2, 3), (3, 1)])
@pytest.mark.parametrize("trailing", [(), (1,)])
def test_the_bayesflow_adapter_takes_the_outputs_of_earlier_simulators(shape, trailing):
    births = np.linspace(0.5, 1, np.prod(shape)).reshape(shape + trailing)
    earlier = {"birth": births, "observations": 50, "design": np.ones((*shape, 4))}
    made = inference.ForBayesFlow(PRIOR, grow, seed=1).sample(batch_shape=list(shape), **earlier)
    theta, x = simulate(PRIOR | {"birth": births.ravel()}, grow, seed=1).matrices()
    assert made.keys() == {"birth", "death", "x"}
    np.testing.assert_equal(made["x"], x.reshape(*shape, 3))
    np.testing.assert_equal(made["death"], theta[:, 1].reshape(*shape, 1))


def test_the_bayesflow_adapter_checks_shapes_and_its_copies_do_not_repeat_each_other():
    source = inference.ForBayesFlow({"a": stats.uniform(), "b": 0.0}, echo, seed=1)
    assert source.sample(batch_size=4, b=np.array([2.0]))["b"].tolist() == [[2.0]] * 4
    with pytest.raises(ValueError, match=r"b has the shape \(3,\), but must be one number or begin with"):
        source.sample(4, b=np.ones(3))
    with pytest.raises(TypeError, match="needs batch_shape"):
        source.sample()
    copies = [pickle.loads(pickle.dumps(source)) for _ in range(3)]
    assert np.unique([each.sample(5)["a"] for each in [source, *copies]]).size == 20


def test_every_level_takes_an_array_of_ids(tmp_path):
    def levels(ids, out=None):
        given = dict(seed=3, replicates=ids)
        trees = species.simulate_species_tree(1, 0.3, until_extant=6, out=out, **given)
        three = species.simulate_species_tree(1, 0.3, until_extant=6, seed=3, replicates=3)
        trait = traits.simulate_discrete(trees, states=["a", "b"], switch=1, **given)
        cycled = traits.simulate_discrete(three, states=["a", "b"], switch=1, **given)
        chain = gillespie.simulate(gillespie.MarkovChain([[-1, 1], [1, -1]], start=0), total_time=9, **given)
        driven = traits.simulate_continuous(trees, rate=DrivenBy(trait, {"a": 3}), **given)
        return trees, [
            trait.tip_values,
            driven.tip_values,
            cycled.tip_values,
            *chain.event_counts.values(),
        ]

    (trees, whole), (some, picked) = levels(30), levels(IDS, tmp_path / "run")
    np.testing.assert_equal(picked, [values[IDS] for values in whole])
    assert_same_trees(some, trees[IDS])
    assert_same_trees(zombi_jax.load(tmp_path / "run"), trees[IDS])
    stepped = species.simulate_species_tree(
        1,
        0.3,
        until_extant=6,
        seed=3,
        replicates=IDS.tolist(),
        execution=Execution(mode="lockstep", chunk_size=2),
    )
    assert_same_trees(stepped, trees[IDS], rtol=1e-12)


def test_redrawing_refuses_a_simulator_with_a_seed_of_its_own():
    def simulator(drawn, _, ids):
        luck = np.random.default_rng(1).random(100)[ids]
        return {"luck": luck, "accept": luck < drawn["chance"], "status": np.zeros(len(ids), int)}

    with pytest.raises(ValueError, match="same data with another seed"):
        inference.simulate({"chance": stats.uniform()}, simulator, 100, seed=1, condition="redraw")


def test_real_data_get_the_columns_of_the_training_set_whatever_their_order():
    training = simulate(PRIOR, grow, 5, seed=1)
    observed = dict(reversed(training.data.items()))
    np.testing.assert_array_equal(training.features(observed, 0.0), training.matrices(0.0)[1])
    with pytest.raises(ValueError, match="need rates"):
        training.features({"tips": [3]})


def test_a_vector_is_neither_one_prior_nor_a_tolerance():
    with pytest.raises(ValueError, match="several distributions"):
        simulate({"x": stats.uniform([0, 0], [1, 1])}, echo, 2)
    with pytest.raises(ValueError, match="one number"):
        inference.rejection(simulate(PRIOR, echo, 3), {"birth": 1}, tolerance=[0, 1])
