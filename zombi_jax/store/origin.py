"""`Origin`, the record of how a result was made, which every ensemble and manifest carries."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import zombi_jax

SUMMARY = "summary"  # the folder of a study's arrays


class Origin(NamedTuple):
    """How a result was made.

    Attributes:
        level: What was simulated, such as "species".
        seed: The seed of the run.
        model: The text of each keyword of the call.
        versions: The versions of zombi_jax and of the libraries that it ran on.
        layout: What is needed to interpret the columns, such as the names of the channels. It must suit JSON.
        folder: The folder of its parts, if it is stored.
        device: The kind of device that simulated it, such as "cpu" or "NVIDIA H100 80GB HBM3", if known.
    """

    level: str
    seed: int
    model: dict[str, str]
    versions: dict[str, str]
    layout: dict[str, Any]
    folder: Path | None = None
    device: str | None = None


def origin_of(level: str, seed: int, model: dict[str, str], layout: dict[str, Any]) -> Origin:
    """The origin of a result that is made now, with the versions of the libraries in use."""
    versions = {"zombi_jax": zombi_jax.__version__, "jax": jax.__version__, "numpy": np.__version__}
    return Origin(level, seed, model, versions, layout)
