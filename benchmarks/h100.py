"""Compiles a program for an NVIDIA H100 without having one, and counts the work in it.

XLA's GPU compiler needs only a description of the card, and the packages of the extra `h100`. What it gives
are counts of kernels, loops and bytes. They are not timings.
"""

import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, field
from functools import cache
from importlib.util import find_spec
from typing import Any

import jax
from jax.experimental import topologies

# Or else the plugin refuses to start without cuDNN and the like, which compiling does not need. JAX reads
# this when it first computes.
os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")

SECTOR = 32  # bytes: the least that a GPU moves for an access to a place of its own
_DEVICE = {  # an H100 SXM with 80 GB
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "shared_memory_per_core": 228 * 2**10,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3350 * 10**9,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{major: 9}",
}
_FREE = {"after-all", "bitcast", "constant", "get-tuple-element", "opt-barrier", "parameter", "tuple"}
_READS, _WRITES = ("gather", "dynamic-slice", "slice"), ("scatter", "dynamic-update-slice")


def has_compiler() -> bool:
    """Whether JAX's plugin for CUDA 13 is installed."""
    return find_spec("jax_cuda13_plugin") is not None


@cache
def _card() -> Any:
    device = " ".join(f"{name}: {value}" for name, value in _DEVICE.items())
    versions = "runtime_version {major: 13} dnn_version_info {major: 9 minor: 12}"
    card = f'platform_name: "CUDA" device_description_str: "H100" gpu_device_info {{{device}}} {versions}'
    return topologies.get_topology_desc(platform="cuda", topology="1x1x1", target_config=card).devices[0]


def compiled(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """`jax.jit(function, **options)`, compiled for the card. Only the shapes of the arguments matter."""
    on_card = jax.sharding.make_single_device_sharding(_card())

    def stand_in(array: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=on_card)

    with jax.default_device(None):
        return jax.jit(function, **options).lower(*jax.tree.map(stand_in, arguments)).compile()


def compiled_text(function: Callable[..., Any], *arguments: Any, **options: Any) -> str:
    """The optimised program that `compiled` gives."""
    return compiled(function, *arguments, **options).as_text()


@dataclass(frozen=True)
class Counts:
    """The work in a program. A loop of known length counts with all its turns, and any other with one.

    Attributes:
        kernels: Launches, copies among them.
        open_loops: Loops of unknown length. The device waits for the host at each of their turns.
        conditionals: Branches, at which it waits too.
        copies: Kernels inside a loop that write a whole buffer anew, where one entry should be written.
        traffic: Bytes read and written in the device's memory.
    """

    kernels: float = 0
    open_loops: float = 0
    conditionals: float = 0
    copies: float = 0
    traffic: float = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, times: float) -> "Counts":
        return Counts(*(each * times for each in astuple(self)))


@dataclass
class _Instruction:
    kind: str
    arrays: list[tuple[int, int]]  # the entries and the bytes of each result
    line: str
    operands: list["_Instruction"]
    callees: list[list["_Instruction"]]
    users: list["_Instruction"] = field(default_factory=list)

    @property
    def size(self) -> int:
        return sum(size for _, size in self.arrays)

    @property
    def entries(self) -> int:
        """Those of its largest result."""
        return max((entries for entries, _ in self.arrays), default=0)


def _parsed(text: str) -> list[_Instruction]:
    """The instructions of the entry. In the text, whatever is used has been defined before."""
    named: dict[str, Any] = {}
    body: list[_Instruction] = []
    for line in text.splitlines():
        if opening := re.match(r"(?:ENTRY )?(%\S+) .* \{$", line):
            body = named[opening[1]] = []
        elif parts := re.match(r" +(?:ROOT )?(%\S+) = (.+?) ([a-z][a-z-]*)\(([^)]*)\)(.*)", line):
            name, results, kind, operands, attributes = parts.groups()
            arrays = []
            for bits, axes in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", results):
                entries = math.prod(map(int, re.findall(r"\d+", axes)))
                arrays.append((entries, entries * max(1, int(bits or 0) // 8)))
            used, called = (
                [named.get(x) for x in re.findall(r"%[\w.-]+", y)] for y in (operands, attributes)
            )
            named[name] = _Instruction(kind, arrays, line, used, [x for x in called if isinstance(x, list)])
            body.append(named[name])
            for operand in used:
                operand.users.append(named[name])
    return body


def _moved(access: _Instruction) -> int:
    """The bytes that a read or a write of a part of an array moves."""
    if access.kind == "slice":
        # Neighbours along the last axis share their sectors.
        last = re.search(r"slice=\{.*\[(\d+):(\d+)(?::1)?\]\}", access.line)
        places = access.entries // (max(1, int(last[2]) - int(last[1])) if last else 1)
        return min(access.operands[0].size, max(access.size, SECTOR * places))
    if access.kind in ("dynamic-slice", "dynamic-update-slice"):
        return access.size if access.kind in _READS else access.operands[1].size
    indices = access.operands[1 if access.kind == "gather" else len(access.operands) // 2]
    size = access.size if access.kind == "gather" else access.operands[-1].size
    axes = re.search(r"(?:start_index_map|scatter_dims_to_operand_dims)=\{([\d,]*)\}", access.line)
    places = indices.entries // (axes[1].count(",") + 1 if axes else 1)
    return min(access.operands[0].size, max(size, SECTOR * places))


def _consumers(value: _Instruction) -> Iterator[tuple[_Instruction, bool]]:
    """Each instruction that uses a value, and whether it does so as the array that it indexes."""
    for user in value.users:
        if user.kind == "bitcast":
            yield from _consumers(user)
        else:
            yield user, user.kind in _READS + _WRITES and user.operands[0] is value


def _producers(value: _Instruction) -> list[_Instruction]:
    if value.kind not in ("bitcast", "tuple"):
        return [value]
    return [each for operand in value.operands for each in _producers(operand)]


def _kernel(launch: _Instruction, buffer_size: float) -> Counts:
    if not launch.kind.startswith("fusion"):
        read, results = 0 if launch.kind in _READS + _WRITES else launch.size, [launch]
    else:
        (body,), read = launch.callees, 0
        results = _producers(body[-1])
        for given in (each for each in body if each.kind == "parameter"):
            uses = list(_consumers(given))
            touched = sum(
                _moved(user) * (user.kind in _READS) if is_part else math.inf for user, is_part in uses
            )
            read += min(given.size, touched)
    written = sum(_moved(each) if each.kind in _WRITES else each.size for each in results)
    copies = sum(each.kind not in _WRITES and each.entries >= buffer_size for each in results)
    return Counts(kernels=1, copies=copies, traffic=read + written)


def _counted(body: list[_Instruction], buffer_size: float, in_loop: bool) -> Counts:
    total = Counts()
    for each in body:
        if each.kind in ("while", "conditional", "call", "async-start"):
            inside = in_loop or each.kind == "while"
            parts = [_counted(callee, buffer_size, inside) for callee in each.callees]
            if turns := re.search(r'known_trip_count":\{"n":"(\d+)', each.line):
                total += parts[-1] * int(turns[1])  # the condition, which comes first, is not evaluated
            else:
                total += sum(parts, Counts(0, each.kind == "while", each.kind == "conditional"))
        elif each.kind not in _FREE and not each.kind.endswith("-done"):
            total += _kernel(each, buffer_size if in_loop else math.inf)
    return total


def count(text: str, buffer_size: float = math.inf, only_loops: bool = False) -> Counts:
    """The work in a compiled program, or only in its loops. A buffer has at least `buffer_size` entries."""
    return _counted([x for x in _parsed(text) if x.kind == "while" or not only_loops], buffer_size, False)


def count_apart(text: str, scope: str, buffer_size: float) -> tuple[Counts, Counts]:
    """The work in one turn of the last open loop in a `jax.named_scope`, and that in all the rest."""
    program = _parsed(text)
    *_, loop = (each for each in program if each.kind == "while" and f"{scope}/while" in each.line)
    turn = sum((_counted(callee, buffer_size, True) for callee in loop.callees), Counts())
    return turn, _counted([each for each in program if each is not loop], buffer_size, False)


def _open_loops(body: list[_Instruction], turns: int = 1) -> Iterator[tuple[_Instruction, int]]:
    """The outermost open loops, each with the number of times that it is run."""
    for each in body:
        known = re.search(r'known_trip_count":\{"n":"(\d+)', each.line)
        if each.kind == "while" and not known:
            yield each, turns
        elif each.kind in ("while", "call", "async-start"):
            yield from _open_loops(each.callees[-1], turns * (int(known[1]) if known else 1))


def count_by_loop(text: str, buffer_size: float = math.inf) -> tuple[list[Counts], Counts]:
    """The work in one turn of each outermost open loop of a program, and all the work outside those."""
    body = _parsed(text)
    loops = [(_counted([loop], buffer_size, False), turns) for loop, turns in _open_loops(body)]
    rest = sum((counts * -turns for counts, turns in loops), _counted(body, buffer_size, False))
    return [counts + Counts(open_loops=-1) for counts, _ in loops], rest
