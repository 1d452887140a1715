"""The compiled kinetics of a reaction network, in which every step computes every propensity."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PyTree, Shaped

from zombi_jax.engine.aliases import BoolScalar, FloatScalar, IntScalar
from zombi_jax.engine.random import Stream
from zombi_jax.engine.step import Event, Propensities, Summed
from zombi_jax.engine.sumtree import RADIX
from zombi_jax.engine.xla import get, once, put
from zombi_jax.gillespie.laws import TIME
from zombi_jax.gillespie.process import Epoch, Kinetics, Numbers, in_epoch
from zombi_jax.gillespie.rules import Named, Rules, Watches, any_due
from zombi_jax.inputs.formulas import Formula

Values: TypeAlias = tuple[FloatScalar, ...] | Float[Array, " value"]  # a few stay in registers


class Reaction(NamedTuple):
    """One reaction, whose propensity is its rate constant times its factors and its formula.

    Attributes:
        factors: `(species, taken)` stands for the count of that species less `taken`, so mass action gives
            `2 A` the factors `(A, 0)` and `(A, 1)`.
        changes: The species whose counts it changes, each with what it adds.
    """

    factors: tuple[tuple[int, int], ...]
    changes: tuple[tuple[int, int], ...]
    formula: Formula | None = None


class NetworkState(NamedTuple):
    """The state of a network: its values, the state of its events, and any propensities that it keeps."""

    values: Values
    watches: Watches = ()
    kept: PyTree = None


class _Lookup(Mapping[str, FloatScalar]):
    """Numbers by name, which are read from their arrays only when a formula asks for them."""

    def __init__(self, places: Mapping[str, int], read: Callable[[int], FloatScalar]) -> None:
        self._places, self._read = places, read

    def __getitem__(self, name: str) -> FloatScalar:
        return self._read(self._places[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


@dataclass(frozen=True)
class Network(Kinetics):
    """The kinetics of a network.

    Its numbers are the rate constants by epoch, the first values, and if it has `parameters`, those by epoch.

    Attributes:
        names: Those of the values in the state: the counts, the derived values, the parameters that events
            assign to, and the time if a formula reads it.
        species: How many of them are counts.
        parameters: The other names that its formulas read.
    """

    reactions: tuple[Reaction, ...]
    names: tuple[str, ...]
    species: int
    parameters: tuple[str, ...]
    rules: Rules

    @property
    def channels(self) -> int:
        return len(self.reactions)

    @cached_property
    def trusted(self) -> bool:  # type: ignore[override]
        return not (self.rules or any(each.formula for each in self.reactions))

    @property
    def most_terms(self) -> int:
        """The most propensities and sums that a step goes through."""
        return self.channels

    @cached_property
    def places(self) -> dict[str, int]:
        """The index of each name among the values and, after those, the parameters."""
        return {name: index for index, name in enumerate((*self.names, *self.parameters))}

    @property
    def _is_small(self) -> bool:
        """Whether scalar operations, one for each species and reaction, beat those on vectors."""
        return max(self.channels, self.species) <= RADIX

    def _named(self, numbers: Numbers, values: Values, epoch: Epoch) -> Named:
        def read(place: int) -> FloatScalar:
            size = len(self.names)
            return values[place] if place < size else in_epoch(numbers[2], epoch)[place - size]

        return _Lookup(self.places, read)

    def _assigned(self, values: Values, new: Named) -> Values:
        if isinstance(values, tuple):
            return tuple(new.get(name, old) for name, old in zip(self.names, values, strict=True))
        for name, value in new.items():
            values = put(values, self.places[name], once(value))
        return values

    def _ruled(self, numbers: Numbers, state: NetworkState, epoch: Epoch) -> NetworkState:
        """The state with its derived values and its triggers up to date."""
        derived = self.rules.derived_values(self._named(numbers, state.values, epoch))
        values = self._assigned(state.values, derived)
        watches = self.rules.watched(state.watches, self._named(numbers, values, epoch))
        return state._replace(values=values, watches=watches)

    def start(self, numbers: Numbers, stream: Stream) -> tuple[NetworkState, Stream]:
        values = tuple(numbers[1]) if self._is_small else jnp.asarray(numbers[1])
        return self._ruled(numbers, NetworkState(values, self.rules.unwatched()), None), stream

    def combinations(self, values: Sequence[float], named: Mapping[str, float]) -> list[float]:
        """Each propensity over its rate constant. For mass action, the ordered ways to pick the reactants."""
        ways: list[Any] = []
        for factors, _, formula in self.reactions:
            ways.append(1.0 if formula is None else formula(named)[()])
            for species, taken in factors:
                ways[-1] = ways[-1] * (values[species] - taken)
        return ways

    def _unless_due(self, state: NetworkState, rates: Array) -> Array:
        """The rates, or 0 while an event is due. No time passes then, so formulas need not make sense."""
        return jnp.where(any_due(state.watches), 0, rates) if state.watches else rates

    def propensities(self, numbers: Numbers, state: NetworkState, epoch: Epoch) -> Propensities | Summed:
        rates, named = in_epoch(numbers[0], epoch), self._named(numbers, state.values, epoch)
        ways = self.combinations(state.values, named)  # type: ignore[arg-type]
        if self._is_small:
            return [self._unless_due(state, rate * each) for rate, each in zip(rates, ways, strict=True)]
        return self._unless_due(state, rates * jnp.stack(list(map(jnp.float64, ways))))

    def horizon(self, numbers: Numbers, state: NetworkState, epoch: Epoch, time: FloatScalar) -> FloatScalar:
        return self.rules.horizon(state.watches, self._named(numbers, state.values, epoch), time)

    def _reacted(self, values: Values, channel: IntScalar) -> Values:
        """The values after the reaction of a channel. A horizon changes none."""
        if isinstance(values, tuple):
            after = list(values)
            for index, reaction in enumerate(self.reactions):
                for species, gain in reaction.changes:
                    after[species] = jnp.where(channel == index, values[species] + gain, after[species])
            return tuple(after)
        changes = np.zeros((1 + self.channels, len(values)))
        for row, reaction in zip(changes[1:], self.reactions, strict=True):
            for species, gain in reaction.changes:
                row[species] = gain
        return values + get(jnp.asarray(changes), channel + 1)

    def fire(
        self, numbers: Numbers, state: NetworkState, epoch: Epoch, event: Event, stream: Stream
    ) -> tuple[NetworkState, Stream]:
        values = self._reacted(state.values, event.channel)
        new, watches = self.rules.carried_out(state.watches, self._named(numbers, values, epoch))
        values = self._assigned(
            values, new | ({TIME: event.time} if TIME in self.names[self.species :] else {})
        )
        return state._replace(values=values, watches=watches), stream

    def refresh(
        self, numbers: Numbers, state: NetworkState, epoch: Epoch, channel: IntScalar
    ) -> NetworkState:
        return self._ruled(numbers, state, epoch)

    def _met_negative(self, before: NetworkState, event: Event, after: NetworkState) -> BoolScalar:
        """Whether a step had a negative propensity, or made a count negative."""
        counts = self.counts(after)
        if isinstance(counts, tuple):
            return reduce(or_, (each < 0 for each in (*event.propensities, *counts)))
        return (jnp.asarray(event.propensities) < 0).any() | (counts < 0).any()

    def is_bad(self, before: NetworkState, event: Event, after: NetworkState) -> BoolScalar:
        return reduce(or_, (x.fault != 0 for x in after.watches), self._met_negative(before, event, after))

    def complaint(self, state: NetworkState, channel: str | None) -> str | None:
        values = dict(zip(self.names, map(float, state.values), strict=False))
        if channel and (negative := [name for name in self.names[: self.species] if values[name] < 0]):
            return (
                f"the reaction {channel!r} made the count of {negative[0]} negative; "
                "its propensity must be 0 when a reactant has run out"
            )
        return self.rules.complaint(state.watches, values)

    def is_due(self, state: NetworkState) -> BoolScalar:
        return any_due(state.watches)

    def counts(self, state: NetworkState) -> Values:
        """The count of each species in a state."""
        return state.values[: self.species]

    def observe(self, state: NetworkState) -> Shaped[Array, " species"]:
        if self.rules.derived:
            return jnp.asarray(state.values[: self.species + len(self.rules.derived)])
        return jnp.asarray(self.counts(state)).astype(jnp.int64)
