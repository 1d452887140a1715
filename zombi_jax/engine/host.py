"""The memory and the cores that this process may use, and whether it may compute at all.

A batch job or a container has only a share of its machine, and is killed if it takes more. So both numbers
are the least of what the machine has and of every limit on the job. The limits are read here because Dask
and joblib look only at the top of the cgroup tree, and Slurm and systemd put theirs further down.
"""

import math
import os
import resource
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

WORKER_BYTES = 2**30  # what a worker may hold while a replicate runs into the default limits
_PROC = Path("/proc/self")
_MEBIBYTE = 2**20  # Slurm's unit
_computing_process: int | None = None


def _read(path: Path) -> str:
    """The text of one of the kernel's files, or nothing if this system has no such file."""
    try:
        return path.read_text(encoding="utf-8", errors="surrogateescape")
    except OSError:
        return ""


def _positive(*words: str) -> list[int]:
    """Those words that are numbers above 0. No limit is written as "max", as -1 or as 0."""
    return [int(word) for word in words if word.strip().isdecimal() and int(word)]


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of the cgroup of this process and of its ancestors, whose limits all apply."""
    # A line is "id:controllers:path". That of cgroups v2 names no controller.
    lines = [line.split(":", 2) for line in _read(_PROC / "cgroup").splitlines()]
    groups = {name: PurePosixPath(path) for _, names, path in lines for name in names.split(",")}
    for mount in _read(_PROC / "mountinfo").splitlines():
        # A container mounts only its own part of the tree, which begins at `root`.
        _, _, _, root, folder, *_, kind, _, options = mount.split(" ")
        name = {"cgroup2": "", "cgroup": controller if controller in options.split(",") else None}.get(kind)
        if name in groups and groups[name].is_relative_to(root):
            own = groups[name].relative_to(root)
            yield from (Path(folder, each) for each in (own, *own.parents))


def _slurm(*names: str) -> list[int]:
    return _positive(*(os.environ.get(f"SLURM_{name}", "") for name in names))


@cache
def _memory_of_job() -> int:
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for folder in _cgroups("memory"):
        names = "memory.max", "memory.high", "memory.limit_in_bytes"
        limits += _positive(*(_read(folder / name) for name in names))
    # Not every site enforces Slurm's limits through cgroups.
    limits += [size * _MEBIBYTE for size in _slurm("MEM_PER_NODE")]
    limits += [size * cores * _MEBIBYTE for size in _slurm("MEM_PER_CPU") for cores in _slurm("CPUS_ON_NODE")]
    return min(limits)


def host_memory() -> int:
    """The bytes that this process may still take: the machine's or the job's, less those that it holds."""
    lines = (line.split() for line in _read(_PROC / "status").splitlines())
    held = {words[0].rstrip(":"): 1024 * int(words[1]) for words in lines if words[2:] == ["kB"]}
    left = [_memory_of_job() - held.get("RssAnon", 0)]
    # `ulimit -v` and `ulimit -d` also count addresses that threads and allocators have only reserved.
    for kind, counted in (resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData"):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            left.append(limit - held.get(counted, 0))
    return max(0, min(left))


@cache
def _core_limits_of_job() -> tuple[int, ...]:
    limits = _slurm("CPUS_PER_TASK", "CPUS_ON_NODE")
    for folder in _cgroups("cpu"):
        names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"
        match _positive(*" ".join(_read(folder / name) for name in names).split()):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return tuple(limits)


def core_count() -> int:
    """The cores that this process may use: those that it is bound to, or fewer under a quota or Slurm."""
    bound = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([bound, *_core_limits_of_job()])


def worker_count() -> int:
    """How many chunks to work on at a time: enough to keep the cores busy, as far as memory allows."""
    # Spare workers keep the cores busy while others wait for XLA's threads to wake.
    return max(1, min(3 * core_count() // 2, host_memory() // WORKER_BYTES))


def require_unforked() -> None:
    """Note that this process computes. Raise if it is a fork of one that did, where JAX would hang."""
    global _computing_process
    _computing_process = _computing_process or os.getpid()
    if _computing_process != os.getpid():
        raise RuntimeError(
            "this process was forked from one that had already used zombi_jax, and JAX's threads do not "
            "survive a fork. Start processes with 'spawn' or 'forkserver', as in "
            "multiprocessing.get_context('spawn').Pool(), or make one call with many replicates, which "
            "uses all the cores"
        )
