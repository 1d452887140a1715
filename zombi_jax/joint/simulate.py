"""The public call for joint runs, and its simulator."""

from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float, PyTree

from zombi_jax.engine.process import Process
from zombi_jax.engine.random import Level
from zombi_jax.inputs.checks import side_by_side
from zombi_jax.joint.chunk import JointChunk
from zombi_jax.joint.process import MANY_STATES, JointProcess, ManyStatesProcess, TraitParams
from zombi_jax.joint.result import JointRuns
from zombi_jax.models import StateDependent, public_call
from zombi_jax.rates.drivers import DrivenBy
from zombi_jax.rates.exponential import reachable
from zombi_jax.rates.rate import Rate
from zombi_jax.run.simulate import simulate
from zombi_jax.run.simulator import simulator_for
from zombi_jax.species.simulate import TreeSimulator, forward_process


@public_call(StateDependent)
def simulate_joint(**keywords: Any) -> JointRuns:
    """Simulate species trees whose birth and death rates depend on a discrete trait (BiSSE, MuSSE).

    Describe the trait with `traits.discrete`, and pass it as `trait`. A rate reads its state through
    `DrivenBy("trait", {state: factor})`. The result has both the trees and the trait's histories.

    Example:
        >>> from zombi_jax import traits
        >>> from zombi_jax.rates.modifiers import DrivenBy
        >>> size = traits.discrete(states=["small", "large"], switch=0.3)
        >>> runs = simulate_joint(birth=DrivenBy("trait", {"small": 2}), trait=size, until_extant=20)
        >>> runs.trait.tip_values.shape
        (1, 20)
    """
    return simulate(StateDependent, keywords)


@simulator_for.register(StateDependent)
class JointSimulator(TreeSimulator):
    """The simulator of species trees that grow together with their trait."""

    model: StateDependent
    result = JointRuns
    level = Level.JOINT
    chunk = JointChunk

    def _by_state(self, rate: Rate, rows: slice) -> Float[np.ndarray, "#replicate state"]:
        """The factor that each state of the trait puts on a rate."""
        states = self.model.trait.states
        factors = np.ones((1, len(states)))
        for modifier in rate.of_kind(DrivenBy):
            factors = factors * modifier.factors(states, rows)
        return factors

    def process(self, rows: slice, max_lineages: int, ages: np.ndarray | None) -> tuple[Process, PyTree, int]:
        model, count = self.model, len(self.model.trait.states)
        plain, params, least_size = forward_process(model, rows, max_lineages)
        numbers = model.trait.params(rows)
        jumps = numbers.jumps[:, :, 0]
        factors = [self._by_state(rate, rows) for rate in (model.birth, model.death)]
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

    def layout(self) -> dict[str, Any]:
        trait = self.model.trait
        channels = [f"{event} in {state}" for event in self.model.rates for state in trait.states]
        return trait.layout(history=True) | {"channels": channels, "depth": 0, "streams": []}

    @property
    def table_cells(self) -> int:
        return super().table_cells + self.model.trait.cells
