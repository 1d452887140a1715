"""The long tables of runs: their states at the recorded times, their occupation times and their transitions.

Each function takes a part without flagged replicates, and the layout of its ensemble.
"""

from typing import Any

import numpy as np

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.gillespie.course import categories, chain_states, recorded_states, species_of


def states_table(part: Part, layout: dict[str, Any]) -> Table:
    """A row for each time and species. A chain has one for each time, with its state."""
    states = recorded_states(part.columns)
    runs, times, species = states.shape
    columns: dict[str, Any] = {"time": np.tile(np.repeat(layout["times"], species), runs)}
    if "states" in layout:
        columns |= chain_states(states.ravel(), layout)
    else:
        index = np.tile(np.arange(species, dtype=np.int32), runs * times)
        columns |= {"species": categories(species_of(part.columns, layout), index), "value": states.ravel()}
    return Table.of(np.full(runs, times * species), columns)


def _tallied(tables: list[Table]) -> tuple[Table, np.ndarray]:
    """Some tallies as one, in order of the replicate, the tally and the key; and the tally of each entry."""
    rows, keys, sums = (
        np.concatenate(x) for x in zip(*((y.rows, y["key"], y["sum"]) for y in tables), strict=True)
    )
    which = np.repeat(np.arange(len(tables)), [each.size for each in tables])
    order = np.lexsort((keys, which, rows))
    counts = np.bincount(rows, minlength=len(tables[0].counts))
    return Table.of(counts, {"key": keys[order], "sum": sums[order]}), which[order]


def occupation_table(part: Part, layout: dict[str, Any]) -> Table:
    """A row for each value that a species had, or each state that a chain was in, with the time spent so."""
    names = layout["occupation"]
    table, which = _tallied([part.tables[f"occupation{index}"] for index in range(len(names))])
    if "states" in layout:
        columns = chain_states(table["key"], layout)
    else:
        columns = {"species": categories(names, which), "value": table["key"]}
    return Table(table.offsets, columns | {"time": table["sum"]})


def transitions_table(part: Part, layout: dict[str, Any]) -> Table:
    """A row for each two states that a chain jumped between, with the number of those jumps."""
    table, _ = _tallied([part.tables["transitions"]])
    source, target = np.divmod(table["key"], layout["states"])
    columns = chain_states(source, layout, "from") | chain_states(target, layout, "to")
    return Table(table.offsets, columns | {"jumps": table["sum"].astype(np.int64)})
