"""The public call for joint runs, and their simulators."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from zombi_jax.columns.scores import Cells, ScoredRate, ScoredRates
from zombi_jax.engine.process import Process
from zombi_jax.engine.random import Level
from zombi_jax.inputs.checks import rows_of, side_by_side
from zombi_jax.joint.chunk import ContinuousChunk, JointChunk
from zombi_jax.joint.continuous import NO_PATH, VARIANCE, ContinuousProcess, ValueParams
from zombi_jax.joint.process import MANY_STATES, JointProcess, ManyStatesProcess, TraitParams
from zombi_jax.joint.result import JointRuns
from zombi_jax.models import GeneDependent, StateDependent, ValueDependent, public_call
from zombi_jax.models.joint import joint_model
from zombi_jax.rates.curves import Exponential
from zombi_jax.rates.drivers import DrivenBy, state_index
from zombi_jax.rates.exponential import reachable
from zombi_jax.rates.factors import without_spreads
from zombi_jax.rates.switching import MOST_SCORED_STATES
from zombi_jax.run.simulate import simulate
from zombi_jax.run.simulator import simulator_for
from zombi_jax.species.simulate import TreeSimulator, forward_process
from zombi_jax.traits.simulate import ContinuousSimulator


@public_call(GeneDependent)
def simulate_joint(**keywords: Any) -> JointRuns:
    """Simulate species trees whose birth and death rates depend on a trait (BiSSE, QuaSSE) or on genes.

    Describe the trait with `traits.discrete` or `traits.continuous`, and pass it as `trait`. A rate reads its
    state through `DrivenBy("trait", {state: factor})`, or its value through `DrivenBy("trait", Curve(...))`.
    The result has both the trees and the trait.

    Describe gene families with `genomes.genome`, and pass them as `genome`. A rate then reads the drivers
    "genomes:<family>", "genomes:module:<name>" and "genomes:count", and the result has `genomes`.

    Example:
        >>> from zombi_jax import traits
        >>> from zombi_jax.rates.modifiers import DrivenBy
        >>> size = traits.discrete(states=["small", "large"], switch=0.3)
        >>> runs = simulate_joint(birth=DrivenBy("trait", {"small": 2}), trait=size, until_extant=20)
        >>> runs.trait.tip_values.shape
        (1, 20)
    """
    given = {name: x for name, x in keywords.items() if name != "genome" or x is not None}
    return simulate(joint_model(keywords), given)


@simulator_for.register(StateDependent)
class JointSimulator(TreeSimulator):
    """The simulator of species trees that grow together with a discrete trait."""

    model: StateDependent
    result = JointRuns
    level = Level.JOINT
    chunk = JointChunk

    def process(self, rows: slice, max_lineages: int, ages: np.ndarray | None) -> tuple[Process, PyTree, int]:
        model, count = self.model, len(self.model.trait.states)
        plain, params, least_size = forward_process(model, rows, max_lineages)
        numbers = model.trait.params(rows)
        jumps = numbers.jumps[:, :, 0]
        factors = [links.by_state(*model.drivers) for links in model.links(rows)]
        can_reach = side_by_side([(reachable(jumps) & (x[:, None] > 0)).any(axis=2) for x in factors], axis=1)
        rates = zip(params.rates, [*factors, jumps.sum(axis=2)], strict=True)
        params = params._replace(
            rates=tuple(rate._replace(by_state=by_state) for rate, by_state in rates),
            trait=TraitParams(jumps.cumsum(axis=2), numbers.start_edges, numbers.change_at_split, can_reach),
        )
        kind = JointProcess
        if count > MANY_STATES and not any(plain.pool.weighted):
            columns = [*(rate.by_state for rate in params.rates), can_reach[:, 0], can_reach[:, 1]]
            params = params._replace(trait=params.trait._replace(by_state=side_by_side(columns, axis=2)))
            kind = ManyStatesProcess
        return kind(replace(plain.pool, n_pools=count), plain.is_global), params, least_size // count

    def scored_rates(self, states: int = 1) -> ScoredRates:
        trait, count = self.model.trait, len(self.model.trait.states)
        scored, first = super().scored_rates(count), 2 * count
        for index, keyword in enumerate(("birth", "death")):
            for prefix, driven in self.model.rates[keyword].named_modifiers(keyword):
                for state, factor in driven.mapping.items() if isinstance(driven, DrivenBy) else ():
                    channel = index * count + state_index(trait.states, state, "DrivenBy")
                    scored[f"{prefix}.factor.{state}"] = ScoredRate(factor, (Cells((channel,)),))
        switches = range(first, first + (count if count > MOST_SCORED_STATES else count**2))
        scored["switch"] = ScoredRate(trait.table.common.base, (Cells(tuple(switches)),))
        return scored | trait.scored_pairs(lambda source, target: Cells((first + source * count + target,)))

    def layout(self) -> dict[str, Any]:
        trait = self.model.trait
        channels = [f"{event} in {state}" for event in self.model.rates for state in trait.states]
        return trait.layout(history=True) | {"channels": channels, "depth": 0, "streams": []}

    @property
    def table_cells(self) -> int:
        return super().table_cells + self.model.trait.cells


@simulator_for.register(ValueDependent)
class ContinuousJointSimulator(TreeSimulator):
    """The simulator of species trees that grow together with a continuous trait."""

    model: ValueDependent
    result = JointRuns
    level = Level.JOINT
    chunk = ContinuousChunk

    def identity(self) -> Mapping[str, object]:
        return self.model.given | {"trait": self.model.trait.given}

    def _exponential(self, rows: slice) -> tuple[np.ndarray, np.ndarray] | None:
        """The `Exponential` factors on the trait's variance, as `ValueParams` has them."""
        model = self.model
        if not (rates := [rows_of(x.rate, rows) for x in model.trait.rate.common.of_kind(Exponential)]):
            return None
        growth = sum(rates[1:], rates[0])
        return (
            (-growth, rows_of(model.values["total_time"], rows))
            if model.from_present
            else (growth, np.zeros(1))
        )

    def process(self, rows: slice, max_lineages: int, ages: np.ndarray | None) -> tuple[Process, PyTree, int]:
        model, links = self.model, self.model.links(rows)
        plain, params, least_size = forward_process(model, rows, max_lineages)
        numbers = ContinuousSimulator(model.trait, self.options).params(rows)
        numbers = jax.tree.map(lambda x: x[..., 0], numbers._replace(pull=None))._replace(pull=numbers.pull)
        proposed = (x._replace(base=x.base * own.bound) for x, own in zip(params.rates, links, strict=False))
        params = params._replace(
            rates=(*proposed, params.rates[VARIANCE]),
            trait=ValueParams(numbers, links, self._exponential(rows)),
        )
        is_steady = not without_spreads(model.trait.rate.common).modifiers
        return ContinuousProcess(plain.pool, plain.is_global, is_steady), params, least_size

    def layout(self) -> dict[str, Any]:
        trait = {"names": None, "states": None, "history": False, "path": NO_PATH}
        return super().layout() | trait | {"depth": 0, "streams": []}
