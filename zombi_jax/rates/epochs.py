"""Divides time into epochs: intervals in which no `OnTime` factor changes and no pulse falls.

A *pulse* is an event at a fixed time, such as a mass extinction.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from zombi_jax.inputs.checks import columns_of, rows_of
from zombi_jax.inputs.traced import assigned, namespace
from zombi_jax.rates.modifiers import OnTime
from zombi_jax.rates.rate import Rate


class Epochs(NamedTuple):
    """The epochs of some replicates. Each table has a row for every replicate, or one that all share.

    Attributes:
        ends: When each epoch ends. The last epoch, and the padding after it, end at infinity.
        factors: For each rate, the product of its `OnTime` factors in each epoch, or None if it has none.
        pulses: The size of the pulse at the end of each epoch, or 0 where there is none.
    """

    ends: Float[np.ndarray, "#replicate epoch"]
    factors: list[Float[np.ndarray, "#replicate epoch"] | None]
    pulses: Float[np.ndarray, "#replicate epoch"]


def epoch_count(rates: Sequence[Rate], pulses: Sequence[object]) -> int:
    """The number of epochs, padded to a power of two so that many schedules share a compilation."""
    cuts = len(pulses) + sum(len(schedule.times) - 1 for rate in rates for schedule in rate.of_kind(OnTime))
    return max(4, 1 << cuts.bit_length())


def merge_epochs(
    rates: Sequence[Rate], pulses: Sequence[tuple[np.ndarray, np.ndarray]], rows: slice
) -> Epochs:
    """The epochs of the replicates `rows`, from the schedules of `rates` and the `(time, size)` pulses."""
    numbers = [x for rate in rates for each in rate.of_kind(OnTime) for x in each.numbers().values()]
    xp = namespace(*numbers, *(x for pulse in pulses for x in pulse))
    cuts = [rows_of(time, rows)[:, None] for time, _ in pulses]
    schedules = []
    for index, rate in enumerate(rates):
        for schedule in rate.of_kind(OnTime):
            times = columns_of(schedule.times, rows)
            steps = xp.take_along_axis(columns_of(schedule.factors, rows), times.argsort(axis=1), axis=1)
            schedules.append((index, sum(cut.shape[1] for cut in cuts), steps))
            cuts.append(xp.sort(times, axis=1)[:, 1:])

    ends = np.full((max(map(len, cuts)), epoch_count(rates, pulses)), np.inf)
    column = 0
    for cut in cuts:
        ends = assigned(ends, np.s_[:, column : column + cut.shape[1]], cut)
        column += cut.shape[1]
    order = xp.argsort(ends, axis=1, stable=True)

    factors: list[np.ndarray | None] = [None] * len(rates)
    for index, first, steps in schedules:
        # A schedule's factor in an epoch follows from how many of its own times end earlier epochs.
        own = (order >= first) & (order < first + steps.shape[1] - 1)
        factor = xp.take_along_axis(steps, own.cumsum(axis=1) - own, axis=1)
        earlier = factors[index]
        with np.errstate(over="ignore"):
            factors[index] = factor if earlier is None else earlier * factor
    sizes = columns_of([*(size for _, size in pulses), np.zeros(())], rows)
    sizes = xp.take_along_axis(sizes, xp.minimum(order, len(pulses)), axis=1)
    return Epochs(xp.take_along_axis(ends, order, axis=1), factors, sizes)
