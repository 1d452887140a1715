"""`Trace`, the record of every step of a Gillespie simulator, and how a part stores a trace and a state."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np
from jaxtyping import Float, Int

from zombi_jax.columns.part import Part
from zombi_jax.inputs.labels import labelled, order_of
from zombi_jax.inputs.traced import namespace

CENSORED = -1  # the channel of an interval that ended at a horizon, with no event
TRACE = "trace"  # the name of the trace's table in a part
STATE = "state"  # the column of a state that is one array, and the prefix of the columns of one with fields
# In a file, these start the names of the columns for each channel's propensity and each field of the state.
PROPENSITY_PREFIX, FIELD_PREFIX = "propensity_", "state_"
# The other columns of a file, apart from the channel: those that hold numbers, and those that hold labels.
NUMBER_COLUMNS, LABEL_COLUMNS = ("holding_time", "total", "time"), ("replicate", "attempt", "stratum")

# The states of a process, with a row for each: one array, or an array for each field.
States: TypeAlias = np.ndarray | dict[str, np.ndarray]


@dataclass(frozen=True, repr=False)
class Trace:
    """Every step of a Gillespie simulator, as evidence for `validate`. Any simulator may supply one.

    There is one row for each interval of constant rates. An interval ends with an event, or else at a
    *horizon*: a time at which rates change or the run ends. A *channel* is one kind of event. The first three
    columns are required, and each of the others lets further checks run. A slice or a mask selects rows.

    Attributes:
        propensities: The rate of each channel during the interval, as rows x channels.
        holding_time: The length of the interval.
        channel: The channel of the event that ended it, counted from 0, or -1 if a horizon did.
        replicate: The replicate that it belongs to. The rows of a replicate must be in order of time.
        state: The state before the event: an array, or a dict of arrays.
        total: The total rate that the simulator used.
        time: The simulator's clock at the end of the interval.
        stratum: A label by which to group the rows, in place of their state.
        attempt: Which start of the replicate it belongs to, counted from 1.
        channels: The names of the channels.
    """

    propensities: Float[np.ndarray, "row channel"]
    holding_time: Float[np.ndarray, " row"]
    channel: Int[np.ndarray, " row"]
    replicate: Any = None
    state: Any = None
    total: Any = None
    time: Any = None
    stratum: Any = None
    attempt: Any = None
    channels: Sequence[str] = ()

    def __post_init__(self) -> None:
        self._follow_labels()
        rates = _numbers("propensities", self.propensities)
        if rates.ndim != 2 or not rates.shape[1]:
            raise ValueError(f"propensities must have the shape (rows, channels), not {rates.shape}")
        rows, count = rates.shape
        names = tuple(map(str, self.channels if len(self.channels) else range(count)))
        if len(set(names)) != count or len(names) != count:
            raise ValueError(f"channels must be {count} different names, one for each column of propensities")
        clean: dict[str, Any] = {"propensities": rates, "channels": names}
        for name in ("holding_time", "channel", "total", "time", "replicate", "stratum", "attempt"):
            if (value := getattr(self, name)) is not None or name in ("holding_time", "channel"):
                numeric = name in ("holding_time", "total", "time")
                clean[name] = _with_rows(name, _numbers(name, value) if numeric else value, rows, 1)
        clean["channel"] = _channels(clean["channel"], count)
        if isinstance(self.state, Mapping):
            # JAX would sort the keys of a plain dict.
            clean[STATE] = OrderedDict(
                (str(k), _with_rows(f"state {k}", x, rows, 2)) for k, x in self.state.items()
            )
        elif self.state is not None:
            clean[STATE] = _with_rows(STATE, self.state, rows, 2)
        for name, value in clean.items():
            object.__setattr__(self, name, value)

    def _follow_labels(self) -> None:
        """Take the column names of a data frame as the names of the channels, or of the state's fields."""
        if (rates := labelled(self.propensities)) and rates.ndim == 2 and (names := rates.axes[1]):
            channels = self.channels if len(self.channels) else names
            object.__setattr__(self, "channels", channels)
            object.__setattr__(
                self, "propensities", rates.values[:, order_of("propensities", names, channels)]
            )
        if (state := labelled(self.state)) and state.ndim == 2 and (names := state.axes[1]):
            object.__setattr__(self, STATE, dict(zip(names, state.values.T, strict=True)))

    def __len__(self) -> int:
        return len(self.channel)

    def _columns(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "channels"}

    def __getitem__(self, rows: slice | np.ndarray) -> "Trace":
        return replace(self, **jax.tree.map(lambda column: column[rows], self._columns()))

    @staticmethod
    def join(traces: "Sequence[Trace]") -> "Trace":
        """Concatenate the rows of `traces`, which must have the same channels and the same columns."""
        columns = [trace._columns() for trace in traces]
        if (
            len({(trace.channels, jax.tree.structure(x)) for trace, x in zip(traces, columns, strict=True)})
            > 1
        ):
            raise ValueError("the pieces of a trace must have the same channels and the same columns")
        return replace(traces[0], **jax.tree.map(lambda *pieces: np.concatenate(pieces), *columns))

    def __repr__(self) -> str:
        events = int(np.count_nonzero(~self.censored))
        return f"<Trace: {len(self):,} intervals, {events:,} events, {len(self.channels):,} channels>"

    @property
    def censored(self) -> np.ndarray:
        """For each interval, whether it ended at a horizon and not with an event."""
        return self.channel == CENSORED

    def state_fields(self) -> dict[str, np.ndarray]:
        """The state as flat columns, by name. A field with several numbers gives a column for each."""
        return flat_state(self.state)

    def by_replicate(self) -> "Trace":
        """The same rows, reordered if need be so that those of each replicate are consecutive."""
        labels = self.replicate
        if labels is None or (labels[1:] >= labels[:-1]).all():
            return self
        firsts = labels[np.flatnonzero(np.append(True, labels[1:] != labels[:-1]))]
        return self if len(np.unique(firsts)) == len(firsts) else self[np.argsort(labels, kind="stable")]

    def write(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Save the trace as a table, which `validate.read_trace` reads.

        Args:
            path: The file. Its suffix, .csv, .tsv or .parquet, chooses the format.
            overwrite: Whether to replace a file that is already there. Otherwise that is an error.
        """
        from zombi_jax.io.tables import WRITTEN_SUFFIXES, write_table

        if Path(path).suffix.lower() not in WRITTEN_SUFFIXES:
            raise ValueError(f"a trace is saved as .csv, .tsv or .parquet, not as {Path(path).name}")
        write_table(self._file_columns(), path, overwrite)

    def _file_columns(self) -> dict[str, np.ndarray]:
        """The flat columns of its file, which `trace_files` reads back."""
        optional = {name: getattr(self, name) for name in (*LABEL_COLUMNS, *NUMBER_COLUMNS)}
        columns = {name: x for name, x in optional.items() if x is not None}
        columns |= {
            name if name == STATE else FIELD_PREFIX + name: x for name, x in self.state_fields().items()
        }
        columns["channel"] = self.channel
        # A number that names a channel is read back as that name, and not as an index.
        if any(numeric := list(map(str.isdecimal, self.channels))):
            names = np.array([*self.channels, CENSORED], int if all(numeric) else str)
            columns["channel"] = names[self.channel]
        rates = zip(self.channels, self.propensities.T, strict=True)
        return columns | {PROPENSITY_PREFIX + name: x for name, x in rates}


def _numbers(name: str, value: object) -> np.ndarray:
    try:
        return np.asarray(value).astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be an array of numbers, with rows of one length") from None


def _with_rows(name: str, value: object, rows: int, most_axes: int) -> np.ndarray:
    """Check that a column has one row for each interval. What is not a number becomes text."""
    array = np.asarray(value)
    if not 1 <= array.ndim <= most_axes or len(array) != rows:
        raise ValueError(f"{name} has the shape {array.shape}, but propensities has {rows:,} rows")
    return array.astype(str) if array.dtype.kind not in "biuf" else array


def _channels(values: np.ndarray, count: int) -> np.ndarray:
    """Check the column `channel` of a trace with `count` channels."""
    if values.dtype.kind not in "iuf":
        raise TypeError(f"channel must hold whole numbers, not {values.dtype.name}")
    if values.size and (values.dtype.kind == "f" or values.min() < CENSORED or values.max() >= count):
        known = (values >= CENSORED) & (values < count) & (values == np.floor(values))
        if not known.all():
            row = int(np.argmin(known))
            raise ValueError(
                f"channel is {values[row]} in row {row:,}; the {count} channels count from 0, "
                "and -1 marks an interval that a horizon ended"
            )
    return values.astype(np.int32, copy=False)


def flat_state(state: States | None) -> dict[str, np.ndarray]:
    """Some states as flat columns, by name. A field with several numbers gives a column for each."""
    flat: dict[str, np.ndarray] = {}
    for name, x in (state if isinstance(state, dict) else {} if state is None else {STATE: state}).items():
        flat |= {name: x} if x.ndim == 1 else {f"{name}{i}": x[:, i] for i in range(x.shape[1])}
    return flat


def state_columns(prefix: str, state: States) -> dict[str, np.ndarray]:
    """The states of a process as columns of a part, named `prefix` or `prefix:field`."""
    return (
        {f"{prefix}:{name}": x for name, x in state.items()} if isinstance(state, dict) else {prefix: state}
    )


def state_from(prefix: str, columns: Mapping[str, np.ndarray]) -> Any:
    """The states of a process from the columns of a part: the inverse of `state_columns`."""
    if prefix in columns:
        return columns[prefix]
    return {name[len(prefix) + 1 :]: x for name, x in columns.items() if name.startswith(f"{prefix}:")}


def named(state: Any, layout: Mapping[str, Any]) -> Any:
    """A stored state as users see it: the counts of a reaction network become a dict by species."""
    if not (species := layout.get("species")):
        return state
    xp = namespace(state)
    values = dict(zip(species, xp.moveaxis(state, -1, 0), strict=True))
    if derived := layout.get("derived"):  # with these, the counts too are stored as floats
        for name in species[: -len(derived)]:
            values[name] = xp.nan_to_num(values[name], nan=-1).astype(np.int64)
    return values


def trace_of(part: Part, layout: Mapping[str, Any]) -> Trace:
    """The trace that a part holds, whose channels and species are named in `layout`."""
    if TRACE not in part.tables:
        raise ValueError("this run has no trace; simulate it with trace=True")
    table = part.tables[TRACE]
    plain: dict[str, Any] = {name: x for name, x in table.columns.items() if name.partition(":")[0] != STATE}
    replicate, state = (
        table.spread(part.columns["replicate"]),
        named(state_from(STATE, table.columns), layout),
    )
    return Trace(**plain, replicate=replicate, state=state, channels=layout["channels"])
