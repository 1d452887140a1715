"""The public call for sampled trees, and its simulator."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from zombi_jax.columns.scores import ScoredRates
from zombi_jax.engine.job import Job
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Level
from zombi_jax.errors import ConditionError
from zombi_jax.gillespie.process import JumpParams
from zombi_jax.gillespie.reactions import Reactions, parse_reaction
from zombi_jax.inputs.checks import Ids, columns_of, first_failure, replicate_ids, rows_of, value_at
from zombi_jax.inputs.traced import namespace
from zombi_jax.lineages.chunk import Chunk
from zombi_jax.lineages.network import SAMPLE, TypedNetwork
from zombi_jax.lineages.process import CountParams, CountProcess, PulseParams
from zombi_jax.lineages.result import SampledTrees
from zombi_jax.models import Lineages, Options, public_call
from zombi_jax.rates.epochs import epoch_count
from zombi_jax.run import simulate as run
from zombi_jax.run.simulator import Prepared, Simulator, simulator_for
from zombi_jax.run.sizes import Work

_TABLE_CELLS = 2**22  # in the parameters and the results of a chunk, logs aside
_RECORD_BYTES = 10
_OF_NETWORK = "model", "reactions", "start"


@public_call(Lineages)
def simulate(model: Reactions | None = None, **keywords: Any) -> SampledTrees:
    """Simulate a reaction network whose individuals are lineages, and return the trees of its samples.

    A reaction's one reactant among the `types` is the parent of its products among them, and the product
    `sample` takes a sample of it. Other species are plain counts. Say when a run stops with `total_time`,
    `until_samples` or `until_extant`; of several, the first to come holds. Any number may be an array with
    one value for each replicate. In a trace, the state is the count of each species.

    Example:
        >>> from zombi_jax.gillespie import Reactions
        >>> network = Reactions({"I -> 2 I": 2.0, "I -> 0": 0.5, "I -> sample": 0.5}, start={"I": 1})
        >>> simulate(network, types=["I"], until_samples=20, replicates=3).n_samples
        array([20, 20, 20])
    """
    return run.simulate(Lineages, keywords | {"model": model})


@simulator_for.register(Lineages)
class LineageSimulator(Simulator):
    """The simulator of sampled trees."""

    model: Lineages
    result = SampledTrees

    def __init__(self, model: Lineages, options: Options, source: object = None) -> None:
        super().__init__(model, options)
        self.network = TypedNetwork(model)
        self.reactions = self.network.reactions

    def numbers(self) -> dict[str, np.ndarray]:
        network = self.network
        first = {f"start.{name}": x for name, x in zip(network.types, network.first, strict=True)}
        return self.reactions.numbers() | ({} if self.model.first_type else first) | self.model.numbers()

    def text(self) -> dict[str, str]:
        own = {name: text for name, text in self.model.text().items() if name not in _OF_NETWORK}
        return self.network.given.text() | own

    def identity(self) -> Mapping[str, object]:
        own = {name: x for name, x in self.model.given.items() if name not in _OF_NETWORK}
        rates, start = (list(each.items()) for each in (self.reactions.rates, self.reactions.start))
        return own | {
            "reactions": rates,
            "start": (start, self.network.first),
            "types": list(own["types"].items()),
        }

    def layout(self) -> dict[str, Any]:
        """What is needed to read the raw columns of the result."""
        network = self.network
        sampled = {network.state_of[rule.parent] for rule in network.rules if rule.samples}
        of_trait: dict[str, Any] = {"names": None, "history": False, "events": [], "depth": 0, "streams": []}
        own = {"types": network.types, "states": network.states, "sampled_states": sorted(sampled)}
        return self.reactions.layout() | of_trait | own

    @property
    def trace_bytes(self) -> int:
        """The rough size of one row of a trace."""
        return 40 + 8 * (len(self.reactions.channels) + len(self.reactions.species))

    def _pulses(self, rows: slice) -> PulseParams | None:
        network, species = self.network, self.reactions.species
        if not network.pulses:
            return None
        padding = (1 << len(network.pulses).bit_length()) - len(network.pulses)
        times = columns_of([*(x.time for x in network.pulses), *[np.array(np.inf)] * padding], rows)
        chances = columns_of([*(x.chance for x in network.pulses), *[np.zeros(())] * padding], rows)
        reactants = [species.index(next(parse_reaction(x.reaction)[0].elements())) for x in network.pulses]
        xp = namespace(times, chances)
        order = xp.argsort(times, axis=1, stable=True)
        with np.errstate(divide="ignore"):
            floats = [xp.take_along_axis(x, order, axis=1) for x in (times, -xp.log1p(-chances))]
        tables = [xp.asarray(x + [0] * padding, np.int32)[order] for x in (network.pulse_channels, reactants)]
        sizes = [np.array([len(each)], np.int32) for each in (self.model.pulses or (), network.pulses)]
        return PulseParams(*floats, *tables, *sizes)

    def job(self, seed: int, ids: Ids, rows: slice) -> Job:
        """The engine's job that runs the network, for some rows of a run."""
        model, network, species = self.model, self.network, self.reactions.species

        def number(values: np.ndarray | None, default: float) -> np.ndarray:
            return rows_of(np.array(default) if values is None else values, rows)

        numbers, ends = self.reactions.params(rows)
        params = CountParams(
            jumps=JumpParams(
                numbers, number(model.total_time, np.inf), ends, None, self.reactions.smooth(rows)
            ),
            first_edges=network.first_edges(rows),
            until_samples=number(model.until_samples, np.inf),
            until_extant=None if model.until_extant is None else rows_of(model.until_extant, rows),
            min_samples=number(model.min_samples, 0.0),
            pulses=self._pulses(rows),
        )
        types = tuple(map(species.index, network.types))
        return Job(
            CountProcess(self.reactions.kinetics(), tuple(network.rules), types, species.index(SAMPLE)),
            params,
            seed,
            Level.LINEAGES,
            ids[rows],
            model.max_events,
            model.max_attempts,
            self.execution.capacity,
            stop_at_failure=self.options.on_limit == "raise",
            keeps_scores=model.scores,
        )

    def scored_rates(self) -> ScoredRates:
        return self.reactions.scored_rates()

    def _conditions(self) -> dict[str, np.ndarray]:
        """The numbers that an attempt must reach, by keyword. Of two stop rules, either will do."""
        stops = ["until_samples", "until_extant"] * (self.model.total_time is None)
        return {name: self.model.given[name] for name in [*stops, "min_samples"] if name in self.model.given}

    def _refuse_hopeless(self, ids: Ids) -> None:
        """Raise at once, before any work, for a replicate that needs samples and can have none."""
        conditions = self._conditions()
        for name in conditions.keys() - {"until_extant", "until_samples" * ("until_extant" in conditions)}:
            is_possible = self.network.can_sample(at_the_end=name == "min_samples") | (conditions[name] == 0)
            if failure := first_failure(is_possible, ids):
                cause = "every chain of reactions that leads to a sample has a rate or a chance of 0"
                if self.network.can_sample().all():
                    cause = "its only samples are those taken at the end; stop by total_time or until_extant"
                raise ConditionError(
                    f"{name}={value_at(conditions[name], failure[0])} cannot be met{failure[1]}: {cause}"
                )

    def prepared(self) -> Prepared:
        ids, varying = replicate_ids(self.options.replicates, self.numbers()), self.varying()
        self.reactions.check(ids)
        if self.options.on_limit == "raise":
            self._refuse_hopeless(ids)
        channels, trace = self.reactions.channels, self.model.trace

        def chunk_for(plan: Plan, seed: int, rows: slice) -> Chunk:
            parameters = {name: values[rows] for name, values in varying.items()}
            job, state_of = self.job(seed, ids, rows), tuple(self.network.state_of)
            conditions = {name: x[rows] if x.ndim else x for name, x in self._conditions().items()}
            return Chunk(job, plan, state_of, channels, parameters, conditions, trace)

        epochs = epoch_count(list(self.reactions.rates.values()), ()) if varying else 1
        cells = (
            len(channels) * epochs
            + len(self.reactions.species)
            + 8 * len(self.network.pulses) * bool(varying)
        )
        most_rows = max(1, _TABLE_CELLS // cells * (1 if varying else 8))
        plan = self.plan(len(ids), chunk_for, most_rows, self.trace_bytes if trace else _RECORD_BYTES)
        return Prepared(ids, self.layout(), Work(plan, most_rows, not varying), partial(chunk_for, plan))
