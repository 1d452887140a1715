"""The plot of an alignment as coloured cells."""

import numpy as np

from zombi_jax.results.plots import Axes, colours_of, legend_below, plt
from zombi_jax.sequences.phylograms import TIPS
from zombi_jax.sequences.text import SequenceText
from zombi_jax.trees.traversal import complete_traversal, traversal_positions

_SITES, _MOST_LABELS, _MOST_IN_LEGEND = 100, 60, 20


def plot_alignment(texts: SequenceText, family: int, sites: slice | None, ax: Axes | None) -> Axes:
    """Draw one family. Cells with the commonest state of their site are pale, and gaps are blank."""
    (entries, states), alphabet = texts.rows(TIPS, family), texts.alphabet
    if sites is not None and (not isinstance(sites, slice) or sites.step not in (None, 1)):
        raise TypeError(f"sites must be a slice such as slice(200, 300), not {sites!r:.80}")
    shown = range(states.shape[1])[sites or slice(_SITES)]
    if not len(entries) or not shown:
        raise ValueError(f"family {family} has no extant sequence, or none of these sites")
    order = np.argsort(traversal_positions(complete_traversal(texts.trees.families))[0][entries])
    states, count = states[order, shown.start : shown.stop], len(alphabet)
    colours = colours_of(count)
    tallies = np.bincount((states + count * np.arange(len(shown)))[states >= 0], minlength=count * len(shown))
    image = colours[states]
    image[..., 3] = np.where(states == tallies.reshape(-1, count).argmax(axis=1), 0.25, states >= 0)

    ax = ax or plt.subplots(figsize=(9, min(2 + len(order) / 6, 10)), layout="constrained")[1]
    extent = shown.start - 0.5, shown.stop - 0.5, len(order) - 0.5, -0.5
    ax.imshow(image, aspect="auto", interpolation="nearest", extent=extent)
    labels = texts.labels.take(entries[order]).to_pylist() if len(order) <= _MOST_LABELS else []
    ax.set_yticks(range(len(labels)), labels, fontsize="small", parse_math=False)
    title = f"replicate {texts.part.columns['replicate'][0]}" + f", family {family}" * texts.on_gene_trees
    ax.set(xlabel="site (pale: its commonest state)", title=title)
    if count <= _MOST_IN_LEGEND:
        legend_below(ax, [plt.Line2D([], [], color=colour, lw=8) for colour in colours], alphabet)
    return ax
