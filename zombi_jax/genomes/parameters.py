"""The parameters of a genome model as arrays, in the form that both compiled processes read."""

from enum import IntEnum
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.random import Stream
from zombi_jax.engine.xla import get
from zombi_jax.genomes.log import LOSS
from zombi_jax.rates.factors import Spreads, own_factors

# What happens at a branch segment, as `points` describes. From 0 up it is a WGD, and the index of its
# retention. Below `FOUNDING` it is the origin of the first family that has one, then of the second, and so
# on.
NO_POINT, FOUNDING = -1, -2


class Unit(IntEnum):
    """What a rate is counted over: its scope. A `GENOME` is a lineage that has at least one gene."""

    COPY = 0
    CHROMOSOME = 1
    GENOME = 2
    LINEAGE = 3


class GenomeConfig(NamedTuple):
    """The structure of a genome model. Each different value is compiled separately.

    Attributes:
        units: For each channel, its kind of event as in `log.EVENTS`, and what its rate is counted over.
        is_global: For each channel, whether its rate is a total for all lineages (the scope `Global`).
        ordered: Whether genes have an order on chromosomes.
        one_chromosome: Whether no genome can have more than one chromosome.
        history: Whether every event is kept, or only what the profiles need.
        self_transfer: Whether the donor of a transfer may be its recipient.
        by_family: Whether any rate differs between families.
        has_wgd: Whether there are whole-genome duplications.
        has_indels: Whether a nucleotide genome has insertions or deletions.
    """

    units: tuple[tuple[int, Unit], ...]
    is_global: tuple[bool, ...]
    ordered: bool
    one_chromosome: bool
    history: bool
    self_transfer: bool
    by_family: bool
    has_wgd: bool
    has_indels: bool = False


class ChannelNumbers(NamedTuple):
    """The parts of one rate that the process applies itself. The rate map has all its other modifiers.

    Attributes:
        base: The number before the modifiers.
        caps: The cap of each `OnTotalDiversity`.
        by_family: The spreads of its `ByFamily` factors.
    """

    base: Float[AnyArray, ""]
    caps: tuple[Float[AnyArray, ""], ...]
    by_family: Spreads


class OwnRates(NamedTuple):
    """The duplication, transfer and loss rates that families have of their own.

    The first axis has a row for each named family, and a last one for all others. One family has no such
    axis.

    Attributes:
        base: The number before the modifiers, or -1 where the family has the rate of the run.
        column: Which of a branch segment's factors belongs to the rate.
    """

    base: Float[AnyArray, "*family 3"]
    column: Int[AnyArray, "*family 3"]

    def column_of(self, channel: Int[Array, ""]) -> Int[Array, ""]:
        """The column of the factors that one family has for a channel: its own, or else the run's."""
        return jnp.where((get(self.base, channel) < 0) | (channel > LOSS), channel, get(self.column, channel))


class BaseNumbers(NamedTuple):
    """The numbers that only genomes of nucleotides have.

    Attributes:
        cells: The cells of the founding genomes of a chunk, end to end.
        first, count: Where the replicate's begin, and how many they are.
        decays: By the kind of event, how fast the weight of an extent falls with each base.
        tails: For an indel whose extent is not geometric, the chance that it exceeds 1, 2, 3 and so on.
    """

    cells: Int[AnyArray, " cell"]
    first: Int[AnyArray, ""]
    count: Int[AnyArray, ""]
    decays: dict[int, Float[AnyArray, ""]]
    tails: dict[int, Float[AnyArray, " extent"]]


class GenomeNumbers(NamedTuple):
    """The numeric parameters of a genome model. One that the model does not use is None.

    In Python, each array has a first axis with a row for each replicate of a chunk, or one row for all. The
    engine gives the compiled process the row of one replicate.

    Attributes:
        channels: The rates, by the kind of event.
        speed: The spreads of `family_speed`, the factor that a family's duplication, transfer and loss share.
        founders: The number of families at time 0.
        root_copies: The number of copies of each of those families.
        decay: The decay of `transfer_to=Distance(decay)`. With `rules`, there is one for each rule.
        replacement: The chance that a transferred gene replaces a resident of its family.
        max_family_size: The most copies of one family that a genome may have.
        extents: By the kind of event, the chance that a gene segment goes on past each of its genes.
        flip: The chance that a transposed or translocated gene segment is inverted.
        chromosomes: The number of chromosomes at time 0.
        circular: Whether each of those chromosomes is circular.
        placed: The number of families with an origin of their own. Their ids follow those of the founders.
        own_rates: The rates of the named families, whose ids end with those of the placed ones.
        retention: For each WGD or rate of them, the chance that both copies of a gene are kept.
        burn_in: How long before time 0 the genome starts.
        rules: The rule for recipients of each named family, and last of all others. See `transfer_rules`.
        bases: What else a nucleotide genome has.
    """

    channels: dict[int, ChannelNumbers]
    speed: Spreads
    founders: Int[AnyArray, ""]
    root_copies: Int[AnyArray, " family"] | None
    decay: Float[AnyArray, "*rule"] | None
    replacement: Float[AnyArray, ""] | None
    max_family_size: Float[AnyArray, ""] | None
    extents: dict[int, Float[AnyArray, ""]]
    flip: Float[AnyArray, ""]
    chromosomes: Int[AnyArray, ""]
    circular: Bool[AnyArray, " chromosome"] | None
    placed: Int[AnyArray, ""] | None
    own_rates: OwnRates | None
    retention: Float[AnyArray, " wgd"] | None
    burn_in: Float[AnyArray, ""] | None
    rules: Int[AnyArray, " family"] | None = None
    bases: BaseNumbers | None = None

    @property
    def known(self) -> Int[AnyArray, ""]:
        """The number of families that do not come from the rate of origination."""
        return self.founders if self.placed is None else self.founders + self.placed

    def own_row(self, family: Int[AnyArray, "*family"]) -> Int[AnyArray, "*family"]:
        """The row of a family in `own_rates`."""
        assert self.own_rates is not None
        return self._row(family, self.own_rates.base.shape[-2] - 1)

    def own_rates_of(self, family: Int[Array, ""]) -> OwnRates:
        """The row of `own_rates` that belongs to a family."""
        assert self.own_rates is not None
        return OwnRates(*(get(each, self.own_row(family)) for each in self.own_rates))

    def _row(self, family: Int[AnyArray, "*family"], named: int) -> Int[AnyArray, "*family"]:
        after = self.known - family
        return named - after * ((after > 0) & (after <= named))

    def rule_of(self, family: Int[AnyArray, ""]) -> Int[Array, ""] | int:
        """The number of the rule by which a family's transfers choose their recipients."""
        return 0 if self.rules is None else get(self.rules, self._row(family, len(self.rules) - 1))

    def without_families(self, rows: Bool[AnyArray, " replicate"]) -> "GenomeNumbers":
        """The same numbers, but the replicates in the mask have no founders and no placed families."""
        placed = None if self.placed is None else self.placed * ~rows
        return self._replace(founders=self.founders * ~rows, placed=placed)

    @property
    def by_family(self) -> list[int]:
        """The kinds of event whose rate differs between families."""
        return [
            kind
            for kind, each in self.channels.items()
            if each.by_family.vary or (self.speed.vary and kind <= LOSS)
        ]

    def copies_of(self, family: Int[Array, ""] | int) -> Int[Array, ""]:
        """The number of copies that a founding family has at time 0."""
        return jnp.int32(1) if self.root_copies is None else get(self.root_copies, family)


def family_factors(numbers: GenomeNumbers, stream: Stream) -> tuple[dict[int, Float[Array, ""]], Stream]:
    """Draw the `ByFamily` factors of a new family, for each kind of event that has one."""
    speed, stream = own_factors(numbers.speed, stream)
    factors = {}
    for kind in numbers.by_family:
        own, stream = own_factors(numbers.channels[kind].by_family, stream)
        factors[kind] = own[0] * (speed[0] if kind <= LOSS else 1)
    return factors, stream


def below(share: Float[Array, ""], count: Int[Array, ""]) -> Int[Array, ""]:
    """Turn a uniform draw from 0 to 1 into a uniform whole number from 0 to `count - 1`."""
    return (share * count).astype(jnp.int32)
