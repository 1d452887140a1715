"""The origin of a new result."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import zombi_jax

SUMMARY = "summary"  # the folder of a study's arrays


class Origin(NamedTuple):
    """How a result was made.

    Attributes:
        model: The text of each keyword.
        versions: Those of the libraries.
        layout: What it takes to read the columns, such as the names of the channels. It must suit JSON.
        folder: Where its parts are, if it is stored.
        device: The kind that simulated it, such as "cpu" or "NVIDIA H100 80GB HBM3", if that is known.
    """

    level: str
    seed: int
    model: dict[str, str]
    versions: dict[str, str]
    layout: dict[str, Any]
    folder: Path | None = None
    device: str | None = None


def origin_of(level: str, seed: int, model: dict[str, str], layout: dict[str, Any]) -> Origin:
    """The origin of a result that is made now."""
    versions = {"zombi_jax": zombi_jax.__version__, "jax": jax.__version__, "numpy": np.__version__}
    return Origin(level, seed, model, versions, layout)
