"""The plot of a time course: bands of quantiles for counts, or the probability of each state of a chain."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from zombi_jax.errors import nearest
from zombi_jax.results.plots import Axes, colours_of, legend_below, plt
from zombi_jax.store.origin import Origin

_MOST_DRAWN = 8  # species or states, unless the user names them
_FEW_STATES = 10  # of a chain without labels, up to which each is drawn
_MOST_PANELS = 36


class DrawnCourse(Protocol):
    """What the plot reads of a `TimeCourse`."""

    origin: Origin

    def __len__(self) -> int: ...

    @property
    def n_flagged(self) -> int: ...

    @property
    def times(self) -> np.ndarray: ...

    @property
    def grid(self) -> dict[str, np.ndarray]: ...

    @property
    def mean(self) -> dict[str, np.ndarray]: ...

    @property
    def probabilities(self) -> np.ndarray: ...

    def quantile(self, share: ArrayLike) -> dict[str, np.ndarray]: ...


def _chosen(
    lines: dict[str, Float[np.ndarray, "*cell time"]], asked: Sequence[str] | None, noun: str
) -> list[str]:
    """The names that were asked for, or else those with the highest peaks, in their own order."""
    if asked is None:
        highest = sorted(lines, key=lambda name: -np.nan_to_num(lines[name]).max())[:_MOST_DRAWN]
        return [name for name in lines if name in highest]
    if unknown := [name for name in map(str, asked) if name not in lines]:
        raise ValueError(nearest(unknown[0], lines, noun))
    return list(map(str, asked))


def _panels(grid: dict[str, np.ndarray], ax: Axes | None) -> list[Axes]:
    """The axes for each cell of a grid, with its values as their title."""
    if not grid:
        return [ax or plt.subplots(layout="constrained")[1]]
    count = len(next(iter(grid.values())))
    if ax is not None or count > _MOST_PANELS:
        raise ValueError(
            f"the plot of a grid makes a figure of its own, with up to {_MOST_PANELS} cells, and this has "
            f"{count:,}; draw it from to_pandas() or from the export"
        )
    last = len(set([*grid.values()][-1].tolist()))  # the key that changes fastest runs along a row
    across = last if 1 < last <= 6 and count <= 6 * last else math.ceil(count**0.5)
    down = -(-count // across)
    size = max(6.4, 1 + 2.8 * across), 1.6 + 2.4 * down
    axes = plt.subplots(down, across, sharey=True, squeeze=False, figsize=size, layout="constrained")[
        1
    ].ravel()
    for cell, each in enumerate(axes[:count]):
        title = ", ".join(f"{name} = {values[cell]}" for name, values in grid.items())
        each.set_title(title, fontsize="medium", parse_math=False)
    for spare in axes[count:]:
        spare.remove()
    return list(axes[:count])


def plot_time_course(
    course: DrawnCourse, asked: Sequence[str] | None, bands: list[float], ax: Axes | None
) -> Axes:
    """Draw a time course. `bands` has the share of the runs in each band, from the narrowest on."""
    layout, times, grid = course.origin.layout, course.times, course.grid
    if by_state := "state_labels" in layout or layout.get("states", np.inf) <= _FEW_STATES:
        labels = layout.get("state_labels") or map(str, range(layout["states"]))
        lines, ranked = dict(zip(labels, np.moveaxis(course.probabilities, -1, 0), strict=True)), {}
    else:
        edges = [round((1 + side * band) / 2, 12) for band in bands for side in (-1, 1)]
        lines, ranked = course.mean, course.quantile([0.5, *edges])
    names, panels = _chosen(lines, asked, "state" if by_state else "species"), _panels(grid, ax)
    colours, marker = colours_of(len(names)), "o" if len(times) == 1 else None
    for cell, panel in enumerate(panels):
        at = np.s_[..., cell, :] if grid else np.s_[...]
        for name, colour in zip(names, colours, strict=True):
            panel.plot(times, lines[name][at], "-" if by_state else "--", color=colour, marker=marker)
            if ranked:
                median, *edges = ranked[name][at]
                panel.plot(times, median, color=colour)
                for low, high in zip(edges[::2], edges[1::2], strict=True):
                    panel.fill_between(times, low, high, color=colour, alpha=0.18, lw=0)
        panel.set_xlabel("time")
        panel.margins(x=0)
        if not grid or panel.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            panel.set_ylabel("probability" if by_state else "count" if layout["species"] else "state")

    title = f"{len(course) - course.n_flagged:,} run{'s' * (len(course) != 1)}"
    title += f" and {course.n_flagged:,} left out at a limit" * bool(course.n_flagged)
    title += f", {len(names)} of {len(lines):,} {'states' if by_state else 'species'}" * (
        len(names) < len(lines)
    )
    if ranked:
        shares = " and ".join(f"{100 * band:g}%" for band in bands)
        title += "\nmedian (solid), mean (dashed)" + f", middle {shares}" * bool(bands)
    handles = [plt.Line2D([], [], color=colour) for colour in colours]
    if grid:
        panels[0].figure.suptitle(title)
        legend = panels[0].figure.legend(handles, names, loc="outside lower center", ncols=4, frameon=False)
        for label in legend.get_texts():
            label.set_parse_math(False)
    else:
        panels[0].set_title(title)
        legend_below(panels[0], handles, names)
    return panels[0]
