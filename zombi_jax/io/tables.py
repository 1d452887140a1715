"""The one reader of users' tables, from delimited text, Parquet files and data frames, and a plain writer.

The first lines of a text tell its delimiter and its header. Arrow then parses it a block at a time. A block
with comments or with rows of other lengths goes to Python's `csv`, which can say on which line a fault is.
"""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from io import StringIO
from itertools import dropwhile, islice
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from zombi_jax.inputs.labels import labelled
from zombi_jax.io.files import written_whole
from zombi_jax.io.text import inert_word, restored, restored_word

PARQUET = ".parquet", ".pq"
WRITTEN_SUFFIXES = ".csv", ".tsv", *PARQUET
NUMBER = r"^[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?$"
TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_NOT_TEXT = ".xlsx", ".xls", ".ods", ".rds", ".rdata"
_BLOCK_CHARACTERS, _BATCH_ROWS, _HEAD_LINES = 2**23, 2**18, 12
_BLANK = " \t\u00a0"
# Above the header: an empty row, a comment (MrBayes puts its own in brackets), or Excel's "sep=;".
# A spreadsheet's error value, such as #DIV/0!, begins a row of data.
_PREAMBLE = re.compile(rf"[{_BLANK},;]*$|#(?!N/A\b|NAME\?|[A-Z/0]+!)|sep=|\[[^\]]*:.*\][{_BLANK},;]*$")
_QUOTED = r'("[^"]*")'


@dataclass(frozen=True)
class DataTable:
    """Some or all rows of a user's table. The cells of a text are trimmed strings, without the empty rows.

    Attributes:
        header: The title of each column. A column of row names has the title "".
        columns: The cells of each column.
        delimiter: The delimiter if the table came from a text, whose header may really be a row of values.
            Otherwise None.
        first_row: How many rows of the whole table come before these.
    """

    header: list[str]
    columns: list[pa.ChunkedArray]
    delimiter: str | None = None
    first_row: int = 0

    def __len__(self) -> int:
        return len(self.columns[0])

    def take(self, rows: Sequence[int]) -> "DataTable":
        """The table of the rows with these indices."""
        return replace(self, columns=[x.take(pa.array(rows, pa.int64())) for x in self.columns])

    def without_header(self) -> "DataTable":
        """The table with its header moved down to be the first row, for a text that has no header."""
        pairs = zip(self.header, self.columns, strict=True)
        columns = [pa.chunked_array([[title], *cells.chunks], pa.string()) for title, cells in pairs]
        return replace(self, header=[""] * len(columns), columns=columns)

    def text(self, index: int) -> pa.ChunkedArray:
        """A column as text. A missing cell is ""."""
        try:
            return self.columns[index].cast(pa.string()).fill_null("")
        except pa.ArrowException:
            return pa.chunked_array([list(map(str, self.columns[index].to_pylist()))], pa.string())

    def words(self, index: int) -> list[str]:
        """A column as a list of strings."""
        return self.text(index).to_pylist()

    def numbers(
        self, index: int, name: str, rows: Sequence[str] = (), gaps: np.ndarray | None = None
    ) -> np.ndarray:
        """The column at `index` as floats, with either decimal mark. A cell that is no number is an error.

        Cells where the mask `gaps` is true become NaN, as do the missing cells of a Parquet file. `name` and
        `rows` are what an error calls the column and each row.
        """
        cells = self.columns[index]
        cells = cells if gaps is None else pc.if_else(gaps, pa.scalar(None, cells.type), cells)
        # With semicolons, a point may set off thousands.
        if self.delimiter != ";" and (values := _floats(cells)) is not None:
            return values
        text = pc.if_else(cells.is_valid(), self.text(index), pa.scalar(None, pa.string()))
        plain = pc.replace_substring(pc.replace_substring(text, ",", "."), "\u2212", "-")
        if (values := _floats(plain)) is None:
            odd = np.flatnonzero(~pc.match_substring_regex(plain, NUMBER).fill_null(True).to_numpy())
            row = next(int(row) for row in odd if _floats(plain[row : row + 1]) is None)
            where = f"for {rows[row]!r}" if rows else f"in row {self.first_row + row + 1:,}"
            raise ValueError(f"{name} must hold numbers, but has {text[row].as_py()!r:.40} {where}")
        self._check_decimal_marks(text, name)
        return values

    def _check_decimal_marks(self, text: pa.ChunkedArray, name: str) -> None:
        """Refuse a column in which a point or a comma could set off thousands as well as decimals."""
        marks = [mark for mark in ".," if pc.any(pc.match_substring(text, mark)).as_py()]
        if len(marks) > 1:
            raise ValueError(f"{name} has both points and commas; write numbers with one decimal mark only")
        # A semicolon goes with decimal commas, and other delimiters go with points.
        if marks == ["." if self.delimiter == ";" else ","]:
            marked = text.filter(pc.match_substring(text, marks[0]))
            if pc.all(pc.match_substring_regex(marked, r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$")).as_py():
                raise ValueError(
                    f"{name} has {marked[0]}, whose mark may set off thousands or decimals; "
                    "save it with commas between the cells, and with plain numbers"
                )


def _floats(cells: pa.ChunkedArray) -> np.ndarray | None:
    try:
        return pc.cast(cells, pa.float64(), safe=False).to_numpy()
    except pa.ArrowException:
        return None


def is_number(cell: str) -> bool:
    """Whether a cell is a finite number, with either decimal mark."""
    return bool(re.match(NUMBER, cell.replace("\u2212", "-")))


def _bytes_of(text: str) -> np.ndarray:
    """A text as an array of bytes, which NumPy searches several times as fast as Python searches text."""
    return np.frombuffer(text.encode(), np.uint8)


class _Dialect(NamedTuple):
    """One way to split the lines of a text into cells.

    Attributes:
        delimiter: One character, or two blanks for columns that are lined up and have single blanks in them.
    """

    delimiter: str

    @property
    def mark(self) -> str:
        """The one character that stands between cells once the text is `tidied`."""
        return self.delimiter[0]

    def tidied(self, text: str) -> str:
        """The text with exactly one `mark` between cells, and no blanks around a quoted cell."""

        def outside_quotes(pattern: str, replacement: str) -> str:
            return re.sub(f"{_QUOTED}|{pattern}", lambda match: match[1] or replacement, text)

        if self.delimiter == "  ":
            lines = [re.split(r"[ \t]{2,}", line.strip()) for line in text.split("\n")]
            return "\n".join(" ".join(f'"{x}"' if x and '"' not in x else x for x in each) for each in lines)
        if self.delimiter != " ":
            is_padded = '"' in text and (' "' in text or '" ' in text)
            return (
                outside_quotes(f'(?<![^{self.mark}\n]) +(?=")|(?<=") +(?={self.mark}|\n)', "")
                if is_padded
                else text
            )
        gaps = _bytes_of(text) <= ord(" ")
        if "\t" in text or (gaps[1:] & gaps[:-1]).any() or text[:1] == " " or text[-1:] == " ":
            text = outside_quotes(r"[ \t]{2,}|\t", " ")
            return "\n".join(line.strip(" ") for line in text.split("\n"))
        return text

    def rows(self, text: str) -> Iterator[tuple[int, list[str]]]:
        """The rows that are not empty, each with the number of the line that it ends on."""
        reader = csv.reader(StringIO(self.tidied(text)), delimiter=self.mark, strict=True)
        for row in reader:
            if any(cell.strip(_BLANK + ",;") for cell in row):
                yield reader.line_num, [cell.strip(_BLANK) for cell in row]


class _Head(NamedTuple):
    """The first lines of a text, as one dialect reads them.

    Attributes:
        dialect: How the lines were split.
        titles: How many rows of title stand above the header.
        lines: How many lines there are up to the end of the header.
        header: The cells of the header.
        rows: The cells of the next few rows.
    """

    dialect: _Dialect
    titles: int
    lines: int
    header: list[str]
    rows: list[list[str]]

    @property
    def fits(self) -> bool:
        """Whether the next row has as many cells as the header, or one more."""
        if len(self.header) == 1 and all(is_number(self.dialect.mark.join(row)) for row in self.rows):
            return False  # under a single title, 0,5 is one number
        widths = _filled(self.header), len(self.header) + 1
        row = self.rows[0] if self.rows else self.header
        return len(row) > 1 and widths[0] <= len(row) and _filled(row) <= widths[1]

    @property
    def is_even(self) -> bool:
        """Whether there are several columns and no title, and all rows are as long as the header."""
        return not self.titles and all(len(row) == len(self.header) > 1 for row in self.rows or [self.header])


def _filled(row: list[str]) -> int:
    """The number of cells in a row, up to the last that is not empty."""
    return max(index + 1 for index, cell in enumerate(row) if cell)


def _head_in(dialect: _Dialect, text: str) -> _Head | None:
    """Read the first lines in one dialect, or return None if that finds no row.

    A title is a row of one cell above a wider table, unless it is R's header for a single column.
    """
    numbered = []
    with suppress(csv.Error):  # the text may end within a quote, or have another delimiter
        for line, row in dialect.rows(text):
            numbered += [] if row[0].startswith("# ") else [(line, row)]
    if not (rows := [row for _, row in numbered]):
        return None
    titles = next((index for index, row in enumerate(rows) if _filled(row) > 1 or is_number(row[0])), 0)
    if titles and (len(rows[titles - 1]), len(rows[titles])) == (1, 2):
        titles -= is_number(rows[titles][1]) or text.startswith('"')
    elif titles and _filled(rows[titles]) == 1:
        titles = 0
    return _Head(dialect, titles, numbered[titles][0], rows[titles], rows[titles + 1 :])


def _head_of(text: str) -> _Head:
    """Choose the dialect: the first of tab, semicolon and comma that gives a table, or else blanks."""
    marked = [head for mark in "\t;," if (head := _head_in(_Dialect(mark), text))]
    blanks, lined_up = (_head_in(_Dialect(gap), text) for gap in (" ", "  "))
    fitting = [head for head in marked if head.fits]
    best = min(fitting, key=lambda head: head.titles, default=None)
    if best and not best.titles and len(best.header) > 1:
        return best
    broken = next((head for head in marked if not head.titles and len(head.header) > 1), None)
    even = next((head for head in (blanks, lined_up) if head and head.is_even and not broken), None)
    if found := even or best or broken or blanks:
        return found
    raise ValueError("a quote in its first row is not closed at the end of its cell")


def _whole_header(head: _Head, text: str) -> list[str]:
    """The header, with an empty title added if the next row has a row name or a delimiter too many."""
    row, header, mark = (head.rows or [head.header])[0], head.header, head.dialect.mark
    if len(row) != len(header) + 1:
        return header
    is_quoted = f'\n"{row[0]}"' in text
    if not is_quoted and not row[-1]:
        return [*header, ""]
    if is_quoted or not is_number(row[0]) or (row[0] == "1" and mark != ","):
        return ["", *header]
    hint = "; with commas between cells, numbers need a decimal point" * (mark == ",")
    raise ValueError(f"its first row has {len(header):,} cells, but the next has {len(row):,}{hint}")


def _regular_block(text: str, dialect: _Dialect, width: int) -> list[pa.ChunkedArray]:
    """Parse, with Arrow, a block of lines that all have `width` cells."""
    # Arrow gets a copy in its own memory. If one of its threads were the last to hold an object of Python's
    # while Python exits, the process would abort.
    copy, names = pa.BufferOutputStream(), list(map(str, range(width)))
    copy.write(dialect.tidied(text).encode())
    table = pa.csv.read_csv(
        pa.BufferReader(copy.getvalue()),
        pa.csv.ReadOptions(column_names=names, use_threads=False),
        pa.csv.ParseOptions(delimiter=dialect.mark, newlines_in_values='"' in text),
        pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    columns = table.columns
    if any(blank in text for blank in _BLANK.replace(dialect.mark, "")) or '"' in text:
        columns = [pc.utf8_trim(column, _BLANK) for column in columns]
    if pc.min(pc.binary_length(columns[0])).as_py():
        return columns
    filled = sum(pc.binary_length(column).to_numpy() for column in columns) > 0
    return [column.filter(filled) for column in columns]


def _irregular_block(text: str, dialect: _Dialect, header: list[str], lines: int) -> list[pa.ChunkedArray]:
    """Parse a block that Arrow refused, or name the line that is at fault. `lines` come before the block."""
    rows, width, line = [], len(header), 0
    try:
        for line, row in dialect.rows(text):
            if _filled(header) <= len(row) and _filled(row) <= width:
                rows.append((row + [""] * width)[:width])
            elif not row[0].startswith("#"):
                hint = "; put quotes around a cell that holds the delimiter" * (len(row) > width)
                raise ValueError(
                    f"line {lines + line:,}, {dialect.mark.join(row)!r:.60}, has {len(row):,} "
                    f"cell{'s' * (len(row) > 1)}, but the table has {_filled(header):,} columns{hint}"
                )
    except csv.Error:
        raise ValueError(
            f"a quote after line {lines + line:,} is not closed at the end of its cell"
        ) from None
    return [pa.chunked_array([[row[index] for row in rows]], pa.string()) for index in range(width)]


def _text_pieces(path: Path) -> Iterator[DataTable]:
    """The rows of a delimited text file, a block at a time."""
    with path.open(encoding="utf-8-sig") as file:
        first = list(islice(dropwhile(lambda x: _PREAMBLE.match(x[1]), enumerate(file)), _HEAD_LINES))
        text = "".join(line for _, line in first)
        if "\0" in text:
            raise UnicodeError
        if not text.strip(_BLANK + ',;"\n'):
            raise ValueError("it is empty")
        head = _head_of(text)
        header, lines = _whole_header(head, text), first[0][0] + head.lines
        text = "".join(line for _, line in first[head.lines :]) + file.read(_BLOCK_CHARACTERS)
        while True:
            text += file.readline()
            # A quoted cell may go on over the end of a line.
            while (is_open := '"' in text and text.count('"') % 2) and (
                more := file.read(len(text)) + file.readline()
            ):
                text += more
            text, columns = re.sub(r"(?m)^# .*", "", text) if "#" in text else text, None
            with suppress(pa.ArrowInvalid):
                columns = None if is_open else _regular_block(text, head.dialect, len(header))
            columns = columns or _irregular_block(text, head.dialect, header, lines)
            if "%" in text:
                columns = [pa.chunked_array(map(restored, x.chunks), x.type) for x in columns]
            yield DataTable(list(map(restored_word, header)), columns, head.dialect.mark)
            lines += int(np.count_nonzero(_bytes_of(text) == ord("\n")))
            if not (text := file.read(_BLOCK_CHARACTERS)):
                return


def _parquet_pieces(path: Path) -> Iterator[DataTable]:
    path.open("rb").close()  # for Python's own message, if the file is missing
    try:
        with pq.ParquetFile(path) as file:
            header = [re.sub(r"^__index_level_\d+__$", "", name) for name in file.schema_arrow.names]
            if not file.metadata.num_rows:
                yield DataTable(header, file.schema_arrow.empty_table().columns)
            for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
                yield DataTable(header, [pa.chunked_array([column]) for column in batch.columns])
    except (pa.ArrowException, OSError):
        raise ValueError("it is not a Parquet file, or it is damaged") from None


def _frame(source: object) -> DataTable:
    """A Series, a data frame or a DataArray as a table of text. Its row labels are the first column."""
    frame = labelled(source)
    if frame is None or frame.ndim > 2:
        raise TypeError(f"a table must be a file's name, or a labelled data frame, not {source!r:.80}")
    columns = frame.values.reshape(len(frame.values), -1).T.tolist()
    header = ["value"] if frame.ndim == 1 else list(map(str, frame.axes[1] or range(len(columns))))
    if frame.axes[0] is not None:
        header, columns = ["", *header], [frame.axes[0], *columns]
    cells = [["" if str(x) in ("None", "nan", "<NA>") else str(x).strip() for x in each] for each in columns]
    return DataTable(header, [pa.chunked_array([each], pa.string()) for each in cells])


def table_pieces(source: object) -> Iterator[DataTable]:
    """The rows of a file or a data frame, in one or more pieces. A Parquet file is known by its suffix."""
    if not isinstance(source, str | PathLike):
        yield _frame(source)
        return
    path, rows = Path(source).expanduser(), 0
    if path.suffix.lower() in _NOT_TEXT:
        raise ValueError("it is not a text table; save it as CSV UTF-8")
    try:
        for piece in (_parquet_pieces if path.suffix.lower() in PARQUET else _text_pieces)(path):
            yield replace(piece, first_row=rows)
            rows += len(piece)
    except UnicodeError:
        raise ValueError("it is not UTF-8 text; save it as CSV UTF-8") from None


def read_table(source: object) -> DataTable:
    """All rows of a file or a data frame, without the columns that have neither a title nor a cell."""
    first, *_ = pieces = list(table_pieces(source))
    columns = [
        pa.chunked_array([chunk for piece in pieces for chunk in piece.columns[index].chunks], cells.type)
        for index, cells in enumerate(first.columns)
    ]
    table = replace(first, columns=columns)
    kept = [index for index, title in enumerate(table.header) if title or any(table.words(index))]
    return replace(table, header=[table.header[x] for x in kept], columns=[columns[x] for x in kept])


def write_table(columns: Mapping[str, np.ndarray], path: str | PathLike[str], overwrite: bool) -> None:
    """Write flat columns to a file whose suffix, one of `WRITTEN_SUFFIXES`, chooses the format."""
    suffix = Path(path).suffix.lower()
    with written_whole(path, overwrite) as draft:
        if suffix in PARQUET:
            pq.write_table(pa.table(columns), draft)
        else:
            cells = {
                name: np.array([inert_word(str(word)) for word in x]) if x.dtype.kind in "OUT" else x
                for name, x in columns.items()
            }
            options = pa.csv.WriteOptions(delimiter="," if suffix == ".csv" else "\t")
            pa.csv.write_csv(pa.table(cells), draft, options)


def source_name(source: object) -> str:
    """What a message calls a file or an object."""
    return str(source) if isinstance(source, str | PathLike) else f"<{type(source).__name__}>"


@contextmanager
def reading(what: str, source: object) -> Iterator[None]:
    """Start the message of any `ValueError` in this block with "cannot read", `what`, and the file's name."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"cannot read {what} {source_name(source)}: {error}") from None
