"""Reads a substitution model in the notation of IQ-TREE, such as `HKY{2}+F{0.3,0.2,0.2,0.3}+G4{0.5}`.

A model is *terms* with + between them. The first names the matrix, and each has its numbers in braces.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from os import PathLike
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from zombi_jax.errors import did_you_mean
from zombi_jax.inputs.checks import as_numbers, common_length, first_failure, side_by_side
from zombi_jax.io.named_files import is_named_file
from zombi_jax.rates.exponential import as_chances
from zombi_jax.sequences import named_models as named
from zombi_jax.sequences.codons import genetic_code
from zombi_jax.sequences.mixtures import checked_profiles, mixed, with_profiles
from zombi_jax.sequences.model_files import (
    NUMBER,
    Definitions,
    listed_numbers,
    paml_model,
    paml_numbers,
    read_definitions,
    read_paml,
)
from zombi_jax.sequences.substitution import NumberLike, SubstitutionModel, vector

ModelLike: TypeAlias = SubstitutionModel | str

# By the pattern of equal rates among AC, AG, AT, CG, CT and GT: the names with equal frequencies, and those
# with any. Old versions of IQ-TREE also fit the frequencies of TPM2 and TPM3.
_DNA = {
    "000000": ("JC JC69", "F81"),
    "010010": ("K2P K80", "HKY HKY85"),
    "010020": ("TNE TNEF TRNE TRNEF TN93EF", "TN TRN TN93"),
    "012210": ("K3P K81 TPM1", "K3PU K3PUF K81U K81UF TPM1U TPM1UF"),
    "010212": ("", "TPM2 TPM2U TPM2UF"),
    "012012": ("", "TPM3 TPM3U TPM3UF"),
    "012230": ("TIME TIMEF TIM1E TIM1EF", "TIM TIM1"),
    "010232": ("TIM2E TIM2EF", "TIM2"),
    "012032": ("TIM3E TIM3EF", "TIM3"),
    "012314": ("TVME TVMEF", "TVM"),
    "012345": ("SYM", "GTR REV"),
}
_PATTERNS = {name: pattern for pattern, names in _DNA.items() for name in " ".join(names).split()}
_EQUAL = {"JC2", *(name for names, _ in _DNA.values() for name in names.split())}
_PROTEINS = {x.__name__.upper(): x for x in (named.poisson, named.jtt, named.dayhoff, named.wag, named.lg)}
_OTHERS = "UNREST", "GY", "JC2", "GTR2", "MIX"
_DEFINED = "definitions in NEXUS, as in parse_model('LG+C20+G4{0.5}', definitions='models.nex')"
_MOST_TERMS, _MOST_DEPTH = 20_000, 8  # in one model, and how deeply mixtures may be nested


_VALUES: ContextVar[Mapping[str, Any]] = ContextVar("values")


@contextmanager
def standing_for(values: Mapping[str, Any]) -> Iterator[None]:
    """Within the block, these names may stand for numbers in the braces of any model."""
    token = _VALUES.set(values)
    try:
        yield
    finally:
        _VALUES.reset(token)


def names_in_braces(text: str) -> set[str]:
    """The words of a text that would stand for numbers if it were a model."""
    return set(re.findall(r"(?<=[{,/:])\s*([^\W\d][\w.]*)\s*(?=[},/:])", text))


class _PartError(ValueError):
    """A fault of one part of a model, which its message quotes."""


def split(text: str, marks: str) -> list[str]:
    """Cut a text before each of these marks that is outside all braces. Each piece keeps its mark."""
    cuts, depth = [0], 0
    for found in re.finditer(f"[{{}}{marks}]", text):
        depth += (found[0] == "{") - (found[0] == "}")
        if depth < 0:
            raise ValueError(f"{text[cuts[-1] : found.end()][-60:]!r} closes a brace that was not opened")
        cuts += [found.start()] * (not depth and found[0] in marks)
    if depth:
        raise ValueError(f"{text[cuts[-1] :]!r:.60} opens a brace and does not close it")
    return [text[start:stop] for start, stop in zip(cuts, [*cuts[1:], len(text)], strict=True)]


def items_of(text: str, mark: str) -> list[str]:
    """The parts of a text between these marks, outside all braces."""
    return [piece.removeprefix(mark).strip() for piece in split(text, mark)]


class _Term(NamedTuple):
    """One term: its text, the + or * before it, its name, and what is in each of its pairs of braces."""

    text: str
    sign: str
    name: str
    braces: list[str]

    @classmethod
    def of(cls, text: str) -> "_Term":
        sign, (name, brace, rest) = text[:1] * (text[:1] in "+*"), text.lstrip("+*").partition("{")
        if not name.strip() or (brace and not rest.rstrip().endswith("}")):
            raise _PartError(f"{text!r:.60} is not a name, perhaps with numbers in braces")
        rest = rest.rstrip()[:-1]
        return cls(text.strip(), sign, name.strip(), re.split(r"\}\s*\{", rest) if brace else [])

    @property
    def key(self) -> str:
        return self.name.upper()

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put its text before the message of an error from the block, unless that names a part already."""
        try:
            yield
        except _PartError:
            raise
        except (ValueError, TypeError) as error:
            raise _PartError(f"in {self.text!r:.60}, {error}") from None


def _kind(term: _Term) -> str:
    """What a term after the first gives: frequencies, invariant sites, gamma or free rates, or profiles."""
    patterns = {
        "profiles": "FMIX",
        "invariant": "I[UOC]?",
        "rates": r"G\d{0,3}M?|R\d{0,3}",
        "frequencies": "F.*",
    }
    if kind := next((kind for kind, pattern in patterns.items() if re.fullmatch(pattern, term.key)), None):
        return kind
    advice = f"; give {_DEFINED}" * bool(re.fullmatch(r"C\d+|CF4|UDM.*", term.key))
    raise _PartError(f"{term.text!r:.60} is not known; the terms are +F, +FQ, +FMIX, +I, +G and +R{advice}")


def _by_kind(first: _Term, others: Sequence[_Term]) -> dict[str, _Term]:
    """The terms after the first by their `_kind`, of which each may be there once."""
    found: dict[str, _Term] = {}
    for term in others:
        if (kind := _kind(term)) in found:
            # A definition such as C20 has a +G without numbers, whose place that of the user takes.
            bare, term = sorted((found[kind], term), key=lambda each: bool(each.braces))
            if kind != "rates" or bare.braces:
                raise _PartError(f"{term.text!r:.60} does not go with {bare.text!r:.60}")
            term = term._replace(sign=min(term.sign, bare.sign))  # * is before +
        if term.sign == "*" and (kind != "rates" or first.key != "MIX"):
            raise _PartError(f"{term.text!r:.60} has a *, which goes only between MIX and G or R")
        found[kind] = term
    return found


def _list(numbers: Sequence[np.ndarray]) -> np.ndarray:
    """Some numbers as a vector, or as one for each replicate."""
    common_length({f"number {index + 1}": x for index, x in enumerate(numbers)})
    return side_by_side(numbers, axis=-1)


def _weights(numbers: np.ndarray) -> np.ndarray:
    """Weights in any unit as chances. IQ-TREE prints those of +I+R as shares of all sites."""
    if first_failure(vector("weights", numbers).values.sum(axis=-1) > 0):
        raise ValueError("some weight must be above 0")
    return as_chances(numbers)


class ModelReader:
    """Reads models that share their definitions and the values of their names.

    Args:
        definitions: Models and frequencies that a term may name.
        values: The numbers that names in braces stand for.
        code: The genetic code of codon models.
    """

    def __init__(self, definitions: Definitions, values: Mapping[str, NumberLike], code: int) -> None:
        self._definitions, self._values, self._code = definitions, {**_VALUES.get({}), **values}, code
        self._terms_read = 0

    def read(self, text: str) -> SubstitutionModel:
        """The model of a text. Any fault is a `ValueError` that quotes the part which has it."""
        try:
            self._terms_read = 0
            return self._model(text, 0)
        except ValueError as error:
            reason = str(error).removeprefix(f"in {text!r}, ")
            raise ValueError(f"cannot read the model {text!r:.80}: {reason}") from None

    def _number(self, word: str) -> np.ndarray:
        if NUMBER.fullmatch(word := word.strip()):
            return np.array(float(word))
        if word not in self._values:
            raise ValueError(f"{word!r:.40} is not a number" + ", nor the name of one" * word.isidentifier())
        if isinstance(value := self._values[word], Exception):
            raise value
        return as_numbers(word, value)

    def _numbers(self, term: _Term, *counts: int) -> list[np.ndarray]:
        """The numbers in the braces of a term. Any `counts` are how many there may be."""
        if len(term.braces) > 1:
            raise ValueError("there must be just one pair of braces")
        numbers = [self._number(word) for text in term.braces for word in re.split("[,/]", text)]
        if not numbers and 0 not in counts:
            raise ValueError(
                "the numbers are missing; put them in braces, as in HKY{2}+F{0.3,0.2,0.2,0.3}+G4{0.5}"
            )
        if counts and len(numbers) not in counts:
            raise ValueError(
                f"the braces must hold {' or '.join(map(str, counts))}, not {len(numbers)} numbers"
            )
        return numbers

    def _terms(self, text: str) -> list[_Term]:
        """The terms of a model, with those that a definition stands for put in its place."""
        terms, waiting = [], [_Term.of(x) for x in reversed(split(text.strip(), "+*"))]
        while waiting:
            term, self._terms_read = waiting.pop(), self._terms_read + 1
            if self._terms_read + len(waiting) > _MOST_TERMS:
                raise _PartError(f"at {term.text!r:.60} it has over {_MOST_TERMS:,} terms, or has no end")
            meant = None if term.braces else self._definitions.models.get(term.key)
            if meant is None or NUMBER.fullmatch(meant.partition(" ")[0]):  # numbers define a matrix
                terms.append(term)
            else:
                # After a matrix, as in LG+C20, the POISSON of a definition does not count.
                own = [_Term.of(x) for x in split(meant, "+*")]
                waiting += reversed(own[bool(terms) and own[0].key == "POISSON" and len(own) > 1 :])
        return terms

    def _model(self, text: str, depth: int) -> SubstitutionModel:
        first, *others = self._terms(text)
        by_kind, frequencies, sites, fused = _by_kind(first, others), None, dict[str, Any](), None
        if term := by_kind.get("frequencies"):
            with term.blamed():
                if "profiles" in by_kind or first.key == "MIX":
                    raise ValueError(
                        "frequencies do not go with a mixture; put them into its MIX or FMIX, with a weight"
                    )
                frequencies = self._frequencies(term, first)
        for term in filter(None, map(by_kind.get, ("rates", "invariant"))):
            with term.blamed():
                own = self._sites(term)
                classes = named.jc69().across_sites(**own)  # which checks them
            fused, sites = (classes, sites) if term.sign == "*" else (fused, sites | own)
        with first.blamed():
            is_mixture = first.key == "MIX"
            model = self._mixture(first, fused, depth) if is_mixture else self._matrix(first, frequencies)
        if term := by_kind.get("profiles"):
            with term.blamed():
                model = self._profiles(term, model)
        return model.across_sites(**sites) if sites else model

    def _sites(self, term: _Term) -> dict[str, Any]:
        """The arguments of `across_sites` for +I, +G or +R."""
        if term.key.startswith("I"):
            return {"invariant": self._numbers(term, 1)[0]}
        count = int(digits) if (digits := term.key.strip("GRM")) else None
        if term.key.startswith("G"):
            return {
                "gamma_shape": self._numbers(term, 1)[0],
                "rate_categories": 4 if count is None else count,
            }
        if len(term.braces) == 2:  # as RAxML-NG writes it
            rates, weights = (self._numbers(term._replace(braces=[x]), count or 4) for x in term.braces)
        else:
            numbers = self._numbers(term, 2 * (count or 4))
            weights, rates = numbers[::2], numbers[1::2]
        return {"rates": _list(rates), "weights": _weights(_list(weights))}

    def _frequencies(self, term: _Term, first: _Term | None = None) -> np.ndarray | str:
        """The frequencies of a term such as +F, or the word "equal"."""
        if term.key in ("FQ", "FE") and not term.braces:
            return "equal"
        for name in term.key, term.key[1:]:
            if name in self._definitions.frequencies and not term.braces:
                return listed_numbers(name, self._definitions.frequencies[name])
        if term.key in ("F1X4", "F3X4") and first and first.key.startswith("GY"):
            return _list(self._numbers(term, 4 * int(term.key[1])))
        if term.key not in ("F", "FU", "FO", "FC"):
            raise ValueError("the frequencies are neither numbers in braces nor the name of a definition")
        return _list(self._numbers(term))

    def _matrix(self, term: _Term, given: np.ndarray | str | None) -> SubstitutionModel:
        """The model of a first term, with the frequencies that were `given`."""
        key, frequencies = term.key, None if isinstance(given, str) else given
        if key in _EQUAL and frequencies is not None:
            if first_failure((abs(frequencies * frequencies.shape[-1] - 1) < 1e-3).all()):
                raise ValueError("the frequencies are equal by definition; name a model that has its own")
            frequencies = None
        if key in _PATTERNS or re.fullmatch(r"[0-9]{6}", key):
            return self._dna(term, _PATTERNS.get(key, key), frequencies)
        if key == "UNREST":
            return self._unrestricted(term, frequencies)
        if key in ("GY", "GY94"):
            omega, kappa = self._numbers(term, 2)
            return named.gy94(kappa, omega, frequencies, self._code)
        is_known = key in (*_PROTEINS, *_OTHERS, *self._definitions.models)
        if not is_known and not is_named_file(term.name):
            known = [*_PATTERNS, *_PROTEINS, *_OTHERS, *self._definitions.models]
            advice = f"{did_you_mean(key, known)}; for another matrix, give PAML's .dat file, or {_DEFINED}"
            advice = "; numbers go in braces, as in HKY{2}" if "(" in key else advice
            raise _PartError(f"{term.name!r:.60} is not a model that we know, nor a file{advice}")
        self._numbers(term, 0)
        if key in ("JC2", "GTR2"):
            return named.reversible(np.ones((2, 2)), frequencies, "01")
        frequencies = np.full(20, 1 / 20) if isinstance(given, str) else frequencies
        if key in self._definitions.models:
            return paml_model(paml_numbers(self._definitions.models[key]), frequencies)
        return _PROTEINS[key](frequencies) if is_known else read_paml(term.name, frequencies)

    def _dna(self, term: _Term, pattern: str, frequencies: np.ndarray | None) -> SubstitutionModel:
        """A reversible DNA model. Its numbers are the rates that differ from that of GT, in their order."""
        groups = list(dict.fromkeys(pattern.replace(pattern[-1], "")))
        # IQ-TREE and RAxML-NG also take the rate of GT, but they agree on its place only if it is the last.
        numbers = self._numbers(term, len(groups), *[len(groups) + 1] * (pattern.index(pattern[-1]) == 5))
        if not groups and frequencies is None:
            return named.jc69()
        if pattern in ("000000", "010010"):
            return named.hky85(numbers[0] if numbers else 1, frequencies)
        rates = dict(zip([*groups, pattern[-1]], [*numbers, np.ones(())], strict=False))
        return named.gtr(_list([rates[group] for group in pattern]), frequencies)

    def _unrestricted(self, term: _Term, frequencies: np.ndarray | None) -> SubstitutionModel:
        """Any DNA model, from the rates off its diagonal, row by row. The last is 1 unless it is given."""
        rates = iter([*self._numbers(term, 11, 12), np.ones(())])
        jumps = _list([np.zeros(()) if cell % 5 == 0 else next(rates) for cell in range(16)])
        jumps = jumps.reshape(*jumps.shape[:-1], 4, 4)
        model = named.from_generator(jumps - np.eye(4) * jumps.sum(axis=-1, keepdims=True))
        if frequencies is not None and (
            frequencies.shape[-1] != 4 or first_failure((abs(frequencies - model.frequencies) < 2e-3).all())
        ):
            raise ValueError("the rates have other frequencies than those of +F; leave that out")
        return model

    def _components(self, term: _Term) -> tuple[list[str], np.ndarray | None, np.ndarray | None]:
        """The items of MIX or FMIX, each written as NAME:RATE:WEIGHT, and their rates and weights if any."""
        if not term.braces:
            raise ValueError("the components are missing")
        items = [items_of(item, ":") for item in items_of("}{".join(term.braces), ",")]
        if odd := next((item for item in items if len(item) > 3 or len(item) != len(items[0])), None):
            raise ValueError(
                f"{':'.join(odd)!r:.60} is not, like the first, one of NAME, NAME:RATE or NAME:RATE:WEIGHT"
            )
        names, *columns = zip(*items, strict=True)
        rates, weights, *_ = *(_list(list(map(self._number, column))) for column in columns), None, None
        is_even = not columns or all(NUMBER.fullmatch(x) and float(x) == 1 for x in columns[0])
        return list(names), None if is_even else rates, None if weights is None else _weights(weights)

    def _mixture(self, term: _Term, fused: SubstitutionModel | None, depth: int) -> SubstitutionModel:
        """The model MIX. Each of its components may be `fused` with one rate class of another model."""
        if depth > _MOST_DEPTH:
            raise ValueError("mixtures are nested too deeply")
        names, rates, weights = self._components(term)
        if fused:
            if rates is not None or weights is not None:
                raise ValueError("the components cannot have rates or weights of their own before a *")
            rates, weights = fused.site_rates, fused.site_weights
        return mixed([self._model(name, depth + 1) for name in names], weights, rates)

    def _profiles(self, term: _Term, model: SubstitutionModel) -> SubstitutionModel:
        """The model with the profiles of FMIX."""
        names, rates, weights = self._components(term)
        rows = []
        for own in map(_Term.of, names):
            with own.blamed():
                row = self._frequencies(own)
                rows.append(np.ones(len(model.alphabet)) if isinstance(row, str) else row)
                if rows[-1].shape[-1] != len(model.alphabet):
                    raise ValueError(f"there must be {len(model.alphabet)} frequencies")
        table = side_by_side(rows, axis=-2)
        if rates is None:
            return with_profiles(model, checked_profiles("profiles", table, model.alphabet), weights)
        each = (checked_profiles("profiles", row[..., None, :], model.alphabet) for row in rows)
        return mixed([with_profiles(model, one) for one in each], weights, rates)


def parse_model(
    text: str,
    values: Mapping[str, NumberLike] | None = None,
    *,
    definitions: str | PathLike[str] | None = None,
    code: int = 1,
) -> SubstitutionModel:
    """Read a model in the notation of IQ-TREE. Wherever a model is taken, such a text will do as well.

    Every number must be given, since there is no data to estimate it from. Without `+F`, frequencies are the
    published ones in a protein model, and else equal.

    Args:
        text: Such as `"GTR{1,2,1,1,2}+F{0.3,0.2,0.2,0.3}+I{0.1}+G4{0.5}"`. Slashes may stand for the commas.
        values: Numbers that the braces give by name, as in `"HKY{kappa}"`. Each may be an array with a value
            for each replicate.
        definitions: A NEXUS file that defines models and frequencies, as for IQ-TREE's option `-mdef`.
        code: NCBI's number of the genetic code, for `GY`.

    Example:
        >>> parse_model("HKY{2.5}+F{0.3/0.2/0.2/0.3}+G4{0.5}")
        hky85(kappa=2.5, frequencies=[0.3, 0.2, 0.2, 0.3]).across_sites(gamma_shape=0.5, rate_categories=4)
    """
    if not isinstance(text, str):
        raise TypeError(f"text must be a model such as 'HKY{{2}}+G4{{0.5}}', not {text!r:.80}")
    if not isinstance(values, Mapping | None):
        raise TypeError(f"values must be a dict from name to number, not {values!r:.80}")
    genetic_code(code)
    known = Definitions({}, {}) if definitions is None else read_definitions(definitions)
    return ModelReader(known, values or {}, code).read(text)


def checked_substitution_model(name: str, model: object) -> SubstitutionModel:
    """The argument `name`, which is a substitution model or its text for `parse_model`."""
    if isinstance(model, str):
        return parse_model(model)
    if not isinstance(model, SubstitutionModel):
        raise TypeError(f"{name} must be a substitution model such as sequences.jc69(), not {model!r:.80}")
    return model
