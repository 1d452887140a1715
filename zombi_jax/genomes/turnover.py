"""The line of a summary that tells when the rates are far too high for the tree's unit of time."""

from typing import TYPE_CHECKING

import numpy as np

from zombi_jax.genomes.log import FAMILY_EVENTS

if TYPE_CHECKING:
    from zombi_jax.genomes.genomes import Genomes

_MOST_PLAUSIBLE = 10  # events of one family on one branch


def turnover_note(genomes: "Genomes") -> str:
    """The line with a break before it, or "". It reads columns only, a part at a time."""
    count, total = 0, 0.0
    for columns in genomes.column_chunks(["status", "tree", "n_extant", "families", *FAMILY_EVENTS]):
        by_family = sum(columns[name] for name in FAMILY_EVENTS) / columns["families"].clip(1)
        # A tree has at least as many branches as extant tips, so that few trees need to be looked at.
        rows = np.flatnonzero((columns["status"] == 0) & (by_family > _MOST_PLAUSIBLE * columns["n_extant"]))
        if rows.size:
            trees = genomes.given_trees
            splits = trees.event_counts["speciation"][trees.rows_with(columns["tree"][rows])]
            by_branch = by_family[rows] / (2 * splits + 1)
            high = by_branch[by_branch > _MOST_PLAUSIBLE]
            count, total = count + len(high), total + high.sum()
    if not count:
        return ""
    return (
        f"\n  {count:,} ({count / len(genomes):.2%}) with implausibly many events: "
        f"{total / count:,.0f} for each family on each branch."
        "\n  Rates are per unit of the tree's time. For a tree in millions of years, lower duplication,"
        "\n  transfer and loss (--duplication, --transfer, --loss) to thousandths."
    )
