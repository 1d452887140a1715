"""Gathers the statistics of batches of any rows into padded arrays."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from zombi_jax.engine.chunks import in_order
from zombi_jax.engine.host import host_memory
from zombi_jax.errors import LimitError

_PAIR_BYTES = 40  # while one replicate is worked on


def collected(
    function: Callable[[Any], Mapping[str, Any]],
    batches: Iterable[Any],
    shapes: Mapping[str, tuple[int, ...]],
    paired: int,
) -> dict[str, np.ndarray]:
    """What `function` gives for each batch, at its `rows`. All pairs of `paired` tips are worked on."""
    size = 8 * sum(np.prod(shape, dtype=float) for shape in shapes.values()) + _PAIR_BYTES * paired**2
    if size > host_memory() / 2:
        largest = max(shapes, key=lambda name: np.prod(shapes[name], dtype=float))
        raise LimitError(
            f"these statistics would take {size / 1e9:,.1f} GB, and {largest} has the shape "
            f"{shapes[largest]}; leave out those of pairs and patterns, or take some rows at a time, "
            "as in result[:1000]"
        )
    results = {name: np.full(shape, np.nan) for name, shape in shapes.items()}

    def work(batch: Any) -> None:
        for name, values in function(batch).items():
            within: Any = [slice(min(x)) for x in zip(values.shape[1:], shapes[name][1:], strict=True)]
            results[name][batch.rows, *within] = np.asarray(values)[: len(batch.rows), *within]

    list(in_order(work, batches))
    return results
