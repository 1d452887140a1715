"""The models that users can simulate. Each is one frozen dataclass whose fields are its parameters.

A field is declared once, with its default, the kind of value that it takes and a line of help. That
declaration gives the keyword of the Python call, the flag of the command, the key in a model file, the check
of the value, its text in a result, and its share of a stored run's fingerprint. `fields` has this machinery,
`kinds` has the kinds of value, and every other module has the models of one level.

The command builds `--help` from these classes. So that it answers at once, nothing here imports NumPy or JAX
until a value is checked.
"""

from zombi_jax.models.coalescent import Coalescent
from zombi_jax.models.content import GeneContent, GeneDependent
from zombi_jax.models.fields import MODELS, Model, Options, parameter, public_call
from zombi_jax.models.genomes import GeneFamilies, OrderedGenomes
from zombi_jax.models.joint import StateDependent, ValueDependent
from zombi_jax.models.lineages import Lineages
from zombi_jax.models.nucleotides import Nucleotides
from zombi_jax.models.processes import JumpProcess, PooledProcess
from zombi_jax.models.sequences import Substitutions
from zombi_jax.models.species import BirthDeath
from zombi_jax.models.traits import ContinuousTrait, DependentTraits, DiscreteTrait

__all__ = [
    "MODELS",
    "BirthDeath",
    "Coalescent",
    "ContinuousTrait",
    "DependentTraits",
    "DiscreteTrait",
    "GeneContent",
    "GeneDependent",
    "GeneFamilies",
    "JumpProcess",
    "Lineages",
    "Model",
    "Nucleotides",
    "Options",
    "OrderedGenomes",
    "PooledProcess",
    "StateDependent",
    "Substitutions",
    "ValueDependent",
    "parameter",
    "public_call",
]
