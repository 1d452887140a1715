"""The public call that reads the traits of a user's tips."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Bool, Int, Shaped

from zombi_jax.columns.part import Part
from zombi_jax.columns.ragged import Table
from zombi_jax.fixed_tree.result import TIP_COUNTS
from zombi_jax.inputs.checks import real_array
from zombi_jax.inputs.labels import as_dict, labelled, match_names, some_names
from zombi_jax.rates.switching import STATE, checked_states
from zombi_jax.species.result import SpeciesTree, SpeciesTrees
from zombi_jax.store.origin import origin_of
from zombi_jax.traits.result import Traits
from zombi_jax.trees.drivers import VALUES
from zombi_jax.trees.nodes import (
    ANCESTOR,
    GIVEN,
    SAMPLED,
    SPECIATION,
    UNSAMPLED,
    is_sample,
    is_sampled_tree,
    nodes_of,
    tip_counts,
)
from zombi_jax.trees.traversal import complete_traversal, leads_to

# A path, a dict, or a labelled object of pandas, Polars, Arrow or xarray. Those libraries are optional.
TipSource: TypeAlias = Any
_States = list[str | int] | None  # None for a continuous trait
_Columns = list[str] | None  # None for all
_Read = tuple[list[str], list[np.ndarray], list[str]]  # the tips, each trait's values, and the traits' names


def _rows_of(names: list[str], leaves: list[str], extra: str) -> tuple[list[int], list[str]]:
    """The rows of the table that belong to tips, and those tips' names as the trees spell them."""
    if not names:
        raise ValueError("it has no rows")
    places = match_names(names, leaves)
    rows = [row for row, place in enumerate(places) if place >= 0]
    tips = [leaves[places[row]] for row in rows]
    if twice := [name for name, count in Counter(tips).items() if count > 1]:
        raise ValueError(f"it has more than one row for {some_names(twice)}")
    others = [name for name, place in zip(names, places, strict=True) if place < 0]
    if not rows or (others and extra == "raise"):
        hint = "extra='ignore' skips such rows" if rows else f"the tips are {some_names(sorted(leaves))}"
        raise ValueError(f"the tree has no tips called {some_names(others)}; {hint}")
    return rows, tips


def _indices(cells: Sequence[object], tips: list[str], states: list[str | int]) -> Int[np.ndarray, " tip"]:
    """The index of the state in each cell, or -1 for a missing value. `tips` are the cells' tips."""
    from zombi_jax.io.tips import is_missing

    words = list(dict.fromkeys(map(str, cells)))
    # A table that had a gap is often saved with 1.0 for 1.
    places = {
        word: place if place >= 0 else match_names([re.sub(r"(?<=\d)[.,]0+$", "", word)], states)[0]
        for word, place in zip(words, match_names(words, states), strict=True)
    }
    for tip, cell in zip(tips, cells, strict=True):
        if places[str(cell)] < 0 and not is_missing(cell):
            raise ValueError(f"{tip!r} has the state {cell!r:.80}, but the states are {some_names(states)}")
    return np.array([places[str(cell)] for cell in cells], STATE)


def _from_dict(
    source: Mapping[Any, Any], leaves: list[str], states: _States, columns: _Columns, extra: str
) -> _Read:
    """Read a dict by tip name, whose values are those of one trait, or dicts by trait."""
    rows, tips = _rows_of([str(name) for name in source], leaves, extra)
    given = list(source.values())
    cells = [as_dict(given[row]) for row in rows]
    if all(isinstance(cell, Mapping) for cell in cells):
        columns = columns or list(cells[0])
        traits = [[cell.get(name) for cell in cells] for name in columns]
    else:
        columns, traits = [""], [cells]
    if states:
        return tips, [_indices(each, tips, states) for each in traits], columns
    return tips, [real_array("its values", [np.nan if x is None else x for x in y]) for y in traits], columns


def _from_table(
    source: TipSource, leaves: list[str], states: _States, columns: _Columns, extra: str
) -> _Read:
    """Read a file or a data frame, with a row for each tip."""
    from zombi_jax.io.tables import is_number
    from zombi_jax.io.tips import TipTable

    table = TipTable(source, leaves)
    (rows, tips), wanted = _rows_of(table.tips, leaves, extra), columns or table.columns
    traits, faults = {}, []
    for name in wanted:
        words = table.words(name, rows)
        try:
            traits[name] = _indices(words, tips, states) if states else table.numbers(name, rows)
        except ValueError as error:
            is_text = not (states or any(map(is_number, words)))
            where = f"in the column {name!r}, " * bool(states and len(wanted) > 1)
            faults.append(f"{where}{error}" + "; for a discrete trait, give states=" * is_text)
    if faults:
        choice = f"; to read only some columns, give columns={list(traits) or '[...]'!s:.200}"
        raise ValueError(faults[0] + choice * (len(wanted) > 1))
    return tips, [traits[name] for name in wanted], wanted


def _values(
    source: TipSource, leaves: list[str], states: _States, columns: _Columns, extra: str
) -> tuple[list[str], Shaped[np.ndarray, "tip trait"], list[str] | None]:
    """The tips that the source has, their values, and the traits' names, or None for a single trait."""
    read = _from_dict if isinstance(source, Mapping) else _from_table
    tips, traits, names = read(source, leaves, states, columns, extra)
    values = np.stack(traits, axis=1)
    if values.ndim != 2 or np.isinf(values).any():
        raise ValueError("each value must be one finite number; for several traits, give each tip a dict")
    return tips, values, [str(name) for name in names] if len(traits) > 1 else None


def _pruned(trees: Part, dropped: Bool[np.ndarray, " node"]) -> Part:
    """The trees, with the tips that `dropped` marks changed to unsampled.

    A sampled ancestor that loses all its descendants is an ancestor no longer.
    """
    if GIVEN not in trees.tables:
        raise ValueError("missing='prune' needs a tree from read_trees or parse_trees")
    table = trees.tables[GIVEN]
    fate = np.where(dropped, np.int8(UNSAMPLED), table["fate"])
    if (is_ancestor := fate == ANCESTOR).any():
        nodes = nodes_of(trees)
        survives = leads_to(is_sample(fate), complete_traversal(nodes))
        is_followed = np.isin(nodes.parent, nodes.parent[survives & ~is_ancestor])
        fate[is_ancestor & ~is_followed] = SAMPLED
    table = Table(table.offsets, table.columns | {"fate": fate})
    return Part(trees.columns | tip_counts(table, is_sampled_tree(trees)), trees.tables | {GIVEN: table})


def _at_nodes(
    trees: Part, source: TipSource, states: _States, columns: _Columns, missing: str, extra: str
) -> tuple[Part, Table, list[str] | None]:
    """The trees after any pruning, the table of values by node, and the traits' names."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from zombi_jax.trees.newick import labels_of

    nodes = nodes_of(trees)
    labels, is_leaf = labels_of(trees, nodes), nodes.fate != SPECIATION
    tips, values, names = _values(source, labels.filter(is_leaf).unique().to_pylist(), states, columns, extra)
    rows = pc.index_in(labels, pa.array(tips, labels.type)).fill_null(-1).to_numpy()
    values = np.pad(values, ((0, 1), (0, 0)), constant_values=-1 if states else np.nan)[
        np.where(is_leaf, rows, -1)
    ]
    if (unknown := (values < 0 if states else np.isnan(values)).any(axis=1) & (is_sample(nodes.fate))).any():
        if missing == "raise":
            lacking = some_names(labels.filter(unknown).to_pylist())
            raise ValueError(
                f"it has no value for {lacking}; missing='prune' leaves such tips out of the tree"
            )
        trees = _pruned(trees, unknown)
    return trees, Table(nodes.offsets, {"value": values if names else values[:, 0]}), names


def read_tips(
    trees: SpeciesTrees | SpeciesTree,
    source: TipSource,
    *,
    states: int | Sequence[str | int] | None = None,
    columns: str | Sequence[str] | None = None,
    missing: str = "raise",
    extra: str = "raise",
) -> Traits:
    """Read observed traits, and put them on the tips of each tree by name.

    The result is an ensemble of `Traits` with a replicate for each tree, so it gives the same statistics and
    encodings as simulated traits do. Inner nodes get NaN, or -1 for a discrete trait.

    Args:
        trees: One tree, or an ensemble.
        source: A file or a data frame, with a column of tip names and a column for each trait. A dict, a
            Series or a DataArray by tip name also serves.
        states: The states of a discrete trait, in the same order as in your simulations. With None, the
            values are numbers.
        columns: The names of the traits to read. By default all.
        missing: What to do about an extant tip without a value: "raise" an error, or "prune" it, so that it
            counts as unsampled.
        extra: What to do about a row whose name is no tip's: "raise" an error, or "ignore" it.

    Example:
        >>> from zombi_jax.species import parse_trees
        >>> read_tips(parse_trees("(a:1,b:1);"), {"b": "wet", "a": "dry"}, states=["wet", "dry"])[0].tips
        {'a': 'dry', 'b': 'wet'}
    """
    from zombi_jax.io.tables import reading, source_name

    if not isinstance(trees, SpeciesTrees | SpeciesTree):
        raise TypeError(f"read_tips takes trees first, and then the table, not {trees!r:.80}")
    if not (isinstance(source, str | PathLike | Mapping) or labelled(source)):
        raise TypeError(
            f"the table must be a file, or a dict or data frame with the tips' names, not {source!r:.80}"
        )
    for name, value, other in (("missing", missing, "prune"), ("extra", extra, "ignore")):
        if value not in ("raise", other):
            raise ValueError(f"{name} must be 'raise' or {other!r}, not {value!r}")
    trees = SpeciesTrees.of_one(trees) if isinstance(trees, SpeciesTree) else trees
    states = None if states is None else checked_states(states)
    columns = [columns] if isinstance(columns, str) else None if columns is None else list(columns)
    with reading("the tip table", source):
        part, values, names = _at_nodes(
            trees.take(np.arange(len(trees))), source, states, columns, missing, extra
        )
    own = {name: part.columns[name] for name in ("replicate", "status", *TIP_COUNTS) if name in part.columns}
    start = np.full((len(part), *values["value"].shape[1:]), -1 if states else np.nan, values["value"].dtype)
    layout = {"names": names, "states": states, "history": False, "depth": 0}
    return Traits(
        [Part(own | {"tree": own["replicate"], "start": start}, {VALUES: values})],
        origin_of(Traits.level, 0, {"tips": source_name(source)}, layout),
        trees=SpeciesTrees([part], trees._origin),
    )
