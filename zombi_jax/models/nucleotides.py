"""The model of genomes in base pairs."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

from zombi_jax.errors import ParameterError
from zombi_jax.inputs import bounds
from zombi_jax.models.fields import parameter
from zombi_jax.models.genomes import MAX_CHROMOSOMES, MAX_FOUNDERS, OrderedGenomes
from zombi_jax.models.kinds import Checked, EventRate, Kind, Number, Spelling, Switch
from zombi_jax.models.sequences import ExtentLaw

if TYPE_CHECKING:
    import numpy as np

    from zombi_jax.rates.extents import Extent
    from zombi_jax.rates.rate import Rate

# The length of a block has 29 bits in compiled code, and twice that of a chromosome has 31.
MAX_SOURCE_BASES, MAX_CHROMOSOME_BASES = 500_000_000, 1_000_000_000
_LENGTH = bounds.whole_between(1, MAX_SOURCE_BASES)
_ORDERED = OrderedGenomes.parameters()
_FROM_NUMBERS = "chromosomes", "root_length", "genes", "gene_length"


class _Chromosomes(Number):
    """A number of chromosomes, or a list with the length and the topology of each."""

    spelling = Spelling.CHROMOSOMES
    accepts = "ArrayLike | Sequence[tuple[int, str]]"

    def checked(self, name: str, value: object) -> Checked:
        from zombi_jax.inputs.checks import checked

        if not isinstance(value, list | tuple) or not any(isinstance(x, list | tuple) for x in value):
            return super().checked(name, value)
        for pair in value:
            if (
                not isinstance(pair, list | tuple)
                or len(pair) != 2
                or str(pair[1]) not in ("circular", "linear")
            ):
                raise ValueError(f"{name} needs pairs such as (5000, 'linear'), not {pair!r:.80}")
        super().checked(f"the number of {name}", len(value))
        lengths = [checked(f"a length in {name}", length, _LENGTH) for length, _ in value]
        if any(each.ndim for each in lengths):
            raise ValueError(f"a length in {name} must be one number; root_length may differ by replicate")
        return tuple((int(length), str(pair[1])) for length, pair in zip(lengths, value, strict=True))

    def text(self, value: Checked) -> str:
        return str(list(value)) if isinstance(value, tuple) else super().text(value)

    def numbers(self, name: str, value: Checked) -> dict[str, np.ndarray]:
        return {} if isinstance(value, tuple) else super().numbers(name, value)


class _File(Kind):
    """The name of a file, which the simulator reads."""

    spelling, placeholder, accepts = Spelling.PATH, "FILE", "str | PathLike"

    def checked(self, name: str, value: object) -> str | PathLike[str]:
        if not isinstance(value, str | PathLike):
            raise TypeError(f"{name} must be the name of a file, not {value!r:.80}")
        return value

    def text(self, value: Checked) -> str:
        return str(value)


def _rate(help: str, like: str, scope: str = "PerLineage") -> Any:
    """Declare a rate that has one scope, and the modifiers of the rate `like` of ordered genomes."""
    kind = _ORDERED[like].kind
    assert isinstance(kind, EventRate)
    return parameter(0.0, EventRate((scope,), kind.modifiers), help)


def _arc_rate(name: str, what: str) -> Any:
    return _rate(f"The rate per lineage at which an arc of a chromosome {what}.", name)


def _extent(what: str, most: int = 10**12) -> Any:
    kind = Number(bounds.Bounds(f"from 1 to {most:,} bases", lambda x: (x >= 1) & (x <= most)), "MEAN")
    return parameter(50.0, kind, f"The mean of the geometric law for the bases of {what}.")


def _indel_extent(what: str) -> Any:
    return parameter(5.0, ExtentLaw(), f"The bases in {what}: a geometric mean, a law or a dict of chances.")


@dataclass(frozen=True, kw_only=True, eq=False)
class Nucleotides(OrderedGenomes):
    """Genomes as chromosomes of genes and spacers, in base pairs. An event acts on an arc of bases."""

    variant = "nucleotide"
    chosen_by = "gff", "fasta", "root_length", "genes", "gene_length", "insertion", "deletion"

    duplication: Rate = _arc_rate("duplication", "is duplicated in tandem")
    transfer: Rate = _arc_rate("transfer", "is copied to another lineage")
    loss: Rate = _arc_rate("loss", "is lost")
    origination: Rate = _rate("The rate per lineage at which new genes arise.", "origination")
    inversion: Rate = _arc_rate("inversion", "is inverted")
    transposition: Rate = _arc_rate("transposition", "moves within it")
    translocation: Rate = _arc_rate("translocation", "moves to another one")
    fission: Rate = _rate("The fission rate per chromosome.", "fission", "PerChromosome")
    fusion: Rate = _rate("The fusion rate per chromosome.", "fusion", "PerChromosome")
    chromosome_loss: Rate = _rate(_ORDERED["chromosome_loss"].help, "chromosome_loss", "PerChromosome")
    chromosome_origination: Rate = _rate(
        "The rate per lineage at which rings of one new gene arise.", "chromosome_origination"
    )
    insertion: Rate = _rate("The rate per lineage of insertions, which may fall in genes.", "origination")
    deletion: Rate = _rate("The rate per lineage of deletions, which may fall in genes.", "origination")
    duplication_extent: np.ndarray = _extent("a duplication")
    transfer_extent: np.ndarray = _extent("a transfer")
    loss_extent: np.ndarray = _extent("a loss")
    inversion_extent: np.ndarray = _extent("an inversion")
    transposition_extent: np.ndarray = _extent("a transposition")
    translocation_extent: np.ndarray = _extent("a translocation")
    origination_extent: np.ndarray = _extent("a new gene", 10**7)
    insertion_extent: Extent = _indel_extent("an insertion")
    deletion_extent: Extent = _indel_extent("a deletion")
    chromosomes: Any = parameter(
        1,
        _Chromosomes(bounds.whole_between(1, MAX_CHROMOSOMES), "N"),
        "The number of chromosomes at time 0, or a list such as [(5000, 'circular'), (800, 'linear')].",
    )
    topology: Any = parameter(
        None,
        _ORDERED["topology"].kind,
        "The shape of the chromosomes at time 0: one word for all, or a list with one for each. By default "
        "they are circular, or as the GFF3 file says.",
    )
    root_length: np.ndarray = parameter(1000, Number(_LENGTH, "N"), "The bases of each chromosome at time 0.")
    genes: np.ndarray = parameter(
        0,
        Number(bounds.whole_between(0, MAX_FOUNDERS), "N"),
        "The number of genes on each chromosome at time 0. Each follows an equal spacer.",
    )
    gene_length: np.ndarray = parameter(100, Number(_LENGTH, "N"), "The bases of each of those genes.")
    gff: str | PathLike[str] | None = parameter(
        None, _File(), "A GFF3 file with the chromosomes and the genes at time 0, and perhaps their DNA."
    )
    fasta: str | PathLike[str] | None = parameter(None, _File(), "A FASTA file with the DNA at time 0.")
    trim_overlaps: bool = parameter(
        True,
        Switch(),
        "Whether genes that overlap in the GFF3 file are trimmed. Otherwise they are an error.",
    )

    # What ordered genomes have and these lack. A field without a declaration is no parameter.
    initial_families: Any = 0
    families: None = None
    root_copies: None = None
    replacement: Any = None
    max_family_size: None = None
    wgd: None = None
    retention: None = None
    burn_in: None = None
    joint: bool = False
    trait: None = None

    @property
    def has_files(self) -> bool:
        """Whether the genome at time 0 is read from files."""
        return self.gff is not None or self.fasta is not None

    @property
    def n_chromosomes(self) -> np.ndarray | int:
        """The number of chromosomes at time 0, unless it `has_files`."""
        return len(self.chromosomes) if isinstance(self.chromosomes, tuple) else self.chromosomes

    def completed(self) -> Self:
        import numpy as np

        from zombi_jax.inputs.checks import common_length, first_failure

        common_length(self.numbers())
        if self.is_joint:
            raise ValueError("the rates of nucleotide genomes cannot read their own genes; ordered ones can")
        is_listed = isinstance(self.chromosomes, tuple)
        unused = _FROM_NUMBERS if self.has_files else ("root_length", "topology") * is_listed
        if odd := [name for name in unused if name in self.given]:
            cause = "gff or fasta" if self.has_files else "a list of chromosomes"
            raise ParameterError(f"{odd[0]} cannot be given with {cause}, which settles it", odd[0])
        if isinstance(self.topology, tuple):
            if self.has_files:
                raise ParameterError("with gff or fasta, topology must be one word for all", "topology")
            if np.any(self.chromosomes != len(self.topology)):
                count = self.text().get("chromosomes", 1)
                raise ParameterError(
                    f"topology has {len(self.topology)} entries, but chromosomes is {count}", "topology"
                )
        shortest = min(length for length, _ in self.chromosomes) if is_listed else self.root_length
        if failure := first_failure(self.genes * self.gene_length <= shortest):
            room = "the shortest of the chromosomes" if is_listed else "root_length"
            numbers = np.broadcast_arrays(self.genes, self.gene_length, shortest)
            genes, length, bases = (int(x.flat[failure[0]]) for x in numbers)
            reason = f"{genes:,} genes of {length:,} bases do not fit in {bases:,}"
            raise ParameterError(
                f"genes times gene_length must be at most {room}{failure[1]}; {reason}", "genes"
            )
        if failure := first_failure(self.genes * self.n_chromosomes <= MAX_FOUNDERS):
            raise ParameterError(
                f"genes times chromosomes must be at most {MAX_FOUNDERS:,}{failure[1]}", "genes"
            )
        return self
