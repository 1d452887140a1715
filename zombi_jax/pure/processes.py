"""`pure.process`: one run of a user's own jump process."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Int, PyTree

from zombi_jax.columns.scores import Scores
from zombi_jax.engine.embedded import run_embedded
from zombi_jax.engine.recorders import Recorder
from zombi_jax.errors import MAX_EVENTS
from zombi_jax.gillespie.chain import MarkovChain
from zombi_jax.gillespie.dynamics import Dynamics
from zombi_jax.gillespie.simulate import ProcessSimulator
from zombi_jax.models import JumpProcess
from zombi_jax.pure.arguments import OPTIONS, ROW, KeyLike, addressed, checking, one_row
from zombi_jax.pure.scores import scores_from
from zombi_jax.results.trace import named


class ProcessArrays(NamedTuple):
    """One run of a jump process. If it is flagged, its state and counts are -1 or NaN.

    Attributes:
        final_state: The state at the end, laid out as in the result of `gillespie.simulate`.
        event_counts: The number of events of each channel, by name.
        status: 0 if the run is complete, and otherwise the `Status` that says why it is not.
        scores: With `scores=True`, what gives the run's likelihood under other rates. Otherwise None.
    """

    final_state: PyTree
    event_counts: dict[str, Int[Array, ""]]
    status: Int[Array, ""]
    scores: Scores | None = None


def process(
    key: KeyLike,
    model: Dynamics,
    total_time: ArrayLike,
    *,
    max_events: int = MAX_EVENTS,
    scores: bool = False,
) -> ProcessArrays:
    """Simulate one run of a jump process, as `gillespie.simulate` does.

    Args:
        key: A JAX key, or one from `pure.key`.
        model: A `MarkovChain`, `Reactions` or `Process`. Its rates and `params` may be traced.
        total_time: How long it runs.
        max_events: A run with more events gets the status `EVENT_LIMIT`.
        scores: Whether the result is to have `scores`.
    """
    with checking() as model_status:
        setup = ProcessSimulator(
            JumpProcess.of(model=model, total_time=total_time, max_events=max_events, scores=scores), OPTIONS
        )
        job = setup.job(0, ROW)
        status = model_status(setup, job.params)
        outcome = one_row(run_embedded(addressed(job, key), Recorder(), status)[0])

        def blanked(values: Array) -> Array:
            return jnp.where(
                outcome.status == 0, values, {"f": jnp.nan, "b": False}.get(values.dtype.kind, -1)
            )

        final, counts = jax.tree.map(blanked, outcome.summary[1:3])
    channels = ["jump"] if isinstance(model, MarkovChain) else model.channels
    final = named(final, model.layout())
    kept = scores_from(outcome.scores, setup, outcome.status)
    return ProcessArrays(final, dict(zip(channels, counts, strict=True)), outcome.status, kept)
