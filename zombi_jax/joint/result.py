"""The results of joint runs: trees, each with the trait or the genes that drove it."""

from functools import cached_property
from operator import itemgetter
from os import PathLike
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Int

from zombi_jax.columns.part import Part, View
from zombi_jax.columns.scores import SCORES
from zombi_jax.genomes.result import OF_GENOMES, Genome, Genomes
from zombi_jax.results.contents import Contents
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.results.summary import ColumnReader, describe
from zombi_jax.results.trace import TRACE
from zombi_jax.species.result import SpeciesTree, SpeciesTrees
from zombi_jax.traits.result import Trait, Traits
from zombi_jax.trees.drivers import SWITCHES, VALUES

# A joint run is stored as one part. Its trees are a view without the first of these sets of columns and
# tables, and its trait is a view without the second. Only its genomes have `OF_GENOMES`.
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


class ContentRun(JointRun):
    """One replicate of a joint run with gene content. Its `trait` is None if the run has none.

    Attributes:
        genome: The history of the gene families on its tree.
    """

    genome: Genome

    def as_ensemble(self) -> Any:
        """An ensemble that has this replicate's trait alone or, if it has none, its tree."""
        return (self.tree if self.trait is None else self.trait).as_ensemble()


class JointRuns(Ensemble[JointRun]):
    """An ensemble of joint runs, with one row for each replicate.

    An integer index gives one `JointRun`. `trees`, `trait` and `genomes` are ensembles with the same rows,
    which later levels accept. A run has the last two only if its call was given a trait, and a genome.
    """

    level = "joint"
    _holders: ClassVar = {".trees": SpeciesTrees, ".trait": Traits, ".genomes": Genomes}

    def __getattr__(self, name: str) -> Any:
        if keyword := {"trait": "trait", "genomes": "genome"}.get(name):
            raise AttributeError(f"these joint runs have no {name}, since their call had no {keyword}=")
        return super().__getattr__(name)

    def _one(self, part: Part) -> JointRun:
        alone = JointRuns([part], self._origin)
        if "genomes" not in self.layout:
            return JointRun(alone.trees[0], alone.trait[0])
        trait: Any = alone.trait[0] if "states" in self.layout else None
        run = ContentRun(alone.trees[0], trait)
        run.genome = alone.genomes[0]
        return run

    @cached_property
    def trees(self) -> SpeciesTrees:
        """The species trees, as an ensemble of their own."""
        origin = self._origin._replace(level=SpeciesTrees.level, layout={})
        return SpeciesTrees([View(part, _OF_TRAIT | OF_GENOMES) for part in self._parts], origin)

    @cached_property
    def trait(self) -> Traits:
        """The trait, as an ensemble of their own."""
        if "states" not in self.layout:
            raise AttributeError("trait")
        origin = self._origin._replace(level=Traits.level)
        return Traits([View(part, _OF_TREE | OF_GENOMES) for part in self._parts], origin, trees=self.trees)

    @cached_property
    def genomes(self) -> Genomes:
        """The gene families, as an ensemble of their own."""
        if "genomes" not in self.layout:
            raise AttributeError("genomes")
        layout = self.layout["genomes"] | {name: self.layout[name] for name in self.layout.keys() & {SCORES}}
        origin = self._origin._replace(level=Genomes.level, model=layout["model"], layout=layout)
        return Genomes([View(part, _OF_TREE) for part in self._parts], origin, trees=self.trees)

    @property
    def _drivers(self) -> list[Traits | Genomes]:
        """Those of the trait and the genomes that it has."""
        return [getattr(self, name) for name in ("trait", "genomes") if hasattr(self, name)]

    @property
    def event_counts(self) -> dict[str, Int[np.ndarray, " replicate"]]:
        """Each replicate's number of events of each kind, for the tree, the trait and the genes."""
        return {name: x for each in (self.trees, *self._drivers) for name, x in each.event_counts.items()}

    def export(
        self,
        directory: str | PathLike[str],
        *,
        replicates: int | range | None = None,
        folders: bool = False,
        overwrite: bool = False,
    ) -> int:
        """Write the text files of the trees, the trait and the genomes, and count the replicates written.

        Args:
            directory: Where the Newick and TSV files go.
            replicates: The replicates to write, as a count or a range of ids. By default all.
            folders: Whether each replicate gets a folder of its own.
            overwrite: Whether to replace an earlier export.
        """
        from zombi_jax.genomes.export import export_genomes
        from zombi_jax.results.export import Text, export_text
        from zombi_jax.species import export as of_trees
        from zombi_jax.traits import export as of_traits

        if "genomes" in self.layout:
            where = directory, replicates, folders, overwrite
            return export_genomes(self.genomes, self.genomes.n_families, *where, False, with_trees=True)

        def texts_of(part: Part, numbered: bool) -> dict[str, Text]:
            runs, rows = JointRuns([part], self._origin), np.arange(len(part))
            texts = of_traits.texts_of(runs.trait, runs.trait.take(rows), numbered)
            return of_trees.texts_of(runs.trees.take(rows), numbered) | texts

        names = (*of_trees.FILES, *of_traits.FILES)
        return export_text(self, names, texts_of, directory, replicates, folders, overwrite)

    def _contents(self) -> Contents:
        return self._drivers[0]._contents()

    def __repr__(self) -> str:
        titles = {
            "n_extant": "extant tips",
            "age": "age",
            "speciation": "speciations",
            "extinction": "extinctions",
            "switch": "switches",
            "families": "families",
            "attempts": "attempts",
        }
        titles = {name: title for name, title in titles.items() if name in self._parts[0].names()}
        rows: dict[str, ColumnReader] = {title: itemgetter(name) for name, title in titles.items()}
        notes = {"without extant tips": lambda columns: columns["n_extant"] == 0}
        return describe(self, "joint run", list(titles), rows, notes)
