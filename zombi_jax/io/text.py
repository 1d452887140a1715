"""Builds text in bulk, as Arrow arrays of strings, for exports.

It also holds the rules by which users' names are quoted or escaped, so that they stay text in every format.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from string import ascii_letters
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_TEXT = pa.large_string()
# No format quotes these characters. One scan for any other byte is far quicker than a search of each string.
_PLAIN = f"{ascii_letters}0123456789_.-".encode()
# A spreadsheet runs a cell that starts with one of these signs, even in quotes. Such a name is exported
# percent-encoded, and so is a name that merely looks as if it had been, so that decoding is never wrong.
_ENCODED_FORMULA = r"^%(25)*(3D|2B|2D|40|09|0D)"
_FORMULA = rf"^[-=+@\t\r]|{_ENCODED_FORMULA}"
_SIGNED_NUMBER = re.compile(r"[-+][0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?")


def digits(numbers: np.ndarray) -> pa.Array:
    """Each number as the shortest text that reads back as the same number."""
    return pc.cast(pa.array(numbers), _TEXT)


def strings(values: Sequence[str] | np.ndarray) -> pa.Array:
    """Python strings as an Arrow array."""
    return pa.array(values, _TEXT)


def choose(words: Sequence[str], index: np.ndarray) -> pa.Array:
    """For each index, the word at that index. A boolean index picks the first or the second word."""
    return strings(words).take(pa.array(index.view(np.int8) if index.dtype == bool else index))


def glue(*pieces: pa.Array | str) -> pa.Array:
    """Concatenate the pieces element by element. A plain string is the same for every element."""
    arrays = [pa.scalar(piece, _TEXT) if isinstance(piece, str) else piece for piece in (*pieces, "")]
    return pc.binary_join_element_wise(*arrays)


def where(mask: np.ndarray, chosen: pa.Array, others: pa.Array | str) -> pa.Array:
    """The strings of `chosen` where the mask is true, and those of `others` elsewhere."""
    return pc.if_else(pa.array(mask), chosen, pa.scalar(others, _TEXT) if isinstance(others, str) else others)


def percent_encoded(pattern: str, word: str) -> str:
    """The word with every match of a regular expression percent-encoded, as in a URL."""
    return re.sub(pattern, lambda sign: "".join(f"%{byte:02X}" for byte in sign[0].encode()), word)


def escaped(escape: Callable[[str], str], names: pa.Array) -> pa.Array:
    """Apply `escape` to each name. It must not change plain names, since it may be skipped for those."""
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
    """The names with all but letters, digits and `_.-` percent-encoded, so any program reads one word."""
    names = escaped(_portable, names)
    return (
        _changed_where("^-", lambda name: f"%2D{name[1:]}", names)
        if b"-" in bytes(as_bytes(names))
        else names
    )


def underscored(names: pa.Array) -> pa.Array:
    """`portable` names with `_` for each `%`, which ASTRAL-III cannot read. IQ-TREE respells them so too."""
    return pc.replace_substring(names, "%", "_") if b"%" in bytes(as_bytes(names)) else names


def inert(names: pa.Array) -> pa.Array:
    """The names made safe for spreadsheets: one that would run as a formula is percent-encoded."""
    return _changed_where(_FORMULA, _portable, names)


def inert_word(word: str) -> str:
    """Like `inert`, for one word that fills a whole cell. A number such as -1 stays a number."""
    return _portable(word) if re.match(_FORMULA, word) and not _SIGNED_NUMBER.fullmatch(word) else word


def in_comment(word: str) -> str:
    """A word made safe for a comment `[&...]`. Few readers know quotes there, so it is percent-encoded."""
    return percent_encoded(r"[^\w.+-]", word) if (safe := inert_word(word)) == word else safe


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
    """The strings with blanks added after them, up to `width`."""
    return pc.utf8_rpad(strings, width)


def spelled(letters: Sequence[str], rows: np.ndarray, lengths: np.ndarray | None = None) -> pa.Array:
    """Spell sequences: a string for each row of indices into `letters`, which are equally long and ASCII.

    A -1 spells nothing. With the `lengths` of the rows it is a gap, and what follows them is padding.
    """
    table = np.array([*letters, "" if lengths is None else "-" * len(letters[0])], np.bytes_)
    # `translate` is several times as fast as `take`.
    if table.itemsize == rows.itemsize == 1:
        cells = rows.tobytes().translate(table.tobytes().ljust(256, table[-1:].tobytes()))
    else:
        cells = table[rows].tobytes()
    offsets = np.arange(len(rows) + 1) * rows.shape[1]
    if lengths is None and rows.min(initial=0) < 0:
        cells, offsets = cells.translate(None, b"\0"), np.pad((rows >= 0).sum(axis=1).cumsum(), (1, 0))
    elif lengths is not None and (lengths < rows.shape[1]).any():
        offsets = np.append(np.column_stack([offsets[:-1], offsets[:-1] + lengths]), offsets[-1])
    whole = pa.LargeStringArray.from_buffers(
        len(offsets) - 1, pa.py_buffer(offsets * table.itemsize), pa.py_buffer(cells)
    )
    # Each row's padding is a string of its own, if any row has some.
    return whole if len(whole) == len(rows) else whole.take(np.arange(0, len(whole), 2))


def repeated(word: str, counts: np.ndarray) -> pa.Array:
    """For each count, the word repeated that many times."""
    return pc.binary_repeat(pa.scalar(word, _TEXT), pa.array(counts))


def quoted_where(pattern: str, quote: str, strings: pa.Array) -> pa.Array:
    """Put quotes around the strings that match a regular expression, and double the quotes within them."""
    strings = strings.cast(_TEXT)
    if not bytes(as_bytes(strings)).translate(None, _PLAIN):
        return strings
    wrapped = glue(quote, pc.replace_substring(strings, quote, 2 * quote), quote)
    return pc.if_else(pc.match_substring_regex(strings, pattern), wrapped, strings)


def cells(strings: pa.Array) -> pa.Array:
    """Any text as cells of a TSV file, quoted where needed.

    That includes text with `'` or `#`, which R's `read.table` takes for a quote and a comment.
    """
    return quoted_where(r"""[\t\n\r"'#]|^ | $""", '"', strings)


def _offsets(strings: pa.Array) -> np.ndarray:
    return np.frombuffer(strings.buffers()[1], np.int64, len(strings) + 1, 8 * strings.offset)


def lengths(strings: pa.Array) -> np.ndarray:
    """The number of bytes in each string."""
    return np.diff(_offsets(strings))


def runs(strings: pa.Array, offsets: np.ndarray) -> pa.Array:
    """Concatenate the strings from each offset up to the next, into one string each. Nothing is copied."""
    return pa.LargeStringArray.from_buffers(
        len(offsets) - 1, pa.py_buffer(_offsets(strings)[offsets]), strings.buffers()[2] or pa.py_buffer(b"")
    )


def lists(items: pa.Array, offsets: np.ndarray) -> pa.Array:
    """Join the items from each offset up to the next with semicolons, into one string each."""
    goes_on = np.ones(len(items) + 1, bool)
    goes_on[offsets] = False
    return runs(glue(quoted_where("^'|;", "'", items), choose(["", ";"], goes_on[1:])), offsets)


def as_bytes(strings: pa.Array) -> memoryview:
    """The bytes of all the strings end to end. Nothing is copied."""
    if not len(strings):
        return memoryview(b"")
    offsets = _offsets(strings)
    return memoryview(strings.buffers()[2])[offsets[0] : offsets[-1]]


def tsv_lines(*columns: pa.Array) -> pa.Array:
    """The lines of a TSV table with these columns. Users' text must first go through `cells`."""
    return glue(*[piece for column in columns for piece in ("\t", column)][1:], "\n")


def table_cells(table: pa.Table) -> dict[str, pa.Array]:
    """The columns of a table of numbers and of users' words as cells of a TSV file, by title."""

    def as_cells(column: pa.Array) -> pa.Array:
        column = column.dictionary_encode() if pa.types.is_string(column.type) else column
        if pa.types.is_dictionary(column.type):
            return word_cells(column.dictionary.to_pylist()).take(column.indices)
        return pc.cast(column, _TEXT)

    return {
        name: as_cells(x.combine_chunks()) for name, x in zip(table.column_names, table.columns, strict=True)
    }


def tsv_of(table: pa.Table) -> str:
    """Such a table as the text of a TSV file."""
    header = "\t".join(word_cells(table.column_names).to_pylist())
    return f"{header}\n{str(as_bytes(tsv_lines(*table_cells(table).values())), 'utf-8')}"
