"""Formulas that users give as text, such as "v * S**2 / (K**2 + S**2)".

A formula is parsed, and its operations are applied one by one to arrays of NumPy or JAX. It is never run as
Python, so it can do nothing but arithmetic.
"""

import ast
import keyword
import math
import re
import sys
from collections.abc import Callable, Collection, Mapping
from copy import copy
from functools import reduce
from itertools import pairwise
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.errors import nearest
from zombi_jax.inputs.labels import plain_name
from zombi_jax.inputs.traced import namespace

MAX_LENGTH = 100_000  # characters
RESERVED = "True", "False", "and", "or", "not", "if", "else"
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.And: "logical_and",
    ast.Or: "logical_or",
    ast.Not: "logical_not",
}
_OF_ONE = "exp", "log", "log10", "sqrt", "abs", "floor", "ceil", "sin", "cos", "tan", "tanh", "sigmoid"
# By the name in a formula: that of the operation, and the fewest and the most arguments.
FUNCTIONS: dict[str, tuple[str, int, float]] = {name: (name, 1, 1) for name in _OF_ONE} | {
    "round": ("rint", 1, 1),
    "min": ("minimum", 2, math.inf),
    "max": ("maximum", 2, math.inf),
}
# The operations that are not simply the array module's function of the same name.
_SPECIAL: dict[str, Callable[..., Any]] = {
    "sigmoid": lambda xp, x: 1 / (1 + xp.exp(-x)),
    "where": lambda xp, test, yes, no: xp.where(test != 0, yes, no),
}
# The names in an expression. Columns of posterior samples have names that Python's parser would not accept.
_WORDS = re.compile(
    r"""
    "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*'     # text, which stays as it is
    | `(?P<quoted>[^`]+)`
    | \^                                      # a power; Python's own ^ binds more loosely than +
    | (?<![\w.]) (?P<name>
        (?: (?:pi|omega|[rs]) \([\w<>+-]+\)   # r(A<->C), pi(A) and omega(+), of MrBayes
          | [^\W\d]\w*+ (?:\.\w+)*+           # birthDeath.meanGrowthRate, of BEAST
        ) (?: \[\d+\] | \{[\w,]+\} )*+        # birth_rate[1], of RevBayes, and TL{all}
    ) (?!\s*\()
    """,
    re.VERBOSE,
)


def syntax_tree(text: str, reserved: Collection[str] = ("True", "False", "None")) -> ast.expr:
    """The syntax tree of an expression.

    A name may be one that Python refuses: `lambda`, a column of a posterior sample, or any text in backticks.
    Such names are replaced by harmless ones for the parser, and put back in the tree. Only the
    `reserved` words keep their meaning in Python.
    """
    names: dict[str, str] = {}

    def stand_in(word: re.Match[str]) -> str:
        name = word["quoted"] or word["name"]
        if name is None or word[0] in reserved:
            return "**" if word[0] == "^" else word[0]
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


class Operation(NamedTuple):
    """A function of the array module, and its operands. One of two arguments is folded over any more."""

    name: str
    operands: tuple["Term", ...]


Term: TypeAlias = float | np.ndarray | str | Operation  # a number or an array, a name, or an operation


def _call(name: str, arguments: list[ast.expr], term: Callable[[ast.expr], Term]) -> Operation:
    if name not in FUNCTIONS:
        raise ValueError(nearest(name, FUNCTIONS, "function"))
    operation, fewest, most = FUNCTIONS[name]
    if not fewest <= len(arguments) <= most:
        raise ValueError(f"{name} takes {'one argument' if most == 1 else 'two or more arguments'}")
    return Operation(operation, tuple(map(term, arguments)))


def _term(node: ast.expr) -> Term:
    """The term that a node of the syntax tree stands for."""
    match node:
        case ast.Constant(value=int() | float() as value):
            return float(value)
        case ast.Name(id=name):
            return name
    return _operation(node, _term)


def _operation(node: ast.expr, term: Callable[[ast.expr], Term]) -> Operation:
    """The operation of a node, whose operands `term` reads. Any other kind of node is refused."""
    match node:
        case ast.BinOp(op=operator, left=left, right=right) if type(operator) in _OPERATORS:
            return Operation(_OPERATORS[type(operator)], (term(left), term(right)))
        case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
            return Operation(_OPERATORS[type(sign)], (term(operand),))
        case ast.BoolOp(op=word, values=values):
            return Operation(_OPERATORS[type(word)], tuple(map(term, values)))
        case ast.Compare(left=left, ops=signs, comparators=others) if set(map(type, signs)) <= {*_OPERATORS}:
            pairs = zip(signs, pairwise(map(term, [left, *others])), strict=True)
            tests = tuple(Operation(_OPERATORS[type(sign)], pair) for sign, pair in pairs)
            return tests[0] if len(tests) == 1 else Operation("logical_and", tests)
        case ast.IfExp(test=test, body=yes, orelse=no):
            return Operation("where", (term(test), term(yes), term(no)))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            return _call(name, arguments, term)
    raise ValueError(
        f"{ast.unparse(node):.80} is not allowed; a formula has numbers, names, + - * / ^, comparisons, "
        f"and, or, not, `a if test else b`, and the functions {', '.join(FUNCTIONS)}"
    )


def names_in(term: Term) -> list[str]:
    """The names that a term reads, as often as it does."""
    if isinstance(term, Operation):
        return [name for operand in term.operands for name in names_in(operand)]
    return [term] if isinstance(term, str) else []


def _value(term: Term, values: Mapping[str, ArrayLike], xp: ModuleType) -> Any:
    if not isinstance(term, Operation):
        return xp.asarray(values[term] if isinstance(term, str) else term, np.float64)
    operands = [_value(operand, values, xp) for operand in term.operands]
    if term.name in _SPECIAL:
        return _SPECIAL[term.name](xp, *operands)
    if term.name == "power" and isinstance(power := term.operands[1], float) and power in range(1, 17):
        return operands[0] ** int(power)  # a few products, where `pow` is a slow call
    if term.name == "divide" and xp is not np and not names_in(term.operands[1]):
        # XLA would multiply by the reciprocal of a constant, and floor(49 / 49) would be 0.
        operands[1] = sys.modules["jax"].lax.optimization_barrier(operands[1])
    function = getattr(xp, term.name)
    return (function(*operands) if len(operands) == 1 else reduce(function, operands)).astype(np.float64)


def operated(node: ast.expr, operand: Callable[[ast.expr], np.ndarray]) -> np.ndarray:
    """Apply the operator or the function at one node of a syntax tree, given what reads its operands."""
    values: list[np.ndarray] = []

    def noted(child: ast.expr) -> np.ndarray:
        values.append(operand(child))
        return values[-1]

    operation = _operation(node, noted)
    return _value(operation, {}, namespace(*values))


class Formula:
    """A formula of named numbers. Both `^` and `**` are powers, and a comparison is 1 if it holds, or else 0.

    Two formulas are equal if they have the same operations, so one may select a compiled program.

    Attributes:
        text: The formula as it was given.
        term: Its operations.
        names: The names that it reads, in the order in which they first appear.

    Raises:
        ValueError: If the text is no such formula.
    """

    def __init__(self, text: str) -> None:
        try:
            if len(text) > MAX_LENGTH:
                raise ValueError(f"it is longer than {MAX_LENGTH:,} characters")
            self.term = _term(syntax_tree(text, RESERVED))
            self.text, self.names = text.strip(), tuple(dict.fromkeys(names_in(self.term)))
            return
        except SyntaxError as error:
            reason = error.msg
        except (RecursionError, MemoryError):
            reason = "it is nested too deeply"
        except (ValueError, OverflowError) as error:
            reason = str(error)
        raise ValueError(f"cannot read the formula {text!r:.200}: {reason}")

    def rewritten(self, term: Term) -> "Formula":
        """A formula with other operations, such as a part of these. Messages quote it with the same text."""
        other = copy(self)
        other.term, other.names = term, tuple(dict.fromkeys(names_in(term)))
        return other

    @np.errstate(all="ignore")
    def __call__(self, values: Mapping[str, ArrayLike]) -> np.ndarray:
        """The value as floats, for arrays that broadcast. It is JAX's if any value that it reads is."""
        return _value(self.term, values, namespace(*(values[name] for name in self.names)))

    def identity(self) -> str:
        """What enters a fingerprint: the operations, however they were spaced."""
        return repr(self.term)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and self.term == other.term

    def __hash__(self) -> int:
        return hash(self.term)

    def __repr__(self) -> str:
        return repr(self.text)
