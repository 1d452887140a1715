"""The laws of an indel's *extent*, which is the number of sites that it inserts or deletes.

A parameter may differ between replicates, and may be a traced value inside a user's JAX program.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from zombi_jax.execution import whole_number
from zombi_jax.inputs.bounds import NON_NEGATIVE, POSITIVE, Bounds, whole_between
from zombi_jax.inputs.checks import check, checked, common_length, rows_of, show
from zombi_jax.inputs.traced import assigned, is_traced, namespace, refuse_traced

MAX_MEAN, MAX_EXTENT = 10_000, 1_000_000
_MEAN = Bounds(f"from 1 to {MAX_MEAN:,}", lambda x: (x >= 1) & (x <= MAX_MEAN))
_CHANCE = Bounds(f"from 0 to {1 - 1 / MAX_MEAN}", lambda x: (x >= 0) & (x <= 1 - 1 / MAX_MEAN))
_ONE = Bounds("1", lambda x: abs(x - 1) <= 0.01)
_TAIL = 42  # the table of an unbounded law leaves out a chance below exp(-42), which no draw can resolve

_Column = Float[np.ndarray, "replicate 1"]
_Law = tuple[Float[np.ndarray, "replicate extent"], _Column]  # the chances of some extents, and the mean


def _negative_binomial(extents: Int[np.ndarray, " extent"], r: _Column, q: _Column) -> _Law:
    xp = namespace(r, q)
    ratios = xp.log(q * (r + extents[:-1] - 1) / extents[:-1])
    logs = r * xp.log1p(-q) + xp.pad(ratios.cumsum(axis=1), [(0, 0), (1, 0)])
    return xp.exp(logs), 1 + r * q / (1 - q)


def _geometric(extents: Int[np.ndarray, " extent"], mean: _Column) -> _Law:
    return (1 - 1 / mean) ** (extents - 1) / mean, mean


def _bounded(extents: Int[np.ndarray, " extent"], weights: Float[np.ndarray, "replicate extent"]) -> _Law:
    chances = weights / weights.sum(axis=1, keepdims=True)
    return chances, 1 + (chances * (extents - 1)).sum(axis=1, keepdims=True)


def _zipf(extents: Int[np.ndarray, " extent"], exponent: _Column, longest: _Column) -> _Law:
    return _bounded(extents, (1.0 / extents) ** exponent * (extents <= longest))


def _lavalette(extents: Int[np.ndarray, " extent"], exponent: _Column, longest: _Column) -> _Law:
    bases = (longest - extents + 1).clip(0) / (extents * longest)
    return _bounded(extents, bases**exponent * (extents <= longest))


def _table(extents: Int[np.ndarray, " extent"], **chances: _Column) -> _Law:
    xp = namespace(*chances.values())
    given = xp.concatenate(xp.broadcast_arrays(*chances.values()), axis=1)
    places = np.s_[:, np.array(list(map(int, chances))) - 1]
    return _bounded(extents, assigned(xp.zeros((len(given), len(extents))), places, given))


@dataclass(frozen=True, eq=False, repr=False)
class Extent:
    """The law of an extent. Make one with `Geometric`, `NegativeBinomial`, `Zipf` or `Lavalette`.

    Attributes:
        name: The name of the function that made it, or "" for a table.
        law: Gives the chances of some extents and the mean, from a column of each of the `parameters`.
        parameters: Each is one number, or one for each replicate.
        longest: The longest extent that can be drawn, or None if that depends on traced numbers.
    """

    name: str
    law: Callable[..., _Law]
    parameters: dict[str, np.ndarray]
    longest: int | None

    def numbers(self, prefix: str) -> dict[str, np.ndarray]:
        """Its parameters, under names that begin with that of its keyword."""
        is_plain = self.law is _geometric
        return {prefix + f".{name}" * (not is_plain): values for name, values in self.parameters.items()}

    @property
    def row_bytes(self) -> int:
        """The memory that it takes to make the `tails` of one replicate, if each has its own."""
        return 48 * (self.longest or 0) * any(values.ndim for values in self.parameters.values())

    def at(self, rows: slice) -> "Extent":
        """The law in some replicates. Its parameters have a row for each, or one row for all."""
        return replace(self, parameters={name: rows_of(x, rows) for name, x in self.parameters.items()})

    @np.errstate(divide="ignore")
    def tails(self, most: int) -> _Law:
        """Of a law that `at` gave: the chance that the extent exceeds 1, 2, 3 and so on, and its mean.

        The chances end with a 0. If `longest` is not known, they are cut off after `most`.
        """
        extents = np.arange(1, (self.longest or most) + 1)
        chances, mean = self.law(extents, **{name: x[:, None] for name, x in self.parameters.items()})
        return (1 - chances.cumsum(axis=1)).clip(0) * (extents < len(extents)), mean

    def __repr__(self) -> str:
        if self.law is _geometric:
            return show(self.parameters["mean"])
        pairs = [f"{name}{'=' if self.name else ': '}{show(x)}" for name, x in self.parameters.items()]
        return f"{self.name}({', '.join(pairs)})" if self.name else f"{{{', '.join(pairs)}}}"


def _tail_start(r: np.ndarray | float, q: np.ndarray) -> int | None:
    """The `longest` of a negative binomial law, by Bernstein's bound. It is a power of two."""
    if is_traced(r, q):
        return None
    bound = 1 + (r * q + (2 * _TAIL * r * q) ** 0.5 + _TAIL) / (1 - q)
    return 1 << int(np.max(bound)).bit_length()


def _of_mean(name: str, mean: object) -> Extent:
    values = checked(name, mean, _MEAN)
    return Extent("Geometric", _geometric, {"mean": values}, _tail_start(1, 1 - 1 / values))


def Geometric(mean: object) -> Extent:
    """Extents that are geometric on 1, 2, 3 and so on. A plain number stands for this law.

    Args:
        mean: Their mean, from 1 to 10,000.
    """
    return _of_mean("the mean of Geometric", mean)


def NegativeBinomial(r: object, q: object) -> Extent:
    """Extents `u` from 1 up, with the chances `C(r + u - 2, u - 1) * (1 - q)**r * q**(u - 1)`.

    Their mean is `1 + r * q / (1 - q)`, and must be at most 10,000.

    Args:
        r: The shape, which need not be whole. With 1 the law is geometric.
        q: The chance of each further site, from 0 to 0.9999.
    """
    shape, chance = (
        checked("r of NegativeBinomial", r, POSITIVE),
        checked("q of NegativeBinomial", q, _CHANCE),
    )
    common_length(given := {"r": shape, "q": chance})
    check("the mean of NegativeBinomial", 1 + shape * chance / (1 - chance), _MEAN)
    return Extent("NegativeBinomial", _negative_binomial, given, _tail_start(shape, chance))


def _power_law(name: str, law: Callable[..., _Law], exponent: object, longest: object) -> Extent:
    refuse_traced(f"longest of {name}", longest)
    given = {
        "exponent": checked(f"exponent of {name}", exponent, NON_NEGATIVE),
        "longest": checked(f"longest of {name}", longest, whole_between(1, MAX_EXTENT)),
    }
    return Extent(name, law, given, int(given["longest"].max()))


def Zipf(exponent: object = 1.7, longest: object = 100) -> Extent:
    """Extents `u` from 1 to `longest`, with chances in proportion to `u**-exponent`.

    Args:
        exponent: At least 0.
        longest: A whole number, at most 1,000,000.
    """
    return _power_law("Zipf", _zipf, exponent, longest)


def Lavalette(exponent: object, longest: object) -> Extent:
    """Extents `u` from 1 to `longest`, with chances in proportion to `(u / (longest - u + 1))**-exponent`.

    Args:
        exponent: At least 0.
        longest: A whole number, at most 1,000,000.
    """
    return _power_law("Lavalette", _lavalette, exponent, longest)


LAWS = Geometric, NegativeBinomial, Zipf, Lavalette


def _of_table(name: str, table: Mapping[object, object]) -> Extent:
    """The law of a dict from extents to chances. Its keys may be text, as in a model file."""
    keys = (int(key) if isinstance(key, str) and key.isdecimal() else key for key in table)
    extents = [whole_number(f"a key of {name}", key, 1, MAX_EXTENT) for key in keys]
    if len(set(extents)) < len(extents):
        raise ValueError(f"{name} has the same extent twice")
    given = dict(zip(extents, table.values(), strict=True))
    chances = {str(x): checked(f"{name}[{x}]", given[x], NON_NEGATIVE) for x in sorted(extents)}
    common_length(chances)
    check(f"the sum of the chances in {name}", sum(chances.values(), np.zeros(())), _ONE)
    return Extent("", _table, chances, max(extents))


def refuse_braces(value: object) -> None:
    """Refuse a law that is written as in AliSim, and say how to write it."""
    if isinstance(value, str) and re.match(r"\s*[A-Za-z]+\{", value):
        raise ValueError(
            f"write a law as a call, such as Zipf(1.7, 100) for POW{{1.7/100}}, not {value!r:.60}"
        )


def checked_extent(name: str, value: object) -> Extent:
    """The law that the keyword `name` was given: an `Extent`, a dict of chances, or a geometric mean."""
    if isinstance(value, Extent):
        return value
    refuse_braces(value)
    return _of_table(name, value) if isinstance(value, Mapping) else _of_mean(name, value)
