"""Takes one chunk of replicates through every level of a study, and gathers what is kept of them."""

import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from zombi_jax.columns.part import PARAMETER, Part
from zombi_jax.columns.pooled import Pooled
from zombi_jax.columns.ragged import padded
from zombi_jax.engine.job import id_array
from zombi_jax.errors import nearest
from zombi_jax.genomes.as_traits import driver_named
from zombi_jax.gillespie.course import names_to_pool, pooled
from zombi_jax.inputs.checks import Ids, rows_standing_for
from zombi_jax.joint import JointRuns
from zombi_jax.models import DependentTraits, DiscreteTrait, Model, Options
from zombi_jax.models.fields import TIME_COURSE
from zombi_jax.rates.exponential import reachable
from zombi_jax.rates.switching import Switching
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.run.simulate import run
from zombi_jax.run.simulator import simulator_for
from zombi_jax.species import SpeciesTrees
from zombi_jax.store.origin import SUMMARY
from zombi_jax.study.expressions import Value
from zombi_jax.study.levels import LevelSpec, source_of_genes
from zombi_jax.study.model_file import ModelFile
from zombi_jax.study.parameters import Formulas, Values

# Each stored level has a copy of its trees. Among a chunk's parts, this is the key of that copy.
TREES = "trees"
Parts = dict[str, Part | Pooled[Any]]  # what a chunk gives to store, by the name of its folder
_Outcome = TypeVar("_Outcome")


@dataclass(frozen=True)
class StudyDesign:
    """What all chunks of a study share. It is small enough to send to a worker with every chunk.

    Attributes:
        file: The model file.
        formulas: The parameters that are drawn or computed.
        levels: The levels by name. The first gives the trees.
        seed: The seed, which was drawn if the user gave none.
        on_limit: "raise" or "flag", for all levels.
        count: The number of replicates in the study.
    """

    file: ModelFile
    formulas: Formulas
    levels: dict[str, LevelSpec]
    seed: int
    on_limit: str
    count: int

    @property
    def tree_level(self) -> LevelSpec:
        """The level that gives the trees: `[species]`, `[joint]` or `[lineages]`. Or else `[gillespie]`."""
        return next(iter(self.levels.values()))

    @cached_property
    def drivers(self) -> dict[str, str]:
        """For each name by which `DrivenBy` can refer to a trait, the name of the level that simulates it."""
        names = {x.name: x.name for x in self.levels.values() if x.level == "traits"}
        own = [x for x in ("traits", "genomes", "joint") if x in self.levels and self.levels[x].has_trait]
        names |= {f"traits:{name}": name for name in names}
        return names | ({"trait": own[-1]} if own else {})

    @cached_property
    def genes(self) -> str | None:
        """The name of the level that simulates gene families, if there is one."""
        return source_of_genes(self.file)


class StudyChunk:
    """The replicates of a study that have some ids.

    A level is simulated when its result is first needed. So a driving trait runs before the level that it
    drives, in whatever order the file has them.

    Args:
        cells: The parameters that these replicates get from the grid.
        trees: If the trees come from a file, those trees, arranged so that replicate `i` finds its own at `i
            % len(trees)`.

    Attributes:
        results: The results of the levels that have been simulated so far, by name.
        needs: For each of those levels, the names of all that it used, directly or through others.
        driving: The names of the levels that have driven another.
    """

    def __init__(self, design: StudyDesign, ids: Ids, cells: Values, trees: SpeciesTrees | None) -> None:
        self.design, self.ids, self._cells = design, ids, cells
        self.results: dict[str, Ensemble[Any]] = {} if trees is None else {design.tree_level.name: trees}
        self.needs: dict[str, set[str]] = {name: set() for name in design.levels}
        self.driving: set[str] = set()
        self._running: list[str] = []

    @cached_property
    def parameters(self) -> Values:
        """The values of all parameters for these replicates."""
        return self.design.formulas.values(self.design.seed, self.ids, self._cells)

    def _at(self, spec: LevelSpec, *key: str) -> AbstractContextManager[None]:
        """Make errors from the block point to a key of a level, or to its table."""
        return self.design.file.at(*spec.place, *key, keys=() if key else spec.entries)

    def keywords(self, spec: LevelSpec, with_drivers: bool = True) -> dict[str, Value]:
        """The keywords of a level's model. Without `with_drivers`, a driver stays a mere name."""
        return self._keywords(spec, self._driver if with_drivers else self._driver_name)

    def _keywords(self, spec: LevelSpec, driver: Callable[..., Value]) -> dict[str, Value]:
        design = self.design
        names = design.formulas.names(self.parameters) | {name: name for name in design.drivers}
        return spec.keywords(design.file, names, driver)

    def _traits_read(self, spec: LevelSpec) -> set[str]:
        """The levels of the traits that drive a level."""
        names = []

        def driver(name: str, as_number: bool = False) -> Value:
            names.append(name)
            return name

        self._keywords(spec, driver)
        return {self.design.drivers[name] for name in names if name in self.design.drivers}

    @cached_property
    def _circles(self) -> dict[str, list[LevelSpec]]:
        """For each Mk trait that drives itself through others, all the traits of that circle."""
        specs = [x for x in self.design.levels.values() if x.level == "traits" and "switch" in x.entries]
        if len(specs) < 2:
            return {}
        reads = np.array([[x.name in read for x in specs] for read in map(self._traits_read, specs)], float)
        together = reachable(reads) & reachable(reads).T
        return {x.name: list(compress(specs, y)) for x, y in zip(specs, together, strict=True) if y.sum() > 1}

    def _dependent(self, spec: LevelSpec) -> DependentTraits:
        """The model of a trait that is in a circle. Each trait of it has the same draws."""
        circle, traits, models = self._circles[spec.name], {}, []

        def driver(name: str, as_number: bool = False) -> Value:
            level = self.design.drivers.get(name)
            is_live = any(level == each.name for each in circle)
            return f"traits:{level}" if is_live else self._driver(name, as_number)

        for member in circle:
            with self._at(member):
                models.append(own := DiscreteTrait.of_entries(self._keywords(member, driver)))
                traits[member.name] = Switching(own.states, own.switch, own.start, own.at_speciation)
        return DependentTraits.of(
            traits=traits,
            name=spec.name,
            record="nodes" if all(each.record == "nodes" for each in models) else "history",
            max_events=max(each.max_events for each in models),
        )

    def _driver_name(self, name: str, as_number: bool = False) -> str:
        """Check that a name stands for a trait of the study, or for a gene family as in "genomes:3"."""
        if not (name in self.design.drivers or (name.startswith("genomes:") and self.design.genes)):
            raise ValueError(nearest(name, self.design.drivers, "trait"))
        return name

    def _driver(self, name: str, as_number: bool = False) -> Ensemble[Any]:
        """The simulated trait that a name stands for. `as_number` is whether a `Curve` reads it."""
        _, colon, family = self._driver_name(name).partition(":")
        colon = "" if name in self.design.drivers else colon
        level = self.design.genes if colon and self.design.genes else self.design.drivers[name]
        self.driving.add(level)
        result = self.result(level)
        result = result.genomes if colon and isinstance(result, JointRuns) else result
        return self._gene_content(result, family, as_number) if colon else getattr(result, "trait", result)

    def _gene_content(self, genomes: Any, text: str, as_number: bool) -> Ensemble[Any]:
        method, families = driver_named(text, as_number, genomes.layout)
        return getattr(genomes, method)(families)

    def _call(self, spec: LevelSpec, action: Callable[[Model, Options, object], _Outcome]) -> _Outcome:
        """Build a level's model, and call `action` with that, its options, and the result that it runs on."""
        assert spec.model is not None
        design, source = self.design, None if spec.on is None else self.result(spec.on)
        options = Options.of(seed=design.seed, on_limit=design.on_limit, replicates=self.ids)
        with self._at(spec), rows_standing_for(self.ids, design.count), design.file.named_files.in_use():
            in_circle = spec.name in self._circles
            model = self._dependent(spec) if in_circle else spec.model.of_entries(self.keywords(spec))
            if isinstance(source, JointRuns):
                source = source.genomes if spec.on_genes else source.trees
            return action(model, options, source)

    def check(self, spec: LevelSpec) -> None:
        """Put a level's values through all checks that can be made without simulating it."""
        rows = slice(0, len(self.ids))
        self._call(spec, lambda *call: simulator_for(*call).prepared().task_for(self.design.seed, rows))

    def model(self, spec: LevelSpec) -> Model:
        """The checked model of a level, with the parameters of these replicates."""
        return self._call(spec, lambda model, *_: model)

    def _simulated(self, spec: LevelSpec) -> Ensemble[Any]:
        return self._call(spec, run)

    def result(self, name: str) -> Ensemble[Any]:
        """The result of a level, which is simulated when it is first asked for."""
        if name in self._running:
            raise ValueError(
                f"{name} drives itself, directly or through other levels; on given trees, only two or more "
                "traits with a switch can drive each other, or genomes and a trait whose states and switch "
                "are in [genomes]"
            )
        if name not in self.results:
            self._running.append(name)
            self.results[name] = self._simulated(self.design.levels[name])
            self._running.pop()
        for user in self._running:
            self.needs[user] |= {name, *self.needs[name]}
        return self.results[name]

    def summary(self, specs: Iterable[LevelSpec]) -> dict[str, np.ndarray]:
        """The chunk's ids, statuses and parameters, with the statistics and encodings of these levels."""
        count, design = len(self.ids), self.design
        columns = {"replicate": id_array(self.ids), "status": np.zeros(count, np.int8)}
        columns |= {PARAMETER + k: np.broadcast_to(x, count) for k, x in self.parameters.items()}
        for spec in specs:
            result, rows = self.result(spec.name), np.arange(count)
            if spec.model is None:
                rows = columns["replicate"] % len(result)
                columns["tree"] = result.replicate_ids[rows]
            with self._at(spec, "keep"):
                arrays, status = spec.keep.arrays(
                    result, self.parameters, self._encoding_seed, design.on_limit
                )
            columns["status"] = np.where(columns["status"], columns["status"], status[rows])
            for key, values in arrays.items():
                # A chunk in which every tree died out has arrays of width 0, which Parquet cannot store.
                values = padded(values, tuple(max(1, size) for size in values.shape[1:]), np.nan)
                columns[f"{spec.name}.{key}"] = values if spec.model else values[rows]
        return columns

    def _encoding_seed(self, seed: int | None) -> Any:
        """What an encoding gets as its `seed`, if the file gives it this one or none."""
        return self.design.seed if seed is None else seed

    def parts(self) -> tuple[Parts, int]:
        """Simulate all levels.

        Returns:
            The parts to store, by the name of their folder; and the bytes of memory that all the levels took,
                kept or not, by which later chunks are sized.
        """
        summary, tree_level = Part(self.summary(self.design.levels.values()), {}), self.design.tree_level
        parts: Parts = {SUMMARY: summary}
        simulated = [spec for spec in self.design.levels.values() if spec.model]
        size = summary.nbytes + sum(self.result(spec.name).nbytes for spec in simulated)
        parts |= {x.folder: self.result(x.name).joined() for x in simulated if x.keep.history}
        if tree_level.model and any(spec.on and spec.keep.history for spec in simulated):
            result = self.result(tree_level.name)
            parts[TREES] = (
                result.trees.joined()
                if tree_level.level == "joint"
                else parts.get(tree_level.folder) or result.joined()
            )
        if tree_level.keep.time_course:
            runs, cells = (
                self.result(tree_level.name),
                math.prod(map(len, self.design.file.table("grid").values())),
            )
            with self._at(tree_level, "keep"):
                parts[TIME_COURSE] = pooled(
                    runs.column_chunks(names_to_pool(runs.parts[0])), runs.layout, cells
                )
        return parts, size


def parts_of(design: StudyDesign, ids: range, cells: Values, trees: SpeciesTrees | None) -> tuple[Parts, int]:
    """`StudyChunk.parts` as a plain function, which can be sent to a worker in another process."""
    return StudyChunk(design, ids, cells, trees).parts()
