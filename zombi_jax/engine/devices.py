"""Shares the local devices out among the workers of all runs in this process."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax

from zombi_jax.engine.host import require_unforked
from zombi_jax.engine.xla import numerics

_leases: Counter[Any] = Counter()
_lock = threading.Lock()


def on_cpu() -> bool:
    """Whether JAX's default devices are CPUs."""
    require_unforked()
    return jax.default_backend() == "cpu"


def device_memory() -> list[int]:
    """The bytes that JAX may use on each of its default devices, which must not be CPUs."""
    return [device.memory_stats()["bytes_limit"] for device in jax.local_devices()]


@contextmanager
def leased(on_device: bool = True) -> Iterator[Any]:
    """Work on the least busy of JAX's default devices, or else on the CPU, with the engine's `numerics`.

    Ties go to the first device, so work that comes one piece at a time is compiled only once.
    """
    candidates = jax.local_devices() if on_device else jax.local_devices(backend="cpu")[:1]
    with _lock:
        device = min(candidates, key=_leases.__getitem__)
        _leases[device] += 1
    try:
        with numerics(device):
            yield device
    finally:
        with _lock:
            _leases[device] -= 1
