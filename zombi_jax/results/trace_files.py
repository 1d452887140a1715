"""Reads a trace from a CSV, TSV or Parquet file, as `Trace.write` or another simulator wrote it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from os import PathLike
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from zombi_jax.inputs.labels import match_names
from zombi_jax.io.tables import DataTable, reading, table_pieces
from zombi_jax.results.trace import (
    CENSORED,
    FIELD_PREFIX,
    LABEL_COLUMNS,
    NUMBER_COLUMNS,
    PROPENSITY_PREFIX,
    STATE,
    Trace,
)

_NO_CHANNEL = ("-1", "", "na", "nan", "none", "null")  # how a file may mark an interval without an event
_TRUTH = {
    "true": True,
    "t": True,
    "yes": True,
    "1": True,
    "false": False,
    "f": False,
    "no": False,
    "0": False,
}


def _standard_name(name: str) -> str:
    """A column's name in our spelling: in lower case and joined by `_`. A channel's own name is kept."""
    if match := re.fullmatch(r"(propensity|state)[ _.:-]?(.+)", name.strip(), re.IGNORECASE | re.DOTALL):
        return f"{match[1].lower()}_{match[2]}"
    return re.sub(r"[ .-]", "_", name.strip().lower())


def _plain(word: str) -> str:
    """A whole number that was written as a float, such as 1.0e+00, in its plain form. Other text stays."""
    is_float = re.fullmatch(r"-?\d+[.,]\d*([eE][+-]?\d+)?", word)
    return str(int(number)) if is_float and (number := float(word.replace(",", "."))).is_integer() else word


def _distinct_words(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """The distinct values of a column as text, and for each row the index of its value among them."""
    if pa.types.is_nested(column.type):
        raise ValueError("a column of labels holds lists; give each part of a state a column state_NAME")
    encoded = pc.dictionary_encode(column.combine_chunks(), "encode")
    words = ["" if word is None else str(word) for word in encoded.dictionary.to_pylist()]
    return list(map(_plain, words)), encoded.indices.to_numpy()


def _labels(column: pa.ChunkedArray) -> np.ndarray:
    """A column of labels: as integers if all are whole numbers, and otherwise as text."""
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if not column.null_count:
            return pc.cast(column, pa.int64()).to_numpy()
    words, index = _distinct_words(column)
    with suppress(ValueError, OverflowError):
        return np.array(words).astype(np.int64)[index]
    return np.array(words, str)[index]


def _channels(column: pa.ChunkedArray, names: list[str], censored: np.ndarray) -> np.ndarray:
    """The index of each row's channel. A file gives its name, or its index unless the names are numbers."""
    places = {} if all(map(str.isdecimal, names)) else {str(place): place for place in range(len(names))}
    known = places | {name: place for place, name in enumerate(names)}
    words, index = _distinct_words(column)
    known |= {word: place for word, place in zip(words, match_names(words, names), strict=True) if place >= 0}
    table = [known.get(word, CENSORED if word.lower() in _NO_CHANNEL else -2) for word in words]
    channels = np.where(censored, CENSORED, np.array(table, np.int32)[index])
    if (channels < CENSORED).any():
        raise ValueError(
            f"it has the channel {words[index[channels.argmin()]]!r}, but the channels are "
            f"{', '.join(list(known)[:20])}, and -1 for an interval that a horizon ended"
        )
    return channels


def _censored(column: pa.ChunkedArray) -> np.ndarray:
    """A column `censored`, which says of each interval whether it ended at a horizon."""
    words, index = _distinct_words(column)
    if odd := [word for word in words if word.lower() not in _TRUTH]:
        raise ValueError(f"censored must be true or false, not {odd[0]!r}")
    return np.array([_TRUTH[word.lower()] for word in words], bool)[index]


def _trace_of(table: DataTable) -> Trace:
    header = table.header
    places = {_standard_name(name): index for index, name in enumerate(header)}
    if len(places) < len(header) - max(0, header.count("") - 1):
        raise ValueError("two of its columns have the same name")
    names = [name.removeprefix(PROPENSITY_PREFIX) for name in places if name.startswith(PROPENSITY_PREFIX)]
    listed = "propensities" in places and hasattr(table.columns[places["propensities"]].type, "value_type")
    if not (names or listed) or not {"holding_time", "channel"} <= set(places):
        raise ValueError(
            "its first row must name the columns holding_time, channel, "
            "and propensity_NAME for each channel, "
            f"but it has {', '.join(header):.200}"
        )
    if names:
        rates = np.stack(
            [table.numbers(places[PROPENSITY_PREFIX + name], PROPENSITY_PREFIX + name) for name in names],
            axis=1,
        )
    else:
        lists = table.columns[places["propensities"]].combine_chunks()
        if len(widths := pc.unique(pc.list_value_length(lists))) != 1 or lists.null_count:
            raise ValueError("the lists in propensities must all have one length")
        rates = lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, widths[0].as_py())
        names = [str(place) for place in range(rates.shape[1])]
    columns: dict[str, Any] = {
        name: table.numbers(places[name], name) for name in NUMBER_COLUMNS if name in places
    }
    columns |= {
        name: _labels(table.columns[places[name]]) for name in (*LABEL_COLUMNS, STATE) if name in places
    }
    if fields := [name for name in places if name.startswith(FIELD_PREFIX) and STATE not in places]:
        columns[STATE] = {
            name.removeprefix(FIELD_PREFIX): _labels(table.columns[places[name]]) for name in fields
        }
    censored = _censored(table.columns[places["censored"]]) if "censored" in places else np.zeros(1, bool)
    channel = _channels(table.columns[places["channel"]], names, censored)
    return Trace(rates, channel=channel, channels=names, **columns)


def read_pieces(path: str | PathLike[str]) -> Iterator[Trace]:
    """The trace in a file, a few rows at a time, so that the file need not fit in memory."""
    rows = 0
    with reading("the trace", path):
        for table in filter(len, table_pieces(path)):
            yield _trace_of(table)
            rows += len(table)
        if not rows:
            raise ValueError("it has no rows")
