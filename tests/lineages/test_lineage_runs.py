"""Sampled trees through every interface, their ready models, and what is refused."""

from functools import partial

import jax
import numpy as np
import pandas as pd
import pytest
from checks import assert_same_trees

from zombi_jax import (
    ConditionError,
    Execution,
    LimitError,
    Status,
    encode,
    lineages,
    load,
    pure,
    stats,
    study,
)
from zombi_jax.engine import embedded
from zombi_jax.gillespie import Reactions
from zombi_jax.rates.modifiers import OnTime
from zombi_jax.trees.nodes import ANCESTOR, SPECIATION, is_sample

BD = {"I -> 2 I": 2.0, "I -> 0": 0.5, "I -> sample": 0.5}
PULSES = [(2, "E -> E + sample", 0.5), (1, "S -> R", 0.1)]


def epidemic(r0=3.0):
    return lineages.seir(60, r0 * OnTime({0: 1, 2: 0.7}), 1, 0.5, 0.5)


RUN = partial(lineages.simulate, until_samples=8, sampling={"E": 0.3}, pulses=PULSES, seed=1)


def assert_same(first, second, rtol=0.0):
    assert_same_trees(first, second, rtol)
    np.testing.assert_equal(first.event_counts, second.event_counts)
    np.testing.assert_array_equal(first.trait.node_values, second.trait.node_values)


def test_every_tree_is_binary_and_has_its_samples_as_tips():
    trees = RUN(epidemic(np.random.default_rng(1).uniform(1.5, 5, 2000)))
    nodes, is_inner = trees.nodes, trees.nodes.fate == SPECIATION
    assert (np.bincount(nodes.parent + 1, minlength=len(is_inner) + 1)[1:] == 2 * is_inner).all()
    assert (nodes.length >= 0).all() and (nodes.length[nodes.fate == ANCESTOR] == 0).all()
    assert (is_sample(nodes.fate) == ~is_inner).all() and (nodes.end <= trees.age[nodes.tree]).all()
    taken = sum(count for name, count in trees.event_counts.items() if "sample" in name)
    assert (np.diff(nodes.offsets) == 2 * taken - 1).all() and (trees.n_samples == taken).all()
    assert trees.n_samples.min() == 8 < trees.n_samples.max() and trees.n_sampled_ancestors.any()
    hosts = sum(trees.final_state.values()) + trees.event_counts["E -> sample"]
    assert (hosts == 60).all()


def test_a_replicate_has_an_address():
    r0 = np.linspace(2, 4, 300)
    whole = RUN(epidemic(r0))
    assert_same(RUN(epidemic(r0), execution=Execution(chunk_size=7)), whole)
    assert_same(RUN(epidemic(r0[[211]]), replicates=[211]), whole[[211]])


@pytest.mark.slow
@pytest.mark.parametrize(
    "execution", [Execution("lockstep"), Execution("lockstep", capacity=2), Execution(capacity=1)], ids=repr
)
def test_no_setting_changes_a_replicate(execution):
    assert_same(RUN(epidemic(), replicates=600, execution=execution), RUN(epidemic(), replicates=600), 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("loop", ["scalar", "batched"])
def test_the_pure_function_gives_the_same_replicates(loop, monkeypatch):
    if loop == "batched":
        monkeypatch.setattr(embedded, "_run_queue", partial(embedded.in_lockstep, is_gpu=False))
        jax.clear_caches()
    r0, keywords = (
        np.append(np.linspace(2, 4, 39), -1),
        {k: x for k, x in RUN.keywords.items() if k != "seed"},
    )
    with jax.enable_x64(True):
        one = jax.vmap(
            lambda key, r0: pure.sampled_tree(key, epidemic(r0), samples=10, events=200, **keywords)
        )
        found = jax.tree.map(np.asarray, jax.jit(one)(pure.key(1, np.arange(40)), r0))
    jax.clear_caches()
    trees = RUN(epidemic(r0[:-1]))
    fits = np.flatnonzero(trees.n_samples <= 10)
    assert found.status.tolist() == [*np.where(trees.n_samples > 10, Status.SIZE_LIMIT, 0), Status.BAD_MODEL]
    assert 0 < len(fits) < 39 and (found.n_samples[found.status != 0] == -1).all()
    wanted = pure.tree_arrays(trees[fits], 19)
    for name in "parent", "fate", "end", "n_nodes", "age", "attempts":
        np.testing.assert_allclose(getattr(found.tree, name)[fits], getattr(wanted, name), rtol=1e-12)
    np.testing.assert_array_equal(found.states[fits], trees[fits].trait.node_values)
    for name, counts in (trees.event_counts | trees.final_state).items():
        np.testing.assert_array_equal((found.event_counts | found.final_state)[name][fits], counts[fits])


def test_a_stored_run_is_extended_and_refuses_another_model(tmp_path):
    RUN(epidemic(np.linspace(2, 4, 20)[:10]), out=tmp_path / "run")
    RUN(epidemic(np.linspace(2, 4, 20)), out=tmp_path / "run")
    assert_same(load(tmp_path / "run"), RUN(epidemic(np.linspace(2, 4, 20))))
    with pytest.raises(FileExistsError):
        RUN(epidemic(np.linspace(2, 4, 20)), out=tmp_path / "run", pulses=PULSES[:1])


def test_a_trace_has_the_counts_before_each_step():
    trees = lineages.simulate(Reactions(BD, {"I": 1}), types="I", until_samples=5, seed=2, trace=True)
    trace = trees.trace
    np.testing.assert_allclose(trace.propensities, np.outer(trace.state["I"], [2, 0.5, 0.5]))


EPIDEMIC = """
replicates = 5
seed = 1
parameters.chance = 0.5
[lineages]
model = "seir(60, 3 * OnTime({0: 1, 2: 0.7}), 1, 0.5, chance)"
until_samples = 8
sampling = { E = 0.3 }
pulses = [[2, "E -> E + sample", "chance"], [1, "S -> R", 0.1]]
[traits]
"""


@pytest.mark.slow
def test_commands_and_model_files_give_what_python_gives(tmp_path, run):
    def command(level, *words):
        succeeded, said = run(level, *map(str, words))
        assert succeeded, said

    wanted = RUN(epidemic(), replicates=5)
    call, pulses = "seir(60, 3 * OnTime({0: 1, 2: 0.7}), 1, 0.5, 0.5)", repr(PULSES)
    words = (
        "--until-samples",
        8,
        "--sampling",
        "{'E': 0.3}",
        "--pulses",
        pulses,
        "--seed",
        1,
        "--replicates",
        5,
    )
    command("lineages", tmp_path / "a", "--model", call, *words)
    assert_same(load(tmp_path / "a"), wanted)
    command("sequences", tmp_path / "a", "--length", 20, "--seed", 1)
    assert (load(tmp_path / "a" / "sequences").n_sequences == wanted.n_samples).all()

    command(
        "lineages",
        tmp_path / "b",
        "--reactions",
        repr(BD),
        "--start",
        "{'I': 1}",
        "--types",
        "I",
        *words[:2],
        *words[6:],
    )
    assert_same(
        load(tmp_path / "b"),
        lineages.simulate(Reactions(BD, {"I": 1}), types=["I"], until_samples=8, seed=1, replicates=5),
    )

    (tmp_path / "m.toml").write_text(EPIDEMIC)
    study.run(tmp_path / "m.toml", tmp_path / "c")
    assert_same(load(tmp_path / "c" / "lineages"), wanted)
    assert load(tmp_path / "c" / "traits").tip_values.shape == (5, wanted.n_samples.max())


STUDY = """
replicates = 200
seed = 3
parameters.birth = "uniform(1.5, 3)"
[lineages]
types = ["A", "B"]
first_type = "B"
until_samples = 12
keep = ["n_samples", "colless", "total_length", "state_frequencies", "event_counts", "cblv(width=12)"]
[lineages.reactions]
"A -> 2 A" = "birth"
"B -> A" = 1
"A -> B" = 0.5
"A -> sample" = 0.5
"B -> B + sample" = 0.3
[traits]
keep = ["tip_variance"]
"""


@pytest.mark.slow
def test_a_study_of_sampled_trees_is_reduced_on_the_device(tmp_path, run):
    (tmp_path / "m.toml").write_text(STUDY)
    for mode in "fused", "lockstep":
        succeeded, said = run(f"run {tmp_path}/m.toml --out {tmp_path}/{mode} --mode {mode}")
        assert succeeded, said
    assert "and reduced there" in said
    fused, reduced = load(tmp_path / "fused"), load(tmp_path / "lockstep")
    assert fused["lineages.cblv"].shape == (200, 12, 6) and list(fused.keys()) == list(reduced.keys())
    for name in fused.keys():  # noqa: SIM118
        np.testing.assert_allclose(reduced[name], fused[name], rtol=1e-9, atol=1e-12)


@pytest.mark.slow
def test_an_export_has_the_counts_of_each_reaction_and_species(tmp_path):
    trees = RUN(epidemic(), replicates=6)
    trees.export(tmp_path, replicates=range(2, 5))
    summary = pd.read_csv(tmp_path / "species_summary.tsv", sep="\t")
    for title, counts in {"counts": trees.event_counts, "final": trees.final_state}.items():
        for name, values in counts.items():
            assert summary[f"{title}[{name}]"].tolist() == values[2:5].tolist()
    assert (summary["final[S]"] == 59 - summary["counts[S + I -> E + I]"] - summary["counts[S -> R]"]).all()


def test_what_does_not_take_a_whole_result_of_pure_names_its_parts():
    whole = pure.SampledArrays(*[None] * 6)
    calls = partial(stats.summarize, names="colless"), encode.cblv, partial(pure.continuous, pure.key(1, 0))
    for call in calls:
        with jax.enable_x64(True), pytest.raises(TypeError, match=r"SampledArrays; give its .tree or .trait"):
            call(whole)


def rates_of(model, time=0):
    """The rate of each reaction at a time."""
    (rates, _), ends = model.params(slice(None))
    return dict(
        zip(model.channels, rates[0, 0 if ends is None else np.sum(ends <= time)].tolist(), strict=True)
    )


@pytest.mark.parametrize(
    ("model", "rates"),
    [
        (
            lineages.birth_death(2, 1, 0.5, 0.2),
            {"X -> 2 X": 2, "X -> 0": 1, "X -> sample": 0.1, "X -> X + sample": 0.4},
        ),
        (lineages.fbd(2, 1, 0.5), {"X -> 2 X": 2, "X -> 0": 1, "X -> X + sample": 0.5}),
        (
            lineages.bdsky(2, 3, 0.5, 0.5),
            {"X -> 2 X": 6, "X -> 0": 2, "X -> sample": 1, "X -> X + sample": 1},
        ),
        (lineages.bd(3, 4, 0.2), {"I -> 2 I": 0.75, "I -> 0": 0.2, "I -> sample": 0.05}),
        (
            lineages.bdei(3, 4, 2, 0.2),
            {"I -> I + E": 0.75, "E -> I": 0.5, "I -> 0": 0.2, "I -> sample": 0.05},
        ),
        (
            lineages.bdss(6.4, 4, 5, 0.75, 0.2),
            {"N -> N + N": 0.1, "N -> N + S": 0.3, "S -> S + N": 0.5, "S -> S + S": 1.5}
            | {"N -> 0": 0.2, "N -> sample": 0.05, "S -> 0": 0.2, "S -> sample": 0.05},
        ),
        (
            lineages.bdmm(["a", "b"], {"a": 2}, 1, {"b": 0.5}, [[0, 3], [0, 0]], {"b->a": 4}, {"b": 0.2}),
            {
                "a -> 2 a": 2,
                "b -> b + a": 4,
                "a -> b": 3,
                "a -> 0": 1,
                "b -> 0": 1,
                "b -> sample": 0.1,
                "b -> b + sample": 0.4,
            },
        ),
        (
            lineages.classe(["a", "b"], {"a": 1, "a -> b + a": 2}, {"b": 3}, 4),
            {"a -> 2 a": 1, "a -> b + a": 2, "a -> b": 4, "b -> a": 4, "a -> 0": 0, "b -> 0": 3},
        ),
        (
            lineages.hisse({"B1": 2}, 1, 0.1),
            {"B1 -> 2 B1": 2}
            | {f"{name} -> 0": 1 for name in ("A0", "A1", "B0", "B1")}
            | {f"{x} -> {y}": 0.1 for a in ("A0", "B1") for b in ("A1", "B0") for x, y in ((a, b), (b, a))},
        ),
        (
            lineages.seir(10, 3, 4, 2, 0.2),
            {"S + I -> E + I": 0.075, "I -> R": 0.2, "I -> R + sample": 0.05, "E -> I": 0.5},
        ),
    ],
)
def test_ready_models_have_the_rates_of_their_literature(model, rates):
    assert rates_of(model) == pytest.approx(rates)


def test_a_period_and_a_chance_take_schedules():
    model = lineages.bd(2 * OnTime({0: 1, 1: 0.5}), 2 * OnTime({0: 1, 2: 2}), OnTime({0: 0, 3: 0.4}))
    expected = [(1, 0.5, 0), (0.5, 0.5, 0), (0.25, 0.25, 0), (0.25, 0.15, 0.1)]
    np.testing.assert_allclose([list(rates_of(model, time).values()) for time in range(4)], expected)


@pytest.mark.parametrize(
    ("reactions", "keywords", "message"),
    [
        ({"2 I -> I": 1}, {}, "'2 I -> I' has more than one reactant"),
        ({"S + I -> 2 I": 1}, {"types": ["S", "I"]}, "'S \\+ I -> 2 I' has more than one reactant"),
        ({"I -> 3 I": 1}, {}, "'I -> 3 I' has more than two products"),
        ({"0 -> I": 1}, {}, "'0 -> I' makes a lineage without a parent"),
        ({"S -> sample": 1}, {}, "'S -> sample' makes a sample of no lineage"),
        ({"sample -> 0": 1}, {}, "'sample -> 0' takes sample as a reactant"),
        ({"I -> 2 sample": 1}, {}, "more than one sample"),
        ({"I -> Sample": 1}, {}, "'I -> Sample' has a product that looks like sample"),
        ({}, {"pulses": [(1, "I -> samples", 0.5)]}, "'I -> samples' has a product that looks like"),
        ({}, {"types": None}, "types must say which species carry lineages"),
        ({}, {"types": ["i"]}, "no species 'i'"),
        ({}, {"types": ["I", "I"]}, "twice"),
        ({}, {"start": {"I": 5}}, "one lineage, but start has 5"),
        ({}, {"start": {}}, "one lineage, but start has 0"),
        ({}, {"start": {"I": 1, "sample": 2}}, "start has samples"),
        ({}, {"first_type": "E"}, "no type 'E'"),
        ({}, {"first_type": {"I": 0.5}}, "must sum to 1"),
        ({}, {"sampling": {"J": 1}}, "no type 'J'"),
        ({}, {"sampling": 1.5}, "from 0 to 1"),
        ({}, {"until_samples": None}, "a stop rule is needed"),
        ({}, {"pulses": [(1, 0.5)]}, "a time, a reaction and a chance"),
        ({}, {"pulses": [(1, "S + I -> I", 0.5)]}, "exactly one reactant"),
        ({}, {"pulses": [(1, "J -> 0", 0.5)]}, "no species 'J'"),
        ({}, {"pulses": [(1, "I -> 3 I", 0.5)]}, "'I -> 3 I' has more than two"),
        ({}, {"pulses": [(3, "I -> 0", 0.5)], "total_time": 2}, "is after total_time=2"),
        ({"I -> sample": None}, {}, "nothing is sampled"),
        (
            {"I -> sample": None, "E -> sample": 1},
            {"types": ["I", "E"]},
            "no chain of reactions .* 'E -> sample'",
        ),
        (
            {"I -> sample": [1, 0]},
            {},
            "until_samples=5 cannot be met in replicate 1: .* a rate or a chance of 0",
        ),
        ({"I -> sample": None}, {"sampling": 1}, "only samples are those taken at the end"),
        ({"I -> 0": -1}, {}, "the rate of I -> 0 must be"),
    ],
)
def test_a_model_that_makes_no_tree_is_refused_by_name(reactions, keywords, message):
    rates = {equation: rate for equation, rate in (BD | reactions).items() if rate is not None}
    with pytest.raises(ValueError, match=message):
        lineages.simulate(
            reactions=rates, **{"start": {"I": 1}, "types": ["I"], "until_samples": 5} | keywords
        )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lineages.bd(2, 0, 0.5), "infectious_period must be finite and above 0"),
        (lambda: lineages.bd(2, 1, OnTime({0: 0.5, 1: 2})), "sampling_probability must be from 0 to 1"),
        (lambda: lineages.bd(-2, 1, 0.5), "r0 must be"),
        (lambda: lineages.bdsky(2, 1, 1, 0), "below 1 if removal is 0"),
        (lambda: lineages.bdsky(2, 1, [0.1] * 3, [0.5] * 2), "sampling_proportion has 3 and removal has 2"),
        (lambda: lineages.sir(0.5, 2, 1, 0.5), "hosts must be a whole number"),
        (lambda: lineages.bdmm(["a", "b c"], 1, 1, 1), "not 'b c'"),
        (lambda: lineages.bdmm(["a", "b"], {"c": 1}, 1, 1), "in birth, there is no type 'c'"),
        (lambda: lineages.bdmm(["a", "b"], 1, 1, 1, {"a->c": 1}), "migration.*'c'"),
        (lambda: lineages.classe(["a", "b"], {"a -> a + b": 1, "a -> b + a": 1}), "twice"),
        (lambda: lineages.classe(["a", "b"], {"a -> b": 1}), "from one of the types to two"),
    ],
)
def test_a_ready_model_names_its_own_argument(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_table_of_the_trait_names_the_types():
    trees = RUN(epidemic(), replicates=2)
    wanted = [name for tree in (trees[0], trees[1]) for name in tree.tip_types.values()]
    assert trees.trait.to_pandas("tips")["type"].tolist() == wanted


def test_arrays_of_unequal_length_are_named_as_the_arguments_were():
    with pytest.raises(ValueError, match="r0 has 3 and infectious_period has 2"):
        lineages.bdei([2, 3, 4], np.ones(2), 1, 0.3)


def test_limits_name_the_condition_or_the_reaction_and_can_flag():
    few_hosts = partial(lineages.simulate, lineages.sir(20, 2, 1, 0.5), until_samples=[2, 21], seed=1)
    with pytest.raises(ConditionError, match="replicate 1 did not meet until_samples=21 in 100 attempts"):
        few_hosts(max_attempts=100)
    flagged = few_hosts(max_attempts=100, on_limit="flag")
    assert flagged.status.tolist() == [0, Status.ATTEMPT_LIMIT] and flagged.n_samples.tolist() == [2, -1]
    assert np.diff(flagged.nodes.offsets).tolist() == [3, 0] and flagged.newicks()[1] == ""
    explosive = partial(lineages.simulate, types=["I"], total_time=99, seed=1)
    with pytest.raises(LimitError, match=r"max_events=1,000 .* 'I -> 2 I' made"):
        explosive(Reactions(BD | {"I -> 2 I": 1e3}, {"I": 1}), max_events=1000)
    with pytest.raises(LimitError, match="overflowed; lower the rate of 'I -> 2 I'"):
        explosive(Reactions(BD | {"I -> 2 I": 1e308}, {"I": 1}))


@pytest.mark.slow
def test_an_epidemic_in_a_million_hosts_keeps_only_its_samples():
    trees = lineages.simulate(lineages.sir(10**6, 2, 1, 0.001), until_samples=500, seed=1)
    assert sum(trees[0].event_counts.values()) > 500_000 and trees.nbytes < 20_000
