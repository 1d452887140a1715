"""A Dask client as an executor of chunks. Dask schedules them, and repeats those of a worker that dies."""

import asyncio
import sys
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, wait
from typing import Any, TypeAlias, TypeVar

import zombi_jax
from zombi_jax.engine.random import STREAMS_VERSION

_RECOUNT = 1.0  # seconds between counts of the workers, which may come and go
_SILENCE = 5.0  # seconds without any worker, after which the user is told

Value = TypeVar("Value")
Client: TypeAlias = Any  # a `distributed.Client`; Dask is optional, and is never imported here


def is_cluster(executor: object) -> bool:
    """Whether an executor is a `distributed.Client`."""
    return hasattr(executor, "get_executor") and hasattr(executor, "nthreads")


def _on_worker(version: tuple[str, int], function: Callable[..., Value], *arguments: object) -> Value:
    """Call a function, unless this worker has another version than the process that sent it."""
    if version != (own := (zombi_jax.__version__, STREAMS_VERSION)):
        raise ValueError(
            f"a worker has zombi_jax {own[0]} with random streams {own[1]}, and this process {version[0]} "
            f"with {version[1]}; install the same version on all machines"
        )
    return function(*arguments)


async def _fetched(task: Any) -> Any:
    """The result of a `distributed.Future`. Dask then forgets the task, also if it was given up."""
    try:
        return await task
    except Exception:
        if task.cancelled():
            raise asyncio.CancelledError from None
        raise
    finally:
        task.release()


def outcome_of(future: Future[Value]) -> Value:
    """The result of a finished future. One that was cancelled raises an error that says what happened."""
    if future.cancelled():
        raise CancelledError(
            "a chunk was cancelled before it was done. A cluster does that when it is restarted or shut "
            "down, or loses the connection to this process; run again once it is back"
        )
    return future.result()


class Cluster:
    """Submits tasks to a `distributed.Client`, and tells the user while no worker is there to run them."""

    def __init__(self, client: Client) -> None:
        self._client, self._threads, self._due = client, 0, 0.0
        self._last_worked, self._has_told = time.monotonic(), False

    def submit(self, function: Callable[..., Value], *arguments: object) -> Future[Value]:
        """Start a function on some worker, which must have our version of the library."""
        version = zombi_jax.__version__, STREAMS_VERSION
        # A pure task would be hashed, to find repeats.
        task = self._client.submit(_on_worker, version, function, *arguments, pure=False)
        # The futures of `Client.get_executor` never end if a task is cancelled while its result is fetched.
        return asyncio.run_coroutine_threadsafe(_fetched(task), self._client.loop.asyncio_loop)

    def call(self, function: Callable[..., Value], *arguments: object) -> Value:
        """Run a function on some worker, and wait for its result."""
        future = self.submit(function, *arguments)
        while not (wait([future], _RECOUNT).done or future.cancelled()):
            self.threads()
        return outcome_of(future)

    def threads(self) -> int:
        """The threads of all workers, or 1 while there are none. Whoever waits must keep asking."""
        if self._has_told or time.monotonic() >= self._due:
            self._threads, self._due = sum(self._client.nthreads().values()), time.monotonic() + _RECOUNT
            self._tell_of_waiting()
        return max(1, self._threads)

    def _tell_of_waiting(self) -> None:
        # This goes straight to stderr, since the commands turn logging off.
        if self._threads:
            if self._has_told:
                print("A Dask worker has joined, and the run goes on.", file=sys.stderr)
            self._last_worked, self._has_told = time.monotonic(), False
        elif not self._has_told and time.monotonic() >= self._last_worked + _SILENCE:
            self._has_told = True
            print(
                f"Waiting for a Dask worker: the scheduler at {self._client.scheduler.address} has none. The "
                "run goes on when one joins. Ctrl-C stops it, and a stored run can be continued later.",
                file=sys.stderr,
            )
