"""`Curve`, and the modifiers whose factor is a smooth function of time or of a number on the tree."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from zombi_jax.inputs.bounds import FINITE, POSITIVE
from zombi_jax.inputs.checks import checked, common_length, rows_of, show
from zombi_jax.inputs.formulas import Formula
from zombi_jax.rates.rate import Modifier, Rate

if TYPE_CHECKING:
    from zombi_jax.engine.thinning import BoundedCurve

ARGUMENTS = "x", "t"  # what a formula may call its argument
_USUAL = {"pi": np.pi, "e": np.e}  # these are no constants, since a model may have parameters of such names


class Curve:
    """A factor as a function of a number: of a driver in `DrivenBy`, or of time in `OnTime`.

    `Curve("0.5 + sigmoid(a * x)", bound=1.5, a=2)` rises from 0.5 to 1.5. A value that is negative, NaN or
    above the bound stops the run with an error. It is never clipped.

    Args:
        function: A formula of `x` (or `t`), or a function of one number that JAX can trace.
        bound: A number that the curve never passes. Events are proposed at this factor, so the closer it is,
            the faster the run. Only a driver that changes in steps, such as a copy number, needs none.
        **parameters: Further names of the formula, or keywords of the function. Each is a number, or an array
            with one for each replicate.
    """

    def __init__(
        self, function: str | Callable[..., Any], bound: ArrayLike | None = None, **parameters: ArrayLike
    ) -> None:
        if not (callable(function) or isinstance(function, str)):
            raise TypeError(f"Curve needs a formula, such as '1 + x^2', or a function, not {function!r:.80}")
        self.function = Formula(function) if isinstance(function, str) else function
        self.bound = None if bound is None else checked("the bound of Curve", bound, POSITIVE)
        self.parameters = {x: checked(f"{x} of Curve", value, FINITE) for x, value in parameters.items()}
        common_length(self.numbers())
        if isinstance(self.function, Formula):
            self._argument(self.function)

    def _argument(self, formula: Formula) -> str:
        """The name by which a formula reads its argument, after a check of all its names."""
        if unused := [name for name in self.parameters if name not in formula.names]:
            raise ValueError(f"the formula {formula!r:.80} of Curve does not use the keyword {unused[0]}")
        free = [name for name in formula.names if name not in self.parameters]
        if unknown := [name for name in free if name not in ARGUMENTS] or free[1:]:
            raise ValueError(
                f"the formula {formula!r:.80} of Curve has no value for {unknown[0]}; call its argument x, "
                f"and give any other name as a keyword, such as {unknown[0]}={_USUAL.get(unknown[0], 1)}"
            )
        return free[0] if free else ""

    def numbers(self) -> dict[str, np.ndarray]:
        """The bound and the parameters, by name."""
        return self.parameters if self.bound is None else self.parameters | {"bound": self.bound}

    def params(self, rows: slice) -> "BoundedCurve":
        """The curve as a process takes it, with the numbers of the replicates `rows`."""
        from zombi_jax.engine.curve_functions import FormulaFunction, TracedFunction
        from zombi_jax.engine.thinning import BoundedCurve

        given = self.function
        return BoundedCurve(
            FormulaFunction(given, self._argument(given))
            if isinstance(given, Formula)
            else TracedFunction(given, list(self.parameters)),
            rows_of(np.asarray(np.inf) if self.bound is None else self.bound, rows),
            {name: rows_of(values, rows) for name, values in self.parameters.items()},
        )

    def __mul__(self, other: object) -> NoReturn:
        raise TypeError(
            "a Curve is no factor by itself; write OnTime(Curve(...)) or DrivenBy(source, Curve(...))"
        )

    __rmul__ = __mul__

    def __repr__(self) -> str:
        function = repr(self.function) if isinstance(self.function, Formula) else "<a function>"
        return f"Curve({', '.join([function, *(f'{x}={show(y)}' for x, y in self.numbers().items())])})"


def refuse_bare_function(user: str, given: object) -> None:
    """Raise if a modifier was given a function or a formula that is not in a `Curve`."""
    if callable(given) or isinstance(given, str):
        raise TypeError(
            f"{user} takes a function or a formula in a Curve, as in Curve('1 + sin(x)', bound=2)"
        )


class Exponential(Modifier):
    """The factor `exp(rate * t)`, where `t` is the time since the origin.

    With a negative rate it gives an early burst, or speciation that declines.

    Args:
        rate: The relative change of the factor per unit of time.
    """

    def __init__(self, rate: ArrayLike) -> None:
        self.rate = checked("the rate of Exponential", rate, FINITE)

    def numbers(self) -> dict[str, np.ndarray]:
        return {"rate": self.rate}

    def __repr__(self) -> str:
        return f"Exponential({show(self.rate)})"


class TimeCurve(Modifier):
    """What `OnTime` makes of a `Curve`: a factor that is a bounded function of the time since the origin."""

    spelled = "OnTime(Curve)"

    def __init__(self, curve: Curve) -> None:
        if curve.bound is None:
            raise ValueError("a Curve of time needs a bound, which is a number that it never passes")
        self.curve = curve

    def numbers(self) -> dict[str, np.ndarray]:
        return self.curve.numbers()

    def __repr__(self) -> str:
        return f"OnTime({self.curve!r})"


def smooth_modifiers(rate: Rate) -> list[Exponential | TimeCurve]:
    """The modifiers of a rate that are smooth functions of time."""
    return [each for each in rate.modifiers if isinstance(each, Exponential | TimeCurve)]


class DrivenByCurve(Modifier):
    """What `DrivenBy` makes of a `Curve`: a factor that is a function of a driver's number."""

    spelled = "DrivenBy(source, Curve)"

    def __init__(self, source: Any, curve: Curve) -> None:
        self.source, self.curve = source, curve

    def numbers(self) -> dict[str, np.ndarray]:
        return self.curve.numbers()

    def __repr__(self) -> str:
        return (
            f"DrivenBy({repr(self.source) if isinstance(self.source, str) else '<a driver>'}, {self.curve!r})"
        )
