"""The DNA of nucleotide genomes and their files, against their blocks, closed forms and other readers."""

import gzip
import io
import re
from collections import Counter, defaultdict
from functools import cache

import gffutils
import numpy as np
import pyarrow.csv as csv
import pytest
from Bio import Align, Phylo, SeqIO
from Bio.Seq import reverse_complement
from checks import LEVEL, NEAR, assert_counts
from scipy import linalg, stats

from zombi_jax import Execution, load
from zombi_jax.errors import LimitError, ParameterError, Status
from zombi_jax.genomes import log, simulate_genomes_nucleotide
from zombi_jax.rates import modifiers as mod
from zombi_jax.sequences import GenomeSequences, by_clade, gy94, hky85, jc69, lg, mixture, simulate_sequences
from zombi_jax.species import parse_trees, simulate_species_tree
from zombi_jax.traits import simulate_continuous

pytestmark = pytest.mark.slow

PAIR = parse_trees("(a:1,b:1):0.5;")
GENIC, SPACER = (0.1, 0.2, 0.3, 0.4), (0.4, 0.3, 0.1, 0.2)
SOURCES = ["".join(np.random.default_rng(x).choice(list("ACGT"), x)) for x in (1500, 90)]
GFF = """\
##gff-version 3
ring|.|region|1|1500|.|+|.|ID=ring;Is_circular=true
ring|.|gene|1|40|.|+|.|ID=first
ring|.|gene|61|700|.|-|.|ID=long%3B gene
ring|.|gene|701|730|.|+|.|ID==next
ring|.|gene|1401|1450|.|-|.|ID=last
line|.|region|1|90|.|+|.|ID=line
line|.|gene|31|60|.|-|.|ID=alone
""".replace("|", "\t")
FASTA = f">ring\n{SOURCES[0]}\n>line\n{SOURCES[1].lower()}\n"
ARCS = "duplication", "transfer", "loss", "inversion", "transposition", "translocation"


def genomes_on(trees, rest=1e-300, **keywords):
    """Every event has a rate, however low, so that the tests share one compiled program."""
    laws = {"insertion_extent": {2: 1}, "deletion_extent": {3: 1}, "self_transfer": True, "seed": 1}
    return simulate_genomes_nucleotide(trees, **dict.fromkeys(log.NAMES.values(), rest) | laws | keywords)


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """Genomes from files, with many events of every kind, each on a tree of its own."""
    path = tmp_path_factory.mktemp("founder") / "given.gff"
    path.write_text(f"{GFF}##FASTA\n{FASTA}")
    trees = simulate_species_tree(1.5, 0.5, n_extant=4, replicates=6, seed=1)
    rates = {"insertion": 25, "deletion": 8, "chromosome_loss": 0.1, "inversion_probability": 0.5}
    extents = {f"{x}_extent": 150 for x in ARCS} | {"insertion_extent": {2: 0.5, 40: 0.5}}
    return genomes_on(trees, 1.0, gff=path, **rates, **extents)


def evolved(genomes, **keywords):
    return simulate_sequences(
        genomes, **{"model": hky85(3, GENIC), "substitution": 0.2, "seed": 2} | keywords
    )


def origins(genome, node):
    """By the name of each chromosome, the source, the place in it and the strand of each base."""
    pairs = zip(genome.chromosomes(node), genome.blocks(node), strict=True)
    return {
        f"{node}_chr{own.id}": [
            (x.source, at, x.strand) for x in blocks for at in range(x.start, x.end)[:: x.strand]
        ]
        for own, blocks in pairs
    }


def records(source):
    return {each.id: str(each.seq) for each in SeqIO.parse(source, "fasta")}


def rows_of(path):
    return csv.read_csv(path, parse_options=csv.ParseOptions(delimiter="\t")).to_pylist()


def test_without_substitutions_each_base_is_that_of_its_source(busy, monkeypatch):
    monkeypatch.setattr("zombi_jax.genomes.nucleotide.maps._PIECES_AT_A_TIME", 700)
    assert all(counts.sum() for counts in busy.event_counts.values())
    for genome, dna in zip(busy, evolved(busy, substitution=0), strict=True):
        known = {(source, at): x for source, own in enumerate(SOURCES) for at, x in enumerate(own)}
        assert dna.founder() == SOURCES
        assert dna.genomes() == {tip: dna.genome(tip) for tip in genome.tree.tip_names}
        for node in genome.tree.labels:
            for bases, letters in zip(origins(genome, node).values(), dna.genome(node), strict=True):
                for (source, at, strand), letter in zip(bases, letters, strict=True):
                    letter = letter if strand > 0 else reverse_complement(letter)
                    assert known.setdefault((source, at), letter) == letter


def transitions(kappa, frequencies, length):
    rates = np.where((np.arange(4)[:, None] - np.arange(4)) % 2, 1.0, kappa) * frequencies * (1 - np.eye(4))
    return linalg.expm((rates - np.diag(rates.sum(axis=1))) * length / (frequencies @ rates.sum(axis=1)))


def states(letters):
    return np.searchsorted(list(b"ACGT"), np.frombuffer("".join(letters).encode(), np.uint8))


@cache
def still(length=400_000, genes=100):
    """Genomes to which nothing happens. Each gene is the second half of its share."""
    return genomes_on(
        PAIR, chromosomes=2, root_length=length // 2, genes=genes // 2, gene_length=length // genes // 2
    )


def test_genes_and_spacers_each_follow_their_own_model():
    dna = evolved(still(), intergene_model=hky85(6, SPACER), intergene_speed=2.5)[0]
    triples = 16 * states(dna.founder()) + 4 * states(dna.genome("a")) + states(dna.genome("b"))

    def law(kappa, frequencies, rate):
        stem, branch = (transitions(kappa, np.array(frequencies), rate * x) for x in (0.5, 1))
        return np.einsum("o,oc,ca,cb->oab", frequencies, stem, branch, branch).ravel()

    spacers, genes = triples.reshape(100, 2, -1).swapaxes(0, 1).reshape(2, -1)
    assert_counts(genes, law(3, GENIC, 0.2), law(3, GENIC, 0.2 * NEAR))
    assert_counts(spacers, law(6, SPACER, 0.5), law(6, SPACER, 0.5 * NEAR))
    # Neighbouring blocks of sites must not share their random numbers.
    assert len({each.tobytes() for each in sliding(triples)}) == len(triples) - 31


def sliding(values):
    return np.lib.stride_tricks.sliding_window_view(values.astype(np.int8), 32)


def test_a_clade_has_its_own_model_and_factors_of_families_leave_spacers_alone():
    model = by_clade(mod.Clade({"own": ["a"]}), {"own": hky85(1, SPACER), "rest": jc69()})
    dna = evolved(still(), model=jc69(), intergene_model=model, substitution=0.2 * mod.ByFamily(0.5))[0]
    tip, other, founder = (states(x).reshape(100, 2, -1) for x in (*map(dna.genome, "ab"), dna.founder()))
    assert_counts(tip[:, 0].ravel(), *(transitions(1, np.array(SPACER), x).mean(axis=0) for x in (0.6, 0.75)))
    changes, chance = (other != founder).sum(axis=2), 0.75 * -np.expm1(-4 / 3 * 0.9)
    spacers, genes = (stats.chi2_contingency([x, 2000 - x]).pvalue for x in changes.T)
    assert genes < LEVEL < min(spacers, stats.binomtest(changes[:, 0].sum(), 200_000, chance).pvalue)


def test_copies_differ_by_their_distance_in_the_tree_of_their_block():
    rates = dict.fromkeys(ARCS, 1.5) | {f"{x}_extent": 6000 for x in ARCS} | {"deletion": 5}
    genomes = genomes_on(
        PAIR, chromosomes=2, root_length=8000, genes=2, gene_length=2000, replicates=30, **rates
    )
    found = []
    for genome, dna in zip(genomes, evolved(genomes, model=jc69(), intergene_speed=1.5), strict=True):
        copies = defaultdict(lambda: defaultdict(dict))
        for tip in "ab":
            letters = iter("".join(dna.genome(tip)))
            for x in (piece for chromosome in genome.assembly(tip) for piece in chromosome):
                own = "".join(next(letters) for _ in range(x.lo, x.hi))
                copies[x.block][x.copy].update(
                    enumerate(own if x.strand > 0 else reverse_complement(own), x.lo)
                )
        for block, own in copies.items():
            (one, first), (other, second) = (list(own.items())[x] for x in (0, len(own) // 2))
            tree, shared = (
                Phylo.read(io.StringIO(genome.block_tree(block).newick()), "newick"),
                first.keys() & second,
            )
            distance = tree.distance(one, other) * (0.2 if genome.root_blocks[block].family >= 0 else 0.3)
            found.append((distance, len(shared), sum(first[x] != second[x] for x in shared)))
    distance, sites, changes = np.array([x for x in found if x[0] * x[1] > 30]).T

    def p_value(factor):
        chance = 0.75 * -np.expm1(-4 / 3 * distance * factor)
        scores = (changes - sites * chance) / np.sqrt(sites * chance * (1 - chance))
        return min(
            stats.chi2.sf((scores**2).sum(), len(scores)),
            2 * stats.norm.sf(abs(scores.sum()) / len(scores) ** 0.5),
        )

    assert p_value(NEAR) < LEVEL < p_value(1) and len(np.unique(distance.round(6))) > 30


def test_an_ambiguous_letter_is_drawn_from_the_bases_that_it_allows(tmp_path):
    (tmp_path / "a.fna.gz").write_bytes(gzip.compress(f">c\n{'NrBt' * 50_000}\n>d\nA\n".encode()))
    (tmp_path / "a.gff").write_text("c\t.\tgene\t1\t100000\t.\t-\t.\tID=a\n")
    genomes = genomes_on(PAIR, gff=tmp_path / "a.gff", fasta=tmp_path / "a.fna.gz")
    dna = evolved(genomes, intergene_model=hky85(2, SPACER), replicates=2)
    assert "stand for: 150,000" in " ".join(repr(dna).split()) and dna[0].founder() != dna[1].founder()
    drawn = np.hstack([states(x.founder()[0]).reshape(2, -1, 4) for x in dna])
    for own, frequencies in zip(drawn, (GENIC, SPACER), strict=True):
        assert (own[:, 3] == 3).all()
        for letters, allowed in zip(own.T, ([1, 1, 1, 1], [1, 0, 1, 0], [0, 1, 1, 1]), strict=False):
            laws = (np.multiply(frequencies, allowed) * [1, 1, x, 1] for x in (1, 1.15))
            assert_counts(letters, *(x / x.sum() for x in laws))


@pytest.fixture(scope="module")
def exported(busy, tmp_path_factory):
    folder, dna = tmp_path_factory.mktemp("export"), evolved(busy, ancestral=True)
    assert busy.export(folder / "blocks") == dna.export(folder / "dna") == len(busy)
    return [
        (*x, *(folder / y / f"replicate_{row}" for y in ("blocks", "dna")))
        for row, x in enumerate(zip(busy, dna, strict=True))
    ]


def test_the_maf_has_every_base_once_and_its_columns_are_the_true_homology(exported):
    for genome, dna, _, folder in exported:
        bases = {k: x for node in genome.tree.labels for k, x in origins(genome, node).items()}
        letters = {k: x for path in folder.glob("genomes/*") for k, x in records(path).items()}
        seen, columns = Counter(), []
        for block in Align.parse(folder / "alignment.maf", "maf"):
            rows = set()
            for record, (start, end) in zip(block.sequences, block.coordinates, strict=True):
                name, places = record.id.partition(".")[2], range(min(start, end), max(start, end))
                own, strand = letters[name][places.start : places.stop], np.sign(end - start)
                assert record.seq[places.start : places.stop] == own
                assert len(record.seq) == len(letters[name])
                rows.add(tuple((*bases[name][x][:2], bases[name][x][2] * strand) for x in places[::strand]))
                seen.update((name, x) for x in places)
            assert len(rows) == 1
            columns += rows.pop()
        assert seen == {(name, x): 1 for name, own in bases.items() for x in range(len(own))}
        assert len(columns) == len(set(columns))
        assert dna.maf(genome.tree.labels) == (folder / "alignment.maf").read_text()
        assert set(re.findall(r"^s (\w+)\.", dna.maf(), re.MULTILINE)) == set(genome.tree.tip_names)


def test_the_genes_of_the_gff_are_the_rows_of_their_alignments_and_the_tips_of_their_trees(exported):
    insertions = 0
    for genome, dna, blocks, folder in exported:
        found = defaultdict(dict)
        for tip in genome.tree.tip_names:
            letters, bases = records(folder / f"genomes/genome_{tip}.fasta"), origins(genome, tip)
            assert (
                list(letters.values()) == dna.genome(tip) and records(io.StringIO(dna.fasta(tip))) == letters
            )
            assert (blocks / f"gff/genome_{tip}.gff").read_text() == genome.gff(tip) == dna.gff(tip)
            rows = list(gffutils.DataIterator(str(folder / f"gff/genome_{tip}.gff")))
            genes = [x for x in rows if x.featuretype == "gene"]
            order = [(int(x["family"][0]), int(f"{x.strand}1")) for x in genes]
            assert order == [x for own in genome.gene_order(tip) for x in own]
            assert {x["ID"][0]: int(x["family"][0]) for x in genes} == genome.genes(tip)
            rings = [(x.end, "Is_circular" in x.attributes) for x in rows if x.featuretype == "region"]
            assert rings == [(x.length, x.topology == "circular") for x in genome.chromosomes(tip)]
            for x, (family, strand) in zip(genes, order, strict=True):
                own, places = letters[x.seqid][x.start - 1 : x.end], bases[x.seqid][x.start - 1 : x.end]
                found[family][x["ID"][0]] = own if strand > 0 else reverse_complement(own), places[::strand]
                assert family > 4 or genome.as_ensemble().family_id(x["Name"][0]) == family
        for family in range(genome.n_families):
            rows, columns = dna.alignment(family), defaultdict(set)
            assert {k: x.replace("-", "") for k, x in rows.items()} == {
                k: x[0] for k, x in found[family].items()
            }
            if not rows:
                continue
            assert records(folder / f"alignments/fam{family}.fasta") == rows
            tree = Phylo.read(blocks / f"gene_trees/gene_tree_fam{family}_extant.nwk", "newick")
            assert {x.name for x in tree.get_terminals()} == rows.keys()
            for label, row in rows.items():
                for at, base in zip(re.finditer("[^-]", row), found[family][label][1], strict=True):
                    columns[at.start()].add(base[:2])
            every = [x for own in columns.values() for x in own]
            assert {len(x) for x in rows.values()} == {len(columns), len(every), len(set(every))}
            insertions += len({source for source, _ in every}) - 1
    assert insertions > 100


def test_the_tables_of_blocks_agree_with_the_result(exported):
    for genome, _, folder, _ in exported:
        trees, table = list(Phylo.parse(folder / "block_trees.nwk", "newick")), rows_of(folder / "blocks.tsv")
        assert [tuple(x.values())[1:] for x in rows_of(folder / "root_blocks.tsv")] == genome.root_blocks
        assert (folder / "block_trees.nwk").read_text().split() == [
            genome.block_tree(x).newick(extant=False) for x in range(len(trees))
        ]
        for node, listed in zip(genome.tree.labels, rows_of(folder / "nodes.tsv"), strict=True):
            own = [(x["block"], f"{node}_{x['copy']}", x["strand"]) for x in table if x["lineage"] == node]
            assert own == [x[:3] for pieces in genome.assembly(node) for x in pieces]
            bases = defaultdict(list)
            for row in Align.parse(folder / f"bed/genome_{node}.bed", "bed"):
                source, start, end = map(int, re.split("[:-]", row.query.id))
                strand = np.sign(np.diff(row.coordinates).prod())
                assert len(bases[row.target.id]) == row.coordinates[0].min()
                bases[row.target.id] += [(source, x, strand) for x in range(start, end)[::strand]]
            assert bases == origins(genome, node)
            assert (listed["node"], listed["bases"]) == (node, sum(map(len, bases.values())))
        events = [
            x
            for x in rows_of(folder.parent / "block_events.tsv")
            if x.pop("replicate") == genome.replicate_id
        ]
        assert [tuple(-1 if y is None else y for y in x.values())[:9] for x in events] == [
            x[:9] for x in genome.block_events
        ]


def test_our_own_files_found_a_new_run(exported):
    for genome, dna, _, folder in exported:
        tip = genome.tree.tip_names[0]
        files = {"gff": folder / f"gff/genome_{tip}.gff", "fasta": folder / f"genomes/genome_{tip}.fasta"}
        again = genomes_on(PAIR, **files, trim_overlaps=False)
        assert evolved(again, substitution=0)[0].genome("a") == dna.genome(tip)
        assert [x[1:] for x in again[0].chromosomes("a")] == [x[1:] for x in genome.chromosomes(tip)]
        places = [re.findall(r"\tgene\t(\d+\t\d+\t.\t.)", x) for x in (again[0].gff("a"), genome.gff(tip))]
        assert places[0] == places[1] != []


def test_the_plot_has_a_line_through_every_pair_of_homologous_bases(exported):
    from matplotlib import pyplot as plt

    genome, dna, *_ = exported[0]
    tips = genome.tree.tip_names[:2]
    across, up = ([x for own in origins(genome, tip).values() for x in own] for tip in tips)
    places, drawn = defaultdict(list), []
    for y, base in enumerate(up):
        places[base[:2]].append(y)
    for line, strand in zip(dna.plot_synteny(*tips).lines, (1, -1), strict=True):
        for ends in line.get_xydata().reshape(-1, 3, 2)[:, :2]:
            count = int(abs(ends[1, 0] - ends[0, 0]))
            middles = ends[0] + (np.arange(count)[:, None] + 0.5) * (ends[1] - ends[0]) / count
            drawn += [(*x, strand) for x in middles.astype(int).tolist()]
    plt.close()
    assert sorted(drawn) == [
        (x, y, base[2] * up[y][2]) for x, base in enumerate(across) for y in places[base[:2]]
    ]


def test_earlier_samples_and_polytomies_have_dna_under_a_mixture(tmp_path):
    (tmp_path / "a.fna").write_text(f">c\n{'N' * 100}\n>d\nACGT\n")
    tree = parse_trees("((a:1,b:0.5,c:1)x:1,(d:0,e:1)y:1):1;", ragged="sampled")
    model = mixture([hky85(2, GENIC), hky85(2, SPACER)], [0.5, 0.5]).across_sites(0.5)
    dna = evolved(genomes_on(tree, fasta=tmp_path / "a.fna"), intergene_model=model)[0]
    letters = dna.genomes()
    assert {name: list(map(len, own)) for name, own in letters.items()} == {x: [100, 4] for x in "abcde"}
    assert letters["d"] == dna.genome("y") != letters["e"] and dna.founder()[1] == "ACGT"


def all_letters(result):
    return [x.genomes(x.tree.labels) for x in result]


def test_chunks_loops_and_storing_change_nothing(busy, tmp_path):
    speeds = np.linspace(1, 3, len(busy))
    plain = evolved(busy, intergene_speed=speeds)
    modes = (evolved(still(400, 2), replicates=3, execution=Execution(mode=x)) for x in ("fused", "lockstep"))
    assert all_letters(next(modes)) == all_letters(next(modes))
    assert all_letters(evolved(busy[3], intergene_speed=speeds[3], replicates=range(3, 4))) == all_letters(
        plain[3:4]
    )
    stored = {"intergene_speed": speeds, "out": tmp_path / "dna", "execution": Execution(chunk_size=2)}
    evolved(busy, **stored)
    sorted((tmp_path / "dna").glob("parts-*/*.parquet"))[1].unlink()
    evolved(busy, **stored)
    opened = load(tmp_path / "dna")
    assert isinstance(opened, GenomeSequences) and all_letters(opened) == all_letters(plain)
    assert opened[2].maf() == plain[2].maf() and opened[2].alignment("alone") == plain[2].alignment(4)


def test_a_flagged_replicate_has_no_dna_and_spoils_no_other(busy, tmp_path):
    rates = np.where(np.arange(len(busy)) == 1, 1e30, 0.2)
    with pytest.raises(LimitError, match="replicate 1"):
        evolved(busy, substitution=rates)
    some = evolved(busy, substitution=rates, on_limit="flag")
    assert some.status[1] == Status.RATE_OVERFLOW and all_letters(some[2:]) == all_letters(evolved(busy)[2:])
    with pytest.raises(LimitError, match="has no DNA"):
        some[1].founder()
    stopped = genomes_on(PAIR, chromosomes=2, inversion=[1, 1e4, 1], max_events=500, on_limit="flag")
    for name, result in ("blocks", stopped), ("dna", evolved(stopped)), ("none", evolved(stopped[1:2])):
        result.export(tmp_path / name)
        assert (
            len(list((tmp_path / name).rglob("genome_a.gff")))
            == (result.status == 0).sum()
            == len(result) - 1
        )


def test_labels_stay_text_and_an_export_keeps_the_files_of_the_user(tmp_path):
    dna = evolved(genomes_on(parse_trees("('../E. coli':1,'=b;c':1):1;"), chromosomes=2, genes=2))
    (tmp_path / "genomes").mkdir()
    (tmp_path / "genomes/genome_mine.fasta").write_text(">mine\n")
    dna.export(tmp_path)
    assert list(records(tmp_path / "genomes/genome_%3Db%3Bc.fasta")) == ["%3Db%3Bc_chr0", "%3Db%3Bc_chr1"]
    block = next(Align.parse(tmp_path / "alignment.maf", "maf"))
    assert [x.id.partition(".")[0] for x in block.sequences] == ["%2E%2E%2FE%2E%20coli", "%3Db%3Bc"]
    evolved(still(400, 2)).export(tmp_path, overwrite=True)
    assert {x.stem for x in tmp_path.glob("genomes/*")} == {f"genome_{x}" for x in ("mine", *PAIR[0].labels)}
    with pytest.raises(FileExistsError, match=r"genome_mine\.fasta is in the way"):
        evolved(genomes_on(parse_trees("mine:1;"), chromosomes=2)).export(tmp_path, overwrite=True)


def test_the_command_and_a_model_file_give_what_python_does(run, tmp_path):
    (tmp_path / "in").mkdir()
    files = {"gff": tmp_path / "in/a.gff", "fasta": tmp_path / "in/a.fna"}
    for path, text in zip(files.values(), (GFF, FASTA), strict=True):
        path.write_text(text)
    (tmp_path / "in/model.toml").write_text(
        "seed = 2\nreplicates = 2\n[species]\nbirth = 1\nn_extant = 3\n"
        "[genomes]\ngff = 'a.gff'\nfasta = 'a.fna'\ninversion = 2\n"
        "[sequences]\nmodel = 'hky85(2)'\nintergene_model = 'k80(4)'\nsubstitution = 0.1\n"
        "keep = ['history']\n"
    )
    for words in (
        "species own --n-extant 3 --replicates 2 --seed 2",
        "genomes own --gff in/a.gff --fasta in/a.fna --inversion 2 --seed 2",
        "sequences own --model hky85 --intergene-model k80(4) --substitution 0.1 --seed 2",
        "run in/model.toml --out study",
        "export own",
        "export own --force",
        "export study",
    ):
        succeeded, said = run(words)
        assert succeeded and ("Genes: 5." in said or words.startswith(("species", "export"))), said
    genomes = simulate_genomes_nucleotide(load("own/species"), **files, inversion=2, seed=2)
    expected = evolved(genomes, model=hky85(2), intergene_model="K80{4}", substitution=0.1)
    for folder in "own", "study":
        assert all_letters(load(f"{folder}/sequences")) == all_letters(expected)
        assert (tmp_path / folder / "export/sequences/replicate_1/alignment.maf").read_text() == expected[
            1
        ].maf()
    assert "Genes: 5" in (tmp_path / "own/export/genomes/annotation_notes.txt").read_text()
    assert "--length: length does not go with" in run("sequences own --length 5 --force")[1]
    files["fasta"].write_text(FASTA.replace("A", "C", 1))
    again = "genomes own --gff in/a.gff --fasta in/a.fna --inversion 2 --seed 2"
    assert "other parameters or inputs (gff or fasta)" in run(again)[1]
    assert run(again, "--force")[0]
    assert "genomes has been replaced" in run("export own --force")[1]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"length": 10}, "the genomes give the length"),
        ({"insertion": 0.1}, "give insertion and deletion to the genomes"),
        ({"root": "ACGT"}, "as fasta"),
        ({"model": None}, "give model"),
        ({"model": lg()}, "model must be one of DNA"),
        ({"intergene_model": gy94()}, "intergene_model must be one of DNA"),
    ],
)
def test_what_does_not_go_with_genomes_is_refused(keywords, message):
    with pytest.raises(ParameterError, match=message):
        evolved(still(400, 2), **keywords)


def test_a_continuous_trait_drives_genes_and_spacers():
    """A trait with a trend and no variance is the time, and the curve's integral to the tips is 0.75."""
    time, genomes = simulate_continuous(PAIR, rate=0.0, trend=1.0), still(400_000, 20)
    rate = 0.1 * mod.DrivenBy(time, mod.Curve("x / 1.5", 1)) * mod.ByFamily(0.5)

    def changed(rate):
        one = evolved(genomes, substitution=rate)[0]
        return np.sum(np.array(list(one.founder()[0])) != list(one.genome("a")[0]))

    found, exact, near = map(changed, (rate, *(0.05 * x * mod.ByFamily(0.5) for x in (1, 1.1))))
    assert 2 * stats.norm.sf(abs(found - exact) / (found + exact) ** 0.5) > LEVEL
    assert 2 * stats.norm.sf(abs(found - near) / (found + near) ** 0.5) < LEVEL


def test_a_spacer_without_genomes_is_refused():
    with pytest.raises(ParameterError, match="only for the spacers"):
        evolved(PAIR, length=5, intergene_speed=2)
