"""Reads the files that hold parts of models: PAML's matrices, frequency profiles, and NEXUS definitions."""

import re
from itertools import takewhile
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from zombi_jax.inputs.labels import Labelled
from zombi_jax.io.named_files import read_named
from zombi_jax.io.nexus import assignments, is_nexus, read_text
from zombi_jax.io.tables import PARQUET, DataTable, is_number, read_table, reading
from zombi_jax.sequences.named_models import DNA, reversible, symmetric
from zombi_jax.sequences.proteins import AMINO_ACIDS
from zombi_jax.sequences.substitution import SubstitutionModel, VectorLike

NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_WEIGHTS, _LABELS = ("WEIGHT", "WEIGHTS"), ("SITE", "POSITION", "NAME")  # titles of columns that are no state
_TRIANGLE = np.tril_indices(len(AMINO_ACIDS), -1)


def paml_numbers(text: str) -> Float[np.ndarray, " number"]:
    """The exchangeabilities and then the frequencies with which a text starts. Any notes may follow."""
    words, needed = text.split(), len(_TRIANGLE[0]) + len(AMINO_ACIDS)
    numbers = list(takewhile(NUMBER.fullmatch, words))
    if len(numbers) < needed:
        after = f"{words[len(numbers)]!r:.40}" if len(numbers) < len(words) else "its end"
        raise ValueError(
            f"it needs 190 exchangeabilities and then 20 frequencies, but has {len(numbers)} numbers "
            f"before {after}"
        )
    return np.array(numbers[:needed], np.float64)


def paml_model(numbers: np.ndarray, frequencies: VectorLike | None = None) -> SubstitutionModel:
    """The protein model with these `paml_numbers`, and perhaps with other frequencies."""
    triangle, own = np.split(numbers, [len(_TRIANGLE[0])])
    matrix = symmetric(triangle[None], _TRIANGLE)[0]
    return reversible(matrix, own if frequencies is None else frequencies, AMINO_ACIDS)


def _paml_file(path: Path) -> Float[np.ndarray, " number"]:
    numbers = paml_numbers(read_text(path))
    paml_model(numbers)  # which checks them
    return numbers


def read_paml(path: str | PathLike[str], frequencies: VectorLike | None = None) -> SubstitutionModel:
    """A protein model from a `.dat` file of PAML, such as `mtREV24.dat`.

    Args:
        path: The file. It starts with the lower triangle of the exchangeabilities, row by row, and then has
            the frequencies, both in the order ARNDCQEGHILKMFPSTWYV.
        frequencies: Your own frequencies, in place of those in the file.
    """
    with reading("the matrix in", path):
        numbers = read_named(_paml_file, path)
    return paml_model(numbers, frequencies)


class Definitions(NamedTuple):
    """What the `models` block of a NEXUS file defines: the text of each, by its name in upper case."""

    models: dict[str, str]
    frequencies: dict[str, str]


def definitions_in(text: str) -> Definitions:
    """The commands `model` and `frequency` of a NEXUS text."""
    found = Definitions({}, {})
    for each in assignments(text, "model", "frequency"):
        own = found.models if each.keyword == "model" or "{" in each.value else found.frequencies
        if each.name.upper() in own:
            raise ValueError(f"line {each.line:,} defines {each.name!r:.60} again")
        own[each.name.upper()] = each.value
    return found


def _definitions_file(path: Path) -> Definitions:
    return definitions_in(read_text(path))


def read_definitions(path: str | PathLike[str]) -> Definitions:
    """The `definitions_in` a file."""
    with reading("the definitions in", path):
        return read_named(_definitions_file, path)


def listed_numbers(name: str, text: str) -> Float[np.ndarray, " state"]:
    """The numbers of the definition `frequency NAME = ...`."""
    words = text.replace(",", " ").split()
    if odd := [word for word in words if not NUMBER.fullmatch(word)]:
        raise ValueError(f"the frequency {name!r:.60} has {odd[0]!r:.40}, which is no number")
    return np.array(words, np.float64)


class Profiles(NamedTuple):
    """The content of a file of profiles.

    Attributes:
        frequencies: A row for each profile. If the file names the states, its columns have those labels.
        weights: The chance of each, or None if the file has none.
    """

    frequencies: Float[np.ndarray, "profile state"] | Labelled
    weights: Float[np.ndarray, " profile"] | None


def _nexus_profiles(text: str) -> Profiles:
    """All frequencies of a NEXUS file, or those of its one `FMIX` with their weights."""
    found, weights = definitions_in(text), None
    lists = re.findall(r"FMIX\{([^{}]*)", ";".join(found.models.values()).upper().replace(" ", ""))
    names = list(found.frequencies)
    if len(lists) > 1:
        raise ValueError(
            f"it has {len(lists)} mixtures; choose one with parse_model('LG+NAME', definitions=FILE)"
        )
    if lists:
        items = [item.split(":") for item in lists[0].split(",")]
        for name, *numbers in items:
            is_plain = all(map(NUMBER.fullmatch, numbers)) and list(map(float, numbers[:1])) in ([], [1])
            if name not in names or not is_plain or len(numbers) != len(items[0]) - 1 or len(numbers) > 2:
                raise ValueError(
                    f"its mixture has {':'.join([name, *numbers])!r:.60}, but each item must be the name of "
                    "a frequency, or all must be NAME:1:WEIGHT; parse_model reads others"
                )
        names = [item[0] for item in items]
        weights = np.array([item[2] for item in items], np.float64) if len(items[0]) == 3 else None
    if not (rows := [listed_numbers(name, found.frequencies[name]) for name in names]):
        raise ValueError("it has no command such as frequency NAME = 0.1 0.2 ...;")
    if odd := [name for name, row in zip(names, rows, strict=True) if len(row) != len(rows[0])]:
        raise ValueError(f"{names[0]!r:.60} has {len(rows[0])} frequencies, unlike {odd[0]!r:.60}")
    return Profiles(np.array(rows), weights)


def _has_labels(table: DataTable) -> bool:
    """Whether the first column of a table names its rows, or counts them."""
    words = table.words(0)
    counts = (list(map(str, range(first, first + len(words)))) for first in (0, 1))
    return not any(map(is_number, words)) or words in counts


def _table_profiles(table: DataTable) -> Profiles:
    """The rows of a table. Its header, if it has one, names the states and perhaps a column of weights."""
    if table.delimiter and any(map(is_number, table.header[1:])):
        table = table.without_header()
    if not len(table):
        raise ValueError("it has no profiles")
    titles = [title.upper() for title in table.header]
    first = titles[0] not in (*_WEIGHTS, *AMINO_ACIDS) and _has_labels(table)
    columns = [x for x in range(first, len(titles)) if titles[x] not in _LABELS]
    of_weights = [x for x in columns if titles[x] in _WEIGHTS]
    if len(columns := [x for x in columns if x not in of_weights]) < 2:
        raise ValueError("it needs a row of frequencies for each profile")
    values = np.stack([table.numbers(x, f"column {x + 1}") for x in columns], axis=1)
    is_usual = {titles[x] for x in columns} in (set(DNA), set(AMINO_ACIDS))
    states = [(titles if is_usual else table.header)[x] for x in columns]
    weights = table.numbers(of_weights[0], "the column of weights") if of_weights else None
    return Profiles(Labelled(values, (None, states)) if all(states) else values, weights)


def _profiles_file(path: Path) -> Profiles:
    text = "" if path.suffix.lower() in PARQUET else read_text(path)
    return _nexus_profiles(text) if is_nexus(text) else _table_profiles(read_table(path))


def read_profiles(path: str | PathLike[str]) -> Profiles:
    """Read frequency profiles, for `profile_mixture` or for the keyword `profiles`.

    Args:
        path: A NEXUS file with commands such as `frequency F1 = 0.1 0.2 0.3 0.4;`, and perhaps one `FMIX`
            of them; or a table with a row for each profile, such as IQ-TREE's `.sitefreq`. A first column
            may name or count the rows. A header may name the states, and a column `weight`.

    Returns:
        The pair of the `frequencies` and their `weights`, which are None if the file has none.
    """
    with reading("the profiles in", path):
        return read_named(_profiles_file, path)
