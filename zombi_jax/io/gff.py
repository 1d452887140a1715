"""Reads the rows of a GFF3 file with gffutils, and the DNA of a FASTA file. Either may be compressed."""

import io
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from jaxtyping import UInt8

from zombi_jax.io.alignments import records_of
from zombi_jax.io.tables import reading

BASES = "ACGT"
# A letter's code is its place here, which has a bit for each of the `BASES` that it may stand for.
IUPAC = "-ACMGRSVTWYHKDBN"
_CODES = bytes(max(0, IUPAC.find(chr(x).upper().replace("U", "T").replace("X", "N"))) for x in range(256))
_COLUMNS = 9
_GZIP = b"\x1f\x8b"
_POSITION = re.compile(r"[0-9]{1,18}")

Dna = dict[str, UInt8[np.ndarray, " base"]]  # the codes of the letters of each sequence, by name


class Feature(NamedTuple):
    """One row of a GFF3 file, or a `##sequence-region` line, which has that `type`.

    Attributes:
        line: Its line in the file, from 1.
        start, end: Its first and last base, from 1, as they are written.
        attributes: The values of each attribute, decoded.
    """

    line: int
    sequence: str
    type: str
    start: int
    end: int
    strand: str
    attributes: dict[str, list[str]]

    def value(self, *keys: str) -> str:
        """The text of the first of these attributes that it has, or ""."""
        return next((",".join(own) for key in keys if (own := self.attributes.get(key))), "")


class Gff(NamedTuple):
    """What a GFF3 file holds: its features, and the DNA of its `##FASTA` section, which may be empty."""

    features: list[Feature]
    dna: Dna


def _compression(path: Path) -> str | None:
    """Gzip is told by its first bytes, since bgzip has other endings, and browsers unpack what they save."""
    with path.open("rb") as file:
        if file.read(len(_GZIP)) == _GZIP:
            return "gzip"
    return None if path.suffix == ".gz" else "detect"


def _text(path: Path) -> str:
    if not path.is_file():
        raise FileNotFoundError(f"{path} is a folder" if path.is_dir() else f"there is no file {path}")
    try:
        with io.TextIOWrapper(pa.input_stream(path, _compression(path)), "utf-8-sig", "replace") as file:
            text = file.read()
    except OSError as error:
        raise ValueError(f"it is damaged or unreadable ({error})") from None
    if "\0" in text:
        raise ValueError("it is not UTF-8 text; unpack it, or save it as UTF-8")
    return text


def _dna(text: str) -> Dna:
    first = re.search(r"^[^\S\n]*([^;\s].*)", text, re.MULTILINE)
    if first is None or not first[1].startswith(">"):
        raise ValueError(f"FASTA starts with '>', and not with {first[1]!r:.60}" if first else "it is empty")
    dna: Dna = {}
    for title, letters in records_of(text[first.start() :], aligned=False):
        name = unquote("".join(title.split()[:1]))
        if name in dna:
            raise ValueError(f"it has two sequences named {name!r:.60}")
        if not name or not letters:
            raise ValueError(f"the sequence {name!r:.60} has no {'letters' if name else 'name'}")
        dna[name] = np.frombuffer(letters.encode("ascii", "replace").translate(_CODES), np.uint8)
        if not dna[name][odd := int(dna[name].argmin())]:
            raise ValueError(
                f"{name!r:.60} has {letters[odd]!r} at position {odd + 1:,}, which is no letter of DNA"
            )
    return dna


def read_fasta(path: Path) -> Dna:
    """The sequences of a FASTA file of DNA. A name is the first word of its line."""
    with reading("the FASTA file", path):
        return _dna(_text(path))


def _positions(line: int, start: str, end: str) -> tuple[int, int]:
    for each in start, end:
        if not _POSITION.fullmatch(each) or not int(each):
            raise ValueError(
                f"line {line:,} has the position {each!r:.40}, which is no whole number from 1 up"
            )
    return int(start), int(end)


def _feature(line: int, text: str) -> Feature:
    from gffutils import constants
    from gffutils.feature import feature_from_line

    cells = [cell.strip() for cell in text.split("\t")]
    if len(cells) not in (_COLUMNS - 1, _COLUMNS):
        raise ValueError(
            f"line {line:,} is no row of GFF3, which has {_COLUMNS} columns between tabs: {text!r:.60}"
        )
    ends = _positions(line, *cells[3:5])
    row = feature_from_line("\t".join(cells), constants.dialect)
    attributes = {key.strip(): values for key, values in row.attributes.items()}
    if any(key.startswith("gene_id ") for key in attributes):
        raise ValueError(f"line {line:,} has the attributes of GTF; give the annotation as GFF3")
    if row.strand not in ("+", "-", ".", "?"):
        raise ValueError(f"line {line:,} has the strand {row.strand!r:.40}, and not +, -, . or ?")
    return Feature(line, unquote(row.seqid), row.featuretype, *ends, row.strand, attributes)


def _region(line: int, text: str) -> Feature:
    if len(words := text.split()) != 4:
        raise ValueError(f"line {line:,} needs a name, a start and an end after ##sequence-region")
    return Feature(line, unquote(words[1]), words[0], *_positions(line, *words[2:]), ".", {})


def read_gff(path: Path) -> Gff:
    """The features and the DNA of a GFF3 file."""
    with reading("the GFF3 file", path):
        text, features = _text(path), []
        section = re.search(r"^(##FASTA\b.*|(?=>))", text, re.MULTILINE)
        rows, letters = (text[: section.start()], text[section.end() :]) if section else (text, "")
        for line, row in enumerate(map(str.strip, rows.split("\n")), 1):
            if row.startswith("##sequence-region"):
                features.append(_region(line, row))
            elif row and not row.startswith("#"):
                features.append(_feature(line, row))
        if not features and not (letters and rows.strip()):
            raise ValueError("it is FASTA, so give it as fasta (--fasta)" if letters else "it has no rows")
        return Gff(features, _dna(letters) if letters.strip() else {})
