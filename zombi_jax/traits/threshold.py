"""The threshold model: a state is the number of cuts below a hidden Brownian motion."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from zombi_jax.along.drivers import VALUES
from zombi_jax.along.model import Evolved, Evolver
from zombi_jax.along.ratemap import Ground
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Level
from zombi_jax.inputs import show
from zombi_jax.models import DiscreteTrait, Options
from zombi_jax.ragged import Table
from zombi_jax.traits.continuous import Continuous
from zombi_jax.traits.states import STATE, checked_cuts, checked_states


def _cut(cuts: np.ndarray, diffuse: Evolver, ground: Ground, plan: Plan, cancelled: Cancelled) -> Evolved:
    columns, tables, _ = diffuse(ground, plan, cancelled)
    table = tables[VALUES]
    liability = table["value"]
    states = np.zeros(liability.shape, STATE)
    for cut in cuts.T:
        states += ((cut if len(cut) == 1 else table.spread(cut)) < liability.T).T
    return Evolved(columns, {VALUES: Table(table.offsets, {"value": states, "liability": liability})})


class Threshold(Continuous):
    """Simulates the hidden Brownian motion, and cuts it into states."""

    level = Level.THRESHOLD

    def __init__(self, model: DiscreteTrait, options: Options, source: object = None) -> None:
        super().__init__(model.liabilities(), options, source)
        self.states, self._discrete = checked_states(model.states), model
        self._cuts = checked_cuts(self.states, model.threshold)
        self.label = model.stream_label([*self.states, *self.names])

    def numbers(self) -> dict[str, np.ndarray]:
        return super().numbers() | ({"threshold": self._cuts} if self._cuts.ndim == 2 else {})

    def text(self) -> dict[str, str]:
        cuts = str(self._cuts.tolist()) if self._cuts.ndim == 1 else show(self._cuts)
        checked = {"states": repr(self.states), "start": super().text()["start"], "threshold": cuts}
        return self._discrete.text() | checked

    def identity(self) -> Mapping[str, object]:
        checked = {"states": self.states, "start": self.model.start, "threshold": self._cuts}
        return self._discrete.given | checked

    def layout(self) -> dict[str, Any]:
        return super().layout() | {"states": self.states}

    def evolver(self, rows: slice) -> Evolver:
        cuts = self._cuts[None] if self._cuts.ndim == 1 else self._cuts[rows]
        return partial(_cut, cuts, super().evolver(rows))
