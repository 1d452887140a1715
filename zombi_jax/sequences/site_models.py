"""PAML's site models, in which the `omega` of Goldman and Yang's codon model is a mixture over sites.

The components are scaled together, to one substitution per codon in a unit of length over all sites. So all
have the same rate of synonymous change, and a codon with a higher `omega` changes faster.
"""

from collections.abc import Callable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from zombi_jax.execution import whole_number
from zombi_jax.inputs.bounds import NON_NEGATIVE, Bounds
from zombi_jax.inputs.checks import common_length, first_failure, side_by_side
from zombi_jax.inputs.traced import is_traced
from zombi_jax.sequences.codons import genetic_code
from zombi_jax.sequences.mixtures import Mixture, checked_weights, end_to_end, even_unless
from zombi_jax.sequences.named_models import codon_parameters, mean_rates, scalable
from zombi_jax.sequences.substitution import (
    MAX_CATEGORIES,
    Matrices,
    NumberLike,
    Numbers,
    SubstitutionModel,
    SubstitutionParameter,
    VectorLike,
    Vectors,
    number,
    vector,
)

_UP_TO_ONE = Bounds("from 0 to 1", lambda x: (x >= 0) & (x <= 1))
_FROM_ONE = Bounds("finite and at least 1", lambda x: NON_NEGATIVE.holds(x) & (x >= 1))
_BETA_SHAPE = Bounds("from 0.001 to 1,000", lambda x: (x >= 1e-3) & (x <= 1e3))
_HALVINGS, _LOGITS = 56, 40.0  # of the search for a quantile of the beta distribution, and half its range


def _shares(
    classes: Callable[..., tuple[Vectors, Vectors]],
    _rows: slice,
    kappa: Numbers,
    frequencies: Vectors | None = None,
    code: Sequence[int] = (1,),
    **own: Vectors,
) -> Vectors:
    """The chances of the components of a site model, whose `classes` gives the omegas and those."""
    return classes(**own)[1]


def _matrices(
    classes: Callable[..., tuple[Vectors, Vectors]],
    _rows: slice,
    kappa: Numbers,
    frequencies: Vectors | None = None,
    code: Sequence[int] = (1,),
    **own: Vectors,
) -> tuple[Matrices, Vectors]:
    """The rates and the frequencies of those components."""
    (omegas, weights), codons = classes(**own), genetic_code(code[0])
    founding = codons.frequencies(frequencies)[:, None].repeat(omegas.shape[1], axis=1)
    jumps = codons.exchangeabilities(kappa[:, None], omegas) * founding[:, :, None]
    return jumps / (mean_rates(jumps, founding) * weights).sum(axis=1)[:, None, None, None], founding


def _site_model(
    name: str,
    classes: Callable[..., tuple[Vectors, Vectors]],
    size: int,
    of_codons: tuple[NumberLike, VectorLike | None, int],
    **own: SubstitutionParameter,
) -> SubstitutionModel:
    """Make a site model of `size` components, from the arguments of `codon_parameters` and its own."""
    alphabet, given = codon_parameters(*of_codons)
    given = {"kappa": given["kappa"]} | own | given
    model = Mixture(
        name, alphabet, partial(_matrices, classes), given, {}, partial(_shares, classes), size, {}
    )
    return scalable(model, *given.values())


def _discrete(omegas: Vectors, weights: Vectors | None = None) -> tuple[Vectors, Vectors]:
    return omegas, even_unless(weights, omegas.shape[1])


def m3(
    kappa: NumberLike,
    omegas: VectorLike,
    weights: VectorLike | None = None,
    frequencies: VectorLike | None = None,
    code: int = 1,
) -> SubstitutionModel:
    """The site model M3 (Yang et al. 2000): any values of `omega`, each with a chance.

    Args:
        kappa, frequencies, code: As for `gy94`.
        omegas: The `omega` of each class of sites, at most 100.
        weights: The chance of each class. By default they are equal.
    """
    values = vector("omegas", omegas)
    count = whole_number("the number of omegas", values.values.shape[-1], 1, MAX_CATEGORIES)
    given = {"omegas": values} | checked_weights(weights, count, "omegas")
    return _site_model("m3", _discrete, count, (kappa, frequencies, code), **given)


def _nearly_neutral(p0: Numbers, omega0: Numbers) -> tuple[Vectors, Vectors]:
    return side_by_side([omega0, np.ones(1)], axis=1), side_by_side([p0, 1 - p0], axis=1)


def m1a(
    kappa: NumberLike,
    p0: NumberLike,
    omega0: NumberLike,
    frequencies: VectorLike | None = None,
    code: int = 1,
) -> SubstitutionModel:
    """The nearly neutral site model M1a (Wong et al. 2004), with conserved sites and neutral ones.

    Args:
        kappa, frequencies, code: As for `gy94`.
        p0, omega0: The chance that a site is conserved, and its `omega`, at most 1. All others have 1.
    """
    given = {"p0": number("p0", p0, _UP_TO_ONE), "omega0": number("omega0", omega0, _UP_TO_ONE)}
    return _site_model("m1a", _nearly_neutral, 2, (kappa, frequencies, code), **given)


def _selection(p0: Numbers, p1: Numbers, omega0: Numbers, omega2: Numbers) -> tuple[Vectors, Vectors]:
    weights = side_by_side([p0, p1, (1 - p0 - p1).clip(0)], axis=1)
    return side_by_side([omega0, np.ones(1), omega2], axis=1), weights / weights.sum(axis=1, keepdims=True)


def m2a(
    kappa: NumberLike,
    p0: NumberLike,
    p1: NumberLike,
    omega0: NumberLike,
    omega2: NumberLike,
    frequencies: VectorLike | None = None,
    code: int = 1,
) -> SubstitutionModel:
    """The site model M2a (Wong et al. 2004), with conserved, neutral and positively selected sites.

    Args:
        kappa, frequencies, code: As for `gy94`.
        p0, p1: The chance that a site is conserved, and that it is neutral. All others are selected.
        omega0, omega2: The `omega` of conserved sites, at most 1, and that of selected ones, at least 1.
    """
    given = {name: number(name, x, _UP_TO_ONE) for name, x in {"p0": p0, "p1": p1, "omega0": omega0}.items()}
    given["omega2"] = number("omega2", omega2, _FROM_ONE)
    common_length({name: each.values for name, each in given.items()})
    if failure := first_failure(holds := given["p0"].values + given["p1"].values <= 1 + 1e-4):
        raise ValueError(f"p0 and p1 must sum to at most 1, but do not{failure[1]}")
    given["p0"] = given["p0"].nan_unless(holds)
    return _site_model("m2a", _selection, 3, (kappa, frequencies, code), **given)


def _traced_quantiles(p: Array, q: Array, shares: np.ndarray) -> Array:
    """Quantiles of the beta distribution, which JAX does not have, by bisection of their logits."""
    p, q, own = jnp.broadcast_arrays(lax.stop_gradient(p), lax.stop_gradient(q), shares)

    def closer(turn: Array, logit: Array) -> Array:
        # Near 1, the other tail keeps the digits.
        is_high, tail = logit > 0, jax.nn.sigmoid(-abs(logit))
        part = lax.betainc(jnp.where(is_high, q, p), jnp.where(is_high, p, q), tail)
        return logit + jnp.where(jnp.where(is_high, 1 - part, part) < own, 1, -1) * _LOGITS / 2.0 ** (
            turn + 1
        )

    return jax.nn.sigmoid(lax.fori_loop(0, _HALVINGS, closer, jnp.zeros(own.shape)))


def _beta(p: Numbers, q: Numbers, categories: Sequence[int]) -> tuple[Vectors, Vectors]:
    """The medians of equally likely slices of a beta distribution, as in codeml, and their chances."""
    shares = (np.arange(categories[0]) + 0.5) / categories[0]
    if is_traced(p, q):
        return _discrete(_traced_quantiles(jnp.asarray(p)[:, None], jnp.asarray(q)[:, None], shares))
    from scipy.special import betaincinv

    return _discrete(betaincinv(p[:, None], q[:, None], shares))


def _beta_parameters(p: NumberLike, q: NumberLike, categories: int) -> dict[str, SubstitutionParameter]:
    count = SubstitutionParameter(np.array(whole_number("categories", categories, 1, MAX_CATEGORIES)), False)
    return {"p": number("p", p, _BETA_SHAPE), "q": number("q", q, _BETA_SHAPE), "categories": count}


def m7(
    kappa: NumberLike,
    p: NumberLike,
    q: NumberLike,
    frequencies: VectorLike | None = None,
    code: int = 1,
    categories: int = 10,
) -> SubstitutionModel:
    """The site model M7 (Yang et al. 2000), in which `omega` has a discrete beta distribution.

    Args:
        kappa, frequencies, code: As for `gy94`.
        p, q: The shapes of the beta distribution.
        categories: The number of equally likely classes. Each has the median of its slice, as in codeml.
    """
    given = _beta_parameters(p, q, categories)
    return _site_model("m7", _beta, categories, (kappa, frequencies, code), **given)


def _beta_and_omega(
    p0: Numbers, p: Numbers, q: Numbers, categories: Sequence[int], omega: Numbers
) -> tuple[Vectors, Vectors]:
    omegas, weights = _beta(p, q, categories)
    return end_to_end([omegas, omega[:, None]]), end_to_end([weights * p0[:, None], 1 - p0[:, None]])


def m8(
    kappa: NumberLike,
    p0: NumberLike,
    p: NumberLike,
    q: NumberLike,
    omega: NumberLike,
    frequencies: VectorLike | None = None,
    code: int = 1,
    categories: int = 10,
) -> SubstitutionModel:
    """The site model M8 (Yang et al. 2000): the classes of `m7`, and one of positively selected sites.

    Args:
        kappa, frequencies, code: As for `gy94`.
        p0: The chance that a site is in a class of the beta distribution.
        p, q, categories: As for `m7`.
        omega: That of all other sites, at least 1. With 1 the model is M8a.
    """
    given = {"p0": number("p0", p0, _UP_TO_ONE)} | _beta_parameters(p, q, categories)
    given["omega"] = number("omega", omega, _FROM_ONE)
    return _site_model("m8", _beta_and_omega, categories + 1, (kappa, frequencies, code), **given)
