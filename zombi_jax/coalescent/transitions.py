"""The coalescent within one population: how many lineages are left after a time, and when the others merged.

Times are *exposures*, in units of the size. The number of lineages is a death chain, which leaves `k` at the
rate `k (k - 1) / 2`. Results have the populations on their last axis, since that is the long one.
"""

from functools import lru_cache

import numpy as np
from jaxtyping import Float, Int, UInt64

from zombi_jax.columns.operations import sums_by
from zombi_jax.columns.ragged import Table, gather_index
from zombi_jax.engine.random import as_uniform, word_at

MAX_LINEAGES = 512  # up to here, no entry that matters leaves the range of floats
_LONGEST = 50  # after this exposure, more than one lineage is left with a chance below 1e-21
_TERMS, _EVENTS = 32, 4  # of the series for a short time, and the mean events in that time: to 1e-17
_NEWTON_STEPS = 3


def _pairs(counts: np.ndarray) -> np.ndarray:
    return counts * (counts - 1) / 2


@lru_cache(10)
def _series(most: int) -> tuple[Float[np.ndarray, "term n n"], Float[np.ndarray, "n n"]]:
    """For each pair of counts, the series of uniformization at the highest rate, and the log of its lead.

    With `m` merges, the lead is the product of their rates over `m!`, times the time to the power `m`, which
    is left out. The coefficients are relative to it, and go by the powers of the mean number of events.
    """
    counts = np.arange(1.0, most + 1)
    merges, rates = counts[:, None] - counts, _pairs(counts)
    stays, steps = 1 - rates[:, None] / rates[-1], merges.clip(0)
    terms = np.empty((_TERMS, most, most))
    terms[0] = ways = np.tri(most)
    factor = np.ones((most, most))
    for term in range(1, _TERMS):
        ways, factor = (stays * ways).cumsum(axis=0), factor / (steps + term)
        terms[term] = ways * factor
    products, factorials = np.log(rates.clip(1)).cumsum(), np.log((counts - 1).clip(1)).cumsum()
    return terms, np.tril(products[:, None] - products - factorials[steps.astype(int)])


def log_transitions(
    exposure: Float[np.ndarray, " population"], most: int
) -> Float[np.ndarray, "n n population"]:
    """The log chance that `a + 1` lineages become `b + 1`, at `[a, b]`, for up to `most` lineages.

    The bounded coalescent needs even the smallest of these chances to many digits, which the usual
    alternating sum does not give. So the matrix of a short time comes from uniformization, and is then
    squared, which adds only positive terms. Each merge that is unlikely in so short an exposure is divided by
    about its chance, so that nothing underflows.
    """
    # Gene trees share species branches, and so exposures.
    exposure, own_matrix = np.unique(np.minimum(exposure, _LONGEST), return_inverse=True)
    counts, diagonal, (terms, leads) = np.arange(1.0, most + 1), np.arange(most), _series(most)
    rates, exposure = _pairs(counts), exposure[:, None]
    squarings = np.ceil(np.log2(rates[-1] * exposure / _EVENTS)).clip(0).astype(int)
    short = np.ldexp(exposure, -squarings)
    weights = np.vander(rates[-1] * short[:, 0], _TERMS, increasing=True) * np.exp(-rates[-1] * short)
    scales = np.minimum(1, counts * exposure / 2)
    times, logs = np.log(short / scales).cumsum(axis=1), np.log(scales).cumsum(axis=1)
    powers = np.exp((times[:, :, None] - times[:, None]) * np.tri(most) + leads)
    powers *= np.einsum("pt,tab->pab", weights, terms)  # not by BLAS, whose threads cost more than it saves
    for left in range(squarings[-1, 0], 0, -1):
        first = np.searchsorted(squarings[:, 0], left)
        own = powers[first:]
        own[:] = own @ own
        # The diagonal is known, and its rounding errors would double each time.
        own[:, diagonal, diagonal] = np.exp(exposure[first:] * (-(2.0 ** (1 - left)) * rates))
    with np.errstate(divide="ignore"):
        powers = np.log(powers) + (logs[:, :, None] - logs[:, None])
    return powers.transpose(1, 2, 0).take(own_matrix, axis=2)


def merge_exposures(
    before: Int[np.ndarray, " population"],
    after: Int[np.ndarray, " population"],
    exposure: Float[np.ndarray, " population"],
    keys: UInt64[np.ndarray, " population"],
) -> Float[np.ndarray, " merge"]:
    """Draw when the merges happen, given the lineages `before` and `after` them. They are end to end.

    The waits are then independent exponentials, at the rates of their counts less that of the last count,
    conditioned to end within the exposure. They are proposed at rates that are all higher by a *tilt*, under
    which they just about fill it, and kept with the chance `exp(-tilt * time left)`. That is exact for any
    tilt. With this one, `m` merges take at most about `sqrt(2 pi m)` proposals, however unlikely they are.
    """
    waits, exposure = Table.of(before - after, {}), np.minimum(exposure, 1e100)
    rows, places, count = waits.rows, waits.places, len(before)
    rates = (_pairs(before[rows] - places) - _pairs(after)[rows]) * exposure[rows]
    tilt = np.maximum(waits.counts - sums_by(rows, count, rates) / waits.counts, 0)
    for _ in range(_NEWTON_STEPS):
        means = 1 / (rates + tilt[rows])
        total = sums_by(rows, count, means)
        tilt += total * np.maximum(total - 1, 0) / sums_by(rows, count, means**2)
    rates += tilt[rows]

    shares, waiting, attempt = np.empty(waits.size), np.arange(count), 0
    while waiting.size:
        due, own = gather_index(waits.offsets, waiting), Table.of(before[waiting] - after[waiting], {})
        key = word_at(keys[waiting], attempt)
        shares[due] = -np.log(as_uniform(word_at(own.spread(key), places[due] + 1))) / rates[due]
        left, level = 1 - sums_by(own.rows, len(key), shares[due]), np.log(as_uniform(word_at(key, 0)))
        waiting, attempt = waiting[(left < 0) | (level > -tilt[waiting] * left)], attempt + 1
    return waits.running_sums(shares) * exposure[rows]
