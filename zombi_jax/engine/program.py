"""What selects a compiled loop: a process, the size of its buffers, and a recorder."""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import PyTree

from zombi_jax.engine.aliases import BoolScalar, Buffers, FloatScalar, IntScalar, Params
from zombi_jax.engine.lane import Lane, advance
from zombi_jax.engine.process import FULL, Process
from zombi_jax.engine.recorders import Page, Recorder
from zombi_jax.errors import Status


@dataclass(frozen=True)
class Program:
    """All that the scalar and the batched loop must know when they are compiled.

    Attributes:
        capacity: The size of a lane's buffers.
        job_rows: How many consecutive rows of a queue share a set of tables. None if the recorder is a
            `Page`.
    """

    process: Process
    capacity: int
    recorder: Recorder
    job_rows: int | None = None

    @property
    def is_paged(self) -> bool:
        """Whether the host takes the records, and runs a replicate again if its buffers are full."""
        return isinstance(self.recorder, Page)

    def advance(
        self,
        params: Params,
        before: Lane,
        buffers: Buffers,
        origin: IntScalar | int,
        ahead: FloatScalar | None = None,
    ) -> tuple[Lane, Buffers, BoolScalar, PyTree]:
        """Take one step of a replicate whose job had `origin` records when it started.

        Returns:
            The lane, its buffers, whether the step is logged, and what it would write into the tables.
        """
        lane, buffers, change = advance(self.process, params, before, buffers, self.capacity, ahead)
        logged = change.logged & self.recorder.wants(change.record)
        if not self.is_paged:
            records = before.records + logged
            is_full = (lane.status == FULL) | self.recorder.overflows(lane.state, origin + records)
            lane = lane._replace(
                records=records, status=jnp.where(is_full, int(Status.SIZE_LIMIT), lane.status)
            )
        return lane, buffers, logged, self.recorder.writes(params, origin + before.records, change)
