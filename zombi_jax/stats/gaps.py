"""Compiled statistics of the gaps in one alignment, as `alignment` defines that.

The first `count` sequences are real, and the rest are padding. A column without any letter does not count, so
it may be padding too. A *run* is a longest stretch of neighbouring gaps in one sequence.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Int

from zombi_jax.stats.alignment import Alignment, summed

OF_GAPS = "alignment_length", "gap_fraction", "gapless_sites", "gap_spectrum", "sequence_lengths"
OF_RUNS = "gap_runs", "mean_gap_length", "gap_length_counts"
OF_DISTINCT_RUNS = "distinct_gaps", "mean_distinct_gap_length"
LENGTH_CLASSES = 4  # runs of 1, 2 and 3 gaps, and longer ones


def _letters_by_site(states: Alignment) -> Int[Array, " site"]:
    return summed(lambda row: jnp.int32(row >= 0), states)


def gap_statistics(states: Alignment, count: Array) -> dict[str, Array]:
    """The statistics `OF_GAPS`, which need only the number of letters in each row and in each column."""
    letters, rows = _letters_by_site(states), jnp.arange(len(states))
    length, spectrum = (letters > 0).sum(), jnp.zeros(len(states), np.int32)
    spectrum = spectrum.at[jnp.where(letters > 0, count - letters, len(states))].add(1, mode="drop")
    by_row = {"gap_spectrum": spectrum, "sequence_lengths": (states >= 0).sum(axis=1, dtype=np.int32)}
    return {
        "alignment_length": length,
        "gap_fraction": 1 - letters.sum(dtype=float) / (jnp.float64(length) * count),
        "gapless_sites": (letters == count).sum(),
    } | {name: jnp.where(rows < count, jnp.float64(x), jnp.nan) for name, x in by_row.items()}


class _Runs(NamedTuple):
    """The runs up to some column.

    Attributes:
        open: For each sequence, the length of the run that reaches that column, or 0.
        reaching: For each sequence, how many of its runs have reached 1, 2, ... `LENGTH_CLASSES` gaps.
        owners: For each length, a sequence in which a run of that length ended last.
        distinct, distinct_gaps: The number of different runs that have ended, and the gaps in them.
    """

    open: Int[Array, " sequence"]
    reaching: Int[Array, "length sequence"]
    owners: Int[Array, " length"]
    distinct: Int[Array, ""]
    distinct_gaps: Int[Array, ""]


def run_statistics(states: Alignment, count: Array, distinct: bool) -> dict[str, Array]:
    """The statistics `OF_RUNS`, and also those `OF_DISTINCT_RUNS` if they are wanted."""
    rows, letters = jnp.arange(len(states), dtype=np.int32), _letters_by_site(states)
    classes, is_real = np.arange(1, LENGTH_CLASSES + 1, dtype=np.int32)[:, None], rows < count

    def with_column(
        runs: _Runs, column: tuple[Bool[Array, " sequence"], Bool[Array, ""]]
    ) -> tuple[_Runs, None]:
        has_letter, counts = column
        if distinct:
            # Runs that end together are the same if they are equally long. Of those, one becomes the owner.
            ended = jnp.where(has_letter, runs.open, 0)
            owners = runs.owners.at[ended].set(rows, mode="promise_in_bounds")
            ended = jnp.where(owners[ended] == rows, ended, 0)
            totals = runs.distinct + (ended > 0).sum(), runs.distinct_gaps + ended.sum()
            runs = _Runs(*runs[:2], owners, *totals)
        open = jnp.where(has_letter, 0, runs.open + counts)
        return runs._replace(open=open, reaching=runs.reaching + (open * counts == classes)), None

    # A last column of letters ends every run.
    columns = jnp.pad((states >= 0) | ~is_real[:, None], [(0, 0), (0, 1)], constant_values=True).T
    zeros = [jnp.zeros(x, np.int32) for x in (len(rows), (LENGTH_CLASSES, len(rows)), len(columns))]
    first = _Runs(zeros[0], zeros[1], zeros[2], jnp.int64(0), jnp.int64(0))
    runs = lax.scan(with_column, first, (columns, jnp.append(letters > 0, True)))[0]
    reaching, gaps = runs.reaching.sum(axis=1), jnp.where(letters > 0, count - letters, 0).sum(dtype=float)
    return {
        "gap_runs": reaching[0],
        "mean_gap_length": gaps / reaching[0],
        "gap_length_counts": -jnp.diff(reaching, append=0),
        "distinct_gaps": runs.distinct,
        "mean_distinct_gap_length": runs.distinct_gaps / runs.distinct,
    }
