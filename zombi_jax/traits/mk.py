"""The simulator of Mk traits, which records every switch or only the states at the nodes."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np

from zombi_jax.along.exponential import TERMS
from zombi_jax.along.model import BranchSimulator, Evolver
from zombi_jax.along.setting import Setting
from zombi_jax.engine.random import Level
from zombi_jax.models import DiscreteTrait, Options
from zombi_jax.rates.factors import spreads_of, without_spreads
from zombi_jax.traits.endpoints import draw_endpoints
from zombi_jax.traits.history import WithHistory
from zombi_jax.traits.switching import Switching
from zombi_jax.traits.traits import Traits


class Mk(BranchSimulator):
    """Simulates a discrete trait that switches at given rates."""

    model: DiscreteTrait
    result: ClassVar[Any] = Traits
    level = Level.DISCRETE

    def __init__(self, model: DiscreteTrait, options: Options, source: object = None) -> None:
        super().__init__(model, options, source)
        self.trait = trait = Switching(model.states, model.switch, model.start, model.at_speciation)
        self.table, self._keeps_switches = trait.table, model.record == "history"
        self.label = model.stream_label(trait.states)
        # Where modifiers differ between the rates, no one matrix has the exponential of every piece.
        self._is_closed = not (self._keeps_switches or self.table.modified)
        # With more states, the tables of leaps need the largest factor before the walk starts.
        self._draws_factors = self._is_closed and len(trait.states) == 2
        self.rates = [without_spreads(self.table.common)] if self._draws_factors else self.table.rates
        self._settings = model.max_events, options.on_limit, model.trace
        self.record_bytes = 48 + 8 * len(trait.states) if model.trace else 16
        self.row_bytes = 8 * (trait.cells * (TERMS + 64) if trait.has_own_matrices else len(trait.states))

    def numbers(self) -> dict[str, np.ndarray]:
        return self.trait.numbers()

    def text(self) -> dict[str, str]:
        return self.model.text() | self.trait.text()

    def identity(self) -> Mapping[str, object]:
        return self.model.given | self.trait.identity()

    def layout(self) -> dict[str, Any]:
        return self.trait.layout(self._keeps_switches) | {"channels": [f"to {x}" for x in self.trait.states]}

    def prepare(self, setting: Setting) -> float:
        if self._is_closed:
            setting.expect_integrals()
        return 0

    def evolver(self, rows: slice) -> Evolver:
        if self._is_closed:
            spreads = spreads_of(self.table.common, rows) if self._draws_factors else None
            return partial(draw_endpoints, self.trait.params(rows), spreads)
        return WithHistory(self.trait.params(rows), *self._settings, self._keeps_switches)
