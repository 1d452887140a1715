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

STEPS_PER_RUN = 8  # that the batched loop takes before it asks whether any lane is busy
STEPS_SCOPE = "closed_form_steps"  # the name of that loop in a compiled program, and in a profile


class SegmentEnd(NamedTuple):
    """What a closed form draws in one step.

    Attributes:
        value: The value at the end of the segment.
        spare: What the model hands to its next step, such as random numbers that are left over.
        stream: The stream after the draws.
        record: What the result keeps of the segment. Usually the value.
        is_over: Only for a model that `has_stages`: whether the step reached the end of the segment. If not,
            the next step goes on from `value`.
    """

    value: Array
    spare: PyTree
    stream: Stream
    record: Array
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

    def blank_record(self) -> np.ndarray:
        """Zeros with the shape and the type of a record."""
        return self.blank()

    def begin(self, numbers: PyTree, stream: Stream) -> tuple[Array, PyTree, Stream]:
        """The first value, which goes into slot 0, the first `spare`, and the stream after any draws."""
        raise NotImplementedError

    def draw_end(
        self, numbers: PyTree, data: PyTree, value: Array, odd: bool, spare: PyTree, stream: Stream
    ) -> SegmentEnd:
        """Draw the value at the end of a segment, given that at its start.

        `odd` tells whether an odd number of segments came before this one. Normal deviates come in pairs, so
        an even segment may draw a pair and hand its second half on as `spare`.
        """
        raise NotImplementedError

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

    Attributes:
        source, target: The slot of the value at its start, and the slot that gets the value at its end.
        data: What else the model needs to know of it, such as its length.
        place: This says what is recorded: the index of its record among those of the walk, or -1 for none. A
            later record in the same place replaces it. Without this column, the place is `target`.
    """

    source: Int[AnyArray, "..."]
    target: Int[AnyArray, "..."]
    data: PyTree
    place: Int[AnyArray, "..."] | None = None


class Walk(NamedTuple):
    """One run of a closed form, over the segments from `first` up to `stop`."""

    segments: Segments
    first: Int[AnyArray, ""]
    stop: Int[AnyArray, ""]
    numbers: PyTree
    stream: Stream


class Buffers(NamedTuple):
    """The values by slot, and the records. The last row of `records` takes all that is not to be kept."""

    values: Shaped[Array, "slot ..."]
    records: Shaped[Array, "record ..."]


def empty_buffers(form: ClosedForm, slots: int, records: int, *lanes: int) -> Buffers:
    """Buffers with room for so many values and records, for one walk or for each of some lanes."""
    blanks = (slots, form.blank()), (records + 1, form.blank_record())
    return Buffers(*(jnp.zeros((rows, *lanes, *blank.shape), blank.dtype) for rows, blank in blanks))


class _Progress(NamedTuple):
    """How far a walk has come.

    Attributes:
        at: The index of its next segment.
        is_resumed: Whether that segment has been begun. None if the model has no stages.
        slots, unwritten: The values of the last turn, and where they belong. They are written in the next
            turn, because XLA copies a buffer that is read and then written.
    """

    buffers: Buffers
    at: Int[Array, ""]
    is_resumed: Bool[Array, ""] | None
    slots: list[Array]
    unwritten: list[Array]
    spare: PyTree
    stream: Stream


def _parities(form: ClosedForm) -> tuple[bool, ...]:
    """`odd` for each step of a turn. A turn takes both kinds, so that no step has to ask which it is."""
    return (False,) if form.has_stages else (False, True)


def _read(buffer: Array, index: Array) -> Array:
    """One row of a buffer. With an index for each lane, each reads its own entry: lanes are the second axis.

    `vmap` would make them the first axis. Lanes that are on the same segment would then no longer be
    neighbours in memory, and XLA would copy the buffer at every step.
    """
    return (
        buffer.at[index, jnp.arange(len(index))].get(mode="clip")
        if index.ndim
        else row_in_place(buffer, index)
    )


def _write(buffer: Array, index: Array, value: Array) -> Array:
    """The buffer with the row or the entries that `_read` gives replaced."""
    if not index.ndim:
        return put(buffer, index, value)
    entries = buffer.at[index, jnp.arange(len(index), dtype=index.dtype)]
    return entries.set(value.astype(buffer.dtype), unique_indices=True, wrap_negative_indices=False)


def _start(form: ClosedForm, buffers: Buffers, at: Array, slot: Array, begun: PyTree) -> _Progress:
    """The progress before the first step, from what `form.begin` gave. `slot` is 0, for all lanes or each."""
    (origin, spare, stream), steps = begun, len(_parities(form))
    is_resumed = jnp.zeros(at.shape, bool) if form.has_stages else None
    return _Progress(buffers, at, is_resumed, [slot] * steps, [origin] * steps, spare, stream)


def _indices(walk: Walk, at: Array) -> tuple[Array, Array, Array]:
    """The source, the target and the place of the segment at an index."""
    source, target, _, place = walk.segments
    columns = source, target, target if place is None else place
    source, target, place = (jnp.int32(get(column, at)) for column in columns)
    return source, target, place


def _draw(form: ClosedForm, odd: bool, walk: Walk, at: Array, *carried: PyTree) -> SegmentEnd:
    """`form.draw_end` on the segment at an index."""
    value, spare, stream = carried
    data = jax.tree.map(partial(get, index=at), walk.segments.data)
    return form.draw_end(walk.numbers, data, value, odd, spare, stream)


def _turn(
    form: ClosedForm,
    walk: Walk,
    base: Array | int,
    progress: _Progress,
    indices: Callable[[Walk, Array], tuple[Array, Array, Array]] = _indices,
    by_lane: Callable[[Callable[..., SegmentEnd]], Callable[..., SegmentEnd]] = lambda draw: draw,
) -> _Progress:
    """Take a step or two. The walk's records begin at `base`. A step past its end records nothing.

    The last two arguments let the batched loop map `_indices` and `_draw` over its lanes.
    """
    (values, records), at, is_resumed, slots, unwritten, spare, stream = progress
    for slot, value in zip(slots, unwritten, strict=True):
        values = _write(values, slot, value)
    slots, unwritten = [], []
    for odd in _parities(form):
        source, target, place = indices(walk, at)
        value = _read(values, source if is_resumed is None else jnp.where(is_resumed, target, source))
        for slot, newer in zip(slots, unwritten, strict=True):
            value = jnp.where(source == slot, newer.T, value.T).T
        value, spare, stream, record, is_over = by_lane(partial(_draw, form, odd))(
            walk, at, value, spare, stream
        )
        is_kept = (at < walk.stop) & (place >= 0)
        records = _write(records, jnp.where(is_kept, base + place, len(records) - 1), record)
        slots, unwritten = [*slots, target], [*unwritten, value]
        at, is_resumed = (at + 1, None) if is_over is None else (at + is_over, ~is_over)
    return _Progress(Buffers(values, records), at, is_resumed, slots, unwritten, spare, stream)


def scalar_loop(
    form: ClosedForm, walk: Walk, buffers: Buffers, base: Array | int = 0
) -> tuple[Buffers, Array]:
    """Run one walk, whose records begin at `base`. Gives the buffers and its first value."""
    begun = form.begin(walk.numbers, walk.stream)
    first = _start(form, buffers, walk.first, jnp.int32(0), begun)
    return lax.while_loop(lambda x: x.at < walk.stop, partial(_turn, form, walk, base), first).buffers, begun[
        0
    ]


def batched_loop(
    form: ClosedForm, slots: int, records: int, axes: Walk, walks: Walk, fixed_steps: bool = True
) -> tuple[Shaped[Array, "lane record ..."], Shaped[Array, "lane ..."]]:
    """Run walks together, with a lane for each. Gives the records and the first value of each.

    Args:
        slots, records: The most that a walk needs.
        axes: Has the structure of `walks`, with 0 for an array that has a row for each lane, and None for one
            that all share. The streams are never shared.
        fixed_steps: Whether to trace the steps `without_open_loops`, as a GPU needs.
    """
    # An index is one number if all lanes are always on the same segment, and else one for each lane.
    lanes, at_axis = len(walks.stream.a), 0 if form.has_stages else axes.first
    axis = 0 if at_axis == 0 or 0 in jax.tree.leaves(axes.segments._replace(data=None)) else None
    at, slot = (jnp.zeros(() if each is None else lanes, jnp.int32) for each in (at_axis, axis))
    indices = jax.vmap(_indices, (axes, at_axis), axis)
    by_lane = partial(jax.vmap, in_axes=(axes, at_axis, 0, 0, 0))

    def run(progress: _Progress) -> _Progress:
        turns = STEPS_PER_RUN // len(_parities(form))
        return lax.fori_loop(0, turns, lambda _, x: _turn(form, walks, 0, x, indices, by_lane), progress)

    with without_open_loops(fixed_steps):
        begun = jax.vmap(form.begin, (axes.numbers, 0))(walks.numbers, walks.stream)
        first = _start(form, empty_buffers(form, slots, records, lanes), at + walks.first, slot, begun)
        with jax.named_scope(STEPS_SCOPE):
            progress, origins = lax.while_loop(lambda x: (x.at < walks.stop).any(), run, first), begun[0]
    kept = progress.buffers.records[:-1].swapaxes(0, 1)
    if not (fixed_steps and form.may_give_up(walks.numbers)):
        return kept, origins

    def run_again(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        kept, gave_up = carry
        lane = gave_up.argmax()
        walk = jax.tree.map(lambda x, axis: x if axis is None else get(x, lane), walks, axes)
        return put(kept, lane, _alone(form, slots, records, walk)[0]), put(gave_up, lane, False)

    # In fewer than one step in a million, a draw needs more tries than the step has.
    return lax.while_loop(lambda x: x[1].any(), run_again, (kept, is_spoilt(progress.stream)))[0], origins


def _alone(form: ClosedForm, slots: int, records: int, walk: Walk) -> tuple[Array, Array]:
    """The records and the first value of one walk, from the scalar loop with buffers of its own."""
    buffers, origin = scalar_loop(form, walk, empty_buffers(form, slots, records))
    return buffers.records[:-1], origin


class _Task(NamedTuple):
    """A walk as a task of `batches`."""

    walk: Walk
    status: Array


def _run_batch(form: ClosedForm, slots: int, records: int, axes: _Task, tasks: _Task) -> tuple[Array, Array]:
    """Run the walks of a caller's `vmap` in the loop that suits the device."""

    def together(tasks: _Task) -> tuple[Array, Array]:
        stream = Stream(*(jnp.broadcast_to(words, tasks.status.shape) for words in tasks.walk.stream))
        by_lane = axes.walk._replace(stream=Stream._make([0] * 4))
        return batched_loop(form, slots, records, by_lane, tasks.walk._replace(stream=stream))

    scalar = partial(in_turn, lambda task: _alone(form, slots, records, task.walk), axes)
    return by_platform(scalar, together, tasks)


@partial(jax.jit, static_argnums=(0, 1, 2))
def run_embedded(
    form: ClosedForm, slots: int, records: int, walk: Walk
) -> tuple[Shaped[Array, "record ..."], Shaped[Array, "..."]]:
    """Run one walk inside the caller's program, under any `vmap`. Gives its records and its first value.

    It has room for so many `slots` and `records`. A record that no segment writes is zero.
    """
    walk = lax.stop_gradient(walk._replace(first=jnp.int32(walk.first), stop=jnp.int32(walk.stop)))
    return batched(partial(_run_batch, form, slots, records), _Task(walk, jnp.int32(0)))
