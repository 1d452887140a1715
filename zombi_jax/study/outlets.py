"""The stored runs of a study: its summary, and each level whose history is kept."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from zombi_jax.along.ensemble import OnTrees
from zombi_jax.errors import StoreError, TakenError
from zombi_jax.io import store
from zombi_jax.io.manifest import FINISHED, UNFINISHED, read_manifest
from zombi_jax.io.parquet import StoredPart, encoded
from zombi_jax.io.streaming import Outlet
from zombi_jax.io.writer import RunWriter, remove_run
from zombi_jax.levels import levels_in, load
from zombi_jax.results.arrays import SUMMARY, Arrays
from zombi_jax.results.collect import origin_of
from zombi_jax.results.digests import agree
from zombi_jax.results.ensemble import Origin
from zombi_jax.results.part import Part
from zombi_jax.results.recipe import Recipe
from zombi_jax.species import SpeciesTrees
from zombi_jax.study.chain import TREES, Chain
from zombi_jax.study.model import Study
from zombi_jax.study.pilot import most_sites

_PROBED_ROWS = 3


def _first_rows(study: Study, start: int, rows: int) -> dict[str, Part]:
    return study.chain(slice(start, start + min(rows, _PROBED_ROWS))).parts()[0]


def _agrees(again: Part, stored: StoredPart) -> bool:
    return agree(again, stored.take(slice(0, len(again))))


def _studies_in(folder: Path) -> set[str | None]:
    """The studies that the runs in a folder belong to."""
    with suppress(StoreError):
        return set(map(store.study_of, filter(None, store.manifests_in(folder))))
    return {None}


def _seed_to_mend_with(directory: Path) -> int | None:
    """That of a study with a finished summary, if one of its levels is not."""
    summary = read_manifest(directory / SUMMARY / FINISHED)
    for folder in levels_in(directory) if summary else ():
        if summary and summary.folder.name in _studies_in(folder):
            with suppress(StoreError, FileNotFoundError):
                if not (folder / UNFINISHED).exists() and load(folder) is not None:
                    continue
            return summary.origin.seed
    return None


def summary_writer(study: Study, directory: Path, overwrite: bool, rows: range) -> RunWriter:
    """It speaks for the whole study, and may bring the seed of a run that is there already."""
    directory, seed = directory.expanduser(), study.seed
    others = [folder for folder in (directory, *levels_in(directory)) if None in _studies_in(folder)]
    if others and not overwrite and not store.holds_run(directory / SUMMARY):
        raise TakenError(
            f"{others[0]} holds a run that is of no study; choose another folder, or add --force"
        )
    if seed is None and not overwrite:
        seed = _seed_to_mend_with(directory)
    origin = origin_of(Arrays.level, study.design.seed, study.text(), {"levels": list(study.design.stages)})

    def probe(seed: int, part: StoredPart) -> bool:
        return _agrees(_first_rows(with_seed(study, seed), part.first, part.rows)[SUMMARY], part)

    return RunWriter(directory / SUMMARY, overwrite, origin, study.ids, {}, study.recipe(seed), probe, rows)


def with_seed(study: Study, seed: int) -> Study:
    return replace(study, design=replace(study.design, seed=seed))


def _of_whole_run(result: Any, study: Study) -> Origin:
    """The origin of one replicate, as that of all."""
    origin = result.origin
    model = {
        name: text.replace("<1 values>", f"<{len(study.ids):,} values>")
        for name, text in origin.model.items()
    }
    sites = {"sites": most} if "sites" in origin.layout and (most := most_sites(study)) else {}
    return origin._replace(model=model, layout=origin.layout | sites)


def _given_trees(trees: SpeciesTrees, digest: Any, folder: Path, overwrite: bool, study: str) -> RunWriter:
    recipe = Recipe(trees.seed, {}, lambda _: digest, study=study)
    return RunWriter(folder, overwrite, trees.origin, trees.replicate_ids, {}, recipe)


@contextmanager
def outlets_of(study: Study, first: Chain, summary: RunWriter, overwrite: bool) -> Iterator[list[Outlet]]:
    """Enter all writers, once none has refused its folder. The summary's outlet comes last."""
    directory, root, recipe = summary.directory.parent, study.design.root, study.recipe(None)
    name, given, again = summary.manifest.folder.name, None, cache(partial(_first_rows, study))

    def outlet(key: str, folder: Path, result: Any, overwrite: bool) -> Outlet:
        def probe(_: int, part: StoredPart) -> bool:
            return _agrees(again(part.first, part.rows)[key], part)

        origin = _of_whole_run(result, study)
        inputs = {TREES: study.trees} if isinstance(result, OnTrees) else {}
        own = replace(recipe, seed=origin.seed, study=None if key == TREES else name)
        return Outlet(key, RunWriter(folder, overwrite, origin, study.ids, inputs, own, probe, summary.rows))

    kept = [stage for stage in study.design.stages.values() if stage.keep.history]
    levels = [
        outlet(x.folder, directory / x.folder, first.result(x.name), overwrite) for x in kept if x.function
    ]
    if study.trees is not None and root.keep.history and summary.rows.start == 0:
        given = _given_trees(study.trees, study.trees_digest, directory / root.folder, overwrite, name)
    with ExitStack() as stack:
        stack.enter_context(summary)
        outlets = []
        for level in levels:
            manifest = stack.enter_context(level.writer).manifest
            if manifest.inputs and study.trees is None:
                grown = first.result(root.name)
                outlets.append(outlet(TREES, manifest.folder / TREES, getattr(grown, "trees", grown), False))
                stack.enter_context(outlets[-1].writer)
            outlets.append(level)
        if given is not None and stack.enter_context(given).gaps:
            given.put(0, encoded(study.trees.joined()))  # type: ignore[union-attr]
        yield [*outlets, Outlet(SUMMARY, summary)]
        if given is not None:
            given.finish()
    for folder in levels_in(directory) if summary.is_finished else ():
        if _studies_in(folder).isdisjoint({None, name}):
            remove_run(folder)
