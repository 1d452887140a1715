"""Reads the expressions of a model file, such as "birth * OnTime({0: 1, 5: drop})".

They extend the text form of rates with the names of parameters, and with the operators and functions of a
`Formula`. An expression is parsed by `ast` and its nodes are interpreted one by one, so it is never run as
code. A parameter stands for an array with a value for each replicate of the chunk, or for one number that
JAX traces.
"""

import ast
from collections.abc import Callable, Mapping
from contextlib import suppress
from operator import mul
from typing import Any, TypeAlias

import numpy as np

from zombi_jax.errors import nearest
from zombi_jax.inputs.formulas import FUNCTIONS, RESERVED, Formula, operated, syntax_tree
from zombi_jax.inputs.labels import plain_name
from zombi_jax.inputs.traced import is_traced, namespace
from zombi_jax.rates.curves import ARGUMENTS
from zombi_jax.rates.text import Reader
from zombi_jax.study.model_file import TomlValue

# What an expression gives: a number, an array, text, a rate, a substitution model, a list or a dict.
Value: TypeAlias = Any

_WITH_PAIRS = "OnTime", "Clade"  # the calls whose lists hold pairs or names, and must not become arrays
# The keywords that take a list. Given a parameter, they would mistake its replicates for the list's items.
_LISTS = "root_copies", "frequencies", "exchangeabilities", "rates", "weights", "values", "omegas"


def _parse_tree(text: str) -> ast.expr:
    """The syntax tree of an expression, in which a `Curve` has the other names of its formula as keywords."""
    try:
        tree = syntax_tree(text, (*RESERVED, "None"))
    except SyntaxError:  # a parameter may have a name such as `or`
        tree = syntax_tree(text)
    for node in list(ast.walk(tree)):
        match node:
            case ast.Call(func=ast.Name(id="Curve") | ast.Attribute(attr="Curve")):
                node.keywords += [ast.keyword(name, ast.Name(name)) for name in _parameters_of(node)]
    return tree


def _parameters_of(curve: ast.Call) -> list[str]:
    """The names in the formula of a call of `Curve` that are neither its keywords nor its argument."""
    given = {each.arg: each.value for each in curve.keywords}
    match curve.args[0] if curve.args else given.get("function"):
        case ast.Constant(value=str() as text):
            with suppress(ValueError):  # `Curve` itself reports a bad formula
                free = [name for name in Formula(text).names if name not in given]
                argument = next((name for name in ARGUMENTS if name in free), None)
                return [name for name in free if name != argument]
    return []


def number(value: Value) -> np.ndarray:
    """Check that a value is a number, or an array with one for each replicate, and give it as floats."""
    if not _is_number(value):
        raise TypeError(f"a number is needed in place of {value!r:.80}")
    return namespace(value).asarray(value, np.float64)


def _is_number(value: Value) -> bool:
    if isinstance(value, np.ndarray | np.generic) or is_traced(value):
        return value.ndim < 2 and value.dtype.kind in "iuf"
    return isinstance(value, int | float) and not isinstance(value, bool)


def stacked(value: Value) -> Value:
    """Turn a list or a matrix that has parameters among its items into one array, with the replicates first.

    So `[p, 1 - p]` gets the shape (replicates, 2). Any other value is returned as it is.
    """
    if not isinstance(value, list) or not value:
        return value
    cells, shape = value, [len(value)]
    if all(isinstance(row, list) and len(row) == len(value[0]) for row in value):
        cells, shape = [cell for row in value for cell in row], [*shape, len(value[0])]
    if not (all(map(_is_number, cells)) and any(map(np.ndim, cells))):
        return value
    return np.stack(np.broadcast_arrays(*map(number, cells)), axis=1).reshape(-1, *shape)


def with_one_reading(key: str, value: Value, is_state: bool = False) -> Value:
    """Shape the value of the keyword `key` so that its call cannot misread it.

    Some keywords read a flat array as a list that all replicates share, such as the thresholds of a trait. In
    a model file such a list is always a Python list, and a flat array always comes from a parameter and has
    one value for each replicate. So that array is made a column where this makes sense, and is refused
    elsewhere.

    Args:
        is_state: Whether the keyword is the first state of a discrete trait.
    """
    if not isinstance(value, np.ndarray) or value.ndim != 1:
        return value
    if key in _LISTS:
        raise ValueError(
            f"{key} takes a list, but a parameter is one value in each replicate; "
            "put it in square brackets with the other items"
        )
    return value[:, None] if is_state or key == "threshold" else value


class ExpressionReader(Reader):
    """Reads expressions for the replicates of one chunk.

    Args:
        names: The value of each name that an expression may use. A name whose value is an exception raises it
            when it is used.
        calls: The functions that an expression may call, beside those of rates and of formulas.
    """

    constants = (*Reader.constants, bool)

    def __init__(self, names: Mapping[str, Value], calls: Mapping[str, Callable[..., Value]]) -> None:
        super().__init__(calls)
        self._names = names

    def entry(self, value: TomlValue) -> Value:
        """The value of an entry of the file. Text is read as an expression, also within lists and tables."""
        if isinstance(value, dict):
            return {key: stacked(self.entry(each)) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self.entry, value))
        with np.errstate(all="ignore"):
            return self.read(value) if isinstance(value, str) else value

    def read(self, text: str) -> Value:
        try:
            return super().read(text)
        except ValueError as error:
            odd = [x for x in self._names if x in plain_name(text) and names_in(x) != {x} and "`" not in text]
            raise ValueError(
                f"{error}; write that column in backticks, as `{odd[0]}`" if odd else error
            ) from None

    def parse_tree(self, text: str) -> ast.expr:
        return _parse_tree(text)

    def check_argument(self, parameter: str, value: Value) -> None:
        with_one_reading(parameter, value)

    def value(self, node: ast.expr | None) -> Value:
        match node:
            case ast.Name(id=name) if name in self._names:
                if isinstance(self._names[name], Exception):
                    raise self._names[name]
                return self._names[name]
            case ast.Name(id=name):
                raise ValueError(nearest(name, self._names, "parameter"))
            case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=ast.Constant()):
                pass  # a whole number stays one
            case ast.BinOp(op=ast.Mult(), left=left, right=right):
                factors = stacked(self.value(left)), stacked(self.value(right))
                return mul(*map(number, factors)) if all(map(_is_number, factors)) else self.product(*factors)
            case ast.BinOp() | ast.UnaryOp() | ast.BoolOp() | ast.Compare() | ast.IfExp():
                return operated(node, self._number)
            case ast.Call(func=ast.Name(id=name)) if name in FUNCTIONS and name not in self.calls:
                return operated(node, self._number)
        return super().value(node)

    def _number(self, node: ast.expr) -> np.ndarray:
        return number(self.value(node))

    def argument(self, node: ast.expr, function: str) -> Value:
        return self.value(node) if function.endswith(_WITH_PAIRS) else stacked(self.value(node))

    def unknown(self, name: str) -> str:
        return nearest(name, [each for each in (*self.calls, *FUNCTIONS) if "." not in each], "function")


def names_in(value: TomlValue) -> set[str]:
    """The names of parameters and traits that an entry of the file uses. Functions do not count."""
    if isinstance(value, dict | list):
        return set().union(*map(names_in, value.values() if isinstance(value, dict) else value))
    tree = parsed(value)
    nodes = list(ast.walk(tree)) if tree else []
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}


def parsed(value: TomlValue) -> ast.expr | None:
    """The syntax tree of an entry of the file, or None if the entry is not an expression."""
    try:
        return _parse_tree(value) if isinstance(value, str) else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
