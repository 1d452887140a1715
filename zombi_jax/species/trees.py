"""An ensemble of species trees."""

from operator import itemgetter
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from zombi_jax.results.contents import Contents
from zombi_jax.results.ensemble import TEXT_ENTRIES, Ensemble, Origin
from zombi_jax.results.part import Part
from zombi_jax.results.summary import Reader, describe
from zombi_jax.species.fates import EVENTS
from zombi_jax.species.nodes import Nodes, nodes_of
from zombi_jax.species.tree import SpeciesTree, newicks

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class SpeciesTrees(Ensemble[SpeciesTree]):
    """Species trees. Each array has one entry per replicate. In a flagged row, counts are -1 and ages NaN."""

    level = "species"
    _holders: ClassVar = {"[0]": SpeciesTree}

    @classmethod
    def of_one(cls, tree: SpeciesTree) -> "SpeciesTrees":
        """An ensemble of one tree, which does not know how the tree was made."""
        return cls([tree._part], Origin(cls.level, 0, {}, {}, {}))

    def _one(self, part: Part) -> SpeciesTree:
        return SpeciesTree(part)

    @property
    def n_extant(self) -> np.ndarray:
        """The number of sampled tips at the present."""
        return self._column("n_extant")

    @property
    def age(self) -> np.ndarray:
        """The time from the origin to the present."""
        return self._column("age")

    @property
    def attempts(self) -> np.ndarray:
        """How often the replicate was started until it met its condition."""
        return self._column("attempts")

    @property
    def event_counts(self) -> dict[str, np.ndarray]:
        """The speciations and the extinctions. A crown counts as one speciation, at time 0."""
        return {name: self._column(name) for name in EVENTS}

    @property
    def nodes(self) -> Nodes:
        """All the complete trees as flat arrays. They are worked out anew each time, and take memory."""
        return nodes_of(self.joined())

    def newicks(self, extant: bool = False) -> list[str]:
        """The Newick text of every tree. It is "" for a flagged row, and for an extant tree without tips."""
        return [newick for piece in self.pieces(TEXT_ENTRIES) for newick in newicks(piece, extant)]

    def export(
        self,
        directory: str | PathLike[str],
        *,
        replicates: int | range | None = None,
        folders: bool = False,
        overwrite: bool = False,
    ) -> int:
        """Write Newick and TSV files, and tell how many replicates they hold.

        Args:
            replicates: A count or a range of replicate ids. By default all.
            folders: Whether each replicate gets a folder of its own.
            overwrite: Whether to replace an earlier export.
        """
        from zombi_jax.io.export import export_text
        from zombi_jax.species.export import FILES, texts_of

        return export_text(self, FILES, texts_of, directory, replicates, folders, overwrite)

    def plot_ltt(self, extant: bool = False, ax: "Axes | None" = None, label: str = "") -> "Axes":
        """Draw the lineages through time with Matplotlib, from at most 1,000 evenly spaced replicates."""
        from zombi_jax.species.plot import plot_ltt

        return plot_ltt(self, extant, ax, label)

    def to_dendropy(self, extant: bool = False, taxon_namespace: Any = None) -> Any:
        """A DendroPy `TreeList` with a tree for every row, as `SpeciesTree.to_dendropy` makes them."""
        from dendropy import TreeList

        from zombi_jax.species.dendro import Builder

        builder = Builder(taxon_namespace)
        trees = [tree for part in self.pieces(TEXT_ENTRIES) for tree in builder.species_trees(part, extant)]
        return TreeList(trees, taxon_namespace=builder.namespace)

    def _contents(self) -> Contents:
        from zombi_jax.species.tables import node_table, tip_table

        return Contents(tables={"nodes": node_table, "tips": tip_table})

    def __repr__(self) -> str:
        rows = {
            "extant tips": "n_extant",
            "age": "age",
            "speciations": "speciation",
            "extinctions": "extinction",
            "attempts": "attempts",
        }
        readers: dict[str, Reader] = {title: itemgetter(name) for title, name in rows.items()}
        notes = {"without extant tips": lambda columns: columns["n_extant"] == 0}
        source = "as read" if "tree" in self.model else ""
        return describe(self, "species tree", list(rows.values()), readers, notes, source)
