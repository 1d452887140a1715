"""Reads and checks the generator (rate matrix) of a finite chain, and the chain's start.

Every form that users may give becomes one `Generator`. That lists the edges: the pairs of different states
between which a jump has a positive rate, at some time and in some replicate.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import sparse

from zombi_jax.engine.aliases import AnyArray
from zombi_jax.gillespie.dynamics import EpochEnds, by_epoch, require_steps, timed_rate
from zombi_jax.gillespie.statespace import StateSpace
from zombi_jax.inputs.bounds import NON_NEGATIVE
from zombi_jax.inputs.checks import checked, common_length, real_array, rows_of, side_by_side
from zombi_jax.inputs.labels import labelled, match_names, matrix_in_order, matrix_labels
from zombi_jax.inputs.starts import checked_start
from zombi_jax.inputs.traced import assigned, holds_traced, is_traced, nan_unless, refuse_traced
from zombi_jax.rates.modifiers import OnTime
from zombi_jax.rates.rate import Rate, ScaledMatrix
from zombi_jax.rates.table import ROW_SUM_TOLERANCE

MatrixLike: TypeAlias = ArrayLike | sparse.sparray | sparse.spmatrix
# One matrix, a matrix times `OnTime`, a matrix from each time on, the rate of each transition such as "a->b",
# or the states of a reaction network.
GeneratorLike: TypeAlias = (
    MatrixLike | ScaledMatrix | Mapping[float, MatrixLike] | Mapping[str, ArrayLike] | StateSpace
)
# A state or its label, one for each replicate, or the probability of each state.
StartLike: TypeAlias = ArrayLike | Mapping[str, float] | Mapping[int, float]


@dataclass(frozen=True)
class Generator:
    """A checked generator, as the rates of its edges, which are sorted by source and then by target.

    Attributes:
        size: The number of states.
        source: The state that each edge leaves.
        target: The state that each edge enters.
        rates: The rate of each edge, in each of the matrices that hold in turn. It has one row if all
            replicates share them.
        schedule: Which of those matrices holds when, as a rate whose value is the matrix's index.
        scale: The factor on all the rates, which may change in time.
        row_error: How far the given rows are from summing to zero, at most, relative to their exit rates.
        is_sparse: Whether a matrix was given as a sparse one. Results by state are then sparse too.
        names: The label of each state, if the matrix had labels other than the states' numbers.
    """

    size: int
    source: Int[np.ndarray, " edge"]
    target: Int[np.ndarray, " edge"]
    rates: Float[np.ndarray, "replicate matrix edge"]
    schedule: Rate
    scale: Rate
    row_error: float
    is_sparse: bool
    names: tuple[str, ...] = ()

    def numbers(self) -> dict[str, np.ndarray]:
        """The numbers that may differ between replicates, by name."""
        own = {"generator": self.rates} if len(self.rates) > 1 else {}
        return own | self.scale.numbers("scale")

    def epochs(
        self, rows: slice
    ) -> tuple[Int[np.ndarray, "replicate epoch"], Float[np.ndarray, "replicate epoch"], EpochEnds]:
        """For each epoch of the replicates in `rows`: the index of its matrix, its scale, and its end."""
        (index, scale), ends = by_epoch([self.schedule, self.scale], rows)
        return index.astype(np.int32), scale, ends

    def until(self, total_time: float) -> tuple[Float[np.ndarray, " epoch"], Float[np.ndarray, "epoch edge"]]:
        """The end of each epoch up to `total_time`, and its rates. All replicates must share them."""
        if arrays := common_length(self.numbers()):
            raise ValueError(f"exact answers need one generator, but {arrays[0]} differs between replicates")
        require_steps([self.scale])
        index, scale, ends = self.epochs(slice(None))
        ends, first = np.unique(
            np.minimum(np.inf if ends is None else ends[0], total_time), return_index=True
        )
        return ends, self.rates[0, index[0, first]] * scale[0, first, None]

    def matrix(self, values: Float[np.ndarray, " edge"]) -> sparse.csr_array:
        """A value for each edge, as a matrix."""
        return sparse.csr_array((values, (self.source, self.target)), shape=(self.size, self.size))


def _edges(
    given: MatrixLike, name: str
) -> tuple[int, Int[np.ndarray, " entry"], Float[np.ndarray, "replicate entry"]]:
    """A matrix's size, and the flat positions and values of its entries that are ever other than zero."""
    matrix: AnyArray = given
    if holds_traced(given):
        matrix = real_array(name, given)
    elif not sparse.issparse(given):
        try:
            matrix = np.asarray(given)
        except ValueError:
            raise ValueError(f"{name} must be a square matrix, but its rows differ in length") from None
    if matrix.dtype.kind not in "iuf":
        raise TypeError(f"{name} must be a matrix of real numbers, not of {matrix.dtype.name}")
    if matrix.ndim not in (2, 3) or matrix.shape[-1] != matrix.shape[-2] or 0 in matrix.shape:
        raise ValueError(f"{name} must be a square matrix, or one for each replicate, not {matrix.shape}")
    size = matrix.shape[-1]
    if sparse.issparse(matrix):
        entries = sparse.coo_array(matrix, dtype=np.float64, copy=True)
        entries.sum_duplicates()
        entries.eliminate_zeros()
        return size, entries.row.astype(np.int64) * size + entries.col, entries.data[None]
    flat = matrix.reshape(-1, size * size)
    if is_traced(flat):
        exits = abs(matrix).sum(axis=-1, keepdims=True) / 2
        balanced = (abs(matrix.sum(axis=-1, keepdims=True)) <= ROW_SUM_TOLERANCE * exits) & (exits < np.inf)
        return size, np.arange(size * size), nan_unless(matrix, balanced & (matrix >= 0)).reshape(flat.shape)
    places = np.flatnonzero(flat.any(axis=0))
    return size, places, flat[:, places].astype(np.float64)


def _row_error(size: int, places: np.ndarray, values: np.ndarray, name: str) -> float:
    """Check a matrix, and tell how far its rows are from summing to zero."""
    if is_traced(values):
        return 0.0

    def where(replicate: int) -> str:
        return f" in replicate {replicate} of the array" if len(values) > 1 else ""

    def sums(index: np.ndarray, entries: np.ndarray) -> np.ndarray:
        return entries @ sparse.csr_array(
            (np.ones(len(index)), (np.arange(len(index)), index)), (len(index), size)
        )

    source, target = np.divmod(places, size)
    if (bad := np.argwhere(~np.isfinite(values) | ((values < 0) & (source != target)))).size:
        replicate, edge = bad[0]
        raise ValueError(
            f"{name} has {values[replicate, edge]} from state {source[edge]} to state {target[edge]}"
            f"{where(replicate)}; a rate must be finite and at least 0"
        )
    rows, scale = sums(source, values), sums(source, np.abs(values)) / 2
    errors = np.abs(rows) / np.where(scale > 0, scale, 1)
    if (bad := np.argwhere(~(errors <= ROW_SUM_TOLERANCE))).size:
        replicate, state = bad[0]
        hint = "its diagonal must be minus the sum of the row's other entries"
        if np.abs(sums(target, values)).max() <= ROW_SUM_TOLERANCE * scale.max():
            hint = "its columns do, so transpose it"
        elif np.allclose(rows, 1):
            hint = "it seems to hold probabilities, and not rates"
        raise ValueError(
            f"the rows of {name} must sum to zero, but row {state} sums to {rows[replicate, state]:.6g}"
            f"{where(replicate)}: {hint}"
        )
    return float(errors.max())


def _state_names(matrices: Sequence[MatrixLike], order: Sequence[object]) -> Sequence[object]:
    """The labels of the states: those of `order`, or else those of the first matrix that has any."""
    labels = next(filter(None, map(matrix_labels, matrices)), [])
    is_numbered = set(map(str, labels)) == set(map(str, range(len(labels))))
    return range(len(labels)) if is_numbered and not (labels and order) else order or labels


def _of_transitions(rates: Mapping[Any, Any], order: Sequence[object]) -> Generator:
    """The generator with these rates of transitions such as "a->b".

    Its states are in this `order`, or else in that of their first mention. The labels 0, 1, ... are numbers.
    """
    pairs: dict[tuple[str, ...], np.ndarray] = {}
    for key, rate in rates.items():
        pair = tuple(side.strip() for side in str(key).split("->"))
        if len(pair) != 2 or not all(pair) or "<" in key or pair[0] == pair[1]:
            raise ValueError(f"a transition is like 'a->b', from one state to another, unlike {key!r:.80}")
        if pair in pairs:
            raise ValueError(
                f"the transition {key!r} is there twice; give it once, with the sum of its rates"
            )
        pairs[pair] = checked(f"the rate of {key}", rate, NON_NEGATIVE)
    common_length({f"the rate of {key}": x for key, x in zip(rates, pairs.values(), strict=True)})
    names = dict.fromkeys(map(str, [*order, *(name for pair in pairs for name in pair)]))
    if order and len(names) > len(order):
        raise ValueError(f"the generator has the state {[*names][len(order)]!r}, which the runs do not")
    is_numbered = not order and names.keys() == set(map(str, range(len(names))))
    place = {name: int(name) if is_numbered else index for index, name in enumerate(names)}
    edges = sorted(pairs, key=lambda pair: (place[pair[0]], place[pair[1]]))
    source, target = np.array([[place[name] for name in pair] for pair in edges]).T
    values = side_by_side([rows_of(pairs[pair], slice(None)) for pair in edges], axis=-1)[:, None]
    steady, labels = timed_rate("a generator", 1.0), () if is_numbered else tuple(names)
    return Generator(len(names), source, target, values, Rate(np.zeros(())), steady, 0.0, False, labels)


def as_generator(value: GeneratorLike | Generator, order: Sequence[object] = ()) -> Generator:
    """Check a generator in any form that `MarkovChain` takes.

    If the matrix has labels and `order` lists some, its states are put into that order.
    """
    if isinstance(value, Generator):
        return value
    if isinstance(value, Mapping) and any(isinstance(key, str) for key in value):
        return _of_transitions(value, order)
    value = value.matrix if isinstance(value, StateSpace) else value
    scale = timed_rate("a generator", value.rate if isinstance(value, ScaledMatrix) else 1.0)
    value = value.matrix if isinstance(value, ScaledMatrix) else value
    matrices = dict(value) if isinstance(value, Mapping) else {0: value}
    if not matrices:
        raise ValueError("the dict of generators is empty")
    for time in matrices:
        checked("the time from which a generator holds", time, NON_NEGATIVE)
    names = [f"the generator{f' from time {time}' * (len(matrices) > 1)}" for time in matrices]
    states = _state_names(list(matrices.values()), order)
    parsed = [
        _edges(matrix_in_order(name, matrix, states), name)
        for matrix, name in zip(matrices.values(), names, strict=True)
    ]
    size, rows = parsed[0][0], max(len(values) for _, _, values in parsed)
    if any(other != size or len(values) not in (1, rows) for other, _, values in parsed):
        raise ValueError("the generators of all times must have one shape")
    row_error = max(_row_error(*each, name) for each, name in zip(parsed, names, strict=True))

    edges = np.unique(np.concatenate([places[places % (size + 1) != 0] for _, places, _ in parsed]))
    rates = np.zeros((rows, len(matrices), len(edges)))
    for index, (_, places, values) in enumerate(parsed):
        off_diagonal = places % (size + 1) != 0
        columns = np.searchsorted(edges, places[off_diagonal])
        rates = assigned(rates, np.s_[:, index, columns], values[:, off_diagonal])
    schedule = (
        1.0 * OnTime([(time, index) for index, time in enumerate(matrices)])
        if len(matrices) > 1
        else Rate(np.zeros(()))
    )
    is_sparse = any(map(sparse.issparse, matrices.values()))
    labels = () if isinstance(states, range) else tuple(map(str, states))
    return Generator(size, *np.divmod(edges, size), rates, schedule, scale, row_error, is_sparse, labels)


def chain_start(start: StartLike, generator: Generator) -> np.ndarray:
    """Check the start of a chain, in which a state may be the number of its row or its label as text.

    The result is either integers, which are one state or a state for each replicate; or floats, which are the
    probability of each state.
    """
    refuse_traced("the start of a chain", start)
    names, states = generator.names, range(generator.size)
    if names and (isinstance(start, Mapping) or labelled(start) or np.asarray(start).dtype.kind in "UO"):
        first = checked_start(names, start)
    else:
        first = checked_start(states, start)
        rows = np.unique(first).tolist() if names and first.dtype.kind != "f" else []
        for row, place in zip(rows, match_names(rows, names), strict=True):
            if place not in (-1, row):
                raise ValueError(
                    f"start={row} has two readings. For the state with that label, write start='{row}'. "
                    f"For row {row} of the generator, counted from 0, write start={names[row]!r}"
                )
    if first.dtype.kind != "f":
        return first
    if first.ndim > 1:
        raise ValueError("the probabilities of a chain's start must be the same for all replicates")
    return first / first.sum()
