"""The keywords of a model of genomes, checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zombi_jax import inputs
from zombi_jax.along.setting import MODIFIERS
from zombi_jax.genomes import log
from zombi_jax.inputs import Rule, checked, real_array, show
from zombi_jax.rates import scope
from zombi_jax.rates.drivers import DrivenBy
from zombi_jax.rates.modifiers import ByFamily
from zombi_jax.rates.rate import Rate, checked_rate, rate_for
from zombi_jax.traced import is_traced, refuse_traced

MAX_FOUNDERS, MAX_CHROMOSOMES = 10**7, 1024
_SHOWN = 32  # the most root copies that the text of a model spells out
SEGMENTAL = [kind for kind in range(log.TRANSLOCATION + 1) if kind != log.ORIGINATION]
_GENES = Rule(
    f"a whole number from 0 to {MAX_FOUNDERS:,}", lambda x: inputs.COUNT.holds(x) & (x <= MAX_FOUNDERS)
)
_CHROMOSOMES = Rule(
    f"a whole number from 1 to {MAX_CHROMOSOMES:,}",
    lambda x: inputs.POSITIVE_COUNT.holds(x) & (x <= MAX_CHROMOSOMES),
)
_DECAY = Rule("from 0 to 1e12", lambda x: (x >= 0) & (x <= 1e12))
_EXTENT = Rule("a mean of at least 1 gene", lambda x: (x >= 1) & (x < np.inf))


@dataclass(frozen=True)
class Distance:
    """Recipients in proportion to `exp(-decay * distance)`, with the distance in heights of the tree."""

    decay: Any = 1.0


def _is_zero(rate: Rate) -> bool:
    return not is_traced(rate.base) and rate.base.ndim == 0 and rate.base == 0


class Keywords:
    """Those of either public call. Defaults are written into `given`, where a stored run's recipe reads them.

    Attributes:
        numbers, text: As a `Model` gives them.
        rates: By the kind of event. Those of chromosomes and rearrangements are left out if they are 0.
        speed, weights: The modifiers of `family_speed` and of `transfer_to`.
        names, root_copies: The id of each named family, and the copies of each founding family.
        circular: Whether each founding chromosome is a ring.
    """

    def __init__(self, ordered: bool, given: dict[str, Any]) -> None:
        self._given, self.numbers, self.text = given, dict[str, np.ndarray](), dict[str, str]()
        self.events = log.EVENTS if ordered else log.FAMILY_EVENTS
        rates = {kind: self._rate(kind, ordered) for kind in range(len(self.events))}
        self.rates = {kind: x for kind, x in rates.items() if kind <= log.ORIGINATION or not _is_zero(x)}
        self.speed = self._modifiers("family_speed", ByFamily, "ByFamily(...)")
        self.weights = self._checked_recipients()
        self.names, self.root_copies = self._checked_founders()
        if np.asarray(given["replacement"]).dtype == bool:
            given["replacement"] = np.asarray(given["replacement"], float)
        self._number("replacement", inputs.FRACTION, neutral=0)
        self._number("max_family_size", inputs.POSITIVE_COUNT)
        self.circular = self._checked_karyotype() if ordered else None

    def _number(self, name: str, rule: Rule, neutral: float | None = None) -> None:
        """Check a keyword, and keep it unless it is None or does nothing."""
        if self._given[name] is not None:
            values = checked(name, self._given[name], rule)
            if values.ndim or is_traced(values) or values != neutral:
                self.numbers[name], self.text[name] = values, show(values)

    def _rate(self, kind: int, ordered: bool) -> Rate:
        name = log.EVENTS[kind]
        scopes = (scope.PerCopy, scope.PerLineage, scope.Global, *[scope.PerChromosome] * ordered)
        rate = rate_for(name, self._given[name], scopes, (*MODIFIERS, *[ByFamily] * (kind in SEGMENTAL)))
        inputs.check(name, rate.base, inputs.NON_NEGATIVE)
        if not _is_zero(rate):
            self.numbers |= rate.numbers(name)
            self.text[name] = repr(rate)
        return rate

    def _modifiers(self, name: str, kind: type, wanted: str) -> Rate:
        """A keyword that is None, or modifiers of one kind."""
        value = self._given[name]
        if value is None:
            return Rate(np.ones(()))
        rate = checked_rate(value) if isinstance(value, kind | Rate) else None
        if (
            rate is None
            or rate.scope
            or (rate.base != 1).any()
            or len(rate.of_kind(kind)) < max(1, len(rate.modifiers))
        ):
            raise TypeError(f"{name} must be {wanted}, with no number or scope before it, not {value!r:.80}")
        self.numbers |= {key: x for key, x in rate.numbers(name).items() if key != name}
        self.text[name] = " * ".join(map(repr, rate.modifiers))
        return rate

    def _checked_recipients(self) -> Rate:
        to = self._given["transfer_to"]
        to = {"uniform": None, "distance": Distance()}.get(to, to) if isinstance(to, str) else to
        if isinstance(to, Distance):
            decay = self.numbers["transfer_to.decay"] = checked("the decay of Distance", to.decay, _DECAY)
            self.text["transfer_to"], to = f"Distance({show(decay)})", None
        self._given["transfer_to"] = to
        if self._given["self_transfer"]:
            self.text["self_transfer"] = "True"
        return self._modifiers(
            "transfer_to", DrivenBy, "'uniform', 'distance', Distance(decay) or DrivenBy(...)"
        )

    def _checked_founders(self) -> tuple[dict[str, int], np.ndarray | None]:
        given, names = self._given, self._given["families"]
        names = [] if names is None else names
        if (
            isinstance(names, str)
            or not isinstance(names, Sequence | np.ndarray)
            or not all(isinstance(name, str) for name in names)
            or len(set(names)) < len(names)
        ):
            raise ValueError(f"families must be a list of different names, not {names!r:.80}")
        refuse_traced("root_copies", given["root_copies"])
        copies = None if given["root_copies"] is None else real_array("root_copies", given["root_copies"])
        if copies is not None and (copies.ndim not in (1, 2) or not _GENES.holds(copies).all()):
            raise ValueError(
                f"root_copies must be a list with {_GENES.words} for each founder, as in [3, 1], "
                "or have such a row per replicate"
            )
        if given["initial_families"] is None:
            given["initial_families"] = 100 if copies is None else max(copies.shape[-1] - len(names), 0)
        self._number("initial_families", _GENES)
        count = self.numbers["initial_families"]
        if (count.ndim or is_traced(count)) and (len(names) or copies is not None):
            raise ValueError("with families or root_copies, initial_families must be one number")
        if copies is not None:
            if copies.shape[-1] != count + len(names):
                raise ValueError(
                    f"root_copies has {copies.shape[-1]:,} numbers for {int(count) + len(names):,} founders"
                )
            is_short = copies.ndim == 1 and len(copies) <= _SHOWN
            self.text["root_copies"] = (
                str(copies.astype(int).tolist()) if is_short else f"<{copies.size:,} values>"
            )
            self.numbers |= {"root_copies": copies} if copies.ndim == 2 else {}
        return {str(name): int(count) + index for index, name in enumerate(names)}, copies

    def _checked_karyotype(self) -> np.ndarray:
        for kind in SEGMENTAL:
            self._number(f"{log.EVENTS[kind]}_extent", _EXTENT, neutral=1)
        self._number("inversion_probability", inputs.FRACTION, neutral=0)
        self._given["chromosomes"] = 1 if self._given["chromosomes"] is None else self._given["chromosomes"]
        self._number("chromosomes", _CHROMOSOMES)
        topology = self._given["topology"]
        shapes = (
            [topology] * MAX_CHROMOSOMES
            if isinstance(topology, str)
            else list(np.ravel(np.array(topology, object)))
        )
        if not all(shape in ("circular", "linear") for shape in shapes):
            raise ValueError(
                f"topology must be 'circular' or 'linear', or a list of those, not {topology!r:.80}"
            )
        if not isinstance(topology, str) and (self.numbers["chromosomes"] != len(shapes)).any():
            raise ValueError(
                f"topology has {len(shapes)} entries, but chromosomes is {self.text['chromosomes']}"
            )
        self.text["topology"] = topology if isinstance(topology, str) else str([*map(str, shapes)])
        return np.resize(np.array(shapes) == "circular", (1, MAX_CHROMOSOMES))
