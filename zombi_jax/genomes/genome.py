"""The genomes of one replicate."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from zombi_jax.errors import LimitError, Status
from zombi_jax.results.part import Part
from zombi_jax.species.tree import SpeciesTree

if TYPE_CHECKING:
    from zombi_jax.genomes.genomes import Genomes


class Genome:
    """One replicate.

    Attributes:
        replicate_id, status, n_families, event_counts: Its values of the ensemble's arrays.
    """

    def __init__(self, part: Part, ensemble: "Genomes") -> None:
        self._part, self._ensemble = part, ensemble
        self.replicate_id = int(part.columns["replicate"][0])
        self.status = Status(part.columns["status"][0])
        self.n_families = int(part.columns["families"][0])
        self.event_counts = {name: int(part.columns[name][0]) for name in ensemble.layout["events"]}

    def __repr__(self) -> str:
        about = f"stopped by {self.status.name}" if self.status else f"{self.n_families:,} families"
        return f"<Genome: replicate {self.replicate_id}, {about}>"

    def _complete(self) -> Part:
        if self.status:
            raise LimitError(
                f"replicate {self.replicate_id} has no genes: it was stopped by {self.status.name}"
            )
        return self._part

    @cached_property
    def tree(self) -> SpeciesTree:
        """The tree that it ran on."""
        return SpeciesTree(self._ensemble.trees_of(self._part))

    @cached_property
    def profiles(self) -> np.ndarray:
        """Copy numbers by family id, and by extant tip in the order of `tree.tip_names`."""
        return self._ensemble.counts_of(self._complete()).reshape(self.n_families, self.tree.n_extant)
