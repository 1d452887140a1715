"""Closed forms, and the two loops that run them.

A *closed form* is a model whose value at the end of a segment can be drawn directly from the value at its
start. A *walk* takes one replicate of it over consecutive entries of a table of segments. Each segment starts
from a value that an earlier one left in a *slot*, so the table can describe any tree. There are no waits and
no statuses, which would cost more than the step itself.

`scalar_loop` takes one walk, and suits a CPU. `batched_loop` takes many together, with a lane for each. Both
make the same draws, and both serve the ordinary call (`closed_job`) and a caller's program (`run_embedded`).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, PyTree, Shaped

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.engine.batches import batched, by_platform, in_turn
from zombi_jax.engine.random import Stream, is_spoilt
from zombi_jax.engine.xla import get, put, row_in_place, without_open_loops

STEPS_PER_RUN = 4  # that the batched loop takes before it asks whether any lane is busy
STEPS_SCOPE = "closed_form_steps"  # the name of that loop in a compiled program, and in a profile


class SegmentEnd(NamedTuple):
    """What a closed form draws in one step.

    Attributes:
        value: The value at the end of the segment.
        spare: What the model hands to its next step, such as random numbers that are left over.
        stream: The stream after the draws.
        record: Only for a model with a `blank_record`: what the result keeps in place of the value.
        is_over: Only for a model that `has_stages`: whether the step reached the end of the segment. If not,
            the next step goes on from `value`.
    """

    value: Array
    spare: PyTree
    stream: Stream
    record: Array | None = None
    is_over: Bool[Array, ""] | None = None


@dataclass(frozen=True)
class ClosedForm:
    """The base class of closed forms. A model supplies `blank`, `begin` and `draw_end`.

    The object holds only the structure of the model, since it selects the compiled program. `numbers` are the
    parameters of one walk, and `data` is what the model knows of one segment. Each is a pytree of its choice.

    Attributes:
        shares_work: Whether walks over the same segments gain from the batched loop even on a CPU.
        has_stages: Whether a segment may take several steps. Such a model is told of no `odd` segments.
    """

    shares_work = True
    has_stages = False

    def blank(self) -> np.ndarray:
        """Zeros with the shape and the type of the value."""
        raise NotImplementedError

    def blank_record(self) -> np.ndarray | None:
        """Zeros with the shape and the type of a record, if the result keeps those and not the values."""
        return None

    @property
    def kept(self) -> np.ndarray:
        """Zeros with the shape and the type of what the result keeps of a slot."""
        record = self.blank_record()
        return self.blank() if record is None else record

    def begin(self, numbers: PyTree, stream: Stream) -> tuple[Array, PyTree, Stream]:
        """The value that the first segment starts from, the first `spare`, and the stream after any draws."""
        raise NotImplementedError

    def draw_end(
        self, numbers: PyTree, data: PyTree, value: Array, odd: bool, spare: PyTree, stream: Stream
    ) -> SegmentEnd:
        """Draw the value at the end of a segment, given that at its start.

        `odd` tells whether an odd number of segments came before this one. Normal deviates come in pairs, so
        an even segment may draw a pair and hand its second half on as `spare`.
        """
        raise NotImplementedError

    @property
    def further_traffic(self) -> int:
        """The bytes that a step moves for each lane of a GPU, beyond what `estimate` finds in its trace."""
        return 0

    def may_give_up(self, numbers: PyTree) -> bool:
        """Whether it draws by rejection, which may spoil the stream in a step without open loops."""
        return False

    def scaled(self, data: PyTree, factor: Float[Array, ""]) -> PyTree:
        """The data of a segment after its rate is multiplied by a factor, for a model that allows it."""
        raise NotImplementedError

    def vectorised(self, numbers: PyTree) -> "ClosedForm":
        """The variant that is fastest when all lanes have the same segments, given the `numbers` of all."""
        return self


class Segments(NamedTuple):
    """A table of segments with a first axis on every array, or one segment.

    The slots say what is recorded. The result keeps the last value, or record, of each slot from 0 up.
    Negative slots are *scratch*, for values that are needed only on the way.

    Attributes:
        source, target: The slot of the value at its start, and the slot that gets the value at its end.
        data: What else the model needs to know of it, such as its length.
    """

    source: Int[AnyArray, "..."]
    target: Int[AnyArray, "..."]
    data: PyTree


class Walk(NamedTuple):
    """One run of a closed form, over the segments from `first` up to `stop`."""

    segments: Segments
    first: Int[AnyArray, ""]
    stop: Int[AnyArray, ""]
    numbers: PyTree
    stream: Stream


class Buffers(NamedTuple):
    """The values, and the records if the model has any.

    Each has a row for every slot that is kept, then the scratch slots, and last a row for steps past the end.
    """

    values: Shaped[Array, "slot ..."]
    records: Shaped[Array, "slot ..."] | None

    @property
    def kept(self) -> Shaped[Array, "slot ..."]:
        """The buffer that the result is taken from."""
        return self.values if self.records is None else self.records


def empty_buffers(form: ClosedForm, kept: int, scratch: int, *lanes: int) -> Buffers:
    """Buffers with so many slots of each kind, for one walk or for each of some lanes."""
    blanks = Buffers._make([form.blank(), form.blank_record()])
    return jax.tree.map(
        lambda blank: jnp.zeros((kept + scratch + 1, *lanes, *blank.shape), blank.dtype), blanks
    )


class _Progress(NamedTuple):
    """How far a walk has come.

    Attributes:
        at: The index of its next segment.
        is_resumed: Whether that segment has been begun. None if the model has no stages.
        unwritten: The values of the last turn, each after its row. They are written in the next turn, because
            XLA copies a buffer that is read and then written. A model with stages is spared that, as its step
            ends all its reading first.
    """

    buffers: Buffers
    at: Int[Array, ""]
    is_resumed: Bool[Array, ""] | None
    unwritten: list[tuple[Array, Array]]
    spare: PyTree
    stream: Stream

    def written(self) -> Buffers:
        """The buffers with the `unwritten` values."""
        values = self.buffers.values
        for row, value in self.unwritten:
            values = _write(values, row, value)
        return self.buffers._replace(values=values)


def _read(buffer: Array, index: Array) -> Array:
    """One row of a buffer. With an index for each lane, each reads its own entry: lanes are the second axis.

    `vmap` would make them the first axis. Lanes that are on the same segment would then no longer be
    neighbours in memory, and XLA would copy the buffer at every step.
    """
    if not index.ndim:
        return row_in_place(buffer, index)
    return buffer.at[index, jnp.arange(len(index))].get(mode="clip")


def _write(buffer: Array, index: Array, value: Array) -> Array:
    """The buffer with the row or the entries that `_read` gives replaced."""
    if not index.ndim:
        return put(buffer, index, value)
    entries = buffer.at[index, jnp.arange(len(index), dtype=index.dtype)]
    return entries.set(value.astype(buffer.dtype), unique_indices=True, wrap_negative_indices=False)


def _rows(size: int, base: Array | int, walk: Walk, at: Array) -> tuple[Array, Array]:
    """The rows of a segment's source and target, in buffers of this size whose slot 0 is the row `base`."""
    slots = jnp.int32(get(walk.segments.source, at)), jnp.int32(get(walk.segments.target, at))
    source, target = (
        jnp.where(at < walk.stop, slot + jnp.where(slot < 0, size - 1, base), size - 1) for slot in slots
    )
    return source, target


def _draw(form: ClosedForm, odd: bool, walk: Walk, at: Array, *carried: PyTree) -> SegmentEnd:
    """`form.draw_end` on the segment at an index."""
    value, spare, stream = carried
    data = jax.tree.map(partial(get, index=at), walk.segments.data)
    return form.draw_end(walk.numbers, data, value, odd, spare, stream)


class _Stepper(NamedTuple):
    """The steps of one walk, or of a batch. `rows` and `draws` are `_rows` and `_draw`, or their `vmap`.

    A turn has one of the `draws` for an even and one for an odd segment, so that no step has to ask which it
    is.
    """

    walk: Walk
    rows: Callable[[Walk, Array], tuple[Array, Array]]
    draws: list[Callable[..., SegmentEnd]]

    def start(self, buffers: Buffers, at: Array, begun: PyTree) -> _Progress:
        """The progress before the first step, from what `form.begin` gave."""
        origin, spare, stream = begun
        first = self.rows(self.walk, at)[0], origin
        if len(self.draws) == 2:
            return _Progress(buffers, at, None, [first, first], spare, stream)
        buffers = buffers._replace(values=_write(buffers.values, *first))
        return _Progress(buffers, at, jnp.zeros(at.shape, bool), [], spare, stream)

    def turn(self, progress: _Progress) -> _Progress:
        """Take two steps, or one if the model has stages."""
        (values, records), (_, at, is_resumed, _, spare, stream) = progress.written(), progress
        if progress.unwritten and without_open_loops.value:
            values = lax.optimization_barrier(values)  # or a GPU would read past a write, from a copy
        unwritten: list[tuple[Array, Array]] = []
        for draw in self.draws:
            source, target = self.rows(self.walk, at)
            value = _read(values, source if is_resumed is None else jnp.where(is_resumed, target, source))
            for row, newer in unwritten:
                value = jnp.where(source == row, newer.T, value.T).T
            value, spare, stream, record, is_over = draw(self.walk, at, value, spare, stream)
            if records is not None and record is not None:
                records = _write(records, target, record)
            if is_over is None:
                unwritten, at = [*unwritten, (target, value)], at + 1
            else:
                values, at, is_resumed = _write(values, target, value), at + is_over, ~is_over
        return _Progress(Buffers(values, records), at, is_resumed, unwritten, spare, stream)


def _draws(form: ClosedForm) -> list[Callable[..., SegmentEnd]]:
    """The `draws` of a `_Stepper` for one walk."""
    return [partial(_draw, form, odd) for odd in ((False,) if form.has_stages else (False, True))]


def scalar_loop(
    form: ClosedForm, walk: Walk, buffers: Buffers, base: Array | int = 0
) -> tuple[Buffers, Array]:
    """Run one walk, whose slot 0 is the row `base` of the buffers. Gives the buffers and its first value."""
    stepper = _Stepper(walk, partial(_rows, len(buffers.values), base), _draws(form))
    begun = form.begin(walk.numbers, walk.stream)
    last = lax.while_loop(lambda x: x.at < walk.stop, stepper.turn, stepper.start(buffers, walk.first, begun))
    return last.written(), begun[0]


def batched_loop(
    form: ClosedForm, kept: int, scratch: int, axes: Walk, walks: Walk, fixed_steps: bool = True
) -> tuple[Shaped[Array, "lane slot ..."], Shaped[Array, "lane ..."]]:
    """Run walks together, with a lane for each. Gives what is kept of each, and its first value.

    Args:
        kept, scratch: The most slots of each kind that a walk needs.
        axes: Has the structure of `walks`, with 0 for an array that has a row for each lane, and None for one
            that all share. The streams are never shared.
        fixed_steps: Whether to trace the steps `without_open_loops`, as a GPU needs.
    """
    # An index is one number if all lanes are always on the same segment, and else one for each lane.
    lanes, at_axis = len(walks.stream.a), 0 if form.has_stages else axes.first
    row_axis = 0 if 0 in (at_axis, axes.stop, axes.segments.source, axes.segments.target) else None
    rows = jax.vmap(partial(_rows, kept + scratch + 1, 0), (axes, at_axis), row_axis)
    stepper = _Stepper(walks, rows, [jax.vmap(draw, (axes, at_axis, 0, 0, 0)) for draw in _draws(form)])
    run = partial(lax.fori_loop, 0, STEPS_PER_RUN // len(stepper.draws), lambda _, x: stepper.turn(x))
    with without_open_loops(fixed_steps):
        begun = jax.vmap(form.begin, (axes.numbers, 0))(walks.numbers, walks.stream)
        at = jnp.broadcast_to(walks.first, () if at_axis is None else lanes)
        first = stepper.start(empty_buffers(form, kept, scratch, lanes), at, begun)
        with jax.named_scope(STEPS_SCOPE):
            last = lax.while_loop(lambda x: (x.at < walks.stop).any(), run, first)
    results = last.written().kept[:kept].swapaxes(0, 1)
    if not (fixed_steps and form.may_give_up(walks.numbers)):
        return results, begun[0]

    def run_again(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        results, gave_up = carry
        lane = gave_up.argmax()
        walk = jax.tree.map(lambda x, axis: x if axis is None else get(x, lane), walks, axes)
        return put(results, lane, _alone(form, kept, scratch, walk)[0]), put(gave_up, lane, False)

    # In fewer than one step in a million, a draw needs more tries than the step has.
    return lax.while_loop(lambda x: x[1].any(), run_again, (results, is_spoilt(last.stream)))[0], begun[0]


def _alone(form: ClosedForm, kept: int, scratch: int, walk: Walk) -> tuple[Array, Array]:
    """What is kept of one walk, and its first value, from the scalar loop with buffers of its own."""
    buffers, origin = scalar_loop(form, walk, empty_buffers(form, kept, scratch))
    return buffers.kept[:kept], origin


class _Task(NamedTuple):
    """A walk as a task of `batches`."""

    walk: Walk
    status: Array


def _run_batch(form: ClosedForm, kept: int, scratch: int, axes: _Task, tasks: _Task) -> tuple[Array, Array]:
    """Run the walks of a caller's `vmap` in the loop that suits the device."""

    def together(tasks: _Task) -> tuple[Array, Array]:
        stream = Stream(*(jnp.broadcast_to(words, tasks.status.shape) for words in tasks.walk.stream))
        by_lane = axes.walk._replace(stream=Stream._make([0] * 4))
        return batched_loop(form, kept, scratch, by_lane, tasks.walk._replace(stream=stream))

    scalar = partial(in_turn, lambda task: _alone(form, kept, scratch, task.walk), axes)
    return by_platform(scalar, together, tasks)


@partial(jax.jit, static_argnums=(0, 1, 2))
def run_embedded(
    form: ClosedForm, kept: int, scratch: int, walk: Walk
) -> tuple[Shaped[Array, "slot ..."], Shaped[Array, "..."]]:
    """Run one walk inside the caller's program, under any `vmap`. Gives what is kept, and its first value.

    It has so many `kept` and `scratch` slots. One that no segment writes is zero.
    """
    walk = lax.stop_gradient(walk._replace(first=jnp.int32(walk.first), stop=jnp.int32(walk.stop)))
    return batched(partial(_run_batch, form, kept, scratch), _Task(walk, jnp.int32(0)))
