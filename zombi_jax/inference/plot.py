"""The plot of a calibration."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from scipy.stats import binom

from zombi_jax.inference.prior import Arrays
from zombi_jax.species.plot import plt

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = 5  # the most parameters side by side
_BAND = 0.99


def plot_calibration(ranks: Arrays, p_values: Mapping[str, float], bins: int) -> "Figure":
    """For each parameter, the histogram of its ranks above the coverage of its central intervals."""
    columns, rows = min(len(ranks), _COLUMNS), -(-len(ranks) // _COLUMNS)
    size = 3.2 * columns + 0.4, 5.4 * rows
    figure, axes = plt.subplots(2 * rows, columns, figsize=size, layout="constrained", squeeze=False)
    levels = np.linspace(0, 1, 101)
    for place, (top, bottom) in enumerate(zip(axes[::2].ravel(), axes[1::2].ravel(), strict=True)):
        if place >= len(ranks):
            top.remove(), bottom.remove()
            continue
        name, values = list(ranks.items())[place]
        count = len(values)
        top.axhspan(*binom.interval(_BAND, count, 1 / bins), color="0.85", label=f"{_BAND:.0%} if calibrated")
        top.stairs(*np.histogram(values, bins, (0, 1)), lw=2, baseline=None)
        top.set_title(f"{name} (p = {p_values[name]:.2g})", parse_math=False)
        top.set(xlabel="share of the posterior below the truth", ylabel="tests", xlim=(0, 1), ylim=(0, None))
        bottom.fill_between(levels, *np.array(binom.interval(_BAND, count, levels)) / count, color="0.85")
        bottom.plot(levels, np.searchsorted(np.sort(abs(2 * values - 1)), levels, "right") / count, lw=2)
        bottom.set(xlabel="level of the interval", ylabel="coverage", xlim=(0, 1), ylim=(0, 1))
    axes[0, 0].legend(loc="lower center")
    return figure


def save(figure: "Figure", path: str | PathLike[str]) -> None:
    """Write a figure to a file, and close it."""
    figure.savefig(Path(path).expanduser(), dpi=120)
    plt.close(figure)
