"""Reads partition files, in NEXUS or in RAxML's form, and puts the sites of their partitions in order."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from zombi_jax.errors import LimitError, nearest
from zombi_jax.execution import whole_number
from zombi_jax.io.named_files import read_named
from zombi_jax.io.nexus import assignments, is_nexus, read_text
from zombi_jax.io.tables import reading
from zombi_jax.sequences.codons import are_codons
from zombi_jax.sequences.model_files import NUMBER, Definitions, definitions_in, read_definitions
from zombi_jax.sequences.model_strings import ModelLike, ModelReader, checked_substitution_model, items_of
from zombi_jax.sequences.substitution import SubstitutionModel

MAX_SITES = 5 * 10**8
_MOST_INTERLEAVED = 10**8  # sites, each of which then has an index
_RANGE = re.compile(r"([0-9]{1,12})(?:-([0-9]{1,12}|\.)(?:[\\/]([0-9]{1,12}))?)?")
_DATA_TYPE = re.compile(r"(DNA|NT|AA|PROT|BIN|MORPH|CODON([0-9]{0,2}))\s*,", re.IGNORECASE)
_SCALER = re.compile(rf"\+BU?\{{({NUMBER.pattern})\}}")  # RAxML-NG's relative rate of a partition


@dataclass(frozen=True)
class Charset:
    """The places of a partition's sites in the alignment: its name, and ranges of sites that count from 0."""

    name: str
    ranges: tuple[range, ...]

    @property
    def size(self) -> int:
        """The number of its sites."""
        return sum(map(len, self.ranges))

    def identity(self) -> object:
        """What enters the fingerprint of a stored run."""
        return self.ranges

    def __repr__(self) -> str:
        return f"<{self.name}: {self.size:,} sites>"


def order_of_sites(charsets: Sequence[Charset]) -> Int[np.ndarray, " site"] | None:
    """For each site of the alignment, its place among those of all charsets in turn.

    It is None if they simply follow one another. Each site must be in exactly one of them.
    """
    ranges, total = [x for each in charsets for x in each.ranges], sum(each.size for each in charsets)
    if all(x.step == 1 for x in ranges) and [x.start for x in ranges] == [0, *(x.stop for x in ranges[:-1])]:
        return None
    if total > _MOST_INTERLEAVED:
        raise LimitError(f"partitions that do not follow one another may have {_MOST_INTERLEAVED:,} sites")
    order, done = np.full(total, -1, np.int32), 0
    for each in charsets:
        for sites in each.ranges:
            places = order[sites.start : sites.stop : sites.step]
            if (places >= 0).any():
                site = sites[int((places >= 0).argmax())] + 1
                raise ValueError(f"site {site:,} is in {each.name!r:.60}, but in a partition already")
            places[:], done = np.arange(done, done + len(places)), done + len(sites)
    if order.min() < 0:
        raise ValueError(f"site {order.argmin() + 1:,} is in no partition")
    return order


class _Entry(NamedTuple):
    """One partition as a file has it: its line, its name, and the text of its model, sites and rate."""

    line: int
    name: str
    model: str | None
    sites: str
    rate: str | None = None


class _File(NamedTuple):
    """A partition file. Its rates may be `relative` only, and it may tell the `length` of the alignment."""

    entries: list[_Entry]
    definitions: Definitions
    relative: bool = False
    length: int | None = None


def _nexus(text: str) -> _File:
    """The partitions of the `charpartition` of a NEXUS text or, without one, all its charsets."""
    charsets, schemes = dict[str, _Entry](), []
    for each in assignments(text, "charset", "charpartition"):
        if each.keyword == "charpartition":
            schemes.append(each)
        elif (
            charsets.setdefault(each.name.upper(), own := _Entry(each.line, each.name, None, each.value))
            != own
        ):
            raise ValueError(f"line {each.line:,} defines {each.name!r:.60} again")
    if len(schemes) > 1:
        raise ValueError(f"line {schemes[1].line:,} has a second charpartition; keep only one")
    entries = [] if schemes else list(charsets.values())
    for item in items_of(schemes[0].value, ",") if schemes else ():
        model, _, last = ":".join(items_of(item, ":")).rpartition(":")
        name, brace, rate = (word.strip() for word in last.removesuffix("}").partition("{"))
        if not model or name.upper() not in charsets:
            raise ValueError(
                f"the charpartition in line {schemes[0].line:,} has {item[-60:]!r}, and not a model, a colon "
                "and the name of a charset"
            )
        entries.append(charsets[name.upper()]._replace(model=model, rate=rate if brace else None))
    size = re.search(r"\bdimensions\s[^;]{0,200}?nchar\s*=\s*([0-9]{1,12})", text, re.IGNORECASE)
    return _File(entries, definitions_in(text), True, size and int(size[1]))


def _raxml(text: str) -> _File:
    """The partitions of a text whose lines are like `GTR{...}, gene = 1-300`."""
    entries = []
    for line, row in enumerate(text.replace("\u00a0", " ").splitlines(), 1):
        if row.strip() and not row.lstrip().startswith("#"):
            before, equals, sites = row.rpartition("=")
            model, comma, name = before.rpartition(",")
            if not (equals and comma):
                raise ValueError(f"line {line:,} has {row!r:.60}, and not MODEL, NAME = SITES")
            rate = _SCALER.search(model)
            entries.append(_Entry(line, name.strip(), _SCALER.sub("", model, 1), sites, rate and rate[1]))
    return _File(entries, Definitions({}, {}))


def _partition_file(path: Path) -> _File:
    text = read_text(path)
    if not (found := _nexus(text) if is_nexus(text) else _raxml(text)).entries:
        raise ValueError("it has no partitions")
    return found


def _ranges(text: str, length: int | None) -> Iterator[range]:
    """The columns that a text such as `1-300 302-.\\3` lists, counted from 0."""
    words = (
        re.sub(r" ?([-\\/]) ?", r"\1", " ".join(text.replace("\u2013", "-").split()))
        .replace(",", " ")
        .split()
    )
    for word in ("1-." if x == "*" else x for x in words or ["*"]):
        if not (found := _RANGE.fullmatch(word)):
            raise ValueError(f"{word!r:.60} is not a site or a range of them, such as 1-300 or 1-300\\3")
        if found[2] == "." and length is None:
            raise ValueError("it goes up to the last site, so give read_partitions the length")
        first, step = int(found[1]), int(found[3] or 1)
        last = (length or 0) if found[2] == "." else int(found[2] or first)
        if not (1 <= first <= last <= 3 * MAX_SITES and step):
            raise ValueError(f"{word!r} is not a rising range of sites from 1 to {MAX_SITES:,}")
        yield range(first - 1, last, step)


def _in_codons(columns: range) -> range:
    """A range of bases as one of codons."""
    if columns.step > 1 or columns.start % 3 or columns.stop % 3:
        raise ValueError(f"the bases {columns.start + 1}-{columns.stop} are not whole codons")
    return range(columns.start // 3, columns.stop // 3)


@contextmanager
def _about(entry: _Entry) -> Iterator[None]:
    """Put the name and the line of a partition before the message of an error from the block."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"partition {entry.name!r:.60}, line {entry.line:,}: {error}") from None


class _Read(NamedTuple):
    """One partition: its model, the file of its alignment or "", its sites in that, and its rate."""

    model: SubstitutionModel
    alignment: str
    ranges: list[range]
    rate: float | None


def _read(entry: _Entry, model: object, definitions: Definitions, length: int | None) -> _Read:
    """Make sense of an entry. `model` is the one that the user gave for it, or None."""
    alignment, _, sites = (word.strip() for word in entry.sites.rpartition(":"))
    code = 1
    if kind := _DATA_TYPE.match(sites):
        code, sites = int(kind[2] or 1), sites[kind.end() :]
    if model is None and (entry.model is None or _DATA_TYPE.match(f"{entry.model.strip()},")):
        raise ValueError("it has no model; give read_partitions the models")
    if isinstance(text := entry.model if model is None else model, str):
        model = ModelReader(definitions, {}, code).read(text.strip())
    own, ranges = checked_substitution_model("each of models", model), list(_ranges(sites, length))
    if entry.rate is not None and not (NUMBER.fullmatch(entry.rate) and 0 <= float(entry.rate) < np.inf):
        raise ValueError(f"its rate must be a number of at least 0, not {entry.rate!r:.40}")
    ranges = list(map(_in_codons, ranges)) if are_codons(own.alphabet) else ranges
    return _Read(own, alignment, ranges, None if entry.rate is None else float(entry.rate))


def _charsets(entries: Sequence[_Entry], read: Sequence[_Read]) -> list[Charset]:
    """The sites of each partition. Those of several alignments follow one another."""
    lengths, starts = dict[str, int](), dict[str, int]()
    for each in read:
        lengths[each.alignment] = max(lengths.get(each.alignment, 0), *(x[-1] + 1 for x in each.ranges))
    starts.update(zip(lengths, np.cumsum([0, *lengths.values()]).tolist(), strict=False))
    return [
        Charset(entry.name, tuple(range(x.start + at, x.stop + at, x.step) for x in each.ranges))
        for entry, each in zip(entries, read, strict=True)
        for at in [starts[each.alignment]]
    ]


def _rates(read: Sequence[_Read], sizes: Sequence[int], are_relative: bool) -> np.ndarray:
    """The rate of each partition. IQ-TREE gives their trees' lengths, which are scaled to a mean of 1."""
    rates = np.array([1 if each.rate is None else each.rate for each in read], np.float64)
    if not are_relative:
        return rates
    if len({each.rate is None for each in read}) > 1 or not rates.any():
        raise ValueError("either all partitions have a rate in braces, of which some is above 0, or none has")
    return rates / np.average(rates, weights=sizes)


def read_partitions(
    path: str | PathLike[str],
    models: ModelLike | Mapping[str, ModelLike] | None = None,
    *,
    length: int | None = None,
    definitions: str | PathLike[str] | None = None,
) -> list[tuple[SubstitutionModel, Charset, float]]:
    """Read a partition file, for the keyword `partitions`. Each site is simulated at the place that it gives.

    Args:
        path: A NEXUS file with charsets and a charpartition, such as IQ-TREE's `.best_model.nex`, or a file
            in RAxML's form, with lines like `HKY{2}+G4{0.5}, gene1 = 1-300`.
        models: A model for all partitions, or a dict of some by name. They replace those in the file.
        length: The number of columns in the alignment, if a charset ends with a point or is a star.
        definitions: As for `parse_model`. The partition file may have such definitions too.

    Returns:
        The model, the sites and the relative rate of each partition, in the order of their first sites.
    """
    length = None if length is None else whole_number("length", length, 1, 3 * MAX_SITES)
    others = Definitions({}, {}) if definitions is None else read_definitions(definitions)
    with reading("the partitions in", path):
        file, read = read_named(_partition_file, path), []
        names = [each.name for each in file.entries]
        given = models if isinstance(models, Mapping) else dict.fromkeys(names, models)
        if odd := given.keys() - set(names):
            raise ValueError(nearest(str(min(odd)), names, "partition"))
        known = Definitions(*(x | y for x, y in zip(others, file.definitions, strict=True)))
        for entry in file.entries:
            with _about(entry):
                read.append(_read(entry, given.get(entry.name), known, length or file.length))
        charsets = _charsets(file.entries, read)
        rates = _rates(read, [each.size for each in charsets], file.relative).tolist()
        rows = zip([each.model for each in read], charsets, rates, strict=True)
        found = sorted(rows, key=lambda row: row[1].ranges[0].start)
        order_of_sites([charset for _, charset, _ in found])  # which checks them
    return found
