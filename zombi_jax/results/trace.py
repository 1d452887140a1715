"""A trace: what a Gillespie simulator did in each interval of constant rates."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from os import PathLike
from typing import Any

import jax
import numpy as np

from zombi_jax.columns.part import Part
from zombi_jax.inputs.labels import labelled, order_of

CENSORED = -1
TRACE = "trace"  # the name of its table in a part
STATE = "state"  # the name of a state that has no fields, and the prefix of those that it has


@dataclass(frozen=True, repr=False)
class Trace:
    """One row for each interval, those that ended at a horizon included. Any simulator may supply one.

    Attributes:
        propensities: The rate of each channel during the interval, as rows x channels.
        holding_time: The length of the interval.
        channel: The channel that ended it, counted from 0, or -1 if a horizon did.
        replicate: The run that it belongs to. The rows of a run must be in order of time.
        state: The state before the event: an array, or a dict of arrays.
        total: The total rate that the simulator used.
        time: The simulator's clock at the end of the interval.
        stratum: A label to group the rows by, in place of their state.
        attempt: Which start of the replicate it belongs to, from 1.
        channels: The names of the channels.
    """

    propensities: np.ndarray
    holding_time: np.ndarray
    channel: np.ndarray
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
        """The columns of a data frame are channels, or fields of the state, by name."""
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
        """The rows of several traces, end to end."""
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
        """Whether a horizon ended the interval."""
        return self.channel == CENSORED

    def state_fields(self) -> dict[str, np.ndarray]:
        """The state as flat columns, by name."""
        named = (
            self.state if isinstance(self.state, dict) else {} if self.state is None else {STATE: self.state}
        )
        flat: dict[str, np.ndarray] = {}
        for name, x in named.items():
            flat |= {name: x} if x.ndim == 1 else {f"{name}{i}": x[:, i] for i in range(x.shape[1])}
        return flat

    def by_replicate(self) -> "Trace":
        """The same rows, with those of each replicate together."""
        labels = self.replicate
        if labels is None or (labels[1:] >= labels[:-1]).all():
            return self
        firsts = labels[np.flatnonzero(np.append(True, labels[1:] != labels[:-1]))]
        return self if len(np.unique(firsts)) == len(firsts) else self[np.argsort(labels, kind="stable")]

    def write(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Save it as a .csv, .tsv or .parquet file, for `validate.read_trace`."""
        from zombi_jax.results.trace_files import write_trace

        write_trace(self, path, overwrite)


def _numbers(name: str, value: Any) -> np.ndarray:
    try:
        return np.asarray(value).astype(np.float64, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be an array of numbers, with rows of one length") from None


def _with_rows(name: str, value: Any, rows: int, most_axes: int) -> np.ndarray:
    array = np.asarray(value)
    if not 1 <= array.ndim <= most_axes or len(array) != rows:
        raise ValueError(f"{name} has the shape {array.shape}, but propensities has {rows:,} rows")
    return array.astype(str) if array.dtype.kind not in "biuf" else array


def _channels(values: np.ndarray, count: int) -> np.ndarray:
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


def state_columns(prefix: str, state: Any) -> dict[str, np.ndarray]:
    """An array, or a dict of arrays, as columns of a part."""
    return (
        {f"{prefix}:{name}": x for name, x in state.items()} if isinstance(state, dict) else {prefix: state}
    )


def state_from(prefix: str, columns: Mapping[str, np.ndarray]) -> Any:
    """The inverse of `state_columns`."""
    if prefix in columns:
        return columns[prefix]
    return {name[len(prefix) + 1 :]: x for name, x in columns.items() if name.startswith(f"{prefix}:")}


def named(state: Any, layout: Mapping[str, Any]) -> Any:
    """A stored state, with the counts of a reaction network as a dict."""
    species = layout.get("species")
    return dict(zip(species, np.moveaxis(state, -1, 0), strict=True)) if species else state


def trace_of(part: Part, layout: Mapping[str, Any]) -> Trace:
    """The trace in a part."""
    if TRACE not in part.tables:
        raise ValueError("this run has no trace; simulate it with trace=True")
    table = part.tables[TRACE]
    plain: dict[str, Any] = {name: x for name, x in table.columns.items() if name.partition(":")[0] != STATE}
    replicate, state = (
        table.spread(part.columns["replicate"]),
        named(state_from(STATE, table.columns), layout),
    )
    return Trace(**plain, replicate=replicate, state=state, channels=layout["channels"])
