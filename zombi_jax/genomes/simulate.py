"""The public calls of the genome level."""

from typing import Any

from zombi_jax.genomes.founders import checked_root_copies
from zombi_jax.genomes.genomes import Genomes
from zombi_jax.genomes.model import GenomeSimulator
from zombi_jax.inputs import common_length, replicate_ids
from zombi_jax.models import GeneFamilies, OrderedGenomes, public_call
from zombi_jax.run.simulate import simulate
from zombi_jax.run.simulator import simulator_for
from zombi_jax.species import SpeciesTree, SpeciesTrees


def _simulate(model: type[GeneFamilies], keywords: dict[str, Any], trees: object) -> Genomes:
    if (copies := keywords.pop("root_copies", None)) is not None:
        # Whether an array of copies has two readings depends on the length that the rest gives the run.
        numbers, ids = (
            model.of(**{k: x for k, x in keywords.items() if k in model.parameters()}).numbers(),
            None,
        )
        if keywords.get("replicates") is not None or common_length(numbers):
            ids = replicate_ids(keywords.get("replicates"), numbers)
        count = len(ids) if ids is not None else len(trees) if isinstance(trees, SpeciesTrees) else 1
        copies = checked_root_copies(
            copies, keywords.get("families"), keywords.get("initial_families"), count
        )
    return simulate(model, keywords | {"root_copies": copies}, trees)


@public_call(GeneFamilies)
def simulate_genomes_family(trees: SpeciesTrees | SpeciesTree, **keywords: Any) -> Genomes:
    """Simulate gene families on the complete trees. Any number may be an array, one value per replicate.

    Args:
        trees: One tree, or an ensemble.

    Example:
        >>> from zombi_jax.species import simulate_species_tree
        >>> tree = simulate_species_tree(1.0, n_extant=5)
        >>> simulate_genomes_family(tree, loss=0.2, initial_families=8, replicates=3).profiles.shape
        (3, 8, 5)
    """
    return _simulate(GeneFamilies, keywords, trees)


@public_call(OrderedGenomes)
def simulate_genomes_ordered(trees: SpeciesTrees | SpeciesTree, **keywords: Any) -> Genomes:
    """Simulate chromosomes of signed genes. Any number may be an array, one value per replicate.

    Args:
        trees: One tree, or an ensemble.
    """
    return _simulate(OrderedGenomes, keywords, trees)


simulator_for.register(GeneFamilies, GenomeSimulator)
