"""Finite Markov chains: the public class `MarkovChain`, and the compiled kinetics that run one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int, Shaped

from zombi_jax.columns.scores import Cells, ScoredRate, ScoredRates
from zombi_jax.engine.aliases import FloatScalar, IntScalar
from zombi_jax.engine.random import Stream, uniform
from zombi_jax.engine.scores import ScoreTerms
from zombi_jax.engine.step import HORIZON, Event, Summed
from zombi_jax.engine.sumtree import RADIX
from zombi_jax.engine.xla import get
from zombi_jax.errors import LimitError
from zombi_jax.gillespie.dynamics import Dynamics, EpochEnds
from zombi_jax.gillespie.generator import Generator, GeneratorLike, StartLike, as_generator, chain_start
from zombi_jax.gillespie.process import Epoch, JumpParams, Kinetics, Numbers, in_epoch
from zombi_jax.inputs.checks import rows_of, show
from zombi_jax.inputs.traced import assigned, namespace
from zombi_jax.rates.smooth import SmoothRates

# With up to so many states, channel `j` is the jump to state `j`. With more, it is a state's `j`-th exit.
_MOST_NAMED = 32
_MOST_CELLS = 2**27  # in the table of rates
_WAYS = 5  # parts into which each round of a search cuts its range; their reads do not wait for each other


class _Tables(NamedTuple):
    """The numbers of a chain, with the shapes that they have inside compiled code.

    Attributes:
        rates: The rate of each channel. There is a row for each state of the first matrix, then of the
            second, and so on.
        sums: The running sums along each of those rows, end to end. None if the rows are short.
        targets: The state that each exit of each state leads to. None if channel `j` leads to state `j`.
        matrix: Which matrix holds in each epoch.
        scale: The factor on all the rates in each epoch.
        start: The first state, or None if it is drawn.
        start_edges: The running sums of the probabilities of the first state, or None if it is given.
    """

    rates: Float[Array, "row channel"]
    sums: Float[Array, " cell"] | None
    targets: Int[Array, " exit"] | None
    matrix: Int[Array, " epoch"]
    scale: Float[Array, " epoch"]
    start: IntScalar | None
    start_edges: Float[Array, " state"] | None


def exit_rate(params: JumpParams, size: int, state: int, time: float) -> float:
    """The rate at which a chain of `size` states leaves `state` at `time`, from one replicate's `params`."""
    tables, epoch = (
        params.numbers,
        0 if params.epoch_ends is None else np.searchsorted(params.epoch_ends, time),
    )
    return float(tables.rates[tables.matrix[epoch] * size + state].sum() * tables.scale[epoch])


@dataclass(frozen=True)
class _Chain(Kinetics):
    """The kinetics of a chain of `size` states, each of which has `width` channels."""

    size: int
    width: int
    counts_channels = False

    @property
    def channels(self) -> int:
        return self.width

    def start(self, numbers: _Tables, stream: Stream) -> tuple[IntScalar | None, Stream]:
        if numbers.start_edges is None:
            return numbers.start, stream
        share, stream = uniform(stream)
        return jnp.searchsorted(numbers.start_edges, share, side="right").astype(jnp.int32), stream

    def propensities(
        self, numbers: _Tables, state: IntScalar, epoch: Epoch
    ) -> Float[Array, " channel"] | Summed:
        row, scale = in_epoch(numbers.matrix, epoch) * self.size + state, in_epoch(numbers.scale, epoch)
        rates, first = get(numbers.rates, row) * scale, row * self.width
        if (sums := numbers.sums) is None:
            return rates
        total = get(sums, first + self.width - 1)
        return Summed(rates, total * scale, lambda share: self._exit(sums, first, share * total))

    def score_terms(self, state: IntScalar, event: Event, by_epoch: ScoreTerms) -> ScoreTerms:
        """With few states, the stratum is the state that a jump leaves."""
        if self.size > _MOST_NAMED:
            return ScoreTerms(jnp.minimum(event.channel, 0), [event.total])
        return by_epoch._replace(stratum=state, strata=self.size)

    def _exit(self, sums: Float[Array, " cell"], first: IntScalar, point: FloatScalar) -> IntScalar:
        """The channel that holds a `point` below the total, by a search of the row that begins at `first`."""
        at, left = first, self.width
        while left > 1:
            part = -(-left // _WAYS)
            passed = sum(jnp.int32(get(sums, at + end - 1) <= point) for end in range(part, left, part))
            at, left = at + jnp.minimum(passed * part, left - part), part
        return at - first

    def fire(
        self, numbers: _Tables, state: IntScalar, epoch: Epoch, event: Event, stream: Stream
    ) -> tuple[IntScalar, Stream]:
        target = event.channel
        if numbers.targets is not None:
            target = get(numbers.targets, state * self.width + event.channel)
        return jnp.where(event.channel == HORIZON, state, target), stream


class MarkovChain(Dynamics):
    """A continuous-time Markov chain on the states 0, 1, ..., n - 1.

    Args:
        generator: The rate matrix Q, dense or sparse, whose rows sum to zero; or an array with such a matrix
            for each replicate. For rates that change in time, multiply it by `OnTime`, or give a dict from a
            time to the matrix that holds from then on. If it has labels, as a data frame does, the states are
            numbered in the order of its rows. Or give a dict from each transition, such as "open->shut", to
            its rate, which may be an array with a value for each replicate.
        start: The state at time 0, as its number or its label. To draw it, give the probability of each
            state, as floats or in a dict by label. To give each replicate its own, use a column such as
            `[[1], [0], [0]]`; a flat list of integers will do too, unless it could be read as probabilities.
    """

    def __init__(self, generator: GeneratorLike | Generator, start: StartLike = 0) -> None:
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

    def scored_rates(self) -> ScoredRates:
        """The factor on the whole matrix and, if all runs have one small matrix, its entries."""
        edges = self.generator
        scored = {"scale": ScoredRate(edges.scale.base, (Cells(None),))}
        if edges.size <= _MOST_NAMED and edges.rates.shape[:2] == (1, 1):
            names = edges.names or range(edges.size)
            for edge, (i, j) in enumerate(zip(edges.source.tolist(), edges.target.tolist(), strict=True)):
                rate = edges.rates[0, 0, edge, ...]
                scored[f"{names[i]}->{names[j]}"] = ScoredRate(rate, (Cells((j,), (i,)),))
        return scored

    @property
    def _is_drawn(self) -> bool:
        return self.start.dtype.kind == "f"

    def text(self) -> dict[str, str]:
        edges = self.generator
        text = f"<{edges.size:,} states, {len(edges.source):,} transitions>"
        scale = "" if repr(edges.scale) == "1" else f" * {edges.scale!r}"
        return {"generator": text + scale, "start": "<drawn>" if self._is_drawn else show(self.start)}

    def identity(self) -> object:
        """The values that decide the replicates, from which a stored run's fingerprint is made."""
        return replace(self.generator, row_error=0.0), self.start

    def layout(self) -> dict[str, Any]:
        edges = self.generator
        labels = {"state_labels": list(edges.names)} if edges.names else {}
        return super().layout() | {"states": edges.size, "sparse": edges.is_sparse} | labels

    def kinetics(self) -> Kinetics:
        return _Chain(self.generator.size, len(self.channels))

    def _padded(
        self, values: Shaped[np.ndarray, "replicate matrix edge"]
    ) -> Shaped[np.ndarray, "replicate row channel"]:
        """Lay values by edge out as `_Tables.rates` is, with zeros in the channels that a state lacks."""
        table = np.zeros((*values.shape[:2], self.generator.size, len(self.channels)), values.dtype)
        table = assigned(table, np.s_[:, :, self.generator.source, self._slots], values)
        return table.reshape(len(values), -1, len(self.channels))

    def _rates(self, rows: slice) -> dict[str, np.ndarray | None]:
        rates = self._padded(self.generator.rates[rows])
        if len(self.channels) <= RADIX:
            return {"rates": rates, "sums": None}
        with np.errstate(over="ignore"):
            sums = namespace(rates).add.accumulate(rates, axis=2)
        return {"rates": rates, "sums": sums.reshape(len(rates), -1)}

    @cached_property
    def _shared(self) -> dict[str, np.ndarray | None]:
        """The fields of `_Tables` that are the same for all replicates, or else the first replicate's."""
        edges, sums = self.generator, np.cumsum(self.start)
        targets = self._padded(edges.target.astype(np.min_scalar_type(-edges.size))[None, None]).reshape(
            1, -1
        )
        return self._rates(slice(1)) | {
            "targets": targets if edges.size > _MOST_NAMED else None,
            "start_edges": (sums / sums[-1])[None] if self._is_drawn else None,
        }

    def smooth(self, rows: slice) -> SmoothRates | None:
        return SmoothRates.of([self.generator.scale] * len(self.channels), rows)

    def params(self, rows: slice) -> tuple[Numbers, EpochEnds]:
        matrix, scale, ends = self.generator.epochs(rows)
        tables: Numbers = self._shared | (self._rates(rows) if len(self.generator.rates) > 1 else {})
        start = None if self._is_drawn else rows_of(self.start, rows)
        return _Tables(**tables | {"matrix": matrix, "scale": scale, "start": start}), ends
