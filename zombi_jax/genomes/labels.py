"""The names of gene copies, and gene trees as Newick."""

import numpy as np
import pyarrow as pa

from zombi_jax.genomes.events import ORIGINATION
from zombi_jax.genomes.forest import KINDS, Forest
from zombi_jax.io import text
from zombi_jax.ragged import Table
from zombi_jax.species.newick import newicks_of, quoted
from zombi_jax.species.nodes import daughters_of


def copy_labels(forest: Forest, species: pa.Array) -> pa.Array:
    """`<species>_g<id>` for each copy. `species` are the labels of the hosts."""
    return text.glue(species.take(forest.host), "_g", text.digits(forest.copy))


def node_labels(forest: Forest, species: pa.Array) -> pa.Array:
    """The label of the copy at a leaf, and `<kind>_<species>` at an inner node."""
    inner = text.glue(text.choose(KINDS, forest.kind), "_", species.take(forest.host))
    return text.where(forest.child < 0, copy_labels(forest, species), inner)


def gene_newicks(forest: Forest, species: pa.Array, tour: np.ndarray) -> pa.Array:
    """Each gene tree that a tour visits."""
    return newicks_of(forest, quoted(node_labels(forest, species)), tour, forest.origin)


def parents_and_children(forest: Forest, events: Table) -> tuple[Table, Table]:
    """For each event, a row with the `entry` of each copy that it ends, and one for those that it begins."""
    entry, begins = events["entry"], events["kind"] == ORIGINATION
    pairs = np.column_stack([entry, forest.victim[entry]])
    has = (pairs >= 0) & ~begins[:, None]
    offsets, daughters = daughters_of(forest, entry)
    children = Table.of(np.where(begins, 1, np.diff(offsets)), {})
    entries = children.spread(entry)
    entries[children.spread(~begins)] = daughters[np.repeat(~begins, np.diff(offsets))]
    return Table.of(has.sum(axis=1), {"entry": pairs[has]}), Table(children.offsets, {"entry": entries})
