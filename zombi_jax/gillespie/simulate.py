"""The public call for a user's process."""

from typing import Any

from numpy.typing import ArrayLike

from zombi_jax.gillespie.model import Model
from zombi_jax.gillespie.runs import Runs
from zombi_jax.gillespie.setup import ProcessSimulator
from zombi_jax.models import JumpProcess, public_call
from zombi_jax.run import simulate as run
from zombi_jax.run.simulator import simulator_for


@public_call(JumpProcess)
def simulate(model: Model, total_time: ArrayLike, **keywords: Any) -> Runs:
    """Simulate a process exactly. What is recorded never changes the replicates.

    Example:
        >>> from zombi_jax.gillespie import Reactions
        >>> simulate(Reactions({"A -> B": 1.0}, start={"A": 5}), total_time=99, replicates=2).final_state
        {'A': array([0, 0]), 'B': array([5, 5])}
    """
    return run.simulate(JumpProcess, keywords | {"model": model, "total_time": total_time})


simulator_for.register(JumpProcess, ProcessSimulator)
