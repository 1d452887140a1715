"""Text made in bulk, as Arrow string arrays."""

import re
from collections.abc import Callable, Iterable, Sequence
from string import ascii_letters
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_TEXT = pa.large_string()
# No format quotes these, and to look for other bytes is far quicker than to search each string.
_PLAIN = f"{ascii_letters}0123456789_.-".encode()
# A spreadsheet runs a cell that starts with one of these signs, even in quotes. Such a name is exported
# percent-encoded, and so is a name that merely looks as if it had been, so that decoding is never wrong.
_ENCODED_FORMULA = r"^%(25)*(3D|2B|2D|40|09|0D)"
_FORMULA = rf"^[-=+@\t\r]|{_ENCODED_FORMULA}"
_SIGNED_NUMBER = re.compile(r"[-+][0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?")


def digits(numbers: np.ndarray) -> pa.Array:
    """Each number in the shortest form that reads back as the same number."""
    return pc.cast(pa.array(numbers), _TEXT)


def strings(values: Sequence[str] | np.ndarray) -> pa.Array:
    """Python strings as an array."""
    return pa.array(values, _TEXT)


def choose(words: Sequence[str], index: np.ndarray) -> pa.Array:
    """The word at each index."""
    return strings(words).take(pa.array(index.view(np.int8) if index.dtype == bool else index))


def glue(*pieces: pa.Array | str) -> pa.Array:
    """Join the pieces element by element."""
    arrays = [pa.scalar(piece, _TEXT) if isinstance(piece, str) else piece for piece in (*pieces, "")]
    return pc.binary_join_element_wise(*arrays)


def where(mask: np.ndarray, chosen: pa.Array, others: pa.Array | str) -> pa.Array:
    """One text where a mask holds, and the other elsewhere."""
    return pc.if_else(pa.array(mask), chosen, pa.scalar(others, _TEXT) if isinstance(others, str) else others)


def percent_encoded(pattern: str, word: str) -> str:
    """A word with the characters of a pattern written as in a URL."""
    return re.sub(pattern, lambda sign: "".join(f"%{byte:02X}" for byte in sign[0].encode()), word)


def escaped(escape: Callable[[str], str], names: pa.Array) -> pa.Array:
    """Each name through a function that changes no plain one."""
    if not bytes(as_bytes(names)).translate(None, _PLAIN):
        return names
    distinct = names.dictionary_encode()
    return strings([*map(escape, distinct.dictionary.to_pylist())]).take(distinct.indices)


def _portable(name: str) -> str:
    return percent_encoded(r"[^A-Za-z0-9_.-]|^-", name)


def _changed_where(pattern: str, change: Callable[[str], str], names: pa.Array) -> pa.Array:
    mask = pc.match_substring_regex(names, pattern)
    if not pc.any(mask).as_py():
        return names
    return pc.replace_with_mask(
        names, mask, pa.array(map(change, names.filter(mask).to_pylist()), names.type)
    )


def portable(names: pa.Array) -> pa.Array:
    """Names that any program reads as one word, since all other signs in them are percent-encoded."""
    names = escaped(_portable, names)
    return (
        _changed_where("^-", lambda name: f"%2D{name[1:]}", names)
        if b"-" in bytes(as_bytes(names))
        else names
    )


def inert(names: pa.Array) -> pa.Array:
    """Names that no spreadsheet takes for a formula. One that it would is written as `portable` writes it."""
    return _changed_where(_FORMULA, _portable, names)


def inert_word(word: str) -> str:
    """The same for a state or another word that is a whole cell. A number such as -1 stays a number."""
    return _portable(word) if re.match(_FORMULA, word) and not _SIGNED_NUMBER.fullmatch(word) else word


def restored(names: pa.Array) -> pa.Array:
    """The inverse of `inert`."""
    return _changed_where(_ENCODED_FORMULA, unquote, names)


def restored_word(word: str) -> str:
    """The inverse of `inert_word`."""
    return unquote(word) if word[:1] == "%" and re.match(_ENCODED_FORMULA, word) else word


def word_cells(words: Iterable[object]) -> pa.Array:
    """Users' words, such as states or the titles of columns, as cells of a TSV file."""
    return cells(strings([inert_word(str(word)) for word in words]))


def padded(strings: pa.Array, width: int) -> pa.Array:
    """With blanks after them up to a width."""
    return pc.utf8_rpad(strings, width)


def spelled(letters: Sequence[str], rows: np.ndarray) -> pa.Array:
    """A string for each row of indices into equally long ASCII letters. A row may end in -1, for nothing."""
    table, counts = np.array(letters, np.bytes_), np.full(len(rows), rows.shape[1])
    if (rows[:, -1:] < 0).any():
        counts, rows = np.count_nonzero(rows >= 0, axis=1), rows[rows >= 0]
    # `translate` is several times as fast as `take`.
    is_bytewise = table.itemsize == rows.itemsize == 1
    cells = rows.tobytes().translate(table.tobytes().ljust(256)) if is_bytewise else table[rows].tobytes()
    offsets = np.append(0, counts.cumsum() * table.itemsize)
    return pa.LargeStringArray.from_buffers(len(counts), pa.py_buffer(offsets), pa.py_buffer(cells))


def repeated(word: str, counts: np.ndarray) -> pa.Array:
    """A word, repeated so many times for each element."""
    return pc.binary_repeat(pa.scalar(word, _TEXT), pa.array(counts))


def quoted_where(pattern: str, quote: str, strings: pa.Array) -> pa.Array:
    """Quote the strings that have a pattern of special characters, and double the quotes that they hold."""
    strings = strings.cast(_TEXT)
    if not bytes(as_bytes(strings)).translate(None, _PLAIN):
        return strings
    wrapped = glue(quote, pc.replace_substring(strings, quote, 2 * quote), quote)
    return pc.if_else(pc.match_substring_regex(strings, pattern), wrapped, strings)


def cells(strings: pa.Array) -> pa.Array:
    """Any text as cells of a TSV file. R's `read.table` also takes `'` for a quote and `#` for a comment."""
    return quoted_where(r"""[\t\n\r"'#]|^ | $""", '"', strings)


def _offsets(strings: pa.Array) -> np.ndarray:
    return np.frombuffer(strings.buffers()[1], np.int64, len(strings) + 1, 8 * strings.offset)


def runs(strings: pa.Array, offsets: np.ndarray) -> pa.Array:
    """Join the strings from each offset to the next. Nothing is copied."""
    return pa.LargeStringArray.from_buffers(
        len(offsets) - 1, pa.py_buffer(_offsets(strings)[offsets]), strings.buffers()[2] or pa.py_buffer(b"")
    )


def lists(items: pa.Array, offsets: np.ndarray) -> pa.Array:
    """The items from each offset to the next, joined by semicolons."""
    goes_on = np.ones(len(items) + 1, bool)
    goes_on[offsets] = False
    return runs(glue(quoted_where("^'|;", "'", items), choose(["", ";"], goes_on[1:])), offsets)


def as_bytes(strings: pa.Array) -> memoryview:
    """All the strings end to end. Nothing is copied."""
    if not len(strings):
        return memoryview(b"")
    offsets = _offsets(strings)
    return memoryview(strings.buffers()[2])[offsets[0] : offsets[-1]]


def tsv_lines(*columns: pa.Array) -> pa.Array:
    """Lines of a table. Users' text must have been through `cells`."""
    return glue(*[piece for column in columns for piece in ("\t", column)][1:], "\n")
