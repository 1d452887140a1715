"""The function of a user's curve, in a form that selects a compiled program."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import jax
import numpy as np

from zombi_jax.engine.digest import ProgramDigest, tracing_functions_of
from zombi_jax.engine.xla import numerics
from zombi_jax.inputs.formulas import Formula
from zombi_jax.inputs.traced import refuse_traced


@dataclass(frozen=True)
class FormulaFunction:
    """A formula as a function of the value of its name `argument`, and of its other names."""

    formula: Formula
    argument: str

    def __call__(self, argument: Any, parameters: Mapping[str, Any]) -> Any:
        return self.formula({**parameters, self.argument: argument})


class TracedFunction:
    """A Python function of one number and some keywords. Two are equal if they trace to the same program.

    So a new `lambda` of the same code compiles nothing, and one whose outside values have changed does.
    """

    def __init__(self, function: Callable[..., Any], keywords: Iterable[str]) -> None:
        self._function, zero = function, np.float64(0)
        with numerics(), tracing_functions_of("a Curve"):
            jaxpr = jax.make_jaxpr(lambda *given: self._checked(*given))(zero, dict.fromkeys(keywords, zero))
        refuse_traced("what a curve reads from outside", jaxpr.consts, "give it to Curve as a keyword")
        self._digest = ProgramDigest(f"{sorted(keywords)}{jaxpr}", jaxpr)

    def _checked(self, argument: Any, parameters: Mapping[str, Any]) -> Any:
        value = self(argument, parameters)
        is_number = isinstance(value, Real | np.bool_ | np.ndarray | jax.Array)
        if not is_number or np.iscomplexobj(value):
            raise TypeError(f"the function of a Curve must give one number that is real, not {value!r:.80}")
        if np.ndim(value):
            raise TypeError(
                "the function of a Curve must give one number; give Curve a value that differs by replicate "
                "as a keyword, as in Curve(lambda x, a: ..., bound, a=values)"
            )
        return value

    def __call__(self, argument: Any, parameters: Mapping[str, Any]) -> Any:
        return self._function(argument, **parameters)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TracedFunction) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)
