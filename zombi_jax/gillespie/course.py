"""`TimeCourse`: the distribution of a process's state at each of some times, without the runs themselves."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, reduce
from operator import add
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import ArrayLike

from zombi_jax.columns.part import PARAMETER, Part, PartSource
from zombi_jax.columns.pooled import Pooled, split_row
from zombi_jax.errors import LimitError
from zombi_jax.gillespie.histograms import BITS, Histograms
from zombi_jax.inputs.checks import real_array
from zombi_jax.io.files import free_path, written_whole
from zombi_jax.models.fields import TIME_COURSE
from zombi_jax.results import frames
from zombi_jax.results.contents import Contents
from zombi_jax.results.trace import STATE, flat_state, state_from
from zombi_jax.store.origin import Origin

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from matplotlib.axes import Axes

    from zombi_jax.io.parquet import StoredPart

QUANTILES = 0.025, 0.05, 0.25, 0.5, 0.75, 0.95, 0.975  # those of a table, unless others are asked for
FILES = SUMMARY_FILE, DISTRIBUTION_FILE = "time_course.tsv", "time_course_distribution.tsv"
MOST_HISTOGRAMS = 2**22  # times x species x cells of a grid
_BATCH = 2**21  # values that are sorted at a time, unless the histograms have more bins in use than that
_MOST_SHOWN = 8  # species in a printed summary


def species_of(columns: dict[str, np.ndarray], layout: dict[str, Any]) -> list[str]:
    """The name of each number in the state of some runs, whose `columns` include the final state."""
    return layout["species"] or list(flat_state(state_from("final", columns)))


def recorded_states(columns: dict[str, np.ndarray]) -> Shaped[np.ndarray, "replicate time species"]:
    """The states at the recorded times, among the columns of some runs, as one array."""
    grid = state_from("grid", columns)
    fields = [np.atleast_3d(x) for x in (grid.values() if isinstance(grid, dict) else [grid])]
    return fields[0] if len(fields) == 1 else np.concatenate(fields, axis=2)


def check_size(times: int, species: int, cells: int = 1) -> None:
    """Refuse a time course with more histograms than `MOST_HISTOGRAMS`."""
    if times * species * cells > MOST_HISTOGRAMS:
        raise LimitError(
            f"a time course of {times:,} times x {species:,} species{f' x {cells:,} cells' * (cells > 1)} is "
            f"too large, since that product may be at most {MOST_HISTOGRAMS:,}; record fewer times"
        )


def names_to_pool(part: PartSource) -> list[str]:
    """The columns of a part that `pooled` reads."""
    return [x for x in part.names() if x.partition(":")[0] in ("replicate", "status", "final", "grid")]


def pooled(
    chunks: Iterable[dict[str, np.ndarray]], layout: dict[str, Any], cells: int = 1
) -> Pooled[Histograms]:
    """Pool the recorded states of consecutive runs, whose columns come a chunk at a time.

    Args:
        cells: The number of groups that are kept apart. Replicate `i` is in the group `i % cells`.
    """
    bits = max(BITS, layout.get("states", 0).bit_length())  # so that no two states of a chain share a bin
    total: Pooled[Histograms] | None = None

    def batches() -> Iterator[list[dict[str, np.ndarray]]]:
        # Adding histograms takes as long as they are, so a batch is at least that long too.
        batch, size = [], 0
        for chunk in chunks:
            batch.append(chunk)
            size += sum(x.size for x in chunk.values())
            if size >= max(_BATCH, total.sums.runs.nnz if total else 0):
                yield batch
                batch, size = [], 0
        yield from [batch] * bool(batch)

    for batch in batches():
        states = list(map(recorded_states, batch))
        check_size(states[0].shape[1], states[0].shape[2], cells)
        values = [x.reshape(len(x), x.shape[1] * x.shape[2]) for x in states]
        ids, status = (np.concatenate([x[name] for x in batch]) for name in ("replicate", "status"))
        groups = [values]
        if cells > 1 or status.any():
            joined, group = np.concatenate(values), np.where(status, -1, ids % cells)
            order = np.argsort(group, kind="stable")
            groups = [[joined[x]] for x in np.split(order, np.searchsorted(group[order], range(cells)))[1:]]
        first = {k: x[:1].copy() for k, x in batch[0].items() if not k.startswith("grid")}
        own = Pooled(len(ids), int(np.count_nonzero(status)), Part(first, {}), Histograms.of(groups, bits))
        total = own if total is None else total + own
    assert total is not None
    return total


def _shares(name: str, value: ArrayLike) -> np.ndarray:
    """Check one share from 0 to 1, or a list of them."""
    shares = real_array(name, value)
    if shares.ndim > 1 or not ((shares >= 0) & (shares <= 1)).all():
        raise ValueError(f"{name} must be from 0 to 1, such as 0.95, not {value!r:.80}")
    return shares


class TimeCourse:
    """The distribution of each species at each of the recorded times, over all runs. `len` counts the runs.

    It holds no run, so its size does not grow with their number. Means and standard deviations are exact.
    So are quantiles that are whole numbers up to 16,384, and any other is off by at most 0.007%.

    Its arrays come in a dict by species, and their last axis is the time. A chain has the one species
    "state". If a study has a `[grid]`, the axis before the time is the cell of that.
    """

    level = TIME_COURSE

    def __init__(self, parts: Sequence[Pooled[Histograms] | StoredPart], origin: Origin) -> None:
        # Parts are read at once, since a writer that is still at work soon replaces its own.
        self._pooled = reduce(add, (x if isinstance(x, Pooled) else _read(x) for x in parts))
        self.origin = origin

    def __len__(self) -> int:
        return len(self._pooled)

    @property
    def seed(self) -> int:
        """The seed of the runs."""
        return self.origin.seed

    @property
    def model(self) -> dict[str, str]:
        """The keywords of the call that made it, each as text."""
        return dict(self.origin.model)

    @property
    def n_flagged(self) -> int:
        """How many runs a limit stopped. They are left out at all times, which biases the rest."""
        return self._pooled.flagged

    @property
    def times(self) -> Float[np.ndarray, " time"]:
        """The times at which the state was recorded."""
        return np.array(self.origin.layout["times"])

    @cached_property
    def species(self) -> list[str]:
        """The name of each number in the state."""
        return species_of(self._pooled.first.columns, self.origin.layout)

    @property
    def state_labels(self) -> list[str] | None:
        """The label of each state, if this is the time course of a chain whose states have any."""
        return self.origin.layout.get("state_labels")

    @property
    def grid(self) -> dict[str, np.ndarray]:
        """For each key of a study's `[grid]`, its value in each cell. It is empty without a grid."""
        axes = self.origin.layout.get("grid", {})
        mesh = np.meshgrid(*map(np.array, axes.values()), indexing="ij")
        return {name: values.ravel() for name, values in zip(axes, mesh, strict=True)}

    @property
    def _shape(self) -> tuple[int, ...]:
        """The axes along which the histograms lie: any cells, then the times, then the species."""
        return *[len(x) for x in self.grid.values()][:1], len(self.times), len(self.species)

    @property
    def _histograms(self) -> Histograms:
        """The histograms, for a statistic that needs states which are numbers."""
        if self.state_labels:
            raise ValueError("this chain's states are labels, with no mean or quantile; see probabilities")
        return self._pooled.sums

    def _by_species(self, values: Float[np.ndarray, "... histogram"]) -> dict[str, np.ndarray]:
        shaped = values.reshape(*values.shape[:-1], *self._shape)
        return dict(zip(self.species, np.moveaxis(shaped, -1, 0), strict=True))

    @cached_property
    def mean(self) -> dict[str, np.ndarray]:
        """For each species, its mean at each time."""
        return self._by_species(self._histograms.mean())

    @cached_property
    def sd(self) -> dict[str, np.ndarray]:
        """For each species, its sample standard deviation at each time."""
        return self._by_species(self._histograms.deviation())

    def quantile(self, share: ArrayLike) -> dict[str, np.ndarray]:
        """For each species and time, the least value that at least this share of the runs do not exceed.

        Args:
            share: A number from 0, for the minimum, to 1, for the maximum. A list adds a first axis.
        """
        shares = _shares("a quantile's share", share)
        return self._by_species(
            self._histograms.quantiles(shares.ravel().tolist()).reshape(*shares.shape, -1)
        )

    @property
    def probabilities(self) -> Float[np.ndarray, "*cell time state"]:
        """For a chain, the share of the runs that are in each state, as times x states."""
        if "states" not in self.origin.layout:
            raise ValueError('only a chain has probabilities of states; see to_pandas("distribution")')
        histograms, states = self._pooled.sums, self.origin.layout["states"]
        bins, count = histograms.bins, histograms.count
        if len(count) * states > 2**28:
            raise LimitError(f'{states:,} states are too many for an array; see to_pandas("distribution")')
        runs = np.zeros((len(count), states))
        runs[bins.rows, bins["value"].astype(int)] = bins["runs"]
        return (runs / np.where(count, count, np.nan)[:, None]).reshape(*self._shape[:-1], states)

    def _keys(self, histogram: np.ndarray) -> dict[str, Any]:
        """The first columns of a table whose rows are about these histograms."""
        *cell, time, species = np.unravel_index(histogram, self._shape)
        keys = {PARAMETER + name: values[cell[0]] for name, values in self.grid.items()}
        named = {} if "states" in self.origin.layout else {"species": categories(self.species, species)}
        return keys | {"time": self.times[time]} | named

    def _columns(self, table: str | None, quantiles: ArrayLike) -> dict[str, Any]:
        if (table := table or ("distribution" if self.state_labels else "summary")) == "summary":
            own, shares = self._histograms, _shares("quantiles", quantiles).ravel().tolist()
            titles = "min", *(f"q{100 * share:.10g}" for share in shares), "max"
            moments = {"runs": own.count, "mean": own.mean(), "sd": own.deviation()}
            ranked = dict(zip(titles, own.quantiles([0, *shares, 1]), strict=True))
            return self._keys(np.arange(len(own.low))) | moments | ranked
        if table != "distribution":
            raise ValueError(f"there is no table {table!r:.80}; a time course has summary, distribution")
        bins, layout = self._pooled.sums.bins, self.origin.layout
        values = chain_states(bins["value"].astype(int), layout) if "states" in layout else None
        shares = {"runs": bins["runs"], "probability": bins["runs"] / bins.spread(self._pooled.sums.count)}
        return self._keys(bins.rows) | (values or {"value": bins["value"]}) | shares

    def to_arrow(self, table: str | None = None, quantiles: ArrayLike = QUANTILES) -> pa.Table:
        """A long table, in Arrow. Its metadata give the seed and the model.

        Args:
            table: "summary" has a row for each time and species, with its mean, standard deviation and
                quantiles. "distribution" has one for each value that occurred, with its probability. The
                default is the first, except for a chain whose states have labels.
            quantiles: The shares whose quantiles the summary has, in columns such as `q2.5`.
        """
        made = frames.arrow_table(self._columns(table, quantiles), Contents())
        return made.replace_schema_metadata(frames.attributes_of(self))

    def to_pandas(self, table: str | None = None, quantiles: ArrayLike = QUANTILES) -> pd.DataFrame:
        """A long table of `to_arrow`, as a pandas DataFrame."""
        frames.optional("pandas")
        return self.to_arrow(table, quantiles).to_pandas()

    def texts(self, quantiles: ArrayLike = QUANTILES) -> dict[str, str]:
        """The text of each file that `export` writes, by its name."""
        from zombi_jax.io import text

        tables = {} if self.state_labels else {SUMMARY_FILE: "summary"}
        tables |= {DISTRIBUTION_FILE: "distribution"}
        return {name: text.tsv_of(self.to_arrow(table, quantiles)) for name, table in tables.items()}

    def export(
        self, directory: str | PathLike[str], *, quantiles: ArrayLike = QUANTILES, overwrite: bool = False
    ) -> int:
        """Write the tables of `to_arrow` as TSV files, and return the number of runs.

        Args:
            directory: The folder to write to, which is created if need be.
            quantiles: As in `to_arrow`.
            overwrite: Whether to replace an earlier export in that folder. Otherwise that is an error.
        """
        paths, texts = [free_path(Path(directory, name), overwrite) for name in FILES], self.texts(quantiles)
        for path in paths:
            if path.name in texts:
                with written_whole(path, True) as draft:
                    draft.write_bytes(texts[path.name].encode())
            else:
                path.unlink(missing_ok=True)
        return len(self)

    def plot(
        self,
        species: str | Sequence[str] | None = None,
        bands: ArrayLike = (0.5, 0.9),
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the median, the mean and bands of quantiles through time, and return the Matplotlib axes.

        Of a chain with labels or with up to 10 states, it draws the probability of each state. The cells of a
        grid get a panel each, and the axes of the first are returned.

        Args:
            species: The species to draw, or such a chain's states. By default the 8 with the highest peaks.
            bands: The share of the runs that each band holds. 0.9 goes from the quantile 0.05 to 0.95.
            ax: The axes to draw on. By default those of a new figure.
        """
        from zombi_jax.gillespie.plot import plot_time_course

        shares = sorted(_shares("bands", bands).ravel().tolist()) if np.size(bands) else []
        return plot_time_course(self, [species] if isinstance(species, str) else species, shares, ax)

    def __repr__(self) -> str:
        count, times, cells = len(self), self.times, self._shape[:-2]
        lines = [f"The time course of {count:,} run{'s' * (count != 1)}, seed {self.seed}"]
        lines.append(", ".join(f"{name}={textwrap.shorten(x, 200)}" for name, x in self.model.items()))
        if cells:
            lines.append(f"{len(times):,} times in each of {cells[0]:,} cells of {', '.join(self.grid)}")
        else:
            lines += self._last_time()
        if flagged := self.n_flagged:
            lines.append(f"{flagged:,} ({flagged / count:.2%}) stopped by a limit, and left out")
        return "\n  ".join(lines)

    def _last_time(self) -> list[str]:
        """The lines of a table about the state at the last time."""
        if self.state_labels:
            names, columns = self.state_labels, {"probability": self.probabilities[-1]}
        else:
            names, own = self.species, self._histograms.last(len(self.species))
            columns = {"mean": own.mean(), "sd": own.deviation()}
            columns |= dict(zip(("5%", "median", "95%"), own.quantiles([0.05, 0.5, 0.95]), strict=True))
        rows = {f"at time {self.times[-1]:g}": list(columns)}
        rows |= {x: [f"{y[at]:.6g}" for y in columns.values()] for at, x in enumerate(names[:_MOST_SHOWN])}
        return [f"{title:<12}" + "".join(f"{x:>12}" for x in cells) for title, cells in rows.items()]


def _read(part: StoredPart) -> Pooled[Histograms]:
    from zombi_jax.store.pooled import stored_row

    row = stored_row(part)
    return Pooled(*split_row(row), Histograms.from_tables(row.tables))


def categories(names: Sequence[str], index: np.ndarray) -> pa.Array:
    """The name at each index, as a column that holds each name only once."""
    import pyarrow as pa

    return pa.DictionaryArray.from_arrays(index.astype(np.int32), pa.array(names, pa.string()))


def chain_states(states: np.ndarray, layout: dict[str, Any], title: str = STATE) -> dict[str, Any]:
    """Some states of a chain as a column under this title, by their labels if they have any."""
    return {title: categories(layout["state_labels"], states) if "state_labels" in layout else states}
