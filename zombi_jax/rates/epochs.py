"""Cuts time into epochs, within which no schedule steps and no pulse falls."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zombi_jax.inputs.checks import columns_of, rows_of
from zombi_jax.inputs.traced import namespace, placed
from zombi_jax.rates.modifiers import OnTime
from zombi_jax.rates.rate import Rate


class Epochs(NamedTuple):
    """Tables with a column per epoch, and a row per replicate or one for all.

    Attributes:
        ends: When each epoch ends. The last ones never do.
        factors: For each rate, the product of its schedules, or None if it has none.
        pulses: The size of the pulse at the end of each epoch, 0 where there is none.
    """

    ends: np.ndarray
    factors: list[np.ndarray | None]
    pulses: np.ndarray


def epoch_count(rates: Sequence[Rate], pulses: Sequence[object]) -> int:
    """The columns of the tables: a power of two, so that few schedules need a compilation of their own."""
    cuts = len(pulses) + sum(len(schedule.times) - 1 for rate in rates for schedule in rate.of_kind(OnTime))
    return max(4, 1 << cuts.bit_length())


def merge_epochs(
    rates: Sequence[Rate], pulses: Sequence[tuple[np.ndarray, np.ndarray]], rows: slice
) -> Epochs:
    """The epochs of some replicates, from their rates and their `(time, size)` pulses."""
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
        ends = placed(ends, np.s_[:, column : column + cut.shape[1]], cut)
        column += cut.shape[1]
    order = xp.argsort(ends, axis=1, stable=True)

    factors: list[np.ndarray | None] = [None] * len(rates)
    for index, first, steps in schedules:
        own = (order >= first) & (order < first + steps.shape[1] - 1)
        factor = xp.take_along_axis(steps, own.cumsum(axis=1) - own, axis=1)
        earlier = factors[index]
        with np.errstate(over="ignore"):
            factors[index] = factor if earlier is None else earlier * factor
    sizes = columns_of([*(size for _, size in pulses), np.zeros(())], rows)
    sizes = xp.take_along_axis(sizes, xp.minimum(order, len(pulses)), axis=1)
    return Epochs(xp.take_along_axis(ends, order, axis=1), factors, sizes)
