"""The class `SubstitutionModel`, the checks of its parameters, and its rate classes across sites.

A parameter may differ between replicates, and may be a traced value inside a user's JAX program.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, Shaped

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.execution import whole_number
from zombi_jax.inputs.bounds import NON_NEGATIVE, POSITIVE, Bounds
from zombi_jax.inputs.checks import (
    checked,
    common_length,
    first_failure,
    real_array,
    run_length,
    show,
    side_by_side,
)
from zombi_jax.inputs.labels import labelled, vector_in_order
from zombi_jax.inputs.traced import is_traced, nan_unless
from zombi_jax.rates.drivers import Clade
from zombi_jax.rates.exponential import as_chances

# Probabilities with three decimals may miss a sum of 1 by this much, times the root of their number.
_ROUNDING = 1.001e-3
_MOST_SHOWN = 64  # the most values that the text of a parameter lists

# One number, or one for each replicate.
NumberLike: TypeAlias = ArrayLike | Sequence[float]
# A list of numbers, a row of them for each replicate, or a dict of them by state.
VectorLike: TypeAlias = ArrayLike | Sequence[NumberLike] | Mapping[str, NumberLike]
# Inside a model, each array has a row for each replicate or one row for all.
Numbers: TypeAlias = Float[AnyArray, " replicate"]
Vectors: TypeAlias = Float[AnyArray, "replicate value"]
Matrices: TypeAlias = Float[AnyArray, "replicate state state"]


class Components(NamedTuple):
    """The matrices that a site may keep: their off-diagonal rates, their frequencies and their chances."""

    jumps: Float[AnyArray, "#replicate component state state"]
    frequencies: Float[AnyArray, "#replicate component state"]
    weights: Float[AnyArray, "#replicate component"]


class SubstitutionParameter(NamedTuple):
    """One checked parameter of a model. If it `varies`, its `values` have a first axis of replicates."""

    values: Shaped[AnyArray, "..."]
    varies: bool

    def at(self, rows: slice) -> Shaped[AnyArray, "replicate ..."]:
        """The values, with a row for each of some replicates or one row for all."""
        return self.values[rows] if self.varies else self.values[None]

    def failure(self, holds: np.ndarray) -> tuple[int, str] | None:
        """The first row that fails a test, and words for it, as `first_failure` gives them."""
        return first_failure(holds if self.varies else holds[0])

    def nan_unless(self, holds: Bool[AnyArray, "..."]) -> "SubstitutionParameter":
        """The parameter, with NaN for its values if they are traced and fail a test."""
        return self._replace(values=nan_unless(self.values, holds.all()))

    def __repr__(self) -> str:
        if self.varies or is_traced(self.values) or self.values.size > _MOST_SHOWN:
            shape = (run_length(self.values), *self.values.shape[1:]) if self.varies else self.values.shape
            return f"<{' x '.join(f'{size:,}' for size in shape)} values>"
        return repr(self.values.tolist()) if self.values.ndim else show(self.values)


def number(name: str, value: object, rule: Bounds) -> SubstitutionParameter:
    """Check a parameter that is one number, or one for each replicate."""
    values = checked(name, value, rule)
    return SubstitutionParameter(values, values.ndim > 0)


def vector(name: str, value: object, *keys: Sequence[str]) -> SubstitutionParameter:
    """Check a parameter that is a list of numbers of at least 0, or such a row for each replicate.

    Each list of `keys` is an allowed set of names for its elements. The value must be as long as one of them,
    or be labelled with its names.
    """
    if isinstance(value, Mapping):
        names = set(value)
        known = max(keys, key=lambda each: len(names & set(each)), default=[])
        if odd := sorted(map(str, names ^ set(known))):
            fault = "lacks" if odd[0] in known else "has the unknown key"
            raise ValueError(f"the dict of {name} {fault} {odd[0]!r}; it takes {' '.join(known) or 'a list'}")
        value = side_by_side([checked(name, value[x], NON_NEGATIVE) for x in known], axis=-1)
    values = real_array(name, vector_in_order(name, value, *keys))
    if values.ndim not in (1, 2) or (keys and values.shape[-1] not in map(len, keys)):
        wanted = " or ".join(f"{len(x)} values ({' '.join(x[:20])}{' ...' * (len(x) > 20)})" for x in keys)
        found = values.size if values.ndim < 2 else f"an array of shape {values.shape}"
        raise ValueError(f"{name} must be {wanted or 'a list'}, or a row of them per replicate, not {found}")
    given = SubstitutionParameter(values, values.ndim == 2)
    rows = given.at(slice(None))
    if failure := given.failure(NON_NEGATIVE.holds(rows).all(axis=1)):
        wrong = rows[failure[0]][~NON_NEGATIVE.holds(rows[failure[0]])][0]
        raise ValueError(f"{name} must be {NON_NEGATIVE.words}, but one is {show(wrong)}{failure[1]}")
    return given.nan_unless(NON_NEGATIVE.holds(values))


def chances(name: str, given: SubstitutionParameter, groups: int = 1) -> SubstitutionParameter:
    """Check that a vector sums to 1, in each of so many equal `groups`, and rescale it to do so exactly."""
    grouped = given.at(slice(None)).reshape(-1, groups, given.values.shape[-1] // groups)
    sums = grouped.sum(axis=2)
    holds = (abs(sums - 1) <= _ROUNDING * grouped.shape[2] ** 0.5).all(axis=1)
    if failure := given.failure(holds):
        found = " and ".join(f"{total:.6g}" for total in sums[failure[0]])
        raise ValueError(f"{name} must sum to 1, but sum to {found}{failure[1]}")
    return given._replace(values=as_chances(grouped).reshape(given.values.shape)).nan_unless(holds)


MAX_CATEGORIES = 100
_BELOW_ONE = Bounds("at least 0 and below 1", lambda x: (x >= 0) & (x < 1))
_TRACED_SHAPE = Bounds("above 0 and at most 1e6", lambda x: (x > 0) & (x <= 1e6))
_NEWTON_STEPS = 10
_SHAPES = 1e-10, 1e14  # beyond these shapes, the rates of the gamma classes change by under 1 in 10**7


def _free_rates(rates: VectorLike, weights: VectorLike | None) -> dict[str, SubstitutionParameter]:
    """Check rate classes that are given as `rates` and `weights`."""
    speeds = vector("rates", rates)
    count = whole_number("the number of rates", speeds.values.shape[-1], 1, MAX_CATEGORIES)
    if (table := labelled(rates)) and table.axes[-1]:
        weights = vector_in_order("weights", weights, table.axes[-1])
    shares = vector("weights", np.full(count, 1 / count) if weights is None else weights)
    if shares.values.shape[-1] != count:
        raise ValueError(f"there are {count} rates, but {shares.values.shape[-1]} weights")
    given = {"rates": speeds, "weights": chances("weights", shares)}
    common_length({name: each.values for name, each in given.items() if each.varies})
    if first_failure((speeds.values * shares.values).sum(axis=-1) > 0):
        raise ValueError("some class must have both a rate and a weight above 0")
    return given


def site_parameters(
    gamma_shape: NumberLike | None,
    invariant: NumberLike | None,
    rate_categories: int,
    rates: VectorLike | None,
    weights: VectorLike | None,
) -> dict[str, SubstitutionParameter]:
    """Check the arguments of `SubstitutionModel.across_sites`, and give those that are in use."""
    count = whole_number("rate_categories", rate_categories, 1, MAX_CATEGORIES)
    given = {}
    if gamma_shape is not None:
        if rates is not None or weights is not None:
            raise ValueError("rates and weights take the place of gamma_shape; give one or the other")
        given["gamma_shape"] = number(
            "gamma_shape", gamma_shape, _TRACED_SHAPE if is_traced(gamma_shape) else POSITIVE
        )
        given["rate_categories"] = SubstitutionParameter(np.array(count), False)
    elif count != 4:
        raise ValueError("rate_categories counts the classes of gamma_shape, which is missing")
    elif rates is not None:
        given = _free_rates(rates, weights)
    elif weights is not None:
        raise ValueError("weights are the chances of the classes in rates, which is missing")
    return given | ({} if invariant is None else {"invariant": number("invariant", invariant, _BELOW_ONE)})


def _traced_quantiles(shape: Array, shares: np.ndarray) -> Array:
    """Quantiles of the gamma distribution, which JAX does not have.

    The logarithm of the distribution function is concave in log(x), so Newton's method is safe there.
    """
    small = (np.log(shares) + lax.lgamma(shape + 1)) / shape

    def closer(_: Array, log: Array) -> Array:
        below = lax.igamma(*jnp.broadcast_arrays(shape, jnp.exp(log)))
        return log - jnp.log(below / shares) * below / jnp.exp(shape * log - jnp.exp(log) - lax.lgamma(shape))

    first = jnp.maximum(small, jnp.log(jnp.maximum(shape - 3 * jnp.sqrt(shape), 1e-20)))
    return jnp.exp(jnp.where(small < -40, small, lax.fori_loop(0, _NEWTON_STEPS, closer, first)))


def _gamma_means(shape: Numbers, count: int) -> Vectors:
    """Numbers in proportion to the means of `count` equally likely slices of a gamma (Yang 1994)."""
    shape, shares = shape.clip(*_SHAPES)[:, None], np.arange(1, count) / count
    if is_traced(shape):
        shape = lax.stop_gradient(shape)
        below = lax.igamma(*jnp.broadcast_arrays(shape + 1, _traced_quantiles(shape, shares)))
        return jnp.diff(below, prepend=0.0, append=1.0)
    from scipy.special import gammainc, gammaincinv

    return np.diff(gammainc(shape + 1, gammaincinv(shape, shares)), prepend=0.0, append=1.0)


def rate_classes(
    gamma_shape: Numbers | None = None,
    rate_categories: Int[np.ndarray, " 1"] | None = None,
    rates: Vectors | None = None,
    weights: Vectors | None = None,
    invariant: Numbers | None = None,
) -> tuple[Vectors, Vectors]:
    """The relative rate and the chance of each class, from the checked arguments of `across_sites`."""
    if gamma_shape is not None and rate_categories is not None:
        rates = _gamma_means(gamma_shape, int(rate_categories[0]))
    rates = np.ones((1, 1)) if rates is None else rates
    weights = as_chances(np.ones((1, rates.shape[1]))) if weights is None else weights
    if invariant is not None:
        shifted, is_first = np.arange(-1, rates.shape[1]), np.arange(rates.shape[1] + 1) == 0
        rates = rates[:, shifted] * ~is_first
        weights = weights[:, shifted] * ~is_first * (1 - invariant[:, None]) + is_first * invariant[:, None]
    return rates / (rates * weights).sum(axis=1, keepdims=True), weights


@dataclass(frozen=True, eq=False, repr=False)
class SubstitutionModel:
    """A substitution model: a Markov chain on an alphabet, and perhaps rate classes across sites.

    Make one with a function such as `hky85`, `parse_model` or `mixture`, and pass it to `simulate_sequences`.
    If a parameter differs between replicates, `generator`, `frequencies`, `site_rates` and `site_weights`
    have a first axis of replicates. In a mixture, the first two also have an axis of components.

    Attributes:
        name: The name of the function that made it.
        alphabet: The letters, or the codons, in the order of the states.
        build: The function from the values of the `parameters` to the off-diagonal rates and the frequencies.
        parameters: The checked arguments of the function that made it.
        sites: The checked arguments of `across_sites`.
    """

    name: str
    alphabet: tuple[str, ...]
    build: Callable[..., Any]
    parameters: Mapping[str, SubstitutionParameter]
    sites: Mapping[str, SubstitutionParameter]

    def __post_init__(self) -> None:
        common_length(self.numbers())

    def across_sites(
        self,
        gamma_shape: NumberLike | None = None,
        invariant: NumberLike | None = None,
        rate_categories: int = 4,
        *,
        rates: VectorLike | None = None,
        weights: VectorLike | None = None,
    ) -> Self:
        """The same model with rates that vary across sites, as in the models +G, +I and +R.

        Each site of a family draws one rate class and keeps it. The mean rate over all sites stays 1.

        Args:
            gamma_shape: The shape of a discrete gamma distribution of rates. Its classes are equally likely,
                and each has the mean rate of its slice.
            invariant: The chance that a site never changes.
            rate_categories: The number of gamma classes, at most 100.
            rates: In place of a gamma distribution, the relative rate of each class.
            weights: The chance of each of those classes. By default they are equal.
        """
        if self.sites:
            raise ValueError("this model has rate classes already; give all in one call of across_sites")
        return replace(self, sites=site_parameters(gamma_shape, invariant, rate_categories, rates, weights))

    def numbers(self) -> dict[str, np.ndarray]:
        """The parameters that differ between replicates, by name."""
        return {name: each.values for name, each in {**self.parameters, **self.sites}.items() if each.varies}

    def matrices(self, rows: slice) -> tuple[Matrices, Vectors]:
        """The off-diagonal rates and the frequencies of the replicates `rows`, or one row for all."""
        return self.build(**{name: each.at(rows) for name, each in self.parameters.items()})

    def components(self, rows: slice) -> Components:
        """The matrices that a site may keep, in the replicates `rows`. Only a mixture has several."""
        jumps, frequencies = self.matrices(rows)
        return Components(jumps[:, None], frequencies[:, None], self.shares(rows))

    def shares(self, rows: slice) -> Vectors:
        """The chance of each of those components."""
        return np.ones((1, 1))

    @property
    def n_components(self) -> int:
        """The number of matrices that a site may keep."""
        return 1

    @property
    def clades(self) -> Clade | None:
        """The clades that have models of their own, if there are any."""
        return None

    @property
    def clade_models(self) -> Sequence["SubstitutionModel"]:
        """The model in each state of `clades`, or else just this one."""
        return [self]

    def classes(self, rows: slice) -> tuple[Vectors, Vectors]:
        """The rates and the chances of the classes of the replicates `rows`, or one row for all."""
        return rate_classes(**{name: each.at(rows) for name, each in self.sites.items()})

    def _shown(self, values: np.ndarray) -> np.ndarray:
        """Values as the user sees them: with an axis of replicates only if a parameter has one."""
        arrays = common_length(self.numbers())
        return np.broadcast_to(values, (arrays[1], *values.shape[1:])) if arrays else values[0]

    @property
    def generator(self) -> Float[np.ndarray, "... state state"]:
        """The rate matrix `Q`, from the state of each row to that of each column."""
        jumps = self.matrices(slice(None))[0]
        return self._shown(jumps - np.eye(len(self.alphabet)) * jumps.sum(axis=-1, keepdims=True))

    @property
    def frequencies(self) -> Float[np.ndarray, "... state"]:
        """The frequencies of the states, from which a founding sequence is drawn."""
        return self._shown(self.matrices(slice(None))[1])

    @property
    def site_rates(self) -> Float[np.ndarray, "*replicate site_class"]:
        """The factor on the generator in each class of sites. That of invariant sites comes first.

        In a mixture, each component has these classes in turn.
        """
        rates = self.classes(slice(None))[0]
        return self._shown(rates[:, np.tile(np.arange(rates.shape[1]), self.n_components)])

    @property
    def site_weights(self) -> Float[np.ndarray, "*replicate site_class"]:
        """The chance that a site is in each class, in the order of `site_rates`."""
        weights = self.shares(slice(None))[:, :, None] * self.classes(slice(None))[1][:, None]
        return self._shown(weights.reshape(len(weights), -1))

    @property
    def site_components(self) -> Int[np.ndarray, " site_class"]:
        """The component of a mixture that each class of sites has, in the order of `site_rates`."""
        return np.arange(self.n_components).repeat(self.classes(slice(1))[0].shape[1])

    def _arguments(self) -> list[str]:
        """The text of each argument of the function that made it."""
        return [f"{name}={x!r}" for name, x in self.parameters.items()]

    def __repr__(self) -> str:
        sites = ", ".join(f"{name}={x!r}" for name, x in self.sites.items())
        return f"{self.name}({', '.join(self._arguments())})" + f".across_sites({sites})" * bool(sites)
