"""The kinds of value that a parameter can take. Each knows how to check one and how to show it as text."""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from zombi_jax.errors import did_you_mean
from zombi_jax.execution import whole_number
from zombi_jax.inputs.bounds import NON_NEGATIVE, Bounds

if TYPE_CHECKING:
    import numpy as np

    from zombi_jax.rates.rate import Rate
    from zombi_jax.rates.table import RateTable

# The modifiers that every rate along the branches of a given tree accepts.
BRANCH_MODIFIERS = ("OnTime", "OnTotalDiversity", "FromParent", "ByLineage", "DrivenBy")


class Spelling(Enum):
    """How a value is written in a flag or in a model file."""

    EXPRESSION = auto()  # a number, a rate, a list or a dict, in the text form of rates
    PAIRS = auto()  # a list of pairs in that form
    WORD = auto()
    NAMES = auto()  # words between commas
    NAME_OR_NAMES = auto()
    STATES = auto()  # names, or a count
    STATE = auto()  # a bare name, or a list or a dict
    WORD_OR_CALL = auto()
    DRIVER = auto()  # the name of an earlier trait, or a call of `Clade`
    SUBSTITUTION_MODEL = auto()
    PARTITIONS = auto()
    COUNT = auto()
    SWITCH = auto()  # true or false
    PYTHON_ONLY = auto()


class Kind:
    """A kind of value.

    This base class takes any value as it is. It serves parameters that can be checked only together with
    others, such as the first state of a trait, which the level checks against the trait's states.

    Attributes:
        placeholder: What stands for the value in `--help`.
        accepts: The type that users may pass, for the signature of the public call.
    """

    spelling = Spelling.EXPRESSION
    placeholder = "VALUE"
    accepts = "object"

    def __init__(self, *, spelling: Spelling | None = None, placeholder: str = "", accepts: str = "") -> None:
        self.spelling = spelling or self.spelling
        self.placeholder, self.accepts = placeholder or self.placeholder, accepts or self.accepts

    def checked(self, name: str, value: Any) -> object:
        """The value in the one form that the library works with. Raises if it is not of this kind."""
        return value

    def text(self, value: Any) -> str:
        """A checked value as text."""
        return value if isinstance(value, str) else repr(value)

    def numbers(self, name: str, value: Any) -> dict[str, np.ndarray]:
        """The numbers in a checked value, by name. One with an axis has a row for each replicate."""
        return {}


class Number(Kind):
    """A number within some bounds, or an array with one for each replicate."""

    accepts = "ArrayLike"

    def __init__(self, bounds: Bounds, placeholder: str = "X") -> None:
        self.bounds, self.placeholder = bounds, placeholder

    def checked(self, name: str, value: Any) -> np.ndarray:
        from zombi_jax.inputs.checks import checked

        return checked(name, value, self.bounds)

    def text(self, value: np.ndarray) -> str:
        from zombi_jax.inputs.checks import show

        return show(value)

    def numbers(self, name: str, value: np.ndarray) -> dict[str, np.ndarray]:
        return {name: value}


class NumberByName(Number):
    """A number, or a dict of such values by trait or by state. A key may be a pair of names."""

    accepts = "ArrayLike | Mapping"

    def checked(self, name: str, value: Any) -> Any:
        from zombi_jax.inputs.labels import by_name

        if not isinstance(value, Mapping):
            return super().checked(name, by_name(name, value))
        return {key: self.checked(_dotted(name, key), each) for key, each in value.items()}

    def text(self, value: Any) -> str:
        if not isinstance(value, Mapping):
            return super().text(value)
        return f"{{{', '.join(f'{key!r}: {self.text(each)}' for key, each in value.items())}}}"

    def numbers(self, name: str, value: Any) -> dict[str, np.ndarray]:
        if not isinstance(value, Mapping):
            return {name: value}
        inner = (self.numbers(_dotted(name, key), each) for key, each in value.items())
        return {key: values for each in inner for key, values in each.items()}


def _dotted(name: str, key: object) -> str:
    return ".".join(map(str, (name, *key) if isinstance(key, tuple) else (name, key)))


class EventRate(Kind):
    """A rate that accepts the scopes and the modifiers of these names."""

    placeholder = "RATE"
    accepts = "RateLike"

    def __init__(self, scopes: tuple[str, ...], modifiers: tuple[str, ...]) -> None:
        self.scopes, self.modifiers = scopes, modifiers

    def accepted(self) -> tuple[list[type], list[type]]:
        """The classes of its scopes and of its modifiers."""
        from zombi_jax.rates import modifiers, scope

        return [getattr(scope, x) for x in self.scopes], [getattr(modifiers, x) for x in self.modifiers]

    def checked(self, name: str, value: Any) -> Rate | RateTable:
        from zombi_jax.inputs.checks import check
        from zombi_jax.rates.rate import rate_for

        rate = rate_for(name, value, *self.accepted())
        check(name, rate.base, NON_NEGATIVE)
        return rate

    def numbers(self, name: str, value: Any) -> dict[str, np.ndarray]:
        return value.numbers(name)


class RateByName(EventRate):
    """A rate, or a dict of rates. Modifiers may multiply single entries or the whole dict."""

    accepts = "RateLike | Mapping"

    def checked(self, name: str, value: Any) -> RateTable:
        from zombi_jax.rates.table import table_for

        return table_for(name, value, *self.accepted())

    def numbers(self, name: str, value: RateTable) -> dict[str, np.ndarray]:
        return value.numbers()


class Choice(Kind):
    """One of a few words."""

    spelling = Spelling.WORD
    accepts = "str"

    def __init__(self, *words: str) -> None:
        self.words, self.placeholder = words, "|".join(words)

    def checked(self, name: str, value: Any) -> str:
        if not isinstance(value, str) or value not in self.words:
            hint = did_you_mean(str(value), self.words)
            raise ValueError(f"{name} must be {' or '.join(map(repr, self.words))}, not {value!r:.80}{hint}")
        return value


class Switch(Kind):
    """True or false."""

    spelling = Spelling.SWITCH
    accepts = "bool"

    def checked(self, name: str, value: Any) -> bool:
        from zombi_jax.inputs.checks import true_or_false

        return bool(value) if self.spelling is Spelling.PYTHON_ONLY else true_or_false(name, value)


class Limit(Kind):
    """A limit on one replicate. It changes no replicate that stays below it, so it is not of the model."""

    spelling = Spelling.COUNT
    placeholder = "N"
    accepts = "int"

    def __init__(self, highest: int = 10**9) -> None:
        self.highest = highest  # the counts inside compiled code are 32-bit

    def checked(self, name: str, value: Any) -> int:
        return whole_number(name, value, 1, self.highest)
