"""How a replicate can end, and the exceptions for the ways that are failures."""

from enum import IntEnum


class Status(IntEnum):
    """The values of `result.status`. They are stored in files, so they never change."""

    COMPLETE = 0
    SIZE_LIMIT = 1
    EVENT_LIMIT = 2
    ATTEMPT_LIMIT = 3
    RATE_OVERFLOW = 4


class LimitError(RuntimeError):
    """A replicate, or a whole result, would pass a stated limit."""


class ConditionError(LimitError, ValueError):
    """A condition on the replicates cannot be met, or was not met in the attempts allowed."""
