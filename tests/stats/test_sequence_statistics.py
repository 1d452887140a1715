"""Statistics of alignments equal their definitions, and files read as what they say."""

from collections import Counter
from itertools import combinations, product
from math import log

import dendropy
import jax
import numpy as np
import pytest
from dendropy.calculate import popgenstat
from numpy.testing import assert_allclose, assert_array_equal

import zombi_jax
from zombi_jax import convert, genomes, sequences, species
from zombi_jax.columns.fixed import AlignmentArrays
from zombi_jax.errors import LimitError
from zombi_jax.sequences import read_alignment
from zombi_jax.stats import summarize
from zombi_jax.stats.alignment import pair_statistics
from zombi_jax.stats.sequences import NAMES

NAN = float("nan")
TREE = "(('Homo sapiens':1,'b|é%41':1):1,(c:1.5,(x:0.5,d:1):0.5):0.5);"


def ratio(a, b):
    return a / b if b else NAN


def defined(states, size, chosen):
    """Every statistic of a list of sequences, in plain Python."""
    rows, count = states.tolist(), len(states)
    columns = list(zip(*rows, strict=True))
    tallies = [Counter(x for x in column if x >= 0) for column in columns]
    cells = sum(tallies, Counter())
    shared = [[[x != y for x, y in zip(a, b, strict=True) if min(x, y) >= 0] for b in rows] for a in rows]
    pooled = [x for a, b in combinations(range(count), 2) for x in shared[a][b]]
    p, limit = [[ratio(sum(x), len(x)) for x in row] for row in shared], 1 - 1 / size
    rarer = Counter(min(x.values()) for x in tallies if len(x) == 2 and x.total() == count)
    seen = Counter(tuple(x[tip] for tip in chosen) for x in columns if max(chosen) < count)
    patterns = product(range(size), repeat=len(chosen))
    return {
        "composition": [ratio(cells[state], cells.total()) for state in range(size)],
        "segregating_sites": sum(len(x) > 1 for x in tallies),
        "informative_sites": sum(sum(n > 1 for n in x.values()) > 1 for x in tallies),
        "mean_p_distance": ratio(sum(pooled), len(pooled)),
        "folded_spectrum": [rarer[n + 1] for n in range(count // 2)],
        "distinct_patterns": len({x for x in columns if max(x) >= 0}),
        "pattern_counts": [seen[x] if max(chosen) < count else NAN for x in patterns],
        "p_distances": p,
        "jc_distances": [[-limit * log(1 - x / limit) if x < limit else NAN for x in row] for row in p],
    }


def check(found, alignments, size, chosen):
    for row, states in enumerate(alignments):
        for name, values in defined(states, size, chosen).items():
            expected = np.full(found[name].shape[1:], NAN)
            if len(states):
                expected[tuple(map(slice, np.shape(values)))] = values
            assert found[name].dtype == np.float64
            assert_allclose(found[name][row], expected, rtol=1e-12, err_msg=f"{name} of row {row}")


@pytest.fixture(scope="module")
def made():
    tree = species.parse_trees(TREE, ragged="extinct")
    return sequences.simulate_sequences(
        tree, model=sequences.jc69(), length=60, divergence=0.3, replicates=3, seed=1
    )


@pytest.mark.slow
@pytest.mark.parametrize(("size", "sites"), [(4, 530), (61, 23), (130, 9)])
def test_fixed_shapes_with_gaps_equal_the_definitions(size, sites):
    random, counts = np.random.default_rng(size), np.array([0, 1, 2, 3, 11, 19, 5, 5])
    states = random.integers(size, size=(8, 1, sites)).repeat(19, axis=1)
    for share, values in (0.2, random.integers(size, size=states.shape)), (0.05, -1):
        states = np.where(random.random(states.shape) < share, values, states)
    states[np.arange(19) >= counts[:, None]], states[:, :, 2], states[3, 1] = -1, -1, -1
    states[6, 0, 0], status = size, np.arange(8) == 7
    arrays = AlignmentArrays(states.astype(np.int8 if size < 128 else np.int16), counts, status)

    def scanned(arrays):
        of_one = jax.vmap(lambda x: summarize(x, NAMES, states=size, pattern_tips=[2, 0]))
        return jax.lax.map(of_one, arrays)

    with jax.enable_x64(True):
        found = jax.jit(scanned)(jax.tree.map(lambda x: x.reshape(2, 4, *x.shape[1:]), arrays))
    found = {name: np.concatenate(np.asarray(x)) for name, x in found.items()}
    check(found, [x[:n] for x, n in zip(states, [*counts[:6], 0, 0], strict=True)], size, [2, 0])


@pytest.mark.slow
def test_stored_replicates_of_any_size_equal_the_definitions(tmp_path):
    trees = species.simulate_species_tree(1, 0.6, total_time=3, replicates=30, seed=1, min_extant=0)
    model = dict(model=sequences.jc69(), length=np.arange(30) % 9, substitution=0.2, seed=1)
    sequences.simulate_sequences(trees, **model, out=tmp_path / "run")
    run = zombi_jax.load(tmp_path / "run")
    assert {0, 1, 2} < set(run.n_sequences) and run.n_sequences.max() > 8
    check(summarize(run, NAMES, pattern_tips=[0, 1]), [one.states() for one in run], 4, [0, 1])
    assert summarize(run[:0], "composition")["composition"].shape == (0, 4)


@pytest.mark.parametrize(("size", "tips", "sites"), [(20, 13, 70), (70, 3, 1100)])
def test_distances_without_gaps_equal_the_definitions(size, tips, sites):
    """With many pairs for their sites, the corrections come from a table."""
    random, counts = np.random.default_rng(size), [tips, tips - 1, tips]
    states = random.integers(size, size=(3, tips, sites)) * (
        random.random((3, tips, 1)) < random.random(sites)
    )
    states[0, :2], states[1, -1], states[1, :, -9:], states[2] = [[0], [size - 1]], -1, -1, -1
    with jax.enable_x64(True):
        found = jax.jit(jax.vmap(lambda x: pair_statistics(x, size, False)))(states.astype(np.int16))
    found = jax.device_get(found)
    for row, count in enumerate(counts):
        expected = defined(states[row, :count], size, [0])
        for name, values in found.items():
            assert_allclose(values[row, :count, :count], expected[name], rtol=1e-12)
            assert np.isnan(values[row, count:]).all() and np.isnan(values[row, :, count:]).all()


@pytest.mark.slow
def test_a_family_that_a_replicate_lacks_is_nan(made):
    genes = genomes.simulate_genomes_family(
        made.trees, duplication=0.3, loss=0.5, origination=0.5, initial_families=1, replicates=60, seed=1
    )
    run = sequences.simulate_sequences(genes, model=sequences.jc69(), length=7, substitution=0.2, seed=1)
    own = [x[x[:, 0] >= 0] for x in run.family_states(2)]
    assert run.n_families.min() < 3 and max(map(len, own)) > 1
    check(summarize(run, NAMES, family=2, pattern_tips=[0, 1]), own, 4, [0, 1])
    assert np.isnan(summarize(run[0], "segregating_sites", family=999)["segregating_sites"]).all()
    lines = run.to_pandas("tips").query("replicate == 3 and family == 0")
    assert dict(zip(lines["tip"], lines["sequence"], strict=True)) == run[3].alignment(0)
    assert run.to_xarray()["tip_species"].dims == ("replicate", "sequence")
    with pytest.raises(ValueError, match="give family="):
        summarize(run, "composition")


def test_dendropy_agrees_and_conversions_are_labelled(made):
    found = summarize(made, NAMES, pattern_tips=["d", "c"])
    theirs = dendropy.DnaCharacterMatrix.from_dict(made[1].alignment())
    assert found["segregating_sites"][1] == popgenstat.num_segregating_sites(theirs) > 0
    assert found["mean_p_distance"][1] == pytest.approx(popgenstat.nucleotide_diversity(theirs))
    row, tips = convert.to_pandas(found, made).iloc[1], made[1].alignment()
    assert row["pattern_counts[AG]"] == sum(map(("A", "G").__eq__, zip(tips["d"], tips["c"], strict=True)))
    assert row["composition[T]"] == pytest.approx("".join(tips.values()).count("T") / 240)
    assert row["p_distances[c,d]"] == pytest.approx(sum(map(str.__ne__, tips["c"], tips["d"])) / 60)
    assert "folded_spectrum[2]" in row
    assert_array_equal(made.to_xarray()["tip_states"].sel(tip="c"), made.tip_states[:, 2])
    with pytest.raises(AttributeError, match=r"use result\[0\].fasta"):
        made.fasta()


@pytest.mark.parametrize("format", ["fasta", "phylip"])
def test_exports_read_back(made, tmp_path, format):
    made.export(tmp_path, replicates=range(1, 2), format=format)
    (path,) = tmp_path.glob("**/alignments/fam0.*")
    for tree in made.trees, None:
        real = read_alignment(path, sequences.jc69(), tree)
        assert real.tip_names == made[1].tree.tip_names
        assert_array_equal(real.states, made[1].states())
    check(summarize(real, NAMES, pattern_tips=["d", "c"]), [real.states], 4, [3, 2])


FILES = {
    "fasta": "\ufeff>Mus from a bank\r\nacg-\r\nnu\r\n\r\n>Homo_sapie\r\nACG TRA\r\n",
    "relaxed": "2 6\nHomo_sapie ACGTRA\nMus\tACG-NT\n\n",
    "strict": " 2 6\nHomo sapieACGTRA\nMus       ACG-NT\n",
    "interleaved": "2 6 I\nHomo sapieACG T\nMus       ACG -\n\nRA\nNT\n",
    "named blocks": "2 6\nHomo_sapie ACGT\nMus ACG-\n\nHomo_sapie RA\nMus NT\n",
    "paml": "2 6\n\nHomo_sapie\nACGT\nRA\nMus\n...-\nNT\n",
    "nexus": "#NEXUS\nbegin data; dimensions ntax=2 nchar=6; format gap=- missing=0 matchchar=.;\n"
    "matrix\n'Homo sapie' ACG[a; note]\nT{A G}A\nMus ...-0T\n;\nend;\nbegin trees; tree a = (a,b); end;",
    "nexus blocks": "#nexus\nbegin taxa; dimensions ntax=2; end; begin characters; dimensions nchar = 6;\n"
    "format interleave datatype=dna; matrix\nHomo_sapie ACGT\nMus ACG-\n\nHomo_sapie (AG)A\nMus ?T;end;",
}


@pytest.mark.parametrize("kind", FILES)
def test_every_format_gives_the_same_states(tmp_path, kind):
    (tmp_path / "a").write_bytes(FILES[kind].encode())
    real = read_alignment(tmp_path / "a", "ACGT", species.parse_trees("('Homo sapie':1,Mus:1);"))
    assert_array_equal(real.states, [[0, 1, 2, 3, -1, 0], [0, 1, 2, -1, -1, 3]])


def test_other_alphabets(tmp_path):
    cases = [
        (sequences.gy94(), "aaaUUUA-CAAC", [0, 60, -1, 1]),
        (sequences.lg(), "anXV*U", [0, 2, -1, 19, -1, -1]),
    ]
    for alphabet, letters, states in [*cases, ("UGCA", "utn", [0, 0, -1]), ("aA-", "Aa-?", [1, 0, 2, -1])]:
        (tmp_path / "a").write_text(f">a\n{letters}")
        assert_array_equal(read_alignment(tmp_path / "a", alphabet).states, [states])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is empty"),
        (">a\n", "no sites"),
        ("# STOCKHOLM 1.0", "not FASTA, PHYLIP, NEXUS or Clustal"),
        (">a\nACG\n>b\nAC", "not aligned: 'b' has 2 letters"),
        (">a\nACG\n>a\nACG", "'a' is there more than once"),
        (">a\nACGAEA", "'AEA' at site 2, which is not in the alphabet"),
        (">a\nACé", "'é', which is not"),
        (">a\nACGTAA", "'TAA' at site 2, which is a stop codon"),
        (">a\nACGT", "do not divide"),
        ("3 3\na ACG\nb ACG", "2 sequences, and not 3"),
        ("2 6\na\nACG\nTCA\nMus\nACG\nACG", "both as sequential and as interleaved"),
        ("#NEXUS begin data; dimensions nchar=3; matrix a ACG", "cut off"),
        ("#NEXUS begin data; dimensions nchar=3; matrix a ACGA;", "'a' has 4 letters"),
        ("#NEXUS begin data; format transpose; matrix a ACG;", "TRANSPOSE"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, cause):
    (tmp_path / "a").write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match=cause):
        read_alignment(tmp_path / "a", sequences.gy94())


def test_bad_options_are_refused(made):
    for options, error, cause in [
        ({}, TypeError, "needs pattern_tips"),
        ({"pattern_tips": ["x"]}, ValueError, "none of the tips"),
        ({"pattern_tips": [-1]}, ValueError, "must be from 0"),
        ({"pattern_tips": [0] * 10}, LimitError, "262,144 patterns"),
        ({"pattern_tips": [0], "family": 1}, ValueError, "family must be"),
        ({"pattern_tips": [0], "states": 20}, ValueError, "has 4 letters"),
    ]:
        with pytest.raises(error, match=cause):
            summarize(made, "pattern_counts", **options)
    arrays = AlignmentArrays(made.tip_states, 4, 0)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        summarize(arrays, "composition", states=4)
    with jax.enable_x64(True), pytest.raises(ValueError, match="need states="):
        summarize(arrays, "composition")
