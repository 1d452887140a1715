"""An Mk trait on given trees: its rates, and what is to be recorded."""

from functools import partial
from typing import Any

import numpy as np

from zombi_jax.along.exponential import TERMS
from zombi_jax.along.model import Evolver, Model
from zombi_jax.along.setting import Setting
from zombi_jax.engine.random import Level
from zombi_jax.execution import whole_number
from zombi_jax.rates.factors import spreads_of, without_spreads
from zombi_jax.traits.endpoints import draw_endpoints
from zombi_jax.traits.history import WithHistory
from zombi_jax.traits.switching import Switching


class Mk(Model):
    """The model."""

    level = Level.DISCRETE

    def __init__(self, trait: Switching, record: str, trace: bool, max_events: int, on_limit: str) -> None:
        if trace and record == "nodes":
            raise ValueError("trace=True needs record='history'")
        self.trait, self.table, self._keeps_switches = trait, trait.table, record == "history"
        # Where modifiers differ between the rates, no one matrix has the exponential of every piece.
        self._is_closed = not (self._keeps_switches or self.table.modified)
        # With more states, the tables of leaps need the largest factor before the walk starts.
        self._draws_factors = self._is_closed and len(trait.states) == 2
        self.rates = [without_spreads(self.table.common)] if self._draws_factors else self.table.rates
        self._settings = whole_number("max_events", max_events, 1, 10**9), on_limit, bool(trace)
        self.record_bytes = 48 + 8 * len(trait.states) if trace else 16
        self.row_bytes = 8 * (trait.cells * (TERMS + 64) if trait.has_own_matrices else len(trait.states))

    def numbers(self) -> dict[str, np.ndarray]:
        return self.trait.numbers()

    def text(self) -> dict[str, str]:
        return self.trait.text() | ({} if self._keeps_switches else {"record": "nodes"})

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
