"""Reads a model file into a `Study`, and checks it as far as that is possible without simulating."""

import ast
import json
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np

from zombi_jax.directory.staleness import TreeSource
from zombi_jax.engine.job import id_array
from zombi_jax.execution import check_on_limit
from zombi_jax.inputs.checks import MAX_REPLICATE_ID, replicate_ids, resolve_seed, whole_count
from zombi_jax.results.digests import content_digest
from zombi_jax.run.fingerprint import digests_of
from zombi_jax.species import SpeciesTrees, read_trees
from zombi_jax.store.recipe import Recipe, first_ids
from zombi_jax.study.chunk import StudyChunk, StudyDesign
from zombi_jax.study.expressions import names_in, parsed
from zombi_jax.study.levels import LEVELS, LevelSpec, read_levels
from zombi_jax.study.model_file import SETTINGS, ModelFile, Place, TomlValue
from zombi_jax.study.parameters import Formulas, ParameterGrid, Values, check_name, read_grid


@dataclass(frozen=True)
class Study:
    """A model file that has been read and checked, with the replicates that are to be made.

    Attributes:
        design: What all of its chunks share.
        ids: The ids of its replicates.
        grid: The cells of its table and its `[grid]`.
        trees: The trees that `[species]` reads from a file, or None if the study grows its trees.
        tree_file: The record of that file, by which a change in it is noticed later.
        seed: The seed that the user gave, or None. `design.seed` is the one in use.
    """

    design: StudyDesign
    ids: range
    grid: ParameterGrid
    trees: SpeciesTrees | None
    tree_file: TreeSource | None
    seed: int | None

    def _trees_for(self, ids: range) -> SpeciesTrees | None:
        """The trees of the file that the replicates with these ids run on, or None if trees are grown.

        Each tree meets each cell, so replicate `i` has the tree `i // len(grid) % len(trees)`. A level looks
        for the tree of replicate `i` at `i % len(given)`, so the chunk's trees are rotated to stand there.
        """
        if (
            self.trees is None
            or len(self.trees) == 1
            or (len(self.grid) == 1 and len(ids) >= len(self.trees))
        ):
            return self.trees
        return self.trees[np.roll(id_array(ids) // len(self.grid) % len(self.trees), ids.start)]

    def inputs(self, rows: slice) -> tuple[StudyDesign, range, Values, SpeciesTrees | None]:
        """The arguments of `StudyChunk` for some rows. They are all that a worker is sent."""
        ids = self.ids[rows]
        return self.design, ids, self.grid.of(ids), self._trees_for(ids)

    def chunk(self, rows: slice) -> StudyChunk:
        """The replicates in some rows."""
        return StudyChunk(*self.inputs(rows))

    def text(self) -> dict[str, str]:
        """As text, by its dotted name, each entry of the file that affects the replicates. Limits do not."""
        file, specs = self.design.file, self.design.levels.values()
        places: dict[Place, set[str]] = {("parameters",): set(), ("grid",): set()}
        places |= {spec.place: {*spec.limits, "tree"} for spec in specs}
        return {
            ".".join([*place, key]): value
            if isinstance(value, str)
            else json.dumps(_tidied(value), default=str)
            for place, left_out in places.items()
            for key, value in file.table(*place).items()
            if key not in left_out
        }

    @cached_property
    def digests(self) -> dict[str, str]:
        """The digests of all that decides the replicates and does not depend on how many there are."""
        specs = self.design.levels.values()
        entries = {name: _respelled(text) for name, text in self.text().items()}
        references: dict[str, object] = {
            f"{spec.name}.reference": content_digest(trees, np.arange(len(trees)))
            for spec in specs
            for _, options in spec.keep.groups
            if (trees := options.get("reference")) is not None
        }
        files = self.design.file.named_files.contents
        references |= {
            f"the file {name}": [x for key, x in files.items() if key[1] == name] for _, name in files
        }
        order = [list(axis) for axis in self.grid.axes], list(self.design.levels)
        return digests_of(
            entries | references | {"order": order, "trees": self.tree_file and self.tree_file.content}
        )

    def recipe(self, directory: Path, seed: int | None, levels: Iterable[LevelSpec] = ()) -> Recipe:
        """The recipe of one of the study's stored runs, which decides whether a later call may go on with it.

        Only the rows of the table that have been used enter it. So rows may be added to a table to extend a
        study, as long as the study has not yet started again from the table's first row.

        Args:
            directory: The study's directory.
            levels: The levels that this run is made from.
        """

        def ingredients(count: int) -> dict[str, str]:
            used = self.ids[: min(count, len(self.grid))]
            has_cycled = self.ids[:count][-1] >= len(self.grid) or len(self.trees or ()) > 1
            table = self.grid.of(used) if "table" in self.design.file.content else None
            own = {
                "replicate ids": first_ids(self.ids, count),
                "table": (table, has_cycled and len(self.grid)),
            }
            return self.digests | digests_of(own)

        specs, ids = self.design.levels.values(), self.ids
        limits = {f"{spec.name}.{name}": value for spec in specs for name, value in spec.limits.items()}
        path = str(self.design.file.path.resolve())
        flagged = ["--on-limit", "flag"] * (self.design.on_limit == "flag")
        made_from = {
            "levels": [{"folder": spec.folder} for spec in levels if spec.keep.history],
            "command": ["run", path, "--out", None, "--replicates", f"{ids.start}:{ids.stop}", *flagged],
            "directory": str(directory.resolve()),
        } | ({"tree_file": self.tree_file._asdict()} if self.tree_file else {})
        return Recipe(seed, {"on_limit": self.design.on_limit} | limits, ingredients, made_from=made_from)


def _respelled(text: str) -> str:
    """An expression with its blanks in the usual places, so that "2*x" and "2 * x" count as the same."""
    tree = parsed(text)
    return text if tree is None else ast.unparse(tree)


def _tidied(value: TomlValue) -> TomlValue:
    """A value with whole floats as integers, so that 1.0 and 1 give the same text."""
    if isinstance(value, dict):
        return {key: _tidied(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_tidied, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _formulas(
    file: ModelFile, specs: dict[str, LevelSpec], grid: ParameterGrid, faults: dict[str, str]
) -> Formulas:
    """Gather the entries of `[parameters]` and the priors within levels, and check their names and order."""
    taken, entries = {name for axis in grid.axes for name in axis}, dict[str, tuple[Place, TomlValue]]()
    for name, value in file.table("parameters").items():
        with file.at("parameters", name):
            check_name(name, taken)
            if later := names_in(value) & (file.table("parameters").keys() - entries.keys()):
                raise ValueError(f"it uses {min(later)}, which must then come before it")
        entries[name] = ("parameters", name), value
    for spec in specs.values():
        if spec.level == "traits" and spec.name in {*taken, *entries}:
            raise ValueError(f"{file.where(spec.place)}: a parameter has the same name; rename one")
        entries |= spec.priors
    return Formulas(file, entries, faults)


def _refuse_unused(file: ModelFile, specs: dict[str, LevelSpec], grid: ParameterGrid) -> None:
    """Refuse a parameter that no level uses.

    A user may expect a parameter called `birth` to set the birth rate by itself, but it does nothing until a
    level says `birth = "birth"`. Formulas of other parameters may go unused, since they serve as labels.
    """
    formulas, listed = file.table("parameters"), file.table("grid")
    used = names_in(formulas).union(*(spec.names() for spec in specs.values()))
    suspects = [("grid", name) for name in listed] + [
        ("parameters", x) for x in formulas if not names_in(formulas[x])
    ]
    if "table" in file.content:
        keys = {key for spec in specs.values() for key in spec.keys}
        suspects += [("table", x) for x in grid.axes[0] if x in keys or not used & grid.axes[0].keys()]
    for table, name in suspects:
        if name not in used:
            key = next((name for spec in specs.values() if name in spec.keys), "KEY")
            raise ValueError(
                f'{file.where((table, name))}: no level uses it; give one {key} = "{name}", or remove it'
            )


def _ids(file: ModelFile, replicates: int | range | None, combinations: int, is_gridded: bool) -> range:
    """The ids of the study's replicates, from the argument or else from the file's `replicates` or `repeats`.

    Args:
        combinations: The number of cells times the number of trees in a tree file.
        is_gridded: Whether the study has a table or a `[grid]`.
    """
    content = file.content
    if replicates is None and "replicates" in content:
        with file.at("replicates"):
            if "repeats" in content:
                raise ValueError("give either replicates, for the whole study, or repeats, for each cell")
            replicates = whole_count("replicates", content["replicates"], MAX_REPLICATE_ID)
            if is_gridded and replicates % combinations:
                raise ValueError(
                    f"{replicates:,} replicates do not go evenly into {combinations:,} cells; "
                    "give repeats, the number for each cell"
                )
    if replicates is None:
        with file.at("repeats"):
            repeats = whole_count("repeats", content.get("repeats", 1), MAX_REPLICATE_ID // combinations)
        replicates = combinations * repeats
    ids = replicate_ids(replicates, {})
    if not isinstance(ids, range) or ids.step != 1:
        raise TypeError(f"replicates must be a count or a range of consecutive ids, not {replicates!r:.80}")
    return ids


def read_study(
    path: str | PathLike[str], replicates: int | range | None, seed: int | None, on_limit: str | None = None
) -> Study:
    """Read and check a model file. Any other argument that is not None overrides the file's own setting."""
    file = ModelFile(path)
    content = file.table(keys=[*SETTINGS, "parameters", "grid", *LEVELS])
    specs, (grid, faults), trees, tree_file = read_levels(file), read_grid(file), None, None
    if (tree_level := next(iter(specs.values()))).model is None:
        with file.at(*tree_level.place, "tree"):
            reading = {key: value for key, value in tree_level.entries.items() if key != "tree"}
            trees = read_trees(tree_path := file.path_of(tree_level.entries["tree"]), **reading)
            tree_file = TreeSource.of(tree_path, trees, reading, reading)
    with file.at("on_limit"):
        check_on_limit(on_limit := on_limit or content.get("on_limit", "raise"))
    if seed is None and "seed" in content:
        with file.at("seed"):
            seed = resolve_seed(content["seed"])
    formulas = _formulas(file, specs, grid, faults)
    ids = _ids(file, replicates, len(grid) * (1 if trees is None else len(trees)), bool(grid.axes))
    design = StudyDesign(file, formulas, specs, resolve_seed(seed), on_limit, len(ids))
    study = Study(design, ids, grid, trees, tree_file, seed)
    first = study.chunk(slice(0, 2))
    for spec in specs.values():
        if spec.model:
            first.keywords(spec, with_drivers=False)
    _refuse_unused(file, specs, grid)
    return study
