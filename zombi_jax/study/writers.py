"""Opens the stored runs that a study writes: its summary, and one for each level whose history is kept."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from zombi_jax.columns.part import Part
from zombi_jax.columns.pooled import Pooled
from zombi_jax.directory.loading import levels_in, load
from zombi_jax.directory.staleness import trees_writer
from zombi_jax.errors import StoreError, TakenError
from zombi_jax.fixed_tree.result import OnTrees
from zombi_jax.io.parquet import StoredPart, encoded
from zombi_jax.models.fields import TIME_COURSE
from zombi_jax.results.arrays import Arrays
from zombi_jax.results.digests import agree
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.run.streaming import KeyedWriter
from zombi_jax.store import reader
from zombi_jax.store.manifest import FINISHED, UNFINISHED, read_manifest
from zombi_jax.store.origin import SUMMARY, Origin, origin_of
from zombi_jax.store.pooled import stored_first
from zombi_jax.store.writer import RunWriter, remove_run
from zombi_jax.study.chunk import TREES, Parts, StudyChunk
from zombi_jax.study.pilot import most_sites
from zombi_jax.study.study import Study

_PROBED_ROWS = 3  # the stored replicates that are simulated again, as a check, before a run goes on


def _first_rows(study: Study, start: int, rows: int) -> Parts:
    """Simulate the first few rows of a stored part again."""
    return study.chunk(slice(start, start + min(rows, _PROBED_ROWS))).parts()[0]


def _agrees(again: Part | Pooled[Any], stored: StoredPart) -> bool:
    if isinstance(again, Pooled):
        return agree(again.first, stored_first(stored))
    return agree(again, stored.take(slice(0, len(again))))


def _studies_in(folder: Path) -> set[str | None]:
    """The names of the studies that a folder's runs belong to. None stands for a run that is of no study."""
    with suppress(StoreError):
        return set(map(reader.study_of, filter(None, reader.manifests_in(folder))))
    return {None}


def _seed_of_incomplete_study(directory: Path) -> int | None:
    """The seed of a stored study whose summary is finished although one of its levels is not, or else None.

    A call without a seed is refused by a finished run. With this seed it can make what the level lacks.
    """
    summary = read_manifest(directory / SUMMARY / FINISHED)
    for folder in levels_in(directory) if summary else ():
        if summary and summary.folder.name in _studies_in(folder):
            with suppress(StoreError, FileNotFoundError):
                if not (folder / UNFINISHED).exists() and load(folder) is not None:
                    continue
            return summary.origin.seed
    return None


def summary_writer(study: Study, directory: Path, overwrite: bool, rows: range, device: str) -> RunWriter:
    """The writer of the study's summary, whose manifest stands for the whole study.

    If the user gave no seed and the directory holds an unfinished study, that manifest has the stored seed.
    """
    directory, seed = directory.expanduser(), study.seed
    others = [folder for folder in (directory, *levels_in(directory)) if None in _studies_in(folder)]
    if others and not overwrite and not reader.holds_run(directory / SUMMARY):
        raise TakenError(
            f"{others[0]} holds a run that is of no study; choose another folder, or add --force"
        )
    if seed is None and not overwrite:
        seed = _seed_of_incomplete_study(directory)
    origin = origin_of(Arrays.level, study.design.seed, study.text(), {"levels": list(study.design.levels)})
    origin = origin._replace(device=device)

    def probe(seed: int, part: StoredPart) -> bool:
        return _agrees(_first_rows(with_seed(study, seed), part.first, part.rows)[SUMMARY], part)

    return RunWriter(
        directory / SUMMARY,
        overwrite,
        origin,
        study.ids,
        {},
        study.recipe(directory, seed, study.design.levels.values()),
        probe,
        rows,
    )


def with_seed(study: Study, seed: int) -> Study:
    """A copy of a study that uses this seed."""
    return replace(study, design=replace(study.design, seed=seed))


def _of_whole_run(result: Ensemble[Any], study: Study) -> Origin:
    """The origin of a level's stored run, from the result of its first replicate."""
    sites = {"sites": most} if "sites" in result.layout and (most := most_sites(study)) else {}
    return result.origin._replace(layout=result.layout | sites)


@contextmanager
def writers_of(
    study: Study, first: StudyChunk, summary: RunWriter, overwrite: bool
) -> Iterator[list[KeyedWriter]]:
    """Open the writers of all the study's runs, with the summary's last.

    None of them writes anything until each has accepted its folder. Once the study is finished, the levels of
    any earlier study in the directory are removed.

    Args:
        first: The simulated first replicate, whose results show what each level stores.
        summary: The writer from `summary_writer`.
        overwrite: Whether the levels may replace other runs.
    """
    directory, tree_level, specs = summary.directory.parent, study.design.tree_level, study.design.levels
    name, given, again = summary.manifest.folder.name, None, cache(partial(_first_rows, study))

    def keyed_writer(
        key: str, folder: Path, result: Ensemble[Any], overwrite: bool, needs: Iterable[str] = ()
    ) -> KeyedWriter:
        def probe(_: int, part: StoredPart) -> bool:
            return _agrees(again(part.first, part.rows)[key], part)

        origin = _of_whole_run(result, study)._replace(device=summary.manifest.origin.device)
        if key == TIME_COURSE:
            layout = origin.layout | {"grid": study.design.file.table("grid")}
            origin = origin._replace(level=TIME_COURSE, layout=layout)
        inputs = {TREES: study.trees} if isinstance(result, OnTrees) else {}
        recipe = study.recipe(directory, origin.seed, [spec for spec in specs.values() if spec.name in needs])
        own = replace(recipe, study=None if key == TREES else name)
        writer = RunWriter(folder, overwrite, origin, study.ids, inputs, own, probe, summary.rows)
        return KeyedWriter(key, writer, is_pooled=key == TIME_COURSE)

    levels = [
        keyed_writer(x.folder, directory / x.folder, first.result(x.name), overwrite, first.needs[x.name])
        for x in specs.values()
        if x.keep.history and x.model
    ]
    if tree_level.keep.time_course:
        levels.append(
            keyed_writer(TIME_COURSE, directory / TIME_COURSE, first.result(tree_level.name), overwrite)
        )
    if study.trees is not None and tree_level.keep.history and summary.rows.start == 0:
        made_from = study.recipe(directory, None).made_from
        given = trees_writer(study.trees, directory / tree_level.folder, overwrite, made_from, name)
    with ExitStack() as stack:
        stack.enter_context(summary)
        writers = []
        for level in levels:
            manifest = stack.enter_context(level.writer).manifest
            if manifest.inputs and study.trees is None:
                grown = first.result(tree_level.name)
                writers.append(
                    keyed_writer(TREES, manifest.input_folder(TREES), getattr(grown, "trees", grown), False)
                )
                stack.enter_context(writers[-1].writer)
            writers.append(level)
        if given is not None and study.trees is not None and stack.enter_context(given).gaps:
            given.put(0, encoded(study.trees.joined()))
        yield [*writers, KeyedWriter(SUMMARY, summary)]
        if given is not None:
            given.finish()
    for folder in levels_in(directory) if summary.is_finished else ():
        if _studies_in(folder).isdisjoint({None, name}):
            remove_run(folder)
