"""The Gillespie step: the one place that draws a waiting time and chooses a channel."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from zombi_jax.engine.random import Stream, exponential, uniform

HORIZON = -1


class Event(NamedTuple):
    """How one interval of constant rates ended.

    Attributes:
        time: The clock at its end. It stands still if the total rate is zero and the horizon infinite.
        channel: The channel that fired, or `HORIZON`.
        total: The sum of the propensities.
        exponential: The draw of mean 1 behind the wait. When the horizon is the present moment it has
            decided nothing, and the process may use it as a fresh draw.
    """

    time: Array
    channel: Array
    total: Array
    exponential: Array


def step(propensities: Sequence[Array], time: Array, horizon: Array, stream: Stream) -> tuple[Event, Stream]:
    """Race the channels from `time`. A wait that does not end strictly before `horizon` is dropped."""
    edges = list(accumulate(propensities))
    total = edges[-1]
    draw, stream = exponential(stream)
    share, stream = uniform(stream)
    arrival = time + draw / total
    # The point is below the total even after rounding, so a channel of rate zero is never chosen.
    point = share * total
    channel = jnp.sum(jnp.stack(edges) <= point, dtype=jnp.int32)
    fired = arrival < horizon
    time = jnp.where(fired, arrival, jnp.where(horizon < jnp.inf, horizon, time))
    return Event(time, jnp.where(fired, channel, HORIZON), total, draw), stream
