"""Exact simulation of evolution, millions of replicates at a time.

`species`, `traits`, `joint`, `genomes` and `sequences` simulate the levels of evolution, `lineages` trees
that are sampled through time, `coalescent` gene trees with lineage sorting, and `gillespie` any other jump
process. `rates` builds their rates, `study` runs a model file, and `load` opens a stored run. `stats`,
`encode`, `convert`, `inference` and `validate` work on the results, and `pure` simulates inside your own JAX
program.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from zombi_jax.errors import (
    ConditionError,
    LimitError,
    ModelError,
    ParameterError,
    StaleError,
    Status,
    StoreError,
)
from zombi_jax.execution import Execution

if TYPE_CHECKING:
    from zombi_jax import (
        coalescent,
        convert,
        encode,
        genomes,
        gillespie,
        inference,
        joint,
        lineages,
        pure,
        rates,
        sequences,
        species,
        stats,
        study,
        traits,
        validate,
    )
    from zombi_jax.directory.loading import load
    from zombi_jax.study import map_replicates

__version__ = "0.1.0"
__all__ = [
    "ConditionError",
    "Execution",
    "LimitError",
    "ModelError",
    "ParameterError",
    "StaleError",
    "Status",
    "StoreError",
    "coalescent",
    "convert",
    "encode",
    "genomes",
    "gillespie",
    "inference",
    "joint",
    "lineages",
    "load",
    "map_replicates",
    "pure",
    "rates",
    "sequences",
    "species",
    "stats",
    "study",
    "traits",
    "validate",
]


def __getattr__(name: str) -> Any:
    # JAX and Arrow take most of a second to import, which `zombi-jax --help` should not pay.
    if module := {"load": "directory.loading", "map_replicates": "study.mapping"}.get(name):
        return getattr(import_module(f"zombi_jax.{module}"), name)
    if name in __all__:
        return import_module(f"zombi_jax.{name}")
    raise AttributeError(f"module 'zombi_jax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
