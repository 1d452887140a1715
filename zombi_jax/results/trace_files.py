"""Traces as CSV, TSV and Parquet files."""

import re
from collections.abc import Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from zombi_jax.inputs.labels import match_names
from zombi_jax.io.files import written_whole
from zombi_jax.io.tables import PARQUET, DataTable, reading, table_pieces
from zombi_jax.io.text import inert_word
from zombi_jax.results.trace import CENSORED, STATE, Trace

_PROPENSITY, _FIELD = "propensity_", "state_"
_NUMBERS, _LABELS = ("holding_time", "total", "time"), ("replicate", "attempt", "stratum", STATE)
_NO_CHANNEL = ("-1", "", "na", "nan", "none", "null")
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


def write_trace(trace: Trace, path: str | PathLike[str], overwrite: bool) -> None:
    """The suffix of the path tells the format."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".tsv", *PARQUET):
        raise ValueError(f"a trace is saved as .csv, .tsv or .parquet, not as {Path(path).name}")
    columns = {name: x for name in (*_LABELS[:-1], *_NUMBERS) if (x := getattr(trace, name)) is not None}
    columns |= {name if name == STATE else _FIELD + name: x for name, x in trace.state_fields().items()}
    columns["channel"] = trace.channel
    # A number that names a channel is read back as that name, and not as a place.
    if any(numeric := list(map(str.isdecimal, trace.channels))):
        columns["channel"] = np.array([*trace.channels, CENSORED], int if all(numeric) else str)[
            trace.channel
        ]
    columns |= {_PROPENSITY + name: x for name, x in zip(trace.channels, trace.propensities.T, strict=True)}
    with written_whole(path, overwrite) as draft:
        if suffix in PARQUET:
            pq.write_table(pa.table(columns), draft)
        else:
            words = {name: x for name, x in columns.items() if x.dtype.kind in "OUT"}
            columns |= {name: np.array([inert_word(str(word)) for word in x]) for name, x in words.items()}
            pa.csv.write_csv(
                pa.table(columns), draft, pa.csv.WriteOptions(delimiter="," if suffix == ".csv" else "\t")
            )


def _spelled(name: str) -> str:
    """A column's name with our words in lower case and joined by `_`. A channel's own name stays."""
    if match := re.fullmatch(r"(propensity|state)[ _.:-]?(.+)", name.strip(), re.IGNORECASE | re.DOTALL):
        return f"{match[1].lower()}_{match[2]}"
    return re.sub(r"[ .-]", "_", name.strip().lower())


def _plain(word: str) -> str:
    """A whole number that was written as a float, such as 1.0e+00, in its plain form. Other text stays."""
    is_float = re.fullmatch(r"-?\d+[.,]\d*([eE][+-]?\d+)?", word)
    return str(int(number)) if is_float and (number := float(word.replace(",", "."))).is_integer() else word


def _coded(column: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """The different values of a column as text, and the index of each row's."""
    if pa.types.is_nested(column.type):
        raise ValueError("a column of labels holds lists; give each part of a state a column state_NAME")
    encoded = pc.dictionary_encode(column.combine_chunks(), "encode")
    words = ["" if word is None else str(word) for word in encoded.dictionary.to_pylist()]
    return list(map(_plain, words)), encoded.indices.to_numpy()


def _labels(column: pa.ChunkedArray) -> np.ndarray:
    with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if not column.null_count:
            return pc.cast(column, pa.int64()).to_numpy()
    words, index = _coded(column)
    with suppress(ValueError, OverflowError):
        return np.array(words).astype(np.int64)[index]
    return np.array(words, str)[index]


def _channels(column: pa.ChunkedArray, names: list[str], censored: np.ndarray) -> np.ndarray:
    """A channel is given by name, or by its place from 0 unless the names are numbers themselves."""
    places = {} if all(map(str.isdecimal, names)) else {str(place): place for place in range(len(names))}
    known = places | {name: place for place, name in enumerate(names)}
    words, index = _coded(column)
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
    words, index = _coded(column)
    if odd := [word for word in words if word.lower() not in _TRUTH]:
        raise ValueError(f"censored must be true or false, not {odd[0]!r}")
    return np.array([_TRUTH[word.lower()] for word in words], bool)[index]


def _trace_of(table: DataTable) -> Trace:
    header = table.header
    places = {_spelled(name): index for index, name in enumerate(header)}
    if len(places) < len(header) - max(0, header.count("") - 1):
        raise ValueError("two of its columns have the same name")
    names = [name.removeprefix(_PROPENSITY) for name in places if name.startswith(_PROPENSITY)]
    listed = "propensities" in places and hasattr(table.columns[places["propensities"]].type, "value_type")
    if not (names or listed) or not {"holding_time", "channel"} <= set(places):
        raise ValueError(
            "its first row must name the columns holding_time, channel, "
            "and propensity_NAME for each channel, "
            f"but it has {', '.join(header):.200}"
        )
    if names:
        rates = np.stack(
            [table.numbers(places[_PROPENSITY + name], _PROPENSITY + name) for name in names], axis=1
        )
    else:
        lists = table.columns[places["propensities"]].combine_chunks()
        if len(widths := pc.unique(pc.list_value_length(lists))) != 1 or lists.null_count:
            raise ValueError("the lists in propensities must all have one length")
        rates = lists.flatten().to_numpy(zero_copy_only=False).reshape(-1, widths[0].as_py())
        names = [str(place) for place in range(rates.shape[1])]
    columns: dict[str, Any] = {name: table.numbers(places[name], name) for name in _NUMBERS if name in places}
    columns |= {name: _labels(table.columns[places[name]]) for name in _LABELS if name in places}
    if fields := [name for name in places if name.startswith(_FIELD) and STATE not in places]:
        columns[STATE] = {name.removeprefix(_FIELD): _labels(table.columns[places[name]]) for name in fields}
    censored = _censored(table.columns[places["censored"]]) if "censored" in places else np.zeros(1, bool)
    channel = _channels(table.columns[places["channel"]], names, censored)
    return Trace(rates, channel=channel, channels=names, **columns)


def read_pieces(path: str | PathLike[str]) -> Iterator[Trace]:
    """The rows of a file, a piece at a time."""
    rows = 0
    with reading("the trace", path):
        for table in filter(len, table_pieces(path)):
            yield _trace_of(table)
            rows += len(table)
        if not rows:
            raise ValueError("it has no rows")
