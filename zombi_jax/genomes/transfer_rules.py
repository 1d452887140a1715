"""The rules by which transfers choose their recipients: that of the run, and those of single families.

The rules are numbered, with the run's first. Where no family has one, the tables have no axis for them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.genomes.recipients import PairScores
from zombi_jax.inputs.checks import columns_of
from zombi_jax.inputs.traced import namespace
from zombi_jax.models.genomes import Distance, GeneFamilies
from zombi_jax.rates.drivers import states_of
from zombi_jax.rates.pairs import Between, DrivenByPair
from zombi_jax.rates.rate import Rate


def pair_scores(
    between: Between, states: Sequence[Any], rows: slice
) -> Float[np.ndarray, "#row state state"]:
    """The logarithms of some weights, divided by the largest that each donor has."""
    weights = between.table(states, rows)
    with np.errstate(divide="ignore"):
        return namespace(weights).log(weights / weights.max(axis=2, keepdims=True).clip(1e-300))


class TransferRules:
    """The rules of a model.

    Attributes:
        of_family: The rule of each named family and then of all others, as one row for all replicates. None
            if no family has its own.
        weights: For each rule, the factors that depend on the recipient alone.
        pairs: Each `Between`, with the number of its rule.
        drivers: The distinct traits and sets of clades that those read, unless they are part of the run.
        row_bytes: The size of their tables for one replicate.
    """

    def __init__(self, model: GeneFamilies) -> None:
        own = [each.transfer_to for each in model.named]
        self._rules = [model.transfer_to, *(rule for rule in own if rule is not None)]
        has_own = np.array([*(rule is not None for rule in own), False])
        self.of_family: Int[np.ndarray, "1 family"] | None = (
            (has_own.cumsum() * has_own).astype(np.int32)[None] if has_own.any() else None
        )
        modifiers = [rule.modifiers if isinstance(rule, Rate) else () for rule in self._rules]
        self.weights = [
            Rate(np.ones(()), None, tuple(x for x in each if not isinstance(x, DrivenByPair)))
            for each in modifiers
        ]
        self.pairs = [
            (rule, x) for rule, each in enumerate(modifiers) for x in each if isinstance(x, DrivenByPair)
        ]
        self._finished = [(rule, x) for rule, x in self.pairs if not isinstance(x.source, str)]
        self.drivers = list({id(x.source): x.source for _, x in self._finished}.values())
        self.row_bytes = sum(8 * len(states_of(x.source, "DrivenBy")) ** 2 for _, x in self._finished)

    def decays(self, rows: slice) -> Float[np.ndarray, "#replicate ..."] | None:
        """The decay of each rule, which is 0 unless it is a `Distance`. None if none is."""
        if not any(isinstance(rule, Distance) for rule in self._rules):
            return None
        decays: list[Any] = [x.decay if isinstance(x, Distance) else np.zeros(()) for x in self._rules]
        return columns_of(decays, rows)[:, 0 if self.of_family is None else slice(None)]

    def scores(self, first_driver: int, rows: slice) -> tuple[tuple[int, PairScores], ...]:
        """For each `Between` of the `drivers`: its driver's place in the rate map, and its scores.

        Those are still without `states`. The `drivers` have the places from `first_driver` on.
        """
        places = {id(driver): place for place, driver in enumerate(self.drivers, first_driver)}
        return tuple(
            (
                places[id(x.source)],
                PairScores(
                    np.full(1, rule, np.int32), pair_scores(x.between, states_of(x.source, "DrivenBy"), rows)
                ),
            )
            for rule, x in self._finished
        )
