"""Turns a checked model into a process for the engine, and the numbers that some replicates give it."""

from typing import Any

import numpy as np

from zombi_jax import models
from zombi_jax.engine.process import Process
from zombi_jax.inputs import rows_of
from zombi_jax.rates.epochs import Epochs, merge_epochs
from zombi_jax.rates.factors import spreads_of
from zombi_jax.rates.modifiers import OnTime, OnTotalDiversity
from zombi_jax.rates.scope import Global
from zombi_jax.species.conditioned import ExactTips, conditioned_params
from zombi_jax.species.forward import BirthDeath, ForwardParams, RateParams
from zombi_jax.species.pool import Pool
from zombi_jax.traced import is_traced, namespace

_OUT_OF_REACH = 2**31 - 1


def _count(model: models.BirthDeath, rows: slice, name: str, default: int) -> np.ndarray:
    values = rows_of(model.values.get(name, np.array(default)), rows)
    return values.clip(max=_OUT_OF_REACH).astype(np.int32)


def _least(counts: np.ndarray, max_lineages: int) -> int:
    return 0 if is_traced(counts) else min(int(counts.min()), max_lineages)


def process_for(model: models.BirthDeath, rows: slice, max_lineages: int) -> tuple[Process, Any, int]:
    """The process for some rows, its parameters, and a number of lineages that they all will reach."""
    if "n_extant" not in model.values:
        return forward_process(model, rows, max_lineages)
    tips, sampling = _count(model, rows, "n_extant", 0), model.values.get("sampling")
    birth, death = (rows_of(rate.base, rows) for rate in model.rates.values())
    sampling = None if sampling is None else rows_of(sampling, rows)
    exact = conditioned_params(birth, death, tips, sampling, np.array([max_lineages], np.int32))
    return ExactTips(Pool(model.crown)), exact, _least(tips, max_lineages)


def forward_process(
    model: models.BirthDeath, rows: slice, max_lineages: int
) -> tuple[BirthDeath, ForwardParams, int]:
    """The same, for trees that grow forward in time."""
    values = {name: rows_of(numbers, rows) for name, numbers in model.values.items()}
    rates = list(model.rates.values())
    epochs: Epochs | None = None
    if model.pulses or any(rate.of_kind(OnTime) for rate in rates):
        epochs = merge_epochs(rates, model.pulses, rows)
    numbers = tuple(
        RateParams(
            base=rows_of(rate.base, rows),
            caps=tuple(rows_of(each.cap, rows) for each in rate.of_kind(OnTotalDiversity)),
            by_epoch=epochs.factors[index] if epochs else None,
            spreads=spreads_of(rate, rows),
        )
        for index, rate in enumerate(rates)
    )
    xp = namespace(values.get("sampling"), epochs.pulses if epochs else None)
    with np.errstate(divide="ignore"):
        params = ForwardParams(
            rates=numbers,
            total_time=values.get("total_time", np.array([np.inf])),
            until_extant=_count(model, rows, "until_extant", _OUT_OF_REACH),
            min_extant=_count(model, rows, "min_extant", 0),
            max_lineages=np.array([max_lineages], np.int32),
            epoch_ends=epochs.ends if epochs else None,
            pulse_hazards=-xp.log1p(-epochs.pulses) if epochs and model.pulses else None,
            sampling_hazard=-xp.log(values["sampling"]) if "sampling" in values else None,
        )
    spreads = [each.spreads for each in numbers]
    pool = Pool(
        model.crown,
        tuple(each.inherited is not None for each in spreads),
        tuple(each.vary for each in spreads),
    )
    least = params.min_extant if "total_time" in values else params.until_extant
    return (
        BirthDeath(pool, tuple(rate.scope is Global for rate in rates)),
        params,
        _least(least, max_lineages),
    )
