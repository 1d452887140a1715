"""The model of a tree that grows together with the gene content of its lineages."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from zombi_jax.errors import MAX_EVENTS, ParameterError
from zombi_jax.models.fields import ParameterSpec, parameter
from zombi_jax.models.genomes import Distance, GeneFamilies
from zombi_jax.models.joint import JointModel
from zombi_jax.models.kinds import Checked, Kind
from zombi_jax.models.live_genomes import (
    GenomeTrait,
    check_links,
    live_drivers,
    named_drivers,
    optional_trait_entries,
    with_optional_trait,
)

if TYPE_CHECKING:
    import numpy as np

    from zombi_jax.rates.live import LiveDriver
    from zombi_jax.rates.rate import Rate
    from zombi_jax.rates.switching import Switching


@dataclass(frozen=True, kw_only=True, eq=False)
class GeneContent(GeneFamilies):
    """Gene families on a tree that is still growing. `genomes.genome` makes one."""

    # These are no parameters of it. They need a finished tree, or belong to the joint run.
    wgd: None = field(default=None)
    retention: None = field(default=None)
    burn_in: None = field(default=None)
    joint: bool = field(default=True)
    trait: Switching | None = field(default=None)
    record: str = field(default="history")
    trace: bool = field(default=False)
    scores: bool = field(default=False)
    max_events: int = field(default=MAX_EVENTS)

    def _check_links(self) -> None:
        """Leave the check to the joint run, which knows the trait."""

    def completed(self) -> Self:
        rules = {"transfer_to": [self.transfer_to], "families": [each.transfer_to for each in self.named]}
        for name, own in rules.items():
            if any(isinstance(rule, Distance) for rule in own):
                reason = "Distance is measured against the age of the tree, which is not known while it grows"
                raise ParameterError(reason, name)
        if placed := [each.name for each in self.named if each.origin is not None]:
            reason = f"the origin of {placed[0]!r} is on a branch, but a tree that grows has none beforehand"
            raise ParameterError(reason, "families")
        return super().completed()


class _Genome(Kind):
    """The genomes of a growing tree, as `genomes.genome` describes them."""

    accepts = "GeneContent"

    def checked(self, name: str, value: object) -> GeneContent:
        if not isinstance(value, GeneContent):
            raise TypeError(f"{name} must come from genomes.genome(loss=..., ...), not {value!r:.80}")
        return value

    def text(self, value: Checked) -> str:
        return f"genome({', '.join(f'{name}={text}' for name, text in value.text().items())})"

    def numbers(self, name: str, value: Checked) -> dict[str, np.ndarray]:
        return value.numbers()


@dataclass(frozen=True, kw_only=True, eq=False)
class GeneDependent(JointModel):
    """Species trees that grow together with gene families, and perhaps a trait, which drive their rates."""

    variant, parts, chosen_by = "genome", ("trait", "genome"), tuple(GeneContent.parameters())

    trait: Switching | None = parameter(
        None,
        GenomeTrait(accepts="Switching | ContinuousTrait"),
        "A trait that drives the rates, made by `traits.discrete` or, without a genome, `traits.continuous`.",
    )
    genome: GeneContent = parameter(
        None, _Genome(), "Gene families that drive the rates, made by `genomes.genome`."
    )

    @cached_property
    def content(self) -> GeneContent:
        """The genomes together with the trait."""
        return replace(self.genome, trait=self.trait)

    @property
    def rates(self) -> dict[str, Rate]:
        return super().rates | self.content.rates

    @property
    def drivers(self) -> list[LiveDriver]:
        return live_drivers(self.content, named_drivers(self.rates))

    def completed(self) -> Self:
        from zombi_jax.rates.curves import smooth_modifiers

        for name, rate in self.content.rates.items():
            kind = name.rpartition(".")[2]
            if name.startswith("switch.") and smooth_modifiers(rate):
                raise ParameterError(
                    "on a tree that grows, smooth time must multiply all of switch", "switch"
                )
            if name.startswith("families.") and any(
                map(smooth_modifiers, (rate, self.rates.get(kind, rate)))
            ):
                reason = f"on a tree that grows, smooth time cannot go with a family's own {kind}"
                raise ParameterError(reason, "families")
        check_links(self.content)
        return super().completed()

    @classmethod
    def part_entries(cls) -> dict[str, ParameterSpec]:
        return optional_trait_entries() | GeneContent.parameters()

    @classmethod
    def keywords_of(cls, entries: Mapping[str, object]) -> dict[str, object]:
        own = GeneContent.parameters()
        genome = GeneContent.of(**{name: x for name, x in entries.items() if name in own})
        return with_optional_trait({name: x for name, x in entries.items() if name not in own}) | {
            "genome": genome
        }
