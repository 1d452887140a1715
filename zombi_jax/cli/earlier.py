"""Finds what a command builds on: the trees or genomes to run on, and the drivers that its flags name."""

import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import zombi_jax
from zombi_jax.models.fields import GENE_TREE_LEVELS, TREE_LEVELS
from zombi_jax.models.traits import UNNAMED, trait_folder

if TYPE_CHECKING:
    from zombi_jax.coalescent import Coalescents
    from zombi_jax.directory.staleness import TreeSource
    from zombi_jax.genomes import Genomes
    from zombi_jax.joint import JointRuns
    from zombi_jax.species import SpeciesTrees

# The flags that were typed, by keyword. Each is its text, a list of texts if it is repeatable, or True.
Typed: TypeAlias = dict[str, Any]
# The values that were read from those texts, and are not checked yet.
Entries: TypeAlias = dict[str, Any]


class TreeFlags(NamedTuple):
    """The flags of a tree file.

    Attributes:
        path: The value of `--tree`, or None.
        typed: Those of `--ragged` and `--negative` that were given, which say how the file is read.
    """

    path: Path | None
    typed: dict[str, str]

    @staticmethod
    def of(typed: Typed) -> "TreeFlags":
        path = Path(typed["tree"]).expanduser() if "tree" in typed else None
        return TreeFlags(path, {name: typed[name] for name in ("ragged", "negative") if name in typed})

    def refuse_alone(self) -> None:
        """Refuse `--ragged` and `--negative`, in a command that reads no tree file."""
        if self.typed:
            raise ValueError(f"--{min(self.typed)} applies only to trees that are read; give --tree FILE too")

    def read(self, defaults: Mapping[str, str]) -> "tuple[SpeciesTrees, TreeSource | None]":
        """Read the trees, with `defaults` for the flags that were not given.

        Returns:
            The trees, and the record by which a change of their file is noticed. A pipe has no such record.
        """
        from zombi_jax.directory.staleness import TreeSource

        assert self.path is not None
        reading = {**defaults, **self.typed}
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always", UserWarning)
            trees = zombi_jax.species.read_trees(self.path, **reading)
        for note in notes:
            print(f"Note: {note.message}", file=sys.stderr)
        return trees, TreeSource.of(self.path, trees, reading, self.typed) if self.path.is_file() else None


class EarlierLevels:
    """Chooses and opens what a new level runs on, from the levels beside it or from a tree file.

    In order, that is the file of `--tree`; the level that `--on` names; the directory's coalescent or else
    its genomes or those of its joint run, if the level can run on those; its species trees, joint run or
    sampled trees; or the tree file that an earlier command was given. A level that is stale is refused.

    Args:
        out: The folder in which the new level is to be stored.
        runs_on: The levels that it can run on.
        on: The value of `--on`, or None.
        file: The flags of a tree file.
        defaults: How to read a tree file, unless the flags say otherwise.

    Attributes:
        source: The trees or the genomes to run on.
        on: The stored level that they come from, or None.
        tree_file: The record of the file that they come from, or None.
        driver: Gives the stored trait that a name in a flag stands for.
    """

    def __init__(
        self,
        out: Path,
        runs_on: tuple[str, ...],
        on: str | None,
        file: TreeFlags,
        defaults: Mapping[str, str],
    ) -> None:
        from zombi_jax.directory.loading import levels_in

        self._directory, self._own_folder = out.parent, out.name
        self._stored = [folder.name for folder in levels_in(out.parent)]
        self._load, self.driver = cache(self._level), cache(self._driver)
        self._joint: JointRuns | None = None
        self.source: SpeciesTrees | Genomes | Coalescents
        self.on: str | None = None
        self.tree_file: TreeSource | None = None
        grown = [name for name in TREE_LEVELS if name in self._stored]
        usable = (
            [on] if on else [name for name in runs_on if name in self._stored or self._has("joint", name)]
        )
        genes = next((name for name in GENE_TREE_LEVELS if name in usable), None)
        if file.path is not None:
            if on is not None:
                raise ValueError("--tree and --on both choose the trees; give one of them")
            self.source, self.tree_file = file.read(defaults)
        elif not (grown or on or genes):
            self.source = self._trees_given_before(file, defaults)
        else:
            file.refuse_alone()
            self.source = self._gene_trees(genes, grown, on) if genes else self._grown([on] if on else grown)
            self.on = genes or on or grown[0]

    def _has(self, folder: str, part: str) -> bool:
        """Whether a level of the directory has a part of this name: "genomes", or "trait"."""
        from zombi_jax.directory.staleness import latest_run

        run = latest_run(self._directory / folder) if folder in self._stored else None
        return run is not None and part in run.origin.layout

    def _level(self, folder: str) -> Any:
        """Open a level of the directory, or say which command would make it."""
        if folder not in self._stored and self._has("joint", folder):
            return getattr(self._load("joint"), folder)
        if folder not in self._stored:
            noun, advice = f"run of {folder}", f"run `zombi-jax {folder}` first"
            if folder.startswith("traits"):
                name = folder.partition("_")[2] or UNNAMED
                noun, advice = f"trait {name!r}", "simulate it first, with that --name"
            raise FileNotFoundError(f"there is no {noun} in {self._directory / folder}; {advice}")
        return zombi_jax.load(self._directory / folder)

    def _grown(self, folders: list[str]) -> "SpeciesTrees":
        """The trees of the level that grew some. `folders` are the candidates, of which there must be one."""
        if len(folders) > 1:
            raise ValueError(
                f"{self._directory} has both {folders[0]} and {folders[1]}; choose one with --on"
            )
        if (result := self._load(folders[0])).level != "joint":
            return result
        self._joint = result
        return result.trees

    def _gene_trees(self, level: str, grown: list[str], on: str | None) -> "Genomes | Coalescents":
        """A stored level of gene trees. Unless `--on` chose it, its trees must be a `grown` level's."""
        from zombi_jax.directory.loading import share_trees

        genes = self._load(level)
        opened = [zombi_jax.load(self._directory / name, allow_stale=True) for name in grown]
        theirs = [each for each in opened if share_trees(each, genes)]
        if grown and not theirs and not on:
            raise ValueError(
                f"the {level} in {self._directory} ran on other trees than its {grown[0]} run has now; "
                f"run `zombi-jax {level} --force`, or choose with --on"
            )
        self._joint = next((each for each in theirs if each.level == "joint"), None)
        return genes

    def _trees_given_before(self, flags: TreeFlags, defaults: Mapping[str, str]) -> "SpeciesTrees":
        """The trees of the file that earlier commands were given with `--tree`.

        If that file is gone, they come from the copy that each stored level holds.
        """
        from zombi_jax.directory.loading import share_trees
        from zombi_jax.directory.staleness import latest_run, partners_of, provenance_of

        runs = {name: latest_run(self._directory / name) for name in self._stored}
        files = {name: file for name, run in runs.items() if run and (file := provenance_of(run).tree_file)}
        # Traits that drive each other are stale while they are being remade, one after another.
        partners = [x for x, run in runs.items() if run and self._own_folder in partners_of(run)]
        others = {name: file for name, file in files.items() if name not in (self._own_folder, *partners)}
        if not (files := others or files):
            raise FileNotFoundError(
                f"there is no run of trees in {self._directory / 'species'}; run `zombi-jax species` first, "
                "or give --tree FILE"
            )
        levels = [self._load(name) for name in others]
        if not all(share_trees(levels[0], each) or share_trees(each, levels[0]) for each in levels[1:]):
            given = " and ".join(f"{name} on {file.path}" for name, file in files.items())
            raise ValueError(
                f"the levels in {self._directory} ran on different trees, {given}; choose with --tree"
            )
        name, file = next(iter(files.items()))
        if not Path(file.path).is_file():
            flags.refuse_alone()
            self.tree_file = file
            levels = levels or [zombi_jax.load(self._directory / name, allow_stale=True)]
            return levels[0].given_trees
        trees, self.tree_file = TreeFlags(Path(file.path), file.typed | flags.typed).read(defaults)
        return trees

    def _driver(self, name: str, as_number: bool = False) -> object:
        """The driver that a name stands for: a trait, a joint run's trait, or a family as in "genomes:3".

        `as_number` is whether a `Curve` reads it.
        """
        from zombi_jax.genomes.as_traits import driver_named

        if name == UNNAMED and self._joint is not None and hasattr(self._joint, "trait"):
            return self._joint.trait
        if name == UNNAMED and self._own_folder != "genomes" and self._has("genomes", "trait"):
            return self._load("genomes").trait
        level, colon, family = name.partition(":")
        if colon and level == "genomes":
            method, families = driver_named(family, as_number, self._load(level).layout)
            return getattr(self._load(level), method)(families)
        if trait_folder(name) == self._own_folder:
            raise ValueError(f"the trait would replace its own driver {name!r}; give it another --name")
        return self._load(trait_folder(name))


def has_driver(rate: object) -> bool:
    """Whether a rate that was read from a flag has a `DrivenBy` that names a stored level."""
    return any(isinstance(getattr(each, "source", None), str) for each in getattr(rate, "modifiers", [rate]))


def attach_drivers(value: object, driver: Callable[..., Any], is_live: Callable[[str], bool]) -> None:
    """In every `DrivenBy` within a flag's value, replace the name of a trait by the stored trait itself.

    A name that `is_live` belongs to the run itself, and stays as it is.
    """
    from zombi_jax.rates.curves import DrivenByCurve
    from zombi_jax.rates.drivers import DrivenBy, check_number, states_of
    from zombi_jax.rates.pairs import DrivenByPair
    from zombi_jax.rates.rate import Rate, ScaledMatrix
    from zombi_jax.rates.switching import Switching

    inner: Iterable[object] = ()
    if isinstance(source := getattr(value, "source", None), str) and is_live(source):
        return
    if isinstance(value, DrivenBy | DrivenByPair) and isinstance(value.source, str):
        value.source = driver(value.source)
        states_of(value.source, "DrivenBy")
    elif isinstance(value, DrivenByCurve) and isinstance(value.source, str):
        value.source = driver(value.source, True)
        check_number(value.source, value.curve)
    elif isinstance(value, Mapping) and any(isinstance(x, Switching) for x in value.values()):
        is_live = {prefix + name for name in value for prefix in ("", "traits:")}.__contains__
        inner = [trait.table.rates for trait in value.values()]
    elif isinstance(value, ScaledMatrix):
        inner = value.matrix, value.rate
    elif isinstance(value, Rate | Mapping):
        inner = value.modifiers if isinstance(value, Rate) else value.values()
    elif isinstance(value, list | tuple):
        inner = value
    for each in inner:
        attach_drivers(each, driver, is_live)
