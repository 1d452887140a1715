"""Settings for how a run is carried out."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, get_args

Mode = Literal["auto", "lockstep", "fused"]
MODES = get_args(Mode)
MAX_CAPACITY = 2**28


def whole_number(name: str, value: object, lowest: int, highest: int = 2**63 - 1) -> int:
    """Check a setting that is one integer for the whole run."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not lowest <= int(value) <= highest:
        raise ValueError(f"{name} must be from {lowest} to {highest:,}, not {value}")
    return int(value)


@dataclass(frozen=True)
class Execution:
    """How to run a simulation. Nothing here changes a result.

    Attributes:
        mode: "fused" is a scalar loop on each CPU core. "lockstep" steps many replicates at once on
            JAX's default device. "auto" takes lockstep for large ensembles when there is a GPU.
        chunk_size: The most replicates in one piece of work. Chunks are cut to fit memory anyway.
        capacity: The first buffer size tried. A replicate that outgrows it runs again in a larger one.
        workers: How many chunks run at a time; by default enough to keep every core busy.
        executor: A `concurrent.futures` executor to run the chunks on, in place of our own threads.
        progress: Whether to show a bar on stderr; by default, on a terminal once a run proves long.
    """

    mode: Mode = "auto"
    chunk_size: int | None = None
    capacity: int | None = None
    workers: int | None = None
    executor: Any = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise ValueError(f"mode must be one of {', '.join(MODES)}, not {self.mode!r}")
        for name, highest in (("chunk_size", 2**62), ("capacity", MAX_CAPACITY), ("workers", 4096)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, whole_number(name, getattr(self, name), 1, highest))
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise TypeError(f"executor must have a submit method, which {self.executor!r} lacks")


def checked_execution(execution: object) -> Execution:
    """The `execution` keyword of a call, or the default."""
    if execution is not None and not isinstance(execution, Execution):
        raise TypeError(f"execution must be a zombi_jax.Execution, not {execution!r}")
    return execution or Execution()


def check_on_limit(on_limit: object) -> None:
    """Check the `on_limit` keyword of a call."""
    if on_limit not in ("raise", "flag"):
        raise ValueError(f"on_limit must be 'raise' or 'flag', not {on_limit!r}")
