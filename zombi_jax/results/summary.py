"""The few lines that describe an ensemble when it is printed.

They are computed a part at a time, so the ensemble need not fit in memory.
"""

import textwrap
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from zombi_jax.errors import Status
from zombi_jax.results.ensemble import Ensemble


class _Moments:
    """A running mean, standard deviation and range (Chan, Golub and LeVeque 1979)."""

    def __init__(self) -> None:
        self.count, self.total, self.squares, self.low, self.high = 0, 0.0, 0.0, np.inf, -np.inf

    @property
    def mean(self) -> float:
        return self.total / max(self.count, 1)

    def add(self, values: np.ndarray) -> None:
        if values.size:
            count, shift = self.count + values.size, values.mean() - self.mean
            self.squares += values.size * (values.var() + shift**2 * self.count / count)
            self.count, self.total = count, self.total + values.sum(dtype=np.float64)
            self.low, self.high = min(self.low, values.min()), max(self.high, values.max())

    def cells(self) -> list[str]:
        """The mean, the standard deviation, the minimum and the maximum, as text."""
        deviation = 0.0 if self.low == self.high else (self.squares / (self.count - 1)) ** 0.5
        numbers = self.mean, deviation, self.low, self.high
        return [f"{number:,.0f}" if 1000 <= number < 1e10 else f"{number:.4g}" for number in numbers]


# Computes a value for each replicate from some columns of a part.
ColumnReader = Callable[[dict[str, np.ndarray]], np.ndarray]


def describe(
    ensemble: Ensemble[Any],
    noun: str,
    names: list[str],
    rows: dict[str, ColumnReader],
    notes: dict[str, ColumnReader],
    source: str = "",
) -> str:
    """The text of an ensemble: its size and model, a table of statistics, and notes on some replicates.

    Args:
        ensemble: The ensemble to describe.
        noun: What one replicate is called, such as "species tree".
        names: The columns that `rows` and `notes` read.
        rows: By title, the quantities whose mean, deviation and range the table shows.
        notes: By wording, the conditions for which the replicates that meet them are counted.
        source: Words to show in place of the seed, if the ensemble was not simulated.
    """
    moments, tally = {title: _Moments() for title in rows}, Counter[str]()
    for columns in ensemble.column_chunks(["status", *names]):
        complete = columns["status"] == Status.COMPLETE
        for title, read in rows.items():
            moments[title].add(read(columns)[complete])
        for note, holds in notes.items():
            tally[note] += int(holds(columns).sum())
        for status in columns["status"][~complete].tolist():
            tally[f"stopped by {Status(status).name}, and left out of the table"] += 1

    model = ", ".join(f"{name}={textwrap.shorten(text, 200)}" for name, text in ensemble.model.items())
    source = source or f"seed {ensemble.seed}"
    lines = [f"{len(ensemble):,} {noun}{'s' * (len(ensemble) != 1)}, {source}", model]
    table = {title: each.cells() for title, each in moments.items() if each.count}
    if table:
        for title, cells in ({"": ["mean", "sd", "min", "max"]} | table).items():
            lines.append(f"{title:<12}" + "".join(f"{cell:>12}" for cell in cells))
    lines += [f"{count:,} ({count / len(ensemble):.2%}) {note}" for note, count in tally.items() if count]
    return "\n  ".join(lines)
