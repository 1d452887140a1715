"""`Dynamics`, the base class of chains, reaction networks and users' processes, and their schedules."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float

from zombi_jax.columns.scores import ScoredRates, channel_rates
from zombi_jax.gillespie.process import Kinetics, Numbers
from zombi_jax.inputs.checks import Ids, rows_of
from zombi_jax.rates.curves import Exponential, TimeCurve, smooth_modifiers
from zombi_jax.rates.epochs import merge_epochs
from zombi_jax.rates.modifiers import OnTime
from zombi_jax.rates.rate import Rate, RateLike, rate_for
from zombi_jax.rates.smooth import SmoothRates

OF_TIME = OnTime, Exponential, TimeCurve  # the modifiers that depend on time alone

# When each epoch ends, or None if no rate has a schedule. An epoch is a span between the steps of schedules.
EpochEnds: TypeAlias = Float[np.ndarray, "replicate epoch"] | None


class Dynamics:
    """What `gillespie.simulate` runs: a `MarkovChain`, `Reactions` or `Process`.

    Attributes:
        channels: The name of each channel, which is one kind of event.
        species: If the state is a vector of counts, the name of each count. Otherwise empty.
    """

    channels: tuple[str, ...]
    species: tuple[str, ...] = ()

    @property
    def step_cost(self) -> float:
        """As `Model.step_cost`. Unless a subclass knows better, a step reads every channel."""
        return len(self.channels) / 800

    def numbers(self) -> dict[str, np.ndarray]:
        """All the model's numbers, by name. One that differs between replicates has a row for each."""
        raise NotImplementedError

    def scored_rates(self) -> ScoredRates:
        """As in `Simulator`. By default, each channel has a factor of 1 on its propensity."""
        return channel_rates(dict.fromkeys(self.channels, np.ones(())))

    def check(self, ids: Ids) -> None:
        """Raise if a replicate has an impossible value. `ids` are the replicates' ids, for the message."""

    def text(self) -> dict[str, str]:
        """Each argument of the model as text, for its `repr` and for the manifest of a stored run."""
        raise NotImplementedError

    def layout(self) -> dict[str, Any]:
        """The names and sizes that are needed to read the columns of a result, as JSON values."""
        return {"channels": list(self.channels), "species": list(self.species)}

    def kinetics(self) -> Kinetics:
        """The model's rules without its numbers, in the form that is compiled."""
        raise NotImplementedError

    def params(self, rows: slice) -> tuple[Numbers, EpochEnds]:
        """The numbers that the kinetics read, and the ends of the epochs, for the replicates in `rows`."""
        raise NotImplementedError

    def smooth(self, rows: slice) -> SmoothRates | None:
        """The smooth time of the channels in the replicates `rows`, or None if they have none."""
        return None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={text}' for name, text in self.text().items())})"


def scheduled_rate(slot: str, value: RateLike) -> Rate:
    """Check a rate whose only modifier may be `OnTime`. `slot` is its name in messages."""
    return rate_for(slot, value, (), (OnTime,))


def timed_rate(slot: str, value: RateLike) -> Rate:
    """As `scheduled_rate`, for a factor on a whole propensity, which may also have smooth time."""
    return rate_for(slot, value, (), OF_TIME)


def require_steps(rates: Iterable[Rate]) -> None:
    """Refuse smooth time in the rates of a generator that is to give exact answers."""
    if any(map(smooth_modifiers, rates)):
        raise ValueError(
            "exact answers need a generator that changes only in steps, and not by Exponential or a curve"
        )


def by_epoch(
    rates: Sequence[Rate], rows: slice
) -> tuple[list[Float[np.ndarray, "replicate epoch"]], EpochEnds]:
    """The value of each rate in each epoch, without smooth time, and the epochs' ends, in some `rows`."""
    bases = [rows_of(rate.base, rows)[:, None] for rate in rates]
    if not any(rate.of_kind(OnTime) for rate in rates):
        return bases, None
    epochs = merge_epochs(rates, (), rows)
    ones = np.ones(epochs.ends.shape[1])
    with np.errstate(over="ignore"):
        pairs = zip(bases, epochs.factors, strict=True)
        return [base * (ones if factor is None else factor) for base, factor in pairs], epochs.ends
