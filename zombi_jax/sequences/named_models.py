"""The substitution models that users can name or build from a matrix, and their text form.

Each is scaled so that a site has one substitution in a unit of length.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from zombi_jax.gillespie.generator import as_generator
from zombi_jax.inputs.bounds import NON_NEGATIVE
from zombi_jax.inputs.checks import first_breach, real_array
from zombi_jax.inputs.labels import matrix_in_order, matrix_labels
from zombi_jax.inputs.traced import is_traced, namespace
from zombi_jax.rates import parse
from zombi_jax.rates.exponential import as_chances, stationary_law
from zombi_jax.sequences import codons, proteins
from zombi_jax.sequences.partitions import checked_substitution_model
from zombi_jax.sequences.substitution import Parameter, SubstitutionModel, chances, number, vector

DNA = tuple("ACGT")
_PAIRS = ["".join(pair) for pair in combinations(DNA, 2)]
_IS_TRANSITION = np.abs(np.subtract.outer(range(4), range(4))) == 2
_CHECKED_CELLS = 2**22  # of matrices at a time


def normalised(jumps: Any, frequencies: Any) -> tuple[Any, Any]:
    """The rates, scaled to a mean of 1 at these frequencies, and the frequencies."""
    return jumps / (jumps.sum(axis=2) * frequencies).sum(axis=1)[:, None, None], frequencies


def reversible_rates(exchangeabilities: Any, frequencies: Any = None) -> tuple[Any, Any]:
    """The same, of symmetric matrices. The frequencies are equal by default."""
    size = exchangeabilities.shape[-1]
    frequencies = np.full((1, size), 1 / size) if frequencies is None else frequencies
    return normalised(exchangeabilities * (1 - np.eye(size)) * frequencies[:, None, :], frequencies)


def _hky85(kappa: Any, frequencies: Any = None) -> tuple[Any, Any]:
    return reversible_rates(kappa[:, None, None] * _IS_TRANSITION + ~_IS_TRANSITION, frequencies)


def _symmetric(values: Any, places: tuple[np.ndarray, np.ndarray]) -> Any:
    """Matrices that have the values at these places, and at their mirror images."""
    index = np.zeros((np.max(places) + 1,) * 2, np.int64)
    index[places] = index[places[::-1]] = np.arange(values.shape[1])
    return values[:, index]


def _gtr(exchangeabilities: Any, frequencies: Any = None) -> tuple[Any, Any]:
    return reversible_rates(_symmetric(exchangeabilities, np.triu_indices(4, 1)), frequencies)


def _empirical(numbers: str, frequencies: Any = None) -> tuple[Any, Any]:
    triangle, published = np.split(np.array([numbers.split()], np.float64), [-20], axis=1)
    frequencies = as_chances(published) if frequencies is None else frequencies
    return reversible_rates(_symmetric(triangle, np.tril_indices(20, -1)), frequencies)


def _gy94(kappa: Any, omega: Any, frequencies: Any = None) -> tuple[Any, Any]:
    return reversible_rates(codons.exchangeabilities(kappa, omega), codons.codon_frequencies(frequencies))


def checked_model(
    name: str, alphabet: Sequence[str], build: Callable[..., Any], frequencies: Any, **given: Parameter
) -> SubstitutionModel:
    """A model with the parameters that are `given`, which are checked already, and perhaps frequencies."""
    if frequencies is not None:
        given["frequencies"] = (
            frequencies
            if isinstance(frequencies, Parameter)
            else chances("frequencies", vector("frequencies", frequencies, alphabet))
        )
    model = SubstitutionModel(name, tuple(alphabet), build, given, {})
    # Only zeros, or numbers near the end of floating point, can leave nothing to scale.
    values = [each.values for each in given.values()]
    if not is_traced(*values) and any(((x < 1e-100) | (x > 1e100)).any() for x in values):
        _check_rates(model)
    return model


@np.errstate(all="ignore")
def _check_rates(model: SubstitutionModel) -> None:
    count, step = (
        max(map(len, model.numbers().values()), default=0),
        _CHECKED_CELLS // len(model.alphabet) ** 2,
    )
    rows = (slice(start, start + step) for start in range(0, max(count, 1), step))
    holds = np.concatenate([np.isfinite(model.matrices(each)[0].sum(axis=(1, 2))) for each in rows])
    if breach := first_breach(holds if count else holds[0]):
        raise ValueError(
            f"{model!r:.200} allows no substitution at its frequencies{breach[1]}, so it cannot be scaled to "
            "one in a unit of length"
        )


def jc69() -> SubstitutionModel:
    """DNA with equal rates (Jukes and Cantor 1969)."""
    return checked_model("jc69", DNA, partial(reversible_rates, np.ones((1, 4, 4))), None)


def k80(kappa: Any = 2.0) -> SubstitutionModel:
    """DNA in which a transition has `kappa` times the rate of a transversion (Kimura 1980)."""
    return checked_model("k80", DNA, _hky85, None, kappa=number("kappa", kappa, NON_NEGATIVE))


def hky85(kappa: Any = 2.0, frequencies: Any = None) -> SubstitutionModel:
    """`k80` with the frequencies of A, C, G and T (Hasegawa, Kishino and Yano 1985).

    Example:
        >>> hky85(2.0, [0.3, 0.2, 0.2, 0.3]).across_sites(gamma_shape=0.5).site_rates.round(3)
        array([0.033, 0.252, 0.82 , 2.894])
    """
    return checked_model("hky85", DNA, _hky85, frequencies, kappa=number("kappa", kappa, NON_NEGATIVE))


def gtr(exchangeabilities: Any = (1.0,) * 6, frequencies: Any = None) -> SubstitutionModel:
    """Reversible DNA, with exchangeabilities in the order AC, AG, AT, CG, CT, GT (Tavaré 1986)."""
    given = vector("exchangeabilities", exchangeabilities, _PAIRS)
    return checked_model("gtr", DNA, _gtr, frequencies, exchangeabilities=given)


def poisson(frequencies: Any = None) -> SubstitutionModel:
    """Protein with equal exchangeabilities. Frequencies are in the order ARNDCQEGHILKMFPSTWYV."""
    return checked_model(
        "poisson", proteins.AMINO_ACIDS, partial(reversible_rates, np.ones((1, 20, 20))), frequencies
    )


def jtt(frequencies: Any = None) -> SubstitutionModel:
    """The protein model of Jones, Taylor and Thornton (1992), with its frequencies or yours."""
    return checked_model("jtt", proteins.AMINO_ACIDS, partial(_empirical, proteins.JTT), frequencies)


def dayhoff(frequencies: Any = None) -> SubstitutionModel:
    """The protein model of Dayhoff, Schwartz and Orcutt (1978), with its frequencies or yours."""
    return checked_model("dayhoff", proteins.AMINO_ACIDS, partial(_empirical, proteins.DAYHOFF), frequencies)


def wag(frequencies: Any = None) -> SubstitutionModel:
    """The protein model of Whelan and Goldman (2001), with its frequencies or yours."""
    return checked_model("wag", proteins.AMINO_ACIDS, partial(_empirical, proteins.WAG), frequencies)


def lg(frequencies: Any = None) -> SubstitutionModel:
    """The protein model of Le and Gascuel (2008), with its frequencies or yours."""
    return checked_model("lg", proteins.AMINO_ACIDS, partial(_empirical, proteins.LG), frequencies)


def gy94(kappa: Any = 2.0, omega: Any = 1.0, frequencies: Any = None) -> SubstitutionModel:
    """Codons of the standard code (Goldman and Yang 1994). A site is a codon.

    Args:
        kappa, omega: The factors on a transition, and on a change of amino acid.
        frequencies: Those of the 61 codons in alphabetical order, or a dict of them; of A, C, G and T (F1x4);
            or of those at each position in turn (F3x4).
    """
    if frequencies is not None:
        given = vector("frequencies", frequencies, codons.CODONS, DNA, codons.BY_POSITION)
        frequencies = chances("frequencies", given, 3 if given.values.shape[-1] == 12 else 1)
    factors = {"kappa": number("kappa", kappa, NON_NEGATIVE), "omega": number("omega", omega, NON_NEGATIVE)}
    return checked_model("gy94", codons.CODONS, _gy94, frequencies, **factors)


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


NAMED = {make.__name__: make for make in (jc69, k80, hky85, gtr, poisson, jtt, dayhoff, wag, lg, gy94)}


def across_sites(model: Any, *arguments: Any, **keywords: Any) -> Any:
    """The method, on what may turn out to be no model."""
    return checked_substitution_model("what across_sites follows", model).across_sites(*arguments, **keywords)


def named_model(name: str) -> Callable[..., Any]:
    """The function that makes a model, by its name in either case."""
    if name.lower() not in NAMED:
        raise ValueError(f"there is no model {name!r:.60}; the models are {', '.join(NAMED)}")
    return NAMED[name.lower()]


MODEL_CALLS = NAMED | {each.__name__: each for each in (reversible, from_generator, across_sites)}


def parse_models(text: str) -> Any:
    """The value of a text such as `"[(hky85(2).across_sites(0.5), 600), (jc69(), 300)]"`."""
    return parse(text, *MODEL_CALLS.values())
