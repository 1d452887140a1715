"""The input files of programs that infer from gene families: GeneRax, AleRax, ASTRAL and ASTRAL-Pro."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from zombi_jax.columns.ragged import Table
from zombi_jax.io import text
from zombi_jax.results.export import Files
from zombi_jax.trees.newick import newicks_of
from zombi_jax.trees.nodes import Nodes, is_sample
from zombi_jax.trees.traversal import Traversal, complete_traversal, extant_traversal

_FOLDER = "generax/"
_TREE, _MAP, _SPECIES, _SEARCH = (
    "gene_trees/fam{}.nwk",
    "mappings/fam{}.map",
    "species_tree.nwk",
    "families.txt",
)
_LISTS = {"families_generax.txt": "starting_gene_tree", "families_alerax.txt": "gene_tree"}
_SINGLE, _MULTI, _GENES = "astral/single_copy.nwk", "astral/multi_copy.nwk", "astral/gene_species.map"
OF_TREES = (*(_FOLDER + name for name in (_TREE, _MAP, _SPECIES, *_LISTS)), _SINGLE, _MULTI, _GENES)
OF_ALIGNMENTS = tuple(_FOLDER + name for name in (_MAP, _SPECIES, _SEARCH))
_LEAST_COPIES, _LEAST_SPECIES = 3, 4  # for an unrooted tree, and for a quartet


def aster_lines(genes: pa.Array, species: pa.Array) -> pa.Array:
    """For each gene, its lines in the map of ASTER's programs, from `portable` names.

    A gene that the map lacks would silently become a species. So it has a line for each spelling that an
    inferred tree may have.
    """
    respelled, species = text.underscored(genes), text.underscored(species)
    lines, differs = text.tsv_lines(respelled, species), pc.not_equal(respelled, genes).to_numpy(False)
    if not differs.any():
        return lines
    return text.glue(lines, text.where(differs, text.tsv_lines(genes, species), ""))


class ProgramFiles:
    """Makes those files for the replicates of a part. No name may need quotes.

    Args:
        genes, gene_names: The complete gene trees, and the name of each node.
        species, species_names: The same for the species tree of each replicate.
        species_node: The entry in `species` of the branch that each gene is in.
        counts: The number of gene trees in each replicate.
    """

    def __init__(
        self,
        genes: Nodes,
        gene_names: pa.Array,
        species: Nodes,
        species_names: pa.Array,
        species_node: Int[np.ndarray, " node"],
        counts: Int[np.ndarray, " replicate"],
    ) -> None:
        self._genes, self._gene_names, self._families = genes, gene_names, Table.of(counts, {})
        self._species, self._species_names, self._species_node = species, species_names, species_node
        self._is_tip = is_sample(genes.fate)
        self._tips = Table(genes.offsets, {"entry": genes.entries}).only(self._is_tip)
        tips = self._tips["entry"]
        self._tip_names = gene_names.take(tips), species_names.take(species_node[tips])
        self._large = np.flatnonzero(self._tips.counts >= _LEAST_COPIES)

    def _by_family(self, bodies: pa.Array) -> Files:
        """A file for each family that has enough genes, given the text of every family."""
        return Files(
            self._families.rows[self._large], bodies.take(self._large), self._families.places[self._large]
        )

    def _joined(self, trees: np.ndarray, bodies: pa.Array, header: str = "") -> Files:
        """A file for each replicate that has any of some trees, with the `bodies` of those."""
        rows, firsts = np.unique(self._families.rows[trees], return_index=True)
        return Files(rows, text.glue(header, text.runs(bodies, np.append(firsts, len(trees)))))

    def _list(self, **paths: str) -> Files:
        """The families file of GeneRax or AleRax, with these entries. In each, `{}` is the family's id."""
        ids, lines = text.digits(self._families.places[self._large]), []
        for key, path in (paths | {"mapping": _MAP}).items():
            start, has_id, end = path.partition("{}")
            lines += [f"{key} = {start}", ids if has_id else "", f"{end}\n"]
        return self._joined(self._large, text.glue("- fam", ids, "\n", *lines), "[FAMILIES]\n")

    def _common(self) -> dict[str, Files]:
        species, rows = self._species, np.unique(self._families.rows[self._large])
        trees = newicks_of(
            species, self._species_names, extant_traversal(species, complete_traversal(species))
        )
        return {
            _FOLDER + _MAP: self._by_family(text.runs(text.tsv_lines(*self._tip_names), self._tips.offsets)),
            _FOLDER + _SPECIES: Files(rows, text.glue(trees.take(rows), "\n")),
        }

    def of_trees(self, extant: Traversal, origins: np.ndarray) -> dict[str, Files]:
        """The files `OF_TREES`, given the traversal of the extant gene trees and when their stems begin."""
        by_gene, by_species = (
            text.glue(newicks_of(self._genes, text.where(self._is_tip, names, ""), extant, origins), "\n")
            for names in (self._gene_names, text.underscored(self._species_names).take(self._species_node))
        )
        held = np.unique(self._tips.rows << 32 | self._species_node[self._tips["entry"]])
        species = np.bincount(held >> 32, minlength=len(by_gene))
        multi = np.flatnonzero(species >= _LEAST_SPECIES)
        single = multi[species[multi] == self._tips.counts[multi]]
        files = {_FOLDER + name: self._list(**{key: _TREE}) for name, key in _LISTS.items()}
        files |= {
            name: self._joined(x, by_species.take(x)) for name, x in ((_SINGLE, single), (_MULTI, multi))
        }
        living, maps = np.flatnonzero(species), text.runs(aster_lines(*self._tip_names), self._tips.offsets)
        files[_GENES] = self._joined(living, maps.take(living))
        return files | self._common() | {_FOLDER + _TREE: self._by_family(by_gene)}

    def of_alignments(self, path: str, model: str) -> dict[str, Files]:
        """The files `OF_ALIGNMENTS`, given the path of an alignment and the model for GeneRax to fit."""
        return self._common() | {_FOLDER + _SEARCH: self._list(alignment=f"../{path}", subst_model=model)}
