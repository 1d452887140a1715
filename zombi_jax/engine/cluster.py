"""A Dask client as an executor of chunks. Dask schedules them, and repeats those of a worker that dies."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import zombi_jax
from zombi_jax.engine.random import STREAMS_VERSION

_RECOUNT = 1.0  # seconds between counts of the workers, which may come and go


def is_cluster(executor: Any) -> bool:
    """Whether it is a `distributed.Client`."""
    return hasattr(executor, "get_executor") and hasattr(executor, "nthreads")


def _on_worker(version: tuple[str, int], function: Callable[..., Any], *arguments: Any) -> Any:
    if version != (own := (zombi_jax.__version__, STREAMS_VERSION)):
        raise ValueError(
            f"a worker has zombi_jax {own[0]} with random streams {own[1]}, and this process {version[0]} "
            f"with {version[1]}; install the same version on all machines"
        )
    return function(*arguments)


class Cluster:
    """The executor."""

    def __init__(self, client: Any) -> None:
        # Dask would otherwise hash every task, to find repeats.
        self._client, self._executor = client, client.get_executor(pure=False)
        self._threads, self._due = 0, 0.0

    def submit(self, function: Callable[..., Any], *arguments: Any) -> "Future[Any]":
        version = zombi_jax.__version__, STREAMS_VERSION
        return self._executor.submit(_on_worker, version, function, *arguments)

    def threads(self) -> int:
        """Those of all workers, or 1 while there are none."""
        if time.monotonic() >= self._due:
            self._threads, self._due = sum(self._client.nthreads().values()), time.monotonic() + _RECOUNT
        return max(1, self._threads)
