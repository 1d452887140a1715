"""Draws the factors of `FromParent` and `ByLineage` on fixed trees, and those of `ByFamily`.

A branch's factor is the product of an *inherited* one, which changes at each speciation, and one of its own.
Neither changes where a lineage passes a sampled ancestor.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, PyTree

from zombi_jax.columns.ragged import Table
from zombi_jax.engine.closed_form import ClosedForm, SegmentEnd
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Stream, factors_level, in_turn
from zombi_jax.rates.factors import Spreads, lognormal_pair, own_factors
from zombi_jax.trees.branch_process import Address
from zombi_jax.trees.closed_forms import run_closed_form
from zombi_jax.trees.segments import BranchStarts, starts_of


def _two_branches(
    spreads: tuple[Spreads, ...], stream: Stream
) -> tuple[list[tuple[Array | None, Array | None]], Stream]:
    """For each rate, the changes to the inherited factor and the own factors of two branches.

    None stands for a factor of 1.
    """
    draws = []
    for spread in spreads:
        own = change = None
        if spread._replace(inherited=None).vary:
            # A traced spread that failed its check is NaN, and no gamma draw would ever be accepted.
            gammas = tuple(jnp.where(jnp.isnan(each), 0, each) for each in spread.gammas)
            own, stream = own_factors(spread._replace(gammas=gammas), stream)
        if spread.inherited is not None:
            change, stream = lognormal_pair(spread.inherited, stream)
        draws.append((change, own))
    return draws, stream


def _by_rate(draws: Sequence[Array | None]) -> Float[Array, " rate"]:
    return jnp.stack([jnp.float64(1) if draw is None else draw for draw in draws])


@dataclass(frozen=True)
class RandomFactors(ClosedForm):
    """The closed form that draws the random factors of several rates.

    Its value is each rate's inherited factor, followed by the whole factors, which are its record. A
    segment's data are its `BranchStarts`.
    """

    rates: int
    shares_work = False  # vector code may round these draws differently, so the size of a chunk would matter

    def may_give_up(self, numbers: tuple[Spreads, ...]) -> bool:
        return any(spreads.gammas for spreads in numbers)

    def blank(self) -> np.ndarray:
        return np.zeros(2 * self.rates)

    def blank_record(self) -> np.ndarray:
        return np.zeros(self.rates)

    def begin(self, numbers: tuple[Spreads, ...], stream: Stream) -> tuple[Array, PyTree, Stream]:
        spare = jax.tree.map(lambda _: jnp.float64(0), jax.eval_shape(_two_branches, numbers, stream)[0])
        return jnp.ones(2 * self.rates), spare, stream

    def draw_end(
        self,
        numbers: tuple[Spreads, ...],
        data: BranchStarts,
        value: Array,
        odd: bool,
        spare: PyTree,
        stream: Stream,
    ) -> SegmentEnd:
        draws, spare, stream = in_turn(partial(_two_branches, numbers), odd, spare, stream)
        change, own = map(_by_rate, zip(*draws, strict=True))
        inherited, whole = value[: self.rates], value[self.rates :]
        inherited = jnp.where(data.splits, inherited * change, inherited)
        whole = jnp.where(data.continues, whole, inherited * own)
        return SegmentEnd(jnp.concatenate([inherited, whole]), spare, stream, whole)


def draw_factors(
    branches: Table,
    rows: Int[np.ndarray, " replicate"],
    spreads: tuple[Spreads, ...],
    address: Address,
    plan: Plan,
    cancelled: Cancelled,
) -> Float[np.ndarray, "branch rate"]:
    """The factor of each rate on each branch, one replicate after another.

    Replicate `i` has the branches in row `rows[i]` of the table.
    """
    address = address._replace(level=factors_level(address.level))
    form, starts = RandomFactors(len(spreads)), starts_of(branches)
    return run_closed_form(form, branches, rows, starts, spreads, address, plan, cancelled)[0]["value"]


def draw_family_factors(
    counts: Int[np.ndarray, " replicate"],
    spreads: Spreads,
    address: Address,
    plan: Plan,
    cancelled: Cancelled,
    capacity: int | None = None,
) -> Float[np.ndarray, " family"]:
    """A factor for each gene family, one replicate after another. `counts` has each one's families.

    If `counts` is JAX's, the result is padded to `capacity`.
    """
    # Each family is treated as a branch of its own that follows no speciation.
    families = Table.of(counts, {}, capacity)
    places, no = families.places.astype(np.int32), families.xp.zeros(families.size, bool)
    families = Table(families.offsets, {"node": places, "source": 0 * places, "closes": ~no})
    address, rows = (
        address._replace(level=factors_level(factors_level(address.level))),
        np.arange(len(counts)),
    )
    table, _ = run_closed_form(
        RandomFactors(1), families, rows, BranchStarts(no, no), (spreads,), address, plan, cancelled
    )
    return table["value"][:, 0]
