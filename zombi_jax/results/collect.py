"""The origin of a new result."""

from typing import Any

import jax
import numpy as np

import zombi_jax
from zombi_jax.results.ensemble import Origin


def origin_of(level: str, seed: int, model: dict[str, str], layout: dict[str, Any]) -> Origin:
    """The origin of a result that is made now."""
    versions = {"zombi_jax": zombi_jax.__version__, "jax": jax.__version__, "numpy": np.__version__}
    return Origin(level, seed, model, versions, layout)
