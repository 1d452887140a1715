"""True alignments, a given root and a user's gaps, through every interface."""

import jax
import numpy as np
import pytest

import zombi_jax
from zombi_jax import Execution, LimitError, Status, coalescent, genomes, pure, sequences, species, stats
from zombi_jax.engine import closed_form, embedded
from zombi_jax.rates import modifiers as mod
from zombi_jax.sequences import Zipf, buffer, chunk, hky85, jc69, simulate_sequences
from zombi_jax.sequences.given import checked_root
from zombi_jax.sequences.proteins import AMINO_ACIDS
from zombi_jax.trees.nodes import is_sample

COUNT = 12
X = np.linspace(0.5, 2, COUNT)
TREES = species.simulate_species_tree(1.0, 0.5, total_time=2, replicates=COUNT, seed=1)
TREE = species.parse_trees("((a:0.2,b:0.3):0.1,c:0.4);", ragged="keep")
RATES = dict(initial_families=3, duplication=0.3, loss=0.3, transfer=0.2)
INDELS = dict(insertion=0.1, deletion=0.1)
REAL = ">c\nAC--GTNA\n>unused\nAAAAAAAA\n>a its description\nACTTGTAA\n>b\n---TGTCA\n"


def keywords(x):
    partitions = [(hky85(x), 90), (jc69(), 20, x)]
    laws = dict(insertion_extent=1 + x, deletion_extent=Zipf(x, 9), insertion=x / 10, deletion=0.1)
    return dict(partitions=partitions, root="ACGTT" * 22, substitution=0.4 * mod.ByLineage(0.3), **laws)


def genes():
    return genomes.simulate_genomes_family(TREES, **RATES, seed=5)


def replayed(nodes, first, founding, records):
    """The columns of each node of one tree, from plain lists. Each change must be possible where it falls."""
    lists = {}
    for node in range(len(nodes.parent[nodes.tree == nodes.tree[first]])):
        own = list(lists[nodes.parent[first + node] - first] if node else range(founding + 1))
        for column, left in ((x, y) for at, x, y in records if at == node):
            if column > 0:
                own.insert(own.index(left) + 1, column)
            else:
                assert own.pop(own.index(left) + 1) == -column
        lists[node] = own
    return [own[1:] for own in lists.values()]


@pytest.mark.slow
def test_an_alignment_is_that_of_its_history(monkeypatch):
    seen, original = [], chunk.first_alignments
    monkeypatch.setattr(chunk, "first_alignments", lambda *x: seen.append(original(*x)) or seen[-1])
    given = dict(model=jc69(), length=100, insertion=0.15, deletion=0.15, ancestral=True)
    result = simulate_sequences(TREES, **given, seed=1, execution=Execution(workers=1))
    history, nodes, part = seen[0].alignment.history, TREES.nodes, result.joined()
    assert result.n_sites.max() > 2 * 127
    for row, first in enumerate(nodes.offsets[:-1]):
        log = history.log.take(slice(row, row + 1))
        lists = replayed(nodes, first, 100, list(zip(log["node"], log["column"], log["left"], strict=True)))
        order = np.argsort(~is_sample(nodes.fate[first : first + len(lists)]), kind="stable")
        own = part.take(slice(row, row + 1)).tables
        states, columns = np.vstack([own[x]["states"] for x in ("tips", "ancestors", "founders")]), {}
        for sequence, ids in zip(states, [*(lists[x] for x in order), range(1, 101)], strict=True):
            for place, column in zip(np.flatnonzero(sequence >= 0), ids, strict=True):
                assert columns.setdefault(place, column) == column
        assert len(set(columns.values())) == len(columns) == result.n_sites[row]


@pytest.mark.slow
@pytest.mark.parametrize("on_genes", [False, True])
def test_nothing_but_its_address_decides_a_replicate(on_genes):
    source = genes() if on_genes else TREES
    first = simulate_sequences(source, **keywords(X), seed=5)
    for execution in [Execution(chunk_size=5), *[Execution("lockstep")] * on_genes]:
        other = simulate_sequences(source, **keywords(X), seed=5, execution=execution)
        np.testing.assert_array_equal(other.tip_states, first.tip_states)
    alone = simulate_sequences(source, **keywords(X[7]), seed=5, replicates=[7])
    assert alone[0].alignment() == first[7].alignment() == first[::-1][COUNT - 8].alignment()
    kept = simulate_sequences(source, **keywords(X), seed=5, ancestral=True)
    assert (kept.n_sites > first.n_sites).any()
    for one, other in zip(first, kept, strict=True):
        for family in range(one.n_families):
            states = other.states(family)
            np.testing.assert_array_equal(states[:, (states >= 0).any(axis=0)], one.states(family))
            assert other.founder(family).replace("-", "") == "ACGTT" * 22
            assert len(other.founder(family)) == len(other.site_classes(family)) == states.shape[1]


@pytest.mark.slow
@pytest.mark.parametrize(("on_genes", "lockstep"), [(True, False), (False, True)])
def test_pure_gives_the_alignments_of_the_ordinary_call(on_genes, lockstep, monkeypatch):
    if lockstep:
        monkeypatch.setattr(closed_form, "by_platform", lambda _, in_lockstep, tasks: in_lockstep(tasks))
        monkeypatch.setattr(embedded, "_run_queue", lambda *x: embedded.in_lockstep(*x, is_gpu=False))
        jax.clear_caches()
    given = (
        keywords
        if not lockstep
        else lambda x: dict(model=hky85(x), length=100, insertion=x / 20, deletion=0.1)
    )
    theirs = simulate_sequences(genes() if on_genes else TREES, **given(X), seed=5)
    needed = theirs.indel_capacities()
    # The largest replicate has one column too many.
    sizes = dict(columns=int(needed["columns"].max()) - 1, changes=int(needed["changes"].max()))

    def simulate(key, tree, x):
        source = pure.genomes(key, tree, **RATES, families=4, events=99, copies=300) if on_genes else tree
        return pure.sequences(key, source, **given(x), **sizes, tips=int(theirs.n_sequences.max()), depth=6)

    with jax.enable_x64(True):
        run = jax.jit(jax.vmap(simulate))
        ours, bad = (run(pure.key(5, np.arange(COUNT)), pure.tree_arrays(TREES), x) for x in (X, -X))
    fits, states = needed["columns"] <= sizes["columns"], np.asarray(ours.states)
    np.testing.assert_array_equal(ours.status, np.where(fits, 0, Status.SIZE_LIMIT))
    expected = np.full(states.shape, -1)
    expected[fits, :, : theirs.n_sites[fits].max()] = theirs.tip_states[fits, :, : theirs.n_sites[fits].max()]
    np.testing.assert_array_equal(states, expected)
    assert (np.asarray(bad.status) == Status.BAD_MODEL).all()


@pytest.mark.slow
def test_a_stored_run_is_extended_and_exported(tmp_path):
    given = dict(
        model=sequences.reversible(1 - np.eye(4), [0.25] * 4, ["AAA", "CCC", "GGT", "TTA"]),
        length=40,
        **INDELS,
        substitution=0.3,
        seed=2,
        ancestral=True,
    )
    whole, source = simulate_sequences(genes(), **given), genes()
    simulate_sequences(source, **given, replicates=5, out=tmp_path / "run", execution=Execution(chunk_size=2))
    simulate_sequences(source, **given, out=tmp_path / "run")
    with pytest.raises(FileExistsError, match="deletion_extent"):
        simulate_sequences(source, **given, deletion_extent=Zipf(), out=tmp_path / "run")
    stored = zombi_jax.load(tmp_path / "run")
    np.testing.assert_array_equal(stored.tip_states, whole.tip_states)
    stored.export(tmp_path / "text", format="phylip")
    names = ["alignment_length", "gap_runs", "p_distances"]
    for row, family in [
        (row, int(whole.tip_families[row].max())) for row in np.argsort(whole.n_sequences)[-2:]
    ]:
        folder, one = tmp_path / "text" / f"replicate_{row}", whole[row]
        read = sequences.read_alignment(folder / f"alignments/fam{family}.phy", given["model"])
        np.testing.assert_array_equal(read.states, one.states(family))
        np.testing.assert_equal(stats.summarize(read, names), stats.summarize(one, names, family=family))
        assert (folder / f"unaligned/fam{family}.fasta").read_text() == one.fasta(family, aligned=False)
        assert one.unaligned(family) == {k: x.replace("---", "") for k, x in one.alignment(family).items()}
        assert one.founder(family) in (folder / "sequences_founding.fasta").read_text().split()
    assert (
        stored.to_arrow("tips")["sequence"][0].as_py() in whole[int((whole.n_sequences > 0).argmax())].fasta()
    )


@pytest.mark.slow
def test_the_partitions_of_a_true_alignment_can_be_told_apart(tmp_path):
    partitions = [("F81+F{0.5,0.5,0,0}", 12), ("F81+F{0,0,0.5,0.5}", 7)]
    given = dict(partitions=partitions, **INDELS, max_columns=40, on_limit="flag", seed=1)
    simulate_sequences(genes(), **given, out=tmp_path / "run", execution=Execution(chunk_size=1))
    (stored := zombi_jax.load(tmp_path / "run")).export(tmp_path / "text")
    assert 0 < (stored.status == 0).sum() < COUNT
    for one in stored[stored.status == 0]:
        lines = (tmp_path / f"text/replicate_{one.replicate_id}/partition_sites.tsv").read_text().splitlines()
        for family in range(one.n_families):
            highest = one.states(family).max(axis=0, initial=-1)
            first, second = one.partition_sites(family)
            assert (highest // 2).tolist() == [0] * first + [1] * second
            assert lines[family] == f"fam{family}\t{first}\t{second}"


@pytest.mark.slow
def test_a_sequence_that_outgrows_the_limit_is_stopped():
    given = dict(model=jc69(), length=50, insertion=np.array([0.1, 50, 0.1]), max_columns=3000, seed=1)
    with pytest.raises(LimitError, match=r"replicate 1, .* max_columns=3,000"):
        simulate_sequences(TREE, **given)
    for source in TREE, genes():
        flagged = simulate_sequences(source, **given, replicates=3, on_limit="flag")
        assert flagged.status.tolist() == [0, Status.SIZE_LIMIT, 0] and flagged.n_sites[1] == -1
        alone = simulate_sequences(source, **given | {"insertion": 0.1}, replicates=[2])
        assert flagged[2].alignment() == alone[0].alignment()


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("ancestral", [False, True])
def test_replicates_without_sequences(ancestral, tmp_path):
    trees = species.simulate_species_tree(
        1, 0.6, total_time=3, replicates=12, seed=1, max_lineages=6, on_limit="flag"
    )
    given = dict(
        model=jc69(), length=20, **INDELS, substitution=0.2, ancestral=ancestral, on_limit="flag", seed=1
    )
    families = genomes.simulate_genomes_family(
        trees, initial_families=np.arange(12) % 3, on_limit="flag", seed=1
    )
    for index, source in enumerate(
        [trees, trees[trees.status != 0], families, families[families.n_families == 0]]
    ):
        result = simulate_sequences(source, **given, out=tmp_path / f"run{index}")
        np.testing.assert_array_equal(result.status, source.status)
        assert (result.tip_states[result.n_sequences <= 0] == -1).all()
        result.export(tmp_path / f"text{index}")


@pytest.mark.slow
def test_an_alignment_that_would_not_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr(buffer, "host_memory", lambda: 5000)
    with pytest.raises(LimitError, match="would take"):
        simulate_sequences(TREE, model=jc69(), length=50, insertion=3, seed=1)


@pytest.mark.slow
def test_a_root_founds_interleaved_partitions(tmp_path):
    (tmp_path / "parts.txt").write_text("JC, one = 1-1500\\2\nJC, two = 2-1500\\2\n")
    root = np.random.default_rng(0).integers(0, 4, 1500)
    letters = "".join("acgu"[x] for x in root)
    text = f"\ufeff>other\r\nAC\r\n>mine a gene\r\n{letters[:70]}--\r\n{letters[70:]}\r\n"
    (tmp_path / "root.fa").write_bytes(text.encode())
    given = dict(partitions=tmp_path / "parts.txt", substitution=0.05)
    runs = [
        simulate_sequences(TREE, **given, **own, ancestral=True, seed=1)[0]
        for own in (dict(root=root), dict(root=letters), dict(root=tmp_path / "root.fa", root_name="mine"))
    ]
    assert {x.founder() for x in runs} == {letters.upper().replace("U", "T")}
    assert len({x.fasta() for x in runs}) == 1 and 0.9 < (runs[0].states() == root).mean() < 1
    with jax.enable_x64(True):
        ours = jax.jit(lambda x: pure.sequences(pure.key(1, 0), TREE, **given, root=x))(root)
    np.testing.assert_array_equal(ours.states, runs[0].states())


def test_the_name_of_a_file_is_not_taken_for_amino_acids(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(checked_root("parent", None, AMINO_ACIDS)) == 6
    (tmp_path / "parent").write_text(">x\nARND\n")
    assert checked_root("parent", None, AMINO_ACIDS).tolist() == [0, 1, 2, 3]
    assert len(checked_root("ARND" * 5000, None, AMINO_ACIDS)) == 20_000


@pytest.mark.slow
def test_gaps_are_copied_by_name(tmp_path):
    (path := tmp_path / "real.fasta").write_text(REAL)
    real = sequences.read_alignment(path, "ACGT")
    missing = dict(zip("cxab", real.states < 0, strict=True))
    trees = species.parse_trees("((a:1,b:1):1,c:2);((c:1,a:1):1,b:2);")
    loci = coalescent.simulate(trees, size=1, individuals=2, loci=2, seed=1)
    for source in trees, genomes.simulate_genomes_family(trees, **RATES, seed=1), loci:
        plain = simulate_sequences(source, model=jc69(), length=8, seed=1)
        for gaps in path, real:
            copied = simulate_sequences(source, model=jc69(), gaps=gaps, seed=1)
            for one, other in zip(plain, copied, strict=True):
                for family in range(one.n_families):
                    masks = np.array([missing[name[0]] for name in one.alignment(family)], bool).reshape(
                        -1, 8
                    )
                    np.testing.assert_array_equal(
                        other.states(family), np.where(masks, -1, one.states(family))
                    )
    copied = simulate_sequences(TREE, model=jc69(), gaps=path, seed=1)
    rows = np.array([missing[name] for name in TREE[0].tip_names])
    assert simulate_sequences(TREE, model=jc69(), gaps=rows, seed=1)[0].fasta() == copied[0].fasta()
    with jax.enable_x64(True):
        for tree, gaps in (TREE, path), (pure.tree_arrays(TREE[0]), rows):
            ours = pure.sequences(pure.key(1, 0), tree, model=jc69(), gaps=gaps)
            np.testing.assert_array_equal(ours.states, copied[0].states())
    with pytest.raises(ValueError, match="lacks the tips 'd'"):
        simulate_sequences(species.parse_trees("(a:1,d:1);"), model=jc69(), gaps=path)
    with pytest.raises(ValueError, match="2 rows, but a tree has 3"):
        simulate_sequences(TREE, model=jc69(), gaps=rows[:2])


@pytest.mark.slow
def test_a_study_equals_its_reduction_and_the_command(tmp_path, run):
    (tmp_path / "root.fa").write_text(">x\n" + "ACGT" * 10)
    (path := tmp_path / "model.toml").write_text(
        'replicates = 300\nseed = 1\nspecies = { birth = 1, n_extant = 4 }\n[sequences]\nmodel = "jc69"\n'
        'root = "root.fa"\ndivergence = 0.5\ninsertion = "uniform(0, 0.2)"\ndeletion = 0.1\n'
        'insertion_extent = "Zipf(1.5, 9)"\ndeletion_extent = { 1 = 0.5, 4 = 0.5 }\n'
        'keep = ["gap_fraction", "distinct_gaps", "sequence_lengths"]\n'
    )
    for mode in "fused", "lockstep":
        done, said = run("run", str(path), "--out", str(tmp_path / mode), "--mode", mode)
        assert done and ("reduced" in said) == (mode == "lockstep"), said
    fused, reduced = (zombi_jax.load(tmp_path / x / "summary") for x in ("fused", "lockstep"))
    assert fused["sequences.gap_fraction"].mean() > 0.1
    for name in "gap_fraction", "distinct_gaps", "sequence_lengths":
        np.testing.assert_allclose(reduced[f"sequences.{name}"], fused[f"sequences.{name}"], err_msg=name)
    (tmp_path / "root.fa").write_text(">x\n" + "ACGA" * 10)
    done, said = run("run", str(path), "--out", str(tmp_path / "fused"))
    assert not done and "root.fa" in said


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (dict(length=9, insertion=-1), "insertion must be finite and at least 0"),
        (dict(length=9, insertion=1, insertion_extent=0.5), "insertion_extent must be from 1 to 10,000"),
        (dict(length=9, insertion=1, deletion_extent=2), "no effect without the rate deletion"),
        (dict(length=9, deletion=1, deletion_extent={1: 0.5, 2: 0.2}), "sum of the chances"),
        (dict(length=9, deletion=1, deletion_extent={0: 1}), "a key of deletion_extent"),
        (dict(length=9, deletion=1, deletion_extent="POW{2/9}"), "write a law as a call, such as Zipf"),
        (dict(length=10**7, deletion=1), "over max_columns=4,000,000"),
        (dict(root="ACGN"), "'N' at site 4"),
        (dict(root="ACGE"), "'E' at site 4, which is not in the alphabet"),
        (dict(root="--"), "no letters"),
        (dict(root=[0, 4]), "from 0 to 3"),
        (dict(root=["ACGT"]), "flat array of states"),
        (dict(root="ACGT", length=5), "root has 4 sites, but the length of the alignment is 5"),
        (dict(root="real.fasta"), "4 sequences; choose one with root_name"),
        (dict(root="real.fasta", root_name="z"), "0 sequences named 'z'"),
        (dict(root="ACGT", root_name="z"), "root must be the path"),
        (dict(root="ACGT", gaps="real.fasta"), "gaps has 8 sites"),
        (dict(gaps="real.fasta", **INDELS), "do not go with insertion or deletion"),
        (dict(gaps=np.zeros((3, 4))), "array of True and False"),
        (dict(model=sequences.gy94(), root="ATGTAA"), "is a stop codon"),
        (dict(model=None, partitions="parts.txt", **INDELS), "follow one another"),
        (dict(model=None, partitions=[(sequences.gy94(code=x), 3) for x in (1, 2)]), "have other stops"),
    ],
)
def test_bad_input_is_refused_with_its_cause(given, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "real.fasta").write_text(REAL)
    (tmp_path / "parts.txt").write_text("JC, one = 1-6\\2\nJC, two = 2-6\\2\n")
    with pytest.raises((ValueError, TypeError, LimitError), match=words):
        simulate_sequences(TREE, **{"model": jc69()} | given)
