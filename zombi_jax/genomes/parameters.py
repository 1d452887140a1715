"""The numbers that both simulators of genomes read, and the draws that they share."""

from enum import IntEnum
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from zombi_jax.engine.random import Stream
from zombi_jax.engine.xla import get
from zombi_jax.genomes.log import LOSS
from zombi_jax.rates.factors import Spreads, own_factors


class Unit(IntEnum):
    """What a rate is counted over. A `GENOME` is a lineage with at least one gene."""

    COPY = 0
    CHROMOSOME = 1
    GENOME = 2
    LINEAGE = 3


class GenomeConfig(NamedTuple):
    """What selects the compiled program. `units` has the kind and the unit of each channel."""

    units: tuple[tuple[int, Unit], ...]
    is_global: tuple[bool, ...]
    ordered: bool
    history: bool
    self_transfer: bool
    by_family: bool


class Channel(NamedTuple):
    """What the rate map leaves out of one rate: its base, `OnTotalDiversity` and `ByFamily`."""

    base: Any
    caps: tuple[Any, ...]
    by_family: Spreads


class Numbers(NamedTuple):
    """Those of a replicate. What the model lacks is None.

    Attributes:
        channels: By the kind of event.
        speed: The factor of a family that duplication, transfer and loss share.
        root_copies: For each founding family.
        extents: By the kind of event, the chance that a segment goes on after a gene.
        circular: For each founding chromosome.
    """

    channels: dict[int, Channel]
    speed: Spreads
    founders: Any
    root_copies: Any
    decay: Any
    replacement: Any
    max_family_size: Any
    extents: dict[int, Any]
    flip: Any
    chromosomes: Any
    circular: Any

    @property
    def by_family(self) -> list[int]:
        """The kinds of event whose rate differs between families."""
        return [
            kind
            for kind, each in self.channels.items()
            if each.by_family.vary or (self.speed.vary and kind <= LOSS)
        ]

    def copies_of(self, family: Array) -> Array:
        return jnp.int32(1) if self.root_copies is None else get(self.root_copies, family)


def family_factors(numbers: Numbers, stream: Stream) -> tuple[dict[int, Array], Stream]:
    """The factors of a new family, by the kind of event."""
    speed, stream = own_factors(numbers.speed, stream)
    factors = {}
    for kind in numbers.by_family:
        own, stream = own_factors(numbers.channels[kind].by_family, stream)
        factors[kind] = own[0] * (speed[0] if kind <= LOSS else 1)
    return factors, stream


def below(share: Array, count: Array) -> Array:
    """The whole number under `count` that a uniform share picks."""
    return (share * count).astype(jnp.int32)
