"""The model of the multispecies coalescent, on species trees or within the gene trees of genomes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from zombi_jax.inputs.bounds import whole_between
from zombi_jax.models.fields import REQUIRED, Model, parameter, scores_parameter, trace_parameter
from zombi_jax.models.kinds import CURVES, EventRate, Number

if TYPE_CHECKING:
    import numpy as np

    from zombi_jax.rates.rate import Rate


class _Size(EventRate):
    """The size of populations, which takes modifiers as a rate does, but has no scope."""

    placeholder = "SIZE"


@dataclass(frozen=True, kw_only=True, eq=False)
class Coalescent(Model):
    """Gene lineages that merge within the branches of a tree, going back in time."""

    level, variant = "coalescent", "multispecies"

    size: Rate = parameter(
        REQUIRED,
        _Size((), ("OnTime", "FromParent", "ByLineage", "DrivenBy", *CURVES)),
        "The size of a population in the tree's time: ploidy times effective size times generation time. "
        "Each pair of gene lineages merges at the rate 1/size.",
    )
    individuals: np.ndarray = parameter(
        1, Number(whole_between(1, 10**6), "N"), "The haploid copies that are sampled from each tip."
    )
    loci: np.ndarray = parameter(
        1,
        Number(whole_between(1, 10**8), "N"),
        "The number of independent gene trees in each species tree, or in each family's tree of genomes.",
    )
    trace: bool = trace_parameter()
    scores: bool = scores_parameter()
