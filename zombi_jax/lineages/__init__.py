"""Trees that are sampled through time, from reaction networks whose individuals are lineages.

Give `simulate` a `gillespie.Reactions` with the product `sample`, or one of the ready models, such as `bdei`.
"""

from zombi_jax.lineages.named_models import (
    bd,
    bdei,
    bdmm,
    bdsky,
    bdss,
    birth_death,
    classe,
    fbd,
    geosse,
    hisse,
    seir,
    sir,
)
from zombi_jax.lineages.network import LineageModel
from zombi_jax.lineages.result import SampledTree, SampledTrees
from zombi_jax.lineages.simulate import simulate

__all__ = [
    "LineageModel",
    "SampledTree",
    "SampledTrees",
    "bd",
    "bdei",
    "bdmm",
    "bdsky",
    "bdss",
    "birth_death",
    "classe",
    "fbd",
    "geosse",
    "hisse",
    "seir",
    "simulate",
    "sir",
]
