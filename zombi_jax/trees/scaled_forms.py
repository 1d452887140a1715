"""A closed form that draws the random factors of its own rate as it goes.

They then stay out of the rate map, which replicates on one tree can share.
"""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.columns.ragged import Table
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Stream, substream
from zombi_jax.rates.factors import Spreads
from zombi_jax.trees.branch_process import Address, ClosedForm, Crossing, walk_job
from zombi_jax.trees.closed_forms import cross_all, cross_apart
from zombi_jax.trees.random_factors import RandomFactors
from zombi_jax.trees.rate_map import RateMap
from zombi_jax.trees.segments import branch_table, follows_split


@dataclass(frozen=True)
class _Scaled(ClosedForm):
    """The value is the inherited factor and the whole factor of the branch, followed by that of `walk`.

    A segment's data tell whether it opens a branch and whether it follows a split, and hold those of `walk`.
    """

    walk: ClosedForm

    def blank(self) -> np.ndarray:
        return np.zeros(2 + self.walk.blank().size)

    def blank_record(self) -> np.ndarray:
        return self.walk.blank()

    def own_part(self, values: Any) -> Any:
        """The values of `walk` in one value or a stack of them."""
        like = self.walk.blank()
        return values[..., 2:].astype(like.dtype).reshape(values.shape[:-1] + like.shape)

    def begin(self, numbers: Any, stream: Stream) -> tuple[Array, Any, Stream]:
        one, unused, _ = RandomFactors(1).begin(numbers[0], stream)
        value, spare, stream = self.walk.begin(numbers[1], stream)
        return jnp.concatenate([one, one, value.ravel()]), (unused, spare), stream

    def cross(self, numbers: Any, data: Any, value: Array, odd: Any, spare: Any, stream: Stream) -> Crossing:
        opens, follows, data = data
        # The walk keeps the draws that it has without factors, so that arms with one seed stay matched.
        # It must move its stream on at every even segment, which is when factors are drawn.
        drawn = RandomFactors(1).cross(numbers[0], follows, value[:1], odd, spare[0], substream(stream, 0))
        factor = jnp.where(opens, drawn.record, value[1:2])
        data = self.walk.scaled(data, factor[0])
        own = self.walk.cross(numbers[1], data, self.own_part(value), odd, spare[1], stream)
        # Without the barrier, XLA would work out the whole step again for the record.
        value = lax.optimization_barrier(jnp.concatenate([drawn.value, factor, own.value.ravel()]))
        return Crossing(value, (drawn.spare, own.spare), own.stream, self.own_part(value))


def run_on_rate_map(
    walk: ClosedForm,
    rates: RateMap,
    spreads: Spreads | None,
    data: Any,
    numbers: Any,
    address: Address,
    plan: Plan,
    cancelled: Cancelled,
) -> tuple[Table, np.ndarray]:
    """`cross_all` on the segments of a map. `spreads` are those of random factors that it leaves out."""
    segments = rates.segments
    if spreads is None or not spreads.vary:
        return cross_all(walk, segments, rates.rows, data, numbers, address, plan, cancelled)
    branch = segments.spread(rates.nodes.offsets[rates.trees]) + segments["node"]
    opens, follows = np.roll(segments["closes"], 1), follows_split(branch_table(rates.nodes))[branch]
    scaled = _Scaled(walk)
    job = walk_job(
        scaled, segments, rates.rows, (opens, opens & follows, data), ((spreads,), numbers), address
    )
    table, origins = cross_apart(scaled, job, plan, cancelled)
    return table, scaled.own_part(origins)
