"""The models that users can ask for, each as one frozen object whose fields are its parameters.

The Python keywords, the flags, the keys of a model file, the checks, the text and the fingerprint all follow
from those fields. Nothing here imports NumPy or JAX until a value is checked, so that `--help` stays quick.
"""

from zombi_jax.models.fields import MODELS, Model, Options, parameter, public_call
from zombi_jax.models.genomes import GeneFamilies, OrderedGenomes
from zombi_jax.models.processes import JumpProcess
from zombi_jax.models.sequences import Substitutions
from zombi_jax.models.species import BirthDeath, StateDependent
from zombi_jax.models.traits import ContinuousTrait, DiscreteTrait

__all__ = [
    "MODELS",
    "BirthDeath",
    "ContinuousTrait",
    "DiscreteTrait",
    "GeneFamilies",
    "JumpProcess",
    "Model",
    "Options",
    "OrderedGenomes",
    "StateDependent",
    "Substitutions",
    "parameter",
    "public_call",
]
