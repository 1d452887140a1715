"""The public call of the species level, and its simulator, which gives the engine a process."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from jaxtyping import PyTree

from zombi_jax.columns.scores import LAST_CHANNEL, ScoredRate, ScoredRates
from zombi_jax.engine.fused import run_fused
from zombi_jax.engine.job import Job
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.process import Process
from zombi_jax.engine.random import Level
from zombi_jax.inputs.checks import Ids, replicate_ids, rows_of
from zombi_jax.inputs.traced import is_traced, namespace
from zombi_jax.models import BirthDeath, Options, public_call
from zombi_jax.rates.epochs import Epochs, Skyline, epoch_count, epochs_until, merge_epochs
from zombi_jax.rates.factors import spreads_of
from zombi_jax.rates.modifiers import OnTotalDiversity
from zombi_jax.rates.rate import Rate, RateLike
from zombi_jax.rates.scope import Global
from zombi_jax.rates.scored import rates_by_epoch
from zombi_jax.rates.smooth import SmoothRates
from zombi_jax.results.ensemble import Ensemble
from zombi_jax.run.simulate import simulate
from zombi_jax.run.simulator import Prepared, Simulator, simulator_for
from zombi_jax.run.sizes import Work
from zombi_jax.species.ages import AgeProcess, age_params
from zombi_jax.species.chunk import Chunk, Limits, condition_of
from zombi_jax.species.conditioned import ConditionedProcess, conditioned_params
from zombi_jax.species.dated import CompleteDatedProcess, DatedParams, DatedProcess, dated_params
from zombi_jax.species.pool import Pool
from zombi_jax.species.process import ForwardParams, ForwardProcess, RateParams
from zombi_jax.species.pruning import pruned
from zombi_jax.species.result import SpeciesTrees
from zombi_jax.species.sampling import sampled_trees

_OUT_OF_REACH = 2**31 - 1  # a number of lineages that no tree has
_NO_LIMIT = 1e200  # an age that none has


def _count(model: BirthDeath, rows: slice, name: str, default: int) -> np.ndarray:
    """One of the model's numbers of tips, for some rows, as compiled code takes it."""
    values = rows_of(model.values.get(name, np.array(default)), rows)
    return values.clip(max=_OUT_OF_REACH).astype(np.int32)


def _least(counts: np.ndarray, max_lineages: int) -> int:
    """The smallest of some numbers of tips, which the first buffers should fit. 0 if they are traced."""
    return 0 if is_traced(counts) else min(int(counts.min()), max_lineages)


def _skyline_and_sampling(model: BirthDeath, rows: slice) -> tuple[Skyline, np.ndarray]:
    return Skyline.of(model.birth, model.death, model.pulses, rows), rows_of(model.sampling, rows)


def age_job(model: BirthDeath, seed: int, ids: Ids, rows: slice) -> Job | None:
    """The job that draws the ages of some rows before their trees, if the model has one."""
    if not model.is_dated or model.total_time is not None:
        return None
    skyline, sampling = _skyline_and_sampling(model, rows)
    skyline = skyline.until(rows_of(model.values.get("max_age", np.array(_NO_LIMIT)), rows))
    tips = rows_of(model.values["n_extant"], rows)
    params = age_params(skyline, sampling, tips, model.crown, model.from_present)
    return Job(AgeProcess(model.crown), params, seed, Level.AGES, ids[rows], max_events=2**62)


def _dated_process(
    model: BirthDeath, rows: slice, max_lineages: int, ages: np.ndarray | None
) -> tuple[DatedProcess, DatedParams, int]:
    """As `process_for`, for a model with a number of tips and an age."""
    skyline, sampling = _skyline_and_sampling(model, rows)
    ages = rows_of(model.values["total_time"], rows) if ages is None else ages
    tips, complete = _count(model, rows, "n_extant", 0), model.record != "extant"
    limit = np.array([max_lineages], np.int32)
    params = dated_params(skyline.until(ages, model.from_present), sampling, tips, limit, complete)
    process = (CompleteDatedProcess if complete else DatedProcess)(model.crown)
    return process, params, _least(tips, max_lineages)


def process_for(
    model: BirthDeath, rows: slice, max_lineages: int, ages: np.ndarray | None = None
) -> tuple[Process, PyTree, int]:
    """The model's process, its parameters for some rows, and a number of lineages that they all reach.

    `ages` are those that its `age_job` has drawn.
    """
    if model.is_forward:
        return forward_process(model, rows, max_lineages)
    if model.is_dated:
        return _dated_process(model, rows, max_lineages, ages)
    tips, sampling = _count(model, rows, "n_extant", 0), model.values.get("sampling")
    birth, death = (rows_of(rate.base, rows) for rate in model.rates.values())
    sampling = None if sampling is None else rows_of(sampling, rows)
    exact = conditioned_params(birth, death, tips, sampling, np.array([max_lineages], np.int32))
    exact = exact._replace(rates=(birth, death) if model.scores else ())
    return ConditionedProcess(Pool(model.crown)), exact, _least(tips, max_lineages)


def forward_process(
    model: BirthDeath, rows: slice, max_lineages: int, rates: list[Rate] | None = None
) -> tuple[ForwardProcess, ForwardParams, int]:
    """As `process_for`, for a model that `is_forward`. `rates` are by default the model's own."""
    values = {name: rows_of(numbers, rows) for name, numbers in model.values.items()}
    rates = rates or list(model.rates.values())
    epochs: Epochs | None = None
    if model.has_epochs:
        epochs = merge_epochs(rates, model.pulses, rows)
        if model.from_present:
            epochs = epochs_until(epochs, values["total_time"], from_present=True)
    numbers = tuple(
        RateParams(
            base=rows_of(rate.base, rows),
            caps=tuple(rows_of(each.cap, rows) for each in rate.of_kind(OnTotalDiversity)),
            by_epoch=epochs.factors[index] if epochs else None,
            spreads=spreads_of(rate, rows),
        )
        for index, rate in enumerate(rates)
    )
    size = _count(model, rows, "n_extant", 0) if "n_extant" in values else None
    xp = namespace(values.get("sampling"), epochs.pulses if epochs else None)
    with np.errstate(divide="ignore"):
        params = ForwardParams(
            rates=numbers,
            total_time=values.get("total_time", np.array([np.inf])),
            until_extant=_count(model, rows, "until_extant", _OUT_OF_REACH),
            min_extant=_count(model, rows, "min_extant", 0) if size is None else size,
            max_lineages=np.array([max_lineages], np.int32),
            epoch_ends=epochs.ends if epochs else None,
            pulse_hazards=-xp.log1p(-epochs.pulses) if epochs and model.pulses else None,
            sampling_hazard=-xp.log(values["sampling"]) if "sampling" in values else None,
            smooth=SmoothRates.of(rates, rows, values["total_time"] if model.from_present else None),
            max_extant=size,
        )
    spreads = [each.spreads for each in numbers]
    pool = Pool(
        model.crown,
        tuple(each.inherited is not None for each in spreads),
        tuple(each.vary for each in spreads),
    )
    least = params.min_extant if "total_time" in values else params.until_extant
    return (
        ForwardProcess(pool, tuple(rate.scope is Global for rate in rates)),
        params,
        _least(least, max_lineages),
    )


_TABLE_CELLS = 2**21  # in a chunk's tables of parameters, where those have a row per replicate


@public_call(BirthDeath)
def simulate_species_tree(birth: RateLike, death: RateLike = 0.0, **keywords: Any) -> SpeciesTrees:
    """Simulate birth-death species trees exactly, and return them as an ensemble.

    Say when the trees stop with `total_time`, `until_extant` or both. Or give their number of sampled tips as
    `n_extant`, with or without their age as `total_time`. Any number of the model may be an array with one
    value for each replicate. In a trace, the state is the number of lineages.

    Example:
        >>> simulate_species_tree(1.0, 0.3, n_extant=20, replicates=3, seed=1).n_extant
        array([20, 20, 20])
    """
    return simulate(BirthDeath, keywords | {"birth": birth, "death": death})


@simulator_for.register(BirthDeath)
class TreeSimulator(Simulator):
    """The simulator of species trees, which that of joint runs extends.

    Attributes:
        level: The level of its random streams.
        chunk: The class of its tasks.
    """

    model: BirthDeath
    result: ClassVar[type[Ensemble[Any]]] = SpeciesTrees
    level = Level.SPECIES
    chunk = Chunk

    def __init__(self, model: BirthDeath, options: Options, source: object = None) -> None:
        super().__init__(model, options)
        self.limits = Limits(**model.limits, on_limit=options.on_limit)

    def process(self, rows: slice, max_lineages: int, ages: np.ndarray | None) -> tuple[Process, PyTree, int]:
        """The engine's process, its parameters for some rows, and how many lineages they all reach."""
        return process_for(self.model, rows, max_lineages, ages)

    def layout(self) -> dict[str, Any]:
        """What is needed to read the raw columns of the result: the names of the channels of a trace."""
        has_present = not self.model.is_forward and not self.model.is_dated
        return {"channels": ["birth", "death"] + ["present"] * has_present}

    def scored_rates(self, states: int = 1) -> ScoredRates:
        """As in `Simulator`, if each rate has a channel for each of so many `states`."""
        model, rates = self.model, {"birth": self.model.birth, "death": self.model.death}
        channels = tuple(range(states)), tuple(range(states, 2 * states))
        scored = rates_by_epoch(rates, channels, model.pulses, model.from_present)
        if "fossils" in model.given:
            scored["fossils"] = ScoredRate(model.fossils, LAST_CHANNEL)
        return scored

    @property
    def trace_bytes(self) -> int:
        """The rough size of one row of a trace."""
        return 40 + 12 * len(self.layout()["channels"])

    @property
    def table_cells(self) -> int:
        """How many numbers the parameters of one replicate hold."""
        epochs = epoch_count(list(self.model.rates.values()), self.model.pulses)
        return 4 * epochs if self.model.is_dated else epochs

    def job(self, seed: int, ids: Ids, rows: slice, ages: np.ndarray | None = None) -> Job:
        """The engine's job for some rows of a run. The CPU draws any `ages` that it lacks."""
        if ages is None and (first := age_job(self.model, seed, ids, rows)):
            ages = run_fused(first, math.inf).outcomes.summary
        process, params, least_size = self.process(rows, self.limits.max_lineages, ages)
        return Job(
            process,
            params,
            seed,
            self.level,
            ids[rows],
            self.limits.max_events,
            self.limits.max_attempts,
            least_size=least_size,
            stop_at_failure=self.limits.on_limit == "raise",
            keeps_scores=self.model.scores,
        )

    def prepared(self) -> Prepared:
        model, limits, varying = self.model, self.limits, self.varying()
        ids = replicate_ids(self.options.replicates, self.numbers())
        if limits.on_limit == "raise":
            limits.refuse_hopeless(model, ids)
        condition = condition_of(model.text())
        prune = (sampled_trees if model.record == "sampled" else pruned) if model.is_pruned else None

        def chunk_for(plan: Plan, seed: int, rows: slice) -> Chunk:
            job = replace(self.job(seed, ids, rows), capacity=self.execution.capacity)
            fossils = rows_of(model.fossils, rows) if "fossils" in model.given else None
            parameters = {name: values[rows] for name, values in varying.items()}
            return self.chunk(job, plan, limits, parameters, fossils, condition, model.trace, prune)

        has_tables = bool(varying) or (model.is_dated and model.total_time is None)
        most_rows = max(1, _TABLE_CELLS // self.table_cells) if has_tables else len(ids)
        plan = self.plan(len(ids), chunk_for, most_rows, self.trace_bytes if model.trace else None)
        return Prepared(ids, self.layout(), Work(plan, most_rows, not varying), partial(chunk_for, plan))
