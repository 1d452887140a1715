"""The threshold model: a state is the number of cuts below a hidden Brownian motion."""

from functools import partial
from typing import Any

import numpy as np

from zombi_jax.along.drivers import VALUES
from zombi_jax.along.model import Evolved, Evolver
from zombi_jax.along.ratemap import Ground
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Level
from zombi_jax.inputs import first_breach, real_array
from zombi_jax.ragged import Table
from zombi_jax.traits.continuous import Continuous
from zombi_jax.traits.states import STATE, checked_states


def _cut(cuts: np.ndarray, diffuse: Evolver, ground: Ground, plan: Plan, cancelled: Cancelled) -> Evolved:
    columns, tables, _ = diffuse(ground, plan, cancelled)
    table = tables[VALUES]
    liability = table["value"]
    states = np.zeros(liability.shape, STATE)
    for cut in cuts.T:
        states += ((cut if len(cut) == 1 else table.spread(cut)) < liability.T).T
    return Evolved(columns, {VALUES: Table(table.offsets, {"value": states, "liability": liability})})


class Threshold(Continuous):
    """The model."""

    level = Level.THRESHOLD

    def __init__(self, states: Any, liability: Any, threshold: Any, start: Any, correlation: Any) -> None:
        if liability is None or threshold is None:
            raise ValueError("the threshold model needs both liability and threshold")
        super().__init__("liability", liability, 0.0 if start is None else start, correlation=correlation)
        self.states, cuts = checked_states(states), np.atleast_1d(real_array("threshold", threshold))
        wanted = len(self.states) - 1
        if wanted == 1 and cuts.ndim == 1 and len(cuts) > 1:
            cuts = cuts[:, None]
        if cuts.ndim > 2 or cuts.shape[-1] != wanted:
            raise ValueError(
                f"{len(self.states)} states need {wanted} thresholds, or a row of them for each replicate, "
                f"not an array of shape {cuts.shape}"
            )
        if breach := first_breach(np.isfinite(cuts).all(axis=-1) & (np.diff(cuts) > 0).all(axis=-1)):
            raise ValueError(f"the thresholds must be finite and increasing, but are not{breach[1]}")
        self._cuts = cuts
        if cuts.ndim == 2:
            self._numbers["threshold"] = cuts

    def text(self) -> dict[str, str]:
        cuts = str(self._cuts.tolist()) if self._cuts.ndim == 1 else f"<{len(self._cuts):,} rows>"
        return {"states": repr(self.states)} | super().text() | {"threshold": cuts}

    def layout(self) -> dict[str, Any]:
        return super().layout() | {"states": self.states}

    def evolver(self, rows: slice) -> Evolver:
        cuts = self._cuts[None] if self._cuts.ndim == 1 else self._cuts[rows]
        return partial(_cut, cuts, super().evolver(rows))
