"""How names are matched, and how labelled arrays are put into the order that a model needs.

One rule, `match_names`, matches all names of tips, states and columns. A *labelled* array is a Series, a data
frame or an xarray DataArray whose axes carry names. Those libraries are never imported here: their objects
are recognised by their attributes, and so are annotated as `Any`.

In these functions, `what` is the keyword that the value was given for, and serves the error messages.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar
from unicodedata import normalize
from urllib.parse import unquote

import numpy as np
from numpy.typing import DTypeLike

_Value = TypeVar("_Value")
_MOST_NAMED = 8  # how many names a message lists


def plain_name(name: object) -> str:
    """A name with underscores for its blanks, as Newick writes it, and accents joined to their letters."""
    return normalize("NFC", str(name)).replace(" ", "_").replace("\u00a0", "_")


def _loose(name: str) -> str:
    """A name in the form that is compared when no exact match exists.

    R writes a blank as a point, and our exports percent-encode some signs, so both are undone.
    """
    return plain_name(unquote(name)).replace(".", "_")


def match_names(given: Iterable[object], known: Iterable[object]) -> list[int]:
    """For each given name, its index among the known ones, or -1. Names are compared as text.

    An exact match comes first. Failing that, a blank, an underscore and a point count as the same, so long as
    just one known name then fits and is not itself among the given ones.

    Example:
        >>> match_names(["Lynx lynx", "Puma", 7], ["7", "Lynx_lynx"])
        [1, -1, 0]
    """
    names, places = list(map(str, given)), {str(name): place for place, name in enumerate(known)}
    if places.keys() >= set(names):
        return [places[name] for name in names]
    loose: dict[str, int] = {}
    for name in places.keys() - names:
        loose[_loose(name)] = -1 if _loose(name) in loose else places[name]
    return [places[name] if name in places else loose.get(_loose(name), -1) for name in names]


def some_names(names: Iterable[object]) -> str:
    """The first few distinct names, quoted and joined for a message."""
    distinct = list(dict.fromkeys(map(str, names)))
    more = f" and {len(distinct) - _MOST_NAMED:,} more" if len(distinct) > _MOST_NAMED else ""
    return ", ".join(f"{name!r:.80}" for name in distinct[:_MOST_NAMED]) + more


@dataclass(frozen=True, eq=False)
class Labelled:
    """An array with labels, whichever library it came from.

    Attributes:
        values: The array.
        axes: For each axis, the labels along it, or None if it has none. A label may be of any type.
    """

    values: np.ndarray
    axes: tuple[list[Any] | None, ...]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)

    @property
    def ndim(self) -> int:
        return self.values.ndim

    def tolist(self) -> list[Any]:
        return self.values.tolist()

    def swapped(self) -> "Labelled":
        """The same array with its last two axes exchanged."""
        return Labelled(self.values.swapaxes(-1, -2), (*self.axes[:-2], self.axes[-1], self.axes[-2]))


def _labels(index: Any) -> list[Hashable] | None:
    """The labels in a pandas index. The default row numbers 0, 1, 2, ... do not count as labels."""
    is_default = type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)
    return None if index is None or is_default else [x.strip() if isinstance(x, str) else x for x in index]


def labelled(value: Any) -> Labelled | None:
    """A Series, a data frame or a DataArray as a `Labelled`, or None if the value has no labels."""
    if isinstance(value, Labelled):
        return value
    if hasattr(value, "dims") and hasattr(value, "indexes") and not isinstance(value, Mapping):
        indexes = [value.indexes.get(dim) for dim in value.dims]
    elif hasattr(value, "axes") and hasattr(value, "iloc"):
        indexes = value.axes
    elif hasattr(value, "schema") and hasattr(value, "columns"):  # polars and Arrow
        indexes = [None, getattr(value, "column_names", value.columns)]
    else:
        return None
    axes, values = tuple(map(_labels, indexes)), np.asarray(value)
    if values.dtype == object and all(isinstance(x, int | float) for x in values.flat):
        values = np.array(values.tolist())  # the nullable types of pandas, or columns of several types
    found = Labelled(values, axes)
    if tuple(getattr(value, "dims", ()))[-2:] in (("to", "from"), ("target", "source")):
        return found.swapped()
    return found if any(labels is not None for labels in axes) else None


def order_of(what: str, labels: Sequence[Hashable] | None, names: Sequence[Hashable]) -> np.ndarray | slice:
    """The index that puts an axis with these labels into the order of `names`.

    Each name must be among the labels exactly once. An axis without labels keeps its order.
    """
    if labels is None:
        return slice(None)
    places = match_names(labels, names)
    counts = Counter(places)
    faults = {
        "has": [label for label, place in zip(labels, places, strict=True) if place < 0],
        "lacks": [name for place, name in enumerate(names) if place not in counts],
        "repeats": [name for place, name in enumerate(names) if counts[place] > 1],
    }
    if said := [f"{verb} {some_names(odd)}" for verb, odd in faults.items() if odd]:
        raise ValueError(
            f"the labels of {what} must be {some_names(names)}, in any order, but it {' and '.join(said)}; "
            "to go by position, give its .to_numpy()"
        )
    return np.argsort(places)


def _hits(labels: Sequence[Hashable] | None, names: Sequence[Hashable]) -> int:
    """How many of the labels match one of the names."""
    return sum(place >= 0 for place in match_names(labels or (), names))


def vector_in_order(what: str, value: Any, *choices: Sequence[Hashable]) -> Any:
    """Put a labelled vector, or a table with one for each replicate, into the order of a list of names.

    Each of the `choices` is a list of names, and the one that matches the most labels is used. The names may
    label the rows of a table instead of its columns, and a table of one column is then a single vector. A
    value without labels is returned unchanged.
    """
    if (table := labelled(value)) is None or not choices:
        return value
    axes = table.axes[-2:]
    names = max(choices, key=lambda each: sum([_hits(labels, each) for labels in axes]))
    if table.ndim == 2 and _hits(table.axes[0], names) > _hits(table.axes[1], names):
        is_column, is_text = table.values.shape[1] == 1, isinstance((table.axes[0] or [0])[0], str)
        if is_column:
            table = Labelled(table.values[:, 0], table.axes[:1])
        elif is_text or table.axes[1] is not None:
            table = table.swapped()
    return table.values[..., order_of(what, table.axes[-1], names)]


def matrix_labels(value: object) -> list[Any] | None:
    """The labels of a square matrix: those of its rows, or else those of its columns."""
    table = labelled(value)
    return None if table is None or table.ndim < 2 else table.axes[-2] or table.axes[-1]


def matrix_in_order(what: str, value: Any, names: Sequence[Hashable]) -> Any:
    """Put the rows and columns of a labelled square matrix, or of a stack of them, in the order of `names`.

    If only the rows or only the columns have labels, those hold for both. A value without labels is returned
    unchanged.
    """
    if (table := labelled(value)) is None or table.ndim < 2:
        return value
    rows, columns = table.axes[-2:]
    if table.values.shape[-1] != table.values.shape[-2] and not (rows and columns):
        raise ValueError(
            f"{what} must be a square matrix, not of shape {table.values.shape}; if a column holds the names "
            "of the rows, make it the index, as read_csv(..., index_col=0) does"
        )
    down = order_of(f"the rows of {what}" if rows else what, rows or columns, names)
    across = order_of(f"the columns of {what}", columns or rows, names)
    return table.values[..., down, :][..., across]


def as_dict(value: Any) -> Any:
    """A labelled vector as a dict from label to value. Any other value is returned unchanged."""
    if (table := labelled(value)) is None or table.ndim != 1 or (labels := table.axes[0]) is None:
        return value
    if twice := [label for label, count in Counter(labels).items() if count > 1]:
        raise ValueError(f"the label {some_names(twice)} is there more than once")
    return dict(zip(labels, table.values.tolist(), strict=True))


def by_name(what: str, value: _Value) -> _Value:
    """Refuse a vector with text labels where they could name either traits or replicates.

    This is for keywords that take both a dict by trait and an array by replicate. Other values are returned.
    """
    table = labelled(value)
    if table and table.ndim == 1 and all(isinstance(label, str) for label in table.axes[0] or ()):
        raise ValueError(
            f"{what} has the labels {some_names(table.axes[0] or ())}, which may name traits or replicates; "
            "give a dict (.to_dict()) for a value of each trait, or .to_numpy() for one of each replicate"
        )
    return value


def as_pair_dict(what: str, value: Any) -> Any:
    """A labelled correlation matrix as a dict from pair of labels to value. Other values go to `as_dict`."""
    if (names := matrix_labels(value)) is None:
        return as_dict(value)
    matrix = matrix_in_order(what, value, names)
    if matrix.ndim != 2 or not np.allclose(matrix, matrix.T) or not np.allclose(matrix.diagonal(), 1):
        raise ValueError(f"as a matrix, {what} must be symmetric and have 1 on its diagonal")
    return {(names[i], names[j]): matrix[i, j] for i, j in zip(*np.triu_indices(len(names), 1), strict=True)}
