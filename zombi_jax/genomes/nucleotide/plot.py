"""The dot plot of two nucleotide genomes."""

import numpy as np

from zombi_jax.columns.ragged import Table, offsets_of
from zombi_jax.genomes.nucleotide.maps import GenomeMap, GenomeMaps
from zombi_jax.genomes.plot import STRAND_STYLES, homologous_pairs
from zombi_jax.species.plot import Axes, legend_below, plt


def homologies(maps: GenomeMaps, first: GenomeMap, second: GenomeMap) -> Table:
    """The ends `x` and `y` of each pair of homologous intervals, with the chromosomes end to end.

    `strand` is 1 if the two run the same way. The table has one row.
    """
    pairs = homologous_pairs(first.pieces["block"], second.pieces["block"], maps.roots.size)
    across, up = (
        {name: x[own] for name, x in genome.pieces.columns.items()}
        | {"before": offsets_of(genome.pieces["hi"] - genome.pieces["lo"])[own]}
        for genome, own in zip((first, second), pairs, strict=True)
    )
    shared = np.stack([np.maximum(across["lo"], up["lo"]), np.minimum(across["hi"], up["hi"])])
    x, y = (
        (own["before"] + np.where(own["strand"] > 0, shared - own["lo"], own["hi"] - shared)).T
        for own in (across, up)
    )
    table = Table.of(np.array([len(x)]), {"x": x, "y": y, "strand": across["strand"] * up["strand"]})
    return table.only(shared[0] < shared[1])


def plot_synteny(
    maps: GenomeMaps, first: GenomeMap, second: GenomeMap, replicate: int, ax: Axes | None
) -> Axes:
    """Draw a line for each pair of homologous intervals, and lines between the chromosomes."""
    lines, edges = homologies(maps, first, second), [offsets_of(x.lengths) for x in (first, second)]
    longest = max(each[-1] for each in edges)
    size, unit = (1e6, "Mb") if longest >= 1e6 else (1e3, "kb") if longest >= 1e4 else (1, "bases")

    ax = ax or plt.subplots(figsize=(5.5, 5.8), layout="constrained")[1]
    for sign, colour, label in STRAND_STYLES:
        ends = (lines[name][lines["strand"] == sign] / size for name in "xy")
        x, y = (np.pad(each, [(0, 0), (0, 1)], constant_values=np.nan).ravel() for each in ends)
        ax.plot(x, y, color=colour, lw=1.5, solid_capstyle="round", label=label)
    width, height = (each[-1] / size for each in edges)
    ax.vlines(edges[0][1:-1] / size, 0, height, color="0.75", lw=0.6)
    ax.hlines(edges[1][1:-1] / size, 0, width, color="0.75", lw=0.6)
    ax.set(xlim=(0, width), ylim=(0, height), title=f"replicate {replicate}")
    ax.set_xlabel(f"{first.label} ({unit})", parse_math=False)
    ax.set_ylabel(f"{second.label} ({unit})", parse_math=False)
    legend_below(ax)
    return ax
