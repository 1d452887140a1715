"""A model of genomes: the simulator that its keywords need, and the numbers of each chunk."""

from typing import Any

import numpy as np

from zombi_jax import inputs
from zombi_jax.along.model import Model
from zombi_jax.along.setting import Setting
from zombi_jax.engine.random import Level
from zombi_jax.execution import check_on_limit, whole_number
from zombi_jax.genomes import log
from zombi_jax.genomes.evolve import Evolve
from zombi_jax.genomes.keywords import SEGMENTAL, Keywords
from zombi_jax.genomes.numbers import Channel, Form, Numbers, Unit
from zombi_jax.inputs import rows_of, true_or_false
from zombi_jax.rates import scope
from zombi_jax.rates.factors import family_spreads
from zombi_jax.rates.modifiers import ByFamily, OnTotalDiversity
from zombi_jax.rates.rate import Rate
from zombi_jax.species.nodes import are_phylograms
from zombi_jax.traced import namespace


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
        self._max_events = whole_number("max_events", given["max_events"], 1, 10**9)
        self._on_limit, self._trace = given["on_limit"], bool(given["trace"])
        self._keywords = keywords = Keywords(ordered, given)
        self._rates, self._numbers = keywords.rates, keywords.numbers

        units = {kind: _unit(kind, rate.scope) for kind, rate in self._rates.items()}
        is_global = tuple(rate.scope is scope.Global for rate in self._rates.values())
        self.is_coupled = (
            ordered
            or any(is_global)
            or any(unit != _unit(kind, None) for kind, unit in units.items())
            or not {"replacement", "max_family_size"}.isdisjoint(self._numbers)
        )
        history = given["record"] == "history"
        by_family = any(rate.of_kind(ByFamily) for rate in (*self._rates.values(), keywords.speed))
        self._form = Form(
            tuple(units.items()), is_global, ordered, history, bool(given["self_transfer"]), by_family
        )
        self.record_bytes = 96 if given["trace"] else 16
        self.row_bytes = 1 if keywords.root_copies is None else 8 * keywords.root_copies.shape[-1]
        # The simulators apply `OnTotalDiversity` themselves, since it differs between their rates.
        own = [
            Rate(
                np.ones(()),
                None,
                tuple(x for x in rate.modifiers if not isinstance(x, OnTotalDiversity | ByFamily)),
            )
            for rate in (*self._rates.values(), keywords.weights)
        ]
        self.rates = [Rate(np.ones(())), *own]
        inputs.common_length(self._numbers)

    def numbers(self) -> dict[str, np.ndarray]:
        return self._numbers

    def text(self) -> dict[str, str]:
        return self._keywords.text | ({} if self._form.history else {"record": "counts"})

    def layout(self) -> dict[str, Any]:
        return {
            "ordered": self._form.ordered,
            "history": self._form.history,
            "events": list(self._keywords.events),
            "families": self._keywords.names,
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

        copies = self._keywords.root_copies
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
            speed=family_spreads(self._keywords.speed, rows),
            founders=number("initial_families").astype(np.int32) + np.int32(len(self._keywords.names)),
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
            circular=self._keywords.circular,
        )

    def evolver(self, rows: slice) -> Evolve:
        return Evolve(
            self._form,
            self.params(rows),
            is_coupled=self.is_coupled,
            has_factors=any(rate.modifiers for rate in self.rates[:-1]),
            has_weights=bool(self._keywords.weights.modifiers),
            max_events=self._max_events,
            on_limit=self._on_limit,
            trace=self._trace,
        )
