"""A substitution model, whose parameters may differ between replicates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from zombi_jax.inputs import common_length
from zombi_jax.sequences.parameters import Parameter
from zombi_jax.sequences.sites import rate_classes, site_parameters


@dataclass(frozen=True, eq=False, repr=False)
class SubstitutionModel:
    """What `hky85` and its like give.

    Attributes:
        name: That of the function which made it.
        alphabet: The letters, or codons, in the order of the states.
        build: From the values of the `parameters`: the rates off the diagonal, and the frequencies.
        sites: The arguments of `across_sites`.
    """

    name: str
    alphabet: tuple[str, ...]
    build: Callable[..., tuple[Any, Any]]
    parameters: Mapping[str, Parameter]
    sites: Mapping[str, Parameter]

    def __post_init__(self) -> None:
        common_length(self.numbers())

    def across_sites(
        self,
        gamma_shape: Any = None,
        invariant: Any = None,
        rate_categories: int = 4,
        *,
        rates: Any = None,
        weights: Any = None,
    ) -> "SubstitutionModel":
        """The model with a rate class for each site. The mean rate over all sites stays 1.

        Args:
            gamma_shape: Of `rate_categories` equally likely classes, each at the mean of its slice.
            invariant: The chance that a site never changes.
            rates, weights: In place of gamma, any relative rates and their chances, by default equal.
        """
        if self.sites:
            raise ValueError("this model has rate classes already; give all in one call of across_sites")
        return replace(self, sites=site_parameters(gamma_shape, invariant, rate_categories, rates, weights))

    def numbers(self) -> dict[str, np.ndarray]:
        """The parameters that differ between replicates."""
        return {name: each.values for name, each in {**self.parameters, **self.sites}.items() if each.varies}

    def matrices(self, rows: slice) -> tuple[Any, Any]:
        """The rates off the diagonal and the frequencies, with a row for each replicate or one for all."""
        return self.build(**{name: each.at(rows) for name, each in self.parameters.items()})

    def classes(self, rows: slice) -> tuple[Any, Any]:
        """The rates and the weights of the classes, likewise."""
        return rate_classes(**{name: each.at(rows) for name, each in self.sites.items()})

    def _shown(self, values: np.ndarray) -> np.ndarray:
        arrays = common_length(self.numbers())
        return np.broadcast_to(values, (arrays[1], *values.shape[1:])) if arrays else values[0]

    @property
    def generator(self) -> np.ndarray:
        """`Q`. If a parameter differs between replicates, this and what follows have an axis for them."""
        jumps = self.matrices(slice(None))[0]
        return self._shown(jumps - np.eye(len(self.alphabet)) * jumps.sum(axis=2, keepdims=True))

    @property
    def frequencies(self) -> np.ndarray:
        """Those of a founding sequence."""
        return self._shown(self.matrices(slice(None))[1])

    @property
    def site_rates(self) -> np.ndarray:
        """The rate of each class. That of invariant sites comes first."""
        return self._shown(self.classes(slice(None))[0])

    @property
    def site_weights(self) -> np.ndarray:
        """The chance of each class."""
        return self._shown(self.classes(slice(None))[1])

    def __repr__(self) -> str:
        own, sites = (
            ", ".join(f"{name}={x!r}" for name, x in y.items()) for y in (self.parameters, self.sites)
        )
        return f"{self.name}({own})" + f".across_sites({sites})" * bool(sites)
