"""Divides time into epochs: intervals in which no `OnTime` factor changes and no pulse falls.

A *pulse* is an event at a fixed time, such as a mass extinction.
"""

from collections.abc import Sequence
from typing import NamedTuple, cast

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


class Skyline(NamedTuple):
    """Birth and death rates that are constant in each epoch, in tables like those of `Epochs`."""

    ends: Float[np.ndarray, "#replicate epoch"]
    birth: Float[np.ndarray, "#replicate epoch"]
    death: Float[np.ndarray, "#replicate epoch"]
    pulses: Float[np.ndarray, "#replicate epoch"]

    @staticmethod
    def of(
        birth: Rate, death: Rate, pulses: Sequence[tuple[np.ndarray, np.ndarray]], rows: slice
    ) -> "Skyline":
        """The skyline of the replicates `rows`, for rates whose only modifier is `OnTime`."""
        epochs = Epochs(np.full((1, 1), np.inf), [None, None], np.zeros((1, 1)))
        if pulses or birth.modifiers or death.modifiers:
            epochs = merge_epochs([birth, death], pulses, rows)
        with np.errstate(over="ignore"):
            rates = [
                rows_of(rate.base, rows)[:, None] * (np.ones(epochs.ends.shape[1]) if x is None else x)
                for rate, x in zip((birth, death), epochs.factors, strict=True)
            ]
        return Skyline(epochs.ends, rates[0], rates[1], epochs.pulses)

    @property
    def starts(self) -> Float[np.ndarray, "#replicate epoch"]:
        """When each epoch starts."""
        return _shifted(self.ends)

    @property
    def spans(self) -> Float[np.ndarray, "#replicate epoch"]:
        """How long each epoch lasts. The skyline must have a finite end."""
        return self.ends - self.starts

    def until(self, time: Float[np.ndarray, " #replicate"], from_present: bool = False) -> "Skyline":
        """The skyline from the origin to this time. Epochs outside have no length, and no pulse.

        With `from_present`, its times are taken as ages before that time.
        """
        ends, factors, pulses = epochs_until(
            Epochs(self.ends, list(self[1:3]), self.pulses), time, from_present
        )
        birth, death = cast(list[np.ndarray], factors)
        return Skyline(ends, birth, death, pulses)


def _shifted(table: Float[np.ndarray, "#replicate epoch"]) -> Float[np.ndarray, "#replicate epoch"]:
    """For each epoch, the entry of the one before it, or 0."""
    xp = namespace(table)
    return xp.concatenate([xp.zeros((len(table), 1)), table[:, :-1]], axis=1)


def epochs_until(epochs: Epochs, time: Float[np.ndarray, " #replicate"], from_present: bool) -> Epochs:
    """The epochs from the origin to this time, as in `Skyline.until`."""
    xp, time = namespace(time, epochs.ends, epochs.pulses), time[:, None]
    is_inside = epochs.ends < time
    ends, pulses = xp.where(is_inside, epochs.ends, time), xp.where(is_inside, epochs.pulses, 0)
    if not from_present:
        return Epochs(ends, epochs.factors, pulses)
    factors = [None if each is None else each[:, ::-1] for each in epochs.factors]
    return Epochs(time - _shifted(ends)[:, ::-1], factors, _shifted(pulses)[:, ::-1])
