"""Model files give the replicates of the Python calls, and their mistakes are reported before any work."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.stats
from checks import assert_same_trees

import zombi_jax
from zombi_jax import Execution, encode, genomes, inference, joint, sequences, species, stats, study, traits
from zombi_jax.rates.modifiers import DrivenBy, OnTime

TREES = "[species]\nbirth = 1\nuntil_extant = 4\n"
FOUR_LEVELS = """
replicates = 30
seed = 3

[grid]
sites = [5, 12, 7]

[parameters]
birth = "uniform(0.5, 1.5)"
death = "birth * uniform(0, 0.5)"
q = "loguniform(0.1, 1)"

[species]
birth = "birth"
death = "death"
until_extant = 6
keep = ["history", "gamma", "ltt(ltt_ages=[0.1, 0.5])", "cblv(width=6)"]

[traits.habitat]
states = ["land", "water"]
switch = [[0, "q"], [0.3, 0]]
start = "land"

[genomes]
initial_families = 3
duplication = 0.1
loss = "0.1 * DrivenBy(habitat, {'water': 1 + q})"
keep = ["history", "event_counts"]

[sequences]
model = "hky85(kappa=1 / q)"
length = "sites"
substitution = "exponential(mean=0.1)"
"""


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def studied(text, out="out", **keywords):
    Path("m.toml").write_text(text, encoding="utf-8")
    return study.run("m.toml", out, **keywords)


def assert_same_rows(folder, expected):
    found = zombi_jax.load(folder)
    assert (found.seed, found.model, found.layout) == (expected.seed, expected.model, expected.layout)
    ours, theirs = found.joined(), expected.joined()
    np.testing.assert_equal(ours.columns, theirs.columns)
    for name, table in theirs.tables.items():
        np.testing.assert_equal(
            (ours.tables[name].offsets, ours.tables[name].columns), (table.offsets, table.columns)
        )


@pytest.mark.slow
def test_four_levels_in_shards_and_extended_equal_the_python_calls(run):
    studied(FOUR_LEVELS, replicates=9)
    for index in range(4):
        assert run(f"run m.toml --out out --shard {index}/4 --chunk-size {1 + index}")[0]
    summary = zombi_jax.load("out")
    given = summary.parameters
    assert given["sites"].tolist() == [5, 12, 7] * 10 and not summary["status"].any()
    assert (given["death"] < given["birth"] / 2).all()

    trees = species.simulate_species_tree(given["birth"], given["death"], until_extant=6, seed=3)
    switch = np.array([[[0, q], [0.3, 0]] for q in given["q"]])
    habitat = traits.simulate_discrete(
        trees, states=["land", "water"], switch=switch, start="land", name="habitat", seed=3
    )
    loss = 0.1 * DrivenBy(habitat, {"water": 1 + given["q"]})
    genes = genomes.simulate_genomes_family(trees, initial_families=3, duplication=0.1, loss=loss, seed=3)
    model, rate = sequences.hky85(1 / given["q"]), given["sequences.substitution"]
    dna = sequences.simulate_sequences(genes, model=model, length=given["sites"], substitution=rate, seed=3)
    for folder, expected in dict(species=trees, traits_habitat=habitat, genomes=genes, sequences=dna).items():
        assert_same_rows(f"out/{folder}", expected)
    assert zombi_jax.load("out/sequences")[29].alignment(1) == dna[29].alignment(1)
    expected = stats.summarize(trees, ["gamma", "ltt"], ltt_ages=[0.1, 0.5]) | {
        "cblv": encode.cblv(trees, 6).values
    }
    np.testing.assert_equal({name: summary[f"species.{name}"] for name in expected}, expected)
    np.testing.assert_equal(summary["genomes.loss"], genes.event_counts["loss"])

    assert "Wrote 30 of 30" in run("export out --level summary")[1]
    lines = Path("out/export/summary/summary.tsv").read_text().splitlines()
    assert len(lines) == 31 and lines[0].startswith("replicate\tstatus\tparameter:sites\tparameter:birth")
    last = dict(zip(lines[0].split("\t"), map(float, lines[-1].split("\t")), strict=True))
    assert last["species.ltt[1]"] == expected["ltt"][-1, 1] and "cblv" not in lines[0]
    done, said = run("run m.toml --out out --seed 4")
    assert not done and "the seed 3, not 4" in said
    studied(TREES, overwrite=True)
    assert sorted(path.name for path in Path("out").iterdir()) == ["export", "species", "summary"]


def test_a_joint_run_drives_later_traits_each_with_draws_of_its_own():
    text = """
    replicates = 20
    on_limit = "flag"
    [joint]
    birth = "DrivenBy(trait, {'a': 2}) * OnTime([(0, 1), (1, 0.5)])"
    states = ["a", "b"]
    switch = 0.3
    total_time = 2
    max_lineages = 8e0
    keep = "cdv(width=8)"
    [traits.first]
    states = 2
    switch = "DrivenBy('trait', {'a': 3})"
    [traits.second]
    states = 2
    switch = "DrivenBy(trait, {'a': 3})"
    """
    summary = studied(text, seed=2)
    birth, trait = (
        DrivenBy("trait", {"a": 2}) * OnTime({0: 1, 1: 0.5}),
        traits.discrete(states=["a", "b"], switch=0.3),
    )
    common = dict(seed=2, on_limit="flag")
    runs = joint.simulate_joint(
        birth=birth, trait=trait, total_time=2, max_lineages=8, replicates=20, **common
    )
    assert 0 < runs.status.sum() < 20 and np.array_equal(summary["status"], runs.status)
    np.testing.assert_equal(summary["joint.cdv"], encode.cdv(runs, 8).values)
    first = traits.simulate_discrete(
        runs.trees, states=2, switch=DrivenBy(runs.trait, {"a": 3}), name="first", **common
    )
    assert_same_rows("out/traits_first", first)
    assert not np.array_equal(zombi_jax.load("out/traits_second").tip_values, first.tip_values)
    assert not Path("out/joint").exists()


@pytest.mark.parametrize("chunk_size", [1, 4, 99])
@pytest.mark.parametrize("grid", [[1.0], [0.1, 2.0]], ids=str)
def test_each_tree_of_a_file_meets_each_cell(chunk_size, grid):
    Path("trees.nwk").write_text("".join(f"(a:{i},b:{i});\n" for i in range(1, 7)))
    text = f"""repeats = 2
    grid.rate = {grid}
    species = {{ tree = "trees.nwk", keep = ["history", "crown_age"] }}
    traits = {{ states = 2, switch = "rate" }}"""
    summary, ids = (
        studied(text, seed=1, execution=Execution(chunk_size=chunk_size)),
        np.arange(12 * len(grid)),
    )
    trees, own = species.read_trees("trees.nwk"), ids // len(grid) % 6
    assert np.array_equal(summary["tree"], own) and np.array_equal(summary["species.crown_age"], 1 + own)
    expected = traits.simulate_discrete(
        trees[own], states=2, switch=np.resize(grid, len(ids)), replicates=len(ids), seed=1
    )
    assert_same_rows("out/traits", expected)
    assert zombi_jax.load("out/species").newicks() == trees.newicks()


def test_priors_are_the_quantiles_of_scipy_at_the_draws_of_inference():
    priors = {
        "uniform(2, 5)": scipy.stats.uniform(2, 3),
        "loguniform(0.1, 7)": scipy.stats.loguniform(0.1, 7),
        "integers(-2, 4)": scipy.stats.randint(-2, 5),
        "normal(1, 3)": scipy.stats.norm(1, 3),
        "lognormal(1, 0.5)": scipy.stats.lognorm(0.5, scale=np.e),
        "exponential(mean=4)": scipy.stats.expon(scale=4),
        "gamma(2, scale=3)": scipy.stats.gamma(2, scale=3),
        "beta(2, 0.5)": scipy.stats.beta(2, 0.5),
        "choice([1, 5, 6, 9], weights=[2, 0, 1, 1])": scipy.stats.rv_discrete(
            values=([1, 6, 9], [0.5, 0.25, 0.25])
        ),
    }
    names = [f"p{index}" for index in range(len(priors))]
    lines = [f'{name} = "{text}"' for name, text in zip(names, priors, strict=True)]
    lines += [f'total = "{" + ".join(names)}"', 'two = "uniform(0, 1) - uniform(0, 1) + 0 * total"']
    found = studied("\n".join([TREES, "[parameters]", *lines]), replicates=500, seed=8).parameters
    prior = dict(zip(names, priors.values(), strict=True))
    expected = inference.simulate(prior, lambda *_: {}, 500, seed=8, check=False).parameters
    for name in names:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-10)
    assert scipy.stats.kstest(found["two"], scipy.stats.triang(0.5, -1, 2).cdf).pvalue > 1e-6
    assert scipy.stats.kstest(found["two"], scipy.stats.uniform(-1, 2).cdf).pvalue < 1e-6


FROM_TABLE = 'table = "t.csv"\nseed = 1\n[species]\nbirth = "birth"\nuntil_extant = "tips"\n'


@pytest.mark.parametrize(
    "saved",
    [
        '"","birth","tips","note"\n"1",0.5,3,"a, b"\n"2",1.25,4,"c"\n',
        "\ufeffbirth;tips;note\r\n0,5;3;a, b\r\n1,25;4;c\r\n;;\r\n",
        '"birth" "tips" "note"\n"1" 0.5 3 "a, b"\n"2" 1.25 4 "c"\n',
        "birth\t tips\tnote\t\n5E-1\t3.0\ta, b\t\n1.25\t4\tc\t",
        'birth,tips,note\n0.5,3,"a, b",\n1.25,4,c,\n',
        None,
    ],
)
def test_a_table_as_it_is_saved(saved):
    columns = {"birth": [0.5, 1.25], "tips": [3, 4], "note": ["a, b", "c"]}
    Path("t.csv").write_bytes((saved or "").encode())
    pq.write_table(pa.table(columns), "t.parquet")
    found = studied(FROM_TABLE if saved else FROM_TABLE.replace("csv", "parquet"))
    assert {name: values.tolist() for name, values in found.parameters.items()} == columns
    assert_same_trees(
        zombi_jax.load("out/species"), species.simulate_species_tree([0.5, 1.25], until_extant=[3, 4], seed=1)
    )


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("birth,tips\n0,5,3\n1,5,4\n", "numbers need a decimal point"),
        ("birth\ttips\n0.5\t3\t4\n", "has 2 cells, but the next has 3"),
        ("birth;tips\n0,5;1.000\n1;20\n", "thousands or decimals"),
        ("birth\ttips\n0.5\t1,000\n", "thousands or decimals"),
    ],
)
def test_an_ambiguous_table_is_refused(saved, cause):
    Path("t.csv").write_text(saved)
    with pytest.raises(ValueError, match=cause):
        studied(FROM_TABLE)


def test_a_statistic_of_tips_is_padded_even_where_a_chunk_has_none():
    text = "species = {birth = 1, death = 1, total_time = 1}\n"
    text += "genomes = {initial_families = 3, keep = 'genome_sizes'}"
    found = studied(text, replicates=12, seed=2, execution=Execution(chunk_size=1))["genomes.genome_sizes"]
    tips = zombi_jax.load("out/species").n_extant
    assert tips.min() == 0 and tips.max() > 1
    np.testing.assert_equal(found, np.where(np.arange(tips.max()) < tips[:, None], 3, np.nan))


def test_more_rows_of_a_table_extend_a_run_but_a_changed_one_is_refused():
    Path("t.csv").write_text("birth,tips\n1,3\n1,3\n1,3\n1,3\n2,4\n")
    studied(FROM_TABLE)
    Path("t.csv").write_text("birth,tips\n1,3\n1,3\n1,3\n1,3\n2.5,4\n3,5\n")
    with pytest.raises(FileExistsError, match="other parameters"):
        studied(FROM_TABLE)
    Path("t.csv").write_text("birth,tips\n1,3\n1,3\n1,3\n1,3\n2,4\n3.5,5\n")
    assert studied("# again\n" + FROM_TABLE).parameters["birth"].tolist() == [1, 1, 1, 1, 2, 3.5]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (TREES + "deth = 1", "m.toml, line 4, species.deth: there is no key 'deth' (did you mean 'death'?)"),
        (TREES + "[genome]", "line 4, genome: there is no key 'genome' (did you mean 'genomes'?)"),
        (TREES + "seed = 1", "line 4, species.seed: seed is for the whole study"),
        (TREES + 'start = "crwn"', "did you mean 'crown'"),
        (
            TREES + "keep = ['gama']",
            "line 4, species.keep: there is no statistic or encoding 'gama' (did you",
        ),
        (TREES + "keep = ['ltt(ages=[1])']", "species.keep: there is no option 'ages'"),
        (
            TREES + "death = 'mu'\n[parameters]\nmuu = 1",
            "species.death: cannot read 'mu': there is no parameter",
        ),
        (TREES + "death = 'OnTme({0: 1})'", "did you mean 'OnTime'"),
        (TREES + "death = '__import__(\"os\")'", "there is no function '__import__'"),
        (TREES + "death = '2 * uniform(0, 1)'", "put it into [parameters]"),
        (
            TREES + "death = 'uniform(2, 1)'",
            "line 4, species.death: cannot read 'uniform(2, 1)': low is above",
        ),
        (TREES + "death = 'exponential(2)'", "exponential takes (mean=)"),
        (TREES + "death = 0,3", "line 4, column 10), in 'death = 0,3'. Write numbers as 0.5"),
        ("replicates = 9\n" + TREES + "death = [0, 1]", "species.death: a list stands where one number is"),
        (TREES + "death = [0]", None),
        (TREES + "[grid]\ndeath = [0, 1]", 'line 5, grid.death: no level uses it; give one death = "death"'),
        ("replicates = 3\n" + TREES + "death = 'd'\n[grid]\nd = [0, 1]", "give repeats"),
        (TREES + "[parameters]\na = 'b'\nb = 1", "parameters.a: it uses b, which must then come before"),
        (TREES + "[genomes]\ninversion = 1", 'it needs resolution = "ordered"'),
        (TREES + "[traits]\nstates = 2\nswitch = 'DrivenBy(trait, {0: 2})'", "traits drives itself"),
        (
            TREES + "[traits]\nstates = 2\nswitch = 'q'\n[grid]\nq = [1, -1]",
            "line 6, traits.switch: switch must",
        ),
        (
            TREES + "[sequences]\nmodel = 'hky'\nlength = 1",
            "line 5, sequences.model: cannot read the model 'hky'",
        ),
        ("[traits]", "needs one of [species], [joint] and [lineages]"),
        (FROM_TABLE, "birth has 'NA' in place of a number in row 2 of the table"),
        ("replicates = 1e15\n" + TREES, "has room for"),
    ],
    ids=lambda value: "",
)
def test_a_mistake_is_reported_with_its_place_and_nothing_is_written(run, text, cause):
    Path("m.toml").write_text(text)
    Path("t.csv").write_text("birth,tips\n1,3\nNA,4\n")
    done, said = run("run m.toml --out out")
    if cause is None:
        assert done and not run("run m.toml --out out --replicates 2")[0]
    else:
        assert not done and cause in said and not Path("out").exists()


@pytest.mark.slow
def test_worker_processes_run_a_study(tmp_path):
    example, run = Path(__file__).parents[2] / "examples" / "four_levels.toml", {"replicates": 3, "seed": 1}
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        sent = study.run(example, tmp_path / "sent", **run, execution=Execution(executor=pool))
    np.testing.assert_equal(dict(sent.items()), dict(study.run(example, tmp_path / "own", **run).items()))
