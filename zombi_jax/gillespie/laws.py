"""What the form of a formula tells: whether it is mass action, what it scales with, and how it reads time."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import reduce
from graphlib import CycleError, TopologicalSorter

from zombi_jax.inputs.formulas import Formula, Operation, Term, names_in

TIME = "time"  # the name of the clock in a formula
_COMPARISONS = "less", "less_equal", "greater", "greater_equal", "equal", "not_equal"


def in_order(formulas: Mapping[str, Formula]) -> list[str]:
    """The names of some formulas, each after those that it reads."""
    try:
        order = TopologicalSorter({name: each.names for name, each in formulas.items()}).static_order()
        return [name for name in order if name in formulas]
    except CycleError as error:
        raise ValueError(
            f"the formulas of {', '.join(error.args[1][1:])} read each other in a circle"
        ) from None


def _factors(term: Term, divides: bool = False) -> Iterator[tuple[Term, bool]]:
    """The factors of a product, and whether each divides it."""
    match term:
        case Operation("multiply" | "divide" as name, (left, right)):
            yield from _factors(left, divides)
            yield from _factors(right, divides != (name == "divide"))
        case _:
            yield term, divides


def as_mass_action(formula: Formula, fixed: Collection[str]) -> tuple[Formula, Counter[str]] | None:
    """Split a formula such as `k * A * (A - 1) * B / 2`, or give None if it has another form.

    Returns:
        The rate constant, which reads only `fixed` names, and the number of factors with each other name.
    """
    constants, taken = [], dict[str, list[float]]()
    for term, divides in _factors(formula.term):
        match term:
            case _ if all(name in fixed for name in names_in(term)):
                constants.append(("divide" if divides else "multiply", term))
            case str(name) if not divides:
                taken.setdefault(name, []).append(0)
            case Operation("subtract", (str(name), float(number))) if not divides:
                taken.setdefault(name, []).append(number)
            case _:
                return None
    if any(sorted(numbers) != list(range(len(numbers))) for numbers in taken.values()):
        return None
    one: Term = 1.0
    constant = reduce(lambda product, each: Operation(each[0], (product, each[1])), constants, one)
    return formula.rewritten(constant), Counter({name: len(numbers) for name, numbers in taken.items()})


def degree(term: Term, name: str) -> float | None:
    """The power of a name to which a term is proportional, or None if it plainly is to none."""
    if name not in names_in(term):
        return 0.0
    powers: list[float | None] = [None]
    match term:
        case str():
            return 1.0
        case Operation("multiply" | "divide" as operation, (left, right)):
            first, second = degree(left, name), degree(right, name)
            if first is not None and second is not None:
                return first + second if operation == "multiply" else first - second
        case Operation("power", (base, float(exponent))):
            return None if (power := degree(base, name)) is None else power * exponent
        case Operation("add" | "subtract", operands):
            powers = [degree(each, name) for each in operands]
        case Operation("where", (test, *branches)) if name not in names_in(test):
            powers = [degree(each, name) for each in branches if each != 0]
    return powers[0] if len(set(powers)) == 1 else None


def may_be_negative(term: Term, signed: Collection[str]) -> bool:
    """Whether the form of a term allows a negative value, if only the `signed` names may have one.

    A factor `A - 1` beside a factor `A`, as in mass action, does not.
    """
    match term:
        case str():
            return term in signed
        case Operation("multiply" | "divide", _):
            factors = set(_factors(term))
            for each, _ in factors:
                match each:
                    case Operation("subtract", (count, float())) if factors.issuperset(_factors(count)):
                        continue
                if may_be_negative(each, signed):
                    return True
            return False
        case Operation("exp" | "abs" | "sqrt" | "logical_and" | "logical_or" | "logical_not", _):
            return False
        case Operation("power", (base, _)):
            return may_be_negative(base, signed)
        case Operation("where", (_, *branches)):
            return any(may_be_negative(each, signed) for each in branches)
        case Operation("add" | "minimum" | "maximum" | "floor" | "ceil" | "tanh", operands):
            return any(may_be_negative(each, signed) for each in operands)
    return isinstance(term, Operation) and term.name not in _COMPARISONS


def _time_alone(side: Term, other: Term) -> tuple[Term, Term]:
    """The sides of a comparison, with what shifts or scales the time on the first moved to the second."""
    match side:
        case Operation("add" | "subtract" as name, (left, right)) if TIME not in names_in(right):
            moved = Operation("add" if name == "subtract" else "subtract", (other, right))
            return _time_alone(left, moved) if TIME in names_in(left) else (side, other)
        case Operation("add", (left, right)) if TIME not in names_in(left):
            return _time_alone(right, Operation("subtract", (other, left)))
        case Operation("divide", (left, float(unit))) if unit > 0:
            return _time_alone(left, Operation("multiply", (other, unit)))
        case Operation("multiply", (left, float(unit)) | (float(unit), left)) if unit > 0:
            return _time_alone(left, Operation("divide", (other, unit)))
    return side, other


def with_moments(formula: Formula) -> tuple[Formula, list[Formula]]:
    """The formula with the time alone on its side of each comparison, and the other sides of those.

    Its value changes with the time only at those moments. Any other use of the time raises `ValueError`.
    """
    moments = []

    def rewritten(term: Term) -> Term:
        if term == TIME:
            raise ValueError(
                f"{formula!r:.200} changes smoothly with time, which cannot be simulated exactly; "
                "a formula may only compare the time, as in time >= 10"
            )
        if not isinstance(term, Operation):
            return term
        for order in (1, -1) if term.name in _COMPARISONS else ():
            side, other = _time_alone(*term.operands[::order])
            if side == TIME:
                moments.append(moment := rewritten(other))
                return Operation(term.name, (side, moment)[::order])
        return Operation(term.name, tuple(map(rewritten, term.operands)))

    if TIME not in formula.names:
        return formula, []
    return formula.rewritten(rewritten(formula.term)), list(map(formula.rewritten, moments))


def template(formula: Formula, fixed: Collection[str]) -> tuple[Formula, dict[str, str | float]]:
    """A formula with a slot for each name and number, and what fills each slot.

    Formulas of the same form have equal templates. The first letter of a slot is "n" for a number, "p" for a
    `fixed` name, and "v" for any other.
    """
    slots: dict[str, str | float] = {}

    def rewritten(term: Term) -> Term:
        match term:
            case Operation("power", (base, float(exponent))) if exponent.is_integer():
                return Operation("power", (rewritten(base), exponent))
            case Operation(name, operands):
                return Operation(name, tuple(map(rewritten, operands)))
        assert isinstance(term, str | float)
        slot = f"{'n' if isinstance(term, float) else 'p' if term in fixed else 'v'}{len(slots)}"
        slots[slot] = term
        return slot

    return formula.rewritten(rewritten(formula.term)), slots
