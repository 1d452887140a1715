"""Gives each replicate of a study its parameters.

First it gets one cell of the grid, which is made of the file's `table` and `[grid]`. Then the entries of
`[parameters]` are worked out in order, and last the priors that levels have in place of a value.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from itertools import count

import numpy as np

from zombi_jax.engine.job import id_array
from zombi_jax.inference.seeds import uniforms
from zombi_jax.inputs.checks import MAX_REPLICATE_ID, Ids, first_failure
from zombi_jax.study.expressions import ExpressionReader, Value
from zombi_jax.study.model_file import ModelFile, Place, TomlValue
from zombi_jax.study.priors import DISTRIBUTIONS, Distributions
from zombi_jax.study.tables import read_table

# Parameters by name. Each is one number, or an array with a number or a word for each replicate.
Values = dict[str, Value]


@dataclass(frozen=True)
class ParameterGrid:
    """The fixed combinations of parameters in a study: every row of the table with every point of `[grid]`.

    One combination is a *cell*, and `len` counts the cells. Replicate `i` gets the cell `i % len(grid)`.

    Attributes:
        axes: The table, if there is one, and then each key of `[grid]`. An axis is a dict of columns of the
            same length. From one cell to the next, the last axis changes fastest.
    """

    axes: list[dict[str, np.ndarray]]

    @property
    def _shape(self) -> list[int]:
        return [len(next(iter(axis.values()))) for axis in self.axes]

    def __len__(self) -> int:
        return math.prod(self._shape)

    def of(self, ids: range) -> Values:
        """The values that the replicates with these ids get from their cells."""
        places = np.unravel_index(id_array(ids) % len(self), self._shape) if self.axes else ()
        return {
            name: x[rows] for axis, rows in zip(self.axes, places, strict=True) for name, x in axis.items()
        }


def check_name(name: str, taken: Collection[str]) -> None:
    """Refuse a name for a parameter or a trait that expressions could not use, or that is already `taken`."""
    if not name.isidentifier() or name in ("True", "False", "None"):
        words = "is a reserved word" if name.isidentifier() else "must be a word of letters, digits and _"
        raise ValueError(f"the name {name!r:.80} {words}")
    if name in taken:
        raise ValueError(f"the name {name!r} is taken")


def read_grid(file: ModelFile) -> tuple[ParameterGrid, dict[str, str]]:
    """Read the grid of a model file. Also gives, by name, why some columns of its table cannot be used."""
    axes, faults = [], dict[str, str]()
    if "table" in file.content:
        with file.at("table"):
            columns, faults = read_table(file.path_of(file.content["table"]))
        axes.append(columns)
    for name, values in file.table("grid").items():
        with file.at("grid", name):
            check_name(name, {name for axis in axes for name in axis})
            kinds = {type(each) for each in values} if isinstance(values, list) else set()
            if not kinds or not (
                kinds == {str} or (kinds <= {int, float} and all(map(math.isfinite, values)))
            ):
                raise ValueError(f"it must be a list of numbers or of words, not {values!r:.80}")
            axes.append({name: np.array(values, object if kinds == {str} else None)})
            if math.prod(ParameterGrid(axes)._shape) > MAX_REPLICATE_ID:
                raise ValueError("the grid has more cells than there are replicate ids")
    return ParameterGrid(axes), faults


@dataclass(frozen=True)
class Formulas:
    """The parameters that are drawn or computed: those of `[parameters]`, and the priors within levels.

    Attributes:
        file: The model file.
        entries: By name, the place and the text of each. An entry may use the grid and the entries before it.
        faults: By name, why some columns of the table cannot be used.
    """

    file: ModelFile
    entries: dict[str, tuple[Place, TomlValue]]
    faults: dict[str, str]

    def names(self, values: Values) -> Values:
        """What each name in an expression stands for, given the parameters that are known so far."""
        words = {
            name: x.astype(str) for name, x in values.items() if getattr(x, "dtype", None) == np.dtype("O")
        }
        return values | words | {name: ValueError(fault) for name, fault in self.faults.items()}

    def values(self, seed: int, ids: Ids, cells: Values) -> Values:
        """All parameters of the replicates with these ids, given the values of their `cells`."""
        values = dict(cells)
        for name, (place, entry) in self.entries.items():
            draws = _distributions_for(name, seed, ids)
            calls = {each: getattr(draws, each) for each in DISTRIBUTIONS}
            with self.file.at(*place):
                values[name] = _checked(ExpressionReader(self.names(values), calls).entry(entry), ids)
        return values


def _distributions_for(name: str, seed: int, ids: Ids) -> Distributions:
    """The distributions within the formula of one parameter.

    Their uniform draws are selected by the parameter's name, as in `inference.simulate`. If the formula has
    further distributions, those draw under the names "NAME 2", "NAME 3" and so on.
    """
    keys = (name if index == 1 else f"{name} {index}" for index in count(1))
    return Distributions(lambda: uniforms(seed, next(keys), id_array(ids)), ids)


def _checked(value: Value, ids: Ids) -> Value:
    """Check that the value of a formula is a finite number, or a number or a word for each replicate."""
    if isinstance(value, list):
        raise TypeError("a list of values to take turns goes into [grid]; to draw one, write choice([...])")
    array = np.asarray(value)
    if array.ndim == 1 and array.dtype.kind == "U":
        return array.astype(object)
    if array.ndim > 1 or array.dtype.kind not in "iuf":
        raise TypeError(f"it must be a number, a distribution or a formula, not {value!r:.80}")
    if failure := first_failure(np.isfinite(array), ids):
        raise ValueError(f"it is not a finite number{failure[1]}")
    return array if array.ndim else array.item()
