"""Substitution models from a user's matrix, over any alphabet."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from zombi_jax.along.exponential import stationary_law
from zombi_jax.gillespie.generator import as_generator
from zombi_jax.inputs import NON_NEGATIVE, first_breach, real_array
from zombi_jax.labels import matrix_in_order, matrix_labels
from zombi_jax.sequences.models import checked_model, normalised, reversible_rates
from zombi_jax.sequences.parameters import Parameter
from zombi_jax.sequences.substitution import SubstitutionModel
from zombi_jax.traced import namespace

MAX_STATES = 512


def checked_letters(alphabet: Any, size: int) -> tuple[str, ...]:
    """An alphabet of this size."""
    letters = tuple(alphabet) if isinstance(alphabet, Sequence) or np.ndim(alphabet) else (alphabet,)
    if not all(isinstance(x, str) and re.fullmatch("[!-~]+", x) and not set(x) & set(">;") for x in letters):
        raise ValueError(
            f"the alphabet must be a string or a list of strings, in ASCII without blanks, '>' or ';', "
            f"not {alphabet!r:.80}"
        )
    if len(letters) != size:
        raise ValueError(f"the matrix has {size} states, but the alphabet has {len(letters)} letters")
    if len(set(letters)) < size or len(set(map(len, letters))) > 1:
        raise ValueError(
            f"the letters of the alphabet must differ and be equally long, unlike {alphabet!r:.80}"
        )
    return tuple(map(str, letters))


def _square(name: str, value: Any, alphabet: Any) -> Parameter:
    """A matrix, or one for each replicate. One with labels is put into the order of the alphabet."""
    if labels := matrix_labels(value):
        value = matrix_in_order(name, value, checked_letters(alphabet, len(labels)))
    values = real_array(name, value.toarray() if hasattr(value, "toarray") else value, "a square matrix")
    if values.ndim not in (2, 3) or not 2 <= values.shape[-1] == values.shape[-2] <= MAX_STATES:
        raise ValueError(
            f"{name} must be a square matrix of 2 to {MAX_STATES} states, or one for each replicate, "
            f"not an array of shape {values.shape}"
        )
    return Parameter(values, values.ndim == 3)


def reversible(exchangeabilities: Any, frequencies: Any = None, alphabet: Any = "ACGT") -> SubstitutionModel:
    """Any reversible model, from a symmetric matrix whose diagonal is ignored."""
    given = _square("exchangeabilities", exchangeabilities, alphabet)
    values = namespace(given.values).where(np.eye(given.values.shape[-1]), 0, given.at(slice(None)))
    holds = NON_NEGATIVE.holds(values) & (abs(values - values.swapaxes(1, 2)) <= 1e-5 * values)
    if breach := given.breach(holds.all(axis=(1, 2))):
        raise ValueError(f"exchangeabilities must be symmetric, {NON_NEGATIVE.words}, but are not{breach[1]}")
    given = given._replace(values=values.reshape(given.values.shape)).spoiled(holds)
    letters = checked_letters(alphabet, len(values[0]))
    return checked_model("reversible", letters, reversible_rates, frequencies, exchangeabilities=given)


def _as_given(normalise: bool, generator: Any, frequencies: Any = None) -> tuple[Any, Any]:
    jumps = generator * (1 - np.eye(generator.shape[-1]))
    if normalise or frequencies is None:
        advice = "give normalise=False, and the frequencies of the founding sequence"
        law = stationary_law(
            jumps, f"the generator has groups of states that never reach each other; {advice}"
        )
        if normalise and first_breach((jumps.sum(axis=2) * law).sum(axis=1) > 0):
            raise ValueError(
                f"the generator ends in a state that never changes, so it has no mean rate; {advice}"
            )
        jumps, frequencies = (
            normalised(jumps, law)[0] if normalise else jumps,
            law if frequencies is None else frequencies,
        )
    return jumps, frequencies


def from_generator(
    generator: Any, alphabet: Any = "ACGT", frequencies: Any = None, *, normalise: bool = True
) -> SubstitutionModel:
    """Any model, reversible or not.

    Args:
        generator: The rate from the state of each row to that of each column. Its rows sum to zero.
        alphabet: A string of letters, or a list of equally long strings.
        frequencies: Those of the founding sequence. By default the stationary ones.
        normalise: Whether to scale it to one substitution in a unit of length, once it is stationary.
    """
    given = _square("generator", generator, alphabet)
    given = given.spoiled(abs(as_generator(given.values).rates) < np.inf)
    letters, build = checked_letters(alphabet, given.values.shape[-1]), partial(_as_given, bool(normalise))
    return checked_model("from_generator", letters, build, frequencies, generator=given)
