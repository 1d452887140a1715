"""Reads rates and numbers from text, as flags and model files give them.

The text has Python's syntax, but it is never run: its value is worked out from the parse tree, and only a few
kinds of node are allowed. That value may be of any type, hence the `Any` in this module.
"""

import ast
import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from zombi_jax.rates import modifiers, scope
from zombi_jax.rates.rate import ScaledMatrix, checked_rate, is_matrix

_CALLS = {
    spelling: getattr(module, name)
    for prefix, module in (("scope", scope), ("mod", modifiers))
    for name in module.__all__
    for spelling in (name, f"{prefix}.{name}")
}


def parse(text: str, *functions: Callable[..., Any]) -> Any:
    """Read a rate, a number or a list from text, without running it as Python.

    Args:
        text: A text such as `"Global(2.0) * OnTime({0: 1, 4: 0.5})"`, `"0.3"` or `"[0.1, 0.2]"`. It may hold
            numbers, strings, lists, dicts, scopes, modifiers and `*`.
        *functions: Further functions that the text may call by name. A chain `a(...).b(...)` stands for
            `b(a(...), ...)`.

    Raises:
        ValueError: If the text holds anything else, or a bad value.
    """
    return Reader({function.__name__: function for function in functions}).read(text)


class Reader:
    """Works out the value of a text, which may call the scopes, the modifiers and the given `functions`.

    The expressions of model files extend it, by overriding its public methods.
    """

    constants: tuple[type, ...] = (int, float, str)

    def __init__(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        self.calls = {**_CALLS, **functions}

    def read(self, text: str) -> Any:
        """The value of the text. Every fault in it becomes a `ValueError` that quotes it."""
        try:
            tree = self.parse_tree(text)
            if isinstance(tree, ast.Tuple):
                raise ValueError(
                    "write a number with a point and no commas, and a list in square brackets, "
                    "such as [1, 2] or [(2, 0.5)]"
                )
            return self.value(tree)
        except SyntaxError as error:
            reason = error.msg
        except (RecursionError, MemoryError):
            reason = "it is nested too deeply"
        except (ValueError, TypeError, OverflowError) as error:
            reason = str(error)
        raise ValueError(f"cannot read {text!r:.200}: {reason}")

    def parse_tree(self, text: str) -> ast.expr:
        return ast.parse(text.strip(), mode="eval").body

    def value(self, node: ast.expr | None) -> Any:
        """The value of one node of the parse tree."""
        match node:
            case ast.Constant(value=value) if type(value) in self.constants:
                return value
            case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=ast.Constant(value=int() | float())):
                return ast.literal_eval(node)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return list(map(self.value, items))
            case ast.Dict(keys=keys, values=values) if None not in keys:
                table = dict(zip(map(self._key, keys), map(self.value, values), strict=True))
                if len(table) < len(keys):
                    raise ValueError(f"{ast.unparse(node)} has the same key twice")
                return table
            case ast.BinOp(op=ast.Mult(), left=left, right=right):
                return self.product(self.value(left), self.value(right))
            case ast.BinOp():
                raise ValueError("the only operator is *")
            case ast.Call():
                return self._call(node)
        assert node is not None
        raise ValueError(f"{ast.unparse(node):.80} is not a number, a list, a dict, a scope or a modifier")

    def _key(self, node: ast.expr | None) -> Any:
        key = tuple(self.value(node)) if isinstance(node, ast.Tuple) else self.value(node)
        if not isinstance(key, Hashable):
            raise TypeError(
                "a key cannot differ between replicates; write pairs, as in OnTime([(0, 1), (t, 2)])"
            )
        return key

    def product(self, left: Any, right: Any) -> Any:
        """The value of `left * right`. A plain list counts as an array of rates, not as a thing to repeat."""
        if is_matrix(left) or isinstance(left, ScaledMatrix):
            left, right = right, left
        return right * left if isinstance(right, ScaledMatrix) else checked_rate(left) * right

    def argument(self, node: ast.expr, function: str) -> Any:
        """The value of an argument in a call of the function with this name."""
        return self.value(node)

    def check_argument(self, parameter: str, value: object) -> None:
        """Raise if a function's `parameter` would misread the value. This class refuses nothing."""

    def unknown(self, name: str) -> str:
        """The message for a function that does not exist."""
        known = ", ".join(scope.__all__ + modifiers.__all__)
        others = ", ".join(each for each in self.calls if each not in _CALLS)
        return (
            f"{name:.80} is not {f'one of {others}, ' * bool(others)}a scope or a modifier; those are {known}"
        )

    def _call(self, node: ast.Call) -> Any:
        name, given = ast.unparse(node.func), node.args
        match node.func:
            case ast.Attribute(value=ast.Call() as first, attr=method) if method not in _CALLS:
                name, given = method, [first, *given]
        if name not in self.calls:
            raise ValueError(self.unknown(name))
        if self.calls[name] is modifiers.Curve and given and not isinstance(given[0], ast.Constant):
            raise ValueError("put the formula of Curve in quotes, as in Curve('1 + sin(t)', bound=2)")
        arguments = [self.argument(argument, name) for argument in given]
        keywords = {keyword.arg or "**": self.argument(keyword.value, name) for keyword in node.keywords}
        if len(keywords) < len(node.keywords):
            raise ValueError(f"{name} has the same keyword twice")
        signature = inspect.signature(self.calls[name])
        try:
            call = signature.bind(*arguments, **keywords)
        except TypeError as error:
            usage = (
                f"{x.name}=" if x.kind is x.KEYWORD_ONLY else x.name for x in signature.parameters.values()
            )
            raise ValueError(f"{name} takes ({', '.join(usage)}): {error}") from None
        for parameter, value in call.arguments.items():
            self.check_argument(parameter, value)
        return self.calls[name](*arguments, **keywords)
