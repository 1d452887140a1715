"""The base class of the simulators on given trees, which pairs inputs, picks streams and makes chunks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from zombi_jax.columns.part import PARAMETER, Part
from zombi_jax.columns.ragged import Table
from zombi_jax.engine.chunks import Done
from zombi_jax.engine.job import Cancelled, id_array
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Level, driven_level
from zombi_jax.fixed_tree.pairing import Driver, Pairing
from zombi_jax.fixed_tree.result import TIP_COUNTS, OnTrees
from zombi_jax.rates.rate import Rate
from zombi_jax.run.simulator import Prepared, Simulator
from zombi_jax.run.sizes import Work
from zombi_jax.trees.rate_map import MapInputs

_CHUNK_BYTES = 2**26  # the most that the parameters of one chunk may take


class ChunkOutput(NamedTuple):
    """What a chunk function returns. It may cover only the first replicates of its chunk.

    Attributes:
        columns: The level's arrays with one entry for each replicate.
        tables: Its ragged tables, with one row for each replicate.
        steps: The steps that the work took, if the level counts them. They guide the size of later chunks.
    """

    columns: dict[str, np.ndarray]
    tables: dict[str, Table]
    steps: int = 0


# A level's work on one chunk. It must be picklable, since a worker may be in another process.
ChunkFunction = Callable[[MapInputs, Plan, Cancelled], ChunkOutput]


@dataclass(frozen=True)
class _BranchTask:
    """A task for a worker: it calls a level's chunk function, and adds the columns that all levels have."""

    map_inputs: MapInputs
    function: ChunkFunction
    plan: Plan
    parameters: dict[str, np.ndarray]
    cost: int

    def __call__(self, cancelled: Cancelled) -> Done:
        own, tables, steps = self.function(self.map_inputs, self.plan, cancelled)
        rows = len(next(iter(own.values())))
        counts = [name for name in TIP_COUNTS if name in self.map_inputs.trees.columns]
        trees = {
            name: self.map_inputs.trees.columns[name][self.map_inputs.tree_rows[:rows]]
            for name in ("replicate", "status", *counts)
        }
        # A replicate on a flagged tree is flagged for the same reason.
        status = np.where(trees["status"], trees["status"], own.pop("status", np.int8(0)))
        columns = {
            "replicate": id_array(self.map_inputs.address.ids[:rows]),
            "status": status,
            "tree": trees["replicate"],
        }
        columns |= {name: np.where(status, -1, trees[name]) for name in counts}
        columns |= own | {PARAMETER + name: values[:rows] for name, values in self.parameters.items()}
        return Done(
            rows, max(steps, self.cost * rows // len(self.map_inputs.tree_rows)), Part(columns, tables)
        )


class BranchSimulator(Simulator):
    """The simulator of a model that runs along the branches of given trees.

    A subclass sets `level` and `rates`, and supplies `layout` and `chunk_function`.

    Attributes:
        level: Selects the random streams, together with the seed and `label`.
        label: A hash of a trait's name, so that traits with one seed are independent. Otherwise 0.
        rates, regimes, decay, parent_run: As for `Pairing`.
        row_bytes: The size of the parameters of one replicate, if they are more than a few numbers.
        record_bytes: The size of what one step records.
    """

    level: Level
    label = 0
    rates: Sequence[Rate]
    regimes: Sequence[Driver] = ()
    decay: np.ndarray | None = None
    parent_run: OnTrees[Any] | None = None
    row_bytes = 1
    record_bytes = 8

    def layout(self) -> dict[str, Any]:
        """What is needed to read the raw columns of the result, such as the names of states.

        It must be JSON.
        """
        raise NotImplementedError

    def prepare(self, pairing: Pairing) -> float:
        """Check the trees before any work is done, and return the bytes that the result is sure to take."""
        return 0

    def costs(self, pairing: Pairing, rows: slice) -> float | Float[np.ndarray, " replicate"]:
        """The steps that each of some rows takes besides those for its branch segments, if known."""
        return 0

    def chunk_function(self, rows: slice) -> ChunkFunction:
        """The function that simulates these rows, given the inputs of their rate map."""
        raise NotImplementedError

    def stream_level(self, layouts: Sequence[Mapping[str, Any]]) -> tuple[int, list[int]]:
        """The level of this run's random streams, and a list of all streams that its result depends on.

        A run must not draw the same random numbers as a trait that drives it, as two unnamed traits with the
        same states would under one seed. In that case it takes the next free level. Otherwise it keeps its
        usual level, so that it stays matched with the same model without a driver. `layouts` are those
        of the traits that drive it.
        """
        taken = {stream for layout in layouts for stream in layout.get("streams", ())}
        # A stored run may not list its streams. It has then used no `driven_level` beyond its depth.
        first = max((1 + x["depth"] for x in layouts if "streams" not in x), default=0)
        levels = (driven_level(self.level, turn) for turn in count(first))
        level = next(level for level in levels if level ^ self.label not in taken)
        return level, sorted({*taken, level ^ self.label})

    def prepared(self) -> Prepared:
        trees = self.source if self.parent_run is None else self.parent_run.given_trees
        pairing = Pairing(
            trees,
            self.rates,
            self.numbers(),
            self.options.replicates,
            self.regimes,
            self.decay,
            self.parent_run,
        )
        least_bytes, varying, (level, streams) = (
            self.prepare(pairing),
            self.varying(),
            self.stream_level([driver.layout for driver in pairing.histories]),
        )

        def chunk_for(plan: Plan, seed: int, rows: slice) -> _BranchTask:
            rows, cost = pairing.rows_within_budget(rows, plan.budget, self.costs(pairing, rows))
            map_inputs = pairing.map_inputs(rows, seed ^ self.label, level, self.execution.capacity)
            return _BranchTask(
                map_inputs,
                self.chunk_function(rows),
                plan,
                {name: x[rows] for name, x in varying.items()},
                cost,
            )

        most_rows = max(1, _CHUNK_BYTES // self.row_bytes) if varying else len(pairing.ids)
        plan = self.plan(len(pairing.ids), chunk_for, most_rows, self.record_bytes)
        work = Work(
            plan,
            most_rows=most_rows,
            alike=not varying and len(pairing.trees) == 1 and self.parent_run is None,
            least_bytes=least_bytes,
        )
        layout = self.layout() | {"depth": pairing.depth, "streams": streams}
        return Prepared(pairing.ids, layout, work, partial(chunk_for, plan), pairing)
