"""The statistics of gaps against plain Python."""

import re

import numpy as np
import pytest

from zombi_jax import stats
from zombi_jax.sequences import ObservedAlignment


def by_hand(states):
    rows = ["".join("-x"[x] for x in row) for row in (states[:, (states >= 0).any(axis=0)] >= 0).tolist()]
    runs = [each.span() for row in rows for each in re.finditer("-+", row)]
    lengths, distinct = ([stop - start for start, stop in x] for x in (runs, set(runs)))
    by_site = [column.count("-") for column in zip(*rows, strict=True)]
    return {
        "alignment_length": len(by_site),
        "gap_fraction": sum(by_site) / (len(rows) * len(by_site)),
        "gapless_sites": by_site.count(0),
        "gap_spectrum": [by_site.count(x) for x in range(len(rows))],
        "sequence_lengths": [row.count("x") for row in rows],
        "gap_runs": len(runs),
        "mean_gap_length": np.mean(lengths) if runs else np.nan,
        "gap_length_counts": [sum(min(x, 4) == size for x in lengths) for size in (1, 2, 3, 4)],
        "distinct_gaps": len(distinct),
        "mean_distinct_gap_length": np.mean(distinct) if runs else np.nan,
    }


@pytest.mark.slow
def test_random_alignments():
    random = np.random.default_rng(1)
    for share in np.linspace(0, 0.85, 40):
        states = np.where(random.random((6, 30)) < share, -1, random.integers(0, 4, (6, 30))).astype(np.int8)
        expected = by_hand(states)
        found = stats.summarize(ObservedAlignment(states, list("abcdef"), list("ACGT")), list(expected))
        for name, values in expected.items():
            np.testing.assert_allclose(found[name][0], values, err_msg=name)
