"""Compares the means of some numbers, each of which every replicate has, with their exact values."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from zombi_jax.validate.findings import Check, Comparison
from zombi_jax.validate.scores import two_sided

_BATCH = 2**15  # replicates


def check_means(
    labels: Sequence[str],
    expected: Float[np.ndarray, " label"],
    observe: Callable[[range], Float[np.ndarray, "label replicate"]],
    count: int,
    main: int = 0,
) -> Check:
    """Check so many replicates, which `observe` simulates by their ids. `main` is the label to show first."""
    sums = np.zeros((2, len(labels)))
    for first in range(0, count, _BATCH):
        seen = observe(range(first, min(first + _BATCH, count)))
        sums += seen.sum(axis=1), (seen**2).sum(axis=1)
    means, squares = sums / count
    errors = np.sqrt((squares - means**2) / (count - 1))
    columns = means, expected, errors, two_sided((means - expected) / errors), errors / expected
    found = [
        Comparison(f"mean {x}", *row) for x, row in zip(labels, np.transpose(columns).tolist(), strict=True)
    ]
    return Check(min(1, len(found) * min(x.p_value for x in found)), [found[main]], found, tests=len(found))
