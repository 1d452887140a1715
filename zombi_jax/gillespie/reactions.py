"""A reaction network with mass-action rates, from equations such as `S + I -> 2 I`."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from zombi_jax.engine.random import Stream
from zombi_jax.engine.step import Event
from zombi_jax.engine.sumtree import RADIX
from zombi_jax.engine.xla import get
from zombi_jax.gillespie.dynamics import Dynamics, by_epoch, scheduled_rate
from zombi_jax.gillespie.process import Kinetics, in_epoch
from zombi_jax.gillespie.statespace import StateSpace, explore
from zombi_jax.inputs import bounds, checks
from zombi_jax.inputs.checks import Ids, as_numbers, check, common_length, rows_of, show
from zombi_jax.inputs.labels import as_dict

MOST_MOLECULES = 20  # of one species among the reactants
_TERM = re.compile(r"([0-9]*)\s*\*?\s*([^\W\d][\w.']*)")
_NOTHING = ("", "0", "∅", "ø")


def _side(text: str, equation: str) -> Counter[str]:
    counts = Counter[str]()
    for term in () if text.strip() in _NOTHING else text.split("+"):
        if not (match := _TERM.fullmatch(term.strip())):
            raise ValueError(
                f"cannot read {term.strip()!r} in the reaction {equation!r}: "
                "a term is a name, with or without a whole number before it"
            )
        counts[match[2]] += int(match[1] or 1)
    return counts


def parse_reaction(equation: str) -> tuple[Counter[str], Counter[str]]:
    """The reactants and the products. An empty side, or 0, is nothing."""
    if not isinstance(equation, str):
        raise TypeError(f"a reaction is a text such as 'S + I -> 2 I', not {equation!r}")
    sides = re.split(r"--?>|→", equation)
    if len(sides) != 2 or "<" in equation:
        raise ValueError(f"the reaction {equation!r} needs one '->'; write a reversible one as two reactions")
    reactants, products = (_side(side, equation) for side in sides)
    if max(reactants.values(), default=0) > MOST_MOLECULES or max(products.values(), default=0) > 10**6:
        raise ValueError(
            f"the reaction {equation!r} may take {MOST_MOLECULES} and make 1,000,000 of a species at most"
        )
    return reactants, products


# Counts are floats in compiled code. From here, 10**9 events cannot take one past 2**53.
_COUNT = bounds.Bounds("a whole number from 0 to 1e15", lambda x: bounds.COUNT.holds(x) & (x <= 1e15))
_MOST_UNROLLED = 200  # reactions; products with fixed indices run faster than gathers, but compile slower


@dataclass(frozen=True)
class _MassAction(Kinetics):
    """`factors` has, for each reaction, its factors `count[species] - taken` as `(species, taken)`."""

    factors: tuple[tuple[tuple[int, int], ...], ...]
    changes: tuple[tuple[int, ...], ...]

    @property
    def channels(self) -> int:
        return len(self.factors)

    @property
    def _is_small(self) -> bool:
        """Whether scalar operations, one for each species and reaction, beat those on vectors."""
        return max(len(self.changes), len(self.changes[0])) <= RADIX

    def start(self, numbers: Any, stream: Stream) -> tuple[Any, Stream]:
        return tuple(numbers[1]) if self._is_small else numbers[1], stream

    def combinations(self, counts: Any) -> list[Any]:
        """For each reaction, the ordered ways to pick its reactants."""
        ways = []
        for factors in self.factors:
            ways.append(1.0)
            for species, taken in factors:
                ways[-1] = ways[-1] * (counts[species] - taken)
        return ways

    def propensities(self, numbers: Any, state: Any, epoch: Any) -> Sequence[Array] | Array:
        rates = in_epoch(numbers[0], epoch)
        if self._is_small:
            return [rate * ways for rate, ways in zip(rates, self.combinations(state), strict=True)]
        if self.channels <= _MOST_UNROLLED:
            return rates * jnp.stack([jnp.float64(ways) for ways in self.combinations(state)])
        for depth in range(max(map(len, self.factors))):
            species, taken = np.array(
                [each[depth] if depth < len(each) else (0, -1) for each in self.factors]
            ).T
            counts = state.at[species.astype(np.uint32)].get(mode="promise_in_bounds")
            rates = rates * jnp.where(taken < 0, 1, counts - taken)
        return rates

    def fire(self, numbers: Any, state: Any, epoch: Any, event: Event, stream: Stream) -> tuple[Any, Stream]:
        # The first row is for a horizon.
        changes = np.pad(np.array(self.changes, float), ((1, 0), (0, 0)))
        if self._is_small:
            counts = list(state)
            for channel, change in enumerate(self.changes):
                for species in np.flatnonzero(change):
                    counts[species] = jnp.where(
                        event.channel == channel, state[species] + change[species], counts[species]
                    )
            return tuple(counts), stream
        return state + get(jnp.asarray(changes), event.channel + 1), stream

    def observe(self, state: Any) -> Array:
        return jnp.asarray(state).astype(jnp.int64)


class Reactions(Dynamics):
    """A well-mixed network. `k` for `"2 A + B -> C"` gives the propensity `k * A * (A - 1) * B`.

    Args:
        reactions: The rate constant of each reaction. It may have a value for each replicate, and `OnTime`.
        start: The count of each species at time 0, or a count for each replicate. Others start at 0.
    """

    def __init__(self, reactions: Mapping[str, Any], start: Mapping[str, Any]) -> None:
        pairs = checks.as_pairs("reactions", as_dict(reactions), "reaction, rate")
        sides = [parse_reaction(equation) for equation, _ in pairs]
        self.channels = tuple(equation for equation, _ in pairs)
        if len(set(self.channels)) < len(pairs):
            raise ValueError("a reaction is there twice; give it once, with the sum of its rates")
        self.rates = {equation: scheduled_rate(f"the rate of {equation}", rate) for equation, rate in pairs}
        named = dict.fromkeys(name for pair in sides for side in pair for name in side)
        if not named:
            raise ValueError("a network needs at least one reaction and one species")
        given = dict(checks.as_pairs("start", as_dict(start), "species, count"))
        for name in given:
            if name not in named:
                raise ValueError(
                    f"start has {name!r}, which is in no reaction; the species are {', '.join(named)}"
                )
        self.species = tuple(given | named)
        self.start = {name: as_numbers(f"the start of {name}", given.get(name, 0)) for name in self.species}
        place = {name: index for index, name in enumerate(self.species)}
        self._kinetics = _MassAction(
            tuple(
                tuple((place[name], k) for name, count in left.items() for k in range(count))
                for left, _ in sides
            ),
            tuple(tuple(right[name] - left[name] for name in self.species) for left, right in sides),
        )
        if not common_length(self.numbers()):
            self.check(range(1))

    def numbers(self) -> dict[str, np.ndarray]:
        numbers = {f"start.{name}": values for name, values in self.start.items()}
        for equation, rate in self.rates.items():
            numbers |= rate.numbers(equation)
        return numbers

    def check(self, ids: Ids) -> None:
        for equation, rate in self.rates.items():
            check(f"the rate of {equation}", rate.base, bounds.NON_NEGATIVE, ids)
        for name, values in self.start.items():
            check(f"the start of {name}", values, _COUNT, ids)

    def text(self) -> dict[str, str]:
        rates = ", ".join(f"{equation!r}: {rate!r}" for equation, rate in self.rates.items())
        start = ", ".join(f"{name!r}: {show(values)}" for name, values in self.start.items())
        return {"reactions": f"{{{rates}}}", "start": f"{{{start}}}"}

    def kinetics(self) -> Kinetics:
        return self._kinetics

    def params(self, rows: slice) -> tuple[Any, np.ndarray | None]:
        rates, ends = by_epoch(list(self.rates.values()), rows)
        start = [rows_of(values, rows) for values in self.start.values()]
        return tuple(checks.side_by_side(columns, axis=-1) for columns in (rates, start)), ends

    def generator(self, max_states: int = 200_000) -> StateSpace:
        """The generator over the states that can be reached. State 0 is the start."""
        if arrays := common_length(self.numbers()):
            raise ValueError(f"a generator needs one network, but {arrays[0]} differs between replicates")
        (rates, start), ends = self.params(slice(None))
        times = [0.0] if ends is None else [0.0, *ends[0, :-1].tolist()]
        pieces = {time: row for time, row in zip(times, rates[0], strict=True) if time < np.inf}
        network = self._kinetics
        return explore(self.species, start[0], network.combinations, network.changes, pieces, max_states)
