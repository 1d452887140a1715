"""Modifiers: the factors by which a rate changes with time, diversity, lineage, gene family or a trait.

Multiply a rate by any number of them, as in `0.5 * OnTime({0: 1, 5: 0.3}) * ByLineage(0.2)`. Each of their
numeric arguments is a number, or an array with one for each replicate.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.inputs.bounds import NON_NEGATIVE, POSITIVE, Bounds
from zombi_jax.inputs.checks import as_pairs, checked, common_length, first_failure, show, side_by_side
from zombi_jax.inputs.labels import as_dict
from zombi_jax.inputs.traced import namespace, nan_unless
from zombi_jax.rates.curves import Curve, Exponential, TimeCurve, refuse_bare_function
from zombi_jax.rates.drivers import Clade, DrivenBy
from zombi_jax.rates.pairs import Between
from zombi_jax.rates.rate import Modifier

__all__ = [
    "Between",
    "ByFamily",
    "ByLineage",
    "Clade",
    "Curve",
    "DrivenBy",
    "Exponential",
    "FromParent",
    "OnTime",
    "OnTotalDiversity",
]

# At 10, the median lognormal factor is already 2e-22. Far beyond, factors round to zero.
_SPREAD = Bounds("from 0 to 10", lambda x: (x >= 0) & (x <= 10))


class OnTime(Modifier):
    """A factor that changes at given times, and is constant in between.

    `OnTime({0: 1, 5: 0.3})` is 1 until time 5, and 0.3 from then on. The earliest factor also holds before
    its time.

    Args:
        schedule: A dict from time since the origin to factor, or a list of `(time, factor)` pairs. In a list,
            the times too may differ between replicates. A `Curve` of time gives a smooth factor.
    """

    def __new__(
        cls, schedule: Mapping[Any, ArrayLike] | Iterable[tuple[ArrayLike, ArrayLike]] | Curve
    ) -> Any:
        return TimeCurve(schedule) if isinstance(schedule, Curve) else super().__new__(cls)

    def __getnewargs__(self) -> tuple[None]:
        return (None,)

    def __init__(self, schedule: Any) -> None:
        refuse_bare_function("OnTime", schedule)
        pairs = as_pairs("the schedule of OnTime", as_dict(schedule), "time, factor")
        if not pairs:
            raise ValueError("the schedule of OnTime is empty")
        self.times = [checked("a time of OnTime", time, NON_NEGATIVE) for time, _ in pairs]
        self.factors = [checked("a factor of OnTime", factor, NON_NEGATIVE) for _, factor in pairs]
        common_length(self.numbers())
        xp = namespace(*self.times)
        gaps = xp.diff(xp.sort(side_by_side(self.times, axis=0), axis=0), axis=0)
        if failure := first_failure(differ := (gaps > 0).all(axis=0)):
            raise ValueError(f"the schedule of OnTime has the same time twice{failure[1]}")
        self.factors[0] = nan_unless(self.factors[0], differ)

    def numbers(self) -> dict[str, np.ndarray]:
        times = {f"time{index}": time for index, time in enumerate(self.times)}
        return times | {f"factor{index}": factor for index, factor in enumerate(self.factors)}

    def __repr__(self) -> str:
        steps = (
            f"{show(time)}: {show(factor)}" for time, factor in zip(self.times, self.factors, strict=True)
        )
        return f"OnTime({{{', '.join(steps)}}})"


class OnTotalDiversity(Modifier):
    """A factor that falls as the tree grows: `max(0, 1 - n / cap)`, while `n` lineages are alive.

    `n` counts the lineages of the complete tree, including those that later die out.

    Args:
        cap: The number of lineages at which the rate falls to zero.
    """

    def __init__(self, cap: ArrayLike) -> None:
        self.cap = checked("the cap of OnTotalDiversity", cap, POSITIVE)

    def numbers(self) -> dict[str, np.ndarray]:
        return {"cap": self.cap}

    def __repr__(self) -> str:
        return f"OnTotalDiversity(cap={show(self.cap)})"


class _Random(Modifier):
    """A modifier whose factors are random draws of mean 1."""

    def __init__(self, spread: ArrayLike) -> None:
        self.spread = checked(f"the spread of {type(self).__name__}", spread, _SPREAD)

    def numbers(self) -> dict[str, np.ndarray]:
        return {"spread": self.spread}


class FromParent(_Random):
    """A random factor that lineages inherit, which makes the rates of relatives alike.

    It is 1 at the root. At each split, a daughter takes its parent's factor times its own lognormal draw of
    mean 1.

    Args:
        spread: The standard deviation of the logarithm of each draw, from 0 to 10.
    """

    def __repr__(self) -> str:
        return f"FromParent(spread={show(self.spread)})"


class _Independent(_Random):
    """A random modifier whose factors are independent draws from a lognormal or a gamma distribution."""

    def __init__(self, spread: ArrayLike, dist: str = "lognormal") -> None:
        if dist not in ("lognormal", "gamma"):
            raise ValueError(
                f"the dist of {type(self).__name__} must be 'lognormal' or 'gamma', not {dist!r}"
            )
        super().__init__(spread)
        self.dist = dist

    def __repr__(self) -> str:
        return f"{type(self).__name__}(spread={show(self.spread)}, dist={self.dist!r})"


class ByLineage(_Independent):
    """A random factor of mean 1 that is drawn independently for each branch.

    Args:
        spread: How much the factors vary, from 0 to 10. It is the standard deviation of the logarithm of a
            lognormal factor, or of a gamma factor itself.
        dist: The distribution of the factors, "lognormal" or "gamma".
    """


class ByFamily(_Independent):
    """A random factor of mean 1 that is drawn once for each gene family, and holds in all lineages.

    Args:
        spread: How much the factors vary, from 0 to 10. It is the standard deviation of the logarithm of a
            lognormal factor, or of a gamma factor itself.
        dist: The distribution of the factors, "lognormal" or "gamma".
    """
