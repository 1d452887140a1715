"""The events of genes, in order of time."""

import numpy as np

from zombi_jax.genomes.forest import KINDS, LOSS, TRANSFER, Forest
from zombi_jax.ragged import Table, keyed
from zombi_jax.species.fates import SPECIATION

EVENT_KINDS = (
    *("transfer_additive" if kind == "transfer" else kind for kind in KINDS),
    *("transfer_replacing", "origination"),
)
REPLACING, ORIGINATION = len(KINDS), len(KINDS) + 1


def events_of(forest: Forest, rows: int) -> Table:
    """The `time` and `kind` of each event, and the `entry` of the copy that it ends or, if none, begins."""
    is_event = (forest.kind == SPECIATION) | (forest.kind >= LOSS)
    is_event[forest.victim[forest.victim >= 0]] = False
    roots, ended = np.flatnonzero(forest.parent < 0), np.flatnonzero(is_event)
    replaces = (forest.kind[ended] == TRANSFER) & (forest.victim[ended] >= 0)
    columns = {
        "time": np.concatenate([forest.start[roots], forest.end[ended]]),
        "kind": np.append(
            np.full(len(roots), ORIGINATION), np.where(replaces, REPLACING, forest.kind[ended])
        ),
        "entry": np.concatenate([roots, ended]),
    }
    row = forest.row[columns["entry"]]
    order = np.argsort(keyed(row, columns["time"]), kind="stable")
    return Table.of(np.bincount(row, minlength=rows), {name: x[order] for name, x in columns.items()})
