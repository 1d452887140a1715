"""Sizes that change smoothly with time, as a change of the clock.

Under a smooth factor `g(t)` on the size, pairs merge at a constant rate on a clock that runs at the speed
`1 / g(t)`. Each stage is drawn on that clock, from 0 at its bottom, and the times of its merges are then put
back into the time of the tree. Before time 0, and above a root, the last factor holds.
"""

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.columns.ragged import Table
from zombi_jax.errors import ModelError
from zombi_jax.trees.diversity import at_rows
from zombi_jax.trees.smooth_means import SmoothMeans

_TOLERANCE = 1e-13  # of the time of a merge, as a share of the time at the bottom of its stage

_Times = Float[np.ndarray, " entry"]


class SmoothStages:
    """The stages of some trees on the clock of their smooth factors.

    Args:
        stages: The stages, without those factors.
        rows: The row of the rate map for each tree.

    Attributes:
        stages: The same on the new clock. Each has its own index in place of its `branch`.
    """

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def __init__(self, stages: Table, rows: Int[np.ndarray, " tree"], smooth: SmoothMeans) -> None:
        self._given, self._rows, self._smooth = stages, stages.spread(rows), smooth
        self._top, self._bottom = (np.maximum(stages[name], 0) for name in ("top", "bottom"))
        every, length = np.arange(stages.size, dtype=np.int32), stages["bottom"] - stages["top"]
        last, mean = (self._speed(every, self._top, end) for end in (self._top, self._bottom))
        for at in np.flatnonzero(~((mean < np.inf) & (last > 0) & (last < np.inf)))[:1]:
            raise ModelError(
                f"the smooth factor on size is 0, or too far from 1 for a float, between the times "
                f"{self._top[at]:.6g} and {self._bottom[at]:.6g}; a size must stay above 0"
            )
        # `_inside` is the clock's run over the part of a stage after time 0. `_last_speed` holds before that.
        self._inside, self._last_speed = mean * (self._bottom - self._top), last
        whole = self._inside + last * (length - (self._bottom - self._top))
        span = stages["span"] * np.where(length > 0, whole / length, mean)
        changed = {"span": span, "bottom": np.zeros(stages.size), "top": -whole, "branch": every}
        self.stages = Table(stages.offsets, stages.columns | changed)

    def _speed(self, stage: Int[np.ndarray, " entry"], start: _Times, end: _Times) -> _Times:
        """The mean speed of the clock between two times."""
        return self._smooth.between(self._rows[stage], start, end, {0: -1})

    def _solved(self, stage: Int[np.ndarray, " entry"], clock: _Times) -> _Times:
        """The times in their stages at which the clock has run so far, by Newton's method or bisection."""
        low, high, bottom = self._top[stage], self._bottom[stage], self._bottom[stage]
        time, stride = bottom - (high - low) * (clock / self._inside[stage]), high - low
        busy = np.arange(len(stage))
        while len(busy):
            own, now = stage[busy], time[busy]
            excess = self._speed(own, now, bottom[busy]) * (bottom[busy] - now) - clock[busy]
            low[busy], high[busy] = (
                np.where(excess > 0, now, low[busy]),
                np.where(excess > 0, high[busy], now),
            )
            step = excess / self._speed(own, now, now)
            is_good = (now + step >= low[busy]) & (now + step <= high[busy]) & (2 * abs(step) < stride[busy])
            time[busy] = np.where(is_good, now + step, (low[busy] + high[busy]) / 2)
            stride[busy] = abs(time[busy] - now)
            busy = busy[stride[busy] > _TOLERANCE * bottom[busy]]
        return time

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")
    def in_time(self, merges: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The records of merges that were drawn on `stages`, with their true `time` and `branch`."""
        stage, clock, given, factor = merges["branch"], -merges["time"], self._given, self._smooth.smooth[0]
        assert factor is not None
        beyond, bottom = clock - self._inside[stage], given["bottom"][stage]
        time = np.minimum(self._top[stage], bottom) - beyond / self._last_speed[stage]
        inside = np.flatnonzero(beyond < 0)
        if factor.curves or factor.growth is None:
            time[inside] = self._solved(stage[inside], clock[inside])
        else:
            growth = at_rows(factor.growth, self._rows[stage[inside]])
            plain = clock[inside] * np.exp(growth * bottom[inside])
            back = np.where(growth == 0, plain, np.log1p(np.maximum(growth * plain, -1)) / growth)
            time[inside] = np.maximum(bottom[inside] - back, self._top[stage[inside]])
        earliest = np.where(given["span"] == np.inf, -np.inf, given["top"])[stage]
        return merges | {"time": np.clip(time, earliest, bottom), "branch": given["branch"][stage]}
