"""Lets a closed form draw the random factors of its rate, `FromParent` and `ByLineage`, as it goes.

The factors then stay out of the rate map, so that all the replicates on one tree can share one map.
"""

from dataclasses import dataclass
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree, Shaped

from zombi_jax.columns.ragged import Table
from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.closed_form import ClosedForm, SegmentEnd
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Stream, is_spoilt, substream
from zombi_jax.engine.xla import select, without_open_loops
from zombi_jax.rates.factors import Spreads
from zombi_jax.trees.branch_process import Address
from zombi_jax.trees.closed_forms import run_closed_form
from zombi_jax.trees.random_factors import RandomFactors
from zombi_jax.trees.rate_map import RateMap
from zombi_jax.trees.segments import BranchStarts, branch_table, starts_of


@dataclass(frozen=True)
class _WithRandomFactors(ClosedForm):
    """A closed form around `form`, which draws each branch's random factor and scales the rate by it.

    Its value is one flat array: the inherited factor, the whole factor of the branch, and the value of
    `form`. A segment's data are its `BranchStarts`, in which all but the first of a branch continue, and the
    data of `form`.
    """

    form: ClosedForm
    shares_work = False  # as for `RandomFactors`

    def may_give_up(self, numbers: PyTree) -> bool:
        return RandomFactors(1).may_give_up(numbers[0])

    def blank(self) -> np.ndarray:
        return np.zeros(2 + self.form.blank().size)

    def blank_record(self) -> np.ndarray:
        return self.form.blank()

    def own_part(self, values: Shaped[AnyArray, "..."]) -> Shaped[AnyArray, "..."]:
        """The value of `form`, taken from one flat value or from a stack of them."""
        like = self.form.blank()
        return values[..., 2:].astype(like.dtype).reshape(values.shape[:-1] + like.shape)

    def begin(self, numbers: PyTree, stream: Stream) -> tuple[Array, PyTree, Stream]:
        ones, unused, _ = RandomFactors(1).begin(numbers[0], stream)
        value, spare, stream = self.form.begin(numbers[1], stream)
        return jnp.concatenate([ones, value.ravel()]), (unused, spare), stream

    def draw_end(
        self,
        numbers: PyTree,
        data: PyTree,
        value: Array,
        odd: bool,
        spare: PyTree,
        stream: Stream,
    ) -> SegmentEnd:
        starts, data = data
        # `form` gets the same draws as it would without factors, so that runs with one seed stay matched.
        # It must move its stream on at every even segment, which is when factors are drawn.
        drawn = RandomFactors(1).draw_end(numbers[0], starts, value[:2], odd, spare[0], substream(stream, 0))
        data = self.form.scaled(data, drawn.value[1])
        own = self.form.draw_end(numbers[1], data, self.own_part(value), odd, spare[1], stream)
        # Without the barrier, XLA would work out the whole step again for the record.
        value = lax.optimization_barrier(jnp.concatenate([drawn.value, own.value.ravel()]))
        stream = own.stream
        if without_open_loops.value and self.may_give_up(numbers):
            stream = select(is_spoilt(drawn.stream), drawn.stream, stream)  # so that the loop learns of it
        return SegmentEnd(value, (drawn.spare, own.spare), stream, self.own_part(value))


def run_on_rate_map(
    form: ClosedForm,
    rates: RateMap,
    spreads: Spreads | None,
    data: PyTree,
    numbers: PyTree,
    address: Address,
    plan: Plan,
    cancelled: Cancelled,
) -> tuple[Table, np.ndarray]:
    """Run a closed form on the segments of a rate map, as `run_closed_form` does.

    `spreads` are the sizes of any random factors that were left out of the map, to be drawn on the way.
    """
    segments, xp = rates.segments, rates.segments.xp
    run = partial(
        run_closed_form, address=address, plan=plan, cancelled=cancelled, nodes=len(rates.nodes.end)
    )
    if spreads is None or not spreads.vary:
        return run(form, segments, rates.rows, data, numbers)
    branch = segments.spread(rates.nodes.offsets[rates.trees]) + segments["node"]
    opens = xp.concatenate([np.ones(1, bool), segments["closes"]])[:-1]
    (splits, continues), scaled = starts_of(branch_table(rates.nodes)), _WithRandomFactors(form)
    starts = BranchStarts(opens & splits[branch], ~opens | continues[branch])
    table, origins = run(scaled, segments, rates.rows, (starts, data), ((spreads,), numbers))
    return table, scaled.own_part(origins)
