"""A model file, checked as far as that needs no simulation."""

import json
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from zombi_jax.engine.job import id_array
from zombi_jax.execution import check_on_limit
from zombi_jax.inputs import MAX_REPLICATE_ID, replicate_ids, resolve_seed, whole_count
from zombi_jax.results.digests import content_of
from zombi_jax.results.recipe import LIMITS, Recipe, first_ids
from zombi_jax.species import SpeciesTrees, read_trees
from zombi_jax.study.chain import Chain, Design
from zombi_jax.study.expressions import names_in
from zombi_jax.study.layout import LEVELS, read_stages
from zombi_jax.study.parameters import Cells, Formulas, Values, check_name, read_cells
from zombi_jax.study.source import SETTINGS, Place, Source
from zombi_jax.study.stages import Stage


@dataclass(frozen=True)
class Study:
    """`trees` and their digest are those of a file, or None. `seed` is the one that was given, or None."""

    design: Design
    ids: range
    cells: Cells
    trees: SpeciesTrees | None
    trees_digest: Any
    seed: int | None

    def _trees_for(self, ids: range) -> SpeciesTrees | None:
        """Each tree of a file meets each cell. A chunk gets only its own, at the places where it looks."""
        if (
            self.trees is None
            or len(self.trees) == 1
            or (len(self.cells) == 1 and len(ids) >= len(self.trees))
        ):
            return self.trees
        return self.trees[np.roll(id_array(ids) // len(self.cells) % len(self.trees), ids.start)]

    def inputs(self, rows: slice) -> tuple[Design, range, Values, SpeciesTrees | None]:
        """All that the work on some rows needs."""
        ids = self.ids[rows]
        return self.design, ids, self.cells.of(ids), self._trees_for(ids)

    def chain(self, rows: slice) -> Chain:
        return Chain(*self.inputs(rows))

    def text(self) -> dict[str, str]:
        """Each entry of the file that bears on the replicates, but for the limits."""
        source = self.design.source
        places = [("parameters",), ("grid",), *(stage.place for stage in self.design.stages.values())]
        return {
            ".".join([*place, key]): value
            if isinstance(value, str)
            else json.dumps(_tidied(value), default=str)
            for place in places
            for key, value in source.table(*place).items()
            if key not in (*LIMITS, "tree")
        }

    def recipe(self, seed: int | None) -> Recipe:
        """How its runs are made. Rows that are added to a table extend a run that has used none twice."""
        stages = self.design.stages.values()
        text = {name: "".join(value.split()) for name, value in sorted(self.text().items())}

        def ingredients(count: int) -> Any:
            used = self.ids[: min(count, len(self.cells))]
            has_cycled = self.ids[:count][-1] >= len(self.cells) or (
                self.trees is not None and len(self.trees) > 1
            )
            table = self.cells.of(used) if "table" in self.design.source.content else None
            order = [list(axis) for axis in self.cells.axes], list(self.design.stages)
            return (
                first_ids(self.ids, count),
                text,
                order,
                table,
                has_cycled and len(self.cells),
                self.trees_digest,
            )

        limits = {
            f"{stage.name}.{name}": stage.entries.get(name, default)
            for stage in stages
            for name, default in LIMITS.items()
            if name in stage.keys
        }
        return Recipe(seed, {"on_limit": self.design.on_limit} | limits, ingredients)


def _tidied(value: Any) -> Any:
    """With 1.0 as 1, so that either spelling gives the same text."""
    if isinstance(value, dict):
        return {key: _tidied(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_tidied, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _formulas(source: Source, stages: dict[str, Stage], cells: Cells, faults: dict[str, str]) -> Formulas:
    taken, entries = {name for axis in cells.axes for name in axis}, dict[str, tuple[Place, Any]]()
    for name, value in source.table("parameters").items():
        with source.at("parameters", name):
            check_name(name, taken)
            if later := names_in(value) & (source.table("parameters").keys() - entries.keys()):
                raise ValueError(f"it uses {min(later)}, which must then come before it")
        entries[name] = ("parameters", name), value
    for stage in stages.values():
        if stage.level == "traits" and stage.name in {*taken, *entries}:
            raise ValueError(f"{source.where(stage.place)}: a parameter has the same name; rename one")
        entries |= stage.priors()
    return Formulas(source, entries, faults)


def _refuse_unused(source: Source, stages: dict[str, Stage], cells: Cells) -> None:
    """A parameter does nothing until a level names it, even if it is called as one of the level's keys."""
    formulas, grid = source.table("parameters"), source.table("grid")
    used = names_in(formulas).union(*(stage.names() for stage in stages.values()))
    suspects = [("grid", name) for name in grid] + [
        ("parameters", x) for x in formulas if not names_in(formulas[x])
    ]
    if "table" in source.content:
        keys = {key for stage in stages.values() for key in stage.keys}
        suspects += [("table", x) for x in cells.axes[0] if x in keys or not used & cells.axes[0].keys()]
    for table, name in suspects:
        if name not in used:
            key = next((name for stage in stages.values() if name in stage.keys), "KEY")
            raise ValueError(
                f'{source.where((table, name))}: no level uses it; give one {key} = "{name}", or remove it'
            )


def _ids(source: Source, replicates: int | range | None, combinations: int, is_gridded: bool) -> range:
    content = source.content
    if replicates is None and "replicates" in content:
        with source.at("replicates"):
            if "repeats" in content:
                raise ValueError("give either replicates, for the whole study, or repeats, for each cell")
            replicates = whole_count("replicates", content["replicates"], MAX_REPLICATE_ID)
            if is_gridded and replicates % combinations:
                raise ValueError(
                    f"{replicates:,} replicates do not go evenly into {combinations:,} cells; "
                    "give repeats, the number for each cell"
                )
    if replicates is None:
        with source.at("repeats"):
            repeats = whole_count("repeats", content.get("repeats", 1), MAX_REPLICATE_ID // combinations)
        replicates = combinations * repeats
    ids = replicate_ids(replicates, {})
    if not isinstance(ids, range) or ids.step != 1:
        raise TypeError(f"replicates must be a count or a range of consecutive ids, not {replicates!r:.80}")
    return ids


def read_study(path: str | PathLike[str], replicates: int | range | None, seed: int | None) -> Study:
    """The arguments take the place of the file's own settings."""
    source = Source(path)
    content = source.table(keys=[*SETTINGS, "parameters", "grid", *LEVELS])
    stages, (cells, faults), trees = read_stages(source), read_cells(source), None
    if (root := next(iter(stages.values()))).function is None:
        with source.at(*root.place, "tree"):
            trees = read_trees(source.beside(root.entries["tree"]), ragged=root.entries.get("ragged"))
    with source.at("on_limit"):
        check_on_limit(on_limit := content.get("on_limit", "raise"))
    if seed is None and "seed" in content:
        with source.at("seed"):
            seed = resolve_seed(content["seed"])
    design = Design(source, _formulas(source, stages, cells, faults), stages, resolve_seed(seed), on_limit)
    ids = _ids(source, replicates, len(cells) * (1 if trees is None else len(trees)), bool(cells.axes))
    digest = None if trees is None else content_of(trees, np.arange(len(trees)))
    study = Study(design, ids, cells, trees, digest, seed)
    first = study.chain(slice(0, 2))
    for stage in stages.values():
        if stage.function:
            first.keywords(stage, with_drivers=False)
    _refuse_unused(source, stages, cells)
    return study
