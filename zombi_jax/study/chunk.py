"""Takes a chunk of replicates through every level of a study."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from zombi_jax.columns.part import PARAMETER, Part
from zombi_jax.columns.ragged import padded
from zombi_jax.engine.job import id_array
from zombi_jax.errors import nearest
from zombi_jax.inputs.checks import rows_standing_for
from zombi_jax.joint import JointRuns
from zombi_jax.models import Model, Options
from zombi_jax.run.simulate import run
from zombi_jax.run.simulator import simulator_for
from zombi_jax.species import SpeciesTrees
from zombi_jax.store.origin import SUMMARY
from zombi_jax.study.model_file import Source
from zombi_jax.study.parameters import Formulas, Values
from zombi_jax.study.stages import Stage

TREES = "trees"  # the key of the trees that later levels are stored with


@dataclass(frozen=True)
class Design:
    """What all chunks of a study share. `count` is the number of its replicates."""

    source: Source
    formulas: Formulas
    stages: dict[str, Stage]
    seed: int
    on_limit: str
    count: int

    @property
    def root(self) -> Stage:
        return next(iter(self.stages.values()))

    @cached_property
    def drivers(self) -> dict[str, str]:
        """The stage behind each name of a trait."""
        names = {x.name: x.name for x in self.stages.values() if x.level == "traits"}
        own = [level for level in ("traits", "joint") if level in self.stages]
        return names | ({"trait": own[-1]} if own else {})


class Chain:
    """The replicates with some ids. Levels run when they are first needed.

    Args:
        cells: Their values from the table and the grid.
        trees: If the trees come from a file, those that replicate `i` finds at `i % len(trees)`.
    """

    def __init__(self, design: Design, ids: range, cells: Values, trees: SpeciesTrees | None) -> None:
        self.design, self.ids, self._cells = design, ids, cells
        self.results: dict[str, Any] = {} if trees is None else {design.root.name: trees}
        self.needs: dict[str, set[str]] = {name: set() for name in design.stages}  # the levels that each uses
        self._running: list[str] = []

    @cached_property
    def parameters(self) -> Values:
        return self.design.formulas.values(self.design.seed, self.ids, self._cells)

    def _at(self, stage: Stage, *key: str) -> AbstractContextManager[None]:
        return self.design.source.at(*stage.place, *key, keys=() if key else stage.entries)

    def keywords(self, stage: Stage, with_drivers: bool = True) -> dict[str, Any]:
        """Those of a level's call."""
        design = self.design
        names = design.formulas.names(self.parameters) | {name: name for name in design.drivers}
        return stage.keywords(design.source, names, self._driver if with_drivers else self._driver_name)

    def _driver_name(self, name: str) -> str:
        if not (
            name in self.design.drivers or (name.startswith("genomes:") and "genomes" in self.design.stages)
        ):
            raise ValueError(nearest(name, self.design.drivers, "trait"))
        return name

    def _driver(self, name: str) -> Any:
        level, colon, family = self._driver_name(name).partition(":")
        result = self.result(level if colon else self.design.drivers[name])
        return result.presence_named(family) if colon else getattr(result, "trait", result)

    def _call(self, stage: Stage, action: Callable[[Model, Options, object], Any]) -> Any:
        """Hand the model, the options and the input of a level to a function."""
        assert stage.model is not None
        design, source = self.design, None if stage.on is None else self.result(stage.on)
        options = Options.of(seed=design.seed, on_limit=design.on_limit, replicates=self.ids)
        with self._at(stage), rows_standing_for(self.ids, design.count):
            model = stage.model.of_entries(self.keywords(stage))
            return action(model, options, source.trees if isinstance(source, JointRuns) else source)

    def check(self, stage: Stage) -> None:
        """Put the values of a level through all checks that need no simulation."""
        rows = slice(0, len(self.ids))
        self._call(stage, lambda *call: simulator_for(*call).prepared().task_for(self.design.seed, rows))

    def result(self, name: str) -> Any:
        """The result of a level, which is simulated when it is first asked for."""
        if name in self._running:
            raise ValueError(f"{name} drives itself, directly or through other levels")
        if name not in self.results:
            self._running.append(name)
            self.results[name] = self._call(self.design.stages[name], run)
            self._running.pop()
        for user in self._running:
            self.needs[user] |= {name, *self.needs[name]}
        return self.results[name]

    def _summary(self) -> Part:
        count, design = len(self.ids), self.design
        columns = {"replicate": id_array(self.ids), "status": np.zeros(count, np.int8)}
        columns |= {PARAMETER + k: np.broadcast_to(x, count) for k, x in self.parameters.items()}
        for name, stage in design.stages.items():
            result, rows = self.result(name), np.arange(count)
            if stage.model is None:
                rows = columns["replicate"] % len(result)
                columns["tree"] = result.replicate_ids[rows]
            with self._at(stage, "keep"):
                arrays, status = stage.keep.arrays(result, design.seed, design.on_limit)
            columns["status"] = np.where(columns["status"], columns["status"], status[rows])
            for key, values in arrays.items():
                # Parquet has no list of size 0, which a chunk without any tips would need.
                values = padded(values, tuple(max(1, size) for size in values.shape[1:]), np.nan)
                columns[f"{name}.{key}"] = values if stage.model else values[rows]
        return Part(columns, {})

    def parts(self) -> tuple[dict[str, Part], int]:
        """What is kept, by the name of its level; and the bytes that all the levels took."""
        parts, root = {SUMMARY: self._summary()}, self.design.root
        simulated = [stage for stage in self.design.stages.values() if stage.model]
        size = parts[SUMMARY].nbytes + sum(self.result(stage.name).nbytes for stage in simulated)
        parts |= {x.folder: self.result(x.name).joined() for x in simulated if x.keep.history}
        if root.model and any(stage.on and stage.keep.history for stage in simulated):
            result = self.result(root.name)
            parts[TREES] = (
                result.trees.joined() if root.level == "joint" else parts.get(root.folder) or result.joined()
            )
        return parts, size


def parts_of(
    design: Design, ids: range, cells: Values, trees: SpeciesTrees | None
) -> tuple[dict[str, Part], int]:
    """The work of a chunk, for a worker that may be in another process."""
    return Chain(design, ids, cells, trees).parts()
