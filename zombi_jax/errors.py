"""The library's exceptions, the status of a replicate, its default limits, and words for messages."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from enum import IntEnum

# The default limits on one replicate.
MAX_LINEAGES = 4_000_000
MAX_EVENTS = 30_000_000
MAX_ATTEMPTS = 1_000_000
# The last words of every error for passing one of those limits.
OR_FLAG = "or keep such replicates as flagged rows with on_limit='flag' (--on-limit flag)"


class Status(IntEnum):
    """How a replicate ended: the values of `result.status`. They are stored in files, so they never change.

    By default, any status but `COMPLETE` is an error. With `on_limit="flag"` the replicate is kept and
    marked.

    Attributes:
        COMPLETE: The replicate ran to its end.
        SIZE_LIMIT: It grew past the limit on its size, such as `max_lineages`.
        EVENT_LIMIT: It needed more events than are allowed.
        ATTEMPT_LIMIT: It did not meet its condition in the attempts allowed.
        RATE_OVERFLOW: Its total rate, or another of its numbers, grew too large to represent.
        FOSSIL_LIMIT: It would have more fossils than are allowed.
        BAD_MODEL: A user's process gave an impossible propensity or horizon, or a traced parameter was bad.
        BAD_CURVE: A curve passed its bound, or was negative or NaN. Outside `pure` this is always an error.
    """

    COMPLETE = 0
    SIZE_LIMIT = 1
    EVENT_LIMIT = 2
    ATTEMPT_LIMIT = 3
    RATE_OVERFLOW = 4
    FOSSIL_LIMIT = 5
    BAD_MODEL = 6
    BAD_CURVE = 7


class ParameterError(ValueError, TypeError):
    """A parameter has a value that it cannot take.

    The command line and model files catch it, and add the flag or the line where the user wrote the value.

    Attributes:
        reason: What is wrong, as a sentence.
        parameter: The keyword, which is also the flag and the key of a model file.
        row: The index of the bad value, if the parameter has one value for each replicate.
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
    """A user's process gave a propensity or a horizon that no process can have, or a curve a bad value."""


class StoreError(ValueError):
    """A stored run is damaged, or is not one that this version can read."""


class StaleError(StoreError):
    """A stored level was made from something that has since been replaced."""


class TakenError(FileExistsError, StoreError):
    """An output folder already holds another run, or another writer is at work in it."""


class UnknowableError(Exception):
    """An input that can change a result cannot be fingerprinted. The message says which input it is."""


def did_you_mean(name: str, known: Collection[str]) -> str:
    """Words for a message that suggest the known name closest to `name`, or nothing if none is close."""
    close = get_close_matches(name, known, 1) or get_close_matches(name.lower(), known, 1)
    return f" (did you mean {close[0]!r}?)" if close else ""


def described(data: object) -> str:
    """How a message shows data of the wrong kind. Of a result of `pure`, it names the parts that may do."""
    parts = [f".{name}" for name in ("tree", "trait") if isinstance(data, tuple) and hasattr(data, name)]
    return f"{type(data).__name__}; give its {' or '.join(parts)}" if parts else f"{data!r:.80}"


def nearest(name: str, known: Iterable[str], noun: str) -> str:
    """The message for an unknown name: it suggests the closest known one, and lists them all."""
    names = list(known)
    others = f"; there are {', '.join(names):.600}" * bool(names)
    return f"there is no {noun} {name!r:.80}{did_you_mean(name, names)}{others}"
