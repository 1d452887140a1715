"""The public calls of the genome level."""

from os import PathLike
from typing import Any

from zombi_jax.along.run import run
from zombi_jax.errors import MAX_EVENTS
from zombi_jax.execution import Execution
from zombi_jax.genomes.genomes import Genomes
from zombi_jax.genomes.model import GenomeModel
from zombi_jax.inputs import Ids


def simulate_genomes_family(
    trees: Any,
    *,
    duplication: Any = 0.0,
    transfer: Any = 0.0,
    loss: Any = 0.0,
    origination: Any = 0.0,
    initial_families: Any = None,
    families: Any = None,
    root_copies: Any = None,
    family_speed: Any = None,
    transfer_to: Any = "uniform",
    replacement: Any = False,
    self_transfer: bool = False,
    max_family_size: Any = None,
    record: str = "history",
    seed: int | None = None,
    replicates: int | Ids | None = None,
    trace: bool = False,
    on_limit: str = "raise",
    max_events: int = MAX_EVENTS,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    execution: Execution | None = None,
) -> Genomes:
    """Simulate gene families on the complete trees. Any number may be an array, one value per replicate.

    Args:
        trees, replicates: As for `traits.simulate_continuous`.
        duplication, transfer, loss: Rates per gene copy, with any scope and modifiers.
        origination: The rate of new families, per lineage.
        initial_families: The families at time 0: by default 100, or as many as `root_copies` has.
        families: Names for further founding families.
        root_copies: The copies of each founding family, in place of one each.
        family_speed: A `ByFamily` factor that a family's duplication, transfer and loss share.
        transfer_to: "uniform", "distance", `Distance(decay)`, or weights as `DrivenBy(...)`.
        replacement: The chance that an arriving gene replaces a resident of its family.
        self_transfer: Whether the donor may be the recipient.
        max_family_size: No duplication or transfer takes a genome past this many copies of a family.
        record: "history", or "counts" for profiles and event counts only. The replicates are the same.
        max_events: The most steps of a replicate.
        seed, trace, on_limit, out, overwrite, execution: As for `species.simulate_species_tree`.

    Example:
        >>> from zombi_jax.species import simulate_species_tree
        >>> tree = simulate_species_tree(1.0, n_extant=5)
        >>> simulate_genomes_family(tree, loss=0.2, initial_families=8, replicates=3).profiles.shape
        (3, 8, 5)
    """
    keywords = dict(locals())
    return run(Genomes, GenomeModel(False, keywords), trees, keywords)


def simulate_genomes_ordered(
    trees: Any,
    *,
    duplication: Any = 0.0,
    transfer: Any = 0.0,
    loss: Any = 0.0,
    origination: Any = 0.0,
    inversion: Any = 0.0,
    transposition: Any = 0.0,
    translocation: Any = 0.0,
    fission: Any = 0.0,
    fusion: Any = 0.0,
    chromosome_loss: Any = 0.0,
    chromosome_origination: Any = 0.0,
    chromosomes: Any = 1,
    topology: Any = "circular",
    inversion_probability: Any = 0.0,
    duplication_extent: Any = None,
    transfer_extent: Any = None,
    loss_extent: Any = None,
    inversion_extent: Any = None,
    transposition_extent: Any = None,
    translocation_extent: Any = None,
    initial_families: Any = None,
    families: Any = None,
    root_copies: Any = None,
    family_speed: Any = None,
    transfer_to: Any = "uniform",
    replacement: Any = False,
    self_transfer: bool = False,
    max_family_size: Any = None,
    record: str = "history",
    seed: int | None = None,
    replicates: int | Ids | None = None,
    trace: bool = False,
    on_limit: str = "raise",
    max_events: int = MAX_EVENTS,
    out: str | PathLike[str] | None = None,
    overwrite: bool = False,
    execution: Execution | None = None,
) -> Genomes:
    """Simulate chromosomes of signed genes. The keywords of `simulate_genomes_family` apply here too.

    Args:
        inversion, transposition, translocation, fission, fusion, chromosome_loss: Rates per chromosome.
        chromosome_origination: The rate of new, empty rings, per lineage.
        chromosomes: How many there are at time 0. Founding family `i` is on chromosome `i % chromosomes`.
        topology: "circular" or "linear", or one of them for each chromosome.
        inversion_probability: The chance that a transposed or translocated segment is inverted.
        duplication_extent: The mean of a geometric number of genes in a segment; likewise the other extents.
    """
    keywords = dict(locals())
    return run(Genomes, GenomeModel(True, keywords), trees, keywords)
