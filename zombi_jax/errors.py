"""The limits on a replicate, how it can end, and the exceptions."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from enum import IntEnum

# The default limits on one replicate.
MAX_LINEAGES = 4_000_000
MAX_EVENTS = 30_000_000
MAX_ATTEMPTS = 1_000_000
# How an error for one of them ends.
OR_FLAG = "or keep such replicates as flagged rows with on_limit='flag' (--on-limit flag)"


class Status(IntEnum):
    """The values of `result.status`. They are stored in files, so they never change."""

    COMPLETE = 0
    SIZE_LIMIT = 1
    EVENT_LIMIT = 2
    ATTEMPT_LIMIT = 3
    RATE_OVERFLOW = 4
    FOSSIL_LIMIT = 5
    BAD_MODEL = 6


class ParameterError(ValueError, TypeError):
    """A parameter has a value that it cannot take. Each front end adds where the user wrote it.

    Attributes:
        parameter: The keyword, which is also the flag and the key of a model file.
        row: The place of the bad value, if the parameter has one for each replicate.
    """

    def __init__(self, reason: str, parameter: str | None = None, row: int | None = None) -> None:
        super().__init__(reason)
        self.reason, self.parameter, self.row = reason, parameter, row


class LengthError(ParameterError):
    """An array does not have one value for each replicate."""


class LimitError(RuntimeError):
    """A replicate, or a whole result, would pass a stated limit."""


class ConditionError(LimitError, ValueError):
    """A condition on the replicates cannot be met, or was not met in the attempts allowed."""


class ModelError(ValueError):
    """A user's process gave a propensity or a horizon that no process can have."""


class StoreError(ValueError):
    """A stored run is damaged, or is not one that this version can read."""


class StaleError(StoreError):
    """A stored level was made from something that has since been replaced."""


class TakenError(FileExistsError, StoreError):
    """A folder holds another run, or another writer is at work in it."""


class UnknowableError(Exception):
    """Something that can change a result has no fingerprint. The message says what it is."""


def did_you_mean(name: str, known: Collection[str]) -> str:
    """Words that point to the closest of some names, if one is close."""
    close = get_close_matches(name, known, 1) or get_close_matches(name.lower(), known, 1)
    return f" (did you mean {close[0]!r}?)" if close else ""


def nearest(name: str, known: Iterable[str], noun: str) -> str:
    """The message for a name that does not exist, with the closest one that does."""
    names = list(known)
    others = f"; there are {', '.join(names):.600}" * bool(names)
    return f"there is no {noun} {name!r:.80}{did_you_mean(name, names)}{others}"
