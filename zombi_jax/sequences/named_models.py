"""The functions that make substitution models, by name or from a matrix.

Each model is scaled so that a site has one expected substitution in a unit of branch length.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations
from typing import TypeAlias

import numpy as np
from jax.typing import ArrayLike

from zombi_jax.gillespie.generator import as_generator
from zombi_jax.inputs.bounds import NON_NEGATIVE
from zombi_jax.inputs.checks import first_failure, real_array
from zombi_jax.inputs.labels import matrix_in_order, matrix_labels
from zombi_jax.inputs.traced import is_traced, namespace
from zombi_jax.rates.exponential import as_chances, stationary_law
from zombi_jax.sequences import codons, proteins
from zombi_jax.sequences.substitution import (
    Matrices,
    NumberLike,
    Numbers,
    SubstitutionModel,
    SubstitutionParameter,
    VectorLike,
    Vectors,
    chances,
    number,
    vector,
)

# A square matrix, or one for each replicate. A data frame or a SciPy sparse matrix will do too.
MatrixLike: TypeAlias = ArrayLike | Sequence[Sequence[NumberLike]]
AlphabetLike: TypeAlias = str | Sequence[str] | np.ndarray

DNA = tuple("ACGT")
_PAIRS = ["".join(pair) for pair in combinations(DNA, 2)]
_IS_TRANSITION = np.abs(np.subtract.outer(range(4), range(4))) == 2
_CHECKED_CELLS = 2**22  # `scalable` builds matrices with so many cells at a time


def mean_rates(jumps: Matrices, frequencies: Vectors) -> Numbers:
    """The substitutions per site and unit of length at these frequencies. There may be more leading axes."""
    return (jumps.sum(axis=-1) * frequencies).sum(axis=-1)


def normalised(jumps: Matrices, frequencies: Vectors) -> tuple[Matrices, Vectors]:
    """Scale off-diagonal rates to a mean of 1 at these frequencies. Gives them and the frequencies."""
    return jumps / mean_rates(jumps, frequencies)[..., None, None], frequencies


def reversible_rates(
    exchangeabilities: Matrices, frequencies: Vectors | None = None
) -> tuple[Matrices, Vectors]:
    """The `normalised` rates and frequencies of reversible models. Frequencies are equal by default."""
    size = exchangeabilities.shape[-1]
    frequencies = np.full((1, size), 1 / size) if frequencies is None else frequencies
    return normalised(exchangeabilities * (1 - np.eye(size)) * frequencies[..., None, :], frequencies)


def _hky85(kappa: Numbers, frequencies: Vectors | None = None) -> tuple[Matrices, Vectors]:
    return reversible_rates(kappa[:, None, None] * _IS_TRANSITION + ~_IS_TRANSITION, frequencies)


def symmetric(values: Vectors, places: tuple[np.ndarray, np.ndarray]) -> Matrices:
    """Symmetric matrices that have the values at these places of one triangle."""
    index = np.zeros((np.max(places) + 1,) * 2, np.int64)
    index[places] = index[places[::-1]] = np.arange(values.shape[1])
    return values[:, index]


def _gtr(exchangeabilities: Vectors, frequencies: Vectors | None = None) -> tuple[Matrices, Vectors]:
    return reversible_rates(symmetric(exchangeabilities, np.triu_indices(4, 1)), frequencies)


def _empirical(numbers: str, frequencies: Vectors | None = None) -> tuple[Matrices, Vectors]:
    """The rates and the frequencies of a protein model, from its `numbers` in `proteins`."""
    triangle, published = np.split(np.array([numbers.split()], np.float64), [-20], axis=1)
    frequencies = as_chances(published) if frequencies is None else frequencies
    return reversible_rates(symmetric(triangle, np.tril_indices(20, -1)), frequencies)


def _gy94(
    kappa: Numbers, omega: Numbers, frequencies: Vectors | None = None, code: Sequence[int] = (1,)
) -> tuple[Matrices, Vectors]:
    own = codons.genetic_code(code[0])
    return reversible_rates(own.exchangeabilities(kappa, omega), own.frequencies(frequencies))


def checked_model(
    name: str,
    alphabet: Sequence[str],
    build: Callable[..., tuple[Matrices, Vectors]],
    founding: VectorLike | None,
    **given: SubstitutionParameter,
) -> SubstitutionModel:
    """Make a model from parameters that are checked already, and from `founding` frequencies or None."""
    if founding is not None:
        given["frequencies"] = chances("frequencies", vector("frequencies", founding, alphabet))
    return scalable(SubstitutionModel(name, tuple(alphabet), build, given, {}), *given.values())


@np.errstate(all="ignore")
def scalable(model: SubstitutionModel, *parameters: SubstitutionParameter) -> SubstitutionModel:
    """The model, unless with these of its parameters it has no substitutions, and so cannot be scaled."""
    # Only zeros, or numbers near the end of floating point, can leave nothing to scale.
    values = [each.values for each in parameters]
    if is_traced(*values) or not any(((x < 1e-100) | (x > 1e100)).any() for x in values):
        return model
    count = max(map(len, model.numbers().values()), default=0)
    step = max(1, _CHECKED_CELLS // (model.n_components * len(model.alphabet) ** 2))
    rows = (slice(start, start + step) for start in range(0, max(count, 1), step))
    holds = np.concatenate([np.isfinite(model.components(each).jumps.sum(axis=(1, 2, 3))) for each in rows])
    if failure := first_failure(holds if count else holds[0]):
        raise ValueError(
            f"{model!r:.200} allows no substitution at its frequencies{failure[1]}, so it cannot be scaled "
            "to one in a unit of length"
        )
    return model


def jc69() -> SubstitutionModel:
    """The DNA model with equal rates and equal frequencies (Jukes and Cantor 1969)."""
    return checked_model("jc69", DNA, partial(reversible_rates, np.ones((1, 4, 4))), None)


def k80(kappa: NumberLike = 2.0) -> SubstitutionModel:
    """The DNA model with equal frequencies, in which transitions have a rate of their own (Kimura 1980).

    Args:
        kappa: The rate of a transition divided by that of a transversion: one number, or one for each
            replicate.
    """
    return checked_model("k80", DNA, _hky85, None, kappa=number("kappa", kappa, NON_NEGATIVE))


def hky85(kappa: NumberLike = 2.0, frequencies: VectorLike | None = None) -> SubstitutionModel:
    """The DNA model with any frequencies and a rate for transitions (Hasegawa, Kishino and Yano 1985).

    Args:
        kappa: The factor on the rate of a transition: one number, or one for each replicate.
        frequencies: The frequencies of A, C, G and T, as a list, a dict, or a row for each replicate. By
            default they are equal.

    Example:
        >>> hky85(2.0, [0.3, 0.2, 0.2, 0.3]).across_sites(gamma_shape=0.5).site_rates.round(3)
        array([0.033, 0.252, 0.82 , 2.894])
    """
    return checked_model("hky85", DNA, _hky85, frequencies, kappa=number("kappa", kappa, NON_NEGATIVE))


def gtr(
    exchangeabilities: VectorLike = (1.0,) * 6, frequencies: VectorLike | None = None
) -> SubstitutionModel:
    """The general time-reversible DNA model (Tavaré 1986).

    Each argument is a list, a dict, or a row for each replicate.

    Args:
        exchangeabilities: The relative rates of AC, AG, AT, CG, CT and GT. By default they are equal.
        frequencies: The frequencies of A, C, G and T. By default they are equal.
    """
    given = vector("exchangeabilities", exchangeabilities, _PAIRS)
    return checked_model("gtr", DNA, _gtr, frequencies, exchangeabilities=given)


def poisson(frequencies: VectorLike | None = None) -> SubstitutionModel:
    """The protein model with equal exchangeabilities.

    Args:
        frequencies: The frequencies of the amino acids, in the order ARNDCQEGHILKMFPSTWYV or as a dict. By
            default they are equal.
    """
    return checked_model(
        "poisson", proteins.AMINO_ACIDS, partial(reversible_rates, np.ones((1, 20, 20))), frequencies
    )


def jtt(frequencies: VectorLike | None = None) -> SubstitutionModel:
    """The empirical protein model of Jones, Taylor and Thornton (1992).

    Args:
        frequencies: Your own frequencies, in the order ARNDCQEGHILKMFPSTWYV or as a dict. By default the
            published ones.
    """
    return checked_model("jtt", proteins.AMINO_ACIDS, partial(_empirical, proteins.JTT), frequencies)


def dayhoff(frequencies: VectorLike | None = None) -> SubstitutionModel:
    """The empirical protein model of Dayhoff, Schwartz and Orcutt (1978).

    Args:
        frequencies: Your own frequencies, in the order ARNDCQEGHILKMFPSTWYV or as a dict. By default the
            published ones.
    """
    return checked_model("dayhoff", proteins.AMINO_ACIDS, partial(_empirical, proteins.DAYHOFF), frequencies)


def wag(frequencies: VectorLike | None = None) -> SubstitutionModel:
    """The empirical protein model of Whelan and Goldman (2001).

    Args:
        frequencies: Your own frequencies, in the order ARNDCQEGHILKMFPSTWYV or as a dict. By default the
            published ones.
    """
    return checked_model("wag", proteins.AMINO_ACIDS, partial(_empirical, proteins.WAG), frequencies)


def lg(frequencies: VectorLike | None = None) -> SubstitutionModel:
    """The empirical protein model of Le and Gascuel (2008).

    Args:
        frequencies: Your own frequencies, in the order ARNDCQEGHILKMFPSTWYV or as a dict. By default the
            published ones.
    """
    return checked_model("lg", proteins.AMINO_ACIDS, partial(_empirical, proteins.LG), frequencies)


def codon_parameters(
    kappa: NumberLike, frequencies: VectorLike | None, code: int
) -> tuple[tuple[str, ...], dict[str, SubstitutionParameter]]:
    """Check what all codon models take, and give the alphabet and those of the parameters that are in use."""
    alphabet, given = codons.genetic_code(code).codons, {"kappa": number("kappa", kappa, NON_NEGATIVE)}
    if frequencies is not None:
        own = vector("frequencies", frequencies, alphabet, DNA, codons.BY_POSITION)
        given["frequencies"] = chances("frequencies", own, 3 if own.values.shape[-1] == 12 else 1)
    return alphabet, given | ({} if code == 1 else {"code": SubstitutionParameter(np.array(code), False)})


def gy94(
    kappa: NumberLike = 2.0, omega: NumberLike = 1.0, frequencies: VectorLike | None = None, code: int = 1
) -> SubstitutionModel:
    """The codon model of Goldman and Yang (1994). A site is a whole codon.

    Args:
        kappa: The factor on the rate of a transition.
        omega: The factor on the rate of a change of amino acid, which is dN/dS.
        frequencies: Those of the sense codons, in alphabetical order or as a dict; or 4, of A, C, G and T
            (F1x4); or 12, of those at each position in turn (F3x4). By default all codons are equally
            frequent.
        code: NCBI's number of the genetic code, such as 2 for that of vertebrate mitochondria.
    """
    alphabet, given = codon_parameters(kappa, frequencies, code)
    given = {"kappa": given["kappa"], "omega": number("omega", omega, NON_NEGATIVE)} | given
    return checked_model("gy94", alphabet, _gy94, None, **given)


MAX_STATES = 512


def checked_letters(alphabet: AlphabetLike, size: int) -> tuple[str, ...]:
    """Check that an alphabet has `size` different, equally long letters that FASTA can hold."""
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


def _square(name: str, value: MatrixLike, alphabet: AlphabetLike) -> SubstitutionParameter:
    """Check a square matrix, or one for each replicate. One with labels is put in the alphabet's order."""
    if labels := matrix_labels(value):
        value = matrix_in_order(name, value, checked_letters(alphabet, len(labels)))
    values = real_array(name, value.toarray() if hasattr(value, "toarray") else value, "a square matrix")
    if values.ndim not in (2, 3) or not 2 <= values.shape[-1] == values.shape[-2] <= MAX_STATES:
        raise ValueError(
            f"{name} must be a square matrix of 2 to {MAX_STATES} states, or one for each replicate, "
            f"not an array of shape {values.shape}"
        )
    return SubstitutionParameter(values, values.ndim == 3)


def reversible(
    exchangeabilities: MatrixLike, frequencies: VectorLike | None = None, alphabet: AlphabetLike = "ACGT"
) -> SubstitutionModel:
    """Any time-reversible model, on an alphabet of up to 512 states.

    Args:
        exchangeabilities: A symmetric matrix, or one for each replicate. Its diagonal is ignored.
        frequencies: The stationary frequencies of the states. By default they are equal.
        alphabet: A string of letters, or a list of equally long strings, in the order of the matrix.
    """
    given = _square("exchangeabilities", exchangeabilities, alphabet)
    values = namespace(given.values).where(np.eye(given.values.shape[-1]), 0, given.at(slice(None)))
    holds = NON_NEGATIVE.holds(values) & (abs(values - values.swapaxes(1, 2)) <= 1e-5 * values)
    if failure := given.failure(holds.all(axis=(1, 2))):
        raise ValueError(
            f"exchangeabilities must be symmetric, {NON_NEGATIVE.words}, but are not{failure[1]}"
        )
    given = given._replace(values=values.reshape(given.values.shape)).nan_unless(holds)
    letters = checked_letters(alphabet, len(values[0]))
    return checked_model("reversible", letters, reversible_rates, frequencies, exchangeabilities=given)


def _as_given(
    normalise: bool, generator: Matrices, frequencies: Vectors | None = None
) -> tuple[Matrices, Vectors]:
    """The off-diagonal rates of a user's generator, perhaps scaled, and the founding frequencies."""
    jumps = generator * (1 - np.eye(generator.shape[-1]))
    if normalise or frequencies is None:
        advice = "give normalise=False, and the frequencies of the founding sequence"
        law = stationary_law(
            jumps, f"the generator has groups of states that never reach each other; {advice}"
        )
        if normalise and first_failure((jumps.sum(axis=2) * law).sum(axis=1) > 0):
            raise ValueError(
                f"the generator ends in a state that never changes, so it has no mean rate; {advice}"
            )
        jumps, frequencies = (
            normalised(jumps, law)[0] if normalise else jumps,
            law if frequencies is None else frequencies,
        )
    return jumps, frequencies


def from_generator(
    generator: MatrixLike,
    alphabet: AlphabetLike = "ACGT",
    frequencies: VectorLike | None = None,
    *,
    normalise: bool = True,
) -> SubstitutionModel:
    """Any model, reversible or not, from its rate matrix.

    Args:
        generator: The rate from the state of each row to that of each column. Its rows sum to zero. There may
            be one such matrix for each replicate.
        alphabet: A string of letters, or a list of equally long strings, in the order of the matrix.
        frequencies: The frequencies of the founding sequence. By default the stationary ones.
        normalise: Whether to scale the rates to one substitution per site in a unit of branch length, at the
            stationary frequencies.
    """
    given = _square("generator", generator, alphabet)
    given = given.nan_unless(abs(as_generator(given.values).rates) < np.inf)
    letters, build = checked_letters(alphabet, given.values.shape[-1]), partial(_as_given, bool(normalise))
    return checked_model("from_generator", letters, build, frequencies, generator=given)


NAMED = {make.__name__: make for make in (jc69, k80, hky85, gtr, poisson, jtt, dayhoff, wag, lg, gy94)}
