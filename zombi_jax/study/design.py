"""A model file, checked as far as that needs no simulation."""

import ast
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from zombi_jax.directory.staleness import TreeSource
from zombi_jax.engine.job import id_array
from zombi_jax.execution import check_on_limit
from zombi_jax.inputs.checks import MAX_REPLICATE_ID, replicate_ids, resolve_seed, whole_count
from zombi_jax.results.digests import content_digest
from zombi_jax.run.fingerprint import digests_of
from zombi_jax.species import SpeciesTrees, read_trees
from zombi_jax.store.recipe import Recipe, first_ids
from zombi_jax.study.chunk import Chain, Design
from zombi_jax.study.expressions import names_in, tree_of
from zombi_jax.study.model_file import SETTINGS, Place, Source
from zombi_jax.study.parameters import Cells, Formulas, Values, check_name, read_cells
from zombi_jax.study.stages import LEVELS, Stage, read_stages


@dataclass(frozen=True)
class Study:
    """`trees` are those of a file, or None. `seed` is the one that was given, or None."""

    design: Design
    ids: range
    cells: Cells
    trees: SpeciesTrees | None
    tree_file: TreeSource | None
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
        source, stages = self.design.source, self.design.stages.values()
        places: dict[Place, set[str]] = {("parameters",): set(), ("grid",): set()}
        places |= {stage.place: {*stage.limits, "tree"} for stage in stages}
        return {
            ".".join([*place, key]): value
            if isinstance(value, str)
            else json.dumps(_tidied(value), default=str)
            for place, left_out in places.items()
            for key, value in source.table(*place).items()
            if key not in left_out
        }

    @cached_property
    def _digests(self) -> dict[str, str]:
        """Those of all that does not depend on the number of replicates."""
        stages = self.design.stages.values()
        entries = {name: _respelled(text) for name, text in self.text().items()}
        references = {
            f"{stage.name}.reference": content_digest(trees, np.arange(len(trees)))
            for stage in stages
            for _, options in stage.keep.groups
            if (trees := options.get("reference")) is not None
        }
        order = [list(axis) for axis in self.cells.axes], list(self.design.stages)
        return digests_of(
            entries | references | {"order": order, "trees": self.tree_file and self.tree_file.content}
        )

    def recipe(self, directory: Path, seed: int | None, levels: Iterable[Stage] = ()) -> Recipe:
        """How its runs in a directory are made. `levels` are those that a run is made from.

        Rows that are added to a table extend a run that has used none twice.
        """

        def ingredients(count: int) -> dict[str, str]:
            used = self.ids[: min(count, len(self.cells))]
            has_cycled = self.ids[:count][-1] >= len(self.cells) or len(self.trees or ()) > 1
            table = self.cells.of(used) if "table" in self.design.source.content else None
            own = {
                "replicate ids": first_ids(self.ids, count),
                "table": (table, has_cycled and len(self.cells)),
            }
            return self._digests | digests_of(own)

        stages, ids = self.design.stages.values(), self.ids
        limits = {f"{stage.name}.{name}": value for stage in stages for name, value in stage.limits.items()}
        path = str(self.design.source.path.resolve())
        flagged = ["--on-limit", "flag"] * (self.design.on_limit == "flag")
        made_from = {
            "levels": [{"folder": stage.folder} for stage in levels if stage.keep.history],
            "command": ["run", path, "--out", None, "--replicates", f"{ids.start}:{ids.stop}", *flagged],
            "directory": str(directory.resolve()),
        } | ({"tree_file": self.tree_file._asdict()} if self.tree_file else {})
        return Recipe(seed, {"on_limit": self.design.on_limit} | limits, ingredients, made_from=made_from)


def _respelled(text: str) -> str:
    """An expression with its blanks in the usual places. Those within its quotes stay."""
    tree = tree_of(text)
    return text if tree is None else ast.unparse(tree)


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
        entries |= stage.priors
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


def read_study(
    path: str | PathLike[str], replicates: int | range | None, seed: int | None, on_limit: str | None = None
) -> Study:
    """The arguments take the place of the file's own settings."""
    source = Source(path)
    content = source.table(keys=[*SETTINGS, "parameters", "grid", *LEVELS])
    stages, (cells, faults), trees, tree_file = read_stages(source), read_cells(source), None, None
    if (root := next(iter(stages.values()))).model is None:
        with source.at(*root.place, "tree"):
            reading = {key: value for key, value in root.entries.items() if key != "tree"}
            trees = read_trees(file := source.beside(root.entries["tree"]), **reading)
            tree_file = TreeSource.of(file, trees, reading, reading)
    with source.at("on_limit"):
        check_on_limit(on_limit := on_limit or content.get("on_limit", "raise"))
    if seed is None and "seed" in content:
        with source.at("seed"):
            seed = resolve_seed(content["seed"])
    formulas = _formulas(source, stages, cells, faults)
    ids = _ids(source, replicates, len(cells) * (1 if trees is None else len(trees)), bool(cells.axes))
    design = Design(source, formulas, stages, resolve_seed(seed), on_limit, len(ids))
    study = Study(design, ids, cells, trees, tree_file, seed)
    first = study.chain(slice(0, 2))
    for stage in stages.values():
        if stage.model:
            first.keywords(stage, with_drivers=False)
    _refuse_unused(source, stages, cells)
    return study
