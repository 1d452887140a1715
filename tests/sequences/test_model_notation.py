"""IQ-TREE's notation, and the files of partitions, matrices and profiles, in all front ends."""

from pathlib import Path

import jax
import numpy as np
import pytest
from substitutions import PI, dna

import zombi_jax
from zombi_jax import pure, sequences, study
from zombi_jax.sequences import (
    hky85,
    parse_model,
    proteins,
    read_partitions,
    read_profiles,
    simulate_sequences,
)
from zombi_jax.sequences.partitions import checked_partitions, column_order
from zombi_jax.species import parse_trees

F = "+F{0.3,0.2,0.1,0.4}"
EQUAL = np.full(4, 0.25)
NEWICK = "((a:0.1,b:0.1):0.2,c:0.3);"
TREE = parse_trees(NEWICK)


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="file.txt", as_windows=False):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(("\ufeff" + text.replace("\n", "\r\n") if as_windows else text).encode())
    return name


def assert_same(first, second):
    assert first.alphabet == second.alphabet
    for name in "generator", "frequencies", "site_rates", "site_weights":
        np.testing.assert_allclose(getattr(first, name), getattr(second, name), atol=1e-12)


DNA = {
    "JC": ([1] * 6, EQUAL),
    "F81" + F: ([1] * 6, PI),
    "k2p{3}+FQ": ([1, 3, 1, 1, 3, 1], EQUAL),
    "HKY{3} + FU{ 0.3 / 0.2 / 0.1 / 4e-1 }": ([1, 3, 1, 1, 3, 1], PI),
    "TrN{2,5}" + F: ([1, 2, 1, 1, 5, 1], PI),
    "K81{2,5}": ([1, 2, 5, 5, 2, 1], EQUAL),
    "TPM2u{2,5}" + F: ([2, 5, 2, 1, 5, 1], PI),
    "TPM3{2,5}": ([2, 5, 1, 2, 5, 1], EQUAL),
    "TIMe{2,5,7}": ([1, 2, 5, 5, 7, 1], EQUAL),
    "TIM2{2,5,7}" + F: ([2, 5, 2, 1, 7, 1], PI),
    "TIM3{2,5,7}" + F: ([2, 5, 1, 2, 7, 1], PI),
    "TVM{2,5,7,3}" + F: ([2, 5, 7, 3, 5, 1], PI),
    "SYM{2,5,7,3,4}": ([2, 5, 7, 3, 4, 1], EQUAL),
    "GTR{2/5/7/3/4/6}" + F: ([2, 5, 7, 3, 4, 6], PI),
    "102210{2,5}" + F: ([2, 1, 5, 5, 2, 1], PI),
    "UNREST{1,3,1,1,1,3,3,1,1,1,3}+FO{0.25,0.25,0.25,0.25}": ([1, 3, 1, 1, 3, 1], EQUAL),
}


@pytest.mark.parametrize("text", DNA)
def test_the_named_dna_models(text):
    np.testing.assert_allclose(parse_model(text).generator, dna(*DNA[text])[0], atol=1e-12)


SAME = {
    "HKY{3}+G{0.5}+I{0.2}" + F: lambda: hky85(3, PI).across_sites(0.5, 0.2),
    "WAG+FQ+G8m{0.5}": lambda: sequences.wag([0.05] * 20).across_sites(0.5, rate_categories=8),
    "LG+I{0.2}+R2{0.2,0.5,0.6,1.5}": lambda: sequences.lg().across_sites(
        None, 0.2, rates=[1, 3], weights=[0.25, 0.75]
    ),
    "JC+R2{1/3}{0.25/0.75}": lambda: sequences.jc69().across_sites(rates=[1, 3], weights=[0.25, 0.75]),
    "GY{0.3,2}+F1X4{0.3,0.2,0.1,0.4}": lambda: sequences.gy94(2, 0.3, PI),
    "MIX{JC:2:0.3,HKY{3}" + F + ":1:0.7}": lambda: sequences.mixture(
        ["JC", hky85(3, PI)], [0.3, 0.7], [2, 1]
    ),
    "MIX{JC,K2P{3}}*R2{0.3,2,0.7,1}": lambda: sequences.mixture(["JC", hky85(3)], [0.3, 0.7], [2, 1]),
    "HKY{3}+FMIX{FQ:2:1,F{0.3,0.2,0.1,0.4}:1:3}": lambda: sequences.mixture(
        [hky85(3), hky85(3, PI)], [0.25, 0.75], [2, 1]
    ),
    "GTR2+F{0.2,0.8}": lambda: sequences.reversible(np.ones((2, 2)), [0.2, 0.8], "01"),
}


@pytest.mark.parametrize("text", SAME)
def test_a_string_is_the_model_of_a_call(text):
    assert_same(parse_model(text), SAME[text]())


def test_any_number_of_a_string_may_differ_by_replicate():
    x = np.array([0.1, 0.2, 0.3])
    model = parse_model("MIX{JC:1:x,TN{2,x}+F{x,y,0.3,0.3}:x:1}+I{x}+R2{x,1,1,y}", {"x": x, "y": 0.4 - x})
    one = parse_model("MIX{JC:1:.3,TN{2,.3}+F{.3,.1,0.3,0.3}:.3:1}+I{.3}+R2{.3,1,1,.1}")
    for name in "generator", "site_rates", "site_weights":
        np.testing.assert_allclose(getattr(model, name)[2], getattr(one, name))


@pytest.mark.parametrize(
    ("text", "states"), [("LG", [10, 7]), ("WAG+FQ", [10, 7]), ("JTT+G{1}", [10, 7]), ("GL", [1, 0])]
)
def test_an_alignment_is_read_with_the_text_of_a_model(text, states, tmp_path):
    (path := tmp_path / "real.fasta").write_text(">a\nLG\n")
    assert sequences.read_alignment(path, text).states.tolist() == [states]


REFUSED = {
    "GTX{1,2,3,4,5}": r"'GTX' is not a model .*did you mean 'GTR'",
    "mtREV": r"'mtREV' is not a model .*give PAML's \.dat file",
    "GTR+G4{0.5}": "in 'GTR', the numbers are missing",
    "HKY{2}+F+G4{0.5}": r"in '\+F', the numbers are missing",
    "JC+G4": r"in '\+G4', the numbers are missing",
    "JC+ASC": r"'\+ASC' is not known",
    "LG+C20+G4{1}": r"'\+C20' is not known.*give definitions",
    "HKY{2,1}": "must hold 1, not 2 numbers",
    "TIM{1,two,3}": "'two' is not a number",
    "HKY{-1}": r"kappa must be .*but is -1",
    "HKY{2}+F{0.3,0.3,0.3,0.3}": "must sum to 1",
    "K2P{2}" + F: "equal by definition",
    "JC+I{1}": r"in '\+I\{1\}', invariant must be",
    "JC+R3{0.5,1,0.5,2}": "must hold 6, not 4",
    "JC+G4{1}+R2{1,1,1,1}": "does not go with",
    "JC*G4{1}": "only between MIX and G or R",
    "JC+G4{1": "does not close it",
    "JC}": "was not opened",
    "JC+": r"'\+' is not a name",
    "": "is not a name",
    "MIX{JC,LG}": "need one alphabet",
    "MIX{JC,HKY{x}}": r"in 'HKY\{x\}', 'x' is not a number",
    "MIX{JC:1:1,JC}": "is not, like the first",
    "MIX{JC,JC}" + F: "do not go with a mixture",
    "MIX{" * 50 + "JC" + "}" * 50: "nested too deeply",
    "UNREST{1,3,1,1,1,3,3,1,1,1,3}" + F: "other frequencies",
}


@pytest.mark.parametrize("text", REFUSED, ids=lambda text: text[:30])
def test_a_refusal_names_the_part(text):
    with pytest.raises(ValueError, match=f"cannot read the model .*{REFUSED[text]}"):
        parse_model(text)


@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_string_is_a_model_or_a_clear_error(seed):
    random, texts = np.random.default_rng(seed), [*DNA, *SAME]
    for _ in range(150):
        letters = list(random.choice(texts))
        letters[random.integers(len(letters))] = random.choice(["", "9", *"{}+*,/:. -eGF\0"])
        try:
            model = parse_model("".join(letters))
        except ValueError as error:
            assert str(error).startswith("cannot read the model")
        else:
            assert np.isfinite(model.generator).all() and model.site_weights.sum() == pytest.approx(1)


DEFINITIONS = """#nexus
begin models; [two profiles; and their mixture]
  frequency one = 0.7 0.1 0.1 0.1;
  frequency two = 0.3 0.2 0.1 0.4;
  model C2 = POISSON+G+FMIX{one:1:0.25,two:1:0.75};
end;
"""
TWO = np.array([[0.7, 0.1, 0.1, 0.1], PI])


def test_definitions():
    given = dict(definitions=saved(DEFINITIONS))
    expected = sequences.profile_mixture(hky85(3).across_sites(0.5), TWO, [0.25, 0.75])
    assert_same(parse_model("HKY{3}+C2+G4{0.5}", **given), expected)
    assert_same(sequences.profile_mixture("HKY{3}+G4{0.5}", "file.txt"), expected)
    assert_same(parse_model("HKY{3}+Ftwo", **given), hky85(3, PI))
    with pytest.raises(ValueError, match=r"in '\+G', the numbers are missing"):
        parse_model("HKY{3}+C2", **given)
    with pytest.raises(ValueError, match=r"'MIX\{JC , JC\}' is not known"):
        parse_model("HKY{3}+A", definitions=saved("begin models; model A = MIX{JC,JC}; end;"))
    for loop in "model A = A+I{0.1};", "model A = MIX{A,A};":
        with pytest.raises(ValueError, match=r"has no end|nested too deeply"):
            parse_model("A", definitions=saved(f"begin models; {loop} end;"))


@pytest.mark.parametrize("as_windows", [False, True])
def test_a_matrix_of_paml(as_windows):
    name = saved(proteins.WAG + "\n\nA R N D ...\nNotes, with 3 numbers.\n", "own.dat", as_windows)
    assert_same(sequences.read_paml(name), sequences.wag())
    assert_same(parse_model("own.dat+FQ+G4{1}"), sequences.wag([0.05] * 20).across_sites(1))
    definitions = saved(f"#nexus\nbegin models;\nmodel mine = {proteins.WAG};\nend;", as_windows=as_windows)
    assert_same(parse_model("mine", definitions=definitions), sequences.wag())
    with pytest.raises(ValueError, match=r"short.dat: .* but has 3 numbers before 'x'"):
        sequences.read_paml(saved("1 2 3 x", "short.dat"))


TABLES = {
    "plain": "0.7 0.1 0.1 0.1\n0.3 0.2 0.1 0.4\n",
    "sitefreq": "1\t0.7\t0.1\t0.1\t0.1\n2\t0.3\t0.2\t0.1\t0.4\n",
    "named rows": "one,0.7,0.1,0.1,0.1\ntwo,0.3,0.2,0.1,0.4\n",
    "another order": "site;T;G;C;A;weight\n1;0,1;0,1;0,1;0,7;0,5\n2;0,4;0,1;0,2;0,3;0,5\n",
    "counts": "a c g t\n7 1 1 1\n3 2 1 4\n",
    "nexus": "#NEXUS\nbegin models;\nfrequency a=0.7 0.1 0.1 0.1; frequency b = .3,.2,.1,.4;\nend;\n",
}


@pytest.mark.parametrize("as_windows", [False, True])
@pytest.mark.parametrize("form", TABLES)
def test_files_of_profiles(form, as_windows):
    model = sequences.profile_mixture("JC", saved(TABLES[form], as_windows=as_windows))
    np.testing.assert_allclose(model.frequencies, TWO)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0.7 0.1 0.1 0.1\n0.3 0.2 x 0.4\n", "column 3 must hold numbers, but has 'x'"),
        ("#nexus\nbegin models; end;", "no command such as frequency"),
        ("#nexus\nbegin models; frequency a = 0.5 0.5; frequency b = 1; end;", "'A' has 2 frequencies"),
        (DEFINITIONS.replace("one:1", "one:2"), "parse_model reads others"),
    ],
)
def test_bad_files_of_profiles(text, message):
    with pytest.raises(ValueError, match=f"cannot read the profiles in file.txt: .*{message}"):
        read_profiles(saved(text))


# As IQ-TREE 2.0.7 prints a fitted model, in which braces hold the length of a partition's tree.
NEXUS = """#nexus
begin sets;
  charset third = 3-9\\3;
  charset 'first two' = 1-9\\3 2 - 9\\3;
  charset rest = 10-12;
  charpartition mymodels =
    F81+F{0.5,0,0.5,0}+G4{0.195972}: 'first two'{0.5},
    F81+F{0,0.5,0,0.5}: third{2},
    MIX{JC:1:0.5,K2P{2}:1:0.5}: rest{1};
end;
"""
RAXML = """F81+FU{0.5/0/0.5/0}+G4m{0.195972}+BU{0.5}, first two = 1-9\\3, 2-9/3
F81+FU{0/0.5/0/0.5}+BU{2}, third = 3-9\\3

MIX{JC,K2P{2}}, rest = 10-12
"""


@pytest.mark.parametrize("as_windows", [False, True])
@pytest.mark.parametrize("text", [NEXUS, RAXML], ids=["nexus", "raxml"])
def test_partition_files(text, as_windows):
    models, charsets, rates = zip(*read_partitions(saved(text, as_windows=as_windows)), strict=True)
    assert [x.name for x in charsets] == ["first two", "third", "rest"] and rates == (0.5, 2, 1)
    assert_same(models[0], hky85(1, [0.5, 0, 0.5, 0]).across_sites(0.195972))
    order = column_order(checked_partitions(None, None, "file.txt"))
    assert order.tolist() == [0, 3, 6, 1, 4, 7, 2, 5, 8, 9, 10, 11]


def test_partitions_without_models_of_codons_and_of_several_files():
    found = read_partitions(saved("DNA, b = 5-.\nDNA, a = 1-4\n"), {"a": "JC", "b": hky85(2)}, length=9)
    assert [(x.name, y.size) for x, y, _ in found] == [("jc69", 4), ("hky85", 5)]
    assert column_order(checked_partitions(None, None, found)) is None
    text = "#nexus\nbegin sets; charset a = x.fa: CODON2, 1-30; charset b = y.fa: CODON2, 1-6; end;"
    found = read_partitions(saved(text), "GY{0.3,2}")
    assert [(len(x.alphabet), y.ranges) for x, y, _ in found] == [(60, (range(10),)), (60, (range(10, 12),))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("DNA, a = 1-4", "partition 'a', line 1: it has no model"),
        ("JC, a = 1-4\nHKY+G, b = 5-9", r"partition 'b', line 2: cannot read the model 'HKY\+G'"),
        ("JC, a = 1-4\nJC, b = 4-9", "site 4 is in 'b', but in a partition already"),
        ("JC, a = 1-4\nJC, b = 6-9", "site 5 is in no partition"),
        ("JC, a = 1-.", "give read_partitions the length"),
        ("JC, a = 4-1", "not a rising range"),
        ("JC, a = 1-4, x", "'x' is not a site"),
        ("GY{1,2}, a = 1-4", "not whole codons"),
        ("JC a 1-4", "line 1 has 'JC a 1-4', and not MODEL"),
        ("", "no partitions"),
        (NEXUS.replace(": third", ": fourth"), "and the name of a charset"),
        (NEXUS.replace("rest{1}", "rest"), "either all partitions have a rate"),
        (NEXUS[:200], "cut off"),
    ],
)
def test_bad_partition_files(text, message):
    with pytest.raises(ValueError, match=f"cannot read the partitions in file.txt: .*{message}"):
        read_partitions(saved(text))


@pytest.mark.slow
def test_interleaved_partitions_are_simulated_in_their_places():
    run = simulate_sequences(TREE, partitions=saved(NEXUS), replicates=50, seed=1, ancestral=True)
    is_third = np.arange(9) % 3 == 2
    assert (run.tip_states[:, :, :9] % 2 == is_third).all()
    assert (np.array([one.site_classes()[:9] for one in run]).any(axis=0) == ~is_third).all()
    with jax.enable_x64(True):
        ours = pure.sequences(pure.key(1, 7), TREE[0], partitions="file.txt", depth=4)
    np.testing.assert_array_equal(ours.states, run.tip_states[7])


@pytest.mark.slow
def test_the_command(run):
    saved(NEWICK, "tree.nwk"), saved(NEXUS, "parts.nex"), saved(TABLES["sitefreq"], "sites.tsv")
    clade = "by_clade({'ab': ['a', 'b']}, {'ab': 'HKY{3}', 'rest': jc69()})"
    cases = {
        ("--model", "HKY{3}+G4{0.5}", "--length", "9"): dict(model=hky85(3).across_sites(0.5), length=9),
        ("--model", "gy94", "--code", "2", "--length", "9"): dict(model=sequences.gy94(code=2), length=9),
        ("--model", "HKY{3}", "--profiles", "sites.tsv"): dict(model=hky85(3), profiles=TWO),
        ("--partitions", "parts.nex"): dict(partitions="parts.nex"),
        ("--model", clade): dict(
            model=sequences.by_clade({"ab": ["a", "b"]}, {"ab": hky85(3), "rest": "JC"}), length=1000
        ),
    }
    for flags, keywords in cases.items():
        assert run("sequences out --tree tree.nwk --seed 1 --force", *flags)[0]
        expected = simulate_sequences(parse_trees(NEWICK, ragged="keep"), **keywords, seed=1).tip_states
        np.testing.assert_array_equal(zombi_jax.load("out/sequences").tip_states, expected)
    for flags, message in {"--model JC+X": "'+X' is not known", "--partitions none.nex": "none.nex"}.items():
        done, said = run(f"sequences out --tree tree.nwk --force {flags}")
        assert not done and message in said


ENTRIES = {
    'model = "HKY{k}+G4{k}"\nlength = 9': lambda k: dict(model=hky85(k).across_sites(k), length=9),
    "model = \"mixture(['HKY{k}', jc69()], rates=[1, k])\"\nlength = 9": lambda k: dict(
        model=sequences.mixture([hky85(k), "JC"], rates=np.stack([1 + 0 * k, k], axis=1)), length=9
    ),
    'partitions = [["HKY{k}", 4], ["jc69", 5, "k"]]': lambda k: dict(
        partitions=[(hky85(k), 4), ("JC", 5, k)]
    ),
    'model = "hky85(k)"\nprofiles = "sites.tsv"': lambda k: dict(model=hky85(k), profiles=TWO),
    'partitions = "parts.nex"\nsubstitution = "k"': lambda k: dict(
        partitions="own/parts.nex", substitution=k
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("entries", ENTRIES)
def test_model_files(entries):
    saved(NEWICK, "own/tree.nwk"), saved(NEXUS, "own/parts.nex"), saved(TABLES["plain"], "own/sites.tsv")
    head = 'seed = 1\n[parameters]\nk = "uniform(1, 3)"\n[species]\ntree = "tree.nwk"\n[sequences]\n'
    saved(head + entries, "own/study.toml")
    study.run("own/study.toml", out="out", replicates=3)
    kappa = study.run("own/study.toml", out="out", replicates=5).parameters["k"]
    expected = simulate_sequences(TREE, **ENTRIES[entries](kappa), seed=1).tip_states
    np.testing.assert_array_equal(zombi_jax.load("out/sequences").tip_states, expected)
    if name := next((x for x in ("parts.nex", "sites.tsv") if x in entries), None):
        saved(
            Path("own", name).read_text().replace("third{2}", "third{3}").replace("0.7", "0.8"), f"own/{name}"
        )
        with pytest.raises((ValueError, FileExistsError), match=f"other parameters or inputs .*{name}"):
            study.run("own/study.toml", out="out", replicates=7)


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A"])
def test_a_spreadsheet_error_in_the_first_cell_is_no_comment(tmp_path, error):
    (tmp_path / "p.csv").write_text(f"{error},0.2,0.3,0.4\n0.1,0.2,0.3,0.4\n0.4,0.3,0.2,0.1\n")
    with pytest.raises(ValueError, match=error):
        sequences.read_profiles(tmp_path / "p.csv")
