"""Statistical checks. Each must accept the exact answer and reject a near miss, at one level."""

import numpy as np
from scipy import stats

LEVEL = 1e-6
NEAR = 1.05  # a near miss has one rate this many times too high


def _pooled(expected, least=50):
    """The starts of runs of cells that each expect at least `least`."""
    starts, held = [0], 0.0
    for cell, (here, beyond) in enumerate(zip(expected, np.cumsum(expected[::-1])[::-1], strict=True)):
        if held >= least and beyond >= least:
            starts.append(cell)
            held = 0.0
        held += here
    return starts


def counts_p(sample, law):
    """The chi-square p-value of whole numbers. What `law` leaves over is the chance of a larger one."""
    expected = len(sample) * np.append(law, max(0, 1 - np.sum(law)))
    observed = np.bincount(np.minimum(sample, len(law)), minlength=len(expected))
    if observed[:-1][expected[:-1] == 0].any():
        return 0.0
    starts = _pooled(expected)
    return stats.chisquare(np.add.reduceat(observed, starts), np.add.reduceat(expected, starts)).pvalue


def two_sample_p(first, second, cells=20):
    """The chi-square p-value that two samples have one law."""
    edges = np.unique(np.quantile(np.concatenate([first, second]), np.linspace(0, 1, cells + 1)[1:-1]))
    table = np.array([np.bincount(np.searchsorted(edges, x), minlength=cells) for x in (first, second)])
    return stats.chi2_contingency(table[:, table.any(axis=0)]).pvalue


def assert_counts(sample, law, near_miss):
    assert counts_p(sample, law) > LEVEL
    assert counts_p(sample, near_miss) < LEVEL


def assert_continuous(sample, cdf, near_miss):
    assert stats.kstest(sample, cdf).pvalue > LEVEL
    assert stats.kstest(sample, near_miss).pvalue < LEVEL


def assert_same_trees(first, second, rtol=0.0):
    """The same replicates, event for event."""
    for name in ("replicate_ids", "status", "attempts", "n_extant"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name))
    ours, theirs = first.nodes, second.nodes
    for name in ("offsets", "parent", "fate"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name))
    np.testing.assert_allclose(ours.end, theirs.end, rtol=rtol)
    for row in range(0, len(first), max(1, len(first) // 50)):
        if first.status[row] == 0:
            finds = first[row].fossils, second[row].fossils
            assert [find.lineage for find in finds[0]] == [find.lineage for find in finds[1]]
            np.testing.assert_allclose(*([find.time for find in each] for each in finds), rtol=rtol)
