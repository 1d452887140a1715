"""The public calls of the trait level."""

from typing import Any

from zombi_jax.along.model import BranchSimulator
from zombi_jax.models import ContinuousTrait, DiscreteTrait, Options, public_call
from zombi_jax.run.simulate import simulate
from zombi_jax.run.simulator import simulator_for
from zombi_jax.species import SpeciesTree, SpeciesTrees
from zombi_jax.traits.continuous import Continuous
from zombi_jax.traits.mk import Mk
from zombi_jax.traits.threshold import Threshold
from zombi_jax.traits.traits import Traits


@public_call(ContinuousTrait)
def simulate_continuous(trees: SpeciesTrees | SpeciesTree, **keywords: Any) -> Traits:
    """Simulate Brownian motion or an Ornstein-Uhlenbeck process. Any number may be an array, by replicate.

    Args:
        trees: One tree, or an ensemble. The trait runs on the complete trees, stems included.

    Example:
        >>> from zombi_jax.species import simulate_species_tree
        >>> simulate_continuous(simulate_species_tree(1.0, n_extant=5), replicates=3).tip_values.shape
        (3, 5)
    """
    return simulate(ContinuousTrait, keywords, trees)


@public_call(DiscreteTrait)
def simulate_discrete(trees: SpeciesTrees | SpeciesTree, **keywords: Any) -> Traits:
    """Simulate an Mk trait, given `switch`, or a threshold trait, given `liability` and `threshold`.

    Args:
        trees: One tree, or an ensemble. The trait runs on the complete trees, stems included.
    """
    return simulate(DiscreteTrait, keywords, trees)


simulator_for.register(ContinuousTrait, Continuous)


@simulator_for.register(DiscreteTrait)
def _discrete(model: DiscreteTrait, options: Options, source: object = None) -> BranchSimulator:
    return (Mk if model.liability is None else Threshold)(model, options, source)
