"""The Gillespie step: the one place that draws a waiting time and chooses a channel."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from zombi_jax.engine.random import Stream, exponential, uniform
from zombi_jax.engine.sumtree import RADIX, locate
from zombi_jax.engine.xla import get

HORIZON = -1


class Event(NamedTuple):
    """How one interval of constant rates ended.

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

    time: Array
    channel: Array
    total: Array
    exponential: Array
    start: Array
    horizon: Array
    propensities: Sequence[Array] | Array

    @property
    def holding_time(self) -> Array:
        """Its length. For an event this is the wait as drawn, which the clock may have rounded."""
        return jnp.where(self.channel == HORIZON, self.time - self.start, self.exponential / self.total)


class Summed(NamedTuple):
    """Many propensities whose sums are known beforehand. `find` does for a share what `_choose` does."""

    values: Array
    total: Array
    find: Callable[[Array], Array]


def _choose(propensities: Sequence[Array] | Array, share: Array) -> tuple[Array, Array]:
    """The total, and the channel that lies a `share` of the way through it."""
    groups = []
    while len(propensities) > RADIX:
        # Without the barrier, XLA would work them out again for the pick.
        values = lax.optimization_barrier(jnp.asarray(propensities))
        groups.append(jnp.pad(values, (0, -len(values) % RADIX)).reshape(-1, RADIX))
        propensities = groups[-1].sum(axis=1)
    edges = list(accumulate(propensities))
    # The point is below the total even after rounding, so a channel of rate zero is never chosen.
    point = share * edges[-1]
    if not groups:
        return edges[-1], sum(((edge <= point).astype(jnp.int32) for edge in edges[:-1]), jnp.int32(0))
    channel, point = locate(propensities, point)
    for level in reversed(groups):
        child, point = locate(get(level, channel), point)
        channel = channel * RADIX + child
    return edges[-1], channel


def step(
    propensities: Sequence[Array] | Array, time: Array, horizon: Array, stream: Stream
) -> tuple[Event, Stream]:
    """Race the channels from `time`. A wait that does not end before `horizon` is dropped.

    A process in closed form has no channels, and nothing is drawn for it.
    """
    if not len(propensities):
        zero = jnp.float64(0)
        return Event(horizon, jnp.int32(HORIZON), zero, zero, time, horizon, propensities), stream
    draw, stream = exponential(stream)
    share, stream = uniform(stream)
    if isinstance(propensities, Summed):
        total, channel, propensities = propensities.total, propensities.find(share), propensities.values
    else:
        total, channel = _choose(propensities, share)
    # A product decides, so that the next step need not wait for the division.
    fired = draw < total * (horizon - time)
    end = jnp.where(
        fired, jnp.minimum(time + draw / total, horizon), jnp.where(horizon < jnp.inf, horizon, time)
    )
    return Event(end, jnp.where(fired, channel, HORIZON), total, draw, time, horizon, propensities), stream
