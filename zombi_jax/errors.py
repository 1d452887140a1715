"""The limits on a replicate, how it can end, and the exceptions."""

from enum import IntEnum

# The default limits on one replicate.
MAX_LINEAGES = 4_000_000
MAX_EVENTS = 30_000_000
MAX_ATTEMPTS = 1_000_000


class Status(IntEnum):
    """The values of `result.status`. They are stored in files, so they never change."""

    COMPLETE = 0
    SIZE_LIMIT = 1
    EVENT_LIMIT = 2
    ATTEMPT_LIMIT = 3
    RATE_OVERFLOW = 4
    FOSSIL_LIMIT = 5
    BAD_MODEL = 6


class LimitError(RuntimeError):
    """A replicate, or a whole result, would pass a stated limit."""


class ConditionError(LimitError, ValueError):
    """A condition on the replicates cannot be met, or was not met in the attempts allowed."""


class ModelError(ValueError):
    """A user's process gave a propensity or a horizon that no process can have."""


class StoreError(ValueError):
    """A stored run is damaged, or is not one that this version can read."""


class TakenError(FileExistsError, StoreError):
    """A folder holds another run, or another writer is at work in it."""
