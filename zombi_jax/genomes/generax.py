"""The input of GeneRax and AleRax, which know no quotes: other signs in names are percent-encoded."""

import numpy as np
import pyarrow as pa

from zombi_jax.genomes.forest import Forest
from zombi_jax.genomes.labels import copy_labels
from zombi_jax.io import text
from zombi_jax.io.export import Files
from zombi_jax.species.fates import EXTANT
from zombi_jax.species.newick import newicks_of
from zombi_jax.species.nodes import Nodes
from zombi_jax.species.tour import complete_tour, extant_tour

_FOLDER = "generax/"
_TREE, _MAP = "gene_trees/fam{}.nwk", "mappings/fam{}.map"
_LISTS = {"families_generax.txt": "starting_gene_tree", "families_alerax.txt": "gene_tree"}
_SPECIES = "species_tree.nwk"
FILES = tuple(_FOLDER + name for name in (_TREE, _MAP, _SPECIES, *_LISTS))
_LEAST_COPIES = 3  # for an unrooted tree


def files_of(forest: Forest, extant: np.ndarray, species: Nodes, labels: pa.Array) -> dict[str, Files]:
    """The files of replicates that each have a tree of `species`. `extant` is the forest's extant tour."""
    names = text.portable(text.restored(labels))
    copies, is_tip = copy_labels(forest, names), forest.kind == EXTANT
    tips = np.flatnonzero(is_tip)
    offsets = np.searchsorted(tips, forest.offsets)
    trees = np.flatnonzero(np.diff(offsets) >= _LEAST_COPIES)
    rows, families = forest.row[forest.offsets[trees]], forest.family[forest.offsets[trees]]
    newicks = newicks_of(forest, text.where(is_tip, copies, ""), extant, forest.origin)
    maps = text.runs(text.tsv_lines(copies.take(tips), names.take(forest.host[tips])), offsets)
    hosts = newicks_of(species, names, extant_tour(species, complete_tour(species)))
    used, firsts = np.unique(rows, return_index=True)
    files = {
        _TREE: Files(rows, text.glue(newicks.take(trees), "\n"), families),
        _MAP: Files(rows, maps.take(trees), families),
        _SPECIES: Files(used, text.glue(hosts.take(used), "\n")),
    }
    ids = text.digits(families)
    tree, mapping = (text.glue(start, ids, end) for start, end in (_TREE.split("{}"), _MAP.split("{}")))
    for name, key in _LISTS.items():
        entries = text.glue("- fam", ids, f"\n{key} = ", tree, "\nmapping = ", mapping, "\n")
        files[name] = Files(used, text.glue("[FAMILIES]\n", text.runs(entries, np.append(firsts, len(rows)))))
    return {_FOLDER + name: each for name, each in files.items()}
