"""Turns the mathematics of an SBML file, as libSBML has parsed it, into the text of a formula."""

import math
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from zombi_jax.gillespie.laws import TIME
from zombi_jax.inputs.formulas import MAX_LENGTH

# The keys of these tables are libSBML's types of node, without "AST_".
_CONSTANTS = {
    "CONSTANT_E": repr(math.e),
    "CONSTANT_PI": repr(math.pi),
    "CONSTANT_TRUE": "1",
    "CONSTANT_FALSE": "0",
    "NAME_AVOGADRO": "6.02214179e23",  # as SBML defines it
    "NAME_TIME": TIME,
}
# The sign between the operands, and the value if there are none.
_JOINED = {"PLUS": ("+", "0"), "TIMES": ("*", "1"), "LOGICAL_AND": ("and", "1"), "LOGICAL_OR": ("or", "0")}
_COMPARED = {"EQ": "==", "NEQ": "!=", "GT": ">", "GEQ": ">=", "LT": "<", "LEQ": "<="}
# The text for each number of operands.
_FORMS: dict[str, dict[int, str]] = {
    "MINUS": {1: "(-{})", 2: "({} - {})"},
    "DIVIDE": {2: "({} / {})"},
    "POWER": {2: "({} ^ {})"},
    "FUNCTION_POWER": {2: "({} ^ {})"},
    "FUNCTION_ROOT": {1: "sqrt({})", 2: "({1} ^ (1 / {0}))"},
    "FUNCTION_LN": {1: "log({})"},
    "FUNCTION_LOG": {1: "log10({})", 2: "(log10({1}) / log10({0}))"},
    "FUNCTION_CEILING": {1: "ceil({})"},
    "LOGICAL_NOT": {1: "(not {})"},
    "LOGICAL_XOR": {2: "(({} != 0) != ({} != 0))"},
    "LOGICAL_IMPLIES": {2: "(not {} or {})"},
} | {f"FUNCTION_{x.upper()}": {1: x + "({})"} for x in ("exp", "abs", "floor", "sin", "cos", "tan", "tanh")}

# COPASI writes these as functions with such an annotation, and with the mean or NaN as their formula.
_MEANINGS = {"distribution": "a random draw", "symbols": "a rate of change"}
_PLACEHOLDER = re.compile(rf"sbml\.org/annotations/({'|'.join(_MEANINGS)})")


@cache
def _kinds() -> dict[int, str]:
    import libsbml

    return {
        code: name[4:]
        for name, code in vars(libsbml).items()
        if name.startswith("AST_") and type(code) is int
    }


def number_text(value: float) -> str:
    """A number as a formula spells it."""
    return {"inf": "1e999", "-inf": "(-1e999)", "nan": "(0 / 0)"}.get(
        text := repr(float(value)).removesuffix(".0"), f"({text})" if value < 0 else text
    )


def _operands(node: Any) -> list[Any]:
    """The children of a node. libSBML nests a long sum or product, which would be too deep for the parser."""
    operands = [node.getChild(index) for index in range(node.getNumChildren())]
    while _kinds().get(node.getType()) in _JOINED and operands and operands[0].getType() == node.getType():
        operands[:1] = [operands[0].getChild(index) for index in range(operands[0].getNumChildren())]
    return operands


def _applied(kind: str, operands: list[str]) -> str | None:
    """The text of one of MathML's own operations, or None if formulas lack it."""
    if kind in _JOINED:
        return f"({f' {_JOINED[kind][0]} '.join(operands) or _JOINED[kind][1]})"
    if (sign := _COMPARED.get(kind.removeprefix("RELATIONAL_"))) and len(operands) > 1:
        return f"({f' {sign} '.join(operands)})"
    if kind in ("FUNCTION_MIN", "FUNCTION_MAX") and operands:
        return f"{kind[-3:].lower() * (len(operands) > 1)}({', '.join(operands)})"
    if kind == "FUNCTION_PIECEWISE":
        pieces = [
            f"{value} if {test} else " for value, test in zip(operands[::2], operands[1::2], strict=False)
        ]
        return f"({''.join(pieces)}{operands[-1] if len(operands) % 2 else number_text(math.nan)})"
    form = _FORMS.get(kind, {}).get(len(operands))
    return form and form.format(*operands)


def formula_text(node: Any, symbol: Callable[[str], str], functions: Mapping[str, Any]) -> str:
    """The text of a formula, in which the calls of the file's own functions are written out.

    Args:
        node: libSBML's tree of it.
        symbol: Gives the text that an id stands for.
        functions: The definition of each function that it may call, by id.

    Raises:
        ValueError: If formulas cannot say it. The message continues a sentence about the node's element.
    """
    if node is None:
        raise ValueError("lacks its mathematics")
    kind, name = _kinds().get(node.getType(), ""), node.getName()
    if node.isNumber():
        return number_text(node.getValue())
    if kind in _CONSTANTS:
        return _CONSTANTS[kind]
    if kind == "NAME":
        return symbol(name)
    operands = [formula_text(each, symbol, functions) for each in _operands(node)]
    if kind != "FUNCTION":
        text = _applied(kind, operands)
    elif name in functions and (meaning := _PLACEHOLDER.search(functions[name].getAnnotationString())):
        raise ValueError(f"calls {name}, which stands for {_MEANINGS[meaning[1]]}; that is not supported")
    elif name in functions and functions[name].getNumArguments() == len(operands):
        given = {functions[name].getArgument(index).getName(): x for index, x in enumerate(operands)}
        others = {key: each for key, each in functions.items() if key != name}
        text = formula_text(functions[name].getBody(), lambda x: given.get(x) or symbol(x), others)
    else:
        raise ValueError(f"calls {name}, which is no function of {len(operands)} arguments, or calls itself")
    if text is None:
        raise ValueError(
            f"uses {kind.split('_', 1)[-1].lower()} of {len(operands)} arguments, which is not supported"
        )
    if len(text) > MAX_LENGTH:
        raise ValueError(f"has a formula of more than {MAX_LENGTH:,} characters")
    return text
