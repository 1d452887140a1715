"""The command `zombi-jax status`, which shows the state of each level in a directory."""

from contextlib import suppress
from pathlib import Path

import zombi_jax
from zombi_jax.cli.options import RunFolder
from zombi_jax.errors import StoreError


def _lines(folder: Path, differs_from: Path | None) -> list[str]:
    """The lines about one level: its state, what it was made from, and what to do about it.

    Args:
        differs_from: Another level whose trees it should share but does not, if there is one.
    """
    from zombi_jax.directory.staleness import latest_run, provenance_of, staleness_of
    from zombi_jax.store.reader import open_run

    try:
        manifest = latest_run(folder)
        assert manifest is not None
        made, stale = provenance_of(manifest), staleness_of(manifest)
    except StoreError as error:
        return [f"{folder.name}: damaged", str(error)]
    state, advice = "ok", []
    if differs_from:
        state, advice = "on other trees", [f"its trees are not those of {differs_from.name}"]
    try:
        open_run(folder)
    except StoreError as error:
        state, advice = "unfinished" if not manifest.parts else "damaged", [str(error)]
    if stale:
        state, advice = "stale", [stale.reason, f"remake it with: {stale.commands[-1]}"]
    inputs = [x.folder + " (gone)" * (not (folder.parent / x.folder).exists()) for x in made.levels]
    inputs += [made.tree_file.path] if made.tree_file else []
    inputs += [str(made.command[1])] if made.command[:1] == ["run"] else []
    size = f"{manifest.count:,} replicate{'s' * (manifest.count != 1)}"
    seed = f", seed {manifest.origin.seed}" * ("tree" not in manifest.origin.model)
    return [f"{folder.name}: {state}", size + seed + f", from {', '.join(inputs)}" * bool(inputs), *advice]


def status(directory: RunFolder) -> None:
    """Show the levels in DIR, what each was made from, and which are stale or unfinished."""
    from zombi_jax.directory.loading import on_other_trees, runs_in

    folders, results = runs_in(directory), {}
    for folder in folders:
        with suppress(StoreError):
            results[folder] = zombi_jax.load(folder)
    mixed = on_other_trees(results)
    for folder in folders:
        print("\n  ".join(_lines(folder, mixed.get(folder))))
