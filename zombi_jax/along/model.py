"""What a run needs of a model on given trees."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from zombi_jax.along.ensemble import OnTrees
from zombi_jax.along.ratemap import Ground
from zombi_jax.along.setting import Setting
from zombi_jax.engine.job import Cancelled
from zombi_jax.engine.plan import Plan
from zombi_jax.engine.random import Level
from zombi_jax.ragged import Table
from zombi_jax.rates.rate import Rate


class Evolved(NamedTuple):
    """The columns and tables of the first replicates of a chunk, and the steps that they took."""

    columns: dict[str, np.ndarray]
    tables: dict[str, Table]
    steps: int = 0


Evolver = Callable[[Ground, Plan, Cancelled], Evolved]


class Model:
    """A checked model.

    Attributes:
        rates, regimes, fading, carrier: As for `Setting`.
        suits_gpu: Whether the mode "auto" may take lockstep.
        row_bytes: The size of the parameters of one replicate, if they are more than a few numbers.
        record_bytes: The size of what one step records.
    """

    level: Level
    rates: Sequence[Rate]
    regimes: Sequence[Any] = ()
    fading: np.ndarray | None = None
    carrier: OnTrees[Any] | None = None
    suits_gpu = True
    row_bytes = 1
    record_bytes = 8

    def numbers(self) -> dict[str, np.ndarray]:
        """Every number by name. One that differs between replicates has them on its first axis."""
        raise NotImplementedError

    def text(self) -> dict[str, str]:
        """Each keyword in the text form."""
        raise NotImplementedError

    def layout(self) -> dict[str, Any]:
        """What it takes to read the result."""
        raise NotImplementedError

    def prepare(self, setting: Setting) -> float:
        """Check the trees before any work, and tell the bytes that the result is sure to take."""
        return 0

    def costs(self, setting: Setting, rows: slice) -> Any:
        """The steps that each of some rows takes besides its pieces, as far as that is known."""
        return 0

    def evolver(self, rows: slice) -> Evolver:
        """The work on some rows, for a worker that may be in another process."""
        raise NotImplementedError
