"""The time course of runs: exact where it says so, the same however it is cut up, and of bounded size."""

import pickle
import statistics
import tracemalloc
from fractions import Fraction
from functools import cache, reduce
from operator import add

import matplotlib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats

import zombi_jax
from zombi_jax import Execution, LimitError, gillespie
from zombi_jax.gillespie.histograms import Histograms
from zombi_jax.store import pooled

SIR = gillespie.Reactions({"S + I -> 2 I": 0.02, "I -> R": 0.5}, start={"S": 49, "I": 1})
RUN = {"total_time": 10, "times": [0, 2.5, 10], "seed": 4}
SHARES = [0, 0.025, 0.07, 0.5, 0.9, 1]


def drawn_values(seed):
    """A few quantities of one kind: small counts, huge ones, signed ones, or fractions with gaps."""
    random = np.random.default_rng(seed)
    shape = random.integers(2, 400), 3
    if seed % 4 == 3:
        return np.where(
            random.random(shape) < 0.1,
            np.nan,
            random.normal(size=shape) * 10.0 ** random.integers(-30, 30, 3),
        )
    low, high = [(0, 16_385), (10**15 - 10**3, 10**15), (-(10**10), 10**10)][seed % 4]
    return random.integers(low, high, shape) // random.choice([1, 1, 1000], 3)


@pytest.mark.parametrize("seed", range(12))
def test_histograms_are_exact_and_do_not_depend_on_how_they_are_added(seed):
    values, random = drawn_values(seed), np.random.default_rng(seed)
    pieces = np.split(random.permutation(values), np.sort(random.integers(0, len(values), 4)))
    added = reduce(add, (Histograms.from_tables(Histograms.of([[x]]).tables()) for x in pieces))
    whole = Histograms.of([[values]])
    for name, table in whole.tables().items():
        for column, expected in table.columns.items():
            assert_array_equal(added.tables()[name][column], expected)
    for column, mean, deviation, found in zip(
        values.T, added.mean(), added.deviation(), added.quantiles(SHARES).T, strict=True
    ):
        exact = sorted(map(Fraction, column[~np.isnan(column)].tolist()))
        assert mean == float(statistics.mean(exact))
        assert deviation == pytest.approx(float(statistics.variance(exact)) ** 0.5, rel=1e-15)
        reaches = (
            [x for at, x in enumerate(exact, 1) if at >= Fraction(str(q)) * len(exact)] for q in SHARES
        )
        expected = [float(each[0]) for each in reaches]
        assert_allclose(found, expected, rtol=2**-14 if seed % 4 else 0)
        assert [found[0], found[-1]] == [expected[0], expected[-1]]


def test_a_histogram_has_few_bins_however_many_values_differ():
    assert Histograms.of([[np.arange(2**20)[:, None]]]).runs.nnz == 2**14 + 6 * 2**13 + 1


@cache
def runs():
    return gillespie.simulate(SIR, **RUN, replicates=3000)


def same(course, other):
    return all(course.to_arrow(x).equals(other.to_arrow(x)) for x in ("summary", "distribution"))


@pytest.mark.slow
def test_the_time_course_is_that_of_the_runs_for_any_chunks_and_loop():
    course = runs().time_course()
    for name, states in runs().states.items():
        assert_allclose(course.mean[name], states.mean(axis=0), rtol=1e-14)
        assert_allclose(course.sd[name], states.std(axis=0, ddof=1), rtol=1e-13)
        assert_array_equal(
            course.quantile([0.25, 0.5])[name], np.quantile(states, [0.25, 0.5], 0, method="inverted_cdf")
        )
    for settings in {}, {"chunk_size": 97, "workers": 3}, {"mode": "lockstep"}:
        assert same(
            gillespie.time_course(SIR, **RUN, replicates=3000, execution=Execution(**settings)), course
        )
    assert same(pickle.loads(pickle.dumps(course)), course)


@pytest.mark.slow
def test_it_has_the_law_of_immigration_and_death():
    network = gillespie.Reactions({"0 -> A": 30.0, "A -> 0": 1.0}, start={})
    table = gillespie.time_course(network, 1, [1], replicates=200_000, seed=2).to_pandas("distribution")
    seen = np.bincount(table["value"].clip(7, 33).astype(int), table["runs"])[7:]

    def p_value(rate):
        below = stats.poisson.cdf(np.arange(7, 33), rate * (1 - np.exp(-1)))
        return stats.chisquare(seen, np.diff(below, prepend=0, append=1) * 200_000).pvalue

    assert p_value(30) > 1e-6 > p_value(30.3)


@pytest.mark.slow
def test_shards_extensions_and_interruptions_change_nothing(tmp_path, monkeypatch):
    def stored(count, **settings):
        return gillespie.time_course(
            SIR, **RUN, replicates=count, out=tmp_path, execution=Execution(**settings)
        )

    assert len(stored(2000, shard=(2, 3))) == 667
    with pytest.raises(zombi_jax.StoreError, match="lacks 1,333 of 2,000"):
        zombi_jax.load(tmp_path)
    add_chunk, added = pooled.PooledWriter.add, []

    def interrupted(self, chunk):
        if len(added) == 5:
            raise KeyboardInterrupt
        added.append(add_chunk(self, chunk))
        self.save()

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pooled.PooledWriter, "add", interrupted)
        stored(2000, chunk_size=50)
    assert len(zombi_jax.load(tmp_path, partial=True)) == 667 + 250
    assert len(list(tmp_path.glob("parts-*/*"))) == 2
    stored(2000, shard=(0, 2))
    assert same(stored(3000), runs().time_course()) and same(zombi_jax.load(tmp_path), runs().time_course())
    with pytest.raises(FileExistsError, match="times"):
        gillespie.time_course(SIR, **RUN | {"times": [1]}, replicates=3000, out=tmp_path)
    with pytest.raises(FileExistsError, match="of the level time_course"):
        gillespie.simulate(SIR, **RUN, replicates=3000, out=tmp_path)


@pytest.mark.slow
def test_neither_memory_nor_disk_grows_with_the_runs(tmp_path):
    def sizes(count):
        tracemalloc.start()
        try:
            out, alone = tmp_path / str(count), Execution(workers=1)
            gillespie.time_course(
                SIR, 0.1, np.linspace(0, 0.1, 11), replicates=count, out=out, execution=alone
            )
            return tracemalloc.get_traced_memory()[1], sum(x.stat().st_size for x in out.glob("parts-*/*"))
        finally:
            tracemalloc.stop()

    sizes(10)
    assert (np.divide(sizes(2_000_000), sizes(400_000)) < 1.3).all()


@pytest.mark.slow
def test_runs_that_a_limit_stopped_are_left_out_and_counted():
    limited = RUN | {"replicates": 500, "max_events": 60, "on_limit": "flag"}
    every, course = gillespie.simulate(SIR, **limited), gillespie.time_course(SIR, **limited)
    assert 0 < course.n_flagged == np.count_nonzero(every.status) < 500 and "and left out" in repr(course)
    assert_allclose(course.mean["R"], every.states["R"][every.status == 0].mean(axis=0))
    assert len(every.to_pandas("states")) == 9 * (500 - course.n_flagged)
    assert np.isnan(every[every.status != 0].time_course().to_pandas()[["mean", "q50", "max"]]).all(axis=None)


@pytest.mark.slow
def test_a_chain_by_its_transitions_has_the_probabilities_of_its_generator(tmp_path):
    chain = gillespie.MarkovChain({"shut -> open": 1, "open->shut": 2, "open->=A1": 0.5}, start="open")
    every = gillespie.simulate(chain, 1, times=[0, 1], history=True, replicates=20_000, seed=3)
    course = every.time_course()
    assert course.state_labels == ["shut", "open", "=A1"] and course.probabilities[0].tolist() == [0, 1, 0]

    def p_value(rate):
        exact = linalg.expm(np.array([[-1, 1, 0], [2, -2 - rate, rate], [0, 0, 0]]))[1]
        return stats.chisquare(course.probabilities[1] * 20_000, exact * 20_000).pvalue

    assert p_value(0.5) > 1e-6 > p_value(0.56)
    with pytest.raises(ValueError, match="no mean or quantile"):
        _ = course.mean
    every.export(tmp_path, replicates=50)
    read = {x.stem.partition("_")[2]: pd.read_csv(x, sep="\t") for x in tmp_path.iterdir()}
    assert set(read["states"]["state"]) == set(read["history"]["state"]) == {"shut", "open", "%3DA1"}
    assert_allclose(read["occupation"].groupby("replicate")["time"].sum(), 1)
    jumps = read["transitions"].query("to == 'open'")["jumps"].sum()
    assert jumps == every[:50].transitions[:, 0, 1].sum() and read["course_distribution"]["runs"].sum() == 100
    assert set(read["summary"]["start"]) == {"open"}


@pytest.mark.parametrize(
    ("rates", "message"),
    [
        ({"a->b": 1, "a -> b": 2}, "there twice"),
        ({"a->a": 1}, "from one state to another"),
        ({"a<->b": 1}, "from one state to another"),
        ({"a->b": 1, 3: 1}, "from one state to another"),
        ({"a->b": -1}, "the rate of a->b"),
        ({"a->b": [1, 2], "b->a": [1, 2, 3]}, "the rate of b->a"),
    ],
)
def test_bad_transitions(rates, message):
    with pytest.raises(ValueError, match=message):
        gillespie.MarkovChain(rates)


def test_transitions_between_numbers_keep_those_numbers():
    edges = gillespie.MarkovChain({"2->0": [1, 2], "0->1": 3}).generator
    assert not edges.names and edges.matrix(edges.rates[1, 0]).toarray().tolist() == [
        [0, 3, 0],
        [0] * 3,
        [2, 0, 0],
    ]


@pytest.mark.slow
def test_the_long_table_and_the_export_have_the_states(tmp_path):
    table = runs().to_pandas("states")
    assert list(table) == ["replicate", "time", "species", "value"]
    wide = table.query("species == 'I'").pivot(index="replicate", columns="time", values="value")
    assert_array_equal(wide, runs().states["I"])
    assert runs().export(tmp_path, replicates=range(10, 30), quantiles=[0.1]) == 20
    written = pd.read_csv(tmp_path / "gillespie_states.tsv", sep="\t")
    assert written.to_numpy().tolist() == table.query("10 <= replicate < 30").to_numpy().tolist()
    summary = pd.read_csv(tmp_path / "gillespie_summary.tsv", sep="\t")
    assert_array_equal(summary["counts[I -> R]"], runs().final_state["R"][10:30])
    course = pd.read_csv(tmp_path / "time_course.tsv", sep="\t").query("species == 'R'")
    assert_array_equal(course["q10"], np.sort(runs().states["R"][10:30], axis=0)[1])
    with pytest.raises(FileExistsError):
        runs().time_course().export(tmp_path)
    with pytest.raises(ValueError, match="none of the replicates"):
        runs().export(tmp_path, replicates=range(5000, 5001))


@pytest.mark.slow
def test_a_process_of_ones_own_has_a_time_course_for_each_number():
    walk = gillespie.Process(
        lambda state, _: [1.0],
        lambda state, *_: {"x": state["x"] - 0.1, "n": state["n"] + 1},
        {"x": 0.0, "n": np.arange(2)},
    )
    every = gillespie.simulate(walk, 2, times=[1, 2], replicates=200, seed=1)
    course = every.time_course()
    assert sorted(course.species) == ["n0", "n1", "x"]
    assert_allclose(course.mean["x"], every.states["x"].mean(axis=0))
    assert_array_equal(course.quantile(1)["n1"], every.states["n"][..., 1].max(axis=0))


@pytest.mark.slow
def test_the_plot_draws_the_quantiles():
    matplotlib.use("agg")
    axes, course = runs().plot("R", bands=0.8), runs().time_course()
    mean, median = (line.get_ydata() for line in axes.lines)
    assert_array_equal([mean, median], [course.mean["R"], course.quantile(0.5)["R"]])
    (band,) = axes.collections
    assert set(band.get_paths()[0].vertices[:, 1]) == set(course.quantile([0.1, 0.9])["R"].ravel())
    with pytest.raises(ValueError, match="there is no species 'X'"):
        course.plot(["X"])
    with pytest.raises(ValueError, match="from 0 to 1"):
        course.plot(bands=90)


def test_what_a_time_course_refuses():
    with pytest.raises(ValueError, match="times must be given"):
        gillespie.time_course(SIR, 1, None)
    with pytest.raises(ValueError, match="no keyword 'history'"):
        gillespie.time_course(SIR, 1, [1], history=True)
    with pytest.raises(LimitError, match="record fewer times"):
        gillespie.time_course(SIR, 1, np.linspace(0, 1, 1_500_000))
