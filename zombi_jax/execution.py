"""`Execution`, the settings for how a run is carried out, and the checks of other keywords of every run."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal, NamedTuple, get_args

Mode = Literal["auto", "lockstep", "fused"]
MODES = get_args(Mode)
MAX_CAPACITY = 2**28
MEMORY_SHARE = 0.6  # the share of the free memory that one result may take


def whole_number(name: str, value: object, lowest: int, highest: int = 2**63 - 1) -> int:
    """Check that a setting is one integer from `lowest` to `highest`, both included."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if not lowest <= int(value) <= highest:
        raise ValueError(f"{name} must be from {lowest} to {highest:,}, not {value}")
    return int(value)


def true_or_false(name: str, value: object) -> bool:
    """Check that a setting is True or False, or 1 or 0. Text such as "no" would otherwise count as true."""
    if getattr(value, "shape", ()) != () or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {value!r:.80}")
    return bool(value)


@dataclass(frozen=True)
class Execution:
    """How to run a simulation: on which device, in what chunks, and by whom. Nothing here changes a result.

    Attributes:
        mode: Which loop runs the replicates. "fused" takes one at a time on each CPU core. "lockstep" steps
            many at once on JAX's default device. "auto" takes a GPU if it expects that to be faster than the
            cores.
        chunk_size: The most replicates that one worker simulates at a time. Chunks are made smaller if memory
            requires it.
        capacity: The buffer size that is tried first. A replicate that outgrows it runs again in a larger
            one.
        workers: How many chunks run at a time. The default is enough to keep every core busy.
        executor: A Dask client or a `concurrent.futures` executor that runs the chunks, in place of the
            library's own threads.
        progress: Whether to show a progress bar on stderr. By default one appears on a terminal, once a run
            proves long.
        shard: `(i, n)` divides a stored run into `n` equal shares, and simulates only share `i`. The shares
            may be numbered from 0 or from 1.
    """

    mode: Mode = "auto"
    chunk_size: int | None = None
    capacity: int | None = None
    workers: int | None = None
    executor: Any = None  # Dask's client is no `Executor`, and has no types
    progress: bool | None = None
    shard: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise ValueError(f"mode must be one of {', '.join(MODES)}, not {self.mode!r}")
        for name, highest in (("chunk_size", 2**62), ("capacity", MAX_CAPACITY), ("workers", 4096)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, whole_number(name, getattr(self, name), 1, highest))
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise TypeError(f"executor must have a submit method, which {self.executor!r} lacks")
        if self.shard is not None:
            if not isinstance(self.shard, tuple | list) or len(self.shard) != 2:
                raise TypeError(f"shard must be a pair such as (0, 4), not {self.shard!r}")
            whole_number("the shard's own number", self.shard[0], 0, whole_number("shards", self.shard[1], 1))

    def share(self, count: int, seed: int | None) -> range:
        """The rows that this shard simulates, in a run of `count` replicates with this `seed`."""
        if self.shard is None:
            return range(count)
        if seed is None:
            raise ValueError("shards need a seed, since each would draw its own")
        index, shards = self.shard[0] % self.shard[1], self.shard[1]
        if shards > count:
            raise ValueError(f"there are {shards:,} shards, but only {count:,} replicates")
        return range(count * index // shards, count * (index + 1) // shards)


class Enclosing(NamedTuple):
    """The chunk within which the library is being called, as when a study runs a level on that chunk.

    Such an inner call stays in the chunk's thread, and stops when the chunk is cancelled.

    Attributes:
        execution: The default settings of the inner calls.
        cancelled: A function that says whether the outer run has been given up, or None.
    """

    execution: Execution
    cancelled: Callable[[], bool] | None


enclosing: ContextVar[Enclosing | None] = ContextVar("enclosing", default=None)


def checked_execution(execution: object) -> Execution:
    """Check the `execution` keyword of a call. None gives the enclosing chunk's settings, or the defaults."""
    if execution is not None and not isinstance(execution, Execution):
        raise TypeError(f"execution must be a zombi_jax.Execution, not {execution!r}")
    chunk = enclosing.get()
    return execution or (chunk.execution if chunk else Execution())


def check_on_limit(on_limit: object) -> None:
    """Check the `on_limit` keyword of a call."""
    if on_limit not in ("raise", "flag"):
        raise ValueError(f"on_limit must be 'raise' or 'flag', not {on_limit!r}")
