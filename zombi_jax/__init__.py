"""Exact simulation of evolution, millions of replicates at a time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from zombi_jax.errors import ConditionError, LimitError, ModelError, Status, StoreError
from zombi_jax.execution import Execution

if TYPE_CHECKING:
    from zombi_jax import (
        convert,
        encode,
        genomes,
        gillespie,
        inference,
        joint,
        pure,
        rates,
        sequences,
        species,
        stats,
        traits,
        validate,
    )
    from zombi_jax.levels import load

__version__ = "0.1.0"
__all__ = [
    "ConditionError",
    "Execution",
    "LimitError",
    "ModelError",
    "Status",
    "StoreError",
    "convert",
    "encode",
    "genomes",
    "gillespie",
    "inference",
    "joint",
    "load",
    "pure",
    "rates",
    "sequences",
    "species",
    "stats",
    "traits",
    "validate",
]


def __getattr__(name: str) -> Any:
    # JAX and Arrow take most of a second to import, which `zombi-jax --help` should not pay.
    if name == "load":
        return import_module("zombi_jax.levels").load
    if name in __all__:
        return import_module(f"zombi_jax.{name}")
    raise AttributeError(f"module 'zombi_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
