"""The seed and the ids of a call that makes several attempts of each replicate at once.

Every attempt of a training set has a seed of its own, so such a call needs a seed for each row, and has each
id several times. Its rows therefore get *stand-in* ids, which lie above all real ones and hold both the real
id and the *slot* of the attempt in a table of seeds. Streams are opened at the real address, so each row
is what an ordinary call would give.

A user's simulator can only hand `AttemptSeeds` and `AttemptIds` on to the package. Any use of their values
raises an error, after which the caller goes back to ordinary calls.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import numpy as np

ID_BITS, SLOT_BITS = 46, 16  # of a stand-in; a replicate with a longer id takes its attempts one by one
_Ids = TypeVar("_Ids", bound=Any)  # an array of NumPy or of JAX


@dataclass
class SeedUse:
    """Whether a simulator has given a seed to the package, and the error if it read a sealed object."""

    was_passed_on: bool = False
    refusal: TypeError | None = None


_SEED_USE: ContextVar[SeedUse | None] = ContextVar("seed_use", default=None)


class _Sealed:
    """An object that can be passed on, but not read, compared or shown."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        error = TypeError("the seed and the ids of several attempts at once can only be passed on")
        if (use := _SEED_USE.get()) is not None:
            use.refusal = error  # a simulator that catches it would go on with something else
        raise error

    __repr__ = __eq__ = __hash__ = __bool__ = __iter__ = __array__ = _refuse


def _for_each(operation: Callable[[int, Any], int]) -> Callable[["AttemptSeeds", Any], "AttemptSeeds"]:
    return lambda self, other: self.mapped(lambda seed: operation(seed, other))


@dataclass(frozen=True, eq=False, repr=False)
class AttemptSeeds(_Sealed):
    """The seed of each slot. Arithmetic, as in `seed + 1`, applies to all of them."""

    by_slot: Sequence[int]

    def mapped(self, function: Callable[[int], int]) -> "AttemptSeeds":
        """The seeds that a function derives from these."""
        return AttemptSeeds([function(seed) for seed in self.by_slot])

    __add__ = __radd__ = _for_each(operator.add)
    __xor__ = __rxor__ = _for_each(operator.xor)
    __sub__, __mod__ = _for_each(operator.sub), _for_each(operator.mod)


@dataclass(frozen=True, eq=False, repr=False)
class AttemptIds(_Sealed):
    """The stand-in ids of a call. Like an array of ids it has a length, and a mask selects from it."""

    stand_ins: np.ndarray

    def __len__(self) -> int:
        return len(self.stand_ins)

    def __getitem__(self, rows: slice | np.ndarray) -> "AttemptIds":
        return AttemptIds(self.stand_ins[rows]) if np.ndim(self.stand_ins[rows]) == 1 else self._refuse()


def stand_ins(ids: np.ndarray, slots: int) -> np.ndarray:
    """The stand-ins for these ids in the first slot, then in the second, and so on."""
    return ((np.arange(slots)[:, None] + (1 << SLOT_BITS) << ID_BITS) + ids).ravel()


def real_ids(ids: _Ids) -> _Ids:
    """The ids that any stand-ins among these stand for. They may be traced."""
    is_stand_in = ids >> ID_BITS + SLOT_BITS
    return ids - is_stand_in * (ids >> ID_BITS << ID_BITS)


def sealed_if_stand_ins(ids: np.ndarray) -> Any:
    """The ids of a result as its user gets them."""
    return AttemptIds(ids) if len(ids) and ids[0] >> ID_BITS + SLOT_BITS else ids


def seeds_for(seed: int | AttemptSeeds, ids: np.ndarray) -> np.ndarray:
    """A seed as 64-bit words: one for all the ids, or for `AttemptSeeds` one for each."""
    if not isinstance(seed, AttemptSeeds):
        return np.asarray(seed, np.uint64)
    slots = (ids.astype(np.int64) >> ID_BITS) - (1 << SLOT_BITS)
    if slots.size and slots[0] < 0:  # any later entries of that kind are padding
        raise TypeError("the seed of several attempts at once needs their ids")
    return np.array(seed.by_slot, np.uint64)[slots.clip(0)]


@contextmanager
def watching_seeds() -> Iterator[SeedUse]:
    """Watch what the calls in this block do with their seeds.

    If the block reads `AttemptSeeds` or `AttemptIds`, its end raises that error, even if it was caught.
    """
    token = _SEED_USE.set(use := SeedUse())
    try:
        yield use
    finally:
        _SEED_USE.reset(token)
    if use.refusal is not None:
        raise use.refusal


def note_seed() -> None:
    """Tell `watching_seeds` that a simulation was given a seed."""
    if (use := _SEED_USE.get()) is not None:
        use.was_passed_on = True
