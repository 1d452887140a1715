"""The Gillespie step: the one place that draws a waiting time and chooses a channel."""

import sys
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from zombi_jax.engine.aliases import (
    FloatScalar,
    IntScalar,
)
from zombi_jax.engine.random import Stream, exponential, uniform
from zombi_jax.engine.sumtree import RADIX, locate
from zombi_jax.engine.xla import get

HORIZON = -1  # stands for the channel of a step in which no event came before the horizon
LARGEST = sys.float_info.max  # a test against it takes a CPU half the instructions of one against infinity
# The rate of each channel: a few scalars, which stay in registers, or an array of many.
Propensities: TypeAlias = Sequence[FloatScalar] | Float[Array, " channel"]


class Event(NamedTuple):
    """The result of a step: how one interval of constant rates ended.

    Attributes:
        time: The clock at its end. It stands still if the total rate is zero and the horizon infinite.
        channel: The channel that fired, or `HORIZON`.
        total: The sum of the propensities.
        exponential: The draw of mean 1 behind the wait. When the horizon is the present moment it has
            decided nothing, and the process may use it as a fresh draw.
        start: The clock at its start.
        horizon: The time that it could not pass.
        propensities: The rate of each channel.
    """

    time: FloatScalar
    channel: IntScalar
    total: FloatScalar
    exponential: FloatScalar
    start: FloatScalar
    horizon: FloatScalar
    propensities: Propensities

    @property
    def holding_time(self) -> FloatScalar:
        """The interval's length. For an event this is the wait as drawn, which the clock may have rounded."""
        return jnp.where(self.channel == HORIZON, self.time - self.start, self.exponential / self.total)


class Summed(NamedTuple):
    """Many propensities whose sums a process has worked out beforehand, so that the step need not.

    Attributes:
        find: Gives the channel that lies a share, between 0 and 1, of the way through the total.
    """

    values: Float[Array, " channel"]
    total: FloatScalar
    find: Callable[[FloatScalar], IntScalar]


def choose_among_many(
    propensities: Propensities, share: FloatScalar
) -> tuple[FloatScalar, IntScalar, FloatScalar]:
    """The total, the channel that lies a `share` of the way through it, and how far into that channel's rate.

    The rates are summed in groups of `RADIX`, those sums in groups again, and so on. The pick goes back down.
    """
    groups = []
    while len(propensities) > RADIX:
        # Without the barrier, XLA would work them out again for the pick.
        values = lax.optimization_barrier(jnp.asarray(propensities))
        groups.append(jnp.pad(values, (0, -len(values) % RADIX)).reshape(-1, RADIX))
        propensities = groups[-1].sum(axis=1)
    *_, total = accumulate(propensities)
    channel, point = locate(propensities, share * total)
    for level in reversed(groups):
        child, point = locate(get(level, channel), point)
        channel = channel * RADIX + child
    return total, channel, point


def _choose(propensities: Propensities, share: FloatScalar) -> tuple[FloatScalar, IntScalar]:
    """The total, and the channel that lies a `share` of the way through it."""
    if len(propensities) > RADIX:
        return choose_among_many(propensities, share)[:2]
    edges = list(accumulate(propensities))
    # The point is below the total even after rounding, so a channel of rate zero is never chosen.
    point = share * edges[-1]
    return edges[-1], sum(((edge <= point).astype(jnp.int32) for edge in edges[:-1]), jnp.int32(0))


def step(
    propensities: Propensities,
    time: FloatScalar,
    horizon: FloatScalar,
    stream: Stream,
    ahead: FloatScalar | None = None,
) -> tuple[Event, Stream]:
    """Draw the next event after `time`, or arrive at the `horizon` if none comes before it.

    A wait that passes the horizon is dropped, which is exact because waits have no memory. A process in
    closed form has no channels, and nothing is drawn for it. `ahead` is the stream's next exponential, if the
    loop has already worked it out.
    """
    if not len(propensities):
        zero = jnp.float64(0)
        return Event(horizon, jnp.int32(HORIZON), zero, zero, time, horizon, propensities), stream
    draw, stream = exponential(stream)
    draw = draw if ahead is None else ahead
    share, stream = uniform(stream)
    if isinstance(propensities, Summed):
        total, channel, propensities = propensities.total, propensities.find(share), propensities.values
    else:
        total, channel = _choose(propensities, share)
    # A product decides, so that the next step need not wait for the division.
    fired = draw < total * (horizon - time)
    end = jnp.where(
        fired, jnp.minimum(time + draw / total, horizon), jnp.where(horizon <= LARGEST, horizon, time)
    )
    return Event(end, jnp.where(fired, channel, HORIZON), total, draw, time, horizon, propensities), stream
