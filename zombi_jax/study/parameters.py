"""The parameters of a study: the cells of its table and its grid, and then priors and formulas."""

import math
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from zombi_jax.engine.job import id_array
from zombi_jax.inference.seeds import uniforms
from zombi_jax.inputs.checks import MAX_REPLICATE_ID, first_breach
from zombi_jax.study.expressions import Expressions
from zombi_jax.study.model_file import Place, Source
from zombi_jax.study.priors import DISTRIBUTIONS, Draws

Values = dict[str, Any]


@dataclass(frozen=True)
class Cells:
    """Every row of the table with every point of the grid. Replicate `i` has cell `i % len(cells)`.

    Attributes:
        axes: Each has columns of one length. The last axis changes fastest.
    """

    axes: list[dict[str, np.ndarray]]

    @property
    def _shape(self) -> list[int]:
        return [len(next(iter(axis.values()))) for axis in self.axes]

    def __len__(self) -> int:
        return math.prod(self._shape)

    def of(self, ids: range) -> Values:
        """The values of some replicates."""
        places = np.unravel_index(id_array(ids) % len(self), self._shape) if self.axes else ()
        return {
            name: x[rows] for axis, rows in zip(self.axes, places, strict=True) for name, x in axis.items()
        }


def check_name(name: str, taken: Any) -> None:
    """Make sure that an expression could use it."""
    if not name.isidentifier() or name in ("True", "False", "None"):
        words = "is a reserved word" if name.isidentifier() else "must be a word of letters, digits and _"
        raise ValueError(f"the name {name!r:.80} {words}")
    if name in taken:
        raise ValueError(f"the name {name!r} is taken")


def read_cells(source: Source) -> tuple[Cells, dict[str, str]]:
    """The cells, and the faults of the table's columns that cannot be used."""
    axes, faults = [], dict[str, str]()
    if "table" in source.content:
        from zombi_jax.study.tables import read_table

        with source.at("table"):
            columns, faults = read_table(source.beside(source.content["table"]))
        axes.append(columns)
    for name, values in source.table("grid").items():
        with source.at("grid", name):
            check_name(name, {name for axis in axes for name in axis})
            kinds = {type(each) for each in values} if isinstance(values, list) else set()
            if not kinds or not (
                kinds == {str} or (kinds <= {int, float} and all(map(math.isfinite, values)))
            ):
                raise ValueError(f"it must be a list of numbers or of words, not {values!r:.80}")
            axes.append({name: np.array(values, object if kinds == {str} else None)})
            if math.prod(Cells(axes)._shape) > MAX_REPLICATE_ID:
                raise ValueError("the grid has more cells than there are replicate ids")
    return Cells(axes), faults


@dataclass(frozen=True)
class Formulas:
    """The entries of `[parameters]`, and the priors that levels have in place of a value.

    Attributes:
        entries: By name, the place and the value of each. It may use those before it.
        faults: Why some columns of the table cannot be used.
    """

    source: Source
    entries: dict[str, tuple[Place, Any]]
    faults: dict[str, str]

    def names(self, values: Values) -> Values:
        """What the names in an expression stand for."""
        words = {
            name: x.astype(str) for name, x in values.items() if getattr(x, "dtype", None) == np.dtype("O")
        }
        return values | words | {name: ValueError(fault) for name, fault in self.faults.items()}

    def values(self, seed: int, ids: range, cells: Values) -> Values:
        """All parameters of some replicates: each a number, or an array with one for each."""
        values = dict(cells)
        for name, (place, entry) in self.entries.items():
            # Draws go by the name, as those of `inference.simulate` do.
            keys = (name if index == 1 else f"{name} {index}" for name in [name] for index in count(1))
            draws = Draws(lambda keys=keys: uniforms(seed, next(keys), id_array(ids)), ids)  # type: ignore[misc]
            calls = {each: getattr(draws, each) for each in DISTRIBUTIONS}
            with self.source.at(*place):
                values[name] = _checked(Expressions(self.names(values), calls).entry(entry), ids)
        return values


def _checked(value: Any, ids: range) -> Any:
    if isinstance(value, list):
        raise TypeError("a list of values to take turns goes into [grid]; to draw one, write choice([...])")
    array = np.asarray(value)
    if array.ndim == 1 and array.dtype.kind == "U":
        return array.astype(object)
    if array.ndim > 1 or array.dtype.kind not in "iuf":
        raise TypeError(f"it must be a number, a distribution or a formula, not {value!r:.80}")
    if breach := first_breach(np.isfinite(array), ids):
        raise ValueError(f"it is not a finite number{breach[1]}")
    return array if array.ndim else array.item()
