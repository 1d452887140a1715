"""Gradients through pure simulations, by the likelihood of their runs."""

from typing import Any, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float

from zombi_jax.columns.fixed import CountArrays, GenomeArrays, TraitArrays, TreeArrays
from zombi_jax.columns.scores import Scores
from zombi_jax.run.simulator import Simulator

Result = TypeVar("Result", TreeArrays, TraitArrays, CountArrays, GenomeArrays)


def scores_from(table: Any, simulator: Simulator, status: Array) -> Scores | None:
    """The scores of one replicate from the engine's table, or None without one."""
    if table is None:
        return None
    return Scores.of(jnp.where(status == 0, table, jnp.nan), simulator.scored_rates())


def with_scores(result: Result, simulator: Simulator) -> Result:
    """A result whose field `scores` has the engine's bare table, with `Scores` in its place."""
    return result._replace(scores=scores_from(result.scores, simulator, result.status))


def expectation(statistic: ArrayLike, *scores: Scores) -> Float[Array, "..."]:
    """The mean of a statistic over runs, with a gradient in the rates that they were simulated at.

    Under `jax.grad` that gradient is an unbiased estimate of the true mean's, as in `inference.gradient`. It
    is NaN if a run is flagged. Runs that are conditioned must all have the same parameters.

    Args:
        statistic: Its first axis is that of the runs, which `jax.vmap` has made.
        scores: Those of the runs. Give them for each level whose rates are differentiated.
    """
    values = jnp.asarray(statistic, jnp.float64)
    if not scores or not all(isinstance(each, Scores) for each in scores):
        raise TypeError("expectation needs the `scores` of runs that were simulated with scores=True")
    logs = jnp.stack([each.log_likelihood() for each in scores]).sum(axis=0)
    if logs.ndim != 1 or len(logs) < 2 or values.shape[:1] != logs.shape:
        raise ValueError(
            f"expectation needs two or more runs on the first axis, but the statistic has the shape "
            f"{values.shape} and the runs {logs.shape}"
        )
    mean = values.mean(axis=0)
    # The first factor is 0, but has the gradient of the log-likelihood.
    change = jnp.tensordot(logs - lax.stop_gradient(logs), lax.stop_gradient(values - mean), 1)
    return mean + change / (len(logs) - 1)
