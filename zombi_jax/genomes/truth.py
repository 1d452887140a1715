"""The tables that methods are scored against: reconciliations, homologs and single-copy markers.

Each has a row for every replicate of a part. Names are Arrow's dictionary arrays, which take little memory.
"""

from functools import cached_property

import numpy as np
import pyarrow as pa

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.engine.host import host_memory
from zombi_jax.errors import LimitError
from zombi_jax.genomes import log
from zombi_jax.genomes.forest import KINDS, LOSS, TRANSFER, SpeciesIndex, whole_forest
from zombi_jax.genomes.formats import copy_labels
from zombi_jax.genomes.projection import PROJECTED_KINDS, Projection, project
from zombi_jax.io import text
from zombi_jax.trees.nodes import EXTANT, SPECIATION, sample_counts
from zombi_jax.trees.splits import clades_of, differences, places_among
from zombi_jax.trees.traversal import complete_traversal, traversal_positions

RELATIONS = "ortholog", "paralog", "xenolog"
_PAIR_BYTES = 200  # the memory that a pair of genes takes at the peak, with its text
_FEWEST_GENOMES = 3  # for a rooted tree to have a shape


def _named(names: pa.Array | tuple[str, ...], index: np.ndarray) -> pa.Array:
    """The name at each index, or a null where that is -1."""
    names = text.strings(names) if isinstance(names, tuple) else names
    return pa.DictionaryArray.from_arrays(
        pa.array(index, mask=index < 0 if index.min(initial=0) < 0 else None), names
    )


class Truth:
    """The truth about the extant genes of some replicates.

    Args:
        part: The replicates, with their history.
        species_index, labels: Their species trees, and the label of each node of those.
    """

    def __init__(self, part: Part, species_index: SpeciesIndex, labels: pa.Array) -> None:
        self._part, self._species_index, self._labels = part, species_index, labels
        self._families = Table.of(part.columns["families"].clip(0), {})
        self.forest = whole_forest(part, species_index)

    @cached_property
    def traversal(self) -> np.ndarray:
        """The complete traversal of the gene trees."""
        return complete_traversal(self.forest)

    @cached_property
    def projection(self) -> Projection:
        """The gene trees within the extant species trees."""
        return project(self.forest, self.traversal, self._species_index.nodes)

    def _species(self, nodes: np.ndarray) -> pa.Array:
        """The labels of some species nodes, or a null for -1. The trees of a part may share labels."""
        labels = self._labels.dictionary_encode()
        return _named(labels.dictionary, np.append(labels.indices.to_numpy(), np.int32(-1))[nodes])

    def reconciliations(self) -> Table:
        """A line for each node of the projected gene trees."""
        forest, nodes = self.forest, self.projection
        places = np.full(len(forest.parent) + 1, -1)
        places[nodes.entry] = np.arange(len(nodes.entry))
        names = copy_labels(forest, self._labels, nodes.entry)
        columns = {
            "family": forest.family[nodes.entry],
            "node": names,
            "parent": names.take(pa.array(places[nodes.parent], mask=nodes.parent < 0)),
            "kind": _named(PROJECTED_KINDS, nodes.kind),
            "lineage": self._species(nodes.branch),
            "time": np.where(nodes.kind == LOSS, np.nan, forest.end[nodes.entry]),
            "arrived": nodes.has_arrived,
            "donor": self._species(nodes.donor),
            "recoverable": nodes.is_recoverable,
        }
        return Table.of(np.bincount(forest.row[nodes.entry], minlength=len(self._part)), columns)

    def homologs(self) -> Table:
        """A line for each pair of extant genes of one family."""
        forest, traversal = self.forest, self.traversal
        moved, enters = traversal >> 1, traversal & 1 == 0
        is_tip, (enter, leave) = enters & (forest.kind[moved] == EXTANT), traversal_positions(traversal)
        tips, before = moved[is_tip], offsets_of(is_tip)
        arrivals = np.cumsum(forest.has_arrived[moved] * (2 * enters - 1))[
            enter
        ]  # from the root to each copy

        # Each gene below a copy diverged, at the copy's parent, from each gene below its later sisters.
        copies = moved[enters & (forest.sibling[moved] >= 0)]
        forks = forest.parent[copies]
        low, middle, high = before[enter[copies]], before[leave[copies]], before[leave[forks]]
        if (size := ((middle - low) * (high - middle)).sum(dtype=float)) * _PAIR_BYTES > host_memory():
            raise LimitError(
                f"the {size:,.0f} pairs of homologs in replicate {self._part.columns['replicate'][0]} "
                "would not fit in memory; simulate fewer families at a time"
            )
        lefts = Table.of((middle - low) * (high > middle), {})
        left, copy = lefts.places + lefts.spread(low), lefts.rows
        pairs = Table.of((high - middle)[copy], {})
        right, fork = pairs.places + pairs.spread(middle[copy]), forks[copy]
        event, at_tips = pairs.spread(forest.kind[fork]), arrivals[tips].astype(np.int32)
        # The second daughter of a transfer has arrived by that very transfer, which is not a later one.
        at_fork = arrivals[fork].astype(np.int32)
        is_later = at_tips[right] > pairs.spread(at_fork + (forest.kind[fork] == TRANSFER))
        is_later |= pairs.spread(at_tips[left] > at_fork)
        names, left = copy_labels(forest, self._labels, tips), pairs.spread(left.astype(np.int32))
        relation = np.where(is_later | (event == TRANSFER), np.int8(2), (event != SPECIATION).view(np.int8))
        names = names.dictionary_encode()  # replicates may share the name of a gene
        codes = names.indices.to_numpy()
        columns = {
            "family": pairs.spread(forest.family[fork]),
            "gene": _named(names.dictionary, codes[left]),
            "other_gene": _named(names.dictionary, codes[right]),
            "relation": _named(RELATIONS, relation),
            "event": _named(KINDS, event),
            "later_transfer": is_later,
        }
        return Table(
            pairs.offsets[np.searchsorted(forest.row[fork], np.arange(len(self._part) + 1))], columns
        )

    def markers(self) -> Table:
        """A line for each family that has an extant gene."""
        families, genes, index = self._families, clades_of(self.forest), self._species_index
        species_nodes = self.forest.species_node[genes.tips["node"]]
        keys, copies = genes.tips.rows << 32 | species_nodes, genes.tips.counts
        genomes = copies - np.bincount(
            genes.tips.rows[places_among(keys, keys[:0])[1]], minlength=len(copies)
        )

        chosen = np.flatnonzero((genomes == copies) & (genomes >= _FEWEST_GENOMES))
        genes, species = genes.take(chosen), clades_of(index.nodes).take(index.trees[families.rows[chosen]])
        before, species_nodes = index.tips_before, self.forest.species_node[genes.tips["node"]]
        roots = index.roots[families.rows[chosen]]
        places = before[index.ranks[species_nodes]] + genes.tips.spread(
            species.tips.offsets[:-1] - before[roots]
        )
        has_gene = np.zeros(species.tips.size, bool)
        has_gene[places] = True
        numbers = offsets_of(has_gene)[places] - genes.tips.spread(genes.tips.offsets[:-1])
        found, rf = differences(species.pruned(has_gene), genes, numbers, True), np.full(len(copies), -1)
        rf[chosen] = found.missing + found.extra

        records = self._part.tables[log.GENES]
        trees = records.spread(families.offsets[:-1]) + records["family"]
        kinds = {"duplications": log.DUPLICATION, "transfers": log.TRANSFER, "losses": log.LOSS}
        columns = {
            "family": families.places,
            "genomes": genomes,
            "copies": copies,
            "single_copy": genomes == copies,
            "universal": genomes == families.spread(sample_counts(self._part)),
            **{
                name: np.bincount(trees[records["kind"] == x], minlength=len(copies))
                for name, x in kinds.items()
            },
        }
        table, rf = Table(families.offsets, columns).only(copies > 0), rf[copies > 0]
        shapes = {"rf": pa.array(rf, mask=rf < 0), "congruent": pa.array(rf == 0, mask=rf < 0)}
        return Table(table.offsets, table.columns | shapes)
