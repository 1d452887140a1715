"""What the three kinds of model have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zombi_jax.gillespie.process import Kinetics
from zombi_jax.inputs.checks import Ids, rows_of
from zombi_jax.rates.epochs import merge_epochs
from zombi_jax.rates.modifiers import OnTime
from zombi_jax.rates.rate import Rate, rate_for


class Dynamics:
    """A model for `gillespie.simulate`.

    Attributes:
        channels: The name of each channel.
        species: For a state that is a vector of counts, their names.
    """

    channels: tuple[str, ...]
    species: tuple[str, ...] = ()

    def numbers(self) -> dict[str, np.ndarray]:
        """Every number by name. One with an axis has a row for each replicate."""
        raise NotImplementedError

    def check(self, ids: Ids) -> None:
        """Refuse values that no run can have, naming the replicate."""

    def text(self) -> dict[str, str]:
        """The model in words."""
        raise NotImplementedError

    def layout(self) -> dict[str, Any]:
        """What it takes to read the columns of a result."""
        return {"channels": list(self.channels), "species": list(self.species)}

    def kinetics(self) -> Kinetics:
        raise NotImplementedError

    def params(self, rows: slice) -> tuple[Any, np.ndarray | None]:
        """For some replicates: the numbers that the kinetics read, and the ends of the epochs or None."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={text}' for name, text in self.text().items())})"


def scheduled_rate(slot: str, value: Any) -> Rate:
    """A number, or one for each replicate, which may be multiplied by `OnTime`."""
    return rate_for(slot, value, (), (OnTime,))


def by_epoch(rates: Sequence[Rate], rows: slice) -> tuple[list[np.ndarray], np.ndarray | None]:
    """Each rate as a table of replicates x epochs, and the ends of the epochs. Without a schedule, None."""
    bases = [rows_of(rate.base, rows)[:, None] for rate in rates]
    if not any(rate.modifiers for rate in rates):
        return bases, None
    epochs = merge_epochs(rates, (), rows)
    ones = np.ones(epochs.ends.shape[1])
    with np.errstate(over="ignore"):
        pairs = zip(bases, epochs.factors, strict=True)
        return [base * (ones if factor is None else factor) for base, factor in pairs], epochs.ends
