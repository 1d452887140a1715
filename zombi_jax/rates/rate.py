"""`Rate`, and the multiplication that builds one from numbers, a scope and modifiers.

The total rate of an event is the base, times the count that the scope names, times the factors of the
modifiers.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.inputs.bounds import NON_NEGATIVE
from zombi_jax.inputs.checks import as_numbers, checked, common_length, show
from zombi_jax.inputs.labels import Labelled, labelled

_Kind = TypeVar("_Kind")


class _Term:
    """A rate or a modifier: something that `*` combines with numbers, matrices and its like."""

    # These make NumPy and pandas hand `array * term` over whole, and not element by element.
    __array_ufunc__ = None
    __pandas_priority__ = 5000

    # The product is a `ScaledMatrix` or a `Rate` by the shape of `other`, which its type does not tell.
    def __mul__(self, other: object) -> Any:
        if is_matrix(other):
            return ScaledMatrix(other, checked_rate(self))
        return _product(checked_rate(self), checked_rate(other))

    def __rmul__(self, other: object) -> Any:
        return self * other if is_matrix(other) else _product(checked_rate(other), checked_rate(self))


class Modifier(_Term):
    """A factor on a rate. This is the base class of those in `zombi_jax.rates.modifiers`."""

    def numbers(self) -> dict[str, np.ndarray]:
        """The modifier's numeric arguments, by name."""
        raise NotImplementedError


class Rate(_Term):
    """The rate of an event. Build one by multiplying numbers, at most one scope, and modifiers.

    Attributes:
        base: The product of the plain numbers: one value, or one for each replicate.
        scope: The class that says what the rate is counted over, such as `PerLineage`. None stands for the
            default of the keyword that takes the rate.
        modifiers: The factors on the base.
    """

    # A factor of the base that had labels. Only the keyword that takes the rate can tell what they mean.
    labelled_factor: Labelled | None = None

    def __init__(self, base: np.ndarray, scope: type | None = None, modifiers: tuple[Modifier, ...] = ()):
        self.base, self.scope, self.modifiers = base, scope, modifiers

    def __repr__(self) -> str:
        base = show(self.base) if self.scope is None else f"{self.scope.__name__}({show(self.base)})"
        return " * ".join([base, *map(repr, self.modifiers)])

    def of_kind(self, kind: type[_Kind]) -> list[_Kind]:
        """The rate's modifiers that are instances of the class `kind`."""
        return [modifier for modifier in self.modifiers if isinstance(modifier, kind)]

    def named_modifiers(self, keyword: str) -> Iterator[tuple[str, Modifier]]:
        """Each modifier, and what the names of its numbers start with."""
        seen = Counter[str]()
        for modifier in self.modifiers:
            kind = spelling(type(modifier)).partition("(")[0]
            seen[kind] += 1
            yield f"{keyword}.{kind}{seen[kind] if seen[kind] > 1 else ''}", modifier

    def numbers(self, keyword: str) -> dict[str, np.ndarray]:
        """Every number in the rate, by name.

        For the `keyword` "birth", the base is named `birth`, and a modifier's argument has a name such as
        `birth.FromParent.spread`.
        """
        numbers = {keyword: self.base}
        for prefix, modifier in self.named_modifiers(keyword):
            numbers |= {f"{prefix}.{name}": values for name, values in modifier.numbers().items()}
        return numbers


# What users may give as a rate: a number, an array with one for each replicate, or a product with modifiers.
RateLike: TypeAlias = ArrayLike | Rate | Modifier


class ScaledMatrix:
    """A matrix or a dict of rates times modifiers, such as `generator * OnTime({0: 1, 5: 0.3})`.

    Attributes:
        matrix: The matrix or the dict as the user gave it, not yet checked.
        rate: The product of all else, which multiplies every entry.
    """

    __array_ufunc__ = None

    def __init__(self, matrix: Any, rate: Rate) -> None:
        self.matrix, self.rate = matrix, rate

    def __mul__(self, other: object) -> "ScaledMatrix":
        return ScaledMatrix(self.matrix, _product(self.rate, checked_rate(other)))

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"<a matrix> * {self.rate!r}"


# What users may give to a keyword with several rates: one rate for all, or a matrix or a dict of them.
RatesLike: TypeAlias = RateLike | Mapping[Any, RateLike] | ScaledMatrix


def is_matrix(value: object) -> bool:
    """Whether the value holds several rates: a dict, or an array, sparse array or list with two or more axes.

    A vector that is labelled by pairs of states, such as "a->b", counts as a dict.
    """
    if isinstance(value, Mapping):
        return True
    if isinstance(value, list | tuple):
        first = value[0] if value else None
        return isinstance(first, list | tuple) or getattr(first, "ndim", 0) > 0
    if table := labelled(value):
        return table.ndim > 1 or all(isinstance(x, str) and "->" in x for x in table.axes[0] or ())
    return getattr(value, "ndim", 0) > 1


def checked_rate(value: object) -> Rate:
    """Convert a number, an array or a modifier to a `Rate`. A `Rate` is returned unchanged."""
    if isinstance(value, Modifier):
        return Rate(np.ones(()), None, (value,))
    if isinstance(value, Rate):
        return value
    return _with_labels(Rate(checked("a rate", value, NON_NEGATIVE)), labelled(value))


def _with_labels(rate: Rate, factor: Labelled | None) -> Rate:
    if factor:
        rate.labelled_factor = factor
    return rate


def _product(left: Rate, right: Rate) -> Rate:
    if left.scope and right.scope:
        raise TypeError(f"a rate has one scope, not both {left.scope.__name__} and {right.scope.__name__}")
    common_length({"one factor": left.base, "another": right.base})
    with np.errstate(over="ignore"):
        base = checked("a rate", left.base * right.base, NON_NEGATIVE)
    product = Rate(base, left.scope or right.scope, left.modifiers + right.modifiers)
    return _with_labels(product, left.labelled_factor or right.labelled_factor)


def spelling(kind: type) -> str:
    """How users write a scope or a modifier: by the name of its class, unless it is `spelled` otherwise."""
    return getattr(kind, "spelled", kind.__name__)


def rate_for(keyword: str, value: object, scopes: Sequence[type], modifiers: Sequence[type]) -> Rate:
    """Convert the value of a keyword to a `Rate`, and refuse scopes and modifiers other than those listed.

    The caller still has to check the bounds of the base.
    """
    rate = checked_rate(value) if isinstance(value, _Term) else Rate(as_numbers(keyword, value))
    for word, given, accepted in (
        ("scope", [rate.scope] if rate.scope else [], scopes),
        ("modifier", [type(modifier) for modifier in rate.modifiers], modifiers),
    ):
        for kind in given:
            if kind not in accepted:
                names = ", ".join(map(spelling, accepted))
                raise ValueError(
                    f"{keyword} cannot use the {word} {spelling(kind)}; it accepts {names or 'none'}"
                )
    return Rate(rate.base, rate.scope, rate.modifiers)
