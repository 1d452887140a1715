"""The text form of rates and numbers. It is Python's syntax, read from the parse tree and never run."""

import ast
import inspect
from collections.abc import Callable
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
    """The value of a text such as `"Global(2.0) * OnTime({0: 1, 4: 0.5})"`, `"0.3"` or `"[0.1, 0.2]"`.

    It may also call the `functions`, by their names. `a(...).b(...)` stands for `b(a(...), ...)`.
    """
    try:
        tree = ast.parse(text.strip(), mode="eval").body
        if isinstance(tree, ast.Tuple):
            raise ValueError(
                "write a number with a point and no commas, and a list in square brackets, "
                "such as [1, 2] or [(2, 0.5)]"
            )
        return _value(tree, _CALLS | {function.__name__: function for function in functions})
    except SyntaxError as error:
        reason = error.msg
    except (RecursionError, MemoryError):
        reason = "it is nested too deeply"
    except (ValueError, TypeError, OverflowError) as error:
        reason = str(error)
    raise ValueError(f"cannot read {text!r:.200}: {reason}")


def _value(node: ast.expr | None, calls: dict[str, Any]) -> Any:
    match node:
        case ast.Constant(value=value) if type(value) in (int, float, str):
            return value
        case ast.UnaryOp(op=ast.USub() | ast.UAdd(), operand=ast.Constant(value=int() | float())):
            return ast.literal_eval(node)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item, calls) for item in items]
        case ast.Dict(keys=keys, values=values) if None not in keys:
            table = {_key(key, calls): _value(value, calls) for key, value in zip(keys, values, strict=True)}
            if len(table) < len(keys):
                raise ValueError(f"{ast.unparse(node)} has the same key twice")
            return table
        case ast.BinOp(op=ast.Mult(), left=left, right=right):
            return _product(_value(left, calls), _value(right, calls))
        case ast.BinOp():
            raise ValueError("the only operator is *")
        case ast.Call():
            return _call(node, calls)
    assert node is not None
    raise ValueError(f"{ast.unparse(node):.80} is not a number, a list, a dict, a scope or a modifier")


def _key(node: ast.expr | None, calls: dict[str, Any]) -> Any:
    return tuple(_value(node, calls)) if isinstance(node, ast.Tuple) else _value(node, calls)


def _product(left: Any, right: Any) -> Any:
    if is_matrix(left) or isinstance(left, ScaledMatrix):
        left, right = right, left
    return right * left if isinstance(right, ScaledMatrix) else checked_rate(left) * right


def _call(node: ast.Call, calls: dict[str, Any]) -> Any:
    name, given = ast.unparse(node.func), node.args
    match node.func:
        case ast.Attribute(value=ast.Call() as first, attr=method) if method not in _CALLS:
            name, given = method, [first, *given]
    if name not in calls:
        known = ", ".join(scope.__all__ + modifiers.__all__)
        others = ", ".join(each for each in calls if each not in _CALLS)
        raise ValueError(
            f"{name:.80} is not {f'one of {others}, ' * bool(others)}a scope or a modifier; those are {known}"
        )
    arguments = [_value(argument, calls) for argument in given]
    keywords = {keyword.arg or "**": _value(keyword.value, calls) for keyword in node.keywords}
    if len(keywords) < len(node.keywords):
        raise ValueError(f"{name} has the same keyword twice")
    signature = inspect.signature(calls[name])
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise ValueError(f"{name} takes ({', '.join(signature.parameters)}): {error}") from None
    return calls[name](*arguments, **keywords)
