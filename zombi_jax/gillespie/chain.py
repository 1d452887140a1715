"""A finite chain, given by its generator."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.step import HORIZON, Event, Summed
from zombi_jax.engine.sumtree import RADIX
from zombi_jax.engine.xla import get
from zombi_jax.errors import LimitError
from zombi_jax.gillespie.dynamics import Dynamics
from zombi_jax.gillespie.generator import as_generator, chain_start
from zombi_jax.gillespie.process import Kinetics, in_epoch
from zombi_jax.inputs.checks import rows_of, show
from zombi_jax.inputs.traced import namespace, placed

_MOST_NAMED = 32  # states of a chain whose channels are simply the states to go to
_MOST_CELLS = 2**27
_WAYS = 5  # of each round of a search, whose reads do not wait for each other


class _Tables(NamedTuple):
    """`rates` has a row for each piece and state. Either `start` or `start_edges` is None.

    `sums` has the running sums of those rows, end to end, or is None if they are short.
    """

    rates: Any
    sums: Any
    targets: Any
    piece: Any
    scale: Any
    start: Any
    start_edges: Any


@dataclass(frozen=True)
class _Chain(Kinetics):
    size: int
    width: int
    counts_channels = False

    @property
    def channels(self) -> int:
        return self.width

    def start(self, numbers: _Tables, stream: Stream) -> tuple[Array, Stream]:
        if numbers.start_edges is None:
            return numbers.start, stream
        share, stream = uniform(stream)
        return jnp.searchsorted(numbers.start_edges, share, side="right").astype(jnp.int32), stream

    def propensities(self, numbers: _Tables, state: Array, epoch: Any) -> Any:
        row, scale = in_epoch(numbers.piece, epoch) * self.size + state, in_epoch(numbers.scale, epoch)
        rates, first = get(numbers.rates, row) * scale, row * self.width
        if numbers.sums is None:
            return rates
        total = get(numbers.sums, first + self.width - 1)
        return Summed(rates, total * scale, lambda share: self._exit(numbers.sums, first, share * total))

    def _exit(self, sums: Array, first: Array, point: Array) -> Array:
        """How many sums of a row are at most `point`, which its last is not."""
        at, left = first, self.width
        while left > 1:
            part = -(-left // _WAYS)
            passed = sum(jnp.int32(get(sums, at + end - 1) <= point) for end in range(part, left, part))
            at, left = at + jnp.minimum(passed * part, left - part), part
        return at - first

    def fire(
        self, numbers: _Tables, state: Array, epoch: Any, event: Event, stream: Stream
    ) -> tuple[Array, Stream]:
        target = event.channel
        if numbers.targets is not None:
            target = get(numbers.targets, state * self.width + event.channel)
        return jnp.where(event.channel == HORIZON, state, target), stream


class MarkovChain(Dynamics):
    """A chain on the states 0, 1, ..., n - 1.

    Args:
        generator: A dense or sparse matrix whose rows sum to zero, or an array with one for each replicate.
            It may be multiplied by `OnTime`, or be a dict from a time to the matrix that holds from then.
            If it has labels, as a data frame does, the states are numbered in the order of its rows.
        start: A state, or its label; each state's probability, as floats or by label; or a state for each
            replicate, as a column such as `[[1], [0], [0]]`. Flat integers serve for that too, unless they
            could be probabilities.
    """

    def __init__(self, generator: Any, start: Any = 0) -> None:
        self.generator = edges = as_generator(generator)
        self.start = chain_start(start, edges)
        self._slots = edges.target
        self.channels = tuple(f"to {state}" for state in range(min(edges.size, _MOST_NAMED)))
        if edges.size > _MOST_NAMED:
            self._slots = np.arange(len(edges.source)) - np.searchsorted(edges.source, edges.source)
            self.channels = tuple(f"exit {slot}" for slot in range(1 + self._slots.max(initial=0)))
        if edges.size * len(self.channels) * edges.rates.shape[1] > _MOST_CELLS:
            raise LimitError(
                f"{edges.size:,} states, one of them with {len(self.channels):,} exits, are too many: "
                f"states x exits x generators may be at most {_MOST_CELLS:,}"
            )

    def numbers(self) -> dict[str, np.ndarray]:
        return self.generator.numbers() | ({} if self._is_drawn else {"start": self.start})

    @property
    def _is_drawn(self) -> bool:
        return self.start.dtype.kind == "f"

    def text(self) -> dict[str, str]:
        edges = self.generator
        text = f"<{edges.size:,} states, {len(edges.source):,} transitions>"
        scale = "" if repr(edges.scale) == "1" else f" * {edges.scale!r}"
        return {"generator": text + scale, "start": "<drawn>" if self._is_drawn else show(self.start)}

    def identity(self) -> object:
        """What the fingerprint of a stored run covers."""
        return replace(self.generator, row_error=0.0), self.start

    def layout(self) -> dict[str, Any]:
        edges = self.generator
        labels = {"state_labels": list(edges.names)} if edges.names else {}
        return super().layout() | {"states": edges.size, "sparse": edges.is_sparse} | labels

    def kinetics(self) -> Kinetics:
        return _Chain(self.generator.size, len(self.channels))

    def _padded(self, values: np.ndarray) -> np.ndarray:
        """From replicate x piece x edge, to replicate x (piece and state) x channel."""
        table = np.zeros((*values.shape[:2], self.generator.size, len(self.channels)), values.dtype)
        table = placed(table, np.s_[:, :, self.generator.source, self._slots], values)
        return table.reshape(len(values), -1, len(self.channels))

    def _rates(self, rows: slice) -> dict[str, Any]:
        rates = self._padded(self.generator.rates[rows])
        if len(self.channels) <= RADIX:
            return {"rates": rates, "sums": None}
        with np.errstate(over="ignore"):
            sums = namespace(rates).add.accumulate(rates, axis=2)
        return {"rates": rates, "sums": sums.reshape(len(rates), -1)}

    @cached_property
    def _shared(self) -> _Tables:
        edges, sums = self.generator, np.cumsum(self.start)
        targets = self._padded(edges.target.astype(np.min_scalar_type(-edges.size))[None, None]).reshape(
            1, -1
        )
        return _Tables(
            **self._rates(slice(1)),
            targets=targets if edges.size > _MOST_NAMED else None,
            piece=None,
            scale=None,
            start=None,
            start_edges=(sums / sums[-1])[None] if self._is_drawn else None,
        )

    def params(self, rows: slice) -> tuple[Any, np.ndarray | None]:
        piece, scale, ends = self.generator.epochs(rows)
        tables = self._shared._replace(piece=piece, scale=scale)
        if len(self.generator.rates) > 1:
            tables = tables._replace(**self._rates(rows))
        return tables._replace(start=None if self._is_drawn else rows_of(self.start, rows)), ends
