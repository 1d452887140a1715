"""The stored runs of a study: its summary, and each level whose history is kept."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from zombi_jax.along.ensemble import OnTrees
from zombi_jax.io import store
from zombi_jax.io.parquet import StoredPart, encoded
from zombi_jax.io.streaming import Outlet
from zombi_jax.io.writer import RunWriter, remove_run
from zombi_jax.results.arrays import SUMMARY, Arrays
from zombi_jax.results.collect import origin_of
from zombi_jax.results.ensemble import Origin
from zombi_jax.results.recipe import Recipe, agree, content_of
from zombi_jax.species import SpeciesTrees
from zombi_jax.study.chain import TREES, Chain
from zombi_jax.study.model import Study

_PROBED_ROWS = 3
_LEVEL_FOLDER = re.compile(r"species|joint|genomes|sequences|traits(_\w+)?")


def _probe(study: Study, key: str, seed: int, part: StoredPart) -> bool:
    study = with_seed(study, seed) if key == SUMMARY else study
    again = study.chain(slice(part.first, part.first + min(part.rows, _PROBED_ROWS))).parts()[0][key]
    return agree(again, part.take(slice(0, len(again))))


def summary_writer(study: Study, directory: Path, overwrite: bool, rows: range) -> RunWriter:
    """It speaks for the whole study, and may bring the seed of a run that is there already."""
    stages = study.design.stages.values()
    layout = {
        "levels": [stage.name for stage in stages],
        "folders": [stage.folder for stage in stages if stage.keep.history],
    }
    origin = origin_of(Arrays.level, study.design.seed, study.text(), layout)
    probe = partial(_probe, study, SUMMARY)
    return RunWriter(
        directory / SUMMARY, overwrite, origin, study.ids, {}, study.recipe(study.seed), probe, rows
    )


def with_seed(study: Study, seed: int) -> Study:
    return replace(study, design=replace(study.design, seed=seed))


def _of_whole_run(result: Any, study: Study) -> Origin:
    """The origin of one replicate, as that of all."""
    origin = result.origin
    model = {
        name: text.replace("<1 values>", f"<{len(study.ids):,} values>")
        for name, text in origin.model.items()
    }
    sites = {"sites": study.design.sites} if "sites" in origin.layout and study.design.sites else {}
    return origin._replace(model=model, layout=origin.layout | sites)


def _given_trees(trees: SpeciesTrees, folder: Path, overwrite: bool) -> RunWriter:
    recipe = Recipe(trees.seed, {}, lambda _: content_of(trees, np.arange(len(trees))))
    return RunWriter(folder, overwrite, trees.origin, trees.replicate_ids, {}, recipe)


def _folders_in(summary: RunWriter) -> set[str]:
    """Those of the levels of the study that is stored already."""
    found = filter(None, store.manifests_in(summary.directory))
    names = (name for manifest in found for name in manifest.origin.layout.get("folders", ()))
    return set(filter(_LEVEL_FOLDER.fullmatch, names))


@contextmanager
def outlets_of(study: Study, first: Chain, summary: RunWriter, overwrite: bool) -> Iterator[list[Outlet]]:
    """Enter all writers, once none has refused its folder. The summary's outlet comes last."""
    directory, root, recipe = summary.directory.parent, study.design.root, study.recipe(None)

    def outlet(key: str, folder: Path, result: Any, overwrite: bool) -> Outlet:
        origin, probe = _of_whole_run(result, study), partial(_probe, study, key)
        inputs = {TREES: study.trees} if isinstance(result, OnTrees) else {}
        own = replace(recipe, seed=origin.seed)
        return Outlet(key, RunWriter(folder, overwrite, origin, study.ids, inputs, own, probe, summary.rows))

    kept = [stage for stage in study.design.stages.values() if stage.keep.history]
    levels = [
        outlet(x.folder, directory / x.folder, first.result(x.name), overwrite) for x in kept if x.function
    ]
    stale, given = _folders_in(summary) - {stage.folder for stage in kept}, None
    if study.trees is not None and root.keep.history and summary.rows.start == 0:
        given = _given_trees(study.trees, directory / root.folder, overwrite)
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
    for name in stale if summary.is_finished else ():
        remove_run(directory / name)
