"""Every kind of table goes through one reader, in all the forms that people save."""

import csv
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
import xarray as xr

import zombi_jax
from zombi_jax import genomes, gillespie, species, study, traits, validate
from zombi_jax.io import tables
from zombi_jax.io.matrices import read_matrix
from zombi_jax.rates import modifiers as mod
from zombi_jax.study.expressions import with_one_reading

TREE = species.parse_trees("((Sus_scrofa:1,Bos_taurus:1):1,'Ovis aries':2);")
TIPS = {"Sus_scrofa": 90.5, "Bos_taurus": 700, "Ovis aries": -0.25}


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="table.txt"):
    Path(name).write_bytes(text.encode())
    return name


def cells(source):
    table = tables.read_table(source)
    return [table.header, *map(list, zip(*map(table.words, range(len(table.header))), strict=True))]


@pytest.mark.parametrize("seed", range(40))
def test_any_cells_come_back_as_they_were_written(seed, monkeypatch):
    random = np.random.default_rng(seed)
    monkeypatch.setattr(tables, "_BLOCK_CHARACTERS", int(random.integers(1, 200)))
    words = ["1.5", "a b", 'x"y', "p,q", "r;s", "é", "two\nlines", "#1", "t\tu"]
    rows = [["a", "b", "c"], *random.choice(words, (random.integers(30), 3)).tolist()]
    with Path("table.txt").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t;, "[seed % 4], quoting=csv.QUOTE_ALL)
        for row in rows:
            file.write(random.choice(["", "\n", "# remark\n"], p=[0.8, 0.1, 0.1]))
            writer.writerow(row)
    assert cells("table.txt") == rows


@pytest.mark.parametrize(
    "text",
    [
        "name,kg\nSus\u00a0scrofa,90.5\nBos.taurus,700\nOvis_aries,-0.25\n",
        "name        kg\nSus_scrofa  90.5\n Bos_taurus 700  \nOvis_aries    -.25\n",
        "name         kg\nSus scrofa   90.5\nBos taurus  700\nOvis aries   -0.25\n",
        "Masses, 2019\n\nname\tkg\nSus scrofa\t90,5\nBos taurus\t700\t\t\nOvis aries\t\u22120,25\n",
        'Masses,,\n,,\nname, "kg"\nSus scrofa, "90,5"\nBos taurus,700,\n#checked\nOvis aries,"-0,25"',
        '"kg"\n"Sus scrofa"\t90.5\n"Bos taurus"\t700\n"Ovis aries"\t-0.25\n',
    ],
)
def test_tips_in_text(text):
    assert traits.read_tips(TREE, saved(text))[0].tips == TIPS


def test_tips_and_counts_with_labels():
    masses = pd.Series(TIPS).rename(lambda name: name.replace("_", " "))[::-1]
    frame = masses.rename_axis("name").reset_index(name="kg")
    frame.to_parquet("tips.parquet")
    for source in masses, masses.to_frame("kg"), frame, frame[::-1], xr.DataArray(masses), "tips.parquet":
        assert traits.read_tips(TREE, source)[0].tips == TIPS
    with pytest.raises(TypeError, match="tips' names"):
        traits.read_tips(TREE, masses.reset_index(drop=True))
    counts = pd.DataFrame([[1, 2, 3], [0, 5, 0]], ["f", "g"], masses.index)
    assert genomes.read_counts(counts, TREE).profiles.tolist() == [[3, 2, 1], [0, 5, 0]]


def test_a_clade_names_its_tips_by_the_same_rule():
    rate = mod.DrivenBy(mod.Clade({"farm": ["Sus scrofa", "Bos taurus"]}), {"farm": 0})
    assert (traits.simulate_continuous(TREE, rate=rate, seed=1).tip_values == 0).tolist() == [
        [True, True, False]
    ]


def test_a_column_of_text_names_the_way_on():
    path = saved("name,body mass,diet\nSus scrofa,90.5,all\nBos taurus,700,dry grass\nOvis aries,-0.25,all\n")
    with pytest.raises(ValueError, match=r"'all' for 'Sus scrofa'.*states=.*columns=\['body mass'\]"):
        traits.read_tips(TREE, path)
    with pytest.raises(ValueError, match=r"columns=\['diet'\]"):
        traits.read_tips(TREE, path, states=["all", "dry_grass"])
    assert traits.read_tips(TREE, path, columns="body_mass")[0].tips == TIPS
    diet = traits.read_tips(TREE, path, columns="diet", states=["all", "dry_grass"])
    assert diet.tip_values.tolist() == [[0, 1, 0]]


def test_numbered_families_are_no_genome():
    data = genomes.read_counts(saved("HOG_id,pig,cow\n7,1,2\n9,0,3\n"))
    assert (data.families, data.tip_names) == (["7", "9"], ["pig", "cow"])
    assert genomes.read_counts(saved("pig,cow,OG\n1,2,7\n2,3,9\n")).families == ["7", "9"]
    for ids in (1, 2), (907, 52):
        with pytest.raises(ValueError, match=r"the column 'Pfam' .* may name the families"):
            genomes.read_counts(saved("Pfam,pig,cow\n{},1,2\n{},0,3\n".format(*ids)))


@pytest.mark.parametrize(
    "text",
    [
        ",dry,wet\nwet,3,-3\ndry,-0.5,0.5\n",
        "wet dry\n-3 3\n0.5 -0.5\n",
        "wet,-3,3\ndry,0.5,-0.5\n",
        ",1,0\n0,3,-3\n1,-0.5,0.5\n",
        ",0,1\n1,0.5,-0.5\n0,-3,3\n",
        '"","V1","V2"\n"1",-3,3\n"2",0.5,-0.5\n',
        "  -3.0   3.0\n   0.5  -0.5\n",
    ],
)
def test_a_generator_is_read_by_its_labels(text):
    assert gillespie.MarkovChain(read_matrix(saved(text))).generator.rates.tolist() == [[[3, 0.5]]]


def test_a_generator_with_a_row_of_totals_is_not_square():
    with pytest.raises(ValueError, match="3 rows and 2 columns of numbers"):
        read_matrix(saved(",a,b\na,-1,1\nb,2,-2\nTotal,1,-1\n"))


READERS = {
    "tips": lambda path: traits.read_tips(TREE, path),
    "counts": genomes.read_counts,
    "trace": validate.read_trace,
    "matrix": read_matrix,
    "study": lambda path: studied(path, "birth = 1"),
}


def studied(table, entries, before=""):
    saved(f"table = '{table}'\nseed = 1\n{before}\n[species]\nuntil_extant = 4\n{entries}", "model.toml")
    return study.run("model.toml", "out")


@pytest.mark.parametrize("read", READERS.values(), ids=READERS)
@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        (
            "# remark\na,b\n1,2\n\n3,4,5\n",
            "t.csv",
            "line 5, '3,4,5', has 3 cells, but the table has 2 columns",
        ),
        ("a,b\n1,2\nSource: a book\n", "t.csv", "line 3, 'Source: a book', has 1 cell,"),
        ('a,b\n1,2\n3,"4\n5,6\n', "t.csv", "a quote after line 2 is not closed"),
        ("a,b\n1,2\n", "t.parquet", "not a Parquet file"),
        ("a\0,\0b\0", "t.csv", "not UTF-8"),
        ("# remark\n", "t.csv", "it is empty"),
    ],
)
def test_every_reader_names_a_fault_in_our_words(read, text, name, words):
    with pytest.raises(ValueError, match=f"{name}: .*{words}"):
        read(saved(text, name))


def test_a_cell_that_is_no_number_is_named_with_its_row(monkeypatch):
    monkeypatch.setattr(tables, "_BLOCK_CHARACTERS", 30)
    with pytest.raises(ValueError, match=r"holding_time must hold numbers, but has '2s' in row 41$"):
        validate.read_trace(saved("holding_time,channel,propensity_a\n" + "inf,a,1\n" * 40 + "2s,a,1\n"))


def test_no_thread_of_arrow_holds_a_python_object_after_a_read(monkeypatch):
    """It would abort a process that exits just then."""
    held, read_csv = weakref.WeakSet(), pyarrow.csv.read_csv

    def watched(source, read, parse, convert):
        assert isinstance(source, pa.BufferReader) and parse.invalid_row_handler is None
        held.add(source)
        return read_csv(source, read, parse, convert)

    monkeypatch.setattr(pyarrow.csv, "read_csv", watched)
    assert cells(saved("a,b\n1,2\n")) == [["a", "b"], ["1", "2"]] and not held


@pytest.mark.parametrize(
    ("head", "birth", "death"),
    [
        ("# BEAST\n# <beast>\n#\nSample\tbd.meanGrowthRate\trate.1\t\n", "bd.meanGrowthRate", "rate.1"),
        ("Iteration\tbirth_rate[1]\tlambda\n", "birth_rate[1]", "lambda"),
        ("[ID: 42]\nGen\tr(A<->C){all}\tpi(A)\n", "r(A<->C){all}", "pi(A)"),
        ("[ID: 42]\nGen\tTL{1,2}\tomega(-)\n", "TL{1,2}", "omega(-)"),
        ("n\tnet rate\tturn-over\n", "net_rate", "`turn-over`"),
        ("n\t\u00b5\tin\n", "\u00b5", "in"),
    ],
)
def test_a_posterior_sample_is_a_table(head, birth, death):
    table = saved(head + "0\t1.25e+00\t0.5\t\n100\t2.0\t2.5E-1\t\n", "chain.log")
    found = studied(table, f"birth = '{birth} * OnTime({{0: 1}})'\ndeath = '{birth}*{death}'")
    assert [x.tolist() for x in found.parameters.values()] == [[0, 100], [1.25, 2], [0.5, 0.25]]
    trees = species.simulate_species_tree(
        [1.25, 2] * mod.OnTime({0: 1}), [0.625, 0.5], until_extant=4, seed=1
    )
    assert zombi_jax.load("out/species").age.tolist() == trees.age.tolist()


def test_a_parameter_is_never_taken_for_a_list():
    values = np.array([1.0, 0.0])
    start = with_one_reading("start", values, is_state=True)
    assert traits.discrete(states=2, switch=1, start=start).start.values.tolist() == [1, 0]
    assert with_one_reading("threshold", values).tolist() == [[1], [0]]
    assert with_one_reading("birth", values) is values
    with pytest.raises(ValueError, match="square brackets"):
        with_one_reading("root_copies", values)


def test_a_parameter_may_be_called_lambda():
    found = studied(saved("x\n1\n"), "birth = 'mu'", "[parameters]\nlambda = '2 * x'\nmu = 'lambda + 1'")
    assert found.parameters["mu"].tolist() == [3]


@pytest.mark.parametrize(
    ("text", "entries", "words"),
    [
        ("run,b\nx,1\ny,2\nTotal,3\n", "birth = 'b'", "row 3, 'Total'"),
        ("a,b\n1,1\n2,2\nSum,3\n", "birth = 'b'", "row 3, 'Sum'"),
        (",b\nx,1\ny,2\nAverage,1.5\n", "birth = 'b'", "row 3, 'Average'"),
        ("turn-over\n1\n", "birth = 'turn-over'", "in backticks, as `turn-over`"),
        ("rate[1]\n1\n", "birth = 'rate[2]'", r"did you mean 'rate\[1\]'"),
        ("b\n1\n2\n", "birth = 'choice(b)'", "square brackets"),
    ],
)
def test_a_study_with_two_readings_is_refused(text, entries, words):
    with pytest.raises(ValueError, match=words):
        studied(saved(text), entries)
