"""The model of sequences, which evolve along gene trees, species trees or phylograms."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from zombi_jax.errors import ParameterError
from zombi_jax.inputs import bounds
from zombi_jax.models.fields import Model, parameter
from zombi_jax.models.kinds import BRANCH_MODIFIERS, Checked, EventRate, Kind, Number, Spelling, Switch

if TYPE_CHECKING:
    import numpy as np

    from zombi_jax.rates.rate import Rate


@dataclass(frozen=True, kw_only=True, eq=False)
class Substitutions(Model):
    """Sequences that change by substitution.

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
        EventRate(("PerSite",), (*BRANCH_MODIFIERS, "ByFamily")),
        "The substitution rate per site and unit of time.",
        always_shown=True,
    )
    divergence: np.ndarray | None = parameter(
        None,
        Number(bounds.NON_NEGATIVE),
        "The expected number of substitutions per site from the origin to the deepest tip. It sets the rate, "
        "so substitution may then have modifiers but no number.",
    )
    ancestral: bool = parameter(
        False,
        Switch(),
        "Whether to keep the sequences at all nodes and at the origin too, and the rate class of each site.",
    )

    def completed(self) -> Self:
        from zombi_jax.inputs.checks import first_failure
        from zombi_jax.rates.modifiers import ByFamily, ByLineage, FromParent

        if self.divergence is None:
            return self
        if first_failure(self.substitution.base == 1):
            reason = "divergence sets the rate, so substitution may have modifiers but no number"
            raise ParameterError(reason, "divergence")
        for modifier in self.substitution.modifiers:
            if not isinstance(modifier, ByLineage | FromParent | ByFamily):
                raise ParameterError(
                    f"divergence needs factors of mean 1, unlike those of {type(modifier).__name__}; "
                    "give the rate in substitution",
                    "divergence",
                )
        return self
