"""The kinds of value that a parameter can take: numbers, rates, choices, switches and limits.

A kind checks a value, shows it as text, and lists the numbers in it. Kinds that only one level needs are
defined beside that level's models.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, TypeAlias

from zombi_jax.errors import did_you_mean
from zombi_jax.execution import true_or_false, whole_number
from zombi_jax.inputs.bounds import NON_NEGATIVE, Bounds

if TYPE_CHECKING:
    import numpy as np

    from zombi_jax.rates.rate import Rate
    from zombi_jax.rates.table import RateTable

# A parameter's value after its check. Each kind has a form of its own, such as an array or a `Rate`.
Checked: TypeAlias = Any

# The modifiers that every rate along the branches of a given tree accepts.
BRANCH_MODIFIERS = ("OnTime", "OnTotalDiversity", "FromParent", "ByLineage", "DrivenBy")
SMOOTH_TIME = ("Exponential", "TimeCurve")  # the modifiers that are smooth functions of time
CURVES = (*SMOOTH_TIME, "DrivenByCurve")  # those, and the curve of a driver


class Spelling(Enum):
    """How a value is written in a flag or in a model file, which tells the front ends how to read it."""

    EXPRESSION = auto()  # a number, a rate, a list or a dict, in the text form of rates
    PAIRS = auto()  # a list of pairs in that form: [(3, 0.75), (6, 0.5)]
    WORD = auto()  # text that is taken as it stands
    NAMES = auto()  # words between commas, or a list of them
    NAME_OR_NAMES = auto()  # the same, but a single word is not made into a list
    STATES = auto()  # the names of a trait's states, or their number
    STATE = auto()  # the name of one state, or else a list or a dict
    WORD_OR_CALL = auto()  # a word such as uniform, or a call such as Distance(2)
    DRIVER = auto()  # the name of an earlier trait, or a call of `Clade`
    SUBSTITUTION_MODEL = auto()  # a name such as jc69, a call such as hky85(2), or IQ-TREE's notation
    LINEAGE_MODEL = auto()  # a call such as bdei(2, 5, 3, 0.4)
    PULSES = auto()  # a list of triples, each with a reaction: [(10, 'I -> sample', 0.3)]
    FAMILIES = auto()  # names as above, or a list that also has calls such as family('nif', loss=0.1)
    TRAITS = auto()  # a dict of calls such as discrete(states=2, switch=0.1)
    WGDS = auto()  # a rate, or a list of triples that each start with a label: [('Salmonidae', 12, 0.4)]
    CHROMOSOMES = auto()  # a number, or a list of pairs with a word in each: [(5000, 'linear')]
    PARTITIONS = auto()  # a list of substitution models with their lengths, or a file of them
    PROFILES = auto()  # a table of frequencies or a file of them, or a dict of those
    PATH = auto()  # the name of a file, or else text that is taken as it stands
    NUMBERS = auto()  # a list of numbers, which in a flag may lack its brackets
    GENERATOR = auto()  # a matrix, a dict of rates by transition, or the name of a file
    EXTENT = auto()  # a mean, a call such as Zipf(1.7, 100), or a dict of chances
    COUNT = auto()  # one whole number
    SWITCH = auto()  # true or false
    PYTHON_ONLY = auto()  # it has no flag and no key


class Kind:
    """A kind of value that a parameter can take.

    This base class accepts any value as it is. It serves parameters that can be checked only together with
    others, such as the first state of a trait, which the level checks against the trait's states.

    Attributes:
        spelling: How the value is written in a flag or in a model file.
        placeholder: What stands for the value in `--help`, as RATE does in `--birth RATE`.
        accepts: The type that users may pass, for the signature of the public call. It is text, because
            importing the type would load NumPy or JAX.
    """

    spelling = Spelling.EXPRESSION
    placeholder = "VALUE"
    accepts = "object"

    def __init__(self, *, spelling: Spelling | None = None, placeholder: str = "", accepts: str = "") -> None:
        self.spelling = spelling or self.spelling
        self.placeholder, self.accepts = placeholder or self.placeholder, accepts or self.accepts

    def checked(self, name: str, value: object) -> Checked:
        """Check what a user gave for the parameter `name`, and convert it to the form that the library uses.

        Raises:
            ValueError, TypeError: If the value is not of this kind.
        """
        return value

    def text(self, value: Checked) -> str:
        """A checked value as text."""
        return value if isinstance(value, str) else repr(value)

    def numbers(self, name: str, value: Checked) -> dict[str, np.ndarray]:
        """The numbers in a checked value, by name. Each is a scalar, or has a row for each replicate."""
        return {}


class Number(Kind):
    """A number within some bounds, or an array with one such number for each replicate."""

    accepts = "ArrayLike"

    def __init__(self, bounds: Bounds, placeholder: str = "X") -> None:
        self.bounds, self.placeholder = bounds, placeholder

    def checked(self, name: str, value: object) -> np.ndarray:
        from zombi_jax.inputs.checks import checked

        return checked(name, value, self.bounds)

    def text(self, value: np.ndarray) -> str:
        from zombi_jax.inputs.checks import show

        return show(value)

    def numbers(self, name: str, value: np.ndarray) -> dict[str, np.ndarray]:
        return {name: value}


class NumberByName(Number):
    """A `Number`, or a dict with one for each trait or state. A key may also be a pair of names."""

    accepts = "ArrayLike | Mapping[str, ArrayLike]"

    def checked(self, name: str, value: object) -> Checked:
        from zombi_jax.inputs.labels import by_name

        if not isinstance(value, Mapping):
            return super().checked(name, by_name(name, value))
        return {key: self.checked(_dotted(name, key), each) for key, each in value.items()}

    def text(self, value: Checked) -> str:
        if not isinstance(value, Mapping):
            return super().text(value)
        return f"{{{', '.join(f'{key!r}: {self.text(each)}' for key, each in value.items())}}}"

    def numbers(self, name: str, value: Checked) -> dict[str, np.ndarray]:
        if not isinstance(value, Mapping):
            return {name: value}
        inner = (self.numbers(_dotted(name, key), each) for key, each in value.items())
        return {key: values for each in inner for key, values in each.items()}


def _dotted(name: str, key: object) -> str:
    """The name of one entry of a dict, such as "start.size" or "correlation.size.speed"."""
    return ".".join(map(str, (name, *key) if isinstance(key, tuple) else (name, key)))


class EventRate(Kind):
    """The rate of one kind of event: a number or an array, perhaps with a scope and with modifiers.

    Args:
        scopes: The names of the scopes that it accepts, from `rates.scope`. The first is the default.
        modifiers: The names of the modifiers that it accepts, from `rates.modifiers` or `rates.curves`.
    """

    placeholder = "RATE"
    accepts = "RateLike"

    def __init__(self, scopes: tuple[str, ...], modifiers: tuple[str, ...]) -> None:
        self.scopes, self.modifiers = scopes, modifiers

    def accepted(self) -> tuple[list[type], list[type]]:
        """The classes of the scopes and of the modifiers that it accepts."""
        from zombi_jax.rates import curves, modifiers, scope

        classes = vars(curves) | vars(modifiers)
        return [getattr(scope, x) for x in self.scopes], [classes[x] for x in self.modifiers]

    def checked(self, name: str, value: object) -> Rate | RateTable:
        from zombi_jax.inputs.checks import check
        from zombi_jax.rates.rate import rate_for

        rate = rate_for(name, value, *self.accepted())
        check(name, rate.base, NON_NEGATIVE)
        return rate

    def numbers(self, name: str, value: Checked) -> dict[str, np.ndarray]:
        return value.numbers(name)


class RateByName(EventRate):
    """A rate, or a dict with one for each trait. Modifiers may multiply single entries or the whole dict."""

    accepts = "RateLike | Mapping[str, RateLike]"

    def checked(self, name: str, value: object) -> RateTable:
        from zombi_jax.rates.table import table_for

        return table_for(name, value, *self.accepted())

    def numbers(self, name: str, value: RateTable) -> dict[str, np.ndarray]:
        return value.numbers()


class Choice(Kind):
    """One of a few fixed words, such as "stem" or "crown"."""

    spelling = Spelling.WORD
    accepts = "str"

    def __init__(self, *words: str) -> None:
        self.words, self.placeholder = words, "|".join(words)

    def checked(self, name: str, value: object) -> str:
        if not isinstance(value, str) or value not in self.words:
            hint = did_you_mean(str(value), self.words)
            raise ValueError(f"{name} must be {' or '.join(map(repr, self.words))}, not {value!r:.80}{hint}")
        return value


class Switch(Kind):
    """True or False. On the command line it is a flag without a value."""

    spelling = Spelling.SWITCH
    accepts = "bool"

    def checked(self, name: str, value: object) -> bool:
        return true_or_false(name, value)


class Limit(Kind):
    """A limit on the size of one replicate, such as `max_events`.

    It changes no replicate that stays below it. So it is left out of the model's text and fingerprint, and a
    stored run that stopped at a limit can go on under a higher one.
    """

    spelling = Spelling.COUNT
    placeholder = "N"
    accepts = "int"

    def __init__(self, highest: int = 10**9) -> None:
        self.highest = highest  # the counts inside compiled code are 32-bit

    def checked(self, name: str, value: object) -> int:
        return whole_number(name, value, 1, self.highest)
