"""An ensemble of sequences."""

from collections.abc import Sequence
from functools import cached_property, partial
from operator import itemgetter
from os import PathLike
from typing import Any, ClassVar

import numpy as np

from zombi_jax.along.ensemble import OnTrees
from zombi_jax.genomes.genomes import checked_family
from zombi_jax.ragged import Table, offsets_of
from zombi_jax.results.contents import Contents
from zombi_jax.results.ensemble import TEXT_ENTRIES, Ensemble, Origin
from zombi_jax.results.part import Part, Source, Widened
from zombi_jax.results.summary import Reader, describe
from zombi_jax.sequences.alignments import Alignments
from zombi_jax.sequences.saturation import saturation_note
from zombi_jax.sequences.tables import COPIES, TIPS, Trees, trees_of
from zombi_jax.species.fates import EXTANT


class Sequences(OnTrees[Alignments]):
    """The alignments and phylograms of every family. On species trees there is one family, numbered 0.

    A state is an index into `alphabet`. In a flagged row, counts are -1.
    """

    level = "sequences"
    _holders: ClassVar = {"[0]": Alignments}

    def __init__(self, parts: Sequence[Source], origin: Origin, **inputs: Ensemble[Any]) -> None:
        # A stored part is only as wide as the longest alignment that was known when it was made.
        width = origin.layout["sites"]
        wide = [x if isinstance(x, Part) else Widened(x, frozenset(), width) for x in parts]
        super().__init__(wide, origin, **inputs)

    def _one(self, part: Part) -> Alignments:
        return Alignments(part, self)

    @property
    def alphabet(self) -> list[str]:
        """The letters, or codons."""
        return self.layout["alphabet"]

    @property
    def on_gene_trees(self) -> bool:
        return self.layout["families"] is not None

    @property
    def n_families(self) -> np.ndarray:
        """The families, those that left no extant copy included."""
        return self._column("families")

    @property
    def n_sequences(self) -> np.ndarray:
        """The extant sequences of all families."""
        return self._column("sequences")

    @property
    def n_sites(self) -> np.ndarray:
        return self._column("sites")

    def family_id(self, family: int | str) -> int:
        """The id of a family that is given by its id or its name."""
        count = int(self.n_families.max(initial=0)) if self.on_gene_trees else 1
        return checked_family(family, self.layout["families"] or {}, count)

    def require_sites(self) -> None:
        """Make sure that sequences were drawn."""
        if not self.layout["sites"]:
            raise ValueError("with length=0 there are no sequences, only phylograms")

    def phylograms_of(self, part: Part) -> Trees:
        """The trees of the rows of one of its parts."""
        return trees_of(part, self.complete_trees_of(part))

    def tips_of(self, part: Part, family: int | None = None) -> Table:
        """The `states` of the extant sequences in the rows of one of its parts: all, or a family's."""
        self.require_sites()
        if family is None or COPIES not in part.tables:
            return part.tables[TIPS]
        copies = part.tables[COPIES]
        return part.tables[TIPS].only(copies["family"][copies["fate"] == EXTANT] == family)

    @cached_property
    def tip_states(self) -> np.ndarray:
        """Replicates x extant sequences x sites, padded with -1. Sequences go by family, and then by id."""
        return self._padded(self.tips_of, "states", int(self.n_sequences.max(initial=0)))

    def family_states(self, family: int | str) -> np.ndarray:
        """The same, of one family."""
        number = self.family_id(family)
        return self._padded(lambda part: self.tips_of(part, number), "states")

    def _origins(self, part: Part) -> Table:
        trees = self.phylograms_of(part)
        is_tip, before = trees.families.fate == EXTANT, offsets_of(trees.species.fate == EXTANT)
        hosts = trees.hosts[is_tip]
        columns = {
            "family": part.tables[COPIES]["family"][is_tip] if self.on_gene_trees else 0 * hosts,
            "species": before[hosts] - before[trees.species.offsets[trees.species.tree[hosts]]],
        }
        return Table.of(
            part.columns["sequences"].clip(0), {k: x.astype(np.int32) for k, x in columns.items()}
        )

    @cached_property
    def tip_families(self) -> np.ndarray:
        """Replicates x extant sequences: the family of each, or -1."""
        return self._padded(self._origins, "family", int(self.n_sequences.max(initial=0)))

    @cached_property
    def tip_species(self) -> np.ndarray:
        """Likewise the species of each, as an index into its tree's `tip_names`."""
        return self._padded(self._origins, "species", int(self.n_sequences.max(initial=0)))

    def phylograms(self, family: int | str = 0, extant: bool = False) -> list[str]:
        """A family's tree in each replicate, as Newick with lengths in substitutions, or ""."""
        from zombi_jax.sequences.texts import Texts

        number = self.family_id(family)
        return [
            x for part in self.pieces(TEXT_ENTRIES) for x in Texts(self, part).phylograms_of(number, extant)
        ]

    def export(
        self,
        directory: str | PathLike[str],
        *,
        replicates: int | range | None = None,
        folders: bool = False,
        overwrite: bool = False,
        format: str = "fasta",
    ) -> int:
        """Write alignments as "fasta" or "phylip", and phylograms, as `SpeciesTrees.export` does."""
        from zombi_jax.sequences.export import export_sequences

        return export_sequences(self, directory, replicates, folders, overwrite, format)

    def _tip_table(self, part: Part) -> Table:
        from zombi_jax.sequences.texts import Texts

        texts = Texts(self, part)
        entries, states = texts.rows(TIPS)
        columns = {"family": part.tables[COPIES]["family"][entries]} if self.on_gene_trees else {}
        columns |= {"tip": texts.labels.take(entries), "sequence": texts.letters(states)}
        return Table(part.tables[TIPS].offsets, columns)

    def _contents(self) -> Contents:
        padded = ["tip_states", *["tip_families", "tip_species"] * self.on_gene_trees]
        return Contents(
            arrays={name: partial(getattr, self, name) for name in padded if self.layout["sites"]},
            axes=dict.fromkeys(padded, ("sequence" if self.on_gene_trees else "tip", "site")),
            labels={"state": lambda: self.alphabet}
            | ({} if self.on_gene_trees else {"tip": self._tip_names}),
            tables={"tips": self._tip_table},
        )

    def __repr__(self) -> str:
        names = ["families"] * self.on_gene_trees + ["sequences", "sites"]
        rows: dict[str, Reader] = {name: itemgetter(name) for name in names}
        return describe(self, "sequence run", names, rows, {}) + saturation_note(self)
