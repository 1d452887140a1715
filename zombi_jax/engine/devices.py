"""Finds the devices that a run may use, and shares them out among the workers of all runs in this process.

JAX reserves most of a GPU's memory at its first operation there. So whatever is not meant for the GPU is done
`on_host`, and leaves the card to other programs.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxlib.xla_client import make_cpu_client
from jaxtyping import Float, PyTree

from zombi_jax.engine.aliases import Device
from zombi_jax.engine.host import require_unforked
from zombi_jax.engine.xla import numerics

_BLOCK = 2**13  # the entries that `in_blocks` takes at a time
_LEAST_MEMORY = 3 * 2**30  # assumed of a GPU whose allocator tells no limit
_leases: Counter[Device] = Counter()
_lock = threading.Lock()


@cache
def _own_cpu() -> Device:
    client: Any = make_cpu_client()
    return client.local_devices()[0]


def host_device() -> Device:
    """JAX's CPU. Under `JAX_PLATFORMS=cuda` JAX has none, and we start one that only the library knows of."""
    require_unforked()
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        with _lock:
            return _own_cpu()


def on_host() -> AbstractContextManager[None]:
    """Work on the CPU, with the engine's `numerics`."""
    return numerics(host_device())


def in_blocks(function: Callable[..., jax.Array], *arguments: PyTree) -> Float[np.ndarray, " entry"]:
    """Apply a compiled function on the CPU, to blocks of one size, so that it is compiled only once.

    The leaves of its arguments have a number for each entry, or are scalars. It gives a float for each entry.
    """
    size = max(len(leaf) for leaf in jax.tree.leaves(arguments) if leaf.ndim)
    values = np.empty(size)

    def block(first: int, leaf: np.ndarray) -> np.ndarray:
        own = leaf[first : first + _BLOCK] if leaf.ndim else leaf
        return np.resize(own, _BLOCK) if leaf.ndim and len(own) < _BLOCK else own

    with on_host():
        for first in range(0, size, _BLOCK):
            found = function(*jax.tree.map(partial(block, first), arguments))
            values[first : first + _BLOCK] = np.asarray(found)[: size - first]
    return values


class Devices(NamedTuple):
    """Some of `jax.local_devices()`, or by default the CPU. It can be sent to another process.

    Attributes:
        name: Their kind, such as "cpu" or "NVIDIA H100 80GB HBM3".
        first, stop: Their slice of that list.
        memory: The bytes that JAX may use on each, if they are GPUs.
    """

    name: str = "cpu"
    first: int = 0
    stop: int | None = 0
    memory: tuple[int, ...] = ()

    @property
    def is_gpu(self) -> bool:
        return bool(self.memory)

    @contextmanager
    def leased(self) -> Iterator[Device]:
        """Work on the least busy of them, with the engine's `numerics`.

        Ties go to the first device, so work that comes one piece at a time is compiled only once.
        """
        candidates = jax.local_devices()[self.first : self.stop] or [host_device()]
        with _lock:
            device = min(candidates, key=_leases.__getitem__)
            _leases[device] += 1
        try:
            with numerics(device):
                yield device
        finally:
            with _lock:
                _leases[device] -= 1


HOST = Devices()


def _is_gpu(device: Device) -> bool:
    return bool(device.platform != "cpu")


def default_devices() -> Devices:
    """The device that `jax_default_device` names, or else all those of JAX's default back end."""
    require_unforked()
    local, chosen = jax.local_devices(), jax.default_device.value
    if chosen is None or (isinstance(chosen, str) and jax.local_devices(backend=chosen) == local):
        first, stop = 0, None
    elif chosen in local:
        first, stop = local.index(chosen), local.index(chosen) + 1
    else:
        return HOST
    gpus = filter(_is_gpu, local[first:stop])
    memory = tuple((each.memory_stats() or {}).get("bytes_limit") or _LEAST_MEMORY for each in gpus)
    return Devices(local[first].device_kind, first, stop, memory)


def on_cpu() -> bool:
    """Whether JAX's default devices are CPUs."""
    return not default_devices().is_gpu
