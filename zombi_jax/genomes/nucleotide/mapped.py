"""What one replicate of nucleotide genomes offers with or without its DNA: annotations and a plot."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from zombi_jax.fixed_tree.result import OneOnTree, OnTrees
from zombi_jax.genomes.nucleotide.export import GenomeText
from zombi_jax.genomes.nucleotide.maps import GenomeMap

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_Many = TypeVar("_Many", bound=OnTrees[Any])


class MappedGenomes(OneOnTree[_Many]):
    """One replicate in which every node has a genome in base pairs. A subclass supplies `_texts`."""

    @cached_property
    def _texts(self) -> GenomeText:
        raise NotImplementedError

    def _map(self, name: str) -> GenomeMap:
        return self._texts.maps.of(self._node(name))

    def gff(self, name: str) -> str:
        """The chromosomes and the genes at the end of a branch, as GFF3 text.

        Args:
            name: The label of a tip or of an inner node of the species tree.
        """
        return self._texts.gff(self._map(name))

    def bed(self, name: str) -> str:
        """The pieces of root blocks at the end of a branch, as BED text, each named `source:start-end`.

        Args:
            name: The label of a tip or of an inner node of the species tree.
        """
        return self._texts.bed(self._map(name))

    def plot_synteny(self, first: str, second: str, ax: "Axes | None" = None) -> "Axes":
        """Draw the true homology between two genomes as a dot plot, and return the axes.

        Args:
            first, second: The labels of the two nodes, for the horizontal and the vertical axis.
            ax: The Matplotlib axes to draw in. By default a new figure is made.
        """
        from zombi_jax.genomes.nucleotide.plot import plot_synteny

        return plot_synteny(self._texts.maps, self._map(first), self._map(second), self.replicate_id, ax)
