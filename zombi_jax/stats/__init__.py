"""Summary statistics of simulated and of real data, all through one call: `summarize`.

`summarize.py` sends each statistic to the module of its level: `trees`, `traits`, `genomes` or `sequences`.
The first two compute with `forest` and are run by `apply`. `genomes` computes with `gene_content` and
`gene_order`, and `sequences` with `alignment`; `batches` pads and collects for them.

`tree_distances` compares trees. It is in `distances`, and gets the trees of each level from `compared`.
`gene_trees` has the statistics of coalescents and of `observed_gene_trees`, and computes with `quartets`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from zombi_jax.stats.summarize import summarize

if TYPE_CHECKING:
    from zombi_jax.stats.distances import TreeDistances, tree_distances
    from zombi_jax.stats.observed_gene_trees import ObservedGeneTrees, read_gene_trees

__all__ = ["ObservedGeneTrees", "TreeDistances", "read_gene_trees", "summarize", "tree_distances"]


def __getattr__(name: str) -> Any:
    # These import every level and Arrow, which the statistics of one level should not wait for.
    if name in __all__:
        module = "distances" if name in ("TreeDistances", "tree_distances") else "observed_gene_trees"
        return getattr(import_module(f"zombi_jax.stats.{module}"), name)
    raise AttributeError(f"module 'zombi_jax.stats' has no attribute {name!r}")
