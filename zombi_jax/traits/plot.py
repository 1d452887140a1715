"""A tree coloured by its trait."""

from typing import TYPE_CHECKING

import numpy as np

from zombi_jax.species.plot import (
    Axes,
    LineCollection,
    colours_of,
    drawn_branches,
    heights_of,
    label_tree,
    legend_below,
    plt,
)
from zombi_jax.trees.drivers import history_steps
from zombi_jax.trees.segments import branch_table, cut, parents_of
from zombi_jax.trees.traversal import PostorderBranches

if TYPE_CHECKING:
    from zombi_jax.traits.result import Trait

_SHADES = 8  # stretches in which a branch goes from one continuous value to the next


def _stretches(trait: "Trait", values: np.ndarray, column: int) -> tuple[np.ndarray, ...]:
    """The node, start, end and value of stretches that cover the complete tree."""
    branches, part = branch_table(trait.tree.nodes), trait.as_ensemble().take(np.arange(1))
    if trait.has_history:
        pieces, _, (states,) = cut(branches, [history_steps(part, branches)])
        return pieces["node"], pieces["start"], pieces["end"], states
    if trait.states:
        return branches["node"], branches["start"], branches["end"], values
    before = values[parents_of(branches)]
    before[0] = part.columns["start"].ravel()[column]
    times = np.linspace(branches["start"], branches["end"], _SHADES + 1, axis=1)
    shades = np.linspace(before, values, _SHADES, axis=1)
    return branches["node"].repeat(_SHADES), times[:, :-1].ravel(), times[:, 1:].ravel(), shades.ravel()


def _node_heights(parent: np.ndarray, drawn: PostorderBranches, heights: np.ndarray) -> np.ndarray:
    """Where each node's branch is drawn, or NaN. In an extant tree, one line stands for several branches."""
    levels = np.full(len(parent), np.nan)
    levels[drawn.node] = heights
    for node in range(len(parent) - 1, 0, -1):
        if np.isnan(levels[parent[node]]):
            levels[parent[node]] = levels[node]
    return levels


def plot_trait(trait: "Trait", extant: bool, ax: Axes | None, name: str | None) -> Axes:
    """A history is drawn as it went. Otherwise only the colours at the nodes are exact."""
    if name is not None and name not in (trait.names or ()):
        raise ValueError(f"there is no trait {name!r}; the names are {trait.names}")
    column, nodes = trait.names.index(name) if name and trait.names else 0, trait.tree.nodes
    values = trait.node_values.reshape(len(nodes.end), -1)[:, column]
    drawn = drawn_branches(nodes, extant)
    heights, forks = heights_of(drawn)
    node, start, end, shade = _stretches(trait, values, column)
    level, splits = _node_heights(nodes.parent, drawn, heights)[node], drawn.node[drawn.opens < 0]
    lines = np.column_stack([start, level, end, level])[~np.isnan(level)]
    bars = np.column_stack([nodes.end[splits], forks[:, 0], nodes.end[splits], forks[:, 1]])
    shades = np.concatenate([values[splits], shade[~np.isnan(level)]])

    ax = ax or plt.subplots(layout="constrained")[1]
    collection = LineCollection(list(np.concatenate([bars, lines]).reshape(-1, 2, 2)), lw=1.8)
    ax.add_collection(collection)
    if trait.states:
        colours = colours_of(len(trait.states))
        collection.set_color(list(colours[shades]))
        seen = np.unique(shades)
        legend_below(
            ax,
            [plt.Line2D([], [], color=colours[state]) for state in seen],
            [str(trait.states[state]) for state in seen],
        )
    else:
        collection.set_array(shades)
        ax.figure.colorbar(collection, ax=ax).set_label(
            trait.names[column] if trait.names else "trait", parse_math=False
        )
    label_tree(trait.tree, drawn, heights, ax).set_title(f"replicate {trait.replicate_id}")
    return ax
