"""Turns a checked model into a process for the engine, and the numbers that some replicates give it."""

from typing import Any

import numpy as np

from zombi_jax.engine.job import Job
from zombi_jax.engine.process import Process
from zombi_jax.engine.random import Level
from zombi_jax.inputs import rows_of
from zombi_jax.rates.epochs import Epochs, merge_epochs
from zombi_jax.rates.factors import spreads_of
from zombi_jax.rates.modifiers import OnTime, OnTotalDiversity
from zombi_jax.rates.scope import Global
from zombi_jax.species.conditioned import ExactTips, conditioned_params
from zombi_jax.species.forward import BirthDeath, ForwardParams, RateParams
from zombi_jax.species.limits import Limits
from zombi_jax.species.model import Model
from zombi_jax.species.pool import Pool

_OUT_OF_REACH = 2**31 - 1


def channels_of(model: Model) -> list[str]:
    """The names of the process's channels."""
    return ["birth", "death"] + ["present"] * ("n_extant" in model.values)


def job_for(model: Model, limits: Limits, seed: int, ids: range, rows: slice) -> Job:
    """The engine's job for some rows of a run."""
    process, params, least_size = _process_for(model, rows, limits.max_lineages)
    return Job(
        process,
        params,
        seed,
        Level.SPECIES,
        ids[rows],
        limits.max_events,
        limits.max_attempts,
        least_size=least_size,
        stop_at_failure=limits.on_limit == "raise",
    )


def _process_for(model: Model, rows: slice, max_lineages: int) -> tuple[Process, Any, int]:
    """The process, its parameters, and a number of lineages that all these replicates will reach."""
    values = {name: rows_of(numbers, rows) for name, numbers in model.values.items()}
    limit = np.array([max_lineages], np.int32)

    def count(name: str, default: int) -> np.ndarray:
        return np.minimum(values.get(name, [default]), _OUT_OF_REACH).astype(np.int32)

    birth, death = rates = list(model.rates.values())
    if "n_extant" in values:
        tips = count("n_extant", 0)
        bases = rows_of(birth.base, rows), rows_of(death.base, rows)
        exact = conditioned_params(*bases, tips, values.get("sampling"), limit)
        return ExactTips(Pool(model.crown)), exact, min(int(tips.min()), max_lineages)

    epochs: Epochs | None = None
    if model.pulses or any(rate.of_kind(OnTime) for rate in rates):
        epochs = merge_epochs(rates, model.pulses, rows)
    birth_params, death_params = (
        RateParams(
            base=rows_of(rate.base, rows),
            caps=tuple(rows_of(each.cap, rows) for each in rate.of_kind(OnTotalDiversity)),
            by_epoch=epochs.factors[index] if epochs else None,
            spreads=spreads_of(rate, rows),
        )
        for index, rate in enumerate(rates)
    )
    with np.errstate(divide="ignore"):
        params = ForwardParams(
            rates=(birth_params, death_params),
            total_time=values.get("total_time", np.array([np.inf])),
            until_extant=count("until_extant", _OUT_OF_REACH),
            min_extant=count("min_extant", 0),
            max_lineages=limit,
            epoch_ends=epochs.ends if epochs else None,
            pulse_hazards=-np.log1p(-epochs.pulses) if epochs and model.pulses else None,
            sampling_hazard=-np.log(values["sampling"]) if "sampling" in values else None,
        )
    spreads = birth_params.spreads, death_params.spreads
    pool = Pool(
        model.crown,
        tuple(each.inherited is not None for each in spreads),
        tuple(each.vary for each in spreads),
    )
    least = params.min_extant if "total_time" in values else params.until_extant
    return (
        BirthDeath(pool, (birth.scope is Global, death.scope is Global)),
        params,
        min(int(least.min()), max_lineages),
    )
