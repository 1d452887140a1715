"""Runs any number of walks of a closed form from the host, through compiled programs of a few fixed sizes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from queue import Empty, SimpleQueue
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, PyTree, Shaped

from zombi_jax.engine.aliases import Device, Shapes
from zombi_jax.engine.closed_form import (
    Buffers,
    ClosedForm,
    Segments,
    Walk,
    batched_loop,
    empty_buffers,
    scalar_loop,
)
from zombi_jax.engine.devices import HOST, Devices, on_host
from zombi_jax.engine.job import GROWTH, Cancelled, check_cancelled, shapes_of
from zombi_jax.engine.kernel import as_one_kernel, compile_checked
from zombi_jax.engine.lane import row_bytes, rows_within, stacked
from zombi_jax.engine.random import Stream, streams_for
from zombi_jax.engine.xla import compile_once, get, put

Rows = slice | Int[np.ndarray, " walk"]
# Is given some rows of a job, their records end to end, and their first values. It must copy what it keeps.
Keep = Callable[[Rows, Shaped[np.ndarray, "record ..."], Shaped[np.ndarray, "walk ..."]], None]


@dataclass(frozen=True)
class ClosedJob:
    """Some walks of one closed form, with all that a loop needs to run them.

    Attributes:
        segments: The table that all walks share. Each column is a `padded_table`.
        first, stop: The range of that table that each walk takes.
        numbers: A pytree of arrays, each with a row for each walk or one row for all.
        ids: With `seed` and `level`, they address the random stream of each walk.
        kept, scratch: How many slots of each kind each walk needs.
    """

    form: ClosedForm
    segments: Segments
    first: Int[np.ndarray, " walk"]
    stop: Int[np.ndarray, " walk"]
    numbers: PyTree
    seed: int
    level: int
    ids: Int[np.ndarray, " walk"]
    kept: Int[np.ndarray, " walk"]
    scratch: Int[np.ndarray, " walk"]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Rows) -> "ClosedJob":
        numbers = jax.tree.map(lambda leaf: leaf if len(leaf) == 1 else leaf[rows], self.numbers)
        columns = {name: getattr(self, name)[rows] for name in ("first", "stop", "ids", "kept", "scratch")}
        return replace(self, numbers=numbers, **columns)

    def on_device(self) -> "ClosedJob":
        """The same job, with the tables that all its walks share sent to the current device."""
        numbers = jax.tree.map(lambda leaf: jax.device_put(leaf) if len(leaf) == 1 else leaf, self.numbers)
        return replace(self, segments=jax.device_put(self.segments), numbers=numbers)

    @cached_property
    def is_alike(self) -> bool:
        """Whether all walks take the same segments."""
        return bool((self.first == self.first[0]).all() and (self.stop == self.stop[0]).all())

    @property
    def batched_form(self) -> ClosedForm:
        """The variant of the model for the batched loop."""
        return self.form.vectorised(self.numbers) if self.is_alike else self.form

    @cached_property
    def most_scratch(self) -> int:
        """Enough scratch slots for any of the walks. It is rounded up, since each number is compiled."""
        return -(-int(self.scratch.max()) // 4) * 4

    @property
    def own_bytes(self) -> int:
        """The size of one walk's row of those `numbers` that are not shared."""
        return row_bytes([leaf[0] for leaf in jax.tree.leaves(self.numbers) if len(leaf) > 1])

    def walks(self, rows: Int[np.ndarray, " row"], shares_scalars: bool) -> Walk:
        """The walks in some rows. A shared array has one row, but a scalar only if `shares_scalars`.

        Giving every scalar a column means that making one differ by replicate compiles nothing.
        """

        def own(leaf: np.ndarray) -> np.ndarray:
            is_shared = len(leaf) == 1 and (shares_scalars or leaf.ndim > 1)
            return leaf if is_shared else leaf.take(rows, axis=0, mode="clip")

        streams = streams_for(self.seed, self.level, self.ids[rows])
        shared = rows[:1] if shares_scalars and self.is_alike else rows
        first, stop = self.first[shared].astype(np.int32), self.stop[shared].astype(np.int32)
        return Walk(self.segments, first, stop, jax.tree.map(own, self.numbers), Stream(*np.asarray(streams)))


# The rows of each buffer in one call of the scalar loop, and its bytes if the rows are wide. A walk that
# needs more gets more.
_WALKS, _KEPT = (2**12, 2**21), (2**17, 2**25)
_SCRATCH = 32  # slots


class _Page(NamedTuple):
    """What one call of the scalar loop fills: the records of its walks end to end, and their first values."""

    buffers: Buffers
    origins: Shaped[Array, "walk ..."]


def _fill(form: ClosedForm, given: tuple[Walk, Array, Array], page: _Page) -> _Page:
    """Run some rows of a queue of walks. `given` is the queue, where its records begin, and the range."""
    walks, offsets, (first, stop) = given

    def one_walk(row: Array, page: _Page) -> _Page:
        walk = jax.tree.map(lambda leaf: leaf[0] if len(leaf) == 1 else get(leaf, row), walks)
        base = jnp.int32(get(offsets, row) - get(offsets, first))
        buffers, origin = scalar_loop(form, walk, page.buffers, base)
        return _Page(buffers, put(page.origins, row, origin))

    return lax.fori_loop(first, stop, one_walk, page)


class _Kernel:
    """The compiled scalar loop, with its idle pages. A new page would cost more than a small job."""

    def __init__(self, form: ClosedForm, kept: int, scratch: int, shapes: Shapes) -> None:
        given = jax.tree.unflatten(*shapes)
        origins = partial(stacked, form.blank(), len(given[0].first), jnp.zeros)
        self._shapes = jax.eval_shape(lambda: _Page(empty_buffers(form, kept, scratch), origins()))
        kernel = jax.jit(partial(as_one_kernel, partial(_fill, form)), donate_argnums=1)
        self._fill, self._idle = compile_checked(kernel.lower(given, self._shapes)), SimpleQueue[_Page]()

    @contextmanager
    def filled(self, given: tuple[Walk, np.ndarray, np.ndarray]) -> Iterator[_Page]:
        """The page that `_fill` makes. Its memory is then used again, if no view of it is left."""
        try:
            page = self._idle.get_nowait()
        except Empty:
            page = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), self._shapes)
        page, _ = self._fill(given, page)
        yield page
        if row_bytes(page) <= _KEPT[1]:
            self._idle.put(page)


_compile_scalar = compile_once(_Kernel)


def _buffer_rows(limits: tuple[int, int], needed: int, bytes_per_row: int) -> int:
    """The rows of a buffer: as many as its limits allow, grown to what is needed."""
    rows, most_bytes = limits
    rows = rows_within(most_bytes, rows, bytes_per_row)
    while rows < needed:
        rows *= GROWTH if rows * bytes_per_row <= most_bytes // 8 else 2
    return rows


def run_scalar(job: ClosedJob, keep: Keep, cancelled: Cancelled) -> None:
    """Run a job on the CPU, one walk after another."""
    form, offsets = job.form, np.append(0, job.kept.cumsum())
    size = max(2, _buffer_rows(_WALKS, 0, max(job.own_bytes // 4, form.blank().nbytes)))
    scratch = max(_SCRATCH, job.most_scratch)
    kept, done = _buffer_rows(_KEPT, job.kept.max(), form.blank().nbytes), 0
    with on_host():
        while done < len(job):
            check_cancelled(cancelled)
            if (row := done % size) == 0:
                rows = np.minimum(done + np.arange(size), len(job) - 1)
                queue = job.walks(rows, False), offsets[rows]
                kernel = _compile_scalar(form, kept, scratch, shapes_of((*queue, np.zeros(2, np.int32))))
            count = min(size - row, int(np.searchsorted(offsets, offsets[done] + kept, "right")) - 1 - done)
            given = (*queue, np.array([row, row + count], np.int32))
            with kernel.filled(given) as page:
                keep(
                    slice(done, done + count),
                    np.asarray(page.buffers.kept)[: offsets[done + count] - offsets[done]],
                    np.asarray(page.origins)[row : row + count],
                )
            done += count


_FULL = 0.85  # the share of its lane-steps that a batch must need, unless it has the smallest width


class BatchShape(NamedTuple):
    """The sizes that the batched loop is compiled for."""

    lanes: int
    kept: int
    scratch: int


def lane_program(
    form: ClosedForm, shape: BatchShape, fixed_steps: bool, walks: Walk
) -> tuple[Shaped[Array, "lane slot ..."], Shaped[Array, "lane ..."]]:
    """The batched loop on walks whose arrays have a row for each lane, or one row for all."""
    axes = jax.tree.map(lambda leaf: None if len(leaf) == 1 else 0, walks)
    walks = jax.tree.map(lambda leaf: leaf[0] if len(leaf) == 1 else leaf, walks)
    return batched_loop(form, shape.kept, shape.scratch, axes, walks, fixed_steps)


@compile_once
def compile_batch(
    form: ClosedForm, shape: BatchShape, fixed_steps: bool, device: Device, shapes: Shapes
) -> jax.stages.Compiled:
    """Compile the batched loop for the current device."""
    return (
        jax.jit(partial(lane_program, form, shape, fixed_steps)).lower(jax.tree.unflatten(*shapes)).compile()
    )


@dataclass(frozen=True)
class Batched:
    """The batched loop on some devices. It is called like `run_scalar`.

    Attributes:
        widths: The numbers of lanes that it may use, ascending. Each is compiled separately.
        memory: The bytes that the lanes may take.
        fixed_steps: As for `batched_loop`.
    """

    widths: Sequence[int]
    memory: int
    devices: Devices = HOST
    fixed_steps: bool = True

    def _capacity(self, needed: int, is_alike: bool) -> int:
        """One of a few sizes of a buffer. A GPU sends all its rows to the host, so there it fits closely."""
        if not self.devices.is_gpu:
            return 2**8 << -(-max(0, int(needed - 1).bit_length() - 8) // 3) * 3
        unit = 1 << max(0, int(needed - 1).bit_length() - (4 if is_alike else 0))
        return max(1 if is_alike else 16, -(-int(needed) // unit) * unit)

    def shape_for(self, job: ClosedJob, rows: Rows, steps: Int[np.ndarray, " walk"]) -> BatchShape | None:
        """The shape of a batch that starts with these rows of a job, whose `steps` are in descending order.

        It has the most lanes that fit in memory and are busy enough. None if not even the fewest fit.
        """
        kept, scratch = self._capacity(job.kept[rows].max(), job.is_alike), job.most_scratch
        # What is kept is copied into the result, and a step has values of its own.
        record = row_bytes(job.form.blank_record())
        size = (kept + scratch + 16) * (job.form.blank().nbytes + record) + kept * job.form.kept.nbytes
        widths = [lanes for lanes in self.widths if lanes * (size + job.own_bytes) <= self.memory]
        busy = [lanes for lanes in widths[1:] if steps[:lanes].sum() >= _FULL * lanes * steps[0]]
        return BatchShape(max([widths[0], *busy]), kept, scratch) if widths else None

    def batches(self, job: ClosedJob) -> Iterator[tuple[Rows, BatchShape | None]]:
        """Cut a job into batches of walks that are about equally long, the longest first.

        A walk that is too large for the device comes alone, with no shape.
        """
        steps, done = job.stop - job.first + 1, 0  # with one for the start
        order = None if (steps == steps[0]).all() else np.argsort(-steps, kind="stable")
        steps = steps if order is None else steps[order]
        while done < len(job):
            ahead = slice(done, done + self.widths[-1])
            shape = self.shape_for(job, ahead if order is None else order[ahead], steps[ahead])
            rows = slice(done, min(len(job), done + (shape.lanes if shape else 1)))
            yield rows if order is None else order[rows], shape
            done = rows.stop

    def __call__(self, job: ClosedJob, keep: Keep, cancelled: Cancelled) -> None:
        form, index, too_large = job.batched_form, np.arange(len(job)), []
        with self.devices.leased() as device:
            on_device = job.on_device()
            for rows, shape in self.batches(job):
                check_cancelled(cancelled)
                own, sizes = index[rows], job.kept[rows]
                if shape is None:
                    too_large.append(own[0])
                    continue
                walks = on_device.walks(np.resize(own, shape.lanes), True)
                program = compile_batch(form, shape, self.fixed_steps, device, shapes_of(walks))
                records, origins = (np.asarray(x)[: len(own)] for x in program(walks))
                if (sizes == sizes[0]).all():
                    keep(rows, records[:, : sizes[0]].reshape(-1, *records.shape[2:]), origins)
                else:
                    keep(rows, records[np.arange(shape.kept) < sizes[:, None]], origins)
        if too_large:
            rest = np.array(too_large)
            run_scalar(job[rest], lambda rows, *results: keep(rest[rows], *results), cancelled)


# With a power of two of lanes, the rows of a buffer would all fall on the same lines of the cache.
_VECTORISED = Batched((1000,), 2**26, fixed_steps=False)


def run_on_cores(job: ClosedJob, keep: Keep, cancelled: Cancelled) -> None:
    """Run a job on the CPU, in the batched loop if many walks share work, and else in the scalar loop."""
    steps = job.stop[:1] - job.first[:1]
    gains = job.form.shares_work and len(job) >= _VECTORISED.widths[0] // 4 and job.is_alike
    (_VECTORISED if gains and _VECTORISED.shape_for(job, slice(1), steps) else run_scalar)(
        job, keep, cancelled
    )
