"""The public call that reads the traits of a user's tips."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np

from zombi_jax.along.drivers import VALUES
from zombi_jax.inputs import real_array
from zombi_jax.ragged import Table
from zombi_jax.results.collect import origin_of
from zombi_jax.results.part import Part
from zombi_jax.species.fates import EXTANT, SPECIATION, UNSAMPLED
from zombi_jax.species.nodes import GIVEN, nodes_of
from zombi_jax.species.tree import SpeciesTree
from zombi_jax.species.trees import SpeciesTrees
from zombi_jax.traits.states import STATE, checked_states
from zombi_jax.traits.traits import Traits

_MOST_NAMED = 5


def _some(names: Iterable[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(map(repr, names[:_MOST_NAMED])) + more


def _rows_of(tips: list[str], leaves: set[str], extra: str) -> list[int]:
    """The rows of the table that are of tips of the trees."""
    if not tips:
        raise ValueError("it has no rows")
    if twice := [name for name, count in Counter(tips).items() if count > 1 and name in leaves]:
        raise ValueError(f"it has more than one row for {_some(twice)}")
    others = [name for name in tips if name not in leaves]
    if len(others) == len(tips) or (others and extra == "raise"):
        respelled = any(name.replace(*swap) in leaves for name in others for swap in (" _", "_ "))
        hint = "blanks and underscores must match" if respelled else "extra='ignore' skips such rows"
        hint = f"the tips are {_some(sorted(leaves))}" if len(others) == len(tips) and not respelled else hint
        raise ValueError(f"the tree has no tips called {_some(others)}; {hint}")
    return [row for row, name in enumerate(tips) if name in leaves]


def _indices(cells: list[Any], tips: list[str], states: list[Any]) -> np.ndarray:
    from zombi_jax.io.tips import is_missing

    # A table that had a gap is often saved with 1.0 for 1.
    places = {f"{state}{tail}": place for tail in (".0", "") for place, state in enumerate(states)}
    for tip, cell in zip(tips, cells, strict=True):
        if str(cell) not in places and not is_missing(cell):
            raise ValueError(
                f"{tip!r} has the state {cell!r:.80}, but the states are {str(states)[1:-1]:.300}"
            )
    return np.array([places.get(str(cell), -1) for cell in cells], STATE)


def _values(source: Any, leaves: set[str], states: Any, columns: Any, extra: str) -> tuple[Any, ...]:
    """The names of the tips that the source has, their values as tips x traits, and the traits' names."""
    from zombi_jax.io.tips import TipTable

    traits: list[Any]
    if isinstance(source, Mapping):
        names, cells = [str(name) for name in source], list(source.values())
        rows = _rows_of(names, leaves, extra)
        tips, cells = [names[row] for row in rows], [cells[row] for row in rows]
        if all(isinstance(cell, Mapping) for cell in cells):
            columns = columns or list(cells[0])
            traits = [[cell.get(name) for cell in cells] for name in columns]
        else:
            columns, traits = None, [cells]
        if not states:
            traits = [real_array("its values", [np.nan if x is None else x for x in each]) for each in traits]
    else:
        table = TipTable(source, leaves)
        rows, columns = _rows_of(table.tips, leaves, extra), columns or table.columns
        tips = [table.tips[row] for row in rows]
        traits = [
            np.array(table.words(x), object)[rows] if states else table.numbers(x, rows) for x in columns
        ]
    values = np.stack([_indices(each, tips, states) if states else each for each in traits], axis=1)
    if values.ndim != 2 or np.isinf(values).any():
        raise ValueError("each value must be one finite number; for several traits, give each tip a dict")
    return tips, values, [str(name) for name in columns] if len(traits) > 1 else None


def _pruned(trees: Part, dropped: np.ndarray) -> Part:
    """The trees, in which these extant tips count as unsampled."""
    if GIVEN not in trees.tables:
        raise ValueError("missing='prune' needs a tree from read_trees or parse_trees")
    nodes = trees.tables[GIVEN]
    fate = np.where(dropped, np.int8(UNSAMPLED), nodes["fate"])
    extant = np.add.reduceat(fate == EXTANT, nodes.offsets[:-1], dtype=np.int64)
    table = Table(nodes.offsets, nodes.columns | {"fate": fate})
    return Part(trees.columns | {"n_extant": extant}, trees.tables | {GIVEN: table})


def _at_nodes(
    trees: Part, source: Any, states: Any, columns: Any, missing: str, extra: str
) -> tuple[Any, ...]:
    """The trees, the table of values by node, and the traits' names."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from zombi_jax.species.newick import labels_of

    nodes = nodes_of(trees)
    labels, is_leaf = labels_of(trees, nodes), nodes.fate != SPECIATION
    tips, values, names = _values(
        source, set(labels.filter(is_leaf).unique().to_pylist()), states, columns, extra
    )
    rows = pc.index_in(labels, pa.array(tips, labels.type)).fill_null(-1).to_numpy()
    values = np.pad(values, ((0, 1), (0, 0)), constant_values=-1 if states else np.nan)[
        np.where(is_leaf, rows, -1)
    ]
    if (unknown := (values < 0 if states else np.isnan(values)).any(axis=1) & (nodes.fate == EXTANT)).any():
        if missing == "raise":
            lacking = _some(labels.filter(unknown).to_pylist())
            raise ValueError(
                f"it has no value for {lacking}; missing='prune' leaves such tips out of the tree"
            )
        trees = _pruned(trees, unknown)
    return trees, Table(nodes.offsets, {"value": values if names else values[:, 0]}), names


def read_tips(
    trees: SpeciesTrees | SpeciesTree,
    source: str | PathLike[str] | Mapping[str, Any],
    *,
    states: Any = None,
    columns: str | Sequence[str] | None = None,
    missing: str = "raise",
    extra: str = "raise",
) -> Traits:
    """Put observed values on the tips of each tree, by name. Inner nodes get NaN or -1.

    Args:
        source: A table of text with a column of names and one for each trait; or a dict by name.
        states: Those of a discrete trait, in the order of the simulations. With None, values are numbers.
        columns: The traits to read. By default all.
        missing: What an extant tip without a value does: "raise", or "prune" to count as unsampled.
        extra: What a row that is of no tip does: "raise" or "ignore".

    Example:
        >>> from zombi_jax.species import parse_trees
        >>> read_tips(parse_trees("(a:1,b:1);"), {"b": "wet", "a": "dry"}, states=["wet", "dry"])[0].tips
        {'a': 'dry', 'b': 'wet'}
    """
    if not isinstance(trees, SpeciesTrees | SpeciesTree):
        raise TypeError(f"read_tips takes trees first, and then the table, not {trees!r:.80}")
    if not isinstance(source, str | PathLike | Mapping):
        raise TypeError(f"the table must be the name of a file or a dict by tip name, not {source!r:.80}")
    for name, value, other in (("missing", missing, "prune"), ("extra", extra, "ignore")):
        if value not in ("raise", other):
            raise ValueError(f"{name} must be 'raise' or {other!r}, not {value!r}")
    trees = SpeciesTrees.of_one(trees) if isinstance(trees, SpeciesTree) else trees
    states = None if states is None else checked_states(states)
    called, columns = (
        "<dict>" if isinstance(source, Mapping) else str(source),
        [columns] if isinstance(columns, str) else columns,
    )
    try:
        part, values, names = _at_nodes(
            trees.take(np.arange(len(trees))), source, states, columns, missing, extra
        )
    except ValueError as error:
        raise ValueError(f"the tip table {called}: {error}") from None
    own = {name: part.columns[name] for name in ("replicate", "status", "n_extant")}
    start = np.full((len(part), *values["value"].shape[1:]), -1 if states else np.nan, values["value"].dtype)
    layout = {"names": names, "states": states, "history": False, "depth": 0}
    return Traits(
        [Part(own | {"tree": own["replicate"], "start": start}, {VALUES: values})],
        origin_of(Traits.level, 0, {"tips": called}, layout),
        trees=SpeciesTrees([part], trees._origin),
    )
