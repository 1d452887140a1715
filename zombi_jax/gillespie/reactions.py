"""Reaction networks with mass-action rates, written as equations such as `S + I -> 2 I`.

This module has the parser of equations, the compiled kinetics, and the public class `Reactions`.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import sparse

from zombi_jax.columns.scores import ScoredRates
from zombi_jax.engine.aliases import FloatScalar, IntScalar
from zombi_jax.engine.random import Stream
from zombi_jax.engine.step import Event, Propensities, Summed, choose_among_many
from zombi_jax.engine.sumtree import RADIX, locate
from zombi_jax.engine.xla import get, put
from zombi_jax.gillespie.dynamics import Dynamics, EpochEnds, by_epoch, require_steps, timed_rate
from zombi_jax.gillespie.process import Epoch, Kinetics, Numbers, State, in_epoch
from zombi_jax.gillespie.statespace import StateSpace, explore
from zombi_jax.inputs import bounds, checks
from zombi_jax.inputs.checks import Ids, as_numbers, check, common_length, rows_of, show
from zombi_jax.inputs.labels import as_dict
from zombi_jax.rates.rate import RateLike
from zombi_jax.rates.scored import rates_by_epoch
from zombi_jax.rates.smooth import SmoothRates

MOST_MOLECULES = 20  # of one species among the reactants
_TERM = re.compile(r"([0-9]*)\s*\*?\s*([^\W\d][\w.']*)")
_NOTHING = ("", "0", "∅", "ø")


def _side(text: str, equation: str) -> Counter[str]:
    """The number of molecules of each species on one side of an equation."""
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
    """The reactants and the products of an equation, as counts by species. An empty side, or 0, has none."""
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


# Counts are floats in compiled code. From a start of 1e15, 10**9 events cannot take one past 2**53.
_COUNT = bounds.Bounds("a whole number from 0 to 1e15", lambda x: bounds.COUNT.holds(x) & (x <= 1e15))
_MOST_UNROLLED = 200  # reactions, up to which every propensity is computed at each step, by code of its own


@dataclass(frozen=True)
class MassAction(Kinetics):
    """The kinetics of a network. Its numbers are the rate constants by epoch, and the first counts.

    Attributes:
        factors: For each reaction, the factors of its propensity. `(species, taken)` stands for the count of
            that species less `taken`, so `2 A` has `(A, 0)` and `(A, 1)`.
        changes: For each reaction, what it adds to the count of each species.
    """

    factors: tuple[tuple[tuple[int, int], ...], ...]
    changes: tuple[tuple[int, ...], ...]

    @property
    def channels(self) -> int:
        return len(self.factors)

    @property
    def _is_small(self) -> bool:
        """Whether scalar operations, one for each species and reaction, beat those on vectors."""
        return max(len(self.changes), len(self.changes[0])) <= RADIX

    def start(self, numbers: Numbers, stream: Stream) -> tuple[State, Stream]:
        return tuple(numbers[1]) if self._is_small else numbers[1], stream

    def combinations(self, counts: Sequence[float]) -> list[float]:
        """For each reaction, the number of ordered ways to pick its reactants from these counts."""
        ways = []
        for factors in self.factors:
            ways.append(1.0)
            for species, taken in factors:
                ways[-1] = ways[-1] * (counts[species] - taken)
        return ways

    def propensities(self, numbers: Numbers, state: State, epoch: Epoch) -> Propensities | Summed:
        rates = in_epoch(numbers[0], epoch)
        if self._is_small:
            return [rate * ways for rate, ways in zip(rates, self.combinations(state), strict=True)]
        return rates * jnp.stack([jnp.float64(ways) for ways in self.combinations(state)])

    def fire(
        self, numbers: Numbers, state: State, epoch: Epoch, event: Event, stream: Stream
    ) -> tuple[State, Stream]:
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

    def counts(self, state: State) -> Sequence[FloatScalar] | Float[Array, " species"]:
        """The count of each species in a state."""
        return state

    def observe(self, state: State) -> Int[Array, " species"]:
        return jnp.asarray(self.counts(state)).astype(jnp.int64)


class _Grouped(NamedTuple):
    """The state of a large network: the counts, and the total propensity of each group of reactions."""

    counts: Float[Array, " species"]
    totals: Float[Array, " group"]


@dataclass(frozen=True)
class _LargeMassAction(MassAction):
    """The kinetics of a network that has too many reactions to compute every propensity at each step.

    The reactions are taken in groups of `RADIX` neighbours, and the state keeps each group's total. A step
    picks a group and then a reaction in it, as the engine does for any long list of propensities. Afterwards
    it sums again only the groups that read a count which has changed (the dependency graph of Gibson and
    Bruck 2000). No total is ever adjusted by a difference, so rounding errors do not build up.
    """

    @cached_property
    def _reactants(self) -> tuple[Int[np.ndarray, "factor reaction"], Float[np.ndarray, "factor reaction"]]:
        """`factors` as the arrays of `species` and of `taken`, which is -1 where a reaction has no more."""
        depth = max(1, *map(len, self.factors))
        species, taken = np.array([(*x, *[(0, -1)] * (depth - len(x))) for x in self.factors]).T
        return species.astype(np.uint32), taken.astype(float)

    @cached_property
    def _dependents(self) -> sparse.csr_array:
        """The groups whose totals change: in row 0 at a horizon, and in row `j + 1` by reaction `j`."""
        species, taken = self._reactants
        reads = np.zeros((len(self.changes[0]), -(-self.channels // RADIX)))
        reads[species[taken >= 0], np.nonzero(taken >= 0)[1] // RADIX] = 1
        changed = sparse.csr_array(np.array(self.changes, bool)) @ reads
        return sparse.csr_array(np.vstack([np.ones(reads.shape[1]), changed]))

    @property
    def most_terms(self) -> int:
        """The most numbers that a step goes through: the groups' totals, and the reactions summed again."""
        return self._dependents.shape[1] + RADIX * int(np.diff(self._dependents.indptr[1:]).max())

    def _of_some(self, rates: Array, counts: Array, take: Callable[[Array], Array]) -> Array:
        """The propensities of the reactions that `take` selects from an array with an entry for each."""
        values = take(rates)
        for species, taken in zip(*self._reactants, strict=True):
            species, taken = take(jnp.asarray(species)), take(jnp.asarray(taken))
            values = values * jnp.where(
                taken < 0, 1, counts.at[species].get(mode="promise_in_bounds") - taken
            )
        return values

    def _by_group(self, column: Array) -> Array:
        return jnp.pad(column, (0, -self.channels % RADIX)).reshape(-1, RADIX)

    def _in_group(self, rates: Array, counts: Array, group: Array) -> Float[Array, " member"]:
        return self._of_some(rates, counts, lambda column: get(self._by_group(column), group))

    def _totals(self, rates: Array, counts: Array) -> Float[Array, " group"]:
        return self._of_some(rates, counts, self._by_group).sum(axis=1)

    def start(self, numbers: Numbers, stream: Stream) -> tuple[_Grouped, Stream]:
        return _Grouped(numbers[1], self._totals(numbers[0][0], numbers[1])), stream

    def propensities(self, numbers: Numbers, state: _Grouped, epoch: Epoch) -> Summed:
        rates = in_epoch(numbers[0], epoch)

        def find(share: Array) -> Array:
            _, group, point = choose_among_many(state.totals, share)
            return group * RADIX + locate(self._in_group(rates, state.counts, group), point)[0]

        # Only a trace reads all the propensities. Without one, XLA does not compute them.
        values = self._of_some(rates, state.counts, lambda column: column)
        return Summed(values, choose_among_many(state.totals, jnp.float64(0))[0], find)

    def fire(
        self, numbers: Numbers, state: _Grouped, epoch: Epoch, event: Event, stream: Stream
    ) -> tuple[_Grouped, Stream]:
        changes = np.pad(np.array(self.changes, float), ((1, 0), (0, 0)))  # the first row is for a horizon
        # In each row, the species that change come first. Any others that fill it up gain 0.
        species = np.argsort(changes == 0, kind="stable")[:, : np.count_nonzero(changes, axis=1).max()]
        counts, tables = state.counts, (species.astype(np.int32), np.take_along_axis(changes, species, 1))
        for each, gain in zip(*(get(jnp.asarray(x), event.channel + 1) for x in tables), strict=True):
            counts = put(counts, each, get(counts, each) + gain)
        return state._replace(counts=counts), stream

    def refresh(self, numbers: Numbers, state: _Grouped, epoch: Epoch, channel: IntScalar) -> _Grouped:
        @custom_vmap
        def refreshed(rates: Array, counts: Array, totals: Array, row: Array) -> Array:
            offsets, groups = (
                jnp.asarray(x, jnp.int32) for x in (self._dependents.indptr, self._dependents.indices)
            )

            def sum_again(at: Array, totals: Array) -> Array:
                return put(totals, get(groups, at), self._in_group(rates, counts, get(groups, at)).sum())

            return lax.fori_loop(get(offsets, row), get(offsets, row + 1), sum_again, totals)

        # Under `vmap` each lane would need a loop of another length, so all the groups are summed at once.
        @refreshed.def_vmap
        def _(size: int, batched: list[bool], rates: Array, counts: Array, *_: Array) -> tuple[Array, bool]:
            axes = [0 if each else None for each in batched[:2]]
            return jax.vmap(self._totals, axes, axis_size=size)(rates, counts), True

        return state._replace(totals=refreshed(in_epoch(numbers[0], epoch), *state, channel + 1))

    def counts(self, state: _Grouped) -> Float[Array, " species"]:
        return state.counts


class Reactions(Dynamics):
    """A well-mixed network of reactions with mass-action rates.

    A rate constant `k` for `"2 A + B -> C"` gives that reaction the propensity `k * A * (A - 1) * B`.

    Args:
        reactions: A dict from the equation of each reaction to its rate constant. A constant may be an array
            with a value for each replicate, and may be multiplied by `OnTime` and `Exponential`.
        start: A dict from a species to its count at time 0, or to an array with a count for each replicate.
            Species that it leaves out start at 0.
    """

    def __init__(self, reactions: Mapping[str, RateLike], start: Mapping[str, ArrayLike]) -> None:
        pairs = checks.as_pairs("reactions", as_dict(reactions), "reaction, rate")
        sides = [parse_reaction(equation) for equation, _ in pairs]
        self.channels = tuple(equation for equation, _ in pairs)
        if len(set(self.channels)) < len(pairs):
            raise ValueError("a reaction is there twice; give it once, with the sum of its rates")
        self.rates = {equation: timed_rate(f"the rate of {equation}", rate) for equation, rate in pairs}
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
        self._kinetics = (MassAction if len(sides) <= _MOST_UNROLLED else _LargeMassAction)(
            tuple(
                tuple((place[name], k) for name, count in left.items() for k in range(count))
                for left, _ in sides
            ),
            tuple(tuple(right[name] - left[name] for name in self.species) for left, right in sides),
        )
        if not common_length(self.numbers()):
            self.check(range(1))

    @property
    def equations(self) -> tuple[str, ...]:
        """The equation of each reaction, as it was given."""
        return self.channels

    @property
    def step_cost(self) -> float:
        kinetics = self._kinetics
        return (kinetics.most_terms if isinstance(kinetics, _LargeMassAction) else kinetics.channels) / 250

    def numbers(self) -> dict[str, np.ndarray]:
        numbers = {f"start.{name}": values for name, values in self.start.items()}
        for equation, rate in self.rates.items():
            numbers |= rate.numbers(equation)
        return numbers

    def scored_rates(self) -> ScoredRates:
        return rates_by_epoch(self.rates, [(index,) for index in range(len(self.rates))])

    def check(self, ids: Ids) -> None:
        for equation, rate in self.rates.items():
            check(f"the rate of {equation}", rate.base, bounds.NON_NEGATIVE, ids)
        for name, values in self.start.items():
            check(f"the start of {name}", values, _COUNT, ids)

    def text(self) -> dict[str, str]:
        rates = ", ".join(f"{equation!r}: {rate!r}" for equation, rate in self.rates.items())
        start = ", ".join(f"{name!r}: {show(values)}" for name, values in self.start.items())
        return {"reactions": f"{{{rates}}}", "start": f"{{{start}}}"}

    def kinetics(self) -> MassAction:
        return self._kinetics

    def smooth(self, rows: slice) -> SmoothRates | None:
        return SmoothRates.of(list(self.rates.values()), rows)

    def params(self, rows: slice) -> tuple[Numbers, EpochEnds]:
        rates, ends = by_epoch(list(self.rates.values()), rows)
        start = [rows_of(values, rows) for values in self.start.values()]
        return tuple(checks.side_by_side(columns, axis=-1) for columns in (rates, start)), ends

    def generator(self, max_states: int = 200_000) -> StateSpace:
        """The network as a finite chain: the states that it can reach, and its generator over them.

        All replicates must have the same rate constants and the same start, which becomes state 0.

        Args:
            max_states: Raise `LimitError` if the network can reach more states than this.
        """
        if arrays := common_length(self.numbers()):
            raise ValueError(f"a generator needs one network, but {arrays[0]} differs between replicates")
        require_steps(self.rates.values())
        (rates, start), ends = self.params(slice(None))
        times = [0.0] if ends is None else [0.0, *ends[0, :-1].tolist()]
        constants = {time: row for time, row in zip(times, rates[0], strict=True) if time < np.inf}
        network = self._kinetics
        return explore(self.species, start[0], network.combinations, network.changes, constants, max_states)
