"""The plot of a tree that is coloured by its trait."""

from typing import Any

import numpy as np
from jaxtyping import Shaped

from zombi_jax.columns.part import Part
from zombi_jax.results.plots import Axes, LineCollection, colours_of, legend_below, plt
from zombi_jax.species.plot import (
    DrawnTree,
    drawn_branches,
    heights_of,
    label_tree,
    mark_samples,
    sample_places,
)
from zombi_jax.trees.drivers import VALUES, history_steps
from zombi_jax.trees.nodes import Nodes
from zombi_jax.trees.segments import branch_table, cut, parents_of
from zombi_jax.trees.traversal import PostorderBranches

_SHADES = 8  # a branch goes from one continuous value to the next in this many segments


def _segments(
    nodes: Nodes, part: Part, layout: dict[str, Any], values: Shaped[np.ndarray, " node"], column: int
) -> tuple[np.ndarray, ...]:
    """The node, start, end and value of the segments, each of one colour, that cover the complete tree."""
    branches = branch_table(nodes)
    if layout["history"]:
        segments, _, (states,) = cut(branches, [history_steps(part, branches)])
        return segments["node"], segments["start"], segments["end"], states
    if layout["states"]:
        return branches["node"], branches["start"], branches["end"], values
    before = values[parents_of(branches)]
    before[0] = part.columns["start"].ravel()[column]
    times = np.linspace(branches["start"], branches["end"], _SHADES + 1, axis=1)
    shades = np.linspace(before, values, _SHADES, axis=1)
    return branches["node"].repeat(_SHADES), times[:, :-1].ravel(), times[:, 1:].ravel(), shades.ravel()


def _node_heights(parent: np.ndarray, drawn: PostorderBranches, heights: np.ndarray) -> np.ndarray:
    """The height at which each node's branch is drawn, or NaN if it is not.

    In an extant tree, several branches are joined into one line, and so share a height.
    """
    levels = np.full(len(parent), np.nan)
    levels[drawn.node] = heights
    for node in range(len(parent) - 1, 0, -1):
        if np.isnan(levels[parent[node]]):
            levels[parent[node]] = levels[node]
    return levels


def plot_trait(
    tree: DrawnTree, part: Part, layout: dict[str, Any], extant: bool, ax: Axes | None, name: str | None
) -> Axes:
    """Draw the one replicate in a part on its tree. `layout` is its ensemble's.

    A history is drawn with every switch. For any other trait, only the colours at the nodes are exact.
    """
    names, states = layout["names"], layout["states"]
    if name is not None and name not in (names or ()):
        raise ValueError(f"there is no trait {name!r}; the names are {names}")
    column, nodes = names.index(name) if name and names else 0, tree.nodes
    values = part.tables[VALUES]["value"].reshape(len(nodes.end), -1)[:, column]
    drawn = drawn_branches(nodes, extant or tree.is_sampled)
    heights, forks = heights_of(drawn)
    node, start, end, shade = _segments(nodes, part, layout, values, column)
    level, splits = _node_heights(nodes.parent, drawn, heights)[node], drawn.node[drawn.opens < 0]
    lines = np.column_stack([start, level, end, level])[~np.isnan(level)]
    bars = np.column_stack([nodes.end[splits], forks[:, 0], nodes.end[splits], forks[:, 1]])
    shades = np.concatenate([values[splits], shade[~np.isnan(level)]])

    ax = ax or plt.subplots(layout="constrained")[1]
    collection = LineCollection(list(np.concatenate([bars, lines]).reshape(-1, 2, 2)), lw=1.8)
    ax.add_collection(collection)
    if states:
        colours = colours_of(len(states))
        collection.set_color(list(colours[shades]))
        seen = np.unique(shades)
        legend_below(
            ax,
            [plt.Line2D([], [], color=colours[state]) for state in seen],
            [str(states[state]) for state in seen],
        )
    else:
        collection.set_array(shades)
        ax.figure.colorbar(collection, ax=ax).set_label(names[column] if names else "trait", parse_math=False)
    if tree.is_sampled:
        marks = colours[values] if states else collection.to_rgba(values)
        mark_samples(nodes, *sample_places(nodes, drawn, heights), ax, marks)
    label_tree(tree, drawn, heights, ax).set_title(f"replicate {part.columns['replicate'][0]}")
    return ax
