"""The keywords of a model of genomes, checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zombi_jax import inputs
from zombi_jax.along.model import Model
from zombi_jax.along.setting import MODIFIERS, Setting
from zombi_jax.engine.random import Level
from zombi_jax.execution import check_on_limit, whole_number
from zombi_jax.genomes import log
from zombi_jax.genomes.evolve import Evolve
from zombi_jax.genomes.numbers import Channel, Form, Numbers, Unit
from zombi_jax.inputs import Rule, checked, real_array, rows_of, show, true_or_false
from zombi_jax.rates import scope
from zombi_jax.rates.drivers import DrivenBy
from zombi_jax.rates.factors import family_spreads
from zombi_jax.rates.modifiers import ByFamily, OnTotalDiversity
from zombi_jax.rates.rate import Rate, checked_rate, rate_for
from zombi_jax.species.nodes import are_phylograms
from zombi_jax.traced import is_traced, namespace, refuse_traced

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


def _unit(kind: int, given: type | None) -> Unit:
    """What a rate is counted over."""
    if (
        given is scope.PerCopy
        or (kind in SEGMENTAL and given is scope.Global)
        or (kind <= log.LOSS and not given)
    ):
        return Unit.COPY
    if given is scope.PerChromosome:
        return Unit.CHROMOSOME
    if kind in (log.ORIGINATION, log.CHROMOSOME_ORIGINATION):
        return Unit.LINEAGE
    if given is scope.PerLineage:
        return Unit.GENOME if kind in SEGMENTAL else Unit.LINEAGE
    return Unit.CHROMOSOME


def _is_zero(rate: Rate) -> bool:
    return not is_traced(rate.base) and rate.base.ndim == 0 and rate.base == 0


def _padded(rows: np.ndarray, least: int) -> np.ndarray:
    """Rows made as long as one of few lengths, each of which is compiled separately."""
    return np.pad(rows, ((0, 0), (0, max(least, 1 << rows.shape[1].bit_length()) - rows.shape[1])))


class GenomeModel(Model):
    """Either resolution. `given` holds the keywords of its public call."""

    level = Level.GENOMES
    suits_gpu = False  # its replicates are so long that a chunk fills only the smallest fleet

    def __init__(self, ordered: bool, given: dict[str, Any]) -> None:
        check_on_limit(given["on_limit"])
        if given["record"] not in ("history", "counts"):
            raise ValueError(f"record must be 'history' or 'counts', not {given['record']!r}")
        true_or_false("self_transfer", given["self_transfer"])
        self._given, self._numbers, self._text = given, dict[str, np.ndarray](), dict[str, str]()
        self._max_events = whole_number("max_events", given["max_events"], 1, 10**9)
        self._events = log.EVENTS if ordered else log.FAMILY_EVENTS
        self._rates = {kind: self._rate(kind, ordered) for kind in range(len(self._events))}
        self._rates = {
            kind: x for kind, x in self._rates.items() if kind <= log.ORIGINATION or not _is_zero(x)
        }
        self._speed = self._modifiers("family_speed", ByFamily, "ByFamily(...)")
        self._weights = self._checked_recipients()
        self._names, self._root_copies = self._checked_founders()
        if np.asarray(given["replacement"]).dtype == bool:
            given["replacement"] = np.asarray(given["replacement"], float)
        self._number("replacement", inputs.FRACTION, neutral=0)
        self._number("max_family_size", inputs.POSITIVE_COUNT)
        self._circular = self._checked_karyotype() if ordered else None

        units = {kind: _unit(kind, rate.scope) for kind, rate in self._rates.items()}
        is_global = tuple(rate.scope is scope.Global for rate in self._rates.values())
        self.is_coupled = (
            ordered
            or any(is_global)
            or any(unit != _unit(kind, None) for kind, unit in units.items())
            or not {"replacement", "max_family_size"}.isdisjoint(self._numbers)
        )
        history = given["record"] == "history"
        by_family = any(rate.of_kind(ByFamily) for rate in (*self._rates.values(), self._speed))
        self._form = Form(
            tuple(units.items()), is_global, ordered, history, bool(given["self_transfer"]), by_family
        )
        self.record_bytes = 96 if given["trace"] else 16
        self.row_bytes = 1 if self._root_copies is None else 8 * self._root_copies.shape[-1]
        # The simulators apply `OnTotalDiversity` themselves, since it differs between their rates.
        own = [
            Rate(
                np.ones(()),
                None,
                tuple(x for x in rate.modifiers if not isinstance(x, OnTotalDiversity | ByFamily)),
            )
            for rate in (*self._rates.values(), self._weights)
        ]
        self.rates = [Rate(np.ones(())), *own]
        inputs.common_length(self._numbers)

    def _number(self, name: str, rule: Rule, neutral: float | None = None) -> None:
        """Check a keyword, and keep it unless it is None or does nothing."""
        if self._given[name] is not None:
            values = checked(name, self._given[name], rule)
            if values.ndim or is_traced(values) or values != neutral:
                self._numbers[name], self._text[name] = values, show(values)

    def _rate(self, kind: int, ordered: bool) -> Rate:
        name = log.EVENTS[kind]
        scopes = (scope.PerCopy, scope.PerLineage, scope.Global, *[scope.PerChromosome] * ordered)
        rate = rate_for(name, self._given[name], scopes, (*MODIFIERS, *[ByFamily] * (kind in SEGMENTAL)))
        inputs.check(name, rate.base, inputs.NON_NEGATIVE)
        if not _is_zero(rate):
            self._numbers |= rate.numbers(name)
            self._text[name] = repr(rate)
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
        self._numbers |= {key: x for key, x in rate.numbers(name).items() if key != name}
        self._text[name] = " * ".join(map(repr, rate.modifiers))
        return rate

    def _checked_recipients(self) -> Rate:
        to = self._given["transfer_to"]
        to = {"uniform": None, "distance": Distance()}.get(to, to) if isinstance(to, str) else to
        if isinstance(to, Distance):
            decay = self._numbers["transfer_to.decay"] = checked("the decay of Distance", to.decay, _DECAY)
            self._text["transfer_to"], to = f"Distance({show(decay)})", None
        self._given["transfer_to"] = to
        if self._given["self_transfer"]:
            self._text["self_transfer"] = "True"
        return self._modifiers(
            "transfer_to", DrivenBy, "'uniform', 'distance', Distance(decay) or DrivenBy(...)"
        )

    def _checked_founders(self) -> tuple[dict[str, int], np.ndarray | None]:
        """The id of each named family, and the copies of each founding family."""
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
                f"root_copies needs {_GENES.words} for each founder, or a row of them per replicate"
            )
        if given["initial_families"] is None:
            given["initial_families"] = 100 if copies is None else max(copies.shape[-1] - len(names), 0)
        self._number("initial_families", _GENES)
        count = self._numbers["initial_families"]
        if (count.ndim or is_traced(count)) and (len(names) or copies is not None):
            raise ValueError("with families or root_copies, initial_families must be one number")
        if copies is not None:
            if copies.shape[-1] != count + len(names):
                raise ValueError(
                    f"root_copies has {copies.shape[-1]:,} numbers for {int(count) + len(names):,} founders"
                )
            is_short = copies.ndim == 1 and len(copies) <= _SHOWN
            self._text["root_copies"] = (
                str(copies.astype(int).tolist()) if is_short else f"<{copies.size:,} values>"
            )
            self._numbers |= {"root_copies": copies} if copies.ndim == 2 else {}
        return {str(name): int(count) + index for index, name in enumerate(names)}, copies

    def _checked_karyotype(self) -> np.ndarray:
        """Whether each founding chromosome is a ring."""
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
        if not isinstance(topology, str) and (self._numbers["chromosomes"] != len(shapes)).any():
            raise ValueError(
                f"topology has {len(shapes)} entries, but chromosomes is {self._text['chromosomes']}"
            )
        self._text["topology"] = topology if isinstance(topology, str) else str([*map(str, shapes)])
        return np.resize(np.array(shapes) == "circular", (1, MAX_CHROMOSOMES))

    def numbers(self) -> dict[str, np.ndarray]:
        return self._numbers

    def text(self) -> dict[str, str]:
        return self._text | ({} if self._form.history else {"record": "counts"})

    def layout(self) -> dict[str, Any]:
        return {
            "ordered": self._form.ordered,
            "history": self._form.history,
            "events": list(self._events),
            "families": self._names,
            "channels": [log.EVENTS[kind] for kind in self._rates],
        }

    def prepare(self, setting: Setting) -> float:
        if are_phylograms(setting.trees.take(np.arange(1))):
            raise ValueError('genomes need a dated tree, but this one was read with ragged="keep"')
        return 0

    def params(self, rows: slice) -> Numbers:
        """The numbers of some replicates, each with a row for every replicate or one for all."""

        def number(name: str, default: float | None = None) -> Any:
            values = self._numbers.get(name, default)
            return None if values is None else rows_of(namespace(values).asarray(values, float), rows)

        copies = self._root_copies
        if copies is not None:
            copies = _padded(copies[rows] if copies.ndim == 2 else copies[None], 128).astype(np.int32)
        return Numbers(
            channels={
                kind: Channel(
                    rows_of(rate.base, rows),
                    tuple(rows_of(each.cap, rows) for each in rate.of_kind(OnTotalDiversity)),
                    family_spreads(rate, rows),
                )
                for kind, rate in self._rates.items()
            },
            speed=family_spreads(self._speed, rows),
            founders=number("initial_families").astype(np.int32) + np.int32(len(self._names)),
            root_copies=copies,
            decay=number("transfer_to.decay"),
            replacement=number("replacement"),
            max_family_size=number("max_family_size"),
            extents={
                kind: 1 - 1 / x
                for kind in SEGMENTAL
                if (x := number(f"{log.EVENTS[kind]}_extent")) is not None
            },
            flip=number("inversion_probability", 0),
            chromosomes=number("chromosomes", 1).astype(np.int32),
            circular=self._circular,
        )

    def evolver(self, rows: slice) -> Evolve:
        return Evolve(
            self._form,
            self.params(rows),
            is_coupled=self.is_coupled,
            has_factors=any(rate.modifiers for rate in self.rates[:-1]),
            has_weights=bool(self._weights.modifiers),
            max_events=self._max_events,
            on_limit=self._given["on_limit"],
            trace=bool(self._given["trace"]),
        )
