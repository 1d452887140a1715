"""The model of sequences, which evolve along gene trees, species trees or phylograms."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Self

from zombi_jax.errors import ParameterError
from zombi_jax.inputs import bounds
from zombi_jax.models.fields import Model, parameter, scores_parameter
from zombi_jax.models.kinds import (
    BRANCH_MODIFIERS,
    CURVES,
    Checked,
    EventRate,
    Kind,
    Limit,
    Number,
    Spelling,
    Switch,
)

if TYPE_CHECKING:
    import numpy as np

    from zombi_jax.rates.extents import Extent
    from zombi_jax.rates.rate import Rate

MAX_COLUMNS = 60_000_000  # the highest `max_columns`; the indices in a buffer are 32-bit
_SHOWN = 200  # the most letters of a root in the text of a model


class ExtentLaw(Kind):
    """The law of the number of sites in an indel."""

    spelling, placeholder, accepts = Spelling.EXTENT, "LAW", "ArrayLike | Extent | Mapping[int, ArrayLike]"

    def checked(self, name: str, value: object) -> Extent:
        from zombi_jax.rates.extents import checked_extent

        return checked_extent(name, value)

    def numbers(self, name: str, value: Extent) -> dict[str, np.ndarray]:
        return value.numbers(name)


class _Data(Kind):
    """A user's sequence or alignment, or its file. The simulator checks it, since that needs the alphabet."""

    spelling = Spelling.PATH

    def text(self, value: object) -> str:
        if isinstance(value, str) and len(value) > _SHOWN:
            return f"<{len(value):,} letters>"
        if isinstance(value, str | PathLike):
            return str(value)
        return (
            f"<{' x '.join(f'{x:,}' for x in value.shape)} values>"
            if hasattr(value, "shape")
            else f"{value!r:.80}"
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Substitutions(Model):
    """Sequences that change by substitution, and perhaps by insertion and deletion.

    `model`, `length`, `partitions` and `profiles` can be checked only together, which the simulator does.
    """

    level, variant = "sequences", "substitutions"

    model: Checked = parameter(
        None,
        Kind(spelling=Spelling.SUBSTITUTION_MODEL, placeholder="MODEL", accepts="SubstitutionModel | str"),
        "The substitution model, such as hky85(2.0).across_sites(gamma_shape=0.5), or in the notation of "
        "IQ-TREE, such as HKY{2.0}+G4{0.5}.",
    )
    length: Checked = parameter(
        None,
        Kind(placeholder="N", accepts="ArrayLike"),
        "The number of sites. With 0, only phylograms are made, and no model is needed.",
    )
    partitions: Checked = parameter(
        None,
        Kind(spelling=Spelling.PARTITIONS, placeholder="LIST", accepts="Sequence[tuple] | str | PathLike"),
        "In place of model and length, a list with a model, a length and perhaps a relative rate for each "
        "partition: [(hky85(2), 600), (jc69(), 300, 2.5)]. Or a partition file, in NEXUS or RAxML's form.",
    )
    profiles: Checked = parameter(
        None,
        Kind(spelling=Spelling.PROFILES, placeholder="FILE", accepts="ArrayLike | str | PathLike | Mapping"),
        "Frequencies for each site, in place of the model's: a row for each, a file such as IQ-TREE's "
        ".sitefreq, or a dict of those by gene family. They give the length.",
    )
    substitution: Rate = parameter(
        1.0,
        EventRate(("PerSite",), (*BRANCH_MODIFIERS, "ByFamily", *CURVES)),
        "The substitution rate per site and unit of time.",
        always_shown=True,
    )
    divergence: np.ndarray | None = parameter(
        None,
        Number(bounds.NON_NEGATIVE),
        "The expected number of substitutions per site from the origin to the deepest tip. It sets the rate, "
        "so substitution may then have modifiers but no number.",
    )
    intergene_model: Checked = parameter(
        "JC",
        Kind(spelling=Spelling.SUBSTITUTION_MODEL, placeholder="MODEL", accepts="SubstitutionModel | str"),
        "On nucleotide genomes, the substitution model of spacers and of inserted bases.",
    )
    intergene_speed: np.ndarray = parameter(
        3.0, Number(bounds.NON_NEGATIVE), "On nucleotide genomes, their rate as a multiple of that of genes."
    )
    insertion: np.ndarray | None = parameter(
        None,
        Number(bounds.NON_NEGATIVE),
        "The insertions between two sites, or at an end, for each expected substitution per site.",
    )
    deletion: np.ndarray | None = parameter(
        None,
        Number(bounds.NON_NEGATIVE),
        "The deletions that start at a site, for each expected substitution per site.",
    )
    insertion_extent: Extent = parameter(
        3,
        ExtentLaw(),
        "The number of sites in an insertion: the mean of a geometric law, Zipf(1.7, 100), "
        "Lavalette(1.5, 50), NegativeBinomial(2, 0.6), or chances such as {1: 0.7, 3: 0.3}.",
    )
    deletion_extent: Extent = parameter(3, ExtentLaw(), "The same for a deletion.")
    root: Checked = parameter(
        None,
        _Data(placeholder="LETTERS|FILE", accepts="str | PathLike | ArrayLike"),
        "The founding sequence of every family, as letters or a FASTA file. It gives the length.",
    )
    root_name: str | None = parameter(
        None,
        Kind(spelling=Spelling.WORD, placeholder="NAME", accepts="str"),
        "Which sequence of that file is the root, if it has several.",
    )
    gaps: Checked = parameter(
        None,
        _Data(placeholder="FILE", accepts="str | PathLike | ObservedAlignment | ArrayLike"),
        "An alignment of the same tips, whose gaps and ambiguous cells become gaps in every simulated one. "
        "It gives the length.",
    )
    ancestral: bool = parameter(
        False,
        Switch(),
        "Whether to keep the sequences at all nodes and at the origin too, and the rate class of each site. "
        "On nucleotide genomes, which always keep all nodes, whether the exported MAF has them.",
    )
    scores: bool = scores_parameter()
    max_columns: int = parameter(
        4_000_000,
        Limit(MAX_COLUMNS),
        "With indels, the limit on the sites of a founding sequence and all that are ever inserted into it.",
    )

    @property
    def has_indels(self) -> bool:
        """Whether a rate of indels is given, even if it is 0."""
        return self.insertion is not None or self.deletion is not None

    @property
    def has_data(self) -> bool:
        """Whether a root or gaps are given."""
        return self.root is not None or self.gaps is not None

    def _check_indels(self) -> None:
        for name in "insertion", "deletion":
            if getattr(self, name) is None and f"{name}_extent" in self.given:
                raise ParameterError(f"{name}_extent has no effect without the rate {name}", f"{name}_extent")
        if self.root_name is not None and self.root is None:
            raise ParameterError(
                "root_name chooses a sequence in the file of root, which is missing", "root_name"
            )
        for name in "gaps", "profiles":
            if self.has_indels and getattr(self, name) is not None:
                raise ParameterError(
                    f"{name} are for fixed sites, so they do not go with insertion or deletion", name
                )

    def completed(self) -> Self:
        from zombi_jax.inputs.checks import first_failure
        from zombi_jax.rates.modifiers import ByFamily, ByLineage, FromParent
        from zombi_jax.rates.rate import spelling

        self._check_indels()
        if self.divergence is None:
            return self
        if first_failure(self.substitution.base == 1):
            reason = "divergence sets the rate, so substitution may have modifiers but no number"
            raise ParameterError(reason, "divergence")
        for modifier in self.substitution.modifiers:
            if not isinstance(modifier, ByLineage | FromParent | ByFamily):
                raise ParameterError(
                    f"divergence needs factors of mean 1, unlike those of {spelling(type(modifier))}; "
                    "give the rate in substitution",
                    "divergence",
                )
        return self
