"""The copies that the founding gene families start with, told apart from a value for each replicate."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zombi_jax.labels import labelled, vector_in_order
from zombi_jax.starts import is_of_a_chunk, two_readings


def checked_root_copies(
    root_copies: Any, families: Sequence[str] | None, initial_families: Any, replicates: int | None
) -> Any:
    """The keyword `root_copies`, in the order of `families` if it has labels."""
    names = [] if families is None else list(families)
    if (table := labelled(root_copies)) and (names or table.axes[-1] is not None):
        if not names:
            raise ValueError(
                "root_copies has labels, so name the same families in families=; "
                "to go by position, give its .to_numpy()"
            )
        return vector_in_order("root_copies", root_copies, names)
    # A list is typed by hand, for the founders. An array as long as the run may have come from a prior.
    is_array = getattr(root_copies, "ndim", 0) == 1 and not is_of_a_chunk(root_copies)
    if is_array and initial_families is None and not names and 1 < len(root_copies) == replicates:
        spelling = f"also give initial_families={len(root_copies)}"
        raise two_readings("root_copies", np.asarray(root_copies).tolist(), "each family's copies", spelling)
    return root_copies
