"""How things are timed, and the rows that report them."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from typing import Any, NamedTuple

WINDOW = 0.6  # seconds
REPEATS = 3

# Alarms, which are ratios to our own plain model. Below them no special path is worth its code.
FEATURE = 5  # the time per event with a modifier, a scope, or parameters or trees by replicate
SIZE = 2  # the time per event at ten times the size
ANALYSIS = 5  # statistics, an encoding, a check or storing, against the simulation
TWO_CORES = 1.5  # the least speed, against one core


class Row(NamedTuple):
    """One line of the table. `met` is None if the row has no target."""

    job: str
    ours: str
    compared: str = ""
    target: str = ""
    met: bool | None = None


def at_least(job: str, ours: str, ratio: float, target: float, of: str) -> Row:
    return Row(
        job,
        ours,
        f"{ratio:,.2f}x {of}" if ratio < 10 else f"{ratio:,.0f}x {of}",
        f">= {target:g}x",
        ratio >= target,
    )


def at_most(job: str, ours: str, ratio: float, target: float, of: str) -> Row:
    return Row(job, ours, f"{ratio:.2f}x {of}", f"<= {target:g}x", ratio <= target)


def within(job: str, value: float, target: float, unit: str) -> Row:
    return Row(job, f"{value:.2f} {unit}", "", f"<= {target:g} {unit}", value <= target)


def seconds(call: Callable[[], Any]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def per_second(work: Callable[[int, int], float], window: float = WINDOW) -> float:
    """The median speed of `work(count, seed)`, which tells how much it did. The count fills a window."""
    work(1, 0)
    count = 1
    # A call that seems long enough is timed again, since it may have compiled something.
    while any((spent := seconds(lambda count=count: work(count, 0))) < window / 3 for _ in range(2)):
        count *= 2
    count, speeds = max(1, round(count * window / spent)), []
    for seed in range(1, REPEATS + 1):
        began = time.perf_counter()
        speeds.append(work(count, seed) / (time.perf_counter() - began))
    return sorted(speeds)[REPEATS // 2]


def one_by_one(call: Callable[..., Any]) -> float:
    """The speed of a peer that makes one replicate in each call."""
    return per_second(lambda count, seed: len([call(seed=seed * count + each) for each in range(count)]))


@contextmanager
def pinned(cores: int) -> Iterator[None]:
    """Processes that start meanwhile may use only this many cores."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def on_cores(cores: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a fresh process, which sizes its thread pools to the cores that it finds."""
    with pinned(cores), ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def command(*words: Any) -> tuple[float, float]:
    """The seconds and the peak gigabytes of memory that a command takes."""
    began = time.perf_counter()
    process = subprocess.Popen([str(word) for word in words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9
