"""The gene trees of coalescents as text: the labels of their nodes, and Newick."""

import numpy as np
import pyarrow as pa

from zombi_jax.coalescent.forest import GenealogyForest
from zombi_jax.io import text
from zombi_jax.trees.newick import newicks_of, quoted
from zombi_jax.trees.traversal import complete_traversal


def gene_labels(species: pa.Array, copy: np.ndarray, individual: np.ndarray) -> pa.Array:
    """The labels of nodes, from that of each one's species branch and two columns of `GenealogyForest`.

    A tip is `<species>`, then `_g<copy>` on genomes, and then `_<individual>` if there are several. An inner
    node is `<species>_m<id>`.
    """
    pieces = [species]
    for mark, is_used, numbers in [
        ("_g", copy >= 0, copy),
        ("_", individual > 0, individual),
        ("_m", individual < 0, ~individual),
    ]:
        if is_used.any():
            words = pa.concat_arrays([text.strings([""]), text.glue(mark, text.digits(numbers[is_used]))])
            pieces.append(words.take(is_used.cumsum() * is_used))
    return text.glue(*pieces)


def labels_in(
    forest: GenealogyForest, species: pa.Array, nodes: np.ndarray | slice = slice(None)
) -> pa.Array:
    """The label of each node of a forest, or of some. `species` has those of the species trees."""
    return gene_labels(species.take(forest.species_node[nodes]), forest.copy[nodes], forest.individual[nodes])


def gene_newicks(forest: GenealogyForest, species: pa.Array) -> pa.Array:
    """The Newick text of each gene tree, with labels at its tips only. It is "" for an empty tree."""
    is_tip = forest.individual >= 0
    labels = pa.concat_arrays([text.strings([""]), quoted(labels_in(forest, species, is_tip))])
    return newicks_of(
        forest, labels.take(is_tip.cumsum() * is_tip), complete_traversal(forest), forest.root_times
    )
