"""What the plots of all levels share: Matplotlib, which is optional, and their colours and legends."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

try:
    from matplotlib import pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("plots need Matplotlib: pip install matplotlib") from error

__all__ = ["Axes", "LineCollection", "colours_of", "legend_below", "plt"]


def colours_of(count: int) -> Float[np.ndarray, "state rgba"]:
    """A colour for each of `count` states."""
    plain = plt.get_cmap("tab10")(np.arange(10))
    if count <= 20:
        return np.concatenate([plain, plain * [0.55, 0.55, 0.55, 1]])[:count]
    return plt.get_cmap("turbo", count)(np.arange(count))


def legend_below(ax: Axes, *entries: Sequence[object]) -> None:
    """Put a legend under the axes. Its labels are shown as they are, and never read as formulas."""
    legend = ax.legend(*entries, loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=4, frameon=False)
    for label in legend.get_texts():
        label.set_parse_math(False)
