"""The sequences of one replicate."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from zombi_jax.errors import LimitError, Status
from zombi_jax.results.part import Part
from zombi_jax.sequences.tables import ANCESTORS, FOUNDERS, TIPS
from zombi_jax.species.tree import SpeciesTree

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from zombi_jax.sequences.sequences import Sequences
    from zombi_jax.sequences.texts import Texts


class Alignments:
    """One replicate. A family is given by its id or its name; on a species tree there is only family 0.

    Attributes:
        replicate_id, status, n_families, n_sequences, n_sites, alphabet: Its values of the ensemble's.
    """

    def __init__(self, part: Part, ensemble: "Sequences") -> None:
        self._part, self._ensemble, self.alphabet = part, ensemble, ensemble.alphabet
        self.replicate_id, self.n_families, self.n_sequences, self.n_sites = (
            int(part.columns[name][0]) for name in ("replicate", "families", "sequences", "sites")
        )
        self.status = Status(part.columns["status"][0])

    def __reduce__(self) -> tuple[object, ...]:
        return self._ensemble.pickled_replicate(self._part)

    def __repr__(self) -> str:
        about = f"{self.n_sequences:,} sequences of {self.n_sites:,} sites"
        about += f" in {self.n_families:,} families" * self._ensemble.on_gene_trees
        about = f"stopped by {self.status.name}" if self.status else about
        return f"<Alignments: replicate {self.replicate_id}, {about}>"

    def as_ensemble(self) -> "Sequences":
        """An ensemble of this replicate alone."""
        return self._ensemble.as_ensemble(self._part)

    @cached_property
    def tree(self) -> SpeciesTree:
        """The species tree that it ran on."""
        return SpeciesTree(self._ensemble.trees_of(self._part))

    @cached_property
    def _texts(self) -> "Texts":
        from zombi_jax.sequences.texts import Texts

        if self.status:
            raise LimitError(
                f"replicate {self.replicate_id} has no sequences: it was stopped by {self.status.name}"
            )
        return Texts(self.as_ensemble(), self._part)

    def _family(self, family: int | str) -> int:
        return self._texts.ensemble.family_id(family)

    def states(self, family: int | str = 0) -> np.ndarray:
        """Extant sequences x sites, as indices into `alphabet`, in the order of `alignment`."""
        return self._texts.rows(TIPS, self._family(family))[1]

    def alignment(self, family: int | str = 0) -> dict[str, str]:
        """The sequence of each extant tip or copy, by its label."""
        return self._texts.by_label(TIPS, self._family(family))

    def ancestral(self, family: int | str = 0) -> dict[str, str]:
        """The sequence at every other node of the complete tree."""
        return self._texts.by_label(ANCESTORS, self._family(family))

    def _first(self, column: str, family: int | str) -> np.ndarray:
        row = self._texts.table(FOUNDERS)[column][self._family(family), : self.n_sites]
        return row[row >= 0]

    def founder(self, family: int | str = 0) -> str:
        """The sequence at the top of the root's branch, where the family begins."""
        return "".join(self._texts.letters(self._first("states", family)[None]).to_pylist())

    def site_classes(self, family: int | str = 0) -> np.ndarray:
        """The rate class of each site, as an index into the `site_rates` of its model."""
        return self._first("classes", family)

    def phylogram(self, family: int | str = 0, extant: bool = False) -> str:
        """The tree as Newick, with lengths in expected substitutions per site. It is "" if it is empty."""
        return self._texts.newicks(extant)[self._family(family)].as_py()

    def clock_tree(self, extant: bool = False) -> str:
        """The species tree with such lengths. On gene trees they leave out `ByFamily`."""
        return self._texts.clock_trees(extant)[0].as_py()

    def fasta(self, family: int | str = 0) -> str:
        """The alignment as FASTA. Signs in names that other programs refuse are percent-encoded."""
        return self._texts.alignments(TIPS, "fasta", self._family(family))[0].as_py()

    def phylip(self, family: int | str = 0) -> str:
        """The same as relaxed, sequential PHYLIP."""
        return self._texts.alignments(TIPS, "phylip", self._family(family))[0].as_py()

    def plot(self, family: int | str = 0, sites: slice | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw some sites, by default the first 100, with the sequences in the order of the tree."""
        from zombi_jax.sequences.plot import plot_alignment

        return plot_alignment(self._texts, self._family(family), sites, ax)
