"""The line of a summary that tells when sequences have changed too often to keep a trace of their tree."""

from typing import TYPE_CHECKING

import numpy as np

from zombi_jax.results.part import Part
from zombi_jax.sequences.tables import CLOCK, TIPS
from zombi_jax.species.fates import EXTANT
from zombi_jax.species.nodes import nodes_of

if TYPE_CHECKING:
    from zombi_jax.sequences.sequences import Sequences

# Substitutions per site from root to tip, at which JC69 is within 0.001 of its plateau.
_SATURATED_DEPTH = 3
# Partitions have rates of their own, so the sequences themselves must differ at this share of sites too.
_LEAST_DIFFERENCE = 0.25
_ROWS, _TIPS, _SITES, _ENTRIES = 32, 8, 1000, 2**22  # how much is looked at


def _depths(sequences: "Sequences", part: Part) -> np.ndarray:
    """For each row, the mean substitutions per site from the root to some of its extant tips."""
    nodes, lengths = nodes_of(sequences.complete_trees_of(part)), part.tables[CLOCK]["length"]
    tips = np.flatnonzero(nodes.fate == EXTANT)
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
    return float((states[:: max(1, len(states) // _TIPS)] != states[0]).mean(axis=1).max())


def saturation_note(sequences: "Sequences") -> str:
    """The line with a break before it, or "". Only the first rows are read, so a run may have any size."""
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
