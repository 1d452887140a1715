"""Checks of the numbers that users give, and of the ids and the seed of a run.

A numeric parameter is either one value for all replicates, held as an array with no axis, or one value for
each replicate, held as a flat array. The checks here convert it to that form and, if a value is bad, raise an
error that names the parameter and the replicate. They also accept values that JAX is tracing: see `traced`.
"""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from zombi_jax.errors import LengthError, ParameterError
from zombi_jax.execution import whole_number
from zombi_jax.inputs.attempts import AttemptIds, AttemptSeeds, note_seed
from zombi_jax.inputs.bounds import Bounds
from zombi_jax.inputs.traced import defer, holds_traced, is_traced, namespace, nan_unless, require_concrete

MAX_REPLICATE_ID = 2**62 - 1
# The ids of some replicates, in the order of their rows.
Ids: TypeAlias = range | np.ndarray


class _Rows(NamedTuple):
    """The ids of the replicates in the present chunk, and the number of replicates in its whole run."""

    ids: Ids
    total: int


_rows: ContextVar[_Rows | None] = ContextVar("rows", default=None)


@contextmanager
def rows_standing_for(ids: Ids, total: int) -> Iterator[None]:
    """Declare that the arrays checked in this block hold only the replicates `ids` of a run of `total`.

    An error then names a replicate by its id and not by its row in the chunk, and the text of a model gives
    the length of the whole run.
    """
    token = _rows.set(_rows.get() or _Rows(ids, total))
    try:
        yield
    finally:
        _rows.reset(token)


def _rows_of_length(length: int) -> _Rows | None:
    rows = _rows.get()
    return rows if rows and len(rows.ids) == length else None


def run_length(values: np.ndarray) -> int:
    """The number of replicates in the whole run, given an array with a row for each of some of them."""
    return rows.total if (rows := _rows_of_length(len(values))) else len(values)


def as_numbers(name: str, value: object) -> np.ndarray:
    """A numeric parameter as a read-only float64 copy: one number, or one for each replicate."""
    wanted = "a number, or a flat array with one number per replicate"
    array = real_array(name, value, wanted)
    if array.ndim > 1:
        raise ValueError(f"{name} must be {wanted}, not an array of shape {array.shape}")
    return array


def real_array(name: str, value: object, wanted: str = "an array of numbers") -> np.ndarray:
    """Numbers of any shape as a read-only float64 copy. A traced value stays traced.

    Masked entries become NaN. `wanted` describes what the parameter `name` accepts, for the error.
    """
    try:
        array = np.asarray(value)
    except TypeError:
        if not holds_traced(value):
            raise
        import jax.numpy as jnp

        traced = jnp.asarray(value, float)
        return cast(np.ndarray, jnp.where(traced == 0, 0.0, traced))
    except ValueError:
        raise ValueError(f"{name} must be {wanted}, not a ragged list") from None
    if array.dtype.kind not in "iuf":
        found = f"an array of {array.dtype.name}" if array.ndim else repr(value)
        raise TypeError(f"{name} must be {wanted}, not {found}")
    if array.size == 0:
        raise ValueError(f"{name} must be {wanted}, not an array of shape {array.shape}")
    array = array.astype(np.float64)
    array += 0.0  # turns -0.0 into 0.0, whose reciprocal is the right infinity
    if isinstance(value, np.ma.MaskedArray):
        array[value.mask] = np.nan
    array.flags.writeable = False
    return array


def first_failure(holds: np.ndarray | np.bool_, ids: Ids | None = None) -> tuple[int, str] | None:
    """Find the first replicate that fails a test, given whether the test `holds` for each.

    Returns its row and words for a message, such as " in replicate 7", or None if all pass. The outcome of a
    traced test is not known yet, so it is deferred and the answer is None.
    """
    if is_traced(holds):
        defer(holds)
        return None
    if holds.all():
        return None
    if holds.ndim == 0:
        return 0, ""
    row = int(np.argmin(holds))
    if ids is None and (rows := _rows_of_length(np.shape(holds)[0])):
        ids = rows.ids
    return row, f" in replicate {row} of the array" if ids is None else f" in replicate {ids[row]}"


def value_at(values: np.ndarray, row: int) -> str:
    """One replicate's value, as text for a message."""
    return show(values[row] if values.ndim else values)


def check(name: str, values: np.ndarray, rule: Bounds, ids: Ids | None = None) -> np.ndarray:
    """Return `values` if all are within the bounds, and otherwise raise for the first that is not."""
    if failure := first_failure(holds := rule.holds(values), ids):
        row, where = failure
        reason = f"{name} must be {rule.words}, but is {value_at(values, row)}{where}"
        raise ParameterError(reason, name, row if values.ndim else None)
    return nan_unless(values, holds)


def checked(name: str, value: object, rule: Bounds) -> np.ndarray:
    """Convert a numeric parameter with `as_numbers`, and check that it is within the bounds."""
    return check(name, as_numbers(name, value), rule)


def as_pairs(name: str, pairs: Any, words: str) -> list[tuple[Any, Any]]:
    """The items of a dict, or of a list of pairs. `words` names the two halves of a pair, for the error."""
    try:
        return [(first, second) for first, second in (pairs.items() if isinstance(pairs, Mapping) else pairs)]
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a dict or a list of ({words}) pairs, not {pairs!r:.80}") from None


def show(values: np.ndarray) -> str:
    """A parameter as it appears in the text of a model: its value, or a note such as `<1,000 values>`."""
    if is_traced(values):
        return "<traced>"
    return f"<{run_length(values):,} values>" if values.ndim else repr(float(values)).removesuffix(".0")


def common_length(numbers: Mapping[str, np.ndarray]) -> tuple[str, int] | None:
    """Check that all per-replicate arrays have one length, and return the first one's name and that length.

    The answer is None if every parameter is a single number.
    """
    lengths = [(name, len(values)) for name, values in numbers.items() if values.ndim]
    for name, length in lengths[1:]:
        if length != lengths[0][1]:
            raise LengthError(
                f"arrays need one value per replicate, but their lengths differ: "
                f"{lengths[0][0]} has {lengths[0][1]:,} and {name} has {length:,}"
            )
    return lengths[0] if lengths else None


def whole_count(name: str, value: object, highest: int) -> int:
    """Check a count from 1 to `highest`. A whole float, such as `1e6`, is accepted."""
    count = int(value) if isinstance(value, float) and value.is_integer() else value
    return whole_number(name, count, 1, highest)


def _listed_ids(replicates: object) -> np.ndarray:
    """Check a list of distinct replicate ids, and return it as a read-only int64 copy."""
    ids = np.asarray(replicates)
    if ids.ndim != 1 or not ids.size or ids.dtype.kind not in "iu":
        raise TypeError(
            f"replicates must be a count, or a range or flat array of integer ids, not {replicates!r:.80}"
        )
    ordered = np.sort(ids)
    for end in ordered[0], ordered[-1]:
        whole_number("a replicate id", end, 0, MAX_REPLICATE_ID)
    if (twice := ordered[1:][ordered[1:] == ordered[:-1]]).size:
        raise ValueError(f"replicates has the id {twice[0]} twice, and those rows would share their draws")
    ids = ids.astype(np.int64)
    ids.flags.writeable = False
    return ids


def replicate_ids(replicates: int | Ids | None, numbers: Mapping[str, np.ndarray]) -> Ids:
    """The ids of a run's replicates, from the `replicates` keyword and the lengths of its parameters.

    Without the keyword, the run is as long as its per-replicate arrays, or has one replicate if there are
    none.
    """
    require_concrete(numbers)
    arrays = common_length(numbers)
    if replicates is None:
        return range(arrays[1] if arrays else 1)
    if isinstance(replicates, range):
        if not replicates:
            raise ValueError(f"replicates must hold at least one id, but {replicates} is empty")
        for end in replicates[0], replicates[-1]:
            whole_number("a replicate id", end, 0, MAX_REPLICATE_ID)
    elif isinstance(replicates, AttemptIds):
        replicates = replicates.stand_ins
    elif np.ndim(replicates):
        replicates = _listed_ids(replicates)
    else:
        replicates = range(whole_count("replicates", replicates, MAX_REPLICATE_ID))
    if arrays and arrays[1] != len(replicates):
        raise LengthError(
            f"replicates asks for {len(replicates):,}, but {arrays[0]} has length {arrays[1]:,}; "
            "an array needs one value for each replicate of this call",
            arrays[0],
        )
    return replicates


def as_range(ids: Ids) -> range | None:
    """The ids as a range if they are evenly spaced, and otherwise None."""
    if isinstance(ids, range):
        return ids
    steps = np.diff(ids)
    step = int(steps[0]) if steps.size else 1
    even = ids.size and step and (steps == step).all()
    return range(int(ids[0]), int(ids[-1]) + step, step) if even else None


def resolve_seed(seed: int | None) -> int:
    """Check a seed, or draw a fresh one if it is None."""
    if isinstance(seed, AttemptSeeds):
        return seed.mapped(resolve_seed)
    note_seed()
    return secrets.randbits(64) if seed is None else whole_number("seed", seed, 0, 2**64 - 1)


def rows_of(values: np.ndarray, rows: slice) -> np.ndarray:
    """A parameter's values in the replicates `rows`. A value that all share gives a single row."""
    return values[rows] if values.ndim else values[None]


def columns_of(columns: Sequence[np.ndarray], rows: slice) -> np.ndarray:
    """A matrix with a column for each parameter, and a row for each of the replicates `rows`.

    It has a single row if all replicates share every value.
    """
    return side_by_side([rows_of(column, rows) for column in columns], axis=1)


def side_by_side(arrays: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """Arrays broadcast to one shape, and stacked along a new axis."""
    xp = namespace(*arrays)
    return xp.stack(xp.broadcast_arrays(*arrays), axis=axis)
