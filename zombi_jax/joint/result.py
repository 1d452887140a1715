"""The results of joint runs: trees, each with the trait that drove it."""

from functools import cached_property
from operator import itemgetter
from os import PathLike
from typing import ClassVar, NamedTuple

import numpy as np
from jaxtyping import Int

from zombi_jax.columns.part import Part, View
from zombi_jax.results.contents import Contents
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.results.summary import ColumnReader, describe
from zombi_jax.results.trace import TRACE
from zombi_jax.species.result import SpeciesTree, SpeciesTrees
from zombi_jax.traits.result import Trait, Traits
from zombi_jax.trees.drivers import SWITCHES, VALUES

# A joint run is stored as one part. Its trees are a view without the first of these sets of columns and
# tables, and its trait is a view without the second.
_OF_TRAIT = frozenset({"tree", "start", "switch", "at_speciation", VALUES, SWITCHES, TRACE})
_OF_TREE = frozenset({"attempts", "age", "speciation", "extinction", "log", "fossils", TRACE})


class JointRun(NamedTuple):
    """One replicate of a joint run.

    Attributes:
        tree: The species tree.
        trait: The trait on that tree.
    """

    tree: SpeciesTree
    trait: Trait

    def as_ensemble(self) -> Traits:
        """An ensemble that has this replicate's trait alone, together with its tree."""
        return self.trait.as_ensemble()


class JointRuns(Ensemble[JointRun]):
    """An ensemble of joint runs, with one row for each replicate.

    An integer index gives one `JointRun`. `trees` and `trait` are ensembles with the same rows, which later
    levels accept as their trees and as a driver.
    """

    level = "joint"
    _holders: ClassVar = {".trees": SpeciesTrees, ".trait": Traits}

    def _one(self, part: Part) -> JointRun:
        alone = JointRuns([part], self._origin)
        return JointRun(alone.trees[0], alone.trait[0])

    @cached_property
    def trees(self) -> SpeciesTrees:
        """The species trees, as an ensemble of their own."""
        origin = self._origin._replace(level=SpeciesTrees.level, layout={})
        return SpeciesTrees([View(part, _OF_TRAIT) for part in self._parts], origin)

    @cached_property
    def trait(self) -> Traits:
        """The trait, as an ensemble of their own."""
        origin = self._origin._replace(level=Traits.level)
        return Traits([View(part, _OF_TREE) for part in self._parts], origin, trees=self.trees)

    @property
    def event_counts(self) -> dict[str, Int[np.ndarray, " replicate"]]:
        """Each replicate's number of events of each kind, for the tree and the trait together."""
        return self.trees.event_counts | self.trait.event_counts

    def export(
        self,
        directory: str | PathLike[str],
        *,
        replicates: int | range | None = None,
        folders: bool = False,
        overwrite: bool = False,
    ) -> int:
        """Write the text files of the trees and of the trait, and count the replicates written.

        Args:
            directory: Where the Newick and TSV files go.
            replicates: The replicates to write, as a count or a range of ids. By default all.
            folders: Whether each replicate gets a folder of its own.
            overwrite: Whether to replace an earlier export.
        """
        from zombi_jax.results.export import Text, export_text
        from zombi_jax.species import export as of_trees
        from zombi_jax.traits import export as of_traits

        def texts_of(part: Part, numbered: bool) -> dict[str, Text]:
            runs, rows = JointRuns([part], self._origin), np.arange(len(part))
            texts = of_traits.texts_of(runs.trait, runs.trait.take(rows), numbered)
            return of_trees.texts_of(runs.trees.take(rows), numbered) | texts

        names = (*of_trees.FILES, *of_traits.FILES)
        return export_text(self, names, texts_of, directory, replicates, folders, overwrite)

    def _contents(self) -> Contents:
        return self.trait._contents()

    def __repr__(self) -> str:
        titles = {
            "n_extant": "extant tips",
            "age": "age",
            "speciation": "speciations",
            "extinction": "extinctions",
            "switch": "switches",
            "attempts": "attempts",
        }
        titles = {name: title for name, title in titles.items() if name in self._parts[0].names()}
        rows: dict[str, ColumnReader] = {title: itemgetter(name) for name, title in titles.items()}
        notes = {"without extant tips": lambda columns: columns["n_extant"] == 0}
        return describe(self, "joint run", list(titles), rows, notes)
