"""Checks of `start`, the first state of a Markov chain or a discrete trait.

It may be one state, a state for each replicate, or the probability of each state. A flat list such as `[1, 0,
0]` can be read in two of those ways, and is then refused.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.execution import enclosing
from zombi_jax.inputs import bounds, checks
from zombi_jax.inputs.labels import Labelled, labelled, match_names, some_names, vector_in_order
from zombi_jax.inputs.traced import holds_traced, is_traced, nan_unless, refuse_traced

# What users may give as `start`: a state, an array of states or of probabilities, or probabilities by state.
StartLike: TypeAlias = str | ArrayLike | Sequence[str] | Mapping[Any, ArrayLike]

_ROUNDING = 2e-5  # how far from 1 probabilities may sum, which lets in numbers saved with six digits
_MOST_SHOWN = 6  # the longest list that a message repeats
_IN_BATCH = ContextVar("in_batch", default=False)


@contextmanager
def in_batch() -> Iterator[None]:
    """Declare that the calls in this block come from a user's simulator, on one batch of a larger run."""
    token = _IN_BATCH.set(True)
    try:
        yield
    finally:
        _IN_BATCH.reset(token)


def is_of_a_chunk(value: object) -> bool:
    """Whether the value is an array for one chunk of a larger run, and so has one entry for each replicate.

    Such an array is never refused as ambiguous. A chunk may have any number of rows, so a refusal that
    depends on its length would strike at random.
    """
    return isinstance(value, np.ndarray) and (_IN_BATCH.get() or enclosing.get() is not None)


def two_readings(keyword: str, values: Sequence[object], meaning: str, spelling: str) -> ValueError:
    """The error for a flat list that could be either one model's vector or a value for each replicate.

    `meaning` describes the first reading, and `spelling` tells the user how to ask for it.
    """
    column = f"{keyword}={[[x] for x in values]}" if len(values) <= _MOST_SHOWN else "a column"
    shown = f"={list(values)}" if len(values) <= _MOST_SHOWN else ""
    return ValueError(
        f"{keyword}{shown} has two readings. For {meaning}, {spelling}. For one value in each of "
        f"{len(values):,} replicates, write {column}, which for an array is {keyword}[:, None]"
    )


def _state_indices(states: Sequence[Hashable], given: np.ndarray) -> np.ndarray:
    """The index of each given state among `states`, or -1. In a range, a state is its own index."""
    if given.dtype.kind == "f" and (given == given.round()).all() and (abs(given) < 2**62).all():
        given = given.astype(np.int64)
    if isinstance(states, range) and given.dtype.kind in "iu":
        return np.where((given >= 0) & (given < len(states)), given.astype(np.int64), -1)
    names, inverse = np.unique(given.astype(str), return_inverse=True)
    return np.array(match_names(names, states))[inverse].reshape(given.shape)


def _checked_states(states: Sequence[Hashable], given: np.ndarray) -> np.ndarray:
    """The index of each given state, or an error for the first that does not exist."""
    places = _state_indices(states, given)
    if failure := checks.first_failure(np.asarray(places >= 0)):
        known = f"from 0 to {len(states) - 1}" if isinstance(states, range) else some_names(states)
        raise ValueError(
            f"start names the state {str(given.flat[failure[0]])!r}{failure[1]}, but the states are {known}"
        )
    return np.asarray(places, np.int32)


def _checked_probabilities(states: Sequence[Hashable], start: object) -> np.ndarray:
    """The probability of each state, or a row of them for each replicate, from a dict or an array."""
    if isinstance(start, Mapping):
        columns = [np.zeros(())] * len(states)
        places = _checked_states(states, np.array(list(map(str, start)) or [""])).tolist()
        if len(set(places)) < len(places):
            raise ValueError("start has the same state twice")
        for place, (state, chance) in zip(places, start.items(), strict=True):
            columns[place] = checks.checked(f"start of {state!r}", chance, bounds.FRACTION)
        arrays = checks.common_length({f"start of {states[place]!r}": columns[place] for place in places})
        start = checks.columns_of(columns, slice(None))[slice(None) if arrays else 0]
    probabilities = checks.real_array("start", vector_in_order("start", start, states))
    if probabilities.ndim not in (1, 2) or probabilities.shape[-1] != len(states):
        raise ValueError(
            f"start must be a state, or {len(states)} probabilities, but has numbers of shape "
            f"{probabilities.shape}; for a state in each replicate, give a column such as [[1], [0]], "
            "or start[:, None]"
        )
    holds = (probabilities >= 0).all(axis=-1) & (abs(probabilities.sum(axis=-1) - 1) < _ROUNDING)
    if failure := checks.first_failure(holds):
        raise ValueError(
            f"the probabilities of start must be at least 0 and sum to 1, but do not{failure[1]}"
        )
    return nan_unless(probabilities, holds[..., None])


def _holds_probabilities(states: Sequence[Hashable], start: object, given: np.ndarray) -> bool:
    """Whether a flat list holds probabilities, and not a state for each replicate."""
    if given.dtype.kind not in "iu":
        return given.dtype.kind == "f"
    table = labelled(start)
    labels = (table and table.axes[0]) or []
    if labels and isinstance(labels[0], str) and max(match_names(labels, states)) >= 0:
        return True
    if len(given) != len(states) or given.min() < 0 or given.sum() != 1:
        return False
    if (_state_indices(states, given) < 0).any():
        return True
    if is_of_a_chunk(start):
        return False
    floats = f"start={(1.0 * given).tolist()}" if len(given) <= _MOST_SHOWN else "floats, as in 1.0 * start"
    raise two_readings("start", given.tolist(), "the probability of each state", f"write {floats}")


def checked_start(states: Sequence[Hashable], start: Any) -> np.ndarray:
    """Check the keyword `start`, and return it as an array of integers or of floats.

    Integers are indices into `states`: one, or one for each replicate. Floats are the probability of each
    state, or a row of them for each replicate.
    """
    if isinstance(start, Mapping) or holds_traced(start):
        if is_traced(start) and start.dtype.kind != "f":
            refuse_traced("a state as start", start, "give probabilities, as from jax.nn.one_hot")
        return _checked_probabilities(states, start)
    try:
        given = table.values if (table := labelled(start)) else np.asarray(start)
    except ValueError:
        raise ValueError("start must be a state or probabilities, not a ragged list") from None
    if given.ndim == 0:
        return _checked_states(states, given)
    if given.size and given.shape[1:] == (1,):
        # A table of one column is a vector, and its labels tell whether that goes by state.
        vector = Labelled(given[:, 0], table.axes[:1]) if table and table.axes[0] else None
        if vector and _holds_probabilities(states, vector, given[:, 0]):
            return _checked_probabilities(states, vector)
        return _checked_states(states, given[:, 0])
    if given.size and given.ndim == 1 and not _holds_probabilities(states, start, given):
        return _checked_states(states, given)
    return _checked_probabilities(states, start)
