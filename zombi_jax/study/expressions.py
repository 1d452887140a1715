"""The text form of model files: that of rates and models, with parameters and arithmetic."""

import ast
import keyword
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from zombi_jax.errors import nearest
from zombi_jax.inputs.labels import plain_name
from zombi_jax.rates.text import Reader

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
}
_WITH_PAIRS = "OnTime", "Clade"  # whose lists are not arrays
# The keywords that take a list, in which the values of a parameter would be taken for the items.
_LISTS = "root_copies", "frequencies", "exchangeabilities", "rates", "weights", "values"
_WORDS = re.compile(
    r"""
    "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*'     # text, which stays as it is
    | `(?P<quoted>[^`]+)`
    | (?<![\w.]) (?P<name>
        (?: (?:pi|omega|[rs]) \([\w<>+-]+\)   # r(A<->C), pi(A) and omega(+), of MrBayes
          | [^\W\d]\w*+ (?:\.\w+)*+           # birthDeath.meanGrowthRate, of BEAST
        ) (?: \[\d+\] | \{[\w,]+\} )*+        # birth_rate[1], of RevBayes, and TL{all}
    ) (?!\s*\()
    """,
    re.VERBOSE,
)


def _parse_tree(text: str) -> ast.expr:
    """As Python parses it, but a name may be `lambda`, a column of a posterior sample, or in backticks."""
    names: dict[str, str] = {}

    def stand_in(word: re.Match[str]) -> str:
        name = word["quoted"] or word["name"]
        if name is None or word[0] in ("True", "False", "None"):
            return word[0]
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
            return name
        spelled = f"_name_{name.encode().hex()}"
        names[spelled] = plain_name(name)
        return spelled

    tree = ast.parse(_WORDS.sub(stand_in, text.replace("\n", " ")).strip(), mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
    return tree


def number(value: Any) -> np.ndarray:
    """A number, or one for each replicate, as floats."""
    if not _is_number(value):
        raise TypeError(f"a number is needed in place of {value!r:.80}")
    return np.asarray(value, np.float64)


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.ndim < 2 and value.dtype.kind in "iuf"
    return isinstance(value, int | float) and not isinstance(value, bool)


def _of_numbers(function: np.ufunc) -> Callable[..., Any]:
    return (
        (lambda x: function(number(x))) if function.nin == 1 else lambda x, y: function(number(x), number(y))
    )


_FUNCTIONS = {
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "round": np.rint,
    "min": np.minimum,
    "max": np.maximum,
}
MATHEMATICS = {name: _of_numbers(function) for name, function in _FUNCTIONS.items()}


def stacked(value: Any) -> Any:
    """A list or a matrix of numbers and parameters as one array, with the replicates first. Others stay."""
    if not isinstance(value, list) or not value:
        return value
    cells, shape = value, [len(value)]
    if all(isinstance(row, list) and len(row) == len(value[0]) for row in value):
        cells, shape = [cell for row in value for cell in row], [*shape, len(value[0])]
    if not (all(map(_is_number, cells)) and any(map(np.ndim, cells))):
        return value
    return np.stack(np.broadcast_arrays(*map(number, cells)), axis=1).reshape(-1, *shape)


def with_one_reading(key: str, value: Any, is_state: bool = False) -> Any:
    """The value of a keyword, spelled so that a parameter's values cannot be taken for the items of a list.

    In a model file a list stays a list, so a flat array always has one value for each replicate. `is_state`
    says that the keyword is the first state of a discrete trait.
    """
    if not isinstance(value, np.ndarray) or value.ndim != 1:
        return value
    if key in _LISTS:
        raise ValueError(
            f"{key} takes a list, but a parameter is one value in each replicate; "
            "put it in square brackets with the other items"
        )
    return value[:, None] if is_state or key == "threshold" else value


class Expressions(Reader):
    """Reads them for some replicates. `names` gives the value of each name that may be used."""

    constants = (*Reader.constants, bool)

    def __init__(self, names: Mapping[str, Any], calls: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__({**MATHEMATICS, **calls})
        self._names = names

    def entry(self, value: Any) -> Any:
        """A value of the file, in which all text is an expression."""
        if isinstance(value, dict):
            return {key: stacked(self.entry(each)) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(self.entry, value))
        with np.errstate(all="ignore"):
            return self.read(value) if isinstance(value, str) else value

    def read(self, text: str) -> Any:
        try:
            return super().read(text)
        except ValueError as error:
            odd = [x for x in self._names if x in plain_name(text) and names_in(x) != {x} and "`" not in text]
            raise ValueError(
                f"{error}; write that column in backticks, as `{odd[0]}`" if odd else error
            ) from None

    def parse_tree(self, text: str) -> ast.expr:
        return _parse_tree(text)

    def check_argument(self, parameter: str, value: Any) -> None:
        with_one_reading(parameter, value)

    def value(self, node: ast.expr | None) -> Any:
        match node:
            case ast.Name(id=name) if name in self._names:
                if isinstance(self._names[name], Exception):
                    raise self._names[name]
                return self._names[name]
            case ast.Name(id=name):
                raise ValueError(nearest(name, self._names, "parameter"))
            case ast.UnaryOp(op=ast.USub(), operand=operand) if not isinstance(operand, ast.Constant):
                return -number(self.value(operand))
            case ast.BinOp(op=operator, left=left, right=right):
                return self._operate(type(operator), stacked(self.value(left)), stacked(self.value(right)))
        return super().value(node)

    def _operate(self, operator: type, left: Any, right: Any) -> Any:
        if operator not in _OPERATORS:
            raise ValueError("the operators are + - * / and, for a power, **")
        if operator is ast.Mult and not (_is_number(left) and _is_number(right)):
            return self.product(left, right)
        return _OPERATORS[operator](number(left), number(right))

    def argument(self, node: ast.expr, function: str) -> Any:
        return self.value(node) if function.endswith(_WITH_PAIRS) else stacked(self.value(node))

    def unknown(self, name: str) -> str:
        return nearest(name, [each for each in self.calls if "." not in each], "function")


def names_in(value: Any) -> set[str]:
    """The names that a value of the file uses, but for those of functions."""
    if isinstance(value, dict | list):
        return set().union(*map(names_in, value.values() if isinstance(value, dict) else value))
    tree = tree_of(value)
    nodes = list(ast.walk(tree)) if tree else []
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}


def tree_of(value: Any) -> ast.expr | None:
    """The parse tree of a value, if it is an expression."""
    try:
        return _parse_tree(value) if isinstance(value, str) else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
