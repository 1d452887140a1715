"""Makes a founding genome of a user's GFF3 and FASTA files.

The genes of a simulated genome neither overlap nor cross the start of their chromosome. Real ones do, so they
are trimmed, and a ring is rotated. Whatever is done to the files' content is reported in *notes*.
"""

from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from os import PathLike
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt8

from zombi_jax.inputs.labels import some_names
from zombi_jax.io.gff import Dna, Feature, Gff, read_fasta, read_gff
from zombi_jax.io.named_files import read_named
from zombi_jax.io.tables import reading

_PRODUCTS = "CDS", "transcript", "RNA"  # the endings of the types that are genes if no gene is their parent
_LANDMARKS = "region", "chromosome", "contig", "scaffold", "supercontig"


@dataclass(frozen=True, eq=False)
class Annotation:
    """A founding genome. Its genes are in order, and their positions count from 0, without the end.

    Attributes:
        names, lengths, circular: The name, the bases and the topology of each chromosome.
        rotations: How many bases of each chromosome were moved from its start to its end.
        chromosome, start, end, strand, gene_names: The place and the name of each gene. A strand is 1 or -1.
        letters: The codes of `io.gff.IUPAC` for all chromosomes end to end, if the DNA is given.
        notes: Sentences that say what was done with the files.
    """

    names: tuple[str, ...]
    lengths: Int[np.ndarray, " chromosome"]
    circular: Bool[np.ndarray, " chromosome"]
    rotations: Int[np.ndarray, " chromosome"]
    chromosome: Int[np.ndarray, " gene"]
    start: Int[np.ndarray, " gene"]
    end: Int[np.ndarray, " gene"]
    strand: Int[np.ndarray, " gene"]
    gene_names: tuple[str, ...]
    letters: UInt8[np.ndarray, " base"] | None
    notes: tuple[str, ...]

    @cached_property
    def digest(self) -> str:
        """A digest of all that it holds, which stands for its files in the fingerprint of a run."""
        arrays = self.lengths, self.circular, self.chromosome, self.start, self.end, self.strand
        facts = self.gene_names, self.layout(), [x.tolist() for x in arrays]
        return sha256(repr(facts).encode()).hexdigest()

    def layout(self) -> dict[str, Any]:
        """What a result keeps of it, as JSON. The DNA has two letters in a byte."""
        dna = None
        if self.letters is not None:
            even = np.pad(self.letters, (0, len(self.letters) % 2))
            dna = b64encode((even[::2] | even[1::2] << 4).tobytes()).decode()
        facts = {"names": self.names, "lengths": self.lengths.tolist(), "rotations": self.rotations.tolist()}
        return {key: list(x) for key, x in facts.items()} | {"notes": list(self.notes), "dna": dna}


def letters_in(layout: Mapping[str, Any]) -> UInt8[np.ndarray, " base"] | None:
    """The `Annotation.letters` that the layout of a run keeps, if any."""
    if not (own := layout.get("annotation")) or own["dna"] is None:
        return None
    pairs = np.frombuffer(b64decode(own["dna"]), np.uint8)
    return np.column_stack([pairs & 15, pairs >> 4]).ravel()[: sum(own["lengths"])]


def notes_text(layout: Mapping[str, Any]) -> str:
    """The notes in the layout of a run, for its printed summary. Each starts with a line break."""
    notes = (layout.get("annotation") or {}).get("notes", ())
    return "".join("\n" + fill(x, 100, initial_indent="  ", subsequent_indent="    ") for x in notes)


class _Gene(NamedTuple):
    """A gene from `start` up to `end`, counted from 0. Across the origin, `end` is past the length."""

    start: int
    end: int
    row: Feature

    @property
    def name(self) -> str:
        return self.row.value("ID", "Name", "locus_tag", "Parent")


_REMARKS = {
    "products": "CDS or RNA rows without a gene row, taken as genes",
    "pseudo": "Pseudogenes, taken as spacer",
    "nested": "Genes within another gene, left out",
    "trimmed": "Genes that overlap a neighbour, shortened by the shared bases",
    "unstranded": "Genes without a strand, put on the + strand",
    "renamed": "Genes whose name is missing or taken, given a number",
    "rotated": "Rings with a gene across the origin, rotated to start at that gene",
    "assumed_ring": "Sequences of unstated topology, taken as circular (topology changes that)",
    "assumed_line": "Sequences of unstated topology, taken as linear (topology changes that)",
    "unmeasured": "Sequences of unstated length, taken to end with their last feature",
    "unannotated": "Sequences that only the FASTA has, kept without genes",
}


class _Notes:
    """Collects the genes and the sequences that each of the `_REMARKS` applies to."""

    def __init__(self) -> None:
        self._subjects: dict[str, list[str]] = {key: [] for key in _REMARKS}

    def add(self, remark: str, subject: str | Feature) -> None:
        if isinstance(subject, Feature):
            subject = f"{subject.value('ID', 'Name') or subject.type!r:.60} on line {subject.line:,}"
        self._subjects[remark].append(subject)

    def sentences(self) -> list[str]:
        return [
            f"{_REMARKS[key]}: {len(own):,} ({', '.join(own[:3])}{', ...' * (len(own) > 3)})."
            for key, own in self._subjects.items()
            if own
        ]


def _is_true(row: Feature, key: str) -> bool:
    return row.value(key).lower() == "true"


def _is_landmark(row: Feature) -> bool:
    """Whether a row describes its whole sequence."""
    is_named = row.value("ID").rpartition(":")[2] == row.sequence or row.value("gbkey") == "Src"
    return row.type in _LANDMARKS and row.start == 1 and (is_named or "Is_circular" in row.attributes)


def _length(name: str, rows: Sequence[Feature], dna: Dna, notes: _Notes) -> int:
    """The length of a sequence, on which its DNA and all rows that state it must agree."""
    if dna and name not in dna:
        raise ValueError(
            f"line {rows[0].line:,} is about {name!r:.60}, but the FASTA has only {some_names(list(dna))}"
        )
    stated = [row for row in rows if row.type == "##sequence-region" or _is_landmark(row)]
    if not dna and not stated:
        notes.add("unmeasured", f"{name!r:.60}")
        return max(row.end for row in rows)
    length, source = (len(dna[name]), "the FASTA") if dna else (stated[0].end, f"line {stated[0].line:,}")
    for row in stated:
        if row.end != length:
            raise ValueError(
                f"line {row.line:,} gives {name!r:.60} {row.end:,} bases, but {source} gives it {length:,}"
            )
    return length


def _stated_circular(rows: Sequence[Feature], topology: str | None) -> bool | None:
    """Whether a sequence is a ring, or None if neither the user nor the file says."""
    if topology is not None:
        return topology == "circular"
    if any(_is_true(row, "Is_circular") for row in rows):
        return True
    return False if any(map(_is_landmark, rows)) else None


def _placed(row: Feature, length: int, may_wrap: bool) -> _Gene:
    """A row's place on its sequence. It is an error if it does not fit."""
    end = row.end + length * (row.end < row.start)
    # Some programs swap the two positions on the - strand. Such a gene would swallow most of a ring.
    if row.end < row.start <= length and 2 * (row.start - row.end) < length:
        raise ValueError(
            f"line {row.line:,} has a {row.type:.40} that starts at {row.start:,}, after its end at "
            f"{row.end:,}; swap the two or, if it crosses the origin of a ring, give its end as {end:,}"
        )
    if row.start <= length and end - row.start < length and (end <= length or may_wrap):
        return _Gene(row.start - 1, end, row)
    hint = "; to cross the origin, the sequence needs Is_circular=true or topology='circular'"
    raise ValueError(
        f"line {row.line:,} has a {row.type:.40} from {row.start:,} to {row.end:,}, which does not fit the "
        f"{length:,} bases of {row.sequence!r:.60}{hint * (row.start <= length > end - row.start)}"
    )


def _joined(parts: list[_Gene], length: int, circular: bool) -> list[_Gene]:
    """The genes of rows that share an ID. Gene rows that lie apart, as in trans-splicing, stay apart."""
    parts.sort(key=lambda part: part[:2])
    if circular and len(parts) > 1 and parts[0].start == 0 and parts[-1].end == length:
        gaps = [parts[at].start - parts[at - 1].end for at in range(1, len(parts))]
        cut = 1 + gaps.index(max(gaps))
        parts = parts[cut:] + [_Gene(x.start + length, x.end + length, x.row) for x in parts[:cut]]
    genes = parts[:1]
    for part in parts[1:]:
        if part.start > genes[-1].end and part.row.type.endswith("gene"):
            genes.append(part)
        else:
            genes[-1] = genes[-1]._replace(end=max(part.end, genes[-1].end))
    return [x._replace(start=x.start - length, end=x.end - length) if x.start >= length else x for x in genes]


def _genes(places: Sequence[_Gene], length: int, circular: bool, notes: _Notes) -> list[_Gene]:
    """The genes among the rows of a sequence. They may still overlap."""
    places = [x for x in places if x.row.type.endswith(("gene", *_PRODUCTS))]
    ids, groups = {x.row.value("ID") for x in places}, dict[object, list[_Gene]]()
    spans = {(*x[:2], x.row.strand) for x in places if x.row.type.endswith("gene")}
    for each in places:
        row = each.row
        is_covered = ids.intersection(row.attributes.get("Parent", ())) or (*each[:2], row.strand) in spans
        if row.type.endswith("gene") or not is_covered:
            groups.setdefault((row.value("ID", "Parent") or row.line, row.strand), []).append(each)
    genes = []
    for gene in (x for parts in groups.values() for x in _joined(parts, length, circular)):
        row = gene.row
        if row.type.startswith("pseudo") or _is_true(row, "pseudo") or "pseudogene" in row.attributes:
            notes.add("pseudo", row)
            continue
        if not row.type.endswith("gene"):
            notes.add("products", row)
        if row.strand not in "+-":
            notes.add("unstranded", row)
        genes.append(gene)
    return genes


def _apart(genes: Sequence[_Gene], length: int, rotation: int, trims: bool, notes: _Notes) -> list[_Gene]:
    """The genes in order on the rotated sequence. Shared bases go to the gene that starts first."""
    starts = [(gene.start - rotation) % length for gene in genes]
    moved = (_Gene(at, at + x.end - x.start, x.row) for at, x in zip(starts, genes, strict=True))
    kept: list[_Gene] = []
    for gene in sorted(moved, key=lambda x: (x.start, -x.end, x.name)):
        start, end = max(gene.start, kept[-1].end if kept else 0), min(gene.end, length)
        if (start, end) != gene[:2]:
            if not trims:
                other = kept[-1 if start != gene.start else 0].row
                lines = f"{other.line:,} and {gene.row.line:,}"
                raise ValueError(f"the genes on lines {lines} overlap, and trim_overlaps is off")
            notes.add("trimmed" if start < end else "nested", gene.row)
        if start < end:
            kept.append(_Gene(start, end, gene.row))
    return kept


def _distinct_names(genes: Sequence[_Gene], notes: _Notes) -> tuple[str, ...]:
    taken, numbers, names = {"", *(gene.name for gene in genes)}, Counter({"": 1}), []
    for gene in genes:
        name = stem = gene.name
        if numbers[stem]:
            notes.add("renamed", gene.row)
            while name in taken:
                name = f"{stem or 'gene'}_{numbers[stem] + bool(stem)}"
                numbers[stem] += name in taken
            taken.add(name)
        numbers[stem] += 1
        names.append(name)
    return tuple(names)


def _annotation(features: Sequence[Feature], dna: Dna, topology: str | None, trims: bool) -> Annotation:
    notes, by_name = _Notes(), dict[str, list[Feature]]()
    for row in features:
        by_name.setdefault(row.sequence, []).append(row)
    by_name |= {name: [] for name in dna if name not in by_name}
    chromosomes, own_genes, letters = [], [], []
    for name, rows in by_name.items():
        length, circular = _length(name, rows, dna, notes), _stated_circular(rows, topology)
        places = [_placed(row, length, bool(circular)) for row in rows]
        if circular is None:
            circular = len(by_name) == 1
            notes.add("assumed_ring" if circular else "assumed_line", f"{name!r:.60}")
        if features and not rows:
            notes.add("unannotated", f"{name!r:.60}")
        genes = _genes(places, length, circular, notes)
        if rotation := min((gene.start for gene in genes if gene.end > length), default=0):
            notes.add("rotated", f"{name!r:.60} at base {rotation + 1:,}")
        chromosomes.append((length, circular, rotation))
        own_genes.append(_apart(genes, length, rotation, trims, notes))
        letters += [dna[name][rotation:], dna[name][:rotation]] if dna else []

    (lengths, rings, rotations), genes = np.array(chromosomes).T, [x for own in own_genes for x in own]
    names, codes = _distinct_names(genes, notes), np.concatenate(letters) if dna else None
    sentences = [
        f"Read {lengths.sum():,} bases {'with' if dna else 'without'} their DNA. Chromosomes: "
        f"{len(lengths):,} ({rings.sum():,} circular). Genes: {len(genes):,}.",
        *notes.sentences(),
    ]
    if codes is not None and (unclear := np.count_nonzero(codes & codes - 1)):
        sentences.append(
            f"Letters such as N, which each replicate draws from the bases that they stand for: {unclear:,}."
        )
    spans = np.array([(x.start, x.end, -1 if x.row.strand == "-" else 1) for x in genes], np.int64)
    start, end, strand = spans.reshape(-1, 3).T
    chromosome = np.arange(len(lengths)).repeat(list(map(len, own_genes)))
    of_chromosomes = tuple(by_name), lengths, rings.astype(bool), rotations
    return Annotation(*of_chromosomes, chromosome, start, end, strand, names, codes, tuple(sentences))


def read_annotation(
    gff: str | PathLike[str] | None,
    fasta: str | PathLike[str] | None = None,
    topology: str | None = None,
    trim_overlaps: bool = True,
) -> Annotation:
    """Read a founding genome from a GFF3 file, a FASTA file or both.

    Args:
        fasta: The DNA. It takes the place of a `##FASTA` section.
        topology: "circular" or "linear" for all chromosomes. By default the file decides.
        trim_overlaps: Whether overlapping genes are trimmed. Otherwise they are an error.
    """
    features, dna = Gff([], {}) if gff is None else read_named(read_gff, gff)
    dna = dna if fasta is None else read_named(read_fasta, fasta)
    with reading("the GFF3 file", gff):
        return _annotation(features, dna, topology, trim_overlaps)
