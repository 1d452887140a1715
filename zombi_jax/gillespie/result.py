"""What `gillespie.simulate` returns: the ensemble `Runs`, one replicate's `Run`, and their `History`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias

import jax
import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import sparse

from zombi_jax.columns.part import Part, whole
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.host import host_memory
from zombi_jax.engine.step import HORIZON
from zombi_jax.errors import LimitError
from zombi_jax.gillespie import tables
from zombi_jax.gillespie.course import MOST_HISTOGRAMS, QUANTILES, TimeCourse, names_to_pool, pooled
from zombi_jax.gillespie.outputs import following
from zombi_jax.inputs.attempts import real_ids
from zombi_jax.inputs.checks import Ids, replicate_ids
from zombi_jax.results.contents import Contents
from zombi_jax.results.ensemble import Ensemble, is_among
from zombi_jax.results.summary import describe
from zombi_jax.results.trace import STATE, named, state_columns, state_from

if TYPE_CHECKING:
    from matplotlib.axes import Axes

States: TypeAlias = np.ndarray | dict[str, np.ndarray]  # a dict if the model's state has named fields
ByState: TypeAlias = np.ndarray | sparse.csr_array  # sparse if the generator was

_MOST_SHOWN = 8  # fields of the state in a printed summary
_TEXT_CELLS = 2**18  # about how many numbers are turned into text at a time


@dataclass(frozen=True)
class History:
    """The events of all replicates, end to end, with any horizons that changed the state.

    Attributes:
        offsets: Replicate `i` has the entries from `offsets[i]` up to `offsets[i + 1]`.
        time: When each event happened.
        channel: The channel that fired, or -1 for a horizon.
        state: The state after the event, as an array or a dict of arrays.
    """

    offsets: Int[np.ndarray, " boundary"]
    time: Float[np.ndarray, " event"]
    channel: Int[np.ndarray, " event"]
    state: States


class Runs(Ensemble["Run"]):
    """The replicates of a chain, a reaction network or a user's process. `runs[i]` is one `Run`.

    A state has the form that it has in the model, an array or a dict of arrays, with the replicate axis
    first. In the row of a replicate that a limit stopped, whole numbers are -1 and other numbers are NaN.
    """

    level = "gillespie"

    def _one(self, part: Part) -> "Run":
        return Run(Runs([part], self._origin))

    @property
    def layout(self) -> dict[str, Any]:
        """The names of the channels and species, and what was recorded, as JSON values."""
        return self._origin.layout

    def _recorded(self, keyword: str, how: str) -> None:
        if not self.layout[keyword]:
            raise ValueError(f"that was not recorded; simulate with {how}")

    def _state(self, prefix: str) -> States:
        names = [name for name in self._parts[0].names() if name.partition(":")[0] == prefix]
        return named(state_from(prefix, {name: self._column(name) for name in names}), self.layout)

    @property
    def channels(self) -> list[str]:
        """The name of each channel, which is one kind of event."""
        return list(self.layout["channels"])

    @property
    def total_time(self) -> np.ndarray:
        """When each replicate stopped."""
        return self._column("time")

    @property
    def start(self) -> States:
        """The state of each replicate at time 0."""
        return self._state("start")

    @property
    def final_state(self) -> States:
        """The state of each replicate at `total_time`."""
        return self._state("final")

    @property
    def event_counts(self) -> dict[str, np.ndarray]:
        """A dict from each channel to its number of events in each replicate. A chain has only "jump"."""
        return dict(
            zip(["jump"] if "states" in self.layout else self.channels, self._column("counts").T, strict=True)
        )

    @property
    def times(self) -> np.ndarray:
        """The `times` that were given to `simulate`, at which `states` were recorded."""
        self._recorded("times", "times=[...]")
        return np.array(self.layout["times"])

    @property
    def states(self) -> States:
        """The state at each of the `times`, as replicates x times. It needs `times=[...]`."""
        self._recorded("times", "times=[...]")
        return self._state("grid")

    def _tallies(self, name: str, width: int | None) -> ByState:
        """A table of sums by key, as a matrix of replicates x keys. `width` is None if keys have no bound."""
        table = Table.join([whole(part).tables[name] for part in self._parts])
        if table["key"].min(initial=0) < 0:
            raise ValueError("occupation is indexed by the state, which was negative here; use history=True")
        shape = len(self), width or int(table["key"].max(initial=0)) + 1
        matrix = sparse.csr_array((table["sum"], table["key"], table.offsets), shape)
        if self.layout.get("sparse"):
            return matrix.sorted_indices()
        if 8 * shape[0] * shape[1] > host_memory() / 2:
            raise LimitError(
                f"a table of {shape[0]:,} x {shape[1]:,} does not fit in memory; take fewer rows"
            )
        return np.where(self.status[:, None] == 0, matrix.toarray(), np.nan if name != "transitions" else -1)

    @property
    def occupation(self) -> ByState | dict[str, ByState]:
        """The time that each replicate spent in each state, as replicates x states.

        It is sparse if the generator was. If the state has named counts, as in a reaction network, it is a
        dict with such a matrix for each, whose column `k` is the time for which the count was `k`. It needs
        `occupation=True`, which is the default for a chain.
        """
        self._recorded("occupation", "occupation=True")
        fields, size = self.layout["occupation"], self.layout.get("states")
        spent = {name: self._tallies(f"occupation{index}", size) for index, name in enumerate(fields)}
        return spent[STATE] if not self.layout["species"] and "final" in self._parts[0].names() else spent

    @property
    def transitions(self) -> ByState:
        """The number of jumps of a chain between each two states, as replicates x sources x targets.

        If the generator was sparse, this is a sparse matrix with a row for each replicate, in which the jumps
        from `source` to `target` have the column `source * states + target`.
        """
        if "states" not in self.layout:
            raise ValueError("only a MarkovChain counts transitions; see event_counts")
        self._recorded("occupation", "occupation=True")
        size = self.layout["states"]
        counts = self._tallies("transitions", size * size).astype(np.int64)
        return counts if self.layout["sparse"] else counts.reshape(-1, size, size)

    @property
    def history(self) -> History:
        """Every event of every replicate. It needs `history=True`, and is built anew at each access."""
        self._recorded("history", "history=True")
        part = self.joined()
        log = part.tables["history"]
        before, final = state_from(STATE, log.columns), state_from("final", part.columns)
        after = jax.tree.map(lambda x, last: following(log.offsets, x, last), before, final)
        kept = log["channel"] != HORIZON
        for old, new in zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True):
            kept |= (old != new).any(axis=tuple(range(1, old.ndim)))
        state = named(jax.tree.map(lambda x: x[kept], after), self.layout)
        return History(offsets_of(kept)[log.offsets], log["time"][kept], log["channel"][kept], state)

    def time_course(self) -> TimeCourse:
        """The means and quantiles of `states`, read a part at a time. It needs `times=[...]`."""
        self._recorded("times", "times=[...]")
        return self._course_of(self.column_chunks(names_to_pool(self._parts[0])))

    def _course_of(self, chunks: Iterable[dict[str, np.ndarray]]) -> TimeCourse:
        return TimeCourse([pooled(chunks, self.layout)], self._origin._replace(level=TimeCourse.level))

    def _course_texts(self, ids: Ids | None, quantiles: ArrayLike) -> dict[str, str]:
        """The files of the time course of the replicates with these ids, if they have one."""
        if not 0 < len(self.layout["times"] or ()) * (len(self.layout["species"]) or 1) <= MOST_HISTOGRAMS:
            return {}
        chunks = self.column_chunks(names_to_pool(self._parts[0]))
        if isinstance(ids, range):
            masks = (is_among(x["replicate"], ids) for x in self.column_chunks(["replicate"]))
            chosen = ((part, mask) for part, mask in zip(self._parts, masks, strict=True) if mask.any())
            chunks = (part.take(np.flatnonzero(mask)).read(names_to_pool(part)) for part, mask in chosen)
        first = next(chunks, None)
        return {} if first is None else self._course_of(chain([first], chunks)).texts(quantiles)

    def plot(
        self,
        species: str | Sequence[str] | None = None,
        bands: ArrayLike = (0.5, 0.9),
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the `time_course` with bands of quantiles, as `TimeCourse.plot` does."""
        return self.time_course().plot(species, bands, ax)

    def export(
        self,
        directory: str | PathLike[str],
        *,
        replicates: int | range | None = None,
        folders: bool = False,
        quantiles: ArrayLike = QUANTILES,
        overwrite: bool = False,
    ) -> int:
        """Write all that was recorded as TSV files, and return the number of replicates.

        Args:
            directory: The folder to write to, which is created if need be.
            replicates: A range of ids to export, or a count `n` for the ids below `n`. The default is all.
            folders: Whether each replicate gets a folder of its own, `replicate_<id>`. If not, recorded
                `times` also give the files of the time course of the exported replicates.
            quantiles: The shares whose quantiles that time course has.
            overwrite: Whether to replace an earlier export in that folder. Otherwise that is an error.
        """
        from zombi_jax.gillespie import export
        from zombi_jax.results.export import export_text

        ids = None if replicates is None else replicate_ids(replicates, {})
        whole = {} if folders else self._course_texts(ids, quantiles)
        make = partial(export.texts_of, self.layout, self._contents(), whole)
        width = sum(x.size for x in self._parts[0].take(slice(0, 1)).columns.values())
        entries = max(1, _TEXT_CELLS // (1 if self.layout["history"] else width or 1))
        return export_text(self, export.FILES, make, directory, replicates, folders, overwrite, None, entries)

    def _long_table(self, make: Callable[[Part, dict[str, Any]], Table], part: Part) -> Table:
        self._recorded(
            *("times", "times=[...]") if make is tables.states_table else ("occupation", "occupation=True")
        )
        return make(part, self.layout)

    def _history_table(self, part: Part) -> Table:
        history = Runs([part], self._origin).history
        columns = {"time": history.time, "channel": history.channel} | state_columns(STATE, history.state)
        return Table(history.offsets, columns)

    def _contents(self) -> Contents:
        species = ("species",) if self.layout["species"] else ()
        grids = [name for name in self._parts[0].names() if name.partition(":")[0] == "grid"]
        long = {"states": tables.states_table, "occupation": tables.occupation_table}
        long |= {"transitions": tables.transitions_table} if "states" in self.layout else {}
        return Contents(
            axes={"counts": ("channel",), "start": species, "final": species}
            | dict.fromkeys(grids, ("grid_time", *species)),
            labels={
                "channel": lambda: ["jump"] if "states" in self.layout else self.channels,
                "species": lambda: self.layout["species"],
                "grid_time": lambda: self.times,
            },
            tables={"history": self._history_table}
            | {k: partial(self._long_table, x) for k, x in long.items()},
        )

    def __repr__(self) -> str:
        rows: dict[str, Any] = {"events": lambda columns: columns["counts"].sum(axis=1)}
        for index, name in enumerate(self.layout["species"][:_MOST_SHOWN]):
            rows[f"final {name}"] = lambda columns, index=index: columns["final"][:, index]
        finals = [name for name in self._parts[0].names() if name.partition(":")[0] == "final"][:_MOST_SHOWN]
        for name in () if self.layout["species"] else finals:
            rows[name.replace(":", " ")] = lambda columns, name=name: columns[name].astype(float)
        return describe(self, "run", ["counts", *finals], rows, {})


class Run:
    """One replicate of a chain, a reaction network or a user's process.

    It has the attributes of `Runs` without their replicate axis: `status`, `total_time`, `start`,
    `final_state`, `event_counts`, `states`, `occupation` and `transitions`. It also has `times`, `channels`,
    `history`, `trace`, and its own `replicate_id`.
    """

    _PER_REPLICATE = (
        "status",
        "total_time",
        "start",
        "final_state",
        "event_counts",
        "states",
        "occupation",
        "transitions",
    )

    def __init__(self, alone: Runs) -> None:
        self._alone = alone
        self.replicate_id = real_ids(int(alone._ids[0]))

    def __getattr__(self, name: str) -> Any:
        if name in self._PER_REPLICATE:
            value = getattr(self._alone, name)
            return {key: x[0] for key, x in value.items()} if isinstance(value, dict) else value[0]
        if name in ("times", "channels", "history", "trace"):
            return getattr(self._alone, name)
        raise AttributeError(f"a run has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<Run: replicate {self.replicate_id}, {sum(self.event_counts.values()):,} events>"
