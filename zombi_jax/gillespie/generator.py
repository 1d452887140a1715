"""The generator of a finite chain, from any of the forms that users have, as a list of edges."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from zombi_jax.gillespie.dynamics import by_epoch, scheduled_rate
from zombi_jax.gillespie.statespace import StateSpace
from zombi_jax.inputs.bounds import NON_NEGATIVE
from zombi_jax.inputs.checks import checked, common_length, real_array
from zombi_jax.inputs.labels import labelled, match_names, matrix_in_order, matrix_labels
from zombi_jax.inputs.starts import checked_start
from zombi_jax.inputs.traced import holds_traced, is_traced, placed, refuse_traced, spoiled
from zombi_jax.rates.modifiers import OnTime
from zombi_jax.rates.rate import Rate, ScaledMatrix
from zombi_jax.rates.table import ROW_SUM_TOLERANCE


@dataclass(frozen=True)
class Generator:
    """The rates of the edges, which are sorted by source and then by target.

    Attributes:
        rates: By replicate (one row if shared), piece and edge.
        piece: A schedule whose "factor" is the piece that holds.
        scale: What multiplies all the rates.
        row_error: The largest row sum of the matrices as given, relative to the row's exit rate.
        names: The label of each state, if the matrix had labels other than the states' numbers.
    """

    size: int
    source: np.ndarray
    target: np.ndarray
    rates: np.ndarray
    piece: Rate
    scale: Rate
    row_error: float
    is_sparse: bool
    names: tuple[str, ...] = ()

    def numbers(self) -> dict[str, np.ndarray]:
        own = {"generator": self.rates} if len(self.rates) > 1 else {}
        return own | self.scale.numbers("scale")

    def epochs(self, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """By replicate and epoch: the piece, the scale, and the end. Without a schedule that is None."""
        (piece, scale), ends = by_epoch([self.piece, self.scale], rows)
        return piece.astype(np.int32), scale, ends

    def until(self, total_time: float) -> tuple[np.ndarray, np.ndarray]:
        """When each epoch before `total_time` ends, and its rates by edge."""
        if arrays := common_length(self.numbers()):
            raise ValueError(f"exact answers need one generator, but {arrays[0]} differs between replicates")
        piece, scale, ends = self.epochs(slice(None))
        ends, first = np.unique(
            np.minimum(np.inf if ends is None else ends[0], total_time), return_index=True
        )
        return ends, self.rates[0, piece[0, first]] * scale[0, first, None]

    def matrix(self, values: np.ndarray) -> sparse.csr_array:
        """A value for each edge, as a matrix."""
        return sparse.csr_array((values, (self.source, self.target)), shape=(self.size, self.size))


def _edges(matrix: Any, name: str) -> tuple[int, np.ndarray, np.ndarray]:
    """The size, and the flat positions and values of the entries that are not zero in every replicate."""
    if holds_traced(matrix):
        matrix = real_array(name, matrix)
    elif not sparse.issparse(matrix):
        try:
            matrix = np.asarray(matrix)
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
        return size, np.arange(size * size), spoiled(matrix, balanced & (matrix >= 0)).reshape(flat.shape)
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


def _state_names(matrices: Sequence[Any], order: Sequence[Any]) -> Sequence[Any]:
    """The labels of the states: those of `order`, or else those of the first matrix that has any."""
    labels = next(filter(None, map(matrix_labels, matrices)), [])
    is_numbered = set(map(str, labels)) == set(map(str, range(len(labels))))
    return range(len(labels)) if is_numbered and not (labels and order) else order or labels


def as_generator(value: Any, order: Sequence[Any] = ()) -> Generator:
    """From any form that `MarkovChain` takes. A labelled matrix is put into the `order` of some labels."""
    value = value.matrix if isinstance(value, StateSpace) else value
    scale = scheduled_rate("a generator", value.rate if isinstance(value, ScaledMatrix) else 1.0)
    value = value.matrix if isinstance(value, ScaledMatrix) else value
    pieces = dict(value) if isinstance(value, Mapping) else {0: value}
    if not pieces:
        raise ValueError("the dict of generators is empty")
    for time in pieces:
        checked("the time from which a generator holds", time, NON_NEGATIVE)
    names = [f"the generator{f' from time {time}' * (len(pieces) > 1)}" for time in pieces]
    states = _state_names(list(pieces.values()), order)
    parsed = [
        _edges(matrix_in_order(name, matrix, states), name)
        for matrix, name in zip(pieces.values(), names, strict=True)
    ]
    size, rows = parsed[0][0], max(len(values) for _, _, values in parsed)
    if any(other != size or len(values) not in (1, rows) for other, _, values in parsed):
        raise ValueError("the generators of all times must have one shape")
    row_error = max(_row_error(*each, name) for each, name in zip(parsed, names, strict=True))

    edges = np.unique(np.concatenate([places[places % (size + 1) != 0] for _, places, _ in parsed]))
    rates = np.zeros((rows, len(pieces), len(edges)))
    for index, (_, places, values) in enumerate(parsed):
        off_diagonal = places % (size + 1) != 0
        columns = np.searchsorted(edges, places[off_diagonal])
        rates = placed(rates, np.s_[:, index, columns], values[:, off_diagonal])
    piece = (
        1.0 * OnTime([(time, index) for index, time in enumerate(pieces)])
        if len(pieces) > 1
        else Rate(np.zeros(()))
    )
    is_sparse = any(map(sparse.issparse, pieces.values()))
    labels = () if isinstance(states, range) else tuple(map(str, states))
    return Generator(size, *np.divmod(edges, size), rates, piece, scale, row_error, is_sparse, labels)


def chain_start(start: Any, generator: Generator) -> np.ndarray:
    """Integers, which are a state or one for each replicate; or floats, the probability of each state.

    A state is the number of its row, or its label as text.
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
