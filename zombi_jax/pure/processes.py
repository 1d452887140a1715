"""A user's own process."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from zombi_jax.errors import MAX_EVENTS
from zombi_jax.gillespie.chain import MarkovChain
from zombi_jax.gillespie.simulate import ProcessSimulator
from zombi_jax.models import JumpProcess
from zombi_jax.pure.arguments import OPTIONS, ROW, address_of, checking, one_row
from zombi_jax.pure.loops import Program, run


class ProcessArrays(NamedTuple):
    """`final_state` and `event_counts` are laid out as in `gillespie.simulate`. If flagged, -1 or NaN."""

    final_state: Any
    event_counts: dict[str, Any]
    status: Any


def process(key: Any, model: Any, total_time: Any, *, max_events: int = MAX_EVENTS) -> ProcessArrays:
    """One run of a `MarkovChain`, `Reactions` or `Process`, whose rates and `params` may be traced."""
    with checking() as verdict:
        setup = ProcessSimulator(
            JumpProcess.of(model=model, total_time=total_time, max_events=max_events), OPTIONS
        )
        job = setup.job(0, ROW)
        status = verdict(setup.numbers(), job.params)
        program = Program(job.process, 1, job.level)
        outcome, _ = run(program, one_row(job.params), address_of(key), status, job.max_events)

        def blanked(values: Array) -> Array:
            return jnp.where(
                outcome.status == 0, values, {"f": jnp.nan, "b": False}.get(values.dtype.kind, -1)
            )

        final, counts = jax.tree.map(blanked, outcome.summary[1:3])
    channels = ["jump"] if isinstance(model, MarkovChain) else model.channels
    final = dict(zip(model.species, final, strict=True)) if model.species else final
    return ProcessArrays(final, dict(zip(channels, counts, strict=True)), outcome.status)
