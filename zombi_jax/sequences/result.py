"""The results of the sequence level: `Alignments` is one replicate, and `Sequences` an ensemble of them."""

from collections.abc import Sequence
from functools import cached_property, partial
from operator import itemgetter
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from jaxtyping import Int

from zombi_jax.columns.operations import maxima_by
from zombi_jax.columns.part import Part, PartSource, Widened
from zombi_jax.columns.ragged import Table, offsets_of, padded
from zombi_jax.fixed_tree.result import OneOnTree, OnTrees
from zombi_jax.genomes.result import checked_family
from zombi_jax.results.contents import Contents
from zombi_jax.results.ensemble import TEXT_ENTRIES, Ensemble
from zombi_jax.results.summary import ColumnReader, describe
from zombi_jax.sequences.phylograms import (
    ANCESTORS,
    CLOCK,
    COPIES,
    FOUNDERS,
    INDELS,
    PARTITIONS,
    TIPS,
    StoredPhylograms,
    require_sites,
    trees_of,
)
from zombi_jax.store.origin import Origin
from zombi_jax.trees.nodes import is_sample, nodes_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from zombi_jax.sequences.text import SequenceText


class Alignments(OneOnTree["Sequences"]):
    """One replicate of a sequence simulation: the alignment and the phylogram of each of its families.

    You get one by indexing a `Sequences`. On a species tree there is only family 0, and sequences are
    labelled with the tip names. On gene trees they have the labels of the gene copies, `<species>_g<id>`.

    Attributes:
        replicate_id: Its id, which with the seed selects its random numbers.
        status: `Status.COMPLETE`, or the limit that stopped it.
        n_families, n_sequences, n_sites: Its number of families, of extant sequences in all of them, and of
            sites in its longest alignment. They are -1 if it was stopped.
        alphabet: The letters, or the codons, in the order of the states.
    """

    def __init__(self, part: Part, ensemble: "Sequences") -> None:
        super().__init__(part, ensemble)
        self.alphabet = ensemble.alphabet
        self.n_families, self.n_sequences, self.n_sites = (
            int(part.columns[name][0]) for name in ("families", "sequences", "sites")
        )

    def __repr__(self) -> str:
        about = f"{self.n_sequences:,} sequences of {self.n_sites:,} sites"
        about += f" in {self.n_families:,} families" * self._ensemble.on_gene_trees
        about = f"stopped by {self.status.name}" if self.status else about
        return f"<Alignments: replicate {self.replicate_id}, {about}>"

    @cached_property
    def _alone(self) -> "Sequences":
        return self.as_ensemble()

    @cached_property
    def _texts(self) -> "SequenceText":
        from zombi_jax.sequences.text import SequenceText

        self._require_complete("sequences")
        return SequenceText(self._alone, self._part)

    def _family(self, family: int | str) -> int:
        return self._alone.family_id(family)

    def states(self, family: int | str = 0) -> Int[np.ndarray, "sequence site"]:
        """The alignment as an array of indices into `alphabet`, with -1 for a gap.

        Its rows are in the order of `alignment`.

        Args:
            family: The id or the name of the family.
        """
        return self._texts.rows(TIPS, self._family(family))[1]

    def alignment(self, family: int | str = 0) -> dict[str, str]:
        """The alignment as a dict from the label of each extant tip or gene copy to its sequence.

        A gap is "-", or "---" among codons.

        Args:
            family: The id or the name of the family.
        """
        return self._texts.by_label(TIPS, self._family(family))

    def unaligned(self, family: int | str = 0) -> dict[str, str]:
        """The sequences of `alignment` without their gaps.

        Args:
            family: The id or the name of the family.
        """
        return self._texts.by_label(TIPS, self._family(family), aligned=False)

    def ancestral(self, family: int | str = 0) -> dict[str, str]:
        """The sequences of all other nodes of the complete tree, extinct tips too, by label.

        The run needs `ancestral=True`.

        Args:
            family: The id or the name of the family.
        """
        return self._texts.by_label(ANCESTORS, self._family(family))

    def _first(self, column: str, family: int | str) -> np.ndarray:
        """A family's row in a column of the table `FOUNDERS`, without its padding."""
        number, founders = self._family(family), self._texts.table(FOUNDERS)
        return founders[column][number, : self._texts.sites[number] * (founders["classes"][number, 0] >= 0)]

    def founder(self, family: int | str = 0) -> str:
        """The sequence at the top of the root's branch, where the family begins. It needs `ancestral=True`.

        Args:
            family: The id or the name of the family.
        """
        states, tree = self._first("states", family), np.array([self._family(family)])
        return self._texts.letters(states[None], tree)[0].as_py() if len(states) else ""

    def site_classes(self, family: int | str = 0) -> Int[np.ndarray, " site"]:
        """The class of each site, as an index into its model's `site_rates`. It needs `ancestral=True`.

        Args:
            family: The id or the name of the family.
        """
        return self._first("classes", family)

    def partition_sites(self, family: int | str = 0) -> Int[np.ndarray, " partition"]:
        """With indels and several partitions, the number of sites that each has in the alignment, in turn.

        Args:
            family: The id or the name of the family.
        """
        if (table := self._texts.part.tables.get(PARTITIONS)) is None:
            raise ValueError("this needs indels and several partitions; otherwise their sites are as given")
        number = self._family(family)
        return table["sites"].reshape(self.n_families, -1)[number]

    def phylogram(self, family: int | str = 0, extant: bool = False) -> str:
        """A family's tree as Newick, with lengths in expected substitutions per site, or "" if it is empty.

        Args:
            family: The id or the name of the family.
            extant: Whether to give the tree of the extant sequences, and not the complete one.
        """
        return self._texts.newicks(extant)[self._family(family)].as_py()

    def clock_tree(self, extant: bool = False) -> str:
        """The species tree as Newick, with lengths in expected substitutions per site.

        On gene trees, the lengths leave out the `ByFamily` factors.

        Args:
            extant: Whether to give the tree of the extant tips, and not the complete one.
        """
        return self._texts.clock_trees(extant)[0].as_py()

    def fasta(self, family: int | str = 0, aligned: bool = True) -> str:
        """The alignment as FASTA text. Characters in names that other programs refuse are percent-encoded.

        Args:
            family: The id or the name of the family.
            aligned: Whether the sequences keep their gaps.
        """
        return self._texts.alignments(TIPS, "fasta", self._family(family), aligned)[0].as_py()

    def phylip(self, family: int | str = 0) -> str:
        """The alignment as relaxed, sequential PHYLIP text, with the same names as in `fasta`.

        Args:
            family: The id or the name of the family.
        """
        return self._texts.alignments(TIPS, "phylip", self._family(family))[0].as_py()

    def plot(self, family: int | str = 0, sites: slice | None = None, ax: "Axes | None" = None) -> "Axes":
        """Draw the alignment as coloured cells, in the order of the tree, and return the axes.

        Args:
            family: The id or the name of the family.
            sites: The sites to show, such as `slice(200, 300)`. By default the first 100.
            ax: The Matplotlib axes to draw in. By default a new figure is made.
        """
        from zombi_jax.sequences.plot import plot_alignment

        return plot_alignment(self._texts, self._family(family), sites, ax)


# Substitutions per site from root to tip, at which JC69 is within 0.001 of its plateau.
_SATURATED_DEPTH = 3
# Partitions have rates of their own, so the sequences themselves must differ at this share of sites too.
_LEAST_DIFFERENCE = 0.25
_ROWS, _TIPS, _SITES, _ENTRIES = 32, 8, 1000, 2**22  # the most that the check for saturation looks at


def _depths(sequences: "Sequences", part: Part) -> np.ndarray:
    """For each row, the mean substitutions per site from the root to some of its extant tips."""
    nodes, lengths = nodes_of(sequences.complete_trees_of(part)), part.tables[CLOCK]["length"]
    tips = np.flatnonzero(is_sample(nodes.fate))
    tips = tips[:: max(1, len(tips) // (_TIPS * len(part)))]
    node, depths = tips.copy(), np.zeros(len(tips))
    while (below := np.flatnonzero(nodes.parent[node] >= 0)).size:
        depths[below] += lengths[node[below]]
        node[below] = nodes.parent[node[below]]
    rows = nodes.tree[tips]
    return np.bincount(rows, depths, len(part)) / np.bincount(rows, minlength=len(part)).clip(1)


def _difference(part: Part, row: int) -> float:
    """The greatest share of sites at which one of a row's sequences differs from its first."""
    tips, sites = part.tables[TIPS], min(part.columns["sites"][row], _SITES)
    states = tips["states"][tips.offsets[row] : tips.offsets[row + 1], :sites]
    if not states.size:
        return 0.0
    some = states[:: max(1, len(states) // _TIPS)]
    both = (some >= 0) & (states[0] >= 0)
    return float((((some != states[0]) & both).sum(axis=1) / both.sum(axis=1).clip(1)).max())


def saturation_note(sequences: "Sequences") -> str:
    """A warning for the printed summary if the sequences are saturated, or else "".

    It starts with a line break. Only the first replicates are read, so the run may have any size.
    """
    if not len(sequences) or not sequences.layout["sites"]:
        return ""
    part = next(sequences[:_ROWS].pieces(_ENTRIES))
    depths = _depths(sequences, part)
    deep = np.flatnonzero(depths >= _SATURATED_DEPTH).tolist()
    if not (rows := [row for row in deep if _difference(part, row) >= _LEAST_DIFFERENCE]):
        return ""
    which = f" in {len(rows):,} of the {'first ' * (len(part) < len(sequences))}{len(part):,} replicates"
    return (
        f"\n  The sequences are saturated{which * (len(sequences) > 1)}: "
        f"a site has {depths[rows].mean():,.1f} substitutions from root to tip."
        "\n  substitution is per unit of the tree's time. Lower it (--substitution), or give the change"
        "\n  from origin to present, as in divergence=0.3 (--divergence 0.3)."
    )


class Sequences(OnTrees[Alignments]):
    """An ensemble of sequence replicates, as `simulate_sequences` returns it.

    Each replicate has an alignment and a phylogram for each gene family. On species trees there is one
    family, numbered 0. Arrays have a row for each replicate, and a state is an index into `alphabet`.
    `sequences[i]` is one replicate, an `Alignments`, which gives sequences as text. A slice or a mask gives a
    smaller ensemble.
    """

    level = "sequences"
    _holders: ClassVar = {"[0]": Alignments}

    def __init__(self, parts: Sequence[PartSource], origin: Origin, **inputs: Ensemble[Any]) -> None:
        # A stored part is only as wide as the longest alignment that was known when it was made.
        width = origin.layout["sites"]
        wide = [x if isinstance(x, Part) else Widened(x, frozenset(), width) for x in parts]
        super().__init__(wide, origin, **inputs)

    def _one(self, part: Part) -> Alignments:
        return Alignments(part, self)

    @property
    def alphabet(self) -> list[str]:
        """The letters, or the codons, in the order of the states."""
        return self.layout["alphabet"]

    @property
    def on_gene_trees(self) -> bool:
        """Whether the sequences ran on the gene trees of genomes, and not on species trees."""
        return self.layout["families"] is not None

    @property
    def has_gaps(self) -> bool:
        """Whether the model has indels or a pattern of gaps."""
        return bool(self.layout.get("gaps"))

    @property
    def n_families(self) -> Int[np.ndarray, " replicate"]:
        """Each replicate's number of families, also those with no extant copy, or -1 if flagged."""
        return self._column("families")

    @property
    def n_sequences(self) -> Int[np.ndarray, " replicate"]:
        """Each replicate's number of extant sequences in all its families, or -1 if it is flagged."""
        return self._column("sequences")

    @property
    def n_sites(self) -> Int[np.ndarray, " replicate"]:
        """The number of sites in each replicate's longest alignment, or -1 if it is flagged."""
        return self._column("sites")

    def indel_capacities(self) -> dict[str, Int[np.ndarray, " replicate"]]:
        """With indels, the capacities of `pure.sequences` that are enough for each replicate."""
        needed = []
        for part in self.pieces(_ENTRIES):
            if (own := part.tables.get(INDELS)) is None:
                return {}
            columns = self.layout["sites"] + maxima_by(own.rows, len(part), own["inserted"], 0)
            changes = np.diff(offsets_of(own["inserted"] + own["deleted"])[own.offsets])
            needed.append(np.where(part.columns["status"], -1, [columns, changes]))
        return dict(zip(("columns", "changes"), np.hstack(needed), strict=True))

    def family_id(self, family: int | str) -> int:
        """The id of a family. It is an error if no replicate has that family.

        Args:
            family: Its name, as given to the genomes in `families`, or its id.
        """
        count = int(self.n_families.max(initial=0)) if self.on_gene_trees else 1
        return checked_family(family, self.layout["families"] or {}, count)

    def require_sites(self) -> None:
        """Raise a `ValueError` if the run has only phylograms, as with `length=0`."""
        require_sites(self.layout)

    def phylograms_of(self, part: Part) -> StoredPhylograms:
        """The phylograms of one of the ensemble's parts, as node tables."""
        return trees_of(part, self.complete_trees_of(part))

    def tips_of(self, part: Part, family: int | None = None) -> Table:
        """The `states` of the extant sequences in one of the ensemble's parts: all, or one `family`'s."""
        self.require_sites()
        if family is None or COPIES not in part.tables:
            return part.tables[TIPS]
        copies = part.tables[COPIES]
        return part.tables[TIPS].only(copies["family"][is_sample(copies["fate"])] == family)

    def _states(
        self, family: int | None, sequences: int | None
    ) -> Int[np.ndarray, "replicate sequence site"]:
        """The states of `tips_of` as one array. With indels, each part is as wide as it needs to be."""
        sites = int(self.n_sites.max(initial=0)) if self.has_gaps else self.layout["sites"]

        def equally_wide(part: Part) -> Table:
            tips = self.tips_of(part, family)
            return Table(tips.offsets, {"states": padded(tips["states"][:, :sites], (sites,), -1)})

        return self._padded(equally_wide, "states", sequences)

    @cached_property
    def tip_states(self) -> Int[np.ndarray, "replicate sequence site"]:
        """The states of all extant sequences, by replicate, sequence and site. Gaps and padding are -1.

        Within a replicate, sequences go by family and then by id. `tip_families` and `tip_species` tell which
        is which.
        """
        return self._states(None, int(self.n_sequences.max(initial=0)))

    def family_states(self, family: int | str) -> Int[np.ndarray, "replicate sequence site"]:
        """The states of one family's extant sequences, by replicate, sequence and site, padded with -1.

        Args:
            family: The id or the name of the family.
        """
        return self._states(self.family_id(family), None)

    def _origins(self, part: Part) -> Table:
        """The `family` and the `species` of each extant sequence in a part."""
        trees = self.phylograms_of(part)
        is_tip, before = is_sample(trees.families.fate), offsets_of(is_sample(trees.species.fate))
        species_nodes = trees.species_nodes[is_tip]
        columns = {
            "family": part.tables[COPIES]["family"][is_tip] if self.on_gene_trees else 0 * species_nodes,
            "species": before[species_nodes]
            - before[trees.species.offsets[trees.species.tree[species_nodes]]],
        }
        return Table.of(
            part.columns["sequences"].clip(0), {k: x.astype(np.int32) for k, x in columns.items()}
        )

    @cached_property
    def tip_families(self) -> Int[np.ndarray, "replicate sequence"]:
        """The id of the family of each sequence in `tip_states`, padded with -1."""
        return self._padded(self._origins, "family", int(self.n_sequences.max(initial=0)))

    @cached_property
    def tip_species(self) -> Int[np.ndarray, "replicate sequence"]:
        """The species of each sequence in `tip_states`, as an index into its tree's `tip_names`, or -1."""
        return self._padded(self._origins, "species", int(self.n_sequences.max(initial=0)))

    def phylograms(self, family: int | str = 0, extant: bool = False) -> list[str]:
        """A family's tree in each replicate, as Newick with lengths in expected substitutions per site.

        The text is "" where the tree is empty, or where the replicate has no such family.

        Args:
            family: The id or the name of the family.
            extant: Whether to give the trees of the extant sequences, and not the complete ones.
        """
        from zombi_jax.sequences.text import SequenceText

        number = self.family_id(family)
        return [
            x
            for part in self.pieces(TEXT_ENTRIES)
            for x in SequenceText(self, part).phylograms_of(number, extant)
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
        """Write the alignments and the phylograms as text files, and return how many replicates were written.

        Args:
            directory: The folder to write in. It is made if need be.
            replicates: A count or a range of replicate ids. By default all.
            folders: Whether each replicate gets a folder of its own for all its files.
            overwrite: Whether to replace an earlier export in that folder.
            format: The format of the alignments: "fasta" or "phylip".
        """
        from zombi_jax.sequences.export import export_sequences

        return export_sequences(self, self.n_families, directory, replicates, folders, overwrite, format)

    def _tip_table(self, part: Part) -> Table:
        """The extant sequences in long form: a row with the label and the text of each."""
        from zombi_jax.sequences.text import SequenceText

        texts = SequenceText(self, part)
        entries, letters = texts.sequences(TIPS)
        columns = {"family": part.tables[COPIES]["family"][entries]} if self.on_gene_trees else {}
        columns |= {"tip": texts.labels.take(entries), "sequence": letters}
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
        rows: dict[str, ColumnReader] = {name: itemgetter(name) for name in names}
        return describe(self, "sequence run", names, rows, {}) + saturation_note(self)
