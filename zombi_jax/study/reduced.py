"""Runs a study that keeps no history as one compiled program, so that only its summary leaves the device.

The program takes a replicate through the functions of `pure`, and through `stats` and `encode` in fixed
shapes. Its capacities come from a pilot on the CPU. A replicate that outgrows one, or that meets a limit or
has a bad value, runs again through the ordinary calls. So the summary and the errors are those of any other
run.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from zombi_jax import pure
from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import padded
from zombi_jax.engine.job import Cancelled, id_array
from zombi_jax.engine.lockstep import LONGEST_WAIT
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.reduction import Reduction, TracedReduction
from zombi_jax.errors import Status
from zombi_jax.genomes.as_traits import driver_named
from zombi_jax.joint import JointRuns
from zombi_jax.models import (
    BirthDeath,
    ContinuousTrait,
    DependentTraits,
    DiscreteTrait,
    GeneFamilies,
    Lineages,
    StateDependent,
    Substitutions,
    ValueDependent,
)
from zombi_jax.models.joint import JointModel
from zombi_jax.species import SpeciesTree, SpeciesTrees
from zombi_jax.store.origin import SUMMARY
from zombi_jax.study.chunk import StudyChunk, StudyDesign
from zombi_jax.study.levels import LevelSpec
from zombi_jax.study.parameters import Values
from zombi_jax.study.study import Study
from zombi_jax.trees.nodes import EXTINCT, is_sample

_FUNCTIONS: dict[type | None, Callable[..., PyTree]] = {
    BirthDeath: pure.species_tree,
    StateDependent: pure.joint,
    ValueDependent: pure.joint,
    Lineages: pure.sampled_tree,
    ContinuousTrait: pure.continuous,
    DiscreteTrait: pure.discrete,
    GeneFamilies: pure.gene_counts,
    Substitutions: pure.sequences,
}
_NUMBER_SECONDS = 3e-8  # that the host takes to draw or to store a number
_STRAGGLER = 8  # times the events of the pilot's longest replicate; a longer one would hold up all lanes


class _FixedLevel(NamedTuple):
    """What a level needs to run in fixed shapes, beside the entries of its table.

    Attributes:
        keywords: The capacities and the limits of its pure function.
        states: The number of its states or letters, or 0. Statistics of arrays must be told it.
        max_tips: The capacity of its statistics for extant tips, if they are computed on its trees.
        layout: The layout of its ordinary result, which names its events and its gene families.
    """

    keywords: dict[str, int]
    states: int
    max_tips: int | None
    layout: dict[str, Any]


def _capacity(sizes: list[np.ndarray]) -> int:
    """A capacity that nearly all replicates fit, from the sizes in a pilot. A flagged row has -1."""
    known = np.concatenate(sizes)
    known = known[known >= 0] if (known >= 0).any() else np.ones(1, int)
    return max(1, int(known.max() + (known.max() - np.median(known)) / 3))


def _n_samples(result: Any) -> np.ndarray:
    return (result.trees if isinstance(result, JointRuns) else result).n_samples


def _events(result: Any) -> np.ndarray:
    return sum(result.event_counts.values(), np.zeros(len(result), np.int64))


def _sizes(spec: LevelSpec, chunk: StudyChunk) -> dict[str, np.ndarray]:
    """By the name of each capacity of a level's pure function, what each replicate of a chunk needed."""
    result: Any = chunk.result(spec.name)
    sizes, needs_events = dict[str, np.ndarray](), spec.keep.has_event_counts or spec.name in chunk.driving
    if spec.level == "lineages":
        sizes |= {"samples": result.n_samples, "events": _events(result) + result.n_samples}
    elif spec.on is None:
        sizes["capacity"] = 2 * result.event_counts["speciation"] + 1
    if spec.level in ("joint", "traits") and needs_events and result.layout.get("history"):
        sizes["switches"] = _events(getattr(result, "trait", result))
    if spec.level == "genomes":
        sizes |= {"families": result.n_families, "tips": result.n_samples}
        sizes |= {"wgds": result.event_counts["wgd"]} if "wgd" in result.event_counts else {}
        if any(other.on == spec.name for other in chunk.design.levels.values()):
            sizes["copies"] = np.where(result.status, -1, result.copy_counts[0])
        if needs_events or "copies" in sizes or spec.keep.has_option("at_root", "time_bins"):
            sizes["events"] = _events(result)
    if spec.level == "sequences":
        sizes["tips"] = result.n_sequences
        sizes |= result.indel_capacities()
    return sizes


def _fixed_level(spec: LevelSpec, pilot: list[StudyChunk]) -> _FixedLevel:
    """Size a level by its results in a pilot."""
    results: list[Any] = [chunk.result(spec.name) for chunk in pilot]
    sizes, keywords = [_sizes(spec, chunk) for chunk in pilot], pilot[0].model(spec).limits
    keywords |= {name: _capacity([each[name] for each in sizes]) for name in sizes[0]}
    if "max_events" in keywords:
        longest = max(LONGEST_WAIT, _STRAGGLER * _capacity(list(map(_events, results))))
        keywords["max_events"] = min(keywords["max_events"], longest)
    if "max_lineages" in keywords:  # a tree with more lineages than that has more nodes than this
        keywords["capacity"] = min(keywords["capacity"], 2 * keywords.pop("max_lineages") - 1)
    layout = results[0].layout
    states = results[0].alphabet if spec.level == "sequences" else layout.get("states") or ()
    if spec.level == "lineages" and len(layout["sampled_states"]) < 2:
        states = ()
    max_tips = None if spec.level in ("genomes", "sequences") else _capacity(list(map(_n_samples, results)))
    return _FixedLevel(
        keywords, len(states), max_tips, {k: layout.get(k, ()) for k in ("events", "families", "modules")}
    )


def _event_counts(spec: LevelSpec, level: _FixedLevel, result: PyTree) -> dict[str, Array]:
    """The counts that the ordinary result of a level has as `event_counts`."""
    if spec.level in ("genomes", "lineages"):
        return result.event_counts
    counts = {}
    if spec.on is None:
        tree = getattr(result, "tree", result)
        counts = {"speciation": tree.n_nodes // 2, "extinction": (tree.fate == EXTINCT).sum()}
    if "switches" in level.keywords:
        at_splits = result.history.at_speciation.sum()
        of_trait = {"switch": result.history.n_switches - at_splits, "at_speciation": at_splits}
        counts |= {name: of_trait[name] for name in level.layout["events"]}
    return counts


class _TracedReplicate(StudyChunk):
    """One replicate of a study while JAX traces it. Its levels are pure functions, and give padded arrays."""

    def __init__(self, program: "_Program", inputs: dict[str, PyTree]) -> None:
        super().__init__(program.design, range(1), {}, inputs.get("tree", program.tree))
        self._levels, self._id, self._seed = program.levels, inputs["replicate"], inputs["seed"]
        self.parameters = program.constants | inputs["parameters"]

    def _simulated(self, spec: LevelSpec) -> PyTree:
        source: list[PyTree] = [] if spec.on is None else [self.result(spec.on)]
        source = [source[0].tree] if spec.on in ("joint", "lineages") else source
        fixed, function = self._levels[spec.name].keywords, _FUNCTIONS[spec.model]
        keywords = {name: x for name, x in self.keywords(spec).items() if name not in spec.limits}
        if spec.model and issubclass(spec.model, JointModel):
            keywords = spec.model.keywords_of(keywords)
        elif spec.level == "genomes":  # what is recorded changes no event
            function = pure.genomes if "events" in fixed else function
            keywords.pop("record", None)
            keywords["named"] = keywords.pop("families", None)
        return function(pure.key(self._seed, self._id), *source, **keywords, **fixed)

    def _gene_content(self, genomes: Any, text: str, as_number: bool) -> PyTree:
        method, families = driver_named(text, as_number, self._levels["genomes"].layout)
        return getattr(pure, method)(genomes, families)

    def _encoding_seed(self, seed: int | None) -> PyTree:
        return pure.key(self._seed if seed is None else seed, self._id)

    def row(self) -> tuple[dict[str, Array], Array]:
        """The replicate's arrays in the summary, and whether it is complete."""
        columns, is_complete = dict[str, Array](), jnp.bool_(True)
        for name, level in self._levels.items():
            spec, result = self.design.levels[name], self.result(name)
            arrays, status = spec.keep.arrays(
                result if spec.level != "lineages" else result.trait if level.states else result.tree,
                self.parameters,
                self._encoding_seed,
                "flag",
                partial(_event_counts, spec, level, result),
                {"states": level.states} if level.states else {},
                level.max_tips,
            )
            columns |= {f"{name}.{key}": values for key, values in arrays.items()}
            is_complete &= status == Status.COMPLETE
            if level.max_tips:
                is_complete &= is_sample(getattr(result, "tree", result).fate).sum() <= level.max_tips
        return columns, is_complete


@dataclass(frozen=True)
class _Program:
    """The function from the inputs of one replicate of a study to its row of the summary.

    Attributes:
        identity: Text that stands for all the rest, so that a study is compiled once in each process.
        levels: The levels that are simulated, by name.
        constants: The parameters that are the same in all replicates.
        tree: The tree of all replicates, if the study reads just one.
        nodes: The nodes of the largest tree, if the study reads several.
    """

    identity: str
    design: StudyDesign = field(compare=False)
    levels: dict[str, _FixedLevel] = field(compare=False)
    constants: Values = field(compare=False)
    tree: SpeciesTree | None = field(compare=False)
    nodes: int | None = field(compare=False)

    def inputs(self, chunk: StudyChunk) -> dict[str, PyTree]:
        """What the device is sent for the replicates of a chunk."""
        ids, used = id_array(chunk.ids), set().union(*(x.names() for x in self.design.levels.values()))
        inputs = {
            "replicate": ids,
            "seed": np.full(len(ids), chunk.design.seed, np.uint64),
            "parameters": {k: x for k, x in chunk.parameters.items() if k in used - self.constants.keys()},
        }
        if self.nodes:
            trees = pure.tree_arrays(chunk.result(self.design.tree_level.name), self.nodes)  # type: ignore[arg-type]
            inputs["tree"] = jax.tree.map(lambda column: column[ids % len(column)], trees)
        return inputs

    def __call__(self, inputs: dict[str, PyTree]) -> tuple[dict[str, Array], Array]:
        return _TracedReplicate(self, inputs).row()


def _trimmed(values: np.ndarray, least: tuple[int, ...]) -> np.ndarray:
    """A statistic without the padding that no row reaches, but with rows of at least the shape `least`."""
    for axis, size in enumerate(least, 1):
        if size < values.shape[axis]:
            spare = np.moveaxis(values, axis, 0)[size:]
            used = np.flatnonzero(~np.isnan(spare).all(axis=tuple(range(1, values.ndim))))
            values = values.take(range(size + int(used.max(initial=-1)) + 1), axis)
    return values


def _with_rows(values: np.ndarray, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """An array with some rows replaced by others, and widened if those need it."""
    shape = tuple(np.maximum(values.shape[1:], others.shape[1:]).astype(int).tolist())
    values = np.require(padded(values, shape, np.nan), requirements="W")
    values[rows] = padded(others, shape, np.nan)
    return values


@dataclass(frozen=True)
class ReducedStudy:
    """A study whose chunks are reduced on a device. It can be sent to a worker in another process.

    Attributes:
        blank: The arrays of the simulated levels in the pilot, without rows. They give the order, the types
            and the least shapes.
        most_again: How many replicates may run through the ordinary calls at a time.
    """

    program: _Program
    reduction: Reduction
    blank: dict[str, np.ndarray]
    most_again: int

    def parts(
        self, design: StudyDesign, ids: range, cells: Values, trees: SpeciesTrees | None, cancelled: Cancelled
    ) -> dict[str, Part]:
        """The chunk's part of the summary, under the key of that. The arguments are those of `StudyChunk`."""
        chunk = StudyChunk(design, ids, cells, trees)
        columns = chunk.summary([x for x in design.levels.values() if not x.model])
        found, is_complete = self.reduction(self.program.inputs(chunk), cancelled)
        for name, blank in self.blank.items():
            columns[name] = _trimmed(found[name].astype(blank.dtype, copy=False), blank.shape[1:])
        incomplete = np.flatnonzero(~is_complete)
        for start in range(0, len(incomplete), self.most_again):
            rows = incomplete[start : start + self.most_again]
            again = StudyChunk(design, id_array(ids)[rows], {k: x[rows] for k, x in cells.items()}, trees)
            made = again.summary([x for x in design.levels.values() if x.model])
            made["status"] = np.where(columns["status"][rows], columns["status"][rows], made["status"])
            columns |= {name: _with_rows(columns[name], rows, made[name]) for name in ("status", *self.blank)}
        return {SUMMARY: Part(columns, {})}


def _refuse_unlike(study: Study) -> None:
    """Raise a `ValueError` if the study has something that the pure functions would not do as it says."""
    specs = study.design.levels.values()
    if not any(spec.model for spec in specs):
        raise ValueError("it simulates nothing")
    for spec in specs:
        if spec.model and spec.keep.history:
            raise ValueError(f"it keeps the history of {spec.name}")
        if spec.model and spec.model not in _FUNCTIONS:
            raise ValueError(f"{spec.name} has no pure function")
        if spec.level == "genomes" and spec.has_trait:
            raise ValueError("a trait evolves together with its genomes")
        # Their draws follow the order of the nodes, which an ensemble changes in a tree that was read.
        if spec.model and study.trees and spec.keep.has_option("thin", "shuffle"):
            raise ValueError("it thins or shuffles trees from a file")


class TracedStudy:
    """A study whose replicate JAX has traced through all levels.

    Args:
        pilot: Gives some chunks of typical replicates. It is called only if the study may be reduced.

    Attributes:
        trace: The trace, which tells what the device would have to do.
        host_seconds: The time that the host would still spend on each replicate.

    Raises:
        ValueError, TypeError: If the study keeps a history, or needs what the pure functions lack.
    """

    def __init__(self, study: Study, pilot: Callable[[], list[StudyChunk]]) -> None:
        _refuse_unlike(study)
        chunks, design, trees = pilot(), study.design, study.trees
        simulated = [spec for spec in design.levels.values() if spec.model]
        # The pilot would not tell the capacity that the complete trees need.
        if any(getattr(chunks[0].model(spec), "is_pruned", False) for spec in simulated):
            raise ValueError("it prunes complete trees, as its record asks")
        if any(isinstance(chunks[0].model(spec), DependentTraits) for spec in simulated):
            raise ValueError("its traits drive each other")
        summaries = [chunk.summary(simulated) for chunk in chunks]
        self._blank = {
            name: np.empty((0, *np.max([x[name].shape for x in summaries], axis=0)[1:]), first.dtype)
            for name, first in summaries[0].items()
            if name not in chunks[0].summary([])
        }
        levels = {spec.name: _fixed_level(spec, chunks) for spec in simulated}
        constants = {name: x for name, x in chunks[0].parameters.items() if not np.ndim(x)}
        words = [name for name, x in chunks[0].parameters.items() if np.asarray(x).dtype == object]
        constants |= {name: ValueError(f"{name} is a word that differs by replicate") for name in words}
        tree = trees[0] if trees and len(trees) == 1 else None
        nodes = int(np.diff(trees.nodes.offsets).max()) if trees and len(trees) > 1 else None
        self._program = _Program(repr((study.digests, levels)), design, levels, constants, tree, nodes)
        sample = jax.tree.map(lambda *x: np.concatenate(x), *map(self._program.inputs, chunks))
        self.trace = TracedReduction(self._program, sample)
        drawn = sum(np.ndim(x) for x in chunks[0].parameters.values())
        self.host_seconds = _NUMBER_SECONDS * (
            2 * drawn + sum(math.prod(x.shape[1:]) for x in self._blank.values()) + 2
        )

    def under(self, plan: Plan, count: int, most_again: int) -> ReducedStudy:
        """The study as it runs `count` replicates on the devices of a plan."""
        return ReducedStudy(self._program, self.trace.under(plan, count), self._blank, most_again)
