"""The earlier levels of a run's folder: the trees to run on, and the drivers that flags name."""

import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import zombi_jax
from zombi_jax.cli.options import trees_from_flags

_OF_TREES = ["species", "joint"]


def trait_folder(name: str | None) -> str:
    """The folder of the trait with this name."""
    if name is not None and not re.fullmatch(r"\w[\w.-]*", name):
        raise ValueError(f"the name of a trait may have letters, digits, '_', '.' and '-', unlike {name!r}")
    return "traits" if name in (None, "trait") else f"traits_{name}"


def _earlier(directory: Path, folders: list[str], noun: str, advice: str) -> Any:
    """The one stored run among some folders."""
    from zombi_jax.io.store import holds_run

    found = [folder for folder in folders if holds_run(directory / folder)]
    if not found:
        raise FileNotFoundError(f"there is no {noun} in {directory / folders[0]}; {advice}")
    if len(found) > 1:
        raise ValueError(f"{directory} has both {found[0]} and {found[1]}; choose one with --on")
    return zombi_jax.load(directory / found[0])


def _driver(directory: Path, own_folder: str, joint: Any, name: str) -> Any:
    """The trait that a name in a flag stands for."""
    if name == "trait" and joint is not None:
        return joint.trait
    level, colon, family = name.partition(":")
    if colon and level == "genomes":
        if own_folder == level:
            raise ValueError(f"the genomes would replace their own driver {name!r}; use Python for that")
        genes = _earlier(directory, [level], "run of genomes", "run `zombi-jax genomes` first")
        return genes.presence_named(family)
    if trait_folder(name) == own_folder:
        raise ValueError(f"the trait would replace its own driver {name!r}; give it another --name")
    return _earlier(directory, [trait_folder(name)], f"trait {name!r}", "simulate it first, with that --name")


def _includes(run: Any, some: Any) -> bool:
    """Whether some trees seem to be among those of a species or joint run."""
    import numpy as np

    trees = getattr(run, "trees", run)
    if (trees.seed, trees.model) != (some.seed, some.model) or not np.isin(
        some.replicate_ids, trees.replicate_ids
    ).all():
        return False
    return np.array_equal(trees.age[trees.rows_with(some.replicate_ids)], some.age, equal_nan=True)


def refuse_mixed(results: Mapping[Path, Any]) -> None:
    """Raise if a level ran on other trees than its folder has now, which may have the same tip names."""
    grown = {folder: result for folder, result in results.items() if result.level in _OF_TREES}
    for folder, result in results.items():
        is_later = grown and folder not in grown and hasattr(result, "given_trees")
        if is_later and not any(_includes(each, result.given_trees) for each in grown.values()):
            raise ValueError(
                f"{folder} ran on other trees than {next(iter(grown))} has now; "
                "simulate it again with --force, or choose what to export with --level"
            )


def has_driver(rate: Any) -> bool:
    """Whether a rate names a stored run."""
    return any(isinstance(getattr(each, "source", None), str) for each in getattr(rate, "modifiers", [rate]))


def connect(value: Any, driver: Any) -> None:
    """Put the stored traits in place of their names, in every `DrivenBy` of a flag's value."""
    from zombi_jax.rates.drivers import DrivenBy, states_of
    from zombi_jax.rates.rate import Rate, ScaledMatrix

    inner: Any = ()
    if isinstance(value, DrivenBy) and isinstance(value.source, str):
        value.source = driver(value.source)
        states_of(value.source, "DrivenBy")
    elif isinstance(value, ScaledMatrix):
        inner = value.matrix, value.rate
    elif isinstance(value, Rate | Mapping):
        inner = value.modifiers if isinstance(value, Rate) else value.values()
    for each in inner:
        connect(each, driver)


def earlier_levels(
    directory: Path,
    own_folder: str,
    tree: Path | None,
    ragged: str | None,
    on: str | None,
    genomes_first: bool = False,
) -> tuple[Any, Callable[[str], Any]]:
    """The trees or the genomes that the flags choose, and a function from a name to its driver."""
    from zombi_jax.io.store import holds_run

    if tree is not None and on is not None:
        raise ValueError("--tree and --on both choose the trees; give one of them")
    trees, joint = trees_from_flags(tree, ragged), None
    if trees is None and (on == "genomes" or (genomes_first and not on and holds_run(directory / "genomes"))):
        trees = _earlier(directory, ["genomes"], "run of genomes", "run `zombi-jax genomes` first")
        grown = [zombi_jax.load(directory / x) for x in _OF_TREES if holds_run(directory / x)]
        theirs = [each for each in grown if _includes(each, trees.given_trees)]
        if grown and not theirs and not on:
            raise ValueError(
                f"the genomes in {directory} ran on other trees than its {grown[0].level} run has now; "
                "run `zombi-jax genomes --force`, or choose with --on"
            )
        joint = next((each for each in theirs if each.level == "joint"), None)
    elif trees is None:
        advice = "run `zombi-jax species` first, or give --tree FILE"
        trees = _earlier(directory, [on] if on else _OF_TREES, "run of trees", advice)
        if trees.level == "joint":
            trees, joint = trees.trees, trees
    return trees, cache(partial(_driver, directory, own_folder, joint))
