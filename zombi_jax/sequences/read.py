"""Reads a real alignment, to be compared with simulated ones."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from urllib.parse import unquote

import numpy as np
from jaxtyping import Int

from zombi_jax.genomes.read import TreeLike, one_tree, tip_order
from zombi_jax.inputs.labels import match_names
from zombi_jax.io.alignments import records_of
from zombi_jax.sequences.codons import are_codons
from zombi_jax.sequences.model_strings import parse_model
from zombi_jax.sequences.named_models import MAX_STATES, AlphabetLike, checked_letters
from zombi_jax.sequences.proteins import AMINO_ACIDS
from zombi_jax.sequences.substitution import SubstitutionModel
from zombi_jax.species.result import SpeciesTree

_GAPS = "-?~"
# The ambiguity codes of DNA and of proteins, which are read as missing.
_UNCLEAR = {frozenset("ACGT"): "RYSWKMBDHVNX", frozenset(AMINO_ACIDS): "BZJXUO*"}
_MISSING, _UNKNOWN = -1, -2


@dataclass(frozen=True, eq=False, repr=False)
class ObservedAlignment:
    """One real alignment, from `read_alignment`. `stats.summarize` treats it as one replicate.

    Attributes:
        states: By sequence and site, an index into `alphabet`, or -1 for a gap or an ambiguity code.
        tip_names: The name of each sequence.
        alphabet: The letters, or the codons, in the order of the states.
    """

    states: Int[np.ndarray, "sequence site"]
    tip_names: list[str]
    alphabet: list[str]

    def __repr__(self) -> str:
        return "<ObservedAlignment: {:,} sequences of {:,} sites, {:.1%} missing>".format(
            *self.states.shape, (self.states < 0).mean()
        )


def _codes(signs: str) -> np.ndarray:
    """For each byte, its index among `signs` (in either case, if that is clear), `_MISSING` or `_UNKNOWN`."""
    usual = signs if "T" in signs else signs.replace("U", "T")
    places = {sign: place for place, sign in enumerate(usual)}
    meant = dict.fromkeys(_GAPS + _UNCLEAR.get(frozenset(usual), ""), _MISSING) | places
    if places.keys() == set("ACGT"):
        meant["U"] = places["T"]
    meant |= {sign: place for place, sign in enumerate(signs)}
    meant = {sign.swapcase(): place for sign, place in meant.items()} | meant
    return np.array([meant.get(chr(byte), _UNKNOWN) for byte in range(256)], np.int16)


def states_of(
    names: Sequence[str], rows: Sequence[str], alphabet: Sequence[str]
) -> Int[np.ndarray, "sequence site"]:
    """Turn the text of sequences into states, or raise an error that names the first unknown letter."""
    width = len(alphabet[0])
    if len(rows[0]) % width:
        raise ValueError(f"its {len(rows[0]):,} columns do not divide into sites of {width} letters")
    signs = "".join(dict.fromkeys("".join(alphabet)))

    def digits(text: str) -> np.ndarray:
        return _codes(signs)[np.frombuffer(text.encode(), np.uint8)].reshape(-1, width)

    if odd := next(((name, row) for name, row in zip(names, rows, strict=True) if not row.isascii()), None):
        raise ValueError(f"{odd[0]!r:.60} has {max(odd[1])!r}, which is not in the alphabet")
    cells = digits("".join(rows))
    states = lowest = cells.min(axis=1)
    if width > 1:
        known, words = (x.view(f"S{x.itemsize * width}").ravel() for x in (digits("".join(alphabet)), cells))
        order = np.argsort(known)
        states = order[np.searchsorted(known[order], words).clip(max=len(known) - 1)]
        states = np.where(lowest < 0, lowest, np.where(known[states] == words, states, _UNKNOWN))
    if states.min() == _UNKNOWN:
        row, site = divmod(int(states.argmin()), len(rows[0]) // width)
        is_stop = are_codons(tuple(alphabet)) and lowest[states.argmin()] >= 0
        what = "is a stop codon; remove it, or write ---" if is_stop else "is not in the alphabet"
        letter = rows[row][site * width : (site + 1) * width]
        raise ValueError(f"{names[row]!r:.60} has {letter!r} at site {site + 1:,}, which {what}")
    return states.astype(np.int8 if len(alphabet) < 128 else np.int16).reshape(len(rows), -1)


def matched_names(written: list[str], tips: list[str]) -> list[str]:
    """Match the names in a file to the tips: by the whole name, or else by its first word.

    A name that matches no tip is only decoded, since `Sequences.export` percent-encodes names.
    """
    words = [(name.split() or [""])[0] for name in written]
    places = zip(written, match_names(written, tips), match_names(words, tips), strict=True)
    return [
        tips[whole] if whole >= 0 else tips[word] if word >= 0 else unquote(x) for x, whole, word in places
    ]


def text_of(path: Path) -> str:
    """The text of a file of sequences."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise ValueError("it is not UTF-8 text; save it as UTF-8, and not compressed") from None


def _observed(path: Path, alphabet: Sequence[str], tree: SpeciesTree | None) -> ObservedAlignment:
    records = records_of(text_of(path))
    if not records or not records[0][1]:
        raise ValueError("it has no sites")
    tips = [] if tree is None else list(tree.tip_names)
    names = matched_names([name for name, _ in records], tips)
    states = states_of(names, [letters for _, letters in records], alphabet)
    return ObservedAlignment(states[tip_order(names, tree)], tips or names, list(alphabet))


def _model_or_letters(text: str) -> SubstitutionModel | str:
    """The model that a text such as "LG" stands for. Any other text without braces is letters."""
    try:
        return parse_model(text)
    except ValueError:
        if re.search(r"\{.*\}", text):
            raise
        return text


def read_alignment(
    path: str | PathLike[str], alphabet: SubstitutionModel | AlphabetLike, tree: TreeLike | None = None
) -> ObservedAlignment:
    """Read a real alignment, which `stats.summarize` can compare with simulated ones.

    Gaps and ambiguity codes become -1.

    Args:
        path: A FASTA, PHYLIP, NEXUS or Clustal file, in UTF-8.
        alphabet: The substitution model of your simulations or its text, such as "LG", or else its letters
            in order, such as "ACGT".
        tree: The species tree. The sequences are matched to its extant tips by name, and put in the order of
            its `tip_names`.
    """
    alphabet = _model_or_letters(alphabet) if isinstance(alphabet, str) else alphabet
    letters = alphabet.alphabet if isinstance(alphabet, SubstitutionModel) else alphabet
    if not isinstance(letters, str | Sequence | np.ndarray) or not 2 <= len(letters) <= MAX_STATES:
        raise TypeError(f"alphabet must be a model such as sequences.jc69(), or letters, not {letters!r:.80}")
    letters = checked_letters(letters, len(letters))
    tree = None if tree is None else one_tree(tree)
    try:
        return _observed(Path(path).expanduser(), letters, tree)
    except ValueError as error:
        raise ValueError(f"cannot read the alignment in {path}: {error}") from None
