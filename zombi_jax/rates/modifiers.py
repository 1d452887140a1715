"""Modifiers: factors on a rate. They stack by multiplication."""

from typing import Any

import numpy as np

from zombi_jax.inputs.bounds import NON_NEGATIVE, POSITIVE, Bounds
from zombi_jax.inputs.checks import as_pairs, checked, common_length, first_breach, show, side_by_side
from zombi_jax.inputs.labels import as_dict
from zombi_jax.inputs.traced import namespace, spoiled
from zombi_jax.rates.drivers import Clade, DrivenBy
from zombi_jax.rates.rate import Modifier

__all__ = ["ByFamily", "ByLineage", "Clade", "DrivenBy", "FromParent", "OnTime", "OnTotalDiversity"]

# At 10, the median lognormal factor is already 2e-22. Far beyond, factors round to zero.
_SPREAD = Bounds("from 0 to 10", lambda x: (x >= 0) & (x <= 10))


class OnTime(Modifier):
    """A factor that steps at given times since the origin.

    `OnTime({0: 1, 5: 0.3})` is 1 until time 5, then 0.3. The earliest factor also holds before its time.
    A list of `(time, factor)` pairs does the same, and lets times differ per replicate.
    """

    def __init__(self, schedule: Any) -> None:
        pairs = as_pairs("the schedule of OnTime", as_dict(schedule), "time, factor")
        if not pairs:
            raise ValueError("the schedule of OnTime is empty")
        self.times = [checked("a time of OnTime", time, NON_NEGATIVE) for time, _ in pairs]
        self.factors = [checked("a factor of OnTime", factor, NON_NEGATIVE) for _, factor in pairs]
        common_length(self.numbers())
        xp = namespace(*self.times)
        gaps = xp.diff(xp.sort(side_by_side(self.times, axis=0), axis=0), axis=0)
        if breach := first_breach(differ := (gaps > 0).all(axis=0)):
            raise ValueError(f"the schedule of OnTime has the same time twice{breach[1]}")
        self.factors[0] = spoiled(self.factors[0], differ)

    def numbers(self) -> dict[str, np.ndarray]:
        times = {f"time{index}": time for index, time in enumerate(self.times)}
        return times | {f"factor{index}": factor for index, factor in enumerate(self.factors)}

    def __repr__(self) -> str:
        steps = (
            f"{show(time)}: {show(factor)}" for time, factor in zip(self.times, self.factors, strict=True)
        )
        return f"OnTime({{{', '.join(steps)}}})"


class OnTotalDiversity(Modifier):
    """The factor `max(0, 1 - n / cap)`, with `n` the lineages alive in the complete tree."""

    def __init__(self, cap: Any) -> None:
        self.cap = checked("the cap of OnTotalDiversity", cap, POSITIVE)

    def numbers(self) -> dict[str, np.ndarray]:
        return {"cap": self.cap}

    def __repr__(self) -> str:
        return f"OnTotalDiversity(cap={show(self.cap)})"


class _Random(Modifier):
    def __init__(self, spread: Any) -> None:
        self.spread = checked(f"the spread of {type(self).__name__}", spread, _SPREAD)

    def numbers(self) -> dict[str, np.ndarray]:
        return {"spread": self.spread}


class FromParent(_Random):
    """An inherited factor: 1 at the root, then the parent's times a lognormal draw of mean 1 at each split.

    `spread` is the standard deviation of the logarithm of the draw.
    """

    def __repr__(self) -> str:
        return f"FromParent(spread={show(self.spread)})"


class _Independent(_Random):
    def __init__(self, spread: Any, dist: str = "lognormal") -> None:
        if dist not in ("lognormal", "gamma"):
            raise ValueError(
                f"the dist of {type(self).__name__} must be 'lognormal' or 'gamma', not {dist!r}"
            )
        super().__init__(spread)
        self.dist = dist

    def __repr__(self) -> str:
        return f"{type(self).__name__}(spread={show(self.spread)}, dist={self.dist!r})"


class ByLineage(_Independent):
    """An independent factor of mean 1 on each branch.

    `spread` is the standard deviation of its logarithm, or of the factor itself if `dist` is "gamma".
    """


class ByFamily(_Independent):
    """A factor of mean 1 for each gene family, the same in all lineages. Its law is that of `ByLineage`."""
