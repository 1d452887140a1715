"""Founding genomes from GFF3 and FASTA files, in the styles of NCBI, Prokka and Bakta."""

import gzip

import numpy as np
import pytest

from zombi_jax.genomes.annotation import letters_in, notes_text, read_annotation
from zombi_jax.io.gff import IUPAC

DNA = "ACGTTGCAAC" * 10
NCBI = """\
##gff-version 3
#!processor NCBI annotwriter
##sequence-region NC_1.1 1 100
NC_1.1|RefSeq|region|1|100|.|+|.|ID=NC_1.1:1..100;Is_circular=true;gbkey=Src
NC_1.1|RefSeq|gene|11|30|.|+|.|ID=gene-a;Name=a
NC_1.1|RefSeq|CDS|11|30|.|+|0|ID=cds-1;Parent=gene-a;product=x%2C y%3B z
NC_1.1|RefSeq|gene|27|50|.|-|.|ID=gene-b%3B%3D1
NC_1.1|RefSeq|gene|33|40|.|+|.|ID=gene-inner
NC_1.1|RefSeq|pseudogene|55|70|.|+|.|ID=gene-dead;pseudo=true
NC_1.1|RefSeq|CDS|55|66|.|+|0|ID=cds-2;Parent=gene-dead;pseudo=true
NC_1.1|RefSeq|gene|91|105|.|+|.|ID=gene-wrap
##sequence-region NZ_2.1 1 30
NZ_2.1|RefSeq|region|1|30|.|+|.|ID=NZ_2.1:1..30;gbkey=Src
###
""".replace("|", "\t")
FASTA = f">NC_1.1 a chromosome\n{DNA[:60]}\n{DNA[60:].lower()}\n>NZ_2.1\n{'ACGTNRYacgtnryu' * 2}\n"


def read(folder, gff=NCBI, fasta=FASTA, **keywords):
    paths = [None if text is None else folder / name for name, text in (("a.gff", gff), ("a.fa", fasta))]
    for path, text in zip(paths, (gff, fasta), strict=True):
        if path:
            path.write_text(text.replace("|", "\t"))
    return read_annotation(*paths, **keywords)


def genes_of(found):
    places = zip(*(x.tolist() for x in (found.chromosome, found.start, found.end, found.strand)), strict=True)
    return dict(zip(found.gene_names, places, strict=True))


def test_an_ncbi_genome_is_rotated_and_trimmed_and_says_so(tmp_path):
    found = read(tmp_path)
    assert genes_of(found) == {
        "gene-wrap": (0, 0, 15, 1),
        "gene-a": (0, 20, 40, 1),
        "gene-b;=1": (0, 40, 60, -1),
    }
    assert found.names == ("NC_1.1", "NZ_2.1") and found.circular.tolist() == [True, False]
    layout = {"annotation": found.layout()}
    assert "".join(IUPAC[x] for x in letters_in(layout)) == DNA[90:] + DNA[:90] + "ACGTNRYACGTNRYT" * 2
    notes = " ".join(notes_text(layout).split())
    for part in "spacer: 1 ('gene-dead' on line 9)", "out: 1 ('gene-inner'", "at base 91", "stand for: 12":
        assert part in notes


def test_prokka_and_bakta_have_genes_without_gene_rows(tmp_path):
    rows = """\
c|Prodigal:2.6|CDS|5|19|.|-|0|ID=P_1;product=hypothetical protein
c|Aragorn|tRNA|30|40|.|+|.|ID=P_2
c|prokka|gene|50|61|.|+|.|ID=P_3_gene
c|Prodigal|CDS|50|61|.|+|0|ID=P_3
c|Bakta|oriC|62|69|.|?|.|ID=ori
c|Bakta|CDS|70|75|.|+|0|ID=P_4;pseudo=True
c|x|CDS|80|84|.|+|0|ID=P_5
c|x|CDS|84|90|.|+|0|ID=P_5
"""
    found = read(tmp_path, f"##gff-version 3\n{rows}##FASTA\n>c\n{DNA}\n>d\nACGT\n", None)
    expected = {"P_1": (4, 19, -1), "P_2": (29, 40, 1), "P_3_gene": (49, 61, 1), "P_5": (79, 90, 1)}
    assert genes_of(found) == {name: (0, *place) for name, place in expected.items()}
    assert found.lengths.tolist() == [100, 4] and not found.circular.any()
    assert read(tmp_path, rows, None).lengths.tolist() == [90]
    assert read(tmp_path, None, f">c\n{DNA}").circular.tolist() == [True]


@pytest.mark.parametrize("rows", [["91|105"], ["91|5"], ["1|5", "91|100"]])
def test_each_spelling_of_a_gene_across_the_origin(tmp_path, rows):
    gff = "".join(f"c|.|gene|{x}|.|-|.|ID=w\n" for x in rows) + "c|.|gene|80|93|.|+|.|ID=v\n"
    found = read(tmp_path, gff, f">c\n{DNA}", topology="circular")
    assert genes_of(found) == {"w": (0, 0, 15, -1), "v": (0, 89, 100, 1)}


def test_names_become_distinct(tmp_path):
    names = "ID=a", "ID=a", "ID=a_2", ".", "Name=a", "."
    gff = "".join(f"c|.|gene|{10 * at + 1}|{10 * at + 5}|.|+|.|{x}\n" for at, x in enumerate(names))
    assert read(tmp_path, gff, None).gene_names == ("a", "a_3", "a_2", "gene_1", "a_4", "gene_2")


def test_the_digest_follows_the_content_and_not_its_form(tmp_path):
    plain = read(tmp_path).digest
    for name, text in ("b.gff.gz", NCBI), ("b.fna.gz", FASTA.upper()):
        (tmp_path / name).write_bytes(gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig")))
    assert read_annotation(tmp_path / "b.gff.gz", tmp_path / "b.fna.gz").digest == plain
    packed = [gzip.compress(x.encode()) for x in (FASTA[:40], FASTA[40:])]
    for name, content in ("c.fna.bgz", b"".join(packed)), ("unpacked.fna.gz", FASTA.encode()):
        (tmp_path / name).write_bytes(content)
        assert read_annotation(tmp_path / "a.gff", tmp_path / name).digest == plain
    assert read(tmp_path, f"{NCBI}##FASTA\n{FASTA}", None).digest == plain
    assert read(tmp_path, fasta=FASTA.replace("GTNR", "GANR")).digest != plain
    assert read(tmp_path, NCBI.replace("11\t30", "12\t30")).digest != plain


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (dict(gff=NCBI.replace("Is_circular=true", "")), "line 11 has a gene from 91 to 105.*Is_circular"),
        (dict(gff=NCBI.replace("91\t105", "101\t105")), "line 11 .* does not fit the 100 bases"),
        (dict(gff=NCBI.replace("91\t105", "91\t191")), "line 11 .* does not fit"),
        (dict(gff=NCBI.replace("27\t50", "50\t27")), "line 7 .* after its end at 27; swap .* end as 127"),
        (dict(gff=NCBI.replace("33\t40", "0\t40")), "line 8 has the position '0'"),
        (dict(gff=NCBI.replace("\t-\t", "\tx\t")), "line 7 has the strand"),
        (dict(gff=NCBI.replace("\t", " ")), "line 4 is no row of GFF3"),
        (dict(gff='c|.|gene|1|5|.|+|.|gene_id "a";'), "line 1 .* GTF"),
        (dict(gff=FASTA), "it is FASTA"),
        (dict(fasta=FASTA + "A"), "line 12 gives 'NZ_2.1' 30 bases, but the FASTA gives it 31"),
        (dict(fasta=FASTA.replace("NZ_2.1", "other")), "line 12 is about 'NZ_2.1'"),
        (dict(fasta=FASTA.replace("GTNR", "GTER")), "'E' at position 5"),
        (dict(fasta=FASTA * 2), "two sequences named"),
        (dict(trim_overlaps=False), "lines 5 and 7 overlap"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_line(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, **change)


def test_random_genes_keep_their_bases_and_do_not_overlap(tmp_path):
    random = np.random.default_rng(1)
    for _ in range(60):
        starts, sizes = random.integers(0, 100, 6), random.integers(1, random.integers(2, 101), 6)
        rows = [f"c|.|gene|{x + 1}|{x + n}|.|+|.|ID={at}" for at, (x, n) in enumerate(np.c_[starts, sizes])]
        found = read(tmp_path, "\n".join(rows), f">c\n{DNA}", topology="circular")
        given = [set(np.arange(x, x + n) % 100) for x, n in zip(starts, sizes, strict=True)]
        kept = {k: (np.arange(*x[1:3]) + found.rotations[0]) % 100 for k, x in genes_of(found).items()}
        assert all(set(bases) <= given[int(name)] for name, bases in kept.items())
        assert sorted(np.concatenate(list(kept.values()))) == sorted(set().union(*given))
        assert (np.diff(np.c_[found.start, found.end].ravel()) >= 0).all() and found.end.max() <= 100
