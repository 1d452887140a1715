"""Reads the names and the letters of an alignment from FASTA, PHYLIP, NEXUS or Clustal text.

PHYLIP does not say which of its variants a file is in. So we try each *reading*, and keep those that give the
numbers of sequences and of sites in the first line.

DendroPy's readers are not used: they make an object for each cell, and must be told the variant of PHYLIP.
"""

import re
from collections.abc import Iterator
from itertools import groupby, takewhile
from operator import itemgetter

from zombi_jax.io.nexus import commands

Records = list[tuple[str, str]]  # the name and the letters of each sequence
_STRICT_WIDTH = 10  # of a name in strict PHYLIP
_UNREAD = {"TRANSPOSE", "NOLABELS", "TOKENS", "EQUATE"}  # options of a NEXUS FORMAT that we refuse
_SIZES = re.compile(r"\s*(\d+)\s+(\d+)([\sA-Za-z]*)")  # PHYLIP's first line, with PAML's options
_CLUSTAL = re.compile(r"\s*(CLUSTAL|.*multiple sequence alignment)", re.IGNORECASE)
_LIKE_LETTERS = re.compile(r"(.{,60}\s\s|\s*+\S++\s|\s*+)([-A-Z0-9.?*\s]++|[-acgtun.?\s]++|[-a-z]{20,}\s*)")


def _letters(text: str) -> str:
    return "".join(text.split())


def _fasta(lines: list[str]) -> Records:
    records: list[tuple[str, list[str]]] = []
    for line in map(str.strip, lines):
        if line.startswith(">"):
            records.append((line[1:].strip(), []))
        else:
            records[-1][1].append(_letters(line))
    return [(name, "".join(pieces)) for name, pieces in records]


def _sequential(named: Records, whole: list[str], sites: int) -> Records:
    """Read lines as sequential: a sequence goes on over further lines until it has `sites` letters.

    Each line is given twice: in `named` as a name and letters, and in `whole` as letters alone.
    """
    records: list[tuple[str, list[str]]] = []
    lacking = 0
    for (name, first), letters in zip(named, whole, strict=True):
        if lacking > 0:
            records[-1][1].append(letters)
            lacking -= len(letters)
        else:
            records.append((name, [first]))
            lacking = sites - len(first)
    return [(name, "".join(pieces)) for name, pieces in records]


def _by_name(named: Records) -> Records:
    """Read lines as interleaved, with the names repeated in every block."""
    pieces: dict[str, list[str]] = {}
    for name, letters in named:
        pieces.setdefault(name, []).append(letters)
    return [(name, "".join(own)) for name, own in pieces.items()]


def _phylip_readings(lines: list[str], count: int, sites: int) -> Iterator[Records]:
    """Each way to read PHYLIP: relaxed or strict names, and sequential or either kind of interleaved."""
    whole = [_letters(line) for line in lines]
    relaxed = [(name, "".join(rest)) for name, *rest in map(str.split, lines)]
    strict = [(line[:_STRICT_WIDTH].strip(), _letters(line[_STRICT_WIDTH:])) for line in lines]
    for named in relaxed, strict:
        yield _sequential(named, whole, sites)
        yield [(x, own + "".join(whole[count + at :: count])) for at, (x, own) in enumerate(named[:count])]
        yield _by_name(named)


def _misfit(records: Records, count: int | None, sites: int) -> str:
    """Words that say why the records are not `count` sequences of `sites` letters, or "" if they are."""
    if odd := next((each for each in records if len(each[1]) != sites), None):
        return f"{odd[0]!r:.60} has {len(odd[1]):,} letters, and not {sites:,}"
    return "" if count in (None, len(records)) else f"it has {len(records):,} sequences, and not {count:,}"


def _matched(records: Records, mark: str) -> Records:
    """Replace the `mark` that means "as in the first sequence" by that sequence's letter."""
    return [(name, re.sub(re.escape(mark), lambda at: records[0][1][at.start()], x)) for name, x in records]


def _paml_readings(lines: list[str], count: int, sites: int, is_interleaved: bool) -> Iterator[Records]:
    """The readings of PAML, where a name ends at two blanks or with its line, and digits may be ignored."""
    for ignored in r"\s", r"[\s\d]":
        whole = [re.sub(ignored, "", line) for line in lines]
        if is_interleaved:
            # The names come first, and a line with the number of its first site may head each block.
            rows = list(filter(None, whole[count:]))
            if ignored == r"\s" and len(rows) % (count + 1) == 0 and rows[:1] == ["1"]:
                rows = [row for index, row in enumerate(rows) if index % (count + 1)]
            yield [(name.strip(), "".join(rows[at::count])) for at, name in enumerate(lines[:count])]
        cut = [[*re.split(r"\s\s|\t", line.strip(), maxsplit=1), ""] for line in lines]
        named = [(each[0], re.sub(ignored, "", each[1])) for each in cut]
        kept = [at for at, line in enumerate(lines) if ignored == r"\s" or not line.strip().isdecimal()]
        yield _sequential([named[at] for at in kept], [whole[at] for at in kept], sites)


def _notes_start(lines: list[str], letters: int) -> int:
    """The line at which notes begin after an alignment of so many letters, or else the number of lines.

    Notes start with // or, after an empty line, with two lines that could not be sequences.
    """
    for at, line in enumerate(lines):
        if line.lstrip().startswith("//"):
            return at
        is_paragraph = letters <= 0 and line.strip() and not lines[at - 1].strip()
        if is_paragraph and not any(map(_LIKE_LETTERS.fullmatch, takewhile(str.strip, lines[at : at + 2]))):
            return at
        letters -= len(_letters(line))
    return len(lines)


def _phylip(lines: list[str], count: int, sites: int, options: str) -> Records:
    """Read PHYLIP from the lines after the first, the empty ones included. An ambiguous file is refused."""
    if "P" in options:
        raise ValueError("it has site patterns (PAML's option P) and not sites; save it as FASTA")
    whole = [line for line in lines if line.strip()]
    readings = list(_phylip_readings(whole, count, sites))
    if not (fitting := [each for each in readings if not _misfit(each, count, sites)]):
        fitting = _as_in_paml(lines, count, sites, options)
    if any(each != fitting[0] for each in fitting):
        raise ValueError("it reads both as sequential and as interleaved PHYLIP; save it as FASTA")
    return _matched(fitting[0], ".")


def _as_in_paml(lines: list[str], count: int, sites: int, options: str) -> list[Records]:
    """The readings that fit, once the notes and the lines of PAML's options are left out."""
    cut = [line for line in lines[: _notes_start(lines, count * sites)] if line.strip()]
    if "G" in options and cut and re.fullmatch(r"\s*G\s+\d[\d\s]*", cut[0]):
        # PAML's option G is followed by the gene of each site, or by the genes' lengths.
        cut = cut[1 + len(list(takewhile(lambda line: _letters(line).isdecimal(), cut[1:]))) :]
    readings = list(_phylip_readings(cut, count, sites))
    fitting = [each for each in readings if not _misfit(each, count, sites)]
    if not fitting:
        readings += (of_paml := list(_paml_readings(cut, count, sites, "I" in options)))
        fitting = [each for each in of_paml if not _misfit(each, count, sites)][:1]
    if not fitting:
        if any(_SIZES.fullmatch(x) and x.split()[0] == str(count) for x in cut):
            raise ValueError("it holds several alignments; give each a file of its own")
        nearest = max(readings, key=lambda each: sum(len(letters) == sites for _, letters in each))
        hint = "; if notes follow the sequences, start them with //" * (len(nearest) > count)
        raise ValueError(f"it does not fit its first line: {_misfit(nearest, count, sites)}{hint}")
    return fitting


def _clustal(lines: list[str]) -> Records:
    """Read Clustal, where a line may end in a count, and a line of `*`, `:` and `.` marks conserved sites."""
    rows = [line.split() for line in lines if line.strip("*:. \t")]
    return _by_name(
        [(name, "".join(rest[: -1 if rest[1:] and rest[-1].isdecimal() else None])) for name, *rest in rows]
    )


def _nexus(text: str) -> Records:
    settings: dict[str, str] = {}
    matrices = []
    for command in filter(None, commands(text)):
        if command[0][1].upper() == "MATRIX":
            matrices.append((dict(settings), command[1:]))
        elif command[0][1].upper() in ("DIMENSIONS", "FORMAT"):
            words = [word for _, word in command] + ["", ""]
            settings |= {x.upper(): words[at + 2] * (words[at + 1] == "=") for at, x in enumerate(words[:-2])}
    if len(matrices) != 1:
        raise ValueError(f"it has {len(matrices)} MATRIX commands, and not one")
    return _matrix(*matrices[0])


def _matrix(settings: dict[str, str], words: list[tuple[int, str]]) -> Records:
    """Read the words of a NEXUS MATRIX, under the `settings` of its DIMENSIONS and FORMAT."""
    if unread := sorted(_UNREAD.intersection(settings)):
        raise ValueError(f"its FORMAT has {unread[0]}, which is not supported; save it as FASTA")
    if not settings.get("NCHAR", "").isdecimal():
        raise ValueError("its DIMENSIONS do not give NCHAR, the number of sites")
    sites, count = int(settings["NCHAR"]), int(x) if (x := settings.get("NTAX", "")).isdecimal() else None
    gaps = str.maketrans({x: "?" for name in ("GAP", "MISSING") for x in settings.get(name, "")})

    def letters(cells: list[str]) -> str:
        return re.sub(r"\{[^{}]*\}|\([^()]*\)", "?", "".join(cells)).translate(gaps)

    lines = [[word for _, word in line] for _, line in groupby(words, itemgetter(0))]
    named = [(name, letters(rest)) for name, *rest in lines]
    if settings.get("INTERLEAVE", "NO").upper() == "NO":
        records = _sequential(named, list(map(letters, lines)), sites)
    else:
        records = _by_name(named)
    if fault := _misfit(records, count, sites):
        raise ValueError(f"it does not fit its DIMENSIONS: {fault}")
    return _matched(records, settings["MATCHCHAR"]) if settings.get("MATCHCHAR") else records


def records_of(text: str, aligned: bool = True) -> Records:
    """The name and the letters of each sequence, in whichever format the text has.

    In FASTA, the name is the whole of its line, and the sequences need be equally long only if `aligned`.
    """
    if text.lstrip()[:6].upper() == "#NEXUS":
        return _nexus(text)
    lines = [line for line in text.strip().split("\n") if not line.startswith(";")]
    filled = [line for line in lines if line.strip()]
    if not filled:
        raise ValueError("it is empty")
    if sizes := _SIZES.fullmatch(filled[0]):
        return _phylip(lines[lines.index(filled[0]) + 1 :], int(sizes[1]), int(sizes[2]), sizes[3].upper())
    if filled[0].lstrip().startswith(">"):
        records = _fasta(filled)
    elif _CLUSTAL.match(filled[0]):
        records = _clustal(filled[1:])
    else:
        raise ValueError(f"it is not FASTA, PHYLIP, NEXUS or Clustal: it starts with {filled[0]!r:.60}")
    if aligned and records and (fault := _misfit(records, None, len(records[0][1]))):
        raise ValueError(f"it is not aligned: {fault} like the first")
    return records
