"""Tells which cells of the engine's table of scores each number of a rate is a factor of."""

from collections.abc import Mapping, Sequence

import numpy as np

from zombi_jax.columns.scores import Cells, ScoredRate, ScoredRates
from zombi_jax.inputs.traced import is_traced
from zombi_jax.rates.epochs import epoch_count
from zombi_jax.rates.modifiers import OnTime
from zombi_jax.rates.rate import Rate


def _epoch_starts(
    rates: Sequence[Rate], pulses: Sequence[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray | None:
    """When each epoch of `merge_epochs` starts, or None if that is not the same for all replicates."""
    schedules = [each.times for rate in rates for each in rate.of_kind(OnTime)]
    cuts = [time for time, _ in pulses]
    if any(is_traced(time) or time.ndim for times in [cuts, *schedules] for time in times):
        return None
    cuts = sorted([*cuts, *(time for times in schedules for time in sorted(times)[1:])])
    return np.array([-np.inf, *cuts, *[np.inf] * (epoch_count(rates, pulses) - 1 - len(cuts))])


def rates_by_epoch(
    rates: Mapping[str, Rate],
    channels: Sequence[tuple[int, ...]],
    pulses: Sequence[tuple[np.ndarray, np.ndarray]] = (),
    from_present: bool = False,
) -> ScoredRates:
    """The base of each rate and the factors of its schedules, for a table whose strata are the epochs.

    Args:
        channels: Those of each rate.
        from_present: Whether the schedules count back from the present, so that the epochs are reversed.
    """
    scored, starts = {}, _epoch_starts(list(rates.values()), pulses)
    for (keyword, rate), own in zip(rates.items(), channels, strict=True):
        scored[keyword] = ScoredRate(rate.base, (Cells(own),))
        for prefix, schedule in rate.named_modifiers(keyword):
            if not isinstance(schedule, OnTime) or starts is None:
                continue
            order = np.argsort(schedule.times)
            steps = order[np.searchsorted(np.sort(schedule.times)[1:], starts, side="right")]
            for index, factor in enumerate(schedule.factors):
                epochs = tuple(np.flatnonzero((steps[::-1] if from_present else steps) == index).tolist())
                scored[f"{prefix}.factor{index}"] = ScoredRate(factor, (Cells(own, epochs),))
    return scored
